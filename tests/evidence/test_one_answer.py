"""One question, one answer: seven laws, each run on every kind of fit in `every_fit.py`.

1. The same null in other words has the same weight.
2. A coefficient has one p-value, and its confidence interval ends where that is alpha.
3. The weight against an end of the 1/k support interval is k.
4. A condition, or another null, is heeded or refused.
5. The same data in another form give the same result.
6. A model fits no worse than one nested in it.
7. A question that fails gets NaN and a status, and takes no other row with it.
"""

from contextlib import suppress
from functools import cache

import numpy as np
import pytest
import statsmodels.api as sm
from every_fit import (
    FIRST_LECTURE,
    FORMULAS,
    KINDS,
    POOLS,
    RANDOM_TERMS,
    REGRESSIONS,
    SCANNED_BY_UNIT,
    SCANS,
    result,
    study,
)
from numpy.testing import assert_allclose
from scipy import stats

import likelihoodist as lk

K, TEST = 6, ["log_w", "pvalue"]
# In these, `t` has several coefficients, or there is no one mean.
WITHOUT_ONE_EFFECT = {"MNLogit", "OrderedModel", "HurdleCountModel", "PHReg"}
WITHOUT_ONE_EFFECT |= {"ConditionalLogit", "ConditionalPoisson", "PHReg, sampling weights"}
WITHOUT_ONE_EFFECT |= {"OrderedModel, random intercept"}
# These cannot be negative, so they are refused as studies.
NOT_STUDIES = {"an odds ratio", "a clustered risk ratio", "a proportion", "two proportions"}
NOT_STUDIES |= {"two proportions with a zero"}


def on(kinds):
    return pytest.mark.parametrize("kind", list(kinds))


def assert_same(found, expected, rtol=1e-5):
    """Constrained fits are iterated to about 1e-9 in the log-likelihood, and some only to 1e-7."""
    assert not np.isnan(np.asarray(expected, dtype=float)).any()
    assert_allclose(
        np.asarray(found, float), np.broadcast_to(expected, np.shape(found)), rtol, 1e-6
    )


def named(kind):
    """Return a result, and the name of its parameter ``t``, which some classes give a prefix."""
    names = list((res := result(kind)).params.index)
    return res, next((name for name in names if str(name).split(":")[-1] == "t"), names[-1])


def inner_ends(interval):
    ends = [end for end in interval.iloc[0].tolist() if 0 < abs(end) < np.inf]
    assert ends
    return ends


@cache
def support_ends(kind):
    res, name = named(kind)
    return inner_ends(res.support_int(K, [name]))


def weighed(res, hypothesis):
    weight = res.weigh(hypothesis)
    return weight.log, weight.pvalue


@cache
def against(kind, value):
    res, name = named(kind)
    return weighed(res, f"`{name}` != {value!r}")


class TestTheSameNullInOtherWords:
    @on(KINDS)
    def test_a_multiple(self, kind):
        (res, name), end = named(kind), support_ends(kind)[0]
        assert_same(weighed(res, f"not -2 * `{name}` = {-2 * end!r}"), against(kind, end))

    @on(REGRESSIONS)
    def test_a_derived_function(self, kind):
        res, name = named(kind)
        other = res.params.index.drop(name)[0]
        rows = res.derive({"a": f"exp(`{name}`) - 1", "b": f"`{name}` * (3 + atan(`{other}`))"})
        assert_same(rows.feature_table()[TEST], against(kind, 0))

    @on(kind for kind in FORMULAS if kind not in WITHOUT_ONE_EFFECT)
    def test_a_difference_and_a_ratio(self, kind):
        has_means = "predict" in dir(result(kind))  # A ratio needs them.
        for measure in ("difference", "ratio") if has_means else ("difference",):
            table = result(kind).effects("t", measure=measure).feature_table()
            assert_same(table[TEST], against(kind, 0))

    def test_a_middle_category_under_separation(self):
        data = study().assign(level=study()["level"].clip(1, 2) * study()["t"].astype(int))
        res = lk.evidence("level ~ t", data, **FORMULAS["OrderedModel"].options)
        ratio = res.effects("t", measure="ratio").weigh("`1:t` != 1").log
        assert ratio < res.feature_table().loc["t", "log_w"] / 2
        assert_same(res.effects("t").weigh("`1:t` != 1e-6").log, ratio)

    @on(kind for kind, make in FORMULAS.items() if "x" in make.right and kind != "MNLogit")
    def test_two_equations(self, kind):
        one, other = (weighed(result(kind), f"not ({h} and x = 0)") for h in ("t = 0", "t = 2 * x"))
        rows = result(kind).derive({"a": "t - 2 * x", "b": "t + x"})
        assert_same([other, weighed(rows, lk.any_of())], one)

    @on(["MixedLM", "Logit, random intercept", "Poisson, random intercept", "pool"])
    def test_a_joint_null_on_a_boundary(self, kind):
        res = KINDS[kind](adjust=False) if kind == "MixedLM" else result(kind)
        spread = f"`{res.params.index[-1]}`"
        expected = weighed(res, f"t != 0 or {spread} != 0")
        for spelling in ("{}", "sqrt({})", "{} ** 2", "1 / (1 + {})"):
            table = res.derive({"a": "t", "b": spelling.format(spread)}).aggregate_table()
            assert_same(table.loc["all", ["log_w_any", "pvalue"]], expected)

    def test_two_variances_of_zero(self):
        data = study().eval("y = y + g + period / 2")
        res = lk.evidence("y ~ t + (1 | g) + (1 | period)", data)
        a, b = (f"`{name}`" for name in res.params.index[-2:])
        fall = res.llf - lk.evidence("y ~ t", data).llf
        expected = fall, stats.chi2.sf(2 * fall, 2)
        assert_same(weighed(res, f"{a} + {b} != 0"), expected)
        for spelling in ("{}", "sqrt({})"):
            rows = res.derive({"a": spelling.format(a), "b": spelling.format(b)})
            for h in (lk.any_of(), "a + b != 0", "a + b > 0"):
                assert_same(weighed(rows, h), expected)
            assert_same(rows.weigh("a > 0 or b > 0").log, fall)
        assert_same(res.derive({"sum": f"sqrt({a}) + sqrt({b})"}).weigh("sum > 0").log, fall)

    @on(["pool", "pool of trials"])
    def test_a_narrow_range_of_tau_and_a_point(self, kind):
        res = result(kind)
        for point, near in [("tau = 0", "tau < 1e-6"), ("tau = 1", "1 < tau < 1.000001")]:
            assert_same(*(res.weigh("t != 0", given=given).log for given in (near, point)))
        assert_same(res.weigh("t != 0", given="tau < 50").log, against(kind, 0)[0])


class TestOnePValue:
    @on(KINDS)
    def test_the_tables_and_the_intervals(self, kind):
        res, name = named(kind)
        table, pvalues = res.feature_table(), res.pvalues
        shared = table.index.intersection(pvalues.index)
        assert_allclose(pvalues[shared], table.loc[shared, "pvalue"], 1e-9)
        if name not in shared:
            assert_same(pvalues[name], against(kind, 0)[1])
        for end in inner_ends(res.conf_int(0.1, [name])):
            assert_same(against(kind, end)[1], 0.1)

    @on(["Logit, separated", "Poisson with many levels", "HurdleCountModel", "MixedLM", "pool"])
    def test_parameters_that_are_no_features(self, kind):
        res = result(kind)
        pvalues, intervals = res.pvalues, res.conf_int(0.1)
        for name in pvalues.index[[0, -1]]:
            assert_same(pvalues[name], weighed(res, f"`{name}` != 0")[1] or 1.0)
            for end in inner_ends(intervals.loc[[name]]):
                assert_same(weighed(res, f"`{name}` != {end!r}")[1], 0.1)

    @on(["Logit", "Gamma", "quasi-Poisson", "PHReg", "OLS, clustered", "pool", "Poisson responses"])
    def test_without_adjust_they_are_walds_and_rs(self, kind):
        res = KINDS[kind](adjust=False)
        assert_same(res.pvalues["t"], 2 * stats.norm.sf(abs(res.tvalues["t"])))
        assert_same(res.profile("t")(res.conf_int(0.1).loc["t"]), -stats.chi2.isf(0.1, 1) / 2)

    @on(["MixedLM", "Poisson, random intercept", "NegativeBinomial, random intercept"])
    def test_a_variance_has_its_plain_profile(self, kind):
        make, data = FORMULAS[kind], study().copy()
        data[make.response] += 4 * (data["g"] % 3)
        res = make(data)
        ends = res.conf_int(0.05, ["g Var"]).to_numpy()[0]
        assert_same(res.profile("g Var")(ends), -stats.chi2.isf(0.05, 1) / 2)

    def test_a_proportion_by_hand(self):
        """Of 2 in 30, Pearson's statistic is the smaller above, where the end is Wilson's."""
        z = 1.959963984540054
        wilson = (2 + z**2 / 2 + z * np.sqrt(2 * 28 / 30 + z**2 / 4)) / (30 + z**2)
        rows = {"y": [1] * 2 + [0] * 28}
        logit = lk.evidence("y ~ 1", rows, model=sm.Logit).derive({"p": "expit(Intercept)"})
        for res in (result("a proportion"), logit):
            low, high = res.conf_int().loc["p"]
            fall = 2 * np.log(2 / 30 / low) + 28 * np.log(28 / 30 / (1 - low))
            assert_same([2 * fall, high], [z**2, wilson])

    def test_a_null_whose_fit_is_on_a_boundary(self):
        """There Rao's statistic has no meaning, and the likelihood ratio decides alone."""
        cells = {"t": [0, 1, 0, 1], "x": [0, 0, 1, 1], "s": [0, 0, 5, 16], "f": [20, 20, 15, 4]}
        family = sm.families.Binomial(sm.families.links.Identity())
        res = lk.evidence("s + f ~ x + x:t", cells, model=sm.GLM, family=family)
        fall = sum(
            n * np.log(n / fitted) for n, fitted in [(5, 10.5), (15, 9.5), (16, 10.5), (4, 9.5)]
        )
        assert_same(res.feature_table().loc["x:t", TEST], [fall, stats.chi2.sf(2 * fall, 1)])


@on(KINDS)
def test_the_weight_against_the_end_of_a_support_interval_is_k(kind):
    (res, name), ends = named(kind), support_ends(kind)
    assert_same([against(kind, end)[0] for end in ends], np.log(K))
    assert_same(res.profile(name)(ends[0]), -np.log(K))


class TestHeededOrRefused:
    @on(KINDS)
    def test_a_null(self, kind):
        (res, name), end = named(kind), support_ends(kind)[0]
        moved, expected = res.with_null(end), against(kind, end)
        assert_same(moved.pvalues[name], expected[1])
        if name in (table := moved.feature_table()).index:
            assert_same(table.loc[name, TEST], expected)
            with suppress(lk.InputError):
                fused = moved.fuse(subset=[name]).feature_table()
                assert_same(fused.loc[name, "log_w_pure"], expected[0])

    @on(REGRESSIONS)
    def test_a_null_and_the_rows_of_another_table(self, kind):
        moved = result(kind).with_null(0.5)
        for member in ("derive", "marginal_means", "contrasts", "effects", "term_table"):
            assert member not in dir(moved)
            with pytest.raises(lk.InputError, match="before with_null"):
                getattr(moved, member)(*["t"] * (member != "term_table"))

    def test_a_null_that_applies_to_nothing(self):
        res = lk.evidence("y ~ 1", study())
        with pytest.raises(lk.InputError, match="apply to nothing"):
            res.with_null(3)
        row = res.derive("Intercept").with_null(3)
        assert_same(row.pvalues, stats.ttest_1samp(study()["y"], 3).pvalue)

    @on(KINDS)
    def test_a_condition_on_the_same_parameter(self, kind):
        (res, name), end = named(kind), support_ends(kind)[0]
        beyond = f"`{name}` {'<=' if end < res.params[name] else '>='} {end!r}"
        assert_same(res.support(f"`{name}` = {end!r}", given=beyond), 0)

    @on(REGRESSIONS)
    def test_a_condition_on_the_last_parameter(self, kind):
        """That is a variance, a scale or a dispersion in any model that has one."""
        res, name = named(kind)
        last = res.params.index.drop(name)[-1]
        condition = f"`{last}` = {1.5 * res.params[last] + 0.1}"
        with suppress(lk.InputError):
            given = res.weigh(f"`{name}` != 0", given=condition)
            assert abs(given.log - against(kind, 0)[0]) > 1e-5

    @on(RANDOM_TERMS)
    def test_a_condition_on_a_derived_variance(self, kind):
        res = result(kind)
        name = next(name for name in res.params.index if name.endswith("Var"))
        for spelling in (f"`{name}`", f"sqrt(`{name}`)"):
            with pytest.raises(lk.InputError, match="adjust=False"):
                res.derive({"t": "t", "v": spelling}).weigh("t != 0", given="v = 0")


def answers(res, name="t"):
    """Return what a user reads of one coefficient."""
    row = res.feature_table().loc[name, ["estimate", *TEST]]
    return [*row, *res.support_int(cols=[name]).iloc[0], *res.conf_int(cols=[name]).iloc[0]]


class TestTheSameDataInAnotherForm:
    @pytest.mark.parametrize("link", ["Logit", "CLogLog", "Identity"])
    def test_outcomes(self, link):
        family = sm.families.Binomial(getattr(sm.families.links, link)())
        rows = study()[["case", "t", "half"]]
        cells = rows.groupby(["t", "half"], as_index=False)["case"].agg(s="sum", n="size")
        cells["f"], cells["p"] = cells["n"] - cells["s"], cells["s"] / cells["n"]
        forms = [
            ("case", rows, {}),
            ("case", rows.value_counts().reset_index(), {"freq_weights": "count"}),
            ("s + f", cells, {}),
            ("p", cells, {"var_weights": "n"}),
        ]
        first, *others = (
            answers(lk.evidence(f"{y} ~ t + half", data, model=sm.GLM, family=family, **options))
            for y, data, options in forms
        )
        assert_same(others, first)

    @on(["binomial, cloglog", "Gaussian, log", "Gamma", "quasi-Poisson"])
    def test_frequency_weights_and_repeated_rows(self, kind):
        make, data = FORMULAS[kind], study().assign(copies=study()["half"] + 1)
        repeated = data.loc[data.index.repeat(data["copies"])].reset_index()
        assert_same(answers(make(data, freq_weights="copies")), answers(make(repeated)))

    @on(SCANNED_BY_UNIT)
    def test_a_unit_of_a_scan_and_its_rows(self, kind):
        alone = FORMULAS[kind](study().query("half == 0"))
        assert_same(answers(result(f"units of {kind}")), answers(alone))

    def test_two_proportions_and_their_regression(self):
        cells = {"t": [1, 0], "s": [7, 1], "f": [23, 29]}
        res = lk.evidence("s + f ~ t", cells, model=sm.GLM, family=sm.families.Binomial())
        odds_ratio = res.derive({"t": "exp(t)"})
        assert_same(answers(result("two proportions"), "odds_ratio"), answers(odds_ratio))

    @on(kind for kind in KINDS if kind not in NOT_STUDIES)
    def test_a_profile_its_table_and_a_pool_of_that(self, kind):
        (res, name), ends = named(kind), support_ends(kind)
        values = None  # The default table is long, so most profiles get a shorter one.
        if len(ends) == 2 and kind not in FIRST_LECTURE:
            step = np.ptp(ends) / (48 if kind in POOLS else 8)
            values = np.arange(min(ends[0], 0) - 2 * step, max(ends[1], 0) + 2 * step, step)
        table = lk.from_profiles({"t": res.profile(name).to_frame(values)})
        for other, name in [(table, "t"), (table.pool(heterogeneity=False), "Intercept")]:
            assert_same(weighed(other, f"{name} != {ends[0]!r}"), against(kind, ends[0]), 0.01)

    def test_a_table_is_cut_where_it_turns_back_far_out(self):
        res, values = result("a robust difference of rates"), np.arange(-32, 12, 0.7)
        profile = res.profile("t").to_frame(values)
        assert profile["log_support"].iloc[0] > profile["log_support"].min() + 1
        assert_same(answers(lk.from_profiles({"t": profile})), answers(res), 0.01)


@on(kind for kind in FORMULAS if not kind.startswith("quasi"))
def test_a_model_fits_no_worse_than_one_nested_in_it(kind):
    make = FORMULAS[kind]
    right = make.right.rpartition(" + ")[0] or "1"
    nested = lk.evidence(f"{make.response} ~ {right}", study(), **make.options)
    assert result(kind).llf >= nested.llf - 1e-7


class TestAFailureTakesNoOtherRowWithIt:
    @on(REGRESSIONS)
    def test_a_function(self, kind):
        res, name = named(kind)
        table = res.derive({"t": f"`{name}`", "never": f"1 / `{name}`"}).feature_table()
        assert_same(table.loc["t", TEST], against(kind, 0))
        assert table.loc["never", TEST].isna().all()
        assert table.loc["never", "status"] != "ok"

    def test_a_robust_difference_of_a_separated_coefficient(self):
        row = FORMULAS["Logit, separated"](cov_type="HC0").effects("t").feature_table().loc["t"]
        assert row[TEST].isna().all()
        assert row["status"] == "no robust variance"

    @on(SCANS)
    def test_a_feature(self, kind):
        table = SCANS[kind](spoilt=True).feature_table()
        assert_same(table.loc["t", TEST], against(kind, 0))
        assert table.iloc[-1][TEST].isna().all()
        assert table.iloc[-1]["status"] != "ok"


@pytest.mark.parametrize("kind", KINDS)
def test_showing_a_new_result_raises_no_warning(kind):
    # Nothing has been computed for it yet, and pytest turns any warning into an error.
    assert repr(KINDS[kind]()).endswith("See summary().>")
