"""The posterior's columns against the same quantity, written out in NumPy for each draw."""

import numpy as np
import pandas as pd
import pymc as pm
import pytest
from numpy.testing import assert_allclose
from scipy import special, stats

import pm_mle as mle
from tests.answers.tables import TABLE, assert_summarises, scattered
from tests.references import table
from tests.support import quiet_fit

# Most of these posteriors have only a few draws.
pytestmark = pytest.mark.filterwarnings("ignore:not_converged. The sampler:pm_mle.FitWarning")


def design(rows):
    return np.array([np.ones(len(rows)), rows.x, rows.t])


def test_sampled_risks_and_all_that_follows_from_them():
    births = table("birthwt")
    fit = mle.fit(mle.bernoulli("low ~ smoke + lwt", births))
    idata = mle.sample(fit, draws=500, chains=2, random_seed=0, progressbar=False)
    a, b, c = idata["posterior"]["beta"].values.reshape(-1, 3).T[..., None]
    risks = [special.expit(a + b * smoke + c * births.lwt.to_numpy()) for smoke in (0, 1)]
    no, yes = (each.mean(axis=1, keepdims=True) for each in risks)
    assert_summarises(fit.means("smoke", idata=idata, ci_prob=0.8), np.hstack([no, yes]), 0.8)
    odds = yes / (1 - yes) / (no / (1 - no))
    for kind, draws in {"difference": yes - no, "ratio": yes / no, "odds_ratio": odds}.items():
        found = fit.contrasts("smoke", kind=kind, idata=idata)
        assert_summarises(found, draws)
        pd.testing.assert_frame_equal(found.iloc[:, :-4], fit.contrasts("smoke", kind=kind))
    fitted = np.where(births.smoke, *risks[::-1])
    effects = [
        each[:, births.race == race].mean(axis=1)
        for race in ("black", "other", "white")
        for each in (risks[1] - risks[0], c * fitted * (1 - fitted))
    ]
    # A slope is a difference over a small step.
    assert_summarises(
        fit.marginal_effects(by="race", idata=idata), np.transpose(effects), rtol=1e-6
    )
    assert_summarises(fit.predict(idata=idata), fitted)
    assert_summarises(
        fit.predict(births[:2], scale="link", idata=idata), special.logit(fitted[:, :2])
    )
    assert_summarises(fit.derived("exp(smoke)", idata=idata), np.exp(b))
    assert_summarises(
        fit.derived(lambda smoke: stats.norm.cdf(smoke), idata=idata), special.ndtr(b)
    )


MEANS = {
    "gaussian": ("y", {}, lambda f, d: f),
    "t": ("y", {"nu": 4}, lambda f, d: f),
    "negativebinomial": ("count", {}, lambda f, d: np.exp(f)),
    "zero_inflated_poisson": ("count", {}, lambda f, d: d["psi"][:, None] * np.exp(f)),
    "lognormal": ("time", {}, lambda f, d: np.exp(f + d["sigma"][:, None] ** 2 / 2)),
    "weibull": (
        "time",
        {"censored": "time > 12"},
        lambda f, d: np.exp(f) * special.gamma(1 + 1 / d["alpha"][:, None]),
    ),
}


@pytest.mark.parametrize("family", MEANS)
def test_the_means_of_a_family(family):
    response, options, mean = MEANS[family]
    fit = quiet_fit(mle.regression(f"{response} ~ x + t", TABLE, family=family, **options))
    idata, draws = scattered(fit)
    rows = [mean(draws["beta"] @ design(TABLE.assign(t=t)), draws) for t in (0, 1)]
    assert_summarises(fit.means("t", idata=idata), np.mean(rows, axis=2).T)
    assert_summarises(fit.predict(TABLE.assign(t=1), idata=idata), rows[1])


def test_each_level_of_an_ordinal_response_has_its_posterior():
    fit = mle.fit(mle.regression("grade ~ x + t", TABLE, family="cumulative"))
    idata, draws = scattered(fit)

    def chances(t):
        f = draws["beta"] @ design(TABLE.assign(t=t))[1:]
        below = special.expit(draws["threshold"][:, None] - f[..., None])
        return np.diff(below, axis=2, prepend=0, append=1)

    found = fit.contrasts("t", kind="ratio", idata=idata)
    assert found.index.tolist() == [("1 / 0", level) for level in range(3)]
    assert_summarises(found, chances(1).mean(axis=1) / chances(0).mean(axis=1))
    assert_summarises(fit.predict(TABLE[:1].assign(t=1), idata=idata).stack(), chances(1)[:, 0])


def test_random_effects_are_averaged_over_in_a_mean_and_drawn_in_a_prediction():
    fit = quiet_fit(mle.regression("count ~ x + t + (1 | s)", TABLE, family="poisson"))
    idata, draws = scattered(fit, s_z=(8, 1))
    typical = [np.exp(draws["beta"] @ design(TABLE.assign(t=t))) for t in (0, 1)]
    population = np.mean(typical, axis=2).T * np.exp(draws["s_sd"] ** 2 / 2)
    assert_summarises(fit.means("t", idata=idata), population)
    treated = TABLE.assign(t=1)
    assert_summarises(fit.predict(treated, random_effects=False, idata=idata), typical[1])
    own = typical[1] * np.exp(draws["s_sd"] * draws["s_z"][:, TABLE.s, 0])
    assert_summarises(fit.predict(treated, idata=idata), own)
    with pytest.raises(mle.ArgumentError, match="no variable 's_z'"):
        fit.predict(idata=scattered(fit)[0])


def test_centred_effects_are_read_as_drawn_and_a_new_group_gets_its_own():
    with pm.Model():
        level = pm.Normal("level", pm.Flat("mu"), pm.HalfFlat("tau"), shape=8)
        pm.Normal("y", level[pm.Data("s", TABLE.s)], pm.HalfFlat("sigma"), observed=TABLE.y)
        fit = mle.fit()
    idata, draws = scattered(fit, 4000, level=(8,))
    found = fit.predict({"s": [3, 8]}, idata=idata)
    assert_summarises(found[:1], draws["level"][:, [3]])
    spread = np.sqrt(draws["mu"].var() + np.mean(draws["tau"] ** 2))
    # Those effects are simulated, 4,000 times.
    assert_allclose(found.iloc[1][["mean", "sd"]], [draws["mu"].mean(), spread], atol=spread / 20)


def test_lognormal_rates_are_read_as_drawn():
    with pm.Model():
        rate = pm.LogNormal("rate", pm.Flat("mu"), pm.HalfFlat("tau"), shape=8)
        pm.Poisson("count", rate[pm.Data("s", TABLE.s)], observed=TABLE["count"])
        fit = quiet_fit(latent=["rate"])
    idata, draws = scattered(fit, rate=(8,))
    idata["posterior"]["rate"] = np.exp(idata["posterior"]["rate"])
    assert_summarises(fit.predict({"s": [3]}, idata=idata), np.exp(draws["rate"][:, [3]]))


def test_a_prediction_interval_has_the_quantiles_of_the_posterior_predictive():
    fit = mle.fit(mle.gaussian("y ~ x + t", TABLE))
    idata, draws = scattered(fit, 100)
    found = fit.predict(TABLE[:3], interval="prediction", idata=idata)
    law = stats.norm(draws["beta"] @ design(TABLE[:3]), draws["sigma"][:, None])
    assert_allclose(law.cdf(found.cred_low).mean(axis=0), 0.025)
    assert_allclose(law.cdf(found.cred_high).mean(axis=0), 0.975)
    assert_summarises(fit.predict(TABLE[:3], quantile=0.9, idata=idata), law.ppf(0.9))


def test_a_curve_at_chosen_doses():
    runs = table("puromycin_states")
    fit = mle.fit(
        mle.gaussian("rate ~ v * conc / (k + conc)", runs, params=["v", "k"], vary={"v": "state"})
    )
    idata, draws = scattered(fit)
    doses = np.array([0.1, 1])
    gaps = np.diff(draws["v"]) * doses / (draws["k"][:, None] + doses)
    assert_summarises(fit.contrasts("state", at={"conc": doses}, idata=idata), gaps)


def test_draws_of_another_model_are_refused():
    probit, logit = (
        mle.fit(mle.bernoulli("hit ~ x + t", TABLE, link=link)) for link in ("probit", "logit")
    )
    idata = mle.sample(probit, draws=100, chains=2, random_seed=0, progressbar=False)
    for ask in (
        lambda: logit.means("t", idata=idata),
        lambda: logit.predict(idata=idata),
        lambda: logit.derived("2 * t", idata=idata),
    ):
        with pytest.raises(mle.ArgumentError, match="not of this fit's model"):
            ask()


def test_every_table_warns_of_draws_that_cannot_be_trusted(recwarn):
    fit = mle.fit(mle.gaussian("y ~ x + t", TABLE))
    idata = mle.sample(fit, random_seed=0, progressbar=False)
    assert not fit.means("t", idata=idata).attrs["doubt"]
    assert not [each for each in recwarn if each.category is mle.FitWarning]
    idata["posterior"]["sigma"].values[0] += 1
    del idata["sample_stats"]
    for method, first in {
        fit.means: "t",
        fit.contrasts: "t",
        fit.marginal_effects: None,
        fit.derived: "x",
        fit.predict: TABLE[:2],
    }.items():
        with pytest.warns(mle.FitWarning, match="cannot be trusted: high R-hat"):
            found = method(first, idata=idata)
        assert "cannot be trusted" in found.attrs["doubt"]
    assert "cannot be trusted" in mle.plot_estimates(found).get_supxlabel()


def test_an_aliased_element_is_nan_and_keeps_its_posterior():
    fit = quiet_fit(mle.gaussian("y ~ x + z + t", TABLE.assign(z=TABLE.x), priors="weak"))
    idata, draws = scattered(fit)
    found = fit.derived("beta", idata=idata)
    assert found.loc[["x", "z"], :"conf_high"].isna().all(axis=None)
    slope = np.linalg.lstsq(design(TABLE).T, TABLE.y)[0][2]
    assert found["estimate"]["t"] == pytest.approx(slope)
    assert_summarises(found, draws["beta"])
