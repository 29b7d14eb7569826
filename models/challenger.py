"""O-ring damage against launch temperature, on the 23 shuttle flights before Challenger.

Data: Dalal, Fowlkes and Hoadley (1989).
"""

from pathlib import Path

import pandas as pd
import pymc as pm


def build() -> pm.Model:
    flights = pd.read_csv(Path(__file__).parent / "data" / "challenger.csv")
    with pm.Model(coords={"flight": flights["flight"]}) as model:
        temperature = pm.Data("temperature", flights["temperature"], dims="flight")
        # The intercept is the log odds at 0 °F, far from any launch, so its prior is wide.
        intercept = pm.Normal("intercept", 0, 20)
        slope = pm.Normal("slope", 0, 0.5)
        pm.Bernoulli(
            "failure",
            logit_p=intercept + slope * temperature,
            observed=flights["failure"],
            dims="flight",
        )
    return model
