"""Means, contrasts and effects against R. tests/data has emmeans.R and marginaleffects.R."""

import json
from functools import cache

import numpy as np
import pytest
from numpy.testing import assert_allclose

import pm_mle as mle
from tests.references import ROOT, table
from tests.support import quiet_fit

EMMEANS, MARGINAL = (
    json.loads((ROOT / "tests" / "data" / f"{name}.json").read_text())
    for name in ("emmeans", "marginaleffects")
)
BREAKS, TUKEY = table("warpbreaks"), {"pairs": "all", "adjust": "tukey"}


@cache
def fitted(name):
    if name == "oats":
        return mle.fit(mle.gaussian("Y ~ V * N + (1 | B / V)", table("oats")), reml=True)
    if name == "births":
        return mle.fit(mle.bernoulli("low ~ smoke * age + lwt + race", table("birthwt")))
    rows = BREAKS.drop([*range(5), 19, 29, 30, 31]) if name == "unbalanced" else BREAKS
    family = "poisson" if name == "counts" else "gaussian"
    return quiet_fit(mle.regression("breaks ~ wool * tension", rows, family=family))


def assert_equal(found, expected, rtol, atol=0):
    if "labels" in expected:
        labels = [", ".join(key) if isinstance(key, tuple) else key for key in found.index]
        assert sorted(labels) == sorted(expected["labels"])
        found = found.set_axis(labels).loc[expected["labels"]]
    names = expected.keys() - {"labels"} - ({"df"} - set(found))
    assert names >= {"estimate", "std_error"}
    for name in names:
        assert_allclose(found[name], expected[name], rtol, atol, err_msg=name)


@pytest.mark.parametrize(
    ("case", "model", "column", "by", "options"),
    [
        ("warpbreaks", "breaks", "tension", None, TUKEY),
        ("by_wool", "breaks", "tension", "wool", TUKEY),
        ("holm", "breaks", "tension", None, {"adjust": "holm"}),
        ("unbalanced", "unbalanced", "tension", None, TUKEY),
        ("ratios", "counts", "tension", "wool", {**TUKEY, "kind": "ratio"}),
        ("varieties", "oats", "V", None, TUKEY),
        ("manures", "oats", "N", "V", TUKEY),
    ],
)
def test_means_and_contrasts_equal_emmeans(case, model, column, by, options):
    fit, expected = fitted(model), EMMEANS[case]
    means, contrasts = fit.means(column, by=by), fit.contrasts(column, by=by, **options)
    assert ("df" in means) == ("df" in contrasts) == (model == "oats")
    # The variances of a mixed model come from a search. R's ptukey is good to about 1e-8.
    assert_equal(means, expected["means"], 1e-5 if model == "oats" else 1e-8)
    assert_equal(contrasts, expected["contrasts"], 1e-4 if model == "oats" else 1e-6, 1e-8)


def test_a_mixed_model_by_ml_keeps_the_errors_and_degrees_of_reml():
    found = mle.fit(mle.gaussian("Y ~ V * N + (1 | B / V)", table("oats"))).means("V")
    for name in ("std_error", "df"):
        assert_allclose(found[name], EMMEANS["varieties"]["means"][name], 1e-5)


def test_standardised_risks_and_their_ratio_equal_marginaleffects():
    fit = fitted("births")
    assert_equal(fit.means("smoke"), MARGINAL["risks"], 1e-5)
    assert_equal(fit.contrasts("smoke", kind="ratio"), MARGINAL["ratio"], 1e-5)


@pytest.mark.parametrize("kind", ["ratio", "odds_ratio"])
def test_ratios_are_tested_on_the_log_scale_as_in_marginaleffects(kind):
    found = fitted("births").contrasts("smoke", kind=kind)
    logs = np.log(found[["estimate", "conf_low", "conf_high"]])
    logs = logs.assign(std_error=found.std_error / found.estimate, p_value=found.p_value)
    assert_equal(logs, MARGINAL[f"log_{kind}"], 1e-5)


@pytest.mark.parametrize(
    ("case", "options"),
    [
        ("difference", {}),
        ("by_race", {"by": "race"}),
        ("by_hypertension", {"by": "ht"}),
        ("at_ages", {"at": {"age": [20, 30]}}),
    ],
)
def test_risk_differences_equal_marginaleffects(case, options):
    assert_equal(fitted("births").contrasts("smoke", **options), MARGINAL[case], 1e-5)


def test_effects_within_levels_equal_marginaleffects():
    found = fitted("births").marginal_effects(by="race")
    found = found[found.index.isin(["smoke", "age", "lwt"], level="term")]
    assert_equal(found, MARGINAL["slopes"], 1e-5)
