"""Small questions about a model's symbolic variables, and substitution in their graphs."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import Any

import numpy as np
import pytensor.tensor as pt
from pytensor.compile import SharedVariable
from pytensor.compile.ops import view_op
from pytensor.graph.basic import Apply, Constant, Variable
from pytensor.graph.op import Op
from pytensor.graph.replace import clone_replace
from pytensor.graph.rewriting.utils import rewrite_graph
from pytensor.graph.traversal import ancestors, toposort
from pytensor.link.basic import Container
from pytensor.tensor.elemwise import DimShuffle
from pytensor.tensor.variable import TensorConstant, TensorVariable
from pytensor.xtensor.basic import xtensor_from_tensor
from pytensor.xtensor.shape import Transpose
from pytensor.xtensor.type import XTensorType

from pm_mle.autodiff.kernels import shuffle
from pm_mle.autodiff.performers import is_continuous
from pm_mle.autodiff.program import evaluate, without_compiler
from pm_mle.core.arrays import Array


def has_dims(variable: Variable) -> bool:
    """Whether a variable comes from ``pymc.dims``."""
    return isinstance(variable.type, XTensorType)


def placeholder(rv: Variable) -> TensorVariable:
    """A plain tensor input that can stand for a variable."""
    # pt.tensor would refuse a name that reads as a type, such as "half". Calling the type would
    # record a stack trace, which is slow.
    return pt.TensorType(rv.type.dtype, rv.type.shape).make_variable(rv.name)


def like(variable: Variable, tensor: Variable) -> Variable:
    """A tensor, given the type of another variable."""
    if has_dims(variable) and not has_dims(tensor):
        tensor = xtensor_from_tensor(tensor, dims=variable.type.dims)
    if tensor.type.dtype != variable.type.dtype:
        tensor = tensor.astype(variable.type.dtype)
    return tensor if tensor.type == variable.type else variable.type.filter_variable(tensor)


def as_declared(variable: Variable, tensor: Variable) -> Variable:
    """A tensor whose type, like a variable's, leaves some lengths open.

    `substitute` can then copy the nodes that follow the variable, and need not make them anew.
    """
    wider = variable.type != tensor.type and variable.type.is_super(tensor.type)
    if not (wider and variable.type.broadcastable == tensor.type.broadcastable):
        return tensor
    return Apply(view_op, [tensor], [variable.type.make_variable()]).out


def copied(node: Apply, inputs: Sequence[Variable]) -> Apply:
    """A node with other inputs of the same types, in a third of the time of PyTensor's own copy."""
    outputs = [old.type.make_variable(old.name) for old in node.outputs]
    for old, new in zip(node.outputs, outputs, strict=True):
        vars(new.tag).update(vars(old.tag))
    return Apply(node.op, inputs, outputs)


def substitute(graphs: Sequence[Variable], values: Mapping[Variable, Variable]) -> list[Variable]:
    """Plain tensor graphs in which some variables are replaced. The originals are untouched."""
    copies = {variable: like(variable, value) for variable, value in values.items()}
    labelled = any(map(has_dims, [*graphs, *values]))
    for node in toposort(graphs, blockers=values):
        labelled = labelled or any(map(has_dims, node.inputs))
        if any(variable in copies for variable in node.inputs):
            inputs = [copies.get(variable, variable) for variable in node.inputs]
            # Making a random variable's node anew is slow, and only another type or size needs it.
            changed = [(v, copies[v]) for v in node.inputs if v in copies]
            alike = all(old.type == new.type and is_continuous(old) for old, new in changed)
            clone = (
                copied(node, inputs) if alike else node.clone_with_new_inputs(inputs, strict=False)
            )
            for old, new in zip(node.outputs, clone.outputs, strict=True):
                copies.setdefault(old, new)
    results = [copies.get(graph, graph) for graph in graphs]
    if not labelled or not results:
        return results
    with without_compiler():
        tensors = [result.values if has_dims(result) else result for result in results]
        # Rewriting works in place, so it gets copies of the nodes but the same inputs.
        clones = clone_replace(tensors)
        return list(rewrite_graph(clones, include=("lower_xtensor",), clone=False))


def distribution(rv: Variable) -> tuple[Op, list[Variable]]:
    """The operation and the parameters of a random variable."""
    node = rv.owner
    if isinstance(node.op, Transpose):
        node = node.inputs[0].owner
    op = getattr(node.op, "core_op", node.op)
    has_parameters = (
        hasattr(node.op, "dist_params") and getattr(node.op, "extended_signature", "") is not None
    )
    return op, list(node.op.dist_params(node) if has_parameters else node.inputs)


def distribution_name(rv: Variable) -> str:
    """The name that PyMC prints for a variable's distribution."""
    op = distribution(rv)[0]
    return str(getattr(op, "_print_name", (type(op).__name__,))[0])


def reached(graphs: Iterable[Variable], among: Collection[Variable]) -> list[Variable]:
    """Which of some variables the graphs depend on directly, that is, not through another."""
    found = set(ancestors(graphs, blockers=among))
    return [variable for variable in among if variable in found]


def written_value(variable: Variable) -> Array | None:
    """The value of a constant, or of one number that was given axes. It needs no program."""
    if (node := variable.owner) is None:
        return np.asarray(variable.data) if isinstance(variable, TensorConstant) else None
    value = written_value(node.inputs[0]) if isinstance(node.op, DimShuffle) else None
    return None if value is None or value.size > 1 else shuffle(node.op, value)


def literal(variable: Variable) -> float | None:
    """The value of an expression that is one number, written into the graph."""
    if (value := written_value(variable)) is not None:
        return float(value.item()) if value.size == 1 and np.isrealobj(value) else None
    for source in ancestors([variable]):
        if source.owner is None and (not isinstance(source, Constant) or np.size(source.data) > 1):
            return None
    (value,) = evaluate(substitute([variable], {}))
    return float(value.item()) if value.size == 1 and np.isrealobj(value) else None


def shared_values(graphs: Iterable[Variable]) -> dict[Container, Any]:
    """The present values of the graphs' shared variables.

    No copy is needed: ``pm.set_data`` stores a new array and leaves the old one as it was.
    """
    shared = [v for v in ancestors(graphs) if isinstance(v, SharedVariable)]
    return {variable.container: variable.container.value for variable in shared}
