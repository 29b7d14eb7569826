"""Numbers as print sets them, for the plots and the report."""

import re

import numpy as np

from pm_mle.display.overview import number


def typographic(text: str) -> str:
    """Some numbers, with proper signs for minus and infinity."""
    return re.sub(r"e([+−])0", r"e\1", text.replace("-", "−").replace("inf", "∞"))


def exact(value: float) -> str:
    """A number that was given rather than measured, without trailing zeros."""
    return "–" if np.isnan(value) else typographic(number(value + 0.0, 6))


def rounded(value: float, digits: int) -> str:
    """A number to some significant digits; a dash for one that has no meaning."""
    if not 0 < abs(value) < np.inf:
        return exact(value)
    if 10 ** (digits - 1) - 0.5 <= abs(value) < 1e9:
        return typographic(f"{value:.0f}")
    return typographic(f"{value:#.{digits}g}")


def located(value: float, low: float, high: float) -> str:
    """A value, to the decimal place that shows the width of an interval to three digits."""
    width = float(high) - float(low)
    if not (0 < width < np.inf and 0 < abs(value) < np.inf):
        return rounded(value, 4)
    size = int(np.floor(np.log10(abs(value))))
    digits = int(np.clip(size - np.floor(np.log10(width)) + 3, 2, 15))
    if -5 < size < 9:
        return typographic(f"{value:.{max(digits - size - 1, 0)}f}")
    return typographic(f"{value:.{digits - 1}e}")


def span(low: float, high: float) -> str:
    """An interval."""
    if np.isnan([low, high]).all():
        return "–"
    return f"{located(low, low, high)} to {located(high, low, high)}"
