"""The means of a model with random effects: of its groups, or with the effects at zero."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
from pytensor.graph.traversal import ancestors

from pm_mle.autodiff.expressions import substitute
from pm_mle.autodiff.functions import Function
from pm_mle.core.arrays import Array
from pm_mle.inference.latent import with_modes
from pm_mle.inference.prediction.linked import linked_with_effects
from pm_mle.inference.prediction.means import confidence_rows
from pm_mle.inference.wald import quantile
from pm_mle.model.latent.standardised import Standardised
from pm_mle.plots.means import Means


@dataclass(frozen=True)
class GroupMeans(Means):
    """The MLE takes the ``kept`` effects at their modes, and the posterior as they were drawn.

    Both take all the other effects at zero.
    """

    kept: frozenset[Any] = frozenset()
    # By data container, the groups that a table's rows are in, whatever its columns say.
    indices: dict[str, Array] = field(default_factory=dict)

    @property
    def _standardised(self) -> Standardised:
        assert self.estimate.problem.hierarchy is not None
        return self.estimate.problem.hierarchy.standardised

    def keeping_all(self) -> "GroupMeans":
        return replace(self, kept=frozenset(self._standardised.effects.variables))

    def _functions(self, table: Any, changes: dict[Any, Any] | None = None) -> list[Function]:
        functions = self.parts.on_rows(
            substitute(self.parts.of_means, changes or {}), table
        ).functions
        zeros = self._standardised.held(self._standardised.effects.example)
        dropped = {z: zeros[z] for z in zeros.keys() - self.kept}
        data, model = dict(functions[0].data), self.estimate.problem.roles.model
        # Holding a covariate that also defines groups would move a row to another group.
        for name, codes in self.indices.items() if table is not None else ():
            data[model[name].container] = codes
        return [
            Function(f.inputs, substitute(f.outputs, dropped), data, f.shapes) for f in functions
        ]

    def values(self, table: Any = None) -> Array:
        return self._at(self._functions(table), with_modes(self.estimate))

    @cached_property
    def fitted(self) -> Array:
        return self.values()

    def confidence_band(self, table: Any = None) -> Array:
        family, functions = self.parts.family, self._functions(table)
        values, errors = linked_with_effects(
            self.estimate, family, functions, family.linked_means, []
        )
        critical = quantile(self.estimate, self.ci_prob)
        return confidence_rows(family, values, errors, critical)[[0, 2, 3], self.level]

    def credible_band(self, table: Any = None, rows: Any = slice(None)) -> Array | None:
        """None also if the kept effects cannot be read from the draws."""
        standardised, graph = self._standardised, set(ancestors(self.parts.of_means))
        pairs = list(zip(standardised.values, standardised.effects.variables, strict=True))
        kept = {rv: z for rv, z in pairs if z in self.kept and z in graph}
        if self.draws is None or not all(
            standardised.values[rv] in graph and self.draws.holds(rv.name, z.type.shape)
            for rv, z in kept.items()
        ):
            return None
        # Draws hold the latent variables themselves, which take the place of their effects.
        functions = self._functions(table, {standardised.values[rv]: z for rv, z in kept.items()})
        most = self._affordable(functions)
        points = self._points(most)
        effects = [
            self.draws.thinned_variable(rv.name, most)
            if rv in kept
            else np.broadcast_to(0.0, (len(points), np.prod(z.type.shape, dtype=int)))
            for rv, z in pairs
        ]
        each_draw = zip(points, *effects, strict=True)
        return self._summarised(
            [self._at(functions, np.concatenate(parts))[rows] for parts in each_draw]
        )
