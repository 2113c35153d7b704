"""The tour's measurements for one model and setting, and where they are stored so that it opens at once."""

import logging
from typing import Literal

from recirc_core.data import HELD_OUT_PASSAGES, Cutter, TextUse
from recirc_core.engine import Intervention
from recirc_core.errors import InputError
from recirc_core.experiments import Context, Measured, evaluate
from recirc_core.experiments.inside.meter import SenseReading, sense_meter
from recirc_core.experiments.inside.ripple import Ripple, ripple
from recirc_core.experiments.inside.words import bundled_words
from recirc_core.jobs import Job, stage
from recirc_core.paths import bundled, home
from recirc_core.stats import Change
from recirc_core.storage import Provenance, read_record, write_atomically
from recirc_core.storage.presets import PREPARED, TOURS, file_name, is_current

SCORED_TOKENS = 4096


class Tour(Measured):
    format: Literal["recirc-tour"] = "recirc-tour"
    version: Literal[1] = 1
    layers: int
    meters: tuple[SenseReading, SenseReading]  # of one word, in each of its meanings
    ripple: Ripple
    scored: TextUse
    change: Change


def tour(context: Context, intervention: Intervention) -> Job[Tour]:
    one, other = (sense.example for sense in bundled_words()[0].senses)
    first = yield from stage(sense_meter(context, one, intervention), "1 of 3: the sense meter", 0, 0.2)
    second = yield from stage(sense_meter(context, other, intervention), "1 of 3: the sense meter", 0.2, 0.25)
    rippled = yield from stage(ripple(context, one, intervention), "2 of 3: the ripple", 0.25, 0.3)
    windows = Cutter(context.model, HELD_OUT_PASSAGES).from_start(SCORED_TOKENS, spread=True)
    paired = yield from stage(evaluate(context, windows, intervention), "3 of 3: the size of the effect", 0.3, 1)
    about = {"provenance": context.provenance(), "setting": intervention.setting, "layers": context.model.stack.depth}
    return Tour(**about, meters=(first, second), ripple=rippled, scored=windows.use, change=paired.change())


def save_tour(measured: Tour) -> None:
    write_atomically(
        home() / PREPARED / TOURS / file_name(measured.provenance.model), measured.model_dump_json() + "\n"
    )


def stored_tour(model: str, setting: object, running: Provenance | None) -> Tour | None:
    """One that was made for this setting, on this machine or before it was deployed or shipped."""
    for folder in (home() / PREPARED, bundled("presets") / PREPARED, bundled("presets")):
        if (path := folder / TOURS / file_name(model)).exists():
            try:
                found = read_record(path, Tour)
            except InputError as error:
                logging.getLogger(__name__).warning("Leaving out a tour: %s", error)
                continue
            if found.setting == setting and is_current(model, found.provenance, path, running, folder.name == PREPARED):
                return found
    return None
