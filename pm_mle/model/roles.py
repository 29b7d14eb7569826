"""Which of a model's variables make up its likelihood, and which are its parameters."""

from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, replace
from types import MethodType

import pymc as pm
from pymc.data import MinibatchOp
from pymc.distributions.distribution import PartialObservedRV
from pymc.distributions.simulator import SimulatorRV
from pymc.model.core import BaseModel
from pymc.variational.minibatch_rv import MinibatchRandomVariable
from pytensor.graph.basic import Variable
from pytensor.graph.traversal import applys_between

from pm_mle.autodiff.expressions import reached
from pm_mle.core.errors import ArgumentError, ModelError, listing, require_choice, suggestion
from pm_mle.core.recipe import RECIPE_TAG, Recipe
from pm_mle.model.latent.gaussians import is_gaussian
from pm_mle.model.parameters.transforms import narrows_support

type PotentialRoles = str | Mapping[str, str] | None


@dataclass(frozen=True)
class Roles:
    """A model's variables, sorted by the part that they play."""

    # A shallow copy, so that variables added to the model later do not appear in it.
    model: BaseModel
    parameters: list[Variable]
    # Missing responses, which PyMC imputes and the likelihood leaves out.
    imputed: list[Variable]
    likelihood_potentials: list[Variable]
    prior_potentials: list[Variable]
    # Variables that are integrated out, in their order of declaration.
    latent: tuple[Variable, ...] = ()

    @property
    def observed(self) -> list[Variable]:
        return list(self.model.observed_RVs)

    @property
    def observations(self) -> dict[Variable, Variable]:
        return {rv: self.model.rvs_to_values[rv] for rv in self.observed}

    @property
    def recipe(self) -> Recipe | None:
        """The builder's recipe, if a builder wrote the whole likelihood."""
        whole = len(self.observed) == 1 and not self.likelihood_potentials
        return getattr(self.observed[0].tag, RECIPE_TAG, None) if whole else None

    def parents(self, rv: Variable) -> list[Variable]:
        """The free variables that a variable's distribution depends on directly."""
        return parents(self.model, rv.owner.inputs)


def parents(model: BaseModel, graphs: Iterable[Variable]) -> list[Variable]:
    """The free variables that the graphs depend on directly."""
    return [rv for rv in reached(graphs, model.basic_RVs) if rv not in model.observed_RVs]


def current_model(model: object) -> BaseModel:
    """The model given, or else that of the enclosing ``with`` block."""
    if model is None:
        model = pm.Model.get_context(error_if_none=False)
    if model is None:
        raise ModelError("There is no model. Pass one, or call this inside `with pm.Model():`.")
    if type(model).__module__.startswith("bambi."):
        raise ModelError("This takes Bambi's inner model: model.backend.model, after build().")
    if not isinstance(model, BaseModel):
        raise ModelError(
            f"Expected a pm.Model, not a {type(model).__name__}. "
            "mle.gaussian and mle.bernoulli build one from a formula."
        )
    return model


def shallow_copy(model: BaseModel) -> BaseModel:
    """The same variables in new containers. ``copy.copy`` would clone the whole graph."""
    copy = object.__new__(type(model))
    for name, value in vars(model).items():
        plain = list if isinstance(value, list) else dict if isinstance(value, dict) else None
        if plain is not None and type(value) is not plain:
            value = type(value)(plain(value))
        elif plain is not None:
            value = plain(value)
        elif isinstance(value, MethodType) and value.__self__ is model:
            value = MethodType(value.__func__, copy)
        vars(copy)[name] = value
    return copy


def read_roles(model: BaseModel | None, potentials: PotentialRoles) -> Roles:
    """Sort a model's variables, and refuse a model that leaves its likelihood in doubt."""
    model = shallow_copy(current_model(model).root)
    in_likelihood, in_prior = _sort_potentials(model, potentials)
    if not model.observed_RVs and not in_likelihood:
        raise ModelError(
            "The model has no observed variable, so it has no likelihood. "
            "Pass `observed=` to the distribution of the data."
        )
    _refuse_random_likelihoods(model, [*model.observed_RVs, *in_likelihood])
    return with_latent(Roles(model, [], [], in_likelihood, in_prior), [])


def with_latent(roles: Roles, latent: Collection[Variable]) -> Roles:
    """The roles when some variables are integrated out, and what they depend on is estimated."""
    model = roles.model
    used = set(parents(model, roles.likelihood_potentials))
    # A missing value that other observations depend on is no parameter, whatever else is.
    missing = [rv for rv in model.free_RVs if _is_imputed(model, rv)]
    latent = [*latent, *filter(is_gaussian, missing)]
    for rv in (*roles.observed, *reversed(model.free_RVs)):
        if rv in roles.observed or (rv in used and rv in latent):
            used.update(roles.parents(rv))
    parameters = [rv for rv in model.free_RVs if rv in used and rv not in latent]
    if roles.recipe is not None:
        # PyMC's copies of a model reorder its variables.
        order = {name: place for place, name in enumerate(roles.recipe.parameters)}
        parameters.sort(key=lambda rv: order.get(rv.name, len(order)))
    reaching = tuple(rv for rv in model.free_RVs if rv in used and rv in latent)
    imputed = [rv for rv in missing if rv not in reaching]
    roles = replace(roles, parameters=parameters, imputed=imputed, latent=reaching)
    _refuse_imputation(roles)
    return roles


def _sort_potentials(
    model: BaseModel, choice: PotentialRoles
) -> tuple[list[Variable], list[Variable]]:
    names = [potential.name for potential in model.potentials]
    if isinstance(choice, Mapping):
        chosen = dict(choice)
    else:
        chosen = {} if choice is None else dict.fromkeys(names, choice)
    for role in [choice] if isinstance(choice, str) else chosen.values():
        require_choice("potentials", role, ["likelihood", "prior"])
    for name in chosen.keys() - set(names):
        raise ArgumentError(f"The model has no Potential named {name!r}. {suggestion(name, names)}")
    if undecided := [name for name in names if name not in chosen]:
        raise ModelError(
            f"A Potential may belong to the likelihood or to the prior, and the model does not say "
            f'which for {listing(undecided)}. Pass potentials="likelihood", potentials="prior", or '
            f"one of the two for each name, as in potentials={{{undecided[0]!r}: 'likelihood'}}."
        )
    return (
        [potential for potential in model.potentials if chosen[potential.name] == "likelihood"],
        [potential for potential in model.potentials if chosen[potential.name] == "prior"],
    )


def _refuse_random_likelihoods(model: BaseModel, terms: list[Variable]) -> None:
    for term in terms:
        if isinstance(getattr(term.owner, "op", None), SimulatorRV):
            raise ModelError(
                f"{term.name!r} is a pm.Simulator, which has no likelihood to maximise."
            )
        graphs = [term, model.rvs_to_values.get(term, term)]
        nodes = applys_between([], graphs)
        if any(isinstance(node.op, MinibatchOp | MinibatchRandomVariable) for node in nodes):
            raise ModelError(
                f"{term.name!r} uses pm.Minibatch or total_size, so its log density is not the "
                "likelihood of the data. Pass all the rows, without total_size."
            )


def _is_imputed(model: BaseModel, rv: Variable) -> bool:
    stem, _, suffix = rv.name.rpartition("_")
    return suffix == "unobserved" and model.named_vars.get(f"{stem}_observed") in model.observed_RVs


def _refuse_imputation(roles: Roles) -> None:
    for rv in roles.imputed:
        name = rv.name.removesuffix("_unobserved")
        jointly = isinstance(rv.owner.op, PartialObservedRV) and rv.owner.op.ndim_supp > 0
        if rv in roles.parameters or jointly:
            raise ModelError(
                f"{name!r} has missing values that PyMC imputes as {rv.name!r}, and other "
                "observations depend on them. They are latent: optimising them would bias the fit, "
                "and only those of a Normal or a LogNormal can be integrated out. Leave out the "
                "incomplete rows."
            )
    for rv in roles.model.free_RVs:
        informative = rv not in (*roles.parameters, *roles.latent) and set(roles.parents(rv)) & set(
            roles.parameters
        )
        if informative and narrows_support(rv, roles.model.rvs_to_transforms[rv]):
            raise ModelError(
                f"{rv.name!r} looks like censored data, imputed as a free variable whose transform "
                "narrows its support. Leaving it out would bias the fit. Put those rows in the "
                "observed variable with pm.Censored instead."
            )
