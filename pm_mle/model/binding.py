"""Puts other rows in the place of those that a model was built with."""

from collections.abc import Callable, Iterable
from dataclasses import replace
from functools import partial

import numpy as np
from pytensor.compile import SharedVariable
from pytensor.graph.basic import Constant, Variable
from pytensor.graph.traversal import ancestors
from pytensor.tensor.basic import ARange
from pytensor.tensor.subtensor import AdvancedSubtensor
from pytensor.xtensor.indexing import Index

from pm_mle.autodiff.expressions import distribution, substitute
from pm_mle.autodiff.program import Data, evaluate, leaf_key
from pm_mle.core.arrays import Array
from pm_mle.core.errors import DataError, listing
from pm_mle.core.recipe import Rows
from pm_mle.model.roles import Roles
from pm_mle.tables.table import Table, TableLike


def reader(
    roles: Roles,
    data: Data,
    graphs: list[Variable],
    *,
    to_fit: bool,
    fitted: Rows | None = None,
    counts: set[int] | None = None,
) -> Callable[[TableLike | Table], Rows]:
    """The way from a table to the values of the data containers that some graphs use.

    ``counts`` are the model's `row_counts`, if they are known already.
    """
    if roles.recipe is not None:
        needed = None if to_fit else containers(roles, data, graphs)
        return partial(roles.recipe.read, needed=needed, fitted=fitted)
    counts, used = counts or row_counts(roles, data), containers(roles, data, graphs)
    _refuse_constants(roles, data, list(ancestors(graphs, blockers=roles.model.free_RVs)), counts)
    by_row = {name: value for name, value in used.items() if value.ndim and len(value) in counts}
    others = [name for name in used if name not in by_row]
    indices = index_containers(roles, graphs)
    # Of the old rows, only their shape, their type and an index's least value matter.
    by_row = {
        name: old.min(axis=0, keepdims=True, initial=0) if name in indices else old[:0].copy()
        for name, old in by_row.items()
    }
    return partial(_read_by_name, by_row, others, indices, to_fit)


def likelihood_graphs(roles: Roles) -> list[Variable]:
    """The graphs whose data a fit reads."""
    sources = [source for rv in roles.observed for source in distribution(rv)[1]]
    return [*sources, *roles.observations.values(), *roles.likelihood_potentials]


def columns_read(roles: Roles, data: Data, names: list[str]) -> list[str]:
    """The columns that a fit reads from a table that has these names."""
    if roles.recipe is not None:
        return roles.recipe.columns
    counts, used = row_counts(roles, data), containers(roles, data, likelihood_graphs(roles))
    by_row = [name for name, value in used.items() if value.ndim and len(value) in counts]
    _require_names(by_row, [name for name in used if name not in by_row], names)
    return by_row


def with_rows(roles: Roles, data: Data, rows: Rows) -> Data:
    """The data with some rows in their containers, and the dimensions' lengths to match."""
    model, bound = roles.model, dict(data)
    lengths = {dim: len(groups.members) for dim, groups in rows.groups.items()}
    for name, values in rows.arrays.items():
        bound[model[name].container] = values
        lengths |= zip(model.named_vars_to_dims.get(name, ()), values.shape, strict=False)
    for dim, length in lengths.items():
        if isinstance(model.dim_lengths.get(dim), SharedVariable):
            bound[model.dim_lengths[dim].container] = np.array(length)
    return bound


def row_counts(roles: Roles, data: Data) -> set[int]:
    """The lengths of the observed variables, missing rows included."""
    joined = [roles.model[rv.name.removesuffix("_unobserved")] for rv in roles.imputed]
    values = evaluate(substitute(list(roles.observations.values()), {}), data)
    masks = [
        s.data
        for s in ancestors(joined)
        if isinstance(s, Constant) and getattr(s, "dtype", "") == "bool"
    ]
    return {len(value) for value in (*values, *masks) if np.ndim(value)}


def _require_names(by_row: Iterable[str], others: list[str], names: list[str]) -> None:
    if absent := [name for name in by_row if name not in names]:
        raise DataError(
            f"The new data lack {listing(absent)}, which the model needs for every row. Columns go "
            f"to the model's pm.Data by name, and these have {listing(names)}."
        )
    if unused := [name for name in others if name in names]:
        raise DataError(
            f"{listing(unused)} is a pm.Data that does not have one entry for each row, so a "
            "column cannot replace it. Leave it out of the new data, or change it with "
            "pm.set_data."
        )


def _read_by_name(
    by_row: dict[str, Array],
    others: list[str],
    indices: set[str],
    to_fit: bool,
    data: TableLike | Table,
) -> Rows:
    table = data if isinstance(data, Table) else Table(data)
    _require_names(by_row, others, table.names)
    table, rows = table.complete(by_row, allow_none=not to_fit)
    arrays = {name: _like(table, name, old, name in indices) for name, old in by_row.items()}
    return replace(rows, arrays=arrays)


def containers(roles: Roles, data: Data, graphs: list[Variable]) -> dict[str, Array]:
    """The values of the ``pm.Data`` that some graphs use."""
    sources = ancestors(graphs, blockers=roles.model.free_RVs)
    storages = {source.container for source in sources if isinstance(source, SharedVariable)}
    used = (variable for variable in roles.model.data_vars if leaf_key(variable) in storages)
    return {variable.name: np.asarray(data[variable.container]) for variable in used}


def index_containers(roles: Roles, graphs: list[Variable]) -> set[str]:
    """The names of the integer ``pm.Data`` that some graphs index with."""
    nodes = (source.owner for source in ancestors(graphs) if source.owner)
    picks = [node for node in nodes if isinstance(node.op, AdvancedSubtensor | Index)]
    positions = [
        i for node in picks for i in node.inputs[1:] if getattr(i.type, "dtype", "bool") != "bool"
    ]
    storages = {getattr(source, "container", None) for source in ancestors(positions)}
    return {
        v.name for v in roles.model.data_vars if leaf_key(v) in storages and "int" in v.type.dtype
    }


def _refuse_constants(roles: Roles, data: Data, sources: list[Variable], counts: set[int]) -> None:
    named = set(map(leaf_key, roles.model.data_vars))
    for source in sources:
        if source in roles.model.free_RVs:
            continue
        if source.owner is None:
            stays = isinstance(source, Constant) or getattr(source, "container", None) not in {
                *named,
                None,
            }
        else:
            stays = isinstance(source.owner.op, ARange) and all(
                isinstance(s, Constant) for s in ancestors([source]) if s.owner is None
            )
        if stays and getattr(source.type, "ndim", 0) > 0:
            shape = evaluate(substitute([source], {}), data)[0].shape
            if lengths := counts.intersection(shape) - {1}:
                name = f" ({source.name!r})" if source.name else ""
                if source in named:
                    raise DataError(
                        f"{source.name!r} is frozen, so it cannot take other rows. Fit the model "
                        "as it was before freeze_dims_and_data."
                    )
                raise DataError(
                    f"The model holds a constant{name} of {lengths.pop()} rows, which would be "
                    "paired with the new rows. Wrap each array that has a value for every row in "
                    "pm.Data, and pass a column of the same name."
                )


def _like(table: Table, name: str, old: Array, is_index: bool) -> Array:
    values = table.numbers(name, ndim=old.ndim)
    if values.shape[1:] != old.shape[1:]:
        raise DataError(
            f"Each row of {name!r} must have shape {old.shape[1:]}, not {values.shape[1:]}."
        )
    whole = values == np.rint(values)
    if is_index:
        # pandas codes a missing or unseen category as -1, which would pick the last group.
        valid = whole & (values >= min(old.min(), 0))
        table.require(valid, values, f"Column {name!r} is an index, so it must count from 0")
    if old.dtype == bool and np.isin(values, (0, 1)).all():
        # A boolean has two levels and no slope, and its ~ is not an integer's.
        return values.astype(bool)
    return np.array(values, dtype=np.int64 if old.dtype.kind in "iub" and whole.all() else float)


def kept_rows_of(roles: Roles, rows: Rows | None) -> Array | None:
    """Which of the user's rows are fitted, if some may have been left out."""
    if rows is not None:
        return rows.kept
    if len(roles.observed) == 1 and roles.imputed:
        (rv,) = roles.observed
        joined = roles.model[rv.name.removesuffix("_observed")]
        nodes = (source.owner for source in ancestors([joined]) if source.owner)
        masks = [
            evaluate([node.inputs[2]])[0]
            for node in nodes
            if rv in node.inputs[1:2] and len(node.inputs) == 3
        ]
        return next((mask for mask in masks if mask.ndim == 1 and mask.dtype == bool), None)
    return None
