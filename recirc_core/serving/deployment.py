"""Creating or updating a Hugging Face Space."""

import tempfile
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from huggingface_hub import HfApi, SpaceHardware, get_token
from huggingface_hub.errors import GatedRepoError, HfHubHTTPError, RepositoryNotFoundError
from huggingface_hub.utils import validate_repo_id  # type: ignore[attr-defined]

from recirc_core.errors import InputError
from recirc_core.serving.catalog import DEFAULT_MODELS, configured_mixers, fits_model
from recirc_core.serving.config import ServerConfig
from recirc_core.serving.space_files import gather


@dataclass(frozen=True)
class Space:
    name: str
    # Where these two are not given, an existing Space keeps its own, and a new one gets the defaults.
    named_models: Sequence[str]
    hardware: str | None
    private: bool
    store_token: bool

    def __post_init__(self) -> None:
        for name in (self.name, *self.named_models):
            try:
                validate_repo_id(name)
                name_is_valid = "/" in name and not Path(name).is_dir()
            except ValueError:
                name_is_valid = False
            if not name_is_valid:
                raise InputError(f"{name!r} is not a Hugging Face name, OWNER/NAME. A Space can't use a local folder.")
        if self.hardware and self.hardware not in (known := [each.value for each in SpaceHardware]):
            raise InputError(f"There is no hardware called {self.hardware!r}. Choose from {', '.join(known)}.")


def deploy(space: Space, dry_run: bool) -> Iterator[str]:
    """Says what it does. A dry run makes the same checks, and changes nothing."""
    if not (token := get_token()) and not dry_run:
        raise InputError("No Hugging Face token was found. Run `hf auth login`, or set HF_TOKEN to one that can write.")
    hub = HfApi(token=token)
    try:
        models = space.named_models or (token and _present_models(hub, space)) or DEFAULT_MODELS
        if token:
            yield from _check_models(hub, models, space.store_token)
        else:
            yield "No token was found, so access to the models was not checked."
        mixers = []
        for mixer in configured_mixers():
            if any(fits_model(mixer, model) for model in models):
                mixers.append(mixer)
            else:
                yield f"Leaving out a mixer for {mixer.base.model}, which is not offered."
        with tempfile.TemporaryDirectory() as scratch:
            files = gather(Path(scratch), models, mixers)
            yield f"{len(files)} files for {space.name}, prepared for {', '.join(models)}."
            yield f"Hardware: {space.hardware or 'as it is, or ZeroGPU for a new Space'}."
            yield from (f"  {file}" for file in files if file.startswith("presets/"))
            yield f"Your token is {'' if space.store_token else 'not '}stored as the Space's secret HF_TOKEN."
            if dry_run:
                yield "This was a dry run: nothing was changed."
            else:
                yield f"Deployed. It takes some minutes to build: {_upload(hub, space, Path(scratch), str(token))}"
    except InputError:
        raise
    except Exception as error:  # The HTTP client's errors differ between versions of huggingface_hub.
        reason = error.server_message if isinstance(error, HfHubHTTPError) and error.server_message else error
        said = str(reason).replace(token, "(the token)") if token else reason
        raise InputError(f"The deployment failed, and is safe to repeat: {said}") from None


def _present_models(hub: HfApi, space: Space) -> list[str]:
    try:
        variable = hub.get_space_variables(space.name).get("RECIRC_MODELS")
    except RepositoryNotFoundError:
        return []
    return ServerConfig(models=variable.value).models if variable else []  # type: ignore[arg-type]


def _check_models(hub: HfApi, models: Sequence[str], store_token: bool) -> Iterator[str]:
    for model in models:
        try:
            hub.auth_check(model)
        except GatedRepoError:
            advice = "Accept its licence on huggingface.co, or choose others with --model."
            raise InputError(f"Your token can't read {model}. {advice}") from None
        except RepositoryNotFoundError:
            raise InputError(f"There is no model {model} that your token can read.") from None
        about = hub.model_info(model)
        if (about.gated or about.private) and not store_token:
            yield f"{model} won't load until the Space has a secret HF_TOKEN. Add one in its settings."


def _upload(hub: HfApi, space: Space, folder: Path, token: str) -> str:
    hardware = SpaceHardware(space.hardware or "zero-a10g")
    address = hub.create_repo(
        space.name, repo_type="space", space_sdk="gradio", space_hardware=hardware, private=space.private, exist_ok=True
    )
    if space.hardware:
        hub.request_space_hardware(space.name, hardware)
    if space.named_models:
        hub.add_space_variable(space.name, "RECIRC_MODELS", ",".join(space.named_models))
    if space.store_token:
        hub.add_space_secret(space.name, "HF_TOKEN", token)
    # Old code goes. Presets and mixers from an earlier deployment stay.
    stale = ["recirc_core/*", "assets/*"]
    hub.upload_folder(repo_id=space.name, repo_type="space", folder_path=folder, delete_patterns=stale)
    return str(address)
