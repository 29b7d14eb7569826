"""The ways in which a model's random effects divide its rows into groups."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from pytensor.graph.traversal import toposort
from pytensor.tensor.subtensor import AdvancedSubtensor

from pm_mle.autodiff.expressions import reached
from pm_mle.autodiff.program import evaluate
from pm_mle.core.arrays import Array
from pm_mle.core.recipe import FACTOR_DIM
from pm_mle.model.binding import containers
from pm_mle.model.prediction import kept_rows
from pm_mle.model.problem import Problem


@dataclass(frozen=True, eq=False)
class Grouping:
    """One index by which rows pick their random effects."""

    name: str
    # The group of each fitted row, and the label of each group.
    codes: Array
    labels: list[str]
    # The standardised effects that a group's rows share, with those of any group that holds it.
    effects: frozenset[Any]
    # The data containers that hold the index.
    columns: frozenset[str]

    @property
    def examples(self) -> Array:
        """A row of each group."""
        return np.unique(self.codes, return_index=True)[1]

    def lies_within(self, other: "Grouping") -> bool:
        outer = np.zeros(len(self.labels), dtype=int)
        outer[self.codes] = other.codes
        return np.array_equal(outer[self.codes], other.codes)


def find_groupings(problem: Problem, predictor: Any) -> list[Grouping]:
    """Those of a predictor in the point and the effects, in the order of their declaration."""
    if problem.hierarchy is None:
        return []
    effects, found = problem.hierarchy.standardised.effects.variables, list[Grouping]()
    for node in toposort([predictor]):
        if isinstance(node.op, AdvancedSubtensor) and (owned := reached(node.inputs[:1], effects)):
            for index in node.inputs[1:]:
                if (grouping := _read(problem, index, owned)) is not None:
                    found = _merged(found, grouping)
    found.sort(key=lambda grouping: min(map(effects.index, grouping.effects)))
    return [
        replace(g, effects=g.effects.union(*(o.effects for o in found if g.lies_within(o))))
        for g in found
    ]


def _merged(found: list[Grouping], new: Grouping) -> list[Grouping]:
    same = next((old for old in found if np.array_equal(old.codes, new.codes)), None)
    if same is None:
        return [*found, new]
    both = replace(same, effects=same.effects | new.effects, columns=same.columns | new.columns)
    return [both if old is same else old for old in found]


def _read(problem: Problem, index: Any, owned: list[Any]) -> Grouping | None:
    """The grouping of an index, if it is a known whole number for each row."""
    assert problem.hierarchy is not None
    standardised, roles = problem.hierarchy.standardised, problem.roles
    if "int" not in index.dtype or reached([index], standardised.joint.inputs.variables):
        return None
    codes, kept = evaluate([index], problem.data)[0].ravel(), kept_rows(problem)
    codes = codes[kept] if kept is not None and codes.shape == kept.shape else codes
    if len(codes) != problem.observations.count or np.ptp(codes) == 0:
        return None
    columns = containers(roles, problem.data, [index])
    name, labels = next(iter(columns), "group"), list(range(codes.min(), codes.max() + 1))
    latent = dict(zip(standardised.effects.variables, roles.latent, strict=True))
    for dim in roles.model.named_vars_to_dims.get(latent[owned[-1]].name) or ():
        fitted = problem.rows.groups.get(dim) if problem.rows else None
        known = fitted.labels if fitted else roles.model.coords.get(dim) or ()
        if codes.min() >= 0 and len(known) > codes.max():
            # A formula adds an underscore to a name that is taken.
            name = dim.rstrip("_").removesuffix(FACTOR_DIM) if fitted else dim
            return Grouping(
                name, codes, list(map(str, known)), frozenset(owned), frozenset(columns)
            )
    codes = codes - codes.min()
    return Grouping(name, codes, list(map(str, labels)), frozenset(owned), frozenset(columns))
