"""Options that several commands share."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from recirc_core.settings import Prefill, path_or_name

Files = Annotated[
    list[Path] | None,
    Argument(help="Text, PDF, Word, JSON lines or CSV files. With none, the bundled passages.", show_default=False),
]
Column = Annotated[str | None, Option(help="The column or field that holds the text, if it isn't called text.")]
Encoding = Annotated[
    str | None, Option(help="For files that aren't Unicode, such as windows-1251 or gbk. By default it is detected.")
]
ModelName = Annotated[
    str | None,
    Option(
        "--model",
        callback=lambda name: name and path_or_name("model", name),
        help="A Hugging Face name or a folder. By default, the one that the page opens with.",
    ),
]
Device = Annotated[str, Option(help="auto, cuda, mps or cpu.")]
Dtype = Annotated[str, Option(help="auto, float32 or bfloat16.")]
Source = Annotated[int | None, Option(help="The deep layer, from zero. With no pair, the model's preset is used.")]
Destination = Annotated[int | None, Option(help="The shallower layer that the source is mixed into.")]
Alpha = Annotated[float | None, Option(help="The strength, from 0 to 1. By default the preset's, or 0.07.")]
Beta = Annotated[str | None, Option(help="The destination's weight: a number (1 by default) or convex.")]
Ramp = Annotated[int | None, Option(help="Tokens over which the strength grows from zero (0 by default).")]
MixerName = Annotated[
    str | None,
    Option(
        "--mixer",
        callback=lambda name: name and path_or_name("mixer", name),
        help="A trained mixer in place of the setting: a folder, a zip file or a Hub name.",
    ),
]
PrefillWay = Annotated[
    Prefill, Option("--prefill", help="auto is parallel where that is safe; exact is token by token.")
]
Bos = Annotated[bool, Option(help="Begin with the start-of-text token. Leaving it out inflates gains on Gemma.")]
MaxTokens = Annotated[int, Option(help="Tokens to read in all, BOS included.")]
Window = Annotated[int, Option(help="Tokens in a window, BOS included.")]
Stride = Annotated[int, Option(help="Measure only the layers that are multiples of this.")]
Json = Annotated[bool, Option("--json", help="Print the result as JSON.")]
Csv = Annotated[Path | None, Option("--csv", help="Also write the result's table to this file.")]
