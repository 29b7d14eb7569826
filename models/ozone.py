"""New York's temperature against its ozone in 1973, where 37 of 153 ozone readings are missing.

PyMC makes a free variable of the missing readings. The fit integrates them out, so those days'
temperatures still count, and ``fit.latent`` says what their ozone probably was.

Data: Chambers et al. (1983), through R's airquality.
"""

from pathlib import Path

import numpy as np
import pandas as pd
import pymc as pm


def build() -> pm.Model:
    days = pd.read_csv(Path(__file__).parent / "data" / "ozone.csv")
    with pm.Model() as model:
        centre, spread = pm.Normal("centre", 3, 2), pm.Exponential("spread", scale=1)
        log_ozone = pm.Normal("log_ozone", centre, spread, observed=np.log(days["Ozone"]))
        mean = pm.Normal("intercept", 60, 30) + pm.Normal("slope", 0, 10) * log_ozone
        pm.Normal("Temp", mean, pm.Exponential("sigma", scale=10), observed=days["Temp"])
    return model
