"""Mixtures, compound distributions and discrete unknowns that are summed out."""

import numpy as np
import pandas as pd
import pymc as pm
from scipy import special, stats

from benchmarks.gallery.answers import (
    Answer,
    positive,
    unit,
)
from benchmarks.gallery.entries import entry, table


@entry()
def geyser():
    """Two normal components, kept in order: the waits for Old Faithful."""
    y = table("datasets", "faithful").waiting.to_numpy(float)
    with pm.Model(coords={"cluster": ["short", "long"]}) as model:
        ordered = pm.distributions.transforms.ordered
        mu = pm.Normal("mu", 70, 20, dims="cluster", transform=ordered, initval=[60, 80])
        w, sigma = (
            pm.Dirichlet("w", [1, 1], dims="cluster"),
            pm.HalfNormal("sigma", 10, dims="cluster"),
        )
        pm.NormalMixture("waiting", w, mu, sigma, observed=y)

    def loglik(mu, share, sigma):
        return np.log(stats.norm.pdf(y[:, None], mu, sigma) @ [share, 1 - share])

    return model, Answer(loglik, mu=[55, 80], share=unit(0.4), sigma=positive([6, 6]))


@entry()
def three_clusters():
    """Three components with one prior for all, so that the start is a saddle point."""
    rng = np.random.default_rng(4)
    y = rng.normal(rng.choice([-4, 0, 5], 400, p=[0.3, 0.5, 0.2]), 1)
    with pm.Model() as model:
        components = pm.Normal.dist(pm.Normal("means", 0, 5, shape=3), pm.HalfNormal("sigma", 2))
        pm.Mixture("y", pm.Dirichlet("w", np.ones(3)), components, observed=y)

    def loglik(centres, odds, sigma):
        return np.log(stats.norm.pdf(y[:, None], centres, sigma) @ special.softmax([0, *odds]))

    return model, Answer(loglik, centres=[-4, 0, 5], odds=[0, 0], sigma=positive(1))


@entry()
def outliers():
    """A line with known errors, mixed with a broad background of outliers."""
    rng = np.random.default_rng(5)
    x, errors = rng.uniform(-2, 2, 60), rng.uniform(0.1, 0.4, 60)
    y = np.where(rng.random(60) < 0.2, rng.normal(0, 3, 60), 1 + 2 * x + rng.normal(0, errors))
    with pm.Model() as model:
        line = pm.Normal.dist(pm.Normal("a", 0, 5) + pm.Normal("b", 0, 5) * pm.Data("x", x), errors)
        background = pm.Normal.dist(pm.Normal("centre", 0, 5), pm.HalfNormal("spread", 5))
        share = pm.Beta("share", 1, 5)
        pm.Mixture("y", [1 - share, share], [line, background], observed=y)

    def loglik(a, b, centre, spread, share):
        good, bad = stats.norm.pdf(y, a + b * x, errors), stats.norm.pdf(y, centre, spread)
        return np.log((1 - share) * good + share * bad)

    return model, Answer(loglik, a=1, b=2, centre=0, spread=positive(3), share=unit(0.2))


@entry(potentials="likelihood")
def coal_mines():
    """A change in the rate of disasters, summed over the year of the change."""
    y = np.bincount(table("boot", "coal").date.to_numpy().astype(int) - 1851)
    before = np.tri(len(y), dtype=bool)
    with pm.Model() as model:
        early, late = pm.Exponential("early", 1), pm.Exponential("late", 1)
        terms = pm.logp(pm.Poisson.dist(pm.math.switch(before, early, late)), y)
        pm.Potential("disasters", pm.math.logsumexp(terms.sum(axis=1)) - np.log(len(y)))

    def loglik(early, late):
        terms = stats.poisson.logpmf(y, np.where(before, early, late))
        return special.logsumexp(terms.sum(axis=1)) - np.log(len(y))

    return model, Answer(loglik, early=positive(3), late=positive(1))


@entry()
def smooth_switch():
    """The same change as a sigmoid in calendar years, two of which are missing."""
    y = np.bincount(table("boot", "coal").date.to_numpy().astype(int) - 1851).astype(float)
    y[[39, 83]] = np.nan
    years, seen = 1851 + np.arange(len(y)), ~np.isnan(y)
    with pm.Model(coords={"year": years}) as model:
        early, late = pm.Exponential("early", 1), pm.Exponential("late", 1)
        weight = pm.math.sigmoid((years - pm.Uniform("switch", 1851, 1962)) / 2)
        pm.Poisson("disasters", early + (late - early) * weight, observed=y, dims="year")

    def loglik(early, late, switch):
        rate = early + (late - early) * special.expit((years - switch) / 2)
        return stats.poisson.logpmf(y[seen], rate[seen])

    return model, Answer(loglik, early=positive(3), late=positive(1), switch=1890)


@entry()
def litters():
    """Beta-binomial survival of rat pups, by mean and concentration."""
    rats = table("aod", "rats")
    group, n, y = pd.factorize(rats.group)[0], rats.n.to_numpy(), rats.y.to_numpy()
    with pm.Model() as model:
        p, kappa = pm.Beta("p", 1, 1, shape=2)[pm.Data("group", group)], pm.Pareto("kappa", 1.5, 1)
        pm.BetaBinomial("alive", n=n, alpha=p * kappa, beta=(1 - p) * kappa, observed=y)

    def loglik(p, kappa):
        return stats.betabinom.logpmf(y, n, p[group] * kappa, (1 - p[group]) * kappa)

    return model, Answer(loglik, p=unit([0.8, 0.8]), kappa=positive(5))


@entry()
def forests():
    """Dirichlet-multinomial counts of five species in twelve forests."""
    rng = np.random.default_rng(6)
    y = rng.multinomial(50, rng.dirichlet(8 * np.array([0.45, 0.3, 0.15, 0.07, 0.03]), 12))
    with pm.Model(
        coords={"tree": ["pine", "oak", "ash", "elm", "yew"], "forest": range(12)}
    ) as model:
        a = pm.Dirichlet("fraction", np.ones(5), dims="tree") * pm.LogNormal("concentration", 1, 1)
        pm.DirichletMultinomial("counts", n=50, a=a, observed=y, dims=("forest", "tree"))

    def loglik(odds, concentration):
        return stats.dirichlet_multinomial.logpmf(
            y, concentration * special.softmax([0, *odds]), 50
        )

    return model, Answer(loglik, odds=np.zeros(4), concentration=positive(5))
