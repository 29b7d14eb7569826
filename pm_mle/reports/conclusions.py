"""What a fit amounts to, in sentences that its findings and diagnostics allow."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from pm_mle.bayes.verdicts import SEVERAL, UNTRUSTED, remedy, without_remedy
from pm_mle.core.errors import listing
from pm_mle.core.findings import Kind
from pm_mle.plots.numerals import located, rounded, span
from pm_mle.reports import tables
from pm_mle.reports.evidence import Evidence

_MAX_QUOTED, _MISFIT = 6, 0.01
# The label of an intercept: that of f, of one level, or of an auxiliary formula.
_INTERCEPT = r"^intercept(?:\[|$)|\[intercept\]$"
_FINDINGS = {
    Kind.SEPARATION: (
        "The data predict some outcomes perfectly, so there is no finite estimate of {}."
    ),
    Kind.NO_FINITE_MLE: (
        "The likelihood rises without reaching a maximum, so there is no finite estimate of {}."
    ),
    Kind.UNBOUNDED: (
        "The likelihood is unbounded, so it has no maximum, and the usual inference does not apply."
    ),
    Kind.NOT_CONVERGED: (
        "The fit did not converge. The values below are where it stopped, and support no "
        "conclusion."
    ),
    Kind.NOT_IDENTIFIED: "The data do not determine {}: other values fit just as well.",
    Kind.BOUNDARY: (
        "The estimate of {} is on the edge of the allowed range, where the usual errors and tests "
        "do not hold."
    ),
    Kind.MULTIPLE_OPTIMA: (
        "The likelihood has more than one maximum. This is the best that was found, and its "
        "intervals may leave the others out."
    ),
    Kind.INFLUENTIAL_ROW: (
        "One row, or a few, far outside the rest decide the estimate of {}. Check them, as named "
        "under the findings, before relying on any number here."
    ),
    Kind.SINGLE_CLUSTER: (
        "The estimate of {} rests on a single cluster or row, so it has no robust standard error."
    ),
    Kind.LACK_OF_FIT: (
        "The data scatter more than the model allows, so its standard errors and intervals are "
        "too small to rely on. The findings say what to try instead."
    ),
    Kind.POOR_APPROXIMATION: (
        "The random effects were integrated out too roughly, which biases the estimate of {}."
    ),
    Kind.ROWS_DROPPED: "Rows with missing values were left out.",
}
_VERDICTS = {
    "the prior moves it": "The prior moves the posterior's mode away from the MLE for {}.",
    "the prior narrows it": (
        "The prior makes the posterior narrower than the likelihood alone would for {}."
    ),
    "the posterior is skewed": (
        "The posterior is skewed for {}, so that its mean and its mode differ."
    ),
    "the prior alone makes it finite": (
        "Only the prior gives a finite answer for {}, so that answer depends on the prior chosen."
    ),
    "the posterior is wider": "The posterior is wider than the standard error suggests for {}.",
    "the posterior is narrower": (
        "The posterior is narrower than the standard error suggests for {}."
    ),
    "the draws lie at another mode": "The draws lie at another mode than the MLE for {}.",
    SEVERAL: (
        "The posterior has several modes, so its means and intervals may describe none of them, "
        "and the MLE describes only one."
    ),
    "they differ": "The MLE and the posterior mean differ for {}.",
    "the MLE has no standard error to compare by": (
        "The MLE has no standard error for {}, so the gap cannot be measured."
    ),
    "there is no MLE to compare": "There is no MLE to compare with the posterior.",
}


@dataclass(frozen=True)
class Conclusion:
    """A sentence, with any items that follow it."""

    text: str
    items: tuple[str, ...] = ()
    caution: bool = False
    # Such a caution is repeated above the posterior's tables.
    about_sampler: bool = False


def conclusions(found: Evidence, *, exponentiate: bool) -> list[Conclusion]:
    return [*_state(found), *_estimates(found, exponentiate), *_posterior(found)]


def _names(labels: Any) -> str:
    return listing(labels, 5) or "some parameters"


def _superseded(found: Evidence) -> bool:
    return any(finding.kind == Kind.MULTIPLE_OPTIMA for finding in found.later)


def _misfits(found: Evidence) -> list[str]:
    if found.goodness is None:
        return []
    return list(found.goodness.index[found.goodness["p_value"] < _MISFIT])


def _state(found: Evidence) -> Iterator[Conclusion]:
    fit = found.fit
    if _superseded(found):
        text = (
            "Profiling found a higher maximum than this fit's, so its estimates support no "
            "conclusion."
        )
        yield Conclusion(text, caution=True)
    elif fit.converged:
        rows = (
            "" if np.isnan(fit.nobs) else f" to {fit.nobs:,.0f} observation{'s' * (fit.nobs != 1)}"
        )
        method = "penalised" if found.penalised else "maximum"
        caveat = " The penalty shifts the estimates, so they are not the MLE." * found.penalised
        if found.has_sampling_weights:
            method += " weighted"
            caveat += (
                " With the sampling weights it estimates the model of the whole population, and "
                "its standard errors allow for them."
            )
        yield Conclusion(
            f"The model was fitted{rows} by {method} likelihood, and the fit converged.{caveat}"
        )
    if found.integration:
        yield Conclusion(f"The random effects were integrated out {found.integration}.")
    for finding in fit.findings:
        text = _FINDINGS.get(finding.kind, "{}").format(_names(finding.parameters))
        yield Conclusion(text, caution=finding.kind != Kind.ROWS_DROPPED)
    if (failed := _misfits(found)) and not found.has(Kind.LACK_OF_FIT):
        text = (
            f"A test of fit rejects the model ({tables.test_name(failed[0])}, p < {_MISFIT}). Look "
            "at the diagnostics before relying on the intervals."
        )
        yield Conclusion(text, caution=True)


def _quoted(table: pd.DataFrame) -> tuple[str, ...]:
    return tuple(
        f"{row.Index}: {located(row.estimate, row.low, row.high)} ({span(row.low, row.high)})"
        for row in table.itertuples()
    )


def _estimates(found: Evidence, exponentiate: bool) -> Iterator[Conclusion]:
    if found.has(
        Kind.UNBOUNDED,
        Kind.NOT_CONVERGED,
        Kind.INFLUENTIAL_ROW,
        Kind.LACK_OF_FIT,
        Kind.POOR_APPROXIMATION,
    ) or _superseded(found):
        return
    kind = "t" if found.has_own_degrees else "Wald" if found.profile is None else "profile"
    table, slopes = tables.intervals(found), tables.coefficients(found)
    usable = np.isfinite(table["estimate"]) & table[["low", "high"]].notna().all(axis=1)
    slopes = slopes[usable[slopes.index] & ~slopes.index.str.contains(_INTERCEPT, case=False)]
    which = "The estimates" if usable.all() else "The other estimates"
    if held := list(table.index[~usable & np.isfinite(table["estimate"])]):
        yield Conclusion(f"There is no interval for {_names(held)}.")
    if exponentiate and 0 < len(slopes) <= _MAX_QUOTED:
        text = f"{which}, exponentiated and with 95% {kind} intervals, are:"
        yield Conclusion(text, _quoted(tables.ratios(slopes)))
    elif 0 < usable.sum() <= _MAX_QUOTED:
        yield Conclusion(f"{which}, with 95% {kind} intervals, are:", _quoted(table[usable]))
    if exponentiate and len(slopes):
        yield Conclusion(found.ratios)
    # The signs of a network's many weights, for example, can be swapped at no cost.
    arbitrary = len(slopes) > _MAX_QUOTED and not found.linear
    if slopes.empty or arbitrary or found.has(Kind.MULTIPLE_OPTIMA) or _misfits(found):
        return
    above, below = slopes["low"] > 0, slopes["high"] < 0
    sides = {"above": above, "below": below, "on both sides of": ~(above | below)}
    null = "1" if exponentiate else "zero"
    clauses = [
        f"{side} {null} for {_names(slopes.index[rows])}"
        for side, rows in sides.items()
        if rows.any()
    ]
    subject = f"The 95% {kind} interval" + " of exp(θ)" * exponentiate
    caveat = " Among so many, some may miss by chance." * (len(slopes) > _MAX_QUOTED)
    yield Conclusion(f"{subject} lies {'; '.join(clauses)}.{caveat}")


def _posterior(found: Evidence) -> Iterator[Conclusion]:
    if (table := found.posterior) is None:
        return
    doubted = table["verdict"].str.startswith(UNTRUSTED)
    if doubted.any():
        doubts = table["verdict"][doubted].str.removeprefix(f"{UNTRUSTED}: ").unique()
        causes = "; ".join(map(without_remedy, doubts))
        extent = "the posterior" + f" of {_names(table.index[doubted])}" * (not doubted.all())
        text = (
            f"The sampler cannot be trusted ({causes}), so no conclusion is drawn about {extent}. "
        ) + " ".join(dict.fromkeys(map(remedy, doubts)))
        yield Conclusion(text, caution=True, about_sampler=True)
    if not found.compared or _superseded(found):
        return
    groups: dict[str, list[str]] = {}
    for label, verdict in table["verdict"][~doubted].items():
        for part in verdict.split("; "):
            groups.setdefault(part, []).append(label)
    if agreeing := groups.pop("they agree", []):
        extent, others = _names(agreeing), table.index.drop(agreeing)
        if len(others) < len(agreeing) / 3:
            # To except a parameter that was not judged would say that they disagree on it.
            others = others.drop(table.index[doubted])
            extent = f"every {'other ' * bool(doubted.any())}parameter"
            extent += f" except {_names(others)}" * bool(len(others))
        yield Conclusion(f"The MLE and the posterior agree for {extent}.")
    for verdict, labels in groups.items():
        text = (
            _VERDICTS[verdict].format(_names(labels))
            if verdict in _VERDICTS
            else f"For {_names(labels)}, {verdict}."
        )
        yield Conclusion(text)
    if groups and SEVERAL not in groups:
        yield from _largest_gap(table[~doubted])


def _largest_gap(table: pd.DataFrame) -> Iterator[Conclusion]:
    gaps = ((table["mean"] - table["mle"]) / table["std_error"]).abs()
    if not (measured := np.isfinite(gaps)).any():
        return
    row = table.loc[gaps[measured].idxmax()]
    mle, mean = (located(row[name], row["cred_low"], row["cred_high"]) for name in ("mle", "mean"))
    opposed = row["prior_shift"] * row["shape_shift"] < 0 and "; " in row["verdict"]
    yield Conclusion(
        f"The largest gap{' that can be measured' * (not measured.all())} is for "
        f"{listing([row.name])}: a posterior mean of {mean} against an MLE of {mle}, or "
        f"{rounded(gaps[row.name], 2)} standard errors."
        + " There the prior and the skew pull in opposite directions."
        * bool(opposed)
    )
