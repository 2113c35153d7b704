"""Which words of two answers differ, and how much of a cut answer reads as whole sentences."""

import re
from difflib import SequenceMatcher

from recirc_core.sentence_ends import SENTENCE_END

# This is a word or a single sign. In scripts that have no spaces, it is one character.
_WORD = re.compile(r"[^\W\u2e80-\uffff]+|\S")
# Fewer words in common than this, in the midst of differences, are only "the" and "of" by chance.
_SHORTEST_AGREEMENT = 3


def differing(text: str, other: str) -> list[range]:
    """Return the stretches of characters in which `text` says something else than `other`."""
    words = list(_WORD.finditer(text))
    other_words = _WORD.findall(other)
    matcher = SequenceMatcher(None, [word[0] for word in words], other_words, autojunk=False)

    stretches = []
    agreed_until = 0
    for start, other_start, size in matcher.get_matching_blocks():
        is_opening = start == other_start == 0
        is_ending = start + size == len(words) and other_start + size == len(other_words)
        if size < _SHORTEST_AGREEMENT and not (is_opening or is_ending):
            continue
        if start > agreed_until:
            stretches.append(range(words[agreed_until].start(), words[start - 1].end()))
        agreed_until = start + size
    return stretches


def whole_sentences(text: str, other: str) -> str:
    """Drop the unfinished last sentence of an answer that was cut off.

    It stays if it is the only one, or if it is where the answer first differs from the `other`.
    """
    stretches = differing(text, other)
    must_show = stretches[0].start if stretches else 0
    # The space lets a full stop at the very end count.
    ends = [match.end() for match in SENTENCE_END.finditer(text + " ")]
    return text[: ends[-1]] if ends and ends[-1] > must_show else text
