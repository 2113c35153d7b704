"""Creating or updating a Hugging Face Space that runs the app."""

import tempfile
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from huggingface_hub import HfApi, SpaceHardware
from huggingface_hub.errors import GatedRepoError, RepositoryNotFoundError

from recirc_core.errors import InputError
from recirc_core.serving.catalog import DEFAULT_MODELS
from recirc_core.serving.config import split_names
from recirc_core.serving.space_contents import choose_contents
from recirc_core.serving.space_files import FOLDERS, gather
from recirc_core.serving.spaces import existing_space, hub_client, is_hub_name

_ZERO_GPU_HARDWARE = "zero-a10g"
_MODELS_VARIABLE = "RECIRC_MODELS"


@dataclass(frozen=True)
class Space:
    """A Space as its owner asks for it.

    Without `named_models` or `hardware`, an existing Space keeps its own, and a new one gets the
    defaults.
    """

    name: str
    named_models: Sequence[str]
    hardware: str | None
    private: bool  # whether to make it so; one that is private already stays so
    saved_presets: bool  # whether others may see the owner's saved presets
    mixers: Sequence[str]  # the owner's trained mixers that others may see
    read_token: str | None = field(repr=False)  # to keep as the Space's secret

    def __post_init__(self) -> None:
        for name in (self.name, *self.named_models):
            if not is_hub_name(name):
                raise InputError(
                    f"{name!r} is not a Hugging Face name, OWNER/NAME. "
                    "A Space can't use a local folder."
                )
        known = [hardware.value for hardware in SpaceHardware]
        if self.hardware and self.hardware not in known:
            raise InputError(
                f"There is no hardware called {self.hardware!r}. Choose from {', '.join(known)}."
            )


def deploy(space: Space, dry_run: bool) -> Iterator[str]:
    """Deploy the app, and yield lines that say what is done.

    A dry run makes the same checks, and changes nothing.
    """
    with hub_client(dry_run, space.read_token) as hub:
        yield from _deploy(hub, space, dry_run)


def _deploy(hub: HfApi, space: Space, dry_run: bool) -> Iterator[str]:
    if space.read_token:
        _check_only_reads(hub, space.read_token)
    existing = existing_space(hub, space.name, sdk="gradio")
    its_models = _models_of(hub, space.name) if existing.exists else []
    models = space.named_models or its_models or DEFAULT_MODELS
    if hub.token:
        yield from _check_models(hub, models, space.read_token)
    else:
        yield "No token was found, so neither the Space nor access to the models was checked."

    private = space.private or existing.private
    contents = choose_contents(
        models, private=private, saved_presets=space.saved_presets, named_mixers=space.mixers
    )
    with tempfile.TemporaryDirectory() as folder:
        files = gather(Path(folder), contents.presets, contents.mixers)
        yield f"{len(files)} files for {space.name}, prepared for {', '.join(models)}."
        yield f"Hardware: {space.hardware or 'as it is, or ZeroGPU for a new Space'}."
        yield from _list_presets(files, existing.files, private)
        yield from contents.notes
        if space.read_token:
            yield "The read token becomes the Space's secret HF_TOKEN."
        else:
            yield "No token is stored."

        if dry_run:
            yield "This was a dry run: nothing was changed."
            return
        address = _create_and_configure(hub, space)
        hub.upload_folder(
            repo_id=space.name,
            repo_type="space",
            folder_path=folder,
            delete_patterns=[f"{name}/*" for name in FOLDERS],
        )
        yield f"Deployed. It takes some minutes to build: {address}"


def _list_presets(files: Sequence[str], old_files: Sequence[str], private: bool) -> Iterator[str]:
    """Say who will see the Space, and list the files under presets/ that it gets and loses."""
    if private:
        yield (
            "The Space is private. "
            "Only those who have access to it will see the app and these files:"
        )
    else:
        yield "The Space is public. Anyone will be able to download the app and these files:"
    for file in files:
        if file.startswith("presets/"):
            yield f"  {file}"

    removed = [file for file in old_files if file.startswith("presets/") and file not in files]
    if removed:
        yield (
            "These are no longer chosen, and are removed. "
            "The Space's earlier commits still hold them:"
        )
    for file in removed:
        yield f"  {file}"


def _models_of(hub: HfApi, name: str) -> Sequence[str]:
    variable = hub.get_space_variables(name).get(_MODELS_VARIABLE)
    return split_names(variable.value) if variable else []


def _check_only_reads(hub: HfApi, token: str) -> None:
    """Refuse a token that can change the account, since any code in a Space can read a secret."""
    access = hub.whoami(token).get("auth", {}).get("accessToken", {})
    if access.get("role") == "read":
        return
    scopes = access.get("fineGrained")
    if scopes:
        permissions = list(scopes.get("global", []))
        for scope in scopes.get("scoped", []):
            permissions += scope.get("permissions", [])
        if all(permission.endswith(".read") for permission in permissions):
            return
    raise InputError(
        "The token for the Space can do more than read, so it is not stored. "
        "Create one of the type Read at https://huggingface.co/settings/tokens."
    )


def _check_models(hub: HfApi, models: Sequence[str], read_token: str | None) -> Iterator[str]:
    """Check that the Space's token, or else the owner's, can read each model. Yield warnings."""
    for model in models:
        try:
            hub.auth_check(model, token=read_token)
        except GatedRepoError:
            raise InputError(
                f"Your token can't read {model}. "
                "Accept its licence on huggingface.co, or choose others with --model."
            ) from None
        except RepositoryNotFoundError:
            raise InputError(f"There is no model {model} that your token can read.") from None
        info = hub.model_info(model)
        if (info.gated or info.private) and not read_token:
            yield (
                f"{model} won't load until the Space has a secret HF_TOKEN. --store-token adds one."
            )


def _create_and_configure(hub: HfApi, space: Space) -> str:
    """Create the Space if need be, set what the owner has named, and return its address."""
    hardware = SpaceHardware(space.hardware or _ZERO_GPU_HARDWARE)
    address = hub.create_repo(
        space.name,
        repo_type="space",
        space_sdk="gradio",
        space_hardware=hardware,
        private=True if space.private else None,  # None leaves it to an organisation's default.
        exist_ok=True,
    )
    # `create_repo` leaves a Space that exists as it is.
    if space.private:
        hub.update_repo_settings(space.name, repo_type="space", private=True)
    if space.hardware:
        hub.request_space_hardware(space.name, hardware)
    if space.named_models:
        hub.add_space_variable(space.name, _MODELS_VARIABLE, ",".join(space.named_models))
    if space.read_token:
        hub.add_space_secret(space.name, "HF_TOKEN", space.read_token)
    return str(address)
