"""The one parser for a setting, whether it comes as flags, controls, arguments or a link.

Each caller copies what it was given into `SettingFields` and calls `parse_setting`.
"""

import re
from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Literal

from recirc_core.checks import abbreviated
from recirc_core.errors import InputError
from recirc_core.settings import (
    MAX_LOOPS,
    FixedSetting,
    Recirculation,
    Setting,
    Strength,
    check_layers,
    combined,
    loops_of,
    passes_of,
)

# In a model's name, this comes before the digest of a trained mixer.
MIXER_PART = "mixer:"

_DEFAULT_STRENGTH = Strength()
_MOST_COLONS = 100 * MAX_LOOPS  # A text with more is refused unread.
_DECIMAL_COMMA = re.compile(
    r"""
    (?<=\d) , (?=\d)      # A comma between two digits is a decimal one, as in 14:4:0,05,
    (?![1-9]\d*:\d+:)     # unless a source and a destination follow, as in 14:4:0.05,17:10:0.1.
    """,
    re.VERBOSE,
)


@dataclass(frozen=True, kw_only=True)
class SettingFields:
    """The parts of a setting as a user gave them, unchecked. None means that a part was left out.

    `source`, `destination` and `alpha` make one loop, and `loops` is a text of further ones, as
    `parse_loops` reads it. `beta` and `ramp` apply to every loop that does not name its own.
    """

    source: int | None = None
    destination: int | None = None
    alpha: float | None = None
    beta: float | str | None = None
    ramp: int | None = None
    loops: str | None = None
    passes: int | None = None

    def strength(self, default: Strength = _DEFAULT_STRENGTH) -> Strength:
        """Return the checked alpha, beta and ramp. Those that were left out come from `default`."""
        return Strength(
            alpha=default.alpha if self.alpha is None else self.alpha,
            beta=default.beta if self.beta is None else parse_beta(str(self.beta)),
            ramp=default.ramp if self.ramp is None else self.ramp,
        ).checked()

    def without_pair(self) -> "SettingFields":
        """Drop the pair of layers and its strength, for a caller that runs a mixer instead."""
        return SettingFields(loops=self.loops, passes=self.passes)


def parse_setting(
    fields: SettingFields,
    *,
    layers: int | None = None,
    preset: FixedSetting | None = None,
    pair_is_picked: bool = False,
    name_prefix: str = "",
) -> FixedSetting:
    """Return the setting that `fields` describe, or raise an `InputError` that names the fault.

    The "pair" is `fields.source` and `fields.destination`. It makes the first loop, at the paper's
    alpha if none is given.

    Args:
        layers: The model's number of layers, to check the source against, if it is known.
        preset: The setting to use if the fields name no loop. Any strength or passes in the fields
            then replace its own.
        pair_is_picked: Whether the pair is the loop that the page's map and slider move. That loop
            comes last, and takes the place of a listed loop between the same two layers.
        name_prefix: What an error puts before the name of a field, which is "--" for a flag.
    """
    pair = _loop_of_pair(fields, name_prefix, has_preset=preset is not None)
    if pair is None and fields.loops is None and preset is not None:
        setting = _changed_preset(preset, fields)
    else:
        loops = _all_loops(pair, fields, pair_is_picked, name_prefix)
        setting = combined(loops, 1 if fields.passes is None else fields.passes)
    if layers is not None:
        check_layers(setting.source, layers)
    return setting


def check_mixer_is_alone(fields: SettingFields, name_prefix: str = "") -> None:
    """Refuse any part of a setting that was given beside a trained mixer."""
    if fields != SettingFields():
        raise InputError(
            "A mixer has its own layers and strength: "
            f"give either {name_prefix}mixer or a setting, not both."
        )


def _loop_of_pair(fields: SettingFields, prefix: str, has_preset: bool) -> Recirculation | None:
    """Return the loop that the source and the destination make, or None if both were left out."""
    if fields.source is None and fields.destination is None:
        return None
    if fields.source is None or fields.destination is None:
        alternative = ", or neither to use the model's preset" if has_preset else ""
        raise InputError(f"Give both {prefix}source and {prefix}destination{alternative}.")
    return Recirculation(fields.source, fields.destination, *fields.strength())


def _all_loops(
    pair: Recirculation | None, fields: SettingFields, pair_is_picked: bool, prefix: str
) -> list[Recirculation]:
    """Return the pair's loop together with the listed ones, in the order of the setting."""
    listed = parse_loops(fields.loops or "", fields.strength())
    if pair is None:
        if not listed:
            raise InputError(f"Give {prefix}source and {prefix}destination, or at least one loop.")
        if fields.alpha is not None:
            raise InputError(
                f"Each {prefix}loop has its own strength, so {prefix}alpha needs "
                f"{prefix}source and {prefix}destination beside it."
            )
        return listed
    if not pair_is_picked:
        return [pair, *listed]
    picked_layers = (pair.source, pair.destination)
    others = [loop for loop in listed if (loop.source, loop.destination) != picked_layers]
    return [*others, pair]


def _changed_preset(preset: FixedSetting, fields: SettingFields) -> FixedSetting:
    """Apply whichever of alpha, beta, ramp and passes were given to every loop of the preset."""
    loops = []
    for loop in loops_of(preset):
        strength = fields.strength(default=loop.strength)
        loops.append(replace(loop, **strength._asdict()))
    return combined(loops, passes_of(preset) if fields.passes is None else fields.passes)


def parse_loops(text: str, default: Strength) -> list[Recirculation]:
    """Read loops that are written as SOURCE:DESTINATION:ALPHA[:BETA[:RAMP]], with commas between.

    A loop that leaves out its beta or its ramp takes that of `default`.
    """
    if text.count(":") > _MOST_COLONS:
        raise InputError(f"There are too many loops: the limit is {MAX_LOOPS}.")
    with_decimal_points = _DECIMAL_COMMA.sub(".", text)
    pieces = [piece.strip() for piece in with_decimal_points.split(",")]
    return [_parse_loop(piece, default) for piece in pieces if piece]


def _parse_loop(text: str, default: Strength) -> Recirculation:
    parts = text.split(":")
    malformed = InputError(
        "A loop must be written as SOURCE:DESTINATION:ALPHA, such as 14:4:0.05, "
        f"not {abbreviated(text)}."
    )
    if not 3 <= len(parts) <= 5:
        raise malformed
    try:
        source = int(parts[0])
        destination = int(parts[1])
        alpha = float(parts[2])
        beta = parse_beta(parts[3]) if len(parts) > 3 else default.beta
        ramp = int(parts[4]) if len(parts) > 4 else default.ramp
    except ValueError:
        raise malformed from None
    return Recirculation(source, destination, alpha, beta, ramp)


def write_loops(loops: Iterable[Recirculation], default: Strength) -> str:
    """Write loops as `parse_loops` reads them, leaving out a beta and ramp that `default` has."""
    return ", ".join(_write_loop(loop, default) for loop in loops)


def _write_loop(loop: Recirculation, default: Strength) -> str:
    text = f"{loop.source}:{loop.destination}:{loop.alpha}"
    if loop.beta == default.beta and loop.ramp == default.ramp:
        return text
    return f"{text}:{loop.beta}:{loop.ramp}"


def parse_beta(text: str) -> float | Literal["convex"]:
    """Read the word "convex" or a number, which may have a decimal comma."""
    if text.strip().lower() == "convex":
        return "convex"
    try:
        return float(text.replace(",", "."))
    except ValueError:
        raise InputError(f'The beta must be a number or "convex", not {text!r}.') from None


def write_model_name(model: str, setting: Setting) -> str:
    """Name a model under a setting as the OpenAI protocol has it here, as in NAME@14:4:0.05.

    Parts are joined by plus signs, since some clients cut their options at commas.
    """
    if not isinstance(setting, FixedSetting):
        return f"{model}@{MIXER_PART}{setting.digest}"  # type: ignore[attr-defined]
    parts = [_write_loop(loop, _DEFAULT_STRENGTH) for loop in loops_of(setting)]
    if passes_of(setting) > 1:
        parts.append(f"passes:{passes_of(setting)}")
    return f"{model}@{'+'.join(parts)}"


def parse_after_model_name(text: str, layers: int) -> FixedSetting:
    """Read the loops and any passes that follow the @ in a model's name."""
    loops, has_passes, passes = text.replace("+", ", ").partition("passes:")
    if has_passes and not re.fullmatch("[0-9]{1,3}", passes):
        raise InputError(f"The passes must be a whole number, not {abbreviated(passes)}.")
    fields = SettingFields(loops=loops, passes=int(passes) if has_passes else None)
    return parse_setting(fields, layers=layers)
