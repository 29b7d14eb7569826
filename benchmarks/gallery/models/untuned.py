"""Models that were written after the work on speed, and to which none of it was tuned."""

import numpy as np
import pandas as pd
import pymc as pm
import pytensor
import pytensor.tensor as pt
from scipy import special, stats

from benchmarks.gallery.answers import (
    NODES,
    Answer,
    gaussian,
    over_groups,
    positive,
    triangle,
    unit,
)
from benchmarks.gallery.entries import entry, standardized, table


@entry()
def athletes():
    """Skew-normal regression of body mass index on lean mass."""
    rows = table("DAAG", "ais")
    lean, y = standardized(rows.lbm), rows.bmi.to_numpy()
    with pm.Model() as model:
        mu = pm.Normal("a", 20, 5) + pm.Normal("b", 0, 3) * pm.Data("lean", lean)
        sigma, alpha = pm.HalfNormal("sigma", 5), pm.Normal("alpha", 0, 5)
        pm.SkewNormal("bmi", mu=mu, sigma=sigma, alpha=alpha, observed=y)
    return model, Answer(
        lambda a, b, sigma, alpha: stats.skewnorm.logpdf(y, alpha, a + b * lean, sigma),
        a=21,
        b=2,
        sigma=positive(3),
        alpha=2,
    )


@entry()
def headings():
    """Von Mises directions of 120 flights, whose mean turns with the wind."""
    rng = np.random.default_rng(31)
    wind = rng.normal(size=120)
    y = rng.vonmises(0.4 + 2 * np.arctan(0.5 * wind), 3)
    with pm.Model() as model:
        turn = 2 * pt.arctan(pm.Normal("b", 0, 1) * pm.Data("wind", wind))
        pm.VonMises("heading", pm.Normal("a", 0, 1) + turn, pm.Gamma("kappa", 2, 0.5), observed=y)
    return model, Answer(
        lambda a, b, kappa: stats.vonmises.logpdf(y, kappa, a + 2 * np.arctan(b * wind)),
        a=0,
        b=0.3,
        kappa=positive(2),
    )


@entry(finding="lack_of_fit")
def putts():
    """Golf putts (Berry, 1996), from the geometry of an error in angle. χ² is 62 on 18."""
    feet = np.arange(2.0, 21)
    tries = [1443, 694, 455, 353, 272, 256, 240, 217, 200, 237, 202, 192, 174, 167, 201, 195, 191]
    holed = [1346, 577, 337, 208, 149, 136, 111, 69, 67, 75, 52, 46, 54, 28, 27, 31, 33]
    tries, holed = np.r_[tries, 147, 152], np.r_[holed, 20, 24]
    room = (4.25 - 1.68) / 24
    with pm.Model() as model:
        angle = pt.arcsin(room / pm.Data("feet", feet))
        p = 2 * pm.math.invprobit(angle / pm.HalfNormal("spread")) - 1
        pm.Binomial("holed", n=pm.Data("tries", tries), p=p, observed=holed)
    return model, Answer(
        lambda spread: stats.binom.logpmf(
            holed, tries, 2 * stats.norm.cdf(np.arcsin(room / feet) / spread) - 1
        ),
        spread=positive(0.03),
    )


@entry(potentials="likelihood")
def inspections():
    """Lognormal lifetimes of 200 parts, each known only to lie between two inspections."""
    rng = np.random.default_rng(32)
    hot = rng.integers(2, size=200)
    upper = np.ceil(rng.lognormal(3 - 0.6 * hot, 0.5) / 4 + 0.5) * 4 - 2
    lower = np.maximum(upper - 4, 0.1)
    with pm.Model() as model:
        mu = pm.Normal("a", 2, 2) + pm.Normal("b", 0, 1) * hot
        life = pm.LogNormal.dist(mu, pm.HalfNormal("sigma", 1))
        pm.Potential("failed", pm.math.logdiffexp(pm.logcdf(life, upper), pm.logcdf(life, lower)))

    def loglik(a, b, sigma):
        life = stats.lognorm(sigma, scale=np.exp(a + b * hot))
        return np.log(life.cdf(upper) - life.cdf(lower))

    return model, Answer(loglik, a=3, b=0, sigma=positive(1))


@entry()
def sediments():
    """Dirichlet regression of the shares of sand, silt and clay on depth."""
    rng = np.random.default_rng(33)
    depth = rng.normal(size=(60, 1))
    y = np.array([rng.dirichlet(each) for each in np.exp([1, 2, 1.5] + depth * [-0.5, 0.2, 0.6])])
    with pm.Model(coords={"part": ["sand", "silt", "clay"]}) as model:
        a, b = pm.Normal("a", 0, 3, dims="part"), pm.Normal("b", 0, 1, dims="part")
        pm.Dirichlet("shares", pt.exp(a + b * pm.Data("depth", depth[:, 0])[:, None]), observed=y)

    def loglik(a, b):
        alpha = np.exp(a + b * depth)
        terms = (alpha - 1) * np.log(y) - special.gammaln(alpha)
        return terms.sum(axis=1) + special.gammaln(alpha.sum(axis=1))

    return model, Answer(loglik, a=np.ones(3), b=np.zeros(3))


@entry()
def pastes():
    """The strength of a paste, in casks within batches, with non-centred effects."""
    rows = table("lme4", "Pastes")
    batch, cask = pd.factorize(rows.batch)[0], pd.factorize(rows["sample"])[0]
    y = rows.strength.to_numpy()
    with pm.Model() as model:
        batches = pm.HalfNormal("s_batch", 3) * pm.Normal("z_batch", shape=10)
        casks = pm.HalfNormal("s_cask", 3) * pm.Normal("z_cask", shape=30)
        mu = pm.Normal("mean", 60, 10) + batches[batch] + casks[cask]
        pm.Normal("strength", mu, pm.HalfNormal("sigma", 2), observed=y)

    def loglik(mean, s_batch, s_cask, sigma):
        shared = s_batch**2 * np.equal.outer(batch, batch) + s_cask**2 * np.equal.outer(cask, cask)
        return gaussian(y - mean, shared + sigma**2 * np.eye(len(y)))

    return model, Answer(
        loglik, mean=60, s_batch=positive(1), s_cask=positive(3), sigma=positive(1)
    )


@entry()
def seizures():
    """Negative binomial counts at four visits, with an intercept for each of 59 patients."""
    rows = table("MASS", "epil")
    patient, y = pd.factorize(rows.subject)[0], rows.y.to_numpy()
    x = np.column_stack([np.ones(len(y)), rows.lbase, rows.trt == "progabide", rows.V4])
    with pm.Model() as model:
        u = pm.Normal("u", 0, pm.HalfNormal("tau", 1), shape=59)
        eta = pm.Data("x", x) @ pm.Normal("b", 0, 2, shape=4) + u[pm.Data("patient", patient)]
        pm.NegativeBinomial("seizures", pt.exp(eta), pm.Gamma("alpha", 2, 0.2), observed=y)

    def loglik(b, tau, alpha):
        mu = np.exp((x @ b)[:, None] + tau * NODES)
        return over_groups(stats.nbinom.logpmf(y[:, None], alpha, alpha / (alpha + mu)), patient)

    starts = {"b": [1.5, 1, 0, 0], "tau": positive(0.5), "alpha": positive(5)}
    return model, Answer(loglik, tolerance=0.1, **starts)


@entry()
def vaccine():
    """Meta-regression of 13 trials' log risk ratios on latitude, with known standard errors."""
    trials = table("HSAUR", "BCG")
    ill, people = trials[["BCGTB", "NoVaccTB"]].to_numpy(), trials[["BCGVacc", "NoVacc"]].to_numpy()
    y, variances = np.log(ill / people) @ [1, -1], (1 / ill - 1 / people).sum(axis=1)
    latitude = standardized(trials.Latitude)
    with pm.Model() as model:
        line = pm.Normal("a", 0, 2) + pm.Normal("b", 0, 1) * latitude
        effect = pm.Normal("effect", line, pm.HalfNormal("tau", 0.5), shape=len(y))
        pm.Normal("log_ratio", effect, np.sqrt(variances), observed=y)
    return model, Answer(
        lambda a, b, tau: stats.norm.logpdf(y, a + b * latitude, np.sqrt(tau**2 + variances)),
        errors=False,
        a=0,
        b=0,
        tau=positive(0.3),
    )


@entry()
def smoothing():
    """Exponential smoothing of 60 yearly temperatures in New Haven, by a scan."""
    y = table("datasets", "nhtemp").value.to_numpy()
    with pm.Model() as model:
        first, weight = pm.Normal("first", 50, 5), pm.Beta("weight", 1, 1)
        levels = pytensor.scan(
            lambda seen, level, weight: level + weight * (seen - level),
            sequences=[y[:-1]],
            outputs_info=[first],
            non_sequences=[weight],
            return_updates=False,
        )
        pm.Normal("heat", pt.concatenate([[first], levels]), pm.HalfNormal("sigma", 2), observed=y)

    def loglik(first, weight, sigma):
        levels = [first]
        for seen in y[:-1]:
            levels.append(levels[-1] + weight * (seen - levels[-1]))
        return stats.norm.logpdf(y, levels, sigma)

    return model, Answer(loglik, errors=False, first=50, weight=unit(0.3), sigma=positive(1))


@entry()
def lung_deaths():
    """A vector autoregression of men's and women's monthly deaths, with correlated errors."""
    series = np.column_stack([table("datasets", name).value for name in ("mdeaths", "fdeaths")])
    past, y = standardized(np.log(series))[:-1], standardized(np.log(series))[1:]
    with pm.Model() as model:
        mu = pm.Normal("c", 0, 1, shape=2) + past @ pm.Normal("lags", 0, 1, shape=(2, 2))
        factor = pm.LKJCholeskyCov("factor", n=2, eta=2, sd_dist=pm.Exponential.dist(1))[0]
        pm.MvNormal("deaths", mu, chol=factor, observed=y)

    return model, Answer(
        lambda c, lags, packed: gaussian(y - c - past @ lags, triangle(packed)),
        c=np.zeros(2),
        lags=np.eye(2) / 2,
        packed=[0.6, 0.6, 0.2],
    )
