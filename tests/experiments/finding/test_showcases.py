"""The showcases that ship, and how a model finds its own."""

import pytest

from recirc_core.data.showcase_tasks import showcase_tasks
from recirc_core.experiments.finding.judging import gives_only
from recirc_core.experiments.finding.showcases import CHOOSING, HELD_OUT
from recirc_core.serving.catalog import FALLBACK
from recirc_core.storage.showcases import stored_showcases


@pytest.fixture
def shipped():
    return stored_showcases(FALLBACK, running=None)


@pytest.mark.parametrize("task", showcase_tasks().values(), ids=lambda task: task.name)
def test_a_task_has_enough_different_questions_of_both_kinds(task):
    puzzles = [*task.puzzles("aim", CHOOSING + HELD_OUT), *task.puzzles("mirror", HELD_OUT)]
    assert len({puzzle.query(chats=True) for puzzle in puzzles}) == CHOOSING + 2 * HELD_OUT
    assert all(puzzle.right != puzzle.wrong for puzzle in puzzles)


def test_the_fallback_ships_four_that_hold_and_the_nulls_too(shipped):
    assert {showcase.task for showcase in shipped.tried} == showcase_tasks().keys()
    assert 4 <= len(shipped.holding) < len(shipped.tried)
    assert shipped.holding[0].task == "context"
    for showcase in shipped.holding:
        for accuracies in (showcase.aim.against_plain, showcase.aim.against_control):
            assert accuracies.items >= 40
            assert accuracies.interval[0] > 0
        assert showcase.mirror.against_plain.items >= 40


def test_a_gain_that_the_control_shares_does_not_hold(shipped):
    showcase = shipped.holding[0]
    no_better = showcase.aim.against_control.model_copy(update={"p_value": 0.04})
    aim = showcase.aim.model_copy(update={"against_control": no_better})
    assert not showcase.model_copy(update={"aim": aim}).holds


@pytest.mark.slow
@pytest.mark.usefixtures("brief_search")
def test_the_command_reports_a_null_as_a_null_and_saves_it(recirc, checkpoint):
    report = recirc("showcases", "--task", "moves", "--save")
    assert "0 of 1 tasks gave a showcase" in report
    assert "does not hold" in report
    (tried,) = stored_showcases(checkpoint(), running=None).tried
    assert tried.task == "moves"
    with pytest.raises(SystemExit, match="no task called 'chess'"):
        recirc("showcases", "--task", "chess")


@pytest.mark.parametrize(
    ("answer", "is_right"),
    [
        (" milk.", True),
        (" Milk, as she asked. The wine stays.", True),
        (" milk and wine together", False),
        (" milkshake.", False),
        (" same milk.", False),
    ],
)
def test_an_answer_that_names_both_words_is_not_right(answer, is_right):
    assert gives_only(answer, "milk", ["wine"]) is is_right
