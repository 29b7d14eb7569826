"""What each independent term of the likelihood contributes: its score and its leverage."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from pm_mle.core.arrays import Array
from pm_mle.core.errors import ArgumentError, ModelError
from pm_mle.core.structured import beside
from pm_mle.estimation.estimate import Estimate
from pm_mle.estimation.separation.by_parts import Span
from pm_mle.estimation.separation.limit import at_limit
from pm_mle.families.terms import Order, Terms
from pm_mle.likelihoods.protocol import Part
from pm_mle.likelihoods.regression import Regression
from pm_mle.model.problem import Problem


def term_shapes(problem: Problem) -> list[tuple[int, ...]]:
    """For each observed variable, the shape of its independent terms; it must have some."""
    problem.require_rows_in_memory()
    observations = problem.observations
    shapes = (
        [v.shape for v in observations.responses.values()]
        if observations.regression
        else problem.distributions.term_shapes
    )
    for (name, values), shape in zip(observations.responses.items(), shapes, strict=True):
        if values.size > 1 and np.prod(shape) == 1:
            raise ModelError(
                f"This needs a likelihood that is a sum over independent rows, but {name!r} has "
                "one joint density. A parametric bootstrap does not need that."
            )
    return shapes


def term_count(problem: Problem) -> int:
    return sum(math.prod(shape) for shape in term_shapes(problem))


def term_weights(problem: Problem) -> Array | None:
    """How often each independent term counts; None for once."""
    if (weights := problem.observations.weights) is None:
        return None
    names = problem.observations.responses
    return np.concatenate([*map(weights.by_element, names, term_shapes(problem))])


@dataclass(frozen=True)
class Scorer:
    """What it takes of an estimate to score any of its rows, wherever they lie."""

    point: Array
    whitening: Array
    dispersion: float
    # For least squares with one σ, the number of rows and half their sum of squares.
    squares: tuple[float, float] | None
    cornered: bool
    frequencies: bool

    @classmethod
    def of(cls, estimate: Estimate) -> "Scorer":
        assert estimate.information is not None
        assert estimate.model_spread is not None
        local, whitening = estimate.optimum.solution.local, estimate.information.whitening
        observations = estimate.problem.observations
        has_sigma = estimate.model_spread.shape[1] > whitening.shape[1]
        return cls(
            estimate.point,
            whitening,
            estimate.dispersion,
            (observations.weighted_count, local.value) if has_sigma else None,
            local.cornered,
            observations.weights is not None and observations.weights.are_frequencies,
        )

    def scores(self, part: Part) -> Array:
        """Each term's gradient (a row), with its weight, times the estimate's ``model_spread``."""
        scores = part.scores(self.point, self.whitening) / np.sqrt(self.dispersion or 1)
        if self.squares is None:
            found: Array = scores
        else:
            assert isinstance(part, Regression)
            (own,) = self.of_log_sigma(part, part.terms(self.point, Order.VALUE))
            found = beside([scores, own[:, None]])
        return found

    def of_log_sigma(self, part: Part, terms: Terms) -> list[Array]:
        """The last column of the scores, if it is that of a one σ."""
        if self.squares is None:
            return []
        # The score of log σ is z² - 1, and its information is 2n.
        count, lowest = self.squares
        own = terms.losses * (count / lowest) - (1 if part.weights is None else part.weights)
        return [own / np.sqrt(2 * count)]

    def repeats(self, part: Part) -> Array:
        """How many independent observations each term stands for, but at least one."""
        weights = part.weights if self.frequencies else None
        return np.ones(1) if weights is None else np.maximum(weights, 1)

    def informed(self, part: Part) -> Array:
        """The direction that each term informs, whatever its residual.

        Its squared length is the number of observations that the term stands for.
        """
        if isinstance(part, Regression) and len(part.predictors) == 1:
            changes = sum(part.changes(self.point, self.whitening).values(), np.zeros(1))
            found = np.broadcast_to(changes, (part.rows, self.whitening.shape[1]))
            found = found if part.weights is None else found * (part.weights > 0)[:, None]
            found = np.pad(found, ((0, 0), (0, int(self.squares is not None))))
        else:
            found = self.scores(part)
        lengths = np.linalg.norm(found, axis=1, keepdims=True)
        # A row whose score is only the solver's tolerance has no direction.
        units = found / np.where(lengths > 1e-7, lengths, np.inf)
        return np.asarray(units * np.sqrt(self.repeats(part))[:, None])

    def information_shares(self, part: Part) -> Array:
        """The share of the information that each term's observation has."""
        if self.cornered and not part.scoring:
            # The information there is the scores' own.
            weights = 1 if part.weights is None else np.where(part.weights > 0, part.weights, 1)
            shares = np.square(self.scores(part)).sum(axis=1) / weights
        else:
            shares = part.information_shares(self.point, self.whitening)
        return np.asarray(shares / self.repeats(part))


def scored_rows(estimate: Estimate) -> Part:
    """A fit's rows in memory, as they are in the limit of any separation."""
    problem, separation = estimate.problem, estimate.optimum.separation
    term_shapes(problem)
    part: Any = estimate.target.regression or problem.observations.likelihood
    return part if separation is None else at_limit(separation.sides, part)


def fold_scores[T](
    estimate: Estimate,
    work: Callable[[Part, Any], T],
    combine: Callable[[Sequence[T]], T],
    clusters: Any = None,
) -> T:
    """Apply ``work`` to each run of a fit's rows, and to their clusters or None.

    ``clusters`` is a code for each row, or for rows in partitions the name of a column.
    """
    problem, separation = estimate.problem, estimate.optimum.separation
    if problem.partitioning is None:
        return work(scored_rows(estimate), clusters)
    if problem.roles.likelihood_potentials:
        # This raises, since a Potential's terms are not those of observations.
        problem.partitioning.sample.distributions  # noqa: B018
    if problem.observations.one_scale and not estimate.target.one_scale:
        problem.require_rows_in_memory("The sandwich of a penalised Gaussian fit")
    if not isinstance(clusters, str | None):
        raise ArgumentError("With a Dask frame, clusters= must be the name of one of its columns.")
    shards, scored = (
        problem.partitioning.shards,
        partial(_in_part, Span.of(separation) if separation else None, work),
    )
    found: T = (
        shards.fold_labelled(clusters, scored, combine)
        if clusters
        else shards.fold(scored, combine)
    )
    return found


def _in_part[T](
    span: Span | None, work: Callable[[Part, Any], T], part: Any, labels: pd.Series | None = None
) -> T:
    part = part if span is None else at_limit(span.sides(part), part)
    if labels is None:
        return work(part, None)
    # Each partition may have its own categories, so clusters are told apart by their values.
    return work(
        part, pd.Index(labels.to_numpy(None if isinstance(labels.dtype, np.dtype) else object))
    )


def triangle(scores: Array) -> Array:
    """At most as many rows as columns, with the same cross-products."""
    return np.linalg.qr(scores, mode="r") if np.isfinite(scores).all() else scores[:1] * np.nan
