"""Dask spills a partition's likelihood to disk by pickling it."""

import pickle

import numpy as np

from pm_mle.likelihoods.predictors import Linear
from pm_mle.likelihoods.regression import matching


def test_a_regression_that_has_been_used_holds_its_rows_once(rng):
    design, response = np.asfortranarray(rng.normal(size=(100_000, 4))), rng.normal(size=100_000)
    squares = matching(response, Linear(design, np.arange(4)), 4)
    value = squares.quadratic(np.ones(4)).value
    written = pickle.dumps(squares)
    assert len(written) < 1.1 * (design.nbytes + response.nbytes)
    assert pickle.loads(written).quadratic(np.ones(4)).value == value
