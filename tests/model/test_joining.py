"""Copies and joins of large matrices, against NumPy's own ``hstack``."""

import numpy as np
import pymc as pm
from hypothesis import given, settings
from hypothesis import strategies as st

import pm_mle as mle
from pm_mle.core.joining import copied, side_by_side

ROWS = 30_000
X = np.random.default_rng(0).normal(size=(ROWS, 5))
WIDTHS = st.lists(st.integers(1, 2), max_size=2)
PARTS = st.sampled_from([np.s_[:, :], np.s_[:, 1:], np.s_[:, :-1], np.s_[::-1], np.s_[:, ::-1]])


@settings(max_examples=60)
@given(st.sampled_from("CF"), st.lists(st.tuples(WIDTHS, PARTS, WIDTHS), min_size=1, max_size=3))
def test_joins_around_one_copy_disturb_neither_it_nor_each_other(order, joins):
    copy, rng, results = copied(np.asarray(X, order=order)), np.random.default_rng(1), []
    for before, part, after in joins:
        left, right = ([rng.random((ROWS, width)) for width in side] for side in (before, after))
        expected = np.hstack([*left, X[part], *right])
        results.append((side_by_side([*left, copy[part], *right], ROWS), expected))
    assert np.array_equal(copy, X)
    assert all(np.array_equal(*pair) for pair in results)


def test_a_design_takes_no_memory_beyond_the_copy():
    copy = copied(X)
    assert not np.shares_memory(copy, X)
    assert np.shares_memory(side_by_side([np.ones((ROWS, 1)), copy], ROWS), copy)


def test_a_large_fit_equals_lstsq_and_outlives_a_change_to_its_matrix():
    rng = np.random.default_rng(2)
    x, z = X.copy(), rng.normal(size=ROWS)
    y = 1 + x.sum(axis=1) - z + rng.normal(size=ROWS)
    design = np.column_stack([np.ones(ROWS), x, z])
    with pm.Model():
        mean = pm.Flat("a") + x @ pm.Flat("b", shape=5) + pm.Flat("c") * z
        pm.Normal("y", mean, pm.HalfFlat("sigma"), observed=y)
        fit = mle.fit()
    x[:] = 0
    expected = np.linalg.lstsq(design, y)[0]
    np.testing.assert_allclose(fit.params[:7], expected, rtol=1e-10)
    np.testing.assert_allclose(fit.residuals(), y - design @ expected, atol=1e-9)
