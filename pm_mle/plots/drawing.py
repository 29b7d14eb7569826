"""Draws one panel of a plot of the fit: its axis, its data and its means."""

from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection

from pm_mle.core.arrays import Array
from pm_mle.plots import canvas, points
from pm_mle.plots.covariates import Covariate
from pm_mle.plots.log_axis import broken, has_break, log_axis
from pm_mle.plots.means import Means
from pm_mle.plots.panels import MAX_MARKED, Panel, on_log

_MAX_NAMED_LEVELS = 40
# The fewest binary outcomes that are pooled.
_MIN_GROUPED = 40


def places_of(x: Covariate, values: Array) -> Array:
    """Positions along the axis; levels are evenly spaced."""
    return np.searchsorted(x.distinct, values) * 1.0 if x.discrete else values


def draw_titles(ax: Axes, panel: Panel) -> None:
    room = canvas.room(ax)
    ax.set_xlabel(canvas.label(panel.x.name, room))
    # A name stays on one line with its value.
    settings = panel.title.split(", ") if len(panel.title) > room else [panel.title]
    titles = (canvas.label(text, room) for text in (panel.level, *settings) if text)
    ax.set_title("\n".join(titles))


def draw_axis(ax: Axes, x: Covariate) -> None:
    if on_log(x):
        log_axis(ax, x.values)
    if x.discrete:
        count, room = len(x.distinct), max(canvas.room(ax), 8)
        places = np.arange(count)[:: -(-count // min(_MAX_NAMED_LEVELS, room // 2))]
        names = [x.spelt(value) for value in x.distinct[places]]
        width = room // len(places) - 2
        upright = max(map(len, names)) > width and width < 9
        names = [
            canvas.label(name, 20, 1) if upright else canvas.label(name, width) for name in names
        ]
        ax.set_xticks(places, names, rotation=90 * upright)
        ax.set_xlim(-0.6, count - 0.4)


def draw_data(ax: Axes, panel: Panel, means: Means) -> None:
    weights = means.weights if means.trials is None else means.weights.times(means.trials)
    rows = np.arange(len(means.observed))[panel.rows]
    if not len(rows := rows[weights.counts[rows] > 0]):
        return
    x, y = places_of(panel.x, panel.x.values[rows]), means.observed[rows]
    name = "adjusted data" if panel.adjusted else "data"
    curve = (
        np.interp(x, places_of(panel.x, panel.grid), panel.confidence[0]) if panel.adjusted else y
    )
    if means.trials is not None and np.median(means.trials[rows]) < 5:
        # Single outcomes say little to the eye, so they are pooled.
        weights, plain = weights[rows], not (panel.adjusted or panel.x.discrete)
        if plain and not means.weights[rows].differ:
            some = _distinguishable(ax, x, y) if len(x) > MAX_MARKED else slice(None)
            ax.plot(x[some], y[some], "o", color=canvas.DATA, mew=0, ms=4.5, alpha=0.4, label=name)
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


def _distinguishable(ax: Axes, x: Array, y: Array) -> Array:
    """One row for each outcome at each place on the axis. More would only cover each other."""
    along = ax.xaxis.get_transform().transform(x)
    places = np.rint((along - along.min()) / (np.ptp(along) or 1) * MAX_MARKED)
    return np.asarray(pd.Series(2 * places + y).drop_duplicates().index)


def draw_group_lines(ax: Axes, panel: Panel) -> None:
    lines = [np.column_stack(broken(ax, places_of(panel.x, x), y)) for x, y in panel.lines]
    if not lines:
        return
    # Not in the likelihood's colour, in which they would pass for the edges of its band.
    look: dict[str, Any] = {"color": canvas.DATA, "alpha": 0.4, "lw": 0.7, "zorder": 0.9}
    ax.add_collection(LineCollection(lines, label="group: conditional mode", **look))
    # A group that has one value of x would have no length.
    if short := [line[0] for line in lines if np.ptp(line[:, 0]) == 0]:
        ax.plot(*np.transpose(short), "_", ms=9, **look)


def draw_bands(
    ax: Axes, panel: Panel, name: str, ci_prob: float, *, banded: bool, prefix: str
) -> None:
    x, level = places_of(panel.x, panel.grid), canvas.percent(ci_prob)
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
