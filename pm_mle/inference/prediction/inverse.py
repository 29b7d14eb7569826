"""Inverse prediction: the value of a covariate at which the mean equals a reading.

The interval holds each x whose band holds the reading y. For a Gaussian mean f(x) with the error
se(x), and a reading that is the mean of m, those are the x with

    |y - f(x)| ≤ t √(se(x)² + σ(x)² / m),

which for a straight line is Fieller's interval. One grid of x brackets the roots of all readings.
"""

import warnings
from bisect import bisect_left
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from functools import partial
from numbers import Real

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy.optimize.elementwise import find_root

from pm_mle.core.arrays import Array
from pm_mle.core.errors import ArgumentError, DataError, ModelError, listing, suggestion
from pm_mle.core.findings import FitWarning
from pm_mle.estimation.estimate import Estimate
from pm_mle.families.base import FINITE, FRACTION, POSITIVE
from pm_mle.inference.prediction.columns import Column, fitted_columns
from pm_mle.inference.prediction.means import predict
from pm_mle.model.prediction import Expressions

# From values of x to three rows: the mean, and the lower and upper edges of its band.
type Band = Callable[[Array], Array]

_COLUMNS = ["estimate", "conf_low", "conf_high"]
_GRID = 200
# Multiples of a distance: closely spaced at first, and then as good as infinite.
_OUTWARDS = np.r_[np.geomspace(1e-3, 1e3, 100), np.geomspace(2e3, 1e30, 50)]
# Beside the size of the mean, a smaller fall in it is rounding error.
_ROUNDING = 1e-10


@dataclass(frozen=True)
class _Branch:
    """A monotone stretch of the curve on a grid. A falling one is negated, so that it rises."""

    x: Array
    values: Array
    sign: int
    # The places of the first and last x within the fitted range.
    first: int
    last: int


def invert(
    estimate: Estimate,
    readings: ArrayLike,
    column: str,
    replicates: float | None,
    at: Mapping[str, object] | None,
    within: tuple[float, float] | None,
    ci_prob: float,
) -> pd.DataFrame:
    """For each reading, the x that gives it and the ends of its interval."""
    count, limits = _checked_replicates(replicates), _checked_limits(within)
    partitioning, estimate = estimate.problem.partitioning, estimate.on_sample
    parts, noisy = Expressions(estimate.problem, with_effects=True), count < np.inf
    _require_invertible(estimate, parts, noisy=noisy)
    y = _checked_readings(readings, parts, noisy=noisy)
    columns, levelled = fitted_columns(estimate, parts)
    fitted, held = _fitted(columns, levelled, column), _held(estimate, levelled, column, at)
    if partitioning is not None:
        fitted = np.r_[fitted, partitioning.tally.ranges[column]]
    band = partial(_band, estimate, column, held, count, ci_prob)
    with np.errstate(all="ignore"):
        try:
            branch = _branch(band, fitted, limits, column)
        except DataError as error:
            raise ArgumentError(
                f"at= must give a valid value of each column other than {column!r} that the "
                f"prediction needs, such as weights, a known σ, an offset or a group. {error}"
            ) from error
        # The edges of a count's band are whole numbers, so they cross the halves between them.
        slack = 0.5 * (noisy and parts.family.discrete)
        distinct, places = np.unique(y, return_inverse=True)
        found = _roots(band, branch, distinct, slack, _edges(branch, fitted, limits))[:, places]
    _warn_of_extrapolation(estimate, found[0], fitted, column)
    index = readings.index if isinstance(readings, pd.Series) else pd.Index(y, name="reading")
    return pd.DataFrame(found.T, index, _COLUMNS)


def _checked_replicates(replicates: object) -> float:
    if replicates is None:
        return np.inf
    if isinstance(replicates, Real) and 1 <= (count := float(replicates)) == np.floor(count):
        return count
    raise ArgumentError(
        "replicates must be the number of measurements that each reading is the mean of, or None "
        f"for a mean that is known, not {replicates!r}."
    )


def _checked_limits(within: tuple[float, float] | None) -> tuple[float, float]:
    try:
        low, high = (-np.inf, np.inf) if within is None else map(float, within)
    except (TypeError, ValueError):
        low = high = np.nan
    if not low < high:
        raise ArgumentError(f"within must be two numbers, the lower first, not {within!r}.")
    return low, high


def _require_invertible(estimate: Estimate, parts: Expressions, *, noisy: bool) -> None:
    (responses,) = estimate.problem.observations.responses.values()
    if parts.family.has_levels or responses.size != len(np.atleast_1d(responses)):
        raise ModelError(
            "invert needs one mean for each row, and this response has one for each of its levels "
            "or columns."
        )
    if noisy and parts.family.counts is not None:
        raise ArgumentError(
            "The mean of this response is a probability. Pass replicates=None for the value at "
            "which it is reached, as a reading of 0.5 gives the LD50."
        )
    if noisy and estimate.problem.row_model.match is None:
        raise ModelError(
            "invert counts a reading's noise only for the families of mle.regression. Pass "
            "replicates=None to take each reading as a known mean."
        )


def _checked_readings(readings: ArrayLike, parts: Expressions, *, noisy: bool) -> Array:
    try:
        y = np.atleast_1d(np.asarray(readings, dtype=float))
    except (TypeError, ValueError) as error:
        raise ArgumentError(f"The readings must be numbers: {error}") from None
    if y.ndim > 1:
        raise ArgumentError(
            f"The readings must be one list of numbers, not of shape {y.shape}. For replicates, "
            "pass their means, and their number as replicates=."
        )
    family = parts.family
    of_mean = FRACTION if family.predicts_probabilities else POSITIVE if family.link else FINITE
    words, test = family.support if noisy else of_mean
    if (wrong := y[~np.isnan(y) & ~(test(y) & np.isfinite(y))]).size:
        raise ArgumentError(f"Each reading must be {words}, and {wrong[0]:g} is not.")
    return y


def _fitted(columns: Mapping[str, Column], levelled: Mapping[str, bool], column: str) -> Array:
    """The fitted values of the covariate that is sought."""
    if not isinstance(column, str) or column not in levelled:
        hint = suggestion(str(column), levelled) if levelled else "Wrap the covariate in pm.Data."
        raise ArgumentError(f"{column!r} is not a column that the mean depends on. {hint}")
    values = columns[column]
    if levelled[column] or values.dtype.kind not in "fiu" or values.ndim > 1:
        raise ArgumentError(
            f"invert needs a column with one number in each row, and {column!r} holds levels or "
            "a matrix."
        )
    return np.asarray(values, dtype=float)


def _held(
    estimate: Estimate, covariates: Iterable[str], column: str, at: Mapping[str, object] | None
) -> dict[str, Array]:
    """The values of the other columns, each as one row."""
    if not isinstance(at, Mapping | None):
        raise ArgumentError(f'at must map columns to values, as {{"run": 1}} does, not {at!r}.')
    problem, held = estimate.problem, {}
    known = problem.rows.columns if problem.roles.recipe and problem.rows else problem.named_data
    for name, value in (at or {}).items():
        if name == column:
            raise ArgumentError(f"{column!r} is what invert finds, so leave it out of at=.")
        if name not in known:
            raise ArgumentError(
                f"at= names {name!r}, which the model does not use. {suggestion(str(name), known)}"
            )
        held[name] = np.array([value])
        if held[name].shape[1:] != known[name].shape[1:] or pd.isna(held[name]).any():
            raise ArgumentError(
                f"at= must give {name!r} one value, which all the readings share, not {value!r}."
            )
    if lacking := [name for name in covariates if name != column and name not in held]:
        raise ArgumentError(
            f"The mean also depends on {listing(lacking)}. Give the readings' value of each, as in "
            f"at={{{lacking[0]!r}: ...}}."
        )
    return held


def _band(
    estimate: Estimate, column: str, held: dict[str, Array], count: float, ci_prob: float, x: Array
) -> Array:
    table = {name: row.repeat(len(x), axis=0) for name, row in held.items()} | {column: x}
    interval = "prediction" if count < np.inf else "confidence"
    found = predict(estimate, table, "response", interval, ci_prob, replicates=count)
    return np.array([found[name].to_numpy() for name in _COLUMNS])


def _grid(fitted: Array) -> Array:
    """Even steps over the fitted range, even ratios for doses, and steps out to 0 and to ±∞."""
    low, high = fitted.min(), fitted.max()
    outwards = (high - low) * _OUTWARDS
    pieces = [np.linspace(low, high, _GRID), low - outwards, high + outwards]
    if low >= 0 and high > 0:
        least = fitted[fitted > 0].min()
        pieces += [np.geomspace(least, high, _GRID), least / (1 + _OUTWARDS), np.zeros(1)]
    return np.concatenate(pieces)


def _branch(band: Band, fitted: Array, limits: tuple[float, float], column: str) -> _Branch:
    """The curve over the fitted range, and beyond it for as long as it keeps its direction."""
    low, high = max(fitted.min(), limits[0]), min(fitted.max(), limits[1])
    if not low < high:
        raise ArgumentError(
            f"There is no range of {column!r} to search: it was fitted from {fitted.min():g} to "
            f"{fitted.max():g}, and within= is {limits[0]:g} to {limits[1]:g}."
        )
    grid = np.unique(np.r_[_grid(fitted), np.linspace(low, high, _GRID)].clip(*limits))
    values = band(x := grid[(low <= grid) & (grid <= high)])
    # A fit without standard errors has estimates all the same.
    needed = slice(1 if np.isnan(values[1:]).all() else 3)
    known = ~np.isnan(values[needed]).any(axis=0)
    x, values = x[known], values[:, known]
    sign = _direction(x, values[0], column)
    sides = []
    for side, end, beyond in ((-1, 0, grid[grid < low][::-1]), (1, -1, grid[grid > high])):
        found = _while_defined(band, beyond)
        steps = side * sign * np.diff(found[0], prepend=values[0, end])
        goes_on = (steps >= -_ROUNDING * np.abs(found[0])) & ~np.isnan(found[needed]).any(axis=0)
        count = np.logical_and.accumulate(goes_on).sum()
        sides.append(np.vstack([beyond[:count], found[:, :count]])[:, ::side])
    whole, first = np.hstack([sides[0], np.vstack([x, values]), sides[1]]), sides[0].shape[1]
    return _Branch(whole[0], _rising(whole[1:], sign), sign, first, first + len(x) - 1)


def _rising(values: Array, sign: int) -> Array:
    return values if sign > 0 else -values[[0, 2, 1]]


def _direction(x: Array, means: Array, column: str) -> int:
    """1 if the means rise, and -1 if they fall."""
    if not len(x):
        raise ModelError("The fit determines no mean, so it cannot be inverted. See its findings.")
    noise = _ROUNDING * np.abs(means[np.isfinite(means)]).max(initial=0)
    falls = np.maximum.accumulate(means) - means > noise
    rises = means - np.minimum.accumulate(means) > noise
    if rises.any() and falls.any():
        turn = x[max(rises.argmax(), falls.argmax()) - 1]
        raise ArgumentError(
            f"The fitted mean turns near {column} = {turn:.3g}, so a reading may have several "
            "answers. Choose a stretch on one side of that with within=(low, high)."
        )
    if not (rises.any() or falls.any()):
        raise ModelError(f"The fitted mean does not change with {column!r}, so it has no inverse.")
    return 1 if rises.any() else -1


def _while_defined(band: Band, x: Array) -> Array:
    """The band up to the first x that the model refuses, as log(x) does 0 and a spline its end."""

    def refused(count: int) -> bool:
        try:
            found[count] = band(x[:count])
        except DataError:
            return True
        return False

    found = {0: np.zeros((3, 0))}
    if len(x) and refused(len(x)):
        bisect_left(range(1, len(x)), True, key=refused)
    return found[max(found)]


def _edges(branch: _Branch, fitted: Array, limits: tuple[float, float]) -> tuple[float, float]:
    """What an open end is: a limit of the search, or 0 for a curve that ends there."""
    # The grid may stop short of zero, where a power of the dose overflows.
    at_zero = 0 <= branch.x[0] <= 1e-6 * fitted[fitted > 0].min(initial=np.inf)
    return (max(limits[0], 0.0) if at_zero else limits[0]), limits[1]


def _envelope(values: Array, start: int) -> Array:
    """Values made to rise: the running maximum after a place, and running minimum before it."""
    before = np.minimum.accumulate(values[start::-1])[:0:-1]
    return np.concatenate([before, np.maximum.accumulate(values[start:])])


def _roots(
    band: Band, branch: _Branch, y: Array, slack: float, edges: tuple[float, float]
) -> Array:
    """Rows of estimates, lower ends and upper ends.

    The lower end is where the band's upper edge first reaches the reading, and the upper end is
    where its lower edge last does. Far outside the data, a band may flare until it holds any
    reading again. That counts only if the data do not show the curve's direction, which for a line
    is when Fieller's set is two rays.
    """
    x, (means, lower, upper) = branch.x, branch.values
    first, last = branch.first, branch.last
    if lower[last] <= upper[first]:
        first, last = 0, len(x) - 1
    targets = branch.sign * y + np.array([[0], [-slack], [slack]])
    rising = _envelope(means, first)
    places = np.array(
        [
            np.searchsorted(rising, targets[0]),
            np.searchsorted(_envelope(upper, first), targets[1]),
            np.searchsorted(_envelope(lower, last), targets[2], side="right"),
        ]
    )
    # A level that the mean keeps, as it does an asymptote in floating point, belongs to no one x.
    equal = np.searchsorted(rising, targets[0], side="right") - places[0]
    places[0] = np.where(equal > 1, 0, np.maximum(places[0], equal))
    found = np.full(places.shape, np.nan)
    found[1, places[1] == 0], found[2, places[2] == len(x)] = edges
    bracketed = (places > 0) & (places < len(x))
    rows, after = np.array([0, 2, 1])[np.nonzero(bracketed)[0]], places[bracketed]

    def between(share: Array, after: Array) -> Array:
        return np.asarray((1 - share) * x[after - 1] + share * x[after])

    def excess(share: Array, after: Array, rows: Array, targets: Array) -> Array:
        known = branch.values[rows, after - 1 + (share == 1)]
        if np.isin(share, (0, 1)).all():
            return np.asarray(known - targets)
        values = _rising(band(between(share, after)), branch.sign)
        return np.asarray(values[rows, np.arange(len(rows))] - targets)

    root = find_root(
        excess, (0.0, 1.0), args=(after, rows, targets[bracketed]), tolerances={"xatol": 1e-10}
    )
    # A mean that jumps over a reading never equals it.
    jumps = (rows == 0) & (np.abs(root.f_x) > 1e-3 * (means[after] - means[after - 1]))
    found[bracketed] = np.where(root.success & ~jumps, between(root.x, after), np.nan)
    found[1:, np.isnan(y) | np.isnan(lower).all()] = np.nan
    return found


def _warn_of_extrapolation(estimate: Estimate, found: Array, fitted: Array, column: str) -> None:
    low, high = fitted.min(), fitted.max()
    if count := int((~np.isclose(found, found.clip(low, high), 1e-9, 0, equal_nan=True)).sum()):
        (response,) = estimate.problem.observations.responses
        warnings.warn(
            f"{count:,} of {len(found):,} readings of {response} give a value of {column!r} "
            f"outside the fitted range, {low:g} to {high:g}, where the curve is extrapolated. "
            "To leave them without an estimate, search only within that range.",
            FitWarning,
            stacklevel=4,
        )
