"""The outcome of a search."""

from dataclasses import dataclass

from pm_mle.core.arrays import Array
from pm_mle.core.findings import Kind
from pm_mle.estimation.information import Information
from pm_mle.estimation.separation.directions import Separation
from pm_mle.estimation.target import Target
from pm_mle.solver import Solution


@dataclass(frozen=True)
class Optimum:
    """Where a search ended, and what kind of place that is."""

    solution: Solution
    # None if the curvature there means nothing.
    information: Information | None
    # Why it is not a finite maximum, if it is not.
    trouble: Kind | None = None
    # For each natural value, what it tends to (±inf, or a finite edge); NaN for ordinary ones.
    limits: Array | None = None
    # For a runaway, ever better points on the way to its limit.
    approach: tuple[Array, ...] = ()
    separation: Separation | None = None
    # Under separation, the problem that is left in the limit: the other rows.
    remainder: Target | None = None
    # Rows whose fitted probability is held at 0 or 1 by the range of the link.
    edge_rows: int = 0
    # The best of each other maximum that was found.
    rivals: tuple["Optimum", ...] = ()
    # Whether the same likelihood was found at another point, as after a relabelling.
    mirrored: bool = False
    # Whether its only flat directions are those that a singular covariance of random effects has.
    singular: bool = False
    # How many standard errors the ripples of a black box may move it, if they were measured.
    noise: float = 0.0
    # Whether it is the limit in which each group's effect alone decides its responses.
    thresholds: bool = False
    # Whether its only flat directions were proved: those of redundant parameters or of separation.
    explained: bool = False

    @property
    def regular(self) -> bool:
        found = self.information
        return self.trouble is None and found is not None and (found.regular or self.singular)

    @property
    def is_ordinary(self) -> bool:
        """Whether it is as good as regular in all that the data can determine."""
        return self.regular or self.explained
