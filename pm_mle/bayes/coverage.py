"""Checks draws against the regions in which the posterior has mass, and records the outcome."""

import re
from typing import NamedTuple

import numpy as np
import pymc as pm
import xarray as xr
from arviz_stats.base import array_stats
from pytensor.graph.traversal import ancestors
from scipy import special

from pm_mle.bayes.metropolis import Pilot, tuned_mixture
from pm_mle.bayes.mode import searched_modes
from pm_mle.bayes.regions import Regions
from pm_mle.bayes.unbounded import Unsuitable
from pm_mle.core.arrays import Array
from pm_mle.core.errors import listing
from pm_mle.inference.posterior.trust import MISSED, RESAMPLE
from pm_mle.model.problem import Problem

# An attribute of the posterior, 0 or 1.
SEVERAL_MODES = "several_modes"
# A stretch is missed if it should hold this many effective draws beyond three times those it has.
_EXPECTED, _EXCESS = 10.0, 3.0
# Less will do if it is further from the draws than twice their range: this share, and so many.
_FAR, _FAR_SHARE, _FAR_DRAWS = 2.0, 1e-3, 4.0
_BINS = 50
# Laplace's method alone can be some times out.
_ROUGH = 5.0
# A mixture whose pilot is this efficient can be expected to pass its checks.
_AMPLE = 0.1
_ATOMS = re.compile("Censored|Hurdle|DiracDelta")
_NARROW = (
    "Narrow the prior of {} to leave that region out, or to leave only that region; if the modes "
    "are mirror images or relabellings, make a parameter positive or ordered"
)


class Gap(NamedTuple):
    """A stretch of one parameter that has far more of the mass than of the draws."""

    share: float
    column: int
    low: float
    high: float

    @property
    def where(self) -> str:
        if np.isinf(self.high - self.low):
            return f"above {self.low:.4g}" if np.isinf(self.high) else f"below {self.high:.4g}"
        return f"between {self.low:.4g} and {self.high:.4g}"


def _widest_gap(draws: Array, values: Array, shares: Array, *, inner: bool) -> Gap | None:
    """Compare draws, by chain, draw and label, with rows of values that have shares of the mass.

    ``inner`` says that the values are an importance sample. Any others are too few to judge by
    within the range of the draws.
    """
    gaps = []
    for index in np.flatnonzero(np.ptp(draws, axis=(0, 1)) > 0).tolist():
        own, places = draws[..., index], values[:, index]
        edges = np.quantile(own, np.linspace(0, 1, _BINS + 1))
        reach, bounds = _FAR * (edges[-1] - edges[0]), np.r_[-np.inf, edges, np.inf]
        bins = np.searchsorted(edges, places)
        masses = np.bincount(bins, shares, _BINS + 2)
        # Twice the standard error of each is taken off.
        excess = masses - 2 * np.sqrt(np.bincount(bins, shares**2, _BINS + 2)) * inner
        excess -= _EXCESS * np.bincount(edges.searchsorted(own.ravel()), None, _BINS + 2) / own.size
        excess[1:-1] *= inner
        far = shares[places < edges[0] - reach].sum(), shares[places > edges[-1] + reach].sum()
        missed = excess > _EXPECTED / own.size
        if missed.any():
            size = np.nan_to_num(array_stats.ess(own, method="tail", prob=(0.05, 0.95)), nan=1.0)
            missed &= excess > _EXPECTED / size
        missed[[0, -1]] |= np.array(far) > max(_FAR_SHARE, _FAR_DRAWS / own.size)
        gaps += [Gap(masses[i], index, *bounds[i : i + 2]) for i in np.flatnonzero(missed)]
    return max(gaps, default=None)


def _peak_values(regions: Regions) -> Array:
    return np.asarray(regions.target.values(np.array([[p.point for p in regions.peaks]]))[0])


def _suspect(regions: Regions, draws: Array) -> bool:
    """Whether the rough masses of the search leave room for a gap."""
    values, shares = _peak_values(regions), regions.shares
    if regions.profiles:
        points, logs = map(
            np.concatenate, zip(*(p.pieces() for p in regions.profiles), strict=True)
        )
        values = np.vstack([values, regions.target.values(points[None])[0]])
        shares = np.append(shares, 2 * np.exp(logs - regions.log_mass))
    return _widest_gap(draws, values, shares, inner=False) is not None


def missed_mass(regions: Regions, draws: Array, *, remedied: bool = True) -> str:
    """What some draws miss, and what to do; empty if they miss nothing that was found.

    ``remedied`` is False if the default method has been tried already.
    """
    target = regions.target
    if regions.proved or not regions.peaks:
        return ""
    with np.errstate(all="ignore"):
        # The peak of an approximate density may be well away from the true one, so it takes two.
        judged = target.exact or len(regions.peaks) > 1
        if not (regions.scattered or (judged and _suspect(regions, draws))):
            return ""
        if (pilot := _weighed(regions)) is None:
            values, shares, margin = _peak_values(regions), regions.shares, _ROUGH
        else:
            values = target.values(pilot.standard[None])[0]
            shares, margin = special.softmax(pilot.log_weights), 1.0
    # Chains that each keep to a region of their own give each the wrong share.
    subjects = [("the draws miss", draws)]
    subjects += [("a chain misses", chain[None]) for chain in draws if regions.scattered]
    for subject, some in subjects:
        if gap := _widest_gap(some, values, shares / margin, inner=pilot is not None):
            name = listing([target.problem.parameters.labels[gap.column]])
            curable = remedied and not target.obstacle and pilot and pilot.efficiency > _AMPLE
            advice = RESAMPLE + ", which covers that region" if curable else _NARROW.format(name)
            share = min(margin * gap.share, 1)
            return f"{subject} about {share:.1%} of the mass, with {name} {gap.where}. {advice}"
    return ""


def _weighed(regions: Regions) -> Pilot | None:
    """An importance sample of the whole posterior, if a useful one can be had."""
    try:
        return tuned_mixture(regions, np.random.default_rng(0))[1] if regions.target.exact else None
    except Unsuitable:
        return None


def _missed_atoms(model: pm.Model) -> str:
    """A sampler of densities never lands on a single value to which a prior gives a share."""
    free = model.free_RVs
    for rv in free:
        parts = ancestors([rv], blockers=[other for other in free if other is not rv])
        distributions = (
            type(p.owner.op).__name__ for p in parts if p.owner and (p is rv or p not in free)
        )
        if "float" in rv.type.dtype and any(map(_ATOMS.search, distributions)):
            return (
                f"the draws miss the point mass that the prior of {rv.name!r} has. Use a prior "
                "with none, such as pm.Truncated, or clip a wider variable in the model"
            )
    return ""


def record(idata: xr.DataTree, model: pm.Model, regions: Regions | None, missed: str) -> None:
    """Put the outcome where it stays with the draws, in memory and in a file."""
    missed = missed or _missed_atoms(model)
    several = regions is not None and regions.several_modes
    idata["posterior"].attrs |= {MISSED: missed, SEVERAL_MODES: int(several)}


def with_coverage(problem: Problem, idata: xr.DataTree, draws: Array) -> xr.DataTree:
    """The posterior with the outcome recorded: itself, or a copy if it is from another sampler."""
    if MISSED in idata["posterior"].attrs:
        return idata
    modes = searched_modes(problem)
    regions, copy = None if modes is None else Regions(modes), idata.copy()
    missed = "" if regions is None else missed_mass(regions, draws)
    record(copy, problem.roles.model, regions, missed)
    return copy
