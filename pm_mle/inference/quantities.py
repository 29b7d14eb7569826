"""Functions of the parameters, from a name, from arithmetic, or from a callable."""

import ast
import inspect
import re
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pytensor.tensor as pt
from pytensor.graph.basic import Variable

from pm_mle.autodiff.black_box import BlackBox
from pm_mle.autodiff.functions import Function, Inputs
from pm_mle.autodiff.program import Data, numbers
from pm_mle.builders.formula.arithmetic import parse, to_graph, value_names
from pm_mle.core.arrays import Array
from pm_mle.core.errors import ArgumentError, FormulaError, listing, suggestion
from pm_mle.core.findings import Kind
from pm_mle.core.limits import require_formula
from pm_mle.estimation.estimate import Estimate
from pm_mle.inference.ranges import can_take
from pm_mle.model.parameters.initial import label_variable
from pm_mle.model.quantities import Symbols

RUNAWAYS = (Kind.SEPARATION, Kind.NO_FINITE_MLE)


@dataclass(frozen=True)
class Quantity:
    """A labelled vector of functions of the solver's point, as they stand at an estimate."""

    function: Function
    labels: tuple[str, ...]
    values: Array
    gradients: Array
    # Which values are finite and the same at every maximum.
    determined: Array

    def for_tests(self, estimate: Estimate) -> "Quantity":
        """With σ at the residual standard error. Its MLE is too small to test a value by."""
        scale = estimate.target.one_scale
        if scale is None or scale.coordinate not in self.function.columns:
            return self
        point = testing_point(estimate)
        values = np.where(self.determined, self.function(point), self.values)
        gradients = self.function.full_jacobian(point) * estimate.unbiased_stretch
        return replace(self, values=values, gradients=gradients)


def read_quantity(estimate: Estimate, quantity: str | Callable[..., Any]) -> Quantity:
    """A Deterministic or parameter by name, arithmetic in their names, or a function of them."""
    symbols = Symbols(estimate.problem)
    if callable(quantity) and not isinstance(quantity, Variable):
        name = getattr(quantity, "__name__", "<").partition("<")[0] or "quantity"
        return _quantity(estimate, [name], [_traced(estimate, symbols, quantity)])
    name = getattr(quantity, "name", quantity)
    if not isinstance(name, str):
        raise ArgumentError(
            f"quantity must be a name, arithmetic in a string, or a callable, not {quantity!r}."
        )
    graph = symbols[name] if name in symbols else _graph(parse(_quoted(name, symbols)), symbols)
    return _quantity(estimate, [name], [graph])


def read_hypothesis(estimate: Estimate, text: str) -> Quantity:
    """The differences that a hypothesis says are zero, as they stand at an estimate."""
    differences = hypothesis_graphs(text, Symbols(estimate.problem))
    quantity = _quantity(estimate, [text] * len(differences), differences)
    flat = estimate.information is not None and not estimate.information.regular
    with np.errstate(all="ignore"):
        if flat and not estimate.determines(quantity.gradients).all():
            require_runaway(estimate.optimum.trouble, [text])
    return quantity


def hypothesis_graphs(text: str, symbols: Mapping[str, Any]) -> list[Any]:
    """The differences that a hypothesis such as ``"a = b, c = 0"`` says are zero."""
    if not isinstance(text, str):
        raise ArgumentError(f"A hypothesis is a string such as 'a = b, c = 0', not {text!r}.")
    # Outside backticks, one = becomes Python's two.
    tree = parse(
        re.sub(
            r"`[^`]*`|(?<![<>!=])==?",
            lambda m: m[0] if "`" in m[0] else "==",
            _quoted(text, symbols),
        )
    )
    differences = []
    for equation in tree.elts if isinstance(tree, ast.Tuple) else [tree]:
        if not isinstance(equation, ast.Compare) or not all(
            isinstance(op, ast.Eq) for op in equation.ops
        ):
            raise FormulaError(
                f"A hypothesis is a list of equations such as 'a = b, c = 0', and {text!r} is not."
            )
        sides = [_graph(side, symbols) for side in (equation.left, *equation.comparators)]
        try:
            differences += [side - sides[-1] for side in sides[:-1]]
        except ValueError as error:
            raise FormulaError(f"The shapes in {text!r} do not match: {error}") from error
    if not differences:
        raise FormulaError("The hypothesis has no equation.")
    return differences


def function_of(inputs: Inputs, graphs: list[Any], data: Data, name: str) -> Function:
    try:
        return Function(inputs, graphs, data)
    except (ValueError, IndexError, AssertionError) as error:
        raise FormulaError(f"{name!r} cannot be evaluated: {error}") from error


def _quantity(estimate: Estimate, names: list[str], graphs: list[Any]) -> Quantity:
    problem = estimate.problem
    function = function_of(problem.coordinates.inputs, graphs, problem.data, names[0])
    own = {variable.name: variable for variable in problem.parameters.variables}
    variables = (
        own.get(name) or label_variable(problem.roles.model, name, shape)
        for name, shape in zip(names, function.shapes, strict=True)
    )
    labels = tuple(label for variable in variables for label in variable.labels)
    with np.errstate(all="ignore"):
        point = typical_point(estimate)
        values, gradients = function(point).copy(), function.full_jacobian(point)
        determined = estimate.determines(gradients)
        axes = np.eye(len(point))[function.columns] if estimate.optimum.approach else None
        if axes is not None and not estimate.determines(axes).all():
            # Far out on a runaway, a function that saturates has lost its slope, not its doubt.
            determined = determined & gradients.any(axis=1)
        if (
            not determined.all()
            and estimate.information is not None
            and not estimate.information.regular
        ):
            values[~determined] = _limits(estimate, function, gradients)[~determined]
        if (scale := estimate.target.one_scale) and not estimate.dispersion > 0:
            # An exact fit's σ is on its way to zero.
            determined = determined & (gradients[:, scale.coordinate] == 0)
    return Quantity(function, labels, values, gradients, determined & np.isfinite(values))


def takes(estimate: Estimate, quantity: Quantity, goals: Array) -> Array:
    """Whether each element of a quantity (a column) can take each of some values."""
    if (spread := estimate.model_spread) is None:
        return np.zeros(goals.shape, dtype=bool)
    box = estimate.problem.coordinates.box
    return can_take(quantity.function, quantity.gradients, estimate.point, spread, box, goals)


def typical_point(estimate: Estimate) -> Array:
    """The point, moved along any straight ridge to where no value is special, as zero is."""
    information = estimate.information
    if information is None or information.regular or not estimate.target.objective.convex:
        return estimate.point
    shares = np.random.default_rng(0).uniform(1, 2, information.flat.shape[1])
    return np.asarray(
        estimate.point
        + information.flat @ shares * np.sqrt(estimate.dispersion or 1) / information.scale
    )


def testing_point(estimate: Estimate) -> Array:
    return np.asarray(typical_point(estimate) + (estimate.unbiased_point - estimate.point))


def require_runaway(trouble: Kind | None, labels: Iterable[str]) -> None:
    """Refuse values that a fit does not determine, unless that is because they run away."""
    if trouble not in RUNAWAYS:
        raise ArgumentError(
            f"{listing(labels)} is not estimable: it changes along a direction in which the "
            "likelihood is flat. The fit's findings name that direction."
        )


def _limits(estimate: Estimate, function: Function, gradients: Array) -> Array:
    """What a function tends to in a runaway; NaN if that depends on the path, or on a ridge."""
    coordinates, separation = estimate.problem.coordinates, estimate.optimum.separation
    if estimate.optimum.trouble not in RUNAWAYS:
        return np.full(len(gradients), np.nan)
    if separation is not None and function.is_affine:
        return separation.limits(gradients[:, separation.columns])
    return function(coordinates.point_at(estimate.values))


def _quoted(text: str, symbols: Mapping[str, Any]) -> str:
    """Put labels such as ``race[T.white]`` or ``a:b`` in backticks, however they are spaced."""
    require_formula(text)
    # The term I(x^2) has the label I(x ** 2), and must not be read as a coefficient's square.
    squeezed = "".join(text.split())
    squeezed += " " + squeezed.replace("^", "**")
    labels = [s for s in symbols if not s.isidentifier() and "".join(s.split()) in squeezed]
    labels.sort(key=len, reverse=True)
    spaced = (r"\s*".join(map(re.escape, re.findall(r"\w+|\S", label))) for label in labels)
    spaced = (each.replace(r"\*\s*\*", r"(?:\*\s*\*|\^)") for each in spaced)
    pattern = "|".join([r"`[^`]*`", *(rf"(?<![\w.])({each})(?![\w\[])" for each in spaced)])
    return re.sub(
        pattern, lambda m: m[0] if m.lastindex is None else f"`{labels[m.lastindex - 1]}`", text
    )


def _require_symbol(name: str, symbols: Mapping[str, Any]) -> None:
    if name not in symbols:
        raise ArgumentError(
            f"{name!r} is not a parameter or a Deterministic. {suggestion(name, symbols)}"
        )


def _graph(tree: ast.expr, symbols: Mapping[str, Any]) -> Any:
    names = [name for name in value_names(tree) if name != "pi" or name in symbols]
    for name in names:
        _require_symbol(name, symbols)
    try:
        return to_graph(tree, {name: symbols[name] for name in names})
    except FormulaError:
        raise
    except ValueError as error:
        raise FormulaError(f"The shapes of {listing(names)} do not match: {error}") from error


class _Lookup:
    """Every name at once, as an item or an attribute, for a callable of one argument."""

    def __init__(self, fetch: Callable[[str], Any]) -> None:
        self._fetch = fetch

    def __getitem__(self, name: str) -> Any:
        return self._fetch(name)

    def __getattr__(self, name: str) -> Any:
        return self._fetch(name)


def _traced(estimate: Estimate, symbols: Symbols, function: Callable[..., Any]) -> Any:
    """The callable's graph; or, if it is not written for tensors, a black box around it."""
    problem = estimate.problem
    arguments = inspect.signature(function).parameters.values()
    names = [
        a.name
        for a in arguments
        if a.name in symbols or (a.default is a.empty and a.kind is not a.VAR_KEYWORD)
    ]
    whole = len(names) == 1 and names[0] not in symbols
    tensors: dict[str, Any] = {}

    def call(fetch: Callable[[str], Any]) -> Any:
        return (
            function(_Lookup(fetch)) if whole else function(**{name: fetch(name) for name in names})
        )

    def value_of(name: str) -> Array:
        _require_symbol(name, symbols)
        single = Function(
            problem.coordinates.inputs, [tensors.setdefault(name, symbols[name])], problem.data
        )
        return single(estimate.point).reshape(single.shapes[0])[()]

    expected = numbers(call(value_of)).astype(float)
    try:
        result = call(symbols.__getitem__)
        graph = pt.stack(list(result)) if isinstance(result, list | tuple) else pt.as_tensor(result)
        traced = Function(problem.coordinates.inputs, [graph], problem.data)(estimate.point)
        if np.allclose(traced, expected.ravel(), rtol=1e-9, atol=0):
            return graph
    except Exception:
        pass

    def boxed(*values: Array) -> Array:
        return numbers(call(dict(zip(tensors, values, strict=True)).__getitem__))

    return BlackBox(boxed, 0, expected.shape)(*tensors.values())
