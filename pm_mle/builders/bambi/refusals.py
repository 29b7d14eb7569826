"""What cannot be taken from Bambi, and the check that all the rest was taken rightly."""

from collections.abc import Iterable, Mapping

import numpy as np
import pymc as pm
from pytensor.graph.basic import Variable

from pm_mle.autodiff.expressions import placeholder, shared_values, substitute
from pm_mle.autodiff.program import evaluate, without_compiler
from pm_mle.core.arrays import Array
from pm_mle.core.errors import ModelError
from pm_mle.model.parameters.initial import starting_values
from pm_mle.model.reading import own_data
from pm_mle.model.roles import read_roles

# Steps from the start. The first that moves no row's log-likelihood far is taken.
_STEPS = 10.0 ** -np.arange(1, 16, 2)


def unsupported(what: str, advice: str) -> ModelError:
    return ModelError(f"pm_mle cannot take a Bambi model with {what}. {advice}")


def require_same_likelihood(
    model: pm.Model, original: pm.Model, centres: Mapping[str, Variable]
) -> None:
    """Compare each row's log-likelihood with that in Bambi's own model, at a point of no note.

    The copy follows Bambi's internals, which a release or a custom family may change.
    """
    roles, rng = read_roles(model, None), np.random.default_rng(0)
    starts = {rv.name: start for rv, start in starting_values(roles, own_data(roles)).items()}
    noise = {name: rng.uniform(0.5, 1, np.shape(start)) for name, start in starts.items()}
    if starts.keys() != {rv.name for rv in original.free_RVs}:
        raise not_reproduced()
    own = _AtPoints(model, centres.values())
    at_start = own(starts)[0]
    for step in _STEPS:
        point = {name: start + step * noise[name] for name, start in starts.items()}
        rows, *shifts = own(point)
        # Bambi clips probabilities and loses their digits near 0 and 1, so the step is small.
        if (
            np.isfinite(rows).all()
            and not (np.abs(rows - at_start)[np.isfinite(at_start)] > 1).any()
        ):
            break
    point |= {name: point[name] + by for name, by in zip(centres, shifts, strict=True)}
    (expected,) = _AtPoints(original)(point)
    if rows.shape != expected.shape or not np.allclose(rows, expected, 1e-8, 1e-9, equal_nan=True):
        raise not_reproduced()


def not_reproduced() -> ModelError:
    return unsupported(
        "a likelihood that it could not reproduce",
        "If the data frame has changed since, make the Bambi model again. Otherwise call "
        "model.build(), and pass model.backend.model, whose intercept is centred.",
    )


class _AtPoints:
    """A model's log-likelihood by row, and some other expressions, at values of its variables."""

    def __init__(self, model: pm.Model, others: Iterable[Variable] = ()) -> None:
        (rv,), self._symbols = model.observed_RVs, {v: placeholder(v) for v in model.free_RVs}
        drawn, *rest = substitute([rv, *others], self._symbols)
        with without_compiler():
            self._graphs = [pm.logp(drawn, model.rvs_to_values[rv], warn_rvs=False), *rest]

    def __call__(self, point: Mapping[str, Array]) -> list[Array]:
        given = {symbol: np.asarray(point[rv.name]) for rv, symbol in self._symbols.items()}
        graphs = substitute(self._graphs, {})
        with np.errstate(all="ignore"):
            return evaluate(graphs, shared_values(graphs), given)
