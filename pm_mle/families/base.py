"""What a family is: all that the rest of the package may know of a row's distribution."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple, Self

import numpy as np
from scipy.optimize.elementwise import find_root

from pm_mle.core.arrays import Array
from pm_mle.families.laws import LEFT_OUT, Law, first_reaching, tanh_sinh, too_many_outcomes
from pm_mle.families.links import Link
from pm_mle.families.terms import Order, Terms, combined, differenced, shifted

if TYPE_CHECKING:
    from pytensor.graph.op import Op
    from pytensor.tensor import TensorVariable

    from pm_mle.families.patterns import Context

# A value for each row, or one for all of them, of each of a family's predictors.
type Predictors = Sequence[Array]
# What a valid value is, in words and as a test.
type Demand = tuple[str, Callable[[Array], Array]]

# A distribution's class in PyMC, and its keyword arguments.
type Written = tuple[Any, dict[str, Any]]

FINITE: Demand = ("finite", np.isfinite)
POSITIVE: Demand = ("positive and finite", lambda v: np.isfinite(v) & (v > 0))
FRACTION: Demand = ("strictly between 0 and 1", lambda v: (v > 0) & (v < 1))
COUNTS: Demand = ("a count: a whole number, 0 or more", lambda v: (v >= 0) & (v == np.rint(v)))

# The step in a predictor over which exact second derivatives are differenced, beside its scale.
_THIRD_STEP = 5e-5
# Nodes of Gauss-Hermite quadrature over an uncertain predictor.
_NODES = 41


class Auxiliary(NamedTuple):
    """A parameter other than f. Its predictor is the parameter itself."""

    # The link of a formula for it, which is also the scale of its Wald interval: "log" or "logit".
    # "identity" is for the thresholds between levels.
    link: str = "log"
    # Whether it is in the units of f, as σ is and a shape is not.
    is_scale: bool = False


class Match(NamedTuple):
    """A family, as it was recognised in the graph of an observed variable."""

    # Given the response, and the values of ``known`` by name.
    family: Callable[..., Family]
    predictors: list[TensorVariable]
    description: str
    # False if a predictor is the logarithm of a mean that may reach zero. The family then says
    # what the distribution is, but the terms come from PyMC's own density.
    direct: bool = True
    known: Mapping[str, TensorVariable] = {}

    @property
    def form(self) -> str | None:
        """What two models have in common if equal predictors make them equal, and only those."""
        return self.description.replace("Binomial", "Bernoulli") if self.direct else None


class Scatter(NamedTuple):
    """A sum of squared standardised residuals, with its mean and variance if the model holds."""

    statistic: float
    mean: float
    variance: float


@dataclass(frozen=True, eq=False)
class Family:
    """The distribution of some rows, given their predictors.

    The first predictor is f, on the scale of the link, and the others are `auxiliary`. A new
    family needs `density`, `law`, `saturated_predictor`, `match` and `distribution`; the rest has
    defaults. Weights and censoring are applied here, so that no family deals with them.
    """

    response: Array
    # How many times each row counts; None for once.
    weights: Array | None = field(default=None, kw_only=True)
    # A response that equals its limit is known only to lie at or beyond it.
    lower: Array | None = field(default=None, kw_only=True)
    upper: Array | None = field(default=None, kw_only=True)

    # Its name in `regression`, and the links that f may have there, the default first.
    name: ClassVar[str] = ""
    links: ClassVar[tuple[str, ...]] = ("log", "identity")
    auxiliary: ClassVar[Mapping[str, Auxiliary]] = {}
    # Its other arguments there.
    options: ClassVar[tuple[str, ...]] = ()
    support: ClassVar[Demand] = FINITE
    discrete: ClassVar[bool] = False
    # Whether the response is one of some levels, and whether they have an order.
    has_levels: ClassVar[bool] = False
    ordered: ClassVar[bool] = True
    # Whether the loss is convex in the predictors of `locations`, for any value of the others.
    log_concave: ClassVar[bool] = True
    # Whether the loss is half a weighted sum of squares in f.
    least_squares: ClassVar[bool] = False
    # Whether it is fitted by Fisher scoring, with standard errors from the expected information.
    by_scoring: ClassVar[bool] = False
    # False if the loss may have corners or cliffs.
    smooth: ClassVar[bool] = True
    # What the loss of a fit is called, if it is more than the mean negative log-likelihood.
    loss_name: ClassVar[str] = ""
    # By link, what exp(θ) is for the slopes of a linear f.
    ratios: ClassVar[Mapping[str, str]] = {"log": "ratios of means"}
    # Where PyMC's parameters are not the family's: a sentence that explains those of the family,
    # and the name that it gives to the inverse link of f.
    legend: ClassVar[str] = ""
    symbol: ClassVar[str] = "mu"

    # From and to PyMC.

    @classmethod
    def match(cls, op: Op, parameters: list[TensorVariable], context: Context) -> Match | None:
        """The family's form of a PyMC distribution; None if it is another."""
        return None

    @classmethod
    def written_arguments(
        cls, op: Op, parameters: list[TensorVariable]
    ) -> dict[str, TensorVariable]:
        """The arguments that PyMC turned into these parameters; none if it left them alone."""
        return {}

    @classmethod
    def distribution(cls, eta: TensorVariable, link: str, **auxiliary: Any) -> Written:
        """PyMC's class for this family and its keyword arguments, given the graph of f."""
        raise NotImplementedError

    # The loss.

    def density(self, predictors: Predictors, order: Order) -> Terms:
        """The terms of the negative log density, less `constant`."""
        raise NotImplementedError

    def tail(self, predictors: Predictors, order: Order, *, upper: bool) -> Terms:
        """The terms of -log P(Y ≥ y), or of -log P(Y ≤ y)."""

        def loss(values: Predictors) -> Array:
            law = self.law(values)
            return -(
                law.logsf(self.response - self.discrete) if upper else law.logcdf(self.response)
            )

        return differenced(loss, predictors, self.tail_scales(predictors), order)

    def tail_scales(self, predictors: Predictors) -> list[Array]:
        """As `scales`, for the tails at these rows' responses."""
        return self.scales(predictors)

    def terms(self, predictors: Predictors, order: Order = Order.OBSERVED) -> Terms:
        """The rows' terms, with their censoring and their weights."""
        order = min(order, Order.OBSERVED) if self.is_censored else order
        terms = self.density(predictors, order)
        for upper, rows, family in self._tails if self.is_censored else ():
            own = [v if v.shape[-1] == 1 else v[..., rows] for v in predictors]
            tail = family.tail(own, order, upper=upper)
            shape = np.broadcast_shapes(self.response.shape, *map(np.shape, predictors))
            beyond = family.censoring == (1 if upper else -1)
            terms = combined(partial(_placed, shape, rows, beyond), tail, terms)
        return terms if self.weights is None else terms.times(self.weights)

    @cached_property
    def _tails(self) -> list[tuple[bool, Array, Self]]:
        """For each side, the rows that are censored on it in any response, and their family."""
        sides = np.atleast_2d(self.censoring)
        found = ((side > 0, np.flatnonzero((sides == side).any(axis=0))) for side in (-1, 1))
        return [(upper, rows, self.take(rows)) for upper, rows in found if len(rows)]

    def weight_slopes(self, predictors: Predictors, terms: Terms) -> list[Array]:
        """∂³ℓ/∂f²∂η_j for each predictor, which the gradient of Laplace's approximation needs."""
        slopes = []
        for j, scale in enumerate(self.scales(predictors)):
            step = _THIRD_STEP * scale
            up, down = (self.terms(shifted(predictors, {j: s})) for s in (step, -step))
            higher, lower = up.curvature(0, 0), down.curvature(0, 0)
            if not np.isfinite(slope := (higher - lower) / (2 * step)).all():
                # At the edge of a predictor's range, as at ψ = 1, only one side is defined.
                here = terms.curvature(0, 0)
                one_sided = np.where(np.isfinite(higher), higher - here, here - lower) / step
                slope = np.where(np.isfinite(slope), slope, one_sided)
            slopes.append(slope)
        return slopes

    def scales(self, predictors: Predictors) -> list[Array]:
        """For each predictor, a distance within which the loss is smooth."""
        others = zip(self.auxiliary.values(), predictors[1:], strict=False)
        return [np.ones(1), *(v if own.link == "log" else np.ones(1) / 10 for own, v in others)]

    @property
    def constants(self) -> Array | float:
        """What each row's loss lacks of its negative log-likelihood."""
        return 0.0

    @cached_property
    def constant(self) -> float:
        constants = self.constants
        return self.total(constants) if np.ndim(constants) or constants else 0.0

    @property
    def rounding(self) -> float:
        """For a sum of squares, the norm of the rounding error in the residuals."""
        return 0.0

    @property
    def scoring(self) -> bool:
        return self.by_scoring and not self.is_censored

    @property
    def canonical(self) -> bool:
        """Whether the observed curvature is the expected one, as far as scoring is concerned."""
        return True

    @property
    def is_bounded(self) -> bool:
        """Whether the likelihood cannot grow without limit, as it can if a scale collapses."""
        return self.discrete

    @property
    def domain(self) -> tuple[float, float]:
        """The values of f beyond which there is no distribution."""
        return -np.inf, np.inf

    @property
    def locations(self) -> int:
        """How many of the predictors, from the first, are f's.

        If there are several, adding one number to them all changes nothing.
        """
        return 1

    @property
    def logistic_signs(self) -> Array | None:
        """s, if each row's loss is log(1 + exp(-s f)), whose sum has a faster form."""
        return None

    # The rows.

    def take(self, rows: Array | slice) -> Self:
        """The family of some of the rows, which may repeat."""
        return self.mapped(lambda values: values[..., rows])

    def select(self, members: Array | slice | int) -> Self:
        """Of a batch, whose own arrays have a row for each member, some of the members."""
        return self.mapped(lambda values: values[members] if values.ndim > 1 else values)

    def mapped(self, change: Callable[[Array], Array]) -> Self:
        """The family with a change to each array that has a value for every row."""
        fields = ((name, getattr(self, name)) for name in self.__dataclass_fields__)
        return replace(self, **{n: change(v) for n, v in fields if isinstance(v, np.ndarray)})

    def weighted(self, factors: Array) -> Self:
        return replace(self, weights=factors if self.weights is None else factors * self.weights)

    def total(self, values: Array | float) -> float:
        """A sum over the rows, each as often as it counts."""
        values = np.broadcast_to(values, self.response.shape)
        if self.weights is None:
            return float(values.sum())
        return float(self.weights @ np.where(self.weights > 0, values, 0))

    @property
    def is_censored(self) -> bool:
        return self.lower is not None or self.upper is not None

    @cached_property
    def censoring(self) -> Array:
        """For each row, -1 if it is censored on the left, 1 if on the right, and otherwise 0."""
        if not self.is_censored:
            return np.broadcast_to(0.0, self.response.shape)
        sides = np.zeros(self.response.shape)
        for side, limits in ((-1, self.lower), (1, self.upper)):
            if limits is not None:
                sides[self.response == limits] = side
        return sides

    @property
    def lacks_limits(self) -> bool:
        """Whether some rows are censored, and the others do not say where they would have been."""
        limited = np.zeros(self.response.shape, dtype=bool)
        for limits in (self.lower, self.upper):
            if limits is not None:
                limited |= np.isfinite(limits)
        return bool(limited.any() and self.censoring[limited].all())

    def demands(self) -> list[tuple[str, Array]]:
        """What the response must be, in words, and the rows in which it is."""
        words, test = self.support
        return [(f"be {words}", test(self.response))]

    # Separation.

    @property
    def forms(self) -> Array:
        """Combinations of the `locations` (a row for each) that may run to infinity."""
        return np.ones((1, 1))

    def sides(self) -> Array:
        """For each form and row, the side towards which its loss falls for ever.

        That is 1 or -1; 0 if the loss rises on both sides; and NaN if the form does not matter.
        """
        sides = self._sides()
        return sides if self.weights is None else np.where(self.weights > 0, sides, np.nan)

    def _sides(self) -> Array:
        sides = self.censoring
        if self.discrete:
            # A count of zero is ever more likely as its mean falls, and "0 or more" says nothing.
            sides = np.where(self.response == 0, np.where(sides > 0, np.nan, -1), sides)
        return sides[None]

    def form_slopes(self, terms: Terms) -> Array:
        """For each form and row, the loss's slope in it, which vanishes if the form runs away.

        It is NaN for a form that only has to follow the others.
        """
        return np.asarray(terms.slopes[0])[None]

    @property
    def separation_words(self) -> str:
        """What a separation means for the rows that it concerns."""
        if self.is_censored and not self.discrete:
            return "The censoring is predicted perfectly"
        return "The response is predicted perfectly"

    def limit_offsets(self, limits: Array) -> list[Array]:
        """What the `locations` gain if the forms gain these limits: 0, ±inf, or NaN if unknown."""
        return [limits[0]]

    # The distribution.

    @property
    def link(self) -> Link | None:
        """The link between `linked_means` and the means, on whose scale intervals are symmetric."""
        return None

    @property
    def predicts_probabilities(self) -> bool:
        """Whether the means lie between 0 and 1."""
        return self.counts is not None or (self.link is not None and self.link.name == "logit")

    def linked_means(self, predictors: Predictors) -> list[Array]:
        """Each row's mean, or each level's probability, on the scale of the link."""
        return [predictors[0]]

    def linked_locations(self, predictors: Predictors) -> list[Array]:
        """What a prediction on the scale of the link is: f, or each level's."""
        return [predictors[0]]

    @property
    def mean_predictors(self) -> int:
        """How many of the predictors, from the first, the mean depends on."""
        return self.locations

    def law(self, predictors: Predictors) -> Law:
        """The distribution of the responses before any censoring."""
        raise NotImplementedError

    def draw(self, predictors: Predictors, count: int, rng: np.random.Generator) -> Array:
        """Some new responses (rows) for all the rows."""
        draws = self.law(predictors).rvs((count, len(self.response)), rng).astype(float)
        return np.clip(draws, self.lower, self.upper) if self.is_censored else draws

    def outcomes(self, predictors: Predictors) -> Iterator[tuple[Array, Array]]:
        """Responses and their weights, which sum to each row's expectation before any censoring."""
        law, rows = self.law(predictors), len(self.response)
        if not self.discrete:
            yield from ((law.ppf(level), np.full(rows, weight)) for level, weight in tanh_sinh())
            return
        low, high = law.ppf(LEFT_OUT), law.ppf(1 - LEFT_OUT)
        too_many_outcomes("The response", count := int(np.nanmax(high - low)) + 1)
        below = law.cdf(low - 1)
        for step in range(count):
            values = np.minimum(low + step, high)
            yield values, (reached := law.cdf(values)) - below
            below = reached

    def saturated_predictor(self) -> Array:
        """The f at which each row is most likely."""
        raise NotImplementedError

    def starting_predictor(self) -> Array | None:
        """Finite values near `saturated_predictor`, to which least squares fits a start."""
        return self.saturated_predictor()

    def working_response(self) -> Array | None:
        """Each row's response on the scale of f, in which a curve's features are looked for."""
        return self.starting_predictor()

    def starting_auxiliary(self, eta: Array) -> list[float]:
        """Rough values of the auxiliary parameters, from the scatter about f."""
        return []

    def deviances(self, predictors: Predictors) -> Array:
        """Twice what each row loses against a model that fits it as well as f can."""
        once = replace(self, weights=None)
        ours, best = (
            once.terms([eta, *predictors[1:]], Order.VALUE).losses
            for eta in (predictors[0], self.saturated_predictor())
        )
        # A row with a side has a loss that falls to zero, and has got there if f is infinite.
        free = (once._sides() != 0).all(axis=0)
        return np.where(free & np.isinf(predictors[0]), 0, 2 * (ours - np.where(free, 0, best)))

    def deviance_signs(self, predictors: Predictors) -> Array:
        """Whether each row lies above (1) or below (-1) what f gives it."""
        return np.asarray(np.sign(np.nan_to_num(self.saturated_predictor() - predictors[0])))

    def excess(self, predictors: Predictors) -> tuple[Array, Array]:
        """Each response less its mean, and the variance of that."""
        law = self.law(predictors)
        return self.response - law.mean(), law.var()

    def prediction_interval(
        self, predictors: Predictors, errors: Array, levels: Array, df: float
    ) -> list[Array]:
        """Quantiles of a new response, averaged over a normal error in f."""
        nodes, weights = np.polynomial.hermite_e.hermegauss(_NODES)
        parts = [predictors[0] + np.outer(nodes, errors), *predictors[1:]]
        return [self.mixture_quantile(parts, weights / weights.sum(), level) for level in levels]

    def mixture_quantile(self, predictors: Predictors, shares: Array, level: float) -> Array:
        """Each row's quantile of a mixture, whose parts lie along the predictors' first axis."""
        law = self.law(predictors)
        # The mixture's quantile lies among those of its parts.
        own = np.nan_to_num(law.ppf(level), posinf=1e300)
        low, high = own.min(axis=0) - self.discrete, own.max(axis=0)
        if self.discrete:
            return first_reaching(lambda values: shares @ law.cdf(values), level, low, high)

        def excess(values: Array, rows: Array) -> Array:
            some = [each[:, rows] for each in np.broadcast_arrays(*predictors)]
            return np.asarray(shares @ self.take(rows).law(some).cdf(values) - level)

        found = find_root(
            excess, (low, high), args=(np.arange(len(low)),), tolerances={"xrtol": 1e-10}
        )
        # Parts that are all alike leave no interval to search.
        return np.where(found.success, found.x, high)

    # What tests and displays say.

    @property
    def counts(self) -> Array | None:
        """Each row's trials, if its response counts successes and its mean is a proportion."""
        return None

    @property
    def sizes(self) -> Array | None:
        """What each row weighs in `loss_name`, if there is such a loss."""
        return None

    @property
    def overdispersion(self) -> tuple[str, str] | None:
        """If it fixes the variance: what scatter is measured against, and the cure for too much."""
        return None

    def scatter(self, predictors: Predictors) -> Scatter:
        """The test of `overdispersion`."""
        raise NotImplementedError

    def tests_of_fit(self, predictors: Predictors) -> tuple[str, ...]:
        """The names of the tests of fit that hold their level for these rows."""
        return ("kolmogorov_smirnov",)

    def padded(self, share: float) -> Family:
        """For a `domain` with edges, rows whose loss is a barrier that keeps f inside it."""
        raise NotImplementedError


def _placed(shape: tuple[int, ...], rows: Array, chosen: Array, some: Array, whole: Array) -> Array:
    """Values for all rows, with those of some rows in their place where they are chosen."""
    whole = np.array(np.broadcast_to(whole, shape))
    whole[..., rows] = np.where(chosen, some, whole[..., rows])
    return whole


def pearson_scatter(family: Family, squares: Array, variance: Array, fourth: Array) -> Scatter:
    """Pearson's statistic, given the squared residuals and the second and fourth moments."""
    # With this floor, a row of tiny variance cannot raise the alarm by chance.
    weight = 1 / np.maximum(variance, 2)
    parts = weight * squares, weight * variance, weight**2 * (fourth - variance**2)
    return Scatter(*map(family.total, parts))
