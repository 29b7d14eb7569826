"""Logistic and linear regression on a million rows, from arrays to standard errors."""

import numpy as np
import pymc as pm
import statsmodels.api as sm
from scipy.special import expit
from sklearn.linear_model import LogisticRegression

import pm_mle as mle
from benchmarks.timing import heading, milliseconds, race, row
from tests.references import digits

ROWS, COLUMNS = 1_000_000, 20


def simulate(seed=0, *, awkward=False):
    """A design and its predictor. An awkward one is correlated and uncentred, in mixed units."""
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(ROWS, COLUMNS))
    if awkward:
        x += rng.normal(size=(ROWS, 1))
    eta = x @ rng.normal(0, 0.3, COLUMNS) - 0.5
    if awkward:
        x = (x + rng.uniform(0, 10, COLUMNS)) * 10 ** rng.uniform(-2, 2, COLUMNS)
    return rng, x, eta


def by_formula(builder, x, y):
    columns = {f"x{index}": column for index, column in enumerate(x.T)}
    fit = mle.fit(builder(f"y ~ {' + '.join(columns)}", columns | {"y": y}))
    return fit.params[: COLUMNS + 1], fit.std_errors[: COLUMNS + 1]


def by_hand(binary, x, y):
    with pm.Model():
        eta = pm.Normal("a", 0, 10) + x @ pm.Normal("b", 0, 10, shape=COLUMNS)
        if binary:
            pm.Bernoulli("y", logit_p=eta, observed=y)
        else:
            pm.Normal("y", eta, pm.HalfNormal("sigma"), observed=y)
        fit = mle.fit()
    return fit.params[: COLUMNS + 1], fit.std_errors[: COLUMNS + 1]


def scikit_learn(x, y):
    # It gives no standard errors, and is not charged for them.
    fit = LogisticRegression(alpha=0, solver="newton-cholesky", tol=1e-8).fit(x, y)
    return np.r_[fit.intercept_, fit.coef_[0]], None


def statsmodels(model, design, y, **options):
    fit = model(y, design).fit(**options)
    return fit.params, fit.bse


def report(title, ours, peers):
    times, results = race(ours | peers, rounds=5)
    fastest = min(times[name] for name in peers)
    estimates, errors = results["statsmodels"]
    heading(title, "", "time", "speed against the fastest peer", "digits shared with statsmodels")
    for name, (found, spread) in results.items():
        shared = min(digits(found, estimates), 16 if spread is None else digits(spread, errors))
        agreement = "" if name == "statsmodels" else f"{shared:.1f}"
        row(name, milliseconds(times[name]), f"{fastest / times[name]:.1f}×", agreement)


def compare(awkward):
    rng, x, eta = simulate(awkward=awkward)
    # The peers' column of ones is made before the clock starts.
    design = sm.add_constant(x)
    size = (
        f"{ROWS:,} × {COLUMNS}, {'correlated and uncentred' if awkward else 'independent'} columns"
    )
    binary = (rng.random(ROWS) < expit(eta)).astype(int)
    report(
        f"Logistic, {size}",
        {
            "pm_mle, formula": lambda: by_formula(mle.bernoulli, x, binary),
            "pm_mle, hand-written": lambda: by_hand(True, x, binary),
        },
        {
            "scikit-learn": lambda: scikit_learn(x, binary),
            "statsmodels": lambda: statsmodels(sm.Logit, design, binary, disp=0),
        },
    )
    y = eta + rng.normal(size=ROWS)
    report(
        f"Linear, {size}",
        {
            "pm_mle, formula": lambda: by_formula(mle.gaussian, x, y),
            "pm_mle, hand-written": lambda: by_hand(False, x, y),
        },
        {"statsmodels": lambda: statsmodels(sm.OLS, design, y)},
    )


def main():
    compare(awkward=False)
    compare(awkward=True)
