"""Explosions in British coal mines from 1851 to 1962, whose rate fell in an unknown year.

The year is discrete, so the likelihood has no slope in it. It is summed out instead, with the same
chance for each. The sum has a maximum for each plausible year, and the fit has to pass a lower one
in the 1940s. Fit it with ``potentials="likelihood"``.

Data: Jarrett (1979), through R's boot.
"""

from pathlib import Path

import numpy as np
import pandas as pd
import pymc as pm


def build() -> pm.Model:
    record = pd.read_csv(Path(__file__).parent / "data" / "coal_mines.csv")
    years = record["year"].to_numpy()
    with pm.Model() as model:
        early, late = pm.Exponential("early", 1), pm.Exponential("late", 1)
        # A row for each last year of the early rate, and a column for each year of the record.
        rates = pm.math.switch(years <= years[:, None], early, late)
        given = pm.logp(pm.Poisson.dist(rates), record["disasters"].to_numpy()).sum(axis=1)
        pm.Potential("disasters", pm.math.logsumexp(given) - np.log(len(years)))
        pm.Deterministic("last_early_year", pm.math.dot(pm.math.softmax(given, axis=0), years))
    return model
