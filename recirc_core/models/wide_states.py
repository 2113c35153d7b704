"""Gemma 3n and Gemma 4, whose blocks take more of a token than one residual stream.

The engine hands one tensor from block to block. So here a token's state holds all of it:

    | residual streams | each block's own input | the keys and values that later blocks reuse |

Only the streams are mixed. The rest travels with the token through both of its passes. A block that
reuses keys and values writes them to a cache of its own, and so follows the engine's one rule.
"""

from typing import Any

import torch
from torch import Tensor, nn

from recirc_core.models import families

# Gemma 3n never divides by a smaller mean square than this.
_LEAST_MEAN_SQUARE = 1e-5


class StateLayout:
    """Where each part stands among a state's columns."""

    def __init__(self, config: Any) -> None:
        self.stream_width: int = config.hidden_size
        self.residual_width = families.residual_width(config)
        self.input_width: int = getattr(config, "hidden_size_per_layer_input", 0) or 0
        self.shared_start = self.residual_width + config.num_hidden_layers * self.input_width
        self.width = self.shared_start

        # The last block of each kind that has keys and values of its own passes them on.
        self.shared: dict[str, slice] = {}
        if config.num_kv_shared_layers:
            for kind in sorted(set(config.layer_types)):
                heads, head_width = families.key_heads(config, config.layer_types.index(kind))
                self.shared[kind] = slice(self.width, self.width + 2 * heads * head_width)
                self.width = self.shared[kind].stop

    def input_of(self, layer: int) -> slice:
        start = self.residual_width + layer * self.input_width
        return slice(start, start + self.input_width)

    def streams_of(self, state: Tensor) -> Tensor:
        """Return the residual as transformers has it: with several streams, those come first."""
        residual = state[..., : self.residual_width]
        if self.residual_width > self.stream_width:
            residual = residual.unflatten(-1, (-1, self.stream_width)).movedim(-2, 0)
        return residual.contiguous()

    def residual_of(self, streams: Tensor) -> Tensor:
        """Undo `streams_of`."""
        if self.residual_width > self.stream_width:
            return streams.movedim(0, -2).flatten(-2)
        return streams


class WideBlock(nn.Module):
    """One of transformers' blocks, on a wide state. The first block makes that state."""

    def __init__(self, decoder: Any, layer: int, layout: StateLayout) -> None:
        super().__init__()
        self.block = decoder.layers[layer]
        self.start = _Start(decoder, layout) if layer == 0 else nn.Identity()
        self._layout = layout
        self._input = layout.input_of(layer)

    def forward(self, state: Tensor, **options: Any) -> Tensor:
        state = self.start(state)
        layout = self._layout
        attention = self.block.self_attn
        kind = attention.layer_type

        shared = {}
        if attention.is_kv_shared_layer:
            by_head = state[..., layout.shared[kind]].unflatten(-1, (2, -1, attention.head_dim))
            shared[kind] = tuple(by_head.permute(2, 0, 3, 1, 4))
        if layout.input_width:
            options["per_layer_input"] = state[..., self._input]
        streams = self.block(layout.streams_of(state), shared_kv_states=shared, **options)

        output = torch.cat([layout.residual_of(streams), state[..., layout.residual_width :]], -1)
        if attention.store_full_length_kv and layout.shared:
            by_row = torch.stack(shared[kind]).permute(1, 3, 0, 2, 4)
            output[..., layout.shared[kind]] = by_row.flatten(2)
        return output


class _Start(nn.Module):
    """Turns what was looked up for a token into its first state."""

    def __init__(self, decoder: Any, layout: StateLayout) -> None:
        super().__init__()
        self._layout = layout
        self.to_further_streams = getattr(decoder, "altup_projections", nn.ModuleList())
        if layout.input_width:
            self.to_inputs = decoder.per_layer_model_projection
            self.input_norm = decoder.per_layer_projection_norm

    def forward(self, looked_up: Tensor) -> Tensor:
        layout = self._layout
        embedding = looked_up[..., : layout.stream_width].contiguous()
        parts = [embedding]
        parts += [
            _as_large_as(embedding, project(embedding)) for project in self.to_further_streams
        ]
        if layout.input_width:
            projected = self.to_inputs(embedding) * layout.stream_width**-0.5
            normed = self.input_norm(projected.unflatten(-1, (-1, layout.input_width)))
            parts.append((normed.flatten(-2) + looked_up[..., layout.stream_width :]) * 2**-0.5)
        return nn.functional.pad(torch.cat(parts, dim=-1), (0, layout.width - layout.shared_start))


class WideReadout(nn.Module):
    """The final norm, on the mean of a state's streams."""

    def __init__(self, decoder: Any, layout: StateLayout) -> None:
        super().__init__()
        self._layout = layout
        self.norm = decoder.norm
        self.from_further_streams = getattr(decoder, "altup_unembed_projections", nn.ModuleList())

    def forward(self, state: Tensor) -> Tensor:
        layout = self._layout
        first, *further = state[..., : layout.residual_width].split(layout.stream_width, dim=-1)
        streams = [first]
        for stream, project in zip(further, self.from_further_streams, strict=True):
            streams.append(_as_large_as(first, project(stream)))
        normed: Tensor = self.norm(torch.stack(streams).mean(0))
        return normed


def _as_large_as(other: Tensor, stream: Tensor) -> Tensor:
    """Scale a stream to the root mean square of another."""
    wanted = other.square().mean(-1, keepdim=True).sqrt()
    present = stream.square().mean(-1, keepdim=True).clamp(min=_LEAST_MEAN_SQUARE).sqrt()
    return stream * wanted / present
