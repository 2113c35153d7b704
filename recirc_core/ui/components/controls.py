"""The inputs that make up a request. Tabs place them; this reads them, checks them and sets them."""

from functools import partial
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
from recirc_core.ui.components.widgets import LATER, TEXT_AREA, Values, menu

OWN_SETTING = -1
_HINTS = {
    "Answer length": f"In tokens, up to {MAX_ANSWER_TOKENS:,}.",
    "Temperature": "0 takes the likeliest word; 1 rolls the dice.",
    "Seed": "Both sides roll the same dice.",
    "Beta": "How much of the shallow state is kept: a number, or convex.",
    "Ramp": "Tokens over which the strength grows from zero.",
    "Prefill": "Auto reads in parallel where that is safe.",
    "Begin with the start-of-text token (BOS)": "Leaving it out makes Gemma far worse, and so inflates gains.",
}


class Controls:
    def __init__(self, service: Service, session: gr.State, prompt: str) -> None:
        self.catalog = catalog = service.catalog
        self.picker, setting = MixerPicker(service, session), catalog.default.settings[0].setting
        request = Request(prompt=prompt, setting=setting)
        self.model = menu(catalog.names, value=catalog.default.name, label="Model", elem_id="model", **LATER)
        presets = preset_choices(catalog.default)
        self.preset = menu(presets, value=0, label="Preset", elem_id="preset", min_width=200, scale=3, **LATER)
        layer = partial(gr.Number, min_width=96, **LATER)
        self.source = layer(value=setting.source, label="Source", elem_id="source")
        self.destination = layer(value=setting.destination, label="Destination", elem_id="destination")
        share = partial(gr.Slider, maximum=1, step=0.01, buttons=[], scale=3, min_width=220, **LATER)
        self.alpha = share(value=setting.alpha, label="Strength", elem_id="alpha")
        self.prompt = gr.Textbox(prompt, label="Prompt", lines=3, max_lines=5, elem_id="prompt", **TEXT_AREA)
        self.max_new_tokens = gr.Number(request.max_new_tokens, **_option("Answer length"))
        self.temperature = gr.Number(request.temperature, step=0.1, **_option("Temperature"))
        self.seed = gr.Number(request.seed, **_option("Seed"))
        self.beta = gr.Textbox(_beta_text(setting), max_lines=1, **_option("Beta"))
        self.ramp = gr.Number(setting.ramp, **_option("Ramp"))
        self.prefill = gr.Radio(["auto", "exact"], value=request.prefill, **_option("Prefill"))
        self.bos = gr.Checkbox(request.bos, **_option("Begin with the start-of-text token (BOS)"))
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
        options = {control: getattr(request, name) for name, control in self.by_field.items()}
        if isinstance(request.setting, Recirculation):
            return options | self.showing_setting(request.setting)
        return options | self.picker.showing(session, request.setting)


def preset_choices(info: ModelInfo) -> list[tuple[str, int]]:
    return [(named.label, index) for index, named in enumerate(info.settings)] + [("Your own setting", OWN_SETTING)]


def _option(label: str) -> dict[str, Any]:
    return LATER | {"label": label, "info": _HINTS[label]}


def _beta_text(setting: Recirculation) -> str:
    return str(setting.beta).removesuffix(".0")


def _whole(name: str, value: object) -> int:
    if value is None:
        raise InputError(f"The {name} is empty or not a number.")
    return whole_number(name, int(value) if isinstance(value, float) and value.is_integer() else value, 0)
