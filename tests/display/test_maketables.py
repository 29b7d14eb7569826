"""Several fits side by side, through the maketables package."""

import re

import docx
import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from hypothesis import given, settings
from hypothesis import strategies as st
from maketables import ETable

import pm_mle as mle
from tests.references import ROOT
from tests.support import quiet_fit

BIRTHS = pd.read_csv(ROOT / "tests" / "data" / "birthwt.csv")
CELL = "b:.5f* (se:.5f) t:.3f p:.4f [ci95l:.4f, ci95u:.4f]"


def test_a_column_equals_that_of_statsmodels(tmp_path):
    formula = "bwt ~ lwt + race * smoke"
    fit, theirs = mle.fit(mle.gaussian(formula, BIRTHS)), smf.ols(formula, BIRTHS).fit()
    mle.save(fit, tmp_path / "fit.nc")
    fits = [fit, mle.load(tmp_path / "fit.nc"), theirs]
    table = ETable(fits, coef_fmt=CELL, model_stats=["N", "ll", "r2"], drop="sigma").df
    assert len(table) == 10
    assert table.columns.get_level_values(0).tolist() == ["bwt"] * 3
    assert table.iloc[:, 0].tolist() == table.iloc[:, 1].tolist() == table.iloc[:, 2].tolist()


def test_trouble_and_other_methods_are_shown():
    rows = BIRTHS.assign(tiny=(BIRTHS.bwt < 1500).astype(int))
    model = mle.bernoulli("low ~ tiny + lwt", rows)
    fits = [quiet_fit(model), mle.fit(model, penalty="firth")]
    fits.append(mle.fit(mle.bernoulli("low ~ lwt", rows), clusters="age"))
    table = ETable(fits).df
    assert table.loc["stats", "Findings"].tolist() == ["separation", "-", "-"]
    assert table.loc["stats", "Method"].tolist() == ["ML", "Penalised likelihood", "ML"]
    assert table.loc["stats", "S.E. type"].tolist() == ["-", "-", "by: age"]
    assert table.loc["coef", "tiny"].iloc[0] == "inf \n (-)"


def fit_with(name, levels):
    rng = np.random.default_rng(0)
    rows = {"log_y": rng.normal(size=12), "x_1": rng.normal(size=12)}
    rows[name] = pd.Categorical(["base", *levels] * 4, ["base", *levels])
    return quiet_fit(mle.gaussian(f"log_y ~ x_1 * `{name}` + I(x_1^2)", rows))


@settings(max_examples=15, deadline=None, derandomize=True)
@given(st.text("a_%&#$^~\\{}[]():", max_size=6), st.text("a_%&#$^~\\{}[]():", max_size=6))
def test_labels_are_text_in_latex(name, level):
    table = ETable([fit_with(f"g{name}", [f"p{level}", "q"])]).df
    labels = [*table.loc["coef"].index, *table.columns.get_level_values(0)]
    assert not re.search(r"[\\{}_%&#$^~]", "".join(labels))


def test_labels_in_each_format(tmp_path):
    fit = fit_with("dose_group", ["<b>5% & up</b>", r"\input{a_b}"])
    table = ETable([fit])
    assert "dose group=/input(a b) & " in table.make(type="tex")
    assert "dose group=&lt;b&gt;5 percent and up&lt;/b&gt;" in table.make(type="gt").as_raw_html()
    table.save(type="docx", file_name=str(tmp_path / "table.docx"), show=False)
    cells = [
        cell.text for cell in docx.Document(tmp_path / "table.docx").tables[0].columns[0].cells
    ]
    assert "x 1 × dose group=<b>5 percent and up</b>" in cells
    renamed = ETable([fit_with("dose_group", ["a_1", "b"])], labels={"dose_group": "Dose"})
    assert "Dose=a 1" in renamed.df.loc["coef"].index


@pytest.mark.parametrize("levels", [["a_b", "a b"], ["a{", "a("]])
def test_levels_that_are_spelt_alike_keep_their_rows(levels):
    fit = fit_with("g", levels)
    assert len(set(ETable([fit, fit]).df.loc["coef"].index)) == len(fit.params)
