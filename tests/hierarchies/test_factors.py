"""The sparse algebra of random effects, against NumPy's dense algebra."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from pm_mle.likelihoods.marginal import Slots, factors


def layout(kinds, rows, rng):
    """Slots for groupings that are crossed with, nested around, or slopes of the one before."""
    index, colours, codes = [], [], None
    for colour, (kind, levels) in enumerate(kinds):
        if codes is None or kind == "crossed":
            codes = rng.integers(levels, size=rows)
        elif kind == "around":
            codes = codes // 4
        elif kind == "near":
            codes = codes + rng.integers(2, size=rows)
        index.append(np.where(rng.random(rows) < 0.05, -1, codes + len(colours)))
        colours += [colour] * (codes.max() + 2)
    index = np.array(index)
    return Slots(np.array(colours), np.where(index < 0, len(colours), index))


def check(slots, rng):
    loadings = rng.normal(size=slots.index.shape)
    design = np.zeros((slots.index.shape[1], slots.size + 1))
    for own, values in zip(slots.index, loadings, strict=True):
        design[np.arange(len(own)), own] = values
    dense = np.eye(slots.size) + design[:, :-1].T @ design[:, :-1]
    bends = np.array([loadings[k] * loadings[j] for k, j in slots.pairs])
    factor = slots.plan.factor(slots.curvature(bends))
    assert factor.log_determinant == pytest.approx(np.linalg.slogdet(dense)[1])
    right = rng.normal(size=(slots.size, 2))
    np.testing.assert_allclose(factor.solve(right), np.linalg.solve(dense, right), atol=1e-10)
    inverse = np.pad(np.linalg.inv(dense), (0, 1))
    expected = [inverse[slots.index[k], slots.index[j]] / (1 + (k == j)) for k, j in slots.pairs]
    np.testing.assert_allclose(slots.shares(factor.inverse()), expected, atol=1e-10)
    with pytest.raises(np.linalg.LinAlgError):
        slots.plan.factor(slots.curvature(bends, ridge=-1e-3))


GROUPING = st.tuples(st.sampled_from(["crossed", "around", "slope", "near"]), st.integers(1, 120))


@given(st.lists(GROUPING, min_size=1, max_size=4), st.integers(1, 400))
def test_any_layout(kinds, rows):
    rng = np.random.default_rng(rows)
    check(layout(kinds, rows, rng), rng)


def last_plan(slots):
    found = slots.plan
    while getattr(found, "_rest", None) is not None:
        found = found._rest
    return found


def test_sparsely_crossed_groups_are_factorised_sparsely(rng):
    slots = layout([("crossed", 600), ("near", 0), ("near", 0)], 3000, rng)
    assert isinstance(last_plan(slots), factors._Sparse)
    check(slots, rng)


def test_nested_groups_need_no_square_matrix(rng):
    slots = layout([("crossed", 200_000), ("slope", 0), ("around", 0), ("around", 0)], 10**6, rng)
    assert isinstance(last_plan(slots), factors._Elimination)
    assert len(slots.plan.pattern) < 10 * slots.size
