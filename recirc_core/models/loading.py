"""Sizing, placing and loading a checkpoint."""

import os
from typing import Any

import torch
from accelerate import init_empty_weights
from accelerate.utils import compute_module_sizes
from safetensors import SafetensorError
from transformers import PreTrainedConfig

from recirc_core.errors import InputError
from recirc_core.models import hardware
from recirc_core.models.checkpoints import Checkpoint, fetch, read_config
from recirc_core.models.cpu_kernels import tune_for_cpu
from recirc_core.models.families import auto_class, build_stack
from recirc_core.models.model import Model


def load(name: str | os.PathLike[str], device: str = "auto", dtype: str = "auto") -> Model:
    """Load a model by its Hub name or from a folder.

    `device="auto"` takes CUDA, then Apple's MPS, then the CPU. `dtype="auto"` takes float32 if that leaves room to
    work in, and bfloat16 otherwise.
    """
    place = hardware.choose_device(device)
    precision = hardware.choose_dtype(dtype, float32_bytes(read_config(os.fspath(name))), hardware.free_memory(place))
    checkpoint = fetch(os.fspath(name))
    return adopt(load_stock(checkpoint, place, precision), checkpoint)


def float32_bytes(config: PreTrainedConfig) -> int:
    with init_empty_weights(include_buffers=True):
        skeleton = auto_class(config).from_config(config, dtype=torch.float32, trust_remote_code=False)
    skeleton.tie_weights()
    return int(compute_module_sizes(skeleton)[""])


def load_stock(checkpoint: Checkpoint, device: torch.device, dtype: torch.dtype) -> Any:
    """The model as transformers runs it."""
    try:
        model, report = auto_class(read_config(str(checkpoint.folder))).from_pretrained(
            checkpoint.folder,
            dtype=dtype,
            device_map=None if hardware.on_zero_gpu() else {"": device},
            trust_remote_code=False,
            use_safetensors=True,
            output_loading_info=True,
        )
    except (OSError, RuntimeError, SafetensorError) as error:
        raise InputError(f"The weights of {checkpoint.name} could not be loaded: {error}") from error
    # transformers would fill the gaps with random numbers.
    if missing := sorted(report["missing_keys"]):
        raise InputError(f"The checkpoint {checkpoint.name} lacks {len(missing)} weights, such as {missing[0]}.")
    return model.to(device) if hardware.on_zero_gpu() else model


def adopt(stock: Any, checkpoint: Checkpoint) -> Model:
    """Hand a transformers model over to the engine. It no longer runs by itself afterwards."""
    stack = build_stack(stock)
    if stack.device.type == "cpu":
        hardware.limit_threads()
        stack = tune_for_cpu(stack)
    return Model(checkpoint, stack, stock.config, stock.generation_config)
