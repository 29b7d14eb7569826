"""The data, with the fitted mean and the bands of the MLE and the posterior."""

from typing import Any

import numpy as np
import xarray as xr
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.figure import Figure

from pm_mle.core.arrays import Array
from pm_mle.core.errors import ArgumentError, ModelError, suggestion
from pm_mle.inference.wald import require_probability
from pm_mle.model.prediction import kept_rows
from pm_mle.plots import canvas, points
from pm_mle.plots.covariates import Covariate, Design
from pm_mle.plots.group_means import GroupMeans
from pm_mle.plots.group_panels import lay_out_groups
from pm_mle.plots.groupings import Grouping
from pm_mle.plots.means import Means
from pm_mle.plots.panels import MAX_MARKED, Panel, lay_out, loose, on_log
from pm_mle.plots.posterior import checked_draws
from pm_mle.result import Fit, estimate_of

_MAX_NAMED_LEVELS = 40
# The fewest binary outcomes that are pooled.
_MIN_GROUPED = 40


@canvas.styled()
def plot_fit(
    fit: Fit, idata: xr.DataTree | None = None, *, x: Any = None, ci_prob: float = 0.95
) -> Figure:
    """Plot the data with the fitted mean, its confidence band, and any posterior's band.

    Other covariates get a panel for each combination of their levels, if there are six at most.
    Otherwise they are held at typical values, and the data are adjusted to those values.

    With random effects, the bands are for a group whose effects are zero, and thin lines show the
    groups' own means. Along the groups themselves, each has its own intervals.

    Parameters
    ----------
    fit
        A fit with one observed variable.
    idata
        Draws from the posterior of the same model and data.
    x
        The name of a covariate or a grouping, or numbers with one value for each row. By default
        the plot is along every covariate, or else every grouping, or else the fitted mean.
    ci_prob
        The level of the bands, which hold for each point separately.

    Returns
    -------
    matplotlib.figure.Figure
    """
    estimate = estimate_of(fit)
    require_probability(ci_prob)
    draws = None if idata is None else checked_draws(estimate.problem, idata, ci_prob)
    means = (GroupMeans if estimate.problem.hierarchy else Means)(estimate, draws, ci_prob)
    design = Design(estimate, means.parts)
    chosen = None if x is None else _chosen(x, design, means)
    if isinstance(means, GroupMeans):
        panels, notes, means = lay_out_groups(means, design, chosen)
    else:
        assert not isinstance(chosen, Grouping)
        panels, notes = lay_out(means, design, chosen)
    if not any(np.isfinite(panel.confidence[0]).any() for panel in panels):
        raise ModelError("The fit determines no mean, so there is none to draw. See its findings.")
    faceted = len({panel.x for panel in panels}) == 1
    height = 3.6 if len(panels) == 1 else 2.9 if len(panels) == 2 else 2.2
    by_group = panels[0].average is not None
    figure, axes = canvas.panels(
        len(panels), height, wide=by_group, stacked=by_group, sharex=faceted, sharey=True
    )
    name = canvas.estimator(fit, penalised=estimate.target.penalty is not None)
    banded = any(np.isfinite(panel.confidence[1:]).any() for panel in panels)
    for ax, panel in zip(axes, panels, strict=True):
        _axis(ax, panel)
        _data(ax, panel, means)
        if panel.average is not None:
            _bands(ax, panel.average, name, ci_prob, banded=banded, prefix="average: ")
        prefix = "group: " if by_group else "average: " * any(p.lines for p in panels)
        _bands(ax, panel, name, ci_prob, banded=banded, prefix=prefix)
        _group_lines(ax, panel)
    if means.trials is None and all(panel.joined for panel in panels):
        _limit(axes, panels, means)
    figure.supylabel(canvas.label(means.name, 45), size=9)
    if any(np.isnan(panel.confidence[1:]).any() for panel in panels):
        notes.append("There is no confidence band where the fit gives no standard error.")
    return canvas.finish(figure, fit, [*notes, draws.warning if draws else ""])


def _chosen(x: Any, design: Design, means: Means) -> Covariate | Grouping:
    if isinstance(x, str):
        by_name: dict[str, Covariate | Grouping] = {
            name: grouping
            for grouping in design.groupings
            for name in (grouping.name, *grouping.columns)
        }
        by_name |= {covariate.name: covariate for covariate in design.covariates}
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
    return next(same, loose(str(getattr(x, "name", None) or "x"), values))


def _places(x: Covariate, values: Array) -> Array:
    """Positions along the axis; levels are evenly spaced."""
    return np.searchsorted(x.distinct, values) * 1.0 if x.discrete else values


def _axis(ax: Axes, panel: Panel) -> None:
    x, room = panel.x, canvas.room(ax)
    ax.set_xlabel(canvas.label(x.name, room))
    ax.set_title(canvas.label(panel.title, room))
    if on_log(x):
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


def _data(ax: Axes, panel: Panel, means: Means) -> None:
    rows, discrete = panel.rows, panel.x.discrete
    x, y = _places(panel.x, panel.x.values[rows]), means.observed[rows]
    name = "adjusted data" if panel.adjusted else "data"
    curve = np.interp(x, _places(panel.x, panel.grid), panel.confidence[0]) if panel.adjusted else y
    trials = None if means.trials is None else means.trials[rows]
    if trials is not None and np.median(trials) < 5:
        # Single outcomes say little to the eye, so they are pooled.
        if len(x) <= MAX_MARKED and not (panel.adjusted or discrete):
            ax.plot(x, y, "o", color=canvas.DATA, mew=0, ms=4.5, alpha=0.4, label=name)
            if trials.sum() < _MIN_GROUPED:
                return
        bins = points.Bins.along(
            x, len(panel.grid) if discrete else points.bin_count(len(x)), trials
        )
        shares = bins.means(y)
        found = np.vstack([shares, points.proportion_interval(shares, bins.sizes, means.ci_prob)])
        if panel.adjusted:
            found = means.moved(found, bins.means(means.fitted[rows]), bins.means(curve))
        points.whiskers(ax, bins.means(x) - 0.2 * discrete, found[0], found[1:], f"{name} in bins")
        return
    if panel.adjusted:
        y = means.moved(y, means.fitted[rows], curve)
    if discrete:
        x = x + np.random.default_rng(canvas.SEED).uniform(-0.3, -0.05, len(x))
    if means.known_errors is not None and len(x) <= MAX_MARKED:
        points.whiskers(ax, x, y, y + np.outer([-1, 1], means.known_errors[rows]), f"{name} ± σ")
    else:
        points.scatter(ax, x, y, name)


def _group_lines(ax: Axes, panel: Panel) -> None:
    lines = [np.c_[_places(panel.x, x), y] for x, y in panel.lines]
    if not lines:
        return
    # Not in the likelihood's colour, in which they would pass for the edges of its band.
    look: dict[str, Any] = {"color": canvas.DATA, "alpha": 0.4, "lw": 0.7, "zorder": 0.9}
    ax.add_collection(LineCollection(lines, label="group: conditional mode", **look))
    # A group that has one value of x would have no length.
    if short := [line[0] for line in lines if np.ptp(line[:, 0]) == 0]:
        ax.plot(*np.transpose(short), "_", ms=9, **look)


def _bands(ax: Axes, panel: Panel, name: str, ci_prob: float, *, banded: bool, prefix: str) -> None:
    x, level = _places(panel.x, panel.grid), canvas.percent(ci_prob)
    name += f", {level} confidence" * banded
    for band, colour, style, marker, shift, text in (
        (panel.confidence, canvas.MLE, "-", "D", 0.08, name),
        (panel.credible, canvas.POSTERIOR, "--", "o", 0.22, f"posterior median, {level} credible"),
    ):
        if band is None:
            continue
        text = prefix + text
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


def _limit(axes: list[Axes], panels: list[Panel], means: Means) -> None:
    """Keep a band that runs away from flattening the data."""
    low, high = canvas.padded(means.observed, *(p.confidence[0] for p in panels), share=1)
    bottom, top = axes[0].get_ylim()
    axes[0].set_ylim(max(bottom, low), min(top, high))
