"""Sizes far beyond real use, past which a request is refused before anything is allocated."""

import re
from itertools import accumulate

from pm_mle.core.errors import ArgumentError, DataError, FormulaError, require_count

# Not counting the levels of the largest factor, which are eliminated.
MAX_COEFFICIENTS = 10_000
# Of a response. Each row has a curvature for each pair of them.
MAX_LEVELS = 50
MAX_DESIGN_CELLS = 2_000_000_000
# Of a matrix that a factor with many levels would otherwise keep in a smaller form.
MAX_DENSE_CELLS = 250_000_000
MAX_FORMULA_LENGTH = 100_000
MAX_NESTING = 50
MAX_CHAINED_OPERATIONS = 500
MAX_DRAWS = 10_000_000
MAX_DRAWN_VALUES = 1_000_000_000


def _gigabytes(numbers: int) -> str:
    return f"{8 * numbers / 1e9:,.0f} GB"


def require_dense(rows: int, columns: int) -> None:
    """Raise if a matrix is too large to be written out in full."""
    if rows * columns > MAX_DENSE_CELLS:
        raise DataError(
            f"This needs a full matrix of {rows:,} by {columns:,} numbers, and the limit for a "
            f"factor with many levels is {MAX_DENSE_CELLS:,}. Estimates, standard errors of any "
            "kind, predictions and influence need no number for each pair of its levels."
        )


def require_few_levels(coefficients: int, fit: str) -> None:
    """Raise if a formula is too wide for some kind of fit, which cannot eliminate a factor."""
    if coefficients > MAX_COEFFICIENTS:
        raise DataError(
            f"The formula needs more than {MAX_COEFFICIENTS:,} coefficients, which is the limit "
            f"for a fit {fit}. Only other fits can eliminate a factor's levels."
        )


def require_draws(name: str, count: int, values_each: int = 1, *, least: int = 1) -> None:
    """Raise unless ``count`` is a whole number of draws that fit, at ``values_each`` apiece."""
    require_count(name, count, least)
    if count > MAX_DRAWS:
        raise ArgumentError(f"{name} is {count:,}, and the limit is {MAX_DRAWS:,}.")
    if (values := int(count) * int(values_each)) > MAX_DRAWN_VALUES:
        raise ArgumentError(
            f"{name} is {count:,}, and at {values_each:,} values each that takes "
            f"{_gigabytes(values)}. The limit is {MAX_DRAWN_VALUES:,} values, so ask for at most "
            f"{MAX_DRAWN_VALUES // values_each:,} at a time."
        )


def require_formula(text: str) -> None:
    """Raise if a formula or a hypothesis is too long, or its brackets are nested too deeply."""
    if len(text) > MAX_FORMULA_LENGTH:
        raise FormulaError(
            f"The formula has {len(text):,} characters, and the limit is {MAX_FORMULA_LENGTH:,}."
        )
    brackets = re.findall(r"`[^`]*`|([(\[{])|([)\]}])", text)
    depth = max(accumulate(len(opens) - len(closes) for opens, closes in brackets), default=0)
    if depth > MAX_NESTING:
        raise FormulaError(
            f"The formula's brackets are nested {depth:,} deep, and the limit is {MAX_NESTING}."
        )


def require_design(rows: int, coefficients: int, cause: str) -> None:
    """Raise if a design matrix would be too large. ``cause`` is a sentence that says why it is."""
    if coefficients > MAX_COEFFICIENTS:
        raise DataError(
            f"The formula needs {coefficients:,} coefficients, and the limit is "
            f"{MAX_COEFFICIENTS:,}. {cause}".strip()
        )
    if (cells := rows * coefficients) > MAX_DESIGN_CELLS:
        raise DataError(
            f"A design of {rows:,} rows and {coefficients:,} coefficients takes "
            f"{_gigabytes(cells)}, and the limit is {MAX_DESIGN_CELLS:,} cells. {cause}".strip()
        )
