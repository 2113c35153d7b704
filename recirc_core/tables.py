"""Results as tables, and tables as CSV that a spreadsheet won't run."""

from collections.abc import Sequence

import pandas as pd

from recirc_core.records import Effect, Run, Score, Sweep


def token_table(score: Score) -> pd.DataFrame:
    rows = [(token.text, token.role, token.plain, token.recirculated, token.delta) for token in score.tokens]
    return pd.DataFrame(rows, columns=["token", "role", "plain_loss", "recirculated_loss", "delta"]).round(6)


def cell_table(sweep: Sweep) -> pd.DataFrame:
    return pd.DataFrame(
        {"source": cell.source, "destination": cell.destination, "alpha": cell.alpha}
        | _effect(cell)
        | {"approximate": cell.approximate}
        for cell in sorted(sweep.cells, key=lambda cell: (cell.source, cell.destination, cell.alpha))
    )


def run_table(runs: Sequence[Run]) -> pd.DataFrame:
    return pd.DataFrame(
        {"model": run.score.provenance.model, "prompt": run.request.prompt}
        | vars(run.request.setting)
        | run.request.model_dump(include={"temperature", "seed", "bos"})
        | {"plain_answer": run.answers.plain.text, "recirculated_answer": run.answers.recirculated.text}
        | {"identical": run.answers.parting is None}
        | _effect(run.score.change)
        for run in runs
    )


def to_csv(table: pd.DataFrame) -> str:
    def defused(cell: object) -> object:
        risky = isinstance(cell, str) and (cell.startswith(("\t", "\r")) or cell.lstrip().startswith(tuple("=+-@")))
        return f"'{cell}" if risky else cell

    # The byte order mark is how Excel knows UTF-8.
    return "\ufeff" + table.map(defused).to_csv(index=False, lineterminator="\r\n")


def _effect(effect: Effect | None) -> dict[str, object]:
    low, high = (effect and effect.interval_percent) or (None, None)
    return {
        "tokens": effect.tokens if effect else 0,
        "change_percent": effect and effect.change_percent,
        "interval_low": low,
        "interval_high": high,
    }
