"""Reads a model that has latent variables into a marginal likelihood."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import pytensor.tensor as pt
from pymc.pytensorf import rewrite_pregrad
from pytensor.gradient import pushforward

from pm_mle.autodiff.analysis.structure import is_affine
from pm_mle.autodiff.expressions import placeholder, reached, substitute
from pm_mle.autodiff.functions import Function
from pm_mle.autodiff.program import without_compiler
from pm_mle.autodiff.tangents import NO_DERIVATIVE, has_true_gradient
from pm_mle.core.arrays import Array
from pm_mle.core.errors import ArgumentError, ModelError
from pm_mle.core.memo import Memo
from pm_mle.families.registry import match
from pm_mle.likelihoods.marginal import Affine, Curved, Marginal, Slots
from pm_mle.likelihoods.marginal.family_rows import FamilyRows
from pm_mle.likelihoods.marginal.ladder import require_quadrature
from pm_mle.likelihoods.marginal.nugget import with_nugget
from pm_mle.likelihoods.regression import Regression
from pm_mle.model.densities import log_densities
from pm_mle.model.distributions import response_values
from pm_mle.model.latent.one_predictor import through_one_predictor
from pm_mle.model.latent.sparsity import read_slots
from pm_mle.model.latent.stacked import stacked
from pm_mle.model.latent.standardised import Standardised
from pm_mle.model.latent.terms import read_loadings
from pm_mle.model.matching import context_of, read_observations, weighted_terms
from pm_mle.model.observations import Observations, drawn
from pm_mle.model.predictors import Nonlinear
from pm_mle.model.roles import Roles
from pm_mle.model.weights import Weights


@dataclass(frozen=True)
class Hierarchy:
    """What a problem with latent variables knows besides its marginal likelihood."""

    standardised: Standardised
    # The likelihood with every effect at zero.
    pooled: Observations
    # For a family, its predictors as functions of the point and the effects.
    predictors: list[Function]

    @property
    def spreading(self) -> Array:
        """Which coordinates only say how the effects spread: the scales and correlations."""
        used = np.concatenate([function.columns for function in self.pooled.functions])
        return ~np.isin(np.arange(len(self.standardised.coordinates.start)), used)


def read_marginal(
    roles: Roles,
    standardised: Standardised,
    starts: Mapping[Any, Array],
    points: int | None,
    weights: Weights | None,
) -> tuple[Observations, Hierarchy]:
    """The observations, with the latent variables integrated out by so many quadrature points."""
    if weights is not None and not weights.are_frequencies:
        raise ArgumentError(
            "With random effects, the groups and the rows within them would each need sampling "
            "weights of their own. Leave the effects out, and pass the groups as clusters=."
        )
    at_zero = standardised.given(standardised.effects.example)
    # A derived family would take a scale for a predictor, although an effect of zero wipes it out.
    pooled = read_observations(roles, at_zero, starts, weights, may_derive=False)
    joint, found, predictors = standardised.joint, None, []
    if pooled.family is not None:
        found = match(drawn(roles, joint, roles.observed[0]), context_of(joint, {}))
    if found is not None:
        shapes = pooled.predictors[0].shapes
        predictors = [
            Function(joint.inputs, [pt.atleast_Nd(g, n=len(shapes[0]))], joint.data, shapes)
            for g in found.predictors
        ]
    elif pooled.family is not None and pooled.family.counts is not None:
        raise ModelError("The number of trials may not depend on a latent variable.")
    else:
        pooled = replace(pooled, match=None, family=None, predictors=[])
    several = stacked(roles, standardised, pooled)
    own: tuple[Affine | Curved, list[Function]] | None
    own = _affine(standardised, *several) if several else None
    if several and own:
        pooled = replace(pooled, likelihood=several[0], functions=several[1])
    hierarchy = Hierarchy(standardised, pooled, predictors)
    if found and found.direct:
        parts = pooled.regression, pooled.functions, predictors
        own = _affine(standardised, *parts) or _by_family(hierarchy)
    conditional, functions = own or _curved(roles, hierarchy, starts)
    if isinstance(conditional, Curved) and not standardised.prior.is_standard:
        conditional = replace(conditional, affine=_derived(roles, hierarchy, conditional.slots))
    if (points or 1) > 1 and not conditional.exact:
        require_quadrature(conditional, points or 1)
    marginal = Marginal(conditional, pooled.likelihood, standardised.coordinates.box, points)
    whole = Observations(marginal, pooled.responses, pooled.description, functions, weights=weights)
    return whole, hierarchy


def _slots(function: Function, standardised: Standardised) -> Slots:
    first = len(standardised.coordinates.inputs.variables)
    return replace(read_slots(function, first), prior=standardised.prior)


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


def _affine(
    standardised: Standardised,
    regression: Regression | None,
    pooled: list[Function],
    predictors: list[Function],
) -> tuple[Affine, list[Function]] | None:
    """Given a regression, and its predictors as functions without the effects and with them."""
    if regression is None:
        return None
    (mean, *others), coordinates = predictors, standardised.coordinates
    first, effects = len(coordinates.inputs.variables), standardised.effects
    if (
        np.isfinite(regression.family.domain).any()
        or any(reached(other.outputs, effects.variables) for other in others)
        or not is_affine(mean.program, range(first, first + len(effects.variables)))
    ):
        return None
    if (found := read_loadings(mean, coordinates.inputs)) is not None:
        usual, slots = found[0], replace(found[1], prior=standardised.prior)
        assert isinstance(usual.numbers, Nonlinear)
        functions = [*pooled, usual.numbers.function]
        return with_nugget(Affine(regression, usual, slots)), functions
    slots = _slots(mean, standardised)
    loadings = _loadings(mean, standardised, slots)
    return with_nugget(Affine(regression, loadings, slots)), [*pooled, loadings]


def _loadings(mean: Function, standardised: Standardised, slots: Slots) -> Function:
    """By colour and row, the slopes in the effects of a predictor that is affine in them."""
    coordinates, at_zero = standardised.coordinates, standardised.held(standardised.effects.example)
    slopes = substitute(_slopes(mean.outputs[0], standardised, slots), at_zero)
    return Function(coordinates.inputs, slopes, coordinates.data, mean.shapes * len(slopes))


def _derived(roles: Roles, hierarchy: Hierarchy, slots: Slots) -> Affine | None:
    found = through_one_predictor(roles, hierarchy.standardised, hierarchy.pooled)
    return found and Affine(found[0], _loadings(found[1], hierarchy.standardised, slots), slots)


def _by_family(hierarchy: Hierarchy) -> tuple[Curved, list[Function]] | None:
    family, standardised = hierarchy.pooled.family, hierarchy.standardised
    if family is None or family.scoring:
        # Its loss leaves out a constant, which these rows would need.
        return None
    joint, (shape,) = standardised.joint, hierarchy.predictors[0].shapes
    graphs = [function.outputs[0] for function in hierarchy.predictors]
    # A row has every effect that any of its predictors has.
    together = Function(joint.inputs, [pt.add(0.0, *graphs)], joint.data, [shape])
    slots = _slots(together, standardised)
    by_colour = zip(*(_slopes(graph, standardised, slots) for graph in graphs), strict=True)
    outputs = [*graphs, *(slope for each in by_colour for slope in each)]
    function = Function(joint.inputs, outputs, joint.data, [shape] * len(outputs))
    rows = FamilyRows(family, function, len(graphs))
    return Curved(rows, slots, lambda responses: rows.given(*responses.values())), [function]


def _curved(
    roles: Roles, hierarchy: Hierarchy, starts: Mapping[Any, Array]
) -> tuple[Curved, list[Function]]:
    standardised, responses = hierarchy.standardised, hierarchy.pooled.responses
    joint, symbols = standardised.joint, {rv: placeholder(rv) for rv in roles.observed}
    extras = partial(response_values, symbols, responses)
    inputs = replace(joint.inputs, extras=extras(responses))
    terms = log_densities(
        roles, joint, starts, [*roles.observed, *roles.likelihood_potentials], symbols
    )
    with without_compiler():
        # Without PyMC's rewrites, log(sigmoid(x)) and the like underflow.
        terms = [-rewrite_pregrad(term) for term in terms]
    data, weights = joint.data, hierarchy.pooled.weights
    if weights is not None:
        terms, data = weighted_terms(roles, terms, weights, data, Memo())
    slots = _slots(Function(inputs, terms, data), standardised)
    slopes = zip(*(_slopes(term, standardised, slots) for term in terms), strict=True)
    function = Function(inputs, [*terms, *(part for each in slopes for part in each)], data)
    return Curved(function, slots, lambda other: function.given(extras(other))), [function]
