"""Turns an estimate into findings: what is wrong, with which parameters, and what to do."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from itertools import chain, islice

import numpy as np
import scipy.linalg

from pm_mle.autodiff.expressions import distribution_name
from pm_mle.core.arrays import Array
from pm_mle.core.errors import listing
from pm_mle.core.findings import Finding, Kind
from pm_mle.core.structured import Matrix, Structured, placed, row_norms
from pm_mle.estimation.diagnosis.approximation import poor_approximation, rough_curve
from pm_mle.estimation.diagnosis.pattern import pattern
from pm_mle.estimation.diagnosis.scatter import overdispersion
from pm_mle.estimation.estimate import Estimate, complete
from pm_mle.estimation.target import takes_firth
from pm_mle.model.latent.detection import latent_advice

_SHOWN, _DESCRIBED = 5, 3


def find(estimate: Estimate) -> tuple[Finding, ...]:
    """Every finding, the gravest first."""
    checks = (
        _no_optimum,
        _not_identified,
        _boundary,
        _multiple_optima,
        _lack_of_fit,
        poor_approximation,
        rough_curve,
        _rows_dropped,
    )
    with np.errstate(all="ignore"):
        findings = [finding for check in checks for finding in check(estimate)]
        if findings and (advice := _latent_advice(estimate, first := findings[0])):
            findings[0] = replace(first, message=f"{first.message} {advice}")
    return tuple(findings)


def _latent_advice(estimate: Estimate, finding: Finding) -> str:
    """Values that are latent, if fitted as parameters, are a common cause of a degenerate fit."""
    problem, weights = estimate.problem, estimate.problem.observations.weights
    if (
        finding.kind not in (estimate.optimum.trouble, Kind.NOT_IDENTIFIED)
        or problem.partitioning is not None
        or (weights is not None and not weights.are_frequencies)
    ):
        return ""
    spans, free = problem.parameters.spans, np.isnan(problem.coordinates.fixed)
    held = [name for name, span in spans.items() if not free[span].all()]
    troubled = [
        rv for rv in problem.roles.parameters if not estimate.determined[spans[rv.name]].all()
    ]
    return latent_advice(problem.roles, problem.starts, problem.data, held, troubled)


def _tending(estimate: Estimate, chosen: Array) -> str:
    labels, values = estimate.problem.parameters.labels, estimate.values
    parts = []
    for words, group in (
        ("tends to +inf", values == np.inf),
        ("tends to -inf", values == -np.inf),
        ("tends to 0", values == 0),
        ("has no one limit (NaN)", np.isnan(values)),
    ):
        if names := [labels[index] for index in np.flatnonzero(chosen & group)]:
            verb, _, rest = words.partition(" ")
            plural = {"tends": "tend", "has": "have"}[verb]
            parts.append(f"{listing(names)} {plural if len(names) > 1 else verb} {rest}")
    return "; ".join(parts)


def _no_optimum(estimate: Estimate) -> Iterator[Finding]:
    optimum, parameters = estimate.optimum, estimate.problem.parameters
    kind = optimum.trouble
    if kind is None:
        return
    concerned = np.isnan(estimate.problem.coordinates.fixed)
    rest = " The other estimates are those of the limit." * bool(
        (estimate.determined & concerned).any()
    )
    if kind is Kind.NOT_CONVERGED:
        message = (
            f"The solver stopped short of a maximum: {optimum.solution.status.value}. The values "
            "shown are its last point, not estimates, so there are no standard errors. Try other "
            "initvals=, starts=20 or a larger max_iter=. A likelihood with corners, or a network "
            "with more weights than the data determine, may have no smooth maximum to reach."
        )
    elif kind is Kind.UNBOUNDED:
        assert optimum.limits is not None
        concerned &= ~np.isnan(optimum.limits) | np.isnan(optimum.limits).all()
        message = (
            "The likelihood grows without limit, because the model can match some or all of the "
            f"data exactly: {_tending(estimate, concerned) or 'a scale collapses'}. There is no "
            "MLE and no AIC. Give a known σ, bound the scale away from zero, use fewer "
            'parameters, or keep a prior with penalty="prior".'
        )
    elif optimum.thresholds:
        concerned = ~estimate.determined
        message = (
            "The groups' effects can decide every response, as when none varies within its group, "
            f"so the likelihood has no finite maximum: {_tending(estimate, concerned)}.{rest} "
            'Analyse one row for each group, or use penalty="prior" with a proper prior for the '
            "groups' scale."
        )
    elif kind is Kind.SEPARATION:
        concerned = ~estimate.determined & ~_unidentified(estimate)
        concerned = concerned if concerned.any() else ~estimate.determined
        problem, rows, firth = estimate.problem, "in some or all rows", ""
        regression = problem.at_hand.row_model.regression
        assert regression is not None
        if optimum.separation is not None:
            rows = f"in {optimum.separation.rows:,} of {problem.observations.count:,} rows"
            firth = 'penalty="firth", or ' * (takes_firth(regression) and not problem.partitioning)
        message = (
            f"{regression.family.separation_words} {rows}, "
            "so the likelihood has no finite maximum: "
            f"{_tending(estimate, concerned)}.{rest} For finite estimates use {firth}"
            'penalty="prior" with proper priors.'
        )
    else:
        concerned = ~estimate.determined
        message = (
            "The likelihood keeps rising towards a limit, for example as "
            f"{_tending(estimate, concerned)}, so there is no finite maximum.{rest} Fit the "
            "simpler model that the limit is, hold one of these with fixed=, or keep a prior with "
            'penalty="prior".'
        )
    yield Finding(kind, parameters.named(concerned), message)


def _flat_directions(estimate: Estimate) -> Matrix:
    """Columns of coordinates along which nothing changes at all."""
    optimum, information = estimate.optimum, estimate.information
    if optimum.separation is not None:
        found = optimum.separation
        return placed(found.basis @ found.flat, found.columns, len(estimate.point))
    running = optimum.trouble in (Kind.NO_FINITE_MLE, Kind.SEPARATION)
    if information is None or running or optimum.singular:
        return np.zeros((len(estimate.point), 0))
    return information.flat / information.scale[:, None]


def _unidentified(estimate: Estimate) -> Array:
    flat = _flat_directions(estimate)
    if estimate.information is None or not flat.size:
        return np.zeros_like(estimate.determined)
    if estimate.optimum.separation is None:
        return ~estimate.determined & np.isnan(estimate.values)
    scale = estimate.information.scale
    gradients, basis = estimate.gradients / scale, flat * scale[:, None]
    basis = basis if estimate.optimum.separation.levels else np.linalg.qr(basis)[0]
    return np.asarray(row_norms(gradients @ basis) > 1e-6 * row_norms(gradients))


def _not_identified(estimate: Estimate) -> Iterator[Finding]:
    concerned = _unidentified(estimate)
    if not concerned.any():
        return
    names = estimate.problem.parameters.named(concerned)
    flat = _flat_directions(estimate)
    count = flat.shape[1]
    assert estimate.information is not None
    if isinstance(flat, Structured) and flat.entries.nnz >= _DESCRIBED:
        # Each level that has no rows is a direction of its own, and there may be thousands.
        flat = flat[:, np.sort(flat.entries.indices)[:_DESCRIBED]]
    sizes = row_norms(estimate.gradients[concerned] / estimate.information.scale)
    combinations = _combinations(np.asarray(estimate.gradients[concerned] @ flat), sizes, names)
    more = f", and {count - len(combinations)} more" * (count > len(combinations))
    yield Finding(
        Kind.NOT_IDENTIFIED,
        names,
        f"The data do not determine {listing(names)}: the likelihood is flat along "
        f"{'; '.join(combinations)}{more}. These estimates are NaN, while the others and the "
        f"fitted values stand. Remove {count} of them from the model, or hold {count} with fixed=.",
    )


def _combinations(changes: Array, sizes: Array, names: tuple[str, ...]) -> list[str]:
    """Flat directions in words, each reduced to as few parameters as it can be."""
    scaled = (changes / sizes[:, None]).T
    pivots = scipy.linalg.qr(scaled, pivoting=True, mode="r")[1][: min(scaled.shape)]
    described = []
    for direction in np.linalg.lstsq(scaled[:, np.sort(pivots)], scaled)[0][:_DESCRIBED]:
        involved = np.flatnonzero(np.abs(direction) > 1e-6 * np.abs(direction).max())
        steps = (direction * sizes)[involved]
        parts = [
            f"{names[i]} {step / steps[0]:+.3g}"
            for i, step in zip(involved[:8], steps, strict=False)
        ]
        described.append(f"({', '.join(parts)}{', …' * (len(involved) > 8)})")
    return described


def _boundary(estimate: Estimate) -> Iterator[Finding]:
    problem, information = estimate.problem, estimate.information
    if information is None:
        return
    free = np.isnan(problem.coordinates.fixed) & estimate.determined
    conditional = "The other standard errors are conditional on that."
    if rows := estimate.optimum.edge_rows:
        held = free & ~estimate.has_error
        yield Finding(
            Kind.BOUNDARY,
            problem.parameters.named(held if held.any() else free),
            f"The fitted probability is exactly 0 or 1 in {rows:,} row(s), the edge of what this "
            "link allows. The standard errors are conditional on that. The logit link has no such "
            "edge.",
        )
    for owner in np.unique(problem.coordinates.owners[information.bound]):
        rv = problem.roles.parameters[owner]
        own = np.zeros_like(free)
        own[problem.parameters.spans[rv.name]] = True
        support, values = problem.coordinates.support, estimate.values
        concerned = own & free & (~support.inside(values) | ~estimate.has_error)
        if not concerned.any():
            # Neighbours of an ordered vector that have met.
            ties = own[1:] & own[:-1] & (np.diff(values) == 0)
            concerned = np.r_[ties, False] | np.r_[False, ties]
        if not concerned.any():
            moved = np.abs(estimate.gradients[:, information.bound]).max(axis=1)
            concerned = own & free & (moved > 0) if (moved * own).any() else own & free
        if not (names := problem.parameters.named(concerned)):
            continue
        shown = ", ".join(
            f"{name} = {value:g}" for name, value in zip(names[:8], values[concerned], strict=False)
        )
        hierarchy, owned = problem.hierarchy, problem.coordinates.owners == owner
        linked = hierarchy is not None and not hierarchy.standardised.prior.is_standard
        singular = np.isin(values[concerned], 0 if linked else (-1, 0, 1)).all()
        if hierarchy is not None and singular and hierarchy.spreading[owned].all():
            meaning = (
                "takes away a part of the latent variation. The data show no more of it"
                if linked
                else "makes the random effects' covariance singular: a scale is zero, or a "
                "correlation is ±1. The groups differ no more in that respect"
            )
            message = (
                f"The estimate {shown} {meaning} than chance explains. {conditional} Drop that "
                "effect, or see from its profile interval or its posterior how large it may be."
            )
            if estimate.optimum.singular and (
                idle := problem.parameters.named(~estimate.determined)
            ):
                message += f" That leaves {listing(idle)} without meaning (NaN)."
            yield Finding(Kind.BOUNDARY, names, message)
            continue
        yield Finding(
            Kind.BOUNDARY,
            names,
            f"The estimate {shown} is on the edge of the support that the {distribution_name(rv)} "
            f"prior of {rv.name!r} sets, and the likelihood is highest there. {conditional} If the "
            "edge is not a real limit, widen that prior.",
        )


def _multiple_optima(estimate: Estimate) -> Iterator[Finding]:
    rivals = [complete(estimate.target, rival) for rival in estimate.optimum.rivals]
    if not rivals:
        return
    labels, values = estimate.problem.parameters.labels, estimate.values
    differing = np.any(
        [~np.isclose(rival.values, values, rtol=1e-4, atol=0) for rival in rivals], axis=0
    )

    def describe(rival: Estimate) -> str:
        shown = ", ".join(
            f"{labels[i]} = {rival.values[i]:.4g}" for i in np.flatnonzero(differing)[:6]
        )
        return f"log-likelihood {rival.loglik:.6g} at {shown}"

    yield Finding(
        Kind.MULTIPLE_OPTIMA,
        estimate.problem.parameters.named(differing),
        f"Other starts found {len(rivals)} other {'maximum' if len(rivals) == 1 else 'maxima'}. "
        f"The best regular one (log-likelihood {estimate.loglik:.6g}) is returned, and its "
        "standard errors describe it alone. Others: "
        f"{'; '.join(map(describe, rivals[:_SHOWN]))}{'; …' * (len(rivals) > _SHOWN)}. Bound the "
        "parameters to the region that you mean, or search further with starts=.",
    )


def _lack_of_fit(estimate: Estimate) -> Iterator[Finding]:
    return islice(chain(overdispersion(estimate), pattern(estimate)), 1)


def _rows_dropped(estimate: Estimate) -> Iterator[Finding]:
    problem = estimate.problem
    missing = {
        rv.name.removesuffix("_unobserved"): problem.starts[rv].size for rv in problem.roles.imputed
    }
    dropped = sum(missing.values())
    if problem.rows is not None:
        missing |= problem.rows.missing
        dropped += int(np.count_nonzero(~problem.rows.kept))
    elif problem.partitioning is not None:
        tally = problem.partitioning.tally
        missing, dropped = tally.missing, tally.dropped
    if dropped:
        yield rows_dropped(dropped, missing)


def rows_dropped(dropped: int, missing: Mapping[str, int]) -> Finding:
    """The finding of so many rows left out, given each column's missing values."""
    where = ", ".join(f"{count:,} in {name!r}" for name, count in missing.items())
    rows = "1 row was" if dropped == 1 else f"{dropped:,} rows were"
    return Finding(Kind.ROWS_DROPPED, (), f"{rows} left out for missing values ({where}).")
