import os
import subprocess
import sys
from pathlib import Path

import pytest

from pm_mle.cli import main
from tests.references import ROOT


def test_the_installed_command_compares_with_the_posterior():
    command = [
        Path(sys.executable).with_name("pm-mle"),
        "fit",
        "models/challenger.py",
        "--posterior",
    ]
    output = subprocess.run(command, cwd=ROOT, capture_output=True, text=True, check=True).stdout
    # R's estimate of the slope, in the summary and in the comparison.
    assert output.count("-0.23216") == 2
    assert "verdict" in output
    # The two coefficients have a correlation of -0.997, which the sampler must cope with.
    assert "cannot be trusted" not in output


def test_exit_codes_tell_fits_apart(capsys):
    assert main(["fit", str(ROOT / "models" / "puromycin.py")]) == 0
    assert main(["fit", str(ROOT / "models" / "endometrial.py")]) == 1
    assert "separation" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("source", "message"),
    [
        (None, "no file"),
        ("x = 1", "build()"),
        ("def build(): return 3", "pm.Model"),
        ("def build(): 1 / 0", "ZeroDivisionError"),
        ("def (", "SyntaxError"),
    ],
)
def test_bad_input_gets_one_line(source, message, tmp_path, capsys):
    file = tmp_path / "model.py"
    if source:
        file.write_text(source)
    assert main(["fit", str(file)]) == 2
    output = capsys.readouterr()
    assert (output.out, output.err.count("\n")) == ("", 1)
    assert message in output.err


def test_help_does_not_import_pymc():
    code = "import sys, pm_mle.cli as c; c.main(['fit', '--help']); sys.exit('pymc' in sys.modules)"
    assert (
        "--posterior"
        in subprocess.run(
            [sys.executable, "-c", code], capture_output=True, text=True, check=True
        ).stdout
    )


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
assert "pytensor.link.numba.dispatch" not in sys.modules
"""
    environment = os.environ | {"PYTENSOR_FLAGS": f"base_compiledir={tmp_path}"}
    done = subprocess.run(
        [sys.executable, "-c", code], cwd=ROOT, env=environment, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    assert not list(tmp_path.rglob("*.so"))
