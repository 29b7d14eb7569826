"""Reaction times of 18 people over ten days of short sleep, each with a line of their own.

Data: Belenky et al. (2003), through R's lme4.
"""

from pathlib import Path

import pandas as pd
import pymc as pm


def build() -> pm.Model:
    trials = pd.read_csv(Path(__file__).parent / "data" / "sleepstudy.csv")
    codes, subjects = pd.factorize(trials["Subject"])
    with pm.Model(coords={"person": subjects, "term": ["Intercept", "Days"]}) as model:
        days = pm.Data("days", trials["Days"], dims="trial")
        subject = pm.Data("subject", codes, dims="trial")
        average = pm.Normal("average", [250, 0], [100, 25], dims="term")
        spread = pm.Exponential("spread", scale=[50, 10], dims="term")
        rho = pm.Uniform("rho", -1, 1)
        # Non-centred: standard normal effects, mixed to have this correlation and then scaled.
        z = pm.Normal("z", dims=("person", "term"))
        mixed = pm.math.stack([z[:, 0], rho * z[:, 0] + pm.math.sqrt(1 - rho**2) * z[:, 1]], axis=1)
        lines = pm.Deterministic("lines", average + spread * mixed, dims=("person", "term"))
        pm.Normal(
            "reaction",
            lines[subject, 0] + lines[subject, 1] * days,
            pm.Exponential("sigma", scale=50),
            observed=trials["Reaction"],
            dims="trial",
        )
    return model
