"""False alarms and coverage of ordinal, count, Gamma, beta and lifetime models with random terms.

Run ``python tests/benchmarks/mixed_family_rates.py [--replicates 200] [FAMILY ...]``.

Each study has 8 groups of 6 rows, whose intercepts have a standard deviation of 0.6. `arm` differs
between the groups, and `x` within them. Half of the studies have no effects, and give the share of
p-values under 0.05. The others have both, and give the share of 95% intervals that hold the truth,
which is the share of p-values against the truth that are over 0.05.
"""

import argparse
import time

import numpy as np
import pandas as pd
import statsmodels.api as sm
from scipy.special import expit
from statsmodels.discrete.truncated_model import TruncatedLFPoisson
from statsmodels.miscmodels.ordinal_model import OrderedModel
from statsmodels.othermod.betareg import BetaModel

import likelihoodist as lk

EFFECT = 0.7


def nb2(rng, eta):
    return rng.negative_binomial(3, 3 / (3 + np.exp(1.5 + eta)))


# Each has a function from the locations to the responses, and the options of its model.
FAMILIES = {
    "ordinal": (
        lambda rng, eta: np.digitize(eta + rng.logistic(size=len(eta)), [-1, 0.3, 1.6]),
        {"model": OrderedModel, "distr": "logit"},
    ),
    "inflated-Poisson": (
        lambda rng, eta: rng.poisson(np.exp(1 + eta)) * (rng.random(len(eta)) > 0.25),
        {"model": sm.ZeroInflatedPoisson},
    ),
    "inflated-NB2": (
        lambda rng, eta: nb2(rng, eta) * (rng.random(len(eta)) > 0.25),
        {"model": sm.ZeroInflatedNegativeBinomialP},
    ),
    "NB1": (
        lambda rng, eta: rng.negative_binomial(np.exp(1.5 + eta) / 2, 1 / 3),
        {"model": sm.NegativeBinomial, "loglike_method": "nb1"},
    ),
    "truncated": (lambda rng, eta: rng.poisson(np.exp(1 + eta)), {"model": TruncatedLFPoisson}),
    "Gamma": (
        lambda rng, eta: rng.gamma(3, np.exp(eta)),
        {"model": sm.GLM, "family": sm.families.Gamma(sm.families.links.Log())},
    ),
    "beta": (
        lambda rng, eta: rng.beta(10 * expit(eta), 10 * expit(-eta)).clip(1e-12, 1 - 1e-12),
        {"model": BetaModel},
    ),
    "Weibull": (
        lambda rng, eta: np.minimum(np.exp(eta) * rng.weibull(1.5, len(eta)), 2),
        {"model": lk.models.Weibull, "status": "seen"},
    ),
}


def pvalues(rng, family, effect, n_groups, size):
    """Return the p-values of `arm` and `x` against their true values; NaN if there is no fit."""
    draw, options = FAMILIES[family]
    g = np.repeat(range(n_groups), size)
    data = pd.DataFrame({"g": g, "arm": g % 2, "x": np.arange(len(g)) % 2})
    y = draw(rng, effect * (data["arm"] + data["x"] - 0.5) + 0.6 * rng.normal(size=n_groups)[g])
    try:
        res = lk.evidence("y ~ arm + x + (1 | g)", data.assign(y=y, seen=1 * (y < 2)), **options)
        return res.with_null(effect).feature_table()["pvalue"].to_numpy()
    except (lk.InputError, lk.FitError) as error:
        print(f"{family}: {error}")
        return np.full(2, np.nan)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("families", nargs="*", default=list(FAMILIES))
    parser.add_argument("--replicates", type=int, default=200)
    parser.add_argument("--groups", type=int, default=8)
    parser.add_argument("--size", type=int, default=6)
    parser.add_argument("--seed", type=int, default=0)
    given = parser.parse_args()
    print("| Model | Alarms, between | within | Coverage, between | within | No answer | Seconds |")
    for family in given.families:
        rng, start = np.random.default_rng(given.seed), time.process_time()
        null, real = (
            np.array(
                [pvalues(rng, family, b, given.groups, given.size) for _ in range(given.replicates)]
            )
            for b in (0.0, EFFECT)
        )
        shares = [*(null < 0.05).mean(axis=0), *(real > 0.05).mean(axis=0)]
        cells = [f"{share:.1%}" for share in [*shares, np.isnan([null, real]).mean()]]
        print(
            "|", " | ".join([family, *cells, f"{time.process_time() - start:.0f}"]), "|", flush=True
        )


if __name__ == "__main__":
    main()
