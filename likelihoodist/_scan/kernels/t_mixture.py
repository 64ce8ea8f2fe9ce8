"""One t distribution that stands for a mixture of them.

A t is a normal whose variance is inverse gamma. The t that is returned has the mixture's mean of
the log of that variance, and its mean of the variance itself, which speaks for the tails.
"""

import numpy as np
from scipy import special

from likelihoodist._types import Floats

_STEPS = 8  # Of Newton's method, which approaches from one side and usually needs four.


def matching_t(shares: Floats, variances: Floats, df: Floats) -> tuple[Floats, Floats]:
    """Return the squared scale and degrees of freedom, given the parts' along the first axis."""
    power = np.minimum(df / 4, 1)  # With few degrees of freedom only a lower moment is finite.
    logs = np.log(variances)
    mean_log = (shares * logs).sum(axis=0)
    between = np.log((shares * np.exp(power * (logs - mean_log))).sum(axis=0))

    def spread(half: Floats) -> Floats:
        """Return log E[v^power] - power E[log v], for an inverse gamma of this shape."""
        return power * special.digamma(half) - np.log(special.poch(half - power, power))

    half = df / 2
    goal = spread(half) + np.maximum(between, 0)
    for _ in range(_STEPS):  # The log of the spread is concave in the log of half - power.
        own, room = spread(half), half - power
        slope = special.digamma(room) - special.digamma(half) + power * special.zeta(2, half)
        half = power + room * np.exp(np.log(goal / own) * own / (slope * room))
    shift = np.log(df / 2) - special.digamma(df / 2) - np.log(half) + special.digamma(half)
    return np.exp(mean_log + shift), 2 * half
