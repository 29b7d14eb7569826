"""Covariances and influence. Expected values: statsmodels, and closed forms."""

import numpy as np
import pandas as pd
import pymc as pm
import pytensor.tensor as pt
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from scipy import special, stats
from statsmodels.tools.numdiff import approx_hess3

import pm_mle as mle
from tests.references import table
from tests.support import quiet_fit


@pytest.fixture
def data(rng):
    frame = pd.DataFrame(
        {"x": rng.normal(size=120), "w": rng.uniform(1, 3, 120), "firm": np.arange(120) // 6}
    )
    frame["y"] = frame.x + rng.normal(size=20)[frame.firm] + frame.x * rng.normal(size=120)
    frame["count"] = rng.poisson(np.exp(1 + 0.3 * frame.y))
    return frame


def poisson(data):
    with pm.Model() as model:
        pm.Data("firm", data.firm)
        pm.Poisson(
            "count",
            pt.exp(pm.Flat("a") + pm.Flat("b") * pm.Data("x", data.x)),
            observed=data["count"],
        )
    return model


@pytest.mark.parametrize("kind", ["HC0", "HC1", "HC2", "HC3"])
def test_sandwiches_of_weighted_least_squares(kind, data):
    fit = mle.fit(mle.gaussian("y ~ x", data, weights="w"), cov_type=kind)
    peer = smf.wls("y ~ x", data, weights=data.w).fit(cov_type=kind, use_t=True)
    np.testing.assert_allclose(fit.cov().iloc[:2, :2], peer.cov_params())
    np.testing.assert_allclose(fit.confint("beta"), peer.conf_int())
    assert kind in str(fit)


def test_everything_follows_the_clusters(data):
    data.loc[7, "x"] = np.nan
    model = mle.gaussian("y ~ x + w", data)
    fit, complete = mle.fit(model, clusters="firm"), data.dropna()
    peer = smf.ols("y ~ x + w", complete).fit(
        cov_type="cluster", cov_kwds={"groups": complete.firm}, use_t=True
    )
    np.testing.assert_allclose(fit.confint("beta"), peer.conf_int())
    np.testing.assert_allclose(fit.summary("beta").p_value, peer.pvalues)
    np.testing.assert_allclose(fit.marginal_effects(), fit.summary(["x", "w"]), rtol=1e-6)
    high = peer.fittedvalues + stats.t.ppf(0.975, 19) * peer.get_prediction().se_mean
    np.testing.assert_allclose(fit.predict(interval="confidence").conf_high, high)
    test, expected = fit.wald_test("x = 1, w = 0").iloc[0], peer.f_test("x = 1, w = 0")
    assert list(test) == pytest.approx([expected.fvalue, 2, 19, expected.pvalue])
    np.testing.assert_allclose(fit.term_tests().p_value, peer.pvalues[1:])
    assert fit.bootstrap(5).kind == "cluster"
    assert "20 clusters" in str(fit)
    for labels in (data.firm, [f"f{firm}" for firm in complete.firm]):
        np.testing.assert_allclose(mle.fit(model).cov(clusters=labels), fit.cov())
    np.testing.assert_allclose(fit.cov("expected"), mle.fit(model).cov())
    for refused in (
        fit.profile,
        lambda: fit.confint(method="profile"),
        lambda: mle.lr_test(mle.fit(model, fixed={"x": 0}), fit),
    ):
        with pytest.raises(mle.ArgumentError, match="sandwich"):
            refused()


def test_editing_the_table_later_does_not_scramble_clusters(data):
    model = mle.gaussian("y ~ x", data)
    expected = mle.fit(model).cov(clusters=data.firm.to_numpy().copy())
    data.loc[:, "firm"] = np.sort(data.firm % 7)
    np.testing.assert_allclose(mle.fit(model, clusters="firm").cov(), expected)


def test_the_general_path(data):
    fit, glm = mle.fit(poisson(data)), smf.glm("count ~ x", data, family=sm.families.Poisson())
    plain = glm.fit(tol=1e-13)
    np.testing.assert_allclose(
        fit.cov("hc0"), glm.fit(cov_type="HC0", tol=1e-13).cov_params(), rtol=1e-7
    )
    clustered = glm.fit(
        cov_type="cluster", cov_kwds={"groups": data.firm, "use_correction": False}, tol=1e-13
    )
    np.testing.assert_allclose(
        fit.cov(clusters="firm"), clustered.cov_params() * 20 / 19, rtol=1e-7
    )
    np.testing.assert_allclose(fit.cov("expected"), plain.cov_params(), rtol=1e-7)
    influence = plain.get_influence()
    np.testing.assert_allclose(
        fit.influence().T, [influence.hat_matrix_diag, influence.cooks_distance[0]], rtol=1e-6
    )
    scores = (
        glm.score_obs(plain.params)
        / (1 - influence.hat_matrix_diag)[:, None]
        @ plain.cov_params().to_numpy()
    )
    np.testing.assert_allclose(fit.cov("hc3"), scores.T @ scores, rtol=1e-6)


def test_expected_information_of_a_continuous_distribution(rng):
    with pm.Model():
        pm.Logistic("y", pm.Flat("mu"), pm.HalfFlat("s"), observed=rng.normal(size=50))
        fit = mle.fit(cov_type="expected")
    np.testing.assert_allclose(
        fit.std_errors**2, fit.params["s"] ** 2 / 50 * np.array([3, 9 / (3 + np.pi**2)]), rtol=1e-7
    )


def test_observed_information_of_a_probit(data):
    fit = mle.fit(mle.bernoulli("y > 0 ~ x", data, link="probit"))
    peer = sm.Probit(data.y > 0, sm.add_constant(data.x)).fit(disp=0)
    np.testing.assert_allclose(fit.cov("observed"), peer.cov_params(), rtol=1e-7)


def test_observed_information_of_a_curve():
    data = table("puromycin")
    fit = mle.fit(mle.gaussian("rate ~ v * conc / (k + conc)", data, params={"v": 200, "k": 0.05}))
    hessian = approx_hess3(
        fit.params[:2].to_numpy(),
        lambda t: ((data.rate - t[0] * data.conc / (t[1] + data.conc)) ** 2).sum() / 2,
    )
    np.testing.assert_allclose(
        fit.cov("observed").iloc[:2, :2], np.linalg.inv(hessian) * 12 * fit.loss / 10, rtol=1e-5
    )


def test_least_squares_influence(data):
    influence = smf.ols("y ~ x + w", data).fit().get_influence()
    found = mle.fit(mle.gaussian("y ~ x + w", data)).influence()
    np.testing.assert_allclose(found.T, [influence.hat_matrix_diag, influence.cooks_distance[0]])


def test_a_sandwich_under_separation_is_that_of_the_other_rows():
    data = table("endometrial")
    fit = quiet_fit(mle.bernoulli("HG ~ NV + PI + EH", data), cov_type="hc0")
    peer = smf.logit("HG ~ PI + EH", data[data.NV == 0]).fit(disp=0, cov_type="HC0")
    np.testing.assert_allclose(fit.std_errors.dropna(), peer.bse, rtol=1e-7)


def test_the_robust_error_of_sigma_allows_for_kurtosis(rng):
    y = rng.laplace(size=200)
    fit = mle.fit(mle.gaussian("y ~ 1", {"y": y}), cov_type="hc0")
    assert fit.std_errors["sigma"] == pytest.approx(
        y.std() * np.sqrt((stats.kurtosis(y) + 2) / 800)
    )


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"cov_type": "hc4"}, "'hc3'"),
        ({"cov_type": "cluster"}, "needs clusters="),
        ({"cov_type": "hc1", "clusters": "firm"}, "goes with"),
        ({"clusters": "frim"}, "Did you mean 'firm'"),
        ({"clusters": [1, 2]}, "2 labels.*120 rows"),
        ({"clusters": np.ones(120)}, "one cluster"),
        ({"clusters": [None, *range(119)]}, "missing in 1"),
    ],
)
def test_bad_requests(options, message, data):
    with pytest.raises(mle.Error, match=message):
        mle.fit(mle.gaussian("y ~ x", data), **options)


def test_a_joint_density_has_no_independent_terms(rng):
    with pm.Model():
        pm.MvNormal(
            "y",
            pm.Flat("mu") * np.ones(5),
            special.expit(np.eye(5)) + np.eye(5),
            observed=rng.normal(size=5),
        )
        fit = mle.fit()
    for refused in (lambda: fit.cov("hc0"), fit.influence, lambda: fit.bootstrap(kind="case")):
        with pytest.raises(mle.ModelError, match="independent"):
            refused()


def test_a_corner_has_leverages_but_no_sandwich(data):
    with pm.Model():
        pm.Laplace(
            "y", pm.Flat("a") + pm.Flat("b") * data.x.to_numpy(), pm.HalfFlat("s"), observed=data.y
        )
        fit = mle.fit()
    design = np.column_stack([np.ones(len(data)), data.x])
    np.testing.assert_allclose(fit.influence().leverage, np.diag(design @ np.linalg.pinv(design)))
    with pytest.raises(mle.ModelError, match="corner"):
        fit.cov("hc0")
