"""A model's mean on some rows, by maximum likelihood and by the posterior, with its data."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from arviz_stats.base import array_stats

from pm_mle.autodiff.expressions import distribution_name
from pm_mle.autodiff.functions import Function
from pm_mle.core.arrays import Array
from pm_mle.core.errors import ModelError
from pm_mle.estimation.estimate import Estimate
from pm_mle.families.links import LINKS
from pm_mle.inference.prediction.means import fitted_means, predict, probabilities
from pm_mle.likelihoods.families import Binomial, Squares
from pm_mle.model.prediction import Expressions
from pm_mle.plots.posterior import Draws

# Draws behind a band: fewer where each costs a pass over many rows, or a change of coordinates.
_MANY_DRAWS, _FEW_DRAWS, _MAX_CELLS = 2000, 250, 2e7


@dataclass(frozen=True)
class Means:
    """Bands are rows of centres, lower ends and upper ends."""

    estimate: Estimate
    draws: Draws | None
    ci_prob: float

    def __post_init__(self) -> None:
        observed = self.estimate.problem.roles.observed
        responses = list(self.estimate.problem.observations.responses.values())
        if len(observed) != 1 or responses[0].squeeze().ndim > 1:
            raise ModelError(
                "A fit can be drawn only for one observed variable with one value in each row."
            )
        try:
            _ = self.parts.predictor
        except ModelError:
            raise ModelError(
                f"There is no fitted mean to draw, since PyMC has none for the distribution of "
                f"{observed[0].name!r} ({distribution_name(observed[0])})."
            ) from None

    @cached_property
    def parts(self) -> Expressions:
        return Expressions(self.estimate.problem, with_effects=True)

    @property
    def _family(self) -> Any:
        return getattr(self.estimate.problem.row_model.regression, "family", None)

    @property
    def name(self) -> str:
        roles = self.estimate.problem.roles
        name = str(roles.observed[0].name).removesuffix("_observed" * bool(roles.imputed))
        return f"{name} (proportion)" if self.parts.is_binary else name

    @cached_property
    def trials(self) -> Array | None:
        return self._family.counts if isinstance(self._family, Binomial) else None

    @cached_property
    def observed(self) -> Array:
        """The responses, on the scale of the mean."""
        (values,) = self.estimate.problem.observations.responses.values()
        return values.ravel() if self.trials is None else values.ravel() / self.trials

    @cached_property
    def known_errors(self) -> Array | None:
        if not isinstance(self._family, Squares):
            return None
        return self.estimate.problem.row_model.functions[1](self.estimate.point)

    @cached_property
    def fitted(self) -> Array:
        return fitted_means(self.estimate)

    def moved(self, observed: Array, fitted: Array, curve: Array) -> Array:
        """Data moved from their own means to a curve's, on a scale that keeps their range."""
        if self.parts.link is None:
            return np.asarray(observed - fitted + curve)
        link = LINKS["logit"] if self.parts.is_binary else self.parts.link
        shifted = link.inverse(observed) - link.inverse(fitted) + link.inverse(curve)
        # A certain outcome stays certain.
        return np.where(observed == fitted, curve, link.probability(shifted))

    def confidence_band(self, table: Any = None) -> Array:
        found = predict(self.estimate, table, "response", "confidence", self.ci_prob)
        return np.asarray(found[["estimate", "conf_low", "conf_high"]]).T

    def credible_band(self, table: Any = None, rows: Any = slice(None)) -> Array | None:
        """The posterior's median and equal-tailed interval."""
        if self.draws is None:
            return None
        (function,) = self.parts.on_rows([self.parts.predictor], table).functions
        points = self._points(self._affordable(function))
        return self._summarised([function(point)[rows] for point in points])

    def _affordable(self, function: Function) -> int:
        direct = self.estimate.problem.coordinates.direct
        count = _MAX_CELLS // max(function.work, 1) if direct else 0
        return int(np.clip(count, _FEW_DRAWS, _MANY_DRAWS))

    def _points(self, most: int) -> list[Array]:
        assert self.draws is not None
        return list(map(self.estimate.problem.coordinates.point_at, self.draws.thinned(most)))

    def _on_response_scale(self, predictor: Array) -> Array:
        link = self.parts.link
        return probabilities(link, predictor) if self.parts.is_binary and link else predictor

    def _summarised(self, predictors: list[Array]) -> Array:
        means = self._on_response_scale(np.array(predictors))
        return np.vstack([np.median(means, axis=0), array_stats.eti(means, self.ci_prob, axis=0).T])
