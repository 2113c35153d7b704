"""Answers that are being written at the same time share their steps, whichever job they are for.

Jobs take turns, and the one whose turn it is takes a step for all. The others find their tokens
waiting. A *stream* is a running `generate_batch`, here always of one answer.
"""

import time
from collections import deque
from collections.abc import Generator, Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass, field
from typing import NamedTuple

import torch
from torch import Tensor

from recirc_core.engine.decoding import Decoder
from recirc_core.engine.joint_decoding import JointDecoder, can_join
from recirc_core.models.generation import Chosen, Continuation, DecoderReady, Events

# In a joint step every answer takes as much memory and attention as the longest. So a job whose
# prompt and answer have more tokens than this keeps to itself.
LONGEST_SHARED_TEXT = 512
# With so many jobs, steps that one of them takes alone would keep the others waiting for too long.
_JOBS_WHEN_BUSY = 4


class JointStep(NamedTuple):
    """What one step chose for one job. Each token's `row` is the number of its stream."""

    chosen: list[Chosen]
    seconds: float
    other_jobs: int  # how many had a part in the step


@dataclass(eq=False)
class _Member:
    """A job's answers, by their decoders, and the steps that it has yet to read."""

    answers: dict[Decoder, Continuation]
    unread: deque[JointStep] = field(default_factory=deque)

    def unfinished(self) -> dict[Decoder, Continuation]:
        return {decoder: row for decoder, row in self.answers.items() if not row.finished}


def can_share_steps(*streams: DecoderReady | None) -> bool:
    """Tell whether a `DecodingGroup` can take over from these streams."""
    return all(stream and stream.decoder and can_join(stream.decoder) for stream in streams)


class DecodingGroup:
    """The jobs that write with one model. They must all run on one thread."""

    def __init__(self) -> None:
        self._jobs = 0
        self._members: list[_Member] = []
        self._joint: JointDecoder | None = None

    @contextmanager
    def taking_part(self) -> Iterator[None]:
        """Count a job from its start, so that others know of it while it reads its prompt."""
        self._jobs += 1
        try:
            yield
        finally:
            self._jobs -= 1

    def should_join_at_once(self, streams: Sequence[DecoderReady]) -> bool:
        """Tell whether a job that takes part should give up timing these streams alone."""
        return self._jobs >= _JOBS_WHEN_BUSY and _are_short(streams)

    def follow(self, stream: Events) -> Events:
        """Pass on a stream's events, and take its decoding over if that can be shared."""
        with self.taking_part(), closing(stream):
            for event in stream:
                yield event
                if isinstance(event, DecoderReady) and can_share_steps(event):
                    with closing(self.write([event])) as steps:
                        for step in steps:
                            yield from step.chosen
                    return

    def write(self, streams: Sequence[DecoderReady]) -> Generator[JointStep, None, None]:
        """Write the rest of these streams' answers. They can only be closed afterwards."""
        group = self if _are_short(streams) else DecodingGroup()
        answers = {stream.decoder: stream.rows[0] for stream in streams if stream.decoder}
        return group._write(_Member(answers))

    def _write(self, member: _Member) -> Generator[JointStep, None, None]:
        self._members.append(member)
        try:
            while member.unread or member.unfinished():
                if not member.unread:
                    self._step()
                yield member.unread.popleft()
        finally:
            self._members.remove(member)
            if not self._members:
                self._joint = None

    @torch.inference_mode()
    def _step(self) -> None:
        """Choose one more token for every unfinished answer."""
        members = [member for member in self._members if member.unfinished()]
        answers: dict[Decoder, Continuation] = {}
        for member in members:
            answers |= member.unfinished()

        started = time.perf_counter()
        logits = self._next_logits(answers)
        tokens = {
            decoder: row.choose_token(own_logits)
            for (decoder, row), own_logits in zip(answers.items(), logits, strict=True)
        }
        seconds = time.perf_counter() - started

        for member in members:
            chosen = [
                Chosen(tokens[decoder], number)
                for number, decoder in enumerate(member.answers)
                if decoder in tokens
            ]
            member.unread.append(JointStep(chosen, seconds, other_jobs=len(members) - 1))

    def _next_logits(self, answers: dict[Decoder, Continuation]) -> Tensor:
        # An answer's last token has been chosen, but has not gone through the model yet.
        last_tokens = {decoder: row.ids[-1] for decoder, row in answers.items()}
        if len(answers) == 1:
            ((decoder, token),) = last_tokens.items()
            return decoder(torch.tensor([[token]], device=decoder.stack.device))

        joined = self._joint.decoders if self._joint else []
        has_newcomers = not set(answers).issubset(joined)
        is_mostly_idle = 2 * len(answers) < len(joined)
        if self._joint is None or has_newcomers or is_mostly_idle:
            self._joint = None  # The old joint cache can then be freed as the new one is filled.
            capacity = max(_longest_text(row) for row in answers.values())
            self._joint = JointDecoder(list(answers), capacity)
        return self._joint(last_tokens)


def _longest_text(row: Continuation) -> int:
    return len(row.request.prompt) + row.request.max_new_tokens


def _are_short(streams: Sequence[DecoderReady]) -> bool:
    return all(_longest_text(stream.rows[0]) <= LONGEST_SHARED_TEXT for stream in streams)
