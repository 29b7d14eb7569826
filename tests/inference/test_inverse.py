"""Inverse prediction, against Fieller's formula and roots that R found."""

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pymc as pm
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose, assert_array_equal
from scipy import optimize, special, stats

import pm_mle as mle
from tests.references import table
from tests.support import quiet_fit

INF, NAN = np.inf, np.nan
TREES, PUROMYCIN, BUDWORM = table("trees"), table("puromycin"), table("budworm")
LOGISTIC = "density ~ a + (b - a) / (1 + (c / conc)^h)"
STARTS = {"a": 0, "b": 2, "c": 4, "h": 1}


def fieller(coefficients, cov, y, critical, noise=0.0):
    """The x with a + b x = y, and the roots of (y - a - b x)² = c² (noise + var(a + b x))."""
    (a, b), cov = coefficients, critical**2 * np.asarray(cov)
    terms = [b**2, -2 * b * (y - a), (y - a) ** 2 - critical**2 * noise]
    return [
        (y - a) / b,
        *np.sort(np.roots(np.subtract(terms, [cov[1, 1], 2 * cov[0, 1], cov[0, 0]]))),
    ]


def line_by_statsmodels(x, y, reading, share, weights=1.0, ci_prob=0.95):
    found = sm.WLS(y, sm.add_constant(x), weights).fit()
    critical = stats.t.isf((1 - ci_prob) / 2, found.df_resid)
    return fieller(found.params, found.cov_params(), reading, critical, found.scale * share)


@pytest.fixture(scope="module")
def line():
    return mle.fit(mle.gaussian("Volume ~ Girth", TREES))


@pytest.fixture(scope="module")
def dnase():
    return mle.fit(mle.gaussian(LOGISTIC, table("dnase"), params=STARTS))


@pytest.mark.parametrize(("replicates", "share"), [(1, 1), (4, 0.25), (None, 0), (INF, 0)])
def test_a_line_has_fiellers_interval(line, replicates, share):
    found = line.invert([50, 10, 50], "Girth", replicates=replicates, ci_prob=0.9)
    expected = [
        line_by_statsmodels(TREES.Girth, TREES.Volume, y, share, ci_prob=0.9) for y in (50, 10, 50)
    ]
    assert_allclose(found, expected, 1e-9)
    assert list(found) == ["estimate", "conf_low", "conf_high"]


def test_a_falling_line_with_weights_on_dask():
    frame = dd.from_pandas(TREES.assign(y=-TREES.Volume), 2)
    fit = quiet_fit(mle.gaussian("y ~ Girth", frame, weights="Height"))
    expected = line_by_statsmodels(TREES.Girth, -TREES.Volume, -30, 1 / 70, TREES.Height)
    assert_allclose(fit.invert(-30, "Girth", at={"Height": 70}), [expected], 1e-9)
    with pytest.raises(mle.ArgumentError, match=r"weights.*'Height'"):
        fit.invert(-30, "Girth")


def test_a_transformed_response_takes_readings_on_its_own_scale():
    fit = quiet_fit(mle.gaussian("log(Volume) ~ log(Girth)", TREES))
    expected = line_by_statsmodels(np.log(TREES.Girth), np.log(TREES.Volume), 3, 1)
    assert_allclose(fit.invert(3, "Girth"), np.exp([expected]), 1e-9)


def test_a_known_sigma_takes_z():
    known = sm.OLS(TREES.Volume, sm.add_constant(TREES.Girth)).fit()
    expected = fieller(known.params, 16 * known.normalized_cov_params, 30, stats.norm.isf(0.025), 8)
    fit = mle.fit(mle.gaussian("Volume ~ Girth", TREES, sigma=4))
    assert_allclose(fit.invert(30, "Girth", replicates=2), [expected], 1e-9)


@pytest.mark.parametrize(
    ("replicates", "ends"),
    [(1, [2.0173398, 2.4334145]), (3, [2.0836808, 2.3594740]), (None, [2.1365929, 2.3027650])],
)
def test_dnase(dnase, replicates, ends):
    """R 4.2: uniroot on the band from nls with SSfpl."""
    assert_allclose(dnase.invert(0.8, "conc", replicates=replicates), [[2.2178579, *ends]], 1e-6)


def test_readings_that_the_curve_never_reaches(dnase):
    readings = pd.Series([-1, 5, NAN], list("abc"))
    found = dnase.invert(readings, "conc")
    assert_array_equal(found, [[NAN, 0, NAN], [NAN, NAN, INF], [NAN] * 3])
    assert found.index.equals(readings.index)
    assert dnase.invert([], "conc").shape == (0, 3)


def test_puromycin_by_hand_written_model():
    """R 4.2: uniroot on the band from nls with SSmicmen. The asymptote is 212.7."""
    with pm.Model() as model:
        conc = pm.Data("conc", PUROMYCIN.conc)
        mean = pm.Normal("v", 200, 50) * conc / (pm.HalfNormal("k", 0.1) + conc)
        pm.Normal("rate", mean, pm.HalfNormal("s", 10), observed=PUROMYCIN.rate)
    expected = [[0.15343998, 0.08915497, 0.30497934], [NAN, 0.64254624, INF]]
    assert_allclose(mle.fit(model).invert([150, 220], "conc"), expected, 1e-6)


def test_doses_over_many_decades_with_a_control():
    """The estimates are the curve's algebraic inverse, and the ends lie on predict's band."""
    conc = np.repeat([0, *10.0 ** np.arange(-12, -3)], 2)
    noise = np.random.default_rng(0).normal(0, 0.01, 20)
    data = {"conc": conc, "density": 2 * conc**0.5 / (1e-4 + conc**0.5) + noise}
    fit = quiet_fit(mle.gaussian(LOGISTIC, data, params=STARTS | {"c": 1e-8}))
    y, (a, b, c, h, _) = np.linspace(0.1, 1.9, 1000), fit.params
    found = fit.invert(y, "conc")
    assert_allclose(found.estimate, c * ((y - a) / (b - y)) ** (1 / h), 1e-8)
    band = fit.predict({"conc": found.conf_low.to_numpy()}, interval="prediction")
    assert_allclose(band.conf_high, y, 1e-8)


def test_a_modelled_sigma_is_that_of_each_end():
    """The band is worked out here from the estimates and their covariance."""
    fit = mle.fit(mle.gaussian("Volume ~ Girth", TREES, sigma="~ Girth"))
    (a, b, c, d), cov = fit.params, fit.cov().to_numpy()[:2, :2]
    for side, x in zip((1, -1), fit.invert(30, "Girth", replicates=2).iloc[0, 1:], strict=True):
        error = np.sqrt([1, x] @ cov @ [1, x] + np.exp(c + d * x) ** 2 / 2)
        assert a + b * x + side * stats.norm.isf(0.025) * error == pytest.approx(30, rel=1e-9)


def test_budworms_ld50():
    """Fieller's interval from statsmodels' GLM."""
    design = np.c_[np.ones(12), BUDWORM.ldose, BUDWORM.sex == "F"]
    counts = np.c_[BUDWORM.dead, BUDWORM.total - BUDWORM.dead]
    glm = sm.GLM(counts, design, sm.families.Binomial()).fit(tol=1e-13)
    expected = [
        fieller(glm.params[:2], glm.cov_params()[:2, :2], special.logit(p), stats.norm.isf(0.025))
        for p in (0.5, 0.9)
    ]
    fit = mle.fit(mle.bernoulli("dead ~ ldose + sex", BUDWORM, trials="total"))
    found = fit.invert([0.5, 0.9], "ldose", replicates=None, at={"sex": "M"})
    assert_allclose(found, expected, 1e-7)
    for reading, column, options, words in [
        (0.5, "ldose", {"replicates": 1}, "replicates=None"),
        (0.5, "ldose", {}, "also depends on 'sex'"),
        (0.5, "ldose", {"at": {"sex": ["M", "F"]}}, "one value"),
        (0.5, "sex", {}, "levels"),
        (50, "ldose", {}, "between 0 and 1"),
    ]:
        with pytest.raises(mle.ArgumentError, match=words):
            fit.invert(reading, column, **{"replicates": None} | options)


def test_a_count_has_the_values_at_which_neither_tail_is_too_small():
    """SciPy's Poisson tails, averaged over the normal error of statsmodels' predictor."""
    glm = sm.GLM(BUDWORM.dead, sm.add_constant(BUDWORM.ldose), sm.families.Poisson()).fit(tol=1e-13)
    z = np.linspace(-9, 9, 201)

    def excess(x, tail, count):
        means = np.exp([1, x] @ glm.params + z * np.sqrt([1, x] @ glm.cov_params() @ [1, x]))
        return np.average(tail(count, means), weights=stats.norm.pdf(z)) - 0.025

    tails = (stats.poisson.sf, 7), (stats.poisson.cdf, 8)
    ends = [optimize.brentq(excess, 0, 6, tail) for tail in tails]
    fit = quiet_fit(mle.regression("dead ~ ldose", BUDWORM, family="poisson"))
    assert_allclose(fit.invert(8, "ldose", within=(0, 6)).iloc[0, 1:], ends, 1e-7)
    with pytest.raises(mle.ArgumentError, match="Only Gaussian"):
        fit.invert(8, "ldose", replicates=2)


def test_a_curve_that_turns_needs_a_stretch():
    """The roots of NumPy's parabola."""
    x = np.linspace(0, 10, 11)
    y = 25 - (x - 5) ** 2 + 0.3 * np.cos(3 * x)
    fit = quiet_fit(mle.gaussian("y ~ x + I(x^2)", {"x": x, "y": y}))
    with pytest.raises(mle.ArgumentError, match=r"turns near x = (4\.9|5).*within="):
        fit.invert(16, "x")
    found = [fit.invert(16, "x", within=ends).estimate.item() for ends in ((0, 4.9), (5.1, INF))]
    assert_allclose(found, np.sort(np.roots(np.polyfit(x, y - 16, 2))), 1e-9)


def test_beyond_the_fitted_range(line):
    with pytest.warns(mle.FitWarning, match="1 of 2 readings of Volume.*8.3 to 20.6"):
        found = line.invert([30, -100], "Girth")
    assert_allclose(found.iloc[1], line_by_statsmodels(TREES.Girth, TREES.Volume, -100, 1), 1e-9)
    assert_array_equal(line.invert(-100, "Girth", within=(8.3, 20.6)), [[NAN, 8.3, NAN]])


def test_a_slope_that_may_be_zero_leaves_both_ends_open():
    """Fieller's set is then the whole line, or two rays."""
    fit = quiet_fit(mle.gaussian("y ~ x", {"x": [1, 2, 3, 4, 5], "y": [1, 3, 0, 2, 2]}))
    with pytest.warns(mle.FitWarning):
        assert_allclose(fit.invert([1.5, 20], "x"), [[2, -INF, INF], [187, -INF, INF]])


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({"column": "girth"}, "Did you mean 'Girth'"),
        ({"readings": [[1, 2], [3, 4]]}, "pass their means"),
        ({"readings": ["high"]}, "must be numbers"),
        ({"readings": INF}, "finite"),
        ({"replicates": 0}, "replicates must"),
        ({"replicates": 1.5}, "replicates must"),
        ({"within": (2, 1)}, "the lower first"),
        ({"within": (30, 40)}, "fitted from 8.3 to 20.6"),
        ({"at": {"Girth": 1}}, "leave it out"),
        ({"at": {"Height": 1}}, "does not use"),
        ({"ci_prob": 95}, "ci_prob"),
    ],
)
def test_bad_arguments(line, changes, words):
    with pytest.raises(mle.ArgumentError, match=words):
        line.invert(**{"readings": 30, "column": "Girth"} | changes)
