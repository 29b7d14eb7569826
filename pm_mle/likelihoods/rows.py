"""A likelihood that is the sum of its parts', wherever those lie: in memory or in partitions."""

import math
import operator
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial, reduce
from typing import Any, Protocol

import numpy as np

from pm_mle.core.arrays import Array, in_threads
from pm_mle.likelihoods.protocol import Combine, Part
from pm_mle.solver import ERROR_CONDITION, Bordered, Curvature, Quadratic, refined


def added(results: Sequence[Any]) -> Any:
    """The sum of numbers, arrays or curvatures, or of tuples of them."""
    first = results[0]
    if isinstance(first, tuple):
        return tuple(map(added, zip(*results, strict=True)))
    if isinstance(first, Curvature):
        return _added_curvatures(results)
    return reduce(operator.add, results)


def _added_curvatures(parts: Sequence[Curvature]) -> Curvature:
    """A part gives a root if its cross-products would lose digits, and then the sum is one too."""
    if all(part.root is None for part in parts) or not all(part.finite for part in parts):
        return Curvature(added([part.matrix for part in parts]))
    roots = [part.root for part in parts if part.root is not None]
    if matrices := [part.matrix for part in parts if part.root is None]:
        roots.append(Curvature(added(matrices)).factor())
    return Curvature(root=np.linalg.qr(np.vstack(roots), mode="r"))


class Parts(Protocol):
    """The likelihoods of consecutive runs of rows."""

    def fold(self, work: Callable[[Any], Any], combine: Combine = added) -> Any:
        """Apply ``work`` to each where it lies, and combine the results in order."""


@dataclass(frozen=True)
class InMemory:
    """Implements `Parts` on threads."""

    parts: Sequence[Part]

    def fold(self, work: Callable[[Any], Any], combine: Combine = added) -> Any:
        def run(part: Part) -> Any:
            result = work(part)
            # The next part then reuses this one's memory.
            getattr(part, "forget", bool)()
            return result

        return combine(in_threads(run, self.parts))


@dataclass(frozen=True)
class Mapped:
    """Implements `Parts` for others that are changed on the way. None leaves one out."""

    parts: Parts
    change: Callable[[Any], Part | None]

    def fold(self, work: Callable[[Any], Any], combine: Combine = added) -> Any:
        return self.parts.fold(partial(_changed, self.change, work), combine)


def _changed(change: Callable[[Any], Part | None], work: Callable[[Any], Any], part: Part) -> Any:
    return None if (changed := change(part)) is None else work(changed)


def squares_unit(value: float, rounding: float, count: float) -> float:
    """The residual variance, which is the change in half a sum of squares that matters."""
    return max(2 * value, rounding**2, 1e-290) / count


@dataclass(frozen=True)
class Summed:
    """The sum over all parts. Each call is one pass, and only parameter-sized results travel."""

    parts: Parts
    # The same likelihood on a few rows, if the parts are alike. It gives no number of the whole.
    subsample: Any
    rows: int
    # The rows, each as often as it counts.
    count: float
    constant: float
    # For a sum of squares, as in Quadratic.
    rounding: float = 0.0

    @property
    def convex(self) -> bool:
        return self.subsample is not None and self.subsample.convex

    @property
    def scoring(self) -> bool:
        return self.subsample is not None and self.subsample.scoring

    def fold(self, work: Callable[[Any], Any], combine: Combine = added) -> Any:
        return self.parts.fold(work, combine)

    def unit(self, value: float) -> float:
        least_squares = self.scoring and self.subsample.least_squares
        return squares_unit(value, self.rounding, self.count) if least_squares else 1.0

    def value(self, point: Array) -> float:
        return defined(self.fold(operator.methodcaller("value", point)))

    def gradient(self, point: Array) -> tuple[float, Array]:
        value, gradient = self.fold(operator.methodcaller("gradient", point))
        return defined(value), gradient

    def quadratic(self, point: Array, *, refine: bool = True) -> Quadratic:
        # A Hessian may be indefinite, so its parts have no roots and only the sum is refined.
        rooted = self.scoring or (self.convex and self.subsample.is_rooted)
        value, gradient, curvature, error = self.fold(
            partial(_expansion, point, {"refine": rooted})
        )
        if refine and not rooted:
            curvature = refined(curvature, partial(self.product, point))
        value, approximate = defined(value), self.scoring and not self.convex
        return Quadratic(
            value,
            gradient,
            curvature,
            terms=self.rows,
            unit=self.unit(value),
            rounding=self.rounding,
            exact=not (approximate or error),
            slope_error=error,
            geodesic_gradient=partial(self._geodesic_gradient, point) if approximate else None,
        )

    def product(self, point: Array, directions: Array) -> Array:
        return np.asarray(self.fold(operator.methodcaller("product", point, directions)))

    def _geodesic_gradient(self, point: Array, step: Array) -> Array:
        return np.asarray(self.fold(partial(_geodesic_gradient, point, step)))

    def information(self, point: Array, local: Quadratic) -> Curvature:
        if self.convex and self.subsample.least_squares:
            return local.curvature
        if self.scoring:
            found: Curvature = self.fold(partial(_expansion, point, {"expected": True}))[2]
            return found
        if local.cornered and (root := self.fold(partial(_score_root, point), _stacked)).size:
            return Curvature(root=root)
        if not (local.cornered or isinstance(self.parts, InMemory)):
            # The solver's last expansion is one small step behind, which shows in the ninth digit.
            local = replace(local, curvature=self.quadratic(point).curvature)
        return refined(local.curvature, partial(self.product, point), ERROR_CONDITION)

    @property
    def weights(self) -> Array | None:
        """How often each row in memory counts; None for once."""
        found = self.fold(operator.attrgetter("weights"), list)
        return None if found[0] is None else np.concatenate(found)

    def scores(self, point: Array, directions: Array) -> Array:
        return np.asarray(self.fold(operator.methodcaller("scores", point, directions), np.vstack))

    def information_shares(self, point: Array, directions: Array) -> Array:
        shares = operator.methodcaller("information_shares", point, directions)
        return np.asarray(self.fold(shares, np.concatenate))


def defined(value: float) -> float:
    """A loss, which is infinite where it has no value."""
    return np.inf if math.isnan(value) else float(value)


def score_root(part: Part, point: Array) -> Array:
    """A root of the scores' cross-products, which stand in for the Hessian on a corner."""
    scores, weights = part.scores(point, np.eye(len(point))), part.weights
    if weights is not None:
        scores = scores[weights > 0] / np.sqrt(weights[weights > 0])[:, None]
    return np.asarray(np.linalg.qr(scores, mode="r"))


def _score_root(point: Array, part: Part) -> Array:
    return (
        score_root(part, point) if getattr(part, "has_scores", True) else np.zeros((0, len(point)))
    )


def _stacked(roots: Sequence[Array]) -> Array:
    return np.vstack(roots)


def _expansion(
    point: Array, options: dict[str, bool], part: Part
) -> tuple[float, Array, Curvature, float]:
    local = part.quadratic(point, **options)
    root = local.curvature.root
    if root is None and local.curvature.precise and not isinstance(local.curvature, Bordered):
        root = local.curvature.factor()
    # A new one leaves behind the decompositions that the old one has cached.
    curvature = Curvature(local.curvature.matrix if root is None else None, root=root)
    return local.value, local.gradient, curvature, local.slope_error


def _geodesic_gradient(point: Array, step: Array, part: Part) -> Array:
    geodesic_gradient = part.quadratic(point).geodesic_gradient
    return np.zeros_like(point) if geodesic_gradient is None else geodesic_gradient(step)
