"""A program run on a batch equals the same program run point by point."""

import numpy as np
import pytensor.tensor as pt
from hypothesis import given
from hypothesis import strategies as st

from pm_mle.autodiff.batches import run_many
from pm_mle.autodiff.program import Program

MATRIX = np.arange(9.0).reshape(3, 3) / 7
STEPS = [
    pt.tanh,
    lambda v: v * v.sum(),
    lambda v: v - v.max(),
    lambda v: MATRIX @ v,
    lambda v: v @ MATRIX,
    lambda v: (pt.outer(v, v) @ pt.outer(v, v + 1)).sum(axis=1),
    lambda v: (pt.stack([MATRIX, MATRIX.T]) @ v[:, None]).sum(axis=(0, 2)),
    lambda v: (MATRIX @ pt.stack([v, -v / 2])[:, :, None]).sum(axis=(0, 2)),
    lambda v: v[[2, 0, 0]],
    lambda v: v[::-1],
    lambda v: v[1].set(v[0] * 2),
    lambda v: pt.zeros(3)[[0, 0, 1]].inc(v),
    lambda v: pt.stack([v[2], 1.0, v.prod()]),
    lambda v: pt.concatenate([v[1:], np.ones(1)]),
    pt.cumsum,
    pt.sort,
    lambda v: v[pt.argmax(v)] + v,
    lambda v: pt.switch((v > 0).all(), v, -v),
    lambda v: v + v[v > 0].sum(),
    lambda v: pt.linalg.solve(pt.eye(3) * (4 + v @ v) + MATRIX, v),
]


@given(st.lists(st.sampled_from(STEPS), min_size=1, max_size=4), st.sampled_from([1, 2, 3, 7]))
def test_any_chain_of_operations(steps, count):
    graph = vector = pt.vector(shape=(3,))
    for step in steps:
        graph = step(graph)
    points = np.random.default_rng(count).normal(size=(count, 3))
    program = Program({vector: points[0]}, [graph, pt.constant(2.0)])
    found, constant = run_many(program, [points])
    np.testing.assert_allclose(found, [program(point)[0] for point in points], atol=1e-12)
    np.testing.assert_array_equal(constant, np.full(count, 2.0))
