"""The words and colours of a map for a question."""

import pytest

from recirc_core.present import answer_maps, loop_grid
from recirc_core.results.answer_maps import AnswerCell, AnswerMap, Contrast
from recirc_core.results.requests import Query
from recirc_core.results.runs import Run
from recirc_core.storage.files import read_record
from tests.release.record import SAMPLES

LIMA = "It is Lima."
OSLO = "It is Oslo."


def map_of(*outcomes, plain_margin=-2.0):
    """Make a map whose cells have these margin changes and answers. None is not measured."""
    cells = [
        AnswerCell(source=source, destination=0, slope=1, margin_change=change, answer=answer)
        for source, (change, answer) in enumerate(outcomes, 1)
    ]
    return AnswerMap(
        provenance=read_record(SAMPLES / "run-v1.json", Run).score.provenance,
        query=Query(prompt="Where?"),
        contrast=Contrast(toward=" Oslo", against=" Lima", lead="It is"),
        plain_margin=plain_margin,
        plain_answer=LIMA,
        layers=len(cells) + 1,
        alpha=0.25,
        cells=cells,
    )


def test_cells_are_grouped_by_their_answer_from_where_those_part():
    found = map_of((3, OSLO), (0, LIMA), (0.1, LIMA), (4, OSLO), (5, OSLO), (1, "Bern."))
    headline = answer_maps.headline(found)
    assert headline.startswith("Of the 6 loops tried, 2 say “… Lima”")
    assert headline.endswith("3 say “… Oslo”, and 1 says something else.")
    assert not answer_maps.leaves_it_as_it_was(found)


def test_no_two_groups_are_quoted_alike():
    plain = "The capital of France is Paris."
    longer = "The capital of France is Paris, of course."
    found = map_of((0, plain), (0, plain), (1, "Bonjour!"), (1, "Bonjour!"), (1, longer))
    contrast = Contrast(toward=",", against=".", lead=plain[:-1])
    found = found.model_copy(update={"plain_answer": plain, "contrast": contrast})
    assert answer_maps.headline(found).endswith(
        "2 keep the plain answer, 2 say “Bonjour!”, and 1 says “… Paris, of course”."
    )
    assert "between a comma and a full stop" in answer_maps.contrast(found)


def test_answers_that_all_differ_are_counted_and_not_named():
    found = map_of((0, LIMA), *((1, f"It is {number}.") for number in range(5)))
    assert answer_maps.headline(found) == "Of the 6 loops tried, 5 change it, in 5 different ways."


def test_where_no_loop_changes_the_answer_it_says_how_far_the_odds_move():
    found = map_of((-1, LIMA), (1, LIMA))
    assert (
        answer_maps.headline(found)
        == "None of the 2 loops tried changes this answer at strength 0.25."
    )
    assert "from 11.9% to between 4.7% and 26.9%, and none tips" in answer_maps.odds_moved(found)
    assert answer_maps.leaves_it_as_it_was(found)


def test_an_estimate_is_never_counted_as_a_result():
    assert "only an estimate" in answer_maps.headline(map_of((None, None)))
    partly = map_of((0, LIMA), (None, None))
    assert answer_maps.headline(partly).startswith("None of the 1 loop tried so far")
    assert loop_grid.answer_tiles(partly)[2, 0].state == "estimated"
    assert "not measured" in loop_grid.answer_tiles(partly)[2, 0].says


@pytest.mark.parametrize(("plain_margin", "push"), [(-0.01, 0.1), (-10, 0.01)])
def test_a_small_move_stays_pale_however_close_the_call(plain_margin, push):
    tiles = loop_grid.answer_tiles(map_of((0.1, LIMA), plain_margin=plain_margin))
    assert tiles[1, 0].push == pytest.approx(push)


def test_the_word_that_colours_the_map_is_counted_however_few_say_it():
    found = map_of((0, LIMA), (0, LIMA), (1, "It is Bern."), (1, "It is Bern."), (5, OSLO))
    assert answer_maps.headline(found).endswith("2 say “… Bern”, and 1 says “… Oslo”.")
