"""Loading a checkpoint with transformers, and handing it over to the engine.

A *stock* model is one as transformers builds and runs it.
"""

import logging
from pathlib import Path
from pickle import UnpicklingError
from typing import Any

import torch
from transformers import PreTrainedConfig
from transformers.utils.quantization_config import Mxfp4Config

from recirc_core.errors import InputError
from recirc_core.jobs import Steps, finish
from recirc_core.models import hardware
from recirc_core.models.adapters import with_adapter
from recirc_core.models.agreement import check_agreement, probe_ids, reference_logits
from recirc_core.models.checkpoints import Checkpoint, fetch, read_config
from recirc_core.models.cpu import tune_for_cpu
from recirc_core.models.families import auto_class, family_of, is_natively_in_4_bits, part_to_load
from recirc_core.models.hub import MAIN
from recirc_core.models.model import Model
from recirc_core.models.placement import Placement, choose_placement
from recirc_core.models.sharding import route_between_devices
from recirc_core.models.stack_building import build_stack
from recirc_core.models.weight_files import (
    READ_ERRORS,
    narrowest_dtype,
    read_first_rows,
    weight_files,
)

_log = logging.getLogger(__name__)


def load(name: str, device: str = "auto", dtype: str = "auto", revision: str = MAIN) -> Model:
    """Load a model from a folder or from the Hub."""
    return finish(loading(name, device, dtype, revision))


def loading(name: str, device: str, dtype: str, revision: str = MAIN) -> Steps[Model]:
    """Do what `load` does, but yield now and then so that other jobs can run."""
    # This is lazy, since asking a GPU for its free memory opens it.
    free = ((usable, hardware.free_memory(usable)) for usable in hardware.usable_devices(device))
    placement = choose_placement(read_config(name, revision), dtype, free)
    checkpoint = fetch(name, revision)
    load_placed = _load_for_zero_gpu if hardware.on_zero_gpu() else _load_in_place
    try:
        return (yield from load_placed(checkpoint, placement))
    except (MemoryError, OSError, RuntimeError) as error:
        if not hardware.is_out_of_memory(error):
            raise
    # This is outside the handler, whose traceback would keep half a model alive.
    hardware.release_cached_memory()
    raise InputError(
        f"The machine ran out of memory while loading {name}. Free some, or choose a smaller model."
    )


def _load_in_place(checkpoint: Checkpoint, placement: Placement) -> Steps[Model]:
    """Load the weights straight onto their devices."""
    device = next(iter(placement.rooms))
    dtype = placement.dtype
    if dtype == torch.bfloat16 and hardware.emulates_bfloat16(device):
        _log.warning(
            "The %s only emulates bfloat16, so this model will be slow.", hardware.describe(device)
        )

    # `tune_for_cpu` converts the weights one by one, so a 16-bit checkpoint need never be in memory
    # whole in 32 bits.
    keep_as_stored = device.type == "cpu" and dtype == torch.float32 and not checkpoint.adapter
    gpu_rooms = None
    if len(placement.rooms) > 1:
        gpu_rooms = {gpu.index: room for gpu, room in placement.rooms.items()}
    stock = load_stock(checkpoint, device, None if keep_as_stored else dtype, gpu_rooms)
    yield 0
    return (yield from adopt(stock, checkpoint, dtype))


def _load_for_zero_gpu(checkpoint: Checkpoint, placement: Placement) -> Steps[Model]:
    """Load and check the model on the CPU, and then move it. No GPU is attached outside a call."""
    stock = load_stock(checkpoint, torch.device("cpu"), placement.dtype)
    expected = reference_logits(stock, placement.dtype)
    check_agreement(build_stack(stock), probe_ids(stock), expected, checkpoint.name)
    device = next(iter(placement.rooms))
    return (yield from _build_model(stock.to(device), checkpoint, placement.dtype))


def load_stock(
    checkpoint: Checkpoint,
    device: torch.device,
    dtype: torch.dtype | None,
    gpu_rooms: dict[int, int] | None = None,
) -> Any:
    """Load the stock model, with the checkpoint's adapter merged in.

    With no `dtype`, the model gets the narrowest one that holds the stored weights. `gpu_rooms`
    maps the index of each GPU to the bytes that it may hold, and spreads the model over those GPUs.
    """
    folder = checkpoint.folder
    files = weight_files(folder)
    if not files:
        raise InputError(
            f"{checkpoint.name} has no weights in safetensors or in pytorch_model.bin."
        )
    try:
        config = read_config(str(folder))
        # The weights are asked for their dtype, since what the config says may be wrong.
        dtype = dtype or narrowest_dtype(read_first_rows(files))
        stock, report = auto_class(part_to_load(config)).from_pretrained(
            folder,
            dtype=dtype,
            output_loading_info=True,
            trust_remote_code=False,
            weights_only=True,
            **_options_of_family(config, folder),
            **_device_options(device, gpu_rooms),
        )
    except UnpicklingError:
        raise InputError(
            f"The weights of {checkpoint.name} are damaged, or hold code, which is never run."
        ) from None
    except READ_ERRORS as error:
        if hardware.is_out_of_memory(error):
            raise
        raise InputError(
            f"The weights of {checkpoint.name} could not be loaded from {folder}: {error}"
        ) from error

    # transformers fills in missing weights with random numbers.
    missing = sorted(report["missing_keys"])
    if missing:
        raise InputError(
            f"The checkpoint {checkpoint.name} lacks {len(missing)} weights, such as {missing[0]}."
        )
    if checkpoint.adapter:
        return with_adapter(stock, checkpoint.adapter, checkpoint.name)
    return stock


def _options_of_family(config: PreTrainedConfig, folder: Path) -> dict[str, object]:
    """Return the options with which `from_pretrained` reads a few unusual checkpoints."""
    loaded = part_to_load(config)
    if loaded is not config:
        return {"config": loaded, "key_mapping": {r"^model\.language_model": "model"}}
    raw, _ = PreTrainedConfig.get_config_dict(folder)
    if is_natively_in_4_bits(raw):
        return {"quantization_config": Mxfp4Config(dequantize=True)}
    return {}


def _device_options(device: torch.device, gpu_rooms: dict[int, int] | None) -> dict[str, object]:
    """Return the options that tell `from_pretrained` where to put the weights."""
    if gpu_rooms:
        return {"device_map": "balanced", "max_memory": gpu_rooms}
    if hardware.on_zero_gpu() and device.type == "cpu":
        return {"device_map": None}
    return {"device_map": {"": device}}


def adopt(stock: Any, checkpoint: Checkpoint, dtype: torch.dtype | None = None) -> Steps[Model]:
    """Hand a stock model over to the engine, and check that the two agree.

    The stock model no longer runs by itself afterwards. `dtype` is that of the arithmetic, which on
    a CPU may be wider than the weights. By default it is the weights' own.
    """
    if stock.device.type == "cpu":
        hardware.limit_threads()
    dtype = dtype or stock.dtype
    ids = probe_ids(stock)
    expected = reference_logits(stock, dtype)
    yield 0
    model = yield from _build_model(stock, checkpoint, dtype)
    check_agreement(model.stack, ids, expected, checkpoint.name)
    return model


def _build_model(stock: Any, checkpoint: Checkpoint, dtype: torch.dtype) -> Steps[Model]:
    stack = build_stack(stock)
    devices = {weight.device for weight in stock.parameters()}
    if len(devices) > 1:
        stack = route_between_devices(stock, stack)
    if stack.device.type == "cpu":
        stack = yield from tune_for_cpu(stack, dtype, family_of(stock.config).fusable)
    return Model(checkpoint, stack, stock.config, stock.generation_config)
