"""Expected values: NIST's Statistical Reference Datasets."""

import numpy as np
import pandas as pd
import pytest

import pm_mle as mle
from tests.references import NIST, digits, nist_data, nist_model, nist_problems
from tests.support import kinds, quiet_fit

NONLINEAR, LINEAR = nist_problems("nonlinear"), nist_problems("linear")

pytestmark = pytest.mark.skipif(not NONLINEAR, reason="NIST's files are not in ../shared/reference")


def test_every_problem_is_there():
    assert (len(NONLINEAR), len(LINEAR)) == (27, 11)


@pytest.mark.parametrize("start", ["start1", "start2"])
@pytest.mark.parametrize("name", NONLINEAR)
def test_nonlinear(name, start):
    problem = NONLINEAR[name]
    fit = mle.fit(nist_model(problem, nist_data(name, problem), problem[start]))
    assert fit.findings == ()
    assert digits(fit.params[:-1], problem["estimate"]) >= 8
    # Lanczos1's residuals are near 1e-13, so double precision holds about 3 of their digits.
    assert digits(fit.std_errors[:-1], problem["std_error"]) >= (2.5 if name == "Lanczos1" else 6)


@pytest.mark.parametrize("name", LINEAR)
def test_linear(name):
    problem = LINEAR[name]
    fit = quiet_fit(
        mle.gaussian(problem["formula"], pd.read_csv(NIST / "nist_linear" / f"{name}.csv"))
    )
    assert kinds(fit) == ([] if any(problem["std_error"]) else ["unbounded"])
    assert digits(fit.params[:-1], problem["estimate"]) >= 6
    assert digits(fit.std_errors[:-1], problem["std_error"]) >= 6


@pytest.mark.parametrize("factor", [1e4, 1e-5])
def test_moved_starts_in_other_units_reach_the_certified_likelihood(factor, rng):
    reached = []
    for name, problem in NONLINEAR.items():
        data, mean = nist_data(name, problem), problem["mean"]
        for index in range(1, len(problem["estimate"]) + 1):
            mean = mean.replace(f"b{index}", f"(b{index} / {factor})")
        certified = {
            f"b{index}": value * factor for index, value in enumerate(problem["estimate"], 1)
        }
        for start in (problem["start1"], problem["start2"]):
            moved = factor * np.array(start) * rng.uniform(0.93, 1.07, len(start))
            fit = quiet_fit(nist_model(problem | {"mean": mean}, data, moved))
            # Lanczos1's likelihood is itself good to only about 0.1.
            slack = 0.5 if name == "Lanczos1" else 1e-6
            reached.append(fit.loglik >= fit.loglik_at(certified) - slack)
    assert np.mean(reached) >= 0.95
