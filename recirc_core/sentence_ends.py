"""Where the sentences of a model's answer end."""

import re

# A full stop ends a sentence if a space follows, unless it follows a list's number or an initial.
# So does the end of a line, unless a colon announces more.
SENTENCE_END = re.compile(
    r"""(?: [^\W\d]{2} | [^\d\s]\ \d+ | [)"”] ) [.!?]+ ["”)]? (?=\s)
      | [。\N{FULLWIDTH EXCLAMATION MARK}\N{FULLWIDTH QUESTION MARK}]
      | [^\s:] (?=\ *\n)
    """,
    re.VERBOSE,
)


def first_sentence(text: str) -> str:
    end = SENTENCE_END.search(text)
    return text[: end.end()] if end else text
