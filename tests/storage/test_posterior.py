"""A posterior that is saved with its fit."""

import arviz as az
import h5py
import pandas as pd
import pytest
import xarray as xr

import pm_mle as mle
from tests.storage.kinds import counts, rows


def sampled(model):
    return mle.sample(model, draws=200, random_seed=1, progressbar=False)


def logistic(data=None, priors="weak"):
    return mle.bernoulli("hit ~ z + text", rows() if data is None else data, priors=priors)


@pytest.mark.parametrize("build", [logistic, counts])
def test_arviz_and_the_loaded_fit_use_the_saved_posterior(build, tmp_path):
    fit, idata, path = mle.fit(build()), sampled(build()), tmp_path / "fit.nc"
    idata["posterior"].attrs |= {"flag": True, "nothing": None, "nested": {"a": 1}}
    before = idata.copy(deep=True)
    mle.save(fit, path, idata=idata)
    xr.testing.assert_identical(idata, before)
    # Saving a loaded fit over its own file must not lose the draws.
    mle.save(mle.load(path), path)
    loaded, expected = mle.load(path), mle.compare_posterior(fit, idata)
    # HDF5 refuses this while the file is open for reading.
    h5py.File(path, "r+").close()
    with az.from_netcdf(path) as opened:
        for draws in (opened, loaded.idata):
            pd.testing.assert_frame_equal(az.summary(draws), az.summary(idata))
            pd.testing.assert_frame_equal(mle.compare_posterior(loaded, draws), expected)
        mle.save(loaded, tmp_path / "again.nc", idata=opened)
    assert set(mle.load(tmp_path / "again.nc").idata.children) == set(idata.children)
    chosen = fit.params.index[::-1][:2]
    pd.testing.assert_frame_equal(
        mle.compare_posterior(loaded, idata, var_names=chosen), expected.loc[chosen]
    )


def test_the_report_of_a_loaded_fit(tmp_path):
    fit, idata, path = mle.fit(counts()), sampled(counts()), tmp_path / "fit.nc"
    mle.save(fit, path, idata=idata)
    loaded = mle.load(path)
    mle.report(loaded, page := tmp_path / "report.html", idata=loaded.idata)
    assert mle.compare_posterior(fit, idata)["verdict"].iloc[0] in page.read_text()


def test_without_the_model_only_the_saved_comparison_is_given(tmp_path):
    idata, path = sampled(counts()), tmp_path / "fit.nc"
    mle.save(mle.fit(counts()), path, idata=idata)
    loaded, others = mle.load(path), idata.isel(draw=slice(100), missing_dims="ignore")
    for call in (
        lambda: mle.compare_posterior(loaded, others),
        lambda: mle.compare_posterior(loaded, idata, ci_prob=0.9),
        lambda: mle.save(loaded, path, idata=others),
    ):
        with pytest.raises(mle.ModelError, match="model=model"):
            call()


def test_a_posterior_of_something_else_is_refused(tmp_path):
    fit, path = mle.fit(logistic()), tmp_path / "fit.nc"
    for other in (counts(), logistic(rows(seed=2)), logistic(priors="flat")):
        with pytest.raises(mle.Error, match="not of this fit's model and data"):
            mle.save(fit, path, idata=sampled(other))
    assert not path.exists()


def test_a_penalised_fit_keeps_a_posterior_too(tmp_path):
    idata, path = sampled(logistic()), tmp_path / "fit.nc"
    mle.save(mle.fit(logistic(), penalty="prior"), path, idata=idata)
    xr.testing.assert_equal(mle.load(path).idata["posterior"], idata["posterior"])


@pytest.mark.parametrize("build", [logistic, counts])
def test_the_log_likelihood_is_stored_only_if_the_model_is_not(build, tmp_path):
    idata, path = sampled(build()), tmp_path / "fit.nc"
    mle.save(mle.fit(build()), path, idata=idata)
    mle.save(loaded := mle.load(path), path, idata=loaded.idata)
    with h5py.File(path) as file:
        assert ("log_likelihood" in file) == (build is counts)
    again = mle.load(path).idata
    xr.testing.assert_allclose(again["log_likelihood"].dataset, idata["log_likelihood"].dataset)
    assert az.loo(again).elpd == pytest.approx(az.loo(idata).elpd, rel=1e-10)


def test_a_log_likelihood_of_ones_own_is_kept(tmp_path):
    fit, idata, path = mle.fit(logistic()), sampled(logistic()), tmp_path / "fit.nc"
    rowwise = idata["log_likelihood"].to_dataset()
    for own in (rowwise / 2, rowwise.sum(rowwise["hit"].dims[-1])):
        idata["log_likelihood"] = own
        mle.save(fit, path, idata=idata)
        xr.testing.assert_equal(mle.load(path).idata["log_likelihood"].to_dataset(), own)
    mle.save(fit, path, idata=idata.drop_nodes("log_likelihood"))
    assert "log_likelihood" not in mle.load(path).idata.children
