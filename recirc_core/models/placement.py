"""Choosing a model's devices and dtype, from its config and the memory that is free."""

from collections.abc import Iterable
from dataclasses import dataclass

import torch
from transformers import PreTrainedConfig

from recirc_core.errors import InputError
from recirc_core.models import hardware, sizing
from recirc_core.models.cpu import half_kernel_works
from recirc_core.models.families import has_experts


@dataclass(frozen=True)
class Placement:
    """Where a model goes.

    Attributes:
        dtype: The dtype of the arithmetic.
        size: The bytes that the weights take.
        rooms: The bytes that weights may take on the one device, or on each of several GPUs.
    """

    dtype: torch.dtype
    size: int
    rooms: dict[torch.device, int]


def choose_placement(
    config: PreTrainedConfig, dtype: str, free: Iterable[tuple[torch.device, int]]
) -> Placement:
    """Take the first device that holds the model with room to spare, or else the roomiest.

    If no one device holds the model, spread it over all GPUs. `free` yields devices with their free
    bytes, and is read no further than need be, since opening each GPU takes some of its memory.
    """
    weight_bytes = sizing.float32_bytes(config)
    if dtype == "bfloat16":
        weight_bytes //= 2

    rooms: dict[torch.device, int] = {}
    for device, free_bytes in free:
        room = max(free_bytes - sizing.working_bytes(config, device), 0)
        if hardware.fits_easily(weight_bytes, room):
            rooms = {device: room}
            break
        rooms[device] = room

    roomiest = max(rooms, key=lambda device: rooms[device])
    precision, size = choose_precision(config, roomiest, dtype, room=sum(rooms.values()))
    if size <= rooms[roomiest]:
        return Placement(precision, size, {roomiest: rooms[roomiest]})
    return Placement(precision, size, {gpu: room for gpu, room in rooms.items() if room})


def choose_precision(
    config: PreTrainedConfig, device: torch.device, dtype: str, room: int
) -> tuple[torch.dtype, int]:
    """Return the dtype of the arithmetic, and the bytes that the weights take with it.

    Refuse a model whose weights need more than `room` bytes.
    """
    float32_bytes = sizing.float32_bytes(config)
    stays_in_16_bits = _cpu_keeps_16_bits(config, device)
    if dtype == "auto":
        bfloat16_is_only_slower = float32_bytes <= room and hardware.emulates_bfloat16(device)
        # For weights that stay in 16 bits anyway, bfloat16 would save no memory.
        if stays_in_16_bits or bfloat16_is_only_slower:
            dtype = "float32"
    precision = hardware.choose_dtype(dtype, float32_bytes, room)

    parameters = float32_bytes // torch.float32.itemsize
    text_config = config.get_text_config()
    if device.type == "cpu" and getattr(text_config, "tie_word_embeddings", False):
        # On a CPU, a tied LM head gets its own copy of the embedding, in its kernel's layout.
        parameters += text_config.vocab_size * text_config.hidden_size
    storage_dtype = torch.float16 if stays_in_16_bits else precision
    size = parameters * storage_dtype.itemsize
    if size > room:
        raise _too_large(size, precision, room)
    return precision, size


def _cpu_keeps_16_bits(config: PreTrainedConfig, device: torch.device) -> bool:
    """Tell whether the weights can stay in 16 bits while the arithmetic is in float32."""
    stored_in_16_bits = config.dtype in (torch.bfloat16, torch.float16)
    # Experts are not linear layers, and so are not packed.
    if has_experts(config.get_text_config()):
        return False
    return device.type == "cpu" and stored_in_16_bits and half_kernel_works()


def _too_large(size: int, dtype: torch.dtype, room: int) -> InputError:
    advice = "Choose a smaller one"
    if hardware.on_zero_gpu():
        advice += ", offer fewer, or set RECIRC_GPU_SIZE=xlarge"
    return InputError(
        f"The model needs {size / hardware.GIB:.1f} GiB in {hardware.dtype_name(dtype)}, and only "
        f"{room / hardware.GIB:.1f} GiB is free beside the room to work in. {advice}."
    )
