"""A model's showcases, which are sought ahead and stored, so that the page can offer them."""

from functools import cache

from recirc_core.paths import bundled, home
from recirc_core.results.provenance import Provenance
from recirc_core.results.showcases import Showcases
from recirc_core.storage.files import check_writable, read_record
from recirc_core.storage.prepared import current_records, save_prepared
from recirc_core.storage.presets import PREPARED, SHOWCASES, file_name


def check_can_save() -> None:
    """Refuse a search whose showcases could not be saved, before its model loads."""
    check_writable(home() / PREPARED / SHOWCASES)


def save_showcases(showcases: Showcases) -> None:
    save_prepared(SHOWCASES, showcases)


def stored_showcases(model: str, running: Provenance | None) -> Showcases | None:
    return next(current_records(SHOWCASES, Showcases, model, running), None)


@cache
def shipped_showcases(model: str) -> Showcases:
    """Return those that come with the package, which it has only for the fallback model."""
    return read_record(bundled("presets") / SHOWCASES / file_name(model), Showcases)
