"""Arguments for every distribution that PyMC exports.

Each entry is a function of a real ``m`` and a positive ``s``. For a scalar distribution, and for
those in ``BY_ROW``, ``m`` may have a value for each row.
"""

import numpy as np
import pymc as pm
import pytensor.tensor as pt

RING = np.roll(np.eye(3, dtype=int), 1, axis=0) + np.roll(np.eye(3, dtype=int), -1, axis=0)
BASE_CLASSES = {"Continuous", "Discrete", "Distribution", "SymbolicRandomVariable"}


def cov(s, size=3):
    return s * np.eye(size) + 0.3


def three(m):
    return pt.stack([m, 0 * m, 1 - m], axis=-1)


def shares(m):
    return pt.special.softmax(three(m), axis=-1)


def cutpoints(s):
    return pt.stack([-s, s])


def laplace_logp(value, m, s):
    return -pt.abs(value - m) / s - pt.log(2 * s)


def laplace_draws(m, s, rng=None, size=None):
    return rng.laplace(m, s, size)


def shifted_lognormal(m, s, size):
    return 2 + pt.exp(pm.Normal.dist(m, s, size=size))


def normals(m, s):
    return [pm.Normal.dist(m, s), pm.Normal.dist(m + 3, 1)]


def walk_start():
    return pm.MvNormal.dist(np.zeros(3), np.eye(3))


exp, expit = pt.exp, pt.sigmoid
SCALAR = {
    "AsymmetricLaplace": lambda m, s: {"kappa": s, "mu": m, "b": 1.5},
    "Bernoulli": lambda m, s: {"p": expit(m * s)},
    "Beta": lambda m, s: {"alpha": exp(m), "beta": s},
    "BetaBinomial": lambda m, s: {"alpha": exp(m), "beta": s, "n": 7},
    "Binomial": lambda m, s: {"n": 9, "logit_p": m * s},
    "Categorical": lambda m, s: {"p": shares(m * s)},
    "Cauchy": lambda m, s: {"alpha": m, "beta": s},
    "Censored": lambda m, s: {"dist": pm.Normal.dist(m, s), "lower": -0.5, "upper": 1},
    "ChiSquared": lambda m, s: {"nu": exp(m) + s},
    "CustomDist": lambda m, s: {"args": (m, s), "dist": shifted_lognormal},
    "DensityDist": lambda m, s: {"args": (m, s), "logp": laplace_logp, "random": laplace_draws},
    "DiracDelta": lambda m, s: {"c": pt.switch(m + s > 100, 3.0, 2.0)},
    "DiscreteUniform": lambda m, s: {"lower": pt.floor(m) - 4, "upper": pt.ceil(s) + 4},
    "DiscreteWeibull": lambda m, s: {"q": expit(m), "beta": s},
    "ExGaussian": lambda m, s: {"mu": m, "sigma": s, "nu": 2 * s},
    "Exponential": lambda m, s: {"lam": s * exp(m)},
    "Flat": lambda m, s: {},
    "Gamma": lambda m, s: {"mu": exp(m), "sigma": s},
    "Geometric": lambda m, s: {"p": expit(m * s)},
    "Gumbel": lambda m, s: {"mu": m, "beta": s},
    "HalfCauchy": lambda m, s: {"beta": s * exp(m)},
    "HalfFlat": lambda m, s: {},
    "HalfNormal": lambda m, s: {"sigma": s * exp(m)},
    "HalfStudentT": lambda m, s: {"nu": 3 * s, "sigma": exp(m)},
    "HurdleGamma": lambda m, s: {"psi": expit(m), "alpha": s, "beta": exp(m)},
    "HurdleLogNormal": lambda m, s: {"psi": expit(m), "mu": m, "sigma": s},
    "HurdleNegativeBinomial": lambda m, s: {"psi": expit(m), "mu": 3 * exp(m), "alpha": s},
    "HurdlePoisson": lambda m, s: {"psi": expit(m), "mu": 3 * s},
    "HyperGeometric": lambda m, s: {"N": 30, "k": pt.cast(m + s + 12, int), "n": 8},
    "Interpolated": lambda m, s: {"x_points": np.arange(1.0, 5), "pdf_points": np.r_[1.0, 3, 2, 1]},
    "InverseGamma": lambda m, s: {"alpha": 2 + s, "beta": exp(m)},
    "Kumaraswamy": lambda m, s: {"a": exp(m), "b": s},
    "Laplace": lambda m, s: {"mu": m, "b": s},
    "LogNormal": lambda m, s: {"mu": m, "sigma": s},
    "Logistic": lambda m, s: {"mu": m, "s": s},
    "LogitNormal": lambda m, s: {"mu": m, "sigma": s},
    "Lognormal": lambda m, s: {"mu": m, "tau": s},
    "Mixture": lambda m, s: {"w": [0.4, 0.6], "comp_dists": normals(m, s)},
    "Moyal": lambda m, s: {"mu": m, "sigma": s},
    "NegativeBinomial": lambda m, s: {"mu": 3 * exp(m), "alpha": s},
    "Normal": lambda m, s: {"mu": m, "sigma": s},
    "NormalMixture": lambda m, s: {"w": [0.2, 0.3, 0.5], "mu": three(m), "sigma": s},
    "OrderedLogistic": lambda m, s: {"eta": m, "cutpoints": cutpoints(s)},
    "OrderedProbit": lambda m, s: {"eta": m, "cutpoints": cutpoints(s)},
    "Pareto": lambda m, s: {"alpha": s + exp(m), "m": 1.5},
    "Poisson": lambda m, s: {"mu": s * exp(m)},
    "PolyaGamma": lambda m, s: {"h": s, "z": m},
    "Rice": lambda m, s: {"nu": exp(m), "sigma": s},
    "Simulator": lambda m, s: {"args": (lambda rng, m, size: rng.normal(m, size=size), m)},
    "SkewNormal": lambda m, s: {"mu": m, "sigma": s, "alpha": s},
    "SkewStudentT": lambda m, s: {"a": 2 + s, "b": 3, "mu": m, "sigma": s},
    "StudentT": lambda m, s: {"nu": 3 * s, "mu": m, "sigma": s},
    "Triangular": lambda m, s: {"lower": -4, "c": m * s, "upper": 5},
    "Truncated": lambda m, s: {"dist": pm.LogNormal.dist(m, s), "upper": 3},
    "TruncatedNormal": lambda m, s: {"mu": m, "sigma": s, "lower": -1, "upper": 2},
    "Uniform": lambda m, s: {"lower": m - 3, "upper": s + 3},
    "VonMises": lambda m, s: {"mu": m, "kappa": s},
    "Wald": lambda m, s: {"mu": exp(m), "lam": s, "alpha": 0.5},
    "Weibull": lambda m, s: {"alpha": s, "beta": exp(m)},
    "ZeroInflatedBinomial": lambda m, s: {"psi": expit(s), "n": 9, "p": expit(m)},
    "ZeroInflatedNegativeBinomial": lambda m, s: {"psi": expit(s), "mu": 3 * exp(m), "alpha": s},
    "ZeroInflatedPoisson": lambda m, s: {"psi": expit(s), "mu": 3 * exp(m)},
}
BY_ROW = {
    "CAR": lambda m, s: {"mu": three(m), "W": RING, "alpha": 0.5, "tau": s},
    "Dirichlet": lambda m, s: {"a": s + exp(three(m))},
    "DirichletMultinomial": lambda m, s: {"n": 9, "a": s * exp(three(m))},
    "Multinomial": lambda m, s: {"n": 9, "p": shares(m * s)},
    "MvNormal": lambda m, s: {"mu": three(m), "cov": cov(s)},
    "MvStudentT": lambda m, s: {"nu": 3 + s, "mu": three(m), "scale": cov(s)},
    "OrderedMultinomial": lambda m, s: {"eta": m, "cutpoints": cutpoints(s), "n": 9},
    "StickBreakingWeights": lambda m, s: {"alpha": s + exp(m), "K": 2},
    "ZeroSumNormal": lambda m, s: {"sigma": s, "shape": (3,)},
}
WHOLE = {
    "AR": lambda m, s: {
        "rho": pt.stack([m]),
        "sigma": s,
        "init_dist": pm.Normal.dist(),
        "shape": 4,
    },
    "EulerMaruyama": lambda m, s: {
        "dt": 0.1,
        "sde_fn": lambda x, m, s: (-m * x, s),
        "sde_pars": (m, s),
        "init_dist": pm.Normal.dist(),
        "shape": 4,
    },
    "GARCH11": lambda m, s: {
        "omega": s,
        "alpha_1": expit(m) / 2,
        "beta_1": 0.2,
        "initial_vol": 1,
        "shape": 4,
    },
    "GaussianRandomWalk": lambda m, s: {
        "mu": m,
        "sigma": s,
        "init_dist": pm.Normal.dist(),
        "steps": 3,
    },
    "ICAR": lambda m, s: {"W": RING, "sigma": s},
    "KroneckerNormal": lambda m, s: {
        "mu": m * np.ones(4),
        "covs": [cov(s, 2), cov(1, 2)],
        "sigma": s,
    },
    "LKJCholeskyCov": lambda m, s: {
        "n": 2,
        "eta": 2,
        "sd_dist": pm.Exponential.dist(s, size=2),
        "compute_corr": False,
    },
    "LKJCorr": lambda m, s: {"n": 2, "eta": 2},
    "MatrixNormal": lambda m, s: {"mu": m * np.ones((2, 3)), "rowcov": cov(s, 2), "colcov": cov(1)},
    "MvGaussianRandomWalk": lambda m, s: {
        "mu": three(m),
        "cov": cov(s),
        "init_dist": walk_start(),
        "steps": 3,
    },
    "MvStudentTRandomWalk": lambda m, s: {
        "nu": 4,
        "mu": three(m),
        "scale": cov(s),
        "init_dist": walk_start(),
        "steps": 3,
    },
    "RandomWalk": lambda m, s: {
        "init_dist": pm.Normal.dist(),
        "innovation_dist": pm.Laplace.dist(m, s),
        "steps": 3,
    },
    "Wishart": lambda m, s: {"nu": 3 + exp(m), "V": cov(s, 2)},
    "WishartBartlett": lambda m, s: {"S": cov(1, 2), "nu": 4},
}
ARGUMENTS = SCALAR | BY_ROW | WHOLE


def declare(name, label, m, s, **options):
    arguments = ARGUMENTS[name](m, s) | options
    return getattr(pm, name)(label, *arguments.pop("args", ()), **arguments)
