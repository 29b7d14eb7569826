"""Cheap signs that a curve may have a much better maximum elsewhere."""

from collections.abc import Iterator

import numpy as np

from pm_mle.autodiff.analysis.curves import Role
from pm_mle.core.arrays import Array, broadcast
from pm_mle.estimation.curves.curve import Curve

# A term that fits only noise gains up to about this much log-likelihood, given its free parameters.
WEAK_GAIN = 10.0
# A serial correlation of so many standard errors, which one healthy fit in fifty has.
_PATTERN = 2.0
# Values of 1 - R².
_CLOSE, _NEARLY_ALL = 0.1, 1e-3
# A pattern is a lack of fit if it is about two thirds of the residuals' variance, is beyond chance,
# and could be seen in a plot of the data: its size is over 1% of their spread.
_STRONG, _BEYOND_CHANCE, _VISIBLE = 0.65, 4.0, 1e-4
_MAX_ORDERS = 3


def doubtful(curve: Curve, points: Array) -> Array:
    """For each data set's point, whether there is a pattern left, or a term that does little.

    A wave always has other maxima, so it is doubtful too. So is a point at which a width or a rate
    has lost the sign of its start, since it may have a mirror image that has not.
    """
    if curve.anatomy.periodic:
        return np.ones(curve.sets, dtype=bool)
    if (flipped := (points * curve.start < 0) & curve.nonlinear).any():
        flipped[:, [k for k, role in curve.anatomy.roles.items() if role is Role.LOCATION]] = False
    return np.asarray(is_poor(curve, points) | flipped.any(axis=1))


def is_poor(curve: Curve, points: Array) -> Array:
    residuals = weighted_residuals(curve, points)
    left = _unexplained(curve, residuals)
    # One term that traces nearly all of the data is seldom in the wrong place, and one parameter
    # that does is not.
    patterned = ~((left < _NEARLY_ALL) & (len(curve.anatomy.nonlinear) == 1))
    if patterned.any():
        close = (left < _CLOSE) & (len(curve.anatomy.terms) == 1)
        scores = _scores(curve, serial_correlations(curve, residuals))
        patterned &= ~(scores < np.where(close, _BEYOND_CHANCE, _PATTERN))
    return np.asarray(patterned | ~(_least_gains(curve, points, residuals) > WEAK_GAIN))


def is_weak(curve: Curve, point: Array) -> bool:
    """For one data set, whether a term does so little that it might as well lie elsewhere."""
    return (
        not _least_gains(curve, point[None], weighted_residuals(curve, point[None]))[0]
        > 2 * WEAK_GAIN
    )


def strong_patterns(curve: Curve, residuals: Array) -> Array:
    """By data set, the serial correlation of residuals that lack a fit, and NaN for the others."""
    if not (strong := _unexplained(curve, residuals) > _VISIBLE).any():
        return np.full(curve.sets, np.nan)
    if (strong := strong & ((found := serial_correlations(curve, residuals)) > _STRONG)).any():
        strong &= _scores(curve, found) > _BEYOND_CHANCE
    return np.where(strong, found, np.nan)


def _scores(curve: Curve, correlations: Array) -> Array:
    """Correlations in standard errors. Fitting p smooth parameters takes about p/n off them."""
    share = len(curve.anatomy.linear | curve.anatomy.nonlinear) / curve.counts
    adjusted = np.where(
        correlations > -1, correlations + share * (1 - np.maximum(correlations, 0)), -1
    )
    return np.asarray(np.arctanh(np.minimum(adjusted, 1)) * np.sqrt(curve.counts))


def _unexplained(curve: Curve, residuals: Array) -> Array:
    """1 - R²."""
    if (roots := curve.roots) is None:
        excess = curve.wanted - curve.wanted.sum(axis=1, keepdims=True) / curve.length
    else:
        means = np.vecdot(roots**2, curve.wanted) / np.vecdot(roots, roots)
        excess = (curve.wanted - means[:, None]) * roots
    return np.asarray(np.vecdot(residuals, residuals) / np.vecdot(excess, excess))


def _is_one_table(curve: Curve, points: Array) -> bool:
    """Whether the function itself serves, which may still have its values at the point."""
    return (len(points) == 1 and curve.rows is None) or curve.whole is None


def weighted_residuals(curve: Curve, points: Array) -> Array:
    if _is_one_table(curve, points):
        fitted = curve.function(points[0])[None]
    else:
        fitted = curve.for_each.output(curve.for_each.run(points))
    residuals: Array = curve.wanted - fitted
    return residuals if curve.roots is None else residuals * curve.roots


def _linear_slopes(curve: Curve, points: Array, chosen: list[int]) -> Array:
    """The weighted slopes in some coordinates, by coordinate, data set and row."""
    if not chosen:
        return np.zeros((0, *curve.wanted.shape))
    if _is_one_table(curve, points):
        slopes = curve.function.full_jacobian(points[0]).T.take(chosen, axis=0)[None]
    else:
        slopes = curve.for_each.slopes(curve.for_each.run(points), np.array(chosen))
    return np.asarray(slopes.swapaxes(0, 1) * (1 if curve.roots is None else curve.roots))


def serial_correlations(curve: Curve, residuals: Array) -> Array:
    """By data set, the largest correlation of neighbouring residuals along any covariate."""
    found, each = np.full(curve.sets, -np.inf), np.arange(len(residuals))[:, None]
    for order in _orders(curve):
        ordered = residuals[each, order]
        # One less half of von Neumann's ratio, which counts the first and last rows fully.
        steps = ordered[:, 1:] - ordered[:, :-1]
        if curve.roots is not None:
            steps *= np.arange(1, curve.length) < curve.counts[:, None]
        found = np.fmax(found, 1 - np.vecdot(steps, steps) / (2 * np.vecdot(ordered, ordered)))
    return found


def _orders(curve: Curve) -> Iterator[Array]:
    """The rows in the order of each covariate, level by level. Those that do not count are last."""
    columns = [c[None] if curve.rows is None else c[curve.rows] for c in curve.anatomy.covariates]
    columns = [column for column in columns if column.shape == curve.wanted.shape]
    levels = [column for column in columns if column.dtype.kind != "f"][:_MAX_ORDERS]
    idle = [] if curve.roots is None else [curve.roots == 0]
    numbers = [column for column in columns if column.dtype.kind == "f"][:_MAX_ORDERS]
    # Replicates are taken in no order, since that of the table may have a pattern of its own.
    shuffled = broadcast(np.arange(curve.length)[None] * 0.618034 % 1, curve.wanted.shape)
    for place, column in enumerate(numbers):
        yield np.lexsort(
            [shuffled, *numbers[:place], *numbers[place + 1 :], column, *levels, *idle]
        )


def _least_gains(curve: Curve, points: Array, residuals: Array) -> Array:
    """The least that any one term adds to the log-likelihood of the others and a constant."""
    anatomy, roots = curve.anatomy, np.ones(residuals.shape) if curve.roots is None else curve.roots
    beside = [
        {k for linear, shaping in anatomy.bases.items() if not shaping & term for k in linear}
        for term in anatomy.terms
    ]
    needed = sorted(set[int]().union(*beside))
    # Gram-Schmidt, in which a column that the earlier ones explain is left out. The rows of
    # ``whole`` are the constant, the slopes and the values, and the constant goes first.
    slopes = _linear_slopes(curve, points, needed)
    whole = np.concatenate([roots[None], slopes, (curve.wanted * roots)[None]])
    floors = 1e-20 * np.vecdot(whole, whole)
    centred, least = _without_first(whole, floors[0]), np.full(curve.sets, np.inf)
    for others in beside:
        places = [place for place, k in enumerate(needed) if k in others]
        left = centred.take([*places, -1], axis=0)
        for place in places:
            left = _without_first(left, floors[place + 1])
        least = np.minimum(least, np.vecdot(left[0], left[0]))
    return curve.gains(least, np.vecdot(residuals, residuals))


def _without_first(columns: Array, floor: Array) -> Array:
    """What the first of some columns leaves of the others, unless its square is below a floor."""
    first, others = columns[0], columns[1:]
    products = np.vecdot(columns, first)
    shares = products[1:] / np.where(products[0] > floor, products[0], np.inf)
    return np.asarray(others - shares[..., None] * first)


def are_spikes(curve: Curve, points: Array) -> Array:
    """For one data set, which points have a term whose shape only one or two places show."""
    batched = curve.batched(np.zeros(len(points), dtype=int))
    own = np.flatnonzero(curve.nonlinear)
    squares = np.nan_to_num(batched.slopes(batched.run(points), own)) ** 2
    squares = np.sort(squares * (1 if curve.roots is None else curve.roots > 0), axis=2)
    # Replicates have equal slopes, and count as one place.
    squares = np.sort(squares * (np.diff(squares, axis=2, append=np.inf) > 0), axis=2)
    narrow = squares[..., :-2].sum(axis=2) <= 1e-3 * squares.sum(axis=2)
    return np.any(
        [narrow[:, np.isin(own, list(term))].all(axis=1) for term in curve.anatomy.terms], axis=0
    )
