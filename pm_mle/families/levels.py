"""What the families of a response with several levels have in common."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from pm_mle.core.arrays import Array
from pm_mle.families.base import Family, Predictors
from pm_mle.families.laws import Law
from pm_mle.families.links import LINKS


@dataclass(frozen=True)
class _Levels:
    """Implements `Law` for the codes 0, 1, …, given each one's probability along the first axis."""

    chances: Array

    @cached_property
    def _codes(self) -> Array:
        return np.arange(len(self.chances)).reshape(-1, *[1] * (self.chances.ndim - 1))

    def mean(self) -> Array:
        return np.asarray((self._codes * self.chances).sum(axis=0))

    def var(self) -> Array:
        return np.asarray(((self._codes - self.mean()) ** 2 * self.chances).sum(axis=0))

    def cdf(self, values: Array) -> Array:
        return np.asarray((self.chances * (self._codes <= values)).sum(axis=0))

    def logcdf(self, values: Array) -> Array:
        return np.asarray(np.log(self.cdf(values)))

    def logsf(self, values: Array) -> Array:
        return np.asarray(np.log((self.chances * (self._codes > values)).sum(axis=0)))

    def ppf(self, levels: Array | float) -> Array:
        return np.asarray(sum(1.0 * (below < levels) for below in self.chances.cumsum(axis=0)[:-1]))

    def rvs(self, size: tuple[int, ...], random_state: np.random.Generator) -> Array:
        return self.ppf(random_state.random(size))


@dataclass(frozen=True, eq=False)
class Levelled(Family):
    """The response is a code from 0 to ``levels`` - 1, and the means are their probabilities."""

    levels: int = 2

    discrete = has_levels = True
    link = LINKS["logit"]
    separation_words = "Some levels are ruled out"
    loss_name = "mean cross-entropy"

    def log_chances(self, predictors: Predictors) -> Array:
        """Each level's log probability, along the first axis."""
        raise NotImplementedError

    def demands(self) -> list[tuple[str, Array]]:
        valid = (self.response >= 0) & (self.response < self.levels)
        return [(f"be the number of a level, from 0 to {self.levels - 1}", valid)]

    @property
    def locations(self) -> int:
        return self.levels

    @property
    def sizes(self) -> Array:
        return np.broadcast_to(1.0, self.response.shape)

    @cached_property
    def indicators(self) -> list[Array]:
        """For each level, the rows that have it."""
        return [self.response == code for code in range(self.levels)]

    def chosen(self, options: Predictors) -> Array:
        """In each row, the option of its own level."""
        codes = self.response.astype(np.intp)
        if all(option.size == 1 for option in options):
            return np.asarray(np.concatenate([option.ravel() for option in options]).take(codes))
        codes, *options = np.broadcast_arrays(codes, *options)
        return np.asarray(np.take_along_axis(np.array(options), codes[None], axis=0)[0])

    def scales(self, predictors: Predictors) -> list[Array]:
        return [np.ones(1)] * self.levels

    def linked_means(self, predictors: Predictors) -> list[Array]:
        logs = self.log_chances(predictors)
        # The other levels are summed, since 1 - p has no digits left where p is near one.
        none = np.full_like(logs[:1], -np.inf)
        before = np.logaddexp.accumulate(np.concatenate([none, logs[:-1]]))
        after = np.logaddexp.accumulate(np.concatenate([none, logs[:0:-1]]))[::-1]
        odds = logs - np.logaddexp(before, after)
        return list(np.where(logs == -np.inf, -np.inf, odds))

    def law(self, predictors: Predictors) -> Law:
        return _Levels(np.exp(self.log_chances(predictors)))

    def starting_predictor(self) -> None:
        return None

    def deviance_signs(self, predictors: Predictors) -> Array:
        return np.asarray(np.sign(self.excess(predictors)[0]))

    def deviances(self, predictors: Predictors) -> Array:
        return -2 * self.chosen(list(self.log_chances(predictors)))
