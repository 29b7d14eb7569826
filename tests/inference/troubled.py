"""A fit with each finding, on each path."""

from dataclasses import dataclass, field

import numpy as np
import pandas as pd
import pymc as pm
from scipy.special import expit

import pm_mle as mle

RNG = np.random.default_rng(3)
X = RNG.normal(size=48)
TABLE = pd.DataFrame(
    {"x": X, "t": 1.0 * (np.arange(48) < 8), "g": np.arange(48) // 8, "u": np.linspace(1, 10, 48)}
)
TABLE["y"] = 1 + X + RNG.normal(size=48)
TABLE["hit"] = (TABLE.t == 1) | (RNG.random(48) < expit(X))
TABLE["count"] = RNG.poisson(np.exp(1 + X / 2)) * (TABLE.t == 0)


@dataclass(frozen=True)
class Case:
    kind: str
    model: object
    # What has no standard error. The tests ask about the first.
    lost: tuple[str, ...] = ()
    # A parameter whose estimate and error stand.
    kept: str | None = None
    options: dict = field(default_factory=dict)


def counts(slope=lambda: pm.Flat("t"), again=False):
    with pm.Model() as model:
        x, t = pm.Data("X", X), pm.Data("T", TABLE.t)
        eta = pm.Flat("a") + pm.Flat("x") * x + slope() * t
        eta += pm.Flat("again") * pm.Data("AGAIN", TABLE.t) if again else 0
        pm.Poisson("count", pm.math.exp(eta), observed=TABLE["count"] + again)
    return model


def saturating():
    positive = {"top": pm.HalfNormal.dist(10), "k": pm.HalfNormal.dist(5)}
    table = TABLE.assign(y=TABLE.u + 0.02 * TABLE.u**2 + X / 10)
    return mle.gaussian("y ~ top * u / (k + u)", table, params=positive)


def wave():
    table = TABLE.assign(y=np.sin(3 * TABLE.u) + X / 5)
    return mle.gaussian("y ~ sin(w * u)", table, params={"w": pm.Uniform.dist(0, 6)})


def twins():
    rng, pair = np.random.default_rng(0), np.arange(3000) // 2
    table = {"pair": pair, "y": rng.normal(0, 2.5, 1500)[pair] + rng.logistic(size=3000) > 0}
    return mle.bernoulli("y ~ (1 | pair)", table)


CASES = {
    "some rows separated": Case(
        "separation", lambda: mle.bernoulli("hit ~ t + x", TABLE), ("t",), "x"
    ),
    "all rows separated": Case(
        "separation", lambda: mle.bernoulli("hit ~ x", TABLE.assign(hit=X > 0)), ("x", "Intercept")
    ),
    "a separated curve": Case(
        "separation",
        lambda: mle.bernoulli(
            "hit ~ expit(a + b * t + c * tanh(d * x))",
            TABLE,
            params=dict.fromkeys("abcd", 0.5),
            link="identity",
        ),
        ("b",),
    ),
    "no events in a group": Case("separation", counts, ("t",), "x"),
    "no saturation": Case("no_finite_mle", saturating, ("top", "k")),
    "an exact fit": Case(
        "unbounded", lambda: mle.gaussian("y ~ x", TABLE.assign(y=1 + 2 * X)), ("sigma",)
    ),
    "one step": Case(
        "not_converged",
        lambda: mle.gaussian("y ~ a * exp(k * x)", TABLE, params={"a": 9, "k": -2}),
        ("k", "a", "sigma"),
        options={"max_iter": 1},
    ),
    "a repeated column": Case(
        "not_identified",
        lambda: mle.gaussian("y ~ t + again + x", TABLE.assign(again=TABLE.t)),
        ("t", "again"),
        "x",
    ),
    "a repeated column, in counts": Case(
        "not_identified", lambda: counts(again=True), ("t", "again"), "x"
    ),
    "a slope on its bound": Case(
        "boundary", lambda: counts(lambda: pm.HalfNormal("t")), ("t",), "x"
    ),
    "groups that do not differ": Case(
        "boundary",
        lambda: mle.gaussian(
            "y ~ x + (1 | g)", TABLE.assign(y=np.tile(TABLE.y[:8], 6), x=np.tile(X[:8], 6))
        ),
        ("g_sd[Intercept]",),
        "x",
    ),
    "a wave": Case("multiple_optima", wave, (), "w", {"starts": 20}),
    "a code": Case(
        "influential_row",
        lambda: mle.gaussian("y ~ x", TABLE.assign(y=TABLE.y.where(TABLE.index != 5, -999))),
        (),
        "x",
    ),
    "one treated cluster": Case(
        "single_cluster", lambda: mle.gaussian("y ~ t + x", TABLE), ("t",), "x", {"clusters": "g"}
    ),
    "a level of one row": Case(
        "single_cluster",
        lambda: mle.gaussian("y ~ t + x", TABLE.assign(t=1.0 * (TABLE.index == 0))),
        ("t",),
        "x",
        {"cov_type": "hc1"},
    ),
    "too small a σ": Case("lack_of_fit", lambda: mle.gaussian("y ~ x", TABLE, sigma=0.2), (), "x"),
    "binary pairs": Case("poor_approximation", twins, (), "Intercept", {"quadrature_points": 1}),
    "a gap": Case(
        "rows_dropped",
        lambda: mle.gaussian("y ~ x", TABLE.assign(x=TABLE.x.where(TABLE.index != 5))),
        (),
        "x",
    ),
}
