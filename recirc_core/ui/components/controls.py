"""The inputs that make up a request. Tabs place them; this reads them, checks them and sets them."""

from typing import Any

import gradio as gr

from recirc_core.errors import InputError
from recirc_core.records import validated
from recirc_core.serving.catalog import ModelInfo
from recirc_core.serving.service import Service
from recirc_core.settings import Recirculation, Strength, check_layers, parse_beta, whole_number
from recirc_core.storage import TrainedMixer
from recirc_core.storage.schemas import MAX_ANSWER_TOKENS, Request
from recirc_core.ui.components.mixer_picker import FIXED, MixerPicker
from recirc_core.ui.components.session import Session
from recirc_core.ui.components.widgets import LATER, Values

OWN_SETTING = -1


class Controls:
    def __init__(self, service: Service, session: gr.State, prompt: str) -> None:
        self.catalog = catalog = service.catalog
        self.picker, setting = MixerPicker(service, session), catalog.default.settings[0].setting
        request = Request(prompt=prompt, setting=setting)
        self.model = gr.Dropdown(
            catalog.names, value=catalog.default.name, label="Model", elem_id="model", filterable=False, **LATER
        )
        self.preset = gr.Dropdown(
            preset_choices(catalog.default),
            value=0,
            label="Preset",
            elem_id="preset",
            filterable=False,
            scale=3,
            min_width=200,
            **LATER,
        )
        self.source = gr.Number(setting.source, label="Source", elem_id="source", min_width=96, **LATER)
        self.destination = gr.Number(
            setting.destination, label="Destination", elem_id="destination", min_width=96, **LATER
        )
        self.alpha = gr.Slider(
            0,
            1,
            setting.alpha,
            step=0.01,
            label="Strength",
            elem_id="alpha",
            buttons=[],
            scale=3,
            min_width=220,
            **LATER,
        )
        self.prompt = gr.Textbox(
            request.prompt, label="Prompt", lines=3, max_lines=5, elem_id="prompt", autoscroll=False, **LATER
        )
        self.max_new_tokens = gr.Number(
            request.max_new_tokens, label="Answer length", info=f"In tokens, up to {MAX_ANSWER_TOKENS:,}.", **LATER
        )
        self.temperature = gr.Number(
            request.temperature,
            step=0.1,
            label="Temperature",
            info="0 takes the likeliest word; 1 rolls the dice.",
            **LATER,
        )
        self.seed = gr.Number(request.seed, label="Seed", info="Both sides roll the same dice.", **LATER)
        self.beta = gr.Textbox(
            _beta_text(setting),
            label="Beta",
            info="How much of the shallow state is kept: a number, or convex.",
            max_lines=1,
            **LATER,
        )
        self.ramp = gr.Number(
            setting.ramp, label="Ramp", info="Tokens over which the strength grows from zero.", **LATER
        )
        self.prefill = gr.Radio(
            ["auto", "exact"],
            value=request.prefill,
            label="Prefill",
            info="Auto reads in parallel where that is safe.",
            **LATER,
        )
        self.bos = gr.Checkbox(
            request.bos,
            label="Begin with the start-of-text token (BOS)",
            info="Leaving it out makes Gemma far worse, and so inflates gains.",
            **LATER,
        )
        self.time_exact = gr.Checkbox(request.time_exact, label="Also time the exact prefill", **LATER)

        self.of_setting = [self.source, self.destination, self.alpha, self.beta, self.ramp]
        self.showing_outputs = [*self.of_setting, self.picker.method]
        self.of_measuring = [self.model, *self.of_setting, *self.picker.inputs, self.prefill, self.bos]
        self.by_field = {name: getattr(self, name) for name in Request.model_fields if name != "setting"}
        self.of_request = list(dict.fromkeys([*self.of_measuring, *self.by_field.values()]))

    def info(self, values: Values) -> ModelInfo:
        return self.catalog.info(values[self.model])

    def setting(self, values: Values) -> Recirculation | TrainedMixer:
        return self.picker.chosen(values) or self.fixed(values)

    def fixed(self, values: Values) -> Recirculation:
        source = _whole("source layer", values[self.source])
        setting = Recirculation(source, _whole("destination layer", values[self.destination]), *self.strength(values))
        check_layers(setting.source, self.info(values).layers)
        return setting

    def strength(self, values: Values) -> Strength:
        beta, ramp = parse_beta(str(values[self.beta])), _whole("ramp", values[self.ramp])
        return Strength(values[self.alpha], beta, ramp).checked()

    def reading(self, values: Values) -> dict[str, Any]:
        """The options for how any text is read."""
        return {"prefill": values[self.prefill], "bos": bool(values[self.bos])}

    def request(self, values: Values) -> Request:
        options = {name: values[control] for name, control in self.by_field.items()}
        return validated(Request, setting=self.setting(values), **options | {"prompt": values[self.prompt] or ""})

    def showing_setting(self, setting: Recirculation) -> Values:
        shown = (setting.source, setting.destination, setting.alpha, _beta_text(setting), setting.ramp)
        return dict(zip(self.of_setting, shown, strict=True)) | {self.picker.method: FIXED}

    def showing_request(self, session: Session, request: Request) -> Values:
        setting = request.setting
        shown = (
            self.showing_setting(setting)
            if isinstance(setting, Recirculation)
            else self.picker.showing(session, setting)
        )
        return shown | {control: getattr(request, name) for name, control in self.by_field.items()}


def preset_choices(info: ModelInfo) -> list[tuple[str, int]]:
    return [(named.label, index) for index, named in enumerate(info.settings)] + [("Your own setting", OWN_SETTING)]


def _beta_text(setting: Recirculation) -> str:
    return str(setting.beta).removesuffix(".0")


def _whole(name: str, value: object) -> int:
    if value is None:
        raise InputError(f"The {name} is empty or not a number.")
    return whole_number(name, int(value) if isinstance(value, float) and value.is_integer() else value, 0)
