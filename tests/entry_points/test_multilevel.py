"""Several effects in each study, against metafor's rma.mv, exact t tests and dense matrices."""

import json
import pickle
from itertools import product
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure
from numpy.testing import assert_allclose
from scipy import optimize, stats

import likelihoodist as lk

FOLDER = Path(__file__).parents[1] / "r_values"
DATA = pd.read_csv(FOLDER / "multilevel.csv")
METAFOR = json.loads((FOLDER / "multilevel.json").read_text(encoding="utf-8"))
EFFECTS = lk.from_estimates(DATA["y"], DATA["se"])


@pytest.mark.parametrize("formula", METAFOR)
def test_the_plain_fit_is_rma_mvs(formula):
    expected = METAFOR[formula]
    res = EFFECTS.pool(formula, DATA, heterogeneity="~" in formula, adjust=False)
    rank = len(expected["bse"])
    assert_allclose(res.params, expected["params"], atol=1e-4)
    assert_allclose(res.bse[:rank], expected["bse"], atol=1e-5)
    assert_allclose([res.llf, res.cochran_q()["statistic"]], [expected["llf"], expected["q"]])
    assert_allclose(res.conf_int()[rank:], expected["tau_ends"], atol=1e-4)


def test_a_forest_plot_names_the_group_of_each_unnamed_effect():
    axes = Figure().subplots()
    EFFECTS.pool("~ 1 + (1 | study)", DATA, adjust=False).plot_forest(alpha=0.05, ax=axes)
    names = [f"study {study}: {row}" for row, study in DATA["study"].items()]
    assert [tick.get_text() for tick in axes.get_yticklabels()][:-2] == names


def test_a_balanced_design_gives_the_t_tests_of_each_level():
    rng = np.random.default_rng(1)
    data = pd.DataFrame({"study": np.repeat(range(5), 4), "within": np.tile([-1, 1], 10)})
    data["between"] = rng.normal(size=5)[data["study"]]
    data["y"] = rng.normal(3 * rng.normal(size=5)[data["study"]])
    res = lk.from_estimates(data["y"], 0.2).pool("~ between + within + (1 | study)", data)
    of_means = lk.evidence("y ~ between", data.groupby("study").mean())
    for name, exact in [
        ("between", of_means),
        ("within", lk.evidence("y ~ within + C(study)", data)),
    ]:
        assert_allclose(res.pvalues[name], exact.pvalues[name], 1e-6)
        assert_allclose(res.support_int(cols=[name]), exact.support_int(cols=[name]), 1e-5)
        assert_allclose(res.conf_int(cols=[name]), exact.conf_int(cols=[name]), 1e-5)


def test_the_factor_for_unequal_groups_by_hand():
    # Pairs of equal effects weigh as single studies with half the variance. These make tau^2 = 1/4
    # and the weights 2, 1/2 and 1/2, for which test_pooling.py works out the Bartlett factors.
    y, variances = 1 + np.array([-1, 2, 2]) * 0.5**0.5, np.array([0.25, 1.75, 1.75])
    effects = lk.from_estimates(np.repeat(y, 2), np.repeat(2 * variances, 2) ** 0.5)
    adjusted, plain = (
        effects.pool("(1 | g)", {"g": list("aabbcc")}, heterogeneity=False, adjust=adjust)
        for adjust in (True, False)
    )
    assert_allclose(plain.params, [1, 0.5], atol=1e-6)
    fall = 1.5 / (1 + 17.5 / 18) * plain.weigh("Intercept != 0").log
    assert_allclose(adjusted.weigh("Intercept != 0").log, fall, 1e-6)
    assert_allclose(
        adjusted.pvalues["Intercept"], stats.f.sf(2 * np.expm1(2 * fall / 3), 1, 2), 1e-6
    )


@pytest.mark.parametrize("seed", range(6))
def test_unequal_effects_agree_with_a_grid_of_both_variances(seed):
    rng = np.random.default_rng(seed)
    study, se = np.repeat(range(4), [1, 2, 2, 3]), np.exp(1.3 * rng.normal(size=8))
    y = rng.normal(0.4 * rng.normal(size=4)[study], np.hypot(se, 0.3))
    shared = study == study[:, None]

    def reaches(taus):
        """Return the height at some variances, and the mean's estimate and variance there."""
        between, within = np.square(taus).T[..., None, None]
        inverse = np.linalg.inv(np.diag(se**2) + between * shared + within * np.eye(8))
        total, pull = inverse.sum(axis=(-2, -1)), inverse.sum(axis=-1) @ y
        squares = inverse @ y @ y - pull**2 / total
        return (np.linalg.slogdet(inverse / (2 * np.pi))[1] - squares) / 2, pull / total, 1 / total

    def highest(function):
        grid = np.array(list(product(np.append(0, np.geomspace(0.01, 10, 30)), repeat=2)))
        start = grid[function(grid).argmax()]
        return -optimize.minimize(lambda x: -function(x), start, method="Nelder-Mead").fun

    def end(taus, side):
        height, mean, variance = reaches(taus)
        spare = height - top + np.log(8)
        return np.where(spare > 0, side * mean + np.sqrt(2 * np.abs(spare) * variance), -99)

    top = highest(lambda taus: reaches(taus)[0])
    res = lk.from_estimates(y, se).pool("(1 | study)", {"study": study}, adjust=False)
    assert_allclose(res.llf, top, atol=1e-6)
    ends = [side * highest(lambda taus, side=side: end(taus, side)) for side in (-1, 1)]
    assert_allclose(res.support_int().loc["Intercept"], ends, atol=1e-4)


def test_a_new_study_has_the_variance_of_every_level():
    res = EFFECTS.pool("(1 | study)", DATA, adjust=False)
    shared = DATA["study"].to_numpy() == DATA[["study"]].to_numpy()

    def loss(point, new):
        mean, between, within = point
        covariance = np.diag(DATA["se"] ** 2 + within**2) + between**2 * shared
        old = stats.multivariate_normal.logpdf(DATA["y"] - mean, cov=covariance)
        return res.llf - old + (new - mean) ** 2 / (between**2 + within**2) / 2

    for end in res.prediction_int(k=8).iloc[0]:
        assert_allclose(optimize.minimize(loss, res.params, (end,)).fun, np.log(8), 1e-6)
    weights, total = DATA["se"] ** -2, (res.params[1:] ** 2).sum()
    typical = 29 * weights.sum() / (weights.sum() ** 2 - weights @ weights)
    assert_allclose(res.i_squared, total / (total + typical))


def test_a_level_with_one_effect_in_each_group_is_tau():
    data = DATA.assign(row=DATA.index)
    for formula, same in [("(1 | study/row)", "(1 | study)"), ("x + (1 | row)", "x")]:
        res = EFFECTS.pool(formula, data)
        pd.testing.assert_frame_equal(res.conf_int(), EFFECTS.pool(same, data).conf_int())
        assert "its random term is tau" in " ".join(str(res.summary()).split())


def test_whole_studies_are_left_out():
    data = DATA.assign(study=DATA["study"].map("study {}".format))
    table = EFFECTS.pool("(1 | study)", data).leave_one_out(k=8)
    assert (table.index.name, len(table)) == ("study", 9)
    rest = data[data["study"] != "study 3"].reset_index(drop=True)
    res = lk.from_estimates(rest["y"], rest["se"]).pool("(1 | study)", rest)
    found = table.loc["study 3", ["estimate", "tau_study", "tau", "lower", "upper"]]
    assert_allclose(found.astype(float), [*res.params, *res.support_int().iloc[0]], 1e-6)


def test_units_order_and_missing_groups():
    res = EFFECTS.pool("x + (1 | study)", DATA)
    data = DATA.set_axis(DATA.index.map("effect {}".format)).sample(frac=1, random_state=0)
    data.loc["lost"] = {**data.iloc[0], "study": np.nan}
    moved = lk.from_estimates(1e-8 * data["y"] + 1e-4, 1e-8 * data["se"])
    moved = pickle.loads(pickle.dumps(moved.pool("I(1e5 * x + 1e6) + (1 | study)", data[::-1])))
    assert moved.nobs == 30
    columns = ["log_w", "pvalue"]
    assert_allclose(moved.feature_table()[columns], res.feature_table()[columns], 1e-6)


def test_a_variance_of_zero_has_an_interval():
    data = pd.DataFrame({"y": [0, 1, 1, 0, 0.1, 1.1, 0.9, -0.1], "study": list("aabbccdd")})
    res = lk.from_estimates(data["y"], 0.2).pool("(1 | study)", data)
    lower, upper = res.support_int().loc["tau_study"]
    assert res.params["tau_study"] == lower == 0
    assert_allclose(res.profile("tau_study")(upper), -np.log(8), 1e-6)


@pytest.mark.parametrize(
    ("formula", "message"),
    [
        ("x + (x | study)", "no random slopes"),
        ("C(study) + (1 | study)", "nothing from which to estimate 'tau_study'"),
        ("(1 | one)", "of which there are 1"),
        ("(1 | study) + (1 | copy)", "the same groups"),
        ("tau_study + (1 | study)", "Rename it"),
        ("(1 | lab/study) + (1 | outcome) + (1 | outcome:lab)", "at most 3 groupings"),
    ],
)
def test_what_cannot_be_estimated_is_refused(formula, message):
    with pytest.raises(lk.InputError, match=message):
        EFFECTS.pool(formula, DATA.assign(one=1, copy=-DATA["study"], tau_study=DATA["x"]))
