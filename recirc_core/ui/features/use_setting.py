"""The fold with the lines that use a setting elsewhere. compare.py declares it."""

from recirc_core.errors import InputError
from recirc_core.present import snippets
from recirc_core.present.templates import problem, render
from recirc_core.results.mixers import MixerCard
from recirc_core.serving.config import server_config
from recirc_core.ui.components.form import Form
from recirc_core.ui.components.widgets import slot
from recirc_core.ui.controls import ControlValues

SLOT = "use-setting"


def lay_out_snippets(form: Form) -> None:
    with form.fold(SLOT, "Use this setting in your own program"):
        slot(SLOT)


def snippets_of(controls: ControlValues) -> str:
    try:
        setting = controls.setting()
    except InputError as error:
        return problem(str(error))
    model = controls.model()
    key = "NAME:PASSWORD" if server_config().logins else "none"
    client: tuple[str, str] | None = snippets.client_lines(model.name, setting, model.chats, key)
    mixer_file = None
    if isinstance(setting, MixerCard):
        mixer_file = snippets.MIXER_FILE
        if all(mixer.digest != setting.digest for mixer in model.mixers):
            client = None
    python = snippets.python_lines(model.name, setting, model.chats)
    command = snippets.command_line(model.name, setting, model.chats)
    return render("snippets.all", python, command, client, mixer_file)
