"""The batched iteration on bounded least squares, against SciPy's lsq_linear."""

from dataclasses import dataclass

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy.optimize import lsq_linear

from pm_mle.solver import Box, Expansions, minimize_many


@dataclass
class Squares:
    designs: np.ndarray
    responses: np.ndarray
    terms = 12

    def expand(self, points):
        residuals = np.matvec(self.designs, points) - self.responses
        values, slopes = np.vecdot(residuals, residuals) / 2, np.vecmat(residuals, self.designs)
        return Expansions(values, slopes, self.designs.mT @ self.designs, np.ones(len(points)))

    def select(self, members):
        return Squares(self.designs[members], self.responses[members])


@settings(max_examples=30)
@given(st.integers(0, 10**6), st.integers(1, 9), st.integers(1, 4), st.booleans())
def test_each_member_reaches_its_own_minimum_whatever_the_others_do(seed, count, width, bounded):
    rng = np.random.default_rng(seed)
    units = 10.0 ** rng.integers(-5, 6, width)
    batch = Squares(
        rng.normal(size=(count + 1, 12, width)) / units, rng.normal(0, 3, (count + 1, 12))
    )
    batch.responses[-1, 0] = np.nan
    limit = units * (0.5 if bounded else np.inf)
    found = minimize_many(batch, np.zeros((count + 1, width)), Box(-limit, limit), 60)
    assert found.converged.tolist() == [True] * count + [False]
    for design, response, point in zip(
        batch.designs[:-1], batch.responses, found.points, strict=False
    ):
        best = lsq_linear(design * units, response, (-limit / units, limit / units), method="bvls")
        assert_allclose(point / units, best.x, atol=1e-7)
