"""What the page's scripts can ask of the server. Each public method is a route."""

from typing import Annotated, Any

from pydantic import Field, JsonValue, NonNegativeInt

from recirc_core.errors import InputError
from recirc_core.experiments.examples import examples
from recirc_core.experiments.inside.lens import LensCell
from recirc_core.serving.catalog import fits_model
from recirc_core.serving.service import Service
from recirc_core.settings import check_layers
from recirc_core.storage import MixerCard
from recirc_core.storage.history import Entry, History
from recirc_core.storage.links import fields_of, from_link
from recirc_core.storage.mixers import MAX_MIXER_BYTES
from recirc_core.storage.schemas import Token
from recirc_core.ui.actions.choices import Choices
from recirc_core.ui.actions.plan import Visitor
from recirc_core.ui.actions.runner import ACTIONS, BULKY, Runner
from recirc_core.ui.actions.status import Status
from recirc_core.ui.actions.texts import OWN, PROMPTS
from recirc_core.ui.components.form import Form
from recirc_core.ui.results import drawing, entries, views
from recirc_core.ui.results.kinds import KINDS
from recirc_core.ui.server.uploads import is_upload, uploaded
from recirc_core.ui.values import values_of_request, values_of_setting, values_of_view

Controls = dict[str, JsonValue]


class Calls:
    def __init__(self, service: Service, form: Form, runner: Runner) -> None:
        self._service, self._catalog, self._form, self._runner = service, service.catalog, form, runner

    def hello(self, login: str) -> dict[str, Any]:
        actions = {
            kind: {
                "title": each.title,
                "bulky": each.bulky,
                "keepsPartial": kind in KINDS and KINDS[kind].keeps_partial,
            }
            for kind, each in ACTIONS.items()
        }
        return {
            "login": login,
            "actions": actions,
            "bulky": BULKY,
            "largestUpload": MAX_MIXER_BYTES,
            "models": self._catalog.names,
        } | self._form.describe()

    def link(self, address: str) -> tuple[str, Controls]:
        """The kind of job that it is for, and its controls."""
        try:
            if (link := from_link(address, self._catalog.mixer)) is None:
                raise InputError("It has no version.")
            check_layers(link[1].setting.source, self._catalog.info(link[0]).layers)
            if "view" in (fields := fields_of(address)):
                return fields["view"], values_of_view(*link, fields)
        except InputError as error:
            raise InputError(f"The link was not opened. {error}") from error
        return "compare", values_of_request(*link) | {"time_exact": link[1].time_exact}

    def model(self, name: str, opening: bool) -> dict[str, Any]:
        """What a visitor who chooses it begins with. One who only opens the page unloads nobody else's for it."""
        info = self._catalog.info(name)
        (self._service.pool.preload if opening else self._service.pool.request)(name)
        prompts = [example.prompt(info.chats) for example in examples()]
        return {"setting": values_of_setting(info.settings[0].setting) | {"mixer": None}, "prompts": prompts}

    def status(self, controls: Controls, mixers: list[tuple[str, MixerCard]], known: list[str]) -> dict[str, Any]:
        """`known` has the ids of the stored entries that the page has already."""
        status = Status(self._service, self._form.menus, controls, mixers)
        info = status.info()
        # The state comes first, so that the last look at what is stored is taken after the work has ended.
        changing, loading = self._service.has_more_to_show(info.name), self._service.state(info.name).phase == "loading"
        stored = {
            kind: {"id": entry.id} | ({} if entry.id in known else drawing.drawn(self._catalog, entry))
            for kind, entry in entries.stored_entries(info).items()
        }
        return {
            "changing": changing,
            "loading": loading,
            "stored": stored,
            "slots": status.slots(),
            "updates": status.updates(),
        }

    def preview(self, name: str, controls: Controls) -> str:
        return (OWN if name == OWN.name else PROMPTS).preview(Choices(self._service, self._form.menus, controls))

    def holds(self, path: str) -> bool:
        return is_upload(path)

    def fits(self, mixer: MixerCard, model: str) -> bool:
        return fits_model(mixer, self._catalog.info(model).name)

    def jobs(self, login: str, visitor: Visitor, seen: dict[str, int]) -> dict[str, Any]:
        """How each job stands, given the revision of its result that the page has. An unknown one is left out."""
        found = {name: self._runner.table.find((login, visitor), name) for name in seen}
        return {name: self._runner.report(job, seen[name]) for name, job in found.items() if job}

    def stop(self, login: str, visitor: Visitor, name: str) -> None:
        """For a job that has ended, this says that its result is safe with the page."""
        self._runner.table.stop((login, visitor), name)

    def draw(self, entry: Entry) -> str:
        return drawing.draw(self._catalog, entry)

    def token(self, tokens: list[Token], index: NonNegativeInt) -> str:
        """One of these tokens, which are the ones around it."""
        return drawing.token_details(tokens, index)

    def cell(self, cell: LensCell, layer: int, piece: str) -> str:
        return views.render("inside.cell", cell, layer, piece)

    def part(self, entry: Entry, index: int) -> Entry:
        return entries.part_of(entry, index)

    def download(self, entries: Annotated[list[Entry], Field(min_length=1)], what: str) -> tuple[str, str]:
        return drawing.download(self._catalog, entries, what)

    def read(self, path: str) -> History:
        return entries.history_in(uploaded(path))
