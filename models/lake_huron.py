"""The level of Lake Huron in feet, from 1875 to 1972, as an ARMA(1, 1) series.

Each year's error depends on the last one, so the errors come from a ``scan``. The likelihood is
conditional on the first year, whose error is taken to be zero.

Data: Brockwell and Davis (1991), through R's datasets.
"""

from pathlib import Path

import pandas as pd
import pymc as pm
import pytensor
import pytensor.tensor as pt


def build() -> pm.Model:
    levels = pd.read_csv(Path(__file__).parent / "data" / "lake_huron.csv")["level"].to_numpy()
    with pm.Model() as model:
        mean = pm.Normal("mean", 580, 10)
        ar, ma = pm.Uniform("ar", -1, 1), pm.Uniform("ma", -1, 1)
        errors = pytensor.scan(
            lambda surprise, error, ma: surprise - ma * error,
            sequences=[levels[1:] - mean - ar * (levels[:-1] - mean)],
            outputs_info=[pt.zeros(())],
            non_sequences=[ma],
            return_updates=False,
        )
        pm.Normal("level", levels[1:] - errors, pm.HalfNormal("sigma", 2), observed=levels[1:])
    return model
