"""Text to ids and back, by the checkpoint's own conventions.

What a user writes is always read as text: the name of a special token in it is only its letters.
"""

import os
import re
import threading
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

from transformers.convert_slow_tokenizer import bytes_to_unicode

from recirc_core.errors import InputError
from recirc_core.models.chat_template import (
    PLACEHOLDER,
    WITHHELD_MARK,
    ChatTemplate,
    Turns,
    withhold,
)
from recirc_core.models.checkpoints import Checkpoint

NO_TEMPLATE = (
    "This model has no chat template: it only continues text, and knows no turns or system prompt. "
    "Choose one that chats, which mostly has “Instruct” or “it” in its name."
)
# Part of a character decodes to this.
_REPLACEMENT_CHARACTER = "\ufffd"
# A character has up to four bytes, but tokens can straddle one character after another, so a stream
# waits for more tokens than that.
_MOST_PENDING_TOKENS = 16
_BYTE_OF_LETTER = {letter: byte for byte, letter in bytes_to_unicode().items()}

# Each call sets `split_special_tokens` on the shared tokenizer. So calls take this lock, and a
# forked process must not inherit it locked.
_LOCK = threading.Lock()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=_LOCK.acquire, after_in_parent=_LOCK.release, after_in_child=_LOCK.release
    )


@dataclass(frozen=True)
class Prompt:
    """A prompt's ids.

    `message_positions` are those of the user's last message, as against those of BOS, the chat
    template and earlier turns.
    """

    ids: list[int]
    message_positions: range


class Tokenizer:
    """A checkpoint's tokenizer, which several threads can share.

    Attributes:
        chats: Whether it has a chat template.
        bos: The id that begins a text, in a list that is empty if there is none.
    """

    def __init__(self, checkpoint: Checkpoint) -> None:
        tokenizer = checkpoint.load_tokenizer()
        self.chats: bool = tokenizer.chat_template is not None
        self.bos: list[int] = [] if tokenizer.bos_token_id is None else [tokenizer.bos_token_id]
        self._tokenizer = tokenizer
        self._template = ChatTemplate(tokenizer)
        self._special_ids: set[int] = {
            token for token, added in tokenizer.added_tokens_decoder.items() if added.special
        }
        self._ids_of_a_letter = self.encode("a")

    def encode(self, text: str) -> list[int]:
        """Return a text's ids. No BOS is added, and a special token's name is read as letters."""
        return list(self._tokenize(text, split_special_tokens=True).input_ids)

    def encode_with_special_tokens(self, text: str, add_special_tokens: bool = True) -> list[int]:
        """Encode as transformers does by default, which is what lm-evaluation-harness expects.

        A special token's name in the text becomes that token. If the tokenizer adds BOS to a text
        that begins with it, only one is kept.
        """
        with _LOCK:
            encoding = self._tokenizer(
                text, add_special_tokens=add_special_tokens, split_special_tokens=False
            )
        ids = list(encoding.input_ids)
        starts_with_two_bos = bool(self.bos) and ids[:2] == self.bos + self.bos
        if add_special_tokens and starts_with_two_bos:
            return ids[1:]
        return ids

    def prompt(self, text: str, bos: bool = True, earlier: Turns = ()) -> Prompt:
        """Return a chat prompt if the model has a template, and otherwise a plain one."""
        if self.chats:
            return self.chat_prompt(text, bos, earlier)
        if earlier:
            raise InputError(NO_TEMPLATE)
        return self.plain_prompt(text, bos)

    def plain_prompt(self, text: str, bos: bool = True) -> Prompt:
        """Return a text for the model to continue, with no template."""
        start = self.bos if bos else []
        ids = start + self.encode(text)
        return Prompt(ids, message_positions=range(len(start), len(ids)))

    def chat_prompt(self, text: str, bos: bool = True, earlier: Turns = ()) -> Prompt:
        """Return a user's message after the `earlier` turns, exactly as the template has them."""
        self._template.check_nothing_is_dropped([*earlier, ("user", text)])
        # An earlier message that spells a special token is withheld: a numbered marker takes its
        # place in the template, and its words are tokenized afterwards as mere text.
        withheld = {
            index: message
            for index, (_, message) in enumerate(earlier)
            if self._could_pass_for_template(message)
        }
        history = withhold(earlier, withheld)
        before, after = self._template.around_next_message(history)
        rendered = self._template.render([*history, ("user", text)])
        message_start = len(before)
        message_end = len(rendered) - len(after)

        # Tokenizing it whole gives the ids that the model was trained on. If a message might be
        # taken for part of the template, the messages and the template are tokenized apart.
        prompt = self._tokenize_whole(rendered, message_start, message_end)
        message_ids = prompt.ids[prompt.message_positions.start : prompt.message_positions.stop]
        if withheld or self._special_ids.intersection(message_ids):
            message = rendered[message_start:message_end]
            prompt = self._tokenize_apart(before, message, after, withheld)
        return prompt if bos else self._without_bos(prompt)

    def _tokenize_whole(self, rendered: str, message_start: int, message_end: int) -> Prompt:
        """Tokenize a rendered conversation, given the character offsets of its last message."""
        encoding = self._tokenize(rendered, split_special_tokens=False)
        overlapping = [
            position
            for position, (start, end) in enumerate(encoding.offset_mapping)
            if end > message_start and start < message_end
        ]
        positions = range(overlapping[0], overlapping[-1] + 1) if overlapping else range(0)
        return Prompt(list(encoding.input_ids), message_positions=positions)

    def _tokenize_apart(
        self, before: str, message: str, after: str, withheld: Mapping[int, str]
    ) -> Prompt:
        """Tokenize the last message, and any that were withheld from `before`, as mere text."""
        before_ids = [token for token, _ in self._fill_in(before, withheld)]
        message_ids = self.encode(message)
        ids = before_ids + message_ids + self._encode_template(after)
        return Prompt(
            ids, message_positions=range(len(before_ids), len(before_ids) + len(message_ids))
        )

    def _without_bos(self, prompt: Prompt) -> Prompt:
        ids = prompt.ids
        if ids[:1] != self.bos:
            return prompt
        # SmolLM2's BOS also opens every turn. There it is part of the template, and stays.
        bos_comes_again = ids[0] in ids[1:]
        if bos_comes_again:
            return prompt
        return Prompt(
            ids[1:],
            message_positions=range(
                prompt.message_positions.start - 1, prompt.message_positions.stop - 1
            ),
        )

    def conversation(self, turns: Turns) -> list[tuple[int, bool]]:
        """Tokenize the turns. Return each id, with True in a message and False in the template."""
        if not self.chats:
            raise InputError(NO_TEMPLATE)
        self._template.check_nothing_is_dropped(turns)
        messages = [message for _, message in turns]
        if self._template.trims_messages():
            messages = [message.strip() for message in messages]
        withheld = dict(enumerate(messages))
        rendered = self._template.render(withhold(turns, withheld), start_answer=False)
        return self._fill_in(rendered, withheld)

    def _fill_in(self, rendered: str, withheld: Mapping[int, str]) -> list[tuple[int, bool]]:
        """Tokenize a rendered conversation, with the withheld messages in place of their markers.

        Return each id, and whether it belongs to one of those messages.
        """
        tokens: list[tuple[int, bool]] = []
        # The parts alternate between the template's text and the index of a message.
        for number, part in enumerate(rendered.split(WITHHELD_MARK)):
            is_message = number % 2 == 1
            ids = self.encode(withheld[int(part)]) if is_message else self._encode_template(part)
            tokens.extend((token, is_message) for token in ids)
        return tokens

    def _could_pass_for_template(self, message: str) -> bool:
        """Tell whether a message spells a special token, or holds one of our markers."""
        if PLACEHOLDER in message or WITHHELD_MARK in message:
            return True
        return bool(self._special_ids.intersection(self._encode_template(message)))

    def stop_ids(self) -> set[int]:
        """Return the id that ends a text, and the one with which the template closes a turn."""
        stops = set()
        if self._tokenizer.eos_token_id is not None:
            stops.add(self._tokenizer.eos_token_id)
        if self.chats:
            closing_ids = self._encode_template(self._template.after_answer())
            if closing_ids and closing_ids[0] in self._special_ids:
                stops.add(closing_ids[0])
        return stops

    def decode(self, ids: list[int]) -> str:
        with _LOCK:
            return str(self._tokenizer.decode(ids, clean_up_tokenization_spaces=False))

    def piece(self, token: int) -> str:
        r"""Return one token as it reads in the middle of a text.

        Part of a character reads as its bytes, such as \xe4.
        """
        return self.raw_bytes(token).decode(errors="backslashreplace")

    def raw_bytes(self, token: int) -> bytes:
        """Return one token in UTF-8, as it stands in the middle of a text."""
        stream = TextStream(self, after=self._ids_of_a_letter)
        piece = stream.add(token) or stream.flush()
        if _REPLACEMENT_CHARACTER not in piece:
            return piece.encode()
        spelling = self._tokenizer.convert_ids_to_tokens(token)
        return _spelt_bytes(spelling) or piece.encode()

    def pieces(self, ids: Iterable[int]) -> list[str]:
        """Return each token's text. A character that spans tokens goes whole to the last one."""
        stream = TextStream(self)
        pieces = [stream.add(token) for token in ids]
        if pieces:
            pieces[-1] += stream.flush()
        return pieces

    def _encode_template(self, text: str) -> list[int]:
        """Return the ids of a template's text, in which special names are special tokens."""
        return list(self._tokenize(text, split_special_tokens=False).input_ids)

    def _tokenize(self, text: str, split_special_tokens: bool) -> Any:
        with _LOCK:
            return self._tokenizer(
                text,
                add_special_tokens=False,
                split_special_tokens=split_special_tokens,
                return_offsets_mapping=True,
                verbose=False,
            )


def _spelt_bytes(spelling: str) -> bytes | None:
    """Read a vocabulary's spelling of raw bytes, or return None for any other."""
    # A vocabulary either spells a byte as <0xE4>, or has a letter for each byte.
    single_byte = re.fullmatch("<0x([0-9A-F]{2})>", spelling)
    if single_byte:
        return bytes.fromhex(single_byte[1])
    if all(letter in _BYTE_OF_LETTER for letter in spelling):
        return bytes(_BYTE_OF_LETTER[letter] for letter in spelling)
    return None


class TextStream:
    """Decodes token by token, and holds back the bytes of an unfinished character.

    `after` gives the ids that come before the stream, such as a prompt's.
    """

    def __init__(self, tokenizer: Tokenizer, after: Iterable[int] = ()) -> None:
        self._decode = tokenizer.decode
        # Some tokenizers drop a leading space, so each piece is decoded behind the one before it.
        self._previous = list(after)[-1:]
        if _REPLACEMENT_CHARACTER in self._decode(self._previous):
            self._previous = []
        self._pending: list[int] = []

    def add(self, token: int) -> str:
        """Return the text that this token completes, which is empty within a character."""
        self._pending.append(token)
        unfinished = self._decode(self._pending).endswith(_REPLACEMENT_CHARACTER)
        if unfinished and len(self._pending) < _MOST_PENDING_TOKENS:
            return ""
        return self.flush()

    def flush(self) -> str:
        """Return the text of all the tokens that are held back, finished or not."""
        previous_text = self._decode(self._previous)
        joined_text = self._decode(self._previous + self._pending)
        if joined_text.startswith(previous_text):
            piece = joined_text.removeprefix(previous_text)
        else:
            piece = self._decode(self._pending)
        self._previous = self._pending
        self._pending = []
        return piece
