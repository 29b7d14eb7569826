"""The data, with the fitted mean and the bands of the MLE and the posterior."""

from collections.abc import Hashable, Iterable
from copy import copy
from dataclasses import replace
from typing import Any

import numpy as np
import xarray as xr
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from pm_mle.core.errors import ArgumentError, ModelError, suggestion
from pm_mle.core.progress import staged
from pm_mle.each import Fits
from pm_mle.inference.groupings import Grouping
from pm_mle.inference.wald import require_probability
from pm_mle.model.prediction import kept_rows
from pm_mle.plots import canvas
from pm_mle.plots.covariates import Covariate, Design
from pm_mle.plots.drawing import draw_axis, draw_bands, draw_data, draw_group_lines, draw_titles
from pm_mle.plots.grid import plot_grid
from pm_mle.plots.group_means import GroupMeans
from pm_mle.plots.group_panels import lay_out_any
from pm_mle.plots.levels import shown_levels
from pm_mle.plots.means import Means
from pm_mle.plots.panels import Panel, loose
from pm_mle.plots.posterior import checked_draws
from pm_mle.plots.rows import weights_note
from pm_mle.result import Fit, estimate_of

# For a response with levels: the most panels in all, and the most side by side.
_MAX_PANELS, _MAX_COLUMNS = 30, 5
# Of the highest means of panels that share an axis.
_MAX_RATIO = 4

# Panels, each with the means that its data are adjusted from, and their notes.
type Layout = tuple[list[tuple[Panel, Means]], list[str]]


@canvas.styled()
@staged("plotting the fit")
def plot_fit(
    fit: Fit | Fits,
    idata: xr.DataTree | None = None,
    *,
    x: Any = None,
    ci_prob: float = 0.95,
    levels: Iterable[Hashable] | None = None,
) -> Figure:
    """Plot the data with the fitted mean, its confidence band, and any posterior's band.

    Other covariates get a panel for each combination of their levels, if there are six at most.
    Otherwise they are held at typical values, and the data are adjusted to those values.

    A covariate that spans decades gets a log axis, with any zeros at the left behind a break.

    A response with levels has these panels for each level's probability. For a censored response
    the curve is the uncensored mean, and triangles mark the rows that are only limits.

    With random effects, the bands are for a group whose effects are zero, and thin lines show the
    groups' own means. Along the groups themselves, each has its own intervals.

    The fits of `fit_each` get a small panel for each level, 96 at most, on the same axes and marked
    with the kinds of its findings. Wells such as ``B07`` are laid out as on their plate.

    Parameters
    ----------
    fit
        A fit with one observed variable, or the fits of `fit_each`.
    idata
        Draws from the posterior of the same model and data.
    x
        The name of a covariate or a grouping, or numbers with one value for each row. By default
        the plot is along every covariate, or else every grouping, or else the fitted mean.
    ci_prob
        The level of the bands, which hold for each point separately.
    levels
        For the fits of `fit_each`, the levels to draw, in their order.

    Returns
    -------
    matplotlib.figure.Figure
    """
    require_probability(ci_prob)
    if isinstance(fit, Fits):
        if idata is not None:
            raise ArgumentError("A posterior belongs to one level: plot_fit(fits[level], idata).")
        return plot_grid(fit, levels, x, ci_prob)
    estimate = estimate_of(fit)
    if levels is not None:
        raise ArgumentError("levels chooses among the fits of fit_each, and this is a single fit.")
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
    count = len({own.level for _, own in drawn})
    columns = 1 if by_group else count if 1 < count <= _MAX_COLUMNS else 0
    if columns > 1:
        height = 2.9 if len(panels) == columns else 1.7 if faceted else 2.2
    figure, axes = canvas.panels(
        len(panels),
        height,
        wide=by_group,
        columns=columns,
        sharex=faceted,
        sharey=_alike(panels, means),
    )
    name = canvas.estimator(fit, penalised=estimate.target.penalty is not None)
    name += " of the uncensored mean" * bool(means.censoring.any())
    banded = any(np.isfinite(panel.confidence[1:]).any() for panel in panels)
    for ax, (panel, own) in zip(axes, drawn, strict=True):
        draw_titles(ax, panel)
        draw_axis(ax, panel.x)
        draw_data(ax, panel, own)
        if panel.average is not None:
            draw_bands(ax, panel.average, name, ci_prob, banded=banded, prefix="average: ")
        prefix = "group: " if by_group else "average: " * any(p.lines for p in panels)
        draw_bands(ax, panel, name, ci_prob, banded=banded, prefix=prefix)
        draw_group_lines(ax, panel)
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
    panels, notes, means = lay_out_any(means, design, chosen)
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


def _limit(axes: list[Axes], panels: list[Panel], means: Means) -> None:
    """Keep a band that runs away from flattening the data."""
    low, high = canvas.padded(means.observed, *(p.confidence[0] for p in panels), share=1)
    for ax in axes:
        bottom, top = ax.get_ylim()
        ax.set_ylim(max(bottom, low), min(top, high))


def _alike(panels: list[Panel], means: Means) -> bool:
    """Whether panels can share a y-axis. That of an exposure would flatten all the others."""
    if means.parts.link is None or means.trials is not None or not panels[0].adjusted:
        return True
    tops = [canvas.padded(panel.confidence[0], share=1e-9)[1] for panel in panels]
    return max(tops) < _MAX_RATIO * min(tops)
