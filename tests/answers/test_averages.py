"""What the averages must equal, what they cannot say, and what they refuse."""

import pickle
from functools import cache

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pymc as pm
import pytensor.tensor as pt
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from pandas.testing import assert_frame_equal
from scipy import stats
from statsmodels.stats.multitest import multipletests

import pm_mle as mle
from pm_mle.inference.hypotheses.multiplicity import holm, tukey_quantiles, tukey_tail
from pm_mle.inference.prediction import averages
from pm_mle.model.prediction import Expressions
from tests.answers.tables import TABLE
from tests.references import table
from tests.support import quiet_fit

WALD = ["std_error", "conf_low", "conf_high"]


@cache
def logistic():
    return mle.fit(mle.bernoulli("hit ~ g * x + t", TABLE))


@settings(max_examples=15)
@given(
    st.sampled_from(["g", "t"]),
    st.lists(st.sampled_from(["h", "w"]), unique=True),
    st.none() | st.floats(-2, 2),
)
def test_a_mean_is_the_average_of_predictions(column, by, x):
    at = {} if x is None else {"x": x}
    rows = pd.concat(TABLE.assign(**{column: v}, **at) for v in TABLE[column].unique())
    rows["p"] = logistic().predict(rows).estimate.to_numpy()
    expected = rows.groupby([*by, column]).p.mean()
    found = logistic().means(column, by=by, at=at).estimate
    pd.testing.assert_series_equal(found, expected, check_names=False, check_index_type=False)
    assert found.index.names == [*by, column]


def test_at_chooses_the_reference_and_a_column_of_0_and_1_has_a_difference():
    fit = logistic()
    forth, back = (fit.contrasts("g", at={"g": order}) for order in (["a", "c"], ["c", "a"]))
    assert (forth.index.item(), back.index.item()) == ("c - a", "a - c")
    assert_allclose(back[["estimate", "conf_low"]], -forth[["estimate", "conf_high"]])
    assert_allclose(fit.marginal_effects().loc[["t"]], fit.contrasts("t"))


def test_a_slope_at_chosen_values_within_the_range_on_its_edge_and_beyond():
    fit = mle.fit(mle.gaussian("y ~ x + I(x^2)", TABLE))
    values = [0.5, TABLE.x.max(), 9.0]
    expected = [fit.derived(f"x + {2 * value} * I(x^2)", method="delta") for value in values]
    found = fit.marginal_effects(at={"x": values})
    assert_allclose(found.iloc[:, :2], pd.concat(expected).iloc[:, :2], rtol=1e-4)


def test_an_exposure_of_one_gives_a_rate():
    rows = TABLE.assign(years=TABLE.w + 1)
    fit = quiet_fit(mle.regression("count ~ g + offset(log(years))", rows, family="poisson"))
    totals = rows.groupby("g")[["count", "years"]].sum()
    assert_allclose(fit.means("g", at={"years": 1}).estimate, totals["count"] / totals.years)
    assert_allclose(
        fit.means("g", at={"years": 1}, scale="link").std_error, totals["count"] ** -0.5
    )


@pytest.mark.parametrize("family", ["zero_inflated_poisson", "categorical"])
def test_frequency_weights_equal_repeated_rows(family):
    formula = f"{'grade' if family == 'categorical' else 'count'} ~ x + g"
    weighted = quiet_fit(mle.regression(formula, TABLE, family=family), freq_weights="w")
    repeated = quiet_fit(
        mle.regression(formula, TABLE.loc[TABLE.index.repeat(TABLE.w)], family=family)
    )
    found, expected = (f.contrasts("g", by="h", kind="ratio") for f in (weighted, repeated))
    assert_frame_equal(found, expected, rtol=1e-5)


def test_sampling_weights_give_weighted_means_with_the_sandwich():
    rows = TABLE.assign(w=TABLE.w + 0.5)
    fit = mle.fit(mle.gaussian("y ~ x + t", rows), sampling_weights="w")
    expected = fit.derived(f"Intercept + {np.average(rows.x, weights=rows.w)} * x")
    assert_allclose(fit.means("t")[:1], expected[["estimate", *WALD]])


def test_a_factor_that_nests_a_random_effect_keeps_its_effect():
    fit = mle.fit(mle.gaussian("Y ~ V + N + (1 | B / V)", table("oats")))
    assert_allclose(fit.marginal_effects(), fit.summary()[1:6], rtol=1e-6)
    with pytest.raises(mle.ArgumentError, match="random effects of 'B' are averaged"):
        fit.means("V", by="B")


def test_a_hand_written_model_with_a_matrix_and_rows_that_depend_on_each_other():
    with pm.Model():
        matrix, slopes = pm.Data("X", TABLE[["x", "t"]].to_numpy()), pm.Flat("b", shape=2)
        stock = pm.Flat("c") * pt.cumsum(pm.Data("w", TABLE.w))
        pm.Data("late", np.arange(96) >= 48)
        pm.Normal("y", pm.Flat("a") + matrix @ slopes + stock, pm.HalfFlat("s"), observed=TABLE.y)
        fit = mle.fit()
    b, c = fit.point["b"], fit.params["c"]
    assert_allclose(fit.marginal_effects(by="late").estimate, [*b, 24.5 * c, *b, 72.5 * c], 1e-6)
    assert fit.contrasts("X[1]").estimate["1 - 0"] == pytest.approx(b[1])


def test_an_empty_cell_leaves_only_what_does_not_need_it():
    fit = quiet_fit(mle.gaussian("y ~ g * h + x", TABLE[(TABLE.g != "c") | (TABLE.h != "v")]))
    for found, lost in (
        (fit.means("g"), ["c"]),
        (fit.means("g", by="h"), [("v", "c")]),
        (fit.means("g", at={"h": "u"}), []),
        (fit.contrasts("g", pairs="all", adjust="tukey"), ["c - a", "c - b"]),
        (fit.contrasts("g", kind="ratio", adjust="holm"), ["c / a"]),
        (fit.marginal_effects(), ["g[T.c]", "h[T.v]"]),
    ):
        assert found.loc[lost].isna().all(axis=None)
        assert found.drop(lost).notna().all(axis=None)
    # One test is left, which needs no adjustment.
    assert_frame_equal(fit.contrasts("g", pairs="all", adjust="tukey")[:1], fit.contrasts("g")[:1])


def test_an_aliased_column_has_no_means_and_spoils_no_others():
    fit = quiet_fit(mle.bernoulli("hit ~ t + again + g", TABLE.assign(again=TABLE.t)))
    assert fit.contrasts("t").isna().all(axis=None)
    assert fit.means("t").isna().all(axis=None)
    assert_frame_equal(fit.means("g"), mle.fit(mle.bernoulli("hit ~ t + g", TABLE)).means("g"))


def test_a_separated_level_has_its_limit_and_no_error():
    fit = quiet_fit(mle.bernoulli("HG ~ NV + PI + EH", table("endometrial")))
    risks = fit.means("NV")
    assert risks.estimate[1] == 1
    assert risks.loc[0].notna().all()
    for found, limit in (
        (risks[1:], 1),
        (fit.means("NV", scale="link")[1:], np.inf),
        (fit.contrasts("NV", kind="ratio"), 1 / risks.estimate[0]),
        (fit.contrasts("NV", kind="odds_ratio"), np.inf),
    ):
        assert found.estimate.item() == pytest.approx(limit)
        assert found[WALD].isna().all(axis=None)


def test_a_mean_in_the_gap_of_a_separation_has_no_limit():
    fit = quiet_fit(mle.bernoulli("y ~ x", {"x": [1, 2, 5, 6], "y": [0, 0, 1, 1]}))
    assert_allclose(fit.means("x", at={"x": [0, 3, 7]}).estimate, [0, np.nan, 1])


@pytest.mark.parametrize("shift", [0.0, 0.5])
def test_a_ratio_of_means_that_may_differ_in_sign_has_no_interval(shift):
    y = TABLE.y - TABLE.y[TABLE.t == 0].mean() - shift + 0.1
    found = mle.fit(mle.gaussian("y ~ t", TABLE.assign(y=y))).contrasts("t", kind="ratio")
    assert found.estimate.item() == pytest.approx(y[TABLE.t == 1].mean() / (0.1 - shift))
    assert found.drop(columns="estimate").isna().all(axis=None)


def test_the_answers_are_the_same_from_partitions_a_pickle_and_a_file(tmp_path):
    def ask(fit):
        return fit.contrasts("t", by="g", at={"x": [0, 1]}, kind="ratio")

    # No partition has every level, or both 0 and 1.
    frame = dd.from_pandas(TABLE.sort_values(["t", "g"], ignore_index=True), npartitions=5)
    mle.save(logistic(), tmp_path / "fit.nc")
    for other in (
        mle.fit(mle.bernoulli("hit ~ g * x + t", frame)),
        pickle.loads(pickle.dumps(logistic())),
        mle.load(tmp_path / "fit.nc"),
    ):
        assert_frame_equal(ask(other), ask(logistic()), rtol=1e-6)


@pytest.mark.parametrize("formula", ["count ~ g * x", "count ~ g * x + (1 | s)"])
def test_small_batches_and_reverse_passes_change_nothing(monkeypatch, formula):
    fit = quiet_fit(mle.regression(formula, TABLE, family="poisson"))
    whole = fit.marginal_effects(by="h")
    monkeypatch.setattr(averages, "_ROWS", 130)
    monkeypatch.setattr(averages, "_SMALL", 0)
    assert_frame_equal(fit.marginal_effects(by="h"), whole, rtol=1e-6)


def test_many_levels_are_predicted_in_one_table_of_distinct_rows(monkeypatch, rng):
    rows = pd.DataFrame({"g": np.repeat(np.arange(160), 6), "t": np.arange(960) % 2})
    fit = mle.fit(mle.gaussian("y ~ C(g) + t", rows.assign(y=rng.normal(size=960))))
    lengths, on_rows = [], Expressions.on_rows

    def counted(self, graphs, table):
        lengths.append(len(table["g"]))
        return on_rows(self, graphs, table)

    monkeypatch.setattr(Expressions, "on_rows", counted)
    assert_allclose(fit.contrasts("g"), fit.summary()[1:160], rtol=1e-6)
    assert lengths == [160 * 2]


@pytest.mark.parametrize(
    ("column", "options", "message"),
    [
        ("gg", {}, "not a column that the mean depends on. Did you mean 'g'"),
        ("x", {}, "more than 30 different numbers"),
        ("g", {"by": "g"}, "both the column and in by"),
        ("g", {"by": "x"}, "96 different numbers"),
        ("g", {"by": "hh"}, "Did you mean 'h'"),
        ("g", {"by": ["h", "h"]}, "twice"),
        ("g", {"by": 1}, "a column's name"),
        ("g", {"at": ["x"]}, "must map columns"),
        ("g", {"at": {"h": "u"}}, "'h' is not a column that the mean"),
        ("g", {"at": {"x": np.nan}}, "finite numbers"),
        ("g", {"at": {"x": []}}, "a value or a list"),
        ("g", {"at": {"x": [1, 1.0]}}, "twice"),
        ("t", {"at": {"g": "A"}}, "not a fitted level. Did you mean 'a'"),
        ("g", {"at": {"g": "a"}}, "needs two values"),
        ("g", {"adjust": "tukey"}, "for all pairs"),
        ("g", {"adjust": "sidak"}, "adjust='sidak' is not known"),
        ("g", {"kind": "odds"}, "kind='odds' is not known"),
        ("g", {"pairs": "next"}, "pairs='next' is not known"),
        ("g", {"ci_prob": 95}, "between 0 and 1"),
        ("g", {"idata": {}}, "must be a DataTree"),
    ],
)
def test_bad_arguments_are_named(column, options, message):
    with pytest.raises(mle.ArgumentError, match=message):
        logistic().contrasts(column, **options)


def test_only_a_probability_has_odds():
    with pytest.raises(mle.ArgumentError, match="has no odds"):
        mle.fit(mle.gaussian("y ~ t", TABLE)).contrasts("t", kind="odds_ratio")


@settings(max_examples=15)
@given(st.floats(0, 6), st.integers(2, 300), st.floats(1, 500) | st.just(np.inf))
def test_tukeys_distribution_equals_scipys(t, count, df):
    expected = stats.studentized_range.sf(np.sqrt(2) * t, count, df)
    df = np.array([df])
    assert_allclose(tukey_tail(np.array([t]), count, df), expected, rtol=1e-6, atol=1e-9)
    assert_allclose(tukey_tail(tukey_quantiles(0.9, count, df), count, df), 0.1)


@given(st.floats(0, 25), st.floats(0.5, 1e5))
def test_tukeys_tail_for_one_pair_is_students_however_far_out(t, df):
    assert_allclose(tukey_tail(np.array([t]), 2, np.array([df])), 2 * stats.t.sf(t, df), rtol=1e-6)


@settings(max_examples=5)
@given(st.lists(st.floats(0, 1), min_size=1, max_size=9))
def test_holms_adjustment_equals_statsmodels(p_values):
    assert_allclose(holm(np.array(p_values)), multipletests(p_values, method="holm")[1])


@pytest.mark.parametrize("term", ["relevel(g, 'c')", "C(g, Treatment('c'))"])
def test_the_reference_is_the_formulas(term):
    fit, means = mle.fit(mle.gaussian(f"y ~ {term}", TABLE)), TABLE.groupby("g")["y"].mean()
    effects, contrasts = fit.marginal_effects(), fit.contrasts("g")
    assert [*effects.index, *contrasts.index] == ["g[T.a]", "g[T.b]", "a - c", "b - c"]
    for found in (effects, contrasts):
        assert_allclose(found["estimate"], means[:2] - means["c"])


def test_chosen_columns_have_effects_though_another_has_a_step():
    fit = mle.fit(mle.gaussian("y ~ I(x > 0) + w + t", TABLE))
    columns = np.column_stack([TABLE.t, TABLE.w, TABLE.x > 0, np.ones(len(TABLE))])
    found = fit.marginal_effects(["t", "w"])["estimate"]
    assert list(found.index) == ["t", "w"]
    assert_allclose(found, np.linalg.lstsq(columns, TABLE.y)[0][:2])
    for chosen, cause in (([], "must name one"), ("v", "not a column"), (["w", "w"], "twice")):
        with pytest.raises(mle.ArgumentError, match=cause):
            fit.marginal_effects(chosen)


@pytest.mark.parametrize(
    ("term", "least", "slope"),
    [
        ("x", 1e-20, np.ones_like),
        ("I(x^2)", 1e-20, lambda x: 2 * x),
        ("log(x)", 1e-20, lambda x: 1 / x),
        ("log(x + 1e-7)", 0, lambda x: 1 / (x + 1e-7)),
        ("log(x - 0.009999)", 0.01, lambda x: 1 / (x - 0.009999)),
        ("I(x^1.5)", 0, lambda x: 1.5 * x**0.5),
        ("sqrt(x)", 0, lambda x: np.nan * x),
    ],
)
def test_a_slope_near_a_pole_is_the_derivative_or_nan(term, least, slope):
    rows = TABLE.assign(x=np.r_[least, np.linspace(0.1, 5, len(TABLE) - 1)])
    fit = quiet_fit(mle.gaussian(f"y ~ {term}", rows))
    expected = fit.summary().iloc[1, :2] * slope(rows.x.to_numpy()).mean()
    assert_allclose(fit.marginal_effects().iloc[0, :2], expected, rtol=1e-4)


def test_an_infinite_slope_leaves_those_at_other_values():
    fit = mle.fit(mle.gaussian("y ~ sqrt(w)", TABLE))
    found = fit.marginal_effects(at={"w": [0, 4, 1e10]})["estimate"]
    assert_allclose(found, fit.params.iloc[1] / np.array([np.nan, 4, 2e5]), rtol=1e-5)


def test_a_zero_dose_under_a_shallow_hill_slope():
    """The slope at zero is 0, but steps approach it as h^0.1, so it is found only to 1%."""
    dose = np.tile(np.r_[0, 10.0 ** np.arange(-3, 4)], 2)
    rows = {
        "x": dose,
        "y": 10 / (1 + 0.02**1.1 / dose.clip(1e-99) ** 1.1) + np.repeat([-0.1, 0.1], 8),
    }
    curve = mle.gaussian("y ~ t * x^1.1 / (x^1.1 + k)", rows, params={"t": 10, "k": 0.01})
    fit, k = mle.fit(curve), 0.02**1.1
    slopes = 11 * k * dose**0.1 / (dose**1.1 + k) ** 2
    assert fit.marginal_effects()["estimate"].item() == pytest.approx(slopes.mean(), rel=0.01)


def test_a_comparison_among_separated_rows_alone_has_no_error():
    fit = quiet_fit(mle.bernoulli("HG ~ NV + EH", table("endometrial")))
    at = {"EH": [1, 2]}
    for found, limit in (
        (fit.marginal_effects("EH", by="NV"), 0),
        (fit.contrasts("EH", by="NV", at=at), 0),
        (fit.contrasts("EH", by="NV", at=at, kind="ratio"), 1),
    ):
        assert found.iloc[0].notna().all()
        assert found.iloc[1, 0] == limit
        assert found.iloc[1, 1:].isna().all()
