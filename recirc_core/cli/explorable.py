"""`recirc explorable`: the first screen, recorded whole, as one HTML file."""

from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

from typer import Option

from recirc_core.cli.files import check_output
from recirc_core.cli.flags import Json, ModelFlags, Ramp
from recirc_core.cli.resolve import LazyContext, choose_model
from recirc_core.cli.signatures import FlagGroup
from recirc_core.errors import InputError
from recirc_core.experiments.answer_maps.posing import SENTENCE_TOKENS, Asking
from recirc_core.experiments.answer_maps.recording import (
    DEFAULT_STRENGTHS,
    PromptToRecord,
    RecordingPlan,
    record_explorable,
)
from recirc_core.present.terminal import warn, with_progress
from recirc_core.results.answer_maps import Contrast
from recirc_core.results.explorables import Explorable, checked_address
from recirc_core.results.record import validated
from recirc_core.results.requests import Query
from recirc_core.serving.catalog import ModelInfo
from recirc_core.setting_parser import SettingFields
from recirc_core.storage.explorables import shipped_demo
from recirc_core.storage.files import write_atomically

_ALPHA_HELP = (
    "A strength to record. Repeat it for several. "
    f"By default {', '.join(map(str, DEFAULT_STRENGTHS))}."
)


@dataclass(frozen=True)
class RecordingFlags(FlagGroup):
    """How the prompts are asked and recorded."""

    alpha: Annotated[list[float] | None, _ALPHA_HELP] = None
    beta: Annotated[str | None, 'The destination\'s weight: 1 (the default) or "convex".'] = None
    ramp: Ramp = None
    source: Annotated[
        int | None,
        "With --destination, the loop to open on. By default, one that turns the answer.",
    ] = None
    destination: Annotated[int | None, "The shallower layer of that loop."] = None
    toward: Annotated[str, "A possible answer, whose odds colour the map."] = ""
    against: Annotated[str, "The other one. By default, the model's closest call gives both."] = ""
    answer_start: Annotated[str, "The answer's first words, which every loop is given."] = ""
    system: Annotated[str, "A system prompt."] = ""
    max_new_tokens: Annotated[
        int | None, "Record answers of up to so many tokens. By default, their first sentence."
    ] = None
    showcases: Annotated[bool, "Record the model's showcases too."] = False
    tour: Annotated[bool, "Add the tour from Look inside. Its charts add about 2 MB."] = False

    def prompt_to_record(self, prompt: str) -> PromptToRecord:
        length = SENTENCE_TOKENS if self.max_new_tokens is None else self.max_new_tokens
        query = validated(
            Query,
            prompt=prompt,
            system=self.system,
            answer_start=self.answer_start,
            max_new_tokens=length,
        )
        contrast = Contrast(toward=self.toward, against=self.against)
        asking = Asking(query, contrast, as_sentence=self.max_new_tokens is None)
        if self.source is None and self.destination is None:
            return PromptToRecord(asking)
        if self.source is None or self.destination is None:
            raise InputError("Give both --source and --destination, or neither.")
        return PromptToRecord(asking, (self.source, self.destination))


def explorable(
    text: Annotated[str, "A chat model answers this prompt, and any other continues it."] = "",
    *,
    prompt: Annotated[list[str] | None, "A further prompt. Repeat it for several."] = None,
    out: Annotated[Path, "The HTML file to write."] = Path("explorable.html"),
    live: Annotated[
        str, Option(metavar="URL", help="A running explorer, for the reader's own question.")
    ] = "",
    demo: Annotated[bool, "Write the showcases' shipped recording. It needs no model."] = False,
    flags: RecordingFlags,
    model_flags: ModelFlags,
    as_json: Json = False,
) -> None:
    """Record every loop's answer to a prompt as one HTML file, which needs no server. Run again,
    it resumes where it stopped."""
    prompts = list(dict.fromkeys(([text] if text else []) + (prompt or [])))
    check_output(out, [model_flags.model])
    if demo:
        if prompts or flags != RecordingFlags() or model_flags != ModelFlags():
            raise InputError("--demo is recorded already, so it takes only --out and --live.")
        recorded = shipped_demo().model_copy(update={"live_address": checked_address(live)})
    else:
        recorded = _record(prompts, live, flags, model_flags)

    from recirc_core.present.explorable import explorable_html  # This loads Plotly.

    write_atomically(out, explorable_html(recorded))
    wrote = f"Wrote {out} ({out.stat().st_size / 1e6:.1f} MB). Open it in a browser."
    if as_json:
        warn([wrote])
    print(recorded.model_dump_json() if as_json else wrote)


def _record(
    prompts: list[str], live: str, flags: RecordingFlags, model_flags: ModelFlags
) -> Explorable:
    to_record = [flags.prompt_to_record(prompt) for prompt in prompts]
    strength = SettingFields(alpha=0, beta=flags.beta, ramp=flags.ramp).strength()
    info = choose_model(model_flags.model)
    if flags.showcases:
        to_record += _showcases_of(info)
    plan = RecordingPlan(
        layers=info.layers,
        prompts=to_record,
        alphas=flags.alpha or DEFAULT_STRENGTHS,
        beta=strength.beta,
        ramp=strength.ramp,
        tour=(info.tour or info.tour_setting) if flags.tour else None,
        live_address=live,
    )
    try:
        return with_progress(record_explorable(LazyContext(info, model_flags), plan))
    except KeyboardInterrupt:
        warn(["Stopped. Run the same command again, and it goes on from here."])
        raise


def _showcases_of(info: ModelInfo) -> list[PromptToRecord]:
    if not (info.showcases and info.showcases.recorded):
        raise InputError(f"{info.name} has no showcases. `recirc showcases --save` seeks them.")
    return [PromptToRecord.of_showcase(showcase) for showcase in info.showcases.recorded]
