"""Plain-text display."""

import textwrap

import pandas as pd

from pm_mle.core.text import printable
from pm_mle.display.overview import Overview, formatted

_WIDTH = 100


def text_table(table: pd.DataFrame) -> str:
    """A table of strings, with aligned columns."""
    rows = [["", *table.columns], *([label, *cells] for label, *cells in table.itertuples())]
    rows = [[printable(cell) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    left = [True, *(name == "verdict" for name in table.columns)]
    return "\n".join(
        "  ".join(
            c.ljust(w) if flush else c.rjust(w)
            for c, w, flush in zip(row, widths, left, strict=True)
        ).rstrip()
        for row in rows
    )


def wrapped(text: object, first: str = "") -> str:
    return textwrap.fill(
        printable(text),
        _WIDTH,
        initial_indent=first,
        subsequent_indent="  ",
        break_on_hyphens=False,
    )


def as_text(overview: Overview) -> str:
    statistics = [
        printable(f"{name} {value}").replace(" ", "\0")
        for name, value in overview.statistics.items()
    ]
    blocks = [
        wrapped(overview.title),
        "\n".join(wrapped(finding, "! ") for finding in overview.findings),
        text_table(overview.table),
        "\n".join(
            [
                textwrap.fill(", ".join(statistics), _WIDTH, break_on_hyphens=False).replace(
                    "\0", " "
                ),
                *map(wrapped, overview.notes),
            ]
        ),
    ]
    return "\n\n".join(filter(None, blocks))


def comparison_text(table: pd.DataFrame) -> str:
    """The result of ``compare_posterior``, in two tables that fit a terminal."""
    shown = formatted(table)
    side_by_side = [
        "mle",
        "std_error",
        "conf_low",
        "conf_high",
        "map",
        "mean",
        "sd",
        "cred_low",
        "cred_high",
    ]
    return "\n\n".join(
        [
            "MLE against posterior",
            text_table(shown[side_by_side]),
            text_table(shown.drop(columns=side_by_side)),
            "prior_shift = (map - mle) / std_error, shape_shift = (mean - map) / std_error",
        ]
    )
