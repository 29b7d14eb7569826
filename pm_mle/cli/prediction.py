"""The table that ``predict`` writes: a file's own columns, and then the predictions."""

from pathlib import Path
from typing import Any

import pandas as pd

import pm_mle as mle
from pm_mle.cli import sources
from pm_mle.cli.messages import tell
from pm_mle.tables.files.reading import Reading


def predictions(
    saved: Path, data: Path, model: Path | None, reading: Reading, *, typed: bool, **request: Any
) -> pd.DataFrame:
    fit = mle.load(saved, model=None if model is None else sources.model_from_code(model))
    with sources.data_file(data, reading, " ".join(sources.columns_used(fit))) as sheet:
        predicted = fit.predict(sheet, **request)
    tell(*sheet.notes)
    if len(unknown := predicted.index[predicted[["estimate"]].isna().any(axis="columns")]):
        tell(
            f"{len(unknown):,} of {len(predicted):,} rows have no prediction, the first being row "
            f"{unknown[0]}: a value is missing, or the fit does not determine it."
        )
    if isinstance(predicted.columns, pd.MultiIndex):
        # Inside brackets, no level can pass for another column or start a spreadsheet's formula.
        predicted.columns = [f"{quantity}[{level}]" for quantity, level in predicted.columns]
    columns = {"row": sheet.index.to_numpy()}
    for name, column in sheet.copied_columns(typed=typed):
        while name in columns or name in predicted:
            name += "_"
        columns[name] = column
    return pd.DataFrame(columns | {name: values.to_numpy() for name, values in predicted.items()})
