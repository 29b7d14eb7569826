"""Censoring limits that were written down from the outcomes, and so do not hold for new ones.

In survival data only a censored row has a known limit, and a row with an event is given infinity or
some other value that censors nothing. That gives the right likelihood. But new responses drawn
under those limits would not be censored as the data were.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import scipy.stats
from pymc.distributions.custom import CustomDistRV, CustomSymbolicDistRV

from pm_mle.autodiff.analysis.rowwise import row_leaves
from pm_mle.autodiff.expressions import distribution, substitute
from pm_mle.autodiff.functions import Function
from pm_mle.core.arrays import Array
from pm_mle.core.errors import ModelError, listing
from pm_mle.estimation.estimate import Estimate
from pm_mle.families.expectation import censoring_limits
from pm_mle.inference.latent import given_modes
from pm_mle.model.problem import Problem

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
        """Whether the censored rows have limits, and the others none that any row reached."""
        censored = self.censored
        return bool(0 < censored.mean() < 1 and self.limits[~censored].min() > self.values.max())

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
        if own := censoring_limits(rv):
            graphs = substitute(own, roles.observations | coordinates.naturals)
            limits = Function(coordinates.inputs, graphs, coordinates.data, [values.shape] * 2)
            for sign, ends in zip((-1.0, 1.0), limits.parts(point), strict=True):
                yield _Side(rv.name, sign, span, sign * values.ravel(), sign * ends)


def _differing(estimate: Estimate) -> list[_Side]:
    if not any(map(censoring_limits, estimate.problem.roles.observed)):
        return []
    return [side for side in _sides(given_modes(estimate).problem, estimate.point) if side.differs]


def _is_custom(rv: Any) -> bool:
    return isinstance(distribution(rv)[0], CustomDistRV | CustomSymbolicDistRV)


def _is_constant(estimate: Estimate, name: str) -> bool:
    """Whether a variable only adds terms to the others', as ones with a chance of survival do."""
    responses = estimate.problem.observations.responses
    return len(responses) > 1 and responses[name].size > 1 and not np.ptp(responses[name])


def may_hide_censoring(estimate: Estimate) -> bool:
    """Whether the model's draws may not be censored as its data were."""
    observed = estimate.problem.roles.observed
    unread = any(_is_custom(rv) or _is_constant(estimate, rv.name) for rv in observed)
    return unread or bool(_differing(estimate))


def _require_custom_draws(estimate: Estimate, what: str) -> None:
    """Refuse a CustomDist that has limits for only some rows, or whose draws are of another law."""
    roles = estimate.problem.roles
    if not (custom := [rv for rv in roles.observed if _is_custom(rv)]):
        return
    problem, point, spread = given_modes(estimate).problem, estimate.point, estimate.model_spread
    for rv in custom:
        rows = problem.observations.responses[rv.name].size
        for values in row_leaves(rv.owner.inputs, problem.data, rows).values():
            if values.dtype.kind == "f" and 0 < np.isinf(values).mean() < 1:
                raise _refusal(estimate, rv.name, what)
    if spread is None or estimate.optimum.solution.local.cornered:
        return
    # Under the model's own law the score has a mean of zero.
    rng, distributions = np.random.default_rng(0), problem.distributions
    scores = [
        distributions.density(distributions.draw(point, rng)).gradient(point)[1] @ spread
        for _ in range(_DRAWS)
    ]
    if (np.abs(np.mean(scores, axis=0)) > np.maximum(np.std(scores, axis=0), 0.1)).any():
        raise ModelError(
            f"{what} needs draws of {listing(rv.name for rv in custom)}, and those of its `random` "
            "do not follow its `logp`, as when only one of them allows for censoring. "
            + _remedy(estimate)
        )


def _from_outcomes(estimate: Estimate) -> list[_Side]:
    """The sides whose limits cannot be those under which the data arose."""
    if not (sides := _differing(estimate)):
        return []
    distributions, rng = given_modes(estimate).problem.distributions, np.random.default_rng(0)
    draws = [distributions.draw(estimate.point, rng) for _ in range(_DRAWS)]

    def too_rare(side: _Side) -> bool:
        counts = [(side.sign * draw[side.name] >= side.limits).sum() for draw in draws]
        return bool(side.censored.sum() > np.mean(counts) + _EXCESS * np.std(counts) + 1)

    return [s for s in sides if s.only_if_censored or s.follows_values or too_rare(s)]


def _remedy(estimate: Estimate) -> str:
    proviso = " if the groups are not crossed" * bool(estimate.problem.hierarchy)
    return f'Use profiles, or bootstrap(kind="case"){proviso}.'


def _refusal(estimate: Estimate, name: str, what: str) -> ModelError:
    return ModelError(
        f"{what} needs each row of {name!r} to have its own limit, at which it would have been "
        "censored. Here the limits follow from which rows were censored, so new responses would be "
        f"censored wrongly. {_remedy(estimate)}"
    )


def require_own_limits(estimate: Estimate, what: str) -> None:
    _require_custom_draws(estimate, what)
    for side in _from_outcomes(estimate):
        raise _refusal(estimate, side.name, what)


def censored_anew(estimate: Estimate, draws: Array, rng: np.random.Generator) -> Array:
    """Simulated responses (rows), with a limit drawn for each row that has none.

    It comes from the Kaplan-Meier estimate of the limits' distribution, given that it lies beyond
    the row's own value (Davison and Hinkley, 1997, section 3.5.2).
    """
    _require_custom_draws(estimate, "A simulation")
    for side in _from_outcomes(estimate):
        if not side.only_if_censored:
            raise _refusal(estimate, side.name, "A simulation")
        events = ~side.censored
        data = scipy.stats.CensoredData(side.values[~events], right=side.values[events])
        curve = scipy.stats.ecdf(data).sf
        levels = curve.evaluate(np.nextafter(side.values[events], -np.inf))
        levels = levels * rng.random((len(draws), len(levels)))
        limits = np.r_[curve.quantiles, np.inf][np.searchsorted(-curve.probabilities, -levels)]
        own = draws[:, side.span]
        own[:, events] = side.sign * np.minimum(side.sign * own[:, events], limits)
    return draws
