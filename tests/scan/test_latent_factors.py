"""Latent factors: found where they are, absent where they are not, and used as plain covariates."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose

import likelihoodist as lk
from likelihoodist._scan import latent_factors


def study(n=16, n_features=1500, strength=1.0, seed=0):
    """Two hidden factors, of which one is confounded with the group. A twentieth have effects."""
    rng = np.random.default_rng(seed)
    samples = pd.DataFrame({"g": np.arange(n) % 2, "age": rng.normal(size=n)})
    hidden = rng.normal(size=(n, 2)) + np.outer(samples["g"], [1.5, 0])
    effects = 3.0 * (np.arange(n_features) % 20 == 0)
    values = strength * hidden @ rng.normal(size=(2, n_features)) + np.outer(samples["g"], effects)
    return samples, values + rng.normal(size=values.shape), hidden, effects


def scan(samples, values, formula="feature ~ g", **options):
    return lk.scan(formula, samples, features=values, **{"latent": "auto"} | options)


def explained(factors, hidden):
    """Return the least share of a hidden factor's variance that the estimated ones explain."""
    return min(sm.OLS(own, sm.add_constant(factors.to_numpy())).fit().rsquared for own in hidden.T)


def null_rate(res, effects):
    return (res.feature_table()["pvalue"][effects == 0] < 0.05).mean()


def test_confounded_factors_are_recovered_with_their_part_along_the_group():
    samples, values, hidden, effects = study()
    res = scan(samples, values)
    assert res.latent.columns.tolist() == ["latent1", "latent2"]
    assert explained(res.latent, hidden) > 0.99
    assert null_rate(scan(samples, values, latent=None), effects) > 0.15
    assert 0.03 < null_rate(res, effects) < 0.075
    assert_allclose(res.params[effects > 0].mean(), 3, atol=0.25)  # Three standard errors.
    assert "Latent factors: 2" in " ".join(res.summary().as_text().split())


def test_a_widespread_effect_is_not_taken_for_a_factor():
    """Of Golub's genes, sva and limma keep 662 at a false discovery rate of 5%."""
    samples, values = lk.datasets.load_golub()
    auto, every = (scan(samples, values, "feature ~ leukemia", latent=n) for n in ("auto", 10))
    hits = [(res.fuse().feature_table()["log_w"] >= np.log(8)).sum() for res in (auto, every)]
    assert hits[0] > 0.75 * 662 > hits[1]
    assert 0 < auto.latent.shape[1] < every.latent.shape[1] == 10
    assert any("latent=10 adjusts for all" in note for note in auto.summary().notes)
    assert any("removed with it" in note for note in every.summary().notes)


def test_a_factor_that_is_left_out_counts_as_noise():
    """Most features have an effect, partly through the first factor. The second is a batch."""
    rng, samples = np.random.default_rng(0), pd.DataFrame({"g": np.arange(30) % 2})
    within = np.linalg.qr(np.column_stack([np.ones(30), samples, rng.normal(size=(30, 2))]))[0]
    hidden = within[:, 2:] * [12, 5] + np.outer(samples["g"], [5, 0])
    loadings, own = rng.normal(size=(2, 1500)), rng.normal(size=1500)
    loadings[0, :500] = own[:500] = 0
    values = hidden @ loadings + np.outer(samples["g"], 1.5 * own) + rng.normal(size=(30, 1500))
    res = scan(samples, values)
    assert res.latent.shape[1] == 1
    assert explained(res.latent, hidden[:, 1:]) > 0.9
    assert null_rate(res, own) < 0.075
    assert_allclose(np.polyfit(loadings[0], res.params, 1)[0], 5, atol=0.2)


@pytest.mark.parametrize(("n", "n_features"), [(6, 100), (16, 1500), (300, 120)])
def test_noise_has_no_factors(n, n_features):
    samples, values, *_ = study(n, n_features, strength=0)
    res, plain = scan(samples, values), scan(samples, values, latent=None, moderate=True)
    assert res.latent.shape == (n, 0)
    pd.testing.assert_frame_equal(res.feature_table(), plain.feature_table())


def test_more_samples_than_features():
    samples, values, hidden, _ = study(300, 120)
    assert explained(scan(samples, values).latent, hidden) > 0.97


def test_the_factors_are_plain_covariates():
    samples, values, *_ = study()
    res = scan(samples, values, "feature ~ g + age", term="g", latent=2, moderate=False)
    design = sm.add_constant(samples.join(res.latent))
    fit = sm.OLS(values[:, 7], design).fit()
    assert_allclose([res.params[7], res.bse[7]], [fit.params["g"], fit.bse["g"]])
    pd.testing.assert_frame_equal(res.fuse().latent, res.latent)


def test_neither_coding_nor_order_nor_units_matter():
    samples, values, *_ = study()
    expected = scan(samples, values).tvalues
    cells = scan(samples, 1e6 + values, "feature ~ 0 + C(g)", term="C(g)[1] - C(g)[0]")
    shuffled = pd.DataFrame(1e-8 * values).set_axis(list("abcdefghijklmnop")).iloc[::-1]
    labelled = scan(samples.set_axis(list("abcdefghijklmnop")), shuffled)
    shifted = scan(samples, values + 5 * samples[["g"]].to_numpy(), term="g - 5")
    logged = scan(samples, np.exp(values), "np.log(feature) ~ g")
    assert labelled.latent.index[0] == "a"
    for res in (cells, labelled, shifted, logged):
        assert_allclose(res.tvalues, expected, atol=2e-3)  # The trend's bins can differ.


def test_another_term_gets_its_own_factors():
    samples, values, *_ = study()
    first, direct = (scan(samples, values, "feature ~ g + age", term=t) for t in ("age", "g"))
    other = first.with_term("g")
    assert_allclose(other.latent, direct.latent)
    assert_allclose(other.tvalues, direct.tvalues)


def test_contrasts_come_from_one_model():
    samples, values, *_ = study(24)
    samples["three"] = list("abc") * 8
    res = scan(samples, values, "feature ~ three")
    ba, ca, cb = (one.params for one in res.contrasts("three").values())
    assert_allclose(ca - ba, cb, atol=1e-10)
    assert_allclose(res.feature(7).contrasts("three").params, [ba[7], ca[7], cb[7]], atol=1e-8)
    assert_allclose(res.coefs["three[T.b]"], ba, atol=1e-8)


def test_the_other_coefficients_are_adjusted_too():
    samples, values, *_ = study()
    of_age = scan(samples, values, "feature ~ g + age", term="age", latent=2)
    # The confounder moves a typical estimate by 2, and a standard error is 0.8.
    assert_allclose(of_age.coefs["g"], of_age.with_term("g").params, atol=0.05)


def test_an_effect_that_factors_follow_closely_is_kept():
    """The factor takes up most of the effect, as between tumours and normal tissue."""
    rng, samples = np.random.default_rng(0), pd.DataFrame({"g": np.arange(40) % 2})
    hidden = rng.normal(size=40) + 2.5 * samples["g"]
    values = np.outer(hidden, rng.normal(size=600)) + rng.normal(size=(40, 600))
    values += np.outer(samples["g"], rng.normal(0, 0.4, 600))
    res = scan(samples, values)
    assert res.latent.shape[1] == 0
    assert any("latent=1 adjusts for all" in note for note in res.summary().notes)


def test_one_residual_degree_of_freedom_is_not_taken_for_independence():
    pairs = pd.DataFrame({"g": [0, 1, 0, 1], "pair": list("aabb")})
    res = scan(pairs, study(4, 300)[1], "feature ~ g + pair", term="g", latent=None)
    assert dict(res.fuse().summary().tables[0].data)["Design effect"] == "30"


def test_an_offset_for_each_value():
    samples, values, *_ = study()
    offsets = np.random.default_rng(1).normal(0, 5, values.shape)
    assert_allclose(
        scan(samples, values + offsets, model=sm.GLM, offset=offsets).latent,
        scan(samples, values).latent,
        atol=1e-8,
    )


def test_a_term_of_several_columns():
    samples, values, hidden, _ = study(24)
    samples["three"] = np.arange(24) % 3
    values -= np.outer(samples["g"], 3.0 * (np.arange(1500) % 20 == 0))
    res = scan(samples, values, "feature ~ C(three)")
    assert explained(res.latent, hidden) > 0.99
    assert 0.03 < null_rate(res, np.zeros(1500)) < 0.075


def test_missing_values_and_samples():
    samples, values, hidden, effects = study(24)
    values[np.random.default_rng(1).random(values.shape) < 0.15] = np.nan
    values[3], values[:, 1], values[:, 2], samples.loc[5, "g"] = np.nan, np.nan, 1.0, np.nan
    res = scan(samples, values)
    kept = ~samples.index.isin([3, 5])
    assert res.latent.shape == (24, 2)
    assert res.latent.loc[5].isna().all()
    assert explained(res.latent[kept], hidden[kept]) > 0.99
    assert 0.03 < null_rate(res, effects) < 0.075


def test_a_sample_of_low_weight_is_no_factor():
    samples, values, *_ = study(strength=0)
    samples["w"], values[0] = [0.01] + [1] * 15, 10 * values[0]
    assert scan(samples, values).latent.shape[1] == 1
    assert scan(samples, values, model=sm.WLS, weights="w").latent.shape[1] == 0


def test_counts():
    samples, values, hidden, effects = study(n_features=600)
    rng = np.random.default_rng(2)
    samples["depth"] = rng.uniform(0.5, 2, len(samples))
    counts = rng.poisson(100 * samples[["depth"]].to_numpy() * np.exp(0.2 * values))
    res = scan(samples, counts, model=sm.NegativeBinomial, exposure="depth")
    assert res.latent.shape[1] == 2
    assert explained(res.latent, hidden) > 0.98
    assert 0.025 < null_rate(res, effects) < 0.08


def test_dask_and_a_choice_of_features(monkeypatch):
    array = pytest.importorskip("dask.array")
    samples, values, hidden, _ = study()
    monkeypatch.setattr(latent_factors, "_MOST_VALUES", 1)
    local, lazy = (scan(samples, v) for v in (values, array.from_array(values, chunks=(8, 400))))
    assert explained(local.latent, hidden) > 0.99
    assert_allclose(lazy.latent, local.latent, atol=1e-10)
    assert_allclose(lazy.tvalues, local.tvalues, atol=1e-6)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"latent": True}, "'auto', a number"),
        ({"latent": -1}, "'auto', a number"),
        ({"latent": 14}, "14 residual degrees"),
        ({"formula": "feature ~ age + (1 | g)"}, "random terms"),
        ({"formula": "age ~ feature"}, "many responses"),
        (
            {"formula": "np.exp(feature / 9) ~ g", "model": sm.GLM, "family": sm.families.Gamma()},
            "linear or count",
        ),
        ({"formula": "feature ~ g + latent1", "term": "g"}, "name of a latent factor"),
    ],
)
def test_refusals(options, message):
    samples, values, *_ = study(n_features=200)
    with pytest.raises(ValueError, match=message):
        scan(samples.assign(latent1=samples["age"]), values, **options)


def test_too_few_features_long_data_and_a_plain_scan():
    samples, values, *_ = study(n_features=99)
    with pytest.raises(ValueError, match="at least 100 features"):
        scan(samples, values)
    with pytest.raises(ValueError, match="share their samples"):
        lk.scan("age ~ 1", samples, by="g", latent=1)
    with pytest.raises(ValueError, match="no latent factors"):
        _ = scan(samples, values, latent=None).latent
