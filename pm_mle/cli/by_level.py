"""The fits of ``--by`` as text, as JSON or as a table."""

from collections.abc import Hashable
from importlib.metadata import version

import pandas as pd

from pm_mle.cli.analysis import Analysis
from pm_mle.cli.messages import as_options
from pm_mle.cli.options import Showing
from pm_mle.cli.output import finding_json, intervals_heading, intervals_json, summary_of
from pm_mle.cli.tables import strict_json
from pm_mle.core.errors import ArgumentError
from pm_mle.display.overview import MAX_ROWS, formatted, number
from pm_mle.display.text import text_table, wrapped
from pm_mle.each import Fits, rows_of


def _parts(level: Hashable) -> tuple[Hashable, ...]:
    """A level's value in each column. A file's 7 is read as a float, and shown as 7 again."""
    parts = level if isinstance(level, tuple) else (level,)
    return tuple(
        int(p) if isinstance(p, float) and p.is_integer() and abs(p) < 2**53 else p for p in parts
    )


def _name(level: Hashable) -> str:
    return ", ".join(map(str, _parts(level)))


def _summaries(fits: Fits, showing: Showing) -> dict[Hashable, dict[str, dict[str, float]]]:
    """By level and label, the columns of a summary."""
    if showing.exponentiate:
        return {level: summary_of(fit, showing).to_dict("index") for level, fit in fits.items()}
    table = fits.summary(ci_prob=showing.ci_prob, method="profile" if showing.profile else "wald")
    found: dict[Hashable, dict[str, dict[str, float]]] = {level: {} for level in fits}
    levels, labels = table.index.droplevel(-1), table.index.get_level_values(-1)
    for level, label, row in zip(levels, labels, table.to_dict("records"), strict=True):
        found[level][label] = row
    return found


def _formatted(table: pd.DataFrame) -> pd.DataFrame:
    """As `formatted`, with every row."""
    return pd.concat(formatted(table.iloc[start:]) for start in range(0, len(table), MAX_ROWS))


def _with_errors(values: pd.Series, errors: pd.Series) -> list[str]:
    table = pd.DataFrame({"estimate": values, "std_error": errors})
    texts = _formatted(table.reindex(columns=[*table, "conf_low", "conf_high"]))["estimate"]
    return [
        text + f" ({number(error, 3)})" * pd.notna(error)
        for text, error in zip(texts, errors, strict=True)
    ]


def levels_text(analysis: Analysis, showing: Showing) -> str:
    fits: Fits = analysis.fit
    params, errors = fits.params, fits.std_errors
    cells = {label: _with_errors(params[label], errors[label]) for label in params}
    title = f"Estimates (standard errors) for each level of {_name(tuple(params.index.names))}"
    blocks = [wrapped(title), text_table(pd.DataFrame(cells, [*map(_name, params.index)]))]
    if heading := intervals_heading(showing):
        rows = [
            (f"{_name(level)}: {label}", row)
            for level, own in _summaries(fits, showing).items()
            for label, row in own.items()
        ]
        names, values = zip(*rows, strict=True)
        table = pd.DataFrame(values, list(names))[["estimate", "conf_low", "conf_high"]]
        blocks += [heading, text_table(_formatted(table))]
    findings = [
        wrapped(f"{_name(level)}: {finding.kind}: {as_options(finding.message)}", "! ")
        for level, own in fits.findings.items()
        for finding in own
    ]
    count = f"Levels with findings: {sum(map(bool, fits.findings)):,} of {len(params):,}"
    return "\n\n".join([*blocks, "\n".join([count, *findings])])


def levels_json(analysis: Analysis, showing: Showing) -> str:
    fits: Fits = analysis.fit
    summaries, names = _summaries(fits, showing), list(fits.findings.index.names)
    levels = [
        {
            "level": dict(zip(names, _parts(level), strict=True)),
            "converged": converged,
            "findings": [finding_json(f, rows_of(fits, level).index.to_numpy()) for f in findings],
            "parameters": summaries.get(level, {}),
            "loglik": loglik,
        }
        for (level, findings), converged, loglik in zip(
            fits.findings.items(), fits.converged, fits.loglik, strict=True
        )
    ]
    result = {
        "version": version("pm-mle"),
        "by": names,
        "converged": all(fits.converged),
        "levels": levels,
        **intervals_json(showing),
        "notes": list(analysis.notes),
    }
    return strict_json(result)


def levels_table(fits: Fits, showing: Showing) -> pd.DataFrame:
    """A row for each level and label. A level that could not be fitted has one empty row."""
    summaries, names = _summaries(fits, showing), list(fits.findings.index.names)
    example = next(row for own in summaries.values() for row in own.values())
    columns = ["parameter", *example, "converged", "findings"]
    for name in set(names) & set(columns):
        raise ArgumentError(f"The table has its own column {name!r}. Rename the one in --by.")
    rows = [
        {
            **dict(zip(names, _parts(level), strict=True)),
            **{"parameter": label, **row, "converged": converged},
            "findings": " ".join(dict.fromkeys(finding.kind for finding in findings)),
        }
        for (level, findings), converged in zip(fits.findings.items(), fits.converged, strict=True)
        for label, row in summaries.get(level, {"": {}}).items()
    ]
    return pd.DataFrame(rows, columns=[*names, *columns])
