"""The rules that keep small samples from overstating, against the classical tests they give."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose
from scipy import special, stats
from statsmodels.base.model import GenericLikelihoodModel
from statsmodels.discrete.conditional_models import ConditionalLogit
from statsmodels.discrete.truncated_model import HurdleCountModel
from statsmodels.duration.survfunc import survdiff
from statsmodels.miscmodels.ordinal_model import OrderedModel
from statsmodels.othermod.betareg import BetaModel
from statsmodels.stats.contingency_tables import StratifiedTable

import likelihoodist as lk


def row(*arguments, term="x", **options):
    return lk.evidence(*arguments, **options).feature_table().loc[term]


def from_table(counts):
    x, y = np.indices(np.shape(counts)).reshape(2, -1).repeat(np.ravel(counts), axis=1)
    return pd.DataFrame({"x": x, "y": y})


def n_minus_one(counts):
    """Return the p-value of Pearson's chi-square, with N - 1 in place of N."""
    test = stats.chi2_contingency(counts, correction=False)
    return stats.chi2.sf(test.statistic * (1 - 1 / np.sum(counts)), test.dof)


def strata(count, size, seed=0):
    rng = np.random.default_rng(seed)
    unit, x = np.repeat(np.arange(count), size), np.arange(count * size) % 2
    latent = rng.logistic(rng.normal(size=count)[unit] + x - 0.5)
    data = {"y": 1 * (latent > 0), "level": np.digitize(latent, [-1, 1]), "time": np.exp(-latent)}
    return pd.DataFrame(data | {"x": x, "unit": unit})


def test_a_two_by_two_table_gets_the_n_minus_one_chi_square():
    counts = np.array([[7, 1], [2, 6]])
    grouped = {"x": [0, 1], "no": counts[:, 0], "yes": counts[:, 1]}
    found = [
        row("y ~ x", from_table(counts), model=sm.Logit),
        row("y ~ x", from_table(counts), model=sm.Probit),
        row("y ~ x", from_table(counts), model=OrderedModel, distr="logit"),
        row("yes + no ~ x", grouped, model=sm.GLM, family=sm.families.Binomial()),
    ]
    assert_allclose([one["pvalue"] for one in found], n_minus_one(counts), rtol=1e-6)


def test_so_does_a_larger_table():
    counts = [[6, 1, 1], [1, 3, 4]]
    found = row("y ~ x", from_table(counts), model=sm.MNLogit)
    assert found["pvalue"] == pytest.approx(n_minus_one(counts), rel=1e-6)


def test_matched_pairs_get_mcnemars_test():
    data = strata(40, 2)
    changes = np.diff(data["y"])[::2]
    expected = stats.chi2.sf(changes.sum() ** 2 / np.abs(changes).sum(), 1)
    conditional = row("y ~ x", data, model=ConditionalLogit, groups="unit")
    plain = row("y ~ C(unit) + x", data, model=sm.Logit, adjust=False)
    assert_allclose([conditional["pvalue"], plain["pvalue"]], expected, rtol=1e-6)
    assert plain["log_w"] == pytest.approx(2 * conditional["log_w"], rel=1e-6)


def test_cox_gets_the_log_rank_test():
    data = {"t": [1, 2, 3, 5, 8, 4, 6, 7, 9, 10.0], "x": np.repeat([0, 1], 5)}
    found = row("t ~ x", data, model=sm.PHReg)
    log_rank = survdiff(np.array(data["t"]), np.ones(10), data["x"])[0]
    assert found["pvalue"] == pytest.approx(stats.chi2.sf(log_rank * 9 / 10, 1), rel=1e-6)


@pytest.mark.parametrize(
    ("response", "options", "advice"),
    [
        ("y", {"model": sm.Logit}, "ConditionalLogit"),
        ("y", {"model": sm.Probit, "cov_type": "HC0"}, "ConditionalLogit"),
        ("y", {"model": sm.GLM, "family": sm.families.Binomial()}, "ConditionalLogit"),
        ("level", {"model": sm.MNLogit}, "ConditionalLogit"),
        ("level", {"model": OrderedModel}, "ConditionalLogit"),
        ("time", {"model": sm.PHReg}, "`strata`"),
    ],
)
def test_pairs_as_a_factor_are_refused(response, options, advice):
    with pytest.raises(lk.InputError, match=f"8 levels of about 2 rows.*C.unit.*{advice}"):
        lk.evidence(f"{response} ~ C(unit) + x", strata(8, 2), **options)


def test_tiny_strata_are_found_however_they_are_coded():
    data = strata(12, 2)
    for right in ("x + C(unit, Sum)", "0 + C(unit) + x", "x + C(unit // 4):C(unit % 4)"):
        with pytest.raises(lk.InputError, match="ConditionalLogit"):
            lk.evidence(f"y ~ {right}", data, model=sm.Logit)
    dummies = pd.get_dummies(data["unit"], prefix="pair", dtype=float).assign(x=data["x"])
    with pytest.raises(lk.InputError, match=r"'pair_0'.*ConditionalLogit"):
        lk.evidence(sm.Logit(data["y"], dummies))
    with pytest.raises(lk.InputError, match="ConditionalLogit"):
        lk.scan("y ~ C(unit) + feature", data, features=np.eye(24), model=sm.Logit)


def test_a_unit_of_a_scan_is_refused_as_its_own_rows_are():
    data = pd.concat([strata(8, 2).assign(study="pairs"), strata(8, 200).assign(study="large")])
    scan = lk.scan("y ~ C(unit) + x", data, by="study", term="x", model=sm.Logit)
    assert scan.feature_table()["log_w"].isna().tolist() == [True, False]
    assert "ConditionalLogit" in str(scan.summary())


def test_hundreds_of_pairs_are_refused_for_overdispersed_counts():
    with pytest.raises(lk.InputError, match=r"200 levels.*sm\.Poisson"):
        lk.evidence("level ~ C(unit) + x", strata(200, 2), model=sm.NegativeBinomial)


def test_one_case_to_four_controls_is_refused():
    data = strata(8, 5).assign(y=np.tile([1, 0, 0, 0, 0], 8))
    with pytest.raises(lk.InputError, match="ConditionalLogit"):
        lk.evidence("y ~ C(unit) + x", data, model=sm.Logit)


def test_strata_of_four_get_mantel_and_haenszels_test_without_the_adjustment():
    data = strata(40, 4)
    found = row("y ~ C(unit) + x", data, model=sm.Logit, adjust=False)
    tables = np.zeros((2, 2, 40))
    np.add.at(tables, (data["x"], data["y"], data["unit"]), 1)
    assert found["pvalue"] == pytest.approx(StratifiedTable(tables).test_null_odds().pvalue)


@pytest.mark.parametrize(("count", "size"), [(20, 7), (100, 7), (20, 20), (100, 20)])
@pytest.mark.parametrize(
    ("response", "model"),
    [
        ("y", sm.Logit),
        ("level", OrderedModel),
        ("level", sm.MNLogit),
        ("level", HurdleCountModel),
        ("time", sm.PHReg),
    ],
)
def test_many_strata_of_up_to_twenty_rows_are_refused(response, model, count, size):
    with pytest.raises(lk.InputError, match=f"{count} levels of about {size} rows"):
        lk.evidence(f"{response} ~ C(unit) + x", strata(count, size), model=model)


@pytest.mark.parametrize(
    ("response", "options", "advice"),
    [
        ("I(time / (1 + time))", {"model": BetaModel}, "OLS"),
        ("time", {"model": lk.models.Weibull, "status": "y"}, "PHReg"),
        ("level", {"model": sm.ZeroInflatedPoisson}, "sm.Poisson"),
        ("level", {"model": sm.NegativeBinomial, "loglike_method": "nb1"}, "sm.Poisson"),
        ("I(time / (1 + time))", {"model": sm.Logit, "cov_type": "HC0"}, "OLS"),
        ("level", {"model": sm.GLM, "family": sm.families.Poisson(), "scale": "X2"}, "Cluster"),
        ("I(level + 1)", {"model": sm.GLM, "family": sm.families.Gamma()}, "log link"),
    ],
)
def test_models_with_a_small_bias_are_refused_only_for_smaller_strata(response, options, advice):
    with pytest.raises(lk.InputError, match=advice):
        lk.evidence(f"{response} ~ C(unit) + x", strata(60, 2), **options)
    assert lk.evidence(f"{response} ~ C(unit) + x", strata(20, 10), **options).nobs == 200


@pytest.mark.parametrize(("count", "size"), [(4, 4), (6, 8), (9, 12), (30, 30)])
def test_ordinary_factors_are_neither_refused_nor_warned_of(count, size):
    for response, model in (("y", sm.Logit), ("time", sm.PHReg)):
        assert lk.evidence(f"{response} ~ C(unit) + x", strata(count, size), model=model).llf < 0


def test_large_strata_name_a_coefficient_that_is_precise_enough_to_be_harmed():
    data = strata(40, 22).assign(age=lambda d: d["y"] + np.sin(np.arange(len(d))))
    with pytest.warns(lk.EvidenceWarning, match="6%.* for 'age', whose"):
        lk.evidence("y ~ C(unit) + x + age", data, model=sm.Logit)


@pytest.mark.parametrize(
    ("response", "model", "name"),
    [
        ("time", sm.OLS, "scale"),
        ("time", lk.models.LogNormal, "sigma"),
        ("I(np.ceil(time) + 2)", sm.NegativeBinomial, "alpha"),
    ],
)
def test_a_dispersion_that_strata_understate_has_no_interval(response, model, name):
    formula, data = f"{response} ~ C(unit) + x", strata(20, 8)
    res = lk.evidence(formula, data, model=model)
    with pytest.raises(lk.InputError, match=f"'{name}': with 20 levels.*adjust=False"):
        res.profile(name)
    lacking = res.conf_int().isna().any(axis=1)
    assert list(lacking.index[lacking]) == [name] * (name != "scale")
    assert name == "scale" or "no interval or weight" in str(res.summary())
    assert lk.evidence(formula, data, model=model, adjust=False).profile(name).mle > 0


def test_strata_are_as_large_in_any_form_of_the_data():
    data = strata(20, 30)
    table = data.groupby(["unit", "x"])["y"].agg(["mean", "size"]).reset_index()
    binomial = {"model": sm.GLM, "family": sm.families.Binomial()}
    grouped = lk.evidence("mean ~ C(unit) + x", table, var_weights="size", **binomial)
    assert grouped.params["x"] == pytest.approx(
        lk.evidence("y ~ C(unit) + x", data, **binomial).params["x"]
    )
    small = strata(20, 12).assign(weight=500.0, event=1, entry=0.0)
    with pytest.raises(lk.InputError, match="about 12 rows"):
        lk.evidence("y ~ C(unit) + x", small, var_weights="weight", cov_type="HC0", **binomial)
    halves = small["time"] / 2
    episodes = pd.concat([small.assign(time=halves, event=0), small.assign(entry=halves)])
    with pytest.raises(lk.InputError, match="about 12 rows"):
        lk.evidence("time ~ C(unit) + x", episodes, model=sm.PHReg, status="event", entry="entry")


def test_a_factor_of_tiny_levels_can_itself_be_weighed():
    data = strata(12, 2)
    shares = data.groupby("unit")["y"].transform("mean")
    gain = (special.entr(data["y"].mean()) + special.entr(1 - data["y"].mean())) * len(data)
    gain -= (special.entr(shares) + special.entr(1 - shares)).sum()
    assert row("y ~ C(unit)", data, model=sm.Logit, term="C(unit)")["log_w"] == pytest.approx(gain)


class Normal(GenericLikelihoodModel):
    def __init__(self, endog, exog):
        super().__init__(endog, exog, extra_params_names=["log_sigma"])
        self.start_params = np.zeros(exog.shape[1] + 1)

    def loglikeobs(self, params):
        return stats.norm.logpdf(self.endog, self.exog @ params[:-1], np.exp(params[-1]))


@pytest.mark.parametrize(
    ("formula", "options", "gaps"),
    [
        ("y ~ a + x", {"model": Normal}, []),
        ("y ~ a + x", {"model": sm.tsa.ARIMA, "order": (0, 0, 0)}, []),
        ("y ~ a + x", {"model": sm.tsa.SARIMAX, "order": (0, 0, 0)}, [2, 5]),
        ("np.cumsum(y) ~ np.cumsum(a) + x", {"model": sm.tsa.SARIMAX, "order": (0, 1, 0)}, []),
    ],
)
def test_a_normal_model_in_any_guise_gets_the_t_likelihood(formula, options, gaps):
    data = pd.DataFrame(np.random.default_rng(1).normal(size=(10, 3)), columns=["y", "a", "x"])
    data.loc[gaps, "y"] = np.nan
    if options.get("order") == (0, 1, 0):
        fit = sm.OLS.from_formula("y ~ 0 + a + x", data.assign(x=data["x"].diff())).fit()
    else:
        fit = sm.OLS.from_formula("y ~ a + x", data).fit()
    found, df = row(formula, data, **options), fit.df_resid
    assert found["pvalue"] == pytest.approx(fit.pvalues["x"], rel=1e-5)
    expected = (df + 1) / 2 * np.log1p(fit.tvalues["x"] ** 2 / df)
    assert found["log_w"] == pytest.approx(expected, rel=1e-5)


def test_zeros_do_not_count_towards_a_hurdles_dispersion():
    positive = pd.DataFrame({"y": [2, 9, 4, 14, 31, 12, 48, 20], "x": np.repeat([0, 1], 4)})
    data = pd.concat([positive, positive.assign(y=0)], ignore_index=True)
    found = row("y ~ x", data, model=HurdleCountModel, dist="negbin")
    expected = row("y ~ x", positive, model=sm.TruncatedLFNegativeBinomialP)
    assert_allclose(*(one[["log_w", "pvalue"]].astype(float) for one in (found, expected)), 1e-6)
