"""A conversation with both sides at once. The browser sends all of it with each turn.

The two sides are the plain and the recirculated model. The calls `opening`, `rewind` and `pick`
serve assets/scripts/features/chat.js.
"""

import secrets
from functools import partial
from typing import Any

import gradio as gr
from pydantic import NonNegativeInt

from recirc_core.data.conversations import transcript_in
from recirc_core.data.examples import example_conversations
from recirc_core.errors import InputError
from recirc_core.experiments.answers.chat import MAY_FORGET, take_turn
from recirc_core.models.tokenizer import NO_TEMPLATE
from recirc_core.present.control_values import Values
from recirc_core.present.labels import conversation_label
from recirc_core.present.templates import render
from recirc_core.results.conversations import Conversation, Side, Turn
from recirc_core.results.history import Entry
from recirc_core.results.messages import Question
from recirc_core.results.requests import MAX_PROMPT_CHARACTERS
from recirc_core.serving.service import Service
from recirc_core.storage.files import parse_record
from recirc_core.ui.components.answer_options import answer_options, system_prompt
from recirc_core.ui.components.form import Form
from recirc_core.ui.components.widgets import intro, panel, slot, text_area
from recirc_core.ui.controls import ControlValues
from recirc_core.ui.feature import Feature, Section, Traits, json_download
from recirc_core.ui.plan import JobRequest, Plan
from recirc_core.ui.results.drawing import entry_with_html
from recirc_core.ui.results.entries import result_as, with_result

ANSWER_TOKENS = 96

VIEW = """
{% import "chat.html" as chat %}
{{ chat.conversation(result) if entry.finished else chat.unfinished_turn(result) }}
"""
DETAILS = """
{% import "chat.html" as chat %}
{{ chat.details(result) }}
"""


def lay_out(form: Form) -> None:
    intro(
        "Talk to both at once",
        "Each message goes to the plain model and to the one with the loop. "
        "Their replies appear here, side by side.",
    )
    slot("chat-start")
    panel("chat")
    with gr.Row(elem_classes="with-button"):
        hint = "Enter sends it to both sides. Shift+Enter makes a new line."
        box = text_area("", label="Message", placeholder=hint, lines=2, max_lines=8, scale=6)
        form.add("chat_message", box, offers_undo=True)
        form.start_button("chat", "Send", min_width=110)
    slot("transcript")
    with form.fold("chat-options", "System prompt, answer length and randomness"):
        system_prompt(form, prefix="chat_")
        answer_options(form, prefix="chat_", answer_tokens=ANSWER_TOKENS)
        form.add("chat_forgets", gr.Checkbox(False, label=MAY_FORGET, container=False))


def plan(controls: ControlValues, job_request: JobRequest) -> Plan:
    conversation = conversation_so_far(controls, job_request)
    message = typed_message(controls)
    if not message.strip():
        raise InputError("The message is empty. Type something first.")
    answer_start = controls.peek("chat_answer_start") or ""
    request = controls.request(message, "chat_", answer_start=answer_start)

    may_forget = bool(controls.peek("chat_forgets"))
    spec = partial(take_turn, conversation=conversation, request=request, may_forget=may_forget)
    history_characters = sum(len(earlier.content) for earlier in conversation.history("plain"))
    job = controls.service.answer(conversation.model, spec, request, history_characters)
    return Plan(conversation_label(conversation, request), job)


def typed_message(controls: ControlValues) -> str:
    """Return the message in the box. No result depends on the box, which is emptied afterwards."""
    return str(controls.peek("chat_message") or "")


def conversation_so_far(controls: ControlValues, job_request: JobRequest) -> Conversation:
    """Return the conversation that the browser sent, or a new one, for the chosen model."""
    model = controls.model()
    if not model.chats:
        raise InputError(NO_TEMPLATE)
    if not job_request.so_far:
        return _new_conversation(model.name)
    conversation = parse_record(job_request.so_far.encode(), "The conversation", Conversation)
    return conversation.model_copy(update={"model": model.name})


def conversation_entry(conversation: Conversation, controls: Values | None = None) -> Entry:
    """Make an entry for a conversation. Its id is random, since every turn changes its content."""
    controls = dict(controls or {})
    if conversation.turns:
        controls["chat_system"] = conversation.turns[-1].request.system
    return Entry(
        id=secrets.token_hex(16),
        kind="chat",
        label=conversation_label(conversation),
        controls=controls,
        result=conversation.model_dump_json(),
    )


def _new_conversation(model: str, question: Question | None = None) -> Conversation:
    """Begin a conversation, with the earlier messages of any `question`."""
    messages = question.messages if question else ()
    return Conversation(model=model, key=secrets.token_hex(16), opening=messages)


def _slots(controls: ControlValues) -> dict[str, str]:
    chats = controls.model().chats
    system = controls.text("chat_system")
    transcript = transcript_in(controls.text("chat_message")[:MAX_PROMPT_CHARACTERS])
    return {
        "chat-start": render("chat.start", chats, NO_TEMPLATE, example_conversations(), system),
        "transcript": render("chat.offer_import", transcript),
    }


def opening(model: str, transcript: str, example: NonNegativeInt | None) -> dict[str, Any]:
    """Begin a conversation with the turns of the bundled `example`, or else of the `transcript`.

    Returns its entry, and new values for the controls. The last message is left unsent, in the box.
    """
    if len(transcript) > MAX_PROMPT_CHARACTERS:
        raise InputError(
            f"The transcript is too long: the limit is {MAX_PROMPT_CHARACTERS:,} characters."
        )
    bundled = example_conversations()
    question: Question
    controls: Values = {}
    if example is not None and example < len(bundled):
        question = bundled[example]
        controls["chat_choices"] = "\n".join(bundled[example].choices)
    else:
        question = Question.from_messages(transcript_in(transcript))
    controls["chat_message"] = question.prompt

    system = {"chat_system": question.system} if question.system else {}
    entry = conversation_entry(_new_conversation(model, question), system)
    return {"entry": entry, "controls": controls | system}


def rewind(entry: Entry, turns: NonNegativeInt) -> dict[str, Any]:
    """Return a copy of a conversation's first `turns`, and the message that came next.

    The copy is a new entry, so that the later turns are not lost. It is None if it would be empty.
    """
    conversation = result_as(entry, Conversation)
    if turns >= len(conversation.turns):
        raise InputError("That turn is no longer in this conversation.")
    message = conversation.turns[turns].request.prompt
    shorter = conversation.first(turns)
    if not (shorter.turns or shorter.opening):
        return {"entry": None, "message": message}
    branch = conversation_entry(shorter, entry.controls)
    named = branch.model_copy(update={"name": f"Branch at turn {turns + 1}"})
    return {"entry": named, "message": message}


def pick(service: Service, entry: Entry, side: Side | None) -> dict[str, Any]:
    """Let both sides go on from one side's last answer. None takes that back."""
    picked = result_as(entry, Conversation).with_pick(side)
    return entry_with_html(service.catalog, with_result(entry, picked))


CHAT = Feature(
    kind="chat",
    title="Conversation",
    plan=plan,
    result=Conversation,
    partial_result=Turn,
    view=VIEW,
    details=DETAILS,
    sections=[Section("Chat", lay_out, position=10)],
    downloads=json_download("conversation"),
    traits=Traits(appends=True, resumable=False, script="chat.js"),
    slots=_slots,
    calls=[opening, rewind, pick],
)
