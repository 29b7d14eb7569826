"""What each independent term of the likelihood contributes: its score and its leverage."""

from typing import Any

import numpy as np
import pandas as pd

from pm_mle.core.arrays import Array
from pm_mle.core.errors import ArgumentError, DataError, ModelError, suggestion
from pm_mle.core.table import Table
from pm_mle.estimation.estimate import Estimate
from pm_mle.graph.prediction import kept_rows
from pm_mle.graph.problem import Problem
from pm_mle.likelihoods.families import Terms


def term_shapes(problem: Problem) -> list[tuple[int, ...]]:
    """For each observed variable, the shape of its independent terms; it must have some."""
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


def _regression_terms(estimate: Estimate) -> tuple[Terms, list[Array]] | None:
    """The family's terms, and each predictor's Jacobian along directions of unit curvature."""
    regression = estimate.target.regression or estimate.problem.observations.regression
    if regression is None:
        return None
    assert estimate.information is not None
    point, whitening = estimate.point, estimate.information.whitening
    terms = regression.family.terms(
        [p(point) for p in regression.predictors], slice(None), expected=True
    )
    jacobians = [p.jacobian(point) @ whitening[p.columns] for p in regression.predictors]
    if (separation := estimate.optimum.separation) is not None:
        # In the limit, the separated rows are certain and say nothing more.
        certain = separation.sides != 0
        terms.slopes[0][certain] = jacobians[0][certain] = 0
    return terms, jacobians


def whitened_scores(estimate: Estimate) -> Array:
    """Each term's gradient (a row), times the estimate's ``model_spread``."""
    spread, problem = estimate.model_spread, estimate.problem
    assert spread is not None
    term_shapes(problem)
    if (found := _regression_terms(estimate)) is None:
        return problem.laws.terms(problem.laws.responses).jacobian(estimate.point, spread)
    terms, jacobians = found
    scores = -sum(
        slope[:, None] * jacobian for slope, jacobian in zip(terms.slopes, jacobians, strict=True)
    )
    scores = scores / np.sqrt(estimate.dispersion or 1)
    if spread.shape[1] > jacobians[0].shape[1]:
        of_log_sigma = terms.losses / terms.losses.mean() - 1
        return np.column_stack([scores, of_log_sigma / np.sqrt(2 * len(of_log_sigma))])
    return np.asarray(scores)


def leverages(estimate: Estimate) -> Array:
    """Each term's share of the information; for a regression, of that about the mean."""
    if (found := _regression_terms(estimate)) is not None:
        terms, jacobians = found
        weight = 1 if terms.weights[0] is None else terms.weights[0]
        return np.asarray(np.nan_to_num(weight * np.square(jacobians[0]).sum(axis=1)))
    assert estimate.model_spread is not None
    if estimate.optimum.solution.local.cornered:
        # The information there is the scores' own.
        return np.asarray(np.square(whitened_scores(estimate)).sum(axis=1))
    laws, step = estimate.problem.laws, 1e-4
    terms_at, total = laws.terms(laws.responses), np.zeros(term_count(estimate.problem))
    for direction in estimate.model_spread.T:
        up, down = (
            terms_at.jacobian(estimate.point + s * direction, direction[:, None])
            for s in (step, -step)
        )
        total -= (up - down)[:, 0] / (2 * step)
    return total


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
    if (codes < 0).any():
        raise DataError(
            f"{name!r} is missing in {(codes < 0).sum():,} of the fitted rows. Leave those rows "
            "out, or give them a cluster."
        )
    shapes, count = term_shapes(problem), term_count(problem)
    if all(shape[:1] == codes.shape for shape in shapes):
        codes = np.concatenate(
            [np.repeat(codes, np.prod(shape[1:], dtype=int)) for shape in shapes]
        )
    if len(codes) != count:
        raise ArgumentError(f"{name!r} has {len(codes):,} labels, but the fit has {count:,} rows.")
    labels, codes = np.unique(codes, return_inverse=True)
    if len(labels) < 2:
        raise DataError(f"{name!r} has one cluster, and a clustered covariance needs many.")
    return np.asarray(codes)


def _named_column(problem: Problem, name: str) -> Any:
    source: Table | None = problem.rows.source if problem.rows else None
    if source is not None and name in source.names:
        return source.labels(name)
    held = {v.name: problem.data[v.container] for v in problem.roles.model.data_vars}
    if name not in held or (problem.rows is not None and name not in problem.rows.arrays):
        known = source.names if source is not None else held
        raise DataError(
            f"clusters={name!r} is neither a column nor a pm.Data. {suggestion(name, known)}"
        )
    return held[name]
