"""What counts as the likelihood, and as a parameter. Expected values: closed forms."""

import itertools

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest
from pymc.distributions.transforms import Interval, log, ordered
from scipy import stats
from sklearn.datasets import load_iris

import pm_mle as mle
from tests.support import finding, kinds, least_squares, quiet_fit

pytestmark = pytest.mark.filterwarnings("ignore::pymc.exceptions.ImputationWarning")


@pytest.mark.parametrize("prior", [lambda: pm.Uniform("p", 0, 1), lambda: pm.Beta("p", 5, 5)])
def test_neither_prior_nor_jacobian_leaks(prior):
    with pm.Model():
        pm.Binomial("y", 9, prior(), observed=6)
        fit = mle.fit()
    row = fit.summary().loc["p"]
    assert (row.estimate, row.std_error) == pytest.approx((2 / 3, np.sqrt(2 / 81)))
    assert fit.loglik == pytest.approx(stats.binom.logpmf(6, 9, 2 / 3))
    # On the logit scale the error is 1/√(n p q).
    odds = 2 * np.exp(np.array([-1, 1]) * stats.norm.ppf(0.975) / np.sqrt(2))
    np.testing.assert_allclose([row.conf_low, row.conf_high], odds / (1 + odds))
    assert np.isnan(row.p_value)


def test_an_interval_adds_no_jacobian():
    with pm.Model():
        pm.Normal("y", pm.Uniform("mu", 9, 12), 1, observed=10)
        row = mle.fit().summary().loc["mu"]
    assert row.estimate == pytest.approx(10)
    assert (row.conf_low, row.conf_high) == pytest.approx((9, 10 + stats.norm.ppf(0.975)))


@pytest.mark.parametrize(
    ("declare", "of_sd"),
    [
        (lambda: {"sigma": pm.HalfCauchy("s", 5)}, lambda sd: sd),
        (lambda: {"sigma": pm.Uniform("s", 0, 100)}, lambda sd: sd),
        (lambda: {"sigma": pm.Flat("s")}, lambda sd: sd),
        (lambda: {"sigma": pt.sqrt(pm.InverseGamma("s", 3, 3))}, np.square),
        (lambda: {"tau": pm.Gamma("s", 2, 0.1)}, lambda sd: sd**-2),
        (lambda: {"sigma": pt.exp(pm.Normal("s", 3, 1))}, np.log),
    ],
)
def test_sigma_is_estimated_however_it_is_declared(declare, of_sd):
    with pm.Model():
        pm.Normal("y", pm.Normal("mu", 50, 1), **declare(), observed=[1, 2, 3])
        summary = mle.fit().summary()
    np.testing.assert_allclose(summary.estimate, [2, of_sd(np.sqrt(2 / 3))], rtol=1e-10)
    assert summary.std_error["mu"] == pytest.approx(np.sqrt(1 / 3))
    ends = np.sort(of_sd(np.sqrt(2 / stats.chi2.ppf([0.025, 0.975], 2))))
    np.testing.assert_allclose(summary.loc["s", ["conf_low", "conf_high"]], ends, rtol=1e-9)


def test_missing_responses_are_left_out():
    with pm.Model():
        pm.Normal(
            "y",
            pm.Normal("mu"),
            pm.HalfNormal("sigma"),
            observed=np.array([1, np.nan, 2, 3, np.nan]),
        )
        fit = mle.fit()
    assert fit.nobs == 3
    assert fit.params.to_dict() == pytest.approx({"mu": 2, "sigma": np.sqrt(2 / 3)})
    assert "2 rows" in finding(fit, "rows_dropped").message
    assert list(fit.predict().index) == [0, 2, 3]


def test_missing_responses_of_a_composite_distribution_are_left_out():
    def fitted(values):
        with pm.Model():
            pm.Censored("y", pm.Normal.dist(pm.Flat("mu"), 1), None, 3, observed=np.array(values))
            return mle.fit()

    whole, gapped = fitted([1.0, 2, 3]), fitted([1, np.nan, 2, 3])
    assert (gapped.params["mu"], gapped.loglik) == pytest.approx((whole.params["mu"], whole.loglik))


def test_known_sigma_is_never_rescaled():
    fit = quiet_fit(mle.gaussian("y ~ 1", {"y": [1, 2, 3]}, sigma=0.1))
    assert fit.std_errors["Intercept"] == pytest.approx(0.1 / np.sqrt(3))


@pytest.mark.parametrize("family", [pm.Normal, pm.Logistic])
def test_a_column_is_never_crossed_with_a_row(family, rng):
    x = rng.normal(size=50)
    with pm.Model():
        family("y", pm.Flat("b") * pm.Data("x", x), 1, observed=pm.Data("data", x[:, None]))
        with pytest.raises(mle.ModelError, match=r"\(50, 1\)"):
            mle.fit()


def test_the_order_of_declaration_only_orders_the_rows(rng):
    x = rng.normal(size=(30, 2))
    y = x @ [1, -1] + rng.normal(size=30)
    declare = {"a": pm.Flat, "b": lambda name: pm.Normal(name, dims="k"), "s": pm.HalfNormal}
    design = np.column_stack([np.ones(30), x])
    expected = np.linalg.inv(design.T @ design) * np.linalg.lstsq(design, y)[1] / 27
    for order in itertools.permutations(declare):
        with pm.Model(coords={"k": ["u", "v"]}):
            v = {name: declare[name](name) for name in order}
            pm.Normal("y", v["a"] + x @ v["b"], v["s"], observed=y)
            cov = mle.fit().cov()
        assert tuple(dict.fromkeys(label[0] for label in cov.index)) == order
        mean = ["a", "b[u]", "b[v]"]
        np.testing.assert_allclose(cov.loc[mean, mean], expected, rtol=1e-9)
        assert not cov.loc["s", mean].any()


@pytest.mark.parametrize(
    "unused",
    [
        lambda p: pm.Normal("z"),
        lambda p: pm.Binomial("z", 20, p),
        lambda p: pm.TruncatedNormal("z", p, lower=0),
    ],
)
def test_an_unused_variable_gets_no_estimate(unused):
    with pm.Model():
        p = pm.Beta("p", 2, 2)
        unused(p)
        pm.Binomial("y", 20, p, observed=15)
        assert mle.fit().params.to_dict() == pytest.approx({"p": 0.75})


def test_a_discrete_parameter_is_refused_unless_fixed():
    with pm.Model():
        pm.Normal("y", pm.Flat("mu") + pm.Poisson("count", 3), 1, observed=[4.0, 6.0])
        with pytest.raises(mle.ModelError, match="'count', which is discrete"):
            mle.fit()
        assert mle.fit(fixed={"count": 2}).params["mu"] == pytest.approx(3)


def test_observed_variables_that_share_a_parameter_are_pooled():
    with pm.Model():
        rate = pm.Exponential("rate", 1)
        pm.Poisson("counts", rate, observed=[3, 5, 4])
        pm.Exponential("waits", rate, observed=[0.2, 0.3])
        fit = mle.fit()
    assert (fit.params["rate"], fit.std_errors["rate"]) == pytest.approx((4, 4 / np.sqrt(14)))
    assert (fit.nobs, fit.n_params) == (5, 1)


def test_a_simplex_gets_the_multinomial_estimates():
    counts = np.array([10, 25, 5, 60])
    with pm.Model():
        pm.Multinomial("y", 100, pm.Dirichlet("p", np.full(4, 9.0)), observed=counts)
        fit = mle.fit()
    p = counts / 100
    np.testing.assert_allclose(fit.params, p, rtol=1e-9)
    np.testing.assert_allclose(fit.cov(), (np.diag(p) - np.outer(p, p)) / 100, rtol=1e-7)
    assert fit.n_params == 3
    assert fit.loglik_at({"p": [0.1, 0.2, 0.3, 0.4]}) == pytest.approx(
        stats.multinomial.logpmf(counts, 100, [0.1, 0.2, 0.3, 0.4])
    )
    assert fit.loglik_at({"p": [0.1, 0.2, 0.3, 0.9]}) == -np.inf


@pytest.mark.parametrize("prior", [pm.Normal, pm.HalfNormal])
def test_an_ordered_vector_gets_its_estimates_and_errors(prior):
    with pm.Model():
        pm.Normal(
            "y",
            prior("m", shape=3, transform=ordered)[[0, 0, 1, 1, 2, 2]],
            1,
            observed=[1, 2, 3, 4, 6, 7],
        )
        fit = mle.fit()
    np.testing.assert_allclose(fit.params, [1.5, 3.5, 6.5], rtol=1e-9)
    np.testing.assert_allclose(fit.std_errors, np.sqrt(0.5), rtol=1e-8)


def test_a_zero_sum_vector_has_one_parameter_fewer():
    with pm.Model():
        mean = pm.Flat("a") + pm.ZeroSumNormal("d", shape=3)[[0, 0, 1, 1, 2, 2]]
        pm.Normal("y", mean, 1, observed=[1, 2, 3, 4, 6, 8])
        fit = mle.fit()
    np.testing.assert_allclose(fit.params, [4, -2.5, -0.5, 3])
    assert fit.n_params == 3


def test_amplitudes_times_a_curve_are_not_latent(rng):
    group, x = np.tile([0, 1], 15), np.linspace(0, 3, 30)
    with pm.Model():
        mean = pm.Normal("a", 0, 10, shape=2)[group] * pt.exp(-pm.HalfNormal("k") * x)
        pm.Normal("y", mean, 1, observed=(2 + group) * np.exp(-0.5 * x))
        np.testing.assert_allclose(mle.fit().params, [2, 3, 0.5])


def test_sigma_counts_in_the_criteria():
    """Expected values: R's AIC and BIC of lm(Sepal.Length ~ Sepal.Width, iris)."""
    length, width = load_iris().data.T[:2]
    fit = mle.fit(mle.gaussian("length ~ width", {"length": length, "width": width}))
    assert (fit.aic, fit.bic) == pytest.approx((371.99, 381.02), abs=0.005)
    assert fit.aicc == pytest.approx(fit.aic + 2 * 3 * 4 / (150 - 4))


@pytest.mark.parametrize("keyword", ["transform", "default_transform"])
def test_censoring_by_imputation_is_refused(keyword):
    with pm.Model():
        mu = pm.Normal("mu")
        pm.Normal("above", mu, 1, shape=2, initval=[3.0, 3.0], **{keyword: Interval(2, None)})
        pm.Normal("y", mu, 1, observed=[0.5, 1.0])
        with pytest.raises(mle.ModelError, match=r"'above'.*pm\.Censored"):
            mle.fit()


def test_an_imputed_covariate_that_is_not_gaussian_is_refused():
    with pm.Model():
        x = pm.Gamma("x", 2, 1, observed=np.array([1, np.nan, 3, 4]))
        pm.Normal("y", pm.Flat("b") * x, 1, observed=[1, 2, 3, 4])
        with pytest.raises(mle.ModelError, match="'x' has missing values"):
            mle.fit(latent=[])


def test_a_horseshoe_needs_latent(rng):
    x = rng.normal(size=(40, 3))
    y = x @ [1, 0, 2] + rng.normal(size=40)
    with pm.Model():
        scale = pm.HalfCauchy("tau", 1) * pm.HalfCauchy("local", 1, shape=3)
        pm.Normal("y", x @ pm.Normal("beta", 0, scale, shape=3), pm.HalfNormal("s"), observed=y)
        with pytest.raises(mle.ModelError, match=r"latent=\[\].*latent=\['beta'\]"):
            mle.fit()
        fit = mle.fit(latent=[])
    np.testing.assert_allclose(fit.params[:3], least_squares(x.T, y))
    assert fit.n_params == 4


def test_potentials_must_be_assigned():
    with pm.Model():
        mu = pm.Flat("mu")
        pm.Normal("y", mu, 1, observed=[1.0, 3.0])
        pm.Potential("extra", pm.logp(pm.Normal.dist(mu, 1), 8.0))
        pm.Potential("pull", -(mu**2))
        with pytest.raises(mle.ModelError, match="'extra' and 'pull'"):
            mle.fit()
        with pytest.raises(mle.ArgumentError, match="Did you mean 'pull'"):
            mle.fit(potentials={"pul": "prior"})
        assert mle.fit(potentials="prior").params["mu"] == pytest.approx(2)
        roles = {"extra": "likelihood", "pull": "prior"}
        fit = mle.fit(potentials=roles)
        assert mle.fit(potentials=roles, penalty="prior").params["mu"] == pytest.approx(12 / 5)
    assert fit.params["mu"] == pytest.approx(4)
    assert np.isnan([fit.nobs, fit.bic]).all()


def test_minibatches_are_refused(rng):
    with pm.Model():
        pm.Normal("y", pm.Flat("mu"), 1, observed=rng.normal(size=10), total_size=100)
        with pytest.raises(mle.ModelError, match="total_size"):
            mle.fit()


@pytest.mark.parametrize(
    "declare",
    [
        lambda: pm.HalfNormal("mu", default_transform=None),
        lambda: pm.Normal("mu", transform=log, initval=1.0),
        lambda: pm.TruncatedNormal("mu", 1, 1, lower=0),
        lambda: pm.LogitNormal("mu"),
        lambda: pm.Wald("mu", mu=1, lam=1, alpha=2) - 2,
        lambda: (
            pm.CustomDist(
                "mu", dist=lambda size: 2 + pt.exp(pm.Normal.dist(size=size)), initval=3.0
            )
            - 2
        ),
        lambda: pm.Truncated("mu", pm.StudentT.dist(3), lower=0),
    ],
)
def test_a_flat_prior_keeps_the_support(declare):
    with pm.Model():
        pm.Normal("y", declare(), 1, observed=[-1.0, -2.0])
        fit = quiet_fit()
    assert (fit.predict().estimate[0], kinds(fit)) == (0, ["boundary"])


def test_a_bound_that_is_another_parameter_is_kept():
    with pm.Model():
        a = pm.Flat("a")
        pm.Normal("y", pt.stack([a, pm.Uniform("b", a, 10)]), 1, observed=[3.0, 1.0])
        fit = quiet_fit(latent=[])
    np.testing.assert_allclose(fit.params, [2, 2], rtol=1e-6)
    assert kinds(fit) == ["boundary"]


def test_fixed_by_label_and_by_variable(rng):
    data = dict(zip("xzy", rng.normal(size=(3, 30)), strict=True))
    model = mle.gaussian("y ~ x + z", data)
    fit = mle.fit(model, fixed={"x": 0.5, "sigma": 2})
    rest = least_squares([np.ones(30), data["z"]], data["y"] - 0.5 * data["x"])
    np.testing.assert_allclose(fit.params, [rest[0], 0.5, rest[1], 2])
    assert list(fit.std_errors.isna()) == [False, True, False, True]
    assert fit.n_params == 2
    assert mle.fit(model, fixed={"beta": 0}).params["sigma"] == pytest.approx(
        np.sqrt(np.mean(data["y"] ** 2))
    )


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"initvals": {"sigm": 1}}, "Did you mean 'sigma'"),
        ({"initvals": {"beta": [1, 2, 3]}}, r"shape \(2,\)"),
        ({"initvals": {"x": np.nan}}, "finite"),
        ({"fixed": {"sigma": -1}}, "outside the support"),
        ({"fixed": {"sigma": 0}}, "positive"),
        ({"fixed": {"sigma": 1, "beta": 0}}, "nothing to estimate"),
        ({"max_iter": 0}, "max_iter"),
        ({"starts": 2.5}, "starts"),
        ({"random_seed": "a"}, "random_seed"),
        ({"penalty": "ridge"}, "penalty takes"),
        ({"penalty": "firth"}, "Bernoulli"),
        ({"potentials": "both"}, "potentials"),
        ({"latent": ["u"]}, "latent names 'u'"),
    ],
)
def test_bad_arguments(options, message):
    with pytest.raises(mle.Error, match=message):
        mle.fit(mle.gaussian("y ~ x", {"x": [1, 2, 3, 4], "y": [1, 3, 2, 5]}), **options)


@pytest.mark.parametrize(
    ("declare", "message"),
    [
        (lambda b: None, "no observed variable"),
        (lambda b: pm.Normal("y", b, 1, observed=np.zeros(0)), "no rows"),
        (lambda b: pm.Normal("y", b, 1, observed=[1, np.inf]), "finite, but row 1"),
        (
            lambda b: pm.Normal("y", b * np.array([1, np.nan]), 1, observed=[1, 2]),
            "covariates.*row 1",
        ),
        (lambda b: pm.Normal("y", pt.exp(b * np.array([1, np.nan])), 1, observed=[1, 2]), "NaN"),
        (lambda b: pm.Normal("y", b, np.array([1, 0]), observed=[1, 2]), "σ.*positive.*row 1"),
        (lambda b: pm.Bernoulli("y", logit_p=b, observed=[0, 2]), "0 or 1, but row 1"),
        (lambda b: pm.Bernoulli("y", logit_p=b, observed=pm.Data("d", [0, 0.5])), "whole"),
        (lambda b: pm.Binomial("y", 3, logit_p=b, observed=[1, 4]), "trials"),
        (
            lambda b: pm.Beta("y", pt.exp(b), 2, observed=[0.5, 0]),
            "'y' must be strictly between 0 and 1, but row 1",
        ),
        (lambda b: pm.Simulator("y", lambda rng, b, size: b, b, observed=np.ones(2)), "Simulator"),
        (lambda b: pm.Poisson("y", pt.exp(b), observed=[1, -4]), "'y' must be a count.*row 1.*-4"),
        (
            lambda b: pm.Normal("y", pt.log(-1 - b**2), 1, observed=[1, 2]),
            "not finite at the start",
        ),
    ],
)
def test_bad_models(declare, message):
    with pm.Model() as model:
        declare(pm.Flat("b"))
    with pytest.raises(mle.Error, match=message):
        mle.fit(model)


@pytest.mark.parametrize("model", [None, "y ~ x"])
def test_no_model(model):
    with pytest.raises(mle.ModelError, match=r"pm\.Model"):
        mle.fit(model)


def test_a_number_whose_bound_is_another_parameter_needs_no_latent():
    """The shares of three outcomes are their frequencies."""
    with pm.Model():
        first = pm.Uniform("first", 0, 1)
        second = pm.Uniform("second", 0, 1 - first)
        pm.Multinomial("y", 10, [first, second, 1 - first - second], observed=[2, 5, 3])
        np.testing.assert_allclose(mle.fit().params, [0.2, 0.5])
