"""A scan has the value and the derivatives of the same steps, written out one after another."""

import pickle

import numpy as np
import pymc as pm
import pytensor
import pytensor.tensor as pt
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from pm_mle.autodiff import stepping
from pm_mle.autodiff.batches import at_rows
from pm_mle.autodiff.functions import Function, Inputs
from pm_mle.autodiff.log_density import LogDensity
from pm_mle.autodiff.loops import Recursion

POINT = np.array([0.3, 0.8, 0.5])
DATA = np.array([0.4, -1.1, 0.7, 0.2])
CHOICES = np.array([0, 1, 1, 0])


def scanned(step, sequences, firsts, lags):
    """Each state's values after its first ones, and then the further outputs."""
    info = [
        {"initial": pt.stack(first), "taps": [-lag for lag in own]} if own != [1] else first[0]
        for first, own in zip(firsts, lags, strict=True)
    ]
    sequences = [*map(pt.as_tensor, sequences)]
    taps = [first[0] for first, own in zip(firsts, lags, strict=True) for _ in own]
    info += [None] * (len(step(*(each[0] for each in sequences), *taps)) - len(info))
    found = pytensor.scan(step, sequences, info, return_updates=False)
    return found if isinstance(found, list) else [found]


def written_out(step, sequences, firsts, lags):
    histories, found = [list(first) for first in firsts], []
    for now in zip(*sequences, strict=True):
        taps = (h[-lag] for h, own in zip(histories, lags, strict=True) for lag in own)
        found.append(step(*map(pt.as_tensor, now), *taps))
        for history, value in zip(histories, found[-1], strict=False):
            history.append(value)
    return [pt.stack(each) for each in zip(*found, strict=True)]


def kalman(v, y, mean, variance):
    move = pt.stack([pt.stack([v[0], v[2]]), pt.stack([-v[2], v[1]])])
    total = move @ variance @ move.T + np.eye(2)
    gain = pt.linalg.solve(total + v[1] * np.eye(2), total).T
    return [move @ mean + gain @ (y - move @ mean), total - gain @ total]


# A step, its sequences, the states' first values and their lags.
LOOPS = {
    "volatility": lambda v: (
        lambda y, s: [pt.sqrt(v[0] + v[1] * y**2 + v[2] * s**2)],
        [DATA],
        [[v[0] + 1]],
        [[1]],
    ),
    "lags with gaps, and a further output": lambda v: (
        lambda y, a3, a1, b: [pt.sin(a3 * b) + v[0] * a1, b * v[1] - a3 * y, a1 * b**2],
        [[v[2] * y for y in DATA]],
        [[v[0], v[1], v[2] ** 2], [v[1]]],
        [[3, 1], [1]],
    ),
    "a state that reads no other": lambda v: (
        lambda y, a, b: [a * b + y, pt.exp(v[0])],
        [DATA],
        [[v[1]], [v[2]]],
        [[1], [1]],
    ),
    "no state": lambda v: (lambda y: [pt.exp(v * y)], [DATA], [], []),
    "hidden states": lambda v: (
        lambda y, a: [pt.logsumexp(a[:, None] + pt.outer(v, v[::-1] + 1), axis=0) - (y - v) ** 2],
        [DATA],
        [[pt.log(v)]],
        [[1]],
    ),
    "a density in the loop": lambda v: (
        lambda y, s: [pt.exp(pm.logp(pm.Normal.dist(v[0], s), y)) + v[1]],
        [DATA],
        [[v[2]]],
        [[1]],
    ),
    "learning": lambda v: (
        lambda y, k, q: [q[k].set(q[k] + v[0] * (y - q[k]))],
        [DATA, CHOICES],
        [[v[1:]]],
        [[1]],
    ),
    "filter": lambda v: (
        lambda *given: kalman(v, *given),
        [DATA[:2]],
        [[v[:2]], [v[2] * np.eye(2)]],
        [[1], [1]],
    ),
}


def function_of(name, run):
    v = pt.vector(shape=(3,))
    output = pt.concatenate([each.ravel() for each in run(*LOOPS[name](v))])
    return Function(Inputs((v,), ((3,),), POINT + 0.1), [output], {})


def derivatives(function):
    density = LogDensity(function.inputs, [pt.sin(function.outputs[0])], {})
    return (
        function(POINT),
        function.jacobian(POINT),
        density.gradient(POINT)[1],
        density.hessian(POINT),
    )


@pytest.mark.parametrize("name", LOOPS)
def test_a_loop_equals_its_steps_written_out(name):
    own, plain = function_of(name, scanned), function_of(name, written_out)
    assert own.program.opened
    assert not own.has_black_box
    for found, expected in zip(derivatives(own), derivatives(plain), strict=True):
        assert_allclose(found, expected, rtol=1e-11, atol=1e-13)
    points = POINT + np.arange(3)[:, None] / 10
    assert_allclose(at_rows(own, points), [*map(plain, points)], rtol=1e-12)
    assert_array_equal(pickle.loads(pickle.dumps(own))(POINT), own(POINT))


def test_a_state_may_rest_where_its_slope_is_infinite():
    v = pt.vector(shape=(3,))
    doses = np.array([0.0, 0.0, 1.0, 0.0])
    (level,) = scanned(
        lambda x, h: [v[0] * pt.sqrt(h) + v[1] * x], [doses], [[pt.zeros(())]], [[1]]
    )
    function = Function(Inputs((v,), ((3,),), POINT), [level], {})
    (a, b, _), rows = POINT, [[0, 0, 0], [0, 0, 0], [0, 1, 0]]
    expected = [*rows, [np.sqrt(b), a / np.sqrt(b) / 2, 0]]
    assert_allclose(function.full_jacobian(POINT), expected, atol=1e-8)
    assert_allclose(function.vjp(POINT, np.ones(4)), np.sum(expected, axis=0)[:2], atol=1e-8)


def test_only_a_long_loop_is_compiled_and_it_gives_the_same_values(monkeypatch):
    compiled, original = [], stepping._compiled
    monkeypatch.setattr(
        stepping, "_compiled", lambda op: compiled.append(original(op)) or compiled[-1]
    )
    v, rng = pt.vector(shape=(3,)), np.random.default_rng(0)
    for steps in (100, 3000):
        y = rng.normal(size=steps)
        (level,) = scanned(
            lambda x, h2, h1: [x + h1 / (h2 * h2 + v[0])], [y], [[v[1], v[2]]], [[2, 1]]
        )
        function = Function(Inputs((v,), ((3,),), POINT), [level], {})
        expected = list(POINT[1:] + 2)
        for x in y:
            expected.append(x + expected[-1] / (expected[-2] * expected[-2] + (POINT[0] + 2)))
        assert any(isinstance(step.node.op, Recursion) for step in function.program.steps)
        assert_array_equal(function(POINT + 2), expected[2:])
        assert [each is not None for each in compiled] == [True] * (steps > 100)
    assert np.isinf(function(np.array([0.0, 0.0, 1.0]))[0])
