"""Multivariate normals and Gaussian processes."""

import numpy as np
import pymc as pm
import pytensor.tensor as pt

from benchmarks.gallery.answers import (
    Answer,
    gaussian,
    positive,
    triangle,
)
from benchmarks.gallery.entries import entry, standardized, table


@entry()
def iris():
    """The mean and covariance of four measurements, with an LKJ prior."""
    y = table("datasets", "iris").query("Species == 'versicolor'").iloc[:, 1:5].to_numpy()
    with pm.Model(coords={"part": ["sepal", "sepal width", "petal", "petal width"]}) as model:
        chol, _, _ = pm.LKJCholeskyCov("chol", n=4, eta=2, sd_dist=pm.Exponential.dist(1, shape=4))
        pm.Deterministic("cov", chol @ chol.T)
        pm.MvNormal("size", pm.Normal("mu", 3, 3, dims="part"), chol=chol, observed=y)
    closed_form = np.linalg.cholesky(np.cov(y.T, bias=True))[np.tril_indices(4)]
    return model, Answer(
        lambda mu, chol: gaussian(y - mu, triangle(chol)), mu=y.mean(axis=0), chol=closed_form
    )


@entry()
def instrument():
    """Wages and schooling with correlated errors, and a father's schooling as the instrument."""
    women = table("AER", "PSID1976").query("hours > 0")
    y = standardized(np.c_[np.log(women.wage), women.education])
    x = np.c_[y[:, 1], standardized(women.feducation)]
    with pm.Model() as model:
        mu = pm.Normal("a", 0, 0.2, shape=2) + pm.Normal("b", 0, 0.5, shape=2) * pm.Data("x", x)
        chol, _, _ = pm.LKJCholeskyCov("chol", n=2, eta=2, sd_dist=pm.Exponential.dist(1))
        pm.MvNormal("both", mu, chol=chol, observed=y)
    return model, Answer(
        lambda a, chol, b: gaussian(y - a - b * x, triangle(chol)),
        a=[0, 0],
        chol=[1, 0, 1],
        b=[0, 0.4],
    )


@entry()
def one_factor():
    """Factor analysis of six tests, with the scores integrated out by hand."""
    rng = np.random.default_rng(10)
    y = rng.normal(size=(200, 1)) * np.linspace(0.5, 0.9, 6) + rng.normal(0, 0.6, (200, 6))
    with pm.Model(coords={"test": range(6)}) as model:
        loading, noise = pm.HalfNormal("loading", dims="test"), pm.HalfNormal("noise", dims="test")
        pm.MvNormal(
            "scores", np.zeros(6), cov=pt.outer(loading, loading) + pt.diag(noise**2), observed=y
        )

    def loglik(loading, noise):
        return gaussian(y, np.outer(loading, loading) + np.diag(noise**2))

    return model, Answer(loglik, loading=positive(np.ones(6)), noise=positive(np.ones(6)))


@entry()
def gp_marginal():
    """A Matérn process through 133 accelerations."""
    crash = table("MASS", "mcycle")
    time, y = crash.times.to_numpy(), crash.accel.to_numpy() / 50
    with pm.Model() as model:
        kernel = pm.HalfCauchy("eta", 2) ** 2 * pm.gp.cov.Matern52(1, pm.Gamma("length", 2, 0.3))
        process = pm.gp.Marginal(cov_func=kernel)
        process.marginal_likelihood("accel", X=time[:, None], y=y, sigma=pm.HalfCauchy("sigma", 1))

    def loglik(eta, sigma, length):
        r = np.sqrt(5) * abs(time - time[:, None]) / length
        # PyMC adds a jitter of 10⁻⁶ to the diagonal.
        return gaussian(
            y, eta**2 * (1 + r + r**2 / 3) * np.exp(-r) + (sigma**2 + 1e-6) * np.eye(133)
        )

    return model, Answer(loglik, eta=positive(1), sigma=positive(0.5), length=positive(5))


@entry()
def gp_latent():
    """A latent process at 30 sites, each of which is measured twice."""
    rng = np.random.default_rng(11)
    place, site = np.sort(rng.uniform(0, 10, 30)), np.arange(60) // 2
    y = 2 + np.sin(place)[site] + rng.normal(0, 0.3, 60)
    with pm.Model() as model:
        kernel = pm.HalfNormal("eta", 2) ** 2 * pm.gp.cov.ExpQuad(
            1, pm.InverseGamma("length", 4, 6)
        )
        f = pm.gp.Latent(cov_func=kernel).prior("f", X=place[:, None])
        pm.Normal("y", pm.Normal("mu", 0, 5) + f[site], pm.HalfNormal("sigma"), observed=y)

    def loglik(eta, mu, sigma, length):
        field = eta**2 * np.exp(-(((place - place[:, None]) / length) ** 2) / 2) + 1e-6 * np.eye(30)
        return gaussian(y - mu, field[site][:, site] + sigma**2 * np.eye(60))

    return model, Answer(loglik, eta=positive(1), mu=2, sigma=positive(0.3), length=positive(1.5))
