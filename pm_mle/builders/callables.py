"""f as a Python function: traced on tensors where that is faithful, and otherwise a black box."""

import inspect
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np
import pymc as pm
import pytensor.scalar as ps
from pymc.distributions.distribution import support_point
from pymc.logprob.abstract import MeasurableOp
from pytensor.graph.basic import Variable
from pytensor.graph.traversal import applys_between, toposort
from pytensor.tensor import TensorVariable

from pm_mle.autodiff.black_box import BlackBox
from pm_mle.autodiff.kernels import scalar_op
from pm_mle.autodiff.program import Program, evaluate, numbers
from pm_mle.builders.means import _NonlinearMean
from pm_mle.builders.params import Params
from pm_mle.builders.recipe import TableRecipe
from pm_mle.core.arrays import Array
from pm_mle.core.errors import FormulaError
from pm_mle.tables.table import Table

_BOOLEAN_SUM = (
    "A sum of comparisons would be their logical or. Write 1 * (x > 0) + (x > 1) to count them."
)

type Tensors = dict[str, TensorVariable]
# Values of the model's random variables.
type Point = dict[Variable, Array]


class CallableMean(_NonlinearMean):
    """A Python function of columns and parameters."""

    def __init__(
        self,
        function: Callable[..., Any],
        params: Params,
        table: Table,
        recipe: TableRecipe,
    ) -> None:
        self._function = function
        arguments = inspect.signature(function).parameters.values()
        names = [
            argument.name
            for argument in arguments
            if argument.kind not in (argument.VAR_POSITIONAL, argument.VAR_KEYWORD)
            and (argument.default is argument.empty or argument.name in (*params, *table.names))
        ]
        if any(argument.kind is argument.VAR_KEYWORD for argument in arguments):
            names += [name for name in params if name not in names]
        super().__init__(names, params, table, recipe, vectors_only=False)

    def _graph(self, model: pm.Model, tensors: Tensors) -> TensorVariable:
        rows = int(next(iter(model.dim_lengths.values())).get_value())
        start, near = _points(tensors)
        try:
            return self._with_indices(partial(self._traced, near, rows), tensors)
        except _BooleanSumError:
            raise FormulaError(_BOOLEAN_SUM) from None
        except Exception as error:
            on_tensors = error
        failures = []
        # The start may be a point where f is undefined, as zero is for math.log.
        for point in (start, near):
            try:
                return self._with_indices(partial(self._boxed, point, rows), tensors)
            except Exception as error:
                failures.append(error)
        other = f" and on tensors ({on_tensors!r})" * (repr(on_tensors) != repr(failures[0]))
        raise FormulaError(f"f failed on NumPy arrays ({failures[0]!r}){other}.") from failures[0]

    def _with_indices(
        self, graph: Callable[[Tensors], TensorVariable], tensors: Tensors
    ) -> TensorVariable:
        """Columns are floats, since integers overflow, unless f indexes with them."""
        try:
            return graph(tensors)
        except (TypeError, IndexError) as error:
            first_error = error
        whole = [
            name for name in self._data if not (tensors[name].get_value(borrow=True) % 1).any()
        ]
        integers = {name: tensors[name].astype("int64") for name in whole}
        if not whole:
            raise first_error
        try:
            result = graph(tensors | integers)
        except (TypeError, IndexError):
            raise first_error from first_error.__cause__
        for name in whole:
            fewer = {other: value for other, value in integers.items() if other != name}
            try:
                result, integers = graph(tensors | fewer), fewer
            except (TypeError, IndexError):
                self._arguments[name].as_index = True
        return result

    def _traced(self, point: Point, rows: int, tensors: Tensors) -> TensorVariable:
        """F's graph, if it computes what f does on arrays. With ``x == 0`` it would not."""
        result = self._function(**tensors)
        if isinstance(result, np.ndarray) and result.dtype == object and result.ndim == 0:
            result = result.item()
        if not isinstance(result, Variable):
            raise ValueError(f"it returned a {type(result).__name__}, not a tensor")
        traced = np.asarray(Program(point, [result], sketch=True)(*point.values())[0])
        if traced.shape not in ((), (1,), (rows,)):
            raise ValueError(f"it must return shape {(rows,)}, not {traced.shape}")
        for node in applys_between([], [result]):
            if isinstance(scalar_op(node.op), ps.Add) and node.outputs[0].dtype == "bool":
                raise _BooleanSumError
        arrays = evaluate(list(tensors.values()), given=point)
        try:
            with np.errstate(all="ignore"):
                direct = _by_name(self._function, [*tensors], *map(np.array, arrays))
                direct = direct.astype(float, copy=False)
        except Exception:
            # It is written for tensors only, so its author knew what they are.
            return result
        size = np.abs(traced[np.isfinite(traced)]).max(initial=0)
        if direct.size not in (1, rows) or not np.allclose(
            traced, direct.ravel(), 1e-6, 1e-9 * size, equal_nan=True
        ):
            raise ValueError("it gives other values than on NumPy arrays")
        return result

    def _boxed(self, point: Point, rows: int, tensors: Tensors) -> TensorVariable:
        names = [*self._data, *self._params]
        inputs = [tensors[name] for name in names]
        function, values = partial(_by_name, self._function, names), evaluate(inputs, given=point)
        # With no columns, one number serves any rows.
        single = not self._data and not function(*(np.array(v)[()] for v in values)).ndim
        box = BlackBox(function, len(self._data), () if single else (rows,))
        box.call(values)
        return box(*inputs)


class _BooleanSumError(Exception):
    """f adds two comparisons, which is as wrong on arrays as on tensors."""


def _by_name(function: Callable[..., object], names: Sequence[str], *values: Array) -> Array:
    return numbers(function(**dict(zip(names, values, strict=True))))


def _points(tensors: Tensors) -> tuple[Point, Point]:
    """The start, and a point near it where no zeros or ties could hide a difference."""
    rng, nodes = np.random.default_rng(0), toposort(tensors.values())
    start: Point = {}
    for rv in (node.default_output() for node in nodes if isinstance(node.op, MeasurableOp)):
        (start[rv],) = evaluate([support_point(rv)], given=start)
    return start, {
        rv: value * rng.uniform(0.9, 1, value.shape)
        + (value == 0) * rng.uniform(0.1, 0.2, value.shape)
        for rv, value in start.items()
    }
