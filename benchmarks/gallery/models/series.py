"""Time series and differential equations."""

import numpy as np
import pymc as pm
import pytensor
import pytensor.tensor as pt
from scipy import signal, stats

from benchmarks.gallery.answers import (
    Answer,
    gaussian,
    positive,
    unit,
)
from benchmarks.gallery.entries import entry, table


@entry()
def lake_huron():
    """An observed autoregression of order two."""
    y = table("datasets", "LakeHuron").value.to_numpy() - 579
    with pm.Model() as model:
        rho, sigma = pm.Normal("rho", 0, 1, shape=3), pm.HalfNormal("sigma", 2)
        pm.AR(
            "level", rho, sigma, constant=True, init_dist=pm.Normal.dist(0, 10, shape=2), observed=y
        )

    def loglik(rho, sigma):
        later = stats.norm.logpdf(y[2:], rho[0] + rho[1] * y[1:-1] + rho[2] * y[:-2], sigma)
        return later.sum() + stats.norm.logpdf(y[:2], 0, 10).sum()

    return model, Answer(loglik, rho=np.zeros(3), sigma=positive(1))


@entry()
def arma():
    """ARMA(1, 1) for the same lake, whose errors come from a scan."""
    y = table("datasets", "LakeHuron").value.to_numpy() - 579
    with pm.Model() as model:
        c, phi, theta = pm.Normal("c", 0, 2), pm.Uniform("phi", -1, 1), pm.Uniform("theta", -1, 1)
        errors = pytensor.scan(
            lambda now, last, error, c, phi, theta: now - c - phi * last - theta * error,
            sequences=[pt.as_tensor(y[1:]), pt.as_tensor(y[:-1])],
            outputs_info=[pt.zeros(())],
            non_sequences=[c, phi, theta],
            return_updates=False,
        )
        pm.Normal("level", y[1:] - errors, pm.HalfCauchy("sigma", 2.5), observed=y[1:])

    def loglik(c, phi, sigma, theta):
        return stats.norm.logpdf(
            signal.lfilter([1], [1, theta], y[1:] - c - phi * y[:-1]), 0, sigma
        )

    return model, Answer(loglik, c=0, phi=0.5, sigma=positive(1), theta=0)


def _garch():
    """200 returns, and their log-likelihood if the first has a variance of one."""
    y, variance = np.random.default_rng(13).normal(size=200), 1.0
    for day in range(200):
        y[day] *= np.sqrt(variance)
        variance = 0.2 + 0.35 * y[day] ** 2 + 0.5 * variance

    def loglik(omega, beta, alpha):
        variances = signal.lfilter([1], [1, -beta], np.r_[1, omega + alpha * y[:-1] ** 2])
        return stats.norm.logpdf(y, 0, np.sqrt(variances))

    return y, loglik


@entry()
def garch():
    """PyMC's GARCH(1, 1) of 200 returns."""
    y, loglik = _garch()
    with pm.Model() as model:
        omega, alpha, beta = (
            pm.HalfNormal("omega"),
            pm.Uniform("alpha", 0, 1),
            pm.Uniform("beta", 0, 1),
        )
        pm.GARCH11("returns", omega=omega, alpha_1=alpha, beta_1=beta, initial_vol=1.0, observed=y)
    return model, Answer(loglik, omega=positive(0.2), beta=unit(0.5), alpha=unit(0.3))


@entry()
def garch_scan():
    """The same by a scan, with β bounded by 1 − α as in posteriordb."""
    y, loglik = _garch()
    with pm.Model() as model:
        omega, alpha = pm.HalfNormal("omega"), pm.Uniform("alpha", 0, 1)
        beta = pm.Uniform("beta", 0, 1 - alpha)
        variances = pytensor.scan(
            lambda last, variance, omega, alpha, beta: omega + alpha * last**2 + beta * variance,
            sequences=[pt.as_tensor(y[:-1])],
            outputs_info=[pt.ones(())],
            non_sequences=[omega, alpha, beta],
            return_updates=False,
        )
        pm.Normal("returns", 0, pt.sqrt(pt.concatenate([[1.0], variances])), observed=y)

    def bounded(omega, share, alpha):
        return loglik(omega, share * (1 - alpha), alpha)

    return model, Answer(bounded, omega=positive(0.2), share=unit(0.7), alpha=unit(0.3))


@entry()
def nile():
    """A local level: a random walk under noise."""
    y = table("datasets", "Nile").value.to_numpy() / 100
    with pm.Model(coords={"year": range(1871, 1971)}) as model:
        level = pm.GaussianRandomWalk(
            "level", sigma=pm.HalfNormal("step"), init_dist=pm.Normal.dist(10, 5), dims="year"
        )
        pm.Normal("flow", level, pm.HalfNormal("noise", 2), observed=y, dims="year")

    def loglik(step, noise):
        shared = np.minimum.outer(range(100), range(100))
        return gaussian(y - 10, 25 + step**2 * shared + noise**2 * np.eye(100))

    return model, Answer(loglik, step=positive(0.4), noise=positive(1))


@entry()
def volatility():
    """Stochastic volatility of 300 daily returns of the DAX."""
    y = 100 * np.diff(np.log(table("datasets", "EuStockMarkets").DAX.to_numpy()[-301:]))
    y = y - y.mean()
    with pm.Model() as model:
        phi, sigma = pm.Uniform("phi", -1, 1), pm.HalfNormal("sigma", 0.5)
        h = pm.AR(
            "h", phi, sigma, init_dist=pm.Normal.dist(0, sigma / pt.sqrt(1 - phi**2)), shape=300
        )
        pm.Normal("returns", 0, pt.exp((pm.Normal("mu", 0, 2) + h) / 2), observed=y)

    def loglik(mu, phi, sigma):
        # A filter on a grid, in units of the stationary SD.
        z, width = np.linspace(-5, 5, 101, retstep=True)
        moves = width * stats.norm.pdf(z, phi * z[:, None], np.sqrt(1 - phi**2))
        densities = stats.norm.pdf(
            y[:, None], 0, np.exp((mu + z * sigma / np.sqrt(1 - phi**2)) / 2)
        )
        return _forward(width * stats.norm.pdf(z), moves, densities)

    return model, Answer(loglik, tolerance=0.05, mu=0.5, phi=unit(0.9), sigma=positive(0.2))


def _forward(belief, moves, densities):
    """The log-likelihood of a hidden Markov chain."""
    total = 0.0
    for density in densities:
        joint = belief * density
        total, belief = total + np.log(joint.sum()), joint / joint.sum() @ moves
    return total


@entry(potentials="likelihood")
def hidden_markov():
    """Two regimes of a geyser's waits, by the forward algorithm in a scan."""
    y = table("datasets", "faithful").waiting.to_numpy(float)[:150]
    with pm.Model() as model:
        mu, sigma = pm.Normal("mu", [60, 80], 10), pm.HalfNormal("sigma", 10)
        stay = pm.Beta("stay", 2, 2, shape=2)
        log_moves = pt.log(pt.stack([[stay[0], 1 - stay[0]], [1 - stay[1], stay[1]]]))
        emissions = pm.logp(pm.Normal.dist(mu, sigma), y[:, None])
        forward = pytensor.scan(
            lambda emission, last, moves: emission + pt.logsumexp(last[:, None] + moves, axis=0),
            sequences=[emissions[1:]],
            outputs_info=[emissions[0] + np.log(0.5)],
            non_sequences=[log_moves],
            return_updates=False,
        )
        pm.Potential("waits", pt.logsumexp(forward[-1]))

    def loglik(mu, stay, sigma):
        moves = np.array([[stay[0], 1 - stay[0]], [1 - stay[1], stay[1]]])
        return _forward(np.full(2, 0.5), moves, stats.norm.pdf(y[:, None], mu, sigma))

    return model, Answer(loglik, mu=[60, 80], stay=unit([0.3, 0.5]), sigma=positive(8))


def _iterate(step, state, count, *parameters):
    states = []
    for _ in range(count):
        states.append(state := step(*state, *parameters))
    return np.array(states)


@entry()
def epidemic():
    """An SIR epidemic in Euler steps of half a day, with Poisson counts of the ill."""

    def step(s, i, beta, gamma):
        return s - beta * s * i / 2, i + (beta * s - gamma) * i / 2

    def ill(beta, gamma, first):
        return 800 * _iterate(step, (1 - first, first), 60, beta, gamma)[1::2, 1]

    y = np.random.default_rng(14).poisson(ill(0.8, 0.25, 0.005))
    with pm.Model() as model:
        beta, gamma = pm.LogNormal("beta", 0, 0.5), pm.LogNormal("gamma", -1, 0.5)
        first = pm.Beta("first", 1, 100)
        _, infected = pytensor.scan(
            step,
            outputs_info=[1 - first, first],
            non_sequences=[beta, gamma],
            n_steps=60,
            return_updates=False,
        )
        pm.Deterministic("R0", beta / gamma)
        pm.Poisson("ill", 800 * infected[1::2], observed=y)
    return model, Answer(
        lambda **p: stats.poisson.logpmf(y, ill(**p)),
        beta=positive(0.8),
        gamma=positive(0.25),
        first=unit(0.005),
    )


@entry()
def predators():
    """Lotka and Volterra's equations over 20 years, in 100 midpoint steps."""

    def step(prey, hunters, rates):
        def slopes(u, v):
            return (rates[0] - rates[1] * v) * u, (rates[3] * u - rates[2]) * v

        du, dv = slopes(prey, hunters)
        du, dv = slopes(prey + 0.1 * du, hunters + 0.1 * dv)
        return prey + 0.2 * du, hunters + 0.2 * dv

    def path(rates, first):
        return _iterate(step, first, 100, rates)[4::5]

    truth = {"rates": [0.55, 0.028, 0.8, 0.024], "first": [33.0, 6.0]}
    y = np.random.default_rng(15).lognormal(np.log(path(**truth)), 0.25)
    with pm.Model() as model:
        rates = pm.LogNormal("rates", np.log([0.6, 0.03, 0.7, 0.03]), 0.3)
        first = pm.LogNormal("first", np.log([30, 5]), 0.5)
        states = pytensor.scan(
            step,
            outputs_info=[first[0], first[1]],
            non_sequences=[rates],
            n_steps=100,
            return_updates=False,
        )
        pm.LogNormal(
            "pelts", pt.log(pt.stack(states, axis=1)[4::5]), pm.HalfNormal("sigma", 0.5), observed=y
        )

    def loglik(rates, first, sigma):
        return stats.lognorm.logpdf(y, sigma, scale=path(rates, first))

    return model, Answer(
        loglik, **{name: positive(value) for name, value in truth.items()}, sigma=positive(0.25)
    )
