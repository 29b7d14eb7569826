"""Decides exactly whether a linear predictor runs away, as it does if it separates a response."""

from dataclasses import dataclass, replace

import numpy as np

from pm_mle.core.arrays import EPS, Array, map_blocks
from pm_mle.estimation.separation.cone import Cone, cancelling, strict_direction, violations
from pm_mle.estimation.separation.forms import constraints, gram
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
    basis: Array
    span: Array
    cone: Cone
    # The part of the span that no row responds to at all.
    flat: Array

    def _projected(self, functions: Array) -> tuple[Array, Array]:
        return _project(functions, self.basis, self.span, self.cone.tolerance)

    def moves(self, functions: Array) -> Array:
        """Which linear functions of the coefficients (rows) the other rows leave undetermined."""
        return self._projected(functions)[1]

    def limits(self, functions: Array) -> Array:
        """What each function tends to: ±inf, NaN if that depends on the path, or 0 if finite."""
        units, moving = self._projected(functions)
        limits = np.zeros(len(functions))
        if moving.any():
            distinct, inverse = np.unique(units, axis=0, return_inverse=True)
            limits[moving] = np.inf * self.cone.signs(distinct)[inverse]
        return limits


def _project(rows: Array, basis: Array, span: Array, tolerance: float) -> tuple[Array, Array]:
    """The unit projections on the span of those rows that have one, and which those are."""
    whitened = rows @ basis
    lengths = sizes = np.sqrt(np.einsum("ij,ij->i", whitened, whitened))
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
    identity = np.eye(len(columns))
    return np.vstack(
        [identity[np.isfinite(box.lower[columns])], -identity[np.isfinite(box.upper[columns])]]
    )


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
    columns, relevant = regression.location_columns, ~np.isnan(regression.family.sides())
    norms = gram(regression, relevant).norms
    norms = np.where(norms > 0, norms, 1)
    free = box.movable & np.isin(np.arange(len(norms)), columns)
    spectrum = gram(regression, held & relevant).spectrum(free, norms)
    span, norms = spectrum.vectors[:, ~spectrum.positive][columns], norms[columns]
    if not span.size:
        return None
    directions = span / norms[:, None]
    # What is this small beside a typical row is the rounding error of those directions.
    least = 1e-7 / np.sqrt(regression.rows)
    mixtures = directions @ np.random.default_rng(0).normal(size=(span.shape[1], 3))
    probe = constraints(regression, columns, mixtures)
    moved = np.zeros_like(relevant)
    moved[relevant] = np.abs(probe.vectors).max(axis=1) > least
    if not len(loose := np.flatnonzero(moved.any(axis=0))):
        return None
    found = constraints(regression.take(loose), columns, directions)
    vectors = np.where(np.abs(found.vectors).max(axis=1, keepdims=True) > least, found.vectors, 0)
    rounded = np.column_stack([np.round(vectors / least / 1e-3), found.sides])
    _, firsts, copies = np.unique(rounded, True, True, axis=0)
    walls = walls_of(box, columns) @ span
    walls = walls[np.abs(walls).max(axis=1, initial=0) > 1e-7]
    if (inner := separate(vectors[firsts], found.sides[firsts], walls)) is None:
        return None
    sides = np.zeros(relevant.shape)
    sides[:, loose] = found.by_row(inner.sides[copies] != 0)
    frame = span @ inner.basis / np.linalg.norm(inner.basis, 2)
    cone = replace(inner.cone, tolerance=max(inner.cone.tolerance, 1e-7))
    whole = replace(inner, basis=np.diag(1 / norms), span=frame @ inner.span, cone=cone)
    return _located(replace(whole, flat=frame @ inner.flat), columns, sides)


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
