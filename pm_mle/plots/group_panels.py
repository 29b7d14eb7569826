"""The panels of a plot of a fit with random effects."""

from dataclasses import replace

import numpy as np

from pm_mle.core.arrays import Array
from pm_mle.core.errors import ArgumentError
from pm_mle.inference.groupings import Grouping
from pm_mle.plots import canvas
from pm_mle.plots.covariates import Covariate, Design
from pm_mle.plots.group_means import GroupMeans
from pm_mle.plots.means import Means
from pm_mle.plots.panels import Panel, grid_of, held_note, is_varied, lay_out, loose

_MAX_GROUPS, _MAX_GROUPINGS = 40, 6
_UNREAD = "The groups' own posteriors are left out, since the draws do not give their effects."

type Layout = tuple[list[Panel], list[str], GroupMeans]


def lay_out_any(
    means: Means, design: Design, chosen: Covariate | Grouping | None
) -> tuple[list[Panel], list[str], Means]:
    """As `lay_out_groups`, for a fit with or without random effects."""
    if isinstance(means, GroupMeans):
        return lay_out_groups(means, design, chosen)
    assert not isinstance(chosen, Grouping)
    return *lay_out(means, design, chosen), means


def lay_out_groups(
    average: GroupMeans, design: Design, chosen: Covariate | Grouping | None
) -> Layout:
    """The panels, their notes, and the means from which the data are adjusted."""
    groupings, plain = design.groupings, not (design.covariates or design.constants)
    if isinstance(chosen, Grouping) and not (design.can_vary or plain):
        raise ArgumentError(
            f"A plot along {chosen.name!r} holds the covariates at typical values. For that, wrap "
            "each array that has a value for every row in pm.Data."
        )
    # Groups may have covariates of their own, which a table cannot set.
    notes = _anchor(average, design) if groupings and (design.can_vary or plain) else []
    if isinstance(chosen, Grouping) or (groupings and plain and chosen is None):
        shown = [chosen] if chosen else groupings[:_MAX_GROUPINGS]
        panels, more = _along_groups(average, design, shown)
        return panels, [_average_note(average), *notes, *more], average.keeping_all()
    if groupings:
        panels, more = lay_out(average, design, chosen)
        if (varied := is_varied(design, chosen)) or panels[0].joined:
            panels, drawn = _with_lines(average, design, panels, varied=varied)
            return panels, [_average_note(average), *notes, drawn, *more], average
    # Neither curves nor groups describe the rows, so each one has its own mean.
    design.can_vary, own = False, average.keeping_all()
    panels, more = lay_out(own, design, chosen)
    more.append("Any random effects of the mean are included in it.")
    return panels, more + [_UNREAD] * bool(own.draws and panels[0].credible is None), own


def _average_note(average: GroupMeans) -> str:
    curved = ", which is not the mean over groups" * (average.parts.link is not None)
    return (
        f"The average is that of a group whose random effects are zero{curved}. Its intervals "
        "leave out the spread between groups."
    )


def _anchor(average: GroupMeans, design: Design) -> list[str]:
    """Make the median group the design's default, and say so if the choice matters."""
    rows = np.unique(np.concatenate([grouping.examples for grouping in design.groupings]))
    means = average.values(design.table({}, len(rows), rows)) if design.can_vary else None
    means = average.fitted[rows] if means is None else means
    design.anchor = rows[np.argsort(means)[len(rows) // 2]]
    if np.allclose(means, means[0], rtol=1e-9, atol=0, equal_nan=True):
        return []
    return ["Groups differ even without their effects, and the average is that of the median one."]


def _of_groups(
    average: GroupMeans, design: Design, grouping: Grouping, members: Array
) -> GroupMeans:
    """The means of the groups that some rows are in."""
    # Only a formula derives its indices from columns that may be covariates too.
    derived = design.groupings if average.estimate.problem.rows else []
    indices = {name: each.codes[members] for each in derived for name in each.columns}
    return replace(average, kept=grouping.effects, indices=indices)


def _with_lines(
    average: GroupMeans, design: Design, panels: list[Panel], *, varied: bool
) -> tuple[list[Panel], str]:
    """The panels with the lines of the first grouping, each over its own range of x."""
    grouping, lined, complete = design.groupings[0], [], True
    for panel in panels:
        rows = np.arange(len(grouping.codes))[panel.rows]
        present = np.unique(codes := grouping.codes[rows])
        complete &= len(present) <= _MAX_GROUPS
        shown = np.random.default_rng(canvas.SEED).permutation(present)[:_MAX_GROUPS]
        groups = [rows[codes == code] for code in np.sort(shown)]
        if varied:
            grids = [grid_of(panel.x, own, 40) for own in groups]
            members = np.repeat([own[0] for own in groups], [len(grid) for grid in grids])
            table = design.table(
                {**panel.held, panel.x: np.concatenate(grids)}, len(members), members
            )
            means = _of_groups(average, design, grouping, members).values(table)
        else:
            groups = [own[np.unique(panel.x.values[own], return_index=True)[1]] for own in groups]
            grids = [panel.x.values[own] for own in groups]
            means = replace(average, kept=grouping.effects).fitted[np.concatenate(groups)]
        parts = np.split(means, np.cumsum([len(grid) for grid in grids])[:-1])
        lined.append(replace(panel, lines=[np.array(p) for p in zip(grids, parts, strict=True)]))
    count = len(grouping.examples)
    which = "the" if complete else f"a random {_MAX_GROUPS} of the"
    return lined, f"Grey lines are {which} {count:,} groups of {grouping.name}."


def _along_groups(
    average: GroupMeans, design: Design, groupings: list[Grouping]
) -> tuple[list[Panel], list[str]]:
    table = design.table({}, 1) if design.can_vary else None
    level = _bands(average, table, np.array([design.anchor]))
    panels = [_group_panel(average, design, grouping, level) for grouping in groupings]
    notes = [held_note(design.covariates)] if design.covariates else []
    if any(not each.lies_within(other) for each in groupings for other in design.groupings):
        notes.append(
            "The effects of other groupings are taken out of the means and the data, and the "
            "doubt about them widens the intervals."
        )
    for grouping in groupings:
        if (count := len(grouping.examples)) > _MAX_GROUPS:
            notes.append(
                f"Of the {count:,} groups of {grouping.name}, {_MAX_GROUPS} are drawn, evenly "
                "from the lowest to the highest."
            )
    unread = average.draws is not None and any(panel.credible is None for panel in panels)
    return panels, notes + [_UNREAD] * unread


def _bands(means: GroupMeans, table: object, rows: Array) -> tuple[Array, Array | None]:
    """Both bands on a table, or without one, at some fitted rows."""
    chosen = rows if table is None else slice(None)
    return means.confidence_band(table)[:, chosen], means.credible_band(table, chosen)


def _group_panel(
    average: GroupMeans, design: Design, grouping: Grouping, level: tuple[Array, Array | None]
) -> Panel:
    """The groups, from the lowest mean to the highest."""

    def at(rows: Array) -> tuple[GroupMeans, object]:
        table = design.table({}, len(rows), rows) if design.can_vary else None
        return _of_groups(average, design, grouping, rows), table

    means, table = at(rows := grouping.examples)
    order = np.argsort(means.fitted[rows] if table is None else means.values(table), kind="stable")
    ranks = np.linspace(0, len(rows) - 1, min(len(rows), _MAX_GROUPS)).round().astype(int)
    codes = grouping.codes[rows := rows[order[ranks]]]
    places = np.zeros(len(grouping.labels), dtype=int)
    places[codes] = grid = np.arange(len(codes))
    x = loose(grouping.name, places[grouping.codes], [grouping.labels[code] for code in codes])
    across = np.array([-0.6, len(codes) - 0.4])
    confidence, credible = level
    return Panel(
        x,
        grid,
        *_bands(*at(rows), rows),
        np.flatnonzero(np.isin(grouping.codes, codes)),
        adjusted=bool(design.covariates) or not all(map(grouping.lies_within, design.groupings)),
        joined=False,
        average=Panel(
            Covariate("", "", (), np.r_[across, 0], False),
            across,
            confidence.repeat(2, axis=1),
            None if credible is None else credible.repeat(2, axis=1),
        ),
    )
