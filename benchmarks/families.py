"""Regressions in other families, from a data frame to standard errors, and their peak memory."""

import tracemalloc
import warnings
from functools import partial

import numpy as np
import pandas as pd
import pymc as pm
import statsmodels.api as sm
import statsmodels.formula.api as smf
from glum import GeneralizedLinearRegressor
from sklearn.linear_model import GammaRegressor, LogisticRegression, PoissonRegressor
from statsmodels.miscmodels.ordinal_model import OrderedModel

import pm_mle as mle
from benchmarks.timing import heading, milliseconds, race, row

COLUMNS, LEVELS = 12, 4
NAMES = [f"x{index}" for index in range(COLUMNS)]
FORMULA = f"y ~ {' + '.join(NAMES)}"
FAMILIES = ("poisson", "gamma", "negativebinomial", "cumulative", "categorical")
# Distributions that have no family of their own, with their draws and their models given f.
DERIVED = {
    "Exponential": (
        lambda rng, eta: rng.exponential(np.exp(eta)),
        lambda eta, y: pm.Exponential("y", pm.math.exp(-eta), observed=y),
    ),
    "Geometric": (
        lambda rng, eta: rng.geometric(1 / (1 + np.exp(-eta))),
        lambda eta, y: pm.Geometric("y", pm.math.sigmoid(eta), observed=y),
    ),
    "Gumbel": (
        lambda rng, eta: rng.gumbel(eta),
        lambda eta, y: pm.Gumbel("y", eta, pm.HalfNormal("s"), observed=y),
    ),
    "Wald": (
        lambda rng, eta: rng.wald(np.exp(eta), 4),
        lambda eta, y: pm.Wald("y", pm.math.exp(eta), pm.HalfNormal("lam", 5), observed=y),
    ),
}


def frame(family, rows, seed=0):
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(rows, COLUMNS))
    slopes = rng.normal(0, 0.2, (COLUMNS, LEVELS))
    eta = 0.5 + x @ slopes[:, 0]
    mean = np.exp(eta)
    draws = {
        "poisson": lambda: rng.poisson(mean),
        "gamma": lambda: rng.gamma(3, mean / 3),
        "negativebinomial": lambda: rng.negative_binomial(2, 2 / (2 + mean)),
        "cumulative": lambda: np.digitize(eta + rng.logistic(size=rows), [-0.5, 0.5, 1.5]),
        "categorical": lambda: (x @ slopes + rng.gumbel(size=(rows, LEVELS))).argmax(axis=1),
    }
    y = draws[family]() if family in draws else DERIVED[family][0](rng, eta)
    return pd.DataFrame(np.asfortranarray(x), columns=NAMES).assign(y=y)


def outcome(fit):
    assert not fit.findings
    return fit.params, fit.std_errors, fit.loglik


def by_formula(family, data):
    return outcome(mle.fit(mle.regression(FORMULA, data, family=family)))


def by_hand(family, x, y):
    with pm.Model():
        if family == "categorical":
            odds = pm.Normal("a", shape=LEVELS - 1) + x @ pm.Normal(
                "b", shape=(COLUMNS, LEVELS - 1)
            )
            logits = pm.math.concatenate([np.zeros((len(x), 1)), odds], axis=1)
            pm.Categorical("y", logit_p=logits, observed=y)
            return outcome(mle.fit())
        eta = x @ pm.Normal("b", shape=COLUMNS)
        if family == "cumulative":
            ordered = pm.distributions.transforms.ordered
            cuts = pm.Normal("c", np.arange(LEVELS - 1.0), 2, transform=ordered)
            pm.OrderedLogistic("y", eta, cuts, observed=y, compute_p=False)
            return outcome(mle.fit())
        eta += pm.Normal("a")
        if family == "poisson":
            pm.Poisson("y", pm.math.exp(eta), observed=y)
        elif family == "gamma":
            alpha = pm.HalfNormal("alpha", 5)
            pm.Gamma("y", alpha, alpha / pm.math.exp(eta), observed=y)
        elif family == "negativebinomial":
            pm.NegativeBinomial("y", pm.math.exp(eta), pm.HalfNormal("alpha", 5), observed=y)
        else:
            DERIVED[family][1](eta, y)
        return outcome(mle.fit())


def statsmodels(model, **options):
    fit = model.fit(**options)
    return np.asarray(fit.params), np.asarray(fit.bse)


def scikit_learn(estimator, x, y):
    # It gives no standard errors and no shape, and is not charged for them.
    fit = estimator(alpha=0, solver="newton-cholesky", tol=1e-8).fit(x, y)
    return np.r_[np.ravel(fit.intercept_), np.ravel(fit.coef_)], None


def glum(family, x, y):
    fit = GeneralizedLinearRegressor(family=family, alpha=0, gradient_tol=1e-8).fit(x, y)
    return np.r_[fit.intercept_, fit.coef_], fit.std_errors(x, y, robust=False)


def peers(family, x, y):
    """Each package's way from arrays. The column of ones is made before the clock starts."""
    design, newton = sm.add_constant(x), {"method": "newton", "disp": 0}
    gamma = sm.families.Gamma(sm.families.links.Log())
    return {
        "poisson": {
            "statsmodels": lambda: statsmodels(sm.Poisson(y, design), **newton),
            "scikit-learn": partial(scikit_learn, PoissonRegressor, x, y),
            "glum": partial(glum, "poisson", x, y),
        },
        "gamma": {
            "statsmodels": lambda: statsmodels(sm.GLM(y, design, gamma)),
            "scikit-learn": partial(scikit_learn, GammaRegressor, x, y),
            "glum": partial(glum, "gamma", x, y),
        },
        # The other two cannot estimate α.
        "negativebinomial": {
            "statsmodels": lambda: statsmodels(sm.NegativeBinomial(y, design), disp=0, maxiter=200)
        },
        "cumulative": {
            "statsmodels": lambda: statsmodels(
                OrderedModel(y, x, distr="logit"), method="bfgs", disp=0
            )
        },
        "categorical": {
            "statsmodels": lambda: statsmodels(sm.MNLogit(y, design), **newton),
            "scikit-learn": partial(scikit_learn, LogisticRegression, x, y),
        },
    }[family]


def by_their_formula(family, data):
    if family == "gamma":
        return statsmodels(
            smf.glm(FORMULA, data, family=sm.families.Gamma(sm.families.links.Log()))
        )
    if family == "cumulative":
        model = OrderedModel.from_formula(FORMULA, data, distr="logit")
        return statsmodels(model, method="bfgs", disp=0)
    model = {"poisson": smf.poisson, "negativebinomial": smf.negativebinomial}.get(
        family, smf.mnlogit
    )
    return statsmodels(model(FORMULA, data), disp=0, maxiter=200)


def peak_memory(run):
    """The most bytes that a call allocates at one time."""
    tracemalloc.start()
    try:
        run()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


def compare(family, rows):
    data = frame(family, rows)
    x, y = data[NAMES].to_numpy(), data.y.to_numpy()
    ours = {"formula": partial(by_formula, family, data), "hand": partial(by_hand, family, x, y)}
    small = rows <= 1000
    theirs = (
        {"statsmodels": partial(by_their_formula, family, data)} if small else peers(family, x, y)
    )
    slow = family == "cumulative" and not small
    times, results = race(ours | theirs, 15 if small else 2 if slow else 7)
    np.testing.assert_allclose(results["formula"][2], results["hand"][2], rtol=1e-12)
    fastest = min(theirs, key=times.get)
    cells = [f"{milliseconds(times[name])}, {times[fastest] / times[name]:.1f}×" for name in ours]
    design = rows * (COLUMNS + 1) * 8
    memory = (
        [] if small else [", ".join(f"{peak_memory(run) / design:.2f}" for run in ours.values())]
    )
    row(family, *cells, f"{fastest}, {milliseconds(times[fastest])}", *memory)


def derived(rows):
    heading(
        f"Distributions with no family of their own, {rows:,} × {COLUMNS}",
        "distribution",
        "time",
        "over Poisson's",
    )
    tables = {name: frame(name, rows) for name in ("poisson", *DERIVED)}
    runs = {n: partial(by_hand, n, d[NAMES].to_numpy(), d.y.to_numpy()) for n, d in tables.items()}
    times = race(runs, 7)[0]
    for name, seconds in times.items():
        row(name, milliseconds(seconds), f"{seconds / times['poisson']:.1f}")


def main():
    warnings.simplefilter("ignore")
    columns = "family", "by formula", "hand-written", "fastest peer"
    heading(f"Families, 200,000 × {COLUMNS}", *columns, "peak memory, in designs")
    for family in FAMILIES:
        compare(family, 200_000)
    heading(f"Families, 1,000 × {COLUMNS}, against statsmodels' formulas", *columns)
    for family in FAMILIES:
        compare(family, 1000)
    derived(200_000)
