"""Common operations over dtypes: values, derivatives and batches.

Expected values: PyTensor's own evaluation, and central differences of it.
"""

import numpy as np
import pytensor
import pytensor.tensor as pt
import pytest
from numpy.testing import assert_allclose
from pytensor.conditional.op import ifelse
from pytensor.gradient import disconnected_grad, grad_clip, grad_scale, zero_grad
from pytensor.tensor import fft
from pytensor.tensor.signal import convolve1d

from pm_mle.autodiff.analysis.structure import is_scalar_multiple
from pm_mle.autodiff.batches import at_points
from pm_mle.autodiff.functions import Function, Inputs
from pm_mle.autodiff.log_density import LogDensity
from tests.conformance.peers import differences, evaluator

# PyTensor calls NumPy's FFT in an old way.
pytestmark = pytest.mark.filterwarnings("ignore:`axes` should not be")

POINT = np.array([0.62, 0.27, 0.81, 0.44])
OTHER = np.array([0.13, 0.93, 0.36, 0.71])
DATA = {
    "bool": [1, 0, 1, 1],
    "int8": [3, -2, 0, 5],
    "uint8": [3, 2, 0, 5],
    "int64": [3, -2, 0, 5],
    "uint64": [3, 2, 0, 5],
    "float32": [0.5, -1.25, 0, 3],
    "float64": [0.3, -1.7, 0, 2.1],
    "complex64": [0.5 + 1j, -1.25j, 1, 3 - 2j],
    "complex128": [0.3 + 1j, -1.7j, 1, 2.1 - 2j],
}
REAL = [dtype for dtype in DATA if "complex" not in dtype]
WHOLE = [dtype for dtype in REAL if "float" not in dtype]
NUMBERS = [dtype for dtype in DATA if dtype != "bool"]


def running(function, values, start):
    return pytensor.scan(function, values, start, return_updates=False)


def square(v):
    return pt.outer(v, v[::-1]) + pt.diag(v + 3)


def definite(v):
    return pt.outer(v, v) + pt.diag(v + 1)


@pytensor.wrap_py(itypes=[pt.dvector, pt.lvector], otypes=[pt.dvector])
def black_box(v, count):
    return np.cumsum(v**count)


# Each is a function of the parameters v and the data x, with the dtypes that x may have.
WITH_DATA = {
    "arithmetic": (DATA, lambda v, x: (v * x + x - v) / (x + v + 7)),
    "power": (DATA, lambda v, x: (v + 1) ** x + (x * x + v) ** v),
    "functions": (DATA, lambda v, x: pt.exp(v * x / 3) + pt.sqrt(x + 3 + v) + pt.sin(x) * v),
    "modulus": (DATA, lambda v, x: abs(v + x) + abs(x) * v),
    "products": (DATA, lambda v, x: pt.outer(x, v) @ v + x @ v + pt.outer(x, x).sum(0) * v),
    "totals": (DATA, lambda v, x: v * x.sum() + (x + v).prod() + x.mean() + x.prod()),
    "running totals": (DATA, lambda v, x: pt.cumsum(x * v) + pt.cumsum(x) * pt.cumprod(v)),
    "stacks": (DATA, lambda v, x: pt.concatenate([x, v * x, pt.stack([x[0], v[1], x[2]])])),
    "indices": (DATA, lambda v, x: (v * x)[[3, 0, 0, 1]] + x[::-1] * v[1].set(v[2])),
    "switch": (DATA, lambda v, x: pt.switch(v > 0.5, x, v) + pt.switch(pt.eq(x, 0), v, x * v)),
    "integer arithmetic": (NUMBERS, lambda v, x: v * (x * x + x) + v * (x + 4 - x) + v * x**2),
    "extremes": (REAL, lambda v, x: pt.maximum(v, x) + pt.clip(x, v, 2) + x.max() * v.min()),
    "order": (REAL, lambda v, x: pt.sort(x) * v + v[pt.argmax(x)] + pt.sort(v + x)),
    "division": (REAL, lambda v, x: v * (x // 2) + v * (x % 3) + (x + 7 * v) % 2 + x / 2),
    "rounding": (REAL, lambda v, x: v * (pt.floor(x + v) + pt.round(x + v) + pt.sign(x - v))),
    "casts": (REAL, lambda v, x: v * (x + 4 * v).astype("int16") + x.astype(bool) * v),
    "logic": (REAL, lambda v, x: v * ((x > v) | ~(v > 0.5))[::-1] + (x < v).any() + (x > v).sum()),
    "special": (REAL, lambda v, x: pt.gammaln(x + v + 3) + pt.softplus(1 * x) * pt.erf(v * x)),
    "bits": (WHOLE, lambda v, x: v * (~x) + v * (x & x[::-1]) + (x ^ x[0]) + (x | x[1])),
    "sums of truths": (["bool"], lambda v, x: v * (x + x[::-1]) + v * (x * x[::-1]) + x @ x),
    "polygamma": (["int8", "uint8", "int64"], lambda v, x: pt.polygamma(abs(x), v + 1)),
    "black box": (["int64"], lambda v, x: black_box(v, x)),
    "loop": (REAL, lambda v, x: running(lambda x, v, h: h * v + x, [x, v], v[0])),
}
PLAIN = {
    "complex parts": lambda v: pt.real(pt.conj(v + 2j * v[0]) ** 2) + pt.imag(pt.log(v + 1j)),
    "complex angle": lambda v: pt.angle(1 / (1 + 1j * v)) + abs(pt.complex(v, v[::-1])),
    "complex cast": lambda v: pt.real(pt.tanh(v.astype("complex128") * (1 + 2j))),
    "complex solve": lambda v: pt.real(pt.linalg.solve(square(v) + 1j * np.eye(4), v + 0j)),
    "fft": lambda v: fft.rfft(v[None]).ravel() ** 2,
    "fft of an odd length": lambda v: fft.rfft(v[None, :3]).ravel() ** 2,
    "inverse fft": lambda v: fft.irfft(fft.rfft(v[None]) ** 2)[0],
    "convolution": lambda v: convolve1d(v, v[:2] ** 2),
    "interpolation": lambda v: pt.interp(v, np.array([0, 0.5, 1]), v[:3] ** 2),
    "softmax": lambda v: pt.special.softmax(v, axis=0) + pt.logsumexp(v) + pt.logaddexp(v, 1),
    "moments": lambda v: v.std() * v + pt.median(v) + v.var(),
    "reshaping": lambda v: pt.tile(v, 2).reshape((2, 4)).T.ravel() * pt.repeat(v, 2),
    "shifts": lambda v: pt.roll(v, 1) * pt.pad(pt.diff(v), (1, 0)),
    "scatter": lambda v: pt.zeros(3)[[0, 0, 2, 1]].inc(v**2),
    "einsum": lambda v: (
        pt.einsum("i,j,j->i", v, v, v) + pt.linalg.kron(v[None, :2], v[None, 2:])[0]
    ),
    "solve": lambda v: pt.linalg.solve(square(v), v) + pt.linalg.inv(square(v))[0],
    "determinants": lambda v: v * pt.linalg.det(square(v)) + pt.linalg.slogdet(square(v))[1],
    "a lazy branch in a loop": lambda v: running(
        lambda x, h: pytensor.ifelse(x > 0.5, x * h, x + h), v, v[0]
    ),
    "rows that share a factor": lambda v: pt.linalg.solve_triangular(
        square(v), pt.outer(v[:3], v**2), lower=False, b_ndim=1
    ).ravel(),
    "a few factors": lambda v: pt.linalg.solve_triangular(
        pt.linalg.cholesky(pt.stack([definite(v), definite(v**2)]), lower=False),
        square(v),
        lower=False,
        unit_diagonal=True,
        b_ndim=2,
    ).ravel(),
    "many small factors": lambda v: pt.linalg.solve_triangular(
        pt.linalg.cholesky(np.arange(1.0, 6)[:, None, None] * definite(v)[:2, :2] + np.eye(2)),
        v[2:],
        lower=True,
        b_ndim=1,
    ).ravel(),
    "cholesky": lambda v: pt.linalg.solve_triangular(
        pt.linalg.cholesky(definite(v)), v, lower=True
    ),
    "eigenvalues": lambda v: pt.linalg.eigh(definite(v))[0],
    "singular values": lambda v: pt.linalg.svd(square(v), compute_uv=False),
    "matrix exponential": lambda v: pt.linalg.expm(square(v) / 4)[1],
    "incomplete functions": lambda v: pt.gammainc(v + 1, v) + pt.betainc(v + 1, 2, v),
    "bessel functions": lambda v: pt.iv(1, v) + pt.jv(2, v) + pt.kv(0.5, v) + pt.i0(v),
    "tails": lambda v: pt.log1mexp(-v) + pt.erfcx(v) + pt.erfinv(v) + pt.tri_gamma(v),
    "a mask": lambda v: v * v[v > 0.3].mean(),
    "a shape from values": lambda v: v * pt.arange(0, 9 * v[0]).shape[0],
    "nonzero": lambda v: v * pt.nonzero(pt.floor(v + 0.6))[0].size,
    "unique": lambda v: v * pt.unique(pt.floor(3 * v[:3])).size,
    "a search": lambda v: v[pt.searchsorted(np.array([0.3, 0.5, 0.7]), v)],
    "a branch": lambda v: ifelse(v[0] > 0.5, v**2, -v),
    "altered gradients": lambda v: zero_grad(v) * disconnected_grad(v) + grad_scale(v, 3) ** 2,
    "a clipped gradient": lambda v: 50 * grad_clip(v, -1, 1) ** 2,
    "an altered gradient in a loop": lambda v: running(lambda v, h: zero_grad(h) * v, v, v[0]),
}


def function_of(expression):
    v = pt.vector("v", shape=(4,))
    graph = expression(v)
    if "complex" in graph.dtype:
        graph = pt.real(graph) + 2 * pt.imag(graph)
    return Function(Inputs((v,), ((4,),), POINT), [graph], {})


def check(expression, rtol=1e-12):
    own = function_of(expression)
    expected = evaluator(own.inputs.variables, own.outputs[0])
    values = [expected(POINT), expected(OTHER)]
    assert_allclose([own(POINT), own(OTHER)], values, rtol=rtol)
    assert_allclose(at_points(own, np.array([POINT, OTHER]))[0], values, rtol=rtol)
    jacobian = differences(expected, POINT, 1e-6)
    atol = 1e-7 * np.abs(values).max()
    assert_allclose(own.full_jacobian(POINT), jacobian, rtol=1e-6, atol=atol)
    return own, jacobian, atol


@pytest.mark.parametrize(
    ("name", "dtype"), [(name, dtype) for name in WITH_DATA for dtype in WITH_DATA[name][0]]
)
def test_data_of_each_type(name, dtype):
    data = pytensor.shared(np.array(DATA[dtype], dtype))
    # PyTensor rounds some functions of narrow types to 32 bits, or to 16.
    narrow = np.dtype(dtype).itemsize < 8 or dtype == "complex64"
    check(lambda v: WITH_DATA[name][1](v, data), 1e-6 if narrow else 1e-12)


@pytest.mark.parametrize("name", PLAIN)
def test_operations_on_parameters(name):
    own, jacobian, atol = check(PLAIN[name])
    weights = np.linspace(1, 2, len(jacobian))
    assert_allclose(own.vjp(POINT, weights), weights @ jacobian, rtol=1e-6, atol=atol)
    density = LogDensity(own.inputs, [own.outputs[0] * weights], {})
    assert_allclose(density.gradient(POINT)[1], weights @ jacobian, rtol=1e-6, atol=atol)
    hessian = differences(lambda point: density.gradient(point)[1], POINT, 1e-4)
    assert_allclose(density.hessian(POINT), hessian, atol=1e-4 * np.abs(hessian).max() + atol)


@pytest.mark.parametrize(
    ("expression", "affine", "separable"),
    [
        (lambda v: v[0] * POINT, True, True),
        (lambda v: (9 * v[0] * POINT).astype("int64") * 1.0, False, False),
        (lambda v: abs(v[0] * (POINT + 1j)), False, True),
        (lambda v: pt.real(v[0] ** 2 * (POINT + 1j) + v[0]), False, False),
        (lambda v: pt.sum(9 * v, dtype="int64", acc_dtype="float64") * POINT, False, True),
    ],
)
def test_structure_is_not_claimed_through_other_types(expression, affine, separable):
    function = function_of(expression)
    assert (function.is_affine, is_scalar_multiple(function.program)) == (affine, separable)
