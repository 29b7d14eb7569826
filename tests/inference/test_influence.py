"""Leverage on the general path, against statsmodels' GLM influence and the plain hat matrix."""

import numpy as np
import pymc as pm
import pytest
import statsmodels.api as sm

import pm_mle as mle
from tests.support import quiet_fit

RNG = np.random.default_rng(4)
DESIGN = np.column_stack([np.ones(60), np.tile(RNG.normal(size=30), 2)])
ETA = DESIGN @ [1.5, 0.5]


def fitted(observe):
    with pm.Model():
        observe(DESIGN @ pm.Flat("b", shape=2), pm.HalfNormal("k", 3))
        return mle.fit()


@pytest.mark.parametrize("size", [1, 1e4])
def test_a_negative_binomial_has_the_influence_of_its_glm(size):
    y = RNG.negative_binomial(3, 3 / (3 + size * np.exp(ETA)))
    fit = fitted(lambda eta, k: pm.NegativeBinomial("y", mu=pm.math.exp(eta), alpha=k, observed=y))
    family = sm.families.NegativeBinomial(alpha=1 / fit.params["k"])
    peer = sm.GLM(y, DESIGN, family).fit(tol=1e-13)
    leverage = peer.get_hat_matrix_diag(observed=False)
    distance = peer.resid_pearson**2 * leverage / (2 * (1 - leverage) ** 2)
    np.testing.assert_allclose(fit.influence().T, [leverage, distance], rtol=1e-5)


@pytest.mark.parametrize(
    "observe",
    [
        lambda eta, k: pm.Gamma("y", k, k / pm.math.exp(eta), observed=RNG.gamma(3, np.exp(ETA))),
        lambda eta, k: pm.LogNormal("y", eta, k, observed=RNG.lognormal(ETA)),
        lambda eta, k: pm.Weibull(
            "y", k, pm.math.exp(eta), observed=np.exp(ETA) * RNG.weibull(2, 60)
        ),
        lambda eta, k: pm.StudentT("y", 4, mu=eta, sigma=k, observed=ETA + RNG.standard_t(4, 60)),
        lambda eta, k: pm.Cauchy("y", eta, k, observed=ETA + RNG.standard_t(3, 60)),
    ],
)
def test_rows_of_equal_weight_have_the_hat_matrix_of_least_squares(observe):
    expected = np.diag(DESIGN @ np.linalg.pinv(DESIGN))
    np.testing.assert_allclose(fitted(observe).influence().leverage, expected, rtol=1e-5)


def test_a_response_with_no_mean_has_its_share_of_the_expected_information():
    y = np.digitize(ETA + RNG.logistic(size=60), [1, 2])
    with pm.Model():
        cuts = pm.Normal("cuts", [-1, 1], transform=pm.distributions.transforms.ordered)
        pm.OrderedLogistic("y", pm.Flat("b") * DESIGN[:, 1], cuts, observed=y, compute_p=False)
        leverage = mle.fit().influence().leverage.to_numpy()
    np.testing.assert_allclose(leverage[:30], leverage[30:], rtol=1e-8)
    assert leverage.sum() == pytest.approx(3)


def test_levels_with_no_weight_leave_the_influence_of_the_other_rows():
    y, level = RNG.poisson(100 * np.exp(ETA)), np.arange(60) // 6
    table, kept = {"y": y, "x": DESIGN[:, 1], "level": level}, level % 3 != 1
    model = mle.regression("y ~ x + C(level)", table, family="poisson")
    found = quiet_fit(model, freq_weights=1 * kept).influence()
    design = np.column_stack([DESIGN[:, 1], level[:, None] == np.unique(level[kept])])[kept]
    peer = sm.GLM(y[kept], design, sm.families.Poisson()).fit(tol=1e-13).get_influence()
    np.testing.assert_allclose(found[kept].T, [peer.hat_matrix_diag, peer.cooks_distance[0]], 1e-5)
    np.testing.assert_allclose(found[~kept], 0, atol=1e-20)
