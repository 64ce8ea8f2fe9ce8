"""Scans of rare variants with gaps, which are answered from sums and from the carriers' rows."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose
from pandas.testing import assert_frame_equal
from scipy import sparse, special

import likelihoodist as lk
from likelihoodist._scan.glm_scans import GLMSolver
from likelihoodist._scan.least_squares import LinearSolver


def cohort(n, n_variants, missing):
    rng = np.random.default_rng(0)
    people = pd.DataFrame({"age": rng.normal(50, 10, n), "sex": rng.choice(["f", "m"], n)})
    people["case"] = rng.binomial(1, special.expit((people["age"] - 60) / 15))
    people["height"] = 170 + people["age"] / 10 + rng.normal(size=n)
    people["w"], people.loc[5, "age"] = rng.integers(1, 3, n), np.nan
    values = rng.binomial(2, np.geomspace(0.001, 0.01, n_variants), (n, n_variants)).astype(float)
    cases, controls = (np.flatnonzero(people["case"] == y)[-3:] for y in (1, 0))
    values[:, :5] = 0  # The first stays constant.
    values[cases, 1] = values[controls, 2] = 1
    values[cases, 3], values[controls, 3] = 0.5, -2  # Separated, from both sides.
    values[cases, 4], values[controls[0], 4] = 2, 0.1  # All but separated.
    values[:, 5] = 2 - values[:, 5]  # The common allele is counted.
    values[:, 6] = 2 - values[:, 2]
    values[rng.random(values.shape) < missing] = np.nan
    return people, values


def count_general_fits(monkeypatch, solver):
    widths, solve = [], solver.solve
    monkeypatch.setattr(
        solver, "solve", lambda *args: widths.append(args[1].shape[1]) or solve(*args)
    )
    return widths


@pytest.mark.parametrize(
    ("missing", "options"),
    [
        (0, {"model": sm.Logit}),
        (0.005, {"model": sm.Poisson, "exposure": "w"}),
        (0.005, {"model": sm.GLM, "family": sm.families.Binomial(), "freq_weights": "w"}),
    ],
)
def test_rare_variants_agree_with_evidence(missing, options, monkeypatch):
    (people, values), formula = cohort(3000, 12, missing), "case ~ feature + age + sex"
    general = count_general_fits(monkeypatch, GLMSolver)
    res = lk.scan(formula, people, features=values, **options)
    assert sum(general) <= 3
    table, ends, shifted = res.feature_table(), res.conf_int(), res.with_null(0.3).feature_table()
    assert table["status"][0] == "constant"
    assert list(table["estimate"][[2, 6]]) == [-np.inf, np.inf]
    for j in range(1, 12):
        one = lk.evidence(formula, people.assign(feature=values[:, j]), **options)
        expected, numbers = one.feature_table().loc["feature"], ["log_w", "pvalue"]
        assert table["status"][j] == expected["status"]
        assert_allclose(table.loc[j, numbers].astype(float), list(expected[numbers]), 2e-7, 2e-7)
        assert_allclose([res.llf[j], res.nobs[j]], [one.llf, one.nobs], 0, 2e-7)
        fit = ["estimate", "se"]
        assert_allclose(table.loc[j, fit].astype(float), list(expected[fit]), 2e-6, 1e-6)
        assert_allclose(ends.loc[j], one.conf_int().loc["feature"], 1e-5, 1e-5)
        other = one.with_null(0.3).feature_table().loc["feature", numbers]
        assert_allclose(shifted.loc[j, numbers].astype(float), list(other), 2e-6, 2e-6)


def test_a_large_scan_of_rare_variants_in_a_small_population_keeps_five_digits(monkeypatch):
    people, values = cohort(3000, 60, 0.01)
    people["island"] = np.arange(3000) < 60
    values[:60, 30:] = np.random.default_rng(1).binomial(2, 0.15, (60, 30))
    monkeypatch.setattr("likelihoodist._scan.predictor_scans._LARGE_SCAN", 0)

    def table():
        formula = "case ~ feature + age + sex + island"
        return lk.scan(formula, people, features=values, model=sm.Logit).feature_table()

    expanded = table()
    monkeypatch.setattr("likelihoodist._scan.scan_fitting.suits_expansion", lambda *_: False)
    newton = table()
    assert_allclose(expanded["log_w"], newton["log_w"], rtol=0, atol=2e-6)
    assert_allclose(expanded[["estimate", "se"]], newton[["estimate", "se"]], 1e-5, 1e-5)


def test_the_terms_that_are_taken_by_their_tangents(monkeypatch):
    """Without any one of the three, the largest error here is 6e-7 or more."""
    people, rng = cohort(3000, 60, 0.01)[0], np.random.default_rng(1)
    people["island"] = np.arange(3000) < 60
    age = ((people["age"] - people["age"].mean()) / people["age"].std()).fillna(0)
    values = rng.binomial(2, special.expit(np.outer(age, np.ones(60)) / 2 - 1)).astype(float)
    values[rng.random(values.shape) < 0.05] = np.nan
    monkeypatch.setattr("likelihoodist._scan.predictor_scans._LARGE_SCAN", 0)

    def weights():
        formula = "case ~ feature + age + sex + island"
        return lk.scan(formula, people, features=values, model=sm.Logit).feature_table()["log_w"]

    expanded = weights()
    monkeypatch.setattr("likelihoodist._scan.scan_fitting.suits_expansion", lambda *_: False)
    assert_allclose(expanded, weights(), rtol=0, atol=4e-7)


@pytest.mark.parametrize("missing", [0, 0.02])
@pytest.mark.parametrize("options", [{}, {"model": sm.WLS, "weights": "w"}])
def test_linear_scans_agree_with_statsmodels(missing, options, monkeypatch):
    people, values = cohort(600, 14, missing)
    values[:, 7:] += np.random.default_rng(1).binomial(1, 0.3, (600, 7))
    values[:, 7] += 1e5  # These three leave too few digits after a subtraction.
    values[:, 8] = people["height"] + 1e-6 * values[:, 8]
    values[people["sex"] == "m", 9] = np.nan
    general = count_general_fits(monkeypatch, LinearSolver)
    res = lk.scan("height ~ feature + age + sex", people, features=values, **options)
    assert sum(general) == 4
    table = res.feature_table()
    for j in [1, 3, 6, 7, 8, 10, 13]:
        data = people.assign(feature=values[:, j] - np.nanmean(values[:, j])).dropna()
        weights = data["w"] if options else np.ones(len(data))
        fit = sm.WLS.from_formula("height ~ feature + age + sex", data, weights=weights).fit()
        expected = [fit.params["feature"], fit.bse["feature"], fit.pvalues["feature"], fit.llf]
        found = [*table.loc[j, ["estimate", "se", "pvalue"]], res.llf[j]]
        assert_allclose(found, expected, 1e-6 if j == 8 else 1e-9)
        assert (res.nobs[j], res.df_resid[j]) == (fit.nobs, fit.df_resid)


@pytest.mark.parametrize(("response", "model"), [("height", sm.OLS), ("case", sm.Logit)])
def test_every_container_gives_the_same_answers(response, model):
    people, values = cohort(2000, 20, 0.01)
    values = np.column_stack([values[:, 5:], people.index % 3])
    coded, order = np.nan_to_num(values, nan=-9).astype(np.int8), np.arange(2000)[::-1]

    def table(features, **options):
        formula = f"{response} ~ feature + age + sex"
        return lk.scan(formula, people, features=features, model=model, **options).feature_table()

    expected = table(values)
    for features in coded, np.asfortranarray(coded), sparse.csr_array(coded):
        assert_frame_equal(table(features, missing_value=-9), expected, rtol=1e-6)
    people.index = [f"p{i}" for i in people.index]
    assert_frame_equal(table(pd.DataFrame(values, people.index).iloc[order]), expected, rtol=1e-6)


def test_a_changed_genotype_is_noticed():
    people, values = cohort(2000, 12, 0.01)
    res = lk.scan("case ~ feature + age", people, features=values, model=sm.Logit)
    res.conf_int()
    values[np.flatnonzero(values[:, 10] == 0)[0], 10] = np.nan
    with pytest.raises(ValueError, match="have changed since the scan"):
        res.support_int(8)
