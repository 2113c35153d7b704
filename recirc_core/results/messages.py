"""The messages of a conversation, and a question with all that comes before it."""

from collections.abc import Sequence
from typing import Literal

from pydantic import Field

from recirc_core.results.record import Record

Speaker = Literal["system", "user", "assistant"]


class Message(Record):
    """One message of a conversation, in the form that chat templates take."""

    role: Speaker
    content: str


class MultipleChoice(Record):
    """A question apart from its choices. `right` numbers the right one from zero."""

    stem: str
    choices: tuple[str, ...]
    right: int


class Question(Record):
    """A user's message, with all that comes before it."""

    prompt: str
    system: str = ""
    # The turns between the system prompt and the prompt.
    messages: tuple[Message, ...] = ()
    # Any one of these is a right answer.
    expected: tuple[str, ...] = ()
    # The prompt lists any choices. This holds them apart too, so that each can be weighed.
    multiple_choice: MultipleChoice | None = Field(default=None, exclude=True)

    @classmethod
    def from_messages(cls, messages: Sequence[Message]) -> "Question":
        """Make the question that these messages end on.

        The system messages at the start become its system prompt. Its prompt is empty unless the
        last message is the user's.
        """
        turns = list(messages)
        system_prompts = []
        while turns and turns[0].role == "system":
            system_prompts.append(turns.pop(0).content)
        prompt = ""
        if turns and turns[-1].role == "user":
            prompt = turns.pop().content
        return cls(prompt=prompt, system="\n\n".join(system_prompts), messages=tuple(turns))
