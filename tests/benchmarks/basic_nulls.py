"""Null data for the basic analyses, for the rows of `null_rates.py`."""

import numpy as np

import likelihoodist as lk


def proportion(trials, p):
    return lambda rng: lk.proportion(rng.binomial(trials, p), trials).with_null(p)


def two_proportions(sizes, p):
    return lambda rng: lk.two_proportions(*((rng.binomial(n, p), n) for n in sizes))


def two_means(sizes, spread=1, paired=False):
    """The first group's standard deviation is `spread` times the second's."""
    return lambda rng: lk.two_means(
        rng.normal(0, spread, sizes[0]), rng.normal(size=sizes[1]), paired
    )


def correlation(size, rho):
    def fit(rng):
        x, noise = rng.normal(size=(2, size))
        return lk.correlation(x, rho * x + np.sqrt(1 - rho**2) * noise).with_null(rho)

    return fit


# Each row's fit, and its feature.
BASIC = {
    "proportion, 10 trials": (proportion(10, 0.5), "p"),
    "proportion, 30 trials, p = 0.1": (proportion(30, 0.1), "p"),
    "two_proportions, 10 and 10": (two_proportions((10, 10), 0.5), "difference"),
    "two_proportions, 10 and 40, risk 10%": (two_proportions((10, 40), 0.1), "difference"),
    "two_means, 3 and 3": (two_means((3, 3)), "difference"),
    "two_means, 4 and 12, the 4 with three times the spread": (two_means((4, 12), 3), "difference"),
    "two_means, 4 pairs": (two_means((4, 4), paired=True), "difference"),
    "correlation, 5 pairs": (correlation(5, 0), "rho"),
    "correlation, 5 pairs, against a true 0.8": (correlation(5, 0.8), "rho"),
}
