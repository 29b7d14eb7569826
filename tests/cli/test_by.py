"""``--by``, and R² and χ² in JSON. Expected values are from `scipy.stats.linregress`."""

import io
from pathlib import Path

import numpy as np
import openpyxl
import pandas as pd
import pytest
from scipy.stats import linregress

X, FIRST, SECOND = [1, 2, 3, 4, 5], [2.1, 4.4, 7.2, 8.3, 9.9], [1.2, 3.1, 2.4, 5.5, 4.7]
LINES = [linregress(X, FIRST), linregress(X, SECOND)]


@pytest.fixture
def fit(run):
    def fit(*options, levels=("01", "02"), responses=(FIRST, SECOND), command="fit"):
        rows = [
            f"{level},7,{x},{y}"
            for level, own in zip(levels, responses, strict=True)
            for x, y in zip(X, own, strict=True)
        ]
        Path("plate.csv").write_text("\n".join(["well,plate,x,y", *rows]))
        return run(command, "plate.csv", "y ~ x", "--family", "gaussian", *options)

    return fit


@pytest.mark.parametrize("by", [("--by", "plate,well"), ("--by", "plate", "--by", "well")])
def test_json_has_each_level_as_it_is_spelt(fit, by):
    outcome = fit(*by, "--json")
    assert outcome.code == 0
    for found, well, line in zip(outcome.json["levels"], ["01", "02"], LINES, strict=True):
        assert found["level"] == {"plate": 7, "well": well}
        slope = found["parameters"]["x"]
        assert (slope["estimate"], slope["std_error"]) == pytest.approx((line.slope, line.stderr))


def test_text_has_the_estimates_and_the_levels_with_findings(fit):
    outcome = fit("--by", "well", "--ci-prob", 0.9, levels=(1, 2), responses=(FIRST, [""] * 5))
    assert outcome.code == 1
    assert f"{LINES[0].slope:.5g} ({LINES[0].stderr:.3g})" in outcome.out
    assert "90% Wald intervals" in outcome.out
    assert "Levels with findings: 1 of 2\n! 2: error: " in outcome.out


def test_01_is_never_merged_with_1(fit):
    assert "--text 'well'" in fit("--by", "well", levels=("01", "1")).refusal
    found = fit("--by", "well", "--text", "well", "--json", levels=("01", "1")).json
    assert [each["level"]["well"] for each in found["levels"]] == ["01", "1"]


def test_tables_keep_labels_from_being_formulas(fit):
    printed = fit("--by", "well", "-o", "-", "--exponentiate", levels=("=1+1", "b")).out
    slopes = pd.read_csv(io.StringIO(printed)).query("parameter == 'x'")
    assert slopes.well.tolist() == ["'=1+1", "b"]
    assert slopes.estimate.tolist() == pytest.approx(np.exp([line.slope for line in LINES]))
    fit("--by", "well", "-o", "out.xlsx", levels=("=1+1", "b"))
    cell = openpyxl.load_workbook("out.xlsx")["estimates"]["A2"]
    assert (cell.value, cell.data_type) == ("=1+1", "s")


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        (["--posterior"], "--by does not go with --posterior"),
        (["--save", "fit.nc"], "--by does not go with --save"),
        (["--by", "well"], "each once"),
        (["--by", "plat"], "Did you mean 'plate'"),
        (["-o", "plate.csv"], "would overwrite"),
        (["--penalty", "firth"], "No level could be fitted"),
    ],
)
def test_what_does_not_go_with_by_is_refused(fit, options, cause):
    assert cause in fit("--by", "well", *options).refusal


def test_other_uses_are_refused(fit, run):
    assert "only for pm-mle fit" in fit("--by", "well", command="report").refusal
    assert "only with --by" in fit("-o", "out.csv").refusal
    assert "a folder" in run("fit", ".", "y ~ x", "--family", "gaussian", "--by", "well").refusal


def test_a_single_fit_has_r_squared_or_chi_squared(fit):
    line, one = LINES[0], {"levels": ["a"], "responses": [FIRST]}
    plain, known = fit("--json", **one).json, fit("--json", "--sigma", 0.5, **one).json
    squares = np.sum((np.polyval([line.slope, line.intercept], X) - FIRST) ** 2)
    assert (plain["r_squared"], plain["chi_squared"]) == (pytest.approx(line.rvalue**2), None)
    assert (known["chi_squared"], known["chi_squared_df"]) == (pytest.approx(squares / 0.25), 3)
