"""Answers in the protocol's JSON: whole, or as the chunks of a stream."""

import time
import uuid
from collections.abc import Iterator, Sequence
from itertools import accumulate
from typing import Any

from recirc_core.api.openai.requests import Body
from recirc_core.results.completions import Candidate, Completion, Completions, WrittenToken

Json = dict[str, Any]
_NOTHING_YET = Completion("", (), None)


class Reply:
    """The reply to one request. A subclass says how a choice is written."""

    id_prefix: str
    whole_object: str
    chunk_object: str

    def __init__(self, body: Body, has_logprobs: bool) -> None:
        self._head = {
            "id": f"{self.id_prefix}-{uuid.uuid4().hex}",
            "created": int(time.time()),
            "model": body.model,
        }
        self._has_logprobs = has_logprobs
        self._streams_usage = body.stream_options.include_usage
        self._sent: dict[int, Completion] = {}

    def whole(self, done: Completions) -> Json:
        choices = [
            self._choice(index, answer, self._whole_text(answer.text), _NOTHING_YET)
            for index, answer in enumerate(done.answers)
        ]
        return self._head | {"object": self.whole_object, "choices": choices, "usage": _usage(done)}

    def new_chunks(self, so_far: Completions) -> Iterator[Json]:
        """Yield a chunk for each answer that has grown since the last call."""
        for index, answer in enumerate(so_far.answers):
            sent = self._sent.get(index)
            if answer == sent:
                continue
            self._sent[index] = answer
            text = self._new_text(answer.text[len(sent.text) if sent else 0 :], sent is None)
            choice = self._choice(index, answer, text, sent or _NOTHING_YET)
            chunk = self._head | {"object": self.chunk_object, "choices": [choice]}
            yield chunk | {"usage": None} if self._streams_usage else chunk

    def last_chunks(self, done: Completions) -> Iterator[Json]:
        yield from self.new_chunks(done)
        if self._streams_usage:
            yield self._head | {"object": self.chunk_object, "choices": [], "usage": _usage(done)}

    def _choice(self, index: int, answer: Completion, text: Json, sent: Completion) -> Json:
        logprobs = None
        if self._has_logprobs:
            offset = sum(len(token.text) for token in sent.tokens)
            logprobs = self._logprobs(answer.tokens[len(sent.tokens) :], offset)
        return {"index": index, **text, "logprobs": logprobs, "finish_reason": answer.ending}

    def _whole_text(self, text: str) -> Json:
        raise NotImplementedError

    def _new_text(self, text: str, is_first: bool) -> Json:
        raise NotImplementedError

    def _logprobs(self, tokens: Sequence[WrittenToken], offset: int) -> Json:
        """Describe tokens, of which the first begins at this character of the answer."""
        raise NotImplementedError


def _usage(done: Completions) -> Json:
    return {
        "prompt_tokens": done.prompt_tokens,
        "completion_tokens": done.written_tokens,
        "total_tokens": done.prompt_tokens + done.written_tokens,
    }


class CompletionReply(Reply):
    id_prefix = "cmpl"
    whole_object = "text_completion"
    chunk_object = "text_completion"

    def _whole_text(self, text: str) -> Json:
        return {"text": text}

    def _new_text(self, text: str, is_first: bool) -> Json:
        return {"text": text}

    def _logprobs(self, tokens: Sequence[WrittenToken], offset: int) -> Json:
        """A stop token is listed too, since evaluation tools count the tokens from the end."""
        *offsets, _ = accumulate((len(token.text) for token in tokens), initial=offset)
        return {
            "tokens": [token.itself.name if token.itself else token.text for token in tokens],
            "token_logprobs": [token.itself and token.itself.log_probability for token in tokens],
            "top_logprobs": [_by_name(token) for token in tokens],
            "text_offset": offsets,
        }


def _by_name(token: WrittenToken) -> dict[str, float] | None:
    """Return the likeliest tokens and the chosen one. Of two with one name, the likelier counts."""
    if token.itself is None:
        return None
    by_name: dict[str, float] = {}
    for candidate in (*token.likeliest, token.itself):
        by_name.setdefault(candidate.name, candidate.log_probability)
    return by_name


class ChatReply(Reply):
    id_prefix = "chatcmpl"
    whole_object = "chat.completion"
    chunk_object = "chat.completion.chunk"

    def _whole_text(self, text: str) -> Json:
        return {"message": {"role": "assistant", "content": text, "refusal": None}}

    def _new_text(self, text: str, is_first: bool) -> Json:
        role = {"role": "assistant"} if is_first else {}
        return {"delta": role | {"content": text}}

    def _logprobs(self, tokens: Sequence[WrittenToken], offset: int) -> Json:
        content = [
            _described(token.itself) | {"top_logprobs": list(map(_described, token.likeliest))}
            for token in tokens
            if token.itself and not token.is_stop
        ]
        return {"content": content, "refusal": None}


def _described(candidate: Candidate) -> Json:
    return {
        "token": candidate.name,
        "logprob": candidate.log_probability,
        "bytes": list(candidate.raw),
    }
