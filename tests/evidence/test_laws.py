"""The laws of the paper, on random hypotheses about every kind of result."""

import pickle
from functools import cache

import brute_force as bf
import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose
from scipy import stats
from statsmodels.miscmodels.ordinal_model import OrderedModel

import likelihoodist as lk

NAMES = [*"abc"]
# Constrained fits are iterated to about 1e-9 in the log-likelihood, and some only to 1e-7.
TOLERANCE = 1e-6


@cache
def study():
    rng, rows = np.random.default_rng(0), 48
    data = pd.DataFrame(
        rng.normal(size=(rows, 3)) + 0.6 * rng.normal(size=(rows, 1)), columns=NAMES
    )
    eta = 0.7 * data["a"] - 0.3 * data["b"]
    data["g"], data["x"] = np.arange(rows) // 6, np.arange(rows) % 2
    data["y"] = eta + rng.normal(size=rows) + rng.normal(size=8)[data["g"]]
    data["case"] = (eta + rng.logistic(size=rows) > 0).astype(int)
    data["level"] = np.digitize(eta + rng.logistic(size=rows), [-0.6, 0.6])
    data["count"] = rng.negative_binomial(2, 2 / (2 + np.exp(eta + 1)))
    data["time"] = rng.gamma(3, np.exp(eta / 2))
    return data


def estimates(order, **options):
    return lk.from_estimates(pd.Series({"a": 1.2, "b": -0.7, "c": 0.2})[order], 0.4, **options)


def regression(response, **options):
    return lambda order: lk.evidence(f"{response} ~ {' + '.join(order)}", study(), **options)


def responses(order):
    shifted = study()[NAMES] + np.outer(study()["x"], [1.2, -0.7, 0])
    return lk.scan("feature ~ x", study()[["x"]], features=shifted[order])


def predictors(order):
    return lk.scan("case ~ feature", study()[["case"]], features=study()[order], model=sm.Logit)


def long_data(order):
    long = study()[["x", *order]].melt("x", var_name="site")
    return lk.scan("value ~ x", long.assign(site=pd.Categorical(long["site"], order)), by="site")


INDEPENDENT = {
    "estimates": estimates,
    "t estimates": lambda order: estimates(order, df_resid=3),
    "interval null": lambda order: estimates(order).with_null((-1, 0.5)),
    "p-values": lambda order: lk.from_pvalues(pd.Series({"a": 1e-3, "b": 0.1, "c": 0.6})[order]),
    "scan of responses": responses,
    "scan of predictors": predictors,
    "scan by site": long_data,
}
REGRESSIONS = {
    "OLS": regression("y"),
    "adjusted OLS": regression("y", adjust=True),
    "Logit": regression("case", model=sm.Logit),
    "Gamma": regression("time", model=sm.GLM, family=sm.families.Gamma(sm.families.links.Log())),
    "NegativeBinomial": regression("count", model=sm.NegativeBinomial),
    "OrderedModel": regression("level", model=OrderedModel),
    "PHReg": regression("time", model=sm.PHReg, status="case"),
    "MixedLM": regression("y", model=sm.MixedLM, groups="g"),
}
PURE = {
    **INDEPENDENT,
    **REGRESSIONS,
    "OLS, interval null": lambda order: REGRESSIONS["OLS"](order).with_null((-1, 0.5)),
}
PUBLISHED = lk.from_estimates({"s": -0.3}, 0.3)


def fusing(kind, **options):
    return lambda order: PURE[kind](order).fuse(**options)


def with_published(kind):
    return lambda order: lk.fuse_models(
        PURE[kind](order), PUBLISHED, phi={"s": "a + b"}, partition=[0, 0.5]
    )


GROUPS = {"a": 1, "b": 2, "c": 1}
OVER_COUNTS = {
    **{f"fused {kind}": fusing(kind) for kind in [*INDEPENDENT, *REGRESSIONS]},
    **{f"cells of {kind}": fusing(kind, partition=[2]) for kind in ("estimates", "OLS")},
    **{f"groups of {kind}": fusing(kind, groups=GROUPS) for kind in ("interval null", "OLS")},
}
KINDS = {
    **PURE,
    **OVER_COUNTS,
    **{f"{kind} with a second model": with_published(kind) for kind in ("interval null", "Logit")},
}


@cache
def result(kind):
    return KINDS[kind](NAMES)


def claims(kind, number, depth=1):
    rng = np.random.default_rng(list(kind.encode()))
    compared = [] if "p-values" in kind else NAMES
    return [bf.random_claim(rng, NAMES, compared, depth).hypothesis for _ in range(number)]


def condition(kind):
    if kind in PURE or kind in OVER_COUNTS:
        return ~lk.at_least(3)
    return "s < 0.3"


def close(one, other):
    return one == pytest.approx(other, abs=TOLERANCE)


@pytest.mark.parametrize("kind", KINDS)
def test_support_is_maxitive_and_weights_are_coherent(kind):
    res, random = result(kind), claims(kind, 4)
    for h, other, given in zip(random[::2], random[1::2], [None, condition(kind)], strict=True):
        supports = [res.support(side, given) for side in (h, other)]
        assert close(res.support(h | other, given), max(supports))
        assert close(max(supports[0], res.support(~h, given)), 0)
        # Corollary 4: each of these entails the next.
        chain = [res.weigh(side, given=given).log for side in (h & other, h, h | other)]
        assert chain[0] <= chain[1] + TOLERANCE
        assert chain[1] <= chain[2] + TOLERANCE
        assert close(res.weigh(~h, given=given).log, -chain[1])


@pytest.mark.parametrize("kind", KINDS)
def test_tables_equal_weigh(kind):
    res = result(kind)
    for name, row in res.feature_table().iterrows():
        weight = res.weigh(lk.any_of([name]))
        assert close(row["log_w"], weight.log)
        assert row["grade"] == weight.grade
        assert weight.pvalue is None or close(weight.pvalue, row["pvalue"])
    rows = res.aggregate_table().loc["all"], res.aggregate_table({"s": ["b", "c"]}).loc["s"]
    for row, names in zip(rows, (None, ["b", "c"]), strict=True):
        assert close(row["log_w_any"], res.weigh(lk.any_of(names)).log)
        assert close(row["log_w_all"], res.weigh(lk.all_of(names)).log)


@pytest.mark.parametrize("kind", KINDS)
def test_neither_the_order_of_features_nor_pickling_matters(kind):
    res, (h,) = result(kind), claims(kind, 1)
    other = pickle.loads(pickle.dumps(KINDS[kind](NAMES[::-1])))
    assert list(other.feature_table().index) == NAMES[::-1]
    assert_allclose(
        other.feature_table()["log_w"][NAMES], res.feature_table()["log_w"], atol=TOLERANCE
    )
    assert close(other.weigh(h).log, res.weigh(h).log)


@pytest.mark.parametrize("kind", [*INDEPENDENT, *REGRESSIONS])
def test_theorem_3_builds_fused_support_from_that_of_f_and_g(kind):
    pure, (h,) = result(kind), claims(kind, 1)
    f, log_g = pure.fuse(partition=[]), result(f"fused {kind}").count_profile()
    for starts in ([0, 1, 2, 3], [0, 2]):
        terms = []
        for low, high in zip(starts, [*starts[1:], 4], strict=True):
            cell = lk.at_least(low) & ~lk.at_least(high)
            terms.append(f.support(h & cell) - f.support(cell) + log_g.iloc[low:high].max())
        assert close(pure.fuse(partition=starts).support(h), max(terms))


@pytest.mark.parametrize("kind", [kind for kind in INDEPENDENT if kind != "interval null"])
def test_theorem_4(kind):
    res = result(kind)
    log_w = res.feature_table()["log_w"]
    for names in (NAMES, ["b", "c"]):
        assert close(res.weigh(lk.any_of(names)).log, log_w[names].sum())
        assert close(res.weigh(lk.all_of(names)).log, log_w[names].min())


@pytest.mark.parametrize("kind", [*INDEPENDENT, *REGRESSIONS])
def test_one_cell_gives_the_pure_weights_of_f(kind):
    pure = result(kind)
    table = pure.fuse(partition=[]).feature_table()
    if kind in INDEPENDENT and kind not in ("estimates", "interval null"):  # f sees only scores.
        assert_allclose(
            table["log_w"], stats.norm.isf(table["pvalue"] / 2) ** 2 / 2, atol=TOLERANCE
        )
    else:
        assert_allclose(table["log_w"], table["log_w_pure"], atol=TOLERANCE)
        (h,) = claims(kind, 1)
        assert close(pure.fuse(partition=[]).weigh(h).log, pure.weigh(h).log)


@pytest.mark.parametrize("kind", [kind for kind in PURE if kind != "p-values"])
def test_fusing_a_model_with_itself_or_over_one_cell_changes_nothing(kind):
    pure, (h,) = result(kind), claims(kind, 1)
    cells = ["a <= 0.5", "a > 0.5 and b < 0", "a > 0.5 and b >= 0"]
    itself = lk.fuse_models(pure, pure, phi={name: name for name in NAMES}, partition=cells)
    one_cell = lk.fuse_models(pure, PUBLISHED, phi={"s": "a"}, partition=[])
    for fused in (itself, one_cell):
        assert close(fused.weigh(h).log, pure.weigh(h).log)
    assert close(itself.support(h, "c > 0.5"), pure.support(h, "c > 0.5"))


def test_a_robust_fit_keeps_the_laws_that_do_not_compare_its_scalings():
    # Each piece of a hypothesis has its own robust factor, so entailment can fail slightly.
    pure = regression("y", cov_type="HC1")(NAMES)
    for res in (pure, pure.fuse()):
        h, other = claims("robust", 2)
        assert close(res.support(h | other), max(res.support(h), res.support(other)))
        assert close(res.weigh(h).log, -res.weigh(~h).log)
        weights = [res.weigh(lk.any_of([name])).log for name in NAMES]
        assert_allclose(res.feature_table()["log_w"], weights, atol=TOLERANCE)
