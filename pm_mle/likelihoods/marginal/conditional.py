"""The rows' losses given the effects, with the derivatives that integrating them out needs."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Protocol, Self

import numpy as np

from pm_mle.core.arrays import Array
from pm_mle.likelihoods.marginal.slots import Slots
from pm_mle.likelihoods.predictors import Differentiable, Linear, Selection
from pm_mle.likelihoods.regression import Regression

# Third derivatives of any rows are differences of exact second ones, over this many standard
# deviations of an effect. They are of whole gradients, whose rounding a shorter step would magnify.
EFFECT_STEP = 5e-4


class Local(Protocol):
    """The rows at one point and one value of the effects."""

    @property
    def losses(self) -> Array: ...

    @property
    def slopes(self) -> Array:
        """First derivatives, by colour and row."""

    @property
    def curvatures(self) -> Array:
        """Second derivatives, by pair of colours and row."""

    def curvature_gradient(self, shares: Array) -> Array:
        """The gradient in the effects of ``shares · curvatures``."""

    def vjp(self, counts: Array | float, along: Array | None, shares: Array | None) -> Array:
        """The gradient in the point of counts·losses + along·slopes + shares·curvatures."""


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

    def at(self, point: Array) -> Callable[[Array], "AffineRows"]:
        loadings = self.loadings(point).reshape(self.slots.index.shape)
        predictors = [predictor(point) for predictor in self.pooled.predictors]
        return lambda effects: AffineRows(self, point, predictors, loadings, effects)

    def given(self, responses: Mapping[str, Array]) -> Self:
        (response,) = responses.values()
        return replace(self, pooled=self.pooled.given(response.ravel()))

    def repeated(self, rows: Array) -> "Affine":
        """The same with some rows, which may repeat, in the place of any weights."""
        index, pooled = self.slots.index, self.pooled.take(rows)
        places = np.arange(index.size).reshape(index.shape)[:, rows].ravel()
        return Affine(
            replace(pooled, family=replace(pooled.family, weights=None)),
            Selection(self.loadings, places),
            Slots(self.slots.colours, index[:, rows]),
        )


class AffineRows:
    """Implements `Local`."""

    def __init__(
        self, model: Affine, point: Array, predictors: list[Array], loadings: Array, effects: Array
    ) -> None:
        self._model, self._point, self.loadings = model, point, loadings
        self._effects = model.slots.gather(effects)
        eta = predictors[0] + np.einsum("ki,ki->i", loadings, self._effects)
        self._predictors = [eta, *predictors[1:]]
        self._terms = terms = model.pooled.family.terms(self._predictors)
        self.losses, self.residual_slopes = terms.losses, terms.slopes[0]
        self.weights = np.broadcast_to(terms.curvature(0, 0), eta.shape)

    @property
    def slopes(self) -> Array:
        return np.asarray(self.residual_slopes * self.loadings)

    @property
    def curvatures(self) -> Array:
        weighted = self.weights * self.loadings
        return np.array([weighted[k] * self.loadings[j] for k, j in self._model.slots.pairs])

    @cached_property
    def _third(self) -> list[Array]:
        """The slope of the weights in each predictor."""
        return self._model.pooled.family.weight_slopes(self._predictors, self._terms)

    def _paired(self, shares: Array) -> tuple[Array, Array]:
        """``shares · curvatures`` for weights of one, by row, and its gradient in the loadings."""
        gradient = np.zeros_like(self.loadings)
        for share, (k, j) in zip(shares, self._model.slots.pairs, strict=True):
            gradient[k] += share * self.loadings[j]
            gradient[j] += share * self.loadings[k]
        return np.einsum("ki,ki->i", gradient, self.loadings) / 2, gradient

    def curvature_gradient(self, shares: Array) -> Array:
        return self._model.slots.scatter(self._third[0] * self._paired(shares)[0] * self.loadings)

    def vjp(self, counts: Array | float, along: Array | None, shares: Array | None) -> Array:
        # A row's slopes are s·L and its curvatures w·LLᵀ, where L is its loadings. So the total
        # is Σ counts·ℓ + moved·s + spread·w, and each predictor η_j enters through ℓ, s and w.
        model, terms = self._model, self._terms
        moved = None if along is None else np.einsum("ki,ki->i", along, self.loadings)
        spread, by_loading = (None, None) if shares is None else self._paired(shares)

        def on_predictor(j: int) -> Array:
            total = counts * terms.slopes[j]
            if moved is not None:
                total = total + moved * terms.curvature(0, j)
            if spread is not None and (j or not model.exact):
                total = total + spread * self._third[j]
            return np.broadcast_to(total, self.losses.shape)

        on_eta = on_predictor(0)
        on_loadings = on_eta * self._effects
        if along is not None:
            on_loadings += self.residual_slopes * along
        if by_loading is not None:
            on_loadings += self.weights * by_loading
        mean, *others = model.pooled.predictors
        parts = [(mean, on_eta), (model.loadings, on_loadings.ravel())]
        parts += [(p, on_predictor(j)) for j, p in enumerate(others, 1) if len(p.columns)]
        gradient = np.zeros(len(self._point))
        for function, weights in parts:
            if len(function.columns):
                gradient[function.columns] += function.vjp(self._point, weights)
        return gradient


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
    constant, exact, linear = 0.0, False, None

    def at(self, point: Array) -> Callable[[Array], Local]:
        return lambda effects: _CurvedRows(self, point, effects)

    def given(self, responses: Mapping[str, Array]) -> Self:
        return replace(self, joint=self.observe(responses))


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
                up, down = (
                    self._vjp(self._both + step * direction, weights)
                    for step in (EFFECT_STEP, -EFFECT_STEP)
                )
                total += (up - down) / (2 * EFFECT_STEP)
            self._third = shares, total
        return self._third[1]

    def curvature_gradient(self, shares: Array) -> Array:
        return self._of_curvatures(shares)[self._count :]

    def vjp(self, counts: Array | float, along: Array | None, shares: Array | None) -> Array:
        weights = np.zeros(self._shape)
        weights[0], weights[1:] = counts, 0 if along is None else along
        gradient = self._vjp(self._both, weights)
        return (gradient if shares is None else gradient + self._of_curvatures(shares))[
            : self._count
        ]


type Conditional = Affine | Curved
