"""`recirc bench`, which is also `python -m recirc_core.bench`."""

import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Annotated

import torch
import transformers
from typer import Option

from recirc_core.bench import reading, report
from recirc_core.bench.decoding import decoding
from recirc_core.bench.limits import limits
from recirc_core.bench.memory import can_read_peak, peak_memory
from recirc_core.bench.report import Results
from recirc_core.bench.testbed import Testbed
from recirc_core.bench.workload import SHAPES, Workload
from recirc_core.data.reader import read_file
from recirc_core.errors import InputError
from recirc_core.models import hardware
from recirc_core.setting_parser import SettingFields, parse_setting
from recirc_core.settings import PAPER_ALPHA, check_layers

USUAL_PARTS = ("memory", "prefill", "scoring", "decoding", "sweep", "length")
# These need all of the app's packages, so their modules are imported only if one is asked for.
EXPERIMENT_PARTS = ("screen-memory", "agreement", "inside", "chat", "quick-map", "map")
# These run the server, which chooses the device and the dtype by itself.
SERVER_PARTS = ("start", "click", "visitors")
PARTS_WITHOUT_A_MODEL = ("explorable", "help")
PARTS = (
    *USUAL_PARTS,
    *("limits", "tradeoff", "screen", "generate", "training"),
    *EXPERIMENT_PARTS,
    *SERVER_PARTS,
    *PARTS_WITHOUT_A_MODEL,
)


def bench(
    model: Annotated[str | None, Option(help="A Hugging Face name or a folder.")] = None,
    shape: Annotated[
        str | None, Option(help="Or random weights in a Gemma 3 shape: 1b, 4b or 12b.")
    ] = None,
    source: Annotated[int | None, Option(help="With --shape, the paper's by default.")] = None,
    destination: int | None = None,
    alpha: float = PAPER_ALPHA,
    beta: str = "1",
    ramp: int = 0,
    loop: Annotated[
        list[str] | None, Option(help="SOURCE:DESTINATION:ALPHA. Repeat it for several loops.")
    ] = None,
    passes: Annotated[int, Option(help="Extra passes for each token: 1 in the paper.")] = 1,
    tokens: Annotated[
        int, Option(min=2, help="The length of the prompt and of the scored text.")
    ] = 512,
    repeats: Annotated[int, Option(min=1)] = 3,
    serial: Annotated[
        bool, Option(help="Include the token-by-token baseline, which is slow.")
    ] = True,
    parts: Annotated[str, Option(help=f"Any of {', '.join(PARTS)}.")] = ",".join(USUAL_PARTS),
    cells: Annotated[
        int | None, Option(min=1, help="Sweep an even sample of this many cells.")
    ] = None,
    text: Annotated[Path | None, Option(help="By default, the bundled passages.")] = None,
    encoding: Annotated[str | None, Option(help="The text's, if it isn't Unicode.")] = None,
    device: str = "auto",
    dtype: str = "auto",
    as_json: Annotated[bool, Option("--json")] = False,
) -> None:
    """Measure speed and memory against stock transformers, our plain side, and llama-bench if it
    is on the path.
    """
    wanted = _parse_parts(parts)
    write = report.as_json if as_json else report.as_text
    if wanted.intersection(PARTS_WITHOUT_A_MODEL):
        print(write(*_measure_without_a_model(wanted, repeats)))
        return
    if wanted.intersection(SERVER_PARTS) and (shape or device != "auto" or dtype != "auto"):
        raise InputError(
            f"The parts {', '.join(SERVER_PARTS)} run the server, "
            "so they take --model, and no --shape, --device or --dtype."
        )
    name = _model_or_shape(model, shape)
    if shape and source is None and destination is None and not loop:
        source, destination = SHAPES[name].pair
    fields = SettingFields(
        source=source,
        destination=destination,
        alpha=None if source is None else alpha,
        beta=beta,
        ramp=ramp,
        loops=",".join(loop) if loop else None,
        passes=passes,
    )
    workload = Workload(
        name,
        random=shape is not None,
        setting=parse_setting(fields, name_prefix="--"),
        device=device,
        dtype=dtype,
        text=read_file(text, encoding) if text else None,
    )
    check_layers(workload.setting.source, workload.config().get_text_config().num_hidden_layers)

    # These go first, while this process holds no model of its own.
    results = _measure_in_other_processes(wanted, workload, tokens, repeats)
    testbed = Testbed(workload, tokens, repeats, serial)
    results |= _measure_on_testbed(wanted, testbed, cells)
    print(write(_conditions(wanted, testbed), results))


def _parse_parts(parts: str) -> set[str]:
    wanted = {part.strip() for part in parts.split(",")}
    unknown = wanted.difference(PARTS)
    if unknown:
        raise InputError(
            f"There is no part called {min(unknown)!r}. The parts are {', '.join(PARTS)}."
        )
    return wanted


def _model_or_shape(model: str | None, shape: str | None) -> str:
    """Return the name of the model, or the key of the shape. Exactly one must be given."""
    if model is not None and shape is None:
        return model
    if model is None and shape is not None and shape.lower() in SHAPES:
        return shape.lower()
    raise InputError(f"Give either --model, or --shape with one of {', '.join(SHAPES)}.")


def _measure_without_a_model(wanted: set[str], repeats: int) -> tuple[dict[str, object], Results]:
    if not wanted.issubset(PARTS_WITHOUT_A_MODEL):
        part = min(wanted.intersection(PARTS_WITHOUT_A_MODEL))
        raise InputError(f"The part {part} loads no model, so run it by itself.")
    from recirc_core.bench import explorable, waits

    results: Results = {}
    if "explorable" in wanted:
        results |= explorable.explorable(repeats)
    if "help" in wanted:
        results["help"] = waits.command_line(repeats)
    return {"device": hardware.describe(torch.device("cpu"))}, results


def _measure_in_other_processes(
    wanted: set[str], workload: Workload, tokens: int, repeats: int
) -> Results:
    """Run the wanted parts that load the model in processes of their own."""
    results: Results = {}
    if "memory" in wanted:
        results["memory"] = peak_memory(workload)
    if "screen-memory" in wanted and can_read_peak(workload):
        from recirc_core.bench import experiments

        results["screen-memory"] = experiments.screen_memory(workload, tokens)
    if "start" in wanted:
        from recirc_core.bench import waits

        results["start"] = waits.start(workload, repeats)
    if "visitors" in wanted:
        from recirc_core.bench.visitors import visitors

        results |= visitors(workload, repeats)
    return results


def _measure_on_testbed(wanted: set[str], testbed: Testbed, cells: int | None) -> Results:
    """Run all the other wanted parts, in a fixed order."""
    measures: dict[str, Callable[[Testbed], object]] = {
        "prefill": reading.prefill,
        "scoring": reading.scoring,
        "decoding": decoding,
        "sweep": partial(reading.sweep, cells=cells),
        "length": reading.length,
        "limits": limits,
        "tradeoff": reading.tradeoff,
        "screen": reading.screen,
    }
    if "generate" in wanted:
        # This imports transformers' model classes, for which no other command should wait.
        from recirc_core.bench.as_transformers import through_generate

        measures["generate"] = through_generate
    if "training" in wanted:
        from recirc_core.bench.training import training

        measures["training"] = training
    if wanted.intersection(EXPERIMENT_PARTS):
        from recirc_core.bench import answer_maps, experiments

        measures["agreement"] = partial(experiments.agreement, cells=cells)
        measures["inside"] = experiments.inside
        measures["chat"] = experiments.chat
        measures["quick-map"] = answer_maps.quick_map
        measures["map"] = answer_maps.measured_map

    results: Results = {}
    for part, measure in measures.items():
        if part in wanted:
            print(f"Measuring {part}", file=sys.stderr)
            results[part] = measure(testbed)
    if "click" in wanted:
        from recirc_core.bench import waits

        results |= waits.click(testbed)
    return results


def _conditions(wanted: set[str], testbed: Testbed) -> dict[str, object]:
    """Describe what was measured, and on what."""
    workload = testbed.workload
    model = testbed.model
    conditions: dict[str, object] = {
        "model": f"random weights, {workload.name} shape" if workload.random else workload.name,
        "setting": str(workload.setting),
    }
    if workload.text:
        conditions["text"] = workload.text.label
    conditions |= {
        "tokens": len(testbed.ids),
        "rounds": testbed.rounds,
        "device": hardware.describe(model.stack.device),
        "dtype": model.dtype_name,
        "cuda_graphs": bool(model.graphs.idle),
        "torch": torch.__version__,
        "transformers": transformers.__version__,
    }
    if wanted & {"prefill", "decoding"} and testbed.llama_cpp:
        conditions["llama.cpp"] = testbed.llama_cpp.build
    return conditions
