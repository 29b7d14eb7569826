"""Tails that underflow, counts whose logs cancel, and sums over very many outcomes."""

import numpy as np
import pandas as pd
import pytest
from scipy import integrate, optimize, special, stats

import pm_mle as mle
from pm_mle.families.laws import Frozen
from pm_mle.families.registry import FAMILIES
from tests.support import kinds, quiet_fit


@pytest.mark.parametrize(
    ("of", "shapes", "y", "upper"),
    [
        (stats.poisson, [1], 1000, True),
        (stats.poisson, [1e4], 7000, False),
        (stats.nbinom, [0.1, 0.5], 2000, True),
        (stats.nbinom, [500, 0.01], 20, False),
        (stats.binom, [5000, 0.3], 4000, True),
        (stats.binom, [5000, 0.3], 10, False),
        (stats.gamma, [2.5], 900, True),
        (stats.gamma, [2000], 700, False),
        (stats.beta, [3, 900], 0.7, True),
        (stats.beta, [900, 400], 0.2, False),
        (stats.t, [300, 1, 2], -800, False),
        (stats.t, [1e12, 0, 1], 40, True),
    ],
)
def test_a_far_tail_equals_a_sum_of_scipys_density(of, shapes, y, upper):
    law, scipys = Frozen(of, *np.array(shapes, float)[:, None]), of(*shapes)
    if isinstance(of, stats.rv_discrete):
        values = np.arange(y + 1, y + 2000) if upper else np.arange(y + 1)
        expected = special.logsumexp(scipys.logpmf(values))
    else:
        ends = (y, scipys.support()[1]) if upper else (scipys.support()[0], y)
        expected = integrate.tanhsinh(scipys.logpdf, *ends, log=True, minlevel=6).integral.real
    found = (law.logsf if upper else law.logcdf)(np.array([y, np.inf if upper else -np.inf]))
    np.testing.assert_allclose(found, [expected, -np.inf], 1e-10)


def test_far_counts_have_their_quantile_residuals():
    """They lie between the normal scores of sums of SciPy's probabilities."""
    fit = quiet_fit(mle.regression("y ~ 1", {"y": [1, 2000, 3999]}, family="poisson"))
    logs = stats.poisson(2000).logpmf(np.arange(6000))
    low, _, high = fit.residuals("quantile")
    assert logs[0] < special.log_ndtr(low) < special.logsumexp(logs[:2])
    assert special.logsumexp(logs[4000:]) < special.log_ndtr(-high) < special.logsumexp(logs[3999:])


@pytest.mark.parametrize("mean", [1e3, 1e6])
def test_large_censored_counts_have_the_root_of_scipys_score(mean, rng):
    y = rng.poisson(mean, 50).clip(max=mean)
    exact, count = y[y < mean], np.sum(y == mean)
    fit = mle.fit(mle.regression("y ~ 1", {"y": y, "c": y == mean}, family="poisson", censored="c"))

    def score(mu):
        hazard = mean * stats.poisson.pmf(mean, mu) / stats.poisson.sf(mean - 1, mu)
        return np.sum(exact - mu) + count * hazard

    expected = optimize.brentq(score, mean - 3 * mean**0.5, mean + 3 * mean**0.5)
    assert abs(fit.params.iloc[0] - np.log(expected)) < 1e-5 * fit.std_errors.iloc[0]


@pytest.mark.parametrize("family", ["negativebinomial", "zero_inflated_negativebinomial"])
def test_huge_negative_binomial_counts_equal_scipys_gamma(family, rng):
    y = rng.gamma(2, 1e13, 40).round()
    fit = quiet_fit(mle.regression("y ~ 1", {"y": y}, family=family))
    shape, _, scale = stats.gamma.fit(y, floc=0)
    assert set(kinds(fit)) <= {"boundary"}
    np.testing.assert_allclose(fit.params[:2], [np.log(y.mean()), shape], 1e-6)
    assert fit.loglik == pytest.approx(stats.gamma.logpdf(y, shape, scale=scale).sum(), abs=1e-8)
    found = fit.predict({"y": [0]}, quantile=0.9).estimate.iloc[0]
    assert found == pytest.approx(stats.gamma.ppf(0.9, shape, scale=scale), rel=1e-6)


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("shape", [[], [0.3], [1e9]])
def test_small_counts_keep_their_terms_beside_a_huge_one(shape):
    """The form for huge counts against the usual one, which is tested against SciPy."""
    kind, y = FAMILIES["negativebinomial" if shape else "poisson"], np.array([1e12, 0, 1, 7, 300])
    eta, others = np.array([27, 1, -3, 9, 5.0]), [np.array([a]) for a in shape]
    found, usual = kind(y).terms([eta, *others]), kind(y[1:]).terms([eta[1:], *others])
    ours, theirs = ([t.losses, *t.slopes, *t.weights, *t.cross.values()] for t in (found, usual))
    np.testing.assert_allclose(np.array(ours)[:, 1:], theirs, 1e-8, 1e-20)


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize(
    ("name", "others"),
    [("poisson", []), ("negativebinomial", [0.1]), ("zero_inflated_negativebinomial", [50, 0.7])],
)
def test_sums_over_many_outcomes_give_scipys_moments(name, others):
    predictors = [np.array([-3, 2, 3.5, 9, 17]), *np.array(others)[:, None]]
    family = FAMILIES[name](np.zeros(5))
    values, weights = np.swapaxes(list(family.outcomes(predictors)), 0, 1)
    law = family.law(predictors)
    np.testing.assert_allclose(weights.sum(axis=0), 1, 1e-8)
    np.testing.assert_allclose((weights * (values - law.mean()) ** 2).sum(axis=0), law.var(), 1e-8)


def test_the_expected_information_of_large_counts_has_its_closed_form(rng):
    """It is n μ α / (μ + α) for log μ, as in `glm.nb`."""
    table = pd.DataFrame({"y": rng.negative_binomial(5, 5 / 1705, 50)})
    fit = mle.fit(mle.regression("y ~ 1", table, family="negativebinomial"), cov_type="expected")
    variance = (1 / table.y.mean() + 1 / fit.params["alpha"]) / 50
    assert fit.std_errors.iloc[0] ** 2 == pytest.approx(variance, rel=1e-7)
