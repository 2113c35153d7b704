"""Declaring an experiment. Its command, page entries, exports and ZeroGPU call follow from that.

An experiment is a function that takes a `Context` and its options, and returns a job.

- Its docstring is the command's help.
- Options before `*` are the command's arguments, and the rest are its flags.
- An option's help is the text in its `Annotated`. `Annotated[T, None]` gives an option no flag.
- Options of these types are filled in from several flags, or from the page's controls:
  `Intervention`, `Strength`, `Sampling`, `Dataset`, `Sequence[Dataset]` and `TextFile`.

docs/examples/winners.py is a whole example.
"""

import importlib
import inspect
import pkgutil
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, NamedTuple, get_args, get_origin, get_type_hints

import pandas as pd
from pydantic import TypeAdapter

from recirc_core.jobs import Job
from recirc_core.present.summary import Summary
from recirc_core.present.tables import to_csv
from recirc_core.results.record import Record


class PageEntry(NamedTuple):
    """An entry in the Lab, the page's list of experiments. Its `options` keep the run small."""

    title: str
    about: str
    command: str  # The command that runs the experiment at full size.
    options: Mapping[str, object] = {}
    plain_title: str = ""  # The list shows this, if the title is a term of art.


@dataclass(frozen=True)
class Experiment:
    """An experiment's function, with the ways to show and export its result."""

    name: str
    function: Callable[..., Job[Any]]
    summary: Callable[[Any], Summary]
    pages: Sequence[PageEntry] = ()
    # If this is given, the CSV holds its table in place of the summary's tables.
    table: Callable[[Any], pd.DataFrame] | None = None
    to_json: Callable[[Any], object] = Record.model_dump
    # These modules are slow to import, so a server imports them before the job takes its turn.
    imports: Sequence[str] = ()

    @property
    def options(self) -> list[inspect.Parameter]:
        """The function's parameters after its context."""
        _context, *options = inspect.signature(self.function).parameters.values()
        return options

    def parse(self, stored: Mapping[str, object]) -> Any:
        """Make a result from its JSON, as the type that the function's job returns."""
        job_type = get_type_hints(self.function)["return"]
        result_type = get_args(job_type)[-1]
        return TypeAdapter(result_type).validate_python(stored)

    def to_csv(self, result: Any) -> str:
        """Write a result as CSV. The summary's tables are joined, with a column that names each."""
        if self.table:
            return to_csv(self.table(result))
        tables = self.summary(result).tables
        captioned = [table.assign(Table=caption) for caption, table in tables.items()]
        return to_csv(pd.concat(captioned) if captioned else pd.DataFrame())

    def import_modules(self) -> None:
        """Make the slow imports now."""
        for module in self.imports:
            with suppress(ImportError):  # The job itself will say what to install.
                importlib.import_module(module)


REGISTRY: dict[str, Experiment] = {}


def declare(
    name: str, function: Callable[..., Job[Any]], summary: Callable[[Any], Summary], **details: Any
) -> None:
    """Offer `function` as the command `name`. The `details` are further fields of `Experiment`."""
    REGISTRY[name] = Experiment(name, function, summary, **details)


def all_experiments() -> list[Experiment]:
    """Import every file in this folder, and return what they declare in order of name."""
    for module in pkgutil.iter_modules([str(Path(__file__).parent)]):
        importlib.import_module(f"{__package__}.{module.name}")
    return [REGISTRY[name] for name in sorted(REGISTRY)]


def type_and_help(option: inspect.Parameter) -> tuple[Any, str | None]:
    """Return an option's type and its help, which is None if the option has no flag."""
    if get_origin(option.annotation) is not Annotated:
        return option.annotation, ""
    option_type, help_text = get_args(option.annotation)
    return option_type, help_text
