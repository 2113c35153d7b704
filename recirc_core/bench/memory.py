"""The part that measures peak memory in GiB: a CUDA device's, or on Linux the whole process's."""

import multiprocessing
import sys
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import torch

from recirc_core.bench.baselines import stock_losses
from recirc_core.bench.testbed import Figures
from recirc_core.bench.workload import Workload, short_and_long
from recirc_core.jobs import Result
from recirc_core.models import hardware

# Writing this to /proc/self/clear_refs resets the peak of the process's resident memory.
_RESET_PEAK = "5"


def peak_memory(workload: Workload) -> Figures:
    """Measure the peaks of scoring with the stock model and with ours, each in its own process."""
    if not can_read_peak(workload):
        return {}
    return in_fresh_process(_stock_peaks, workload) | in_fresh_process(_our_peaks, workload)


def can_read_peak(workload: Workload) -> bool:
    return hardware.choose_device(workload.device).type == "cuda" or sys.platform == "linux"


def in_fresh_process(measure: Callable[[Workload], Result], workload: Workload) -> Result:
    """Call `measure` in a new process."""
    spawn = multiprocessing.get_context("spawn")
    with ProcessPoolExecutor(max_workers=1, mp_context=spawn) as pool:
        return pool.submit(measure, workload).result()


def _stock_peaks(workload: Workload) -> Figures:
    stock, _ = workload.load_stock()
    # Only the short text is scored. On Gemma 3, the long one's logits alone would take 8 GiB.
    short, _ = short_and_long(stock.config.get_text_config().max_position_embeddings)
    take_peak(stock.device)
    stock_losses(stock, [0] * short)
    return {f"stock, {short} tokens": take_peak(stock.device)}


def _our_peaks(workload: Workload) -> Figures:
    model = workload.load_ours()
    device = model.stack.device
    short, long = short_and_long(model.max_length)
    short_ids = workload.ids(model, short)
    long_ids = workload.ids(model, long)
    peaks = {"loading ours": take_peak(device)}

    model.token_losses(short_ids, None)
    peaks[f"plain, {short} tokens"] = take_peak(device)
    model.token_losses(short_ids, workload.setting, "auto")
    peaks[f"auto, {short} tokens"] = take_peak(device)
    model.token_losses(short_ids, workload.setting, "exact")
    peaks[f"exact, {short} tokens"] = take_peak(device)
    model.token_losses(long_ids, workload.setting, "auto")
    peaks[f"auto, {long} tokens"] = take_peak(device)
    return peaks


def take_peak(device: torch.device) -> float:
    """Return the peak in GiB since the last call, and start a new measurement."""
    if device.type == "cuda":
        peak_bytes = torch.cuda.max_memory_allocated(device)
        torch.cuda.reset_peak_memory_stats(device)
    else:
        peak_bytes = _peak_resident_bytes()
        Path("/proc/self/clear_refs").write_text(_RESET_PEAK)
    return peak_bytes / hardware.GIB


def _peak_resident_bytes() -> int:
    # The line reads like "VmHWM:   123456 kB".
    status = Path("/proc/self/status").read_text()
    _, _, after_label = status.partition("VmHWM:")
    kibibytes = int(after_label.split()[0])
    return kibibytes * 1024
