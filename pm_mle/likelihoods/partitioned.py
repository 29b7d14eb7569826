"""A likelihood whose rows lie elsewhere: the sum of each part's own, in the parts' order."""

import operator
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial, reduce
from typing import Any, Protocol

import numpy as np

from pm_mle.core.arrays import Array, widened
from pm_mle.likelihoods.families import Squares
from pm_mle.likelihoods.general import General
from pm_mle.likelihoods.predictors import Differentiable
from pm_mle.likelihoods.regression import Regression
from pm_mle.solver import Curvature, Quadratic, refined

type Part = Regression | General


def added(results: Sequence[Any]) -> Any:
    """The sum of numbers, arrays or curvatures, or of tuples of them."""
    first = results[0]
    if isinstance(first, tuple):
        return tuple(map(added, zip(*results, strict=True)))
    if isinstance(first, Curvature):
        return _added_curvatures(results)
    return reduce(operator.add, results)


def _added_curvatures(parts: Sequence[Curvature]) -> Curvature:
    """A part gives a root if its cross-products would lose digits, and then the sum is one too."""
    if all(part.root is None for part in parts) or not all(part.finite for part in parts):
        return Curvature(added([part.matrix for part in parts]))
    roots = [part.root for part in parts if part.root is not None]
    if matrices := [part.matrix for part in parts if part.root is None]:
        roots.append(_root_of(Curvature(added(matrices))))
    return Curvature(root=np.linalg.qr(np.vstack(roots), mode="r"))


def _root_of(curvature: Curvature) -> Array:
    spectrum = curvature.spectrum(curvature.norms > 0)
    return np.asarray((spectrum.vectors * np.sqrt(spectrum.values.clip(0))).T * spectrum.scale)


class Parts(Protocol):
    """The likelihoods of consecutive runs of rows."""

    def fold(
        self, work: Callable[[Any], Any], combine: Callable[[Sequence[Any]], Any] = added
    ) -> Any:
        """Apply ``work`` to each where it lies, and combine the results in order."""


@dataclass(frozen=True)
class Partitioned:
    """The sum over all parts. Each call is one pass, and only parameter-sized results travel."""

    parts: Parts
    # The same likelihood on a few rows. It tells what kind this is, and gives no number.
    specimen: Part
    rows: int
    constant: float
    # For a sum of squares, as in Quadratic.
    rounding: float = 0.0

    @property
    def convex(self) -> bool:
        return self.specimen.convex

    @property
    def _is_squares(self) -> bool:
        return isinstance(getattr(self.specimen, "family", None), Squares)

    def unit(self, value: float) -> float:
        if self._is_squares:
            return max(2 * value, self.rounding**2, 1e-290) / self.rows
        return 1.0

    def value(self, point: Array) -> float:
        return _defined(self.parts.fold(operator.methodcaller("value", point)))

    def gradient(self, point: Array) -> tuple[float, Array]:
        value, gradient = self.parts.fold(operator.methodcaller("gradient", point))
        return _defined(value), gradient

    def quadratic(self, point: Array) -> Quadratic:
        general = isinstance(self.specimen, General)
        options = {"refine": False} if general else {}
        value, gradient, curvature = self.parts.fold(partial(_expansion, point, options))
        if general:
            curvature = refined(
                curvature, lambda steps: -_SummedDensity(self).hessian(point, steps)
            )
        value, curved = _defined(value), not (general or self.convex)
        return Quadratic(
            value,
            gradient,
            curvature,
            terms=self.rows,
            unit=self.unit(value),
            rounding=self.rounding,
            exact=not curved,
            bend=partial(self._bend, point) if curved else None,
        )

    def _bend(self, point: Array, step: Array) -> Array:
        return np.asarray(self.parts.fold(partial(_bend, point, step)))

    def information(self, point: Array, local: Quadratic) -> Curvature:
        found: Curvature
        if isinstance(self.specimen, Regression):
            if self.convex and self._is_squares:
                return local.curvature
            # The solver's last expansion is one small step behind, which shows in the ninth digit.
            found = self.parts.fold(partial(_expansion, point, {"expected": True}))[2]
        elif local.cornered and self.specimen.rowwise is not None:
            found = self.parts.fold(operator.methodcaller("information", point, local))
        else:
            local = local if local.cornered else self.quadratic(point)
            found = General(_SummedDensity(self), self.rows).information(point, local)
        return found


def _defined(value: float) -> float:
    return np.inf if np.isnan(value) else float(value)


def _expansion(
    point: Array, options: dict[str, bool], part: Part
) -> tuple[float, Array, Curvature]:
    local = part.quadratic(point, **options)
    root = local.curvature.root
    if root is None and local.curvature.precise:
        root = _root_of(local.curvature)
    # A new one leaves behind the decompositions that the old one has cached.
    curvature = Curvature(local.curvature.matrix if root is None else None, root=root)
    return local.value, local.gradient, curvature


def _bend(point: Array, step: Array, part: Part) -> Array:
    bend = part.quadratic(point).bend
    return np.zeros_like(point) if bend is None else bend(step)


@dataclass(frozen=True)
class _SummedDensity:
    whole: Partitioned

    def __call__(self, point: Array) -> float:
        return -self.whole.value(point)

    def gradient(self, point: Array) -> tuple[float, Array]:
        value, gradient = self.whole.gradient(point)
        return -value, -gradient

    def hessian(self, point: Array, directions: Array | None = None) -> Array:
        return np.asarray(self.whole.parts.fold(partial(_hessian, point, directions)))

    def on_rows(self, some: Array | slice) -> None:
        return None

    def forget(self) -> None:
        """Nothing is kept between passes."""


def _hessian(point: Array, directions: Array | None, part: General) -> Array:
    return part.density.hessian(point, directions)


@dataclass(frozen=True)
class WithScale:
    """The Gaussian likelihood that a sum of squares and σ's one factor make."""

    squares: Partitioned
    log_factor: Differentiable
    convex = False

    @property
    def constant(self) -> float:
        return self.squares.constant

    def _value(self, point: Array, squares: float) -> tuple[float, float]:
        """The value, and the precision that the factor gives."""
        with np.errstate(all="ignore"):
            (log,) = self.log_factor(point)
            precision = np.exp(-2 * log)
            return _defined(squares * precision + self.squares.rows * log), precision

    def _normal(self, point: Array) -> Array:
        return widened(self.log_factor.jacobian(point), self.log_factor.columns, len(point))

    def _with_gradient(self, point: Array, squares: float, slope: Array) -> tuple[float, Array]:
        value, precision = self._value(point, squares)
        pull = self.squares.rows - 2 * squares * precision
        return value, slope * precision + pull * self._normal(point)[0]

    def value(self, point: Array) -> float:
        return self._value(point, self.squares.value(point))[0]

    def gradient(self, point: Array) -> tuple[float, Array]:
        return self._with_gradient(point, *self.squares.gradient(point))

    def quadratic(self, point: Array) -> Quadratic:
        local, rows = self.squares.quadratic(point), self.squares.rows
        precision, root = self._value(point, local.value)[1], local.curvature.root
        of_mean = (
            Curvature(local.curvature.matrix * precision)
            if root is None
            else Curvature(root=root * np.sqrt(precision))
        )
        value, gradient = self._with_gradient(point, local.value, local.gradient)
        curvature = of_mean + Curvature(root=np.sqrt(2 * rows) * self._normal(point))
        return Quadratic(value, gradient, curvature, rows, exact=False)

    def information(self, point: Array, local: Quadratic) -> Curvature:
        return local.curvature
