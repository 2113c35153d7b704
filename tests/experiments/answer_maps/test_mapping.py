"""How a map comes about: its contrast, its order, stopping, memory and long prompts."""

import pytest

from recirc_core.errors import InputError
from recirc_core.experiments.answer_maps import mapping, posing, readings
from recirc_core.experiments.answer_maps.mapping import map_loops
from recirc_core.experiments.answer_maps.posing import pose
from recirc_core.experiments.answer_maps.readings import Probe, answer_text
from recirc_core.experiments.context import Context
from recirc_core.jobs import finish
from recirc_core.models import GenerationRequest
from recirc_core.results.answer_maps import Contrast
from recirc_core.storage.cache import MemoryCache
from tests import definition
from tests.experiments.answer_maps.helpers import PROMPT, STRONG, asking, mapped
from tests.experiments.helpers import reports_and_result


@pytest.fixture
def batch_sizes(monkeypatch):
    """The number of loops in each batch that reaches the engine."""
    sizes = []
    read_batch = readings._read_batch

    def recording(model, probe, text, sides):
        if any(sides):
            sizes.append(len(sides))
        return read_batch(model, probe, text, sides)

    monkeypatch.setattr(readings, "_read_batch", recording)
    return sizes


def test_with_no_contrast_it_is_the_runner_up_against_the_likeliest_token(context, stock):
    question = finish(pose(context, asking(Contrast())))
    logits = definition.first_pass_logits(stock, list(question.probe.writing.prompt), None)[-1]
    (first, second), (likeliest, runner_up) = logits.topk(2)
    assert question.probe.against == (likeliest,)
    assert question.probe.toward == (runner_up,)
    assert question.plain.margin == pytest.approx(float(second - first), abs=1e-4)


@pytest.mark.slow
def test_a_contrast_after_a_lead_is_that_of_an_answer_begun_with_it(context):
    after_lead = mapped(context, asking(Contrast(toward="Oz", against="Li", lead=" in the")))
    begun = mapped(context, asking(Contrast(toward="Oz", against="Li"), answer_start=" in the"))
    margins = [[found.margin_of(cell) for cell in found.cells] for found in (after_lead, begun)]
    assert margins[0] == pytest.approx(margins[1], abs=1e-4)
    # The answers still begin at the start.
    assert after_lead.plain_answer == mapped(context).plain_answer


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"contrast": Contrast(toward="Oslo", against=" Oslo")}, "are the same"),
        ({"contrast": Contrast(toward="x" * 201)}, "up to 200 characters"),
        ({"prompt": "a", "bos": False}, "single token"),
        ({"prompt": "🦀" * 600}, "too long"),
    ],
)
def test_a_question_that_has_no_map_is_refused_with_the_cause(context, changes, cause):
    with pytest.raises(InputError, match=cause):
        mapped(context, asking(**changes))


@pytest.mark.parametrize(
    ("text", "sentence"),
    [
        ("It is Oslo. It is cold.", "It is Oslo."),
        ("1. Take J. Smith's 3.5 kg! Then rest.", "1. Take J. Smith's 3.5 kg!"),
        ("It is 42. So it is.", "It is 42."),
        ("It is 3.5. So it is.", "It is 3.5."),
        ("It costs $1,200. So it does.", "It costs $1,200."),
        ("It is 50%. So it is.", "It is 50%."),
        ("It is **Oslo**. It is cold.", "It is **Oslo**."),
        ("Steps: 1. Ask Dr. Lee. 2. Rest.", "Steps: 1. Ask Dr. Lee."),
        ("They are:\nred\nblue", "They are:\nred"),
        ("东京。很大。", "东京。"),
        ("It never ends", "It never ends"),
    ],
)
def test_the_pages_answers_end_with_their_first_sentence(model, text, sentence):
    probe = Probe(GenerationRequest((2, 5), 99), one_sentence=True)
    assert answer_text(model, probe, model.tokenizer.encode(text)) == sentence


def test_slopes_come_first_and_then_the_cells_that_push_hardest(context):
    reports, found = reports_and_result(map_loops(context, asking(), STRONG))
    partial = [report.so_far for report in reports if report.so_far]
    assert not partial[0].measured_cells
    assert [cell.slope for cell in partial[0].cells] == [cell.slope for cell in found.cells]

    first = next(so_far for so_far in partial if so_far.measured_cells).measured_cells
    by_push = sorted(found.cells, key=lambda cell: cell.slope, reverse=found.plain_margin < 0)
    assert set(first) == set(by_push[: len(first)])
    assert len(first) < len(found.measured_cells) == len(found.cells)


@pytest.mark.slow
def test_a_stopped_map_goes_on_from_what_it_measured(context, model, batch_sizes):
    job = map_loops(context, asking(), STRONG)
    stopped = next(step.so_far for step in job if step.so_far and step.so_far.measured_cells)
    job.close()
    resumed = mapped(context)
    assert set(stopped.measured_cells) < set(resumed.cells)
    assert sum(batch_sizes) == len(resumed.cells)
    assert resumed == mapped(Context(model, MemoryCache()))


@pytest.mark.slow
def test_batches_keep_within_the_memory_budget(context, model, batch_sizes, monkeypatch):
    whole = mapped(context)
    assert max(batch_sizes) > 1
    batch_sizes.clear()
    monkeypatch.setattr(readings, "memory_budget", lambda model: 1)
    one_by_one = mapped(Context(model, MemoryCache()))
    assert set(batch_sizes) == {1}
    for cell, expected in zip(one_by_one.cells, whole.cells, strict=True):
        assert cell.margin_change == pytest.approx(expected.margin_change, abs=1e-4)
        assert cell.answer == expected.answer


@pytest.mark.slow
def test_a_long_prompt_gets_a_coarse_grid_and_an_estimate_for_the_rest(context, monkeypatch):
    monkeypatch.setattr(mapping, "LONG_PROMPT_TOKENS", 10)
    coarse = mapped(context, whole_if_long=False)
    pairs = {(cell.source, cell.destination) for cell in coarse.measured_cells}
    assert pairs == {(2, 0), (4, 0), (4, 2)}
    assert coarse.seconds_for_the_rest > 0

    whole = mapped(context)
    assert len(whole.measured_cells) == 15
    assert whole.seconds_for_the_rest is None


def test_a_prompt_that_is_too_long_for_slopes_is_still_measured(context, monkeypatch):
    monkeypatch.setattr(posing, "LONGEST_FOR_SLOPES", 10)
    found = mapped(context)
    assert all(cell.measured and cell.slope is None for cell in found.cells)
    with pytest.raises(InputError, match="Give an alpha"):
        mapped(context, measures=False)


@pytest.mark.slow
def test_the_command_gives_slopes_then_margins_then_answers(recirc, context):
    contrast = [PROMPT, "--toward", "Oslo", "--against", "Lima", "--json"]
    expected = mapped(context).cells[0]
    (slopes, *_) = recirc("map", *contrast)["cells"]
    assert slopes == {"source": 1, "destination": 0, "slope": pytest.approx(expected.slope)}

    (measured, *_) = recirc("map", *contrast, "--alpha", 0.6)["cells"]
    assert measured["margin_change"] == pytest.approx(expected.margin_change, abs=1e-4)
    assert "answer" not in measured

    (answered, *_) = recirc("map", *contrast, "--alpha", 0.6, "--max-new-tokens", 5)["cells"]
    assert answered["answer"] == expected.answer


def test_the_command_never_presents_a_slope_as_a_result(recirc):
    assert "no result" in recirc("map", PROMPT)
    with pytest.raises(SystemExit, match="give an alpha too"):
        recirc("map", PROMPT, "--max-new-tokens", 3)


@pytest.mark.slow
def test_python_gives_the_same_as_a_frame_and_a_plot(checkpoint, context):
    from recirc_core import load

    model = load(checkpoint(), "cpu")
    slopes = model.answer_map(PROMPT, toward="Oslo", against="Lima").to_frame()
    assert list(slopes.columns) == ["source", "destination", "slope"]

    found = model.answer_map(PROMPT, toward="Oslo", against="Lima", alpha=0.6)
    expected = [cell.margin_change for cell in mapped(context).cells]
    assert list(found.to_frame().margin_change) == pytest.approx(expected, abs=1e-4)
    assert found.to_frame().measured.all()
    assert found.plot().data
    with pytest.raises(ValueError, match="not of a list"):
        model.answer_map([PROMPT, PROMPT])
