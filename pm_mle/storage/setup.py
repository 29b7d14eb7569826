"""What puts a saved estimate back on its model, with no new search."""

from dataclasses import dataclass, fields, replace
from typing import Any

import numpy as np

from pm_mle.core.arrays import Array
from pm_mle.core.errors import Error, ModelError
from pm_mle.core.findings import Kind
from pm_mle.core.options import Options
from pm_mle.core.tally import Tally
from pm_mle.distributed.reading import without_rows
from pm_mle.estimation.estimate import Estimate, estimate
from pm_mle.estimation.optimum import Optimum
from pm_mle.estimation.target import Target, make_target
from pm_mle.fitting import pose, reading_arguments
from pm_mle.inference.latent import marginal_of
from pm_mle.likelihoods.marginal import Marginal
from pm_mle.model.reading import read_template
from pm_mle.model.weights import Weighting
from pm_mle.solver import Curvature
from pm_mle.storage.fingerprint import Fingerprint, fingerprint
from pm_mle.storage.formula import Formula, formula_of, used_columns
from pm_mle.tables.table import Column, Table


@dataclass(frozen=True)
class FittedRows:
    """The table that was fitted: the complete rows of the columns in use, and where they were."""

    columns: dict[str, Column]
    # As in Rows.
    index: Any
    kept: Array
    missing: dict[str, int]


@dataclass(frozen=True)
class Setup:
    """How to pose a fit's problem again, and the solver's answer to it."""

    formula: Formula | None
    # Why there is no formula, as a sentence.
    obstacle: str
    # None if the model that has to be passed brings the rows with it.
    rows: FittedRows | None
    fingerprint: Fingerprint
    # The fields of the Estimate, other than its target.
    estimate: dict[str, Any]
    separated: bool
    # For a fit to a Dask frame. The rows are then a sample, which only identifies the model.
    tally: Tally | None = None
    # The argument of `fit` that weighted the rows, and their weights.
    weights: tuple[str, Array] | None = None
    # The quadrature points that the fit chose, and what a finer rule added to its value.
    integral: tuple[int, float | None] | None = None

    @property
    def weighting(self) -> Weighting | None:
        # Sampling weights were scaled before they were saved.
        return None if self.weights is None else Weighting(*self.weights, mean=1.0)


def setup_of(found: Estimate, options: Options) -> Setup:
    partitioning, found = found.problem.partitioning, found.on_sample
    other_rows = options["data"] or partitioning is not None
    try:
        formula, obstacle = formula_of(found.problem), ""
    except Error as error:
        formula, obstacle = None, str(error)
    rows, fitted = found.problem.rows, None
    if rows is not None and (formula is not None or other_rows):
        own = formula.columns if formula and not other_rows else used_columns(rows)
        fitted = FittedRows(own, rows.index, rows.kept, rows.missing)
    state = {f.name: getattr(found, f.name) for f in fields(found) if f.name != "target"}
    state["optimum"] = _plain(found.optimum)
    separated = found.optimum.separation is not None
    tally = None if partitioning is None else partitioning.tally
    weights = found.problem.observations.weights
    saved = (weights.kind, weights.values) if weights else None
    marginal = marginal_of(found)
    integral = (marginal.points, marginal.correction) if marginal and marginal.automatic else None
    marks = fingerprint(found)
    return Setup(formula, obstacle, fitted, marks, state, separated, tally, saved, integral)


def _plain(optimum: Optimum) -> Optimum:
    """An optimum without the parts that hold functions, or a value for each row."""
    local = optimum.solution.local
    curvature = local.curvature
    if (root := curvature.root) is not None and len(root) > root.shape[1] and curvature.finite:
        curvature = Curvature(root=np.linalg.qr(root, mode="r"))
    solution = replace(
        optimum.solution, local=replace(local, geodesic_gradient=None, curvature=curvature)
    )
    rivals = tuple(map(_plain, optimum.rivals))
    return replace(optimum, solution=solution, separation=None, remainder=None, rivals=rivals)


def _shifted(optimum: Optimum, shift: float) -> Optimum:
    """An optimum of the same objective plus a constant."""
    local = optimum.solution.local
    solution = replace(optimum.solution, local=replace(local, value=local.value + shift))
    rivals = tuple(_shifted(rival, shift) for rival in optimum.rivals)
    return replace(optimum, solution=solution, rivals=rivals)


def restore(setup: Setup, model: Any, options: Options) -> Estimate:
    """The saved estimate, on a model that proves to be the one that was fitted.

    With no model, that of the saved formula is built.
    """
    rows, other_rows, rebuilt = setup.rows, options["data"], model is None
    optimum = setup.estimate["optimum"]
    if rebuilt:
        assert setup.formula is not None
        model = setup.formula.build()
    if setup.tally is not None:
        target = _partitioned(setup, model, options)
    else:
        target = pose(
            model, rows.columns if rows and other_rows else None, options, setup.weighting
        )
        marginal = target.problem.observations.likelihood
        if setup.integral is not None and isinstance(marginal, Marginal):
            if (points := setup.integral[0]) not in (1, *marginal.rungs):
                raise ModelError(f"It does not take {points!r} quadrature points.")
            marginal.points, marginal.correction = setup.integral
        ran_away = optimum.trouble is Kind.NO_FINITE_MLE
        optimum = _shifted(optimum, setup.fingerprint.require(target, ran_away=ran_away))
        if rows is not None and (other_rows or rebuilt):
            target = _on_original_rows(target, rows, setup, options)
    found = Estimate(target, **setup.estimate | {"optimum": optimum})
    return _with_separation(found) if setup.separated else found


def _partitioned(setup: Setup, model: Any, options: Options) -> Target:
    """The target of a fit to a Dask frame, without that frame."""
    assert setup.rows is not None
    assert setup.tally is not None
    if setup.separated:
        raise ModelError("Its responses are separated, and that limit needs the Dask frame's rows.")
    sample, template = read_template(
        model, setup.rows.columns, **reading_arguments(options), weighting=setup.weighting
    )
    if template is None:
        raise ModelError("Its likelihood is not a sum over rows.")
    posed = options["penalty"], options["max_iter"]
    setup.fingerprint.require(make_target(sample, *posed))
    return make_target(without_rows(sample, template, setup.tally), *posed)


def _on_original_rows(target: Target, rows: FittedRows, setup: Setup, options: Options) -> Target:
    """Put back the row labels and the rows that were left out, and the clusters by their name."""
    problem, columns = target.problem, dict(rows.columns)
    assert problem.rows is not None
    codes = getattr(setup.estimate["covariance"], "clusters", None)
    name = options["clusters"]
    if isinstance(name, str) and codes is not None and len(codes) == rows.kept.sum():
        columns.setdefault(name, codes)
    original = replace(
        problem.rows, index=rows.index, kept=rows.kept, missing=rows.missing, source=Table(columns)
    )
    return replace(target, problem=replace(problem, rows=original))


def _with_separation(found: Estimate) -> Estimate:
    """Solve again, since a separation is as large as the design."""
    again = estimate(found.target)
    if again.optimum.separation is None or not np.isclose(again.loglik, found.loglik):
        raise ModelError("It does not separate the responses as the saved one did.")
    return replace(again, covariance=found.covariance)
