"""Error rates of a moderated scan that weighs two terms jointly, where no feature has an effect.

    python tests/benchmarks/joint_nulls.py [--studies 100]

Every study has 2,000 features, and two strains at three times. It asks whether the strains differ
at any time.
"""

import argparse

import numpy as np
import pandas as pd
import statsmodels.api as sm
from repeated_rates import N_FEATURES, study

import likelihoodist as lk

FORMULA, TERMS = "feature ~ group * C(time)", ["group", "group:C(time)"]
PAIRS = pd.DataFrame({"group": np.repeat([0, 1], 6), "time": np.tile([0, 1, 2], 4)})


def linear(rng):
    values = rng.normal(size=(12, N_FEATURES)) * np.sqrt(6 / rng.chisquare(6, N_FEATURES))
    return lk.scan(FORMULA, PAIRS, features=values, term=TERMS)


def counts(rng):
    mean = np.exp(rng.normal(4, 2, N_FEATURES) + rng.normal(0, 0.3, (3, N_FEATURES))[PAIRS["time"]])
    shape = 1 / rng.lognormal(np.log(0.1), 0.5, N_FEATURES)
    values = rng.negative_binomial(shape, shape / (shape + mean))
    options = {"model": sm.NegativeBinomial, "exposure": 1}
    return lk.scan(FORMULA, PAIRS, features=values, term=TERMS, **options)


def donors(rng, correlations):
    samples, values = study(rng, [3] * 6, correlations)
    return lk.scan(f"{FORMULA} + (1 | donor)", samples, features=values, term=TERMS)


SETTINGS = {
    "Linear, two samples a cell": linear,
    "Counts, two samples a cell": counts,
    "Three donors a side, correlations all 0.5": lambda rng: donors(rng, np.full(N_FEATURES, 0.5)),
    "The same, 0 to 0.9": lambda rng: donors(rng, rng.uniform(0, 0.9, N_FEATURES)),
    "The same, 0.05 or 0.9": lambda rng: donors(rng, rng.choice([0.05, 0.9], N_FEATURES)),
}


def rates(res):
    p = res.feature_table()["pvalue"].dropna()
    any_hit = (res.fuse().feature_table()["log_w"] >= np.log(8)).any()
    return (p < 0.05).mean(), (p < 0.001).mean(), any_hit


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--studies", type=int, default=100)
    count = parser.parse_args().studies
    print("| Study | p < 0.05 | p < 0.001 | Any fused hit |\n|---|--:|--:|--:|")
    for seed, (name, scanned) in enumerate(SETTINGS.items()):
        rng = np.random.default_rng(seed)
        loose, strict, any_hit = np.mean([rates(scanned(rng)) for _ in range(count)], axis=0)
        print(f"| {name} | {loose:.1%} | {strict:.2%} | {any_hit:.0%} |", flush=True)


if __name__ == "__main__":
    main()
