"""Sizing, placing and loading a checkpoint."""

import copy
from pickle import UnpicklingError
from typing import Any

import torch
from accelerate import init_empty_weights
from accelerate.utils import compute_module_sizes
from transformers import PreTrainedConfig

from recirc_core.errors import InputError
from recirc_core.jobs import Steps, finish
from recirc_core.models import hardware
from recirc_core.models.adapters import with_adapter
from recirc_core.models.agreement import check_agreement, probe_ids, reference_logits
from recirc_core.models.checkpoints import MAIN, Checkpoint, fetch, read_config
from recirc_core.models.cpu import half_kernel_works, tune_for_cpu
from recirc_core.models.families import FAMILIES, auto_class, build_stack
from recirc_core.models.model import Model
from recirc_core.models.sharding import spread
from recirc_core.models.weight_files import READ_ERRORS, first_rows, narrowest_dtype, weight_files


def load(name: str, device: str = "auto", dtype: str = "auto", revision: str = MAIN) -> Model:
    return finish(loading(name, device, dtype, revision))


def loading(name: str, device: str, dtype: str, revision: str = MAIN) -> Steps[Model]:
    place, config = hardware.choose_device(device), read_config(name, revision)
    rooms = hardware.gpu_rooms() if device == "auto" else {}
    precision, size = choose_precision(config, place, dtype, sum(rooms.values()) or hardware.free_memory(place))
    checkpoint = fetch(name, revision)
    if hardware.on_zero_gpu():  # No GPU is attached outside a call, so the check runs before the model moves.
        stock = load_stock(checkpoint, torch.device("cpu"), precision)
        expected = reference_logits(stock, precision)
        check_agreement(build_stack(stock), probe_ids(stock), expected, name)
        return (yield from _take_over(stock.to(place), checkpoint, precision))
    fits_one = len(rooms) < 2 or hardware.fits(size, rooms[place.index or 0])
    # A CPU widens what it must as it packs, so that a 16-bit checkpoint is never in memory in 32 bits.
    as_stored = place.type == "cpu" and precision == torch.float32 and not checkpoint.adapter
    stock = load_stock(checkpoint, place, None if as_stored else precision, None if fits_one else rooms)
    yield 0
    return (yield from adopt(stock, checkpoint, precision))


def choose_precision(config: PreTrainedConfig, device: torch.device, dtype: str, free: int) -> tuple[torch.dtype, int]:
    """The dtype, and the bytes that the loaded model takes in it. One that can't fit is refused."""
    weights, text = _float32_bytes(config), config.get_text_config()
    halved = device.type == "cpu" and config.dtype in (torch.bfloat16, torch.float16) and half_kernel_works()
    precision = hardware.choose_dtype("float32" if halved and dtype == "auto" else dtype, weights, free)
    # A CPU keeps a packed vocabulary projection beside the embedding that it is tied to.
    copied = device.type == "cpu" and getattr(text, "tie_word_embeddings", False)
    size = (weights // 4 + copied * text.vocab_size * text.hidden_size) * (2 if halved else precision.itemsize)
    if size > free:
        larger = ", offer fewer, or set RECIRC_GPU_SIZE=xlarge" * hardware.on_zero_gpu()
        raise InputError(
            f"The model needs {size / hardware.GIB:.1f} GiB in {hardware.dtype_name(precision)}, and only "
            f"{free / hardware.GIB:.1f} GiB is free. Choose a smaller one{larger}."
        )
    return precision, size


def _float32_bytes(config: PreTrainedConfig) -> int:
    with init_empty_weights(include_buffers=True):
        skeleton = auto_class(config).from_config(copy.deepcopy(config), dtype=torch.float32, trust_remote_code=False)
    skeleton.tie_weights()
    return int(compute_module_sizes(skeleton)[""])


def load_stock(
    checkpoint: Checkpoint, device: torch.device, dtype: torch.dtype | None, rooms: dict[int, int] | None = None
) -> Any:
    """The model as transformers runs it, on one device or over GPUs that have so many bytes free.

    With no `dtype`, it is in the narrowest that holds the stored weights.
    """
    placement: dict[str, object] = {
        "device_map": None if hardware.on_zero_gpu() and device.type == "cpu" else {"": device}
    }
    if rooms:
        placement = {"device_map": "balanced", "max_memory": rooms}
    folder, options = checkpoint.folder, {"trust_remote_code": False, "weights_only": True}
    if not (files := weight_files(folder)):
        raise InputError(f"{checkpoint.name} has no weights in safetensors or in pytorch_model.bin.")
    try:
        kind = auto_class(read_config(str(folder)))
        dtype = dtype or narrowest_dtype(first_rows(files))  # What the config says may be wrong.
        model, report = kind.from_pretrained(folder, dtype=dtype, output_loading_info=True, **options, **placement)
    except UnpicklingError:
        raise InputError(f"The weights of {checkpoint.name} are damaged, or hold code, which is never run.") from None
    except READ_ERRORS as error:
        raise InputError(f"The weights of {checkpoint.name} could not be loaded from {folder}: {error}") from error
    # transformers would fill the gaps with random numbers.
    if missing := sorted(report["missing_keys"]):
        raise InputError(f"The checkpoint {checkpoint.name} lacks {len(missing)} weights, such as {missing[0]}.")
    return with_adapter(model, checkpoint.adapter, checkpoint.name) if checkpoint.adapter else model


def adopt(stock: Any, checkpoint: Checkpoint, dtype: torch.dtype | None = None) -> Steps[Model]:
    """Hand a transformers model over to the engine, which must agree with it. It no longer runs by itself afterwards.

    On a CPU, `dtype` is that of the arithmetic, if not the weights' own.
    """
    if stock.device.type == "cpu":
        hardware.limit_threads()
    dtype = dtype or stock.dtype
    ids, expected = probe_ids(stock), reference_logits(stock, dtype)
    yield 0
    model = yield from _take_over(stock, checkpoint, dtype)
    check_agreement(model.stack, ids, expected, checkpoint.name)
    return model


def _take_over(stock: Any, checkpoint: Checkpoint, dtype: torch.dtype) -> Steps[Model]:
    stack = build_stack(stock)
    if len({weight.device for weight in stock.parameters()}) > 1:
        stack = spread(stock, stack)
    if stack.device.type == "cpu":
        stack = yield from tune_for_cpu(stack, dtype, FAMILIES[stock.config.get_text_config().model_type].fusable)
    return Model(checkpoint, stack, stock.config, stock.generation_config)
