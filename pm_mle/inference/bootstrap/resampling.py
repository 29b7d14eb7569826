"""Other data sets that a fit might have had: simulated from it, or drawn from its rows."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pandas as pd

from pm_mle.core.arrays import Array
from pm_mle.core.errors import ModelError
from pm_mle.core.limits import require_draws
from pm_mle.estimation.estimate import Estimate
from pm_mle.inference.bootstrap.censoring import censored_anew
from pm_mle.inference.covariance.scores import term_count
from pm_mle.inference.latent import marginal_of
from pm_mle.inference.prediction.means import fitted_means
from pm_mle.likelihoods.families import Binomial
from pm_mle.likelihoods.general import General
from pm_mle.likelihoods.regression import Regression
from pm_mle.model.observations import Observations
from pm_mle.model.prediction import fitted_index


@dataclass(frozen=True)
class Resampler:
    """Makes replicates as rows of an array: new responses, or how often each term is counted."""

    estimate: Estimate
    kind: str
    clusters: Array | None = None

    @cached_property
    def _means(self) -> Array:
        return fitted_means(self.estimate)

    def draw(self, count: int, rng: np.random.Generator) -> Array:
        estimate, observations = self.estimate, self.estimate.problem.observations
        if self.kind != "parametric":
            units = (
                term_count(estimate.problem)
                if self.clusters is None
                else int(self.clusters.max()) + 1
            )
            picks = rng.integers(units, size=(count, units)) + units * np.arange(count)[:, None]
            counts = np.bincount(picks.ravel(), minlength=count * units).reshape(count, units)
            return counts if self.clusters is None else counts[:, self.clusters]
        if observations.regression is None:
            problem, marginal = estimate.problem, marginal_of(estimate)
            laws = (problem.joint if marginal else problem).laws
            # Each replicate has new groups.
            size = marginal.conditional.slots.size if marginal else 0
            points = (np.r_[estimate.point, rng.standard_normal(size)] for _ in range(count))
            return np.array([np.concatenate([*laws.draw(point, rng).values()]) for point in points])
        family, shape = observations.regression.family, (count, observations.count)
        if not isinstance(family, Binomial):
            return np.asarray(
                self._means
                + observations.functions[1](estimate.unbiased_point) * rng.standard_normal(shape)
            )
        if family.trials is None:
            return np.asarray(rng.random(shape) < self._means, dtype=float)
        return np.asarray(
            rng.binomial(family.trials.astype(np.int64), self._means, shape), dtype=float
        )

    def observations(self, replicate: Array) -> Observations:
        """The model's observations, had they been one of the replicates."""
        problem = self.estimate.problem
        original, parametric = problem.observations, self.kind == "parametric"
        if original.regression is None:
            responses = original.responses
            if parametric:
                ends = np.cumsum([values.size for values in responses.values()])
                responses = dict(zip(responses, np.split(replicate, ends[:-1]), strict=True))
            if marginal := marginal_of(self.estimate):
                return replace(original, likelihood=marginal.given(responses))
            laws = problem.laws
            density = laws.density(responses, None if parametric else replicate)
            # Scores are only needed on a corner, where counting each term once does no harm.
            return replace(
                original, likelihood=General(density, original.count, laws.terms(responses))
            )
        rows = None if parametric else np.repeat(np.arange(len(replicate)), replicate)

        def changed(regression: Regression) -> Regression:
            if rows is not None:
                return regression.take(rows)
            return replace(regression, family=replace(regression.family, response=replicate))

        scale = original.one_scale and replace(
            original.one_scale, squares=changed(original.one_scale.squares)
        )
        return replace(original, likelihood=changed(original.regression), one_scale=scale)


def require_fitted(estimate: Estimate, what: str) -> None:
    if estimate.information is None:
        raise ModelError(
            f"The fit reached no maximum, so there is nothing to {what}. See its findings."
        )


def simulate(estimate: Estimate, draws: int, random_seed: int | None) -> pd.DataFrame:
    """New responses for the fitted rows, with a column for each draw."""
    problem = estimate.problem
    problem.require_rows_in_memory("A simulation")
    require_draws("draws", draws, sum(y.size for y in problem.observations.responses.values()))
    rng = np.random.default_rng(random_seed)
    with np.errstate(all="ignore"):
        values = censored_anew(estimate, Resampler(estimate, "parametric").draw(draws, rng), rng)
    discrete = all("float" not in rv.type.dtype for rv in problem.roles.observed)
    return pd.DataFrame(
        values.T.astype(np.int64 if discrete else float), fitted_index(problem)
    ).rename_axis(columns="draw")
