"""Plots of fits with random effects, against statsmodels' MixedLM and closed forms."""

import numpy as np
import pandas as pd
import pymc as pm
import pytest
import statsmodels.formula.api as smf
import xarray as xr
from matplotlib.collections import LineCollection
from scipy.special import expit

import pm_mle as mle
from models import sleepstudy
from tests.plots.reading import dots, line, texts
from tests.references import R_ANSWERS, table
from tests.support import quiet_fit

TRIALS = table("sleepstudy")
SUBJECT = pd.factorize(TRIALS["Subject"])[0]
GROUP = np.repeat(np.arange(8), 5)


def group_lines(ax):
    (found,) = (c for c in ax.collections if c.get_label().startswith("group: conditional"))
    return [segment.T for segment in found.get_segments()]


def bars(ax):
    """The ends of each set of vertical intervals."""
    found = (c for c in ax.collections if isinstance(c, LineCollection))
    return [np.array(each.get_segments())[:, :, 1].T for each in found]


def ticks(ax):
    return [label.get_text() for label in ax.get_xticklabels()]


def posterior(**draws):
    variables = {
        name: (("chain", "draw", f"{name}_dim")[: values.ndim], values)
        for name, values in draws.items()
    }
    return xr.DataTree.from_dict({"posterior": xr.Dataset(variables)})


def by_formula():
    return mle.gaussian("Reaction ~ Days + (Days | Subject)", TRIALS)


def centred_on_bare_arrays():
    with pm.Model() as model:
        root, *_ = pm.LKJCholeskyCov("cov", n=2, eta=2, sd_dist=pm.Exponential.dist(0.1))
        u = pm.MvNormal("u", pm.Normal("mean", [250, 10], 50), chol=root, shape=(18, 2))
        mean = u[SUBJECT, 0] + u[SUBJECT, 1] * TRIALS["Days"].to_numpy()
        pm.Normal("y", mean, pm.HalfNormal("sigma", 50), observed=TRIALS["Reaction"])
    return model


@pytest.fixture(scope="module")
def mixed():
    model = smf.mixedlm("Reaction ~ Days", TRIALS, groups="Subject", re_formula="~Days")
    return model.fit(reml=False, gtol=1e-7)


@pytest.mark.parametrize("build", [by_formula, sleepstudy.build, centred_on_bare_arrays])
def test_the_average_line_its_band_and_each_groups_line(build, mixed):
    (ax,) = mle.plot_fit(mle.fit(build(), cov_type="observed")).axes
    days, average = line(ax, "average: MLE")
    design = np.c_[np.ones_like(days), days]
    np.testing.assert_allclose(average, design @ mixed.fe_params, 1e-6)
    errors = np.sqrt((design @ mixed.cov_params().to_numpy()[:2, :2] * design).sum(axis=1))
    np.testing.assert_allclose(average - ax.lines[0].get_ydata(), 1.959964 * errors, 1e-3)
    for (x, y), own in zip(group_lines(ax), mixed.random_effects.values(), strict=True):
        intercept, slope = mixed.fe_params.to_numpy() + own.to_numpy()
        np.testing.assert_allclose(y, intercept + slope * x, 1e-4)
    np.testing.assert_allclose(dots(ax), TRIALS[["Days", "Reaction"]].T)


def test_residuals_are_conditional_and_modes_are_standardised(mixed):
    pattern, _, _, _, intercepts, slopes = mle.plot_diagnostics(mle.fit(by_formula())).axes
    expected = [mixed.fittedvalues, mixed.resid / np.sqrt(mixed.scale)]
    np.testing.assert_allclose(dots(pattern), expected, 1e-4, 1e-3)
    modes = np.array([own.iloc[0] for own in mixed.random_effects.values()])
    variance = mixed.cov_re.iloc[0, 0] - mixed.random_effects_cov[308].iloc[0, 0]
    np.testing.assert_allclose(dots(intercepts)[1], np.sort(modes) / np.sqrt(variance), atol=1e-3)
    assert slopes.get_title("left") == "Subject: Days"


@pytest.mark.parametrize("centred", [True, False])
def test_a_groups_posterior_has_its_drawn_effect_and_the_average_has_none(centred, rng):
    y = rng.normal(3 + 2 * rng.normal(size=8)[GROUP])
    with pm.Model() as model:
        m, tau = pm.Flat("m"), pm.HalfFlat("tau")
        u = pm.Normal("u", m, tau, shape=8) if centred else m + tau * pm.Normal("u", shape=8)
        pm.Normal("y", u[GROUP], 1, observed=y)
    fit = mle.fit(model)
    m, tau, u = rng.normal(size=(2, 300)), rng.uniform(1, 2, (2, 300)), rng.normal(size=(2, 300, 8))
    (ax,) = mle.plot_fit(fit, posterior(m=m, tau=tau, u=u), ci_prob=0.8).axes
    order = np.argsort(y.reshape(8, 5).mean(axis=1))
    assert ticks(ax) == list(map(str, order))
    own = (u if centred else m[..., None] + tau[..., None] * u)[..., order]
    np.testing.assert_allclose(bars(ax)[-1], np.quantile(own, [0.1, 0.9], axis=(0, 1)))
    np.testing.assert_allclose(line(ax, "average: posterior")[1], np.median(m))
    without = mle.plot_fit(fit, posterior(m=m, tau=tau))
    assert len(bars(without.axes[0])) == len(bars(ax)) - 1
    assert "do not give their effects" in texts(without)


def test_crossed_groupings_get_a_panel_each_with_the_balanced_shrinkage():
    assays, answer = table("penicillin"), R_ANSWERS["penicillin"]
    figure = mle.plot_fit(mle.fit(mle.gaussian("diameter ~ (1 | plate) + (1 | sample)", assays)))
    for ax, (name, sd) in zip(figure.axes, answer["group_sd"].items(), strict=True):
        groups, grand = assays.groupby(name)["diameter"], assays["diameter"].mean()
        kept = sd**2 / (sd**2 + answer["sigma"] ** 2 / groups.size())
        expected = (grand + kept * (groups.mean() - grand))[ticks(ax)]
        np.testing.assert_allclose(line(ax, "group: MLE")[1], expected, 1e-5)
        assert ax.get_xlabel() == name


def test_a_nested_group_keeps_the_outer_effect_when_its_own_column_is_held():
    halves = TRIALS.assign(half=np.where(TRIALS["Days"] > 4, "late", "early"))
    fit = mle.fit(mle.gaussian("Reaction ~ half + (1 | Subject/half)", halves))
    (ax,) = mle.plot_fit(fit, x="Subject:half").axes
    modes = fit.latent["estimate"]
    expected = [
        modes[f"Subject_effects[{name[:3]}, Intercept]"]
        + modes[f"Subject:half_effects[{name}, Intercept]"]
        for name in ticks(ax)
    ]
    np.testing.assert_allclose(line(ax, "group: MLE")[1] - fit.params["Intercept"], expected)
    assert "half = early" in texts(ax.figure)


def test_a_covariate_that_is_also_a_grouping_has_a_line_between_its_values():
    fit = quiet_fit(mle.gaussian("Reaction ~ Days + (1 | Subject) + (1 | Days)", TRIALS))
    days, average = line(mle.plot_fit(fit).axes[0], "average: MLE")
    slope, intercept = np.polyfit(TRIALS["Days"], TRIALS["Reaction"], 1)
    np.testing.assert_allclose(average, intercept + slope * days)


def test_the_binomial_average_is_lme4s_at_zero_effects():
    model = mle.bernoulli("incidence ~ C(period) + (1 | herd)", table("cbpp"), trials="size")
    figure = mle.plot_fit(fit := mle.fit(model))
    first, *others = R_ANSWERS["cbpp_laplace"]["estimate"].values()
    expected = expit(first + np.r_[0, others])
    np.testing.assert_allclose(line(figure.axes[0], "average: MLE")[1], expected, 1e-3)
    assert "not the mean over groups" in texts(figure)
    titles = [ax.get_title("left") for ax in mle.plot_diagnostics(fit).axes]
    assert titles == ["Calibration", "Residuals", "Distribution", "Influence", "herd: Intercept"]


def test_a_scale_of_zero_puts_every_group_on_the_average():
    fit = quiet_fit(mle.gaussian("Yield ~ (1 | Batch)", batches := table("dyestuff2")))
    means = line(mle.plot_fit(fit).axes[0], "group: MLE")[1]
    np.testing.assert_allclose(means, [batches["Yield"].mean()] * 6)
    assert "no spread of its own to 'Batch: Intercept'" in texts(mle.plot_diagnostics(fit))


def test_of_many_groups_some_are_drawn_and_the_plot_says_which(rng):
    g, x = np.repeat(np.arange(2000), 3), rng.normal(size=6000)
    y = rng.normal(x + rng.normal(size=2000)[g])
    fit = mle.fit(mle.gaussian("y ~ x + (1 | g)", {"g": g, "x": x, "y": y}))
    assert len(group_lines((figure := mle.plot_fit(fit)).axes[0])) == 40
    assert "a random 40 of the 2,000 groups" in texts(figure)
    (ax,) = mle.plot_fit(fit, x="g").axes
    modes = fit.latent["estimate"].to_numpy()
    assert [ticks(ax)[0], ticks(ax)[-1]] == [str(modes.argmin()), str(modes.argmax())]
    assert dots(ax).shape == (2, 40 * 3)


def test_an_effect_for_each_row_is_included_in_its_mean(rng):
    y = rng.normal(0, 3, 12)
    with pm.Model():
        pm.Normal("y", pm.Normal("u", 0, pm.HalfFlat("tau"), shape=12), 1, observed=y)
        (ax,) = mle.plot_fit(mle.fit(latent="u")).axes
    # The MLE of 1 + τ² is the mean square.
    np.testing.assert_allclose(line(ax, "MLE")[1], y * (1 - 1 / np.mean(y**2)), 1e-6)


def test_groups_cannot_be_compared_at_a_covariate_that_cannot_be_held():
    with pytest.raises(mle.Error, match=r"wrap each array .* in pm\.Data"):
        mle.plot_fit(mle.fit(centred_on_bare_arrays()), x="group")
