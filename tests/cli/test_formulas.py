"""R's functions through the command. Expected values: R 4.2, by tests/data/formulas.R."""

import io
import json

import numpy as np
import pandas as pd
import pytest

from tests.references import ROOT

DATA = ROOT / "tests/data/formulas.csv"
R = json.loads(DATA.with_suffix(".json").read_text())["gaussian"]


@pytest.mark.parametrize("right", ["relevel(factor(k), '10')", "ns(x, df = 4):h", "0 + I(b)"])
def test_a_formula_is_fitted_saved_and_predicted_as_in_r(right, run):
    expected = R[formula := f"y ~ {right}"]
    fitted = run("fit", DATA, formula, "--family", "gaussian", "--json", "--save", "fit.nc")
    np.testing.assert_allclose(list(fitted.estimates.values())[:-1], expected["coefficients"])
    predicted = pd.read_csv(io.StringIO(run("predict", "fit.nc", DATA).out))
    assert predicted.estimate[0] == pytest.approx(expected["first"][0])
