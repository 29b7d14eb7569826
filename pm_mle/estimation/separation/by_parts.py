"""Decides separation exactly for rows that lie in partitions.

It is decided for a few rows in memory, the witnesses. Each pass then fetches the rows that
contradict that answer worst, until none does.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from pm_mle.core.arrays import Array, widened
from pm_mle.core.findings import Kind
from pm_mle.estimation.linear import solve_linear
from pm_mle.estimation.optimum import Optimum
from pm_mle.estimation.separation.cone import Cone
from pm_mle.estimation.separation.directions import Separation
from pm_mle.estimation.target import Target
from pm_mle.likelihoods.families import Binomial, Squares
from pm_mle.likelihoods.partitioned import Partitioned, Parts, added
from pm_mle.likelihoods.predictors import Linear
from pm_mle.likelihoods.regression import Regression

_FETCHED_PER_DIMENSION = 20
_MAX_PASSES = 200
# A row lies in the span of others if this little of it is left over.
_LEFT_OVER = 1e-9
# A fetched row is its design, followed by these.
_OFFSET, _SUCCESSES, _TRIALS, _SIGN = range(-4, 0)


@dataclass(frozen=True)
class Span:
    """Some directions of the coordinates, as in `Separation`, but without its rows."""

    basis: Array
    span: Array
    tolerance: float

    @classmethod
    def of(cls, separation: Separation) -> "Span":
        return cls(separation.basis, separation.span, separation.cone.tolerance)

    def units(self, rows: Array) -> tuple[Array, Array]:
        """The signed unit projections of the rows that the span moves, and which they are."""
        whitened = rows[:, :_OFFSET] @ self.basis
        projected = whitened @ self.span
        lengths = np.linalg.norm(projected, axis=1)
        moved = lengths > self.tolerance * np.linalg.norm(whitened, axis=1)
        return projected[moved] * (rows[moved, _SIGN] / lengths[moved])[:, None], moved

    def moves(self, part: Regression) -> Array:
        return self.units(_as_rows(part))[1]


def _as_rows(part: Regression) -> Array:
    family, linear = part.family, part.linear
    assert isinstance(family, Binomial)
    assert linear is not None
    low, high = np.isinf(family.link.domain)
    signs = high * (family.response == family.counts) * 1.0 - low * (family.response == 0)
    design = widened(np.asarray(linear.design), linear.columns, part.size)
    offset = np.zeros(part.rows) if linear.offset is None else linear.offset
    return np.column_stack([design, offset, family.response, family.counts, signs])


def _as_regression(rows: Array, like: Regression) -> Regression:
    family = replace(like.family, response=rows[:, _SUCCESSES], trials=rows[:, _TRIALS])  # type: ignore[arg-type]
    linear = Linear(np.asfortranarray(rows[:, :_OFFSET]), np.arange(like.size), rows[:, _OFFSET])
    return Regression(family, [linear], like.size)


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
    rows = _as_rows(part)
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
    """The cone of all the rows, of which ``rows`` holds the witnesses."""

    parts: Parts
    span: Span

    def offenders(self, directions: Array) -> list[Array]:
        near = super().offenders(directions)
        # A direction that the witnesses refute needs no pass.
        open_ = [place for place, rows in enumerate(near) if not len(rows)]
        far = _fetch(self.parts, self.span, directions[open_]) if open_ else []
        for place, rows in zip(open_, far, strict=True):
            near[place] = self.span.units(rows)[0]
        return near


@dataclass(frozen=True)
class _Remaining:
    """Some parts without the rows that are separated."""

    parts: Parts
    span: Span

    def fold(
        self, work: Callable[[Any], Any], combine: Callable[[Sequence[Any]], Any] = added
    ) -> Any:
        return self.parts.fold(partial(_on_remaining, self.span, work), combine)


def _on_remaining(span: Span, work: Callable[[Any], Any], part: Regression) -> Any:
    rest = np.flatnonzero(~span.moves(part))
    return work(part if len(rest) == part.rows else part.take(rest)) if len(rest) else None


def _size(part: Regression) -> int:
    return part.rows


def _flat_span(witnesses: Regression, movable: Array) -> Span:
    """The directions that move no witness."""
    squares = replace(witnesses, family=Squares(witnesses.family.response, None))
    spectrum = squares.quadratic(np.zeros(witnesses.size)).curvature.spectrum(movable)
    return Span(np.diag(1 / spectrum.scale), spectrum.vectors[:, ~spectrum.firm], _LEFT_OVER)


def separated_limit(
    target: Target, whole: Partitioned, solve: Callable[[Target, Partitioned], Optimum]
) -> Optimum | None:
    """The fit that a separated one tends to; None if the MLE is finite."""
    assert isinstance(whole.specimen, Regression)
    rows = _as_rows(whole.specimen)
    for _ in range(_MAX_PASSES):
        witnesses = _as_regression(rows, whole.specimen)
        # They have to span all the rows, or a level that they lack could be separated unseen.
        span = _flat_span(witnesses, target.box.movable)
        if span.span.size:
            (others,) = _fetch(whole.parts, span, np.zeros((1, span.span.shape[1])))
            if len(others):
                rows = np.vstack([rows, others])
                continue
        found = solve_linear(
            replace(target.proposer, objective=witnesses, max_iter=None), witnesses
        )
        if (separation := found.separation) is None:
            return None if found.trouble is None else _undecided(target)
        (others,) = _fetch(whole.parts, Span.of(separation), separation.cone.centre[None])
        if not len(others):
            return _limit(target, whole, found, solve)
        rows = np.vstack([rows, others])
    return _undecided(target)


def _undecided(target: Target) -> Optimum:
    return Optimum(target.solve(target.start, limit=0), None, Kind.NOT_CONVERGED)


def _limit(
    target: Target,
    whole: Partitioned,
    found: Optimum,
    solve: Callable[[Target, Partitioned], Optimum],
) -> Optimum:
    """The witnesses' limit, with the fit of all the other rows in the place of theirs."""
    separation, remainder, information = found.separation, found.remainder, found.information
    assert separation is not None
    assert remainder is not None
    assert information is not None
    span = Span.of(separation)
    cone = _WholeCone(**vars(separation.cone), parts=whole.parts, span=span)
    found = replace(found, separation=replace(separation, cone=cone))
    parts = _Remaining(whole.parts, span)
    if not (count := parts.fold(_size)):
        return found
    assert remainder.regression is not None
    rest = replace(whole, parts=parts, specimen=remainder.regression, rows=count)
    inner = replace(target, objective=rest, box=remainder.box, warm=None)
    optimum = solve(inner, rest)
    if optimum.trouble is not None or optimum.information is None:
        return Optimum(optimum.solution, None, Kind.NOT_CONVERGED)
    own = optimum.information
    information = replace(information, whitening=own.whitening, bound=own.bound)
    return replace(found, solution=optimum.solution, information=information, remainder=inner)
