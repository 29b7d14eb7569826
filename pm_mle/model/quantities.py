"""Named values of a model, as graphs in the solver's coordinates."""

from collections.abc import Iterator, Mapping

import numpy as np
from pytensor.graph.basic import Variable

from pm_mle.autodiff.expressions import substitute
from pm_mle.core.errors import ArgumentError, listing
from pm_mle.model.problem import Problem
from pm_mle.model.roles import parents


class Symbols(Mapping[str, Variable]):
    """The parameters by label and by variable, and the Deterministics by name."""

    def __init__(self, problem: Problem) -> None:
        self._problem = problem
        self._deterministics = {d.name: d for d in problem.roles.model.deterministics}
        self._elements = {
            label: (rv, place)
            for rv, variable in zip(
                problem.roles.parameters, problem.parameters.variables, strict=True
            )
            for labels in (variable.arviz_labels, variable.labels)
            for place, label in enumerate(labels)
        }
        self._variables = {rv.name: rv for rv in problem.roles.parameters}

    def __iter__(self) -> Iterator[str]:
        return iter({**self._elements, **self._variables, **self._deterministics})

    def __len__(self) -> int:
        return sum(1 for _ in self)

    def __contains__(self, name: object) -> bool:
        return name in self._elements or name in self._variables or name in self._deterministics

    def __getitem__(self, name: str) -> Variable:
        roles, naturals = self._problem.roles, self._problem.coordinates.naturals
        if name in self._variables:
            return naturals[self._variables[name]]
        if name in self._elements:
            rv, place = self._elements[name]
            return naturals[rv][
                tuple(map(int, np.unravel_index(place, self._problem.starts[rv].shape)))
            ]
        deterministic = self._deterministics[name]
        if lacking := [
            rv.name for rv in parents(roles.model, [deterministic]) if rv not in naturals
        ]:
            raise ArgumentError(
                f"{name!r} depends on {listing(lacking)}, which the likelihood does not estimate."
                + " Fit.latent has the conditional modes." * bool(roles.latent)
            )
        return substitute([deterministic], naturals | roles.observations)[0]
