"""A loaded fit against the fit that was saved. test_fixtures.py checks against R."""

import numpy as np
import pandas as pd
import pytest
import xarray as xr

import pm_mle as mle
from pm_mle.core.findings import Kind
from pm_mle.result import description_of, options_of
from tests.storage.kinds import FORMULAS, OTHERS, rows
from tests.support import kinds, quiet_fit

pytestmark = pytest.mark.filterwarnings("ignore::pymc.exceptions.ImputationWarning")

STATISTICS = ("loglik", "aic", "aicc", "bic", "nobs", "n_params", "loss", "converged")


def outcome(ask, fit):
    """An answer, or else the kind of refusal."""
    try:
        return ask(fit)
    except mle.Error as error:
        return type(error)


def assert_same(questions, fit, loaded, rtol=1e-9):
    for ask in questions:
        expected, found = outcome(ask, fit), outcome(ask, loaded)
        if isinstance(expected, pd.DataFrame | pd.Series):
            pd.testing.assert_frame_equal(
                pd.DataFrame(found), pd.DataFrame(expected), rtol=rtol, atol=0
            )
        else:
            np.testing.assert_equal(found, expected)


def assert_same_tables(fit, loaded):
    first, last = (f"`{label}`" for label in fit.params.index[[0, -1]])
    exact = [
        repr,
        description_of,
        options_of,
        lambda f: f._repr_html_(),
        lambda f: (f.findings, f.point, [getattr(f, name) for name in STATISTICS]),
        lambda f: f.params,
        lambda f: f.std_errors,
        lambda f: f.cov(),
        lambda f: f.term_tests(method="wald"),
    ]
    assert_same(exact, fit, loaded, rtol=0)
    close = [
        lambda f: f.summary(exponentiate=True),
        lambda f: f.confint(method="wald", ci_prob=0.5),
        lambda f: f.confint(method="wald", ci_prob=0.9999),
        lambda f: f.wald_test(f"{first} = 0.1"),
        lambda f: f.wald_test(f"{first} = 1, {last}**2 = 0.5"),
    ]
    assert_same(close, fit, loaded)
    xr.testing.assert_identical(loaded.to_datatree(), fit.to_datatree())


def assert_same_model(fit, loaded):
    new = rows(300, seed=9).query("1.3 < x < 4.7").head(7).assign(conc=0.3, t=2.0, NV=1, PI=9, EH=1)
    questions = [
        lambda f: f.predict(interval="confidence"),
        lambda f: f.predict(new),
        lambda f: f.confint(f.params.index[0]),
        lambda f: f.cov("observed"),
        lambda f: f.residuals(),
        lambda f: f.marginal_effects(),
        lambda f: f.simulate(random_seed=1),
    ]
    assert_same(questions, fit, loaded)


def twice(fit, folder):
    """The file that a loaded fit writes, so that both ways of saving are checked."""
    mle.save(fit, path := folder / "fit.nc")
    mle.save(mle.load(path), path)
    return path


@pytest.mark.filterwarnings("ignore::pm_mle.FitWarning")
@pytest.mark.parametrize("name", FORMULAS)
def test_a_formula_fit_comes_back_whole(name, tmp_path):
    build, options = FORMULAS[name]
    fit = quiet_fit(build(), **options)
    assert name not in list(Kind) or name in kinds(fit)
    loaded = mle.load(twice(fit, tmp_path))
    assert_same_tables(fit, loaded)
    assert_same_model(fit, loaded)


@pytest.mark.filterwarnings("ignore::pm_mle.FitWarning")
@pytest.mark.parametrize("name", OTHERS)
def test_another_fit_has_its_tables_and_takes_its_model(name, tmp_path):
    build, options = OTHERS[name]
    fit = quiet_fit(build(), **options)
    loaded = mle.load(path := twice(fit, tmp_path))
    assert_same_tables(fit, loaded)
    with pytest.raises(mle.ModelError, match="model=model"):
        loaded.predict()
    assert_same_model(fit, mle.load(path, model=build()))


def test_every_finding_has_a_round_trip():
    # A level of fit_each that has an error has no Fit to save.
    assert set(Kind) - {Kind.ERROR} <= set(FORMULAS)
