"""How often a true null gets p < 0.05 with few crossed or nested groups, and default settings.

Run ``python tests/benchmarks/crossed_nulls.py [REPLICATES]``. The null is that the mean is 0.
"""

import sys

import numpy as np

import likelihoodist as lk

CROSSED, NESTED = "(1 | a) + (1 | b)", "(1 | a/b)"
# The terms, the numbers of levels, their standard deviations, and the share of the rows kept.
SCENARIOS = [
    (CROSSED, (6, 6), (2, 0), 1),
    (CROSSED, (6, 6), (1, 1), 1),
    (CROSSED, (5, 8), (1, 0.3), 0.6),
    (NESTED, (5, 4), (0.5, 1), 0.6),
]


def p_value(rng, terms, counts, deviations, share):
    a, b, _ = np.indices((*counts, 2)).reshape(3, -1)
    second = b if terms == CROSSED else a * counts[1] + b
    y = rng.normal(size=len(a))
    for levels, deviation in zip((a, second), deviations, strict=True):
        y += deviation * rng.normal(size=levels.max() + 1)[levels]
    kept = rng.random(len(y)) < share
    res = lk.evidence(f"y ~ 1 + {terms}", {"y": y[kept], "a": a[kept], "b": b[kept]})
    return res.weigh("Intercept != 0").pvalue


if __name__ == "__main__":
    replicates = int(sys.argv[1]) if sys.argv[1:] else 1000
    for scenario in SCENARIOS:
        rng = np.random.default_rng(0)
        rate = np.mean([p_value(rng, *scenario) < 0.05 for _ in range(replicates)])
        print(*scenario, f"{100 * rate:.1f}%", sep=" | ", flush=True)
