"""Draws the rows of the data, however many there are."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import scipy.stats
from matplotlib.axes import Axes
from matplotlib.colors import LinearSegmentedColormap, LogNorm

from pm_mle.core.arrays import Array
from pm_mle.plots import canvas
from pm_mle.plots.rows import RowWeights

_MAX_POINTS, _MAX_DISTINCT = 5000, 8
_CELLS = (110, 70)
# The most rows that decide the edges of bins, and the most limits that are marked on one side.
_MAX_SORTED, _MAX_LIMITS = 50_000, 1500
# The least and the greatest area of a point, beside that of a row of average weight.
_AREAS = (0.15, 15)
# A cell with one row stays visible, since that is where the outliers are.
_GREYS = LinearSegmentedColormap.from_list("rows", ["0.85", "0.55"])


def scatter(
    ax: Axes, x: Array, y: Array, label: str | None = None, weights: Array | None = None
) -> None:
    """Points, or beyond a few thousand of them, a grid shaded by how many each cell holds."""
    areas = _areas(weights, len(x))
    if not (known := np.isfinite(x) & np.isfinite(y)).all():
        x, y, areas = x[known], y[known], areas[known]
    if len(x) <= _MAX_POINTS:
        size, look = _look(len(x))
        _marks(ax, x, y, size * areas.clip(*_AREAS), color=canvas.DATA, lw=0, label=label, **look)
        return
    scale = ax.xaxis.get_transform()
    cells, edges = [], []
    for values, count in zip((scale.transform(x), y), _CELLS, strict=True):
        low, high = canvas.padded([values.min(), values.max()], share=1e-3)
        cells.append(((values - low) * (count / (high - low))).astype(int).clip(0, count - 1))
        edges.append(np.linspace(low, high, count + 1))
    counts = np.bincount(cells[1] * _CELLS[0] + cells[0], areas, np.prod(_CELLS))
    ax.pcolormesh(
        scale.inverted().transform(edges[0]),
        edges[1],
        np.ma.masked_equal(counts.reshape(_CELLS[::-1]), 0),
        cmap=_GREYS,
        norm=LogNorm(1, float(counts.max(initial=2))),
        rasterized=True,
        zorder=0,
    )
    ax.use_sticky_edges = False
    ax.plot([], [], "s", color="0.7", label=label and f"{label}, shaded by density")


def _areas(weights: Array | None, count: int) -> Array:
    return np.ones(count) if weights is None or not count else weights / weights.mean()


def _marks(ax: Axes, x: Array, y: Array, areas: Array, **look: Any) -> None:
    # A vector file holds one shape for all the points only if they have one size.
    ax.scatter(x, y, areas if (areas != areas[:1]).any() else areas[:1], **look)


def _look(count: int) -> tuple[float, dict[str, Any]]:
    """The area of a point among so many, and how it is drawn."""
    size, alpha = (16, 0.8) if count <= 100 else (9, 0.5) if count <= 1000 else (4, 0.3)
    return size, {"alpha": alpha, "rasterized": count > 1000}


def scatter_with_limits(
    ax: Axes, x: Array, y: Array, sides: Array, weights: Array, labels: Mapping[int, str]
) -> None:
    """Rows by their side of censoring. A hollow triangle points to where the response lies."""
    if (exact := sides == 0).all():
        scatter(ax, x, y, labels.get(0), weights)
        return
    size, look = _look(len(x))
    areas = size * _areas(weights, len(x)).clip(*_AREAS)
    if exact.sum() > _MAX_POINTS:
        scatter(ax, x[exact], y[exact], labels.get(0), weights[exact])
    elif exact.any():
        _marks(
            ax,
            x[exact],
            y[exact],
            areas[exact],
            color=canvas.DATA,
            lw=0,
            label=labels.get(0),
            **look,
        )
    look |= {"facecolors": "none", "edgecolors": canvas.CENSORED, "alpha": look["alpha"] ** 0.4}
    for side, marker in ((-1, "v"), (1, "^")):
        rows, label = np.flatnonzero(sides == side), labels[side]
        if len(rows) > _MAX_LIMITS:
            rows = np.random.default_rng(canvas.SEED).choice(rows, _MAX_LIMITS, replace=False)
            label += f" (a random {_MAX_LIMITS:,})"
        if len(rows):
            _marks(
                ax, x[rows], y[rows], 1.8 * areas[rows], marker=marker, lw=0.7, label=label, **look
            )


@dataclass(frozen=True)
class Bins:
    """Groups of rows with neighbouring values, of about one weight. Equal values share a group."""

    members: Array
    weights: RowWeights

    @classmethod
    def along(
        cls, x: Array, count: int, weights: RowWeights, *, zeros_apart: bool = False
    ) -> "Bins":
        """Every row must have some weight."""
        rows = np.arange(len(x))
        if len(x) > _MAX_SORTED:
            rows = np.random.default_rng(canvas.SEED).choice(rows, _MAX_SORTED)
        rows = rows[np.argsort(x[rows])]
        edges = np.unique(x[rows])
        if len(edges) > max(count, _MAX_DISTINCT):
            totals = np.cumsum(weights.counts[rows])
            edges = x[rows[np.searchsorted(totals, np.arange(1, count) * totals[-1] // count)]]
        places = np.searchsorted(np.r_[0, edges] if zeros_apart else edges, x)
        # Numbered again, without the empty ones.
        return cls((np.cumsum(np.bincount(places) > 0) - 1)[places], weights)

    @property
    def sizes(self) -> Array:
        """As `RowWeights.size`, for each bin."""
        return np.asarray(self._totals**2 / np.bincount(self.members, self.weights.variances))

    @property
    def _totals(self) -> Array:
        return np.bincount(self.members, self.weights.counts)

    def means(self, values: Array) -> Array:
        return np.bincount(self.members, self.weights.counts * values) / self._totals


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
