"""A factor of many small levels, and strata of many rows, against slower and plainer sums."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose
from scipy import special, stats
from statsmodels.discrete.conditional_models import ConditionalLogit

import likelihoodist as lk
from likelihoodist._evidence.regression import level_profiles


@pytest.mark.parametrize(
    ("model", "factor", "first"),
    [
        (sm.Logit, "C(g)", [1, 1, 1, 1]),
        (sm.Probit, "0 + C(g)", [0, 0, 0, 0]),
        (sm.Poisson, "C(g, Sum)", [0, 0, 0, 0]),
    ],
)
def test_separated_levels_get_what_the_general_search_gives(model, factor, first, monkeypatch):
    rng = np.random.default_rng(1)
    data = pd.DataFrame({"g": np.arange(48) // 4, "x": rng.normal(size=48)})
    data["y"] = [*first, 0, 0, 0, 0, 1, 1, 1, 1, *rng.binomial(1, 0.5, 36)]

    def table():
        res = lk.evidence(
            f"y ~ {factor} + x", data, model=model, adjust=False, offset=data["g"] / 9
        )
        return res.support_int().assign(best=res.params), res._fitted.regression.level_profiles()

    ours, solver = table()
    monkeypatch.setattr(level_profiles, "_FEWEST_COLUMNS", 100)
    theirs, none = table()
    assert solver is not None
    assert none is None
    assert np.isinf(ours["best"]).any()
    assert_allclose(ours, theirs, rtol=1e-6, atol=1e-7)


@pytest.mark.parametrize("cases", [[[30, 45]], [[600, 630], [1, 4], [990, 999]]])
def test_large_strata_have_the_noncentral_hypergeometric_likelihood(cases):
    size = 1000 if len(cases) > 1 else 50
    tables = [
        pd.DataFrame({"y": 1 * (np.arange(size) < count), "x": x, "g": g})
        for g, pair in enumerate(cases)
        for x, count in enumerate(pair)
    ]
    res = lk.evidence(
        "y ~ x", pd.concat(tables, ignore_index=True), model=ConditionalLogit, groups="g"
    )

    def exact(b):
        """Return the log-likelihood less a constant, its slope and its information."""
        total = np.zeros(3)
        for unexposed, exposed in cases:
            k = np.arange(unexposed + exposed + 1)
            logs = stats.binom.logpmf([k, k[::-1]], size, 0.5).sum(axis=0) + b * (k - exposed)
            chances = special.softmax(logs)
            mean = chances @ k
            total += [-special.logsumexp(logs), exposed - mean, chances @ (k - mean) ** 2]
        return total

    height, slope, information = exact(res.params["x"])
    assert slope == pytest.approx(0, abs=1e-6)
    assert res.bse["x"] == pytest.approx(information**-0.5, rel=1e-8)
    for b in (0, -3, 20):
        assert res.support(f"x = {b}") == pytest.approx(exact(b)[0] - height, rel=1e-9)
