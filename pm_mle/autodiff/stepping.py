"""Runs a recursion step by step: in Python if it is short, and else compiled by Numba."""

import math
import operator
import warnings
from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import TYPE_CHECKING, Any

import numpy as np
import pytensor
import pytensor.scalar as ps
import pytensor.tensor as pt
from pytensor.compile.mode import Mode
from pytensor.graph.basic import Constant
from pytensor.graph.replace import clone_replace
from pytensor.raise_op import CheckAndRaise
from pytensor.scan.op import Scan, ScanInfo

from pm_mle.autodiff.kernels import scalar_op
from pm_mle.autodiff.loops import KEPT_LOOPS, Recursion
from pm_mle.autodiff.performers import FLAGS_LOCK, Kernel
from pm_mle.core.arrays import Array

if TYPE_CHECKING:
    from pm_mle.autodiff.program import Program, Step

# On single numbers, Python's operators take a tenth of the time of NumPy's functions.
_OPERATORS: dict[tuple[type, int], Kernel] = {
    (ps.Add, 2): operator.add,
    (ps.Sub, 2): operator.sub,
    (ps.Mul, 2): operator.mul,
    (ps.TrueDiv, 2): operator.truediv,
    (ps.Neg, 1): operator.neg,
}
# What an operation on arrays costs, in operations on single numbers.
_ARRAY_COST = 5
# So many of those take about 3 ms. A fit with its intervals makes some hundreds of passes, which
# then cost as much as the seconds of compiling, once.
_WORTH_COMPILING = 8_000
# An operation on so many numbers spends its time in NumPy, which compiled code does not beat.
_LARGE_ARRAY = 2_000
# What one point's share of a call costs in a batch, or a call in compiled code, in numbers.
_CALL_WORK = 10

# A function, and the slots that it reads and writes.
type Call = tuple[Kernel, tuple[int, ...], tuple[int, ...]]


def step_through(
    op: Recursion, body: "Program", calls: Sequence[Call], histories: list[Array], others: list[Any]
) -> list[Array]:
    """Fill in histories that have only their first values, from the sequences and constants."""
    taps, steps = op.tapped(histories), len(histories[0]) - max(op.lags[0])
    values: list[Any] = [*taps, *others, *body.constants[len(taps) + len(others) :]]
    # These are views of the histories, so each step sees what the earlier ones wrote.
    sources = list(enumerate(values[: len(taps) + op.sequences]))
    results = [(h[-steps:], slot) for h, slot in zip(histories, body.outputs, strict=True)]
    for time in range(steps):
        for slot, source in sources:
            values[slot] = source[time]
        for run, reads, writes in calls:
            if len(writes) > 1:
                for slot, value in zip(writes, run(*[values[s] for s in reads]), strict=True):
                    values[slot] = value
            elif len(reads) == 2:
                values[writes[0]] = run(values[reads[0]], values[reads[1]])
            else:
                values[writes[0]] = run(*[values[slot] for slot in reads])
        for result, slot in results:
            result[time] = values[slot]
    return histories


def unfilled(firsts: Sequence[Array], steps: int) -> list[Array]:
    """Histories that have their first values, and room for the steps."""
    return [np.concatenate([first, np.zeros((steps, *first.shape[1:]))]) for first in firsts]


class Stepper:
    """The kernel of a recursion. Its shapes alone decide whether it is compiled."""

    def __init__(self, op: Recursion, body: "Program", steps: int) -> None:
        self.op, self.body = op, body
        self._calls = [(_quickest(step), step.inputs, step.outputs) for step in body.steps]
        sizes = [math.prod(body.shapes[step.outputs[0]]) for step in body.steps]
        costs = [
            _ARRAY_COST if any(body.shapes[s] for s in step.inputs) else 1 for step in body.steps
        ]
        cost = steps * (sum(costs) + len(op.taps) + op.sequences)
        # As many numbers as `Function.work` would count for the same time, in a batch.
        self.work = steps * (_ARRAY_COST * sum(sizes) + len(sizes) * _CALL_WORK)
        self.compiles = cost > _WORTH_COMPILING and sum(sizes) <= _LARGE_ARRAY * len(sizes)

    def interpreted(self, *operands: Any) -> Any:
        steps, firsts, others = self.op.parts(operands)
        # Indexing by nothing makes a single number of an array that has no axes.
        numbers = [np.asarray(other)[()] for other in others]
        found = step_through(self.op, self.body, self._calls, unfilled(firsts, int(steps)), numbers)
        return found if len(found) > 1 else found[0]

    def __call__(self, *operands: Any) -> Any:
        steps, firsts, others = self.op.parts(operands)
        declared = [v.type.dtype for v in self.op.body.inputs[len(self.op.taps) :]]
        if not self.compiles or [other.dtype for other in others] != declared:
            return self.interpreted(*operands)
        if (compiled := _compiled(self.op)) is None:
            return self.interpreted(*operands)
        # Numba would compile anew for each layout in memory, and for arrays that are read-only.
        arrays = [np.array(each, order="C") for each in (*unfilled(firsts, int(steps)), *others)]
        try:
            found = list(compiled(np.array(steps, np.int64), *arrays))
        except (ArithmeticError, LookupError, ValueError):
            # NumPy gives NaN or inf for some of what stops Numba, and explains the rest.
            return self.interpreted(*operands)
        return found if len(found) > 1 else found[0]


def _quickest(step: "Step") -> Kernel:
    variables = (*step.node.inputs, *step.node.outputs)
    if all(getattr(v.type, "dtype", "") == "float64" or isinstance(v, Constant) for v in variables):
        return _OPERATORS.get((type(scalar_op(step.node.op)), len(step.inputs)), step.run)
    return step.run


@lru_cache(KEPT_LOOPS)
def _compiled(op: Recursion) -> Callable[..., Sequence[Array]] | None:
    """A function of the steps, the unfilled histories, the sequences and the constants.

    None if compiled code would differ from the interpreter, which computes in 64 bits and answers
    a failed check with a value. The data are all arguments, so other data reuse Numba's cache.
    """
    body, taps = op.body.unfreeze(), len(op.taps)
    if any(isinstance(node.op, CheckAndRaise) for node in body.apply_nodes) or any(
        v.type.dtype not in ("float64", "int64", "bool")
        for node in body.apply_nodes
        if not all(isinstance(source, Constant) for source in node.inputs)
        for v in node.outputs
        if hasattr(v.type, "dtype")
    ):
        return None
    inner = [v.type() for v in body.inputs]
    updates = clone_replace(body.outputs, dict(zip(body.inputs, inner, strict=True)))
    sequences, constants = inner[taps : taps + op.sequences], inner[taps + op.sequences :]
    slices = [tuple(-lag for lag in own) for own in op.lags]
    # A scan has the states with several lags first, as the one that this came from had.
    several = max((place + 1 for place, own in enumerate(slices) if own != (-1,)), default=0)
    info = ScanInfo(
        n_seqs=op.sequences,
        mit_mot_in_slices=(),
        mit_mot_out_slices=(),
        mit_sot_in_slices=tuple(slices[:several]),
        sit_sot_in_slices=tuple(slices[several:]),
        n_nit_sot=0,
        n_untraced_sit_sot=0,
        n_non_seqs=len(constants),
        as_while=False,
    )
    states = [inner[[state for state, _ in op.taps].index(own)] for own in range(len(slices))]
    steps, given = pt.lscalar(), [v.type() for v in constants]
    histories, stepped = (
        [pt.tensor(dtype=v.type.dtype, shape=(None, *v.type.shape)) for v in each]
        for each in (states, sequences)
    )
    # Fast arithmetic may assume away the infinities that mark an impossible point.
    with FLAGS_LOCK, pytensor.config.change_flags(numba__fastmath=False), warnings.catch_warnings():
        warnings.simplefilter("ignore")
        loop = Scan([*sequences, *inner[:taps], *constants], updates, info)
        outputs = loop(steps, *stepped, *histories, *given, return_list=True)
        inputs = [steps, *histories, *stepped, *given]
        function = pytensor.function(inputs, outputs, mode=Mode("numba", None))
    compiled: Callable[..., Sequence[Array]] = function.vm.jit_fn
    return compiled
