"""Matches a model's observed variables to families, and chooses the path that fits them."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pytensor
import pytensor.scalar as ps
import pytensor.tensor as pt
from pytensor.graph.traversal import ancestors
from pytensor.scalar.math import Sigmoid
from pytensor.tensor import TensorVariable
from pytensor.tensor.random.op import RandomVariable
from pytensor.tensor.random.type import RandomType

from pm_mle.autodiff.analysis.structure import is_scalar_multiple
from pm_mle.autodiff.expressions import placeholder
from pm_mle.autodiff.functions import Function
from pm_mle.autodiff.log_density import LogDensity
from pm_mle.autodiff.program import Data, Program, evaluate
from pm_mle.core.arrays import Array
from pm_mle.core.errors import ModelError
from pm_mle.core.limits import MAX_LEVELS
from pm_mle.core.memo import Memo
from pm_mle.families.base import Family, Match
from pm_mle.families.from_pymc import Derivation, Derived, derive
from pm_mle.families.patterns import Context, operands, unpadded
from pm_mle.families.registry import display_name, match
from pm_mle.families.squares import Squares
from pm_mle.likelihoods.general import General
from pm_mle.likelihoods.predictors import Linear
from pm_mle.likelihoods.regression import Regression
from pm_mle.likelihoods.rows import InMemory, Summed
from pm_mle.model.densities import log_densities, own_log_density
from pm_mle.model.observations import Observations, OneScale, drawn
from pm_mle.model.parameters.coordinates import Coordinates
from pm_mle.model.predictors import Nonlinear, as_predictors
from pm_mle.model.responses import (
    checked_response,
    require_aligned,
    require_rows,
    response_graph,
    shape_mismatch,
)
from pm_mle.model.roles import Roles
from pm_mle.model.weights import Weights

# Each predictor that is not linear is evaluated and differentiated by itself.
_MAX_CURVED = 2
# A function of so little data is kept with its model, for a refit to other rows. With
# more, reading the graph is no part of the time, and keeping the rows alive would waste memory.
_KEPT_CELLS = 100_000


def read_observations(
    roles: Roles,
    coordinates: Coordinates,
    starts: Mapping[TensorVariable, Array],
    weights: Weights | None,
    memo: Memo | None = None,
    *,
    may_derive: bool = True,
) -> Observations:
    """The likelihood of the observed variables, by the fastest path that is provably right."""
    reader = _Reader(roles, coordinates, starts, weights, Memo() if memo is None else memo)
    graphs = reader.memo("responses", lambda: [response_graph(roles, rv) for rv in roles.observed])
    found = zip(roles.observed, evaluate(graphs, coordinates.data), strict=True)
    responses = {rv.name: checked_response(rv, values) for rv, values in found}
    if roles.likelihood_potentials:
        return reader.general(responses)
    each = [reader.variable(rv, responses[rv.name], may_derive) for rv in roles.observed]
    parts = [own.likelihood for own in each if isinstance(own.likelihood, Regression)]
    if len(each) == 1:
        (own,) = each
        if parts:
            return own
        known = {name: getattr(own, name) for name in ("match", "family", "predictors")}
        return replace(reader.general(responses), description=own.description, **known)
    if len(parts) < len(each) or not may_derive:
        return reader.general(responses)
    # Their curvatures are added, so each has to give its Hessian.
    summed = InMemory([replace(part, observed=True) for part in parts])
    rows, count, constant = (
        sum(getattr(p, n) for p in parts) for n in ("rows", "count", "constant")
    )
    return Observations(
        Summed(summed, None, rows, count, constant),
        responses,
        _joined_names(roles),
        [function for own in each for function in own.functions],
        weights=weights,
    )


def read_variable(
    roles: Roles,
    coordinates: Coordinates,
    starts: Mapping[TensorVariable, Array],
    rv: TensorVariable,
    values: Array,
) -> Observations:
    """The family and the predictors of one among several observed variables, if it has a family."""
    return _Reader(roles, coordinates, starts, None, Memo()).variable(rv, values, may_derive=False)


def _joined_names(roles: Roles) -> str:
    names = [
        *map(display_name, roles.observed),
        *("Potential" for _ in roles.likelihood_potentials),
    ]
    return " and ".join(dict.fromkeys(names))


def context_of(coordinates: Coordinates, others: Mapping[TensorVariable, Array]) -> Context:
    """What a match may ask about graphs in some coordinates, and in some other inputs."""

    def shape(graph: TensorVariable) -> tuple[int, ...]:
        examples = coordinates.inputs.examples() | dict(others)
        program = Program(examples, [graph], coordinates.data, sketch=True)
        return tuple(program.shapes[program.outputs[0]])

    return Context(coordinates.inputs.variables, shape)


def weighted_terms(
    roles: Roles, terms: list[TensorVariable], weights: Weights, data: Data, memo: Memo
) -> tuple[list[TensorVariable], Data]:
    """Log densities times their rows' weights, and the data that hold those."""
    if roles.likelihood_potentials:
        raise ModelError(f"{weights.kind} needs rows, and a Potential in the likelihood has none.")
    held = memo("weights", lambda: pytensor.shared(np.ones(1), shape=(None,)))
    factors = [pt.shape_padright(held, max(term.ndim - 1, 0)) for term in terms]
    pairs = zip(factors, terms, strict=True)
    weighted = memo("weighted", lambda: [pt.switch(w > 0, w * term, 0) for w, term in pairs])
    return weighted, {**data, held.container: weights.values}


@dataclass(frozen=True)
class _Reader:
    roles: Roles
    coordinates: Coordinates
    starts: Mapping[TensorVariable, Array]
    weights: Weights | None
    memo: Memo

    def general(self, responses: dict[str, Array]) -> Observations:
        """The general path, which needs nothing but a log density."""
        roles, coordinates, data = self.roles, self.coordinates, self.coordinates.data
        for rv in roles.observed:
            require_aligned(roles, coordinates, rv, responses[rv.name].shape)
        whole = [*roles.observed, *roles.likelihood_potentials]
        terms = self.memo("terms", lambda: log_densities(roles, coordinates, self.starts, whole))
        rowwise, counts = Function(coordinates.inputs, terms, data), None
        for (name, values), shape in zip(responses.items(), rowwise.shapes, strict=False):
            if np.prod(shape) > values.size:
                raise shape_mismatch(name, values.shape, shape)
        if self.weights is not None:
            terms, data = weighted_terms(roles, terms, self.weights, data, self.memo)
            counts = np.concatenate([*map(self.weights.by_element, responses, rowwise.shapes)])
        density = LogDensity(coordinates.inputs, terms, data, self.memo)
        rows = sum(math.prod(shape) for shape in rowwise.shapes)
        likelihood = General(
            density, rows, None if roles.likelihood_potentials else rowwise, counts
        )
        return Observations(
            likelihood, responses, _joined_names(roles), [density.function], weights=self.weights
        )

    def variable(self, rv: TensorVariable, values: Array, may_derive: bool) -> Observations:
        """One variable's rows. Unless they are a regression, their likelihood is left out."""
        memo, size = self.memo(f"variable {rv.name}", Memo), len(self.coordinates.start)
        none: Any = None
        found = Observations(none, {rv.name: values}, display_name(rv), weights=self.weights)
        context = context_of(self.coordinates, {})
        variable = memo("drawn", lambda: drawn(self.roles, self.coordinates, rv))
        matched = memo("match", lambda: match(variable, context))
        if matched is not None and (family := self._family(rv, values, matched)) is not None:
            functions = [self._function(rv, values, graph) for graph in matched.predictors]
            found = replace(found, description=matched.description, match=matched, family=family)
            found = replace(found, functions=functions, predictors=functions)
            if matched.direct:
                regression = Regression(
                    family, as_predictors(functions, memo, first_by_row=True), size
                )
                if _has_finite_offsets(rv, regression) and _is_worthwhile(regression):
                    found = replace(found, likelihood=regression)
                    return self._by_least_squares(found) if family.least_squares else found
        if (
            not may_derive
            or (cut := memo("derived", lambda: self._derive(rv, variable, values))) is None
        ):
            return found
        require_aligned(self.roles, self.coordinates, rv, values.shape)
        try:
            functions = [self._function(rv, values, graph) for graph in cut.predictors]
            (constants := Program({}, cut.data, self.coordinates.data)).require_real_function()
            data = [
                by_element(np.asarray(each), values.shape) for each in constants.example_outputs
            ]
        except (ModelError, ValueError):
            # The general path names the shapes that do not agree.
            return found
        derived = Derived(
            values.ravel(),
            data=tuple(data),
            discrete="float" not in rv.type.dtype,
            loss=cut.loss,
            weights=self._weights(rv, values),
        )
        predictors = as_predictors(functions, memo("of derived", Memo), first_by_row=False)
        if not _is_worthwhile(regression := Regression(derived, predictors, size)):
            return found
        location = None if found.family else self._location(rv, variable, values)
        return replace(found, likelihood=regression, functions=functions, location=location)

    def _location(
        self, rv: TensorVariable, variable: TensorVariable, values: Array
    ) -> Function | None:
        node, context = variable.owner, context_of(self.coordinates, {})
        # A wrapper, such as Censored, has the distribution among its inputs.
        wrapper = not isinstance(node.op, RandomVariable)
        for graph in node.inputs if wrapper else node.op.dist_params(node):
            if not (isinstance(graph, TensorVariable) and context.varies(graph)):
                continue
            if any(isinstance(each.type, RandomType) for each in ancestors([graph])):
                inner = unpadded(graph)
                if isinstance(inner.owner.op, RandomVariable):
                    return self._location(rv, inner, values)
            elif values.ndim == 1 and context.shape(graph) == values.shape:
                # The inverse link of a linear formula is no curve.
                (inner,) = operands(graph, ps.Exp) or operands(graph, Sigmoid) or [graph]
                linear = self._function(rv, values, inner).is_affine
                return None if linear else self._function(rv, values, graph)
        return None

    def _weights(self, rv: TensorVariable, values: Array) -> Array | None:
        return None if self.weights is None else self.weights.by_element(rv.name, values.shape)

    def _family(self, rv: TensorVariable, values: Array, matched: Match) -> Family | None:
        """The family of some responses; None if some are on its edge, but may be possible."""
        start = self.coordinates.start
        known = {n: self._function(rv, values, graph)(start) for n, graph in matched.known.items()}
        family = matched.family(values.ravel(), weights=self._weights(rv, values), **known)
        for words, holds in family.demands():
            if not holds.all():
                # With a known shape, as the 1 that makes a gamma exponential, 0 may be possible.
                context = context_of(self.coordinates, {})
                if not (family.discrete or all(map(context.varies, matched.predictors[1:]))):
                    return None
                require_rows(
                    holds | (family.censoring != 0), family.response, f"{rv.name!r} must {words}"
                )
                return None
        for limits, within in ((family.lower, np.greater_equal), (family.upper, np.less_equal)):
            if limits is not None:
                demand = f"{rv.name!r} must lie within its censoring limits"
                require_rows(within(family.response, limits), family.response, demand)
        return family

    def _function(self, rv: TensorVariable, values: Array, graph: TensorVariable) -> Function:
        """A graph as a function with a value for each of a variable's elements."""
        data, last = self.coordinates.data, self.memo("functions", dict[Any, Function])
        old = last.get(key := (graph, values.ndim))
        made = (old and old.on(data)) or Function(
            self.coordinates.inputs, [pt.atleast_Nd(graph, n=values.ndim)], data
        )
        (shape,) = made.shapes
        pairs = zip(shape[::-1], values.shape[::-1], strict=False)
        if len(shape) > values.ndim or any(length not in (1, wanted) for length, wanted in pairs):
            raise shape_mismatch(rv.name, values.shape, shape)
        made.shapes = [values.shape]
        if sum(getattr(value, "size", 0) for value in data.values()) <= _KEPT_CELLS:
            last[key] = made
        return made

    def _derive(
        self, rv: TensorVariable, variable: TensorVariable, values: Array
    ) -> Derivation | None:
        value, roles = placeholder(rv), self.roles
        if (density := own_log_density(variable, value)) is None:
            responses = roles.observations | {rv: value}
            (density,) = log_densities(roles, self.coordinates, self.starts, [rv], responses)
        example = values if "float" in value.dtype else values.astype(np.int64)
        return derive(density, value, context_of(self.coordinates, {value: example}))

    def _by_least_squares(self, found: Observations) -> Observations:
        """For Gaussian rows, a sum of squares if σ is known, or known but for one factor."""
        (name,), (mean, sigma), whole = found.responses, found.predictors, found.regression
        assert whole is not None
        start, demand = self.coordinates.start, f"σ of {name!r} must be positive and finite"

        def squares(precision: Array | None, up_to_factor: bool) -> Regression:
            family = Squares(whole.family.response, precision, up_to_factor, weights=whole.weights)
            return Regression(family, whole.predictors[:1], whole.size)

        if not len(sigma.columns):
            known = sigma(start)
            require_rows(np.isfinite(known) & (known > 0), known, demand)
            likelihood = squares(known**-2.0, False)
            return replace(found, likelihood=likelihood, description="Gaussian, known σ")
        coordinate = int(sigma.columns[0])
        alone = len(sigma.columns) == 1 and coordinate not in mean.columns
        if not (alone and is_scalar_multiple(sigma.program)):
            return replace(found, description="Gaussian, modelled σ")
        # Any point at which σ is positive shows the rows' relative sizes, which at 1 are weights.
        for guess in (1.0, start[coordinate], -1.0, 0.5, 2.0):
            relative = sigma(np.where(np.arange(whole.size) == coordinate, guess, start))
            if (valid := np.isfinite(relative) & (relative > 0)).all():
                break
        require_rows(valid, relative, demand)
        precision = None if relative.min() == relative.max() else relative**-2.0
        ratio = 1.0 if precision is None else 1 / relative[0]
        return replace(
            found,
            description="Gaussian, σ estimated" + ("" if precision is None else ", weighted"),
            one_scale=OneScale(coordinate, squares(precision, True), sigma, ratio),
        )


def by_element(values: Array, shape: tuple[int, ...]) -> Array:
    """A value for each element of a response, or one for all."""
    return values.reshape(1) if values.size == 1 else np.broadcast_to(values, shape).reshape(-1)


def _is_worthwhile(regression: Regression) -> bool:
    """False if the general path is faster, as for a network whose outputs share their layers."""
    curved = sum(isinstance(predictor, Nonlinear) for predictor in regression.predictors)
    return curved <= _MAX_CURVED and len(regression.predictors) <= MAX_LEVELS


def _has_finite_offsets(rv: TensorVariable, regression: Regression) -> bool:
    """False if the log of a known factor is infinite, as that of an exposure of zero is."""
    locations = regression.predictors[: regression.family.locations]
    offsets = [p.offset for p in locations if isinstance(p, Linear) and p.offset is not None]
    for offset in offsets:
        # At the origin, an infinite or missing covariate leaves NaN in its row's offset.
        valid = np.isfinite(offset) | (np.isinf(offset) & (not regression.scoring))
        require_rows(valid, offset, f"The covariates of {rv.name!r} must be finite and not missing")
    return all(np.isfinite(offset).all() for offset in offsets)
