"""A model's token embeddings, in any dtype."""

from typing import Any, Self

import torch
from torch import Tensor, nn


class Embedding(nn.Module):
    """Looks rows up in a table, converts only those to `dtype`, and multiplies them by a `factor`.

    Gemma 3n and 4 have a second table, with each block's own input. Its rows follow the first's.
    """

    def __init__(
        self,
        weight: nn.Parameter,
        factor: float,
        dtype: torch.dtype,
        per_layer: "Embedding | None" = None,
    ) -> None:
        super().__init__()
        self.weight = weight
        self.factor = factor
        self.per_layer = per_layer
        self._dtype = dtype
        self._rounded_factor = torch.tensor(factor, dtype=dtype, device="cpu").item()

    @classmethod
    def of_table(cls, stock: Any, dtype: torch.dtype) -> Self:
        """Do what one of transformers' tables does."""
        # Gemma's own tensor for its factor is rounded to the table's dtype, but this float is not.
        return cls(stock.weight, getattr(stock, "scalar_embed_scale", 1.0), dtype)

    @classmethod
    def of_decoder(cls, decoder: Any) -> Self:
        """Give all that a decoder looks up for a token."""
        table = decoder.get_input_embeddings()
        dtype = table.weight.dtype
        factor = cls.of_table(table, dtype).factor
        factor *= getattr(decoder.config, "embedding_multiplier", 1)
        second_table = getattr(decoder, "embed_tokens_per_layer", None)
        per_layer = cls.of_table(second_table, dtype) if second_table else None
        return cls(table.weight, factor, dtype, per_layer)

    def in_dtype(self, dtype: torch.dtype) -> "Embedding":
        """Return a twin on the same tables."""
        per_layer = self.per_layer.in_dtype(dtype) if self.per_layer else None
        return Embedding(self.weight, self.factor, dtype, per_layer)

    def forward(self, ids: Tensor) -> Tensor:
        rows = nn.functional.embedding(ids, self.weight).to(self._dtype) * self._rounded_factor
        if self.per_layer is None:
            return rows
        # The second table ends before the tokens for pictures and sound, which take its first row.
        in_table = torch.where(ids < len(self.per_layer.weight), ids, 0)
        return torch.cat([rows, self.per_layer(in_table)], dim=-1)
