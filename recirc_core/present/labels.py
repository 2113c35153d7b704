"""The labels that say what a result is of, above the result and in History."""

from recirc_core.present import sentences
from recirc_core.present.control_values import VIEWS
from recirc_core.results.conversations import Conversation
from recirc_core.results.history import Label
from recirc_core.results.maps import Sweep
from recirc_core.results.mixers import MixerCard
from recirc_core.results.requests import Query, Request
from recirc_core.settings import Strength
from recirc_core.strings import count_of

# How many characters of a text a label quotes.
LONG_QUOTE = 200
SHORT_QUOTE = 60


def quoted(text: str, characters: int) -> str:
    """Return the start of a text on one line, in quotation marks."""
    # The text may be very long. Ten times `characters` is enough, even once its spaces collapse.
    start = " ".join(text[: 10 * characters].split())
    if len(start) > characters:
        start = f"{start[: characters - 1]}…"
    return f"“{start}”"


def run_label(model: str, request: Request, title: str = "Comparison") -> Label:
    """Label the answers to one prompt."""
    text = about_query(request)
    return Label(title=title, model=model, setting=_setting_and_sampling(request), text=text)


def about_query(request: Query) -> str:
    """Quote a prompt, and say what else the model was given."""
    before_the_prompt = []
    if request.system.strip():
        before_the_prompt.append("a system prompt")
    if request.messages:
        before_the_prompt.append(count_of(len(request.messages), "message"))

    text = quoted(request.prompt, LONG_QUOTE)
    if before_the_prompt:
        text += f", after {' and '.join(before_the_prompt)}"
    if request.answer_start:
        text += f", answered from {quoted(request.answer_start, SHORT_QUOTE)}"
    return text


def conversation_label(conversation: Conversation, next_request: Request | None = None) -> Label:
    """Label a conversation, as it will be once any `next_request` is answered."""
    requests = [turn.request for turn in conversation.turns]
    if next_request is not None:
        requests.append(next_request)

    settings = {_setting_and_sampling(request) for request in requests}
    setting = "a setting for each turn" if len(settings) > 1 else "".join(settings)

    messages = [message.content for message in conversation.opening]
    messages += [request.prompt for request in requests]
    first_message = messages[0] if messages else ""
    opening_turns = sum(message.role == "user" for message in conversation.opening)
    turns = count_of(opening_turns + len(requests), "turn")
    text = f"{turns}, from {quoted(first_message, SHORT_QUOTE)}"
    # The branches of one conversation begin alike, and differ in where they have got to.
    if len(messages) > 1 and requests:
        text += f" to {quoted(messages[-1], SHORT_QUOTE)}"
    return Label(title="Conversation", model=conversation.model, setting=setting, text=text)


def mixer_label(mixer: MixerCard) -> Label:
    return Label(
        title=f"Mixer {mixer.short_digest}",
        model=mixer.base.model,
        setting=f"{mixer.source}→{mixer.destination}, {mixer.steps} steps",
        text=mixer.data.name,
    )


def view_label(kind: str, model: str, setting: object, text: str = "") -> Label:
    """Label a view of Look inside. The tour has no `text`, since it brings its own."""
    about = quoted(text, LONG_QUOTE) if text else "its own examples (model-written)"
    return Label(title=VIEWS[kind], model=model, setting=str(setting), text=about)


def map_label(model: str, sweep: Sweep) -> Label:
    """Label a map of layer pairs. If it has a screen of slopes, name the screen's text."""
    strength = Strength(sweep.alpha, sweep.beta, sweep.ramp)
    text = (sweep.screen or sweep).text
    return Label(title="Map", model=model, setting=f"strength {strength}", text=text.name)


def _setting_and_sampling(request: Request) -> str:
    return f"{request.setting}{sentences.sampling(request)}"
