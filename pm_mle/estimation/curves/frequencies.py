"""Frequencies to try for a periodic term: the peaks of a periodogram, up to Nyquist's."""

import numpy as np
import scipy.fft

from pm_mle.core.arrays import Array
from pm_mle.estimation.curves.curve import Curve

# Rows at irregular places show frequencies above n/2 cycles. So many for each row are looked at.
_CYCLES_PER_ROW = 4
# The points of the grid in one cycle of the highest frequency, and in one peak of the periodogram.
_POINTS_PER_CYCLE, _POINTS_PER_PEAK = 6, 5
_PEAKS = 8


def likely_cycles(
    curve: Curve, angles: Array, residuals: Array, count: int, rng: np.random.Generator
) -> Array:
    """By data set, some numbers of cycles from the least of its angles to the greatest."""
    places = angles - angles.min(axis=1, keepdims=True)
    places = np.nan_to_num(places / places.max(axis=1, keepdims=True), posinf=0, neginf=0)
    # For evenly spaced rows this is Nyquist's limit, above which every frequency is an alias.
    gaps = np.diff(np.sort(places, axis=1), axis=1)
    gaps = np.sort(np.where(gaps > 1e-9, gaps, np.inf), axis=1)
    short = np.take_along_axis(gaps, np.isfinite(gaps).sum(axis=1, keepdims=True) // 10, axis=1)
    highest = np.clip(0.5 / short, 1, _CYCLES_PER_ROW * curve.length)
    weights = np.ones(1) if curve.roots is None else curve.roots
    peaks = [_peaks(places, v * weights, highest) for v in (residuals, _detrended(places, curve))]
    ranks = np.minimum(rng.geometric(0.4, count) - 1, _PEAKS - 1)
    found = np.where(rng.random(count) < 0.6, peaks[0][:, ranks], peaks[1][:, ranks])
    # The square of a sine has twice its frequency, and an overtone may outweigh its fundamental.
    found = found * rng.choice([1, 1 / 2, 1 / 3], count, p=[0.8, 0.15, 0.05])
    found += rng.normal(0, 0.1, count)
    anywhere = 0.1 * (10 * highest) ** rng.random(count)
    return np.asarray(np.abs(np.where(rng.random(count) < 0.3, anywhere, found)).clip(max=highest))


def _detrended(places: Array, curve: Curve) -> Array:
    x, y = (each - each.mean(axis=1, keepdims=True) for each in (places, curve.wanted))
    left = y - x * np.nan_to_num(np.vecdot(x, y) / np.vecdot(x, x))[:, None]
    return np.asarray(left if curve.roots is None else left * curve.roots)


def _peaks(places: Array, values: Array, highest: Array) -> Array:
    """The cycles of the highest peaks of |Σ_i v_i exp(2πi c t_i)|, with the t_i on a fine grid."""
    sets, points = len(places), _POINTS_PER_CYCLE * _CYCLES_PER_ROW * places.shape[1]
    cells = np.rint(places * points).astype(int) + (points + 1) * np.arange(sets)[:, None]
    values = np.nan_to_num(values - values.mean(axis=1, keepdims=True), posinf=0, neginf=0)
    grid = np.bincount(cells.ravel(), values.ravel(), sets * (points + 1)).reshape(sets, -1)
    size = scipy.fft.next_fast_len(_POINTS_PER_PEAK * points, real=True)
    power = np.abs(scipy.fft.rfft(grid, size)[:, : size // _POINTS_PER_CYCLE + 2])
    cycles, inner = np.arange(1, power.shape[1] - 1) * points / size, power[:, 1:-1]
    inner = inner * ((inner > power[:, :-2]) & (inner >= power[:, 2:]) & (cycles <= highest))
    best = np.argpartition(-inner, _PEAKS, axis=1)[:, :_PEAKS]
    order = np.argsort(-np.take_along_axis(inner, best, axis=1), axis=1)
    return np.asarray(cycles[np.take_along_axis(best, order, axis=1)])
