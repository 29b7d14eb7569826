"""The marginal likelihood as an objective for the solver."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import scipy.linalg

from pm_mle.core.arrays import EPS, Array, single_threaded_blas
from pm_mle.core.memo import LastCall
from pm_mle.likelihoods.marginal.conditional import EFFECT_STEP, Affine, AffineRows, Conditional
from pm_mle.likelihoods.marginal.integral import Factoriser, Laplace, NoMode
from pm_mle.likelihoods.marginal.nesting import Nesting, groupings
from pm_mle.likelihoods.marginal.quadrature import Quadrature
from pm_mle.likelihoods.products import cross_product
from pm_mle.solver import (
    Box,
    Curvature,
    Objective,
    Quadratic,
    Rebased,
    full_curvature,
    hessian_column,
)

# Steps for differencing the gradient, in standard errors: forward, and central.
_FORWARD, _CENTRAL = 3e-6, 1e-4
# A forward difference cannot tell a smaller eigenvalue than this from zero.
_DOUBTFUL = 1e-3
_MAX_DIFFERENCED = 30


class _Basis(NamedTuple):
    """Directions (columns) for differences, and the step along them, in standard errors."""

    directions: Array
    step: float
    # A first guess of the standard error along some of them.
    errors: dict[int, float]


def _distinct(pooled: Objective, free: Array, point: Array, rounding: float) -> _Basis | None:
    """The axes, with some replaced by any combinations that the rows determine only weakly.

    Differences have about eight digits, too few for such a combination, as that of a year and its
    square, unless they are taken along it. The likelihood with no groups shows which they are.
    """
    local = pooled.quadratic(point)
    if not local.finite:
        return None
    free = free & (np.diag(local.curvature.matrix) > 0)
    spectrum = local.curvature.spectrum(free)
    if not (weak := spectrum.positive & (spectrum.values < _DOUBTFUL)).any():
        return None
    pivots = scipy.linalg.qr(spectrum.vectors[:, weak].T, pivoting=True, mode="r")[1][: weak.sum()]
    directions = np.eye(len(point))
    directions[:, pivots] = spectrum.directions[:, weak] * spectrum.scale[pivots]
    # The slope along an eigenvalue λ has a rounding error of about ε √(n / λ). A central
    # difference is most accurate with the cube root of that for its step.
    noise = rounding * np.sqrt(local.terms / spectrum.values[weak].min())
    errors = {int(i): local.curvature.along(directions[:, i]) ** -0.5 for i in np.flatnonzero(free)}
    return _Basis(directions, float(np.clip(np.cbrt(noise), _CENTRAL, 0.1)), errors)


class Marginal:
    """The negative log-likelihood, with the effects integrated out."""

    convex = False

    def __init__(
        self,
        conditional: Conditional,
        pooled: Objective,
        box: Box,
        points: int | None = 1,
        automatic: bool = False,
        nesting: Nesting | None = None,
    ) -> None:
        """With ``points=None`` it is Laplace's method, until a fit finds that it needs more."""
        self.conditional, self._pooled, self._box = conditional, pooled, box
        # Differences follow the axes, unless a look at the pooled likelihood finds better ways.
        self._basis: _Basis | None = None
        self._examined = False
        self.points = 1 if conditional.exact else points or 1
        self.automatic, self._nesting = automatic or points is None, nesting
        # On a bound, a scale such as √(1 - ρ²) has an infinite slope, but the likelihood has not.
        lower, upper = (
            end + sign * np.where(np.isinf(end), 0, np.maximum(1e-13 * np.abs(end), 1e-60))
            for sign, end in ((1, box.lower), (-1, box.upper))
        )
        self._inner = Box(lower, upper)
        self._factorise, self._integral = Factoriser(conditional), LastCall(self._integrate)
        # The lowest value so far and its mode, from which the search for other modes starts.
        self._anchor = np.inf, np.zeros(conditional.slots.size)
        self._errors: dict[int, float] = {}

    def __reduce__(self) -> tuple[object, ...]:
        return Marginal, (self.conditional, self._pooled, self._box, self.points, self.automatic)

    @property
    def nesting(self) -> Nesting:
        """By default, quadrature takes the grouping that has the most levels."""
        if self._nesting is None:
            self._nesting = Nesting(slots := self.conditional.slots, groupings(slots)[0])
        return self._nesting

    @property
    def constant(self) -> float:
        return self.conditional.constant

    def given(self, responses: Mapping[str, Array], rows: Array | None = None) -> "Marginal":
        """The same likelihood for other responses, of some rows that may repeat or of all."""
        conditional = self.conditional
        if rows is not None:
            assert isinstance(conditional, Affine)
            conditional = conditional.repeated(rows)
        nesting = self._nesting if rows is None else None
        return Marginal(
            conditional.given(responses), self._pooled, self._box, self.points, False, nesting
        )

    def with_points(self, points: int, nesting: Nesting | None = None) -> "Marginal":
        """The same likelihood, by another number of quadrature points."""
        nesting = nesting or self.nesting
        other = Marginal(self.conditional, self._pooled, self._box, points, self.automatic, nesting)
        other._anchor, other._errors = (np.inf, self._anchor[1]), dict(self._errors)
        return other

    def integral(self, point: Array) -> Laplace | None:
        """The effects' mode and curvature at a point; None if they have no regular one."""
        return self._integral(point)

    @single_threaded_blas()
    def _integrate(self, point: Array) -> Laplace | None:
        lowest, anchor = self._anchor
        point = self._inner.clip(point)
        for start in (anchor, 0 * anchor)[: 1 + anchor.any()]:
            arguments = self.conditional, self._factorise, point, start
            with suppress(NoMode, np.linalg.LinAlgError), np.errstate(all="ignore"):
                found = (
                    Quadrature(*arguments, self.nesting, self.points)
                    if self.points > 1
                    else Laplace(*arguments)
                )
                if not np.isfinite(found.value):
                    return None
                if found.value < lowest:
                    self._anchor = found.value, found.effects
                return found
        return None

    def draw_effects(self, point: Array, rng: np.random.Generator) -> Array:
        """A draw of a linear Gaussian model's effects, given the data and a point."""
        found, slots = self._integral(point), self.conditional.slots
        assert found is not None
        local = found.local
        assert isinstance(local, AffineRows)
        # Noise whose covariance is the curvature has, once solved, the inverse for its own.
        noise = np.sqrt(local.weights) * rng.standard_normal(len(local.weights)) * local.loadings
        precision = slots.prior.at(point, slots.size)
        noise = slots.scatter(noise) + precision.times(precision.draw(rng))
        return np.asarray(found.effects + found.factor.solve(noise[:, None])[:, 0])

    def new_effects(self, point: Array, rng: np.random.Generator) -> Array:
        """A draw of the effects from their own distribution."""
        return (slots := self.conditional.slots).prior.at(point, slots.size).draw(rng)

    def gradients(self, point: Array, labels: Array) -> Array:
        """The gradient of each set of rows (a row), if no two sets share an effect."""
        found = self._integral(point)
        assert found is not None
        with np.errstate(all="ignore"):
            return self.conditional.gradients(found.point, found.parts(), labels)

    def value(self, point: Array) -> float:
        found = self._integral(point)
        return np.inf if found is None else found.value

    @single_threaded_blas()
    def gradient(self, point: Array) -> tuple[float, Array]:
        if (found := self._integral(point)) is None:
            return np.inf, np.full(len(point), np.nan)
        with np.errstate(all="ignore"):
            return found.value, found.gradient

    @single_threaded_blas()
    def quadratic(self, point: Array) -> Quadratic:
        (value, gradient), size = self.gradient(point), len(point)
        rows = self.conditional.slots.index.shape[1]
        if not np.isfinite(value):
            return Quadratic(value, gradient, Curvature(np.zeros((size, size))), rows)
        matrix, least, exact = self._hessian(point, gradient)
        if not self._examined and not (abs(least) > _DOUBTFUL and np.isfinite(matrix).all()):
            rounding = EPS if isinstance(self.conditional, Affine) else EPS / EFFECT_STEP
            self._basis = _distinct(self._pooled, self._mixable(point), point, rounding)
            self._examined = True
            if self._basis is not None:
                self._errors |= self._basis.errors
                matrix, least, exact = self._hessian(point, gradient)
        curvature = Curvature(matrix)
        if self._basis is not None and curvature.finite:
            norms = np.where(curvature.norms > 0, curvature.norms, 1)
            frame = norms[:, None] * np.linalg.inv(self._basis.directions)
            curvature = Rebased(matrix / norms / norms[:, None], frame)
        return Quadratic(value, gradient, curvature, rows, exact=exact)

    def _mixable(self, point: Array) -> Array:
        """The coordinates that a direction may combine: free, and all linear if any is."""
        free, linear = self._box.inside(point), self.conditional.linear
        if linear is not None and linear.columns.size:
            free &= np.isin(np.arange(len(point)), linear.columns)
        return free

    def _hessian(self, point: Array, gradient: Array) -> tuple[Array, float, bool]:
        """The Hessian in the basis, its least scaled eigenvalue, and whether it is exact."""
        size, linear = len(point), self.conditional.linear
        matrix, others = np.zeros((size, size)), np.arange(size)
        if linear is not None and linear.columns.size:
            block = np.ix_(linear.columns, linear.columns)
            own = None if self._basis is None else self._basis.directions[block]
            matrix[block] = self.linear_information(point, own)
            others = np.setdiff1d(others, linear.columns)

        def lowest(chosen: Array, *, central: bool) -> float:
            """Fill in some columns by differences, and return the least scaled eigenvalue."""
            if not chosen.size:
                return 1.0
            columns = np.array([self._column(point, gradient, i, central) for i in chosen.tolist()])
            matrix[chosen], matrix[:, chosen] = columns, columns.T
            matrix[np.ix_(chosen, chosen)] = (columns[:, chosen] + columns[:, chosen].T) / 2
            found = Curvature(matrix)
            if not found.finite:
                return 1.0
            return float(
                found.spectrum(self._box.inside(point) & (found.norms > 0)).values.min(initial=1)
            )

        least = lowest(others, central=False)
        if least < -_DOUBTFUL and not self.conditional.exact and size <= _MAX_DIFFERENCED:
            # The linear part leaves out how the determinant moves, which may be what shows here.
            least = lowest(np.setdiff1d(np.arange(size), others), central=False)
            others = np.arange(size)
        if abs(least) < _DOUBTFUL:
            lowest(others, central=True)
        return matrix, least, self.conditional.exact or len(others) == size

    def linear_information(self, point: Array, basis: Array | None = None) -> Array:
        """XᵀV⁻¹X, as the squares that the effects leave of each column and of themselves."""
        found, linear, slots = (
            self._integral(point),
            self.conditional.linear,
            self.conditional.slots,
        )
        assert found is not None
        assert linear is not None
        local = found.local
        assert isinstance(local, AffineRows)
        weighted = local.weights * local.loadings
        design = linear.design if basis is None else linear.design @ basis
        absorbed = found.factor.solve(
            np.array([slots.scatter(weighted * column) for column in design.T]).T
        )
        left = np.array(design.T)
        for column, effects in zip(left, absorbed.T, strict=True):
            column -= np.einsum("ki,ki->i", local.loadings, slots.gather(effects))
        own = cross_product(left := left.T, local.weights, left, len(left))
        return np.asarray(own + absorbed.T @ slots.prior.at(point, slots.size).times(absorbed))

    def _column(self, point: Array, here: Array, index: int, central: bool) -> Array:
        """One column of the Hessian, with its step found from the curvature that it shows."""
        box, fraction, basis = self._box, _CENTRAL if central else _FORWARD, np.eye(len(point))
        if self._basis is not None:
            basis, fraction, central = self._basis.directions, self._basis.step, True
        error = self._errors.get(index, abs(point[index]) or 1.0)
        column, found = hessian_column(
            self.gradient,
            box,
            point,
            here,
            basis,
            index,
            error=error,
            fraction=fraction,
            central=central,
        )
        if found is not None:
            self._errors[index] = found
        return column

    def information(self, point: Array, local: Quadratic) -> Curvature:
        """The observed information."""
        if local.exact or not local.finite:
            return local.curvature
        # The expansion is one small step behind, which a forward difference would magnify.
        here = replace(local, gradient=self.gradient(point)[1])
        return full_curvature(self, self._box, point, here) or local.curvature
