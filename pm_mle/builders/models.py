"""The two builders."""

import copy
import inspect
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import pandas as pd
import pymc as pm
import pytensor.tensor as pt
from pymc.math import invprobit

from pm_mle.builders.columns import COUNT, POSITIVE, Numbers, Outcomes, split_counts
from pm_mle.builders.formula.arithmetic import split_formula
from pm_mle.builders.formula.syntax import in_formula
from pm_mle.builders.frames import stand_in_table
from pm_mle.builders.means import ArithmeticMean, CallableMean, LinearMean, Mean
from pm_mle.builders.priors import Priors
from pm_mle.builders.recipe import TableRecipe
from pm_mle.core.errors import ArgumentError, DataError, FormulaError, listing, require_choice
from pm_mle.core.partitions import is_dask_frame
from pm_mle.core.recipe import Call
from pm_mle.model.stand_in import StandIn, guard
from pm_mle.tables.table import Table

# Each link's inverse, and the centre and spread of a typical predictor, for weak priors.
_LINKS: dict[str, tuple[Callable[[Any], Any], float, float]] = {
    "logit": (pt.sigmoid, 0.0, 1.0),
    "probit": (invprobit, 0.0, 1.0),
    "cloglog": (lambda eta: -pt.expm1(-pt.exp(eta)), 0.0, 1.0),
    "log": (pt.exp, -1.0, 1.0),
    "identity": (lambda eta: eta, 0.5, 0.25),
}


def gaussian(
    f: str | Callable[..., Any],
    data: Any,
    *,
    response: str | None = None,
    params: Mapping[str, Any] | None = None,
    sigma: float | str | None = None,
    weights: str | None = None,
    offset: float | str | None = None,
    priors: str | Mapping[str, Any] = "flat",
) -> pm.Model:
    """Build the PyMC model y_i ~ Normal(f(x_i), σ_i).

    Parameters
    ----------
    f
        A linear formula, ``"y ~ x + C(g)"``. With ``params``, an arithmetic one,
        ``"rate ~ vmax * conc / (k + conc)"``. With ``params`` and ``response``, a callable whose
        arguments are named after columns and parameters.
    data
        A pandas, Polars or Arrow table, or a dict of arrays. Rows with a missing value in a column
        that the model uses are left out. A model of a Dask frame serves `fit` alone.
    response
        The response column of a callable.
    params
        For each parameter, a starting value (its prior is then flat) or a ``.dist()``, which
        gives its prior, its support and its start.
    sigma
        By default one σ is estimated. A number or a column gives known σ_i, which are never
        rescaled. A formula such as ``"~ x"`` makes log σ_i linear.
    weights
        A column w for errors known up to a factor: σ_i = σ/√w_i.
    offset
        A number, a column or arithmetic on columns, added to f.
    priors
        For a linear formula's coefficients and for σ: ``"flat"``, ``"weak"``, or a ``.dist()`` for
        each of some labels, the rest being flat.

    Returns
    -------
    pymc.Model
        An ordinary model, for `fit`, `sample` or anything in PyMC.

    Examples
    --------
    >>> model = gaussian("y ~ x", {"x": [1, 2, 3, 4], "y": [1.9, 4.2, 5.8, 8.1]})
    """
    draft = _Draft(f, data, response, params, offset, priors)
    draft.record("gaussian", sigma=sigma, weights=weights)
    table, recipe = draft.table, draft.recipe
    observed = recipe.add(f"{draft.name}_data", draft.response)
    weighting = (
        None
        if weights is None
        else recipe.add("weights", Numbers("weights", weights, table, POSITIVE))
    )
    modelled = known = None
    if isinstance(sigma, str) and sigma.lstrip().startswith("~"):
        modelled = LinearMean(
            split_formula(sigma)[1], table, recipe, draft.response.columns, of_sigma=True
        )
    elif sigma is not None:
        known = recipe.add("known_sigma", Numbers("sigma", sigma, table, POSITIVE))
    elif params is not None and "sigma" in params:
        raise ArgumentError(
            "'sigma' is the name of the errors' σ. Give the parameter of f another name."
        )

    with draft.open() as model:
        arrays = recipe.rows.arrays
        excess = arrays[observed] - (0 if draft.offset is None else arrays[draft.offset])
        centre = float(excess.mean())
        spread = float(excess.std()) or abs(centre) or 1.0
        mean = draft.predictor(centre, spread)
        typical = spread * (1 if weighting is None else float(np.sqrt(arrays[weighting].mean())))
        if modelled is not None:
            scale = pt.exp(modelled.declare(model, draft.priors, float(np.log(typical)), 1.0))
        else:
            scale = draft.priors.scale("sigma", typical) if known is None else model[known]
        if weighting is not None:
            scale = scale / pt.sqrt(model[weighting])
        return draft.close(pm.Normal, observed, mu=mean, sigma=scale)


def bernoulli(
    f: str | Callable[..., Any],
    data: Any,
    *,
    response: str | None = None,
    params: Mapping[str, Any] | None = None,
    link: str | None = None,
    trials: int | str | None = None,
    success: Any = None,
    offset: float | str | None = None,
    priors: str | Mapping[str, Any] = "flat",
) -> pm.Model:
    """Build the PyMC model y_i ~ Bernoulli(p_i), or its binomial form, with link(p_i) = f(x_i).

    Parameters
    ----------
    f, data, response, params, offset, priors
        As in `gaussian`.
    link
        ``"logit"``, ``"probit"``, ``"cloglog"``, ``"log"``, or ``"identity"`` if f is p itself.
        A linear formula defaults to logit; any other f must name its link.
    trials
        A number or a column. The response then counts successes.
    success
        The level that counts as 1. It is not needed for 0/1, booleans, no/yes, false/true or an
        ordered category of two levels.

    Returns
    -------
    pymc.Model
        An ordinary model, for `fit`, `sample` or anything in PyMC.

    Examples
    --------
    >>> model = bernoulli("y ~ x", {"x": [1, 2, 3, 4, 5], "y": [0, 1, 0, 1, 1]}, priors="weak")
    """
    draft = _Draft(f, data, response, params, offset, priors, counts=True)
    draft.record("bernoulli", link=link, trials=trials, success=success)
    if draft.trials is not None:
        if trials is not None:
            raise ArgumentError(
                "cbind(successes, failures) gives the trials, so leave out trials=."
            )
        trials = draft.trials
    if link is None and params is not None:
        raise ArgumentError(
            'A nonlinear f must name its link: link="identity" if f is the probability itself, '
            'link="logit" if it is the log odds, or "probit", "cloglog" or "log".'
        )
    link = "logit" if link is None else link
    require_choice("link", link, _LINKS)
    totals = None if trials is None else Numbers("trials", trials, draft.table, COUNT)
    counts = None if totals is None else draft.recipe.add("trials", totals)
    observed = draft.recipe.add(f"{draft.name}_data", Outcomes(draft.response, success, totals))

    with draft.open() as model:
        inverse, centre, spread = _LINKS[link]
        shift = 0 if draft.offset is None else draft.recipe.rows.arrays[draft.offset].mean()
        probability = inverse(draft.predictor(centre - shift, spread))
        if counts is None:
            return draft.close(pm.Bernoulli, observed, p=probability)
        return draft.close(pm.Binomial, observed, n=model[counts].astype("int64"), p=probability)


class _Draft:
    """What the two builders have in common: the table, the response and the predictor."""

    def __init__(
        self,
        f: Any,
        data: Any,
        response: str | None,
        params: Any,
        offset: Any,
        priors: Any,
        *,
        counts: bool = False,
    ) -> None:
        self._frame = data.copy() if is_dask_frame(data) else None
        self.table = table = Table(
            data if self._frame is None else pd.DataFrame(columns=data.columns)
        )
        self.priors = Priors(priors)
        _check_params(params)
        params = params and {name: _own(start) for name, start in params.items()}
        self._arguments = {
            "f": f,
            "response": response,
            "params": params,
            "offset": offset,
            "priors": dict(priors) if isinstance(priors, Mapping) else priors,
        }
        if callable(f):
            if params is None or response is None:
                raise ArgumentError("A callable f needs params= and response=.")
            description = f"{response} ~ f({', '.join(inspect.signature(f).parameters)})"
        elif isinstance(f, str):
            left, right = split_formula(f)
            if bool(left) == (response is not None) and left != response:
                raise FormulaError("Name the response once: on the left of ~, or as response=.")
            response = left or response
            description = f"{response} ~ {right}"
        else:
            raise ArgumentError(f"f must be a formula or a callable, not a {type(f).__name__}.")
        self.trials, totals = None, []
        if counts and isinstance(response, str) and (parts := split_counts(response, table)):
            response, self.trials = parts
            totals = Numbers("trials", self.trials, table).columns
        self.response = Numbers("The response", response, table)
        if clash := set(params or ()) & set(self.response.columns):
            raise ArgumentError(f"{listing(clash)} is both the response and a parameter.")
        self.recipe = recipe = TableRecipe(description, ["sigma", *(params or ())])
        self._dim = recipe.name("obs")
        self._mean: Mean
        if callable(f):
            self._mean = CallableMean(f, params, table, recipe)
        elif params is not None:
            self._mean = ArithmeticMean(right, params, table, recipe)
        else:
            self._mean = LinearMean(right, table, recipe, self.response.columns, totals)
            offset = _with_offsets(offset, self._mean.offsets, table)
        self.name = recipe.name(
            self.response.columns[0] if self.response.is_column else str(response)
        )
        self.offset = (
            None if offset is None else recipe.add("offset", Numbers("offset", offset, table))
        )

    def record(self, builder: str, **own: Any) -> None:
        """Keep a call with a formula, so that a saved fit can repeat it."""
        if not callable(self._arguments["f"]):
            self.recipe.call = Call(builder, self._arguments | own, self.recipe.origin)

    def open(self) -> pm.Model:
        """A new model that holds the data."""
        self._model = (pm.Model if self._frame is None else StandIn)(model=None)
        try:
            if self._frame is not None:
                self.table = stand_in_table(self._frame, self.recipe, self._arguments["priors"])
                self.recipe.frame = self._frame
            self.recipe.declare(self._model, self.table, self._dim)
        except DataError as error:
            if isinstance(self._mean, LinearMean) and "no column" in str(error):
                raise DataError(
                    f"{error} (A nonlinear formula lists its parameters in params=.)"
                ) from None
            raise
        return self._model

    def predictor(self, centre: float, spread: float) -> Any:
        mean = self._mean.declare(self._model, self.priors, centre, spread)
        return mean if self.offset is None else mean + self._model[self.offset]

    def close(self, family: Any, observed: str, **parameters: Any) -> pm.Model:
        self.priors.finish()
        rv = family(self.name, **parameters, observed=self._model[observed], dims=self._dim)
        self.recipe.attach(self._model, rv)
        if self._frame is not None:
            guard(self._model)
        return self._model


def _with_offsets(offset: Any, others: list[str], table: Table) -> Any:
    """The argument ``offset`` plus those of the formula, which R adds up too."""
    if not others:
        return offset
    if offset is not None:
        Numbers("offset", offset, table)
        others = [*others, f"({in_formula(offset) if offset in table.names else offset})"]
    return " + ".join(others)


def _own(start: Any) -> Any:
    return copy.deepcopy(start) if isinstance(start, list | np.ndarray) else start


def _check_params(params: Any) -> None:
    if params is None:
        return
    if not isinstance(params, Mapping) or not params:
        raise ArgumentError(
            "params must map each parameter's name to a starting value or a .dist()."
        )
    for name in params:
        if not isinstance(name, str) or "/" in name or name in ("chain", "draw"):
            raise ArgumentError(f"PyMC does not allow {name!r} as the name of a parameter.")
