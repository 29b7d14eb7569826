"""The report's tables of random effects."""

import numpy as np
import pandas as pd

from pm_mle.plots.numerals import located, rounded
from pm_mle.reports.evidence import Evidence
from pm_mle.reports.tables import Table

_MAX_GROUPS, _UNNAMED = 30, "Mode (SD)"
_RANKS = {"Lowest": 0, "Lower quartile": 0.25, "Median": 0.5, "Upper quartile": 0.75, "Highest": 1}


def tables(found: Evidence) -> list[Table]:
    """A table for each variable, with a row for each group or, of many, for five of them."""
    latent = found.attempt("The random effects", lambda: found.fit.latent)
    if latent is None or latent.empty:
        return []
    known = found.description.effect_columns if found.description else {}
    made = [
        _table(name, _by_term(rows, name, terms))
        for name, terms in known.items()
        if len(rows := latent[latent.index.str.startswith(f"{name}[") | (latent.index == name)])
    ]
    return made or [_table("All effects", {_UNNAMED: latent})]


def _by_term(rows: pd.DataFrame, name: str, terms: list[str]) -> dict[str, pd.DataFrame]:
    """The rows of each term, labelled by group."""
    rows = rows.set_axis(rows.index.str.removeprefix(f"{name}[").str.removesuffix("]"))
    parts = {term: rows.iloc[place :: len(terms)] for place, term in enumerate(terms)}
    return {
        term: part.set_axis(part.index.str.removesuffix(f", {term}"))
        for term, part in parts.items()
    } or {_UNNAMED: rows}


def _cells(rows: pd.DataFrame) -> list[str]:
    """To one decimal place for a whole column, which a typical SD sets."""
    reach = 4 * rows["std_error"].median()
    if not 1e-5 < reach < 1e6:
        return [
            f"{located(mode, 0, reach)} ({rounded(sd, 3)})" for mode, sd in rows.to_numpy().tolist()
        ]
    decimals = max(2 - int(np.floor(np.log10(reach))), 0)
    cells = (f"{mode:z.{decimals}f} ({sd:.{decimals}f})" for mode, sd in rows.to_numpy().tolist())
    return [cell.replace("-", "−").replace("nan", "–") for cell in cells]


def _table(name: str, terms: dict[str, pd.DataFrame]) -> Table:
    groups = list(next(iter(terms.values())).index)
    # A term may be called "Group" too.
    first = "Group" + " " * ("Group" in terms)
    if len(groups) <= _MAX_GROUPS:
        return Table(name, {first: groups, **{term: _cells(rows) for term, rows in terms.items()}})
    places = np.round(np.array([*_RANKS.values()]) * (len(groups) - 1)).astype(int)
    columns = {first: list(_RANKS)}
    for term, rows in terms.items():
        rows = rows.sort_values("estimate").iloc[places]
        columns[term] = [
            f"{c} in {group}" for c, group in zip(_cells(rows), rows.index, strict=True)
        ]
    note = (
        f"Five of the {len(groups):,} groups, ranked within each column. fit.latent has them all."
    )
    return Table(name, columns, note)
