"""A list of prompts at one or several settings: with its answers labelled, or for a blind vote.

The two sides are the plain and the recirculated model. A `Ballot` holds a vote's pairs of answers
and the votes cast. Its `listed` is the labelled list, which is sealed in base64 so that a glance
does not give the sides away. A mark says whether an answer is right.
"""

import random
from dataclasses import replace
from typing import Any

import gradio as gr
from pydantic import NonNegativeInt

from recirc_core.errors import InputError
from recirc_core.experiments.answers.questions import DEFAULT_LIST_ANSWER_TOKENS, ListJob
from recirc_core.experiments.answers.voting import draw_ballot
from recirc_core.jobs import Job, Progress, relay
from recirc_core.present import sentences
from recirc_core.present.judging import preferred
from recirc_core.present.tables import list_table, to_csv
from recirc_core.results.conversations import Side
from recirc_core.results.history import Entry, Label
from recirc_core.results.lists import Ballot, PromptList, Vote
from recirc_core.serving.catalog import Catalog
from recirc_core.serving.service import Service
from recirc_core.strings import count_of
from recirc_core.ui.components.answer_options import answer_options
from recirc_core.ui.components.form import Form
from recirc_core.ui.components.widgets import intro, menu, panel, slot
from recirc_core.ui.controls import ControlValues
from recirc_core.ui.feature import Feature, Section, Traits, json_download
from recirc_core.ui.features.prompt_lists import (
    KEPT_SETTINGS,
    MOST_PROMPTS,
    OWN_LIST,
    PROMPTS_INPUT,
    chosen_list,
    lay_out_list,
    settings_slot,
    settings_to_try,
)
from recirc_core.ui.plan import JobRequest, Plan
from recirc_core.ui.results.drawing import chats, entry_with_html
from recirc_core.ui.results.entries import content_id, result_as, result_of, with_result

LIST_VIEW = """
{% import "judge.html" as judge %}
{{ judge.labelled(result, entry.finished, as_markdown) }}
"""
LIST_DETAILS = """
{% import "judge.html" as judge %}
{{ judge.details(result) }}
"""
VOTE_VIEW = """
{% import "judge.html" as judge %}
{% if not entry.finished %}
  {{ judge.preparing(result.listed) }}
{% elif result.is_over %}
  {{ judge.reveal(result, result.listed, as_markdown) }}
{% elif result.has_every_vote %}
  {{ judge.before_reveal(result) }}
{% else %}
  {{ judge.pair(result, result.listed, as_markdown) }}
{% endif %}
"""
VOTE_DETAILS = """
{% import "judge.html" as judge %}
{% if entry.finished and result.is_over %}
  {{ judge.details(result.listed, result) }}
{% endif %}
"""


def lay_out(form: Form) -> None:
    intro(
        "Is it better?",
        "The model answers a list of questions, with and without the loop. In a blind vote you "
        "pick the better answer of each pair without knowing which is which, so vote before you "
        "look at the labelled answers.",
    )
    lay_out_list(form)
    with gr.Row(elem_classes="first-step"):
        form.start_button("vote", "Start a blind vote")
        form.start_button("list", "Show all answers, labelled", variant="secondary")
        form.start_button("find", "Find the best loop for these questions", variant="secondary")
    with form.fold("list-options", "Several settings, answer length and randomness"):
        form.add(KEPT_SETTINGS, gr.Textbox("", label="Settings", visible="hidden"), is_draft=False)
        slot("list-settings")
        answer_options(form, prefix="list_", answer_tokens=DEFAULT_LIST_ANSWER_TOKENS)
        form.add("vote_pairs", _pairs_menu())
    panel("find")
    panel("vote")
    panel("list")


def _pairs_menu() -> gr.Dropdown:
    sizes = [("Every pair that differs", MOST_PROMPTS)]
    sizes += [(f"At most {count}", count) for count in (10, 20, 50)]
    hint = "It is fixed before the vote, so that stopping at a lucky moment can't make a winner."
    return menu(sizes, value=MOST_PROMPTS, label="Pairs to vote on", info=hint)


def plan_list(controls: ControlValues, job_request: JobRequest) -> Plan:
    so_far = PromptList.model_validate_json(job_request.so_far) if job_request.so_far else None
    return _plan_answers(controls, LIST.title, job_request.id, so_far)


def plan_vote(controls: ControlValues, job_request: JobRequest) -> Plan:
    most_pairs = controls["vote_pairs"]
    so_far = Ballot.model_validate_json(job_request.so_far).listed if job_request.so_far else None
    answers = _plan_answers(controls, VOTE.title, job_request.id, so_far)

    def job() -> Job[Ballot]:
        prompt_list = yield from relay(answers.job, _sealed)
        return draw_ballot(prompt_list, most_pairs, random.SystemRandom())

    return Plan(answers.label, job())


def _sealed(progress: Progress) -> Progress:
    """Hide which side wrote each answer of a partial list."""
    if progress.so_far is None:
        return progress
    return replace(progress, so_far=Ballot.sealing(progress.so_far))


def _plan_answers(
    controls: ControlValues, title: str, job_id: str, so_far: PromptList | None
) -> Plan:
    """Plan both sides' answers to every prompt that `so_far` lacks, at every setting."""
    model = controls.model()
    chosen = chosen_list(controls)
    settings = settings_to_try(controls)
    # Only the options of this request are used, so "any" is a dummy prompt. A bundled list gets no
    # system prompt from the page, which hides that box for it.
    if controls["list_source"] == OWN_LIST:
        options = controls.request("any", "list_")
    else:
        options = controls.request("any", "list_", system="")
    if so_far is None:
        so_far = PromptList(
            prompts=len(chosen.questions), settings=tuple(settings), notes=tuple(chosen.notes)
        )

    spec = ListJob(chosen.questions, settings, options, so_far, key=job_id)
    spec.check_model(model.chats)
    setting = "; ".join(map(str, settings)) + sentences.sampling(options)
    label = Label(title=title, model=model.name, setting=setting, text=chosen.name)
    return Plan(label, relay(controls.run(spec, "medium"), spec.follow))


def vote_entry(ballot: Ballot) -> Entry:
    """Make an entry for a vote that was saved as a file."""
    prompt_list = ballot.listed
    label = Label(
        title=VOTE.title,
        model="".join({row.provenance.model for row in prompt_list.rows}),
        setting="; ".join(map(str, prompt_list.settings)),
        text=count_of(prompt_list.prompts, "prompt"),
    )
    result = ballot.model_dump_json()
    return Entry(id=content_id(result), kind="vote", label=label, result=result)


def vote(service: Service, entry: Entry, vote: Vote | None) -> dict[str, Any]:
    """Cast the next vote, or with None take the last one back, until the sides are revealed."""
    ballot = result_as(entry, Ballot)
    if ballot.is_over:
        raise InputError("This vote is over.")
    if vote and ballot.has_every_vote:
        raise InputError("Every pair has its vote. Show the result, or take the last one back.")
    votes = ballot.votes[:-1] if vote is None else (*ballot.votes, vote)
    changes = {"votes": votes, "awaits_reveal": len(votes) == len(ballot.pairs)}
    return entry_with_html(service.catalog, with_result(entry, ballot.model_copy(update=changes)))


def reveal(service: Service, entry: Entry) -> dict[str, Any]:
    """End a vote whose every pair has been voted on."""
    ballot = result_as(entry, Ballot).model_copy(update={"awaits_reveal": False})
    return entry_with_html(service.catalog, with_result(entry, ballot))


def mark(
    service: Service, entry: Entry, row: NonNegativeInt, side: Side, right: bool | None
) -> dict[str, Any]:
    """Overrule the mark of one answer, in a list or a revealed vote. None takes that back."""
    result = result_of(entry)
    is_revealed_vote = isinstance(result, Ballot) and result.is_over
    prompt_list = result.listed if is_revealed_vote else result_as(entry, PromptList)
    rows = prompt_list.rows
    if not entry.finished or row >= len(rows) or not rows[row].accepted:
        raise InputError("That answer can't be marked.")
    marked = prompt_list.with_mark(row, side, right)
    result = result.with_list(marked) if is_revealed_vote else marked
    return entry_with_html(service.catalog, with_result(entry, result))


def _as_markdown(catalog: Catalog, entry: Entry, _: object) -> dict[str, Any]:
    return {"as_markdown": chats(catalog, entry)}


def _list_csv(prompt_list: PromptList) -> tuple[str, str]:
    return "runs.csv", to_csv(list_table(prompt_list.rows))


def _vote_csv(ballot: Ballot) -> tuple[str, str]:
    rows = ballot.listed.rows
    preferred_sides = [preferred(ballot, row) or "" for row in rows]
    return "votes.csv", to_csv(list_table(rows).assign(preferred=preferred_sides))


_TRAITS = Traits(keeps_partial=True, resumes_from_partial=True, settings_control=KEPT_SETTINGS)

LIST = Feature(
    kind="list",
    title="List of prompts",
    plan=plan_list,
    result=PromptList,
    view=LIST_VIEW,
    details=LIST_DETAILS,
    view_values=_as_markdown,
    sections=[Section("Judge", lay_out, position=10)],  # The vote and find.py share it.
    downloads={"Table (CSV)": _list_csv},
    traits=replace(_TRAITS, script="list.js"),
    large_controls=PROMPTS_INPUT.large_controls,
    slots=settings_slot,
    calls=[mark],
)
VOTE = Feature(
    kind="vote",
    title="Blind vote",
    plan=plan_vote,
    result=Ballot,
    view=VOTE_VIEW,
    details=VOTE_DETAILS,
    view_values=_as_markdown,
    downloads={"Table (CSV)": _vote_csv} | json_download("vote"),
    # Any file would give the sides away.
    may_download=lambda entry, ballot: entry.finished and ballot.is_over,
    traits=replace(_TRAITS, script="vote.js"),
    large_controls=PROMPTS_INPUT.large_controls,
    calls=[vote, reveal],
)
