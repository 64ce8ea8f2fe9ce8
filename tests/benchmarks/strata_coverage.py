"""How often a slope's 95% interval covers, in a model with strata as a factor.

    python tests/benchmarks/strata_coverage.py [--seconds 20] [--levels 20 100 500] [MODEL ...]

The slope is 1 for each standard deviation of x, and the strata have normal effects with a standard
deviation of 0.5. For each number of levels, the design that is tried is the worst one that is not
refused: that with the fewest rows a level. Each is fitted 1,000 times, or for so many CPU seconds.
`inflation` and `z per row` are what the constants of a `StrataBias` stand for.
"""

import argparse
import time
import warnings

import numpy as np
import statsmodels.api as sm
from scipy.special import expit
from statsmodels.discrete.truncated_model import HurdleCountModel
from statsmodels.miscmodels.ordinal_model import OrderedModel
from statsmodels.othermod.betareg import BetaModel

import likelihoodist as lk


def multinomial(rng, eta):
    return {"y": (np.outer(eta, [0, 1, 0.5]) + rng.gumbel(size=(len(eta), 3))).argmax(axis=1)}


def censored(rng, scale):
    times, limits = rng.exponential(scale), rng.exponential(2, len(scale))
    return {"y": np.minimum(times, limits), "event": 1 * (times < limits)}


def counts(rng, eta, alpha=0.0, zeros=0.0):
    mean = np.exp(eta + 1) * (rng.gamma(1 / alpha, alpha, len(eta)) if alpha else 1)
    return {"y": rng.poisson(mean) * (rng.random(len(eta)) >= zeros)}


def beta(rng, eta):
    return {"y": rng.beta(8 * expit(eta), 8 * expit(-eta)).clip(1e-9, 1 - 1e-9)}


GAMMA = sm.families.Gamma(sm.families.links.Log())
# How to draw the response, the model's options, and the slope's name.
MODELS = {
    "logit": (lambda rng, eta: {"y": 1 * (rng.logistic(eta) > 0)}, {"model": sm.Logit}, "x"),
    "probit": (lambda rng, eta: {"y": 1 * (rng.normal(eta) > 0)}, {"model": sm.Probit}, "x"),
    "ordinal": (
        lambda rng, eta: {"y": np.digitize(rng.logistic(eta), [-1, 0, 1])},
        {"model": OrderedModel, "distr": "logit"},
        "x",
    ),
    "multinomial": (multinomial, {"model": sm.MNLogit}, "`1:x`"),
    "cox": (
        lambda rng, eta: censored(rng, np.exp(-eta)),
        {"model": sm.PHReg, "status": "event"},
        "x",
    ),
    "hurdle": (lambda rng, eta: counts(rng, eta - 1), {"model": HurdleCountModel}, "zm_x"),
    "weibull": (
        lambda rng, eta: censored(rng, np.exp(eta)),
        {"model": lk.models.Weibull, "status": "event"},
        "x",
    ),
    "beta": (beta, {"model": BetaModel}, "x"),
    "truncated": (counts, {"model": sm.TruncatedLFPoisson}, "x"),
    "inflated": (
        lambda rng, eta: counts(rng, eta, zeros=0.3),
        {"model": sm.ZeroInflatedPoisson},
        "x",
    ),
    "negbin": (lambda rng, eta: counts(rng, eta, alpha=0.5), {"model": sm.NegativeBinomial}, "x"),
    "nb1": (
        lambda rng, eta: {"y": rng.poisson(rng.gamma(np.exp(eta + 1) / 2, 2))},
        {"model": sm.NegativeBinomial, "loglike_method": "nb1"},
        "x",
    ),
    "quasi": (
        lambda rng, eta: {"y": rng.poisson(rng.gamma(np.exp(eta + 1) / 2, 2))},
        {"model": sm.GLM, "family": sm.families.Poisson(), "scale": "X2"},
        "x",
    ),
    "fraction": (beta, {"model": sm.GLM, "family": sm.families.Binomial(), "scale": "X2"}, "x"),
    "inverse": (
        lambda rng, eta: {"y": rng.gamma(3, 1 / 3 / np.maximum(5 + eta, 0.2))},
        {"model": sm.GLM, "family": sm.families.Gamma()},
        "x",
    ),
    "gamma": (
        lambda rng, eta: {"y": rng.gamma(2, np.exp(eta) / 2)},
        {"model": sm.GLM, "family": GAMMA},
        "x",
    ),
}


def fit(name, rng, levels, size):
    """Return the slope, whether its interval covers, and whether there was a warning."""
    draw, options, slope = MODELS[name]
    s, x = np.repeat(np.arange(levels), size), rng.normal(size=levels * size)
    data = {"s": s, "x": x} | draw(rng, x + 0.5 * rng.normal(size=levels)[s])
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        res = lk.evidence("y ~ x + C(s)", data, **options)
        covers = res.weigh(f"{slope} != 1").pvalue > 0.05
        estimate = res.profile(slope).mle
    return estimate, covers, any("biases" in str(one.message) for one in caught)


def fewest_rows_answered(name, rng, levels):
    for size in range(2, 100):
        try:
            fit(name, rng, levels, size)
        except lk.InputError:
            continue
        return size


def measure(name, levels, seconds):
    rng, fits, n_refused = np.random.default_rng(0), [], 0
    size, started = fewest_rows_answered(name, rng, levels), time.process_time()
    while len(fits) < 1000 and time.process_time() - started < seconds:
        try:
            fits.append(fit(name, rng, levels, size))
        except (lk.InputError, lk.FitError):
            n_refused += 1
    estimates, covers, warned = np.array(fits, dtype=float).T
    finite = estimates[np.isfinite(estimates)]
    z_value = finite.mean() / finite.std()
    print(
        f"{name:12}{levels:7}{size:6}{len(fits):6}{n_refused:8}{covers.mean():8.1%}"
        f"{warned.mean():8.0%}{np.maximum(covers, warned).mean():8.1%}"
        f"{(finite.mean() - 1) * (size - 1):11.2f}{z_value / np.sqrt(levels * size):11.2f}",
        flush=True,
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", default=list(MODELS))
    parser.add_argument("--levels", nargs="+", type=int, default=[10, 20, 100, 500])
    parser.add_argument("--seconds", type=float, default=20)
    arguments = parser.parse_args()
    print("model        levels  rows  fits refused  covers  warned  either  inflation  z per row")
    for name in arguments.models:
        for levels in arguments.levels:
            measure(name, levels, arguments.seconds)
