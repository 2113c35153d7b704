"""`recirc questions`: the plain and the recirculated model answer a list, and both are marked."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated

from typer import Option

from recirc_core.cli import question_reports
from recirc_core.cli.files import check_output, show_conversion
from recirc_core.cli.flags import Csv, Encoding, Json, ModelFlags, SettingOrMixerFlags
from recirc_core.cli.resolve import LazyContext, choose_model, choose_model_and_setting
from recirc_core.data.questions import read_questions
from recirc_core.data.reader import read_file
from recirc_core.engine import as_intervention
from recirc_core.errors import InputError
from recirc_core.experiments.answers.questions import DEFAULT_LIST_ANSWER_TOKENS, ListJob
from recirc_core.experiments.finding.find import find_setting
from recirc_core.experiments.options import PrefillMode
from recirc_core.present import sentences
from recirc_core.present.summaries.answer_maps import finding_json, finding_summary, item_table
from recirc_core.present.tables import list_table, to_csv
from recirc_core.present.terminal import printable, warn, with_progress
from recirc_core.results.lists import PromptList
from recirc_core.results.messages import Question
from recirc_core.results.record import validated
from recirc_core.results.requests import Query, Request
from recirc_core.sampling import Sampling
from recirc_core.storage.files import write_atomically

MOST_QUESTIONS = 20_000


def questions(
    file: Annotated[
        Path, "A spreadsheet, CSV, JSON, JSON lines, Parquet, or a prompt on each line."
    ],
    *,
    dry_run: Annotated[bool, "Show how the file is read, and load no model."] = False,
    find: Annotated[
        bool, "Choose a setting on one part of the list, and judge it on the rest."
    ] = False,
    column: Annotated[str | None, "The column of prompts, if it has no usual name."] = None,
    expected_column: Annotated[str | None, "The column of expected answers, likewise."] = None,
    encoding: Encoding = None,
    limit: Annotated[int | None, Option(min=1, help="Ask only the first so many.")] = None,
    system: Annotated[str, "A system prompt, for the rows that have none."] = "",
    max_new_tokens: Annotated[int, "The longest answer."] = DEFAULT_LIST_ANSWER_TOKENS,
    sampling: Sampling,
    prefill: PrefillMode = "auto",
    setting_flags: SettingOrMixerFlags,
    model_flags: ModelFlags,
    as_json: Json = False,
    csv: Csv = None,
) -> None:
    """Answer a list of questions with and without recirculation, and mark the answers against the
    expected ones.
    """
    if dry_run and csv:
        raise InputError("A dry run has no answers to write, so leave out --csv.")
    check_output(csv, [file, model_flags.model, setting_flags.mixer])
    all_questions, notes = _read_list(file, encoding, column, expected_column)
    chosen = [_with_system_prompt(question, system) for question in all_questions[:limit]]
    if dry_run:
        _print_preview(chosen, notes, as_json)
        return
    if find:
        if setting_flags != SettingOrMixerFlags():
            raise InputError("--find chooses the setting, so give none beside it.")
        options = validated(
            Query, prompt="any", max_new_tokens=max_new_tokens, **sampling._asdict()
        )
        _find(chosen, options, model_flags, as_json, csv)
        return

    info, setting = choose_model_and_setting(model_flags.model, setting_flags)
    # Each question's request is a copy of this one, with the question in place of its prompt.
    template = validated(
        Request,
        prompt="any",
        setting=setting,
        max_new_tokens=max_new_tokens,
        prefill=prefill,
        **sampling._asdict(),
    )
    unanswered = PromptList(prompts=len(chosen), settings=(setting,), notes=tuple(notes))
    # An empty key means that each prompt is read afresh, even if several begin alike.
    job = ListJob(chosen, [setting], template, unanswered, key="")
    job.check_model(info.chats)
    context = LazyContext(info, model_flags)
    # A setting that the model refuses must end the command here, and not leave out every row.
    context.model.check(as_intervention(setting))

    answered = with_progress(job(context))
    if not answered.rows:
        raise InputError(f"No prompt could be answered. {answered.left_out[0]}")
    if csv:
        write_atomically(csv, to_csv(list_table(answered.rows)))
    warn(printable(reason) for reason in answered.left_out)
    warn(sentences.warnings(answered.rows[0].provenance, template.bos))
    if as_json:
        print(json.dumps(question_reports.as_json(answered)))
    else:
        print(printable(question_reports.in_words(answered)))


def _find(
    chosen: Sequence[Question],
    options: Query,
    model_flags: ModelFlags,
    as_json: bool,
    csv: Path | None,
) -> None:
    context = LazyContext(choose_model(model_flags.model), model_flags)
    finding = with_progress(find_setting(context, chosen, options))
    if csv:
        write_atomically(csv, to_csv(item_table(finding)))
    summary = finding_summary(finding)
    warn(printable(warning) for warning in summary.warnings)
    print(json.dumps(finding_json(finding)) if as_json else printable(str(summary)))


def _read_list(
    path: Path, encoding: str | None, column: str | None, expected_column: str | None
) -> tuple[Sequence[Question], Sequence[str]]:
    """Return a file's questions and the notes on what was not used, and say how it was read."""
    file = read_file(path, encoding, most_rows=MOST_QUESTIONS)
    contents = read_questions(file, MOST_QUESTIONS, column, expected_column)
    show_conversion(file)
    warn(printable(remark) for remark in [contents.columns, *contents.notes] if remark)
    return contents.questions, contents.notes


def _with_system_prompt(question: Question, system: str) -> Question:
    """Give a question this system prompt, unless it has its own."""
    return question.model_copy(update={"system": question.system or system})


def _print_preview(chosen: Sequence[Question], notes: Sequence[str], as_json: bool) -> None:
    if as_json:
        rows = [question.model_dump() for question in chosen]
        print(json.dumps({"rows": rows, "notes": notes}))
    else:
        print(printable(question_reports.preview(chosen)))
