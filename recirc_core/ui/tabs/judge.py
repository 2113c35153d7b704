"""Many prompts at once, with both sides' answers in a table."""

from recirc_core.ui.actions.comparing import MOST_PROMPTS
from recirc_core.ui.actions.texts import PROMPTS
from recirc_core.ui.components.file_input import text_input
from recirc_core.ui.components.form import Form
from recirc_core.ui.components.widgets import html, panel


def judge_tab(form: Form) -> None:
    html("page.about_list", MOST_PROMPTS)
    text_input(form, PROMPTS, "Prompts, one on each line")
    form.start_button("list", "Compare them all")
    panel("list")
