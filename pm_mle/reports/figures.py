"""The report's plots, as images that lie inside the page."""

import base64
import io
import warnings
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import matplotlib
from matplotlib.figure import Figure

from pm_mle.core.progress import staged
from pm_mle.plots import canvas, plot_diagnostics, plot_fit, plot_pair, plot_profile
from pm_mle.plots.comparison import draw_comparison
from pm_mle.reports.evidence import LEVEL, Evidence
from pm_mle.reports.tables import intervals
from pm_mle.result import estimate_of, has_model

# The browser sets the text, in any script. The salt makes the file the same each time.
_SVG: Any = {
    "svg.fonttype": "none",
    "svg.hashsalt": "pm_mle",
    "savefig.bbox": "standard",
    "svg.image_inline": True,
}
_MAX_PROFILES = 12
# About the iterations that a coarse joint region takes, and the most work that a report gives it,
# in the units of Target.iteration_cost.
_SURFACE_ITERATIONS, _SURFACE_BUDGET = 150, 1.5
_NO_METADATA = dict.fromkeys(("Creator", "Date", "Format", "Type"))
_CAPTIONS = {
    "MLE against posterior": "Orange is the likelihood alone, and blue the posterior, which "
    "includes the priors. Where they coincide, the choice between the two methods does not matter.",
    "Data and fit": (
        "The bands are for the mean at each point. Single observations scatter more widely."
    ),
    "Diagnostics": "A pattern here suggests that the model, and so its intervals, may be wrong.",
    "Profile likelihoods": "Where a curve departs from the dashed one, prefer the profile "
    "interval to Wald's.",
    "Joint region": "The pairs of values that the data support. A slanted region means that one "
    "parameter can make up for the other.",
}


@dataclass(frozen=True)
class Image:
    """One drawing of a plot."""

    source: str
    # In CSS pixels.
    width: int
    height: int


@dataclass(frozen=True)
class Picture:
    """A plot, ready for a page and for a phone."""

    caption: str
    wide: Image
    narrow: Image


def figures(found: Evidence) -> dict[str, Picture]:
    fit = found.fit
    if not has_model(fit):
        return {}
    plots: dict[str, Callable[[], Figure]] = {}
    if found.compared and found.idata is not None:
        plots["MLE against posterior"] = partial(
            draw_comparison, fit, found.idata, found.posterior, LEVEL
        )
    plots["Data and fit"] = partial(plot_fit, fit, found.idata)
    plots["Diagnostics"] = partial(plot_diagnostics, fit)
    estimate = estimate_of(fit)
    if found.profile is not None and found.profile.notna().any(axis=None) and found.can_refit:
        # The comparison has the profiles too, where it has a panel for each parameter.
        if "MLE against posterior" not in plots or len(found.wald) > _MAX_PROFILES:
            chosen = _least_parabolic(found)
            plots["Profile likelihoods"] = partial(plot_profile, fit, var_names=chosen)
        # That of a regression's coefficients is all but an ellipse, and tells a reader nothing.
        if len(estimate.point) > 1 and found.is_curve:
            if _SURFACE_ITERATIONS * estimate.target.iteration_cost <= _SURFACE_BUDGET:
                plots["Joint region"] = partial(plot_pair, fit, found.idata)
            else:
                found.omissions["The plot “Joint region”"] = (
                    "It is slow for this model; mle.plot_pair draws it."
                )
    elif estimate.robust and not found.has_sampling_weights:
        found.omissions["Profile likelihoods"] = (
            "They trust the likelihood, and a sandwich covariance does not."
        )
    elif not (found.can_refit or estimate.robust) and estimate.information is not None:
        found.omissions["Plots of profiles"] = (
            "They are slow at this size; mle.plot_profile and mle.plot_pair draw them."
        )
    drawn = {title: found.attempt(f"The plot “{title}”", plot) for title, plot in plots.items()}
    captions = dict(_CAPTIONS)
    if found.integration:
        captions["Data and fit"] = (
            "The intervals are for means. Single observations scatter more widely."
        )
    if (family := estimate.problem.row_model.family) is not None and family.has_levels:
        captions["Data and fit"] = "Each level's probability, with the share of rows that have it."
    if len(found.wald) > _MAX_PROFILES:
        captions["Profile likelihoods"] += " These are the parameters whose curves depart most."
    return {title: _picture(captions[title], figure) for title, figure in drawn.items() if figure}


def _least_parabolic(found: Evidence) -> list[str]:
    """The parameters whose profile intervals differ most from Wald's, in their own order."""
    table = intervals(found).dropna(subset=["low", "high"], how="all")
    shifts = (table["low"] - table["conf_low"]).abs() + (table["high"] - table["conf_high"]).abs()
    largest = (shifts / table["std_error"]).fillna(float("inf")).nlargest(_MAX_PROFILES)
    return [label for label in table.index if label in largest.index]


@staged("drawing a figure")
def _picture(caption: str, figure: Figure) -> Picture:
    wide = _image(figure)
    canvas.narrow(figure)
    return Picture(caption, wide, _image(figure))


def _image(figure: Figure) -> Image:
    buffer = io.BytesIO()
    with matplotlib.rc_context(_SVG), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing from font")
        figure.savefig(buffer, format="svg", dpi=200, metadata=_NO_METADATA)
    source = "data:image/svg+xml;base64," + base64.b64encode(buffer.getvalue()).decode()
    width, height = (round(96 * inches) for inches in figure.get_size_inches())
    return Image(source, width, height)
