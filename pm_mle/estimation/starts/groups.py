"""Starting values for the scales of random effects, in the data's own units."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from pm_mle.core.arrays import Array, widened
from pm_mle.core.memo import LastCall
from pm_mle.estimation.scale import with_factor
from pm_mle.estimation.starts.variance_components import Scoring
from pm_mle.estimation.target import Target
from pm_mle.likelihoods.marginal import Affine, Marginal
from pm_mle.likelihoods.marginal.conditional import AffineRows
from pm_mle.likelihoods.marginal.slots import same_groups
from pm_mle.likelihoods.predictors import Differentiable
from pm_mle.likelihoods.products import cross_product
from pm_mle.likelihoods.regression import matching
from pm_mle.solver import Box, Curvature, Solution, minimize

# A scale that starts at zero has no slope, so groups are taken to add this much to chance.
_LEAST_EXCESS = 0.3
_LARGE, _SHRINKINGS = 300.0, 2
# In the units of Target.iteration_cost. Above it, two starts are compared as they are.
_MAX_COST, _MAX_LEFT_OUT = 0.06, 3
# The cosine between two effects' loadings beyond which they can stand in for each other.
_ALIKE = 0.999
# In standard errors.
_INSIDE = 2.5
# Half the squared gap in the logs of sizes that is close enough for a start.
_MATCHED = 1e-4
# Starts are compared at this squared distance from their maxima, in standard errors.
_ROUGH = 1e-2
# Slopes within groups disagree with the pooled ones if they leave the groups so many times further
# apart, in χ². Groups are uneven if one has so many times the information of another.
_DISAGREEMENT, _UNEVEN = 2.0, 4.0
# A combination of columns varies within groups if they leave this share of its squares.
_VARIES = 1e-8


def with_group_scales(target: Target, point: Array) -> Array:
    """From the fit without groups, a point whose scales suit the data.

    There may be a maximum at small scales, one at large scales, and one without each effect. All
    are tried if effects can stand in for each other, as an intercept and an uncentred slope can; if
    the slopes within and between groups disagree; or if some groups count for far more than others.
    """
    marginal = target.problem.observations.likelihood
    assert isinstance(marginal, Marginal)
    if not isinstance(marginal.conditional, Affine):
        return point
    box, cheap = target.box, target.iteration_cost < _MAX_COST

    def roughly(start: Array) -> Solution:
        return minimize(target.objective, start, box, 8, tolerance=_ROUGH)

    starts: list[Array] = []
    if (scoring := Scoring.of(marginal, box, point)) is not None:
        if (start := scoring.agreed()) is not None and is_well_inside(box, first := roughly(start)):
            return first.point
        starts = scoring.rivals()
        if found := min(map(roughly, starts), key=lambda each: each.value, default=None):
            if found.converged:
                return found.point
            starts = [found.point]
    scales = _Scales(target, marginal, marginal.conditional)
    small = scales.from_below(scales.with_sigma(point) if marginal.sums else point)
    count, within = len(marginal.conditional.slots.index), scales.within(point)
    doubted = bool(starts or within) or (cheap and scales.are_uneven(point))
    if count == 1 and not doubted:
        return scales.recentred(small)
    starts += scales.decorrelated(small)
    plain = not (starts or doubted) and scales.are_unrestricted
    if plain and is_well_inside(box, first := roughly(small)):
        return first.point
    starts += [small, *map(scales.from_above, [point, *within])]
    if cheap and count <= _MAX_LEFT_OUT:
        starts += [scales.from_above(point, without) for without in range(count)]
        starts += [] if scales.are_unrestricted or count == 1 else scales.without_each(small)
    if cheap or within:
        starts = [roughly(start).point for start in starts]
    return min(starts, key=target.objective.value)


def is_well_inside(box: Box, found: Solution, bounded: Array | None = None) -> bool:
    """Whether every scale and correlation is far from its bounds, near which rivals are found.

    Those that are to be ``bounded`` must have a bound. Their errors are then small beside their own
    sizes, which they are not on a plateau.
    """
    spectrum = found.local.curvature.spectrum(box.movable) if found.converged else None
    if spectrum is None or not spectrum.positive.all():
        return False
    point = found.point
    room = np.minimum(point - box.lower, box.upper - point)
    errors = np.linalg.norm(spectrum.whitening, axis=1)
    known = bounded is None or np.isfinite(room[bounded]).all()
    return bool(known and (room > _INSIDE * errors)[box.movable].all())


@dataclass(frozen=True)
class _Scales:
    """Sets a model's scales by colour of effect, whichever coordinates they are."""

    target: Target
    marginal: Marginal
    model: Affine

    @property
    def _free(self) -> tuple[Array, Array]:
        """The coordinates of the effects' spread that may move, and which of them are scales."""
        hierarchy, box = self.target.problem.hierarchy, self.target.box
        assert hierarchy is not None
        free = hierarchy.spreading & box.movable
        return free, free & np.isfinite(box.lower) & np.isinf(box.upper)

    @cached_property
    def are_unrestricted(self) -> bool:
        """Whether each grouping may have any covariance, with scales that end at zero.

        Holding a correlation bends the set of covariances, which can part one maximum in two.
        """
        free, scales = self._free
        entries = sum(len(own) * (len(own) + 1) // 2 for own in self.model.slots.groupings)
        return bool(scales.any() and free.sum() == entries)

    def without_each(self, point: Array) -> list[Array]:
        """Rough maxima with each scale in turn held at its bound."""
        box, axes = self.target.box, np.eye(len(point), dtype=bool)[self._free[1]]
        boxes = (box.pin(own, box.lower) for own in axes)
        return [minimize(self.target.objective, point, b, 12, tolerance=1e-1).point for b in boxes]

    @property
    def _loadings(self) -> Differentiable:
        return self.marginal.sums.loadings if self.marginal.sums else self.model.loadings

    def _by_colour(self, values: Array) -> Array:
        slots = self.model.slots
        return np.bincount(slots.colours, values, len(slots.index))

    def _scatter(self, point: Array) -> tuple[Array, Array, Array]:
        """With no effects, each colour's χ² between groups, its groups, and its information."""
        if self.marginal.sums:
            slopes, informations = (each[:, 0] for each in self.marginal.expansion(point).scores())
            parts = np.nan_to_num(slopes**2 / informations), informations > 0, informations
            return parts[0].sum(axis=1), parts[1].sum(axis=1), parts[2].sum(axis=1)
        slots = self.model.slots
        local, informations = self._at_zero(point)
        squares = np.nan_to_num(slots.scatter(local.slopes) ** 2 / informations)
        return (
            self._by_colour(squares),
            self._by_colour(informations > 0),
            self._by_colour(informations),
        )

    @cached_property
    def _at_zero(self) -> LastCall[tuple[AffineRows, Array]]:
        return LastCall(self._without_effects)

    def _without_effects(self, point: Array) -> tuple[AffineRows, Array]:
        """The rows at no effects, and the information that they have on each effect."""
        local = self.model.at(point)(np.zeros(self.model.slots.size))
        return local, self.model.slots.scatter(np.abs(local.weights) * local.loadings**2)

    def _informations(self, point: Array) -> Iterator[Array]:
        """For each colour, the information of the groups that have any."""
        slots, informations = self.model.slots, self._at_zero(point)[1]
        for colour in range(len(slots.index)):
            own = informations[(slots.colours == colour) & (informations > 0)]
            yield own if own.size else np.ones(1)

    def are_uneven(self, point: Array) -> bool:
        """Whether some group has far more information on an effect than another."""
        uneven = (own.max() > _UNEVEN * own.min() for own in self._informations(point))
        return self.model.slots.prior.is_standard and any(uneven)

    def within(self, point: Array) -> list[Array]:
        """The point with the slopes within each kind of group, if those disagree with its own."""
        slots, linear = self.model.slots, self.model.linear
        if linear is None or linear.is_sparse or len(linear.columns) < 2:
            return []
        if not slots.prior.is_standard:
            return []
        (local, informations), design = self._at_zero(point), linear.design
        weights, norms = (
            np.abs(local.weights),
            np.sqrt(informations, where=informations > 0, out=np.ones(slots.size)),
        )
        total = Curvature(cross_product(design, weights, design, len(design)))
        whitening = total.spectrum(self.target.box.movable[linear.columns]).whitening
        # Each effect's part in the columns and in the residuals, in units of its own error.
        loadings = weights * local.loadings
        parts = np.array([slots.scatter(loadings * column) for column in design.T]).T @ whitening
        parts, scores = parts / norms[:, None], slots.scatter(local.slopes) / norms
        gradient, found = local.residual_slopes @ design @ whitening, []
        for colour in range(len(slots.index)):
            own, score = parts[slots.colours == colour], scores[slots.colours == colour]
            shares, vectors = np.linalg.eigh(np.eye(own.shape[1]) - own.T @ own)
            inner, outer = vectors[:, shares > _VARIES], vectors[:, shares <= _VARIES]
            step = -inner @ ((gradient - score @ own) @ inner / shares[shares > _VARIES])
            # What does not vary within groups is fitted between them.
            step -= outer @ ((score + own @ step) @ own @ outer)
            if np.square(score + own @ step).sum() > _DISAGREEMENT * np.square(score).sum():
                moved = point.copy()
                moved[linear.columns] += whitening @ step
                found.append(self.target.box.clip(moved))
        return found

    def from_below(self, point: Array) -> Array:
        """Each scale as if it were the only one, by the scatter of its groups' scores."""
        squares, counts, total = self._scatter(point)
        variances = np.maximum(squares - counts, _LEAST_EXCESS * counts) / total
        return self.with_sigma(self._multiplied(point, variances))

    def recentred(self, point: Array) -> Array:
        """For one effect, the coefficients and the scale that the rows' parabolas at a point give.

        Under a curved link, the pooled fit and its scores are out by more than Newton's method can
        take: a log link's intercept by τ²/2. Here the coefficients move first, and the effects ẑ
        with them. Then τ² is multiplied by Σẑ² / Σ(1 - var ẑ) (MacKay, 1992).
        """
        slots, linear, marginal = self.model.slots, self.model.linear, self.marginal
        if self.model.exact or linear is None or linear.is_sparse or not slots.prior.is_standard:
            return point
        if not linear.columns.size or (found := marginal.integral(point)) is None:
            return point
        local, absorbed = found.local, marginal.absorbed(point, linear.design)
        assert isinstance(local, AffineRows)
        if local.weights.min() < 0 or not (curvature := Curvature(absorbed.information)).finite:
            return point
        whitening = curvature.spectrum(self.target.box.movable[linear.columns]).whitening
        step = -whitening @ (local.residual_slopes @ linear.design @ whitening)
        effects, moved = found.effects - absorbed.effects @ step, point.copy()
        moved[linear.columns] += step
        informations = slots.scatter(local.weights * local.loadings**2)
        ratio = effects @ effects / (informations / (1 + informations)).sum()
        if not _LEAST_EXCESS < ratio < np.inf:
            return point
        moved = self._multiplied(self.target.box.clip(moved), np.array([ratio]))
        return moved if marginal.value(moved) < found.value else point

    def from_above(self, point: Array, without: int = -1) -> Array:
        """Scales so large that nothing is shrunk, brought down to the size of the effects."""
        squares, counts, total = self._scatter(point)
        kept = np.arange(len(total)) != without
        # A few groups may hold most of the information, and the others are not to be shrunk either.
        skews = np.array([own.mean() / np.median(own) for own in self._informations(point)])
        large = _LARGE * np.maximum(squares, counts) * skews.clip(1)
        variances = np.where(kept, large, counts / _LARGE) / total
        point = self._multiplied(point, variances)
        for _ in range(_SHRINKINGS):
            point = self.with_sigma(point)
            if (found := self.marginal.integral(point)) is None:
                break
            point = self._multiplied(
                point, np.where(kept, self._by_colour(found.effects**2) / counts, 1)
            )
        return point

    def decorrelated(self, point: Array) -> Iterator[Array]:
        """Starts at which effects with nearly the same loadings have independent parts.

        A slope in calendar years moves the rows almost as an intercept does. Only a huge intercept
        of the opposite sign leaves the slope's own part, and no small step leads there.
        """
        hierarchy, slots, loadings = (
            self.target.problem.hierarchy,
            self.model.slots,
            self._loadings,
        )
        assert hierarchy is not None
        values = loadings(point).reshape(len(slots.index), -1)
        sizes = np.linalg.norm(values, axis=1)
        units = np.nan_to_num(values / sizes[:, None])
        for k, j in slots.pairs:
            cosine = units[k] @ units[j]
            if (
                k == j
                or not abs(cosine) > _ALIKE
                or not same_groups(slots.index[k], slots.index[j])
            ):
                continue
            for changed, other in ((k, j), (j, k)):
                own, wanted = units[changed] - cosine * units[other], values.copy()
                wanted[changed] = own * (sizes[changed] / np.linalg.norm(own))
                match = matching(wanted.ravel(), loadings, len(point))
                box = self.target.box.pin(~hierarchy.spreading, point)
                found = minimize(match, point, box, 30, tolerance=1e-2)
                if 2 * found.value < (sizes[changed] / 2) ** 2:
                    yield self.with_sigma(found.point)

    def _multiplied(self, point: Array, variances: Array) -> Array:
        hierarchy, box = self.target.problem.hierarchy, self.target.box
        assert hierarchy is not None
        sizes = _LogSizes(self._loadings, len(variances))
        match = matching(sizes(point) + np.log(variances) / 2, sizes, len(point))
        # Correlations stay as they are, unless the scales have no bounds to tell them by.
        scales = hierarchy.spreading & np.isfinite(box.lower) & np.isinf(box.upper)
        held = ~(scales if scales.any() else hierarchy.spreading)
        # Sizes that are powers of the scales need no search, since their logs are linear.
        slopes = widened(sizes.jacobian(point), sizes.columns, len(point))
        powers = np.nan_to_num(slopes * np.where(scales & box.movable, point - box.lower, 0))
        factors = np.exp(np.linalg.lstsq(powers, np.nan_to_num(np.log(variances)) / 2)[0])
        guess = box.clip(np.where(scales, box.lower + (point - box.lower) * factors, point))
        if (left := match.value(guess)) < _MATCHED:
            return guess
        start = guess if left < match.value(point) else point
        return minimize(match, start, box.pin(held, point), 40, tolerance=1.0).point

    def with_sigma(self, point: Array) -> Array:
        """With one σ set to what the effects leave."""
        hierarchy, sums = self.target.problem.hierarchy, self.marginal.sums
        assert hierarchy is not None
        if (scale := hierarchy.pooled.one_scale) is None:
            return point
        if sums:
            ratio = np.sqrt(sums.noises[0] / sums.variances.at(point[None]).noise[0])
            return with_factor(scale, self.target.box, point, scale.factor(point) * ratio)
        if (found := self.marginal.integral(point)) is None:
            return point
        local = found.local
        assert isinstance(local, AffineRows)
        rows = self.model.pooled.count
        spare = max(rows - self.model.slots.size, rows / 2)
        left = np.nansum(local.residual_slopes**2 / local.weights) / spare
        return with_factor(scale, self.target.box, point, scale.factor(point) * np.sqrt(left))


@dataclass(frozen=True)
class _LogSizes:
    """The log of the root mean square of each of a function's equal parts."""

    function: Differentiable
    count: int

    @property
    def columns(self) -> Array:
        return self.function.columns

    def __call__(self, point: Array) -> Array:
        squares = np.square(self.function(point)).reshape(self.count, -1)
        return np.asarray(np.log(squares.mean(axis=1)) / 2)

    def jacobian(self, point: Array) -> Array:
        values = self.function(point).reshape(self.count, -1)
        slopes = self.function.jacobian(point).reshape(*values.shape, -1)
        shares = values / np.square(values).sum(axis=1, keepdims=True)
        return np.asarray(np.einsum("ki,kic->kc", shares, slopes))

    def vjp(self, point: Array, weights: Array) -> Array:
        return np.asarray(weights @ self.jacobian(point))
