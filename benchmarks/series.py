"""How the time of a whole fit grows with the length of a latent series."""

import numpy as np
import pymc as pm
from scipy import signal

import pm_mle as mle
from benchmarks.timing import heading, race, row

LENGTHS = (1_000, 10_000, 100_000)


def local_level(length, rng):
    y = np.cumsum(rng.normal(0, 0.3, length)) + rng.normal(size=length)
    first = pm.Normal.dist(0, 100)
    level = pm.GaussianRandomWalk("level", 0, pm.HalfNormal("q"), init_dist=first, shape=length)
    pm.Normal("y", level, pm.HalfNormal("r"), observed=y)


def _autoregression(length, rng):
    """A path, and the variable that models it."""
    path = signal.lfilter([1], [1, -0.95], rng.normal(0, 0.2, length))
    rho, sigma = pm.Uniform("rho", -1, 1), pm.HalfNormal("sigma")
    return path, pm.Normal("a") + pm.AR("x", rho, sigma, init_dist=pm.Normal.dist(), shape=length)


def counts(length, rng):
    path, x = _autoregression(length, rng)
    pm.Poisson("y", pm.math.exp(x), observed=rng.poisson(np.exp(1 + path)))


def stochastic_volatility(length, rng):
    path, x = _autoregression(length, rng)
    pm.Normal("y", 0, pm.math.exp(x / 2), observed=rng.normal(0, np.exp(path / 2)))


def _seconds(declare, length):
    with pm.Model() as model:
        declare(length, np.random.default_rng(0))
    short = length < LENGTHS[-1]
    times, fits = race({"fit": lambda: mle.fit(model)}, 1, warm_up=short)
    assert fits["fit"].findings == ()
    return times["fit"]


def main():
    heading("Latent series", "model", *(f"{n:,} steps" for n in LENGTHS), "largest ratio")
    for declare in (local_level, counts, stochastic_volatility):
        times = np.array([_seconds(declare, length) for length in LENGTHS])
        cells = *(f"{each:.2g} s" for each in times), f"{(times[1:] / times[:-1]).max():.1f}×"
        row(declare.__name__.replace("_", " "), *cells)
