"""Chooses between the regression path and the general path, and checks the observed data."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pytensor.scalar as ps
from pytensor.tensor.elemwise import DimShuffle
from pytensor.tensor.random.basic import BernoulliRV, BinomialRV, NormalRV
from pytensor.tensor.random.op import RandomVariable

from pm_mle.autodiff.analysis.structure import is_separable
from pm_mle.autodiff.expressions import distribution, distribution_name, has_dims, substitute
from pm_mle.autodiff.functions import Function
from pm_mle.autodiff.log_density import LogDensity
from pm_mle.autodiff.program import evaluate
from pm_mle.core.arrays import Array
from pm_mle.core.errors import DataError, ModelError
from pm_mle.core.memo import Memo
from pm_mle.families.link_patterns import split_link
from pm_mle.families.links import LINKS
from pm_mle.likelihoods.families import Binomial, Gaussian, Squares
from pm_mle.likelihoods.general import General
from pm_mle.likelihoods.penalties import Likelihood
from pm_mle.likelihoods.predictors import Linear
from pm_mle.likelihoods.regression import Regression
from pm_mle.model.densities import log_densities
from pm_mle.model.lookups import dense_predictor, sparse_predictor
from pm_mle.model.parameters.coordinates import Coordinates
from pm_mle.model.roles import Roles


@dataclass(frozen=True)
class OneScale:
    """Gaussian rows whose σ_i are known up to a factor that one coordinate sets."""

    coordinate: int
    # The least-squares problem for the mean, which needs no σ.
    squares: Regression
    sigma: Function
    # The factor, divided by the first of the σ_i that ``sigma`` gives.
    ratio: float

    def factor(self, point: Array) -> float:
        """The factor at a point: σ of a row whose precision is one."""
        return float(self.sigma(point)[0] * self.ratio)


@dataclass(frozen=True)
class Observations:
    """The likelihood of a model's data."""

    likelihood: Likelihood
    responses: dict[str, Array]
    description: str
    # The functions behind the likelihood. On the regression path, the mean's comes first.
    functions: list[Function] = field(default_factory=list)
    one_scale: OneScale | None = None

    @property
    def regression(self) -> Regression | None:
        return self.likelihood if isinstance(self.likelihood, Regression) else None

    @property
    def count(self) -> int:
        return sum(values.size for values in self.responses.values())


def read_observations(
    roles: Roles, coordinates: Coordinates, starts: Mapping[Any, Array], memo: Memo | None = None
) -> Observations:
    """The likelihood of the observed variables, by the fastest path that is provably right."""
    memo = Memo() if memo is None else memo
    graphs = memo("responses", lambda: [_response_graph(roles, rv) for rv in roles.observed])
    found = zip(roles.observed, evaluate(graphs, coordinates.data), strict=True)
    responses = {rv.name: _checked(rv, values) for rv, values in found}
    if len(responses) == 1 and not roles.likelihood_potentials:
        (rv,) = roles.observed
        if type(distribution(rv)[0]) in (NormalRV, BernoulliRV, BinomialRV):
            regression = _regression(roles, coordinates, rv, responses[rv.name], memo)
            if regression is not None:
                return regression
    for rv in roles.observed:
        _require_aligned(roles, coordinates, rv, responses[rv.name].shape)
    whole = [*roles.observed, *roles.likelihood_potentials]
    terms = memo("terms", lambda: log_densities(roles, coordinates, starts, whole))
    rowwise = Function(coordinates.inputs, terms, coordinates.data)
    for (name, values), shape in zip(responses.items(), rowwise.shapes, strict=False):
        if np.prod(shape) > values.size:
            raise _mismatch(name, values.shape, shape)
    density = LogDensity(coordinates.inputs, terms, coordinates.data, memo)
    rows = sum(int(np.prod(shape)) for shape in rowwise.shapes)
    names = [
        *map(distribution_name, roles.observed),
        *("Potential" for _ in roles.likelihood_potentials),
    ]
    description = " and ".join(dict.fromkeys(names))
    return Observations(
        General(density, rows, None if roles.likelihood_potentials else rowwise),
        responses,
        description,
        [density.function],
    )


def drawn(roles: Roles, coordinates: Coordinates, rv: Any) -> Any:
    """An observed variable as a plain tensor whose parameters are in the solver's coordinates."""
    others = {other: value for other, value in roles.observations.items() if other is not rv}
    (variable,) = substitute([rv], others | coordinates.naturals)
    shuffle = variable.owner.op
    if (
        isinstance(shuffle, DimShuffle)
        and isinstance(op := (node := variable.owner.inputs[0].owner).op, RandomVariable)
        and not op.ndim_supp
    ):
        # pymc.dims transposes the draws, not the parameters.
        size = substitute([roles.observations[rv]], {})[0].shape
        return op.make_node(node.inputs[0], size, *map(shuffle, op.dist_params(node))).outputs[1]
    return variable


def _response_graph(roles: Roles, rv: Any) -> Any:
    value = roles.observations[rv]
    # PyMC casts a pm.Data to the variable's type, which would turn 0.5 into 0.
    if value.owner and isinstance(getattr(value.owner.op, "scalar_op", None), ps.Cast):
        value = value.owner.inputs[0]
    return substitute([value], {})[0]


def _checked(rv: Any, values: Array) -> Array:
    values = np.asarray(values, dtype=float)
    if not values.size:
        raise DataError(f"{rv.name!r} has no rows, so there is nothing to fit.")
    _require(np.isfinite(values), values, f"{rv.name!r} must be finite")
    if not rv.type.dtype.startswith("float"):
        _require(values == np.rint(values), values, f"{rv.name!r} must hold whole numbers")
        _require(np.abs(values) < 2.0**62, values, f"{rv.name!r} must be finite")
    return values


def _require(holds: Array, values: Array, demand: str) -> None:
    if not holds.all():
        row = int(np.argmin(holds))
        raise DataError(f"{demand}, but row {row} (counting from 0) has {values.flat[row]:g}.")


def _mismatch(name: str, observed: tuple[int, ...], other: tuple[int, ...]) -> ModelError:
    return ModelError(
        f"{name!r} has shape {observed}, but its distribution's parameters have shape {other}. "
        "Broadcasting would pair every observation with every prediction. Give both one shape, "
        "with .ravel() for example."
    )


def _require_aligned(
    roles: Roles, coordinates: Coordinates, rv: Any, shape: tuple[int, ...]
) -> None:
    """Refuse parameters that would broadcast a scalar distribution beyond its observations."""
    op, parameters = distribution(rv)
    scalar = not getattr(op, "ndim_supp", 1) and not any(getattr(op, "ndims_params", None) or [1])
    if len(shape) > 1 and not has_dims(rv) and scalar:
        graphs = substitute(parameters, roles.observations | coordinates.naturals)
        for found in Function(coordinates.inputs, graphs, coordinates.data).shapes:
            if np.prod(np.broadcast_shapes(found, shape)) > np.prod(shape):
                raise _mismatch(rv.name, shape, found)


def _regression(
    roles: Roles, coordinates: Coordinates, rv: Any, values: Array, memo: Memo
) -> Observations | None:
    node = memo("drawn", lambda: drawn(roles, coordinates, rv).owner)
    if not isinstance(node.op, NormalRV | BernoulliRV | BinomialRV):
        return None
    parameters, response, size = (
        list(node.op.dist_params(node)),
        values.ravel(),
        len(coordinates.start),
    )

    def function(expression: Any) -> Function:
        made = Function(coordinates.inputs, [expression], coordinates.data)
        (shape,) = made.shapes
        if any(
            length not in (1, wanted) for length, wanted in zip(shape, values.shape, strict=True)
        ):
            raise _mismatch(rv.name, values.shape, shape)
        made.shapes = [values.shape]
        return made

    def predictor(made: Function) -> Function | Linear:
        found = sparse_predictor(made) or (dense_predictor(made) if made.is_affine else made)
        # At the origin, an infinite or missing covariate leaves NaN in its row's offset.
        if isinstance(found, Linear) and found.offset is not None:
            _require(
                np.isfinite(found.offset),
                found.offset,
                f"The covariates of {rv.name!r} must be finite and not missing",
            )
        return found

    if isinstance(node.op, NormalRV):
        mean, sigma = map(function, parameters)
        return _gaussian(rv.name, values, [mean, sigma], predictor(mean), coordinates)
    trials = None
    if isinstance(node.op, BinomialRV):
        counts = function(parameters[0])
        if len(counts.columns):
            return None
        trials = counts(coordinates.start)
        _require(
            (response >= 0) & (response <= trials),
            response,
            f"{rv.name!r} must lie between 0 and its number of trials",
        )
    else:
        _require((response == 0) | (response == 1), response, f"{rv.name!r} must be 0 or 1")
    link, eta = memo("link", lambda: split_link(parameters[-1]))
    mean = function(eta)
    likelihood = Regression(Binomial(response, trials, LINKS[link]), [predictor(mean)], size)
    return Observations(
        likelihood, {rv.name: values}, f"{distribution_name(rv)}, {link} link", [mean]
    )


def _gaussian(
    name: str,
    values: Array,
    functions: list[Function],
    predictor: Function | Linear,
    coordinates: Coordinates,
) -> Observations:
    mean, sigma = functions
    response, size = values.ravel(), len(coordinates.start)
    if not len(sigma.columns):
        known = sigma(coordinates.start)
        _require(
            np.isfinite(known) & (known > 0), known, f"σ of {name!r} must be positive and finite"
        )
        likelihood = Regression(Squares(response, known**-2.0), [predictor], size)
        return Observations(likelihood, {name: values}, "Gaussian, known σ", functions)
    likelihood = Regression(Gaussian(response), [predictor, sigma], size)
    coordinate = int(sigma.columns[0])
    alone = len(sigma.columns) == 1 and coordinate not in mean.columns
    if not (alone and is_separable(sigma.program)):
        return Observations(likelihood, {name: values}, "Gaussian, modelled σ", functions)
    # Any point at which σ is positive shows the rows' relative sizes; at 1 they are the weights.
    for guess in (1.0, coordinates.start[coordinate], -1.0, 0.5, 2.0):
        relative = sigma(np.where(np.arange(size) == coordinate, guess, coordinates.start))
        if (valid := np.isfinite(relative) & (relative > 0)).all():
            break
    _require(valid, relative, f"σ of {name!r} must be positive and finite")
    precision = None if relative.min() == relative.max() else relative**-2.0
    squares = Regression(Squares(response, precision, up_to_factor=True), [predictor], size)
    description = "Gaussian, σ estimated" + ("" if precision is None else ", weighted")
    return Observations(
        likelihood,
        {name: values},
        description,
        functions,
        OneScale(coordinate, squares, sigma, 1.0 if precision is None else 1 / relative[0]),
    )
