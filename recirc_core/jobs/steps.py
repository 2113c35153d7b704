"""Long computations are generators, so that a caller can show progress, take turns or stop at any yield."""

from collections.abc import Callable, Generator
from contextlib import closing
from typing import TypeVar

Result = TypeVar("Result")
Report = TypeVar("Report")
Relayed = TypeVar("Relayed")

# Each yield is the work finished since the last one: tokens times the blocks that they have passed for good.
Steps = Generator[int, None, Result]


def finish(steps: Generator[Report, None, Result]) -> Result:
    while True:
        try:
            next(steps)
        except StopIteration as done:
            result: Result = done.value
            return result


def relay(
    steps: Generator[Report, None, Result], change: Callable[[Report], Relayed]
) -> Generator[Relayed, None, Result]:
    """The same steps and result, with each report changed."""
    with closing(steps):
        while True:
            try:
                report = next(steps)
            except StopIteration as done:
                result: Result = done.value
                return result
            yield change(report)


def uncounted(steps: Steps[Result]) -> Steps[Result]:
    """For work that may be done again, and so is no progress yet."""
    return relay(steps, lambda _: 0)
