"""Every kind of fit, as a model and the arguments of ``fit``."""

import datetime

import numpy as np
import pandas as pd
import pymc as pm

import pm_mle as mle
from tests.references import table


def rows(count=60, seed=1):
    rng = np.random.default_rng(seed)
    x, z = rng.uniform(1, 5, count), rng.normal(size=count)
    return pd.DataFrame(
        {
            "secret": [f"patient-{i}" for i in range(count)],
            "x": x,
            "z": z,
            "y": 1 + 2 * x + z + rng.normal(size=count),
            "hit": rng.random(count) < 1 / (1 + np.exp(-z)),
            "arm": np.where(z + rng.normal(size=count) > 0, "case", "control"),
            "k": rng.binomial(9, 0.4, count),
            "n": 9,
            "w": rng.uniform(0.5, 2, count),
            "site": np.arange(count) % 12,
            "text": np.resize(["µg/l", "it's", "日本", 'a "b"'], count),
            "dose (mg)": np.resize([10, 2, 30], count),
            "flag": np.resize([True, False, False, True, True], count),
            "grade": pd.Categorical(
                np.resize(["low", "high", "mid", "low", "mid"], count), ["low", "mid", "high"], True
            ),
            "band": pd.cut(x, [0, 2, 3.5, 6]),
        }
    )


def gappy(index):
    data = rows().set_axis(index)
    return data.assign(x=data["x"].mask(np.arange(60) % 17 == 3), text=data["text"].shift())


def twins():
    rng, pair = np.random.default_rng(1), np.arange(4000) // 2
    return {"pair": pair, "y": rng.normal(0, 2, 2000)[pair] + rng.logistic(size=4000) > 0}


def gaussian(f, data=None, **arguments):
    return lambda: mle.gaussian(f, rows() if data is None else data, **arguments)


def bernoulli(f, data=None, **arguments):
    return lambda: mle.bernoulli(f, rows() if data is None else data, **arguments)


def regression(family, f, data=None, **arguments):
    return lambda: mle.regression(f, rows() if data is None else data, family=family, **arguments)


def line(declare_sigma, **coords):
    def build():
        data = rows(12)
        with pm.Model(coords=coords or {"part": ["level", "slope"]}) as model:
            x, y = pm.Data("x", data["x"]), pm.Data("y", data["y"])
            b = pm.Normal("b", 0, 10, dims=next(iter(model.coords)))
            pm.Deterministic("root", -b[0] / b[1])
            pm.Normal("response", b[0] + b[1] * x, declare_sigma(), observed=y, shape=x.shape)
        return model

    return build


def counts():
    data = rows()
    with pm.Model() as model:
        a, b = pm.Normal("a", 0, 2), pm.Normal("b", 0, 2)
        pm.Poisson("k", pm.math.exp(a + b * data["z"].to_numpy()), observed=data["k"])
    return model


def shares():
    with pm.Model() as model:
        pm.Categorical("level", pm.Dirichlet("p", np.ones(3)), observed=[0, 1, 1, 2, 2, 2, 1])
    return model


def with_potential():
    with pm.Model() as model:
        rate = pm.HalfNormal("rate", 3)
        pm.Exponential("time", rate, observed=[0.3, 1.2, 0.8, 2.0])
        pm.Potential("censored", -rate * 2.5)
    return model


def all_zero():
    with pm.Model() as model:
        pm.Poisson("k", pm.math.exp(pm.Normal("log_rate")), observed=np.zeros(6, dtype=int))
    return model


def imputed():
    with pm.Model() as model:
        mu, sd = pm.Normal("mu", 0, 10), pm.HalfNormal("sd", 5)
        pm.StudentT("y", nu=4, mu=mu, sigma=sd, observed=[1.0, np.nan, 2.5, 0.3, 1.9, 4.0])
    return model


_TIMES = np.linspace(0, 10, 40)
_WAVE = {"t": _TIMES, "y": np.sin(2 * _TIMES) + 0.3 * np.cos(17 * _TIMES**2)}
_DAYS = pd.date_range("2020-03-01", periods=60, tz="Europe/Paris", name="day")
_CURVE = "rate ~ vmax * conc / (k + conc)"

# Those that a file rebuilds.
FORMULAS = {
    "levels": (gaussian("y ~ text + C(`dose (mg)`) + C(flag) + grade + band"), {}),
    "contrasts": (gaussian("y ~ C(grade, contr.sum) * z + C(arm, Treatment('control'))"), {}),
    "learned state": (gaussian("y ~ bs(x, df=4) + poly(z, 2) + scale(w) + center(site)"), {}),
    "functions": (gaussian("log(y + 5) ~ np.sqrt(x) + I(z**2) + I(x > 3) + Q('dose (mg)')"), {}),
    "every column": (gaussian("y ~ .", rows()[["z", "y", "text", "x"]]), {}),
    "known sigma": (gaussian("y ~ x", sigma="w", offset="0.5 * z"), {}),
    "weights": (gaussian("y ~ x", weights="w", priors="weak"), {"fixed": {"x": 2.0}}),
    "modelled sigma": (gaussian("y ~ x", sigma="~ z"), {"cov_type": "observed"}),
    "trials": (bernoulli("k ~ z", trials="n", link="probit"), {}),
    "success": (bernoulli("arm ~ z", success="case"), {"cov_type": "hc1"}),
    "clusters": (gaussian("y ~ x + text", gappy(_DAYS)), {"clusters": "site"}),
    "rows_dropped": (
        gaussian("y ~ x + text", gappy(pd.MultiIndex.from_product([["a/b", "é"], range(30)]))),
        {},
    ),
    "other data": (
        gaussian("y ~ scale(x) + text", rows(80, seed=2), priors="weak"),
        {"data": gappy([datetime.date(1990 + i, 1, 1) for i in range(60)])},
    ),
    "firth": (bernoulli("HG ~ NV + PI + EH", table("endometrial")), {"penalty": "firth"}),
    "map": (bernoulli("hit ~ z", priors={"z": pm.Laplace.dist(0, 0.3)}), {"penalty": ["beta"]}),
    "arithmetic": (
        gaussian(_CURVE, table("puromycin"), params={"vmax": 200, "k": pm.Gamma.dist(2, 20)}),
        {},
    ),
    "separation": (bernoulli("HG ~ NV + PI + EH", table("endometrial")), {}),
    "no_finite_mle": (
        gaussian(
            "y ~ a * x / (b + x)",
            rows().eval("y = x**1.2 + z / 9"),
            params={"a": pm.HalfNormal.dist(9), "b": pm.HalfNormal.dist(3)},
        ),
        {},
    ),
    "unbounded": (gaussian("y ~ x", rows().eval("y = 1 + 2 * x")), {}),
    "not_converged": (
        gaussian(_CURVE, table("puromycin"), params={"vmax": 10, "k": 2}),
        {"max_iter": 1},
    ),
    "not_identified": (gaussian("y ~ x + I(2 * x) + z"), {}),
    "boundary": (gaussian("y ~ x + z", priors={"x": pm.Uniform.dist(0, 1)}), {}),
    "multiple_optima": (
        gaussian("y ~ a * sin(f * t)", _WAVE, params={"a": 1, "f": pm.Uniform.dist(0.5, 3)}),
        {"starts": 8, "random_seed": 5},
    ),
    "poor_approximation": (bernoulli("y ~ (1 | pair)", twins()), {"quadrature_points": 1}),
    "influential_row": (gaussian("y ~ x", rows().eval("y = y - 999 * (index == 7)")), {}),
    "single_cluster": (gaussian("y ~ x + I(site == 1)"), {"clusters": "site"}),
    "lack_of_fit": (gaussian("y ~ x", sigma=0.1), {}),
    "empty level": (
        regression("cumulative", "grade ~ z", rows().query("grade != 'mid'")),
        {},
    ),
    "known thresholds": (regression("cumulative", "grade ~ z", threshold=pd.Series([-1, 1])), {}),
    "numbered levels": (regression("categorical", "`dose (mg)` ~ z"), {}),
    "censored": (regression("weibull", "w ~ z", censored="flag", alpha="~ x"), {}),
    "level of zeros": (regression("poisson", "k ~ flag", rows().eval("k = k * flag")), {}),
    "frequencies": (regression("gamma", "w ~ x", gappy(_DAYS)), {"freq_weights": "k"}),
    "sampling weights": (
        regression("poisson", "k ~ x", gappy(_DAYS)),
        {"sampling_weights": np.arange(60.0)},
    ),
}

# Those that need model=.
OTHERS = {
    "callable": (
        gaussian(lambda x, z, b: b[0] * x + b[1] * z, response="y", params={"b": [1, 1]}),
        {"data": rows(40, seed=3)},
    ),
    "unlisted term": (gaussian("y ~ np.cumsum(x) + text"), {}),
    "unlisted prior": (gaussian("y ~ x", priors={"x": pm.Moyal.dist(0, 3)}), {}),
    "precision": (line(lambda: pm.Gamma("tau", 2, 1) ** -0.5), {"data": gappy(_DAYS)}),
    "softplus": (line(lambda: pm.math.log1pexp(pm.Normal("raw"))), {}),
    "odd labels": (line(lambda: pm.Uniform("sd", 0, 1.5), **{"a/b": [("x", 1), ("y", 2)]}), {}),
    "general": (counts, {"clusters": np.arange(60) // 5}),
    "weighted": (counts, {"freq_weights": np.arange(60) % 3}),
    "simplex": (shares, {}),
    "potential": (with_potential, {"potentials": "likelihood", "initvals": {"rate": 0.5}}),
    "infinite": (all_zero, {}),
    "imputed": (imputed, {}),
}
