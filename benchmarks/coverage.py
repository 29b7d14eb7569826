"""How often the default 95% interval, and Wald's, cover the truth."""

import warnings

import numpy as np
from scipy.special import expit

import pm_mle as mle
from benchmarks.timing import heading, row

SIMULATIONS = 2000


def michaelis_menten(rng):
    conc = np.repeat([0.03, 0.1, 0.3, 0.6, 1.2], 2)
    data = {"conc": conc, "rate": 200 * conc / (0.15 + conc) + rng.normal(0, 15, 10)}
    model = mle.gaussian("rate ~ vmax * conc / (k + conc)", data, params={"vmax": 150, "k": 0.1})
    return mle.fit(model), {"vmax": 200, "k": 0.15, "vmax / k": 200 / 0.15}


def logistic(rng):
    x, z = rng.normal(size=(2, 100))
    data = {"x": x, "z": z, "y": rng.random(100) < expit(-0.5 + x + 0.5 * z)}
    return mle.fit(mle.bernoulli("y ~ x + z", data)), {"x": 1}


def many_coefficients(rng):
    data = dict(zip("abcdefghiy", rng.normal(size=(10, 20)), strict=True))
    return mle.fit(mle.gaussian("y ~ .", data)), {"sigma": 1}


def clustered(rng):
    group = np.repeat(np.arange(50), 10)
    x, noise = rng.normal(size=(2, 50))[:, group] + rng.normal(size=(2, 500))
    model = mle.gaussian("y ~ x", {"x": x, "y": 0.5 * x + noise})
    return mle.fit(model, clusters=group), {"x": 0.5}


STUDIES = {
    "Michaelis-Menten, 10 points": michaelis_menten,
    "logistic, 100 rows": logistic,
    "linear, 20 rows and 10 coefficients": many_coefficients,
    "linear, 50 clusters of 10 rows": clustered,
}


def intervals(fit, name):
    """The default interval, Wald's, and the estimate ± 1.96 model-based standard errors."""
    find = fit.confint if name in fit.params else fit.derived
    default, wald = (find(name, method=method).iloc[0] for method in (None, "wald"))
    if name in fit.params:
        centre, error = fit.params[name], np.sqrt(fit.cov("expected").loc[name, name])
    else:
        centre, error = wald.estimate, wald.std_error
    return [
        (default.conf_low, default.conf_high),
        (wald.conf_low, wald.conf_high),
        (centre - 1.96 * error, centre + 1.96 * error),
    ]


def main():
    columns = ("quantity", "default", 'method="wald"', "± 1.96 SE, no clusters")
    heading(f"Coverage of 95% intervals in {SIMULATIONS:,} simulations", "model", *columns)
    for title, study in STUDIES.items():
        rng, covered = np.random.default_rng(0), {}
        for _ in range(SIMULATIONS):
            with warnings.catch_warnings(action="ignore", category=mle.FitWarning):
                fit, truths = study(rng)
                for name, truth in truths.items():
                    # An interval that is NaN counts as a miss.
                    hits = [low <= truth <= high for low, high in intervals(fit, name)]
                    covered.setdefault(name, []).append(hits)
        for name, hits in covered.items():
            row(title, name, *(f"{share:.1%}" for share in np.mean(hits, axis=0)))
