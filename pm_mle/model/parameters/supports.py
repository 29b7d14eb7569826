"""The values that a random variable may take, by interval arithmetic over its graph."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace
from functools import reduce
from itertools import product

import numpy as np
import pytensor.scalar as ps
from pymc.dims.distributions.core import DimSymbolicRandomVariable
from pymc.distributions.censored import CensoredRV
from pymc.distributions.custom import CustomDistRV, CustomSymbolicDistRV
from pymc.distributions.mixture import _BaseMixtureRV
from pymc.distributions.multivariate import _LKJCholeskyCovRV
from pymc.distributions.timeseries import (
    GARCH11RV,
    AutoRegressiveRV,
    EulerMaruyamaRV,
    RandomWalkRV,
)
from pymc.distributions.truncated import TruncatedRV
from pymc.logprob.transforms import Transform
from pytensor.compile.rewriting import inline_ofg_node
from pytensor.graph.basic import Apply, Variable
from pytensor.graph.replace import graph_replace
from pytensor.graph.traversal import graph_inputs, toposort
from pytensor.tensor.basic import MakeVector
from pytensor.tensor.elemwise import DimShuffle
from pytensor.tensor.random.op import RNGConsumerOp
from pytensor.tensor.random.type import RandomType

from pm_mle.autodiff.expressions import (
    distribution,
    distribution_name,
    has_dims,
    substitute,
    written_value,
)
from pm_mle.autodiff.kernels import kernel, scalar_op, shuffle
from pm_mle.autodiff.performers import is_continuous
from pm_mle.autodiff.program import REARRANGING, TRANSPARENT, Data, evaluate
from pm_mle.core.arrays import Array
from pm_mle.model.parameters.flat_prior import FLAT_TAG, FlatPriorRV
from pm_mle.model.parameters.transforms import Limit, default_steps, is_interval, known_name, limits

# One bound for all the elements, or one for each.
type Bound = float | Array

# By the name that PyMC prints: the distributions under which any real value can occur.
_UNBOUNDED = {
    *("AsymmetricLaplace", "Cauchy", "ExGaussian", "Flat", "Gumbel", "Laplace", "Logistic"),
    *("Moyal", "Normal", "SkewNormal", "SkewStudentT", "StudentT"),
    *("CAR", "ICAR", "KroneckerNormal", "MatrixNormal", "MultivariateNormal", "MvStudentT"),
}
# Those whose support is the range of their default transform.
_STATED = {
    *("Beta", "Exponential", "Gamma", "HalfCauchy", "HalfFlat", "HalfNormal", "HalfStudentT"),
    *("InverseGamma", "Kumaraswamy", "LogNormal", "PG", "Pareto", "Rice", "Triangular"),
    *("TruncatedNormal", "Uniform", "VonMises", "Weibull"),
    *("Dirichlet", "LKJCorr", "StickBreakingWeights", "Wishart", "ZeroSumNormal"),
}
_CONFINED = {"simplex": (0.0, 1.0), "circular": (-np.pi, np.pi)}
_SERIES = (RandomWalkRV, AutoRegressiveRV, GARCH11RV, EulerMaruyamaRV)
# These are monotone in each input on either side of zero. Those with a pole can leave a gap.
_POLES = (ps.TrueDiv, ps.Reciprocal, ps.Pow)
_MONOTONE = (
    *(ps.Add, ps.Sub, ps.Mul, ps.Neg, ps.Abs, ps.Sqr, ps.Sqrt, ps.Identity, *_POLES),
    *(ps.Exp, ps.Expm1, ps.Log, ps.Log1p, ps.Log2, ps.Log10, ps.Sigmoid, ps.Softplus),
    *(ps.Sinh, ps.Cosh, ps.Tanh, ps.ArcSinh, ps.ArcTan, ps.ArcTanh, ps.Erf, ps.Erfc),
    *(ps.Clip, ps.Maximum, ps.Minimum, ps.Cast, ps.Second),
)
_TINY = np.finfo(float).smallest_subnormal


@dataclass(frozen=True)
class Support:
    """Bounds that hold for each element, whatever the values of other variables."""

    lower: Bound = -np.inf
    upper: Bound = np.inf
    # Whether every value between them is known to be possible, given the default transform.
    known: bool = True
    # Whether the values of other variables narrow them.
    moves: bool = False
    # Whether the elements constrain each other, as those of a simplex do.
    tied: bool = False

    def __and__(self, other: "Support") -> "Support":
        lower, upper = np.maximum(self.lower, other.lower), np.minimum(self.upper, other.upper)
        return _derived(lower, upper, [self, other])

    def equals(self, lower: Bound, upper: Bound) -> bool:
        return bool(np.all(self.lower == lower) and np.all(self.upper == upper))

    def hull(self, axis: int | None = None) -> "Support":
        """The bounds that hold for all the elements along an axis."""
        lower, upper = np.broadcast_arrays(np.atleast_1d(self.lower), self.upper)
        # Intervals that share a point leave no gap between them.
        joined = bool(np.all(lower.max(axis) <= upper.min(axis)))
        return _derived(lower.min(axis), upper.max(axis), [self], joined)


_UNKNOWN = Support(known=False)


def _derived(lower: Bound, upper: Bound, parts: list[Support], known: bool = True) -> Support:
    known = known and all(part.known for part in parts)
    return Support(lower, upper, known, any(p.moves for p in parts), any(p.tied for p in parts))


def _stacked(parts: list[Support]) -> Support:
    ends = np.broadcast_arrays(*(p.lower for p in parts), *(p.upper for p in parts))
    return _derived(np.stack(ends[: len(parts)], -1), np.stack(ends[len(parts) :], -1), parts)


def _is_random(graph: Variable) -> bool:
    return any(isinstance(source.type, RandomType) for source in graph_inputs([graph]))


@dataclass(frozen=True)
class Supports:
    """Finds supports in a model that has these observed values and data."""

    observations: Mapping[Variable, Variable]
    data: Data

    def of(self, rv: Variable) -> Support:
        """The support of a distribution."""
        op, parameters = distribution(rv)
        # A user's distribution may have any name.
        custom = isinstance(op, CustomDistRV | CustomSymbolicDistRV)
        name = None if custom else distribution_name(rv)
        if isinstance(op, FlatPriorRV):
            return self.between(*parameters[1:])
        if name in _UNBOUNDED:
            return Support()
        if has_dims(rv) and not (name in _STATED and default_steps(rv)):
            return self._with_dims(rv)
        if name == "DiracDelta":
            return self.of_parameter(parameters[0])
        if not is_continuous(rv):
            return _UNKNOWN
        if name == "Wald":
            return self.between(parameters[2], np.inf)
        if isinstance(op, TruncatedRV):
            base = op.base_rv_op.make_node(*parameters[:-2]).default_output()
            return self.of(base) & self.between(*parameters[-2:])
        if isinstance(op, CensoredRV):
            base, ends = self.of(parameters[0]), self.between(*parameters[1:])
            lower, upper = (np.clip(e, ends.lower, ends.upper) for e in (base.lower, base.upper))
            return _derived(lower, upper, [base, ends])
        if isinstance(op, _BaseMixtureRV):
            parts = [self.of(component) for component in parameters[1:]]
            whole = (_stacked(parts) if len(parts) > 1 else parts[0]).hull(
                None if op.ndim_supp else -1
            )
            # The union of several boxes or simplices need not be either.
            return replace(whole, known=False) if op.ndim_supp and _is_bounded(whole) else whole
        if isinstance(op, CustomSymbolicDistRV):
            drawn = self._range(inline_ofg_node(rv.owner)[rv.index], rv.owner.inputs)
            # A density of the user's own has the last word. A builder's vector has a tag.
            trusted = op.inline_logprob or hasattr(rv.tag, FLAT_TAG)
            return replace(drawn, known=drawn.known and trusted)
        if isinstance(op, _SERIES):
            starts = [p for p in parameters if p.owner and isinstance(p.owner.op, RNGConsumerOp)]
            # Parameters that are variables of the model have names, and steps have none.
            parts = [self.of(start) for start in starts if start.name is None]
            return Support(known=all(part.known and not _is_bounded(part) for part in parts))
        if isinstance(op, _LKJCholeskyCovRV):
            scales = self.of(rv.owner.inputs[-1])
            return Support(known=scales.known and scales.equals(0, np.inf) and not scales.moves)
        steps = default_steps(rv)
        stated = self.of_transform(steps[0], rv) if steps else Support()
        return replace(stated, known=name in _STATED, tied=any(step.ndim_supp for step in steps))

    def _with_dims(self, rv: Variable) -> Support:
        """The support of a variable of ``pymc.dims``, from the plain one that it stands for."""
        nodes = (node for node in toposort([rv]) if isinstance(node.op, DimSymbolicRandomVariable))
        if (node := next(nodes, None)) is None:
            return self._range(substitute([rv], self.observations)[0], ())
        inner = inline_ofg_node(node)[0]
        # Replacing a variable would lower the graph, which this one must wait for.
        found = self._with_dims(graph_replace(rv, {node.outputs[0]: inner}))
        return replace(found, known=found.known and node.op.inline_logprob)

    def of_transform(self, step: Transform, rv: Variable) -> Support:
        """Bounds on what a transform gives."""
        if is_interval(step):
            return self.between(*limits(step, rv))
        return Support(*_CONFINED.get(known_name(step) or "", ()))

    def between(self, lower: Limit, upper: Limit) -> Support:
        """The interval between two numbers or graphs."""
        ends = [self.of_parameter(lower), self.of_parameter(upper)]
        return _derived(ends[0].lower, ends[1].upper, ends)

    def of_parameter(self, graph: Limit) -> Support:
        """The values of a distribution's parameter, which may depend on other variables."""
        if (given := written_value(graph) if isinstance(graph, Variable) else graph) is not None:
            value = np.asarray(given, dtype=float)
            return Support(value, value)
        (graph,) = substitute([graph], self.observations)
        return replace(self._range(graph, ()), known=True, moves=_is_random(graph), tied=False)

    def _range(self, graph: Variable, parameters: Collection[Variable]) -> Support:
        if not _is_random(graph):
            (value,) = evaluate([graph], self.data)
            return Support(value.astype(float), value.astype(float))
        if graph in parameters:
            return self.of_parameter(graph)
        op, inputs = graph.owner.op, graph.owner.inputs
        if isinstance(op, RNGConsumerOp):
            return self.of(graph)
        if isinstance(op, MakeVector):
            return _stacked([self._range(source, parameters) for source in inputs])
        if isinstance(scalar_op(op), _MONOTONE) and is_continuous(graph):
            return self._elementwise(graph.owner, parameters)
        if not isinstance(op, (*REARRANGING, *TRANSPARENT)):
            return _UNKNOWN
        inner = self._range(inputs[0], parameters)
        if isinstance(op, TRANSPARENT):
            return inner
        if isinstance(op, DimShuffle):
            lower, upper = (
                shuffle(op, np.array(end, ndmin=op.input_ndim))
                for end in (inner.lower, inner.upper)
            )
            return replace(inner, lower=lower, upper=upper)
        whole = inner.hull()
        return replace(whole, known=whole.known and inner.equals(whole.lower, whole.upper))

    def _elementwise(self, node: Apply, parameters: Collection[Variable]) -> Support:
        """The extremes of a piecewise monotone function are at its inputs' ends, or at zero."""
        sources, run = list(dict.fromkeys(node.inputs)), kernel(node)
        parts = [self._range(source, parameters) for source in sources]
        places = list(map(sources.index, node.inputs))
        turns = [
            [p.lower, p.upper, *(np.clip(zero, p.lower, p.upper) for zero in (-_TINY, 0, _TINY))]
            for p in parts
        ]
        with np.errstate(all="ignore"):
            values = [run(*(np.asarray(at[i]) for i in places)) for at in product(*turns)]
        lower, upper = reduce(np.fmin, values), reduce(np.fmax, values)
        drawn = [np.any(part.lower < part.upper) and not part.moves for part in parts]
        op = scalar_op(node.op)
        pole = isinstance(op, _POLES) and not (isinstance(op, ps.TrueDiv) and not drawn[places[1]])
        # Two random inputs may be tied to each other, and an undefined value leaves a doubt.
        known = sum(drawn) <= 1 and not pole and not np.isnan(lower).any()
        return _derived(np.fmax(lower, -np.inf), np.fmin(upper, np.inf), parts, bool(known))


def _is_bounded(support: Support) -> bool:
    return support.moves or not support.equals(-np.inf, np.inf)
