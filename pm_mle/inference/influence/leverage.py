"""Each row's leverage and Cook's distance."""

from collections.abc import Iterator

import numpy as np
import pandas as pd
import scipy.linalg

from pm_mle.core.arrays import Array
from pm_mle.core.errors import ModelError
from pm_mle.estimation.estimate import Estimate
from pm_mle.inference.covariance.scores import information_shares, term_shapes, whitened_scores
from pm_mle.inference.moments import Outcomes, expectation, exponential_family_variances, variances
from pm_mle.model.prediction import Expressions, fitted_index
from pm_mle.solver import Curvature


def influence(estimate: Estimate) -> pd.DataFrame:
    """Each row's leverage, and Cook's distance by one Newton step from the fit.

    Leverage is the diagonal of the hat matrix of the means' slopes, each divided by its row's SD.
    So it depends on the covariates and the estimates, and not on the row's own response.
    """
    index = fitted_index(estimate.problem, term_shapes(estimate.problem))
    if estimate.information is None:
        return pd.DataFrame(np.nan, index, ["leverage", "cooks_distance"])
    # As in R, a least-squares fit's σ is left out.
    count = estimate.information.whitening.shape[1]
    with np.errstate(all="ignore"):
        steps = np.square(whitened_scores(estimate)[:, :count]).sum(axis=1) / count
        if estimate.problem.observations.regression is not None:
            leverage = information_shares(estimate)
        elif (mean := _mean(estimate, len(index))) is None:
            leverage = _expected_shares(estimate)
        else:
            means, directions, slopes = mean
            exact = exponential_family_variances(estimate, directions, slopes)
            spreads = variances(estimate, means) if exact is None else exact
            leverage, rank = _hat(slopes / np.sqrt(spreads)[:, None])
            if exact is not None:
                # As for R's glm: in the mean's parameters, with any dispersion taken as known.
                (observed,) = estimate.problem.observations.responses.values()
                steps = (observed.ravel() - means) ** 2 / spreads * leverage / rank
        distance = steps / (1 - leverage) ** 2
    known = (leverage < 1 - 1e-8) & (estimate.dispersion > 0)
    return pd.DataFrame(
        {"leverage": leverage, "cooks_distance": np.where(known, distance, np.nan)}, index
    )


def _mean(estimate: Estimate, terms: int) -> tuple[Array, Array, Array] | None:
    """Each row's mean, directions that move nothing else, and its slopes along them."""
    try:
        parts = Expressions(estimate.problem)
        (function,) = parts.on_rows([parts.predictor]).functions
    except ModelError:
        return None
    means = function(estimate.point)
    if len(means) != terms or not np.isfinite(means).all():
        return None
    spread, jacobian = estimate.model_spread, function.full_jacobian(estimate.point)
    assert spread is not None
    # PyMC writes a negative binomial's mean in terms of its dispersion, which then cancels.
    effects = np.linalg.norm(jacobian, axis=0) * np.linalg.norm(spread, axis=1)
    directions = _holding(spread, effects < 1e-7 * np.linalg.norm(jacobian @ spread))
    return means, directions, jacobian @ directions


def _hat(design: Array) -> tuple[Array, int]:
    """The diagonal of the hat matrix, and its rank. The columns are in standard errors."""
    left, singular, _ = np.linalg.svd(np.nan_to_num(design, posinf=0, neginf=0), False)
    kept = singular > 1e-7 * singular.max(initial=0)
    return np.square(left[:, kept]).sum(axis=1), int(kept.sum())


def _holding(spread: Array, held: Array) -> Array:
    """The part of a spread that leaves some coordinates alone."""
    rows = spread[held & spread.any(axis=1)]
    units = rows / np.linalg.norm(rows, axis=1, keepdims=True)
    return np.asarray(spread @ scipy.linalg.null_space(units)) if len(rows) else spread


def _expected_shares(estimate: Estimate) -> Array:
    """Each row's share of the expected information about the coefficients."""
    problem, spread = estimate.problem, estimate.model_spread
    assert spread is not None
    places = problem.coordinates.positions
    # Scales and shapes are taken as known, unless there is nothing else.
    if (others := _holding(spread, (places >= 0) & problem.auxiliary[places])).size:
        spread = others

    def scores(directions: Array, outcomes: Outcomes) -> Iterator[Array]:
        for responses, weights in outcomes:
            found = problem.laws.terms(responses).jacobian(estimate.point, directions)
            yield np.nan_to_num(found * np.sqrt(weights)[:, None], posinf=0, neginf=0)

    def information(outcomes: Outcomes) -> Array:
        return np.asarray(sum(each.T @ each for each in scores(spread, outcomes)))

    def shares(outcomes: Outcomes) -> Array:
        return np.asarray(sum(np.square(each).sum(axis=1) for each in scores(whitened, outcomes)))

    curvature = Curvature(expectation(estimate, information))
    whitened = spread @ curvature.spectrum(curvature.norms > 0).whitening
    return expectation(estimate, shares)
