"""Large logistic and linear regressions, from a data frame to standard errors."""

import warnings

import numpy as np
import pandas as pd
import pymc as pm
import statsmodels.api as sm
from glum import GeneralizedLinearRegressor
from sklearn.linear_model import LogisticRegression

import pm_mle as mle
from benchmarks.timing import heading, milliseconds, race, row
from benchmarks.versus import outcome, table, versus

ROWS, COLUMNS = 1_000_000, 20


def simulate(seed=0, *, awkward=False, rows=ROWS, columns=COLUMNS):
    """A design and its predictor. An awkward one is correlated and uncentred, in mixed units."""
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(rows, columns))
    if awkward:
        x += rng.normal(size=(rows, 1))
    eta = x @ rng.normal(0, 0.3 * (COLUMNS / columns) ** 0.5, columns) - 0.5
    if awkward:
        x = (x + rng.uniform(0, 10, columns)) * 10 ** rng.uniform(-2, 2, columns)
    return rng, x, eta


def frame(binary, *, shift=0.0, levels=0, ordered=False, **shape):
    rng, x, eta = simulate(**shape)
    data = pd.DataFrame(np.asfortranarray(x)).add_prefix("x")
    if levels:
        codes = rng.integers(levels, size=len(x))
        data["g"], eta = pd.Categorical(codes), eta + rng.normal(0, 0.5, levels)[codes]
    noise = rng.logistic(size=len(x)) if binary else rng.normal(size=len(x))
    data["y"] = 1 * (eta + shift + noise > 0) if binary else eta + noise
    return data.sort_values(["y", "x0"], ignore_index=True) if ordered else data


def by_formula(binary, data):
    return outcome(mle.fit((mle.bernoulli if binary else mle.gaussian)("y ~ .", data)))


def by_hand(binary, data):
    x = data.filter(like="x").to_numpy()
    with pm.Model():
        eta = pm.Normal("a", 0, 10) + x @ pm.Normal("b", 0, 10, shape=x.shape[1])
        if "g" in data:
            others = pm.Normal("level", shape=len(data.g.cat.categories) - 1)
            eta += pm.math.concatenate([[0.0], others])[data.g.cat.codes.to_numpy()]
        if binary:
            pm.Bernoulli("y", logit_p=eta, observed=data.y)
        else:
            pm.Normal("y", eta, pm.HalfNormal("sigma"), observed=data.y)
        return outcome(mle.fit())


def scikit_learn(x, y):
    # It gives no standard errors, and is not charged for them.
    fit = LogisticRegression(alpha=0, solver="newton-cholesky", tol=1e-8).fit(x, y)
    return np.r_[fit.intercept_, fit.coef_[0]], None


def glum(x, y):
    fit = GeneralizedLinearRegressor(family="binomial", alpha=0, gradient_tol=1e-8, drop_first=True)
    errors = fit.fit(x, y).std_errors(x, y, robust=False, dispersion=1)
    # It scales its covariance by n / (n - p).
    return np.r_[fit.intercept_, fit.coef_], errors * np.sqrt(1 - len(errors) / len(y))


def statsmodels(model, design, y, **options):
    fit = model(y, design).fit(**options)
    return fit.params, fit.bse


def compare(work, binary, **shape):
    data = frame(binary, **shape)
    x, y = data.drop(columns="y"), data.y.to_numpy()
    ours = {"formula": lambda: by_formula(binary, data), "hand": lambda: by_hand(binary, data)}
    peers = {"glum": lambda: glum(x, y)} if binary else {}
    if "g" not in data:
        # The peer's column of ones is made before the clock starts.
        design, model = sm.add_constant(x.to_numpy()), sm.Logit if binary else sm.OLS
        peers["statsmodels"] = lambda: statsmodels(
            model, design, y, **({"disp": 0} if binary else {})
        )
        peers |= {"scikit-learn": lambda: scikit_learn(x, y)} if binary else {}
    versus(work, ours, peers, rounds=3 if x.size > 5e6 else 7)


def growth():
    heading("Ten times the rows, with 10 columns", "work", "300,000", "3,000,000", "ratio")
    for work, binary in (("logistic", True), ("linear", False)):
        tables = {rows: frame(binary, rows=rows, columns=10) for rows in (300_000, 3_000_000)}
        runs = {n: lambda b=binary, d=data: by_formula(b, d) for n, data in tables.items()}
        small, large = race(runs, 5)[0].values()
        row(work, milliseconds(small), milliseconds(large), f"{large / small:.1f}")


def main():
    warnings.simplefilter("ignore")
    table("Regressions: by formula, and hand-written")
    compare("logistic, 1,000,000 × 20", True)
    compare("the same, awkward columns", True, awkward=True)
    compare("the same, sorted by the response", True, ordered=True)
    compare("the same, rare events", True, shift=-6.5)
    compare("logistic, 100,000 × 20", True, rows=100_000)
    compare("logistic, 100,000 × 200", True, rows=100_000, columns=200)
    compare("logistic, 1,000,000 × 10 and 1,000 levels", True, columns=10, levels=1000)
    compare("linear, 1,000,000 × 20", False)
    compare("the same, awkward columns", False, awkward=True)
    growth()
