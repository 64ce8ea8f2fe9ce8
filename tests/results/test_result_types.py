"""A result's type says what it can do, and a missing member says where it is to be had."""

import inspect
import pickle

import pytest
import statsmodels.api as sm
from every_fit import IMPUTED, KINDS, REGRESSIONS, study
from every_fit import result as fitted

import likelihoodist as lk

DATA = {"x": [0, 1, 2, 3, 4], "y": [1, 3, 2, 6, 5]}
REGRESSION = lk.evidence("y ~ x", DATA)
SCAN = lk.scan("feature ~ x", DATA, features=[[y] for y in DATA["y"]])
PVALUES = lk.from_pvalues([0.5, 0.001])
TWO = lk.fuse_models(REGRESSION, lk.from_estimates({"c": 3.0}, 1.0), phi={"c": "x"}, partition=[0])


def test_each_call_returns_its_kind():
    assert type(REGRESSION) is type(REGRESSION.with_null(1)) is lk.RegressionResults
    assert type(SCAN) is type(SCAN.with_null(1)) is lk.ScanResults
    assert type(PVALUES) is lk.FeatureResults
    assert type(SCAN.fuse()) is type(REGRESSION.fuse()) is lk.FusedResults
    assert type(TWO) is lk.ModelFusionResults
    assert type(TWO.unfused) is lk.RegressionResults


@pytest.mark.parametrize(
    ("result", "member", "where"),
    [
        (PVALUES, "predict", "one regression"),
        (PVALUES, "llf", r"lk\.evidence\(\).*lk\.scan\(\)|lk\.scan\(\).*lk\.evidence\(\)"),
        (SCAN.fuse(), "cov_params", "one regression"),
        (SCAN, "plot_fusion", r"Call fuse\(\) first"),
        (TWO, "count_profile", r"Call fuse\(\) first"),
        (REGRESSION.fuse(), "cell_table", "fuse_models"),
        (REGRESSION.fuse(), "with_null", "before fusing"),
    ],
)
def test_a_missing_member_says_where_it_is(result, member, where):
    assert not hasattr(result, member)
    with pytest.raises(lk.InputError, match=where):
        getattr(result, member)


def test_a_result_lists_only_the_members_that_it_can_answer():
    logit = lk.evidence("I(y > 2) ~ x", DATA, model=sm.Logit)
    for result in (logit, logit.fuse()):
        assert {"prsquared", "resid_dev", "llf"} <= {*dir(result)}
        assert not {"rsquared", "plot_ma", "resid_prob", "pool"} & {*dir(result)}
    for result in (SCAN, SCAN.fuse()):
        assert {*dir(result)} & {"plot_ma", "plot_trend", "latent", "rsquared"} == {"plot_ma"}
    for result in (logit, logit.fuse(), REGRESSION, SCAN, PVALUES, TWO, lk.proportion(3, 9)):
        assert all(hasattr(result, name) for name in dir(result) if not name.startswith("_"))


@pytest.mark.parametrize("kind", REGRESSIONS)
def test_a_regression_lists_its_model_and_predictions_only_if_it_has_them(kind):
    res = fitted(kind)
    assert hasattr(res, "model") == ("model" in dir(res))
    assert ("check_ph" in dir(res)) == kind.startswith("PHReg")
    if "predict" in dir(res):
        assert len(res.predict(study() if kind in IMPUTED else None))
    else:
        with pytest.raises(lk.InputError, match="no predicted mean"):
            res.predict()


@pytest.mark.parametrize(
    "kind", ["pool", "pool without heterogeneity", "linear, crossed random terms"]
)
def test_a_result_without_a_model_can_be_inspected(kind):
    assert "model" not in dict(inspect.getmembers(KINDS[kind]()))


def test_features_list_only_what_their_likelihoods_allow():
    members = {"pool", "shrink", "plot_forest", "plot_volcano"}
    assert not members & {*dir(PVALUES), *dir(PVALUES.fuse())}
    assert members - {*dir(fitted("linear responses"))} == {"pool"}
    assert members <= {*dir(fitted("units of OLS"))} & {*dir(fitted("estimates"))}


def test_a_misspelt_member_is_an_ordinary_error():
    with pytest.raises(AttributeError, match="has no attribute 'parms'"):
        _ = REGRESSION.parms


@pytest.mark.parametrize("fused", [REGRESSION.fuse(), TWO])
def test_fusion_keeps_the_members_of_the_fit(fused):
    fused = pickle.loads(pickle.dumps(fused))
    assert fused.llf == REGRESSION.llf == pytest.approx(SCAN.fuse().llf[0])
    assert fused.predict({"x": [10]}).tolist() == pytest.approx([12.2])
    assert fused.unfused._weighing is fused._weighing.f
