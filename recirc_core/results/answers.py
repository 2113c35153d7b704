"""What the two sides, the plain model and the recirculated one, wrote and how long they took."""

from pydantic import Field, NonNegativeFloat, NonNegativeInt

from recirc_core.results.record import Record

# A repeat of fewer tokens in a row can be a name, or the form of a list.
_SHORTEST_REPEAT = 12


class SharedSteps(Record):
    """The steps in which a side wrote together with other jobs, on a busy server."""

    tokens: NonNegativeInt
    other_jobs: NonNegativeInt  # the most in any one step
    tokens_per_second: NonNegativeFloat  # of this one answer, at the median of those steps


class Timing(Record):
    """How long one side took to read the prompt and to write its answer."""

    prefill_seconds: NonNegativeFloat
    first_token_seconds: NonNegativeFloat
    # The median speed of decoding alone. It is None if the first token was the last, or if the
    # server was so busy that no token was written alone.
    tokens_per_second: NonNegativeFloat | None
    # A parallel prefill reads the prompt in chunks, and each in rounds until it settles. These are
    # each chunk's rounds. An exact prefill has none.
    rounds: list[int]
    # How many tokens the speed is the median of.
    timed_tokens: NonNegativeInt | None = None
    # How many of the prompt's tokens were read: fewer than all if its start had been read before.
    read_tokens: NonNegativeInt | None = None
    # A stored run has this only if it shared a step.
    shared: SharedSteps | None = Field(None, exclude_if=lambda steps: steps is None)


class Answer(Record):
    """What one side wrote."""

    # The token ids, with the stop token if one came.
    ids: list[int]
    # The text of each token.
    pieces: list[str]
    # An answer that is still being written has no timing.
    timing: Timing | None = None

    @property
    def text(self) -> str:
        return "".join(self.pieces)

    @property
    def repeats_itself(self) -> bool:
        """Whether a long run of tokens comes twice, word for word."""
        starts = range(len(self.ids) - _SHORTEST_REPEAT + 1)
        runs = [tuple(self.ids[start : start + _SHORTEST_REPEAT]) for start in starts]
        return len(set(runs)) < len(runs)


class Answers(Record):
    """Both sides' answers to one prompt. Iterating gives each side's name with its answer."""

    plain: Answer
    recirculated: Answer

    @property
    def parting(self) -> int | None:
        """The index of the first token on which the answers differ, or None if there is none."""
        pairs = zip(self.plain.ids, self.recirculated.ids, strict=False)
        for index, (plain_id, recirculated_id) in enumerate(pairs):
            if plain_id != recirculated_id:
                return index
        return None
