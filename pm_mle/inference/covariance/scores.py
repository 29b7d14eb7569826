"""What each independent term of the likelihood contributes: its score and its leverage."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from pm_mle.autodiff.functions import Function
from pm_mle.core.arrays import Array
from pm_mle.core.errors import ArgumentError, DataError, ModelError, suggestion
from pm_mle.estimation.estimate import Estimate
from pm_mle.likelihoods.families import Terms
from pm_mle.likelihoods.regression import Regression
from pm_mle.model.prediction import kept_rows
from pm_mle.model.problem import Problem
from pm_mle.tables.table import Table


def term_shapes(problem: Problem) -> list[tuple[int, ...]]:
    """For each observed variable, the shape of its independent terms; it must have some."""
    problem.require_rows_in_memory()
    observations = problem.observations
    shapes = (
        [v.shape for v in observations.responses.values()]
        if observations.regression
        else problem.laws.term_shapes
    )
    for (name, values), shape in zip(observations.responses.items(), shapes, strict=True):
        if values.size > 1 and np.prod(shape) == 1:
            raise ModelError(
                f"This needs a likelihood that is a sum over independent rows, but {name!r} has "
                "one joint density. A parametric bootstrap does not need that."
            )
    return shapes


def term_count(problem: Problem) -> int:
    return sum(int(np.prod(shape)) for shape in term_shapes(problem))


@dataclass(frozen=True)
class Scorer:
    """What it takes of an estimate to score any of its rows, wherever they lie.

    Those come as a regression, with a mask of any that are separated, or as their log densities.
    """

    point: Array
    whitening: Array
    spread: Array
    dispersion: float
    cornered: bool
    rows: int
    # The objective's lowest value, which for least squares is half the sum of squares.
    lowest: float

    @classmethod
    def of(cls, estimate: Estimate) -> "Scorer":
        assert estimate.information is not None
        assert estimate.model_spread is not None
        local = estimate.optimum.solution.local
        return cls(
            estimate.point,
            estimate.information.whitening,
            estimate.model_spread,
            estimate.dispersion,
            local.cornered,
            estimate.problem.observations.count,
            local.value,
        )

    def _terms(self, regression: Regression, certain: Array | None) -> tuple[Terms, list[Array]]:
        """The family's terms, and each predictor's Jacobian along directions of unit curvature."""
        point, predictors = self.point, regression.predictors
        terms = regression.family.terms([p(point) for p in predictors], slice(None), expected=True)
        jacobians = [p.jacobian(point) @ self.whitening[p.columns] for p in predictors]
        if certain is not None:
            # In the limit, the separated rows are certain and say nothing more.
            terms.slopes[0][certain] = jacobians[0][certain] = 0
        return terms, jacobians

    def scores(self, rows: Regression | Function, certain: Array | None) -> Array:
        """Each term's gradient (a row), times the estimate's ``model_spread``."""
        if not isinstance(rows, Regression):
            return rows.jacobian(self.point, self.spread)
        terms, jacobians = self._terms(rows, certain)
        pairs = zip(terms.slopes, jacobians, strict=True)
        scores = -sum(slope[:, None] * jacobian for slope, jacobian in pairs)
        scores = scores / np.sqrt(self.dispersion or 1)
        if self.spread.shape[1] > jacobians[0].shape[1]:
            of_log_sigma = terms.losses * (self.rows / self.lowest) - 1
            return np.column_stack([scores, of_log_sigma / np.sqrt(2 * self.rows)])
        return np.asarray(scores)

    def informed(self, rows: Regression | Function, certain: Array | None) -> Array:
        """The direction that each term informs, as a unit row, whatever its residual."""
        if isinstance(rows, Regression) and len(rows.predictors) == 1:
            found = np.pad(
                self._terms(rows, certain)[1][0],
                ((0, 0), (0, self.spread.shape[1] - self.whitening.shape[1])),
            )
        else:
            found = self.scores(rows, certain)
        lengths = np.linalg.norm(found, axis=1, keepdims=True)
        # A row whose score is only the solver's tolerance has no direction.
        return np.asarray(found / np.where(lengths > 1e-7, lengths, np.inf))

    def information_shares(self, rows: Regression | Function, certain: Array | None) -> Array:
        """Each term's share of the information; for a regression, of that about the mean."""
        if isinstance(rows, Regression):
            terms, jacobians = self._terms(rows, certain)
            weight = 1 if terms.weights[0] is None else terms.weights[0]
            return np.asarray(np.nan_to_num(weight * np.square(jacobians[0]).sum(axis=1)))
        if self.cornered:
            # The information there is the scores' own.
            return np.asarray(np.square(self.scores(rows, certain)).sum(axis=1))
        step, total = 1e-4, np.zeros(len(rows(self.point)))
        for direction in self.spread.T:
            up, down = (
                rows.jacobian(self.point + s * direction, direction[:, None]) for s in (step, -step)
            )
            total -= (up - down)[:, 0] / (2 * step)
        return total


def scored_rows(estimate: Estimate) -> tuple[Regression | Function, Array | None]:
    """A fit's rows as a `Scorer` takes them."""
    problem, separation = estimate.problem, estimate.optimum.separation
    term_shapes(problem)
    regression = estimate.target.regression or problem.observations.regression
    certain = None if separation is None else separation.sides != 0
    return regression or problem.laws.terms(problem.laws.responses), certain


def whitened_scores(estimate: Estimate) -> Array:
    return Scorer.of(estimate).scores(*scored_rows(estimate))


def information_shares(estimate: Estimate) -> Array:
    return Scorer.of(estimate).information_shares(*scored_rows(estimate))


def cluster_sums(values: Array, codes: Array) -> Array:
    sums = np.zeros((codes.max() + 1, values.shape[1]))
    np.add.at(sums, codes, values)
    return sums


def inflated(scores: Array, leverage: Array, kind: str) -> Array:
    """Scores as hc2 or hc3 takes them."""
    free = 1 - leverage.clip(0)
    return np.asarray(scores / free[:, None] ** (0.5 if kind == "hc2" else 1))


def refuse_full_leverage(kind: str, highest: float, row: str) -> None:
    if highest > 1 - 1e-8:
        raise ModelError(
            f"{kind} divides by one minus the leverage, and {row} has a leverage of one: it alone "
            "determines a parameter. Use hc0 or hc1, or leave the row out."
        )


def triangle(scores: Array) -> Array:
    """At most as many rows as columns, with the same cross-products."""
    return np.linalg.qr(scores, mode="r") if np.isfinite(scores).all() else scores[:1] * np.nan


def require_labelled(name: str, missing: int) -> None:
    if missing:
        raise DataError(
            f"{name!r} is missing in {missing:,} of the fitted rows. Leave those rows out, or give "
            "them a cluster."
        )


def require_several(name: str, clusters: int) -> None:
    if clusters < 2:
        raise DataError(f"{name!r} has one cluster, and a clustered covariance needs many.")


def read_clusters(problem: Problem, clusters: Any) -> Array:
    """Each term's cluster, counting from 0, from a column's name or from a label for each row."""
    name = clusters if isinstance(clusters, str) else "clusters"
    if isinstance(clusters, str):
        clusters = _named_column(problem, clusters)
    if np.ndim(clusters) != 1:
        raise ArgumentError("clusters must be the name of one column, or one label for each row.")
    codes = pd.factorize(pd.Series(np.asarray(clusters, dtype=object)))[0]
    if (kept := kept_rows(problem)) is not None and len(codes) == len(kept):
        codes = codes[kept]
    require_labelled(name, int((codes < 0).sum()))
    shapes, count = term_shapes(problem), term_count(problem)
    if all(shape[:1] == codes.shape for shape in shapes):
        codes = np.concatenate(
            [np.repeat(codes, np.prod(shape[1:], dtype=int)) for shape in shapes]
        )
    if len(codes) != count:
        raise ArgumentError(f"{name!r} has {len(codes):,} labels, but the fit has {count:,} rows.")
    labels, codes = np.unique(codes, return_inverse=True)
    require_several(name, len(labels))
    return np.asarray(codes)


def _named_column(problem: Problem, name: str) -> Any:
    source: Table | None = problem.rows.source if problem.rows else None
    if source is not None and name in source.names:
        return source.labels(name)
    held = problem.named_data
    if name not in held or (problem.rows is not None and name not in problem.rows.arrays):
        known = source.names if source is not None else held
        raise DataError(
            f"clusters={name!r} is neither a column nor a pm.Data. {suggestion(name, known)}"
        )
    return held[name]
