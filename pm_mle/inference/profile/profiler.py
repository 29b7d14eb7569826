"""Profiles the values of a fit: intervals whose ends are solved for, and curves."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
import scipy.linalg

from pm_mle.core.arrays import Array
from pm_mle.core.errors import ArgumentError, listing
from pm_mle.core.findings import Finding, Kind, warn
from pm_mle.core.progress import Stage
from pm_mle.core.structured import Structured, axes
from pm_mle.estimation.attempt import attempt
from pm_mle.estimation.curves.curve import Curve
from pm_mle.estimation.curves.doubts import is_weak
from pm_mle.estimation.curves.region import between, beyond, is_mirrored
from pm_mle.estimation.estimate import Estimate, complete
from pm_mle.estimation.starts.points import Restarts
from pm_mle.estimation.target import WIDE, Target
from pm_mle.inference.profile.direct import direct_node
from pm_mle.inference.profile.ridge import LEVEL, MAX_SEARCHED_COST, Effort, ProfilePoint, Ridge
from pm_mle.inference.profile.together import ends_together
from pm_mle.inference.profile.walk import End, Search, Side, Walk, unless_overflow
from pm_mle.inference.quantities import Quantity
from pm_mle.inference.wald import quantile, require_probability, sigma_points
from pm_mle.likelihoods.predictors import Differentiable, Selection
from pm_mle.solver import Box, minimize

# With more parameters than this, none are profiled unasked.
MAX_PROFILED = 30
# A curve spans the interval at this level at least, so that it extends past the usual 95% or 99%.
_CURVE_PROB = 0.995
# The points of a curve on each side of the estimate.
CURVE_POINTS = 15
# Checking one interval against the others takes a walk for every parameter, so it is done only up
# to this many.
_MAX_CROSS_CHECKED, _MAX_SCALES = 12, 4
# With more rows than this, a corner at one of them is too slight to hide another branch.
_MAX_CORNERED_ROWS = 5_000
# How many starting points are proposed in a search for another branch. The best two are used.
_SCREENED = 24
_OPEN = (Side.BOUND, Side.INFINITE)
_NOTHING, _FAILED = End(np.nan, Side.NONE), End(np.nan, Side.FAILED)


def threshold(estimate: Estimate, ci_prob: float) -> float:
    """The drop in log-likelihood at the ends of an interval.

    It is z² / 2 for the normal critical value z. If σ is estimated from the residuals of n rows,
    the drop is (n / 2) log(RSS / lowest RSS), and the t test rejects where that ratio reaches 1 +
    t² / df. So (n / 2) log(1 + t² / df) gives a linear model its exact t interval.
    """
    squared = quantile(estimate, ci_prob) ** 2
    if estimate.residual is None:
        return squared / 2
    return float(
        estimate.problem.observations.weighted_count / 2 * np.log1p(squared / estimate.residual.df)
    )


def refuse_sandwich(estimate: Estimate, what: str) -> None:
    if estimate.robust:
        raise ArgumentError(
            f"{what} trusts the likelihood, which this fit's sandwich covariance says not to. Use "
            "Wald intervals and tests, or fit again without cov_type= and clusters=."
        )


class Profiler:
    """Profiles the values of one function of the point: the parameters, or a derived quantity."""

    def __init__(self, estimate: Estimate, quantity: Quantity | None = None) -> None:
        refuse_sandwich(estimate, "A profile")
        self.estimate, self.own = estimate, quantity is None
        problem = estimate.problem
        self.function = quantity.function if quantity else problem.coordinates.function
        self.labels = list(quantity.labels if quantity else problem.parameters.labels)
        source = quantity or estimate
        self.values, self.gradients, self.determined = (
            source.values,
            source.gradients,
            source.determined,
        )
        self.usable = (
            estimate.information is not None and estimate.optimum.trouble is not Kind.UNBOUNDED
        )
        self._walks: dict[tuple[int, float], tuple[End, End]] = {}
        self._together: dict[float, dict[tuple[Any, int], End]] = {}
        self.effort = Effort()
        self._far: dict[float, Array | None] = {}

    @cached_property
    def _curve(self) -> Curve | None:
        """The curve, if the objective is its sum of squares."""
        curve = Curve.of(self.estimate.target)
        return curve if curve and curve.is_exact else None

    @cached_property
    def _may_rise_again(self) -> bool:
        curve, estimate = self._curve, self.estimate
        return curve is not None and (estimate.target.has_corners or is_weak(curve, estimate.point))

    def _only_sigma(self, index: int) -> bool:
        """Whether a value depends on the residual σ alone, whose interval needs no walk."""
        scale, gradient = self.estimate.target.one_scale, self.gradients[index]
        return bool(
            scale
            and self.estimate.residual
            and np.flatnonzero(gradient).tolist() == [scale.coordinate]
        )

    @cached_property
    def _moderate_point(self) -> Array:
        """Where to start a walk if the estimate runs off to infinity.

        The point's likelihood is almost that of the limit, but its coordinates are small enough to
        walk back from.
        """
        estimate, target = self.estimate, self.estimate.target
        if estimate.optimum.separation is not None:
            # The loose tolerance stops the solver once under about 1e-3 is left to gain.
            moving = np.isin(np.arange(len(estimate.point)), estimate.optimum.separation.columns)
            starts = (
                np.where(moving, 0, estimate.point),
                np.where(moving, target.start, estimate.point),
            )
            origin = min(map(target.box.clip, starts), key=target.objective.value)
            point = minimize(target.objective, origin, target.box, 200, tolerance=1e-3).point
        else:
            point = estimate.optimum.approach[2]
        return np.where(target.box.movable, point, estimate.point)

    def _ground(self, index: int) -> tuple[Target, Array, float, float]:
        """The target for one value's profile, its start, its lowest value and its unit.

        The unit is the change in the objective that equals 1 in log-likelihood.
        """
        estimate, optimum = self.estimate, self.estimate.optimum
        target, point, lowest, unit = (
            estimate.target,
            estimate.point,
            optimum.solution.local.value,
            1.0,
        )
        if (scale := target.one_scale) is not None and self.gradients[index, scale.coordinate]:
            whole = estimate.problem.observations.likelihood
            target, lowest = (
                Target(estimate.problem, whole, estimate.problem.coordinates.box),
                whole.value(point),
            )
        elif scale is not None:
            own = np.arange(len(point)) == scale.coordinate
            target, unit = replace(target, box=target.box.pin(own, point)), scale.factor(point) ** 2
        if optimum.remainder is not None and self.own and self.determined[index]:
            target = optimum.remainder
        elif optimum.separation is not None or (optimum.approach and not self.determined[index]):
            point = self._moderate_point
        elif not np.isfinite(self.values[index]) and not self.own:
            # A quantity that is infinite on a bound, as log(p) is, is walked from just inside.
            point = np.where(target.box.inside(point), point, point + 1e-4 * (target.start - point))
        return target, point, lowest, unit

    def ridge(self, index: int) -> Ridge:
        estimate, coordinates = self.estimate, self.estimate.problem.coordinates
        target, point, lowest, unit = self._ground(index)
        quantity: int | Differentiable = Selection(self.function, slice(index, index + 1))
        limits = (-np.inf, np.inf)
        if self.own:
            limits = coordinates.support.lower[index], coordinates.support.upper[index]
            quantity = next(map(int, np.flatnonzero(coordinates.positions == index)), quantity)
        assert estimate.model_spread is not None
        value, along = (
            float(self.function(point)[index]),
            self.gradients[index] @ estimate.model_spread,
        )
        # With the covariance C = SSᵀ and the value's gradient a, the standard error is |Sᵀa|, and
        # the point moves by Ca / (aᵀCa) for each unit of the value.
        scale, tangent = float(np.linalg.norm(along)), np.zeros_like(point)
        if not (self.determined[index] and 0 < scale < np.inf):
            # With no standard error, 5% of the value, of its start or of 1 sizes the first step.
            scale = 0.05 * (
                abs(value) or abs(float(self.function(coordinates.start)[index])) or 1.0
            )
        elif point is estimate.point:
            tangent = estimate.model_spread @ along / scale**2
        noise = estimate.optimum.solution.local.noise(estimate.point) / estimate.dispersion
        concentrated = target.one_scale is not None and estimate.residual is not None
        base = ProfilePoint(value, 0.0, 0.0, point, tangent)
        optimum = estimate.optimum
        return Ridge(
            target,
            quantity,
            lowest,
            unit,
            scale,
            base,
            limits,
            concentrated,
            noise,
            self._undetermined & (bool(optimum.approach) and bool(self.determined[index])),
            self._curve if self.own and target.objective is estimate.target.objective else None,
            self._is_mirrored,
            (lambda: self._without_scales)
            if self.own and self._is_correlation(quantity)
            else tuple,
            self.effort,
        )

    def _is_correlation(self, quantity: int | Differentiable) -> bool:
        hierarchy, box = self.estimate.problem.hierarchy, self.estimate.target.box
        if hierarchy is None or not isinstance(quantity, int):
            return False
        return bool(hierarchy.spreading[quantity] and np.isfinite(box.upper[quantity]))

    @cached_property
    def _scales(self) -> Array:
        """Which coordinates are scales of the random effects."""
        hierarchy, box = self.estimate.problem.hierarchy, self.estimate.target.box
        assert hierarchy is not None
        return np.asarray(
            hierarchy.spreading & box.movable & (box.lower == 0) & np.isinf(box.upper)
        )

    def _may_lose_a_scale(self, ci_prob: float) -> bool:
        """Whether a scale may be zero within the threshold, which frees its correlations."""
        places = self.estimate.problem.coordinates.positions[self._scales].tolist()
        return any(k < 0 or self._walked(k, ci_prob)[0].side is not Side.SOLVED for k in places)

    @cached_property
    def _without_scales(self) -> tuple[Array, ...]:
        """The best points with each scale of the random effects at zero in turn."""
        target, point, scales = self.estimate.target, self.estimate.point, self._scales
        box, found = target.box, []
        for own in np.eye(len(point), dtype=bool)[scales] if scales.sum() <= _MAX_SCALES else ():
            held = box.pin(own, box.lower)
            found.append(minimize(target.objective, point, held, 30, tolerance=1e-8).point)
        return tuple(found)

    def _is_mirrored(self, point: Array) -> bool:
        curve = Curve.of(self.estimate.target)
        return bool(
            curve and curve.is_searchable and is_mirrored(curve, self.estimate.point, point)
        )

    @cached_property
    def _undetermined(self) -> Array:
        size = len(self.estimate.point)
        return ~self.estimate.determines(axes(np.arange(size), size))

    def _beside_limit(self, ridge: Ridge) -> Ridge:
        """The ridge with a runaway held far out, where no solver could settle.

        It holds one coordinate for each flat direction. `Walk.beyond` then lets them go.
        """
        information, target = self.estimate.information, ridge.target
        if information is None or not np.any(ridge.runaways):
            return ridge
        flat = information.flat
        if isinstance(flat, Structured):
            # Levels that run away on their own are held already.
            flat = flat[:, flat[target.box.movable].any(axis=0)]
        flat = np.asarray(flat)
        if (pinned := flat[~target.box.movable]).any():
            # What is left of a separation already holds its own directions.
            flat = flat @ scipy.linalg.null_space(pinned, 1e-6)
        pivots = scipy.linalg.qr(flat.T, pivoting=True, mode="r")[1]
        held = np.isin(np.arange(len(ridge.base.point)), pivots[: flat.shape[1]])
        return replace(ridge, target=replace(target, box=target.box.pin(held, ridge.base.point)))

    def ends(self, index: int, ci_prob: float) -> tuple[End, End]:
        """The two ends of one value's interval."""
        if (place := self._parameter_behind(index)) is not None:
            return self._of_parameters.ends(place, ci_prob)
        low, high = self._walked(index, ci_prob)
        if (
            low.side is Side.NONE
            or self._only_sigma(index)
            or self.estimate.target.objective.convex
        ):
            return low, high
        ridge, drop, others = (
            self.ridge(index),
            threshold(self.estimate, ci_prob),
            self._parameter_ends(ci_prob),
        )
        known = [end.node.point for end in others if end.node and end.side is not Side.BETTER]
        plain = all(end.plain for end in (low, high, *others) if self._tells(end))
        search = not plain or not self._is_ordinary or bool(self.estimate.optimum.rivals)
        if (far := self._of_parameters._far_points(ci_prob, search=search)) is not None:
            # That search has tried other branches at each parameter's ends too.
            known, search = (
                [*known, *far],
                search and not (self.own and self.estimate.optimum.regular),
            )
        starts = self._other_starts(ridge, others) if search else None
        low, high = (
            unless_overflow(Walk(ridge, side, drop).beyond(end, known, starts, other), ridge)
            for side, end, other in ((-1, low, high), (1, high, low))
        )
        centre = ridge.base.value if self.determined[index] else low.value
        return (_FAILED, _FAILED) if low.value > centre or high.value < centre else (low, high)

    @cached_property
    def _is_ordinary(self) -> bool:
        """Whether all that is irregular has been proved, and can be left out of a profile."""
        optimum = self.estimate.optimum
        left_out = optimum.trouble is None or (optimum.remainder is not None and self.own)
        return optimum.is_ordinary and left_out

    def _tells(self, end: End) -> bool:
        """Whether an end's shape says anything of other branches. A proved ridge's does not."""
        level = end.side in _OPEN and end.node is not None and end.node.drop < LEVEL
        return end.node is not None and not (level and self.estimate.optimum.explained)

    def _other_starts(self, ridge: Ridge, others: list[End]) -> Search:
        """Where to look for other branches at one value's ends, given the parameters' ends."""
        estimate, target, own = self.estimate, ridge.target, ridge.quantity
        optimum, curved = estimate.optimum, target.curved
        rivals = [rival.solution.point for rival in optimum.rivals[:3]]
        if isinstance(own, int) and target.is_partly_convex and others:
            if not np.delete(curved, own).any():
                return None
            if not curved[own]:
                # Another branch differs in the curved coordinates, whose own ends span them.
                places = estimate.problem.coordinates.positions[curved]
                ends = (
                    others
                    if min(places) < 0
                    else [others[2 * k + j] for k in places for j in (0, 1)]
                )
                irregular = not (self._is_ordinary and self._is_inside)
                points = [
                    end.node.point for end in ends if end.node and (irregular or not end.plain)
                ]
                return lambda _, node: [*rivals, *(np.where(curved, p, node.point) for p in points)]
        fixed = [*optimum.approach[:1], estimate.problem.coordinates.start, *rivals]

        def screened(held: Target, node: ProfilePoint) -> list[Array]:
            near = node.point if isinstance(own, int) and held.is_partly_convex else None
            count = _SCREENED if near is None else min(_SCREENED, 6 * int(held.curved.sum()))
            points = Restarts(held.on_subsample, np.random.default_rng(0), near=near).points(count)
            return [*fixed, *(point for _, point in sorted(points, key=lambda pair: pair[0])[:2])]

        return screened

    @cached_property
    def _is_inside(self) -> bool:
        information = self.estimate.information
        return information is not None and not information.bound.any()

    def _end(self, ridge: Ridge, direction: int, ci_prob: float) -> End:
        """One end, by the direct way if the fit's curvature can lead there, or else by a walk."""
        drop = threshold(self.estimate, ci_prob)
        walk = Walk(ridge, direction, drop)
        if self.own and self.estimate.optimum.trouble is None and not ridge.base.tangent.any():
            ends = (end for pair in self._walks.values() for end in pair)
            level = [e.node for e in ends if e.side in _OPEN and e.node and e.node.drop < LEVEL]
            return walk.shown_by(level) or walk.run()
        if ridge.curve is not None or (axes := self._axes(ridge, ci_prob)) is None:
            return walk.run()
        node = direct_node(ridge, axes, direction, drop)
        return walk.from_proposal(node, sure=self._is_ordinary and self._is_inside)

    def _axes(self, ridge: Ridge, ci_prob: float) -> Array | None:
        """The fit's whitening within a ridge's box, if that can lead the direct way along it."""
        estimate, target = self.estimate, ridge.target
        information, local = estimate.information, estimate.optimum.solution.local
        if (
            information is None
            or not (self.own and ridge.base.tangent.any())
            or (target.one_scale is None) != (estimate.target.one_scale is None)
            or local.slope_error
            or local.cornered
            or target.width > WIDE
            or estimate.optimum.edge_rows
            or (self._is_correlation(ridge.quantity) and self._may_lose_a_scale(ci_prob))
        ):
            return None
        information = replace(information, whitening=np.asarray(information.whitening))
        held = ~target.box.movable & information.whitening.any(axis=1)
        information = information.holding(np.eye(len(held))[held]) if held.any() else information
        return information.whitening * ~held[:, None] if information.whitening.size else None

    def sketch(self, index: int, direction: int, roots: Sequence[float]) -> list[ProfilePoint]:
        """Rough nodes on one side, near some roots of the deviance, as far as they are easy."""
        if not (self.usable and self._is_ordinary and self._is_inside and self.estimate.df > 0):
            return []
        if not self.estimate.has_error[index] or self._only_sigma(index) or self._may_rise_again:
            return []
        ridge, nodes = self.ridge(index), list[ProfilePoint]()
        with np.errstate(all="ignore"):
            axes = self._axes(ridge, _CURVE_PROB)
            for root in roots if axes is not None else ():
                assert axes is not None
                if (node := direct_node(ridge, axes, direction, root**2 / 2, rough=True)) is None:
                    break
                nodes.append(node)
        return nodes

    def _parameter_ends(self, ci_prob: float) -> list[End]:
        """The ends of every parameter's interval, if they are cheap to find.

        The point at each end is within the threshold, so every other interval has to cover it.
        """
        target = self.estimate.target
        if target.width > _MAX_CROSS_CHECKED or target.iteration_cost > MAX_SEARCHED_COST:
            return []
        own = self._of_parameters
        return [end for index in range(len(own.labels)) for end in own._walked(index, ci_prob)]

    @cached_property
    def _of_parameters(self) -> "Profiler":
        return self if self.own else Profiler(self.estimate)

    def _parameter_behind(self, index: int) -> int | None:
        """For a derived value that is one of the parameters, its place among them."""
        gradient, coordinates = self.gradients[index], self.estimate.problem.coordinates
        if self.own or not self.function.is_affine or gradient[gradient != 0].tolist() != [1]:
            return None
        place = int(coordinates.positions[gradient.argmax()])
        return place if place >= 0 and not self.function(0 * coordinates.start)[index] else None

    def _far_points(self, ci_prob: float, *, search: bool) -> Array | None:
        """For a least-squares curve, points within the threshold that the walks did not reach."""
        estimate, curve = self.estimate, self._curve
        if curve is None or not (
            self._parameter_ends(ci_prob) and estimate.problem.coordinates.direct
        ):
            return None
        if ci_prob not in self._far:
            if not (search or self._may_rise_again):
                return None
            places, drop = estimate.problem.coordinates.positions, threshold(estimate, ci_prob)
            ends = np.array([[end.value for end in self._walked(k, ci_prob)] for k in places])
            lowest, count = (
                estimate.optimum.solution.local.value,
                estimate.problem.observations.weighted_count,
            )
            highest = (
                lowest * np.exp(2 * drop / count)
                if estimate.residual
                else lowest + drop * estimate.dispersion
            )
            far = beyond(curve, estimate.point, Box(*ends.T), highest)
            if estimate.target.has_corners and curve.length <= _MAX_CORNERED_ROWS:
                solved = (end for end in self._parameter_ends(ci_prob) if end.side is Side.SOLVED)
                known = [estimate.point, *far, *(end.node.point for end in solved if end.node)]
                far = np.vstack([far, between(curve, np.array(known), highest)])
            self._far[ci_prob] = far
        return self._far[ci_prob]

    def _walked(self, index: int, ci_prob: float) -> tuple[End, End]:
        if (index, ci_prob) not in self._walks:
            with Stage(self.labels[index]):
                self._walks[index, ci_prob] = self._walk(index, ci_prob)
        return self._walks[index, ci_prob]

    def _walk(self, index: int, ci_prob: float) -> tuple[End, End]:
        estimate, coordinates = self.estimate, self.estimate.problem.coordinates
        held = (
            not np.isnan(coordinates.fixed[index]) if self.own else not len(self.function.columns)
        )
        if held or not self.usable or not estimate.df > 0:
            return _NOTHING, _NOTHING
        if self._only_sigma(index):
            bounds = (
                (coordinates.support.lower[index], coordinates.support.upper[index])
                if self.own
                else ()
            )
            values = sorted(
                self.function(point)[index] for point in sigma_points(estimate, ci_prob)
            )
            low, high = (
                End(value, Side.BOUND if value in bounds else Side.SOLVED) for value in values
            )
            return low, high
        box = estimate.target.box
        unconfined = np.isinf([box.lower, box.upper])[:, box.movable].all()
        if (
            estimate.target.objective.convex
            and unconfined
            and np.isnan(self.values[index])
            and self.function.is_affine
        ):
            # On a straight ridge, or with either sign separating, every value attains the maximum.
            return End(-np.inf, Side.INFINITE), End(np.inf, Side.INFINITE)
        ridge, drop = self._beside_limit(self.ridge(index)), threshold(estimate, ci_prob)
        if self.own and ci_prob not in self._together:
            self._together[ci_prob] = ends_together(estimate, self._curve, drop)
        known = self._together[ci_prob] if self.own and isinstance(ridge.quantity, int) else {}
        low, high = (
            End(direction * np.inf, Side.INFINITE, ridge.base)
            if self.values[index] == direction * np.inf
            else known.get((ridge.quantity, direction)) or self._end(ridge, direction, ci_prob)
            for direction in (-1, 1)
        )
        return low, high

    def intervals(
        self, chosen: Sequence[int], ci_prob: float
    ) -> tuple[pd.DataFrame, Estimate | None]:
        """The intervals with the status of each side, and any better optimum that turned up."""
        ends, better = self._checked_ends(chosen, ci_prob)
        table = pd.DataFrame(
            [(low.value, high.value, str(low.side), str(high.side)) for low, high in ends],
            [self.labels[index] for index in chosen],
            ["conf_low", "conf_high", "status_low", "status_high"],
        )
        return table.astype({"conf_low": float, "conf_high": float}), better

    def bounds(self, chosen: Sequence[int], ci_prob: float) -> Array:
        """The intervals alone, a row for each."""
        ends = self._checked_ends(chosen, ci_prob)[0]
        return np.array([[low.value, high.value] for low, high in ends], float).reshape(-1, 2)

    def _checked_ends(
        self, chosen: Sequence[int], ci_prob: float
    ) -> tuple[list[tuple[End, End]], Estimate | None]:
        require_probability(ci_prob)
        with np.errstate(all="ignore"), Stage("profile intervals") as stage:
            ends = [self.ends(index, ci_prob) for index in stage.each(chosen)]
            better = self._better([end for pair in ends for end in pair])
        labels = [self.labels[index] for index in chosen]
        if better is not None:
            ends = [(End(np.nan, Side.BETTER),) * 2] * len(ends)
            _warn_better(self.estimate, better)
        elif failed := [
            label
            for label, pair in zip(labels, ends, strict=True)
            if Side.FAILED in (pair[0].side, pair[1].side)
        ]:
            message = (
                f"The profile of {listing(failed)} could not be followed to an end, which is NaN. "
                "Try a bootstrap."
            )
            warn(Finding(Kind.NOT_CONVERGED, tuple(failed), message))
        return ends, better

    def _better(self, ends: list[End]) -> Estimate | None:
        nodes = [end.node for end in ends if end.side is Side.BETTER and end.node]
        if not nodes:
            return None
        target, start = self.estimate.target, min(nodes, key=lambda s: s.drop).point
        return complete(target, attempt(target, start, np.random.default_rng(0)))

    def curve(
        self, index: int, ci_prob: float, count: int = CURVE_POINTS, tolerance: float = 1e-8
    ) -> list[tuple[float, float]]:
        """Values and drops in log-likelihood, ``count`` on each side, to beyond the interval."""
        low, high = self._walked(index, max(_CURVE_PROB, ci_prob))
        if low.side is Side.NONE:
            return []
        ridge = self.ridge(index)
        centre = ridge.base.value
        reach = max(
            (abs(end.value - centre) for end in (low, high) if np.isfinite(end.value)),
            default=ridge.scale,
        )
        if np.isinf([low.value, high.value]).any():
            # The interval at the level asked for may still end, and the curve has to pass that.
            ends = (end.value for end in self._walked(index, ci_prob) if np.isfinite(end.value))
            reach = max([reach, *(0.4 * abs(end - centre) for end in ends)])
        points = [(centre, 0.0)] if self.determined[index] else []
        # Few points crowd towards the estimate, where a curve that levels off bends most.
        shares = np.linspace(0, 1, count + 1)[1:] ** (1 if count == CURVE_POINTS else 1.7)
        for direction, end in ((-1, low), (1, high)):
            # An infinite side is drawn to three times the reach of the finite one, or to half of it
            # if the value has no estimate.
            last = (
                end.value
                if np.isfinite(end.value)
                else np.clip(
                    centre + direction * (3 if self.determined[index] else 0.5) * reach,
                    *ridge.limits,
                )
            )
            near = ridge.base
            for value in (1 - shares) * centre + shares * last if last != centre else ():
                node, converged = ridge.at(value, near, tolerance) or (near, False)
                if converged:
                    near = node
                    points.append((node.value, node.drop))
        return sorted(points)


def _warn_better(estimate: Estimate, better: Estimate) -> None:
    labels = estimate.problem.parameters.labels
    values = estimate.problem.coordinates.natural(better.point)
    shown = ", ".join(
        f"{label!r}: {value:.6g}" for label, value in zip(labels[:8], values, strict=False)
    )
    message = (
        f"Profiling found a better optimum (log-likelihood {better.loglik:.6g}, against this "
        f"fit's {estimate.loglik:.6g}), so the intervals are NaN. Fit again with "
        f"initvals={{{shown}{', …' * (len(labels) > 8)}}}, or with starts=."
    )
    warn(Finding(Kind.MULTIPLE_OPTIMA, tuple(labels), message))
