"""Expectations over each row's distribution, on the general path."""

from collections.abc import Callable, Iterator
from contextlib import suppress

import numpy as np

from pm_mle.core.arrays import Array
from pm_mle.core.errors import ModelError
from pm_mle.estimation.estimate import Estimate
from pm_mle.model.laws import Responses

# Values of the responses, each with a weight for each row.
type Outcomes = Iterator[tuple[Responses, Array]]

_DRAWS = 400


def expectation(estimate: Estimate, total: Callable[[Outcomes], Array]) -> Array:
    """Apply ``total`` to outcomes whose weighted sum is an expectation.

    The sum is exact if there is one variable, discrete or with a quantile function. Otherwise it
    is over seeded simulations.
    """
    laws, point = estimate.problem.laws, estimate.point
    if len(laws.responses) == 1:
        (name,) = laws.responses
        with suppress(ModelError):
            return total(({name: values}, mass) for values, mass in laws.outcomes(name, point))
    rng, weight = np.random.default_rng(0), np.full(1, 1 / _DRAWS)
    return total((laws.draw(point, rng), weight) for _ in range(_DRAWS))


def variances(estimate: Estimate, means: Array) -> Array:
    """The variance of each row of the one observed variable."""

    def total(outcomes: Outcomes) -> Array:
        return np.asarray(
            sum(
                weights * np.nan_to_num(values - means, posinf=0, neginf=0) ** 2
                for responses, weights in outcomes
                for values in responses.values()
            )
        )

    return expectation(estimate, total)


def exponential_family_variances(
    estimate: Estimate, directions: Array, slopes: Array
) -> Array | None:
    """The variances of a generalised linear model's rows; None for any other model.

    ``slopes`` are the means' derivatives along directions that hold any dispersion. In such a
    model, and in no other, the score of a row is linear in its response:
    (y - μ) μ' / V.
    """
    laws = estimate.problem.laws
    ((name, observed),) = laws.responses.items()
    steps = np.ones(observed.size) if laws.is_discrete(name) else np.abs(observed.ravel()) / 4
    scores = [
        laws.terms({name: observed.ravel() + count * steps}).jacobian(estimate.point, directions)
        for count in range(3)
    ]
    first, second = np.diff(scores, axis=0)
    if not np.abs(second - first).max(initial=0) < 1e-6 * np.abs(first).max(initial=0):
        return None
    return np.asarray(steps * np.square(slopes).sum(axis=1) / (first * slopes).sum(axis=1))
