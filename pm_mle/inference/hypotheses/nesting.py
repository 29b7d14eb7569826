"""Finds the point at which a larger model becomes a smaller one, which shows them nested."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from pm_mle.core.arrays import Array, widened
from pm_mle.core.errors import ArgumentError, DataError, ModelError
from pm_mle.estimation.estimate import Estimate
from pm_mle.estimation.scale import with_factor
from pm_mle.estimation.target import make_target
from pm_mle.inference.latent import pooled
from pm_mle.likelihoods.marginal import Marginal
from pm_mle.likelihoods.predictors import Differentiable
from pm_mle.likelihoods.regression import matching
from pm_mle.solver import Box, minimize


def not_nested() -> ArgumentError:
    return ArgumentError(
        "The restricted model is not a special case of the full one, as far as can be told. Make "
        "it with mle.fit(full_model, fixed=...), or compare the two with mle.compare_fits."
    )


def by_label(restricted: Estimate, full: Estimate) -> tuple[Array, Array]:
    """Which of the full model's coordinates are held, and where; what is absent is zero."""
    coordinates = full.problem.coordinates
    small = restricted.problem
    known = _natural_values(restricted)
    free = set(small.parameters.named(np.isnan(small.coordinates.fixed)))
    labels = full.problem.parameters.labels
    if not free <= set(labels):
        raise not_nested()
    held = np.isin(
        coordinates.positions, [i for i, label in enumerate(labels) if label not in free]
    )
    point = coordinates.point_at(np.array([known.get(label, 0.0) for label in labels]))
    if not _coincide(restricted, full, point):
        raise not_nested()
    return held, point


def _loss(fitted: Estimate, point: Array) -> float:
    likelihood = fitted.problem.observations.likelihood
    if isinstance(likelihood, Marginal) and not likelihood.conditional.exact:
        # Two fits may have chosen different rules, so both are judged by Laplace's.
        likelihood = likelihood.with_points(1)
    return float(likelihood.value(point) + likelihood.constant)


def _coincide(restricted: Estimate, full: Estimate, point: Array) -> bool:
    """Whether the full model has, at a point, the likelihood of the restricted fit."""
    return bool(np.isclose(_loss(full, point), _loss(restricted, restricted.point), rtol=1e-9))


def at_edge(restricted: Estimate, full: Estimate, point: Array) -> Array:
    """Which coordinates of the point that gives the restricted fit are on a bound or infinite.

    A search stops short of a limit. It shows in that going on changes the likelihood by no more
    than the search has left to gain.
    """
    box, target = full.problem.coordinates.box, full.target
    free = box.movable.copy()
    if target.one_scale:
        free[target.one_scale.coordinate] = False
    edge = free & ~box.inside(point)
    if edge.any() or target.objective.convex or target.penalty is not None:
        return np.asarray(edge)
    here = _loss(full, point)
    slack = 3 * abs(here - _loss(restricted, restricted.point)) + 1e-10 * abs(here)

    def change(place: int, value: float) -> float:
        moved = np.where(np.arange(len(point)) == place, value, point)
        return abs(_loss(full, box.clip(moved)) - here)

    for j in map(int, np.flatnonzero(free)):
        value, bounds = point[j], [b for b in (box.lower[j], box.upper[j]) if np.isfinite(b)]
        # A coefficient of zero can be multiplied at no cost too, but it can also be removed.
        edge[j] = any(change(j, b + (value - b) / np.e) <= slack for b in bounds) or (
            change(j, value * np.e) <= slack and not change(j, 1e-3 * np.tanh(value)) <= 100 * slack
        )
    return np.asarray(edge)


def _on_common_rows(restricted: Estimate, full: Estimate) -> tuple[Estimate, Estimate] | None:
    """Two fits, one or both partitioned, on the same rows at hand; None if there are none."""
    for own, other in ((full, restricted), (restricted, full)):
        few = own.on_sample.problem
        if few.rows is None or other.problem.partitioning is None:
            continue
        with suppress(DataError):
            moved = _on_table(other, few.rows.source)
            if moved.problem.observations.count == few.observations.count:
                return (moved, full.on_sample) if own is full else (restricted.on_sample, moved)
    small, large = restricted.problem.partitioning, full.problem.partitioning
    if small is not None and large is not None and small.sample.rows is not None:
        # Each has a column that the other lacks, as y ~ total has beside y ~ first + second.
        with suppress(DataError):
            table = large.shards.sample(small.sample.rows.source.names)
            return _on_table(restricted, table), _on_table(full, table)
    return None


def _on_table(fitted: Estimate, table: Any) -> Estimate:
    assert fitted.problem.partitioning is not None
    template = fitted.problem.partitioning.template
    return replace(fitted, target=make_target(template.on(template.read(table))))


def _is_partitioned(*fits: Estimate) -> bool:
    return any(each.problem.partitioning is not None for each in fits)


def _embed_partitioned(restricted: Estimate, full: Estimate) -> Array | None:
    """A few rows can show that models are not nested, or propose a point that all rows confirm."""
    common = _on_common_rows(restricted, full)
    point = None if common is None else embed(*common)
    if point is not None and (scale := full.target.one_scale) and restricted.target.one_scale:
        assert common is not None
        sigma = common[0].problem.observations.functions[1](restricted.point)[0]
        shared = common[1].problem.observations.one_scale or scale
        point = with_factor(shared, full.problem.coordinates.box, point, sigma * shared.ratio)
    if point is not None and _coincide(restricted, full, point):
        return point
    with suppress(ArgumentError):
        return by_label(restricted, full)[1]
    # A point that matching found is near the restricted fit, and one at infinity has no value.
    inexact = not full.target.objective.convex or restricted.optimum.trouble is not None
    return point if inexact else None


def _by_span(restricted: Estimate, full: Estimate) -> Array | None:
    """For two linear regressions, the full one's point that gives the restricted predictor."""
    small, large = restricted.target.regression, full.target.regression
    if not (small and large and small.linear and large.linear):
        return None
    if not (small.scoring and large.scoring):
        return None
    if small.family.link != large.family.link:
        raise not_nested()
    everywhere = Box(np.full(large.size, -np.inf), np.full(large.size, np.inf))
    # If the full design can match the restricted predictor at a random point, it spans it.
    norms = np.ones(small.size)
    norms[small.linear.columns] = np.linalg.norm(small.linear.design, axis=0).clip(1e-300)
    size = np.linalg.norm(small.linear(restricted.point)) or 1
    for point in (
        np.random.default_rng(0).normal(size=small.size) * size / norms,
        restricted.point,
    ):
        wanted = small.linear(point)
        match = minimize(
            matching(wanted, large.linear, large.size),
            np.zeros(large.size),
            everywhere,
            10,
        )
        if np.sqrt(2 * match.value) > 1e-7 * max(np.linalg.norm(wanted), size):
            raise not_nested()
    return match.point


def require_nested_errors(restricted: Estimate, full: Estimate) -> None:
    """Two least-squares fits must weigh rows alike, and the full one may not know more of σ."""
    if _is_partitioned(restricted, full):
        if (common := _on_common_rows(restricted, full)) is not None:
            require_nested_errors(*common)
        return
    small, large = (each.target.regression for each in (restricted, full))
    if small and large and small.least_squares and large.least_squares:
        ratios = np.divide(small.family.sizes, large.family.sizes)  # type: ignore[arg-type]
        estimated = [each.target.one_scale is not None for each in (restricted, full)]
        factor = np.mean(ratios) if estimated[1] else 1
        if estimated[0] > estimated[1] or not np.allclose(ratios, factor, 1e-12, 0):
            raise not_nested()


def embed(restricted: Estimate, full: Estimate) -> Array | None:
    """The full model's point that gives the restricted fit; None if none was found.

    For linear predictors the answer is certain, and a model that is not nested is an error.
    """
    if _is_partitioned(restricted, full):
        return _embed_partitioned(restricted, full)
    if (spanned := _by_span(restricted, full)) is not None:
        if full.target.one_scale and not restricted.target.one_scale:
            # A known σ is among the things tested.
            sigma = restricted.problem.observations.functions[1](restricted.point)[0]
            scale = full.target.one_scale
            return with_factor(scale, full.problem.coordinates.box, spanned, sigma * scale.ratio)
        return spanned
    with suppress(ArgumentError):
        return by_label(restricted, full)[1]
    if full.problem.hierarchy is not None:
        return _with_groups(restricted, full)
    with suppress(ModelError):
        return _by_matching(restricted, full)
    return None


def _with_groups(restricted: Estimate, full: Estimate) -> Array | None:
    """Match the models without their random effects, and take those effects' scales by label."""
    hierarchy, coordinates = full.problem.hierarchy, full.problem.coordinates
    assert hierarchy is not None
    small, large = pooled(restricted), pooled(full)
    with suppress(ModelError):
        if (point := _by_matching(small, large)) is not None:
            known = _natural_values(restricted)
            values = np.array([known.get(label, 0.0) for label in full.problem.parameters.labels])
            point = np.where(hierarchy.spreading, coordinates.point_at(values), point)
            return point if _coincide(restricted, full, point) else None
    return None


def _natural_values(fitted: Estimate) -> dict[str, float]:
    problem = fitted.problem
    return dict(
        zip(problem.parameters.labels, problem.coordinates.natural(fitted.point), strict=True)
    )


@dataclass(frozen=True)
class _Stacked:
    """Several functions of the point, one after the other."""

    parts: Sequence[Differentiable]
    columns: Array
    # If the first few are a family's locations, only their differences matter.
    locations: int = 1

    def _joined(self, found: list[Array]) -> Array:
        if (count := self.locations) > 1:
            found[:count] = [each - found[0] for each in found[1:count]]
        return np.concatenate(found)

    def __call__(self, point: Array) -> Array:
        return self._joined([part(point) for part in self.parts])

    def jacobian(self, point: Array) -> Array:
        return self._joined([widened(p.jacobian(point), p.columns, len(point)) for p in self.parts])

    def vjp(self, point: Array, weights: Array) -> Array:
        return np.asarray(weights @ self.jacobian(point))


def _signature(estimate: Estimate, other: Estimate) -> _Stacked:
    """What has to be equal in two models: the predictors of one family, or each row's density."""
    observations = [each.problem.observations for each in (estimate, other)]
    forms = [o.match and o.match.form for o in observations]
    columns, family = np.arange(len(estimate.point)), observations[0].family
    if family is not None and forms[0] is not None and forms[0] == forms[1]:
        return _Stacked(observations[0].predictors, columns, family.locations)
    distributions = estimate.problem.distributions
    return _Stacked([distributions.terms(distributions.responses)], columns)


def _by_matching(restricted: Estimate, full: Estimate) -> Array | None:
    """Move the full model towards the restricted one in stages, and see whether it gets there."""
    ours, point = _signature(full, restricted), full.point
    here, wanted = ours(point), _signature(restricted, full)(restricted.point)
    if here.shape != wanted.shape or len(wanted) <= len(point):
        return None
    for share in (0.1, 0.3, 0.6, 1):
        match = matching(here + share * (wanted - here), ours, len(point))
        solution = minimize(match, point, full.problem.coordinates.box, 200 if share == 1 else 15)
        point = solution.point
    allowed = 1e-3 * np.linalg.norm(wanted - here) + 1e-9 * np.linalg.norm(wanted)
    return point if np.sqrt(2 * solution.value) <= allowed else None
