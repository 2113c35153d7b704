"""What every deployment needs of the Hub, whether of the app or of an explorable."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from huggingface_hub import HfApi, get_token
from huggingface_hub.errors import HfHubHTTPError, RepositoryNotFoundError
from huggingface_hub.utils import validate_repo_id  # type: ignore[attr-defined]

from recirc_core.errors import InputError


@dataclass(frozen=True)
class ExistingSpace:
    """The Space as it is before the deployment. The defaults stand for one that does not exist."""

    exists: bool = False
    private: bool = False
    files: Sequence[str] = ()


def is_hub_name(name: str) -> bool:
    try:
        validate_repo_id(name)
    except ValueError:
        return False
    return "/" in name and not Path(name).is_dir()


@contextmanager
def hub_client(dry_run: bool, other_token: str | None = None) -> Iterator[HfApi]:
    """Give a client with the owner's token. A failure becomes a sentence that holds no token."""
    token = get_token()
    if not token and not dry_run:
        raise InputError(
            "No Hugging Face token was found. "
            "Run `hf auth login`, or set HF_TOKEN to one that can write."
        )
    try:
        yield HfApi(token=token)
    except InputError:
        raise
    except Exception as error:
        # The HTTP client's errors differ between versions of huggingface_hub, so all are caught.
        reason = _reason_without_tokens(error, [token, other_token])
        raise InputError(f"The deployment failed, and is safe to repeat: {reason}") from None


def _reason_without_tokens(error: Exception, tokens: Sequence[str | None]) -> str:
    reason = str(error)
    if isinstance(error, HfHubHTTPError) and error.server_message:
        reason = str(error.server_message)
    for token in tokens:
        if token:
            reason = reason.replace(token, "(the token)")
    return reason


def existing_space(hub: HfApi, name: str, sdk: str) -> ExistingSpace:
    """Look a Space up, if there is a token. Refuse one of another `sdk`, which would be lost."""
    if not hub.token:
        return ExistingSpace()
    try:
        info = hub.space_info(name, expand=["private", "visibility", "siblings", "sdk"])
    except RepositoryNotFoundError:
        return ExistingSpace()
    if info.sdk not in (sdk, None):
        raise InputError(
            f"{name} is a {info.sdk} Space, which a {sdk} one would replace. Choose another name."
        )
    # A protected Space hides its files, but shows its app to all. Older clients lack the field.
    is_protected = getattr(info, "visibility", None) == "protected"
    return ExistingSpace(
        exists=True,
        private=bool(info.private) and not is_protected,
        files=[file.rfilename for file in info.siblings or []],
    )
