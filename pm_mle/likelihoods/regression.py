"""The regression path: a family applied to predictors.

With predictors η_j(θ) and their Jacobians J_j, the loss ℓ = Σ_i ℓ_i(η_1, …, η_k) has

    gradient   Σ_j J_jᵀ s_j,                                   where s_j = ∂ℓ_i/∂η_j;
    Hessian    Σ_jm J_jᵀ W_jm J_m + Σ_j Σ_i s_ij ∇²η_ij,       where W_jm = ∂²ℓ_i/∂η_j∂η_m.

Fisher scoring takes the expected W and leaves out the last sum, as Gauss-Newton does.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from itertools import combinations_with_replacement
from typing import Any

import numpy as np

from pm_mle.core.arrays import Array, broadcast, in_threads, row_blocks, slices
from pm_mle.core.limits import require_dense
from pm_mle.core.linalg import triangle
from pm_mle.core.structured import Matrix, Structured, axes, row_dots
from pm_mle.families.base import Family
from pm_mle.families.squares import Squares
from pm_mle.families.terms import Order, Terms
from pm_mle.likelihoods import products
from pm_mle.likelihoods.elimination import Elimination
from pm_mle.likelihoods.factored import Factored, block_length, by_rows, combined_rows
from pm_mle.likelihoods.predictors import (
    Differentiable,
    Linear,
    Many,
    Selection,
    Shared,
    is_affine,
    many,
    slope_error,
)
from pm_mle.likelihoods.products import Sums
from pm_mle.likelihoods.protocol import Combine
from pm_mle.likelihoods.rows import InMemory, added, defined, score_root, squares_unit
from pm_mle.solver import ERROR_CONDITION, Blocks, Bordered, Curvature, Quadratic, refined

# Up to this many cells in the Jacobian, QR costs too little to be worth avoiding.
_ALWAYS_QR_CELLS = 4_000
# Up to this many cells in the Jacobians of some points, they cost less together than in turn.
_TOGETHER_CELLS = 100_000
# With more coordinates than this, decomposing a root costs too much for every step of a curve.
_MAX_QR_WIDTH = 400
# With more coordinates than this, a gradient is cheaper without the Jacobian.
_MAX_FORWARD_WIDTH = 60
# Each part of a sparse design makes a curvature of its own, so it has a row for every two numbers
# of that, and no fewer than this.
_SPARSE_ROWS = 125_000
_VIEWS = ("_parts", "_many", "elimination")


class _Indivisible(Exception):
    """A predictor's rows cannot be worked out apart."""


@dataclass(eq=False)
class Regression:
    """The loss of independent rows. Add ``family.constant`` for the negative log-likelihood."""

    family: Family
    predictors: Sequence[Differentiable]
    size: int
    # Asks for the Hessian even of a family that is fitted by scoring, as a sum with others needs.
    observed: bool = False

    def __getstate__(self) -> dict[str, object]:
        # The blocks are views of the rows, which a pickle would write out a second time.
        return {name: value for name, value in vars(self).items() if name not in _VIEWS}

    def __post_init__(self) -> None:
        self._constant_curvature: Curvature | None = None
        # The predictors that the point moves.
        self._moving = [j for j, p in enumerate(self.predictors) if len(p.columns)]
        self._width = sum(len(predictor.columns) for predictor in self.predictors)
        self._sparse = any(isinstance(p, Linear) and p.is_sparse for p in self.predictors)
        self.scoring = self.family.scoring and not self.observed
        self.affine = all(map(is_affine, self.predictors))
        locations = max(self._moving, default=0) < self.family.locations
        self.convex = self.affine and self.family.log_concave and locations
        # Whether the curvature is a sum of squares, whose root QR can find.
        self.is_rooted = self.scoring or (self.convex and len(self._moving) == 1)
        small = self.rows * self._width <= _ALWAYS_QR_CELLS
        self._use_qr = self.is_rooted and small and not self._sparse

    @property
    def rows(self) -> int:
        return len(self.family.response)

    @cached_property
    def count(self) -> float:
        """The rows, each as often as it counts."""
        return self.rows if self.weights is None else float(self.weights.sum())

    @cached_property
    def _slope_error(self) -> float:
        return max(map(slope_error, self.predictors))

    @property
    def weights(self) -> Array | None:
        return self.family.weights

    @property
    def subsample(self) -> "Regression":
        """As in `Summed`. All of these rows are at hand."""
        return self

    def fold(self, work: Callable[["Regression"], Any], combine: Combine = added) -> Any:
        """As in `Summed`, over blocks of rows."""
        return self._parts.fold(work, combine) if self._parts else work(self)

    @property
    def linear(self) -> Linear | None:
        """The design of f, if f is linear and nothing else is estimated."""
        first = self.predictors[0]
        return first if self._moving in ([], [0]) and isinstance(first, Linear) else None

    @property
    def is_sparse(self) -> bool:
        return self._sparse

    @cached_property
    def elimination(self) -> Elimination | None:
        """The levels of a factor that its curvature holds apart, if it has many."""
        return Elimination.of(self.predictors, self.size) if self._sparse else None

    @property
    def has_linear_f(self) -> bool:
        """Whether f is linear in coordinates that nothing else depends on."""
        count = self.family.locations
        own, others = self.predictors[:count], self.predictors[count:]
        if not (count and all(map(is_affine, own))):
            return False
        return not any(np.isin(p.columns, self.location_columns).any() for p in others)

    @cached_property
    def location_columns(self) -> Array:
        """The coordinates that f depends on."""
        own = self.predictors[: self.family.locations]
        return np.unique(np.concatenate([np.zeros(0, dtype=int), *(p.columns for p in own)]))

    @property
    def least_squares(self) -> bool:
        """Whether the loss is half a sum of squares, with no σ in it."""
        return self.family.least_squares and len(self.predictors) == 1

    @property
    def constant(self) -> float:
        return self.family.constant

    def unit(self, value: float) -> float:
        """The change in the loss that matters: the residual variance, or one log-likelihood."""
        return squares_unit(value, self.family.rounding, self.count) if self.least_squares else 1.0

    def values(self, point: Array) -> list[Array]:
        return [predictor(point) for predictor in self.predictors]

    def terms(self, point: Array, order: Order = Order.OBSERVED) -> Terms:
        return self.family.terms(self.values(point), order)

    # Other rows, responses and weights.

    def given(self, response: Array) -> "Regression":
        return replace(self, family=replace(self.family, response=response))

    def weighted(self, factors: Array) -> "Regression":
        return replace(self, family=self.family.weighted(factors))

    def take(self, rows: Array | slice) -> "Regression":
        """The same regression on some of the rows, which may repeat."""
        return self._with(
            rows, lambda p: p.take(rows) if isinstance(p, Linear | Shared) else Selection(p, rows)
        )

    def on_rows(self, rows: Array | slice) -> "Regression | None":
        """As `take`, if that spares the work on the other rows; otherwise None."""
        try:
            return self._with(rows, lambda p: _on_rows(p, rows))
        except _Indivisible:
            return None

    def _with(self, rows: Array | slice, part: Callable[[Any], Differentiable]) -> "Regression":
        # Levels that share a design go on sharing it.
        designs: dict[int, Any] = {}

        def shared(whole: Differentiable) -> Differentiable:
            if not isinstance(whole, Linear):
                return part(whole)
            if id(whole.design) not in designs:
                designs[id(whole.design)] = part(replace(whole, offset=None)).design  # type: ignore[attr-defined]
            offset = None if whole.offset is None else whole.offset[rows]
            return Linear(designs[id(whole.design)], whole.columns, offset)

        return replace(
            self, family=self.family.take(rows), predictors=[*map(shared, self.predictors)]
        )

    def along(self, point: Array, directions: Array) -> "Regression":
        """Of linear predictors, the regression in the amounts of some directions from a point."""
        changes, predictors = self.changes(point, directions), list[Differentiable]()
        for j, values in enumerate(self.values(point)):
            design = changes.get(j, np.zeros((len(values), 0)))
            used = np.flatnonzero(design.any(axis=0))
            linear = Linear(np.asfortranarray(design[:, used]), used, values)
            predictors.append(linear if len(values) == self.rows else Shared(linear))
        return replace(self, predictors=predictors, size=directions.shape[1])

    def at_limit(self, limits: Array) -> "Regression":
        """The same rows, once the family's forms have gained these limits: 0 or ±inf.

        A row that they make certain then counts for nothing.
        """
        certain = ((limits != 0) | np.isnan(self.family.sides())).all(axis=0)
        predictors = list(self.predictors)
        for j, shift in enumerate(self.family.limit_offsets(np.where(certain, 0, limits))):
            if shift.any():
                whole: Any = predictors[j]
                predictors[j] = replace(
                    whole, offset=shift + (0 if whole.offset is None else whole.offset)
                )
        return replace(self, family=self.family.weighted(1.0 * ~certain), predictors=predictors)

    # The sums.

    @cached_property
    def _parts(self) -> InMemory | None:
        """Blocks of rows with their own predictors, which fit the cache and share the cores."""
        if self._sparse:
            cells = self.elimination.cells if self.elimination else self.size**2
            blocks = slices(self.rows, max(_SPARSE_ROWS, cells // 2))
        else:
            blocks = row_blocks(self.rows, self._width)
        if len(blocks) < (2 if self.affine else 3) or (first := self.on_rows(blocks[0])) is None:
            return None
        parts = [first, *filter(None, map(self.on_rows, blocks[1:]))]
        for part, rows in zip(parts, blocks, strict=True) if self._sparse else ():
            part.elimination = self.elimination and self.elimination.on_rows(rows)
        return InMemory(parts)

    @cached_property
    def _blocks(self) -> list[tuple[slice, Family]]:
        """For predictors that cannot be split, the blocks in which the rest of the work is."""
        blocks = row_blocks(self.rows, self._width)
        if len(blocks) < 2 or self._sparse:
            return []
        return [(rows, self.family.take(rows)) for rows in blocks]

    def forget(self) -> None:
        for predictor in self.predictors:
            getattr(predictor, "forget", bool)()

    def value(self, point: Array) -> float:
        return self._sweep(point, Order.VALUE).loss

    def gradient(self, point: Array) -> tuple[float, Array]:
        if self._width <= _MAX_FORWARD_WIDTH or self.affine:
            return self._sweep(point, Order.SLOPES)[:2]
        terms, gradient = self.terms(point, Order.SLOPES), np.zeros(self.size)
        for j in self._moving:
            predictor, slope = self.predictors[j], np.broadcast_to(terms.slopes[j], self.rows)
            gradient[predictor.columns] += predictor.vjp(point, slope)
        return defined(terms.losses.sum()), gradient

    @cached_property
    def _many(self) -> list[Many] | None:
        found = [many(predictor, None) for predictor in self.predictors]
        return list(filter(None, found)) if all(found) else None

    @np.errstate(all="ignore")
    def at_points(self, points: Array, slopes: bool) -> tuple[Array, Array] | None:
        """The values at some points (rows), and any gradients; see `solver.objective.values_at`."""
        shape = len(points), self.rows
        if len(points) * self.rows * (self._width if slopes else 1) > _TOGETHER_CELLS:
            return None
        if (predictors := self._many) is None:
            return None
        gradients = np.zeros((len(points), self.size * slopes))
        if slopes:
            values, jacobians = zip(*[each.at(points) for each in predictors], strict=True)
            terms = self.family.terms(values, Order.SLOPES)
            for j in self._moving:
                own = products.summed_by_member(broadcast(terms.slopes[j], shape), jacobians[j])
                gradients[:, predictors[j].columns] += own
        else:
            terms = self.family.terms([each.values(points) for each in predictors], Order.VALUE)
        return broadcast(terms.losses, shape).sum(axis=1), gradients

    def quadratic(self, point: Array, *, refine: bool = True, expected: bool = False) -> Quadratic:
        approximate = self.scoring and not self.convex
        jacobians = None if self._parts else self._jacobians(point)
        if (curvature := self._constant_curvature) is not None:
            sums = self._sweep(point, Order.SLOPES, jacobians)
        else:
            # One predictor's own curvature is not negative, and is the better one to step by.
            scoring = self.scoring and (expected or len(self.predictors) > 1)
            order = Order.EXPECTED if scoring else Order.OBSERVED
            sums, curvature = self._curved_sweep(point, order, jacobians, refine, expected)
            if self.convex and self.least_squares and refine:
                self._constant_curvature = curvature
        geodesic_gradient: Callable[[Array], Array] | None = None
        if approximate:
            geodesic_gradient = partial(
                self._geodesic_gradient,
                point,
                None if self._parts else self.values(point),
                jacobians,
            )
        return Quadratic(
            sums.loss,
            sums.gradient,
            curvature,
            terms=self.rows,
            unit=self.unit(sums.loss) if self.scoring else 1.0,
            rounding=self.family.rounding,
            exact=not (approximate or self._slope_error),
            slope_error=self._slope_error,
            geodesic_gradient=geodesic_gradient,
        )

    def information(self, point: Array, local: Quadratic) -> Curvature:
        """The expected information if it is fitted by scoring, and otherwise the observed."""
        if self.scoring:
            differs = not self.family.canonical or (self._width > _MAX_QR_WIDTH and not self.convex)
            return self.quadratic(point, expected=True).curvature if differs else local.curvature
        if local.cornered:
            return Curvature(root=score_root(self, point))
        return refined(local.curvature, partial(self.product, point), ERROR_CONDITION)

    def _jacobians(self, point: Array) -> dict[int, Array]:
        return {j: self.predictors[j].jacobian(point) for j in self._moving}

    def _curved_sweep(
        self,
        point: Array,
        order: Order,
        jacobians: dict[int, Array] | None,
        refine: bool,
        final: bool,
    ) -> tuple[Sums, Curvature]:
        if not (self._use_qr and refine):
            sums = self._sweep(point, order, jacobians)
            curvature = (
                Bordered.of(self.elimination.inner, sums.curvature)
                if self.elimination
                else Curvature(sums.curvature)
            )
            if not (refine and curvature.finite):
                return sums, curvature
            if self._sparse or not self.is_rooted:
                return sums, refined(curvature, partial(self.product, point, order=order))
            if self._width > _MAX_QR_WIDTH and not self.convex and not final:
                return sums, curvature
            values = curvature.spectrum(curvature.norms > 0).values
            if not len(values) or values[-1] < ERROR_CONDITION * values[0]:
                return sums, curvature
            self._use_qr = True
        sums = self._sweep(point, order, jacobians, rooted=True)
        return sums, Curvature(root=sums.curvature)

    def _sweep(
        self,
        point: Array,
        order: Order,
        jacobians: dict[int, Array] | None = None,
        *,
        rooted: bool = False,
    ) -> Sums:
        # Extended precision refines an ill-conditioned linear fit to the digits that the data hold.
        if self._use_qr and self._constant_curvature is not None:
            point = point.astype(np.longdouble)
        if self._parts:
            found = self._parts.fold(lambda part: part._block_sums(point, order, rooted), list)
        elif self._blocks and self.scoring:
            values = self.values(point)
            slopes = (jacobians or self._jacobians(point)) if order else {}

            def block(task: tuple[slice, Family]) -> Sums:
                rows, family = task
                own = [v if len(v) == 1 else v[rows] for v in values]
                pieces = {j: v if len(v) == 1 else v[rows] for j, v in slopes.items()}
                return self._sums(family.terms(own, order), pieces, order, rooted)

            found = in_threads(block, self._blocks)
        else:
            with np.errstate(all="ignore"):
                found = [self._block_sums(point, order, rooted, jacobians)]
        if len(found) == 1:
            loss, gradient, curvature = found[0]
        else:
            losses, gradients, curvatures = zip(*found, strict=True)
            loss, gradient = sum(losses), sum(gradients)
            curvature = triangle(np.vstack(curvatures)) if rooted else added(curvatures)
        return Sums(defined(loss), gradient, curvature)

    def _block_sums(
        self, point: Array, order: Order, rooted: bool, jacobians: dict[int, Array] | None = None
    ) -> Sums:
        values = [p.block(point) if isinstance(p, Linear) else p(point) for p in self.predictors]
        terms = self.family.terms(values, order)
        jacobians = (jacobians or self._jacobians(point)) if order else {}
        sums = self._sums(terms, jacobians, order, rooted)
        if order > Order.SLOPES and not (self.scoring or self.affine) and np.isfinite(sums.loss):
            if self.elimination:
                # The levels are in a linear predictor alone, so they have no part in this.
                border = np.flatnonzero(~self.elimination.inner)
                own = self._of_predictors(point, terms, np.asarray(axes(border, self.size)))[border]
                blocks: Blocks = sums.curvature
                corner = blocks.corner + (own + own.T) / 2
                return sums._replace(curvature=replace(blocks, corner=corner))
            own = self._of_predictors(point, terms, None)
            return sums._replace(curvature=sums.curvature + (own + own.T) / 2)
        return sums

    def _sums(self, terms: Terms, jacobians: dict[int, Array], order: Order, rooted: bool) -> Sums:
        if order > Order.SLOPES and self.elimination:
            return self.elimination.sums(terms, jacobians, order)
        columns = [predictor.columns for predictor in self.predictors]
        return products.sums(terms, jacobians, columns, self.size, order, rooted)

    def _of_predictors(self, point: Array, terms: Terms, directions: Array | None) -> Array:
        """Σ_j Σ_i s_ij ∇²η_ij, or its product with some directions."""
        total = np.zeros((self.size, self.size) if directions is None else directions.shape)
        for j in self._moving:
            predictor: Any = self.predictors[j]
            # A black box's second derivatives would take a Jacobian for each coordinate.
            if not (is_affine(predictor) or slope_error(predictor)):
                slopes = np.broadcast_to(terms.slopes[j], self.rows)
                total += predictor.hessian(point, slopes, directions)
        return total

    def product(self, point: Array, directions: Array, order: Order = Order.OBSERVED) -> Array:
        """The curvature times some directions, as Jᵀ(W(JV)), one direction at a time."""
        if self._sparse and self._parts:
            return np.asarray(self.fold(lambda part: part.product(point, directions, order)))
        terms, jacobians = self.terms(point, order), self._jacobians(point)
        exact = not (self.scoring or self.affine)
        found = (
            self._of_predictors(point, terms, directions) if exact else np.zeros_like(directions)
        )
        for column, direction in zip(found.T, directions.T, strict=True):
            changes = {j: v @ direction[self.predictors[j].columns] for j, v in jacobians.items()}
            if (count := self.family.locations) > 1 and 0 in changes:
                # Only their differences matter. Taking those first keeps a flat direction flat to
                # twice the digits, which tells it from a weakly determined one.
                changes |= {j: changes.get(j, 0) - changes[0] for j in range(count)}
            for j, jacobian in jacobians.items():
                slope = added([terms.curvature(j, m) * change for m, change in changes.items()])
                column[self.predictors[j].columns] += products.summed(slope, jacobian, self.rows)
        return found

    def _geodesic_gradient(
        self, point: Array, values: list[Array] | None, jacobians: Any, step: Array
    ) -> Array:
        """Jᵀ W (η(θ + δ) - η(θ) - Jδ): what a step's nonlinearity adds to the gradient."""
        if values is None:
            assert self._parts is not None
            return np.asarray(
                self._parts.fold(
                    lambda p: p._geodesic_gradient(
                        point, p.values(point), p._jacobians(point), step
                    )
                )
            )
        terms = self.family.terms(values, Order.EXPECTED if len(values) > 1 else Order.OBSERVED)
        gradient = np.zeros(self.size)
        for j, jacobian in jacobians.items():
            predictor, weight = self.predictors[j], terms.weights[j]
            departure = predictor(point + step) - values[j] - jacobian @ step[predictor.columns]
            slope = departure if weight is None else departure * weight
            gradient[predictor.columns] += products.summed(slope, jacobian, self.rows)
        return gradient

    # Each row's part in the fit.

    def changes(self, point: Array, directions: Array) -> dict[int, Array]:
        """How each predictor that moves changes in each row along each direction."""
        if isinstance(directions, Structured):
            return {j: design.along(directions) for j, design in self.designs(point).items()}
        jacobians = self._jacobians(point).items()
        return {j: v @ directions[self.predictors[j].columns] for j, v in jacobians}

    def designs(self, point: Array) -> dict[int, Factored]:
        """For each predictor that moves, each row's gradient in all the coordinates."""
        return {
            j: by_rows(v, self.rows).widened(self.predictors[j].columns, self.size)
            for j, v in self._jacobians(point).items()
        }

    def in_blocks[T](self, work: Callable[["Regression", slice], T], length: int) -> list[T]:
        """Apply ``work`` to blocks of about so many rows, each with its place among them all."""
        blocks = slices(self.rows, length)
        return in_threads(lambda rows: work(self.on_rows(rows) or self.take(rows), rows), blocks)

    def by_row(self, work: Callable[["Regression"], Array]) -> Array:
        """Each row's result of some work that takes a number for each column of a border."""
        return np.concatenate(self.in_blocks(lambda part, _: work(part), block_length(self.size)))

    def gradients(self, point: Array, factors: Sequence[Array]) -> Matrix:
        """Σ_j a_j J_j, for a factor a_j of each predictor in each row, as a sparse matrix."""
        designs = self.designs(point).items()
        return combined_rows([(design, factors[j]) for j, design in designs])

    def scores(self, point: Array, directions: Array) -> Array:
        slopes = self.terms(point, Order.SLOPES).slopes
        if isinstance(directions, Structured):
            require_dense(self.rows, directions.left.shape[1])
            found: Array = self.gradients(point, [-each for each in slopes]) @ directions
            return found
        scores = np.zeros((self.rows, directions.shape[1]))
        for j, change in self.changes(point, directions).items():
            scores -= slopes[j][:, None] * change
        return scores

    def information_shares(self, point: Array, directions: Array) -> Array:
        """Under scoring, of the expected information about f alone, as in a hat matrix."""
        if isinstance(directions, Structured):
            return self.by_row(lambda part: part._shares(point, directions))
        return self._shares(point, directions)

    def _shares(self, point: Array, directions: Matrix) -> Array:
        terms = self.terms(point, Order.EXPECTED if self.scoring else Order.OBSERVED)
        changes, shares = self.changes(point, directions), np.zeros(self.rows)
        moving = [j for j in changes if j == 0 or not self.scoring]
        for j, m in combinations_with_replacement(moving, 2):
            shares += (2 - (j == m)) * terms.curvature(j, m) * row_dots(changes[j], changes[m])
        for j in () if self.scoring else moving:
            if not is_affine(predictor := self.predictors[j]):
                shares += terms.slopes[j] * _second_derivatives(predictor, point, directions)
        return np.nan_to_num(shares)


def _second_derivatives(predictor: Differentiable, point: Array, directions: Array) -> Array:
    """Each row's second derivative, summed over some directions of unit curvature."""
    step, total = max(1e-4, slope_error(predictor) ** (1 / 3)), np.zeros(1)
    for direction in np.asarray(directions[:, directions[predictor.columns].any(axis=0)]).T:
        up, down = (predictor.jacobian(point + s * direction) for s in (step, -step))
        total = total + (up - down) @ direction[predictor.columns] / (2 * step)
    return total


def _on_rows(predictor: Differentiable, rows: Array | slice) -> Differentiable:
    part: Differentiable | None = getattr(predictor, "on_rows", lambda _: None)(rows)
    if part is None:
        raise _Indivisible
    return part


def matching(wanted: Array, predictor: Differentiable, size: int) -> Regression:
    """The least-squares problem of bringing a function near some values."""
    return Regression(Squares(wanted), [predictor], size)
