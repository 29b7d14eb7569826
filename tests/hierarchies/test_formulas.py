"""Random effects in formulas, and inference on them.

Expected values: lme4 (expected.json), and dense Gaussian algebra in NumPy.
"""

import runpy

import numpy as np
import pandas as pd
import pymc as pm
import pytest
from scipy import optimize, special, stats

import pm_mle as mle
from tests.references import R_ANSWERS, ROOT, table
from tests.support import finding, kinds, quiet_fit

SLEEP = table("sleepstudy")
CBPP = "incidence ~ C(period) + (1 | herd)"


@pytest.fixture(scope="module")
def sleep():
    return mle.fit(mle.gaussian("Reaction ~ Days + (Days | Subject)", SLEEP))


def herds(**options):
    return mle.fit(mle.bernoulli(CBPP, table("cbpp"), trials="size"), **options)


LME4 = {
    "sleepstudy": lambda: mle.fit(mle.gaussian("Reaction ~ Days + (Days | Subject)", SLEEP)),
    "penicillin": lambda: mle.fit(
        mle.gaussian("diameter ~ (1 | plate) + (1 | sample)", table("penicillin"))
    ),
    "dyestuff2": lambda: quiet_fit(mle.gaussian("Yield ~ 1 + (1 | Batch)", table("dyestuff2"))),
    "cbpp_laplace": lambda: herds(quadrature_points=1),
    "cbpp_quadrature": lambda: herds(quadrature_points=25),
}
METHODS = {"cbpp_laplace": "Laplace approximation", "cbpp_quadrature": "25 points"}


@pytest.mark.parametrize("name", LME4)
def test_equals_lme4(name):
    fit, answer = LME4[name](), R_ANSWERS[name]
    coefficients = list(answer["estimate"].values())
    assert list(fit.params[: len(coefficients)]) == pytest.approx(coefficients, rel=1e-4)
    for group, scales in answer["group_sd"].items():
        assert list(fit.params.filter(like=f"{group}_sd")) == pytest.approx(
            np.ravel(scales), rel=1e-4
        )
    assert fit.params.get("sigma", 1) == pytest.approx(answer.get("sigma", 1), rel=1e-4)
    if "loglik" in answer:
        assert fit.loglik == pytest.approx(answer["loglik"], abs=1e-6)
    assert kinds(fit) == ["boundary"] * (name == "dyestuff2")
    assert METHODS.get(name, "exactly") in " ".join(repr(fit).split())


def test_the_worked_model_is_the_formulas(sleep):
    fit = mle.fit(runpy.run_path(ROOT / "models" / "sleepstudy.py")["build"]())
    np.testing.assert_allclose(fit.params, sleep.params, rtol=1e-6)
    np.testing.assert_allclose(fit.std_errors, sleep.std_errors, rtol=1e-4)
    assert sleep.params["Subject_corr[Intercept, Days]"] == pytest.approx(
        R_ANSWERS["sleepstudy"]["correlation"], abs=1e-4
    )
    rows = {"days": [3, 3], "subject": [1, 18]}
    same_rows = {"Days": [3, 3], "Subject": [309, 1]}
    np.testing.assert_allclose(fit.predict(rows), sleep.predict(same_rows), rtol=1e-4)
    assert fit.latent.loc["lines[309, Days]", "estimate"] == pytest.approx(
        sleep.params["Days"] + sleep.latent.loc["Subject_effects[309, Days]", "estimate"]
    )


def dense(values, data=SLEEP):
    """The designs of the coefficients and of the effects, and the effects' covariance."""
    design = np.column_stack([np.ones(len(data)), data.Days])
    own = (data.Subject.to_numpy()[:, None] == np.unique(SLEEP.Subject)) * 1.0
    effects = (own[:, :, None] * design[:, None]).reshape(len(data), -1)
    scales, rho = np.array(values[2:4]), values[4]
    return design, effects, np.kron(np.eye(18), np.outer(scales, scales) * [[1, rho], [rho, 1]])


def conditional(values):
    design, effects, prior = dense(values)
    covariance = np.linalg.inv(effects.T @ effects / values[5] ** 2 + np.linalg.inv(prior))
    excess = SLEEP.Reaction.to_numpy() - design @ values[:2]
    return covariance @ effects.T @ excess / values[5] ** 2, covariance


def test_latent_holds_the_conditional_modes_and_sds(sleep):
    modes, covariance = conditional(sleep.params.to_numpy())
    assert sleep.latent.index[1] == "Subject_effects[308, Days]"
    np.testing.assert_allclose(sleep.latent.estimate, modes, rtol=1e-8)
    np.testing.assert_allclose(sleep.latent.std_error, np.sqrt(np.diag(covariance)))
    design, effects, _ = dense(sleep.params.to_numpy())
    means = design @ sleep.params[:2] + effects @ modes
    np.testing.assert_allclose(sleep.predict().estimate, means)
    np.testing.assert_allclose(sleep.residuals(), SLEEP.Reaction - means, atol=1e-7)
    assert mle.fit(mle.gaussian("Reaction ~ Days", SLEEP)).latent.empty


def test_predictions_for_seen_and_new_groups(sleep):
    rows = pd.DataFrame({"Days": [4, 12, 4, 2], "Subject": [308, 372, 999, np.nan]})
    values = sleep.params.to_numpy()
    design, effects, prior = dense(values, rows[:3])

    def means(values):
        return design @ values[:2] + effects @ conditional(values)[0]

    slopes = optimize.approx_fprime(values, means, 1e-6)
    variances = np.diag(slopes @ sleep.cov().to_numpy() @ slopes.T).copy()
    variances += np.diag(effects @ conditional(values)[1] @ effects.T)
    variances[2] += design[2] @ prior[:2, :2] @ design[2]
    found = sleep.predict(rows, interval="prediction")
    np.testing.assert_allclose(found.estimate[:3], means(values))
    np.testing.assert_allclose(found.std_error[:3], np.sqrt(variances), rtol=1e-5)
    # The design is balanced, so a new subject's mean has the 17 degrees of freedom of lmerTest.
    margins = stats.t.ppf(0.975, [np.inf, np.inf, 17]) * np.sqrt(variances + values[5] ** 2)
    np.testing.assert_allclose((found.conf_high - found.estimate)[:3], margins, rtol=1e-5)
    assert found.iloc[3].isna().all()
    with pytest.raises(mle.DataError, match=r"'308'.*the fit had 308"):
        sleep.predict({"Days": [1], "Subject": ["308"]})


def test_crossed_groups_that_never_met(rng):
    data = pd.DataFrame(
        {"a": np.arange(400) % 80, "b": np.arange(400) % 80 // 2 + rng.integers(3, size=400)}
    )
    data["y"] = rng.normal(size=80)[data.a] + rng.normal(size=42)[data.b] + rng.normal(size=400)
    model = mle.gaussian("y ~ (1 | a) + (1 | b)", data)
    fit = mle.fit(model, fixed={"a_sd": 1, "b_sd": 2, "sigma": 1})
    design = np.column_stack([np.ones(400), pd.get_dummies(data.a), pd.get_dummies(data.b)]) * 1.0
    prior = np.diag([0, *[1] * 80, *[1 / 4] * (design.shape[1] - 81)])
    covariance, row = np.linalg.inv(design.T @ design + prior), np.zeros(design.shape[1])
    row[[0, 1 + 0, 81 + 4]] = 1
    found = fit.predict({"a": [0, 0], "b": [4, -1]})
    assert found.estimate[0] == pytest.approx(row @ covariance @ design.T @ data.y)
    assert found.std_error[0] == pytest.approx(np.sqrt(row @ covariance @ row))
    assert found.std_error[1] == pytest.approx(np.sqrt(covariance[:2, :2].sum() + 4))


def test_a_new_group_needs_its_own_covariates(rng):
    group, wealth = np.repeat(np.arange(8), 5), rng.normal(size=8)
    with pm.Model():
        effects = pm.Normal("u", pm.Flat("b") * wealth, pm.HalfFlat("tau"))
        pm.Normal("y", effects[pm.Data("g", group)], 1, observed=group + rng.normal(size=40))
        fit = mle.fit()
    assert fit.predict({"g": [7]}).estimate[0] == fit.latent.estimate["u[7]"]
    with pytest.raises(mle.DataError, match="'g' has the index 8, past the last group"):
        fit.predict({"g": [7, 8]})


def test_the_profile_of_a_group_scale():
    data = table("dyestuff2")
    fit, shared = LME4["dyestuff2"](), 1.0 * np.equal.outer(*[data.Batch.to_numpy()] * 2)
    assert "scale is zero" in finding(fit, "boundary").message
    low, high = fit.confint("Batch_sd").iloc[0]

    def loss(point):
        covariance = high**2 * shared + point[1] ** 2 * np.eye(30)
        return -stats.multivariate_normal.logpdf(data.Yield - point[0], cov=covariance)

    deviance = 2 * (fit.loglik + optimize.minimize(loss, [5, 3]).fun)
    assert (low, deviance) == pytest.approx((0, stats.chi2.ppf(0.95, 1)), abs=1e-4)


def test_one_variance_component_is_tested_by_the_mixture(sleep):
    plain, levels, apart = (
        mle.fit(mle.gaussian(f"Reaction ~ Days {terms}", SLEEP))
        for terms in ("", "+ (1 | Subject)", "+ (Days || Subject)")
    )
    for smaller, larger, tails in (
        (plain, levels, [0, 1]),
        (levels, apart, [0, 1]),
        (levels, sleep, [1, 2]),
        (apart, sleep, [1]),
        (plain, sleep, [3]),
    ):
        row = mle.lr_test(smaller, larger).iloc[0]
        statistic = 2 * (larger.loglik - smaller.loglik)
        expected = np.mean([stats.chi2.sf(statistic, df) if df else 0 for df in tails])
        assert (row.statistic, row.df, row.p_value) == pytest.approx(
            (statistic, tails[-1], expected), rel=1e-6, abs=0
        )
    none = mle.fit(mle.gaussian("Yield ~ 1", table("dyestuff2")))
    assert mle.lr_test(none, LME4["dyestuff2"]()).p_value.iloc[0] == 1
    with pytest.raises(mle.ArgumentError, match="score test cannot"):
        mle.score_test(plain, levels)
    level = mle.fit(mle.gaussian("Reaction ~ (Days | Subject)", SLEEP))
    assert sleep.term_tests(method="lr").statistic["Days"] == pytest.approx(
        2 * (sleep.loglik - level.loglik)
    )


def test_the_parametric_bootstrap_draws_new_groups():
    fit = mle.fit(mle.gaussian("Reaction ~ Days + (1 | Subject)", SLEEP))
    _, _, tau, sigma = fit.params
    drawn = fit.simulate(400, random_seed=0).to_numpy()
    assert np.cov(drawn[::10], drawn[1::10]).diagonal(18).mean() == pytest.approx(tau**2, rel=0.1)
    assert drawn.var(axis=1).mean() == pytest.approx(tau**2 + sigma**2, rel=0.05)
    replicates = fit.bootstrap(100, random_seed=0)
    np.testing.assert_allclose(replicates.std_errors, fit.std_errors, rtol=0.25)


@pytest.mark.parametrize(
    "call",
    [
        lambda fit: fit.cov("expected"),
        lambda fit: fit.goodness_of_fit(),
    ],
)
def test_what_needs_independent_rows_says_so(call, sleep):
    with pytest.raises(mle.ModelError, match="rows of a group share 'Subject_z'"):
        call(sleep)


def test_other_data_bring_their_own_groups(sleep):
    model = mle.gaussian("Reaction ~ Days + (Days | Subject)", SLEEP[SLEEP.Subject > 340])
    fit = mle.fit(model, data=SLEEP)
    np.testing.assert_allclose(fit.params, sleep.params, rtol=1e-6)
    pd.testing.assert_frame_equal(fit.latent, sleep.latent, rtol=1e-5)
    pd.testing.assert_frame_equal(fit.predict(SLEEP[:3]), sleep.predict(SLEEP[:3]), rtol=1e-5)
    assert len(quiet_fit(model).latent) == 2 * (SLEEP.Subject.unique() > 340).sum()


def test_nesting_is_short_for_two_groupings(rng):
    data = pd.DataFrame({"a b": np.repeat(list("pqrstu"), 20), "c": np.tile(np.arange(4), 30)})
    cell = np.repeat(np.arange(6), 20) * 4 + data.c
    data = data.assign(cell=cell, y=cell // 4 + rng.normal(size=24)[cell] + rng.normal(size=120))
    short, long = (
        mle.fit(mle.gaussian(f"y ~ {terms}", data))
        for terms in ("(1|`a b`/c)", "(1 | `a b`) + (1 | C(cell))")
    )
    np.testing.assert_allclose(short.params, long.params)
    assert short.latent.index[-1] == "a b:c_effects[u:3, Intercept]"


def test_three_correlated_effects(rng):
    group, design = np.arange(600) % 40, np.column_stack([np.ones(600), rng.normal(size=(600, 2))])
    truth = rng.multivariate_normal(np.zeros(3), [[2, 1, 0], [1, 2, -1], [0, -1, 2]], 40)
    y = (truth[group] * design).sum(axis=1) + rng.normal(size=600)
    data = {"y": y, "a": design[:, 1], "b": design[:, 2], "g": group}
    fit = mle.fit(mle.gaussian("y ~ (a + b | g)", data))
    with pm.Model():
        root, *_ = pm.LKJCholeskyCov("c", n=3, eta=1, sd_dist=pm.Exponential.dist(1))
        mean = pm.Flat("m") + (pm.MvNormal("u", chol=root, shape=(40, 3))[group] * design).sum(1)
        pm.Normal("y", mean, pm.HalfFlat("s"), observed=y)
        other = mle.fit()
    assert fit.loglik == pytest.approx(other.loglik)
    assert fit.params.index[-2] == "g_corr[a, b | Intercept]"
    np.testing.assert_allclose(
        fit.derived("g_correlations", method="wald").iloc[:, :2],
        other.derived("c_corr", method="wald").iloc[[1, 2, 5], :2],
        rtol=1e-4,
    )


def test_separation_is_found_beside_random_effects(rng):
    group, x = np.arange(120) % 12, (np.arange(120) < 15) * 1
    y = (rng.random(120) < special.expit(1.5 * rng.normal(size=12)[group])) | (x > 0)
    fit = quiet_fit(mle.bernoulli("y ~ x + (1 | g)", {"x": x, "y": y, "g": group}))
    rest = mle.fit(mle.bernoulli("y ~ (1 | g)", {"y": y[15:], "g": group[15:]}))
    assert (kinds(fit), fit.params["x"]) == (["separation"], np.inf)
    np.testing.assert_allclose(fit.params.drop("x"), rest.params, rtol=1e-4)


@pytest.mark.parametrize(
    ("terms", "message"),
    [
        ("Days | Subject", "a term of its own"),
        ("Days * (1 | Subject)", "a term of its own"),
        ("Days - (1 | Subject)", "a term of its own"),
        ("( | Subject)", "a term of its own"),
        ("(1 | Subject + Days)", "Cannot group by"),
        ("(1 | Subjct)", "Did you mean 'Subject'"),
        ("(1 | Reaction)", "both sides"),
        ("(1 | Subject) + (Days | Subject)", "'Intercept' varies by 'Subject' in two terms"),
        ("(1 | one)", "one group"),
        ("(1 | twins)", "case or spacing"),
    ],
)
def test_bad_terms(terms, message):
    data = SLEEP.assign(one=1, twins=["a", "b", "A "] * 60)
    with pytest.raises(mle.Error, match=message):
        mle.gaussian(f"Reaction ~ {terms}", data)


def test_too_few_groups_for_a_flat_prior():
    model = mle.gaussian("Reaction ~ Days + (1 | Subject)", SLEEP[:20])
    with pytest.raises(mle.ModelError, match=r"improper.*Subject_sd.*too few groups"):
        mle.sample(model)


def test_the_posterior_the_report_and_a_file(tmp_path):
    model = mle.gaussian("Reaction ~ Days + (Days | Subject)", SLEEP, priors="weak")
    fit, idata = mle.fit(model), mle.sample(model, random_seed=1, progressbar=False)
    comparison = mle.compare_posterior(fit, idata)
    assert idata["posterior"].attrs["sampling_method"] == "independence Metropolis"
    assert not comparison.verdict.str.contains("trusted").any()
    assert comparison.verdict["Days"] == "they agree"
    assert comparison.shape_shift["Subject_sd[Days]"] > 0.25
    with pytest.raises(mle.ModelError, match="no PSIS-LOO"):
        mle.compare_fits({"a": fit}, {"a": idata})
    mle.save(fit, tmp_path / "fit.nc", idata=idata)
    loaded = mle.load(tmp_path / "fit.nc")
    pd.testing.assert_frame_equal(loaded.latent, fit.latent)
    rows = {"Days": [1, 1], "Subject": [308, 1]}
    pd.testing.assert_frame_equal(loaded.predict(rows), fit.predict(rows))
    mle.report(loaded, tmp_path / "report.html", idata=idata)
    assert "integrated out exactly" in (tmp_path / "report.html").read_text().lower()


def best_by_dense_algebra(data, rng):
    """The highest log-likelihood of uncorrelated intercepts and slopes, from many starts."""
    design, shared = np.column_stack([data.x**0, data.x]), np.equal.outer(*[data.g.to_numpy()] * 2)

    def loss(scales):
        covariance = (design * scales**2) @ design.T * shared + np.eye(len(data))
        root = np.linalg.cholesky(covariance)
        squares = np.linalg.lstsq(*(np.linalg.solve(root, v) for v in (design, data.y)))[1][0]
        size = len(data)
        return size / 2 * (1 + np.log(2 * np.pi * squares / size)) + np.log(np.diag(root)).sum()

    return -min(optimize.minimize(loss, np.exp(rng.normal(0, 2, 2))).fun for _ in range(8))


@pytest.mark.parametrize("seed", range(12))
def test_an_uncentred_slope_does_not_stop_at_a_lesser_maximum(seed):
    rng, group = np.random.default_rng(seed), np.arange(64) % 8
    x = rng.normal(rng.uniform(3, 10), 1, 64)
    y = (
        rng.normal(size=8)[group]
        + rng.normal(0, 2, 8)[group] * (x - x.mean())
        + rng.normal(size=64)
    )
    data = pd.DataFrame({"x": x, "y": y, "g": group})
    fit = quiet_fit(mle.gaussian("y ~ x + (x || g)", data))
    assert fit.loglik > best_by_dense_algebra(data, rng) - 1e-6


def test_groups_that_do_not_differ_at_all_give_least_squares(rng):
    x, noise = np.tile(np.arange(-2.0, 3), 8), rng.normal(size=(8, 5))
    noise -= 0.8 * noise @ np.linalg.pinv(basis := np.array([x[:5] ** 0, x[:5]])) @ basis
    data = {"x": x, "y": 1 + x + noise.ravel(), "g": np.arange(40) // 5}
    plain, fit = (quiet_fit(mle.gaussian(f"y ~ x{t}", data)) for t in ("", " + (x | g)"))
    assert (set(kinds(fit)), fit.n_params) == ({"boundary"}, 6)
    np.testing.assert_allclose(fit.params, [*plain.params[:2], 0, 0, np.nan, plain.params["sigma"]])
    np.testing.assert_allclose(fit.predict().estimate, plain.predict().estimate)
    assert mle.lr_test(plain, fit).p_value.iloc[0] == pytest.approx(1)
    assert list(fit.confint("g_corr").iloc[0]) == [-1, 1]


def test_pairs_need_quadrature(rng):
    pair = np.arange(4000) // 2
    model = mle.bernoulli(
        "y ~ (1 | g)", {"g": pair, "y": rng.normal(0, 2, 2000)[pair] + rng.logistic(size=4000) > 0}
    )
    rough = quiet_fit(model, quadrature_points=1)
    assert finding(rough, "poor_approximation").parameters == ("g_sd[Intercept]",)
    low, high = mle.fit(model).confint("g_sd", ci_prob=0.999).iloc[0]
    assert low < 2 < high


def test_the_draws_of_a_gaussian_hierarchy_follow_its_exact_posterior():
    """Expected: the eight schools of Rubin (1981), by quadrature over τ."""
    y, sigma = np.array([[28.0, 8, -3, 7, -1, 1, 18, 12], [15, 10, 16, 11, 9, 11, 10, 18]])
    data = {"y": y, "s": sigma, "g": np.arange(8)}
    model = mle.gaussian("y ~ (1 | g)", data, sigma="s", priors={"g_sd": pm.HalfNormal.dist(10)})
    posterior = mle.sample(model, random_seed=0)["posterior"]
    tau = np.linspace(0.01, 60, 3000)[:, None]
    weights = 1 / (sigma**2 + tau**2)
    total = weights.sum(axis=1, keepdims=True)
    centre = (weights * y).sum(axis=1, keepdims=True) / total
    logs = (np.log(weights) - weights * (y - centre) ** 2).sum(axis=1, keepdims=True)
    mass = special.softmax((logs - np.log(total) - (tau / 10) ** 2) / 2)
    kept = tau**2 * weights[:, :1]
    means = centre + kept * (y[0] - centre)
    variances = kept * sigma[0] ** 2 + (1 - kept) ** 2 / total
    first = (posterior["beta"][..., 0] + posterior["g_effects"][..., 0, 0]).to_numpy()
    assert posterior.attrs["sampling_method"] == "independence Metropolis"
    assert posterior["g_sd"].mean() == pytest.approx((mass * tau).sum(), abs=0.3)
    assert first.mean() == pytest.approx(mean := (mass * means).sum(), abs=0.5)
    assert first.var() == pytest.approx((mass * (variances + means**2)).sum() - mean**2, rel=0.12)


@pytest.mark.parametrize(
    ("full", "sigma"), [("Days + (1 | Subject)", "~ Days"), ("poly(Days, 2) + (1 | Subject)", None)]
)
def test_a_nested_model_may_write_its_mean_or_its_sigma_another_way(full, sigma):
    data = table("sleepstudy")
    small = mle.fit(mle.gaussian("Reaction ~ Days + (1 | Subject)", data))
    large = mle.fit(mle.gaussian(f"Reaction ~ {full}", data, sigma=sigma))
    found = mle.lr_test(small, large).iloc[0]
    assert (found.statistic, found.df) == pytest.approx((2 * (large.loglik - small.loglik), 1))
    other = mle.fit(mle.gaussian("Reaction ~ np.sqrt(Days) + (1 | Subject)", data))
    with pytest.raises(mle.ArgumentError, match="not a special case"):
        mle.lr_test(other, large)
