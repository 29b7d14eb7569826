"""The numbers of quadrature points that a model can afford."""

from pm_mle.core.errors import ArgumentError
from pm_mle.likelihoods.marginal.nesting import Nesting
from pm_mle.likelihoods.marginal.slots import Slots

# By the number of effects in a group. Each rung leaves about the square of the error of the last.
_RUNGS = {1: (5, 9, 15, 25, 45, 100), 2: (3, 5, 9, 15, 25), 3: (3, 5, 7, 11), 4: (3, 5), 5: (3,)}
# The most nodes of a group; and the most nodes times rows, or times pairs of outer effects.
MAX_NODES, _MAX_CELLS = 10_000, 100_000_000


def rungs(nesting: Nesting) -> list[int]:
    """The points for each effect that are tried in turn."""
    size, cells = len(nesting.inner), len(nesting.groups) + nesting.coupled
    usual = _RUNGS.get(size, ()) if nesting.slots.prior.is_standard else ()
    return [points for points in usual if points**size * cells <= _MAX_CELLS]


def require_quadrature(slots: Slots, points: int) -> None:
    if not slots.prior.is_standard:
        raise ArgumentError(
            "Quadrature needs groups that are independent, and these latent values form a series "
            "or a field. Leave quadrature_points out."
        )
    if (nodes := points ** (size := len(slots.groupings[0]))) > MAX_NODES:
        raise ArgumentError(
            f"With {size} effects in a group, quadrature_points={points} makes {nodes:,} nodes, "
            f"and the limit is {MAX_NODES:,}. Give fewer, or leave it out."
        )
