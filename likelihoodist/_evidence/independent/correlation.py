"""The likelihood of the correlation rho of two normal variables.

With both means and variances maximised out, the log ratio against rho is
n log cosh(atanh r - atanh rho). It is multiplied by (n - 1) / n, as is that of the slope of one
variable on the other, which it then equals at rho = 0. That makes it the t likelihood, on n - 2
degrees of freedom, of

    t = sqrt(n - 2) sinh(atanh r - atanh rho) = (r - rho) sqrt((n - 2) / ((1 - r^2) (1 - rho^2))).

This t has Student's distribution exactly at rho = 0, and very nearly elsewhere.
"""

import numpy as np
import pandas as pd

from likelihoodist._evidence.common.features import ALL, Rows, Test
from likelihoodist._evidence.independent.one_question import BasicFeatures
from likelihoodist._likelihoods.adjustment import TAdjustment
from likelihoodist._types import Floats


class Correlation(BasicFeatures):
    """The one feature ``rho``, from the sample correlation of n pairs."""

    def __init__(self, r: float, n: int) -> None:
        self._df = self.score_df = n - 2.0
        self._adjustment = TAdjustment(variance_df=self._df)
        # With this standard error, Wald's test of 0 is the exact t test.
        se = np.sqrt([(1 - r) * (1 + r) / self._df])
        super().__init__(pd.Index(["rho"], name="feature"), np.array([r]), se, 1, np.zeros(1, int))

    def against(self, value: float | Floats, rows: Rows = ALL) -> Test:
        gap = np.arctanh(self.estimate[rows]) - np.arctanh(np.clip(value, -1, 1))
        return Test(*self._adjustment.test(self._df * np.sinh(gap) ** 2))

    def support_ends(self, log_k: float, rows: Rows = ALL) -> tuple[Floats, Floats]:
        return self._around(np.sqrt(2 * self._adjustment.drop_for(log_k)), rows)

    def confidence_ends(self, alpha: float, rows: Rows = ALL) -> tuple[Floats, Floats]:
        return self._around(self._adjustment.critical_t(alpha), rows)

    def _around(self, t: Floats, rows: Rows) -> tuple[Floats, Floats]:
        centre, reach = np.arctanh(self.estimate[rows]), np.arcsinh(t / np.sqrt(self._df))
        return np.tanh(centre - reach), np.tanh(centre + reach)

    def bounds(self) -> Floats:
        return np.array([[-1.0, 1.0]])

    def wald_df(self) -> float:
        return self._df
