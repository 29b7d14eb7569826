"""`report`, which fills the template and writes it."""

from collections.abc import Iterable
from functools import cache

import jinja2
import xarray as xr
from markupsafe import Markup

from pm_mle.core.atomic import HTML, PathLike, replacing, require_ending, require_writable
from pm_mle.core.errors import ArgumentError
from pm_mle.core.text import printable
from pm_mle.reports import effects, tables
from pm_mle.reports.conclusions import conclusions
from pm_mle.reports.evidence import gather
from pm_mle.reports.figures import figures
from pm_mle.reports.notation import typeset
from pm_mle.result import Fit, saved_of


def report(
    fit: Fit,
    path: PathLike,
    *,
    idata: xr.DataTree | None = None,
    exponentiate: bool = False,
    notes: Iterable[str] = (),
) -> None:
    """Write a fit as one HTML file, which works offline and prints well.

    It has the conclusions, the findings, the model, tables, plots, the sampler's diagnostics, and
    what is needed to reproduce it. A part that does not apply is left out, with the reason.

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
    exponentiate
        Also give exp(θ) for the coefficients, and say what it is: an odds, rate or time ratio.
    notes
        Sentences of your own, shown after the conclusions as plain text.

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
    require_writable(path)
    require_ending(path, HTML)
    evidence = gather(fit, saved.posterior if idata is None and (saved := saved_of(fit)) else idata)
    page = _template().render(
        evidence=evidence,
        conclusions=conclusions(evidence, exponentiate=exponentiate),
        notes=[" ".join(note.split()) for note in notes],
        estimates=tables.estimates(evidence, exponentiate=exponentiate),
        effects=effects.tables(evidence),
        statistics=tables.statistics(evidence),
        tests=tables.tests(evidence),
        posterior=tables.posterior(evidence),
        sampler=tables.sampler(evidence),
        provenance=tables.provenance(evidence),
        figures=figures(evidence),
    )
    with replacing(path) as draft:
        draft.write_text(page, encoding="utf-8")


def _breakable(label: str) -> Markup:
    """A label that breaks before its subscript rather than inside a word."""
    return Markup("<wbr>[").join(printable(label).split("["))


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
    environment.filters.update(typeset=typeset, breakable=_breakable)
    return environment.get_template("report.html")
