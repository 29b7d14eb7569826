"""Checks of a fit against its data: residuals, calibration and influence."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
import scipy.stats
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from pm_mle.core.arrays import Array
from pm_mle.core.errors import Error, ModelError, listing
from pm_mle.core.progress import staged
from pm_mle.estimation.estimate import Estimate
from pm_mle.inference.prediction.linked import fitted_means
from pm_mle.inference.prediction.residuals import residual_values
from pm_mle.inference.wald import require_probability
from pm_mle.plots import canvas, points
from pm_mle.plots.effects import effect_scores
from pm_mle.plots.levels import shown_levels
from pm_mle.plots.rows import RowWeights, censoring_of, weights_note
from pm_mle.result import Fit, estimate_of

type Panel = Callable[[Axes], None]

_MAX_RANKS, _MAX_STEMS, _MIN_GROUPED, _MAX_EFFECTS = 600, 400, 30, 6
# About the most residuals that are drawn for the observations behind frequency weights.
_MAX_REPEATED = 100_000
_CENSORED = {-1: "censored on the left", 1: "censored on the right"}


@dataclass(frozen=True)
class _Residuals:
    """Quantile residuals, and what they are drawn against."""

    name: str
    x: Array
    values: Array
    weights: RowWeights
    censoring: Array


@canvas.styled()
@staged("plotting the diagnostics")
def plot_diagnostics(fit: Fit, *, ci_prob: float = 0.95) -> Figure:
    """Plot the checks that suit a model: residuals or calibration, and each row's influence.

    Residuals are quantile residuals, which are standard normal if the model is right, whatever its
    distribution. Those of counts and of censored rows are randomised, with a fixed seed. A response
    with levels has a calibration for each level, and residuals too if the levels have an order.

    With random effects, residuals are conditional on the effects' modes, and the normal quantiles
    of those modes take the place of influence.

    Parameters
    ----------
    fit
        A fit whose likelihood is that of observed variables.
    ci_prob
        The level of the intervals and of the band.

    Returns
    -------
    matplotlib.figure.Figure
    """
    estimate = estimate_of(fit)
    require_probability(ci_prob)
    if not np.isfinite(fit.loglik):
        raise ModelError("The likelihood is unbounded, so residuals have no scale to be judged by.")
    estimate.problem.require_rows_in_memory("A residual for each row")
    drawn, notes = _checks(estimate, ci_prob)
    notes.append(weights_note(estimate.problem))
    if len(names := estimate.problem.observations.responses) > 1:
        notes.append(f"The rows of {listing(names)} are laid end to end.")
    with suppress(Error):
        distances = fit.influence()["cooks_distance"]
        unit = str(distances.index.name) if estimate.problem.hierarchy else "row"
        drawn += [partial(_influence, distances, unit)] * bool((distances > 0).any())
    if estimate.problem.hierarchy is not None:
        panels, remarks = _effects(estimate, ci_prob)
        drawn, notes = drawn + panels, notes + remarks
    figure, axes = canvas.panels(len(drawn), 2.7 if len(drawn) <= 4 else 2.3)
    for ax, draw in zip(axes, drawn, strict=True):
        draw(ax)
    notes.append(f"Bars and bands are {canvas.percent(ci_prob)} intervals, each for one point.")
    return canvas.finish(figure, fit, notes)


def _checks(estimate: Estimate, ci_prob: float) -> tuple[list[Panel], list[str]]:
    """The panels that set the responses against the fit."""
    family, weights = estimate.problem.row_model.family, RowWeights.of(estimate.problem)
    if family is not None and family.has_levels:
        chances, (titles, note) = fitted_means(estimate), shown_levels(estimate.problem)
        drawn: list[Panel] = [
            partial(_calibration, title, family.response == code, weights, chances[code], ci_prob)
            for code, title in titles.items()
        ]
        more, notes = _residual_panels(estimate, ci_prob) if family.ordered else ([], [])
        return drawn + more[:2], [note, *notes]
    if family is None or (trials := family.counts) is None:
        return _residual_panels(estimate, ci_prob)
    outcomes = (
        family.response / np.maximum(trials, 1),
        weights.times(trials),
        fitted_means(estimate),
    )
    drawn = [partial(_calibration, "Calibration", *outcomes, ci_prob)]
    if np.median(trials) < 5:
        # The residuals of single outcomes would be mostly their own randomisation.
        return [*drawn, partial(_by_outcome, *outcomes)], []
    more, notes = _residual_panels(estimate, ci_prob)
    return drawn + more[:2], notes


def _residual_panels(estimate: Estimate, ci_prob: float) -> tuple[list[Panel], list[str]]:
    """The residuals' pattern, their distribution and their spread."""
    rows, weights = _observations(estimate)
    values = residual_values(estimate, "quantile", canvas.SEED, rows)
    if not (known := np.isfinite(values)).any():
        raise ModelError("This fit has no finite residual to draw. See its findings.")
    sides, notes = censoring_of(estimate.problem), []
    name, x = _abscissa(estimate, censored=bool(sides.any()))
    known &= np.isfinite(x[rows])
    if not known.all():
        lacking = len(np.unique(rows[~known]))
        notes.append(f"Rows left out for lack of a finite residual: {lacking:,}.")
    if sides.any():
        notes.append("A censored row's residual is drawn at random from beyond its limit.")
    found = _Residuals(name, x[rows[known]], values[known], weights[known], sides[rows[known]])
    flaw = "trend" if estimate.problem.hierarchy is None else "curve"
    return [
        partial(_pattern, found, flaw, ci_prob),
        partial(_normal_quantiles, found, ci_prob),
        partial(_spread, found),
    ], notes


def _observations(estimate: Estimate) -> tuple[Array, RowWeights]:
    """The rows that count. Where residuals are random, one of frequency k comes k times."""
    problem = estimate.problem
    weights, given = RowWeights.of(problem), problem.observations.weights
    family, rows = problem.row_model.family, np.flatnonzero(weights.counts)
    randomised = family is None or family.discrete or family.is_censored
    if given is None or not (given.are_frequencies and randomised):
        return rows, weights[rows]
    counts = weights.counts[rows]
    repeats = np.ceil(counts * min(1, _MAX_REPEATED / counts.sum())).astype(int)
    shares = np.repeat(counts / repeats, repeats)
    return np.repeat(rows, repeats), RowWeights(shares, shares**2)


def _effects(estimate: Estimate, ci_prob: float) -> tuple[list[Panel], list[str]]:
    scores = effect_scores(estimate)
    spread = [name for name, values in scores.items() if len(values) > 1]
    notes = [
        "The rows are judged given the modes of the random effects, which were fitted to them, so "
        "residuals scatter less than new ones would, and rise slightly with the fitted mean."
    ]
    if lacking := [name for name in scores if name not in spread]:
        notes.append(f"The fit leaves no spread of its own to {listing(lacking)}.")
    if len(spread) > _MAX_EFFECTS:
        notes.append(f"These are the first {_MAX_EFFECTS} of {len(spread)} kinds of effect.")
    return [partial(_effect, name, scores[name], ci_prob) for name in spread[:_MAX_EFFECTS]], notes


def _effect(name: str, scores: Array, ci_prob: float, ax: Axes) -> None:
    _against_normal(scores, RowWeights.equal(len(scores)), ci_prob, ax)
    ax.set_ylabel("standardised mode")
    canvas.heading(ax, name, "effects should follow the line")


def _abscissa(estimate: Estimate, *, censored: bool) -> tuple[str, Array]:
    """The fitted means, if the model has some that differ, or else the rows' places."""
    with suppress(Error):
        name, means = f"fitted {'uncensored ' * censored}mean", fitted_means(estimate)
        if means.ndim > 1:
            name, means = "fitted mean level, from 1", np.arange(1, len(means) + 1) @ means
        if np.isfinite(means).any() and np.nanmin(means) < np.nanmax(means):
            return name, means
    return "row, in order", np.arange(estimate.problem.observations.count, dtype=float)


def _calibration(
    title: str, observed: Array, weights: RowWeights, chances: Array, ci_prob: float, ax: Axes
) -> None:
    kept = weights.counts > 0
    bins = points.Bins.along(chances[kept], points.bin_count(weights.size), weights[kept])
    shares, expected = bins.means(observed[kept]), bins.means(chances[kept])
    ends = points.proportion_interval(shares, bins.sizes, ci_prob)
    points.whiskers(ax, expected, shares, ends)
    limits = canvas.padded(ends, expected)
    ax.plot(limits, limits, color=canvas.MLE, lw=1.2)
    ax.set(xlim=limits, ylim=limits, xlabel="fitted probability", ylabel="observed proportion")
    canvas.heading(ax, title, "bins should lie on the line")


def _by_outcome(observed: Array, weights: RowWeights, chances: Array, ax: Axes) -> None:
    low, high = np.clip(canvas.padded(chances[weights.counts > 0]), 0, 1)
    edges = np.linspace(low, high, 2 * points.bin_count(len(chances)) + 5)
    for side, counts in ((1, observed * weights.counts), (-1, (1 - observed) * weights.counts)):
        shares = np.histogram(chances, edges, weights=counts)[0] / (counts.sum() or 1)
        ax.stairs(side * shares, edges, fill=True, color=canvas.DATA if side > 0 else "0.7")
    ax.yaxis.set_major_formatter(lambda share, _: canvas.percent(abs(round(share, 6))))
    ax.set(xlabel="fitted probability", ylabel="failures  |  successes")
    reach = max(np.abs(ax.get_ylim()))
    ax.set_ylim(-reach, reach)
    canvas.heading(ax, "Discrimination", "less overlap is sharper")


def _rows(ax: Axes, found: _Residuals) -> points.Bins | None:
    """Scatter the rows, and group them if there are enough."""
    x, weights = found.x, found.weights
    if canvas.spans_decades(x):
        canvas.logarithmic(ax)
    points.scatter_with_limits(ax, x, found.values, found.censoring, weights.counts, _CENSORED)
    ax.set_xlabel(found.name)
    if weights.size < _MIN_GROUPED:
        return None
    return points.Bins.along(x, points.bin_count(weights.size), weights)


def _pattern(found: _Residuals, flaw: str, ci_prob: float, ax: Axes) -> None:
    if bins := _rows(ax, found):
        margins = scipy.stats.norm.isf((1 - ci_prob) / 2) / np.sqrt(bins.sizes)
        look: dict[str, Any] = {"color": canvas.MLE, "marker": "o", "ms": 3, "lw": 1.2}
        centres = bins.means(found.x), bins.means(found.values)
        ax.errorbar(*centres, margins, label="means of bins", **look)
    ax.axhline(0, color=canvas.FAINT, lw=0.8)
    ax.set_ylabel("quantile residual")
    canvas.heading(ax, "Residuals", f"should show no {flaw}")


def _spread(found: _Residuals, ax: Axes) -> None:
    sizes = np.abs(found.values)
    if bins := _rows(ax, replace(found, values=sizes)):
        ax.plot(bins.means(found.x), bins.means(sizes), "o-", color=canvas.MLE, ms=3, lw=1.2)
    ax.axhline(np.sqrt(2 / np.pi), color=canvas.FAINT, lw=0.8)
    ax.set_ylabel("|quantile residual|")
    canvas.heading(ax, "Spread", "should be level, about the line")


def _normal_quantiles(found: _Residuals, ci_prob: float, ax: Axes) -> None:
    _against_normal(found.values, found.weights, ci_prob, ax)
    ax.set_ylabel("quantile residual")
    canvas.heading(ax, "Distribution", "should follow the line")


def _against_normal(values: Array, weights: RowWeights, ci_prob: float, ax: Axes) -> None:
    count, normal = round(weights.size), scipy.stats.norm
    ranks = np.arange(1, count + 1)
    if count > _MAX_RANKS:
        # Evenly spaced along the axis, which keeps every one of the extreme values.
        scores = np.linspace(-1, 1, _MAX_RANKS) * normal.isf(0.5 / count)
        ranks = np.unique((normal.cdf(scores) * count + 0.5).round().clip(1, count)).astype(int)
    # The k-th of n uniform values has a beta distribution.
    levels = np.array([[(1 - ci_prob) / 2], [0.5], [(1 + ci_prob) / 2]])
    low, middle, high = normal.ppf(scipy.stats.beta.ppf(levels, ranks, count + 1 - ranks))
    ax.fill_between(middle, low, high, color=canvas.MLE, alpha=0.16, lw=0)
    ax.plot(middle, middle, color=canvas.MLE, lw=1.2)
    order = np.argsort(values)
    totals = np.cumsum(weights.counts[order])
    places = np.searchsorted(totals, (ranks - 0.5) / count * totals[-1])
    points.scatter(ax, middle, values[order[places]])
    ax.set_xlabel("normal quantile")


def _influence(distances: pd.Series, unit: str, ax: Axes) -> None:
    values = np.nan_to_num(distances.to_numpy())
    starts = np.arange(0, len(values), -(-len(values) // _MAX_STEMS))
    ax.vlines(starts, 0, np.maximum.reduceat(values, starts), color=canvas.DATA, lw=0.8)
    named = list(pd.Series(values).nlargest(3).index)
    for rank, row in enumerate(named):
        near = np.abs(np.subtract(named[:rank], row)) < len(values) / 5
        if not (near & (values[named[:rank]] - values[row] < 0.08 * values.max())).any():
            text = canvas.label(
                distances.index[row : row + 1].to_flat_index().astype(str)[0], 14, 1
            )
            ax.annotate(
                text, (row, values[row]), (0, 2), textcoords="offset points", ha="center", size=8
            )
    ax.set(
        xlabel=f"{canvas.label(unit, 20, 1)}, in order",
        ylabel="Cook's distance",
        ylim=(0, 1.12 * values.max()),
    )
    ax.locator_params(axis="x", integer=True, nbins=4)
    # A common factor above the axis would run into the heading.
    ax.yaxis.set_major_formatter("{x:g}")
    undefined = int(distances.isna().sum())
    canvas.heading(
        ax,
        "Influence",
        "the largest are labelled" + f"; undefined for {undefined:,}" * bool(undefined),
    )
