"""The tables that ``predict`` and ``invert`` write: a file's own columns, and then the results."""

from pathlib import Path
from typing import Any

import pandas as pd

import pm_mle as mle
from pm_mle.cli import analysis, sources
from pm_mle.cli.messages import tell
from pm_mle.tables.files.reading import Reading
from pm_mle.tables.files.sheet import Sheet
from pm_mle.tables.table import Table


def predictions(
    fit: mle.Fit, data: Path, reading: Reading, *, typed: bool, **request: Any
) -> pd.DataFrame:
    request["idata"] = analysis.saved_draws(fit) if request.pop("posterior") else None
    with sources.data_file(data, reading, " ".join(sources.columns_used(fit))) as sheet:
        predicted = fit.predict(sheet, **request)
    return _beside(sheet, predicted, "the fit does not determine it", typed=typed)


def inversions(
    fit: mle.Fit, data: Path, reading: Reading, *, typed: bool, **request: Any
) -> pd.DataFrame:
    with sources.data_file(data, reading, request["readings"]) as sheet:
        column = pd.Series(Table(sheet).numbers(request.pop("readings")), sheet.index)
        found = fit.invert(column, **request)
    return _beside(sheet, found, "the curve does not reach the reading", typed=typed)


def _beside(sheet: Sheet, predicted: pd.DataFrame, reason: str, *, typed: bool) -> pd.DataFrame:
    """The file's columns and the results. ``reason`` says why a complete row may have none."""
    tell(*sheet.notes)
    if len(unknown := predicted.index[predicted[["estimate"]].isna().any(axis="columns")]):
        tell(
            f"{len(unknown):,} of {len(predicted):,} rows have no prediction, the first being row "
            f"{unknown[0]}: a value is missing, or {reason}."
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
