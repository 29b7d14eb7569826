"""Panels with factors of many levels and clustered errors, from a data frame to standard errors."""

import warnings

import numpy as np
import pandas as pd
import pyfixest
import pymc as pm

import pm_mle as mle
from benchmarks.versus import table, versus

ROWS, COVARIATES = 1_000_000, [f"x{place}" for place in range(5)]


def panel(binary, levels, *, shift=0.0):
    """A table with a column for each factor. The covariates depend on the first, the firm."""
    rng = np.random.default_rng(0)
    codes = {name: rng.integers(count, size=ROWS) for name, count in levels.items()}
    effects = [rng.normal(0, 0.5, count)[codes[name]] for name, count in levels.items()]
    x = rng.normal(size=(len(COVARIATES), ROWS)) + effects[0] / 2
    eta = rng.normal(0, 0.3, len(x)) @ x + sum(effects) + shift
    y = 1 * (eta + rng.logistic(size=ROWS) > 0) if binary else eta + rng.normal(size=ROWS)
    factors = {name: pd.Categorical(values) for name, values in codes.items()}
    return pd.DataFrame(dict(zip(COVARIATES, x, strict=True)) | factors | {"y": y})


def by_formula(binary, data, factors):
    formula = "y ~ " + " + ".join([*COVARIATES, *factors])
    fit = mle.fit((mle.bernoulli if binary else mle.gaussian)(formula, data), clusters="firm")
    return fit.params[COVARIATES].to_numpy(), fit.std_errors[COVARIATES].to_numpy()


def by_hand(binary, data, factors):
    with pm.Model():
        eta = data[COVARIATES].to_numpy() @ pm.Normal("beta", shape=len(COVARIATES))
        for name in factors:
            # Each factor after the first has a reference level.
            first = int(name != "firm")
            own = pm.Normal(name, shape=len(data[name].cat.categories) - first)
            # PyTensor would look through a bare NumPy index in Python, at a second a million.
            levels = pm.Data(f"{name}_of_row", data[name].cat.codes.to_numpy())
            eta += pm.math.concatenate([np.zeros(first), own])[levels]
        if binary:
            pm.Bernoulli("y", logit_p=eta, observed=data.y)
        else:
            pm.Normal("y", eta, pm.HalfNormal("sigma"), observed=data.y)
        fit = mle.fit(clusters=data.firm)
    return tuple(each.iloc[: len(COVARIATES)].to_numpy() for each in (fit.params, fit.std_errors))


def peer(binary, data, factors):
    formula = f"y ~ {' + '.join(COVARIATES)} | {' + '.join(factors)}"
    # The same small-sample factors: only least squares counts its coefficients, and all of them.
    options = {"vcov": {"CRV1": "firm"}, "ssc": pyfixest.ssc(k_adj=not binary, k_fixef="full")}
    if binary:
        fit = pyfixest.feglm(formula, data, family="logit", **options)
    else:
        fit = pyfixest.feols(formula, data, fixef_rm="none", **options)
    return fit.coef().to_numpy(), fit.se().to_numpy()


def compare(work, binary, shift=0.0, **levels):
    given = binary, panel(binary, levels, shift=shift), list(levels)
    ours = {"formula": lambda: by_formula(*given), "hand": lambda: by_hand(*given)}
    versus(work, ours, {"pyfixest": lambda: peer(*given)}, rounds=3)


def main():
    warnings.simplefilter("ignore")
    table("Panels of 1,000,000 × 5, clustered by firm: by formula, and hand-written")
    compare("linear, 3,000 and 40 levels", False, firm=3000, year=40)
    compare("logistic, 3,000 and 40 levels", True, firm=3000, year=40)
    compare("linear, 3,000, 200 and 40 levels", False, firm=3000, region=200, year=40)
    compare("linear, 30,000 and 40 levels", False, firm=30_000, year=40)
    compare("logistic, 30,000 and 40 levels, many with no event", True, -3, firm=30_000, year=40)
    compare("linear, 100,000 and 40 levels", False, firm=100_000, year=40)
