"""Expectations over each row's distribution, and the scores of other responses."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import replace

import numpy as np

from pm_mle.core.arrays import Array
from pm_mle.core.errors import ModelError
from pm_mle.estimation.estimate import Estimate
from pm_mle.estimation.separation.limit import at_limit
from pm_mle.inference.prediction.linked import fitted_family
from pm_mle.model.distributions import Responses

# Values of the responses, each with a weight for each row.
type Outcomes = Iterator[tuple[Responses, Array]]

_DRAWS = 400


def outcomes(estimate: Estimate, name: str) -> Iterator[tuple[Array, Array]]:
    """Values of a variable and their weights, which sum to an expectation for each row."""
    if (fitted := fitted_family(estimate)) is None or fitted[0].is_censored:
        return estimate.problem.distributions.outcomes(name, estimate.point)
    return fitted[0].outcomes(fitted[1])


def scores_of(estimate: Estimate, responses: Responses, directions: Array) -> Array:
    """Each row's score along some directions, had it had other responses and counted once."""
    if (regression := estimate.problem.observations.regression) is None:
        return estimate.problem.distributions.terms(responses).jacobian(estimate.point, directions)
    (values,) = responses.values()
    counted = None
    if (separation := estimate.optimum.separation) is not None:
        # A row that the limit makes certain has no other response, and no score.
        regression = at_limit(separation.sides, regression)
        counted = np.sign(np.asarray(regression.weights))
    family = replace(regression.family, response=np.ravel(values).astype(float), weights=counted)
    return replace(regression, family=family).scores(estimate.point, directions)


def expectation(estimate: Estimate, total: Callable[[Outcomes], Array]) -> Array:
    """Apply ``total`` to outcomes whose weighted sum is an expectation.

    The sum is exact if there is one variable, discrete or with a quantile function. Otherwise it
    is over seeded simulations.
    """
    distributions, point = estimate.problem.distributions, estimate.point
    if len(distributions.responses) == 1:
        (name,) = distributions.responses
        with suppress(ModelError):
            return total(({name: values}, mass) for values, mass in outcomes(estimate, name))
    rng, weight = np.random.default_rng(0), np.full(1, 1 / _DRAWS)
    return total((distributions.draw(point, rng), weight) for _ in range(_DRAWS))


def variances(estimate: Estimate, means: Array) -> Array:
    """The variance of each row of the one observed variable."""
    if (fitted := fitted_family(estimate)) is not None:
        return fitted[0].excess(fitted[1])[1]

    def total(found: Outcomes) -> Array:
        return np.asarray(
            sum(
                weights * np.nan_to_num(values - means, posinf=0, neginf=0) ** 2
                for responses, weights in found
                for values in responses.values()
            )
        )

    return expectation(estimate, total)


def exponential_family_variances(
    estimate: Estimate, directions: Array, slopes: Array
) -> Array | None:
    """The variances of a generalised linear model's rows; None for any other model.

    ``slopes`` are the means' derivatives along directions that hold any dispersion. In such a
    model, and in no other, the score of a row is linear in its response: (y - μ) μ' / V.
    """
    if (fitted := fitted_family(estimate)) is not None and fitted[0].is_censored:
        return None
    distributions = estimate.problem.distributions
    ((name, observed),) = distributions.responses.items()
    steps = (
        np.ones(observed.size) if distributions.is_discrete(name) else np.abs(observed.ravel()) / 4
    )
    scores = [
        scores_of(estimate, {name: observed.ravel() + count * steps}, directions)
        for count in range(3)
    ]
    first, second = np.diff(scores, axis=0)
    if not np.abs(second - first).max(initial=0) < 1e-6 * np.abs(first).max(initial=0):
        return None
    return np.asarray(steps * np.square(slopes).sum(axis=1) / (first * slopes).sum(axis=1))
