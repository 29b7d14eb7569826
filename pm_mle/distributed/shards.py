"""What a worker makes of a partition, and how work reaches it there."""

import io
import pickle
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache, partial
from itertools import count
from typing import Any

import cloudpickle
import numpy as np
import pandas as pd

from pm_mle.core.arrays import Array
from pm_mle.core.errors import Error
from pm_mle.core.memo import Memo
from pm_mle.core.partitions import Resident, is_dask_frame, over_partitions, with_row_labels
from pm_mle.core.recipe import Rows
from pm_mle.core.tally import Tally, digest, total
from pm_mle.distributed.subsample import draw_subsample, projected
from pm_mle.families.squares import Squares
from pm_mle.likelihoods.protocol import Combine, Part
from pm_mle.likelihoods.regression import Regression
from pm_mle.likelihoods.rows import added
from pm_mle.model.observations import Observations
from pm_mle.model.problem import Problem
from pm_mle.model.reading import Template
from pm_mle.model.weights import Weights
from pm_mle.tables.table import Table

# A partition is worked through in runs of this size, which bounds the memory that a pass takes.
_RUN_CELLS = 4_000_000
_MIN_RUN_ROWS, _MAX_RUN_ROWS = 4_000, 100_000


class _Packer(cloudpickle.Pickler):  # type: ignore[misc]
    """Pickles a template without the rows that its model was built on."""

    def __init__(self, file: io.BytesIO, left_out: Sequence[Any]) -> None:
        super().__init__(file)
        self._left_out = set(map(id, left_out))

    def persistent_id(self, value: Any) -> str | None:
        has_rows = isinstance(value, Rows) or is_dask_frame(value) or id(value) in self._left_out
        return "rows" if has_rows else None


class _Unpacker(pickle.Unpickler):
    def persistent_load(self, name: Any) -> None:
        return None


def packed(template: Template, left_out: Sequence[Any]) -> bytes:
    file = io.BytesIO()
    _Packer(file, left_out).dump(replace(template, memo=Memo()))
    return file.getvalue()


@lru_cache(maxsize=8)
def _unpacked(source: bytes) -> Template:
    template: Template = _Unpacker(io.BytesIO(source)).load()
    return template


@dataclass(frozen=True)
class Blueprint:
    """The way from rows of a table to their likelihood."""

    template: bytes
    columns: tuple[str, ...]
    coordinates: int
    # If there is one σ, a point and σ's factor there, which put all rows' weights on one scale.
    reference: tuple[Array, float] | None
    # Columns that the model does not read, such as that of the weights.
    others: tuple[str, ...] = ()

    @property
    def read(self) -> tuple[str, ...]:
        return *self.columns, *self.others

    def problem(self, rows: Rows, weights: Weights | None = None) -> Problem:
        return _unpacked(self.template).on(rows, weights)

    def part(self, observations: Observations) -> Part:
        """The likelihood; with one σ, the sum of squares."""
        likelihood: Any = observations.likelihood
        if self.reference is not None:
            point, factor = self.reference
            precision = (factor / observations.functions[1](point)) ** 2
            family = Squares(
                likelihood.family.response,
                None if (precision == 1).all() else precision,
                up_to_factor=True,
                weights=likelihood.weights,
            )
            return Regression(family, likelihood.predictors[:1], likelihood.size)
        found: Part = likelihood
        return found

    def each_run[T](self, work: Callable[["_Run"], T], partition: Any, place: int) -> list[T]:
        """Read a partition run by run. Any error says where it arose."""
        size = int(np.clip(_RUN_CELLS // max(self.coordinates, 1), _MIN_RUN_ROWS, _MAX_RUN_ROWS))
        results = []
        for first in range(0, len(partition), size):
            piece = partition.iloc[first : first + size]
            labels = piece.index
            try:
                table, rows = Table(piece).complete(self.columns, allow_none=True)
                labels = table.index
                with np.errstate(all="ignore"):
                    results.append(work(self._run(piece, table, rows)))
            except Error as error:
                message = with_row_labels(str(error), labels)
                raise type(error)(f"In partition {place}: {message}") from None
        return results

    def _run(self, piece: Any, table: Table, rows: Rows) -> "_Run":
        complete = int(rows.kept.sum())
        tally = Tally(complete, len(piece) - complete, rows.missing, digest(rows.kept))
        if not complete:
            return _Run(piece, rows, None, tally)
        columns = ((name, table.column(name)) for name in self.columns)
        numbers = {n: c for n, c in columns if isinstance(c, np.ndarray) and c.dtype.kind in "fiu"}
        ranges = {name: (float(c.min()), float(c.max())) for name, c in numbers.items()}
        tally = replace(tally, ranges=ranges)
        rows = _unpacked(self.template).read(piece)
        observations = self.problem(rows).observations
        part = self.part(observations)
        return _Run(
            piece, rows, part, _with_likelihood(tally, observations, part), observations.weights
        )


@dataclass(frozen=True)
class _Run:
    piece: Any
    rows: Rows
    # None if no row is complete.
    part: Part | None
    tally: Tally
    weights: Weights | None = None


def _with_likelihood(tally: Tally, observations: Observations, part: Part) -> Tally:
    responses = {name: digest(values) for name, values in observations.responses.items()}
    tally = replace(tally, responses=responses, terms=part.rows, constant=part.constant)
    if (weights := observations.weights) is not None:
        weighted = observations.count * float(weights.values.mean())
        own = digest(weights.values) if weights.are_frequencies else (0, 0)
        tally = replace(tally, weighted_count=weighted, weights=own)
    if (rows := observations.family) is not None and rows.is_censored:
        left, right = (int((rows.censoring == side).sum()) for side in (-1, 1))
        tally = replace(tally, censored_left=left, censored_right=right)
    if not isinstance(part, Regression) or (sizes := part.family.sizes) is None:
        return tally
    family = part.family
    if family.counts is not None:
        tally = replace(
            tally, trials=digest(family.counts), successes=family.total(family.response)
        )
    return replace(
        tally,
        squared_rounding=family.rounding**2,
        weight=family.total(sizes),
        lightest=float(sizes.min()),
        heaviest=float(sizes.max()),
    )


def _kept(run: _Run) -> tuple[Tally, Part | tuple[Rows, Weights | None] | None]:
    if run.part is None or (isinstance(run.part, Regression) and run.part.affine):
        return run.tally, run.part
    return run.tally, (Rows(run.rows.arrays, None, np.ones(0, dtype=bool)), run.weights)


class Shard:
    """One partition's rows, as arrays and nothing else, so that Dask can weigh and spill them.

    A linear regression is such arrays. Any other likelihood holds each step's value for every row,
    many times the data, so it is made afresh for each run of each pass.
    """

    def __init__(self, blueprint: Blueprint, partition: Any, place: int) -> None:
        found = blueprint.each_run(_kept, partition, place)
        self._blueprint, self.tally = blueprint, total([tally for tally, _ in found])
        self._held = [held for _, held in found if held is not None]
        buffers: list[pickle.PickleBuffer] = []
        rest = cloudpickle.dumps(self._held, protocol=5, buffer_callback=buffers.append)
        self._bytes = len(rest) + sum(memoryview(buffer).nbytes for buffer in buffers)

    def __sizeof__(self) -> int:
        return self._bytes

    def parts(self) -> Iterator[Part]:
        blueprint = self._blueprint
        for held in self._held:
            yield (
                blueprint.part(blueprint.problem(*held).observations)
                if isinstance(held, tuple)
                else held
            )


def _combined(results: Sequence[Any], combine: Combine) -> Any:
    present = [result for result in results if result is not None]
    with np.errstate(all="ignore"):
        return combine(present) if present else None


def _fold(work: Callable[[Part], Any], combine: Combine, shard: Shard) -> Any:
    with np.errstate(all="ignore"):
        return _combined([work(part) for part in shard.parts()], combine)


def _tally(shard: Shard) -> Tally:
    return shard.tally


def _fold_labelled(
    blueprint: Blueprint, column: str, work: Any, combine: Combine, partition: Any, place: int
) -> Any:
    def labelled(run: _Run) -> Any:
        labels = pd.Series(run.piece[column].array[run.rows.kept])
        return None if run.part is None else work(run.part, labels)

    return _combined(blueprint.each_run(labelled, partition, place), combine)


def _fold_problems(
    blueprint: Blueprint, work: Any, combine: Combine, partition: Any, place: int
) -> Any:
    runs = count()

    def on_problem(run: _Run) -> Any:
        own = place, next(runs)
        return None if run.part is None else work(blueprint.problem(run.rows, run.weights), own)

    return _combined(blueprint.each_run(on_problem, partition, place), combine)


def _check(blueprint: Blueprint, work: Any, partition: Any, place: int) -> Error | None:
    try:
        blueprint.each_run(
            lambda run: run.part and work(blueprint.problem(run.rows)), partition, place
        )
    except Error as error:
        return error
    return None


class Shards:
    """The shards of a frame. Implements `pm_mle.likelihoods.rows.Parts`."""

    def __init__(self, frame: Any, blueprint: Blueprint) -> None:
        # A shallow copy, since assigning a column changes a Dask frame in place.
        self._frame, self._blueprint = frame.copy(), blueprint
        self.resident = Resident(projected(frame, blueprint.read), partial(Shard, blueprint))

    @property
    def frame(self) -> Any:
        """The model's columns of the frame, in the rows that have them all."""
        return projected(self._frame, self._blueprint.read).dropna()

    def tally(self) -> Tally:
        whole = total(self.resident.map(_tally))
        names = (name for name in self._blueprint.columns if name in whole.missing)
        return replace(whole, missing={name: whole.missing[name] for name in names})

    def fold(self, work: Callable[[Any], Any], combine: Combine = added) -> Any:
        return _combined(self.resident.map(partial(_fold, work, combine)), combine)

    def sample(self, others: Sequence[str]) -> Any:
        """A few rows of the model's columns and some others, for which the frame is read again."""
        return draw_subsample(self._frame, [*self._blueprint.read, *others], ())

    def check(self, work: Callable[[Problem], None]) -> None:
        """Read the frame again, and raise the first error that ``work`` finds in its rows."""
        frame = projected(self._frame, self._blueprint.read)
        for error in filter(None, over_partitions(frame, partial(_check, self._blueprint, work))):
            raise error

    def fold_problems(self, work: Callable[[Problem, Any], Any], combine: Combine) -> Any:
        """Like `fold`, but ``work`` gets each run's problem and place. The frame is read again."""
        frame = projected(self._frame, self._blueprint.read)
        task = partial(_fold_problems, self._blueprint, work, combine)
        return _combined(over_partitions(frame, task), combine)

    def fold_labelled(self, column: str, work: Callable[[Any, Any], Any], combine: Combine) -> Any:
        """Like `fold`, but ``work`` also gets a column of the frame, which is read again."""
        frame = projected(self._frame, [*self._blueprint.read, column])
        task = partial(_fold_labelled, self._blueprint, column, work, combine)
        return _combined(over_partitions(frame, task), combine)
