"""Every kind of fit, on small data. A new model, covariance or kind of result joins these lists.

Each has a coefficient, a feature or a row named ``t``, and is made once. A scan can also be made
`spoilt`, so that its last feature has no answer.
"""

from functools import cache, partial

import numpy as np
import pandas as pd
import statsmodels.api as sm
from scipy import special
from statsmodels.discrete import conditional_models as conditional
from statsmodels.discrete import truncated_model as truncated
from statsmodels.miscmodels.ordinal_model import OrderedModel
from statsmodels.miscmodels.tmodel import TLinearModel
from statsmodels.othermod.betareg import BetaModel

import likelihoodist as lk

links = sm.families.links


@cache
def study():
    """Return 60 rows in 6 groups. The treatment `t` is unbalanced, and changes the variance."""
    rng, rows = np.random.default_rng(1), 60
    i = np.arange(rows)
    data = pd.DataFrame({"g": i // 10, "t": 1.0 * (i % 3 == 0), "x": rng.normal(size=rows)})
    data["half"], data["period"], data["w"] = i // 30, i % 10, 1.0 + i % 4
    data["pair"] = i % 30
    eta = 0.8 * data["t"] + 0.3 * data["x"] + 0.5 * rng.normal(size=6)[data["g"]]
    data["y"] = 3 + eta + (1 + data["t"]) * rng.normal(size=rows)
    data["case"] = 1 * (eta + rng.logistic(size=rows) > 1)
    data["level"] = np.digitize(eta + rng.logistic(size=rows), [-0.4, 0.9])
    data["rare"] = rng.poisson(np.exp(eta - 1))
    data["count"] = rng.negative_binomial(3, 3 / (3 + np.exp(eta + 1)))
    data["zeros"] = data["count"] * (rng.random(rows) > 0.3)
    data["time"] = rng.gamma(3, np.exp(eta / 2))
    data["seen"] = 1 * (rng.random(rows) < 0.7)
    data["share"] = rng.beta(9 * special.expit(eta), 9 * special.expit(-eta))
    data["never"] = data["case"] * data["t"]  # It is separated by `t`.
    return data


def fit(response, model=sm.OLS, right="t + x", **options):
    """Return a function that fits the model, to any data and with any further options."""

    def fitted(data=None, **more):
        data = study() if data is None else data
        return lk.evidence(f"{response} ~ {right}", data, model=model, **options, **more)

    fitted.response, fitted.right, fitted.options = response, right, {"model": model, **options}
    return fitted


def glm(response, family, link=None, **options):
    return fit(response, sm.GLM, family=family(link and link()), **options)


def robust(kind, **keywords):
    return {"cov_type": kind, "cov_kwds": keywords or None}


def made(model, **options):
    """Return a function that fits a class that has no formulas."""

    def fitted(**more):
        return lk.evidence(model(study()["y"], study()[["t"]].assign(c=1.0), **options), **more)

    return fitted


MIXED = "t + x + (1 | g)"
CLASSES = {
    "OLS": fit("y"),
    "OLS with a known scale": fit("y", scale=2.0),
    "WLS": fit("y", sm.WLS, weights="w"),
    "GLS": made(sm.GLS, sigma=0.3 ** np.abs(np.subtract.outer(range(60), range(60)))),
    "OLS with absorbed factors": fit("y", absorb=["g", "period"]),
    "Logit": fit("case", sm.Logit),
    "Logit, separated": fit("never", sm.Logit),
    "Probit": fit("case", sm.Probit),
    "Poisson": fit("rare", sm.Poisson),
    "Poisson with many levels": fit("rare", sm.Poisson, "t + C(period) + C(g)"),
    "binomial, cloglog": glm("case", sm.families.Binomial, links.CLogLog),
    "binomial, identity": glm("case", sm.families.Binomial, links.Identity),
    "Gaussian, log": glm("y", sm.families.Gaussian, links.Log, right="t"),
    "Gamma": glm("time", sm.families.Gamma, links.Log),
    "inverse Gaussian": glm("time", sm.families.InverseGaussian, links.Log, right="t"),
    "quasi-Poisson": glm("count", sm.families.Poisson, scale="X2"),
    "quasi-Poisson with a fixed scale": glm("count", sm.families.Poisson, scale=2.0),
    "NegativeBinomial": fit("count", sm.NegativeBinomial),
    "geometric": fit("count", sm.NegativeBinomial, loglike_method="geometric"),
    "NegativeBinomialP": fit("count", sm.NegativeBinomialP, p=1),
    "GeneralizedPoisson": fit("count", sm.GeneralizedPoisson),
    "ZeroInflatedPoisson": fit("zeros", sm.ZeroInflatedPoisson),
    "TruncatedLFPoisson": fit("count", truncated.TruncatedLFPoisson),
    "HurdleCountModel": fit("zeros", truncated.HurdleCountModel),
    "MNLogit": fit("level", sm.MNLogit),
    "OrderedModel": fit("level", OrderedModel),
    "BetaModel": fit("share", BetaModel),
    "PHReg": fit("time", sm.PHReg, status="seen"),
    "ConditionalLogit": fit("case", conditional.ConditionalLogit, groups="g"),
    "ConditionalPoisson": fit("rare", conditional.ConditionalPoisson, groups="g"),
    "Weibull": fit("time", lk.models.Weibull, status="seen"),
    "Weibull, whole weights": fit("time", lk.models.Weibull, status="seen", weights="w"),
    "LogNormal": fit("time", lk.models.LogNormal, status="seen"),
    "LogLogistic": fit("time", lk.models.LogLogistic, status="seen"),
    "Nonlinear": lambda **more: lk.evidence(
        "y ~ a * exp(t * dose)",
        study().rename(columns={"t": "dose"}),
        model=lk.models.Nonlinear,
        start={"a": 3, "t": 0.1},
        **more,
    ),
    "ARIMA": made(sm.tsa.SARIMAX, order=(1, 0, 0)),
    "a generic likelihood": made(TLinearModel, fix_df=5),
}
COVARIANCES = {
    "OLS, HC3": fit("y", **robust("HC3")),
    "OLS, clustered": fit("y", **robust("cluster", groups="g")),
    "OLS, clustered two ways": fit("y", **robust("cluster", groups=["g", "period"])),
    "OLS, absorbed and clustered": fit(
        "y", absorb=["g", "period"], **robust("cluster", groups="g")
    ),
    "OLS, HAC": fit("y", **robust("HAC", maxlags=2)),
    "Logit, clustered": fit("case", sm.Logit, **robust("cluster", groups="g")),
    "Poisson, HC0": fit("count", sm.Poisson, **robust("HC0")),
    "PHReg, sampling weights": fit("time", sm.PHReg, status="seen", weights="w", **robust("HC0")),
    "Gamma, HC0": glm("time", sm.families.Gamma, links.Log, **robust("HC0")),
    "NegativeBinomial, HC0": fit("count", sm.NegativeBinomial, **robust("HC0")),
}
RANDOM_TERMS = {
    "MixedLM": fit("y", sm.MixedLM, groups="g"),
    "linear, crossed random terms": fit("y", right=f"{MIXED} + (1 | period)"),
    "Logit, random intercept": fit("case", sm.Logit, MIXED),
    "Poisson, random intercept": fit("rare", sm.Poisson, MIXED),
    "NegativeBinomial, random intercept": fit("count", sm.NegativeBinomial, "t + (1 | g)"),
    "OrderedModel, random intercept": fit("level", OrderedModel, "t + (1 | g)"),
    "ZeroInflatedPoisson, random intercept": fit("zeros", sm.ZeroInflatedPoisson, "t + (1 | g)"),
    "Gamma, random intercept": glm("time", sm.families.Gamma, links.Log, right="t + (1 | g)"),
}
VISITS = {
    "unstructured visits": fit("y", right="t + x + us(half | pair)"),
    "autoregressive visits": fit("y", right="t + x + ar1(period | g)"),
}
STUDIES = pd.DataFrame(
    {"estimate": [0.5, 0.9, -0.2, 1.4, 0.7], "se": [0.2, 0.3, 0.2, 0.4, 0.1], "t": [1, 2, 0, 3, 2]}
)


def pool(studies, **options):
    return lambda **more: studies().pool("~ t", STUDIES[["t"]], **options, **more)


def estimates():
    return lk.from_estimates(STUDIES["estimate"], STUDIES["se"])


def trials():
    rows = study().assign(arm=study()["t"]).query("g < 5")
    return lk.scan("case ~ arm", rows, by="g", model=sm.Logit)


def grouped_estimates(**more):
    effects = study().groupby(["g", "t"], as_index=False)["y"].mean()
    return lk.from_estimates(effects["y"], 0.1 + effects.index % 3 / 10).pool(
        "~ t + (1 | g)", effects, **more
    )


POOLS = {
    "pool": pool(estimates),
    "pool without heterogeneity": pool(estimates, heterogeneity=False),
    "pool of trials": pool(trials),
    "pool with groups": grouped_estimates,
}


@cache
def imputations():
    """Return three versions of the study, each with its own draws of a sixth of x and outcomes."""
    data, frames = study(), []
    outcomes = data.columns[data.columns.get_loc("y") :].drop("never")
    for seed in range(3):
        frames.append(frame := data.copy())
        frame.loc[::6, "x"] = np.random.default_rng(seed).normal(size=10)
        frame.loc[1::6, outcomes] = (
            data[outcomes].sample(10, random_state=seed).set_axis(data.index[1::6])
        )
    return frames


def imputed(make):
    return lambda **more: make(imputations(), **more)


IMPUTED = {
    f"{kind}, imputed": imputed((CLASSES | COVARIANCES | RANDOM_TERMS)[kind])
    for kind in ("OLS, clustered", "Logit", "MixedLM")
}
REGRESSIONS = IMPUTED | CLASSES | COVARIANCES | RANDOM_TERMS | VISITS | POOLS
FORMULAS = {kind: make for kind, make in REGRESSIONS.items() if hasattr(make, "response")}


def responses(response, right="t + x", **options):
    def scanned(spoilt=False, **more):
        column = study()[response].to_numpy()
        features = pd.DataFrame({i: np.roll(column, i) for i in range(12)}).rename(columns={0: "t"})
        features = features.assign(empty=np.nan) if spoilt else features
        settings = {"term": "t", "moderate": False} | options | more
        return lk.scan(f"feature ~ {right}", study(), features=features, **settings)

    return scanned


def predictors(response, **options):
    def scanned(spoilt=False, **more):
        features = study()[["t", "half", "w", "x"] if spoilt else ["t", "half", "w"]]
        return lk.scan(f"{response} ~ x + feature", study(), features=features, **options, **more)

    return scanned


def units(kind):
    """Return a function that scans the halves of the study, which are named ``t`` and ``u``."""
    one = REGRESSIONS[kind]

    def scanned(spoilt=False, **more):
        rows = study().assign(unit=np.array(["t", "u"])[study()["half"]])
        rows["t"] *= 1 - spoilt * rows["half"]
        settings = {"by": "unit", "term": "t", **one.options, **more}
        return lk.scan(f"{one.response} ~ {one.right}", rows, **settings)

    return scanned


GAMMA = {"model": sm.GLM, "family": sm.families.Gamma(links.Log())}
SCANNED_BY_UNIT = [
    "OLS",
    "Logit",
    "Probit",
    "Poisson",
    "Gamma",
    "quasi-Poisson",
    "NegativeBinomial",
]
SCANNED_BY_UNIT += ["OLS, HC3", "Poisson, HC0", "OrderedModel", "PHReg", "MixedLM"]
SCANS = {
    "linear responses": responses("y"),
    "moderated responses": responses("y", moderate=True),
    "clustered responses": responses("y", **robust("cluster", groups="g")),
    "repeated responses": responses("y", MIXED, moderate=True),
    "Gamma responses": responses("time", **GAMMA),
    "binary responses": responses("case", model=sm.Logit),
    "separated responses": responses("never", model=sm.Logit),
    "Poisson responses": responses("rare", model=sm.Poisson),
    "moderated counts": responses(
        "count", model=sm.NegativeBinomial, moderate=True, offset=np.zeros(60)
    ),
    "linear predictors": predictors("y"),
    "logistic predictors": predictors("case", model=sm.Logit),
    "Poisson predictors": predictors("rare", model=sm.Poisson),
    **{f"units of {kind}": units(kind) for kind in SCANNED_BY_UNIT},
}


@cache
def result(kind):
    return KINDS[kind]()


def of(kind, member, *arguments, **options):
    return lambda: getattr(result(kind), member)(*arguments, **options)


REGRESSIONS |= {
    f"one of {kind}": of(kind, "feature", "t")
    for kind in ("moderated responses", "repeated responses", "moderated counts")
}
QUANTITIES = {
    "a derived ratio": of("OLS, HC3", "derive", {"t": "t / Intercept", "u": "t + x"}),
    "an odds ratio": of("Logit", "derive", {"t": "exp(t)"}),
    "a risk difference": of("Logit", "effects", "t"),
    "a clustered risk ratio": of("Logit, clustered", "effects", "t", measure="ratio"),
    "a robust difference of rates": of("Poisson, HC0", "effects", "t"),
    "a Cox model's difference": of("PHReg", "effects", "t", time=4),
    "a weighted Cox model's difference": of("PHReg, sampling weights", "effects", "t", time=4),
    "a mixed model's ratio": of("MixedLM", "derive", {"t": "t / Intercept"}),
}
SUMMARIES = {
    "estimates": partial(lk.from_estimates, {"t": 0.9, "u": -0.2}, 0.4),
    "t estimates": partial(lk.from_estimates, {"t": 0.9, "u": -0.2}, 0.4, df_resid=4),
    "profiles": lambda: lk.from_profiles(
        {"t": result("OLS").profile("t"), "u": result("Gamma").profile("t").to_frame()}
    ),
}


def combined(*kinds):
    return lambda: lk.combine({kind: result(kind) for kind in kinds})


SUMMARIES |= {
    "combined estimates": combined("estimates", "t estimates"),
    "combined counts": combined("Poisson responses", "moderated counts"),
}
FIRST_LECTURE = {
    "a proportion": partial(lk.proportion, 2, 30),
    "two proportions": partial(lk.two_proportions, (7, 30), (1, 30)),
    "two proportions with a zero": partial(lk.two_proportions, (3, 30), (0, 30)),
    "two means": partial(lk.two_means, [1, 2, 3.2], [3.1, 4, 5, 9]),
    "paired means": partial(lk.two_means, [1, 2, 3.2], [3.1, 4, 4], paired=True),
    "a correlation": partial(lk.correlation, [1, 2, 3, 4, 5, 6], [2, 1, 4, 3, 7, 5]),
}


def curves(member):
    """Return a function that compares two curves. A median's steps obey no law about its ends."""
    return lambda: getattr(lk.kaplan_meier("time ~ t", study(), status="seen"), member)(4)


CURVES = {"chances of surviving": curves("at"), "restricted means": curves("rmst")}
KINDS = CURVES | REGRESSIONS | SCANS | QUANTITIES | SUMMARIES | FIRST_LECTURE
