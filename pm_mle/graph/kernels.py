"""NumPy callables for PyTensor operations. No compiler runs, and all numbers are 64-bit."""

import importlib
import threading
from collections.abc import Callable
from functools import cache, partial, reduce
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np
import pytensor.scalar as ps
from pymc.logprob.utils import CheckParameterValue
from pytensor.tensor.basic import AllocEmpty
from pytensor.tensor.blockwise import Blockwise
from pytensor.tensor.elemwise import DimShuffle, Elemwise
from pytensor.tensor.math import Dot, Sum
from scipy import special

from pm_mle.core.arrays import Array

type Kernel = Callable[..., Any]


def widen(value: Any) -> Any:
    """Numbers in 64 bits: PyTensor would work in the narrowest type that holds the inputs."""
    if isinstance(value, np.ndarray | np.generic) and value.dtype.kind in "fiu":
        return np.asarray(value, dtype=float if value.dtype.kind == "f" else np.int64)
    return value


def broadcast(value: Any, shape: tuple[int, ...]) -> Array:
    """``np.broadcast_to``, without its cost when there is nothing to do."""
    array = np.asarray(value)
    return array if array.shape == shape else np.broadcast_to(array, shape)


def scalar_op(op: Any) -> Any:
    """The scalar operation of an elementwise one, or None."""
    return op.scalar_op if isinstance(op, Elemwise) else None


def is_dot(op: Any) -> bool:
    return isinstance(op.core_op if isinstance(op, Blockwise) else op, Dot)


def absorbing_product(*factors: Any) -> Array:
    """A product in which zero wins over infinity and NaN.

    That is the chain rule's limit where a row does not respond to a parameter at all, as in a
    dose-response curve at dose zero, or in the branch of a ``switch`` that was not taken.
    """
    zero = reduce(np.logical_or, [np.equal(factor, 0) for factor in factors])
    return np.where(zero, 0, reduce(np.multiply, factors))


def _absorbing_quotient(top: Any, bottom: Any) -> Array:
    return np.where(np.equal(top, 0), 0.0, np.true_divide(top, bottom))


def absorbing_kernel(op: Any) -> Kernel | None:
    """The version of an operation in which zero absorbs, if it differs."""
    return {ps.Mul: absorbing_product, ps.TrueDiv: _absorbing_quotient}.get(type(scalar_op(op)))


def _checked(value: Any, *conditions: Any) -> Any:
    return value if all(np.all(c) for c in conditions) else np.full(np.shape(value), -np.inf)


# PyTensor loops over these in Python, element by element.
_VECTORISED: dict[str, Kernel] = {
    "Softplus": lambda x: np.logaddexp(0, x),
    "Log1mexp": lambda x: np.where(x < -np.log(2), np.log1p(-np.exp(x)), np.log(-np.expm1(x))),
    "TriGamma": lambda x: special.polygamma(1, x),
    "Clip": lambda x, low, high: np.where(x < low, low, np.where(x > high, high, x)),
    "Second": lambda x, y: np.broadcast_to(y, np.broadcast_shapes(np.shape(x), np.shape(y))),
    "Identity": lambda x: x,
}


@cache
def _named_function(name: str) -> Kernel:
    module, _, attribute = name.rpartition(".")
    function: Kernel = getattr(importlib.import_module(module or "numpy"), attribute)
    return function


def _elementwise(node: Any) -> Kernel | None:
    op, output = node.op.scalar_op, np.dtype(node.outputs[0].dtype)
    if isinstance(op, ps.Cast):
        return lambda x: (
            np.asarray(x, dtype=float)
            if output.kind == "f"
            else widen(np.asarray(x).astype(output))
        )
    function = _VECTORISED.get(type(op).__name__)
    if function is None and getattr(op, "nfunc_spec", None):
        function = _named_function(op.nfunc_spec[0])
        if isinstance(op, ps.Add | ps.Mul) and len(node.inputs) != 2:
            function = partial(lambda pair, *operands: reduce(pair, operands), function)
    if function is None or output.kind != "f" or all("float" in i.dtype for i in node.inputs):
        return function
    if isinstance(op, ps.Switch):
        return lambda test, yes, no: np.where(test, np.asarray(yes, float), np.asarray(no, float))
    return lambda *operands: function(*(np.asarray(x, dtype=float) for x in operands))


def shuffle(op: Any, value: Any, leading: int = 0) -> Array:
    """Apply a DimShuffle to all but the leading axes."""
    value = np.asarray(value)
    if not op.input_ndim:
        return np.asarray(value.reshape(value.shape + (1,) * len(op.new_order)))
    kept = [*range(leading), *(axis + leading for axis in (*op.shuffle, *op.drop))]
    shape = [1 if axis == "x" else value.shape[axis + leading] for axis in op.new_order]
    return np.asarray(value.transpose(kept).reshape((*value.shape[:leading], *shape)))


# Kernels that take long to make. A refit to other rows meets the same nodes again.
_PERFORMERS: WeakKeyDictionary[Any, Kernel] = WeakKeyDictionary()


def _performed(node: Any) -> Kernel:
    """Any other operation, through PyTensor's own Python implementation."""
    if (found := _PERFORMERS.get(node)) is None:
        found = _PERFORMERS[node] = _performer(node)
    return found


def _performer(node: Any) -> Kernel:
    node = node.clone_with_new_inputs([variable.type() for variable in node.inputs])
    storage: dict[Any, list[Any]] = {v: [None] for v in (*node.inputs, *node.outputs)}
    computed = {variable: [True] for variable in storage}
    thunk = node.op.make_thunk(node, storage, computed, [], impl="py")
    dtypes = [getattr(variable.type, "dtype", None) for variable in node.inputs]

    # The thunk has one set of storage cells, whichever thread calls it.
    lock = threading.Lock()

    def run(*operands: Any) -> Any:
        with lock:
            for variable, operand, dtype in zip(node.inputs, operands, dtypes, strict=True):
                narrow = dtype is not None and not dtype.startswith("float")
                numeric = isinstance(operand, np.ndarray | np.generic)
                storage[variable][0] = (
                    np.asarray(operand, dtype if narrow else None) if numeric else operand
                )
            thunk()
            results = [widen(storage[variable][0]) for variable in node.outputs]
            for cell in storage.values():
                cell[0] = None
        return results if len(results) > 1 else results[0]

    return run


def kernel(node: Any) -> Kernel:
    """A function from a node's input values to its output, or to a list of several."""
    op = node.op
    if isinstance(op, Elemwise):
        return _elementwise(node) or _performed(node)
    if isinstance(op, DimShuffle):
        return partial(shuffle, op)
    if isinstance(op, Sum):
        return partial(np.sum, axis=op.axis)
    if is_dot(op):
        return np.matmul
    if isinstance(op, AllocEmpty):
        return lambda *shape: widen(np.zeros(shape, op.dtype))
    if isinstance(op, CheckParameterValue):
        return _checked
    return _performed(node)
