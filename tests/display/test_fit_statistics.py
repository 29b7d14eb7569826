"""R² and χ². Expected values: R 4.2's summary.lm, and the deviance of lm and nls."""

import dask.dataframe as dd
import numpy as np
import pytest

import pm_mle as mle
from tests.references import ROOT, table
from tests.support import quiet_fit

TREES = table("trees")
CHI_SQUARED = 36.800507002


@pytest.mark.parametrize(
    ("formula", "weights", "expected", "shown"),
    [
        ("Volume ~ Girth + Height", None, 0.94795003778, ", R² 0.948"),
        ("Volume ~ Girth + Height", "Height", 0.94941961710, "weighted R² 0.9494"),
        ("Volume ~ 0 + Girth", None, 0.92558087642, "uncentred R² 0.9256"),
        ("Volume ~ 0 + Girth", "Height", 0.92738070135, "weighted uncentred R² 0.9274"),
    ],
)
def test_r_squared_of_a_linear_formula(formula, weights, expected, shown):
    fit = quiet_fit(mle.gaussian(formula, TREES, weights=weights))
    assert fit.r_squared == pytest.approx(expected, rel=1e-10)
    assert shown in " ".join(repr(fit).split())
    assert np.isnan([fit.chi_squared, fit.chi_squared_df, fit.reduced_chi_squared]).all()


def test_r_squared_of_a_curve():
    starts = {"a": 0, "b": 2, "c": 4, "h": 1}
    formula = "density ~ a + (b - a) / (1 + (c / conc)^h)"
    fit = mle.fit(mle.gaussian(formula, table("dnase"), params=starts))
    assert fit.r_squared == pytest.approx(0.99913021397, rel=1e-10)
    assert "R² <b>0.99913</b>" in fit._repr_html_()


def test_frequency_weights_equal_repeated_rows():
    counted = TREES.assign(n=np.arange(31) % 3)
    rows = counted.loc[counted.index.repeat(counted.n)]
    fit = quiet_fit(mle.gaussian("Volume ~ Girth", counted), freq_weights="n")
    assert fit.r_squared == pytest.approx(rows.Volume.corr(rows.Girth) ** 2, rel=1e-10)


@pytest.mark.parametrize("data", [TREES, dd.from_pandas(TREES, 3)], ids=["memory", "dask"])
def test_chi_squared(data, tmp_path):
    fit = quiet_fit(mle.gaussian("Volume ~ Girth", data, sigma="Height / 20"))
    mle.save(fit, tmp_path / "fit.nc")
    for each in (fit, mle.load(tmp_path / "fit.nc")):
        found = each.chi_squared, each.chi_squared_df, each.reduced_chi_squared, each.r_squared
        np.testing.assert_allclose(found, [CHI_SQUARED, 29, CHI_SQUARED / 29, np.nan], 1e-10)
        assert "χ² 36.801 on 29 df, χ²/df 1.269" in " ".join(repr(each).split())


def test_the_report_keeps_chi_in_lower_case(tmp_path):
    mle.report(quiet_fit(mle.gaussian("Volume ~ 1", TREES, sigma=16)), tmp_path / "page.html")
    assert "χ²/df" in (tmp_path / "page.html").read_text()


def test_fits_that_have_neither():
    for model in (
        mle.regression("Volume ~ Girth", TREES, family="gamma"),
        mle.gaussian("Volume ~ Girth", TREES, sigma="~ Girth"),
        mle.gaussian("Volume ~ Girth", dd.from_pandas(TREES, 2)),
        mle.gaussian("Volume ~ Girth", TREES.assign(Volume=0.1)),
    ):
        fit = quiet_fit(model)
        assert np.isnan([fit.r_squared, fit.chi_squared]).all()
        assert "R²" not in repr(fit)


def test_a_file_without_r_squared_gets_it_from_its_model():
    fit = mle.load(ROOT / "tests" / "storage" / "version_1" / "birthwt.nc")
    expected = fit.predict().estimate.corr(table("birthwt").bwt) ** 2
    assert fit.r_squared == pytest.approx(expected, rel=1e-10)
