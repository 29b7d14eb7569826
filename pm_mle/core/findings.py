"""Statistical trouble, as data."""

import os
import warnings
from dataclasses import dataclass
from enum import StrEnum
from pathlib import Path

from pm_mle.core.progress import paused
from pm_mle.core.text import printable

_PACKAGE = f"{Path(__file__).parents[1]}{os.sep}"


class Kind(StrEnum):
    """What a finding is about, from the gravest down. Members equal their names as strings."""

    # Only one of many fits, from `fit_each`, has this in the place of a result.
    ERROR = "error"
    SEPARATION = "separation"
    NO_FINITE_MLE = "no_finite_mle"
    UNBOUNDED = "unbounded"
    NOT_CONVERGED = "not_converged"
    NOT_IDENTIFIED = "not_identified"
    BOUNDARY = "boundary"
    MULTIPLE_OPTIMA = "multiple_optima"
    INFLUENTIAL_ROW = "influential_row"
    SINGLE_CLUSTER = "single_cluster"
    LACK_OF_FIT = "lack_of_fit"
    POOR_APPROXIMATION = "poor_approximation"
    ROWS_DROPPED = "rows_dropped"

    def __repr__(self) -> str:
        return repr(self.value)


NO_OPTIMUM = frozenset({Kind.SEPARATION, Kind.NO_FINITE_MLE, Kind.UNBOUNDED, Kind.NOT_CONVERGED})


@dataclass(frozen=True)
class Finding:
    """Something that a reader of the fit has to know.

    Attributes
    ----------
    kind
        What it is about, such as ``"separation"``.
    parameters
        The labels of the parameters concerned.
    message
        The cause, and what to do next.
    rows
        For ``influential_row``, the positions of the rows in the table, counting from 0.
    """

    kind: Kind
    parameters: tuple[str, ...]
    message: str
    rows: tuple[int, ...] = ()

    def __str__(self) -> str:
        return f"{self.kind}: {self.message}"


def gravest_first(*findings: Finding) -> tuple[Finding, ...]:
    return tuple(sorted(findings, key=lambda finding: list(Kind).index(finding.kind)))


class FitWarning(UserWarning):
    """Emitted once by a fit that has findings; they are in its ``findings`` attribute."""

    def __init__(self, message: str, findings: tuple[Finding, ...] = ()) -> None:
        super().__init__(message)
        self.findings = findings


def warn(*findings: Finding) -> None:
    """Emit one warning for any findings, at the user's own line."""
    if findings:
        warning = FitWarning("\n".join(map(printable, findings)), findings)
        with paused():
            warnings.warn(warning, stacklevel=2, skip_file_prefixes=(_PACKAGE,))
