"""Tells whether a model is the one that was fitted, by its data and by its log densities."""

from dataclasses import dataclass

import numpy as np
from pytensor.compile.builders import OpFromGraph
from pytensor.graph.traversal import ancestors
from pytensor.tensor.random.basic import VonMisesRV

from pm_mle.autodiff.functions import Function
from pm_mle.core.arrays import EPS, Array
from pm_mle.core.errors import ModelError, listing
from pm_mle.estimation.estimate import Estimate
from pm_mle.estimation.target import Target
from pm_mle.model.densities import log_densities
from pm_mle.model.problem import Problem
from pm_mle.solver import Box

# How far towards the start each point lies. A maximum alone is blind to small changes of model.
_SHARES = (0.0, 1e-3, 0.1, 0.5)
# This allows for the rounding of other processors and libraries.
_TOLERANCE = 1e-8


@dataclass(frozen=True)
class Fingerprint:
    """A model at the estimate and at a few other points."""

    labels: list[str]
    responses: dict[str, Array]
    box: Box
    points: Array
    naturals: Array
    logliks: Array
    # The rounding error of each of those, where it is more than usual.
    noise: Array
    log_priors: dict[str, Array]
    # What the solver minimised, at the last point. Its saved state is in these terms.
    objective: float

    def require(self, target: Target, *, ran_away: bool = False) -> float:
        """Raise unless a target has the same parameters, data, likelihood and priors.

        The result is what to add to a saved value of the objective to put it in the target's
        terms. ``ran_away`` says that the estimate is on its way to infinity.
        """
        problem = target.problem
        coordinates, labels = problem.coordinates, problem.parameters.labels
        if labels != self.labels:
            raise ModelError(f"Its parameters are {listing(labels)}, not {listing(self.labels)}.")
        responses = problem.observations.responses
        if list(responses) != list(self.responses):
            raise ModelError(f"It observes {listing(responses)}, not {listing(self.responses)}.")
        for name, values in responses.items():
            if not _close(values, self.responses[name], relative=1e-12):
                raise ModelError(f"Its {name!r} has other values than those that were fitted.")
        box = coordinates.box
        with np.errstate(all="ignore"):
            priors = _log_priors(problem, self.points)
            changed = [
                name
                for name in self.log_priors | priors
                if not _close(priors.get(name, []), self.log_priors.get(name, []), _TOLERANCE)
            ]
            saved_box = self.box if changed else _within_composite_priors(problem, self.box)
            if not (
                _close([box.lower, box.upper], [saved_box.lower, saved_box.upper])
                and _close([coordinates.natural(point) for point in self.points], self.naturals)
            ):
                raise ModelError("Its priors give the parameters other bounds or constraints.")
            cancelled = _cancellation(problem, self.naturals) if ran_away else 0.0
            margins = self.noise + cancelled
            pairs = zip(_logliks(problem, self.points), self.logliks, margins, strict=True)
            for place, (own, saved, noise) in enumerate(pairs):
                if np.isfinite(noise) and not _close(own, saved, _TOLERANCE + noise):
                    raise ModelError(
                        f"Its log-likelihood {'near' if place else 'at'} the estimate is "
                        f"{own:.10g}, not {saved:.10g}, so its data or its likelihood differ."
                    )
            objective = target.objective.value(self.points[-1])
        if changed:
            raise ModelError(f"It has another prior for {listing(changed)}.")
        # A file may hold the whole negative log-likelihood where the target leaves out a constant.
        for shift in (0.0, -problem.observations.likelihood.constant):
            if _close(objective, self.objective + shift, _TOLERANCE + cancelled):
                return shift
        raise ModelError("It has the same likelihood, but in a form that is fitted another way.")


def fingerprint(found: Estimate) -> Fingerprint:
    problem, point, local = found.problem, found.point, found.optimum.solution.local
    coordinates, noise = problem.coordinates, np.zeros(len(_SHARES))
    start, rng = coordinates.start, np.random.default_rng(0)
    sizes = np.where(point == 0, 1, np.abs(point))
    aims = [start + sizes * rng.uniform(0.1, 0.5, len(point)) for _ in _SHARES]
    points = np.array(
        [point + s * (coordinates.box.clip(a) - point) for s, a in zip(_SHARES, aims, strict=True)]
    )
    with np.errstate(all="ignore"):
        # On a spike or on the edge of a link's range, the last digit of the point decides all.
        delicate = not np.isfinite(found.loglik) or found.optimum.edge_rows
        noise[0] = np.inf if delicate else 10 * np.divide(local.noise(point), local.unit)
        return Fingerprint(
            problem.parameters.labels,
            problem.observations.responses,
            coordinates.box,
            points,
            np.array([coordinates.natural(each) for each in points]),
            _logliks(problem, points),
            noise,
            _log_priors(problem, points),
            found.target.objective.value(points[-1]),
        )


def _within_composite_priors(problem: Problem, saved: Box) -> Box:
    """Saved bounds, narrowed to those that a prior takes from its parts or from other variables.

    A file may hold wider ones for such a prior, whose density is compared in any case.
    """
    roles, own = problem.roles, problem.coordinates.box
    if len(saved.lower) != len(own.lower):
        return saved
    composite = np.array(
        [
            isinstance(rv.owner.op, OpFromGraph | VonMisesRV) or bool(roles.parents(rv))
            for rv in roles.parameters
        ]
    )[problem.coordinates.owners]
    return Box(
        np.where(composite, np.maximum(saved.lower, own.lower), saved.lower),
        np.where(composite, np.minimum(saved.upper, own.upper), saved.upper),
    )


def _cancellation(problem: Problem, naturals: Array) -> float:
    """The rounding error of a log-likelihood in which the log-gammas of a huge shape cancel."""
    size = np.abs(naturals).max(initial=1)
    return float(EPS * problem.observations.weighted_count * size * np.log(size))


def _logliks(problem: Problem, points: Array) -> Array:
    likelihood = problem.observations.likelihood
    return np.array([-likelihood.value(point) - likelihood.constant for point in points])


def _log_priors(problem: Problem, points: Array) -> dict[str, Array]:
    """By name, for the parameters, what their priors depend on, and the prior Potentials."""
    roles, coordinates = problem.roles, problem.coordinates
    sources = set(ancestors([*roles.parameters, *roles.prior_potentials]))
    terms = [*(rv for rv in roles.model.free_RVs if rv in sources), *roles.prior_potentials]
    try:
        graphs = log_densities(roles, coordinates, problem.starts, terms)
        function = Function(coordinates.inputs, graphs, coordinates.data)
        sums = np.array([[part.sum() for part in function.parts(point)] for point in points])
    except (ValueError, IndexError, AssertionError, NotImplementedError):
        # A fit does not need its priors to have a density, and the sampler refuses such a model.
        return {}
    return {term.name: column for term, column in zip(terms, sums.T, strict=True)}


def _close(own: object, saved: object, margin: float = 0.0, relative: float = _TOLERANCE) -> bool:
    first, second = np.asarray(own, dtype=float), np.asarray(saved, dtype=float)
    return first.shape == second.shape and np.allclose(first, second, relative, margin, True)
