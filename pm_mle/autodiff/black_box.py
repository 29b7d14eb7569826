"""Operations that can only be called: a function of arrays, and any that has no derivative."""

import threading
import zlib
from collections.abc import Callable, Sequence
from copy import deepcopy
from functools import lru_cache

import numpy as np
import pytensor.tensor as pt
from numpy.typing import ArrayLike
from pytensor.graph.basic import Apply, Variable
from pytensor.graph.op import Op

from pm_mle.autodiff.performers import Kernel, is_continuous
from pm_mle.core.arrays import Array
from pm_mle.core.errors import FormulaError

_DERIVATIVES = ("pullback", "pushforward", "grad", "L_op", "R_op")
# The most calls that are remembered, and the most numbers in their results.
_CALLS, _CELLS = 128, 4_000_000


class BlackBox(Op):  # type: ignore[misc]
    """A function of NumPy arrays and floats. Its first ``columns`` inputs are data.

    With columns it has a value for each of their rows, and otherwise the given ``shape``. Once it
    has worked on some columns, an exception there only marks a point as one where it is undefined.
    """

    def __init__(
        self, function: Callable[..., ArrayLike], columns: int, shape: tuple[int, ...] = ()
    ) -> None:
        self._function, self._columns, self._shape = function, columns, shape
        # Checksums of the columns on which it has worked.
        self._proven: set[tuple[int, ...]] = set()

    def make_node(self, *inputs: Variable) -> Apply:
        output = pt.tensor(dtype="float64", shape=(None,) if self._columns else self._shape)
        return Apply(self, [*map(pt.as_tensor_variable, inputs)], [output])

    def output_shape(self, operands: Sequence[Array]) -> tuple[int, ...]:
        return operands[0].shape[:1] if self._columns else self._shape

    def _checksums(self, operands: Sequence[Array]) -> tuple[int, ...]:
        return tuple(zlib.crc32(column.tobytes()) for column in operands[: self._columns])

    def call(self, operands: Sequence[Array]) -> Array:
        """The function's values, or its own exception."""
        # It gets copies, since it may write to its arguments, or return one buffer every time.
        with np.errstate(all="ignore"):
            result = np.asarray(self._function(*(np.array(each)[()] for each in operands)))
        shape = self.output_shape(operands)
        if result.dtype.kind not in "biuf" and not (result.dtype == object and result.ndim):
            raise TypeError(f"it returned {result!r:.60}, not real numbers")
        if result.shape not in (shape, (), (1,)):
            raise ValueError(f"it must return shape {shape}, not {result.shape}")
        values = np.array(np.broadcast_to(result, shape), dtype=float)
        self._proven.add(self._checksums(operands))
        return values

    def perform(self, node: Apply, inputs: list[Array], outputs: list[list[Array]]) -> None:
        try:
            outputs[0][0] = self.call(inputs)
        except Exception as error:
            if self._columns and self._checksums(inputs) not in self._proven:
                raise FormulaError(f"f failed on these rows ({error!r}).") from error
            outputs[0][0] = np.full(self.output_shape(inputs), np.nan)


@lru_cache(maxsize=512)
def _lacks_derivatives(op: type) -> bool:
    return all(getattr(op, name, None) is getattr(Op, name, None) for name in _DERIVATIVES)


def is_black_box(node: Apply) -> bool:
    """Whether an operation maps real numbers to real numbers, and defines no derivative."""
    op: type = type(getattr(node.op, "core_op", node.op))
    return (
        _lacks_derivatives(op)
        and any(map(is_continuous, node.inputs))
        and any(map(is_continuous, node.outputs))
    )


def remembering(run: Kernel, places: Sequence[int]) -> Kernel:
    """A kernel that is not run again for recent values of the operands that vary."""
    results: dict[tuple[tuple[tuple[int, ...], bytes], ...], Array | list[Array]] = {}
    lock = threading.Lock()

    def remembered(*operands: Array) -> Array | list[Array]:
        varying = [np.asarray(operands[place]) for place in places]
        key = tuple((each.shape, each.tobytes()) for each in varying)
        with lock:
            if (result := results.pop(key, None)) is None:
                # The operation may write to its operands, or return one buffer every time.
                result = deepcopy(run(*deepcopy(operands)))
            results[key] = result
            cells = sum(map(np.size, [*varying, *(result if type(result) is list else [result])]))
            if len(results) > np.clip(_CELLS // max(cells, 1), 2, _CALLS):
                del results[next(iter(results))]
            return result

    return remembered
