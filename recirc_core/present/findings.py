"""A setting that was found for some questions, in words. results/findings.py has the terms."""

from recirc_core.present.answer_maps import on_ordinary_text, perplexity_change, quote
from recirc_core.present.sentences.numbers import with_minus_signs
from recirc_core.results.findings import Bias, Finding, ItemResult, MeanChange, Verdict
from recirc_core.results.showcases import Showcase
from recirc_core.results.tasks import Accuracies
from recirc_core.settings import Recirculation
from recirc_core.stats.margins import items_to_confirm
from recirc_core.strings import count_of

_FAVOURED = {
    "prompt": ("copies from the prompt", "stands in the prompt"),
    "memory": ("turns away from the prompt", "is not in the prompt"),
}


def setting_name(setting: Recirculation) -> str:
    return with_minus_signs(str(setting))


def headline(finding: Finding) -> str:
    """Say in one sentence whether a setting was found, and what kind of gain it brings."""
    verdict = finding.verdict
    if not verdict.gains:
        return "No setting was found that gets more of these questions right, beyond chance."
    gains = f"The loop {setting_name(finding.setting)} gets more of these questions right"
    if any(bias.where_wrong for bias in finding.biases):
        return f"{gains}, but by a bias: it would get other questions wrong."
    if finding.biases:
        return f"{gains}, but this list can't show whether that is only a bias."
    if not verdict.is_owed_to_feedback:
        return f"{gains}, but it is not shown that the feedback is the cause."
    return f"{gains}."


def evidence(finding: Finding) -> list[str]:
    """Give the figures behind the headline."""
    verdict = finding.verdict
    held_out = len(finding.held_out)
    choosers = count_of(len(finding.items) - held_out, "question")
    sentences = [
        f"{setting_name(finding.setting)} did best on {choosers}, "
        f"and was then judged on the other {held_out:,}."
    ]
    accuracies = verdict.against_plain
    if accuracies is None:
        return [*sentences, "None of the answers to those could be marked for certain."]
    sentences.append(right_answers(accuracies))
    if accuracies.items < held_out:
        unclear = count_of(held_out - accuracies.items, "question")
        sentences.append(f"That leaves out {unclear} where a mark was unclear.")
    sentences.append(questions_needed(finding))
    sentences += [control(verdict), margins(verdict), cost(finding.perplexity_percent)]
    sentences += [bias_evidence(bias) for bias in finding.biases]
    return [sentence for sentence in sentences if sentence]


def right_answers(accuracies: Accuracies) -> str:
    low, high = (with_minus_signs(f"{100 * end:+.0f}") for end in accuracies.interval)
    chance = "" if accuracies.beyond_noise else " That could be chance."
    plain, recirculated = counts(accuracies)
    return (
        f"It got {recirculated:,} of {accuracies.items:,} right, and the plain model {plain:,}: "
        f"{accuracies.gained:,} gained and {accuracies.lost:,} lost "
        f"(95% interval: {low} to {high} in a hundred).{chance}"
    )


def counts(accuracies: Accuracies) -> tuple[int, int]:
    """Return how many items each of the two sides got right."""
    return (
        round(accuracies.plain_accuracy * accuracies.items),
        round(accuracies.recirculated_accuracy * accuracies.items),
    )


def questions_needed(finding: Finding) -> str:
    """Say how long a list would confirm a gain that could still be chance."""
    accuracies = finding.verdict.against_plain
    needed = items_to_confirm(accuracies) if accuracies else None
    if accuracies is None or needed is None or finding.verdict.gains:
        return ""
    choosers = len(finding.items) - len(finding.held_out)
    total = max(needed, accuracies.items + 1) + choosers
    return f"To confirm a gain of this size would take a list of about {total:,} questions."


def control(verdict: Verdict) -> str:
    if verdict.against_control is None:
        return ""
    without_feedback, _ = counts(verdict.against_control)
    return f"The no-feedback control got {without_feedback:,} of {verdict.against_control.items:,}."


def margins(verdict: Verdict) -> str:
    return (
        f"The right answer's log-odds changed by {_change(verdict.margin)}, "
        f"and under the control by {_change(verdict.control_margin)}."
    )


def _change(change: MeanChange) -> str:
    low, high = change.interval
    return with_minus_signs(f"{change.mean:+.2f} ({low:+.2f} to {high:+.2f})")


def cost(perplexity_percent: float) -> str:
    return f"With it, perplexity on ordinary text is {perplexity_change(perplexity_percent)}."


def bias_warning(bias: Bias) -> str:
    """Name a bias in plain words."""
    answer = quote(bias.answer)
    if bias.where_wrong is None:
        return (
            f"Nearly every question has the answer {answer}, so a setting that merely favours it "
            "would look like a gain. Add as many questions whose answer is another."
        )
    favours, _ = _words_for(bias)
    return f"This setting {favours}, whether that is right or wrong."


def bias_evidence(bias: Bias) -> str:
    """Give the changes in log-odds that show a bias, if there are any."""
    if bias.where_wrong is None:
        return ""
    _, such_an_answer = _words_for(bias)
    return (
        f"Where the right answer {such_an_answer}, its log-odds change by "
        f"{_change(bias.where_right)}. Where the bias leads to a wrong one, they change by "
        f"{_change(bias.where_wrong)}."
    )


def _words_for(bias: Bias) -> tuple[str, str]:
    answer = quote(bias.answer)
    return _FAVOURED.get(bias.toward, (f"favours {answer}", f"is {answer}"))


def flipped(finding: Finding, gained: bool) -> list[ItemResult]:
    """Return the held-out items that only the setting got right, or else only the plain model."""
    return [
        item
        for item in finding.held_out
        if item.recirculated.right is gained and item.plain.right is (not gained)
    ]


def showcase_verdict(showcase: Showcase) -> str:
    """Answer "Is the model better?" for a showcase that holds."""
    mirror = showcase.mirror.against_plain if showcase.mirror else None
    if mirror and mirror.beyond_noise and mirror.difference < 0:
        return "No, it is a trade: it wins one kind of question, and loses the opposite kind."
    on_text = on_ordinary_text(showcase.perplexity_percent)
    is_less_sure = showcase.mirror and showcase.mirror.margin.interval[1] < 0
    second = (
        " On the second it scores much the same, but with less certainty." if is_less_sure else ""
    )
    return f"Only at the first kind of question below.{second} It {on_text}."


def showcase_benefit(showcase: Showcase) -> str:
    kind = "of both kinds" if showcase.balanced else showcase.about_aim
    return _on_new_questions(showcase.aim, kind)


def showcase_cost(showcase: Showcase) -> str:
    """Give the mirror's figures, and the change in perplexity."""
    on_text = cost(showcase.perplexity_percent)
    if showcase.mirror is None:
        return on_text
    return f"{_on_new_questions(showcase.mirror, showcase.about_mirror)} {on_text}"


def _on_new_questions(verdict: Verdict, kind: str) -> str:
    accuracies = verdict.against_plain
    if accuracies is None:
        return ""
    plain, recirculated = counts(accuracies)
    change = f"stay at {plain}" if plain == recirculated else f"go from {plain} to {recirculated}"
    return f"Of {accuracies.items} new questions {kind}, right answers {change}."


def showcase_checks(showcase: Showcase) -> list[str]:
    """Give the interval, the control and the margins behind a showcase."""
    sentences = [f"It was chosen on {count_of(showcase.chosen_on, 'other question')}."]
    if showcase.aim.against_plain:
        sentences.append(right_answers(showcase.aim.against_plain))
    sentences += [control(showcase.aim), margins(showcase.aim)]
    if showcase.mirror:
        change = _change(showcase.mirror.margin)
        sentences.append(f"On the questions {showcase.about_mirror}, they changed by {change}.")
    return sentences
