"""`evidence` on multiple imputations: against mice, algebra and brute force, and on bad input."""

import json
import pickle
from functools import cache
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import polars as pl
import pytest
import statsmodels.api as sm
from every_fit import FORMULAS, imputations, result, study
from numpy.testing import assert_allclose
from scipy import optimize, special, stats

import likelihoodist as lk

FOLDER = Path(__file__).parents[1] / "r_values"
MICE = json.loads((FOLDER / "imputations.json").read_text())
LONG = pd.read_csv(FOLDER / "imputations.csv")
FRAMES = [frame.reset_index(drop=True) for _, frame in LONG.groupby(".imp")]
LINEAR = "y ~ arm + x + z"


@cache
def linear():
    return lk.evidence(LINEAR, FRAMES)


def answers(res):
    tables = res.params, res.bse, res.conf_int(), res.feature_table()[["log_w", "pvalue"]]
    return np.concatenate([*map(np.ravel, tables), res.aggregate_table().iloc[0]]).astype(float)


def rubin(estimates, variances, df):
    """Return the estimate, its standard error and Barnard and Rubin's degrees of freedom."""
    m = len(estimates)
    between = (1 + 1 / m) * np.var(estimates, ddof=1)
    total = np.mean(variances) + between
    observed = (df + 1) / (df + 3) * df * (1 - between / total)
    return np.mean(estimates), total**0.5, 1 / ((between / total) ** 2 / (m - 1) + 1 / observed)


class TestLinearModels:
    def test_every_number_is_mices(self):
        res, mice = linear(), MICE["linear"]
        ours = {"estimate": res.params, "std.error": res.bse, "p.value": res.pvalues}
        ours |= dict(zip(["2.5 %", "97.5 %"], res.conf_int().to_numpy().T, strict=True))
        for name, values in (ours | dict(res.missing_information())).items():
            assert_allclose(values, mice[name], 1e-8, err_msg=name)

    def test_the_weight_is_that_of_the_t_likelihood(self):
        t, df = MICE["linear"]["statistic"][3], MICE["linear"]["df"][3]
        assert_allclose(linear().weigh("x != 0").log, (df + 1) / 2 * np.log1p(t**2 / df))

    def test_a_contrast_and_an_effect_are_mices_coefficient(self):
        mice = [MICE["contrast"][name][2] for name in ("2.5 %", "97.5 %", "fmi")]
        for rows in (
            linear().contrasts("arm", ref="b"),
            linear().effects("arm", values=["b", "c"]),
            linear().derive("`arm[T.c]` - `arm[T.b]`"),
        ):
            found = *rows.conf_int().iloc[-1], rows.missing_information()["fmi"].iloc[-1]
            assert_allclose(found, mice)

    def test_a_marginal_mean_holds_covariates_at_their_mean_over_all_imputations(self):
        row = [1, 1, 0, LONG["x"].mean(), LONG["z"].mean()]
        tests = [sm.OLS.from_formula(LINEAR, frame).fit().t_test(row) for frame in FRAMES]
        mean, se, df = rubin([t.effect[0] for t in tests], [t.sd[0, 0] ** 2 for t in tests], 75)
        new = {"arm": ["b"], "x": row[3:4], "z": row[4:]}
        for ends in (
            linear().marginal_means("arm").conf_int()[1:2],
            linear().get_prediction(new).conf_int(),
        ):
            assert_allclose(ends.iloc[0], stats.t.interval(0.95, df, mean, se))

    def test_a_joint_test_by_hand(self):
        """Swapping rows leaves W alone. The estimates lie so that B is a multiple of it."""
        ones = np.array([[1, 1], [1, -1], [-1, 1], [-1, -1]] * 2)
        noise = np.array([1, -1, -1, 1, 2, -2, -2, 2]) + np.repeat([1, -1], 4)
        columns = {"a": ones[:, 0], "b": ones[:, 1]}
        frames = [
            columns | {"y": ones @ (np.array([3, 1]) + step) + noise} for step in ones[:4] / 2
        ]
        within, between = 28 / 5 / 8, (1 + 1 / 4) * (1 / 3)
        share, increase = between / (within + between), between / within
        df = 1 / (share**2 / 3 + 1 / (5 * 6 / 8 * (1 - share)))
        # The mean of 1 / (1 + eigenvalue) solves Marchenko and Pastur's equation, with 1 / 3.
        mean = max(np.roots([increase / 3, 1 + increase * 2 / 3, -1]))
        kept = 1 / (mean * (1 + increase))
        expected = stats.f.sf(10 / (within + between) * kept / 2, 2, df * kept)
        assert_allclose(lk.evidence("y ~ a + b", frames).weigh(lk.any_of()).pvalue, expected)

    @pytest.mark.parametrize("kind", ["MixedLM", "OLS, clustered"])
    def test_rubins_rules_on_each_imputations_own_t(self, kind):
        res = result(f"{kind}, imputed")
        rows = [one._fitted.corrected_errors(np.array([2])) for one in res.imputations]
        errors, df = np.array(rows)[..., 0].T
        estimates = [one.params["x"] for one in res.imputations]
        mean, se, df = rubin(estimates, errors**2, stats.hmean(df))
        assert_allclose(res.conf_int().loc["x"], stats.t.interval(0.95, df, mean, se), 1e-6)


class TestOtherModels:
    @pytest.mark.parametrize(
        ("name", "left", "options"),
        [
            ("logistic", "case", {"model": sm.Logit}),
            ("cox", "time", {"model": sm.PHReg, "status": "seen"}),
        ],
    )
    def test_they_are_near_mices_where_walds_method_holds(self, name, left, options):
        res, mice = lk.evidence(f"{left} ~ arm + x + z", FRAMES, **options), MICE[name]
        assert (np.abs(res.params - mice["estimate"]) < 0.15 * res.bse).all()
        assert_allclose(res.bse, mice["std.error"], 0.06)
        assert_allclose(res.missing_information()["lambda"], mice["lambda"], atol=0.05)

    def test_a_count_by_hand(self):
        """The totals have a mean of 12 and a variance of 4, so r is 4 / 3 * 4 / 12."""
        res = lk.evidence("y ~ 1", [{"y": [3, 5, last]} for last in (2, 4, 6)], model=sm.Poisson)
        increase, drop = 4 / 9, 12 * np.log(12 / 3) - 12 + 3
        df = 2 * (1 + 1 / increase) ** 2
        assert_allclose(
            [res.params.iloc[0], res.bse.iloc[0] ** 2], [np.log(4), (1 + increase) / 12]
        )
        weight, squared_t = res.weigh("Intercept != 0"), 2 * drop / (1 + increase)
        assert_allclose(weight.log, (df + 1) / 2 * np.log1p(squared_t / df))
        assert_allclose(weight.pvalue, stats.f.sf(squared_t, 1, df))

    def test_separation_in_most_imputations(self):
        """It is near the mean of the imputations' own p-values (Heinze, Ploner and Beyea, 2013)."""
        x = np.repeat([0, 1], [40, 14])
        events = [np.isin(np.arange(54), [*range(12), *[40] * (i < 2)]) for i in range(16)]
        res = lk.evidence("y ~ x", [{"x": x, "y": y} for y in events], model=sm.Logit)
        assert sum(one.params["x"] == -np.inf for one in res.imputations) == 14
        assert_allclose(res.params["x"], special.logit(2 / 16 / 14) - special.logit(0.3))

        def chance_above(value):
            profiles = [one.profile("x") for one in res.imputations[1:3]]
            return stats.norm.sf([np.sqrt(-2 * one(value)) for one in profiles]) @ [1 / 8, 7 / 8]

        end = optimize.brentq(lambda value: chance_above(value) - stats.norm.sf(2.039), -1.7, 1)
        assert abs(res.support_int(8).loc["x", "upper"] - end) < 0.2
        assert "14 of the imputations" in res.summary().as_text()

    def test_separation_in_them_all(self):
        res = FORMULAS["Logit, separated"](imputations())
        weights = [one.weigh("t != 0").log for one in res.imputations]
        assert res.feature_table().loc["t", ["estimate", "status"]].tolist() == [
            np.inf,
            "separated",
        ]
        # The outcome and `t` are complete, so next to nothing is lost.
        assert_allclose(res.weigh("t != 0").log, np.mean(weights), 0.01)
        for measure in ("difference", "ratio"):
            table = res.effects("t", measure=measure).feature_table()
            assert_allclose(table["log_w"], res.weigh("t != 0").log, 1e-5)

    def test_a_cox_models_chances_follow_rubins_rules(self):
        res = FORMULAS["PHReg"](imputations(), strata="half")
        rows, each = res.effects("x", values=[0, 1], time=4), res.imputations
        each = [one.effects("x", values=[0, 1], time=4) for one in each]
        mean, se, _ = rubin([r.params.iloc[0] for r in each], [r.bse.iloc[0] ** 2 for r in each], 1)
        assert abs(rows.params.iloc[0] - mean) < 0.1 * se
        assert_allclose(rows.bse, se, 0.1)
        found = res.get_prediction({"t": [1], "x": [0], "half": [1]}, time=4)
        means = res.marginal_means("t", at={"x": 0}, scale="response", time=4, strata=1)
        assert_allclose(found.predicted_mean, means.params.iloc[1])
        assert_allclose(found.conf_int(), means.conf_int()[1:], 1e-6)


class TestRandomTerms:
    @pytest.mark.parametrize("variance", [0, 0.5])
    @pytest.mark.parametrize("effects", ["1", "x"])
    def test_a_variance_is_held_at_one_value_in_every_imputation(self, effects, variance):
        frames = [frame.assign(x=frame["x"] + 2) for frame in imputations()]
        fitted = lk.evidence(f"y ~ t + ({effects} | g)", frames, adjust=False)._fitted
        region = fitted.regression.quantity([(fitted.names.get_loc("g Var"), 1)]).region(variance)
        u = fitted.fit.within(region, local=True).u
        for one in fitted.fit.likelihood.imputations:
            assert one.likelihood.parameters(one.own(u))[2] == pytest.approx(variance, abs=1e-9)

    def test_the_weight_of_a_variance_is_the_same_in_any_order(self):
        both = (FORMULAS["MixedLM"](imputations()[::step]) for step in (1, -1))
        assert_allclose(*(res.weigh("g Var != 2").log for res in both), 1e-6)


class TestTheSameData:
    @pytest.mark.parametrize(
        "kind",
        ["OLS", "Probit", "Gamma", "quasi-Poisson", "OrderedModel", "PHReg", "Weibull", "OLS, HAC"],
    )
    def test_copies_give_what_one_frame_gives(self, kind):
        with pytest.warns(lk.EvidenceWarning, match="all the same"):
            res = FORMULAS[kind]([study()] * 2)
        assert_allclose(answers(res), answers(result(kind)), 1e-6)
        assert not res.missing_information()["fmi"].any()

    def test_a_fusion_of_frames_that_differ_only_outside_the_model(self):
        frames = [study().assign(other=i) for i in range(3)]
        one, several = (lk.evidence("y ~ t + x + C(g)", data) for data in (study(), frames))
        assert_allclose(
            several.fuse().feature_table()["log_w"], one.fuse().feature_table()["log_w"]
        )

    def test_main_effects_and_walds_tests_of_such_frames(self):
        both = study(), [study().assign(other=i) for i in range(2)]
        tables = [lk.evidence("case ~ t * x", data, model=sm.Logit).term_table() for data in both]
        assert_allclose(*(table[["estimate", "log_w", "pvalue"]] for table in tables), 1e-6)
        assert_allclose(*(FORMULAS["Gamma"](data, adjust=False).pvalues for data in both))

    def test_in_any_container_or_order(self):
        def reused():  # As statsmodels' MICEData does.
            frame = FRAMES[0].copy()
            for other in FRAMES:
                frame[["x", "y", "arm"]] = other[["x", "y", "arm"]]
                yield frame

        recoded = FRAMES[1].assign(arm=pd.Categorical(FRAMES[1]["arm"], list("cbad")))
        for data in (
            tuple(FRAMES[::-1]),
            reused(),
            dict(enumerate(FRAMES)),
            LONG.groupby(".imp"),
            [
                pl.from_pandas(FRAMES[0]),
                recoded,
                FRAMES[2].to_dict("list"),
                FRAMES[3][::-1],
                FRAMES[4],
            ],
        ):
            assert_allclose(answers(lk.evidence(LINEAR, data)), answers(linear()), 1e-8)

    def test_units_and_origins(self):
        frames = [frame.assign(x=frame["x"] * 1e-8, z=frame["z"] + 1e6) for frame in FRAMES]
        tables = [
            lk.evidence("case ~ x + z", data, model=sm.Logit).feature_table()[["log_w", "pvalue"]]
            for data in (frames, FRAMES)
        ]
        assert_allclose(*tables, 1e-6)

    def test_a_transform_learns_from_them_all(self):
        centre, knot = LONG["x"].mean(), LONG["x"].median()
        spline = (
            f"bs(x, knots=[{knot}], lower_bound={LONG['x'].min()}, upper_bound={LONG['x'].max()})"
        )
        for learnt, stated in [("z * center(x)", f"z * I(x - {centre})"), ("bs(x, df=4)", spline)]:
            one, other = (lk.evidence(f"y ~ {right}", FRAMES) for right in (learnt, stated))
            assert_allclose(answers(one), answers(other), 1e-7)

    def test_a_column_name_is_read_in_each_imputation(self):
        named = lk.evidence("y ~ z", FRAMES, offset="x")
        assert_allclose(answers(named), answers(lk.evidence("I(y - x) ~ z", FRAMES)))

    def test_rows_that_none_has_completed_are_dropped(self):
        res = lk.evidence(LINEAR, [frame.assign(z=frame["z"][2:]) for frame in FRAMES])
        assert_allclose(answers(res), answers(lk.evidence(LINEAR, [frame[2:] for frame in FRAMES])))
        assert res.nobs == 78
        assert "Dropped 2 rows" in res.summary().as_text()


def changed(**columns):
    return [FRAMES[0], FRAMES[1].assign(**columns)]


class TestRefusals:
    @pytest.mark.parametrize(
        ("data", "message"),
        [
            ([], "two or more"),
            (FRAMES[:1], "two or more"),
            (FRAMES[0].to_dict("records"), r"pandas\.DataFrame\(data\)"),
            ([FRAMES[0], FRAMES[1].to_numpy()], "item 2 .* set_output"),
            ([FRAMES[0], FRAMES[1][1:]], "different rows"),
            ([FRAMES[0][:-1], FRAMES[1][1:]], "different rows"),
            ([FRAMES[0], FRAMES[1].drop(columns="z")], "In imputation 2: No column"),
            (changed(x=FRAMES[1]["x"][1:]), "Imputation 2 has missing values in 'x'"),
            (changed(x=FRAMES[1]["x"][1:])[::-1], "Imputation 1 has missing values in 'x'"),
            (changed(arm=FRAMES[1]["arm"].replace("c", "b")), "'arm' has 'c' in only one"),
            (changed(arm=1.5), "numbers in one"),
            (changed(z=FRAMES[1]["x"]), "'z' is not identifiable in one"),
            (changed(y=1.0), "In imputation 2: The likelihood is unbounded"),
        ],
    )
    def test_bad_imputations(self, data, message):
        with pytest.raises((TypeError, ValueError), match=message):
            lk.evidence(LINEAR, data)

    def test_separate_studies_of_one_size_get_a_warning(self):
        with pytest.warns(lk.EvidenceWarning, match="may not be imputations"):
            lk.evidence("y ~ x", study()[["y", "x", "half"]].groupby("half"))

    def test_a_model_with_no_coefficients_has_a_summary(self):
        for data in (FRAMES, FRAMES[0]):
            assert "y ~ 0" in str(lk.evidence("y ~ 0", data).summary())

    def test_a_formula_that_looks_at_other_rows_is_named_as_the_cause(self):
        with pytest.raises(lk.InputError, match=r"Use center\(x\)"):
            lk.evidence("y ~ arm + I(x - x.mean())", FRAMES).marginal_means("arm")

    def test_what_belongs_to_one_data_set(self):
        for res in (linear(), linear().fuse()):
            for name in ("llf", "aic", "bic", "resid", "rsquared", "model", "t_test", "check_ph"):
                assert name not in dir(res)
                with pytest.raises(lk.InputError, match=r"weigh\(\)|imputations\[0\]"):
                    getattr(res, name)
        for call in (linear().predict, lambda: linear().profile("scale")):
            with pytest.raises(lk.InputError, match=r"imputations\[0\]"):
                call()
        with pytest.raises(lk.InputError, match="combines imputations"):
            lk.compare(linear(), linear())


def test_showing_and_pickling():
    res = pickle.loads(pickle.dumps(linear()))
    assert_allclose(answers(res), answers(linear()))
    most = max(MICE["linear"]["fmi"])
    for shown in (res, res.fuse()):
        assert f"up to {most:.0%}" in shown.summary().as_text()
        assert shown.missing_information().equals(res.missing_information())
    assert_allclose(res.table().loc["x"].iloc[0], MICE["linear"]["estimate"][3])
    figure = res.profile("x").plot()
    assert figure.axes[0].lines
    plt.close(figure)
