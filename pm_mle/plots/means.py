"""A model's mean on some rows, by maximum likelihood and by the posterior, with its data."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from arviz_stats.base import array_stats

from pm_mle.autodiff.functions import Function
from pm_mle.core.arrays import Array
from pm_mle.core.errors import ModelError
from pm_mle.estimation.estimate import Estimate
from pm_mle.families.links import LINKS
from pm_mle.families.registry import display_name
from pm_mle.inference.prediction.linked import fitted_means, unlinked
from pm_mle.inference.prediction.means import predict
from pm_mle.model.prediction import Expressions
from pm_mle.plots.levels import response_name
from pm_mle.plots.posterior import Draws
from pm_mle.plots.rows import RowWeights, censoring_of

# Draws behind a band: fewer where each costs a pass over many rows, or a change of coordinates.
_MANY_DRAWS, _FEW_DRAWS, _MAX_CELLS = 2000, 250, 2e7


@dataclass(frozen=True)
class Means:
    """Bands are rows of centres, lower ends and upper ends.

    For a response with levels, the mean is the probability of the one whose code is ``level``.
    """

    estimate: Estimate
    draws: Draws | None
    ci_prob: float
    level: int = 0

    def __post_init__(self) -> None:
        observed = self.estimate.problem.roles.observed
        responses = list(self.estimate.problem.observations.responses.values())
        if len(observed) != 1 or responses[0].squeeze().ndim > 1:
            raise ModelError(
                "A fit can be drawn only for one observed variable with one value in each row."
            )
        try:
            _ = self.parts.predictors
        except ModelError:
            raise ModelError(
                f"There is no fitted mean to draw, since PyMC has none for the distribution of "
                f"{observed[0].name!r} ({display_name(observed[0])})."
            ) from None

    @cached_property
    def parts(self) -> Expressions:
        return Expressions(self.estimate.problem, with_effects=True)

    @property
    def name(self) -> str:
        name = response_name(self.estimate.problem)
        if self.parts.family.has_levels:
            return "probability, and observed share"
        return f"{name} (proportion)" if self.trials is not None else name

    @cached_property
    def trials(self) -> Array | None:
        family = self.parts.family
        return np.ones(len(family.response)) if family.has_levels else family.counts

    @cached_property
    def weights(self) -> RowWeights:
        return RowWeights.of(self.estimate.problem)

    @cached_property
    def censoring(self) -> Array:
        return censoring_of(self.estimate.problem)

    @cached_property
    def observed(self) -> Array:
        """The responses, on the scale of the mean."""
        (values,) = self.estimate.problem.observations.responses.values()
        if self.parts.family.has_levels:
            return np.where(values.ravel() == self.level, 1.0, 0.0)
        return values.ravel() if self.trials is None else values.ravel() / self.trials

    @cached_property
    def known_errors(self) -> Array | None:
        rows = self.estimate.problem.row_model
        return (
            rows.predictors[1](self.estimate.point) if rows.squares and not rows.one_scale else None
        )

    @cached_property
    def fitted(self) -> Array:
        return np.asarray(np.atleast_2d(fitted_means(self.estimate))[self.level])

    def moved(self, observed: Array, fitted: Array, curve: Array) -> Array:
        """Data moved from their own means to a curve's, on a scale that keeps their range."""
        if self.parts.link is None:
            return np.asarray(observed - fitted + curve)
        link = LINKS["logit"] if self.trials is not None else self.parts.link
        shifted = link.inverse(observed) - link.inverse(fitted) + link.inverse(curve)
        # A certain outcome stays certain.
        return np.where(observed == fitted, curve, link.probability(shifted))

    def confidence_band(self, table: Any = None) -> Array:
        found = predict(self.estimate, table, "response", "confidence", self.ci_prob)
        names = ("estimate", "conf_low", "conf_high")
        return np.array(
            [np.reshape(found[n].to_numpy(), (len(found), -1))[:, self.level] for n in names]
        )

    def credible_band(self, table: Any = None, rows: Any = slice(None)) -> Array | None:
        """The posterior's median and equal-tailed interval."""
        if self.draws is None:
            return None
        functions = self.parts.on_rows(self.parts.of_means, table).functions
        points = self._points(self._affordable(functions))
        return self._summarised([self._at(functions, point)[rows] for point in points])

    def _affordable(self, functions: list[Function]) -> int:
        direct = self.estimate.problem.coordinates.direct
        count = _MAX_CELLS // max(sum(f.work for f in functions), 1) if direct else 0
        return int(np.clip(count, _FEW_DRAWS, _MANY_DRAWS))

    def _points(self, most: int) -> list[Array]:
        assert self.draws is not None
        return list(map(self.estimate.problem.coordinates.point_at, self.draws.thinned(most)))

    def _at(self, functions: list[Function], point: Array) -> Array:
        family = self.parts.family
        with np.errstate(all="ignore"):
            return unlinked(family, family.linked_means([f(point) for f in functions])[self.level])

    def _summarised(self, draws: list[Array]) -> Array:
        means = np.array(draws)
        return np.vstack([np.median(means, axis=0), array_stats.eti(means, self.ci_prob, axis=0).T])
