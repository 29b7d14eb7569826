"""Every finding against every method of Fit: no crash, and no number that has no meaning."""

import pickle
import warnings
from functools import cache

import numpy as np
import pandas as pd
import pytest

import pm_mle as mle
from pm_mle.core.findings import Kind
from pm_mle.inference.prediction.columns import Columns
from tests.inference.troubled import CASES
from tests.support import kinds, quiet_fit

WALD = ["std_error", "statistic", "p_value", "conf_low", "conf_high"]
NO_MAXIMUM = ("unbounded", "not_converged")


@cache
def fitted(name):
    return quiet_fit(CASES[name].model(), **CASES[name].options)


def asked(case):
    return f"`{(*case.lost, case.kept)[0]}`"


def is_binary(fit):
    return "Bernoulli" in str(fit)


def coherent(table):
    """What holds for any table of estimates."""
    assert not (table.std_error < 0).any()
    assert not ((table.conf_low > table.estimate) | (table.conf_high < table.estimate)).any()
    assert table.std_error[~np.isfinite(table.estimate)].isna().all()
    if "p_value" in table:
        assert table.p_value[~(table.std_error > 0)].isna().all()
        assert not ((table.p_value < 0) | (table.p_value > 1)).any()
    return table


def errors(found, case):
    assert found[list(case.lost)].isna().all()
    assert case.kept is None or found[case.kept] > 0


def params(fit, case):
    values = fit.params[list(case.lost)]
    if case.kind in ("separation", "no_finite_mle", "not_identified"):
        assert not np.isfinite(values).any()
    assert case.kept is None or np.isfinite(fit.params[case.kept])


def criterion(name):
    def check(fit, case):
        assert np.isnan(getattr(fit, name)) == (case.kind in NO_MAXIMUM)

    return check


def summary(fit, case):
    for exponentiate in (False, True):
        table = coherent(fit.summary(exponentiate=exponentiate))
        assert table.loc[list(case.lost), WALD].isna().all(axis=None)
    if "sigma" in table.index:
        pd.testing.assert_series_equal(table.loc["sigma"], fit.summary().loc["sigma"])


def profile_ends(ends, fit, case):
    if not case.lost:
        assert np.isfinite(ends).all()
    elif case.kind in (*NO_MAXIMUM, "single_cluster"):
        assert np.isnan(ends).all()
    elif case.kind == "boundary":
        assert 0 == ends[0] < ends[1] < np.inf
    else:
        assert np.isinf(ends).sum() == (2 if case.kind == "not_identified" else 1)


def confint(fit, case):
    profile_ends(fit.confint(asked(case).strip("`")).to_numpy()[0], fit, case)


def profile(fit, case):
    found = fit.profile(asked(case).strip("`"))
    profile_ends(found.intervals.iloc[0, :2].to_numpy(float), fit, case)
    assert not (found.curves.deviance < -1e-3).any()


def derived(fit, case):
    for quantity, low, high in (("tanh({})", -1, 1), ("exp({} / 100)", 0, np.inf)):
        row = coherent(fit.derived(quantity.format(asked(case)), method="delta")).iloc[0]
        assert not row.conf_low < low
        assert not row.conf_high > high
        assert row[WALD].isna().all() == bool(case.lost)
    assert np.isnan(row.p_value)


def wald_test(fit, case):
    assert fit.wald_test(f"{asked(case)} = 2.5").p_value.isna().item() == bool(case.lost)


def term_tests(fit, case):
    table = fit.term_tests(method="wald")
    assert table.p_value[table.index.isin(case.lost)].isna().all()
    assert fit.term_tests().p_value.isna().all() or case.kind not in NO_MAXIMUM


def goodness_of_fit(fit, case):
    table = fit.goodness_of_fit()
    assert case.kind not in NO_MAXIMUM
    assert (table.p_value.isna() == (table.df <= 0)).all()


def predict(fit, case):
    means, links = (fit.predict(scale=s, interval="confidence") for s in ("response", "link"))
    coherent(means)
    if is_binary(fit):
        assert not (np.abs(means[["estimate", "conf_low", "conf_high"]] - 0.5) > 0.5).any(axis=None)
    if case.kind in ("separation", "no_finite_mle"):
        assert (np.isinf(coherent(links).estimate) == links.std_error.isna()).all()
    assert means.conf_low.isna().all() or case.kind not in NO_MAXIMUM


def marginal_effects(fit, case):
    table = coherent(fit.marginal_effects()).rename(str.lower)
    assert table.loc[table.index.isin(case.lost), WALD].isna().all(axis=None)
    assert not (is_binary(fit) and (table.estimate.abs() > 1).any())


def first_column(fit):
    return fit.marginal_effects().index[0].partition("[T.")[0]


def means(fit, case):
    column = first_column(fit)
    table = coherent(fit.means(column, at=two_values(fit, column)))
    assert not (is_binary(fit) and (np.abs(table - 0.5) > 0.5).any(axis=None))
    assert table.conf_low.isna().all() or case.kind not in NO_MAXIMUM


def contrasts(fit, case):
    column = first_column(fit)
    for kind in ("difference", "ratio"):
        table = fit.contrasts(column, at=two_values(fit, column), kind=kind, adjust="tukey")
        assert coherent(table).p_value.isna().all() or case.kind not in NO_MAXIMUM
        assert table[WALD].isna().all(axis=None) or column not in case.lost


def two_values(fit, column):
    values = np.unique(Columns(fit._estimate).table[column])
    return {column: values[[0, -1]]}


def bootstrap(fit, case):
    table = fit.bootstrap(3, random_seed=0, progressbar=False).summary()
    assert table.loc[list(case.lost), ["std_error", "conf_low", "conf_high"]].isna().all(axis=None)


def residuals(fit, case):
    assert np.isfinite(fit.residuals()).all()
    for kind in ("pearson", "deviance", "quantile"):
        assert (np.isfinite(fit.residuals(kind)) != (case.kind == "unbounded")).all()


def influence(fit, case):
    table = fit.influence()
    assert not (np.abs(table.leverage - 0.5) > 0.5 + 1e-9).any()
    assert table.cooks_distance.isna().all() or case.kind not in NO_MAXIMUM


def cov(fit, case):
    errors(pd.Series(np.sqrt(np.diag(fit.cov())), fit.params.index), case)
    assert fit.cov()[list(case.lost)].isna().all(axis=None)


def loglik_at(fit, case):
    assert fit.loglik_at(fit.point) <= fit.loglik + 1e-6


def to_datatree(fit, case):
    tree = fit.to_datatree()
    assert list(tree["findings"]["kind"].values) == [case.kind]
    shown = np.concatenate([np.ravel(v) for v in tree["std_error"].data_vars.values()])
    np.testing.assert_array_equal(shown, fit.std_errors)


def displays(fit, case):
    assert case.kind in fit._repr_html_()
    lines = [line.split() for line in str(fit).splitlines()]
    for label in case.lost:
        dashes = ["-"] * (len(fit.summary().columns) - 1)
        assert [label, *dashes] in [[*line[:1], *line[2:]] for line in lines]


def pickled(fit, case):
    copy = pickle.loads(pickle.dumps(fit))
    assert copy.findings == fit.findings
    pd.testing.assert_frame_equal(copy.summary(), fit.summary())
    pd.testing.assert_frame_equal(copy.predict(), fit.predict())


def invert(fit, case):
    """Where there is an answer, the fit predicts the reading there."""
    reading = fit.predict().estimate.median()
    with pytest.raises(mle.Error) as choices:
        fit.invert(0.5, "?", replicates=None)
    column = "u" if "'u'" in str(choices.value) else "x"
    for found in fit.invert([reading], column, replicates=None).estimate.dropna():
        assert fit.predict({column: [found]}).estimate.item() == pytest.approx(reading)


def holds(test):
    def check(fit, case):
        assert test(fit, case)

    return check


METHODS = {
    **{
        check.__name__: check
        for check in (
            *(params, summary, confint, profile, derived, wald_test, term_tests, goodness_of_fit),
            *(predict, marginal_effects, bootstrap, residuals, influence, cov, loglik_at),
            *(to_datatree, displays, pickled, invert, means, contrasts),
        )
    },
    **{name: criterion(name) for name in ("aic", "aicc", "bic")},
    "std_errors": lambda fit, case: errors(fit.std_errors, case),
    "findings": holds(lambda fit, case: kinds(fit) == [case.kind]),
    "converged": holds(
        lambda fit, case: (
            fit.converged != (case.kind in ("separation", "no_finite_mle", *NO_MAXIMUM))
        )
    ),
    "loglik": holds(lambda fit, case: np.isfinite(fit.loglik) != (case.kind == "unbounded")),
    "loss": holds(lambda fit, case: 0 <= fit.loss < np.inf),
    "r_squared": holds(lambda fit, case: not fit.r_squared > 1),
    **{
        name: holds(lambda fit, case, name=name: not getattr(fit, name) < 0)
        for name in ("chi_squared", "chi_squared_df", "reduced_chi_squared")
    },
    "nobs": holds(lambda fit, case: fit.nobs == len(fit.residuals())),
    "n_params": holds(
        lambda fit, case: fit.n_params == len(fit.params) - (case.kind == "not_identified")
    ),
    "point": holds(lambda fit, case: all(np.isfinite(v).all() for v in fit.point.values())),
    "latent": holds(lambda fit, case: np.isfinite(fit.latent).all(axis=None)),
    "idata": holds(lambda fit, case: fit.idata is None),
    "simulate": holds(lambda fit, case: np.isfinite(fit.simulate(2, random_seed=0)).all(axis=None)),
}
# A method may refuse, but only for one of these reasons.
REFUSALS = {
    "needs a linear formula": ["term_tests"],
    "is not estimable": ["wald_test"],
    "reached no maximum": ["bootstrap", "goodness_of_fit"],
    "An estimated σ absorbs any misfit": ["goodness_of_fit"],
    "needs rows that are independent": ["goodness_of_fit"],
    "The mean depends on no column": ["marginal_effects", "means", "contrasts"],
    "trusts the likelihood": ["profile"],
    **{
        reason: ["invert"]
        for reason in ("depends on", "Each reading must", "at= must give", "mean turns")
    },
}


def test_no_finding_and_no_method_is_left_out():
    # A level of fit_each that has an error has no Fit.
    assert {case.kind for case in CASES.values()} == set(Kind) - {Kind.ERROR}
    public = {name for name in dir(fitted("a gap")) if not name.startswith("_")}
    assert public == set(METHODS) - {"displays", "pickled"}


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("name", CASES)
def test_a_method_shows_no_meaningless_number(name, method):
    fit, refusal = fitted(name), None
    with warnings.catch_warnings(action="ignore", category=mle.FitWarning):
        try:
            METHODS[method](fit, CASES[name])
        except mle.Error as error:
            refusal = str(error)
    assert refusal is None or any(r in refusal and method in ms for r, ms in REFUSALS.items())
