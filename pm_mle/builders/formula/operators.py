"""R's rules for logical values: they count as 0 and 1, and one that is missing stays missing."""

import ast
import operator
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

# A value in a formula's expression: a column, a constant or NA.
type Operand = pd.Series | pd.Categorical | ArrayLike | pd.api.typing.NAType

_MIXED = "it compares text with a number. Write g == '1' for a column of text, k == 1 for numbers"


def is_logical(values: object) -> bool:
    dtype = getattr(values, "dtype", None)
    return getattr(dtype, "kind", "") == "b"


def is_text(values: Any) -> bool:
    dtype = getattr(values, "dtype", None)
    if isinstance(dtype, pd.CategoricalDtype):
        return is_text(dtype.categories)
    if dtype is None or not np.ndim(values):
        return isinstance(values, str)
    return dtype.kind in "OU" and pd.api.types.infer_dtype(values) == "string"


def number(values: Any) -> Any:
    """Logical values as 0 and 1, since NumPy adds them as ``or``. Others stay as they are."""
    if not is_logical(values):
        return values
    return values.astype(float if np.any(pd.isna(values)) else np.int64)


def logical(values: Operand) -> Operand:
    """Whether values are other than zero."""
    return values if is_logical(values) else _compared(operator.ne, values, 0)


def _compared(test: Callable[[Any, Any], Any], left: Any, right: Any) -> Operand:
    if is_text(left) != is_text(right) and left is not None and right is not None:
        raise TypeError(_MIXED)
    gaps = np.asarray(pd.isna(left)) | np.asarray(pd.isna(right))
    if test in (operator.eq, operator.ne) and np.ndim(left) and np.ndim(right) and is_text(left):
        # pandas compares two factors only if they have the same levels.
        left, right = (pd.Series(side, dtype="str") for side in (left, right))
    result = test(left, right)
    if not np.ndim(result):
        return pd.NA if gaps else np.bool_(result)
    # With pandas' nullable type, FALSE & NA is FALSE and TRUE & NA is NA, as in R.
    return pd.Series(result, dtype="boolean").mask(gaps) if gaps.any() else result


def _among(values: Operand, choices: Operand) -> pd.Series:
    choices = pd.Series(choices if np.ndim(choices) else [choices])
    if is_text(values) != is_text(choices):
        raise TypeError(_MIXED)
    return pd.Series(values).isin(choices)


COMPARISONS: dict[type, Callable[[Operand, Operand], Operand]] = {
    ast.Eq: partial(_compared, operator.eq),
    ast.NotEq: partial(_compared, operator.ne),
    ast.Lt: partial(_compared, operator.lt),
    ast.LtE: partial(_compared, operator.le),
    ast.Gt: partial(_compared, operator.gt),
    ast.GtE: partial(_compared, operator.ge),
    ast.In: _among,
}
