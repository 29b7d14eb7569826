"""Finds the rows of a new table whose group a model with latent variables has not seen."""

from typing import NamedTuple

import numpy as np
from pytensor.compile import SharedVariable
from pytensor.graph.basic import Variable
from pytensor.graph.traversal import ancestors, toposort
from pytensor.link.basic import Container
from pytensor.tensor.subtensor import AdvancedSubtensor

from pm_mle.autodiff.expressions import reached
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
    for node in toposort(expressions):
        if isinstance(node.op, AdvancedSubtensor) and reached(node.inputs[:1], variables):
            for axis, place in enumerate(node.op.idx_list):
                if (
                    isinstance(place, int)
                    and (index := _container(node.inputs[1 + place])) is not None
                ):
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
