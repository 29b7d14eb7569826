"""What a fit to a Dask frame refuses, and that a sample of its rows never stands for them all."""

import dask
import numpy as np
import pandas as pd
import pymc as pm
import pytensor.tensor as pt
import pytest

import pm_mle as mle
from pm_mle.result import description_of, estimate_of
from tests.partitions.frames import ROWS, assert_same, cut, simulated
from tests.support import kinds, quiet_fit

TABLE = simulated()
FRAME = cut(TABLE)


@pytest.fixture(autouse=True)
def one_thread():
    with dask.config.set(scheduler="synchronous"):
        yield


@pytest.fixture(scope="module")
def fit():
    return mle.fit(mle.gaussian("y ~ x + g", FRAME, weights="w"))


def by_hand(mean, potential=False):
    with pm.Model() as model:
        x, slope = pm.Data("x", np.linspace(0, 1, 7)), pm.Normal("slope")
        pm.Normal("obs", mean(x, slope), observed=pm.Data("y", np.ones(7)))
        if potential:
            pm.Potential("pull", -(slope**2))
    return model


@pytest.mark.parametrize(
    ("build", "words"),
    [
        (lambda: by_hand(lambda x, b: b * (x - x.mean())), "depend on other rows"),
        (lambda: by_hand(lambda x, b: b * pt.cumsum(x)), "depend on other rows"),
        (lambda: by_hand(lambda x, b: b * pt.arange(x.shape[0])), "depend on other rows"),
        (lambda: by_hand(lambda x, b: b * pt.special.softmax(x, axis=0)), "depend on other rows"),
        (lambda: by_hand(lambda x, b: b * x, potential=True), "once for each partition"),
        (lambda: mle.gaussian("y ~ I(x - x.mean())", TABLE), "depends on the other rows"),
        (lambda: mle.gaussian("y ~ x + (1 | site)", TABLE), "not a sum over the partitions"),
    ],
)
def test_rows_that_depend_on_each_other(build, words):
    with pytest.raises(mle.Error, match=words):
        mle.fit(build(), data=FRAME, potentials="likelihood")


@pytest.mark.parametrize(
    ("formula", "options", "words"),
    [
        ("y ~ scale(x)", {}, "centre, scale or knots"),
        ("y ~ x", {"sigma": "~ bs(z, df=4)"}, "centre, scale or knots"),
        ("y ~ x + (1 | site)", {}, "Random effects"),
        ("y ~ x", {"priors": "weak"}, "scales the priors"),
        ("y ~ X", {}, "no column 'X'. Did you mean 'x'"),
    ],
)
def test_a_builder_learns_nothing_from_a_sample(formula, options, words):
    with pytest.raises(mle.Error, match=words):
        mle.gaussian(formula, FRAME, **options)


def test_a_model_of_a_table_keeps_its_knots():
    model = mle.gaussian("y ~ scale(z) + poly(x, 2)", TABLE.iloc[:300])
    assert_same(mle.fit(model, data=FRAME), mle.fit(model, data=TABLE))


def test_a_model_of_a_frame_cannot_be_sampled(fit):
    model = mle.bernoulli("event ~ x", FRAME)
    for use in (mle.sample, mle.with_flat_priors, lambda model: pm.sample(model=model)):
        with pytest.raises(mle.ModelError, match="only a sample of its rows"):
            use(model)
    for each in (model, model.copy()):
        with pytest.raises(mle.ModelError, match="only a sample of its rows"):
            each.compile_logp(mode="FAST_COMPILE")(each.initial_point())
    assert mle.fit(model, data=TABLE.iloc[:100]).nobs == 100


@pytest.mark.parametrize(
    "ask",
    [
        *(mle.sample, mle.plot_fit, mle.plot_diagnostics),
        *(mle.Fit.predict, mle.Fit.influence, mle.Fit.simulate),
        *(mle.Fit.bootstrap, mle.Fit.goodness_of_fit),
    ],
)
def test_what_needs_every_row(fit, ask):
    with pytest.raises(mle.ModelError, match="all the rows in memory"):
        ask(fit)


@pytest.mark.parametrize(
    ("column", "value", "words"),
    [
        ("x", np.inf, "'x' must be finite, but row 8777 has inf"),
        ("g", "new", "only the fitted levels .* row 8777 has 'new'"),
        ("event", 2, "must be 0 or 1 .* row 8777 has 2"),
    ],
)
def test_bad_cells(column, value, words):
    table = TABLE.copy()
    table.loc[8_777, column] = value
    with pytest.raises(mle.DataError, match=words):
        mle.fit(mle.bernoulli("event ~ x + g", TABLE), data=cut(table))


def test_no_rows():
    model = mle.gaussian("y ~ x", TABLE)
    with pytest.raises(mle.DataError, match="each has a missing value in 'x'"):
        mle.fit(model, data=cut(TABLE.assign(x=np.nan)))
    with pytest.raises(mle.DataError, match="no rows"):
        mle.fit(model, data=cut(TABLE, [0, 0, 0]))


def test_a_row_that_the_distribution_cannot_give():
    with pm.Model() as model:
        pm.Exponential("obs", pm.HalfNormal("rate"), observed=pm.Data("w", np.ones(3)))
    table = TABLE.assign(w=TABLE.w.mask(TABLE.index == 5_000, -1))
    with pytest.raises(mle.Error, match=r"In partition 2: .* row 5000 of 'obs', observed as -1"):
        mle.fit(model, data=cut(table))


@pytest.mark.parametrize("row", [100, 5_000, 8_777])
def test_a_bad_response_is_named_by_its_label(row):
    with pm.Model() as model:
        pm.Bernoulli("obs", pm.Beta("p", 1, 1), observed=pm.Data("event", [0, 1, 1]))
    table = TABLE.assign(event=TABLE.event.mask(TABLE.index == row, 2))
    with pytest.raises(mle.DataError, match=f"must be 0 or 1, but row {row} has 2"):
        mle.fit(model, data=cut(table))


def test_clusters_are_a_complete_column(fit):
    with pytest.raises(mle.ArgumentError, match="name of one of its columns"):
        fit.cov(clusters=TABLE.site)
    with pytest.raises(mle.DataError, match="'z' is missing in 2 of"):
        fit.cov(clusters="z")


def test_workers_get_no_table_and_weigh_their_rows():
    with pm.Model(coords={"row": range(10**5, 2 * 10**5)}) as written:
        x, y = (pm.Data(name, np.linspace(0, 1, 10**5), dims="row") for name in "xy")
        pm.Normal("obs", pm.Normal("b") * x, observed=y, dims="row")
    for model, data in (
        (written, FRAME),
        (mle.gaussian("y ~ z + w", FRAME), None),
        (mle.gaussian("y ~ z + w", pd.concat([TABLE] * 10)), FRAME),
    ):
        shards = estimate_of(quiet_fit(model, data=data)).problem.partitioning.shards
        assert len(shards._blueprint.template) < 60_000
    # The response, and a design of three columns.
    assert sum(shards.resident.map(dask.sizeof.sizeof)) == pytest.approx(ROWS * 4 * 8, rel=0.1)


def test_saving_and_reporting(fit, tmp_path):
    mle.save(fit, tmp_path / "fit.nc")
    loaded = mle.load(tmp_path / "fit.nc")
    assert_same(loaded, fit, rtol=0)
    assert repr(loaded) == repr(fit)
    new = TABLE.iloc[-20:]
    pd.testing.assert_frame_equal(
        loaded.predict(new, interval="prediction"), fit.predict(new, interval="prediction")
    )
    with pytest.raises(mle.Error, match="does not hold them"):
        loaded.confint("x")
    assert not loaded.to_datatree()["observed_data"].data_vars
    assert {shape[0] for shape in description_of(fit).data.values()} == {fit.nobs}
    mle.report(loaded, tmp_path / "report.html")
    assert "all the rows in memory" in (tmp_path / "report.html").read_text()


def test_the_edge_of_a_link():
    table = TABLE.assign(event=TABLE.event.mask(TABLE.g == "rare", 1))
    regular = [quiet_fit(mle.bernoulli("event ~ g", d, link="log")) for d in (FRAME, TABLE)]
    assert_same(*regular)
    assert kinds(quiet_fit(mle.bernoulli("event ~ g", table, link="log"))) == ["boundary"]
    with pytest.raises(mle.ModelError, match="reach 0 or 1"):
        mle.fit(mle.bernoulli("event ~ g", cut(table), link="log"))
