"""Right and wrong answers of 1,000 candidates to five items of a law school admission test.

Each item has a difficulty and a discrimination, and each candidate an ability. As parameters, the
abilities of those who got everything right would be infinite, so they are integrated out. Their
prior is fixed and gives the scale its unit. Fit it with ``latent=["ability"]``.

Data: Bock and Lieberman (1970).
"""

from itertools import product

import numpy as np
import pymc as pm

# How many gave each pattern of answers, from 00000 and 00001 to 11111.
CANDIDATES = [
    *(3, 6, 2, 11, 1, 1, 3, 4, 1, 8, 0, 16, 0, 3, 2, 15),
    *(10, 29, 14, 81, 3, 28, 15, 80, 16, 56, 21, 173, 11, 61, 28, 298),
]


def build() -> pm.Model:
    answers = np.repeat(list(product((0, 1), repeat=5)), CANDIDATES, axis=0)
    with pm.Model(coords={"candidate": range(len(answers)), "item": range(1, 6)}) as model:
        ability = pm.Normal("ability", 0, 1, dims="candidate")
        difficulty = pm.Normal("difficulty", 0, 3, dims="item")
        discrimination = pm.LogNormal("discrimination", 0, 0.5, dims="item")
        odds = discrimination * (ability[:, None] - difficulty)
        pm.Bernoulli("right", logit_p=odds, observed=answers, dims=("candidate", "item"))
    return model
