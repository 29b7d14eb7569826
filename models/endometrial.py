"""High histology grade (HG) in 79 cases of endometrial cancer: a model with no finite MLE.

All 13 patients with neovasculation (NV) have a high grade, so its coefficient is +inf. PI is the
pulsatility index of the uterine artery, and EH the height of the endometrium.

Data: Heinze and Schemper (2002).
"""

from pathlib import Path

import pandas as pd
import pymc as pm


def build() -> pm.Model:
    patients = pd.read_csv(Path(__file__).parent / "data" / "endometrial.csv")
    factors = ["NV", "PI", "EH"]
    with pm.Model(coords={"factor": factors}) as model:
        x = pm.Data("x", patients[factors], dims=("patient", "factor"))
        intercept = pm.Normal("intercept", 0, 10)
        beta = pm.Normal("beta", 0, [3, 0.3, 4], dims="factor")
        pm.Bernoulli("HG", logit_p=intercept + x @ beta, observed=patients["HG"], dims="patient")
    return model
