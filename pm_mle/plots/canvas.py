"""What the plots share: their figure, colours, text and layout."""

import io
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import cache
from typing import Any

import matplotlib.style
import numpy as np
from matplotlib import font_manager
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator, MaxNLocator, NullFormatter, StrMethodFormatter

from pm_mle.core.arrays import Array
from pm_mle.core.findings import Kind
from pm_mle.core.text import printable, unbreakable
from pm_mle.model.weights import SAMPLING
from pm_mle.result import Fit, options_of

# From Okabe and Ito's palette, which colour-blind readers can tell apart.
MLE, POSTERIOR, DATA, FAINT = "#d55e00", "#0072b2", "#3a3a3a", "#8c8c8c"
CENSORED = "#009e73"

# Not a seed that people simulate data with, whose numbers would then repeat the data's.
SEED = 730_418_659

_STYLE = {
    "font.size": 9,
    "axes.titlesize": 9.5,
    "axes.titlelocation": "left",
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.edgecolor": FAINT,
    "axes.formatter.limits": (-4, 6),
    "xtick.color": FAINT,
    "ytick.color": FAINT,
    "xtick.labelcolor": DATA,
    "ytick.labelcolor": DATA,
    "legend.frameon": False,
    "figure.dpi": 110,
    "figure.constrained_layout.w_pad": 0.08,
}
# Matplotlib's own font has no Chinese, Japanese or Korean.
_FALLBACK_FONTS = (
    *("Noto Sans CJK JP", "Droid Sans Fallback", "Arial Unicode MS", "Hiragino Sans"),
    *("Microsoft YaHei", "Malgun Gothic"),
)
_WIDTH, _CHARACTERS_PER_INCH = 8.0, 13
# On a phone this shrinks by a fifth, which leaves the text legible.
_NARROW = 4.6
# How far a line may overrun its width before it is cut.
_OVERHANG = 1.15


class Plot(Figure):
    """A figure that shows itself in a notebook, and in a window on request."""

    def _repr_png_(self) -> tuple[bytes, dict[str, int]]:
        buffer = io.BytesIO()
        self.savefig(buffer, format="png", dpi=192)
        return buffer.getvalue(), {"width": round(96 * self.get_figwidth())}

    def show(self, warn: bool = True) -> None:
        """Hand the figure to pyplot, and show it as ``plt.show`` does."""
        import matplotlib.pyplot as plt

        canvas = plt.figure(figsize=tuple(self.get_size_inches()), dpi=self.dpi).canvas
        canvas.figure = self
        self.set_canvas(canvas)
        plt.show()


@cache
def _fonts() -> list[str]:
    installed = {font.name for font in font_manager.fontManager.ttflist}
    return ["DejaVu Sans", *(name for name in _FALLBACK_FONTS if name in installed), "sans-serif"]


@contextmanager
def styled() -> Iterator[None]:
    """The plots' own settings, for a while. Undefined values are expected, and left undrawn."""
    settings: Any = ["default", {**_STYLE, "font.family": _fonts()}]
    with matplotlib.style.context(settings), np.errstate(all="ignore"):
        yield


def page(height: float, share: float = 1) -> Figure:
    """A figure that takes a share of a page's width. ``height`` is that of its panels."""
    return Plot(figsize=(share * _WIDTH, height + 0.9), layout="constrained")


def panels(
    count: int, height: float, *, wide: bool = False, columns: int = 0, **sharing: bool
) -> tuple[Figure, list[Axes]]:
    """A figure as wide as a page, with a grid of panels. ``height`` is that of one row."""
    columns = columns or (count if count <= 3 else 2 if count == 4 else 3 if count <= 12 else 4)
    rows = -(-count // columns)
    figure = page(rows * height, 1 if wide or count > 1 else 0.85)
    grid = figure.add_gridspec(rows, columns)
    axes: list[Axes] = []
    for place in range(count):
        shared = {name: axes[0] for name, wanted in sharing.items() if wanted and axes}
        axes.append(ax := figure.add_subplot(grid[place], **shared))
        ax.xaxis.set_major_locator(
            MaxNLocator(int(np.clip(12 // columns, 3, 7)), steps=[1, 2, 2.5, 5, 10])
        )
    return figure, axes


def label(text: object, width: int = 60, lines: int = 2) -> str:
    """A user's text for Matplotlib: wrapped, cut in the middle if long, and never mathematics."""
    wrapped = _wrapped(printable(text), width)
    if len(wrapped) > lines:
        wrapped[lines - 1 :] = ["".join(wrapped[lines - 1 :])]
    # Names that share a long start differ at their ends.
    most = round(_OVERHANG * width)
    half = max((most - 1) // 2, 1)
    stripped = (line.strip() for line in wrapped)
    cut = (line if len(line) <= most else f"{line[:half]}…{line[-half:]}" for line in stripped)
    return "\n".join(cut).replace("$", r"\$")


def _wrapped(text: str, width: int) -> list[str]:
    """Lines that keep their spaces. A word that is too long has one to itself."""
    lines = [""]
    for piece in unbreakable(text):
        if lines[-1] and len(lines[-1] + piece.rstrip()) > width:
            lines.append("")
        lines[-1] += piece
    return lines


def room(ax: Axes) -> int:
    """How many characters fit across a panel."""
    spec = ax.get_subplotspec()
    assert spec is not None
    return int((_WIDTH / spec.get_gridspec().ncols - 0.4) * _CHARACTERS_PER_INCH)


def percent(probability: float) -> str:
    return f"{100 * probability:.6g}%"


def estimator(fit: Fit, *, penalised: bool, alone: bool = True) -> str:
    """What a fit's values may be called, or if not ``alone``, those of all such fits."""
    if alone and any(finding.kind == Kind.NOT_CONVERGED for finding in fit.findings):
        return "unconverged fit"
    if penalised:
        return "penalised fit"
    if options_of(fit).get("reml"):
        return "REML fit"
    return "MLE" if options_of(fit).get(SAMPLING) is None else "weighted fit"


def padded(*values: Array | Sequence[float], share: float = 0.04) -> tuple[float, float]:
    """Limits around the finite ones among some values."""
    joined = np.concatenate([np.ravel(each) for each in values]).astype(float)
    finite = joined[np.isfinite(joined)]
    low, high = (finite.min(), finite.max()) if finite.size else (0.0, 0.0)
    margin = share * (high - low) or 0.5 * abs(high) or 0.5
    return float(low - margin), float(high + margin)


def spans_decades(values: Array) -> bool:
    """Whether a linear axis would crowd most of some positive values into its first twentieth."""
    return bool(values.size and values.min() > 0 and np.median(values) < values.max() / 20)


def logarithmic(ax: Axes) -> None:
    """Give a panel a logarithmic x-axis, with plain numbers."""
    ax.set_xscale("log")
    ax.xaxis.set_major_locator(LogLocator(numticks=5))
    ax.xaxis.set_major_formatter(StrMethodFormatter("{x:g}"))
    ax.xaxis.set_minor_formatter(NullFormatter())


def finish(figure: Figure, fit: Fit | None, notes: Iterable[str] = ()) -> Figure:
    """Put one legend above the panels, and below them what a reader has to know."""
    findings = fit.findings if fit else ()
    kinds = [str(finding.kind) for finding in findings if finding.kind != Kind.ROWS_DROPPED]
    sentences = [*notes, *[f"See the fit's findings: {', '.join(kinds)}."] * bool(kinds)]
    _frame(figure, " ".join(filter(None, sentences)), 8)
    return figure


def _frame(figure: Figure, footnote: str, lines: int) -> None:
    entries = {
        text: handle
        for ax in figure.axes
        for handle, text in zip(*ax.get_legend_handles_labels(), strict=True)
    }
    width = int(figure.get_figwidth() * (_CHARACTERS_PER_INCH + 2))
    if entries:
        columns = max(width // (max(map(len, entries)) + 10), 1)
        rows = 1 if sum(len(text) + 11 for text in entries) < width else -(-len(entries) // columns)
        figure.legend(
            entries.values(), entries, loc="outside upper left", ncols=-(-len(entries) // rows)
        )
    if footnote:
        figure.supxlabel(label(footnote, width, lines), x=0.01, ha="left", size=8, color=DATA)


@styled()
def narrow(figure: Figure) -> None:
    """Lay a finished figure's panels out again, in one or two columns, for a phone."""
    specs = [spec for ax in figure.axes if (spec := ax.get_subplotspec())]
    rows, before = specs[0].get_gridspec().get_geometry()
    # A panel keeps about its width, to which its labels were wrapped.
    columns = 2 if before > 2 else 1
    grid = figure.add_gridspec(-(-len(specs) // columns), columns)
    for place, ax in enumerate(figure.axes):
        ax.set_subplotspec(grid[place])
        if before > 1:
            ax.tick_params(labelleft=True, labelbottom=True)
            ax.xaxis.label.set_visible(True)
        # A second axis of labels would leave no room for the panel.
        for child in list(ax.child_axes):
            child.remove()
    footnote = figure.get_supxlabel().replace("\n", " ").replace(r"\$", "$")
    height = (figure.get_figheight() - 0.9) / rows * grid.nrows
    figure.set_size_inches(_NARROW, height + 1.2 + len(footnote) / 500)
    figure.legends.clear()
    _frame(figure, footnote, 16)


def heading(ax: Axes, name: object, remark: str = "") -> None:
    """A panel's title, with a remark under it in smaller type."""
    remark = label(remark, int(1.15 * room(ax)), 3)
    lines = len(remark.splitlines())
    ax.set_title(label(name, int(0.85 * room(ax))), weight="bold", pad=5 + 10 * lines)
    ax.annotate(
        remark, (0, 1), (0, 3), "axes fraction", "offset points", va="bottom", size=8, color=DATA
    )
