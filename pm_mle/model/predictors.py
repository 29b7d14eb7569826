"""Turns the graphs of a family's predictors into designs wherever they are linear."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np
import pytensor.tensor as pt
from pytensor.tensor import TensorVariable

from pm_mle.autodiff.batched import Batched
from pm_mle.autodiff.functions import Function
from pm_mle.autodiff.log_density import LogDensity
from pm_mle.core.arrays import Array
from pm_mle.core.joining import equal_matrices
from pm_mle.core.memo import Memo
from pm_mle.likelihoods.factored import Factored, Lookup
from pm_mle.likelihoods.predictors import Differentiable, Linear, Shared
from pm_mle.model.lookups import dense_predictor, sparse_predictor

# A real direction can be this weak, so above it the probes of the optimum decide what is flat.
_MAX_NOISE_FLOOR = 1e-4


@dataclass(frozen=True, eq=False)
class Nonlinear:
    """A function that can also give the Hessian of a weighted sum of its rows."""

    function: Function
    # Holds the symbolic gradient, which serves any rows.
    memo: Memo = field(default_factory=Memo)

    @property
    def columns(self) -> Array:
        return self.function.columns

    def __call__(self, point: Array) -> Array:
        return self.function(point)

    def jacobian(self, point: Array) -> Array:
        jacobian, error = self.function.jacobian(point), self.slope_error
        return _without_noise(jacobian, min(10 * error, _MAX_NOISE_FLOOR)) if error else jacobian

    @property
    def slope_error(self) -> float:
        return self.function.slope_error

    @property
    def affine_columns(self) -> Array:
        return np.asarray(self.function.linear_coordinates()[self.columns])

    def vjp(self, point: Array, weights: Array) -> Array:
        return self.function.vjp(point, weights)

    @cached_property
    def _weighted(self) -> tuple[LogDensity, TensorVariable]:
        function, (shape,) = self.function, self.function.shapes
        weights = self.memo(
            "weights", lambda: pt.tensor(dtype="float64", shape=(None,) * len(shape))
        )
        inputs = replace(function.inputs, extras={weights: np.ones(shape)})
        total = LogDensity(inputs, [weights * function.outputs[0]], function.data, self.memo)
        return total, weights

    def hessian(self, point: Array, weights: Array, directions: Array | None) -> Array:
        total, placeholder = self._weighted
        given = total.given({placeholder: weights.reshape(self.function.shapes[0])})
        return given.hessian(point, directions)

    def on_rows(self, rows: Array | slice) -> "Nonlinear | None":
        part = self.function.on_rows(rows)
        return None if part is None else Nonlinear(part, self.memo)

    def many(self, rows: Array | None) -> Batched | None:
        return Batched.of(self.function, rows)

    def forget(self) -> None:
        self.function.forget()

    def __reduce__(self) -> tuple[object, ...]:
        return Nonlinear, (self.function,)


def _without_noise(jacobian: Array, floor: float) -> Array:
    """A differenced Jacobian, with the singular values that are only its error set to zero.

    Otherwise a ridge would seem to have a slope and a curvature, and the solver would follow it.
    """
    norms = np.linalg.norm(jacobian, axis=0)
    if not (np.isfinite(norms).all() and norms.any()):
        return jacobian
    scaled = jacobian / np.where(norms > 0, norms, 1)
    _, singular, right = np.linalg.svd(np.linalg.qr(scaled, mode="r"), full_matrices=False)
    flat = right[singular < floor * singular[0]]
    return np.asarray(jacobian - scaled @ flat.T @ flat * norms)


def as_predictors(
    functions: Sequence[Function], memo: Memo, *, first_by_row: bool
) -> list[Differentiable]:
    """Each function in its fastest form. One with a single value is shared by all the rows."""
    found: list[Differentiable] = []
    for place, function in enumerate(functions):
        own = function.program.shapes[function.program.outputs[0]]
        affine = function.is_affine
        if shared := math.prod(own) == 1 and (place > 0 or not first_by_row):
            function = function.given({})
            function.shapes = [own]
        predictor: Differentiable
        if affine:
            predictor = _sharing(sparse_predictor(function) or dense_predictor(function), found)
        else:
            predictor = Nonlinear(function, memo(f"predictor {place}", Memo))
        found.append(Shared(predictor) if shared else predictor)
    return found


def _sharing(linear: Linear, others: Sequence[Differentiable]) -> Linear:
    """A predictor with another's design in the place of its own, if the two are equal."""
    designs = {id(other.design): other.design for other in others if isinstance(other, Linear)}
    equal = (design for design in designs.values() if _equal(design, linear.design))
    return replace(linear, design=next(equal, linear.design))


def _equal(first: Array | Factored, second: Array | Factored) -> bool:
    if first.shape != second.shape or type(first) is not type(second):
        return False
    if isinstance(first, Factored) and isinstance(second, Factored):
        pairs = zip(first.lookups, second.lookups, strict=False)
        return (
            len(first.lookups) == len(second.lookups)
            and all(_same_lookup(*pair) for pair in pairs)
            and np.array_equal(first.places, second.places)
            and _equal(first.dense, second.dense)
        )
    return equal_matrices(np.asarray(first), np.asarray(second))


def _same_lookup(first: Lookup, second: Lookup) -> bool:
    return (
        first.table.shape == second.table.shape
        and not (first.table != second.table).nnz
        and np.array_equal(first.levels, second.levels)
        and np.array_equal(np.asarray(first.values), np.asarray(second.values))
    )
