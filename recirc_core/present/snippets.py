"""The lines that a visitor copies, to use a setting from Python, a terminal or a chat client."""

import json
import shlex

from recirc_core.results.mixers import MixerCard
from recirc_core.setting_parser import write_loops, write_model_name
from recirc_core.settings import FixedSetting, Loops, Recirculation, Strength, loops_of

# A visitor saves a mixer under this name.
MIXER_FILE = "mixer.zip"
_PROMPTS = {True: "Why does bread rise?", False: "Bread rises because"}  # by whether a model chats

AnySetting = FixedSetting | MixerCard


def python_lines(model: str, setting: AnySetting, chats: bool) -> str:
    if isinstance(setting, MixerCard):
        names = "load, load_mixer"
        made = f"load_mixer({_string(MIXER_FILE)})"
    elif isinstance(setting, Loops):
        names = "Loops, Recirculation, load"
        loops = ", ".join(map(_loop_in_python, setting.loops))
        made = f"Loops([{loops}], passes={setting.passes})"
    else:
        names = "Recirculation, load"
        made = _loop_in_python(setting)
    lines = [
        f"from recirc_core import {names}",
        "",
        f"model = load({_string(model)})",
        f"setting = {made}",
        f"print(model.compare({_string(_PROMPTS[chats])}, setting))",
        "twin = model.as_transformers(setting)  # for generate, pipeline and lm-eval",
    ]
    return "\n".join(lines)


def _loop_in_python(loop: Recirculation) -> str:
    arguments = f"source={loop.source}, destination={loop.destination}, alpha={loop.alpha}"
    if loop.beta != 1:
        arguments += f", beta={json.dumps(loop.beta)}"
    if loop.ramp:
        arguments += f", ramp={loop.ramp}"
    return f"Recirculation({arguments})"


def command_line(model: str, setting: AnySetting, chats: bool) -> str:
    words = ["--model", model]
    if isinstance(setting, MixerCard):
        words += ["--mixer", MIXER_FILE]
    else:
        for loop in loops_of(setting):
            words += ["--loop", write_loops([loop], Strength())]
    if isinstance(setting, Loops) and setting.passes > 1:
        words += ["--passes", str(setting.passes)]
    # Windows knows only double quotation marks.
    return f'recirc compare "{_PROMPTS[chats]}" {shlex.join(words)}'


def client_lines(model: str, setting: AnySetting, chats: bool, key: str) -> tuple[str, str]:
    """Return the lines for OpenAI's client, before and after the server's own address."""
    name = _string(write_model_name(model, setting))
    prompt = _string(_PROMPTS[chats])
    if chats:
        call = "client.chat.completions.create("
        given = f'messages=[{{"role": "user", "content": {prompt}}}]'
        answer = "message.content"
    else:
        call = "client.completions.create("
        given = f"prompt={prompt}"
        answer = "text"
    after = [
        f'/v1", api_key={_string(key)})',
        f"reply = {call}",
        f"    model={name},",
        f"    {given},",
        "    temperature=0,",
        "    max_tokens=48,",
        ")",
        f"print(reply.choices[0].{answer})",
    ]
    return 'from openai import OpenAI\n\nclient = OpenAI(base_url="', "\n".join(after)


def _string(text: str) -> str:
    """Quote a text for Python, which reads JSON's escapes alike."""
    return json.dumps(text, ensure_ascii=False)
