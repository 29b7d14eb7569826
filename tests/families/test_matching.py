"""Hand-written models take the regression path, and give what PyMC's own density does."""

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest
from statsmodels.tools.numdiff import approx_hess3

import pm_mle as mle
from pm_mle.autodiff.program import without_compiler
from pm_mle.result import estimate_of

RNG = np.random.default_rng(7)
ROWS = 150
X, EXPOSURE, GROUP = RNG.normal(size=ROWS), RNG.uniform(1, 3, ROWS), np.arange(ROWS) % 3
ETA = 0.6 + 0.5 * X
COUNTS = RNG.poisson(np.exp(ETA))
SPREAD = RNG.negative_binomial(2, 2 / (2 + 3 * np.exp(ETA))) * (RNG.random(ROWS) < 0.8)
TIMES = RNG.gamma(3, np.exp(ETA) / 3)
SHARES = RNG.beta(3 * np.exp(ETA), 4)
GRADES = np.digitize(ETA + RNG.logistic(size=ROWS), [0, 1.2])
TWO = np.where(RNG.random(ROWS) < 0.4, 6, 0) + ETA + RNG.normal(size=ROWS)


def line():
    return pm.Flat("a") + pm.Flat("b") * X


def positive(name="s"):
    return pm.HalfFlat(name)


def cuts():
    return pm.Normal("c", [0, 1], transform=pm.distributions.transforms.ordered)


def gamma_by_sigma():
    mean = pt.exp(line())
    pm.Gamma("y", mu=mean, sigma=mean / pt.sqrt(positive()), observed=TIMES)


def softmax():
    odds = pm.Flat("a", shape=2) + X[:, None] @ pm.Flat("b", shape=(1, 2))
    logits = pt.concatenate([np.zeros((ROWS, 1)), odds], axis=1)
    pm.Categorical("y", p=pm.Deterministic("p", pm.math.softmax(logits, axis=1)), observed=GRADES)


def two_variables():
    eta = line()
    pm.Poisson("y", pt.exp(eta), observed=COUNTS)
    pm.Normal("z", eta, positive(), observed=np.log(TIMES))


def mixture():
    eta, weights = line(), pm.Dirichlet("w", np.ones(2))
    means = pt.stack([eta, eta + pm.Normal("gap", 5)], axis=1)
    pm.NormalMixture("y", weights, means, positive(), observed=TWO)


# The model, what it is called, and whether its predictors come out linear.
MODELS = {
    "exposure": (
        lambda: pm.Poisson("y", EXPOSURE * pt.exp(line()), observed=COUNTS),
        "Poisson, log link",
        True,
    ),
    "rates by level": (
        lambda: pm.Poisson(
            "y", pt.exp(pm.Flat("a", shape=3))[GROUP] * pt.exp(pm.Flat("b") * X), observed=COUNTS
        ),
        "Poisson, log link",
        True,
    ),
    "a rate itself": (
        lambda: pm.Poisson("y", positive() * pt.exp(pm.Flat("b") * X), observed=COUNTS),
        "Poisson",
        True,
    ),
    "no exposure": (
        lambda: pm.Poisson("y", (COUNTS + GROUP > 0) * pt.exp(line()), observed=COUNTS),
        "Poisson, log link",
        True,
    ),
    "a curve": (
        lambda: pm.NegativeBinomial(
            "y", pt.exp(pm.Normal("a", 1) * pt.exp(pm.Flat("b") * X)), positive(), observed=SPREAD
        ),
        "Negative binomial, log link",
        False,
    ),
    "gamma by σ": (gamma_by_sigma, "Gamma, log link", True),
    "gamma with one σ": (
        lambda: pm.Gamma("y", mu=pt.exp(line()), sigma=positive(), observed=TIMES),
        "Gamma, log link",
        False,
    ),
    "beta by mean": (
        lambda: pm.Beta("y", mu=pt.sigmoid(line()), nu=positive(), observed=SHARES),
        "Beta, logit link",
        True,
    ),
    "beta by shapes": (
        lambda: pm.Beta("y", pt.exp(line()), positive(), observed=SHARES),
        "Beta",
        False,
    ),
    "inflated": (
        lambda: pm.ZeroInflatedNegativeBinomial(
            "y", pm.Uniform("psi"), pt.exp(line()), positive(), observed=SPREAD
        ),
        "Zero-inflated negative binomial, log link",
        True,
    ),
    "ordered logit": (
        lambda: pm.OrderedLogistic("y", pm.Flat("b") * X, cuts(), observed=GRADES),
        "Cumulative, logit link",
        True,
    ),
    "ordered probit": (
        lambda: pm.OrderedProbit("y", pm.Flat("b") * X, cuts(), observed=GRADES),
        "Cumulative, probit link",
        True,
    ),
    "softmax": (softmax, "Categorical, softmax link", True),
    "censored": (
        lambda: pm.Censored(
            "y",
            pm.Gamma.dist(s := positive(), s / pt.exp(line())),
            None,
            3,
            observed=TIMES.clip(0, 3),
        ),
        "Gamma, log link, censored",
        True,
    ),
    "Wald": (lambda: pm.Wald("y", pt.exp(line()), positive(), observed=TIMES), "Wald", True),
    "Gumbel": (
        lambda: pm.Gumbel("y", line(), pt.exp(pm.Flat("s") + pm.Flat("t") * X), observed=TIMES),
        "Gumbel",
        True,
    ),
    "censored logistic": (
        lambda: pm.Censored(
            "y", pm.Logistic.dist(line(), positive()), 1, None, observed=TIMES.clip(1)
        ),
        "Logistic, censored",
        True,
    ),
    "hurdle": (
        lambda: pm.HurdleLogNormal(
            "y", pm.Uniform("psi"), line(), positive(), observed=TIMES * (GROUP > 0)
        ),
        "Hurdle LogNormal",
        True,
    ),
    "inflated binomial": (
        lambda: pm.ZeroInflatedBinomial(
            "y", pm.Uniform("psi"), 20, pt.sigmoid(line()), observed=SPREAD.clip(0, 20)
        ),
        "Zero-inflated Binomial",
        True,
    ),
    "mixture": (mixture, "Normal mixture", True),
    "two variables": (two_variables, "Poisson and Normal", True),
}


@pytest.mark.parametrize("name", MODELS)
def test_a_model_is_a_regression_with_pymcs_own_likelihood(name):
    declare, description, linear = MODELS[name]
    with pm.Model() as model:
        declare()
    fit = mle.fit(model)
    estimate = estimate_of(fit)
    likelihood = estimate.problem.observations.likelihood
    assert estimate.problem.observations.description == description
    assert likelihood.fold(lambda part: part.affine, all) == linear

    plain = pm.model.transform.conditioning.remove_value_transforms(model)
    with without_compiler():
        logp = plain.compile_fn(plain.datalogp, inputs=plain.value_vars, mode="FAST_COMPILE")
    problem = estimate.problem

    def loglik(point):
        return logp(problem.parameters.unflatten(problem.coordinates.natural(point)))

    assert fit.loglik == pytest.approx(loglik(estimate.point), rel=1e-11)
    covariance = np.linalg.inv(-approx_hess3(estimate.point, loglik))
    errors = np.sqrt(np.diag(covariance))
    np.testing.assert_allclose(np.linalg.norm(estimate.spread, axis=1), errors, 1e-4)
    slopes = [
        loglik(estimate.point + s) - loglik(estimate.point - s) for s in np.diag(errors / 1e4)
    ]
    np.testing.assert_allclose(np.array(slopes) * 1e4 / 2, 0, atol=1e-5)


def test_a_rate_of_zero_lies_on_its_bound():
    with pm.Model():
        pm.Poisson("y", pm.HalfFlat("rate", shape=3)[GROUP], observed=COUNTS * (GROUP > 0))
        with pytest.warns(mle.FitWarning, match="boundary"):
            fit = mle.fit()
    means = [0, COUNTS[1::3].mean(), COUNTS[2::3].mean()]
    np.testing.assert_allclose(fit.params, means, 1e-9)
    np.testing.assert_allclose(fit.predict().estimate[:3], means, 1e-9)


def test_two_models_of_one_distribution_share_their_derivation():
    def fitted(rows):
        with pm.Model():
            pm.Gumbel(
                "y", pm.Flat("a") + pm.Flat("b") * X[:rows], positive(), observed=TIMES[:rows]
            )
            return estimate_of(mle.fit()).target.regression.family.loss

    assert fitted(40) is fitted(90)
