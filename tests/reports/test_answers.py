"""The report's opening sentences are true. Their numbers are R's, from tests/data/report.R."""

import json
import re

import numpy as np
import pandas as pd
import pymc as pm
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.special import expit

import pm_mle as mle
from pm_mle.reports.statements import Estimated, change
from tests.references import ROOT, table
from tests.support import quiet_fit

R = json.loads((ROOT / "tests" / "data" / "report.json").read_text())
CI = "95% confidence interval"


def test_the_titanic(write):
    rows = table("titanic")
    model = mle.bernoulli("survived ~ sex * passengerClass + age", rows, priors="weak")
    idata = mle.sample(model, draws=500, random_seed=1, progressbar=False)
    said = write(mle.fit(model), idata=idata)["Conclusions"]
    assert said.startswith(
        "The model was fitted to 1,046 observations by maximum likelihood. 263 rows were left out "
        "for missing values (263 in 'age'). sex The model lets this effect depend on "
        "passengerClass, and the data support that interaction (p < 0.0001). Each comparison holds "
        "age fixed at each row's own value, and averages over all the rows."
    )
    b = idata["posterior"]["beta"].stack(sample=("chain", "draw")).to_pandas()
    slopes = np.outer(rows["age"].dropna(), b.loc["age"])

    def risks(sex, grade):
        own = ["Intercept", f"sex[T.{sex}]", f"passengerClass[T.{grade}]"]
        eta = b.reindex([*own, f"{own[1]}:{own[2]}"]).sum().to_numpy()
        return 100 * expit(eta + slopes).mean(axis=0)

    def sentence(where, sides, numbers, draws):
        one, other, difference, low, high = numbers
        least, most = np.quantile(-draws, [0.025, 0.975])
        return (
            f"Where {where}, the probability that survived = yes is {one:.1f}% for {sides[0]} "
            f"against {other:.1f}% for {sides[1]}: {-difference:.1f} percentage points lower "
            f"({CI} {-high:.1f} to {-low:.1f}; credible interval {least:.1f} to {most:.1f})."
        )

    for grade, numbers in zip(["1st", "2nd", "3rd"], R["titanic"]["sex"], strict=True):
        draws = risks("male", grade) - risks("female", grade)
        assert (
            sentence(f"passengerClass = {grade}", ["sex = male", "female"], numbers, draws) in said
        )
    cells = [(sex, grade) for sex in ("female", "male") for grade in ("2nd", "3rd")]
    for (sex, grade), numbers in zip(cells, R["titanic"]["class"], strict=True):
        draws = risks(sex, grade) - risks(sex, "1st")
        assert (
            sentence(f"sex = {sex}", [f"passengerClass = {grade}", "1st"], numbers, draws) in said
        )
    slope, low, high = R["titanic"]["age"]
    assert (
        f"The probability that survived = yes is {-slope:.3f} percentage points lower for each "
        f"increase of 1 in age ({CI} {-high:.3f} to {-low:.3f}; credible interval 0."
    ) in said
    assert "[T." not in said.partition("The two methods")[0]


def test_a_slope_in_each_level_and_a_level_at_some_values(write):
    fit = mle.fit(mle.gaussian("distance ~ age * Sex + (age | Subject)", table("orthodont")))
    said, known = write(fit)["Conclusions"], R["orthodont"]
    assert f"depend on Sex, and the data support that interaction (p = {known['p']:.3f})" in said
    for sex, (slope, low, high) in zip(["Female", "Male"], known["age"], strict=True):
        assert (
            f"Where Sex = {sex}, the mean of distance is {slope:.3f} higher for each increase of 1 "
            f"in age ({CI} {low:.3f} to {high:.3f})."
        ) in said
    (girls, boys), (gap, low, high) = known["means"][0], known["sex"][0]
    assert (
        f"Where age = 8, the mean of distance is {boys:.2f} for Sex = Male against {girls:.2f} for "
        f"Female: {gap:.2f} higher ({CI} {-low:.2f} lower to {high:.2f} higher). The data leave "
        "the direction open."
    ) in said


def test_a_curve_is_not_tested_against_zero_and_its_misfit_is_not_denied(write, tmp_path):
    curve = "density ~ bottom + (top - bottom) / (1 + (ec50 / conc)^hill)"
    params = {"bottom": 0, "top": 2, "ec50": 4, "hill": 1}
    said = write(mle.fit(mle.gaussian(curve, table("dnase"), params=params)))
    assert (
        "ec50 is {:.2f} ({} {:.2f} to {:.2f}).".format(
            R["dnase"]["ec50"][0], CI, *R["dnase"]["ec50"][1:]
        )
        in said["Conclusions"]
    )
    one, other, rise, low, high = R["dnase"]["rise"]
    assert (
        f"The mean of density is {one:.4f} for conc = 1.6 against {other:.4f} for conc = 0.2: "
        f"{rise:.4f} higher ({CI} {low:.4f} to {high:.4f})."
    ) in said["Conclusions"]
    assert "Estimate Std. error 95% Wald" in said["The fit"]
    assert "zero" not in said["Conclusions"] + said["The fit"]
    for part in ("Conclusions", "Checks"):
        assert "A test of fit rejects the model" in said[part]
    assert "No test of fit" not in said["Checks"]
    # A callable is not in the file, which still knows that it was a curve.
    model = mle.gaussian(
        lambda conc, v, k: v * conc / (k + conc),
        table("puromycin"),
        response="rate",
        params={"v": 200, "k": 0.1},
    )
    mle.save(mle.fit(model), tmp_path / "fit.nc")
    assert "zero" not in write(mle.load(tmp_path / "fit.nc"))["The fit"]


def test_a_separated_term_has_its_bound(write):
    rows = table("endometrial")
    said = write(quiet_fit(mle.bernoulli("HG ~ NV + PI + EH", rows)))["Conclusions"]
    assert "is 100% for NV = 1 against" in said
    assert f"otherwise alike, the odds are multiplied by at least {R['endometrial']:.2f} (" in said
    said = write(quiet_fit(mle.bernoulli("HG ~ NV + PI + EH", rows, success=0)))["Conclusions"]
    assert "The probability that HG = 0 is 0% for NV = 1" in said
    assert f"the odds are multiplied by at most {1 / R['endometrial']:.3f} (" in said


def test_an_ordinal_response(write):
    fit = mle.fit(mle.regression("rating ~ temp + contact", table("wine"), family="cumulative"))
    said, (ratio, low, high) = write(fit)["Conclusions"], R["wine"]["ratio"]
    assert (
        f"For temp = warm against cold, the odds of a higher rating are multiplied by {ratio:.1f} "
        f"({CI} {low:.1f} to {high:.1f})."
    ) in said
    warm, cold, gap, low, high = R["wine"]["top"]
    assert (
        f"The probability that rating = 5 is {warm:.1f}% for temp = warm against {cold:.1f}% for "
        f"cold: {gap:.1f} percentage points higher ({CI} {low:.1f} to {high:.1f})."
    ) in said


def test_counts_with_an_offset(write):
    formula, options = "Claims ~ District + Group + C(Age)", {"offset": "log(Holders)"}
    fit = mle.fit(mle.regression(formula, table("insurance"), family="poisson", **options))
    said = write(fit)["Conclusions"]
    one, other, gap, low, high = R["insurance"]["change"]
    ratio, least, most = R["insurance"]["ratio"]
    assert "District Each comparison holds Group, Age and Holders fixed" in said
    assert (
        f"The mean of Claims is {one:.1f} for District = D04 against {other:.1f} for D01: "
        f"{gap:.1f} higher ({CI} {low:.1f} to {high:.1f}). The mean is multiplied by {ratio:.3f} "
        f"({CI} {least:.3f} to {most:.3f})."
    ) in said


def test_a_bent_term_has_no_one_slope(write):
    fit = mle.fit(mle.gaussian("log(mpg) ~ log(wt) + poly(hp, 2)", table("mtcars")))
    said, (one, other, gap, low, high) = write(fit)["Conclusions"], R["mtcars"]
    assert (
        f"The mean of log(mpg) is {one:.3f} for hp = 123 against {other:.3f} for hp = 66: "
        f"{-gap:.3f} lower ({CI} {-high:.3f} to {-low:.3f})."
    ) in said
    assert "for each increase" not in said


def test_many_levels_go_in_a_table_against_the_formulas_reference(write, rng):
    levels = np.repeat([f"site {k:02}" for k in range(20)], 4)
    rows = pd.DataFrame({"g": levels, "y": rng.normal(np.arange(80) // 4, 0.1)})
    said = write(mle.fit(mle.gaussian("y ~ relevel(g, 'site 05')", rows)))
    means = rows.groupby("g")["y"].mean()
    assert "There are 19 comparisons: 14 clearly higher, 5 clearly lower" in said["Conclusions"]
    assert (
        f"{means['site 19']:.3f} for g = site 19 against {means['site 05']:.3f} for site 05"
        in said["Conclusions"]
    )
    assert (
        f"site 07 against site 05 {means['site 07'] - means['site 05']:.3f} "
        in said["All the comparisons"]
    )


def test_a_cell_with_no_rows_has_no_answer(write):
    rows = table("warpbreaks").query("not (wool == 'B' and tension == 'M')")
    said = write(quiet_fit(mle.gaussian("breaks ~ wool * tension", rows)))["Conclusions"]
    assert (
        "Where tension = M, the difference in the mean of breaks between wool = B and A is not "
        "determined by the data."
    ) in said


def test_a_hand_written_model_speaks_of_its_data_and_its_parameters(write):
    rows = table("challenger")
    with pm.Model() as model:
        heat = pm.Data("heat", rows["temperature"].to_numpy(float))
        pm.Bernoulli("fails", logit_p=pm.Flat("a") + pm.Flat("b") * heat, observed=rows["failure"])
    said = write(mle.fit(model))["Conclusions"]
    # R's estimates, from Dalal, Fowlkes and Hoadley's data.
    warm, cold = 100 * expit(15.0429 - 0.2321627 * np.array([70, 58]))
    assert f"that fails = 1 is {warm:.1f}% for heat = 70 against {cold:.1f}% for heat = 58" in said
    assert "b is −0.232 (" in said


def test_intervals_that_disagree_are_called_borderline(write):
    """With 3 of 4 against 2 of 10, the difference has z = 2.2, but the deviance is only 3.74."""
    rows = {"g": ["a"] * 10 + ["b"] * 4, "y": [1] * 2 + [0] * 8 + [1] * 3 + [0]}
    said = write(mle.fit(mle.bernoulli("y ~ g", rows)))["Conclusions"]
    assert "55.0 percentage points higher" in said
    assert "This is borderline" in said


@settings(max_examples=60, derandomize=True, deadline=None)
@given(st.integers(-999, 999).filter(bool), st.integers(1, 999), st.integers(-6, 6))
def test_the_words_follow_the_signs(value, reach, power):
    low, middle, high = (10.0**power * each for each in (value - reach, value, value + reach))
    said = change("", Estimated(middle, (low, high), None), "")
    assert said.result.endswith("lower" if value < 0 else "higher")
    assert ("open" in said.remark) == (abs(value) <= reach)
    assert not (low < 0 < high) or ("lower to" in said.intervals and "higher" in said.intervals)


def test_slow_effects_use_fewer_draws_or_none_and_say_so(write, monkeypatch):
    model = mle.bernoulli("failure ~ temperature", table("challenger"), priors="weak")
    fit, idata = mle.fit(model), mle.sample(model, random_seed=1, progressbar=False)
    # 16 distinct temperatures, on each side of a step, at 4,000 draws.
    for share, omission, credible in ((2, "one draw in 2", True), (20, "slow at this", False)):
        monkeypatch.setattr("pm_mle.reports.comparisons._MAX_AT_DRAWS", 16 * 2 * 4000 / share)
        said = write(fit, idata=idata)
        assert omission in said["Left out"]
        assert ("; credible interval" in said["Conclusions"]) == credible


def test_a_step_that_the_chosen_values_miss_has_its_coefficient(write):
    rows = table("mtcars")
    said = write(quiet_fit(mle.gaussian("mpg ~ I(hp > 250)", rows)))["Conclusions"]
    gap = -rows.groupby(rows["hp"] > 250)["mpg"].mean().diff().iloc[1]
    assert f"The coefficient I(hp > 250) is −{gap:.1f} (" in said


def test_a_column_that_is_in_the_offset_too_is_given_no_ratio(write):
    rows = table("mtcars").assign(count=lambda d: d["mpg"].round())
    fit = quiet_fit(mle.regression("count ~ wt + hp", rows, family="poisson", offset="0.1 * wt"))
    of_weight, _, of_power = write(fit)["Conclusions"].partition(" hp The slope")
    assert ("multiplied" in of_weight, "multiplied" in of_power) == (False, True)


def test_a_bound_that_was_not_computed_is_not_denied(write):
    said = write(mle.load(ROOT / "tests/storage/version_1/endometrial.nc"))["Conclusions"]
    assert "beta[NV] is an amount that has no finite estimate." in said


def test_a_step_in_one_column_leaves_another_its_slope(write):
    said = write(quiet_fit(mle.gaussian("mpg ~ I(hp > 120) + wt", table("mtcars"))))["Conclusions"]
    assert "lower for each increase of 1 in wt" in said
    assert "hp = 123: no different (the model allows no difference)." in said


def test_a_bound_says_what_step_it_is_for(write):
    rows = {"x": np.arange(8) / 10, "y": [0] * 4 + [1] * 4}
    fit = quiet_fit(mle.bernoulli("y ~ x", rows))
    bound = np.exp(0.1 * fit.confint("x")["conf_low"].item())
    assert (
        f"For each increase of 0.1 in x, the odds that y = 1 are multiplied by at least {bound:.2f}"
    ) in write(fit)["Conclusions"]
    fit = quiet_fit(mle.bernoulli("y ~ x", rows, link="probit"))
    bound = fit.confint("x")["conf_low"].item()
    assert f"Its coefficient is at least {bound:.2f}" in write(fit)["Conclusions"]


def test_a_number_with_two_values_has_the_ratio_between_them(write):
    rows = {"dose": [5, 5, 5, 15, 15, 15], "y": [9, 10, 11, 29, 30, 31]}
    said = write(mle.fit(mle.regression("y ~ dose", rows, family="poisson")))["Conclusions"]
    assert "The mean is multiplied by 3.00 (" in said


def test_an_effect_that_was_set_by_hand_says_so(write):
    fit = mle.fit(mle.bernoulli("low ~ smoke + lwt", table("birthwt")), fixed={"smoke": 1})
    assert write(fit)["Conclusions"].count("was set by hand, so the intervals leave out") == 1


def test_the_call_of_a_curve_can_be_typed_again(write):
    formula, options = "rate ~ v * conc / (k + conc)", {"params": {"v": 200, "k": 0.1}}
    said = write(mle.fit(mle.gaussian(formula, table("puromycin"), **options)))
    assert "params={'v': 200, 'k': 0.1}" in said["Where this came from"]


def test_a_column_named_like_another_parameter_has_its_own_ratio(write):
    rows = {"alpha": [0] * 4 + [1] * 4, "y": [2, 5, 13, 20, 10, 20, 30, 60]}
    said = write(mle.fit(mle.regression("y ~ alpha", rows, family="negativebinomial")))
    assert "The mean is multiplied by 3.00 (" in said["Conclusions"]


def test_a_column_of_a_matrix_does_not_hold_itself_fixed(write):
    rows = table("mtcars")
    with pm.Model() as model:
        slopes = pm.Data("X", rows[["wt", "hp"]].to_numpy(float)) @ pm.Flat("b", shape=2)
        pm.Normal("mpg", pm.Flat("a") + slopes, pm.HalfFlat("s"), observed=rows["mpg"])
    assert "X[0] Each comparison holds the rest of X fixed" in write(mle.fit(model))["Conclusions"]


def test_the_response_is_named_without_its_syntax(write):
    rows = {"a~b": [2, 3, 6, 7], "c d": [8, 7, 4, 3], "t": [0, 0, 1, 1]}
    said = write(mle.fit(mle.bernoulli("cbind(`a~b`, `c d`) ~ t", rows)))["Conclusions"]
    assert "The probability of a~b in one trial is 65" in said
    said = write(mle.fit(mle.gaussian("`a~b` + `c d` / 2 ~ t", rows)))["Conclusions"]
    assert "The mean of a~b + c d / 2 is 8.2" in said


def test_the_quoted_values_are_those_of_the_weighted_rows(write, rng):
    rows = {"x": np.arange(1, 21), "y": rng.normal(size=20), "w": [3] * 9 + [0] * 11}
    said = write(quiet_fit(mle.gaussian("y ~ log(x)", rows), freq_weights="w"))["Conclusions"]
    assert re.findall(r"for x = (\d+)", said) == ["5", "1", "9", "5"]
