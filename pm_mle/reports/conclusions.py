"""What a fit rests on, what limits it, and how it compares with its posterior, in sentences."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd

from pm_mle.bayes.verdicts import SEVERAL
from pm_mle.core.errors import listing
from pm_mle.core.findings import Kind
from pm_mle.inference.posterior.trust import UNTRUSTED, remedy, without_remedy
from pm_mle.plots.numerals import located, rounded
from pm_mle.reports import tables
from pm_mle.reports.evidence import Evidence
from pm_mle.reports.provenance import rows_left_out

_HELD = "Held fixed: "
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
        "under the checks, before relying on any number here."
    ),
    Kind.SINGLE_CLUSTER: (
        "The estimate of {} rests on a single cluster or row, so it has no robust standard error."
    ),
    Kind.LACK_OF_FIT: (
        "The data stray from the model more than it allows, so its standard errors and intervals "
        "are too small to rely on. The checks below say what to try instead."
    ),
    Kind.POOR_APPROXIMATION: (
        "The random effects were integrated out too roughly, which biases the estimate of {}."
    ),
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


def _names(labels: Any) -> str:
    return listing(labels, 5) or "some parameters"


def basis(found: Evidence) -> str:
    """What was fitted, to which rows, and how."""
    fit = found.fit
    rows = "" if np.isnan(fit.nobs) else f" to {fit.nobs:,.0f} observation{'s' * (fit.nobs != 1)}"
    method = (
        "penalised" if found.penalised else "restricted " * bool(found.options["reml"]) + "maximum"
    )
    method += " weighted" * found.has_sampling_weights
    sentences = [
        f"The model was fitted{rows} by {method} likelihood.",
        rows_left_out(found),
        *(
            f"Set by hand, and not estimated: {note.removeprefix(_HELD)}."
            for note in found.overview.notes
            if note.startswith(_HELD)
        ),
        "The penalty shifts the estimates, so they are not the MLE." * found.penalised,
        "With the sampling weights it estimates the model of the whole population, and its "
        "standard errors allow for them." * found.has_sampling_weights,
    ]
    return " ".join(filter(None, sentences))


def cautions(found: Evidence) -> list[str]:
    """What a reader has to know before any number."""
    said = [
        _FINDINGS[finding.kind].format(_names(finding.parameters))
        for finding in found.fit.findings
        if finding.kind in _FINDINGS
    ]
    if found.is_superseded:
        said.insert(
            0,
            "Profiling found a higher maximum than this fit's, so its estimates support no "
            "conclusion.",
        )
    if not found.has(Kind.LACK_OF_FIT):
        said.append(misfit(found))
    return [text for text in (*said, doubts(found)) if text]


def misfit(found: Evidence) -> str:
    if found.misfits.empty:
        return ""
    test, p = found.misfits.idxmin(), found.misfits.min()
    return (
        f"A test of fit rejects the model ({tables.test_name(test)}, {tables.p_stated(p)}), so its "
        "estimates and intervals may mislead. The diagnostics may show where it misses."
    )


def doubts(found: Evidence) -> str:
    """Why the sampler cannot be trusted; empty if it can."""
    if (table := found.posterior) is None or found.trusts_draws:
        return ""
    doubted = table["verdict"].str.startswith(UNTRUSTED)
    reasons = table["verdict"][doubted].str.removeprefix(f"{UNTRUSTED}: ").unique()
    causes = "; ".join(map(without_remedy, reasons))
    extent = "the posterior" + f" of {_names(table.index[doubted])}" * (not doubted.all())
    return (
        f"The sampler cannot be trusted ({causes}), so no conclusion is drawn about {extent}. "
    ) + " ".join(dict.fromkeys(map(remedy, reasons)))


def agreement(found: Evidence) -> Iterator[str]:
    """How the MLE and the posterior compare."""
    if (table := found.posterior) is None or not found.compared or not found.supports_answers:
        return
    doubted = table["verdict"].str.startswith(UNTRUSTED)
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
        yield f"The MLE and the posterior agree for {extent}."
    for verdict, labels in groups.items():
        text = (
            _VERDICTS[verdict].format(_names(labels))
            if verdict in _VERDICTS
            else f"For {_names(labels)}, {verdict}."
        )
        yield text
    if groups and SEVERAL not in groups:
        yield from _largest_gap(table[~doubted].drop(agreeing))


def _largest_gap(table: pd.DataFrame) -> Iterator[str]:
    gaps = ((table["mean"] - table["mle"]) / table["std_error"]).abs()
    if not (measured := np.isfinite(gaps)).any():
        return
    row = table.loc[gaps[measured].idxmax()]
    mle, mean = (located(row[name], row["cred_low"], row["cred_high"]) for name in ("mle", "mean"))
    subject = f"Among these, the largest gap{' that can be measured' * (not measured.all())} is for"
    subject = subject if measured.sum() > 1 else "For"
    opposed = row["prior_shift"] * row["shape_shift"] < 0 and "; " in row["verdict"]
    yield (
        f"{subject} {listing([row.name])}: a posterior mean of {mean} against an MLE of {mle}, "
        f"{rounded(gaps[row.name], 2)} standard errors apart."
        + " There the prior and the skew pull in opposite directions."
        * bool(opposed)
    )
