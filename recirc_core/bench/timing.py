"""Timings. The contenders take turns within every repeat, so that a busy machine slows them alike."""

import statistics
import time
from collections.abc import Callable, Sequence
from functools import partial
from itertools import pairwise
from typing import Any

import torch
from torch import Tensor

from recirc_core.bench.subjects import Subject
from recirc_core.engine.attention import Cache
from recirc_core.engine.band import Schedule
from recirc_core.engine.steps import Steps, finish
from recirc_core.models import hardware
from recirc_core.models.many import batches, every_pair, read_each
from recirc_core.models.model import DecoderReady, Model, Prefilled
from recirc_core.settings import Prefill, Recirculation

DECODED_TOKENS = 32
SWEEP_TOKENS = 256
SHORT_TEXT, LONG_TEXT = 800, 8000
Figures = dict[str, float]


class Contest:
    def __init__(self, subject: Subject, tokens: int, repeats: int) -> None:
        self.subject, self.setting, self.repeats = subject, subject.setting, repeats
        self.stock, self.model = subject.both()
        self.ids = subject.ids(self.model, tokens)

    def prefill(self) -> Figures:
        """Seconds to the first token."""
        tokens = self.model.tensor(self.ids)

        def ours(setting: Recirculation | None, prefill: Prefill) -> object:
            return list(self.model.stream(self.ids, setting, 1, 0, 0, prefill, frozenset()))

        figures = self._race(stock=lambda: self.stock(tokens, logits_to_keep=1), **self._sides(ours))
        serial = self._seconds(
            lambda: self.model.stack.readout.logits(token_by_token(self.model, self.ids, self.setting)[-1:])
        )
        return figures | {"token by token": serial}

    def scoring(self) -> Figures:
        """Seconds for every token's loss."""
        figures = self._race(
            stock=partial(self._stock_losses, self.ids), **self._sides(partial(self.model.token_losses, self.ids))
        )
        predict, targets = self.model.stack.readout.predict, self.model.tensor(self.ids)[0, 1:]
        serial = self._seconds(
            lambda: finish(predict(token_by_token(self.model, self.ids[:-1], self.setting), targets))
        )
        return figures | {"token by token": serial}

    def decoding(self) -> Figures:
        """Seconds for a token, after the prompt."""
        times: dict[str, list[float]] = {"stock": [], "plain": [], "recirculated": []}
        for _ in range(self.repeats):
            times["stock"] += self._stock_steps()
            sides = {"plain": None, "recirculated": self.setting}
            streams = {
                name: self.model.stream(self.ids, setting, DECODED_TOKENS + 1, 0, 0, "auto", frozenset())
                for name, setting in sides.items()
            }
            for stream in streams.values():
                next(event for event in stream if isinstance(event, DecoderReady))
            for _ in range(DECODED_TOKENS):
                for name, stream in streams.items():
                    times[name].append(self._seconds(stream.__next__))
        return {name: statistics.median(seconds) for name, seconds in times.items()}

    def sweep(self, cells: int | None) -> Figures:
        """Seconds for a cell of the heatmap, or of an even sample of it, beside a stock scoring pass."""
        ids, pairs = self.subject.ids(self.model, SWEEP_TOKENS), every_pair(self.model.stack.depth, self.setting)
        if cells and cells < len(pairs):
            pairs = [pairs[index * len(pairs) // cells] for index in range(cells)]
        targets = self.model.tensor(ids)[0, 1:]

        def read_out(setting: Recirculation | None, hidden: Tensor, rounds: Sequence[int]) -> Steps[None]:
            yield from self.model.stack.readout.predict(hidden, targets)

        stock, total = [], 0.0
        groups: list[Sequence[Recirculation | None]] = [[None], *batches(self.model, pairs, len(ids))]
        for batch in groups:
            stock.append(self._seconds(partial(self._stock_losses, ids)))
            total += self._seconds(partial(finish, read_each(self.model, ids[:-1], batch, "auto", read_out)))
        return {"stock": statistics.median(stock), f"a cell of {len(pairs)}": total / len(pairs)}

    def length(self) -> Figures:
        """Seconds to score a short and a long text, recirculated."""
        short, long = (
            partial(self.model.token_losses, self.subject.ids(self.model, count), self.setting)
            for count in (SHORT_TEXT, LONG_TEXT)
        )
        short()
        before = [self._seconds(short) for _ in range(2)]
        seconds, after = self._seconds(long), [self._seconds(short) for _ in range(2)]
        return {f"{SHORT_TEXT} tokens": statistics.median(before + after), f"{LONG_TEXT} tokens": seconds}

    def tradeoff(self) -> list[Figures]:
        """The largest error in a token's loss, and the scoring time, for a fixed number of rounds."""
        exact = self.model.token_losses(self.ids, self.setting, "exact")
        tokens, feedback = self.model.tensor(self.ids), self.model.feedback(self.setting)

        def losses(schedule: Schedule) -> Tensor:
            return finish(self.model.scoring(tokens, feedback, schedule)).cpu()

        schedules = [Schedule(chunk, fixed_rounds=rounds) for chunk in (16, 32, 128, 512) for rounds in range(1, 6)]
        errors = [float((losses(schedule) - exact).abs().max()) for schedule in schedules]
        times = [[self._seconds(partial(losses, schedule)) for schedule in schedules] for _ in range(self.repeats)]
        return [
            {
                "chunk": schedule.chunk,
                "rounds": schedule.fixed_rounds or 0,
                "error": error,
                "seconds": statistics.median(seconds),
            }
            for schedule, error, *seconds in zip(schedules, errors, *times, strict=True)
        ]

    def rounds(self) -> tuple[int, ...]:
        events = self.model.stream(self.ids, self.setting, 1, 0, 0, "auto", frozenset())
        return next(event.rounds for event in events if isinstance(event, Prefilled))

    def _sides(self, run: Callable[[Recirculation | None, Prefill], object]) -> dict[str, Callable[[], object]]:
        return {
            "plain": partial(run, None, "auto"),
            "auto": partial(run, self.setting, "auto"),
            "exact": partial(run, self.setting, "exact"),
        }

    def _race(self, **contenders: Callable[[], object]) -> Figures:
        laps = [{name: self._seconds(run) for name, run in contenders.items()} for _ in range(self.repeats + 1)]
        return {name: statistics.median(lap[name] for lap in laps[1:]) for name in contenders}  # the first warms up

    @torch.inference_mode()
    def _seconds(self, run: Callable[[], object]) -> float:
        started = self._now()
        run()
        return self._now() - started

    def _now(self) -> float:
        hardware.synchronize(self.model.stack.device)
        return time.perf_counter()

    def _stock_losses(self, ids: list[int]) -> Tensor:
        tokens = self.model.tensor(ids)
        logits = self.stock(tokens[:, :-1], use_cache=False).logits[0]
        return torch.nn.functional.cross_entropy(logits.float(), tokens[0, 1:], reduction="none")

    def _stock_steps(self) -> list[float]:
        stamps = []

        def stamp(ids: Tensor, scores: Tensor) -> Tensor:
            stamps.append(self._now())
            return scores

        tokens, count = self.model.tensor(self.ids), DECODED_TOKENS + 1
        options: dict[str, Any] = {
            "max_new_tokens": count,
            "min_new_tokens": count,
            "do_sample": False,
            "pad_token_id": 0,
        }
        self.stock.generate(tokens, attention_mask=torch.ones_like(tokens), logits_processor=[stamp], **options)
        return [after - before for before, after in pairwise(stamps)]


def token_by_token(model: Model, ids: list[int], setting: Recirculation) -> Tensor:
    """The method as the paper states it, on our kernels: each token's whole first pass, then its whole second."""
    stack, mix, cache, outputs = model.stack, model.mixer([setting]), Cache(len(ids)), []
    for position, embedded in enumerate(stack.embed(model.tensor(ids)).split(1, dim=1)):
        rows = stack.rows(position, 1)
        z_d = stack.run(range(setting.destination + 1), embedded, rows, cache)
        z_s = stack.run(range(setting.destination + 1, setting.source + 1), z_d, rows, cache)
        outputs.append(stack.run(range(setting.source + 1, stack.depth), z_s, rows, cache))
        stack.run(range(setting.destination + 1, stack.depth), mix(z_d, z_s, rows.positions[0]), rows, cache)
    return torch.cat(outputs, dim=1)[0]
