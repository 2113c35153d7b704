"""Timings. The candidates take turns within every repeat, so that a busy machine slows them alike."""

import statistics
import time
from collections import defaultdict
from collections.abc import Callable
from functools import partial
from itertools import count, pairwise

import torch
from torch import Tensor

from recirc_core.bench.baselines import serial_step, sides, stock_losses, token_by_token
from recirc_core.bench.workload import Workload, lengths
from recirc_core.engine import Schedule, as_intervention
from recirc_core.errors import InputError
from recirc_core.experiments import Context
from recirc_core.experiments.inside.lens import lens
from recirc_core.experiments.inside.meter import sense_meter
from recirc_core.experiments.inside.words import bundled_words
from recirc_core.jobs import Steps, finish
from recirc_core.models import GenerationRequest, hardware
from recirc_core.models.generation import DecoderReady, Events, Prefilled
from recirc_core.models.model import token_losses
from recirc_core.models.multi_setting import Outcome, batches, every_pair, prefill_each
from recirc_core.settings import Prefill, Recirculation
from recirc_core.storage import MemoryCache

DECODED_TOKENS = 32
SWEEP_TOKENS, INSIDE_TOKENS = 256, 30
Figures = dict[str, float]
Call = Callable[[], object]


class Timings:
    def __init__(self, workload: Workload, tokens: int, repeats: int, serial: bool) -> None:
        self.workload, self.setting, self.repeats, self.serial = workload, workload.setting, repeats, serial
        self.stock, self.model = workload.both()
        self.ids = workload.ids(self.model, tokens)
        self._seconds(partial(stock_losses, self.stock, self.ids))  # This and the next line warm both up.
        self.rounds = self._rounds()

    def prefill(self) -> Figures:
        """Seconds to the first token."""

        def ours(setting: Recirculation | None, prefill: Prefill) -> object:
            return list(self._stream(setting, 1, prefill))

        def serial() -> object:
            return self.model.stack.lm_head.logits(token_by_token(self.model, self.ids, self.setting)[-1:])

        return self._against(partial(self.stock, self.model.tensor(self.ids), logits_to_keep=1), ours, serial)

    def scoring(self) -> Figures:
        """Seconds for every token's loss."""

        def serial() -> object:
            hidden = token_by_token(self.model, self.ids[:-1], self.setting)
            return finish(self.model.stack.lm_head.predict(hidden, self.model.tensor(self.ids)[0, 1:]))

        ours = partial(self.model.token_losses, self.ids)
        return self._against(partial(stock_losses, self.stock, self.ids), ours, serial)

    def decoding(self) -> Figures:
        """Seconds for a token, after the prompt."""
        times: dict[str, list[float]] = defaultdict(list)
        for _ in range(self.repeats):
            times["stock"] += self._stock_steps()
            steps = {"plain": self._decoder(None), "recirculated": self._decoder(self.setting)}
            if self.serial:
                steps["token by token"] = self._serial_decoder()
            for _ in range(DECODED_TOKENS):
                for name, step in steps.items():
                    times[name].append(self._seconds(step))
        return {name: statistics.median(seconds) for name, seconds in times.items()}

    def sweep(self, cells: int | None) -> Figures:
        """Seconds for a cell of the heatmap, or of an even sample of it, beside a stock scoring pass."""
        ids = self.workload.ids(self.model, SWEEP_TOKENS)
        pairs = every_pair(self.model.stack.depth, self.setting.strength)
        if cells and cells < len(pairs):
            pairs = [pairs[index * len(pairs) // cells] for index in range(cells)]
        targets = self.model.tensor(ids)[0, 1:]

        def read_out(outcome: Outcome) -> Steps[None]:
            yield from self.model.stack.lm_head.predict(outcome.hidden, targets)

        stock, total = [], 0.0
        for settings in [[], *batches(self.model, pairs, len(ids))]:
            batch = [*map(as_intervention, settings)] if settings else [None]
            stock.append(self._seconds(partial(stock_losses, self.stock, ids)))
            total += self._seconds(partial(finish, prefill_each(self.model, ids[:-1], batch, "exact", read_out)))
        return {"stock": statistics.median(stock), f"a cell of {len(pairs)}": total / len(pairs)}

    def length(self) -> Figures:
        """Seconds to score a short and a long text, recirculated."""
        texts = [self.workload.ids(self.model, size) for size in lengths(self.model.max_length)]
        runs = (partial(self.model.token_losses, ids, self.setting) for ids in texts)
        return self._interleaved(dict(zip(("short text", "ten times as long"), runs, strict=True)))

    def tradeoff(self) -> list[Figures]:
        """The largest error in a token's loss, and the scoring time, for a fixed number of rounds."""
        exact = self.model.token_losses(self.ids, self.setting, "exact")
        tokens, intervention = self.model.tensor(self.ids), self.model.prepare(as_intervention(self.setting))

        def losses(schedule: Schedule) -> Tensor:
            return finish(token_losses(self.model.stack, tokens, intervention, schedule)).cpu()

        schedules = [Schedule(chunk, fixed_rounds=rounds) for chunk in (16, 32, 128, 512) for rounds in range(1, 6)]
        errors = [float((losses(schedule) - exact).abs().max()) for schedule in schedules]
        times = [[self._seconds(partial(losses, schedule)) for schedule in schedules] for _ in range(self.repeats)]
        return [
            {"chunk": each.chunk, "rounds": each.fixed_rounds, "error": error, "seconds": statistics.median(seconds)}
            for each, error, *seconds in zip(schedules, errors, *times, strict=True)
        ]

    def inside(self) -> Figures:
        """Seconds on a text of 30 tokens for a sense meter's curves, once its word is cached, and for a lens."""
        if self.workload.random:
            raise InputError("The part called inside reads words, so it needs --model.")
        tokenizer, intervention, built = self.model.tokenizer, as_intervention(self.setting), MemoryCache()
        filler = tokenizer.encode(bundled_words()[1].senses[0].example * 2)[
            : INSIDE_TOKENS - len(tokenizer.encode(" the bank"))
        ]
        text = f"{tokenizer.decode(filler)} the bank"
        finish(sense_meter(Context(self.model, built), "At the bank", intervention))

        def meter() -> object:
            reports = sense_meter(Context(self.model, MemoryCache(dict(built.entries))), text, intervention)
            return next((progress for progress in reports if progress.so_far), None)

        return self._interleaved(
            {"meter": meter, "lens": lambda: finish(lens(Context(self.model, MemoryCache()), text, intervention))}
        )

    def _stream(self, setting: Recirculation | None, tokens: int, prefill: Prefill = "auto") -> Events:
        request = GenerationRequest(tuple(self.ids), tokens, ignore_stop_tokens=True)
        prefixes = self.model.prefix_cache(as_intervention(setting) if setting else None, prefill)
        return self.model.stream([request], prefixes)

    def _rounds(self) -> tuple[int, ...]:
        events = self._stream(self.setting, 1)
        return next(event.rounds for event in events if isinstance(event, Prefilled))

    def _against(self, stock: Call, ours: Callable[[Recirculation | None, Prefill], object], serial: Call) -> Figures:
        candidates = {"stock": stock} | {name: partial(ours, *way) for name, way in sides(self.setting).items()}
        return self._interleaved(candidates | {"token by token": serial} if self.serial else candidates)

    def _interleaved(self, candidates: dict[str, Call]) -> Figures:
        laps = [{name: self._seconds(run) for name, run in candidates.items()} for _ in range(self.repeats)]
        return {name: statistics.median(lap[name] for lap in laps) for name in candidates}

    def _decoder(self, setting: Recirculation | None) -> Call:
        stream = self._stream(setting, DECODED_TOKENS + 1)
        next(event for event in stream if isinstance(event, DecoderReady))
        return stream.__next__

    def _serial_decoder(self) -> Call:
        # A step takes as long whatever the cache holds, so the prompt is not read again.
        positions, token = count(len(self.ids)), self.model.tensor(self.ids[:1])
        step = serial_step(self.model, self.setting, len(self.ids) + DECODED_TOKENS)
        return lambda: int(self.model.stack.lm_head.logits(step(token, next(positions))).argmax())

    @torch.inference_mode()
    def _seconds(self, run: Call) -> float:
        started = self._now()
        run()
        return self._now() - started

    def _now(self) -> float:
        hardware.synchronize(self.model.stack.device)
        return time.perf_counter()

    def _stock_steps(self) -> list[float]:
        stamps = []

        def stamp(ids: Tensor, scores: Tensor) -> Tensor:
            stamps.append(self._now())
            return scores

        tokens, new = self.model.tensor(self.ids), DECODED_TOKENS + 1
        options = {"max_new_tokens": new, "min_new_tokens": new, "do_sample": False, "pad_token_id": 0}
        self.stock.generate(tokens, attention_mask=torch.ones_like(tokens), logits_processor=[stamp], **options)
        return [after - before for before, after in pairwise(stamps)]
