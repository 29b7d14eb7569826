"""The scoring step that starts a linear mixed model, against the closed form for balanced data."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import pm_mle as mle
from pm_mle.estimation.starts.variance_components import Scoring
from pm_mle.estimation.target import make_target
from pm_mle.inference.satterthwaite import restricted
from pm_mle.model.reading import read_problem

GROUPS, TIMES = 40, 7


def growth(seed, degree, unit, origin):
    """Polynomials that differ between groups, all measured at the same times."""
    rng = np.random.default_rng(seed)
    z = np.vander(np.linspace(-1, 1, TIMES), degree + 1, increasing=True)
    y = unit * (rng.normal(2, 3, (GROUPS, degree + 1)) @ z.T + rng.normal(size=(GROUPS, TIMES)))
    z[:, 1:] += origin
    data = pd.DataFrame(np.tile(z, (GROUPS, 1))).add_prefix("t")
    return z, y, data.assign(y=y.ravel(), g=np.repeat(np.arange(GROUPS), TIMES))


@settings(max_examples=15, deadline=None, derandomize=True)
@given(
    seed=st.integers(0, 100),
    degree=st.integers(0, 2),
    unit=st.sampled_from([1e-5, 1.0, 1e6]),
    origin=st.sampled_from([0.0, 1.0]),
    reml=st.booleans(),
)
def test_one_step_reaches_the_maximum_of_balanced_data(seed, degree, unit, origin, reml):
    # Laird, Lange and Stram (1987): the scatter of the groups' own fits, less their noise.
    z, y, data = growth(seed, degree, unit, origin)
    own, squares = np.linalg.lstsq(z, y.T)[:2]
    noise = squares.sum() / (GROUPS * (TIMES - degree - 1))
    spread = np.atleast_2d(np.cov(own, ddof=int(reml))) - noise * np.linalg.inv(z.T @ z)

    terms = " + ".join(["1", *data.columns[1 : degree + 1]])
    target = make_target(read_problem(mle.gaussian(f"y ~ {terms} + ({terms} | g)", data)))
    target = restricted(target) if reml else target
    start = np.r_[own.mean(axis=1), target.start[degree + 1 :]]
    point = Scoring.of(target.objective, target.box, start).agreed()

    found = target.objective.expansion(point).variances
    assert found.noise[0] == pytest.approx(noise, rel=1e-8)
    assert found.root[0] @ found.root[0].T == pytest.approx(spread, rel=1e-7, abs=0)


def test_a_step_to_a_negative_variance_gives_no_start():
    y = np.tile([-1.0, 0.0, 1.0], GROUPS)
    data = pd.DataFrame({"y": y, "g": np.repeat(np.arange(GROUPS), 3)})
    target = make_target(read_problem(mle.gaussian("y ~ 1 + (1 | g)", data)))
    assert Scoring.of(target.objective, target.box, target.start).agreed() is None
