"""The inputs that make up a request. Tabs place them; this reads them, checks them and sets them."""

from typing import Any

import gradio as gr

from recirc_core.errors import InputError
from recirc_core.experiments.compare import MAX_ANSWER_TOKENS
from recirc_core.models.trained import TrainedMixer
from recirc_core.records import Request
from recirc_core.serving.offer import Card
from recirc_core.serving.service import Service
from recirc_core.settings import MAX_TEMPERATURE, Recirculation, check_layers, parse_beta, real_number, whole_number
from recirc_core.ui.mixer_picker import FIXED, MixerPicker
from recirc_core.ui.visit import Visit
from recirc_core.ui.widgets import Values

OWN_SETTING = -1


class Controls:
    def __init__(self, service: Service, visit: gr.State, prompt: str) -> None:
        self.offer = offer = service.offer
        self.picker, setting = MixerPicker(service, visit), offer.default.settings[0].setting
        request = Request(prompt=prompt, setting=setting)
        later: dict[str, Any] = {"render": False, "interactive": True}
        self.model = gr.Dropdown(
            offer.names, value=offer.default.name, label="Model", elem_id="model", filterable=False, **later
        )
        self.preset = gr.Dropdown(
            preset_choices(offer.default),
            value=0,
            label="Preset",
            elem_id="preset",
            filterable=False,
            scale=3,
            min_width=200,
            **later,
        )
        self.source = gr.Number(setting.source, label="Source", elem_id="source", min_width=96, **later)
        self.destination = gr.Number(
            setting.destination, label="Destination", elem_id="destination", min_width=96, **later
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
            **later,
        )
        self.prompt = gr.Textbox(
            request.prompt, label="Prompt", lines=3, max_lines=5, elem_id="prompt", autoscroll=False, **later
        )
        self.length = gr.Number(
            request.max_new_tokens, label="Answer length", info=f"In tokens, up to {MAX_ANSWER_TOKENS:,}.", **later
        )
        self.temperature = gr.Number(
            request.temperature,
            step=0.1,
            label="Temperature",
            info="0 takes the likeliest word; 1 rolls the dice.",
            **later,
        )
        self.seed = gr.Number(request.seed, label="Seed", info="Both sides roll the same dice.", **later)
        self.beta = gr.Textbox(
            _beta_text(setting),
            label="Beta",
            info="How much of the shallow state is kept: a number, or convex.",
            max_lines=1,
            **later,
        )
        self.ramp = gr.Number(
            setting.ramp, label="Ramp", info="Tokens over which the strength grows from zero.", **later
        )
        self.prefill = gr.Radio(
            ["auto", "exact"],
            value=request.prefill,
            label="Prefill",
            info="Auto reads in parallel where that is safe.",
            **later,
        )
        self.bos = gr.Checkbox(
            request.bos,
            label="Begin with the start-of-text token (BOS)",
            info="Leaving it out makes Gemma far worse, and so inflates gains.",
            **later,
        )
        self.time_exact = gr.Checkbox(request.time_exact, label="Also time the exact prefill", **later)

        self.of_setting = [self.source, self.destination, self.alpha, self.beta, self.ramp]
        self.showing_outputs = [*self.of_setting, self.picker.method]
        self.of_measuring = [self.model, *self.of_setting, *self.picker.inputs, self.prefill, self.bos]
        self.of_request = [*self.of_measuring, self.prompt, self.length, self.temperature, self.seed, self.time_exact]

    def card(self, values: Values) -> Card:
        return self.offer.card(values[self.model])

    def setting(self, values: Values) -> Recirculation | TrainedMixer:
        return self.picker.chosen(values) or self.fixed(values)

    def fixed(self, values: Values) -> Recirculation:
        source, destination = (
            _whole("source layer", values[self.source]),
            _whole("destination layer", values[self.destination]),
        )
        setting = self.strength(values, source, destination)
        check_layers(setting, self.card(values).layers)
        return setting

    def strength(self, values: Values, source: int = 1, destination: int = 0) -> Recirculation:
        """The setting at some other pair, whatever the layer boxes hold."""
        beta, ramp = parse_beta(str(values[self.beta])), _whole("ramp", values[self.ramp])
        return Recirculation(source, destination, values[self.alpha], beta, ramp)

    def request(self, values: Values) -> Request:
        return Request(
            prompt=values[self.prompt] or "",
            setting=self.setting(values),
            max_new_tokens=_whole("answer length", values[self.length]),
            temperature=real_number("temperature", values[self.temperature], 0, MAX_TEMPERATURE),
            seed=_whole("seed", values[self.seed]),
            prefill=values[self.prefill],
            bos=bool(values[self.bos]),
            time_exact=bool(values[self.time_exact]),
        )

    def showing_setting(self, setting: Recirculation) -> Values:
        shown = (setting.source, setting.destination, setting.alpha, _beta_text(setting), setting.ramp)
        return dict(zip(self.of_setting, shown, strict=True)) | {self.picker.method: FIXED}

    def showing_request(self, visit: Visit, request: Request) -> Values:
        setting = request.setting
        shown = (
            self.showing_setting(setting) if isinstance(setting, Recirculation) else self.picker.showing(visit, setting)
        )
        return shown | {
            self.prompt: request.prompt,
            self.length: request.max_new_tokens,
            self.temperature: request.temperature,
            self.seed: request.seed,
            self.prefill: request.prefill,
            self.bos: request.bos,
            self.time_exact: request.time_exact,
        }


def preset_choices(card: Card) -> list[tuple[str, int]]:
    return [(named.label, index) for index, named in enumerate(card.settings)] + [("Your own setting", OWN_SETTING)]


def _beta_text(setting: Recirculation) -> str:
    return str(setting.beta).removesuffix(".0")


def _whole(name: str, value: object) -> int:
    if value is None:
        raise InputError(f"The {name} is empty or not a number.")
    return whole_number(name, int(value) if isinstance(value, float) and value.is_integer() else value, 0)
