"""A sum of log densities as a function of the solver's point, with its gradient and Hessian."""

from collections.abc import Mapping, Sequence
from copy import copy
from functools import cached_property, partial
from typing import Any

import numpy as np
import pytensor.scalar as ps
import pytensor.tensor as pt
from pymc.logprob.utils import CheckParameterValue
from pymc.pytensorf import rewrite_pregrad
from pytensor.graph.basic import Variable
from pytensor.graph.traversal import applys_between
from pytensor.tensor.basic import Alloc, MakeVector
from pytensor.tensor.elemwise import DimShuffle
from pytensor.tensor.math import All, Sum
from pytensor.tensor.subtensor import Subtensor
from pytensor.tensor.variable import TensorVariable

from pm_mle.autodiff.analysis.rowwise import is_rowwise, row_leaves, with_some_rows
from pm_mle.autodiff.functions import Function, Inputs
from pm_mle.autodiff.gradients import gradients
from pm_mle.autodiff.kernels import scalar_op
from pm_mle.autodiff.program import TRANSPARENT, Data, without_compiler
from pm_mle.core.arrays import Array
from pm_mle.core.memo import Memo
from pm_mle.solver import Box, hessian_column

# Beyond this, each row's log density has a rounding error of more than 1e-4.
MAX_LOG_GAMMA = 5e11

_ARITHMETIC = (
    *(ps.Add, ps.Sub, ps.Mul, ps.TrueDiv, ps.Neg, ps.Sqr, ps.Sqrt, ps.Pow, ps.Abs, ps.Log1p),
    *(ps.Switch, ps.Second, ps.Cast, ps.LogicalComparison, ps.AND, ps.OR, ps.GammaLn),
)
_STRUCTURAL = (
    *TRANSPARENT,
    Alloc,
    DimShuffle,
    Subtensor,
    MakeVector,
    Sum,
    All,
    CheckParameterValue,
)


def _is_plain(total: TensorVariable) -> bool:
    """Whether rewriting, which takes longer than a small fit, has nothing to make more accurate.

    So it is with the usual priors: they take no exponential, nor the log of a sum.
    """
    for node in applys_between([], [total]):
        op, source = scalar_op(node.op), node.inputs[0].owner if node.inputs else None
        if isinstance(op, ps.Log):
            if source is not None and not isinstance(scalar_op(source.op), ps.Sqrt | ps.Cast):
                return False
        elif not (isinstance(op, _ARITHMETIC) or isinstance(node.op, _STRUCTURAL)):
            return False
    return True


class LogDensity:
    """The sum of some log-density terms."""

    def __init__(
        self, inputs: Inputs, terms: Sequence[TensorVariable], data: Data, memo: Memo | None = None
    ) -> None:
        self._terms, self._memo = terms, Memo() if memo is None else memo
        self.function = Function(inputs, [self._memo("total", self._total)], data)
        self._size = len(inputs.example)

    def _total(self) -> TensorVariable:
        total = pt.add(0.0, *(term.sum() for term in self._terms))
        if _is_plain(total):
            return total
        with without_compiler():
            # Without PyMC's rewrites, log(sigmoid(x)) and the like underflow.
            return rewrite_pregrad(total)

    @cached_property
    def _slopes(self) -> Function | None:
        function = self.function
        total, variables = function.outputs[0], function.inputs.variables
        found = self._memo("slopes", lambda: gradients(total, variables, function.program))
        if found is None:
            return None
        with function.program.blas():
            return Function(function.inputs, [found.total, *found.slopes], function.data)

    @cached_property
    def _row_leaves(self) -> tuple[int, dict[Variable, Array]] | None:
        """The number of rows and the arrays that have them, if the sum can be taken in parts."""
        inputs, data = self.function.inputs, self.function.data
        shapes = set(Function(inputs, self._terms, data).shapes)
        if inputs.extras or [len(shape) for shape in shapes] != [1] or self._slopes is None:
            return None
        ((rows,),) = shapes
        if not is_rowwise(self._terms, data, rows):
            return None
        leaves = row_leaves(self._slopes.outputs, data, rows)
        # The proof is of the terms. Rewriting their sum may have put the number of rows into it.
        halves = (slice(rows // 3), slice(rows // 3, None))
        point = inputs.example + 1e-3 * (np.abs(inputs.example) + 1)
        try:
            parts = [
                self._with(with_some_rows(data, leaves, rows, h)).gradient(point) for h in halves
            ]
        except (ValueError, IndexError, AssertionError):
            return None
        whole, summed = np.r_[*self.gradient(point)], np.r_[*parts[0]] + np.r_[*parts[1]]
        sizes = np.abs(np.r_[*parts[0]]) + np.abs(np.r_[*parts[1]])
        return (rows, leaves) if (np.abs(whole - summed) <= 1e-9 * sizes).all() else None

    def _with(self, data: Data) -> "LogDensity":
        return LogDensity(self.function.inputs, self._terms, data, self._memo)

    def on_rows(self, some: Array | slice) -> "LogDensity | None":
        """The density of only some of the rows; None unless they are independent."""
        if self._row_leaves is None:
            return None
        rows, leaves = self._row_leaves
        return self._with(with_some_rows(self.function.data, leaves, rows, some))

    def forget(self) -> None:
        for function in filter(None, (self.function, vars(self).get("_slopes"))):
            function.forget()

    def given(self, extras: Mapping[Variable, Any]) -> "LogDensity":
        """The same density with other values of some extra inputs."""
        other = copy(self)
        other.function = self.function.given(extras)
        other._slopes = self._slopes and self._slopes.given(extras)
        return other

    @property
    def slope_error(self) -> float:
        return self.function.slope_error

    def __call__(self, point: Array) -> float:
        return self._trusted(self.function, point)

    @staticmethod
    def _trusted(function: Function, point: Array) -> float:
        """The density; NaN where it is rounding error, as Student's t is at ν = 1e16."""
        return (
            float(function.parts(point)[0][0])
            if function.largest_log_gamma(point) < MAX_LOG_GAMMA
            else np.nan
        )

    def gradient(self, point: Array) -> tuple[float, Array]:
        if self._slopes is None:
            return self(point), self.function.full_jacobian(point)[0]
        value, gradient = np.split(self._slopes(point), [1])
        if np.isnan(gradient).any() and np.isfinite(value[0]):
            gradient = np.concatenate(self._slopes.parts(point, absorbing=True)[1:])
        return self._trusted(self._slopes, point), gradient

    def hessian(self, point: Array, directions: Array | None = None) -> Array:
        if self._slopes is None:
            hessian = self._differenced_hessian(point)
            return hessian if directions is None else hessian @ directions
        if directions is None:
            return self._slopes.full_jacobian(point)[1:]
        return self._slopes.jacobian(point, directions)[1:]

    def _differenced_hessian(self, point: Array) -> Array:
        here, axes = self.gradient(point)[1], np.eye(self._size)
        everywhere = Box(np.full(self._size, -np.inf), np.full(self._size, np.inf))
        column = partial(hessian_column, self.gradient, everywhere, point, here, axes)
        # An error is first taken to be a tenth of the coordinate's size.
        errors = enumerate(np.where(point == 0, 1, np.abs(point)) / 10)
        fraction = max(1e-3, self.slope_error ** (1 / 3))
        with np.errstate(all="ignore"):
            return np.transpose(
                [column(i, error=e, fraction=fraction, central=True)[0] for i, e in errors]
            )
