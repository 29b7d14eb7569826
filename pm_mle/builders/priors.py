"""Declares a builder's parameters with the priors that were asked for."""

from collections.abc import Callable, Hashable, Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pymc.distributions.distribution import support_point
from pymc.distributions.shape_utils import change_dist_size, rv_size_is_none
from pymc.distributions.transforms import ordered
from pytensor.graph.basic import Variable
from pytensor.graph.traversal import ancestors
from pytensor.tensor import TensorVariable
from pytensor.tensor.random.op import RNGConsumerOp

from pm_mle.autodiff.program import evaluate
from pm_mle.builders.formula.packing import Moments, moments
from pm_mle.builders.prototypes import Copied, CopiedInterval
from pm_mle.core.arrays import Array
from pm_mle.core.errors import ArgumentError, require_choice, suggestion
from pm_mle.model.parameters.flat_prior import FLAT_TAG, FlatPrior, VectorInterval, is_flat
from pm_mle.model.parameters.transforms import default_steps, is_interval, limits

# A weak prior lets one standard deviation of a column move the predictor by about this many of
# its own, as in Gelman, Hill and Vehtari's (2020) defaults.
_WEAK_WIDTH = 2.5
# A weak prior on a shape leaves it free within a factor of about fifty.
_WEAK_LOG_WIDTH = 2.0


class Typical(NamedTuple):
    """The usual size of a predictor, for weak priors and for starts."""

    centre: float
    spread: float
    # Whether zero is out of its range.
    from_centre: bool = False


class Priors:
    """The ``priors`` argument of a builder."""

    def __init__(self, priors: Any) -> None:
        if not isinstance(priors, Mapping):
            require_choice("priors", priors, ["flat", "weak"])
        self._weak = priors == "weak"
        self._named = dict(priors) if isinstance(priors, Mapping) else {}
        self._offered: list[str] = []

    def _take(self, *labels: str) -> Any:
        self._offered.append(labels[0])
        for label in labels:
            if label in self._named:
                prior = _checked(self._named.pop(label), f"priors[{label!r}]")
                if prior.ndim:
                    raise ArgumentError(
                        f"priors[{label!r}] must be the distribution of one number."
                    )
                return prior
        return None

    def scale(self, name: str, typical: float) -> Any:
        """Declare σ."""
        if (prior := self._take(name)) is not None:
            return register(name, prior)
        return pm.Exponential(name, scale=typical) if self._weak else Copied(name, of=pm.HalfFlat)

    def shape(self, name: str, typical: float) -> Any:
        """Declare a positive parameter that has no units."""
        if (prior := self._take(name)) is not None:
            return register(name, prior)
        return (
            pm.LogNormal(name, np.log(typical), _WEAK_LOG_WIDTH)
            if self._weak
            else Copied(name, of=pm.HalfFlat)
        )

    def probability(self, name: str) -> Any:
        """Declare a probability. A flat prior on it is proper, so it is weak too."""
        prior = self._take(name)
        return pm.Uniform(name) if prior is None else register(name, prior)

    def thresholds(
        self, name: str, dim: str, labels: Sequence[str], start: Array, reach: Callable[[], float]
    ) -> Any:
        """Declare an increasing vector, which f may move by about ``reach``."""
        pm.modelcontext(None).add_coord(dim, labels)
        if (prior := self._take(name)) is not None:
            # The default start of equal elements would have no density under the transform.
            return pm.modelcontext(None).register_rv(
                change_dist_size(prior, len(labels)),
                name,
                dims=dim,
                transform=ordered,
                initval=start,
            )
        own = {"dims": dim, "shape": len(labels), "default_transform": ordered}
        if self._weak:
            return pm.Normal(name, start, np.hypot(_WEAK_WIDTH, reach()), **own)
        return FlatPrior(name, start, **own)

    def coefficients(
        self,
        name: str,
        dim: str,
        terms: Sequence[str],
        columns: Callable[[], Moments],
        typical: Typical,
        copies: int,
        start: Array | None,
        *,
        bare: bool,
    ) -> Any:
        """Declare a vector of coefficients, which has some copies of a design's columns."""
        centre, spread, _ = typical
        pm.modelcontext(None).add_coord(dim, terms)
        if self._weak:
            own = np.tile(_weak(columns(), centre, spread), copies)
            return pm.Normal(name, *own, dims=dim, shape=len(terms))
        labels = [[term] * bare + [f"{name}[{term}]"] for term in terms]
        priors = [self._take(*each) for each in labels]
        if start is None:
            return _vector(name, dim, priors, pm.Flat)
        return _started(name, dim, priors, start)

    def varied(
        self, name: str, dim: str, labels: Sequence[Hashable], given: object, unit: Array
    ) -> TensorVariable:
        """Declare the elements of an entry of ``params``, which is 1 where they equal ``unit``."""
        model, argument = pm.modelcontext(None), f"params[{name!r}]"
        model.add_coord(dim, labels)
        priors = [self._take(f"{name}[{label}]") for label in labels]
        is_prior = isinstance(given, Variable)
        own = _checked(given, argument) if is_prior else _start(given, argument)
        if own.ndim:
            raise ArgumentError(
                f"{name!r} varies, so {argument} must be one number or its distribution. For a "
                "start in each level, pass initvals= to mle.fit."
            )
        if not is_prior:
            return _started(name, dim, priors, own * unit)
        if not (unit == 1).any():
            raise ArgumentError(
                f"The formula of {name!r} has no intercept to take the prior in {argument}. Give "
                "a starting value there, and name each coefficient in priors=."
            )
        priors = [own if p is None and u else p for p, u in zip(priors, unit, strict=True)]
        if all(prior is own for prior in priors):
            return model.register_rv(change_dist_size(own, len(labels)), name, dims=dim)
        return _vector(name, dim, priors, pm.Flat)

    def group_scales(
        self, name: str, dim: str, terms: Sequence[str], design: Array, spread: float | None
    ) -> Any:
        """Declare the standard deviations with which some coefficients vary between groups.

        Without the ``spread`` of what they add to, they have no weak prior.
        """
        pm.modelcontext(None).add_coord(dim, terms)
        if self._weak and spread is not None:
            return pm.Exponential(
                name, scale=_weak(moments(design), 0, spread)[1] / _WEAK_WIDTH, dims=dim
            )
        return _vector(name, dim, self._by_element(name, terms), pm.HalfFlat)

    def correlations(self, name: str, dim: str, pairs: Sequence[str]) -> Any:
        """Declare partial correlations. A flat prior on them is proper, so it is weak too."""
        pm.modelcontext(None).add_coord(dim, pairs)
        return _vector(name, dim, self._by_element(name, pairs), pm.Uniform, lower=-1, upper=1)

    def _by_element(self, name: str, labels: Sequence[str]) -> list[Any]:
        """Priors by label, or by the name of the whole vector."""
        whole = self._take(name)
        return [
            whole if (own := self._take(f"{name}[{label}]")) is None else own for label in labels
        ]

    def finish(self) -> None:
        """Refuse a prior that no parameter took."""
        for label in self._named:
            raise ArgumentError(
                f"priors names {label!r}, which is not a linear formula's parameter or an "
                f"estimated σ or other auxiliary parameter. {suggestion(label, self._offered)}"
            )


def _vector(name: str, dim: str, priors: list[Any], default: Any, **arguments: float) -> Any:
    """A vector with a prior for each element, or None for the default."""
    if all(prior is None for prior in priors):
        # With a shape, PyTensor need not work one out from the dimension, which is slow.
        own = {"default_transform": CopiedInterval()} if default is pm.Uniform else {}
        return Copied(name, of=default, dims=dim, shape=(len(priors),), **arguments, **own)
    return _mixed(name, dim, [default.dist(**arguments) if p is None else p for p in priors])


def _started(
    name: str, dim: str, priors: list[TensorVariable | None], start: Array
) -> TensorVariable:
    """A vector whose elements without a prior are flat, and start from given values."""
    if all(prior is None for prior in priors):
        return Copied(name, of=FlatPrior, start=start, dims=dim, shape=start.shape)
    pairs = zip(priors, start, strict=True)
    return _mixed(name, dim, [FlatPrior.dist(value) if p is None else p for p, value in pairs])


def weak_reach(columns: Moments) -> float:
    """How far from zero a predictor with no intercept may lie, under weak priors."""
    return float(np.linalg.norm(_weak(columns, 0, 1)[1] * columns.means))


def _weak(columns: Moments, centre: float, spread: float) -> tuple[Array, Array]:
    means, deviations, constant = columns
    sizes = np.hypot(means, deviations)
    sizes[sizes == 0] = 1
    widths = _WEAK_WIDTH * spread / np.where(constant, sizes, deviations)
    # The level at zero has to absorb each slope times its column's distance from zero.
    reach = np.hypot(_WEAK_WIDTH * spread, np.linalg.norm((widths * means)[~constant]))
    locations = np.zeros(len(means))
    if (intercepts := np.flatnonzero(constant & (means != 0))).size:
        first = intercepts[0]
        locations[first], widths[first] = centre / means[first], reach / sizes[first]
        return locations, widths
    return locations, np.maximum(widths, np.hypot(reach, _WEAK_WIDTH * centre) / sizes)


def _checked(prior: Any, argument: str) -> Any:
    if not (
        isinstance(prior, Variable) and prior.owner and isinstance(prior.owner.op, RNGConsumerOp)
    ):
        raise ArgumentError(
            f"{argument} must be a distribution, such as pm.Normal.dist(0, 1), not {prior!r}."
        )
    if any(
        source.name and source.owner and isinstance(source.owner.op, RNGConsumerOp)
        for source in ancestors([prior])
    ):
        raise ArgumentError(
            f"{argument} belongs to a model. Use .dist(), as in pm.Normal.dist(0, 1)."
        )
    if not prior.dtype.startswith("float"):
        raise ArgumentError(f"{argument} must be a continuous distribution.")
    return prior


def _fresh(prior: Any) -> Any:
    """A copy with its own random state, so that one ``.dist()`` can serve many parameters."""
    return change_dist_size(prior, (), expand=True)


def register(name: str, prior: Any) -> Any:
    return pm.modelcontext(None).register_rv(_fresh(prior), name)


def declare_parameter(name: str, given: Any) -> Any:
    """Declare one entry of ``params``: a distribution, or a starting value with a flat prior."""
    if isinstance(given, Variable):
        return register(name, _checked(given, f"params[{name!r}]"))
    return Copied(name, of=FlatPrior, start=_start(given, f"params[{name!r}]"))


def not_negative(name: str, given: object) -> TensorVariable:
    """An entry of ``params`` with a flat prior above zero, unless it has its own."""
    if isinstance(given, Variable):
        return given
    return FlatPrior.dist(np.abs(_start(given, f"params[{name!r}]")), lower=0)


def by_rows(given: object, rows: TensorVariable) -> TensorVariable:
    """A variable outside the model, which has an entry of ``params`` in each row."""
    one = given if isinstance(given, Variable) else FlatPrior.dist(np.array(given, dtype=float))
    return change_dist_size(one, (rows,))


def _start(given: object, argument: str) -> Array:
    try:
        start = np.array(given, dtype=float)
    except (TypeError, ValueError):
        start = np.array(np.nan)
    if not start.size or not np.isfinite(start).all():
        raise ArgumentError(
            f"{argument} must be a finite starting value or a .dist(), not {given!r}."
        )
    return start


def _stacked(priors: list[Any], size: Any) -> Any:
    size = () if rv_size_is_none(size) else size
    return pt.stack([change_dist_size(prior, size, expand=True) for prior in priors], axis=-1)


def _stacked_logp(priors: list[Any], value: Any) -> Any:
    return pt.add(0.0, *(pm.logp(prior, value[..., index]) for index, prior in enumerate(priors)))


def _stacked_centre(priors: list[Any], rv: Any, size: Any) -> Any:
    return pt.stack([support_point(prior) for prior in priors])


def _constant_bounds(lower: Array, upper: Array, *inputs: Any) -> tuple[Any, Any]:
    return pt.constant(lower), pt.constant(upper)


def _mixed(name: str, dim: str, priors: list[Any]) -> Any:
    """One vector whose elements have different, independent priors."""
    bounds = np.tile([-np.inf, np.inf], (len(priors), 1))
    for index, prior in enumerate(priors):
        for step in filter(is_interval, default_steps(prior)):
            bounds[index] = evaluate([pt.as_tensor(end) for end in limits(step, prior)])
    transform = VectorInterval(partial(_constant_bounds, *bounds.T.copy()))
    vector = pm.CustomDist(
        name,
        dist=partial(_stacked, priors),
        logp=partial(_stacked_logp, priors),
        support_point=partial(_stacked_centre, priors),
        signature="->(n)",
        default_transform=transform if np.isfinite(bounds).any() else None,
        dims=dim,
        class_name="Independent",
    )
    setattr(vector.tag, FLAT_TAG, np.array([is_flat(prior) for prior in priors]))
    return vector
