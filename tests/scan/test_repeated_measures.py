"""Linear scans with a random intercept."""

import pickle

import numpy as np
import pandas as pd
import patsy
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose
from scipy import special, stats

import likelihoodist as lk
from likelihoodist._scan import scan_fitting
from likelihoodist._scan.batched_algebra import Batch, Columns
from likelihoodist._scan.random_intercepts import GroupedRows, InflationPrior, matching_t

FORMULA = "feature ~ group + time + (1 | donor)"


def study(sizes, correlations, seed=0, missing=0.0):
    rng, count = np.random.default_rng(seed), len(correlations)
    donor = np.repeat(np.arange(len(sizes)), sizes)
    time = np.concatenate([np.arange(size) for size in sizes])
    samples = pd.DataFrame({"donor": donor, "group": donor % 2, "time": time})
    between = rng.normal(size=(len(sizes), count))[donor] * np.sqrt(correlations)
    values = between + rng.normal(size=between.shape) * np.sqrt(1 - correlations)
    values *= np.sqrt(6 / rng.chisquare(6, count))
    return samples, np.where(rng.random(values.shape) < missing, np.nan, values)


def test_the_kernel_is_generalised_least_squares():
    rng = np.random.default_rng(0)
    groups = np.repeat(np.arange(5), [1, 2, 4, 3, 3])
    x = np.linalg.qr(np.column_stack([np.ones(13), groups % 2, rng.normal(size=(13, 2))]))[0]
    y, weights = rng.normal(50, size=(13, 1)), rng.uniform(0.2, 5, (13, 1))
    kept = np.isin(np.arange(13), [0, 5], invert=True)  # One group is wholly missing.
    columns = Columns(x, np.zeros((0, 13, 1)), np.ones(1))
    batch = Batch(y, columns, 2, np.zeros(1, int), repeats=kept[:, None] * 1.0, precision=weights)
    rows = GroupedRows(batch, groups)
    fits = rows.at(7.0)

    x, y, weights, groups = x[kept], y[kept, 0], weights[kept, 0], groups[kept]
    same = groups[:, None] == groups
    covariance = np.diag(1 / weights) + same * 6 / (weights.mean() * 13 / 5)
    full, null = (sm.GLS(y, own, covariance).fit() for own in (x, x[:, :2]))
    assert_allclose(fits.rss, full.ssr)
    assert_allclose((fits.effects**2).sum(), null.ssr - full.ssr)
    assert_allclose(fits.effects[-1] * fits.unit_se, full.params[-1])
    assert_allclose(fits.unit_se**2, full.normalized_cov_params[-1, -1])
    assert_allclose(fits.log_volume, np.linalg.slogdet(covariance * weights)[1])
    assert_allclose(fits.log_information, -np.linalg.slogdet(full.normalized_cov_params)[1])
    assert_allclose((rows.whitened_residuals(np.array([7.0])) ** 2).sum(), full.ssr)
    fixed = sm.WLS(y, np.column_stack([x[:, 2:], pd.get_dummies(groups) * 1.0]), weights).fit()
    assert_allclose(np.ravel(rows.within()), [fixed.ssr, fixed.df_resid])


def test_a_mixture_of_t_distributions_keeps_two_moments():
    shares = np.array([[1, 0.3, 0.99], [0, 0.7, 0.01]])
    variances, df = np.array([[2.0, 1, 1], [9, 3, 500]]), np.array([3.0, 12, 2000])
    variance, matched = matching_t(shares, variances, df)
    assert_allclose([variance[0], matched[0]], [2, 3])

    def moments(variance, df):
        return np.array([variance * df / (df - 2), np.log(variance * df) - special.digamma(df / 2)])

    assert_allclose(moments(variance, matched), (shares * moments(variances, df)).sum(axis=1))


def with_known_priors(monkeypatch, formula, samples, y, inflations, term):
    """Scan one feature whose inflations are equally likely, with a variance of 1.5 on 6 df."""

    def share(scanner, moderation):
        scanner.arguments.variance, scanner.arguments.df_total = np.array([[1.5], [6.0]])
        chances = np.full((len(inflations), 1), 1 / len(inflations))
        return InflationPrior(np.array(inflations), chances, np.zeros(0)), [], []

    monkeypatch.setattr(scan_fitting, "share_correlations", share)
    return lk.scan(formula, samples, features=np.c_[y], term=term)


def test_a_known_inflation_by_hand(monkeypatch):
    # The donors' means are 1, 3 | 6, 10. The estimate is 6, and the squares between donors are 20
    # on 2 df. At an inflation of 4 the variance is (20 / 4 + 1.5 * 6) / (2 + 6) = 7 / 4, and that
    # of the estimate is 4 * (1 / 4 + 1 / 4) times as large.
    samples = pd.DataFrame({"donor": np.repeat(range(4), 2), "group": np.repeat([0, 1], 4)})
    formula, y = "feature ~ group + (1 | donor)", [0.0, 2, 2, 4, 5, 7, 9, 11]
    res = with_known_priors(monkeypatch, formula, samples, y, [4.0], "group")
    t, se = 6 / np.sqrt(3.5), np.sqrt(3.5)
    assert_allclose(
        res.feature_table().loc[0, ["estimate", "se", "log_w", "pvalue"]].astype(float),
        [6, se, 9 / 2 * np.log1p(t**2 / 8), 2 * stats.t.sf(t, 8)],
    )
    assert_allclose(res.conf_int().iloc[0], stats.t.interval(0.95, 8, 6, se))
    reach = se * np.sqrt(8 * (8 ** (2 / 9) - 1))
    assert_allclose(res.support_int(8).iloc[0], [6 - reach, 6 + reach])
    moved = with_known_priors(monkeypatch, formula, samples, y, [4.0], "2 * group - 5")
    assert_allclose([moved.params[0], moved.bse[0]], [7, 2 * se])


@pytest.mark.parametrize(("term", "q"), [("group", 1), ("C(donor % 3)", 2)])
def test_uncertain_inflations_against_dense_matrices(monkeypatch, term, q):
    samples, values = study([1, 2, 3, 6, 2, 4], np.full(1, 0.7), seed=3)
    y, same = 3 * values[:, 0], np.equal.outer(*[samples["donor"].to_numpy()] * 2)
    x = np.asarray(patsy.dmatrix(term, samples))
    within, df = ((y - same @ y / same.sum(axis=1)) ** 2).sum(), 6 + (6 - 1 - q)
    parts = []
    for inflation in (4, 20):
        covariance = np.eye(18) + same * (inflation - 1) / 3
        fit, null = (sm.GLS(y, columns, covariance).fit() for columns in (x, x[:, :1]))
        variance, unit = (fit.ssr - within + 1.5 * 6) / df, fit.normalized_cov_params
        reml = (np.linalg.det(unit) / np.linalg.det(covariance) / variance**df) ** 0.5
        parts.append([reml, variance, fit.params[-1], unit[-1, -1], null.ssr - fit.ssr])
    reml, variances, estimates, units, squares = np.transpose(parts)
    shares = reml / reml.sum()
    assert shares.min() > 0.05
    top, scales = shares @ squares, variances * (shares @ squares) / squares
    if q == 1:
        top = (shares @ estimates) ** 2
        scales = variances * units + (estimates - shares @ estimates) ** 2
    scale, matched = matching_t(shares[:, None], scales[:, None], np.array([float(df)]))
    formula = f"feature ~ {term} + (1 | donor)"
    found = with_known_priors(monkeypatch, formula, samples, y, [4.0, 20.0], term).feature_table()
    assert_allclose(found["log_w"], (matched + 1) / 2 * np.log1p(top / scale / matched))
    assert_allclose(found["pvalue"], stats.f.sf(top / scale / q, q, matched))


def test_unmoderated_rows_are_those_of_evidence():
    samples, values = study([2, 3, 4, 2, 3, 5], np.full(3, 0.5), missing=0.1)
    res = lk.scan(FORMULA, samples, features=values, term="group")
    for j, column in enumerate(values.T):
        alone = lk.evidence(FORMULA, samples.assign(feature=column))
        names = ["estimate", "se", "log_w", "pvalue"]
        expected = alone.feature_table().loc["group", names].astype(float)
        assert_allclose(res.feature_table().loc[j, names].astype(float), expected, 1e-6)
    assert FORMULA in res.summary().as_text()


@pytest.mark.parametrize("term", ["group", "time"])
@pytest.mark.parametrize(("sizes", "missing"), [([3] * 6, 0), ([1, 2, 3, 6, 2, 4], 0.1)])
def test_null_rates_hold_when_correlations_differ(sizes, missing, term):
    correlations = np.random.default_rng(1).uniform(0, 0.95, 6000)
    samples, values = study(sizes, correlations, missing=missing)
    p = lk.scan(FORMULA, samples, features=values, term=term).feature_table()["pvalue"]
    # Each bound is about three standard errors from the nominal rate.
    assert 0.04 < (p < 0.05).mean() < 0.06
    assert (p < 0.005).mean() < 0.008


def test_one_correlation_gives_nearly_the_test_that_knows_it():
    samples, values = study([3] * 6, np.full(4000, 0.5))
    values[:, :400] += 3 * samples[["group"]].to_numpy()
    res = lk.scan(FORMULA, samples, features=values, term="group")
    same = samples[["donor"]].to_numpy() == samples["donor"].to_numpy()
    whiten = np.linalg.inv(np.linalg.cholesky(np.eye(18) + same))
    design = pd.DataFrame(whiten @ sm.add_constant(samples[["group", "time"]]).to_numpy())
    known = lk.scan(
        "feature ~ 0 + x0 + x1 + x2",
        design.add_prefix("x"),
        features=whiten @ values,
        term="x1",
        moderate=True,
    )
    ours, best = ((own.feature_table()["qvalue"][:400] < 0.05).sum() for own in (res, known))
    assert ours > 0.97 * best > 150
    assert_allclose(res.params, known.params, atol=1e-9)
    # Independent features do not look correlated for sharing their donors.
    assert res._fitted.features.design_effect(np.arange(4000)) < 3


@pytest.fixture(scope="module")
def awkward():
    samples, values = study([2, 3, 4, 2, 3, 5], np.linspace(0, 0.9, 150), missing=0.05)
    values[:, 0], values[:, 1], values[0, 2] = 1, np.nan, np.inf
    values[samples["group"] == 1, 3] = np.nan
    values[:, 4] = samples["donor"] ** 2  # Nothing varies within a donor.
    return samples, values, lk.scan(FORMULA, samples, features=values, term="group")


def test_awkward_features_get_their_status(awkward):
    table = awkward[2].feature_table()
    expected = ["constant", "empty", "infinite value", "not identifiable"]
    assert list(table["status"]) == expected + ["ok"] * 146
    assert table["pvalue"][4] > 0.1


def test_intervals_profiles_and_p_values_agree(awkward):
    res = pickle.loads(pickle.dumps(awkward[2]))
    assert_allclose(res.pvalues, res.feature_table()["pvalue"])
    assert_allclose(res.profile(9)(res.support_int(8).loc[9].to_numpy()), -np.log(8))
    end = res.conf_int().iloc[9, 1]
    assert res.with_null(end).feature_table()["pvalue"][9] == pytest.approx(0.05)


def test_llf_is_each_features_own_maximum(awkward):
    samples, values, res = awkward
    for j in (5, 149):
        alone = lk.evidence(FORMULA, samples.assign(feature=values[:, j]))
        assert_allclose([res.llf[j], res.aic[j], res.bic[j]], [alone.llf, alone.aic, alone.bic])


def test_other_ways_to_write_the_model_agree(awkward):
    samples, values, res = awkward
    old = lk.scan(
        "feature ~ group + time",
        samples,
        features=values,
        term="group",
        model=sm.MixedLM,
        groups="donor",
    )
    weights = np.ones(values.shape) * 3
    weighted = lk.scan(
        FORMULA, samples, features=1e6 + values, term="group", model=sm.WLS, weights=weights
    )
    factor = lk.scan(
        FORMULA.replace("group", "C(group)"), samples, features=values, term="C(group)"
    )
    aliased = lk.scan(f"{FORMULA} + I(2 * time)", samples, features=values, term="group")
    for other in (old, weighted, factor, aliased):
        assert_allclose(other.pvalues, res.pvalues, 1e-4)


def test_a_term_of_several_columns_is_calibrated():
    samples, values = study([3] * 9, np.random.default_rng(2).uniform(0, 0.9, 3000), missing=0.03)
    samples["arm"] = np.array(list("abc"))[samples["donor"] % 3]
    p = lk.scan("feature ~ arm + (1 | donor)", samples, features=values).feature_table()["pvalue"]
    assert stats.kstest(p, "uniform").statistic < 0.03


def test_counts_with_random_terms_are_fitted_one_by_one():
    samples, values = study([3] * 6, np.full(1, 0.5))
    counts = np.round(np.exp(2 + values))
    res = lk.scan(FORMULA, samples, features=counts, term="time", model=sm.Poisson, exposure=1)
    alone = lk.evidence(FORMULA, samples.assign(feature=counts), model=sm.Poisson)
    assert_allclose(res.feature_table()["log_w"], alone.feature_table()["log_w"]["time"])


def test_what_cannot_be_moderated_is_refused():
    samples, values = study([3] * 6, np.full(3, 0.5))
    with pytest.raises(ValueError, match="Random terms must be one intercept"):
        lk.scan("feature ~ group + (time | donor)", samples, features=values, moderate=True)
    with pytest.raises(ValueError, match="both within the groups and between"):
        lk.scan("feature ~ group + (1 | donor)", samples[:6], features=values[:6], moderate=True)
