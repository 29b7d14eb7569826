"""Expected values: NIST's Statistical Reference Datasets."""

import numpy as np
import pandas as pd
import pytest

import pm_mle as mle
from tests.references import NIST, digits, moved_nist_fits, nist_data, nist_model, nist_problems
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


@pytest.mark.filterwarnings("ignore::pm_mle.FitWarning")
@pytest.mark.parametrize("factor", [1e4, 1e-5])
def test_moved_starts_in_other_units_reach_the_certified_likelihood(factor, rng):
    assert np.mean([reached for _, reached in moved_nist_fits(factor, rng)]) >= 0.95
