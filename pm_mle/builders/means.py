"""The three ways to write f: a linear formula, an arithmetic formula, and a callable."""

import inspect
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Protocol

import numpy as np
import pymc as pm
import pytensor.scalar as ps
import pytensor.tensor as pt
from pymc.distributions.distribution import support_point
from pytensor.graph.basic import Variable
from pytensor.graph.replace import graph_replace
from pytensor.graph.traversal import applys_between
from pytensor.tensor import TensorVariable

from pm_mle.autodiff.kernels import scalar_op
from pm_mle.autodiff.program import Program, evaluate
from pm_mle.builders.formula.arithmetic import CONSTANTS, signed_names, to_graph
from pm_mle.builders.formula.design import Design
from pm_mle.builders.formula.formula_text import linear_terms, without_offsets
from pm_mle.builders.formula.packing import Moments
from pm_mle.builders.formula.syntax import parse, value_names
from pm_mle.builders.groups.effects import random_effects
from pm_mle.builders.groups.terms import split_group_terms
from pm_mle.builders.params import Params
from pm_mle.builders.priors import Priors, Typical, by_rows, weak_reach
from pm_mle.builders.recipe import TableRecipe
from pm_mle.core.arrays import Array
from pm_mle.core.errors import ArgumentError, DataError, FormulaError, listing, suggestion
from pm_mle.tables.table import Table

_BOOLEAN_SUM = (
    "A sum of comparisons would be their logical or. Write 1 * (x > 0) + (x > 1) to count them."
)
_TENSOR_ADVICE = (
    "Its arguments are PyTensor tensors. np.exp, np.log and the like work on them, but write "
    "pt.where, pt.maximum, pt.clip, pt.sigmoid, pt.cumsum, pt.eq(a, b) for a == b, and @ for "
    "np.dot (import pytensor.tensor as pt)."
)


class Mean(Protocol):
    """A predictor whose data the recipe already knows."""

    def declare(
        self, model: pm.Model, priors: Priors, typical: Typical, levels: Sequence[str] = ("",)
    ) -> list[TensorVariable]:
        """Declare the parameters, once for each of some levels, and return the predictors."""

    @property
    def reach(self) -> float:
        """How far from zero weak priors let it lie, if it has no intercept."""


def _at_level(name: str, level: str) -> str:
    return f"{name}[{level}]" if level else name


class LinearMean:
    """A design matrix times one vector of coefficients, for f or for an auxiliary parameter."""

    def __init__(
        self,
        text: str,
        table: Table,
        recipe: TableRecipe,
        exclude: list[str],
        totals: Sequence[str] = (),
        *,
        auxiliary: tuple[str, str] | None = None,
        intercept: bool = True,
    ) -> None:
        """``auxiliary`` has that parameter's name and the name of its coefficients.

        Without ``intercept``, factors are coded as if there were one, and it is left out.
        """
        prefix, name = (f"{auxiliary[0]}_", auxiliary[1]) if auxiliary else ("", "beta")
        text, terms = (text, []) if auxiliary else split_group_terms(text)
        # A dot stands for the other columns, which the groups and the totals are not among.
        spoken_for = [*totals, *(name for term in terms for name in term.columns)]
        formula = linear_terms(text, table, exclude, recipe.origin, spoken_for)
        # The arithmetic in each offset() of the mean's formula.
        self.offsets: list[str] = []
        if not auxiliary:
            formula, self.offsets = without_offsets(formula)
        if not intercept:
            formula = replace(formula, intercept=True)
        self._design = Design(formula, recipe.origin, recipe.has_known_errors)
        self._recipe, self._is_f, self._skipped = recipe, not auxiliary, int(not intercept)
        self._name, self._dim = recipe.name(name), recipe.name(f"{prefix}term")
        self._data = recipe.add(f"{prefix}design", self._design, for_mean=self._is_f)
        if self._is_f:
            recipe.coefficients = self._name
        self._groups = random_effects(terms, table, recipe, exclude)

    def _moments(self) -> Moments:
        whole = self._design.moments(self._recipe.rows.arrays[self._data])
        return Moments(*(each[self._skipped :] for each in whole))

    @property
    def reach(self) -> float:
        return weak_reach(self._moments())

    def declare(
        self, model: pm.Model, priors: Priors, typical: Typical, levels: Sequence[str] = ("",)
    ) -> list[TensorVariable]:
        design, skipped, terms = (
            model[self._data],
            self._skipped,
            self._design.terms[self._skipped :],
        )
        firsts = len(terms) * np.arange(len(levels))
        if self._is_f and (skipped or levels[0]):
            self._recipe.places = [()] * skipped + [tuple(firsts + k) for k in range(len(terms))]
        if not terms:
            products = [pt.zeros_like(design[:, 0])] * len(levels)
        else:
            labels = [_at_level(term, level) for level in levels for term in terms]
            start = None
            if typical.from_centre:
                matrix = self._recipe.rows.arrays[self._data]
                start = typical.centre * self._design.unit_coefficients(matrix)
            beta = priors.coefficients(
                self._name,
                self._dim,
                labels,
                self._moments,
                typical,
                len(levels),
                start,
                bare=self._is_f,
            )
            parts = [beta[first : first + len(terms)] for first in firsts] if levels[1:] else [beta]
            products = [self._design.product(design, part, skipped) for part in parts]
        return [
            sum(
                (each.declare(model, priors, typical.spread, level) for each in self._groups),
                product,
            )
            for level, product in zip(levels, products, strict=True)
        ]


@dataclass
class _Argument:
    """A column as an argument of a nonlinear f."""

    columns: list[str]
    vectors_only: bool = field(compare=False)
    as_index: bool | None = None

    def uses_levels(self, name: str) -> bool:
        return bool(self.as_index)

    def __call__(self, table: Table) -> Array:
        values = table.numbers(self.columns[0], ndim=1 if self.vectors_only else None)
        if self.as_index:
            valid = (values >= 0) & (values == np.rint(values))
            table.require(
                valid, values, f"Column {self.columns[0]!r} is an index, so it must count from 0"
            )
        return np.array(values, dtype=float)


class _NonlinearMean:
    def __init__(
        self,
        names: list[str],
        params: Params,
        table: Table,
        recipe: TableRecipe,
        vectors_only: bool,
        *,
        for_mean: bool = True,
        squared: Collection[str] = (),
    ) -> None:
        for name in names:
            if name not in params and name not in table.names:
                hint = suggestion(name, [*table.names, *params])
                raise DataError(f"{name!r} is neither a column of the data nor in params. {hint}")
        self._all_params, self._params = params, params.use(names, squared, for_mean=for_mean)
        self._arguments = {
            name: _Argument([name], vectors_only) for name in names if name not in params
        }
        self._data = {
            name: recipe.add(name, piece, for_mean=for_mean)
            for name, piece in self._arguments.items()
        }

    reach = 0.0

    def declare(
        self, model: pm.Model, priors: Priors, typical: Typical, levels: Sequence[str] = ("",)
    ) -> list[TensorVariable]:
        return [self._declared(model, priors, level, {}) for level in levels]

    def _declared(
        self, model: pm.Model, priors: Priors, level: str, others: dict[str, TensorVariable]
    ) -> TensorVariable:
        params, rows = self._all_params, next(iter(model.dim_lengths.values()))
        own = {name: params.declare(model, priors, name, level) for name in self._params}
        # A callable is tried near each parameter's start, which only a random variable has.
        by_row = {name: by_rows(params[name], rows) for name in own if name in params.vary}
        columns = {column: model[name] for column, name in self._data.items()}
        graph = self._graph(model, own | by_row | columns | others)
        pairs = {variable: own[name] for name, variable in by_row.items()}
        return graph_replace(graph, pairs, strict=False) if pairs else graph

    def _graph(self, model: pm.Model, tensors: dict[str, TensorVariable]) -> TensorVariable:
        raise NotImplementedError


class ArithmeticMean(_NonlinearMean):
    """A formula in columns and scalar parameters."""

    def __init__(
        self,
        text: str,
        params: Params,
        table: Table,
        recipe: TableRecipe,
        mean: str | None = None,
    ) -> None:
        """For an auxiliary parameter's formula, ``mean`` is the name that the mean has in it."""
        known = {*table.names, *params}
        self._tree, self._as_r, self._mean = parse(text, known), recipe.origin.as_r, mean
        names = [name for name in value_names(self._tree) if name in known or name not in CONSTANTS]
        self.uses_mean = mean in names
        names = [name for name in names if name != mean]
        squared = () if mean is None else set(names) - signed_names(self._tree)
        super().__init__(names, params, table, recipe, True, for_mean=mean is None, squared=squared)

    def at_mean(self, model: pm.Model, priors: Priors, mean: TensorVariable) -> TensorVariable:
        """Declare an auxiliary parameter's formula."""
        assert self._mean is not None
        return self._declared(model, priors, "", {self._mean: mean})

    def _graph(self, model: pm.Model, tensors: dict[str, TensorVariable]) -> TensorVariable:
        if arrays := [name for name, start in self._params.items() if np.ndim(start)]:
            raise ArgumentError(
                f"A formula's parameters are scalars, unlike {listing(arrays)}. Use a callable, or "
                "vary= for a value in each group."
            )
        return to_graph(self._tree, tensors, self._data if self._as_r else ())


class CallableMean(_NonlinearMean):
    """A Python function of columns and parameters."""

    def __init__(
        self,
        function: Callable[..., Any],
        params: Params,
        table: Table,
        recipe: TableRecipe,
    ) -> None:
        self._function = function
        arguments = inspect.signature(function).parameters.values()
        names = [
            argument.name
            for argument in arguments
            if argument.kind not in (argument.VAR_POSITIONAL, argument.VAR_KEYWORD)
            and (argument.default is argument.empty or argument.name in (*params, *table.names))
        ]
        if any(argument.kind is argument.VAR_KEYWORD for argument in arguments):
            names += [name for name in params if name not in names]
        super().__init__(names, params, table, recipe, vectors_only=False)

    def _graph(self, model: pm.Model, tensors: dict[str, TensorVariable]) -> TensorVariable:
        try:
            result = self._traced(tensors)
        except Exception as error:
            result = self._traced_with_indices(tensors, error)
        self._compare_with_numpy(
            tensors, result, int(next(iter(model.dim_lengths.values())).get_value())
        )
        for node in applys_between([], [result]):
            if isinstance(scalar_op(node.op), ps.Add) and node.outputs[0].dtype == "bool":
                raise FormulaError(_BOOLEAN_SUM)
        return result

    def _traced(self, tensors: dict[str, Any]) -> Any:
        result = self._function(**tensors)
        if isinstance(result, np.ndarray) and result.dtype == object and result.ndim == 0:
            result = result.item()
        if not isinstance(result, Variable):
            raise TypeError(f"it returned a {type(result).__name__}, not a tensor")
        return result

    def _traced_with_indices(self, tensors: dict[str, Any], first_error: Exception) -> Any:
        """Columns are floats, since integers overflow, unless f indexes with them."""
        whole = [
            name for name in self._data if not (tensors[name].get_value(borrow=True) % 1).any()
        ]
        integers = {name: tensors[name].astype("int64") for name in whole}
        try:
            result = self._traced(tensors | integers)
        except Exception:
            raise FormulaError(f"f failed ({first_error}). {_TENSOR_ADVICE}") from first_error
        for name in whole:
            fewer = {other: value for other, value in integers.items() if other != name}
            try:
                result, integers = self._traced(tensors | fewer), fewer
            except Exception:
                self._arguments[name].as_index = True
        return result

    def _compare_with_numpy(self, tensors: dict[str, Any], result: Any, rows: int) -> None:
        """Some NumPy code runs on tensors but computes something else, as ``x == 0`` does."""
        rvs = [tensors[name] for name in self._params]
        rng = np.random.default_rng(0)
        # Near the start but not at it, where zeros and ties could hide a difference.
        trial = [
            start * rng.uniform(0.9, 1, start.shape)
            + (start == 0) * rng.uniform(0.1, 0.2, start.shape)
            for start in evaluate([support_point(rv) for rv in rvs])
        ]
        arrays = dict(zip(self._params, trial, strict=True))
        for name, argument in self._arguments.items():
            arrays[name] = (
                tensors[name].get_value().astype(int if argument.as_index else float, copy=False)
            )
        try:
            program = Program(dict(zip(rvs, trial, strict=True)), [result], sketch=True)
            traced = np.asarray(program(*trial)[0])
        except (ValueError, IndexError, AssertionError) as error:
            raise FormulaError(
                f"f cannot be evaluated on the data ({error}). {_TENSOR_ADVICE}"
            ) from error
        if traced.shape not in ((), (1,), (rows,)):
            raise FormulaError(
                f"f must return one value for each of the {rows} rows, not shape {traced.shape}. "
                f"{_TENSOR_ADVICE}"
            )
        try:
            with np.errstate(all="ignore"):
                direct = self._function(**arrays)
            direct = (
                evaluate([direct])[0]
                if isinstance(direct, Variable)
                else np.asarray(direct, dtype=float)
            )
        except Exception:
            # It is written for tensors only, so its author knew what they are.
            return
        size = np.abs(traced[np.isfinite(traced)]).max(initial=0)
        if direct.size not in (1, rows) or not np.allclose(
            traced, direct.ravel(), 1e-6, 1e-9 * size, equal_nan=True
        ):
            raise FormulaError(
                f"f gives other values on tensors than on NumPy arrays. {_TENSOR_ADVICE}"
            )
