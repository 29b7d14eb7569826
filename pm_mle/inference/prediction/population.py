"""Functions of the point and the random effects, with those held or averaged over their law."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cache
from itertools import product
from typing import Any

import numpy as np
import pytensor.tensor as pt
from scipy import special
from scipy.stats import qmc

from pm_mle.autodiff.analysis.structure import is_affine
from pm_mle.autodiff.functions import Function
from pm_mle.core.arrays import Array
from pm_mle.estimation.estimate import Estimate
from pm_mle.families.base import Family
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

    @property
    def columns(self) -> Array:
        return np.arange(len(self.function.inputs.example) - len(self.effects))

    def __call__(self, point: Array) -> Array:
        return self.function(np.r_[point, self.effects])

    def jacobian(self, point: Array) -> Array:
        both = np.r_[point, self.effects]
        return self.function.jacobian(both, np.eye(len(both), len(point)))

    full_jacobian = jacobian


@dataclass(frozen=True)
class _Known:
    """A function that will be asked only at the estimate: its values, and then its slopes."""

    table: Array

    @property
    def columns(self) -> Array:
        return np.arange(self.table.shape[1] - 1)

    def __call__(self, point: Array) -> Array:
        return self.table[:, 0]

    def jacobian(self, point: Array) -> Array:
        return self.table[:, 1:]

    full_jacobian = jacobian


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


def over_effects(
    estimate: Estimate, family: Family, functions: Sequence[Function]
) -> Iterator[tuple[float, list[Any]]]:
    """Weights and functions of the point, which sum to each row's mean over any random effects."""
    if estimate.problem.hierarchy is None:
        yield 1.0, list(functions)
        return
    point, one = estimate.point, functions[0]
    first = len(estimate.problem.coordinates.inputs.variables)
    # No row has two effects of a colour, so all those of a colour may take the same value.
    together = Function(one.inputs, [pt.add(0.0, *(f.outputs[0] for f in functions))], one.data)
    masks = read_slots(together, first).masks
    if not all(is_affine(f.program, range(first, len(one.inputs.variables))) for f in functions):
        for node, weight in zip(*_rule(len(masks)), strict=True):
            yield weight, [_Held(function, node @ masks) for function in functions]
        return

    def table(effects: Array) -> Array:
        held = (_Held(function, effects) for function in functions)
        return np.array([np.column_stack([f(point), f.jacobian(point)]) for f in held])

    # By function and row, a value and its slopes; and for the loadings L, first by colour.
    centres = table(0 * masks[0])
    loadings = np.array([table(mask) - centres for mask in masks])
    if family.link is None:
        # The mean is f itself, which is linear in the effects.
        nodes, weights = np.zeros((1, len(masks))), np.ones(1)
    elif loadings[..., 0].any(axis=(0, 2)).sum() > 1:
        nodes, weights = _rule(len(masks))
    else:
        # In one predictor, the effects add up to one normal variable, whose SD is s = |L|. Its
        # slopes are L·∇L / s.
        sizes = np.linalg.norm(loadings[..., :1], axis=0)
        loadings = (loadings * loadings[..., :1]).sum(axis=0)[None] / np.where(sizes, sizes, 1)
        nodes, weights = _grid(sizes.max())
    for node, weight in zip(nodes, weights, strict=True):
        yield weight, [*map(_Known, centres + np.tensordot(node, loadings, 1))]
