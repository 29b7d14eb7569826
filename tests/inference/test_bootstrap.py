"""The bootstrap. Expected values: exact sampling distributions, SciPy, and statsmodels."""

import multiprocessing
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor

import numpy as np
import pandas as pd
import pymc as pm
import pytest
import statsmodels.api as sm
from scipy import stats

import pm_mle as mle
from models import puromycin
from pm_mle.inference.bootstrap.refits import refit
from pm_mle.inference.bootstrap.resampling import Resampler
from tests.references import table


def exponential_fit(y):
    with pm.Model():
        pm.Exponential("y", scale=pm.HalfFlat("mean"), observed=y)
        return mle.fit()


@pytest.mark.parametrize("kind", ["parametric", "case", "cluster"])
@pytest.mark.parametrize("form", ["linear", "logit", "counts", "curved", "general"])
def test_each_replicate_is_the_mle_of_its_data(kind, form, rng):
    x, clusters = rng.normal(size=60), np.arange(60) // 3
    design, counts = sm.add_constant(x), rng.binomial(9, stats.logistic.cdf(x))
    y = counts > 4 if form == "logit" else counts
    data = {"x": x, "y": y}
    if form == "general":
        with pm.Model() as model:
            pm.Poisson("y", pm.math.exp(design @ pm.Flat("b", shape=2)), observed=y)
    elif form in ("logit", "counts"):
        model = mle.bernoulli("y ~ x", data, trials=9 if form == "counts" else None)
    else:
        model = mle.gaussian(
            "y ~ x" if form == "linear" else "y ~ (a + b * x)**1",
            data,
            params=None if form == "linear" else {"a": 1, "b": 1},
        )
    resampler = Resampler(mle.fit(model)._estimate, kind, clusters if kind == "cluster" else None)
    values, statuses = refit(resampler, [(5, np.random.SeedSequence(1))])
    assert statuses == ["ok"] * 5
    for found, replicate in zip(values, resampler.draw(5, np.random.default_rng(1)), strict=True):
        rows = np.arange(60) if kind == "parametric" else np.repeat(np.arange(60), replicate)
        response = (replicate if kind == "parametric" else y[rows]) * 1.0
        family = {
            "general": sm.families.Poisson,
            "linear": sm.families.Gaussian,
            "curved": sm.families.Gaussian,
        }.get(form, sm.families.Binomial)
        peer = sm.GLM(
            np.column_stack([response, 9 - response]) if form == "counts" else response,
            design[rows],
            family(),
        ).fit(tol=1e-13)
        np.testing.assert_allclose(
            found, [*peer.params, np.sqrt(peer.scale)][: len(found)], rtol=1e-7
        )
        assert kind != "cluster" or (replicate.reshape(20, 3) == replicate[::3, None]).all()


def test_a_parametric_bootstrap_of_a_line_has_lms_errors(rng):
    fit = mle.fit(mle.gaussian("y ~ x", dict(zip("xy", rng.normal(size=(2, 10)), strict=True))))
    result = fit.bootstrap(8000, random_seed=1)
    assert (result.kind, result.counts) == ("parametric", {"ok": 8000})
    np.testing.assert_allclose(result.std_errors[:2], fit.std_errors[:2], rtol=0.03)
    np.testing.assert_allclose(
        result.confint("sigma", method="bca"), fit.confint("sigma"), rtol=0.08
    )
    assert result.to_datatree()["bootstrap"]["beta"].sizes == {"chain": 1, "draw": 8000, "term": 2}


def test_case_intervals_equal_scipys(rng):
    y = rng.lognormal(size=40)
    result = mle.fit(mle.gaussian("y ~ 1", {"y": y})).bootstrap(20_000, kind="case", random_seed=1)
    for method in ("percentile", "Percentile", "BCa"):
        peer = stats.bootstrap([y], np.mean, n_resamples=100_000, method=method, rng=rng)
        np.testing.assert_allclose(
            result.confint("Intercept", method=method).iloc[0], peer.confidence_interval, rtol=0.015
        )


def test_parametric_bca_is_near_the_exact_interval(rng):
    y = rng.exponential(2, 12)
    found = exponential_fit(y).bootstrap(4000, random_seed=1).confint(ci_prob=0.8, method="bca")
    np.testing.assert_allclose(found.iloc[0], y.sum() / stats.gamma.ppf([0.9, 0.1], 12), rtol=0.06)


def test_separated_replicates_are_counted_and_kept():
    fit = mle.fit(mle.bernoulli("y ~ 1", {"y": [1] * 9 + [0]}))
    with pytest.warns(mle.FitWarning, match=r"separation: \d+ of 400"):
        result = fit.bootstrap(400, random_seed=1)
    separated = result.counts["separation"]
    assert stats.binomtest(separated, 400, 0.9**10).pvalue > 0.01
    assert (len(result.draws), result.summary().infinite.item()) == (400, separated)
    assert result.confint().conf_high.item() == np.inf
    assert f"{separated} separation" in repr(result)


def test_a_diverging_replicate_does_not_stop_its_batch():
    """Separation is a property of the rows, so every link must find it in the same replicates."""
    rng = np.random.default_rng(1)
    a, b = rng.normal(size=(15, 2)).T
    data = {"a": a, "b": b, "y": rng.binomial(1, 1 / (1 + np.exp(-a - b)))}
    fits = [mle.fit(mle.bernoulli("y ~ a + b", data, link=link)) for link in ("logit", "cloglog")]
    with pytest.warns(mle.FitWarning, match="separation"):
        logit, cloglog = (fit.bootstrap(64, kind="case", random_seed=1) for fit in fits)
    assert list(cloglog.status) == list(logit.status)


def test_a_level_that_a_replicate_lacks_is_missing_there():
    fit = mle.fit(mle.gaussian("y ~ g", {"g": list("aaaaaaaabb"), "y": np.arange(10.0)}))
    with pytest.warns(mle.FitWarning, match="not_identified"):
        result = fit.bootstrap(200, kind="case", random_seed=1)
    assert result.summary().missing["g[T.b]"] == result.counts["not_identified"] > 5


def test_a_firth_bootstrap_is_always_finite():
    fit = mle.fit(mle.bernoulli("HG ~ NV + EH", table("endometrial")), penalty="firth")
    assert np.isfinite(fit.bootstrap(30, kind="case", random_seed=1).draws).all(axis=None)


def test_workers_do_not_change_the_result(rng):
    fits = [
        mle.fit(puromycin.build()),
        exponential_fit(rng.exponential(size=9)),
        mle.fit(mle.bernoulli("low ~ age + race", table("birthwt"))),
    ]
    with (
        ThreadPoolExecutor(3) as threads,
        ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process,
    ):
        for fit in fits:
            alone = fit.bootstrap(70, random_seed=5).draws
            for executor in (threads, process):
                pd.testing.assert_frame_equal(
                    fit.bootstrap(70, random_seed=5, executor=executor).draws,
                    alone,
                    check_exact=True,
                )


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"draws": 1}, "draws"),
        ({"kind": "wild"}, "'case'"),
        ({"kind": "cluster"}, "clusters="),
        ({"kind": "case", "clusters": "race"}, "independent"),
        ({"executor": 4}, "executor"),
    ],
)
def test_bad_requests(options, message):
    with pytest.raises(mle.ArgumentError, match=message):
        mle.fit(mle.bernoulli("low ~ age", table("birthwt"))).bootstrap(**options)


def test_an_estimate_on_its_bound_has_no_bootstrap_interval():
    with pm.Model():
        pm.Binomial("y", 10, pm.Uniform("p"), observed=0)
        with pytest.warns(mle.FitWarning):
            fit = mle.fit()
    assert fit.bootstrap(5).summary().loc["p", ["std_error", "conf_low", "conf_high"]].isna().all()


def test_a_potential_cannot_be_resampled():
    with pm.Model():
        pm.Potential("data", -(pm.Flat("mu") ** 2))
        with pytest.raises(mle.ModelError, match="Potential"):
            mle.fit(potentials="likelihood").bootstrap()
