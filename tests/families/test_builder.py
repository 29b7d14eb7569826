"""`regression`: its arguments, its errors, and weights."""

import numpy as np
import pandas as pd
import pymc as pm
import pytest
from scipy import special, stats

import pm_mle as mle
from tests.support import assert_matches, quiet_fit

RNG = np.random.default_rng(3)
X = RNG.uniform(0, 2, 120)
TABLE = pd.DataFrame(
    {
        "x": X,
        "z": RNG.integers(0, 2, 120),
        "n": RNG.negative_binomial(2, 2 / (2 + np.exp(1 + X / 2))),
        "t": RNG.gamma(4, (1 + 2 * X) / 4),
        "k": np.digitize(X + RNG.logistic(size=120), [0.3, 1.7]),
        "word": RNG.choice(["low", "mid", "high"], 120),
        "w": RNG.integers(0, 4, 120),
        "all": "a",
    }
)
N, T, K, Z = (TABLE[name].to_numpy() for name in "ntkz")


def negative_binomial(mean, alpha):
    return stats.nbinom.logpmf(N, alpha, alpha / (alpha + mean)).sum()


def ordinal(eta, *thresholds):
    edges = special.expit(
        np.array(np.broadcast_arrays(-np.inf, *thresholds, np.inf, eta))[:-1] - eta
    )
    return np.log(np.diff(edges, axis=0)[K, np.arange(120)]).sum()


def multinomial(*odds):
    return special.log_softmax([0 * X, *odds], axis=0)[K, np.arange(120)].sum()


# The formula and the other arguments, the log-likelihood written with SciPy, and a start for it.
MODELS = {
    "a formula for α": (
        "n ~ x",
        {"family": "negativebinomial", "alpha": "~ z"},
        lambda a, b, c, d: negative_binomial(np.exp(a + b * X), np.exp(c + d * Z)),
        [1, 0.5, 0.7, 0],
    ),
    "a known α": (
        "n ~ x",
        {"family": "negativebinomial", "alpha": 2},
        lambda a, b: negative_binomial(np.exp(a + b * X), 2),
        [1, 0.5],
    ),
    "α by row": (
        "n ~ x",
        {"family": "negativebinomial", "alpha": "1 + z"},
        lambda a, b: negative_binomial(np.exp(a + b * X), 1 + Z),
        [1, 0.5],
    ),
    "the identity link": (
        "n ~ x",
        {"family": "negativebinomial", "link": "identity"},
        lambda a, b, c: negative_binomial(a + b * X, c),
        [2, 2, 2],
    ),
    "an offset": (
        "n ~ 1",
        {"family": "negativebinomial", "offset": "x / 2"},
        lambda a, c: negative_binomial(np.exp(a + X / 2), c),
        [1, 2],
    ),
    "a curve of the mean": (
        "t ~ a + x^p",
        {"family": "gamma", "link": "identity", "params": {"a": 1, "p": 1}},
        lambda a, p, c: stats.gamma.logpdf(T, c, scale=(a + X**p) / c).sum(),
        [1, 1, 3],
    ),
    "a known ν": (
        "t ~ x",
        {"family": "t", "nu": 4},
        lambda a, b, s: stats.t.logpdf(T, 4, a + b * X, s).sum(),
        [1, 2, 1],
    ),
    "thresholds alone": (
        "k ~ 1",
        {"family": "cumulative"},
        lambda c, d: ordinal(0 * X, c, d),
        [-1, 1],
    ),
    "known thresholds": (
        "k ~ x",
        {"family": "cumulative", "threshold": [0.3, 1.7]},
        lambda b: ordinal(b * X, 0.3, 1.7),
        [1],
    ),
    "a formula for thresholds": (
        "k ~ x",
        {"family": "cumulative", "threshold": "~ z"},
        lambda b, c, d, e, f: ordinal(b * X, c + e * Z, d + f * Z),
        [1, 0.3, 1.7, 0, 0],
    ),
    "an ordinal curve": (
        "k ~ x^p",
        {"family": "cumulative", "params": {"p": 1}},
        lambda p, c, d: ordinal(X**p, c, d),
        [1, 0.3, 1.7],
    ),
    "a curve for each level": (
        "k ~ a + x^p",
        {"family": "categorical", "params": {"a": 0, "p": 1}},
        lambda a, p, b, q: multinomial(a + X**p, b + X**q),
        [-1, 0.5, -1, 1],
    ),
}


@pytest.mark.parametrize("name", MODELS)
def test_a_model_has_the_maximum_that_scipy_finds(name):
    formula, arguments, loglik, start = MODELS[name]
    assert_matches(mle.fit(mle.regression(formula, TABLE, **arguments)), loglik, start)


def test_the_identity_link_predicts_f_on_both_scales():
    fit = mle.fit(mle.regression("t ~ x", TABLE, family="gamma", link="identity"))
    expected = fit.params["Intercept"] + fit.params["x"] * X
    for scale in ("link", "response"):
        np.testing.assert_allclose(fit.predict(scale=scale).estimate, expected)


def test_the_old_builders_are_the_same_one():
    for old, family, formula, own in (
        (mle.gaussian, "gaussian", "t ~ x", {"weights": "1 + w"}),
        (mle.bernoulli, "bernoulli", "k ~ x", {"trials": 2}),
    ):
        fits = old(formula, TABLE, **own), mle.regression(formula, TABLE, family=family, **own)
        pd.testing.assert_frame_equal(*(quiet_fit(model).summary() for model in fits))


def test_censoring_may_be_in_words():
    table = TABLE.assign(side=np.array(["left", "none", "Right"])[K], sign=K - 1)
    fits = (mle.regression("t ~ x", table, family="weibull", censored=c) for c in ("side", "sign"))
    pd.testing.assert_frame_equal(*(mle.fit(model).summary() for model in fits))


@pytest.mark.parametrize(
    ("formula", "arguments", "message"),
    [
        ("n - 1 ~ x", {"family": "poisson"}, r"must be a count.*row \d+ has -1"),
        ("t ~ x", {"family": "negativebinomial"}, "must be a count"),
        ("n ~ x", {"family": "gamma"}, r"must be positive.*row \d+ has 0"),
        ("z ~ x", {"family": "beta"}, "strictly between 0 and 1"),
        ("word ~ x", {"family": "cumulative"}, "have no order.*ordered=True"),
        ("t ~ x", {"family": "categorical"}, "120 level.*from 2 to 50"),
        ("all ~ x", {"family": "categorical"}, "1 level"),
        ("n ~ x", {"family": "poisson", "alpha": 2}, "no argument 'alpha'.*belongs to.*gamma"),
        ("t ~ x", {"family": "weibull", "sigma": 1}, "no argument 'sigma': it takes 'alpha'"),
        ("n ~ x", {"family": "poisson", "weights": "w"}, "freq_weights= or sampling_weights="),
        ("n ~ x", {"family": "poison"}, "'poison' is not known.*poisson.*categorical"),
        ("n ~ x", {"family": "poisson", "link": "logit"}, "'logit' is not known.*log"),
        ("n ~ a * x", {"family": "poisson", "params": {"a": 1}}, "must name its link"),
        ("n ~ x", {"family": "zero_inflated_poisson", "psi": 1.5}, "psi must be above 0"),
        ("k ~ x", {"family": "cumulative", "threshold": [1, 0]}, "2 increasing"),
        ("k ~ x", {"family": "cumulative", "censored": "z"}, "is not censored"),
        ("t ~ x", {"family": "weibull", "censored": "k"}, r"-1, 0 or 1.*row \d+ has 2"),
        ("t ~ x", {"family": "weibull", "censored": "word"}, "left, none or right"),
        ("Surv(t, z) ~ x", {"family": "weibull"}, 'censored="1 - status"'),
    ],
)
def test_bad_input_is_named(formula, arguments, message):
    with pytest.raises(mle.Error, match=message):
        mle.regression(formula, TABLE, **arguments)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"freq_weights": "x"}, "whole numbers.*sampling_weights"),
        ({"freq_weights": -TABLE.w}, "not negative"),
        ({"sampling_weights": TABLE.x.where(X > 1)}, r"row \d+ .*a missing value"),
        ({"freq_weights": 0 * TABLE.w}, "all zero"),
        ({"freq_weights": [1, 2]}, "has 2 values.*120"),
        ({"freq_weights": "count"}, "neither a column nor a pm.Data"),
        ({"freq_weights": "word"}, "word"),
        ({"freq_weights": "w", "sampling_weights": "w"}, "not both"),
        ({"sampling_weights": "w", "cov_type": "observed"}, "has to be a sandwich"),
    ],
)
def test_bad_weights_are_named(arguments, message):
    with pytest.raises(mle.Error, match=message):
        mle.fit(mle.regression("t ~ x", TABLE, family="gamma"), **arguments)


def test_a_bad_weight_is_named_by_its_rows_label():
    table = TABLE.set_axis(TABLE.index + 1000).assign(w=np.where(np.arange(len(TABLE)) == 7, -1, 1))
    with pytest.raises(mle.DataError, match="but row 1007 has -1"):
        mle.fit(mle.regression("t ~ x", table, family="gamma"), freq_weights="w")


def by_hand(name, table):
    with pm.Model() as model:
        mean = pm.Flat("a") + pm.Flat("b") * pm.Data("x", table.x.to_numpy())
        if name == "derived":
            pm.Gumbel("t", mean, pm.HalfFlat("s"), observed=table.t)
        elif name == "general":
            pm.MvNormal("t", mean[:, None] * [1, 2], np.eye(2), observed=table[["t", "n"]])
        else:
            pm.Normal("t", mean, pm.HalfFlat("s"), observed=table.t)
            pm.Bernoulli("z", logit_p=mean - 3, observed=table.z)
    return model


WEIGHTED = {
    "least squares": lambda table: mle.gaussian("t ~ x + z", table, weights="1 + z"),
    "a curve": lambda table: mle.gaussian("t ~ a + x^p", table, params={"a": 1, "p": 1}),
    "probit": lambda table: mle.bernoulli("z ~ x", table, link="probit"),
    "gamma": lambda table: mle.regression("t ~ x", table, family="gamma"),
    "cumulative": lambda table: mle.regression("k ~ x", table, family="cumulative"),
    **{name: lambda t, name=name: by_hand(name, t) for name in ("derived", "general", "two")},
}


@pytest.mark.parametrize("name", WEIGHTED)
def test_frequency_weights_are_repeated_rows(name):
    rows = np.repeat(np.arange(120), TABLE.w)
    fit = quiet_fit(WEIGHTED[name](TABLE), freq_weights=TABLE.w)
    whole = quiet_fit(WEIGHTED[name](TABLE.iloc[rows].reset_index(drop=True)))
    for fact in ("params", "std_errors", "loglik", "nobs", "aicc", "bic", "loss"):
        np.testing.assert_allclose(getattr(fit, fact), getattr(whole, fact), 1e-7, err_msg=fact)
    np.testing.assert_allclose(fit.confint(), whole.confint(), 1e-5)
    for kind in ("hc1", "hc3"):
        np.testing.assert_allclose(fit.cov(kind), whole.cov(kind), 1e-5, 1e-10)
    clusters = np.arange(120) // 2
    np.testing.assert_allclose(fit.cov(clusters=clusters), whole.cov(clusters=clusters[rows]), 1e-5)
    if name not in ("general", "two"):
        np.testing.assert_allclose(fit.influence().iloc[rows], whole.influence(), 1e-5)
        np.testing.assert_allclose(fit.marginal_effects(), whole.marginal_effects(), 1e-4)


def test_firths_penalty_counts_the_weights():
    model, rows = WEIGHTED["probit"], TABLE.loc[TABLE.index.repeat(TABLE.w)]
    fit = mle.fit(model(TABLE), freq_weights="w", penalty="firth")
    np.testing.assert_allclose(fit.summary(), mle.fit(model(rows), penalty="firth").summary(), 1e-6)


def test_only_the_ratios_of_sampling_weights_matter():
    model = mle.regression("n ~ x", TABLE, family="poisson")
    small, large = (mle.fit(model, sampling_weights=TABLE.w * size) for size in (1e-9, 1e9))
    pd.testing.assert_frame_equal(small.summary(), large.summary())
    assert np.isnan(small.aic)
