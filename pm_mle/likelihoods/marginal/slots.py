"""Which effects each row depends on."""

from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from pm_mle.core.arrays import Array, sum_by
from pm_mle.likelihoods.marginal.banded import linked_plan
from pm_mle.likelihoods.marginal.factors import Plan, plan
from pm_mle.likelihoods.marginal.patterns import Pattern
from pm_mle.likelihoods.marginal.priors import Prior, Standard


def same_groups(first: Array, second: Array) -> bool:
    """Whether two colours of effect divide the rows in the same way."""

    def determines(one: Array, other: Array) -> bool:
        partners = np.zeros(one.max() + 1, dtype=other.dtype)
        partners[one] = other
        return bool((partners[one] == other).all())

    # The effects of one matrix are numbered a fixed distance apart, which is quicker to see.
    if (first - second == first[0] - second[0]).all():
        return True
    return determines(first, second) and determines(second, first)


@dataclass(frozen=True, eq=False)
class Slots:
    """Effects are coloured so that no row has two of a colour: each row has a slot for each.

    One derivative along all the effects of a colour then gives every row's own.
    """

    colours: Array
    # By colour and row, the effect; ``size`` for none.
    index: Array
    prior: Prior = field(default_factory=Standard)

    @property
    def size(self) -> int:
        return len(self.colours)

    @property
    def masks(self) -> Array:
        """For each colour, its effects' indicator."""
        return np.asarray(1.0 * (self.colours == np.arange(len(self.index))[:, None]))

    @cached_property
    def pairs(self) -> list[tuple[int, int]]:
        """The pairs of colours, in the order in which second derivatives are listed."""
        return [(k, j) for k in range(len(self.index)) for j in range(k + 1)]

    @cached_property
    def groupings(self) -> list[list[int]]:
        """The colours that divide the rows alike, beginning with those that have most groups."""
        found: list[list[int]] = []
        for colour in np.argsort(-np.bincount(self.colours), kind="stable").tolist():
            own = self.index[colour]
            alike = (
                each
                for each in found
                if same_groups(other := self.index[each[0]], own)
                and np.array_equal(other == self.size, own == self.size)
            )
            if (each := next(alike, None)) is None:
                found.append([colour])
            else:
                each.append(colour)
        return [sorted(each) for each in found]

    def gather(self, effects: Array) -> Array:
        """The effects by colour and row, after any leading axes."""
        padded = np.concatenate([effects, np.zeros((*effects.shape[:-1], 1))], axis=-1)
        return np.asarray(padded.take(self.index, axis=-1))

    def scatter(self, values: Array) -> Array:
        """Sum values by colour and row into their effects."""
        return sum_by(self.index.ravel(), values.ravel(), self.size + 1)[:-1]

    @cached_property
    def _layout(self) -> tuple[Plan, Array, Array, Array]:
        """The plan, where each pair goes in its pattern, and the mirror's and diagonal's places."""
        size, index = self.size, self.index
        own = np.arange(size)
        crossed = [
            index[[k, j]][:, (index[k] < size) & (index[j] < size)] for k, j in self.pairs if k != j
        ]
        rows, columns = np.hstack([[own, own], *crossed])
        half = Pattern(rows, columns, (size, size))
        ends = half.rows, half.columns
        rows, columns = np.hstack([ends, ends[::-1], self.prior.links])
        planner = plan if self.prior.is_standard else linked_plan
        chosen = planner(Pattern(rows, columns, (size, size)), self.colours)
        pattern = chosen.pattern
        diagonal = pattern.places(own, own)
        places = np.full((len(self.pairs), index.shape[1]), len(pattern))
        for place, (k, j) in zip(places, self.pairs, strict=True):
            if k == j:
                place[:] = np.append(diagonal, len(pattern))[index[k]]
            else:
                both = (index[k] < size) & (index[j] < size)
                place[both] = pattern.places(index[k][both], index[j][both])
        return (
            chosen,
            places,
            np.array([pattern.places(*ends), pattern.places(*ends[::-1])]),
            diagonal,
        )

    @property
    def plan(self) -> Plan:
        return self._layout[0]

    @cached_property
    def link_places(self) -> Array:
        """Where the prior's links are in the plan's pattern."""
        return self.plan.pattern.places(*self.prior.links)

    def curvature(self, curvatures: Array, ridge: float = 1.0) -> Array:
        """The values of ``ridge`` times the identity plus each row's second derivatives."""
        chosen, places, (filled, mirrored), diagonal = self._layout
        values = sum_by(places.ravel(), curvatures.ravel(), len(chosen.pattern) + 1)[:-1]
        values[mirrored] = values[filled]
        values[diagonal] += ridge
        return values

    def shares(self, inverse: Array) -> Array:
        """The derivative of half the log determinant in each row's second derivatives."""
        _, places, _, diagonal = self._layout
        halved = np.append(inverse, 0)
        halved[diagonal] /= 2
        return np.asarray(halved.take(places))
