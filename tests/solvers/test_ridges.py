"""Small samples whose constrained likelihood has several maxima, against global searches."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from oracles import hushed
from scipy import optimize, stats
from statsmodels.discrete.truncated_model import HurdleCountModel, TruncatedLFNegativeBinomialP

import likelihoodist as lk
from likelihoodist._solvers.root_finding import sublevel_intervals

pytestmark = pytest.mark.slow


def best_over_dispersions(y, design, offset=0.0, *, truncated=False):
    """Fit the means at each dispersion of a grid, and then refine the best dispersion."""

    def at(log_alpha):
        def cost(b):
            mean, size = np.exp(design @ b + offset), np.exp(-log_alpha)
            law = stats.nbinom(size, size / (size + mean)) if size < np.inf else stats.poisson(mean)
            return -(law.logpmf(y) - truncated * law.logsf(0)).sum()

        start = np.linalg.lstsq(design, np.log(y + 0.5) - offset, rcond=None)[0]
        return optimize.minimize(cost, start).fun

    grid = np.arange(-6.0, 7)
    with hushed():
        costs = [at(x) for x in grid]
        near = grid[np.nanargmin(costs)]
        refined = optimize.minimize_scalar(at, bounds=(near - 1, near + 1)).fun
        return -min(refined, at(-np.inf))


def test_a_dispersed_null_beats_the_poisson_one():
    rows = pd.DataFrame(
        {
            "y": [0, 7, 0, 2, 53, 15, 1, 0, 30, 10, 10, 3, 42, 480, 55],
            "x": np.array([-14, 1, -11, -12, 15, 8, -10, -19, 11, 11, 0, -5, 12, 29, 16]) / 10,
            "f": list("ccbcaacccbcbaaa"),
        }
    )
    res = lk.evidence("y ~ x + f", rows, model=sm.NegativeBinomial, adjust=False)
    null = best_over_dispersions(rows["y"], sm.add_constant(rows["x"].to_numpy()))
    assert res.params["alpha"] == 0
    assert res.feature_table().loc["f", "log_w"] == pytest.approx(res.llf - null, abs=1e-6)


@pytest.mark.parametrize(
    ("model", "options"),
    [(TruncatedLFNegativeBinomialP, {}), (HurdleCountModel, {"dist": "negbin"})],
)
def test_an_end_lies_on_the_highest_ridge(model, options):
    sizes = pd.DataFrame(
        {
            "y": [1, 2, 2, 5, 2, 1, 1],
            "x": [1.5, -1.8, -1.1, -0.2, 0.8, 0.6, -1.6],
            "f": list("cabcbba"),
        }
    )
    rows = pd.concat([sizes, sizes.assign(y=0)], ignore_index=True) if options else sizes
    end = (
        lk.evidence("y ~ x + f", rows, model=model, adjust=False, **options)
        .support_int(8)
        .loc["f[T.b]", "upper"]
    )
    others = np.column_stack([np.ones(7), sizes["x"], sizes["f"] == "c"])
    tested = (sizes["f"] == "b").to_numpy(float)
    top = best_over_dispersions(sizes["y"], np.column_stack([others, tested]), truncated=True)
    there = best_over_dispersions(sizes["y"], others, end * tested, truncated=True)
    assert top - there == pytest.approx(np.log(8), abs=1e-5)


def test_a_cauchit_end_allows_for_giving_up_on_rows():
    y = np.array([0, 1, 1, 1, 0, 0, 0, 0, 1, 1, 1, 1, 1, 1, 1])
    x = np.array([3, -10, 8, 9, -20, -13, 1, -3, 0, -9, 9, 8, 1, 11, 5]) / 10
    f = np.array(list("ccbcbacbabcabac"))
    family = sm.families.Binomial(sm.families.links.Cauchy())
    res = lk.evidence("y ~ x + f", {"y": y, "x": x, "f": f}, model=sm.GLM, family=family)
    end = res.support_int(8).loc["f[T.b]", "lower"]

    def cost(b):
        eta = b[0] + b[1] * x + b[2] * (f == "c") + end * (f == "b")
        return -np.log(0.5 + np.arctan((2 * y - 1) * eta) / np.pi).sum()

    there = -optimize.differential_evolution(
        cost, [(-100, 100)] * 3, seed=0, popsize=40, tol=1e-9
    ).fun
    assert res.llf - there == pytest.approx(np.log(8), abs=1e-5)
    assert end < -20  # The ridge through the estimates crosses near -6.


def test_a_failed_fit_is_harmless_only_far_past_an_end():
    def curve_failing_past(limit):
        def drop(x):
            if x > limit:
                raise lk.FitError("failed")
            return x * x / 2

        return drop

    ((low, high),) = sublevel_intervals(curve_failing_past(2.5), 2.0, [0.0], 3.0)
    assert (low.value, high.value) == pytest.approx((-2, 2))
    for limit in (1.5, 2 - 1e-6):
        with pytest.raises(lk.FitError, match="failed"):
            sublevel_intervals(curve_failing_past(limit), 2.0, [0.0], 3.0)
