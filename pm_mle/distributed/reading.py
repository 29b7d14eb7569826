"""Reads a model and a Dask frame into a problem whose rows stay in their partitions."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from pm_mle.autodiff.program import leaf_value
from pm_mle.core.arrays import Array
from pm_mle.core.errors import ArgumentError, DataError, ModelError, listing
from pm_mle.core.limits import require_few_levels
from pm_mle.core.partitions import needs_all_rows, with_row_labels
from pm_mle.core.tally import Tally
from pm_mle.distributed.independence import require_sum_over_rows
from pm_mle.distributed.shards import Blueprint, Shards, packed
from pm_mle.distributed.subsample import draw_subsample, projected
from pm_mle.likelihoods.one_scale import WithScale
from pm_mle.likelihoods.regression import Regression
from pm_mle.likelihoods.rows import Summed
from pm_mle.model.binding import (
    columns_read,
    containers,
    index_containers,
    likelihood_graphs,
    row_counts,
)
from pm_mle.model.observations import Observations, OneScale
from pm_mle.model.problem import Partitioning, Problem
from pm_mle.model.reading import Template, is_current, own_data, read_template
from pm_mle.model.roles import Roles, read_roles
from pm_mle.model.scale_factor import LogFactor
from pm_mle.model.subsample_model import unguarded
from pm_mle.model.weights import Weighting


def read_partitioned(model: Any, frame: Any, **arguments: Any) -> Problem:
    """Read a model for a frame, or for the one it was built on. The arguments are ``fit``'s."""
    roles = read_roles(unguarded(model), arguments.get("potentials"))
    own = own_data(roles)
    if frame is None:
        if roles.recipe is None or not is_current(roles, own):
            raise ModelError(
                "This model was built on a Dask frame, and its data or its likelihood have been "
                "changed since. Build it again, and pass any other rows as data=."
            )
        frame, columns, table = roles.recipe.frame, roles.recipe.columns, roles.recipe.rows.source
        levels = _levels(roles)
    else:
        columns = columns_read(roles, own, list(frame.columns))
        if not columns:
            raise ModelError(
                "The model has no pm.Data for the columns of a Dask frame to replace. Wrap each "
                "array that has a value for every row in pm.Data, named after its column."
            )
        levels, table = _levels(roles), None
    others: tuple[str, ...] = ()
    if (weighting := arguments.get("weighting")) is not None:
        arguments["weighting"] = _over_the_frame(weighting, frame, columns)
        others, table = (weighting.source,) * (weighting.source not in columns), None
    if table is None:
        table = draw_subsample(frame, [*columns, *others], levels)
    try:
        sample, template = read_template(model, table, **arguments)
    except DataError as error:
        raise DataError(with_row_labels(str(error), table.index)) from None
    if sample.hierarchy is not None:
        raise ModelError(
            f"The rows of a group share {listing(rv.name for rv in sample.roles.latent)}, so the "
            "likelihood is not a sum over the partitions of a Dask frame. Fit random effects to a "
            "table in memory, or use a factor for the groups, or clusters=."
        )
    if template is None:
        raise ModelError(
            "A prior, a starting value or a parameter's shape depends on the rows, so it would "
            "differ between the partitions of a Dask frame. Give it as a plain number."
        )
    require_sum_over_rows(sample)
    if roles.recipe is not None:
        require_few_levels(len(sample.coordinates.start), "to a Dask frame")
    source = packed(template, _own_rows(template))
    size, scale = len(sample.coordinates.start), sample.observations.one_scale
    shards = Shards(
        frame, Blueprint(source, tuple(columns), size, _reference(sample, scale), others)
    )
    tally = shards.tally()
    if (
        scale
        and not np.ptp(np.asarray(scale.squares.family.sizes))
        and tally.lightest < tally.heaviest
    ):
        scale = weighted(sample)
        shards = Shards(
            frame, Blueprint(source, tuple(columns), size, _reference(sample, scale), others)
        )
        tally = shards.tally()
    return partitioned(Partitioning(sample, shards, tally, template), scale)


def _levels(roles: Roles) -> set[str]:
    """The columns that decide which parameters the rows use, so that a sample needs each value."""
    if (recipe := roles.recipe) is None:
        graphs = likelihood_graphs(roles)
        used = containers(roles, own_data(roles), graphs).items()
        return index_containers(roles, graphs) | {n for n, v in used if v.dtype == bool}
    return {name for name, as_levels in recipe.covariates.items() if as_levels}


def _over_the_frame(weighting: Weighting, frame: Any, columns: list[str]) -> Weighting:
    """Weights that are read from each partition, and scaled by their mean in all."""
    if not isinstance(name := weighting.source, str):
        raise ArgumentError(f"With a Dask frame, {weighting.kind} must name one of its columns.")
    column = projected(frame, [*columns, name]).dropna()[name]
    if column.dtype.kind not in "fiub":
        raise DataError(f"{weighting.kind} ({name!r}) must be numbers, not {column.dtype}.")
    if not (mean := float(column[column > 0].astype(float).mean().compute())) > 0:
        raise DataError(f"{weighting.kind} are all zero, so there is nothing to fit.")
    return replace(weighting, mean=mean)


def _unit_point(sample: Problem, scale: OneScale) -> Array:
    """A point at which σ is positive; if it can be, with σ's own coordinate at one."""
    start = sample.coordinates.start
    own = np.arange(len(start)) == scale.coordinate
    points = (np.where(own, guess, start) for guess in (1.0, start, -1.0, 0.5, 2.0))
    return next(point for point in points if 0 < scale.factor(point) < np.inf)


def _reference(sample: Problem, scale: OneScale | None) -> tuple[Array, float] | None:
    if scale is None:
        return None
    point = _unit_point(sample, scale)
    return point, scale.factor(point)


def weighted(sample: Problem) -> OneScale:
    """The scale of rows whose weights differ, although those of the sample do not."""
    scale = sample.observations.one_scale
    assert scale is not None
    return replace(scale, ratio=1 / scale.sigma(_unit_point(sample, scale))[0])


def _own_rows(template: Template) -> list[Any]:
    """The model's own arrays and labels that have an entry for each row."""
    roles, data = template.roles, template.coordinates.data
    counts, model = row_counts(roles, data), roles.model
    names = roles.recipe.rows.arrays if roles.recipe else [v.name for v in model.data_vars]
    arrays = [leaf_value(model[name], data) for name in names]
    sized = [*filter(np.ndim, arrays), *filter(None, model.coords.values())]
    return [each for each in sized if len(each) in counts]


def _replaced(template: Template, data: Mapping[Any, Any]) -> list[Any]:
    own = template.coordinates.data
    return [key for key, value in data.items() if value is not own.get(key)]


class _Withheld(Mapping[Any, Any]):
    """A mapping that refuses some of its values, so that nothing takes a sample for the data."""

    def __init__(self, shown: Mapping[Any, Any], withheld: list[Any], *, listed: bool) -> None:
        self._shown = {key: value for key, value in shown.items() if key not in withheld}
        self._withheld, self._keys = withheld, list(shown if listed else self._shown)

    def __getitem__(self, key: Any) -> Any:
        if key in self._withheld:
            raise needs_all_rows()
        return self._shown[key]

    def __iter__(self) -> Iterator[Any]:
        return iter(self._keys)

    def __len__(self) -> int:
        return len(self._keys)


@dataclass(frozen=True)
class _Counted(Observations):
    """Observations of which only the number is at hand. The functions are those of a sample."""

    scalars: int = 0
    weighted_scalars: int = 0

    @property
    def weighted_count(self) -> int:
        return self.weighted_scalars

    @property
    def count(self) -> int:
        return self.scalars


def partitioned(partitioning: Partitioning, scale: OneScale | None) -> Problem:
    """The problem of all the rows."""
    sample, tally = partitioning.sample, partitioning.tally
    few = sample.observations
    part: Any = scale.squares if scale else few.likelihood
    counted = tally.count if few.weights is None else round(tally.weighted_count)
    whole: Any = Summed(
        partitioning.shards,
        part if isinstance(part, Regression) else None,
        tally.terms,
        tally.terms if few.weights is None else tally.weighted_count,
        tally.constant,
        tally.squared_rounding**0.5,
    )
    description = few.description
    if scale is not None:
        scale = replace(scale, squares=whole)
        whole = WithScale(whole, LogFactor(scale))
        if tally.lightest < tally.heaviest:
            description = description.removesuffix(", weighted") + ", weighted"
    responses: Any = _Withheld(few.responses, list(few.responses), listed=True)
    observations = _Counted(
        whole,
        responses,
        description,
        few.functions,
        scale,
        weights=few.weights,
        scalars=tally.count,
        weighted_scalars=counted,
    )
    data = _Withheld(sample.data, _replaced(partitioning.template, sample.data), listed=False)
    coordinates = replace(sample.coordinates, data=data)
    return Problem(sample.roles, coordinates, observations, sample.starts, None, None, partitioning)


class _Absent:
    """In the place of the shards of a fit that was loaded from a file."""

    def fold(self, *_: Any) -> Any:
        raise ArgumentError(
            "This needs a pass over the rows, and the file of a fit to a Dask frame does not hold "
            "them. Fit again, with initvals=fit.point."
        )

    check = fold_labelled = fold_problems = sample = fold


def without_rows(sample: Problem, template: Template, tally: Tally) -> Problem:
    """The problem of a saved fit, which can predict but not pass over its rows."""
    scale = sample.observations.one_scale
    if scale is not None and tally.lightest < tally.heaviest:
        scale = weighted(sample)
    return partitioned(Partitioning(sample, _Absent(), tally, template), scale)
