"""Helpers for the tests. Case numbers such as A1 name inputs on which other software has erred."""

import warnings

import numpy as np
import scipy.optimize
from statsmodels.tools.numdiff import approx_hess3

import pm_mle as mle


def quiet_fit(model=None, **options):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", mle.FitWarning)
        return mle.fit(model, **options)


def kinds(fit):
    return [str(finding.kind) for finding in fit.findings]


def finding(fit, kind):
    (found,) = (each for each in fit.findings if each.kind == kind)
    return found


def scipy_mle(loglik, start):
    """Estimates, standard errors and the maximum, by SciPy's simplex search and differences."""

    def loss(point):
        with np.errstate(all="ignore"):
            return np.nan_to_num(-loglik(*point), nan=np.inf, posinf=np.inf)

    options = {"xatol": 1e-9, "fatol": 1e-12, "maxfev": 20_000, "maxiter": 20_000}
    found = scipy.optimize.minimize(loss, start, method="Nelder-Mead", options=options)
    return found.x, np.sqrt(np.diag(np.linalg.inv(approx_hess3(found.x, loss)))), -found.fun


def assert_matches(fit, loglik, start):
    estimates, errors, maximum = scipy_mle(loglik, start)
    assert fit.findings == ()
    np.testing.assert_allclose(fit.params, estimates, rtol=1e-5, atol=1e-6)
    np.testing.assert_allclose(fit.std_errors, errors, rtol=1e-3)
    np.testing.assert_allclose(fit.loglik, maximum, rtol=1e-10)


def least_squares(columns, y):
    return np.linalg.lstsq(np.column_stack(columns), y)[0]


def is_linear(fit):
    regression = fit._estimate.target.regression
    return regression is not None and regression.convex
