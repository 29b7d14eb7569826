"""What the panel of each level of `fit_each` shows, along a covariate that they share."""

from collections.abc import Hashable
from dataclasses import dataclass, field, replace

import numpy as np

from pm_mle.core.arrays import Array
from pm_mle.core.errors import ArgumentError, Error, ModelError, suggestion
from pm_mle.each import Fits, rows_of
from pm_mle.model.prediction import Expressions, kept_rows
from pm_mle.model.reading import read_problem
from pm_mle.plots.covariates import Covariate, Design
from pm_mle.plots.group_means import GroupMeans
from pm_mle.plots.group_panels import lay_out_any
from pm_mle.plots.means import Means
from pm_mle.plots.panels import MAX_MARKED, Panel, leading
from pm_mle.result import Fit, estimate_of
from pm_mle.tables.table import Table

_ONE_LEVEL = "Draw one level at a time, with plot_fit(fits[level])."


@dataclass(frozen=True)
class Tile:
    """A level's means, or if it has none to draw, its points alone."""

    means: Means
    panels: list[Panel] = field(default_factory=list)
    # Rows of x and y.
    points: Array = field(default_factory=lambda: np.zeros((2, 0)))


def tiles_of(
    fits: Fits, levels: list[Hashable], name: str | None, ci_prob: float
) -> tuple[Covariate, list[Tile]]:
    """The covariate, with the values of all these levels, and a tile for each."""
    if not fits:
        raise ModelError("No level could be fitted, so there is nothing to draw. See the findings.")
    # A level without a fit is read as another one was.
    fitted = [level for level in levels if level in fits] or [next(iter(fits))]
    read = {level: _read(fits[level], ci_prob) for level in fitted}
    example, x = read[fitted[0]][0], _along([design for _, design in read.values()], name)
    own = {
        level: covariate
        for level, (_, design) in read.items()
        for covariate in design.covariates
        if covariate.name == x.name
    }
    if x.categories is not None and not all(
        x.categories.equals(each.categories) for each in own.values()
    ):
        raise ModelError(f"The fits have different levels of {x.name!r}. {_ONE_LEVEL}")
    bare = {k: _points(rows_of(fits, k), x, example) for k in levels if k not in own}
    values = [*(each.values for each in own.values()), *(each[0] for each in bare.values())]
    shared = replace(x, values=np.concatenate(values), weights=None)
    return shared, [
        Tile(example, points=bare[k]) if k in bare else _tile(*read[k], own[k], shared)
        for k in levels
    ]


def _read(fit: Fit, ci_prob: float) -> tuple[Means, Design]:
    estimate = estimate_of(fit)
    means = (GroupMeans if estimate.problem.hierarchy else Means)(estimate, None, ci_prob)
    if means.parts.family.has_levels:
        raise ModelError(f"A response with levels has no one curve for a panel. {_ONE_LEVEL}")
    return means, Design(estimate, means.parts)


def _along(designs: list[Design], name: str | None) -> Covariate:
    by_name = {each.name: each for design in designs for each in design.covariates}
    if not by_name:
        raise ModelError(f"The mean varies along no covariate within a level. {_ONE_LEVEL}")
    if name is not None and name not in by_name:
        raise ArgumentError(
            f"x={name!r} is not a covariate along which the mean varies. "
            f"{suggestion(name, by_name)}"
        )
    return leading(list(by_name.values())) if name is None else by_name[name]


def _tile(means: Means, design: Design, own: Covariate, shared: Covariate) -> Tile:
    x = replace(own, among=shared)
    design.covariates = [x if each is own else each for each in design.covariates]
    panels, _, means = lay_out_any(means, design, x)
    return Tile(means, panels)


def _points(table: Table, x: Covariate, example: Means) -> Array:
    """The x and y of the rows that the model can read. Halving the table isolates the others."""
    columns = {name: table.column(name) for name in table.names}

    def among(rows: Array) -> Array:
        part = {name: column[rows] for name, column in columns.items()}
        try:
            problem = read_problem(example.estimate.problem.roles.model, data=part)
        except Error:
            halves = np.array_split(rows, 2) if 1 < len(rows) <= MAX_MARKED else []
            return np.hstack([np.zeros((2, 0)), *map(among, halves)])
        (y,) = problem.observations.responses.values()
        trials = None if example.trials is None else Expressions(problem).family.counts
        along, kept = part[x.column], kept_rows(problem)
        along = along[:, *x.place] if x.categories is None else x.categories.get_indexer(along)
        along = along if kept is None else along[kept]
        return np.array([along, y.ravel() / (1 if trials is None else trials)], dtype=float)

    return among(np.arange(len(table)))
