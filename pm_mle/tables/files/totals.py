"""Finds a row that holds the sums or the means of the rows above it, by arithmetic alone.

Most totals are far outside the rest, and the fit names them as ``influential_row``. A row of means,
the subtotal of a few rows and a total of successes and trials are not, yet they count the same data
twice and so shrink the standard errors.
"""

from collections.abc import Iterator, Sequence

import numpy as np

from pm_mle.core.arrays import Array

# The largest chance that an ordinary row would match as well as one that is reported.
_CHANCE = 1e-3
# Subtotals are sought after groups of up to so many rows, and totals among the last few rows.
_LONGEST_GROUP, _LAST_ROWS = 200, 4
_MAX_TRIED, _GROUPS_AS_PROOF = 10, 4
_MAX_DECIMALS = 9


def summary_rows(columns: Sequence[Array]) -> Iterator[int]:
    """The positions of rows that sum up those above them in every one of these columns."""
    for row, chance in _matches(columns, 0):
        # One small group may match by accident, but hardly the next ones too.
        last = row
        for _ in range(_GROUPS_AS_PROOF - 1):
            last, next_chance = next(_matches(columns, last + 1), (len(columns[0]), 1.0))
            chance *= next_chance
        if chance < _CHANCE:
            yield row


def _matches(columns: Sequence[Array], start: int) -> Iterator[tuple[int, float]]:
    """The rows that sum up those from ``start`` on, each with the chance of such an accident."""
    length = len(columns[0]) - start
    places = np.union1d(np.arange(_LONGEST_GROUP), length - 1 - np.arange(_LAST_ROWS))
    places = places[(places >= 2) & (places < length)]
    columns = [column[start:] for column in columns]
    for column in columns:
        if not len(places):
            return
        part = column[: places[-1]]
        sums, counts = np.nancumsum(part)[places - 1], np.cumsum(~np.isnan(part))[places - 1]
        values, means = column[places], sums / np.maximum(counts, 1)
        places = places[_rounds_to(sums, values) | _rounds_to(means, values)]
    for place in places[:_MAX_TRIED]:
        # A row far from both ends is one of many that could have matched.
        rivals = min(place, length - place)
        chance = rivals * np.prod([_chance(column, place) for column in columns])
        yield start + int(place), min(float(chance), 1.0)


def _last_digit(values: Array) -> Array:
    """The place value of each number's last decimal, such as 0.01 for 2.25."""
    units = np.full(len(values), 10.0**-_MAX_DECIMALS)
    for decimals in reversed(range(_MAX_DECIMALS)):
        units[values.round(decimals) == values] = 10.0**-decimals
    return units


def _rounds_to(exact: Array, written: Array) -> Array:
    return np.asarray(np.abs(exact - written) <= _last_digit(written) / 2 + 1e-12 * np.abs(exact))


def _chance(column: Array, place: int) -> float:
    """About how often a value hits its target: the step between values, over their spread."""
    above, value = column[:place][~np.isnan(column[:place])], column[place : place + 1]
    if len(above) < 2:
        return 1.0
    is_sum = _rounds_to(above.sum(), value)[0]
    spread = max(above.std(), abs(value[0]) * is_sum)
    # Doses of 150, 160 and 170 go in steps of 10, and so agree far more often than their digits do.
    gaps = (above if is_sum else above - value)[:_LONGEST_GROUP]
    unit = _last_digit(np.append(above[:_LONGEST_GROUP], value)).min()
    common = unit * np.gcd.reduce(np.clip(gaps / unit, -1e18, 1e18).round().astype(np.int64))
    step = max(common, _last_digit(value)[0])
    # The centre of a designed experiment is the mean too, but other rows have it as well.
    repeats = (np.count_nonzero(column == value) - 1) / len(column)
    return float(max(step / max(spread, step), repeats))
