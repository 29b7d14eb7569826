"""Expected values: R 4.2, in tests/data/expected.json as written by expected.R."""

import re

import numpy as np
import pandas as pd
import pymc as pm
import pytest

import pm_mle as mle
from models import challenger, endometrial, lake_huron, puromycin
from tests.references import R_ANSWERS, table
from tests.support import finding, kinds, quiet_fit


def r_name(label):
    return re.sub(r"\[(?:T\.)?(\w+)\]", r"\1", label).replace("Intercept", "(Intercept)")


def assert_equals_r(fit, name, rtol=1e-6, labels=None):
    answer = R_ANSWERS[name]
    summary = fit.summary().drop("sigma", errors="ignore").rename(labels or r_name)
    assert set(summary.index) == set(answer["estimate"])
    for column in ("estimate", "std_error"):
        np.testing.assert_allclose(summary[column], pd.Series(answer[column])[summary.index], rtol)
    for statistic in {"loglik", "aic", "bic"} & set(answer):
        assert getattr(fit, statistic) == pytest.approx(answer[statistic], rel=1e-9)
    if "profile" in answer:
        ends = fit.confint().drop("sigma", errors="ignore").rename(labels or r_name)
        expected = np.array([answer["profile"][name] for name in ends.index])
        # R interpolates the ends of a glm's profile, to about 4 digits of the interval's width.
        error = 1e-6 if name == "puromycin" else 1e-4
        np.testing.assert_array_less(np.abs(ends - expected) / np.diff(expected), error)
    for kind in {"hc0", "hc3"} & set(answer):
        errors = pd.Series(np.sqrt(np.diag(fit.cov(kind))), fit.params.index).rename(r_name)
        np.testing.assert_allclose(errors[list(answer[kind])], list(answer[kind].values()), rtol)
    if "first_cooks" in answer:
        np.testing.assert_allclose(
            fit.influence()[:3].T, [answer["first_leverages"], answer["first_cooks"]], rtol
        )


def test_challenger():
    fit = mle.fit(mle.bernoulli("failure ~ temperature", table("challenger")))
    assert_equals_r(fit, "challenger")
    answer = R_ANSWERS["challenger"]
    logit = fit.predict({"temperature": [31]}, scale="link").iloc[0]
    assert logit.to_dict() == pytest.approx(answer["logit_at_31"])
    half = fit.derived("-Intercept / temperature").iloc[0, :2]
    assert half.to_dict() == pytest.approx(answer["temperature_at_half"])
    null = mle.fit(mle.bernoulli("failure ~ 1", table("challenger")))
    assert mle.lr_test(null, fit).p_value.item() == pytest.approx(answer["lr_vs_intercept"])
    assert mle.score_test(null, fit).p_value.item() == pytest.approx(answer["score_vs_intercept"])


def test_petersen():
    fit = mle.fit(mle.gaussian("y ~ x", table("petersen")))
    assert_equals_r(fit, "petersen", rtol=1e-9)
    errors = np.sqrt(np.diag(fit.cov("cluster", clusters="firm")))[:2]
    np.testing.assert_allclose(errors, list(R_ANSWERS["petersen"]["cluster_firm"].values()), 1e-9)


def test_challenger_written_by_hand():
    labels = {"intercept": "(Intercept)", "slope": "temperature"}
    assert_equals_r(mle.fit(challenger.build()), "challenger", labels=labels)


@pytest.mark.parametrize("link", ["logit", "probit", "cloglog"])
def test_birthwt(link):
    model = mle.bernoulli("low ~ age + lwt + race + smoke + ht + ui", table("birthwt"), link=link)
    assert_equals_r(mle.fit(model), f"birthwt_{link}")


def test_birthwt_linear():
    fit = mle.fit(mle.gaussian("bwt ~ age + lwt + race * smoke", table("birthwt")))
    answer = R_ANSWERS["birthwt_linear"]
    assert_equals_r(fit, "birthwt_linear", rtol=1e-9)
    assert fit.params["sigma"] == pytest.approx(answer["sigma_mle"], rel=1e-9)
    ends = fit.summary("beta")[["conf_low", "conf_high"]].rename(r_name)
    np.testing.assert_allclose(ends, [answer["interval"][name] for name in ends.index], 1e-8)
    first = fit.predict(table("birthwt")[:1], interval="prediction").drop(columns="std_error")
    np.testing.assert_allclose(first.iloc[0], answer["first_row_prediction"], 1e-9)


def test_budworm():
    model = mle.bernoulli("dead ~ 0 + sex + ldose", table("budworm"), trials="total")
    assert_equals_r(mle.fit(model), "budworm")


@pytest.mark.parametrize("form", ["formula", "callable", "model"])
def test_puromycin(form):
    data, params = table("puromycin"), {"vmax": 200, "k": 0.05}
    model = {
        "formula": lambda: mle.gaussian("rate ~ vmax * conc / (k + conc)", data, params=params),
        "callable": lambda: mle.gaussian(
            lambda conc, vmax, k: vmax * conc / (k + conc), data, response="rate", params=params
        ),
        "model": puromycin.build,
    }[form]()
    assert_equals_r(mle.fit(model), "puromycin")


def test_warpbreaks():
    data = table("warpbreaks")
    columns = {
        "(Intercept)": 1.0,
        "woolB": data.wool == "B",
        "tensionL": data.tension == "L",
        "tensionM": data.tension == "M",
    }
    design = pd.DataFrame(columns).to_numpy(float)
    with pm.Model(coords={"term": list(columns)}):
        pm.Poisson("breaks", np.exp(design @ pm.Normal("b", dims="term")), observed=data.breaks)
        fit = quiet_fit()
    # R's residual deviance is 210 on 50 degrees of freedom.
    assert kinds(fit) == ["lack_of_fit"]
    assert_equals_r(fit, "warpbreaks_poisson", labels=lambda label: label[2:-1])


@pytest.mark.parametrize("by_hand", [False, True])
def test_endometrial_finite_part(by_hand):
    model = (
        endometrial.build() if by_hand else mle.bernoulli("HG ~ NV + PI + EH", table("endometrial"))
    )
    fit, answer = quiet_fit(model), R_ANSWERS["endometrial_finite"]
    assert kinds(fit) == ["separation"]
    assert finding(fit, "separation").parameters == (fit.params.index[1],)
    assert fit.params.iloc[1] == np.inf
    for column in ("estimate", "std_error"):
        np.testing.assert_allclose(
            fit.summary()[column].iloc[[0, 2, 3]], list(answer[column].values()), 1e-6
        )
    assert fit.loglik == pytest.approx(answer["loglik"], rel=1e-9)


def test_endometrial_firth():
    fit = mle.fit(mle.bernoulli("HG ~ NV + PI + EH", table("endometrial")), penalty="firth")
    assert_equals_r(fit, "endometrial_firth")
    assert np.isnan([fit.aic, fit.aicc, fit.bic]).all()


def test_arma_by_a_scan():
    """Expected values: R's arima(LakeHuron, c(1, 0, 1), method = "CSS"), with reltol = 1e-14."""
    expected = {"mean": 579.008089153, "ar": 0.767134018, "ma": 0.274404641, "sigma": 0.694052836}
    assert mle.fit(lake_huron.build()).params.to_dict() == pytest.approx(expected, abs=1e-5)
