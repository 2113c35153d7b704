"""What the machine offers: the device, its memory and the cores that this container may really use."""

import logging
import math
import os
import platform
from pathlib import Path

import torch
from accelerate.utils import get_max_memory

from recirc_core.errors import InputError

GIB = 2**30
CGROUP = Path("/sys/fs/cgroup")
DTYPES = {"float32": torch.float32, "bfloat16": torch.bfloat16}
# What a call gets on ZeroGPU, though the process is shown the whole card.
ZERO_GPU_BYTES = {"large": 48 * 10**9, "xlarge": 96 * 10**9}
ZERO_GPU_WORKING_BYTES = 4 * GIB
_log = logging.getLogger(__name__)


def on_zero_gpu() -> bool:
    return os.environ.get("SPACES_ZERO_GPU", "").lower() in ("1", "t", "true")


def zero_gpu_size() -> str:
    size = os.environ.get("RECIRC_GPU_SIZE", "").strip().lower() or "large"
    if size not in ZERO_GPU_BYTES:
        raise InputError(f"RECIRC_GPU_SIZE must be large or xlarge, not {size!r}.")
    return size


def choose_device(name: str) -> torch.device:
    present = {"cuda": torch.cuda.is_available(), "mps": torch.backends.mps.is_available(), "cpu": True}
    if name == "auto":
        return _first_gpu_or_cpu() if present["cuda"] else torch.device("mps" if present["mps"] else "cpu")
    try:
        device = torch.device(name)
    except (RuntimeError, TypeError, ValueError):
        device = None
    if device is None or device.type not in present:
        raise InputError(f"Unknown device {name!r}: choose auto, cuda, mps or cpu.")
    if not present[device.type] or (device.type == "cuda" and (device.index or 0) >= torch.cuda.device_count()):
        raise InputError(f"The device {name!r} is not available on this machine.")
    if device.type == "cuda" and not on_zero_gpu() and (device.index or 0) not in gpu_rooms():
        raise InputError(f"{_why_unusable(device)} Choose the device cpu.")
    return device


def _first_gpu_or_cpu() -> torch.device:
    if on_zero_gpu():
        return torch.device("cuda")
    if rooms := gpu_rooms():
        return torch.device("cuda", min(rooms))
    _log.warning("%s Running on the CPU.", _why_unusable(torch.device("cuda")))
    return torch.device("cpu")


def _why_unusable(gpu: torch.device) -> str:
    """accelerate leaves out a GPU that it can't open, and keeps the reason to itself."""
    try:
        torch.ones(1, device=gpu)
        torch.cuda.mem_get_info(gpu)
    except Exception as error:  # It may be full, taken, or too old or too new for this build of torch.
        return f"The GPU can't be opened: {str(error).strip().splitlines()[0].rstrip('.')}."
    return "The GPU can't be opened: its free memory is unknown."


def choose_dtype(name: str, float32_bytes: int, free_bytes: int) -> torch.dtype:
    """Prefer float32: bfloat16's rounding is as large as the effect. Never float16, in which Gemma overflows."""
    if name not in ("auto", *DTYPES):
        raise InputError(f"The dtype must be auto, float32 or bfloat16, not {name!r}.")
    if name == "auto":
        name = "float32" if fits(float32_bytes, free_bytes) else "bfloat16"
    return DTYPES[name]


def dtype_name(dtype: torch.dtype) -> str:
    return str(dtype).removeprefix("torch.")


def fits(weight_bytes: int, free_bytes: int) -> bool:
    """With room to work in."""
    return 1.5 * weight_bytes + GIB <= free_bytes


def gpu_rooms() -> dict[int, int]:
    """The free bytes of each GPU that a model may be spread over."""
    if on_zero_gpu() or not torch.cuda.is_available():
        return {}
    return {index: int(free) for index, free in get_max_memory().items() if isinstance(index, int)}


def free_memory(device: torch.device) -> int:
    if on_zero_gpu() and not torch.cuda.is_initialized():  # No GPU is attached outside a call.
        return ZERO_GPU_BYTES[zero_gpu_size()] - ZERO_GPU_WORKING_BYTES
    free = get_max_memory()
    if device.type == "cuda":
        return int(free[device.index or 0])
    host = int(free.get("cpu") or max(free.values()))  # A GPU that shares the host's memory is listed in its place.
    limit = _numbers("memory.max") or _numbers("memory/memory.limit_in_bytes")
    return min(host, limit[0] - _unreclaimable_memory()) if limit else host


def is_out_of_memory(error: Exception) -> bool:
    """Only CUDA's allocator has an error class of its own."""
    said = any(words in str(error) for words in ("can't allocate memory", "not enough memory", "out of memory"))
    return said or isinstance(error, MemoryError | torch.OutOfMemoryError)


def usable_cores() -> int:
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    quota = _numbers("cpu.max") or _numbers("cpu/cpu.cfs_quota_us") + _numbers("cpu/cpu.cfs_period_us")
    return min(cores, math.ceil(quota[0] / quota[1])) if len(quota) == 2 else cores


def limit_threads() -> None:
    """torch counts the host's cores. In a container with a quota, that many threads mostly wait for each other."""
    if "OMP_NUM_THREADS" not in os.environ and usable_cores() < torch.get_num_threads():
        torch.set_num_threads(usable_cores())


def synchronize(device: torch.device) -> None:
    if device.type != "cpu":
        torch.get_device_module(device).synchronize(*([device] if device.type == "cuda" else []))


def describe(device: torch.device) -> str:
    if device.type == "cuda":
        return torch.cuda.get_device_name(device)
    if device.type == "mps":
        return "Apple GPU (MPS)"
    lines = _read(Path("/proc/cpuinfo")).splitlines()
    name = next((line.split(":")[1].strip() for line in lines if line.startswith("model name")), platform.machine())
    threads = torch.get_num_threads()
    return f"CPU ({name}, {threads} thread{'s' * (threads > 1)})"


def _unreclaimable_memory() -> int:
    lines = (_read(CGROUP / "memory.stat") or _read(CGROUP / "memory/memory.stat")).splitlines()
    return next((int(line.split()[1]) for line in lines if line.startswith(("anon ", "total_rss "))), 0)


def _numbers(cgroup_file: str) -> list[int]:
    """The file's numbers, or none if it is absent or says that there is no limit."""
    words = _read(CGROUP / cgroup_file).split()
    return [int(word) for word in words] if all(word.isdigit() for word in words) else []


def _read(path: Path) -> str:
    try:
        return path.read_text()
    except OSError:
        return ""
