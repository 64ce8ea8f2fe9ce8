"""Terms that others can replace, and terms inside interactions."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm

import likelihoodist as lk


@pytest.fixture(scope="module")
def trial():
    rng = np.random.default_rng(0)
    trt, age = np.tile([0, 1], 24), rng.normal(50, 8, 48)
    return pd.DataFrame(
        {
            "y": trt + rng.normal(size=48),
            "count": rng.poisson(3, 48) * rng.integers(2, size=48),
            "trt": trt,
            "age": age,
            "months": 12 * age,
            "arm": np.where(trt, "drug", "placebo"),
            "site": np.where(trt, "north", "south"),
            "dose": np.repeat(["high", "low", "mid"], 16),
        }
    )


@pytest.mark.parametrize("terms", ["arm + site", "site + arm", "arm + trt", "age + months"])
def test_terms_that_replace_each_other_have_no_weight(trial, terms):
    res = lk.evidence(f"y ~ {terms} + dose", trial)
    table, (first, second) = res.feature_table(), terms.split(" + ")
    for name in (first, second):
        assert table.loc[name, "status"] == "not identifiable"
        assert np.isnan(table.loc[name, "log_w"])
        for result in (res, res.fuse()):
            with pytest.raises(lk.InputError, match="not identifiable"):
                result.weigh(f"{name} > 0")
    alone = lk.evidence(f"y ~ {first} + dose", trial).feature_table()
    assert table.loc["dose", "log_w"] == pytest.approx(alone.loc["dose", "log_w"])
    assert "cannot tell its effect" in " ".join(str(res.summary()).split())


def test_a_factor_is_never_credited_with_the_effect_of_a_coarser_one(trial):
    rows = trial.assign(batch=np.where(trial["dose"] == "low", "early", "late"))
    first, last = (lk.evidence(f"y ~ {terms}", rows) for terms in ("dose + batch", "batch + dose"))
    assert first.feature_table()["df"].tolist() == [1, 0]
    assert last.feature_table()["df"].tolist() == [0, 1]
    for res in (first, last):
        with pytest.raises(lk.InputError, match="not identifiable"):
            res.weigh("dose[T.low] != 0")
    assert first.weigh("dose[T.mid] != 0").log == pytest.approx(last.weigh("dose != 0").log)


@pytest.mark.parametrize("coarse", [["a", "b", "a"], ["a", "b", "b"], [0.37, 5.2, -1.9]])
@pytest.mark.parametrize("model", [sm.OLS, sm.Poisson])
def test_a_partly_replaceable_term_is_tested_for_the_rest_in_either_order(trial, coarse, model):
    rows = trial.assign(batch=np.repeat(coarse, 16))
    full, reduced = (
        model.from_formula(f"count ~ {terms} + age", rows).fit() for terms in ("dose", "batch")
    )
    fused = []
    for terms in ("dose + batch", "batch + dose"):
        res = lk.evidence(f"count ~ {terms} + age", rows, model=model, adjust=False)
        row, weight = res.feature_table().loc["dose"], res.weigh("dose != 0")
        assert (row["df"], weight.df, row["status"]) == (1, 1, "ok")
        assert [row["log_w"], weight.log] == pytest.approx([full.llf - reduced.llf] * 2)
        assert weight.pvalue == pytest.approx(row["pvalue"])
        for options in ({}, {"groups": {"dose": 1, "age": 2}}):
            one = res.fuse(**options)
            fused.append(one.feature_table().loc[["dose", "age"], "log_w"].to_numpy())
            assert one.weigh("dose != 0").log == pytest.approx(fused[-1][0])
    np.testing.assert_allclose(fused[:2], fused[2:], atol=1e-7)


def test_a_factor_beside_a_covariate_of_its_levels(trial):
    rows = trial.assign(clinic=np.arange(48) // 8)
    rows["altitude"] = np.array([120.5, 30.1, 777.0, 410.3, 95.0, 1500.2])[rows["clinic"]]
    res = lk.evidence("y ~ C(clinic) + altitude", rows)
    full, reduced = (sm.OLS.from_formula(f"y ~ {t}", rows).fit() for t in ("C(clinic)", "altitude"))
    table = res.feature_table()
    assert table["df"].tolist() == [4, 0]
    assert table["pvalue"].iloc[0] == pytest.approx(full.compare_f_test(reduced)[1])
    assert res.weigh("C(clinic) != 0").log == pytest.approx(table["log_w"].iloc[0])
    assert "Its weight is for the rest" in " ".join(str(res.summary()).split())


def test_their_estimable_sum_has_a_weight(trial):
    both = lk.evidence("y ~ arm + site", trial).weigh("arm + site < 0")
    assert both.log == pytest.approx(lk.evidence("y ~ arm", trial).weigh("arm < 0").log)


@pytest.mark.parametrize("terms", ["arm + site", "site + arm"])
def test_a_scan_gives_them_no_weight_either(trial, terms):
    with pytest.raises(lk.InputError, match="arm"):
        lk.scan(f"feature ~ {terms}", trial, features=trial[["y", "count"]], term="arm")


def test_a_weight_says_where_it_applies(trial):
    res = lk.evidence("y ~ trt * age", trial)
    assert "where age = 0" in repr(res.weigh("trt != 0"))
    assert "where trt = 0" in repr(res.weigh("age > 0"))
    for weight in (res.weigh("trt + 50 * trt:age > 0"), res.weigh("trt > 0", given="trt:age = 0")):
        assert "where" not in repr(weight)
    weight = lk.evidence("y ~ arm * dose * age", trial).weigh("arm[T.placebo] < 0")
    assert "where dose is at its reference level and age = 0" in repr(weight)
    inflated = lk.evidence(
        "count ~ trt + age", trial, model=sm.ZeroInflatedPoisson, exog_infl="trt * age"
    )
    assert "where age = 0" in repr(inflated.weigh("inflate_age > 0 or inflate_trt > 0"))
    assert "where" not in repr(inflated.weigh("age > 0"))


@pytest.mark.parametrize("factor", ["arm", "dose"])
def test_a_factor_inside_an_interaction_needs_it_removed(trial, factor):
    res = lk.evidence("y ~ arm * dose", trial)
    for call in (res.weigh, res.support, lambda h: res.weigh("Intercept > 0", given=h)):
        with pytest.raises(lk.InputError, match='given="arm:dose = 0"'):
            call(f"{factor} != 0")
    with pytest.raises(lk.InputError, match="inside an interaction"):
        res.weigh(f"{factor} != 0", given="arm:dose != 0")

    def fall(null, alternative):
        return lk.evidence(alternative, trial).llf - lk.evidence(null, trial).llf

    rest, df_adjustment = "y ~ dose" if factor == "arm" else "y ~ arm", (48 - 6 + 1) / 48
    for removal in ("arm:dose = 0", ~lk.any_of(["arm:dose"])):
        assert res.weigh(f"{factor} != 0", given=removal).log == pytest.approx(
            df_adjustment * fall(rest, "y ~ arm + dose")
        )
    assert res.weigh(f"not ({factor} = 0 and arm:dose = 0)").log == pytest.approx(
        df_adjustment * fall(rest, "y ~ arm * dose")
    )


def test_fused_results_treat_terms_inside_interactions_as_pure_ones_do(trial):
    res = lk.evidence("y ~ arm * age + dose", trial)
    coarse = lk.from_estimates({"slope": 0.01}, 0.02)
    both = lk.fuse_models(res, coarse, phi={"slope": "age"}, partition=[0])
    for fused in (res.fuse(), both):
        assert "where age = 0" in repr(fused.weigh("arm[T.placebo] < 0"))
        assert "where" not in repr(fused.weigh("dose != 0"))
        for call in (fused.weigh, fused.support):
            with pytest.raises(lk.InputError, match="inside an interaction"):
                call("arm != 0")
        assert np.isfinite(fused.weigh("not (arm = 0 and arm:age = 0)").log)
