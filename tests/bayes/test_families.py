"""Posteriors of the families, and with weights. Expected values: SciPy's densities on a grid."""

import arviz as az
import numpy as np
import pandas as pd
import pymc as pm
import pytest
from scipy import special, stats

import pm_mle as mle
from pm_mle.inference.posterior.at_draws import AtDraws
from pm_mle.model.copies import with_weights
from pm_mle.model.weights import FREQUENCY, Weights

pytestmark = pytest.mark.filterwarnings("ignore:lack_of_fit:pm_mle.FitWarning")

_RNG = np.random.default_rng(0)
X, COUNT = _RNG.normal(size=40), _RNG.integers(0, 4, 40)
K = _RNG.negative_binomial(2, 2 / (2 + np.exp(1 + X / 2)))
TIME, GRADE = _RNG.weibull(2, 40), np.digitize(X + _RNG.logistic(size=40), [-0.7, 0.7])
SHARE, LOST = _RNG.beta(2, 4, 40), np.arange(40) % 4 == 0
ROWS = pd.DataFrame(
    {"x": X, "w": COUNT, "k": K, "time": TIME, "grade": GRADE, "share": SHARE, "lost": LOST}
).assign(odd=np.arange(40) % 2, none=np.arange(40) % 2 * GRADE)


def sample(model, **options):
    return mle.sample(model, random_seed=1, progressbar=False, **options)


def poisson(data=ROWS):
    return mle.regression("k ~ x", data, family="poisson")


def weibull_rows(intercept, alpha):
    law = stats.weibull_min(alpha, scale=np.exp(intercept))
    return np.where(LOST, law.logsf(TIME), law.logpdf(TIME))


def cumulative_rows(slope, first, second):
    low, high = special.expit(first - slope * X), special.expit(second - slope * X)
    chances = np.choose(GRADE, [low, high - low, 1 - high])
    return np.log(np.where(first < second, chances, 1e-300))


def categorical_rows(second, third):
    return np.choose(GRADE, [0, second, third]) - np.log(1 + np.exp(second) + np.exp(third))


def negative_binomial_rows(intercept, alpha):
    """With a share of the exponential prior in each row."""
    return stats.nbinom.logpmf(K, alpha, alpha / (alpha + np.exp(intercept))) - alpha / len(K)


# The formula, the builder's other arguments, the rows' log densities, and the grid's limits.
CASES = {
    "poisson": (
        "k ~ x",
        {},
        lambda a, b: stats.poisson.logpmf(K, np.exp(a + b * X)),
        [(0, 2), (-0.5, 1.5)],
    ),
    "negativebinomial": (
        "k ~ 1",
        {"priors": {"alpha": pm.Exponential.dist(1)}},
        negative_binomial_rows,
        [(0, 2.5), (0.05, 9)],
    ),
    "weibull": ("time ~ 1", {"censored": "lost"}, weibull_rows, [(-1, 1), (0.3, 4.5)]),
    "beta": (
        "share ~ 1",
        {},
        lambda a, kappa: stats.beta.logpdf(SHARE, *(kappa * special.expit([a, -a]))),
        [(-2, 0.5), (0.5, 20)],
    ),
    "cumulative": ("grade ~ x", {}, cumulative_rows, [(-1, 4), (-3.5, 1.5), (-1.5, 3.5)]),
    "categorical": ("grade ~ 1", {}, categorical_rows, [(-3, 3), (-3, 3)]),
}


def assert_on_grid(fit, idata, rows, limits, counts=1):
    """Means and SDs agree with the grid's, within four Monte Carlo errors of 2,000 draws."""
    axes = np.meshgrid(*(np.linspace(*ends, 35) for ends in limits))
    points = np.reshape(axes, (len(limits), -1))
    shares = special.softmax((counts * rows(*points[..., None])).sum(axis=1))
    means = points @ shares
    spreads = np.sqrt((points - means[:, None]) ** 2 @ shares)
    table = mle.compare_posterior(fit, idata)
    np.testing.assert_allclose((table["mean"] - means) / spreads, 0, atol=4 / np.sqrt(2000))
    np.testing.assert_allclose(table["sd"], spreads, rtol=4 / np.sqrt(4000))


@pytest.mark.parametrize("family", CASES)
def test_the_fast_sampler_gives_the_posterior(family):
    formula, arguments, rows, limits = CASES[family]
    model = mle.regression(formula, ROWS, family=family, **arguments)
    idata = sample(model)
    assert idata["posterior"].attrs["sampling_method"] == "independence Metropolis"
    assert_on_grid(mle.fit(model), idata, rows, limits)


@pytest.mark.parametrize(
    ("family", "formula", "arguments", "label"),
    [
        ("negativebinomial", "k ~ x", {}, "'alpha' .the likelihood levels off"),
        ("zero_inflated_negativebinomial", "k ~ x", {}, "'alpha'"),
        ("negativebinomial", "k ~ x", {"alpha": "~ x"}, "log_alpha.Intercept"),
        ("zero_inflated_poisson", "I(9 * k) ~ x", {"psi": "~ x"}, "logit_psi.Intercept"),
        ("t", "k ~ x", {}, "'nu'"),
        ("poisson", "none ~ odd", {}, "'odd' .separation"),
        ("cumulative", "none ~ odd", {}, "'odd'"),
    ],
)
def test_an_improper_posterior_is_refused(family, formula, arguments, label):
    with pytest.raises(mle.ModelError, match=f'improper.*{label}.*priors="weak"'):
        sample(mle.regression(formula, ROWS, family=family, **arguments))


def test_a_prior_potential_confines_a_flat_shape():
    with pm.Model() as model:
        intercept, alpha = pm.Flat("intercept"), pm.HalfFlat("alpha")
        pm.Potential("exponential", -alpha)
        pm.NegativeBinomial("k", mu=pm.math.exp(intercept), alpha=alpha, observed=K)
    fit = mle.fit(model, potentials="prior")
    assert_on_grid(fit, sample(fit), *CASES["negativebinomial"][2:])


def test_loo_takes_a_censored_row_that_says_nothing():
    """A count of "0 or more" has probability one, so LOO is that of the other rows."""
    model = mle.regression("k ~ x", ROWS.eval("lost = k == 0"), family="poisson", censored="lost")
    fits = mle.fit(model), mle.fit(poisson(ROWS.query("k > 0")))
    with_them, without = (mle.compare_fits({"a": f}, {"a": sample(f)}).loc["a"] for f in fits)
    assert with_them["looic"] == pytest.approx(without["looic"], abs=0.5)


@pytest.fixture(scope="module")
def weighted():
    return mle.fit(poisson(), freq_weights="w"), sample(poisson(), freq_weights=COUNT)


def test_weights_give_the_posterior_and_loo_of_repeated_rows(weighted):
    fit, idata = weighted
    assert_on_grid(fit, idata, *CASES["poisson"][2:], counts=COUNT)
    a, b = idata["posterior"]["beta"].to_numpy().transpose(2, 0, 1)[..., None]
    repeated = np.repeat(CASES["poisson"][2](a, b), COUNT, axis=-1)
    np.testing.assert_allclose(idata["log_likelihood"]["k"], repeated)
    expected, found = az.loo(idata), mle.compare_fits({"a": fit}, {"a": idata}).loc["a"]
    np.testing.assert_allclose(
        found[["looic", "looic_se", "p_loo"]], [-2 * expected.elpd, 2 * expected.se, expected.p]
    )


def test_the_compiled_sampler_is_given_the_weighted_density():
    model = mle.regression("time ~ 1", ROWS, family="weibull", censored="lost")
    copy = with_weights(model, Weights(FREQUENCY, COUNT.astype(float)))
    draws = AtDraws(copy, {"beta": [[[0.1]]], "alpha": [[1.5]]})
    found = draws.total([*draws.model.basic_RVs, *draws.model.potentials])
    assert found.item() == pytest.approx(COUNT @ weibull_rows(0.1, 1.5))


def test_nuts_has_the_weights():
    """The conjugate posterior of a normal mean has precision 1 + Σw and mean Σwy / (1 + Σw)."""
    with pm.Model() as model:
        pm.Normal("y", pm.Normal("mu"), observed=[0.5, -9, 2, 1])
    fit = mle.fit(model, freq_weights=[2, 0, 1, 3])
    found = mle.compare_posterior(fit, sample(fit, method="nuts")).loc["mu"]
    assert found["mean"] == pytest.approx(6 / 7, abs=4 * found["sd"] / np.sqrt(1000))
    assert found["sd"] == pytest.approx(7**-0.5, rel=4 / np.sqrt(2000))


def test_draws_with_other_weights_are_refused(weighted, tmp_path):
    (fit, idata), model = weighted, poisson()
    for other, draws, reason in (
        (fit, sample(model), "drawn without them"),
        (mle.fit(model), idata, "the fit has none"),
        (mle.fit(model, freq_weights=COUNT[::-1]), idata, "other freq_weights"),
        (mle.fit(model, sampling_weights="w"), idata, "sampling_weights has no posterior"),
    ):
        with pytest.raises(mle.ArgumentError, match=reason):
            mle.compare_posterior(other, draws)
        with pytest.raises(mle.ArgumentError, match=reason):
            mle.compare_fits({"a": other}, {"a": draws})
        with pytest.raises(mle.ArgumentError, match=reason):
            mle.save(other, tmp_path / "fit.nc", idata=draws)


def test_weights_that_cannot_be_sampled_are_refused(weighted):
    with pytest.raises(mle.ArgumentError, match="sampling_weights has no posterior"):
        sample(mle.fit(poisson(), sampling_weights="w"))
    with pytest.raises(mle.ArgumentError, match="its own weights"):
        sample(weighted[0], freq_weights="w")
    with pytest.raises(mle.ModelError, match="has 3 values"):
        sample(poisson(), freq_weights=[1, 2, 3])


def test_a_saved_posterior_keeps_its_weights(weighted, tmp_path):
    mle.save(weighted[0], path := tmp_path / "fit.nc", idata=weighted[1])
    loaded = mle.load(path)
    pd.testing.assert_frame_equal(
        mle.compare_posterior(loaded, loaded.idata), mle.compare_posterior(*weighted)
    )
