"""One model's answers to some prompts, as the OpenAI protocol asks for them."""

from dataclasses import dataclass
from typing import Literal, NamedTuple

from recirc_core.results.requests import Query
from recirc_core.sampling import Sampling
from recirc_core.settings import Prefill, Setting

# A text or its ids are continued as they stand. A `Query` is laid out by the chat template.
CompletionPrompt = str | tuple[int, ...] | Query
# A token of ids is taken to hold about this many characters, to judge a job's size.
_CHARACTERS_IN_A_TOKEN = 3


@dataclass(frozen=True, kw_only=True)
class CompletionRequest:
    prompts: tuple[CompletionPrompt, ...]
    setting: Setting | None
    prefill: Prefill
    sampling: Sampling
    answers_each: int
    max_new_tokens: int
    # Whether an answer may be cut shorter than that, to fit the model's context.
    may_shorten: bool
    # An answer ends before any of these texts.
    stops: tuple[str, ...]
    # Whether each answer begins with its prompt.
    echo: bool
    # How many of the likeliest tokens to give in each place. None gives no probabilities at all.
    likeliest: int | None

    @property
    def characters(self) -> int:
        """About how much text the prompts hold."""
        return sum(map(_characters_in, self.prompts))

    @property
    def most_tokens(self) -> int:
        """The most that all its answers together can have."""
        return len(self.prompts) * self.answers_each * self.max_new_tokens


def _characters_in(prompt: CompletionPrompt) -> int:
    if isinstance(prompt, Query):
        return prompt.characters
    return len(prompt) if isinstance(prompt, str) else _CHARACTERS_IN_A_TOKEN * len(prompt)


class Candidate(NamedTuple):
    """A token by itself, with the model's log-probability for it, before any temperature."""

    name: str
    raw: bytes
    log_probability: float


class WrittenToken(NamedTuple):
    """A token within an answer. The first of a prompt has no probabilities."""

    # What it adds to the answer. That is nothing for a stop token, or within a character.
    text: str
    is_stop: bool
    itself: Candidate | None = None
    likeliest: tuple[Candidate, ...] = ()


class Completion(NamedTuple):
    """An answer, as far as it is certain. Its text and tokens only ever grow."""

    text: str
    tokens: tuple[WrittenToken, ...]
    ending: Literal["stop", "length"] | None


class Completions(NamedTuple):
    """All answers that have begun, by prompt, and the tokens that were read and written."""

    answers: tuple[Completion, ...]
    prompt_tokens: int
    written_tokens: int
