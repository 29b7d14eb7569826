"""Hand-written models whose files in ``version_1`` come from release 0.1.0.

That release fitted them by PyMC's own log density, which has other constants and other rounding.
"""

import numpy as np
import pymc as pm

X = np.array([-1.5, -1.0, -0.5, 0.0, 0.25, 0.5, 1.0, 1.5, 2.0])
COUNTS = np.array([1, 2, 3, 1, 2, 3, 1, 2, 3])


def line():
    return pm.Normal("a", 0, 5) + pm.Normal("b", 0, 5) * X


def two_variables():
    with pm.Model() as model:
        pm.Poisson("k", pm.math.exp(eta := line()), observed=COUNTS)
        pm.Normal("y", eta, pm.HalfNormal("sigma", 5), observed=np.cos(3 * X))
    return model


def endless_shape():
    with pm.Model() as model:
        mean = pm.math.exp(line())
        pm.NegativeBinomial("k", mu=mean, alpha=pm.HalfNormal("alpha", 5), observed=COUNTS)
    return model


def level_of_zeros():
    with pm.Model() as model:
        mean = pm.math.exp(line() + pm.Normal("c", 0, 5) * (COUNTS == 1))
        pm.Poisson("k", mean, observed=COUNTS - 1)
    return model


MODELS = {build.__name__: build for build in (two_variables, endless_shape, level_of_zeros)}
