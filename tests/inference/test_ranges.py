"""Tests and intervals of derived quantities keep to the values that a quantity can take."""

import math

import numpy as np
import pandas as pd
import pymc as pm
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

import pm_mle as mle
from tests.references import table

ENDS = ["conf_low", "conf_high"]
MODEL = mle.bernoulli("low ~ smoke + lwt + age", table("birthwt"))
PLAIN, ROBUST = mle.fit(MODEL), mle.fit(MODEL, cov_type="hc1")


@pytest.mark.parametrize("fit", [PLAIN, ROBUST])
@pytest.mark.parametrize("method", [None, "delta"])
@pytest.mark.parametrize(
    ("quantity", "null"),
    [
        ("exp(smoke)", None),
        ("exp(smoke)", -1),
        ("expit(Intercept + 120 * lwt)", None),
        ("expit(Intercept + 120 * lwt)", 1),
        ("exp(age) / (exp(age) + exp(lwt))", 1),
        ("age**2 + lwt**2", None),
        ("1 / smoke", None),
        (lambda smoke: math.exp(smoke), None),
    ],
)
def test_a_value_that_cannot_be_taken_is_not_tested(fit, method, quantity, null):
    row = fit.derived(quantity, null=null, method=method).iloc[0]
    assert row[["statistic", "p_value"]].isna().all()
    assert row.std_error > 0


@given(st.sampled_from(["smoke", "lwt", "age"]), st.floats(-6, 6), st.floats(0.2, 3))
def test_a_monotone_function_has_the_test_and_the_interval_of_its_argument(label, z, stretch):
    own = ROBUST.summary().loc[label]
    factor = stretch / own.std_error
    null = np.exp(factor * (own.estimate - z * own.std_error))
    row = ROBUST.derived(f"exp({factor} * {label})", null=null).iloc[0]
    assert row.statistic == pytest.approx(z, abs=1e-4)
    np.testing.assert_allclose(np.log(row[ENDS]) / factor, own[ENDS], atol=1e-5 * own.std_error)


def test_a_ratio_has_fiellers_interval_and_test():
    """The roots in r of (a - r b)² = z² var(a - r b), from Fieller (1954)."""
    (a, b), cov = (
        ROBUST.params[["age", "smoke"]],
        ROBUST.cov().loc[["age", "smoke"], ["age", "smoke"]],
    )
    (aa, ab), (_, bb), z = *cov.to_numpy(), stats.norm.ppf(0.95)
    roots = np.roots([b * b - z * z * bb, -2 * (a * b - z * z * ab), a * a - z * z * aa])
    row = ROBUST.derived("age / smoke", null=0.1, ci_prob=0.9).iloc[0]
    np.testing.assert_allclose(row[ENDS], np.sort(roots), rtol=1e-5)
    assert row.statistic == pytest.approx((a - 0.1 * b) / np.sqrt(aa - 0.2 * ab + 0.01 * bb), 1e-5)
    # The denominator may be zero, and then so may the ratio be anything.
    assert np.isinf(ROBUST.derived("smoke / age")[ENDS]).any(axis=None)


def test_the_delta_method_keeps_its_numbers_unless_they_leave_the_range():
    own = PLAIN.summary().loc["smoke"]
    row = PLAIN.derived("exp(smoke)", null=1, method="delta").iloc[0]
    assert row.statistic == pytest.approx((row.estimate - 1) / row.std_error)
    assert row.conf_high - row.estimate == pytest.approx(stats.norm.ppf(0.975) * row.std_error)
    wide = PLAIN.derived("exp(4 * smoke)", method="delta").iloc[0]
    np.testing.assert_allclose(wide[ENDS], np.exp(4 * own[ENDS]), rtol=1e-5)


def test_a_scale_under_a_sandwich_has_one_interval():
    fit = mle.fit(mle.gaussian("bwt ~ lwt", table("birthwt").head(12)), cov_type="hc0")
    np.testing.assert_allclose(fit.derived("sigma**2")[ENDS], fit.confint("sigma") ** 2, rtol=1e-5)


def test_a_hypothesis_that_cannot_hold_has_no_test(tmp_path):
    mle.save(
        fit := mle.fit(mle.gaussian("bwt ~ np.cumsum(lwt)", table("birthwt"))), tmp_path / "f.nc"
    )
    for each in (fit, mle.load(tmp_path / "f.nc")):
        assert each.wald_test("sigma = 0").p_value.isna().all()
        assert each.wald_test("exp(Intercept / 1000) = 0").p_value.isna().all()
        assert each.wald_test("sigma = 700").p_value.notna().all()


@pytest.mark.parametrize("null", ["one", np.nan, [1, 2]])
def test_a_bad_null(null):
    with pytest.raises(mle.ArgumentError, match="null must be"):
        PLAIN.derived("exp(smoke)", null=null)


def test_only_coefficients_are_exponentiated(rng, tmp_path):
    x, g = rng.normal(size=300), np.arange(300) % 15
    with pm.Model() as counts:
        mu = pm.math.exp(pm.Normal("a") + pm.HalfNormal("b") * x)
        y = rng.negative_binomial(2, 2 / (2 + np.exp(1 + x / 2)))
        pm.NegativeBinomial("y", mu=mu, alpha=pm.HalfNormal("alpha"), observed=y)
    with pm.Model() as shares:
        p, kappa = pm.math.sigmoid(pm.Normal("a")), pm.HalfNormal("kappa", 9)
        pm.Beta("y", p * kappa, (1 - p) * kappa, observed=rng.beta(3, 5, 50))
    y = rng.normal(size=15)[g] + rng.normal(size=15)[g] * x + rng.normal(size=300)
    data = pd.DataFrame({"x": x, "g": g, "y": y})
    for model, coefficients in (
        (counts, ["a", "b"]),
        (shares, ["a"]),
        (mle.gaussian("y ~ x + (x | g)", data), ["Intercept", "x"]),
        (
            mle.gaussian("y ~ 1", data, sigma="~ 1 + x"),
            ["Intercept", "log_sigma[Intercept]", "log_sigma[x]"],
        ),
    ):
        mle.save(fit := mle.fit(model), tmp_path / "fit.nc")
        expected = fit.params.where(~fit.params.index.isin(coefficients), np.exp(fit.params))
        for each in (fit, mle.load(tmp_path / "fit.nc")):
            np.testing.assert_allclose(each.summary(exponentiate=True).estimate, expected)


def test_sigma_is_tested_by_its_residual_degrees_of_freedom(rng):
    """With a level for each pair, σ's MLE is too small by √2. RSS/σ² is χ² on 60 df."""
    pair = np.arange(120) // 2
    model = mle.gaussian("y ~ C(pair)", {"pair": pair, "y": pair + rng.normal(size=120)})
    fit = mle.fit(model)
    squares = 120 * fit.params["sigma"] ** 2
    for null in (0.8, 1.0, 1.3):
        below = stats.chi2.cdf(squares / null**2, 60)
        for quantity, value, sign in (("sigma", null, 1), ("sigma**-2", null**-2, -1)):
            row = fit.derived(quantity, null=value).iloc[0]
            assert row.p_value == pytest.approx(2 * min(below, 1 - below), rel=1e-5)
            assert np.sign(row.statistic) == sign * np.sign(below - 0.5)
    residual_error = np.sqrt(squares / 60)
    wald = fit.wald_test("sigma = 1").statistic.item()
    assert wald == pytest.approx((residual_error - 1) ** 2 / (residual_error**2 / 120))
    low, high = mle.fit(model, cov_type="hc1").confint("sigma").iloc[0]
    assert np.sqrt(low * high) == pytest.approx(residual_error)


@pytest.mark.parametrize(("quantity", "least"), [("log(age)", -np.inf), ("sqrt(age)", 0)])
def test_a_quantity_whose_domain_ends_within_the_interval(quantity, least):
    fit = mle.fit(mle.gaussian("bwt ~ age + lwt", table("birthwt")))
    assert fit.confint("age").conf_low.item() < 0 < fit.params["age"]
    assert fit.derived(quantity).conf_low.item() == pytest.approx(least, abs=1e-6)


def test_a_probability_inside_a_curve_is_not_exponentiated(rng):
    x = np.linspace(-4, 4, 500)
    with pm.Model():
        guess = pm.Beta("guess", 1, 1)
        p = guess + (1 - guess) * pm.math.sigmoid(pm.Normal("b") * x)
        pm.Bernoulli("y", p, observed=rng.random(500) < 0.2 + 0.8 / (1 + np.exp(-2 * x)))
        fit = mle.fit()
    shown = fit.summary(exponentiate=True).estimate
    assert list(shown) == [fit.params["guess"], np.exp(fit.params["b"])]
