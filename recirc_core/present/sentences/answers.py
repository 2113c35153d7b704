"""Sentences about two answers: where they part, how they were sampled, their odds and speed.

The two sides are the plain model and the recirculated one. Answers part at their first differing
token. A choice is a possible answer whose probability the user asked for.
"""

from collections.abc import Sequence

from recirc_core.present.sentences.numbers import chance
from recirc_core.results.answers import Answers, Timing
from recirc_core.results.requests import Query, Request
from recirc_core.results.runs import ChoiceOdds
from recirc_core.strings import count_of

HOW_ODDS_ARE_COUNTED = (
    "Each is the probability that the answer begins with exactly that text: the product over its "
    "tokens, before any temperature or penalty. Capitals count, and a longer text is less likely."
)
# A stored time may be zero, which can't be divided by.
_SHORTEST_SECONDS = 1e-9


def parting(request: Request, answers: Answers) -> str:
    """Say whether the two answers differ, and from which token."""
    agreed = answers.parting
    if agreed is None and request.cuts_off(answers.plain):
        limit = count_of(len(answers.plain.ids), "token")
        return f"The answers are identical up to the limit of {limit}. They might part later."
    if agreed is None:
        return (
            "The two answers are identical. "
            "That is common: a small change seldom alters the chosen word."
        )
    if agreed == 0:
        where = "part at the first token"
    else:
        where = f"agree for {count_of(agreed, 'token')}, then part"
    return f"The answers {where}. A different answer is not always a better one."


def sampling(request: Query) -> str:
    """List the options that are not at their defaults, each after a comma, to follow a setting."""
    options = []
    # At a temperature of zero, neither the seed nor top-p has any effect.
    if request.temperature:
        options.append(f"temperature {request.temperature:g}, seed {request.seed}")
        if request.top_p != 1:
            options.append(f"top-p {request.top_p:g}")
    if request.repetition_penalty != 1:
        options.append(f"repetition penalty {request.repetition_penalty:g}")
    if not request.bos:
        options.append("no BOS")
    return "".join(f", {option}" for option in options)


def odds(choices: Sequence[ChoiceOdds]) -> str:
    """Give each choice's probability on both sides, a line for each, and how to read them."""
    lines = [
        f"{choice.text!r}: {chance(choice.plain_probability)} plain, "
        f"{chance(choice.recirculated_probability)} recirculated"
        for choice in choices
    ]
    lines.append(f"{HOW_ODDS_ARE_COUNTED} {coverage(choices)}")
    return "\n".join(lines)


def coverage(choices: Sequence[ChoiceOdds]) -> str:
    """Say how much of each side's probability the choices cover, and warn if that is under half."""
    # A choice such as "Paris, France" is already counted within "Paris".
    separate = [choice for choice in choices if not choice.within_another]
    plain = sum(choice.plain_probability for choice in separate)
    recirculated = sum(choice.recirculated_probability for choice in separate)
    text = (
        f"Together they cover {chance(plain)} of the plain side's probability, "
        f"and {chance(recirculated)} of the other's."
    )
    if max(plain, recirculated) < 0.5:
        text += (
            " So the model would mostly begin in some other way, "
            "and these odds say little about its answer."
        )
    return text


def speed(plain: Timing, recirculated: Timing) -> str:
    """Say how many times as long recirculation took, to read and to write."""
    reading = recirculated.prefill_seconds / max(plain.prefill_seconds, _SHORTEST_SECONDS)
    sentence = f"Recirculation took {reading:.1f} times as long to read the prompt"
    if plain.tokens_per_second and recirculated.tokens_per_second:
        writing = plain.tokens_per_second / recirculated.tokens_per_second
        sentence += f", and {writing:.2f} times as long to write each token"
    return f"{sentence}."


def sharing(plain: Timing, recirculated: Timing) -> str:
    """Say that the answers were written together with other people's, if they were."""
    if not (plain.shared or recirculated.shared):
        return ""
    opening = "The server was busy, so it wrote several answers at once."
    if plain.tokens_per_second and recirculated.tokens_per_second:
        return f"{opening} The time for writing was taken before that, with each side alone."
    return f"{opening} The speed of writing can't be compared this time."
