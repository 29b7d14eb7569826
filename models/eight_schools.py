"""The gains from coaching in eight schools, each with a known standard error.

The gains vary no more than their errors explain, so the MLE of their spread is zero, on its
boundary. The posterior and the profile interval both show that much larger values are plausible.

Data: Rubin (1981).
"""

import pymc as pm

GAINS = [28, 8, -3, 7, -1, 1, 18, 12]
ERRORS = [15, 10, 16, 11, 9, 11, 10, 18]


def build() -> pm.Model:
    with pm.Model(coords={"school": list("ABCDEFGH")}) as model:
        average, spread = pm.Normal("average", 0, 10), pm.HalfCauchy("spread", 5)
        z = pm.Normal("z", dims="school")
        effect = pm.Deterministic("effect", average + spread * z, dims="school")
        pm.Normal("gain", effect, ERRORS, observed=GAINS, dims="school")
    return model
