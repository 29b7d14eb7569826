"""Tests within one fit: Wald tests, and a test for each term of a formula."""

from dataclasses import replace

import numpy as np
import pandas as pd
from scipy import special

from pm_mle.core.arrays import Array
from pm_mle.core.errors import ArgumentError, require_choice
from pm_mle.core.findings import Kind
from pm_mle.estimation.estimate import Estimate, estimate
from pm_mle.inference.approximation import Fitted
from pm_mle.inference.profile.profiler import refuse_sandwich
from pm_mle.inference.quantities import read_hypothesis, takes
from pm_mle.inference.wald import delta_errors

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
    left, singular, _ = np.linalg.svd(gradients @ spread / errors[:, None], full_matrices=False)
    rank = int((singular > 1e-9).sum())
    # With few clusters, a sandwich has too low a rank to test many things at once.
    wanted = int(np.linalg.matrix_rank(gradients @ plain / errors[:, None], rtol=1e-9))
    components = scores @ left[:, :rank]
    if rank == wanted and not np.allclose(left[:, :rank] @ components, scores, atol=1e-6):
        raise ArgumentError("The equations of the hypothesis contradict each other.")
    return float(
        np.square(components / singular[:rank]).sum()
    ) if rank == wanted else np.nan, wanted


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
    return tests_table({hypothesis: outcome(statistic, df, fitted.df)})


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
    method = method or ("wald" if fitted.robust else "lr")
    require_choice("method", method, ["lr", "wald"])
    if method == "lr":
        refuse_sandwich(fitted, "A likelihood-ratio test")
    problem, recipe = fitted.problem, fitted.problem.roles.recipe
    if recipe is None or recipe.coefficients not in problem.parameters.spans:
        raise ArgumentError(
            "term_tests needs a linear formula. For other models, use wald_test or mle.lr_test."
        )
    first, zeros = problem.parameters.spans[recipe.coefficients].start, np.zeros_like(fitted.point)

    def coordinates(places: list[int]) -> Array:
        return np.isin(problem.coordinates.positions, first + np.array(places, dtype=int))

    def wald(held: Array) -> tuple[float, int]:
        return (
            _wald_statistic(fitted, fitted.point[held], np.eye(len(held))[held])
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
            outcomes[name] = outcome(statistic, df, fitted.df)
    return tests_table(outcomes)
