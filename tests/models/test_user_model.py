"""Users' own likelihoods."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose
from oracles import hushed, study
from scipy import optimize, stats
from statsmodels.base.model import GenericLikelihoodModel

import likelihoodist as lk


class Normal(GenericLikelihoodModel):
    def loglikeobs(self, params):
        return stats.norm.logpdf(self.endog, self.exog @ params[:-1], params[-1])

    def fit(self, start_params=None, **options):
        self.exog_names.append("sigma")
        start = np.append(np.zeros(self.exog.shape[1]), 1) if start_params is None else start_params
        return super().fit(start_params=start, **options)

    def predict(self, params, exog):
        return exog @ params[:-1]


class Cauchy(GenericLikelihoodModel):
    def loglikeobs(self, params):
        return -np.log(np.pi * (1 + (self.endog - params[0]) ** 2))


class Proportion(GenericLikelihoodModel):
    def loglike(self, params):
        return stats.bernoulli.logpmf(self.endog, params[0]).sum()


@pytest.fixture(scope="module")
def data():
    data, eta, rng = study(40)
    return data.assign(y=eta + rng.normal(size=40))


@pytest.mark.parametrize("shift", [0, 1e6])
def test_a_normal_likelihood_is_least_squares(data, shift):
    rows = data.assign(
        x=data["x"] + shift, z=data["z"] * (1e-8 if shift else 1), twin=data["x"] + shift
    )
    res = lk.evidence("y ~ x + z + twin", rows, model=Normal, bounds={"sigma": (0, None)})
    linear = lk.evidence("y ~ x + z + twin", rows)
    assert res.llf == pytest.approx(linear.llf, abs=1e-7)
    assert_allclose(res.support_int().iloc[:-1], linear.support_int(), rtol=1e-6)
    assert_allclose(
        res.support_int().loc["sigma"] ** 2, linear.profile("scale").support_int(), rtol=1e-6
    )
    assert_allclose(res.feature_table()["log_w"], linear.feature_table()["log_w"], atol=1e-6)


def test_a_short_fit_is_finished_and_left_alone(data):
    with hushed():
        fit = Normal.from_formula("y ~ x + z + f", data).fit(maxiter=20)
    names = list(fit.model.exog_names)
    with pytest.warns(lk.EvidenceWarning, match="not at the maximum"):
        res = lk.evidence(fit, cov_type="HC0", adjust=False)
    linear = lk.evidence("y ~ x + z + f", data, cov_type="HC0", adjust=False)
    assert list(res.params.index) == names == fit.model.exog_names
    assert_allclose(res.bse[:-1], linear.bse, rtol=1e-5)
    assert_allclose(
        res.get_prediction(data[:1]).support_int(),
        linear.get_prediction(data[:1]).support_int(),
        rtol=1e-5,
    )


def test_two_distant_clusters_give_two_pieces():
    y = np.array([-50.4, -50.0, -49.5, 49.7, 50.0, 50.1])
    model = Cauchy(y, np.ones(6))
    res = lk.evidence(model, start_params=[-50.0])

    def optimum(centre):
        return optimize.minimize_scalar(lambda m: -model.loglike([m]), (centre - 1, centre))

    assert res.params["const"] == pytest.approx(optimum(50).x, abs=1e-5)
    profile = res.profile("const")
    brackets = [(-60, -50), (-50, -40), (40, 50), (50, 60)]
    ends = [
        optimize.brentq(lambda m: model.loglike([m]) + optimum(50).fun + np.log(8), *b)
        for b in brackets
    ]
    assert_allclose(np.ravel(profile.support_set(8)), ends, atol=1e-7)
    assert len(profile.support_set(1.1)) == 1
    assert res.weigh("const > 0").log == pytest.approx(optimum(-50).fun - optimum(50).fun, abs=1e-8)
    with pytest.warns(lk.EvidenceWarning, match="gaps"):
        assert_allclose(res.support_int(8).iloc[0], [ends[0], ends[-1]], atol=1e-7)


def test_a_higher_maximum_found_later_is_moved_to():
    class Hidden(GenericLikelihoodModel):
        def loglike(self, params):  # The higher peak is off both axes, far from any start.
            return np.logaddexp(-(params**2).sum() / 2, 3 - ((params - 900) ** 2).sum() / 2)

    res = lk.evidence(Hidden(np.arange(5.0), extra_params_names=["a", "b"]), start_params=[0, 0])
    assert res.llf == pytest.approx(0, abs=1e-8)
    with pytest.warns(lk.EvidenceWarning, match="higher maximum"):
        assert res.support("a = 900 and b = 900") == pytest.approx(0, abs=1e-8)
    assert_allclose(res.params, [900, 900], atol=1e-5)
    assert res.support("a = 0 and b = 0") == pytest.approx(-3, abs=1e-8)


def test_a_maximum_on_a_declared_bound():
    res = lk.evidence("y ~ 1", pd.DataFrame({"y": np.ones(10)}), model=Proportion, bounds=[(0, 1)])
    assert res.params["Intercept"] == 1
    assert_allclose(res.support_int(8).iloc[0], [8**-0.1, 1], rtol=1e-8)
    assert res.support("Intercept > 1") == -np.inf


def test_an_unbounded_likelihood_is_an_error():
    with pytest.raises(lk.FitError, match="unbounded"):
        lk.evidence("y ~ 1", {"y": [3.0] * 5}, model=Normal, bounds={"sigma": (0, None)})


def test_a_subclass_that_changes_the_likelihood_is_believed(data):
    class Doubled(sm.Logit):
        def loglike(self, params):
            return 2 * super().loglike(params)

    tables = [
        lk.evidence("I(y > 0) ~ x", data, model=model).feature_table()
        for model in (sm.Logit, Doubled)
    ]
    assert_allclose(tables[1]["log_w"], 2 * tables[0]["log_w"], rtol=1e-7)


def test_options_reach_the_subclass_and_typos_do_not(data):
    class Weighted(GenericLikelihoodModel):
        def loglikeobs(self, params):
            return -self.precision * (self.endog - self.exog @ params) ** 2 / 2

    res = lk.evidence("y ~ x", data, model=Weighted, precision="t")
    assert_allclose(
        res.support_int(),
        lk.evidence("y ~ x", data, model=sm.WLS, weights="t", scale=1).support_int(),
        rtol=1e-7,
    )
    with pytest.raises(TypeError, match="Did you mean 'precision'"):
        lk.evidence("y ~ x", data, model=Weighted, precison="t")
    with pytest.raises(lk.InputError, match="names no parameter"):
        lk.evidence("y ~ x", data, model=Normal, bounds={"sd": (0, None)})
