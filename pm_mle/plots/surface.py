"""The profile likelihood of two parameters, on a grid that follows its ridge."""

from dataclasses import dataclass, replace

import numpy as np
from scipy.interpolate import Akima1DInterpolator, PchipInterpolator

from pm_mle.core.arrays import Array
from pm_mle.core.errors import ModelError, listing
from pm_mle.estimation.estimate import Estimate
from pm_mle.inference.profile.profiler import Profiler
from pm_mle.inference.profile.ridge import ProfilePoint, Ridge
from pm_mle.likelihoods.penalties import Penalised, Spring
from pm_mle.plots.curves import HIGHER, Curve, Tracer, is_costly

# Where a cut across the ridge is recorded, as shares of the way to each of its ends.
_SHARES = np.linspace(0, 1, 31)
_STOPS, _FEW_STOPS, _MAX_STEPS = 11, 5, 30


@dataclass(frozen=True)
class Surface:
    """Deviances on a curved grid of two parameters' values."""

    first: Array
    second: Array
    deviances: Array


def joint_cutoff(estimate: Estimate, ci_prob: float) -> float:
    """The deviance at the edge of a region for two parameters: by χ², or by F for one σ."""
    residual = estimate.residual
    inflation = estimate.problem.observations.weighted_count / residual.df if residual else 1
    return float(-2 * np.log1p(-ci_prob) * inflation)


def profile_surface(
    estimate: Estimate, pair: list[int], ci_prob: float, views: list[tuple[float, float]] | None
) -> Surface:
    """The surface out to a joint region's edge. An open region is followed across ``views``."""
    profiler, labels = Profiler(estimate), estimate.problem.parameters.labels
    # One parameter's interval at this level reaches beyond the joint region.
    tracer = Tracer(profiler, len(pair))
    curves = [tracer.trace(index, 1 - (1 - ci_prob) / 10) for index in pair]
    if lacking := [labels[i] for i, curve in zip(pair, curves, strict=True) if not curve.drawable]:
        raise ModelError(
            f"There is no profile likelihood of {listing(lacking)} to draw. See the fit's findings."
        )
    half = joint_cutoff(estimate, 0.25)
    curves = [c.without_tail(estimate.values[i], half) for i, c in zip(pair, curves, strict=True)]
    if views:
        curves = [tracer.extended(*each) for each in zip(pair, curves, views, strict=True)]
    ridges = [profiler.ridge(index) for index in pair]
    # The outer parameter's objective serves both, so it must not be one that leaves the other out.
    needs = [
        (not estimate.determined[i], not ridge.concentrated, isinstance(ridge.quantity, int))
        for i, ridge in zip(pair, ridges, strict=True)
    ]
    outer = int(needs[1] > needs[0])
    draw_subsample = _Survey(
        ridges[outer],
        ridges[1 - outer],
        (curves[1 - outer].values[0], curves[1 - outer].values[-1]),
        1.1 * np.sqrt(joint_cutoff(estimate, ci_prob)),
        coarse=is_costly(estimate),
    )
    along, across, deviances = draw_subsample.run(curves[outer])
    if deviances.min() < HIGHER:
        raise ModelError(
            "The likelihood has a higher maximum than this fit's, so its contours would mislead. "
            "fit.profile() finds it."
        )
    return Surface(across, along, deviances) if outer else Surface(along, across, deviances)


@dataclass(frozen=True)
class _Survey:
    """Walks along one parameter's profile, and at each stop cuts across it in the other."""

    outer: Ridge
    inner: Ridge
    window: tuple[float, float]
    # The root of the rise in deviance at which a cut ends.
    height: float
    coarse: bool

    def run(self, curve: Curve) -> tuple[Array, Array, Array]:
        values, centre, cuts = self._stops(curve), self.outer.base.value, {}
        for side in (values[values >= centre], values[values < centre][::-1]):
            near = self.outer.base
            for value in side:
                near, converged = self.outer.at(value, near, 1e-6) or (near, False)
                if not converged or (cut := self._cut(near)) is None:
                    break
                cuts[near.value] = cut
        if len(cuts) < 3:
            raise ModelError("The profile likelihood of this pair could not be followed.")
        stops = np.array(sorted(cuts))
        floors, places, roots = (np.array([cuts[v][part] for v in stops]) for part in range(3))
        grid, floor = Curve(stops, floors).smooth()
        across, rise = (Akima1DInterpolator(stops, known)(grid) for known in (places, roots))
        across = across.clip(*self.inner.limits)
        return np.broadcast_to(grid[:, None], across.shape), across, floor[:, None] + rise**2

    def _stops(self, curve: Curve) -> Array:
        """Values on both sides of the estimate, out to where the region has ended."""
        if curve.deviances[[0, -1]].min() < self.height**2:
            # It is open at one end, where the curve's own points are well placed.
            return curve.values
        grid, deviances = curve.smooth()
        near = np.flatnonzero(deviances <= self.height**2)
        if not near.size:
            return np.zeros(0)
        ends = grid[np.clip([near[0] - 1, near[-1] + 1], 0, len(grid) - 1)]
        centre, count = np.clip(self.outer.base.value, *ends), _FEW_STOPS if self.coarse else _STOPS
        return np.unique(np.linspace(centre, ends, count))

    def _held(self, node: ProfilePoint) -> Ridge:
        """The inner parameter's ridge, with the outer one held at a node's value."""
        outer, target = self.outer, self.outer.target
        if isinstance(outer.quantity, int):
            own = np.arange(len(node.point)) == outer.quantity
            target = replace(target, box=target.box.pin(own, node.point))
        elif outer.concentrated:
            raise ModelError(
                "Both parameters are constrained by others, so neither can be held for a contour. "
                "Choose another pair with var_names=."
            )
        else:
            spring = Spring(outer.quantity, node.value, 1e-3 * outer.scale / np.sqrt(outer.unit))
            target = replace(target, objective=Penalised(target.objective, spring))
        start = replace(
            node, value=self.inner.value_at(node.point), slope=0.0, tangent=0 * node.point
        )
        return replace(
            outer, target=target, quantity=self.inner.quantity, scale=self.inner.scale, base=start
        )

    def _cut(self, node: ProfilePoint) -> tuple[float, Array, Array] | None:
        """The lowest deviance at a stop, and inner values with the root of the rise at each."""
        ridge = self._held(node)
        # The window holds the region, and a margin keeps the ends of the cuts smooth.
        margin = 0.5 * (self.window[1] - self.window[0])
        edges = np.clip([self.window[0] - margin, self.window[1] + margin], *self.inner.limits)
        start = ridge.base
        if not edges[0] <= start.value <= edges[1]:
            start, converged = ridge.at(np.clip(start.value, *edges), start, 1e-6) or (start, False)
            if not converged:
                return None
        (left, left_roots), (right, right_roots) = (self._side(ridge, start, e) for e in edges)
        return (
            2 * start.drop,
            np.r_[left[::-1], right[1:]],
            np.r_[left_roots[::-1], right_roots[1:]],
        )

    def _side(self, ridge: Ridge, start: ProfilePoint, edge: float) -> tuple[Array, Array]:
        direction, room = np.sign(edge - start.value), abs(edge - start.value)
        rise = self.height / (1 if self.coarse else 3)
        distances, roots, near, step = [0.0], [0.0], start, 0.5 * rise * ridge.scale
        for _ in range(_MAX_STEPS):
            if roots[-1] >= self.height or distances[-1] >= room * (1 - 1e-9):
                break
            aim = start.value + direction * min(distances[-1] + step, room)
            found, converged = ridge.at(np.clip(aim, *self.inner.limits), near, 1e-4) or (
                near,
                False,
            )
            root = np.sqrt(2 * max(found.drop - start.drop, 0))
            gain, step = root - roots[-1], min(step, room - distances[-1])
            moved = direction * (found.value - start.value) - distances[-1]
            if not (converged and gain <= 2 * rise and moved > 0):
                step /= 4
                continue
            distances.append(distances[-1] + moved)
            roots.append(root)
            wanted = min(rise, 1.1 * self.height - root)
            near, step = found, moved * min(wanted / max(gain, 1e-12), 4)
        if len(distances) < 2:
            return np.full(len(_SHARES), start.value), np.zeros(len(_SHARES))
        end = (
            np.interp(self.height, roots[-2:], distances[-2:])
            if roots[-1] > self.height
            else distances[-1]
        )
        shown = _SHARES * end
        return start.value + direction * shown, PchipInterpolator(distances, roots)(shown)
