"""Independent truth for regressions: statsmodels' own likelihoods, maximised by SciPy."""

import contextlib
import io
import warnings

import numpy as np
import pandas as pd
import pytest
from scipy import optimize, special
from statsmodels.tools.numdiff import approx_hess


@contextlib.contextmanager
def hushed():
    with (
        warnings.catch_warnings(),
        np.errstate(all="ignore"),
        contextlib.redirect_stdout(io.StringIO()),
    ):
        warnings.simplefilter("ignore")
        yield


def study(n=120, seed=0):
    """Predictors, groups and an exposure, with a generator for the response."""
    rng = np.random.default_rng(seed)
    data = pd.DataFrame(
        {
            "x": rng.normal(size=n),
            "z": rng.normal(size=n),
            "f": rng.choice(list("abc"), n),
            "g": np.arange(n) % 12,
            "t": rng.uniform(0.5, 2, n),
        }
    )
    return data, 0.3 + 0.6 * data["x"] - 0.4 * (data["f"] == "b"), rng


def outcomes():
    """A study with a continuous, a binary and a count response."""
    data, eta, rng = study(60)
    return data.assign(
        y=eta + rng.normal(size=60),
        case=rng.binomial(1, special.expit(eta)),
        count=rng.poisson(np.exp(eta)),
        flag=data["t"] > 1,
    )


def best_with(loglike, start, fixed, scales=None, bounds=None):
    """Maximise over the parameters that are not in `fixed`, a mapping from position to value."""
    point = np.array(start, dtype=float)
    point[list(fixed)] = list(fixed.values())
    free = [j for j in range(len(point)) if j not in fixed]
    scales = np.ones(len(point)) if scales is None else np.asarray(scales)

    def loss(step):
        trial = point.copy()
        trial[free] += step * scales[free]
        value = loglike(trial)
        return -value if np.isfinite(value) else 1e10

    with hushed():
        if not free:
            return -loss(np.zeros(0))
        limits = bounds and [
            tuple((np.array(bounds.get(j, (-np.inf, np.inf))) - point[j]) / scales[j]) for j in free
        ]
        options = {"ftol": 1e-15, "gtol": 1e-6}
        found = optimize.minimize(
            loss,
            np.zeros(len(free)),
            method="L-BFGS-B",
            jac="3-point",
            bounds=limits,
            options=options,
        )
    return -found.fun


def check_profiles(res, loglike, names=None, bounds=None, tolerance=1e-6):
    """The fit is a maximum of `loglike`, which falls by log 8 at the ends of the intervals."""
    params, table = res.params, res.support_int(8, names)
    scales = res.bse.fillna(0.1).to_numpy()
    with hushed():
        assert loglike(params.to_numpy()) == pytest.approx(res.llf, abs=tolerance)
    assert best_with(loglike, params, {}, scales, bounds) == pytest.approx(res.llf, abs=tolerance)
    for name, ends in table.iterrows():
        j = params.index.get_loc(name)
        for end in ends:
            if end not in (bounds or {}).get(j, ()) and end != 0:
                start = params + (
                    res.cov_params()[name] / res.bse[name] ** 2 * (end - params[name])
                ).fillna(0)
                with hushed():
                    inside = all(
                        low <= start.iloc[k] <= high for k, (low, high) in (bounds or {}).items()
                    )
                    start = start if inside and np.isfinite(loglike(start.to_numpy())) else params
                drop = res.llf - best_with(loglike, start, {j: end}, scales, bounds)
                assert drop == pytest.approx(np.log(8), abs=tolerance), (name, end)
                assert res.profile(name)(end) == pytest.approx(-np.log(8), abs=tolerance)


def check_errors(res, loglike):
    """Standard errors are those of the observed information."""
    scales = res.bse.to_numpy()
    with hushed():
        curvature = approx_hess(
            np.zeros(len(scales)), lambda v: loglike(res.params.to_numpy() + v * scales), 1e-3
        )
    np.testing.assert_allclose(np.diag(np.linalg.inv(-curvature)), 1, rtol=1e-3)
