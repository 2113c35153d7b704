"""Peak memory, on Linux or a CUDA device."""

import multiprocessing
import sys
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import torch

from recirc_core.bench.subjects import Subject
from recirc_core.bench.timing import LONG_TEXT, Figures
from recirc_core.models import hardware
from recirc_core.models.loading import adopt


def peak_memory(subject: Subject) -> Figures:
    """GiB at the peak, in a fresh process that loads the model and scores a long text."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(_peak_memory, subject).result()


def _peak_memory(subject: Subject) -> Figures:
    model = adopt(*subject.stock())
    ids, device = subject.ids(model, LONG_TEXT), model.stack.device

    def take_peak() -> float:
        if device.type == "cuda":
            peak = torch.cuda.max_memory_allocated(device)
            torch.cuda.reset_peak_memory_stats(device)
            return peak / hardware.GIB
        kibibytes = int(Path("/proc/self/status").read_text().partition("VmHWM:")[2].split()[0])
        Path("/proc/self/clear_refs").write_text("5")  # Linux's way to reset the peak
        return kibibytes / 2**20

    if device.type != "cuda" and sys.platform != "linux":
        return {}
    loading = take_peak()
    model.token_losses(ids, subject.setting)
    return {"loading": loading, f"scoring {LONG_TEXT} tokens": take_peak()}
