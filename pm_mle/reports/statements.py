"""One estimate with both its intervals, as a sentence."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from pm_mle.plots.numerals import located, rounded, span, typographic


@dataclass(frozen=True)
class Statement:
    """A sentence in the parts that the page sets differently."""

    opening: str
    result: str
    closing: str = ""
    intervals: str = ""
    remark: str = ""


@dataclass(frozen=True)
class Answer:
    """What is said under one heading."""

    heading: str
    lead: str
    points: list[list[Statement]]


@dataclass(frozen=True)
class Estimated:
    """An estimate with its confidence interval, and any credible interval."""

    value: float
    confidence: tuple[float, float]
    credible: tuple[float, float] | None

    @classmethod
    def of(cls, row: Any) -> "Estimated":
        """From a row with `Fit.summary`'s columns, and perhaps the posterior's."""
        credible = getattr(row, "cred_low", np.nan), getattr(row, "cred_high", np.nan)
        return cls(
            row.estimate,
            (row.conf_low, row.conf_high),
            None if np.isnan(credible).any() else credible,
        )

    def mapped(self, rising: Callable[[Any], Any]) -> "Estimated":
        with np.errstate(over="ignore"):
            credible = self.credible and tuple(map(rising, self.credible))
            return Estimated(rising(self.value), tuple(map(rising, self.confidence)), credible)

    @property
    def has_interval(self) -> bool:
        return bool(self.confidence[0] < self.confidence[1])

    @property
    def side(self) -> int:
        """1 or -1 if the confidence interval lies above or below zero, and otherwise 0."""
        return int(self.confidence[0] > 0) - int(self.confidence[1] < 0)

    def shown(self, value: float) -> str:
        """A number to the precision that the intervals warrant."""
        ends = (e for e in (self.confidence, self.credible) if e and np.isfinite(e).all())
        return located(value, *own) if (own := next(ends, None)) else rounded(value, 3)

    def intervals(self, spell: Callable[[float, float], str] = span) -> str:
        parts = ["there is no confidence interval"]
        if self.has_interval:
            parts = [f"95% confidence interval {spell(*self.confidence)}"]
        if self.credible:
            parts.append(
                f"{'95% ' * (not self.has_interval)}credible interval {spell(*self.credible)}"
            )
        return "; ".join(parts)


def change(opening: str, found: Estimated, unit: str, closing: str = "") -> Statement:
    """A difference, as so much higher or lower."""

    def direction(value: float) -> str:
        return "lower" if value < 0 else "higher"

    def spell(low: float, high: float) -> str:
        sizes = [located(abs(end), low, high) for end in (low, high)]
        if direction(low) == direction(high) == direction(found.value):
            return " to ".join(sizes[::-1] if low < 0 else sizes)
        return f"{sizes[0]} {direction(low)} to {sizes[1]} {direction(high)}"

    if found.confidence == (0, 0):
        return Statement(opening, "no different", closing, "the model allows no difference")
    remark = " The data leave the direction open." * (found.has_interval and not found.side)
    result = f"{found.shown(abs(found.value))}{unit} {direction(found.value)}"
    return Statement(
        opening, result if found.value else "no different", closing, found.intervals(spell), remark
    )


def undetermined(opening: str) -> Statement:
    """The posterior's interval is then the prior's doing, so it is not quoted."""
    return Statement(opening, "not determined by the data")


def _rough(value: float) -> str:
    """To three digits, however large it is."""
    return (
        typographic(f"{float(f'{value:.3g}'):,.0f}")
        if 1e3 <= abs(value) < 1e12
        else rounded(value, 3)
    )


def level(opening: str, found: Estimated, *, endless: bool) -> Statement:
    """A parameter or a ratio. One that is ``endless`` has no estimate, and a bound at best."""
    if np.isnan(found.value) and not endless:
        return undetermined(opening)
    if not endless:
        return Statement(opening, found.shown(found.value), "", found.intervals())
    low, high = found.confidence
    remark = ""
    if found.credible:
        remark = (
            " The 95% credible interval, {} to {}, has two ends only because of the prior."
        ).format(*map(_rough, found.credible))
    rises = high == found.value
    end = low if rises else high
    if not found.has_interval or not np.isfinite(end):
        return Statement(opening, "an amount that has no finite estimate", remark=remark)
    other = "upper" if rises else "lower"
    own = f"the end of its 95% profile interval; the data give no {other} limit"
    result = f"{'at least' if rises else 'at most'} {_rough(end)}"
    return Statement(opening, result, "", own, remark)
