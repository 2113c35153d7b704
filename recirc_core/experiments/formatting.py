"""Results in plain words, the same on the page, in reports and on the command line. None may overstate an effect."""

from collections.abc import Sequence

from recirc_core.data import TextUse
from recirc_core.records import count_of
from recirc_core.stats import SHORTEST_TO_JUDGE, Change, Effect, FeedbackControl, TemperatureControl
from recirc_core.storage.schemas import (
    Answers,
    ChoiceOdds,
    Evaluation,
    MixerCard,
    Provenance,
    Request,
    Run,
    Score,
    Slope,
    Timing,
)

NO_BOS_WARNING = (
    "The start-of-text token (BOS) is left out. On Gemma that makes the plain model far worse, and so inflates gains."
)
TRAILING_SPACE_WARNING = (
    "The prompt ends in a space, which often derails a model: it expects each word to bring its own. Try without it."
)
HOW_ODDS_ARE_COUNTED = (
    "Each is the probability that the answer begins with exactly that text: the product over its tokens, before any "
    "temperature or penalty. Capitals count, and a longer text is less likely."
)
NOTABLE_OVERLAP = 0.02  # Unrelated texts share a few stock phrases.
NO_CONTROL = "Its no-feedback control was not trained, so nothing says how much of its effect is owed to feedback."
BEST_CELL_WARNING = "The best of many cells is partly luck, so judge it on other text."
FEW_DOCUMENTS = "With so few documents of like size, the marks speak for this text alone, and may not hold on others."
SCREEN_WARNING = "A slope tells where to look, and is no result: a pair that slopes down may still harm, so measure it."
TEMPERATURE_LIMIT_WARNING = (
    "The best temperature lies beyond those that were tried, so some of what is left may still be owed to temperature."
)
BFLOAT16_WARNING = (
    "This ran in bfloat16, where a token's change of under about 0.1 nats, and an overall change of a few tenths of a "
    "percent, are within rounding."
)


def percent(value: float) -> str:
    if round(value, 2) == 0:
        return "0.00%"
    form = "+.2f" if abs(value) < 100 else "+,.0f" if value < 1e7 else "+.0e"
    return f"{value:{form}}%".replace("-", "−")


def interval(effect: Effect | Slope) -> str:
    return " to ".join(map(percent, effect.interval_percent or ())) or "too short to judge"


def effect(measured: Effect) -> str:
    return f"{percent(measured.change_percent)} ({interval(measured)})"


def too_short(what: str = "This text") -> str:
    return f"{what} is too short to judge (it takes {SHORTEST_TO_JUDGE} tokens)."


def verdict(change: Change | None) -> str:
    if change is None:
        return "The text is too short to score: its only token has nothing before it."
    if change.interval_percent is None:
        tokens, figure = count_of(change.tokens, "token"), percent(change.change_percent)
        return f"{too_short(tokens)} The change of {figure} shows nothing."
    size = abs(change.change_percent)
    if round(size, 2) == 0:
        comparison = "just as surprised by this text"
    else:
        degree = "slightly " if size < 2 else "much " if size >= 20 and change.beyond_noise else ""
        direction = "less" if change.change_percent < 0 else "more"
        comparison = f"{degree}{direction} surprised by this text, {percent(change.change_percent)}"
    finding = f"With recirculation the model was {comparison}"
    if round(size, 2) == 0:
        return f"{finding}."
    noise = "beyond noise for this text" if change.beyond_noise else "within noise for a text of this length"
    return f"{finding}, which is {noise}."


def figures(change: Change) -> str:
    bounds = f", 95% interval {interval(change)}" if change.interval_percent else ""
    return (
        f"Perplexity {change.plain_perplexity:,.2f} plain and {change.recirculated_perplexity:,.2f} recirculated, "
        f"over {count_of(change.tokens, 'token')}: {percent(change.change_percent)}{bounds}."
    )


def temperature(control: TemperatureControl | None) -> str:
    if control is None:
        return ""
    noise = "beyond" if control.remaining.beyond_noise else "within"
    return (
        f"With no recirculation, a temperature of {control.temperature:.2f}, tuned on this text, alone changes "
        f"perplexity by {percent(control.alone_percent)}. With each side at its best temperature, recirculation "
        f"changes it by {effect(control.remaining)}, {noise} noise."
    )


def feedback(control: FeedbackControl | None) -> str:
    if control is None:
        return ""
    if control.after_temperature is None:
        return f"The no-feedback control changes perplexity by {effect(control.alone)}."
    left, tuned = control.remaining, control.after_temperature
    finding = "Nothing is shown to be owed to feedback."
    if control.credits_feedback:
        finding = "That much is owed to feedback."
    elif left.harms:
        finding = "The feedback itself does harm."
    alone = f"alone changes perplexity by {effect(control.alone)}"
    if control.alone.change_percent == 0:
        alone = "is the plain model itself, for this setting"
    return (
        f"The no-feedback control {alone}. Against that control, recirculation changes perplexity by {effect(left)}, "
        f"or by {effect(tuned)} with each at its best temperature. {finding}"
    )


def score(result: Score) -> str:
    lines = [verdict(result.change), figures(result.change) if result.change else "", temperature(result.temperature)]
    lines.append(feedback(result.control))
    return "\n".join([*filter(None, lines), f"{result.setting} ({scoring_way(result)}), {machine(result.provenance)}."])


def parting(request: Request, answers: Answers) -> str:
    if answers.parting is None:
        if request.cuts_off(answers.plain):
            limit = count_of(len(answers.plain.ids), "token")
            return f"The answers are identical up to the limit of {limit}. They might part later."
        return "The two answers are identical. That is common: a small change seldom alters the chosen word."
    agreed = count_of(answers.parting, "token")
    where = f"agree for {agreed}, then part" if answers.parting else "part at the first token"
    return f"The answers {where}. A different answer is not always a better one."


def sampling(request: Request) -> str:
    parts = {
        f"temperature {request.temperature:g}, seed {request.seed}": request.temperature,
        f"top-p {request.top_p:g}": request.temperature and request.top_p != 1,
        f"repetition penalty {request.repetition_penalty:g}": request.repetition_penalty != 1,
        "no BOS": not request.bos,
    }
    return "".join(f", {part}" for part, applies in parts.items() if applies)


def chance(probability: float) -> str:
    """With enough digits to show a small move."""
    return f"{probability:.1%}" if probability >= 0.1 else f"{100 * probability:.2g}%" if probability >= 1e-6 else "0%"


def coverage(choices: Sequence[ChoiceOdds]) -> str:
    own = [each for each in choices if not each.within_another]
    plain, other = sum(each.plain_probability for each in own), sum(each.recirculated_probability for each in own)
    said = f"Together they cover {chance(plain)} of the plain side's probability, and {chance(other)} of the other's."
    little = " So the model would mostly begin in some other way, and these odds say little about its answer."
    return said + little * (max(plain, other) < 0.5)


def odds(choices: Sequence[ChoiceOdds]) -> str:
    lines = [
        f"{each.text!r}: {chance(each.plain_probability)} plain, {chance(each.recirculated_probability)} recirculated"
        for each in choices
    ]
    return "\n".join([*lines, f"{HOW_ODDS_ARE_COUNTED} {coverage(choices)}"])


def held_out(result: Evaluation) -> str:
    change = result.change
    finding = "A gain" if change.helps else "Harm" if change.harms else "No reliable change"
    finding = finding if change.interval_percent else "No verdict"
    where = f"{result.text.name}, in windows of up to {result.text.window:,} tokens"
    return f"{finding} on {where}: perplexity {effect(change)}."


def owed_to_feedback(mixer: MixerCard) -> str:
    """Where it gained most."""
    judged = [each for each in mixer.held_out if each.control]
    best = min(judged, key=lambda each: each.change.change_percent, default=None)
    if not (best and best.control):
        return NO_CONTROL
    alone, left = percent(best.control.alone.change_percent), best.control.remaining
    owed = "is owed to feedback" if best.control.credits_feedback else "is left, and no gain is shown to be feedback's"
    where = f"In {best.text.window:,}-token windows, a control trained with no feedback gives {alone} by itself"
    return f"{where}, so {effect(left)} {owed}."


def training(mixer: MixerCard) -> str:
    recipe = mixer.recipe
    return (
        f"Trained on {mixer.data.name}: {count_of(mixer.steps, 'step')} of {count_of(recipe.batch, 'window')} of "
        f"up to {mixer.data.longest:,} tokens{'' if recipe.bos else ' without BOS'}, "
        f"as {mixer.variant.replace('-', ' ')}."
    )


def overlap(share: float, name: str) -> str | None:
    if share < NOTABLE_OVERLAP:
        return None
    return f"About {share:.0%} of {name} is also in the training text, which flatters the result."


def speed(plain: Timing, recirculated: Timing) -> str:
    slower = recirculated.prefill_seconds / max(plain.prefill_seconds, 1e-9)
    sentence = f"Recirculation took {slower:.1f} times as long to read the prompt"
    if plain.tokens_per_second and recirculated.tokens_per_second:
        slower = plain.tokens_per_second / recirculated.tokens_per_second
        sentence += f", and {slower:.2f} times as long to write each token"
    return f"{sentence}."


def prefill_way(rounds: Sequence[int]) -> str:
    if not rounds:
        return "exact, token by token"
    span = count_of(max(rounds), "round") if min(rounds) == max(rounds) else f"{min(rounds)} to {max(rounds)} rounds"
    return f"parallel, {span}" + (f" in each of {len(rounds)} chunks" if len(rounds) > 1 else "")


def scoring_way(score: Score) -> str:
    parallel = [rounds for window in score.rounds for rounds in window]
    exact = sum(not window for window in score.rounds)
    return prefill_way(parallel) + (f"; exact in {count_of(exact, 'window')}" if parallel and exact else "")


def text_used(use: TextUse) -> str:
    share = "all" if use.share == 1 else f"{min(use.share, 0.99):.0%}" if use.share >= 0.01 else "under 1%"
    return f"Used {share} of {use.name}: {count_of(use.tokens, 'token')} in {count_of(use.windows, 'window')}."


def warnings(provenance: Provenance, bos: bool, *controls: TemperatureControl | None) -> list[str]:
    applying = {
        NO_BOS_WARNING: not bos,
        BFLOAT16_WARNING: provenance.dtype == "bfloat16",
        TEMPERATURE_LIMIT_WARNING: any(control and control.at_limit for control in controls),
    }
    return [warning for warning, applies in applying.items() if applies]


def mixer_caveats(mixer: MixerCard) -> list[str]:
    overlaps = dict.fromkeys(filter(None, (overlap(each.overlap, each.text.name) for each in mixer.held_out)))
    return [*overlaps, *["It was trained and judged without BOS, which inflates gains."] * (not mixer.recipe.bos)]


def score_warnings(score: Score) -> list[str]:
    of_mixer = [score.setting.length_warning(score.text.window), overlap(score.overlap, score.text.name)]
    return [*warnings(score.provenance, score.text.bos, score.temperature), *filter(None, of_mixer)]


def run_warnings(run: Run) -> list[str]:
    continues = all(token.role != "template" for token in run.score.tokens)
    return [TRAILING_SPACE_WARNING] * (continues and run.request.prompt.endswith(" ")) + score_warnings(run.score)


def machine(provenance: Provenance) -> str:
    return f"{provenance.model} on {provenance.device} in {provenance.dtype}"


def duration(seconds: float) -> str:
    if seconds < 90:
        return count_of(max(5, 5 * round(seconds / 5)), "second")
    return count_of(round(seconds / 60), "minute") if seconds < 5400 else f"{seconds / 3600:.1f} hours"
