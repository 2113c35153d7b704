"""Answers that are being written at the same time share their steps, whichever job they are for.

Jobs take turns, and the one whose turn it is takes a step for all. The others find their tokens
waiting. A *stream* is a running `generate_batch`, here always of one answer.
"""

import time
from collections import deque
from collections.abc import Collection, Generator, Iterator, Mapping, Sequence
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


def can_share_steps(*streams: DecoderReady | None) -> bool:
    """Tell whether a `DecodingGroup` can take over from these streams."""
    return all(stream and stream.decoder and can_join(stream.decoder) for stream in streams)


class DecodingGroup:
    """The jobs that write with one model. They must all run on one thread."""

    def __init__(self) -> None:
        self._jobs = 0
        self._shared_batch = _Batch()

    @contextmanager
    def taking_part(self, longest_text: int, passes: int = 1) -> Iterator[None]:
        """Count a job from its start, so that others know of it while it reads its prompt.

        One that is too long to share its steps, or has too many passes, is not counted.
        """
        jobs = 1 if longest_text <= LONGEST_SHARED_TEXT and passes <= 1 else 0
        self._jobs += jobs
        try:
            yield
        finally:
            self._jobs -= jobs

    def should_join_at_once(self, streams: Sequence[DecoderReady]) -> bool:
        """Tell whether a job that takes part should give up timing these streams alone."""
        return self._jobs >= _JOBS_WHEN_BUSY and _are_short(streams)

    def follow(self, stream: Events) -> Events:
        """Pass on a stream's events, and take its decoding over if that can be shared."""
        with closing(stream):
            for event in stream:
                yield event
                if isinstance(event, DecoderReady) and can_share_steps(event):
                    longest_text = _longest_text(event.rows[0])
                    with self.taking_part(longest_text), closing(self.write([event])) as steps:
                        for step in steps:
                            yield from step.chosen
                    return

    def write(self, streams: Sequence[DecoderReady]) -> Generator[JointStep, None, None]:
        """Write the rest of these streams' answers. A stream must not be advanced after this."""
        answers = {stream.decoder: stream.rows[0] for stream in streams if stream.decoder}
        # A long job's answers still share their steps with each other.
        batch = self._shared_batch if _are_short(streams) else _Batch()
        member = _Member(answers)
        batch.add(member)
        try:
            while member.unread or member.unfinished():
                if member.unread:
                    yield member.unread.popleft()
                else:
                    member.batch.step()
            if member.failure:
                raise member.failure
        finally:
            member.batch.remove(member)
            for decoder in answers:
                _drop_cache(decoder)


@dataclass(eq=False)
class _Member:
    """A job's answers, by their decoders, and the steps that it has yet to read."""

    answers: dict[Decoder, Continuation]
    batch: "_Batch" = field(init=False)  # the last one that it was added to
    unread: deque[JointStep] = field(default_factory=deque)
    # This may have happened in another job's turn, and is raised in this job's own.
    failure: Exception | None = None

    def unfinished(self) -> dict[Decoder, Continuation]:
        if self.failure:
            return {}
        return {decoder: row for decoder, row in self.answers.items() if not row.finished}

    def choose_tokens(self, logits: Mapping[Decoder, Tensor]) -> list[Chosen]:
        """Choose the next token of each unfinished answer."""
        chosen = []
        for number, (decoder, row) in enumerate(self.answers.items()):
            if row.finished:
                continue
            chosen.append(Chosen(row.choose_token(logits[decoder]), number))
            if row.finished:
                _drop_cache(decoder)
        return chosen


class _Batch:
    """Jobs that take every step together. The failure of one is never the failure of another."""

    def __init__(self) -> None:
        self._members: list[_Member] = []
        self._joint: JointDecoder | None = None

    def add(self, member: _Member) -> None:
        member.batch = self
        self._members.append(member)

    def remove(self, member: _Member) -> None:
        self._members.remove(member)
        if not self._members:
            self._joint = None

    @torch.inference_mode()
    def step(self) -> None:
        """Choose one more token for every unfinished answer, or else part the jobs."""
        members = [member for member in self._members if member.unfinished()]
        answers: dict[Decoder, Continuation] = {}
        for member in members:
            answers |= member.unfinished()

        started = time.perf_counter()
        try:
            logits = dict(zip(answers, self._next_logits(answers), strict=True))
        except Exception:
            if len(members) == 1:
                raise
            # No answer has moved on. Apart they need less memory, and a fault hits only its owner.
            for member in members:
                self.remove(member)
                _Batch().add(member)
            return

        chosen = {}
        for member in members:
            try:
                chosen[member] = member.choose_tokens(logits)
            except Exception as error:
                member.failure = error
        seconds = time.perf_counter() - started
        for member, tokens in chosen.items():
            member.unread.append(JointStep(tokens, seconds, other_jobs=len(members) - 1))

    def _next_logits(self, answers: dict[Decoder, Continuation]) -> Tensor:
        if self._needs_new_cache(answers):
            self._joint = None  # The old joint cache can then be freed as the new one is filled.
            capacity = max(_longest_text(row) for row in answers.values())
            self._joint = JointDecoder(list(answers), capacity)

        # An answer's last token has been chosen, but has not gone through the model yet.
        last_tokens = {decoder: row.ids[-1] for decoder, row in answers.items()}
        if self._joint and len(answers) > 1:
            return self._joint(last_tokens)
        ((decoder, token),) = last_tokens.items()
        return decoder(torch.tensor([[token]], device=decoder.stack.device))

    def _needs_new_cache(self, decoders: Collection[Decoder]) -> bool:
        """Tell whether the joint cache lacks any of these decoders, or mostly holds others."""
        if self._joint is None:
            return len(decoders) > 1
        joined = self._joint.decoders
        has_newcomers = not set(decoders).issubset(joined)
        is_mostly_idle = 2 * len(decoders) < len(joined)
        return has_newcomers or is_mostly_idle


def _drop_cache(decoder: Decoder) -> None:
    """Let go of a decoder's keys and values, which as views would keep a whole joint cache."""
    decoder.state.cache.blocks.clear()


def _longest_text(row: Continuation) -> int:
    return len(row.request.prompt) + row.request.max_new_tokens


def _are_short(streams: Sequence[DecoderReady]) -> bool:
    return all(_longest_text(stream.rows[0]) <= LONGEST_SHARED_TEXT for stream in streams)
