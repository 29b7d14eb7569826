"""Random effects by group, written in the non-centred form that samples well."""

from collections import Counter
from collections.abc import Sequence
from itertools import combinations
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pytensor.tensor import TensorVariable

from pm_mle.builders.formula.design import Design
from pm_mle.builders.formula.formula_text import linear_terms
from pm_mle.builders.groups.grouping import Grouping
from pm_mle.builders.groups.terms import GroupTerm
from pm_mle.builders.priors import Priors
from pm_mle.builders.prototypes import Copied, replayed
from pm_mle.builders.recipe import TableRecipe
from pm_mle.core.errors import FormulaError, listing
from pm_mle.tables.table import Table

MAX_EFFECTS = 20


class RandomEffects:
    """All that varies by one grouping."""

    def __init__(
        self, terms: Sequence[GroupTerm], table: Table, recipe: TableRecipe, exclude: list[str]
    ) -> None:
        columns = list(terms[0].columns)
        if clash := set(columns) & set(exclude):
            raise FormulaError(f"{listing(clash)} is on both sides of the formula.")
        self._recipe, self._name = recipe, ":".join(columns)
        self._index, grouping = recipe.by_columns(Grouping, columns)
        self._dim = grouping.dim
        self._parts, self._level = [], ""
        for term in terms:
            design = Design(
                linear_terms(term.varying, table, exclude, recipe.origin), recipe.origin
            )
            name = recipe.add(f"{self._dim}_design", design, for_mean=True)
            self._parts.append((design, name, term.correlated))

    def _named(self, suffix: str) -> str:
        return self._recipe.name("_".join(filter(None, [self._name, self._level, suffix])))

    def declare(self, model: Any, priors: Priors, spread: float | None, level: str = "") -> Any:
        """Declare the scales, correlations and effects, and return what they add to each row.

        Each ``level`` of a categorical response has its own, and so has each parameter that varies.
        """
        self._level = level
        labels = [label for design, _, _ in self._parts for label in design.terms]
        if repeated := [label for label, count in Counter(labels).items() if count > 1]:
            raise FormulaError(
                f"{listing(repeated)} varies by {self._name!r} in two terms. For a slope without "
                f"an intercept, write (0 + x | {self._name})."
            )
        if len(labels) > MAX_EFFECTS:
            raise FormulaError(
                f"{len(labels):,} coefficients vary by {self._name!r}, and the limit is "
                f"{MAX_EFFECTS}. For a factor of many levels, write (1 | {self._name}:factor)."
            )
        matrices = [self._recipe.rows.arrays[name] for _, name, _ in self._parts]
        matrix = np.hstack(matrices) if matrices[1:] else matrices[0]
        term_dim = self._named("term")
        scales = priors.group_scales(self._named("sd"), term_dim, labels, matrix, spread)
        root = self._correlation_root(priors, labels)
        latent = self._named("z")
        self._recipe.latent += (latent,)
        effects = Copied(latent, of=pm.Normal, dims=(self._dim, term_dim))
        effects = replayed(_scaled, effects, scales, *([] if root is None else [root]))
        effects = pm.Deterministic(self._named("effects"), effects, dims=(self._dim, term_dim))
        designs = [model[name] for _, name, _ in self._parts]
        columns = tuple(
            None if label == "Intercept" else (part, place)
            for part, (design, _, _) in enumerate(self._parts)
            for place, label in enumerate(design.terms)
        )
        return replayed(_by_row, effects, model[self._index], *designs, columns=columns)

    def _correlation_root(self, priors: Priors, labels: list[str]) -> Any:
        """An upper Cholesky factor from partial correlations, each free in [-1, 1].

        That gives every correlation matrix once (Lewandowski, Kurowicka and Joe, 2009).
        """
        pairs = {
            (labels.index(second), labels.index(first)): (first, second, design.terms[:place])
            for design, _, correlated in self._parts
            if correlated
            for (place, first), (_, second) in combinations(enumerate(design.terms), 2)
        }
        if not pairs:
            return None
        names = [
            f"{a}, {b}" + f" | {', '.join(given)}" * bool(given) for a, b, given in pairs.values()
        ]
        partial = priors.correlations(self._named("corr"), self._named("pair"), names)
        turned = replayed(_from_partial, partial, pairs=tuple(pairs), size=len(labels))
        if any(given for _, _, given in pairs.values()):
            dim = self._named("plain_pair")
            pm.modelcontext(None).add_coord(dim, [f"{a}, {b}" for a, b, _ in pairs.values()])
            plain = (turned.T @ turned)[*np.transpose(list(pairs))]
            pm.Deterministic(self._named("correlations"), plain, dims=dim)
        return turned


def _from_partial(
    partial: TensorVariable, pairs: tuple[tuple[int, int], ...], size: int
) -> TensorVariable:
    entries: dict[tuple[int, int], TensorVariable] = {}
    for place, (row, column) in enumerate(pairs):
        own = partial[place]
        # Each takes its share of what the row's earlier ones have left on the diagonal.
        rest, left = pt.sqrt((1 - own) * (1 + own)), entries.get((row, row))
        entries[row, column] = own if left is None else own * left
        entries[row, row] = rest if left is None else rest * left
    flat = [entries.get((i, j), np.float64(i == j)) for j, i in np.ndindex(size, size)]
    return pt.stack(flat).reshape((size, size))


def _scaled(
    standard: TensorVariable, scales: TensorVariable, root: TensorVariable | None = None
) -> TensorVariable:
    return standard * scales if root is None else standard @ (root * scales)


def _by_row(
    effects: TensorVariable,
    index: TensorVariable,
    *designs: TensorVariable,
    columns: tuple[tuple[int, int] | None, ...],
) -> TensorVariable:
    """The sum of a row's effects, each times a column of a design; None is the intercept."""
    picked = [effects[:, place][index] for place in range(len(columns))]
    parts = [
        own if column is None else own * designs[column[0]][:, column[1]]
        for own, column in zip(picked, columns, strict=True)
    ]
    return sum(parts[1:], parts[0])


def random_effects(
    terms: Sequence[GroupTerm], table: Table, recipe: TableRecipe, exclude: list[str]
) -> list[RandomEffects]:
    """A formula's group terms, gathered by what they vary by."""
    return [
        RandomEffects([term for term in terms if term.columns == columns], table, recipe, exclude)
        for columns in dict.fromkeys(term.columns for term in terms)
    ]
