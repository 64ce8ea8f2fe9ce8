"""A grade for a point null needs the feature's own data to rule out the margin."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose
from scipy import special

import likelihoodist as lk

LOG_8 = np.log(8)


def sceptical(res, **options):
    """Fuse with a count likelihood by which every effect is unlikely."""
    size = res.feature_table()["log_w"].count()
    return res.fuse(count_loglike=-20.0 * np.arange(size + 1), **options)


def graded(log_ratios):
    return np.select(
        [log_ratios >= np.log(32), log_ratios >= LOG_8],
        ["strong against", "fairly strong against"],
        "weak",
    )


@pytest.mark.parametrize("null", [0, 10])
def test_the_grade_by_hand(null):
    # Against 3 the log ratio is 4.5 - 3 |z|, which is log 32 at 0.3448 and log 8 at 0.8069.
    z = np.array([0, 0.344, -0.345, 0.806, -0.807, 3.9])
    fused = sceptical(lk.from_estimates(null + 2 * z, 2).with_null(null))
    expected = ["strong against"] * 2 + ["fairly strong against"] * 2 + ["weak"] * 2
    assert fused.margin == 6
    assert (fused.feature_table()["log_w"] < -np.log(32)).all()
    assert fused.feature_table()["grade"].tolist() == expected
    assert [fused.weigh(lk.any_of([j])).grade for j in range(6)] == expected
    assert [fused.weigh(f"`{j}` != {null}").grade for j in range(6)] == expected


def test_a_feature_without_information_is_no_evidence_for_the_null():
    estimate, se = np.random.default_rng(0).normal(size=2000), np.ones(2000)
    estimate[0], se[0] = 5, 1000
    res = lk.from_estimates(estimate, se)
    table, wide = res.fuse().feature_table(), res.fuse(margin=5000).feature_table()
    assert table["log_w"][0] < -LOG_8
    assert table["grade"][0] == "weak"
    assert table["grade"].str.contains("against").mean() > 0.4
    assert wide["grade"][0].endswith("against")
    assert wide["log_w"].equals(table["log_w"])


def test_both_sides_of_a_skewed_likelihood_must_be_ruled_out():
    # Among 400 people, each variant has 20 carriers, of whom 0 to 10 are among the 20 cases.
    case = 1 * (np.arange(400) < 20)
    variants = np.zeros((400, 11), dtype=np.int8)
    for cases in range(11):
        variants[20 - cases : 40 - cases, cases] = 1
    res = lk.scan("case ~ feature", {"case": case}, features=variants, model=sm.Logit)
    intercepts = np.linspace(-9, 0, 20_001)[:, None]

    def profile(x, slope):
        linear = intercepts + slope * np.array([0, 1])
        cases, sizes = np.bincount(x, case), np.bincount(x)
        return (linear @ cases + special.log_expit(-linear) @ sizes).max()

    for margin in (2, 5):
        falls = np.array(
            [[profile(x, 0) - profile(x, b) for b in (margin, -margin)] for x in variants.T]
        )
        grades = sceptical(res, margin=margin).feature_table()["grade"]
        assert grades.tolist() == graded(falls.min(axis=1)).tolist()
        assert (falls[1] > LOG_8).tolist() == [True, margin == 5]


def test_sparse_features_that_all_changed_are_not_graded_as_unchanged():
    samples = pd.DataFrame({"t": [0, 1] * 4})
    means = np.outer(1 + samples["t"], np.repeat([200.0, 0.3], 500))
    counts = np.random.default_rng(0).poisson(means)
    res = lk.scan("feature ~ t", samples, features=counts, model=sm.Poisson, exposure=1)
    table = res.fuse().feature_table()
    assert (table["grade"][:500] == "strong").all()
    assert not table["grade"].str.contains("against").any()


def test_none_of_a_set_is_graded_by_its_least_informative_feature():
    blind, seeing = (sceptical(lk.from_estimates([0, 0], [se, 1]), margin=3) for se in (1000, 1))
    assert blind.weigh(lk.any_of()).log == pytest.approx(seeing.weigh(lk.any_of()).log)
    assert [one.weigh(lk.any_of()).grade for one in (blind, seeing)] == ["weak", "strong against"]


def test_the_charge_for_groups_is_no_evidence_for_a_null():
    fused = lk.from_estimates(np.zeros(100), 1).fuse(groups=np.arange(100) // 2)
    assert (fused.feature_table()["log_w"] < -np.log(32)).all()
    assert (fused.feature_table()["grade"] == "weak").all()
    assert fused.weigh(lk.any_of([0, 1])).grade == fused.weigh("`0` != 0").grade == "weak"


def test_claims_inside_the_margin_get_no_grade_from_it():
    fused = sceptical(lk.from_estimates({"a": -0.3, "b": 0.0}, 1))
    assert fused.weigh("a = 0").grade == "strong"
    for h, rival in [("a >= 0", None), ("abs(a) < 0.001", None), ("a = 0", "a = -0.3")]:
        weight = fused.weigh(h, against=rival)
        assert (weight.ratio > 32, weight.grade) == (True, "weak")


def test_an_interval_null_is_graded_by_the_weaker_of_the_two_weights():
    res = lk.from_estimates([0, 0, 0], [1 / 3, 1 / 2.2, 1]).with_null((-1, 1))
    expected = ["strong against", "fairly strong against", "weak"]
    assert sceptical(res).feature_table()["grade"].tolist() == expected
    assert [sceptical(res).weigh(f"abs(`{j}`) > 1").grade for j in range(3)] == expected


def test_what_a_feature_rules_out_by_itself_keeps_its_grade():
    fused = sceptical(lk.from_estimates({"a": 0.0, "b": 0.0, "c": 0.0}, [10, 1, 1]))
    grades = [fused.weigh(h).grade for h in ("a != 0", "a > 1", "a > 100")]
    assert grades == ["weak", "weak", "strong against"]


def test_the_count_is_graded_by_its_own_likelihood():
    z = np.random.default_rng(1).normal(size=1000)
    for res in (lk.from_estimates(z, 1), lk.from_pvalues(2 * special.ndtr(-np.abs(z)))):
        assert res.fuse().weigh(lk.at_least(200)).grade == "strong against"


def test_each_term_of_a_regression_has_a_margin_in_its_own_units():
    data = pd.DataFrame(np.random.default_rng(2).normal(size=(30, 6)), columns=[*"yabcde"])
    data["g"] = [*"uvw"] * 10
    res = lk.evidence("y ~ g + a + b + c + d + e", data.assign(a=data["a"] * 1e6))
    fused, t, df = sceptical(res), res.tvalues[[*"abcde"]].abs(), res.df_resid
    expected = graded((df + 1) / 2 * np.log((df + (3 - t) ** 2) / (df + t**2)))
    assert len(set(expected)) > 1
    assert fused.feature_table()["grade"].tolist() == ["weak", *expected]
    assert [fused.weigh(f"{name} != 0").grade for name in "gabcde"] == ["weak", *expected]
    assert fused.margin is None
    assert "3 standard errors" in fused.summary().notes[1]


def test_features_without_a_scale_have_no_margin():
    res = lk.from_pvalues([0.9, 0.99])
    assert (sceptical(res).feature_table()["grade"] == "weak").all()
    assert "no margin" in res.fuse().summary().notes[1]
    with pytest.raises(lk.InputError, match="bare p-values"):
        res.fuse(margin=1)
    with pytest.raises(lk.InputError, match="its own margin"):
        lk.from_estimates([0.1], 1).with_null((-1, 1)).fuse(margin=1)


def test_the_summary_and_the_report_give_the_tally_and_the_margin(tmp_path):
    z = np.random.default_rng(3).normal(size=300) + 9 * (np.arange(300) < 5)
    res = lk.from_estimates(z / 2, 0.5)
    fused = res.fuse()
    counts = fused.feature_table()["grade"].value_counts()
    against = counts["strong against"] + counts["fairly strong against"]
    line = f"5 hits, {against} with evidence for no effect, and {295 - against} undecided."
    summary = fused.summary()
    assert summary.notes[0] == line
    assert dict(summary.tables[0].data)["Margin"] == "1.5"
    assert "with_null" not in str(summary)
    fused.report(tmp_path / "report.html")
    opening = (tmp_path / "report.html").read_text().split("<figure>")[0]
    assert "finds 5 hits" in opening
    assert f"{against} with evidence for the null, and {295 - against} undecided." in opening
    assert "with_null((-1.5, 1.5))" in res.fuse(design_effect=100).summary().notes[1]


def test_men_and_women_differ_in_few_genes():
    samples, expression = lk.datasets.load_chiaretti()
    fused = lk.scan("feature ~ sex", samples, features=expression).fuse()
    table = fused.feature_table()
    assert table["log_w"].idxmax() in ("41214_at", "38355_at")  # Both lie on the Y chromosome.
    assert table["grade"].str.contains("against").sum() > 4000
    assert_allclose(fused.margin, 3 * table["se"].median())
