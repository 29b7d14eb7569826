"""Two worker processes on this machine: fits, the command line, executors, and a worker's death."""

import json
import os
import signal
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest
from distributed import Client, LocalCluster

import pm_mle as mle
from pm_mle.cli import main
from pm_mle.core.partitions import Resident
from tests.partitions.frames import CUTS, assert_same, cut, simulated
from tests.support import kinds, quiet_fit

TABLE = simulated()
# Even with no dashboard, the scheduler has a web server.
ANY_PORT = {"dashboard_address": "127.0.0.1:0"}
FORMULA = "event ~ x + z + g"


@pytest.fixture(scope="module")
def cluster():
    options = {"n_workers": 2, "threads_per_worker": 1, "dashboard_address": None}
    with LocalCluster(host="127.0.0.1", scheduler_kwargs=ANY_PORT, **options) as started:
        yield started


@pytest.fixture
def client(cluster):
    with Client(cluster) as opened:
        yield opened


@pytest.fixture(scope="module")
def expected():
    return mle.fit(mle.bernoulli(FORMULA, TABLE))


@pytest.fixture
def folder(tmp_path):
    for place in range(len(CUTS) - 1):
        TABLE.iloc[CUTS[place] : CUTS[place + 1]].to_parquet(tmp_path / f"part.{place}.parquet")
    return tmp_path


def test_fits_equal_those_in_memory(client, expected):
    found = mle.fit(mle.bernoulli(FORMULA, cut(TABLE)))
    assert_same(found, expected)
    pd.testing.assert_frame_equal(found.confint("x"), expected.confint("x"), rtol=1e-8)
    errors = (np.sqrt(np.diag(fit.cov(clusters="site"))) for fit in (found, expected))
    np.testing.assert_allclose(*errors, 1e-8)
    assert any(client.has_what().values())
    curve = mle.gaussian("rate ~ a * t / (b + t)", TABLE.iloc[:50], params={"a": 1, "b": 1})
    assert_same(*(mle.fit(curve, data=data, cov_type="hc3") for data in (cut(TABLE), TABLE)))


def test_bad_cells_and_a_closed_client(cluster, expected):
    with Client(cluster):
        model = mle.bernoulli(FORMULA, TABLE)
        with pytest.raises(mle.DataError, match=r"In partition 0: .* row 1234 has inf"):
            mle.fit(model, data=cut(TABLE.assign(x=TABLE.x.mask(TABLE.index == 1_234, np.inf))))
        found = mle.fit(model, data=cut(TABLE))
    assert repr(found) == repr(expected)
    with pytest.raises(mle.ModelError, match="has been closed"):
        found.confint("x")


def test_executors(client, expected):
    draws = [
        expected.bootstrap(20, random_seed=1, executor=executor, progressbar=False).draws
        for executor in (None, client.get_executor())
    ]
    pd.testing.assert_frame_equal(*draws, check_exact=True)
    t = np.linspace(0, 10, 60)
    wave = {"t": t, "y": np.sin(2 * t) + np.random.default_rng(0).normal(0, 0.3, 60)}
    model = mle.gaussian("y ~ a * sin(w * t)", wave, params={"a": 1, "w": 1.3})
    with ThreadPoolExecutor(2) as threads:
        alone, *others = (
            quiet_fit(model, starts=8, executor=executor, progressbar=False)
            for executor in (None, threads, client.get_executor())
        )
    assert kinds(alone) == ["multiple_optima"]
    for other in others:
        assert other.findings == alone.findings
        pd.testing.assert_frame_equal(other.summary(), alone.summary(), check_exact=True)


def test_the_command_line(cluster, folder, expected, capsys):
    command = ["fit", str(folder), FORMULA, "--family", "bernoulli"]
    for options in ([], ["--scheduler", cluster.scheduler_address]):
        assert main([*command, "--json", *options]) == 0
        found = pd.DataFrame(json.loads(capsys.readouterr().out)["parameters"]).T
        pd.testing.assert_frame_equal(found, expected.summary(), rtol=1e-8)
    saved = folder / "fit.nc"
    assert main([*command, "--scheduler", cluster.scheduler_address, "--save", str(saved)]) == 0
    new = TABLE.iloc[-20:]
    pd.testing.assert_frame_equal(mle.load(saved).predict(new), expected.predict(new), rtol=1e-8)
    for options, words in (
        (["--scheduler", "fast"], "takes one of"),
        (["--posterior"], "all the rows in memory"),
        (["--skip-rows", "9"], "does not apply to a folder"),
    ):
        assert main([*command, *options]) == 2
        assert words in capsys.readouterr().err
    TABLE.drop(columns="z").to_parquet(folder / "part.9.parquet")
    assert main(command) == 2
    assert "lacks a column" in capsys.readouterr().err
    (folder / "part.9.parquet").write_text("not Parquet")
    assert main(command) == 2
    assert "cannot be read" in capsys.readouterr().err


def test_the_loss_of_a_worker(client, expected, monkeypatch):
    one_pass, killed = Resident.map, []

    def with_a_death(resident, work):
        if resident.passes == 2:
            holder = max(client.has_what().items(), key=lambda pair: len(pair[1]))[0]
            killed.append(client.run(os.getpid, workers=[holder])[holder])
            os.kill(killed[0], signal.SIGKILL)
        return one_pass(resident, work)

    monkeypatch.setattr(Resident, "map", with_a_death)
    assert_same(mle.fit(mle.bernoulli(FORMULA, cut(TABLE))), expected)
    assert len(killed) == 1
