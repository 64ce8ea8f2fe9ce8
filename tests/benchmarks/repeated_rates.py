"""False and true hits of scans with a random intercept, beside limma's duplicateCorrelation.

    python tests/benchmarks/repeated_rates.py [--studies 100] [--limma 2]

Every study has 2,000 features and three donors a side. `group` varies between the donors, and
`time` within them. The first table is of null studies. In those of the second, a tenth of the
features have an effect of each term, and a hit has a q-value below 0.05. `--limma 0` leaves it out.
"""

import argparse

import numpy as np
import pandas as pd
from peers import in_r
from scipy import stats

import likelihoodist as lk

FORMULA, TERMS, N_FEATURES = "feature ~ group + time + (1 | donor)", ("group", "time"), 2000
EVEN, UNEVEN = [3] * 6, [1, 2, 3, 6, 2, 4]
# The donors' numbers of samples, the features' correlations, and the share of values missing.
SETTINGS = {
    "All 0.5": (EVEN, lambda rng: np.full(N_FEATURES, 0.5), 0),
    "All 0": (EVEN, lambda rng: np.zeros(N_FEATURES), 0),
    "0 to 0.9": (EVEN, lambda rng: rng.uniform(0, 0.9, N_FEATURES), 0),
    "0.05 or 0.9": (EVEN, lambda rng: rng.choice([0.05, 0.9], N_FEATURES), 0),
    "0.2, but 3% are 0.97": (
        EVEN,
        lambda rng: rng.choice([0.2, 0.97], N_FEATURES, p=[0.97, 0.03]),
        0,
    ),
    "0 to 0.9; uneven; 10% missing": (UNEVEN, lambda rng: rng.uniform(0, 0.9, N_FEATURES), 0.1),
}


def study(rng, sizes, correlations, missing=0.0, n_real=0):
    """Return the samples and the features, of which the first `n_real` have effects."""
    donor, count = np.repeat(np.arange(len(sizes)), sizes), len(correlations)
    time = np.concatenate([np.arange(size) for size in sizes])
    samples = pd.DataFrame({"donor": donor, "group": donor % 2, "time": time})
    between = rng.normal(size=(len(sizes), count))[donor] * np.sqrt(correlations)
    values = between + rng.normal(size=between.shape) * np.sqrt(1 - correlations)
    values[:, :n_real] += (2.5 * (donor % 2) + 0.7 * time)[:, None]
    values *= np.sqrt(6 / rng.chisquare(6, count))
    return samples, np.where(rng.random(values.shape) < missing, np.nan, values)


def both_terms(samples, values):
    res = lk.scan(FORMULA, samples, features=values, term=TERMS[0])
    return res, res.with_term(TERMS[1])


def null_rates(rng, sizes, correlations, missing):
    rates = []
    for res in both_terms(*study(rng, sizes, correlations(rng), missing)):
        p = res.feature_table()["pvalue"].dropna()
        any_hit = (res.fuse().feature_table()["log_w"] >= np.log(8)).any()
        rates.append([(p < 0.05).mean(), (p < 0.001).mean(), any_hit])
    return rates


def hits(rng, sizes, correlations, missing):
    """Return the true and the false hits, by method and term."""
    n_real = N_FEATURES // 10
    samples, values = study(rng, sizes, correlations(rng), missing, n_real)
    ours = [res.feature_table()["pvalue"] for res in both_terms(samples, values)]
    theirs = in_r("duplicate_correlation", samples, values)[1].reshape(3, -1)[1:]
    found = stats.false_discovery_control(np.nan_to_num([ours, theirs], nan=1), axis=-1) < 0.05
    return np.stack([found[..., :n_real].sum(axis=-1), found[..., n_real:].sum(axis=-1)], axis=-1)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--studies", type=int, default=100)
    parser.add_argument("--limma", type=int, default=2)
    options = parser.parse_args()
    print("| Correlations | Term | p < 0.05 | p < 0.001 | Any fused hit |\n|---|---|--:|--:|--:|")
    for seed, (name, setting) in enumerate(SETTINGS.items() if options.studies else ()):
        rng = np.random.default_rng(seed)
        rates = np.mean([null_rates(rng, *setting) for _ in range(options.studies)], axis=0)
        for term, (loose, strict, any_hit) in zip(TERMS, rates, strict=True):
            print(f"| {name} | {term} | {loose:.1%} | {strict:.2%} | {any_hit:.0%} |", flush=True)
    print("\n| Correlations | Term | True hits | False share | limma's true hits | False share |")
    print("|---|---|--:|--:|--:|--:|")
    for seed, (name, setting) in enumerate(SETTINGS.items() if options.limma else ()):
        rng = np.random.default_rng(100 + seed)
        means = np.mean([hits(rng, *setting) for _ in range(options.limma)], axis=0)
        for term, methods in zip(TERMS, means.swapaxes(0, 1), strict=True):
            cells = (f"{true:.0f} | {false / max(true + false, 1):.1%}" for true, false in methods)
            print(f"| {name} | {term} |", " | ".join(cells), "|", flush=True)


if __name__ == "__main__":
    main()
