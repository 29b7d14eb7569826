"""Finds variables that may be latent, whose joint mode with the parameters would mislead."""

from collections.abc import Collection, Iterable, Mapping
from functools import cached_property
from typing import Any

import numpy as np
import pytensor.scalar as ps
from pymc.logprob.transforms import Transform
from pytensor.compile.ops import TypeCastingOp
from pytensor.graph.basic import Variable
from pytensor.graph.traversal import ancestors, toposort
from pytensor.tensor.einsum import Einsum
from pytensor.tensor.elemwise import DimShuffle, Elemwise
from pytensor.tensor.linalg import Cholesky
from pytensor.tensor.random.op import RNGConsumerOp
from pytensor.tensor.shape import SpecifyShape
from pytensor.tensor.subtensor import AdvancedSubtensor, Subtensor

from pm_mle.autodiff.analysis.structure import linear_inputs
from pm_mle.autodiff.expressions import distribution, placeholder, reached, substitute
from pm_mle.autodiff.kernels import is_dot, scalar_op
from pm_mle.autodiff.program import Data, evaluate
from pm_mle.core.arrays import Array
from pm_mle.core.errors import ArgumentError, ModelError, listing, suggestion
from pm_mle.model.latent.marginal import read_marginal
from pm_mle.model.latent.processes import is_process
from pm_mle.model.latent.standardised import obstacle, standardise
from pm_mle.model.parameters.coordinates import build_coordinates
from pm_mle.model.parameters.initial import label_parameters
from pm_mle.model.parameters.transforms import default_steps, steps_of
from pm_mle.model.roles import Roles, parents, with_latent

_GAUSSIAN = {"normal", "multivariate_normal", "ZeroSumNormal", "MvNormal"}
# Families with a location, and where it comes among their parameters.
_LOCATION = {
    "normal": 0,
    "multivariate_normal": 0,
    "MvNormal": 0,
    "laplace": 0,
    "cauchy": 0,
    "logistic": 0,
    "t": 1,
    "multivariate_studentt": 1,
}
_POSITIVE = (ps.Exp, ps.Softplus, ps.Abs, ps.Pow, ps.Sqrt, ps.Sqr)
_ROW_BY_ROW = (Elemwise, DimShuffle, Subtensor, SpecifyShape, TypeCastingOp)
_SCALE_TRANSFORMS = {"log", "log_exp_m1", "logodds", "interval"}


def find_latent(
    roles: Roles,
    starts: Mapping[Variable, Array],
    data: Data,
    latent: Iterable[str] | None,
    held: Collection[str],
) -> Roles:
    """The roles with the named variables latent, or else those that plainly are."""
    if latent is not None:
        return with_latent(roles, _named(roles, latent))
    if roles.recipe is not None:
        held = [*held, *roles.recipe.parameters]
        roles = with_latent(roles, _named(roles, roles.recipe.latent))
    # What random effects depend on may be random effects too, as classes depend on schools.
    while True:
        graph = _Likelihood(roles, starts, data, held)
        effects = [rv for rv, scales in graph.candidates.items() if graph.is_latent(rv, scales)]
        if not effects:
            break
        roles = with_latent(roles, [*roles.latent, *effects])
    # A prior with fixed numbers is taken for a prior. But beside one latent value for each row,
    # another variable of that kind is more likely a second one.
    if graph.candidates or (graph.has_latent_rows and graph.incidental):
        raise _undecided(graph)
    return roles


def _undecided(graph: "_Likelihood") -> ModelError:
    certain, reasons = [rv.name for rv in graph.roles.latent], []
    if candidates := graph.candidates:
        causes = dict.fromkeys(cause.name for causes in candidates.values() for cause in causes)
        names = listing(rv.name for rv in candidates)
        reasons.append(f"the distribution or scale of {names} depends on {listing(causes)}")
    if others := [rv.name for rv in graph.incidental if rv not in candidates]:
        reasons.append(f"each row has its own value of {listing(others)}")
    chosen, obstacles = _integrable(graph, graph.doubtful)
    added = listing(name for name in chosen if name not in certain)
    choices = [f"latent={certain!r} estimates every value, and drops its distribution"]
    if len(chosen) > len(certain):
        # The first names that the message offers are those of the fuller list.
        integrating = f"latent={chosen!r} integrates {added} out"
        choices.insert(0 if certain else 1, integrating)
    # Of persons and items under one multiplier, it is usually the persons alone that are draws.
    shared = [rv for rv, own in candidates.items() if list(candidates.values()).count(own) > 1]
    for rv in sorted(shared, key=lambda rv: graph.starts[rv].size)[-1:]:
        if (alone := [*certain, rv.name]) != chosen and not graph.refusal([rv]):
            choices.insert(1, f"latent={alone!r} integrates {rv.name!r} alone out")
    doubt = (
        f"The model does not say whether {listing(rv.name for rv in graph.doubtful)} should be "
        f"estimated or integrated out: {', and '.join(reasons)}. {'; '.join(choices)}."
    )
    return ModelError(" ".join([doubt, *obstacles]))


def latent_advice(
    roles: Roles,
    starts: Mapping[Variable, Array],
    data: Data,
    held: Collection[str],
    troubled: Collection[Variable],
) -> str:
    """For a degenerate fit, the ``latent=`` that may mend it, if there is one."""
    graph = _Likelihood(roles, starts, data, [*held, *getattr(roles.recipe, "parameters", ())])
    # Of two crossed sets of values, as of persons and items, the larger has fewer rows for each.
    grouped = [rv for rv in graph.vectors if rv in troubled and graph.is_grouped(rv)]
    if not (doubtful := graph.doubtful or sorted(grouped, key=lambda rv: starts[rv].size)[-1:]):
        return ""
    chosen, obstacles = _integrable(graph, doubtful)
    if added := [name for name in chosen if roles.model[name] not in roles.latent]:
        obstacles.insert(
            0,
            f"Each value of {listing(added)} was fitted as a parameter. If they are draws from "
            f"their distribution, latent={chosen!r} integrates them out.",
        )
    return " ".join(obstacles)


def _integrable(graph: "_Likelihood", doubtful: list[Variable]) -> tuple[list[str], list[str]]:
    """The names for a ``latent=`` that is accepted, and why each other variable is left out.

    It includes the variables that come into doubt only once others are latent.
    """
    obstacles: dict[Variable, str] = {}
    while todo := [rv for rv in doubtful if rv not in obstacles]:
        obstacles |= {rv: reason for rv in todo if (reason := obstacle(graph.roles, rv))}
        todo = [rv for rv in todo if rv not in obstacles]
        for some in [todo] if todo and not graph.refusal(todo) else [[rv] for rv in todo]:
            if some is not todo and (reason := graph.refusal(some)):
                obstacles[some[0]] = f"latent= cannot take {some[0].name!r}: {reason}"
            else:
                roles = with_latent(graph.roles, [*graph.roles.latent, *some])
                graph = _Likelihood(roles, graph.starts, graph.data, graph.held)
        doubtful = graph.doubtful
    return [rv.name for rv in graph.roles.latent], list(obstacles.values())


def _named(roles: Roles, latent: Any) -> list[Variable]:
    known = {rv.name: rv for rv in roles.model.free_RVs}
    several = isinstance(latent, Iterable) and not isinstance(latent, str | Variable)
    names = [getattr(each, "name", each) for each in (latent if several else [latent])]
    for name in names:
        if not isinstance(name, str) or name not in known:
            raise ArgumentError(
                f"latent names {name!r}, not a free variable. {suggestion(name, known)}"
            )
    return [known[name] for name in names]


def _is_centred(roles: Roles, rv: Variable, data: Data) -> bool:
    op, parameters = distribution(rv)
    if op.name == "ZeroSumNormal" or is_process(rv):
        return True
    if op.name not in _LOCATION or reached([parameters[_LOCATION[op.name]]], roles.model.basic_RVs):
        return False
    return not evaluate(substitute([parameters[_LOCATION[op.name]]], {}), data)[0].any()


def _is_standard(rv: Variable, data: Data) -> bool:
    """Whether a variable's own scale is one, as that of a non-centred effect is."""
    op, parameters = distribution(rv)
    scale = parameters[_LOCATION.get(op.name, -1) + 1]
    if any(
        source.owner and isinstance(source.owner.op, RNGConsumerOp) for source in ancestors([scale])
    ):
        return False
    (values,) = evaluate(substitute([scale], {}), data)
    return bool(
        (values.diagonal(0, -2, -1) if "multivariate" in op.name else values).min()
        == values.max()
        == 1
    )


def _factors(variable: Variable) -> list[Variable]:
    """What a product is made of."""
    node = variable.owner
    if node and (
        isinstance(scalar_op(node.op), ps.Mul | ps.TrueDiv) or isinstance(node.op, DimShuffle)
    ):
        return [part for source in node.inputs for part in _factors(source)]
    return [variable]


def _is_kernel_root(factor: Variable) -> bool:
    """Whether it is the Cholesky factor of a matrix that the model computes."""
    nodes = (part.owner for part in _factors(factor) if part.owner)
    return any(isinstance(getattr(node.op, "core_op", node.op), Cholesky) for node in nodes)


def _valued_leaves(graphs: list[Variable], inputs: Collection[Variable]) -> list[Variable]:
    """The constants and data that some graphs compute with, and do not just index by."""
    leaves, seen, todo = [], set(), list(graphs)
    while todo:
        if (variable := todo.pop()) not in seen and variable not in inputs:
            seen.add(variable)
            if (node := variable.owner) is None:
                leaves.append(variable)
            else:
                todo += node.inputs[:1] if isinstance(node.op, AdvancedSubtensor) else node.inputs
    return [leaf for leaf in leaves if hasattr(leaf.type, "ndim")]


class _Likelihood:
    """The observed variables' parameters, in terms of placeholders for the free variables."""

    def __init__(
        self, roles: Roles, starts: Mapping[Variable, Array], data: Data, held: Collection[str]
    ) -> None:
        self.roles, self.data, self.starts, self.held = roles, data, starts, held
        self.eligible = [rv for rv in roles.parameters if rv.name not in held]
        self.inputs = {rv: placeholder(rv) for rv in (*roles.parameters, *roles.latent)}
        self.rvs = {symbol: rv for rv, symbol in self.inputs.items()}
        # The standard vectors that have a scale to themselves, of which there can be no doubt.
        self._plainly_scaled: set[Variable] = set()
        # Those that a covariance's Cholesky factor multiplies, as in a Gaussian process.
        self._rotated: set[Variable] = set()

    @cached_property
    def graphs(self) -> list[Variable]:
        roles = self.roles
        sources = [s for rv in (*roles.observed, *roles.latent) for s in distribution(rv)[1]]
        return substitute(
            [*sources, *roles.likelihood_potentials], roles.observations | self.inputs
        )

    @cached_property
    def row_counts(self) -> set[int]:
        observations = evaluate(substitute(list(self.roles.observations.values()), {}), self.data)
        return {len(values) for values in observations if values.ndim}

    @cached_property
    def candidates(self) -> dict[Variable, list[Variable]]:
        """The parameters whose distribution or scale depends on others, each with those."""
        centred = [
            rv
            for rv in self.eligible
            if self.starts[rv].size > 1 and _is_centred(self.roles, rv, self.data)
        ]
        nested = {rv: above for rv in self.eligible if (above := self.roles.parents(rv))}
        nested = {rv: above for rv, above in nested.items() if not self._is_tied(rv, above)}
        return (self.scaled(centred) if centred else {}) | nested

    def _is_tied(self, rv: Variable, above: list[Variable]) -> bool:
        """Whether it is one number whose prior follows other parameters, as Uniform(0, 1 - α)."""
        single = self.starts[rv].size == 1 and set(above) <= set(self.roles.parameters)
        return single and obstacle(self.roles, rv) is not None

    @cached_property
    def vectors(self) -> list[Variable]:
        """The Gaussian parameters that have several values."""
        several = (rv for rv in self.eligible if self.starts[rv].size > 1)
        return [rv for rv in several if not obstacle(self.roles, rv)]

    @cached_property
    def incidental(self) -> list[Variable]:
        """The Gaussian parameters whose number grows with the rows, whatever their priors."""
        return [rv for rv in self.vectors if self._is_by_row(rv)]

    @property
    def doubtful(self) -> list[Variable]:
        return list(dict.fromkeys([*self.candidates, *self.incidental]))

    @property
    def has_latent_rows(self) -> bool:
        own = (rv for rv in self.roles.latent if not self.roles.recipe)
        return any(not self.is_grouped(rv) for rv in own)

    def refusal(self, more: list[Variable]) -> str | None:
        """What reading the model says against integrating out some more variables."""
        starts = dict(self.starts)
        try:
            roles = with_latent(self.roles, [*self.roles.latent, *more])
            own = [(starts[rv].ravel(), rv.name in self.held) for rv in roles.parameters]
            start = np.concatenate([[], *(values for values, _ in own)])
            held = np.concatenate([[], *(np.where(fixed, values, np.nan) for values, fixed in own)])
            parameters = label_parameters(roles, starts)
            coordinates = build_coordinates(roles, parameters, start, held, self.data)
            read_marginal(roles, standardise(roles, coordinates, starts), starts, None, None)
        except ModelError as error:
            return str(error)
        return None

    def _is_by_row(self, rv: Variable) -> bool:
        """Whether it has a value for each row, which reaches that row element by element."""
        if self.row_counts.isdisjoint(self.starts[rv].shape[:1]):
            return False
        images = {self.inputs[rv]}
        for node in toposort(self.graphs):
            if isinstance(node.op, _ROW_BY_ROW) and not images.isdisjoint(node.inputs):
                images.update(node.outputs)
        return not images.isdisjoint(self.graphs)

    def scaled(self, vectors: list[Variable]) -> dict[Variable, list[Variable]]:
        """Those of the vectors that are multiplied by a free scale, each with its scales."""
        images = {self.inputs[rv]: {rv} for rv in vectors}
        found: dict[Variable, list[Variable]] = {}
        for node in toposort(self.graphs):
            carried = set().union(*(images.get(source, ()) for source in node.inputs))
            if not carried:
                continue
            op = scalar_op(node.op)
            if (
                isinstance(op, ps.Mul | ps.TrueDiv)
                or is_dot(node.op)
                or isinstance(node.op, Einsum)
            ):
                for factor in node.inputs:
                    for rv in carried if factor not in images else ():
                        if scales := self._scales(rv, factor, alone=len(carried) == 1):
                            found.setdefault(rv, []).extend(scales)
            elif not (
                linear_inputs(node)
                or isinstance(op, ps.Neg | ps.Cast | ps.Identity | ps.Add | ps.Sub)
                or isinstance(node.op, TypeCastingOp | SpecifyShape)
            ) or (isinstance(op, ps.Add | ps.Sub) and not all(i in images for i in node.inputs)):
                continue
            images.update(dict.fromkeys(node.outputs, carried))
        return found

    def _scales(self, vector: Variable, factor: Variable, *, alone: bool) -> list[Variable]:
        """The free variables in a factor, if it may be a vector's scale or Cholesky factor."""
        parts = [part for part in _factors(factor) if reached([part], self.rvs)]
        rvs = [self.rvs[symbol] for symbol in reached(parts, self.rvs)]
        ops = [source.owner.op for source in ancestors(parts) if source.owner]
        positive = (
            any("Cholesky" in str(op) or isinstance(scalar_op(op), _POSITIVE) for op in ops)
            or any(map(self._is_factor, rvs))
            or all(map(self._is_bounded, rvs))
        )
        # A function of a covariate, such as exp(-k * x), is more likely a curve than a scale.
        curved = any(
            self.row_counts & set(v.shape)
            for v in evaluate(_valued_leaves(parts, self.rvs), self.data)
        )
        if is_process(vector):
            return rvs if not curved else []
        standard = _is_standard(vector, self.data)
        if standard and alone and _is_kernel_root(factor):
            self._rotated.add(vector)
            return rvs
        if positive and not curved:
            if rvs and standard and alone:
                self._plainly_scaled.add(vector)
            return rvs
        return rvs if (positive or not curved) and standard and self.is_grouped(vector) else []

    def is_grouped(self, rv: Variable) -> bool:
        picks = (n for n in toposort(self.graphs) if isinstance(n.op, AdvancedSubtensor))
        return any(reached(node.inputs[:1], [self.inputs[rv]]) for node in picks)

    def _steps(self, rv: Variable) -> list[Transform]:
        return steps_of(self.roles.model.rvs_to_transforms[rv]) or default_steps(rv)

    def _is_factor(self, rv: Variable) -> bool:
        return any("cholesky" in step.name for step in self._steps(rv))

    def _is_bounded(self, rv: Variable) -> bool:
        return any(
            step.name in _SCALE_TRANSFORMS or step.name == "simplex" for step in self._steps(rv)
        )

    def is_latent(self, rv: Variable, scales: list[Variable]) -> bool:
        """Whether it is a series or a field, or Gaussian by group or row with its own scale."""
        if is_process(rv):
            return not obstacle(self.roles, rv)
        normals = [
            distribution(o)[1] for o in self.roles.observed if distribution(o)[0].name == "normal"
        ]
        noise = reached([parameters[1] for parameters in normals], self.roles.parameters)
        op, parameters = distribution(rv)
        if op.name not in _GAUSSIAN or not np.ndim(self.starts[rv]):
            return False
        if self.roles.parents(rv):
            # A free mean alone, as in Normal(mu, 10), is a prior and not a spread of groups.
            scales = parents(self.roles.model, parameters[op.name in _LOCATION :])
        elif rv in self._rotated:
            return True
        elif rv not in self._plainly_scaled:
            return False
        if all(scale in noise for scale in scales):
            return False
        # A scale for each value, as in a horseshoe, is more likely a prior.
        shared = all(self.starts[scale].size < self.starts[rv].size for scale in scales)
        return self.is_grouped(rv) or (shared and self._is_by_row(rv))
