"""Every model class against R's profile likelihood, on simulated data: see r_values/make.R."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from scipy import linalg, stats
from statsmodels.base.model import GenericLikelihoodModel
from statsmodels.discrete import truncated_model as truncated
from statsmodels.discrete.conditional_models import ConditionalLogit, ConditionalPoisson
from statsmodels.miscmodels.ordinal_model import OrderedModel
from statsmodels.othermod.betareg import BetaModel

import likelihoodist as lk
from likelihoodist._models.registry import _ADAPTERS

FOLDER = Path(__file__).parents[1] / "r_values"
DATA = pd.read_csv(FOLDER / "data.csv")
FROM_R = json.loads((FOLDER / "values.json").read_text())["cases"]
TOLERANCE = 1e-7  # As in test_reference.py. The estimates and their intervals are of order 1.
FAMILIES, LINKS = sm.families, sm.families.links


class StudentRegression(GenericLikelihoodModel):
    def __init__(self, endog, exog):
        super().__init__(endog, exog, extra_params_names=["log_spread"])
        self.start_params = np.zeros(4)

    def loglikeobs(self, params):
        return stats.t.logpdf(self.endog, 4, self.exog @ params[:-1], np.exp(params[-1]))


# The response, the class and its options.
CASES = {
    "OLS": ("y", sm.OLS, {}),
    "WLS": ("y", sm.WLS, {"weights": "t"}),
    "GLS": ("series", sm.GLS, {"sigma": linalg.toeplitz(0.5 ** np.arange(len(DATA)))}),
    "GLM binomial cloglog": ("case", sm.GLM, {"family": FAMILIES.Binomial(LINKS.CLogLog())}),
    "GLM Gaussian log": ("amount", sm.GLM, {"family": FAMILIES.Gaussian(LINKS.Log())}),
    "GLM inverse Gaussian log": (
        "amount",
        sm.GLM,
        {"family": FAMILIES.InverseGaussian(LINKS.Log())},
    ),
    "GLM Gamma log": ("amount", sm.GLM, {"family": FAMILIES.Gamma(LINKS.Log())}),
    "GLM Tweedie": ("claim", sm.GLM, {"family": FAMILIES.Tweedie(var_power=1.5)}),
    "Logit": ("case", sm.Logit, {}),
    "Probit": ("case", sm.Probit, {}),
    "Poisson": ("count", sm.Poisson, {"exposure": "t"}),
    "NegativeBinomial": ("count", sm.NegativeBinomial, {"exposure": "t"}),
    "NegativeBinomial nb1": ("count", sm.NegativeBinomial, {"loglike_method": "nb1"}),
    "NegativeBinomial geometric": ("count", sm.NegativeBinomial, {"loglike_method": "geometric"}),
    "NegativeBinomialP": ("count", sm.NegativeBinomialP, {"p": 1.5}),
    "GeneralizedPoisson": ("count", sm.GeneralizedPoisson, {}),
    "GeneralizedPoisson p=2": ("count", sm.GeneralizedPoisson, {"p": 2}),
    "ZeroInflatedPoisson": (
        "sparse",
        sm.ZeroInflatedPoisson,
        {"exog_infl": "1 + z", "inflation": "probit"},
    ),
    "ZeroInflatedNegativeBinomialP": (
        "sparse",
        sm.ZeroInflatedNegativeBinomialP,
        {"exog_infl": "1 + z"},
    ),
    "ZeroInflatedGeneralizedPoisson": ("sparse", sm.ZeroInflatedGeneralizedPoisson, {"p": 1}),
    "TruncatedLFPoisson": ("count", truncated.TruncatedLFPoisson, {}),
    "TruncatedLFNegativeBinomialP": ("count", truncated.TruncatedLFNegativeBinomialP, {}),
    "HurdleCountModel": ("sparse", truncated.HurdleCountModel, {"dist": "negbin"}),
    "MNLogit": ("level", sm.MNLogit, {}),
    "OrderedModel probit": ("level", OrderedModel, {}),
    "OrderedModel logit": ("level", OrderedModel, {"distr": "logit"}),
    "BetaModel": ("share", BetaModel, {}),
    "PHReg": ("day", sm.PHReg, {"status": "case", "ties": "breslow"}),
    "PHReg Efron strata entry": (
        "day",
        sm.PHReg,
        {"status": "case", "ties": "efron", "strata": "half", "entry": "entry"},
    ),
    "Weibull": ("amount", lk.models.Weibull, {"status": "case"}),
    "LogNormal": ("amount", lk.models.LogNormal, {"status": "case"}),
    "LogLogistic": ("amount", lk.models.LogLogistic, {"status": "case"}),
    "Nonlinear": (
        "amount",
        lk.models.Nonlinear,
        {"start": {"a": 1, "b": 0, "c": 0}, "weights": "t"},
    ),
    "ConditionalLogit": ("case", ConditionalLogit, {"groups": "g"}),
    "ConditionalPoisson": ("count", ConditionalPoisson, {"groups": "g"}),
    "MixedLM": ("grouped", sm.MixedLM, {"groups": "g"}),
    "MixedLM slope": ("grouped", sm.MixedLM, {"groups": "g", "re_formula": "~z"}),
    "ARIMA": ("series", sm.tsa.ARIMA, {"order": (1, 0, 1)}),
    "SARIMAX gaps": ("gappy", sm.tsa.SARIMAX, {"order": (2, 0, 0)}),
    "GenericLikelihoodModel": ("y", StudentRegression, {}),
}


@pytest.mark.parametrize("name", FROM_R)
def test_agrees_with_r(name):
    (response, model, options), theirs = CASES[name], FROM_R[name]
    right = "a * exp(b * x) + c * z" if model is lk.models.Nonlinear else "x + z"
    res = lk.evidence(f"{response} ~ {right}", DATA, model=model, adjust=False, **options)
    x = {sm.MNLogit: "2:x", lk.models.Nonlinear: "b"}.get(model, "x")
    ours = [res.llf, res.weigh(f"`{x}` != 0").log, *res.profile(x).support_int(8)]
    assert ours == pytest.approx([theirs["llf"], theirs["log_lr0"], *theirs["si8"]], abs=TOLERANCE)
    # ARIMA's lags are differentiated numerically, and its estimate stops 1e-5 standard errors from
    # R's, where the log-likelihood is lower by less than 1e-10.
    allowed = 2e-6 if model is sm.tsa.ARIMA else TOLERANCE
    assert res.params[x] == pytest.approx(theirs["mle"], abs=allowed)


def test_every_class_has_values_from_r():
    assert set(CASES) == set(FROM_R)
    # Only the nearest listed ancestor counts: WLS is not tested by its subclass OLS.
    tested = {
        next((cls.__name__ for cls in model.__mro__ if cls.__name__ in _ADAPTERS), model.__name__)
        for _, model, _ in CASES.values()
    }
    assert tested == {*_ADAPTERS, *lk.models.__all__}
