"""An explorable as one HTML file. The page's own templates draw every view of it ahead.

The drawings are packed by prompt and by strength, so that a browser unpacks only what it shows.
assets/scripts/explorable/main.js puts each into the slot that it is named after.
"""

from functools import cache
from pathlib import PurePath

from recirc_core.present import spans
from recirc_core.present.inside import TOUR_STEPS
from recirc_core.present.reports import PLOTLY, RESULT_STYLES, styles
from recirc_core.present.single_file import import_map, packed
from recirc_core.present.templates import render
from recirc_core.results.answer_maps import AnswerCell
from recirc_core.results.explorables import (
    Contents,
    Explorable,
    ListedPrompt,
    RecordedMap,
    RecordedPrompt,
)

# A slot has one drawing, or else one for each loop, under a key such as "12 5".
Drawings = dict[str, str | dict[str, str]]

_AT_ZERO = "At strength 0 there is no loop, so every square is the plain model."


def explorable_html(explorable: Explorable) -> str:
    explorable = _without_folders(explorable)
    parts: dict[str, object] = {}
    for number, prompt in enumerate(explorable.prompts, start=1):
        parts[f"prompt-{number}"] = _of_prompt(prompt, explorable.chats)
        maps = {found.alpha: found for found in prompt.maps}
        for index, alpha in enumerate(_alphas_of(prompt)):
            if alpha == 0:
                drawings = _of_plain_model(prompt, explorable.chats)
            else:
                drawings = _of_strength(prompt, maps[alpha], explorable.chats)
            parts[f"prompt-{number}-strength-{index}"] = drawings
    if explorable.tour:
        plotly = PLOTLY.read_text(encoding="utf-8")
        parts["packed-tour"] = {"html": render("tour.tour", explorable.tour), "plotly": plotly}

    return render(
        "explorable.document",
        explorable,
        contents=_contents(explorable),
        packed={name: packed(part) for name, part in parts.items()},
        style=styles(*RESULT_STYLES, "frame.css", "explorable.css"),
        imports=import_map("explorable/main.js"),
    )


def _without_folders(explorable: Explorable) -> Explorable:
    """Name a model from a folder by that folder alone, since the file is for other people."""
    measured = explorable.provenance
    if not measured.is_of_a_folder:
        return explorable
    renamed = {"provenance": measured.model_copy(update={"model": PurePath(measured.model).name})}
    prompts = []
    for prompt in explorable.prompts:
        maps = tuple(found.model_copy(update=renamed) for found in prompt.maps)
        prompts.append(prompt.model_copy(update={"maps": maps}))
    return explorable.model_copy(update=renamed | {"prompts": tuple(prompts)})


def _alphas_of(prompt: RecordedPrompt) -> tuple[float, ...]:
    return tuple(sorted([0, *(found.alpha for found in prompt.maps)]))


def _contents(explorable: Explorable) -> Contents:
    prompts = []
    for prompt in explorable.prompts:
        found = prompt.maps[0]
        listed = ListedPrompt(
            text=found.query.prompt,
            system=found.query.system,
            answer_start=found.query.answer_start,
            toward=found.contrast.toward,
            against=found.contrast.against,
            alphas=_alphas_of(prompt),
            opening=prompt.opening,
        )
        prompts.append(listed)
    return Contents(
        provenance=explorable.provenance,
        layers=explorable.prompts[0].maps[0].layers,
        prompts=tuple(prompts),
        tour_steps=len(TOUR_STEPS) if explorable.tour else 0,
        live_address=explorable.live_address,
    )


def _key(cell: AnswerCell) -> str:
    return f"{cell.source} {cell.destination}"


def _of_prompt(prompt: RecordedPrompt, chats: bool) -> Drawings:
    """Draw what is the same at every strength."""
    cells = prompt.maps[0].cells
    ranges = {_key(cell): prompt.strengths_of(number) for number, cell in enumerate(cells)}
    return {
        "question": render("explorable.question", prompt.run.request, chats),
        "speed": render("explorable.speed", prompt),
        "comparison-details": render("explorable.details", prompt),
        "strengths": {key: render("strengths.whole", one) for key, one in ranges.items()},
        "strengths-details": {key: render("strengths.details", one) for key, one in ranges.items()},
    }


def _of_strength(prompt: RecordedPrompt, found: RecordedMap, chats: bool) -> Drawings:
    @cache  # Most loops share a few answers.
    def answers(answer: str, is_checked: bool) -> str:
        showcase = prompt.showcase if is_checked else None
        return render(
            "explorable.answers", found.query, found.plain_answer, answer, chats, showcase
        )

    elsewhere = render("explorable.is_it_better_elsewhere", prompt)
    drawn_answers = {}
    verdicts = {}
    surprises = {}
    for cell in found.cells:
        is_checked = prompt.showcase is not None and found.setting_of(cell) == prompt.opening
        drawn_answers[_key(cell)] = answers(cell.answer, is_checked)
        verdicts[_key(cell)] = (
            render("comparison.is_it_better", prompt.showcase) if is_checked else elsewhere
        )
        surprises[_key(cell)] = _surprise(prompt, cell.token_changes)
    return {
        "map": render("answer_map.whole", found, finished=True),
        "map-details": render("answer_map.details", found, prompt.one_sentence),
        "answers": drawn_answers,
        "is-it-better": verdicts,
        "surprise": surprises,
    }


def _of_plain_model(prompt: RecordedPrompt, chats: bool) -> Drawings:
    """Draw strength zero, at which both sides are the same model."""
    found = prompt.maps[0]
    plain = found.plain_answer
    return {
        "map": render("answer_map.blank", found.layers, _AT_ZERO),
        "map-details": render("answer_map.how_to_read", found, prompt.one_sentence),
        "answers": render("explorable.answers", found.query, plain, plain, chats, None),
        "is-it-better": render("explorable.is_it_better_elsewhere", prompt),
        "surprise": _surprise(prompt, (0,) * len(found.cells[0].token_changes)),
    }


def _surprise(prompt: RecordedPrompt, changes: tuple[float, ...]) -> str:
    own_tokens = [token for token in prompt.run.score.tokens if token.role == "own"]
    return render("comparison.surprise", spans.of_tokens(own_tokens, changes), can_pick=False)
