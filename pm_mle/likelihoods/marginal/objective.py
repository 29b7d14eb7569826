"""The marginal likelihood as an objective for the solver."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from functools import cached_property, partial
from typing import NamedTuple

import numpy as np
import scipy.linalg

from pm_mle.core.arrays import EPS, Array, single_threaded_blas
from pm_mle.core.memo import LastCall
from pm_mle.likelihoods.marginal.conditional import EFFECT_STEP, Affine, AffineRows, Conditional
from pm_mle.likelihoods.marginal.cross_products import CrossProducts
from pm_mle.likelihoods.marginal.expansion import Expansion, Members
from pm_mle.likelihoods.marginal.integral import Factoriser, Laplace, Mode, NoMode
from pm_mle.likelihoods.marginal.ladder import is_by_row, rungs
from pm_mle.likelihoods.marginal.nesting import Nesting
from pm_mle.likelihoods.marginal.propagation import Propagation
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
# A Hessian is symmetric, so more asymmetry than this is noise in the gradient. The Cholesky factor
# of a nearly singular kernel has such noise, and needs a central step that is this wide.
_ASYMMETRY, _WIDE = 1e-3, 1e-2
# A forward difference cannot tell a smaller eigenvalue than this from zero.
_DOUBTFUL = 1e-3
_MAX_DIFFERENCED = 30
# An approximate curvature serves again while it has changed by less than about this share.
_SAME_CURVATURE = 0.01
# The same for the Hessian behind standard errors; and the squared distance, in those errors, from
# which one Newton step gives eight digits of them.
_SAME_HESSIAN, _LAST_STEP = 5e-7, 1e-8
# Propagation's gradient is its value's only as far as the rows' quadrature is exact. So steps that
# gain less than this are judged by the gradient.
_UNMATCHED = 1e-5
# How many times further from a bound a wall is looked for.
_WALL = 1e4


class _Basis(NamedTuple):
    """Directions (columns) for differences, and the step along them, in standard errors."""

    directions: Array
    step: float
    # A first guess of the standard error along some of them.
    errors: dict[int, float]


class Absorbed(NamedTuple):
    """The effects that fit each column of a design X, what they leave of it, and XᵀV⁻¹X."""

    effects: Array
    left: Array
    information: Array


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
        self.conditional, self.pooled, self.box = conditional, pooled, box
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
        self.expansion, self._last_quadratic = LastCall(self._expand), LastCall(self._quadratic)
        # The lowest value so far and its mode, from which the search for other modes starts.
        self._anchor: tuple[float, Mode | None] = np.inf, None
        self._errors: dict[int, float] = {}
        # The last point that had an approximate curvature, and that curvature.
        self._rough: tuple[Array, Curvature] | None = None
        # What a finer rule adds to the value near the maximum; None until that has been checked.
        self.correction: float | None = None

    def __reduce__(self) -> tuple[object, ...]:
        return (
            Marginal,
            (self.conditional, self.pooled, self.box, self.points, self.automatic),
            {"correction": self.correction},
        )

    @property
    def nesting(self) -> Nesting:
        """By default, quadrature takes the grouping that has the most levels."""
        if self._nesting is None:
            self._nesting = Nesting(slots := self.conditional.slots, slots.groupings[0])
        return self._nesting

    @property
    def rungs(self) -> list[int]:
        """The numbers of points that a fit tries in turn."""
        return rungs(self.conditional, self.nesting)

    @property
    def propagates(self) -> bool:
        """Whether the integral is by expectation propagation."""
        return self.points > 1 and is_by_row(self.nesting, self.points)

    @property
    def constant(self) -> float:
        return self.conditional.constant + (self.correction or 0.0)

    def given(self, responses: Mapping[str, Array], rows: Array | None = None) -> "Marginal":
        """The same likelihood for other responses, of some rows that may repeat or of all."""
        conditional = self.conditional
        if rows is not None:
            assert isinstance(conditional, Affine)
            conditional = conditional.repeated(rows)
        nesting = self._nesting if rows is None else None
        other = Marginal(
            conditional.given(responses), self.pooled, self.box, self.points, nesting=nesting
        )
        if rows is None and self.sums:
            other.sums = self.sums.given(*map(np.ravel, responses.values()))
        return other

    def with_points(self, points: int, nesting: Nesting | None = None) -> "Marginal":
        """The same likelihood, by another number of quadrature points."""
        nesting = nesting or self.nesting
        other = Marginal(self.conditional, self.pooled, self.box, points, self.automatic, nesting)
        other._anchor, other._errors = (np.inf, self._anchor[1]), dict(self._errors)
        other._rough = self._rough
        return other

    def integral(self, point: Array) -> Laplace | None:
        """The effects' mode and curvature at a point; None if they have no regular one."""
        return self._integral(point)

    @single_threaded_blas()
    def _integrate(self, point: Array) -> Laplace | None:
        inside = self._inner.clip(point)
        found = self._integrate_at(inside)
        moved = (inside != point) & (point != 0) & self.box.movable
        if found is None or self.conditional.slots.prior.is_standard or not moved.any():
            return found
        # At ρ = 1 a stationary series has no likelihood. Just inside, that shows as a wall that
        # rises with the log of the distance, and from which a solver could only crawl back.
        further = self._integrate_at(np.where(moved, point + _WALL * (inside - point), inside))
        return None if further and found.value > further.value + 1 else found

    def _integrate_at(self, point: Array) -> Laplace | None:
        lowest, anchor = self._anchor
        for start in (anchor, None) if anchor else (None,):
            arguments = self.conditional, self._factorise, point, start
            with suppress(NoMode, np.linalg.LinAlgError), np.errstate(all="ignore"):
                found: Laplace
                if self.propagates and (affine := self.conditional.affine):
                    found = Propagation(affine, *arguments[1:], self.points)
                elif self.points > 1 or (self._nesting and self._nesting.holds_others):
                    found = Quadrature(*arguments, self.nesting, self.points)
                else:
                    found = Laplace(*arguments)
                if not np.isfinite(found.value):
                    return None
                if found.value < lowest and not self.conditional.exact:
                    self._anchor = found.value, found.mode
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

    @cached_property
    def sums(self) -> CrossProducts | None:
        """For a linear model with one grouping, all that the likelihood needs of the rows."""
        if not (isinstance(rows := self.conditional, Affine) and rows.exact):
            return None
        with single_threaded_blas(), np.errstate(all="ignore"):
            return CrossProducts.of(rows, self.nesting, self.box)

    @property
    def integrated(self) -> Array | None:
        """A basis of any coefficients that are integrated out too."""
        return None

    def _expand(self, point: Array) -> Expansion:
        assert self.sums is not None
        return Expansion(self.sums, self._inner.clip(point)[None], self.integrated)

    def given_each(self, responses: Array) -> Members:
        """A batch with a member for each row of responses, for a model that has `sums`."""
        assert self.sums is not None
        sums = self.sums.given_each(responses)
        return Members(sums, self._inner, responses.shape[1], self.integrated)

    def residuals(self, point: Array) -> Array | None:
        """What a linear Gaussian model's effects leave of each row, all with one variance."""
        if sums := self.sums:
            assert isinstance(self.conditional, Affine)
            response = self.conditional.pooled.family.response
            return sums.residuals(point, response, self.expansion(point).explained()[:, 0])
        if (found := self._integral(point)) is None:
            return None
        assert isinstance(found.local, AffineRows)
        return np.asarray(found.local.residual_slopes / np.sqrt(found.local.weights))

    def value(self, point: Array) -> float:
        if self.sums:
            with np.errstate(all="ignore"):
                return float(self.expansion(point).values[0])
        found = self._integral(point)
        return np.inf if found is None else found.value

    @single_threaded_blas()
    def gradient(self, point: Array) -> tuple[float, Array]:
        with np.errstate(all="ignore"):
            if not np.isfinite(value := Marginal.value(self, point)):
                return np.inf, np.full(len(point), np.nan)
            if self.sums:
                return value, self.expansion(point).gradients[0]
            found = self._integral(point)
            assert found is not None
            return value, found.gradient

    def quadratic(self, point: Array) -> Quadratic:
        # One search often begins where another has ended.
        return self._last_quadratic(point)

    @single_threaded_blas()
    def _quadratic(self, point: Array) -> Quadratic:
        (value, gradient), size = self.gradient(point), len(point)
        rows = self.conditional.slots.index.shape[1]
        if not np.isfinite(value):
            return Quadratic(value, gradient, Curvature(np.zeros((size, size))), rows)
        steady = min(_SAME_HESSIAN**2 * self._fewest_groups, _LAST_STEP)
        made = partial(Quadratic, terms=rows, steady=steady, roughness=_UNMATCHED * self.propagates)
        if self.sums:
            with np.errstate(all="ignore"):
                hessian = self.expansion(point).hessians[0]
            return made(value, gradient, Curvature(hessian))
        reach = _SAME_CURVATURE**2 * self._fewest_groups
        if self._rough and self._rough[1].along(point - self._rough[0]) < reach:
            return made(value, gradient, self._rough[1], exact=False)
        matrix, least, exact = self._hessian(point, gradient)
        if not self._examined and not (abs(least) > _DOUBTFUL and np.isfinite(matrix).all()):
            rounding = EPS if isinstance(self.conditional, Affine) else EPS / EFFECT_STEP
            self._basis = _distinct(self.pooled, self._mixable(point), point, rounding)
            self._examined = True
            if self._basis is not None:
                self._errors |= self._basis.errors
                matrix, least, exact = self._hessian(point, gradient)
        curvature = Curvature(matrix)
        if self._basis is not None and curvature.finite:
            norms = np.where(curvature.norms > 0, curvature.norms, 1)
            frame = norms[:, None] * np.linalg.inv(self._basis.directions)
            curvature = Rebased(matrix / norms / norms[:, None], frame)
        if not exact and least > _DOUBTFUL and curvature.finite and self.box.inside(point).all():
            self._rough = point.copy(), curvature
        return made(value, gradient, curvature, exact=exact)

    @cached_property
    def _fewest_groups(self) -> int:
        """G. A scale's standard error is a share of about 1 / √G of it."""
        return max(int(np.bincount(self.conditional.slots.colours).min()), 1)

    def _mixable(self, point: Array) -> Array:
        """The coordinates that a direction may combine: free, and all linear if any is."""
        free, linear = self.box.inside(point), self.conditional.linear
        if linear is not None and linear.columns.size:
            free &= np.isin(np.arange(len(point)), linear.columns)
        return free

    def _hessian(self, point: Array, gradient: Array) -> tuple[Array, float, bool]:
        """The Hessian in the basis, its least scaled eigenvalue, and whether it is exact."""
        size, linear = len(point), self.conditional.linear
        matrix, others = np.zeros((size, size)), np.arange(size)
        if linear is not None and linear.columns.size:
            block = np.ix_(linear.columns, linear.columns)
            design = linear.design
            design = design if self._basis is None else design @ self._basis.directions[block]
            matrix[block] = self.absorbed(point, design).information
            others = np.setdiff1d(others, linear.columns)

        def lowest(chosen: Array, *, central: bool) -> float:
            """Fill in some columns by differences, and return the least scaled eigenvalue."""
            if not (chosen := chosen[self.box.movable[chosen]]).size:
                return 1.0
            columns = self._columns(point, gradient, chosen, central)
            matrix[chosen], matrix[:, chosen] = columns, columns.T
            matrix[np.ix_(chosen, chosen)] = (columns[:, chosen] + columns[:, chosen].T) / 2
            found = Curvature(matrix)
            if not found.finite:
                return 1.0
            return float(
                found.spectrum(self.box.inside(point) & (found.norms > 0)).values.min(initial=1)
            )

        least = lowest(others, central=False)
        if least < -_DOUBTFUL and not self.conditional.exact and size <= _MAX_DIFFERENCED:
            # The linear part leaves out how the determinant moves, which may be what shows here.
            least = lowest(np.setdiff1d(np.arange(size), others), central=False)
            others = np.arange(size)
        if abs(least) < _DOUBTFUL:
            lowest(others, central=True)
        return matrix, least, self.conditional.exact or len(others) == size

    def absorbed(self, point: Array, design: Array) -> Absorbed:
        found, slots = self._integral(point), self.conditional.slots
        assert found is not None
        local = found.local
        assert isinstance(local, AffineRows)
        weighted, left = local.weights * local.loadings, np.array(design.T)
        sums = np.array([slots.scatter(weighted * column) for column in left]).reshape(
            -1, slots.size
        )
        effects = found.factor.solve(sums.T)
        for column, own in zip(left, effects.T, strict=True):
            column -= np.einsum("ki,ki->i", local.loadings, slots.gather(own))
        squares = cross_product(left.T, local.weights, left.T, len(design))
        priced = effects.T @ slots.prior.at(found.point, slots.size).times(effects)
        return Absorbed(effects, left.T, squares + priced)

    def _columns(self, point: Array, here: Array, chosen: Array, central: bool) -> Array:
        """Some columns (rows) of the Hessian, by wider steps if noise spoils the usual ones."""

        def differenced(fraction: float) -> tuple[float, Array]:
            columns = np.array([self._column(point, here, i, fraction) for i in chosen.tolist()])
            block = columns[:, chosen]
            with np.errstate(all="ignore"):
                sizes = np.sqrt(np.abs(np.outer(block.diagonal(), block.diagonal())))
                gaps = np.abs(block - block.T) / np.maximum(sizes, np.abs(block))
            return gaps.max(initial=0, where=np.isfinite(gaps)), columns

        asymmetry, usual = differenced(_CENTRAL if central else _FORWARD)
        if asymmetry < _ASYMMETRY or not self.box.inside(point)[chosen].all():
            return usual
        less, wider = differenced(_WIDE)
        return wider if less < asymmetry / 10 else usual

    def _column(self, point: Array, here: Array, index: int, fraction: float) -> Array:
        """One column of the Hessian, with its step found from the curvature that it shows."""
        box, central, basis = self.box, fraction > _FORWARD, np.eye(len(point))
        if self._basis is not None:
            basis, central = self._basis.directions, True
            fraction = _WIDE if fraction == _WIDE else self._basis.step
        error = self._errors.get(index, (abs(point[index]) or 1.0) / np.sqrt(self._fewest_groups))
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
        return full_curvature(self, self.box, point, here) or local.curvature
