"""Fusing the terms of one regression, against statsmodels' refits of every subset."""

import itertools
from functools import partial

import brute_force as bf
import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose
from oracles import best_with, hushed
from scipy import optimize, special, stats
from statsmodels.base.model import GenericLikelihoodModel
from statsmodels.discrete import conditional_models as conditional
from statsmodels.discrete import truncated_model as truncated
from statsmodels.miscmodels.ordinal_model import OrderedModel
from statsmodels.othermod.betareg import BetaModel
from statsmodels.tsa.arima.model import ARIMA

import likelihoodist as lk
from likelihoodist._progress import progress_bar

TERMS = ["f", "a", "b", "c"]  # In patsy's order.


def correlated(seed, rows=90):
    rng = np.random.default_rng(seed)
    data = pd.DataFrame(rng.normal(size=(rows, 3)) + rng.normal(size=(rows, 1)), columns=[*"abc"])
    data["f"] = rng.choice([*"uvw"], rows)
    data["g"] = np.arange(rows) // 6
    eta = 0.6 * data["a"] - 0.35 * data["b"] + 0.5 * (data["f"] == "v")
    data["y"] = eta + rng.normal(size=rows) + 0.7 * rng.normal(size=rows)[data["g"]]
    data["case"] = (eta + rng.logistic(size=rows) > 0).astype(int)
    data["level"] = np.digitize(eta + rng.logistic(size=rows), [-0.6, 0.6])
    data["count"] = rng.negative_binomial(2, 2 / (2 + np.exp(eta + 1)))
    data["inflated"] = data["count"] * (rng.random(rows) < 0.7)
    data["share"] = rng.beta(5 * special.expit(eta), 5 * special.expit(-eta))
    data["time"] = rng.gamma(3, np.exp(eta / 2))
    data["w"] = rng.uniform(0.5, 2, rows)
    return data


def subsets(names):
    return [frozenset(s) for k in range(len(names) + 1) for s in itertools.combinations(names, k)]


def refits(data, response, model, fused=TERMS):
    kept = [term for term in TERMS if term not in fused]
    formulas = {s: f"{response} ~ {' + '.join(['1', *kept, *s])}" for s in subsets(fused)}
    with hushed():
        return {s: model.from_formula(text, data).fit(disp=0) for s, text in formulas.items()}


def price(columns):
    return (stats.chi2.ppf(0.95, columns) - stats.chi2.ppf(0.95, 1)) / 2


def subset_points(log_f, names):
    non_null = pd.DataFrame([[name in s for name in names] for s in log_f], columns=names)
    return bf.Points(non_null * 1.0, non_null, np.array(list(log_f.values())))


def eliminated(fits, names, pvalue):
    """Return the scores of a backward elimination, as running maxima."""
    left, scores = frozenset(names), [0.0]
    while left:
        p = {name: pvalue(fits[left], fits[left - {name}]) for name in left}
        weakest = max(p, key=p.get)
        scores.append(max(scores[-1], stats.norm.isf(p[weakest] / 2)))
        left -= {weakest}
    return scores[1:]


def f_test(full, reduced):
    return full.compare_f_test(reduced)[1]


def logistic_test(full, reduced):
    x, p = full.model.exog, reduced.predict()
    gradient = x.T @ (full.model.endog - p)
    rao = gradient @ np.linalg.solve(x.T * (p * (1 - p)) @ x, gradient)
    rao *= reduced.df_resid / reduced.nobs
    return stats.chi2.sf(min(rao, 2 * (full.llf - reduced.llf)), full.df_model - reduced.df_model)


def log_weights(points, log_g, cells, claims):
    sides = [[bf.fused_support(points, log_g, cells, side) for side in (h, ~h)] for h in claims]
    return np.subtract(*np.transpose(sides))


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize(
    ("model", "response", "pvalue"), [(sm.OLS, "y", f_test), (sm.Logit, "case", logistic_test)]
)
def test_against_refits_of_every_subset(seed, model, response, pvalue):
    rng, data = np.random.default_rng(seed), correlated(seed)
    names = TERMS if seed % 2 else TERMS[:3]
    fits, partition = refits(data, response, model, names), bf.random_partition(rng, 4)
    points = subset_points({s: fit.llf - price(2) * ("f" in s) for s, fit in fits.items()}, names)
    profile = lk.from_estimates(eliminated(fits, names, pvalue), 1).fuse().count_profile()
    res = lk.evidence(f"{response} ~ a + b + c + f", data, adjust=False, model=model)
    fused = res.fuse(subset=names, partition=partition)
    assert_allclose(fused.count_profile(), profile, atol=1e-5)

    log_g, cells = bf.over_counts(points, [names], [profile], partition)
    claims = [bf.at_least(1, [name]) for name in names]
    claims += [bf.at_least(r, own) for own in (names, ["a", "f"]) for r in (1, len(own))]
    sets = pd.concat([fused.aggregate_table(), fused.aggregate_table({"s": ["a", "f"]})])
    found = [*fused.feature_table()["log_w"], *sets[["log_w_any", "log_w_all"]].to_numpy().flat]
    assert_allclose(found, log_weights(points, log_g, cells, claims), atol=1e-5)
    assert sets["pvalue"].iloc[0] == pytest.approx(
        pvalue(fits[frozenset(names)], fits[frozenset()])
    )
    for _ in range(8):
        h = bf.random_claim(rng, names) & bf.comparison("f", bf.pick(rng, ["=", "!="]), 0)
        given = ~bf.at_least(int(rng.integers(1, 6)), names)
        expected = bf.fused_support(points, log_g, cells, h, given)
        assert fused.support(h.hypothesis, given.hypothesis) == pytest.approx(expected, abs=1e-5)


@pytest.mark.parametrize(("model", "response"), [(sm.OLS, "y"), (sm.Logit, "case")])
def test_directional_statements_against_constrained_refits(model, response):
    data, names = correlated(7), [*"abc"]
    full = model.from_formula(f"{response} ~ a + b + c", data)
    profile = np.array([-2.0, 0, -1, -3])
    fused = lk.evidence(full, adjust=False).fuse(count_loglike=profile)

    def best(kept, rows, limits):
        """Maximise over the intercept and the slopes, with ``rows @ params >= limits``."""
        free = [0, *(1 + names.index(name) for name in kept)]
        into, rows = np.eye(4)[:, free], np.reshape(rows, (-1, 4))
        if ((rows @ into == 0).all(axis=1) & (np.array(limits) >= 0)).any():
            return -np.inf  # The statements are strict, so a dropped term cannot meet them.
        constraints = [optimize.LinearConstraint(rows @ into, limits)] if limits else []
        return -optimize.minimize(
            lambda v: -full.loglike(into @ v),
            np.zeros(len(free)),
            constraints=constraints,
            method="SLSQP",
            options={"ftol": 1e-12},
        ).fun

    tops = [max(best(s, [], []) for s in subsets(names) if len(s) == k) for k in range(4)]
    for text, rows, limits in [
        ("a > 1", [0, 1, 0, 0], [1]),
        ("b > 0 and a < 0.2", [0, 0, 1, 0, 0, -1, 0, 0], [0, -0.2]),
        ("c - a > 0", [0, -1, 0, 1], [0]),
        ("Intercept > 1 and c < 0", [1, 0, 0, 0, 0, 0, 0, -1], [1, 0]),
    ]:
        each = (best(s, rows, limits) - tops[len(s)] + profile[len(s)] for s in subsets(names))
        assert fused.support(text) == pytest.approx(max(each), abs=1e-6), text
    assert fused.weigh("a > 1").best_for.startswith("best supported at a = 1, with")


class LogisticErrors(GenericLikelihoodModel):
    def loglikeobs(self, params):
        return stats.logistic.logpdf(self.endog - self.exog @ params)


@pytest.mark.parametrize(
    ("model", "response", "options"),
    [
        (sm.WLS, "y", {"weights": "w"}),
        (sm.Probit, "case", {}),
        (sm.Poisson, "count", {"exposure": "w"}),
        (sm.GLM, "time", {"family": sm.families.Gamma(sm.families.links.Log())}),
        (sm.NegativeBinomial, "count", {}),
        (sm.NegativeBinomialP, "count", {"p": 1}),
        (sm.GeneralizedPoisson, "count", {}),
        (sm.ZeroInflatedPoisson, "inflated", {}),
        (sm.ZeroInflatedNegativeBinomialP, "inflated", {}),
        (truncated.TruncatedLFPoisson, "count", {}),
        (truncated.HurdleCountModel, "inflated", {}),
        (sm.MNLogit, "level", {}),
        (OrderedModel, "level", {}),
        (BetaModel, "share", {}),
        (sm.PHReg, "time", {"status": "case"}),
        (conditional.ConditionalLogit, "case", {"groups": "g"}),
        (conditional.ConditionalPoisson, "count", {"groups": "g"}),
        (sm.MixedLM, "y", {"groups": "g"}),
        (ARIMA, "y", {"order": (1, 0, 0)}),
        (LogisticErrors, "y", {}),
    ],
    ids=lambda value: getattr(value, "__name__", ""),
)
def test_every_class_against_separate_fits_of_each_subset(model, response, options):
    data, names = correlated(11), ["a", "b"]

    def fitted(terms):
        formula = f"{response} ~ {' + '.join(['c', *terms])}"
        return lk.evidence(formula, data, adjust=False, model=model, **options)

    res = fitted(names)
    columns = res.feature_table().loc[names, "df"]

    def llf(kept):
        if model is not truncated.HurdleCountModel:
            return fitted(sorted(kept)).llf
        # Its formula serves both parts, and these terms are those of the count alone.
        dropped = {res.params.index.get_loc(name): 0 for name in names if name not in kept}
        return best_with(res.model.loglike, res.params, dropped, res.bse)

    log_f = {s: llf(s) - price(columns[list(s)]).sum() for s in subsets(names)}
    points, fused = subset_points(log_f, names), res.fuse(subset=names)
    log_g, cells = bf.over_counts(points, [names], [fused.count_profile()], None)
    claims = [bf.at_least(1, [name]) for name in names]
    expected = log_weights(points, log_g, cells, claims)
    assert_allclose(fused.feature_table()["log_w"], expected, atol=1e-5)
    if (columns == 1).all():
        one_cell = res.fuse(subset=names, partition=[])
        assert one_cell.weigh("a > 0.1").log == pytest.approx(res.weigh("a > 0.1").log, abs=1e-5)


@pytest.mark.parametrize("options", [{"adjust": True}, {"cov_type": "HC1"}])
def test_adjustments_carry_into_every_subset(options):
    res = lk.evidence("y ~ a + b + c", correlated(3), **options)
    log_f = {s: res.support(~lk.any_of(set("abc") - s)) for s in subsets("abc")}
    points, fused = subset_points(log_f, [*"abc"]), res.fuse()
    log_g, cells = bf.over_counts(points, ["abc"], [fused.count_profile()], None)
    expected = log_weights(points, log_g, cells, [bf.at_least(1, [name]) for name in "abc"])
    assert_allclose(fused.feature_table()["log_w"], expected, atol=1e-8)


def test_groups_of_terms_are_fused_alone_with_the_other_terms_in_the_model():
    res = lk.evidence("case ~ a + b + c + f", correlated(2), model=sm.Logit)
    fused = res.fuse(groups={"a": 1, "f": 1, "b": 2, "c": 2})
    for label, own in {1: ["f", "a"], 2: ["b", "c"]}.items():
        # Each of two groups is charged log 2 for having any effect.
        charged = res.fuse(subset=own).count_profile() - np.log(2) * (np.arange(3) > 0)
        alone = res.fuse(subset=own, count_loglike=np.asarray(charged))
        assert_allclose(fused.feature_table().loc[own, "log_w"], alone.feature_table()["log_w"])
        assert_allclose(fused.aggregate_table().loc[label][:4], alone.aggregate_table().iloc[0, :4])
        assert fused.weigh(f"{own[1]} > 0.2").log == pytest.approx(
            alone.weigh(f"{own[1]} > 0.2").log
        )


def noise(seed, rows=200):
    rng = np.random.default_rng(seed)
    return pd.DataFrame(rng.normal(size=(rows, 5)), columns=[*"abcde"]), rng


def test_collinear_terms_that_stand_in_for_each_other():
    data, _ = noise(0)
    data = data.assign(b=data["a"] + 0.01 * data["b"], y=data["a"] + data["e"])
    fused = lk.evidence("y ~ a + b + c + d", data).fuse()
    assert fused.feature_table()["log_w"][["a", "b"]].abs().max() < 1
    assert fused.weigh(lk.any_of(["a", "b"])).log > 40


def test_terms_that_matter_only_together():
    data, _ = noise(1)
    data = data.assign(b=data["a"] + 0.05 * data["b"], y=data["b"] + data["e"])
    assert min(lk.evidence(f"y ~ {x}", data).feature_table()["pvalue"].item() for x in "ab") > 0.05
    log_w = lk.evidence("y ~ a + b + c + d", data).fuse().feature_table()["log_w"]
    assert log_w[["a", "b"]].min() > 30
    assert log_w[["c", "d"]].max() < 0


def test_a_real_factor_beside_a_very_strong_slope():
    data, rng = noise(2)
    data["f"] = rng.integers(4, size=len(data))
    data["y"] = 50 * data["a"] + 0.5 * data["f"] + data["e"]
    table = lk.evidence("y ~ a + b + c + C(f)", data).fuse().feature_table()
    assert table["grade"][["a", "C(f)"]].tolist() == ["strong", "strong"]
    assert table["log_w"][["b", "c"]].max() < 1


def test_a_factor_of_noise_with_20_levels_crowds_out_no_slope():
    data, _ = noise(3)
    data = data.assign(f=np.arange(len(data)) % 20, y=0.3 * data["a"] + data["e"])
    table = lk.evidence("y ~ a + b + C(f)", data).fuse().feature_table()
    assert table.loc["C(f)", "log_w_pure"] > np.log(32)
    assert table.loc["C(f)", "grade"] == "weak"
    assert table.loc["a", "log_w"] > np.log(8)


@pytest.mark.parametrize("gap", [1e-2, 1e-6])
def test_nearly_collinear_terms_keep_their_digits(gap):
    data = correlated(5)
    data["b"] = data["a"] + gap * data["b"]
    fits = refits(data, "y", sm.OLS, [*"abc"])
    points = subset_points({s: fit.llf for s, fit in fits.items()}, [*"abc"])
    fused = lk.evidence("y ~ a + b + c + f", data, adjust=False).fuse(subset=[*"abc"])
    log_g, cells = bf.over_counts(points, ["abc"], [fused.count_profile()], None)
    expected = log_weights(points, log_g, cells, [bf.at_least(1, [name]) for name in "abc"])
    assert_allclose(fused.feature_table()["log_w"], expected, atol=1e-7)


def test_separated_and_aliased_terms():
    data = correlated(6).assign(twin=0.0)
    data["rare"] = (data["case"].cumsum() <= 6) * data["case"]
    fused = lk.evidence("case ~ a + twin + rare", data, model=sm.Logit).fuse()
    table = fused.feature_table()
    assert table["status"].tolist() == ["ok", "not identifiable", "separated"]
    # In the limit the six marked rows are fitted perfectly, so they add nothing.
    log_f = {
        s: sm.Logit.from_formula(f"case ~ 1{' + a' * ('a' in s)}", rows).fit(disp=0).llf
        for s in subsets(["a", "rare"])
        for rows in [data[data["rare"] == 0] if "rare" in s else data]
    }
    points = subset_points(log_f, ["a", "rare"])
    log_g, cells = bf.over_counts(points, [["a", "rare"]], [fused.count_profile()], None)
    claims = [bf.at_least(1, [name]) for name in ("a", "rare")]
    expected = log_weights(points, log_g, cells, claims)
    assert_allclose(table["log_w"], [expected[0], np.nan, expected[1]], atol=1e-6)
    assert fused.weigh("rare > 0").log == pytest.approx(expected[1], abs=1e-6)


def test_twenty_linear_terms_against_algebra():
    # With orthogonal columns a subset's sum of squares is a sum, so a sort finds the best ones.
    rng = np.random.default_rng(0)
    basis = np.linalg.qr(np.column_stack([np.ones(100), rng.normal(size=(100, 21))]))[0]
    slopes, data = rng.normal(0, 0.3, 20), pd.DataFrame(basis[:, 1:21]).add_prefix("x")
    res = lk.evidence(
        "y ~ " + " + ".join(data), data.assign(y=data @ slopes + basis[:, 21]), adjust=False
    )
    fused = res.fuse()

    def log_f(squares, lost=0.0):  # For each number of these terms kept.
        return -50 * np.log1p(lost + np.append(0, np.cumsum(np.sort(squares)))[::-1])

    bonus = fused.count_profile().to_numpy() - log_f(slopes**2)
    for j, log_w in enumerate(fused.feature_table()["log_w"]):
        others = np.delete(slopes**2, j)
        kept, dropped = log_f(others) + bonus[1:], log_f(others, slopes[j] ** 2) + bonus[:-1]
        assert log_w == pytest.approx(kept.max() - dropped.max(), abs=1e-9)


def test_refits_report_their_progress(monkeypatch, capsys):
    shown = partial(progress_bar, show=True)  # By itself it waits a second, and for a terminal.
    monkeypatch.setattr("likelihoodist._evidence.regression.term_block.progress_bar", shown)
    lk.evidence("case ~ a + b + c", correlated(0), model=sm.Logit).fuse()
    assert "/8 " in capsys.readouterr().err


def test_a_fusion_is_not_used_after_its_maximum_has_moved():
    class Hidden(GenericLikelihoodModel):
        def loglike(self, params):  # The higher peak is off both axes, and beyond the scouts.
            return np.logaddexp(-(params**2).sum() / 2, 3 - ((params - 900) ** 2).sum() / 2)

    res = lk.evidence("y ~ 0 + a + b", correlated(0), model=Hidden, start_params=[0, 0])
    fused, with_other = res.fuse(), lk.fuse_models(res, res, phi={"a": "a"}, partition=[])
    with pytest.warns(lk.EvidenceWarning, match="higher maximum"):
        res.support("a = 900 and b = 900")
    assert with_other.support("a = 0") == pytest.approx(res.support("a = 0"))
    for call in (fused.feature_table, fused.aggregate_table, fused.count_profile):
        with pytest.raises(lk.FitError, match=r"Call fuse\(\) again"):
            call()


def test_too_few_clusters_for_a_joint_test():
    data = correlated(0).assign(g=lambda d: d.index % 3)
    res = lk.evidence(
        "y ~ a + b + c", data, adjust=False, cov_type="cluster", cov_kwds={"groups": "g"}
    )
    with pytest.raises(lk.InputError, match="too few clusters"):
        res.fuse()
    with pytest.warns(lk.EvidenceWarning, match="no robust variance"):
        row = res.aggregate_table().iloc[0]
    assert row.isna().tolist() == [False, True, False, True]


def test_refusals_name_their_limits():
    rng = np.random.default_rng(0)
    data = pd.DataFrame(rng.normal(size=(200, 23))).add_prefix("x")
    names, data["y"] = list(data), rng.integers(2, size=200)
    linear = lk.evidence("y ~ " + " + ".join(names), data)
    with pytest.raises(lk.InputError, match=r"limit for this model is 22 terms. Pass `subset`"):
        linear.fuse()
    with pytest.raises(lk.InputError, match="limit for this model is 22"):
        linear.fuse_sets({"all": names})
    with pytest.raises(lk.InputError, match="limit for this model is 16"):
        lk.evidence("y ~ " + " + ".join(names[:17]), data, model=sm.Logit).fuse()
    with pytest.raises(lk.InputError, match="against 0"):
        linear.with_null((-1, 1)).fuse(subset=names[:3])
    with pytest.raises(lk.InputError, match="6 terms and 4 inequalities"):
        linear.fuse(subset=names[:8]).weigh(" and ".join(f"{x} > 0" for x in names[:5]))
    with pytest.raises(lk.InputError, match="no feature"):
        lk.evidence("y ~ 1", data).fuse()
