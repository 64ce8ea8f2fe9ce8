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


def test_one_case_to_four_controls_is_refused():
    data = strata(8, 5).assign(y=np.tile([1, 0, 0, 0, 0], 8))
    with pytest.raises(lk.InputError, match="ConditionalLogit"):
        lk.evidence("y ~ C(unit) + x", data, model=sm.Logit)


def test_strata_of_four_are_weighed_as_if_conditioned_on():
    data = strata(40, 4)
    with pytest.warns(lk.EvidenceWarning, match="33%.*ConditionalLogit"):
        found = row("y ~ C(unit) + x", data, model=sm.Logit)
    conditional = row("y ~ x", data, model=ConditionalLogit, groups="unit")
    assert found["log_w"] == pytest.approx(conditional["log_w"], rel=0.05)
    tables = np.zeros((2, 2, 40))
    np.add.at(tables, (data["x"], data["y"], data["unit"]), 1)
    assert found["pvalue"] == pytest.approx(StratifiedTable(tables).test_null_odds().pvalue)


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
