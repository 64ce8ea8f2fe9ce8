"""The likelihoods of independent studies, each averaged over a normal distribution of effects."""

from abc import ABC, abstractmethod

import numpy as np

from likelihoodist._types import Floats


class Studies(ABC):
    """Studies that each have a likelihood L_i for their own true effect.

    Attributes
    ----------
    centre, se : ndarray
        A normal likelihood that resembles each study's. It gives starts, units and rough weights.
    constant : ndarray
        What `marginal` leaves out of each log-likelihood.
    df : float or ndarray
        The degrees of freedom of any variance on which each likelihood rests.
    """

    centre: Floats
    se: Floats
    constant: Floats
    df: float | Floats = np.inf
    is_normal = False  # If true, `centre` and `se` are the whole story.
    is_log_concave = True  # Between the lowest and the highest `centre`.
    noise = 0.0  # The rounding error in the sum of the log-likelihoods.

    @abstractmethod
    def marginal(self, means: Floats, variance: Floats, order: int) -> list[Floats]:
        """Return the log of the integral of L_i(x) N(x; m, v), and its derivatives up to an order.

        `means` has a row for each point and a column for each study, and `variance` has one
        column. The derivatives are by m and v, and then by mm, mv and vv.
        """

    def share_unknown(self, means: Floats, variance: Floats) -> Floats:
        """Return the share of each integral that comes from where L_i is not known."""
        return np.zeros(means.shape)

    def calibration(self, effects: Floats) -> Floats:
        """Return each study's z squared against an effect, as a share of twice its log ratio."""
        return np.ones(len(effects))


class NormalStudies(Studies):
    """Estimates with known standard errors, whose variances simply add to that of the effects."""

    is_normal = True

    def __init__(self, estimate: Floats, se: Floats) -> None:
        self.centre, self.se, self._squares = estimate, se, se**2
        self.constant = -np.log(2 * np.pi * self._squares) / 2

    def marginal(self, means: Floats, variance: Floats, order: int) -> list[Floats]:
        weight, residual = 1 / (self._squares + variance), self.centre - means
        pull = weight * residual
        found = [(np.log(weight * self._squares) - pull * residual) / 2]
        if order > 0:
            found += [pull, (pull**2 - weight) / 2]
        if order > 1:
            found += [-weight, -weight * pull, weight * (weight / 2 - pull**2)]
        return found
