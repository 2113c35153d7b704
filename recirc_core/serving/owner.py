"""The owner's switches, from the environment."""

import os

from recirc_core.errors import InputError
from recirc_core.settings import real_number


def names(variable: str) -> list[str]:
    return listed(os.environ.get(variable, ""))


def listed(value: str) -> list[str]:
    return [name.strip() for name in value.split(",") if name.strip()]


def training_allowed() -> bool:
    """Training takes minutes, which a public Space can't give to every visitor."""
    return _switch("RECIRC_TRAINING", default="SPACE_ID" not in os.environ)


def space_page() -> str | None:
    """Only there do a visitor's sign-in and quota apply, and not at the address of the app's own frame."""
    space = os.environ.get("SPACE_ID")
    return f"https://huggingface.co/spaces/{space}" if space else None


def idle_work_allowed() -> bool:
    return _switch("RECIRC_IDLE_WORK", default=True)


def logins() -> list[tuple[str, str]]:
    pairs = [login.partition(":")[::2] for login in names("RECIRC_LOGINS")]
    if not all(name and password for name, password in pairs):
        raise InputError("RECIRC_LOGINS must be NAME:PASSWORD, or several with commas between.")
    return pairs


def memory_gib() -> float | None:
    text = os.environ.get("RECIRC_MEMORY_GIB", "")
    try:
        return real_number("RECIRC_MEMORY_GIB", float(text), 0) if text else None
    except ValueError:
        raise InputError(f"RECIRC_MEMORY_GIB must be a number, not {text!r}.") from None


def _switch(variable: str, default: bool) -> bool:
    choice = os.environ.get(variable, "").strip().lower()
    if choice not in ("", "on", "1", "true", "off", "0", "false"):
        raise InputError(f"{variable} must be on or off, not {choice!r}.")
    return choice in ("on", "1", "true") if choice else default
