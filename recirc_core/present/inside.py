"""Sentences about the sense meter and the ripple.

The sense meter reads a word's state at each layer as a number, about +1 for one of its two meanings
and -1 for the other. It is built from example sentences, and checked by leaving each out in turn.
The ripple is what recirculating a single token does to the later ones.

Every sentence follows from its measurement, whichever way that came out.
"""

import statistics
from collections.abc import Sequence

from recirc_core.present.sentences import with_minus_signs
from recirc_core.results.inside import REACH, Ripple
from recirc_core.results.senses import NEUTRAL_WORD, SenseReading
from recirc_core.settings import loops_of
from recirc_core.strings import count_of

TOUR_STEPS = ("1. The problem", "2. The loop", "3. Inside", "4. Outside", "5. How small")

# A reading, or a gap between two readings, is clear from this size.
_CLEAR_READING = 0.3
# A meaning is mostly settled at the first layer that reads this share of its peak.
_SETTLED_SHARE = 0.75
# A smaller move than this would be shown as 0.00.
_SMALLEST_MOVE = 0.005
# A smaller change than this in a token's chance would be shown as 0.0%.
_SMALLEST_PERCENT = 0.05
# The ripple's sentence names up to this many gains, and as many losses.
_CHANGES_NAMED = 3


def check(reading: SenseReading) -> str:
    """Say whether the meter passed its check on this model."""
    meter = f"meter for “{reading.word.word}”"
    placed = (
        f"placed {reading.check.right} of its {reading.check.sentences} sentences rightly, "
        "each while it was left out"
    )
    advice = "Try another word, or a larger model."
    if not reading.word.model_written:
        advice = "Give it more sentences, each with a plain clue before the word."
    if reading.check.passed:
        return f"The {meter} passed its check on this model: it {placed}."
    return (
        f"The {meter} fails its check on this model, so it shows no curve. It {placed}. "
        f"Shuffled meanings do as well {reading.check.chance:.0%} of the time. {advice}"
    )


def lead(reading: SenseReading) -> str:
    """Say in everyday words which meaning the model holds, and what the second pass does to it."""
    assert reading.curves
    curves = reading.curves
    word = f"“{reading.word.word}”"
    sign = 1 if sum(curves.first) > 0 else -1
    if max(sign * value for value in curves.first) < _CLEAR_READING:
        holds = f"leans clearly to neither meaning of {word}"
    else:
        holds = f"takes {word} to mean {_meaning(reading, sign)}"
    band = range(reading.setting.destination, reading.setting.source + 1)
    move = statistics.fmean(curves.second[layer] - curves.first[layer] for layer in band)
    if abs(move) < _SMALLEST_MOVE:
        return f"Here the model {holds}, and the second pass hardly moves that."
    how_far = "a little " if abs(move) < _CLEAR_READING else ""
    toward = _meaning(reading, move)
    return f"Here the model {holds}, and the second pass moves it {how_far}toward {toward}."


def first_pass(reading: SenseReading) -> str:
    """Say which meaning the first pass gives the word, and by which layer that is settled."""
    assert reading.curves
    curve = reading.curves.first
    word = f"“{reading.word.word}”"
    opening = "From only the words before it, the model"

    sign = 1 if sum(curve) > 0 else -1
    leanings = [sign * value for value in curve]
    peak = max(leanings)
    if peak < _CLEAR_READING:
        return f"{opening} leans clearly to neither meaning of this {word}."

    meaning = _meaning(reading, sign)
    # `expected` is the sign of the right meaning, or None if that is unknown.
    if reading.expected == -sign:
        meaning += ", which is wrong"
    settled_at = next(layer for layer, lean in enumerate(leanings) if lean >= _SETTLED_SHARE * peak)
    if settled_at == 0:
        when = "That is there from layer 0 on."
    else:
        when = f"That is mostly settled by layer {settled_at} of {len(curve)}."
    return f"{opening} reads this {word} as {meaning}. {when}"


def at_the_loop(reading: SenseReading) -> str:
    """Say whether the first loop's source holds more of the right meaning than its destination.

    This is for the tour, whose two example texts are called stories.
    """
    assert reading.curves
    loop = loops_of(reading.setting)[0]
    at_source = reading.curves.first[loop.source]
    at_destination = reading.curves.first[loop.destination]
    figures = (
        f"In the first story, layer {loop.source} reads {_signed(at_source)} "
        f"and layer {loop.destination} reads {_signed(at_destination)}"
    )
    right_sign = reading.expected or 1
    if right_sign * (at_source - at_destination) > _CLEAR_READING:
        return f"{figures}, so the source knows something that the destination does not."
    return f"{figures}, so this loop has little of the meaning to carry down."


def second_pass(reading: SenseReading) -> str:
    """Say how the second pass moves the reading: in the band, above it, and with no feedback.

    The band is the layers from the destination to the source. With no feedback, the second pass
    gets nothing from the source.
    """
    assert reading.curves
    curves = reading.curves
    band = range(reading.setting.destination, reading.setting.source + 1)
    above_band = range(band.stop, len(curves.first))

    def move(before: Sequence[float], after: Sequence[float], layers: range) -> str:
        size = statistics.fmean(after[layer] - before[layer] for layer in layers)
        return _describe_move(reading, size)

    in_band = move(curves.first, curves.second, band)
    text = f"In layers {band[0]} to {band[-1]} the second pass {in_band}."
    if above_band:
        text += f" Higher up it {move(curves.first, curves.second, above_band)}."
    without_feedback = move(curves.control_first, curves.control, band)
    return f"{text} In the loop's layers, a second pass with no feedback {without_feedback}."


def _describe_move(reading: SenseReading, size: float) -> str:
    if abs(size) < _SMALLEST_MOVE:
        return "hardly moves it"
    move = f"moves it {abs(size):.2f} toward {_meaning(reading, size)}"
    if reading.expected is None:
        return move
    if size * reading.expected > 0:
        return f"{move}, the right way"
    return f"{move}, the wrong way"


def moves(reading: SenseReading) -> str:
    """Say how many of the meter's sentences the second pass moved toward their own meaning."""
    assert reading.moves
    return (
        f"Of the meter's {len(reading.moves.control)} sentences, each left out in turn, "
        f"the second pass moved {_count_moves(reading.moves.recirculated)}. "
        f"With no feedback it moved {_count_moves(reading.moves.control)}."
    )


def _count_moves(sizes: Sequence[float]) -> str:
    right = sum(size > 0 for size in sizes)
    wrong = sum(size < 0 for size in sizes)
    mean = _signed(statistics.fmean(sizes))
    return f"{right} the right way and {wrong} the wrong way, by {mean} on average"


def topic(reading: SenseReading) -> str:
    """Say how much of the reading is the sentence's topic, and not the word's meaning."""
    share = reading.topic_share
    assert share is not None
    subject = f"With “{NEUTRAL_WORD}” in place of “{reading.word.word}”, the meter's sentences"
    if share <= 0:
        return f"{subject} no longer read apart, so it is not just reading their topic."
    if share > 0.5:
        conclusion = "So it reads mostly the sentence's topic, not the word."
    else:
        conclusion = "That much of the reading is the sentence's topic, not the word."
    return f"{subject} still read {share:.0%} as far apart. {conclusion}"


def _meaning(reading: SenseReading, value: float) -> str:
    """Quote the name of the meaning that a value of this sign stands for."""
    positive, negative = reading.word.senses
    sense = negative if value < 0 else positive
    return f"“{sense.name}”"


def _signed(value: float) -> str:
    # Adding zero turns a negative zero into a positive one.
    rounded = round(value, 2) + 0
    return with_minus_signs(f"{rounded:+.2f}")


def likelier(percent: float) -> str:
    """Write a change in a token's chance, such as "2.5% likelier" or "0.4% less likely"."""
    direction = "likelier" if percent > 0 else "less likely"
    return f"{abs(percent):.1f}% {direction}"


def ripple(result: Ripple) -> str:
    """Say how many later tokens one recirculated token made likelier, and which changed most."""
    subject = f"Recirculating only {_quoted_token(result, result.position)}"
    percents = result.percents
    if not percents:
        return (
            f"{subject} can change nothing here, "
            "since a token's second pass first shows two tokens later."
        )
    largest = _largest_changes(result)
    if not largest:
        return f"{subject} changed no later token's chance by even {_SMALLEST_PERCENT}%."
    gains = sum(percent > 0 for percent in percents.values())
    later_tokens = count_of(len(percents), "later token")
    text = f"{subject} made {gains} of {later_tokens} likelier. The largest changes: {largest}."
    stops_before_the_end = max(percents) < len(result.pieces) - 1
    if stops_before_the_end:
        text += f" Only the next {REACH} are measured."
    return text


def _largest_changes(result: Ripple) -> str:
    """List the largest gains and then the largest losses, or nothing if none would show."""
    percents = result.percents
    ranked = sorted(percents, key=lambda position: -percents[position])
    gains = [position for position in ranked if percents[position] >= _SMALLEST_PERCENT]
    losses = [position for position in reversed(ranked) if percents[position] <= -_SMALLEST_PERCENT]

    def name_the_largest(positions: list[int]) -> str:
        return ", ".join(
            f"{_quoted_token(result, position)} {likelier(percents[position])}"
            for position in positions[:_CHANGES_NAMED]
        )

    return "; and ".join(name_the_largest(group) for group in (gains, losses) if group)


def _quoted_token(result: Ripple, position: int) -> str:
    text = result.pieces[position].strip() or "a space"
    return f"“{text}”"
