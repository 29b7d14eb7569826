"""Writes a series or a field as its mean, plus a scale times effects that are linked."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import pytensor.tensor as pt
from pymc.distributions.multivariate import CARRV, ICARRV
from pymc.distributions.timeseries import AutoRegressiveRV, RandomWalkRV
from pytensor.graph.basic import Variable
from pytensor.sparse.basic import DenseFromSparse
from pytensor.tensor.elemwise import DimShuffle
from pytensor.tensor.variable import TensorVariable
from scipy import sparse
from scipy.sparse.csgraph import connected_components

from pm_mle.autodiff.expressions import (
    distribution,
    distribution_name,
    literal,
    reached,
    substitute,
)
from pm_mle.autodiff.program import Data, evaluate, leaf_value
from pm_mle.core.arrays import Array
from pm_mle.core.errors import ModelError
from pm_mle.likelihoods.marginal.linked import Squares
from pm_mle.likelihoods.marginal.patterns import Pattern
from pm_mle.model.latent.gaussians import scaled, written


class Process(NamedTuple):
    """A variable in terms of its effects, and their B with the coefficients that it takes."""

    value: TensorVariable
    squares: Squares
    coefficients: TensorVariable


@dataclass(frozen=True)
class Reader:
    """Evaluates the parameters of a distribution."""

    starts: Mapping[Variable, Array]
    data: Data

    def shape(self, variable: Variable) -> tuple[int, ...]:
        values = {rv: pt.constant(self.starts[rv]) for rv in reached([variable], self.starts)}
        return tuple(evaluate(substitute([variable], values), self.data)[0].shape)

    def constant(self, variable: Variable) -> Array | None:
        """The value, unless it depends on a free variable."""
        if variable.owner is None:
            # W may be a sparse matrix, which `evaluate` would wrap in an array.
            value: Array = leaf_value(variable, self.data)
            return value
        return None if reached([variable], self.starts) else evaluate([variable], self.data)[0]


def is_process(rv: Variable) -> bool:
    return isinstance(rv.owner.op, tuple(_WRITERS))


def process_obstacle(rv: Variable) -> str | None:
    """Why a series is not Gaussian."""
    op, inputs = rv.owner.op, rv.owner.inputs
    parts = {"init_dist": inputs[2]} if isinstance(op, AutoRegressiveRV) else {}
    if isinstance(op, RandomWalkRV):
        parts = {"init_dist": inputs[0], "innovation_dist": inputs[1]}
    for role, part in parts.items():
        if distribution(part)[0].name not in ("normal", "multivariate_normal"):
            return (
                f"{rv.name!r} cannot be integrated out unless its {role}, which is "
                f"{distribution_name(part)}, is made Normal or MvNormal."
            )
    return None


def read_process(rv: Variable, effects: TensorVariable, reader: Reader) -> Process:
    return _WRITERS[type(rv.owner.op)](rv, effects, reader)


def _refusal(rv: Variable, reason: str) -> ModelError:
    return ModelError(f"{rv.name!r} cannot be integrated out, since {reason}.")


def _squares(rows: Array, columns: Array, constants: Array, which: Array, size: int) -> Squares:
    rows, columns, constants, which = (
        each.ravel() for each in np.broadcast_arrays(rows, columns, constants, which)
    )
    order = np.lexsort((columns, rows))
    return Squares(Pattern(rows, columns, (rows.max() + 1, size)), constants[order], which[order])


def _recursion(numbers: Array, order: int) -> Squares:
    """B for v_t = Σ ρ_j v_t-j + ε_t. ``numbers`` holds the effects of each series in a row.

    The first ``order`` of them stand for the first values, and v is zero there. The coefficients
    are 1, and then each series' ρ.
    """
    series, times, lags = np.indices((*numbers.shape, order + 1)).reshape(3, -1)
    kept = (lags == 0) | (times - lags >= order)
    series, times, lags = series[kept], times[kept], lags[kept]
    ends = numbers[series, times], numbers[series, times - lags]
    which = np.where(lags > 0, series * order + lags, 0)
    found = _squares(*ends, np.where(lags > 0, -1.0, 1.0), which, numbers.size)
    return replace(found, is_recursive=True)


def _walk(rv: Variable, effects: TensorVariable, reader: Reader) -> Process:
    """Write x_t = x_0 + tμ + σv_t, where v is a walk of unit steps from zero."""
    first, step = rv.owner.inputs[:2]
    op, (drift, scale) = distribution(step)
    shape, axis = effects.type.shape, -1 - op.ndim_supp
    # PyMC puts time first in the distributions of the steps and of the first value.
    if reader.shape(scale)[0] > 1:
        raise _refusal(rv, "the scale of its steps changes with time")
    own = pt.moveaxis(effects, axis, 0)
    moves = pt.concatenate([pt.zeros((1, *own.type.shape[1:])), own[1:]])
    value = written(first, own[:1]) + scaled(step, moves)
    if literal(drift) != 0:
        drifts = pt.cumsum(pt.broadcast_to(drift, own[1:].type.shape), axis=0)
        value += pt.concatenate([pt.zeros((1, *own.type.shape[1:])), drifts])
    numbers = np.moveaxis(np.arange(math.prod(shape)).reshape(shape), axis, -1)
    squares = _recursion(numbers.reshape(-1, shape[axis]), 1)
    return Process(
        pt.moveaxis(value, 0, axis), replace(squares, which=0 * squares.which), pt.ones(1)
    )


def _autoregression(rv: Variable, effects: TensorVariable, reader: Reader) -> Process:
    """Write x_t = m_t + σv_t, where m follows the recursion from the first values with no noise."""
    op, (rhos, scale, first) = rv.owner.op, rv.owner.inputs[:3]
    order, constant, (*batch, length) = op.ar_order, int(op.constant_term), effects.type.shape
    rhos = rhos * np.ones((*batch, order + constant))
    responses = _responses(rhos, order, length, tuple(batch))
    starts = written(first, effects[..., :order])
    noise = pt.concatenate([pt.zeros((*batch, order)), effects[..., order:]], axis=-1)
    value = (responses[..., constant:] * starts[..., None, :]).sum(axis=-1)
    value += scale[..., None] * noise
    numbers = np.arange(math.prod(effects.type.shape)).reshape(-1, length)
    return Process(
        value + responses[..., 0] if constant else value,
        _recursion(numbers, order),
        pt.concatenate([pt.ones(1), rhos[..., constant:].ravel()]),
    )


def _responses(rhos: TensorVariable, order: int, length: int, batch: tuple[int, ...]) -> Variable:
    """By time, the slopes of m_t in the state: a 1 if there is a constant, and the first values.

    The companion matrix A moves the state on by a step. If R holds the slopes at k times, RAᵏ
    holds those at the next k, so the graph grows with the log of the length.
    """
    size = rhos.type.shape[-1]
    constant, units = size - order, np.eye(size)
    shift = np.r_[units[:constant], units[constant + 1 :], np.zeros((1, size))]
    last = rhos[..., np.r_[:constant, size - 1 : constant - 1 : -1]]
    power = shift + units[:, -1:] * last[..., None, :]
    found, count = pt.constant(np.tile(units[constant], (*batch, 1, 1))), 1
    while count < length:
        found = pt.concatenate([found, found @ power], axis=-2)
        power, count = power @ power, 2 * count
    return found[..., :length, :]


def _neighbours(rv: Variable, matrix: Variable, reader: Reader) -> sparse.coo_array:
    """W's entries below the diagonal."""
    while matrix.owner and isinstance(matrix.owner.op, DenseFromSparse | DimShuffle):
        matrix = matrix.owner.inputs[0]
    if (values := reader.constant(matrix)) is None:
        raise _refusal(rv, "its W depends on a free variable")
    whole = sparse.csr_array(values.reshape(values.shape[-2:]), dtype=float)
    whole.eliminate_zeros()
    if abs(whole - whole.T).max() > 1e-8 * whole.max() or whole.min() < 0:
        raise _refusal(rv, "its W is not symmetric, or has a negative entry")
    if whole.diagonal().any():
        raise _refusal(rv, "its W makes an area its own neighbour. Set W's diagonal to zero")
    if len(alone := np.flatnonzero(np.diff(whole.indptr) == 0)):
        raise _refusal(rv, f"area {alone[0]} has no neighbour in W. Join it to the nearest one")
    return sparse.tril(whole, format="coo")


def _conditional_field(rv: Variable, effects: TensorVariable, reader: Reader) -> Process:
    """Write x = μ + v / √τ, where v has the precision D - αW.

    Its square is Σ w_ij [(1 + α)(v_i - v_j)² + (1 - α)(v_i + v_j)²] / 2, over the neighbours.
    """
    centre, matrix, alpha, tau = distribution(rv)[1][:4]
    edges, size = _neighbours(rv, matrix, reader), math.prod(effects.type.shape)
    # The axes are the field, the pair of neighbours, the kind of square, and the pair's ends.
    firsts = np.arange(0, size, edges.shape[0])[:, None, None, None]
    rows = np.arange(len(firsts) * edges.nnz * 2).reshape(len(firsts), -1, 2, 1)
    columns = firsts + np.c_[edges.row, edges.col][:, None]
    constants = np.sqrt(edges.data / 2)[:, None, None] * [[1, -1], [1, 1]]
    value = effects / pt.sqrt(tau[..., None])
    return Process(
        value if literal(centre) == 0 else value + centre,
        _squares(rows, columns, constants, np.array([[0], [1]]), size),
        pt.sqrt(1 + alpha.ravel() * np.array([1.0, -1.0])),
    )


def _intrinsic_field(rv: Variable, effects: TensorVariable, reader: Reader) -> Process:
    """Write x = σv, where v's square is Σ (v_i - v_j)² over neighbours, and its sum is near 0."""
    matrix, scale, slack = distribution(rv)[1]
    edges, size = _neighbours(rv, matrix, reader), math.prod(effects.type.shape)
    if size != edges.shape[0]:
        raise _refusal(rv, "it is several fields. Declare an ICAR for each")
    if (count := connected_components(edges, directed=False)[0]) > 1:
        raise _refusal(
            rv,
            f"its W has {count} regions that do not touch, and nothing sets the level of each. "
            "Join them, or declare an ICAR for each",
        )
    if (mean_sd := reader.constant(slack)) is None:
        raise _refusal(rv, "its zero_sum_stdev depends on a free variable")
    # Under a free σ the slack is that of x / σ, since Q would be singular at σ = 0 otherwise.
    known = reader.constant(scale)
    precision = ((1.0 if known is None else known.item()) / (size * mean_sd.item())) ** 2
    rows, columns = np.arange(edges.nnz)[:, None], np.c_[edges.row, edges.col]
    squares = _squares(rows, columns, np.array([1.0, -1.0]), np.array(0), size)
    return Process(scale * effects, replace(squares, sum_precision=precision), pt.ones(1))


_WRITERS = {
    RandomWalkRV: _walk,
    AutoRegressiveRV: _autoregression,
    CARRV: _conditional_field,
    ICARRV: _intrinsic_field,
}
