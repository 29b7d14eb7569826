"""The distribution of a model's observations at a point: draws, densities and tails."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from functools import cached_property, reduce
from itertools import count
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pytensor.compile import SharedVariable
from pytensor.graph.traversal import ancestors

from pm_mle.autodiff.expressions import distribution_name, placeholder, substitute
from pm_mle.autodiff.functions import Function, Inputs
from pm_mle.autodiff.log_density import LogDensity
from pm_mle.autodiff.program import Data, without_compiler
from pm_mle.core.arrays import Array
from pm_mle.core.errors import ModelError
from pm_mle.families.laws import MAX_OUTCOMES, tanh_sinh, too_many_outcomes
from pm_mle.model.densities import log_densities
from pm_mle.model.observations import drawn
from pm_mle.model.parameters.coordinates import Coordinates
from pm_mle.model.roles import Roles
from pm_mle.model.truncation import with_quick_rejection

type Responses = Mapping[str, Array]

_LOG_STEP = 0.4


def response_values(
    symbols: Mapping[Any, Any], like: Responses, responses: Responses
) -> dict[Any, Array]:
    """Responses as the values of the observed variables' stand-ins, in the shapes of others."""
    return {
        value: np.reshape(responses[rv.name], like[rv.name].shape).astype(
            float if "float" in value.dtype else np.int64
        )
        for rv, value in symbols.items()
    }


class Sampler:
    """Draws some random variables that are written in the solver's coordinates."""

    def __init__(self, inputs: Inputs, variables: list[Any], data: Data) -> None:
        variables = with_quick_rejection(variables)
        shared = (source for source in ancestors(variables) if isinstance(source, SharedVariable))
        self._states = [s for s in shared if isinstance(s.container.value, np.random.Generator)]
        extras = {state: np.random.default_rng(0) for state in self._states}
        try:
            self._function = Function(replace(inputs, extras=extras), variables, data)
        except NotImplementedError as error:
            raise ModelError(f"PyMC cannot draw from this model's observations: {error}") from None

    def __call__(self, point: Array, rng: np.random.Generator) -> list[Array]:
        """One draw of each variable, flattened."""
        states = dict(zip(self._states, rng.spawn(len(self._states)), strict=True))
        return self._function.given(states).parts(point)


class Distributions:
    """Each piece is built on first use, and then serves any values of the responses."""

    def __init__(
        self,
        roles: Roles,
        coordinates: Coordinates,
        starts: Mapping[Any, Array],
        responses: Responses,
    ) -> None:
        if roles.likelihood_potentials:
            raise ModelError(
                "This needs the distribution of each observation, which a Potential in the "
                "likelihood does not give. Write it as an observed variable, with pm.CustomDist "
                "if need be."
            )
        self._roles, self._coordinates, self._starts = roles, coordinates, starts
        self.responses = responses
        self._values = {rv: placeholder(rv) for rv in roles.observed}
        self._inputs = replace(coordinates.inputs, extras=self._extras(responses))

    def _extras(self, responses: Responses) -> dict[Any, Array]:
        return response_values(self._values, self.responses, responses)

    def is_discrete(self, name: str) -> bool:
        return "float" not in self._roles.model[name].type.dtype

    @cached_property
    def _terms(self) -> Function:
        terms = log_densities(
            self._roles, self._coordinates, self._starts, self._roles.observed, self._values
        )
        return Function(self._inputs, terms, self._coordinates.data)

    @property
    def term_shapes(self) -> list[tuple[int, ...]]:
        """For each observed variable, the shape of its independent terms."""
        return self._terms.shapes

    def terms(self, responses: Responses) -> Function:
        """The log density of each independent term."""
        return self._terms.given(self._extras(responses))

    @cached_property
    def _weighted(self) -> tuple[LogDensity, list[Any]]:
        weights = [pt.tensor(dtype="float64", shape=shape) for shape in self.term_shapes]
        extras = {**self._inputs.extras, **{w: np.ones(w.type.shape) for w in weights}}
        terms = [
            pt.switch(w > 0, w * term, 0)
            for w, term in zip(weights, self._terms.outputs, strict=True)
        ]
        return LogDensity(
            replace(self._inputs, extras=extras), terms, self._coordinates.data
        ), weights

    def density(self, responses: Responses, counts: Array | None = None) -> LogDensity:
        """The log density of other responses, with each term counted some number of times."""
        density, weights = self._weighted
        extras = self._extras(responses)
        if counts is not None:
            parts = np.split(
                counts.astype(float), np.cumsum([np.prod(s, dtype=int) for s in self.term_shapes])
            )
            extras |= {
                w: part.reshape(w.type.shape) for w, part in zip(weights, parts, strict=False)
            }
        return density.given(extras)

    @cached_property
    def _sampler(self) -> Sampler:
        variables = substitute(self._roles.observed, self._coordinates.naturals)
        return Sampler(self._coordinates.inputs, variables, self._coordinates.data)

    def draw(self, point: Array, rng: np.random.Generator) -> dict[str, Array]:
        """New responses, flattened."""
        return dict(zip(self.responses, self._sampler(point, rng), strict=True))

    def _tail_function(self, name: str, kind: str) -> Function:
        rv, shape = self._roles.model[name], self.responses[name].shape
        at = pt.tensor(dtype="float64", shape=shape)
        try:
            with without_compiler():
                graph = getattr(pm, kind)(
                    drawn(self._roles, self._coordinates, rv), at, warn_rvs=False
                )
        except (NotImplementedError, TypeError):
            # Some of PyMC's distributions have these for one value at a time only.
            raise ModelError(
                f"This needs the {kind} of {name!r}, which PyMC lacks for {distribution_name(rv)}."
            ) from None
        inputs = replace(self._coordinates.inputs, extras={at: np.full(shape, 0.5)})
        return Function(inputs, [graph], self._coordinates.data, [shape])

    def below(self, name: str, point: Array) -> tuple[Array, Array]:
        """For each observation, the log probability of a smaller value, and of no larger one."""
        values = self.responses[name]
        try:
            function = self._tail_function(name, "logcdf")
        except ModelError:
            if not self.is_discrete(name):
                raise
            sums = sum(
                mass * [v < values.ravel(), v <= values.ravel()]
                for v, mass in self.outcomes(name, point)
            )
            return tuple(np.log(sums))
        (at,) = function.inputs.extras
        less = values - 1 if self.is_discrete(name) else np.nextafter(values, -np.inf)
        return function.given({at: less})(point), function.given({at: values})(point)

    def beyond(self, name: str, point: Array, sides: Array) -> tuple[Array, Array]:
        """The log probability of each observation's tail, with its own value and without it.

        ``sides`` is 1 for the upper tail and -1 for the lower. The density is summed, so this keeps
        its digits far out in a tail, where `below` has none.
        """
        index, observed = list(self.responses).index(name), self.responses[name].ravel()

        def log_density(distance: float) -> Array:
            moved = {**self.responses, name: observed + sides * distance}
            return np.asarray(np.fmax(self.terms(moved).parts(point)[index], -np.inf))

        if not self.is_discrete(name):
            # The trapezoidal rule in the logarithm of the distance suits any scale.
            logs = np.arange(-40, 60, _LOG_STEP)
            tail = reduce(np.logaddexp, (log_density(np.exp(t)) + t for t in logs))
            return (tail + np.log(_LOG_STEP),) * 2
        tail = np.full(observed.size, -np.inf)
        for distance in range(1, MAX_OUTCOMES):
            tail = np.logaddexp(tail, term := log_density(distance))
            if (term <= tail - 25)[sides != 0].all():
                break
        return np.logaddexp(tail, log_density(0)), tail

    def outcomes(self, name: str, point: Array) -> Iterator[tuple[Array, Array]]:
        """Values of a variable and their weights, which sum to an expectation for each row."""
        index, observed = list(self.responses).index(name), self.responses[name]
        if self.term_shapes[index] != observed.shape:
            raise ModelError(
                f"This needs an expectation over {name!r}, whose values are not scalars."
            )
        if not self.is_discrete(name):
            function = self._tail_function(name, "icdf")
            (at,) = function.inputs.extras
            for level, weight in tanh_sinh():
                yield (
                    function.given({at: np.full(observed.shape, level)})(point),
                    np.full(observed.size, weight),
                )
            return
        covered = np.zeros(observed.size)
        for step in count():
            too_many_outcomes(repr(name), step + 1)
            values = observed.ravel() + (step + 1) // 2 * (-1) ** step
            mass = np.nan_to_num(
                np.exp(self.terms({**self.responses, name: values}).parts(point)[index])
            )
            # A value outside a row's support has no mass, and no score either.
            yield np.where(mass > 0, values, observed.ravel()), mass
            covered += mass
            if covered.min() > 1 - 1e-11:
                return
