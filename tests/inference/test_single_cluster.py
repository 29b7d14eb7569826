"""Sandwich errors that one cluster determines. The others are compared with statsmodels."""

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pymc as pm
import pytest
import statsmodels.formula.api as smf

import pm_mle as mle
from tests.support import finding, kinds, quiet_fit


@pytest.fixture
def panel(rng):
    state, year = np.divmod(np.arange(12 * 20), 20)
    table = pd.DataFrame({"state": state, "year": year, "x": rng.normal(size=240)})
    table["one"], table["three"] = (1.0 * ((state < k) & (year > 9)) for k in (1, 3))
    table["only"] = 1.0 * (state == 0)
    table["y"] = table.x + rng.normal(size=12)[state] + rng.normal(size=240)
    return table.assign(hit=1 * (table.y > 0), count=rng.poisson(3, 240))


def lacking(fit):
    names = tuple(fit.std_errors.index[fit.std_errors.isna()])
    assert finding(fit, "single_cluster").parameters == names
    return names


@pytest.mark.parametrize("partitions", [0, 5])
@pytest.mark.parametrize(
    ("terms", "expected"),
    [
        ("x + only", "only"),
        ("x + three + C(state)", "Intercept|C.state"),
        # More coefficients than clusters.
        ("x + three + C(state) + C(year)", "Intercept|C.state"),
        ("x + one + C(state) + C(year)", "Intercept|C.state|one"),
    ],
)
def test_only_what_one_cluster_determines_has_no_error(panel, terms, expected, partitions):
    rows = dd.from_pandas(panel, npartitions=partitions) if partitions else panel
    fit = quiet_fit(mle.gaussian(f"y ~ {terms}", rows), clusters="state")
    assert lacking(fit) == tuple(fit.params.index[fit.params.index.str.match(expected)])
    peer = smf.ols(f"y ~ {terms}", panel).fit(cov_type="cluster", cov_kwds={"groups": panel.state})
    kept = fit.std_errors.dropna().drop("sigma")
    np.testing.assert_allclose(kept, peer.bse[kept.index], rtol=1e-6)


def test_few_clusters_and_many_coefficients_are_no_finding(panel):
    assert mle.fit(mle.gaussian("y ~ x + three + C(year)", panel), clusters="state").findings == ()


def test_other_likelihoods_and_penalties(panel):
    with pm.Model() as counts:
        eta = (
            pm.Flat("a")
            + pm.Flat("x") * panel.x.to_numpy()
            + pm.Flat("only") * panel.only.to_numpy()
        )
        pm.Poisson("count", pm.math.exp(eta), observed=panel["count"])
    binary = mle.bernoulli("hit ~ x + only", panel)
    for model, penalty in ((counts, None), (binary, None), (binary, "firth")):
        assert lacking(quiet_fit(model, clusters=panel.state, penalty=penalty)) == ("only",)


def test_another_covariance_and_a_bootstrap_warn_too(panel):
    fit = mle.fit(mle.gaussian("y ~ x + only", panel))
    with pytest.warns(mle.FitWarning, match="single cluster determines 'only'"):
        assert fit.cov(clusters="state")["only"].isna().all()
    with pytest.warns(mle.FitWarning, match="single cluster determines 'only'"):
        errors = fit.bootstrap(20, clusters="state", random_seed=1).std_errors
    assert list(errors.index[errors.isna()]) == ["only"]


def test_a_group_with_no_scatter_has_no_error_of_its_own(rng):
    arm = np.arange(60) % 2
    table = pd.DataFrame({"arm": arm, "y": arm * rng.normal(size=60)})
    fit = quiet_fit(mle.gaussian("y ~ arm", table), cov_type="hc0")
    assert (kinds(fit), lacking(fit)) == (["single_cluster"], ("Intercept",))
    assert fit.std_errors["arm"] == pytest.approx(smf.ols("y ~ arm", table).fit().HC0_se["arm"])


@pytest.mark.parametrize(("strays", "expected"), [(1, ["single_cluster"]), (20, [])])
def test_one_cluster_with_nearly_all_the_treated_rows(panel, strays, expected):
    panel.loc[20 + 10 * np.arange(strays), "only"] = 1.0
    assert kinds(quiet_fit(mle.gaussian("y ~ x + only", panel), clusters="state")) == expected


def test_frequency_weights_count_as_repeated_rows(panel):
    """The first state has 20 of 21 treated rows, but only half of the treated observations."""
    panel["w"] = 1
    panel.loc[20, ["only", "w"]] = 1, 20
    fit = mle.fit(mle.gaussian("y ~ x + only", panel), freq_weights="w", clusters="state")
    rows = panel.loc[panel.index.repeat(panel.w)]
    peer = smf.ols("y ~ x + only", rows).fit(cov_type="cluster", cov_kwds={"groups": rows.state})
    np.testing.assert_allclose(fit.std_errors.drop("sigma"), peer.bse)
