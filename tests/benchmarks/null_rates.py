"""How often one small regression finds evidence for an effect that is not there.

    python tests/benchmarks/null_rates.py [ROW ...] [--datasets 1000] [--jobs 2] [--csv FILE]

A ROW selects the rows whose names hold it, as in "cluster" or "PHReg, 2 groups". Each row draws
data in which the term x has no effect, and calls `evidence` with default settings. A false alarm
is a grade of fairly strong or more, or p < 0.05, for x in `feature_table()`. The rate is among the
data sets that give x a weight. Every data set has its own seed, which comes from its row's name.

Unless --datasets is given, a row whose rate is too near the limit of 7.5% to call, on either side,
gets more data sets. The whole table takes tens of minutes, so name the rows that you need.
"""

import argparse
import re
import warnings
import zlib
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import joblib
import numpy as np
import pandas as pd
import statsmodels.api as sm
from basic_nulls import BASIC
from pooled_nulls import POOLED
from quantity_nulls import QUANTITIES
from scipy import signal, special
from statsmodels.base.model import GenericLikelihoodModel
from statsmodels.discrete import conditional_models, truncated_model
from statsmodels.miscmodels.ordinal_model import OrderedModel
from statsmodels.othermod.betareg import BetaModel
from survival_nulls import SURVIVAL_ROWS

import likelihoodist as lk

LIMIT = 0.075
QUICK, SLOW = 600, 200  # The data sets that a row starts with, by how long one fit takes.
DOUBT, DOUBLINGS = 1.5, 3  # Within so many standard errors of the limit, double so many times.
CHUNK = 25  # Data sets in one parallel task.

Data = dict[str, np.ndarray]
Design = Callable[[np.random.Generator], tuple[str, Data, np.ndarray]]
# From a generator and the true linear predictor to the response, or to several columns.
Response = Callable[[np.random.Generator, np.ndarray], np.ndarray | Data]


@dataclass(frozen=True)
class Row:
    """A way to draw null data and fit them."""

    fit: Callable[[np.random.Generator], lk.EvidenceResults]
    datasets: int = QUICK
    term: str = "x"
    table: Callable[[Any], Any] = lk.EvidenceResults.feature_table


# Designs. Each gives the right side of a formula, its columns, and the true linear predictor.


def groups(count: int, size: int) -> Design:
    labels = np.repeat(list("abcdefgh"[:count]), size)
    return lambda rng: ("x", {"x": labels}, np.zeros(len(labels)))


def slopes(rows: int) -> Design:
    """Four coefficients, of which one is a real slope."""

    def draw(rng):
        x, a, b = rng.normal(size=(3, rows))
        return "a + b + x", {"x": x, "a": a, "b": b}, 0.3 * a

    return draw


def pairs(count: int, term: str = "", size: int = 2) -> Design:
    """Pairs, or larger sets, with levels of their own. Half of each is treated."""

    def draw(rng):
        unit = np.repeat(np.arange(count), size)
        data = {"x": np.arange(len(unit)) % 2, "unit": unit}
        return f"{term}x", data, rng.normal(size=count)[unit]

    return draw


def clusters(sizes: list[int], treated: int, *, within: bool = False) -> Design:
    """Clusters with levels of their own. Whole clusters are treated, unless x varies `within`."""

    def draw(rng):
        unit = np.repeat(np.arange(len(sizes)), sizes)
        x = 1.0 * (rng.permutation(len(sizes)) < treated)[unit]
        time = np.concatenate([np.arange(size) for size in sizes])
        data = {"x": x + within * rng.normal(size=len(unit)), "unit": unit, "time": time}
        return "x", data, 0.7 * rng.normal(size=len(sizes))[unit]

    return draw


def few_treated(treated: int, rows: int) -> Design:
    return lambda rng: ("x", {"x": 1.0 * (np.arange(rows) < treated)}, np.zeros(rows))


def autoregression(rng: np.random.Generator, shape: Any, ar: float = 0.3) -> np.ndarray:
    """Stationary series along the last axis."""
    shocks = rng.normal(size=shape)
    shocks[..., 0] /= np.sqrt(1 - ar * ar)
    return signal.lfilter([1], [1, -ar], shocks)


def series(rows: int) -> Design:
    return lambda rng: ("x", {"x": autoregression(rng, rows)}, np.zeros(rows))


def panel(units: int, times: int) -> Design:
    """A series for each unit."""

    def draw(rng):
        x, errors = autoregression(rng, (2, units, times)).reshape(2, -1)
        unit, time = np.divmod(np.arange(units * times), times)
        return "x", {"x": x, "unit": unit, "time": time}, errors

    return draw


# Responses.


def normal(rng, eta):
    return rng.normal(eta)


def weighted(rng, eta):
    weights = rng.uniform(0.3, 3, len(eta))
    return {"y": rng.normal(eta, weights**-0.5), "w": weights}


def binary(rng, eta):
    return rng.binomial(1, special.expit(eta))


def probit(rng, eta):
    return 1 * (rng.normal(eta) > 0)


def successes(rng, eta):
    y = rng.binomial(10, special.expit(eta - 1))
    return {"y": y, "failures": 10 - y}


def poisson(rng, eta):
    return rng.poisson(3 * np.exp(eta))


def negative_binomial(rng, eta, power=2, mean=8):
    mean = mean * np.exp(eta)
    size = 2 * mean ** (2 - power) / 3 ** (2 - power)
    return rng.poisson(rng.gamma(size, mean / size))


def geometric(rng, eta):
    return rng.poisson(rng.exponential(5 * np.exp(eta)))


def generalised_poisson(rng, eta):
    """The total progeny of a Poisson number of founders, each with Poisson(0.4) children."""
    living = total = rng.poisson(0.6 * 8 * np.exp(eta))
    while living.any():
        living = rng.poisson(0.4 * living)
        total = total + living
    return total


def inflated(counts: Response) -> Response:
    return lambda rng, eta: counts(rng, eta) * (rng.uniform(size=len(eta)) > 0.25)


def positive(counts: Response) -> Response:
    def draw(rng, eta):
        y = counts(rng, eta)
        while not y.all():
            y = np.where(y > 0, y, counts(rng, eta))
        return y

    return draw


def gamma(rng, eta):
    return rng.gamma(3, np.exp(eta) / 3)


def inverse_gaussian(rng, eta):
    return rng.wald(np.exp(eta), 4)


def tweedie(rng, eta):
    """A compound Poisson response with power 1.5 and scale 1."""
    root = np.sqrt(2 * np.exp(eta))
    return rng.gamma(rng.poisson(2 * root), root / 2)


def beta(rng, eta):
    mean = special.expit(eta - 0.5)
    return rng.beta(10 * mean, 10 * (1 - mean))


def unordered(rng, eta):
    return np.argmax(rng.gumbel(size=(len(eta), 3)) + np.outer(eta, [0, 1, -1]), axis=1)


def ordinal(rng, eta, errors="normal"):
    return np.digitize(getattr(rng, errors)(eta), [-0.8, 0, 0.8])


def survival(rng, eta):
    event, censoring = rng.exponential(np.exp(-eta)), rng.exponential(4, len(eta))
    return {"y": np.minimum(event, censoring), "event": 1 * (event < censoring)}


def log_exponential(rng, eta):
    return eta - rng.gumbel(size=len(eta))


def log_odds(rng, eta):
    return rng.logistic(eta)


def lifetimes(log_time: Response) -> Response:
    """Times of which about a quarter are censored."""

    def draw(rng, eta):
        event, censoring = np.exp(log_time(rng, eta)), rng.exponential(4, len(eta))
        return {"y": np.minimum(event, censoring), "event": 1 * (event < censoring)}

    return draw


DOSES = np.repeat([0.1, 0.3, 1, 2, 5, 10], 2)


def two_curves(rng):
    data = {"dose": DOSES, "g": [0, 1] * 6, "y": rng.normal(DOSES / (1 + DOSES), 0.1)}
    formula, start = "y ~ (top + x * g) * dose / (half + dose)", {"top": 1, "x": 0, "half": 1}
    return lk.evidence(formula, data, model=lk.models.Nonlinear, start=start)


def flat_curve(rng):
    """Under this null the dose that gives half of the response has no effect."""
    return lk.evidence(
        "y ~ base + x * dose / (half + dose)",
        {"dose": DOSES, "y": rng.normal(size=12)},
        model=lk.models.Nonlinear,
        start={"base": 0, "x": 1, "half": 1},
        bounds={"half": (0.01, 100)},
    )


def autocorrelated(rng, eta):
    return eta + autoregression(rng, len(eta))


def local_level(rng, eta):
    return rng.normal(eta + np.cumsum(0.5 * rng.normal(size=len(eta))))


class OwnNormal(GenericLikelihoodModel):
    """A user's likelihood with a scale."""

    def __init__(self, endog, exog):
        super().__init__(endog, exog, extra_params_names=["log_sigma"])
        self.start_params = np.zeros(exog.shape[1] + 1)

    def loglikeobs(self, params):
        residuals = self.endog - self.exog @ params[:-1]
        return -0.5 * (residuals * np.exp(-params[-1])) ** 2 - params[-1]


class OwnPoisson(GenericLikelihoodModel):
    """A user's likelihood without one."""

    def loglikeobs(self, params):
        eta = self.exog @ params
        return self.endog * eta - np.exp(eta)


def row(
    design: Design,
    response: Response,
    datasets: int = QUICK,
    *,
    left: str = "y",
    term: str = "x",
    **options: Any,
) -> Row:
    """Make a row. The options are those of `evidence`."""

    def fit(rng):
        right, data, eta = design(rng)
        y = response(rng, eta)
        data |= y if isinstance(y, dict) else {"y": y}
        return lk.evidence(f"{left} ~ {right}", data, **options)

    return Row(fit, datasets, term)


def each_design(name: str, response: Response, datasets: int = QUICK, **options: Any) -> dict:
    """Make a class's rows: a small experiment, slopes, and if it is quick, a larger factor."""
    designs = {"2 groups of 4": groups(2, 4), "4 coefficients, 20 rows": slopes(20)}
    if datasets == QUICK:
        designs["4 groups of 5"] = groups(4, 5)
    return {
        f"{name}, {size}": row(design, response, datasets, **options)
        for size, design in designs.items()
    }


def glm(name: str, response: Response, family: Any, datasets: int = QUICK, **options: Any):
    return each_design(f"GLM {name}", response, datasets, model=sm.GLM, family=family, **options)


def robust(design: Design, kind: str, response: Response = normal, **keywords: Any) -> Row:
    model = {normal: sm.OLS, binary: sm.Logit, poisson: sm.Poisson}[response]
    return row(design, response, model=model, cov_type=kind, cov_kwds=keywords)


def mixed(design: Design, **options: Any) -> Row:
    return row(design, normal, SLOW, model=sm.MixedLM, groups="unit", **options)


def random_terms(
    design: Design, response: Response, terms: str = "(1 | unit)", **options: Any
) -> Row:
    def with_terms(rng):
        right, data, eta = design(rng)
        return f"{right} + {terms}", data, eta

    return row(with_terms, response, SLOW, **options)


def centres(count: int, size: int) -> Design:
    """Both arms in each centre. The effect varies from centre to centre, around 0."""

    def draw(rng):
        unit = np.repeat(np.arange(count), size)
        x, (level, slope) = np.arange(len(unit)) % 2, 0.7 * rng.normal(size=(2, count))[:, unit]
        return "x", {"x": x, "unit": unit}, level + slope * x

    return draw


def sampling_weights(rng, eta):
    return {"y": rng.normal(eta), "w": rng.uniform(500, 5000, len(eta))}


families, LOG = sm.families, sm.families.links.Log()
CORRELATION = 0.5 ** np.abs(np.subtract.outer(np.arange(8), np.arange(8)))
ROWS: dict[str, Row] = {
    **each_design("OLS", normal),
    "OLS, 10 pairs as a factor": row(pairs(10, "C(unit) + "), normal),
    "WLS, 2 groups of 4": row(groups(2, 4), weighted, model=sm.WLS, weights="w"),
    "GLS, 2 groups of 4": row(
        groups(2, 4),
        lambda rng, eta: rng.multivariate_normal(eta, CORRELATION, method="cholesky"),
        model=sm.GLS,
        sigma=CORRELATION,
    ),
    **glm(
        "Gaussian (log)", lambda rng, eta: rng.normal(5 * np.exp(eta)), families.Gaussian(LOG), SLOW
    ),
    **glm("Binomial (10 trials)", successes, families.Binomial(), left="y + failures"),
    **glm("Poisson", poisson, families.Poisson()),
    **glm("quasi-Poisson", partial(negative_binomial, power=1), families.Poisson(), scale="X2"),
    **glm("NegativeBinomial", negative_binomial, families.NegativeBinomial(alpha=0.5)),
    **glm("Gamma", gamma, families.Gamma(LOG)),
    **glm("InverseGaussian", inverse_gaussian, families.InverseGaussian(LOG), SLOW),
    **glm("Tweedie", tweedie, families.Tweedie(var_power=1.5)),
    "GLM Gamma, 10 pairs as a factor": row(
        pairs(10, "C(unit) + "), gamma, model=sm.GLM, family=families.Gamma(LOG)
    ),
    **each_design("Logit", binary, model=sm.Logit),
    "Logit, 30 pairs as a factor": row(pairs(30, "C(unit) + "), binary, SLOW, model=sm.Logit),
    "Logit, 10 sets of 8 as a factor": row(
        pairs(10, "C(unit) + ", size=8), binary, SLOW, model=sm.Logit
    ),
    **each_design("Probit", probit, model=sm.Probit),
    **each_design("Poisson", poisson, model=sm.Poisson),
    **each_design("NegativeBinomial", negative_binomial, SLOW, model=sm.NegativeBinomial),
    **each_design(
        "NegativeBinomial (geometric)",
        geometric,
        model=sm.NegativeBinomial,
        loglike_method="geometric",
    ),
    **each_design(
        "NegativeBinomialP (p=1)",
        partial(negative_binomial, power=1),
        SLOW,
        model=sm.NegativeBinomialP,
        p=1,
    ),
    **each_design("GeneralizedPoisson", generalised_poisson, model=sm.GeneralizedPoisson),
    **each_design("ZeroInflatedPoisson", inflated(poisson), SLOW, model=sm.ZeroInflatedPoisson),
    **each_design(
        "ZeroInflatedNegativeBinomialP",
        inflated(negative_binomial),
        SLOW,
        model=sm.ZeroInflatedNegativeBinomialP,
    ),
    **each_design(
        "ZeroInflatedGeneralizedPoisson",
        inflated(generalised_poisson),
        SLOW,
        model=sm.ZeroInflatedGeneralizedPoisson,
        p=1,
    ),
    **each_design(
        "TruncatedLFPoisson", positive(poisson), model=truncated_model.TruncatedLFPoisson
    ),
    **each_design(
        "TruncatedLFNegativeBinomialP",
        positive(negative_binomial),
        SLOW,
        model=truncated_model.TruncatedLFNegativeBinomialP,
    ),
    **each_design(
        "HurdleCountModel", inflated(poisson), SLOW, model=truncated_model.HurdleCountModel
    ),
    **each_design(
        "HurdleCountModel (zero part)",
        inflated(poisson),
        SLOW,
        term="zm_x",
        model=truncated_model.HurdleCountModel,
    ),
    **each_design(
        "HurdleCountModel (negbin)",
        inflated(negative_binomial),
        SLOW,
        model=truncated_model.HurdleCountModel,
        dist="negbin",
    ),
    **each_design("MNLogit", unordered, model=sm.MNLogit),
    **each_design("OrderedModel (probit)", ordinal, model=OrderedModel),
    **each_design(
        "OrderedModel (logit)",
        partial(ordinal, errors="logistic"),
        model=OrderedModel,
        distr="logit",
    ),
    **each_design("BetaModel", beta, model=BetaModel),
    **each_design("PHReg", survival, model=sm.PHReg, status="event"),
    "PHReg, 10 sets of 8 as a factor": row(
        pairs(10, "C(unit) + ", size=8), survival, SLOW, model=sm.PHReg, status="event"
    ),
    **each_design("Weibull", lifetimes(log_exponential), model=lk.models.Weibull, status="event"),
    **each_design("LogNormal", lifetimes(normal), model=lk.models.LogNormal, status="event"),
    **each_design("LogLogistic", lifetimes(log_odds), model=lk.models.LogLogistic, status="event"),
    "Nonlinear, 2 curves of 6, with the same height": Row(two_curves, SLOW),
    "Nonlinear, no response to 12 doses": Row(flat_curve, SLOW),
    "ConditionalLogit, 10 pairs": row(
        pairs(10), binary, model=conditional_models.ConditionalLogit, groups="unit"
    ),
    "ConditionalLogit, 5 sets of 4": row(
        clusters([4] * 5, 0, within=True),
        binary,
        model=conditional_models.ConditionalLogit,
        groups="unit",
    ),
    "ConditionalPoisson, 5 pairs": row(
        pairs(5), poisson, model=conditional_models.ConditionalPoisson, groups="unit"
    ),
    "ARIMA (1, 0, 0), 15 rows": row(
        series(15), autocorrelated, SLOW, model=sm.tsa.ARIMA, order=(1, 0, 0)
    ),
    "ARIMA (1, 0, 0), its lag, 15 rows": row(
        series(15), normal, SLOW, term="ar.L1", model=sm.tsa.ARIMA, order=(1, 0, 0)
    ),
    "SARIMAX (0, 1, 1), 15 rows": row(
        series(15), local_level, SLOW, model=sm.tsa.SARIMAX, order=(0, 1, 1)
    ),
    "UnobservedComponents, 15 rows": row(
        series(15),
        local_level,
        SLOW,
        term="beta.x",
        model=sm.tsa.UnobservedComponents,
        level="llevel",
    ),
    **each_design("Own likelihood with a scale", normal, SLOW, model=OwnNormal),
    **each_design("Own likelihood without one", poisson, SLOW, model=OwnPoisson),
    "MixedLM, 5 unequal clusters": mixed(clusters([2, 3, 5, 8, 12], 2)),
    "MixedLM, 6 clusters of 4": mixed(clusters([4] * 6, 3)),
    "MixedLM, x within 4 clusters of 5": mixed(clusters([5] * 4, 2, within=True)),
    "MixedLM, random slopes, 6 clusters of 5": mixed(
        clusters([5] * 6, 0, within=True), re_formula="~x"
    ),
    **{
        f"Random intercept, {name}, {size}": random_terms(design, response, model=model)
        for name, response, model in [
            ("logistic", binary, sm.Logit),
            ("Poisson", poisson, sm.Poisson),
            ("negative binomial", negative_binomial, sm.NegativeBinomial),
        ]
        for size, design in {
            "6 clusters of 20": clusters([20] * 6, 3),
            "10 unequal clusters": clusters([2, 3, 4, 5, 8, 10, 15, 20, 40, 80], 3),
            "x within 6 clusters of 5": clusters([5] * 6, 0, within=True),
        }.items()
    },
    "Random slope, Poisson, 6 centres of 20": random_terms(
        centres(6, 20), poisson, "(x | unit)", model=sm.Poisson
    ),
    "Random slope, logistic, 8 centres of 60": random_terms(
        centres(8, 60), binary, "(x || unit)", model=sm.Logit
    ),
    **{
        f"{kind}, {size}": robust(design, kind)
        for kind in ("HC0", "HC1", "HC2", "HC3")
        for size, design in (
            ("2 groups of 4", groups(2, 4)),
            ("4 coefficients, 20 rows", slopes(20)),
        )
    },
    "HC1, 4 groups of 5": robust(groups(4, 5), "HC1"),
    "HC1, 2 treated rows of 60": robust(few_treated(2, 60), "HC1"),
    "HC1, 1 treated row of 60": robust(few_treated(1, 60), "HC1"),
    "HC0, Poisson, 2 groups of 4": robust(groups(2, 4), "HC0", poisson),
    "HC0, Logit, 4 coefficients, 20 rows": robust(slopes(20), "HC0", binary),
    "HC0, sampling weights as freq_weights, 20 rows": row(
        slopes(20), sampling_weights, model=sm.GLM, freq_weights="w", cov_type="HC0"
    ),
    "HC0, sampling weights as var_weights, 20 rows": row(
        slopes(20), sampling_weights, model=sm.GLM, var_weights="w", cov_type="HC0"
    ),
    "cluster, 4 clusters of 5": robust(clusters([5] * 4, 2), "cluster", groups="unit"),
    "cluster, 6 clusters of 5": robust(clusters([5] * 6, 3), "cluster", groups="unit"),
    "cluster, 8 unequal clusters": robust(
        clusters([2, 2, 3, 4, 5, 8, 12, 20], 3), "cluster", groups="unit"
    ),
    "cluster, 1 treated of 25": robust(clusters([5] * 25, 1), "cluster", groups="unit"),
    "cluster, two ways, 6 by 6": robust(
        clusters([6] * 6, 3, within=True), "cluster", groups=["unit", "time"]
    ),
    "cluster, Logit, 8 clusters of 5": robust(
        clusters([5] * 8, 4), "cluster", binary, groups="unit"
    ),
    "cluster, Poisson, 6 clusters of 5": robust(
        clusters([5] * 6, 3), "cluster", poisson, groups="unit"
    ),
    "cluster, PHReg, 8 clusters of 5": row(
        clusters([5] * 8, 4),
        survival,
        model=sm.PHReg,
        status="event",
        cov_type="cluster",
        cov_kwds={"groups": "unit"},
    ),
    "HAC, 2 lags, 20 rows": row(
        series(20), autocorrelated, cov_type="HAC", cov_kwds={"maxlags": 2}
    ),
    "hac-panel, 2 lags, 4 units at 5 times": robust(
        panel(4, 5), "hac-panel", groups="unit", maxlags=2
    ),
    "hac-groupsum, 2 lags, 4 units at 10 times": robust(
        panel(4, 10), "hac-groupsum", time="time", maxlags=2
    ),
    **{name: Row(fit, SLOW if slow else QUICK, term) for name, (fit, term, slow) in POOLED.items()},
    **{name: Row(fit, QUICK, "x", table) for name, (fit, table) in QUANTITIES.items()},
    **{name: Row(fit, QUICK, term) for name, (fit, term) in BASIC.items()},
    **{name: Row(fit, QUICK, *where) for name, (fit, *where) in SURVIVAL_ROWS.items()},
}


def outcome(name: str, number: int) -> str:
    """Draw one data set of a row, and say what became of it."""
    rng = np.random.default_rng([zlib.crc32(name.encode()), number])
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", lk.EvidenceWarning)
            found = ROWS[name].table(ROWS[name].fit(rng)).loc[ROWS[name].term]
    except lk.FitError:
        return "failed"
    except lk.InputError:
        return "refused"
    if np.isnan(found["log_w"]):
        return "refused"
    is_alarm = found["grade"] in ("fairly strong", "strong") or found["pvalue"] < 0.05
    return "alarm" if is_alarm else "quiet"


def count(name: str, numbers: range) -> Counter:
    return Counter(outcome(name, number) for number in numbers)


def is_doubtful(counts: Counter) -> bool:
    weighed = counts["alarm"] + counts["quiet"]
    return abs(counts["alarm"] - LIMIT * weighed) < DOUBT * np.sqrt(weighed * LIMIT * (1 - LIMIT))


def simulate(name: str, datasets: int | None, parallel: joblib.Parallel) -> Counter:
    """Count a row's outcomes."""
    counts: Counter = Counter()
    totals = [datasets] if datasets else ROWS[name].datasets * 2 ** np.arange(DOUBLINGS + 1)
    for total in totals:
        numbers = range(counts.total(), total)
        chunks = (numbers[first : first + CHUNK] for first in range(0, len(numbers), CHUNK))
        counts = sum(parallel(joblib.delayed(count)(name, chunk) for chunk in chunks), counts)
        if not is_doubtful(counts):
            break
    return counts


# The first pattern that matches the start of a row's name gives its family.
FAMILIES = {
    "Linear": r"(OLS|WLS|GLS),|Nonlinear",
    "Binary and binomial": r"Logit|Probit|GLM Binomial",
    "Counts": r"(GLM )?(Poisson|quasi|Negative)|Generalized",
    "Zero-inflated, truncated and hurdle": r"Zero|Truncated|Hurdle",
    "Gamma, beta and other GLMs": r"GLM|Beta",
    "Ordinal and multinomial": r"Ordered|MNLogit",
    "Conditional": r"Conditional",
    "Cox and lifetime models": r"PHReg|Weibull|LogNormal|LogLogistic|Cox",
    "Kaplan-Meier": r"kaplan",
    "Time series": r"ARIMA|SARIMAX|Unobserved",
    "Your own likelihood": r"Own",
    "Random terms": r"MixedLM|Random",
    "Robust covariances": r"HC|cluster|HAC|hac",
    "Pooled studies": r"pool",
    "Means, contrasts and effects": r"contrasts|marginal|term_table|derive|effects",
    "Proportions, means and correlations": r"proportion|two_|correlation",
}


def record(name: str, counts: Counter) -> dict[str, Any]:
    """Return a row of the whole table. Its rates are percentages."""
    total, weighed = counts.total(), counts["alarm"] + counts["quiet"]
    return {
        "family": next(family for family, start in FAMILIES.items() if re.match(start, name)),
        "model and design": name,
        "data sets": total,
        "false alarms": 100 * counts["alarm"] / weighed if weighed else np.nan,
        "refused or no weight": 100 * counts["refused"] / total,
        "fit failed": 100 * counts["failed"] / total,
    }


def by_family(table: pd.DataFrame) -> str:
    """Lay out each family's range of false alarms, and its worst row."""
    lines = ["| Family | Rows | False alarms | The worst |", "|---|--:|--:|---|"]
    for family in FAMILIES:
        rows = table[table["family"] == family]
        if len(rates := rows["false alarms"].dropna()):
            worst = rows.loc[rates.idxmax(), "model and design"]
            span = f"{rates.min():.1f} to {rates.max():.1f}"
            lines.append(f"| {family} | {len(rows)} | {span} | {worst} |")
    return "\n".join(lines)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("rows", nargs="*", help="parts of the names of rows; by default, all")
    parser.add_argument("--datasets", type=int, help="data sets in each row")
    parser.add_argument("--jobs", type=int, default=-1, help="processes; by default, one a core")
    parser.add_argument("--csv", help="where to write the whole table")
    arguments = parser.parse_args()
    if unknown := [part for part in arguments.rows if not any(part in name for name in ROWS)]:
        parser.error(f"No row's name holds {unknown[0]!r}. The rows are:\n" + "\n".join(ROWS))

    records = []
    with joblib.Parallel(arguments.jobs) as parallel:
        for name in ROWS:
            if any(part in name for part in arguments.rows or [""]):
                records.append(record(name, simulate(name, arguments.datasets, parallel)))
                print(name, f"{records[-1]['false alarms']:.1f}", sep=": ", flush=True)
    table = pd.DataFrame(records)
    if arguments.csv:
        table.to_csv(arguments.csv, index=False, float_format="%.1f")
    print("", by_family(table), sep="\n")


if __name__ == "__main__":
    main()
