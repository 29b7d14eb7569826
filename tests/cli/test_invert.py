"""The invert command. Expected values: R 4.2's MASS::dose.p for the male moths."""

from pathlib import Path

import pytest

import pm_mle as mle
from tests.references import table


def test_an_ld50_from_a_file(run):
    mle.save(mle.fit(mle.bernoulli("dead ~ ldose + sex", table("budworm"), trials="total")), "f.nc")
    Path("p.csv").write_text("name,p\nhalf,0.5\nnone,\n")
    command = ["invert", "f.nc", "p.csv", "--readings", "p", "--find", "ldose", "--json"]
    assert "--replicates inf" in run(*command).refusal
    command += ["--replicates", "inf"]
    assert "--at 'sex=VALUE'" in run(*command).refusal
    half, none = run(*command, "--at", "sex=M", "--within", "-1", "2.5").json
    assert (half["estimate"], half["conf_high"]) == pytest.approx((2.229262, 2.5), rel=1e-6)
    assert (none["name"], none["estimate"]) == ("none", None)
