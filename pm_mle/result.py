"""`fit`, and the `Fit` that it returns."""

import warnings
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import pymc as pm
import xarray as xr

from pm_mle.core.arrays import Array
from pm_mle.core.errors import require_choice, require_count
from pm_mle.core.findings import NO_OPTIMUM, Finding, FitWarning, Kind
from pm_mle.estimation.checks import find
from pm_mle.estimation.estimate import Estimate, estimate
from pm_mle.estimation.target import make_target
from pm_mle.graph.problem import read_problem
from pm_mle.inference import criteria, prediction, wald
from pm_mle.reporting.datatree import as_datatree
from pm_mle.reporting.html import as_html
from pm_mle.reporting.overview import overview
from pm_mle.reporting.text import as_text, printable


@dataclass(frozen=True, repr=False, eq=False)
class Fit:
    """A fitted model. It never changes, even if the model's data do.

    Attributes
    ----------
    findings
        What a reader has to know, the gravest first. A healthy fit has none.
    """

    _estimate: Estimate
    findings: tuple[Finding, ...]

    @property
    def _labels(self) -> list[str]:
        return self._estimate.problem.parameters.labels

    @property
    def params(self) -> pd.Series:
        """The estimates by label, on the natural scale; ±inf or NaN where a finding says so."""
        return pd.Series(self._estimate.values, self._labels, name="estimate", copy=True)

    @property
    def std_errors(self) -> pd.Series:
        """The standard errors by label; NaN for a parameter that is fixed or has none."""
        return pd.Series(wald.standard_errors(self._estimate), self._labels, name="std_error")

    @property
    def point(self) -> dict[str, Array]:
        """The finite values, by variable, at which the solver stopped; usable as ``initvals``.

        They are the estimates unless a finding says otherwise. Then they are one point of many,
        such as one set of a network's weights.
        """
        problem = self._estimate.problem
        return problem.parameters.unflatten(
            problem.coordinates.natural(self._estimate.point).copy()
        )

    @property
    def converged(self) -> bool:
        """Whether this is a finite point with no way up, bounds included."""
        return all(finding.kind not in NO_OPTIMUM for finding in self.findings)

    @property
    def loglik(self) -> float:
        """The log-likelihood, with its constants and without any penalty."""
        return float(self._estimate.loglik)

    @property
    def nobs(self) -> float:
        """The number of observed scalars; NaN if the likelihood includes a Potential."""
        return criteria.observation_count(self._estimate)

    @property
    def n_params(self) -> int:
        """The number of free dimensions that the data determine, σ included."""
        return self._estimate.rank

    @property
    def aic(self) -> float:
        """Akaike's information criterion."""
        return criteria.criterion(self._estimate, 2)

    @property
    def aicc(self) -> float:
        """AIC with the correction for small samples."""
        return criteria.corrected_aic(self._estimate)

    @property
    def bic(self) -> float:
        """The Bayesian information criterion."""
        return criteria.criterion(self._estimate, np.log(self.nobs))

    @property
    def loss(self) -> float:
        """What the fit minimises.

        That is the mean squared error, as a weighted mean if σ_i differ by known factors; or the
        mean cross-entropy per trial, in nats; or else the mean negative log-likelihood.
        """
        return criteria.loss(self._estimate)

    def loglik_at(self, values: Mapping[str, Any] | pd.Series) -> float:
        """Compute the log-likelihood at other parameter values.

        Parameters
        ----------
        values
            Natural values by variable or label. Those left out keep their estimates.

        Returns
        -------
        float
            ``-inf`` outside the support.
        """
        return criteria.loglik_at(self._estimate, values)

    def cov(self) -> pd.DataFrame:
        """Return the covariance of the estimates, by label.

        It comes from the expected information for Gaussian and Bernoulli regressions, and from
        the observed information otherwise.
        """
        root = wald.covariance_root(self._estimate)
        return pd.DataFrame(root @ root.T, self._labels, self._labels)

    def summary(
        self,
        var_names: str | Iterable[str] | None = None,
        *,
        ci_prob: float = 0.95,
        method: str = "wald",
        exponentiate: bool = False,
    ) -> pd.DataFrame:
        """Tabulate the estimates with their tests and intervals.

        Parameters
        ----------
        var_names
            Variables or labels to show; by default all.
        ci_prob
            The level of the intervals.
        method
            How intervals are found: ``"wald"``.
        exponentiate
            Show exp(θ), such as odds ratios.

        Returns
        -------
        pandas.DataFrame
            With the columns ``estimate``, ``std_error``, ``statistic``, ``p_value``, ``conf_low``
            and ``conf_high``.
        """
        require_choice("method", method, ["wald"])
        table = wald.wald_table(self._estimate, ci_prob).iloc[
            self._estimate.problem.parameters.select(var_names)
        ]
        return wald.exponentiated(table) if exponentiate else table

    def predict(self, data: Any = None, *, scale: str = "response") -> pd.DataFrame:
        """Predict the mean of each row: μ, or the probability of a success.

        Parameters
        ----------
        data
            A table of new rows; by default those that were fitted. A formula's levels and knots
            are reused. A hand-written model takes columns named after its ``pm.Data``.
        scale
            ``"response"``, or ``"link"`` for the predictor.

        Returns
        -------
        pandas.DataFrame
            The column ``estimate``, with the table's index. It is NaN where a value is missing,
            and where the fit does not determine the prediction.
        """
        return prediction.predict(self._estimate, data, scale)

    def to_datatree(self) -> xr.DataTree:
        """Return the fit in ArviZ's container.

        Its groups are ``estimate``, ``std_error``, ``covariance``, ``observed_data`` and
        ``findings``, and its attributes hold the fit statistics.
        """
        names = ("loglik", "aic", "aicc", "bic", "nobs", "n_params", "loss")
        statistics = {name: getattr(self, name) for name in names} | {
            "converged": int(self.converged)
        }
        return as_datatree(self._estimate, self.findings, statistics)

    def __repr__(self) -> str:
        return as_text(overview(self._estimate, self.findings))

    def _repr_html_(self) -> str:
        return as_html(overview(self._estimate, self.findings))


def fit(
    model: pm.Model | None = None,
    *,
    data: Any = None,
    initvals: Mapping[str, Any] | None = None,
    fixed: Mapping[str, Any] | None = None,
    potentials: str | Mapping[str, str] | None = None,
    latent: Iterable[str] | None = None,
    penalty: str | Iterable[str] | None = None,
    starts: int | None = None,
    max_iter: int | None = None,
    random_seed: int | None = 0,
    progressbar: bool = True,
) -> Fit:
    """Find the maximum likelihood estimate: the MAP with every prior made flat.

    Priors give only the support and the starting values. The model is not changed.

    Parameters
    ----------
    model
        Any PyMC model; by default that of the enclosing ``with`` block.
    data
        A table to fit in place of the model's own rows.
    initvals
        Starting values on the natural scale, by variable or label.
    fixed
        Values to hold instead of estimating, by variable or label.
    potentials
        Whether each ``pm.Potential`` is ``"likelihood"`` or ``"prior"``: one word for all, or one
        for each name. Required if the model has any.
    latent
        ``[]`` declares that variables which might be latent are ordinary parameters.
    penalty
        ``"firth"``, ``"prior"`` for the MAP, or the names of the variables whose priors are kept.
    starts
        Search from this many starting points, and report the distinct maxima. By default other
        starts are tried only if the first does not reach a regular maximum.
    max_iter
        The most iterations from one start. By default up to 1,000, and fewer for large models.
    random_seed
        The seed for other starts.
    progressbar
        Whether to show the progress of ``starts``.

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
    for name, count in (("starts", starts), ("max_iter", max_iter)):
        if count is not None:
            require_count(name, count)
    if random_seed is not None:
        require_count("random_seed", random_seed, least=0)
    problem = read_problem(
        model, data=data, initvals=initvals, fixed=fixed, potentials=potentials, latent=latent
    )
    found = estimate(
        make_target(problem, penalty, max_iter), starts, random_seed, progressbar=progressbar
    )
    findings = find(found)
    if grave := tuple(finding for finding in findings if finding.kind is not Kind.ROWS_DROPPED):
        warnings.warn(FitWarning("\n".join(map(printable, grave)), grave), stacklevel=2)
    return Fit(found, findings)
