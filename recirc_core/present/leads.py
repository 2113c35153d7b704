"""The sentence that each result opens with on the page.

It has no term of art, and claims no more than the figures below it show.
"""

from collections.abc import Sequence

from recirc_core.present.answer_maps import quote, strength
from recirc_core.present.differences import differing
from recirc_core.present.sentences import at_each_length, chance
from recirc_core.results.answers import Answers
from recirc_core.results.effects import Effect, FeedbackControl, TemperatureControl
from recirc_core.results.inside import Lens
from recirc_core.results.maps import Sweep
from recirc_core.results.mixers import MixerCard
from recirc_core.results.requests import Request
from recirc_core.results.runs import ChoiceOdds
from recirc_core.results.tuning import Tuning

TOO_SHORT = "This text is too short to tell whether the loop helps. That takes about 100 words."
_WORDS_QUOTED = 5
# A smaller move in a probability than this share of it is not worth a sentence.
_SMALLEST_MOVE = 0.01


def comparison(request: Request, answers: Answers) -> str:
    is_cut_off = request.cuts_off(answers.plain)
    return difference(answers.plain.text, answers.recirculated.text, is_cut_off)


def difference(plain: str, recirculated: str, is_cut_off: bool) -> str:
    """Quote the words where two answers first differ, or say that they don't."""
    if plain.split() == recirculated.split():
        if is_cut_off:
            return "So far as it goes, the loop leaves this answer as it was."
        return "The loop leaves this answer as it was."
    before = differing(plain, recirculated)
    after = differing(recirculated, plain)
    if not (before and after) or before[0].start != after[0].start:
        return "The loop changes this answer, in the words that are marked."
    return (
        f"With the loop it says {_first_words(recirculated, after[0])} "
        f"where it said {_first_words(plain, before[0])}."
    )


def _first_words(text: str, stretch: range) -> str:
    words = text[stretch.start : stretch.stop].split()
    more = ["…"] if len(words) > _WORDS_QUOTED else []
    return quote(" ".join(words[:_WORDS_QUOTED] + more))


def size_of(percent: float) -> str:
    """Write a change in perplexity as such words as "about 0.24% better"."""
    size = abs(percent)
    figure = f"{size:.2g}" if size < 10 else f"{size:,.0f}"
    return f"about {figure}% {'better' if percent < 0 else 'worse'}"


def prediction(
    change: Effect | None,
    temperature: TemperatureControl | None = None,
    control: FeedbackControl | None = None,
) -> str:
    """Say whether a setting helps the model to predict a text, and if a control explains that."""
    if change is None or change.interval_percent is None:
        return TOO_SHORT
    if not change.beyond_noise:
        return "The loop makes no clear difference to how well the model predicts this text."
    sentence = f"With the loop, the model predicts this text {size_of(change.change_percent)}"
    fails_temperature = temperature is not None and not temperature.remaining.helps
    fails_control = control is not None and not control.credits_feedback
    if change.helps and (fails_temperature or fails_control):
        return f"{sentence}, but a simpler change than a loop might do as well."
    return f"{sentence}, which is more than chance explains."


def search(result: Tuning) -> str:
    if not result.helps:
        return "The search found no setting that helps the model on new text, beyond chance."
    size = size_of(result.held_out.change_percent)
    found = f"The search found a setting that predicts new text {size}"
    if result.task_check.harms:
        return f"{found}, but it makes the model's answers worse."
    if not result.helps_after_controls:
        return f"{found}, but a simpler change than a loop might do as well."
    return f"{found}, which neither chance nor a simpler change explains."


def curve(sweep: Sweep) -> str:
    if not sweep.can_be_judged:
        return TOO_SHORT
    helpful = [cell for cell in sweep.cells if cell.helps]
    if not helpful:
        return "No strength of this loop helps the model to predict this text, beyond chance."
    best = min(helpful, key=lambda cell: cell.change_percent)
    return (
        f"Strength {strength(best.alpha)} predicts this text {size_of(best.change_percent)}, "
        "but the best of several is partly luck, so confirm it on other text."
    )


def training(mixer: MixerCard) -> str:
    """Say how a mixer did on new text, at its own length of window and at longer ones."""
    evaluations = at_each_length(mixer)
    if not evaluations or evaluations[0].change.interval_percent is None:
        return "The mixer is trained, but there was too little new text to tell whether it helps."
    first = evaluations[0].change
    if not first.beyond_noise:
        return "This mixer makes no clear difference to how well the model predicts new text."
    sentence = f"With this mixer, the model predicts new text {size_of(first.change_percent)}"
    if first.harms:
        return f"{sentence}."
    controls = [evaluation.control for evaluation in evaluations]
    credited = [bool(control and control.credits_feedback) for control in controls]
    if not credited[0]:
        return f"{sentence}, but it is not shown that the loop is the cause."
    if not all(credited):
        return f"{sentence}, but the loop's share of that is not shown to last on longer text."
    return f"{sentence}, and some of that is owed to the loop."


def odds(choices: Sequence[ChoiceOdds]) -> str:
    """Name the possible answer whose probability moves furthest."""

    def move(choice: ChoiceOdds) -> float:
        return abs(choice.recirculated_probability - choice.plain_probability)

    moved = max(choices, key=move)
    if move(moved) <= _SMALLEST_MOVE * moved.plain_probability:
        return "The loop hardly moves the chance of any of these answers."
    return (
        f"The loop moves the chance that the answer begins with {quote(moved.text)} "
        f"from {chance(moved.plain_probability)} to {chance(moved.recirculated_probability)}."
    )


def lens(result: Lens) -> str:
    cells = [cell for row in result.rows for cell in row]
    changed = sum(cell.first[0][0] != cell.second[0][0] for cell in cells)
    return (
        f"The second pass changes the model's best guess at the next word in {changed:,} "
        f"of these {len(cells):,} places."
    )
