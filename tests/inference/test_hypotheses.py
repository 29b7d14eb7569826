"""Tests and comparisons of fits. Expected values: statsmodels and SciPy."""

import numpy as np
import pandas as pd
import pymc as pm
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from scipy import optimize, stats

import pm_mle as mle
from tests.references import table
from tests.support import quiet_fit

BIRTHS = table("birthwt")


def linear(formula, data=BIRTHS, **options):
    return mle.fit(mle.gaussian(formula, data, **options))


def logistic(formula, data=BIRTHS, **options):
    return mle.fit(mle.bernoulli(formula, data, **options))


def test_wald_tests():
    hypothesis = "race[T.white] = 2 * race[T.other], smoke = 0"
    peer = smf.logit("low ~ race + smoke", BIRTHS).fit(disp=0).wald_test(hypothesis, scalar=True)
    fit = logistic("low ~ race + smoke")
    assert list(fit.wald_test(hypothesis).iloc[0]) == pytest.approx(
        [peer.statistic, 2, np.inf, peer.pvalue]
    )
    assert fit.wald_test("race[T.white] = race[T.other] = 0, race[T.white] == 0").df.item() == 2
    assert fit.wald_test("beta = 0").df.item() == 4
    for bad, message in (
        ("smoke = 0, smoke = 1", "contradict"),
        ("smoke > 0", "equations"),
        ("1 = 1", "no estimated"),
    ):
        with pytest.raises(mle.Error, match=message):
            fit.wald_test(bad)


@pytest.mark.parametrize("method", ["lr", "wald"])
def test_term_tests_are_a_type_two_anova(method):
    formula = "bwt ~ age + race * smoke"
    peer = sm.stats.anova_lm(smf.ols(formula, BIRTHS).fit(), typ=2)
    found = linear(formula).term_tests(method=method)
    np.testing.assert_allclose(
        found[["statistic", "df", "p_value"]], peer.loc[found.index, ["F", "df", "PR(>F)"]]
    )
    assert len(found) == 4


@pytest.mark.parametrize("terms", [("age", "race", "smoke"), ("age", "lwt")])
def test_term_tests_of_a_logistic_model(terms):
    def loglik(kept):
        return smf.logit(f"low ~ {' + '.join(kept)}", BIRTHS).fit(disp=0).llf

    expected = [2 * (loglik(terms) - loglik([t for t in terms if t != term])) for term in terms]
    np.testing.assert_allclose(
        logistic(f"low ~ {' + '.join(terms)}").term_tests().statistic, expected
    )


def test_a_separating_term_still_has_a_likelihood_ratio():
    data = table("endometrial")
    limit = smf.logit("HG ~ PI + EH", data[data.NV == 0]).fit(disp=0).llf
    expected = 2 * (limit - smf.logit("HG ~ PI + EH", data).fit(disp=0).llf)
    fit = quiet_fit(mle.bernoulli("HG ~ NV + PI + EH", data))
    assert fit.term_tests().statistic["NV"] == pytest.approx(expected)
    assert mle.lr_test(logistic("HG ~ PI + EH", data), fit).statistic.item() == pytest.approx(
        expected
    )
    assert np.isnan(fit.wald_test("NV = 0").p_value.item())


@pytest.mark.parametrize("test", [mle.lr_test, mle.score_test])
def test_least_squares_fits_are_compared_by_f(test):
    small, large = "bwt ~ I(age + lwt)", "bwt ~ age + lwt + race"
    statistic, p_value, df = (
        smf.ols(large, BIRTHS).fit().compare_f_test(smf.ols(small, BIRTHS).fit())
    )
    assert list(test(linear(small), linear(large)).iloc[0]) == pytest.approx(
        [statistic, df, 184, p_value]
    )


def test_the_general_path():
    with pm.Model() as model:
        pm.Poisson(
            "y", pm.math.exp(pm.Flat("a") + pm.Flat("b") * np.array([0, 1])), observed=[12, 30]
        )
    small, large = mle.fit(model, fixed={"b": 0}), mle.fit(model)
    assert mle.score_test(small, large).p_value.item() == pytest.approx(
        stats.chisquare([12, 30]).pvalue
    )
    ratio = stats.power_divergence([12, 30], lambda_="log-likelihood")
    assert mle.lr_test(small, large).p_value.item() == pytest.approx(ratio.pvalue)


def test_the_score_test_of_a_modelled_sigma_is_breusch_pagans():
    model = mle.gaussian("bwt ~ lwt", BIRTHS, sigma="~ age")
    found = mle.score_test(mle.fit(model, fixed={"log_sigma[age]": 0}), mle.fit(model))
    residuals = smf.ols("bwt ~ lwt", BIRTHS).fit().resid
    expected = sm.stats.het_breuschpagan(residuals, sm.add_constant(BIRTHS.age), robust=False)
    assert found.statistic.item() == pytest.approx(expected[0])
    plain = mle.score_test(linear("bwt ~ lwt"), mle.fit(model))
    assert plain.statistic.item() == pytest.approx(expected[0])


def test_penalised_fits_are_compared_under_the_full_penalty():
    data = {"x": [0, 1], "y": [5, 10]}
    small, large = (
        mle.fit(mle.bernoulli(f, data, trials=10), penalty="firth") for f in ("y ~ 1", "y ~ x")
    )
    # The full model's penalty adds a half to each of the four cells.
    expected = stats.chi2_contingency(
        [[5.5, 5.5], [10.5, 0.5]], correction=False, lambda_="log-likelihood"
    ).statistic
    assert mle.lr_test(small, large).statistic.item() == pytest.approx(expected)
    assert large.term_tests().statistic["x"] == pytest.approx(expected)


def test_compare_fits():
    formulas = {"a": "bwt ~ age", "b": "bwt ~ lwt + smoke", "c": "bwt ~ lwt"}
    found = mle.compare_fits({name: linear(formula) for name, formula in formulas.items()})
    aic = pd.Series(
        {name: smf.ols(formula, BIRTHS).fit().aic + 2 for name, formula in formulas.items()}
    ).sort_values()
    pd.testing.assert_series_equal(found.aic, aic, check_names=False)
    np.testing.assert_allclose(
        found.weight, np.exp((aic.min() - aic) / 2) / np.exp((aic.min() - aic) / 2).sum()
    )


@pytest.mark.parametrize(
    ("pair", "message"),
    [
        (
            lambda: (
                linear("bwt ~ 1"),
                linear("bwt ~ age", BIRTHS.assign(age=BIRTHS.age.where(BIRTHS.age > 15))),
            ),
            "only one uses 'age'",
        ),
        (lambda: (linear("bwt ~ 1"), linear("log(bwt) ~ age")), r"'log\(bwt\)' has other values"),
        (lambda: (linear("bwt ~ 1"), linear("bwt ~ age", BIRTHS[:100])), "100 rows"),
        (lambda: (logistic("low ~ 1"), linear("low ~ age")), "density"),
    ],
)
def test_fits_to_different_data_are_refused(pair, message):
    first, second = pair()
    for compare in (mle.lr_test, mle.score_test, lambda a, b: mle.compare_fits({"a": a, "b": b})):
        with pytest.raises(mle.ArgumentError, match=message):
            compare(first, second)


@pytest.mark.parametrize("test", [mle.lr_test, mle.score_test])
@pytest.mark.parametrize(
    ("pair", "message"),
    [
        (lambda: (linear("bwt ~ age + lwt"), linear("bwt ~ age")), "fewer parameters"),
        (lambda: (linear("bwt ~ age"), linear("bwt ~ lwt + smoke")), "special case"),
        (lambda: (linear("bwt ~ age"), linear("bwt ~ age + smoke", weights="lwt")), "special case"),
        (
            lambda: (logistic("low ~ age"), logistic("low ~ age + smoke", link="probit")),
            "special case",
        ),
    ],
)
def test_fits_that_are_not_nested_are_refused(test, pair, message):
    with pytest.raises(mle.ArgumentError, match=message):
        test(*pair())


def test_goodness_of_grouped_counts():
    data = table("budworm")
    found = logistic("dead ~ sex + ldose", data, trials="total").goodness_of_fit()
    peer = smf.glm(
        "dead + I(total - dead) ~ sex + ldose", data, family=sm.families.Binomial()
    ).fit()
    np.testing.assert_allclose(
        found.statistic[["deviance", "pearson"]], [peer.deviance, peer.pearson_chi2]
    )
    assert found.p_value["deviance"] == pytest.approx(stats.chi2.sf(peer.deviance, 9))


def test_goodness_of_single_trials():
    fit = logistic("low ~ age + lwt + smoke")
    rows = BIRTHS.assign(p=smf.logit("low ~ age + lwt + smoke", BIRTHS).fit(disp=0).predict())
    sums = (
        rows.assign(q=1 - rows.p, high=1 - rows.low)
        .groupby(pd.qcut(rows.p, 10))[["low", "high", "p", "q"]]
        .sum()
    )
    expected = stats.chisquare(
        sums[["low", "high"]].to_numpy().ravel(), sums[["p", "q"]].to_numpy().ravel()
    ).statistic
    assert list(fit.goodness_of_fit().loc["hosmer_lemeshow"][:2]) == pytest.approx([expected, 8])


def test_goodness_of_a_curve():
    data, params = table("puromycin"), {"v": 200, "k": 0.05}
    best = optimize.curve_fit(
        lambda x, v, k: v * x / (k + x),
        data.conc,
        data.rate,
        [200, 0.05],
        full_output=True,
        ftol=1e-14,
    )
    total, within = np.square(best[2]["fvec"]).sum(), smf.ols("rate ~ C(conc)", data).fit().ssr
    found = linear("rate ~ v * conc / (k + conc)", data, params=params).goodness_of_fit()
    assert list(found.loc["pure_error"][:3]) == pytest.approx(
        [(total - within) / 4 / (within / 6), 4, 6]
    )
    known = linear("rate ~ v * conc / (k + conc)", data, params=params, sigma=10).goodness_of_fit()
    assert known.p_value.item() == pytest.approx(stats.chi2.sf(total / 100, 10))
    with pytest.raises(mle.ModelError, match="known sigma="):
        linear("rate ~ conc", data[::2]).goodness_of_fit()


def test_goodness_of_any_distribution(rng):
    y = rng.lognormal(0, 0.3, 200)
    with pm.Model():
        pm.Exponential("y", pm.HalfFlat("rate"), observed=y)
        found = mle.fit().goodness_of_fit()
    assert found.statistic.item() == pytest.approx(
        stats.kstest(y, stats.expon(scale=y.mean()).cdf).statistic
    )


def count_fit(columns, family=pm.Poisson, **extra):
    with pm.Model():
        mean = pm.math.exp(
            pm.Flat("a") + sum(pm.Flat(f"b_{name}") * BIRTHS[name].to_numpy() for name in columns)
        )
        family(
            "y",
            mu=mean,
            **{name: declare(name) for name, declare in extra.items()},
            observed=BIRTHS.ftv,
        )
        return mle.fit()


def test_nesting_is_checked_for_any_model():
    small = count_fit(["age"])
    for large in (
        count_fit(["age", "lwt"]),
        count_fit(["age"], pm.NegativeBinomial, alpha=pm.HalfFlat),
    ):
        assert mle.lr_test(small, large).statistic.item() == pytest.approx(
            2 * (large.loglik - small.loglik)
        )
    pairs = [
        (count_fit(["ht"]), count_fit(["age", "lwt"])),
        (linear("bwt ~ age"), linear("bwt ~ lwt", sigma="~ ht")),
    ]
    for pair in pairs:
        with pytest.raises(mle.ArgumentError, match="nested=True"):
            mle.lr_test(*pair)
        assert mle.lr_test(*pair, nested=True).df.item() == 1


def test_rows_that_a_limit_makes_certain_are_not_degrees_of_freedom():
    with pm.Model():
        pm.Poisson(
            "y",
            pm.math.exp(pm.Flat("a", shape=2))[[0, 0, 0, 1, 1, 1]],
            observed=[0, 0, 0, 5, 9, 13],
        )
        found = quiet_fit().goodness_of_fit()
    assert found.p_value["pearson"] == pytest.approx(stats.chisquare([5, 9, 13]).pvalue)
