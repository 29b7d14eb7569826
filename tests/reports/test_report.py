"""The report says what the fit allows, keeps text as text, and needs nothing but itself."""

import base64
import os
import re
import shutil
from importlib.metadata import version
from pathlib import Path

import matplotlib
import matplotlib.pyplot as plt
import numpy as np
import pymc as pm
import pytest
import statsmodels.formula.api as smf
from playwright.sync_api import sync_playwright

import pm_mle as mle
from models import sleepstudy
from tests.references import ROOT, table
from tests.support import quiet_fit

MARKUP = "<img src=x.png><script>document.title=1</script>{{7*7}}"
SCROLLING = """[...document.querySelectorAll("*")]
    .filter(e => e.clientWidth > 1 && e.scrollWidth > e.clientWidth + 1).map(e => e.tagName)"""
# The words of labels that lie on more than one line.
BROKEN_WORDS = """[...document.querySelectorAll("tbody th, h3, var")]
    .flatMap(e => [...e.childNodes].filter(node => node.nodeType == Node.TEXT_NODE))
    .flatMap(node => [...node.data.matchAll(/[a-z]+/gi)].filter(word => {
        const range = document.createRange();
        range.setStart(node, word.index);
        range.setEnd(node, word.index + word[0].length);
        return range.getClientRects().length > 1;
    })).map(word => word[0])"""


@pytest.fixture(scope="module")
def challenger():
    model = mle.bernoulli("failure ~ temperature", table("challenger"), priors="weak")
    return mle.fit(model, random_seed=77), mle.sample(model, random_seed=123, progressbar=False)


def test_the_whole_report(challenger, write, tmp_path):
    fit, idata = challenger
    settings, figures = matplotlib.rcParams.copy(), plt.get_fignums()
    own = {"title": "Is cold a risk?", "notes": ["The priors are weak."], "source": "NASA"}
    said = write(fit, plots=True, idata=idata, exponentiate=True, **own)
    assert list(said) == [
        *("", "Conclusions", "Data and fit", "Checks", "Model", "The fit", "MLE against posterior"),
        *("Sampler diagnostics", "Where this came from"),
    ]
    logit = smf.logit("failure ~ temperature", table("challenger")).fit(disp=False)
    ratio, slope = np.exp(logit.params["temperature"]), 100 * logit.get_margeff().margeff[0]
    assert f"odds are multiplied by {ratio:.3f} (" in said["Conclusions"]
    assert f"{-slope:.2f} percentage points lower for each increase of 1" in said["Conclusions"]
    assert said[""].startswith("Is cold a risk? failure ~ temperature")
    assert said[""].endswith("The priors are weak.")
    assert f"AIC {logit.aic:.7g}" in said["The fit"]
    assert "4 chains of 1,000" in said["Sampler diagnostics"]
    for fact in (
        "Data NASA",
        "mle.bernoulli('failure ~ temperature', data, priors='weak')",
        "mle.fit(model, random_seed=77)",
        "Seed of the sampler 123",
        f"pymc {pm.__version__}",
        f"Written by pm-mle {version('pm-mle')}",
    ):
        assert fact in said["Where this came from"]
    page = (tmp_path / "report.html").read_text("utf-8")
    images = [base64.b64decode(code).decode() for code in re.findall('base64,([^"]*)', page)]
    assert len(images) == 6
    assert not any(str(path) in text for path in (ROOT, tmp_path) for text in (page, *images))
    assert (matplotlib.rcParams.copy(), plt.get_fignums()) == (settings, figures)


def test_bad_draws_support_no_conclusion(challenger, write):
    fit, idata = challenger
    said = write(fit, idata=idata.isel(draw=slice(20)))["Conclusions"]
    assert "The sampler cannot be trusted" in said
    assert not re.search("agree|prior|skewed|gap|credible", said)


def test_findings_limit_the_conclusions(write, rng):
    curve = mle.gaussian(
        "rate ~ v * conc / (k + conc)", table("puromycin"), params={"v": 1, "k": 1}
    )
    x = rng.normal(size=30)
    overconfident = mle.gaussian("y ~ x", {"x": x, "y": rng.normal(x)}, sigma=0.1)
    for fit, cause in (
        (quiet_fit(curve, max_iter=1, starts=1), "did not converge"),
        (quiet_fit(overconfident), "too small to rely on"),
        (quiet_fit(mle.gaussian("y ~ x", {"x": x, "y": 2 * x})), "unbounded"),
        (quiet_fit(mle.bernoulli("y ~ x", {"x": x, "y": x > 0})), "no finite estimate"),
    ):
        said = write(fit)
        assert cause in said["Conclusions"]
        assert "95% confidence" not in said["Conclusions"]
        assert fit.findings[0].message in said["Checks"]


def test_penalised_and_sandwich_fits_say_what_is_left_out(challenger, write):
    model = mle.bernoulli("failure ~ temperature", table("challenger"), priors="weak")
    said = write(mle.fit(model, penalty="firth"), idata=challenger[1])
    assert "not the MLE" in said["Conclusions"]
    assert "Posterior mean" in said["Posterior"]
    assert "not an MLE" in said["Left out"]
    said = write(mle.fit(model, cov_type="hc1"), plots=True)
    assert "95% confidence interval" in said["Conclusions"]
    assert "sandwich" in said["Left out"]


def test_a_fit_loaded_without_its_model_keeps_its_equations_and_comparison(write, tmp_path, rng):
    with pm.Model() as model:
        pm.Poisson("count", pm.Gamma("rate", 2, 1), observed=rng.poisson(3, 200))
    fit, idata = mle.fit(model), mle.sample(model, random_seed=1, progressbar=False)
    mle.save(fit, tmp_path / "fit.nc", idata=idata)
    loaded = mle.load(tmp_path / "fit.nc")
    before, after = write(fit, idata=idata), write(loaded)
    for part in ("Model", "MLE against posterior", "Sampler diagnostics", "Where this came from"):
        assert after[part].replace("Saved fit fit.nc ", "") == before[part]
    assert "loaded without it" in after["Left out"]


def test_random_effects_are_tabulated_from_a_file_without_its_model(write, tmp_path):
    trials = table("sleepstudy")
    mixed = smf.mixedlm("Reaction ~ Days", trials, groups="Subject", re_formula="~Days").fit(
        reml=False
    )
    mle.save(mle.fit(sleepstudy.build()), tmp_path / "fit.nc")
    said = write(mle.load(tmp_path / "fit.nc"), exponentiate=True)
    own = mixed.fe_params.to_numpy() + mixed.random_effects[308].to_numpy()
    sds = np.sqrt(np.diag(mixed.random_effects_cov[308]))
    row = f"308 {own[0]:.1f} ({sds[0]:.1f}) {own[1]:.2f} ({sds[1]:.2f})"
    assert f"lines Group Intercept Days {row} 309" in said["Random effects"]
    assert said["Random effects"].count("Group") == 1
    assert "integrated out exactly" in said["Model"]
    assert "rho" not in said["The fit"].partition("Exponentiated")[2]
    assert "Random effects z ∼ Normal" in said["Model"].partition("Priors")[0]


def test_many_groups_are_summed_up_and_quadrature_is_named(write, rng):
    g = np.repeat(np.arange(101), 6)
    data = {"g": g, "y": rng.logistic(2 * rng.normal(size=101)[g]) > 0}
    fit = mle.fit(mle.bernoulli("y ~ (1 | g)", data), quadrature_points=7)
    said, modes = write(fit, plots=True), fit.latent["estimate"]
    assert "quadrature with 7 points" in said["Model"]
    assert f"Highest {modes.max():.2f} (" in said["Random effects"]
    assert "Five of the 101 groups" in said["Random effects"]
    assert "The plot" not in said["Left out"]
    assert "g_z" not in " ".join(said.values())


def test_the_names_of_groups_stay_text(write, tmp_path):
    batches = table("penicillin").assign(plate=lambda rows: rows["plate"] + f"[$, {MARKUP}$")
    batches = batches.rename(columns={"plate": "<b>[$x$]"})
    said = write(quiet_fit(mle.gaussian("diameter ~ (1 | `<b>[$x$]`)", batches)), plots=True)
    assert f"Group Intercept a[$, {MARKUP}$ " in said["Random effects"]
    assert not re.search("<script|<b>\\[", (tmp_path / "report.html").read_text("utf-8"))
    assert "The plot" not in said["Left out"]


def test_bad_input_and_interruptions_leave_the_old_file(challenger, tmp_path, monkeypatch):
    fit, idata = challenger
    other = mle.fit(mle.bernoulli("failure ~ temperature", table("challenger")[1:]))
    path = tmp_path / "report.html"
    path.write_text("old")
    with pytest.raises(mle.Error, match="no folder"):
        mle.report(other, tmp_path / "absent" / "report.html", idata=idata)
    with pytest.raises(mle.Error, match="not of this fit's model"):
        mle.report(other, path, idata=idata)
    with pytest.raises(mle.Error, match="notes must be"):
        mle.report(fit, path, notes=3)
    with pytest.raises(mle.Error, match="title must be"):
        mle.report(fit, path, title=["one", "two"])

    def interrupted(draft, text, **options):
        draft.write_bytes(text[:100].encode())
        raise KeyboardInterrupt

    monkeypatch.setattr(Path, "write_text", interrupted)
    with pytest.raises(KeyboardInterrupt):
        mle.report(fit, path)
    assert [(each, each.read_text()) for each in tmp_path.iterdir()] == [(path, "old")]


@pytest.mark.skipif(not shutil.which("chromium"), reason="chromium is not installed")
def test_in_a_browser_it_requests_nothing_and_fits_a_phone(tmp_path, rng):
    x = rng.normal(size=40)
    data = {MARKUP: x, "passengerClass": np.resize(["a", f"z{MARKUP}"], 40), "y": rng.normal(x)}
    model = mle.gaussian(f"y ~ `{MARKUP}` * passengerClass", data, priors="weak")
    path, idata = tmp_path / "report.html", mle.sample(model, random_seed=1, progressbar=False)
    mle.report(mle.fit(model), path, idata=idata, title=MARKUP, notes=[MARKUP], source=MARKUP)
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(
            executable_path=shutil.which("chromium"),
            chromium_sandbox=os.geteuid() != 0,
            args=["--disable-background-networking"],
        )
        # Without the page's own policy, which would hide an attempt by blocking it.
        page = browser.new_page(
            viewport={"width": 360, "height": 700}, bypass_csp=True, offline=True
        )
        requests = []
        page.on("request", lambda request: requests.append(request.url))
        page.goto(path.as_uri())
        assert [url for url in requests if not url.startswith("data:")] == [path.as_uri()]
        assert page.evaluate("[...document.images].map(i => i.naturalWidth > 0)") == [True] * 3
        assert page.evaluate("document.scripts.length") == 0
        for width in (360, 600, 860):
            page.set_viewport_size({"width": width, "height": 700})
            assert page.evaluate(SCROLLING) == []
            assert page.evaluate(BROKEN_WORDS) == []
        assert MARKUP in page.inner_text("h1")
        assert MARKUP in page.inner_text(".equations")
        assert MARKUP in page.inner_text("table")
        browser.close()


def test_sampling_weights_leave_out_what_needs_a_likelihood(challenger, write):
    data = table("challenger").assign(w=lambda d: 1.0 + d.index % 3)
    model = mle.bernoulli("failure ~ temperature", data, priors="weak")
    said = write(mle.fit(model, sampling_weights="w"), idata=challenger[1])
    assert "maximum weighted likelihood" in said["Conclusions"]
    assert "MLE against posterior" not in said
    assert not re.search(r"AIC \d|profile", said["The fit"])
    assert said["Left out"].startswith("AIC, BIC, profile likelihoods, tests of fit and the post")
    assert "sampling_weights='w'" in said["Where this came from"]
