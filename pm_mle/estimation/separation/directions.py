"""Decides exactly whether a linear predictor runs away, as it does if it separates a response."""

from dataclasses import dataclass, replace

import numpy as np
from scipy import sparse

from pm_mle.core.arrays import EPS, Array, map_blocks
from pm_mle.core.structured import Matrix, axes, beside, row_norms, structured
from pm_mle.estimation.separation.cone import Cone, cancelling, strict_direction, violations
from pm_mle.estimation.separation.forms import Constraints, constraints, gram
from pm_mle.estimation.separation.levels import PureLevels, Runaways
from pm_mle.likelihoods.regression import Regression
from pm_mle.solver import Box, Curvature

_FIRST_ROWS_PER_COLUMN = 15
_WHITENING_ROWS = 2_000
# An eigenvalue of scaled cross-products that is far above any rounding error.
FULL_RANK = 1e-10


@dataclass(frozen=True)
class Separation:
    """The directions in which the likelihood rises for ever."""

    # The coordinates that those directions are written in.
    columns: Array
    # By form and row, +1 or -1 if it tends to that infinity, else 0. Of rows in partitions, empty.
    sides: Array
    # The number of rows in which some form does.
    rows: int
    # ``design @ basis`` is well conditioned, and ``span`` holds, in its coordinates, the directions
    # that leave the rows with side 0 alone. The cone lies in that span.
    basis: Matrix
    span: Array
    cone: Cone
    # The part of the span that no row responds to at all.
    flat: Matrix

    # For a sparse design, levels that run away on their own. They have no part in the span, and the
    # cone is that of the other rows. ``basis`` is then diagonal, and ``flat`` orthonormal.
    levels: Runaways | None = None

    def moves(self, functions: Matrix) -> Array:
        """Which linear functions of the coefficients (rows) the other rows leave undetermined."""
        moving = _project(functions, self.basis, self.span, self.cone.tolerance)[1]
        return moving if self.levels is None else moving | (self.levels.parts(functions)[1] != 0)

    def limits(self, functions: Matrix) -> Array:
        """What each function tends to: ±inf, NaN if that depends on the path, or 0 if finite."""
        if self.levels is None:
            signs = self._signs(*_project(functions, self.basis, self.span, self.cone.tolerance))
        else:
            signs = self._signs_with(self.levels, functions)
        return np.select([signs > 0, signs < 0], [np.inf, -np.inf], signs)

    def _signs(self, units: Array, moving: Array) -> Array:
        signs = np.zeros(len(moving))
        if moving.any():
            # Many levels' functions differ only by rounding error.
            rounded = np.round(units * (100 / self.cone.tolerance))
            _, firsts, inverse = np.unique(rounded, True, True, axis=0)
            signs[moving] = self.cone.signs(units[firsts])[inverse]
        return signs

    def _signs_with(self, levels: Runaways, functions: Matrix) -> Array:
        """A function is some pure rows, which run away, plus a rest that must not oppose them."""
        (own, ways), whitened = levels.parts(functions), functions @ self.basis
        along, least = whitened @ self.span, self.cone.tolerance * row_norms(whitened)
        signs = np.full(len(ways), np.nan)
        open_rows = np.flatnonzero(~np.isnan(ways))
        for pattern in levels.patterns:
            rest, way = along[open_rows] - own[open_rows] @ pattern, ways[open_rows]
            lengths = np.linalg.norm(rest, axis=1)
            moving = lengths > least[open_rows]
            found = self._signs(rest[moving] / lengths[moving, None], moving)
            settled = (way == 0) | (found == 0) | (found == way)
            signs[open_rows[settled]] = np.where(way == 0, found, way)[settled]
            open_rows = open_rows[~settled]
        return signs


def _project(rows: Matrix, basis: Matrix, span: Array, tolerance: float) -> tuple[Array, Array]:
    """The unit projections on the span of those rows that have one, and which those are."""
    whitened = rows @ basis
    lengths = sizes = (
        np.sqrt(np.einsum("ij,ij->i", whitened, whitened))
        if isinstance(whitened, np.ndarray)
        else row_norms(whitened)
    )
    if span.shape[1] < span.shape[0] or (span != np.eye(len(span))).any():
        whitened = whitened @ span
        lengths = np.sqrt(np.einsum("ij,ij->i", whitened, whitened))
    kept = lengths > tolerance * sizes
    if not kept.all():
        whitened, lengths = whitened[kept], lengths[kept]
    whitened /= lengths[:, None]
    return whitened, kept


def _spread(count: int, wanted: int) -> Array:
    return np.linspace(0, count - 1, min(count, wanted)).astype(int)


def _whitening(design: Array) -> tuple[Array, float]:
    """A basis in which the design is well conditioned, and the rounding error of its rows there."""
    sample = design[_spread(len(design), max(_WHITENING_ROWS, 3 * design.shape[1]))]
    norms = np.linalg.norm(sample, axis=0)
    for column in np.flatnonzero(norms == 0):
        norms[column] = np.abs(design[:, column]).max() or 1
    _, found, right = np.linalg.svd(np.linalg.qr(sample / norms, mode="r"))
    singular = np.pad(found, (0, design.shape[1] - len(found)))
    singular[singular <= 1e-11] = 1
    return right.T / singular / norms[:, None], max(1e-11, 300 * EPS / singular.min())


def _without(span: Array, rows: Array, tolerance: float) -> Array:
    """The part of a span that is orthogonal to some unit rows, given in its coordinates."""
    if not len(rows):
        return span
    _, singular, right = np.linalg.svd(np.linalg.qr(rows, mode="r"))
    return np.asarray(span @ right[(singular > tolerance * np.sqrt(len(rows))).sum() :].T)


def walls_of(box: Box, columns: Array) -> Array:
    """Vectors (rows) that no direction in some coordinates may go against, for their bounds."""
    below, above = (np.flatnonzero(np.isfinite(end[columns])) for end in (box.lower, box.upper))
    walls = np.zeros((len(below) + len(above), len(columns)))
    walls[np.arange(len(walls)), np.r_[below, above]] = np.repeat([1, -1], [len(below), len(above)])
    return walls


def find_separation(
    regression: Regression, box: Box, held: Array | None = None
) -> Separation | None:
    """The separation, complete or quasi-complete, or None if there is none.

    ``held`` marks, by form and row, what a converged fit has shown not to be separated.
    """
    columns, sides = regression.location_columns, regression.family.sides()
    if not len(columns) or not (np.abs(sides) > 0).any():
        return None
    if regression.is_sparse:
        return _among_the_rest(regression, box, sides == 0 if held is None else held)
    if regression.rows > _WHITENING_ROWS and (sides == 0).any():
        # Most often a few of the rows that must stay where they are leave no direction free.
        few = constraints(regression.take(_spread(regression.rows, _WHITENING_ROWS)), columns)
        staying = Curvature(root=few.vectors[few.sides == 0])
        if staying.spectrum(np.ones(len(columns), dtype=bool)).values.min() > FULL_RANK:
            return None
    found = constraints(regression, columns)
    separation = separate(found.vectors, found.sides, walls_of(box, columns))
    return separation and _located(separation, columns, found.by_row(separation.sides != 0))


def _located(separation: Separation, columns: Array, sides: Array) -> Separation:
    return replace(separation, columns=columns, sides=sides, rows=int(sides.any(axis=0).sum()))


def separate(design: Array, signs: Array, walls: Array) -> Separation | None:
    """The separation of some constraints, with one of ``sides`` for each of them."""
    if not design.size:
        return None
    basis, tolerance = _whitening(design)
    identity = np.eye(design.shape[1])
    staying = _project(design[signs == 0], basis, identity, tolerance)[0]
    span = _without(identity, staying, tolerance)
    chosen = _spread(len(design), _FIRST_ROWS_PER_COLUMN * design.shape[1])
    rows = None
    while span.shape[1]:
        pool = _project(
            np.vstack([walls, design[chosen] * signs[chosen, None]]), basis, span, tolerance
        )[0]
        direction, support = (
            strict_direction(pool, tolerance) if len(pool) else (span[0] * 0, chosen[:0])
        )
        if direction is None:
            # Rows that cancel can never be separated, so every direction must leave them alone.
            # With many levels, each answer names only a pair of them.
            support = (
                support | cancelling(pool, tolerance)
                if support.sum() < span.shape[1] / 2
                else support
            )
            span, rows = _without(span, pool[support], tolerance), None
            continue
        if rows is None:
            rows, moving = _signed_rows(design, signs, basis, span, tolerance)
            if not len(rows):
                break
        (failing,) = violations(rows, direction[None], tolerance / 2)
        if len(failing):
            chosen = np.concatenate([chosen, np.flatnonzero(moving)[failing]])
            continue
        if len(walls):
            rows = np.vstack([rows, _project(walls, basis, span, tolerance)[0]])
        nearest = pool[np.argsort(pool @ direction)[: _FIRST_ROWS_PER_COLUMN * span.shape[1]]]
        cone = Cone(rows, direction, nearest, tolerance)
        flat, count = _idle(rows[: moving.sum()], span), int(moving.sum())
        return Separation(np.arange(len(basis)), signs * moving, count, basis, span, cone, flat)
    return None


def _among_the_rest(regression: Regression, box: Box, held: Array) -> Separation | None:
    """For a sparse design, solve the problem in the few directions that leave ``held`` alone."""
    columns, sides = regression.location_columns, regression.family.sides()
    pure, relevant = PureLevels.of(regression, box), ~np.isnan(sides)
    norms = gram(regression, relevant).norms
    norms = np.where(norms > 0, norms, 1)
    free = box.movable & np.isin(np.arange(len(norms)), np.delete(columns, pure.places))
    spectrum = gram(regression, held & relevant & ~pure.gone).spectrum(free, norms)
    span, norms = np.asarray(spectrum.vectors[:, ~spectrum.positive])[columns], norms[columns]
    walls = np.vstack(
        [span[np.isfinite(box.lower[columns])], -span[np.isfinite(box.upper[columns])]]
    )
    walls = walls[np.abs(walls).max(axis=1, initial=0) > 1e-7]
    found = _in_span(regression, relevant & ~pure.gone, span / norms[:, None], walls)
    if found is None and not pure.gone.any():
        return None
    sides = np.where(pure.gone, sides, 0)
    if found is None:
        # The other rows have no separation, so they are indifferent to whatever leaves them alone.
        span = span @ _unmoved(regression, relevant & ~pure.gone, span / norms[:, None])
        idle, width = np.eye(span.shape[1]), span.shape[1]
        cone = Cone(np.zeros((0, width)), np.zeros(width), np.zeros((0, width)), 1e-7)
    else:
        inner, sides = found[0], sides + found[1]
        span = span @ inner.basis / np.linalg.norm(inner.basis, 2) @ inner.span
        idle, cone = inner.span.T @ inner.flat, inner.cone
        cone = replace(cone, tolerance=max(cone.tolerance, 1e-7))
    offsets = pure.offsets(regression, span / norms[:, None])
    least = _rounding(regression)
    patterns = pure.patterns(offsets, least)
    # An idle direction is flat if each pure level can cancel it in all its rows at once.
    idle = idle @ _null((offsets - patterns[0, pure.owners]) @ idle, least)
    flat = span @ idle
    flat[pure.places] = -patterns[0] @ idle * norms[pure.places, None]
    empty = axes(pure.places[pure.signs == 0], len(columns))
    whole = Separation(
        columns,
        sides,
        0,
        structured(sparse.diags_array(1 / norms)),
        span,
        cone,
        beside([empty, np.linalg.qr(flat)[0]]),
        Runaways(pure.places, pure.signs, patterns),
    )
    return _located(whole, columns, sides)


def _rounding(regression: Regression) -> float:
    """A row that a unit direction moves by no more than this has only that direction's error."""
    return float(1e-7 / np.sqrt(regression.rows))


def _loose(regression: Regression, chosen: Array, directions: Array) -> tuple[Array, Constraints]:
    """The rows in which some directions move a chosen constraint, and those rows' constraints."""
    columns, least = regression.location_columns, _rounding(regression)
    moved = np.zeros_like(chosen)
    if directions.size:
        mixtures = directions @ np.random.default_rng(0).normal(size=(directions.shape[1], 2))

        def moves(part: Regression) -> Array:
            probe = constraints(part, columns, mixtures)
            return (
                probe._replace(sides=np.ones(1)).by_row(np.abs(probe.vectors).max(axis=1) > least)
                > 0
            )

        moved = regression.fold(moves, np.hstack)
    rows = np.flatnonzero((moved & chosen).any(axis=0))
    found = constraints(regression.take(rows), columns, directions)
    kept = (np.abs(found.vectors).max(axis=1, initial=0) > least) & chosen[:, rows][found.relevant]
    return rows, found._replace(vectors=np.where(kept[:, None], found.vectors, 0))


def _in_span(
    regression: Regression, chosen: Array, directions: Array, walls: Array
) -> tuple[Separation, Array] | None:
    """The separation of some constraints in the amounts of some directions, and its sides."""
    rows, found = _loose(regression, chosen, directions)
    if not len(rows):
        return None
    rounded = np.round(found.vectors * np.sqrt(regression.rows) / 1e-10)
    _, firsts, copies = np.unique(np.column_stack([rounded, found.sides]), True, True, axis=0)
    # `separate` scales each column up, so one that holds only rounding error must be exactly zero.
    turn = np.linalg.svd(np.linalg.qr(found.vectors[firsts], mode="r"))[2].T
    vectors = found.vectors[firsts] @ turn
    vectors[:, np.abs(vectors).max(axis=0) <= _rounding(regression)] = 0
    if (inner := separate(vectors, found.sides[firsts], walls @ turn)) is None:
        return None
    sides = np.zeros(chosen.shape)
    sides[:, rows] = found.by_row(inner.sides[copies] != 0)
    return replace(inner, basis=turn @ inner.basis), sides


def _unmoved(regression: Regression, chosen: Array, directions: Array) -> Array:
    """The amounts of some directions that move none of the chosen constraints."""
    vectors = _loose(regression, chosen, directions)[1].vectors
    return _null(vectors, _rounding(regression))


def _null(rows: Array, least: float) -> Array:
    """Orthonormal directions in which some rows have nothing but errors of a given size."""
    identity = np.eye(rows.shape[1])
    return _without(identity, rows, least) if rows.size else identity


def _signed_rows(
    design: Array, signs: Array, basis: Array, span: Array, tolerance: float
) -> tuple[Array, Array]:
    rows = np.empty((len(design), span.shape[1]))

    def fill(block: slice) -> Array:
        units, kept = _project(design[block], basis, span, tolerance)
        np.multiply(units, signs[block][kept, None], out=rows[block][: len(units)])
        return kept

    masks = map_blocks(fill, *design.shape)
    moving = np.concatenate(masks)
    if not moving.all():
        rows = rows[np.concatenate([np.arange(len(mask)) < mask.sum() for mask in masks])]
    return rows, moving


def _idle(rows: Array, span: Array) -> Array:
    gram = sum(map_blocks(lambda block: rows[block].T @ rows[block], *rows.shape))
    values, vectors = np.linalg.eigh(gram)
    return np.asarray(span @ vectors[:, values <= 1e-14 * values[-1]])
