"""The Wald table of many regular fits of one model, made as that of one long vector."""

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from pm_mle.core.arrays import Array
from pm_mle.estimation.estimate import Residual
from pm_mle.estimation.scale import with_factors
from pm_mle.estimation.target import Target
from pm_mle.inference.approximation import Approximation
from pm_mle.inference.sigma import interval_factors
from pm_mle.inference.wald import wald_table
from pm_mle.solver import Box


@dataclass(frozen=True)
class _Sigmas:
    """Implements `SigmaInterval` for fits that have the same number of rows."""

    target: Target
    points: Array
    count: float

    @property
    def places(self) -> Array:
        coordinates, scale = self.target.problem.coordinates, self.target.one_scale
        assert scale is not None
        firsts = len(coordinates.fixed) * np.arange(len(self.points))
        return np.asarray(firsts + coordinates.positions[scale.coordinate])

    def ends(self, ci_prob: float) -> Array:
        scale, box = self.target.one_scale, self.target.problem.coordinates.box
        assert scale is not None
        # The MLE of σ² is RSS / n, so these are the ends as multiples of it.
        ratios = interval_factors(
            Residual(self.count, round(self.count) - self.target.width), ci_prob
        )
        ends = (
            with_factors(scale, box, self.points, r * scale.factors(self.points)) for r in ratios
        )
        return np.array([points[:, scale.coordinate] for points in ends])


def wald_tables(
    target: Target, points: Array, errors: Array, counts: Array, chosen: Array, ci_prob: float
) -> pd.DataFrame:
    """`wald_table`'s rows for some parameters, fit after fit. Each has a row of the arrays."""
    problem, coordinates = target.problem, target.problem.coordinates
    values, spread = (
        coordinates.naturals_at(points),
        np.full((len(points), len(coordinates.fixed)), np.nan),
    )
    spread[:, coordinates.positions] = errors
    tables, order = [], []
    for count in np.unique(counts):
        some = np.flatnonzero(counts == count)
        support, estimated = coordinates.support, target.one_scale is not None
        joined = Approximation(
            replace(problem.parameters, variables=problem.parameters.variables * len(some)),
            values[some].ravel(),
            spread[some].reshape(-1, 1),
            Box(np.tile(support.lower, len(some)), np.tile(support.upper, len(some))),
            np.tile(problem.own_scales, len(some)),
            _Sigmas(target, points[some], count) if estimated else None,
            count - target.width if estimated else np.inf,
            dispersion=1.0,
            robust=False,
            spread=None,
            model_spread=None,
            information=None,
        )
        tables.append(wald_table(joined, ci_prob))
        order.append(some)
    places = np.argsort(np.concatenate(order))[:, None] * values.shape[1] + chosen
    return pd.concat(tables).iloc[places.ravel()]
