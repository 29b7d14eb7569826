"""The logs of tails that are too small for a float, by the continued fraction of the beta's.

Each function takes the side, a value, and the arguments of SciPy's distribution. It gives
log P(Y > y) or log P(Y ≤ y), and holds only where that is far below zero.
"""

from collections.abc import Callable

import numpy as np
from scipy import special

from pm_mle.core.arrays import Array

# The fraction converges faster the smaller the tail is. Below this, so many terms give every digit.
FAR, _PAIRS_OF_TERMS = 1e-200, 12
# A shape at which a beta is a gamma, and a t is normal, to within rounding.
_INFINITE = 1e40


def _log_fraction(a: Array | float, b: Array | float, odds: Array) -> Array:
    """The log of ₂F₁(1 - b, 1; a + 1; -odds), by Gauss's continued fraction."""
    rest = np.ones(1)
    for m in reversed(range(_PAIRS_OF_TERMS)):
        share = odds / (a + 2 * m + 1)
        rest = 1 + share * (m + 1) * (a + b + m) / (a + 2 * m + 2) / rest
        rest = 1 - share * (b - 1 - m) * (a + m) / (a + 2 * m) / rest
    return np.asarray(-np.log(rest))


def _by_odds(upper: bool, odds: Array, a: Array | float, b: Array | float) -> Array:
    """I_x(a, b) = xᵃ (1 - x)ᵇ⁻¹ ₂F₁ / (a B(a, b)) or its complement, given x / (1 - x)."""
    if upper:
        a, b, odds = b, a, 1 / odds
    powers = -a * np.log1p(1 / odds) - (b - 1) * np.log1p(odds)
    return np.asarray(powers - np.log(a) - special.betaln(a, b) + _log_fraction(a, b, odds))


def _gamma(upper: bool, y: Array, a: Array, scale: Array | float = 1.0) -> Array:
    return _by_odds(upper, y / scale / _INFINITE, a, _INFINITE)


def _t(upper: bool, y: Array, nu: Array, location: Array, scale: Array) -> Array:
    nu = np.minimum(nu, _INFINITE)
    return np.asarray(_by_odds(True, ((y - location) / scale) ** 2 / nu, 0.5, nu / 2) - np.log(2))


# By SciPy's name for the distribution.
FAR_TAILS: dict[str, Callable[..., Array]] = {
    "beta": lambda upper, y, a, b: _by_odds(upper, y / (1 - y), a, b),
    "gamma": _gamma,
    "t": _t,
    "poisson": lambda upper, y, mean: _gamma(not upper, mean, y + 1),
    "binom": lambda upper, y, n, p: _by_odds(not upper, p / (1 - p), y + 1, n - y),
    "nbinom": lambda upper, y, n, p: _by_odds(upper, p / (1 - p), n, y + 1),
}
