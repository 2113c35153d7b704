"""An explorable holds what `compare` gives, resumes, and refuses too much at once."""

import math
from itertools import islice

import pytest

from recirc_core.errors import InputError
from recirc_core.experiments.answer_maps.recording import (
    PromptToRecord,
    RecordingPlan,
    record_explorable,
)
from recirc_core.experiments.answer_maps.strengths import strength_range
from recirc_core.experiments.answers.compare import run_request
from recirc_core.jobs import finish
from recirc_core.results.requests import Request
from tests.experiments.answer_maps.helpers import CONTRAST, asking, fresh_context

ONE_PROMPT = [PromptToRecord(asking())]


def plan_of(**changes):
    return RecordingPlan(**{"layers": 4, "prompts": ONE_PROMPT, "alphas": [0.6, -0.4]} | changes)


@pytest.fixture
def small_context(checkpoint):
    return fresh_context(checkpoint("llama", chats=True, num_hidden_layers=4))


@pytest.mark.parametrize("mixing", [{}, {"beta": "convex", "ramp": 20}])
@pytest.mark.slow
def test_every_cell_has_the_answer_the_odds_and_the_surprise_of_compare(small_context, mixing):
    (prompt,) = finish(record_explorable(small_context, plan_of(**mixing))).prompts
    assert [found.alpha for found in prompt.maps] == [-0.4, 0.6]
    for found in prompt.maps:
        assert len(found.cells) == 6
        for cell in found.cells:
            request = Request(**dict(found.query), setting=found.setting_of(cell), prefill="exact")
            run = finish(run_request(small_context, request, [CONTRAST.toward, CONTRAST.against]))
            assert cell.answer == run.answers.recirculated.text
            toward, against = (choice.recirculated_probability for choice in run.choices)
            assert found.margin_of(cell) == pytest.approx(math.log(toward / against), abs=1e-3)
            own = [token.delta for token in run.score.tokens if token.role == "own"]
            assert cell.token_changes == pytest.approx(own, abs=1e-3)
            assert max(map(abs, own)) > 0.01


@pytest.mark.slow
def test_a_cell_at_every_strength_is_what_the_page_s_slider_measures(small_context):
    plan = plan_of(alphas=[0.5, -0.4])
    (prompt,) = finish(record_explorable(small_context, plan)).prompts
    recorded = prompt.strengths_of(4)
    measured = finish(strength_range(small_context, asking(), recorded.setting_at(0.5)))
    expected = {point.alpha: point for point in measured.points}
    assert [point.alpha for point in recorded.points] == [-0.4, 0, 0.5]
    assert any(point.answer != recorded.plain_answer for point in recorded.points)
    for point in recorded.points:
        wanted = expected[point.alpha].model_dump()
        if point.answer == recorded.plain_answer:
            wanted["perplexity_percent"] = None
        assert point.model_dump() == pytest.approx(wanted, abs=1e-3)


@pytest.mark.slow
def test_it_opens_on_the_loop_that_is_named_and_otherwise_on_one_that_changes_the_answer(
    small_context,
):
    prompts = [PromptToRecord(asking(), (2, 1), 0.3), PromptToRecord(asking(prompt="A ship came"))]
    named, chosen = finish(record_explorable(small_context, plan_of(prompts=prompts))).prompts
    assert str(named.opening) == "2→1 at 0.3"
    assert chosen.run.request.setting == chosen.opening
    assert chosen.run.answers.parting is not None


@pytest.mark.slow
def test_a_stopped_recording_goes_on_from_what_it_has_measured(small_context, checkpoint):
    whole = list(record_explorable(small_context, plan_of()))
    fractions = [report.fraction for report in whole if report.fraction is not None]
    assert fractions == sorted(fractions)
    assert fractions[-1] == 1

    stopped = fresh_context(small_context.model.checkpoint.name)
    job = record_explorable(stopped, plan_of())
    list(islice(job, len(whole) * 2 // 3))
    job.close()
    assert len(list(record_explorable(stopped, plan_of()))) < len(whole) * 2 // 3


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"prompts": []}, "nothing to record"),
        ({"alphas": [0]}, "Strength zero is the plain model"),
        ({"alphas": [2]}, "from -1 to 1"),
        ({"prompts": ONE_PROMPT * 13}, "12 prompts. This one has 13"),
        ({"alphas": [step / 20 for step in range(12)]}, "10 strengths. This one has 11"),
        ({"prompts": [PromptToRecord(asking(prompt="a" * 601))]}, "600 characters"),
        ({"prompts": [PromptToRecord(asking(max_new_tokens=97))]}, "96 tokens"),
        ({"layers": 150}, "20,000 cells"),
        ({"prompts": [PromptToRecord(asking(), (4, 1))]}, "layers 0 to 3"),
        ({"beta": 0.9}, "must be 1 or"),
        ({"live_address": "javascript:alert(1)"}, "must be a web address"),
        ({"live_address": "https://me:secret@example.org"}, "holds a login"),
    ],
)
def test_a_plan_is_refused_before_any_model_loads(changes, cause):
    with pytest.raises(InputError, match=cause):
        plan_of(**changes)
