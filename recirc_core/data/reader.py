"""The one way in for a user's file. Texts, prompt lists, training pairs and task items all start as a `TextFile`."""

import json
import re
import subprocess
import sys
import threading
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from recirc_core.data import extractor
from recirc_core.data.decoding import decode
from recirc_core.errors import InputError

MAX_FILE_MEGABYTES = 20
MAX_FILE_BYTES = MAX_FILE_MEGABYTES * 2**20
EXTRACTION_SECONDS, EXTRACTION_BYTES = 15, 2**29
DOCUMENTS, TABLES = (".pdf", ".docx"), (".csv", ".tsv")
PROSE = (".txt", ".md", *DOCUMENTS)
EXTENSIONS = (*PROSE, ".jsonl", *TABLES)
EXCERPT_CHARACTERS = 240
_WHAT_TO_DO = {
    r"\.(doc|odt|rtf|pages|html?|epub|pptx?)": "Save it as .docx, .pdf or .txt.",
    r"\.(xls[xm]?|ods|numbers)": "Save the sheet as CSV.",
    r"\.(png|jpe?g|tiff?|heic|gif|webp)": "It is a picture: run it through text recognition (OCR) first.",
    r"\.(zip|gz|bz2|xz|7z|rar|tar|zst)": "Unpack it first.",
    r"\.json": "Put one object on each line, and name it .jsonl.",
}
_EXTRACTORS = threading.Semaphore(2)  # so that many uploads can't multiply the memory limit


@dataclass(frozen=True)
class TextFile:
    name: str
    kind: str  # one of EXTENSIONS
    text: str
    encoding: str | None = None  # None for UTF-8
    warning: str = ""

    @property
    def label(self) -> str:
        return f"{self.name} ({self.encoding})" if self.encoding else self.name

    @property
    def was_converted(self) -> bool:
        """Whether the user should see what came of it."""
        return bool(self.encoding or self.warning) or self.kind in DOCUMENTS

    @property
    def excerpt(self) -> str:
        """The start of the text, or of the part where a wrong encoding would show."""
        telling = re.search(r"[^\x00-\x7f]", self.text) if self.encoding else None
        start = telling.start() - 40 if telling and telling.start() > EXCERPT_CHARACTERS / 2 else 0
        rest = self.text[start:].lstrip()
        return "…" * (start > 0) + " ".join(rest[:EXCERPT_CHARACTERS].split()) + "…" * (len(rest) > EXCERPT_CHARACTERS)


def read_file(path: Path, encoding: str | None = None, default_kind: str | None = None) -> TextFile:
    """`default_kind` is for a file whose extension says nothing."""
    kind = path.suffix.lower()
    try:
        with path.open("rb") as file:
            data = file.read(MAX_FILE_BYTES + 1)
    except OSError as error:
        raise InputError(f"{path.name} can't be read: {error.strerror}.") from error
    if kind not in EXTENSIONS:
        advice = next((advice for kinds, advice in _WHAT_TO_DO.items() if re.fullmatch(kinds, kind)), None)
        if default_kind is None or (advice and kind != ".json"):
            advice = advice or f"Use one of {', '.join(EXTENSIONS)}."
            raise InputError(f"{path.name} is of a kind that can't be read. {advice}")
        kind = default_kind
    if len(data) > MAX_FILE_BYTES:
        raise InputError(f"{path.name} is too large: the limit is {MAX_FILE_MEGABYTES} MB a file.")
    if kind in DOCUMENTS:
        return _extract(path, kind)
    decoded = decode(data, path.name, encoding)
    warning = f"{path.name} is cut off inside its last character, which is left out." * decoded.cut_off
    return TextFile(path.name, kind, clean(decoded.text), decoded.encoding, warning)


def clean(text: str) -> str:
    """One kind of line ending, and no half of a surrogate pair, which tokenizers refuse."""
    whole = text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")
    return whole.replace("\r\n", "\n").replace("\r", "\n")


def name_of(files: Sequence[TextFile]) -> str:
    """What a result calls these files. It names every encoding but UTF-8."""
    if len(files) <= 3:
        return ", ".join(file.label for file in files)
    encodings = ", ".join(dict.fromkeys(file.encoding for file in files if file.encoding))
    return f"{len(files)} files" + f" (some in {encodings})" * bool(encodings)


def _extract(path: Path, kind: str) -> TextFile:
    command = [sys.executable, "-P", extractor.__file__, str(path), str(MAX_FILE_BYTES), str(EXTRACTION_BYTES)]
    try:
        with _EXTRACTORS:
            done = subprocess.run(command, capture_output=True, timeout=EXTRACTION_SECONDS)
    except subprocess.TimeoutExpired:
        problem = f"{path.name} takes over {EXTRACTION_SECONDS} seconds to read, which is the limit."
        raise InputError(f"{problem} Save a part of it.") from None
    result = {} if done.returncode else json.loads(done.stdout)  # PDFium aborts when it is out of memory.
    if "problem" in result:
        raise InputError(f"{path.name} {result['problem']}.")
    if "pages" not in result:
        problem = f"{path.name} is too large once it is unpacked: the limit is {MAX_FILE_MEGABYTES} MB."
        raise InputError(f"{problem} Save a part of it, or its text alone.")
    pages = [page for page in result["pages"] if page.strip()]
    if not pages:
        raise InputError(f"{path.name} holds no text. If it is a scan, run it through text recognition (OCR) first.")
    warning = ""
    if blank := len(result["pages"]) - len(pages):
        warning = f"No text was found on {blank} of the {blank + len(pages)} pages of {path.name}: blank, or scanned."
    return TextFile(path.name, kind, clean("\n".join(pages)), warning=warning)
