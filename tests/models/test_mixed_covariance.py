"""The factorised covariance of a linear mixed model, against V written out in full."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import likelihoodist as lk
from likelihoodist._models import mixed_covariance
from likelihoodist._models.linear_mixed import MixedData, MixedLikelihood
from likelihoodist._models.mixed_covariance import Covariance, ReducedData
from likelihoodist._models.random_effects import Effects, RandomDesign

N = 150


def designs():
    rng = np.random.default_rng(0)
    one, slope = np.ones((N, 1)), np.column_stack([np.ones(N), rng.normal(size=N)])

    def levels(count, skew=0.0):
        shares = np.arange(1.0, count + 1) ** -skew
        return pd.factorize(rng.choice(count, N, p=shares / shares.sum()))[0]

    def within(outer, count):
        return pd.factorize(outer * count + rng.integers(count, size=N))[0]

    a, b, many, sites = levels(5), levels(16), levels(50, 1.2), levels(25, 2)
    return {
        "slope": [Effects(slope, b)],
        "alike": [Effects(one, a), Effects(rng.normal(size=(N, 3)), a, alike=True)],
        "nested": [Effects(one, a), Effects(one, within(a, 6))],
        "nested slope": [Effects(slope, a), Effects(one, within(a, 6))],
        "three levels": [
            Effects(one, a),
            Effects(one, c := within(a, 2)),
            Effects(one, within(c, 3)),
        ],
        "unequal sites": [
            Effects(one, sites),
            Effects(one, within(sites, 9)),
            Effects(one, within(sites, 8)),
        ],
        "crossed": [Effects(one, b), Effects(one, many)],
        "crossed slopes": [Effects(slope, b), Effects(slope, many), Effects(one, a)],
        "independent slope": [Effects(one, many), Effects(one, a), Effects(slope[:, 1:], many)],
        "households": [Effects(one, a), Effects(one, b), Effects(one, within(b, 3))],
        "households with slopes": [
            Effects(slope, within(b, 3)),
            Effects(slope, a),
            Effects(slope, b),
            Effects(one, within(b, 2)),
        ],
    }


DESIGNS = designs()
COLUMNS = np.column_stack([np.ones(N), np.random.default_rng(1).normal(size=(N, 2))])


@pytest.fixture(autouse=True)
def households_go_first(request, monkeypatch):
    """So small a design would not otherwise repay the elimination of whole households."""
    if "households" in request.node.name and "[" in request.node.name:
        monkeypatch.setattr(mixed_covariance, "_LITTLE_WORK", 0)
        monkeypatch.setattr(mixed_covariance, "_work", lambda terms, levels, held: 1 / len(held))


def changes_in_full(random):
    """Each V_k."""
    changes = []
    for term in random.terms:
        z, same = term.columns, term.levels[:, None] == term.levels
        if term.alike:
            changes.append(z @ z.T * same)
            continue
        for i, j in zip(*np.tril_indices(z.shape[1]), strict=True):
            half = np.outer(z[:, i], z[:, j]) * same
            changes.append(half if i == j else half + half.T)
    return np.array(changes)


def some_covariances(random, kind):
    entries = np.random.default_rng(2).uniform(0.3, 1.5, len(random.units))
    if kind == "zero":
        entries[[0, -1]] = 0
    if kind == "singular":
        entries[random.factor.is_variance & np.roll(~random.factor.is_variance, 1)] = 0
    covariances = random.factor.curvatures @ entries @ entries / 2
    return covariances if kind != "negative" else -1e-3 * covariances


@pytest.mark.parametrize("kind", ["ordinary", "zero", "singular", "negative"])
@pytest.mark.parametrize("name", DESIGNS)
def test_expansion_is_that_of_the_whole_matrix(name, kind):
    random = RandomDesign(DESIGNS[name])
    covariances, changes = some_covariances(random, kind), changes_in_full(random)
    data = ReducedData(COLUMNS, random)
    found = Covariance(data, covariances[None], signed=kind == "negative").expansion()
    whole = np.eye(N) + np.tensordot(covariances, changes, 1)
    inverse, columns = np.linalg.inv(whole), COLUMNS @ found.basis
    moved, weighted = inverse @ changes, inverse @ columns
    assert data.n_rest == N - np.linalg.matrix_rank(np.hstack(changes))
    assert_allclose(found.log_det, np.linalg.slogdet(whole)[1], atol=1e-11)
    assert_allclose(found.traces, np.einsum("kii->k", moved), rtol=1e-9)
    assert_allclose(found.trace_products, np.einsum("kij,lji->kl", moved, moved), 1e-9, 1e-10)
    assert_allclose(found.products, columns.T @ weighted, atol=1e-10)
    assert_allclose(found.products[:-1], np.eye(2, 3), atol=1e-11)
    assert_allclose(found.first, weighted.T @ changes @ weighted, atol=1e-9)
    shifts = changes @ weighted
    assert_allclose(found.second, shifts.mT[:, None] @ (inverse @ shifts), 1e-9, 1e-9)


@pytest.mark.parametrize("name", ["nested", "crossed"])
@pytest.mark.parametrize("which", [0, 1])
def test_negative_variances_are_valid_just_while_the_matrix_is_positive(name, which):
    random = RandomDesign(DESIGNS[name])
    edge = -np.eye(2)[which] / np.linalg.eigvalsh(changes_in_full(random)[which])[-1]
    for share in (0.99, 1.01, 30):
        covariance = Covariance(ReducedData(COLUMNS, random), share * edge[None], signed=True)
        assert np.isfinite(covariance.log_det[0]) == (share < 1)


@pytest.mark.parametrize("name", DESIGNS)
def test_derivatives_are_those_of_the_values(name):
    random = RandomDesign(DESIGNS[name])
    data = MixedData(COLUMNS[:, 2], COLUMNS[:, :2], random, 0.0)
    plain = MixedLikelihood(data, [str(j) for j in range(2 + len(random.units))])
    u = plain.fresh_starts()[0] + np.random.default_rng(3).uniform(-1, 1, len(plain.start))
    steps = 1e-4 * np.eye(len(u))
    for likelihood in (plain, plain.restricted()):
        value, gradient, information = likelihood.derivatives(u)
        values, gradients = likelihood.slopes(u + np.vstack([0 * u, steps, -steps]))
        assert_allclose([value, *gradient], [values[0], *gradients[0]], atol=1e-9)
        assert_allclose(gradient, np.subtract(*np.split(values[1:], 2)) / 2e-4, atol=1e-6)
        assert_allclose(information, np.subtract(*np.split(gradients[1:], 2)) / -2e-4, atol=1e-6)
        # So small a move is answered from the expansion at u.
        near = u + 1e-6
        assert likelihood.objective(near) == pytest.approx(
            likelihood.slopes(np.array([near, u + 1]))[0][0], abs=1e-12
        )


@pytest.mark.parametrize("name", DESIGNS)
def test_group_effects_are_the_conditional_means_and_deviations(name):
    terms = DESIGNS[name]
    random, y = RandomDesign(terms), 7 * COLUMNS[:, 2]
    n_entries = len(random.units)
    likelihood = MixedLikelihood(MixedData(y, COLUMNS[:, :2], random, 0.0), ["a"] * (2 + n_entries))
    u = np.random.default_rng(4).uniform(1, 4, n_entries + 3)
    fixed, rest = np.split(likelihood.parameters(u), [2])
    parts = []  # Each term's Z, and the covariance of all its effects.
    for term in terms:
        width, indicators = term.columns.shape[1], np.eye(term.levels.max() + 1)[term.levels]
        own, rest = np.split(rest, [1 if term.alike else width * (width + 1) // 2])
        covariance = own[0] * np.eye(width)
        if not term.alike:
            covariance[np.tril_indices(width)] = covariance.T[np.tril_indices(width)] = own
        z = (indicators[:, :, None] * term.columns[:, None]).reshape(N, -1)
        parts.append((z, np.kron(np.eye(indicators.shape[1]), covariance)))
    whole = likelihood.residual_variance(u) * np.eye(N) + sum(z @ g @ z.T for z, g in parts)
    fitted = np.zeros(N)
    for (z, g), (modes, errors) in zip(parts, likelihood.group_effects(u), strict=True):
        reach = np.linalg.solve(whole, z @ g).T
        assert_allclose(modes.ravel(), reach @ (y - COLUMNS[:, :2] @ fixed), atol=1e-9)
        assert_allclose(errors.ravel() ** 2, np.diag(g - reach @ z @ g), rtol=1e-9)
        fitted += z @ modes.ravel()
    assert_allclose(likelihood.random_part(u), fitted, atol=1e-9)


def test_nested_subgroups_have_no_limit_and_give_the_analysis_of_variance():
    rng, shape = np.random.default_rng(5), (3, 6000, 2)
    y = rng.normal(size=shape) + rng.normal(size=(3, 6000, 1)) + rng.normal(size=(3, 1, 1))
    a, b, _ = np.indices(shape).reshape(3, -1)
    res = lk.evidence("y ~ 1 + (1 | a/b)", {"y": y.ravel(), "a": a, "b": b})
    cells, groups = y.mean(axis=2), y.mean(axis=(1, 2))
    scale, between = y.var(axis=2, ddof=1).mean(), cells.var(axis=1, ddof=1).mean()
    assert res.scale == pytest.approx(scale, rel=1e-8)
    assert res.params["a:b Var"] == pytest.approx(between - scale / 2, rel=1e-8)
    assert res.params["a Var"] == pytest.approx(groups.var() - between / 6000, rel=1e-7)
    means = lk.evidence("y ~ 1", {"y": groups})
    assert_allclose(res.conf_int().loc["Intercept"], means.conf_int().loc["Intercept"], rtol=1e-6)


def test_many_households_crossed_with_waves_give_the_analysis_of_variance():
    rng, shape = np.random.default_rng(5), (6000, 2, 3)
    y = sum(rng.normal(size=size) for size in (shape, (6000, 2, 1), (6000, 1, 1), 3))
    home, person, wave = np.indices(shape).reshape(3, -1)
    data = {"y": y.ravel(), "home": home, "person": person, "wave": wave}
    res = lk.evidence("y ~ 1 + (1 | home/person) + (1 | wave)", data)
    people, homes, waves = y.mean(axis=2), y.mean(axis=(1, 2)), y.mean(axis=(0, 1))
    left = y - people[..., None] - waves + y.mean()
    df = np.array([5999, 2, 11_999 * 2])
    parts = np.array([homes.var() / 5999, waves.var() / 2, -(left**2).mean() / df[2]])
    reach = stats.t.ppf(0.975, parts.sum() ** 2 / (parts**2 / df).sum()) * np.sqrt(parts.sum())
    assert_allclose(res.conf_int().loc["Intercept"], y.mean() + np.array([-reach, reach]), 1e-6)
    between = people.var(axis=1, ddof=1).mean()
    assert res.params["home:person Var"] == pytest.approx(between - res.scale / 3, rel=1e-6)


def test_two_huge_crossed_factors_are_refused_quickly():
    rows = np.arange(12_000)
    data = {"y": np.sin(rows), "a": rows // 2, "b": (rows + 1) // 2}
    with pytest.raises(lk.InputError, match=r"link 6,000 effects .* limit is 5,000"):
        lk.evidence("y ~ 1 + (1 | a) + (1 | b)", data)


def two_way(first, second, shape=(12, 20, 2)):
    """A balanced table, with effects of these standard deviations in its rows and columns."""
    rng, (a, b, _) = np.random.default_rng(6), np.indices(shape)
    y = rng.normal(size=shape) + first * rng.normal(size=shape[0])[a]
    y += second * rng.normal(size=shape[1])[b]
    return y, {"y": y.ravel(), "a": a.ravel(), "b": b.ravel()}


@pytest.mark.parametrize("size", [1, 1e3])
def test_crossed_factors_give_the_standard_error_of_the_analysis_of_variance(size):
    y, data = two_way(size, size)
    rows, columns = y.mean(axis=(1, 2)), y.mean(axis=(0, 2))
    left = y - rows[:, None, None] - columns[:, None] + y.mean()
    df = np.array([11, 19, y.size - 31])
    parts = np.array([rows.var() / 11, columns.var() / 19, -(left**2).mean() / df[2]])
    reach = stats.t.ppf(0.975, parts.sum() ** 2 / (parts**2 / df).sum()) * np.sqrt(parts.sum())
    res = lk.evidence("y ~ 1 + (1 | a) + (1 | b)", data)
    assert_allclose(
        res.conf_int().loc["Intercept"], y.mean() + reach * np.array([-1, 1]), rtol=1e-6
    )


def test_huge_groups_beside_tiny_residuals_give_the_test_of_their_means():
    y, data = two_way(1e6, 0)
    res, means = lk.evidence("y ~ 1 + (1 | a/b)", data), y.mean(axis=(1, 2))
    expected = lk.evidence("y ~ 1", {"y": means}).weigh("Intercept > 0").log
    assert res.weigh("Intercept > 0").log == pytest.approx(expected, rel=1e-6)


def test_crossed_variances_that_rounding_would_spoil_are_refused():
    with pytest.raises(lk.FitError, match="rounding would spoil"):
        lk.evidence("y ~ 1 + (1 | a) + (1 | b)", two_way(1e6, 1e6)[1])


def test_an_expansion_whose_traces_underflow_serves_no_other_point():
    data = MixedData(COLUMNS[:, 2], COLUMNS[:, :2], RandomDesign(DESIGNS["nested"]), 0.0)
    with np.errstate(all="ignore"):
        assert not data.expansion_near(np.array([1e-3, 1e170]))[1].trace_products.any()
        assert data.remembered(np.array([1e-3, 1e100]), 1e-5) is None


def test_large_data_keep_both_maxima_where_small_and_large_groups_disagree():
    rng, sizes = np.random.default_rng(7), np.array([1000] * 20 + [1] * 4)
    g = np.repeat(np.arange(24), sizes)
    y = rng.normal(size=len(g))
    y += np.append(np.zeros(20), [9, -9, 9, -9])[g] - np.bincount(g, y)[g] / sizes[g]
    means, within = np.bincount(g, y) / sizes, (y[:-4] ** 2).sum()

    def loglike(ratio):  # The mean is 0 by symmetry.
        squares = within + (means**2 / (ratio + 1 / sizes)).sum()
        return (
            -(len(y) * np.log(2 * np.pi * np.e * squares / len(y)) + np.log1p(ratio * sizes).sum())
            / 2
        )

    heights = np.array([loglike(ratio) for ratio in np.append(0, np.logspace(-4, 2, 3000))])
    assert heights[0] > heights[1]
    res = lk.evidence("y ~ 1 + (1 | g)", {"y": y, "g": g})
    assert res.llf == pytest.approx(heights.max(), abs=1e-4)
    assert "2 known local maxima" in " ".join(str(res.summary()).split())


def test_profiles_of_variances_are_those_of_the_analysis_of_variance():
    y, data = two_way(1, 0, (6, 5, 1))
    res = lk.evidence("y ~ 1 + (1 | a)", data)
    within, between = 30 * y.var(axis=1).mean(), 30 * y.mean(axis=1).var()

    def loglike(variance, scale):
        total = scale + 5 * variance
        return -(24 * np.log(scale) + within / scale + 6 * np.log(total) + between / total) / 2

    values, grid = np.array([0, 0.1, 1, 30]), np.logspace(-2, 2, 40_000)[:, None]
    top = loglike(between / 30 - within / 120, within / 24)
    assert_allclose(
        res.profile("a Var")(values), loglike(values, grid).max(axis=0) - top, atol=1e-6
    )
    expected = loglike(np.vstack([[0], grid]), values[1:]).max(axis=0) - top
    assert_allclose(res.profile("scale")(values), [-np.inf, *expected], atol=1e-6)


def test_a_mean_over_crossed_factors_of_which_one_varies_has_its_degrees_of_freedom():
    y, data = two_way(1e3, 0, (6, 6, 2))
    means = lk.evidence("y ~ 1", {"y": y.mean(axis=(1, 2))}).conf_int()
    for terms in ("(1 | a) + (1 | b)", "(1 | b) + (1 | a)"):
        # The floor on the degrees of freedom is 5.1, where equal variances would give 10.
        assert_allclose(
            np.diff(lk.evidence(f"y ~ {terms}", data).conf_int()[:1]), np.diff(means), 0.01
        )


def test_the_order_of_crossed_terms_does_not_matter():
    _, data = two_way(0, 0, (6, 6, 2))
    data = pd.DataFrame(data).drop([0, 5, 40]).assign(x=lambda rows: rows["a"] % 2)
    first, second = (
        lk.evidence(f"y ~ x + (1 | {one}) + (1 | {other})", data).pvalues[:2]
        for one, other in ("ab", "ba")
    )
    assert_allclose(first, second, rtol=1e-6)
