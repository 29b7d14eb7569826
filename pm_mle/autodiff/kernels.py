"""NumPy callables for PyTensor operations. No compiler runs, and all numbers are 64-bit.

An operation that is not named here takes PyTensor's own implementation.
"""

import importlib
import math
from collections.abc import Sequence
from functools import cache, partial, reduce
from typing import Any

import numpy as np
import pytensor.scalar as ps
from numpy.typing import ArrayLike
from pymc.logprob.utils import CheckParameterValue
from pytensor.graph.basic import Apply, Constant
from pytensor.graph.op import Op
from pytensor.tensor.basic import AllocEmpty, MakeVector
from pytensor.tensor.blockwise import Blockwise
from pytensor.tensor.elemwise import DimShuffle, Elemwise
from pytensor.tensor.math import All, Dot, Max, Min, Prod, Sum
from pytensor.tensor.math import Any as AnyOf
from pytensor.tensor.shape import Reshape
from pytensor.tensor.subtensor import (
    AdvancedSubtensor,
    IncSubtensor,
    Subtensor,
    unflatten_index_variables,
)
from scipy import special

from pm_mle.autodiff import matrices
from pm_mle.autodiff.performers import Kernel, is_continuous, kind, performer, widen
from pm_mle.core.arrays import Array
from pm_mle.core.errors import ModelError

_REDUCTIONS: dict[type, np.ufunc] = {
    Sum: np.add,
    Prod: np.multiply,
    Max: np.maximum,
    Min: np.minimum,
    All: np.logical_and,
    AnyOf: np.logical_or,
}
# From eight numbers on, NumPy adds in pairs. In a small array, the calls cost more than the sums.
_SHORT_AXES, _MANY_CELLS = 7, 500


def scalar_op(op: Op) -> ps.ScalarOp | None:
    """The scalar operation of an elementwise one, or None."""
    return op.scalar_op if isinstance(op, Elemwise) else None


def is_dot(op: Op) -> bool:
    return isinstance(op.core_op if isinstance(op, Blockwise) else op, Dot)


def is_lookup(node: Apply) -> bool:
    """Whether it picks along the first axis by an array of integers, as ``a[group]`` does."""
    first_axis = isinstance(node.op, AdvancedSubtensor) and node.op.idx_list == (0,)
    return first_axis and kind(node.inputs[1]) in "iu"


def _look_up(node: Apply, table: Array, places: Array) -> Array:
    # New rows may put fractions in the place of integers, which the performer explains.
    exact = places.dtype.kind == "i"
    return np.asarray(table.take(places, axis=0) if exact else performer(node)(table, places))


def absorbing_product(*factors: ArrayLike) -> Array:
    """A product in which zero wins over infinity and NaN.

    That is the chain rule's limit where a row does not respond to a parameter at all, as in a
    dose-response curve at dose zero, or in the branch of a ``switch`` that was not taken.
    """
    zero = reduce(np.logical_or, [np.equal(factor, 0) for factor in factors])
    return np.where(zero, 0, reduce(np.multiply, factors))


def _absorbing_quotient(top: ArrayLike, bottom: ArrayLike) -> Array:
    return np.where(np.equal(top, 0), 0.0, np.true_divide(top, bottom))


def absorbing_kernel(op: Op) -> Kernel | None:
    """The version of an operation in which zero absorbs, if it differs."""
    kernels: dict[type, Kernel] = {ps.Mul: absorbing_product, ps.TrueDiv: _absorbing_quotient}
    return kernels.get(type(scalar_op(op)))


def checked(otherwise: float, value: ArrayLike, *conditions: ArrayLike) -> ArrayLike:
    """A check that marks the points where it fails, so that the solver turns back."""
    return (
        value
        if all(np.asarray(c).all() for c in conditions)
        else np.full(np.shape(value), otherwise)
    )


# PyTensor loops over these in Python, element by element. SciPy's expit is four times as slow.
_VECTORISED: dict[type, Kernel] = {
    ps.Sigmoid: lambda x: 1 / (1 + np.exp(-x)),
    ps.Softplus: lambda x: np.maximum(x, 0) + np.log1p(np.exp(-np.abs(x))),
    ps.Log1mexp: lambda x: np.where(x < -np.log(2), np.log1p(-np.exp(x)), np.log(-np.expm1(x))),
    ps.TriGamma: lambda x: special.polygamma(1, x),
    ps.Clip: lambda x, low, high: np.where(x < low, low, np.where(x > high, high, x)),
    ps.Second: lambda x, y: np.broadcast_to(y, np.broadcast_shapes(np.shape(x), np.shape(y))),
    ps.Identity: lambda x: x,
}


@cache
def _named_function(name: str) -> Kernel:
    module, _, attribute = name.rpartition(".")
    function: Kernel = getattr(importlib.import_module(module or "numpy"), attribute)
    return function


def _elementwise(node: Apply) -> Kernel | None:
    op, result = node.op.scalar_op, kind(node.outputs[0])
    wide = complex if result == "c" else float
    if isinstance(op, ps.Cast):
        if result in "fc":
            return partial(np.asarray, dtype=wide)
        return lambda x: widen(np.asarray(x).astype(op.o_type.dtype))
    if isinstance(op, ps.Invert) and result == "u":
        # The complement of an unsigned integer depends on its width.
        return None
    function = _VECTORISED.get(type(op))
    if function is None and (named := getattr(op, "nfunc_spec", None)):
        function = _named_function(named[0])
        if len(node.inputs) != named[1]:
            variadic = isinstance(op, ps.Add | ps.Mul)
            function = partial(_folded, function) if variadic else None
    if function is None:
        return None
    if result in "iu" and isinstance(op, ps.Mul | ps.Pow | ps.Sqr):
        return partial(_without_overflow, function)
    if result not in "fc" or all(map(is_continuous, node.inputs)):
        return function
    if isinstance(op, ps.Switch):
        return lambda test, yes, no: np.where(test, np.asarray(yes, wide), np.asarray(no, wide))
    dtypes = [complex if kind(source) == "c" else float for source in node.inputs]
    return lambda *operands: function(*map(np.asarray, operands, dtypes))


def is_vectorised(node: Apply) -> bool:
    """Whether an operation is a NumPy function that takes any shapes that broadcast."""
    return isinstance(node.op, Elemwise) and _elementwise(node) is not None


def _folded(pair: Kernel, *operands: Array | np.generic) -> Array | np.generic:
    return reduce(pair, operands)


def _without_overflow(function: Kernel, *operands: Array | np.generic) -> Array | np.generic:
    """A product or a power of integers, which would silently wrap around past 64 bits."""
    size = np.abs(function(*(np.asarray(x, dtype=float) for x in operands))).max(initial=0)
    result: Array | np.generic = function(*operands)
    if size >= 2.0**63 and result.dtype.kind != "f":
        raise ModelError(
            f"A product or a power of integers reaches {size:.3g}, which overflows 64 bits. "
            "Convert the data to floats first, with .astype(float)."
        )
    return result


def shuffle(op: DimShuffle, value: ArrayLike | None, leading: int = 0) -> Array:
    """Apply a DimShuffle to all but the leading axes."""
    return np.asarray(shuffler(op, leading)(value))


@cache
def shuffler(op: DimShuffle, leading: int = 0) -> Kernel:
    """The function that `shuffle` applies."""
    key = (..., *(None if axis == "x" else slice(None) for axis in op.new_order))
    if not op.drop and list(op.shuffle) == sorted(op.shuffle):
        return lambda value: np.asarray(value)[key]
    order = [*range(leading), *(axis + leading for axis in (*op.shuffle, *op.drop))]
    dropped = tuple(range(-len(op.drop), 0))
    return lambda value: value.transpose(order).squeeze(dropped)[key]


def reduced(function: np.ufunc, axes: tuple[int, ...] | None, values: Array) -> Any:
    """``function.reduce``, which is slow along a short axis that follows a long one.

    Mixtures and hidden states have such axes. Their few slices are combined in the same order.
    """
    if axes and len(axes) == 1 and values.size > _MANY_CELLS and values.dtype == float:
        (axis,) = axes
        if (
            1 < values.shape[axis] <= _SHORT_AXES
            and math.prod(values.shape[axis:][1:]) <= _SHORT_AXES
        ):
            return reduce(function, np.moveaxis(values, axis, 0))
    return function.reduce(values, axes)


def _keeps_values(node: Apply) -> bool:
    """Whether a reduction's result has a type that loses nothing, as it has unless told."""
    return kind(node.out) in {"c": "c", "f": "fc"}.get(kind(node.inputs[0]), "iufc")


def reduction(node: Apply) -> np.ufunc | None:
    """The function that a node reduces by, if NumPy's own gives the same result."""
    lossy = isinstance(node.op, Sum | Prod) and not _keeps_values(node)
    return None if lossy else _REDUCTIONS.get(type(node.op))


def _key(op: Subtensor | IncSubtensor, places: Sequence[Any]) -> tuple[Any, ...]:
    return (*unflatten_index_variables(places, op.idx_list), ...)


def _are_exact(places: Sequence[Any]) -> bool:
    # New rows may put fractions in the place of integers, which the performer explains.
    return all(place.dtype.kind == "i" for place in places)


def _part(node: Apply, values: Array, *places: Any) -> Any:
    if not _are_exact(places):
        return performer(node)(values, *places)
    return values[_key(node.op, [*map(int, places)])]


def with_part(node: Apply, leading: int, whole: Array, part: Array, *places: Any) -> Any:
    """Apply an IncSubtensor of real numbers to all but the leading axes, which both arrays have."""
    if not _are_exact(places):
        return performer(node)(whole, part, *places)
    result = np.array(whole, float)
    target = result[(slice(None),) * leading + _key(node.op, [*map(int, places)])]
    if leading:
        part = np.expand_dims(part, tuple(range(leading, leading + target.ndim - part.ndim)))
    if node.op.set_instead_of_inc:
        target[...] = part
    else:
        target += part
    return result


def sets_part(node: Apply) -> bool:
    """Whether `with_part` runs a node."""
    return (
        isinstance(node.op, IncSubtensor) and kind(node.out) == "f" and kind(node.inputs[1]) != "c"
    )


def kernel(node: Apply) -> Kernel:
    """A function from a node's input values to its output, or to a list of several."""
    op = node.op
    if isinstance(op, Elemwise):
        return _elementwise(node) or performer(node)
    if isinstance(op, DimShuffle):
        return shuffler(op)
    if (function := reduction(node)) is not None:
        return partial(reduced, function, op.axis)
    if isinstance(op, MakeVector) and node.inputs:
        return lambda *numbers: np.array(numbers, float if kind(node.out) == "f" else None)
    if is_dot(op):
        return np.matmul
    if (of_matrices := matrices.matrix_op(node)) is not None:
        return partial(matrices.apply, of_matrices)
    if is_lookup(node):
        return partial(_look_up, node)
    if isinstance(op, Subtensor):
        if not all(isinstance(place, Constant) for place in node.inputs[1:]):
            return partial(_part, node)
        key = _key(op, [int(place.data) for place in node.inputs[1:]])
        return lambda values, *_: values[key]
    if sets_part(node):
        return partial(with_part, node, 0)
    if isinstance(op, Reshape):
        return lambda values, shape: np.asarray(values).reshape(shape)
    if isinstance(op, AllocEmpty):
        return lambda *shape: widen(np.zeros(shape, op.dtype))
    if isinstance(op, CheckParameterValue):
        return partial(checked, -np.inf)
    return performer(node)
