"""Rows of a new table whose group a model with latent variables has not seen, or is not told."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import pytensor.tensor as pt
from pytensor.compile import SharedVariable
from pytensor.graph.basic import Apply, Variable
from pytensor.graph.traversal import ancestors, toposort
from pytensor.link.basic import Container
from pytensor.tensor.subtensor import AdvancedSubtensor

from pm_mle.autodiff.expressions import reached, substitute
from pm_mle.autodiff.functions import Function
from pm_mle.autodiff.program import Data
from pm_mle.core.arrays import Array
from pm_mle.core.errors import DataError
from pm_mle.model.latent.standardised import Standardised


class Unseen(NamedTuple):
    """Some rows, and the effects that for them are new draws and not the fitted ones."""

    rows: Array
    effects: Array


def unseen_groups(
    standardised: Standardised, expressions: list[Variable], data: Data
) -> tuple[Data, list[Unseen]]:
    """The data with any index past the last group put on the first, and what that hides."""
    picks: dict[Container, list[tuple[Variable, int]]] = {}
    variables = standardised.effects.variables
    for node, axis, _, index in _picks(standardised, expressions):
        picks.setdefault(index.container, []).append((node.inputs[0], axis))
    owned = {
        storage: set(reached([source for source, _ in sources], variables))
        for storage, sources in picks.items()
    }
    data, found = dict(data), []
    for storage, sources in picks.items():
        tables = [(_tables(standardised, source, data), axis + 1) for source, axis in sources]
        if not (new := data[storage] >= min(t.shape[axis] for t, axis in tables)).any():
            continue
        shared = any(owned[storage] & other for key, other in owned.items() if key is not storage)
        if shared or not all(np.allclose(t, t.take([0], axis), 1e-9, 0) for t, axis in tables):
            raise DataError(
                f"{storage.name!r} has the index {data[storage][new].flat[0]:g}, past the last "
                "group. A new group cannot be predicted here, since the model's groups differ in "
                "more than their own random effects."
            )
        data[storage] = np.where(new, 0, data[storage])
        sizes = [span.stop - span.start for span in standardised.effects.spans]
        found.append(Unseen(new, np.repeat([z in owned[storage] for z in variables], sizes)))
    return data, found


def without_groups(
    standardised: Standardised,
    expressions: list[Variable],
    data: Data,
    rows: set[int],
    count: Variable,
) -> list[Variable]:
    """Expressions for effects of zero, in which each of ``count`` rows is in the first group.

    An index stays if its groups differ in more than their effects, or if its length is none of
    the fitted numbers of ``rows``.
    """
    inputs: dict[Apply, list[Variable]] = {}
    for node, axis, place, index in _picks(standardised, expressions):
        table, shape = _tables(standardised, node.inputs[0], data)[0], data[index.container].shape
        if shape[:1] in zip(rows) and np.allclose(table, table.take([0], axis), 1e-9, 0):
            zeros = {index: pt.zeros((count, *shape[1:]), index.dtype)}
            own = inputs.setdefault(node, list(node.inputs))
            (own[place],) = substitute([own[place]], zeros)
    changes = {node.outputs[0]: node.op(*own) for node, own in inputs.items()}
    return substitute(expressions, changes)


def _picks(
    standardised: Standardised, expressions: list[Variable]
) -> Iterator[tuple[Apply, int, int, SharedVariable]]:
    """Each node that picks effects by data: its axis, the index's place as an input, its data."""
    variables = standardised.effects.variables
    for node in toposort(expressions):
        if isinstance(node.op, AdvancedSubtensor) and reached(node.inputs[:1], variables):
            for axis, place in enumerate(node.op.idx_list):
                if (
                    isinstance(place, int)
                    and (index := _container(node.inputs[1 + place])) is not None
                ):
                    yield node, axis, 1 + place, index


def _container(index: Variable) -> SharedVariable | None:
    shared = [source for source in ancestors([index]) if isinstance(source, SharedVariable)]
    while index.owner and len(index.owner.inputs) == 1:
        index = index.owner.inputs[0]
    return index if shared == [index] else None


def _tables(standardised: Standardised, source: Variable, data: Data) -> Array:
    """What is indexed, with all effects at zero and at one, where no parameter is special."""
    function = Function(standardised.joint.inputs, [source], data)
    point, zeros = standardised.generic_point, standardised.effects.example
    values = [function(np.r_[point, effects]) for effects in (zeros, zeros + 1)]
    return np.reshape(values, (2, *function.shapes[0]))
