"""Reads the cluster of each row."""

from typing import Any

import numpy as np
import pandas as pd

from pm_mle.core.arrays import Array
from pm_mle.core.errors import ArgumentError, DataError, suggestion
from pm_mle.inference.covariance.scores import term_count, term_shapes, term_weights
from pm_mle.inference.units import top_groups
from pm_mle.model.prediction import kept_rows
from pm_mle.model.problem import Problem
from pm_mle.tables.table import Table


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
    if problem.hierarchy is None:
        return _read(problem, name, clusters)
    groups, codes = top_groups(problem), _read(problem.joint, name, clusters)
    if (split := codes != codes[np.unique(groups, return_index=True)[1]][groups]).any():
        raise ArgumentError(
            f"{name!r} splits {len(np.unique(groups[split])):,} of the {groups.max() + 1:,} groups "
            "whose rows share random effects, so its clusters are not independent. Give clusters "
            'that hold whole groups, or cov_type="cluster" or kind="case" alone for the groups.'
        )
    return codes


def _read(problem: Problem, name: str, clusters: Any) -> Array:
    if isinstance(clusters, str):
        clusters = _named_column(problem, clusters)
    if np.ndim(clusters) != 1:
        raise ArgumentError("clusters must be the name of one column, or one label for each row.")
    codes = _codes(clusters)
    if (kept := kept_rows(problem)) is not None and len(codes) == len(kept):
        codes = codes[kept]
    require_labelled(name, int((codes < 0).sum()))
    shapes, count = term_shapes(problem), term_count(problem)
    if len(codes) != count and all(shape[:1] == codes.shape for shape in shapes):
        codes = np.concatenate(
            [np.repeat(codes, np.prod(shape[1:], dtype=int)) for shape in shapes]
        )
    if len(codes) != count:
        raise ArgumentError(f"{name!r} has {len(codes):,} labels, but the fit has {count:,} rows.")
    if not (used := np.bincount(codes) > 0).all():
        codes = (np.cumsum(used) - 1)[codes]
    weights = term_weights(problem)
    require_several(name, int((used if weights is None else np.bincount(codes, weights) > 0).sum()))
    return np.asarray(codes, dtype=np.int32)


def _codes(labels: Any) -> Array:
    """A number for each label, in the order in which they appear; -1 for one that is missing."""
    labels = labels.array if isinstance(labels, pd.Series | pd.Index) else labels
    if isinstance(labels, pd.Categorical):
        numbers = np.full(len(labels.categories) + 1, -1, dtype=np.int32)
        order = pd.unique(labels.codes)
        numbers[order[order >= 0]] = np.arange((order >= 0).sum())
        return np.asarray(numbers[labels.codes])
    # A list is read as objects, so that 1 and "1" stay apart.
    typed = isinstance(labels, pd.api.extensions.ExtensionArray | np.ndarray)
    return np.asarray(pd.factorize(labels if typed else np.asarray(labels, dtype=object))[0])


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
