"""How much each fitted row counts in a plot, and whether its response is only a limit."""

from dataclasses import dataclass

import numpy as np

from pm_mle.core.arrays import Array
from pm_mle.families.expectation import censoring_limits
from pm_mle.model.observations import drawn
from pm_mle.model.prediction import Expressions
from pm_mle.model.problem import Problem


@dataclass(frozen=True)
class RowWeights:
    """What each row adds to a weighted sum of observations, and to the variance of that sum.

    The second is w for a row that stands for w observations, and w² for one of sampling weight w.
    """

    counts: Array
    variances: Array

    @classmethod
    def equal(cls, rows: int) -> "RowWeights":
        ones = np.broadcast_to(1.0, rows)
        return cls(ones, ones)

    @classmethod
    def of(cls, problem: Problem) -> "RowWeights":
        observations = problem.observations
        if (weights := observations.weights) is None:
            return cls.equal(observations.count)
        counts = np.concatenate(
            [weights.by_element(name, y.shape) for name, y in observations.responses.items()]
        )
        return cls(counts, counts if weights.are_frequencies else counts**2)

    def __getitem__(self, rows: Array | slice) -> "RowWeights":
        return RowWeights(self.counts[rows], self.variances[rows])

    def times(self, trials: Array) -> "RowWeights":
        return RowWeights(self.counts * trials, self.variances * trials)

    @property
    def size(self) -> float:
        """The number of equal observations whose mean would be as precise (Kish's formula)."""
        return float(self.counts.sum() ** 2 / (self.variances.sum() or 1))

    @property
    def differ(self) -> bool:
        return bool(self.counts.size and np.ptp(self.counts) > 0)


def weights_note(problem: Problem) -> str:
    if (weights := problem.observations.weights) is None:
        return ""
    kind = "frequency" if weights.are_frequencies else "sampling"
    zeros = " Rows of weight zero are left out." * (not weights.values.all())
    return f"Rows count by their {kind} weights. A single row's point has an area to match.{zeros}"


def censoring_of(problem: Problem) -> Array:
    """For each row, -1 if it is censored on the left, 1 if on the right, and otherwise 0."""
    if (family := problem.row_model.family) is not None:
        return family.censoring
    sides, (rv, *others) = np.zeros(problem.observations.count), problem.roles.observed
    if others or not censoring_limits(rv):
        return sides
    joint = problem.joint if problem.hierarchy else problem
    limits = censoring_limits(drawn(joint.roles, joint.coordinates, rv))
    functions = Expressions(problem, with_effects=True).on_rows(limits).functions
    for side, limit in zip((-1, 1), functions, strict=True):
        sides[problem.observations.responses[rv.name].ravel() == limit(limit.inputs.example)] = side
    return sides
