"""The ``params`` and ``vary`` arguments: the named parameters of a builder's arithmetic."""

import copy
from collections import Counter
from collections.abc import Collection, Iterator, Mapping, Sequence

import numpy as np
import pymc as pm
from numpy.typing import ArrayLike
from pytensor.tensor import TensorVariable

from pm_mle.builders.priors import Priors, declare_parameter, not_negative
from pm_mle.builders.recipe import TableRecipe
from pm_mle.builders.varying import Variation, variation
from pm_mle.core.errors import ArgumentError, listing, suggestion
from pm_mle.tables.table import Table

# A starting value, or a ``.dist()``.
type Start = ArrayLike | TensorVariable
type ParamsLike = Mapping[str, Start] | Sequence[str]


class Params(Mapping[str, Start]):
    """Each parameter's start or prior. It declares them, and knows how they vary over the rows."""

    def __init__(self, params: ParamsLike | None, vary: Mapping[str, str] | None) -> None:
        self._starts = {} if params is None else _starts(params)
        self.vary = {} if vary is None else _checked_vary(vary, self._starts)
        self._variations: dict[str, Variation] = {}
        self._used: set[str] = set()
        self._of_mean: set[str] = set()
        self._signed: set[str] = set()
        self._declared: dict[tuple[str, str], TensorVariable] = {}

    def __getitem__(self, name: str) -> Start:
        return self._starts[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._starts)

    def __len__(self) -> int:
        return len(self._starts)

    def use(
        self, names: Collection[str], squared: Collection[str], *, for_mean: bool
    ) -> dict[str, Start]:
        """Note that f or an auxiliary parameter has these names, and return its parameters.

        The sign of those that are only ``squared`` means nothing to it.
        """
        self._used.update(names)
        self._of_mean.update(names if for_mean else ())
        self._signed.update(name for name in names if name not in squared)
        return {name: start for name, start in self.items() if name in names}

    def add_columns(self, table: Table, recipe: TableRecipe, response: list[str]) -> None:
        """Give the recipe what the parameters vary by, once all their users are known."""
        if unused := [name for name in self if name not in self._used]:
            columns = [name for name in unused if name in table.names]
            hint = f" The data have a column {listing(columns)} too: choose another name."
            raise ArgumentError(
                f"params has {listing(unused)}, which f does not use.{hint * bool(columns)}"
            )
        for name in filter(self.vary.__contains__, self):
            self._variations[name] = variation(
                name, self.vary[name], table, recipe, response, for_mean=name in self._of_mean
            )

    def declare(
        self, model: pm.Model, priors: Priors, name: str, level: str = ""
    ) -> TensorVariable:
        """A parameter, or its value in each row if it varies. Each ``level`` has its own."""
        if (name, level) not in self._declared:
            label = f"{name}[{level}]".replace("/", "_") if level else name
            given = self[name]
            if name not in self._signed and not self.vary.get(name, "").lstrip().startswith("~"):
                # The s0 of √(s0² + …) has a mirror image, and at zero no information: a bound
                # keeps one of the two, and makes zero an edge.
                given = not_negative(label, given)
            self._declared[name, level] = (
                self._variations[name].declare(model, priors, label, given)
                if name in self.vary
                else declare_parameter(label, given)
            )
        return self._declared[name, level]


def _starts(params: object) -> dict[str, Start]:
    if isinstance(params, str):
        names = params.replace(",", " ").split()
        raise ArgumentError(f"params must be a list of names, such as {names}, not one string.")
    if not isinstance(params, Mapping | list | tuple) or not params:
        raise ArgumentError(
            "params must list the parameters' names, or map each to a starting value or a .dist()."
        )
    for name in params:
        if not isinstance(name, str):
            raise ArgumentError(
                f"params has {name!r} where a parameter's name belongs. Starting values go in a "
                'dict, as in {"k": 0.1}.'
            )
        if "/" in name or name in ("chain", "draw"):
            raise ArgumentError(f"PyMC does not allow {name!r} as the name of a parameter.")
    if isinstance(params, Mapping):
        return {
            name: copy.deepcopy(start) if isinstance(start, list | np.ndarray) else start
            for name, start in params.items()
        }
    if repeated := [name for name, count in Counter(params).items() if count > 1]:
        raise ArgumentError(f"params names {listing(repeated)} more than once.")
    return dict.fromkeys(params, 1.0)


def _checked_vary(vary: object, params: Collection[str]) -> dict[str, str]:
    if not isinstance(vary, Mapping) or not all(isinstance(by, str) for by in vary.values()):
        raise ArgumentError(
            "vary must map a parameter's name to a column's name or a formula, as in "
            '{"ec50": "compound", "top": "~ 1 + (1 | plate)"}.'
        )
    for name in vary:
        if name not in params:
            hint = suggestion(name, params) if params else "A linear formula varies by its terms."
            raise ArgumentError(f"vary names {name!r}, which is not in params=. {hint}")
    return dict(vary)
