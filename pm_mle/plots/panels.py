"""Chooses the panels of a plot of the fit, and works out the means that each one shows."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from pm_mle.core.arrays import Array
from pm_mle.plots.covariates import Covariate, Design
from pm_mle.plots.log_axis import log_grid, suits_log_axis
from pm_mle.plots.means import Means

_GRID, _MAX_FACETS, _MAX_PANELS = 150, 6, 9
# The most rows that get an interval or a mark of their own.
MAX_MARKED = 300


@dataclass(frozen=True)
class Panel:
    """The mean along one covariate, and the rows that are drawn with it."""

    x: Covariate
    grid: Array
    confidence: Array
    credible: Array | None
    rows: Any = field(default_factory=lambda: slice(None))
    title: str = ""
    # For a response with levels, the title of the one whose probability this is.
    level: str = ""
    # Whether the rows have other covariates than the curve, so that they have to be moved to it.
    adjusted: bool = False
    # The covariates that are set to other values than their typical ones.
    held: dict[Covariate, Any] = field(default_factory=dict)
    # Whether the means lie on one curve.
    joined: bool = True
    # With random effects: some groups' own means, as rows of x and y.
    lines: list[Array] = field(default_factory=list)
    # Where x holds the groups, the panel of the mean at effects of zero.
    average: "Panel | None" = None


def lay_out(
    means: Means, design: Design, chosen: Covariate | None
) -> tuple[list[Panel], list[str]]:
    """The panels, and what a reader has to know about them."""
    if is_varied(design, chosen):
        return _along_covariates(means, design, chosen)
    return _at_rows(means, design, chosen)


def is_varied(design: Design, chosen: Covariate | None) -> bool:
    """Whether the mean is drawn at new values of the covariates."""
    return design.can_vary and (chosen in design.covariates if chosen else bool(design.covariates))


def loose(name: str, values: Array, categories: list[str] | None = None) -> Covariate:
    """Values for the x-axis that are not a column of the model."""
    return Covariate(name, name, (), values, categories is not None, categories)


def _along_covariates(
    means: Means, design: Design, chosen: Covariate | None
) -> tuple[list[Panel], list[str]]:
    def panel(x: Covariate, held: dict[Covariate, Any], rows: Any, **options: Any) -> Panel:
        grid = grid_of(x, rows)
        table = design.table({**held, x: grid}, len(grid))
        bands = means.confidence_band(table), means.credible_band(table)
        return Panel(x, grid, *bands, rows, held=held, joined=not x.discrete, **options)

    covariates = design.covariates
    x = chosen or leading(covariates)
    others = [covariate for covariate in covariates if covariate is not x]
    if (groups := _groups(others, len(means.observed))) is not None:
        panels = []
        for rows in groups:
            held = {other: other.values[rows[0]] for other in others}
            panels.append(panel(x, held, rows, title=_settings(held)))
        return panels, []
    shown = [chosen] if chosen else covariates[:_MAX_PANELS]
    notes = [held_note([covariate for covariate in covariates if covariate is not chosen])]
    if len(covariates) > len(shown) and not chosen:
        notes.append(f"These are the first {len(shown)} of {len(covariates):,} covariates.")
    return [panel(each, {}, slice(None), adjusted=True) for each in shown], notes


def leading(covariates: list[Covariate]) -> Covariate:
    """The first that is continuous, or else the one with most levels."""
    return max(covariates, key=lambda c: len(c.distinct) if c.discrete else np.inf)


def held_note(covariates: list[Covariate]) -> str:
    typical = {covariate: covariate.typical for covariate in covariates}
    listed = f" ({_settings(typical)})" if len(typical) <= _MAX_PANELS else ""
    return (
        f"Other covariates are held at their median or commonest value{listed}, and the data are "
        "adjusted to those values."
    )


def _settings(values: dict[Covariate, Any]) -> str:
    return ", ".join(f"{each.name} = {each.spelt(value)}" for each, value in values.items())


def _groups(others: list[Covariate], count: int) -> list[Array] | None:
    """The rows of each combination of some covariates' levels, if there are few enough."""
    groups = [np.arange(count)]
    for other in others:
        if not other.discrete or len(other.distinct) > _MAX_FACETS:
            return None
        parts = (rows[other.values[rows] == level] for rows in groups for level in other.distinct)
        if len(groups := [rows for rows in parts if rows.size]) > _MAX_FACETS:
            return None
    return groups


def grid_of(x: Covariate, rows: Any, count: int = _GRID) -> Array:
    """Values at which to draw the mean. They stay within those of the rows."""
    values = x.values[rows]
    if x.discrete:
        return x.distinct[np.isin(x.distinct, values)]
    return log_grid(values, count) if on_log(x) else np.linspace(values.min(), values.max(), count)


def on_log(x: Covariate) -> bool:
    return not x.discrete and suits_log_axis(x.distinct, (x.among or x).values)


def _at_rows(
    means: Means, design: Design, chosen: Covariate | None
) -> tuple[list[Panel], list[str]]:
    """A panel from the fitted rows alone, for a model that cannot be asked about others."""
    confidence = means.confidence_band()
    fitted = np.nan_to_num(confidence[0])
    sources = [*design.covariates, *(loose("covariate", c * 1.0) for c in design.constants)]
    if chosen is None and not sources and np.ptp(fitted) == 0:
        chosen = loose("", np.zeros(len(fitted), dtype=int), ["all rows"])
    elif chosen is None and len(sources) == 1 and sources[0].values.ndim == 1:
        (chosen,) = sources
    x = chosen or loose("fitted mean", confidence[0])
    distinct, firsts, places = np.unique(x.values, return_index=True, return_inverse=True)
    # One curve needs one mean at each x, and nothing else for it to zigzag with.
    turns = np.count_nonzero(np.diff(np.sign(np.diff(fitted[firsts]))))
    single = (
        chosen is not None
        and all(np.array_equal(source.values, x.values) for source in sources)
        and turns <= len(firsts) / 4 + 1
        and np.allclose(fitted, fitted[firsts][places], rtol=1e-9, atol=0)
    )
    notes = [] if single else ["Each row has its own fitted mean and interval."]
    rows = firsts if single else np.arange(len(fitted))
    if len(rows) > MAX_MARKED:
        # Evenly through the ranks and evenly along the axis, which keeps the sparse tails.
        steps = np.linspace(0, 1, MAX_MARKED // 2)
        along = np.searchsorted(distinct, distinct[0] + steps * (distinct[-1] - distinct[0]))
        picks = np.r_[steps * (len(distinct) - 1), along].astype(int).clip(0, len(distinct) - 1)
        rows = firsts[np.unique(picks)]
        notes += [f"Those of {len(rows)} rows are drawn."] * (not single)
    bands = confidence[:, rows], means.credible_band(None, rows)
    return [Panel(x, x.values[rows], *bands, joined=bool(single) and not x.discrete)], notes
