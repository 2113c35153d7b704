"""Recirculation on tensors. Read `mixing`, `attention`, `band`, `prefill` and `decoding`, in that order."""

# Part of every cache key: raise it with any change that alters a loss.
ENGINE_VERSION = 1
