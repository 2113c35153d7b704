"""Tours that are measured ahead and stored, so that they open at once.

A tour is the page's guided introduction to one model at one setting.
"""

from functools import cache

from recirc_core.paths import bundled
from recirc_core.results.inside import Tour
from recirc_core.results.provenance import Provenance
from recirc_core.storage.files import read_record
from recirc_core.storage.prepared import current_records, save_prepared
from recirc_core.storage.presets import TOURS, file_name


def save_tour(tour: Tour) -> None:
    save_prepared(TOURS, tour)


def stored_tour(model: str, setting: object, running: Provenance | None) -> Tour | None:
    """Return a tour that was made for this model and setting and is not out of date, or None."""
    tours = current_records(TOURS, Tour, model, running)
    return next((tour for tour in tours if tour.setting == setting), None)


@cache
def shipped_tour(model: str) -> Tour:
    """Return the one that comes with the package, which it has only for the fallback model."""
    return read_record(bundled("presets") / TOURS / file_name(model), Tour)
