"""What is known of rows that are not at hand: counts, sums, and digests of their values."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd

from pm_mle.core.arrays import Array

# The base of a polynomial hash. It is odd, so no power of it vanishes.
_BASE, _MODULUS = 0x9E3779B97F4A7C15, 2**64

# A number of values, and a hash of them in their order.
type Digest = tuple[int, int]


def digest(values: Array) -> Digest:
    """A digest that can be joined to others, so that it does not depend on the partitions."""
    # Adding zero makes -0.0 equal to 0.0, and adding one keeps a run of zeros from hashing to zero.
    hashes = pd.util.hash_array(np.ravel(values) + 0.0) + np.uint64(1)
    return len(hashes), int(np.cumprod(np.full(len(hashes), _BASE, np.uint64)) @ hashes)


def _joined(digests: Sequence[Digest]) -> Digest:
    count = total = 0
    for length, value in digests:
        count, total = count + length, (total + value * pow(_BASE, count, _MODULUS)) % _MODULUS
    return count, total


@dataclass(frozen=True)
class Tally:
    """Totals over some rows."""

    # The complete rows, those left out, and the missing values of each column.
    rows: int = 0
    dropped: int = 0
    missing: dict[str, int] = field(default_factory=dict)
    # Of which rows are complete, of each response, and of any numbers of trials.
    kept: Digest = (0, 0)
    responses: dict[str, Digest] = field(default_factory=dict)
    trials: Digest = (0, 0)
    # The likelihood's own terms and constant, and the square of its rounding error.
    terms: int = 0
    constant: float = 0.0
    squared_rounding: float = 0.0
    # The sum of the rows' trials or precisions, and the least and greatest of them.
    weight: float = 0.0
    lightest: float = np.inf
    heaviest: float = 0.0
    successes: float = 0.0
    censored_left: int = 0
    censored_right: int = 0
    # The observed scalars, each as often as its frequency or sampling weight says, and of those
    # weights.
    weighted_count: float = 0.0
    weights: Digest = (0, 0)
    # The least and the greatest value of each numeric column.
    ranges: dict[str, tuple[float, float]] = field(default_factory=dict)

    @property
    def count(self) -> int:
        """The number of observed scalars."""
        return sum(length for length, _ in self.responses.values())


def total(tallies: Sequence[Tally]) -> Tally:
    """The tally of consecutive runs of rows."""

    def each(name: str) -> list[Any]:
        return [getattr(tally, name) for tally in tallies]

    sums = (
        "rows",
        "dropped",
        "terms",
        "constant",
        "squared_rounding",
        "weight",
        "successes",
        "censored_left",
        "censored_right",
        "weighted_count",
    )
    names = dict.fromkeys(name for responses in each("responses") for name in responses)
    ranges: dict[str, tuple[float, float]] = {}
    for name, (low, high) in (item for found in each("ranges") for item in found.items()):
        least, greatest = ranges.get(name, (low, high))
        ranges[name] = min(low, least), max(high, greatest)
    return Tally(
        ranges=ranges,
        **{name: sum(each(name)) for name in sums},
        missing=dict(sum(map(Counter, each("missing")), Counter[str]())),
        kept=_joined(each("kept")),
        responses={n: _joined([r[n] for r in each("responses") if r]) for n in names},
        trials=_joined(each("trials")),
        weights=_joined(each("weights")),
        lightest=min(each("lightest"), default=np.inf),
        heaviest=max(each("heaviest"), default=0.0),
    )
