"""A model's predictors for some rows, at the draws of its parameters and its random effects."""

import math
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from pytensor.graph.traversal import ancestors

from pm_mle.autodiff.batches import at_rows
from pm_mle.autodiff.expressions import distribution, substitute
from pm_mle.autodiff.functions import Function
from pm_mle.core.arrays import Array
from pm_mle.core.errors import ModelError
from pm_mle.inference.latent import by_novelty
from pm_mle.inference.posterior.draws import latent_draws
from pm_mle.inference.posterior.points import posterior_points
from pm_mle.model.latent.new_groups import Unseen
from pm_mle.model.problem import Problem

# The most values that are held at once.
_CELLS = 4_000_000


class Drawn(NamedTuple):
    """Draws for the rows that are new to the same groupings."""

    rows: Array
    # For each draw, the point followed by the effects.
    points: Array
    # A posterior has the latent variables themselves, which take the place of their effects.
    changes: dict[Any, Any]

    def changed(self, graphs: Sequence[Any]) -> list[Any]:
        if not self.changes:
            return list(graphs)
        sources = set(ancestors(graphs, blockers=self.changes))
        if any(z in sources and z is not value for value, z in self.changes.items()):
            raise ModelError(
                "This model's predictions cannot be written in its latent variables as they were "
                "drawn. Pass random_effects=False, or use pm.sample_posterior_predictive."
            )
        return substitute(graphs, self.changes)

    def blocks(self, functions: Sequence[Function]) -> Iterator[tuple[Array, list[Array]]]:
        """Some of the rows at a time, with each function's values by draw and row."""
        size = max(_CELLS // (len(self.points) * len(functions)), 1)
        for some in np.array_split(self.rows, -(-len(self.rows) // size)):
            yield some, [self._values(function, some) for function in functions]

    def _values(self, function: Function, some: Array) -> Array:
        count = math.prod(function.shapes[0])
        if len(some) < count and (part := function.on_rows(some)) is not None:
            return at_rows(part, self.points)
        batches = np.array_split(
            self.points, min(count * len(self.points) // _CELLS + 1, len(self.points))
        )
        return np.vstack([at_rows(function, points)[:, some] for points in batches])


class Posterior:
    """Draws that are known to be of a problem's model and data."""

    def __init__(self, problem: Problem, idata: Any) -> None:
        self._problem, self._idata = problem, idata
        self._points, self.doubt = posterior_points(problem, idata)

    def for_rows(self, count: int, unseen: list[Unseen], *, at_zero: bool) -> Iterator[Drawn]:
        """A fitted group has its own draws. A new one has effects from their law, or of zero."""
        if (hierarchy := self._problem.hierarchy) is None:
            yield Drawn(np.arange(count), self._points, {})
            return
        standardised, rng = hierarchy.standardised, np.random.default_rng(0)
        effects, draws = standardised.effects, len(self._points)
        for here, new in by_novelty(count, len(effects.example), unseen):
            parts, changes = [self._points], {}
            for (rv, value), z, span in zip(
                standardised.values.items(), effects.variables, effects.spans, strict=True
            ):
                if new[span].all():
                    parts.append(rng.standard_normal((draws, new[span].size)) * (not at_zero))
                else:
                    parts.append(latent_draws(self._problem, self._idata, rv).reshape(draws, -1))
                    changes[value] = z
                    if distribution(rv)[0].name == "lognormal" and value.owner:
                        # A log link has cancelled its exponential.
                        changes[value.owner.inputs[0]] = z.log()
            yield Drawn(np.flatnonzero(here), np.hstack(parts), changes)
