"""The leverage and Cook's distance of each row, or with random effects of each top group."""

from collections.abc import Iterator

import numpy as np
import pandas as pd
import scipy.linalg

from pm_mle.core.arrays import EPS, Array
from pm_mle.core.errors import ModelError
from pm_mle.core.limits import require_dense
from pm_mle.core.structured import Structured, row_squares
from pm_mle.estimation.estimate import Estimate
from pm_mle.families.expectation import censoring_limits
from pm_mle.inference.covariance.levels import eliminated_rows
from pm_mle.inference.covariance.scores import Scorer, scored_rows, term_shapes, term_weights
from pm_mle.inference.influence.levels import by_level
from pm_mle.inference.moments import (
    Outcomes,
    expectation,
    exponential_family_variances,
    scores_of,
    variances,
)
from pm_mle.inference.prediction.linked import (
    fitted_family,
    gradients_of,
    predictor_values,
    slopes_of,
    unlinked,
)
from pm_mle.inference.units import Units, counted, group_labels, holding, top_groups
from pm_mle.likelihoods.protocol import Part
from pm_mle.model.prediction import Expressions, fitted_index
from pm_mle.solver import Curvature


def influence(estimate: Estimate) -> pd.DataFrame:
    """Each row's leverage, and Cook's distance by one Newton step from the fit.

    Leverage is the diagonal of the hat matrix of the means' slopes, each divided by its row's SD.
    So it depends on the covariates and the estimates, and not on the row's own response.
    """
    if estimate.problem.hierarchy is not None:
        return _by_group(estimate)
    index = fitted_index(estimate.problem, term_shapes(estimate.problem))
    if estimate.information is None:
        return pd.DataFrame(np.nan, index, ["leverage", "cooks_distance"])
    # As in R, a least-squares fit's σ is left out.
    count = estimate.information.whitening.shape[1]
    scorer, rows, weights = (
        Scorer.of(estimate),
        scored_rows(estimate),
        term_weights(estimate.problem),
    )
    weights, repeats = np.ones(1) if weights is None else weights, scorer.repeats(rows)
    with np.errstate(all="ignore"):
        eliminated = eliminated_rows(estimate)

        def lengths(part: Part) -> Array:
            return row_squares(part.scores(scorer.point, scorer.whitening)) / (
                scorer.dispersion or 1
            )

        steps = (eliminated.by_row(lengths) if eliminated else lengths(rows)) / count / repeats**2
        if rows.scoring:
            leverage = scorer.information_shares(rows)
        elif eliminated and (fitted := fitted_family(estimate)):
            leverage, pearson = by_level(estimate, eliminated, *fitted)
            leverage = leverage / repeats
            if pearson is not None:
                steps = np.where(leverage > 0, pearson / repeats * leverage, 0)
        elif (mean := _mean(estimate, len(index))) is None:
            leverage = _expected_shares(estimate, weights) / repeats
        else:
            means, directions, slopes = mean
            exact = exponential_family_variances(estimate, directions, slopes)
            spreads = (variances(estimate, means) if exact is None else exact) / weights
            leverage, rank = _hat(slopes / np.sqrt(spreads)[:, None])
            leverage = leverage / repeats
            if exact is not None:
                # As for R's glm: in the mean's parameters, with any dispersion taken as known.
                (observed,) = estimate.problem.observations.responses.values()
                squares = (observed.ravel() - means) ** 2 / spreads / repeats
                steps = np.where(leverage > EPS, squares * leverage / rank, 0)
        distance = steps / (1 - leverage) ** 2
    known = (leverage < 1 - 1e-8) & (estimate.dispersion > 0)
    return pd.DataFrame(
        {"leverage": leverage, "cooks_distance": np.where(known, distance, np.nan)}, index
    )


def _by_group(estimate: Estimate) -> pd.DataFrame:
    """Each top group's share of the information, and what the coefficients owe to it.

    With d for the estimates less those without the group, and V for their covariance, Cook's
    distance is dᵀV⁻¹d over the number of coefficients, and DFBETAS is d in standard errors.
    """
    problem, codes = estimate.problem, top_groups(estimate.problem)
    chosen = ~problem.auxiliary & np.isnan(problem.coordinates.fixed)
    names = [f"dfbetas[{label}]" for label in np.array(problem.parameters.labels)[chosen]]
    table, present = np.full((codes.max() + 1, 2 + len(names)), np.nan), counted(problem, codes)
    if (spread := estimate.model_spread) is not None:
        units, known = Units(estimate, codes), estimate.has_error[chosen]
        with np.errstate(all="ignore"):
            steps, root = units.adjusted(1), estimate.gradients[chosen] @ spread
            root = np.where(known[:, None], root / np.linalg.norm(root, axis=1)[:, None], np.nan)
            basis = scipy.linalg.orth(root[known].T)
            distances = np.square(steps @ basis).sum(axis=1) / basis.shape[1]
        table[present] = np.column_stack([units.shares[0].sum(axis=1), distances, steps @ root.T])
    labels = group_labels(problem, codes)
    labels = labels[present[labels]]
    return pd.DataFrame(table[labels], labels.index, ["leverage", "cooks_distance", *names])


def _mean(estimate: Estimate, terms: int) -> tuple[Array, Array, Array] | None:
    """Each row's mean, directions that move nothing else, and its slopes along them."""
    try:
        parts = Expressions(estimate.problem)
        family, functions = parts.family, parts.on_rows(parts.of_means).functions
    except ModelError:
        return None
    values = predictor_values(estimate, family, functions, fitted=True)
    (linked, *others), (rv,) = family.linked_means(values), estimate.problem.roles.observed
    means = unlinked(family, linked)
    # A family knows the mean and variance before censoring, which no row's own limit moves.
    unknown = censoring_limits(rv) and fitted_family(estimate) is None
    # A row that a separation takes to infinity tells nothing of the other coefficients.
    gone = ~np.isfinite(values[0]) & (estimate.optimum.separation is not None)
    if others or unknown or len(means) != terms or not np.isfinite(means[~gone]).all():
        return None
    blocks = gradients_of(estimate, functions, slopes_of(family, family.linked_means, values))
    require_dense(terms, len(estimate.point) * isinstance(estimate.gradients, Structured))
    jacobian = np.vstack([block for _, _, block in blocks])
    if family.link is not None:
        slopes = family.link.slope(linked)[:, None]
        jacobian = np.where(slopes == 0, 0, slopes * jacobian)
    jacobian, spread = np.where(gone[:, None], 0, jacobian), estimate.model_spread
    assert spread is not None
    # PyMC writes a negative binomial's mean in terms of its dispersion, which then cancels.
    effects = np.linalg.norm(jacobian, axis=0) * np.linalg.norm(spread, axis=1)
    idle = effects < 1e-7 * np.linalg.norm(jacobian @ spread)
    # The spread of what no row informs, such as a level with no weight, is rounding error.
    informed = estimate.optimum.solution.local.curvature.norms > 0
    directions = spread @ holding(spread, idle & informed)
    return means, directions, jacobian @ directions


def _hat(design: Array) -> tuple[Array, int]:
    """The diagonal of the hat matrix, and its rank. The columns are in standard errors."""
    left, singular, _ = np.linalg.svd(np.nan_to_num(design, posinf=0, neginf=0), False)
    kept = singular > 1e-7 * singular.max(initial=0)
    return np.square(left[:, kept]).sum(axis=1), int(kept.sum())


def _expected_shares(estimate: Estimate, counts: Array) -> Array:
    """Each row's share of the expected information about the coefficients."""
    problem, spread = estimate.problem, estimate.model_spread
    assert spread is not None
    places = problem.coordinates.positions
    # Scales and shapes are taken as known, unless there is nothing else.
    if (others := spread @ holding(spread, (places >= 0) & problem.auxiliary[places])).size:
        spread = others

    def scores(directions: Array, outcomes: Outcomes) -> Iterator[Array]:
        for responses, weights in outcomes:
            found = scores_of(estimate, responses, directions)
            yield np.nan_to_num(found * np.sqrt(weights * counts)[:, None], posinf=0, neginf=0)

    def information(outcomes: Outcomes) -> Array:
        return np.asarray(sum(each.T @ each for each in scores(spread, outcomes)))

    def shares(outcomes: Outcomes) -> Array:
        return np.asarray(sum(np.square(each).sum(axis=1) for each in scores(whitened, outcomes)))

    curvature = Curvature(expectation(estimate, information))
    whitened = spread @ curvature.spectrum(curvature.norms > 0).whitening
    return expectation(estimate, shares)
