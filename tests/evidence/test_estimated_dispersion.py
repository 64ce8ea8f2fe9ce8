"""Weights and intervals allow for a dispersion that is estimated from a small sample."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from scipy import stats

import likelihoodist as lk

ROWS = pd.DataFrame({"y": [2, 9, 4, 1, 7, 14, 6, 25, 11, 19], "x": np.repeat([0, 1], 5)})
QUASI = {"model": sm.GLM, "family": sm.families.Poisson(), "scale": "X2"}


def test_a_quasi_likelihood_gets_the_t_likelihood():
    y, means = ROWS["y"], ROWS.groupby("x")["y"].transform("mean")
    scale = ((y - means) ** 2 / means).sum() / 8
    plain = (y * np.log(means / y.mean())).sum() / scale
    res, unadjusted = (lk.evidence("y ~ x", ROWS, adjust=on, **QUASI) for on in (True, False))
    assert unadjusted.weigh("x != 0").log == pytest.approx(plain)
    assert res.weigh("x != 0").log == pytest.approx(9 / 2 * np.log1p(2 * plain / 8))
    for one in (res, unadjusted):
        assert one.weigh("x != 0").pvalue == pytest.approx(stats.f.sf(2 * plain, 1, 8))
    for end in res.support_int(8).loc["x"]:
        assert res.weigh(f"x != {end}").ratio == pytest.approx(8, rel=1e-5)
    assert "t likelihood" in " ".join(str(res.summary(full=True)).split())
