"""The bodies of the protocol's two requests. An option that would be ignored is refused instead."""

import secrets
from typing import Annotated, Any, Literal

from pydantic import ConfigDict, Field, StrictInt, field_validator, model_validator

from recirc_core.api.openai.models import NamedModel
from recirc_core.errors import InputError
from recirc_core.models.tokenizer import NO_TEMPLATE
from recirc_core.results.completions import CompletionPrompt, CompletionRequest
from recirc_core.results.messages import Message, Question
from recirc_core.results.record import Record, validated
from recirc_core.results.requests import (
    MAX_ANSWER_TOKENS,
    MAX_PENALTY,
    MAX_PROMPT_CHARACTERS,
    Query,
)
from recirc_core.sampling import MAX_SEED, Sampling
from recirc_core.settings import MAX_TEMPERATURE, Prefill
from recirc_core.strings import clean

MAX_CHOICES = 128
MAX_LIKELIEST = 20
_MAX_STOPS = 16
_MAX_STOP_CHARACTERS = 200
_COMPLETION_TOKENS = 16  # This is the protocol's default.

# These change no answer.
_ONLY_LABELS = {
    "user",
    "metadata",
    "safety_identifier",
    "prompt_cache_key",
    "service_tier",
    "store",
}
# These are not supported, but many clients always send them with a value that does nothing.
_IDLE_VALUES: dict[str, tuple[object, ...]] = {
    "best_of": (1,),
    "frequency_penalty": (0,),
    "logit_bias": ({},),
    "modalities": (["text"],),
    "parallel_tool_calls": (True, False),
    "presence_penalty": (0,),
    "response_format": ({"type": "text"},),
    "suffix": ("",),
    "tool_choice": ("none", "auto"),
    "tools": ([],),
}

Text = Annotated[str, Field(max_length=MAX_PROMPT_CHARACTERS)]
Stop = Annotated[str, Field(max_length=_MAX_STOP_CHARACTERS)]


class StreamOptions(Record):
    include_usage: bool | None = None


class Body(Record):
    """What both requests have. `repetition_penalty` and `prefill` are our own additions."""

    model_config = ConfigDict(extra="forbid")

    model: str
    n: int = Field(default=1, ge=1, le=MAX_CHOICES)
    temperature: float = Field(default=1, ge=0, le=MAX_TEMPERATURE)
    top_p: float = Field(default=1, ge=0, le=1)
    seed: int = Field(default_factory=lambda: secrets.randbelow(MAX_SEED))
    stop: list[Stop] = Field(default=[], max_length=_MAX_STOPS)
    stream: bool = False
    stream_options: StreamOptions = StreamOptions()
    repetition_penalty: float = Field(default=1, gt=0, le=MAX_PENALTY)
    prefill: Prefill = "auto"

    @model_validator(mode="before")
    @classmethod
    def _drop_what_does_nothing(cls, body: Any) -> Any:
        if not isinstance(body, dict):
            return body
        return {
            name: value
            for name, value in body.items()
            if value is not None and name not in _ONLY_LABELS
            if value not in _IDLE_VALUES.get(name, ())
        }

    @field_validator("stop", mode="before")
    @classmethod
    def _one_stop_as_a_list(cls, stop: object) -> object:
        return [stop] if isinstance(stop, str) else stop

    def to_request(self, model: NamedModel) -> CompletionRequest:
        raise NotImplementedError

    def _request(
        self,
        model: NamedModel,
        prompts: list[CompletionPrompt],
        max_tokens: int | None,
        likeliest: int | None,
        echo: bool = False,
    ) -> CompletionRequest:
        choices = len(prompts) * self.n
        if choices > MAX_CHOICES:
            raise InputError(f"A request can ask for {MAX_CHOICES} answers, not {choices:,}.")
        seed = self.seed % (MAX_SEED + 1)
        wanted_tokens = MAX_ANSWER_TOKENS if max_tokens is None else max_tokens
        return CompletionRequest(
            prompts=tuple(prompts),
            setting=model.setting,
            prefill=self.prefill,
            sampling=Sampling(
                self.temperature, seed, self.top_p, self.repetition_penalty
            ).checked(),
            answers_each=self.n,
            max_new_tokens=min(wanted_tokens, MAX_ANSWER_TOKENS),
            may_shorten=max_tokens is None,
            stops=tuple(stop for stop in self.stop if stop),
            echo=echo,
            likeliest=likeliest,
        )


class CompletionBody(Body):
    prompt: list[Text] | list[list[StrictInt]] = Field(min_length=1)
    max_tokens: int = Field(default=_COMPLETION_TOKENS, ge=0)
    echo: bool = False
    logprobs: int | None = Field(default=None, ge=0, le=MAX_LIKELIEST)

    @field_validator("prompt", mode="before")
    @classmethod
    def _one_prompt_as_a_list(cls, prompt: object) -> object:
        is_ids = isinstance(prompt, list) and prompt and isinstance(prompt[0], int)
        return [prompt] if isinstance(prompt, str) or is_ids else prompt

    def to_request(self, model: NamedModel) -> CompletionRequest:
        prompts: list[CompletionPrompt] = [
            prompt if isinstance(prompt, str) else tuple(prompt) for prompt in self.prompt
        ]
        return self._request(model, prompts, self.max_tokens, self.logprobs, self.echo)


class _TextPart(Record):
    type: Literal["text"]
    text: str


class _ChatMessage(Record):
    role: Literal["system", "developer", "user", "assistant"]
    content: list[_TextPart]

    @model_validator(mode="before")
    @classmethod
    def _refuse_calls(cls, message: Any) -> Any:
        if isinstance(message, dict) and (
            message.get("tool_calls") or message.get("function_call")
        ):
            raise ValueError("This server does not support calls of tools")
        return message

    @field_validator("content", mode="before")
    @classmethod
    def _text_as_one_part(cls, content: object) -> object:
        if content is None or isinstance(content, str):
            return [{"type": "text", "text": content or ""}]
        return content

    def as_message(self) -> Message:
        text = clean("\n".join(part.text for part in self.content))
        return Message(role="system" if self.role == "developer" else self.role, content=text)


class ChatBody(Body):
    messages: list[_ChatMessage] = Field(min_length=1)
    max_completion_tokens: int | None = Field(default=None, ge=1)
    max_tokens: int | None = Field(default=None, ge=1)
    logprobs: bool = False
    top_logprobs: int = Field(default=0, ge=0, le=MAX_LIKELIEST)

    def to_request(self, model: NamedModel) -> CompletionRequest:
        if not model.info.chats:
            raise InputError(f"{NO_TEMPLATE} Or use /v1/completions.")
        if self.top_logprobs and not self.logprobs:
            raise InputError("top_logprobs needs logprobs to be true.")
        if self.messages[-1].role != "user":
            raise InputError("The last message must be the user's.")
        question = Question.from_messages([message.as_message() for message in self.messages])
        return self._request(
            model,
            [validated(Query, **dict(question))],
            max_tokens=self.max_completion_tokens or self.max_tokens,
            likeliest=self.top_logprobs if self.logprobs else None,
        )
