"""Null meta-analyses with real heterogeneity, for the rows of `null_rates.py`.

Each data set draws its own tau, from a third of a typical standard error to three times it.
"""

import numpy as np
import statsmodels.api as sm
from scipy import special

import likelihoodist as lk


def draw_tau(rng):
    return 3 ** rng.uniform(-1, 1)


def estimates(count, precise=None, moderators=None):
    """Standard errors that differ by a few times; or one that is `precise` times the smallest."""

    def fit(rng):
        se = np.exp(0.5 * rng.normal(size=count))
        if precise:
            se = np.append(1 / precise, np.ones(count - 1))
        studies = lk.from_estimates(rng.normal(0, np.hypot(se, draw_tau(rng))), se)
        return studies.pool(moderators, moderators and {"x": rng.normal(size=count)})

    return fit


def trials(count, risk):
    """Two arms of 50 to 200. The log odds ratios of the trials have a standard deviation of 0.7."""

    def fit(rng):
        trial, x = np.repeat(np.arange(count), 2), np.tile([0, 1], count)
        size = rng.integers(50, 200, count)[trial]
        logit = special.logit(risk) + (x - 0.5) * rng.normal(0, 0.7, count)[trial]
        cases = rng.binomial(size, special.expit(logit))
        data = {"trial": trial, "x": x, "cases": cases, "healthy": size - cases}
        options = {"model": sm.GLM, "family": sm.families.Binomial()}
        return lk.scan("cases + healthy ~ x", data, by="trial", **options).pool()

    return fit


def centres(count):
    """Two arms of 4, so that each centre has a t likelihood on 6 degrees of freedom."""

    def fit(rng):
        centre, x = np.repeat(np.arange(count), 8), np.tile([0, 1], 4 * count)
        y = rng.normal(x * rng.normal(0, 0.7 * draw_tau(rng), count)[centre])
        return lk.scan("y ~ x", {"centre": centre, "x": x, "y": y}, by="centre").pool()

    return fit


# Each row's fit, its term, and whether it is slow.
POOLED = {
    f"pool, {count} {name}": row
    for count in (3, 5, 10)
    for name, row in {
        "estimates": (estimates(count), "Intercept", False),
        "estimates, one 10 times as precise": (estimates(count, 10), "Intercept", False),
        "estimates, a moderator": (estimates(count, moderators="x"), "x", False),
        "trials, risk 20%": (trials(count, 0.2), "Intercept", True),
        "trials, risk 1%": (trials(count, 0.01), "Intercept", True),
        "centres of 8": (centres(count), "Intercept", True),
    }.items()
}
