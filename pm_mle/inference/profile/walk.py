"""Finds one end of a profile interval, or the reason why there is none.

The end is where the drop in log-likelihood equals a threshold. The root of the deviance, r = √(2
drop), is linear in the quantity if the log-likelihood is a parabola, and so suits Newton's method.
Since dr/dv = slope / r, the step to the goal √(2 threshold) is (goal - r) r / slope.

The walk goes outwards until a node lies beyond the threshold, and then narrows the bracket. A
step that fails, or gives a node that cannot be trusted, is a "setback" and is halved.
"""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from enum import StrEnum

import numpy as np

from pm_mle.core.arrays import Array
from pm_mle.inference.profile.ridge import (
    FEW_ITERATIONS,
    INNER_ITERATIONS,
    LEVEL,
    ProfilePoint,
    Ridge,
    Starts,
)

# How near r must come to its goal. A last Newton step about squares the error that is left.
CLOSE = 3e-4
# Limits on the work for one end: the nodes of a walk, and the moves to a higher branch.
_MAX_NODES, _MAX_BRANCHES = 120, 3
# A node beyond the threshold whose r exceeds its linear forecast by SURPRISE may be on a worse
# branch, and counts as a setback. After _MAX_SETBACKS, such a node is believed. After more than
# _MAX_REFUSALS setbacks on a level profile, the walk stops.
SURPRISE, _MAX_SETBACKS, _MAX_REFUSALS = 0.5, 25, 6
# A profile that arrives within these multiples of a parabola's slope counts as plain.
_PARABOLIC = (1 / 3, 3)
# After this many triplings over which the profile stays level, it is taken never to fall again. It
# takes two more if it has not fallen at all, since the walk for an estimate that runs off to
# infinity starts far out, where the profile is level anyway.
_LEVEL_STEPS = 2
# The distance from the estimate grows by at most this factor in a step, or tenfold on the level.
GROWTH = 2.5
# Two level profiles whose drops differ by less than this tend to one limit.
_SAME_LIMIT = 0.02
# The power of ten at which a square overflows. A profile that is still inside the threshold there,
# after so many scales, is taken never to fall.
_OVERFLOWING, _LONG_LEVEL = 150, 10
# A coordinate that has moved by so many powers of ten, and goes on, is on its way there.
_DECADES = 3
# A ridge that is level to within this share of the way to its limit is taken to reach it.
_AT_LIMIT = 1e-6
# The distance, in scales, at which a walk along a ridge takes it to be endless.
_FAR = 1e3


# Where to look for another branch; None for nowhere.
type Search = Starts | None


class Side(StrEnum):
    """How one end of an interval came about."""

    SOLVED = "solved"
    BOUND = "bound"
    INFINITE = "infinite"
    FAILED = "failed"
    BETTER = "better_optimum"
    NONE = "no_estimate"


@dataclass(frozen=True)
class End:
    """One end of an interval, and the last node on the way to it."""

    value: float
    side: Side
    node: ProfilePoint | None = None
    # Whether the profile arrives much as a parabola would, which gives no sign of other branches.
    plain: bool = False


def unless_overflow(end: End, ridge: Ridge) -> End:
    """The end, unless the profile falls there only since a parameter has run out of floats.

    So it does with b exp(-k x), where b can make up for any k until it overflows.
    """
    if end.node is None or end.plain or not (end.side is Side.SOLVED or end.node.blocked):
        return end
    points, distance = np.abs([ridge.base.point, end.node.point]), end.value - ridge.base.value
    before, decades = np.abs(np.log10(np.where(points > 0, points, 1)))
    if not ((decades > _OVERFLOWING) & (decades > 2 * before)).any():
        return end
    limit = ridge.limits[int(distance > 0)]
    if abs(distance) < _LONG_LEVEL * ridge.scale:
        return End(np.nan, Side.FAILED, end.node)
    return End(limit, Side.INFINITE if np.isinf(limit) else Side.BOUND, end.node)


def solved_end(node: ProfilePoint, distance: float, threshold: float) -> End:
    """The end that one Newton step gives, from a node at a distance from the estimate."""
    step = (np.sqrt(2 * threshold) - node.root) * node.root / node.slope if node.slope else np.inf
    # A last step of over 1% of the distance means a nearly level profile, and is left out.
    value = node.value + (step if abs(step) < 0.01 * distance else 0)
    # On a parabola, slope × distance = 2 drop, so this ratio is 1.
    steepness = abs(node.slope) * distance / (2 * threshold)
    return End(value, Side.SOLVED, node, bool(_PARABOLIC[0] < steepness < _PARABOLIC[1]))


class Walk:
    """Newton's method on the root of the deviance, which is nearly linear in the quantity."""

    def __init__(self, ridge: Ridge, direction: int, threshold: float) -> None:
        self.ridge, self.direction, self.threshold = ridge, direction, threshold
        self.goal, self.limit = np.sqrt(2 * threshold), ridge.limits[direction > 0]
        # The furthest node inside the interval, the nearest beyond it, and the next start.
        self.inner = self.near = ridge.base
        self.outer: ProfilePoint | None = None
        # The first guess is the end of the Wald interval, if the scale is a standard error.
        self.guess = ridge.base.value + direction * self.goal * ridge.scale
        # The longest step allowed, and the solver's tolerance, which tightens near the end.
        self.stride, self.tolerance = np.inf, 1e-3
        self.level = self.setbacks = self.refusals = 0
        self.level_from = 0.0
        # Whether the profile has fallen and levelled off. Far along such a level, a failed step may
        # be due to overflow and not to a real fall in the likelihood.
        self.plateau = False

    def beyond(self, end: End, known: Iterable[Array], search: Search, opposite: End) -> End:
        """An end, moved outwards if the walk to it followed a branch that is not the highest.

        A point known to be within the threshold may show that, or else a search from other starts.
        """
        moved = self._beyond(end, known, search)
        if moved.side is opposite.side is Side.INFINITE and moved.node and opposite.node:
            # Out at one infinity, the ridge may come back from the other, as a ratio does where its
            # denominator changes sign. That is the opposite end once more, and not this one.
            return (
                end
                if abs(moved.node.drop - opposite.node.drop) < _SAME_LIMIT < moved.node.drop
                else moved
            )
        return moved

    def _beyond(self, end: End, known: Iterable[Array], search: Search) -> End:
        ridge = self.ridge
        point = max(known, key=lambda each: self.direction * ridge.value_at(each), default=None)
        if point is not None and end.side is Side.SOLVED:
            value = ridge.value_at(point)
            further = self.direction * (value - end.value) / ridge.scale
            # A point at the end itself counts if it is well within the threshold.
            if further > 1e-3 or (
                further >= 0 and ridge.drop_at(point) < self.threshold - 0.01 - ridge.noise
            ):
                found = ridge.at(value, replace(ridge.base, point=point, tangent=0 * point), 1e-8)
                end = End(np.nan, Side.FAILED) if found is None else self._resume(found[0])
        for _ in range(_MAX_BRANCHES):
            if search is None or end.side is not Side.SOLVED or end.node is None:
                break
            rival = ridge.other_branch(end.node, search)
            # Another branch matters only if it is inside the threshold by ten times the accuracy to
            # which the end was solved.
            if rival is None or rival.root > self.goal - 10 * (CLOSE + ridge.noise):
                break
            end = self._resume(rival)
        return end

    def _resume(self, node: ProfilePoint) -> End:
        self.outer, self.near, self.stride, self.setbacks = None, node, np.inf, 0
        return self._advance(node, converged=True) or self.run()

    def shown_by(self, nodes: Iterable[ProfilePoint]) -> End | None:
        """The limit, if a node on another value's ridge is as near to it as a walk would go."""
        ridge, base = self.ridge, self.ridge.base.value
        for node in nodes:
            node = replace(node, value=ridge.value_at(node.point), tangent=0 * node.tangent)
            if np.isinf(self.limit) and self.direction * (node.value - base) > _FAR * ridge.scale:
                return End(self.limit, Side.INFINITE, node)
            if abs(node.value - self.limit) < _AT_LIMIT * abs(base - self.limit):
                return End(self.limit, Side.BOUND, node)
        return None

    def from_proposal(self, node: ProfilePoint | None, *, sure: bool) -> End:
        """The end, given a node that may be at it. Unless ``sure``, that is first solved again."""
        if node is None:
            return self.run()
        end = solved_end(node, self._distance(node), self.threshold)
        if abs(node.slope) * self._distance(node) > 2 * self.threshold * _PARABOLIC[1]:
            # So steep a fall may be that of a worse branch.
            return self.run()
        if sure:
            return end
        self.guess, self.near, self.tolerance = end.value, node, 1e-7
        return self.run()

    def run(self) -> End:
        for _ in range(_MAX_NODES):
            if self.direction * (self.inner.value - self.limit) >= 0:
                return End(self.limit, Side.BOUND, self.inner)
            self.guess = (min if self.direction > 0 else max)(self.guess, self.limit)
            # A long step that needs many iterations has probably left the ridge, so it gets few.
            # After three setbacks, or near the end, where the tolerance is tight, it gets them all.
            hasty = (
                self.setbacks < 3
                and self.tolerance > 1e-6
                and not self.ridge.target.objective.convex
            )
            found = self.ridge.at(
                self.guess, self.near, self.tolerance, FEW_ITERATIONS if hasty else INNER_ITERATIONS
            )
            if found is None or not self._credible(*found):
                if self.guess == self.limit and (end := self._up_to_limit()) is not None:
                    return end
                self.stride, self.setbacks = (
                    abs(self.guess - self.near.value) / 2,
                    self.setbacks + 1,
                )
                self.refusals += self.plateau
                # Halving further is pointless once the step is a negligible share of the distance.
                if self.refusals > _MAX_REFUSALS or self.stride < 1e-10 * (
                    self.ridge.scale + self._distance(self.near)
                ):
                    break
                self.guess = (self.guess + self.near.value) / 2
            elif (end := self._advance(*found)) is not None:
                return end
        return self._stuck()

    def _up_to_limit(self) -> End | None:
        """The limit, if a ridge stays level all the way but cannot reach it, as a·b = 1 does."""
        node = self.near
        while node.drop < LEVEL and node is not self.ridge.base:
            if abs(node.value - self.limit) < _AT_LIMIT * abs(self.ridge.base.value - self.limit):
                return End(self.limit, Side.BOUND, node)
            value = self.limit + (node.value - self.limit) / 100
            found = self.ridge.at(value, node, self.tolerance, FEW_ITERATIONS)
            if (
                found is None
                or not abs(found[0].value - self.limit) < abs(node.value - self.limit) / 2
            ):
                break
            node = found[0]
        return None

    def _distance(self, node: ProfilePoint) -> float:
        return abs(node.value - self.ridge.base.value)

    def _credible(self, node: ProfilePoint, converged: bool) -> bool:
        """Whether a node can be used. One beyond the threshold may be on a worse branch."""
        near, step = self.near, node.value - self.near.value
        if step * np.sign(self.guess - near.value) < -1e-3 * abs(self.guess - near.value):
            # A spring has pulled the wrong way, across a pole of the quantity.
            return False
        if node.drop < self.threshold:
            return True
        if not converged or self.ridge.target.objective.convex or self.setbacks > _MAX_SETBACKS:
            return converged
        # dr/dv at the last node. At the estimate it is 0/0, and a parabola's is used.
        rate = near.slope / near.root if near.root > 0 else self.direction / self.ridge.scale
        return bool(node.root < near.root + rate * step + SURPRISE)

    def _advance(self, node: ProfilePoint, converged: bool) -> End | None:
        """Take in a node and choose the next guess, unless it settles the end."""
        if converged and (better := self.ridge.better(node, self.direction)) is not None:
            return End(np.nan, Side.BETTER, better)
        miss, step = self.goal - node.root, self.direction * np.inf
        if self.direction * node.slope > 0 and node.root > 0:
            step = miss * node.root / node.slope
        arrived = abs(miss) < CLOSE + self.ridge.noise + node.error and converged
        # An end is accepted only from a node that was solved to a tight tolerance.
        if arrived and self.tolerance < 1e-5:
            return solved_end(node, self._distance(node), self.threshold)
        if miss > 0 and node.blocked and self.outer is None:
            return End(node.value, Side.BOUND, node)
        # The tolerance is a squared distance, so 1e-3 miss² solves the next node to about 3% of
        # the present miss. Below 1e-7, a nuisance parameter that runs off to infinity would be
        # chased into rounding error; a convex objective may go to 1e-12.
        tightest = 1e-12 if self.ridge.target.objective.convex else 1e-7
        self.tolerance, self.stride = (
            float(np.clip(1e-3 * miss**2, tightest, 1e-3)),
            2 * self.stride,
        )
        if arrived and abs(step) < 0.01 * self._distance(node) and self.tolerance < 1e-5:
            # A parabola's first guess is exact, and leaves nothing to bracket. Confirm it.
            self.guess, self.near = node.value + step, node
            return None
        if miss > 0:
            self.inner = node
        else:
            self.outer = node
        return (
            self._march(node, step)
            if self.outer is None
            else self._narrow(self.outer, node.value + step)
        )

    def _narrow(self, outer: ProfilePoint, newton: float) -> End | None:
        """Guess inside the bracket: Newton's value if it lies there, and otherwise the middle."""
        low, high = sorted((self.inner.value, outer.value))
        if high - low <= 1e-9 * self._distance(outer) + 4 * np.spacing(abs(high)):
            # The bracket has closed to 9 digits, or to a few floats, so the profile jumps here.
            # That is an end only if no other parameter is free, which might have been optimised
            # better.
            sure = self.ridge.target.width == 1
            return End(
                self.inner.value if sure else np.nan,
                Side.SOLVED if sure else Side.FAILED,
                self.inner,
            )
        self.guess = newton if low < newton < high else (low + high) / 2
        self.near = min(self.inner, outer, key=lambda node: abs(node.value - self.guess))
        return None

    def _march(self, node: ProfilePoint, step: float) -> End | None:
        """Step outwards while no node is beyond the threshold, unless the profile is level."""
        distance, remaining = self._distance(node), self.threshold - node.drop
        # The profile is level if, at this slope, the threshold is over 1,000 times the distance
        # away, and the last step changed the drop by under 1% of what remains.
        flat = (
            abs(node.slope) * distance < 1e-3 * remaining
            and abs(node.drop - self.near.drop) < 1e-2 * remaining
        )
        # On a ridge the slope is only what the solver left undone, however far it is multiplied.
        if max(node.drop, self.near.drop) < 5e-4 * remaining:
            flat, step = True, np.inf
        # The profile has to stay level while the distance triples, in one step or in several.
        if not flat or distance > 3 * self.level_from:
            self.level, self.level_from = (self.level + 1) * flat, distance
        # A drop of more than 0.01 counts as having fallen.
        self.plateau = flat and node.drop > 1e-2
        levelled = self.level >= _LEVEL_STEPS + (0 if node.drop > 1e-2 else 2)
        levelled |= (flat or node.drop < LEVEL) and self._outruns_floats(node)
        # At 1e15 times the scale, a change of one scale is about the last digit of the value.
        if np.isinf(self.limit) and (levelled or distance > 1e15 * self.ridge.scale):
            return End(self.limit, Side.INFINITE, node)
        length = min(abs(step), (9 if flat else GROWTH - 1) * distance, self.stride)
        self.guess, self.near = (
            self.limit if levelled else node.value + self.direction * length,
            node,
        )
        return None

    def _outruns_floats(self, node: ProfilePoint) -> bool:
        """Whether another coordinate keeps up only by ever more powers of ten, as b in b exp(a).

        It would overflow before the profile had been seen to stay level for long.
        """
        points = np.abs([self.ridge.base.point, self.near.point, node.point])
        usable = (points > 0).all(axis=0) & self.ridge.target.box.inside(node.point)
        first, second = np.diff(np.log10(points[:, usable]), axis=0)
        steady = (abs(first) > _DECADES) & (second * np.sign(first) > 1)
        return bool(steady.any() and self._distance(node) > 1.1 * self._distance(self.near))

    def _stuck(self) -> End:
        """The end for a walk that has run out of nodes, or whose shortest steps still fail.

        On a level profile, the failure is put down to overflow, and the end is the quantity's
        limit. Within 1e-8 scales of that limit, the end is the limit too. With no other parameter
        free, the likelihood itself ends at the last node. Anything else has failed.
        """
        inner = self.inner
        if self.outer is None and (self.level or self.plateau):
            derived = not isinstance(self.ridge.quantity, int) and np.isinf(self.limit)
            if derived and self._distance(inner) < 10 * self.ridge.scale:
                # That is too near for overflow. The quantity ends here, as √b does at 0.
                return End(inner.value, Side.BOUND, inner)
            return End(self.limit, Side.INFINITE if np.isinf(self.limit) else Side.BOUND, inner)
        if self.outer is None and abs(inner.value - self.limit) < 1e-8 * self.ridge.scale:
            return End(self.limit, Side.BOUND, inner)
        if self.outer is None and self.ridge.target.width == 1:
            return End(inner.value, Side.BOUND, inner)
        return End(np.nan, Side.FAILED, inner)
