"""Where the panel of each level goes in a grid."""

import re
from collections.abc import Hashable

import numpy as np

from pm_mle.core.arrays import Array

# The number may be a float, as it is from a column with gaps.
_WELL = re.compile(r"([A-Z])([0-9]{1,2})(?:\.0)?")
_MAX_COLUMNS = 12


def in_order(count: int) -> Array:
    """Each panel's row and column, in a grid that is half as wide again as it is high."""
    rows = -(-count // min(int(np.ceil(np.sqrt(1.5 * count))), _MAX_COLUMNS))
    return np.column_stack(np.divmod(np.arange(count), -(-count // rows)))


def as_on_plate(levels: list[Hashable]) -> Array | None:
    """The same for wells, as B07 or ("B", 7), if they fill at least half of a block of a plate."""
    names = ("".join(map(str, each)) if isinstance(each, tuple) else str(each) for each in levels)
    wells = [well for name in names if (well := _WELL.fullmatch(name))]
    if len(wells) < len(levels):
        return None
    cells = np.array([(ord(well[1]), int(well[2])) for well in wells])
    cells -= cells.min(axis=0)
    rows, columns = cells.max(axis=0) + 1
    # A narrow block would run down several pages.
    suits = 1 < rows <= 1.5 * columns and columns <= _MAX_COLUMNS
    filled = len(np.unique(cells, axis=0)) == len(cells) >= rows * columns / 2
    return cells if suits and filled else None
