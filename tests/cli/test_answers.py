"""The commands means, contrasts and effects print what the library gives."""

import io
from pathlib import Path

import pandas as pd
import pytest

import pm_mle as mle
from tests.answers.tables import TABLE


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    fit, path = mle.fit(mle.bernoulli("hit ~ g + t + x", TABLE)), tmp_path_factory.mktemp("fit")
    idata = mle.sample(fit, draws=300, chains=2, random_seed=0, progressbar=False)
    mle.save(fit, path / "both.nc", idata=idata)
    mle.save(fit, path / "alone.nc")
    return fit, idata, path


def assert_prints(outcome, expected):
    assert outcome.code == 0, outcome.err
    pd.testing.assert_frame_equal(pd.read_csv(io.StringIO(outcome.out)), expected.reset_index())


def test_the_tables_are_the_librarys(run, saved):
    fit, idata, path = saved
    assert_prints(
        run("means", path / "both.nc", "t", "--by", "g", "--posterior", "--plot", "means.svg"),
        fit.means("t", by="g", idata=idata),
    )
    assert "t: 1" in Path("means.svg").read_text()
    options = ["--at", "x=-1,1,t=1", "--kind", "ratio", "--pairs", "all", "--adjust", "tukey"]
    assert_prints(
        run("contrasts", path / "alone.nc", "g", *options),
        fit.contrasts("g", at={"x": [-1, 1], "t": 1}, kind="ratio", pairs="all", adjust="tukey"),
    )
    rows = run("effects", path / "alone.nc", "--json", "--ci-prob", "0.8").json
    expected = fit.marginal_effects(ci_prob=0.8).reset_index()
    pd.testing.assert_frame_equal(pd.DataFrame(rows), expected)


def test_predictions_take_the_saved_draws(run, saved):
    fit, idata, path = saved
    TABLE[:2].to_csv("new.csv", index=False)
    rows = pd.DataFrame(run("predict", path / "both.nc", "new.csv", "--posterior", "--json").json)
    pd.testing.assert_frame_equal(rows.iloc[:, -8:], fit.predict(TABLE[:2], idata=idata))


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["g", "--posterior"], "none were saved"),
        (["x"], "--at 'x=VALUE,VALUE'"),
        (["g", "--at", "3"], "a name and its values"),
        (["g", "--plot", "means.csv"], "would not be a .csv file"),
    ],
)
def test_refusals(run, saved, arguments, message):
    assert message in run("means", saved[2] / "alone.nc", *arguments).refusal
