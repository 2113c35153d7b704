"""The list of prompts under Judge, and the settings to try on it. judge.py runs them.

A kept setting is one that the visitor has set aside, to run beside the one now in the controls.
"""

import json
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import gradio as gr

from recirc_core.data.examples import example_conversations, support_questions
from recirc_core.data.questions import QuestionList, pasted_file, read_questions
from recirc_core.data.reader import TextFile
from recirc_core.data.showcase_tasks import puzzle_questions
from recirc_core.errors import InputError
from recirc_core.present.control_values import Values, values_of_setting
from recirc_core.present.labels import SHORT_QUOTE, quoted
from recirc_core.present.templates import render
from recirc_core.results.messages import Question
from recirc_core.results.mixers import MixerCard
from recirc_core.settings import FixedSetting
from recirc_core.strings import count_of
from recirc_core.ui.components.answer_options import system_prompt
from recirc_core.ui.components.form import Form, Preview
from recirc_core.ui.components.widgets import html
from recirc_core.ui.controls import ControlValues
from recirc_core.ui.texts import TextInput

MOST_PROMPTS = 100
MOST_SETTINGS = 4
OWN_LIST = "Your own list"
SUPPORT = "Support questions"
PUZZLES = "Small puzzles"
# Each of these is told whether the model chats.
BUNDLED_LISTS: dict[str, Callable[[bool], Sequence[Question]]] = {
    SUPPORT: lambda _: support_questions(),
    "Conversations that test memory": lambda _: example_conversations(),
    PUZZLES: puzzle_questions,
}
PROMPTS_INPUT = TextInput("list", unit="prompt", most_rows=MOST_PROMPTS)
# These two controls are hidden, and buttons set them. The first names the column of right answers.
# The second holds a JSON list, with the controls' values for each kept setting.
EXPECTED_COLUMN = "list_expected_column"
KEPT_SETTINGS = "list_settings"


class ChosenList(NamedTuple):
    questions: list[Question]
    name: str
    notes: list[str]  # on whatever its files hold that is not used


def lay_out_list(form: Form) -> None:
    hint = "The ready-made lists are model-written."
    first = SUPPORT if form.catalog.default.chats else PUZZLES
    lists = gr.Radio([*BUNDLED_LISTS, OWN_LIST], value=first, label="Questions", info=hint)
    form.add("list_source", lists, called="list")
    with gr.Column(elem_id="own-list"):
        hint = "Type them, or paste cells from a spreadsheet."
        PROMPTS_INPUT.lay_out(form, "Questions, one on each line", called="prompts", hint=hint)
        options = [PROMPTS_INPUT.column_control, PROMPTS_INPUT.encoding_control, EXPECTED_COLUMN]
        form.preview("list", Preview(_preview, PROMPTS_INPUT.large_controls, options))
        column = gr.Textbox("", label="Column of expected answers", visible="hidden")
        form.add(EXPECTED_COLUMN, column)
        html("judge.about_files", MOST_PROMPTS)
        label = "System prompt, for those that have none"
        system_prompt(form, prefix="list_", label=label, offers_undo=False)


def chosen_list(controls: ControlValues) -> ChosenList:
    """Return the bundled list that is chosen, or the visitor's pasted prompts and files."""
    source = controls["list_source"]
    if source != OWN_LIST:
        questions = list(BUNDLED_LISTS[source](controls.model().chats))
        return ChosenList(questions, f"{len(questions)} {source.lower()} (model-written)", [])

    lists = [question_list for _, question_list in _own_lists(controls)]
    if not lists:
        raise InputError(
            "The list is empty. Write one prompt on each line, or choose a bundled list."
        )
    questions = [question for question_list in lists for question in question_list.questions]
    notes = [note for question_list in lists for note in question_list.notes]
    first_prompt = quoted(questions[0].prompt, SHORT_QUOTE)
    name = f"{count_of(len(questions), 'prompt')}, from {first_prompt}"
    return ChosenList(questions, name, notes)


def _own_lists(controls: ControlValues) -> Iterator[tuple[TextFile, QuestionList]]:
    """Read the pasted list and then each file, and stop at the first prompt over the limit."""
    prompt_column = PROMPTS_INPUT.column(controls)
    expected_column = controls.text(EXPECTED_COLUMN) or None
    prompts = 0
    for file in _own_files(controls):
        question_list = read_questions(file, MOST_PROMPTS, prompt_column, expected_column)
        prompts += len(question_list.questions)
        if prompts > MOST_PROMPTS:
            raise InputError(
                f"With {file.name} there are too many prompts: the limit is {MOST_PROMPTS} in all."
            )
        yield file, question_list


def _own_files(controls: ControlValues) -> Iterator[TextFile]:
    pasted = PROMPTS_INPUT.pasted(controls)
    if pasted.strip():
        yield pasted_file(pasted)
    yield from PROMPTS_INPUT.files(controls)


def _preview(controls: ControlValues) -> str:
    """Show how each of the visitor's lists was read, up to the first that can't be."""
    chosen_column = controls.text(EXPECTED_COLUMN)
    previews = []
    try:
        for file, questions in _own_lists(controls):
            previews.append(
                render("judge.preview", file, questions, EXPECTED_COLUMN, chosen_column)
            )
    except InputError as error:
        previews.append(PROMPTS_INPUT.problem_html(controls, error, [EXPECTED_COLUMN]))
    return "".join(previews)


def settings_to_try(controls: ControlValues) -> list[FixedSetting | MixerCard]:
    """Return the settings that the visitor has set aside and the present one, each only once."""
    settings = [controls.with_values(values).setting() for values in _kept_settings(controls)]
    settings.append(controls.setting())
    by_name = {str(setting): setting for setting in settings}
    return list(by_name.values())


def settings_slot(controls: ControlValues) -> dict[str, str]:
    """Draw a button that removes each kept setting, and one that keeps the present setting."""
    try:
        present = controls.setting()
    except InputError:
        return {}  # The setting bar shows the problem, and the buttons stay as they were.

    kept = _kept_settings(controls)
    remove_buttons = []
    for values in kept:
        others = [other for other in kept if other != values]
        remove_buttons.append((_name_of(controls, values), {KEPT_SETTINGS: json.dumps(others)}))

    is_new = all(name != str(present) for name, _ in remove_buttons)
    has_room = len(kept) + 1 < MOST_SETTINGS
    with_present = {KEPT_SETTINGS: json.dumps([*kept, values_of_setting(present)])}
    buttons = render(
        "judge.settings",
        remove_buttons,
        present if is_new else None,
        with_present if is_new and has_room else None,
    )
    return {"list-settings": buttons}


def _kept_settings(controls: ControlValues) -> list[Values]:
    """Return the controls' values for each kept setting, or [] if their JSON is damaged."""
    try:
        kept = [dict(values) for values in json.loads(controls.text(KEPT_SETTINGS) or "[]")]
    except (TypeError, ValueError):
        return []
    return kept[: MOST_SETTINGS - 1]


def _name_of(controls: ControlValues, values: Values) -> str:
    try:
        return str(controls.with_values(values).setting())
    except InputError:
        return "one that doesn't fit this model"
