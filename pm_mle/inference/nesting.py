"""Comparisons between fits of the same data: by likelihood ratio, by score, and by criteria."""

from collections.abc import Mapping

import numpy as np
import pandas as pd

from pm_mle.core.arrays import Array
from pm_mle.core.errors import ArgumentError, listing
from pm_mle.estimation.estimate import Estimate
from pm_mle.inference.criteria import corrected_aic, criterion, observation_count
from pm_mle.inference.hypotheses import held_at, likelihood_ratio, outcome, tests_table
from pm_mle.inference.profile import refuse_sandwich
from pm_mle.likelihoods.families import Binomial, Squares
from pm_mle.likelihoods.regression import Regression
from pm_mle.solver import Box, minimize


def require_same_data(named: Mapping[str, Estimate]) -> None:
    """Refuse fits to different rows or responses, naming the column at fault."""
    (name, first), *others = ((name, each.problem) for name, each in named.items())
    for other_name, other in others:
        both = f"{name!r} and {other_name!r}"
        if (
            first.rows
            and other.rows
            and not first.rows.index[first.rows.kept].equals(other.rows.index[other.rows.kept])
        ):
            lost = [
                c
                for c in first.rows.missing | other.rows.missing
                if first.rows.missing.get(c) != other.rows.missing.get(c)
            ]
            if lost:
                raise ArgumentError(
                    f"{both} were fitted to different rows, because only one uses {listing(lost)}, "
                    "which has missing values. Leave those rows out of both."
                )
        ours, theirs = first.observations.responses, other.observations.responses
        if set(ours) == set(theirs):
            theirs = {key: theirs[key] for key in ours}
        pairs = list(zip(ours.values(), theirs.values(), strict=False))
        if len(ours) != len(theirs) or not all(
            np.array_equal(a.ravel(), b.ravel()) for a, b in pairs
        ):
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
        families = [
            r.family if (r := problem.observations.regression) else None
            for problem in (first, other)
        ]
        counts_of = [family.counts for family in families if isinstance(family, Binomial)]
        if len(counts_of) == 2 and not np.array_equal(counts_of[0], counts_of[1]):
            raise ArgumentError(
                f"{both} were fitted to different numbers of trials of {listing(ours)}."
            )


def criteria_table(named: Mapping[str, Estimate]) -> pd.DataFrame:
    require_same_data(named)
    table = pd.DataFrame(
        [
            (
                e.loglik,
                e.rank,
                criterion(e, 2),
                corrected_aic(e),
                criterion(e, np.log(observation_count(e))),
            )
            for e in named.values()
        ],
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
    _require_nested_errors(restricted, full)
    if restricted.rank >= full.rank:
        raise ArgumentError(
            "The restricted fit must have fewer parameters than the full one, but it has "
            f"{restricted.rank} against {full.rank}. Pass it first; mle.compare_fits compares "
            "fits that are not nested."
        )


def _not_nested() -> ArgumentError:
    return ArgumentError(
        "The restricted model is not a special case of the full one, as far as can be told. Make "
        "it with mle.fit(full_model, fixed=...), or compare the two with mle.compare_fits."
    )


def _by_label(restricted: Estimate, full: Estimate) -> tuple[Array, Array]:
    """Which of the full model's coordinates are held, and where; what is absent is zero."""
    coordinates = full.problem.coordinates
    small = restricted.problem
    known = dict(
        zip(small.parameters.labels, small.coordinates.natural(restricted.point), strict=True)
    )
    free = set(small.parameters.named(np.isnan(small.coordinates.fixed)))
    labels = full.problem.parameters.labels
    if not free <= set(labels):
        raise _not_nested()
    held = np.isin(
        coordinates.positions, [i for i, label in enumerate(labels) if label not in free]
    )
    point = coordinates.point_at(np.array([known.get(label, 0.0) for label in labels]))
    likelihood = full.problem.observations.likelihood
    own = small.observations.likelihood
    if not np.isclose(
        likelihood.value(point) + likelihood.constant,
        own.value(restricted.point) + own.constant,
        rtol=1e-9,
    ):
        raise _not_nested()
    return held, point


def _by_span(restricted: Estimate, full: Estimate) -> Array | None:
    """For two linear regressions, the full one's point that gives the restricted predictor."""
    small, large = restricted.target.regression, full.target.regression
    if not (small and large and small.linear and large.linear):
        return None
    if getattr(small.family, "link", None) != getattr(large.family, "link", None):
        raise _not_nested()
    everywhere = Box(np.full(large.size, -np.inf), np.full(large.size, np.inf))
    # If the full design can match the restricted predictor at a random point, it spans it.
    norms = np.ones(small.size)
    norms[small.linear.columns] = np.linalg.norm(small.linear.design, axis=0).clip(1e-300)
    size = np.linalg.norm(small.linear(restricted.point)) or 1
    for point in (
        np.random.default_rng(0).normal(size=small.size) * size / norms,
        restricted.point,
    ):
        wanted = small.linear(point)
        match = minimize(
            Regression(Squares(wanted, None), [large.linear], large.size),
            np.zeros(large.size),
            everywhere,
            10,
        )
        if np.sqrt(2 * match.value) > 1e-7 * max(np.linalg.norm(wanted), size):
            raise _not_nested()
    return match.point


def _require_nested_errors(restricted: Estimate, full: Estimate) -> None:
    """Two least-squares fits must weigh rows alike, and the full one may not know more of σ."""
    small, large = (
        r.family if (r := each.target.regression) else None for each in (restricted, full)
    )
    if isinstance(small, Squares) and isinstance(large, Squares):
        ours, theirs = (1.0 if f.precision is None else f.precision for f in (small, large))
        ratios = ours / theirs
        factor = np.mean(ratios) if large.up_to_factor else 1
        if small.up_to_factor > large.up_to_factor or not np.allclose(ratios, factor, 1e-12, 0):
            raise _not_nested()


def lr_table(restricted: Estimate, full: Estimate) -> pd.DataFrame:
    _check_pair(restricted, full, "A likelihood-ratio test")
    with np.errstate(all="ignore"):
        if full.target.penalty is not None:
            restricted = held_at(full, *_by_label(restricted, full))
        else:
            _by_span(restricted, full)
            if restricted.loglik > full.loglik + 1e-4 and full.information is not None:
                raise ArgumentError(
                    "The restricted fit has the higher likelihood. Either the models are not "
                    "nested, or the full fit is at a lesser maximum: try it with starts=."
                )
    return tests_table({"likelihood_ratio": likelihood_ratio(restricted, full, full)})


def score_table(restricted: Estimate, full: Estimate) -> pd.DataFrame:
    _check_pair(restricted, full, "A score test")
    objective, dispersion, df_resid = full.target.objective, full.dispersion, full.df
    with np.errstate(all="ignore"):
        if full.target.penalty is not None:
            point = held_at(full, *_by_label(restricted, full)).point
        elif full.target.one_scale and not restricted.target.one_scale:
            # σ is among the things tested, so it cannot be left out of the objective.
            objective, dispersion, df_resid = full.problem.observations.likelihood, 1.0, np.inf
            point = _by_label(restricted, full)[1]
        else:
            spanned = _by_span(restricted, full)
            point = _by_label(restricted, full)[1] if spanned is None else spanned
        local, statistic = objective.quadratic(point), np.nan
        if restricted.optimum.trouble is None and local.finite:
            spectrum = objective.information(point, local).spectrum(
                full.problem.coordinates.box.movable
            )
            # Far from the maximum, an observed information need not be positive.
            if spectrum.values.min() > -1e-9:
                statistic = float(np.square(local.gradient @ spectrum.whitening).sum()) / dispersion
    return tests_table({"score": outcome(statistic, full.rank - restricted.rank, df_resid)})
