"""Likelihoods with many maxima, or a supremum at a limit, against searches of the whole space."""

import numpy as np
import patsy
import pytest
import statsmodels.api as sm
from oracles import hushed, study
from scipy import linalg, ndimage, optimize, signal, special, stats
from statsmodels.base.model import GenericLikelihoodModel
from statsmodels.discrete.truncated_model import HurdleCountModel, TruncatedLFPoisson
from statsmodels.miscmodels.ordinal_model import OrderedModel
from statsmodels.tsa.arima.model import ARIMA

import likelihoodist as lk

pytestmark = pytest.mark.slow

FAMILIES, LINKS = sm.families, sm.families.links


def small_study(n, seed):
    """Responses of each kind, from logit and log links, whatever link is then fitted."""
    data, eta, rng = study(n, seed)
    eta = eta * rng.choice([0.3, 1, 2.5])
    mean = np.exp(eta + rng.choice([-0.5, 1]))
    data["case"], size = rng.binomial(1, special.expit(eta)), rng.choice([1, 50])
    data["count"] = rng.negative_binomial(size, size / (size + mean))
    data["amount"] = rng.gamma(3, mean / 3)
    data["level"] = np.digitize(eta + rng.logistic(size=n), [-0.5, 1])
    data["y"] = eta + rng.normal(size=n)
    return data, np.asarray(patsy.dmatrix("x + f", data))


def check_everywhere(res, design, best, known=-np.inf, tolerance=1e-5):
    """`best(columns, offset)` is the highest log-likelihood for a part of the design."""
    top = max(best(design, 0.0), known)
    weights = res.feature_table()["log_w"]
    assert weights["x"] == pytest.approx(top - best(design[:, :3], 0.0), abs=tolerance)
    assert weights["f"] == pytest.approx(top - best(design[:, [0, 3]], 0.0), abs=tolerance)
    for j, name in enumerate(["f[T.b]", "f[T.c]", "x"], 1):
        for end in filter(np.isfinite, np.ravel(res.profile(name).support_set(8))):
            there = best(np.delete(design, j, axis=1), end * design[:, j])
            assert top - there == pytest.approx(np.log(8), abs=tolerance), (name, end)


def by_evolution(loglike, n_more=0):
    """Search a box that is stretched, so that it holds both small and huge coefficients."""

    def best(columns, offset):
        def cost(genes):
            values = np.sinh(genes.T)
            width = columns.shape[1]
            found = loglike(values[:, :width] @ columns.T + offset, *values[:, width:].T[..., None])
            return np.where(np.isfinite(found), -found, 1e10)

        box = [(-6, 6)] * (columns.shape[1] + n_more)
        options = {"strategy": "rand1bin", "tol": 1e-9, "popsize": 25, "recombination": 0.9}
        options |= {"vectorized": True, "updating": "deferred", "polish": False}
        with hushed():
            return -optimize.differential_evolution(cost, box, seed=0, **options).fun

    return best


def with_free_scale(deviances):
    return -deviances.shape[1] / 2 * np.log(deviances.sum(axis=1))


class CauchyErrors(GenericLikelihoodModel):
    def loglikeobs(self, params):
        return -np.log1p((2 * (self.endog - self.exog @ params)) ** 2)


def _gaussian_log(y):
    return lambda eta: with_free_scale((y - np.exp(eta)) ** 2)


def _inverse_gaussian_identity(y):
    return lambda eta: with_free_scale(np.where(eta > 0, (y - eta) ** 2 / (y * eta**2), np.nan))


def _cauchit(y):
    return lambda eta: np.log(np.arctan2(1, (1 - 2 * y) * eta) / np.pi).sum(axis=1)


def _cauchy_errors(y):
    return lambda eta: -np.log1p((2 * (y - eta)) ** 2).sum(axis=1)


RUGGED = {
    "Gaussian, log": ("amount", FAMILIES.Gaussian(LINKS.Log()), _gaussian_log),
    "inverse Gaussian": (
        "amount",
        FAMILIES.InverseGaussian(LINKS.Identity()),
        _inverse_gaussian_identity,
    ),
    "cauchit": ("case", FAMILIES.Binomial(LINKS.Cauchy()), _cauchit),
    "Cauchy errors": ("y", None, _cauchy_errors),
}


@pytest.mark.parametrize(
    ("kind", "n", "seed"),
    [
        ("Gaussian, log", 20, 26),
        ("inverse Gaussian", 15, 16),
        ("inverse Gaussian", 15, 20),
        ("cauchit", 15, 30),
        ("Cauchy errors", 15, 0),
        ("Cauchy errors", 20, 4),
    ],
)
def test_fits_that_give_up_on_some_rows(kind, n, seed):
    response, family, loglike = RUGGED[kind]
    data, design = small_study(n, seed)
    options = {"model": sm.GLM, "family": family} if family else {"model": CauchyErrors}
    res = lk.evidence(f"{response} ~ x + f", data, adjust=False, **options)
    loglike = loglike(data[response].to_numpy())
    # Evolution can miss a narrow top, so it is also told the height at the estimates.
    known = loglike((design @ res.params)[None])[0] if np.isfinite(res.params).all() else -np.inf
    check_everywhere(res, design, by_evolution(loglike), known)


def best_arma(y):
    """ARMA(1, 1) correlations are r * a**(lag - 1). Their closure has the cancelling unit roots."""
    n = len(y)
    lags = np.abs(np.subtract.outer(np.arange(n), np.arange(n)))

    def best(columns, offset):
        def cost(angles):
            a, t = np.sin(angles)
            root = np.linalg.cholesky(np.append(1 + 1e-12, (a + t) / 2 * a ** np.arange(n))[lags])
            both = linalg.solve_triangular(root, np.column_stack([columns, y - offset]), lower=True)
            return np.log(np.diag(root)).sum() + n * np.log(abs(np.linalg.qr(both).R[-1, -1]))

        grid = np.linspace(-np.pi / 2, np.pi / 2, 15)
        costs = np.array([[cost([a, t]) for t in grid] for a in grid])
        lows = np.argwhere((costs == ndimage.minimum_filter(costs, 3)) & (costs < costs.min() + 3))
        search = {"method": "Nelder-Mead", "options": {"xatol": 1e-5, "fatol": 1e-9}}
        return -min(optimize.minimize(cost, grid[low], **search).fun for low in lows)

    return best


@pytest.mark.parametrize("seed", [7, 31])
def test_an_arma_model_of_white_noise(seed):
    data, design = small_study(30, seed)
    res = lk.evidence("y ~ x + f", data, model=ARIMA, order=(1, 0, 1), adjust=False)
    check_everywhere(res, design, best_arma(data["y"].to_numpy()))


def test_an_arma_model_that_is_best_with_cancelling_unit_roots():
    with pytest.raises(lk.FitError, match=r"cancels.*Lower both orders"):
        lk.evidence("y ~ x + f", small_study(30, 26)[0], model=ARIMA, order=(1, 0, 1))


@pytest.mark.parametrize("seed", [10, 14, 23])
def test_zero_inflation_that_is_best_as_a_step(seed):
    data, design = small_study(30, seed)
    y, z = data["count"].to_numpy(), data["z"].to_numpy()
    smooth = by_evolution(
        lambda eta, a, b: np.logaddexp(
            special.log_expit(-a - b * z) + y * eta - np.exp(eta) - special.gammaln(y + 1),
            np.where(y == 0, special.log_expit(a + b * z), -np.inf),
        ).sum(axis=1),
        2,
    )

    def best(columns, offset):
        # A step explains the zeros beyond the last positive count, and leaves a Poisson fit.
        offset, steps = np.broadcast_to(offset, 30), (z <= z[y > 0].max(), z >= z[y > 0].min())
        fits = (sm.Poisson(y[rows], columns[rows], offset[rows]).fit(disp=0) for rows in steps)
        return max(smooth(columns, offset), *(fit.llf for fit in fits))

    res = lk.evidence("count ~ x + f", data, model=sm.ZeroInflatedPoisson, exog_infl="z")
    check_everywhere(res, design, best)


def test_an_ordinal_model_with_cauchy_errors():
    data, design = small_study(15, 102)
    level = data["level"].to_numpy()

    def loglike(eta, step):  # The intercept stands for minus the first threshold.
        low, high = (0.5 + np.arctan(cut - eta) / np.pi for cut in (0, np.abs(step)))
        return np.log(np.choose(level, [low, high - low, 1 - high])).sum(axis=1)

    res = lk.evidence("level ~ x + f", data, model=OrderedModel, distr=stats.cauchy)
    check_everywhere(res, design, by_evolution(loglike, 1))


def test_a_narrow_ridge_is_followed_to_infinity():
    data, design = small_study(60, 113)
    y, family = data["amount"].to_numpy(), RUGGED["inverse Gaussian"][1]
    res = lk.evidence("amount ~ x + f", data, model=sm.GLM, family=family)
    loglike = _inverse_gaussian_identity(y)
    # With an endless mean in the first level, the other two keep finite ones.
    limit = by_evolution(loglike)(design[:, 1:], 1e12 * (data["f"] == "a").to_numpy())
    assert loglike((design @ res.params)[None])[0] - limit < np.log(8)
    assert res.profile("Intercept").support_int(8)[1] == np.inf


def test_cauchit_separation_with_huge_coefficients_that_cancel():
    data, design = small_study(15, 150)
    res = lk.evidence("case ~ x + f", data, model=sm.GLM, family=RUGGED["cauchit"][1])
    rest = (data["f"] != "a").to_numpy()  # The first level has only events.
    limit = by_evolution(_cauchit(data["case"].to_numpy()[rest]))(design[rest, 1:], 0.0)
    assert res.params.iloc[:3].tolist() == [np.inf, -np.inf, -np.inf]
    assert res.llf == pytest.approx(limit, abs=1e-5)


def test_truncated_counts_that_are_separated_by_a_narrow_gap():
    x = np.array([-3, -2, -1, 0, 0.98, 0.99, 1, 1, 1])
    y = np.array([1, 1, 1, 1, 1, 1, 2, 3, 1])
    res = lk.evidence("y ~ x", {"y": y, "x": x}, model=TruncatedLFPoisson)

    def best(counts, offset):
        def cost(a):
            mean = np.exp(a + offset)
            return -(stats.poisson.logpmf(counts, mean) - np.log(-np.expm1(-mean))).sum()

        return -optimize.minimize_scalar(cost, (-1, 1)).fun

    low, high = res.support_int(8).loc["x"]
    assert (res.params["x"], high) == (np.inf, np.inf)
    assert res.llf == pytest.approx(best(y[-3:], 0), abs=1e-7)
    assert res.llf - best(y, low * (x - 1)) == pytest.approx(np.log(8), abs=1e-6)


def test_a_hurdle_whose_zeros_want_an_endless_dispersion():
    with pytest.raises(lk.FitError, match="zerodist='poisson'"):
        lk.evidence(
            "count ~ x + f", small_study(30, 1)[0], model=HurdleCountModel, zerodist="negbin"
        )


def test_an_underdispersed_generalised_poisson_end_on_two_limits():
    data, design = small_study(30, 4)
    y = data["count"].to_numpy()
    res = lk.evidence("count ~ x + f", data, model=sm.GeneralizedPoisson, adjust=False)
    alpha = res.support_int(8).loc["alpha", "lower"]

    def loglike(eta):
        mean = np.exp(eta)
        spread = np.where(y > 0, mean + alpha * y, mean)
        terms = eta + (y - 1) * np.log(spread) - y * np.log1p(alpha) - spread / (1 + alpha)
        return (terms - special.gammaln(y + 1)).sum(axis=1)

    assert res.llf - by_evolution(loglike)(design, 0.0) == pytest.approx(np.log(8), abs=1e-5)


def test_a_search_that_keeps_finding_maxima_says_so():
    class Ripples(GenericLikelihoodModel):
        def loglike(self, params):
            return np.cos(params * [1, 1.3, 1.7]).sum() - (params @ params) / 2e4

    with pytest.warns(lk.EvidenceWarning, match="so many maxima"):
        lk.evidence(Ripples(np.ones(5), extra_params_names=list("abc")), start_params=[0, 0, 0])


def test_a_quasi_scale_belongs_to_the_highest_maximum():
    data, design = small_study(20, 37)
    family = RUGGED["cauchit"][1]
    res = lk.evidence("case ~ x + f", data, model=sm.GLM, family=family, scale="X2", adjust=False)
    plain = lk.evidence("case ~ x + f", data, model=sm.GLM, family=family)
    p = stats.cauchy.cdf(design @ plain.params)
    scale = ((data["case"] - p) ** 2 / (p * (1 - p))).sum() / (20 - 4)
    assert res.weigh("x != 0").log == pytest.approx(plain.weigh("x != 0").log / scale, rel=1e-6)


def test_spare_arma_orders_are_warned_of():
    shocks = np.random.default_rng(1).normal(size=100)
    needed = signal.lfilter([1, 0.5], [1, -1.2, 0.5], shocks)
    assert lk.evidence("y ~ 1", {"y": needed}, model=ARIMA, order=(2, 0, 1)).params["ar.L2"] < 0
    with pytest.warns(lk.EvidenceWarning, match="may have been missed"):
        lk.evidence(
            "y ~ 1", {"y": signal.lfilter([1], [1, -0.6], shocks)}, model=ARIMA, order=(2, 0, 2)
        )


def test_a_prediction_allows_for_inflation_that_is_absent_at_the_maximum():
    data, _ = small_study(50, 3)
    x, z = data["x"].to_numpy(), data["z"].to_numpy()
    y = data["count"].to_numpy() * (np.random.default_rng(0).random(50) > special.expit(z - 1))
    res = lk.evidence("y ~ x", data.assign(y=y), model=sm.ZeroInflatedPoisson, exog_infl="z")
    low = res.get_prediction(data[:1]).support_int(8)["lower"].iloc[0]

    def loglike(eta, a, b):  # The intercept is the one that gives the first row this mean.
        eta = eta + np.log(low) - special.log_expit(-a - b * z[0])
        return np.logaddexp(
            special.log_expit(-a - b * z) + stats.poisson.logpmf(y, np.exp(eta)),
            np.where(y == 0, special.log_expit(a + b * z), -np.inf),
        ).sum(axis=1)

    there = by_evolution(loglike, 2)((x - x[0])[:, None], 0.0)
    assert res.params["inflate_z"] == np.inf
    assert res.llf - there == pytest.approx(np.log(8), abs=1e-5)


def test_far_fits_with_an_inverse_gaussian_identity_link_warn():
    family = RUGGED["inverse Gaussian"][1]
    res = lk.evidence("amount ~ x + f", small_study(60, 113)[0], model=sm.GLM, family=family)
    with pytest.warns(lk.EvidenceWarning, match="overstate the evidence"):
        res.weigh("x != 0")
