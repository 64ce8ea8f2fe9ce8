"""The shared searches, on functions whose answers are known."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import optimize

from likelihoodist._solvers.quasi_newton import MOST_STEPS, BatchedBFGS
from likelihoodist._solvers.root_finding import bisect, bracketed_step


@pytest.mark.parametrize("side", [-1, 1])
def test_bisection_ends_where_the_condition_still_holds(side):
    x = bisect(lambda t: t * t <= 2, 0.0, side * 5.0, 100)
    assert x * x <= 2 < np.nextafter(x, side * np.inf) ** 2


def test_a_bracket_saves_newtons_method_from_diverging():
    # Alone, it diverges on arctan from any start more than 1.4 from the root.
    roots, x = np.array([0.5, 7.0, 90.0]), np.full(3, 20.0)
    bracket = np.array([np.zeros(3), np.full(3, 100.0)])
    for _ in range(60):
        newton = x - np.arctan(x - roots) * (1 + (x - roots) ** 2)
        x, bracket = bracketed_step(x, newton, x < roots, bracket, lambda a, b: (a + b) / 2)
    assert_allclose(x, roots, rtol=1e-12)


def test_bfgs_follows_rosenbrocks_narrow_ridge_from_each_start():
    tops = np.array([[1.0, 1.0], [3.0, -2.0], [0.0, 0.5]])

    def evaluate(live, v):
        shifted = (v - tops[live] + 1).T
        return optimize.rosen(shifted), -optimize.rosen_der(shifted).T

    bfgs = BatchedBFGS(evaluate, tops + np.array([[-2.2, 0], [0.5, 0.5], [-1, -1]]), noise=0)
    bfgs.keep(np.array([True, False, True]))
    with np.errstate(divide="ignore"):  # As under every public call.
        for _ in range(2 * MOST_STEPS):
            bfgs.step(bfgs.solve(bfgs.gradient))
    assert_allclose(bfgs.v.T, tops[[0, 2]], atol=1e-8)
