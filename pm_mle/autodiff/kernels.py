"""NumPy callables for PyTensor operations. No compiler runs, and all numbers are 64-bit.

An operation that is not named here takes PyTensor's own implementation.
"""

import importlib
from functools import cache, partial, reduce

import numpy as np
import pytensor.scalar as ps
from numpy.typing import ArrayLike
from pymc.logprob.utils import CheckParameterValue
from pytensor.graph.basic import Apply, Constant
from pytensor.graph.op import Op
from pytensor.tensor.basic import AllocEmpty, MakeVector
from pytensor.tensor.blockwise import Blockwise
from pytensor.tensor.elemwise import DimShuffle, Elemwise
from pytensor.tensor.math import Dot, Prod, Sum
from pytensor.tensor.shape import Reshape
from pytensor.tensor.subtensor import AdvancedSubtensor, Subtensor
from scipy import special

from pm_mle.autodiff.performers import Kernel, is_continuous, kind, performer, widen
from pm_mle.core.arrays import Array
from pm_mle.core.errors import ModelError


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
    return value if all(np.all(c) for c in conditions) else np.full(np.shape(value), otherwise)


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
    value = np.asarray(value)
    if not op.input_ndim:
        return np.asarray(value.reshape(value.shape + (1,) * len(op.new_order)))
    kept = [*range(leading), *(axis + leading for axis in (*op.shuffle, *op.drop))]
    shape = [1 if axis == "x" else value.shape[axis + leading] for axis in op.new_order]
    return np.asarray(value.transpose(kept).reshape((*value.shape[:leading], *shape)))


def _keeps_values(node: Apply) -> bool:
    """Whether a reduction's result has a type that loses nothing, as it has unless told."""
    return kind(node.out) in {"c": "c", "f": "fc"}.get(kind(node.inputs[0]), "iufc")


def _fixed_key(node: Apply) -> tuple[int | slice, ...] | None:
    """The index of a Subtensor that takes only whole axes and constant places, as ``a[:, 1]``."""
    given, entries = node.inputs[1:], node.op.idx_list
    if not all(isinstance(each, Constant) for each in given):
        return None
    key = tuple(each if isinstance(each, slice) else int(given[each].data) for each in entries)
    return key if all(each == slice(None) for each in key if isinstance(each, slice)) else None


def kernel(node: Apply) -> Kernel:
    """A function from a node's input values to its output, or to a list of several."""
    op = node.op
    if isinstance(op, Elemwise):
        return _elementwise(node) or performer(node)
    if isinstance(op, DimShuffle):
        return partial(shuffle, op)
    if isinstance(op, Sum | Prod) and _keeps_values(node):
        return partial(np.sum if isinstance(op, Sum) else np.prod, axis=op.axis)
    if isinstance(op, MakeVector) and node.inputs:
        return lambda *numbers: np.array(numbers, float if kind(node.out) == "f" else None)
    if is_dot(op):
        return np.matmul
    if is_lookup(node):
        return partial(_look_up, node)
    if isinstance(op, Subtensor) and (key := _fixed_key(node)) is not None:
        return lambda values, *_: np.asarray(values[key])
    if isinstance(op, Reshape):
        return lambda values, shape: np.asarray(values).reshape(shape)
    if isinstance(op, AllocEmpty):
        return lambda *shape: widen(np.zeros(shape, op.dtype))
    if isinstance(op, CheckParameterValue):
        return partial(checked, -np.inf)
    return performer(node)
