import numpy as np
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose
from scipy import optimize, special, stats

from likelihoodist import evidence, evidence_probabilities, monitor, sample_size
from likelihoodist._errors import EvidenceWarning, InputError

OUTCOMES = ["misleading", "weak", "strong"]


def shares(log_ratio, k, mass=None):
    """Classify log ratios in favour of the true hypothesis."""
    size = np.log(k)
    events = [log_ratio <= -size, np.abs(log_ratio) < size, log_ratio >= size]
    return np.array([np.average(event, weights=mass) for event in events])


def assert_matches_simulation(planned, log_ratio, k=8):
    standard_errors = np.sqrt(planned * (1 - planned) / log_ratio.size)
    assert np.all(np.abs(shares(log_ratio, k) - planned) < 4 * standard_errors)


@pytest.mark.parametrize(("k", "published"), [(8, 0.0187), (32, 0.0042)])
def test_blume_normal_mean(k, published):
    result = evidence_probabilities(effect=0.5, n=25, k=k)
    assert list(result.index) == OUTCOMES
    assert round(result["misleading"], 4) == published
    assert result.sum() == pytest.approx(1)


def test_misleading_evidence_peaks_at_the_published_height():
    misleading = evidence_probabilities(np.linspace(0.01, 2, 400), 25)["misleading"]
    assert round(misleading.max(), 4) == 0.0207
    assert misleading.idxmax() == pytest.approx(np.sqrt(2 * np.log(8) / 25), abs=0.005)


@pytest.mark.parametrize("estimate_sd", [False, True])
@pytest.mark.parametrize("truth", ["alternative", "null"])
@pytest.mark.parametrize("design", ["mean", "two_means", "linear"])
def test_normal_designs_against_simulated_regressions(design, truth, estimate_sd):
    rng = np.random.default_rng(0)
    n, effect, sd = 8, -1.8, 2.0
    if design == "mean":
        x, others, options = np.ones(n), np.empty((n, 0)), {}
    elif design == "two_means":
        x, others, options = np.repeat([0.0, 1.0], [n, 12]), np.ones((20, 1)), {"ratio": 1.5}
    else:
        x, others = rng.normal(size=n), np.column_stack([np.ones(n), rng.normal(size=(n, 2))])
    residual_maker = np.eye(x.size) - others @ np.linalg.solve(others.T @ others, others.T)
    if design == "linear":
        options = {"covariates": 2, "predictor_sd": np.std(residual_maker @ x)}

    true, false = (effect, 0) if truth == "alternative" else (0, effect)
    y = true * x + sd * rng.normal(size=(100_000, x.size))
    right, wrong = ((((y - b * x) @ residual_maker) ** 2).sum(axis=1) for b in (true, false))
    power = x.size - others.shape[1]  # The residual degrees of freedom, plus 1.
    log_ratio = power / 2 * np.log(wrong / right) if estimate_sd else (wrong - right) / (2 * sd**2)
    planned = evidence_probabilities(
        effect, n, design=design, truth=truth, sd=sd, estimate_sd=estimate_sd, **options
    )
    assert_matches_simulation(planned, log_ratio)


@pytest.mark.parametrize(("effect", "n"), [(0.1, 2), (30, 2), (2, 3), (0.5, 25), (0.1, 700)])
def test_estimated_sd_is_a_noncentral_chi_square_probability(effect, n):
    c, distance = 8 ** (2 / n), effect * np.sqrt(n)
    centres = np.array([c, 1]) * distance / (c - 1)
    expected = stats.ncx2.cdf(c * centres[1] ** 2, n, centres**2)
    planned = evidence_probabilities(effect, n, estimate_sd=True)
    assert_allclose(planned[["misleading", "strong"]], expected, atol=1e-10)


@pytest.mark.parametrize("n", [10**6, 10**9])
def test_estimating_the_sd_costs_nothing_in_a_huge_study(n):
    known, estimated = (evidence_probabilities(2.5 / n**0.5, n, estimate_sd=e) for e in (0, 1))
    assert_allclose(estimated, known, atol=10 / n)


@pytest.mark.parametrize("truth", ["alternative", "null"])
@pytest.mark.parametrize(
    ("baseline", "effect", "n"),
    [(0.5, 0.2, 1), (0.5, 0.2, 31), (0.3, -0.1, 150), (0.01, 0.02, 999)],
)
def test_one_proportion_by_listing_every_outcome(baseline, effect, n, truth):
    true, false = (baseline + effect, baseline)[:: 1 if truth == "alternative" else -1]
    x = np.arange(n + 1)
    log_ratio = stats.binom.logpmf(x, n, true) - stats.binom.logpmf(x, n, false)
    planned = evidence_probabilities(effect, n, design="proportion", baseline=baseline, truth=truth)
    assert_allclose(planned, shares(log_ratio, 8, stats.binom.pmf(x, n, true)), atol=1e-12)


def test_a_ratio_of_exactly_k_is_strong():
    # Three events in three trials favour 2/3 over 1/3 by 8, and none favour 1/3 by 8.
    planned = evidence_probabilities(1 / 3, 3, design="proportion", baseline=1 / 3)
    assert_allclose(planned, [1 / 27, 18 / 27, 8 / 27])


@pytest.mark.parametrize("truth", ["alternative", "null"])
@pytest.mark.parametrize(("baseline", "effect"), [(0.2, 0.45), (0.6, -0.5)])
def test_two_proportions_by_refitting_every_table(baseline, effect, truth):
    sizes = np.array([10, 11])

    def profile(events, slope):
        def loss(intercept):
            logits = intercept + np.array([0, slope])
            return sizes @ np.logaddexp(0, logits) - events @ logits

        return -optimize.minimize_scalar(loss, bounds=(-30, 30)).fun

    slope = special.logit(baseline + effect) - special.logit(baseline)
    tables = np.array(list(np.ndindex(*(sizes + 1))))
    log_ratio = np.array([profile(events, slope) - profile(events, 0) for events in tables])
    real = truth == "alternative"
    mass = stats.binom.pmf(tables, sizes, [baseline, baseline + effect * real]).prod(axis=1)
    planned = evidence_probabilities(
        effect, 10, design="two_proportions", baseline=baseline, ratio=1.1, truth=truth
    )
    assert_allclose(planned, shares(log_ratio if real else -log_ratio, 8, mass), atol=1e-12)


def test_logistic_approximation_nears_the_exact_sum_in_a_large_study():
    exact = evidence_probabilities(0.01, 20_000, design="two_proportions", baseline=0.295)
    slope = special.logit(0.305) - special.logit(0.295)
    rough = evidence_probabilities(slope, 40_000, design="logistic", baseline=0.3, predictor_sd=0.5)
    # One step of the lattice of outcomes holds about 0.004 of the probability.
    assert_allclose(rough, exact, atol=0.004)


def test_poisson_approximation_against_simulation():
    n, slope, mean = 400, 0.08, 3.0
    x = np.repeat([-1.0, 0.0, 1.0], [100, 200, 100])
    relative = np.exp(slope * x)
    y = np.random.default_rng(0).poisson(mean * relative / relative.mean(), (10_000, n))
    log_ratio = slope * y @ x - y.sum(axis=1) * np.log(relative.mean())
    planned = evidence_probabilities(
        slope, n, design="poisson", baseline=mean, predictor_sd=x.std()
    )
    assert_matches_simulation(planned, log_ratio)


def test_sequences_give_a_labelled_row_for_each_combination():
    table = evidence_probabilities(0.5, range(10, 31, 10), k=[8, 32])
    assert table.index.names == ["n", "k"]
    assert list(table.columns) == OUTCOMES
    assert_allclose(table.loc[(20, 32)], evidence_probabilities(0.5, 20, k=32))
    assert evidence_probabilities([0.5], 20).index.name == "effect"


@pytest.mark.parametrize(("effect", "k", "strong"), [(0.5, 8, 0.8), (-0.01, 32, 0.9), (9, 8, 0.5)])
def test_sample_size_for_a_normal_mean_by_algebra(effect, k, strong):
    z = stats.norm.ppf(strong)
    distance = z + np.sqrt(z**2 + 2 * np.log(k))
    n = sample_size(effect=effect, k=k, strong=strong)
    assert type(n) is int
    assert n == np.ceil((distance / effect) ** 2)


@pytest.mark.parametrize(
    ("effect", "options"),
    [
        (0.8, {"estimate_sd": True}),
        (0.8, {"design": "two_means", "estimate_sd": True, "ratio": 2}),
        (0.7, {"design": "linear", "estimate_sd": True, "covariates": 5}),
        (0.8, {"design": "logistic", "baseline": 0.3}),
        (0.2, {"design": "proportion", "baseline": 0.5}),
        (0.06, {"design": "proportion", "baseline": 0.02, "truth": "null"}),
        (-0.35, {"design": "two_proportions", "baseline": 0.7, "ratio": 0.5}),
    ],
)
def test_sample_size_follows_the_last_size_that_falls_short(effect, options):
    n = sample_size(effect, **options)
    strong = evidence_probabilities(effect, range(n - 1, 3 * n), **options)["strong"]
    assert strong.iloc[0] < 0.8 <= strong.iloc[1:].min()


def test_a_tiny_study_that_is_strong_only_by_exaggeration_is_passed_over():
    options = {"design": "linear", "estimate_sd": True, "covariates": 5, "adjust": False}
    strong = evidence_probabilities(0.3, [8, 20], **options)["strong"]
    assert strong[8] > 0.4 > strong[20]
    assert sample_size(0.3, strong=0.4, **options) > 20


def test_an_adjusted_regression_plans_like_a_mean_with_the_same_degrees_of_freedom():
    regression = evidence_probabilities(0.5, 16, design="linear", covariates=6, estimate_sd=True)
    assert_allclose(regression, evidence_probabilities(2 / 3, 9, estimate_sd=True))


def test_a_smaller_size_on_the_tip_of_a_tooth_is_passed_over():
    options = {"design": "proportion", "baseline": 0.5}
    smaller = range(1, sample_size(0.2, **options))
    assert evidence_probabilities(0.2, smaller, **options)["strong"].max() >= 0.8


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"effect": 0}, "effect is 0"),
        ({"effect": np.nan}, "effect=nan"),
        ({"effect": "big"}, "effect='big'"),
        ({"n": 2.5}, "whole number"),
        ({"n": [10, 0]}, "n=0"),
        ({"n": 1, "estimate_sd": True}, "from 2"),
        ({"k": 1 / 8}, "k=0.125.*above 1"),
        ({"sd": -1}, "sd=-1.*above 0"),
        ({"design": "two_mean"}, "Did you mean 'two_means'"),
        ({"truth": "nul"}, "Did you mean 'null'"),
        ({"baseline": 0.5}, "baseline does not apply.*'proportion'"),
        ({"design": "poisson"}, "needs baseline.*mean count"),
        ({"design": "logistic", "baseline": 30}, "above 0 and below 1"),
        ({"design": "proportion", "baseline": 0.7}, r"baseline \+ effect is 1.2"),
        ({"design": "linear", "covariates": 1.5}, "covariates=1.5"),
    ],
)
def test_bad_input_is_named(options, message):
    with pytest.raises(InputError, match=message):
        evidence_probabilities(**{"effect": 0.5, "n": 25} | options)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"effect": 0.5, "strong": 80}, "strong=80.*below 1"),
        ({"effect": 1e-6}, "more than 1,000,000,000"),
        ({"effect": 0.002, "design": "two_proportions", "baseline": 0.5}, "answer is near"),
    ],
)
def test_sample_size_refuses_what_it_cannot_answer(options, message):
    with pytest.raises(InputError, match=message):
        sample_size(**options)


def test_survival_has_the_information_of_its_events():
    # For a slight effect, events at 2:1 have the information (1/3) * (2/3) each.
    for looks in (None, 3):
        planned = evidence_probabilities(-0.002, 9 * 10**6, design="survival", ratio=2, looks=looks)
        assert_allclose(planned, evidence_probabilities(0.002, 2 * 10**6, looks=looks), atol=1e-3)
    # With equal hazards, each event is a fair coin. Against odds of 4 its log ratio is log(5/8) or
    # log(5/2), with mean log(5/4) and standard deviation log(2), which is also half a step.
    z = (25 * np.log(5 / 4) - np.log(8) - np.log(2)) / (5 * np.log(2))
    planned = evidence_probabilities(0, 25, design="survival", margin=np.log(4))
    assert planned["strong"] == pytest.approx(stats.norm.cdf(z))


@pytest.mark.parametrize(("hazard_ratio", "ratio"), [(2, 3), (1.5, 2), (0.5, 1), (0.5, 3)])
def test_a_survival_plan_holds_whether_events_are_rare_or_common(hazard_ratio, ratio):
    events = sample_size(np.log(hazard_ratio), design="survival", ratio=ratio)
    patients = np.rint(events / np.array([[0.01], [0.08], [0.5], [1]])) * np.ones(2000)
    first, rng, logs = np.rint(patients / (1 + ratio)), np.random.default_rng(0), 0
    second = patients - first
    for _ in range(events):
        total = first + hazard_ratio * second
        in_second = rng.random(first.shape) * total >= first
        logs += np.log(hazard_ratio**in_second * (first + second) / total)
        first, second = first - ~in_second, second - in_second
    assert 0.78 < np.mean(logs >= np.log(8), axis=1).min() < 0.87


def test_hazard_ratios_in_place_of_their_logarithms():
    with pytest.warns(EvidenceWarning, match=r"2.72 against 3.67.*np.log\(1.3\)"):
        sample_size(1, margin=1.3, design="survival")
    with pytest.raises(InputError, match="cannot be a log hazard ratio"):
        sample_size(-30, design="survival")


def test_a_margin_moves_the_null():
    means = {"design": "two_means", "estimate_sd": True}
    assert sample_size(0, margin=-0.5, **means) == sample_size(0.5, **means)
    moved = evidence_probabilities(0.05, 40, design="proportion", baseline=0.5, margin=0.25)
    assert_allclose(moved, evidence_probabilities(-0.2, 40, design="proportion", baseline=0.75))


@pytest.mark.parametrize(("effect", "margin"), [(0.0, 0.45), (0.3, -0.25)])
def test_two_proportions_with_a_margin_against_every_table(effect, margin):
    values = special.logit(0.4 + np.array([effect, margin])) - special.logit(0.4)
    counts, logs = np.indices((7, 7)).reshape(2, -1), []
    for events in counts.T:
        rows = {"arm": [0, 1], "yes": events, "no": 6 - events}
        res = evidence("yes + no ~ arm", rows, model=sm.GLM, family=sm.families.Binomial())
        logs.append(np.subtract(*res.profile("arm")(values)))
    options = {"design": "two_proportions", "baseline": 0.4, "margin": margin, "k": 3}
    for truth, shift, sign in (("alternative", effect, 1), ("null", margin, -1)):
        mass = stats.binom.pmf(counts.T, 6, [0.4, 0.4 + shift]).prod(axis=1)
        planned = evidence_probabilities(effect, 6, truth=truth, **options)
        assert_allclose(planned, shares(sign * np.array(logs), 3, mass), atol=1e-12)


def test_one_look_is_planned_with_the_weight_of_monitor():
    # At the mean that the plan needs, the weight is 8.
    strong = evidence_probabilities(0.5, 64, looks=1)["strong"]
    z = optimize.brentq(lambda z: special.ndtr(4 - z) + special.ndtr(-4 - z) - strong, 0, 9)
    res = monitor("y ~ 1", {"y": [z / 8] * 64, "look": 1}, by="look", effect=0.5, scale=1.0)
    assert res.look_table()["log_w"][1] == pytest.approx(np.log(8), abs=1e-5)


def test_monitored_proportions_have_the_z_of_their_expected_counts():
    rows = {"arm": [0, 1], "yes": [60, 60], "no": [140, 140]}
    res = evidence("yes + no ~ arm", rows, model=sm.GLM, family=sm.families.Binomial())
    two = -2 * res.profile("arm")(special.logit(0.45) - special.logit(0.3))
    one = 400 * special.rel_entr([0.3, 0.7], [0.45, 0.55]).sum()
    for design, square in (("two_proportions", two), ("proportion", one)):
        planned = evidence_probabilities(0, 200, design=design, baseline=0.3, margin=0.15, looks=4)
        assert_allclose(planned, evidence_probabilities(np.sqrt(square / 200), 200, looks=4), 1e-6)


@pytest.mark.parametrize(("truth", "n", "k"), [("alternative", 60, 2.5), ("null", 600, 8)])
def test_looks_against_simulated_walks(truth, n, k):
    variance = 1 / (n * np.arange(1, 13) / 12)
    steps = np.random.default_rng(0).normal(0.5 * (truth != "null"), (12 / n) ** 0.5, (50_000, 12))
    means = steps.cumsum(axis=1) / np.arange(1, 13)
    logs = stats.norm.logpdf(means, 0, (variance + 0.25) ** 0.5)
    logs -= stats.norm.logpdf(means, 0, variance**0.5)
    at_stop = logs[np.arange(len(logs)), np.argmax(np.abs(logs) >= np.log(k), axis=1)]
    planned = evidence_probabilities(0.5, n, k=k, looks=12, truth=truth)
    assert_matches_simulation(planned.to_numpy(), -at_stop if truth == "null" else at_stop, k)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"margin": 0.2}, "which is the null"),
        ({"margin": 0.6, "design": "proportion", "baseline": 0.5}, "baseline . margin"),
        ({"looks": 2.5}, "whole number from 1"),
        ({"looks": 31}, "from 31"),
        ({"design": "survival", "sd": 2}, "does not apply"),
    ],
)
def test_bad_margins_and_looks(options, message):
    with pytest.raises(InputError, match=message):
        evidence_probabilities(0.2, 30, **options)
