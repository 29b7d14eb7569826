"""Two parameters: contours of their profile likelihood, over the posterior's draws."""

import numpy as np
import xarray as xr
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from pm_mle.core.errors import ArgumentError, listing
from pm_mle.core.progress import staged
from pm_mle.estimation.estimate import Estimate
from pm_mle.inference.approximation import covariance_root
from pm_mle.inference.wald import require_probability
from pm_mle.plots import canvas
from pm_mle.plots.curves import is_costly
from pm_mle.plots.posterior import Draws, checked_draws
from pm_mle.plots.surface import Surface, joint_cutoff, profile_surface
from pm_mle.result import Fit, Names, estimate_of

_MAX_DRAWS, _MAX_SEARCHED = 4000, 500


@canvas.styled()
@staged("plotting a joint region")
def plot_pair(
    fit: Fit, idata: xr.DataTree | None = None, *, var_names: Names = None, ci_prob: float = 0.95
) -> Figure:
    """Plot joint confidence regions of two parameters, over any draws from their posterior.

    The contours are those of the profile likelihood: every other parameter is maximised.

    Parameters
    ----------
    fit
        A fit without a sandwich covariance.
    idata
        Draws from the posterior of the same model and data.
    var_names
        The two parameters; by default those whose estimates are most strongly correlated.
    ci_prob
        The level of the outer region. There is an inner one at 50%.

    Returns
    -------
    matplotlib.figure.Figure
    """
    estimate = estimate_of(fit)
    require_probability(ci_prob)
    pair, notes = _choose(estimate, var_names)
    draws = None if idata is None else checked_draws(estimate.problem, idata, ci_prob)
    views = (
        None
        if draws is None
        else [canvas.padded(v) for v in np.quantile(draws.values[:, pair], [1e-3, 0.999], axis=0).T]
    )
    surface = profile_surface(estimate, pair, ci_prob, views)
    figure, (ax,) = canvas.panels(1, 4.2)
    if draws is not None:
        _scatter(ax, draws, pair)
        notes.append(draws.warning)
    penalised = estimate.target.penalty is not None
    grid = surface.first, surface.second, surface.deviances
    for level, style in {min(0.5, ci_prob / 1.5): "--", ci_prob: "-"}.items():
        cutoff = [joint_cutoff(estimate, level)]
        ax.contour(*grid, cutoff, colors=canvas.MLE, linestyles=style, linewidths=1.6)
        text = f"{canvas.percent(round(level, 6))} {'penalised ' * penalised}likelihood region"
        ax.plot([], [], color=canvas.MLE, ls=style, lw=1.6, label=text)
    inside = surface.deviances <= 1.05 * cutoff[0]
    ax.contourf(*grid, [-1, *cutoff], colors=canvas.MLE, alpha=0.08)
    centre = estimate.values[pair]
    if np.isfinite(centre).all():
        name = canvas.estimator(fit, penalised=penalised)
        ax.plot(*centre, "D", color=canvas.MLE, mec="white", ms=7, label=name)
        notes += ["The outer region goes on beyond what is drawn."] * _is_cut_short(
            estimate, pair, surface, cutoff[0]
        )
    else:
        notes.append("The likelihood has no single finite maximum, so the regions are open.")
    labels = estimate.problem.parameters.labels
    ax.set(
        xlim=canvas.padded(surface.first[inside], views[0] if views else []),
        ylim=canvas.padded(surface.second[inside], views[1] if views else []),
        xlabel=canvas.label(labels[pair[0]], 80),
        ylabel=canvas.label(labels[pair[1]], 50),
    )
    if np.isnan(estimate.problem.coordinates.fixed).sum() > 2:
        notes.insert(0, "The other parameters are maximised at each point.")
    notes += ["To save time, the contours come from a coarse grid."] * is_costly(estimate)
    return canvas.finish(figure, fit, notes)


def _is_cut_short(estimate: Estimate, pair: list[int], surface: Surface, cutoff: float) -> bool:
    """Whether a region reaches the edge of the surface, other than at a parameter's bound."""
    support, reaching = estimate.problem.coordinates.support, surface.deviances < 0.9 * cutoff
    reaching[1:-1, 1:-1] = False
    for index, values in zip(pair, (surface.first, surface.second), strict=True):
        margin = 0.01 * np.ptp(values)
        reaching &= (values > support.lower[index] + margin) & (
            values < support.upper[index] - margin
        )
    return bool(reaching.any())


def _choose(estimate: Estimate, var_names: Names) -> tuple[list[int], list[str]]:
    """The places of the two parameters, and a note if they were chosen here."""
    parameters, fixed = estimate.problem.parameters, estimate.problem.coordinates.fixed
    chosen = np.array([i for i in parameters.select(var_names) if np.isnan(fixed[i])], dtype=int)
    if len(chosen) < 2 or (var_names is not None and len(chosen) > 2):
        found = listing(parameters.labels[i] for i in chosen) or "none"
        source = "the fit has" if var_names is None else "var_names gives"
        raise ArgumentError(f"A pair needs two estimated parameters, and {source} {found}.")
    chosen = chosen[:_MAX_SEARCHED]
    root = covariance_root(estimate)[chosen]
    root /= np.linalg.norm(root, axis=1, keepdims=True)
    # A pair that has no correlation, for lack of a standard error, comes after any that has.
    strength = np.nan_to_num(np.abs(root @ root.T), nan=-0.5)
    # The two shares of a whole, for example, lie on a line.
    tied = (strength > 1 - 1e-12) & (estimate.problem.coordinates.direct is False)
    strength[tied | np.tri(len(chosen), dtype=bool)] = -1
    if strength.max() == -1:
        raise ArgumentError("These two parameters determine each other, so they have no region.")
    pair = chosen[list(np.unravel_index(strength.argmax(), strength.shape))]
    picked = len(chosen) > 2 and strength.max() >= 0
    return pair.tolist(), ["This is the most strongly correlated pair."] * bool(picked)


def _scatter(ax: Axes, draws: Draws, pair: list[int]) -> None:
    shown = draws.thinned(_MAX_DRAWS)[:, pair]
    ax.scatter(
        shown[:, 0], shown[:, 1], s=5, color=canvas.POSTERIOR, alpha=0.25, lw=0, rasterized=True
    )
    ax.plot([], [], "o", color=canvas.POSTERIOR, ms=3, label="posterior draws")
    if draws.diverging.any():
        ax.plot(
            *draws.values[draws.diverging][:, pair].T,
            "x",
            color="black",
            ms=4,
            label="divergent draws",
        )
