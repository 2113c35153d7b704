"""Many short texts under one setting: in batches, reading once the prefix that a batch shares."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import TypeVar

import torch
from torch import Tensor

from recirc_core.engine.attention import Cache
from recirc_core.engine.decoding import Decoder, Sampler
from recirc_core.engine.prefill import Reading, read, slots_needed
from recirc_core.engine.steps import Steps
from recirc_core.errors import InputError
from recirc_core.models.many import FEWEST_TO_BATCH
from recirc_core.models.model import Model, Setting
from recirc_core.settings import Prefill

Ids = tuple[int, ...]
Item = TypeVar("Item")
# Tokens that a batch may hold in its cache, prefix and padding included.
CPU_BATCH_TOKENS, ACCELERATOR_BATCH_TOKENS = 6144, 16_384
_CALL_IN_TOKENS = 24  # what one more trip through the blocks costs, however short


@dataclass(frozen=True, order=True)
class Query:
    context: Ids
    continuation: Ids

    @property
    def row(self) -> Ids:
        """What has to be read. Continuations of one token share it."""
        return self.context + self.continuation[:-1]


@dataclass(frozen=True, order=True)
class Order:
    """An answer to be written."""

    prompt: Ids
    max_new_tokens: int
    temperature: float = 0.0
    seed: int = 0
    until: tuple[str, ...] = ()  # texts that end it


class Reader:
    """Reads batch after batch under one setting. It keeps the last prefix, which the next batch mostly shares."""

    def __init__(self, model: Model, setting: Setting | None, prefill: Prefill) -> None:
        self.model, self.setting, self.schedule = model, setting, model.schedule(prefill)
        self._prefix: Ids = ()
        self._cache = Cache(0)

    def read(self, rows: Sequence[Ids], shared: int, wanted: int, room: int = 0) -> Steps[tuple[Reading, Cache]]:
        """Rows of one length, whose first `shared` tokens are the same."""
        model, feedback, prefix = self.model, self.model.feedback(self.setting), rows[0][:shared]
        if (known := _common([prefix, self._prefix])) < shared:
            longer = self._cache.fork(known, 1, known + slots_needed(shared - known))
            yield from read(model.stack, model.tensor(prefix[known:]), feedback, self.schedule, 1, longer)
            self._prefix, self._cache = prefix, longer
        tokens = torch.cat([model.tensor(row[shared:]) for row in rows])
        cache = self._cache.fork(shared, len(rows), max(room, shared + slots_needed(tokens.shape[1])))
        schedule = self.schedule if len(rows) < FEWEST_TO_BATCH else None
        return (yield from read(model.stack, tokens, feedback, schedule, wanted, cache)), cache


def query_batches(model: Model, queries: Sequence[Query]) -> Iterator[list[Query]]:
    """Neighbours in sorted order share the most. A batch grows while that costs less than reading apart."""

    def cost(batch: Sequence[Query]) -> int:
        rows, shared = {query.row for query in batch}, _shared(batch)
        return shared + len(rows) * (max(map(len, rows)) - shared) + _CALL_IN_TOKENS

    def takes(batch: list[Query], query: Query) -> bool:
        rows = {each.row for each in [*batch, query]}
        small = len(rows) * max(map(len, rows)) <= _room(model)
        return query.row == batch[-1].row or (small and cost([*batch, query]) <= cost(batch) + cost([query]))

    return _runs(sorted(set(queries), key=lambda query: (query.row, query)), takes)


def order_batches(model: Model, orders: Sequence[Order]) -> Iterator[list[Order]]:
    """By length, since whatever a prompt has beyond its batch's shortest is read a token at a time."""

    def takes(batch: list[Order], order: Order) -> bool:
        small = (len(batch) + 1) * (len(order.prompt) + order.max_new_tokens) <= _room(model)
        return small and len(order.prompt) - len(batch[0].prompt) <= max(order.max_new_tokens // 2, 16)

    return _runs(sorted(set(orders), key=lambda order: (len(order.prompt), order)), takes)


@torch.inference_mode()
def likelihoods(reader: Reader, batch: Sequence[Query]) -> Steps[Tensor]:
    """[queries, 2]: each continuation's log-probability, and whether it is the greedy one."""
    rows = {row: index for index, row in enumerate(dict.fromkeys(query.row for query in batch))}
    longest, earliest = max(map(len, rows)), min(len(query.context) for query in batch) - 1
    # Padding comes last, where no real token can see it.
    padded = [row + row[-1:] * (longest - len(row)) for row in rows]
    if longest > (context := reader.model.context):
        raise InputError(f"An item of {longest:,} tokens is too long for the model's context of {context:,}.")
    reading, _ = yield from reader.read(padded, _shared(batch), longest - earliest)
    places = [
        (number, rows[query.row], len(query.context) - 1 - earliest + offset, token)
        for number, query in enumerate(batch)
        for offset, token in enumerate(query.continuation)
    ]
    numbers, row_of, column_of, targets = torch.tensor(places, device=reading.hidden.device).T
    hidden, readout = reading.hidden[row_of, column_of], reader.model.stack.readout
    predicted = yield from readout.predict(hidden, targets, top=1)
    chances, best = -predicted.losses[0], predicted.likeliest[:, 0]
    if hidden.dtype != torch.float32:
        above_best = readout.unrounded_logits(hidden, targets) - readout.unrounded_logits(hidden, best)
        chances = above_best + predicted.probabilities[:, 0].log()
    totals = torch.zeros(len(batch), 2).index_add_(0, numbers.cpu(), torch.stack([chances, best != targets], 1).cpu())
    return torch.stack([totals[:, 0], totals[:, 1] == 0], 1)


@torch.inference_mode()
def answers(reader: Reader, batch: Sequence[Order]) -> Steps[list[list[int]]]:
    """Each order's new ids, as `generate` would give them. A longer prompt's end is fed in as the others write."""
    model, stack, start = reader.model, reader.model.stack, min(len(order.prompt) for order in batch)
    end = max(len(order.prompt) + order.max_new_tokens for order in batch)
    for order in batch:
        model.tensor(order.prompt, room=order.max_new_tokens)
    shared = min(_common([order.prompt for order in batch]), start - 1)
    reading, cache = yield from reader.read([order.prompt[:start] for order in batch], shared, 1, end)
    decode = Decoder(stack, model.feedback(reader.setting), reading, cache, start)
    logits = stack.readout.logits(reading.hidden[:, -1])
    samplers = [Sampler(order.temperature, order.seed, stack.device) for order in batch]
    written: list[list[int]] = [[] for _ in batch]
    busy = {row for row, order in enumerate(batch) if order.max_new_tokens}
    for position in range(start, end):
        following = [order.prompt[min(position, len(order.prompt) - 1)] for order in batch]
        for row in [row for row in busy if position >= len(batch[row].prompt)]:
            following[row] = int(samplers[row](logits[row : row + 1]))
            if following[row] not in model.stop_ids:
                written[row].append(following[row])
            if following[row] in model.stop_ids or _is_complete(model, batch[row], written[row]):
                busy.remove(row)
        if not busy:
            break
        logits = decode(torch.tensor(following, device=stack.device)[:, None])
        yield 0
    return written


def _is_complete(model: Model, order: Order, written: list[int]) -> bool:
    text = model.text.decode(written) if order.until else ""
    return len(written) == order.max_new_tokens or any(stop in text for stop in order.until)


def _shared(batch: Sequence[Query]) -> int:
    """The common prefix, short of the first token whose prediction is wanted."""
    return min(_common([query.row for query in batch]), *(len(query.context) - 1 for query in batch))


def _common(rows: list[Ids]) -> int:
    first, last = min(rows), max(rows)
    return next((index for index, token in enumerate(first) if token != last[index]), len(first))


def _room(model: Model) -> int:
    return CPU_BATCH_TOKENS if model.stack.device.type == "cpu" else ACCELERATOR_BATCH_TOKENS


def _runs(items: list[Item], takes: Callable[[list[Item], Item], bool]) -> Iterator[list[Item]]:
    batch = items[:1]
    for item in items[1:]:
        if takes(batch, item):
            batch.append(item)
        else:
            yield batch
            batch = [item]
    if batch:
        yield batch
