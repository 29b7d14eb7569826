"""The fitted columns that a mean reads: their levels, and the values that they may be set to."""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any, cast

import numpy as np
import pandas as pd

from pm_mle.core.arrays import Array
from pm_mle.core.errors import ArgumentError, ModelError, listing, suggestion
from pm_mle.core.recipe import REFERENCE, Term
from pm_mle.estimation.estimate import Estimate
from pm_mle.inference.parts import Place, fold_estimates
from pm_mle.inference.units import groupings_of, independent_effects
from pm_mle.model.binding import containers, index_containers, row_counts
from pm_mle.model.prediction import Expressions, kept_rows
from pm_mle.tables.spelling import without_unused

# The most values of a numeric column that are taken for levels unasked.
MAX_VALUES = 30

type Column = Array | pd.Categorical


@dataclass(frozen=True)
class Covariate:
    """A column that the mean reads; of a column that is a matrix, one of its own."""

    name: str
    place: tuple[int, ...]
    # Whether it has a meaning only at its fitted values.
    levelled: bool

    @property
    def label(self) -> str:
        return f"{self.name}[{', '.join(map(str, self.place))}]" if self.place else self.name

    def of(self, columns: Mapping[str, Any]) -> Any:
        return columns[self.name][:, *self.place] if self.place else columns[self.name]


def fitted_columns(
    estimate: Estimate, parts: Expressions
) -> tuple[dict[str, Any], dict[str, bool]]:
    """The fitted table, and the columns that f uses, each with whether it holds levels."""
    problem = estimate.problem
    roles, recipe = problem.roles, problem.roles.recipe
    if recipe is not None:
        if problem.rows is None:
            raise ModelError(
                "pm.set_data has replaced this formula's columns. Pass the new table as "
                "fit(model, data=...)."
            )
        return problem.rows.columns, recipe.covariates_of(
            containers(roles, problem.data, parts.of_means)
        )
    counts, indices = row_counts(roles, problem.data), index_containers(roles, parts.of_means)
    used = containers(roles, problem.data, parts.of_means)
    kept = kept_rows(problem) if roles.imputed else None
    columns = {
        name: values if kept is None else values[kept]
        for name, values in used.items()
        if values.ndim and len(values) in counts
    }
    return columns, {name: name in indices for name in columns}


def spelt(level: object) -> str:
    """A level as a label has it."""
    if isinstance(level, float):
        return f"{level:g}" if float(f"{level:g}") == level else f"{level:.12g}"
    return str(level)


class Columns:
    """What a fit's mean reads. For rows in partitions, ``table`` has only a subsample."""

    def __init__(self, estimate: Estimate) -> None:
        self.estimate, problem = estimate, estimate.problem.at_hand
        if problem.hierarchy is not None:
            independent_effects(problem)
        self.parts = parts = Expressions(problem, with_effects=True, with_groups=False)
        self.table, named = fitted_columns(estimate.on_sample, parts)
        indices = {n for g in groupings_of(problem) for n in g.columns} if problem.hierarchy else ()
        if (recipe := problem.roles.recipe) is None:
            self.read, groups = list(self.table), set(indices)
            named = {name: own for name, own in named.items() if name not in groups}
            settable = list(named)
        else:
            # A formula's groups are all alike once their effects are averaged over.
            used = containers(problem.roles, problem.data, parts.of_means).keys() - indices
            self.read = settable = list(dict.fromkeys([*named, *recipe.columns_of(used)]))
            groups = set(recipe.columns_of(indices))
        # The columns that only pick random effects.
        self._groups = groups - set(settable)
        self._settable = {
            covariate.label: covariate
            for name in settable
            for column in [self.table[name]]
            for place in np.ndindex(column.shape[1:])
            for covariate in [Covariate(name, place, named.get(name) or _has_levels(column))]
        }
        # Without an offset's columns.
        self.covariates = [each for each in self._settable.values() if each.name in named]

    def terms_of(self, covariate: Covariate) -> dict[str, Term]:
        """The terms of a linear formula that hold a column."""
        if (recipe := self.estimate.problem.roles.recipe) is None:
            return {}
        # A column that is in the offset too has more effect than its coefficient says.
        offset = frozenset(recipe.columns_of(["offset"]))
        return {
            key: replace(term, bare=term.bare - offset)
            for key, term in recipe.terms.items()
            if covariate.name in term.columns
        }

    def is_bare(self, covariate: Covariate) -> bool:
        """Whether a linear formula holds a column, and never in a function such as log(x)."""
        terms = self.terms_of(covariate).values()
        return bool(terms) and all(covariate.name in term.bare for term in terms)

    def covariate(self, label: object) -> Covariate:
        self._refuse_group(label)
        if not isinstance(label, str) or label not in self._settable:
            hint = " Wrap each covariate in pm.Data." * (not self._settable and not self.table)
            raise ArgumentError(
                f"{label!r} is not a column that the mean depends on. "
                f"{suggestion(label, self._settable)}{hint}"
            )
        return self._settable[label]

    def _refuse_group(self, label: object) -> None:
        if isinstance(label, str) and label in self._groups:
            raise ArgumentError(
                f"The random effects of {label!r} are averaged over here. For each group's own "
                "mean, use predict."
            )

    def levels(self, covariates: Sequence[Covariate], most: int) -> list[Column | None]:
        """Each one's fitted values, the reference first; None for over ``most`` numbers."""
        found = {each: _distinct(each.of(self.table)) for each in covariates}
        few = [each for each in covariates if not each.levelled and len(found[each]) <= most]
        if few and self.estimate.problem.partitioning:
            whole = fold_estimates(self.estimate, partial(_values, few, most), _united)
            found |= zip(few, whole, strict=True)
        return [
            self._reference_first(c, v) if c.levelled else v if len(v) <= most else None
            for c, v in found.items()
        ]

    def _reference_first(self, covariate: Covariate, levels: Any) -> Any:
        """A formula may choose another baseline than the first level, as ``relevel`` does."""
        if (recipe := self.estimate.problem.roles.recipe) is None:
            return levels
        own = (term for term in self.terms_of(covariate).values() if len(term.columns) == 1)
        starts = [f"{REFERENCE}{factor}: " for term in own for factor in term.factors]
        named = {n.removeprefix(s) for n in recipe.rows.notes for s in starts if n.startswith(s)}
        later = [named.isdisjoint([str(level), spelt(level)]) for level in levels.tolist()]
        return levels[np.argsort(later, kind="stable")]

    def settings(self, at: object) -> dict[Covariate, Column]:
        """The values that ``at`` gives, each in the type of its column."""
        if at is None:
            return {}
        if not isinstance(at, Mapping):
            raise ArgumentError(
                f"at must map columns to values, as {{'age': 30}} does, not {at!r}."
            )
        named = ((self.covariate(label), given) for label, given in at.items())
        return {covariate: self._values(covariate, given) for covariate, given in named}

    def _values(self, covariate: Covariate, given: Any) -> Column:
        values = list(given) if pd.api.types.is_list_like(given, allow_sets=False) else [given]
        start = f"at[{covariate.label!r}]"
        if not values or not all(map(pd.api.types.is_scalar, values)):
            raise ArgumentError(f"{start} must be a value or a list of values, not {given!r}.")
        if covariate.levelled:
            levels = _distinct(covariate.of(self.table))
            known: dict[Hashable, int] = {spelt(v): k for k, v in enumerate(levels.tolist())}
            known |= {level: k for k, level in enumerate(levels.tolist())}
            if strange := [value for value in values if value not in known]:
                raise ArgumentError(
                    f"{start} has {listing(strange)}, which is not a fitted level. "
                    + suggestion(strange[0], map(spelt, levels.tolist()))
                )
            found = levels[[known[value] for value in values]]
        else:
            found = np.asarray(pd.to_numeric(pd.Series(values, dtype=object), errors="coerce"))
            if not np.isfinite(found := found.astype(float) if found.dtype != int else found).all():
                raise ArgumentError(f"{start} must have finite numbers, not {given!r}.")
        if len(_distinct(found)) < len(found):
            raise ArgumentError(f"{start} has a value twice: {given!r}.")
        return cast(Column, found)

    def strata(self, names: list[str]) -> pd.MultiIndex | None:
        """The combinations of some columns that the fitted rows have, in order."""
        if not names:
            return None
        for name in names:
            self._refuse_group(name)
        own = self.named(names)
        found = fold_estimates(self.estimate, partial(_combinations, names), pd.concat)
        found = found.drop_duplicates()
        for name, column in zip(names, own, strict=True):
            if isinstance(column, pd.Categorical):
                order = column.categories.union(pd.Index(found[name].unique()), sort=False)
                found[name] = pd.Categorical(found[name], order)
            elif found[name].nunique() > MAX_VALUES and (found[name] % 1).any():
                raise ArgumentError(
                    f"by names {name!r}, which has {found[name].nunique():,} different numbers. "
                    f"Set it to a few with at={{{name!r}: [...]}}, or cut it into bands."
                )
        if found.empty:
            raise ArgumentError(f"by names {listing(names)}, which no fitted row has a value of.")
        found = found.sort_values(names)
        return pd.MultiIndex.from_arrays([np.asarray(found[name]) for name in names], names=names)

    def named(self, names: list[str]) -> list[Column]:
        """Columns for ``by``, which may be any that the fitted table had."""
        problem = self.estimate.problem
        source = problem.rows.source if problem.rows and self._has_whole_table else None
        found = []
        for name in names:
            if name in self._settable:
                column = self._settable[name].of(self.table)
            elif name in self.table:
                column = self.table[name]
            elif source is not None and name in source.names:
                column = source.levels(name)[kept_rows(problem)]
            elif problem.roles.recipe is None and name in self._other_data:
                column = self._other_data[name]
            else:
                known = [*self.table, *(source.names if source is not None else ())]
                raise ArgumentError(
                    f"by names {name!r}, which is not a column that the fit has kept. "
                    + suggestion(name, known)
                )
            if column.ndim != 1:
                raise ArgumentError(f"by names {name!r}, which has several values in each row.")
            found.append(column)
        return found

    @property
    def _has_whole_table(self) -> bool:
        return self.estimate.problem.partitioning is None

    @cached_property
    def _other_data(self) -> dict[str, Array]:
        problem = self.estimate.problem
        kept = kept_rows(problem) if problem.roles.imputed else None
        return {
            name: values if kept is None else values[kept]
            for name, values in problem.named_data.items()
            if self._has_whole_table and values.ndim and len(values) in problem.row_counts
        }


def _has_levels(column: Column) -> bool:
    return isinstance(column, pd.Categorical) or column.dtype == bool


def _distinct(column: Column) -> Any:
    if isinstance(column, pd.Categorical):
        return without_unused(column.unique().sort_values())
    return np.sort(pd.unique(column))


def _values(covariates: list[Covariate], most: int, estimate: Estimate, _: Place) -> list[Array]:
    table = Columns(estimate).table
    return [_distinct(each.of(table))[: most + 1] for each in covariates]


def _united(parts: Sequence[list[Array]]) -> list[Array]:
    return [np.unique(np.concatenate(each)) for each in zip(*parts, strict=True)]


def _combinations(names: list[str], estimate: Estimate, _: Place) -> pd.DataFrame:
    found = pd.DataFrame(dict(zip(names, Columns(estimate).named(names), strict=True)))
    found = found.dropna().drop_duplicates()
    return pd.DataFrame({name: np.asarray(found[name]) for name in names})
