"""What the page's general scripts can ask of the server. Each public method is a route.

A feature declares the calls of its own script. Every call is given all that it needs, so a
restart of the server loses nothing.
"""

from dataclasses import asdict
from typing import Annotated, Any

from pydantic import Field, JsonValue, NonNegativeInt
from pydantic.alias_generators import to_camel

from recirc_core.data.examples import examples
from recirc_core.errors import InputError
from recirc_core.present.control_values import (
    ANSWER_MAP,
    Values,
    values_of_request,
    values_of_view,
)
from recirc_core.results.history import Entry, History
from recirc_core.results.mixers import MixerCard
from recirc_core.results.scores import Token
from recirc_core.serving.catalog import fits_model
from recirc_core.serving.service import Service
from recirc_core.settings import check_layers
from recirc_core.storage.links import fields_of, from_link
from recirc_core.storage.mixers import MAX_MIXER_BYTES
from recirc_core.ui.components.form import Form
from recirc_core.ui.controls import ControlValues
from recirc_core.ui.feature import Feature, all_features, all_large_controls
from recirc_core.ui.features.compare import COMPARE
from recirc_core.ui.features.inside import TOUR
from recirc_core.ui.opening import opening_values, showcases_of, values_of_showcase
from recirc_core.ui.plan import Visitor
from recirc_core.ui.results import drawing
from recirc_core.ui.results.tokens import token_details
from recirc_core.ui.server import downloads
from recirc_core.ui.server.importing import history_in
from recirc_core.ui.server.runner import Runner
from recirc_core.ui.server.status import NamedMixer, page_status
from recirc_core.ui.uploads import is_upload, remove_upload, uploaded

JsonValues = dict[str, JsonValue]  # by the name of the control


class Calls:
    def __init__(self, service: Service, form: Form, runner: Runner) -> None:
        self._service = service
        self._catalog = service.catalog
        self._form = form
        self._runner = runner

    def hello(self, login: str) -> dict[str, Any]:
        """Describe the server, its features and the controls to a page that is opening."""
        features = {kind: self._describe(feature) for kind, feature in all_features().items()}
        return {
            "login": login,
            "features": features,
            "largeControls": all_large_controls(),
            "largestUpload": MAX_MIXER_BYTES,
            "models": self._catalog.names,
            "opening": opening_values(self._catalog.default),
            **self._form.describe(),
        }

    def _describe(self, feature: Feature) -> dict[str, Any]:
        traits = {to_camel(name): value for name, value in asdict(feature.traits).items()}
        return {
            "title": feature.title,
            "hasResult": feature.result is not None,
            "largeControls": feature.large_controls,
            "tabs": self._form.tabs_of_kind.get(feature.kind, {}),
            **traits,
        }

    def link(self, address: str) -> dict[str, Any]:
        """Return the controls' values that a link holds, with its tabs, and a notice to show."""
        try:
            kind, controls = self._read_link(address)
        except InputError as error:
            raise InputError(f"The link was not opened. {error}") from error
        controls |= self._form.tabs_of_kind[kind]
        if kind == TOUR.kind:
            return {"controls": controls, "notice": ""}
        # A comparison is followed by its map.
        pressed = COMPARE.kind if kind == ANSWER_MAP else kind
        button = self._form.buttons[f"start_{pressed}"].value
        notice = f"The link's model, setting and text are in place. To run it, press “{button}”."
        return {"controls": controls, "notice": notice}

    def _read_link(self, address: str) -> tuple[str, Values]:
        """Return the kind of job that a link is for, and its controls' values."""
        link = from_link(address, self._catalog.mixer)
        if link is None:
            raise InputError("It has no version.")
        model, request = link
        check_layers(request.setting.source, self._catalog.info(model).layers)
        fields = fields_of(address)
        if "view" in fields:
            return fields["view"], values_of_view(model, request, fields)
        return COMPARE.kind, values_of_request(model, request) | {"time_exact": request.time_exact}

    def model(self, name: str, opening: bool) -> dict[str, Any]:
        """Begin to load a model, and return the values that it opens with and its examples.

        If the visitor is only `opening` the page, the model loads only if that unloads no other.
        """
        info = self._catalog.info(name)
        if opening:
            self._service.pool.preload(name)
        else:
            self._service.pool.request(name)
        recorded = showcases_of(info).recorded
        return {
            "opening": opening_values(info),
            "showcases": {
                showcase.task: values_of_showcase(info, showcase) for showcase in recorded
            },
            "prompts": [example.prompt(info.chats) for example in examples()],
        }

    def status(
        self, controls: JsonValues, mixers: list[NamedMixer], known: list[str]
    ) -> dict[str, Any]:
        """Return `page_status`. `known` has the ids of the stored results that the page has."""
        cards = [card for _, card in mixers]
        values = ControlValues(self._service, self._form.menus, controls, mixer_cards=cards)
        return page_status(values, mixers, known)

    def preview(self, name: str, controls: JsonValues) -> str:
        values = ControlValues(self._service, self._form.menus, controls)
        return self._form.previews[name].draw(values)

    def holds(self, path: str) -> bool:
        """Say whether the server still has an upload."""
        return is_upload(path)

    def fits(self, mixer: MixerCard, model: str) -> bool:
        """Say whether a mixer was trained for this model."""
        return fits_model(mixer, self._catalog.info(model).name)

    def jobs(self, login: str, visitor: Visitor, seen: dict[str, int]) -> dict[str, Any]:
        """Report on the jobs in `seen`, which has the revision of each one's result on the page."""
        return self._runner.reports(login, visitor, seen)

    def stop(self, login: str, visitor: Visitor, name: str) -> None:
        """Stop a job. For one that has ended, this says that its result is safe with the page."""
        self._service.jobs.stop((login, visitor), name)

    def forget(self, login: str, visitor: Visitor, uploads: list[str]) -> None:
        """Delete a visitor's jobs, cached work and `uploads`, which only their browser can list."""
        self._service.forget_visitor((login, visitor))
        for path in uploads:
            remove_upload(path)

    def draw(self, entry: Entry) -> str:
        return drawing.draw(self._catalog, entry)

    def token(self, tokens: list[Token], index: NonNegativeInt) -> str:
        """Draw the details of the token at `index`. The others are those around it."""
        return token_details(tokens, index)

    def download(
        self, entries: Annotated[list[Entry], Field(min_length=1)], what: str
    ) -> tuple[str, str]:
        return downloads.download(self._catalog, entries, what)

    def read(self, path: str) -> History:
        """Read an upload as entries, and delete it, since it may be all of someone's work."""
        try:
            return history_in(uploaded(path))
        finally:
            remove_upload(path)
