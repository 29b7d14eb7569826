"""The posterior of each parameter, with the MLE, both intervals and the profile likelihood."""

from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from arviz_stats.base import array_stats
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from pm_mle.bayes.comparison import compare_posterior
from pm_mle.core.arrays import Array
from pm_mle.core.errors import ArgumentError
from pm_mle.core.progress import staged
from pm_mle.inference.posterior.draws import parameter_draws
from pm_mle.inference.posterior.trust import without_remedy
from pm_mle.inference.profile.profiler import Profiler
from pm_mle.plots import canvas
from pm_mle.plots.curves import Curve, Tracer
from pm_mle.plots.intervals import draw_intervals, interval_names
from pm_mle.result import Fit, Names, estimate_of

_MAX_PANELS, _MAX_ROWS = 12, 50
# An interval that reaches further than this many widths of the posterior is cut, with an arrow.
_REACH = 8


@staged("plotting the comparison")
def plot_comparison(
    fit: Fit, idata: xr.DataTree, *, var_names: Names = None, ci_prob: float = 0.95
) -> Figure:
    """Plot the MLE against the posterior, with the verdicts of `compare_posterior`.

    Up to 12 parameters get a panel each, with the posterior's density and the profile likelihood.
    More get a row each, with the two intervals; beyond 50, those that differ most.

    Parameters
    ----------
    fit, idata, var_names, ci_prob
        As in `compare_posterior`.

    Returns
    -------
    matplotlib.figure.Figure
    """
    table = compare_posterior(fit, idata, var_names=var_names, ci_prob=ci_prob)
    table["verdict"] = table["verdict"].map(without_remedy)
    return draw_comparison(fit, idata, table, ci_prob)


@canvas.styled()
@staged("plotting the comparison")
def draw_comparison(fit: Fit, idata: xr.DataTree, table: pd.DataFrame, ci_prob: float) -> Figure:
    """The plot of a comparison that has been made already."""
    if table.empty:
        raise ArgumentError("var_names chooses no parameter that the fit estimates.")
    names = interval_names(canvas.estimator(fit, penalised=False), ci_prob)
    if len(table) > _MAX_PANELS:
        return _rows(fit, table, names)
    estimate = estimate_of(fit)
    draws = parameter_draws(estimate.problem, idata)
    tracer = None if estimate.robust else Tracer(Profiler(estimate), len(table))
    figure, axes = canvas.panels(len(table), 2.5 if len(table) <= 3 else 2.0)
    chosen, profiled = estimate.problem.parameters.select(table.index), False
    for ax, index, row in zip(axes, chosen, table.itertuples(), strict=True):
        values = draws[..., index].ravel()
        curve = tracer.trace(index, ci_prob) if tracer else Curve(np.zeros(0), np.zeros(0))
        limits = _limits(row, values, curve)
        _density(ax, values, limits)
        if tracer and curve.drawable:
            grid, deviances = tracer.extended(index, curve, limits).smooth()
            heights = np.exp((min(deviances.min(), 0) - deviances) / 2)
            ax.plot(grid, heights, color=canvas.MLE, lw=1.8, label="profile likelihood")
            profiled = True
        ax.vlines(row.mle, 0, 1, color=canvas.MLE, lw=0.8, ls=":")
        draw_intervals(ax, row, (-0.1, -0.22), limits, names)
        ax.axhline(0, color=canvas.FAINT, lw=0.5)
        ax.set(xlim=limits, ylim=(-0.32, 1.05), yticks=[])
        ax.spines["left"].set_visible(False)
        canvas.heading(ax, row.Index, row.verdict + _lacking(row.mle))
    notes = ["Both curves are scaled to a height of one."] * profiled + (
        tracer.notes if tracer else []
    )
    notes += ["A fit with a sandwich covariance has no profile likelihood."] * estimate.robust
    return canvas.finish(figure, fit, notes)


def _lacking(mle: float) -> str:
    if np.isfinite(mle):
        return ""
    return " (no unique MLE)" if np.isnan(mle) else f" (the MLE is {'+' if mle > 0 else '−'}∞)"


def _limits(row: Any, draws: Array, curve: Curve) -> tuple[float, float]:
    """Both estimates, and as much of the likelihood as leaves the posterior visible."""
    core = [*np.quantile(draws, [0.002, 0.998]), row.cred_low, row.cred_high]
    # Heavy tails would leave the body of the posterior a sliver.
    width = row.cred_high - row.cred_low
    core = [*np.clip(core, row.cred_low - width, row.cred_high + width), row.mean, row.mle]
    low, high = canvas.padded(core, share=_REACH)
    ends = np.array([row.conf_low, row.conf_high])
    closed = curve.values[np.isfinite(ends)[(curve.values > row.mean) * 1]]
    wanted = np.concatenate([ends[np.isfinite(ends)], closed])
    return canvas.padded(core, wanted.clip(low, high))


def _density(ax: Axes, draws: Array, limits: tuple[float, float]) -> None:
    shown = draws[(draws >= limits[0]) & (draws <= limits[1])]
    if len(np.unique(shown)) < 10:
        # A chain that has hardly moved, or a discrete variable, has no smooth density.
        values, counts = np.unique(shown, return_counts=True)
        ax.vlines(values, 0, counts / counts.max(initial=1), color=canvas.POSTERIOR)
        return
    # Chains repeat values, which the default bandwidth would take for separate peaks.
    grid, density, _ = array_stats.kde(shown, grid_len=256, bw="silverman", bw_fct=1.4)
    heights = density / density.max()
    ax.fill_between(grid, heights, color=canvas.POSTERIOR, alpha=0.25, lw=0, label="posterior")
    ax.plot(grid, heights, color=canvas.POSTERIOR, lw=1)


def _rows(fit: Fit, table: pd.DataFrame, names: dict[str, str]) -> Figure:
    """Many parameters on one axis, each in units of its own posterior."""
    located = ["mle", "conf_low", "conf_high", "mean", "cred_low", "cred_high"]
    scaled = table[located].sub(table["mean"], axis=0).div(table["sd"], axis=0)
    scaled["verdict"], notes = table["verdict"], ["Name up to 12 in var_names= to see densities."]
    if len(table) > _MAX_ROWS:
        largest = scaled["mle"].abs().fillna(-1).nlargest(_MAX_ROWS).index
        scaled = scaled[scaled.index.isin(largest)]
        notes.insert(0, f"The {_MAX_ROWS} of {len(table):,} parameters that differ most.")
    figure, (ax,) = canvas.panels(1, 0.2 * len(scaled) + 0.4, wide=True)
    limits = canvas.padded(scaled[located].replace([-np.inf, np.inf], np.nan).clip(-12, 12))
    for place, row in enumerate(scaled.itertuples()):
        if place % 2:
            ax.axhspan(place - 0.5, place + 0.5, color="0.95", lw=0)
        draw_intervals(ax, row, (place - 0.2, place + 0.2), limits, names)
    for line in ax.lines:
        line.set(markersize=3.5, linewidth=1.3)
    ax.set(xlim=limits, ylim=(len(scaled) - 0.5, -0.5))
    ax.set_xlabel("distance from the posterior mean,\nin posterior standard deviations")
    ax.set_yticks(range(len(scaled)), [canvas.label(name, 28, 1) for name in scaled.index], size=8)
    verdicts = ax.secondary_yaxis("right")
    verdicts.set_ticks(
        range(len(scaled)), [canvas.label(v, 46, 1) for v in scaled["verdict"]], size=8
    )
    verdicts.spines["right"].set_visible(False)
    for side in (ax, verdicts):
        side.tick_params(axis="y", length=0)
    return canvas.finish(figure, fit, notes)
