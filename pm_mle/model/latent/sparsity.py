"""Which latent values can reach each output of a function, proved from its operations."""

from collections.abc import Collection
from itertools import pairwise

import numpy as np
import pytensor.scalar as ps
from pytensor.raise_op import CheckAndRaise
from pytensor.tensor.blockwise import Blockwise
from pytensor.tensor.elemwise import CAReduce, Elemwise
from scipy import sparse

from pm_mle.autodiff.analysis.structure import linear_inputs, only_copies, sources
from pm_mle.autodiff.functions import Function
from pm_mle.autodiff.kernels import is_dot, scalar_op
from pm_mle.autodiff.performers import is_continuous
from pm_mle.autodiff.program import Program, Step
from pm_mle.core.arrays import Array, numbered
from pm_mle.core.errors import ModelError
from pm_mle.likelihoods.marginal import Slots

# Every row keeps a number for each pair of the latent values that some row depends on.
MAX_PER_ROW = 200
MAX_PAIRS = 100_000_000

# For a value, a sparse matrix from its elements (rows) to the latent values that they depend on.
type Reach = sparse.csr_array


def _too_dense() -> ModelError:
    return ModelError(
        "Each row depends on too many latent values to integrate them out: the limits are "
        f"{MAX_PER_ROW} for a row, and {MAX_PAIRS:,} for rows × pairs of them. A zero-sum "
        "constraint, a mean over groups or a dense covariance ties every group to every row; use "
        "independent Normal or MvNormal groups instead. For a series, pm.GaussianRandomWalk and "
        "pm.AR have no such limit, unlike a cumulative sum or a Gaussian process."
    )


def _picked(reach: Reach, origins: Array) -> Reach:
    if np.diff(reach.indptr)[origins].sum() > MAX_PAIRS:
        raise _too_dense()
    return reach[origins.ravel()]


def _spread(reach: Reach, shape: tuple[int, ...], onto: tuple[int, ...]) -> Reach:
    return reach if shape == onto else _picked(reach, numbered(shape, onto))


def _merged(reach: Reach, origins: Array, targets: Array, size: int) -> Reach:
    ones = np.ones(origins.size, dtype=bool)
    return (
        sparse.csr_array((ones, (targets.ravel(), origins.ravel())), (size, reach.shape[0])) @ reach
    )


def _collapsed(
    reach: Reach, shape: tuple[int, ...], axes: Collection[int]
) -> tuple[Reach, tuple[int, ...]]:
    kept = tuple(1 if axis in axes else length for axis, length in enumerate(shape))
    return _merged(reach, numbered(shape), numbered(kept, shape), np.prod(kept, dtype=int)), kept


def _through_product(program: Program, step: Step, side: int, reach: Reach) -> Reach:
    """Through a matrix product, in which a constant's zeros pass nothing on."""
    shape = program.shapes[step.outputs[0]]
    if np.prod(shape) * np.prod(program.shapes[step.inputs[0]][-1:]) > MAX_PAIRS:
        raise _too_dense()
    own, other = step.inputs[side], program.constants[step.inputs[1 - side]]
    origins = np.expand_dims(numbered(program.shapes[own]), -3 if side else -1)
    passes = True if other is None else np.expand_dims(other != 0, -1 if side else -3)
    origins, targets, passes = np.broadcast_arrays(origins, numbered(shape)[..., None, :], passes)
    return _merged(reach, origins[passes], targets[passes], np.prod(shape, dtype=int))


def _through(
    program: Program, step: Step, incoming: list[Reach | None], width: int
) -> list[Reach | None]:
    op, shapes = step.node.op, [program.shapes[slot] for slot in step.inputs]
    results = [program.shapes[slot] for slot in step.outputs]
    if isinstance(op, CheckAndRaise):
        return incoming[:1]
    if isinstance(scalar_op(op), ps.Second):
        incoming = [None, incoming[1]]
    count = linear_inputs(step.node) if only_copies(op) else 0
    if count and program.varying.isdisjoint(step.inputs[count:]):
        parts = [
            sparse.csr_array((np.prod(shape, dtype=int), width), dtype=bool) if r is None else r
            for r, shape in zip(incoming[:count], shapes, strict=False)
        ]
        stacked = parts[0] if count == 1 else sparse.vstack(parts, "csr")
        indices = [program.constants[slot] for slot in step.inputs[count:]]
        origins = sources(step, [*map(np.empty, shapes[:count]), *indices])
        return [_picked(stacked, each) for each in origins]

    def part(place: int, onto: tuple[int, ...]) -> Reach:
        reach, shape = incoming[place], shapes[place]
        if isinstance(op, Elemwise):
            return _spread(reach, shape, onto)
        if is_dot(op):
            return _through_product(program, step, place, reach)
        if isinstance(op, CAReduce):
            return _collapsed(reach, shape, range(len(shape)) if op.axis is None else op.axis)[0]
        # Anything else may mix all the elements of a batch.
        batch = op.batch_ndim(step.node) if isinstance(op, Blockwise) else 0
        mixed, kept = _collapsed(reach, shape, range(batch, len(shape)))
        return _spread(mixed, kept[:batch] + (1,) * (len(onto) - batch), onto)

    found = [[part(i, onto) for i, r in enumerate(incoming) if r is not None] for onto in results]
    return [sum(parts[1:], parts[0]) if parts else None for parts in found]


def _reach(function: Function, first: int) -> Reach:
    program, spans = function.program, function.inputs.spans[first:]
    origin, width = spans[0].start, spans[-1].stop - spans[0].start
    units = sparse.eye_array(width, dtype=bool, format="csr")
    live = {first + i: units[s.start - origin : s.stop - origin] for i, s in enumerate(spans)}
    for step in program.steps:
        incoming = [live.get(slot) for slot in step.inputs]
        continuous = any(map(is_continuous, step.node.outputs))
        if continuous and any(reach is not None for reach in incoming):
            live.update(zip(step.outputs, _through(program, step, incoming, width), strict=True))
    parts = [
        sparse.csr_array((np.prod(shape, dtype=int), width), dtype=bool)
        if live.get(slot) is None
        else _spread(live[slot], program.shapes[slot], shape)
        for slot, shape in zip(program.outputs, function.shapes, strict=True)
    ]
    return parts[0] if len(parts) == 1 else sparse.vstack(parts, "csr")


def read_slots(function: Function, first: int) -> Slots:
    """The slots of a function whose input variables, from the ``first`` on, are latent."""
    reach = _reach(function, first)
    reach.sum_duplicates()
    count, size = reach.shape
    rows = np.repeat(np.arange(count), np.diff(reach.indptr))
    follows = np.flatnonzero(rows[1:] == rows[:-1])
    earlier, later = reach.indices[follows], reach.indices[follows + 1]
    widest = int(np.diff(reach.indptr).max(initial=0))
    _require_room(count, widest)
    # Colours rise along each row, which gives each grouping its own. Along a chain of rows that
    # overlap, as those of a series' differences do, they would rise for ever.
    colours = np.zeros(size, dtype=int)
    while (clashing := colours[later] <= colours[earlier]).any():
        np.maximum.at(colours, later[clashing], colours[earlier[clashing]] + 1)
        if colours.max() >= 2 * widest:
            colours = _first_fit(reach)
            break
    _require_room(count, int(colours.max()) + 1)
    index = np.full((colours.max() + 1, count), size)
    index[colours[reach.indices], rows] = reach.indices
    return Slots(colours, index)


def _require_room(rows: int, colours: int) -> None:
    if colours > MAX_PER_ROW or rows * colours * (colours + 1) // 2 > MAX_PAIRS:
        raise _too_dense()


def _first_fit(reach: Reach) -> Array:
    """For each effect in turn, the lowest colour that no earlier one in any of its rows has."""
    met = sparse.tril(reach.T @ reach, -1, "csr")
    others, colours = met.indices.tolist(), list[int]()
    for first, end in pairwise(met.indptr.tolist()):
        taken = {colours[other] for other in others[first:end]}
        colours.append(min(set(range(len(taken) + 1)) - taken))
    return np.array(colours)
