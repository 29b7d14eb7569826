"""The data, with the fitted mean and the bands of the MLE and the posterior."""

from copy import copy
from dataclasses import replace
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
from pm_mle.plots.levels import shown_levels
from pm_mle.plots.log_axis import broken, has_break, log_axis
from pm_mle.plots.means import Means
from pm_mle.plots.panels import MAX_MARKED, Panel, lay_out, loose, on_log
from pm_mle.plots.posterior import checked_draws
from pm_mle.plots.rows import weights_note
from pm_mle.result import Fit, estimate_of

_MAX_NAMED_LEVELS = 40
# The fewest binary outcomes that are pooled.
_MIN_GROUPED = 40
# For a response with levels: the most panels in all, and the most side by side.
_MAX_PANELS, _MAX_COLUMNS = 30, 5

# Panels, each with the means that its data are adjusted from, and their notes.
type Layout = tuple[list[tuple[Panel, Means]], list[str]]


@canvas.styled()
def plot_fit(
    fit: Fit, idata: xr.DataTree | None = None, *, x: Any = None, ci_prob: float = 0.95
) -> Figure:
    """Plot the data with the fitted mean, its confidence band, and any posterior's band.

    Other covariates get a panel for each combination of their levels, if there are six at most.
    Otherwise they are held at typical values, and the data are adjusted to those values.

    A covariate that spans decades gets a log axis, with any zeros at the left behind a break.

    A response with levels has these panels for each level's probability. For a censored response
    the curve is the uncensored mean, and triangles mark the rows that are only limits.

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
    has_levels = means.parts.family.has_levels
    drawn, notes = (_lay_out_levels if has_levels else _lay_out)(means, design, chosen)
    panels = [panel for panel, _ in drawn]
    if not any(np.isfinite(panel.confidence[0]).any() for panel in panels):
        raise ModelError("The fit determines no mean, so there is none to draw. See its findings.")
    faceted = len({panel.x for panel in panels}) == 1
    height = 3.6 if len(panels) == 1 else 2.9 if len(panels) == 2 else 2.2
    by_group = panels[0].average is not None
    levels = len({own.level for _, own in drawn})
    columns = 1 if by_group else levels if 1 < levels <= _MAX_COLUMNS else 0
    if columns > 1:
        height = 2.9 if len(panels) == columns else 1.7 if faceted else 2.2
    figure, axes = canvas.panels(
        len(panels), height, wide=by_group, columns=columns, sharex=faceted, sharey=True
    )
    name = canvas.estimator(fit, penalised=estimate.target.penalty is not None)
    name += " of the uncensored mean" * bool(means.censoring.any())
    banded = any(np.isfinite(panel.confidence[1:]).any() for panel in panels)
    for ax, (panel, own) in zip(axes, drawn, strict=True):
        _axis(ax, panel)
        _data(ax, panel, own)
        if panel.average is not None:
            _bands(ax, panel.average, name, ci_prob, banded=banded, prefix="average: ")
        prefix = "group: " if by_group else "average: " * any(p.lines for p in panels)
        _bands(ax, panel, name, ci_prob, banded=banded, prefix=prefix)
        _group_lines(ax, panel)
    for place, ax in enumerate(axes if columns > 1 else []):
        repeated = faceted and place < len(axes) - columns
        ax.tick_params(labelleft=place % columns == 0, labelbottom=not repeated)
        ax.xaxis.label.set_visible(not repeated)
    if means.trials is None and all(panel.joined for panel in panels):
        _limit(axes, panels, means)
    figure.supylabel(canvas.label(means.name, 45), size=9)
    if any(np.isnan(panel.confidence[1:]).any() for panel in panels):
        notes.append("There is no confidence band where the fit gives no standard error.")
    notes += [weights_note(estimate.problem), draws.warning if draws else ""]
    return canvas.finish(figure, fit, notes)


def _lay_out(means: Means, design: Design, chosen: Covariate | Grouping | None) -> Layout:
    if isinstance(means, GroupMeans):
        panels, notes, means = lay_out_groups(means, design, chosen)
    else:
        assert not isinstance(chosen, Grouping)
        panels, notes = lay_out(means, design, chosen)
    return [(panel, means) for panel in panels], notes


def _lay_out_levels(means: Means, design: Design, chosen: Covariate | Grouping | None) -> Layout:
    """Each panel once for each level, with the levels side by side."""
    titles, note = shown_levels(means.estimate.problem)
    by_level, notes = [], [note]
    for level, title in titles.items():
        # A layout may change its design.
        drawn, own = _lay_out(replace(means, level=level), copy(design), chosen)
        by_level.append([(replace(panel, level=title), each) for panel, each in drawn])
        notes += own
    count, most = len(by_level[0]), _MAX_PANELS // len(titles)
    if count > most:
        notes.append(f"Each level has the first {most} of its {count} panels; x= chooses others.")
    rows = list(zip(*by_level, strict=True))[:most]
    return [pair for row in rows for pair in row], list(dict.fromkeys(notes))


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
    titles = (canvas.label(text, room) for text in (panel.level, panel.title) if text)
    ax.set_title("\n".join(titles))
    if on_log(x):
        log_axis(ax, x.values)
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
    weights = means.weights if means.trials is None else means.weights.times(means.trials)
    rows = np.arange(len(means.observed))[panel.rows]
    if not len(rows := rows[weights.counts[rows] > 0]):
        return
    x, y = _places(panel.x, panel.x.values[rows]), means.observed[rows]
    name = "adjusted data" if panel.adjusted else "data"
    curve = np.interp(x, _places(panel.x, panel.grid), panel.confidence[0]) if panel.adjusted else y
    if means.trials is not None and np.median(means.trials[rows]) < 5:
        # Single outcomes say little to the eye, so they are pooled.
        weights, plain = weights[rows], not (panel.adjusted or panel.x.discrete)
        if len(x) <= MAX_MARKED and plain and not means.weights[rows].differ:
            ax.plot(x, y, "o", color=canvas.DATA, mew=0, ms=4.5, alpha=0.4, label=name)
            if weights.size < _MIN_GROUPED:
                return
        count = len(panel.grid) if panel.x.discrete else points.bin_count(weights.size)
        bins = points.Bins.along(x, count, weights, zeros_apart=has_break(ax))
        shares = bins.means(y)
        found = np.vstack([shares, points.proportion_interval(shares, bins.sizes, means.ci_prob)])
        if panel.adjusted:
            found = means.moved(found, bins.means(means.fitted[rows]), bins.means(curve))
        at = bins.means(x) - 0.2 * panel.x.discrete
        points.whiskers(ax, at, found[0], found[1:], f"{name} in bins")
        return
    if panel.adjusted:
        y = means.moved(y, means.fitted[rows], curve)
    if panel.x.discrete:
        x = x + np.random.default_rng(canvas.SEED).uniform(-0.3, -0.05, len(x))
    counts = means.weights.counts[rows]
    if means.known_errors is not None and len(x) <= MAX_MARKED and np.ptp(counts) == 0:
        points.whiskers(ax, x, y, y + np.outer([-1, 1], means.known_errors[rows]), f"{name} ± σ")
    else:
        labels = {0: name, -1: "censored: at most this", 1: "censored: at least this"}
        points.scatter_with_limits(ax, x, y, means.censoring[rows], counts, labels)


def _group_lines(ax: Axes, panel: Panel) -> None:
    lines = [np.column_stack(broken(ax, _places(panel.x, x), y)) for x, y in panel.lines]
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
            at, curves = broken(ax, x, band)
            ax.fill_between(at, curves[1], curves[2], color=colour, alpha=0.2 * filled, lw=0)
            ax.plot(at, curves[1:].T, color=colour, lw=0 if filled else 0.8)
            ax.plot(at, curves[0], color=colour, ls=style, lw=1.8, label=text)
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
