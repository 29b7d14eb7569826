"""Maxima on corners. Expected values: HiGHS, scikit-learn, and exhaustive search."""

import numpy as np
import pandas as pd
import pymc as pm
import pytensor.tensor as pt
import pytest
from sklearn.linear_model import Lasso, QuantileRegressor

import pm_mle as mle
from pm_mle.estimation.attempt import examined
from pm_mle.estimation.estimate import complete
from pm_mle.estimation.target import make_target
from pm_mle.model.reading import read_problem
from pm_mle.solver import minimize, round_corners
from tests.references import ROOT
from tests.support import kinds, quiet_fit


@pytest.mark.parametrize(
    ("columns", "quantile", "unit"), [(1, 0.5, 1), (2, 0.9, 1e4), (5, 0.5, 1e-3)]
)
def test_quantile_regression(columns, quantile, unit, rng):
    x = rng.normal(3, 1, size=(201, columns))
    y = x.sum(axis=1) + rng.laplace(size=201)
    with pm.Model():
        mean = pm.Flat("a") + x @ pm.Flat("b", shape=columns)
        if quantile == 0.5:
            pm.Laplace("y", mean, pm.HalfFlat("s"), observed=y * unit)
        else:
            pm.AsymmetricLaplace("y", mu=mean, b=pm.HalfFlat("s"), q=quantile, observed=y * unit)
        fit = mle.fit()
    peer = QuantileRegressor(quantile=quantile, alpha=0).fit(x, y)
    np.testing.assert_allclose(fit.params[:-1] / unit, [peer.intercept_, *peer.coef_], rtol=1e-6)


def test_the_median_has_its_usual_error(rng):
    y = rng.laplace(size=1001)
    with pm.Model():
        pm.Laplace("y", pm.Flat("mu"), pm.HalfFlat("b"), observed=y)
        fit = mle.fit()
    scale = np.abs(y - np.median(y)).mean()
    assert list(fit.params) == pytest.approx([np.median(y), scale], rel=1e-5)
    assert fit.std_errors["mu"] == pytest.approx(scale / np.sqrt(1001), rel=1e-2)


def test_a_laplace_prior_gives_the_lasso(rng):
    x = rng.normal(size=(50, 5))
    y = x @ [2, 0, 0, -1, 0] + rng.normal(size=50)
    with pm.Model():
        pm.Normal("y", x @ pm.Laplace("b", 0, 0.1, shape=5), 1, observed=y)
        fit = mle.fit(penalty="prior")
    lasso = Lasso(alpha=10 / 50, fit_intercept=False, tol=1e-14).fit(x, y)
    np.testing.assert_allclose(fit.params, lasso.coef_, atol=1e-6)


@pytest.mark.parametrize("seed", range(8))
def test_a_broken_stick(seed):
    rng = np.random.default_rng(seed)
    x = np.arange(20.0)
    y = 0.2 * x + np.maximum(x - 9, 0) + rng.normal(0, 0.3, 20)
    params = {"a": 0, "b": 0, "c": 1, "k": 7.5}
    fit = mle.fit(
        mle.gaussian("y ~ a + b * x + c * maximum(x - k, 0)", {"x": x, "y": y}, params=params)
    )
    near = fit.params["k"] + np.linspace(-0.02, 0.02, 41)
    sums = [
        np.linalg.lstsq(np.column_stack([x**0, x, np.maximum(x - k, 0)]), y)[1][0] for k in near
    ]
    assert 20 * fit.loss == pytest.approx(min(sums), rel=1e-9)


def test_a_jump_is_never_called_converged(rng):
    x = np.arange(60.0)
    with pm.Model():
        mean = pt.switch(x < pm.Uniform("when", 0, 60), pm.Flat("before"), pm.Flat("after"))
        pm.Normal("y", mean, pm.HalfFlat("s"), observed=3 * (x > 44) + rng.normal(size=60))
        assert kinds(quiet_fit()) == ["not_converged"]


def test_a_maximum_on_a_cliff_is_never_called_converged():
    with pm.Model():
        pm.Uniform("y", 0, pm.HalfNormal("top", 10), observed=[1.0, 3, 2])
        fit = quiet_fit()
    assert kinds(fit) == ["not_converged"]
    assert fit.params["top"] == pytest.approx(3)


@pytest.mark.parametrize("seed", range(6))
def test_profile_ends_of_a_laplace_regression(seed):
    """With the slope held, the intercept is a median and the scale a mean absolute deviation."""
    rng = np.random.default_rng(seed)
    x = np.linspace(0.1, 4, 30)
    y = x + rng.standard_t(3, 30)
    with pm.Model():
        pm.Laplace("y", pm.Flat("a") + pm.Flat("b") * x, pm.HalfFlat("s"), observed=y)
        fit = quiet_fit()
    for slope in fit.confint("b").iloc[0]:
        scale = np.abs(y - slope * x - np.median(y - slope * x)).mean()
        assert 60 * np.log(scale / fit.params["s"]) == pytest.approx(3.841459, rel=1e-4)


def test_a_smooth_maximum_that_is_reached_round_corners_keeps_its_hessian():
    """Expected: the information of exponential times with a linear rate, XᵀX / rate²."""
    births = pd.read_csv(ROOT / "tests/data/birthwt.csv")
    design = np.c_[np.ones(len(births)), births.lwt]
    with pm.Model() as model:
        pm.Exponential("y", design @ pm.Flat("b", shape=2), observed=births.bwt.to_numpy(float))
    target = make_target(read_problem(model))
    stalled = minimize(target.objective, np.array([4e-4, 0]), target.box, 0)
    fit = complete(
        target, examined(target, round_corners(target.objective, target.box, stalled, 60))
    )
    weighted = design / (design @ fit.point)[:, None]
    np.testing.assert_allclose(
        fit.spread @ fit.spread.T, np.linalg.inv(weighted.T @ weighted), 1e-6
    )
