"""The data, with the fitted mean and the bands of the MLE and the posterior."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np
import xarray as xr
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from pm_mle.core.arrays import Array
from pm_mle.core.errors import ArgumentError, ModelError, suggestion
from pm_mle.graph.prediction import kept_rows
from pm_mle.inference.wald import require_probability
from pm_mle.plots import canvas, points
from pm_mle.plots.covariates import Covariate, Design
from pm_mle.plots.means import Means
from pm_mle.plots.posterior import checked_draws
from pm_mle.result import Fit, estimate_of

_GRID, _MAX_FACETS, _MAX_PANELS, _MAX_NAMED_LEVELS = 150, 6, 9, 40
# The most rows that get an interval or a mark of their own, and the fewest that are grouped.
_MAX_MARKED, _MIN_GROUPED = 300, 40


@dataclass(frozen=True)
class _Panel:
    """The mean along one covariate, and the rows that are drawn with it."""

    x: Covariate
    grid: Array
    confidence: Array
    credible: Array | None
    rows: Any = field(default_factory=lambda: slice(None))
    title: str = ""
    # Whether the rows have other covariates than the curve, so that they have to be moved to it.
    adjusted: bool = False
    # Whether the means lie on one curve.
    joined: bool = True


@canvas.styled()
def plot_fit(
    fit: Fit, idata: xr.DataTree | None = None, *, x: Any = None, ci_prob: float = 0.95
) -> Figure:
    """Plot the data with the fitted mean, its confidence band, and any posterior's band.

    Other covariates get a panel for each combination of their levels, if there are six at most.
    Otherwise they are held at typical values, and the data are adjusted to those values.

    Parameters
    ----------
    fit
        A fit with one observed variable.
    idata
        Draws from the posterior of the same model and data.
    x
        The name of a covariate, or numbers with one value for each row. By default the plot is
        along every covariate, or against the fitted mean if the model names none.
    ci_prob
        The level of the bands, which hold for each point separately.

    Returns
    -------
    matplotlib.figure.Figure
    """
    estimate = estimate_of(fit)
    require_probability(ci_prob)
    draws = None if idata is None else checked_draws(estimate.problem, idata, ci_prob)
    means = Means(estimate, draws, ci_prob)
    design = Design(estimate, means.parts)
    chosen = None if x is None else _chosen(x, design, means)
    if design.can_vary and design.covariates and (chosen is None or chosen in design.covariates):
        panels, notes = _along_covariates(means, design, chosen)
    else:
        panels, notes = _at_rows(means, design, chosen)
    if not any(np.isfinite(panel.confidence[0]).any() for panel in panels):
        raise ModelError("The fit determines no mean, so there is none to draw. See its findings.")
    faceted = len({panel.x for panel in panels}) == 1
    height = 3.6 if len(panels) == 1 else 2.9 if len(panels) == 2 else 2.2
    figure, axes = canvas.panels(len(panels), height, sharex=faceted, sharey=True)
    name = canvas.estimator(fit, penalised=estimate.target.penalty is not None)
    banded = any(np.isfinite(panel.confidence[1:]).any() for panel in panels)
    for ax, panel in zip(axes, panels, strict=True):
        _axis(ax, panel)
        _data(ax, panel, means)
        _bands(ax, panel, name, ci_prob, banded=banded)
    if means.trials is None and all(panel.joined for panel in panels):
        _limit(axes, panels, means)
    figure.supylabel(canvas.label(means.name, 45), size=9)
    if any(np.isnan(panel.confidence[1:]).any() for panel in panels):
        notes.append("There is no confidence band where the fit gives no standard error.")
    return canvas.finish(figure, fit, [*notes, draws.warning if draws else ""])


def _chosen(x: Any, design: Design, means: Means) -> Covariate:
    if isinstance(x, str):
        by_name = {covariate.name: covariate for covariate in design.covariates}
        if x not in by_name:
            hint = suggestion(x, by_name) if by_name else "Pass its values, or wrap it in pm.Data."
            raise ArgumentError(f"x={x!r} is not a covariate along which the mean varies. {hint}")
        return by_name[x]
    count, kept = len(means.observed), kept_rows(means.estimate.problem)
    try:
        values = np.asarray(x, dtype=float)
    except (TypeError, ValueError):
        values = np.zeros(0)
    values = values[kept] if kept is not None and values.shape == kept.shape else values
    if values.shape != (count,) or not np.isfinite(values).all():
        raise ArgumentError(
            f"x must name a covariate, or hold a finite number for each of the {count:,} rows."
        )
    same = (c for c in design.covariates if np.array_equal(c.values, values))
    return next(same, _loose(str(getattr(x, "name", None) or "x"), values))


def _loose(name: str, values: Array, categories: list[str] | None = None) -> Covariate:
    """Values for the x-axis that are not a column of the model."""
    return Covariate(name, name, (), values, categories is not None, categories)


def _along_covariates(
    means: Means, design: Design, chosen: Covariate | None
) -> tuple[list[_Panel], list[str]]:
    def panel(x: Covariate, held: dict[Covariate, Any], rows: Any, **options: Any) -> _Panel:
        grid = _grid(x, rows)
        table = design.table({**held, x: grid}, len(grid))
        bands = means.confidence_band(table), means.credible_band(table)
        return _Panel(x, grid, *bands, rows, joined=not x.discrete, **options)

    covariates = design.covariates
    x = chosen or max(covariates, key=lambda c: len(c.distinct) if c.discrete else np.inf)
    others = [covariate for covariate in covariates if covariate is not x]
    if (groups := _groups(others, len(means.observed))) is not None:
        panels = []
        for rows in groups:
            held = {other: other.values[rows[0]] for other in others}
            panels.append(panel(x, held, rows, title=_settings(held)))
        return panels, []
    shown = [chosen] if chosen else covariates[:_MAX_PANELS]
    typical = {c: c.typical for c in covariates if c is not chosen}
    listed = f" ({_settings(typical)})" if len(typical) <= _MAX_PANELS else ""
    notes = [
        f"Other covariates are held at their median or commonest value{listed}, and the data are "
        "adjusted to those values."
    ]
    if len(covariates) > len(shown) and not chosen:
        notes.append(f"These are the first {len(shown)} of {len(covariates):,} covariates.")
    return [panel(each, {}, slice(None), adjusted=True) for each in shown], notes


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


def _grid(x: Covariate, rows: Any) -> Array:
    """Values at which to draw the mean. They stay within those of the rows."""
    values = x.values[rows]
    if x.discrete:
        return x.distinct[np.isin(x.distinct, values)]
    spaced = np.geomspace if _on_log(x) else np.linspace
    return np.asarray(spaced(values.min(), values.max(), _GRID))


def _on_log(x: Covariate) -> bool:
    return not x.discrete and canvas.spans_decades(x.values)


def _at_rows(
    means: Means, design: Design, chosen: Covariate | None
) -> tuple[list[_Panel], list[str]]:
    """A panel from the fitted rows alone, for a model that cannot be asked about others."""
    confidence = means.confidence_band()
    fitted = np.nan_to_num(confidence[0])
    sources = [*design.covariates, *(_loose("covariate", c * 1.0) for c in design.constants)]
    if chosen is None and not sources and np.ptp(fitted) == 0:
        chosen = _loose("", np.zeros(len(fitted), dtype=int), ["all rows"])
    elif chosen is None and len(sources) == 1 and sources[0].values.ndim == 1:
        (chosen,) = sources
    x = chosen or _loose("fitted mean", confidence[0])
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
    if len(rows) > _MAX_MARKED:
        # Evenly through the ranks and evenly along the axis, which keeps the sparse tails.
        steps = np.linspace(0, 1, _MAX_MARKED // 2)
        along = np.searchsorted(distinct, distinct[0] + steps * (distinct[-1] - distinct[0]))
        picks = np.r_[steps * (len(distinct) - 1), along].astype(int).clip(0, len(distinct) - 1)
        rows = firsts[np.unique(picks)]
        notes += [f"Those of {len(rows)} rows are drawn."] * (not single)
    bands = confidence[:, rows], means.credible_band(None, rows)
    return [_Panel(x, x.values[rows], *bands, joined=bool(single) and not x.discrete)], notes


def _places(x: Covariate, values: Array) -> Array:
    """Positions along the axis; levels are evenly spaced."""
    return np.searchsorted(x.distinct, values) * 1.0 if x.discrete else values


def _axis(ax: Axes, panel: _Panel) -> None:
    x, room = panel.x, canvas.room(ax)
    ax.set_xlabel(canvas.label(x.name, room))
    ax.set_title(canvas.label(panel.title, room))
    if _on_log(x):
        canvas.logarithmic(ax)
    if x.discrete:
        count = len(x.distinct)
        places = np.arange(count)[:: -(-count // min(_MAX_NAMED_LEVELS, room // 2))]
        names = [x.spelt(value) for value in x.distinct[places]]
        width = room // len(places) - 2
        upright = max(map(len, names)) > width and width < 9
        names = [
            canvas.label(name, 20, 1) if upright else canvas.label(name, width) for name in names
        ]
        ax.set_xticks(places, names, rotation=90 * upright)
        ax.set_xlim(-0.6, count - 0.4)


def _data(ax: Axes, panel: _Panel, means: Means) -> None:
    rows, discrete = panel.rows, panel.x.discrete
    x, y = _places(panel.x, panel.x.values[rows]), means.observed[rows]
    name = "adjusted data" if panel.adjusted else "data"
    curve = np.interp(x, _places(panel.x, panel.grid), panel.confidence[0]) if panel.adjusted else y
    trials = None if means.trials is None else means.trials[rows]
    if trials is not None and np.median(trials) < 5:
        # Single outcomes say little to the eye, so they are pooled.
        if len(x) <= _MAX_MARKED and not (panel.adjusted or discrete):
            ax.plot(x, y, "o", color=canvas.DATA, mew=0, ms=4.5, alpha=0.4, label=name)
            if trials.sum() < _MIN_GROUPED:
                return
        bins = points.Bins.along(
            x, len(panel.grid) if discrete else points.bin_count(len(x)), trials
        )
        shares = bins.means(y)
        found = np.vstack([shares, points.proportion_interval(shares, bins.sizes, means.ci_prob)])
        if panel.adjusted:
            found = means.moved(found, bins.means(means.fitted), bins.means(curve))
        points.whiskers(
            ax, bins.means(x) - 0.2 * discrete, found[0], found[1:], f"{name} in groups"
        )
        return
    if panel.adjusted:
        y = means.moved(y, means.fitted, curve)
    if discrete:
        x = x + np.random.default_rng(canvas.SEED).uniform(-0.3, -0.05, len(x))
    if means.known_errors is not None and len(x) <= _MAX_MARKED:
        points.whiskers(ax, x, y, y + np.outer([-1, 1], means.known_errors[rows]), f"{name} ± σ")
    else:
        points.scatter(ax, x, y, name)


def _bands(ax: Axes, panel: _Panel, name: str, ci_prob: float, *, banded: bool) -> None:
    x, level = _places(panel.x, panel.grid), canvas.percent(ci_prob)
    name += f", {level} confidence" * banded
    for band, colour, style, marker, shift, text in (
        (panel.confidence, canvas.MLE, "-", "D", 0.08, name),
        (panel.credible, canvas.POSTERIOR, "--", "o", 0.22, f"posterior median, {level} credible"),
    ):
        if band is None:
            continue
        if panel.joined:
            # Two fills would blend into a grey that belongs to neither.
            filled = panel.credible is None or band is panel.credible
            ax.fill_between(x, band[1], band[2], color=colour, alpha=0.2 * filled, lw=0)
            ax.plot(x, band[1:].T, color=colour, lw=0 if filled else 0.8)
            ax.plot(x, band[0], color=colour, ls=style, lw=1.8, label=text)
        else:
            at, few = x + shift * panel.x.discrete, len(x) <= 60 and panel.x.discrete
            ax.vlines(
                at,
                band[1],
                band[2],
                color=colour,
                lw=np.clip(60 / len(x), 0.8, 2),
                alpha=1 if few else 0.5,
            )
            ax.plot(at, band[0], marker, color=colour, ms=np.clip(100 / len(x), 2, 5), label=text)


def _limit(axes: list[Axes], panels: list[_Panel], means: Means) -> None:
    """Keep a band that runs away from flattening the data."""
    low, high = canvas.padded(means.observed, *(p.confidence[0] for p in panels), share=1)
    bottom, top = axes[0].get_ylim()
    axes[0].set_ylim(max(bottom, low), min(top, high))
