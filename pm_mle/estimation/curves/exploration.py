"""The global search: screen many candidates at once, polish the best, and vary the best again."""

from typing import NamedTuple

import numpy as np

from pm_mle.core.arrays import Array
from pm_mle.estimation.curves.candidates import Candidates
from pm_mle.estimation.curves.curve import SETTLED, Curve
from pm_mle.estimation.curves.doubts import WEAK_GAIN, is_poor, weighted_residuals
from pm_mle.estimation.curves.images import nearest_images
from pm_mle.solver import minimize_many, whitenings

# The rows that are searched, and the most rows of all the data sets' candidates at one time.
_MAX_ROWS, _MAX_CELLS = 1_500, 4_000_000
# How many candidates are screened in a round, for each θ and at most.
_CANDIDATES_PER_COORDINATE, _MAX_CANDIDATES = 64, 320
# How many members go on at each stage of the polish, and for how many iterations.
_STAGES = ((16, 4), (6, 30))
_TOLERANCE = 1e-4
_MAX_ROUNDS, _MAX_SPLITS = 10, 6
# A round has found something new if it gains this much log-likelihood.
_NEW = 0.02
# So many members at one minimum are a sign of a sound search. Before they settle, those within
# this much log-likelihood are taken to share a minimum.
_AGREEING, _ALIKE = 3, 0.2


class Minima(NamedTuple):
    """By data set, the points at which the polish ended, best first, and their values."""

    points: Array
    values: Array
    # False where the polish was still on its way, as it is towards infinity.
    settled: Array


def explore(curve: Curve, seeds: Array, rng: np.random.Generator) -> Minima:
    """Search each data set. ``seeds`` has some points for each, which take part from the first."""
    curve, seed = curve.shortened(_MAX_ROWS), int(rng.integers(2**63))
    size = max(_MAX_CELLS // (_MAX_CANDIDATES * curve.length), 1)
    parts = [
        _explore(curve.select(slice(first, first + size)), seeds[first : first + size], seed)
        for first in range(0, curve.sets, size)
    ]
    return Minima(*map(np.concatenate, zip(*parts, strict=True)))


def _explore(curve: Curve, seeds: Array, seed: int) -> Minima:
    rng, kept = np.random.default_rng(seed), _STAGES[-1][0] * 2
    roots = 1 if curve.roots is None else curve.roots
    residuals = (curve.wanted - np.median(curve.wanted, axis=1, keepdims=True)) * roots
    shape = curve.sets, kept
    found = Minima(np.tile(curve.start, (*shape, 1)), np.full(shape, np.inf), np.zeros(shape, bool))
    going, idle = np.arange(curve.sets), np.zeros(curve.sets, dtype=int)
    for number in range(_MAX_ROUNDS):
        some, old = curve.select(going), Minima(*(each[going] for each in found))
        drawn = varied(some, old.points if number else None, residuals, rng)
        new = _polished(
            some, _screened(some, drawn, _splits(some, old.points[:, 0], rng) if number else seeds)
        )
        merged = _best(some, Minima(*map(np.hstack, zip(old, new, strict=True))), kept)
        found.points[going], found.values[going], found.settled[going] = merged
        best = merged.points[:, 0]
        # Nothing is new to a first round, in which the sign of a sound search is agreement.
        improved = (some.gains(old.values[:, 0], merged.values[:, 0]) > _NEW) & (number > 0)
        idle[going] = np.where(improved, 0, idle[going] + (number > 0))
        agreeing = (some.gains(merged.values, merged.values[:, :1]) < _NEW).sum(axis=1)
        # So many rounds with nothing new end the search. Each term may need a round of its own.
        terms, poor = len(curve.anatomy.terms), is_poor(some, best) | ~merged.settled[:, 0]
        patience = np.where(poor, 1 + min(terms, 3), (agreeing < _AGREEING) | (terms > 1))
        if not (more := idle[going] < patience).any():
            break
        going, residuals = going[more], weighted_residuals(some, best)[more]
    return _with_nearest_first(curve, found)


def varied(curve: Curve, best: Array | None, residuals: Array, rng: np.random.Generator) -> Array:
    """Candidates that are all new, or most of which keep all but one part of the best fit."""
    anatomy = curve.anatomy
    uses, terms = anatomy.uses, anatomy.terms
    count = min(_CANDIDATES_PER_COORDINATE * len(uses), _MAX_CANDIDATES)
    # The roles are read at a start with no zeros, which would hide a parameter's slope.
    start = curve.box.clip(np.where(curve.start == 0, 1, curve.start))
    points, fresh = np.tile(start, (curve.sets, count, 1)), np.ones(count, dtype=bool)
    if best is not None:
        fresh = rng.random(count) < (0.25 if len(uses) > 1 else 1)
        parents = np.where(rng.random(count) < 0.6, 0, rng.integers(best.shape[1], size=count))
        points[:, ~fresh] = best[:, parents[~fresh]]
    candidates = Candidates(curve, points, residuals, rng)
    by_term = rng.random(count) < (0.7 if len(terms) > 1 else 0)
    term, second = rng.integers(len(terms), size=(2, count))
    second = np.where(rng.random(count) < 0.25, second, term)
    single, share = rng.integers(len(uses), size=count), rng.random(count)
    for place, (own, use) in enumerate(uses.items()):
        inside = np.array([bool(own & each) for each in terms])
        some = (single == place) | (rng.random(count) < 0.35)
        chosen = fresh | np.where(by_term, inside[term] | inside[second], some)
        # The levels of a parameter start alike, and are then varied one at a time.
        element = np.where(fresh, -1, np.array(sorted(own))[(share * len(own)).astype(int)])
        candidates.redraw(own, use, chosen, element)
    return candidates.points


def _splits(curve: Curve, best: Array, rng: np.random.Generator) -> Array:
    """Points in which a term is split in two, and a like one makes room.

    That is the way out where one peak covers two. No screen would pass them, as they are poor until
    both halves have settled.
    """
    anatomy, found = curve.anatomy, [best[:, None][:, :0]]
    pairs = [*anatomy.like_terms, *((b, a) for a, b in anatomy.like_terms)]
    if not pairs:
        return found[0]
    batched = curve.for_each
    slopes = batched.slopes(batched.run(best), np.arange(best.shape[1]))
    for place in rng.permutation(len(pairs))[:_MAX_SPLITS]:
        (kept, other), split = pairs[place], best.copy()
        own = [k for linear, shaping in anatomy.bases.items() if kept[0] in shaping for k in linear]
        term = (best[:, None, own] @ slopes[:, own])[:, 0]
        # The change in the term's first θ that would move it by about its own size.
        shift = np.sqrt(np.vecdot(term, term) / np.vecdot(slopes[:, kept[0]], slopes[:, kept[0]]))
        split[:, other] = best[:, kept]
        split[:, [kept[0], other[0]]] += np.outer(
            np.nan_to_num(shift), rng.uniform(0.3, 1.1, 2) * [-1, 1]
        )
        found.append(split[:, None])
    return np.hstack(found)


def _members(curve: Curve, points: Array) -> tuple[Array, Array]:
    """The data set of each point, and the points, laid end to end."""
    return np.repeat(np.arange(curve.sets), points.shape[1]), points.reshape(-1, points.shape[2])


def _screened(curve: Curve, points: Array, seeds: Array) -> Array:
    """The best candidates, and some from further down, since the best may share one basin."""
    sets, flat = _members(curve, points)
    values = curve.projected(sets).solved(flat).values.reshape(points.shape[:2])
    count = _STAGES[0][0] - seeds.shape[1]
    ranks = np.arange(count) + np.rint(np.linspace(0, 1, count) ** 4 * points.shape[1] / 4).astype(
        int
    )
    chosen = np.argsort(values, axis=1, kind="stable")[:, ranks]
    return np.hstack([seeds, np.take_along_axis(points, chosen[..., None], axis=1)])


def _polished(curve: Curve, points: Array) -> Minima:
    order = np.broadcast_to(np.arange(points.shape[1]), points.shape[:2])
    for count, iterations in _STAGES:
        order = order[:, :count]
        sets, flat = _members(curve, points := np.take_along_axis(points, order[..., None], axis=1))
        batch = curve.projected(sets)
        ends = minimize_many(batch, flat, curve.box, iterations, tolerance=_TOLERANCE)
        points, shape = ends.points.reshape(points.shape), order.shape
        order = _ranked(curve, ends.local.values.reshape(shape), _ALIKE)
    solved = batch.solved(ends.points)
    solved.values[np.isinf(ends.local.values)] = np.inf
    settled = ends.converged & (whitenings(ends.local.curvatures, curve.nonlinear)[1] > 1e-9)
    return Minima(
        solved.points.reshape(points.shape),
        *(v.reshape(shape) for v in (solved.values, settled)),
    )


def _ranked(curve: Curve, values: Array, alike: float) -> Array:
    """By data set, the order of some members: best first, but for needless copies of one minimum.

    Those come after any other that may be a rival, which they would crowd out.
    """
    order = np.argsort(values, axis=1, kind="stable")
    values = np.take_along_axis(values, order, axis=1)
    gaps = curve.gains(values, values[:, :1])
    late = ~(gaps < 2 * WEAK_GAIN)
    late[:, _AGREEING:] |= gaps[:, _AGREEING:] - gaps[:, :-_AGREEING] < alike
    return np.take_along_axis(order, np.argsort(late, axis=1, kind="stable"), axis=1)


def _best(curve: Curve, found: Minima, count: int) -> Minima:
    order = _ranked(curve, found.values, _NEW)[:, :count]
    ranks = np.argsort(np.take_along_axis(found.values, order, axis=1), axis=1, kind="stable")
    order = np.take_along_axis(order, ranks, axis=1)
    return Minima(*(each[np.arange(len(order))[:, None], order] for each in found))


def _with_nearest_first(curve: Curve, found: Minima) -> Minima:
    if len(unsettled := np.flatnonzero(~found.settled[:, 0] & np.isfinite(found.values[:, 0]))):
        further = curve.select(unsettled).follow(found.points[unsettled, 0], SETTLED)
        found.points[unsettled, 0], found.values[unsettled, 0] = further[:2]
    tied = curve.gains(found.values, found.values[:, :1]) < 10 * _TOLERANCE
    found.points[:, 0] = nearest_images(
        curve, np.where(tied[..., None], found.points, found.points[:, :1])
    )
    return found
