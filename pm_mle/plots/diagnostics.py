"""Checks of a fit against its data: residuals, calibration and influence."""

from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
import scipy.stats
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from pm_mle.core.arrays import Array
from pm_mle.core.errors import Error, ModelError, listing
from pm_mle.estimation.estimate import Estimate
from pm_mle.inference.prediction.linked import fitted_means
from pm_mle.inference.wald import require_probability
from pm_mle.plots import canvas, points
from pm_mle.plots.effects import effect_scores
from pm_mle.result import Fit, estimate_of

type Panel = Callable[[Axes], None]

_MAX_RANKS, _MAX_STEMS, _MIN_GROUPED, _MAX_EFFECTS = 600, 400, 30, 6


@canvas.styled()
def plot_diagnostics(fit: Fit, *, ci_prob: float = 0.95) -> Figure:
    """Plot the checks that suit a model: residuals or calibration, and each row's influence.

    Residuals are quantile residuals, which are standard normal if the model is right, whatever its
    distribution. Those of counts are randomised, with a fixed seed.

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
    family = estimate.problem.row_model.family
    trials = None if family is None else family.counts
    drawn: list[Panel] = []
    notes: list[str] = []
    if family is not None and trials is not None:
        chances, weights = fitted_means(estimate), 1 if family.weights is None else family.weights
        counts = family.response * weights, trials * weights
        drawn.append(partial(_calibration, *counts, chances, ci_prob))
    if trials is not None and np.median(trials) < 5:
        # The residuals of single outcomes would be mostly their own randomisation.
        drawn.append(partial(_by_outcome, *counts, chances))
    else:
        residuals = fit.residuals("quantile", random_seed=canvas.SEED).to_numpy()
        if not (known := np.isfinite(residuals)).any():
            raise ModelError("This fit has no finite residual to draw. See its findings.")
        name, x = _abscissa(estimate, len(residuals))
        known &= np.isfinite(x)
        if not known.all():
            notes.append(f"Rows left out for lack of a finite residual: {(~known).sum():,}.")
        flaw = "trend" if estimate.problem.hierarchy is None else "curve"
        drawn.append(partial(_pattern, name, x[known], residuals[known], flaw, ci_prob))
        drawn.append(partial(_normal_quantiles, residuals[known], ci_prob))
        if trials is None:
            drawn.append(partial(_spread, name, x[known], residuals[known]))
    if len(names := estimate.problem.observations.responses) > 1:
        notes.append(f"The rows of {listing(names)} are laid end to end.")
    with suppress(Error):
        distances = fit.influence()["cooks_distance"]
        drawn += [partial(_influence, distances)] * bool((distances > 0).any())
    if estimate.problem.hierarchy is not None:
        panels, remarks = _effects(estimate, ci_prob)
        drawn, notes = drawn + panels, notes + remarks
    figure, axes = canvas.panels(len(drawn), 2.7 if len(drawn) <= 4 else 2.3)
    for ax, draw in zip(axes, drawn, strict=True):
        draw(ax)
    notes.append(f"Bars and bands are {canvas.percent(ci_prob)} intervals, each for one point.")
    return canvas.finish(figure, fit, notes)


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
    _against_normal(scores, ci_prob, ax)
    ax.set_ylabel("standardised mode")
    canvas.heading(ax, name, "effects should follow the line")


def _abscissa(estimate: Estimate, count: int) -> tuple[str, Array]:
    """The fitted means, if the model has some that differ, or else the rows' places."""
    with suppress(Error):
        means = fitted_means(estimate)
        if means.ndim == 1 and np.isfinite(means).any() and np.nanmin(means) < np.nanmax(means):
            return "fitted mean", means
    return "row, in order", np.arange(count, dtype=float)


def _calibration(successes: Array, trials: Array, chances: Array, ci_prob: float, ax: Axes) -> None:
    bins = points.Bins.along(chances, points.bin_count(trials.sum()), trials)
    shares, expected = bins.means(successes / np.maximum(trials, 1e-300)), bins.means(chances)
    ends = points.proportion_interval(shares, bins.sizes, ci_prob)
    points.whiskers(ax, expected, shares, ends)
    limits = canvas.padded(ends, expected)
    ax.plot(limits, limits, color=canvas.MLE, lw=1.2)
    ax.set(xlim=limits, ylim=limits, xlabel="fitted probability", ylabel="observed proportion")
    canvas.heading(ax, "Calibration", "bins should lie on the line")


def _by_outcome(successes: Array, trials: Array, chances: Array, ax: Axes) -> None:
    low, high = np.clip(canvas.padded(chances), 0, 1)
    edges = np.linspace(low, high, 2 * points.bin_count(len(chances)) + 5)
    for side, counts in ((1, successes), (-1, trials - successes)):
        shares = np.histogram(chances, edges, weights=counts)[0] / max(counts.sum(), 1)
        ax.stairs(side * shares, edges, fill=True, color=canvas.DATA if side > 0 else "0.7")
    ax.yaxis.set_major_formatter(lambda share, _: canvas.percent(abs(round(share, 6))))
    ax.set(xlabel="fitted probability", ylabel="failures  |  successes")
    reach = max(np.abs(ax.get_ylim()))
    ax.set_ylim(-reach, reach)
    canvas.heading(ax, "Discrimination", "less overlap is sharper")


def _rows(ax: Axes, name: str, x: Array, y: Array) -> points.Bins | None:
    """Scatter the rows, and group them if there are enough."""
    if canvas.spans_decades(x):
        canvas.logarithmic(ax)
    points.scatter(ax, x, y)
    ax.set_xlabel(name)
    return points.Bins.along(x, points.bin_count(len(x))) if len(x) >= _MIN_GROUPED else None


def _pattern(name: str, x: Array, residuals: Array, flaw: str, ci_prob: float, ax: Axes) -> None:
    if bins := _rows(ax, name, x, residuals):
        margins = scipy.stats.norm.isf((1 - ci_prob) / 2) / np.sqrt(bins.sizes)
        look: dict[str, Any] = {"color": canvas.MLE, "marker": "o", "ms": 3, "lw": 1.2}
        ax.errorbar(bins.means(x), bins.means(residuals), margins, label="means of bins", **look)
    ax.axhline(0, color=canvas.FAINT, lw=0.8)
    ax.set_ylabel("quantile residual")
    canvas.heading(ax, "Residuals", f"should show no {flaw}")


def _spread(name: str, x: Array, residuals: Array, ax: Axes) -> None:
    if bins := _rows(ax, name, x, np.abs(residuals)):
        ax.plot(bins.means(x), bins.means(np.abs(residuals)), "o-", color=canvas.MLE, ms=3, lw=1.2)
    ax.axhline(np.sqrt(2 / np.pi), color=canvas.FAINT, lw=0.8)
    ax.set_ylabel("|quantile residual|")
    canvas.heading(ax, "Spread", "should be level, about the line")


def _normal_quantiles(residuals: Array, ci_prob: float, ax: Axes) -> None:
    _against_normal(residuals, ci_prob, ax)
    ax.set_ylabel("quantile residual")
    canvas.heading(ax, "Distribution", "should follow the line")


def _against_normal(values: Array, ci_prob: float, ax: Axes) -> None:
    count, normal = len(values), scipy.stats.norm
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
    points.scatter(ax, middle, np.sort(values)[ranks - 1])
    ax.set_xlabel("normal quantile")


def _influence(distances: pd.Series, ax: Axes) -> None:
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
    ax.set(xlabel="row, in order", ylabel="Cook's distance", ylim=(0, 1.12 * values.max()))
    ax.locator_params(axis="x", integer=True, nbins=4)
    # A common factor above the axis would run into the heading.
    ax.yaxis.set_major_formatter("{x:g}")
    undefined = int(distances.isna().sum())
    canvas.heading(
        ax,
        "Influence",
        "the largest are labelled" + f"; undefined for {undefined:,}" * bool(undefined),
    )
