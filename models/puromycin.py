"""Michaelis-Menten kinetics of an enzyme in cells treated with puromycin.

Data: Treloar (1974), in Bates and Watts (1988).
"""

from pathlib import Path

import numpy as np
import pandas as pd
import pymc as pm


def build() -> pm.Model:
    runs = pd.read_csv(Path(__file__).parent / "data" / "puromycin.csv")
    with pm.Model() as model:
        conc = pm.Data("conc", runs["conc"], dims="run")
        vmax = pm.LogNormal("vmax", np.log(200), 1)
        k = pm.LogNormal("k", np.log(0.1), 1.5)
        sigma = pm.HalfNormal("sigma", 30)
        pm.Normal("rate", vmax * conc / (k + conc), sigma, observed=runs["rate"], dims="run")
    return model
