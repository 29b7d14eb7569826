"""Decides exactly whether a linear predictor separates a binary response."""

from dataclasses import dataclass, replace

import numpy as np

from pm_mle.core.arrays import EPS, Array, map_blocks
from pm_mle.estimation.separation.cone import Cone, cancelling, strict_direction, violations
from pm_mle.likelihoods.factored import Factored
from pm_mle.likelihoods.families import Binomial
from pm_mle.likelihoods.predictors import Linear
from pm_mle.solver import Box, Curvature, refined

_FIRST_ROWS_PER_COLUMN = 15
_WHITENING_ROWS = 2_000


@dataclass(frozen=True)
class Separation:
    """The directions in which the likelihood rises for ever. Columns are the design's own."""

    # For each row, +1 or -1 if its predictor tends to that infinity, else 0.
    sides: Array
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


def find_separation(
    family: Binomial, linear: Linear, box: Box, firm: Array | None = None
) -> Separation | None:
    """The separation, complete or quasi-complete, or None if the MLE is finite.

    ``firm`` marks rows of a sparse design that a converged fit has shown not to be separated.
    """
    bounded = np.isfinite([box.lower, box.upper])[:, linear.columns] & box.movable[linear.columns]
    if firm is not None and not bounded.any():
        return _among_the_rest(family, linear, box.movable[linear.columns], firm)
    design, (low, high) = np.asarray(linear.design), family.link.domain
    if not design.shape[1]:
        return None
    # The side to which each row's predictor may run. Rows with no side must stay where they are.
    signs = np.isinf(high) * (family.response == family.counts) * 1.0 - np.isinf(low) * (
        family.response == 0
    )
    basis, tolerance = _whitening(design)
    identity = np.eye(design.shape[1])
    lower, upper = box.lower[linear.columns], box.upper[linear.columns]
    walls = np.vstack([identity[np.isfinite(lower)], -identity[np.isfinite(upper)]])
    span = _without(
        identity, _project(design[signs == 0], basis, identity, tolerance)[0], tolerance
    )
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
        return Separation(signs * moving, basis, span, cone, _idle(rows[: moving.sum()], span))
    return None


def _among_the_rest(
    family: Binomial, linear: Linear, movable: Array, firm: Array
) -> Separation | None:
    """Solve the problem in the few directions that leave the firm rows alone."""
    design: Factored = linear.design
    gram = refined(
        Curvature(design.gram(1.0 * firm)),
        lambda steps: np.transpose([firm * (design @ step) @ design for step in steps.T]),
    )
    norms = np.sqrt(gram.norms**2 + np.diag(design[np.flatnonzero(~firm)].gram(None)))
    norms[norms == 0] = 1
    spectrum = gram.spectrum(movable, norms)
    span = spectrum.vectors[:, ~spectrum.firm]
    if not span.size:
        return None
    directions, loose = span / norms[:, None], np.flatnonzero(~firm)
    # What is this small beside a typical row is the rounding error of those directions.
    least = 1e-7 / np.sqrt(len(design))
    moves = np.abs(
        design[loose] @ (directions @ np.random.default_rng(0).normal(size=(span.shape[1], 3)))
    )
    loose = loose[moves.max(axis=1) > least]
    if not len(loose):
        return None
    rows = design[loose] @ directions
    outcomes = np.column_stack(
        [family.response[loose] == 0, family.response[loose] == family.counts[loose]]
    )
    _, firsts, copies = np.unique(
        np.column_stack([np.round(rows / least / 1e-3), outcomes]), True, True, axis=0
    )
    size = span.shape[1]
    everywhere = Box(np.full(size, -np.inf), np.full(size, np.inf))
    found = find_separation(
        family.take(loose[firsts]), Linear(rows[firsts], np.arange(size)), everywhere
    )
    if found is None:
        return None
    sides = np.zeros(len(design))
    sides[loose] = found.sides[copies]
    inner = found.basis / np.linalg.norm(found.basis, 2)
    cone = replace(found.cone, tolerance=max(found.cone.tolerance, 1e-7))
    return Separation(
        sides, np.diag(1 / norms), span @ inner @ found.span, cone, span @ inner @ found.flat
    )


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
