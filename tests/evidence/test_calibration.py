"""Scores are the normal deviates of their p-values, however far out."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import integrate, special, stats

from likelihoodist._distributions import pvalue, z_of_chi2, z_of_f
from likelihoodist._likelihoods.adjustment import CountAdjustment, LinearAdjustment, QuasiAdjustment


@pytest.fixture(autouse=True)
def quiet():
    """Public calls silence NumPy, and these functions rely on that."""
    with np.errstate(all="ignore"):
        yield


def log_p(score):
    return np.log(2) + special.log_ndtr(-score)


def log_tail(distribution, x, scale):
    """Integrate the density relative to its value at x, so that nothing underflows."""
    at = distribution.logpdf(x)
    area = integrate.quad(lambda u: np.exp(distribution.logpdf(x + scale * u) - at), 0, np.inf)[0]
    return at + np.log(area * scale)


@pytest.mark.parametrize("df", [1, 2, 7])
@pytest.mark.parametrize("df_resid", [1, 4, 9.3, 98, 5000])
def test_ordinary_scores(df, df_resid):
    statistic = np.r_[0, np.geomspace(1e-8, 100, 40)]
    assert_allclose(
        pvalue(z_of_f(statistic, df, df_resid)), stats.f.sf(statistic, df, df_resid), 1e-10
    )
    assert_allclose(pvalue(z_of_chi2(statistic, df)), stats.chi2.sf(statistic, df), 1e-10)


@pytest.mark.parametrize(
    ("statistic", "df", "df_resid"), [(1e40, 1, 30), (1e4, 1, 2000), (3e3, 5, 1e4)]
)
def test_f_scores_past_underflow(statistic, df, df_resid):
    expected = log_tail(stats.f(df, df_resid), statistic, 2 * (statistic / df_resid + 1 / df))
    assert expected < -750
    assert_allclose(log_p(z_of_f(statistic, df, df_resid)), expected, 1e-9)


@pytest.mark.parametrize(("statistic", "df"), [(2000, 2), (5000, 9), (1e4, 1000)])
def test_chi2_scores_past_underflow(statistic, df):
    assert_allclose(log_p(z_of_chi2(statistic, df)), log_tail(stats.chi2(df), statistic, 2), 1e-9)


@pytest.mark.parametrize("df", [0.01, 0.5, 1, 4, 9.3, 98, 1e5, 1e12])
def test_many_t_scores_equal_a_few(df):
    squares = np.r_[0, np.inf, np.nan, np.geomspace(1e-12, 1e6, 2997)]
    few = np.concatenate([z_of_f(part, 1, df) for part in np.split(squares, 3)])
    assert_allclose(z_of_f(squares, 1, df), few, 1e-12, 1e-12)


def test_limits():
    assert_allclose(
        z_of_f([0, np.inf, np.nan, 9], 1, [5, 5, 5, np.inf]), [0, np.inf, np.nan, 3], atol=1e-15
    )


def test_rules():
    log_ratio = 10 / 2 * np.log1p(2 * 4.0 / 7)  # Of F = 4 on 2 and 7 degrees of freedom.
    assert_allclose(pvalue(LinearAdjustment(10, 3).z(log_ratio, 2)), stats.f.sf(4, 2, 7))
    assert_allclose(pvalue(QuasiAdjustment(10, 3).z(4.0, 2)), stats.f.sf(4, 2, 7))
    assert_allclose(CountAdjustment(10, 3).z(4.5, 1, rao=np.array([4, 16])), [2, 3])
