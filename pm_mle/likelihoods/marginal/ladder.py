"""The numbers of quadrature points that a model can afford, and the method that uses them."""

from pm_mle.core.errors import ArgumentError
from pm_mle.likelihoods.marginal.conditional import Conditional
from pm_mle.likelihoods.marginal.nesting import Nesting

# By the number of effects in a group. Each rung leaves about the square of the error of the last.
_RUNGS = {
    1: (5, 9, 15, 25, 45, 100, 200, 400),
    2: (3, 5, 9, 15, 25),
    3: (3, 5, 7, 11),
    4: (3, 5),
    5: (3,),
}
# For each row, in expectation propagation.
_BY_ROW = (15, 45, 100)
# The most nodes of a group; and the most nodes times rows, or times pairs of outer effects.
MAX_NODES, _MAX_CELLS = 10_000, 100_000_000


def is_by_row(nesting: Nesting, points: int) -> bool:
    """Whether so many points are for expectation propagation, since groups cannot have them."""
    return not (nesting.slots.prior.is_standard and points ** len(nesting.inner) <= MAX_NODES)


def rungs(rows: Conditional, nesting: Nesting) -> list[int]:
    """The points that are tried in turn."""
    size, cells = len(nesting.inner), len(nesting.groups) + nesting.coupled
    if nesting.slots.prior.is_standard and size in _RUNGS:
        return [points for points in _RUNGS[size] if points**size * cells <= _MAX_CELLS]
    usual = _BY_ROW if rows.affine and not nesting.holds_others else ()
    return [points for points in usual if points * len(nesting.groups) <= _MAX_CELLS]


def require_quadrature(rows: Conditional, points: int) -> None:
    slots = rows.slots
    if not slots.prior.is_standard:
        if points < _BY_ROW[0] or not rows.affine:
            choice = f", or give at least {_BY_ROW[0]}" * bool(rows.affine)
            raise ArgumentError(
                f"These latent values form a series or a field, which quadrature_points={points} "
                f"cannot integrate out. Leave it out{choice}."
            )
    elif (nodes := points ** (size := len(slots.groupings[0]))) > MAX_NODES:
        raise ArgumentError(
            f"With {size} effects in a group, quadrature_points={points} makes {nodes:,} nodes, "
            f"and the limit is {MAX_NODES:,}. Give fewer, or leave it out."
        )
