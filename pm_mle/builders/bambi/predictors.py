"""The linear predictor of one parameter of a Bambi model, with Bambi's variables and priors."""

from collections.abc import Sequence
from itertools import accumulate, pairwise
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from bambi.backend.terms import CommonTerm, GroupSpecificTerm, InterceptTerm
from bambi.backend.utils import noncentered_default_for
from bambi.utils import get_aliased_name
from pytensor.tensor import TensorVariable

from pm_mle.builders.bambi.pieces import BambiGrouping, Evaluated, Matrix
from pm_mle.builders.bambi.refusals import not_reproduced, unsupported
from pm_mle.builders.recipe import TableRecipe
from pm_mle.core.recipe import FACTOR_DIM, Term
from pm_mle.tables.table import Table

# The priors that stay in their family when shifted, each with the argument that moves.
_LOCATIONS = dict.fromkeys(("Normal", "StudentT", "Laplace", "Logistic", "SkewNormal"), "mu")
_LOCATIONS["Cauchy"] = "alpha"


class Predictor:
    """Intercept + Xβ + offsets + group effects."""

    def __init__(self, spec: Any, component: Any, recipe: TableRecipe, table: Table) -> None:
        self._spec, self._component, self._recipe = spec, component, recipe
        self._common = list(component.common_terms.values())
        prefix, of_mean = f"{component.prefix}_" * bool(component.prefix), component.is_parent
        if self._common:
            matrix = Matrix([term.term for term in self._common], table)
            self._design = recipe.add(f"{prefix}design", matrix, for_mean=of_mean)
        self._offsets = [
            recipe.add(f"{prefix}offset", Evaluated("offset", call.call.args[0], call.env, table))
            for term in component.offset_terms.values()
            for call in term.term.components
        ]
        self._groups = []
        for term in component.group_specific_terms.values():
            built = GroupSpecificTerm(term, noncentered_default_for(spec, component.name))
            slopes = None
            if term.kind != "intercept":
                matrix = Matrix([term.term.expr], table)
                slopes = recipe.add(f"{built.name}_design", matrix, for_mean=of_mean)
            self._groups.append((built, self._index(built, table), slopes))

    def _index(self, built: Any, table: Table) -> str:
        """The container of each row's group, which the terms of one dimension share."""
        factor, dim = built.term.term.factor, next(iter(built.coords))
        grouping = BambiGrouping(factor, dim, table)
        names = [each.name.removeprefix("C(").removesuffix(")") for each in factor.components]
        if names != grouping.columns:
            raise unsupported(f"groups by {factor.name!r}", "Compute them as a column.")
        known = (each for each in self._recipe.pieces if getattr(each, "dim", None) == dim)
        return self._recipe.add(f"{dim.removesuffix(FACTOR_DIM)}_index", next(known, grouping))

    @property
    def coefficients(self) -> list[str]:
        """The variables of the intercept and the common terms, in that order."""
        terms = [self._component.intercept_term, *self._common]
        return [get_aliased_name(term) for term in terms if term is not None]

    def terms(self, copies: int) -> dict[str, Term]:
        """The common terms, whose coefficients have some copies for a categorical response."""
        widths = [copies * int(np.prod(term.shape[1:])) for term in self._common]
        ends = accumulate(widths, initial=copies * (self._component.intercept_term is not None))
        return {
            term.name: _term(term.term.components, tuple(range(*span)), self._recipe.columns)
            for term, span in zip(self._common, pairwise(ends), strict=True)
        }

    @property
    def centres(self) -> dict[str, TensorVariable]:
        """For a centred intercept, x̄·β: what Bambi's own variable exceeds it by."""
        return {} if self._shift is None else {self.coefficients[0]: self._shift}

    def declare(self, model: pm.Model, levels: Sequence[Any] = (...,)) -> list[TensorVariable]:
        """Declare the variables. ``levels`` index their last axis, for a categorical response."""
        spec, beta, self._shift = self._spec, None, None
        if self._common:
            matrix, theirs = self._recipe.rows.arrays[self._design], [t.data for t in self._common]
            if len(matrix) != len(theirs[0]) or not np.allclose(matrix, np.column_stack(theirs)):
                raise not_reproduced()
            beta = pt.concatenate([self._coefficient(model, term) for term in self._common])
        intercept = self._component.intercept_term
        if intercept is not None and beta is not None and spec.center_predictors:
            self._shift = pt.dot(matrix.mean(axis=0), beta)
            self._uncentred(intercept)
        elif intercept is not None:
            InterceptTerm(intercept).build(spec)
        effects = [self._effects(model, built) for built, _, _ in self._groups]
        predictors = []
        for level in levels:
            at = () if level is ... else (..., level)
            parts = [] if intercept is None else [_at(model[self.coefficients[0]], at)]
            parts += [] if beta is None else [pt.dot(model[self._design], _at(beta, at))]
            parts += [model[name] for name in self._offsets]
            for values, (built, index, slopes) in zip(effects, self._groups, strict=True):
                own, rows = _at(values, at), model[index]
                if slopes is None:
                    parts.append(own[rows])
                    continue
                width = self._recipe.rows.arrays[slopes].shape[1]
                each = [own] if len(built.coords) == 1 else [own[:, k] for k in range(width)]
                parts += [effect[rows] * model[slopes][:, k] for k, effect in enumerate(each)]
            predictors.append(sum(parts[1:], parts[0]) if parts else pt.zeros(()))
        return predictors

    def start_at(self, model: pm.Model, value: float) -> None:
        """Start the coefficients where the predictor is about one value in every row."""
        variables = [model[name] for name in self.coefficients]
        if self._component.intercept_term is not None:
            model.set_initval(variables[0], np.array(value))
        elif variables:
            matrix = self._recipe.rows.arrays[self._design]
            found = np.linalg.lstsq(matrix, np.full(len(matrix), value))[0]
            for rv, term, own in zip(variables, self.terms(1).values(), self._common, strict=True):
                model.set_initval(rv, found[list(term.places)].reshape(own.shape[1:]))

    def _coefficient(self, model: pm.Model, term: Any) -> TensorVariable:
        built = CommonTerm(term)
        model.add_coords(built.coords)
        found = built.build(self._spec)
        if model[built.name] not in model.free_RVs:
            raise unsupported(
                f"the {term.prior.name} prior of {built.name!r}, which has variables of its own",
                "`fit` ignores priors, so the model with its default ones has the same MLE.",
            )
        return found

    def _uncentred(self, term: Any) -> None:
        """Bambi's prior p(c) is for c = b + x̄·β, so that of the intercept b is p(b + x̄·β)."""
        prior, dims = term.prior, list(self._spec.response_term.coords) or None
        if prior.dist is not None or prior.name not in (*_LOCATIONS, "Flat"):
            raise unsupported(
                f"a {prior.name} prior on a centred intercept",
                "Make it Normal or StudentT, or pass center_predictors=False to Bambi.",
            )
        arguments = dict(prior.args)
        if location := _LOCATIONS.get(prior.name):
            arguments[location] = arguments.get(location, 0.0) - self._shift
        getattr(pm, prior.name)(get_aliased_name(term), dims=dims, **arguments)

    def _effects(self, model: pm.Model, built: Any) -> TensorVariable:
        model.add_coords({dim: at for dim, at in built.coords.items() if dim not in model.coords})
        effects = built.build(self._spec)
        if effects not in model.free_RVs:
            self._recipe.latent += (f"{built.name}_offset",)
        return effects


def _at(values: TensorVariable, index: tuple[Any, ...]) -> TensorVariable:
    return values[index] if index else values


def _term(components: list[Any], places: tuple[int, ...], known: list[str]) -> Term:
    columns = frozenset(name for each in components for name in each.var_names if name in known)
    inside = {n for each in components for n in each.var_names if each.name not in (n, f"C({n})")}
    return Term(frozenset(each.name for each in components), places, columns, columns - inside)
