"""Coverage and power of `pool` with few studies, beside Knapp and Hartung's test.

Usage: python tests/benchmarks/few_studies.py [replicates] [part of a scenario's name]

Most scenarios have a tau that is hard on coverage: large enough to matter, and small enough to
be missed. The true effect is three of the standard errors that its estimate would have if tau
were known.
"""

import sys
import warnings

import numpy as np
import pandas as pd
from scipy import optimize, stats

import likelihoodist as lk

# The standard errors, and tau.
SINGLE = {
    "3 equal, tau 0": ([1, 1, 1], 0),
    "3 equal": ([1, 1, 1], 1.5),
    "3 unequal, tau 0": ([0.7, 1, 1.4], 0),
    "3 unequal": ([0.5, 1, 2], 1.5),
    "3, one 3 times as precise": ([1 / 3, 1, 1], 1),
    "3, one 10 times as precise": ([0.1, 1, 1], 1),
    "3, one 100 times as precise": ([0.01, 1, 1], 1),
    "3, two 5 times as precise": ([0.2, 0.2, 1], 0.6),
    "5, one 10 times as precise": ([0.1, 1, 1, 1, 1], 0.6),
    "5, two 10 times as precise": ([0.1, 0.1, 1, 1, 1], 0.4),
    "10, one 10 times as precise": ([0.1, *[1] * 9], 0.5),
}
# The effects in each study, the studies' standard errors, tau_study and tau.
MULTILEVEL = {
    "3 studies of 3 effects": ([3, 3, 3], [1, 1, 1], 1.5, 0.5),
    "4 studies of 1 to 10 effects": ([1, 2, 3, 10], [1, 1, 1, 1], 0.7, 0.3),
    "5 studies of 3, one 10 times as precise": ([3] * 5, [0.1, 1, 1, 1, 1], 0.4, 0.1),
    "10 studies of 1 to 6 effects": (
        [1, 1, 2, 2, 3, 3, 4, 4, 5, 6],
        np.geomspace(2, 0.5, 10),
        0.5,
        0.5,
    ),
}


def knapp_hartung(y, se):
    """Return the estimate and the half-width of its 95% interval, with tau by REML."""

    def fitted(tau):
        weights = 1 / (se**2 + tau**2)
        mean = weights @ y / weights.sum()
        return mean, weights @ (y - mean) ** 2, weights

    def loss(tau):
        _, q, weights = fitted(tau)
        return q - np.log(weights).sum() + np.log(weights.sum())

    mean, q, weights = fitted(optimize.minimize_scalar(loss, bounds=(0, 2 * np.ptp(y))).x)
    df = len(y) - 1
    return mean, stats.t.isf(0.025, df) * np.sqrt(q / df / weights.sum())


def single(rng, se, tau):
    se = np.array(se, dtype=float)
    y, effect = rng.normal(0, np.hypot(se, tau)), 3 / np.sqrt((1 / (se**2 + tau**2)).sum())
    (lower, upper), taus = lk.from_estimates(y, se).pool().conf_int().to_numpy()
    mean, half = knapp_hartung(y, se)
    return {
        "covered": lower <= 0 <= upper,
        "power": not lower <= -effect <= upper,
        "tau covered": taus[0] <= tau <= taus[1],
        "K-H covered": abs(mean) <= half,
        "K-H power": abs(mean + effect) > half,
    }


def multilevel(rng, sizes, errors, between, within):
    """A p-value above 0.05 at the true value is the same as an interval that covers it."""
    study = np.repeat(np.arange(len(sizes)), sizes)
    se = np.array(errors)[study]
    y = rng.normal(rng.normal(0, between, len(sizes))[study], np.hypot(se, within))
    moderators = {"within": rng.normal(size=len(y)), "between": rng.normal(size=len(sizes))[study]}
    effects, found = lk.from_estimates(y, se), {}
    for term in ("1", *moderators):
        res = effects.pool(f"~ {term} + (1 | study)", {"study": study, **moderators})
        found["covered" if term == "1" else f"{term} covered"] = (
            res.feature_table()["pvalue"].item() > 0.05
        )
    return found


def main(replicates="600", part=""):
    warnings.filterwarnings("ignore", "The support set of 'tau' has gaps")
    for replicate, scenarios in ((single, SINGLE), (multilevel, MULTILEVEL)):
        for name, design in scenarios.items():
            if part in name:
                rng = np.random.default_rng(0)
                rates = pd.DataFrame(replicate(rng, *design) for _ in range(int(replicates))).mean()
                print(f"{name}:", ", ".join(f"{k} {v:.1%}" for k, v in rates.items()), flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
