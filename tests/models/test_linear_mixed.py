"""Mixed models, against the multivariate normal density written out in full."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose
from oracles import best_with, hushed, study
from scipy import linalg

import likelihoodist as lk


@pytest.fixture(scope="module")
def data():
    data, eta, rng = study(84, seed=3)
    cell = pd.factorize(data["g"].astype(str) + data["f"])[0]
    slopes = rng.normal(size=(2, 12))[:, data["g"]]
    data["y"] = (
        eta
        + 1.5 * slopes[0]
        + slopes[1] * data["z"]
        + rng.normal(size=40)[cell]
        + rng.normal(size=84)
    )
    return data


def density(data, mean, covariance):
    root = linalg.cholesky(covariance, lower=True)
    residuals = linalg.solve_triangular(root, data["y"].to_numpy() - mean, lower=True)
    return (
        -residuals @ residuals / 2 - np.log(np.diag(root)).sum() - len(data) * np.log(2 * np.pi) / 2
    )


def same(labels):
    return np.asarray(labels)[:, None] == np.asarray(labels)


def slope_model(data):
    """Intercept, x, two standard deviations, an angle for their correlation, log residual sd."""
    x, z, shared = data["x"].to_numpy(), data["z"].to_numpy(), same(data["g"])

    def loglike(p):
        covariance = (
            p[2] ** 2 + p[2] * p[3] * np.cos(p[4]) * np.add.outer(z, z) + p[3] ** 2 * np.outer(z, z)
        )
        return density(
            data, p[0] + p[1] * x, shared * covariance + np.exp(2 * p[5]) * np.eye(len(z))
        )

    return loglike


def test_random_slope_profiles(data):
    res = lk.evidence("y ~ x", data, adjust=False, model=sm.MixedLM, groups="g", re_formula="~z")
    assert list(res.params.index) == ["Intercept", "x", "g Var", "g x z Cov", "z Var"]
    loglike, start, ends = slope_model(data), [0, 0.5, 1, 1, 1.5, 0], res.support_int(8)
    assert best_with(loglike, start, {}) == pytest.approx(res.llf, abs=1e-7)
    fixings = [{1: end} for end in ends.loc["x"]] + [{3: np.sqrt(end)} for end in ends.loc["z Var"]]
    fixings += [{5: np.log(end) / 2} for end in res.profile("scale").support_int(8)]
    for fixed in fixings:
        assert res.llf - best_with(loglike, start, fixed) == pytest.approx(np.log(8), abs=1e-6)
    for end in ends.loc["g x z Cov"]:
        held = best_with(
            lambda p, end=end: loglike(
                [*p[:4], np.arccos(np.clip(end / p[2] / p[3], -1, 1)), p[4]]
            ),
            [0, 0.5, 2, 1.5, 0],
            {},
        )
        assert res.llf - held == pytest.approx(np.log(8), abs=1e-6)
    assert res.weigh("z Var > 0").log == pytest.approx(
        res.llf - best_with(loglike, start, {3: 0, 4: 0}), abs=1e-6
    )


def test_no_variance_of_the_intercept_beside_an_uncentred_slope(data):
    data = data.assign(z=data["z"] + 2)
    full, slope = (lk.evidence(f"y ~ x + ({e} | g)", data, adjust=False) for e in ("z", "0 + z"))
    assert full.weigh("g Var > 0").log == pytest.approx(full.llf - slope.llf, abs=1e-6)


def test_no_correlation_is_less_supported_than_no_slope():
    rng, g = np.random.default_rng(10), np.arange(48) // 4
    y = 2 * rng.normal(size=12)[g] + rng.normal(size=48)
    data = {"g": g, "z": np.tile([8, 10, 12, 14], 12), "y": y}
    full, plain = (lk.evidence(f"y ~ z + ({e} | g)", data, adjust=False) for e in ("z", "1"))
    correlation = full.derive({"r": "`g x z Cov` / sqrt(`g Var` * `z Var`)"})
    assert correlation.support_int(8).iloc[0].tolist() == [-1, 1]
    # As the slope's variance vanishes, any correlation gives the model without that slope.
    weight = correlation.weigh("r > -0.95")
    assert weight.log == pytest.approx(full.llf - plain.llf, abs=1e-6)
    assert weight.best_against == "best supported at r = -0.95"


def test_variance_components(data):
    options = {"groups": "g", "re_formula": "1", "vc_formula": {"cell": "0 + C(f)"}}
    res = lk.evidence("y ~ x", data, adjust=False, model=sm.MixedLM, **options)
    x, groups, cells = (
        data["x"].to_numpy(),
        same(data["g"]),
        same(data["g"]) & same(data["f"].to_numpy(str)),
    )

    def loglike(p):
        return density(
            data,
            p[0] + p[1] * x,
            p[2] ** 2 * groups + p[3] ** 2 * cells + np.exp(p[4]) * np.eye(len(x)),
        )

    assert best_with(loglike, [0, 0, 1, 1, 0], {}) == pytest.approx(res.llf, abs=1e-7)
    upper = res.support_int(8).loc["cell Var", "upper"]
    assert res.llf - best_with(loglike, [0, 0, 1, 1, 0], {3: upper**0.5}) == pytest.approx(
        np.log(8), abs=1e-6
    )
    with hushed():
        fit = sm.MixedLM.from_formula("y ~ x", data, **options).fit(reml=False, gtol=1e-8)
    for other in (fit, res.model):
        assert_allclose(lk.evidence(other, adjust=False).params, res.params, rtol=1e-6)
    assert list(res.params.index) == list(fit.params.index)
    assert_allclose([res.llf, res.aic, res.bic], [fit.llf, fit.aic, fit.bic])
    assert (res.df_model, res.df_resid) == (fit.df_modelwc - 3, fit.df_resid)
    assert_allclose(res.bse[:2], fit.bse_fe, rtol=1e-3)


def test_equal_group_means_give_the_least_squares_likelihood():
    rows = pd.DataFrame({"y": [1, 2, 3, 3, 1, 2, 2, 3, 1, 0, 2, 4], "g": np.repeat(range(4), 3)})
    res = lk.evidence("y ~ 1", rows, adjust=False, model=sm.MixedLM, groups="g")
    assert res.llf == pytest.approx(lk.evidence("y ~ 1", rows, adjust=False).llf, abs=1e-10)
    assert res.params["g Var"] == 0
    assert res.profile("g Var").end_status() == ("at_bound", "crossed")
    assert res.support_int().loc["g Var", "lower"] == 0

    # Far from the mean the group variance leaves zero, and takes up part of the misfit.
    def loglike(p):
        return density(rows, p[0], p[1] ** 2 * same(rows["g"]) + np.exp(p[2]) * np.eye(12))

    for k in (8, 1000):
        for name, j, root in (("Intercept", 0, 1), ("g Var", 1, 0.5)):
            end = res.support_int(k).loc[name, "upper"]
            assert res.llf - best_with(loglike, [2, 1, 0], {j: end**root}) == pytest.approx(
                np.log(k), abs=1e-6
            )


@pytest.mark.parametrize("seed", range(4))
def test_weak_random_slopes_reach_the_maximum_on_its_boundary(seed):
    data, eta, rng = study(48, seed)
    data["y"] = eta + 0.4 * rng.normal(size=12)[data["g"]] + rng.normal(size=48)
    res = lk.evidence("y ~ x", data, adjust=False, model=sm.MixedLM, groups="g", re_formula="~z")
    loglike = slope_model(data)
    starts = [[0, 0.5, 0.5, 0.5, angle, 0] for angle in (0.5, 2.5)]
    assert max(best_with(loglike, start, {}) for start in starts) == pytest.approx(
        res.llf, abs=1e-6
    )
    ends = res.support_int(8)["upper"]
    for fixed in ({1: ends["x"]}, {2: ends["g Var"] ** 0.5}):
        assert res.llf - max(best_with(loglike, start, fixed) for start in starts) == pytest.approx(
            np.log(8), abs=1e-6
        )


def test_reml_fit_is_refitted_and_left_alone(data):
    fit = sm.MixedLM.from_formula("y ~ x", data, groups=data["g"]).fit()
    with pytest.warns(lk.EvidenceWarning, match="REML"):
        res = lk.evidence(fit)
    assert fit.model.reml
    assert res.llf == pytest.approx(lk.evidence("y ~ x", data, model=sm.MixedLM, groups="g").llf)
    assert list(res.params.index) == list(fit.params.index)


def test_units_do_not_matter(data):
    moved = data.assign(y=data["y"] * 1e6 + 1e9, x=data["x"] * 1e-8, z=data["z"] + 1e3)
    tables = [
        lk.evidence("y ~ x + f", rows, model=sm.MixedLM, groups="g", re_formula="z").feature_table()
        for rows in (data, moved)
    ]
    assert_allclose(tables[0]["log_w"], tables[1]["log_w"], rtol=1e-7)


def test_no_variation_within_groups_is_unbounded():
    with pytest.raises(lk.FitError, match="unbounded"):
        lk.evidence(
            "y ~ 1", {"y": [1, 1, 2, 2, 5, 5], "g": list("aabbcc")}, model=sm.MixedLM, groups="g"
        )


def test_one_row_in_each_group_is_refused(data):
    with pytest.raises(lk.InputError, match="cannot be told from the residual"):
        lk.evidence("y ~ x", data, model=sm.MixedLM, groups=np.arange(len(data)))
