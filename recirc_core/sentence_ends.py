"""Where the sentences of a model's answer end."""

import re

# A stop after one letter may close an initial, and one after a bare number a list's number. So a
# stop counts only after one of these.
_BEFORE_A_STOP = r"""
    [^\W\d]{2} (?<!\bDr) (?<!\bMr) (?<!\bMs) (?<!\bMrs)  # a word that is not a title
  | [^\d\s] \ [$€£-]? \d+ (?: [.,]\d+ )* (?<!:\ 1)       # a number that begins no list
  | [)"”%*]                                              # the end of an aside, a quote or bold text
"""
SENTENCE_END = re.compile(
    rf"""
    (?: {_BEFORE_A_STOP} ) [.!?]+ ["”)]? (?=\s)
  | [\u3002\uff01\uff1f]  # Chinese and Japanese stops, which no space follows
  | [^\s:] (?=\ *\n)      # the end of a line, unless a colon announces more
    """,
    re.VERBOSE,
)


def first_sentence(text: str) -> str:
    end = SENTENCE_END.search(text)
    return text[: end.end()] if end else text
