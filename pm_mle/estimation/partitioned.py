"""Linear regressions whose rows are in partitions. A sample proposes, and all the rows decide."""

from dataclasses import replace
from functools import partial

import numpy as np

from pm_mle.core.arrays import Array
from pm_mle.core.errors import ModelError
from pm_mle.core.findings import Kind
from pm_mle.estimation.attempt import examined
from pm_mle.estimation.linear import FIRM_SLOPE, solve_linear
from pm_mle.estimation.optimum import Optimum
from pm_mle.estimation.separation.by_parts import separated_limit
from pm_mle.estimation.target import Target
from pm_mle.likelihoods.families import Binomial, Squares
from pm_mle.likelihoods.partitioned import Partitioned
from pm_mle.likelihoods.regression import Regression
from pm_mle.solver import Curvature, Solution, Status, minimize

# A regular fit takes fewer iterations than this; one that takes more is checked for separation.
_REGULAR_ITERATIONS = 15
# The least share of the curvature, in any direction, that has to come from rows in doubt.
_FIRM_SHARE = 1e-3


def solve_partitioned(target: Target, whole: Partitioned) -> Optimum:
    """The optimum of a linear regression, finite or not."""
    specimen = whole.specimen
    assert isinstance(specimen, Regression)
    family = specimen.family
    if not isinstance(family, Binomial):
        return _examined(target, _first_valid(target, [0 * target.start], target.iterations))
    starts = _binomial_starts(target, specimen, family)
    solution = _first_valid(target, starts, min(target.iterations, _REGULAR_ITERATIONS))
    if solution.status is not Status.INVALID_START and not _certifies(whole, target, solution):
        if (limit := separated_limit(target, whole, solve_partitioned)) is not None:
            return limit
        if not solution.converged and solution.iterations < target.iterations:
            solution = target.solve(solution.point, limit=target.iterations - solution.iterations)
    if family.link.has_edge and not solution.converged and target.max_iter is None:
        raise ModelError(
            f"With the {family.link.name} link, some fitted probabilities reach 0 or 1, and such a "
            "fit needs all the rows in memory. Use the logit link, which has no such edge, or a "
            "table in place of the Dask frame."
        )
    return _examined(target, solution)


def _examined(target: Target, solution: Solution) -> Optimum:
    if not solution.converged:
        return Optimum(solution, None, Kind.NOT_CONVERGED)
    return examined(target, solution)


def _first_valid(target: Target, starts: list[Array], limit: int) -> Solution:
    for start in (*starts, target.start):
        solution = target.solve(start, limit=limit)
        if solution.status is not Status.INVALID_START:
            break
    return solution


def _binomial_starts(target: Target, specimen: Regression, family: Binomial) -> list[Array]:
    origin = np.zeros_like(target.start)
    starts = [] if target.warm is None else [target.warm]
    if not starts and (found := solve_linear(target.proposer, specimen)).regular:
        starts.append(found.solution.point)
    if not family.link.has_edge:
        return [*starts, origin]
    # One probability for every row lies inside the link's range.
    share = (family.response.sum() + 0.5) / (family.counts.sum() + 1)
    level = Squares(family.link.inverse(np.full(specimen.rows, share)), None)
    return [minimize(replace(specimen, family=level), origin, target.box, 10).point, *starts]


def _certifies(whole: Partitioned, target: Target, solution: Solution) -> bool:
    """Whether a fit proves that there is no separation.

    A row whose slope is far above the squared distance to the optimum is not separated, as in
    `linear.certifies`. So no row is, if those rows determine every direction.
    """
    if not solution.converged:
        return False
    point, local = solution.point, solution.local
    spectrum = local.curvature.spectrum(~target.box.blocks(point, -local.gradient))
    distance = np.square(local.gradient @ spectrum.whitening).sum()
    count, certain = whole.parts.fold(partial(_certain, point, max(FIRM_SLOPE, 1e3 * distance)))
    if not count:
        return True
    shares = np.linalg.eigvalsh(certain.between(spectrum.whitening, spectrum.whitening))
    return bool(spectrum.firm.all() and shares.max(initial=0) < 1 - _FIRM_SHARE)


def _certain(point: Array, least: float, part: Regression) -> tuple[int, Curvature]:
    """The number and the curvature of the rows that are fitted almost perfectly."""
    family = part.family
    assert isinstance(family, Binomial)
    slopes = family.terms([part.predictors[0](point)], slice(None)).slopes[0]
    pure = (family.response == 0) | (family.response == family.counts)
    rows = np.flatnonzero(pure & ~(np.abs(slopes) > least))
    if not len(rows):
        return 0, Curvature(root=np.zeros((0, part.size)))
    return len(rows), part.take(rows).quadratic(point).curvature
