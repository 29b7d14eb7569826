"""A response with ordered levels: P(y ≤ k) = F(c_k - f). Its predictors are f and the c_k."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
import pymc as pm
import pytensor.scalar as ps
import pytensor.tensor as pt
from pytensor.graph.op import Op
from pytensor.graph.traversal import ancestors
from pytensor.tensor import TensorVariable
from pytensor.tensor.elemwise import DimShuffle
from pytensor.tensor.random.basic import CategoricalRV
from pytensor.tensor.special import Softmax
from scipy import special

from pm_mle.core.arrays import Array
from pm_mle.families.base import Auxiliary, Match, Predictors, Written
from pm_mle.families.levels import Levelled
from pm_mle.families.link_patterns import INVERSE_LINKS
from pm_mle.families.links import log1mexp
from pm_mle.families.patterns import Context, alike, operands, unpadded
from pm_mle.families.special import LOG_ROOT_2PI
from pm_mle.families.terms import Order, Terms


class _Latent(NamedTuple):
    """The distribution F of the latent response."""

    log_below: Callable[[Array], Array]
    log_above: Callable[[Array], Array]
    log_density: Callable[[Array], Array]
    # The slope of the log density.
    score: Callable[[Array], Array]
    # The graph of the levels' probabilities, given those of f and of the thresholds.
    graph: Callable[[TensorVariable, TensorVariable], TensorVariable]


def _cloglog_graph(eta: TensorVariable, thresholds: TensorVariable) -> TensorVariable:
    below = INVERSE_LINKS["cloglog"](thresholds - pt.shape_padright(eta))
    zeros = pt.zeros_like(below[..., :1])
    return pt.diff(pt.concatenate([zeros, below, zeros + 1], axis=-1), axis=-1)


def _log_expit(z: Array) -> Array:
    return np.asarray(np.minimum(z, 0) - np.log1p(np.exp(-np.abs(z))))


_LATENT = {
    "logit": _Latent(
        _log_expit,
        lambda z: _log_expit(-z),
        lambda z: 2 * _log_expit(-np.abs(z)) + np.abs(z),
        lambda z: -np.tanh(z / 2),
        pm.OrderedLogistic.compute_p,
    ),
    "probit": _Latent(
        special.log_ndtr,
        lambda z: special.log_ndtr(-z),
        lambda z: -z * z / 2 - LOG_ROOT_2PI,
        np.negative,
        partial(pm.OrderedProbit.compute_p, sigma=1),
    ),
    "cloglog": _Latent(
        lambda z: np.where(z < -37, z, log1mexp(np.exp(z))),
        lambda z: -np.exp(z),
        lambda z: z - np.exp(z),
        lambda z: -np.expm1(z),
        _cloglog_graph,
    ),
}


@dataclass(frozen=True, eq=False)
class Cumulative(Levelled):
    """ℓ = -log(F(u) - F(l)), where u = c_y - f and l = c_(y-1) - f."""

    latent: str = "logit"

    name = "cumulative"
    links = tuple(_LATENT)
    auxiliary = {"threshold": Auxiliary("identity")}
    ratios = {"logit": "odds ratios of lying above any given level"}

    @classmethod
    def match(cls, op: Op, parameters: list[TensorVariable], context: Context) -> Match | None:
        if not isinstance(op, CategoricalRV):
            return None
        if (chances := unpadded(parameters[0])).owner is None or isinstance(
            chances.owner.op, Softmax
        ):
            return None
        # Some difference in the graph is that of the thresholds and f. Writing the graph again
        # from its two sides proves which.
        for variable in ancestors([chances]):
            node = variable.owner
            if node is None or not isinstance(getattr(node.op, "scalar_op", None), ps.Sub):
                continue
            for thresholds, eta in (node.inputs, node.inputs[::-1]):
                if (eta := _without_last_axis(eta)) is None:
                    continue
                thresholds = unpadded(thresholds)
                for link, sigma in _readings(chances, eta, thresholds) if thresholds.ndim else ():
                    count = context.length(thresholds, -1)
                    each = [eta, *(context.pick(thresholds, -1, k) for k in range(count))]
                    each = each if sigma is None else [graph / sigma for graph in each]
                    family = partial(cls, levels=count + 1, latent=link)
                    return Match(family, each, f"Cumulative, {link} link", direct=sigma is None)
        return None

    @classmethod
    def distribution(cls, eta: TensorVariable, link: str, **auxiliary: Any) -> Written:
        return pm.Categorical, {"p": _LATENT[link].graph(eta, auxiliary["threshold"])}

    def working_response(self) -> Array:
        # For f less the first threshold: the log odds of each row's rank, less the threshold's.
        counts = np.bincount(codes := self.response.astype(np.intp))
        odds = special.logit((counts.cumsum() - counts / 2 + 0.5) / (counts.sum() + 1))
        return np.asarray(odds[codes] - special.logit((counts[0] + 0.5) / (counts.sum() + 1)))

    def _log_between(self, lower: Array, upper: Array) -> Array:
        """log(F(u) - F(l)), from the nearer tail, where the two keep their digits."""
        latent, high = _LATENT[self.latent], lower > 0
        larger, smaller = latent.log_below(upper), latent.log_below(lower)
        if high.any():
            larger = np.where(high, latent.log_above(lower), larger)
            smaller = np.where(high, latent.log_above(upper), smaller)
        return np.where(larger == -np.inf, -np.inf, larger + log1mexp(larger - smaller))

    def log_chances(self, predictors: Predictors) -> Array:
        eta, *thresholds = np.broadcast_arrays(*predictors)
        edges = np.array([eta * 0 - np.inf, *(c - eta for c in thresholds), eta * 0 + np.inf])
        return self._log_between(edges[:-1], edges[1:])

    def density(self, predictors: Predictors, order: Order) -> Terms:
        (eta, *thresholds), latent, far = predictors, _LATENT[self.latent], np.full(1, np.inf)
        lower, upper = self.chosen([-far, *thresholds]) - eta, self.chosen([*thresholds, far]) - eta
        losses = -self._log_between(lower, upper)
        for below, above in pairwise(thresholds):
            # A level that no row has must not get a negative probability either.
            if (crossed := below > above).any():
                losses = np.where(crossed, np.inf, losses)
        if order is Order.VALUE:
            return Terms(losses)
        # a = F′(u) / P and b = F′(l) / P, so that ∂ℓ/∂u = -a and ∂ℓ/∂l = b.
        a, b = (
            np.where(np.isinf(z), 0, np.exp(latent.log_density(z) + losses)) for z in (upper, lower)
        )
        # Threshold k is the upper edge of level k, and the lower edge of the next.
        sides = list(pairwise(self.indicators))
        slopes = [a - b, *(b * above - a * below for below, above in sides)]
        if order is Order.SLOPES:
            return Terms(losses, slopes)
        uu = np.where(a > 0, a * (a - latent.score(upper)), 0)
        ll = np.where(b > 0, b * (b + latent.score(lower)), 0)
        ul = -a * b
        on_upper, on_lower = uu + ul, ll + ul
        weights = [on_upper + on_lower, *(uu * below + ll * above for below, above in sides)]
        cross = {(0, k + 1): -(on_upper * lo + on_lower * hi) for k, (lo, hi) in enumerate(sides)}
        cross |= {(k, k + 1): ul * self.indicators[k] for k in range(1, len(sides))}
        return Terms(losses, slopes, weights, cross)

    @property
    def forms(self) -> Array:
        """c_k - f for each threshold."""
        return np.column_stack([-np.ones(self.levels - 1), np.eye(self.levels - 1)])

    def _sides(self) -> Array:
        # Since the thresholds keep their order, those beyond a row's own must follow them.
        return np.where(
            np.greater_equal.outer(np.arange(self.levels - 1), self.response), 1.0, -1.0
        )

    def form_slopes(self, terms: Terms) -> Array:
        edges = zip(terms.slopes[1:], pairwise(self.indicators), strict=True)
        return np.array([np.where(below | above, slope, np.nan) for slope, (below, above) in edges])

    def limit_offsets(self, limits: Array) -> list[Array]:
        return [np.zeros(limits.shape[1]), *limits]


def _readings(
    chances: TensorVariable, eta: TensorVariable, thresholds: TensorVariable
) -> Iterator[tuple[str, TensorVariable | None]]:
    """The links that give these probabilities, each with the latent response's σ if it has one."""
    for link, latent in _LATENT.items():
        if alike(latent.graph(eta, thresholds), chances):
            yield link, None
    divisors = (d for graph in ancestors([chances]) for d in operands(graph, ps.TrueDiv)[1:])
    for sigma in dict.fromkeys(divisors):
        if sigma.ndim < chances.ndim and alike(
            pm.OrderedProbit.compute_p(eta, thresholds, sigma), chances
        ):
            yield "probit", sigma


def _without_last_axis(graph: TensorVariable) -> TensorVariable | None:
    """What a graph is made of, if it only gives that a last axis of length one."""
    node = graph.owner
    if node is None or not isinstance(node.op, DimShuffle):
        return None
    (inner,) = node.inputs
    if node.op.new_order == (*range(inner.ndim), "x"):
        return inner
    # For thresholds by row and one f for all of them, an axis is added at the front as well.
    return _without_last_axis(inner) if node.op.is_left_expand_dims else None
