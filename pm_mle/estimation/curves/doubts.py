"""Cheap signs that a curve may have a much better maximum elsewhere."""

from collections.abc import Iterator

import numpy as np

from pm_mle.autodiff.analysis.curves import Role
from pm_mle.core.arrays import Array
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
    scores, left = (
        _scores(curve, serial_correlations(curve, residuals)),
        _unexplained(curve, residuals),
    )
    # One term that traces nearly all of the data is seldom in the wrong place, and one parameter
    # that does is not.
    close = (left < _CLOSE) & (len(curve.anatomy.terms) == 1)
    patterned = ~(scores < np.where(close, _BEYOND_CHANCE, _PATTERN))
    patterned &= ~((left < _NEARLY_ALL) & (len(curve.anatomy.nonlinear) == 1))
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
    adjusted = np.where(correlations > -1, correlations + share * (1 - correlations.clip(0)), -1)
    return np.asarray(np.arctanh(adjusted.clip(-1, 1)) * np.sqrt(curve.counts))


def _unexplained(curve: Curve, residuals: Array) -> Array:
    """1 - R²."""
    roots = np.ones_like(residuals) if curve.roots is None else curve.roots
    means = np.vecdot(roots**2, curve.wanted) / np.vecdot(roots, roots)
    excess = (curve.wanted - means[:, None]) * roots
    return np.asarray(np.vecdot(residuals, residuals) / np.vecdot(excess, excess))


def weighted_residuals(curve: Curve, points: Array) -> Array:
    if (len(points) == 1 and curve.rows is None) or curve.whole is None:
        fitted = curve.function(points[0])[None]
    else:
        fitted = curve.for_each.output(curve.for_each.run(points))
    return np.asarray((curve.wanted - fitted) * (1 if curve.roots is None else curve.roots))


def _linear_slopes(curve: Curve, points: Array, chosen: list[int]) -> Array:
    """The weighted slopes in some coordinates, by coordinate, data set and row."""
    if not chosen:
        return np.zeros((0, *curve.wanted.shape))
    if curve.whole is None:
        slopes = curve.function.full_jacobian(points[0]).T[None, chosen]
    else:
        slopes = curve.for_each.slopes(curve.for_each.run(points), np.array(chosen))
    return np.asarray(np.moveaxis(slopes, 1, 0) * (1 if curve.roots is None else curve.roots))


def serial_correlations(curve: Curve, residuals: Array) -> Array:
    """By data set, the largest correlation of neighbouring residuals along any covariate."""
    found = np.full(curve.sets, -np.inf)
    for order in _orders(curve):
        ordered = np.take_along_axis(residuals, order, axis=1)
        # One less half of von Neumann's ratio, which counts the first and last rows fully.
        steps = np.diff(ordered, axis=1)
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
    shuffled = np.broadcast_to(np.arange(curve.length) * 0.618034 % 1, curve.wanted.shape)
    for place, column in enumerate(numbers):
        yield np.lexsort(
            [shuffled, *numbers[:place], *numbers[place + 1 :], column, *levels, *idle]
        )


def _least_gains(curve: Curve, points: Array, residuals: Array) -> Array:
    """The least that any one term adds to the log-likelihood of the others and a constant."""
    anatomy, own = curve.anatomy, np.vecdot(residuals, residuals)
    roots = np.ones_like(residuals) if curve.roots is None else curve.roots
    wanted, least = curve.wanted * roots, np.full(curve.sets, np.inf)
    beside = [
        {k for linear, shaping in anatomy.bases.items() if not shaping & term for k in linear}
        for term in anatomy.terms
    ]
    needed = sorted(set[int]().union(*beside))
    slopes = dict(zip(needed, _linear_slopes(curve, points, needed), strict=True))
    for others in beside:
        left, done = wanted, list[Array]()
        # Gram-Schmidt, in which a column that the earlier ones explain is left out.
        for column in (roots, *map(slopes.__getitem__, sorted(others))):
            size = np.vecdot(column, column)
            for unit in done:
                column = column - unit * np.vecdot(unit, column)[:, None]
            rest = np.vecdot(column, column)
            done.append(unit := column * np.where(rest > 1e-20 * size, rest**-0.5, 0)[:, None])
            left = left - unit * np.vecdot(unit, left)[:, None]
        least = np.minimum(least, curve.gains(np.vecdot(left, left), own))
    return least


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
