"""Marginal means, effects and Type II tables, against emmeans, survey and car: quantities.R."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose
from scipy.special import boxcox  # noqa: F401 (a formula calls it)

import likelihoodist as lk

R = json.loads((Path(__file__).parents[1] / "r_values" / "quantities.json").read_text())
DATA = pd.DataFrame(R["data"])
HOLED = DATA.query("a != 'r' or b != 'v'")
LINEAR = "y ~ a * b + a * np.log(x) + s"
WEIGHTED = {"model": sm.WLS, "weights": "w"}


def columns(result):
    return np.column_stack([result.params, result.bse, result.conf_int()])


def expected(name):
    return np.array(R[name], dtype=float)


@pytest.mark.parametrize("adjust", [True, False])
@pytest.mark.parametrize("formula", [LINEAR, "y ~ C(a, Sum) * (C(b, Helmert) + np.log(x)) + C(s)"])
def test_a_linear_model_has_emmeans_estimates_and_intervals(formula, adjust):
    res = lk.evidence(formula, DATA, adjust=adjust)
    ours = {
        "equal": res.marginal_means("a"),
        "proportional": res.marginal_means("a", weights="proportional"),
        "by_at": res.marginal_means("a", by=["b", "x"], at={"x": [2, 5]}),
        "pairs": res.contrasts("a", by="b"),
        "control": res.contrasts("a", ref="q"),
    }
    for name, result in ours.items():
        assert_allclose(columns(result), expected(name), atol=1e-8, err_msg=name)


def test_frequencies_are_counted_as_in_emmeans():
    plain, weighted = lk.evidence(LINEAR, DATA), lk.evidence("y ~ a * b + s", DATA, **WEIGHTED)
    for name, res, factor, kind, at in [
        ("proportional_at", plain, "b", "proportional", {"a": ["p", "r"], "x": [2, 5]}),
        ("proportional_held", plain, "a", "proportional", {"a": ["p", "r"], "b": "v"}),
        ("weighted", weighted, "a", "proportional", None),
        ("weighted_cells", weighted, "a", "cells", None),
    ]:
        ours = res.marginal_means(factor, weights=kind, at=at)
        assert_allclose(columns(ours), expected(name), atol=1e-8, err_msg=name)


@pytest.mark.parametrize("right", ["a / strain + b", "strain + a + b", "a / plot + b"])
def test_nested_factors_have_emmeans_means(right):
    res, inner = lk.evidence(f"y ~ {right}", DATA), "plot" if "plot" in right else "strain"
    ours = {
        "a": res.marginal_means("a"),
        "b": res.marginal_means("b"),
        "pairs": res.contrasts("a"),
        "proportional": res.marginal_means("a", weights="proportional"),
    }
    for name, result in ours.items():
        assert_allclose(columns(result), R["nested"][name], atol=1e-8, err_msg=name)
    assert f"{inner} is nested in a" in " ".join(ours["a"].summary().notes)
    if inner == "strain":
        for by in (None, "a"):
            strains = res.marginal_means("strain", by=by)
            assert_allclose(columns(strains), R["nested"]["strain"], atol=1e-8)
        assert res.contrasts("strain", by="a").params.notna().tolist() == [True] * 5


@pytest.mark.parametrize("left", R["undone"])
def test_a_transformed_response_has_emmeans_means(left):
    means = lk.evidence(f"{left} ~ a * b + x", DATA).marginal_means("a", scale="response")
    theirs = np.array(R["undone"][left])
    theirs[:, 2:].sort()  # emmeans leaves the ends of a falling transform in its own order.
    assert_allclose(columns(means), theirs, rtol=1e-6)


def test_sampling_weights_give_surveys_standardised_risks():
    options = {"model": sm.GLM, "family": sm.families.Binomial(), "cov_type": "HC0"}
    res, theirs = lk.evidence("case ~ a * x + s", DATA, var_weights="w", **options), R["survey"]
    risks = np.array(theirs["risks"])
    assert_allclose(res.effects("a").params, risks[1:] - risks[0], atol=1e-7)
    assert_allclose(res.effects("a", measure="ratio").params, risks[1:] / risks[0], atol=1e-7)
    at_mean = res.marginal_means("a", at={"x": theirs["mean_x"]})
    assert_allclose(res.marginal_means("a").params, at_mean.params)
    assert "sampling weights" in " ".join(res.effects("a").summary().notes)


def test_cell_weights_give_the_observed_means():
    means = lk.evidence("y ~ a * b", HOLED).marginal_means("a", weights="cells")
    assert_allclose(means.params, HOLED.groupby("a")["y"].mean())


def test_a_fitted_model_keeps_its_variables_when_rows_are_missing_and_labels_repeat():
    data = pd.concat([DATA.head(3).assign(x=np.nan), DATA])
    res = lk.evidence(smf.ols(LINEAR, data).fit())
    data["x"] = 0.0
    assert_allclose(columns(res.marginal_means("a")), expected("equal"), atol=1e-8)


def test_a_mean_that_needs_an_empty_cell_is_marked():
    res = lk.evidence("y ~ a * b", HOLED)
    means = res.marginal_means("a")
    assert_allclose(columns(means), expected("holed"), atol=1e-8)
    assert means.feature_table()["status"].tolist() == ["ok", "ok", "not identifiable"]
    assert "The design cannot estimate 'a[r]'" in " ".join(means.summary().notes)
    with pytest.raises(lk.InputError, match="not identifiable"):
        res.contrasts("a").weigh("a[r - p] > 0")


def test_other_classes_have_emmeans_estimates_and_errors():
    ours = {
        "robust": lk.evidence(LINEAR, DATA, cov_type="HC3").contrasts("a"),
        "response": lk.evidence("case ~ a * b + x", DATA, model=sm.Logit).marginal_means(
            "a", scale="response"
        ),
        "cox": lk.evidence("time ~ a * b + x", DATA, model=sm.PHReg).contrasts("a"),
    }
    for name, result in ours.items():
        assert_allclose(columns(result)[:, :2], expected(name)[:, :2], atol=1e-6, err_msg=name)


def test_a_mixed_model_has_emmeans_estimates_and_nearly_its_intervals():
    res = lk.evidence("y ~ a * b + x", DATA, model=sm.MixedLM, groups="g")
    assert_allclose(res.contrasts("a").params, expected("mixed")[:, 0], atol=1e-5)
    # Ours are about the maximum-likelihood estimate, and also allow for error in the weights.
    widths = np.diff(res.contrasts("a").conf_int()), np.diff(expected("mixed_reml")[:, 2:])
    assert_allclose(*widths, rtol=0.02)


def by_term(values):
    return {k.replace("log", "np.log"): v for k, v in values.items() if k != "Residuals"}


@pytest.mark.parametrize("adjust", [True, False])
def test_term_table_has_the_p_values_of_car(adjust):
    quasi = {"model": sm.GLM, "family": sm.families.Poisson(), "scale": "X2"}
    fits = {
        "linear": lk.evidence(LINEAR, DATA, adjust=adjust),
        "holed": lk.evidence("y ~ a * b", HOLED, adjust=adjust),
        "quasi": lk.evidence("count ~ a * b + x", DATA, adjust=adjust, **quasi),
    }
    for name, res in fits.items():
        assert res.term_table()["pvalue"].to_dict() == pytest.approx(by_term(R["anova"][name]))


@pytest.mark.parametrize(("name", "model"), [("logit", sm.Logit), ("cox", sm.PHReg)])
def test_term_table_has_the_likelihood_ratios_of_car(name, model):
    response = {"logit": "case", "cox": "time"}[name]
    table = lk.evidence(f"{response} ~ a * b + x", DATA, model=model).term_table()
    assert (2 * table["log_w"]).to_dict() == pytest.approx(R["deviances"][name], abs=1e-6)
    additive = lk.evidence(f"{response} ~ a + b + x", DATA, model=model).feature_table()
    numbers = ["estimate", "se", "log_w"]
    assert_allclose(table.loc[["b"], numbers], additive.loc[["b"], numbers], rtol=1e-5)


@pytest.mark.parametrize("adjust", [True, False])
@pytest.mark.parametrize(
    "options", [{}, {"cov_type": "HC3"}, {"model": sm.MixedLM, "groups": "g"}], ids=str
)
def test_term_table_does_not_depend_on_the_coding(options, adjust):
    one, other = (
        lk.evidence(formula, DATA, adjust=adjust, **options).term_table()[["log_w", "pvalue"]]
        for formula in ("y ~ a * b", "y ~ C(a, Helmert) * C(b, Sum)")
    )
    assert_allclose(one, other, rtol=1e-4)


@pytest.mark.parametrize("options", [{}, {"cov_type": "HC3"}], ids=str)
def test_a_balanced_main_effect_is_the_contrast_of_its_means(options):
    res = lk.evidence("y ~ a * b", DATA.groupby(["a", "b"]).head(5), **options)
    numbers = ["estimate", "se", "log_w", "pvalue"]
    assert_allclose(
        res.term_table().loc[["b"], numbers], res.contrasts("b").feature_table()[numbers]
    )


def test_a_factorial_summary_shows_its_main_effects():
    tables = lk.evidence("y ~ a * b", DATA).summary().tables
    assert [[row[0] for row in table.data[1:]] for table in tables[2:4]] == [["a:b"], ["a", "b"]]
