"""`report`, which fills the template and writes it."""

from collections.abc import Iterable
from functools import cache

import jinja2
import xarray as xr
from markupsafe import Markup

from pm_mle.core.atomic import HTML, PathLike, replacing, require_ending, require_writable
from pm_mle.core.errors import ArgumentError
from pm_mle.core.findings import Kind
from pm_mle.core.progress import staged
from pm_mle.core.text import printable
from pm_mle.reports import conclusions, effects, tables
from pm_mle.reports.answers import answers
from pm_mle.reports.evidence import gather
from pm_mle.reports.figures import figures
from pm_mle.reports.notation import breakable, typeset
from pm_mle.reports.provenance import provenance
from pm_mle.result import Fit, saved_of


@staged("report")
def report(
    fit: Fit,
    path: PathLike,
    *,
    idata: xr.DataTree | None = None,
    title: str | None = None,
    notes: Iterable[str] = (),
    source: str | None = None,
    exponentiate: bool = False,
) -> None:
    """Write a fit as one HTML file, which works offline and prints well.

    It opens with each column's effect on the response, in words. Then come the data, the checks,
    the model, its parameters, and where it all came from. A part that does not apply is left out,
    with the reason.

    Parameters
    ----------
    fit
        Any fit, including one from `load`.
    path
        The file to write. One that exists is replaced only when the new one is complete.
        The ending of another format, such as ``.pdf``, is refused.
    idata
        Draws from the posterior of the same model and data, to compare the fit with. By default,
        those that were saved with a loaded fit.
    title
        The heading, such as the question that the report answers; by default the formula.
    notes
        Paragraphs of your own, shown under the heading as plain text.
    source
        Where the data came from, such as a file's name or a citation.
    exponentiate
        Also give exp(θ) for the coefficients, and say what it is: an odds, rate or time ratio.

    Raises
    ------
    Error
        If the file cannot be written, or the posterior is of another model or other data.
    """
    if isinstance(notes, str) or not isinstance(notes, Iterable):
        notes = [notes]
    notes = list(notes)
    if not all(isinstance(note, str) for note in notes):
        raise ArgumentError("notes must be sentences: a string, or a list of strings.")
    for name, text in (("title", title), ("source", source)):
        if not isinstance(text, str | None):
            raise ArgumentError(f"{name} must be a string, not a {type(text).__name__}.")
    require_writable(path)
    require_ending(path, HTML)
    evidence = gather(fit, saved.posterior if idata is None and (saved := saved_of(fit)) else idata)
    page = _template().render(
        evidence=evidence,
        title=" ".join((title or "").split()),
        basis=conclusions.basis(evidence),
        answers=answers(evidence, exponentiate=exponentiate),
        agreement=" ".join(conclusions.agreement(evidence)),
        notes=[" ".join(note.split()) for note in notes],
        estimates=tables.estimates(evidence, exponentiate=exponentiate),
        effects=effects.tables(evidence),
        statistics=tables.statistics(evidence),
        term_tests=tables.term_tests(evidence),
        goodness=tables.goodness(evidence),
        posterior=tables.posterior(evidence),
        sampler=tables.sampler(evidence),
        provenance=provenance(evidence, source),
        figures=figures(evidence),
        # Last, since any of the others may turn up a finding.
        findings=[f for f in (*fit.findings, *evidence.later) if f.kind != Kind.ROWS_DROPPED],
        cautions=conclusions.cautions(evidence),
        misfit=conclusions.misfit(evidence),
        doubts=conclusions.doubts(evidence),
    )
    with replacing(path) as draft:
        draft.write_text(page, encoding="utf-8")


@cache
def _template() -> jinja2.Template:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("pm_mle", "reports"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        finalize=lambda value: value if isinstance(value, Markup) else printable(value),
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters.update(typeset=typeset, breakable=breakable)
    return environment.get_template("report.html")
