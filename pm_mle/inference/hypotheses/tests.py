"""Tests within one fit: Wald tests, and a test for each term of a formula."""

from dataclasses import replace

import numpy as np
import pandas as pd
from scipy import special

from pm_mle.core.arrays import Array
from pm_mle.core.errors import ArgumentError, require_choice
from pm_mle.core.findings import Kind
from pm_mle.core.structured import Matrix, Structured, axes
from pm_mle.estimation.estimate import Estimate, estimate
from pm_mle.inference.approximation import Fitted
from pm_mle.inference.profile.profiler import refuse_sandwich
from pm_mle.inference.quantities import read_hypothesis, takes
from pm_mle.inference.wald import degrees, delta_errors
from pm_mle.likelihoods.marginal.restricted import Restricted

type Outcome = tuple[float, float, float, float]

_UNDEFINED = (np.nan,) * 4


def outcome(chi_squared: float, df: float, df_resid: float = np.inf) -> Outcome:
    """A test from its χ² statistic, which becomes F if ``df_resid`` is finite."""
    if not df > 0:
        return np.nan, df, df_resid, np.nan
    if np.isinf(df_resid):
        return chi_squared, df, df_resid, float(special.chdtrc(df, chi_squared))
    return chi_squared / df, df, df_resid, float(special.fdtrc(df, df_resid, chi_squared / df))


def tests_table(outcomes: dict[str, Outcome]) -> pd.DataFrame:
    return pd.DataFrame(
        list(outcomes.values()),
        list(outcomes),
        ["statistic", "df", "df_resid", "p_value"],
        dtype=float,
    )


def _wald_statistic(fitted: Fitted, values: Array, gradients: Array) -> tuple[float, int]:
    """The statistic that some functions are all zero, and how many of them are independent."""
    errors, spread, plain = delta_errors(fitted, gradients), fitted.spread, fitted.model_spread
    if spread is None or plain is None or not (errors > 0).all() or not np.isfinite(values).all():
        return np.nan, len(values)
    scores = values / errors
    if isinstance(roots := gradients @ spread / errors[:, None], Structured):
        if roots.shape[1] < len(values):
            return np.nan, len(values)
        if (statistic := _of_levels(roots, scores)) is not None:
            return statistic, len(values)
    left, singular, _ = np.linalg.svd(roots, full_matrices=False)
    rank = int((singular > 1e-9).sum())
    # With few clusters, a sandwich has too low a rank to test many things at once.
    wanted = int(np.linalg.matrix_rank(gradients @ plain / errors[:, None], rtol=1e-9))
    components = scores @ left[:, :rank]
    if rank == wanted and not np.allclose(left[:, :rank] @ components, scores, atol=1e-6):
        raise ArgumentError("The equations of the hypothesis contradict each other.")
    return float(
        np.square(components / singular[:rank]).sum()
    ) if rank == wanted else np.nan, wanted


def _of_levels(roots: Matrix, scores: Array) -> float | None:
    """The statistic by Woodbury's identity, if the covariance is diagonal plus low rank."""
    covariance = roots @ roots.T
    diagonal, left, right = covariance.entries.diagonal(), covariance.left, covariance.right
    if covariance.entries.nnz > len(scores) or not (diagonal > 1e-12).all():
        return None
    scaled = scores / diagonal
    inner = np.eye(left.shape[1]) + right.T @ (left / diagonal[:, None])
    return float(scores @ scaled - scaled @ left @ np.linalg.solve(inner, scaled @ right))


def _denominator(fitted: Fitted, gradients: Array) -> float:
    """The second degrees of freedom of the F test of some functions (Fai and Cornelius, 1996).

    F is the mean of q independent t², so its expectation is the mean of their ν / (ν - 2).
    """
    if fitted.changes is None or fitted.spread is None or not np.isfinite(gradients).all():
        return fitted.df
    roots = gradients @ fitted.spread
    rank = np.linalg.matrix_rank(
        roots / np.linalg.norm(roots, axis=1, keepdims=True).clip(1e-300), rtol=1e-9
    )
    each = degrees(fitted, np.linalg.svd(roots, full_matrices=False)[2][:rank])
    if not rank or np.isnan(each).any() or np.isinf(each).all():
        return float(each.sum()) if rank else np.nan
    if each.min() <= 2:
        return float(each.min())
    mean = np.mean(1 / (1 - 2 / each))
    return float(2 * mean / (mean - 1))


def wald_test(fitted: Estimate, hypothesis: str) -> pd.DataFrame:
    quantity = read_hypothesis(fitted, hypothesis)
    with np.errstate(all="ignore"):
        possible = takes(fitted, quantity, np.zeros((1, len(quantity.values))))[0]
        quantity = quantity.for_tests(fitted)
    values = np.where(possible, quantity.values, np.nan)
    return joint_test(fitted, hypothesis, values, quantity.gradients)


def joint_test(fitted: Fitted, hypothesis: str, values: Array, gradients: Array) -> pd.DataFrame:
    """The Wald test that some functions, given with their gradients, are all zero."""
    if not gradients.any(axis=1).all():
        raise ArgumentError(f"An equation of {hypothesis!r} involves no estimated parameter.")
    with np.errstate(all="ignore"):
        statistic, df = _wald_statistic(fitted, values, gradients)
    return tests_table({hypothesis: outcome(statistic, df, _denominator(fitted, gradients))})


def held_at(fitted: Estimate, held: Array, values: Array) -> Estimate:
    """The fit again, under its own penalty, with some coordinates held at values."""
    if not held.any():
        return fitted
    target = fitted.target
    return estimate(
        replace(target, box=target.box.pin(held, values), warm=np.where(held, values, fitted.point))
    )


def likelihood_ratio(smaller: Estimate, larger: Estimate, scale: Estimate) -> Outcome:
    """The test between two nested fits. For least squares, ``scale`` gives the variance."""
    if any(
        each.optimum.trouble in (Kind.NOT_CONVERGED, Kind.UNBOUNDED) for each in (smaller, larger)
    ):
        return _UNDEFINED
    df = larger.rank - smaller.rank
    if smaller.residual and larger.residual and scale.residual:
        gain = smaller.residual.sum_of_squares - larger.residual.sum_of_squares
        return outcome(max(gain, 0) / scale.residual.variance, df, scale.residual.df)
    if larger.target.penalty is not None:
        return outcome(
            2 * max(smaller.optimum.solution.value - larger.optimum.solution.value, 0), df
        )
    return outcome(2 * max(larger.loglik - smaller.loglik, 0), df)


def term_tests(fitted: Estimate, method: str | None) -> pd.DataFrame:
    """Type II tests: each term after all those that do not contain it."""
    by_reml = isinstance(fitted.target.objective, Restricted)
    method = method or ("wald" if fitted.robust or fitted.changes is not None or by_reml else "lr")
    require_choice("method", method, ["lr", "wald"])
    if method == "lr":
        refuse_sandwich(fitted, "A likelihood-ratio test")
        if by_reml:
            raise ArgumentError(
                "Restricted likelihoods with other terms in the mean are not comparable. Use "
                'method="wald", or fit again without reml=.'
            )
    problem, recipe = fitted.problem, fitted.problem.roles.recipe
    if recipe is None or not (recipe.terms or recipe.coefficients in problem.parameters.spans):
        raise ArgumentError(
            "term_tests needs a linear formula. For other models, use wald_test or mle.lr_test."
        )
    first, zeros = problem.first_coefficient, np.zeros_like(fitted.point)

    def coordinates(places: list[int]) -> Array:
        return np.isin(problem.coordinates.positions, first + np.array(places, dtype=int))

    def wald(held: Array) -> tuple[float, int]:
        return (
            _wald_statistic(fitted, fitted.point[held], _axes(fitted, held))
            if held.any()
            else (0.0, 0)
        )

    outcomes = {}
    for name, term in recipe.terms.items():
        above = coordinates(
            [
                p
                for other in recipe.terms.values()
                if other.factors > term.factors
                for p in other.places
            ]
        )
        both = above | coordinates(list(term.places))
        if method == "lr":
            outcomes[name] = likelihood_ratio(
                held_at(fitted, both, zeros), held_at(fitted, above, zeros), fitted
            )
        else:
            statistic, df = np.subtract(wald(both), wald(above))
            outcomes[name] = outcome(
                statistic, df, _denominator(fitted, _after(fitted, both, above))
            )
    return tests_table(outcomes)


def _axes(fitted: Estimate, chosen: Array) -> Matrix:
    """The gradients of some coordinates."""
    found = axes(np.flatnonzero(chosen), len(chosen)).T
    return found if isinstance(fitted.spread, Structured) else np.asarray(found)


def _after(fitted: Estimate, both: Array, above: Array) -> Matrix:
    """The gradients of a term's coefficients, less what those of the terms above it predict."""
    own, others = _axes(fitted, both & ~above), _axes(fitted, above)
    if fitted.changes is None or (spread := fitted.spread) is None:
        return own
    return np.asarray(own - np.linalg.lstsq(spread[above].T, (own @ spread).T)[0].T @ others)
