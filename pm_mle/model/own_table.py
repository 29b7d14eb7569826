"""A model's own rows as a table, so that it can be fitted to some of them."""

import numpy as np
import pytensor
from pymc.model.core import BaseModel
from pytensor.graph.basic import Constant, Variable
from pytensor.graph.traversal import ancestors, toposort
from pytensor.tensor.random.op import RandomVariable
from pytensor.tensor.shape import SpecifyShape

from pm_mle.autodiff.program import leaf_value
from pm_mle.core.errors import ModelError
from pm_mle.model.binding import likelihood_graphs, row_counts
from pm_mle.model.ownership import with_variables
from pm_mle.model.reading import is_current, own_data
from pm_mle.model.roles import PotentialRoles, Roles, read_roles
from pm_mle.model.subsample_model import ONLY_A_SAMPLE, holds_subsample
from pm_mle.tables.table import Table


def own_table(model: BaseModel, potentials: PotentialRoles) -> tuple[BaseModel, Table]:
    """The table, and a model that reads it. Arrays in a model's graph become columns too."""
    if holds_subsample(model):
        raise ModelError(ONLY_A_SAMPLE)
    roles = read_roles(model, potentials)
    data = own_data(roles)
    if roles.recipe is not None:
        if not is_current(roles, data):
            raise ModelError("pm.set_data has replaced this formula's columns. Pass them as data=.")
        return model, roles.recipe.rows.source
    if roles.imputed or len(counts := row_counts(roles, data)) != 1:
        raise ModelError(
            "This needs observed variables that have one set of rows, and no missing response. "
            "Leave those rows out, or hold the arrays in pm.Data and pass the table as data=."
        )
    (rows,), columns = counts, {}
    model = _with_containers(roles, rows)
    for variable in model.data_vars:
        if np.shape(values := leaf_value(variable, data))[:1] == (rows,):
            columns[variable.name] = values
    return model, Table(columns)


def _with_containers(roles: Roles, rows: int) -> BaseModel:
    """The model, or a copy in which each constant with a value for every row is a ``pm.Data``."""
    model, graphs = roles.model, likelihood_graphs(roles)
    sources = (v for v in ancestors(graphs, blockers=model.free_RVs) if isinstance(v, Constant))
    constants = [source for source in sources if np.shape(source.data)[:1] == (rows,)]
    if not constants:
        return model
    copies: dict[Variable, Variable] = {
        old: pytensor.shared(np.array(old.data), f"column {k}", shape=(None, *old.data.shape[1:]))
        for k, old in enumerate(constants)
    }
    containers = list(copies.values())
    for node in toposort([*model.named_vars.values(), *roles.observations.values()]):
        inputs = [copies.get(source, source) for source in node.inputs]
        value = next((roles.observations[v] for v in node.outputs if v in roles.observations), None)
        if isinstance(node.op, RandomVariable) and value in copies and not node.op.ndim_supp:
            inputs[1] = copies[value].shape
        if isinstance(node.op, SpecifyShape) and node.inputs[0] in copies:
            copies[node.out] = inputs[0]
        elif inputs != node.inputs:
            # The number of rows is no longer known, so each node has to find its type afresh.
            copies.update(zip(node.outputs, node.op.make_node(*inputs).outputs, strict=True))
            for old in node.outputs:
                copies[old].name, copies[old].tag = old.name, old.tag
    model = with_variables(model, copies)
    model.named_vars_to_dims.update(dict.fromkeys(rv.name for rv in roles.observed))
    for container in containers:
        model.register_data_var(container)
    return model
