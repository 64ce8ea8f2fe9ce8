"""Nonlinear least squares, against R's nls and profiles that can be worked out directly.

The enzyme rates are Treloar's (1974), and the oxygen demands Marske's (1967), as published by
Bates and Watts (1988).
"""

import pickle

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose
from scipy import optimize, stats

import likelihoodist as lk
from likelihoodist._likelihoods.jets import Jet
from likelihoodist._models.differentiable import _DERIVATIVES, Differentiable

PUROMYCIN = pd.DataFrame(
    {
        "conc": np.repeat([0.02, 0.06, 0.11, 0.22, 0.56, 1.1], 2),
        "rate": [76, 47, 97, 107, 123, 139, 159, 152, 191, 201, 207, 200],
        "run": list("ab") * 6,
    }
)
BOD = pd.DataFrame({"day": [1, 2, 3, 4, 5, 7], "demand": [8.3, 10.3, 19, 16, 15.6, 19.8]})


def fit(formula="rate ~ Vm * conc / (K + conc)", data=PUROMYCIN, **options):
    options.setdefault("start", {"Vm": 200, "K": 0.1})
    return lk.evidence(formula, data, model=lk.models.Nonlinear, **options)


def bod(A=20, k=0.5, **options):
    return fit("demand ~ A * (1 - exp(-k * day))", BOD, start={"A": A, "k": k}, **options)


def least_squares_of_bod(shape):
    """The residual sum of squares of the best multiple of a shape."""
    return np.linalg.lstsq(np.array(shape, dtype=float)[:, None], BOD["demand"])[1][0]


def test_puromycin_is_as_in_r():
    res = fit()
    assert_allclose(res.params, [212.6837, 0.0641213], rtol=1e-6)
    assert_allclose(res.bse, [6.94715, 0.00828095], rtol=1e-5)
    assert res.llf == pytest.approx(-44.63548, abs=1e-5)
    # R interpolates its ends.
    assert_allclose(res.conf_int(), [[197.3021, 229.2902], [0.046925, 0.086162]], rtol=2e-4)
    assert res.weigh("Vm > 200").log == pytest.approx(
        fit(adjust=False).weigh("Vm > 200").log * 11 / 12
    )


def test_bod_has_skewed_and_open_intervals():
    def rss(k):
        return least_squares_of_bod(np.expm1(-k * BOD["day"]))

    res = bod(bounds={"k": (0, None)})
    least = rss(res.params["k"])
    limit = least * (1 + stats.t.isf(0.025, 4) ** 2 / 4)
    ends = [optimize.brentq(lambda k: rss(k) - limit, *span) for span in ((0.01, 0.5), (0.5, 9))]
    assert_allclose(res.conf_int().loc["k"], ends, rtol=1e-7)
    # At 99% both limits of the curve, a constant and a line through 0, fit well enough.
    limit = least * (1 + stats.t.isf(0.005, 4) ** 2 / 4)
    assert max(rss(1e-9), rss(1e9)) < limit
    assert_allclose(res.conf_int(0.01), [[11.53077, np.inf], [0, np.inf]], rtol=1e-6)
    # A negative rate needs a negative height too, which comes back from infinity.
    plain = bod(adjust=False)
    assert plain.support("k < -0.05") == pytest.approx(-3 * np.log(rss(-0.05) / least), abs=1e-8)
    # Up to 0 the height runs off to infinity, and the curve tends to a line through the origin.
    line = -3 * np.log(least_squares_of_bod(BOD["day"]) / least)
    assert_allclose([plain.support("k < 0"), plain.support("k = 0")], line, atol=1e-3)


@pytest.mark.parametrize("start", [(1, 1), (0, 0), (1e5, 1e4), (-5, -0.05), (200, -0.04)])
def test_a_poor_start_is_recovered_from(start):
    res = fit(start=dict(zip(["Vm", "K"], start, strict=True)))
    assert_allclose(res.params, [212.6837, 0.0641213], rtol=1e-6)


def test_a_hopeless_start_is_named():
    with pytest.raises(lk.FitError, match=r"`start`.*no longer changes with 'k'"):
        bod(1, 1e5)
    with pytest.raises(lk.InputError, match=r"K = -0.02\) the curve is inf"):
        fit(start={"Vm": 200, "K": -0.02})


@pytest.mark.parametrize("options", [{}, {"cov_type": "HC0"}])
def test_a_linear_curve_is_weighted_least_squares(options):
    options = options | {"weights": "conc"}
    formula, start = "rate ~ a + b * (run == 'b') + c * log(conc)", dict.fromkeys("abc", 0)
    ours = fit(formula, start=start, **options)
    linear = lk.evidence("rate ~ run + np.log(conc)", PUROMYCIN, model=sm.WLS, **options)
    assert_allclose(ours.conf_int(), linear.conf_int(), rtol=1e-6)
    assert_allclose(ours.bse, linear.bse, rtol=1e-6)
    assert ours.llf == pytest.approx(linear.llf)
    new = {"run": ["b", "a"], "conc": [0.3, np.nan]}
    assert_allclose(*(res.get_prediction(new).support_int() for res in (ours, linear)), rtol=1e-6)


def test_a_bound_holds_the_estimate():
    res, fixed = fit(bounds={"Vm": (0, 205)}), fit("rate ~ 205 * conc / (K + conc)", start={"K": 1})
    assert res.params.tolist() == [205, pytest.approx(fixed.params["K"])]
    assert res.support_int().loc["Vm", "upper"] == 205


def test_own_functions_constants_and_a_dose_of_zero():
    def hill(dose, top, half, slope):
        return top / (1 + (half / dose) ** slope)

    unit = 10.0  # noqa: F841
    data = pd.concat([PUROMYCIN, pd.DataFrame({"conc": [0.0], "rate": [3.0]})], ignore_index=True)
    formulas = ["hill(conc, Vm, K, h)", "unit * Vm / 10 * conc^h / (K^h + conc^h)"]
    start, model = {"Vm": 200, "K": 0.1, "h": 1}, lk.models.Nonlinear
    one = lk.evidence(f"rate ~ {formulas[0]}", data, model=model, start=start)
    other = lk.evidence(f"rate ~ {formulas[1]}", data, model=model, start=start)
    one = pickle.loads(pickle.dumps(one))
    theirs, covariance = optimize.curve_fit(hill, data["conc"] + 1e-99, data["rate"], [200, 0.1, 1])
    assert_allclose([one.params, other.params], [theirs, theirs], rtol=1e-4)
    assert_allclose(one.cov_params(), covariance, rtol=1e-3)
    assert_allclose(one.support_int(), other.support_int(), rtol=1e-6)
    assert one.get_prediction({"conc": [0]}).support_int().loc[0].tolist() == [0, 0]


@pytest.mark.parametrize(
    "function", [*_DERIVATIVES, lambda x: x**x / x**3, lambda x: np.maximum(2 - x, x * x)]
)
def test_derivatives_are_those_of_differences(function):
    jet = function(Differentiable(Jet.variable(np.array([0.7]), 0, 2), [])).jet
    below, here, above = function(0.7 + np.array([-1e-4, 0, 1e-4]))
    found = np.hstack([jet.value, jet.first[0], jet.second.get((0, 0), 0)])
    expected = [here, (above - below) / 2e-4, (above + below - 2 * here) / 1e-8]
    assert_allclose(found, expected, rtol=1e-5, atol=1e-6)


def test_a_parameter_that_the_null_removes_counts_in_the_p_value():
    ratio = (PUROMYCIN["rate"] ** 2).sum() / ((PUROMYCIN["rate"] - fit().predict()) ** 2).sum()
    expected = stats.f.sf((ratio - 1) * 10 / 2, 2, 10)
    assert fit().feature_table()["pvalue"]["Vm"] == pytest.approx(expected, rel=1e-6, abs=0)


def test_scans():
    options = {"model": lk.models.Nonlinear, "start": {"Vm": 200, "K": 0.1}, "term": "K"}
    formula, features = "feature ~ Vm * conc / (K + conc)", PUROMYCIN[["rate"]]
    wide = lk.scan(formula, PUROMYCIN, features=features, **options)
    assert_allclose(wide.support_int(), fit().support_int()[1:], rtol=1e-7)
    assert formula in str(wide.summary())
    long = lk.scan(formula.replace("feature", "rate"), PUROMYCIN, by="run", **options)
    assert long.params["b"] == pytest.approx(fit(data=PUROMYCIN[1::2]).params["K"])


@pytest.mark.parametrize(
    ("right", "options", "words"),
    [
        ("Vm * conc / (K + conc)", {"start": None}, "needs `start`"),
        ("Vm * conc / (Km + conc)", {}, "has 'K', but"),
        ("Vm * conc / (K + conc) + base", {}, "no column or parameter 'base'"),
        ("Vm * run / (K + conc)", {}, "has the levels"),
        ("Vm * K * conc", {}, "cannot tell apart the effects of 'Vm', 'K'"),
        ("Vm * np.floor(K + conc)", {}, "derivative of floor"),
        ("Vm * conc / (K + conc)", {"bounds": {"K": (1, 2)}}, "hold its start"),
        ("Vm + K * rate", {}, "unbounded"),
    ],
)
def test_refusals(right, options, words):
    with pytest.raises((lk.InputError, lk.FitError, TypeError), match=words):
        fit(f"rate ~ {right}", **options)


def test_quantities():
    res = fit()
    half = res.derive({"at K": "Vm / 2"})
    assert_allclose(half.support_int(), res.support_int()[:1] / 2, rtol=1e-7)
    change = res.effects("conc", values=[0, 0.5])
    assert_allclose(change.support_int(), res.get_prediction({"conc": [0.5]}).support_int(), 1e-6)
    means = res.marginal_means("conc", at={"conc": [0.5]})
    assert_allclose(means.support_int(), change.support_int(), rtol=1e-6)
    assert_allclose(res.resid, PUROMYCIN["rate"] - res.predict())


@pytest.mark.parametrize(("n", "seed"), [(30, 0), (30, 1), (200, 2), (200, 3), (2000, 4)])
def test_a_height_of_zero_leaves_no_rounding_for_a_huge_rate_to_magnify(n, seed):
    rng = np.random.default_rng(seed)
    a, b = rng.normal(size=(2, n))
    y = rng.gamma(3, np.exp(0.5 * a - 0.2 * b))
    options = {"model": lk.models.Nonlinear, "start": {"top": 1, "rate": 0, "slope": 0}}
    formula, data = "y ~ top * exp(rate * a) + slope * b", {"y": y, "a": a, "b": b}
    res = lk.evidence(formula, data, adjust=False, **options)
    expected = res.llf - lk.evidence("y ~ 0 + b", data).llf
    assert res.feature_table().loc["top", "log_w"] == pytest.approx(expected, rel=1e-9)


SIX = pd.DataFrame(
    {"x": [1.0, 2, 3, 4, 5, 6], "m": [1.0, 3, 2, 6, 5, 9], "y": [2.0, 5, 3, 8, 8, 11]}
)


@pytest.mark.parametrize(
    ("source", "truth"),
    [
        ("plogis(x, m)", lambda x, m: 1 / (1 + np.exp(m - x))),
        ("plogis(x, scale=m) + expit(x)", lambda x, m: stats.logistic.cdf([x / m, x]).sum(axis=0)),
        ("pnorm(x, m, 2)", lambda x, m: stats.norm.cdf(x, m, 2)),
        (
            "qnorm(x / 9, sd=m) + logit(x / 9)",
            lambda x, m: m * stats.norm.ppf(x / 9) + np.log(x / (9 - x)),
        ),
        ("log(x, 10) + np.log(m, 2)", lambda x, m: np.log10(x) + np.log2(m)),
        ("-x^2 + 2^-m * 10 ** -1 * pi", lambda x, m: -x * x + 0.5**m * np.pi / 10),
        ("pmax(x, m) * atan(m)", lambda x, m: np.maximum(x, m) * np.arctan(m)),
        (
            "x * ((x > 0) + (m > 0)) + ifelse(0 < abs(x) < 4, m, 0)",
            lambda x, m: 2 * x + m * (x < 4),
        ),
    ],
)
def test_curves_and_derived_quantities_share_a_language(source, truth):
    curve = fit(f"y ~ A + K * ({source})", SIX, start={"A": 1, "K": 1})
    assert_allclose(curve.params[::-1], np.polyfit(truth(SIX.x, SIX.m), SIX.y, 1), rtol=1e-6)
    line = lk.evidence("y ~ x + m", SIX)
    assert_allclose(line.derive(source).params, truth(*line.params[["x", "m"]]))


@pytest.mark.parametrize(
    "source",
    [
        "exp(x, m)",
        "expit(x, m)",
        "np.sqrt(x, out=m)",
        "maximum(x, 0, m)",
        "plogis(x, 0, 1, m)",
        "x * (exp(x, m) > 9)",
    ],
)
def test_an_argument_too_many_is_not_written_to(source):
    with pytest.raises(lk.InputError, match=r"\(\) takes"):
        fit(f"y ~ A + K * {source}", SIX, start={"A": 1, "K": 1})
    with pytest.raises(lk.InputError, match=r"\(\) takes"):
        lk.evidence("y ~ x + m", SIX).derive(source)


def test_a_curve_takes_constants_from_the_program():
    sizes = {"unit": 10.0}  # noqa: F841
    start, model = {"Vm": 20, "K": 0.1}, lk.models.Nonlinear
    formula = "rate ~ sizes['unit'] * np.log(np.e) * Vm * Q('a^b') / (K + Q('a^b'))"
    res = lk.evidence(formula, PUROMYCIN.rename(columns={"conc": "a^b"}), model=model, start=start)
    assert_allclose(res.params, [21.26837, 0.0641213], rtol=1e-6)


DOSE = np.repeat([0, 0.01, 0.03, 0.1, 0.3, 1, 3, 10], 3)
NOISE = np.random.default_rng(0).normal(0, 4, 24)
INHIBITION = pd.DataFrame(
    {"dose": DOSE, "y": (5 + 95 / (1 + (DOSE / 0.4) ** 1.2) + NOISE).round(1)}
)
HILL, HILL_START = "lo + (hi - lo) / (1 + (dose / ec)^h)", {"lo": 0, "hi": 100, "h": 1, "ec": 0.5}
R_ENDS = [
    [4.029, 11.2463],
    [98.8412, 103.729],
    [1.04916, 1.40278],
    [0.277037, 0.362647],
]  # From nls and confint.


def assert_weights_agree_with_intervals(res, k=8):
    for name, (lower, upper) in res.support_int(k).iterrows():
        hypotheses = [f"{name} > {lower!r}", f"{name} < {upper!r}", f"{name} != {upper!r}"]
        assert_allclose([res.weigh(h).ratio for h in hypotheses], k, rtol=1e-5)


@pytest.mark.parametrize(
    "right",
    [
        HILL,
        "hi + (lo - hi) / (1 + (ec / dose)^h)",
        "hi + (lo - hi) * dose^h / (ec^h + dose^h)",
        "lo + (hi - lo) * plogis(log(ec), log(dose), 1 / h)",
    ],
)
def test_a_dose_response_with_a_dose_of_zero(right):
    res = fit(f"y ~ {right}", INHIBITION, start=HILL_START)
    assert_allclose(res.conf_int(), R_ENDS, rtol=1e-3)  # R interpolates its ends.
    assert_weights_agree_with_intervals(res)
    table = res.feature_table()
    assert table["status"].tolist() == ["ok", "ok", "undefined at null", "undefined at null"]
    assert table.loc[["h", "ec"], ["log_w", "pvalue"]].isna().all(axis=None)
    assert "0.316" in str(res.summary())


@pytest.mark.parametrize("first_row", [0, 3])
def test_plateaus_do_not_swap_names(first_row):
    res = fit(f"y ~ {HILL}", INHIBITION[first_row:], start=HILL_START)
    # With the slope reversed, `hi` would fit perfectly well at 5.
    at_50, at_5 = res.weigh("hi > 50").log, res.weigh("hi != 5").log
    assert 30 < at_50 <= at_5
    assert_allclose(res.profile("hi")([50, 5]), [-at_50, -at_5], rtol=1e-6)


def test_an_undefined_null_has_no_weight_by_any_route():
    res = fit(f"y ~ {HILL}", INHIBITION, start=HILL_START)
    features, options = INHIBITION[["y"]], {"model": lk.models.Nonlinear, "start": HILL_START}
    scan = lk.scan(f"feature ~ {HILL}", INHIBITION, features=features, term="ec", **options)
    for result, name in [(res, "ec"), (res.derive({"ec": "ec"}), "ec"), (scan, "y")]:
        row = result.feature_table().loc[name]
        assert (row["status"], np.isnan(row["log_w"])) == ("undefined at null", True)
        assert row["estimate"] == pytest.approx(0.31597, rel=1e-4)
        row = result.with_null(0.2).feature_table().loc[name]
        assert (row["status"], row["log_w"]) == ("ok", pytest.approx(res.weigh("ec != 0.2").log))
    for result in (res, res.derive({"ec": "ec"})):
        for hypothesis in ("ec != 0", "ec > 0"):
            with pytest.raises(lk.InputError, match="curve is undefined"):
                result.weigh(hypothesis)
    assert res.weigh("abs(ec) < 0.5").log == pytest.approx(res.weigh("ec < 0.5").log)


@pytest.mark.parametrize("seed", [3, 4, 8])
@pytest.mark.parametrize(
    "right", ["a + b * maximum(x - c, 0)", "ifelse(x < c, a, a + b * (x - c))"]
)
def test_a_broken_stick_is_as_on_a_grid_of_breaks(right, seed):
    x = np.linspace(0, 10, 40)
    y = 1 + 2 * np.maximum(x - 4, 0) + np.random.default_rng(seed).normal(size=40)
    res = fit(f"y ~ {right}", {"x": x, "y": y}, start={"a": 1, "b": 2, "c": 4})
    breaks = np.linspace(2, 6, 8001)
    ramps = np.maximum(x - breaks[:, None], 0)
    ramps -= ramps.mean(axis=1, keepdims=True)
    sums = 40 * y.var() - (ramps @ y) ** 2 / (ramps**2).sum(axis=1)
    supported = breaks[38 / 2 * np.log(sums / sums.min()) < np.log(32)]
    assert res.params["c"] == pytest.approx(breaks[sums.argmin()], abs=1e-3)
    assert_allclose(res.support_int(32).loc["c"], supported[[0, -1]], atol=1e-3)
    assert_weights_agree_with_intervals(res)


def test_a_small_curves_ends_are_all_followed_together(monkeypatch):
    rng = np.random.default_rng(0)
    dose = np.exp(rng.uniform(-3, 3, 60))
    y = rng.normal(1 + 4 / (1 + (0.8 / dose) ** 1.3), 0.3)
    start = {"low": 0.5, "rise": 3, "half": 1, "slope": 1}
    res = fit("y ~ low + rise / (1 + (half / dose)^slope)", {"dose": dose, "y": y}, start=start)
    monkeypatch.delattr("likelihoodist._evidence.regression.intervals._EndSearch")
    ends = res.conf_int().to_numpy()

    def least_squares(j, value):
        def residuals(others):
            low, rise, half, slope = np.insert(others, j, value)
            return y - low - rise / (1 + (half / dose) ** slope)

        others = np.delete(res.params.to_numpy(), j)
        return 2 * optimize.least_squares(residuals, others, ftol=1e-14, xtol=1e-14).cost

    sums = [least_squares(j, end) for j, pair in enumerate(ends) for end in pair]
    at_ends = (res.resid**2).sum() * (1 + stats.t.isf(0.025, 56) ** 2 / 56)
    assert_allclose(sums, at_ends, rtol=1e-9)


def test_a_rival_curve_is_named():
    x = np.linspace(-10, 10, 41)
    y = np.exp(-((x - 3) ** 2)) + 0.99 * np.exp(-((x + 3) ** 2))
    with pytest.warns(lk.EvidenceWarning, match=r"Another curve \(a = 0.99, m = -3\)"):
        fit("y ~ a * exp(-(x - m)^2)", {"x": x, "y": y}, start={"a": 1, "m": -3})


@pytest.mark.slow
def test_a_plateau_that_the_doses_never_reach_has_no_end():
    dose = DOSE[3:]
    y = 5 + 95 / (1 + (dose / 0.4) ** 1.2) + 12 * np.random.default_rng(4).normal(size=21)
    res = fit(f"y ~ {HILL}", {"dose": dose, "y": y}, start=HILL_START)

    # As `lo` falls without end, the curve tends to a power of the dose, which fits well enough.
    def rss(power):
        return np.polyfit(dose**power, y, 1, full=True)[1][0]

    limit = (
        18 / 2 * np.log(optimize.minimize_scalar(rss, bounds=(0.01, 1)).fun / (res.resid**2).sum())
    )
    assert limit < np.log(8)
    assert res.profile("lo").support_int(8)[0] == -np.inf
    assert res.profile("ec").support_int(8) == (0, np.inf)
    assert res.weigh("lo > -500").log < res.weigh("lo > -5000").log < limit


def inhibition(seed, h=1.2):
    noise = np.random.default_rng(seed).normal(0, 4, 24)
    return pd.DataFrame({"dose": DOSE, "y": 5 + 95 / (1 + (DOSE / 0.4) ** h) + noise})


@pytest.mark.parametrize(
    ("seed", "values", "measure"),
    [(1, [0, 1], "ratio"), (1, [0.01, 1], "difference"), (3, [0, 1], "difference")],
)
def test_an_effect_that_only_tends_to_its_null_has_no_weight(seed, values, measure):
    data = inhibition(seed)
    res = fit(f"y ~ {HILL}", data, start=HILL_START, adjust=False)
    effect, null = res.effects("dose", values=values, measure=measure), int(measure == "ratio")
    row = effect.feature_table().iloc[0]
    assert row["status"] == "null not reached"
    assert row[["log_w", "pvalue"]].isna().all()
    for relation in ("!=", "<"):
        with pytest.raises(lk.InputError, match="reach"):
            effect.weigh(f"dose {relation} {null}")
    # The curve tends to a step beyond a dose of 1, and can meet the two means there if they fall.
    falls = data["y"][DOSE == 3].mean() > data["y"][DOSE == 10].mean()
    step = lk.evidence("y ~ C(np.maximum(dose, 1))" if falls else "y ~ I(dose > 1)", data)
    assert effect.profile("dose")(null) == pytest.approx(step.llf - res.llf, abs=0.02)


def test_an_effect_that_only_a_flat_curve_lacks_is_weighed_against_one():
    res = fit(f"y ~ {HILL}", INHIBITION, start=HILL_START, adjust=False)
    effect = res.effects("dose", values=[0, 10])
    expected = res.llf - lk.evidence("y ~ 1", INHIBITION).llf
    assert effect.feature_table()["log_w"].item() == pytest.approx(expected)


def test_a_side_that_a_curve_cannot_reach_has_no_infinite_weight():
    res = fit("rate ~ exp(a) * conc / (K + conc)", start={"a": 5, "K": 0.1}, bounds={"K": (0, 9)})
    mean = res.effects("conc", values=[0, 0.5])
    with pytest.raises(lk.InputError, match="never reaches -5"):
        mean.weigh("conc > -5")
    assert mean.weigh("abs(conc) > 180").log == pytest.approx(mean.weigh("conc > 180").log)


@pytest.mark.parametrize(
    ("bounds", "status"),
    [
        ({"ec": (0, None), "h": (0, None)}, "undefined at null"),
        ({"ec": (0.1, None)}, "null not reached"),
    ],
)
def test_bounds_give_no_weight_to_a_null_that_the_curve_cannot_have(bounds, status):
    options = {"model": lk.models.Nonlinear, "start": HILL_START, "bounds": bounds}
    res = lk.evidence(f"y ~ {HILL}", INHIBITION, **options)
    scan = lk.scan(
        f"feature ~ {HILL}", INHIBITION, features=INHIBITION[["y"]], term="ec", **options
    )
    for row in (res.feature_table().loc["ec"], scan.feature_table().loc["y"]):
        assert (row["status"], np.isnan(row["log_w"])) == (status, True)
        assert row["estimate"] == pytest.approx(0.31597, rel=1e-4)


@pytest.mark.slow
def test_the_profile_of_a_five_parameter_curve_agrees_with_its_weights():
    data, options = inhibition(1), {"start": HILL_START | {"g": 1}, "adjust": False}
    res, values = fit(f"y ~ {HILL}^g", data, **options), [-1, 0.5, 1]
    weights = [res.weigh(f"h > {h}").log for h in values]
    assert_allclose(-res.profile("h")(values), weights, rtol=1e-6)

    # Below a slope of about 0.8, `g` runs off to infinity. A bound stops it, and holds it there.
    def residuals(p):
        return p[0] + (p[1] - p[0]) / (1 + (DOSE / p[2]) ** lower) ** 20 - data["y"]

    res = fit(f"y ~ {HILL}^g", data, bounds={"g": (0, 20)}, **options)
    lower = res.profile("h").support_int(8)[0]
    least = 2 * optimize.least_squares(residuals, [5, 100, 15]).cost
    assert 12 * np.log(least / (res.resid**2).sum()) == pytest.approx(np.log(8), rel=1e-5)
    assert res.weigh(f"h > {lower!r}").ratio == pytest.approx(8, rel=1e-5)


def test_a_curve_that_is_best_as_a_step_is_refused_until_it_is_bounded():
    data = inhibition(2, h=6)
    with pytest.raises(lk.FitError, match=r"no finite best value for one of 'h', 'ec'.*`bounds`"):
        fit(f"y ~ {HILL}", data, start=HILL_START)
    res = fit(f"y ~ {HILL}", data, start=HILL_START, bounds={"h": (0, 10)})
    assert res.feature_table().loc["h", "estimate"] == 10
    # A step with one dose on its edge is better still.
    assert res.llf < lk.evidence("y ~ C(np.sign(dose - 0.3))", data).llf


def test_a_prediction_that_is_flat_at_the_estimate_has_its_interval():
    x = np.linspace(0, 10, 12)
    y = np.maximum(x - 4, 0) + np.random.default_rng(1).normal(size=12)
    res = fit("y ~ pmax(x - c, 0)", {"x": x, "y": y}, start={"c": 4})
    earliest = res.support_int().loc["c", "lower"]
    assert earliest < 3.7 < res.params["c"]
    ends = res.get_prediction({"x": [3.7]}).support_int()
    assert_allclose(ends, [[0, 3.7 - earliest]], atol=1e-6)
