"""The fits of `fit_each`, as a grid of small panels on the same axes."""

from collections.abc import Hashable, Iterable

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import PathCollection
from matplotlib.figure import Figure
from matplotlib.ticker import FixedLocator, MaxNLocator, NullLocator

from pm_mle.core.arrays import Array
from pm_mle.core.errors import ArgumentError, listing
from pm_mle.core.findings import Finding, Kind
from pm_mle.each import Fits
from pm_mle.plots import canvas, plate, points
from pm_mle.plots.covariates import Covariate
from pm_mle.plots.drawing import draw_axis, draw_bands, draw_data, draw_group_lines, places_of
from pm_mle.plots.panels import on_log
from pm_mle.plots.rows import weights_note
from pm_mle.plots.tiles import Tile, tiles_of

_MAX_PANELS = 96
_MARK, _TINT = "#7b2d8e", "#f5ecf8"
# The most columns at which points and lines keep their size.
_ROOMY = 4


def plot_grid(fits: Fits, levels: Iterable[Hashable] | None, x: object, ci_prob: float) -> Figure:
    if not (x is None or isinstance(x, str)):
        raise ArgumentError("For the fits of fit_each, x must be the name of a covariate.")
    findings = dict(zip(fits.findings.index.tolist(), fits.findings, strict=True))
    wanted = list(findings) if levels is None else _chosen(levels, list(findings))
    shown = wanted[:_MAX_PANELS]
    shared, tiles = tiles_of(fits, shown, x, ci_prob)
    cells = plate.as_on_plate(shown) if levels is None else None
    cells = plate.in_order(len(shown)) if cells is None else cells
    rows, columns = cells.max(axis=0) + 1
    figure = canvas.page(rows * min(6.2 / columns + 0.15, 3))
    figure.set_layout_engine("constrained", w_pad=0.03, h_pad=0.03, wspace=0, hspace=0)
    # The figure's own label below the panels holds the notes.
    inner = figure.add_subfigure(figure.add_gridspec()[0])
    grid = inner.add_gridspec(rows, columns)
    axes = [inner.add_subplot(grid[row, column]) for row, column in cells]
    example, heights = tiles[0].means, _heights(tiles)
    penalised = example.estimate.target.penalty is not None
    name = canvas.estimator(fits[next(iter(fits))], penalised=penalised, alone=False)
    name += " of the uncensored mean" * any(tile.means.censoring.any() for tile in tiles)
    for ax, level, tile in zip(axes, shown, tiles, strict=True):
        draw_axis(ax, shared)
        _draw(ax, tile, shared, name)
        _shrink(ax, min(_ROOMY / columns, 1))
        _name(ax, level, findings[level], columns, above=_starts_below(tile, sum(heights) / 2))
    _share(axes, cells, shared, heights)
    inner.supxlabel(canvas.label(shared.name), size=9)
    inner.supylabel(canvas.label(example.name, 45), size=9)
    notes = [*_notes(tiles), weights_note(example.estimate.problem)]
    if len(shown) < len(wanted):
        notes.append(
            f"These are the first {len(shown)} of {len(wanted):,}; levels= chooses others."
        )
    if any(findings[level] for level in shown):
        notes.append("The marks are the kinds of a level's findings.")
    return canvas.finish(figure, None, notes)


def _chosen(levels: Iterable[Hashable], known: list[Hashable]) -> list[Hashable]:
    alone = isinstance(levels, str) or not isinstance(levels, Iterable)
    chosen = [levels] if alone or (isinstance(levels, tuple) and levels in known) else list(levels)
    if not chosen:
        raise ArgumentError("levels is empty, so there is nothing to draw.")
    for level in chosen:
        if not isinstance(level, Hashable) or level not in known:
            raise ArgumentError(f"levels has {level!r}, but the fits' levels are {listing(known)}.")
    return list(dict.fromkeys(chosen))


def _draw(ax: Axes, tile: Tile, x: Covariate, name: str) -> None:
    if tile.points.size:
        points.scatter(ax, places_of(x, tile.points[0]), tile.points[1])
    for panel in tile.panels:
        draw_data(ax, panel, tile.means)
        prefix = "average: " * bool(panel.lines)
        draw_bands(ax, panel, name, tile.means.ci_prob, banded=True, prefix=prefix)
        draw_group_lines(ax, panel)


def _shrink(ax: Axes, scale: float) -> None:
    for line in ax.lines:
        line.set(ms=line.get_markersize() * scale**0.7, lw=line.get_linewidth() * scale**0.5)
        line.set_markeredgewidth(line.get_markeredgewidth() * scale**0.5)
    for marks in ax.collections:
        if isinstance(marks, PathCollection):
            marks.set_sizes(marks.get_sizes() * scale**1.3)


def _starts_below(tile: Tile, middle: float) -> bool:
    x, y = (tile.panels[0].grid, tile.panels[0].confidence[0]) if tile.panels else tile.points
    return bool(len(x) and y[x.argmin()] < middle)


def _name(
    ax: Axes, level: Hashable, findings: tuple[Finding, ...], columns: int, *, above: bool
) -> None:
    """The level's name above its panel, and the kinds of its findings within it."""
    size = float(np.clip(11 - columns / 2.5, 6.5, 9))
    width = int(800 / columns / size)
    text = ", ".join(map(str, level)) if isinstance(level, tuple) else level
    # With a y of its own, a title is not measured against the ticks at every drawing.
    ax.set_title(canvas.label(text, width), size=size, pad=2, y=1)
    if not (kinds := list(dict.fromkeys(finding.kind for finding in findings))):
        return
    grave = kinds != [Kind.ROWS_DROPPED]
    ax.set_facecolor(_TINT if grave else "white")
    ax.text(
        0.04,
        0.97 if above else 0.05,
        "\n".join(kind if len(kind) < width else "_\n".join(kind.rsplit("_", 1)) for kind in kinds),
        transform=ax.transAxes,
        va="top" if above else "bottom",
        size=size - 1,
        color=_MARK if grave else canvas.DATA,
        bbox={"facecolor": ax.get_facecolor(), "alpha": 0.7, "lw": 0, "pad": 0.5},
        in_layout=False,
    )


def _heights(tiles: list[Tile]) -> tuple[float, float]:
    """Limits that hold all the data, and the curves unless they run away."""
    data = [tile.means.observed if tile.panels else tile.points[1] for tile in tiles]
    curves = [panel.confidence[0] for tile in tiles for panel in tile.panels]
    near = canvas.padded(*data, share=0.25)
    return canvas.padded(*data, *(np.clip(curve, *near) for curve in curves), share=0.08)


def _share(axes: list[Axes], cells: Array, x: Covariate, heights: tuple[float, float]) -> None:
    """Give the panels the same limits, and ticks at the edges of the grid.

    Matplotlib's own sharing takes a time that grows with the square of the number of panels.
    """
    ends = np.array([ax.get_xlim() for ax in axes if ax.collections or x.discrete] or [(1, 2)])
    columns = cells[:, 1].max() + 1
    size, most = (8, 6) if columns <= _ROOMY else (6.5, 3)
    for ax, (row, column) in zip(axes, cells, strict=True):
        ax.set(xlim=(ends.min(), ends.max()), ylim=heights)
        ax.tick_params(labelsize=size, length=2, pad=2)
        ax.xaxis.set_minor_locator(NullLocator())
        first = column == cells[cells[:, 0] == row, 1].min()
        ax.yaxis.set_major_locator(MaxNLocator(max(most - 1, 3), steps=[1, 2, 5, 10]))
        ax.yaxis.set_visible(first)
        ax.xaxis.set_visible(row == cells[cells[:, 1] == column, 0].max())
        if on_log(x):
            ticks = [tick for tick in ax.get_xticks() if ends.min() <= tick <= ends.max()]
            ax.xaxis.set_major_locator(FixedLocator(ticks[:: -(-len(ticks) // most) or 1]))
        elif not x.discrete:
            ax.xaxis.set_major_locator(MaxNLocator(most - 1, steps=[1, 2, 5, 10]))


def _notes(tiles: list[Tile]) -> Iterable[str]:
    if any(len(tile.panels) > 1 for tile in tiles):
        yield "A panel has a mean for each combination of the other covariates' levels."
    if any(panel.adjusted for tile in tiles for panel in tile.panels):
        yield (
            "Other covariates are held at their median or commonest value in each level, and the "
            "data are adjusted to those values."
        )
    if any(np.isnan(panel.confidence[1:]).any() for tile in tiles for panel in tile.panels):
        yield "There is no confidence band where a fit gives no standard error."
