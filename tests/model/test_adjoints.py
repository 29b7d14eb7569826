"""Slopes by the reverse pass, against complex steps of the same expression in NumPy."""

import numpy as np
import pytensor.tensor as pt
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose

from pm_mle.autodiff.batched import Batched
from pm_mle.autodiff.functions import Function, Inputs

X, COUNTS = np.linspace(0.2, 2, 7), np.arange(7)
LEAVES = st.sampled_from(["a", "b[0]", "b[1]", "x", "counts", "(1.0 * (x > 1))", "(a * (x > 1))"])
FORMS = ["({} + {})", "({} - {})", "({} * {})", "({} / (2 + {}**2))", "(2 + {}**2)**m.cos({})"]
FORMS += [
    "-m.exp(m.sin({})) * {}",
    "(3**m.sin({}) + {})",
    "(m.log(2 + {}**2) + m.sqrt(1 + m.tanh({})**2))",
    "(a*(x > 0.5) + a*(x > 1) + {}*{})",
]
EXPRESSIONS = st.recursive(
    LEAVES, lambda e: st.builds(str.format, st.sampled_from(FORMS), e, e), max_leaves=7
)


@settings(max_examples=60)
@given(EXPRESSIONS)
def test_slopes_of_one_point_and_of_a_batch(text):
    text = f"a * x + b[0] * b[1] + {text}"
    a, b, points = pt.dscalar(), pt.tensor(shape=(2,)), np.array([[0.7, -0.4, 1.3], [1.1, 0, 0.2]])
    data = {"x": X, "counts": COUNTS}
    graph = eval(text, {"m": pt, "a": a, "b": b} | {n: pt.constant(v) for n, v in data.items()})
    function = Function(Inputs((a, b), ((), (2,)), points[0]), [graph], {})

    def slopes(point):
        moved = point + 1e-30j * np.eye(3)
        return [eval(text, data | {"m": np, "a": p[0], "b": p[1:]}).imag * 1e30 for p in moved]

    assert function.adjoints is not None
    expected = np.array([slopes(point) for point in points])
    assert_allclose(function.jacobian(points[0]).T, expected[0], rtol=1e-10, atol=1e-12)
    assert_allclose(Batched.of(function).at(points)[1], expected, rtol=1e-10, atol=1e-12)
