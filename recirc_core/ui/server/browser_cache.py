"""Letting a browser keep the files whose address changes whenever their content does.

A visit loads over a hundred small files. Gradio gives its own no lifetime, so a browser would fetch
them whole again for as long as the installation is new.
"""

import hashlib
from functools import cache
from http import HTTPStatus

from starlette.datastructures import MutableHeaders
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from recirc_core.paths import bundled

_FOR_A_YEAR = f"max-age={365 * 24 * 3600}, immutable"
# Each of Gradio's files there has a hash of its content in its name.
_GRADIO_FILES = "/assets/"
_DIGEST_CHARACTERS = 12


@cache
def scripts_folder() -> str:
    """Name the folder under /recirc that serves the scripts, after a hash of them all.

    So a browser never mixes two releases' scripts.
    """
    digest = hashlib.sha256()
    for script in sorted((bundled("assets") / "scripts").rglob("*.js")):
        digest.update(script.read_bytes())
    return f"scripts-{digest.hexdigest()[:_DIGEST_CHARACTERS]}"


class KeptByBrowsers:
    """Middleware that marks Gradio's files and our scripts as never changing."""

    def __init__(self, app: ASGIApp) -> None:
        self._app = app
        self._folders = (_GRADIO_FILES, f"/recirc/{scripts_folder()}/")

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def send_with_lifetime(message: Message) -> None:
            if message.get("status") == HTTPStatus.OK:
                MutableHeaders(scope=message)["Cache-Control"] = _FOR_A_YEAR
            await send(message)

        never_changes = scope.get("path", "").startswith(self._folders)
        await self._app(scope, receive, send_with_lifetime if never_changes else send)
