"""Publishing an explorable as a static Space, which serves files and so costs nothing."""

import re
from collections.abc import Iterator

from huggingface_hub import CommitOperationAdd, HfApi
from pydantic import ValidationError

from recirc_core.errors import InputError
from recirc_core.results.explorables import Contents
from recirc_core.serving.spaces import existing_space, hub_client, is_hub_name

_PAGE = "index.html"
_CONTENTS = re.compile(rb'<script type="application/json" id="contents">(.*?)</script>')
_README = """---
title: Recirculation Explorer
emoji: 🔁
colorFrom: purple
colorTo: blue
sdk: static
app_file: index.html
short_description: See what a second pass does to a model's answers
---

# Recirculation Explorer

A recording of what recirculation (arXiv:2608.17981) does to a language model's answers.
"""


def deploy_static(name: str, page: bytes, private: bool, dry_run: bool) -> Iterator[str]:
    """Publish an explorable's file, and yield lines that say what is done."""
    if not is_hub_name(name):
        raise InputError(f"{name!r} is not a Hugging Face name, OWNER/NAME.")
    contents = _contents_of(page)
    with hub_client(dry_run) as hub:
        existing = existing_space(hub, name, sdk="static")
        if not hub.token:
            yield "No token was found, so the Space was not checked."
        if private or existing.private:
            yield "The Space is private. Only those who have access to it will see:"
        else:
            yield "The Space is public. Anyone will be able to see:"
        yield f"  README.md, and {_PAGE} ({len(page) / 1e6:.1f} MB), which holds:"
        yield from (f"  - {line}" for line in _listed(contents))
        if _PAGE in existing.files:
            yield f"This replaces its {_PAGE}. The Space's earlier commits still hold that."
        if dry_run:
            yield "This was a dry run: nothing was changed."
            return
        yield f"Deployed: {_upload(hub, name, page, private)}"


def _contents_of(page: bytes) -> Contents:
    found = _CONTENTS.search(page)
    try:
        return Contents.model_validate_json(found[1] if found else "")
    except ValidationError:
        raise InputError(
            "That file is not an explorable. `recirc explorable` writes one."
        ) from None


def _listed(contents: Contents) -> Iterator[str]:
    measured = contents.provenance
    yield f"The model {measured.model}, its revision, the machine ({measured.device}) and the date"
    for prompt in contents.prompts:
        yield f"The prompt {prompt.text!r}, with every loop's answer"
        if prompt.system:
            yield f"Its system prompt {prompt.system!r}"
        if prompt.answer_start:
            yield f"The start of its answer, {prompt.answer_start!r}"
        yield f"The words that colour its map, {prompt.toward!r} and {prompt.against!r}"
    if contents.tour_steps:
        yield "The tour, which is of bundled texts"
    if contents.live_address:
        yield f"A link to {contents.live_address}"


def _upload(hub: HfApi, name: str, page: bytes, private: bool) -> str:
    """Create the Space if need be, put the files into it, and return its address."""
    address = hub.create_repo(
        name,
        repo_type="space",
        space_sdk="static",
        private=True if private else None,  # None leaves it to an organisation's default.
        exist_ok=True,
    )
    if private:  # `create_repo` leaves a Space that exists as it is.
        hub.update_repo_settings(name, repo_type="space", private=True)
    files = [CommitOperationAdd(_PAGE, page), CommitOperationAdd("README.md", _README.encode())]
    hub.create_commit(name, files, commit_message="Publish the explorable", repo_type="space")
    return str(address)
