"""Expected values: R 4.2's packages, in tests/data/families.json as written by families.R."""

import json
import re
from functools import cache
from typing import NamedTuple

import numpy as np
import pandas as pd
import pymc as pm
import pytest
from numpy.testing import assert_allclose, assert_array_less
from scipy import special, stats

import pm_mle as mle
from tests.references import ROOT, table
from tests.support import finding, kinds, quiet_fit

ANSWERS = json.loads((ROOT / "tests" / "data" / "families.json").read_text())
del ANSWERS["versions"]


class Digits(NamedTuple):
    """The significant digits of R's answers that families.R says can be trusted."""

    estimate: int
    std_error: int
    loglik: int = 10
    profile: int = 3


EXACT, TMB, REFINED = Digits(9, 9, 11, 4), Digits(7, 6), Digits(8, 6)
DIGITS = {
    "glm": EXACT,
    "svyglm": EXACT,
    "survreg": EXACT,
    "clm": EXACT,
    "glm.nb": Digits(8, 6),
    "glmmTMB": TMB,
    "polr": Digits(5, 3),
    "multinom": REFINED,
    "zeroinfl": REFINED,
    "glmer": Digits(6, 5),
    "clmm": Digits(8, 6, 7),
}
# These packages' predictions rest on their own estimates, and not on the refined ones.
UNREFINED = {"multinom": 5, "zeroinfl": 5, "clmm": 4}


class Case(NamedTuple):
    formula: str
    family: str
    of_model: dict | None = None
    of_fit: dict | None = None


DAYS, HOUSING = "Days ~ Eth + Sex + Age + Lrn", "Sat ~ Infl + Type + Cont"
ARTICLES, TREES = "art ~ fem + mar + kid5 + phd + ment", "Volume ~ log(Girth) + log(Height)"
SEIZURES, WINE = "y ~ lbase + trt + (1 | subject)", "rating ~ temp + contact + (1 | judge)"
SCORES, COUNTED, SAMPLED = (
    "api00 ~ ell + meals + mobility",
    {"freq_weights": "Freq"},
    {"sampling_weights": "pw"},
)
EXPECTED = {"cov_type": "expected"}
# glmer, glmmTMB and clmm were run with their default, which is Laplace's method.
LAPLACE = {"quadrature_points": 1}
CASES = {
    "quine_negbin": Case(DAYS, "negativebinomial", of_fit=EXPECTED),
    "quine_negbin_tmb": Case(DAYS, "negativebinomial"),
    "quine_negbin_dispersion": Case(DAYS, "negativebinomial", {"alpha": "~ Sex"}),
    "quine_poisson": Case(DAYS, "poisson"),
    **{
        f"housing_{package}_{link}": Case(HOUSING, "cumulative", {"link": link}, COUNTED)
        for package in ("polr", "clm")
        for link in ("logit", "probit", "cloglog")
    },
    "housing_multinomial": Case(HOUSING, "categorical", of_fit=COUNTED),
    "biochemists_poisson_constant": Case(ARTICLES, "zero_inflated_poisson"),
    "biochemists_poisson_ment": Case(ARTICLES, "zero_inflated_poisson", {"psi": "~ ment"}),
    "biochemists_negbin_constant": Case(ARTICLES, "zero_inflated_negativebinomial"),
    "biochemists_negbin_ment": Case(ARTICLES, "zero_inflated_negativebinomial", {"psi": "~ ment"}),
    **{
        f"lung_{family}": Case("time ~ age + sex", family, {"censored": "1 - status"})
        for family in ("weibull", "lognormal", "gaussian")
    },
    "tobin": Case("durable ~ age + quant", "gaussian", {"censored": "-1 * (durable == 0)"}),
    "apistrat_gaussian": Case(SCORES, "gaussian", of_fit=SAMPLED),
    "apistrat_binomial": Case("`sch.wide` ~ ell + meals", "bernoulli", of_fit=SAMPLED),
    "apistrat_poisson": Case("enroll ~ ell + meals", "poisson", of_fit=SAMPLED),
    "apiclus1_gaussian": Case(SCORES, "gaussian", of_fit=SAMPLED | {"clusters": "dnum"}),
    "trees_gamma": Case(TREES, "gamma", of_fit=EXPECTED),
    "trees_gamma_tmb": Case(TREES, "gamma", of_fit={"cov_type": "observed"}),
    "swiss_beta": Case("Agriculture ~ Education + Catholic", "beta"),
    "insurance_poisson": Case(
        "Claims ~ District + Group + C(Age) + offset(log(Holders))", "poisson"
    ),
    "epil_poisson_glmer": Case(SEIZURES, "poisson", of_fit=LAPLACE),
    "epil_poisson_tmb": Case(SEIZURES, "poisson", of_fit=LAPLACE),
    "epil_negbin_tmb": Case(SEIZURES, "negativebinomial", of_fit=LAPLACE),
    "wine_laplace": Case(WINE, "cumulative", of_fit=LAPLACE),
    "wine_quadrature": Case(WINE, "cumulative", of_fit={"quadrature_points": 10}),
    "reaction_gamma_tmb": Case("Reaction ~ Days + (1 | Subject)", "gamma", of_fit=LAPLACE),
    "salamanders_zip_tmb": Case(
        "count ~ mined + (1 | site)", "zero_inflated_poisson", of_fit=LAPLACE
    ),
}
# Its maximum is on a bound, which R only approaches.
ON_BOUND = "biochemists_negbin_constant"


def having(*keys):
    names = [name for name, answer in ANSWERS.items() if set(keys) <= set(answer)]
    return pytest.mark.parametrize("name", [name for name in names if name != ON_BOUND])


def package(name):
    return ANSWERS[name]["call"].partition("(")[0]


def digits(name):
    return DIGITS[package(name)]


def row_digits(name):
    return UNREFINED.get(package(name), digits(name).estimate)


def table_of(name):
    rows = table(ANSWERS[name]["data"].removesuffix(".csv"))
    if "Sat" in rows:
        rows["Sat"] = pd.Categorical(rows.Sat, ANSWERS[name]["levels"]["Sat"], ordered=True)
    return rows


@cache
def fit_of(name):
    formula, family, of_model, of_fit = CASES[name]
    model = mle.regression(formula, table_of(name), family=family, **of_model or {})
    return quiet_fit(model, **of_fit or {})


def r_name(label):
    """R's name for a coefficient or a threshold."""
    label = re.sub(r"C\((\w+)\)", r"\1", label)
    label = re.sub(r"\[T\.(.+?)\]", r"\1", label).replace("Intercept", "(Intercept)")
    return re.sub(r"(.+)\[(Medium|High)\]", r"\2:\1", re.sub(r"threshold\[(.+)\]", r"\1", label))


def on_r_scale(fit, family):
    """Estimates and errors by R's names, with the log of each positive parameter."""
    found = {}
    for label, value in fit.params.items():
        error, (variable, _, term) = fit.std_errors[label], label.removesuffix("]").partition("[")
        if variable == "psi":
            # R models the chance of a structural zero, which is 1 - psi.
            found["zero_(Intercept)"] = -special.logit(value), error / (value * (1 - value))
        elif variable == "logit_psi":
            found[f"zero_{r_name(term)}"] = -value, error
        elif variable == "log_alpha":
            found[f"log_dispersion_{r_name(term)}"] = value, error
        elif variable.endswith("_sd"):
            found["log_group_sd"] = np.log(value), error / value
        elif variable in ("alpha", "kappa", "sigma"):
            # survreg's scale is the reciprocal of Weibull's shape.
            found["log_auxiliary"] = (
                np.log(value) * (-1 if family == "weibull" else 1),
                error / value,
            )
        else:
            found[r_name(label)] = value, error
    return pd.DataFrame(found, ["estimate", "std_error"]).T


def r_parameters(answer):
    """R's estimates and errors, as `on_r_scale` names them; refined ones if there are any."""
    found = {"estimate": {}, "std_error": {}}
    for source in (answer, answer.get("refined", {})):
        for column, values in found.items():
            values |= {k.removeprefix("count_"): v for k, v in source.get(column, {}).items()}
            for block in {"zero", "log_dispersion"} & set(source):
                values |= {f"{block}_{k}": v for k, v in source[block][column].items()}
            values |= {k: pair[column] for k, pair in source.get("auxiliary", {}).items()}
    rows = pd.DataFrame(found)
    for name in {"theta", "shape", "precision", "scale", "group_sd"} & set(rows.index):
        if f"log_{name}" not in rows.index:
            value, error = rows.loc[name]
            rows.loc[f"log_{name}"] = np.log(value), error / value
        rows = rows.drop(name)
    return rows.rename(lambda k: re.sub("log_(theta|shape|precision|scale)", "log_auxiliary", k))


def assert_digits(found, expected, count, size=0):
    """Equal to some significant digits, of a size if the value itself is smaller."""
    found, expected = np.asarray(found, dtype=float), np.asarray(expected, dtype=float)
    sizes = np.maximum(np.abs(expected), np.asarray(size))
    assert_allclose((found - expected) / sizes, 0, atol=5 * 10.0**-count)


def assert_equals_r(found, loglik, name):
    answer, trusted = ANSWERS[name], digits(name)
    expected = r_parameters(answer)
    if "design" in answer:
        # svyglm has no σ, and no likelihood.
        found = found.drop("log_auxiliary", errors="ignore")
    else:
        assert_digits(loglik, answer["loglik"], trusted.loglik)
    assert sorted(found.index) == sorted(expected.index)
    found = found.loc[expected.index]
    assert_digits(found.estimate, expected.estimate, trusted.estimate, expected.std_error)
    if package(name) == "glm.nb":
        # Its error of theta is observed, with the means held, and so of another kind.
        found, expected = found.drop("log_auxiliary"), expected.drop("log_auxiliary")
    assert_digits(found.std_error, expected.std_error, trusted.std_error)


@having("estimate")
def test_estimates_errors_and_loglik(name):
    fit = fit_of(name)
    # These counts scatter more than Poisson's.
    assert kinds(fit) == ["lack_of_fit"] * (name == "quine_poisson")
    assert_equals_r(on_r_scale(fit, CASES[name].family), fit.loglik, name)


def test_zero_inflation_that_vanishes_leaves_the_negative_binomial():
    fit, answer = fit_of(ON_BOUND), ANSWERS[ON_BOUND]
    limit, estimates = answer["limit"], fit.params.rename(r_name)
    assert kinds(fit) == ["boundary"]
    assert finding(fit, "boundary").parameters == ("psi",)
    expected = pd.Series(limit["estimate"] | {"alpha": limit["theta"], "psi": 1})
    assert_digits(estimates[expected.index], expected, 8, size=0.03)
    assert_digits(fit.loglik, limit["loglik"], 10)
    assert_digits(fit.predict().estimate[:5], answer["prediction"]["fit"], 5)


def assert_predicted(found, expected, name):
    assert_digits(found.estimate, expected["fit"], row_digits(name))
    if "std_error" in expected:
        # glmmTMB's predictions use its unrefined errors.
        count = 3 if package(name) == "glmmTMB" else digits(name).std_error
        assert_digits(found.std_error, expected["std_error"], count)


@having("prediction")
def test_predictions(name):
    fit, rows, expected = fit_of(name), table_of(name)[:5], ANSWERS[name]["prediction"]
    if CASES[name].family in ("weibull", "lognormal"):
        # survreg predicts exp(f), and not the mean.
        value, error = fit.predict(rows, scale="link").T.to_numpy()
        found = pd.DataFrame({"estimate": np.exp(value), "std_error": np.exp(value) * error})
    else:
        found = fit.predict(rows)
    assert_predicted(found, expected, name)


@having("prediction_at_zero_effect")
def test_a_new_group_is_predicted_at_no_effect(name):
    group = CASES[name].formula.rpartition("| ")[2].rstrip(")")
    found = fit_of(name).predict(table_of(name)[:5].assign(**{group: "new"}))
    assert_digits(
        found.estimate, ANSWERS[name]["prediction_at_zero_effect"]["fit"], row_digits(name)
    )


@having("quantiles")
def test_quantiles(name):
    for level, expected in ANSWERS[name]["quantiles"].items():
        found = fit_of(name).predict(table_of(name)[:5], quantile=float(level))
        assert_predicted(found, expected, name)


@having("probabilities")
def test_probabilities(name):
    answer, found = ANSWERS[name], fit_of(name).predict(table_of(name)[:5], interval="confidence")
    assert list(found.estimate) == answer["levels"]["Sat"]
    assert_digits(found.estimate, answer["probabilities"], row_digits(name))
    if "probabilities_std_error" in answer:
        assert_digits(found.std_error, answer["probabilities_std_error"], digits(name).std_error)


@having("probability_of_observed")
def test_probabilities_given_the_groups(name):
    rows = table_of(name)[:5]
    found = fit_of(name).predict(rows).to_numpy()[range(5), rows.rating - 1]
    assert_digits(found, ANSWERS[name]["probability_of_observed"], row_digits(name))


def dispersion(name):
    """What R leaves out of the variance in its residuals."""
    fit, family = fit_of(name), CASES[name].family
    if family == "gaussian" and package(name) == "svyglm":
        rows = len(table_of(name))
        return fit.params["sigma"] ** 2 * rows / (rows - len(ANSWERS[name]["estimate"]))
    if family == "beta":
        return 1 / (1 + fit.params["kappa"])
    return 1 / fit.params["alpha"] if family == "gamma" else 1


@having("pearson")
def test_pearson_residuals(name):
    found = fit_of(name).residuals("pearson")[:5] * np.sqrt(dispersion(name))
    assert_digits(found, ANSWERS[name]["pearson"], row_digits(name), size=np.sqrt(dispersion(name)))


@having("deviance_residuals")
def test_deviance_residuals(name):
    answer, rows, size = ANSWERS[name], table_of(name), np.sqrt(dispersion(name))
    # Those of svyglm carry the weights.
    weights = rows.pw / rows.pw.mean() if "design" in answer else 1
    found = fit_of(name).residuals("deviance") * size * np.sqrt(weights)
    assert_digits(found[:5], answer["deviance_residuals"], row_digits(name), size)
    if "deviance" in answer:
        assert_digits(found @ found, answer["deviance"], row_digits(name))


@having("profile")
def test_profile_intervals(name):
    fit, answer = fit_of(name), ANSWERS[name]
    if package(name) == "glm.nb":
        model = mle.regression(DAYS, table_of(name), family="negativebinomial")
        fit = mle.fit(model, fixed={"alpha": fit.params["alpha"]})
    labels = {r_name(label): label for label in fit.params.index}
    labels["group_sd"] = "subject_sd[Intercept]"
    chosen, expected = [labels[k] for k in answer["profile"]], [*answer["profile"].values()]
    errors = np.abs(fit.confint(chosen).loc[chosen] - np.array(expected)) / np.diff(expected)
    assert_array_less(errors, 10.0 ** -digits(name).profile)


@having("wald")
def test_intervals_with_sampling_weights(name):
    answer = ANSWERS[name]
    expected = pd.DataFrame(answer["wald"]).T
    if clusters := CASES[name].of_fit.get("clusters"):
        # svyglm takes the slopes from the G - 1 degrees of freedom of G clusters. Stata does not.
        half = stats.t.ppf(0.975, table_of(name)[clusters].nunique() - 1)
        estimates, errors = pd.Series(answer["estimate"]), pd.Series(answer["std_error"])
        expected = pd.concat([estimates - half * errors, estimates + half * errors], axis=1)
    found = fit_of(name).confint().rename(r_name).loc[expected.index]
    assert_digits(found, expected, 9, size=np.diff(expected))


def sandwich_errors(fit, kind):
    return pd.Series(np.sqrt(np.diag(fit.cov(kind))), fit.params.index).rename(r_name)


def test_poisson_sandwiches_influence_and_term_tests():
    fit, answer = fit_of("quine_poisson"), ANSWERS["quine_poisson"]
    for kind in ("hc0", "hc1", "hc3"):
        assert_digits(sandwich_errors(fit, kind)[list(answer[kind])], [*answer[kind].values()], 9)
    assert_digits(fit.influence()[:5].T, [answer["leverages"], answer["cooks"]], 9)
    expected = pd.DataFrame(answer["drop1"]).T
    assert_digits(fit.term_tests().loc[expected.index, expected.columns], expected, 8)


def test_censored_sandwich():
    fit = fit_of("lung_weibull")
    errors = sandwich_errors(fit, "hc0") / [1, 1, 1, fit.params["alpha"]]
    assert_digits(errors, [*ANSWERS["lung_weibull"]["robust"].values()], 9)


def predictor(rows, names, variable="beta"):
    """A hand-written linear predictor, whose columns and labels are R's."""
    columns = pd.get_dummies(rows, prefix_sep="").assign(**{"(Intercept)": 1})[names]
    pm.modelcontext(None).add_coord(f"{variable}_term", names)
    return columns.to_numpy(float) @ pm.Normal(variable, dims=f"{variable}_term")


def ordered_logistic(rows, names):
    pm.modelcontext(None).add_coord("between", ["Low|Medium", "Medium|High"])
    ordered = pm.distributions.transforms.ordered
    cuts = pm.Normal("threshold", [-1, 1], transform=ordered, dims="between")
    pm.OrderedLogistic("y", predictor(rows, names), cuts, observed=rows.Sat.cat.codes)


def categorical(rows, names):
    terms = [name.removeprefix("High:") for name in names if name.startswith("High:")]
    medium, high = (predictor(rows, terms, level) for level in ("Medium", "High"))
    odds = pm.math.stack([np.zeros(len(rows)), medium, high], axis=1)
    pm.Categorical("y", logit_p=odds, observed=rows.Sat.cat.codes)


def negative_binomial(rows, names):
    mean = pm.math.exp(predictor(rows, names))
    pm.NegativeBinomial("y", mean, pm.HalfNormal("alpha"), observed=rows.Days)


def censored_weibull(rows, names):
    times = pm.Weibull.dist(pm.HalfNormal("alpha"), pm.math.exp(predictor(rows, names)))
    pm.Censored("y", times, None, np.where(rows.status, np.inf, rows.time), observed=rows.time)


def zero_inflated_poisson(rows, names):
    terms = [name.removeprefix("count_") for name in names if name.startswith("count_")]
    mean = pm.math.exp(predictor(rows, terms))
    pm.ZeroInflatedPoisson("y", pm.Beta("psi", 1, 1), mean, observed=rows.art)


HAND_WRITTEN = {
    "housing_clm_logit": ordered_logistic,
    "housing_multinomial": categorical,
    "quine_negbin_tmb": negative_binomial,
    "lung_weibull": censored_weibull,
    "biochemists_poisson_constant": zero_inflated_poisson,
}


@pytest.mark.parametrize("name", HAND_WRITTEN)
def test_hand_written_models(name):
    rows = table_of(name)
    with pm.Model():
        HAND_WRITTEN[name](rows, list(ANSWERS[name]["estimate"]))
        fit = mle.fit(freq_weights=rows.get("Freq"))
    # Here `r_name` only doubles the brackets of the intercept.
    found = on_r_scale(fit, CASES[name].family).rename(
        lambda label: (
            re.sub(r"(\w+)\[(.+)\]", r"\1:\2", label)
            .removeprefix("beta:")
            .replace("((Intercept))", "(Intercept)")
        )
    )
    assert_equals_r(found, fit.loglik, name)
    by_formula = fit_of(name).predict()
    assert_digits(fit.predict(), by_formula, 7)
