"""The parameters that a report puts in words, because no effect speaks for them."""

import re
from collections.abc import Iterator

import numpy as np

from pm_mle.plots.numerals import exact
from pm_mle.reports import statements, tables
from pm_mle.reports.evidence import Evidence
from pm_mle.reports.statements import Answer, Estimated, Statement

_MAX_PARAMETERS = 12


def estimated(found: Evidence) -> dict[str, Estimated]:
    """Each parameter with its best confidence interval, and its credible one."""
    table = tables.intervals(found)
    table = table.assign(conf_low=table["low"], conf_high=table["high"])
    if found.compared and found.profile is None and found.posterior is not None:
        # A file without its model still has the comparison's profile intervals.
        table.update(found.posterior[["conf_low", "conf_high"]])
    if found.trusts_draws and found.posterior is not None:
        table = table.join(found.posterior[["cred_low", "cred_high"]])
    return {row.Index: Estimated.of(row) for row in table.itertuples()}


def in_words(
    found: Evidence, parameters: dict[str, Estimated], quoted: set[str], *, has_terms: bool
) -> Iterator[Answer]:
    """A curve's, a hand-written model's, infinite ones that were not ``quoted``, and spreads."""

    def answer(heading: str, lead: str, labels: list[str]) -> list[Answer]:
        said = [
            [_parameter(found, label, parameters[label], has_terms=has_terms)]
            for label in labels[:_MAX_PARAMETERS]
        ]
        lead += " The table of estimates has the others." * (len(labels) > len(said))
        return [Answer(heading, lead.strip(), said)] * bool(said)

    spreads = found.description.spreads if found.description else []
    own = [label for label in parameters if label not in {*spreads, *quoted}]
    if has_terms or len(own) > _MAX_PARAMETERS:
        endless = [label for label in own if np.isinf(parameters[label].value)]
        yield from answer("Parameters with no finite estimate", "", endless)
    else:
        yield from answer("The parameters", "", own)
    lead = "The groups differ from the average, on the scale of the equations under Model."
    yield from answer("The random effects", lead, spreads)


def _spread(label: str) -> str:
    """A linear formula's label for a standard deviation or a correlation of groups, in words."""
    if found := re.fullmatch(r"(.+)_(sd|corr)\[(.+)\]", label):
        groups, kind, terms = found.groups()
    elif bambis := re.fullmatch(r"(.+)\|(.+)_sigma", label):
        groups, kind, terms = bambis[2], "sd", bambis[1]
    else:
        return label
    named = (
        "the intercept" if t in ("Intercept", "1") else f"the effect of {t}"
        for t in terms.split(", ", int(kind == "corr"))
    )
    what = "standard deviation" if kind == "sd" else "correlation"
    return f"Between the groups of {groups}, the {what} of {' and '.join(named)}"


def _parameter(found: Evidence, label: str, own: Estimated, *, has_terms: bool) -> Statement:
    name = (
        _spread(label)
        if has_terms and found.description and label in found.description.spreads
        else label
    )
    if found.is_fixed(label):
        return Statement(f"{name} was held at ", exact(own.value))
    return statements.level(f"{name} is ", own, endless=bool(np.isinf(own.value)))
