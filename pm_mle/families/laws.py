"""The rows' distributions at some predictors: their moments, tails, quantiles and draws."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Protocol

import numpy as np
from scipy import special
from scipy.stats import rv_continuous, rv_discrete

from pm_mle.core.arrays import Array
from pm_mle.core.errors import ModelError
from pm_mle.families.far_tails import FAR, FAR_TAILS

MAX_OUTCOMES = 3000
# The chance that a sum over a discrete response leaves out in each tail.
LEFT_OUT = 1e-12
# Beyond this mean, SciPy's quantiles of counts may take minutes or be NaN.
_LARGE_MEAN = 1e6
# In strides, where a sum changes to that stride, and how gradually.
_CHANGE, _BLUR = 24, 2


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
        return self._log(values, upper=False)

    def logsf(self, values: Array) -> Array:
        return self._log(values, upper=True)

    def _log(self, values: Array, *, upper: bool) -> Array:
        tail, other = (self._of.sf, self._of.cdf) if upper else (self._of.cdf, self._of.sf)
        chance = self._at(tail, values)
        logs = np.asarray(np.log(np.maximum(chance, FAR)))
        # A chance near one has lost the digits of its log, which the other tail has.
        if (near_one := chance > 1 - 1e-3).any():
            logs[near_one] = np.log1p(-self._among(near_one, other, values))
        if (far := chance < FAR).any():
            own = self._of.logsf if upper else self._of.logcdf
            if self._of.name in FAR_TAILS:
                own = partial(FAR_TAILS[self._of.name], upper)
            with np.errstate(all="ignore"):
                # A tail that lies outside the support is empty, and its formula gives NaN.
                logs[far] = np.fmax(self._among(far, own, values), -np.inf)
        return logs

    def _among(self, chosen: Array, method: Callable[..., Array], values: Array) -> Array:
        """A method's results in only some places."""

        def some(whole: Array) -> Array:
            return np.asarray(np.broadcast_to(whole, chosen.shape)[chosen])

        named = {name: some(whole) for name, whole in self._named.items()}
        return method(some(values), *map(some, self._shapes), **named)

    def ppf(self, levels: Array | float) -> Array:
        if not (isinstance(self._of, rv_discrete) and ((mean := self.mean()) > _LARGE_MEAN).any()):
            return self._at(self._of.ppf, levels)
        # By Cantelli's inequality, the quantile is no larger than this.
        high = np.ceil(mean + np.sqrt(self.var() * levels / (1 - levels)))
        return first_reaching(self.cdf, levels, np.full(high.shape, -1.0), high)

    def rvs(self, size: tuple[int, ...], random_state: np.random.Generator) -> Array:
        named = {**self._named, "size": size, "random_state": random_state}
        return np.asarray(self._of.rvs(*self._shapes, **named))


def first_reaching(
    cdf: Callable[[Array], Array], levels: Array | float, low: Array, high: Array
) -> Array:
    """The least whole numbers in (low, high] at which distribution functions reach some levels."""
    while (unsettled := ((middle := (low + high) // 2) > low) & (middle < high)).any():
        enough = cdf(middle) >= levels
        low = np.where(unsettled & ~enough, middle, low)
        high = np.where(unsettled & enough, middle, high)
    return np.asarray(high)


def tanh_sinh() -> Iterator[tuple[float, float]]:
    """The nodes and weights of the tanh-sinh rule on (0, 1), which crowd towards both tails."""
    for node in np.arange(-3, 3.01, 0.125):
        level = special.expit(np.pi * np.sinh(node))
        yield level, 0.125 * np.pi * np.cosh(node) * level * (1 - level)


def doubling_strides(last: float) -> Iterator[tuple[float, float]]:
    """Whole nodes and their weights, for a sum over 0 … last of terms that grow ever smoother.

    Smooth windows that add up to one split the sum. Within the j-th, the terms vary so slowly that
    their sum is 2ʲ times that of every 2ʲ-th, by Poisson's summation formula. So the nodes are
    about 24 for each doubling of ``last``.
    """
    strides = 2.0 ** np.arange(np.log2(last + 1) + 1)[:, None]
    nodes = np.unique(strides * np.arange(2 * (_CHANGE + 8 * _BLUR)))
    nodes = nodes[nodes <= last]
    begun = special.ndtr((nodes / strides[1:] - _CHANGE) / _BLUR)
    windows = -np.diff(begun, axis=0, prepend=1, append=0)
    return zip(nodes, (strides * windows * (nodes % strides == 0)).sum(axis=0), strict=True)


def too_many_outcomes(subject: str, outcomes: int) -> None:
    if outcomes > MAX_OUTCOMES:
        raise ModelError(
            f"{subject} has too many likely values to sum over (more than {MAX_OUTCOMES:,})."
        )
