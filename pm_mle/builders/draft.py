"""What every family's model starts from: the table, the response and f."""

import inspect
from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

import pandas as pd
import pymc as pm
from pytensor.tensor import TensorVariable

from pm_mle.builders.callables import CallableMean
from pm_mle.builders.columns import Numbers, split_counts
from pm_mle.builders.dependent import dependent, dependent_texts
from pm_mle.builders.formula.arithmetic import split_formula
from pm_mle.builders.formula.syntax import in_formula, words_of
from pm_mle.builders.frames import subsample_table
from pm_mle.builders.means import ArithmeticMean, LinearMean, Mean
from pm_mle.builders.params import Params, ParamsLike
from pm_mle.builders.priors import Priors, Typical
from pm_mle.builders.prototypes import Copied
from pm_mle.builders.recipe import TableRecipe
from pm_mle.core.errors import ArgumentError, DataError, FormulaError, listing
from pm_mle.core.partitions import is_dask_frame
from pm_mle.core.recipe import Call
from pm_mle.families.base import Family
from pm_mle.model.subsample_model import SubsampleModel, guard
from pm_mle.tables.table import Table


class Draft:
    """A model in the making: its table, its response and f."""

    def __init__(
        self,
        f: Any,
        data: Any,
        response: str | None,
        params: ParamsLike | None,
        vary: Mapping[str, str] | None,
        offset: Any,
        priors: Any,
        family: type[Family],
        censored: object,
        given: Mapping[str, object],
    ) -> None:
        self._frame = data.copy() if is_dask_frame(data) else None
        self.table = table = Table(
            data if self._frame is None else pd.DataFrame(columns=data.columns)
        )
        self.priors = Priors(priors)
        self.params = params = Params(params, vary)
        self._arguments = {
            "f": f,
            "response": response,
            "params": dict(params) or None,
            "offset": offset,
            "priors": dict(priors) if isinstance(priors, Mapping) else priors,
        } | ({"vary": params.vary} if params.vary else {})
        if callable(f):
            if not params or response is None:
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
        if (
            isinstance(response, str)
            and response.startswith("Surv(")
            and response not in table.names
        ):
            raise FormulaError(
                'For Surv(time, status), write time left of ~ and pass censored="1 - status".'
            )
        self.trials, totals = None, []
        if (
            "trials" in family.options
            and isinstance(response, str)
            and (parts := split_counts(response, table))
        ):
            response, self.trials = parts
            totals = Numbers("trials", self.trials, table).columns
        if isinstance(censored, str):
            totals = [*totals, *Numbers("censored", censored, table).columns]
        self.response = Numbers("The response", response, table, family.support)
        if clash := set(params) & set(self.response.columns):
            raise ArgumentError(f"{listing(clash)} is both the response and a parameter.")
        self.recipe = recipe = TableRecipe(description, ["sigma", *family.auxiliary, *params])
        self._dim = recipe.name("obs")
        self.mean: Mean
        # The thresholds between ordered levels take the place of an intercept.
        ordinal = family.has_levels and family.ordered
        texts = dependent_texts(family, given, params, table)
        shared = {name for text in texts.values() for name in words_of(text)}
        # If the auxiliary parameters have all the named ones to themselves, a formula is linear.
        if callable(f):
            self.mean = CallableMean(f, params, table, recipe)
        elif any(name not in shared or name in words_of(right) for name in params):
            self.mean = ArithmeticMean(right, params, table, recipe)
        else:
            self.mean = LinearMean(
                right, table, recipe, self.response.columns, totals, intercept=not ordinal
            )
            offset = _with_offsets(offset, self.mean.offsets, table)
        self.name = recipe.name(
            self.response.columns[0] if self.response.is_column else str(response)
        )
        self.offset = (
            None if offset is None else recipe.add("offset", Numbers("offset", offset, table))
        )
        self.dependents = {
            name: dependent(name, text, params, table, recipe, self.response.columns)
            for name, text in texts.items()
        }
        params.add_columns(table, recipe, self.response.columns)

    def record(self, builder: str, **own: Any) -> None:
        """Keep a call with a formula, so that a saved fit can repeat it."""
        if not callable(self._arguments["f"]):
            self.recipe.call = Call(builder, self._arguments | own, self.recipe.origin)

    def open(self) -> pm.Model:
        """A new model that holds the data."""
        self._model = (pm.Model if self._frame is None else SubsampleModel)(model=None)
        try:
            if self._frame is not None:
                self.table = subsample_table(self._frame, self.recipe, self._arguments["priors"])
                self.recipe.frame = self._frame
            self.recipe.declare(self._model, self.table, self._dim)
        except DataError as error:
            if isinstance(self.mean, LinearMean) and "no column" in str(error):
                raise DataError(
                    f"{error} (A nonlinear formula lists its parameters in params=.)"
                ) from None
            raise
        return self._model

    def predictors(self, typical: Typical, levels: Sequence[str] = ("",)) -> list[TensorVariable]:
        """Declare f, once for each of some levels."""
        means = self.mean.declare(self._model, self.priors, typical, levels)
        return means if self.offset is None else [f + self._model[self.offset] for f in means]

    def close(self, distribution: Any, observed: str, **parameters: Any) -> pm.Model:
        self.priors.finish()
        # PyMC narrows observed integers to 32 bits, where a count above 2³¹ would wrap round.
        response = self._model[observed].astype("float64")
        declare = distribution if "dist" in parameters else partial(Copied, of=distribution)
        rv = declare(self.name, **parameters, observed=response, dims=self._dim)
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
