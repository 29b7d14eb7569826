"""Writes a model's graphs as equations, in nested lists that JSON can hold."""

import inspect
import itertools
from collections.abc import Collection
from typing import Any, cast

import numpy as np
import pymc as pm
import pytensor.scalar as ps
from pytensor.compile.ops import TypeCastingOp
from pytensor.graph.traversal import ancestors
from pytensor.raise_op import CheckAndRaise
from pytensor.tensor.basic import Alloc, Join, MakeVector
from pytensor.tensor.elemwise import DimShuffle, Elemwise
from pytensor.tensor.math import Sum
from pytensor.tensor.random.op import RNGConsumerOp
from pytensor.tensor.shape import SpecifyShape
from pytensor.tensor.subtensor import (
    AdvancedIncSubtensor,
    AdvancedSubtensor,
    Subtensor,
    get_idx_list,
)

from pm_mle.autodiff.expressions import (
    distribution,
    distribution_name,
    placeholder,
    reached,
    substitute,
)
from pm_mle.autodiff.program import evaluate
from pm_mle.core.arrays import Array
from pm_mle.display.statements import (
    Argument,
    Expression,
    clipped,
    family_arguments,
    level_lines,
    linked,
)
from pm_mle.display.words import link_name
from pm_mle.families.base import Match
from pm_mle.families.expectation import censoring_limits, uncensored
from pm_mle.families.links import LINKS
from pm_mle.families.patterns import Context
from pm_mle.families.registry import display_name, match, written_arguments
from pm_mle.model.binding import row_counts
from pm_mle.model.matching import context_of
from pm_mle.model.parameters.flat_prior import FLAT_TAG, FlatPriorRV, is_flat
from pm_mle.model.problem import Problem
from pm_mle.model.roles import parents

_SIGNS = {
    **{ps.Add: "+", ps.Sub: "-", ps.Neg: "-", ps.Mul: "*", ps.TrueDiv: "/", ps.Pow: "^"},
    **{ps.LT: "<", ps.LE: "≤", ps.GT: ">", ps.GE: "≥", ps.EQ: "=", ps.NEQ: "≠"},
}
_INVERSES = {"log": "exp", "logit": "logistic"}
_UNSEEN = (TypeCastingOp, SpecifyShape, CheckAndRaise, Alloc)
# Longer vectors are written as a whole, and longer expressions as a function of their inputs.
_MAX_PRIORS, _MAX_TERMS, _MAX_TUPLE, _MAX_SYMBOLS = 60, 16, 6, 150


def is_builders(problem: Problem, rv: Any) -> bool:
    recipe = problem.roles.recipe
    return recipe is not None and rv.name in recipe.latent and rv.name in recipe.variables


def _argument_names(kind: type) -> list[str]:
    """The names of a distribution's parameters, as its log density has them."""
    if kind is pm.Exponential.rv_type:
        return ["scale"]
    owners = (c for c in vars(pm.distributions).values() if getattr(c, "rv_type", None) is kind)
    density = getattr(next(owners, None), "logp", None)
    return list(inspect.signature(density).parameters)[1:] if density else []


def _is_packed_factor(variable: Any) -> bool:
    return variable.owner is not None and "LKJCholeskyCov" in type(variable.owner.op).__name__


def _bare(variable: Any) -> Any:
    """Without the operations that only rearrange or check it."""
    while variable.owner and isinstance(variable.owner.op, (DimShuffle, *_UNSEEN)):
        variable = variable.owner.inputs[0]
    return variable


def _number(value: Any) -> Expression:
    if np.isfinite(value):
        return float(value)
    return ["text", "NaN" if np.isnan(value) else "∞" if value > 0 else "−∞"]


def _simplified(expression: list[Any]) -> Expression:
    """Without the signs and factors that cancel once a link has been taken off."""
    match expression:
        case ["-", ["-", inner]]:
            return cast(Expression, inner)
        case ["/", 1.0, ["/", above, below]]:
            return ["/", below, above]
        case ["+", inner, 0.0] | ["+", 0.0, inner]:
            return cast(Expression, inner)
        case ["*", ["/", inner, float(divisor)], float(factor)] if np.isclose(
            abs(divisor), abs(factor), 1e-6, 0
        ):
            return cast(Expression, inner) if divisor * factor > 0 else _simplified(["-", inner])
    return expression


def _has_row(expression: Expression) -> bool:
    return isinstance(expression, list) and (
        (expression[0] == "_" and "i" in expression[2:]) or any(map(_has_row, expression))
    )


def _abridged(expression: Expression, symbols: list[tuple[Expression, Expression]]) -> Expression:
    """With a symbol for each part that has one, as the μ in σ = s μ^p."""
    if not isinstance(expression, list):
        return expression
    known = (symbol for part, symbol in symbols if part == expression)
    return next(known, None) or [_abridged(each, symbols) for each in expression]


class _TooLongError(Exception):
    """An expression would be of no use to a reader."""


class Writer:
    """Turns graphs into expressions. ``by_row`` turns False if a subscript i would be wrong."""

    def __init__(self, problem: Problem, *, by_row: bool) -> None:
        self.problem, self.model = problem, problem.roles.model
        shapes = {values.shape for values in problem.observations.responses.values()}
        self.by_row = by_row and len(shapes) == 1 and len(next(iter(shapes))) == 1
        # With any rows whose response is missing.
        self._rows = (max(row_counts(problem.roles, problem.data)),) if self.by_row else None
        self._stand_ins = {v: placeholder(v) for v in self.model.named_vars.values()}
        self._originals = {stand_in: v for v, stand_in in self._stand_ins.items()}
        self._defined: dict[str, Expression] = {}
        self._lines: list[Expression] = []
        self._symbols = 0
        self.names_arrays = True
        self.arrays: dict[str, Array] = {}
        # A formula's random effects, by name. They are written by their distribution alone.
        self._group_effects = {
            variable.name: variable
            for variable in self.model.deterministics
            if problem.roles.recipe
            and variable.name in problem.roles.recipe.variables
            and not set(parents(self.model, [variable])).isdisjoint(problem.roles.latent)
        }

    def likelihood(self) -> list[Expression]:
        lines = [line for rv in self.problem.roles.observed for line in self._observed(rv)]
        terms = self.problem.roles.likelihood_potentials
        lines += (self.potential(term, "log-likelihood") for term in terms)
        return [*lines, *self.definitions()]

    def effects(self) -> list[Expression]:
        lines = [line for each in self._group_effects.values() for line in self._group_law(each)]
        for rv in self.problem.roles.latent:
            if not is_builders(self.problem, rv):
                lines += self._declared(rv)
        return [*lines, *self.definitions()]

    def _labels(self, name: Any, axis: int) -> list[Any]:
        """The coordinates along one axis of a variable; none if it has none."""
        dims = self.model.named_vars_to_dims.get(name) if isinstance(name, str) else None
        return list(self.model.coords.get(dims[axis]) or ()) if dims and axis < len(dims) else []

    def _group_law(self, effects: Any) -> list[Expression]:
        """A formula's effects by their SDs and correlations, and not by the factor of these."""
        dim, term_dim = self.model.named_vars_to_dims[effects.name]
        terms, lines = self._labels(effects.name, 1), list[Expression]()
        sources = [
            rv for rv in parents(self.model, [effects]) if rv in self.problem.roles.parameters
        ]
        (scale,) = (s for s in sources if self.model.named_vars_to_dims[s.name] == (term_dim,))
        own: dict[str, Expression] = {t: ["_", effects.name, "j", ["text", t]] for t in terms}
        for term in terms:
            sigma = ["=", "sigma", ["_", scale.name, ["text", term]]]
            lines.append(["~", own[term], ["call", "Normal", ["=", "mu", 0.0], sigma]])
        for name in (rv.name for rv in sources if rv is not scale):
            for first, second in itertools.combinations(terms, 2):
                for label in self._labels(name, 0):
                    if label.startswith(pair := f"{first}, {second}") and (
                        label == pair or label.startswith(f"{pair} | ")
                    ):
                        kind = "corr" if label == pair else "partial corr"
                        value = ["_", name, ["text", label]]
                        lines.append(["=", ["call", kind, own[first], own[second]], value])
        (latent,) = set(parents(self.model, [effects])) - set(sources)
        count, jointly = len(self.problem.starts[latent]), "jointly normal, and " * (len(terms) > 1)
        others = "" if len(terms) == 1 or len(sources) > 1 else ", with no correlation"
        words = f"{jointly}independent for each of the {count:,} groups j of {dim}{others}"
        return [*lines, ["text", words]]

    def _in_formulas_terms(self, expression: Expression) -> Expression:
        """A formula's random slope with the name of its column, and not a place in a matrix."""
        match expression:
            case ["*", ["_", str(name), _, ["text", term]] as slope, _] if (
                name in self._group_effects
            ):
                return ["*", slope, self._subscripted(term)]
        return expression

    def definitions(self) -> list[Expression]:
        """The equations of the names that were used since the last call."""
        lines, self._lines = self._lines[::-1], []
        return lines

    def potential(self, term: Any, part: str) -> Expression:
        return ["=", ["text", f"{term.name} (added to the {part})"], self._body(term)]

    def prior(self, rv: Any) -> list[Expression]:
        roles = self.problem.roles
        return [] if rv in (*roles.imputed, *roles.latent) else self._declared(rv)

    def _declared(self, rv: Any) -> list[Expression]:
        variables = self.problem.parameters.variables
        variable = next((v for v in variables if v.name == rv.name), None)
        (labels,) = variable.coords.values() if variable and len(variable.shape) == 1 else [()]
        graph, laws = _bare(self._plain(rv)), list[Expression]()
        if hasattr(rv.tag, FLAT_TAG):
            # A builder's vector of independent priors.
            parts = [_bare(part) for part in rv.owner.op.inner_outputs[0].owner.inputs]
            laws = [self._law(part) for part in parts[:_MAX_PRIORS]]
        elif labels and self._varies(graph):
            laws = [self._law(graph, place) for place in range(len(labels))[:_MAX_PRIORS]]
        if not laws:
            return [["~", rv.name, self._law(graph)]]
        names = (["_", rv.name, ["text", str(label)]] for label in labels)
        lines: list[Expression] = [["~", *pair] for pair in zip(names, laws, strict=False)]
        return lines + [["text", f"… and {len(labels) - len(laws):,} more"]] * (
            len(labels) > len(laws)
        )

    def _varies(self, rv: Any) -> bool:
        """Whether the elements of a vector are independent, with different priors."""
        if is_flat(rv) or getattr(rv.owner.op, "ndim_supp", True):
            return False
        constants = [self._constant(source) for _, source in self._arguments(rv)]
        known = [values for values in constants if values is not None]
        return len(known) == len(constants) and any(np.ptp(v) > 0 for v in known if v.size > 1)

    def _plain(self, variable: Any, through: Collection[Any] = ()) -> Any:
        """A variable's graph, cut at the model's other named variables, except for some."""
        cuts = [other for other in self._stand_ins if other not in through]
        others = reached(variable.owner.inputs if variable.owner else [], cuts)
        (graph,) = substitute([variable], {other: self._stand_ins[other] for other in others})
        return graph

    def _body(self, variable: Any) -> Expression:
        return self._whole(self._plain(variable))

    def _subscripted(self, name: str, per_row: bool = True) -> Expression:
        return ["_", name, "i"] if self.by_row and per_row else name

    @property
    def _context(self) -> Context:
        """What a match may ask about graphs in the stand-ins."""
        problem = self.problem.joint if self.problem.hierarchy else self.problem
        known = context_of(problem.coordinates, {})

        def shape(graph: Any) -> tuple[int, ...]:
            whole = substitute([graph], self._originals)
            values = problem.roles.observations | problem.coordinates.naturals
            return known.shape(substitute(whole, values)[0])

        moving = [s for s, v in self._originals.items() if v not in self.model.data_vars]
        return Context(moving, shape)

    def _matched(self, rv: Any) -> Match | None:
        """The variable's family in the stand-ins, if its predictors say more than PyMC's graph."""
        rows, recipe = self.problem.row_model, self.problem.roles.recipe
        known, family = rows.match, rows.family
        if known is None or family is None or not known.direct:
            return None
        link = link_name(known, family)
        has_link = f"{link} link" in known.description or (recipe and recipe.link == link)
        if not (has_link and (family.legend or family.has_levels)):
            return None
        # The levels' probabilities may have a name, behind which the predictors lie.
        named = reached(rv.owner.inputs, self._stand_ins) if family.has_levels else []
        for through in ((), [v for v in named if v in self.model.deterministics]):
            found = match(_bare(self._plain(rv, through)), self._context)
            if found is not None and found.form == known.form:
                return found
        return None

    def _observed(self, rv: Any) -> list[Expression]:
        """The distribution of the data, with the equations and the words that explain it."""
        graph, found = _bare(self._plain(rv)), self._matched(rv)
        name = rv.name.removesuffix("_observed") if self.problem.roles.imputed else rv.name
        family, inner = self.problem.row_model.family, _bare(uncensored(graph))
        limits = censoring_limits(graph)
        latent = f"{name}∗" if limits else name
        if found is None or family is None:
            arguments = [
                linked(key, source, *LINKS if key in ("p", "psi") else ())
                for key, source in self._arguments(inner)
            ]
            lines = self._distributed(latent, display_name(inner), arguments)
        elif family.has_levels:
            return self._levels(name, found, link_name(found, family) if family.ordered else None)
        else:
            title = found.description.partition(",")[0]
            lines = self._distributed(latent, title, family_arguments(found, family))
            lines.append(["text", family.legend])
        return [*lines, self._censoring(name, latent, limits)] if limits else lines

    def _levels(self, name: str, found: Match, link: str | None) -> list[Expression]:
        recipe = self.problem.roles.recipe
        levels = (recipe and recipe.levels) or range(len(found.predictors))
        eta = self._subscripted(f"eta_{name}" if "eta" in self.model.named_vars else "eta")
        predictors = map(self._whole, found.predictors)
        return level_lines(self._subscripted(name), levels, predictors, eta, link)

    def _censoring(self, name: str, latent: str, limits: list[Any]) -> Expression:
        # Writing the limits also counts their arrays among the data.
        lower, upper = map(self._whole, limits)
        recipe = self.problem.roles.recipe
        if recipe is None or name not in recipe.variables:
            return ["=", self._subscripted(name), clipped(self._subscripted(latent), lower, upper)]
        return [
            "text",
            f"{latent} is the response before censoring. It equals {name} in an exact row, is at "
            f"least {name} in a row censored on the right, and at most {name} in one on the left.",
        ]

    def _distributed(self, name: str, title: str, arguments: list[Argument]) -> list[Expression]:
        """A distribution, and an equation for each of its longer parameters."""
        alone = len(self.problem.roles.observed) == 1
        lines, written = list[Expression](), list[Expression]()
        earlier: list[tuple[Expression, Expression]] = []
        for key, link, predictor in arguments:
            value = _abridged(self._whole(predictor), earlier)
            short = not isinstance(value, list) or value[0] in ("_", "text")
            if key and (link != "identity" or not short):
                # A subscript tells σ_i from the parameter σ.
                apart = _has_row(value) and not np.ndim(self.model.named_vars.get(key, 0))
                taken = not alone or (key in self.model.named_vars and not apart)
                symbol = self._subscripted(f"{key}_{name}" if taken else key, _has_row(value))
                lines.append(["=", symbol if link == "identity" else ["call", link, symbol], value])
                if link == "identity" or link in _INVERSES:
                    whole = ["call", _INVERSES[link], value] if link in _INVERSES else value
                    earlier.append((whole, symbol))
                value = symbol
            named = key and value not in (key, ["_", key, "i"])
            written.append(["=", key, value] if named else value)
        return [["~", self._subscripted(name), ["call", title, *written]], *lines]

    def _arguments(self, rv: Any) -> list[tuple[str, Any]]:
        op, sources = distribution(rv)
        names = _argument_names(type(op))
        if base := getattr(op, "base_rv_op", None):
            names = [*_argument_names(type(base)), "lower", "upper"]
            sources = sources[-len(names) :] if len(names) > 2 else sources[2:]
        elif censoring_limits(rv):
            names = ["", "lower", "upper"]
        elif self._is_beside_zero(rv, sources):
            # The name says whether the other part is cut off at zero.
            own = [p for p in self._arguments(sources[2]) if p[0] not in ("lower", "upper")]
            return [*own, ("psi", self._context.pick(sources[0], -1, 1))]
        elif _is_packed_factor(rv):
            names = ["n", "eta", "sd_dist"]
        elif written := written_arguments(rv):
            return list(written.items())
        sources = [s for s in sources if hasattr(s.type, "dtype") and 0 not in s.type.shape]
        pairs = zip(
            names if len(names) == len(sources) else [""] * len(sources), sources, strict=True
        )
        return [pair for pair in pairs if pair[0] != "loc"]

    def _is_beside_zero(self, rv: Any, sources: list[Any]) -> bool:
        """Whether a distribution is made of two weights, a point mass at 0, and another."""
        composed = len(sources) == 3 and display_name(rv) != distribution_name(rv)
        return composed and self._whole(sources[1]) == 0

    def _law(self, rv: Any, place: int | None = None) -> Expression:
        """A distribution, or that of one element of a vector."""
        if is_flat(rv):
            op, sources = distribution(rv)
            bounded = isinstance(op, FlatPriorRV) and self._whole(sources[1]) == 0
            return [
                "text",
                "flat above 0" if bounded or "Half" in distribution_name(rv) else "flat",
            ]
        written: list[Expression] = []
        for key, source in self._arguments(rv):
            constant = None if place is None else self._constant(source)
            if place is not None and constant is not None and constant.size > 1:
                value = _number(constant.flat[place])
            else:
                value = self._whole(source)
            written.append(["=", key, value] if key else value)
        name = distribution_name(rv) if censoring_limits(rv) else display_name(rv)
        return ["call", "LKJCholeskyCov" if _is_packed_factor(rv) else name, *written]

    def _whole(self, variable: Any) -> Expression:
        spent, self._symbols = self._symbols, 0
        try:
            return self._write(variable)
        except _TooLongError:
            self.by_row = False
            sources = (s for s in ancestors([variable]) if s in self._originals or s.owner is None)
            self._symbols = -np.iinfo(int).max
            found = [self._write(s) for s in sources if s in self._originals or s.type.ndim]
            return ["call", "f", *dict.fromkeys(name for name in found if isinstance(name, str))]
        finally:
            self._symbols = spent

    def _constant(self, variable: Any) -> Array | None:
        for source in ancestors([variable]):
            if source in self._originals or not hasattr(source.type, "dtype"):
                return None
        return np.asarray(evaluate([variable], self.problem.data)[0])

    def _write(self, variable: Any) -> Expression:
        self._symbols += 1
        if self._symbols > _MAX_SYMBOLS:
            raise _TooLongError
        if variable in self._originals:
            return self._named(self._originals[variable])
        if (constant := self._constant(variable)) is not None:
            return self._array(constant, variable.name)
        if variable.owner is None:
            return ["text", "…"]
        op, sources = variable.owner.op, variable.owner.inputs
        if isinstance(op, RNGConsumerOp):
            return self._law(variable)
        if isinstance(op, Elemwise):
            operands = [self._write(source) for source in sources]
            return self._in_formulas_terms(self._elementwise(op.scalar_op, operands))
        if isinstance(op, AdvancedIncSubtensor) and _is_packed_factor(
            rv := self._originals.get(_bare(sources[1]), variable)
        ):
            return ["call", "lower_triangle", rv.name]
        if isinstance(op, _UNSEEN):
            return self._write(sources[0])
        if isinstance(op, DimShuffle):
            value = self._write(sources[0])
            self.by_row &= not _has_row(value) or op.new_order[:1] == (0,)
            transposed = list(op.shuffle) != sorted(op.shuffle)
            return ["^", value, ["text", "T"]] if transposed else value
        if isinstance(op, Subtensor | AdvancedSubtensor):
            return self._indexed(sources[0], get_idx_list(sources, op.idx_list))
        core = getattr(op, "core_op", op)
        if type(core).__name__ == "Dot":
            return self._product(*sources)
        operands = [self._write(source) for source in sources if hasattr(source.type, "dtype")]
        across = isinstance(op, Sum) and op.axis is not None and 0 not in op.axis
        self.by_row &= across or not any(map(_has_row, operands))
        if isinstance(op, MakeVector | Join):
            return ["()", *operands]
        return ["call", "Σ" if isinstance(op, Sum) else type(core).__name__.lower(), *operands]

    @staticmethod
    def _elementwise(op: Any, operands: list[Expression]) -> Expression:
        if isinstance(op, ps.Cast | ps.Identity | ps.Second):
            return operands[-1]
        if isinstance(op, ps.Sqr):
            return ["^", operands[0], 2.0]
        if isinstance(op, ps.Reciprocal):
            return _simplified(["/", 1.0, operands[0]])
        if type(op) in _SIGNS:
            return _simplified([_SIGNS[type(op)], *operands])
        name = type(op).__name__.lower().removeprefix("scalar")
        return ["call", {"switch": "where", "sigmoid": "logistic"}.get(name, name), *operands]

    def _indexed(self, source: Any, indices: Any) -> Expression:
        value, written = self._write(source), list[Expression]()
        masked = self.problem.roles.imputed and getattr(indices[0], "dtype", "") == "bool"
        if masked or all(source.type.broadcastable):
            # PyMC's selection of the rows whose response is not missing.
            return value
        for index in indices:
            if isinstance(index, slice):
                parts = [index.start, index.stop, *([index.step] * (index.step is not None))]
                written.append(
                    [":", *(["text", ""] if p is None else self._write(p) for p in parts)]
                )
            else:
                written.append(self._write(index))
        for axis, place in enumerate(written):
            labels = self._labels(value, axis)
            if isinstance(place, float) and labels and isinstance(labels[0], str):
                written[axis] = ["text", labels[int(place)]]
        match value, written:
            case ["_", name, [":", ["text", ""], ["text", ""]], *columns], [rows]:
                # Some rows of a column.
                if str(name) in self._group_effects and _has_row(rows):
                    rows = self._subscripted(self.model.named_vars_to_dims[name][0])
                return ["_", name, rows, *columns]
            case str(name), [["_", str(index), "i"]] if self.problem.roles.recipe:
                # A parameter with a value for each level of a column.
                if self.model.named_vars_to_dims.get(name) == (
                    dim := index.removesuffix("_index"),
                ):
                    return ["_", name, self._subscripted(dim)]
        if isinstance(value, list) and value[0] == "_" and isinstance(indices[0], slice):
            # A column of a matrix of data, whose row is i.
            self.by_row &= indices[0] == slice(None)
            return [*value, *written[1:]]
        self.by_row &= not _has_row(value)
        return ["_", value, *written]

    def _product(self, left: Any, right: Any) -> Expression:
        factors = [self._write(left), self._write(right)]
        self.by_row &= not _has_row(factors[1])
        name, part = factors[1], slice(None)
        match name:
            case ["_", str(whole), [":", float(start), float(stop)]]:
                # One level's coefficients.
                name, part = whole, slice(int(start), int(stop))
        recipe, variables = self.problem.roles.recipe, self.problem.parameters.variables
        vector = next((v for v in variables if v.name == name), None)
        terms = [] if vector is None else [*itertools.chain(*vector.coords.values())][part]
        if not (recipe and 0 < len(terms) <= _MAX_TERMS and isinstance(terms[0], str)):
            return ["@", *factors]
        products: list[Expression] = []
        for term, column in zip(terms, self._without_level(terms), strict=True):
            coefficient = ["_", name, ["text", term]]
            product = ["*", coefficient, self._subscripted(column)]
            products.append(coefficient if column == "Intercept" else product)
        return ["+", *products] if len(products) > 1 else products[0]

    def _without_level(self, labels: list[str]) -> list[str]:
        """The columns of some coefficients, which may be those of one level or one threshold."""
        recipe, family = self.problem.roles.recipe, self.problem.row_model.family
        levels = list(map(str, recipe.levels)) if recipe else []
        ordered = family is not None and family.ordered
        for level in map("|".join, itertools.pairwise(levels)) if ordered else levels:
            if all(label.endswith(f"[{level}]") for label in labels):
                return [label.removesuffix(f"[{level}]") for label in labels]
        return labels

    def _named(self, variable: Any) -> Expression:
        name = variable.name
        if variable in self.model.data_vars:
            values = self.arrays[name] = np.asarray(self.problem.named_data[name])
            if not values.ndim and name not in self._defined:
                self._defined[name] = name
                self._lines.append(["=", name, _number(values)])
            return self._subscripted(name, values.shape[:1] == self._rows)
        if name in self._group_effects:
            return str(name)
        if variable in self.model.deterministics:
            if name not in self._defined:
                value = self._body(variable)
                self._defined[name] = self._subscripted(name, _has_row(value))
                self._lines.append(["=", self._defined[name], value])
            return self._defined[name]
        self.by_row &= np.shape(self.problem.starts.get(variable, 0))[:1] != self._rows
        return self._subscripted(name, variable in self.model.observed_RVs)

    def _array(self, values: Array, name: str | None) -> Expression:
        """A constant: a number, a few numbers, or data that get a name."""
        if values.size and (values == values.flat[0]).all():
            return _number(values.flat[0])
        values = values.squeeze()
        per_row = values.shape[:1] == self._rows
        if values.size <= _MAX_TUPLE and not per_row:
            return ["()", *map(_number, values.flat)]
        if not self.names_arrays:
            return ["text", f"{values.size:,} values from {values.min():g} to {values.max():g}"]
        known = (n for n, other in self.arrays.items() if np.array_equal(other, values))
        fresh = itertools.chain([name or "x"], (f"x{k}" for k in itertools.count(2)))
        free = (n for n in fresh if n not in self.arrays and n not in self.model.named_vars)
        name = next(itertools.chain(known, free))
        self.arrays[name] = values
        return self._subscripted(name, per_row)
