"""Recirculation on tensors: a reading guide.

Recirculation feeds a deep block's output back to a shallow block of a frozen transformer, so that
later tokens can build on what the model has worked out about earlier ones. docs/method.md defines
it, and tests/definition.py states it in a few lines with no cache. This package computes the same
thing quickly.

Terms
-----
Layers count from zero, and name a block's output. A *loop* leads from a *source* layer down to a
*destination* layer. Every token then goes through the model twice, at the same position:

- Its *first pass* runs through all blocks and gives its logits. It attends to itself and to the
  second passes of earlier tokens. Its states at the two layers are called `z_d` and `z_s`.
- Its *second pass* starts from a mix of `z_d` and `z_s`, and runs through the blocks above the
  destination. It replaces the token's keys and values there, and nothing is read out from it.

The *band* is the blocks above the destination, up to and including the source. It alone is
recurrent: a token's `z_s` depends on the second passes before it, which depend on their own `z_s`.

    above the band   both passes, but nothing is fed back: all tokens at once
    the band         blocks destination + 1 to source: recurrent
    below the band   one pass, as in the plain model: all tokens at once

The *exact band* goes through the band token by token. The *parallel band* guesses `z_s` for a whole
chunk of tokens, and improves the guess in *rounds*. Each round mixes, runs the second passes, and
gets a better `z_s` from the first passes.

A *row* is one pass of one token within a call of a block. States are [batch, rows, width]. A
function that returns `Steps` is a generator that yields how much work it has done, so that its
caller can stop it: read `yield from f(x)` as the call `f(x)`.

Reading order
-------------
The code also allows several loops, and several extra passes, which are our extensions. On a first
reading, take `loops` to hold one loop and `passes` to be 1.

1. `intervention`: a setting, in the form that the engine takes.
2. `mixing`: the formula that mixes `z_s` into `z_d`.
3. `attention`: the one rule for what a row attends to, and the cache.
4. `stack`: the model's blocks, called one by one.
5. `band`: one pass through the band, and the exact band.
6. `parallel_band`: the rounds.
7. `prefill`: a known text, from the embedding to the last block.
8. `decoding`: one new token at a time.

The rest is not needed to understand the method. `lm_head` and `sampling` turn states into losses
and tokens, `batch` and `setting_batch` run many settings at once, `joint_decoding` writes several
answers in one step, `taps` reads the states inside, and `graphs` records the decoding step as a
CUDA graph.
"""

from recirc_core.engine.attention import KVCache
from recirc_core.engine.batch import exact_bands, plain_outputs
from recirc_core.engine.intervention import Intervention, Loop, as_intervention
from recirc_core.engine.mixing import FixedMixer, Mixer
from recirc_core.engine.parallel_band import Schedule
from recirc_core.engine.prefill import (
    PrefillOutput,
    paired_pass,
    plain_pass,
    prefill,
    recirculate,
    slots_needed,
)
from recirc_core.engine.stack import Stack
from recirc_core.engine.taps import States, read_states

# This is part of every cache key. Raise it with any change that alters a loss beyond rounding.
ENGINE_VERSION = 1
