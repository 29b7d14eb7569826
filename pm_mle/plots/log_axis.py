"""A logarithmic x-axis on which zeros, such as a control dose, have a place of their own."""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.scale import SymmetricalLogTransform
from matplotlib.ticker import FixedLocator, LogLocator, StrMethodFormatter

from pm_mle.core.arrays import Array
from pm_mle.plots import canvas

# The most doses in a dilution series.
_MAX_DOSES = 24
# The distance from zero to the least positive value, as a share of that from there to the greatest.
_GAP = 0.2
# As shares of that distance: half the width of what is drawn at zero, and the sides of the break.
_HALF_WIDTH, _BREAK = 0.22, (0.48, 0.6)


def suits_log_axis(distinct: Array, values: Array) -> bool:
    """Whether some values, apart from any zeros, span decades. ``distinct`` has them in order."""
    doses = distinct[distinct > 0]
    if distinct[0] < 0 or len(doses) < 2:
        return False
    series = len(doses) <= _MAX_DOSES and doses[-1] >= max(100 * doses[0], 8 * np.median(doses))
    return bool(series) or canvas.spans_decades(values[values > 0])


def log_grid(values: Array, count: int) -> Array:
    """Points in even ratios over the positive values, after 0 if that is among the values."""
    doses = values[values > 0]
    grid = np.geomspace(doses.min(), doses.max(), count) if doses.size else doses
    return np.concatenate([np.zeros(int(doses.size < values.size)), grid])


def log_axis(ax: Axes, values: Array) -> None:
    """Make a panel's x-axis logarithmic, with any zeros at the left behind a break.

    Rows are then drawn at their own x, zeros too, and curves go through `broken`. Panels that share
    their axis must be given the same values.
    """
    if values.min() > 0:
        canvas.logarithmic(ax)
        return
    low, high = values[values > 0].min(), values.max()
    decades = np.log10(high / low) or 1.0
    # This scale is linear up to the least positive value. Matplotlib divides linscale by 0.9.
    ax.set_xscale("symlog", linthresh=low, linscale=0.9 * _GAP * decades)
    ax.set_xlim(-2 * _HALF_WIDTH * low, high * 10 ** (0.04 * decades))
    major, minor = (
        [tick for tick in locator.tick_values(low, high) if 0.999 * low <= tick <= 1.001 * high]
        for locator in (LogLocator(numticks=6), LogLocator(subs="auto", numticks=12))
    )
    ax.xaxis.set_major_locator(FixedLocator([0, *(major if len(major) > 1 else (low, high))]))
    ax.xaxis.set_minor_locator(FixedLocator(minor))
    ax.xaxis.set_major_formatter(StrMethodFormatter("{x:g}"))
    sides, along = low * np.array(_BREAK), ax.get_xaxis_transform()
    for look in (
        {"color": ax.get_facecolor(), "lw": 3, "solid_capstyle": "butt"},
        {"color": canvas.DATA, "ls": "", "marker": [(-1, -2), (1, 2)], "ms": 9, "mew": 0.9},
    ):
        (line,) = ax.plot(sides, [0, 0], transform=along, clip_on=False, zorder=3, scalex=False)
        line.set(**look)


def has_break(ax: Axes) -> bool:
    return ax.get_xscale() == "symlog"


def broken(ax: Axes, x: Array, curves: Array) -> tuple[Array, Array]:
    """Curves along a last axis, with their value at zero as a short level piece of its own."""
    scale = ax.xaxis.get_transform()
    if not isinstance(scale, SymmetricalLogTransform) or x[0] != 0:
        return x, curves
    half, at_zero = _HALF_WIDTH * scale.linthresh, curves[..., :1]
    pieces = [at_zero, at_zero, at_zero * np.nan, curves[..., 1:]]
    return np.r_[-half, half, np.nan, x[1:]], np.concatenate(pieces, axis=-1)
