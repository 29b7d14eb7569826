"""Comparisons between fits of the same data: by likelihood ratio, by score, and by criteria."""

from collections.abc import Mapping

import numpy as np
import pandas as pd

from pm_mle.core.arrays import Array
from pm_mle.core.errors import ArgumentError, listing
from pm_mle.core.tally import Tally, digest
from pm_mle.estimation.estimate import Estimate
from pm_mle.inference.criteria import aic, bic, corrected_aic
from pm_mle.inference.hypotheses.nesting import (
    at_edge,
    by_label,
    embed,
    not_nested,
    require_nested_errors,
)
from pm_mle.inference.hypotheses.tests import held_at, likelihood_ratio, outcome, tests_table
from pm_mle.inference.latent import component_count, marginal_of
from pm_mle.inference.profile.profiler import refuse_sandwich
from pm_mle.likelihoods.marginal.restricted import Restricted
from pm_mle.model.problem import Problem

# A likelihood-ratio statistic this small is rounding error.
_NO_GAIN = 1e-8


def _tally(problem: Problem) -> Tally:
    """What tells a fit's rows from others, in one form whether they are in memory or not."""
    if problem.partitioning is not None:
        return problem.partitioning.tally
    observations, rows = problem.observations, problem.rows
    family, weights = observations.family, observations.weights
    return Tally(
        missing=rows.missing if rows else {},
        kept=digest(rows.kept) if rows else (0, 0),
        responses={name: digest(values) for name, values in observations.responses.items()},
        trials=digest(family.counts) if family and family.counts is not None else (0, 0),
        weights=digest(weights.values) if weights and weights.are_frequencies else (0, 0),
    )


def _censoring(problem: Problem) -> Array | None:
    """Each row's side of censoring, if that is known."""
    family = None if problem.partitioning else problem.row_model.family
    return None if family is None else family.censoring


def require_same_data(named: Mapping[str, Estimate]) -> None:
    """Refuse fits to different rows or responses, naming the column at fault."""
    (name, first), *others = ((name, each.problem) for name, each in named.items())
    for other_name, other in others:
        both = f"{name!r} and {other_name!r}"
        one, two = _tally(first), _tally(other)
        if first.rows and other.rows:
            alike = first.rows.index[first.rows.kept].equals(other.rows.index[other.rows.kept])
        else:
            alike = one.kept == two.kept or one.kept[0] != two.kept[0]
        if not alike:
            lost = [
                c for c in one.missing | two.missing if one.missing.get(c) != two.missing.get(c)
            ]
            if lost:
                raise ArgumentError(
                    f"{both} were fitted to different rows, because only one uses {listing(lost)}, "
                    "which has missing values. Leave those rows out of both."
                )
        ours, theirs = one.responses, two.responses
        if set(ours) == set(theirs):
            theirs = {key: theirs[key] for key in ours}
        if list(ours.values()) != list(theirs.values()):
            counts = first.observations.count, other.observations.count
            detail = (
                "other values"
                if counts[0] == counts[1]
                else f"{counts[1]:,} rows, not {counts[0]:,}"
            )
            raise ArgumentError(
                f"{both} were fitted to different responses: {listing(theirs)} has {detail}, "
                f"unlike {listing(ours)}."
            )
        kinds = [
            sorted("float" in rv.type.dtype for rv in problem.roles.observed)
            for problem in (first, other)
        ]
        if kinds[0] != kinds[1]:
            raise ArgumentError(
                f"One of {both} gives {listing(ours)} a density and the other a probability, "
                "which cannot be compared."
            )
        if one.weights != two.weights:
            raise ArgumentError(f"{both} were fitted with different frequency weights.")
        sides, their_sides = _censoring(first), _censoring(other)
        if sides is not None and their_sides is not None and (sides != their_sides).any():
            raise ArgumentError(f"{both} take different rows of {listing(ours)} to be censored.")
        if one.trials[0] and two.trials[0] and one.trials != two.trials:
            raise ArgumentError(
                f"{both} were fitted to different numbers of trials of {listing(ours)}."
            )
        _require_same_restriction(both, first, other)


def _require_same_restriction(both: str, first: Problem, other: Problem) -> None:
    """A restricted likelihood is that of the residuals, which depend on the mean's columns."""
    one, two = (problem.observations.likelihood for problem in (first, other))
    if isinstance(one, Restricted) != isinstance(two, Restricted):
        raise ArgumentError(f"Only one of {both} is fitted by REML. Fit both without reml=.")
    if isinstance(one, Restricted) and isinstance(two, Restricted) and not one.has_mean_of(two):
        raise ArgumentError(
            f"{both} have different terms in the mean, so their restricted likelihoods are not "
            "comparable. Fit both without reml=, or use wald_test or term_tests."
        )


def criteria_table(named: Mapping[str, Estimate]) -> pd.DataFrame:
    require_same_data(named)
    table = pd.DataFrame(
        [(e.loglik, e.rank, aic(e), corrected_aic(e), bic(e)) for e in named.values()],
        list(named),
        ["loglik", "n_params", "aic", "aicc", "bic"],
    )
    table["delta_aic"] = table["aic"] - table["aic"].min()
    support = np.exp(-table["delta_aic"] / 2)
    return table.assign(weight=support / support.sum()).sort_values("aic", kind="stable")


def _check_pair(restricted: Estimate, full: Estimate, what: str) -> None:
    for each in (restricted, full):
        refuse_sandwich(each, what)
    require_same_data({"restricted": restricted, "full": full})
    if (restricted.target.penalty is None) != (full.target.penalty is None):
        raise ArgumentError(
            "One fit is penalised and the other is not. Give both the same penalty=."
        )
    require_nested_errors(restricted, full)
    marginals = filter(None, map(marginal_of, (restricted, full)))
    if len({m.automatic or -m.points for m in marginals if not m.conditional.exact}) > 1:
        raise ArgumentError("Give both fits the same quadrature_points=.")
    if restricted.rank >= full.rank:
        raise ArgumentError(
            "The restricted fit must have fewer parameters than the full one, but it has "
            f"{restricted.rank} against {full.rank}. Pass it first; mle.compare_fits compares "
            "fits that are not nested."
        )


def lr_table(restricted: Estimate, full: Estimate, nested: bool) -> pd.DataFrame:
    _check_pair(restricted, full, "A likelihood-ratio test")
    with np.errstate(all="ignore"):
        if full.target.penalty is not None:
            restricted = held_at(full, *by_label(restricted, full))
        elif embed(restricted, full) is None and not nested:
            raise ArgumentError(f"{not_nested()} If you know that it is, pass nested=True.")
        elif restricted.loglik > full.loglik + 1e-4 and full.information is not None:
            raise ArgumentError(
                "The restricted fit has the higher likelihood. Either the models are not nested, "
                "or the full fit is at a lesser maximum: try it with starts=."
            )
    statistic, df, df_resid, p_value = likelihood_ratio(restricted, full, full)
    added = component_count(full) - component_count(restricted)
    if added == 1 or (added > 1 and df == 1):
        # A variance of zero is on the edge, where half of all estimates end (Self and Liang, 1987).
        fewer = outcome(statistic, df - 1)[-1] if df > 1 else 0.0
        p_value = 1.0 if statistic < _NO_GAIN else (fewer + p_value) / 2
    return tests_table({"likelihood_ratio": (statistic, df, df_resid, p_value)})


def _no_score_test(reason: str) -> ArgumentError:
    return ArgumentError(f"{reason}, so a score test does not hold. Use mle.lr_test.")


def score_table(restricted: Estimate, full: Estimate) -> pd.DataFrame:
    _check_pair(restricted, full, "A score test")
    if component_count(full) > component_count(restricted):
        raise ArgumentError(
            "The likelihood has no slope in a group scale of zero, so a score test cannot show a "
            "random effect. Use mle.lr_test."
        )
    objective, dispersion, df_resid = full.target.objective, full.dispersion, full.df
    with np.errstate(all="ignore"):
        penalised = full.target.penalty is not None
        point = (
            held_at(full, *by_label(restricted, full)).point
            if penalised
            else embed(restricted, full)
        )
        if point is None:
            raise not_nested()
        if restricted.optimum.trouble is not None:
            raise _no_score_test("The restricted fit is not at a finite maximum")
        if (edge := at_edge(restricted, full, point)).any():
            labels, places = full.problem.parameters.labels, full.problem.coordinates.positions
            names = listing(labels[k] for k in places[edge] if k >= 0) or "a parameter"
            raise _no_score_test(f"The restricted fit puts {names} on a bound or at infinity")
        if full.target.one_scale and not restricted.target.one_scale:
            # σ is among the things tested, so it cannot be left out of the objective.
            objective, dispersion, df_resid = full.problem.observations.likelihood, 1.0, np.inf
        local = objective.quadratic(point)
        if not local.finite:
            raise _no_score_test("The full model has no finite slope at the restricted fit")
        spectrum = objective.information(point, local).spectrum(
            full.problem.coordinates.box.movable
        )
        # Far from the maximum, an observed information need not be positive.
        if not spectrum.values.min() > -1e-9:
            raise _no_score_test(
                "The full model's observed information is not positive at the restricted fit"
            )
        statistic = float(np.square(local.gradient @ spectrum.whitening).sum()) / dispersion
    return tests_table({"score": outcome(statistic, full.rank - restricted.rank, df_resid)})
