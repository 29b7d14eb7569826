"""Regressions that are wide enough to be approached by gradients, against statsmodels."""

import numpy as np
import pymc as pm
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose

import pm_mle as mle
from tests.support import quiet_fit

RNG = np.random.default_rng(0)
X = RNG.normal(size=(8_000, 64)) * 10 ** RNG.uniform(-2, 2, 64)
ETA = X / X.std(axis=0) @ RNG.normal(0, 1 / 8, 64)


def model(y, distribution, prior=pm.Flat):
    with pm.Model() as found:
        distribution(X @ prior("b", shape=64), y)
    return found


def logistic(eta, y):
    pm.Bernoulli("y", logit_p=eta, observed=y)


def poisson(eta, y):
    pm.Poisson("y", pm.math.exp(eta), observed=y)


@pytest.mark.parametrize(
    ("distribution", "peer", "y"),
    [
        (logistic, sm.Logit, 1 * (4 * ETA + RNG.logistic(size=len(X)) > 0)),
        (poisson, sm.Poisson, RNG.poisson(np.exp(1.5 * ETA))),
    ],
)
def test_it_equals_statsmodels(distribution, peer, y):
    fit, expected = mle.fit(model(y, distribution)), peer(y, X).fit(disp=0, tol=1e-12, maxiter=99)
    assert_allclose(fit.params, expected.params, rtol=1e-8)
    assert_allclose(fit.std_errors, expected.bse, rtol=1e-8)


def test_coefficients_that_end_on_a_bound_leave_the_fit_of_the_others():
    y = 1 * (ETA + RNG.logistic(size=len(X)) > 0)
    fit = quiet_fit(model(y, logistic, pm.HalfFlat))
    free = fit.params.to_numpy() > 0
    expected = sm.Logit(y, X[:, free]).fit(disp=0, tol=1e-12)
    assert_allclose(fit.params[free], expected.params, rtol=1e-7)
    assert ((y - expected.predict()) @ X[:, ~free] < 0).all()


def test_separation_is_still_found():
    fit = quiet_fit(model(1 * (X[:, 0] > 0), logistic))
    assert "separation" in [finding.kind for finding in fit.findings]
