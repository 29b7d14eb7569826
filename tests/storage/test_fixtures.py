"""Files that earlier releases wrote. Expected values: R 4.2, in tests/data/expected.json."""

from pathlib import Path

import numpy as np
import pytest

import pm_mle as mle
from models import endometrial
from pm_mle.result import description_of
from tests.reference.test_r import assert_equals_r, r_name
from tests.references import R_ANSWERS, table
from tests.storage.first_release import MODELS
from tests.support import kinds, quiet_fit

VERSION_1 = Path(__file__).parent / "version_1"


def test_a_version_1_formula_fit():
    fit, answer = mle.load(VERSION_1 / "birthwt.nc"), R_ANSWERS["birthwt_linear"]
    assert_equals_r(fit, "birthwt_linear", rtol=1e-9)
    assert fit.params["sigma"] == pytest.approx(answer["sigma_mle"], rel=1e-9)
    for method in ("wald", "profile"):
        ends = fit.confint("beta", method=method).rename(r_name)
        np.testing.assert_allclose(ends, [answer["interval"][name] for name in ends.index], 1e-7)
    first = fit.predict(table("birthwt")[:1], interval="prediction").drop(columns="std_error")
    np.testing.assert_allclose(first.iloc[0], answer["first_row_prediction"], 1e-9)
    assert mle.compare_posterior(fit, fit.idata)["mle"].equals(fit.params.rename("mle"))


def test_a_version_1_fit_of_a_hand_written_model():
    fit, answer = mle.load(VERSION_1 / "endometrial.nc"), R_ANSWERS["endometrial_finite"]
    assert kinds(fit) == ["separation"]
    assert fit.params.iloc[1] == np.inf
    finite = fit.summary().iloc[[0, 2, 3]]
    estimates, errors = (np.array(list(answer[c].values())) for c in ("estimate", "std_error"))
    np.testing.assert_allclose(finite[["estimate", "std_error"]].T, [estimates, errors], 1e-6)
    assert fit.loglik == pytest.approx(answer["loglik"], rel=1e-9)
    test = fit.wald_test(f"{finite.index[2]} = 0")
    assert test["statistic"].item() == pytest.approx((estimates[2] / errors[2]) ** 2, rel=1e-5)
    whole = mle.load(VERSION_1 / "endometrial.nc", model=endometrial.build())
    assert (whole.predict()["estimate"][table("endometrial")["NV"] == 1] == 1).all()


@pytest.mark.parametrize("name", ["birthwt.nc", "endometrial.nc"])
def test_a_version_1_file_has_its_description_and_can_be_saved_again(name, tmp_path):
    mle.save(old := mle.load(VERSION_1 / name), tmp_path / name)
    assert repr(mle.load(tmp_path / name)) == repr(old)
    assert description_of(old).versions["pm-mle"] == "0.1.0"


@pytest.mark.parametrize("name", MODELS)
def test_a_fit_by_pymcs_density_opens_on_a_family(name):
    """It gives what a new fit of the same model gives."""
    old, new = mle.load(VERSION_1 / f"{name}.nc", model=MODELS[name]()), quiet_fit(MODELS[name]())
    np.testing.assert_allclose(old.params, new.params, 1e-5)
    assert old.loglik_at(old.point) == pytest.approx(old.loglik, abs=1e-5)
    if old.converged:
        np.testing.assert_allclose(old.confint("b"), new.confint("b"), 1e-5)


def test_a_version_1_fit_with_random_effects():
    fit, answer = mle.load(VERSION_1 / "sleepstudy.nc"), R_ANSWERS["sleepstudy"]
    estimates = list(answer["estimate"].values())
    spreads = [*answer["group_sd"]["Subject"], answer["correlation"], answer["sigma"]]
    shown = fit.summary(exponentiate=True).estimate
    np.testing.assert_allclose(np.log(shown[:2]), estimates, 1e-6)
    np.testing.assert_allclose(np.sort(shown[2:]), np.sort(spreads), 1e-3)
    assert fit.predict().shape == (180, 2)
    assert len(fit.latent) == 36


def test_the_report_of_a_version_1_file_names_its_odds_ratios(tmp_path):
    mle.report(mle.load(VERSION_1 / "endometrial.nc"), tmp_path / "page.html", exponentiate=True)
    assert "odds ratios" in (tmp_path / "page.html").read_text()
