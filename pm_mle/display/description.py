"""A model as plain data: its equations, its priors, and what identifies its data."""

import hashlib
import platform
from dataclasses import dataclass, field
from importlib.metadata import version
from typing import Any

import numpy as np

from pm_mle.autodiff.expressions import (
    distribution,
)
from pm_mle.display.equations import Writer, is_builders
from pm_mle.display.statements import Expression
from pm_mle.display.words import builder_call, is_curve, ratio_words, threshold_labels, weight_words
from pm_mle.estimation.estimate import Estimate
from pm_mle.model.problem import Problem
from pm_mle.model.roles import parents

_PACKAGES = ("pm-mle", "pymc", "pytensor", "arviz", "nutpie", "numpy", "scipy")


@dataclass(frozen=True)
class Description:
    """What a report says about a model. It is stored in saved fits, as JSON.

    Attributes
    ----------
    likelihood, priors
        Equations, each an `Expression`.
    data
        The shape of each array of data, by its name in the equations.
    fingerprint
        The SHA-256 of those arrays.
    versions
        Of Python and of the packages that made the fit.
    effects
        The distributions of any random effects, which are neither likelihood nor prior.
    effect_columns
        The variables of `Fit.latent` that are worth a table, each with the labels along its last
        axis if it has several effects for each group.
    spreads
        The labels of the parameters that only say how the effects spread.
    thresholds
        The labels of those that only place the thresholds between ordered levels.
    ratios
        Sentences that say what exp(θ) is.
    call
        The call of the builder, if a formula made the model.
    curve
        Whether the mean is nonlinear in its parameters.
    """

    likelihood: list[Expression]
    priors: list[Expression]
    data: dict[str, list[int]]
    fingerprint: str
    versions: dict[str, str]
    effects: list[Expression] = field(default_factory=list)
    effect_columns: dict[str, list[str]] = field(default_factory=dict)
    spreads: list[str] = field(default_factory=list)
    thresholds: list[str] = field(default_factory=list)
    ratios: list[str] = field(default_factory=list)
    call: str = ""
    curve: bool = False


def describe(estimate: Estimate) -> Description:
    problem, roles = estimate.problem, estimate.problem.roles
    writer = Writer(problem, by_row=True)
    likelihood = writer.likelihood()
    if not writer.by_row:
        writer = Writer(problem, by_row=False)
        likelihood = writer.likelihood()
    writer.by_row = False
    effects = writer.effects()
    arrays = {**problem.observations.responses, **writer.arrays}
    if (weights := problem.observations.weights) is not None:
        arrays[weights.kind] = weights.values
    likelihood += (["text", words] for words in weight_words(problem))
    digest = hashlib.sha256()
    for values in arrays.values():
        digest.update(str(values.shape).encode())
        digest.update(np.ascontiguousarray(values, dtype="<f8"))
    writer.names_arrays = False
    priors = [line for rv in roles.model.free_RVs for line in writer.prior(rv)]
    priors += (writer.potential(term, "log prior") for term in roles.prior_potentials)
    return Description(
        likelihood,
        [*priors, *writer.definitions()],
        {name: list(values.shape) for name, values in arrays.items()},
        digest.hexdigest(),
        {"Python": platform.python_version(), **{name: version(name) for name in _PACKAGES}},
        effects,
        _effect_columns(problem),
        _spreads(problem),
        threshold_labels(problem),
        ratio_words(problem),
        builder_call(problem),
        is_curve(problem),
    )


def _effect_columns(problem: Problem) -> dict[str, list[str]]:
    model, columns = problem.roles.model, dict[str, list[str]]()
    for rv in problem.roles.latent:
        shape, dims = problem.starts[rv].shape, model.named_vars_to_dims.get(rv.name)
        scaled = [
            variable
            for variable in model.deterministics
            if dims
            and model.named_vars_to_dims.get(variable.name) == dims
            and rv in parents(model, [variable])
        ]
        labels: Any = ()
        if len(shape) == 2 and (shape[1] <= shape[0] or is_builders(problem, rv)):
            labels = (dims and model.coords.get(dims[1])) or range(shape[1])
        # Standardised effects mean little beside those that are made of them.
        shown = scaled if scaled and not problem.roles.parents(rv) else [rv, *scaled]
        columns |= {variable.name: list(map(str, labels)) for variable in shown}
    return columns


def _spreads(problem: Problem) -> list[str]:
    if problem.hierarchy is None:
        return []
    spreading, coordinates = problem.hierarchy.spreading, problem.coordinates
    chosen = np.isin(np.arange(len(coordinates.fixed)), coordinates.positions[spreading])
    # The elements of a Cholesky factor, for example, have no coordinates of their own.
    owners = set(coordinates.owners[spreading]) - set(coordinates.owners[~spreading])
    whole = [problem.roles.parameters[owner] for owner in owners]
    for op, sources in map(distribution, problem.roles.latent):
        whole += parents(problem.roles.model, sources[1:] * (op.name == "multivariate_normal"))
    for rv in set(whole) & set(problem.roles.parameters):
        chosen[problem.parameters.spans[rv.name]] = True
    return list(problem.parameters.named(chosen))
