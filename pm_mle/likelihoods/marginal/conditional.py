"""The rows' losses given the effects, with the derivatives that integrating them out needs."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, reduce
from typing import Any, NamedTuple, Protocol, Self

import numpy as np
from scipy import sparse

from pm_mle.core.arrays import Array, broadcast
from pm_mle.families.terms import Terms
from pm_mle.likelihoods.marginal.slots import Slots
from pm_mle.likelihoods.predictors import Differentiable, Linear, Selection
from pm_mle.likelihoods.regression import Regression

# Third derivatives of any rows are differences of exact second ones, over this many standard
# deviations of an effect. They are of whole gradients, whose rounding a shorter step would magnify.
EFFECT_STEP = 5e-4
_SAME_LOADINGS = 1e-3


class Local(Protocol):
    """The rows at one point and one value of the effects, or at several, on a leading axis."""

    @property
    def losses(self) -> Array: ...

    @property
    def slopes(self) -> Array:
        """First derivatives, by colour and row."""

    @property
    def curvatures(self) -> Array:
        """Second derivatives, by pair of colours and row."""

    def curvature_slopes(self, shares: Array) -> Array:
        """The slopes of ``shares · curvatures`` in the effects. Only their sums by effect count."""

    def keep_only_slopes(self) -> None:
        """Free the losses and the curvatures. Quadrature keeps the rows at every node."""


class Weighed(NamedTuple):
    """The sum over some rows of counts·losses + along·slopes + shares·curvatures."""

    local: Any
    counts: Array | float
    along: Array | None = None
    shares: Array | None = None

    def effect_slopes(self, slots: Slots) -> Array:
        """Its slopes in the effects, by colour and row."""
        found = np.asarray(self.counts)[..., None, :] * self.local.slopes
        if self.along is not None:
            for own, (k, j) in zip(
                np.moveaxis(self.local.curvatures, -2, 0), slots.pairs, strict=True
            ):
                found[..., k, :] += own * self.along[..., j, :]
                if k != j:
                    found[..., j, :] += own * self.along[..., k, :]
        return np.asarray(
            found if self.shares is None else found + self.local.curvature_slopes(self.shares)
        )


@dataclass(frozen=True, eq=False)
class Affine:
    """A regression whose predictor gains ``loadings · effects``."""

    pooled: Regression
    # By colour and row.
    loadings: Differentiable
    slots: Slots

    @property
    def constant(self) -> float:
        return self.pooled.constant

    @property
    def affine(self) -> Self:
        return self

    @property
    def exact(self) -> bool:
        """Whether the losses are quadratic in the effects."""
        return self.pooled.family.least_squares

    @cached_property
    def linear(self) -> Linear | None:
        """The design of the coordinates that do nothing but move the predictor linearly."""
        mean, *others = self.pooled.predictors
        if not isinstance(mean, Linear):
            return None
        alone = ~np.isin(
            mean.columns, np.concatenate([p.columns for p in (self.loadings, *others)])
        )
        design = np.asarray(mean.design)
        return Linear(design if alone.all() else design[:, alone], mean.columns[alone])

    def at(self, point: Array) -> "AffineAt":
        return AffineAt(self, point)

    def _adjoints(self, parts: Iterable[Weighed]) -> list[Array]:
        each = (part.local.adjoints(*part[1:]) for part in parts)
        return reduce(lambda totals, more: [*map(np.add, totals, more)], each)

    def _paired(self, adjoints: Sequence[Array | None]) -> list[tuple[Differentiable, Array]]:
        pairs = zip([self.loadings, *self.pooled.predictors], adjoints, strict=True)
        return [(f, weights) for f, weights in pairs if weights is not None and len(f.columns)]

    def pulled(self, point: Array, adjoints: Sequence[Array | None]) -> Array:
        """The gradient of something with these slopes in the loadings and in each predictor."""
        gradient = np.zeros(len(point))
        for function, weights in self._paired(adjoints):
            gradient[function.columns] += function.vjp(point, weights.ravel())
        return gradient

    def gradient(self, point: Array, parts: Iterable[Weighed]) -> Array:
        return self.pulled(point, self._adjoints(parts))

    def gradients(self, point: Array, parts: Iterable[Weighed], labels: Array) -> Array:
        """The gradient of each set of rows (a row). Their labels count from zero."""
        found = np.zeros((labels.max() + 1, len(point)))
        for function, weights in self._paired(self._adjoints(parts)):
            owners = np.broadcast_to(labels, weights.shape).ravel()
            sums = sparse.csr_array((weights.ravel(), (owners, np.arange(len(owners)))))
            jacobian = np.asarray(function.jacobian(point))
            found[:, function.columns] += sums @ np.broadcast_to(
                jacobian, (len(owners), jacobian.shape[1])
            )
        return found

    def given(self, responses: Mapping[str, Array]) -> Self:
        response = np.concatenate([values.ravel() for values in responses.values()])
        return replace(self, pooled=self.pooled.given(response))

    def repeated(self, rows: Array) -> "Affine":
        """The same with some rows, which may repeat, in the place of any weights."""
        index, pooled = self.slots.index, self.pooled.take(rows)
        places = np.arange(index.size).reshape(index.shape)[:, rows].ravel()
        return Affine(
            replace(pooled, family=replace(pooled.family, weights=None)),
            Selection(self.loadings, places),
            replace(self.slots, index=index[:, rows]),
        )


class Parabolas(NamedTuple):
    """Rows whose losses are parabolas in ``loadings · effects``, with these second derivatives."""

    loadings: Array
    weights: Array
    curvatures: Array


class AffineAt:
    """The rows at one point, as a function of the effects."""

    def __init__(self, model: Affine, point: Array) -> None:
        self.model, self.loadings = model, model.loadings(point).reshape(model.slots.index.shape)
        self.predictors = [predictor(point) for predictor in model.pooled.predictors]

    @cached_property
    def pairs(self) -> Array:
        """The products of the loadings, by pair of colours and row."""
        found = np.empty((len(pairs := self.model.slots.pairs), len(self.loadings[0])))
        for row, (k, j) in zip(found, pairs, strict=True):
            np.multiply(self.loadings[k], self.loadings[j], out=row)
        return found

    def __call__(self, effects: Array) -> "AffineRows":
        return AffineRows(self, effects)


class AffineRows:
    """Implements `Local`."""

    def __init__(self, at: AffineAt, effects: Array) -> None:
        self._at, self._model, self.loadings, self._effects = at, at.model, at.loadings, effects
        self._terms = terms = at.model.pooled.family.terms(self.predictors)
        self.losses, self.residual_slopes = terms.losses, terms.slopes[0]
        self.weights = broadcast(terms.curvature(0, 0), terms.losses.shape)

    @property
    def predictors(self) -> list[Array]:
        """With the effects. Working them out again is quicker than holding on to their memory."""
        mean, *others = self._at.predictors
        eta = self._moved(self._model.slots.gather(self._effects))
        return [np.add(eta, mean, out=eta), *others]

    def carried_to(self, other: AffineAt) -> tuple[Array, Array | None]:
        """The slopes and the curvatures of these rows' parabolas, at another point.

        The effects are the same there. The curvatures are None if they have hardly changed.
        """
        gathered = self._model.slots.gather(self._effects)
        change = other.predictors[0] - self._at.predictors[0]
        change += np.einsum("ki,ki->i", moved := other.loadings - self.loadings, gathered)
        change *= self.weights
        change += self.residual_slopes
        alike = np.vdot(moved, moved) < _SAME_LOADINGS**2 * np.vdot(self.loadings, self.loadings)
        return change * other.loadings, None if alike else self.weights * other.pairs

    def keep_only_slopes(self) -> None:
        self.losses = self.weights = np.zeros(0)
        self._terms = Terms(self.losses, self._terms.slopes)

    def _moved(self, effects: Array) -> Array:
        return np.asarray(np.einsum("ki,...ki->...i", self.loadings, effects))

    @property
    def slopes(self) -> Array:
        return np.asarray(self.residual_slopes[..., None, :] * self.loadings)

    @property
    def curvatures(self) -> Array:
        return np.asarray(self.weights[..., None, :] * self._at.pairs)

    @cached_property
    def weight_slopes(self) -> list[Array]:
        """The slope of the weights in each predictor."""
        return self._model.pooled.family.weight_slopes(self.predictors, self._terms)

    def paired(self, shares: Array) -> tuple[Array, Array]:
        """``shares · curvatures`` for weights of one, by row, and its gradient in the loadings."""
        if len(self.loadings) == 1:
            half = shares * self.loadings
            return self._moved(half), half + half
        gradient = np.zeros((*shares.shape[:-2], *self.loadings.shape))
        for place, (k, j) in enumerate(self._model.slots.pairs):
            gradient[..., k, :] += shares[..., place, :] * self.loadings[j]
            gradient[..., j, :] += shares[..., place, :] * self.loadings[k]
        return self._moved(gradient) / 2, gradient

    def curvature_slopes(self, shares: Array) -> Array:
        return np.asarray(
            (self.weight_slopes[0] * self.paired(shares)[0])[..., None, :] * self.loadings
        )

    def adjoints(
        self, counts: Array | float, along: Array | None, shares: Array | None
    ) -> list[Array]:
        """The slopes of a `Weighed` sum in the loadings, and then in each predictor."""
        # A row's slopes are s·L and its curvatures w·LLᵀ, where L is its loadings. So the total
        # is Σ counts·ℓ + moved·s + spread·w, and each predictor η_j enters through ℓ, s and w.
        model, terms, shape = self._model, self._terms, self.residual_slopes.shape
        moved = None if along is None else self._moved(along)
        spread, by_loading = (None, None) if shares is None else self.paired(shares)

        def on_predictor(j: int) -> Array:
            if j and not len(model.pooled.predictors[j].columns):
                return np.zeros(1)
            total = counts * terms.slopes[j]
            if moved is not None:
                total = total + moved * terms.curvature(0, j)
            if spread is not None and (j or not model.exact):
                total = total + spread * self.weight_slopes[j]
            return broadcast(total, shape)

        found = [on_predictor(j) for j in range(len(model.pooled.predictors))]
        on_loadings = model.slots.gather(self._effects)
        on_loadings *= found[0][..., None, :]
        if along is not None:
            on_loadings += self.residual_slopes[..., None, :] * along
        if by_loading is not None:
            on_loadings += self.weights[..., None, :] * by_loading
        if len(shape) == 1:
            return [on_loadings, *found]
        return [each[0] if len(each) == 1 else each.sum(axis=0) for each in (on_loadings, *found)]


class Joint(Differentiable, Protocol):
    """Of a point followed by the effects: each row's loss, and then its slope for each colour."""

    def jacobian(self, point: Array, directions: Array | None = None) -> Array: ...


@dataclass(frozen=True, eq=False)
class Curved:
    """Any rows at all."""

    joint: Joint
    slots: Slots
    # The same function for other responses.
    observe: Callable[[Mapping[str, Array]], Joint]
    # The same rows as a regression on one predictor, which serves expectation propagation.
    affine: Affine | None = None
    constant, exact, linear = 0.0, False, None

    def at(self, point: Array) -> Callable[[Array], Local]:
        def rows(effects: Array) -> Local:
            if effects.ndim == 1:
                return _CurvedRows(self, point, effects)
            return _Stacked([_CurvedRows(self, point, each) for each in effects])

        return rows

    def gradient(self, point: Array, parts: Iterable[Weighed]) -> Array:
        return sum((part.local.vjp(*part[1:]) for part in parts), np.zeros(len(point)))

    def gradients(self, point: Array, parts: Iterable[Weighed], labels: Array) -> Array:
        """As `Affine.gradients`."""
        found = np.zeros((labels.max() + 1, len(point)))
        np.add.at(found, labels, sum(part.local.by_row(*part[1:]) for part in parts))
        return found

    def given(self, responses: Mapping[str, Array]) -> Self:
        affine = self.affine and self.affine.given(responses)
        return replace(self, joint=self.observe(responses), affine=affine)


class _CurvedRows:
    def __init__(self, model: Curved, point: Array, effects: Array) -> None:
        self._model, self._count, self._both = model, len(point), np.r_[point, effects]
        values = model.joint(self._both).reshape(len(model.slots.index) + 1, -1)
        self.losses, self.slopes, self._shape = values[0], values[1:], values.shape
        self._directions = np.pad(model.slots.masks, ((0, 0), (len(point), 0)))
        self._third: tuple[Array, Array] | None = None

    @cached_property
    def curvatures(self) -> Array:
        found = self._model.joint.jacobian(self._both, self._directions.T).T
        return np.array([found[j].reshape(self._shape)[k + 1] for k, j in self._model.slots.pairs])

    def keep_only_slopes(self) -> None:
        pass

    def _vjp(self, both: Array, weights: Array) -> Array:
        gradient, joint = np.zeros(len(both)), self._model.joint
        gradient[joint.columns] = joint.vjp(both, weights.ravel())
        return gradient

    def _of_curvatures(self, shares: Array) -> Array:
        if self._third is None or self._third[0] is not shares:
            pairs, total = self._model.slots.pairs, np.zeros(len(self._both))
            for colour, direction in enumerate(self._directions):
                weights = np.zeros(self._shape)
                weights[1 + colour :] = shares[[j == colour for _, j in pairs]]
                # A vague effect, such as a walk's first value, moves the rows far in one SD.
                curvature = np.abs(self.curvatures[pairs.index((colour, colour))]).mean()
                step = EFFECT_STEP / np.sqrt(max(curvature, 1))
                up, down = (self._vjp(self._both + h * direction, weights) for h in (step, -step))
                total += (up - down) / (2 * step)
            self._third = shares, total
        return self._third[1]

    def curvature_slopes(self, shares: Array) -> Array:
        slots = self._model.slots
        rows = slots.scatter(np.ones(slots.index.shape)).clip(1)
        return slots.gather(self._of_curvatures(shares)[self._count :] / rows)

    def vjp(self, counts: Array | float, along: Array | None, shares: Array | None) -> Array:
        weights = np.zeros(self._shape)
        weights[0], weights[1:] = counts, 0 if along is None else along
        gradient = self._vjp(self._both, weights)
        return (gradient if shares is None else gradient + self._of_curvatures(shares))[
            : self._count
        ]

    def by_row(self, counts: Array | float, along: Array | None, shares: Array | None) -> Array:
        """Each row's part of `vjp`, by a forward pass for each coordinate."""
        axes, pairs = np.eye(len(self._both), self._count), self._model.slots.pairs

        def slopes(both: Array, weights: Array) -> Array:
            jacobian = self._model.joint.jacobian(both, axes).reshape(*self._shape, -1)
            return np.asarray(np.einsum("ki,kip->ip", weights, jacobian))

        weights = np.zeros(self._shape)
        weights[0], weights[1:] = counts, 0 if along is None else along
        total = slopes(self._both, weights)
        if shares is not None:
            for colour, step in enumerate(EFFECT_STEP * self._directions):
                weights[: 1 + colour] = 0
                weights[1 + colour :] = shares[[j == colour for _, j in pairs]]
                up, down = (slopes(self._both + each, weights) for each in (step, -step))
                total += (up - down) / (2 * EFFECT_STEP)
        return total


class _Stacked:
    """Implements `Local` for several values of the effects, one by one."""

    def __init__(self, each: list[_CurvedRows]) -> None:
        self._each = each
        self.losses, self.slopes = (
            np.array([r.losses for r in each]),
            np.array([r.slopes for r in each]),
        )

    @property
    def curvatures(self) -> Array:
        return np.array([rows.curvatures for rows in self._each])

    def curvature_slopes(self, shares: Array) -> Array:
        return np.array([*map(_CurvedRows.curvature_slopes, self._each, shares)])

    def keep_only_slopes(self) -> None:
        pass

    def vjp(self, *weights: Array | None) -> Array:
        own = ([None] * len(self._each) if each is None else each for each in weights)
        return np.asarray(np.sum([*map(_CurvedRows.vjp, self._each, *own)], axis=0))

    def by_row(self, *weights: Array | None) -> Array:
        own = ([None] * len(self._each) if each is None else each for each in weights)
        return np.asarray(sum(map(_CurvedRows.by_row, self._each, *own)))


type Conditional = Affine | Curved
