"""Functions of the point and the random effects, with those held or averaged over their law."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cache, cached_property
from itertools import chain, product
from typing import Any, NamedTuple, cast

import numpy as np
import pytensor.tensor as pt
from scipy import special
from scipy.stats import qmc

from pm_mle.autodiff.analysis.structure import is_affine
from pm_mle.autodiff.batches import at_rows
from pm_mle.autodiff.functions import Function
from pm_mle.core.arrays import Array, widened
from pm_mle.estimation.estimate import Estimate
from pm_mle.families.base import Family
from pm_mle.families.links import Link
from pm_mle.inference.prediction.linked import Outputs, predictor_values, slopes_of
from pm_mle.model.latent.sparsity import read_slots

# By the number of effects in a row, the points of Gauss-Hermite quadrature for each. With more
# effects, so many pairs of evenly spread points serve.
_POINTS, _PAIRS = {1: 81, 2: 31, 3: 13, 4: 7}, 1024
_NEGLIGIBLE = 1e-13
# Over how many SDs a normal density has any mass, and the largest SD of f that a grid adapts to.
_REACH, _WIDEST = 8, 20


@dataclass(frozen=True)
class _Held:
    """A function with its effects held, as one of the point alone."""

    function: Function
    effects: Array

    @cached_property
    def columns(self) -> Array:
        own = self.function.columns
        return np.asarray(own[own < len(self.function.inputs.example) - len(self.effects)])

    def __call__(self, point: Array) -> Array:
        return self.function(np.r_[point, self.effects])

    def jacobian(self, point: Array) -> Array:
        both = np.r_[point, self.effects]
        return self.function.jacobian(both, 1.0 * (np.arange(len(both))[:, None] == self.columns))

    def full_jacobian(self, point: Array) -> Array:
        return widened(self.jacobian(point), self.columns, len(point))

    def vjp(self, point: Array, weights: Array) -> Array:
        return self.function.vjp(np.r_[point, self.effects], weights)[: len(self.columns)]


def at_zero(estimate: Estimate, functions: Sequence[Function]) -> list[Any]:
    """The functions, with any random effects at zero."""
    if (hierarchy := estimate.problem.hierarchy) is None:
        return list(functions)
    return [_Held(function, hierarchy.standardised.effects.example) for function in functions]


def balanced_scores(size: int, pairs: int) -> Array:
    """Evenly spread normal scores, in opposite pairs and with a covariance of one."""
    scores = special.ndtri(qmc.Sobol(size, rng=0).random(pairs).clip(1e-9))
    left, _, right = np.linalg.svd(scores, full_matrices=False)
    scores = left @ right * np.sqrt(max(pairs, size))
    return np.vstack([scores, -scores])


@cache
def _rule(size: int) -> tuple[Array, Array]:
    """Nodes (rows) and weights for the mean over so many standard normal variables."""
    if size not in _POINTS:
        return balanced_scores(size, _PAIRS), np.full(2 * _PAIRS, 0.5 / _PAIRS)
    nodes, weights = special.roots_hermitenorm(_POINTS[size])
    weights = np.prod([*product(weights / weights.sum(), repeat=size)], axis=1)
    kept = weights > _NEGLIGIBLE
    return np.array([*product(nodes, repeat=size)])[kept], weights[kept]


def _grid(spread: float) -> tuple[Array, Array]:
    """The trapezoidal rule for the mean of an inverse link, whose argument has this SD.

    Gauss-Hermite nodes would be too far apart for a steep one. The mass of exp(s·z) is at z = s.
    """
    spread = float(np.clip(np.ceil(np.nan_to_num(spread)), 1, _WIDEST))
    count = round(2 * spread * (_REACH + spread))
    nodes = np.arange(-count, count + 1) / (2 * spread)
    weights = np.exp(-(nodes**2) / 2)
    return nodes[:, None], weights / weights.sum()


class _Quadrature(NamedTuple):
    """A rule for the mean over z of predictors c + Σ z_k L_k, by function and row."""

    nodes: Array
    weights: Array
    loadings: Array
    # If several loadings were joined into one, its slope in each of them.
    shares: Array | float = 1.0

    @classmethod
    def of(cls, loadings: Array) -> "_Quadrature":
        if not len(loadings):
            return cls(np.zeros((1, 0)), np.ones(1), loadings)
        if loadings.any(axis=(0, 2)).sum() > 1:
            return cls(*_rule(len(loadings)), loadings)
        # In one predictor, the effects add up to one normal variable, whose SD is s = |L|.
        sizes = np.linalg.norm(loadings, axis=0)
        return cls(*_grid(sizes.max()), sizes[None], loadings / np.where(sizes, sizes, 1))

    def around(self, centres: Array) -> Iterator[tuple[Array, float, list[Array]]]:
        """Each node, its weight, and the predictors there."""
        for node, weight in zip(self.nodes, self.weights, strict=True):
            yield node, weight, list(sum(map(np.multiply, node, self.loadings), centres))


@dataclass(frozen=True)
class Population:
    """Some rows' predictions, each averaged over the law of any random effects."""

    estimate: Estimate
    family: Family
    functions: Sequence[Function]
    # Whether the prediction is f and not the mean.
    on_link: bool

    @property
    def _outputs(self) -> Outputs:
        return self.family.linked_locations if self.on_link else self.family.linked_means

    @property
    def _link(self) -> Link | None:
        return None if self.on_link else self.family.link

    @cached_property
    def _parts(self) -> list[tuple[float, list[Array]]]:
        """Weights, each with the effects at which the functions give c, and then each c + L_k."""
        functions, one = self.functions, self.functions[0]
        if (hierarchy := self.estimate.problem.hierarchy) is None:
            return [(1.0, [np.zeros(0)])]
        first = len(self.estimate.problem.coordinates.inputs.variables)
        affine = all(is_affine(f.program, range(first, len(f.inputs.variables))) for f in functions)
        if affine and self._link is None:
            return [(1.0, [hierarchy.standardised.effects.example])]
        # No row has two effects of a colour, so all those of a colour may take the same value.
        together = Function(one.inputs, [pt.add(0.0, *(f.outputs[0] for f in functions))], one.data)
        masks = read_slots(together, first).masks
        if affine:
            return [(1.0, [hierarchy.standardised.effects.example, *masks])]
        return [(w, [node @ masks]) for node, w in zip(*_rule(len(masks)), strict=True)]

    @property
    def is_linear(self) -> bool:
        """Whether the prediction is f itself with any effects at zero, and linear in the point."""
        rows, family = self.estimate.problem.row_model, self.family
        plain = self._link is None and len(self.functions) == len(self._parts) == 1
        linear = rows.family is family and rows.regression and rows.regression.linear
        return bool(plain and linear) and self.estimate.optimum.separation is None

    def at_estimate(self) -> Iterator[tuple[Array, list[tuple[Any, Array]]]]:
        """Parts that add up to the predictions, or to their limits, by output and row.

        Each comes with the functions of the point that it is made of, and its slopes in them.
        """
        estimate, family, link = self.estimate, self.family, self._link
        for share, settings in self._parts:
            held = [[_Held(f, e) if e.size else f for f in self.functions] for e in settings]
            values = np.array([[f(estimate.point) for f in each] for each in held])
            rule = _Quadrature.of(values[1:] - values[0])
            centres = predictor_values(estimate, family, cast(Any, held[0]), fitted=False)
            means = slopes = np.zeros(1)
            for node, weight, predictors in rule.around(np.array(centres)):
                linked = np.array(self._outputs(predictors))
                means = means + share * weight * (link.probability(linked) if link else linked)
                outer = (link.slope(linked) if link else np.ones_like(linked))[:, None]
                inner = slopes_of(family, self._outputs, predictors)
                own = np.array(inner) if inner else np.eye(len(predictors), 1)
                own = np.where(outer == 0, 0, outer * own)
                slopes = slopes + np.multiply.outer(share * weight * np.r_[1, node], own)
            # By setting, function, output and row. A loading is a difference of two settings.
            in_loadings = (slopes[1:].swapaxes(0, 1) * rule.shares).swapaxes(0, 1)
            slopes = np.array([slopes[0] - in_loadings.sum(axis=0), *in_loadings]).swapaxes(1, 2)
            yield means, list(zip(chain(*held), chain(*slopes), strict=True))

    def at_points(self, points: Array) -> Iterable[Array]:
        """For each output, the predictions by point and row."""
        means, link = np.zeros(1), self._link
        if self.estimate.problem.hierarchy is None:
            # There is nothing to add up, and copies would take as long as the link does.
            own = self._outputs([at_rows(f, points).ravel() for f in self.functions])
            return ((link.probability(v) if link else v).reshape(len(points), -1) for v in own)
        for share, settings in self._parts:
            joint = (np.hstack([points, np.tile(e, (len(points), 1))]) for e in settings)
            values = np.array(
                [[at_rows(f, both).ravel() for f in self.functions] for both in joint]
            )
            for _, weight, predictors in _Quadrature.of(values[1:] - values[0]).around(values[0]):
                linked = np.array(self._outputs(predictors))
                means = means + share * weight * (link.probability(linked) if link else linked)
        return means.reshape(len(means), len(points), -1)
