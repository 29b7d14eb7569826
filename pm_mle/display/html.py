"""Notebook display."""

from html import escape

from pm_mle.core.text import untypeset
from pm_mle.display.overview import Overview

_FINDING_STYLE = "border-left: 4px solid #d9822b; padding: 0.3em 0.7em; margin: 0.5em 0"


def as_html(overview: Overview) -> str:
    findings = "".join(
        f'<div style="{_FINDING_STYLE}"><b>{finding.kind}</b>: {escape(finding.message)}</div>'
        for finding in overview.findings
    )
    statistics = " · ".join(
        f'<span style="white-space: nowrap">{escape(name)} <b>{escape(value)}</b></span>'
        for name, value in overview.statistics.items()
    )
    notes = "<br>".join(map(escape, overview.notes))
    return untypeset(
        f'<div style="max-width: 60em"><p><b>{escape(overview.title)}</b></p>'
        f'{findings}<div style="overflow-x: auto">{overview.table.to_html(border=0)}</div>'
        f'<p>{statistics}</p><p style="opacity: 0.75">{notes}</p></div>'
    )
