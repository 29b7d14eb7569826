"""The comparison, pair and profile plots draw the likelihood that other software computes."""

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest
import scipy.optimize
import scipy.stats
import statsmodels.api as sm
import xarray as xr

import pm_mle as mle
from tests.plots.reading import line, outer_contour, texts
from tests.references import table
from tests.support import quiet_fit


def normal_means(rng, count, prior_sd):
    """A fit of some means with σ = 1 and four rows each, and their conjugate posterior."""
    y = rng.normal(1, 1, (4, count))
    with pm.Model() as model:
        pm.Normal("y", pm.Normal("m", 0, prior_sd, shape=count), 1, observed=y)
    precision = 4 + prior_sd**-2
    draws = rng.normal(y.sum(axis=0) / precision, precision**-0.5, (4, 500, count))
    posterior = xr.Dataset({"m": (("chain", "draw", "m_dim_0"), draws)})
    return mle.fit(model), xr.DataTree.from_dict({"posterior": posterior}), y.mean(axis=0)


def test_a_region_that_is_cut_short_says_so():
    runs = table("puromycin")
    model = mle.gaussian("rate ~ v * conc / (k + conc)", runs, params={"v": 200, "k": 0.1})
    said = [texts(mle.plot_pair(mle.fit(model, data=rows))) for rows in (runs, runs[:6])]
    assert ["goes on beyond" in each for each in said] == [False, True]


def test_comparison_draws_the_normal_likelihood_and_both_estimates(rng):
    fit, idata, means = normal_means(rng, 1, 0.3)
    before = idata.copy(deep=True)
    figure = mle.plot_comparison(fit, idata, ci_prob=0.9)
    (ax,) = figure.axes
    x, heights = line(ax, "profile likelihood")
    np.testing.assert_allclose(heights, np.exp(-2 * (x - means[0]) ** 2), atol=1e-6)
    assert line(ax, "MLE, 90%")[0] == pytest.approx(means[0])
    assert line(ax, "posterior mean, 90%")[0] == pytest.approx(
        idata["posterior"]["m"].values.mean()
    )
    assert "the prior moves it" in texts(figure)
    assert idata.identical(before)


def test_many_parameters_get_rows_and_the_largest_gaps_are_kept(rng):
    fit, idata, means = normal_means(rng, 70, 0.3)
    figure = mle.plot_comparison(fit, idata)
    names = [tick.get_text() for tick in figure.axes[0].get_yticklabels()]
    assert len(names) == 50
    assert f"m[{np.abs(means).argmax()}]" in names
    assert f"m[{np.abs(means).argmin()}]" not in names
    assert "50 of 70" in texts(figure)
    assert len(mle.plot_comparison(fit, idata, var_names=["m[3]", "m[1]"]).axes) == 2


@pytest.mark.parametrize("plot", [mle.plot_comparison, mle.plot_pair])
def test_draws_of_another_model_are_refused(rng, plot):
    with pytest.raises(mle.Error, match="not of this fit's model"):
        plot(normal_means(rng, 2, 1.0)[0], normal_means(rng, 3, 1.0)[1])


def test_an_infinite_estimate_is_said_to_be_so():
    model = mle.bernoulli("HG ~ NV + PI + EH", table("endometrial"), priors="weak")
    idata = mle.sample(model, random_seed=1, progressbar=False)
    figure = mle.plot_comparison(quiet_fit(model), idata, var_names="NV")
    x, heights = line(figure.axes[0], "profile likelihood")
    assert "the MLE is +∞" in texts(figure)
    assert (np.diff(heights) > -1e-9).all()
    assert x[-1] >= figure.axes[0].get_xlim()[1] - 1e-9


def test_pair_contour_is_the_profile_of_statsmodels_refits():
    births = table("birthwt")
    fit = mle.fit(mle.bernoulli("low ~ age + lwt + smoke", births))
    contour = outer_contour(mle.plot_pair(fit, var_names=["lwt", "smoke"], ci_prob=0.9))
    for lwt, smoke in contour[:: len(contour) // 10]:
        offset = lwt * births["lwt"] + smoke * births["smoke"]
        rest = sm.GLM(births["low"], sm.add_constant(births["age"]), sm.families.Binomial(), offset)
        deviance = 2 * (fit.loglik - rest.fit().llf)
        assert deviance == pytest.approx(scipy.stats.chi2.ppf(0.9, 2), rel=0.01)


@pytest.mark.parametrize("rows", [12, 400_000])
def test_pair_contour_of_least_squares_is_the_f_ellipse_of_statsmodels(rng, rows):
    x, z = rng.normal(3, 1, (2, rows))
    y = rng.normal(x + z)
    figure = mle.plot_pair(
        mle.fit(mle.gaussian("y ~ x + z", {"x": x, "z": z, "y": y})), var_names=["Intercept", "x"]
    )
    ols = sm.OLS(y, np.column_stack([np.ones(rows), x, z])).fit()
    shifts = outer_contour(figure) - ols.params[:2]
    f = np.sum(shifts @ np.linalg.inv(ols.cov_params()[:2, :2]) * shifts, axis=1) / 2
    np.testing.assert_allclose(f, scipy.stats.f.ppf(0.95, 2, rows - 3), rtol=0.01)


def test_pair_contour_follows_a_curved_ridge():
    with pm.Model() as model:
        a, b = pm.Flat("a"), pm.Flat("b")
        pm.Normal("y", pt.stack([a, b - a**2]), [1, 0.3], observed=[0.2, 0.0])
    a, b = outer_contour(mle.plot_pair(mle.fit(model))).T
    deviance = (a - 0.2) ** 2 + ((b - a**2) / 0.3) ** 2
    np.testing.assert_allclose(deviance, scipy.stats.chi2.ppf(0.95, 2), rtol=0.03)
    assert a.min() < -2.2
    assert a.max() > 2.6


def test_pair_contour_with_sigma_is_scipys_likelihood(rng):
    y = rng.normal(size=30)
    fit = mle.fit(mle.gaussian("y ~ 1", {"y": y}))
    mean, sigma = outer_contour(mle.plot_pair(fit)).T
    deviance = 2 * (fit.loglik - scipy.stats.norm.logpdf(y[:, None], mean, sigma).sum(axis=0))
    np.testing.assert_allclose(
        deviance, 30 * np.log1p(2 * scipy.stats.f.ppf(0.95, 2, 29) / 29), rtol=0.01
    )


def test_pair_contour_of_two_shares_is_the_multinomial_likelihood():
    counts = np.array([12, 20, 30])
    with pm.Model() as model:
        pm.Multinomial("y", 62, pm.Dirichlet("p", np.ones(3)), observed=counts)
    fit = mle.fit(model)
    contour = outer_contour(mle.plot_pair(fit, var_names=["p[1]", "p[2]"]))
    shares = np.column_stack([1 - contour.sum(axis=1), contour])
    deviance = 2 * np.log(counts / 62 / shares) @ counts
    np.testing.assert_allclose(deviance, scipy.stats.chi2.ppf(0.95, 2), rtol=0.02)


def test_profile_is_the_poisson_deviance_at_the_profiles_own_level():
    with pm.Model() as model:
        pm.Poisson("y", pm.HalfFlat("rate"), observed=[1, 0, 3])
    fit = mle.fit(model)
    for figure in (mle.plot_profile(fit.profile(ci_prob=0.8)), mle.plot_profile(fit, ci_prob=0.8)):
        rate, deviance = line(figure.axes[0], "profile")
        np.testing.assert_allclose(
            deviance, 2 * (4 * np.log(4 / 3 / rate) - 4 + 3 * rate), atol=0.01
        )
        assert line(figure.axes[0], "cut-off")[1, 0] == pytest.approx(scipy.stats.chi2.ppf(0.8, 1))
        assert "80% interval" in texts(figure)


def test_what_cannot_be_drawn_is_an_error():
    flights = table("challenger")
    model = mle.bernoulli("failure ~ temperature", flights)
    fit, sandwich = mle.fit(model), mle.fit(model, cov_type="hc0")
    exact = quiet_fit(mle.gaussian("y ~ x", {"x": [1, 2, 3, 4], "y": [2, 4, 6, 8]}))
    for call, message in (
        (lambda: mle.plot_pair(fit, var_names="temperature"), "two estimated parameters"),
        (lambda: mle.plot_pair(fit, var_names=["temprature"]), "Did you mean 'temperature'"),
        (lambda: mle.plot_pair(fit, ci_prob=95), "ci_prob"),
        (lambda: mle.plot_pair(sandwich), "sandwich"),
        (lambda: mle.plot_profile(sandwich), "sandwich"),
        (lambda: mle.plot_profile(exact), "no maximum"),
        (lambda: mle.plot_profile(model), "Expected a fit"),
        (lambda: mle.plot_comparison(fit, None), "posterior group"),
    ):
        with pytest.raises(mle.Error, match=message):
            call()


def test_a_runaways_profile_is_that_of_scipys_refits(rng):
    x = rng.uniform(0, 4, 60)
    y = rng.normal(x + 0.1 * x**2, 0.3)
    params = {"v": pm.HalfNormal.dist(30), "k": pm.HalfNormal.dist(20)}
    fit = quiet_fit(mle.gaussian("y ~ v * x / (k + x)", {"x": x, "y": y}, params=params))
    values, deviances = line(mle.plot_profile(fit.profile("k")).axes[0], "profile")
    squares = [scipy.optimize.nnls((x / (k + x))[:, None], y)[1] ** 2 for k in values]
    limit = scipy.optimize.nnls(x[:, None], y)[1] ** 2
    np.testing.assert_allclose(deviances, 60 * np.log(np.array(squares) / limit), 0.02, 0.02)


def test_a_curve_that_the_budget_makes_coarse_is_named_and_still_right(monkeypatch):
    with pm.Model() as model:
        pm.Poisson("y", pm.HalfFlat("rate"), observed=[0, 0, 0])
    fit = quiet_fit(model)
    assert "few points" not in texts(mle.plot_profile(fit))
    monkeypatch.setattr("pm_mle.plots.curves._BUDGET", 0.0)
    figure = mle.plot_profile(fit)
    assert "few points were computed for 'rate'" in texts(figure)
    rate, deviance = line(figure.axes[0], "profile")
    np.testing.assert_allclose(deviance, 6 * rate, atol=0.3)
