"""REML and Satterthwaite's degrees of freedom, against lmerTest, metafor and SciPy's t test."""

import json

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose
from pandas.testing import assert_frame_equal
from scipy import stats

import pm_mle as mle
from tests.references import ROOT
from tests.support import quiet_fit

R = json.loads((ROOT / "tests/data/mixed.json").read_text())
OATS = pd.read_csv(ROOT / "tests/data/oats.csv")
CASES = {
    "sleepstudy": ("Reaction ~ Days + (Days | Subject)", "models/data/sleepstudy.csv"),
    "penicillin": ("diameter ~ 1 + (1 | plate) + (1 | sample)", "tests/data/penicillin.csv"),
    "oats": ("Y ~ V * N + (1 | B / V)", "tests/data/oats.csv"),
    "oats_additive": ("Y ~ N + V + (1 | B / V)", "tests/data/oats.csv"),
}


@pytest.mark.parametrize("name", CASES)
def test_it_equals_lmertest(name):
    (formula, path), expected = CASES[name], R[name]
    fit = mle.fit(mle.gaussian(formula, pd.read_csv(ROOT / path)), reml=True)
    table, count = fit.summary(method="wald"), len(expected["df"])
    # lmerTest's degrees of freedom come from numerical derivatives, and a tiny p magnifies that.
    for column, digits in (("estimate", 7), ("std_error", 6), ("df", 5), ("p_value", 4)):
        assert_allclose(table[column][:count], expected[column], rtol=10.0**-digits)
    assert_allclose(np.sort(table.estimate[count:]), np.sort(expected["spreads"]), rtol=1e-5)
    assert_allclose(fit.loglik, expected["loglik"], atol=1e-8)
    if name != "penicillin":
        last = fit.term_tests().iloc[-1][["df", "df_resid", "statistic", "p_value"]]
        assert_allclose(last, expected["last_term"], rtol=1e-4)


@pytest.mark.parametrize(("name", "mean"), [("bcg", "1"), ("bcg_latitude", "latitude")])
def test_it_equals_metafor(name, mean):
    trials = pd.read_csv(ROOT / "tests/data/bcg.csv")
    fit = mle.fit(mle.gaussian(f"y ~ {mean} + (1 | trial)", trials, sigma="se"), reml=True)
    assert_allclose(fit.params.iloc[-1] ** 2, R[name]["tau2"], rtol=1e-8)
    assert_allclose(fit.params[:-1], R[name]["estimate"], rtol=1e-8)
    assert_allclose(fit.std_errors[:-1], R[name]["std_error"], rtol=1e-8)


def test_by_default_ten_pairs_give_the_paired_t_test(rng, tmp_path):
    y = rng.normal(size=(2, 10)) + 2 * rng.normal(size=10) + [[0], [1]]
    data = {"y": y.ravel(), "x": np.arange(20) // 10, "id": np.arange(20) % 10}
    model, test = mle.gaussian("y ~ x + (1 | id)", data), stats.ttest_rel(y[1], y[0])
    fit, ends = mle.fit(model), np.array(test.confidence_interval())
    for table in (fit.summary("x"), fit.wald_test("x = 0"), fit.term_tests(), fit.derived("x")):
        assert_allclose(table.p_value, test.pvalue, rtol=1e-4)
    assert_allclose(fit.confint("x").iloc[0], ends, rtol=1e-4)
    assert_allclose(fit.derived("exp(x)")[["conf_low", "conf_high"]].iloc[0], np.exp(ends), 1e-4)
    observed = mle.fit(model, cov_type="observed").summary("x")
    assert_allclose(observed.p_value, 2 * stats.norm.sf(test.statistic / np.sqrt(0.9)), rtol=1e-4)
    mle.save(fit, tmp_path / "pairs.nc")
    assert_frame_equal(mle.load(tmp_path / "pairs.nc").summary(), fit.summary())


def test_restricted_likelihoods_compare_only_the_same_mean():
    def fit(formula, reml=True):
        return mle.fit(mle.gaussian(formula, OATS), reml=reml)

    full, fewer_effects = fit("Y ~ N + V + (1 | B / V)"), fit("Y ~ V + N + (1 | B)")
    gain = R["oats_additive"]["loglik"] - fewer_effects.loglik
    assert_allclose(mle.lr_test(fewer_effects, full).statistic, 2 * gain)
    assert "REML" in repr(full)
    with pytest.raises(mle.ArgumentError, match="different terms in the mean"):
        mle.lr_test(fit("Y ~ N + (1 | B / V)"), full)
    with pytest.raises(mle.ArgumentError, match="Only one"):
        mle.compare_fits({"a": fit("Y ~ N + V + (1 | B)", reml=False), "b": full})
    with pytest.raises(mle.ArgumentError, match="not comparable"):
        full.term_tests(method="lr")
    with pytest.raises(mle.ArgumentError, match="needs a Gaussian model with random effects"):
        fit("Y ~ N")


def test_a_correlation_is_never_worse_than_a_slope_that_does_not_vary():
    """With that SD at zero every correlation has the likelihood of the intercepts alone."""
    data = pd.read_csv(ROOT / "tests/data/orthodont.csv")
    model = mle.gaussian("distance ~ age * Sex + (age | Subject)", data)
    floor = mle.fit(mle.gaussian("distance ~ age * Sex + (1 | Subject)", data)).loglik
    assert mle.fit(model).profile("Subject_corr").curves.loglik.min() == pytest.approx(floor)
    for value in (-1, -0.95):
        assert quiet_fit(model, fixed={"Subject_corr": value}).loglik == pytest.approx(floor)


def test_a_restricted_fit_is_not_compared_with_a_posterior():
    fit = mle.fit(mle.gaussian("Y ~ N + (1 | B)", OATS, priors="weak"), reml=True)
    with pytest.raises(mle.ArgumentError, match="not an MLE"):
        mle.compare_posterior(fit, None)


def test_the_report_names_the_restricted_likelihood(tmp_path):
    mle.report(mle.fit(mle.gaussian("Y ~ N + (1 | B)", OATS), reml=True), tmp_path / "page.html")
    page = (tmp_path / "page.html").read_text()
    assert "by restricted maximum likelihood" in page
    assert "not REML" not in page


def test_a_grouping_that_is_both_fixed_and_random():
    """The coefficients absorb the effects, which leaves statsmodels' least squares."""
    data = pd.read_csv(ROOT / "models/data/sleepstudy.csv")
    formula = "Reaction ~ Days + C(Subject)"
    row = quiet_fit(mle.gaussian(f"{formula} + (1 | Subject)", data)).summary().loc["Days"]
    plain = smf.ols(formula, data).fit()
    assert_allclose([row.std_error, row.df], [plain.bse["Days"], plain.df_resid], rtol=1e-5)
