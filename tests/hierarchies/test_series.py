"""Latent series and fields, against a Kalman filter and against dense algebra."""

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest
import scipy.linalg
from numpy.testing import assert_allclose
from scipy import signal, sparse, stats
from statsmodels.datasets import nile
from statsmodels.tools.numdiff import approx_fprime
from statsmodels.tsa.statespace.structural import UnobservedComponents

import pm_mle as mle
from pm_mle.likelihoods.marginal.banded import Banded, linked_plan
from pm_mle.likelihoods.marginal.patterns import Pattern
from pm_mle.model.reading import read_problem
from tests.support import assert_matches, finding, kinds, quiet_fit

NORMAL = pm.Normal.dist


def local_level(y, first=(0, 10), drift=lambda: 0):
    with pm.Model() as model:
        level = pm.GaussianRandomWalk(
            "level", drift(), pm.HalfNormal("q", 50), init_dist=NORMAL(*first), shape=len(y)
        )
        pm.Deterministic("steps", pt.diff(level))
        pm.Normal("y", level, pm.HalfNormal("r", 50), observed=y)
    return model


def lattice(side):
    path = np.eye(side, k=1) + np.eye(side, k=-1)
    return np.kron(path, np.eye(side)) + np.kron(np.eye(side), path)


def likelihood(model):
    return read_problem(model).observations.likelihood


def assert_likelihood(model, loglik, point):
    """The value and the gradient at a point."""
    marginal, point = likelihood(model), np.array(point, dtype=float)
    value, gradient = marginal.gradient(point)
    assert -value - marginal.constant == pytest.approx(loglik(*point), abs=1e-7)
    expected = approx_fprime(point, lambda p: loglik(*p), 1e-4, centered=True)
    assert_allclose(-gradient, expected.ravel(), rtol=1e-5, atol=1e-5)


def dense_laplace(counts, mean, covariance):
    """For Poisson rows: algorithm 3.1 of Rasmussen and Williams (2006), with no sparse algebra."""
    eta, one = np.log(counts + 0.5), np.eye(len(counts))
    for _ in range(12):
        rates = np.exp(eta)
        matrix = one + rates[:, None] * covariance
        weights = np.linalg.solve(matrix, rates * (eta - mean) + counts - rates)
        eta = mean + covariance @ weights
    rows = stats.poisson.logpmf(counts, np.exp(eta)).sum()
    return rows - weights @ (eta - mean) / 2 - np.linalg.slogdet(matrix)[1] / 2


def ar_moments(constant, rhos, sigma, first, length):
    """The mean and covariance, from the dense matrix that turns a series into its innovations."""
    order = len(rhos)
    lags = scipy.linalg.toeplitz(
        np.r_[1, -np.array(rhos), np.zeros(length - order - 1)], [0] * length
    )
    lags[:order] = np.eye(order, length)
    inverse, later = np.linalg.inv(lags), np.arange(length) >= order
    root = inverse * np.where(later, sigma, first[1])
    return inverse @ np.where(later, constant, first[0]), root @ root.T


def test_the_nile_equals_the_kalman_filter_of_statsmodels():
    y = nile.load().data["volume"].to_numpy()
    fit = mle.fit(local_level(y, (1000, 500)))
    kalman = UnobservedComponents(y, "llevel", loglikelihood_burn=0)
    kalman.initialize_known([1000], [[500**2]])
    assert_matches(fit, lambda q, r: kalman.loglike([r**2, q**2]), [40, 120])
    smoothed = kalman.smooth(fit.params[["r", "q"]].to_numpy() ** 2)
    assert_allclose(fit.latent.estimate[:100], smoothed.smoothed_state[0])
    assert_allclose(fit.latent.std_error[:100] ** 2, smoothed.smoothed_state_cov[0, 0])
    assert_allclose(
        fit.latent.std_error[100:] ** 2, smoothed.smoothed_state_disturbance_cov[0, 0, :-1]
    )


def test_a_walk_with_no_steps_is_on_the_boundary():
    """Rows that alternate leave nothing to a walk, and r is then the MLE for one random mean."""
    y = np.tile([1.0, -1.0], 40)
    fit = quiet_fit(local_level(y))
    assert finding(fit, "boundary").parameters == ("q",)
    assert_allclose(fit.params, [0, np.sqrt(80 / 79)], rtol=1e-5)


def test_a_walk_with_no_noise_is_on_the_boundary(rng):
    """Its steps are then seen, so their mean and SD are the estimates."""
    y = np.cumsum(signal.lfilter([1], [1, -0.6], 0.3 + rng.normal(size=100)))
    fit = quiet_fit(local_level(y, drift=lambda: pm.Flat("drift")))
    assert (kinds(fit), finding(fit, "boundary").parameters) == (["boundary"], ("r",))
    assert_allclose(fit.params, [np.diff(y).mean(), np.diff(y).std(), 0], rtol=1e-5)


@pytest.mark.parametrize("constant", [True, False])
def test_counts_on_an_autoregression(constant, rng):
    y = rng.poisson(np.exp(1 + np.sin(np.arange(70) / 3)))
    with pm.Model() as model:
        rho, sigma = pm.Flat("rho", shape=3 + constant), pm.HalfFlat("sigma")
        x = pm.AR("x", rho, sigma, init_dist=NORMAL(1, 2), constant=constant, shape=70)
        pm.Poisson("y", pt.exp(x), observed=y)

    def loglik(*point):
        return dense_laplace(
            y, *ar_moments(point[0] * constant, point[-4:-1], point[-1], (1, 2), 70)
        )

    assert_likelihood(model, loglik, [0.2] * constant + [0.9, -0.3, 0.1, 0.4])


def test_several_autoregressions_with_their_own_coefficients(rng):
    y = rng.normal(size=(3, 30))
    with pm.Model() as model:
        rho, sigma = pm.Flat("rho", shape=(3, 1)), pm.HalfFlat("sigma", shape=3)
        pm.Normal("y", pm.AR("x", rho, sigma, init_dist=NORMAL(0, 2), shape=y.shape), 1, observed=y)

    def loglik(*point):
        each = (ar_moments(0, [point[k]], point[3 + k], (0, 2), 30)[1] for k in range(3))
        covariance = scipy.linalg.block_diag(*each) + np.eye(90)
        return stats.multivariate_normal.logpdf(y.ravel(), cov=covariance)

    assert_likelihood(model, loglik, [0.5, -0.8, 1.05, 0.3, 1, 2])
    # Whitened by the precision that gave that likelihood, new effects are standard normal.
    precision = likelihood(model).conditional.slots.prior.at(np.r_[0.5, -0.8, 1.05, 1, 1, 1], 90)
    assert_draws(precision, 90, rng)


def assert_draws(precision, size, rng):
    draws = np.array([precision.draw(rng) for _ in range(200)])
    whitened = draws @ np.linalg.cholesky(precision.times(np.eye(size)))
    assert stats.kstest(whitened.ravel(), "norm").pvalue > 1e-3


def test_a_multivariate_walk(rng):
    y, root = rng.normal(size=(35, 2)), np.array([[1, 0], [0.5, 2]])
    with pm.Model() as model:
        first = pm.MvNormal.dist(np.ones(2), np.eye(2))
        drift, chol = pm.Flat("drift", shape=2), pm.HalfFlat("s") * root
        x = pm.MvGaussianRandomWalk("x", drift, chol=chol, init_dist=first, shape=y.shape)
        pm.Normal("y", x, 1, observed=y)
    times = np.arange(35)

    def loglik(a, b, s):
        steps = np.kron(np.minimum.outer(times, times), s**2 * root @ root.T)
        covariance = np.kron(np.ones((35, 35)), np.eye(2)) + steps + np.eye(70)
        mean = 1 + np.outer(times, [a, b])
        return stats.multivariate_normal.logpdf(y.ravel(), mean.ravel(), covariance)

    assert_likelihood(model, loglik, [0.1, -0.2, 0.7])


def test_a_long_smooth_trend_keeps_its_digits(rng):
    """Against the Kalman filter of statsmodels, whose state is the last level and slope."""
    y = np.cumsum(np.cumsum(rng.normal(0, 0.01, 3000))) + rng.normal(size=3000)
    with pm.Model() as model:
        x = pm.AR("x", [2, -1], pm.HalfFlat("q"), init_dist=NORMAL(0, 10), shape=3000)
        pm.Normal("y", x, pm.HalfFlat("r"), observed=y)
    kalman = UnobservedComponents(y, "strend", loglikelihood_burn=0, tolerance=0)
    kalman.initialize_known([0, 0], [[100, -100], [-100, 200]])
    marginal = likelihood(model)
    found = -marginal.value(np.array([0.01, 1.0])) - marginal.constant
    assert found == pytest.approx(kalman.loglike([1, 1e-4]), abs=1e-8)


def test_stochastic_volatility(rng):
    y = rng.normal(size=80) * np.exp(np.sin(np.arange(80) / 8))
    with pm.Model() as model:
        phi, sigma = pm.Uniform("phi", -1, 1), pm.HalfFlat("sigma")
        h = pm.AR("h", phi, sigma, init_dist=NORMAL(0, sigma / pt.sqrt(1 - phi**2)), shape=80)
        pm.Normal("y", 0, pt.exp(h / 2), observed=y)

    def loglik(phi, sigma):
        """Laplace's method, by dense Newton steps."""
        covariance = scipy.linalg.toeplitz(phi ** np.arange(80)) * sigma**2 / (1 - phi**2)
        precision, h = np.linalg.inv(covariance), np.zeros(80)
        for _ in range(15):
            weights = y**2 * np.exp(-h) / 2
            h += np.linalg.solve(precision + np.diag(weights), weights - 0.5 - precision @ h)
        volume = np.linalg.slogdet(np.eye(80) + covariance * weights)[1]
        return stats.norm.logpdf(y, 0, np.exp(h / 2)).sum() - (h @ precision @ h + volume) / 2

    assert_likelihood(model, loglik, [0.9, 0.4])


@pytest.mark.parametrize("side", [4, 9])
def test_a_disease_map(side, rng):
    size, neighbours = side**2, lattice(side)
    y = rng.poisson(np.exp(2 + np.sin(np.arange(size) / 9)))
    with pm.Model() as model:
        field = pm.HalfFlat("s") * pm.ICAR("u", neighbours, zero_sum_stdev=0.01)
        own = pm.HalfFlat("t") * pm.Normal("v", shape=size)
        pm.Poisson("y", pt.exp(field + own + pm.Flat("a")), observed=y)
    # The precision in PyMC's log density.
    field = np.linalg.inv(np.diag(neighbours.sum(axis=0)) - neighbours + (0.01 * size) ** -2)

    def loglik(s, t, a):
        return dense_laplace(y, a, s**2 * field + t**2 * np.eye(size))

    assert_likelihood(model, loglik, [0.5, 0.2, 1.8])
    assert_draws(likelihood(model).conditional.slots.prior.at(np.ones(3), 2 * size), 2 * size, rng)


@pytest.mark.parametrize("kind", [np.asarray, sparse.csr_matrix])
def test_a_conditional_autoregression(kind, rng):
    y, weights = rng.poisson(5, 81), lattice(9) * np.add.outer(*[rng.uniform(size=81)] * 2)
    with pm.Model() as model:
        mean, alpha, tau = pm.Flat("a") * np.ones(81), pm.Uniform("alpha"), pm.HalfFlat("tau")
        pm.Poisson("y", pt.exp(pm.CAR("u", mean, kind(weights), alpha, tau)), observed=y)

    def loglik(a, alpha, tau):
        precision = tau * (np.diag(weights.sum(axis=0)) - alpha * weights)
        return dense_laplace(y, a, np.linalg.inv(precision))

    assert_likelihood(model, loglik, [1.5, 0.8, 3])


@pytest.mark.parametrize("rotated", [True, False])
def test_a_gaussian_process(rotated, rng):
    x, y = np.linspace(0, 5, 8), rng.poisson(5, 8)
    with pm.Model() as model:
        kernel = pm.HalfFlat("size") ** 2 * pm.gp.cov.ExpQuad(1, pm.HalfFlat("length"))
        f = pm.gp.Latent(cov_func=kernel).prior("f", x[:, None], reparameterize=rotated)
        pm.Poisson("y", pt.exp(f), observed=y)

    def loglik(size, length):
        shared = np.exp(-(np.subtract.outer(x, x) ** 2) / length**2 / 2)
        return dense_laplace(y, 0, size**2 * shared + 1e-6 * np.eye(8))

    assert_likelihood(model, loglik, [1.5, 1.2])


@pytest.mark.parametrize(("width", "border"), [(1, 0), (1, 1), (3, 2), (7, 3)])
@pytest.mark.parametrize("size", [100, 131])
def test_a_shuffled_band_against_numpy(size, width, border, rng):
    places = np.arange(size)
    present = abs(places - places[:, None]) <= width
    present[:border] = present[:, :border] = True
    values, order = rng.uniform(-1, 1, (size, size)) * present, rng.permutation(size)
    values += values.T
    matrix = (values + np.diag(abs(values).sum(axis=0) + 0.1))[np.ix_(order, order)]
    rows, columns = matrix.nonzero()
    plan = linked_plan(Pattern(rows, columns, matrix.shape), np.zeros(size, dtype=int))
    assert isinstance(plan, Banded)
    factor, inverse = plan.factor(matrix[rows, columns]), np.linalg.inv(matrix)
    assert factor.log_determinant == pytest.approx(np.linalg.slogdet(matrix)[1])
    assert_allclose(factor.solve(np.eye(size)), inverse, atol=1e-12)
    assert_allclose(factor.inverse(), inverse[rows, columns], atol=1e-12)


def test_rows_that_overlap_take_few_colours_and_a_narrow_band():
    with pm.Model() as model:
        x = pm.GaussianRandomWalk("x", 0, pm.HalfFlat("q"), init_dist=NORMAL(), shape=2001)
        pm.Normal("y", x[1:] + x[:-1], 1, observed=np.zeros(2000))
    slots = likelihood(model).conditional.slots
    assert len(slots.index) == 3
    assert isinstance(slots.plan, Banded)


ISLANDS = scipy.linalg.block_diag(lattice(2), lattice(2))


@pytest.mark.parametrize(
    ("declare", "message"),
    [
        (lambda s: s * pm.ICAR("x", ISLANDS), "2 regions that do not touch"),
        (lambda s: s * pm.ICAR("x", np.pad(lattice(2), (0, 4))), "area 4 has no"),
        (
            lambda s: pm.AR("x", 0.5, s, init_dist=pm.Cauchy.dist(0, 1), shape=8),
            "init_dist, which is Cauchy",
        ),
        (
            lambda s: pm.GaussianRandomWalk(
                "x", 0, s * np.arange(1, 8), init_dist=NORMAL(), shape=8
            ),
            "changes with time",
        ),
    ],
)
def test_what_cannot_be_integrated_is_refused(declare, message):
    with pm.Model():
        pm.Normal("y", declare(pm.HalfFlat("s")), 1, observed=np.arange(8.0))
        with pytest.raises(mle.ModelError, match=message):
            mle.fit()


def test_a_vague_first_value_does_not_spoil_the_gradient(rng):
    """Against differences of the value, which needs no third derivatives."""
    with pm.Model() as model:
        h = pm.GaussianRandomWalk("h", 0, pm.HalfFlat("q"), init_dist=NORMAL(0, 100), shape=80)
        pm.Normal("y", 0, pt.exp(h), observed=rng.normal(size=80))
    marginal = likelihood(model)
    slope = (marginal.value(np.array([0.1001])) - marginal.value(np.array([0.0999]))) / 2e-4
    assert marginal.gradient(np.array([0.1]))[1][0] == pytest.approx(slope, rel=1e-5)


def test_a_new_area_is_not_a_new_group(rng):
    with pm.Model():
        area = pm.Data("area", np.arange(36) // 4)
        field = pm.CAR("u", np.zeros(9), sparse.csr_matrix(lattice(3), dtype=int), 0.5, 1.0)
        mean = (pm.HalfFlat("s") * field)[area]
        pm.Normal("y", mean, 1, observed=np.arange(36) / 9 + rng.normal(size=36), shape=area.shape)
        fit = mle.fit()
    with pytest.raises(mle.DataError, match="past the end of a latent series or field"):
        fit.predict({"area": [9]})


def test_a_flat_first_value_is_refused():
    with pm.Model():
        x = pm.AR("x", 0.5, pm.HalfFlat("s"), init_dist=pm.Flat.dist(), shape=8)
        pm.Normal("y", x, 1, observed=np.arange(8.0))
        with pytest.raises(mle.ModelError, match="init_dist"):
            mle.fit()


def test_nuts_is_not_run_on_a_field_whose_density_is_not_normalised(rng):
    with pm.Model() as model:
        field = pm.ICAR("u", lattice(3), sigma=pm.HalfNormal("s"))
        pm.Poisson("y", pt.exp(field + 2), observed=rng.poisson(2 * np.arange(1, 10)))
    with pytest.raises(mle.ModelError, match="normalising term"):
        mle.sample(model, random_seed=0)


def test_without_coefficients_reml_is_maximum_likelihood():
    model = local_level(nile.load().data["volume"].to_numpy(), (1000, 500))
    assert_allclose(mle.fit(model, reml=True).params, mle.fit(model).params, rtol=1e-6)


def test_the_mean_of_a_series_has_the_error_of_statsmodels():
    """From SARIMAX with measurement error and its numerical Hessian."""
    y = nile.load().data["volume"].to_numpy()
    with pm.Model() as model:
        phi, s = pm.Uniform("phi", -1, 1), pm.HalfFlat("s")
        h = pm.AR("h", phi, s, init_dist=NORMAL(0, s / pt.sqrt(1 - phi**2)), shape=100)
        pm.Normal("y", pm.Flat("a") + h, pm.HalfFlat("noise"), observed=y)
    assert_allclose(mle.fit(model).std_errors["a"], 46.6648, rtol=1e-5)
