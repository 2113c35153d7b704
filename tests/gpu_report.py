"""A GPU's first check: `python -m tests.gpu_report`.

It runs the CUDA tests and the benchmark, needs no network, and stops after ten minutes at most.
"""

import json
import os
import subprocess
import sys
import time
from functools import partial
from pathlib import Path
from typing import NamedTuple

import torch

REPORT = Path("gpu-report.md")
TOTAL_SECONDS = 590
CUDA_TESTS = ["tests/engine/test_graphs.py", "-k", "cuda", "-q", "--tb=short"]


class Goal(NamedTuple):
    """In this part of the benchmark, a candidate may take so many times as long as a baseline."""

    part: str
    candidate: str
    baseline: str
    largest_ratio: float


GOALS = [
    Goal("decoding", "recirculated", "plain", 1.07),
    Goal("decoding", "recirculated", "stock", 0.25),
    Goal("prefill", "auto", "plain", 3),
]


LONGEST_MAP_SECONDS = 2


def run(module, arguments, seconds):
    """Run a module offline. Return what it printed, and what went wrong if anything did."""
    command = [sys.executable, "-m", module, *arguments]
    offline = os.environ | {"HF_HUB_OFFLINE": "1"}
    try:
        done = subprocess.run(command, env=offline, capture_output=True, text=True, timeout=seconds)
    except subprocess.TimeoutExpired:
        return "", f"It ran out of time after {seconds:.0f} s."
    if done.returncode:
        return done.stdout, f"It failed:\n\n```\n{done.stderr[-3000:]}\n```"
    return done.stdout, ""


def cuda_tests(seconds):
    """Return the report's section on the CUDA tests."""
    output, problem = run("pytest", CUDA_TESTS, seconds)
    return f"## CUDA tests\n\n```\n{output[-6000:]}```\n\n{problem}"


def benchmark(title, arguments, seconds):
    """Return the report's section on one benchmark, with its figures beside the goals."""
    options = [*arguments, "--no-serial", "--parts", "prefill,decoding", "--json"]
    output, problem = run("recirc_core.bench", options, seconds)
    if problem:
        return f"## {title}\n\n{problem}"
    figures = json.loads(output)
    rows = ["| Recirculated | Measured | Goal | |", "|---|---|---|---|"]
    for part, candidate, baseline, largest_ratio in GOALS:
        ratio = figures["ratios"][part][candidate][baseline]
        verdict = "met" if ratio <= largest_ratio else "missed"
        rows.append(f"| {part}, against {baseline} | {ratio:.2f}× | {largest_ratio}× | {verdict} |")
    table = "\n".join(rows)
    return f"## {title}\n\n{table}\n\n```json\n{json.dumps(figures, indent=1)}\n```"


def whole_map(title, arguments, seconds):
    """Return the report's section on the measured map for a question."""
    options = [*arguments, "--tokens", "32", "--parts", "map", "--json"]
    output, problem = run("recirc_core.bench", options, seconds)
    if problem:
        return f"## {title}\n\n{problem}"
    measured = json.loads(output)["map"]["every margin"]
    verdict = "met" if measured <= LONGEST_MAP_SECONDS else "missed"
    goal = f"The goal of {LONGEST_MAP_SECONDS} s is {verdict}."
    return f"## {title}\n\nEvery loop's margin took {measured:.2f} s. {goal}"


def benchmark_of_shape(shape, seconds):
    arguments = ["--shape", shape, "--device", "cuda", "--tokens", "2048"]
    return benchmark(f"Gemma 3, {shape} shape", arguments, seconds)


def main():
    if not torch.cuda.is_available():
        sys.exit("torch finds no CUDA device. See docs/troubleshooting.md.")
    deadline = time.monotonic() + TOTAL_SECONDS
    sections = [f"# {torch.cuda.get_device_name()}, torch {torch.__version__}"]
    checks = [
        cuda_tests,
        partial(benchmark_of_shape, "1b"),
        partial(whole_map, "The map, 1b shape", ["--shape", "1b", "--device", "cuda"]),
        partial(benchmark_of_shape, "4b"),
    ]
    for finished, check in enumerate(checks):
        # Each check gets an equal share of the time that is left.
        seconds = (deadline - time.monotonic()) / (len(checks) - finished)
        sections.append(check(seconds))
        print(sections[-1], flush=True)
        REPORT.write_text("\n\n".join(sections) + "\n", encoding="utf-8")
    print(f"Wrote {REPORT}")


if __name__ == "__main__":
    main()
