"""Decides separation exactly for rows that lie in partitions.

It is decided for a subsample in memory. Each pass then fetches the constraints that contradict that
answer worst, until none does.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from pm_mle.core.arrays import Array
from pm_mle.core.errors import ModelError
from pm_mle.estimation.separation.cone import Cone
from pm_mle.estimation.separation.directions import Separation, separate, walls_of
from pm_mle.estimation.separation.forms import constraints
from pm_mle.likelihoods.regression import Regression
from pm_mle.likelihoods.rows import Parts, Summed
from pm_mle.solver import Box, Curvature

_FETCHED_PER_DIMENSION = 20
_MAX_PASSES = 200
# A row lies in the span of others if this little of it is left over.
_LEFT_OVER = 1e-9


@dataclass(frozen=True)
class Span:
    """Some directions of the coordinates, as in `Separation`, but without its rows."""

    columns: Array
    basis: Array
    span: Array
    tolerance: float

    @classmethod
    def of(cls, separation: Separation) -> "Span":
        return cls(separation.columns, separation.basis, separation.span, separation.cone.tolerance)

    def constraints(self, part: Regression) -> Array:
        """Each constraint as a row: its vector, and then its side."""
        return np.column_stack(constraints(part, self.columns)[:2])

    def units(self, rows: Array) -> tuple[Array, Array]:
        """The signed unit projections of the constraints that the span moves, and their mask."""
        whitened = rows[:, :-1] @ self.basis
        projected = whitened @ self.span
        lengths = np.linalg.norm(projected, axis=1)
        moved = lengths > self.tolerance * np.linalg.norm(whitened, axis=1)
        return projected[moved] * (rows[moved, -1] / lengths[moved])[:, None], moved

    def sides(self, part: Regression) -> Array:
        """As in `Separation`, for the rows of one part."""
        found = constraints(part, self.columns)
        return found.by_row(self.units(np.column_stack(found[:2]))[1])


def _worst(span: Span, direction: Array, rows: Array) -> Array:
    """Of the rows that a span moves, those that a direction in it fails worst to separate."""
    units, moved = span.units(rows)
    margins = units @ direction
    failing = np.flatnonzero(margins <= span.tolerance / 2)
    # The rows of one level have one projection, and one of them says it all.
    mixture = np.random.default_rng(0).normal(size=units.shape[1])
    distinct = failing[np.unique(np.round(units[failing] @ mixture, 10), return_index=True)[1]]
    order = np.argsort(margins[distinct], kind="stable")
    return np.asarray(rows[moved][distinct[order[: _FETCHED_PER_DIMENSION * len(direction)]]])


def _worst_of_part(span: Span, directions: Array, part: Regression) -> list[Array]:
    rows = span.constraints(part)
    rows = rows[span.units(rows)[1]]
    return [_worst(span, direction, rows) for direction in directions]


def _worst_of_all(span: Span, directions: Array, found: Sequence[list[Array]]) -> list[Array]:
    pairs = zip(directions, zip(*found, strict=True), strict=True)
    return [_worst(span, direction, np.vstack(rows)) for direction, rows in pairs]


def _fetch(parts: Parts, span: Span, directions: Array) -> list[Array]:
    found: list[Array] = parts.fold(
        partial(_worst_of_part, span, directions), partial(_worst_of_all, span, directions)
    )
    return found


@dataclass(frozen=True)
class _WholeCone(Cone):
    """The cone of all the rows, of which ``rows`` holds the subsample's."""

    parts: Parts
    span: Span

    def offenders(self, directions: Array) -> list[Array]:
        near = super().offenders(directions)
        # A direction that the subsample refutes needs no pass.
        open_ = [place for place, rows in enumerate(near) if not len(rows)]
        far = _fetch(self.parts, self.span, directions[open_]) if open_ else []
        for place, rows in zip(open_, far, strict=True):
            near[place] = self.span.units(rows)[0]
        return near


def _concerned(span: Span, part: Regression) -> int:
    return int(span.sides(part).any(axis=0).sum())


def find_by_parts(whole: Summed, box: Box) -> Separation | None:
    """The separation of all the rows, or None if there is none."""
    columns = whole.subsample.location_columns
    if not len(columns):
        return None
    rows = np.column_stack(constraints(whole.subsample, columns)[:2])
    for _ in range(_MAX_PASSES):
        # These have to span all the rows, or a level that they lack could be separated unseen.
        spectrum = Curvature(root=rows[:, :-1]).spectrum(box.movable[columns])
        flat = spectrum.vectors[:, ~spectrum.positive]
        span, others = Span(columns, np.diag(1 / spectrum.scale), flat, _LEFT_OVER), rows[:0]
        if flat.size:
            (others,) = _fetch(whole.parts, span, np.zeros((1, flat.shape[1])))
        if not len(others):
            if (found := separate(rows[:, :-1], rows[:, -1], walls_of(box, columns))) is None:
                return None
            span = Span.of(found := replace(found, columns=columns))
            (others,) = _fetch(whole.parts, span, found.cone.centre[None])
            if not len(others):
                cone = _WholeCone(**vars(found.cone), parts=whole.parts, span=span)
                count = whole.fold(partial(_concerned, span))
                return replace(found, sides=np.zeros((0, 0)), rows=count, cone=cone)
        rows = np.vstack([rows, others])
    raise ModelError(
        f"{_MAX_PASSES} passes over the partitions did not settle whether the response is "
        "separated. Fit a table in memory."
    )
