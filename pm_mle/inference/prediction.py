"""Point predictions."""

from typing import Any

import numpy as np
import pandas as pd

from pm_mle.core.arrays import Array
from pm_mle.core.errors import ArgumentError, require_choice
from pm_mle.estimation.estimate import Estimate
from pm_mle.graph.functions import Function
from pm_mle.graph.prediction import predictor
from pm_mle.likelihoods.families import Binomial


def predict(estimate: Estimate, data: Any, scale: str) -> pd.DataFrame:
    """The mean of each row, or its predictor; NaN where the fit does not determine it."""
    require_choice("scale", scale, ["response", "link"])
    regression = estimate.problem.observations.regression
    if scale == "link" and regression is None:
        raise ArgumentError('scale="link" is for Gaussian, Bernoulli and binomial regressions.')
    rows = predictor(estimate.problem, data)
    values = np.full(len(rows.kept), np.nan)
    with np.errstate(all="ignore"):
        if rows.function is not None:
            values[rows.kept] = _predictor_values(estimate, rows.function, fitted=data is None)
        if (
            scale == "response"
            and regression is not None
            and isinstance(regression.family, Binomial)
        ):
            values = regression.family.link.probability(values)
            # Beyond the fitted rows, a log or identity link can leave the range of probabilities.
            values = np.where(np.abs(values - 0.5) <= 0.5 + 1e-9, values.clip(0, 1), np.nan)
    return pd.DataFrame({"estimate": values}, index=rows.index)


def _predictor_values(estimate: Estimate, function: Function, *, fitted: bool) -> Array:
    values, information = function(estimate.point), estimate.information
    separation = estimate.optimum.separation
    if separation is not None and fitted:
        return np.where(separation.sides == 0, values, separation.sides * np.inf)
    if fitted or information is None or information.regular or estimate.optimum.limits is not None:
        return values
    gradients = np.zeros((len(values), len(estimate.point)))
    gradients[:, function.columns] = function.jacobian(estimate.point)
    if separation is not None:
        return np.asarray(
            values
            + separation.limits(gradients[:, estimate.problem.observations.functions[0].columns])
        )
    return np.where(information.determines(gradients), values, np.nan)
