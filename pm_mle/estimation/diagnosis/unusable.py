"""Explains a fit that could not begin, or that the data made impossible."""

from functools import partial

import numpy as np

from pm_mle.autodiff.expressions import distribution, distribution_name
from pm_mle.autodiff.functions import Function
from pm_mle.core.arrays import Array
from pm_mle.core.errors import DataError, Error, ModelError
from pm_mle.estimation.target import Target
from pm_mle.families.catalogue import OPEN_ENDS
from pm_mle.model.densities import log_densities
from pm_mle.model.problem import Problem


def unusable_start(target: Target) -> Error:
    """The error for a model at whose start, and at every restart, the solver could not begin."""
    problem = target.problem
    if problem.partitioning is not None:
        problem.partitioning.shards.check(partial(_require_usable, target.start))
    return _unusable(target.start, target.on_subsample.problem)


def _require_usable(start: Array, problem: Problem) -> None:
    if not problem.observations.likelihood.quadratic(start).finite:
        raise _unusable(start, problem)


def _unusable(start: Array, problem: Problem) -> Error:
    roles, coordinates = problem.roles, problem.coordinates
    terms = [*roles.observed, *roles.likelihood_potentials]
    densities = Function(
        coordinates.inputs, log_densities(roles, coordinates, problem.starts, terms), problem.data
    )
    values = coordinates.natural(start)
    shown = ", ".join(
        f"{label} = {value:g}"
        for label, value in zip(problem.parameters.labels[:8], values, strict=False)
    )
    where = "its slope is not finite there"
    for term, density in zip(terms, densities.parts(start), strict=True):
        if (bad := np.flatnonzero(~np.isfinite(density))).size:
            observed = problem.observations.responses.get(term.name, np.zeros(0))
            value = (
                f", observed as {observed.flat[bad[0]]:g}," if observed.size == density.size else ""
            )
            where = (
                f"row {bad[0]} of {term.name!r} (counting from 0){value} has log density "
                f"{density[bad[0]]}, as {bad.size} of its {density.size} rows do"
            )
            break
    constants = (
        c
        for f in problem.observations.functions
        for c in f.program.constants
        if isinstance(c, np.ndarray)
    )
    if any(c.dtype.kind == "f" and c.size > 1 and not np.isfinite(c).all() for c in constants):
        return DataError(
            f"The likelihood is not finite at the start: {where}. The model's data, or a function "
            "of them, hold NaN or infinite values. Leave out those rows."
        )
    return ModelError(
        f"The likelihood is not finite at the start ({shown}{', …' * (len(values) > 8)}), nor at "
        f"any other point tried: {where}. Check that the distribution can produce the data, or "
        "pass better starting values as initvals=."
    )


def refuse_edge_values(target: Target) -> None:
    """Explain a failed fit if some observation lies where its density is zero or infinite."""
    problem = target.problem
    if problem.partitioning is None:
        _refuse_edge_values(problem)
    elif any(distribution(rv)[0].name in OPEN_ENDS for rv in problem.roles.observed):
        problem.partitioning.shards.check(_refuse_edge_values)


def _refuse_edge_values(problem: Problem) -> None:
    for rv in problem.roles.observed:
        values = problem.observations.responses[rv.name].ravel()
        rows = np.flatnonzero(np.isin(values, OPEN_ENDS.get(distribution(rv)[0].name, [])))
        if len(rows):
            raise DataError(
                f"Row {rows[0]} of {rv.name!r} (counting from 0) is exactly {values[rows[0]]:g}, "
                f"where a {distribution_name(rv)} density is zero or infinite. Use a model that "
                "allows for such values, such as a hurdle or a censored one."
            )
