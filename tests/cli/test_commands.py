"""The commands' options. Expected values: statsmodels, R's printed values, and closed forms."""

import io
import os
import shlex
from html import unescape
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf

import pm_mle as mle
from tests.references import R_ANSWERS, ROOT

MODELS = ROOT / "models"
GAUSSIAN = ("data.csv", "y ~ x", "--family", "gaussian")
QUICK = ("--draws", 300, "--chains", 2)


@pytest.fixture
def data(run, rng):
    frame = pd.DataFrame({"x": rng.uniform(1, 4, 60), "site": ["01", "02", "x3"] * 20})
    frame["w"], frame["firm"] = rng.uniform(0.5, 2, 60), np.arange(60) // 5
    frame["y"] = 5 + frame.x + rng.normal(size=60)
    frame["hits"] = rng.binomial(9, 0.15 * frame.x)
    frame["arm"] = np.where(rng.random(60) < 0.2 * frame.x, "case", "control")
    frame["smoker"] = rng.choice(["No", "Yes"], 60)
    frame.to_csv("data.csv", index=False)
    return frame


def assert_same(outcome, peer):
    table = pd.DataFrame(outcome.json["parameters"]).T[: len(peer.params)].astype(float)
    np.testing.assert_allclose(table[["estimate", "std_error"]].T, [peer.params, peer.bse], 1e-6)


@pytest.mark.parametrize(
    ("options", "peer"),
    [
        ("--weights w", lambda d: smf.wls("y ~ x", d, weights=d.w).fit()),
        ("--sigma w", lambda d: smf.wls("y ~ x", d, weights=d.w**-2).fit(cov_type="fixed scale")),
        ("--sigma 1", lambda d: smf.ols("y ~ x", d).fit(cov_type="fixed scale")),
        ("--offset -2", lambda d: smf.ols("I(y + 2) ~ x", d).fit()),
        ("--offset 'log(w)'", lambda d: smf.ols("I(y - np.log(w)) ~ x", d).fit()),
        ("--cov-type hc3", lambda d: smf.ols("y ~ x", d).fit(cov_type="HC3")),
        (
            "--clusters firm",
            lambda d: smf.ols("y ~ x", d).fit(cov_type="cluster", cov_kwds={"groups": d.firm}),
        ),
    ],
)
def test_gaussian_options(options, peer, run, data):
    assert_same(run("fit", *GAUSSIAN, "--json", *shlex.split(options)), peer(data))


def test_bernoulli_options(run, data):
    common = ("--family", "bernoulli", "--json")
    counts = np.column_stack([data.hits, 9 - data.hits])
    probit = sm.families.Binomial(sm.families.links.Probit())
    peer = sm.GLM(counts, sm.add_constant(data.x), probit).fit(tol=1e-13)
    assert_same(
        run("fit", "data.csv", "hits ~ x", *common, "--trials", 9, "--link", "probit"), peer
    )
    peer = smf.logit("I(1 * (arm == 'case')) ~ x", data).fit(disp=False)
    assert_same(run("fit", "data.csv", "arm ~ x", *common, "--success", "case"), peer)
    assert "--success 'case'" in run("fit", "data.csv", "arm ~ x", *common).refusal


@pytest.mark.parametrize(
    "params", ["--params v=200,k=0.1", "--param 'v=HalfNormal(300)' --param 'k=Gamma(2, beta=9)'"]
)
def test_an_arithmetic_formula(params, run):
    source = (MODELS / "data/puromycin.csv", "rate ~ v * conc / (k + conc)")
    found = run("fit", *source, "--family", "gaussian", "--json", *shlex.split(params)).estimates
    assert [found["v"], found["k"]] == pytest.approx([*R_ANSWERS["puromycin"]["estimate"].values()])


def test_priors_and_fixed_values(run, data):
    options = "--sigma 1 --fixed Intercept=5 --prior 'x=Normal(-1, sigma=0.5)' --penalty prior"
    found = run("fit", *GAUSSIAN, "--json", *shlex.split(options)).estimates
    assert found["x"] == pytest.approx((data.x @ (data.y - 5) - 4) / (data.x @ data.x + 4))


def test_a_label_with_commas_and_signs(run, data):
    formula = "y ~ I(where(x >= 2, 1, 0))"
    options = ("--fixed", "I(where(x >= 2, 1, 0))=0,sigma=1", "--family", "gaussian", "--json")
    found = run("fit", "data.csv", formula, *options).estimates
    assert found["Intercept"] == pytest.approx(data.y.mean())


def test_intervals_on_request(run):
    source = (MODELS / "data/challenger.csv", "failure ~ temperature", "--family", "bernoulli")
    lowest = np.exp(R_ANSWERS["challenger"]["profile"]["temperature"][0])
    assert f"{lowest:.5f}" in run("fit", *source, "--profile", "--exponentiate").out
    slope = run("fit", *source, "--ci-prob", 0.5, "--json").json["parameters"]["temperature"]
    assert slope["conf_high"] == pytest.approx(-0.23216 + 0.67449 * 0.10824, rel=1e-3)


def test_exit_codes_and_infinite_estimates(run):
    assert run("fit", MODELS / "puromycin.py").code == 0
    source = (MODELS / "data/endometrial.csv", "HG ~ NV + PI + EH", "--family", "bernoulli")
    separated = run("fit", *source, "--json")
    row = separated.json["parameters"]["NV"]
    assert (separated.code, row["estimate"], row["std_error"]) == (1, "inf", None)
    assert separated.json["findings"][0]["kind"] == "separation"
    # From brglm2 in R.
    firth = run("fit", *source, "--json", "--penalty", "firth")
    assert (firth.code, firth.estimates["NV"]) == (0, pytest.approx(2.9293, abs=1e-4))


def test_the_posterior_follows_the_seed(run, data):
    first, again, other = (
        run("fit", *GAUSSIAN, "--posterior", *QUICK, "--seed", seed) for seed in (1, 1, 2)
    )
    assert "verdict" in first.out
    assert "weak" in first.err
    assert first.out == again.out != other.out


def test_what_a_model_file_prints_is_not_a_result(run):
    Path("model.py").write_text(
        "import pymc as pm\nprint('loading')\n"
        "def build():\n"
        "    with pm.Model() as model:\n"
        "        pm.Potential('pull', -(pm.Flat('m') - 3) ** 2)\n"
        "    return model\n"
    )
    outcome = run("fit", "model.py", "--json", "--potentials", "pull=likelihood")
    assert outcome.estimates == {"m": pytest.approx(3)}
    assert "--potentials" in run("fit", "model.py").err


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("x = 1", "build()"),
        ("def build(): return 3", "pm.Model"),
        ("def build(): 1 / 0", "ZeroDivisionError"),
        ("raise SystemExit(0)", "SystemExit"),
        ("def (", "SyntaxError"),
    ],
)
def test_a_bad_model_file(source, message, run):
    Path("model.py").write_text(source)
    assert message in run("fit", "model.py").refusal


FIT = "fit data.csv 'y ~ x' --family gaussian"


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("fit nothing.csv 'y ~ x' --family gaussian", "no file"),
        ("fit . 'y ~ x' --family gaussian", "folder"),
        ("fit a*.csv 'y ~ x' --family gaussian", "no file"),
        ("fit data.csv", "needs a formula"),
        ("fit data.csv 'y ~ x'", "--family"),
        ("fit data.csv y '~' x --family gaussian", "--help"),
        ("fit data.csv 'y ~ x' --family poison", "Did you mean 'poisson'"),
        ("fit data.csv 'y ~ xx' --family gaussian", "Did you mean 'x'"),
        ("fit data.csv 'y ~ a * x' --family gaussian", "--params"),
        ("fitt", "fitt"),
        (f"fit {MODELS / 'puromycin.py'} --sigma 1", "--sigma does not apply"),
        (f"{FIT} --link logit", "takes --link identity, not 'logit'"),
        (f"{FIT} --sheet a", "workbooks"),
        (f"{FIT} --draws 50", "only with --posterior"),
        (f"{FIT} --posterior --draws 99999999999", "limit"),
        (f"{FIT} --posterior --penalty prior", "not an MLE"),
        (f"{FIT} --seed -1", "--seed"),
        (f"{FIT} --starts 0", "--starts"),
        (f"{FIT} --ci-prob 95", "between 0 and 1"),
        (f"{FIT} --clusters frim", "Did you mean 'firm'"),
        (f"{FIT} --fixed x", "a name and its value"),
        (f"{FIT} --fixed x=0,5", "after a point"),
        (f"{FIT} --fixed x=nan", "finite"),
        (f"{FIT} --fixed x=1 --fixed x=2", "twice"),
        (f"{FIT} --priors strong", "flat or weak"),
        (f"{FIT} --prior 'x=Norml(0, 1)'", "Did you mean 'Normal'"),
        (f"{FIT} --prior 'x=Normal(0, -1)'", "Normal(0, -1)"),
        (f"{FIT} --prior 'x=Normal(sd=1)'", "Normal(sd=1)"),
        (f"""{FIT} --prior 'x=Normal(len(open("ran", "w").name))'""", "numbers for its arguments"),
        (f"{FIT} --save ./data.csv", "overwrite the input"),
        (f"{FIT} --save link.csv", "overwrite the input"),
        (f"{FIT} --save no/fit.nc", "no folder"),
        ("report data.csv 'y ~ typo' --family gaussian -o data.csv", "overwrite the input"),
        ("report data.csv 'y ~ x' --family gaussian -o a --save a", "both name"),
        (f"{FIT} --save fit.pkl", "not be a .pkl file"),
        (f"{FIT} --save -", "name of a file"),
        ("report data.csv 'y ~ typo' --family gaussian -o a.PDF", "not be a .pdf file"),
        ("report data.csv 'y ~ typo' --family gaussian --save a.html", "'.nc'"),
        ("predict data.csv data.csv -o out.xls", "'.xlsx'"),
        ("predict data.csv data.csv -o out.parquet.gz", "not be a .gz file"),
        ("predict data.csv data.csv --json -o out.csv", "not be a .csv file"),
        ("predict data.csv data.csv", "data.csv"),
        ("predict link.csv data.csv -o data.csv", "overwrite the input"),
    ],
)
def test_bad_input_gets_one_line(command, message, run, data):
    os.link("data.csv", "link.csv")
    before = Path("data.csv").read_bytes()
    assert message in run(*shlex.split(command)).refusal
    assert Path("data.csv").read_bytes() == before
    assert sorted(os.listdir()) == ["data.csv", "link.csv"]


def test_labels_stay_text_in_the_terminal(run, data):
    data.assign(site=["a", "b[bold]x[/]", "c\x1b[2J"] * 20).to_csv("data.csv", index=False)
    shown = run("fit", "data.csv", "y ~ site", "--family", "gaussian", "--profile").out
    refusal = run("fit", "data.csv", "site ~ x", "--family", "bernoulli").refusal
    for text in (shown, refusal, run("fit", "--b[bold]x[/]\x1b[2J").refusal):
        assert "b[bold]x[/]" in text
        assert "\x1b" not in text


def test_a_report_says_why_it_has_no_posterior(run):
    source = (MODELS / "data/endometrial.csv", "HG ~ NV", "--family", "bernoulli")
    outcome = run("report", *source, "--priors", "flat", "--save", "fit.nc")
    assert (outcome.code, "separation" in outcome.out) == (1, True)
    assert "There is no posterior" in outcome.err
    assert "There is no posterior" in Path("report.html").read_text(encoding="utf-8")
    assert mle.load("fit.nc").params["NV"] == np.inf


def test_an_interrupted_command_leaves_the_old_file(run, data, monkeypatch):
    def interrupt(*arguments):
        raise KeyboardInterrupt

    Path("fit.nc").write_text("old")
    monkeypatch.setattr(os, "fsync", interrupt)
    assert run("fit", *GAUSSIAN, "--save", "fit.nc").code == 130
    assert (Path("fit.nc").read_text(), sorted(os.listdir())) == ("old", ["data.csv", "fit.nc"])


def predicted(outcome):
    assert outcome.code == 0, outcome.err
    return pd.read_csv(io.StringIO(outcome.out), dtype={"site": str})


@pytest.mark.parametrize("sites", [["01", "02", "x3"], ["01", "02", "03"]])
def test_predictions_read_levels_as_the_fit_did(sites, run, data):
    data = data.assign(site=sites * 20)
    data.to_csv("data.csv", index=False)
    formula = "y ~ x + C(site) + smoker"
    run("fit", "data.csv", formula, "--family", "gaussian", "--save", "fit.nc")
    Path("new.csv").write_text("Next month\n\nsite;x;smoker\n02;1,5;YES\n01;NA;no\n\n01;-2,5;no\n")
    outcome = run("predict", "fit.nc", "new.csv", "--interval", "prediction")
    table = predicted(outcome)
    new = pd.DataFrame({"site": ["02", "01"], "x": [1.5, -2.5], "smoker": ["Yes", "No"]})
    peer = smf.ols(formula, data).fit().get_prediction(new).summary_frame()
    np.testing.assert_allclose(
        table.loc[[0, 2], ["estimate", "conf_low"]], peer[["mean", "obs_ci_lower"]]
    )
    assert (list(table.row), list(table.site)) == ([4, 5, 7], ["02", "01", "01"])
    assert table.x[2] == -2.5
    assert "the first being row 5" in outcome.err
    assert run("predict", "fit.nc", "new.csv", "--json").json[1]["estimate"] is None
    Path("new.csv").write_text("site,x,smoker\n01,1,no\n2,1,no\n")
    assert "row 3 has '2'" in run("predict", "fit.nc", "new.csv").refusal


def test_predictions_from_a_fit_made_in_python(run, data):
    data = data.assign(flag=data.w > 1, k=data.firm % 3)
    mle.save(mle.fit(mle.gaussian("y ~ C(flag) + C(k)", data)), "fit.nc")
    Path("new.csv").write_text("flag,k\nTRUE,02\n,1\nfalse,1.0\n")
    new = pd.DataFrame({"flag": [True, False], "k": [2, 1]})
    expected = smf.ols("y ~ C(flag) + C(k)", data).fit().predict(new)
    np.testing.assert_allclose(
        predicted(run("predict", "fit.nc", "new.csv")).estimate[::2], expected
    )


def test_predictions_from_a_model_file(run):
    run("fit", MODELS / "challenger.py", "--save", "fit.nc")
    Path("new.csv").write_text("temperature\n31\n")
    assert "--model" in run("predict", "fit.nc", "new.csv").refusal
    table = predicted(run("predict", "fit.nc", "new.csv", "--model", MODELS / "challenger.py"))
    log_odds = R_ANSWERS["challenger"]["logit_at_31"]["estimate"]
    assert table.estimate[0] == pytest.approx(1 / (1 + np.exp(-log_odds)))


def test_columns_of_any_type_are_copied_from_parquet(run, data):
    run("fit", *GAUSSIAN, "--save", "fit.nc")
    others = {"raw": [b"\xff", None], "list": [[1], None], "day": [pd.Timestamp("2024"), None]}
    pd.DataFrame({"x": [1, 2], **others}).to_parquet("new.parquet")
    assert predicted(run("predict", "fit.nc", "new.parquet")).day[0].startswith("2024-01-01")
    second = run("predict", "fit.nc", "new.parquet", "--json").json[1]
    assert [second[name] for name in others] == [None] * 3


def test_no_cell_of_a_written_csv_is_a_formula(run, data):
    run("fit", *GAUSSIAN, "--save", "fit.nc")
    Path("new.csv").write_text("x,=name,estimate\n-9,=1+1,-3\n1,@SUM(A1),+a\n2,-é,1.10\n")
    assert run("predict", "fit.nc", "new.csv", "-o", "out.csv").out == ""
    table = pd.read_csv("out.csv")
    assert list(table["'=name"]) == ["'=1+1", "'@SUM(A1)", "'-é"]
    assert list(table["estimate_"]) == ["-3", "'+a", "1.10"]
    assert table.x[0] == -9
    assert table.estimate[0] == pytest.approx(np.polyval(np.polyfit(data.x, data.y, 1), -9))


def test_a_saved_fit_is_reported_with_where_it_came_from(run, monkeypatch):
    monkeypatch.setattr("pm_mle.reports.page.figures", lambda _: {})
    data = MODELS / "data/challenger.csv"
    options = ("--family", "bernoulli", "--missing", "70", "--posterior", "--save", "fit.nc")
    saved = run("fit", data, "failure ~ temperature", *options, "--json")
    again = run("report", "fit.nc", "--title", "Cold", "--note", "Of flights.", "--json")
    assert again.json == saved.json
    page = unescape(Path("report.html").read_text(encoding="utf-8"))
    for fact in (
        *("<h1>Cold</h1>", "Of flights.", "<dd>challenger.csv</dd>", "<dd>fit.nc</dd>"),
        "pm-mle fit challenger.csv 'failure ~ temperature' --family bernoulli --priors weak "
        "--missing 70",
        *("4 rows were left out", "No priors were given", "credible interval"),
    ):
        assert fact in page
    assert str(MODELS) not in page
    assert run("report", "fit.nc", "--no-posterior").code == 0
    assert "credible" not in Path("report.html").read_text(encoding="utf-8")
    for extra in (["y ~ x"], ["--family", "gaussian"], ["--draws", "9"]):
        assert "is a fit already" in run("report", "fit.nc", *extra).refusal
    assert "is a fit already" in run("fit", "fit.nc").refusal
    assert "only to a saved fit" in run("report", data, "--model", "fit.nc").refusal


def test_the_report_of_a_saved_fit_takes_its_model_file(run, monkeypatch):
    monkeypatch.setattr("pm_mle.reports.page.figures", lambda _: {})
    run("fit", MODELS / "puromycin.py", "--save", "fit")
    for options, has_model in (([], False), (["--model", MODELS / "puromycin.py"], True)):
        assert "without a posterior" in run("report", "fit", *options).err
        assert ("profile interval</th>" in Path("report.html").read_text("utf-8")) == has_model
