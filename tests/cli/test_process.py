"""The installed command, as a process of its own."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

from tests.references import ROOT

COMMAND = Path(sys.executable).with_name("pm-mle")


def test_from_a_colleagues_file_to_a_report(tmp_path):
    lines = (ROOT / "models/data/challenger.csv").read_text().splitlines()[1:]
    rows = [
        f"{heat},0 ;{['no', 'YES'][int(failed)] if int(heat) % 2 else ['No', 'yes'][int(failed)]}"
        for _, heat, _, failed in (line.split(",") for line in lines)
    ]
    text = "\r\n".join(["Launches, to 1986", "", "Température (°F);failed", *rows, ";", "NA;no"])
    (tmp_path / "flights.csv").write_text(text, encoding="utf-8-sig", newline="")
    arguments = ["flights.csv", "failed ~ `Température (°F)`", "--family", "bernoulli", "--json"]
    done = subprocess.run(
        [COMMAND, "report", *arguments, "-o", "out.html"],
        cwd=tmp_path,
        capture_output=True,
        text=True,
        env=os.environ | {"PYTHONIOENCODING": "ascii"},
    )
    assert done.returncode == 0, done.stderr
    # R's estimate of the slope.
    slope = json.loads(done.stdout)["posterior"]["Température (°F)"]
    assert slope["mle"] == pytest.approx(-0.2321627, rel=1e-6)
    # The two coefficients have a correlation of -0.997, which the sampler must cope with.
    assert "cannot be trusted" not in slope["verdict"]
    assert "weak" in done.stderr
    assert "No priors were given" in (tmp_path / "out.html").read_text(encoding="utf-8")


def test_a_closed_pipe_is_quiet():
    reader, writer = os.pipe()
    os.close(reader)
    done = subprocess.run(
        [COMMAND, "fit", "models/puromycin.py"], cwd=ROOT, stdout=writer, stderr=subprocess.PIPE
    )
    os.close(writer)
    assert (done.returncode, done.stderr) == (141, b"")


def test_help_and_a_bad_file_do_not_wait_for_pymc(tmp_path):
    (tmp_path / "ragged.csv").write_text("x,y\n1,2\n3,4,5\n6,7\n")
    code = """
import sys
from pm_mle.cli import main
for command in ([], ["fit"], ["report"], ["predict"]):
    assert main([*command, "--help"]) == 0
assert "pandas" not in sys.modules
assert main(["fit", "ragged.csv", "y ~ x", "--family", "gaussian"]) == 2
assert "pymc" not in sys.modules
"""
    done = subprocess.run(
        [sys.executable, "-c", code], cwd=tmp_path, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    assert done.stdout.count("For example") == 4
    assert "Row 3 has 3 cell" in done.stderr


def test_no_compiler_runs_for_a_fit(tmp_path):
    code = """
import sys, numpy as np, pymc as pm, pm_mle as mle
from models import puromycin
ran = []
sys.addaudithook(lambda event, args: ran.append(args[1]) if event == "subprocess.Popen" else None)
print(mle.fit(puromycin.build()).predict({"conc": [1.0]}))
with pm.Model():
    weights, means = pm.Dirichlet("w", [1, 1]), pm.Normal("m", [0, 9])
    pm.NormalMixture("y", weights, means, 1, observed=[0, 1, 8, 9])
    print(mle.fit())
assert not ran, ran
assert sys.modules.keys().isdisjoint(["pytensor.link.numba.dispatch", "arviz", "matplotlib"])
"""
    environment = os.environ | {"PYTENSOR_FLAGS": f"base_compiledir={tmp_path}"}
    done = subprocess.run(
        [sys.executable, "-c", code], cwd=ROOT, env=environment, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    assert not list(tmp_path.rglob("*.so"))
