"""What is measured: a checkpoint, or random weights in one of Gemma 3's shapes, and a text."""

import copy
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple

import tokenizers
import torch
import transformers
from transformers import Gemma3TextConfig

from recirc_core.data.dataset import HELD_OUT_PASSAGES, TUNING_PASSAGES, from_files
from recirc_core.data.reader import TextFile
from recirc_core.errors import InputError
from recirc_core.jobs import finish
from recirc_core.models import Checkpoint, Model, fetch, hardware, read_config
from recirc_core.models.families import auto_class
from recirc_core.models.loading import adopt, load, load_stock
from recirc_core.models.placement import choose_placement
from recirc_core.settings import FixedSetting

_SHORT_TEXT_TOKENS = 800
# Tokenizing this many characters for each wanted token is plenty, and spares reading a whole file.
_CHARACTERS_PER_TOKEN = 16


class Shape(NamedTuple):
    """The sizes of a Gemma 3 model, and the pair of layers that the paper uses for it."""

    layers: int
    width: int
    mlp_width: int
    heads: int
    key_heads: int
    window: int
    pair: tuple[int, int]  # source and destination

    def config(self) -> Gemma3TextConfig:
        return Gemma3TextConfig(
            num_hidden_layers=self.layers,
            hidden_size=self.width,
            intermediate_size=self.mlp_width,
            num_attention_heads=self.heads,
            num_key_value_heads=self.key_heads,
            sliding_window=self.window,
            head_dim=256,
            vocab_size=262_144,
            max_position_embeddings=32_768,
        )


SHAPES = {
    "1b": Shape(
        layers=26, width=1152, mlp_width=6912, heads=4, key_heads=1, window=512, pair=(10, 4)
    ),
    "4b": Shape(
        layers=34, width=2560, mlp_width=10240, heads=8, key_heads=4, window=1024, pair=(15, 8)
    ),
    "12b": Shape(
        layers=48, width=3840, mlp_width=15360, heads=16, key_heads=8, window=1024, pair=(22, 13)
    ),
}


def short_and_long(context: int) -> tuple[int, int]:
    """Return the length of a short text and ten times that: 800 and 8,000 if the context allows."""
    short = min(_SHORT_TEXT_TOKENS, context // 10)
    return short, 10 * short


@dataclass(frozen=True)
class Workload:
    """A model, a setting and a text, as plain data from which a fresh process can build the same.

    `name` is a checkpoint's, or a key of `SHAPES` if the weights are `random`. With no `text`, the
    bundled passages are read.
    """

    name: str
    random: bool
    setting: FixedSetting
    device: str
    dtype: str
    text: TextFile | None

    def config(self) -> Any:
        return SHAPES[self.name].config() if self.random else read_config(self.name)

    def load_stock(self) -> tuple[Any, Checkpoint]:
        """Return the model as transformers runs it, and its checkpoint."""
        device = hardware.choose_device(self.device)
        config = self.config()
        free = [(device, hardware.free_memory(device))]
        dtype = choose_placement(config, self.dtype, free).dtype
        if self.random:
            folder = Path(_stand_in_tokenizer(config.vocab_size).name)
            return _random_model(config, device, dtype), Checkpoint(self.name, folder, "random")
        checkpoint = fetch(self.name)
        return load_stock(checkpoint, device, dtype), checkpoint

    def load_ours(self) -> Model:
        """Return the model as our engine runs it."""
        if not self.random:
            return load(self.name, self.device, self.dtype)
        stock, checkpoint = self.load_stock()
        return finish(adopt(stock, checkpoint))

    def load_both(self) -> tuple[Any, Model]:
        """Return the stock model and ours, on the same weights."""
        stock, checkpoint = self.load_stock()
        # What `deepcopy` finds in its memo is shared instead of copied.
        shared_weights = {id(weight): weight for weight in stock.parameters()}
        twin = copy.deepcopy(stock, shared_weights)
        return stock, finish(adopt(twin, checkpoint))

    def ids(self, model: Model, count: int) -> list[int]:
        """Return `count` ids of the text, which is repeated if need be, or else random ids."""
        if count > model.max_length:
            raise InputError(
                f"{count:,} tokens are too long for the model's context of {model.max_length:,}."
            )
        if self.random:
            generator = torch.Generator().manual_seed(0)
            return torch.randint(model.config.vocab_size, (count,), generator=generator).tolist()
        datasets = [from_files([self.text])] if self.text else [TUNING_PASSAGES, HELD_OUT_PASSAGES]
        text = "\n\n".join(document for dataset in datasets for document in dataset.texts)
        ids = model.tokenizer.encode(text[: _CHARACTERS_PER_TOKEN * count])
        repeats = count // len(ids) + 1
        return (model.tokenizer.bos + ids * repeats)[:count]


def _random_model(config: Any, device: torch.device, dtype: torch.dtype) -> Any:
    torch.manual_seed(0)
    with device:
        stock = auto_class(config).from_config(config, dtype=dtype)
    stock.eval().requires_grad_(False)
    # Official checkpoints are stored in bfloat16, which decides the kernels that a CPU can use.
    for weight in stock.parameters():
        weight.copy_(weight.bfloat16())
    return stock


@cache
def _stand_in_tokenizer(vocabulary: int) -> TemporaryDirectory[str]:
    """Return a folder with a tokenizer for random weights, whose words are the ids in digits."""
    words = tokenizers.models.WordLevel({str(id_): id_ for id_ in range(vocabulary)}, unk_token="0")
    tokenizer = tokenizers.Tokenizer(words)
    tokenizer.pre_tokenizer = tokenizers.pre_tokenizers.Whitespace()
    folder = TemporaryDirectory()
    transformers.PreTrainedTokenizerFast(tokenizer_object=tokenizer).save_pretrained(folder.name)
    return folder
