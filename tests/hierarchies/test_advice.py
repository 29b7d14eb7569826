"""Following what an error or a finding says of `latent=` gives the right fit."""

import ast
import re

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest
from scipy import optimize, special

import pm_mle as mle
from models import item_responses
from tests.support import assert_matches, quiet_fit

GROUP = np.arange(40) // 5


def offered(message):
    return [ast.literal_eval(each) for each in re.findall(r"latent=(\[.*?\])", str(message))]


def refusal(**options):
    with pytest.raises(mle.ModelError) as caught:
        mle.fit(**options)
    return str(caught.value)


@pytest.mark.parametrize("both", [True, False])
def test_a_true_covariate(both, rng):
    """With Var x = 1.49, the regression of y on x has the slope b / 1.49."""
    truth = rng.normal(size=100)
    x, y = truth + 0.7 * rng.normal(size=100), truth + rng.normal(size=100)
    with pm.Model():
        x_true = pm.Normal("x_true", shape=100)
        mean, sigma = pm.Normal("b") * x_true, pm.HalfNormal("s")
        if both:
            mean, sigma = pm.Normal("y_true", mean, sigma), 0.5
        pm.Normal("x", x_true, 0.7, observed=x)
        pm.Normal("y", mean, sigma, observed=y)
        advice = offered(refusal() if both else quiet_fit().findings[0].message)[0]
        assert advice == ["x_true", "y_true"][: 1 + both]
        assert mle.fit(latent=advice).params["b"] == pytest.approx(1.49 * (x @ y) / (x @ x))


@pytest.mark.parametrize("long", [True, False])
def test_rasch_abilities(long, rng):
    """The reference integrates each person's ability by Gauss-Hermite quadrature."""
    y = 1 * (rng.normal(size=(40, 1)) + rng.logistic(size=(40, 2)) > [-0.5, 0.5])
    person, item = np.indices(y.shape).reshape(2, -1)
    with pm.Model():
        ability, hard = pm.Normal("ability", shape=40), pm.Normal("hard", 0, 5, shape=2)
        eta = ability[person] - hard[item] if long else ability[:, None] - hard
        pm.Bernoulli("y", logit_p=eta, observed=y.ravel() if long else y)
        (advice,) = offered(quiet_fit().findings[0].message)
        fit = mle.fit(latent=advice, quadrature_points=25)
    nodes, weights = special.roots_hermitenorm(40)

    def loglik(*hard):
        chances = special.expit((2 * y - 1) * (nodes[:, None, None] - hard)).prod(axis=2)
        return np.log(weights @ chances / weights.sum()).sum()

    assert_matches(fit, loglik, [-0.5, 0.5])


def test_abilities_beside_discriminations():
    """Laplace's method sends a discrimination to infinity here, where the likelihood does not."""
    with item_responses.build() as model:
        assert offered(refusal()) == [[], ["ability"], ["ability", "difficulty"]]
        fit = mle.fit(latent=["ability"])
    answers = model.rvs_to_values[model["right"]].eval()
    patterns, counts = np.unique(answers, axis=0, return_counts=True)
    nodes, weights = special.roots_hermitenorm(40)

    def loglik(*point):
        odds = np.multiply(point[5:], nodes[:, None, None] - point[:5])
        chances = special.expit((2 * patterns - 1) * odds).prod(axis=2)
        return counts @ np.log(weights @ chances / weights.sum())

    expected = optimize.minimize(lambda point: -loglik(*point), np.repeat([-2.0, 1.0], 5))
    np.testing.assert_allclose(fit.params, expected.x, atol=2e-3)
    assert fit.loglik == pytest.approx(-expected.fun, abs=0.01)
    assert int(re.search(r"with (\d+) points", str(fit))[1]) < 20


def test_the_list_has_what_comes_into_doubt_later_and_nothing_that_is_refused(rng):
    with pm.Model():
        outer = pm.Normal("outer", pm.Flat("m"), 2, shape=2)
        inner = pm.Normal("inner", outer[np.arange(8) // 4], 1)
        heavy = pm.StudentT("heavy", 4, sigma=pm.HalfFlat("s"), shape=2)
        pm.Normal("y", inner[GROUP] + heavy[np.arange(40) % 2], 1, observed=rng.normal(size=40))
        message = refusal()
        assert offered(message) == [[], ["outer", "inner"]]
        assert "'heavy' is StudentT" in message
        assert list(quiet_fit(latent=["outer", "inner"]).params.index) == [
            "m",
            "heavy[0]",
            "heavy[1]",
        ]


def test_a_variable_that_is_too_dense_is_not_offered():
    with pm.Model():
        walk = pt.cumsum(pm.Normal("z", shape=300)) * pm.HalfFlat("q")
        pm.Normal("y", walk, 1, observed=np.zeros(300))
        message = refusal()
    assert offered(message) == [[]]
    assert "GaussianRandomWalk" in message


@pytest.mark.parametrize("options", [{}, {"latent": ["p"]}])
@pytest.mark.parametrize(
    ("prior", "rows", "compound"),
    [
        (pm.Beta, lambda p: pm.Binomial("y", 9, p, observed=range(8)), "BetaBinomial"),
        (pm.Gamma, lambda p: pm.Poisson("y", 2 * p, observed=range(8)), "NegativeBinomial"),
    ],
)
def test_a_compound_distribution_is_named(prior, rows, compound, options):
    with pm.Model():
        rows(prior("p", pm.HalfFlat("a"), pm.HalfFlat("b"), shape=8))
        message = refusal(**options)
    assert f"pm.{compound}" in message
    assert ["p"] not in offered(message)


def test_fixed_priors_alone_still_give_parameters():
    with pm.Model():
        pm.Normal("y", pm.Normal("mu", shape=3), 1, observed=[1.0, 2.0, 4.0])
        np.testing.assert_allclose(mle.fit().params, [1, 2, 4])


def test_separated_coefficients_are_not_called_latent():
    design = np.c_[np.ones(6), np.arange(6)]
    with pm.Model():
        pm.Bernoulli("y", logit_p=design @ pm.Normal("b", shape=2), observed=np.arange(6) > 2)
        assert not offered(quiet_fit().findings[0].message)
