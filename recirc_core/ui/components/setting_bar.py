"""The model and the setting, which apply in all tabs. The button Settings shows them.

The setting is the choice of loops and strengths, or of a trained mixer in their place.
"""

import gradio as gr

from recirc_core.present.control_values import ADAPTIVE, FIXED, Values, values_of_setting
from recirc_core.ui.components.form import Form
from recirc_core.ui.components.widgets import html, menu


def setting_bar(form: Form) -> None:
    defaults = values_of_setting(form.catalog.default.settings[0].setting)
    with gr.Row(elem_id="settings"):
        with gr.Column(scale=6, min_width=280):
            with gr.Row(elem_id="setting"):
                _main_controls(form, defaults)
            html("shell.about_setting")
            with gr.Row(elem_id="more-setting"):
                _more_of_the_setting(form, defaults)
                _reading_options(form)
        html("shell.slot", "diagram", scale=1, min_width=150)


def _main_controls(form: Form, defaults: Values) -> None:
    catalog = form.catalog
    models = menu(catalog.names, value=catalog.default.name, label="Model", min_width=260, scale=5)
    # The catalog checks a model's name, with a better message.
    form.add("model", models, checks_choice=False)
    methods = gr.Radio([FIXED, ADAPTIVE], value=FIXED, label="Mixing", min_width=205, scale=0)
    form.add("method", methods)

    form.number("source", defaults["source"], label="Source", min_width=84, scale=0)
    form.number("destination", defaults["destination"], label="Destination", min_width=104, scale=0)
    form.number("alpha", defaults["alpha"], step=0.01, label="Strength", min_width=84, scale=0)

    # server/status.py fills these two menus for the chosen model.
    form.shortcut_menu("preset", menu([], label="Preset", min_width=200, scale=4, interactive=True))
    form.add("mixer", menu([], label="Trained mixer", min_width=240, scale=7), checks_choice=False)


def _more_of_the_setting(form: Form, defaults: Values) -> None:
    hint = "How much of the shallow state is kept: a number, or “convex” for 1 less the strength."
    beta = gr.Textbox(defaults["beta"], max_lines=1, label="Beta", info=hint)
    form.add("beta", beta, is_draft=False)

    hint = "Tokens over which the strength grows from zero."
    form.number("ramp", defaults["ramp"], label="Ramp", info=hint)

    hint = "Such as 14:4:0.05, for source, destination and strength."
    other_loops = gr.Textbox(defaults["other_loops"], max_lines=1, label="Other loops", info=hint)
    form.add("other_loops", other_loops, is_draft=False)

    hint = "For each token: 1 in the paper. With more, a prompt is read token by token."
    form.number("passes", defaults["passes"], label="Extra passes", info=hint)


def _reading_options(form: Form) -> None:
    hint = "How the prompt is read. Auto reads in parallel where that is safe."
    form.add("prefill", gr.Radio(["auto", "exact"], value="auto", label="Prefill", info=hint))

    hint = "Leaving it out makes Gemma far worse, and so inflates gains."
    bos = gr.Checkbox(True, label="Begin with the start-of-text token (BOS)", info=hint)
    form.add("bos", bos, called="BOS")
