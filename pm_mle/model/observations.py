"""The likelihood of a model's data, and what is known of its distribution."""

from dataclasses import dataclass, field

import numpy as np
from pytensor.tensor import TensorVariable
from pytensor.tensor.elemwise import DimShuffle
from pytensor.tensor.random.op import RandomVariable

from pm_mle.autodiff.analysis.structure import has_corners
from pm_mle.autodiff.batches import at_points
from pm_mle.autodiff.expressions import substitute
from pm_mle.autodiff.functions import Function
from pm_mle.core.arrays import Array
from pm_mle.families.base import Family, Match
from pm_mle.likelihoods.protocol import Likelihood
from pm_mle.likelihoods.regression import Regression
from pm_mle.model.parameters.coordinates import Coordinates
from pm_mle.model.roles import Roles
from pm_mle.model.weights import Weights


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

    def factors(self, points: Array) -> Array:
        """The factor at each of some points (rows)."""
        first = self.sigma.on_rows(slice(1)) if self.sigma.work > 100 else None
        (values,) = at_points(first or self.sigma, points)
        return np.asarray(values.reshape(len(points), -1)[:, 0] * self.ratio)


@dataclass(frozen=True)
class Observations:
    """The likelihood of a model's data."""

    likelihood: Likelihood
    responses: dict[str, Array]
    description: str
    # The functions behind the likelihood: a regression's predictors, or else the log density.
    functions: list[Function] = field(default_factory=list)
    one_scale: OneScale | None = None
    # If the one observed variable has a family that was written by hand: how it was recognised,
    # the family of its rows, and the functions that are that family's predictors.
    match: Match | None = None
    family: Family | None = None
    predictors: list[Function] = field(default_factory=list)
    weights: Weights | None = None
    # With no such family, the first of the distribution's parameters that is a nonlinear curve.
    location: Function | None = None

    @property
    def regression(self) -> Regression | None:
        return self.likelihood if isinstance(self.likelihood, Regression) else None

    @property
    def squares(self) -> Regression | None:
        """The least-squares problem for the mean, if σ is known or is one factor."""
        regression = self.one_scale.squares if self.one_scale else self.regression
        return regression if regression and regression.subsample.least_squares else None

    @property
    def scoring(self) -> bool:
        """Whether the default covariance is from the expected information."""
        return self.regression is not None and self.regression.scoring

    @property
    def has_corners(self) -> bool:
        """Whether the likelihood may have corners."""
        parts = getattr(getattr(self.likelihood, "parts", None), "parts", [self.likelihood])
        rough = any(isinstance(part, Regression) and not part.family.smooth for part in parts)
        return rough or any(has_corners(function.program) for function in self.functions)

    @property
    def has_black_box(self) -> bool:
        return any(function.has_black_box for function in self.functions)

    @property
    def count(self) -> int:
        """The number of observed scalars in the table."""
        return sum(values.size for values in self.responses.values())

    @property
    def weighted_count(self) -> int:
        """The number of observed scalars that the table stands for."""
        if self.weights is None:
            return self.count
        return round(self.count * self.weights.values.mean())


def drawn(roles: Roles, coordinates: Coordinates, rv: TensorVariable) -> TensorVariable:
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
