"""The count likelihood, against a slow calculation that certifies its own answer."""

from itertools import combinations

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats
from scipy.optimize import brentq, minimize_scalar, nnls
from scipy.special import expit, gammaln, hyp1f1, log_expit, logsumexp, xlogy

from likelihoodist._fusion.count_likelihood import (
    extra_knots,
    interpolated_steps,
    log_count_likelihood,
)
from likelihoodist._fusion.score_density import TScores
from likelihoodist._fusion.symmetric_polynomials import symmetric_polynomial


def ordered(z):
    return np.sort(np.abs(np.asarray(z, dtype=float)))[::-1].copy()


def simulate(size, effects, seed=0):
    z = np.random.default_rng(seed).standard_normal(size)
    z[: len(effects)] += effects
    return ordered(z)


def log_choose(n, k):
    return gammaln(n + 1) - gammaln(k + 1) - gammaln(n - k + 1)


def log_bayes_factor(z, d):
    return np.logaddexp(d * z, -d * z) - np.log(2) - d**2 / 2


def t_of(z, df):
    return stats.t.isf(stats.norm.sf(z), df)


def log_t_bayes_factor(t, d, df):
    """The ratio of a noncentral to a central F(1, df) density, after Kummer's transformation."""
    x = t**2 / (df + t**2)
    return np.log(hyp1f1(-df / 2, 0.5, -(d**2) * x / 2)) - d**2 / 2 * df / (df + t**2)


def assert_accurate(actual, expected, size):
    """Allow half of the documented error, so that a loss of margin shows."""
    absolute, relative = (0.05, 0.005) if size <= 50 else (0.2, 0.01)
    assert_allclose(actual, expected, atol=absolute / 2, rtol=relative / 2)


def convolved_polynomial(log_odds, counts, k):
    """Return log e_k and each group's expected share of k, by multiplying out the polynomial."""
    if k == counts.sum():
        return counts @ log_odds, counts
    tilt = brentq(lambda t: counts @ expit(log_odds + t) - k, -log_odds.max() - 50, 1e3)
    logits = log_odds + tilt
    factors = []
    for n, log_in, log_out in zip(counts, log_expit(logits), log_expit(-logits), strict=True):
        m = np.arange(min(n, k) + 1)
        factors.append(np.exp(log_choose(n, m) + m * log_in + (n - m) * log_out))
    before = [np.eye(1, k + 1)[0]]
    for factor in factors:
        before.append(np.convolve(before[-1], factor)[: k + 1])
    central = before.pop()[k]
    shares, after = [], before[0]
    for factor, earlier in zip(factors[::-1], before[::-1], strict=True):
        shares.append(np.convolve(after, factor * np.arange(factor.size))[: k + 1] @ earlier[::-1])
        after = np.convolve(after, factor)[: k + 1]
    value = np.log(central) - counts @ log_expit(-logits) - k * tilt
    return value, np.array(shares[::-1]) / central


def certified_log_g(scores, min_effect, ks, gap=1e-3, df=None):
    """Return log g_k to within `gap`, over effects on a grid of step 0.005.

    log e_k is concave in P, so it cannot rise by more than its steepest slope towards a single
    effect. That bound makes the answer right, whatever the search that led to it.
    """
    scores = scores if df is None else t_of(scores, df)
    z, counts = np.unique(scores, return_counts=True)
    if df is None:
        grid = np.arange(min_effect, max(z[-1], min_effect) + 0.01, 0.005)
        log_kernel = log_bayes_factor(z[:, None], grid)
    else:  # The density of t widens with the effect, so the steps can too.
        grid = np.exp(
            np.arange(np.log(min_effect), np.log(1.1 * z[-1] + 2), 0.01 / (df + 8) ** 0.5)
        )
        log_kernel = log_t_bayes_factor(z[:, None], grid, df)
    scale = log_kernel.max(axis=1)
    kernel = np.exp(np.maximum(log_kernel - scale[:, None], -200))

    def maximum(k):
        p = np.bincount(np.abs(grid - scores[:k, None]).argmin(axis=1), minlength=grid.size) / k
        for _ in range(500):
            density = kernel @ p
            value, shares = convolved_polynomial(scale + np.log(density), counts, k)
            slope = (shares / density) @ kernel
            if slope.max() - k < gap:
                return value - log_choose(scores.size, k)
            padded = np.pad(slope, 1)
            atoms = (p > 1e-9) | ((slope > padded[:-2]) & (slope >= padded[2:]) & (slope > k))
            model = np.sqrt(shares)[:, None] * (kernel[:, atoms] / density[:, None] - 2)
            q, _ = nnls(
                np.vstack([model, np.ones(atoms.sum())]), np.append(0 * z, 1), maxiter=10_000
            )
            p *= 0.2
            p[atoms] += 0.8 * q / q.sum()
        raise AssertionError(f"no certificate at k = {k}")

    return np.array([maximum(int(k)) if k else 0.0 for k in ks])


def fused_log_weights(scores, log_g):
    s, k = np.append(0, scores**2 / 2), np.arange(scores.size + 1)
    return np.array(
        [
            np.append(log_g[j:], log_g[1:j] - s[1:j] + s[j]).max()
            - np.append(log_g[:j], log_g[j:-1] - s[j] + s[j + 1 :]).max()
            for j in k[1:]
        ]
    )


SCHOOLS = np.array([28, 8, -3, 7, -1, 1, 18, 12]) / np.array([15, 10, 16, 11, 9, 11, 10, 18])


@pytest.mark.parametrize(
    ("z", "log_g", "log_w"),
    [
        (
            SCHOOLS,
            "0 -0.042 -0.227 -0.558 -0.996 -1.514 -2.093 -2.721 -3.389",
            "-0.042 -0.558 -0.860 -0.675 -0.871 -0.873 -0.164 -0.655",
        ),
        (
            [10, 10, 0.3, 1, -0.5, 0.1, 1.2, -0.8],
            "-95.28 -47.36 0 -1.359 -2.114 -2.815 -3.516 -4.232 -4.966",
            "47.36 47.36 -2.034 -1.579 -1.954 -2.074 -1.359 -1.759",
        ),
        ([3], "-3.807 0", "3.807"),
    ],
)
def test_worked_examples_to_their_printed_digits(z, log_g, log_w):
    actual = log_count_likelihood(ordered(z), 1.5)
    ranks = np.argsort(np.argsort(-np.abs(z)))
    for values, printed in [(actual, log_g), (fused_log_weights(ordered(z), actual)[ranks], log_w)]:
        for value, text in zip(values, printed.split(), strict=True):
            assert f"{value:.{len(text.partition('.')[2])}f}" == text


@pytest.mark.parametrize("spread", [0.0, 1.0, 30.0])
def test_polynomial_equals_the_sum_over_subsets(spread):
    log_odds, counts = spread * np.array([2.0, 1.1, 1.0, -0.5, -3.0]), np.array([1, 3, 1, 5, 2])
    each, k = np.repeat(log_odds, counts), np.arange(1, 13)
    values, inclusion = symmetric_polynomial(np.tile(log_odds, (12, 1)), 1.0 * counts, 1.0 * k)
    for degree in k:
        subsets = np.array(list(combinations(range(12), degree)))
        terms = each[subsets].sum(axis=1)
        chances = np.bincount(subsets.ravel(), np.repeat(np.exp(terms - logsumexp(terms)), degree))
        # The five-point Fourier rule is good to about one part in ten thousand.
        assert_allclose(values[degree - 1], logsumexp(terms), atol=2e-4)
        assert_allclose(np.repeat(inclusion[degree - 1], counts), chances, atol=2e-4)
        assert_allclose(
            convolved_polynomial(log_odds, counts, degree)[0], logsumexp(terms), 0, 1e-9
        )


def test_interpolation_reproduces_a_cubic_and_asks_for_knots_only_at_a_kink():
    knots, k = np.array([3.0, 4, 8, 20, 50, 70, 90, 120, 160, 200]), np.arange(3.0, 201)
    cubic, allowed = np.polynomial.Polynomial([1, -2, 0.3, 0.01]), np.full(9, 0.01)
    assert_allclose(interpolated_steps(knots, cubic(knots)), np.diff(cubic(k)), atol=1e-9)
    assert extra_knots(knots, cubic(knots), allowed).size == 0
    added = extra_knots(knots, np.abs(knots - 140), allowed)
    assert added.min() > 70
    assert np.any((added > 120) & (added < 160))


@pytest.mark.parametrize(
    ("scores", "min_effect"),
    [
        pytest.param(simulate(12, []), 1.5, id="null"),
        pytest.param(simulate(12, [1.0] * 6), 0.1, id="low floor"),
        pytest.param(simulate(12, [5, 6, 9, 14]), 10.0, id="high floor"),
        pytest.param(simulate(20, [5.0] * 4), 1.5, id="4 at 5"),
        pytest.param(ordered(np.linspace(0, 30, 18)), 1.5, id="across bands"),
        pytest.param(simulate(50, [3.0] * 15).round(1), 1.5, id="most without bins"),
        pytest.param(simulate(60, np.linspace(2, 7, 20)), 1.5, id="fewest with bins"),
    ],
)
def test_every_count_and_weight_in_small_studies(scores, min_effect):
    expected = certified_log_g(scores, min_effect, range(scores.size + 1))
    expected -= expected.max()
    actual = log_count_likelihood(scores, min_effect)
    assert_accurate(actual, expected, scores.size)
    assert_accurate(np.diff(actual), np.diff(expected), scores.size)
    assert_accurate(
        fused_log_weights(scores, actual), fused_log_weights(scores, expected), scores.size
    )


@pytest.mark.slow
@pytest.mark.parametrize(
    ("size", "effects", "min_effect"),
    [
        pytest.param(1000, [], 1.5, id="null"),
        pytest.param(5000, [40] * 3 + [4] * 100, 1.5, id="3 at 40, 100 at 4"),
        pytest.param(2000, [10] * 100, 1.5, id="100 at 10"),
        pytest.param(600, [2.5] * 300, 0.5, id="half"),
        pytest.param(400, [3] * 400, 1.5, id="all"),
        pytest.param(1000, 60 / np.arange(1, 101) ** 0.8, 1.5, id="heavy tail"),
    ],
)
def test_counts_near_and_far_from_the_best_in_large_studies(size, effects, min_effect):
    # Ties keep the exact calculation short.
    scores = 0.07 * np.round(simulate(size, effects) / 0.07)
    actual = log_count_likelihood(scores, min_effect)
    best = actual.argmax()
    ks = np.unique(np.clip([0, 3, best // 2, best - 1, best, best + 7, 2 * best, size], 0, size))
    expected = certified_log_g(scores, min_effect, ks, gap=0.01)
    assert_accurate(actual[ks], expected - expected[ks == best], size)


@pytest.mark.parametrize("df", [1, 2.5, 4, 30, 100])
def test_the_ratio_for_a_t_score_is_that_of_the_densities(df):
    form, d, z = TScores(df), np.array([[0.1], [1.5], [3], [6]]), np.array([4.5, 3, 2, 1, 0.1, 0])
    t = t_of(z, df)
    expected = (stats.nct.pdf(t, df, d) + stats.nct.pdf(-t, df, d)) / (2 * stats.t.pdf(t, df))
    assert_allclose(log_t_bayes_factor(t, d, df), np.log(expected), atol=1e-6)
    with np.errstate(all="ignore"):
        assert_allclose(
            form.log_ratio(form.position(d), form.positions(z)), np.log(expected), 0, 1e-5
        )


def test_the_ratio_for_a_t_score_by_hand():
    # On 2 degrees of freedom E(Z + m)^2 = 1 + m^2. At t^2 = 2, x is a half, so B = 3 / e at d = 2.
    form = TScores(2)
    assert_allclose(
        form.log_ratio(form.position(2.0), form.position(2**0.5)), np.log(3) - 1, 0, 1e-6
    )


@pytest.mark.parametrize(
    ("size", "effects", "df"),
    [
        (12, [], 4),
        (15, [3, 4, 8, 30, 1e3, 1e7], 1),
        (15, [3, 4, 8, 30, 1e3, 1e7], 4),
        (18, np.linspace(0, 120, 18), 40),
        (1000, [], 4),
        (3000, [4] * 600, 4),
        (2000, 300 / np.arange(1, 201), 18),
    ],
)
def test_t_scores_against_the_certified_likelihood(size, effects, df):
    rng = np.random.default_rng(size)
    t = (rng.normal(size=size) + np.pad(effects, (0, size - len(effects)))) / np.sqrt(
        rng.chisquare(df, size) / df
    )
    scores = 0.07 * np.round(ordered(stats.norm.isf(stats.t.sf(np.abs(t), df))) / 0.07)
    with np.errstate(all="ignore"):
        actual = log_count_likelihood(scores, 2.0, df)
    best = actual.argmax()
    ks = np.unique(np.clip([0, 1, 3, best // 2, best - 1, best, best + 7, 2 * best, size], 0, size))
    expected = certified_log_g(scores, 2.0, ks, 1e-3 if size < 50 else 0.01, df)
    assert_accurate(actual[ks], expected - expected[ks == best], size)


@pytest.mark.parametrize("size", [1, 2, 50, 51, 1_000_000])
@pytest.mark.parametrize(
    ("z", "min_effect"), [(0, 0.1), (0, 10), (1.04, 1.5), (2.33, 1.5), (5, 10), (30, 1.5)]
)
def test_equal_scores_give_a_straight_line(size, z, min_effect):
    # e_k = C(N, k) B^k, and B is largest for a single effect.
    slope = log_bayes_factor(z, np.arange(min_effect, 40, 1e-3)).max()
    line = slope * np.arange(size + 1)
    actual = log_count_likelihood(np.full(size, float(z)), min_effect)
    assert_accurate(actual, line - line.max(), size)


@pytest.mark.parametrize("size", [30, 1_000_000])
def test_distant_clusters_share_the_effect_distribution_by_their_counts(size):
    levels, counts = [1e8, 1e4, 200.0, 45.0, 20.0, 0.0], [2, 3, 4, size // 10, size // 5]
    counts.append(size - sum(counts))
    scores = np.repeat(levels, counts)
    # A cluster of n that supplies m of the k features has mass m / k at its own score.
    k = np.arange(1, sum(counts[:-1]) + 1)
    n = np.repeat(counts, counts)[: k.size]
    m = np.concatenate([np.arange(1, count + 1) for count in counts[:-1]])
    sharing = xlogy(m, m) - xlogy(m - 1, m - 1) - xlogy(k, k) + xlogy(k - 1, k - 1)
    choices = np.log((n - m + 1) / m) - np.log((size - k + 1) / k)
    steps = scores[: k.size] ** 2 / 2 - np.log(2) + sharing + choices

    actual = log_count_likelihood(scores, 1.5)
    assert actual.argmax() == k.size
    assert_accurate(np.diff(actual)[: k.size], steps, size)
    assert_accurate(actual[: k.size], -np.cumsum(steps[::-1])[::-1], size)


def test_a_sharply_determined_effect_is_not_held_to_a_grid():
    # With this many ties, an effect misplaced by 0.005 costs more than 2 in log g.
    z, counts = np.array([2.95, 0.53]), np.array([190_000, 10_000])
    scores = np.repeat(z, counts)

    def log_g(k):
        high = np.arange(k - counts[1], min(k, counts[0]) + 1)
        taken = np.column_stack([high, k - high])
        ways = log_choose(counts, taken).sum(axis=1)
        fit = minimize_scalar(
            lambda d: -logsumexp(ways + taken @ log_bayes_factor(z, d)), bounds=(2, 4)
        )
        # No other effect has a positive slope, so a single effect is the best distribution.
        shares = np.exp(ways + taken @ log_bayes_factor(z, fit.x) + fit.fun) @ taken
        others = log_bayes_factor(z, np.arange(1.5, 6, 1e-3)[:, None]) - log_bayes_factor(z, fit.x)
        assert (np.exp(others) @ shares).max() < k + 0.01
        return -fit.fun - log_choose(scores.size, k)

    actual = log_count_likelihood(scores, 1.5)
    ks = actual.argmax() + np.arange(-600, 601, 100)
    expected = np.array([log_g(k) for k in ks])
    assert_accurate(actual[ks], expected - expected.max(), scores.size)


def test_enormous_scores_do_not_blur_the_counts_near_the_best():
    rest = simulate(500, [4.0] * 50)
    far, near = (log_count_likelihood(np.append([z] * 3, rest), 1.5) for z in (1e8, 40.0))
    assert_allclose(far[3:], near[3:], atol=1e-9)


def test_steps_fall_smoothly_through_the_best_count():
    # Effects of one size make log g concave, with a curvature of about one over the count.
    actual = log_count_likelihood(simulate(200_000, [3.0] * 20_000), 1.5)
    curvatures = np.diff(actual, 2)[15_000:25_000]
    assert curvatures.max() < 2e-3
    assert curvatures.min() > -2e-3
    # Within 0.1 of the maximum, the curve is flat to its stated accuracy.
    first, last = np.flatnonzero(actual > -0.1)[[0, -1]]
    assert np.all(np.diff(actual[: first + 1]) > 0)
    assert np.all(np.diff(actual[last:]) < 0)


@pytest.mark.parametrize("seed", range(16))
def test_awkward_scores_give_finite_repeatable_values(seed):
    rng = np.random.default_rng(seed)
    size, min_effect = int(10 ** rng.uniform(0, 4)), 10 ** rng.uniform(-1, 1)
    scores = ordered(10 ** rng.uniform(-3, rng.uniform(0, 8), size)).round(rng.integers(0, 4))
    untouched, df = scores.copy(), 10 ** rng.uniform(-0.3, 6) if seed % 2 else np.inf
    with np.errstate(all="ignore" if seed % 2 else None):
        actual, again = (log_count_likelihood(scores, min_effect, df) for _ in range(2))
    assert actual.shape == (size + 1,)
    assert np.isfinite(actual).all()
    assert actual.max() == 0
    assert np.array_equal(scores, untouched)
    assert np.array_equal(actual, again)
