"""The response and the distribution of a Bambi model, around its linear predictors."""

from importlib.metadata import version
from typing import Any

import pymc as pm
import pytensor.tensor as pt
from bambi.backend import PyMCModel
from bambi.backend.model_components import ConstantComponent
from bambi.backend.utils import get_distribution_from_likelihood, get_linkinv
from bambi.utils import get_aliased_name
from pytensor.tensor import TensorVariable

from pm_mle.builders.bambi.pieces import Evaluated
from pm_mle.builders.bambi.predictors import Predictor
from pm_mle.builders.bambi.refusals import require_same_likelihood, unsupported
from pm_mle.builders.columns import COUNT, Numbers
from pm_mle.builders.recipe import Piece, TableRecipe
from pm_mle.builders.responses import Censoring, Counts, Levels, Outcomes, censored_at
from pm_mle.core.errors import ModelError
from pm_mle.core.recipe import Term
from pm_mle.families.base import FINITE, Family
from pm_mle.families.link_patterns import INVERSE_LINKS
from pm_mle.families.registry import FAMILIES
from pm_mle.tables.table import Table

_ROWS = "__obs__"
# Bambi's families that have another name here. Its Weibull has the mean where ours has the scale.
_RENAMED = {"binomial": "bernoulli", "weibull": None}
# Bambi counts the log of a lognormal as part of its family, and not as its link.
_LINKS = {("lognormal", "identity"): "log", ("lognormal", "log"): ""}


class _Recipe(TableRecipe):
    """Bambi has a variable for each term, and not one vector of coefficients."""

    structure: dict[str, Term]

    @property
    def terms(self) -> dict[str, Term]:
        return self.structure


def translated(spec: Any) -> pm.Model:
    """A ``bambi.Model`` as a PyMC model that has a recipe. The original is not changed."""
    if not hasattr(spec, "conditional_parameters"):
        raise ModelError(f"pm_mle needs Bambi 0.21 or later, and this is {version('bambi')}.")
    _require_supported(spec)
    table, backend = Table(spec.data), PyMCModel()
    # Bambi's models nest in any enclosing one.
    with pm.Model(model=None) as outer:
        backend.build(spec)
    original, components = backend.model, spec.conditional_parameters
    recipe = _Recipe(", ".join([spec.formula.main, *spec.formula.additionals]), outer.named_vars)
    response = _Response(spec, recipe, table)
    predictors = {name: Predictor(spec, each, recipe, table) for name, each in components.items()}
    with pm.Model(model=None) as model:
        recipe.declare(model, table, _ROWS)
        own = frozenset(model.named_vars)
        model.add_coords(spec.response_term.coords)
        backend.model, parameters = model, {}
        for name, component in spec.marginal_parameters.items():
            (constant := ConstantComponent(component)).build(backend, spec)
            parameters[name] = pt.as_tensor(constant.output, dtype="float64")
        for name, predictor in predictors.items():
            if name == response.parent:
                eta = response.predictor(model, predictor)
            else:
                parameters[name] = _inverse_link(spec, name)(*predictor.declare(model))
        observed = response.declare(model, eta, parameters)
    recipe.attach(model, observed)
    recipe.structure = predictors[response.parent].terms(response.copies)
    # The free variables are Bambi's, and are shown as a hand-written model's are.
    recipe.variables = own | {observed.name}
    # Centred effects are told from parameters as a hand-written model's are, too.
    groups = (term for each in components.values() for term in each.group_specific_terms.values())
    effects = set(map(get_aliased_name, groups))
    first = [name for each in predictors.values() for name in each.coefficients]
    rest = [name for name in recipe.parameters if name not in {*first, *effects}]
    last = {each.alias or each.name for each in spec.marginal_parameters.values()}
    recipe.parameters = (*first, *sorted(rest, key=last.__contains__))
    centres = {name: by for each in predictors.values() for name, by in each.centres.items()}
    require_same_likelihood(model, original, centres)
    return model


def _require_supported(spec: Any) -> None:
    for name in (name for each in spec.conditional_parameters.values() for name in each.hsgp_terms):
        raise unsupported(f"the Gaussian process {name!r}", "A spline, bs(x, df=...), works.")
    if spec.potentials:
        raise unsupported(
            "potentials",
            "Call model.build(), and pass model.backend.model with potentials= to mle.fit.",
        )
    if spec.response_term.is_weighted:
        raise unsupported(
            "a weighted() response",
            "Leave it out, and pass the column as freq_weights= or sampling_weights= to mle.fit.",
        )
    if spec.response_term.is_truncated or spec.response_term.is_constrained:
        raise unsupported("a truncated response", "Write the model in PyMC, with pm.Truncated.")
    if getattr(spec.family, "KIND", "") == "Multivariate":
        raise unsupported(
            f"the multivariate family {spec.family.name!r}",
            'For counts of outcomes, use family="categorical" with a row for each outcome, and '
            "pass freq_weights= to mle.fit.",
        )


def _inverse_link(spec: Any, parameter: str) -> Any:
    link = spec.family.link[parameter]
    return INVERSE_LINKS.get(link.name) or get_linkinv(link, PyMCModel.INVLINKS)


class _Response:
    """The observed variable: as our family of that name writes it, or else as Bambi does."""

    def __init__(self, spec: Any, recipe: TableRecipe, table: Table) -> None:
        self._spec, self._recipe, self._term = spec, recipe, spec.response_term
        self.parent = spec.family.likelihood.parent
        link = spec.family.link[self.parent].name
        built_in = type(spec.family).__module__.startswith("bambi.families.univariate")
        known = FAMILIES.get(_RENAMED.get(spec.family.name, spec.family.name) or "")
        self._like: type[Family] | None = known if built_in else None
        recipe.link = self._link = _LINKS.get((spec.family.name, link), link)
        self._trials: str | None = None
        self._sides: str | None = None
        piece = self._piece(table)
        self._data = recipe.add(f"{get_aliased_name(self._term)}_data", piece)
        self.copies = len(next(iter(self._term.coords.values()), [...]))

    def _piece(self, table: Table) -> Piece:
        term, recipe, like = self._term, self._recipe, self._like
        (component,) = term.term.components
        support = like.support if like else FINITE
        call = getattr(component, "call", None)
        if call is None:
            values = Numbers("The response", component.name, table, support)
        else:
            inner = call.args[0] if term.is_censored or component.kind == "proportion" else call
            values = Evaluated("The response", inner, component.env, table, support)
            # As for a builder, the displays name the censoring or the trials apart.
            recipe.description = f"{inner} ~{recipe.description.partition('~')[2]}"
        if component.kind == "proportion":
            totals = Evaluated("trials", component.call.args[1], component.env, table, COUNT)
            self._trials = recipe.add("trials", totals)
            return Outcomes(values, None, totals)
        if term.is_censored:
            if len(component.call.args) != 2:
                raise unsupported("interval censoring", "Left and right censoring work.")
            self._sides = recipe.add("censored", Censoring(str(component.call.args[1]), table))
        if term.success is not None:
            return Outcomes(values, term.success if term.categorical else None, None)
        if term.categorical:
            recipe.levels = tuple(component.levels)
            return Levels(values, not term.coords, recipe.levels)
        return Counts(values) if like and like.discrete else values

    def predictor(self, model: pm.Model, predictor: Predictor) -> TensorVariable:
        if not self._term.coords:
            (eta,) = predictor.declare(model)
            if (start := self._start()) is not None:
                predictor.start_at(model, start)
            return eta
        odds = predictor.declare(model, range(self.copies))
        return pt.stack([pt.zeros_like(odds[0]), *odds], axis=-1)

    def _start(self) -> float | None:
        """The link of the mean response, where zero is a pole of the link or no valid mean."""
        link, arrays = self._spec.family.link[self.parent], self._recipe.rows.arrays
        is_usual = self._like is not None and self._link == self._like.links[0]
        if is_usual or link.name not in ("identity", "inverse", "inverse_squared"):
            return None
        trials = 1 if self._trials is None else arrays[self._trials].mean()
        mean = arrays[self._data].mean() / trials
        return float(link.link(mean)) if mean else None

    def declare(
        self, model: pm.Model, eta: TensorVariable, parameters: dict[str, TensorVariable]
    ) -> TensorVariable:
        response = model[self._data].astype("float64")
        trials = {} if self._trials is None else {"n": model[self._trials].astype("int64")}
        if self._like is not None and self._link in self._like.links:
            distribution, arguments = self._like.distribution(
                eta, self._link, **parameters, **trials
            )
        else:
            distribution, arguments = self._as_in_bambi(eta, parameters, response)
            arguments |= trials
            self._recipe.link = None
            self._recipe.description += f", {self._spec.family.link[self.parent].name} link"
        if self._sides is not None:
            inner = distribution.dist(**arguments)
            distribution, arguments = censored_at(inner, response, model[self._sides])
        name = get_aliased_name(self._term)
        return distribution(name, **arguments, observed=response, dims=_ROWS)

    def _as_in_bambi(
        self, eta: TensorVariable, parameters: dict[str, TensorVariable], response: TensorVariable
    ) -> tuple[Any, dict[str, Any]]:
        own = self._spec.family
        # Bambi's hooks expect any trials beside the response.
        beside = response if self._trials is None else pt.stack([response, response], axis=-1)
        arguments = {**parameters, "observed": beside}
        if hasattr(own, "transform_backend_eta"):
            eta = own.transform_backend_eta(eta, arguments)
        arguments[self.parent] = _inverse_link(self._spec, self.parent)(eta)
        if hasattr(own, "transform_backend_kwargs"):
            arguments = own.transform_backend_kwargs(arguments)
        del arguments["observed"]
        return get_distribution_from_likelihood(own.likelihood), arguments
