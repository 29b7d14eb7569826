"""The functions and constants of a linear formula: formulaic's, and those that R's users type."""

from collections.abc import Callable
from functools import partial, reduce
from typing import Any

import numpy as np
import pandas as pd
from formulaic.transforms import TRANSFORMS
from numpy.typing import ArrayLike
from scipy import special

from pm_mle.builders.formula import bases, levels
from pm_mle.builders.formula.operators import Operand, logical, number
from pm_mle.core.arrays import Array
from pm_mle.core.errors import FormulaError, suggestion
from pm_mle.core.limits import MAX_COEFFICIENTS


def _numbers(values: Operand) -> Any:
    if isinstance(getattr(values, "dtype", None), pd.CategoricalDtype):
        raise TypeError("it needs numbers, not a factor. Put the numbers in a column of the data")
    return number(values)


def _of_numbers(function: Callable[..., Operand], x: Operand) -> Operand:
    return function(_numbers(x))


def _log(x: Operand, base: ArrayLike | None = None) -> Operand:
    return np.log(_numbers(x)) if base is None else np.log(_numbers(x)) / np.log(base)


def _round(x: Operand, digits: int = 0) -> Operand:
    """The nearer neighbour as floats go, so that 0.15 gives 0.1. Only an exact tie goes to even."""
    x, unit = _numbers(x), 10.0**digits
    steps = np.floor(x * unit)
    down, up = steps / unit, np.ceil(x * unit) / unit
    nearer_down = (x - down < up - x) | ((x - down == up - x) & (steps % 2 == 0))
    return down * nearer_down + up * ~nearer_down


def _ifelse(test: Any, yes: Any, no: Any) -> pd.Series:
    test = pd.Series(logical(test))
    # A factor gives its labels, as text does in R.
    yes, no = (pd.Series(np.broadcast_to(np.asarray(side), len(test))) for side in (yes, no))
    chosen = yes.where(test.to_numpy(dtype=bool, na_value=False), no)
    return (chosen.mask(test.isna()) if test.hasnans else chosen).infer_objects()


def _parallel(function: np.ufunc, *values: Operand) -> Operand:
    return reduce(function, map(_numbers, values))


def _combine(*values: ArrayLike) -> np.ndarray:
    return np.concatenate([np.ravel(value) for value in values])


def _seq(start: float, to: float, by: float | None = None, length_out: int | None = None) -> Array:
    by = by or (1 if to >= start else -1)
    count = length_out or int((to - start) / by + 1e-10) + 1
    if not 0 < count <= MAX_COEFFICIENTS:
        raise ValueError(f"seq() must give from 1 to {MAX_COEFFICIENTS:,} values")
    return np.linspace(start, to, count) if length_out else start + by * np.arange(count)


def _summary(
    function: Callable[..., ArrayLike],
    x: Operand,
    *arguments: object,
    na_rm: bool = True,
    _state: bases.State,
    **options: object,
) -> Array | np.float64:
    """A summary of the fitted rows, which keeps its value on new ones."""
    if not _state:
        _state["value"] = function(np.asarray(_numbers(x), dtype=float), *arguments, **options)
    return np.asarray(_state["value"], dtype=float)[()]


def _extreme(function: Callable[[Array], np.generic], *values: ArrayLike) -> np.generic:
    return function(_combine(*values))


def _quantile(x: np.ndarray, probs: Any = (0, 0.25, 0.5, 0.75, 1)) -> Any:
    return np.quantile(x, probs)


_SUMMARIES: dict[str, Callable[..., ArrayLike]] = {
    "max": partial(_extreme, np.max),
    "mean": partial(_of_numbers, np.mean),
    "median": partial(_of_numbers, np.median),
    "min": partial(_extreme, np.min),
    "quantile": _quantile,
    "sd": partial(_of_numbers, partial(np.std, ddof=1)),
    "var": partial(_of_numbers, partial(np.var, ddof=1)),
}
_NUMPY = "abs arctan cos exp exp2 expm1 log10 log1p log2 sign sin sqrt tan tanh"
_ELEMENTWISE: dict[str, Callable[..., Operand]] = {
    **{name: getattr(np, name) for name in f"{_NUMPY} acos asin atan cosh floor sinh".split()},
    "as.integer": np.trunc,
    "as.numeric": np.positive,
    "ceiling": np.ceil,
    "plogis": special.expit,
    "qlogis": special.logit,
    "trunc": np.trunc,
}
# All that a formula of the first syntax could name. formulaic's own exp10(x) is x**10.
FORMULAIC: dict[str, Any] = {
    **TRANSFORMS,
    **{name: getattr(np, name) for name in f"{_NUMPY} clip maximum minimum where".split()},
    "exp10": lambda x: 10.0**x,
}
FUNCTIONS: dict[str, Any] = {
    **FORMULAIC,
    **{name: partial(_of_numbers, function) for name, function in _ELEMENTWISE.items()},
    **{name: partial(_summary, function) for name, function in _SUMMARIES.items()},
    **dict.fromkeys(["factor", "as.factor"], levels.factor),
    **dict.fromkeys(["ordered", "as.ordered"], levels.ordered),
    **dict.fromkeys(["ifelse", "where"], _ifelse),
    "bs": bases.bs,
    "c": _combine,
    "cut": levels.cut,
    "interaction": levels.interaction,
    "log": _log,
    "ns": bases.ns,
    "pmax": partial(_parallel, np.maximum),
    "pmin": partial(_parallel, np.minimum),
    "poly": bases.poly,
    "relevel": levels.relevel,
    "round": _round,
    "seq": _seq,
}
CONSTANTS: dict[str, object] = {
    **dict.fromkeys(["TRUE", "T"], True),
    **dict.fromkeys(["FALSE", "F"], False),
    "Inf": np.inf,
    "NA": np.nan,
    "NULL": None,
    "pi": np.pi,
    "int": int,
    "float": float,
}
# These take each distinct value of a column for a level.
AS_LEVELS = frozenset(
    ["C", "as.factor", "as.ordered", "factor", "interaction", "ordered", "relevel"]
)
# These take a centre, a scale, knots or breaks from the rows.
LEARNING = frozenset(
    ["bs", "cc", "center", "cr", "cs", "cut", "ns", "poly", "scale", "standardize", *_SUMMARIES]
)

_SMOOTH = "Penalised smooths are not fitted. For a spline of fixed size, write ns(x, df=4)."
_ADVICE = {
    **dict.fromkeys(["s", "te", "ti", "t2", "lo", "pspline", "rcs"], _SMOOTH),
    "as.character": "Write factor().",
    "cbind": "Add the columns as terms, as in x + z.",
    "Error": "Write the strata as random effects, as in (1 | subject).",
    "is.na": "Rows with a missing value are left out first, so make this a column of the data.",
    "offset": "An offset is a term of its own in the formula of the mean: y ~ x + offset(z).",
    "polym": "Write poly(x, 2) * poly(z, 2), or each product in I().",
}


def is_stateful(name: str) -> bool:
    """Whether a function keeps, in its argument ``_state``, something of the fitted rows."""
    return name in LEARNING or (name in AS_LEVELS and name not in ("C", "interaction"))


def unknown_function(name: str, label: str) -> FormulaError:
    advice = _ADVICE.get(name) or f"Make it a column of the data. {suggestion(name, FUNCTIONS)}"
    return FormulaError(f"In {label!r}, {name!r} is not a known function. {advice}")
