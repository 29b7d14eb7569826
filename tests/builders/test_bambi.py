"""Bambi models, against our own builders and against Bambi itself."""

import bambi as bmb
import cloudpickle
import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
import xarray as xr
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats

import pm_mle as mle
from tests.references import ROOT
from tests.support import kinds, quiet_fit

pytestmark = pytest.mark.filterwarnings("ignore:::bambi")


def table(name):
    return pd.read_csv(ROOT / "tests" / "data" / f"{name}.csv")


BIRTHS, TEETH, CLAIMS = table("birthwt"), table("orthodont"), table("insurance")
HERDS, OATS = table("cbpp"), table("oats")
WINE = table("wine").astype({"rating": pd.CategoricalDtype(range(1, 6), ordered=True)})
LUNG = table("lung").assign(side=lambda rows: np.where(rows.status, "none", "right"))

# The table, Bambi's formula and options, and ours where they differ.
SAME = {
    "gaussian": (BIRTHS, "bwt ~ lwt + race * smoke", {}, None, {}),
    "bernoulli": (BIRTHS, "low ~ age + race", {"family": "bernoulli"}, None, {}),
    "poisson": (
        CLAIMS,
        "Claims ~ District + C(Age) + offset(log(Holders))",
        {"family": "poisson"},
        None,
        {},
    ),
    "groups": (
        TEETH,
        "distance ~ age + Sex + (age | Subject)",
        {},
        "distance ~ age + Sex + (age || Subject)",
        {},
    ),
    "spline": (BIRTHS, "bwt ~ bs(lwt, df=5) + smoke", {}, None, {}),
    "probit": (BIRTHS, "low ~ lwt", {"family": "bernoulli", "link": "probit"}, None, {}),
    "nested": (OATS, "Y ~ N + (1 | B/V)", {}, None, {}),
    "binomial": (
        HERDS,
        "p(incidence, size) ~ C(period) + (1 | herd)",
        {"family": "binomial"},
        "incidence ~ C(period) + (1 | herd)",
        {"family": "bernoulli", "trials": "size"},
    ),
    "ordinal": (WINE, "rating ~ temp + contact", {"family": "cumulative"}, None, {}),
    "censored": (
        LUNG,
        "censored(time, side) ~ age",
        {"family": "lognormal"},
        "time ~ age",
        {"censored": "side"},
    ),
    "sigma": (
        BIRTHS,
        bmb.Formula("bwt ~ lwt", "sigma ~ smoke"),
        {},
        "bwt ~ lwt",
        {"sigma": "~ smoke"},
    ),
}


@pytest.mark.parametrize("name", SAME)
def test_equals_our_builders(name):
    rows, formula, options, ours, own = SAME[name]
    fit = quiet_fit(bmb.Model(formula, rows, **options))
    same = quiet_fit(
        mle.regression(ours or formula, rows, **{"family": "gaussian"} | options | own)
    )
    assert kinds(fit) == kinds(same)
    assert repr(fit).partition("~")[0] == repr(same).partition("~")[0]
    np.testing.assert_allclose(fit.loglik, same.loglik, rtol=1e-9)
    np.testing.assert_allclose(fit.summary(), same.summary(), rtol=1e-5, atol=1e-8)
    np.testing.assert_allclose(fit.term_tests(), same.term_tests(), rtol=1e-5)
    effects = fit.marginal_effects()
    pd.testing.assert_frame_equal(effects, same.marginal_effects().loc[effects.index], rtol=1e-4)
    new = rows.iloc[::-17]
    for scale in ("response", "link"):
        np.testing.assert_allclose(
            fit.predict(new, scale=scale), same.predict(new, scale=scale), rtol=1e-5
        )


def test_labels_are_bambis_and_the_model_is_unchanged():
    model = bmb.Model("distance ~ age * Sex + (1 | Subject)", TEETH)
    model.set_alias({"age": "growth"})
    fit = mle.fit(model)
    assert list(fit.params.index) == [
        *("Intercept", "growth", "Sex[Male]", "age:Sex[Male]", "1|Subject_sigma", "sigma")
    ]
    assert fit.latent.index[0] == "1|Subject[F01]"
    assert "Groups of Subject: 27" in repr(fit)
    assert not model.built


def test_a_text_response_has_bambis_success():
    rows = BIRTHS.assign(weight=np.where(BIRTHS.low, "low", "normal"))
    low = mle.fit(mle.bernoulli("low ~ lwt", rows)).params
    for response, sign in (("weight", 1), ("weight['normal']", -1)):
        fit = mle.fit(bmb.Model(f"{response} ~ lwt", rows, family="bernoulli"))
        np.testing.assert_allclose(fit.params, sign * low, rtol=1e-7)
    assert "Success: weight = normal" in repr(fit)


def test_categorical_coefficients_go_by_term_and_level():
    fit = mle.fit(bmb.Model("race ~ lwt + smoke", BIRTHS, family="categorical"))
    same = mle.fit(mle.regression("race ~ lwt + smoke", BIRTHS, family="categorical"))
    np.testing.assert_allclose(fit.params, same.params[fit.params.index], rtol=1e-6)
    pd.testing.assert_frame_equal(fit.term_tests(), same.term_tests())


def test_a_link_that_our_family_lacks():
    trees = table("trees")
    fit = mle.fit(bmb.Model("Volume ~ log(Girth)", trees, family="gamma"))
    with pytest.warns(match="domain"):
        reference = smf.glm("Volume ~ np.log(Girth)", trees, family=sm.families.Gamma()).fit()
    np.testing.assert_allclose(fit.params[:2], reference.params, rtol=1e-6)
    np.testing.assert_allclose(fit.predict(trees)["estimate"], reference.predict(), rtol=1e-6)
    errors = np.sqrt(np.diag(reference.normalized_cov_params) / fit.params["alpha"])
    np.testing.assert_allclose(fit.std_errors[:2], errors, rtol=1e-6)
    assert "inverse link" in repr(fit)
    with pytest.raises(mle.ModelError, match='scale="link" is not available'):
        fit.predict(scale="link")


@pytest.mark.parametrize("formula", ["bwt ~ lwt", "bwt ~ 0 + race + lwt"])
def test_the_start_is_not_at_the_pole_of_the_link(formula):
    fit = mle.fit(bmb.Model(formula, BIRTHS, family="exponential", link="inverse"))
    with pytest.warns(match="domain"):
        reference = smf.glm(formula, BIRTHS, family=sm.families.Gamma()).fit(scale=1.0)
    np.testing.assert_allclose(fit.std_errors, reference.bse, rtol=1e-6)


def test_the_inner_models_intercept_is_called_centred():
    model = bmb.Model("bwt ~ lwt", BIRTHS)
    model.build()
    inner = mle.fit(model.backend.model).params
    assert inner["Intercept (centred)"] == pytest.approx(BIRTHS.bwt.mean())
    model = bmb.Model("bwt ~ lwt", BIRTHS, center_predictors=False)
    model.build()
    inner = mle.fit(model.backend.model).params
    assert inner["Intercept"] == pytest.approx(stats.linregress(BIRTHS.lwt, BIRTHS.bwt).intercept)


@pytest.fixture(scope="module")
def teeth():
    """The model of tests/data/bambi_draws.py, and the draws that Bambi gave for it."""
    model = bmb.Model("distance ~ age + Sex + (1 | Subject)", TEETH)
    return model, mle.fit(model), xr.load_datatree(ROOT / "tests" / "data" / "bambi_draws.nc")


# The chains are short.
@pytest.mark.filterwarnings("ignore:not_converged. The sampler:pm_mle.FitWarning")
def test_bambis_own_draws(teeth, tmp_path):
    model, fit, idata = teeth
    compared = mle.compare_posterior(fit, idata)
    assert compared.loc["Intercept", "mean"] == pytest.approx(
        float(idata.posterior.Intercept.mean())
    )
    assert (compared["mean"] - compared["mle"])[:3].abs().lt(0.3 * compared["std_error"][:3]).all()
    contrast = fit.contrasts("Sex", idata=idata).iloc[0]
    assert contrast["estimate"] == pytest.approx(fit.params["Sex[Male]"])
    assert contrast["mean"] == pytest.approx(float(idata.posterior["Sex"].mean()))
    theirs = model.predict(idata, data=TEETH[:6], inplace=False).posterior["mu"]
    ours = fit.predict(TEETH[:6], idata=idata)
    np.testing.assert_allclose(ours["mean"], theirs.mean(("chain", "draw")))
    np.testing.assert_allclose(ours["cred_low"], theirs.quantile(0.025, ("chain", "draw")))
    mle.report(fit, tmp_path / "report.html", idata=idata)
    assert "1|Subject_sigma" in (tmp_path / "report.html").read_text().replace("<wbr>", "")
    mle.save(fit, tmp_path / "fit.nc", idata=idata)
    loaded = mle.load(tmp_path / "fit.nc", model=model)
    pd.testing.assert_frame_equal(loaded.predict(TEETH[:3]), fit.predict(TEETH[:3]))


def test_draws_of_another_prior_or_intercept_are_refused(teeth):
    model, _, idata = teeth
    priors = {"Intercept": bmb.Prior("Normal", mu=20, sigma=1)}
    other = mle.fit(bmb.Model(model.formula, TEETH, priors=priors))
    with pytest.raises(mle.ArgumentError, match="another log density"):
        other.means("Sex", idata=idata)
    model.build()
    with pytest.raises(mle.ArgumentError, match="Pass the Bambi model itself"):
        mle.compare_posterior(mle.fit(model.backend.model), idata)


def test_sample_keeps_the_prior_on_the_centred_intercept():
    priors = {
        "Intercept": bmb.Prior("Normal", mu=22, sigma=0.2),
        "age": bmb.Prior("Normal", mu=0, sigma=0.3),
        "sigma": 2.0,
    }
    model = bmb.Model("distance ~ age", TEETH, priors=priors)
    idata = mle.sample(model, random_seed=1, progressbar=False)
    # With a known σ, the posterior of the centred intercept and the slope is normal.
    design = np.column_stack([np.ones(len(TEETH)), TEETH.age - TEETH.age.mean()])
    precision = design.T @ design / 4 + np.diag([0.2**-2, 0.3**-2])
    centred, slope = np.linalg.solve(precision, design.T @ TEETH.distance / 4 + [22 / 0.04, 0])
    compared = mle.compare_posterior(quiet_fit(model), idata)
    expected = [centred - slope * TEETH.age.mean(), slope]
    np.testing.assert_allclose(compared["map"], expected, rtol=1e-6)
    assert (
        abs(compared["mean"] - expected) < 4 * compared["sd"] / compared["ess_bulk"] ** 0.5
    ).all()
    theirs = model.predict(idata, data=TEETH[:4], inplace=False).posterior["mu"]
    line = compared["mean"]["Intercept"] + compared["mean"]["age"] * TEETH.age[:4]
    np.testing.assert_allclose(line, theirs.mean(("chain", "draw")))


FORMULA = "bwt ~ scale(lwt) * race + poly(age, 2) + S(smoke) + binary(ui, 1)"


@pytest.fixture(scope="module")
def births():
    return quiet_fit(bmb.Model(FORMULA, BIRTHS))


@settings(max_examples=10, deadline=None, derandomize=True)
@given(st.lists(st.integers(0, len(BIRTHS) - 1), min_size=1, max_size=4))
def test_a_rows_prediction_does_not_depend_on_the_others(births, places):
    new = BIRTHS.iloc[places].drop(columns="bwt")
    np.testing.assert_allclose(births.predict(new), births.predict().iloc[places])


def test_a_terms_columns_are_the_tables():
    model = bmb.Model("bwt ~ bs(lwt, knots=k, degree=2)", BIRTHS, extra_namespace={"k": [120]})
    (term,) = mle.fit(model)._estimate.problem.roles.recipe.terms.values()
    assert (term.columns, term.bare) == ({"lwt"}, set())


def test_a_fit_can_go_to_another_process(births):
    copy = cloudpickle.loads(cloudpickle.dumps(births))
    pd.testing.assert_frame_equal(copy.predict(BIRTHS[:3]), births.predict(BIRTHS[:3]))


def test_bad_new_rows(births):
    with pytest.raises(mle.DataError, match=r"only the fitted levels.*row 0 has 'asian'"):
        births.predict(BIRTHS[:1].assign(race="asian"))
    assert births.predict(BIRTHS[:2].assign(age=[np.nan, 20]))["estimate"].isna().tolist() == [1, 0]
    fit = mle.fit(bmb.Model("bwt ~ I(lwt - np.mean(lwt))", BIRTHS))
    with pytest.raises(mle.FormulaError, match="depends on the other rows"):
        fit.predict(BIRTHS[:5])


def test_rows_that_bambi_drops():
    rows = BIRTHS.assign(lwt=BIRTHS.lwt.mask(BIRTHS.index < 4))
    fit = mle.fit(bmb.Model("bwt ~ lwt", rows, dropna=True))
    assert kinds(fit) == ["rows_dropped"]
    np.testing.assert_allclose(fit.params[:2], smf.ols("bwt ~ lwt", rows).fit().params)


@pytest.mark.parametrize(
    ("formula", "options", "cause"),
    [
        ("bwt ~ hsgp(lwt, m=5, c=1.5)", {}, "Gaussian process"),
        ("weighted(bwt, age) ~ lwt", {}, "freq_weights="),
        ("truncated(bwt, 0, 9000) ~ lwt", {}, "truncated"),
        ("counts(ptl, ftv) ~ lwt", {"family": "multinomial"}, "multivariate"),
        ("bwt ~ lwt", {"potentials": [("lwt", lambda slope: -(slope**2))]}, "potentials"),
        ("bwt ~ lwt", {"priors": {"lwt": bmb.Prior("Horseshoe")}}, "Horseshoe prior of 'lwt'"),
        ("bwt ~ lwt", {"priors": {"Intercept": bmb.Prior("HalfFlat")}}, "center_predictors=False"),
    ],
)
def test_refusals(formula, options, cause):
    with pytest.raises(mle.ModelError, match=cause):
        mle.fit(bmb.Model(formula, BIRTHS, **options))


@pytest.mark.parametrize("column", ["bwt", "lwt", "age"])
def test_a_table_that_changed_after_bambi_read_it(column):
    rows = BIRTHS[["bwt", "lwt", "age"]].astype(float)
    model = bmb.Model("bwt ~ lwt + offset(age)", rows)
    model.data[column] = rows[column] + 1
    with pytest.raises(mle.ModelError, match="make the Bambi model again"):
        mle.fit(model)
