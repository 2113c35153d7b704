"""What is measured ahead for a model and kept in a file of its own, as its tour and showcases are.

Each kind has its own `folder`: among the shipped presets, and among those that a server prepared.
"""

import logging
from collections.abc import Iterator
from typing import TypeVar

from recirc_core.errors import InputError
from recirc_core.paths import bundled, home
from recirc_core.results.inside import Tour
from recirc_core.results.provenance import Provenance
from recirc_core.results.showcases import Showcases
from recirc_core.storage.files import read_record, write_atomically
from recirc_core.storage.presets import PREPARED, file_name, is_current

Prepared = TypeVar("Prepared", Tour, Showcases)
_log = logging.getLogger(__name__)


def save_prepared(folder: str, record: Prepared) -> None:
    """Write a record over any earlier one of its kind and model."""
    path = home() / PREPARED / folder / file_name(record.provenance.model)
    write_atomically(path, record.model_dump_json() + "\n")


def current_records(
    folder: str, kind: type[Prepared], model: str, running: Provenance | None
) -> Iterator[Prepared]:
    """Yield a model's records of this kind that are whole and not out of date.

    One that this server prepared comes first, then one that `recirc deploy` copied here, and then
    the one that ships. `running` describes the model once it is loaded.
    """
    shipped = bundled("presets")
    for parent in (home() / PREPARED, shipped / PREPARED, shipped):
        path = parent / folder / file_name(model)
        if not path.exists():
            continue
        try:
            record = read_record(path, kind)
        except InputError as error:
            _log.warning("Leaving out one of the %s: %s", folder, error)
            continue
        is_prepared = parent.name == PREPARED
        if is_current(model, path, record.provenance, running=running, is_prepared=is_prepared):
            yield record
