"""Gives a fit its own copies of the arrays that are written into a model's graph.

PyTensor wraps an array in a constant without copying it, so changing the array in place afterwards
would change the fit's residuals, profiles and refits. ``pm.Data`` and ``observed=`` copy theirs.
"""

from collections.abc import Mapping

import numpy as np
from pymc.model.core import BaseModel
from pytensor.graph.basic import Constant, Variable
from pytensor.graph.traversal import toposort

from pm_mle.core.joining import copied
from pm_mle.core.recipe import RECIPE_TAG
from pm_mle.model.roles import shallow_copy


def with_own_arrays(model: BaseModel) -> BaseModel:
    """The model, or a copy whose graphs hold copies of its array constants."""
    recipes = [getattr(rv.tag, RECIPE_TAG, None) for rv in model.observed_RVs]
    if any(r and r.call and r.variables == model.named_vars.keys() for r in recipes):
        # A formula's builder has made every array.
        return model
    copies: dict[Variable, Variable] = {}
    for node in toposort(list(model.named_vars.values())):
        for source in node.inputs:
            array = source.data if isinstance(source, Constant) else None
            if isinstance(array, np.ndarray) and array.size > 1 and source not in copies:
                copies[source] = type(source)(source.type, copied(array), name=source.name)
        if any(source in copies for source in node.inputs):
            clone = node.clone_with_new_inputs([copies.get(v, v) for v in node.inputs])
            copies.update(zip(node.outputs, clone.outputs, strict=True))
    return with_variables(model, copies) if copies else model


def with_variables(model: BaseModel, copies: Mapping[Variable, Variable]) -> BaseModel:
    """A shallow copy of a model that holds other variables in the place of some."""

    def own(item: object) -> object:
        return copies.get(item, item) if isinstance(item, Variable) else item

    model = shallow_copy(model)
    for name, held in vars(model).items():
        if isinstance(held, list):
            vars(model)[name] = type(held)([own(item) for item in held])
        elif isinstance(held, dict):
            vars(model)[name] = type(held)({own(key): own(item) for key, item in held.items()})
    return model
