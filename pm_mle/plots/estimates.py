"""A forest plot: a row for each estimate, with its confidence and credible intervals."""

import numpy as np
import pandas as pd
import xarray as xr
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import Locator, LogLocator, MaxNLocator

from pm_mle.core.arrays import Array
from pm_mle.core.errors import ArgumentError, listing
from pm_mle.core.progress import staged
from pm_mle.inference.posterior.points import with_posterior
from pm_mle.inference.prediction.columns import spelt
from pm_mle.inference.profile.profiler import MAX_PROFILED
from pm_mle.plots import canvas
from pm_mle.plots.intervals import draw_intervals, interval_names
from pm_mle.plots.posterior import checked_draws
from pm_mle.result import Fit, Names, auxiliary_of, estimate_of, has_model, options_of

_CONFIDENCE, _CREDIBLE = ["mle", "conf_low", "conf_high"], ["mean", "cred_low", "cred_high"]
_MAX_ROWS = 200
# An interval is cut where it reaches further beyond all the estimates than so many typical widths.
_REACH = 4


@staged("plotting the estimates")
def plot_estimates(
    fit_or_table: Fit | pd.DataFrame,
    idata: xr.DataTree | None = None,
    *,
    var_names: Names = None,
    ci_prob: float | None = None,
    exponentiate: bool = False,
) -> Figure:
    """Draw a forest plot of a fit's coefficients, or of any table of estimates.

    Parameters
    ----------
    fit_or_table
        A fit, or a table from `Fit.means`, `Fit.contrasts`, `Fit.marginal_effects`, `Fit.derived`,
        `Fit.summary` or `compare_posterior`. A table's posterior columns are drawn too.
    idata
        For a fit, draws from the posterior of the same model.
    var_names
        For a fit, the variables or labels to show; by default the coefficients but the intercept.
    ci_prob
        For a fit, the level of the intervals; by default 0.95. They are those of `Fit.confint`, or
        Wald's beyond 30 parameters.
    exponentiate
        For a fit, show exp(θ), such as odds ratios, on a logarithmic axis.

    Returns
    -------
    matplotlib.figure.Figure
    """
    if isinstance(fit_or_table, Fit):
        level = 0.95 if ci_prob is None else ci_prob
        table, warning = _coefficients(fit_or_table, idata, var_names, level, exponentiate)
        return _forest(table, fit_or_table, warning)
    if not isinstance(fit_or_table, pd.DataFrame):
        raise ArgumentError(
            f"plot_estimates takes a fit or a table, not a {type(fit_or_table).__name__}."
        )
    given = {"idata": idata, "var_names": var_names, "ci_prob": ci_prob}
    if names := [n for n, v in given.items() if v is not None] + ["exponentiate"] * exponentiate:
        raise ArgumentError(
            f"A table is drawn as it is, so {listing(names)} cannot apply. Give idata= and "
            "ci_prob= to the method that makes the table, and choose rows with .loc."
        )
    return _forest(fit_or_table, None, fit_or_table.attrs.get("doubt", ""))


def _coefficients(
    fit: Fit, idata: xr.DataTree | None, var_names: Names, ci_prob: float, exponentiate: bool
) -> tuple[pd.DataFrame, str]:
    """A fit's table, and any doubt about the draws."""
    labels, others = fit.params.index, auxiliary_of(fit)
    if var_names is None:
        own = [label for label in labels if label not in others]
        var_names = [n for n in own if n.partition("[")[0] != "Intercept"] or own or list(labels)
    method = None if has_model(fit) and len(labels) <= MAX_PROFILED else "wald"
    table = fit.summary(var_names, ci_prob=ci_prob, method=method, exponentiate=exponentiate)
    if exponentiate and (plain := [label for label in table.index if label in others]):
        raise ArgumentError(f"exponentiate= is for coefficients. Leave out {listing(plain)}.")
    warning = ""
    if idata is not None:
        draws = checked_draws(estimate_of(fit).problem, idata, ci_prob)
        values, warning = draws.values[:, labels.get_indexer(table.index)].T, draws.warning
        with np.errstate(over="ignore"):
            table = with_posterior(table, np.exp(values) if exponentiate else values, ci_prob)
    # A curve's parameters have no special value.
    linear = any(label.partition("[")[0] == "Intercept" for label in labels) or exponentiate
    table.attrs = {
        "quantity": "exp(estimate)" if exponentiate else "estimate",
        "null": float(exponentiate) if linear else None,
        "ci_prob": ci_prob,
        "log": exponentiate,
    }
    return table, warning


@canvas.styled()
def _forest(table: pd.DataFrame, fit: Fit | None, warning: str) -> Figure:
    facts, table = table.attrs, _checked(table)
    both = set(_CREDIBLE) <= set(table.columns)
    values = table[_CONFIDENCE + _CREDIBLE * both].to_numpy(float).reshape(-1, 3)
    title, lines = _lines(table.index)
    figure, (ax,) = canvas.panels(1, (0.38 if both else 0.26) * len(lines) + 0.2, wide=True)
    null, log = facts.get("null"), bool(facts.get("log")) and not (values < 0).any()
    limits = _limits(values, null, log)
    if log:
        canvas.logarithmic(ax)
        if limits[1] < 300 * limits[0]:
            ax.xaxis.set_major_locator(_log_ticks(limits))
    penalised = fit is not None and options_of(fit).get("penalty") is not None
    estimator = "estimate" if fit is None else canvas.estimator(fit, penalised=penalised)
    names = interval_names(estimator, facts.get("ci_prob"), bool(facts.get("adjust")))
    rows, numbers = table.itertuples(index=False), iter(values)
    for place, (_, is_heading) in enumerate(lines):
        if is_heading:
            continue
        heights = (place - 0.19, place + 0.19) if both else (place,)
        draw_intervals(ax, next(rows), heights, limits, names)
        for height, colour in zip(heights, names, strict=False):
            _beside(ax, height, _in_words(*next(numbers)), colour if both else canvas.DATA)
    if null is not None:
        ax.axvline(null, color=canvas.FAINT, lw=0.8, zorder=0)
    ax.set(xlim=limits, ylim=(len(lines) - 0.5, -0.5))
    ax.set_yticks(range(len(lines)), [canvas.label(text, 34, 1 + both) for text, _ in lines])
    for tick, (_, is_heading) in zip(ax.get_yticklabels(), lines, strict=True):
        tick.set_fontweight("bold" if is_heading else "normal")
    ax.set_title(canvas.label(title))
    ax.tick_params(axis="y", length=0)
    ax.spines["left"].set_visible(False)
    subject = ": ".join(filter(None, [facts.get("response"), facts.get("quantity")]))
    ax.set_xlabel(canvas.label(subject))
    return canvas.finish(figure, fit, [warning])


def _checked(table: pd.DataFrame) -> pd.DataFrame:
    if isinstance(table.columns, pd.MultiIndex):
        table = pd.DataFrame(table.stack())
    table = table if "mle" in table else table.rename(columns={"estimate": "mle"})
    if absent := [name for name in _CONFIDENCE if name not in table]:
        lacking = listing("estimate" if name == "mle" else name for name in absent)
        raise ArgumentError(f"The table lacks {lacking}, which a forest plot needs.")
    if not 0 < len(table) <= _MAX_ROWS:
        raise ArgumentError(
            f"A forest plot has from 1 to {_MAX_ROWS} rows, and this would have {len(table):,}. "
            "Choose some with .loc, or with var_names= for a fit."
        )
    return table


def _lines(index: pd.Index) -> tuple[str, list[tuple[str, bool]]]:
    """The labels that all rows share; and each line's text, with whether it is a heading."""
    parts = [
        [
            spelt(value) if name in (None, "term") else f"{name}: {spelt(value)}"
            for value in index.get_level_values(place)
        ]
        for place, name in enumerate(index.names)
    ]
    varying = [part for part in parts if len(set(part)) > 1] or parts[-1:]
    lines, last = list[tuple[str, bool]](), list[str]()
    for *outer, own in zip(*varying, strict=True):
        if outer != last:
            lines.append((", ".join(last := outer), True))
        lines.append((own, False))
    return ", ".join(part[0] for part in parts if part not in varying), lines


def _limits(values: Array, null: float | None, log: bool) -> tuple[float, float]:
    """Around the rows of estimates and ends, less those ends that would dwarf the others."""
    shown, marks = (np.log(v) if log else v for v in (values, np.array([null], dtype=float)))
    widths = shown[:, 2] - shown[:, 1]
    reach = _REACH * np.median(widths[np.isfinite(widths)]) if np.isfinite(widths).any() else np.inf
    low, high = canvas.padded(shown[:, 0], marks, share=0.5)
    ends = shown[:, 1:][np.isfinite(shown[:, 1:])].clip(low - reach, high + reach)
    low, high = canvas.padded(shown[:, 0], ends, marks, share=0.06)
    return (float(np.exp(max(low, -600))), float(np.exp(min(high, 600)))) if log else (low, high)


def _log_ticks(limits: tuple[float, float]) -> Locator:
    if limits[1] < 4 * limits[0]:
        return MaxNLocator(6, steps=[1, 2, 5, 10])
    return LogLocator(subs=(1, 2, 5))


def _in_words(centre: float, low: float, high: float) -> str:
    if np.isnan([low, high]).all():
        return "not determined" if np.isnan(centre) else f"{_number(centre, 3)} (no interval)"
    # Enough digits to tell the ends from the estimate.
    ratio = abs(centre) / (high - low) if high > low else 0
    digits = int(np.clip(np.ceil(np.log10(ratio)) + 2, 3, 12)) if 0 < ratio < np.inf else 3
    return "{} ({} to {})".format(*(_number(value, digits) for value in (centre, low, high)))


def _number(value: float, digits: int) -> str:
    if np.isnan(value):
        return "?"
    whole = 10 ** (digits - 1) <= abs(value) < 1e7
    text = f"{value:,.0f}" if whole else f"{value:#.{digits}g}".removesuffix(".") if value else "0"
    return text.replace("inf", "∞").replace("-", "−")


def _beside(ax: Axes, height: float, text: str, colour: str) -> None:
    place = ax.get_yaxis_transform()
    ax.annotate(
        text, (1, height), (8, 0), place, "offset points", va="center", size=8, color=colour
    )
