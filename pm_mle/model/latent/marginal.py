"""Reads a model that has latent variables into a marginal likelihood."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
from pymc.pytensorf import rewrite_pregrad
from pytensor.gradient import pushforward

from pm_mle.autodiff.analysis.structure import is_affine
from pm_mle.autodiff.expressions import placeholder, reached, substitute
from pm_mle.autodiff.functions import Function
from pm_mle.autodiff.program import without_compiler
from pm_mle.autodiff.tangents import NO_DERIVATIVE, has_true_gradient
from pm_mle.core.arrays import Array
from pm_mle.core.errors import ArgumentError, ModelError
from pm_mle.families.link_patterns import split_link
from pm_mle.likelihoods.families import Binomial
from pm_mle.likelihoods.marginal import Affine, Curved, Marginal, Slots
from pm_mle.model.densities import log_densities
from pm_mle.model.latent.sparsity import read_slots
from pm_mle.model.latent.standardised import Standardised
from pm_mle.model.laws import response_values
from pm_mle.model.observations import Observations, drawn, read_observations
from pm_mle.model.roles import Roles

MAX_QUADRATURE_POINTS = 100


@dataclass(frozen=True)
class Hierarchy:
    """What a problem with latent variables knows besides its marginal likelihood."""

    standardised: Standardised
    # The likelihood with every effect at zero.
    pooled: Observations
    # For a regression, its predictor and any σ as functions of the point and the effects.
    predictors: list[Function]

    @property
    def spreading(self) -> Array:
        """Which coordinates only say how the effects spread: the scales and correlations."""
        used = np.concatenate([function.columns for function in self.pooled.functions])
        return ~np.isin(np.arange(len(self.standardised.coordinates.start)), used)


def read_marginal(
    roles: Roles, standardised: Standardised, starts: Mapping[Any, Array], points: int
) -> tuple[Observations, Hierarchy]:
    """The observations, with the latent variables integrated out by so many quadrature points."""
    pooled = read_observations(roles, standardised.given(standardised.effects.example), starts)
    hierarchy = Hierarchy(standardised, pooled, _predictors(roles, standardised, pooled))
    conditional, functions = _affine(hierarchy) or _curved(roles, hierarchy, starts)
    if points > 1 and len(conditional.slots.index) > 1 and not conditional.exact:
        raise ArgumentError(
            "quadrature_points needs one scalar effect for each row, and here a row has "
            f"{len(conditional.slots.index)}. Leave it at 1, which is the Laplace approximation."
        )
    marginal = Marginal(conditional, pooled.likelihood, standardised.coordinates.box, points)
    return Observations(marginal, pooled.responses, pooled.description, functions), hierarchy


def _predictors(roles: Roles, standardised: Standardised, pooled: Observations) -> list[Function]:
    if pooled.regression is None:
        return []
    joint = standardised.joint
    node = drawn(roles, joint, roles.observed[0]).owner
    graphs = list(node.op.dist_params(node))
    if isinstance(pooled.regression.family, Binomial):
        if reached(graphs[:-1], standardised.effects.variables):
            raise ModelError("The number of trials may not depend on a latent variable.")
        graphs = [split_link(graphs[-1])[1]]
    return [Function(joint.inputs, [g], joint.data, pooled.functions[0].shapes) for g in graphs]


def _slopes(rows: Any, standardised: Standardised, slots: Slots) -> list[Any]:
    """For each colour, each row's derivative in its effect of that colour."""
    effects = list(standardised.effects.variables)
    if not has_true_gradient([rows], effects):
        raise ModelError(
            "Latent variables cannot be integrated out through complex values or an altered "
            "gradient, such as that of zero_grad. Write that term with real operations."
        )
    directions = [z.type() for z in effects]
    try:
        with without_compiler():
            along = pushforward(rows, effects, directions, disconnected_outputs="ignore")
    except NO_DERIVATIVE as error:
        raise ModelError(f"The likelihood has no slope in its latent variables: {error}") from None
    return [
        substitute([along], dict(zip(directions, standardised.held(mask).values(), strict=True)))[0]
        for mask in slots.masks
    ]


def _affine(hierarchy: Hierarchy) -> tuple[Affine, list[Function]] | None:
    standardised, regression = hierarchy.standardised, hierarchy.pooled.regression
    if regression is None:
        return None
    (mean, *others), coordinates = hierarchy.predictors, standardised.coordinates
    first, effects = len(coordinates.inputs.variables), standardised.effects
    if (
        (isinstance(regression.family, Binomial) and regression.family.link.has_edge)
        or any(reached(other.outputs, effects.variables) for other in others)
        or not is_affine(mean.program, range(first, first + len(effects.variables)))
    ):
        return None
    slots, (shape,) = read_slots(mean, first), mean.shapes
    slopes = substitute(
        _slopes(mean.outputs[0], standardised, slots), standardised.held(effects.example)
    )
    loadings = Function(coordinates.inputs, slopes, coordinates.data, [shape] * len(slopes))
    return Affine(regression, loadings, slots), [*hierarchy.pooled.functions, loadings]


def _curved(
    roles: Roles, hierarchy: Hierarchy, starts: Mapping[Any, Array]
) -> tuple[Curved, list[Function]]:
    standardised, responses = hierarchy.standardised, hierarchy.pooled.responses
    joint, stand_ins = standardised.joint, {rv: placeholder(rv) for rv in roles.observed}
    extras = partial(response_values, stand_ins, responses)
    inputs = replace(joint.inputs, extras=extras(responses))
    terms = log_densities(
        roles, joint, starts, [*roles.observed, *roles.likelihood_potentials], stand_ins
    )
    with without_compiler():
        # Without PyMC's rewrites, log(sigmoid(x)) and the like underflow.
        terms = [-rewrite_pregrad(term) for term in terms]
    slots = read_slots(
        Function(inputs, terms, joint.data), len(standardised.coordinates.inputs.variables)
    )
    slopes = zip(*(_slopes(term, standardised, slots) for term in terms), strict=True)
    function = Function(inputs, [*terms, *(part for each in slopes for part in each)], joint.data)
    return Curved(function, slots, lambda other: function.given(extras(other))), [function]
