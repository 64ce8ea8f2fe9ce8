"""Equations 16 to 22 of Bickel (2015), read literally on a finite list of parameter values.

A `Claim` is one hypothesis twice over: as the package takes it, and as a test of each point.
"""

import operator
from collections.abc import Callable
from dataclasses import dataclass
from itertools import product

import numpy as np
import pandas as pd

import likelihoodist as lk

RELATIONS = {
    "<": operator.lt,
    "<=": operator.le,
    ">": operator.gt,
    ">=": operator.ge,
    "=": operator.eq,
    "!=": operator.ne,
}
THRESHOLDS = (-1.0, 0.0, 0.5)
# An open set's supremum is approached from this near, so brute force is right to about 1e-8.
NUDGE = 1e-10


@dataclass
class Points:
    """Parameter values, a row each, with f's log-likelihood."""

    values: pd.DataFrame
    non_null: pd.DataFrame
    log_f: np.ndarray

    def count(self, names):
        return self.non_null[list(names)].to_numpy().sum(axis=1)


@dataclass
class Claim:
    hypothesis: lk.Hypothesis
    holds: Callable[[Points], np.ndarray]

    def __and__(self, other):
        return Claim(self.hypothesis & other.hypothesis, lambda p: self.holds(p) & other.holds(p))

    def __or__(self, other):
        return Claim(self.hypothesis | other.hypothesis, lambda p: self.holds(p) | other.holds(p))

    def __invert__(self):
        return Claim(~self.hypothesis, lambda p: ~self.holds(p))


def at_least(r, names):
    return Claim(lk.at_least(r, names), lambda p: p.count(names) >= r)


def comparison(name, relation, value):
    return Claim(
        lk.hypothesis(f"`{name}` {relation} {value}"),
        lambda p: RELATIONS[relation](p.values[name].to_numpy(), value),
    )


def pick(rng, options):
    return options[rng.integers(len(options))]


def random_count(rng, names):
    some = [names[j] for j in rng.permutation(len(names))[: rng.integers(1, len(names) + 1)]]
    return at_least(int(rng.integers(1, len(some) + 1)), some)


def random_claim(rng, names, compared=(), depth=2, thresholds=THRESHOLDS):
    """Join counts on overlapping sets of `names` with comparisons of the `compared` ones."""
    if depth and rng.random() < 0.8:
        one, other = (random_claim(rng, names, compared, depth - 1, thresholds) for _ in "ab")
        claim = one & other if rng.random() < 0.6 else one | other
    elif compared and (not names or rng.random() < 0.4):
        claim = comparison(pick(rng, compared), pick(rng, list(RELATIONS)), pick(rng, thresholds))
    else:
        claim = random_count(rng, names)
    return ~claim if rng.random() < 0.4 else claim


def independent_points(estimates, loss, null=(0.0, 0.0), compared=()):
    """List every combination of the values at which an independent feature can be at its best."""
    low, high = null
    options = []
    for name, estimate in estimates.items():
        marks = {end for end in null if np.isfinite(end)} | set(THRESHOLDS * (name in compared))
        near = np.array([estimate, *(m + side * NUDGE for m in marks for side in (-1, 0, 1))])
        if name not in compared:  # Only its best null and non-null values can matter.
            inside = (low <= near) & (near <= high)
            near = [side[loss(name, side).argmin()] for side in (near[inside], near[~inside])]
        options.append(near)
    values = pd.DataFrame(product(*options), columns=estimates.index)
    log_f = -sum(loss(name, values[name].to_numpy()) for name in values)
    return Points(values, (values < low) | (values > high), log_f)


def supremum(logs, where):
    return logs[where].max(initial=-np.inf)


def pure_support(points, h, given=None):
    allowed = np.ones(len(points.log_f), dtype=bool) if given is None else given.holds(points)
    return supremum(points.log_f, h.holds(points) & allowed) - supremum(points.log_f, allowed)


def fused_support(points, log_g, cells, h, given=None):
    """Return log L(h | given), from each point's log g and the label of its cell."""
    allowed = np.ones(len(log_g), dtype=bool) if given is None else given.holds(points)
    holds, best = h.holds(points), -np.inf
    for cell in np.unique(cells[allowed]):
        inside = allowed & (cells == cell)
        f = supremum(points.log_f, inside & holds) - supremum(points.log_f, inside)
        best = max(best, f + supremum(log_g, inside) - supremum(log_g, allowed))
    return best


def over_counts(points, groups, profiles, partition):
    """Return each point's log g and cell, for groups that each have a likelihood of their count."""
    log_g = cells = 0
    for names, profile in zip(groups, profiles, strict=True):
        count = points.count(names)
        log_g = log_g + np.asarray(profile)[count]
        cell = count if partition is None else np.searchsorted(partition, count, side="right")
        cells = cells * (len(names) + 2) + cell
    return log_g, cells


def random_partition(rng, size):
    if rng.random() < 0.5:
        return None
    return [k for k in range(1, size + 1) if rng.random() < 0.4]
