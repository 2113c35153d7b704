"""Fixed or adaptive, and which mixer. A visitor sees the owner's mixers and their own, never another visitor's."""

from pathlib import Path
from typing import Any

import gradio as gr

from recirc_core.adaptive.storage import largest_mixer_bytes, unzip_mixer
from recirc_core.errors import InputError
from recirc_core.models.trained import TrainedMixer
from recirc_core.records import MixerCard
from recirc_core.serving.mixers import suits
from recirc_core.serving.offer import Card
from recirc_core.serving.service import Service
from recirc_core.ui import views
from recirc_core.ui.visit import Visit
from recirc_core.ui.widgets import INSTANT, Values

FIXED, ADAPTIVE = "Fixed", "Adaptive"
MIXERS_KEPT = 4


class MixerPicker:
    def __init__(self, service: Service, visit: gr.State) -> None:
        self.offer, self.aside, self.visit = service.offer, service.aside, visit
        later: dict[str, Any] = {"render": False, "interactive": True}
        self.method = gr.Radio([FIXED, ADAPTIVE], value=FIXED, label="Mixing", elem_id="method", min_width=215, **later)
        listed = self._listing(Visit(self.offer.default.name))
        self.mixer = gr.Dropdown(**listed, label="Trained mixer", elem_id="mixer", filterable=False, scale=4, **later)
        self.upload = gr.UploadButton("Open a mixer", size="md", min_width=120, elem_id="open-mixer", **later)
        self.inputs = [self.method, self.mixer]

    def wire(self, status: gr.HTML) -> None:
        def open_mixer(visit: Visit, path: str) -> Values:
            try:
                most_bytes = largest_mixer_bytes(self.offer.card(visit.model).width)
                return self.adding(visit, self.aside(lambda: unzip_mixer(Path(path), most_bytes))) | {status: ""}
            except InputError as error:
                return {status: views.problem(str(error))}

        self.upload.upload(open_mixer, [self.visit, self.upload], [*self.inputs, status], **INSTANT)

    def chosen(self, values: Values) -> TrainedMixer | None:
        """None for fixed recirculation."""
        if values[self.method] != ADAPTIVE:
            return None
        if not values[self.mixer]:
            raise InputError("There is no mixer for this model yet. Train one, open a saved one, or choose Fixed.")
        return self.find(values[self.visit], values[self.mixer])

    def find(self, visit: Visit, digest: str) -> TrainedMixer:
        for mixer in self._available(visit):
            if mixer.digest == digest:
                return mixer
        raise InputError("That mixer is not here. If it is yours, choose Adaptive and open its zip file.")

    def adding(self, visit: Visit, mixer: TrainedMixer) -> Values:
        if not suits(mixer, visit.model) or mixer.width != self.offer.card(visit.model).width:
            raise InputError(f"This mixer was trained for {mixer.base.model}, and the page is on {visit.model}.")
        visit.mixers = [mixer, *(kept for kept in visit.mixers if kept.digest != mixer.digest)][:MIXERS_KEPT]
        return self.showing(visit, mixer)

    def showing(self, visit: Visit, mixer: MixerCard | None) -> Values:
        listing = self._listing(visit)
        if mixer:
            listing["value"] = self.find(visit, mixer.digest).digest
        return {self.method: ADAPTIVE if mixer else FIXED, self.mixer: gr.update(**listing)}

    def _available(self, visit: Visit) -> list[TrainedMixer]:
        card: Card = self.offer.card(visit.model)
        own = [mixer for mixer in visit.mixers if suits(mixer, card.name)]
        return list({mixer.digest: mixer for mixer in [*card.mixers, *own]}.values())

    def _listing(self, visit: Visit) -> dict[str, Any]:
        choices = [(_label(mixer), mixer.digest) for mixer in self._available(visit)]
        return {"choices": choices, "value": choices[0][1] if choices else None}


def _label(mixer: MixerCard) -> str:
    return f"{mixer.source}→{mixer.destination}, {mixer.steps} steps on {mixer.data.name} ({mixer.digest[:4]})"
