"""The rows' distributions at some predictors: their moments, tails, quantiles and draws."""

from collections.abc import Callable
from typing import Protocol

import numpy as np
from scipy.stats import rv_continuous, rv_discrete

from pm_mle.core.arrays import Array


class Law(Protocol):
    """The methods are those of a frozen distribution of SciPy's."""

    def mean(self) -> Array: ...

    def var(self) -> Array: ...

    def cdf(self, values: Array) -> Array: ...

    def logcdf(self, values: Array) -> Array: ...

    def logsf(self, values: Array) -> Array: ...

    def ppf(self, levels: Array | float) -> Array: ...

    def rvs(self, size: tuple[int, ...], random_state: np.random.Generator) -> Array: ...


class Frozen:
    """Implements `Law` by one of SciPy's distributions and its arguments.

    SciPy's own freezing builds a new distribution each time, and most of its log tails first solve
    for the median. Each costs many times what a censored row's loss does.
    """

    def __init__(self, of: rv_continuous | rv_discrete, *shapes: Array, **named: Array) -> None:
        self._of, self._shapes, self._named = of, shapes, named

    def _at(self, method: Callable[..., Array], *values: Array | float) -> Array:
        return np.asarray(method(*values, *self._shapes, **self._named))

    def mean(self) -> Array:
        return self._at(self._of.mean)

    def var(self) -> Array:
        return self._at(self._of.var)

    def logpdf(self, values: Array) -> Array:
        """For a continuous law, SciPy's density, which a family's own is tested against."""
        return self._at(self._of.logpdf, values)

    def cdf(self, values: Array) -> Array:
        return self._at(self._of.cdf, values)

    def logcdf(self, values: Array) -> Array:
        return self._log(values, self._of.cdf, self._of.sf, self._of.logcdf)

    def logsf(self, values: Array) -> Array:
        return self._log(values, self._of.sf, self._of.cdf, self._of.logsf)

    def _log(self, values: Array, *methods: Callable[..., Array]) -> Array:
        """The log of a tail, given that tail, the other one, and SciPy's own log of it."""
        tail, other, log_tail = methods
        chance = self._at(tail, values)
        # Some distributions have a log tail that holds where the tail itself underflows.
        if (chance < 1e-300).any():
            return self._at(log_tail, values)
        # A chance near one has lost the digits of its log, which the other tail has.
        if (near_one := chance > 1 - 1e-3).any():
            rest = np.where(near_one, self._at(other, values), 0)
            return np.where(near_one, np.log1p(-rest), np.log(chance))
        return np.asarray(np.log(chance))

    def ppf(self, levels: Array | float) -> Array:
        return self._at(self._of.ppf, levels)

    def rvs(self, size: tuple[int, ...], random_state: np.random.Generator) -> Array:
        named = {**self._named, "size": size, "random_state": random_state}
        return np.asarray(self._of.rvs(*self._shapes, **named))
