"""Responses that are censored, truncated, ordered, inflated or extreme."""

import numpy as np
import pandas as pd
import pymc as pm
import pytensor.tensor as pt
from scipy import special, stats

from benchmarks.gallery.answers import (
    Answer,
    positive,
    unit,
)
from benchmarks.gallery.entries import entry, standardized, table


@entry()
def tobit():
    """A normal response that is censored at zero."""
    people = table("AER", "Affairs")
    x, y = standardized(people[["age", "yearsmarried", "rating"]]), people.affairs.to_numpy(float)
    with pm.Model() as model:
        mu = pm.Normal("a", 0, 10) + pm.Data("x", x) @ pm.Normal("b", 0, 5, shape=3)
        pm.Censored(
            "affairs",
            pm.Normal.dist(mu, pm.HalfNormal("sigma", 10)),
            lower=0,
            upper=None,
            observed=y,
        )

    def loglik(a, b, sigma):
        z = (y - a - x @ b) / sigma
        return np.where(y > 0, stats.norm.logpdf(z) - np.log(sigma), special.log_ndtr(z))

    return model, Answer(loglik, a=0, b=np.zeros(3), sigma=positive(5))


@entry()
def truncated():
    """A line whose responses are seen only between two bounds."""
    rng = np.random.default_rng(3)
    x = rng.uniform(-10, 10, 250)
    y = x + rng.normal(0, 2, 250)
    x, y = x[abs(y) < 5], y[abs(y) < 5]
    with pm.Model() as model:
        mu = pm.Normal("a", 0, 1) + pm.Normal("b", 0, 1) * pm.Data("x", x)
        pm.Truncated(
            "y", pm.Normal.dist(mu, pm.HalfNormal("sigma", 2)), lower=-5, upper=5, observed=y
        )

    def loglik(a, b, sigma):
        z, low, high = ((each - a - b * x) / sigma for each in (y, -5, 5))
        return stats.norm.logpdf(z) - np.log(sigma * (special.ndtr(high) - special.ndtr(low)))

    return model, Answer(loglik, a=0, b=1, sigma=positive(2))


@entry()
def wine():
    """Ordered logistic ratings of bitterness."""
    tastings = table("ordinal", "wine")
    x, y = (
        np.c_[tastings.temp == "warm", tastings.contact == "yes"] * 1.0,
        tastings.rating.to_numpy() - 1,
    )
    with pm.Model() as model:
        ordered = pm.distributions.transforms.ordered
        cuts = pm.Normal("cuts", 0, 3, shape=4, transform=ordered, initval=[-1, 0, 1, 2])
        pm.OrderedLogistic(
            "rating", pm.Data("x", x) @ pm.Normal("b", 0, 2, shape=2), cuts, observed=y
        )

    def loglik(cuts, b):
        edges = np.r_[-np.inf, cuts, np.inf]
        return np.log(special.expit(edges[y + 1] - x @ b) - special.expit(edges[y] - x @ b))

    return model, Answer(loglik, cuts=[-1, 1, 3, 5], b=[1, 1])


@entry()
def softmax():
    """A choice between full-time, part-time and no work."""
    women = table("carData", "Womenlf")
    x = np.c_[np.ones(len(women)), women.hincome / 10, women.children == "present"]
    y = pd.factorize(women.partic)[0]
    with pm.Model() as model:
        b = pm.Normal("b", 0, 3, shape=(3, 2))
        scores = pm.Data("x", x) @ pt.concatenate([pt.zeros((3, 1)), b], axis=1)
        pm.Categorical("work", p=pm.math.softmax(scores, axis=1), observed=y)

    def loglik(b):
        return special.log_softmax(x @ np.c_[np.zeros(3), b], axis=1)[np.arange(len(y)), y]

    return model, Answer(loglik, b=np.zeros((3, 2)))


def _articles():
    students = table("pscl", "bioChemists")
    x = np.c_[np.ones(len(students)), students.fem == "Women", students.kid5, students.ment / 10]
    return x, students.art.to_numpy()


@entry()
def zero_inflated():
    """Zero-inflated Poisson counts of articles, with covariates in both parts."""
    x, y = _articles()
    with pm.Model() as model:
        design = pm.Data("x", x)
        psi = pm.math.invlogit(design @ pm.Normal("g", 0, 2, shape=4))
        pm.ZeroInflatedPoisson(
            "articles", psi, pm.math.exp(design @ pm.Normal("b", shape=4)), observed=y
        )

    def loglik(g, b):
        psi = special.expit(x @ g)
        return np.log((1 - psi) * (y == 0) + psi * stats.poisson.pmf(y, np.exp(x @ b)))

    return model, Answer(loglik, g=np.zeros(4), b=np.zeros(4))


@entry()
def hurdle_counts():
    """The same counts, with a hurdle at zero and a negative binomial beyond it."""
    x, y = _articles()
    with pm.Model() as model:
        mu = pm.math.exp(pm.Data("x", x) @ pm.Normal("b", shape=4))
        pm.HurdleNegativeBinomial(
            "articles", psi=pm.Beta("psi", 2, 2), mu=mu, alpha=pm.Gamma("alpha", 2, 0.5), observed=y
        )

    def loglik(b, psi, alpha):
        p = alpha / (alpha + np.exp(x @ b))
        beyond = stats.nbinom.logpmf(y, alpha, p) - np.log1p(-(p**alpha))
        return np.where(y > 0, np.log(psi) + beyond, np.log1p(-psi))

    return model, Answer(loglik, b=np.zeros(4), psi=unit(0.5), alpha=positive(1))


@entry()
def hurdle_hours():
    """Hours of paid work: none, or a gamma amount."""
    women = table("AER", "PSID1976")
    x, y = standardized(women[["youngkids", "education"]]), women.hours.to_numpy() / 1000
    with pm.Model() as model:
        design, a, b = pm.Data("x", x), pm.Normal("a", shape=2), pm.Normal("b", shape=(2, 2))
        psi, mu = pm.math.sigmoid(a[0] + design @ b[0]), pm.math.exp(a[1] + design @ b[1])
        shape = pm.HalfNormal("shape", 5)
        pm.HurdleGamma("hours", psi=psi, alpha=shape, beta=shape / mu, observed=y)

    def loglik(a, b, shape):
        psi, mu = special.expit(a[0] + x @ b[0]), np.exp(a[1] + x @ b[1])
        amount = stats.gamma.logpdf(y, shape, scale=mu / shape)
        return np.where(y > 0, np.log(psi) + amount, np.log1p(-psi))

    return model, Answer(loglik, a=[0, 0], b=np.zeros((2, 2)), shape=positive(1))


@entry()
def weibull():
    """Survival with lung cancer, censored on the right."""
    men = table("survival", "veteran")
    x, t, died = (
        standardized(men[["trt", "karno", "age"]]),
        men.time.to_numpy(float),
        men.status.to_numpy() == 1,
    )
    with pm.Model() as model:
        scale = pm.math.exp(pm.Normal("a", 5, 2) + pm.Data("x", x) @ pm.Normal("b", shape=3))
        lifetime = pm.Weibull.dist(pm.Gamma("k", 2, 1), scale)
        pm.Censored("time", lifetime, lower=None, upper=np.where(died, np.inf, t), observed=t)

    def loglik(a, b, k):
        hazard = (t / np.exp(a + x @ b)) ** k
        return died * np.log(k * hazard / t) - hazard

    return model, Answer(loglik, a=5, b=np.zeros(3), k=positive(1))


@entry(potentials="likelihood")
def log_logistic():
    """Survival after mastectomy, with the censored times in a Potential."""
    women = table("HSAUR", "mastectomy")
    x, y, died = (
        (women.metastized == "yes").to_numpy(float),
        np.log(women.time.to_numpy()),
        women.event.to_numpy(bool),
    )
    with pm.Model() as model:
        b, s = pm.Normal("b", 0, 5, shape=2), pm.HalfNormal("s", 5)
        eta = b[0] + b[1] * x
        pm.Logistic("log_time", eta[died], s, observed=y[died])
        pm.Potential("alive", -pm.math.log1pexp((y[~died] - eta[~died]) / s))

    def loglik(b, s):
        mu = b[0] + b[1] * x
        return np.where(died, stats.logistic.logpdf(y, mu, s), stats.logistic.logsf(y, mu, s))

    return model, Answer(loglik, b=[5, 0], s=positive(1))


@entry()
def piecewise_hazard():
    """Proportional hazards, as a matrix of Poisson counts by patient and interval."""
    men = table("survival", "veteran")
    x, t = standardized(men.karno), men.time.to_numpy(float)
    edges = np.array([0, 15, 30, 60, 100, 200, 1000])
    exposure = np.clip(t[:, None] - edges[:-1], 0, np.diff(edges))
    deaths = men.status.to_numpy()[:, None] * (
        (t[:, None] > edges[:-1]) & (t[:, None] <= edges[1:])
    )
    with pm.Model(coords={"interval": edges[:-1]}) as model:
        base = pm.Gamma("base", 0.1, 1, dims="interval")
        hazard = pm.Deterministic("hazard", pt.outer(pt.exp(pm.Normal("b", 0, 10) * x), base))
        pm.Poisson("deaths", exposure * hazard, observed=deaths)

    def loglik(base, b):
        return stats.poisson.logpmf(deaths, exposure * np.outer(np.exp(b * x), base))

    return model, Answer(loglik, base=positive([0.01] * 6), b=0)


@entry()
def sea_levels():
    """Annual maxima, with a generalised extreme value density written by hand."""
    y = table("texmex", "portpirie").SeaLevel.to_numpy()

    def logp(value, mu, sigma, xi):
        t = 1 + xi * (value - mu) / sigma
        return pt.switch(t > 0, -pt.log(sigma) - (1 + 1 / xi) * pt.log(t) - t ** (-1 / xi), -np.inf)

    with pm.Model() as model:
        mu, sigma = pm.Normal("mu", 3.8, 0.2), pm.HalfNormal("sigma", 0.3)
        xi = pm.TruncatedNormal("xi", 0, 0.2, lower=-0.6, upper=0.6, initval=0.1)
        pm.CustomDist("level", mu, sigma, xi, logp=logp, observed=y)
        pm.Deterministic("century", mu - sigma / xi * (1 - (-np.log(0.99)) ** -xi))
    return model, Answer(
        lambda mu, sigma, xi: stats.genextreme.logpdf(y, -xi, mu, sigma),
        mu=3.8,
        sigma=positive(0.2),
        xi=0.1,
    )
