"""Where a report came from: the file, the rows, the calls and the versions."""

from importlib.metadata import version

from pm_mle.core.findings import Kind
from pm_mle.core.options import GIVEN
from pm_mle.inference.posterior.draws import group_of
from pm_mle.reports.evidence import Evidence
from pm_mle.result import saved_of, source_of

_MAX_OPTION = 200


def rows_left_out(found: Evidence) -> str:
    """How many and why, in a sentence; empty if there are none."""
    return " ".join(f.message for f in found.fit.findings if f.kind == Kind.ROWS_DROPPED)


def provenance(found: Evidence, source: str | None) -> dict[str, str]:
    known, saved, described = source_of(found.fit), saved_of(found.fit), found.description
    sampled = None if found.idata is None else group_of(found.idata, "posterior").attrs
    facts = {
        "Data": source or known.file or "Given in Python, from a source that was not named",
        "Saved fit": saved.name if saved else "",
        "Rows left out": rows_left_out(found) or "None by the fit",
        "Remarks": " ".join(known.notes),
        "Command": known.command,
        "Model": described.call if described else "",
        "Fit": _call(found),
        "Seed of the sampler": ""
        if sampled is None
        else str(sampled.get("random_seed", "not recorded")),
    }
    if described is not None:
        shapes = (
            f"{name} ({' × '.join(map(str, shape)) or 1})" for name, shape in described.data.items()
        )
        facts |= {
            "Fitted arrays": ", ".join(shapes),
            "Their SHA-256": described.fingerprint,
            "Fitted with": ", ".join(map(" ".join, described.versions.items())),
        }
    facts["Written by"] = f"pm-mle {version('pm-mle')}"
    return {name: text for name, text in facts.items() if text}


def _call(found: Evidence) -> str:
    written = (
        f"{name}={'…' if value is GIVEN and name != 'reml' else repr(value)}"
        for name, value in found.options.items()
        if value is not None and value is not False and value != {}
    )
    cut = (text if len(text) <= _MAX_OPTION else f"{text[:_MAX_OPTION]}…" for text in written)
    return f"mle.fit({', '.join(['model', *cut])})"
