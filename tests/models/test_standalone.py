"""A model class that owes nothing to statsmodels: one likelihood and one small adapter."""

import pickle

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose

import likelihoodist as lk
from likelihoodist._likelihoods.links import Log
from likelihoodist._likelihoods.row_likelihood import Predictor, RowLikelihood
from likelihoodist._models.adapter import ModelSpec, StandaloneAdapter


class ExponentialAdapter(StandaloneAdapter):
    row_options = ("offset",)

    def build(self, declaration):
        y, design = declaration.vector()[0], declaration.design
        mean = Predictor.of(design.columns, design.matrix, np.log(y.mean()), declaration.offset())
        likelihood = RowLikelihood([mean], lambda eta: -eta - (-eta).exp() * y, len(y))
        return ModelSpec(likelihood, design.terms, design.features, "density", y, link=Log())


class Exponential:
    adapter = ExponentialAdapter()


# The exponential distribution is the gamma with a scale of 1.
GAMMA = {"model": sm.GLM, "family": sm.families.Gamma(sm.families.links.Log()), "scale": 1.0}
RNG = np.random.default_rng(3)
DATA = pd.DataFrame({"x": RNG.normal(size=40), "y": RNG.exponential(size=40)})


def test_it_is_weighed_compared_and_pickled_like_any_other():
    ours, gamma = lk.evidence("y ~ x", DATA, model=Exponential), lk.evidence("y ~ x", DATA, **GAMMA)
    for res in (ours, pickle.loads(pickle.dumps(ours))):
        assert_allclose(res.support_int(), gamma.support_int(), rtol=1e-6)
        assert_allclose(res.predict({"x": [2]}), gamma.predict({"x": [2]}), rtol=1e-6)
        assert res.fuse().weigh("x > 0").log == pytest.approx(gamma.fuse().weigh("x > 0").log)
        assert "Exponential" in str(res.summary())
    assert_allclose(lk.compare(ours, gamma)["log_lr"], 0, atol=1e-9)


def test_it_is_scanned():
    features = pd.DataFrame(np.random.default_rng(4).exponential(size=(40, 3)), columns=[*"abc"])
    ours, gamma = (
        lk.scan("feature ~ x", DATA, features=features, **options).feature_table()["log_w"]
        for options in ({"model": Exponential}, GAMMA)
    )
    assert np.isfinite(ours).all()
    assert_allclose(ours, gamma, atol=1e-7)


def test_it_says_what_it_lacks():
    with pytest.raises(lk.InputError, match="statsmodels has no Exponential"):
        _ = lk.evidence("y ~ x", DATA, model=Exponential).model
    with pytest.raises(TypeError, match="Did you mean 'offset'"):
        lk.evidence("y ~ x", DATA, model=Exponential, ofset="x")
