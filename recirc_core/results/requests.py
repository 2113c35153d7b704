"""A prompt, with the setting and options under which the plain and recirculated model answer it."""

from typing import Self

from pydantic import Field, field_validator, model_validator

from recirc_core.results.answers import Answer
from recirc_core.results.messages import Message
from recirc_core.results.record import Record
from recirc_core.results.stored_settings import AnySetting, version_for
from recirc_core.sampling import GREEDY, MAX_SEED, Sampling
from recirc_core.settings import MAX_TEMPERATURE, Prefill
from recirc_core.strings import clean

DEFAULT_ANSWER_TOKENS = 48
# The page's comparisons are longer, so that they hold a whole sentence or two.
PAGE_ANSWER_TOKENS = 72
MAX_ANSWER_TOKENS = 1024
MAX_PROMPT_CHARACTERS = 120_000
MAX_PENALTY = 10
# Version 1 of the stored formats does not have these fields.
OPTIONS_OF_VERSION_2 = {"top_p", "repetition_penalty", "system", "messages", "answer_start"}


class Query(Record):
    """A prompt, and all that decides its answer apart from the model and the setting."""

    prompt: str
    max_new_tokens: int = Field(
        default=DEFAULT_ANSWER_TOKENS, ge=1, le=MAX_ANSWER_TOKENS, title="answer length"
    )
    temperature: float = Field(default=GREEDY.temperature, ge=0, le=MAX_TEMPERATURE)
    seed: int = Field(default=GREEDY.seed, ge=0, le=MAX_SEED)
    bos: bool = True
    top_p: float = Field(default=GREEDY.top_p, gt=0, le=1, title="top-p")
    repetition_penalty: float = Field(default=GREEDY.repetition_penalty, gt=0, le=MAX_PENALTY)
    system: str = ""
    # The turns between the system prompt and the prompt.
    messages: tuple[Message, ...] = ()
    # Both sides are given this as the start of their answer, and go on from it.
    answer_start: str = ""

    @field_validator("prompt", "system", "answer_start")
    @classmethod
    def _clean_text(cls, text: str) -> str:
        return clean(text)

    @model_validator(mode="after")
    def _check_prompt(self) -> Self:
        if not self.prompt.strip():
            raise ValueError("The prompt is empty. Type something first.")
        if self.characters > MAX_PROMPT_CHARACTERS:
            raise ValueError(
                f"The prompt is too long: {self.characters:,} characters, "
                f"and the limit is {MAX_PROMPT_CHARACTERS:,}."
            )
        return self

    @property
    def sampling(self) -> Sampling:
        """The sampling options as one record. The stored formats hold them as separate fields."""
        return Sampling(
            temperature=self.temperature,
            seed=self.seed,
            top_p=self.top_p,
            repetition_penalty=self.repetition_penalty,
        )

    @property
    def earlier(self) -> list[tuple[str, str]]:
        """The role and text of all that comes before the prompt, from any system prompt on."""
        turns: list[tuple[str, str]] = []
        if self.system.strip():
            turns.append(("system", self.system))
        turns += [(message.role, message.content) for message in self.messages]
        return turns

    @property
    def characters(self) -> int:
        """The length of all the text that the model is given."""
        before_prompt = sum(len(text) for _, text in self.earlier)
        return before_prompt + len(self.prompt) + len(self.answer_start)

    @property
    def newer_options(self) -> dict[str, object]:
        """The options that version 1 of the stored formats lacks, unless at their defaults."""
        return self.model_dump(include=OPTIONS_OF_VERSION_2, exclude_defaults=True)

    def cuts_off(self, answer: Answer) -> bool:
        """Say whether the answer reached this request's limit on length."""
        return len(answer.ids) >= self.max_new_tokens


class Request(Query):
    """All that decides the two answers, apart from the model."""

    setting: AnySetting
    prefill: Prefill = "auto"
    # Whether to time the exact prefill as well.
    time_exact: bool = False

    @property
    def version(self) -> int:
        """The oldest version of the stored formats that can hold this request."""
        return 2 if self.newer_options else version_for(self.setting)
