"""Random effects, abilities and true covariates, which are integrated out."""

import numpy as np
import pandas as pd
import pymc as pm
import pytensor.tensor as pt
from scipy import special, stats

from benchmarks.gallery.answers import (
    LOG_WEIGHTS,
    NODES,
    Answer,
    gaussian,
    over_groups,
    positive,
    triangle,
)
from benchmarks.gallery.entries import entry, standardized, table


def _same(codes):
    return np.equal.outer(codes, codes)


@entry()
def radon():
    """Centred intercepts for 85 counties, with a predictor at each level."""
    homes = table("HLMdiag", "radon")
    county, names = pd.factorize(homes["county.name"])
    floor, u, y = (homes[name].to_numpy(float) for name in ("basement", "uranium", "log.radon"))
    uranium = pd.Series(u).groupby(county).first().to_numpy()
    with pm.Model(coords={"county": names}) as model:
        g, tau = pm.Normal("g", 0, 10, shape=2), pm.Exponential("tau", 1)
        a = pm.Normal("a", g[0] + g[1] * uranium, tau, dims="county")
        mu = a[pm.Data("index", county, dims="home")] + pm.Normal("b", 0, 10) * pm.Data(
            "floor", floor, dims="home"
        )
        pm.Normal("radon", mu, pm.Exponential("sigma", 1), observed=y, dims="home")

    def loglik(g, b, sigma, tau):
        # A county's mean residual is independent of the departures from it.
        r, n = y - g[0] - g[1] * uranium[county] - b * floor, np.bincount(county)
        means = np.bincount(county, r) / n
        between = stats.norm.logpdf(means, 0, np.sqrt(tau**2 + sigma**2 / n)) - stats.norm.logpdf(
            0, 0, sigma / np.sqrt(n)
        )
        return stats.norm.logpdf(r - means[county], 0, sigma).sum() + between.sum()

    return model, Answer(loglik, g=[1, 0], b=0, sigma=positive(1), tau=positive(0.2))


@entry()
def orthodont():
    """108 rows: correlated intercepts and slopes of 27 children, with an LKJ prior."""
    visits = table("nlme", "Orthodont")
    child, children = pd.factorize(visits.Subject)
    age, girl, y = (
        visits.age.to_numpy() - 11.0,
        (visits.Sex == "Female").to_numpy(float),
        visits.distance.to_numpy(),
    )
    with pm.Model(coords={"child": children, "term": ["level", "growth"]}) as model:
        chol, _, _ = pm.LKJCholeskyCov(
            "chol", n=2, eta=2, sd_dist=pm.Exponential.dist(0.5, shape=2)
        )
        z = pm.Normal("z", dims=("term", "child"))
        own = pm.Deterministic("own", (chol @ z).T, dims=("child", "term"))
        b, index = pm.Normal("b", [24, 0, 0], 5), pm.Data("index", child)
        mu = (
            b[0]
            + own[index, 0]
            + (b[1] + own[index, 1]) * pm.Data("age", age)
            + b[2] * pm.Data("girl", girl)
        )
        pm.Normal("distance", mu, pm.HalfNormal("sigma", 3), observed=y)

    def loglik(b, factor, sigma):
        z, r = np.c_[np.ones(4), age[:4]], y - b[0] - b[1] * age - b[2] * girl
        return gaussian(r.reshape(27, 4), z @ triangle(factor) @ z.T + sigma**2 * np.eye(4))

    return model, Answer(loglik, b=[24, 0, 0], factor=[2, 0, 0.3], sigma=positive(1))


@entry()
def penicillin():
    """Crossed effects of 24 plates and 6 samples."""
    assay = table("lme4", "Penicillin")
    plate, batch, y = (
        pd.factorize(assay.plate)[0],
        pd.factorize(assay["sample"])[0],
        assay.diameter.to_numpy(float),
    )
    with pm.Model() as model:
        plates = pm.HalfNormal("plate_sd", 2) * pm.Normal("plate_z", shape=24)
        batches = pm.HalfNormal("batch_sd", 2) * pm.Normal("batch_z", shape=6)
        mu = pm.Normal("mu", 20, 10) + plates[plate] + batches[batch]
        pm.Normal("diameter", mu, pm.HalfNormal("sigma", 2), observed=y)

    def loglik(mu, plate_sd, batch_sd, sigma):
        return gaussian(
            y - mu, plate_sd**2 * _same(plate) + batch_sd**2 * _same(batch) + sigma**2 * np.eye(144)
        )

    return model, Answer(
        loglik, mu=23, plate_sd=positive(1), batch_sd=positive(2), sigma=positive(0.5)
    )


@entry()
def herds():
    """Binomial cases of pleuropneumonia, with an intercept for each herd."""
    counts = table("lme4", "cbpp")
    herd, period, n, y = (
        counts.herd.to_numpy() - 1,
        counts.period.to_numpy() - 1,
        counts["size"].to_numpy(),
        counts.incidence.to_numpy(),
    )
    with pm.Model() as model:
        a, tau = pm.Normal("a", 0, 2.5, shape=4), pm.Exponential("tau", 1)
        eta = a[pm.Data("period", period)] + tau * pm.Normal("z", shape=15)[pm.Data("herd", herd)]
        pm.Binomial("cases", n, pm.math.invlogit(eta), observed=y)

    def loglik(a, tau):
        p = special.expit(a[period, None] + tau * NODES)
        return over_groups(stats.binom.logpmf(y[:, None], n[:, None], p), herd)

    return model, Answer(loglik, tolerance=2e-3, a=[-2] * 4, tau=positive(0.5))


@entry()
def rugby():
    """120 scores of six teams, with centred effects for attack and defence."""
    rng = np.random.default_rng(7)
    home, away = (np.tile(each, 2) for each in np.nonzero(1 - np.eye(6)))
    eye, centre = np.eye(6), np.eye(6) - 1 / 6
    scorer, conceder = eye[np.r_[home, away]] @ centre, eye[np.r_[away, home]] @ centre
    at_home = np.repeat([1, 0], 60)
    y = rng.poisson(
        np.exp(
            2.9 + 0.2 * at_home + scorer @ rng.normal(0, 0.3, 6) + conceder @ rng.normal(0, 0.3, 6)
        )
    )
    with pm.Model(coords={"team": list("ABCDEF")}) as model:
        h, a = pm.Data("home_team", home, dims="match"), pm.Data("away_team", away, dims="match")
        advantage, intercept = pm.Normal("advantage", 0, 1), pm.Normal("intercept", 3, 1)
        raw_attack = pm.Normal("raw_attack", 0, pm.HalfNormal("attack_sd", 2), dims="team")
        raw_defence = pm.Normal("raw_defence", 0, pm.HalfNormal("defence_sd", 2), dims="team")
        attack = pm.Deterministic("attack", raw_attack - raw_attack.mean(), dims="team")
        defence = pm.Deterministic("defence", raw_defence - raw_defence.mean(), dims="team")
        pm.Poisson(
            "home_points",
            pt.exp(intercept + advantage + attack[h] + defence[a]),
            observed=y[:60],
            dims="match",
        )
        pm.Poisson(
            "away_points", pt.exp(intercept + attack[a] + defence[h]), observed=y[60:], dims="match"
        )

    def loglik(advantage, intercept, attack_sd, defence_sd):
        # Laplace's method is nearly exact, since each effect is seen in about 400 points.
        z, u = np.c_[attack_sd * scorer, defence_sd * conceder], np.zeros(12)
        for _ in range(12):
            mu = np.exp(intercept + advantage * at_home + z @ u)
            curvature = z.T * mu @ z + np.eye(12)
            u = u + np.linalg.solve(curvature, z.T @ (y - mu) - u)
        return stats.poisson.logpmf(y, mu).sum() - (u @ u + np.linalg.slogdet(curvature)[1]) / 2

    return model, Answer(
        loglik,
        tolerance=0.01,
        advantage=0,
        intercept=3,
        attack_sd=positive(0.3),
        defence_sd=positive(0.3),
    )


@entry(latent=["ability"])
def irt():
    """Two-parameter item responses of 250 people to 5 items."""
    rng = np.random.default_rng(8)
    eta = [1, 1.5, 0.8, 1.2, 1] * (rng.normal(size=(250, 1)) - np.linspace(-1, 1, 5))
    y = 1 * (eta + rng.logistic(size=(250, 5)) > 0)
    with pm.Model(coords={"person": range(250), "item": range(5)}) as model:
        ability = pm.Normal("ability", 0, 1, dims="person")
        a, b = pm.LogNormal("a", 0, 0.5, dims="item"), pm.Normal("b", 0, 2, dims="item")
        pm.Bernoulli(
            "right", logit_p=a * (ability[:, None] - b), observed=y, dims=("person", "item")
        )

    def loglik(a, b):
        eta = (a * (NODES[:, None] - b)).T
        return special.logsumexp(
            y @ eta + special.log_expit(-eta).sum(axis=0) + LOG_WEIGHTS, axis=1
        )

    return model, Answer(loglik, tolerance=0.01, a=positive(np.ones(5)), b=np.zeros(5))


@entry()
def orange_trees():
    """Logistic growth, with an asymptote for each tree."""
    trees = table("datasets", "Orange")
    tree, age, y = (
        pd.factorize(trees.Tree)[0],
        trees.age.to_numpy(float),
        trees.circumference.to_numpy(float),
    )
    with pm.Model() as model:
        top = pm.Normal("top", pm.Normal("mean_top", 200, 50), pm.HalfNormal("tau", 50), shape=5)
        middle, scale = pm.Normal("middle", 700, 200), pm.HalfNormal("scale", 500)
        mu = top[pm.Data("tree", tree)] / (1 + pm.math.exp((middle - pm.Data("age", age)) / scale))
        pm.Normal("girth", mu, pm.HalfNormal("sigma", 20), observed=y)

    def loglik(mean_top, middle, scale, sigma, tau):
        shape = special.expit((age - middle) / scale)
        return gaussian(
            y - mean_top * shape,
            tau**2 * _same(tree) * np.outer(shape, shape) + sigma**2 * np.eye(35),
        )

    return model, Answer(
        loglik,
        mean_top=positive(200),
        middle=positive(700),
        scale=positive(350),
        sigma=positive(8),
        tau=positive(30),
    )


@entry()
def measurement_error():
    """A line whose covariate is measured with known errors."""
    rng = np.random.default_rng(9)
    truth, errors = rng.normal(1, 1, 50), rng.uniform(0.2, 0.7, 50)
    x, y = rng.normal(truth, errors), rng.normal(0.5 + 0.8 * truth, 0.6)
    with pm.Model() as model:
        true_x = pm.Normal(
            "true_x", pm.Normal("centre", 0, 2), pm.HalfNormal("spread", 2), shape=50
        )
        pm.Normal("x", true_x, errors, observed=x)
        mu = pm.Normal("a", 0, 2) + pm.Normal("b", 0, 2) * true_x
        pm.Normal("y", mu, pm.Exponential("sigma", 1), observed=y)

    def loglik(centre, spread, a, sigma, b):
        trust = spread**2 / (spread**2 + errors**2)
        mean, sd = (
            a + b * (centre + trust * (x - centre)),
            np.sqrt(sigma**2 + trust * (b * errors) ** 2),
        )
        return stats.norm.logpdf(x, centre, np.hypot(spread, errors)) + stats.norm.logpdf(
            y, mean, sd
        )

    return model, Answer(loglik, centre=1, spread=positive(1), a=0, sigma=positive(1), b=1)


@entry()
def missing_covariate():
    """Temperature against ozone, a quarter of whose values are missing and are imputed."""
    days = table("datasets", "airquality")
    x, y = standardized(np.log(days.Ozone)), standardized(days.Temp)
    with pm.Model() as model:
        ozone = pm.Normal("ozone", pm.Normal("centre"), pm.Exponential("spread", 1), observed=x)
        pm.Normal(
            "temperature",
            pm.Normal("a") + pm.Normal("b") * ozone,
            pm.Exponential("sigma", 1),
            observed=y,
        )

    def loglik(centre, spread, a, sigma, b):
        both = stats.norm.logpdf(x, centre, spread) + stats.norm.logpdf(y, a + b * x, sigma)
        alone = stats.norm.logpdf(y, a + b * centre, np.hypot(sigma, b * spread))
        return np.where(np.isnan(x), alone, both)

    return model, Answer(loglik, centre=0, spread=positive(1), a=0, sigma=positive(1), b=0.5)
