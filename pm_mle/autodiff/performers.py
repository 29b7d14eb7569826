"""Runs an operation through PyTensor's own Python implementation."""

import threading
from collections.abc import Callable
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np
from pytensor.graph.basic import Apply, Variable
from pytensor.tensor.elemwise import Elemwise
from pytensor.tensor.random.basic import CategoricalRV
from pytensor.tensor.type import TensorType

from pm_mle.core.errors import ModelError

type Kernel = Callable[..., Any]
type Dtypes = tuple[str | None, ...]

# PyTensor's flags are global, so threads that changed them at once would restore each other's.
FLAGS_LOCK = threading.RLock()
_WIDE = {"f": np.float64, "c": np.complex128, "i": np.int64, "u": np.int64}


def widen(value: Any) -> Any:
    """Numbers in 64 bits: PyTensor would work in the narrowest type that holds the inputs."""
    if not isinstance(value, np.ndarray | np.generic) or value.dtype.kind not in _WIDE:
        return value
    if value.dtype == np.uint64 and value.max(initial=0) >= 2**63:
        return np.asarray(value)
    return np.asarray(value, _WIDE[value.dtype.kind])


def kind(variable: Variable) -> str:
    """The first letter of a variable's dtype, such as "f" or "c"; "O" if it holds no numbers."""
    return str(getattr(variable.type, "dtype", "O")[0])


def is_continuous(variable: Variable) -> bool:
    """Whether a variable is real or complex, and so can have a derivative."""
    return kind(variable) in "fc"


class _Categorical(CategoricalRV):  # type: ignore[misc]
    """PyTensor's own draws, without its Python loop over rows. Every mixture and hurdle has one."""

    @classmethod
    def rng_fn(cls, rng: np.random.Generator, p: Any, size: tuple[int, ...] | None) -> Any:
        size = p.shape[:-1] if size is None else size
        totals = np.broadcast_to(p.cumsum(axis=-1), (*size, p.shape[-1]))
        return (totals < rng.uniform(size=(*size, 1))).sum(axis=-1)


class _Performer:
    """A node's thunk, on the declared types where they hold the values and else on wider ones."""

    def __init__(self, node: Apply) -> None:
        self._node = node.clone_with_new_inputs([variable.type() for variable in node.inputs])
        if type(node.op) is CategoricalRV:
            self._node.op = _Categorical(inplace=node.op.inplace)
        self._declared: Dtypes = tuple(getattr(v.type, "dtype", None) for v in node.inputs)
        # A sparse matrix, which has a format, keeps the type that it was declared with.
        self._exact = [
            place
            for place, v in enumerate(node.inputs)
            if kind(v) in "biu" and not hasattr(v.type, "format")
        ]
        # An elementwise function of small integers would otherwise be rounded to 32 bits.
        self._narrow = any(
            is_continuous(v) and v.type.dtype not in ("float64", "complex128")
            for v in (*node.inputs, *node.outputs)
        )
        self._thunks: dict[Dtypes, Kernel | None] = {}

    def __call__(self, *operands: Any) -> Any:
        declared = list(operands)
        for place in self._exact:
            declared[place] = np.asarray(operands[place]).astype(self._declared[place], copy=False)
        # Integers may have outgrown their type, and new rows may put fractions in their place.
        held = all(
            declared[place] is operands[place] or (declared[place] == operands[place]).all()
            for place in self._exact
        )
        if self._narrow or not held:
            pairs = zip(operands, self._declared, strict=True)
            if run := self._thunk(tuple(d and np.asarray(x).dtype.name for x, d in pairs)):
                return run(*operands)
        if not held:
            raise ModelError(
                f"{self._node.op} takes integers of the types that the model declared, and these "
                "values are fractions or too large. Declare its data as floats."
            )
        run = self._thunk(self._declared)
        assert run is not None
        return run(*declared)

    def _thunk(self, dtypes: Dtypes) -> Kernel | None:
        """The operation on inputs of these types; None if it takes only those it was made for."""
        if dtypes not in self._thunks:
            node = self._node if dtypes == self._declared else _retyped(self._node, dtypes)
            self._thunks[dtypes] = node and _runner(node)
        return self._thunks[dtypes]


def _retyped(node: Apply, dtypes: Dtypes) -> Apply | None:
    inputs = [
        v.type.clone(dtype=dtype)() if isinstance(v.type, TensorType) else v.type()
        for v, dtype in zip(node.inputs, dtypes, strict=True)
    ]
    try:
        remade = node.op.make_node(*inputs)
    except (TypeError, ValueError):
        return None
    # An operation may also answer by casting its inputs back.
    return remade if remade.inputs == inputs else None


def _runner(node: Apply) -> Kernel:
    storage: dict[Variable, list[Any]] = {v: [None] for v in (*node.inputs, *node.outputs)}
    computed = {variable: [True] for variable in storage}
    thunk = node.op.make_thunk(node, storage, computed, [], impl="py")
    # The thunk has one set of storage cells, whichever thread calls it.
    lock = threading.Lock()

    def run(*operands: Any) -> Any:
        if isinstance(node.op, Elemwise):
            # PyTensor broadcasts only the axes that it was told of, and a batch adds one.
            operands = np.broadcast_arrays(*operands)
        with lock:
            for variable, operand in zip(node.inputs, operands, strict=True):
                scalar = isinstance(operand, np.generic)
                storage[variable][0] = np.asarray(operand) if scalar else operand
            thunk()
            results = [widen(storage[variable][0]) for variable in node.outputs]
            for cell in storage.values():
                cell[0] = None
        return results if len(results) > 1 else results[0]

    return run


# Thunks take long to make. A refit to other rows meets the same nodes again.
_PERFORMERS: WeakKeyDictionary[Apply, Kernel] = WeakKeyDictionary()


def performer(node: Apply) -> Kernel:
    """A function from a node's input values to its output, or to a list of several."""
    if (found := _PERFORMERS.get(node)) is None:
        found = _PERFORMERS[node] = _Performer(node)
    return found
