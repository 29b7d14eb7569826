"""A fit as text or JSON."""

from dataclasses import replace
from importlib.metadata import version
from typing import Any

import pandas as pd

import pm_mle as mle
from pm_mle.cli.analysis import Analysis
from pm_mle.cli.messages import as_options
from pm_mle.cli.options import Showing
from pm_mle.cli.tables import strict_json
from pm_mle.core.arrays import Array
from pm_mle.core.errors import listing
from pm_mle.core.findings import Finding
from pm_mle.core.text import printable
from pm_mle.display.overview import formatted
from pm_mle.display.text import as_text, comparison_text, text_table
from pm_mle.result import auxiliary_of, overview_of

_STATISTICS = (
    *("loglik", "aic", "aicc", "bic", "nobs", "n_params", "loss"),
    *("r_squared", "chi_squared", "chi_squared_df", "reduced_chi_squared"),
)


def summary_of(fit: Any, showing: Showing) -> pd.DataFrame:
    return fit.summary(
        ci_prob=showing.ci_prob,
        method="profile" if showing.profile else "wald",
        exponentiate=showing.exponentiate,
    )


def _comparison(analysis: Analysis, showing: Showing) -> pd.DataFrame:
    return mle.compare_posterior(analysis.fit, analysis.idata, ci_prob=showing.ci_prob)


def intervals_heading(showing: Showing) -> str | None:
    """The title of the second table, if the options ask for one."""
    if not (showing.profile or showing.exponentiate or showing.ci_prob != Showing().ci_prob):
        return None
    method = "profile likelihood" if showing.profile else "Wald"
    subject = "exp(estimate)" if showing.exponentiate else "Estimates"
    return f"{subject} with {100 * showing.ci_prob:g}% {method} intervals"


def intervals_json(showing: Showing) -> dict[str, object]:
    return {
        "intervals": "profile" if showing.profile else "wald",
        "ci_prob": showing.ci_prob,
        "exponentiated": showing.exponentiate,
    }


def finding_json(finding: Finding, numbers: Array | None) -> dict[str, object]:
    """``numbers`` has each row's number in the file."""
    return {
        "kind": finding.kind,
        "parameters": list(finding.parameters),
        "message": as_options(finding.message),
        "rows": [row if numbers is None else int(numbers[row]) for row in finding.rows],
    }


def fit_text(analysis: Analysis, showing: Showing) -> str:
    overview = overview_of(analysis.fit)
    findings = tuple(replace(f, message=as_options(f.message)) for f in overview.findings)
    notes = [note.replace("summary() has", "--json has") for note in overview.notes]
    blocks = [as_text(replace(overview, findings=findings, notes=notes))]
    if heading := intervals_heading(showing):
        table = summary_of(analysis.fit, showing)[["estimate", "conf_low", "conf_high"]]
        blocks += [heading, text_table(formatted(table))]
        if showing.exponentiate and (others := auxiliary_of(analysis.fit)):
            blocks.append(printable(f"Not coefficients, so not exponentiated: {listing(others)}"))
    if analysis.idata is not None:
        blocks.append(comparison_text(_comparison(analysis, showing)))
    return "\n\n".join(blocks)


def fit_json(analysis: Analysis, showing: Showing) -> str:
    fit, overview = analysis.fit, overview_of(analysis.fit)
    sampled, numbers = analysis.idata is not None, analysis.rows
    result = {
        "version": version("pm-mle"),
        "model": overview.title,
        "converged": fit.converged,
        "findings": [finding_json(finding, numbers) for finding in fit.findings],
        "parameters": summary_of(fit, showing).to_dict("index"),
        **intervals_json(showing),
        **{name: getattr(fit, name) for name in _STATISTICS},
        "notes": [*analysis.notes, *overview.notes],
        "posterior": _comparison(analysis, showing).to_dict("index") if sampled else None,
    }
    return strict_json(result)
