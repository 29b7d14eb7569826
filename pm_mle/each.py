"""`fit_each`: one model, fitted to each group of a table's rows."""

from collections import Counter
from collections.abc import Hashable, Iterator, Mapping
from concurrent.futures import Executor
from dataclasses import dataclass, field, fields, replace
from functools import cached_property
from html import escape
from typing import Any

import numpy as np
import pandas as pd
import pymc as pm

from pm_mle.builders.bambi import from_bambi
from pm_mle.core.arrays import Array
from pm_mle.core.errors import (
    ArgumentError,
    DataError,
    Error,
    FormulaError,
    checked_seed,
    listing,
    suggestion,
)
from pm_mle.core.executors import pickled_fields, require_executor, run_tasks
from pm_mle.core.findings import NO_OPTIMUM, Finding, Kind, warn
from pm_mle.core.progress import Stage
from pm_mle.core.text import printable, untypeset
from pm_mle.estimation.curves.curve import Curve
from pm_mle.estimation.diagnosis.checks import rows_dropped
from pm_mle.estimation.many import Sets, can_be_batched
from pm_mle.estimation.target import Searched, Target, make_target
from pm_mle.fitting import BY_ROW, Request, reading_arguments
from pm_mle.inference.influence.far_rows import sets_with_far_rows
from pm_mle.inference.many import wald_tables
from pm_mle.model.binding import columns_read
from pm_mle.model.own_table import own_table
from pm_mle.model.problem import Problem
from pm_mle.model.reading import Template, own_data, read_template
from pm_mle.model.roles import current_model, read_roles
from pm_mle.model.subsample_model import unguarded
from pm_mle.result import Fit, Names
from pm_mle.tables.groups import By, Groups
from pm_mle.tables.table import Column, Table, TableLike

_SHOWN = 10


def fit_each(
    model: pm.Model | None = None,
    *,
    by: By,
    data: TableLike | None = None,
    executor: Executor | None = None,
    progressbar: bool = True,
    **options: Any,
) -> "Fits":
    """Fit a model to each group of rows by itself, as to each well of a plate.

    Each result is that of `fit` on the group's rows. A group that has a finding, or cannot be
    fitted, does not stop or change the others.

    Parameters
    ----------
    model
        Any PyMC model with rows; by default that of the enclosing ``with`` block.
    by
        A column's name, a list of names, or a label for each row.
    data
        A table in memory to fit in place of the model's own rows.
    executor
        A ``concurrent.futures`` executor for the groups that cannot be fitted together.
    progressbar
        Whether to show progress, if the fits take more than two seconds.
    **options
        The other arguments of `fit`.

    Returns
    -------
    Fits

    Warns
    -----
    FitWarning
        Once, if any group has a finding other than ``rows_dropped``.

    Examples
    --------
    >>> import pm_mle as mle
    >>> rows = {"x": [1, 2, 3, 4] * 2, "y": [2, 4, 7, 8, 1, 3, 2, 5], "g": list("aaaabbbb")}
    >>> fit_each(mle.gaussian("y ~ x", rows), by="g").params["x"].round(2).tolist()
    [2.1, 1.1]
    """
    known = [option.name for option in fields(Request)]
    for name in options.keys() - known:
        raise ArgumentError(f"fit_each has no argument {name!r}. {suggestion(name, known)}")
    request, model = Request(**options), current_model(from_bambi(model)).root
    require_executor(executor)
    if data is None:
        model, table = own_table(model, request.potentials)
    else:
        table = Table(data)
    with Stage("fitting each group", show=progressbar):
        study = _Study.of(model, Groups.of(table, by), request)
        plain = study.together()
        others = np.delete(np.arange(len(study.groups.levels)), plain.places).tolist()
        results = run_tasks(_alone, study, others, executor, "one at a time")
    fits = Fits(study, plain, dict(zip(others, results, strict=True)))
    warn(*fits._warnings())
    return fits


@dataclass(frozen=True)
class _Plain:
    """The groups that were fitted together: their places, and a row of each result."""

    places: Array
    points: Array
    errors: Array
    logliks: Array
    # The rows of each, counted by their weights.
    counts: Array


@dataclass(frozen=True)
class _Study:
    """A model, the groups of a table, and how to fit each."""

    model: pm.Model
    groups: Groups
    request: Request
    # What a fit reads of the table.
    columns: dict[str, Column]
    # For the whole table; None if that cannot be read, as it cannot with a bad cell in one group.
    problem: Problem | None
    template: Template | None
    # By place, what the search has found for groups that go on alone.
    searched: dict[int, Searched] = field(default_factory=dict)

    @classmethod
    def of(cls, model: pm.Model, groups: Groups, request: Request) -> "_Study":
        table, roles = groups.table, read_roles(unguarded(model), request.potentials)
        names = columns_read(roles, own_data(roles), table.names)
        # A file's 01 is a level, and not the number 1, if the model takes it as one.
        fitted = roles.recipe.rows.columns if roles.recipe else {}
        columns = {
            name: (table.levels if isinstance(fitted.get(name), pd.Categorical) else table.column)(
                name
            ).copy()
            for name in names
        }
        for argument in BY_ROW:
            if (given := getattr(request, argument)) is None:
                continue
            name = given if isinstance(given, str) else argument
            if isinstance(given, str) and given not in table.names:
                table.column(given)
            values = np.array(table.labels(given) if isinstance(given, str) else given)
            if values.shape != (len(table),):
                raise ArgumentError(
                    f"{argument} must have a value for each of the {len(table):,} rows."
                )
            columns.setdefault(name, values)
            by_name: dict[str, Any] = {argument: name}
            request = replace(request, **by_name)
        whole = Table(columns)
        whole.index = table.index
        try:
            arguments = reading_arguments(vars(request))
            problem, template = read_template(
                model, whole, **arguments, weighting=request.weighting
            )
        except DataError:
            return cls(model, groups, request, columns, None, None)
        return cls(model, groups, request, columns, problem, template)

    @cached_property
    def target(self) -> Target | None:
        """That of the whole table, if its groups can be fitted as a batch."""
        request = self.request
        special = (
            request.penalty,
            request.cov_type,
            request.clusters,
            request.sampling_weights,
            request.starts,
            request.reml or None,
        )
        if self.problem is None or self.template is None or any(v is not None for v in special):
            return None
        if (recipe := self.problem.roles.recipe) and self.problem.rows:
            try:
                recipe.require_rowwise(self.problem.rows)
            except FormulaError:
                # A term such as I(x - x.min()) has other values in each group.
                return None
        target = make_target(self.problem, None, request.max_iter)
        return target if can_be_batched(target) else None

    def together(self) -> _Plain:
        """Fit the groups in batches, and keep the fits that have nothing to report."""
        if (target := self.target) is None:
            return _Plain(np.zeros(0, dtype=int), *[np.zeros((0, 0))] * 2, *[np.zeros(0)] * 2)
        assert target.problem.rows is not None
        curve, parts = Curve.of(target, whole=True), []
        for places, rows, sizes in self.groups.batches(target.problem.rows.kept):
            counted = np.arange(rows.shape[1]) < sizes[:, None]
            sets = Sets.of(target, curve, rows, None if counted.all() else counted)
            found = sets.estimates(checked_seed(self.request.random_seed))
            with np.errstate(all="ignore"):
                plain = found.plain & ~sets_with_far_rows(sets, found, sizes)
            results = (
                places,
                found.points,
                found.errors,
                found.logliks,
                sets.batch.counts + 0 * sizes,
            )
            self.searched.update({places[k]: own for k, own in sets.searched.items()})
            parts.append([each[plain] for each in results])
        return _Plain(*map(np.concatenate, zip(*parts, strict=True)))

    def fit(self, place: int, warm: Array | None = None) -> Fit:
        """One group's fit, with all its checks. ``warm`` is its maximum, if that is known."""
        table, request = self.groups.subtable(place, self.columns), self.request
        if self.template is None or request.sampling_weights is not None or request.reml:
            return request.fit(self.model, table)
        problem = self.template.on(self.template.read(table))
        target = replace(
            make_target(problem, request.penalty, request.max_iter),
            warm=warm,
            searched=self.searched.get(place),
        )
        return request.fit(self.model, table, target)

    def dropped(self) -> dict[int, Finding]:
        """By place, the finding of each group that has rows with missing values."""
        assert self.problem is not None
        rows, codes = self.problem.rows, self.groups.codes
        assert rows is not None
        gaps = {
            n: pd.isna(self.columns[n]).reshape(len(codes), -1).any(axis=1) for n in rows.missing
        }
        counts = {name: Counter(codes[gap].tolist()) for name, gap in gaps.items()}
        return {
            place: rows_dropped(count, {n: own[place] for n, own in counts.items() if own[place]})
            for place, count in Counter(codes[~rows.kept].tolist()).items()
        }


def _alone(study: _Study, place: int) -> Fit | Finding:
    try:
        return study.fit(place)
    except Error as error:
        return Finding(Kind.ERROR, (), str(error))


@dataclass(frozen=True, repr=False, eq=False)
class Fits(Mapping[Hashable, Fit]):
    """The fits of `fit_each`: a read-only mapping from each level to its `Fit`.

    The tables have a row for every level. One that could not be fitted is NaN in them, has a
    finding of the kind ``"error"``, and is not in the mapping.
    """

    _study: _Study
    _plain: _Plain
    # By place, the groups that were fitted alone; and those of the others that were asked for.
    _others: dict[int, Fit | Finding]
    _made: dict[int, Fit] = field(default_factory=dict)

    def __reduce__(self) -> tuple[object, ...]:
        return pickled_fields(self)

    def __getitem__(self, level: Hashable) -> Fit:
        if (place := self._places.get(level)) is None:
            raise KeyError(
                f"{level!r} is not one of the levels, {listing([*self._places], _SHOWN)}."
            )
        if isinstance(found := self._others.get(place) or self._made.get(place), Finding):
            raise KeyError(f"{level!r} could not be fitted: {found.message}")
        if found is None:
            (point,) = self._plain.points[self._plain.places == place]
            found = self._made[place] = self._study.fit(place, point)
        return found

    def __iter__(self) -> Iterator[Hashable]:
        return (level for level in self._places if level in self)

    def __contains__(self, level: object) -> bool:
        return level in self._places and not isinstance(
            self._others.get(self._places[level]), Finding
        )

    def __len__(self) -> int:
        return len(self._levels) - len(self._others) + len(self._fitted)

    @property
    def _levels(self) -> pd.Index:
        return self._study.groups.levels

    @cached_property
    def _places(self) -> dict[Hashable, int]:
        return {level: place for place, level in enumerate(self._levels.tolist())}

    @cached_property
    def _fitted(self) -> dict[int, Fit]:
        return {place: found for place, found in self._others.items() if isinstance(found, Fit)}

    @cached_property
    def _labels(self) -> pd.Index:
        # With random effects or a bad cell, only the groups' own fits have the labels.
        own = [label for fit in self._fitted.values() for label in fit.params.index]
        whole = self._study.problem.parameters.labels if self._study.problem else ()
        return pd.Index([*dict.fromkeys([*whole, *own])])

    def _table(self, name: str, held: Array | float, together: Array) -> pd.DataFrame:
        alone = {place: getattr(fit, name) for place, fit in self._fitted.items()}
        problem, labels = self._study.problem, self._labels
        table = np.full((len(self._levels), len(labels)), np.nan)
        if problem and len(self._plain.places):
            table[self._plain.places] = held
            table[np.ix_(self._plain.places, problem.coordinates.positions)] = together
        for place, own in alone.items():
            table[place, labels.get_indexer(own.index)] = own
        return pd.DataFrame(table, self._levels.copy(), labels.copy())

    @property
    def params(self) -> pd.DataFrame:
        """The estimates, with a row for each level and a column for each label."""
        problem = self._study.problem
        return self._table(
            "params", problem.coordinates.fixed if problem else np.nan, self._plain.points
        )

    @property
    def std_errors(self) -> pd.DataFrame:
        """The standard errors, laid out as `params`."""
        return self._table("std_errors", np.nan, self._plain.errors)

    @property
    def loglik(self) -> pd.Series:
        """Each level's log-likelihood."""
        values = np.full(len(self._levels), np.nan)
        values[self._plain.places] = self._plain.logliks
        values[list(self._fitted)] = [fit.loglik for fit in self._fitted.values()]
        return pd.Series(values, self._levels, name="loglik")

    @property
    def findings(self) -> pd.Series:
        """Each level's findings, as a tuple that is empty for a healthy fit."""
        found: list[tuple[Finding, ...]] = [()] * len(self._levels)
        for place, finding in self._study.dropped().items() if len(self._plain.places) else ():
            found[place] = (finding,)
        for place, own in self._others.items():
            found[place] = own.findings if isinstance(own, Fit) else (own,)
        return pd.Series(found, self._levels, dtype=object, name="findings")

    @property
    def converged(self) -> pd.Series:
        """Whether each level's fit is a finite maximum."""
        stopped = {*NO_OPTIMUM, Kind.ERROR}
        found = [stopped.isdisjoint(finding.kind for finding in own) for own in self.findings]
        return pd.Series(found, self._levels, name="converged")

    def summary(
        self, var_names: Names = None, *, ci_prob: float = 0.95, method: str | None = "wald"
    ) -> pd.DataFrame:
        """Tabulate every level's estimates, indexed by level and label.

        Parameters
        ----------
        var_names, ci_prob, method
            As in `Fit.summary`. Profile intervals are found level by level.

        Returns
        -------
        pandas.DataFrame
            `Fit.summary`'s columns. A level that could not be fitted has no rows.
        """
        plain, target, tables, places = self._plain, self._study.target, [], []
        alone = self._fitted
        if method != "wald":
            alone = {self._places[level]: fit for level, fit in self.items()}
        elif target is not None and len(plain.places):
            chosen = target.problem.parameters.select(var_names)
            tables.append(
                wald_tables(target, plain.points, plain.errors, plain.counts, chosen, ci_prob)
            )
            places.append(np.repeat(plain.places, len(chosen)))
        for place, fit in alone.items():
            tables.append(fit.summary(var_names, ci_prob=ci_prob, method=method))
            places.append(np.full(len(tables[-1]), place))
        if not tables:
            raise ArgumentError("No level could be fitted. See the findings.")
        order = np.argsort(joined := np.concatenate(places), kind="stable")
        table, index = pd.concat(tables).iloc[order], self._levels[joined[order]].to_frame()
        return table.set_axis(
            pd.MultiIndex.from_arrays(
                [*index.T.to_numpy(), table.index], names=[*self._levels.names, None]
            )
        )

    def _by_kind(self) -> dict[Kind, list[Hashable]]:
        levels: dict[Kind, list[Hashable]] = {kind: [] for kind in Kind}
        for level, own in zip(self._places, self.findings, strict=True):
            for kind in {finding.kind for finding in own}:
                levels[kind].append(level)
        return {kind: own for kind, own in levels.items() if own}

    def _counted(self, levels: list[Hashable]) -> str:
        return f"{len(levels):,} of {len(self._levels):,} levels: {listing(levels, _SHOWN)}"

    def _warnings(self) -> Iterator[Finding]:
        for kind, levels in self._by_kind().items() if self._others else ():
            if kind is not Kind.ROWS_DROPPED:
                yield Finding(kind, (), f"in {self._counted(levels)}. Each is in `findings`.")

    @property
    def _heading(self) -> list[str]:
        names = ", ".join(str(name) for name in self._levels.names if name is not None)
        method = "REML" if self._study.request.reml else "Maximum likelihood"
        title = f"{method} for each of {len(self._levels):,} levels"
        lines = [f"! {kind} in {self._counted(levels)}" for kind, levels in self._by_kind().items()]
        return [f"{title} of {names}" if names else title, *lines]

    def __repr__(self) -> str:
        table = self.params.rename(index=printable, columns=printable)
        return "\n".join([*map(printable, self._heading), "", repr(table)])

    def _repr_html_(self) -> str:
        lines = "".join(f"<p>{escape(line)}</p>" for line in self._heading)
        return untypeset(f"{lines}{self.params.to_html(border=0, max_rows=2 * _SHOWN)}")


def rows_of(fits: Fits, level: Hashable) -> Table:
    """The columns that a level's fit reads, even if it could not be fitted."""
    return fits._study.groups.subtable(fits._places[level], fits._study.columns)
