"""Putting data and scripts inside an HTML file, so that it needs nothing beside it."""

import base64
import gzip
import json
import posixpath
import re

from recirc_core.paths import bundled

# Our scripts import each other only in this form, which Biome's formatter keeps.
_RELATIVE_IMPORT = re.compile(r'^(import (?:[^;"]* from )?)"(\.[^"]+)";', re.MULTILINE)


def packed(data: object) -> str:
    """Return data as compressed JSON in base64, for scripts/explorable/unpacking.js to read."""
    text = json.dumps(data, ensure_ascii=False, separators=(",", ":"))
    return base64.b64encode(gzip.compress(text.encode(), mtime=0)).decode()


def import_map(first_script: str) -> dict[str, str]:
    """Return a data address for a script and all that it imports, by path within assets/scripts.

    A module at a data address has no folder, so each relative import is rewritten as such a path.
    """
    addresses: dict[str, str] = {}
    waiting = [first_script]
    while waiting:
        path = waiting.pop()
        if path not in addresses:
            source, imported = _with_whole_paths(path)
            encoded = base64.b64encode(source.encode()).decode()
            addresses[path] = f"data:text/javascript;base64,{encoded}"
            waiting += imported
    return addresses


def _with_whole_paths(path: str) -> tuple[str, list[str]]:
    """Return a script's text with its imports rewritten, and the paths that they now name."""
    imported = []

    def rewrite(statement: re.Match[str]) -> str:
        start, relative = statement.groups()
        whole = posixpath.normpath(posixpath.join(posixpath.dirname(path), relative))
        imported.append(whole)
        return f'{start}"{whole}";'

    source = (bundled("assets") / "scripts" / path).read_text(encoding="utf-8")
    return _RELATIVE_IMPORT.sub(rewrite, source), imported
