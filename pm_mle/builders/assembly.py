"""Writes a family's model from a draft: its response, auxiliary parameters and censoring."""

from collections.abc import Mapping
from itertools import pairwise
from numbers import Real
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pytensor.tensor import TensorVariable

from pm_mle.builders.columns import COUNT, Numbers
from pm_mle.builders.draft import Draft
from pm_mle.builders.formula.arithmetic import split_formula
from pm_mle.builders.means import LinearMean
from pm_mle.builders.priors import Typical
from pm_mle.builders.recipe import Piece
from pm_mle.builders.responses import Censoring, Counts, Levels, Outcomes, censored_at
from pm_mle.core.arrays import Array
from pm_mle.core.errors import ArgumentError, listing, require_choice
from pm_mle.core.progress import staged
from pm_mle.families.base import POSITIVE, Auxiliary, Demand, Family
from pm_mle.families.link_patterns import INVERSE_LINKS
from pm_mle.families.links import LINKS
from pm_mle.families.registry import FAMILIES

_CHANCE: Demand = ("above 0 and at most 1", lambda v: (v > 0) & (v <= 1))
# The usual predictor of a probability, under the links for which it is not 0 ± 1.
_OF_PROBABILITY = {"log": Typical(-1.0, 1.0), "identity": Typical(0.5, 0.25)}


@staged("building the model")
def assemble(
    draft: Draft, family: type[Family], link: str | None, censored: object, given: Mapping[str, Any]
) -> pm.Model:
    """The model. ``given`` has the family's auxiliary parameters and its other options."""
    _require_own_arguments(family, given, censored)
    table, recipe = draft.table, draft.recipe
    recipe.link = link = _link(family, link, nonlinear=not isinstance(draft.mean, LinearMean))
    trials, response = _response(draft, family, given)
    observed = recipe.add(f"{draft.name}_data", response)
    weights = given.get("weights")
    weighting = weights and recipe.add("weights", Numbers("weights", weights, table, POSITIVE))
    others = [_Parameter(draft, family, name, given.get(name)) for name in family.auxiliary]
    sides = None if censored is None else recipe.add("censored", Censoring(censored, table))
    with draft.open() as model:
        values = recipe.rows.arrays[observed]
        if isinstance(response, Levels):
            recipe.levels = response.levels
        typical, guesses = _typical(draft, family, link, values)
        if link == "identity" and any(each.uses_mean for each in draft.dependents.values()):
            # At a mean of zero, a σ in proportion to it leaves no likelihood.
            typical = typical._replace(from_centre=True)
        if family.has_levels and not family.ordered:
            odds = draft.predictors(typical, [str(level) for level in recipe.levels[1:]])
            # Where f is one number for all rows, it is so for every level.
            eta = pt.stack([pt.zeros_like(odds[0], dtype="float64"), *odds], axis=-1)
        else:
            (eta,) = draft.predictors(typical)
        if weighting:
            guesses[0] *= float(np.sqrt(recipe.rows.arrays[weighting].mean()))
        pairs = zip(others, guesses, strict=True)
        auxiliary = {each.name: each.declare(model, guess, values, eta) for each, guess in pairs}
        if weighting:
            auxiliary["sigma"] = auxiliary["sigma"] / pt.sqrt(model[weighting])
        if trials is not None:
            auxiliary["n"] = model[trials].astype("int64")
        distribution, parameters = family.distribution(eta, link, **auxiliary)
        if sides is None:
            return draft.close(distribution, observed, **parameters)
        inner = distribution.dist(**parameters)
        distribution, parameters = censored_at(inner, model[observed], model[sides])
        return draft.close(distribution, observed, **parameters)


def _require_own_arguments(
    family: type[Family], given: Mapping[str, Any], censored: object
) -> None:
    own = [*family.auxiliary, *family.options]
    for name in (name for name, value in given.items() if name not in own and value is not None):
        owners = [f.name for f in FAMILIES.values() if name in (*f.auxiliary, *f.options)]
        hint = f" It belongs to {listing(owners)}." * bool(owners)
        if name in ("weights", "freq_weights", "sampling_weights"):
            hint = " For weights on the rows, pass freq_weights= or sampling_weights= to mle.fit."
        takes = f"it takes {listing(own)}" if own else "it has no auxiliary parameter"
        raise ArgumentError(f"family={family.name!r} has no argument {name!r}: {takes}.{hint}")
    if censored is not None and (family.has_levels or "trials" in family.options):
        raise ArgumentError(
            f"A {family.name} response is one of a few outcomes, and is not censored."
        )


def _link(family: type[Family], link: str | None, *, nonlinear: bool) -> str:
    default, *others = family.links
    if link is None and nonlinear and "identity" in others:
        rest = [f'"{name}"' for name in others if name != "identity"]
        mean, transformed = (
            ("probability", "log odds") if default == "logit" else ("mean", "log of it")
        )
        raise ArgumentError(
            f'A nonlinear f must name its link: link="identity" if f is the {mean} itself, '
            f'link="{default}" if it is the {transformed}{", or " * bool(rest)}{", ".join(rest)}.'
        )
    require_choice("link", link := default if link is None else link, family.links)
    return link


def _response(
    draft: Draft, family: type[Family], given: Mapping[str, Any]
) -> tuple[str | None, Piece]:
    """The name of the container of any trials, and what reads the response."""
    if family.has_levels:
        return None, Levels(draft.response, family.ordered)
    if "trials" not in family.options:
        return None, Counts(draft.response) if family.discrete else draft.response
    if draft.trials is not None and given.get("trials") is not None:
        raise ArgumentError("cbind(successes, failures) gives the trials, so leave out trials=.")
    trials = draft.trials or given.get("trials")
    totals = None if trials is None else Numbers("trials", trials, draft.table, COUNT)
    container = None if totals is None else draft.recipe.add("trials", totals)
    return container, Outcomes(draft.response, given.get("success"), totals)


def _typical(
    draft: Draft, family: type[Family], link: str, values: Array
) -> tuple[Typical, list[float]]:
    """The usual size of f, and a rough value of each auxiliary parameter."""
    offset = 0.0 if draft.offset is None else draft.recipe.rows.arrays[draft.offset]
    if family.has_levels or "trials" in family.options:
        centre, spread, _ = _OF_PROBABILITY.get(link, Typical(0.0, 1.0))
        return Typical(centre - float(np.mean(offset)), spread), [1.0] * len(family.auxiliary)
    rows, on_link = family(values.astype(float, copy=False)), link != "identity"
    linked = rows.starting_predictor()
    assert linked is not None
    excess = linked if on_link else values
    excess = excess if draft.offset is None else excess - offset
    centre = float(excess.mean())
    spread = float(excess.std()) or abs(centre) or 1.0
    scales = [own.is_scale for own in family.auxiliary.values()]
    guesses = [spread] * len(scales)
    if not all(scales):
        with np.errstate(all="ignore"):
            found = np.array(rows.starting_auxiliary(np.full(1, linked.mean())))
        guesses = np.where(
            scales, spread, np.where((found > 0) & (found < np.inf), found, 1)
        ).tolist()
    # On the scale of a link, rare counts hardly vary although their rates may.
    spread = max(spread, 1.0) if on_link else spread
    return Typical(centre, spread, rows.link is not None and not on_link), guesses


class _Parameter:
    """An auxiliary parameter that is estimated, is known, or has a linear or arithmetic formula."""

    def __init__(self, draft: Draft, family: type[Family], name: str, given: Any) -> None:
        self.name, self._draft, self._given = name, draft, given
        self._own: Auxiliary = family.auxiliary[name]
        self._modelled: LinearMean | None = None
        self._known: str | None = None
        link, table, recipe = self._own.link, draft.table, draft.recipe
        if isinstance(given, str) and given.lstrip().startswith("~"):
            between = link == "identity"
            self._modelled = LinearMean(
                split_formula(given)[1],
                table,
                recipe,
                draft.response.columns,
                auxiliary=(name, f"{name}_beta" if between else f"{link}_{name}"),
                intercept=not between,
            )
        elif given is not None and link != "identity" and name not in draft.dependents:
            known = Numbers(name, given, table, POSITIVE if link == "log" else _CHANCE)
            # One shape for all rows spares its log-gamma in each.
            if not isinstance(given, Real) or self._own.is_scale:
                self._known = recipe.add(f"known_{name}", known)
        # A parameter of f keeps its name, as the width of a peak may be called sigma.
        self._label = recipe.name(name) if given is None and name in draft.params else name

    def declare(
        self, model: pm.Model, guess: float, response: Array, eta: TensorVariable
    ) -> TensorVariable:
        link, priors = self._own.link, self._draft.priors
        if link == "identity":
            return self._thresholds(model, response)
        if (dependent := self._draft.dependents.get(self.name)) is not None:
            mean = INVERSE_LINKS[self._draft.recipe.link or "identity"](eta)
            return dependent.at_mean(model, priors, mean)
        if self._modelled is not None:
            typical = Typical(float(LINKS[link].inverse(np.array(guess))), 1.0)
            return INVERSE_LINKS[link](self._modelled.declare(model, priors, typical)[0])
        if self._given is not None:
            return model[self._known] if self._known else pt.constant(self._given, dtype="float64")
        if link == "logit":
            return priors.probability(self._label)
        return (priors.scale if self._own.is_scale else priors.shape)(self._label, guess)

    def _thresholds(self, model: pm.Model, response: Array) -> TensorVariable:
        draft, levels = self._draft, self._draft.recipe.levels
        labels = [f"{below}|{above}" for below, above in pairwise(levels)]
        if self._given is not None and self._modelled is None:
            return pt.constant(_known_thresholds(self.name, self._given, len(labels)))
        # They start where they would be with no f, and half a row in each level keeps them apart.
        shares = np.cumsum(np.bincount(response, minlength=len(levels)) + 0.5)
        link = LINKS[draft.recipe.link or "logit"]
        start = link.inverse(shares[:-1] / shares[-1])
        dim = draft.recipe.name(f"{self.name}_between")
        thresholds = draft.priors.thresholds(
            self._label, dim, labels, start, lambda: draft.mean.reach
        )
        if self._modelled is None:
            return thresholds
        shifts = self._modelled.declare(model, draft.priors, Typical(0.0, 1.0), labels)
        return thresholds + pt.stack(shifts, axis=-1)


def _known_thresholds(name: str, given: Any, count: int) -> Array:
    try:
        values = np.array(given, dtype=float).reshape(count)
    except (TypeError, ValueError):
        values = np.full(1, np.nan)
    if not (np.isfinite(values).all() and (np.diff(values) > 0).all()):
        raise ArgumentError(
            f'{name} must be {count} increasing number(s), or a formula such as "~ x", '
            f"not {given!r}."
        )
    return values
