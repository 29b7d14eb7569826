"""Hand-written hierarchies. Expected values: lme4, SciPy's multivariate normal, and quadrature."""

import numpy as np
import pandas as pd
import pymc as pm
import pymc.dims as pmd
import pytensor.tensor as pt
import pytest
from scipy import integrate, optimize, special, stats

import pm_mle as mle
from tests.references import R_ANSWERS, table
from tests.support import assert_matches, finding, kinds, quiet_fit

GROUP = np.repeat(np.arange(8), 5)


@pytest.fixture
def grouped(rng):
    return 3 + 2 * rng.normal(size=8)[GROUP] + rng.normal(size=40)


def balanced_mle(y):
    """The closed form for one balanced grouping (Searle, Casella and McCulloch, 1992, §3.7)."""
    table = y.reshape(8, 5)
    within = table.var(axis=1, ddof=1).mean()
    return y.mean(), np.sqrt(table.mean(axis=1).var() - within / 5), np.sqrt(within)


def with_dims(mean, tau):
    pm.modelcontext(None).add_coord("group", range(8))
    effects = pmd.Normal("u", 0, pmd.as_xtensor(tau), dims="group")
    return mean + effects[pmd.as_xtensor(GROUP, dims=("row",))].values


FORMS = {
    "centred": lambda m, tau: m + pm.Normal("u", 0, tau, shape=8)[GROUP],
    "centred on the mean": lambda m, tau: pm.Normal("u", m, tau, shape=8)[GROUP],
    "scaled first": lambda m, tau: (m + tau * pm.Normal("u", shape=8))[GROUP],
    "indexed first": lambda m, tau: m + pm.Normal("u", shape=8)[GROUP] * tau,
    "by precision": lambda m, tau: m + pm.Normal("u", tau=tau**-2, shape=8)[GROUP],
    "multivariate": lambda m, tau: (
        m + pm.MvNormal("u", cov=pt.eye(1) * tau**2, shape=(8, 1))[GROUP, 0]
    ),
    "pymc.dims": with_dims,
}


@pytest.mark.parametrize("form", FORMS)
def test_every_form_gives_the_marginal_mle(form, grouped):
    with pm.Model():
        mean = FORMS[form](pm.Normal("m"), pm.HalfNormal("tau"))
        pm.Normal("y", mean, pm.HalfNormal("sigma"), observed=grouped)
        fit = mle.fit()
        with pytest.raises(mle.ModelError, match="cannot integrate out 'u'"):
            mle.with_flat_priors()
    np.testing.assert_allclose(fit.params, balanced_mle(grouped), rtol=1e-8)
    assert (fit.n_params, fit.nobs) == (3, 40)


@pytest.mark.parametrize("unit", [1e-6, 1e6])
@pytest.mark.parametrize("declared", ["sd", "log", "variance"])
def test_units_and_the_declared_scale_do_not_matter(declared, unit, grouped):
    with pm.Model():
        mean, given = pm.Flat("m"), (pm.Flat if declared == "log" else pm.HalfFlat)("given")
        tau = {"sd": given, "log": pt.exp(given), "variance": pt.sqrt(given)}[declared]
        effects = pm.Normal("u", 0, pm.Deterministic("tau", tau), shape=8)
        pm.Normal("y", mean + effects[GROUP], pm.HalfFlat("sigma"), observed=unit * grouped)
        fit = mle.fit()
    found = fit.params["m"], fit.derived("tau", method="wald").estimate["tau"], fit.params["sigma"]
    np.testing.assert_allclose(found, unit * np.array(balanced_mle(grouped)), rtol=1e-7)


def test_latent_names_what_is_integrated(grouped):
    with pm.Model():
        effects = pm.Normal("u", pm.Flat("m"), pm.HalfNormal("tau"), shape=8)
        pm.Normal("y", effects[GROUP], pm.HalfNormal("sigma"), observed=grouped)
        assert mle.fit(latent="u").params.equals(mle.fit().params)
        np.testing.assert_allclose(mle.fit(latent=[]).params[:8], grouped.reshape(8, 5).mean(1))
        known = mle.fit(fixed={"tau": 2, "sigma": 1})
    assert known.std_errors["m"] == pytest.approx(np.sqrt((4 + 1 / 5) / 8))


def test_a_free_mean_with_a_fixed_spread_is_not_taken_for_a_random_effect(grouped):
    with pm.Model():
        pm.Normal("y", pm.Normal("u", pm.Flat("m"), 10, shape=8)[GROUP], 1, observed=grouped)
        with pytest.raises(mle.ModelError, match=r"latent=\[\].*latent=\['u'\]"):
            mle.fit()


@pytest.mark.parametrize("centred", [True, False])
def test_sleepstudy_equals_lme4(centred):
    data, answer = table("sleepstudy"), R_ANSWERS["sleepstudy"]
    subject = pd.factorize(data.Subject)[0]
    with pm.Model():
        beta = pm.Normal("beta", [250, 10], 50, shape=2)
        root, *_ = pm.LKJCholeskyCov("cov", n=2, eta=2, sd_dist=pm.Exponential.dist(0.1))
        if centred:
            lines = pm.MvNormal("u", beta, chol=root, shape=(18, 2))
        else:
            lines = beta + (root @ pm.Normal("z", shape=(2, 18))).T
        mean = lines[subject, 0] + lines[subject, 1] * data.Days.to_numpy()
        pm.Normal("y", mean, pm.HalfNormal("sigma", 50), observed=data.Reaction)
        fit = mle.fit(cov_type="observed")
    assert fit.loglik == pytest.approx(answer["loglik"], abs=1e-6)
    assert list(fit.std_errors[:2]) == pytest.approx([*answer["std_error"].values()], rel=1e-4)
    scales, correlations = (
        fit.derived(n, method="wald").estimate for n in ("cov_stds", "cov_corr")
    )
    assert list(scales) == pytest.approx(answer["group_sd"]["Subject"], rel=1e-4)
    assert correlations.iloc[1] == pytest.approx(answer["correlation"], abs=1e-4)


def gaussian_loglik(y, mean, covariance):
    return stats.multivariate_normal.logpdf(y, mean + 0 * y, covariance, allow_singular=True)


def same(codes):
    return 1.0 * np.equal.outer(codes, codes)


def test_a_centred_hierarchy_of_two_levels_with_a_group_covariate(rng):
    school_of, room = np.arange(30) // 5, rng.integers(30, size=120)
    wealth, school = rng.normal(size=6), school_of[room]
    y = (wealth + rng.normal(0, 1.5, 6))[school] + rng.normal(size=30)[room] + rng.normal(size=120)
    with pm.Model():
        slope, outer, inner = pm.Flat("b"), pm.HalfFlat("outer"), pm.HalfFlat("inner")
        schools = pm.Normal("schools", slope * wealth, outer)
        rooms = pm.Normal("rooms", schools[school_of], inner)
        pm.Normal("y", rooms[room], pm.HalfFlat("sigma"), observed=y)
        fit = mle.fit(cov_type="observed")

    def loglik(b, outer, inner, sigma):
        covariance = outer**2 * same(school) + inner**2 * same(room) + sigma**2 * np.eye(120)
        return gaussian_loglik(y, b * wealth[school], covariance)

    assert_matches(fit, loglik, [1, 1, 1, 1])


def test_paired_comparisons_with_a_curve_and_modelled_sigma(rng):
    home, x = rng.integers(10, size=90), rng.uniform(size=90)
    away, skill = (home + rng.integers(1, 10, 90)) % 10, rng.normal(size=10)
    y = np.exp(x) + skill[home] - skill[away] + rng.normal(size=90) * np.exp(x - 1)
    with pm.Model():
        curve, skills = pt.exp(pm.Flat("k") * x), pm.Normal("u", 0, pm.HalfFlat("tau"), shape=10)
        sigma = pt.exp(pm.Flat("a") + pm.Flat("b") * x)
        pm.Normal("y", curve + skills[home] - skills[away], sigma, observed=y)
        fit = mle.fit()
    design = np.eye(10)[home] - np.eye(10)[away]

    def loglik(k, tau, a, b):
        covariance = tau**2 * design @ design.T + np.diag(np.exp(2 * (a + b * x)))
        return gaussian_loglik(y, np.exp(k * x), covariance)

    assert_matches(fit, loglik, [1, 1, -1, 1])


def test_named_coefficients_give_empirical_bayes(rng):
    design = rng.normal(size=(40, 6))
    y = design @ rng.normal(size=6) + rng.normal(size=40)
    with pm.Model():
        beta = pm.Normal("beta", 0, pm.HalfFlat("tau"), shape=6)
        pm.Normal("y", design @ beta, pm.HalfFlat("sigma"), observed=y)
        fit = mle.fit(latent=["beta"])
    gram, one = design @ design.T, np.eye(40)
    assert_matches(fit, lambda t, s: gaussian_loglik(y, 0, t**2 * gram + s**2 * one), [1, 1])


def test_zero_sum_effects(grouped):
    with pm.Model():
        mean = pm.Flat("m") + pm.ZeroSumNormal("u", pm.HalfFlat("tau"), shape=8)[GROUP]
        pm.Normal("y", mean, pm.HalfFlat("sigma"), observed=grouped)
        fit = mle.fit(cov_type="observed")
    shared, one = same(GROUP) - 1 / 8, np.eye(40)
    assert_matches(
        fit, lambda m, t, s: gaussian_loglik(grouped, m, t**2 * shared + s**2 * one), [3, 1, 1]
    )


GRID = np.linspace(-9, 9, 1201)


def by_brute_force(log_density):
    """Integrate each group's rows, given as a function of its standard effect, over a fine grid."""
    logs = (
        log_density(GRID[:, None]).reshape(-1, 8, 5).sum(axis=2) + stats.norm.logpdf(GRID)[:, None]
    )
    return np.log(integrate.trapezoid(np.exp(logs), GRID, axis=0)).sum()


def by_laplace(log_density):
    total = 0.0
    for group in range(8):

        def loss(z, group=group):
            return -log_density(z)[group == GROUP].sum() + z * z / 2

        mode = optimize.minimize_scalar(loss, bounds=(-6, 6), options={"xatol": 1e-10}).x
        bend = (loss(mode + 1e-3) - 2 * loss(mode) + loss(mode - 1e-3)) / 1e-6
        total -= loss(mode) + np.log(bend) / 2
    return total


TIME = np.tile(np.linspace(0.2, 2, 5), 8)
CURVED = {
    "a decay whose rate varies": (
        lambda a, u, y: pm.Normal("y", 3 * pt.exp(-pt.exp(a + u) * TIME), 0.2, observed=y),
        lambda a, u: stats.norm(3 * np.exp(-np.exp(a + u) * TIME), 0.2),
    ),
    "a σ that varies": (
        lambda a, u, y: pm.Normal("y", 0, pt.exp(a + u), observed=y),
        lambda a, u: stats.norm(0, np.exp(a + u)),
    ),
    "counts": (
        lambda a, u, y: pm.Poisson("y", pt.exp(a + u + TIME), observed=y),
        lambda a, u: stats.poisson(np.exp(a + u + TIME)),
    ),
    "probit": (
        lambda a, u, y: pm.Binomial("y", 6, pm.math.invprobit(a + u), observed=y),
        lambda a, u: stats.binom(6, special.ndtr(a + u)),
    ),
}


@pytest.mark.parametrize("case", CURVED)
def test_other_models_agree_with_integration(case, rng):
    declare, law = CURVED[case]
    y = law(0, 0.8 * rng.normal(size=8)[GROUP]).rvs(random_state=rng)

    def density(a, tau):
        name = "logpdf" if y.dtype.kind == "f" else "logpmf"
        return lambda z: getattr(law(a, tau * z), name)(y)

    with pm.Model():
        declare(pm.Flat("a"), pm.Normal("u", 0, pm.HalfFlat("tau"), shape=8)[GROUP], y)
        laplace, exact = mle.fit(quadrature_points=1), mle.fit(quadrature_points=40)
    assert_matches(exact, lambda a, tau: by_brute_force(density(a, tau)), exact.params * 1.05)
    assert laplace.loglik == pytest.approx(by_laplace(density(*laplace.params)), abs=1e-5)
    for shift in 0.01 * np.r_[np.eye(2), -np.eye(2)] * laplace.std_errors.to_numpy():
        assert laplace.loglik_at(laplace.params + shift) == pytest.approx(
            laplace.loglik - 5e-5, abs=4e-5
        )


def test_a_correlation_of_one_is_a_boundary(rng):
    x = np.tile(np.arange(-2.0, 3), 8)
    noise = rng.normal(size=(8, 5))
    noise -= noise @ np.linalg.pinv(basis := np.array([x[:5] ** 0, x[:5]])) @ basis
    y = rng.normal(0, 3, 8)[GROUP] * (1 + x) + noise.ravel()
    with pm.Model():
        root, *_ = pm.LKJCholeskyCov("cov", n=2, eta=2, sd_dist=pm.Exponential.dist(1))
        lines = pm.MvNormal("u", chol=root, shape=(8, 2))[GROUP]
        pm.Normal("y", lines[:, 0] + lines[:, 1] * x, pm.HalfFlat("sigma"), observed=y)
        fit = quiet_fit()
    assert kinds(fit) == ["boundary"]
    assert "correlation is ±1" in finding(fit, "boundary").message
    assert fit.params["cov[2]"] == 0


@pytest.mark.parametrize("seed", range(3))
def test_two_effects_of_the_same_groups_cannot_split_the_variance(seed):
    rng, groups = np.random.default_rng(seed), np.arange(100) // 5
    y = rng.normal(size=20)[groups] + rng.normal(size=100)
    with pm.Model():
        u, v = (pm.Normal(name, 0, pm.HalfFlat(f"{name}_sd"), shape=20) for name in "uv")
        pm.Normal("y", pm.Flat("m") + u[groups] + v[groups], pm.HalfFlat("sigma"), observed=y)
        fit = quiet_fit()
    assert finding(fit, "not_identified").parameters == ("u_sd", "v_sd")
    # In a balanced design, the MLE of σ² is the mean square within groups.
    assert fit.params["sigma"] ** 2 == pytest.approx(y.reshape(20, 5).var(axis=1, ddof=1).mean())


@pytest.mark.parametrize("seed", [0, 1, 6, 11, 20270102])
def test_one_row_for_each_group_cannot_split_the_variance(seed):
    y = np.random.default_rng(seed).normal(size=30)
    with pm.Model():
        effects = pm.Normal("u", pm.Flat("m"), pm.HalfFlat("tau"), shape=30)
        pm.Normal("y", effects[np.arange(30)], pm.HalfFlat("sigma"), observed=y)
        fit = quiet_fit()
    assert finding(fit, "not_identified").parameters == ("tau", "sigma")
    assert (fit.params["m"], fit.std_errors["m"]) == pytest.approx((y.mean(), stats.sem(y)))


@pytest.mark.parametrize(
    ("effects", "options", "message"),
    [
        (lambda t: pm.StudentT("u", 4, sigma=t, shape=8), {"latent": ["u"]}, "'u' is StudentT"),
        (lambda t: pm.StudentT("u", 4, sigma=t, shape=8), {}, r"latent=\[\]"),
        (
            lambda t: pm.Normal("u", 0, t, shape=8, transform=pm.distributions.transforms.ordered),
            {},
            "transform",
        ),
        (lambda t: pm.ZeroSumNormal("u", t, shape=500), {}, "too many latent values"),
        (lambda t: pm.ZeroSumNormal("u", t, shape=8), {"quadrature_points": 5}, "390,625 nodes"),
        (lambda t: pm.Normal("u", 0, t, shape=8), {"quadrature_points": 0}, "1 or more"),
        (lambda t: pm.Normal("u", 0, t, shape=8), {"quadrature_points": 999}, "limit is 100"),
        (lambda t: pm.Normal("u", shape=8), {"quadrature_points": 3}, "has none"),
    ],
)
def test_what_cannot_be_integrated_is_refused(effects, options, message):
    with pm.Model():
        pm.Poisson("y", pt.exp(effects(pm.HalfFlat("tau"))[GROUP]), observed=GROUP)
        with pytest.raises(mle.Error, match=message):
            mle.fit(**options)


X = np.tile(np.arange(1, 6), 8)


@pytest.mark.parametrize(
    "scale",
    [
        lambda z: pm.HalfFlat("t") * X * z[GROUP],
        lambda z: abs(pm.Flat("t", initval=1)) * z[GROUP] * X,
        lambda z: (10 ** pm.Flat("t") * z)[GROUP] * X,
    ],
)
def test_a_scale_is_found_however_the_product_is_written(scale, grouped):
    with pm.Model():
        pm.Normal("y", scale(pm.Normal("z", shape=8)), 1, observed=grouped * X)
        fit = mle.fit()
    shared = same(GROUP) * np.outer(X, X)
    best = optimize.minimize_scalar(
        lambda t: -gaussian_loglik(grouped * X, 0, t**2 * shared + np.eye(40)), bounds=(0, 9)
    )
    assert fit.loglik == pytest.approx(-best.fun)


def test_amplitudes_of_a_curve_in_whole_numbers_are_parameters():
    with pm.Model():
        mean = pm.Normal("a", 0, 10, shape=8)[GROUP] * pt.exp(-pm.HalfNormal("k") * X)
        pm.Normal("y", mean, 1, observed=(2 + GROUP) * np.exp(-0.5 * X))
        np.testing.assert_allclose(mle.fit().params, [*range(2, 10), 0.5])


@pytest.mark.parametrize(
    "mean",
    [
        lambda z: pm.HalfNormal("a", shape=5)[X - 1] * (z[GROUP] - pm.Normal("d", shape=5)[X - 1]),
        lambda z: pm.HalfNormal("a") * pm.Normal("d", 0, 10, shape=8)[GROUP],
        lambda z: pt.exp(pm.Flat("a") * X) * z[GROUP],
        lambda z: pm.Flat("a") * z[GROUP],
    ],
)
def test_a_multiplier_that_may_not_be_a_scale_is_asked_about(mean, grouped):
    with pm.Model():
        pm.Normal("y", mean(pm.Normal("z", shape=8)), 1, observed=grouped)
        with pytest.raises(mle.ModelError, match="does not say whether"):
            mle.fit()
