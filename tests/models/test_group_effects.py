"""Groups' effects, fitted values and residuals, against R (r_values/make_mixed_families.R)."""

import pickle

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from models.test_mixed_families import CASES, DATA, IN_R, exact, like_r
from numpy.testing import assert_allclose
from scipy import optimize, special, stats

import likelihoodist as lk

BY_LME4 = {
    "linear": ("y ~ x + z + (z | g) + (1 | h)", {}),
    "logit": ("case ~ x + (1 | g)", {"model": sm.Logit}),
    "poisson": ("count ~ x + z + (z | g) + (1 | h)", {"model": sm.Poisson, "n_quadrature": 1}),
}
# Three sites of two rows. The mean squares are 24.5 between them and 1 within.
SITES = pd.DataFrame({"y": [8, 9, 1, 2, 4, 6], "site": list("ccaabb")})


@pytest.mark.parametrize("name", BY_LME4)
def test_effects_and_residuals_are_those_of_lme4(name):
    (formula, options), theirs = BY_LME4[name], IN_R[name]
    res = lk.evidence(formula, DATA, **options)
    table = res.group_effects()
    assert_allclose(table["estimate"], theirs["modes"], atol=1e-4)
    assert_allclose(table["se"], theirs["errors"], atol=1e-4)
    assert_allclose(res.fittedvalues[:5], theirs["fitted"], rtol=1e-4)
    if name == "linear":  # lme4's Pearson residuals leave out the scale.
        assert_allclose(res.resid_pearson[:5] * np.sqrt(res.scale), theirs["pearson"], atol=1e-4)
    else:
        assert_allclose(res.resid_pearson[:5], theirs["pearson"], atol=1e-4)
        assert_allclose(res.resid_deviance[:5], theirs["deviance"], atol=1e-4)
    assert_allclose(res.resid, DATA[formula.split()[0]] - res.fittedvalues, atol=1e-12)


@pytest.mark.parametrize("name", CASES)
def test_every_family_has_the_modes_and_means_of_r(name):
    res, theirs = like_r(name), IN_R[name]
    assert_allclose(res.group_effects()["estimate"], theirs["modes"], atol=5e-4)
    if "fitted" in theirs:
        assert_allclose(res.fittedvalues[:5], theirs["fitted"], rtol=5e-4)
        response = DATA[CASES[name][0].split()[0]]
        assert_allclose(res.resid, (response - res.fittedvalues).dropna(), atol=1e-12)


def test_a_balanced_design_by_hand():
    # By maximum likelihood a site's mean has the variance 24.5 / 3, of which 1 / 2 is noise.
    res, shrunk = lk.evidence("y ~ (1 | site)", SITES), 1 - 0.5 / (24.5 / 3)
    table = res.group_effects(k=32)
    assert table.columns.tolist() == [
        "grouping",
        "level",
        "effect",
        "estimate",
        "se",
        "lower",
        "upper",
    ]
    assert table.iloc[0, :3].tolist() == ["site", "a", "Intercept"]
    assert_allclose(table["estimate"], shrunk * np.array([-3.5, 0, 3.5]), atol=1e-6)
    assert_allclose(table["se"], np.sqrt(shrunk / 2), rtol=1e-6)
    assert_allclose(table["upper"] - table["estimate"], np.sqrt(np.log(32) * shrunk), rtol=1e-6)
    assert res.random_effects["c"].to_dict() == {"site": pytest.approx(3.5 * shrunk)}
    pd.testing.assert_frame_equal(pickle.loads(pickle.dumps(res)).group_effects(32), table)


def test_residuals_have_each_distributions_variance():
    p, fitted = (res := exact("beta")).params, res.fittedvalues
    variance = fitted * (1 - fitted) / (1 + np.exp(p["precision"]))
    assert_allclose(res.resid_pearson, res.resid / np.sqrt(variance))
    res = exact("weighted Gamma")
    assert_allclose(res.resid_pearson, res.resid / res.fittedvalues * np.sqrt(1 + DATA["h"]))
    p, effects = (res := exact("ordinal")).params, res.group_effects().set_index("level")
    eta = p["x"] * DATA["x"] + DATA["g"].map(effects["estimate"])
    assert_allclose(res.fittedvalues[0], special.expit(p["0.0/1.0"] - eta))
    lowest = DATA["level"] == 0
    assert_allclose(res.resid_prob[lowest], res.fittedvalues[0][lowest] - 1)


@pytest.mark.filterwarnings("ignore")  # statsmodels warns of its own search.
@pytest.mark.parametrize("component", ["0 + C(side)", "0 + z + I(z * (h > 4))"])
def test_random_effects_are_those_of_statsmodels(component):
    data = DATA.assign(g=DATA["g"].map("ward {}".format), side=DATA["h"] % 3)
    data["y"] += np.sin(7 * DATA["g"] + 2 * data["side"])  # statsmodels stops short of a 0.
    options = {"groups": "g", "re_formula": "1", "vc_formula": {"part": component}}
    ours = lk.evidence("y ~ x", data, model=sm.MixedLM, **options).random_effects
    theirs = sm.MixedLM.from_formula("y ~ x", data, **options).fit(reml=False, gtol=1e-9)
    assert list(ours) == list(theirs.random_effects)
    for label, effects in theirs.random_effects.items():
        pd.testing.assert_series_equal(ours[label], effects[effects != 0], atol=2e-4)


def test_labels_follow_their_groups_past_shuffled_and_missing_rows():
    formula, options = "count ~ x + (1 | g/h)", {"model": sm.Poisson}
    rest = lk.evidence(formula, DATA[DATA["g"] != 2], **options)
    gaps = DATA.assign(x=DATA["x"].where(DATA["g"] != 2)).sample(frac=1, random_state=0)
    res = lk.evidence(formula, gaps, **options)
    pd.testing.assert_frame_equal(res.group_effects(), rest.group_effects(), atol=1e-6)
    assert_allclose(res.fittedvalues.sort_index(), rest.fittedvalues, rtol=1e-6)
    row, effects = DATA[DATA["g"] == 3].iloc[0], res.random_effects
    shift = effects["g", 3]["g"] + effects["g:h", f"3:{row['h']:.0f}"]["g:h"]
    assert res.fittedvalues[row.name] == pytest.approx(res.predict()[row.name] * np.exp(shift))


def test_a_caterpillar_plot_has_a_sorted_panel_for_each_effect():
    res = lk.evidence(BY_LME4["linear"][0], DATA)
    figure, table = res.plot_group_effects(), res.group_effects().query("effect == 'z'")
    assert [ax.get_ylabel() for ax in figure.axes] == ["g", "g", "h"]
    slopes, table = figure.axes[1], table.sort_values("estimate")
    assert [label.get_text() for label in slopes.get_yticklabels()] == [*map(str, table["level"])]
    assert_allclose(
        np.array(slopes.collections[0].get_segments())[:, :, 0], table[["lower", "upper"]]
    )
    with pytest.raises(lk.InputError, match="one panel"):
        res.plot_group_effects("g", ax=slopes)
    with pytest.raises(lk.InputError, match="no grouping 'k'"):
        res.plot_group_effects("k")
    assert res.plot_group_effects("h", ax=slopes) is figure
    plt.close(figure)


def test_a_model_without_groups_says_so():
    res = lk.evidence("y ~ x", DATA)
    assert not hasattr(res, "random_effects")
    with pytest.raises(lk.InputError, match="no random effects"):
        res.group_effects()


def test_the_intraclass_correlation_has_its_profile():
    # With r = (1 + icc) / (1 - icc), the sums of squares 49 and 3 have the variances r s and s.
    def loglike(icc):
        ratio = (1 + icc) / (1 - icc)
        return -1.5 * np.log(ratio) - 3 * np.log(49 / ratio + 3)

    res, best = lk.evidence("y ~ (1 | site)", SITES), 23 / 26
    found = res.derive(
        {
            "icc": "`site Var` / (`site Var` + scale)",
            "same": lambda p: 1 / (1 + p["scale"] / p["site Var"]),
        }
    )
    assert_allclose(found.params, best, rtol=1e-6)
    ends = [
        optimize.brentq(lambda icc: loglike(best) - loglike(icc) - np.log(8), best, far)
        for far in (0, 0.9999)
    ]
    assert_allclose(found.support_int(8), [ends, ends], rtol=1e-5)
    assert found.feature_table().loc["icc", "log_w"] == pytest.approx(loglike(best) - loglike(0))
    assert found.weigh("icc > 0.5").log == pytest.approx(loglike(best) - loglike(0.5))
    assert found.support_int(100).loc["icc", "lower"] == 0
    assert found.profile("icc")([-0.1, 1]).tolist() == [-np.inf] * 2
    assert_allclose(
        res.profile("sqrt(scale)").support_int(), np.sqrt(res.profile("scale").support_int())
    )
    assert res.derive({"whole": lambda p: p.sum()}).params.iloc[0] == pytest.approx(
        res.params.sum()
    )
    spreads = res.derive({"total": "`site Var` + scale", "sd": "sqrt(`site Var` + scale)"})
    assert spreads.feature_table()["status"].tolist() == ["ok", "null not reached"]
    assert spreads.pvalues["total"] == 0
    cut = stats.chi2.isf(0.05, 1) / 2
    assert_allclose(loglike(best) - loglike(found.conf_int().loc["icc"]), cut, rtol=1e-5)


def test_a_variance_of_zero_leaves_no_effects_and_an_interval_from_zero():
    res = lk.evidence("x ~ (1 | g)", DATA)
    assert_allclose(res.group_effects()[["estimate", "se"]], 0, atol=1e-6)
    icc = res.derive({"icc": "`g Var` / (`g Var` + scale)"})
    ends = icc.support_int(8).loc["icc"]
    assert (icc.params["icc"], ends["lower"]) == (0, 0)
    assert icc.profile("icc")(ends["upper"]) == pytest.approx(-np.log(8))
