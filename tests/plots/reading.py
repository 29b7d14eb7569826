"""Reads numbers and text back out of a figure."""

import io

import numpy as np
from matplotlib.text import Text


def line(ax, label):
    """The x and y of the one line whose label starts so."""
    (found,) = (each for each in ax.lines if each.get_label().startswith(label))
    return np.asarray(found.get_xydata()).T


def dots(ax):
    (found,) = (c for c in ax.collections if type(c).__name__ == "PathCollection")
    return np.asarray(found.get_offsets()).T


def texts(figure):
    """All the text of a figure that has been drawn, on one line."""
    figure.savefig(io.BytesIO(), format="png", dpi=30)
    return " ".join(" ".join(text.get_text().split()) for text in figure.findobj(Text))


def outer_contour(figure):
    unfilled = [c for c in figure.axes[0].collections if getattr(c, "filled", True) is False]
    return unfilled[-1].get_paths()[0].vertices
