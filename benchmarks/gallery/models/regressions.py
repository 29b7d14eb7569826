"""Generalised linear models and curves."""

import numpy as np
import pandas as pd
import pymc as pm
import pytensor.tensor as pt
from scipy import interpolate, optimize, special, stats

from benchmarks.gallery.answers import (
    Answer,
    positive,
)
from benchmarks.gallery.entries import entry, standardized, table


@entry()
def line():
    """Stopping distance against speed."""
    cars = table("datasets", "cars")
    with pm.Model() as model:
        speed = pm.Data("speed", cars.speed, dims="car")
        a, b = pm.Normal("a", 40, 20), pm.LogNormal("b", 0, 1)
        mu = pm.Deterministic("mu", a + b * (speed - speed.mean()), dims="car")
        pm.Normal("dist", mu, pm.Uniform("sigma", 0, 50), observed=cars.dist, dims="car")
    x, y = cars.speed.to_numpy() - cars.speed.mean(), cars.dist.to_numpy()
    return model, Answer(
        lambda a, b, sigma: stats.norm.logpdf(y, a + b * x, sigma), a=40, b=1, sigma=positive(20)
    )


@entry()
def wells():
    """Logistic regression with an interaction: who changes to a safer well."""
    homes = table("carData", "Wells")
    x = homes[["arsenic", "education"]].assign(distance=homes.distance / 100)
    x["both"] = x.arsenic * x.distance
    y = (homes.switch == "yes").to_numpy(int)
    with pm.Model(coords={"predictor": x.columns}) as model:
        design = pm.Data("x", x, dims=("home", "predictor"))
        a, b = pm.Normal("a", 0, 2.5), pm.Normal("b", 0, 1, dims="predictor")
        p = pm.Deterministic("p", pm.math.invlogit(a + design @ b), dims="home")
        pm.Bernoulli("switch", p, observed=y, dims="home")
    x = x.to_numpy()
    return model, Answer(
        lambda a, b: special.log_expit((2 * y - 1) * (a + x @ b)), a=0, b=np.zeros(4)
    )


@entry()
def probit():
    """Whether married women work, with covariates in their own units."""
    women = table("carData", "Mroz")
    x, y = women[["k5", "age", "lwg", "inc"]].to_numpy(), (women.lfp == "yes").to_numpy(int)
    with pm.Model() as model:
        a, b = pm.Normal("a", 0, 5), pm.Normal("b", 0, [1, 0.1, 1, 0.1])
        pm.Bernoulli("works", pm.math.invprobit(a + pm.math.dot(x, b)), observed=y)
    return model, Answer(
        lambda a, b: special.log_ndtr((2 * y - 1) * (a + x @ b)), a=0, b=np.zeros(4)
    )


@entry()
def admissions():
    """Aggregated binomial counts, with index variables and a zero-sum effect."""
    counts = (
        table("datasets", "UCBAdmissions")
        .pivot(index=["Dept", "Gender"], columns="Admit", values="Freq")
        .reset_index()
    )
    (dept, depts), (sex, sexes) = pd.factorize(counts.Dept), pd.factorize(counts.Gender)
    y, n = counts.Admitted.to_numpy(), (counts.Admitted + counts.Rejected).to_numpy()
    with pm.Model(coords={"dept": depts, "sex": sexes}) as model:
        a, d = pm.Normal("a", 0, 1.5, dims="sex"), pm.ZeroSumNormal("d", 1.5, dims="dept")
        pm.Deterministic("gap", a[0] - a[1])
        logit_p = a[pm.Data("sex_index", sex)] + d[pm.Data("dept_index", dept)]
        pm.Binomial("admitted", pm.Data("n", n), logit_p=logit_p, observed=y)

    def loglik(a, five):
        return stats.binom.logpmf(y, n, special.expit(a[sex] + np.append(five, -five.sum())[dept]))

    return model, Answer(loglik, a=[0, 0], five=np.zeros(5))


@entry()
def claims():
    """Poisson counts with an exposure, and a monotonic effect of an ordered predictor."""
    cells = table("MASS", "Insurance")
    age, size = pd.factorize(cells.Age)[0], pd.factorize(cells.Group)[0]
    holders, y = cells.Holders.to_numpy(), cells.Claims.to_numpy()
    with pm.Model() as model:
        a, b = pm.Normal("a", -2, 1, shape=4), pm.Normal("b", 0, 1)
        steps = pt.concatenate([[0], pm.Dirichlet("delta", [2, 2, 2])]).cumsum()
        pm.Poisson("claims", holders * pm.math.exp(a[age] + b * steps[size]), observed=y)

    def loglik(a, b, inner):
        return stats.poisson.logpmf(y, holders * np.exp(a[age] + b * np.r_[0, inner, 1][size]))

    return model, Answer(loglik, a=[-2] * 4, b=0.3, inner=[0.3, 0.6])


@entry()
def absences():
    """Negative binomial days away from school."""
    pupils = table("MASS", "quine")
    x = pd.get_dummies(pupils[["Eth", "Sex", "Age", "Lrn"]], drop_first=True, dtype=float)
    with pm.Model(coords={"term": x.columns}) as model:
        a, b = pm.Normal("a", 0, 5), pm.Normal("b", 0, 1, dims="term")
        mu = pm.math.exp(a + pm.Data("x", x) @ b)
        pm.NegativeBinomial("days", mu=mu, alpha=pm.Exponential("alpha", 0.5), observed=pupils.Days)
    x, y = x.to_numpy(), pupils.Days.to_numpy()

    def loglik(a, b, alpha):
        return stats.nbinom.logpmf(y, alpha, alpha / (alpha + np.exp(a + x @ b)))

    return model, Answer(loglik, a=2, b=np.zeros(6), alpha=positive(1))


@entry()
def timber():
    """Gamma regression of a tree's volume, by shape and rate."""
    trees = table("datasets", "trees")
    x, y = np.log(trees[["Girth", "Height"]].to_numpy()), trees.Volume.to_numpy()
    with pm.Model() as model:
        mu = pm.math.exp(pm.Normal("a", 0, 10) + pm.Data("x", x) @ pm.Normal("b", 1, 1, shape=2))
        shape = pm.HalfCauchy("shape", 50)
        pm.Gamma("volume", alpha=shape, beta=shape / mu, observed=y)

    def loglik(a, b, shape):
        return stats.gamma.logpdf(y, shape, scale=np.exp(a + x @ b) / shape)

    return model, Answer(loglik, a=-6, b=[2, 1], shape=positive(20))


@entry()
def food_share():
    """Beta regression of the share of income that is spent on food."""
    homes = table("betareg", "FoodExpenditure")
    x, y = standardized(homes[["income", "persons"]]), (homes.food / homes.income).to_numpy()
    with pm.Model() as model:
        mu = pm.math.sigmoid(pm.Normal("a", 0, 2) + pm.Data("x", x) @ pm.Normal("b", shape=2))
        phi = pm.Gamma("phi", 2, 0.05)
        pm.Beta("share", mu * phi, (1 - mu) * phi, observed=y)

    def loglik(a, b, phi):
        mu = special.expit(a + x @ b)
        return stats.beta.logpdf(y, mu * phi, (1 - mu) * phi)

    return model, Answer(loglik, a=0, b=[0, 0], phi=positive(10))


@entry()
def stack_loss():
    """Robust regression, with Student's t on 4 degrees of freedom."""
    days = table("datasets", "stackloss")
    x, y = standardized(days.iloc[:, 1:4]), days["stack.loss"].to_numpy()
    with pm.Model() as model:
        mu = pm.Normal("a", 0, 50) + pm.Data("x", x) @ pm.Normal("b", 0, 10, shape=3)
        pm.StudentT("loss", nu=4, mu=mu, sigma=pm.HalfCauchy("sigma", 5), observed=y)
    return model, Answer(
        lambda a, b, sigma: stats.t.logpdf(y, 4, a + x @ b, sigma),
        a=17,
        b=[5, 2, 0],
        sigma=positive(3),
    )


@entry()
def median_line():
    """Quantile regression by the asymmetric Laplace distribution. Its maximum is on a corner."""
    homes = table("quantreg", "engel")
    x, y, q = homes.income.to_numpy() / 1000, homes.foodexp.to_numpy() / 1000, 0.75
    with pm.Model() as model:
        mu = pm.Normal("a", 0, 1) + pm.Normal("b", 0, 1) * pm.Data("income", x)
        pm.AsymmetricLaplace("food", mu=mu, b=pm.HalfNormal("rate", 20), q=q, observed=y)

    def loglik():
        # The least check loss is a linear programme, and the best scale is its mean.
        cost = np.r_[0, 0, np.repeat([q, 1 - q], len(y))]
        sides = np.c_[np.ones_like(x), x, np.eye(len(y)), -np.eye(len(y))]
        bounds = [(None, None)] * 2 + [(0, None)] * (2 * len(y))
        scale = optimize.linprog(cost, A_eq=sides, b_eq=y, bounds=bounds).fun / len(y)
        return len(y) * (np.log(q * (1 - q) / scale) - 1)

    return model, Answer(loglik)


@entry()
def splines():
    """B-splines for the mean and for the log of σ, in a simulated motorcycle crash."""
    crash = table("MASS", "mcycle")
    time, y = crash.times.to_numpy(), crash.accel.to_numpy() / 50

    def basis(knots):
        padded = np.pad(np.quantile(time, np.linspace(0, 1, knots)), 3, mode="edge")
        return interpolate.BSpline.design_matrix(time, padded, 3).toarray()

    fine, rough = basis(10), basis(3)
    with pm.Model() as model:
        mu = pm.Deterministic("mu", pm.math.dot(fine, pm.Normal("w", 0, 3, shape=12)))
        sigma = pm.math.exp(pm.math.dot(rough, pm.Normal("v", -1, 2, shape=5)))
        pm.Normal("accel", mu, sigma, observed=y)
    return model, Answer(
        lambda w, v: stats.norm.logpdf(y, fine @ w, np.exp(rough @ v)),
        errors=False,
        w=np.zeros(12),
        v=np.zeros(5),
    )


@entry()
def broken_stick():
    """A line whose slope changes at an unknown place."""
    rng = np.random.default_rng(1)
    x = np.sort(rng.uniform(0, 10, 80))
    y = 1 + 0.2 * x + 1.1 * np.maximum(x - 6, 0) + rng.normal(0, 0.4, 80)
    with pm.Model() as model:
        dose, knot = pm.Data("dose", x), pm.Uniform("knot", 1, 9)
        a, b = pm.Normal("a", 0, 5), pm.Normal("b", 0, 2, shape=2)
        mu = a + b[0] * dose + pm.math.switch(dose > knot, b[1] * (dose - knot), 0)
        pm.Normal("y", mu, pm.HalfNormal("sigma"), observed=y)

    def loglik(a, b, sigma, knot):
        return stats.norm.logpdf(y, a + b[0] * x + b[1] * np.maximum(x - knot, 0), sigma)

    return model, Answer(loglik, errors=False, a=1, b=[0.2, 1.1], sigma=positive(0.4), knot=6)


@entry()
def oral_dose():
    """One compartment with first-order absorption, and lognormal errors: theophylline."""
    blood = table("datasets", "Theoph").query("Time > 0")
    t, dose, y = (blood[name].to_numpy() for name in ("Time", "Dose", "conc"))
    with pm.Model() as model:
        time = pm.Data("time", t)
        ka, ke = pm.LogNormal("ka", 0, 1), pm.LogNormal("ke", -2, 1)
        scale = pm.Data("dose", dose) * ka / (pm.LogNormal("volume", -1, 1) * (ka - ke))
        level = scale * (pm.math.exp(-ke * time) - pm.math.exp(-ka * time))
        pm.LogNormal("conc", pm.math.log(level), pm.HalfNormal("sigma"), observed=y)

    def loglik(ka, ke, volume, sigma):
        level = dose * ka / (volume * (ka - ke)) * (np.exp(-ke * t) - np.exp(-ka * t))
        return stats.lognorm.logpdf(y, sigma, scale=level)

    return model, Answer(
        loglik, ka=positive(1.5), ke=positive(0.1), volume=positive(0.5), sigma=positive(0.4)
    )


@entry()
def bradley_terry():
    """The strengths of 12 teams that each meet twice, with an advantage at home."""
    rng = np.random.default_rng(2)
    home, away = np.nonzero(1 - np.eye(12))
    truth = rng.normal(0, 0.7, 12)
    won = 1 * (0.3 + truth[home] - truth[away] + rng.logistic(size=132) > 0)
    with pm.Model(coords={"team": list("ABCDEFGHIJKL")}) as model:
        strength = pm.ZeroSumNormal("strength", 1, dims="team")
        gap = strength[pm.Data("home", home)] - strength[pm.Data("away", away)]
        pm.Bernoulli("won", logit_p=pm.Normal("advantage") + gap, observed=won)

    def loglik(advantage, others):
        strength = np.append(0, others)
        return special.log_expit((2 * won - 1) * (advantage + strength[home] - strength[away]))

    return model, Answer(loglik, advantage=0, others=np.zeros(11))
