"""What a result was measured with, and on which text."""

from pydantic import NonNegativeInt

from recirc_core.results.record import Record


class Provenance(Record):
    """The model, the hardware and the day that gave a result."""

    model: str
    revision: str
    dtype: str
    device: str
    # The engine's version, which rises with any change that alters a loss beyond rounding.
    engine: int
    # The day in UTC, as YYYY-MM-DD.
    date: str

    @property
    def is_of_a_folder(self) -> bool:
        """Whether the model, or its adapter, came from a folder and not from the Hub."""
        return "folder-" in self.revision


class TextUse(Record):
    """How much of a text the model read. It reads a text in windows, each by itself."""

    name: str
    # How many tokens the model read, BOS included.
    tokens: NonNegativeInt
    windows: NonNegativeInt
    # The tokens in the longest window.
    window: NonNegativeInt
    # The share of the text's characters that was read, from 0 to 1.
    share: float
    # Whether each window began with the start-of-text token.
    bos: bool
