"""A nonlinear f as a least-squares problem, on one set of rows or on many."""

import math
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pytensor.scalar as ps
import pytensor.tensor as pt

from pm_mle.autodiff.analysis.curves import Anatomy, anatomy_of
from pm_mle.autodiff.batched import Batched
from pm_mle.autodiff.functions import Function
from pm_mle.autodiff.kernels import scalar_op
from pm_mle.core.arrays import Array
from pm_mle.estimation.target import Target
from pm_mle.families.terms import Order
from pm_mle.likelihoods.penalties import LogDistancePenalty, PenalisedBatch
from pm_mle.likelihoods.predictors import Selection
from pm_mle.likelihoods.projected import Projected, Solved
from pm_mle.model.observations import Observations
from pm_mle.solver import Box, Differenced, minimize_many

# With more coordinates than this it is no curve but a network, or a model with many levels.
_MAX_WIDTH = 80
# Of a long table, so many rows are drawn at random. Evenly spaced ones could alias a wave.
_MAX_ROWS = 8_000
_NEWTON_STEPS = 40
# On the way to infinity, a value has settled when about this much log-likelihood is left to gain.
SETTLED = 1e-10


@dataclass(frozen=True, eq=False)
class Curve:
    """The problem of bringing f near some values.

    For Gaussian rows those are the responses. For another family they are the responses on the
    scale of f, so that the problem only proposes starts.
    """

    function: Function
    anatomy: Anatomy
    start: Array
    box: Box
    # Whether its sum of squares is the fit's own objective.
    is_objective: bool
    # By data set and row: the place in the table, the value, and the root of its weight. Data sets
    # are made equally long by repeating rows, with a weight of zero. None is all rows, or ones.
    rows: Array | None
    wanted: Array
    roots: Array | None

    @classmethod
    def of(cls, target: Target, *, whole: bool = False) -> "Curve | None":
        """A target's curve, if it has one. Unless ``whole``, it has a long table only in part."""
        problem = target.problem
        observations, regression = problem.observations, problem.observations.regression
        if problem.partitioning or regression is None or target.width > _MAX_WIDTH:
            return None
        # Only then are the regression's predictors f and the auxiliary parameters.
        direct = observations.match is not None and observations.match.direct
        if direct and (regression.affine or regression.has_linear_f):
            return None
        if (working := _working(observations, target.start)) is None:
            return None
        function, wanted, weights = working
        # A refit to some of the rows has the functions of them all.
        selected = any(isinstance(predictor, Selection) for predictor in regression.predictors)
        if selected or math.prod(function.shapes[0]) != regression.rows:
            return None
        anatomy = anatomy_of(function, target.box.movable)
        if not anatomy.nonlinear or not anatomy.data:
            return None
        own = target.regression is not None and target.regression.least_squares
        roots = None if weights is None else np.sqrt(weights)[None]
        found = cls(function, anatomy, target.start, target.box, own, None, wanted[None], roots)
        return found if whole else found.shortened(_MAX_ROWS)

    def shortened(self, most: int) -> "Curve":
        """Data sets of at most so many rows, if the rows can be worked out apart."""
        if self.length <= most or not self.is_separable:
            return self
        some = np.sort(np.random.default_rng(0).choice(self.length, most, replace=False))
        roots = None if self.roots is None else self.roots[:, some]
        rows = some[None] if self.rows is None else self.rows[:, some]
        return replace(self, rows=rows, wanted=self.wanted[:, some], roots=roots)

    def on_sets(self, rows: Array, counted: Array | None) -> "Curve":
        """Of the whole table's curve, that of some data sets. ``counted`` marks their own rows."""
        roots = None if self.roots is None else self.roots[0, rows]
        if counted is not None:
            roots = 1.0 * counted if roots is None else roots * counted
        return replace(self, rows=rows, wanted=self.wanted[0, rows], roots=roots)

    def select(self, sets: Array | slice) -> "Curve":
        rows, roots = (None if each is None else each[sets] for each in (self.rows, self.roots))
        return replace(self, rows=rows, wanted=self.wanted[sets], roots=roots)

    def repeated(self, count: int) -> "Curve":
        """Of one data set, so many copies."""
        return self.select(np.zeros(count, dtype=int))

    @property
    def sets(self) -> int:
        return len(self.wanted)

    @property
    def length(self) -> int:
        return int(self.wanted.shape[1])

    @cached_property
    def counts(self) -> Array:
        """How many rows of each data set count."""
        return (
            np.full(self.sets, self.length) if self.roots is None else (self.roots > 0).sum(axis=1)
        )

    @cached_property
    def linear(self) -> Array:
        return self._mask(self.anatomy.linear)

    @cached_property
    def nonlinear(self) -> Array:
        return self._mask(self.anatomy.nonlinear)

    def _mask(self, coordinates: frozenset[int]) -> Array:
        return np.array([k in coordinates for k in range(len(self.start))])

    @cached_property
    def whole(self) -> Batched | None:
        return Batched.of(self.function)

    @property
    def axes(self) -> dict[int, int] | None:
        return self.function.row_axes

    @property
    def is_separable(self) -> bool:
        return self.whole is not None and self.axes is not None

    @property
    def is_searchable(self) -> bool:
        """Whether its parameters have roles, and many candidates can be tried at once."""
        if self.function.has_black_box:
            return False
        return (
            self.whole is not None and self.anatomy.is_plain and len(self.function.shapes[0]) == 1
        )

    @property
    def is_unstarted(self) -> bool:
        """Whether the start is all zeros and ones, as a default is, and so says nothing."""
        return all(self.start[k] in (0, 1) for k in self.anatomy.nonlinear | self.anatomy.linear)

    def batched(self, sets: Array) -> Batched:
        """The function for a batch whose members belong to these data sets."""
        assert self.whole is not None
        if self.rows is None or self.axes is None:
            return self.whole
        return self.whole.on_rows(self.rows if self.sets == 1 else self.rows[sets], self.axes)

    @cached_property
    def for_each(self) -> Batched:
        """The function for a batch with one member for each data set."""
        return self.batched(np.arange(self.sets))

    def projected(self, sets: Array, box: Box | None = None) -> Projected:
        own, box = slice(None) if self.sets == 1 else sets, box or self.box
        roots = None if self.roots is None else self.roots[own]
        box = Box(np.atleast_2d(box.lower), np.atleast_2d(box.upper))
        masks = self.linear, self.nonlinear
        return Projected(self.batched(sets), self.wanted[own], roots, *masks, box, len(sets))

    def descend(
        self, starts: Array, box: Box, max_iter: int, tolerance: float
    ) -> tuple[Solved, Array]:
        """For one data set, the minima from some starts (rows), and which of them were reached."""
        batch = self.projected(np.zeros(len(starts), dtype=int), box)
        ends = minimize_many(batch, starts, box, max_iter, tolerance=tolerance)
        return batch.solved(ends.points), ends.converged

    def follow(
        self, starts: Array, tolerance: float, penalty: LogDistancePenalty | None = None
    ) -> Solved:
        """From a start for each data set, go down a plateau by Newton's method."""
        batch = self.projected(np.arange(self.sets))
        exact = Differenced(batch, self.sets, np.flatnonzero(self.nonlinear))
        objective = exact if penalty is None else PenalisedBatch(exact, penalty)
        ends = minimize_many(objective, starts, self.box, _NEWTON_STEPS, tolerance=tolerance)
        return batch.solved(ends.points)

    @property
    def is_exact(self) -> bool:
        """Whether it can be searched, and its sum of squares is that of the whole fit."""
        return self.is_objective and self.is_searchable and self.rows is None

    @cached_property
    def _least_squares(self) -> Array:
        """By data set, a sum of squares that is only rounding error."""
        weighted = self.wanted if self.roots is None else self.wanted * self.roots
        return np.asarray(1e-26 * np.vecdot(weighted, weighted) + 1e-300)

    def gains(self, worse: Array, better: Array) -> Array:
        """The gain in log-likelihood from one sum of squares to another, if σ is unknown.

        Their first axis is that of the data sets.
        """
        shape = (-1, *[1] * (np.ndim(worse - better) - 1))
        floor = self._least_squares.reshape(shape)
        return np.asarray(
            self.counts.reshape(shape) / 2 * np.log((worse + floor) / (better + floor))
        )


def _working(
    observations: Observations, start: Array
) -> tuple[Function, Array, Array | None] | None:
    """The function of f, the values that it should be near, and their weights."""
    if (squares := observations.squares) is not None:
        normal, weights = squares.family, squares.weights
        sizes = normal.sizes if normal.sizes is not None and normal.sizes.strides[0] else None
        weights = sizes if weights is None else weights if sizes is None else sizes * weights
        return observations.functions[0], normal.response, weights
    if (family := observations.family) is None:
        # A distribution with no family of its own most often has the response's location first.
        assert observations.regression is not None
        rows, location = observations.regression.family, observations.location
        return None if location is None else (location, rows.response, rows.weights)
    if (wanted := family.working_response()) is None:
        return None
    function, *others = observations.predictors
    (output,), weights = function.outputs, family.weights
    if not family.scoring and family.log_concave and not (family.is_censored or family.has_levels):
        # A count of 3 says less of its log than a count of 300 does.
        rest = [other(start) for other in others]
        curvatures = np.abs(family.terms([wanted, *rest], Order.EXPECTED).curvature(0, 0))
        weights = curvatures * np.ones(len(wanted)) if np.isfinite(curvatures).all() else weights
    if family.has_levels and family.ordered:
        function = _less_threshold(function, others[0], start)
    elif output.owner and isinstance(scalar_op(output.owner.op), ps.Log):
        # The model gives the mean itself, whose linear coordinates its log would hide.
        function = Function(function.inputs, output.owner.inputs, function.data, function.shapes)
        wanted = np.exp(wanted)
        weights = (1 if weights is None else weights) / wanted**2
    return function, wanted, weights


def _less_threshold(function: Function, threshold: Function, start: Array) -> Function:
    """F less the first threshold, which stands in for the intercept that ordered levels lack."""
    inputs, slopes = function.inputs, threshold.full_jacobian(start)[0]
    if slopes[slopes != 0].tolist() != [1] or threshold(start)[0] != start[slopes.argmax()]:
        shift = pt.constant(threshold(start)[:1])
    else:
        # The coordinate is named directly, since the thresholds' own graph reads them all.
        parts = zip(inputs.variables, inputs.split(slopes), strict=True)
        (shift,) = (variable[tuple(np.argwhere(own)[0])] for variable, own in parts if own.any())
    return Function(inputs, [function.outputs[0] - shift], function.data, function.shapes)
