"""Each token's part of speech, by the English tagger that comes with TextBlob. It knows words, and little context."""

import re
from collections.abc import Sequence
from itertools import accumulate

# By Penn Treebank tags.
WORD_CLASSES = {
    "verbs": ("VB", "VBD", "VBG", "VBN", "VBP", "VBZ"),
    "plural nouns": ("NNS", "NNPS"),
    "singular nouns": ("NN", "NNP"),
    "adjectives": ("JJ", "JJR", "JJS"),
    "adverbs": ("RB", "RBR", "RBS"),
    "prepositions": ("IN", "TO"),
    "determiners": ("DT", "PDT"),
    "numerals": ("CD",),
}


def token_classes(pieces: Sequence[str]) -> list[str | None]:
    """A token has the class of the word that it ends in."""
    from textblob.en import parser  # It takes seconds to import.

    text = "".join(pieces)
    words = list(re.finditer(r"\w+|\S", text))
    names = {tag: name for name, tags in WORD_CLASSES.items() for tag in tags}
    by_character: list[str | None] = [None] * len(text)
    for word, (_, tag) in zip(words, parser.find_tags([word[0] for word in words]), strict=True):
        if word[0][0].isalnum():
            by_character[word.start() : word.end()] = [names.get(tag)] * len(word[0])
    ends = accumulate(map(len, pieces))
    return [by_character[end - 1] if piece else None for piece, end in zip(pieces, ends, strict=True)]
