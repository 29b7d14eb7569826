"""Finds variables that may be latent, whose joint mode with the parameters would mislead."""

from collections.abc import Collection, Iterable, Mapping
from typing import Any

import numpy as np
import pytensor.scalar as ps
from pymc.logprob.transforms import Transform
from pytensor.compile.ops import TypeCastingOp
from pytensor.graph.basic import Variable
from pytensor.graph.traversal import ancestors, toposort
from pytensor.tensor.einsum import Einsum
from pytensor.tensor.elemwise import DimShuffle
from pytensor.tensor.random.op import RNGConsumerOp
from pytensor.tensor.shape import SpecifyShape
from pytensor.tensor.subtensor import AdvancedSubtensor

from pm_mle.autodiff.analysis.structure import linear_inputs
from pm_mle.autodiff.expressions import distribution, placeholder, reached, substitute
from pm_mle.autodiff.kernels import is_dot, scalar_op
from pm_mle.autodiff.program import Data, evaluate
from pm_mle.core.arrays import Array
from pm_mle.core.errors import ArgumentError, ModelError, listing, suggestion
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
        eligible = [rv for rv in roles.parameters if rv.name not in held]
        centred = [rv for rv in eligible if starts[rv].size > 1 and _is_centred(roles, rv, data)]
        nested = {rv: above for rv in eligible if (above := roles.parents(rv))}
        if not centred and not nested:
            return roles
        graph = _Likelihood(roles, starts, data)
        if not (candidates := graph.scaled(centred) | nested):
            return roles
        effects = [rv for rv, scales in candidates.items() if graph.is_random_effect(rv, scales)]
        if not effects:
            raise _undecided(roles, candidates)
        roles = with_latent(roles, [*roles.latent, *effects])


def _undecided(roles: Roles, candidates: dict[Variable, list[Variable]]) -> ModelError:
    names, certain = [rv.name for rv in candidates], [rv.name for rv in roles.latent]
    causes = dict.fromkeys(cause.name for causes in candidates.values() for cause in causes)
    return ModelError(
        f"The distribution or scale of {listing(names)} depends on {listing(causes)}, so the model "
        f"does not say whether they are parameters or latent variables. latent={certain!r} makes "
        f"them ordinary parameters, whose distribution is dropped; latent={certain + names!r} "
        "integrates them out, if they are Gaussian."
    )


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
    if op.name == "ZeroSumNormal":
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

    def __init__(self, roles: Roles, starts: Mapping[Variable, Array], data: Data) -> None:
        self.roles, self.data, self.starts = roles, data, starts
        self.inputs = {rv: placeholder(rv) for rv in (*roles.parameters, *roles.latent)}
        self.rvs = {symbol: rv for rv, symbol in self.inputs.items()}
        sources = [s for rv in (*roles.observed, *roles.latent) for s in distribution(rv)[1]]
        self.graphs = substitute(
            [*sources, *roles.likelihood_potentials], roles.observations | self.inputs
        )
        observations = evaluate(substitute(list(roles.observations.values()), {}), data)
        self.row_counts = {len(values) for values in observations if values.ndim}
        # The standard vectors that have a scale to themselves, of which there can be no doubt.
        self._plainly_scaled: set[Variable] = set()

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
        standard = _is_standard(vector, self.data)
        if positive and not curved:
            if rvs and standard and alone:
                self._plainly_scaled.add(vector)
            return rvs
        return rvs if (positive or not curved) and standard and self._is_grouped(vector) else []

    def _is_grouped(self, rv: Variable) -> bool:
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

    def is_random_effect(self, rv: Variable, scales: list[Variable]) -> bool:
        """Whether it is Gaussian, indexed by group, and has a scale of its own."""
        normals = [
            distribution(o)[1] for o in self.roles.observed if distribution(o)[0].name == "normal"
        ]
        noise = reached([parameters[1] for parameters in normals], self.roles.parameters)
        op, parameters = distribution(rv)
        if self.roles.parents(rv) and op.name in _GAUSSIAN:
            # A free mean alone, as in Normal(mu, 10), is a prior and not a spread of groups.
            scales = parents(self.roles.model, parameters[op.name in _LOCATION :])
        elif rv not in self._plainly_scaled:
            return False
        own_scale = any(scale not in noise for scale in scales)
        return (
            distribution(rv)[0].name in _GAUSSIAN
            and self._is_grouped(rv)
            and own_scale
            and bool(np.ndim(self.starts[rv]))
        )
