"""The solver alone. Expected values: known minima, and SciPy's bounded least squares."""

from dataclasses import dataclass

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.optimize import lsq_linear, rosen, rosen_der, rosen_hess

from pm_mle.solver import Box, Curvature, Quadratic, Status, minimize


@dataclass
class Smooth:
    function: object
    slope: object
    hessian: object
    convex: bool = False

    def value(self, point):
        return float(self.function(point))

    def gradient(self, point):
        return self.value(point), self.slope(point)

    def quadratic(self, point):
        return Quadratic(*self.gradient(point), Curvature(self.hessian(point)), 1)


def unbounded(size):
    return Box(np.full(size, -np.inf), np.full(size, np.inf))


@given(st.lists(st.integers(-30, 30), min_size=2, max_size=2))
def test_units_change_neither_the_answer_nor_the_path(exponents):
    def solved(units):
        objective = Smooth(
            lambda x: rosen(x / units),
            lambda x: rosen_der(x / units) / units,
            lambda x: rosen_hess(x / units) / np.outer(units, units),
        )
        return minimize(objective, np.array([-1.2, 1]) * units, unbounded(2), 100)

    units = 2.0 ** np.array(exponents)
    solution = solved(units)
    assert solution.converged
    np.testing.assert_allclose(solution.point, units, rtol=1e-12)
    assert solution.iterations == solved(np.ones(2)).iterations


@settings(max_examples=200)
@given(st.integers(0, 10**6), st.integers(1, 8), st.booleans())
def test_bounds_are_met_exactly(seed, size, convex):
    rng = np.random.default_rng(seed)
    a = rng.normal(size=(12, size)) + 3 * rng.normal(size=(12, 1))
    b = 3 * rng.normal(size=12)
    box = Box(-rng.random(size), np.where(rng.random(size) < 0.5, np.inf, rng.random(size)))
    objective = Smooth(
        lambda x: np.sum((a @ x - b) ** 2) / 2, lambda x: (a @ x - b) @ a, lambda x: a.T @ a, convex
    )
    solution, peer = (
        minimize(objective, rng.normal(size=size), box, 100),
        lsq_linear(a, b, (box.lower, box.upper), "bvls", 1e-14),
    )
    assert solution.converged
    np.testing.assert_allclose(solution.point, peer.x, atol=1e-9)
    np.testing.assert_array_equal(box.inside(solution.point), peer.active_mask == 0)


def test_a_saddle_is_left():
    objective = Smooth(
        lambda x: x[0] ** 2 + (x[1] ** 2 - 1) ** 2,
        lambda x: np.array([2 * x[0], 4 * x[1] * (x[1] ** 2 - 1)]),
        lambda x: np.diag([2, 12 * x[1] ** 2 - 4]),
    )
    assert np.abs(minimize(objective, np.zeros(2), unbounded(2), 100).point) == pytest.approx(
        [0, 1]
    )


def test_each_way_of_failing_has_its_status():
    banana, start = Smooth(rosen, rosen_der, rosen_hess), np.array([-1.2, 1])
    assert minimize(banana, start, unbounded(2), 3).status is Status.ITERATION_LIMIT
    assert minimize(banana, start * np.nan, unbounded(2), 3).status is Status.INVALID_START
    misled = Smooth(rosen, lambda x: -rosen_der(x), rosen_hess)
    assert minimize(misled, start, unbounded(2), 100).status is Status.STALLED
