"""Rows of weight zero, rows far out in a tail, and less usual ways to write a family."""

import numpy as np
import pandas as pd
import pymc as pm
import pytest
from numpy.testing import assert_allclose
from scipy import optimize, special, stats

import pm_mle as mle
from pm_mle.families.registry import FAMILIES
from pm_mle.result import auxiliary_of

RNG = np.random.default_rng(5)
X = RNG.uniform(-1, 1, 200)
GRADES = np.digitize(1 + X + RNG.normal(size=200), [0, 1, 2])
SHARES = RNG.beta(4 + X, 6 - X)
COUNTS = RNG.negative_binomial(4, 4 / (12 + X)) * (RNG.random(200) < 0.8)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("kind", ["freq_weights", "sampling_weights"])
@pytest.mark.parametrize("family", ["gaussian", "poisson", "gamma"])
def test_a_level_without_weight_has_no_prediction(family, kind):
    """Expected: each level's weighted mean, by hand."""
    table = pd.DataFrame(
        {"y": [9, 14, 1, 3, 50, 4, 8], "g": list("aabbbcc"), "w": [0, 0, 1, 1, 0, 1, 1]}
    )
    fit = mle.fit(mle.regression("y ~ g", table, family=family), **{kind: "w"})
    assert_allclose(fit.predict().estimate, [np.nan, np.nan, 2, 2, 2, 6, 6], rtol=1e-6)
    assert_allclose(fit.residuals(), [np.nan, np.nan, -1, 1, 48, -2, 2], rtol=1e-5)


@pytest.mark.filterwarnings("ignore::pm_mle.FitWarning")
def test_a_separated_level_leaves_the_effects_of_the_others_their_errors():
    """Expected by hand: a difference of Poisson means has the variance Σ ȳ / n."""
    table = pd.DataFrame({"y": [9, 14, 13, 0, 0, 0, 4, 8, 3, 5, 1, 1], "g": list("aaabbbcccddd")})
    model = mle.regression("y ~ g", table, family="poisson")
    effects = mle.fit(model).marginal_effects()
    assert_allclose(effects.estimate, [-12, -7, -29 / 3])
    assert_allclose(effects.std_error, np.sqrt([np.nan, 17 / 3, 43 / 9]), rtol=1e-6)
    # With equal levels, each row that counts has a leverage of 1/3.
    weighted = mle.fit(model, freq_weights=1 * (table.g != "d"))
    assert_allclose(weighted.influence().leverage[[0, 6, 9]], [1 / 3, 1 / 3, 0], atol=1e-6)


@pytest.mark.filterwarnings("ignore::pm_mle.FitWarning")
@pytest.mark.parametrize("family", ["poisson", "cumulative", "zero_inflated_poisson"])
def test_separated_rows_add_nothing_to_the_expected_information(family):
    """Expected: the fit without those rows."""
    y = GRADES if family == "cumulative" else COUNTS
    table = pd.DataFrame({"x": X, "y": y * (np.arange(200) >= 8), "odd": np.arange(200) < 8})
    whole = mle.fit(mle.regression("y ~ x + odd", table, family=family))
    rest = mle.fit(mle.regression("y ~ x", table[8:], family=family))
    assert_allclose(whole.influence().leverage[8:], rest.influence().leverage, rtol=1e-5)
    assert_allclose(whole.cov("expected").x.x, rest.cov("expected").x.x, rtol=1e-5)


@pytest.mark.parametrize(
    "family", [n for n, own in FAMILIES.items() if own.auxiliary and "identity" in own.links]
)
def test_the_identity_link_keeps_auxiliary_parameters_apart(family):
    """Expected: every parameter but the formula's two coefficients."""
    table = {"x": X, "y": COUNTS if FAMILIES[family].discrete else SHARES}
    table["y"] = table["y"] ** 3 if family == "t" else table["y"]
    fit = mle.fit(mle.regression("y ~ x", table, family=family, link="identity"))
    assert set(auxiliary_of(fit)) == set(fit.summary().index) - {"Intercept", "x"}


def test_a_heavy_tailed_prediction_interval_has_no_noise():
    """Expected: SciPy's Cauchy distribution, averaged by Gauss-Hermite quadrature."""
    y = 7 + 3 * stats.cauchy.ppf((np.arange(60) + 0.5) / 60)
    fit = mle.fit(mle.regression("y ~ 1", {"y": y}, family="t", nu=1))
    (centre, error), (sigma, spread) = fit.summary()[["estimate", "std_error"]].to_numpy()
    nodes, weights = np.polynomial.hermite_e.hermegauss(9)
    law = stats.cauchy(centre + error * nodes[:, None], sigma + spread * nodes)
    shares = weights / weights.sum()
    high = optimize.brentq(lambda q: shares @ law.cdf(q) @ shares - 0.975, 0, 100)
    found = fit.predict(interval="prediction").iloc[0]
    assert_allclose([found.conf_low, found.conf_high], [2 * centre - high, high], rtol=1e-4)


def test_a_count_far_beyond_a_mixture_has_a_finite_quantile_residual():
    """Expected: between the normal scores of SciPy's Poisson tails."""
    y = np.append(COUNTS, 70)
    with pm.Model():
        parts = [pm.Poisson.dist(1), pm.Poisson.dist(pm.math.exp(pm.Flat("a")))]
        pm.Mixture("y", [0.25, 0.75], parts, observed=y)
        fit = mle.fit()
    tails = stats.poisson.sf([[69], [70]], [1, np.exp(fit.params["a"])]) @ [0.25, 0.75]
    low, high = stats.norm.isf(tails)
    assert 9 < low < fit.residuals("quantile").iloc[-1] < high


def test_a_measurement_far_beyond_a_mixture_has_its_quantile_residual():
    """Expected: the normal score of SciPy's normal tails."""
    with pm.Model():
        pm.NormalMixture("y", [0.5, 0.5], pm.Flat("a") + np.arange(2), 1, observed=[*X, 14])
        fit = mle.fit()
    expected = stats.norm.isf(stats.norm.sf(14, fit.params["a"] + np.arange(2)).mean())
    assert_allclose(fit.residuals("quantile").iloc[-1], expected, rtol=1e-6)


@pytest.mark.parametrize("scale", ["known", "estimated", "by row"])
def test_ordered_probit_with_a_scale_has_the_residuals_of_ordered_levels(scale):
    """Expected: y - E[y], where E[y] is the sum of SciPy's normal tails at the cutpoints."""
    cuts, factor = np.arange(3.0), np.exp(X / 4) if scale == "by row" else 1
    with pm.Model():
        sigma = 2.0 if scale == "known" else pm.HalfFlat("s") * factor
        pm.OrderedProbit("y", pm.Flat("a") + pm.Flat("b") * X, cuts, sigma=sigma, observed=GRADES)
        fit = mle.fit()
    eta, sigma = fit.params["a"] + fit.params["b"] * X, fit.params.get("s", 2.0) * factor
    means = special.ndtr((eta - cuts[:, None]) / sigma).sum(axis=0)
    assert_allclose(fit.residuals(), GRADES - means, atol=1e-9)
