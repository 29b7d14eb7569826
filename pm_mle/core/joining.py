"""Copies and joins large matrices, writing each to new memory only once.

A fit copies the user's X, and the design of a + X @ b is X beside a column of ones. So the copy is
made with room at its sides, and the design is the copy with that room filled in.
"""

from collections.abc import Sequence
from weakref import WeakValueDictionary

import numpy as np

from pm_mle.core.arrays import Array, map_blocks

# The spare columns on each side of a copy. They take no memory until they are written to.
_ROOM = 2
_LEAST_CELLS = 100_000
# The matrices whose room is still free, by their ids.
_ROOMY: WeakValueDictionary[int, Array] = WeakValueDictionary()
# Those whose room is filled, by their ids and the number of columns that are before and after.
_FILLED: WeakValueDictionary[tuple[int, int, int], Array] = WeakValueDictionary()


def copied(array: Array) -> Array:
    """A copy, made on threads if it is large."""
    if array.ndim == 2 and array.dtype == float and array.size >= _LEAST_CELLS and _is_tall(array):
        roomy = np.empty((len(array), array.shape[1] + 2 * _ROOM), order="F")
        _ROOMY[id(roomy)], copy = roomy, roomy[:, _ROOM:-_ROOM]
    else:
        copy = np.empty_like(array)
    if array.flags.f_contiguous and copy.flags.f_contiguous:
        # New memory is fastest to fill from end to end.
        target, source = copy.ravel(order="F"), array.ravel(order="F")
    else:
        target, source = copy, array
    map_blocks(lambda rows: np.copyto(target[rows], source[rows]), len(source), source[0].size)
    return copy


def _is_tall(matrix: Array) -> bool:
    return bool(len(matrix) > matrix.shape[1] > _ROOM)


def side_by_side(matrices: Sequence[Array], rows: int) -> Array:
    """Matrices joined into one column-major float matrix, which is not to be written to."""
    edges = np.cumsum([0, *(matrix.shape[1] for matrix in matrices)])
    if rows * edges[-1] < _LEAST_CELLS:
        whole = np.empty((rows, edges[-1]), order="F")
        return np.concatenate(matrices, axis=1, out=whole) if matrices else whole
    if (earlier := _joined_before(matrices, edges)) is not None:
        return earlier
    whole, placed = _around_a_copy(matrices, edges) or (np.empty((rows, edges[-1]), order="F"), -1)

    def fill(block: slice) -> None:
        for place, matrix in enumerate(matrices):
            if place != placed:
                whole[block, edges[place] : edges[place + 1]] = matrix[block]

    map_blocks(fill, rows, edges[-1])
    if placed >= 0 and (roomy := whole.base) is not None:
        _FILLED[id(roomy), edges[placed], edges[-1] - edges[placed + 1]] = roomy
    return whole


def _joined_before(matrices: Sequence[Array], edges: Array) -> Array | None:
    """The same matrices as an earlier call joined them, as it does for each level of a response."""
    for place, matrix in enumerate(matrices):
        before, after = edges[place], edges[-1] - edges[place + 1]
        if (roomy := _FILLED.get((id(matrix.base), before, after))) is not None:
            whole = roomy[:, _ROOM - before : roomy.shape[1] - _ROOM + after]
            if all(map(equal_matrices, np.hsplit(whole, edges[1:-1]), matrices)):
                return whole
    return None


def equal_matrices(first: Array, second: Array) -> bool:
    """Whether two matrices are equal, with no temporary as large as either."""
    if first.shape != second.shape:
        return False
    same = first.__array_interface__ == second.__array_interface__
    return same or all(map(np.array_equal, first.T, second.T))


def _around_a_copy(matrices: Sequence[Array], edges: Array) -> tuple[Array, int] | None:
    """If one matrix is a copy with room for the others, the space for all, and its place."""
    for place, matrix in enumerate(matrices):
        before, after = edges[place], edges[-1] - edges[place + 1]
        if (roomy := _ROOMY.get(id(matrix.base))) is None or max(before, after) > _ROOM:
            continue
        copy = roomy[:, _ROOM:-_ROOM]
        # The interface holds an array's address, shape, strides and type.
        same = matrix.__array_interface__ == copy.__array_interface__
        if same and _ROOMY.pop(id(roomy), None) is roomy:
            return roomy[:, _ROOM - before : roomy.shape[1] - _ROOM + after], place
    return None
