"""Divides the effects into those of one grouping, whose groups are independent, and the rest."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import sparse

from pm_mle.core.arrays import Array
from pm_mle.likelihoods.marginal.factors import Plan, plan
from pm_mle.likelihoods.marginal.patterns import Pattern
from pm_mle.likelihoods.marginal.slots import Slots


def summing(labels: Array, count: int) -> sparse.csr_array:
    """The matrix whose rows sum the values that have each label. Larger labels are left out."""
    places = np.flatnonzero(labels < count)
    return sparse.csr_array((np.ones(len(places)), (labels[places], places)), (count, len(labels)))


def summed(matrix: sparse.csr_array, values: Array) -> Array:
    """A `summing` matrix applied to the values of each node (the first axis)."""
    if len(values) == 1:
        return np.asarray(matrix @ values.ravel())[None]
    return np.asarray((matrix @ values.reshape(len(values), -1).T).T)


@dataclass(frozen=True, eq=False)
class Nesting:
    """The ``inner`` colours are integrated group by group, given the effects of the others."""

    slots: Slots
    inner: list[int]
    # Whether the others stay at their modes. That only serves to compare two rules.
    holds_others: bool = False

    @cached_property
    def groups(self) -> Array:
        """Each row's group. The rows that have no inner effect are one more."""
        own, used = self.slots.index[self.inner[0]], np.zeros(self.slots.size + 1, dtype=bool)
        used[own] = True
        return own if used[:-1].all() else np.asarray((np.cumsum(used) - 1).take(own))

    @cached_property
    def seats(self) -> Array:
        """By group and inner colour, the effect; ``slots.size`` for none."""
        seats = np.empty((len(self.inner), self.groups.max() + 1), dtype=int)
        for own, colour in zip(seats, self.inner, strict=True):
            own[self.groups] = self.slots.index[colour]
        return seats.T

    @cached_property
    def by_group(self) -> sparse.csr_array:
        return summing(self.groups, len(self.seats))

    @cached_property
    def inner_pairs(self) -> Array:
        """For two inner colours, their place among ``slots.pairs``."""
        pairs = self.slots.pairs
        return np.array(
            [[pairs.index((max(k, j), min(k, j))) for j in self.inner] for k in self.inner]
        )

    @cached_property
    def outer(self) -> "Outer | None":
        alone = self.holds_others or len(self.inner) == len(self.slots.index)
        return None if alone else Outer(self)

    @cached_property
    def coupled(self) -> int:
        """At least as many as the pairs of outer effects that meet in a group, group by group."""
        if self.holds_others:
            return 0
        colours = np.setdiff1d(np.arange(len(self.slots.index)), self.inner)
        levels = np.bincount(self.slots.colours)[colours]
        met = np.minimum(np.bincount(self.groups)[:, None], levels).sum(axis=1)
        return int(np.square(met, dtype=float).sum())


class Outer:
    """The other effects, and where their curvature has entries once the groups are integrated."""

    def __init__(self, nesting: Nesting) -> None:
        slots = nesting.slots
        self.colours = np.setdiff1d(np.arange(len(slots.index)), nesting.inner)
        self.effects = np.flatnonzero(np.isin(slots.colours, self.colours))
        size = len(self.effects)
        renumbered = np.full(slots.size + 1, size)
        renumbered[self.effects] = np.arange(size)
        index = renumbered[slots.index[self.colours]]
        groups, present = np.broadcast_to(nesting.groups, index.shape), index < size
        # A link joins a group to an outer effect that one of its rows has.
        self.links = links = Pattern(groups[present], index[present], (len(nesting.seats), size))
        self.row_links = np.full(index.shape, len(links))
        self.row_links[present] = links.places(groups[present], index[present])
        self.by_link = summing(self.row_links.ravel(), len(links))
        self.links_by_group = summing(links.rows, len(nesting.seats))
        # Every two links of one group.
        self.meetings = meetings = (self.links_by_group.T @ self.links_by_group).tocoo()
        ends = links.columns[meetings.row], links.columns[meetings.col]
        own = np.arange(size)
        whole = Pattern(np.r_[ends[0], own], np.r_[ends[1], own], (size, size))
        self.plan: Plan = plan(whole, slots.colours[self.effects])
        pattern = self.plan.pattern
        self.meeting_places, self.diagonal = pattern.places(*ends), pattern.places(own, own)
        # For each of ``slots.pairs`` that is outer, each row's entry and its mirror image.
        place = {colour: k for k, colour in enumerate(self.colours.tolist())}
        self.pairs = [n for n, (k, j) in enumerate(slots.pairs) if k in place and j in place]
        self.row_places = np.full((2, len(self.pairs), index.shape[1]), len(pattern))
        for n, (k, j) in enumerate(slots.pairs[n] for n in self.pairs):
            both = present[place[k]] & present[place[j]]
            first, second = index[place[k], both], index[place[j], both]
            self.row_places[0, n, both] = pattern.places(first, second)
            if k != j:
                self.row_places[1, n, both] = pattern.places(second, first)
