"""The funnel plot, of a league table and of a meta-analysis."""

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose

import likelihoodist as lk

SE = pd.Series(np.geomspace(0.1, 1, 40), [f"unit {i}" for i in range(40)])
SCORES = pd.Series(np.tile([-1.0, 0.3, 1.2, -0.5], 10), SE.index)
SCORES[["unit 3", "unit 20", "unit 35"]] = 6, 2.2, -5
UNITS = lk.from_estimates(2 + SCORES * SE, SE).with_null(2)


def drawn(figure):
    """Return the names, each limit's upper line, and all the points."""
    (ax,) = figure.axes
    plt.close(figure)
    names = {text.get_text() for text in ax.texts if text.get_text().startswith("unit")}
    limits = {
        line.get_label(): line.get_xydata() for line in ax.lines if len(line.get_xdata()) > 99
    }
    points = np.vstack([line.get_xydata() for line in ax.lines if line.get_marker() in "o<>"])
    return names, limits, points[np.argsort(points[:, 1])]


def test_a_league_table_names_the_units_beyond_its_limits():
    names, limits, points = drawn(UNITS.plot_funnel())
    assert names == {"unit 3", "unit 20", "unit 35"}
    assert_allclose(points, np.column_stack([UNITS.params, SE]))
    x, y = limits["W = 8"].T
    assert_allclose(x, 2 + np.sqrt(2 * np.log(8)) * y)
    x, y = drawn(UNITS.with_null((1, 3)).plot_funnel(alpha=0.05))[1]["95% limits"].T
    assert_allclose(x, 3 + 1.959964 * y)


def test_after_fusion_only_the_hits_are_named():
    assert drawn(UNITS.fuse().plot_funnel())[0] == {"unit 3", "unit 35"}
    assert drawn(UNITS.plot_funnel(labels=1))[0] == {"unit 3"}
    assert "unit best" in drawn(UNITS.plot_funnel(labels={"unit 3": "unit best"}))[0]


def test_outliers_that_coincide_are_all_named():
    res = lk.from_estimates({f"unit {i}": 5 + i / 100 for i in range(4)}, 1.0)
    figure = res.plot_funnel()
    assert np.diff(sorted(text.get_position()[1] for text in figure.axes[0].texts)).min() > 0.04
    assert drawn(figure)[0] == set(res.params.index)


def test_a_unit_without_events_is_an_arrow_at_the_edge():
    data = pd.DataFrame({"unit": ["unit a", "unit b", "unit c"], "deaths": [0, 4, 25], "due": 5})
    res = lk.scan("deaths ~ 1", data, by="unit", model=sm.Poisson, exposure="due")
    names, _, points = drawn(res.plot_funnel(exponentiate=True))
    assert names == {"unit a", "unit c"}
    # Its log-likelihood is -5 exp(x), which falls from -1/2 to -2 within log 4.
    assert_allclose(points[:, 1], [0.2, 0.5, np.log(4)], 1e-5)
    assert_allclose(points[:2, 0], [5, 0.8], 1e-6)


def test_the_limits_of_a_pool_allow_for_tau():
    res = UNITS.pool()
    mean, tau = res.params
    for one in (res, lk.from_estimates(UNITS.params, SE).pool().fuse()):
        names, limits, _ = drawn(one.plot_funnel(32))
        x, y = limits["W = 32"].T
        assert_allclose(x, mean + np.sqrt(2 * np.log(32) * (y**2 + tau**2)))
        z = (UNITS.params - mean) / np.hypot(SE, tau)
        assert names == set(SE.index[z**2 / 2 > np.log(8)])
    res = lk.from_estimates(UNITS.params, SE).pool("se", SE.to_frame("se"))
    assert_allclose(drawn(res.plot_funnel())[2][:, 0], UNITS.params - res.predict())


def test_what_has_no_funnel_is_refused():
    with pytest.raises(lk.InputError, match="Bare p-values"):
        lk.from_pvalues([0.1, 0.2]).plot_funnel()
    with pytest.raises(TypeError, match="both set the limits"):
        UNITS.plot_funnel(8, alpha=0.05)
