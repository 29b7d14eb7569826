"""What a display of a fit says, whatever its medium."""

import math
from dataclasses import dataclass

import numpy as np
import pandas as pd

from pm_mle.core.findings import Finding
from pm_mle.core.text import digits_for
from pm_mle.estimation.estimate import Estimate
from pm_mle.inference import criteria
from pm_mle.inference.approximation import Fitted
from pm_mle.inference.covariance.sandwich import SURVEY
from pm_mle.inference.intraclass import intraclass_correlation
from pm_mle.inference.latent import marginal_of
from pm_mle.inference.quantities import read_quantity
from pm_mle.inference.satterthwaite import is_restricted
from pm_mle.inference.wald import wald_table
from pm_mle.likelihoods.marginal.quadrature import MAX_HERMITE

MAX_ROWS = 60
_LOCATIONS = {"estimate", "conf_low", "conf_high", "mle", "map", "mean", "cred_low", "cred_high"}


@dataclass(frozen=True)
class Overview:
    """The parts of a display, in their order, as plain text."""

    title: str
    findings: tuple[Finding, ...]
    table: pd.DataFrame
    statistics: dict[str, str]
    notes: list[str]


def number(value: float, digits: int = 5) -> str:
    """A number for display; a dash for one that has no meaning."""
    if np.isnan(value):
        return "-"
    return f"{value:.0f}" if 10**digits <= abs(value) < 1e9 else f"{value:.{digits}g}"


def _errors(table: pd.DataFrame) -> pd.Series:
    """For each row, the least of its standard error, its SD and a quarter of its interval."""
    spreads = [table[name] for name in ("std_error", "sd") if name in table]
    spreads.append((table["conf_high"] - table["conf_low"]) / 4)
    return pd.concat(spreads, axis=1).min(axis=1)


def formatted(table: pd.DataFrame) -> pd.DataFrame:
    """A table as text, cut to its first rows if it is long."""
    digits = {
        "statistic": 3,
        "df": 3,
        "p_value": 2,
        "prior_shift": 2,
        "shape_shift": 2,
        "sd_ratio": 3,
        "r_hat": 3,
        "ess_bulk": 3,
    }
    shown = table.head(MAX_ROWS)
    errors = _errors(shown)

    def text(name: str, cell: float | str, error: float) -> str:
        if isinstance(cell, str):
            return cell
        if name in _LOCATIONS and (needed := digits_for(cell, error)) > 5:
            # Trailing zeros are digits too.
            return f"{cell:#.{needed}g}".removesuffix(".")
        return number(cell, digits.get(name, 5))

    return pd.DataFrame(
        {
            name: [text(name, cell, error) for cell, error in zip(column, errors, strict=True)]
            for name, column in shown.items()
        },
        index=shown.index,
    )


def overview(estimate: Estimate, findings: tuple[Finding, ...]) -> Overview:
    problem, penalty = estimate.problem, estimate.target.penalty
    recipe = problem.roles.recipe
    subject = recipe.description if recipe else ", ".join(problem.observations.responses)
    method = "Maximum likelihood" if penalty is None else "Penalised likelihood"
    if (weights := problem.observations.weights) is not None and not weights.are_frequencies:
        method = "Weighted likelihood" if penalty is None else "Penalised, weighted likelihood"
    if is_restricted(problem):
        method = "Restricted maximum likelihood (REML)"
    title = f"{method}: {subject} ({problem.observations.description})"
    table = estimates_table(estimate)
    notes = [
        *_about_rows(estimate),
        *_about_responses(estimate),
        *_assumptions(estimate),
    ]
    if (count := len(estimate.values)) > MAX_ROWS:
        notes.insert(0, f"The first {MAX_ROWS} of {count:,} parameters; summary() has them all")
    return Overview(title, findings, table, _statistics(estimate), notes)


def estimates_table(fitted: Fitted) -> pd.DataFrame:
    return formatted(wald_table(fitted, 0.95))


def _statistics(estimate: Estimate) -> dict[str, str]:
    count, partitioning = criteria.observation_count(estimate), estimate.problem.partitioning
    kind = "REML " * is_restricted(estimate.problem)
    statistics = {
        "observations": "-" if np.isnan(count) else f"{count:,}",
        "parameters": f"{estimate.rank:,}",
        f"{kind}log-likelihood": number(estimate.loglik, 7),
        f"{kind}AIC": number(criteria.aic(estimate), 7),
        f"{kind}BIC": number(criteria.bic(estimate), 7),
    }
    rows, weighted = criteria.loss_rows(estimate), ""
    if rows is not None and (sizes := rows.family.sizes) is not None:
        tally = partitioning and partitioning.tally
        unequal = tally.lightest < tally.heaviest if tally else sizes.min() < sizes.max()
        weighted = "weighted " * bool(unequal and rows.least_squares)
        statistics[weighted + rows.family.loss_name] = number(criteria.loss(estimate))
    if (residual := estimate.residual) is not None and residual.df > 0 and estimate.information:
        statistics["residual standard error"] = (
            f"{number(_residual_error(estimate))} on {residual.df:,} df"
        )
    if not np.isnan(share := criteria.r_squared(estimate)):
        name = weighted + "uncentred " * criteria.lacks_intercept(estimate) + "R²"
        # Calibration curves differ in the digits after their leading nines.
        nines = int(-np.log10(np.clip(1 - share, 1e-10, 1)))
        statistics[name] = number(share, max(4, nines + 2))
    if (df := criteria.chi_squared_df(estimate)) > 0:
        total = criteria.chi_squared(estimate)
        statistics |= {"χ²": f"{number(total)} on {df:,} df", "χ²/df": number(total / df, 4)}
    if (found := intraclass_correlation(estimate)) is not None:
        share, scale = found
        statistics["adjusted ICC" + f" ({scale} scale)" * bool(scale)] = number(share, 3)
    return statistics


def _residual_error(estimate: Estimate) -> float:
    """As in R, that of a row of weight one, where a row's weight is 1/σ_i² if σ is one."""
    scale, residual, problem = estimate.target.one_scale, estimate.residual, estimate.problem
    assert scale is not None
    assert residual is not None
    program = scale.sigma.program
    if problem.roles.recipe is None and math.prod(program.shapes[program.outputs[0]]) == 1:
        return float(np.sqrt(residual.variance))
    # σ is one at a coordinate of 0 if that is its log, and otherwise at 1.
    own = np.arange(len(estimate.point)) == scale.coordinate
    factors = (scale.factor(np.where(own, value, estimate.point)) for value in (0.0, 1.0))
    return float(np.sqrt(residual.variance) / next((f for f in factors if 0 < f < np.inf), 1.0))


def _about_rows(estimate: Estimate) -> list[str]:
    rows, partitioning = estimate.on_sample.problem.rows, estimate.problem.partitioning
    if rows is None or partitioning is None:
        return list(rows.notes) if rows else _successes(estimate)
    tally, notes = partitioning.tally, []
    # The sample's levels are those of all the rows, but its counts are not.
    for note in rows.notes:
        if note.startswith("Success:"):
            note = (
                f"{note.rpartition(', in ')[0]}, in {tally.successes:,.0f} of {tally.rows:,} rows"
            )
        elif note.startswith("Successes:"):
            note = f"Successes: {tally.successes:,.0f} in {tally.weight:,.0f} trials"
        notes.append(note)
    return notes


def _successes(estimate: Estimate) -> list[str]:
    family = estimate.problem.at_hand.row_model.family
    if family is None or family.counts is None or estimate.problem.partitioning:
        return []
    successes, trials = family.total(family.response), family.total(family.counts)
    return [f"Successes: {successes:,.0f} in {trials:,.0f} trials"]


def _about_responses(estimate: Estimate) -> list[str]:
    """What censoring and weights make of the rows."""
    problem, notes = estimate.problem, []
    family, weights = problem.at_hand.row_model.family, problem.observations.weights
    if family is not None and family.is_censored:
        censored = [int((family.censoring == side).sum()) for side in (-1, 1)]
        if tally := problem.partitioning and problem.partitioning.tally:
            censored = [tally.censored_left, tally.censored_right]
        notes += [
            f"Censored on the {side}: {count:,} of {problem.observations.count:,} rows"
            for side, count in zip(("left", "right"), censored, strict=True)
            if count
        ]
    if weights is not None and weights.are_frequencies:
        counts = problem.observations.count, problem.observations.weighted_count
        notes.append("Frequency weights: {:,} rows stand for {:,} observations".format(*counts))
    elif weights is not None:
        notes.append("Sampling weights: the log-likelihood is weighted, so there is no AIC or BIC")
    return notes


def _assumptions(estimate: Estimate) -> list[str]:
    problem, notes = estimate.problem, []
    if estimate.target.penalty is not None:
        notes.append(
            f"Penalised by {estimate.target.penalty}: not the MLE, so there is no AIC or BIC"
        )
    if held := problem.parameters.named(~np.isnan(problem.coordinates.fixed)):
        notes.append(f"Held fixed: {', '.join(held[:8])}{', …' * (len(held) > 8)}")
    roles = problem.roles
    notes += _integration(estimate)
    if unused := [
        rv.name
        for rv in roles.model.free_RVs
        if rv not in (*roles.parameters, *roles.imputed, *roles.latent)
    ]:
        notes.append(f"Not in the likelihood, so not estimated: {', '.join(unused)}")
    if estimate.has_error.any() and estimate.dispersion > 0:
        notes.append(
            f"Standard errors from {_source(estimate)}; 95% Wald intervals by "
            f"{_reference(estimate)}"
        )
    return notes


def _integration(estimate: Estimate) -> list[str]:
    if (marginal := marginal_of(estimate)) is None:
        return []
    roles, method = estimate.problem.roles, "by the Laplace approximation"
    if marginal.conditional.exact:
        method = "exactly"
    elif estimate.optimum.thresholds:
        method = "in the limit"
    elif marginal.propagates:
        method = "by expectation propagation"
    elif marginal.points > 1:
        rule = "trapezoid" if marginal.points > MAX_HERMITE else "Gauss-Hermite"
        method = f"by adaptive {rule} quadrature with {marginal.points} points"
        if marginal.nesting.outer:
            method += " for the finest groups, and the Laplace approximation for the others"
    names = ", ".join(rv.name for rv in roles.latent)
    notes = [f"Integrated out {method}: {names} ({marginal.conditional.slots.size:,} values)"]
    # A packed Cholesky factor means little to a reader.
    for rv in roles.parameters if estimate.optimum.regular else ():
        if all(f"{rv.name}_{part}" in roles.model.named_vars for part in ("stds", "corr")):
            scales, matrix = (
                read_quantity(estimate, f"{rv.name}_{p}").values for p in ("stds", "corr")
            )
            pairs = matrix.reshape(len(scales), -1)[np.triu_indices(len(scales), 1)]
            shown = [", ".join(map(number, values[:10])) for values in (scales, pairs)]
            notes.append(f"{rv.name} has the SDs {shown[0]} and the correlations {shown[1]}")
    return notes


def _source(estimate: Estimate) -> str:
    covariance, scoring = estimate.covariance, estimate.problem.at_hand.observations.scoring
    if estimate.changes is not None:
        return "REML's variances for the coefficients, and the observed information for the rest"
    if covariance is not None and covariance.kind == SURVEY:
        return "the sandwich of a weighted sample"
    if covariance is not None and covariance.kind == "cluster":
        return f"a sandwich over {covariance.df + 1:,.0f} clusters"
    if covariance is not None and covariance.robust and estimate.problem.hierarchy:
        return f"the {covariance.kind.upper()} sandwich over {covariance.df + 1:,.0f} groups"
    if covariance is not None:
        return (
            f"the {covariance.kind.upper()} sandwich"
            if covariance.robust
            else f"the {covariance.kind} information"
        )
    if estimate.optimum.solution.local.cornered and not scoring:
        return "the rows' scores, since the maximum is on a corner"
    return f"the {'expected' if scoring else 'observed'} information"


def _reference(estimate: Estimate) -> str:
    if estimate.changes is not None:
        return "t on Satterthwaite's df, or z"
    if np.isinf(estimate.df):
        return "z"
    return f"t on {estimate.df:,.0f} df" + ("" if estimate.robust else ", and χ² for σ")
