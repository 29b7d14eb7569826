"""Sampling and the comparison. Expected values: conjugate posteriors."""

import arviz as az
import numpy as np
import pandas as pd
import pymc as pm
import pytest
import xarray as xr
from scipy import stats

import pm_mle as mle
from tests.support import quiet_fit

Y = np.array([2.1, 3.4, 2.9, 3.6])


def normal_mean(prior_sd, y=Y):
    with pm.Model() as model:
        pm.Normal("y", pm.Normal("mu", 0, prior_sd), 1, observed=y)
    return model


def exact_draws(prior_sd, rng, size=(4, 2000)):
    precision = 4 + prior_sd**-2
    draws = rng.normal(Y.sum() / precision, precision**-0.5, size)
    groups = {
        "posterior": {"mu": (("chain", "draw"), draws)},
        "observed_data": {"y": ("y_dim_0", Y)},
    }
    return xr.DataTree.from_dict({name: xr.Dataset(group) for name, group in groups.items()})


def test_the_whole_gap_is_the_priors():
    model = normal_mean(0.5)
    idata = mle.sample(model, random_seed=1, progressbar=False)
    untouched = idata.copy(deep=True)
    row = mle.compare_posterior(mle.fit(model), idata, ci_prob=0.9).loc["mu"]
    assert idata.identical(untouched)
    assert (row.mle, row.std_error, row["map"], row.prior_shift) == pytest.approx((3, 0.5, 1.5, -3))
    assert (row.conf_low, row.conf_high) == pytest.approx(stats.norm.interval(0.9, 3, 0.5))
    assert (row.cred_low, row.cred_high) == pytest.approx(
        stats.norm.interval(0.9, 1.5, 8**-0.5), abs=0.06
    )
    assert (row.shape_shift, row.sd_ratio) == pytest.approx((0, 0.5**0.5), abs=0.06)
    assert row.verdict == "the prior moves it"
    with pytest.raises(mle.ArgumentError, match="another log density"):
        mle.compare_posterior(mle.fit(normal_mean(100)), idata)


def test_flat_priors_take_none_of_the_blame(rng):
    data = pd.DataFrame(rng.normal(size=(20, 10)), columns=[*"abcdefghi", "y"])
    fit = mle.fit(mle.gaussian("y ~ .", data))
    table = mle.compare_posterior(
        fit, mle.sample(fit, draws=2000, random_seed=1, progressbar=False)
    )
    assert not table.prior_shift.any()
    # With flat priors, RSS/σ² has a χ² distribution on n - p - 1 degrees of freedom.
    mean = stats.chi2(9).expect(lambda x: np.sqrt(20 * fit.loss / x))
    assert table.loc["sigma", "mean"] == pytest.approx(mean, rel=0.03)
    assert table.loc["sigma", "verdict"] == "the posterior is skewed"


def test_a_fit_is_sampled_with_its_data_and_fixed_values(rng):
    old, new = (pd.DataFrame(rng.normal(size=(rows, 3)), columns=list("xzy")) for rows in (10, 200))
    model = mle.gaussian(
        "y ~ x + z", old, priors={"z": pm.Normal.dist(1, 0.05), "Intercept": pm.Uniform.dist(-9, 9)}
    )
    fit = mle.fit(model, data=new, fixed={"sigma": 1, "x": 0.2})
    idata = mle.sample(fit, random_seed=1, progressbar=False)
    table = mle.compare_posterior(fit, idata)
    design = np.column_stack([np.ones(200), new.z])
    mean = np.linalg.solve(
        design.T @ design + np.diag([0, 400]), design.T @ (new.y - 0.2 * new.x) + [0, 400]
    )
    assert list(table.index) == ["Intercept", "z"]
    np.testing.assert_allclose(table["map"], mean)
    np.testing.assert_allclose(table["mean"], mean, atol=0.01)
    with pytest.raises(mle.ArgumentError, match="holds 'x' fixed"):
        mle.compare_posterior(mle.fit(model, data=new, fixed={"x": 0.3}), idata)


def test_only_a_prior_makes_a_separated_fit_finite():
    data = {"x": [0, 0, 2, 1], "y": [1, 1, 0, 0]}
    with pytest.raises(mle.ModelError, match=r"improper.*'Intercept' and 'x'"):
        mle.sample(mle.bernoulli("y ~ x", data))
    model = mle.bernoulli("y ~ x", data, priors="weak")
    table = mle.compare_posterior(
        quiet_fit(model), mle.sample(model, random_seed=1, progressbar=False)
    )
    assert set(table.verdict) == {"the prior alone makes it finite"}
    assert np.isfinite(table["map"]).all()


@pytest.mark.parametrize(
    ("formula", "message"),
    [("y ~ x + I(2 * x)", "'x' and 'I"), ("y ~ x + I(x**2) + I(x**3)", "'sigma'")],
)
def test_other_improper_posteriors(formula, message):
    with pytest.raises(mle.ModelError, match=f"improper.*{message}"):
        mle.sample(mle.gaussian(formula, {"x": [1, 2, 3, 4, 5], "y": [1, 3, 2, 5, 3]}))


def test_a_prior_on_another_coefficient_does_not_help():
    data = {"x": [0, 0, 1, 1], "y": [0, 1, 1, 1]}
    with pytest.raises(mle.ModelError, match=r"improper.*'x'"):
        mle.sample(mle.bernoulli("y ~ x", data, priors={"Intercept": pm.Normal.dist()}))


def test_a_likelihood_that_levels_off_within_reach(rng):
    x = np.linspace(0.1, 2, 8)
    data = {"x": x, "y": 3 * x / (2 + x) + rng.normal(0, 0.2, 8)}
    with pytest.raises(mle.ModelError, match=r"improper.*'v' and 'k'"):
        mle.sample(mle.gaussian("y ~ v * x / (k + x)", data, params={"v": 1, "k": 1}))


def test_a_wide_prior_agrees(rng):
    table = mle.compare_posterior(mle.fit(normal_mean(100)), exact_draws(100, rng))
    assert table.verdict["mu"] == "they agree"
    assert " ".join(table.columns) == (
        "mle std_error conf_low conf_high map mean sd cred_low cred_high prior_shift shape_shift "
        "sd_ratio prior_sensitivity likelihood_sensitivity ess_bulk r_hat verdict"
    )


def test_a_posterior_of_something_else_is_refused(rng):
    idata = exact_draws(1, rng)
    with pytest.raises(mle.ArgumentError, match="'y' has other values"):
        mle.compare_posterior(mle.fit(normal_mean(1, Y + 0.1)), idata)
    with pytest.raises(mle.ArgumentError, match="no variable 'beta'"):
        mle.compare_posterior(mle.fit(mle.gaussian("y ~ 1", {"y": Y})), idata)
    with pytest.raises(mle.ArgumentError, match="penalised"):
        mle.compare_posterior(mle.fit(normal_mean(1), penalty="prior"), idata)


@pytest.mark.parametrize("fault", ["divergent", "R-hat", "ESS"])
def test_a_bad_sample_supports_no_conclusion(fault, rng):
    idata = exact_draws(1, rng, (1, 100) if fault == "ESS" else (4, 1000))
    if fault == "divergent":
        idata["sample_stats"] = xr.Dataset(
            {"diverging": (("chain", "draw"), rng.random((4, 1000)) < 0.01)}
        )
    if fault == "R-hat":
        idata["posterior"]["mu"][0] += 2
    verdict = mle.compare_posterior(mle.fit(normal_mean(1)), idata).verdict["mu"]
    assert verdict.startswith("the sampler cannot be trusted")
    assert fault in verdict


def test_mirror_modes_are_announced_and_not_blamed_on_the_prior():
    with pm.Model() as model:
        pm.Normal("y", pm.Normal("m", 0, 2) ** 2, 1, observed=[4, 4.5, 3.5])
    with pytest.warns(mle.FitWarning, match="more than one mode"):
        idata = mle.sample(model, random_seed=0, progressbar=False)
    for side in (-1, 1):
        row = mle.compare_posterior(mle.fit(model, initvals={"m": side}), idata).loc["m"]
        assert abs(row.prior_shift) < 0.1
        assert row.verdict == "the posterior has several modes"


def test_a_prior_that_only_narrows_is_named():
    model = normal_mean(0.2, Y - Y.mean())
    table = mle.compare_posterior(mle.fit(model), mle.sample(model, random_seed=0))
    assert table.verdict["mu"] == "the prior narrows it"


def test_one_unsettled_parameter_taints_the_others():
    fit = mle.fit(mle.gaussian("y ~ 1", {"y": np.arange(30.0)}))
    idata = mle.sample(fit, random_seed=0)
    idata["posterior"]["sigma"][0] += 5
    verdict = mle.compare_posterior(fit, idata, var_names="Intercept").verdict["Intercept"]
    assert verdict == "the sampler cannot be trusted: high R-hat in another parameter"


@pytest.mark.filterwarnings("ignore:DataTree.ds is deprecated")
@pytest.mark.parametrize("source", ["ours", "pymc", "unrecorded"])
def test_sensitivity_is_arvizs_on_scipys_densities(source):
    with pm.Model() as model:
        pm.Normal("y", pm.Normal("mu", 0, 1), pm.Exponential("s", 2), observed=Y)
    if source == "pymc":
        idata = pm.sample(2000, model=model, random_seed=1, target_accept=0.95, quiet=True)
    else:
        idata = mle.sample(model, random_seed=1)
    if source == "unrecorded":
        del idata["sample_stats"]
    before = set(idata.children)
    table = mle.compare_posterior(mle.fit(model), idata)
    assert set(idata.children) == before
    mu, s = (idata["posterior"][name] for name in ("mu", "s"))
    logs = {
        "prior": stats.norm.logpdf(mu) + stats.expon.logpdf(s, scale=0.5),
        "likelihood": sum(stats.norm.logpdf(y, mu, s) for y in Y),
    }
    for group, log in logs.items():
        idata[f"log_{group}"] = xr.Dataset({"total": (("chain", "draw"), log)})
        expected = az.psense(idata, group=group)
        found = table[f"{group}_sensitivity"]
        assert list(found) == pytest.approx([float(expected[v]) for v in ("mu", "s")], rel=1e-4)


def test_psis_loo_is_on_the_scale_of_aic(rng):
    """Expected: exact leave-one-out predictions of a regression with known σ and flat priors."""
    x = rng.normal(size=60)
    data = {"x": x, "y": 1 + x + rng.normal(size=60)}
    fits = {f: mle.fit(mle.gaussian(f, data, sigma=1)) for f in ("y ~ x", "y ~ 1", "y ~ 0 + x")}
    posteriors = {f: mle.sample(fits[f], random_seed=0) for f in ("y ~ x", "y ~ 1")}
    table = mle.compare_fits(fits, posteriors)
    design = np.column_stack([np.ones(60), x])
    hat = design @ np.linalg.pinv(design)
    free = 1 - np.diag(hat)
    exact = stats.norm.logpdf((data["y"] - hat @ data["y"]) / free, 0, free**-0.5)
    assert table.looic["y ~ x"] == pytest.approx(-2 * exact.sum(), abs=0.3)
    assert table.looic_se["y ~ x"] == pytest.approx(2 * np.sqrt(60) * exact.std(), rel=0.03)
    assert table.delta_looic["y ~ 1"] == pytest.approx(table.delta_aic["y ~ 1"], abs=4)
    assert np.isnan(table.looic["y ~ 0 + x"])
    with pytest.raises(mle.ArgumentError, match="not of this fit's model"):
        mle.compare_fits(fits, {"y ~ 1": posteriors["y ~ x"]})
    with pytest.raises(mle.ArgumentError, match="must map the fits' names"):
        mle.compare_fits(fits, posteriors["y ~ x"])
    posteriors["y ~ 1"]["posterior"]["beta"][0] += 1
    with pytest.warns(mle.FitWarning, match="'y ~ 1' has no PSIS-LOO"):
        assert np.isnan(mle.compare_fits(fits, posteriors).looic["y ~ 1"])


def test_an_influential_row_makes_psis_loo_unreliable():
    data = {"x": [0, 0.1, 0.2, 0.3, 9], "y": [0, 1, 0, 1, 30]}
    fit = quiet_fit(mle.gaussian("y ~ x", data, sigma=1))
    with pytest.warns(mle.FitWarning, match="unreliable: 1 row"):
        table = mle.compare_fits({"a": fit}, {"a": mle.sample(fit, random_seed=0)})
    assert table.pareto_k["a"] > 0.7


def test_psis_loo_takes_a_row_that_no_parameter_affects(rng):
    x = np.r_[0, rng.normal(size=30)]
    data = pd.DataFrame({"x": x, "y": x + rng.normal(size=31)})
    fits = [mle.fit(mle.gaussian("y ~ 0 + x", rows, sigma=1)) for rows in (data, data[1:])]
    whole, rest = (mle.compare_fits({"a": f}, {"a": mle.sample(f, random_seed=0)}) for f in fits)
    assert (whole.looic - rest.looic)["a"] == pytest.approx(-2 * stats.norm.logpdf(data.y[0]), 1e-3)


def test_draws_that_hold_a_parameter_are_not_of_the_free_fit():
    model = mle.gaussian("y ~ 1", {"y": np.arange(9.0)})
    idata = mle.sample(mle.fit(model, fixed={"sigma": 2}), random_seed=0)
    with pytest.raises(mle.ArgumentError, match="it holds 'sigma' fixed"):
        mle.compare_posterior(mle.fit(model), idata)
