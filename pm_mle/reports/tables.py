"""The report's tables, as text."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from pm_mle.core.text import unbreakable
from pm_mle.inference.posterior.draws import divergences, group_of
from pm_mle.inference.posterior.trust import without_remedy
from pm_mle.inference.wald import exponentiated
from pm_mle.plots.numerals import exact, located, rounded, span, typographic
from pm_mle.reports.evidence import Evidence

_MAX_ROWS = 300
# The characters that fit across a phone, and those that a column's padding takes.
_PHONE, _PADDING = 42, 2
_TESTS = {
    "deviance": "Deviance",
    "pearson": "Pearson's χ²",
    "pure_error": "Lack of fit against pure error",
    "hosmer_lemeshow": "Hosmer-Lemeshow",
    "kolmogorov_smirnov": "Kolmogorov-Smirnov, on quantile residuals",
}


@dataclass(frozen=True)
class Table:
    """Cells by column. The first column labels the rows."""

    caption: str
    columns: dict[str, list[str]]
    note: str = ""

    @property
    def is_wide(self) -> bool:
        """Whether a phone has no room for its columns side by side."""
        (first, labels), *others = self.columns.items()
        words = [[piece for text in (first, *labels) for piece in unbreakable(text)]]
        words += [[*heading.split(), *cells] for heading, cells in others]
        return sum(max(map(len, column)) + _PADDING for column in words) > _PHONE


def tabulated(
    caption: str, first: str, rows: pd.DataFrame, columns: dict[str, Any], note: str = ""
) -> Table:
    """``columns`` has a function of a row for each heading. Columns with no number are dropped."""
    shown = list(rows.head(_MAX_ROWS).itertuples())
    cells = {heading: [cell(row) for row in shown] for heading, cell in columns.items()}
    if len(rows) > _MAX_ROWS:
        note = f"The first {_MAX_ROWS} of {len(rows):,} rows. {note}"
    filled = {heading: column for heading, column in cells.items() if {*column} != {"–"}}
    return Table(caption, {first: [str(row.Index) for row in shown], **filled}, note)


def p_value(value: float) -> str:
    return "< 0.0001" if value < 1e-4 else rounded(value, 2)


def p_stated(value: float) -> str:
    text = p_value(value)
    return f"p {text}" if text.startswith("<") else f"p = {text}"


def test_name(key: str) -> str:
    return _TESTS.get(key, key)


def intervals(found: Evidence) -> pd.DataFrame:
    """The Wald table, with ``low`` and ``high``: the profile's ends, or else Wald's."""
    ends = found.wald if found.profile is None else found.profile
    return found.wald.assign(low=ends["conf_low"], high=ends["conf_high"])


def coefficients(found: Evidence) -> pd.DataFrame:
    """The rows of `intervals` for which zero is a possible value, unlike σ's.

    Thresholds and the correlations of random effects are not among them.
    """
    described = found.description
    table = intervals(found).drop([*described.spreads, *described.thresholds] if described else [])
    return table[table["statistic"].notna() | (np.isinf(table["estimate"]) & ~(table["low"] == 0))]


def ratios(table: pd.DataFrame) -> pd.DataFrame:
    with np.errstate(over="ignore"):
        return exponentiated(table).assign(low=np.exp(table["low"]), high=np.exp(table["high"]))


def estimates(found: Evidence, *, exponentiate: bool) -> list[Table]:
    ends = {"95% Wald interval": lambda r: span(r.conf_low, r.conf_high)}
    if found.profile is not None:
        kind = "t or profile" if found.has_own_degrees else "profile"
        ends[f"95% {kind} interval"] = lambda r: span(r.low, r.high)
    value = {"Estimate": lambda r: located(r.estimate, r.conf_low, r.conf_high)}
    test = {
        "Std. error": lambda r: rounded(r.std_error, 3),
        "Statistic": lambda r: rounded(r.statistic, 3),
        **({"df": lambda r: rounded(r.df, 3)} if found.has_own_degrees else {}),
        "p": lambda r: p_value(r.p_value),
    }
    table, notes = intervals(found), []
    if found.is_curve:
        # Zero is no hypothesis for a height or a rate, and may leave the curve undefined.
        table, test = (
            table.drop(columns=["statistic", "p_value"]),
            {"Std. error": test["Std. error"]},
        )
    elif table["p_value"].notna().any():
        notes.append("The statistic and p are Wald's test of zero.")
    if table.isna().any(axis=None):
        notes.append("A dash marks a number that has no meaning here.")
    made = [tabulated("Estimates", "Parameter", table, value | test | ends, " ".join(notes))]
    if exponentiate and len(rows := coefficients(found)):
        made.append(
            tabulated(
                "Exponentiated",
                "Parameter",
                ratios(rows),
                {"exp(estimate)": value["Estimate"]} | ends,
                found.ratios,
            )
        )
    return made


def statistics(found: Evidence) -> dict[str, str]:
    """The overview's statistics, without those that have no meaning."""
    return {
        # A Greek letter is a symbol, and keeps its case.
        (name[0].upper() if name[0].isascii() else name[0]) + name[1:]: typographic(text)
        for name, text in found.overview.statistics.items()
        if text != "-"
    }


def _tests(caption: str, first: str, rows: pd.DataFrame, note: str) -> list[Table]:
    columns = {
        "Statistic": lambda r: rounded(r.statistic, 4),
        "df": lambda r: exact(r.df) + f", {r.df_resid:.0f}" * bool(np.isfinite(r.df_resid)),
        "p": lambda r: p_value(r.p_value),
    }
    return [tabulated(caption, first, rows, columns, note)]


def term_tests(found: Evidence) -> list[Table]:
    if found.term_tests is None:
        return []
    method = "Likelihood-ratio" if found.term_method == "lr" else "Wald"
    note = (
        "Each term is tested after all those that do not contain it. The statistic is F where a "
        "pair of df is given, or else χ²."
    )
    return _tests(f"{method} tests of terms", "Term", found.term_tests, note)


def goodness(found: Evidence) -> list[Table]:
    if found.goodness is None:
        return []
    note = "A small p is evidence against the model. A large one does not show that it is right."
    return _tests("Tests of fit", "Test", found.goodness.rename(test_name), note)


def _cell(column: str, digits: int) -> Any:
    return lambda row: rounded(getattr(row, column, np.nan), digits)


def _fixed(column: str, decimals: int) -> Any:
    def cell(row: Any) -> str:
        value = getattr(row, column, np.nan)
        text = f"{value:z,.{decimals}f}".replace("-", "−")
        return text if abs(value) < 1e6 else rounded(value, 3)

    return cell


def posterior(found: Evidence) -> list[Table]:
    if (table := found.posterior) is None:
        return []
    own = {
        "Posterior mean": lambda r: located(r.mean, r.cred_low, r.cred_high),
        "Posterior sd": _cell("sd", 3),
        "95% credible interval": lambda r: span(r.cred_low, r.cred_high),
    }
    if not found.compared:
        return [tabulated("The posterior", "Parameter", table, own)]
    mle = {
        "MLE": lambda r: located(r.mle, r.conf_low, r.conf_high),
        "Std. error": _cell("std_error", 3),
        "95% confidence interval": lambda r: span(r.conf_low, r.conf_high),
    }
    gap = {
        "Verdict": lambda r: without_remedy(r.verdict),
        "MAP": lambda r: located(r.map, r.cred_low, r.cred_high),
        "Prior shift": _fixed("prior_shift", 2),
        "Shape shift": _fixed("shape_shift", 2),
        "sd / SE": _fixed("sd_ratio", 2),
        "Prior sens.": _fixed("prior_sensitivity", 3),
        "Likelihood sens.": _fixed("likelihood_sensitivity", 3),
    }
    note = (
        "The MAP is the posterior's mode. The prior shift is (MAP − MLE)/SE, the part of the gap "
        "that the prior causes; the shape shift is (mean − MAP)/SE, the part that skew causes. "
        "A sensitivity is how far the posterior moves when the prior, or the likelihood, is given "
        "a little more or less weight; below 0.05 that is negligible. It should be the greater for "
        "the likelihood."
    )
    return [
        tabulated(
            "Side by side", "Parameter", table, mle | own, "Credible intervals are equal-tailed."
        ),
        tabulated("Where the gap comes from", "Parameter", table, gap, note),
    ]


def sampler(found: Evidence) -> dict[str, str]:
    """The sampler's diagnostics. Draws from elsewhere record fewer of them."""
    if found.idata is None or (table := found.posterior) is None:
        return {}
    draws, stats = group_of(found.idata, "posterior"), group_of(found.idata, "sample_stats")
    attrs, chains = draws.attrs, draws.sizes["chain"]
    method = str(attrs.get("sampling_method", "not recorded"))
    facts = {
        "Method": method[:1].upper() + method[1:],
        "Draws": f"{chains} chain{'s' * (chains > 1)} of {draws.sizes['draw']:,}",
    }
    if "diverging" in stats:
        facts["Divergent draws"] = f"{divergences(found.idata):,} (should be 0)"
    for key, name in (
        ("acceptance_rate", "Acceptance rate"),
        ("pareto_k", "Pareto k of the weights"),
    ):
        if isinstance(attrs.get(key), float | np.floating):
            facts[name] = rounded(attrs[key], 2)
    if table["r_hat"].notna().any():
        worst = table["r_hat"].idxmax()
        facts["Largest R-hat"] = f"{table['r_hat'].max():.3f}, for {worst} (should be 1.01 at most)"
    if table["ess_bulk"].notna().any():
        worst = table["ess_bulk"].idxmin()
        facts["Smallest effective sample size"] = (
            f"{table['ess_bulk'].min():,.0f}, for {worst} (should be 400 or more)"
        )
    return facts
