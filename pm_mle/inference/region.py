"""The Wald region of a fit, and what a function of the parameters does within it.

The region holds the points whose Mahalanobis distance from the estimate is below the critical
value. A function's extremes there are an interval that stays in its range, and the distance to
where it takes a value is a test of that value. Neither depends on how the function is written:
for exp(b) they are those of b, and for a ratio they are Fieller's (1954).
"""

from dataclasses import dataclass, replace

import numpy as np
from scipy import special

from pm_mle.core.arrays import Array, widened
from pm_mle.estimation.estimate import Estimate
from pm_mle.estimation.target import Target
from pm_mle.inference.profile.ridge import ProfilePoint, Ridge
from pm_mle.inference.profile.walk import Walk
from pm_mle.inference.quantities import Quantity
from pm_mle.likelihoods.predictors import Selection
from pm_mle.solver import Curvature, Quadratic

# Each approach to a value closes at least four fifths of the gap.
_APPROACHES = 60
# In standard errors. A last Newton step squares what is left.
_CLOSE = 1e-4


@dataclass(frozen=True)
class _Distance:
    """Half the squared Mahalanobis distance from a centre, in some coordinates.

    Scales are measured by their logs and probabilities by their logits, as in `wald_interval`.
    """

    centre: Array
    columns: Array
    # For each of the columns, "log", "logit" or "".
    scales: Array
    # Times its transpose on the left, the inverse of the covariance on those scales.
    root: Array
    convex = False
    constant = 0.0

    def transformed(self, point: Array) -> tuple[Array, Array]:
        """The columns on their scales, and the derivatives of that."""
        x, kinds = point[self.columns], [self.scales == "log", self.scales == "logit"]
        values = np.select(kinds, [np.log(x), special.logit(x)], x)
        return values, np.select(kinds, [1 / x, 1 / (x * (1 - x))], 1.0)

    def quadratic(self, point: Array) -> Quadratic:
        values, slopes = self.transformed(point)
        residuals = self.root @ (values - self.transformed(self.centre)[0])
        jacobian = widened(self.root * slopes, self.columns, len(point))
        value = float(np.nan_to_num(residuals @ residuals / 2, nan=np.inf, posinf=np.inf))
        return Quadratic(value, residuals @ jacobian, Curvature(root=jacobian), 1, exact=False)

    def value(self, point: Array) -> float:
        return self.quadratic(point).value

    def gradient(self, point: Array) -> tuple[float, Array]:
        local = self.quadratic(point)
        return local.value, local.gradient

    def information(self, point: Array, local: Quadratic) -> Curvature:
        return local.curvature


class WaldRegion:
    """The region, in the coordinates that a quantity depends on."""

    def __init__(self, estimate: Estimate, quantity: Quantity) -> None:
        assert estimate.spread is not None
        self._estimate, self._function = estimate, quantity.function
        self._point = estimate.unbiased_point
        self._spread = estimate.spread * estimate.unbiased_stretch[:, None]
        problem, columns = estimate.problem, quantity.function.columns
        columns = columns[self._spread[columns].any(axis=1)]
        positions, box = problem.coordinates.positions[columns], problem.coordinates.box
        scales = np.where(positions >= 0, problem.own_scales[positions], "")
        scales[(scales == "log") & (self._point[columns] <= 0)] = ""
        plain = (scales == "").all() and np.isinf([box.lower, box.upper])[:, columns].all()
        # Whether the delta method is exact, and every value can be taken.
        of_sigma = (scale := estimate.target.one_scale) and scale.coordinate in columns
        self.is_linear = bool(quantity.function.is_affine and plain and not of_sigma)
        self._only_sigma = of_sigma and len(columns) == 1 and not estimate.robust
        distance = _Distance(self._point, columns, scales, np.zeros((0, 0)))
        if len(columns) and not self.is_linear:
            with np.errstate(all="ignore"):
                slopes = distance.transformed(self._point)[1]
            distance = replace(
                distance, root=_inverse_root(slopes[:, None] * self._spread[columns])
            )
        others = ~np.isin(np.arange(len(self._point)), columns)
        self._target = Target(problem, distance, box.pin(others, self._point))

    def _ridge(self, index: int) -> Ridge:
        element = Selection(self._function, slice(index, index + 1))
        along = element.jacobian(self._point)[0] @ self._spread[element.columns]
        error = float(np.linalg.norm(along))
        tangent = self._spread @ along / error**2 * self._target.box.movable
        base = ProfilePoint(float(element(self._point)[0]), 0.0, 0.0, self._point, tangent)
        return Ridge(self._target, element, 0.0, 1.0, error, base, (-np.inf, np.inf), False, 0.0)

    def extremes(self, index: int, radius: float) -> list[float]:
        """The least and the greatest value of one element within a distance."""
        ridge = self._ridge(index)
        return [Walk(ridge, side, radius**2 / 2).run().value for side in (-1, 1)]

    def statistic(self, index: int, null: float) -> float:
        """The distance to where one element is ``null``, with the sign of its excess over that."""
        ridge = self._ridge(index)
        node, excess = ridge.base, ridge.base.value - null
        if abs(excess) < _CLOSE * ridge.scale:
            return self._exact(ridge, node, null) if self._only_sigma else excess / ridge.scale
        for _ in range(_APPROACHES):
            if (found := ridge.at(null, node, 1e-12)) is None or not found[0].root:
                break
            node = found[0]
            left = (null - node.value) * node.slope / node.root
            if abs(left) < _CLOSE and self._only_sigma:
                return self._exact(ridge, node, null)
            if abs(left) < _CLOSE:
                return float(np.copysign(node.root + left, excess))
        return np.nan

    def _exact(self, ridge: Ridge, near: ProfilePoint, null: float) -> float:
        """For a function of σ alone, the t whose tail area is that of RSS/σ² under χ²."""
        scale, df = self._estimate.target.one_scale, self._estimate.df
        assert scale is not None
        at_null, here, higher = (
            scale.factor(node.point + node.tangent * change)
            for node, change in (
                (near, null - near.value),
                (ridge.base, 0),
                (ridge.base, _CLOSE * ridge.scale),
            )
        )
        ratio = df * (here / at_null) ** 2
        lower, upper = special.chdtr(df, ratio), special.chdtrc(df, ratio)
        sign = np.sign(upper - lower) * np.sign(higher - here)
        return float(sign * special.stdtrit(df, min(lower, upper)))


def _inverse_root(spread: Array) -> Array:
    """A root of the inverse of ``spread @ spread.T``; very large where that has no variance."""
    errors = np.linalg.norm(spread, axis=1)
    padded = np.pad(spread / errors[:, None], ((0, 0), (0, max(len(spread) - spread.shape[1], 0))))
    vectors, singular, _ = np.linalg.svd(padded, full_matrices=False)
    return np.asarray((vectors / np.maximum(singular, 1e-11)).T / errors)
