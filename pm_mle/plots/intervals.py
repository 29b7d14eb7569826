"""An estimate with its confidence interval, above the posterior's mean with its credible one."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes

from pm_mle.plots import canvas

_SCHOOLS = (
    (canvas.MLE, "D", ("mle", "conf_low", "conf_high")),
    (canvas.POSTERIOR, "o", ("mean", "cred_low", "cred_high")),
)


def interval_names(estimator: str, ci_prob: float | None, joint: bool = False) -> dict[str, str]:
    """By colour, what the legend says."""
    level = f"{canvas.percent(ci_prob)} " if ci_prob else ""
    return {
        canvas.MLE: f"{estimator}, {'joint ' * joint}{level}confidence interval",
        canvas.POSTERIOR: f"posterior mean, {level}credible interval",
    }


def draw_intervals(
    ax: Axes,
    row: Any,
    heights: tuple[float, ...],
    limits: tuple[float, float],
    names: dict[str, str],
) -> None:
    """A row of `compare_posterior`'s table; with one height, only its MLE.

    An arrow marks an end that lies beyond the panel.
    """
    scale = ax.xaxis.get_transform()
    inside = scale.inverted().transform(canvas.padded(scale.transform(limits), share=-0.015))
    for height, (colour, marker, fields) in zip(heights, _SCHOOLS, strict=False):
        centre, *ends = reached = np.array([getattr(row, field) for field in fields])
        ax.plot(np.clip(ends, *inside), [height] * 2, color=colour, lw=2, solid_capstyle="butt")
        ax.plot(centre, height, color=colour, lw=2, marker=marker, ms=5, label=names[colour])
        for edge, arrow, beyond in (
            (inside[0], "<", reached < inside[0]),
            (inside[1], ">", reached > inside[1]),
        ):
            if beyond.any():
                ax.plot(edge, height, color=colour, marker=arrow, ms=6)
