"""`Fit`, the result of `fit`. Each method hands its work to the layers below."""

from collections.abc import Callable, Iterable, Mapping
from concurrent.futures import Executor
from copy import deepcopy
from dataclasses import dataclass, field
from typing import Any, cast

import numpy as np
import pandas as pd
import xarray as xr
from numpy.typing import ArrayLike

from pm_mle.core.arrays import Array
from pm_mle.core.errors import ArgumentError, checked_seed
from pm_mle.core.findings import NO_OPTIMUM, Finding, warn
from pm_mle.core.options import Options
from pm_mle.core.parameters import Parameters
from pm_mle.core.progress import Stage, staged
from pm_mle.core.source import Source
from pm_mle.display.datatree import as_datatree
from pm_mle.display.description import Description
from pm_mle.display.html import as_html
from pm_mle.display.maketables import PlugIn
from pm_mle.display.overview import Overview, overview
from pm_mle.display.record import FACTS, Record, Saved
from pm_mle.display.text import as_text
from pm_mle.estimation.estimate import Estimate
from pm_mle.inference import criteria, wald
from pm_mle.inference.approximation import Fitted, approximate, coefficients, covariance_root
from pm_mle.inference.bootstrap.resampling import simulate
from pm_mle.inference.bootstrap.result import Bootstrap, bootstrap
from pm_mle.inference.covariance.choice import with_covariance
from pm_mle.inference.covariance.sandwich import single_cluster
from pm_mle.inference.hypotheses import tests as hypotheses
from pm_mle.inference.hypotheses.goodness import goodness_of_fit
from pm_mle.inference.influence.leverage import influence
from pm_mle.inference.intervals import (
    derived_table,
    means_profile,
    parameter_table,
    profile_intervals,
)
from pm_mle.inference.prediction import means as prediction
from pm_mle.inference.prediction.effects import marginal_effects
from pm_mle.inference.prediction.inverse import invert
from pm_mle.inference.prediction.marginal_means import contrasts, means
from pm_mle.inference.prediction.questions import At, By, Question
from pm_mle.inference.prediction.residuals import residuals
from pm_mle.inference.profile.curves import Profile, profile

type Names = str | Iterable[str] | None


@dataclass(frozen=True, repr=False, eq=False)
class Fit(PlugIn):
    """A fitted model. It never changes, even if the model's data do.

    Attributes
    ----------
    findings
        What a reader has to know, the gravest first. A healthy fit has none.
    """

    # None for a fit that was loaded without its model.
    _found: Estimate | None
    findings: tuple[Finding, ...]
    _options: Options
    # Set for a loaded fit, which answers from its record wherever that has the answer.
    _saved: Saved | None = None
    _source: Source = field(default_factory=Source)

    @property
    def _estimate(self) -> Estimate:
        if self._found is None:
            assert self._saved is not None
            raise self._saved.needs_model("This")
        return self._found

    @property
    def _record(self) -> Record | None:
        return self._saved.record if self._saved else None

    @property
    def _fitted(self) -> Fitted:
        return self._record.approximation if self._record else self._estimate

    @property
    def _parameters(self) -> Parameters:
        return (self._record.approximation if self._record else self._estimate.problem).parameters

    @property
    def _labels(self) -> list[str]:
        return self._parameters.labels

    @property
    def _overview(self) -> Overview:
        record = self._record
        return record.overview(self.findings) if record else overview(self._estimate, self.findings)

    def _select(self, var_names: Names) -> Array:
        return self._parameters.select(var_names)

    def _fact(self, name: str) -> Any:
        """One of `FACTS`."""
        if self._record is None:
            return FACTS[name](self._estimate)
        if name in self._record.refusals:
            raise ArgumentError(self._record.refusals[name])
        if name not in self._record.facts:
            # The file is older than this fact.
            return FACTS[name](self._estimate)
        return deepcopy(self._record.facts[name])

    @property
    def params(self) -> pd.Series:
        """The estimates by label, on the natural scale; ±inf or NaN where a finding says so."""
        return self._parameters.series(self._fitted.values, "estimate")

    @property
    def std_errors(self) -> pd.Series:
        """The standard errors by label; NaN for a parameter that is fixed or has none."""
        return self._parameters.series(wald.standard_errors(self._fitted), "std_error")

    @property
    def point(self) -> dict[str, Array]:
        """The finite values, by variable, at which the solver stopped; usable as ``initvals``.

        They are the estimates unless a finding says otherwise. Then they are one point of many,
        such as one set of a network's weights.
        """
        return self._parameters.unflatten(self._fact("point"))

    @property
    def converged(self) -> bool:
        """Whether this is a finite point with no way up, bounds included."""
        return all(finding.kind not in NO_OPTIMUM for finding in self.findings)

    @property
    def loglik(self) -> float:
        """The log-likelihood, with its constants and without any penalty."""
        return float(self._fact("loglik"))

    @property
    def nobs(self) -> float:
        """The number of observed scalars; NaN if the likelihood includes a Potential."""
        return cast(float, self._fact("nobs"))

    @property
    def n_params(self) -> int:
        """The number of free dimensions that the data determine, σ included."""
        return int(self._fact("n_params"))

    @property
    def aic(self) -> float:
        """Akaike's information criterion."""
        return float(self._fact("aic"))

    @property
    def aicc(self) -> float:
        """AIC with the correction for small samples."""
        return float(self._fact("aicc"))

    @property
    def bic(self) -> float:
        """The Bayesian information criterion."""
        return float(self._fact("bic"))

    @property
    def loss(self) -> float:
        """What the fit minimises.

        That is the mean squared error, as a weighted mean if σ_i differ by known factors; or the
        mean cross-entropy per trial, in nats; or else the mean negative log-likelihood.
        """
        return float(self._fact("loss"))

    @property
    def r_squared(self) -> float:
        """1 - RSS/TSS for least squares with one estimated σ; NaN otherwise, and for a Dask frame.

        Both sums have the fit's weights. TSS is about the mean, or as in R about zero for a linear
        formula without an intercept.
        """
        return float(self._fact("r_squared"))

    @property
    def chi_squared(self) -> float:
        """The sum of ((y - f) / σ)² for Gaussian rows whose σ is known; NaN otherwise."""
        return float(self._fact("chi_squared"))

    @property
    def chi_squared_df(self) -> float:
        """The degrees of freedom of `chi_squared`, ``nobs - n_params``; NaN with a penalty."""
        return float(self._fact("chi_squared_df"))

    @property
    def reduced_chi_squared(self) -> float:
        """χ² per degree of freedom, which is near one if the model and the known σ are right."""
        return float(self._fact("reduced_chi_squared"))

    @property
    def latent(self) -> pd.DataFrame:
        """The conditional mode (``estimate``) and SD (``std_error``) of each random effect.

        They take the parameters as known. The table is empty if nothing was integrated out.
        """
        return self._fact("latent")

    @property
    def idata(self) -> xr.DataTree | None:
        """For a fit from `load`, the posterior that was saved with it; otherwise None."""
        posterior = self._saved.posterior if self._saved else None
        return None if posterior is None else posterior.copy(deep=True)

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

    @staged("covariance")
    def cov(self, cov_type: str | None = None, *, clusters: Any = None) -> pd.DataFrame:
        """Return the covariance of the estimates, by label.

        Parameters
        ----------
        cov_type, clusters
            As in `fit`; by default the fit's own.
        """
        if cov_type is None and clusters is None:
            root = covariance_root(self._fitted)
        else:
            other = with_covariance(self._estimate, cov_type, clusters)
            warn(*single_cluster(other))
            root = covariance_root(other)
        return pd.DataFrame(np.asarray(root @ root.T), self._labels, self._labels)

    def summary(
        self,
        var_names: Names = None,
        *,
        ci_prob: float = 0.95,
        method: str | None = "wald",
        exponentiate: bool = False,
    ) -> pd.DataFrame:
        """Tabulate the estimates with their Wald tests and their intervals.

        Parameters
        ----------
        var_names
            Variables or labels to show; by default all.
        ci_prob
            The level of the intervals.
        method
            ``"wald"`` or ``"profile"``. None means the profile, but Wald for a sandwich covariance
            and for a linear mixed model's coefficients.
        exponentiate
            Show exp(θ) for the coefficients, such as odds ratios. Scales, shapes, probabilities
            and correlations stay as they are.

        Returns
        -------
        pandas.DataFrame
            ``estimate``, ``std_error``, ``statistic``, ``p_value``, ``conf_low`` and ``conf_high``.
            A linear mixed model also has ``df``, Satterthwaite's degrees of freedom.
        """
        fitted = self._fitted
        if means_profile(fitted, method):
            if self._found is None and self._saved is not None:
                raise self._saved.needs_model('A profile interval, unlike method="wald",')
            fitted = self._estimate
        chosen = self._select(var_names)
        table = parameter_table(fitted, chosen, ci_prob, method)
        return wald.exponentiated(table, coefficients(fitted)[chosen]) if exponentiate else table

    def confint(
        self,
        var_names: Names = None,
        *,
        ci_prob: float = 0.95,
        method: str | None = None,
        exponentiate: bool = False,
    ) -> pd.DataFrame:
        """Find confidence intervals, by default from the profile likelihood.

        Parameters
        ----------
        var_names, ci_prob, method, exponentiate
            As in `summary`.

        Returns
        -------
        pandas.DataFrame
            ``conf_low`` and ``conf_high``. An end that does not exist is ±inf, or the bound.
        """
        found = self._found
        if found and found.changes is None and means_profile(found, method) and not exponentiate:
            return profile_intervals(found, self._select(var_names), ci_prob)
        table = self.summary(var_names, ci_prob=ci_prob, method=method, exponentiate=exponentiate)
        return table[["conf_low", "conf_high"]]

    def profile(self, var_names: Names = None, *, ci_prob: float = 0.95) -> Profile:
        """Trace profile likelihood curves, and give each end of each interval its status.

        Parameters
        ----------
        var_names, ci_prob
            As in `summary`.
        """
        return profile(self._estimate, self._select(var_names), ci_prob)

    @staged("derived quantity")
    def derived(
        self,
        quantity: str | Callable[..., Any],
        *,
        null: ArrayLike | None = None,
        ci_prob: float = 0.95,
        method: str | None = None,
        idata: xr.DataTree | None = None,
    ) -> pd.DataFrame:
        """Estimate a smooth function of the parameters.

        Parameters
        ----------
        quantity
            A Deterministic's name; arithmetic in labels, as in ``"-Intercept / dose"``; or a
            callable whose arguments are named after parameters, or whose one argument holds them.
        null
            The value to test against, such as 1 for a ratio; by default 0. There is no test of a
            value that the quantity cannot take.
        ci_prob
            The level of the interval.
        method
            ``"profile"``, or ``"delta"`` (also ``"wald"``) for a symmetric interval. The default is
            the profile. With a sandwich covariance, and for a function of a linear mixed model's
            coefficients, it is the extremes over the Wald region.
        idata
            As in `means`.

        Returns
        -------
        pandas.DataFrame
            `summary`'s columns and any of the posterior, with a row for each element. An element
            that the fit does not determine is NaN.
        """
        return derived_table(self._estimate, quantity, null, ci_prob, method, idata)

    def bootstrap(
        self,
        draws: int = 1000,
        *,
        kind: str | None = None,
        clusters: Any = None,
        random_seed: int | None = None,
        executor: Executor | None = None,
        progressbar: bool = True,
    ) -> Bootstrap:
        """Refit the model to replicates of its data. Any that fail are counted, with a warning.

        Parameters
        ----------
        draws
            The number of replicates.
        kind
            ``"parametric"`` simulates responses; ``"case"`` and ``"cluster"`` resample rows,
            or with random effects whole groups.
            The default follows the fit: clusters if it has them, and cases for another sandwich
            or for a model that may hide censoring: limits that differ by row, or a CustomDist.
        clusters
            As in `fit`; by default the fit's own.
        random_seed
            Makes the result repeatable, with any executor or none.
        executor
            A ``concurrent.futures`` executor to run the refits on.
        progressbar
            Whether to show progress, if it takes more than two seconds.
        """
        seed = checked_seed(random_seed)
        with Stage("bootstrap", show=progressbar):
            return bootstrap(self._estimate, draws, kind, clusters, seed, executor)

    def wald_test(self, hypothesis: str) -> pd.DataFrame:
        """Test equations in the parameters jointly, as in ``"a = b, c = 0"``.

        Returns
        -------
        pandas.DataFrame
            One row: ``statistic``, ``df``, ``df_resid`` and ``p_value``. The statistic is F if
            ``df_resid`` is finite, and χ² otherwise.
        """
        if self._found is None and self._record:
            return self._record.tangent.wald_test(self._record.approximation, hypothesis)
        return hypotheses.wald_test(self._estimate, hypothesis)

    @staged("tests of terms")
    def term_tests(self, *, method: str | None = None) -> pd.DataFrame:
        """Test each term of a linear formula, after all the terms that do not contain it.

        Parameters
        ----------
        method
            ``"lr"`` or ``"wald"``; by default the likelihood ratio, or Wald for a sandwich.

        Returns
        -------
        pandas.DataFrame
            `wald_test`'s columns, with a row for each term.
        """
        if method == "wald" or (method is None and self._fitted.robust):
            return self._fact("wald_term_tests")
        return hypotheses.term_tests(self._estimate, method)

    @staged("tests of fit")
    def goodness_of_fit(self) -> pd.DataFrame:
        """Run the tests of fit that suit the model, a row for each, with `wald_test`'s columns."""
        return goodness_of_fit(self._estimate)

    @staged("predicting")
    def predict(
        self,
        data: Any = None,
        *,
        scale: str = "response",
        interval: str | None = None,
        ci_prob: float = 0.95,
        quantile: float | None = None,
        random_effects: bool = True,
        idata: xr.DataTree | None = None,
    ) -> pd.DataFrame:
        """Predict each row's mean before any censoring, or the probability of each outcome.

        Parameters
        ----------
        data
            A table of new rows; by default those that were fitted. A formula's levels and knots
            are reused. A hand-written model takes columns named after its ``pm.Data``.
        scale
            ``"response"``, or ``"link"`` for the predictor.
        interval
            ``"confidence"`` for the mean, or ``"prediction"`` for a new observation.
        ci_prob
            The level of the interval.
        quantile
            Predict this quantile of the response in the place of its mean, as 0.5 does the median.
        random_effects
            If False, any random effects are zero, and the table needs no column of groups. A
            prediction interval is then for an observation in a new group.
        idata
            As in `means`. Both intervals are then given: for the mean, unless ``interval`` is
            ``"prediction"``.

        Returns
        -------
        pandas.DataFrame
            The mean's ``estimate`` and ``std_error``, and any interval's ``conf_low`` and
            ``conf_high``. They are NaN where a value is missing or the fit does not determine them.
            A response with levels has a column of probabilities for each. With an interval, each of
            those names holds such a table.
        """
        return prediction.predict(
            self._estimate,
            data,
            scale,
            interval,
            ci_prob,
            quantile,
            random_effects=random_effects,
            idata=idata,
        )

    @staged("inverting the curve")
    def invert(
        self,
        readings: ArrayLike,
        column: str,
        *,
        replicates: float | None = 1,
        at: Mapping[str, object] | None = None,
        within: tuple[float, float] | None = None,
        ci_prob: float = 0.95,
    ) -> pd.DataFrame:
        """Find the value of a covariate that gives each reading, as from a calibration curve.

        Beyond the fitted range, the curve is followed for as long as it keeps its direction. An
        estimate there comes with a warning.

        Parameters
        ----------
        readings
            Responses on the scale of `predict`: for ``log(y) ~ x``, values of log(y).
        column
            The covariate to find: a numeric column, or the name of a ``pm.Data``.
        replicates
            How many new measurements each reading is the mean of. The interval counts their noise.
            None or inf takes the reading as a known mean, as for an ED50 or LD50.
        at
            One value for each other column that the mean or the noise depends on.
        within
            The least and the greatest value to consider. A curve that turns needs it.
        ci_prob
            The level of the interval.

        Returns
        -------
        pandas.DataFrame
            ``estimate``, ``conf_low`` and ``conf_high``, indexed by the readings or as their Series
            is. The interval has the values whose prediction band holds the reading. An open end is
            ±inf, 0 for a curve that ends there, or a limit of ``within``. The estimate is NaN if
            the curve never reaches the reading, and so is the other end if the band never does.
        """
        return invert(self._estimate, readings, column, replicates, at, within, ci_prob)

    @staged("simulating")
    def simulate(self, draws: int = 1, *, random_seed: int | None = None) -> pd.DataFrame:
        """Draw new responses for the fitted rows, with a column for each draw."""
        return simulate(self._estimate, draws, checked_seed(random_seed))

    @staged("means")
    def means(
        self,
        column: str,
        *,
        by: By = None,
        at: At = None,
        scale: str = "response",
        ci_prob: float = 0.95,
        idata: xr.DataTree | None = None,
    ) -> pd.DataFrame:
        """Average the predictions over the fitted rows, with a column set to each of its levels.

        These are adjusted means, or standardised risks. With random effects, the mean is a
        population's: it is averaged over their distribution.

        Parameters
        ----------
        column
            A column that the mean depends on. Numbers with more than 30 values need ``at``.
        by
            One or more columns. Each of their levels has an average over its own rows.
        at
            Values to set columns to in every row, as in ``{"age": 30}``. A list gives an answer for
            each value. For ``column`` itself, it chooses the levels and their order.
        scale
            ``"response"``, or ``"link"`` to average the predictor.
        ci_prob
            The level of the intervals.
        idata
            Draws from the posterior of the same model, as `sample` returns. There is a
            `FitWarning` if they cannot be trusted.

        Returns
        -------
        pandas.DataFrame
            ``estimate``, ``std_error``, ``conf_low`` and ``conf_high``, which are NaN where the fit
            does not determine them, and a linear mixed model's ``df``. With ``idata``, also the
            posterior's ``mean``, ``sd``, ``cred_low`` and ``cred_high``. The index has ``by``, the
            lists in ``at``, ``column``, and last any levels of the response.
        """
        return means(Question(self._estimate, column, by, at, ci_prob, idata), column, scale)

    @staged("contrasts")
    def contrasts(
        self,
        column: str,
        *,
        by: By = None,
        at: At = None,
        kind: str = "difference",
        pairs: str = "reference",
        adjust: str | None = None,
        ci_prob: float = 0.95,
        idata: xr.DataTree | None = None,
    ) -> pd.DataFrame:
        """Compare the `means` of a column's levels.

        Parameters
        ----------
        column, by, at, ci_prob, idata
            As in `means`.
        kind
            ``"difference"``, ``"ratio"`` or ``"odds_ratio"``. A ratio is tested against 1, and its
            test and interval are made on the log scale.
        pairs
            ``"reference"`` for each level against the formula's reference level, or else the first;
            or ``"all"``.
        adjust
            ``"holm"``, or ``"tukey"`` for all pairs. The p-values and confidence intervals then
            hold jointly, within each level of ``by`` and ``at``. Credible intervals do not change.

        Returns
        -------
        pandas.DataFrame
            `summary`'s columns and any of the posterior, with rows such as ``B - A`` or ``B / A``.
        """
        question = Question(self._estimate, column, by, at, ci_prob, idata)
        return contrasts(question, column, kind, pairs, adjust)

    @staged("marginal effects")
    def marginal_effects(
        self,
        columns: By = None,
        *,
        by: By = None,
        at: At = None,
        ci_prob: float = 0.95,
        idata: xr.DataTree | None = None,
    ) -> pd.DataFrame:
        """Average each original column's effect on the mean over the fitted rows.

        Parameters
        ----------
        columns
            One or more columns; by default all that the mean depends on.
        by, at, ci_prob, idata
            As in `means`.

        Returns
        -------
        pandas.DataFrame
            The columns of `contrasts`. A numeric column has its mean slope, through every term that
            holds it. Categories, booleans and columns of 0 and 1 have each level's mean difference
            from the reference.
        """
        return marginal_effects(Question(self._estimate, None, by, at, ci_prob, idata), columns)

    @staged("residuals")
    def residuals(self, kind: str = "response", *, random_seed: int | None = 0) -> pd.Series:
        """Return each fitted row's residual.

        Parameters
        ----------
        kind
            ``"response"``, ``"pearson"``, ``"deviance"`` or ``"quantile"``.
        random_seed
            The seed of the quantile residuals of a discrete response, which are randomised.
        """
        return residuals(self._estimate, kind, checked_seed(random_seed))

    @staged("influence")
    def influence(self) -> pd.DataFrame:
        """Return each fitted row's ``leverage`` and ``cooks_distance``.

        With random effects the table has a row for each top group, and also each coefficient's
        ``dfbetas``: how many standard errors higher it is with the group than without.
        """
        return influence(self._estimate)

    def to_datatree(self) -> xr.DataTree:
        """Return the fit in ArviZ's container.

        Its groups are ``estimate``, ``std_error``, ``covariance``, ``observed_data`` and
        ``findings``, and its attributes hold the fit statistics. With over 10,000 parameters, the
        covariance leaves out the levels of the largest factor.
        """
        names = ("loglik", "aic", "aicc", "bic", "nobs", "n_params", "loss")
        statistics = {name: getattr(self, name) for name in names} | {
            "converged": int(self.converged),
            "penalty": self._fact("penalty") or "none",
        }
        observed = self._fact("observed")
        return as_datatree(approximate(self._fitted), observed, self.findings, statistics)

    def __repr__(self) -> str:
        return as_text(overview_of(self))

    def _repr_html_(self) -> str:
        return as_html(overview_of(self))


def _checked(fit: Fit) -> Fit:
    if not isinstance(fit, Fit):
        raise ArgumentError(f"Expected the result of mle.fit, not a {type(fit).__name__}.")
    return fit


def estimate_of(fit: Fit) -> Estimate:
    """What lies behind a fit, for the functions that take one."""
    return _checked(fit)._estimate


def overview_of(fit: Fit) -> Overview:
    """What the displays of a fit say."""
    return _checked(fit)._overview


def auxiliary_of(fit: Fit) -> tuple[str, ...]:
    """The parameters that are not coefficients, such as scales."""
    return _checked(fit)._parameters.named(~coefficients(fit._fitted))


def options_of(fit: Fit) -> Options:
    """The arguments that ``fit`` was given; a table or a list of clusters shows as True."""
    return deepcopy(_checked(fit)._options)


def description_of(fit: Fit) -> Description:
    """The model of a fit, in words and notation."""
    return Description(**_checked(fit)._fact("description"))


def saved_of(fit: Fit) -> Saved | None:
    """What a loaded fit's file held; None for any other fit."""
    return _checked(fit)._saved


def source_of(fit: Fit) -> Source:
    """Where the command found a fit's data; empty for a fit that was made in Python."""
    return _checked(fit)._source


def has_model(fit: Fit) -> bool:
    """False for a fit that was loaded without its model."""
    return _checked(fit)._found is not None
