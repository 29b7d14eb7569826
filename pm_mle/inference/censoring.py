"""Censoring limits that were written down from the outcomes, and so do not hold for new ones.

In survival data only a censored row has a known limit, and a row with an event is given infinity or
some other value that censors nothing. That gives the right likelihood. But new responses drawn
under those limits would not be censored as the data were.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import scipy.stats
from pymc.distributions.censored import CensoredRV

from pm_mle.core.arrays import Array
from pm_mle.core.errors import ModelError
from pm_mle.estimation.estimate import Estimate
from pm_mle.graph.expressions import distribution, substitute
from pm_mle.graph.functions import Function
from pm_mle.graph.problem import Problem
from pm_mle.inference.latent import given_modes

_DRAWS = 100
# So many SDs more censored rows than the limits would give cannot be chance.
_EXCESS = 4.0
# Nor can so many limits be in the order of their values: once in 9! = 362,880 times.
_RISES = 8


@dataclass(frozen=True)
class _Side:
    """One side of a censored variable, with its sign turned so that the limits are upper ones."""

    name: str
    sign: float
    # Where the variable lies among all the observations.
    span: slice
    values: Array
    limits: Array

    @property
    def censored(self) -> Array:
        return np.asarray(self.values >= self.limits)

    @property
    def differs(self) -> bool:
        """Whether the limits may depend on the outcomes, unlike one that some rows stay below."""
        return bool(self.limits.min() < self.limits.max() or self.censored.all())

    @property
    def only_if_censored(self) -> bool:
        """Whether the censored rows have limits, and the others none that a draw could reach."""
        censored = self.censored
        beyond = self.values.max() + 100 * np.ptp(self.values)
        return bool(0 < censored.mean() < 1 and self.limits[~censored].min() > beyond)

    @property
    def follows_values(self) -> bool:
        """Whether the uncensored rows' limits rise with their own values, as ``time + 1`` does."""
        free = ~self.censored
        rises = np.diff(self.limits[free][np.argsort(self.values[free])])
        return bool((rises >= 0).all() and (rises > 0).sum() >= _RISES)


def _sides(problem: Problem, point: Array) -> Iterator[_Side]:
    roles, coordinates, first = problem.roles, problem.coordinates, 0
    for rv, values in zip(roles.observed, problem.observations.responses.values(), strict=True):
        span, first = slice(first, first + values.size), first + values.size
        op, parameters = distribution(rv)
        if isinstance(op, CensoredRV):
            graphs = substitute(parameters[1:], roles.observations | coordinates.naturals)
            limits = Function(coordinates.inputs, graphs, coordinates.data, [values.shape] * 2)
            for sign, ends in zip((-1.0, 1.0), limits.parts(point), strict=True):
                yield _Side(rv.name, sign, span, sign * values.ravel(), sign * ends)


def _differing(estimate: Estimate) -> list[_Side]:
    if not any(isinstance(distribution(v)[0], CensoredRV) for v in estimate.problem.roles.observed):
        return []
    return [side for side in _sides(given_modes(estimate).problem, estimate.point) if side.differs]


def limits_differ(estimate: Estimate) -> bool:
    return bool(_differing(estimate))


def _from_outcomes(estimate: Estimate) -> list[_Side]:
    """The sides whose limits cannot be those under which the data arose."""
    if not (sides := _differing(estimate)):
        return []
    laws, rng = given_modes(estimate).problem.laws, np.random.default_rng(0)
    draws = [laws.draw(estimate.point, rng) for _ in range(_DRAWS)]

    def too_rare(side: _Side) -> bool:
        counts = [(side.sign * draw[side.name] >= side.limits).sum() for draw in draws]
        return bool(side.censored.sum() > np.mean(counts) + _EXCESS * np.std(counts) + 1)

    return [s for s in sides if s.only_if_censored or s.follows_values or too_rare(s)]


def _refusal(side: _Side, what: str) -> ModelError:
    return ModelError(
        f"{what} needs the limit at which each row of {side.name!r} would have been censored, but "
        "its limits follow from which rows were censored, so new responses would be censored "
        'wrongly. Give every row its own limit, or use profiles or bootstrap(kind="case").'
    )


def require_own_limits(estimate: Estimate, what: str) -> None:
    for side in _from_outcomes(estimate):
        raise _refusal(side, what)


def censored_anew(estimate: Estimate, draws: Array, rng: np.random.Generator) -> Array:
    """Simulated responses (rows), with a limit drawn for each row that has none.

    It comes from the Kaplan-Meier estimate of the limits' distribution, given that it lies beyond
    the row's own value (Davison and Hinkley, 1997, section 3.5.2).
    """
    for side in _from_outcomes(estimate):
        if not side.only_if_censored:
            raise _refusal(side, "A simulation")
        events = ~side.censored
        data = scipy.stats.CensoredData(side.values[~events], right=side.values[events])
        curve = scipy.stats.ecdf(data).sf
        levels = curve.evaluate(np.nextafter(side.values[events], -np.inf))
        levels = levels * rng.random((len(draws), len(levels)))
        limits = np.r_[curve.quantiles, np.inf][np.searchsorted(-curve.probabilities, -levels)]
        own = draws[:, side.span]
        own[:, events] = side.sign * np.minimum(side.sign * own[:, events], limits)
    return draws
