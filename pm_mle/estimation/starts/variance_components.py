"""A linear mixed model's variances by one step of Fisher scoring in Ψ and s themselves.

That step is Rao's (1971) MINQUE. It is consistent from any start, and for balanced data it is the
maximum itself. In scales and correlations, the same distance takes several steps.
"""

from contextlib import suppress

import numpy as np

from pm_mle.core.arrays import Array
from pm_mle.likelihoods.marginal import Marginal
from pm_mle.likelihoods.marginal.expansion import Expansion
from pm_mle.likelihoods.marginal.variances import Entries, Variances, VariancesAt
from pm_mle.solver import Box

_MAX_STEPS = 8
# A gap in the logs of the variances and in the correlations that no fit would notice.
_REACHED = 1e-9


def scored(marginal: Marginal, box: Box, point: Array, *, near: bool) -> Array | None:
    """The point after the step; None if that gives no covariance that the model can have.

    Unless the point's variances are ``near``, the step is from effects as large as the noise.
    """
    if (sums := marginal.sums) is None:
        return None
    variances, (size, colours, _) = sums.variances, sums.variances.mixing.shape
    own, has_sigma = variances.columns, variances.sigma is not None
    unrestricted = size == colours and len(own) == size * (size + 1) // 2 + has_sigma
    if not (unrestricted and box.inside(point).all() and len(own) + len(sums.total) == len(point)):
        return None
    with suppress(np.linalg.LinAlgError), np.errstate(all="ignore"):
        here = variances.at(point[None])
        if near:
            root, noise = here.root[0], here.noise[0]
        else:
            noise = sums.noises[0] if has_sigma else 1.0
            squares = np.einsum("abg,acg->bc", sums.triangles, sums.triangles)
            root = np.linalg.inv(np.linalg.cholesky(squares / (noise * len(sums.bases.groups)))).T
        entries = Entries(root, noise, has_sigma=has_sigma)
        (step,) = Expansion(sums, point[None], marginal.integrated, entries).scoring_steps()
        spread, noise = entries.after(step[own])
        np.linalg.cholesky(spread)
        step[own] = 0
        return _with_variances(variances, here, box, point + step, spread, noise)
    return None


def _with_variances(
    variances: Variances, here: VariancesAt, box: Box, point: Array, spread: Array, noise: float
) -> Array | None:
    """The point whose Ψ and s are these, by Newton's method from ``here``.

    It solves for the logs of the variances and for the correlations, in the logs of any scales. The
    usual model is linear in those.
    """
    own, lower = variances.columns, box.lower[variances.columns]
    scales = np.isfinite(lower) & np.isinf(box.upper[own])
    rows, columns = np.tril_indices(len(spread), -1)

    def described(spread: Array, noise: float) -> tuple[Array, Array]:
        diagonal = spread.diagonal()
        norms = np.sqrt(diagonal[rows] * diagonal[columns])
        return np.concatenate([spread[rows, columns] / norms, np.log([*diagonal, noise])]), norms

    wanted = described(spread, noise)[0]
    for _ in range(_MAX_STEPS):
        spread = here.root[0] @ here.root[0].T
        reached, norms = described(spread, here.noise[0])
        if np.abs(gaps := wanted - reached).max() < _REACHED:
            return point
        of_spread, of_noise = (each[:, 0] for each in here.slopes)
        of_logs = np.einsum("jaa->ja", of_spread) / spread.diagonal()
        shares = reached[: len(rows)] * (of_logs[:, rows] + of_logs[:, columns]) / 2
        slopes = [of_spread[:, rows, columns] / norms - shares, of_logs]
        slopes = np.column_stack([*slopes, of_noise / here.noise])[:, : len(own)]
        sizes = np.where(scales, point[own] - lower, 1)
        step = np.linalg.solve(slopes.T * sizes, gaps[: len(own)])
        point[own] += np.where(scales, sizes * np.expm1(step), step)
        if not box.inside(point).all():
            break
        here = variances.at(point[None])
    return None
