"""Bytes to text. chardet names the encoding, and a doubt is put to the user."""

import codecs
import re
from dataclasses import dataclass
from itertools import islice

from recirc_core.errors import InputError

# chardet knows many rare ones too, which only take close calls away from these.
_BY_SCRIPT = {
    "Unicode": "UTF-8 UTF-16-LE UTF-16-BE",
    "Western": "Windows-1252 ISO-8859-1 MacRoman CP850",
    "Central European": "Windows-1250 ISO-8859-2",
    "Baltic": "Windows-1257",
    "Cyrillic": "Windows-1251 KOI8-R KOI8-U CP866 ISO-8859-5",
    "Greek": "Windows-1253 ISO-8859-7",
    "Turkish": "Windows-1254",
    "Hebrew": "Windows-1255",
    "Arabic": "Windows-1256",
    "Vietnamese": "Windows-1258",
    "Thai": "CP874",
    "Simplified Chinese": "GB18030",
    "Traditional Chinese": "Big5",
    "Japanese": "CP932 EUC-JP ISO-2022-JP",
    "Korean": "CP949",
}
ENCODINGS = {name: script for script, names in _BY_SCRIPT.items() for name in names.split()}
_CANDIDATES = [*ENCODINGS, "ascii", "utf-8-sig", "utf-16", "utf-32"]
LEAST_CONFIDENCE = 0.05
_BYTES_WEIGHED = 16_384  # by chardet, from the start of what it is given
_TELLING_LINE, _LINES_WEIGHED = re.compile(rb"(?m)^.*(?:[\x00\x80-\xff]|\x1b\$).*\n?"), 2000
_CONTROL_CHARACTERS = re.compile(r"[\x00-\x08\x0e-\x19\x1c-\x1f]")
_ADVICE = "Save it as UTF-8, or name its encoding (--encoding, or Encoding on the page)."


@dataclass(frozen=True)
class Decoded:
    text: str
    encoding: str | None  # None for UTF-8
    cut_off: bool  # whether the file ends inside a character, which is left out


def decode(data: bytes, source: str, encoding: str | None = None) -> Decoded:
    """`encoding` is for files that don't show themselves to be Unicode, so one choice can serve a mixed set."""
    import chardet  # The benchmark runs without it.

    evidence = _evidence(data)
    found = chardet.detect(evidence, include_encodings=_CANDIDATES, max_bytes=len(evidence) + 1)
    name = found["encoding"]
    if encoding and not (evidence and _codec(name or "ascii") in ("utf-8", "utf-8-sig", "utf-16", "utf-32")):
        name = encoding
    elif name is None:
        raise _binary(source)
    elif not name.lower().startswith("utf") and _is_mostly_utf8(evidence):
        name = "UTF-8"  # so that the damage is named, where any one-byte encoding would read on
    elif found["confidence"] < LEAST_CONFIDENCE:
        raise InputError(f"The encoding of {source} is in doubt: it may be {name}. {_ADVICE}")

    decoder = codecs.getincrementaldecoder(_codec(name))()
    try:
        text = decoder.decode(data).removeprefix("\ufeff")
    except UnicodeError as error:
        line = data.count(b"\n", 0, getattr(error, "start", 0)) + 1
        problem = f"Line {line} of {source} is not valid {name}: it is damaged, or in another encoding."
        raise InputError(f"{problem} {_ADVICE}") from None
    if _CONTROL_CHARACTERS.search(text):
        raise _binary(source)
    return Decoded(text, None if _codec(name) in ("ascii", "utf-8", "utf-8-sig") else name, bool(decoder.getstate()[0]))


def _evidence(data: bytes) -> bytes:
    """Of a long file, only the lines that are not plain ASCII, which may come late. UTF-16 can't be cut so."""
    lines = b"".join(line[0] for line in islice(_TELLING_LINE.finditer(data), _LINES_WEIGHED))
    return data if lines and (len(data) <= _BYTES_WEIGHED or b"\0" in lines) else lines


def _codec(name: str) -> str:
    try:
        "a".encode(name)  # It refuses the codecs that are not for text, such as hex.
    except (LookupError, ValueError):
        raise InputError(f"There is no encoding called {name[:40]!r}. Try one of {', '.join(ENCODINGS)}.") from None
    return codecs.lookup(name).name


def _is_mostly_utf8(data: bytes) -> bool:
    text = data.decode("utf-8", "replace")
    return len(text) - len(text.encode("ascii", "ignore")) >= 2 * text.count("\ufffd") > 0


def _binary(source: str) -> InputError:
    return InputError(f"{source} is a binary file, or text in an unusual encoding. {_ADVICE}")
