"""Among points that give the same curve, finds the one nearest to the start.

A width and its negative, phases a turn apart, and two peaks with their names swapped are such
images. Each is only proposed here, and counts if its sum of squares is the same.
"""

from collections.abc import Iterator
from itertools import combinations

import numpy as np

from pm_mle.core.arrays import Array
from pm_mle.estimation.curves.curve import Curve

_MAX_MOVES = 6
# A change of sign counts as much as a factor of about 20 in size, and more for a rate or a width.
_OTHER_SIGN = 9.0


def nearest_images(curve: Curve, points: Array) -> Array:
    """For each data set, the nearest image of the nearest of some points that are equally good."""
    sets, half_turns = np.arange(curve.sets), _half_turns(curve, points[:, 0])
    phases = (half_turns != 0).any(axis=0)
    distances = _distances(curve, points, phases)
    if curve.is_unstarted and curve.anatomy.periodic:
        # Of a wave and its aliases, the one that is meant is the slowest.
        angles = _angles_covered(curve, points)
        distances[angles > 1.01 * angles.min(axis=1, keepdims=True)] = np.inf
    best = points[sets, distances.argmin(axis=1)]
    for _ in range(_MAX_MOVES):
        images = curve.box.clip(np.stack([best, *_moves(curve, best)], axis=1))
        # Each phase is brought to the half turn on either side of its start.
        if phases.any():
            turns = _half_turns(curve, best)[:, None]
            lower = (
                images
                - np.nan_to_num(np.floor((images - curve.start) / turns)) * (turns != 0) * turns
            )
            sides = [
                np.where(own, lower - k * turns, images)
                for own in np.eye(len(phases), dtype=bool)[phases]
                for k in (0, 1)
            ]
            images = curve.box.clip(np.hstack([images, *sides]))
        members = np.repeat(sets, images.shape[1])
        solved = curve.projected(members).solved(images.reshape(len(members), -1))
        images, values = solved.points.reshape(images.shape), solved.values.reshape(curve.sets, -1)
        same = np.abs(curve.gains(values, values[:, :1])) < 1e-6
        distances = np.where(same, _distances(curve, images, phases), np.inf)
        chosen = np.where(
            distances.min(axis=1) < distances[:, 0] - 1e-12, distances.argmin(axis=1), 0
        )
        best = images[sets, chosen]
        if not chosen.any():
            break
    return np.asarray(best)


def _angles_covered(curve: Curve, points: Array) -> Array:
    """By data set and point, how far the waves turn from the first row to the last."""
    members = np.repeat(np.arange(curve.sets), points.shape[1])
    values = curve.batched(members).run(points.reshape(len(members), -1))
    each = [
        np.ptp(values[s].reshape(*points.shape[:2], -1), axis=2) for s in curve.anatomy.periodic
    ]
    return np.asarray(np.sum(each, axis=0))


def _distances(curve: Curve, points: Array, phases: Array) -> Array:
    # Equal starts are set slightly apart, so that like terms come in increasing order.
    start = curve.start + 1e-6 * np.arange(len(curve.start)) * np.abs(curve.start)
    units = np.where(phases | (start == 0), 1, np.abs(start))
    squares = (np.arcsinh(points / units) - np.arcsinh(start / units)) ** 2
    squares = np.where(phases, np.arcsinh(points - start) ** 2 / 4, squares)
    flipped = ((points < 0) != (start < 0)) & ~phases
    # With no starts, a period or a width is positive if it can be, whatever the coefficients are.
    costs = _OTHER_SIGN * (1 + curve.nonlinear * (100 if curve.is_unstarted else 0.5))
    total = (squares + costs * flipped)[..., curve.linear | curve.nonlinear].sum(axis=-1)
    return np.where(np.isnan(total), np.inf, total)


def _moves(curve: Curve, points: Array) -> Iterator[Array]:
    """The points with one or two signs changed, or with like parameters swapped."""
    anatomy = curve.anatomy
    roles, few = anatomy.roles, (term for term in anatomy.terms if len(term) <= _MAX_MOVES)
    pairs = sorted({pair for term in few for pair in combinations(sorted(term), 2)})
    for flipped in (*([k] for k in roles), *map(list, pairs)):
        moved = points.copy()
        moved[:, flipped] *= -1
        yield moved
    for first, second in (
        *anatomy.like_terms,
        *(([j], [k]) for j, k in pairs if roles[j] is roles[k]),
    ):
        moved = points.copy()
        moved[:, first + second] = points[:, second + first]
        yield moved


def _half_turns(curve: Curve, points: Array) -> Array:
    """For each phase, the change that adds π to its angle in every row; zero for the others."""
    found = np.zeros_like(points)
    for slot in curve.anatomy.periodic:
        batched = curve.for_each
        angles = batched.run(points)[slot].reshape(curve.sets, -1)
        for index in curve.anatomy.depends[slot]:
            steps = 1e-3 * (np.abs(points[:, index]) + 1e-3)
            moved = points + np.outer(steps, np.arange(points.shape[1]) == index)
            slopes = (batched.run(moved)[slot].reshape(curve.sets, -1) - angles) / steps[:, None]
            even = np.ptp(slopes, axis=1) < 1e-4 * np.abs(slopes[:, 0])
            # A harmonic turns faster than its fundamental, whose turn is the one that counts.
            found[:, index] = np.maximum(
                found[:, index], np.where(even, np.pi / np.abs(slopes.mean(axis=1)), 0)
            )
    return found
