"""The linear feasibility problem behind separation: whether there is a d with A d > 0.

By Gordan's theorem either there is, or some rows of A have a positive combination that is zero.
One non-negative least-squares problem returns whichever exists (Lawson and Hanson, 1974, ch. 23).
It is solved on a few rows, and rows that the answer violates are added until there are none.
"""

from dataclasses import dataclass

import numpy as np
from scipy.optimize import nnls

from pm_mle.core.arrays import Array, map_blocks

# The most violated rows that one pass over the data adds, for each dimension.
_ADDED_PER_DIMENSION = 5
_PEELINGS = 4


def strict_direction(rows: Array, tolerance: float) -> tuple[Array | None, Array]:
    """The widest-margin direction and the unit rows that set it, or None and rows that cancel."""
    goal = np.zeros(rows.shape[1] + 1)
    goal[-1] = 1
    weights = nnls(np.vstack([rows.T, np.ones(len(rows))]), goal, maxiter=30 * len(rows) + 100)[0]
    support = weights > 0
    if np.linalg.norm(weights @ rows) > tolerance * weights.sum():
        # The combination itself is the direction, but solving for it keeps twice the digits.
        direction = np.linalg.lstsq(rows[support], np.ones(support.sum()))[0]
        direction /= np.linalg.norm(direction)
        if (rows @ direction).min() > tolerance:
            return direction, support
    return None, weights > 1e-6 * weights.max()


def cancelling(rows: Array, tolerance: float) -> Array:
    """As many unit rows as can quickly be shown to cancel, each with a weight of one or more."""
    chosen = np.ones(len(rows), dtype=bool)
    for _ in range(_PEELINGS):
        part = rows[chosen]
        if not len(part):
            break
        weights = 1 + nnls(part.T, -part.sum(axis=0), maxiter=30 * len(part) + 100)[0]
        # What is left over is a direction that harms no row. Set aside those that it helps.
        left = weights @ part
        if np.linalg.norm(left) <= tolerance:
            return chosen
        chosen[chosen] = part @ left <= 1e-8 * np.linalg.norm(left)
    return np.zeros_like(chosen)


def violations(rows: Array, directions: Array, tolerance: float) -> list[Array]:
    """For each direction (a row), the positions of the rows that it violates worst."""
    count = _ADDED_PER_DIMENSION * rows.shape[1]

    def scan(block: slice) -> tuple[Array, Array]:
        margins = directions @ rows[block].T
        failing = np.flatnonzero(margins.min(axis=0, initial=np.inf) <= tolerance)
        return failing + block.start, margins[:, failing]

    positions, margins = map(np.hstack, zip(*map_blocks(scan, *rows.shape), strict=True))
    worst = []
    for each in margins:
        chosen = np.argpartition(each, count)[:count] if len(each) > count else np.arange(len(each))
        worst.append(positions[chosen[each[chosen] <= tolerance]])
    return worst


@dataclass(frozen=True)
class Cone:
    """The directions d with ``rows @ d > 0``, of which ``centre`` is one."""

    rows: Array
    centre: Array
    # Rows that are likely to be the binding ones.
    binding: Array
    tolerance: float

    def offenders(self, directions: Array) -> list[Array]:
        """For each direction (a row), the rows that it violates worst."""
        return [self.rows[some] for some in violations(self.rows, directions, self.tolerance / 2)]

    def signs(self, functions: Array) -> Array:
        """The sign that each linear function (a unit row) has throughout the cone, or NaN."""
        leaning = functions @ self.centre
        signs = np.where(np.abs(leaning) > self.tolerance, np.sign(leaning), np.nan)
        # Each open question is whether the function can take the other sign.
        pools = dict.fromkeys(np.flatnonzero(~np.isnan(signs)), self.binding)
        while pools:
            counterexamples = {}
            for index, pool in pools.items():
                contrary = np.vstack([pool, -signs[index] * functions[index]])
                if (found := strict_direction(contrary, self.tolerance)[0]) is not None:
                    counterexamples[index] = found
            if not counterexamples:
                break
            failing = self.offenders(np.array(list(counterexamples.values())))
            for counterexample, rows in zip(counterexamples.values(), failing, strict=True):
                if not len(rows):
                    signs[signs * (functions @ counterexample) < 0] = np.nan
            pools = {
                index: np.vstack([pools[index], rows])
                for index, rows in zip(counterexamples, failing, strict=True)
                if len(rows) and not np.isnan(signs[index])
            }
        return signs
