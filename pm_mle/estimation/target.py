"""What is minimised for a problem: its likelihood, with any penalty, and at what cost."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from pm_mle.autodiff.log_density import LogDensity
from pm_mle.core.arrays import Array
from pm_mle.core.errors import ArgumentError, ModelError, listing, suggestion
from pm_mle.core.limits import require_few_levels
from pm_mle.likelihoods.general import General
from pm_mle.likelihoods.marginal import Marginal
from pm_mle.likelihoods.marginal.factors import dense_order
from pm_mle.likelihoods.penalties import Jeffreys, Penalised
from pm_mle.likelihoods.protocol import Likelihood
from pm_mle.likelihoods.regression import Regression, matching
from pm_mle.likelihoods.rows import Summed
from pm_mle.model.densities import log_densities
from pm_mle.model.observations import Observations, OneScale
from pm_mle.model.parameters.flat_prior import is_flat
from pm_mle.model.problem import Problem
from pm_mle.solver import Box, Solution, minimize

type Penalty = str | Iterable[str] | None

MAX_ITERATIONS = 1000
# Iteration limits follow from a fixed model of cost, not from a clock, so that fits repeat
# exactly. The unit is about a second on a laptop.
_ATTEMPT_BUDGET = 3.0
# Models with no more coordinates than this get a full attempt however many rows they have.
_NARROW = 60
# With more than this, a decomposition of the curvature costs more than many gradients.
WIDE = 200


@dataclass(frozen=True)
class Searched:
    """The best points (rows) of a curve's search, and whether each is at a plain minimum."""

    points: Array
    settled: Array
    # If the first is not, the points that show where it is going; see `runaway.curve_paths`.
    path: Array | None = None


@dataclass(frozen=True)
class Target:
    """An objective over a problem's coordinates."""

    problem: Problem
    objective: Likelihood
    box: Box
    # Set if σ is left out of the objective, to be found afterwards.
    one_scale: OneScale | None = None
    # What the penalty is, in words; None for maximum likelihood.
    penalty: str | None = None
    # The user's limit on the iterations of one attempt.
    max_iter: int | None = None
    # For a refit, the first fit's point. It is trusted as a start, so there are no restarts.
    warm: Array | None = None
    # Set if its curve was searched together with those of other fits.
    searched: Searched | None = None
    # A better first start than the model's, from a cheaper likelihood.
    proposed: Array | None = None

    @property
    def start(self) -> Array:
        return self.box.clip(self.problem.coordinates.start if self.warm is None else self.warm)

    @property
    def regression(self) -> Regression | None:
        """The objective, if it is an unpenalised regression."""
        return self.objective if isinstance(self.objective, Regression) else None

    @property
    def structure(self) -> Regression | None:
        """The same, or for rows in partitions that of a subsample, which shows what kind it is."""
        found: Regression | None = getattr(self.objective, "subsample", None)
        return found

    @property
    def is_wide(self) -> bool:
        """Whether it has too many coordinates for many exact iterations, as a network has."""
        return self.width > WIDE and not (self.structure and self.structure.has_linear_f)

    @cached_property
    def on_subsample(self) -> "Target":
        """The target that proposes starts: this one, or for partitioned rows that of a sample."""
        if (partitioning := self.problem.partitioning) is None:
            return self
        few = partitioning.sample.observations
        scale = few.one_scale if self.one_scale else None

        def on_sample(objective: Likelihood) -> Likelihood:
            if isinstance(objective, Penalised):
                return replace(objective, base=on_sample(objective.base))
            return scale.squares if scale else few.likelihood

        objective = on_sample(self.objective)
        return replace(self, problem=partitioning.sample, objective=objective, one_scale=scale)

    @cached_property
    def width(self) -> int:
        return self.box.width

    @cached_property
    def curved(self) -> Array:
        """The movable coordinates that may make other maxima. With them held, it is convex.

        The others are those of a linear f in a log-concave family. Integrating out normal effects
        keeps a likelihood log-concave (Prékopa, 1973).
        """
        rows, curved = self.structure, self.box.movable.copy()
        columns = None if rows is None else rows.location_columns
        if isinstance(self.objective, Marginal) and (linear := self.objective.conditional.linear):
            affine = self.objective.conditional.affine
            assert affine is not None
            rows, columns = affine.pooled, linear.columns
        if rows is not None and rows.has_linear_f and rows.family.log_concave:
            curved[columns] = False
        return curved

    @property
    def is_partly_convex(self) -> bool:
        return int(self.curved.sum()) < self.width

    @cached_property
    def has_corners(self) -> bool:
        """Whether the objective may have corners; a penalty may hide some."""
        return (
            isinstance(self.objective, Penalised) or self.problem.at_hand.observations.has_corners
        )

    @cached_property
    def evaluation_cost(self) -> float:
        observations, few = self.problem.observations, self.on_subsample.problem.observations
        work = sum(function.work for function in few.functions)
        if isinstance(marginal := observations.likelihood, Marginal):
            if marginal.sums:
                return 1e-4 + 1e-8 * marginal.sums.between.size
            # Finding the effects' mode takes several passes, unless the model is Gaussian.
            passes = len(marginal.conditional.slots.index) * (
                1 if marginal.conditional.exact else 3
            )
            # Third derivatives take differences in the predictor of each level, or within a tail.
            if (family := self.problem.row_model.family) is not None:
                passes *= max(family.locations, 4 * family.is_censored, 1)
            nodes = marginal.points ** len(marginal.nesting.inner) if marginal.points > 1 else 1
            nodes = 4 * marginal.points if marginal.propagates else nodes
            # The nodes of a small table are taken together.
            passes += min(nodes, 1 + nodes * observations.count // 5_000)
            filled = 1e-11 * dense_order(marginal.conditional.slots.plan) ** 3
            return passes * (1.5e-4 + 2e-9 * (work + observations.count)) + filled
        return 1e-4 + 3e-9 * (
            work * (observations.count / (few.count or 1) or 1) + observations.count
        )

    @cached_property
    def iteration_cost(self) -> float:
        observations, width = self.problem.observations, self.width
        passes = 3 + width * (0.3 if self.on_subsample.problem.observations.regression else 2)
        return (
            passes * self.evaluation_cost + 4e-11 * observations.count * width**2 + 1e-9 * width**3
        )

    @property
    def iterations(self) -> int:
        """The most iterations of one attempt."""
        if self.max_iter is not None:
            return self.max_iter
        least = 200 if self.width <= _NARROW or self.objective.convex else 30
        return int(min(max(_ATTEMPT_BUDGET / self.iteration_cost, least), MAX_ITERATIONS))

    def solve(
        self, start: Array, box: Box | None = None, limit: int = MAX_ITERATIONS**2
    ) -> Solution:
        return minimize(self.objective, start, box or self.box, min(limit, self.iterations))

    def gap(self, worse: float, better: float) -> float:
        """The difference in log-likelihood between two values of the objective."""
        objective = self.objective
        if self.one_scale is not None and isinstance(objective, Regression | Summed):
            floor = objective.unit(0.0) * objective.count
            return float(objective.count / 2 * np.log(max(worse, floor) / max(better, floor)))
        return worse - better


def make_target(problem: Problem, penalty: Penalty = None, max_iter: int | None = None) -> Target:
    """The objective for a problem and the ``penalty`` argument of ``fit``."""
    observations, coordinates = problem.observations, problem.coordinates
    if problem.roles.recipe is not None and (penalty is not None or problem.hierarchy):
        kind = "with a penalty" if penalty is not None else "with random effects"
        require_few_levels(len(coordinates.start), kind)
    term: Likelihood | None
    if penalty is None:
        term, label = None, None
    elif penalty == "firth":
        term, label = _firth(problem), "Firth's penalty"
    else:
        term, label = _priors(problem, penalty)
    if term is not None:
        objective = Penalised(observations.likelihood, term)
        return Target(problem, objective, coordinates.box, None, label, max_iter)
    if (scale := observations.one_scale) is None:
        return Target(problem, observations.likelihood, coordinates.box, None, label, max_iter)
    held = np.arange(len(coordinates.start)) == scale.coordinate
    box = coordinates.box.pin(held, coordinates.box.clip(coordinates.start))
    return Target(problem, scale.squares, box, scale, label, max_iter)


def retarget(target: Target, observations: Observations, warm: Array) -> Target:
    """The same target for other observations of the same model."""
    problem, objective = replace(target.problem, observations=observations), target.objective
    if isinstance(objective, Penalised):
        term = _firth(problem) if isinstance(objective.penalty, Jeffreys) else objective.penalty
        return replace(
            target, problem=problem, objective=Penalised(observations.likelihood, term), warm=warm
        )
    scale = observations.one_scale
    objective = scale.squares if scale else observations.likelihood
    return replace(target, problem=problem, objective=objective, one_scale=scale, warm=warm)


def with_likelihood(target: Target, likelihood: Likelihood) -> Target:
    """The same target, with another form of its likelihood."""
    observations = replace(target.problem.observations, likelihood=likelihood)
    return replace(retarget(target, observations, target.start), warm=target.warm)


def takes_firth(regression: Regression) -> bool:
    """Whether it is a linear regression of proportions, with a link that has no edge."""
    family = regression.family
    return bool(regression.linear and family.counts is not None and np.isinf(family.domain).all())


def _firth(problem: Problem) -> Jeffreys:
    problem.require_rows_in_memory("Firth's penalty")
    regression = problem.observations.regression
    if regression is None or not takes_firth(regression):
        raise ArgumentError(
            'penalty="firth" is for Bernoulli and binomial models with a linear predictor and a '
            'logit, probit or cloglog link. For other models, use penalty="prior" with proper '
            "priors."
        )
    size = regression.size
    design = matching(regression.family.response, regression.predictors[0], size)
    design = design if regression.weights is None else design.weighted(regression.weights)
    spectrum = design.quadratic(np.zeros(size)).curvature.spectrum(np.ones(size, dtype=bool))
    return Jeffreys(regression, spectrum.whitening)


def _priors(problem: Problem, penalty: str | Iterable[str]) -> tuple[General | None, str]:
    roles = problem.roles
    available = {term.name: term for term in (*roles.parameters, *roles.prior_potentials)}
    if penalty == "prior":
        names, label = list(available), "the model's priors"
    else:
        names = (
            list(penalty)
            if isinstance(penalty, Iterable) and not isinstance(penalty, str)
            else [penalty]
        )
        label = f"the priors of {listing(names)}"
    for name in names:
        if name not in available:
            raise ArgumentError(
                f'penalty takes "firth", "prior", or the names of variables whose priors are kept, '
                f"but not {name!r}. {suggestion(name, ['firth', 'prior', *available])}"
            )
    terms = [available[name] for name in dict.fromkeys(names)]
    terms = [term for term in terms if term in roles.prior_potentials or not is_flat(term)]
    for term in terms:
        if outside := [rv.name for rv in roles.parents(term) if rv not in roles.parameters]:
            raise ModelError(
                f"The prior of {term.name!r} depends on {listing(outside)}, which the likelihood "
                "does not estimate, and their joint mode would be degenerate. Give that prior "
                "constant parameters, or leave it out of `penalty`."
            )
    if not terms:
        return None, label
    coordinates = problem.coordinates
    densities = log_densities(roles, coordinates, problem.starts, terms)
    return General(LogDensity(coordinates.inputs, densities, coordinates.data), 1), label
