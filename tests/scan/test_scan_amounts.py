"""A weight, offset or exposure for each value of a scan."""

import pickle

import dask.array
import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose
from scipy import sparse

import likelihoodist as lk

COLUMNS = ["estimate", "se", "log_w", "pvalue"]
GAMMA = sm.families.Gamma(sm.families.links.Log())


def study(n_samples=10, n_features=4):
    rng, shape = np.random.default_rng(0), (n_samples, n_features)
    index, names = [f"s{i}" for i in range(n_samples)], [f"f{j}" for j in range(n_features)]
    samples = pd.DataFrame({"g": np.arange(n_samples) % 2, "y": rng.poisson(3, n_samples)}, index)
    amounts = pd.DataFrame(rng.uniform(0.3, 3, shape), index, names)
    counts = pd.DataFrame(rng.poisson(amounts * rng.gamma(9, 5, shape)) * 1.0, index, names)
    return samples, counts, amounts


def numbers(res):
    return res.feature_table()[COLUMNS].join(res.support_int(8)).to_numpy(float)


@pytest.mark.parametrize(
    ("formula", "name", "options"),
    [
        ("feature ~ g", "weights", {"model": sm.WLS}),
        ("np.log(feature) ~ g", "offset", {}),
        ("feature ~ g", "exposure", {"model": sm.NegativeBinomial}),
        ("feature ~ g", "offset", {"model": sm.Poisson, "exposure": np.linspace(1, 2, 10)}),
        ("feature ~ g", "var_weights", {"model": sm.GLM, "family": GAMMA}),
        ("feature ~ g", "weights", {"model": sm.WLS, "cov_type": "HC3"}),
        ("y ~ feature + g", "weights", {"model": sm.WLS}),
        ("y ~ feature + g", "exposure", {"model": sm.Poisson}),
    ],
)
def test_rows_are_those_of_evidence(formula, name, options):
    samples, counts, amounts = study(10 if formula[0] != "y" else 250, 3)
    counts.iloc[0, 0], amounts.iloc[1, 1] = np.nan, np.nan
    amounts.iloc[2, 1] *= "weights" not in name
    term = "g" if formula[0] != "y" else "feature"
    res = lk.scan(formula, samples, features=counts, **{name: amounts}, **options)
    for row, feature in zip(numbers(res), counts, strict=True):
        data = samples.assign(feature=counts[feature])
        alone = lk.evidence(formula, data, **{name: amounts[feature]}, **options)
        expected = [*alone.feature_table().loc[term, COLUMNS], *alone.support_int(8).loc[term]]
        assert_allclose(row, expected, 1e-5)
        assert res.nobs[feature] == alone.nobs


def test_labels_and_containers_change_nothing():
    samples, counts, weights = study(8, 120)

    def scan(samples, features, weights):
        res = lk.scan("feature ~ g", samples, features=features, model=sm.WLS, weights=weights)
        res = pickle.loads(pickle.dumps(res))
        return np.column_stack([numbers(res), res.fuse().feature_table()["log_w"]])

    expected, shuffled = scan(samples, counts, weights), weights.iloc[::-1, ::-1].assign(extra=1)
    chunked = dask.array.from_array(counts.to_numpy(), (3, 50))
    for inputs in [
        (samples.iloc[[3, 1, 2, 0, 7, 6, 4, 5]], counts, shuffled),
        (samples[::-1], counts, weights.to_numpy()),
        (samples, sparse.csr_array(counts), weights[::-1]),
        (samples, chunked, weights[::-1]),
        (samples, chunked, sparse.csr_array(weights)),
        (samples, chunked, dask.array.from_array(weights.to_numpy(), (8, 7))),
        (samples, counts, dask.array.from_array(weights.to_numpy(), (8, 7))),
    ]:
        assert_allclose(scan(*inputs), expected, 1e-5, 1e-6)


def test_a_matrix_of_equal_columns_is_the_vector():
    samples, counts, amounts = study(8, 120)
    counts.iloc[0, 0] = 1e5
    matrix = np.tile(amounts[["f0"]], 120)
    each, shared = (
        lk.scan("feature ~ g", samples, features=counts, model=sm.NegativeBinomial, exposure=own)
        for own in (matrix, amounts["f0"])
    )
    assert each.feature_table()["status"].iloc[0] == "outlier"
    assert_allclose(numbers(each), numbers(shared), 1e-6)
    effects = (res._fitted.features.design_effect(np.arange(120)) for res in (each, shared))
    assert_allclose(*effects, 1e-5)


def test_a_large_count_with_a_large_exposure_is_not_wild():
    samples, counts, exposure = study(8, 120)
    counts.iloc[0, :2] *= 1000
    exposure.iloc[0, 0] *= 1000
    options = {"model": sm.NegativeBinomial, "exposure": exposure}
    res = lk.scan("feature ~ g", samples, features=counts, **options)
    assert list(res.feature_table()["status"][:2]) == ["ok", "outlier"]


def test_bad_matrices_are_refused():
    samples, counts, weights = study()

    def scan(weights, counts=counts):
        return lk.scan("feature ~ g", samples, features=counts, model=sm.WLS, weights=weights)

    for bad, message in [
        (weights.to_numpy().T, "transposed"),
        (weights.T, "of the samples do not match"),
        (weights.to_numpy()[:, :3], r"shape \(10, 3\)"),
        (weights.drop(columns="f2"), "no value for the labels 'f2'"),
        (weights.assign(f3=-1.0), "'f3'. `weights` must be zero or more"),
        (weights.assign(f3=np.inf), "'f3'. `weights` must be finite"),
    ]:
        with pytest.raises(ValueError, match=message):
            scan(bad)
    values = weights.to_numpy().copy()
    res = scan(values)
    values[0, 0] = 9
    with pytest.raises(ValueError, match="changed"):
        res.with_term("Intercept")


def test_a_stray_code_is_sought_in_the_features_alone():
    samples, _, weights = study(60, 1500)
    doses = np.random.default_rng(1).binomial(2, 0.4, weights.shape)
    options = {"model": sm.WLS, "weights": weights.to_numpy()}
    lk.scan("y ~ feature", samples, features=doses, **options)
    doses[0, -1] = -9
    with pytest.raises(ValueError, match="missing_value"):
        lk.scan("y ~ feature", samples, features=doses, **options)
