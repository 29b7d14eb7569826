"""The plots of the data and of the residuals, against statsmodels and SciPy."""

import io

import numpy as np
import pandas as pd
import pymc as pm
import pytensor.tensor as pt
import pytest
import scipy.stats
import statsmodels.api as sm
import statsmodels.formula.api as smf
import xarray as xr
from statsmodels.stats.proportion import proportion_confint

import pm_mle as mle
from tests.plots.reading import dots, line, texts
from tests.references import table
from tests.support import quiet_fit


def test_a_factor_gets_a_panel_with_its_own_rows_and_statsmodels_curve():
    moths = table("budworm")
    figure = mle.plot_fit(mle.fit(mle.bernoulli("dead ~ sex * ldose", moths, trials="total")))
    glm = smf.glm(
        "dead + I(total - dead) ~ sex * ldose", moths, family=sm.families.Binomial()
    ).fit()
    for ax, (sex, rows) in zip(figure.axes, moths.groupby("sex"), strict=True):
        assert ax.get_title("left") == f"sex = {sex}"
        x, curve = line(ax, "MLE")
        np.testing.assert_allclose(curve, glm.predict(pd.DataFrame({"ldose": x, "sex": sex})), 1e-6)
        np.testing.assert_allclose(dots(ax), [rows["ldose"], rows["dead"] / rows["total"]])


def test_other_covariates_are_held_and_the_data_become_partial_residuals(rng):
    data = pd.DataFrame(rng.normal(size=(41, 3)), columns=["x", "z", "shift"])
    data["y"] = rng.normal(data["x"] + 5 * data["z"] + data["shift"])
    fit = mle.fit(mle.gaussian("y ~ x + z", data, offset="shift"))
    figure = mle.plot_fit(fit, x="x")
    ols = smf.ols("I(y - shift) ~ x + z", data).fit()
    held = ols.predict(data.assign(z=data["z"].median())) + data["shift"].median()
    np.testing.assert_allclose(dots(figure.axes[0]), [data["x"], held + ols.resid])
    assert "adjusted" in texts(figure)
    assert [ax.get_xlabel() for ax in mle.plot_fit(fit).axes] == ["x", "z", "shift"]


@pytest.mark.parametrize("wrapped", [True, False])
def test_bands_of_a_hand_written_poisson_model(rng, wrapped):
    x = rng.uniform(0, 2, 50)
    y = rng.poisson(np.exp(x))
    with pm.Model() as model:
        pm.Poisson("y", pt.exp(pm.Flat("b") * (pm.Data("x", x) if wrapped else x)), observed=y)
    draws = rng.normal(1, 0.1, (2, 400))
    idata = xr.DataTree.from_dict({"posterior": xr.Dataset({"b": (("chain", "draw"), draws)})})
    (ax,) = mle.plot_fit(mle.fit(model), idata, ci_prob=0.8).axes
    grid, curve = line(ax, "MLE, 80%")
    expected = sm.GLM(y, x, sm.families.Poisson()).fit().get_prediction(grid).summary_frame(0.2)
    np.testing.assert_allclose(curve, expected["mean"], 1e-6)
    np.testing.assert_allclose(ax.lines[0].get_ydata(), expected["mean_ci_lower"], 1e-5)
    lowest = np.quantile(np.exp(np.outer(draws, grid)), 0.1, axis=0)
    np.testing.assert_allclose(ax.lines[3].get_ydata(), lowest)


def test_a_mean_that_depends_on_earlier_rows_is_not_drawn_as_a_curve(rng):
    x = rng.normal(size=30)
    with pm.Model() as model:
        pm.Normal(
            "y", pm.Flat("b") * pt.cumsum(pm.Data("x", x)), 1, observed=rng.normal(x.cumsum())
        )
    fit = mle.fit(model)
    (ax,) = mle.plot_fit(fit).axes
    at, means = line(ax, "MLE")
    np.testing.assert_allclose(np.sort(means), np.sort(fit.params["b"] * x.cumsum()))
    assert set(at) == set(x)
    assert ax.lines[-1].get_linestyle() == "None"


def test_every_one_of_many_rows_is_counted_and_the_file_stays_small(rng):
    x = rng.normal(size=200_000)
    fit = mle.fit(mle.gaussian("y ~ x", {"x": x, "y": rng.normal(x)}))
    for figure in (mle.plot_fit(fit), mle.plot_diagnostics(fit)):
        assert figure.axes[0].collections[0].get_array().sum() == len(x)
        figure.savefig(buffer := io.BytesIO(), format="svg")
        assert buffer.tell() < 500_000


def test_residuals_and_influence_are_those_of_statsmodels():
    looms = table("warpbreaks")
    figure = mle.plot_diagnostics(mle.fit(mle.gaussian("breaks ~ wool + tension", looms)))
    ols = smf.ols("breaks ~ wool + tension", looms).fit()
    pattern, quantiles, _, influence = figure.axes
    np.testing.assert_allclose(dots(pattern), [ols.fittedvalues, ols.resid_pearson])
    np.testing.assert_allclose(dots(quantiles)[1], np.sort(ols.resid_pearson))
    np.testing.assert_allclose(
        dots(quantiles)[0], scipy.stats.probplot(ols.resid, fit=False)[0], atol=0.01
    )
    heights = [segment[1, 1] for segment in influence.collections[0].get_segments()]
    np.testing.assert_allclose(heights, ols.get_influence().cooks_distance[0])


def test_calibration_has_wilsons_intervals():
    births = table("birthwt")
    figure = mle.plot_diagnostics(mle.fit(mle.bernoulli("low ~ smoke", births)))
    groups = births.groupby("smoke")["low"]
    ends = np.array(figure.axes[0].collections[0].get_segments())[:, :, 1].T
    np.testing.assert_allclose(
        ends, proportion_confint(groups.sum(), groups.size(), method="wilson")
    )


def test_a_fit_that_stopped_is_not_called_the_mle():
    model = mle.gaussian(
        "rate ~ v * conc / (k + conc)", table("puromycin"), params={"v": 1, "k": 1}
    )
    said = texts(mle.plot_fit(quiet_fit(model, max_iter=1, starts=1)))
    assert "unconverged fit" in said
    assert "MLE" not in said


def test_what_cannot_be_drawn_is_an_error(rng):
    fit = mle.fit(mle.bernoulli("failure ~ temperature", table("challenger")))
    with pm.Model() as cauchy:
        pm.Cauchy("y", pm.Flat("a"), 1, observed=rng.normal(size=20))
    with pm.Model() as potential:
        pm.Potential("term", -(pm.Flat("a") ** 2))
    bare = mle.fit(potential, potentials="likelihood")
    for call, message in (
        (lambda: mle.plot_fit(fit, x="temprature"), "Did you mean 'temperature'"),
        (lambda: mle.plot_fit(fit, x=[1, 2]), "each of the 23 rows"),
        (lambda: mle.plot_fit(mle.fit(cauchy)), "no fitted mean"),
        (lambda: mle.plot_fit(bare), "one observed variable"),
        (lambda: mle.plot_diagnostics(bare), "Potential"),
        (lambda: mle.plot_diagnostics(cauchy), "Expected the result of mle.fit"),
    ):
        with pytest.raises(mle.Error, match=message):
            call()
