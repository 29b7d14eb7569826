"""The equations of a model are those that were written, as worked out by hand here."""

import dataclasses
import hashlib
import json
import re
from html import unescape

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest

import pm_mle as mle
from pm_mle.display.description import Description
from pm_mle.reports.notation import typeset
from pm_mle.result import description_of
from tests.references import table
from tests.support import quiet_fit


def plain(expression):
    html = str(typeset(expression)).replace("</span><span>", ")/(").replace("\u2009", "*")
    html = html.replace('<span class="fraction"><span>', "(").replace("</span></span>", ")")
    html = html.replace("<sub>", "[").replace("</sub>", "]").replace("<sup>", "^")
    return unescape(re.sub("<.*?>", "", html))


def equations(model, **options):
    found = description_of(quiet_fit(model, **options))
    assert (
        Description(**json.loads(json.dumps(dataclasses.asdict(found), allow_nan=False))) == found
    )
    return [plain(line) for line in (*found.likelihood, *found.effects, *found.priors)]


def test_a_linear_formula_with_a_prior_for_one_coefficient():
    priors = {"temperature": pm.StudentT.dist(3, mu=-1, sigma=0.5)}
    model = mle.bernoulli(
        "failure ~ temperature", table("challenger"), link="probit", priors=priors
    )
    assert equations(model) == [
        "failure[i] ∼ Bernoulli(p[i])",
        "probit(p[i]) = β[Intercept] + β[temperature]*temperature[i]",
        "β[Intercept] ∼ flat",
        "β[temperature] ∼ StudentT(ν = 3, μ = −1, σ = 0.5)",
    ]


def test_brackets_are_kept_where_they_matter():
    params = {"a": 200, "k": pm.Exponential.dist(lam=4)}
    model = mle.gaussian(
        "rate ~ a - (k - conc) * 2 - (a / (k + conc) - (-k)^2)", table("puromycin"), params=params
    )
    assert equations(model, starts=1, max_iter=2) == [
        "rate[i] ∼ Normal(μ[i], σ)",
        "μ[i] = a − (k − conc[i]) × 2 − ((a)/(k + conc[i]) − (−k)^2)",
        "a ∼ flat",
        "k ∼ Exponential(scale = 0.25)",
        "σ ∼ flat above 0",
    ]


def test_a_hand_written_model_with_an_index_and_a_deterministic(rng):
    x, group = rng.normal(size=30), np.arange(30) % 2
    with pm.Model(coords={"site": ["north", "south"]}) as model:
        level = pm.Normal("level", 0, [1, 2], dims="site")
        rate = pm.Deterministic("rate", pt.exp(level[pm.Data("group", group)] + x))
        pm.NegativeBinomial(
            "y", mu=rate, alpha=pm.Gamma("alpha", 2, 0.1), observed=rng.poisson(3, 30)
        )
    assert equations(model) == [
        "y[i] ∼ NegativeBinomial(μ = rate[i], α)",
        "rate[i] = exp(level[group[i]] + x[i])",
        "level[north] ∼ Normal(μ = 0, σ = 1)",
        "level[south] ∼ Normal(μ = 0, σ = 2)",
        "α ∼ Gamma(α = 2, scale = 10)",
    ]


def test_a_formulas_random_effects_go_by_their_sds_and_correlation():
    model = mle.gaussian(
        "Reaction ~ (Days | g)", table("sleepstudy").rename(columns={"Subject": "g"})
    )
    assert equations(model) == [
        "Reaction[i] ∼ Normal(μ[i], σ)",
        "μ[i] = β[Intercept] + g_effects[g[i], Intercept] + g_effects[g[i], Days]*Days[i]",
        "g_effects[j, Intercept] ∼ Normal(μ = 0, σ = g_sd[Intercept])",
        "g_effects[j, Days] ∼ Normal(μ = 0, σ = g_sd[Days])",
        "corr(g_effects[j, Intercept], g_effects[j, Days]) = g_corr[Intercept, Days]",
        "jointly normal, and independent for each of the 18 groups j of g",
        "β ∼ flat",
        "g_sd ∼ flat above 0",
        "g_corr ∼ Uniform(lower = −1, upper = 1)",
        "σ ∼ flat above 0",
    ]


def test_hand_written_random_effects_are_not_priors(rng):
    group, x = np.arange(60) % 10, rng.normal(size=60)
    with pm.Model(coords={"site": range(10), "term": ["level", "slope"]}) as model:
        root, *_ = pm.LKJCholeskyCov("C", n=2, eta=3, sd_dist=pm.HalfNormal.dist(4))
        u = pm.MvNormal("u", pm.Flat("m"), chol=root, dims=("site", "term"))
        g = pm.Data("g", group)
        y = rng.normal(rng.normal(size=10)[group] + rng.normal(size=10)[group] * x)
        pm.Normal("y", u[g, 0] + u[:, 1][g] * pm.Data("x", x), 1, observed=y)
    found = description_of(quiet_fit(model))
    assert plain(found.likelihood[1]) == "μ[i] = u[g[i], level] + u[g[i], slope]*x[i]"
    assert list(map(plain, found.effects)) == [
        "u ∼ MultivariateNormal(μ = m, cov = lower_triangle(C) · lower_triangle(C)^T)"
    ]
    assert list(map(plain, found.priors)) == [
        "C ∼ LKJCholeskyCov(n = 2, η = 3, sd_dist = HalfNormal(σ = 4))",
        "m ∼ flat",
    ]
    assert found.spreads == ["C[0]", "C[1]", "C[2]"]


def test_rows_that_depend_on_each_other_get_no_subscript_and_long_graphs_are_summed_up(rng):
    x, y = rng.normal(size=(2, 20))
    with pm.Model() as centred:
        data = pm.Data("x", x)
        pm.Normal("y", pm.Flat("b") * (data - data.sum()), 1, observed=y)
    assert equations(centred)[1] == "μ = b*(x − Σ(x))"
    with pm.Model() as deep:
        mean = pm.Flat("b") * pm.Data("x", x)
        for _ in range(12):
            mean = pt.sin(mean) / 2 + mean / 2
        pm.Normal("y", mean, 1, observed=y)
    assert equations(deep, starts=1)[1] in ("μ = f(b, x)", "μ = f(x, b)")


def test_the_fingerprint_is_the_sha256_of_the_fitted_data(rng):
    x, y = rng.normal(size=(2, 10))
    with pm.Model() as model:
        pm.Normal("y", pm.Flat("b") * pm.Data("x", x), 1, observed=y)
        fit = mle.fit()
        pm.set_data({"x": x + 1})
    expected = hashlib.sha256(b"(10,)" + y.tobytes() + b"(10,)" + x.tobytes()).hexdigest()
    assert description_of(fit).fingerprint == expected
    assert description_of(mle.fit(model)).fingerprint != expected


def test_expressions_from_a_file_are_text_whatever_their_shape():
    for expression in (
        "<i>",
        ["<i>", 1],
        ["call", "<i>"],
        ["text", "<i>"],
        {"<i>": 1},
        ["/", "<i>"],
    ):
        assert "&lt;i&gt;" in typeset(expression)
        assert "<i>" not in typeset(expression)


SMALL = {
    "x": [1.0, 2, 3, 4, 5, 6, 7, 8, 9],
    "y": [1, 2, 1, 3, 2, 1, 3, 2, 3],
    "n": [0, 3, 0, 5, 0, 2, 7, 0, 6],
    "c": [0, 0, 1, 0, 0, 0, 1, 0, 0],
}
LINEAR = "β[Intercept] + β[x]*x[i]"


@pytest.mark.parametrize(
    ("formula", "options", "lines", "ratio"),
    [
        (
            "y ~ x",
            {"family": "cumulative"},
            [
                "logit(P(y[i] ≤ 1)) = threshold[1|2] − η[i]",
                "logit(P(y[i] ≤ 2)) = threshold[2|3] − η[i]",
                "η[i] = β[x]*x[i]",
            ],
            "odds ratios of lying above",
        ),
        (
            "y ~ x",
            {"family": "categorical"},
            ["log((P(y[i] = 2))/(P(y[i] = 1))) = β[Intercept[2]] + β[x[2]]*x[i]"],
            "odds ratios of a level against",
        ),
        (
            "n ~ x",
            {"family": "zero_inflated_poisson"},
            ["n[i] ∼ Zero-inflated Poisson(μ[i], ψ)", f"log(μ[i]) = {LINEAR}"],
            "rate ratios of the count part",
        ),
        (
            "y ~ x",
            {"family": "weibull", "censored": "c"},
            ["y∗[i] ∼ Weibull(λ[i], α)", f"log(λ[i]) = {LINEAR}"],
            "time ratios",
        ),
        ("y ~ x", {"family": "gamma"}, ["y[i] ∼ Gamma(μ[i], α)"], "ratios of means"),
        ("c ~ x", {"family": "bernoulli", "link": "probit"}, ["c[i] ∼ Bernoulli(p[i])"], "No link"),
    ],
    ids=["cumulative", "categorical", "zero-inflated", "censored", "gamma", "probit"],
)
def test_a_family_is_written_in_its_own_terms(formula, options, lines, ratio):
    found = description_of(quiet_fit(mle.regression(formula, SMALL, **options)))
    assert [plain(line) for line in found.likelihood[: len(lines)]] == lines
    assert ratio in found.ratios[0]
    assert all(f"{name}={value!r}" in found.call for name, value in options.items())
    assert len(found.thresholds) == 2 * (options["family"] == "cumulative")


def test_hand_written_censoring_and_hurdles():
    with pm.Model() as model:
        pm.Censored("n", pm.Normal.dist(pm.Flat("a"), 2), lower=0, upper=None, observed=SMALL["n"])
    assert equations(model)[:2] == ["n∗[i] ∼ Normal(μ = a, σ = 2)", "n[i] = max(n∗[i], 0)"]
    with pm.Model() as model:
        pm.HurdlePoisson("n", psi=pm.Beta("psi", 1, 1), mu=3, observed=SMALL["n"])
    assert equations(model)[0] == "n[i] ∼ Hurdle Poisson(μ = 3, ψ)"
