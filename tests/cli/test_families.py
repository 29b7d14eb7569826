"""Families, censoring and weights on the command line. R's answers are in families.json."""

import io
import json
import shlex
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from pm_mle.families.registry import FAMILIES
from tests.references import ROOT

DATA = ROOT / "tests/data"
R = json.loads((ROOT / "tests/data/families.json").read_text())
HOUSING = "'Sat ~ Infl + Type + Cont' --levels Low,Medium,High --freq-weights Freq --family"
LUNG = "'time ~ age + sex' --family weibull --censored '1 - status'"
ARTICLES = "'art ~ fem + mar + kid5 + phd + ment' --family"


@pytest.fixture
def fit(run):
    return lambda file, options: run("fit", file, *shlex.split(options))


def table_of(outcome):
    assert outcome.code == 0, outcome.err
    return pd.read_csv(io.StringIO(outcome.out))


@pytest.mark.parametrize(
    ("case", "options"),
    [
        (
            "quine_negbin_dispersion",
            "'Days ~ Eth + Sex + Age + Lrn' --family negativebinomial --alpha '~ Sex'",
        ),
        ("biochemists_poisson_ment", f"{ARTICLES} zero_inflated_poisson --auxiliary 'psi=~ ment'"),
        ("housing_clm_probit", f"{HOUSING} cumulative --link probit"),
        ("housing_multinomial", f"{HOUSING} categorical"),
    ],
)
def test_the_likelihood_is_rs(fit, case, options):
    found = fit(DATA / Path(R[case]["data"]).name, f"{options} --json").json
    assert found["loglik"] == pytest.approx(R[case]["loglik"], rel=1e-9)


def test_sampling_weights_give_the_errors_of_svyglm(fit):
    options = "'api00 ~ ell + meals + mobility' --family gaussian --sampling-weights pw --json"
    found = fit(DATA / "apistrat.csv", options).json["parameters"]["ell"]
    assert found["std_error"] == pytest.approx(R["apistrat_gaussian"]["std_error"]["ell"], rel=1e-8)


def test_a_saved_censored_fit_predicts_the_quantiles_of_survreg(fit, run):
    fit(DATA / "lung.csv", f"{LUNG} --save fit.nc")
    found = table_of(run("predict", "fit.nc", DATA / "lung.csv", "--quantile", "0.9"))[:5]
    expected = R["lung_weibull"]["quantiles"]["0.9"]
    assert list(found["estimate"]) == pytest.approx(expected["fit"], rel=1e-7)
    assert list(found["std_error"]) == pytest.approx(expected["std_error"], rel=1e-6)


def test_a_folder_with_levels_and_weights_predicts_as_clm_does(fit, run):
    housing = pd.read_csv(DATA / "housing.csv").sort_values("Sat")
    Path("parts").mkdir()
    housing[:20].to_parquet("parts/a.parquet")
    housing[20:].to_parquet("parts/b.parquet")
    assert fit("parts", f"{HOUSING} cumulative --save fit.nc").code == 0
    found = table_of(run("predict", "fit.nc", DATA / "housing.csv"))[:5]
    chances = found[["estimate[Low]", "estimate[Medium]", "estimate[High]"]].to_numpy()
    assert chances == pytest.approx(np.array(R["housing_clm_logit"]["probabilities"]), rel=1e-7)


def test_known_values(fit):
    """A Weibull of shape 1 is exponential, whose mean is the time at risk for each death."""
    lung = pd.read_csv(DATA / "lung.csv")
    options = LUNG.replace("age + sex", "1")
    found = fit(DATA / "lung.csv", f"{options} --alpha 1 --json").estimates
    assert found == pytest.approx({"Intercept": np.log(lung["time"].sum() / lung["status"].sum())})
    options = f"{HOUSING} cumulative --threshold -1,0.5 --json"
    assert fit(DATA / "housing.csv", options).json["n_params"] == 6


@pytest.mark.parametrize(
    ("cells", "levels"),
    [
        (["3.0", "2", "1"], ["3,2,1"]),
        (["0", "1", "2+"], ["0,1,2+"]),
        (["no, never", "a) some", "all"], ["no, never", "a) some", "all"]),
    ],
)
def test_levels_come_in_the_order_given(run, cells, levels):
    """With no predictor, a threshold is the logit of the share of rows below it."""
    pd.DataFrame({"x": 1, "y": np.repeat(cells, [1, 3, 4])}).to_csv("data.csv", index=False)
    options = [f"--levels={each}" for each in levels]
    found = run("fit", "data.csv", "y ~ 1", "--family", "cumulative", "--json", *options)
    assert list(found.estimates.values()) == pytest.approx([np.log(1 / 7), 0], abs=1e-8)


def test_value_labels_have_the_order_of_their_codes(fit):
    answers = pd.Categorical(["never", "often", "always", "always"], ["never", "often", "always"])
    pd.DataFrame({"y": answers}).to_stata("data.dta", write_index=False)
    found = fit("data.dta", "'y ~ 1' --family cumulative --json").estimates
    assert found == pytest.approx(
        {"threshold[never|often]": np.log(1 / 3), "threshold[often|always]": 0}, abs=1e-8
    )


def test_any_level_is_safe_in_every_format(fit, run, monkeypatch):
    """With no predictor, a level's probability is its share of the rows."""
    shares = {"=1+1": 0.2, "row": 0.3, "a\x1b[2J": 0.5}
    pd.DataFrame({"x": 1, "y": np.repeat(list(shares), [2, 3, 5])}).to_csv("data.csv", index=False)
    fit("data.csv", "'y ~ 1' --family categorical --save fit.nc")
    readers = {
        "csv": pd.read_csv,
        "json": pd.read_json,
        "parquet": pd.read_parquet,
        "xlsx": partial(pd.read_excel, engine="openpyxl"),
    }
    for ending, read in readers.items():
        run("predict", "fit.nc", "data.csv", "-o", f"out.{ending}")
        first = read(f"out.{ending}").iloc[0].rename(lambda name: name.replace("\\x1b", "\x1b"))
        assert {level: first[f"estimate[{level}]"] for level in shares} == pytest.approx(shares)
        assert first["row"] == 2
    monkeypatch.setattr("sys.stdout.isatty", lambda: True)
    shown = run("predict", "fit.nc", "data.csv").out
    assert "estimate[a\\x1b[2J]" in shown
    assert "\x1b" not in shown


def test_the_command_names_every_family(fit):
    refusal = fit(DATA / "housing.csv", "'Freq ~ Infl'").refusal
    assert set(FAMILIES) <= set(refusal.replace(",", "").replace(".", "").split())


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ("'Sat ~ Infl' --family cumulative", "in --levels, lowest first"),
        ("'Sat ~ Infl' --family cumulative --levels low,Medium,High", "'Low', which --levels"),
        ("'Sat ~ Infl' --family cumulative --levels Low,Low,Medium,High", "twice"),
        ("'Sat ~ Infl' --family cumulative --levels Low", "two or more"),
        ("'log(Freq) ~ Infl' --family cumulative --levels 1,2", "needs a column"),
        ("'Freq ~ Infl' --family poisson --levels 1,2", "only to --family cumulative or"),
        ("'Freq ~ Infl' --family gamma --sigma 1", "--family gamma takes --alpha"),
        ("'Freq ~ Infl' --family gamma --alpha 1,5", "decimals after a point"),
        ("'Freq ~ Infl' --family gamma --auxiliary shape=1", "No family has 'shape'"),
        ("'Freq ~ Infl' --family gamma --auxiliary alpha", "a name and its value"),
        ("'Freq ~ Infl' --family gamma --auxiliary alpha=1 --alpha 1", "twice"),
        ("'Freq ~ Infl' --family t --sampling-weights Freq --posterior", "does not go with"),
        ("'Freq ~ Infl' --family poisson --weights Freq", "pass --freq-weights"),
        (
            "'Freq ~ Infl' --family t --freq-weights Freq --sampling-weights Freq",
            "--freq-weights or",
        ),
    ],
)
def test_refusals_speak_of_options(fit, options, words):
    refusal = fit(DATA / "housing.csv", options).refusal
    assert words in refusal
    assert "pd." not in refusal
