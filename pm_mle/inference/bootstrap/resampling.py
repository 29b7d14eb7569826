"""Other data sets that a fit might have had: simulated from it, or drawn from its rows."""

import math
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pandas as pd

from pm_mle.core.arrays import Array
from pm_mle.core.errors import ModelError
from pm_mle.core.limits import require_draws
from pm_mle.estimation.estimate import Estimate
from pm_mle.families.base import Family
from pm_mle.inference.bootstrap.censoring import censored_anew
from pm_mle.inference.bootstrap.groups import with_copies
from pm_mle.inference.covariance.scores import term_count, term_weights
from pm_mle.inference.latent import marginal_of
from pm_mle.inference.prediction.linked import fitted_family
from pm_mle.likelihoods.general import General
from pm_mle.likelihoods.marginal import Affine
from pm_mle.likelihoods.protocol import Likelihood
from pm_mle.likelihoods.regression import Regression
from pm_mle.model.observations import Observations
from pm_mle.model.prediction import fitted_index

# The most observations that frequency weights may stand for, if each has to be written out.
MAX_REPEATED = 5_000_000


def repeated_rows(estimate: Estimate) -> Array | None:
    """Each observed scalar's place, as often as its frequency weight says; None if it has none."""
    observations = estimate.problem.observations
    if (weights := observations.weights) is None or not weights.are_frequencies:
        return None
    if observations.weighted_count > MAX_REPEATED:
        raise ModelError(
            f"This needs each of the {observations.weighted_count:,} observations that the "
            f"frequency weights stand for, and the limit is {MAX_REPEATED:,}."
        )
    counts = [weights.by_element(name, y.shape) for name, y in observations.responses.items()]
    return np.repeat(np.arange(observations.count), np.concatenate(counts).astype(int))


def can_repeat(estimate: Estimate) -> bool:
    """Whether a row can be written out several times, each with a new response of its own."""
    problem, marginal = estimate.problem, marginal_of(estimate)
    apart = (
        isinstance(marginal.conditional, Affine) if marginal else problem.observations.regression
    )
    return bool(
        apart and problem.row_model.family and problem.observations.weighted_count <= MAX_REPEATED
    )


@dataclass(frozen=True)
class Resampler:
    """Makes replicates as rows of an array: new responses, or how often each term is counted."""

    estimate: Estimate
    kind: str
    clusters: Array | None = None
    # For new responses, the rows that get one, if some are to get several.
    rows: Array | None = None

    @property
    def size(self) -> int:
        """The number of values in a replicate."""
        return self.estimate.problem.observations.count if self.rows is None else len(self.rows)

    @cached_property
    def _fitted(self) -> tuple[Family, list[Array]] | None:
        fitted = fitted_family(self.estimate)
        if fitted is None or self.rows is None:
            return fitted
        return fitted[0].take(self.rows), [values[self.rows] for values in fitted[1]]

    def draw(self, count: int, rng: np.random.Generator) -> Array:
        if self.kind != "parametric":
            return self._counts(count, rng)
        if self._fitted is not None:
            return self._fitted[0].draw(self._fitted[1], count, rng)
        problem, marginal = self.estimate.problem, marginal_of(self.estimate)
        # Each replicate has new groups.
        point = self.estimate.point
        points = (
            np.r_[point, marginal.new_effects(point, rng) if marginal else []] for _ in range(count)
        )
        problem = problem.joint if marginal else problem
        if (family := problem.observations.family) is None:
            return np.array(
                [np.concatenate([*problem.distributions.draw(p, rng).values()]) for p in points]
            )
        rows, functions = (
            slice(None) if self.rows is None else self.rows,
            problem.observations.predictors,
        )
        family = family.take(rows)
        return np.vstack([family.draw([f(p)[rows] for f in functions], 1, rng) for p in points])

    def _counts(self, count: int, rng: np.random.Generator) -> Array:
        problem = self.estimate.problem
        weights = term_weights(problem.joint if problem.hierarchy else problem)
        given, clusters = problem.observations.weights, self.clusters
        if weights is not None and given and given.are_frequencies and clusters is None:
            return rng.multinomial(round(weights.sum()), weights / weights.sum(), count)
        units = term_count(problem) if clusters is None else int(clusters.max()) + 1
        # A cluster whose rows all have a weight of zero is not in the data.
        own = np.arange(units) if clusters is None else np.bincount(clusters, weights).nonzero()[0]
        picks = own[rng.integers(len(own), size=(count, len(own)))]
        picks += units * np.arange(count)[:, None]
        counts = np.bincount(picks.ravel(), minlength=count * units).reshape(count, units)
        counts = counts if clusters is None else counts[:, clusters]
        # The copies of a group keep their rows' weights, and cannot be merged into larger ones.
        return counts if weights is None or problem.hierarchy else counts * weights

    def unweighted(self, regression: Regression) -> Regression:
        """The regression that a replicate gives other responses or weights."""
        if regression.weights is not None:
            regression = replace(regression, family=replace(regression.family, weights=None))
        return regression if self.rows is None else regression.take(self.rows)

    def observations(self, replicate: Array) -> Observations:
        """The model's observations, had they been one of the replicates."""
        problem = self.estimate.problem
        original, parametric = problem.observations, self.kind == "parametric"
        if original.regression is None:
            return replace(original, likelihood=self._without_regression(replicate))

        def changed(regression: Regression) -> Regression:
            regression = self.unweighted(regression)
            if parametric:
                return regression.given(replicate)
            if original.weights is None:
                return regression.take(np.repeat(np.arange(len(replicate)), replicate))
            rows = np.flatnonzero(replicate)
            return regression.take(rows).weighted(replicate[rows].astype(float))

        scale = original.one_scale and replace(
            original.one_scale, squares=changed(original.one_scale.squares)
        )
        return replace(original, likelihood=changed(original.regression), one_scale=scale)

    def _without_regression(self, replicate: Array) -> Likelihood:
        problem, parametric = self.estimate.problem, self.kind == "parametric"
        responses = problem.observations.responses
        if problem.hierarchy is not None and not parametric:
            return with_copies(problem, replicate)
        if parametric:
            ends = np.cumsum([values.size for values in responses.values()])
            responses = dict(zip(responses, np.split(replicate, ends[:-1]), strict=True))
        if marginal := marginal_of(self.estimate):
            return marginal.given(responses, self.rows)
        counts = None if parametric else replicate.astype(float)
        density, terms = (
            problem.distributions.density(responses, counts),
            problem.distributions.terms(responses),
        )
        return General(
            density,
            sum(math.prod(shape) for shape in problem.distributions.term_shapes),
            terms,
            counts,
        )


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
    table = pd.DataFrame(values.T.astype(np.int64 if discrete else float), fitted_index(problem))
    if (recipe := problem.roles.recipe) is not None and recipe.levels:
        family = problem.row_model.family
        kind = pd.CategoricalDtype(recipe.levels, ordered=family is not None and family.ordered)
        table = table.apply(pd.Categorical.from_codes, dtype=kind)
    return table.rename_axis(columns="draw")
