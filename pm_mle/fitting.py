"""`fit`: from a model to its maximum likelihood estimate."""

from collections.abc import Iterable, Iterator, Mapping
from concurrent.futures import Executor
from contextlib import nullcontext
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import pymc as pm
from numpy.typing import ArrayLike

from pm_mle.builders.bambi import from_bambi
from pm_mle.core.arrays import single_threaded_blas
from pm_mle.core.errors import ArgumentError, checked_seed, require_count
from pm_mle.core.executors import require_executor
from pm_mle.core.findings import Kind, gravest_first, warn
from pm_mle.core.options import plain_options
from pm_mle.core.partitions import is_dask_frame
from pm_mle.core.progress import Stage, staged
from pm_mle.distributed.reading import read_partitioned
from pm_mle.estimation.diagnosis.checks import find
from pm_mle.estimation.estimate import estimate
from pm_mle.estimation.target import Target, make_target
from pm_mle.inference.covariance.choice import check_request, with_covariance
from pm_mle.inference.covariance.sandwich import single_cluster
from pm_mle.inference.influence.influential import influential_rows
from pm_mle.inference.satterthwaite import restricted, with_satterthwaite
from pm_mle.model.reading import read_problem
from pm_mle.model.subsample_model import holds_subsample
from pm_mle.model.weights import Weighting
from pm_mle.result import Fit

# The arguments that name a column, or hold a value for each row; and the others that a fit records.
BY_ROW = ("clusters", "freq_weights", "sampling_weights")
_RECORDED = (
    *("initvals", "fixed", "potentials", "latent", "quadrature_points", "penalty", "max_iter"),
    *("cov_type", "starts", "random_seed", "reml"),
)


def fit(
    model: pm.Model | None = None,
    *,
    data: Any = None,
    initvals: Mapping[str, Any] | None = None,
    fixed: Mapping[str, Any] | None = None,
    potentials: str | Mapping[str, str] | None = None,
    latent: Iterable[str] | None = None,
    quadrature_points: int | None = None,
    reml: bool = False,
    penalty: str | Iterable[str] | None = None,
    freq_weights: str | ArrayLike | None = None,
    sampling_weights: str | ArrayLike | None = None,
    cov_type: str | None = None,
    clusters: Any = None,
    starts: int | None = None,
    max_iter: int | None = None,
    random_seed: int | None = 0,
    executor: Executor | None = None,
    progressbar: bool = True,
) -> Fit:
    """Find the maximum likelihood estimate: the MAP with every prior made flat.

    Priors give only the support and the starting values. The model is not changed.

    Parameters
    ----------
    model
        Any PyMC model, or a Bambi model; by default that of the enclosing ``with`` block.
    data
        A table to fit in place of the model's own rows. The rows of a Dask frame stay in their
        partitions, and the current Dask scheduler sums over them.
    initvals
        Starting values on the natural scale, by variable or label.
    fixed
        Values to hold instead of estimating, by variable or label.
    potentials
        Whether each ``pm.Potential`` is ``"likelihood"`` or ``"prior"``: one word for all, or one
        for each name. Required if the model has any.
    latent
        The Gaussian variables to integrate out; any others are parameters. By default, random
        effects, series and fields that have a free scale of their own.
    quadrature_points
        The points of adaptive Gauss-Hermite quadrature for each effect of a group. By default, as
        many as the estimates need; 1 is Laplace's method. A linear Gaussian model is exact without.
    reml
        Whether to maximise the restricted likelihood of a linear Gaussian model with latent
        variables. Its variances are less biased, but it compares only fits with the same mean.
    penalty
        ``"firth"``, ``"prior"`` for the MAP, or the names of the variables whose priors are kept.
    freq_weights
        A column's name, or a whole number for each row: how many observations it stands for. The
        fit is that of the table with its rows repeated.
    sampling_weights
        A column's name, or a number for each row: the inverse of its chance of being in the
        sample. They imply a sandwich covariance, and only their ratios matter.
    cov_type
        The covariance behind the standard errors: ``"expected"`` or ``"observed"`` information,
        a sandwich from ``"hc0"`` to ``"hc3"``, or ``"cluster"``. The default is the expected
        information for Gaussian and Bernoulli regressions, and otherwise the observed. A linear
        mixed model's coefficients have REML's variances and Satterthwaite's degrees of freedom.
    clusters
        A column's name, or a label for each row. It implies ``cov_type="cluster"``.
    starts
        Search from this many starting points, and report the distinct maxima. By default other
        starts are tried if the first does not reach a regular maximum, or a curve fits doubtfully.
    max_iter
        The most iterations from one start. By default up to 1,000, and fewer for large models.
    random_seed
        The seed for other starts.
    executor
        A ``concurrent.futures`` executor to run ``starts`` on. It does not change the result. A
        Dask frame needs none, since each start already uses all its workers.
    progressbar
        Whether to show progress, if the fit takes more than two seconds.

    Returns
    -------
    Fit

    Raises
    ------
    Error
        For bad input, and for a model that leaves its likelihood in doubt.

    Warns
    -----
    FitWarning
        Once, if there is a finding other than ``rows_dropped``.
    """
    require_executor(executor)
    request = Request(
        initvals,
        fixed,
        potentials,
        latent,
        quadrature_points,
        penalty,
        freq_weights,
        sampling_weights,
        cov_type,
        clusters,
        starts,
        max_iter,
        random_seed,
        reml,
    )
    with Stage("fitting", show=progressbar):
        found = request.fit(from_bambi(model), data, executor=executor)
    warn(*(finding for finding in found.findings if finding.kind is not Kind.ROWS_DROPPED))
    return found


@dataclass
class Request:
    """The arguments of `fit` that say what to estimate, and how."""

    initvals: Mapping[str, Any] | None = None
    fixed: Mapping[str, Any] | None = None
    potentials: str | Mapping[str, str] | None = None
    latent: Iterable[str] | None = None
    quadrature_points: int | None = None
    penalty: str | Iterable[str] | None = None
    freq_weights: str | ArrayLike | None = None
    sampling_weights: str | ArrayLike | None = None
    cov_type: str | None = None
    clusters: Any = None
    starts: int | None = None
    max_iter: int | None = None
    random_seed: int | None = 0
    reml: bool = False

    def __post_init__(self) -> None:
        for name in ("starts", "max_iter"):
            if (count := getattr(self, name)) is not None:
                require_count(name, count)
        check_request(self.cov_type, self.clusters)
        if not isinstance(self.reml, bool | np.bool_):
            raise ArgumentError(f"reml must be True or False, not {self.reml!r}.")
        # These are read twice: to fit, and for the record.
        self.latent = list(self.latent) if isinstance(self.latent, Iterator) else self.latent
        self.penalty = list(self.penalty) if isinstance(self.penalty, Iterator) else self.penalty

    @property
    def weighting(self) -> Weighting | None:
        return Weighting.of(self.freq_weights, self.sampling_weights)

    def fit(
        self,
        model: pm.Model | None,
        data: Any,
        target: Target | None = None,
        *,
        executor: Executor | None = None,
    ) -> Fit:
        """Fit with no warning. ``target`` is that of the model and the data, if it is at hand."""
        posing = partial(pose, model, options=vars(self), weighting=self.weighting)
        target, seed = target or posing(data), checked_seed(self.random_seed)
        # A hierarchy makes many small products, and BLAS's threads would only spin between them.
        with single_threaded_blas() if target.problem.hierarchy else nullcontext():
            found = estimate(target, self.starts, seed, executor=executor)
            target.problem.require_in_support(found.point)
            with Stage("standard errors") as stage:
                found = with_covariance(found, self.cov_type, self.clusters)
                if self.cov_type is None and found.covariance is None:
                    found = with_satterthwaite(found)
                stage.title = "checking the fit"
                far_rows = influential_rows(found, posing)
                findings = gravest_first(*find(found), *far_rows, *single_cluster(found))
        by_row = {name: getattr(self, name) for name in BY_ROW}
        others = {name: getattr(self, name) for name in _RECORDED}
        return Fit(found, findings, plain_options(data, by_row, **others))


def reading_arguments(options: Mapping[str, Any]) -> dict[str, Any]:
    """The arguments of `fit` that say how to read a model."""
    names = ("initvals", "fixed", "potentials", "latent", "quadrature_points")
    return {name: options[name] for name in names}


@staged("reading the model")
def pose(
    model: pm.Model | None, data: Any, options: Mapping[str, Any], weighting: Weighting | None
) -> Target:
    """What `fit` maximises, given its arguments."""
    arguments: dict[str, Any] = reading_arguments(options) | {"weighting": weighting}
    if is_dask_frame(data) or (data is None and holds_subsample(model)):
        problem = read_partitioned(model, data, **arguments)
    else:
        problem = read_problem(model, data=data, **arguments)
    target = make_target(problem, options["penalty"], options["max_iter"])
    return restricted(target) if options["reml"] else target
