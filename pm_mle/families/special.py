"""Differences of log-gammas that keep their digits as a shape parameter runs to infinity."""

import numpy as np
from scipy import special

from pm_mle.core.arrays import Array

LOG_ROOT_2PI = 0.5 * np.log(2 * np.pi)

# From here on, the first term that the series leaves out is below 1e-17.
_LARGE = 15.0
# B_2k / (2k (2k - 1)), the coefficients of x^(1 - 2k) in Stirling's series.
_STIRLING = np.array([1 / 12, -1 / 360, 1 / 1260, -1 / 1680, 1 / 1188, -691 / 360360])
_POWERS = 1.0 - 2 * np.arange(1, len(_STIRLING) + 1)


def stirling(x: Array, derivative: int) -> Array:
    """s(x) = log Γ(x) - (x - ½) log x + x - ½ log 2π, or its first or second derivative."""
    x = np.asarray(x, dtype=float)
    found, large = np.full(x.shape, np.nan), x >= _LARGE
    if large.any():
        factors = _STIRLING * (1, _POWERS, _POWERS * (_POWERS - 1))[derivative]
        inverse = 1 / x[large]
        found[large] = np.polyval(factors[::-1], inverse**2) * inverse ** (1 + derivative)
    v = x[small := (x > 0) & ~large]
    if derivative == 0:
        found[small] = special.gammaln(v) - (v - 0.5) * np.log(v) + v - LOG_ROOT_2PI
    elif derivative == 1:
        found[small] = special.psi(v) - np.log(v) + 0.5 / v
    else:
        found[small] = special.zeta(2, v) - 1 / v - 0.5 / v**2
    return found


def log_ratio(top: Array, bottom: Array, difference: Array) -> Array:
    """log(top / bottom), given top - bottom too, which has the digits that a ratio near 1 lacks."""
    ratio = top / bottom
    return np.where(ratio > 0.5, np.log1p(difference / bottom), np.log(ratio))


def log_rising(y: Array | float, a: Array, derivative: int) -> Array:
    """R = log Γ(a + y) - log Γ(a) - y log a, which tends to zero; or a derivative of it in a."""
    share, remainder = y / a, stirling(a + y, derivative) - stirling(a, derivative)
    if derivative == 0:
        return np.asarray((a + y - 0.5) * np.log1p(share) - y + remainder)
    if derivative == 1:
        return np.asarray(np.log1p(share) - share + share / (2 * (a + y)) + remainder)
    return np.asarray(share**2 / (a + y) - share * (2 + share) / (2 * (a + y) ** 2) + remainder)
