"""Maps of one prompt on the tiny models."""

from recirc_core.experiments.answer_maps.mapping import map_loops
from recirc_core.experiments.answer_maps.posing import Asking
from recirc_core.experiments.context import Context
from recirc_core.jobs import finish
from recirc_core.models.loading import load
from recirc_core.results.answer_maps import Contrast
from recirc_core.results.requests import Query
from recirc_core.settings import Strength
from recirc_core.storage.cache import MemoryCache

# This is twice the tiny models' sliding window, and each of the answers has several tokens.
PROMPT = "The keeper of the light saw a boat"
CONTRAST = Contrast(toward="Oslo", against="Lima")
STRONG = Strength(0.6)


def asking(contrast=CONTRAST, **options):
    return Asking(Query(**{"prompt": PROMPT, "max_new_tokens": 5} | options), contrast)


def fresh_context(folder):
    return Context(load(folder, "cpu"), MemoryCache())


def mapped(context, question=None, strength=STRONG, **options):
    return finish(map_loops(context, question or asking(), strength, **options))


def cell_at(found, source, destination):
    pair = (source, destination)
    return next(cell for cell in found.cells if (cell.source, cell.destination) == pair)
