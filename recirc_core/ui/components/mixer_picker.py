"""Fixed or adaptive, and which mixer. A visitor sees the owner's mixers and their own, never another visitor's."""

from pathlib import Path
from typing import Any

import gradio as gr

from recirc_core.errors import InputError
from recirc_core.serving.catalog import fits_model
from recirc_core.serving.service import Service
from recirc_core.storage import MixerCard, TrainedMixer
from recirc_core.storage.mixers import largest_mixer_bytes, unzip_mixer
from recirc_core.ui.components import views
from recirc_core.ui.components.session import Session
from recirc_core.ui.components.widgets import INSTANT, LATER, Values, menu

FIXED, ADAPTIVE = "Fixed", "Adaptive"
MIXERS_KEPT = 4


class MixerPicker:
    def __init__(self, service: Service, session: gr.State) -> None:
        self.catalog, self.run_between_turns, self.session = service.catalog, service.run_between_turns, session
        self.method = gr.Radio([FIXED, ADAPTIVE], value=FIXED, label="Mixing", elem_id="method", min_width=215, **LATER)
        listed = self._listing(Session(self.catalog.default.name))
        self.mixer = menu(**listed, label="Trained mixer", elem_id="mixer", scale=4, **LATER)
        self.upload = gr.UploadButton("Open a mixer", size="md", min_width=120, elem_id="open-mixer", **LATER)
        self.inputs = [self.method, self.mixer]

    def wire(self, status: gr.HTML) -> None:
        def open_mixer(session: Session, path: str) -> Values:
            try:
                most_bytes = largest_mixer_bytes(self.catalog.info(session.model).width)
                mixer = self.run_between_turns(lambda: unzip_mixer(Path(path), most_bytes))
                return self.adding(session, mixer) | {status: ""}
            except InputError as error:
                return {status: views.problem(str(error))}

        self.upload.upload(open_mixer, [self.session, self.upload], [*self.inputs, status], **INSTANT)

    def chosen(self, values: Values) -> TrainedMixer | None:
        """None for fixed recirculation."""
        if values[self.method] != ADAPTIVE:
            return None
        if not values[self.mixer]:
            raise InputError("There is no mixer for this model yet. Train one, open a saved one, or choose Fixed.")
        return self.find(values[self.session], values[self.mixer])

    def find(self, session: Session, digest: str) -> TrainedMixer:
        for mixer in self._available(session):
            if mixer.digest == digest:
                return mixer
        raise InputError("That mixer is not here. If it is yours, choose Adaptive and open its zip file.")

    def adding(self, session: Session, mixer: TrainedMixer) -> Values:
        if not fits_model(mixer, session.model) or mixer.width != self.catalog.info(session.model).width:
            raise InputError(f"This mixer was trained for {mixer.base.model}, and the page is on {session.model}.")
        session.mixers = [mixer, *(kept for kept in session.mixers if kept.digest != mixer.digest)][:MIXERS_KEPT]
        return self.showing(session, mixer)

    def showing(self, session: Session, mixer: MixerCard | None) -> Values:
        listing = self._listing(session)
        if mixer:
            listing["value"] = self.find(session, mixer.digest).digest
        return {self.method: ADAPTIVE if mixer else FIXED, self.mixer: gr.update(**listing)}

    def _available(self, session: Session) -> list[TrainedMixer]:
        info = self.catalog.info(session.model)
        own = [mixer for mixer in session.mixers if fits_model(mixer, info.name)]
        return list({mixer.digest: mixer for mixer in [*info.mixers, *own]}.values())

    def _listing(self, session: Session) -> dict[str, Any]:
        choices = [(_label(mixer), mixer.digest) for mixer in self._available(session)]
        return {"choices": choices, "value": choices[0][1] if choices else None}


def _label(mixer: MixerCard) -> str:
    return f"{mixer.source}→{mixer.destination}, {mixer.steps} steps on {mixer.data.name} ({mixer.digest[:4]})"
