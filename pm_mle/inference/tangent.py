"""A fit's named values to first order, which lets Wald tests do without the model."""

import math
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import pytensor.tensor as pt
import scipy.sparse

from pm_mle.autodiff.functions import Function, Inputs
from pm_mle.core.arrays import Array
from pm_mle.core.errors import ModelError
from pm_mle.core.findings import Kind
from pm_mle.core.parameters import Parameters
from pm_mle.core.structured import Matrix, Structured, as_sparse, axes, structured
from pm_mle.estimation.estimate import Estimate
from pm_mle.inference.approximation import Approximation
from pm_mle.inference.hypotheses.tests import joint_test
from pm_mle.inference.quantities import (
    function_of,
    hypothesis_graphs,
    require_runaway,
    testing_point,
)
from pm_mle.inference.ranges import can_take
from pm_mle.model.quantities import Symbols
from pm_mle.solver import Box

# A larger Deterministic most likely has a value for each row, and would swell the record.
_MAX_ELEMENTS = 100


@dataclass(frozen=True)
class Tangent:
    """The natural values and then the small Deterministics, with their derivatives.

    They are as `Quantity.for_tests` gives them.
    """

    values: Array
    # A sparse matrix, with a column for each of the solver's coordinates.
    gradients: Any
    # The shape of each Deterministic; None for one that is left out.
    shapes: dict[str, tuple[int, ...] | None]
    trouble: Kind | None

    def wald_test(self, fitted: Approximation, hypothesis: str) -> pd.DataFrame:
        vector = pt.tensor(dtype="float64", shape=self.values.shape)
        symbols = _Slices(vector, fitted.parameters, self.shapes)
        graphs = hypothesis_graphs(hypothesis, symbols)
        inputs = Inputs((vector,), (self.values.shape,), self.values)
        function = function_of(inputs, graphs, {}, hypothesis)
        with np.errstate(all="ignore"):
            values = function(self.values)
            slopes = function.full_jacobian(self.values)
            gradients = slopes @ self.gradients
            flat = fitted.information is not None and not fitted.information.regular
            if flat and not fitted.determines(gradients).all():
                require_runaway(self.trouble, [hypothesis])
            if fitted.model_spread is not None:
                more = (0, len(self.values) - len(fitted.values))
                box = Box(
                    np.pad(fitted.support.lower, more, constant_values=-np.inf),
                    np.pad(fitted.support.upper, more, constant_values=np.inf),
                )
                spread, zeros = (
                    _times(self.gradients, fitted.model_spread),
                    np.zeros((1, len(values))),
                )
                possible = can_take(function, slopes, self.values, spread, box, zeros)[0]
                values = np.where(possible, values, np.nan)
        return joint_test(fitted, hypothesis, values, gradients)


def _times(gradients: Any, spread: Matrix) -> Matrix:
    return (structured(gradients) if isinstance(spread, Structured) else gradients) @ spread


def tangent(estimate: Estimate) -> Tangent:
    problem, point = estimate.problem, testing_point(estimate)
    coordinates, symbols = problem.coordinates, Symbols(problem)
    shapes: dict[str, tuple[int, ...] | None] = {}
    with np.errstate(all="ignore"):
        values = [coordinates.natural(point)]
        size, by_level = len(point), isinstance(estimate.gradients, Structured)
        gradients = [
            coordinates.carry(point, axes(np.arange(size), size) if by_level else np.eye(size))
        ]
        for name in (each.name for each in problem.roles.model.deterministics):
            shapes[name] = None
            # What cannot be evaluated or differentiated could not be tested with the model either.
            with suppress(Exception):
                function = Function(coordinates.inputs, [symbols[name]], problem.data)
                if 0 < math.prod(function.shapes[0]) <= _MAX_ELEMENTS:
                    gradients.append(function.full_jacobian(point))
                    values.append(function(point))
                    shapes[name] = tuple(map(int, function.shapes[0]))
    return Tangent(
        np.concatenate(values),
        scipy.sparse.vstack(
            [as_sparse(g * estimate.unbiased_stretch).tocoo() for g in gradients], format="coo"
        ),
        shapes,
        estimate.optimum.trouble,
    )


class _Slices(Mapping[str, Any]):
    """Like `Symbols`, but each name is a part of one vector."""

    def __init__(
        self, vector: Any, parameters: Parameters, shapes: Mapping[str, tuple[int, ...] | None]
    ) -> None:
        self._vector = vector
        names = [n for v in parameters.variables for n in (*v.arviz_labels, *v.labels, v.name)]
        self._places: dict[str, Array | None] = {n: parameters.positions(n, "") for n in names}
        first = len(parameters.labels)
        for name, shape in shapes.items():
            size = 0 if shape is None else math.prod(shape)
            places = None if shape is None else np.arange(first, first + size).reshape(shape)
            self._places.setdefault(name, places)
            first += size

    def __iter__(self) -> Iterator[str]:
        return iter(self._places)

    def __len__(self) -> int:
        return len(self._places)

    def __contains__(self, name: object) -> bool:
        return name in self._places

    def __getitem__(self, name: str) -> Any:
        if (places := self._places[name]) is None:
            raise ModelError(
                f"The file does not hold the Deterministic {name!r}. To test it, pass the model, "
                "as in mle.load(path, model=model)."
            )
        return self._vector[places] if places.ndim else self._vector[int(places)]
