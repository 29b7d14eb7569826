"""A model's expressions and log densities, evaluated at posterior draws."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from pymc.pytensorf import rewrite_pregrad

from pm_mle.autodiff.batches import run_many
from pm_mle.autodiff.expressions import placeholder, shared_values, substitute
from pm_mle.autodiff.performers import widen
from pm_mle.autodiff.program import Program, without_compiler
from pm_mle.core.arrays import Array
from pm_mle.model.copies import weighted_sum
from pm_mle.model.roles import shallow_copy
from pm_mle.model.weights import Weights


class AtDraws:
    """Draws of a model's free variables, by chain and draw, with its data as they are now."""

    def __init__(self, model: Any, draws: Any, weights: Weights | None = None) -> None:
        self._weights = weights
        self.model = model = shallow_copy(model)
        self._observations = {rv: model.rvs_to_values[rv] for rv in model.observed_RVs}
        self.data = shared_values([*model.named_vars.values(), *self._observations.values()])
        self._symbols = {rv: placeholder(rv) for rv in model.free_RVs}
        self._draws = [widen(np.array(draws[rv.name])) for rv in model.free_RVs]
        self.shape = self._draws[0].shape[:2]
        # By term and Jacobian. A graph takes far longer to build than to evaluate.
        self._graphs: dict[tuple[Any, bool], Any] = {}

    def _evaluate(self, graphs: Sequence[Any], chosen: Any = np.s_[:, :]) -> list[Array]:
        draws = [values[chosen] for values in self._draws]
        leading = draws[0].shape[:2]
        flat = [values.reshape(-1, *values.shape[2:]) for values in draws]
        examples = dict(zip(self._symbols.values(), (v[0, ...] for v in flat), strict=True))
        found = run_many(Program(examples, graphs, self.data), flat)
        return [values.reshape(*leading, *values.shape[1:]) for values in found]

    def values(self, expressions: Sequence[Any]) -> list[Array]:
        """Expressions in the model's variables, such as its Deterministics."""
        return self._evaluate(substitute(expressions, self._symbols | self._observations))

    def _log_densities(self, terms: Sequence[Any], jacobian: bool) -> list[Any]:
        if new := [term for term in terms if (term, jacobian) not in self._graphs]:
            built = zip(new, self._built(new, jacobian), strict=True)
            self._graphs |= {(term, jacobian): graph for term, graph in built}
        return [self._graphs[term, jacobian] for term in terms]

    def _built(self, terms: Sequence[Any], jacobian: bool) -> list[Any]:
        model = self.model
        unconstrained = [
            rv
            if (transform := model.rvs_to_transforms[rv]) is None
            else transform.forward(rv, *rv.owner.inputs)
            for rv in model.free_RVs
        ]
        values = substitute(unconstrained, self._symbols | self._observations)
        with without_compiler():
            densities = model.logp(list(terms), jacobian=jacobian, sum=False)
            graphs = substitute(densities, dict(zip(model.value_vars, values, strict=True)))
            # Without PyMC's rewrites, log(sigmoid(x)) and the like underflow.
            return [rewrite_pregrad(graph) for graph in graphs]

    def pointwise(self, rv: Any, chosen: Any = np.s_[:, :]) -> Array:
        """The log density of each independent element of a variable, with no weight."""
        return self._evaluate(self._log_densities([rv], False), chosen)[0]

    def total(
        self, terms: Sequence[Any], *, jacobian: bool = False, chosen: Any = np.s_[:, :]
    ) -> Array:
        """The summed log density of some variables and Potentials, with the rows' weights."""
        if not terms:
            return np.asarray(np.zeros(self.shape)[chosen])
        sums = [
            weighted_sum(graph, self._weights)
            if self._weights is not None and term in self._observations
            else graph.sum()
            for term, graph in zip(terms, self._log_densities(terms, jacobian), strict=True)
        ]
        return np.asarray(sum(self._evaluate(sums, chosen)))
