"""R's ``ns``, ``bs`` and ``poly``. Each keeps in ``_state`` what it learns from the fitted rows."""

from typing import Any

import numpy as np
from formulaic import FactorValues, transforms
from numpy.typing import ArrayLike
from scipy.interpolate import BSpline

from pm_mle.core.arrays import Array

type State = dict[str, Any]


def ns(
    x: ArrayLike,
    df: int | None = None,
    knots: ArrayLike | None = None,
    intercept: bool = False,
    boundary_knots: ArrayLike | None = None,
    *,
    _state: State,
) -> FactorValues:
    """A natural cubic spline: the B-splines with no curvature at the ends, and straight beyond."""
    x = np.asarray(x, dtype=float)
    if not _state:
        seen = x[np.isfinite(x)]
        low, high = (seen.min(), seen.max()) if boundary_knots is None else np.sort(boundary_knots)
        if knots is None:
            shares = np.linspace(0, 1, max((df or 1) - intercept, 1) + 1)[1:-1]
            knots = np.quantile(seen[(low <= seen) & (seen <= high)], shares)
        inner = np.sort(np.ravel(knots))
        if not (low < high and (low < inner).all() and (inner < high).all()):
            raise ValueError(
                f"its knots must lie strictly between {low:g} and {high:g}. Lower df, or give them "
                "as knots=c(...)"
            )
        _state["knots"] = np.concatenate([[low] * 4, inner, [high] * 4]).astype(float)
    ends, first = _state["knots"][[0, -1]], 0 if intercept else 1
    splines = np.eye(len(_state["knots"]) - 4)[:, first:]
    curvatures = BSpline(_state["knots"], splines, 3)(ends, nu=2)
    # The columns of Q after the first two span the combinations whose end curvatures are zero.
    natural = np.linalg.qr(curvatures.T, mode="complete")[0][:, 2:]
    basis, inside = BSpline(_state["knots"], splines @ natural, 3), x.clip(*ends)
    values, beyond = basis(inside), x != inside
    values[beyond] += (x - inside)[beyond, None] * basis(inside[beyond], nu=1)
    return FactorValues(dict(enumerate(values.T, 1)), kind="numerical", spans_intercept=False)


def bs(
    x: ArrayLike, *arguments: object, boundary_knots: ArrayLike | None = None, **options: Any
) -> FactorValues:
    """Formulaic's B-splines, which are R's, under R's names for the arguments as well."""
    x = np.asarray(x, dtype=float)
    if "intercept" in options:
        options["include_intercept"] = options.pop("intercept")
    if boundary_knots is not None:
        options["lower_bound"], options["upper_bound"] = np.sort(boundary_knots).tolist()
    if options.get("knots") is not None:
        options["knots"] = np.sort(np.ravel(options["knots"])).tolist()
    try:
        basis = transforms.basis_spline(x, *arguments, **options)
    except ValueError as error:
        if "extend beyond" not in str(error):
            raise
        ends = "{lower_bound:g} to {upper_bound:g}".format(**options["_state"])
        raise ValueError(
            f"it is defined from {ends}, and some rows lie outside. Use ns(), which goes on in a "
            "straight line, or add extrapolation='extend' to go on as R does"
        ) from None
    # Steps, which are splines of degree 0, would put a missing value in the first interval.
    for column in basis.values() if (gaps := np.isnan(x)).any() else ():
        column[gaps] = np.nan
    return basis


def poly(
    x: ArrayLike, degree: int = 1, raw: bool = False, *, _state: State
) -> FactorValues | Array:
    """Formulaic's polynomials, which are R's if there are enough points to define them."""
    if np.ndim(degree):
        raise ValueError("it takes one variable. For two, write poly(x, 2) * poly(z, 2)")
    x = np.asarray(x, dtype=float)
    # The first rows nearly always settle it, without sorting the rest.
    if not raw and not _state and all(len(np.unique(part)) <= degree for part in (x[:1000], x)):
        raise ValueError(f"its degree must be less than its {len(np.unique(x))} distinct values")
    return transforms.poly(x, degree, raw, _state=_state)
