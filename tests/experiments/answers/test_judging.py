"""Judging a list of answers: by a blind vote, and by marks against the expected answers."""

import random
import re
from collections import Counter

import pytest
from scipy.stats import binom

from recirc_core import Recirculation
from recirc_core.experiments.answers.voting import draw_ballot
from recirc_core.present import judging
from recirc_core.results.answers import Answer, Answers
from recirc_core.results.history import Entry, Label
from recirc_core.results.lists import Answered, Ballot, PromptList
from recirc_core.results.provenance import Provenance
from recirc_core.results.requests import Request
from recirc_core.serving.catalog import Catalog
from recirc_core.stats.votes import Tally
from recirc_core.ui.results.drawing import draw

SETTINGS = [Recirculation(4, 1, alpha) for alpha in (0.1, 0.2, 0.3)]
SETTING = SETTINGS[0]
MACHINE = Provenance(
    model="m", revision="r", dtype="float32", device="CPU", engine=1, date="2026-01-01"
)


def answered(number, plain, recirculated, expected="", setting=SETTING):
    def answer(text):
        return Answer(ids=[ord(character) for character in text], pieces=list(text))

    return Answered(
        number=number,
        request=Request(prompt=f"Question {number}", setting=setting),
        answers=Answers(plain=answer(plain), recirculated=answer(recirculated)),
        provenance=MACHINE,
        expected=expected,
    )


def list_of(rows, settings=(SETTING,)):
    prompts = len({row.number for row in rows})
    return PromptList(prompts=prompts, settings=settings, rows=rows, done=len(rows))


def old_and_new(prompts, settings=(SETTING,), identical=0):
    """Make a list whose sides answer "old" and "new", but for the first `identical` prompts."""
    rows = []
    for number in range(prompts):
        for setting in settings:
            recirculated = "old" if number < identical else f"new {setting.alpha}"
            rows.append(answered(number, "old", recirculated, setting=setting))
    return list_of(rows, settings)


def ballot_of(prompt_list, most_pairs=100):
    return draw_ballot(prompt_list, most_pairs, random.Random(0))


def voted(ballot, choose):
    return ballot.model_copy(update={"votes": tuple(map(choose, ballot.pairs))})


def test_a_ballot_has_each_differing_prompt_once_in_a_random_order_and_on_a_random_side():
    prompt_list = old_and_new(100, SETTINGS, identical=10)
    ballot = ballot_of(prompt_list)
    numbers = [pair.number for pair in ballot.pairs]
    assert sorted(numbers) == list(range(10, 100)) != numbers
    assert 30 < sum(pair.left == "old" for pair in ballot.pairs) < 60
    assert len(ballot_of(prompt_list, most_pairs=20).pairs) == 20

    def prefer_new(pair):
        if pair.number < 20:
            return "tie"
        return "left" if "new" in pair.left else "right"

    ballot = voted(ballot, prefer_new)
    tallies = [judging.tally(ballot, prompt_list, setting) for setting in SETTINGS]
    assert sum(tally.wins for tally in tallies) == 80
    assert sum(tally.losses for tally in tallies) == 0
    assert sum(tally.ties for tally in tallies) == 10
    for tally in tallies:
        assert judging.vote_verdict(tally).startswith("You found recirculation better")
        assert "98.3% exact" in judging.vote_interval(tally)


def test_the_page_is_the_same_whichever_side_wrote_which_answer(checkpoint):
    catalog = Catalog([checkpoint(chats=True)])
    original = list_of([answered(0, "apple", "an apple pie")])
    swapped = list_of([answered(0, "an apple pie", "apple")])
    pairs = ballot_of(original).pairs

    def page(prompt_list, finished=True, **changes):
        ballot = Ballot.sealing(prompt_list, *pairs).model_copy(update=changes)
        label = Label(title="", model=catalog.default.name)
        result = ballot.model_dump_json()
        entry = Entry(id="a", kind="vote", label=label, result=result, finished=finished)
        return draw(catalog, entry)

    assert page(original) == page(swapped)
    assert "data-download" not in page(original)
    assert "apple" not in page(original, finished=False, pairs=())
    assert "won 1" in page(original, votes=("left",)) + page(swapped, votes=("left",))


@pytest.mark.slow
@pytest.mark.parametrize("settings", [1, 3])
def test_a_voter_who_tosses_a_coin_seldom_gets_a_verdict(settings, monkeypatch):
    chance = random.Random(0)
    prompt_list = old_and_new(30, SETTINGS[:settings])
    # Every ballot holds the same list, so it is sealed only once.
    sealed = Ballot.sealing(prompt_list)
    monkeypatch.setattr(
        Ballot, "sealing", lambda _, *pairs: sealed.model_copy(update={"pairs": pairs})
    )

    def toss(_pair):
        return chance.choices(["left", "right", "tie"], [9, 9, 2])[0]

    has_verdict = Counter()
    for _ in range(300):
        ballot = voted(draw_ballot(prompt_list, 30, chance), toss)
        tallies = [judging.tally(ballot, prompt_list, setting) for setting in prompt_list.settings]
        has_verdict[any(tally.has_verdict for tally in tallies)] += 1
    assert 0 < has_verdict[True] <= 0.05 * 300


@pytest.mark.parametrize("votes", [5, 6, 17, 40])
def test_the_exact_chance_of_a_false_verdict_is_within_the_allowance(votes):
    decisive = [wins for wins in range(votes + 1) if Tally(wins, votes - wins, 0).has_verdict]
    assert binom.pmf(decisive, votes, 0.5).sum() <= 0.05
    prompt_list = old_and_new(votes)
    assert judging.can_give_a_verdict(ballot_of(prompt_list), prompt_list) == bool(decisive)


def test_pairs_that_several_settings_share_may_be_too_few_for_any():
    prompt_list = old_and_new(8, SETTINGS)
    assert not judging.can_give_a_verdict(ballot_of(prompt_list), prompt_list)


@pytest.mark.parametrize(
    ("tally", "words"),
    [
        (
            Tally(3, 0, 3),
            "No verdict: recirculation won 3, lost 0 and tied 3"
            ".*29% and 100%.*6 more votes.* 12 pairs",
        ),
        (Tally(4, 4, 0), "No verdict.*so level"),
        (Tally(0, 0, 3), "no difference in 3 pairs"),
        (Tally(1, 9, 0), "You found recirculation worse.*between 0% and 45%"),
        (Tally(0, 0, 0), "no pair"),
    ],
)
def test_the_verdict_in_words(tally, words):
    assert re.search(words, f"{judging.vote_verdict(tally)} {judging.vote_interval(tally)}")


# These are the plain and the recirculated answer to a question whose right answer is 5.
GAINED = ("In 15 days.", "In 5.")
LOST = ("5", "6")
UNCLEAR = ("5", "5 or 6")


def marked(*pairs):
    return list_of([answered(number, *texts, expected="5") for number, texts in enumerate(pairs)])


def verdict(prompt_list):
    return judging.Marks.of(list(prompt_list.rows)).verdict(1)


def test_an_unclear_answer_counts_for_neither_side():
    rows = marked(GAINED, LOST, UNCLEAR, ("5", "5")).rows
    marks = judging.Marks.of([*rows, answered(9, "a", "b")])
    assert [row.number for row in marks.gained] == [0]
    assert [row.number for row in marks.lost] == [1]
    assert [row.number for row in marks.unclear] == [2]
    assert marks.verdict(1) == (
        "Of 3 questions with clear marks, the plain side got 2 right and the recirculated 2: "
        "1 gained and 1 lost. 1 more is unclear, and not counted."
    )
    assert verdict(marked(UNCLEAR)).startswith("No verdict")


def test_a_gain_is_beyond_chance_only_however_the_unclear_answers_are_marked():
    assert verdict(marked(*[GAINED] * 5)).endswith("could be chance.")
    assert verdict(marked(*[GAINED] * 6)).endswith("gain is beyond chance.")
    undecided = marked(*[GAINED] * 6, UNCLEAR)
    assert "depends on the unclear answers" in verdict(undecided)
    called_right = undecided.with_mark(6, "recirculated", True)
    called_wrong = undecided.with_mark(6, "recirculated", False)
    assert verdict(called_right).endswith("gain is beyond chance.")
    assert verdict(called_wrong).endswith("1 lost. That could be chance.")


def test_the_same_words_get_the_same_mark_and_a_mark_can_be_taken_back():
    rows = [
        answered(0, "Five-ish", "Five-ish ", expected="6", setting=SETTINGS[0]),
        answered(0, "Five-ish", "7", expected="6", setting=SETTINGS[1]),
    ]
    unmarked = list_of(rows, SETTINGS[:2])
    stored = unmarked.with_mark(0, "plain", True).model_dump_json()
    changed = PromptList.model_validate_json(stored)
    marks = [(row.mark("plain"), row.mark("recirculated")) for row in changed.rows]
    assert marks == [(True, True), (True, False)]
    assert changed.with_mark(1, "plain", None) == unmarked


def test_an_answer_that_is_cut_off_in_its_first_sentence_is_not_called_wrong():
    rambling = "The capital of that country, which lies by the sea, is"
    row = answered(0, rambling, f"It is Quito. {rambling}", expected="Lima")
    assert row.mark("plain") is None
    assert row.mark("recirculated") is False


@pytest.mark.parametrize(
    ("answer", "mark"),
    [
        ("To find the total, we add the two boxes. 4 + 5 = 9. Then we add the 3 that", None),
        ("Twelve of them fit into the largest box. It is a very good box, and it costs 1", True),
        ("There are 9 of them in the largest box. It is a very good box, which holds 12", False),
        ("Sure, I can help with that question. The answer is 12", None),
        ("Sure, I can help with that question. The answer is 1", None),
    ],
)
def test_an_answer_that_is_cut_off_is_marked_on_what_it_got_to_say(answer, mark):
    assert answered(0, answer, answer, expected="12").mark("plain") is mark
