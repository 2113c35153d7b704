"""A script that prints the text of a PDF or Word file as JSON: `extractor.py PATH MOST_BYTES MOST_MEMORY`.

It gets a process of its own, since a small file can cost its parser any amount of time and memory.
"""

import json
import sys
import zipfile
from contextlib import suppress

# A font with no table of its letters gives glyph numbers, which look like text and are not.
MOST_UNMAPPED_SHARE = 0.2
_WORD_PARAGRAPHS = ".//w:p[not(ancestor::*[local-name()='Fallback'])]"  # A text box is stored twice.
_WORD_RUNS = ".//w:r[not(ancestor::w:moveFrom or ancestor::w:del or ancestor::w:rt)]"


class Unreadable(Exception):
    """The message goes on from the file's name."""


class TooLarge(Exception):
    pass


def pdf_pages(path: str, most_bytes: int) -> list[str]:
    import pypdfium2
    from pypdfium2 import raw

    try:
        document = pypdfium2.PdfDocument(path)
    except pypdfium2.PdfiumError as error:
        if error.err_code in (raw.FPDF_ERR_PASSWORD, raw.FPDF_ERR_SECURITY):
            raise Unreadable("is protected by a password. Save a copy without one") from None
        raise
    pages, unmapped = [], list[bool]()
    for page in document:
        characters = page.get_textpage()
        # PDFium marks a hyphen at the end of a line with one of these.
        pages.append(characters.get_text_range().replace("\ufffe", "").replace("\x02", ""))
        if (most_bytes := most_bytes - len(pages[-1].encode(errors="replace"))) < 0:
            raise TooLarge
        sample = range(0, characters.count_chars(), 10)
        unmapped += [raw.FPDFText_HasUnicodeMapError(characters, index) == 1 for index in sample]
        page.close()
    if sum(unmapped) > MOST_UNMAPPED_SHARE * len(unmapped):
        advice = "Use the original document, or run it through text recognition (OCR)"
        raise Unreadable(f"has fonts that don't say which letters they draw. {advice}")
    return pages


def word_pages(path: str, most_bytes: int) -> list[str]:
    """The body as one page, with its tables and text boxes, as it reads with tracked changes accepted."""
    import docx

    if not zipfile.is_zipfile(path):
        raise Unreadable("is damaged, protected by a password, or not a .docx file. Save a plain copy from Word")
    with zipfile.ZipFile(path) as archive:
        if sum(member.file_size for member in archive.infolist()) > most_bytes:
            raise TooLarge
    # Not `Document.paragraphs`, which skips tables, tracked insertions and form fields.
    paragraphs = [
        "".join(run.text for run in paragraph.xpath(_WORD_RUNS) if next(run.iterancestors(paragraph.tag)) is paragraph)
        for paragraph in docx.Document(path).element.body.xpath(_WORD_PARAGRAPHS)
    ]
    return ["\n".join(paragraphs)]


def main(path: str, most_bytes: int, most_memory: int) -> dict[str, object]:
    with suppress(ImportError, ValueError):  # Windows has no such limit, and macOS may refuse it.
        import resource

        resource.setrlimit(resource.RLIMIT_DATA, (most_memory, most_memory))
    try:
        return {"pages": (pdf_pages if path.lower().endswith(".pdf") else word_pages)(path, most_bytes)}
    except Unreadable as error:
        return {"problem": str(error)}
    except (TooLarge, MemoryError):
        return {}
    except ImportError as error:
        return {"problem": f"needs the package {error.name}, which is not installed"}
    except Exception:  # Parsers raise errors of every kind on a damaged file.
        return {"problem": "is damaged, or is not what its name says. Open it and save it again"}


if __name__ == "__main__":
    print(json.dumps(main(sys.argv[1], *map(int, sys.argv[2:]))))
