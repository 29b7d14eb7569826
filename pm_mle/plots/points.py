"""Draws the rows of the data, however many there are."""

from dataclasses import dataclass

import numpy as np
import scipy.stats
from matplotlib.axes import Axes
from matplotlib.colors import LinearSegmentedColormap, LogNorm

from pm_mle.core.arrays import Array
from pm_mle.plots import canvas

_MAX_POINTS, _MAX_DISTINCT = 5000, 8
_CELLS = (110, 70)
# A cell with one row stays visible, since that is where the outliers are.
_GREYS = LinearSegmentedColormap.from_list("rows", ["0.85", "0.55"])


def scatter(ax: Axes, x: Array, y: Array, label: str | None = None) -> None:
    """Points, or beyond a few thousand of them, a grid shaded by how many each cell holds."""
    if not (known := np.isfinite(x) & np.isfinite(y)).all():
        x, y = x[known], y[known]
    if len(x) <= _MAX_POINTS:
        size, alpha = (16, 0.8) if len(x) <= 100 else (9, 0.5) if len(x) <= 1000 else (4, 0.3)
        dense = len(x) > 1000
        ax.scatter(x, y, size, color=canvas.DATA, alpha=alpha, lw=0, rasterized=dense, label=label)
        return
    on_log = ax.get_xscale() == "log"
    cells, edges = [], []
    for values, count in zip((np.log(x) if on_log else x, y), _CELLS, strict=True):
        low, high = canvas.padded([values.min(), values.max()], share=1e-3)
        cells.append(((values - low) * (count / (high - low))).astype(int).clip(0, count - 1))
        edges.append(np.linspace(low, high, count + 1))
    counts = np.bincount(cells[1] * _CELLS[0] + cells[0], minlength=np.prod(_CELLS))
    ax.pcolormesh(
        np.exp(edges[0]) if on_log else edges[0],
        edges[1],
        np.ma.masked_equal(counts.reshape(_CELLS[::-1]), 0),
        cmap=_GREYS,
        norm=LogNorm(1, float(counts.max(initial=2))),
        rasterized=True,
        zorder=0,
    )
    ax.use_sticky_edges = False
    ax.plot([], [], "s", color="0.7", label=label and f"{label}, shaded by density")


@dataclass(frozen=True)
class Bins:
    """Groups of rows with neighbouring values, of about one size. Equal values share a group."""

    members: Array
    weights: Array

    @classmethod
    def along(cls, x: Array, count: int, weights: Array | None = None) -> "Bins":
        sample = np.sort(
            x if len(x) <= 50_000 else np.random.default_rng(canvas.SEED).choice(x, 50_000)
        )
        edges = np.unique(sample)
        if len(edges) > max(count, _MAX_DISTINCT):
            edges = sample[np.arange(1, count) * len(sample) // count - 1]
        places = np.searchsorted(edges, x)
        # Numbered again, without the empty ones.
        members = (np.cumsum(np.bincount(places) > 0) - 1)[places]
        return cls(members, np.ones(len(x)) if weights is None else weights)

    @property
    def sizes(self) -> Array:
        return np.bincount(self.members, self.weights)

    def means(self, values: Array) -> Array:
        return np.bincount(self.members, self.weights * values) / self.sizes


def bin_count(rows: float) -> int:
    return int(np.clip(np.sqrt(rows) / 2, 3, 25))


def proportion_interval(shares: Array, trials: Array, ci_prob: float) -> Array:
    """Wilson's (1927) interval, as rows of lower and upper ends."""
    z = scipy.stats.norm.isf((1 - ci_prob) / 2)
    margin = z * np.sqrt(trials * shares * (1 - shares) + z**2 / 4)
    ends = (trials * shares + z**2 / 2 + np.outer([-1, 1], margin)) / (trials + z**2)
    return np.asarray(ends.clip(0, 1))


def whiskers(ax: Axes, x: Array, y: Array, ends: Array, label: str | None = None) -> None:
    """Summaries of the data, with their intervals."""
    ax.vlines(x, ends[0], ends[1], color=canvas.FAINT, lw=1)
    ax.plot(x, y, "o", color=canvas.DATA, ms=4, label=label)
