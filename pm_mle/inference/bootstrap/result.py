"""The bootstrap, and the intervals that follow from its replicates."""

from collections import Counter
from collections.abc import Iterable
from concurrent.futures import Executor
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from scipy import special

from pm_mle.core.arrays import Array
from pm_mle.core.errors import ArgumentError, ModelError, require_choice
from pm_mle.core.executors import require_executor, run_tasks
from pm_mle.core.findings import Finding, Kind, warn
from pm_mle.core.limits import require_draws
from pm_mle.core.text import printable, untypeset
from pm_mle.estimation.estimate import Estimate
from pm_mle.inference.approximation import replicated
from pm_mle.inference.bootstrap.censoring import may_hide_censoring, require_own_limits
from pm_mle.inference.bootstrap.refits import OK, batch_size, batches_per_task, refit
from pm_mle.inference.bootstrap.resampling import (
    Resampler,
    can_repeat,
    repeated_rows,
    require_fitted,
)
from pm_mle.inference.covariance.choice import cluster_codes
from pm_mle.inference.covariance.sandwich import cluster_scores, sandwich, single_cluster
from pm_mle.inference.covariance.scores import Scorer, scored_rows, term_count
from pm_mle.inference.units import top_groups
from pm_mle.inference.wald import require_probability

_MAX_TASKS = 50
_SCORE_DRAWS = 2000


@dataclass(frozen=True, repr=False, eq=False)
class Bootstrap:
    """Refits of a model to replicates of its data.

    Attributes
    ----------
    draws
        Every replicate's estimates: ±inf where one ran away, NaN where it has none.
    status
        For each replicate, ``"ok"`` or the kind of its finding.
    """

    draws: pd.DataFrame
    status: pd.Series
    _resampler: Resampler = field(compare=False)

    @property
    def kind(self) -> str:
        """``"parametric"``, ``"case"`` or ``"cluster"``."""
        return self._resampler.kind

    @property
    def counts(self) -> dict[str, int]:
        """The number of replicates with each status."""
        return {OK: 0} | dict(Counter(self.status.tolist()))

    @property
    def std_errors(self) -> pd.Series:
        """The standard deviation of each parameter's finite replicates."""
        return (
            self.draws.where(np.isfinite(self.draws)).std().where(self._varies).rename("std_error")
        )

    @property
    def _varies(self) -> Array:
        """Nothing valid can be said of an estimate that is infinite, held, or one cluster's."""
        estimate = self._resampled
        known = estimate.has_error & np.isfinite(estimate.values) & (estimate.dispersion > 0)
        return np.asarray(known & replicated(estimate, estimate.gradients))

    @cached_property
    def _resampled(self) -> Estimate:
        """The estimate with the sandwich that this kind of resampling approximates."""
        estimate, clusters = self._resampler.estimate, self._resampler.clusters
        if self.kind == "parametric":
            return replace(estimate, covariance=None)
        with np.errstate(all="ignore"):
            kind = "cluster" if self.kind == "cluster" else "hc0"
            return replace(estimate, covariance=sandwich(estimate, kind, clusters))

    def confint(
        self,
        var_names: str | Iterable[str] | None = None,
        *,
        ci_prob: float = 0.95,
        method: str = "percentile",
    ) -> pd.DataFrame:
        """Find intervals from the replicates. Infinite ones count; those with no estimate cannot.

        Parameters
        ----------
        var_names
            Variables or labels; by default all.
        ci_prob
            The level.
        method
            ``"percentile"``, or ``"bca"``, which corrects for bias and skew (Efron, 1987).

        Returns
        -------
        pandas.DataFrame
            With the columns ``conf_low`` and ``conf_high``.
        """
        require_probability(ci_prob)
        method = method.lower() if isinstance(method, str) else method
        require_choice("method", method, ["percentile", "bca"])
        estimate = self._resampler.estimate
        chosen = estimate.problem.parameters.select(var_names)
        centres, ends = estimate.problem.coordinates.natural(estimate.unbiased_point), []
        for index in chosen:
            values = np.sort(self.draws.iloc[:, index].dropna())
            levels = np.array([1 - ci_prob, 1 + ci_prob]) / 2
            with np.errstate(all="ignore"):
                if method == "bca" and len(values):
                    bias = special.ndtri(
                        ((values < centres[index]).mean() + (values <= centres[index]).mean()) / 2
                    )
                    shifted = bias + special.ndtri(levels)
                    levels = special.ndtr(
                        bias + shifted / (1 - self._accelerations[index] * shifted)
                    )
                usable = self._varies[index] and len(values) > 1 and np.isfinite(levels).all()
                ends.append(_quantiles(values, levels) if usable else [np.nan, np.nan])
        return pd.DataFrame(ends, self.draws.columns[chosen], ["conf_low", "conf_high"])

    @cached_property
    def _accelerations(self) -> Array:
        """A sixth of the skewness of each parameter's linear approximation."""
        resampler, estimate = self._resampler, self._resampler.estimate
        spread = estimate.model_spread
        assert spread is not None
        reach, repeats = np.asarray(estimate.gradients @ spread).T, np.ones((1, 1))
        if resampler.kind == "parametric":
            rng, point = np.random.default_rng(0), estimate.unbiased_point
            likelihoods = (
                resampler.observations(resampler.draw(1, rng)[0]).likelihood
                for _ in range(_SCORE_DRAWS)
            )
            scores = (
                -np.array([likelihood.gradient(point)[1] for likelihood in likelihoods]) @ spread
            )
        elif resampler.clusters is None:
            scorer, rows = Scorer.of(estimate), scored_rows(estimate)
            repeats = scorer.repeats(rows)[:, None]
            scores = np.asarray(scorer.scores(rows)) / repeats
        else:
            scores = np.asarray(cluster_scores(estimate, resampler.clusters))
        influence = (
            scores - (scores * repeats).sum(axis=0) / (repeats + 0 * scores).sum(axis=0)
        ) @ reach
        skewness = (repeats * influence**3).sum(axis=0) / (repeats * influence**2).sum(
            axis=0
        ) ** 1.5
        return np.asarray(
            skewness * (np.sqrt(len(scores)) if resampler.kind == "parametric" else 1) / 6
        )

    def summary(
        self,
        var_names: str | Iterable[str] | None = None,
        *,
        ci_prob: float = 0.95,
        method: str = "percentile",
    ) -> pd.DataFrame:
        """Tabulate the estimates with their bootstrap errors and intervals.

        Parameters
        ----------
        var_names, ci_prob, method
            As in `confint`.

        Returns
        -------
        pandas.DataFrame
            ``estimate``, ``std_error``, ``conf_low`` and ``conf_high``, and how many replicates
            were ``infinite`` or ``missing``.
        """
        ends = self.confint(var_names, ci_prob=ci_prob, method=method)
        estimates = pd.Series(self._resampler.estimate.values, self.draws.columns)
        columns = {
            "estimate": estimates,
            "std_error": self.std_errors,
            **ends,
            "infinite": np.isinf(self.draws).sum(),
            "missing": self.draws.isna().sum(),
        }
        return pd.DataFrame(columns, ends.index)

    def to_datatree(self) -> xr.DataTree:
        """Return the replicates as the group ``bootstrap``, with one chain, for ArviZ."""
        parameters = self._resampler.estimate.problem.parameters
        arrays = {
            variable.name: xr.DataArray(
                self.draws.to_numpy(copy=True)[:, parameters.spans[variable.name]].reshape(
                    1, -1, *variable.shape
                ),
                {dim: list(labels) for dim, labels in variable.coords.items()},
                ["chain", "draw", *variable.coords],
            )
            for variable in parameters.variables
        }
        coords = {
            "chain": [0],
            "draw": self.draws.index.to_numpy(),
            "status": ("draw", self.status.to_numpy(str)),
        }
        return xr.DataTree.from_dict({"bootstrap": xr.Dataset(arrays, coords, {"kind": self.kind})})

    @property
    def _heading(self) -> str:
        counts = ", ".join(f"{count:,} {status}" for status, count in self.counts.items())
        title = f"{self.kind.capitalize()} bootstrap of {len(self.draws):,} replicates"
        return f"{title}: {counts}. 95% percentile intervals."

    def __repr__(self) -> str:
        return f"{self._heading}\n\n{self.summary().rename(printable)}"

    def _repr_html_(self) -> str:
        return untypeset(f"<p>{self._heading}</p>{self.summary().to_html(border=0)}")


def _quantiles(ordered: Array, levels: Array) -> Array:
    """Interpolated quantiles, infinite if either neighbour is."""
    places = levels * (len(ordered) - 1)
    below, above = ordered[np.floor(places).astype(int)], ordered[np.ceil(places).astype(int)]
    between = below + (above - below) * (places % 1)
    return np.asarray(np.where(np.isinf(below) | (below == above), below, between))


def _has_cases(estimate: Estimate) -> bool:
    problem = estimate.problem
    try:
        return bool(top_groups(problem).any()) if problem.hierarchy else term_count(problem) > 1
    except ModelError:
        return False


def bootstrap(
    estimate: Estimate,
    draws: int,
    kind: str | None,
    clusters: Any,
    random_seed: int | None,
    executor: Executor | None,
) -> Bootstrap:
    require_draws("draws", draws, len(estimate.values), least=2)
    require_fitted(estimate, "bootstrap")
    if estimate.problem.partitioning is not None:
        raise ModelError(
            "A bootstrap needs all the rows in memory. With the rows of a Dask frame it would add "
            'nothing to cov_type="hc0" or clusters=: its errors tend to those as the rows grow, '
            "and differ from them by less than its own Monte Carlo error."
        )
    require_executor(executor)
    clustered = clusters is not None or (
        estimate.covariance is not None and estimate.covariance.clusters is not None
    )
    weights = estimate.problem.observations.weights
    drawable = weights is None or (weights.are_frequencies and can_repeat(estimate))
    if kind is None:
        doubtful = not drawable or may_hide_censoring(estimate)
        by_case = estimate.robust or (doubtful and _has_cases(estimate))
        kind = "cluster" if clustered else "case" if by_case else "parametric"
    require_choice("kind", kind, ["parametric", "case", "cluster"])
    if kind != "cluster" and clustered:
        raise ArgumentError(
            f"A {kind} bootstrap treats rows as independent, which clusters say they are not. Use "
            'kind="cluster".'
        )
    # With random effects, a case is a top group.
    by_group = kind != "parametric" and estimate.problem.hierarchy is not None
    if not by_group and (kind == "case" or estimate.problem.roles.likelihood_potentials):
        # This refuses a likelihood that has no rows to draw or resample.
        term_count(estimate.problem)
    if kind == "parametric":
        require_own_limits(estimate, "A parametric bootstrap")
        if not drawable:
            raise ArgumentError(
                "A parametric bootstrap draws each observation, and these weights do not say what "
                'the observations are, or stand for too many. Use kind="case", or repeat the rows.'
            )
    resampler = Resampler(
        estimate,
        kind,
        cluster_codes(estimate, clusters) if kind == "cluster" or by_group else None,
        repeated_rows(estimate) if kind == "parametric" else None,
    )
    size = batch_size(resampler)
    counts = [min(size, draws - first) for first in range(0, draws, size)]
    batches = list(zip(counts, np.random.SeedSequence(random_seed).spawn(len(counts)), strict=True))
    per_task = max(-(-len(batches) // _MAX_TASKS), batches_per_task(resampler))
    tasks = [batches[first : first + per_task] for first in range(0, len(batches), per_task)]
    sizes = [sum(count for count, _ in task) for task in tasks]
    results = run_tasks(refit, resampler, tasks, executor, "refits", sizes)
    values = pd.DataFrame(
        np.vstack([rows for rows, _ in results]), columns=estimate.problem.parameters.labels
    )
    status = pd.Series([each for _, statuses in results for each in statuses], name="status")
    result = Bootstrap(values.rename_axis("draw"), status.rename_axis("draw"), resampler)
    findings = tuple(
        Finding(
            Kind(name),
            tuple(values.columns[~np.isfinite(values[status == name]).all()]),
            f"{count:,} of {draws:,} bootstrap replicates. Their infinite estimates count in the "
            "intervals; missing ones cannot.",
        )
        for name, count in result.counts.items()
        if name != OK
    )
    warn(*findings, *single_cluster(result._resampled))
    return result
