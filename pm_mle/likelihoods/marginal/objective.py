"""The marginal likelihood as an objective for the solver."""

from collections.abc import Mapping
from contextlib import suppress

import numpy as np

from pm_mle.core.arrays import Array, single_threaded_blas
from pm_mle.core.memo import LastCall
from pm_mle.likelihoods.marginal.conditional import AffineRows, Conditional
from pm_mle.likelihoods.marginal.integral import Factoriser, Laplace, NoMode, Quadrature
from pm_mle.solver import Box, Curvature, Quadratic, full_curvature

# Steps for differencing the gradient, in standard errors: forward, and central.
_FORWARD, _CENTRAL = 3e-6, 1e-4
# A forward difference cannot tell a smaller eigenvalue than this from zero.
_DOUBTFUL = 1e-3
_MAX_DIFFERENCED = 30


class Marginal:
    """The negative log-likelihood, with the effects integrated out."""

    convex = False

    def __init__(self, conditional: Conditional, box: Box, points: int = 1) -> None:
        self.conditional, self._box = conditional, box
        self.points = 1 if conditional.exact else points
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
        return Marginal, (self.conditional, self._box, self.points)

    @property
    def constant(self) -> float:
        return self.conditional.constant

    def given(self, responses: Mapping[str, Array]) -> "Marginal":
        """The same likelihood for other responses."""
        return Marginal(self.conditional.given(responses), self._box, self.points)

    def integral(self, point: Array) -> Laplace | None:
        """The effects' mode and curvature at a point; None if they have no regular one."""
        return self._integral(point)

    @single_threaded_blas()
    def _integrate(self, point: Array) -> Laplace | None:
        lowest, anchor = self._anchor
        point = self._inner.clip(point)
        for start in (anchor, 0 * anchor)[: 1 + anchor.any()]:
            arguments = self.conditional, self._factorise, point, start
            with suppress(NoMode), np.errstate(all="ignore"):
                found = (
                    Quadrature(*arguments, self.points) if self.points > 1 else Laplace(*arguments)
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
        noise = slots.scatter(noise) + rng.standard_normal(slots.size)
        return np.asarray(found.effects + found.factor.solve(noise[:, None])[:, 0])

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
        rows, linear = self.conditional.slots.index.shape[1], self.conditional.linear
        matrix, others = np.zeros((size, size)), np.arange(size)
        if not np.isfinite(value):
            return Quadratic(value, gradient, Curvature(matrix), rows)
        if linear is not None and linear.columns.size:
            matrix[np.ix_(linear.columns, linear.columns)] = self.linear_information(point)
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
        exact = self.conditional.exact or len(others) == size
        return Quadratic(value, gradient, Curvature(matrix), rows, exact=exact)

    def linear_information(self, point: Array) -> Array:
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
        absorbed = found.factor.solve(
            np.array([slots.scatter(weighted * column) for column in linear.design.T]).T
        )
        left = np.array(linear.design.T)
        for column, effects in zip(left, absorbed.T, strict=True):
            column -= np.einsum("ki,ki->i", local.loadings, slots.gather(effects))
        left *= np.sqrt(local.weights)
        return np.asarray(left @ left.T + absorbed.T @ absorbed)

    def _column(self, point: Array, here: Array, index: int, central: bool) -> Array:
        """One column of the Hessian, with its step found from the curvature that it shows."""
        box, fraction = self._box, _CENTRAL if central else _FORWARD
        error = self._errors.get(index, abs(point[index]) or 1.0)
        for _ in range(4):
            width = max(fraction * error, 1e-11 * abs(point[index]))
            width = min(width, (box.upper[index] - box.lower[index]) / 100)
            shift = width * (np.arange(len(point)) == index)
            sides = [
                side for side in (point + shift, point - shift) if (box.clip(side) == side).all()
            ]
            far, near = (*sides[: 1 + central], point)[:2]
            change = self.gradient(far)[1] - (here if near is point else self.gradient(near)[1])
            column = change / (far - near)[index]
            if not 0 < abs(column[index]) < np.inf:
                break
            used, error = (
                error,
                float(np.clip(abs(column[index]) ** -0.5, error / 1e4, error * 1e4)),
            )
            if 0.05 < used / error < 20:
                self._errors[index] = error
                break
        return np.asarray(column)

    def information(self, point: Array, local: Quadratic) -> Curvature:
        """The observed information."""
        if local.exact or not local.finite:
            return local.curvature
        return full_curvature(self, self._box, point, local) or local.curvature
