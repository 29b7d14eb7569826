"""Named parameters: lists of names, `vary`, and auxiliary parameters that follow the mean."""

import json

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pymc as pm
import pytest
from numpy.testing import assert_allclose
from pymc.distributions.distribution import support_point
from scipy import optimize, stats

import pm_mle as mle
from pm_mle.autodiff.program import evaluate
from pm_mle.cli import main
from pm_mle.display.description import describe
from tests.references import ROOT
from tests.support import assert_matches, kinds, quiet_fit, scipy_mle

PUROMYCIN = ROOT / "tests/data/puromycin_states.csv"
RUNS, TREES = pd.read_csv(PUROMYCIN), pd.read_csv(ROOT / "tests/data/orange.csv")
CURVE, STARTS = "rate ~ vmax * conc / (k + conc)", {"vmax": 200, "k": 0.1}
BY_STATE = {"vmax": "state", "k": "state"}
# R: nls(rate ~ Vm[state] * conc / (K[state] + conc), Puromycin), with tol = 1e-8.
NLS = pd.DataFrame(
    {
        "estimate": [212.68374309752, 160.28004636697, 0.06412128165, 0.04770818481],
        "std_error": [6.608094242189, 6.896014426461, 0.007876791812, 0.008281155921],
    },
    index=["vmax[treated]", "vmax[untreated]", "k[treated]", "k[untreated]"],
)
NLS_LOGLIK = -84.30005794


def saturating(conc, vmax, k):
    return vmax * conc / (k + conc)


def assay(seed):
    """Rates whose errors have a floor and a share of the mean."""
    rng = np.random.default_rng(seed)
    mean = saturating(conc := rng.uniform(0.05, 5, 60), 200, 0.5)
    rate = rng.normal(mean, np.hypot(0.02 * mean.mean(), 0.08 * mean))
    return pd.DataFrame({"conc": conc, "rate": rate, "lab": np.arange(60) % 2})


def starts_of(model):
    starts = evaluate([support_point(rv) for rv in model.free_RVs])
    return {rv.name: start.tolist() for rv, start in zip(model.free_RVs, starts, strict=True)}


@pytest.fixture(scope="module")
def by_state():
    return mle.fit(mle.gaussian(CURVE, RUNS, params=STARTS, vary=BY_STATE))


@pytest.fixture(scope="module")
def power():
    return mle.fit(mle.gaussian(CURVE, assay(0), params=["vmax", "k", "s", "p"], sigma="s * mu^p"))


def test_names_alone_start_at_one():
    starts = starts_of(mle.gaussian(CURVE, RUNS, params=("vmax", "k")))
    assert (starts["vmax"], starts["k"]) == (1, 1)


def test_a_parameter_of_f_keeps_the_name_sigma(tmp_path):
    model = mle.gaussian(
        "rate ~ vmax * conc / (sigma + conc)",
        RUNS,
        params={"vmax": 200, "sigma": 0.1},
        priors={"sigma_": pm.HalfNormal.dist(30)},
    )
    mle.save(mle.fit(model), tmp_path / "fit.nc")
    fit = mle.load(tmp_path / "fit.nc")
    peer, _ = optimize.curve_fit(saturating, RUNS.conc, RUNS.rate, [200, 0.1], ftol=1e-14)
    errors = RUNS.rate - saturating(RUNS.conc, *peer)
    assert list(fit.params.index) == ["vmax", "sigma", "sigma_"]
    assert_allclose(fit.params, [*peer, np.sqrt(np.mean(errors**2))], 1e-6)
    assert_allclose(fit.predict(RUNS).estimate, RUNS.rate - errors, 1e-6)


def test_a_value_for_each_level_agrees_with_nls(by_state):
    assert_allclose(by_state.summary().loc[NLS.index, NLS.columns], NLS, 1e-6)
    assert_allclose(by_state.loglik, NLS_LOGLIK, 1e-9)
    ratio = by_state.derived("k[treated] / k[untreated]").iloc[0]
    # The two curves share no row, so their relative errors add in squares.
    values, errors = NLS.iloc[2:].to_numpy().T
    assert_allclose(ratio.estimate, values[0] / values[1], 1e-6)
    assert_allclose(ratio.std_error / ratio.estimate, np.linalg.norm(errors / values), 1e-6)


def test_new_rows_and_files_keep_the_levels(by_state, tmp_path):
    mle.save(by_state, tmp_path / "fit.nc")
    curves = [saturating(RUNS.conc, *NLS.estimate.iloc[[i, i + 2]]) for i in (0, 1)]
    for fit in (by_state, mle.load(tmp_path / "fit.nc")):
        assert_allclose(fit.predict(RUNS.assign(state="untreated")).estimate, curves[1], 1e-6)
        effect = fit.marginal_effects().estimate["state[T.untreated]"]
        assert_allclose(effect, np.mean(curves[1] - curves[0]), 1e-6)
        with pytest.raises(mle.DataError, match=r"'state' may hold only the fitted.*'boiled'"):
            fit.predict({"conc": [1.0], "state": ["boiled"]})


def test_levels_in_other_data_and_in_partitions():
    coded = RUNS.assign(state=(RUNS.state == "untreated") * 7).iloc[::-1]
    frame = dd.from_pandas(coded, npartitions=2, sort=False)
    few = mle.gaussian(CURVE, coded.iloc[::2], params=STARTS, vary=BY_STATE)
    whole = mle.gaussian(CURVE, frame, params=STARTS, vary=BY_STATE)
    for fit in (mle.fit(few, data=coded), mle.fit(whole)):
        assert_allclose(fit.params[["vmax[0]", "vmax[7]", "k[0]", "k[7]"]], NLS.estimate, 1e-6)


def test_a_callable_with_formulas_and_priors_agrees_with_nls():
    model = mle.gaussian(
        saturating,
        RUNS,
        response="rate",
        params={"vmax": 200, "k": pm.HalfNormal.dist(0.1)},
        vary={"vmax": "~ state", "k": "state"},
    )
    starts, (top, other, *halves) = starts_of(model), NLS.estimate
    assert starts["vmax"] == [200, 0]
    assert_allclose(starts["k"], [0.1, 0.1])
    assert_allclose(mle.fit(model).params[:4], [top, other - top, *halves], 1e-6)


def test_a_formula_without_an_intercept_starts_at_the_given_value():
    model = mle.gaussian(CURVE, RUNS, params=STARTS, vary={"vmax": "~ 0 + conc + state"})
    assert starts_of(model)["vmax"] == [0, 200, 200]


def test_a_random_effect_agrees_with_the_marginal_normal_density():
    model = mle.gaussian(
        "circumference ~ top / (1 + exp((middle - age) / width))",
        TREES,
        params={"top": 200, "middle": 700, "width": 350},
        vary={"top": "~ 1 + (1 | Tree)"},
    )
    sizes, ages = TREES.circumference.to_numpy().reshape(5, 7), TREES.age.to_numpy()[:7]

    def loglik(top, sd, middle, width, sigma):
        shape = 1 / (1 + np.exp((middle - ages) / width))
        cov = sd**2 * np.outer(shape, shape) + sigma**2 * np.eye(7)
        return stats.multivariate_normal.logpdf(sizes, top * shape, cov).sum()

    # R's nlme, which linearises f, gives this start.
    assert_matches(mle.fit(model), loglik, [191.05, 31.48, 722.56, 344.17, 7.846])


def test_equations_show_the_lookup_and_the_mean(by_state, power):
    assert "['_', 'k', ['_', 'state', 'i']]" in str(describe(by_state._estimate).likelihood)
    spread = ["*", "s", ["^", ["_", "mu", "i"], "p"]]
    assert ["=", ["_", "sigma", "i"], spread] in describe(power._estimate).likelihood


def normal_loglik(data, mean, sigma):
    """The log-likelihood of two parameters of the mean, and then those of σ."""
    conc, rate = data.conc.to_numpy(), data.rate.to_numpy()

    def loglik(a, b, *others):
        sd = sigma(mu := mean(conc, a, b), *others)
        return -np.sum(((rate - mu) / sd) ** 2 + np.log(2 * np.pi * sd**2)) / 2

    return loglik


def line(conc, intercept, slope):
    return intercept + slope * conc


@pytest.mark.parametrize(
    ("f", "mean", "params", "sigma", "by_hand", "start"),
    [
        (CURVE, saturating, "vmax k s p", "s * mu^p", lambda m, s, p: s * m**p, [200, 0.5, 0.2, 1]),
        (
            CURVE,
            saturating,
            "vmax k s0 s1",
            "sqrt(s0^2 + (s1 * mu)^2)",
            lambda m, s0, s1: np.hypot(s0, s1 * m),
            [200, 0.5, 5, 0.1],
        ),
        ("rate ~ conc", line, "s", "s * mu", lambda m, s: s * m, [100, 20, 0.2]),
        (
            "rate ~ vmax * conc / (mu + conc)",
            saturating,
            "vmax mu s",
            "s * mu_",
            lambda m, s: s * m,
            [200, 0.5, 0.1],
        ),
    ],
)
def test_a_sigma_in_the_mean_agrees_with_scipy(f, mean, params, sigma, by_hand, start):
    model = mle.gaussian(f, data := assay(0), params=params.split(), sigma=sigma)
    assert_matches(mle.fit(model, cov_type="observed"), normal_loglik(data, mean, by_hand), start)


def test_a_sigma_in_a_column_may_vary_by_level():
    data = assay(0)
    model = mle.gaussian(CURVE, data, params=STARTS | {"s": 1}, sigma="s * conc", vary={"s": "lab"})
    conc, lab = data.conc.to_numpy(), data.lab.to_numpy()
    loglik = normal_loglik(data, saturating, lambda _, *s: np.array(s)[lab] * conc)
    assert_matches(fit := mle.fit(model, cov_type="observed"), loglik, [200, 0.5, 10, 10])
    assert list(fit.marginal_effects().index) == ["conc"]


def test_a_floor_of_zero_is_an_edge():
    data, sigma = assay(4), "sqrt(s0^2 + (s1 * mu)^2)"
    fit = quiet_fit(mle.gaussian(CURVE, data, params=STARTS | {"s0": 1, "s1": 1}, sigma=sigma))
    peer, _, _ = scipy_mle(normal_loglik(data, saturating, lambda m, s: s * m), [200, 0.5, 0.1])
    assert kinds(fit) == ["boundary"]
    assert_allclose(fit.params, np.insert(peer, 2, 0), 1e-6)


def test_intervals_and_residuals_follow_the_mean(power, tmp_path):
    mle.save(power, tmp_path / "fit.nc")
    fit, data = mle.load(tmp_path / "fit.nc"), assay(0)
    vmax, k, s, p = fit.params
    sd = s * (mean := saturating(data.conc, vmax, k)) ** p
    table = fit.predict(data[["conc"]], interval="prediction")
    assert_allclose(table.conf_high - mean, stats.norm.ppf(0.975) * np.hypot(sd, table.std_error))
    assert_allclose(fit.residuals("pearson"), (data.rate - mean) / sd)


def test_a_shape_in_the_mean_agrees_with_scipy():
    rng = np.random.default_rng(0)
    y = rng.negative_binomial(np.exp(2 + (x := rng.uniform(-1, 1, 80))) / 2, 1 / 3)
    model = mle.regression(
        "y ~ x", {"x": x, "y": y}, family="negativebinomial", params=["phi"], alpha="phi * mu"
    )

    def loglik(a, b, phi):
        return stats.nbinom.logpmf(y, phi * np.exp(a + b * x), phi / (1 + phi)).sum()

    assert_matches(mle.fit(model), loglik, [2, 1, 0.5])


def test_a_column_called_mu_is_still_a_known_sigma():
    fit = quiet_fit(mle.gaussian("rate ~ 1", RUNS.assign(mu=RUNS.conc), sigma="2 * mu"))
    assert_allclose(fit.params, [np.average(RUNS.rate, weights=RUNS.conc**-2)])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"params": "vmax, k"}, r"list of names, such as \['vmax', 'k'\]"),
        ({"params": ["vmax", "k", "k"]}, "'k' more than once"),
        ({"params": [200, 0.1]}, "200 where a parameter's name belongs"),
        ({"params": []}, "must list"),
        ({"vary": ["k"]}, "vary must map"),
        ({"vary": {"K": "state"}}, "'K', which is not in params"),
        ({"vary": {"k": "State"}}, "not a column.*Did you mean 'state'"),
        ({"vary": {"k": "rate"}}, "cannot vary by the response"),
        ({"vary": {"k": "run"}}, "23 levels in 23 rows.*'~ run'"),
        ({"vary": {"k": "~ 1 + offset(run)"}}, "no offset"),
        ({"vary": {"k": "state"}, "params": {"vmax": 1, "k": [1, 2]}}, "must be one number"),
        (
            {"vary": {"k": "~ 0 + run"}, "params": {"vmax": 1, "k": pm.Normal.dist()}},
            "no intercept to take the prior",
        ),
        ({"sigma": "k * mu_^p"}, "'p' is neither a column"),
        ({"sigma": "k * mu"}, "mean or the column.*mu_"),
        ({"sigma": "k * rate"}, "cannot depend on the response"),
    ],
)
def test_bad_input(options, message):
    with pytest.raises(mle.Error, match=message):
        mle.gaussian(CURVE, RUNS.assign(run=range(23), mu=1.0), **{"params": STARTS} | options)


def test_the_command_line(capsys):
    def estimates(*options):
        assert main(["fit", str(PUROMYCIN), CURVE, "--family=gaussian", "--json", *options]) == 0
        rows = json.loads(capsys.readouterr().out)["parameters"]
        return [row["estimate"] for row in rows.values()]

    found = estimates("--params", "vmax,k=0.1", "--vary", "vmax=state,k=~ 0 + state")
    assert_allclose(found[:4], NLS.estimate, 1e-6)
    loglik = normal_loglik(RUNS, saturating, lambda m, s, p: s * m**p)
    peer, _, _ = scipy_mle(loglik, [190, 0.05, 3, 0.3])
    assert_allclose(estimates("--params", "vmax,k,s,p", "--sigma", "s*mu^p"), peer, 1e-5)
