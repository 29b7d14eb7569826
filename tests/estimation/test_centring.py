"""Years, timestamps and latitudes. Each fit must equal that of the same column, centred."""

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pymc as pm
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import expit

import pm_mle as mle
from pm_mle.solver import Curvature, refined
from tests.references import R_ANSWERS, table
from tests.support import kinds, quiet_fit

ROWS = 4200
RNG = np.random.default_rng(7)
STEPS, GROUP = RNG.integers(0, 6, ROWS) - 2.5, np.arange(ROWS) % 20
ETA = 0.1 * STEPS + 0.08 * STEPS**2 + RNG.normal(0, 0.3, 20)[GROUP]
TABLE = pd.DataFrame(
    {
        "g": GROUP,
        "level": np.arange(ROWS) % 140,
        "y": ETA + RNG.standard_t(5, ROWS),
        "hit": RNG.random(ROWS) < expit(ETA),
        "count": RNG.poisson(np.exp(ETA)),
    }
)
TABLE["sure"] = TABLE.hit | (TABLE.level == 5)
FEW = TABLE.head(600)


def quadratic(t):
    t = pm.Data("t", t[: len(FEW)])
    return pm.Flat("a") + pm.Flat("b") * t + pm.Flat("top") * t**2


def poisson(t, *, groups=False, partitions=False):
    with pm.Model() as model:
        eta = quadratic(t)
        if groups:
            eta += pm.Normal("u", 0, pm.HalfNormal("sd"), shape=20)[FEW.g.to_numpy()]
        pm.Poisson("y", pm.math.exp(eta), observed=pm.Data("count", FEW["count"]))
    frame = dd.from_pandas(FEW.assign(t=t[: len(FEW)]), npartitions=2) if partitions else None
    return mle.fit(model, data=frame).summary().loc["top"]


def student(t):
    with pm.Model():
        pm.StudentT("y", pm.Gamma("nu", 2, 0.2), mu=quadratic(t), sigma=1, observed=FEW.y)
        return mle.fit().summary().loc["top"]


def formula(builder, text, expected=(), priors="flat", **options):
    def summary(t):
        fit = quiet_fit(
            builder(f"{text} + t + I(t**2)", TABLE.assign(t=t), priors=priors), **options
        )
        assert kinds(fit) == list(expected)
        return fit.summary().loc["I(t ** 2)"]

    return summary


PATHS = {
    "poisson": poisson,
    "student": student,
    "partitions": lambda t: poisson(t, partitions=True),
    "poisson with groups": lambda t: poisson(t, groups=True),
    "many levels": formula(mle.gaussian, "y ~ C(level)"),
    "many levels, binary": formula(mle.bernoulli, "hit ~ C(level)"),
    "many levels, separated": formula(mle.bernoulli, "sure ~ C(level)", ["separation"]),
    "groups": formula(mle.gaussian, "y ~ (1 | g)"),
    "groups, binary": formula(mle.bernoulli, "hit ~ (1 | g)"),
    "a prior on σ": formula(
        mle.gaussian, "y ~ 1", priors={"sigma": pm.HalfNormal.dist(1)}, penalty="prior"
    ),
}


@pytest.mark.parametrize("path", PATHS)
def test_the_origin_and_the_unit_of_a_column_change_nothing(path):
    estimate, error = PATHS[path](STEPS).iloc[:2]
    for origin, unit in ((2017.5, 1), (1.7e9, 86_400), (48.85, 0.005)):
        found = PATHS[path](origin + unit * STEPS).iloc[:2] * unit**2
        np.testing.assert_allclose(found, [estimate, error], atol=3e-3 * error, rtol=0)


def test_a_profile_in_years_equals_the_centred_one():
    found = []
    for t in (STEPS, STEPS + 2017.5):
        with pm.Model():
            pm.Poisson("y", pm.math.exp(quadratic(t)), observed=FEW["count"])
            found.append(mle.fit().confint("top"))
    np.testing.assert_allclose(*found, rtol=1e-5)


def test_a_column_that_repeats_others_is_still_not_identified():
    t = STEPS[: len(FEW)] + 2017.5
    with pm.Model():
        eta = quadratic(t) + pm.Flat("again") * (t - 2000)
        pm.Poisson("y", pm.math.exp(eta), observed=FEW["count"])
        fit = quiet_fit()
    assert [(f.kind, f.parameters) for f in fit.findings] == [
        ("not_identified", ("a", "b", "again"))
    ]
    np.testing.assert_allclose(
        fit.summary().loc["top"].iloc[:2], poisson(STEPS).iloc[:2], rtol=1e-4
    )


@given(st.floats(0, 10), st.integers(0, 2**32))
def test_refined_cross_products_have_the_singular_values_of_the_design(digits, seed):
    design = np.random.default_rng(seed).normal(size=(30, 4))
    design[:, 3] = design[:, 0] + design[:, 3] * 10**-digits
    design /= np.linalg.norm(design, axis=0)
    found = refined(Curvature(design.T @ design), lambda v: design.T @ (design @ v))
    values = np.sort(found.spectrum(np.ones(4, dtype=bool)).values)
    np.testing.assert_allclose(values, np.linalg.svd(design)[1][::-1] ** 2, rtol=1e-4)


def test_a_hand_written_random_slope_in_years():
    """Against lme4's fit in days, in tests/data/expected.json."""
    data, answer = table("sleepstudy"), R_ANSWERS["sleepstudy"]
    subject, year = pd.factorize(data.Subject)[0], data.Days.to_numpy() + 2010.0
    with pm.Model():
        root = pm.LKJCholeskyCov("cov", n=2, eta=2, sd_dist=pm.Exponential.dist(0.1))[0]
        u = pm.Normal("z", shape=(18, 2)) @ root.T
        mean = pm.Flat("a") + u[subject, 0] + (pm.Flat("b") + u[subject, 1]) * year
        pm.Normal("y", mean, pm.HalfNormal("s", 30), observed=data.Reaction)
        fit = mle.fit(cov_type="observed")
    assert fit.loglik == pytest.approx(answer["loglik"], abs=1e-5)
    assert fit.std_errors["b"] == pytest.approx(answer["std_error"]["Days"], rel=1e-3)


def test_marginal_effects_in_timestamps():
    """Five seconds in 1.7e9 leave seven digits, and a difference of slopes about three of them."""
    found = [
        mle.fit(mle.bernoulli("hit ~ t", TABLE.assign(t=origin + STEPS))).marginal_effects()
        for origin in (0, 1.7e9)
    ]
    np.testing.assert_allclose(found[1].iloc[:, :2], found[0].iloc[:, :2], rtol=5e-3)
