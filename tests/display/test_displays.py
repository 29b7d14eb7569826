import dataclasses

import numpy as np
import pymc as pm
import pytest
import xarray as xr

import pm_mle as mle
from models import known_sigma_line
from tests.references import table
from tests.support import quiet_fit


@pytest.fixture(scope="module")
def fit():
    return mle.fit(mle.bernoulli("low ~ age + race", table("birthwt")))


def test_text_states_what_was_assumed(fit):
    for expected in (
        "low ~ age + race",
        "logit link",
        "race[T.white]",
        "low = 1, in 59 of 189 rows",
        "Reference level of race: black",
        "expected information",
    ):
        assert expected in str(fit)
        assert expected in fit._repr_html_()
    assert max(map(len, str(fit).splitlines())) <= 100


def test_findings_come_before_the_table_and_data_stay_text():
    hostile = "<script>\x1b[2J"
    fit = quiet_fit(mle.bernoulli("y ~ g", {"g": ["!", "!", hostile, hostile], "y": [0, 1, 1, 1]}))
    for display in (str(fit), fit._repr_html_()):
        assert display.index("separation") < display.index("std_error")
    assert "<script>" not in fit._repr_html_()
    assert "\x1b" not in str(fit)


def test_notebooks_do_not_typeset_labels(rng):
    fit = mle.fit(mle.gaussian("y ~ g", {"g": ["$1-$2", "$2-$5"] * 5, "y": rng.normal(size=10)}))
    for shown in (fit, fit.profile(), fit.bootstrap(20, random_seed=1)):
        assert shown._repr_html_().startswith('<div class="tex2jax_ignore mathjax_ignore">')
        assert "g[T.$2-$5]" in shown._repr_html_()


def test_summary_selects_and_exponentiates(fit):
    plain = fit.summary(["age", "beta[Intercept]"], ci_prob=0.5)
    assert list(plain.index) == ["age", "Intercept"]
    np.testing.assert_allclose(plain.conf_high - plain.estimate, 0.67448975 * plain.std_error)
    odds = fit.summary(["age", "Intercept"], ci_prob=0.5, exponentiate=True)
    ends = ["estimate", "conf_low", "conf_high"]
    np.testing.assert_allclose(odds[ends], np.exp(plain[ends]))
    np.testing.assert_allclose(odds.p_value, plain.p_value)
    for options in ({"ci_prob": 95}, {"var_names": "agee"}, {"method": "magic"}):
        with pytest.raises(mle.ArgumentError):
            fit.summary(**options)


def test_a_fit_cannot_be_changed(fit):
    before = fit.params["age"]
    params = fit.params
    params["age"] = 9
    fit.point["beta"][:] = 9
    fit.to_datatree()["estimate"]["beta"].values[:] = 9
    assert fit.params["age"] == fit.point["beta"][1] == before
    with pytest.raises(dataclasses.FrozenInstanceError):
        fit.findings = ()


def test_the_datatree_is_labelled_and_can_be_stored(fit, tmp_path):
    fit.to_datatree().to_netcdf(tmp_path / "fit.nc")
    with xr.open_datatree(tmp_path / "fit.nc") as tree:
        assert tree["estimate"]["beta"].sel(term="age") == fit.params["age"]
        assert tree["std_error"]["beta"].sel(term="age") == fit.std_errors["age"]
        np.testing.assert_array_equal(tree["covariance"]["covariance"], fit.cov())
        assert (tree.attrs["aic"], tree.attrs["converged"]) == (fit.aic, 1)


def test_the_known_sigma_example_recovers_its_line():
    summary = mle.fit(known_sigma_line.build()).summary()
    assert ((summary.conf_low < [1, 2]) & (summary.conf_high > [1, 2])).all()


def test_digits_follow_the_standard_error():
    fit = mle.fit(mle.gaussian("y ~ 1", {"y": 51234.5 + np.array([0.001, 0.002, 0.003])}))
    row = next(line for line in str(fit).splitlines() if line.startswith("Intercept")).split()
    assert (row[1], row[-2], row[-1]) == ("51234.50200", "51234.49952", "51234.50448")


@pytest.mark.parametrize("weights", [[4, 4, 4, 4], [1, 4, 9, 16]])
def test_the_residual_standard_error_is_that_of_a_row_of_weight_one(weights):
    """As in R's lm, √(Σ w r² / df), however σ is declared."""
    y, w = np.array([1.0, 3, 2, 7]), np.array(weights)
    expected = np.sqrt(w @ (y - np.average(y, weights=w)) ** 2 / 3)
    with pm.Model() as by_log:
        pm.Normal("y", pm.Flat("m"), pm.math.exp(pm.Flat("log_s")) / np.sqrt(w), observed=y)
    for model in (mle.gaussian("y ~ 1", {"y": y, "w": w}, weights="w"), by_log):
        assert f"residual standard error {expected:.5g} on 3 df" in str(mle.fit(model))
