"""Profile likelihoods, with their intervals and Wald's parabolas."""

from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from scipy.optimize import brentq

from pm_mle.core.errors import ArgumentError, ModelError, listing
from pm_mle.core.progress import Stage, staged
from pm_mle.estimation.estimate import Estimate
from pm_mle.inference.profile.curves import Profile
from pm_mle.inference.profile.profiler import Profiler, threshold
from pm_mle.inference.wald import require_probability, wald_table
from pm_mle.plots import canvas
from pm_mle.plots.curves import Curve, Tracer
from pm_mle.plots.numerals import span
from pm_mle.result import Fit, Names, estimate_of

_MAX_PANELS = 60
# A curve that runs over more than this factor may get a logarithmic axis.
_DECADES = 30
_STATUS = {
    "bound": "ends at a bound",
    "failed": "an end was not found",
    "better_optimum": "a higher maximum exists",
}


@canvas.styled()
@staged("plotting the profiles")
def plot_profile(
    profile: Profile | Fit, *, var_names: Names = None, ci_prob: float | None = None
) -> Figure:
    """Plot the profile likelihood of each parameter, as a deviance.

    Where a curve departs from the dashed parabola, the Wald interval misleads.

    Parameters
    ----------
    profile
        The result of `Fit.profile`, or a fit to profile.
    var_names
        Variables or labels to show, 60 at most; by default all that were profiled.
    ci_prob
        The level of the intervals; by default the profile's own, or 0.95 for a fit.

    Returns
    -------
    matplotlib.figure.Figure
    """
    if not isinstance(profile, Profile | Fit):
        raise ArgumentError(f"Expected a fit or its profile(), not a {type(profile).__name__}.")
    estimate = profile._estimate if isinstance(profile, Profile) else estimate_of(profile)
    problem = estimate.problem
    if var_names is None and isinstance(profile, Profile):
        var_names = profile.intervals.index
    chosen = [
        i for i in problem.parameters.select(var_names) if np.isnan(problem.coordinates.fixed[i])
    ]
    labels = [problem.parameters.labels[index] for index in chosen]
    if len(chosen) > _MAX_PANELS:
        raise ArgumentError(
            f"{len(chosen):,} profiles do not fit in one figure. Choose up to {_MAX_PANELS} with "
            "var_names=."
        )
    if isinstance(profile, Profile) and ci_prob is None and {*labels} <= {*profile.intervals.index}:
        ci_prob, intervals = _level(estimate, profile.cutoff), profile.intervals.loc[labels]
        rows = (profile.curves[profile.curves["parameter"] == name] for name in labels)
        curves = [Curve.through(*r[["value", "deviance"]].to_numpy(float).T) for r in rows]
        tracer = Tracer(Profiler(estimate), len(chosen))
        curves = [tracer.refined(*each) for each in zip(chosen, curves, strict=True)]
    else:
        ci_prob, profiler = 0.95 if ci_prob is None else ci_prob, Profiler(estimate)
        require_probability(ci_prob)
        intervals, _ = profiler.intervals(chosen, ci_prob)
        tracer = Tracer(profiler, len(chosen))
        with Stage("profile curves") as stage:
            curves = [tracer.trace(index, ci_prob) for index in stage.each(chosen)]
    lacking = [name for name, curve in zip(labels, curves, strict=True) if not curve.drawable]
    if len(lacking) == len(labels):
        raise ModelError(
            "There is no profile to draw: the fit reached no maximum of the likelihood, or these "
            "parameters are held fixed."
        )
    wald = wald_table(estimate, ci_prob).iloc[chosen]
    table = pd.concat([wald[["estimate", "std_error"]], intervals], axis=1)
    drawn = [pair for pair in zip(table.itertuples(), curves, strict=True) if pair[1].drawable]
    figure, axes = canvas.panels(
        len(drawn), 2.6 if len(drawn) <= 3 else 1.9 - 0.4 * (len(drawn) > 12)
    )
    for ax, (row, curve) in zip(axes, drawn, strict=True):
        _panel(ax, row, curve, estimate, ci_prob)
    penalised = "penalised " * (estimate.target.penalty is not None)
    figure.supylabel(f"2 × drop in {penalised}log-likelihood", size=9)
    notes = [f"There is no profile of {listing(lacking)}."] * bool(lacking) + tracer.notes
    return canvas.finish(figure, profile if isinstance(profile, Fit) else None, notes)


def _level(estimate: Estimate, cutoff: float) -> float:
    """The level at which a profile was made, which it keeps only as a cut-off."""
    if np.isnan(cutoff):
        return 0.95
    return round(float(brentq(lambda p: 2 * threshold(estimate, p) - cutoff, 1e-12, 1 - 1e-15)), 9)


def _panel(ax: Axes, row: Any, curve: Curve, estimate: Estimate, ci_prob: float) -> None:
    cutoff, (grid, deviances) = 2 * threshold(estimate, ci_prob), curve.smooth()
    ax.plot(grid, deviances, color=canvas.MLE, lw=1.8, label="profile")
    scale, (index,) = estimate.target.one_scale, estimate.problem.parameters.select(row.Index)
    # The interval of a least-squares fit's σ is exact, and owes nothing to the cut-off.
    by_chi2 = bool(scale and estimate.residual and estimate.gradients[index, scale.coordinate])
    if row.std_error > 0 and not by_chi2:
        squares = ((grid - row.estimate) / row.std_error) ** 2
        if estimate.residual is not None:
            # On the scale of the deviance, so that it meets the cut-off where t does.
            count = estimate.problem.observations.weighted_count
            squares = count * np.log1p(squares / estimate.residual.df)
        ax.plot(
            grid, squares, color=canvas.DATA, lw=1, ls="--", zorder=1, label="Wald approximation"
        )
    ends = np.array([row.conf_low, row.conf_high])
    if not by_chi2:
        ax.axhline(cutoff, color=canvas.FAINT, lw=0.8, ls=":", label="cut-off")
    if not np.isnan(ends).any():
        shown = ends.clip(grid[0], grid[-1])
        text = f"{canvas.percent(ci_prob)} interval"
        ax.axvspan(*shown, color=canvas.MLE, alpha=0.1, lw=0, label=text)
    if 0 < _DECADES * grid[0] < grid[-1] and (np.isinf(row.estimate) or canvas.spans_decades(grid)):
        canvas.logarithmic(ax)
    visible = grid[deviances <= 2.5 * cutoff]
    ax.set_xlim(*(visible if len(visible) > 1 else grid)[[0, -1]])
    ax.set_ylim(min(deviances.min(), 0) - 0.04 * cutoff, 2 * cutoff)
    ax.locator_params(axis="y", nbins=4)
    remarks = dict.fromkeys(_STATUS[s] for s in (row.status_low, row.status_high) if s in _STATUS)
    canvas.heading(
        ax,
        row.Index,
        "; ".join([*[span(*ends)] * (not np.isnan(ends).all()), *remarks]) + ", by χ²" * by_chi2,
    )
