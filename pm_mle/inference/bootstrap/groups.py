"""The marginal likelihood of resampled groups. Each copy of a group has effects of its own."""

from dataclasses import dataclass, replace

import numpy as np

from pm_mle.core.arrays import Array
from pm_mle.inference.units import independent_effects
from pm_mle.likelihoods.marginal import Affine, Marginal, Slots
from pm_mle.likelihoods.marginal.conditional import Conditional, Joint
from pm_mle.likelihoods.marginal.restricted import Restricted
from pm_mle.model.problem import Problem


def with_copies(problem: Problem, counts: Array) -> Marginal:
    """The likelihood with each row so many times. The rows of a top group have the same count."""
    marginal, hierarchy = independent_effects(problem), problem.hierarchy
    assert hierarchy is not None
    old, size = marginal.conditional, marginal.conditional.slots.size
    # The k-th copies of all the groups form a layer, in which effect e is numbered k·size + e.
    layers, rows = np.nonzero(counts > np.arange(counts.max())[:, None])
    index = old.slots.index[:, rows]
    numbers = np.where(index < size, layers * size + index, counts.max() * size)
    effects = np.unique(numbers[index < size])
    slots = Slots(old.slots.colours[effects % size], np.searchsorted(effects, numbers))
    new: Conditional
    if isinstance(old, Affine):
        new = replace(old.repeated(rows), pooled=old.pooled.take(rows), slots=slots)
    else:
        width = len(problem.coordinates.start)
        shape = counts.max(), len(index) + 1, len(counts)
        copies = _Copies(old.joint, width, size, shape, (layers, rows), effects)
        new = replace(old, joint=copies, slots=slots)
    box = hierarchy.standardised.coordinates.box
    copied = Marginal(new, hierarchy.pooled.likelihood, box, marginal.points)
    return Restricted.of(copied) if isinstance(marginal, Restricted) else copied


@dataclass(frozen=True)
class _Copies:
    """Implements `Joint` for rows that cannot be picked, by running them all for each layer."""

    whole: Joint
    # The numbers of coordinates, and of effects in one layer.
    width: int
    size: int
    # The numbers of layers, of a row's outputs, and of rows.
    shape: tuple[int, int, int]
    # The layer and the row of each copy, and the numbers of the copies' effects.
    places: tuple[Array, Array]
    effects: Array

    @property
    def columns(self) -> Array:
        return np.arange(self.width + len(self.effects))

    def _layers(self, both: Array) -> list[Array]:
        """A point and the copies' effects, or directions in them, as each layer has them."""
        effects = np.zeros((self.shape[0] * self.size, *both.shape[1:]))
        effects[self.effects] = both[self.width :]
        own = both[: self.width]
        return [np.concatenate([own, each]) for each in np.split(effects, self.shape[0])]

    def _picked(self, layers: list[Array]) -> Array:
        trailing = layers[0].shape[1:]
        values = np.reshape(layers, (*self.shape, *trailing)).swapaxes(0, 1)
        return np.asarray(values[:, *self.places].reshape(-1, *trailing))

    def __call__(self, point: Array) -> Array:
        return self._picked([self.whole(each) for each in self._layers(point)])

    def jacobian(self, point: Array, directions: Array | None = None) -> Array:
        along = self._layers(np.eye(len(point)) if directions is None else directions)
        return self._picked([*map(self.whole.jacobian, self._layers(point), along)])

    def vjp(self, point: Array, weights: Array) -> Array:
        spread = np.zeros(self.shape)
        spread.swapaxes(0, 1)[:, *self.places] = weights.reshape(self.shape[1], -1)
        found = np.zeros((self.shape[0], self.width + self.size))
        for gradient, layer, own in zip(found, self._layers(point), spread, strict=True):
            gradient[self.whole.columns] = self.whole.vjp(layer, own.ravel())
        shared, effects = np.hsplit(found, [self.width])
        return np.concatenate([shared.sum(axis=0), effects.ravel()[self.effects]])
