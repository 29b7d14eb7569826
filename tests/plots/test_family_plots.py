"""Plots of levels, of censored rows and of weights, against pandas and statsmodels."""

import numpy as np
import pandas as pd
import pymc as pm
import statsmodels.formula.api as smf
from statsmodels.stats.proportion import proportion_confint

import pm_mle as mle
from tests.plots.reading import dots, line, texts
from tests.references import ROOT


def read(name):
    return pd.read_csv(ROOT / "tests" / "data" / f"{name}.csv")


def marked(ax, label):
    (found,) = (each for each in ax.collections if each.get_label().startswith(label))
    return np.asarray(found.get_offsets())


def test_each_level_has_its_probability_by_statsmodels():
    data = read("biochemists").assign(y=lambda d: d["art"].clip(0, 2))
    figure = mle.plot_fit(mle.fit(mle.regression("y ~ ment", data, family="categorical")))
    reference = smf.mnlogit("y ~ ment", data).fit(disp=False)
    assert [ax.get_title("left") for ax in figure.axes] == ["y = 0", "y = 1", "y = 2"]
    for level, ax in enumerate(figure.axes):
        x, chances = line(ax, "MLE")
        np.testing.assert_allclose(
            chances, reference.predict(pd.DataFrame({"ment": x}))[level], rtol=1e-6
        )


def test_frequency_weights_give_the_shares_of_the_repeated_rows():
    data = read("housing")
    data["Sat"] = pd.Categorical(data["Sat"], ["Low", "Medium", "High"], ordered=True)
    fit = mle.fit(mle.regression("Sat ~ Infl", data, family="cumulative"), freq_weights="Freq")
    counts = data.pivot_table("Freq", "Infl", "Sat", "sum", observed=True)
    totals = counts.sum(axis=1)
    for level, ax in zip(counts, mle.plot_fit(fit).axes, strict=True):
        np.testing.assert_allclose(line(ax, "data in bins")[1], counts[level] / totals)
        ends = np.array(ax.collections[0].get_segments())[:, :, 1].T
        np.testing.assert_allclose(ends, proportion_confint(counts[level], totals, method="wilson"))
    figure = mle.plot_diagnostics(fit)
    for level, ax in zip(counts, figure.axes, strict=False):
        assert ax.get_title("left") == f"Sat = {level}"
        shares = np.sort(ax.lines[0].get_ydata())
        np.testing.assert_allclose(shares, np.sort(counts[level] / totals))
    assert len(dots(figure.axes[3])[0]) == data["Freq"].sum()


def test_sampling_weights_set_areas_and_effective_sizes():
    data = read("apistrat")
    data.loc[:9, "pw"] = 0
    kept = data[10:]
    fit = mle.fit(mle.gaussian("api00 ~ ell", data), sampling_weights="pw")
    (ax,) = mle.plot_fit(fit).axes
    np.testing.assert_allclose(dots(ax), kept[["ell", "api00"]].T)
    areas = ax.collections[0].get_sizes()
    np.testing.assert_allclose(areas / areas.sum(), kept["pw"] / kept["pw"].sum())
    data = kept.assign(y=kept["api00"] > 650, poor=kept["meals"] > 50)
    (ax,) = mle.plot_fit(mle.fit(mle.bernoulli("y ~ poor", data), sampling_weights="pw")).axes
    for (_, rows), segment in zip(
        data.groupby("poor"), ax.collections[0].get_segments(), strict=True
    ):
        # Kish's effective size.
        size, share = rows.pw.sum() ** 2 / (rows.pw**2).sum(), np.average(rows.y, weights=rows.pw)
        wanted = proportion_confint(share * size, size, method="wilson")
        np.testing.assert_allclose(segment[:, 1], wanted)


def test_censored_rows_are_marked_as_limits():
    data = read("lung")
    fit = mle.fit(mle.regression("time ~ age", data, family="weibull", censored="1 - status"))
    figure = mle.plot_fit(fit)
    for label, status in (("data", 1), ("censored: at least", 0)):
        wanted = data.loc[data["status"] == status, ["age", "time"]]
        np.testing.assert_allclose(marked(figure.axes[0], label), wanted)
    assert "MLE of the uncensored mean" in texts(figure)
    residuals = mle.plot_diagnostics(fit).axes[0]
    assert len(marked(residuals, "censored on the right")) == (data["status"] == 0).sum()


def test_limits_of_a_distribution_that_has_no_family():
    data = read("tobin")
    with pm.Model() as model:
        mean = pm.Flat("a") + pm.Flat("b") * pm.Data("age", data["age"].to_numpy())
        latent = pm.Logistic.dist(mean, pm.HalfNormal("s", 10))
        pm.Censored("y", latent, lower=0, upper=None, observed=data["durable"].to_numpy())
    (ax,) = mle.plot_fit(mle.fit(model)).axes
    wanted = data.loc[data["durable"] == 0, ["age", "durable"]]
    np.testing.assert_allclose(marked(ax, "censored: at most"), wanted)


def test_an_exposure_does_not_flatten_the_other_panels():
    formula, rows = "Claims ~ District + Group + C(Age)", read("insurance")
    fit = mle.fit(mle.regression(formula, rows, family="poisson", offset="log(Holders)"))
    tops = {ax.get_xlabel(): ax.get_ylim()[1] for ax in mle.plot_fit(fit).axes}
    assert tops["District"] < tops["Holders"] / 4
