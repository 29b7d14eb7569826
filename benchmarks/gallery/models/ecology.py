"""Animals that are there but are not always seen."""

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from scipy import special, stats

from benchmarks.gallery.answers import (
    Answer,
    unit,
)
from benchmarks.gallery.entries import entry


@entry()
def occupancy():
    """Detections in four visits to each of 150 sites, of which only some are occupied."""
    rng = np.random.default_rng(16)
    cover = rng.normal(size=150)
    y = rng.binomial(4, 0.4 * (rng.random(150) < special.expit(0.3 + cover)))
    with pm.Model() as model:
        psi = pm.Deterministic(
            "psi",
            pm.math.invlogit(pm.Normal("a", 0, 2) + pm.Normal("b", 0, 2) * pm.Data("cover", cover)),
        )
        pm.ZeroInflatedBinomial("seen", psi=psi, n=4, p=pm.Uniform("p", 0, 1), observed=y)

    def loglik(a, b, p):
        psi = special.expit(a + b * cover)
        return np.log((1 - psi) * (y == 0) + psi * stats.binom.pmf(y, 4, p))

    return model, Answer(loglik, a=0, b=0, p=unit(0.5))


@entry()
def recaptures():
    """Cormack, Jolly and Seber's model: when each of six cohorts is first seen again."""
    gaps = np.arange(6) - np.arange(6)[:, None]

    def chances(phi, p):
        seen = (gaps >= 0) * phi ** (abs(gaps) + 1) * (1 - p) ** abs(gaps) * p
        return seen, 1 - seen.sum(axis=1, keepdims=True)

    y = np.random.default_rng(17).multinomial(60, np.hstack(chances(0.6, 0.7)))
    with pm.Model() as model:
        cells = pt.concatenate(chances(pm.Uniform("phi", 0, 1), pm.Uniform("p", 0, 1)), axis=1)
        pm.Multinomial("recaptures", n=60, p=cells, observed=y)
    return model, Answer(
        lambda phi, p: stats.multinomial.logpmf(y, 60, np.hstack(chances(phi, p))),
        phi=unit(0.5),
        p=unit(0.5),
    )


@entry(potentials="likelihood")
def abundance():
    """An N-mixture: three counts at each of 60 sites, summed over the number present."""
    rng = np.random.default_rng(18)
    cover, present = rng.normal(size=60), np.arange(50)
    y = rng.binomial(rng.poisson(np.exp(1.2 + 0.5 * cover))[:, None], 0.5, (60, 3))

    def logp(counts, rate, p):
        seen = pm.logp(pm.Binomial.dist(present, p), counts[..., None]).sum(axis=-2)
        return pt.logsumexp(seen + pm.logp(pm.Poisson.dist(rate[..., None]), present), axis=-1)

    with pm.Model() as model:
        rate = pt.exp(pm.Normal("a", 0, 2) + pm.Normal("b", 0, 1) * cover)
        pm.Potential("counts", logp(pt.as_tensor(y), rate, pm.Beta("p", 2, 2)))

    def loglik(a, b, p):
        seen = stats.binom.logpmf(y[..., None], present, p).sum(axis=1)
        return special.logsumexp(
            seen + stats.poisson.logpmf(present, np.exp(a + b * cover)[:, None]), axis=1
        )

    return model, Answer(loglik, a=1, b=0, p=unit(0.5))
