"""Null data for survival curves and a Cox model's chances, for the rows of `null_rates.py`."""

import numpy as np
import pandas as pd
import statsmodels.api as sm

import likelihoodist as lk

TIME = 0.7  # About half survive this long, at a hazard of 1.
SURVIVAL, MEAN = np.exp(-TIME), 1 - np.exp(-TIME)


def trial(rng, sizes, hazard=1.0, slope=0.0):
    """Exponential lifetimes, of which a quarter are censored at a hazard of 1."""
    arm = np.repeat(np.arange(len(sizes)), sizes)
    z = rng.normal(size=len(arm))
    life = rng.exponential(np.exp(-slope * z) / hazard)
    censoring = rng.exponential(3, len(arm))
    columns = {"t": np.minimum(life, censoring), "died": life < censoring, "x": arm, "z": z}
    return pd.DataFrame(columns | {"w": rng.lognormal(0, 0.5, len(arm))})


def curves(sizes, read, hazard=1.0):
    return lambda rng: read(lk.kaplan_meier("t ~ x", trial(rng, sizes, hazard), status="died"))


def thinning(read, follow_up, hazard=0.3, arms=2):
    """Arms of 100, of whom few are left at time 1. One that has ended by then is drawn again."""

    def arm(rng, x):
        life, censoring = rng.exponential([[1 / hazard], [follow_up]], (2, 100))
        rows = pd.DataFrame({"t": np.minimum(life, censoring), "died": life < censoring, "x": x})
        return rows if rows["t"].max() >= 1 else arm(rng, x)

    def fit(rng):
        data = pd.concat([arm(rng, x) for x in range(arms)], ignore_index=True)
        return read(lk.kaplan_meier("t ~ x", data, status="died"))

    return fit


def cox(sizes, read=lambda res: res, **options):
    def fit(rng):
        data = trial(rng, sizes, slope=0.5)
        return read(lk.evidence("t ~ x + z", data, model=sm.PHReg, status="died", **options))

    return fit


def chance(res):
    return res.marginal_means("x", at={"z": 0}, scale="response", time=TIME).with_null(SURVIVAL)


def drift(res):
    return res.check_ph().assign(log_w=0.0, grade="weak")


def at(fit):
    return fit.at(TIME)


def rmst(fit):
    return fit.rmst(TIME)


TABLE = lk.EvidenceResults.feature_table
WEIGHTS = {"weights": "w", "cov_type": "HC0"}
# Each row's fit, its feature, and the table in which to find that.
SURVIVAL_ROWS = {
    "kaplan_meier, at, 10 and 10": (curves((10, 10), at), "difference", TABLE),
    "kaplan_meier, at, 10 and 40": (curves((10, 40), at), "difference", TABLE),
    "kaplan_meier, at, one group of 10": (
        curves((10,), lambda fit: at(fit).with_null(SURVIVAL)),
        "x[0]",
        TABLE,
    ),
    "kaplan_meier, rmst, 10 and 10": (curves((10, 10), rmst), "difference", TABLE),
    "kaplan_meier, rmst, 10 and 40": (curves((10, 40), rmst), "difference", TABLE),
    "kaplan_meier, rmst, 30 and 30, risk 7%": (curves((30, 30), rmst, 0.1), "difference", TABLE),
    "kaplan_meier, rmst, one group of 10": (
        curves((10,), lambda fit: rmst(fit).with_null(MEAN)),
        "x[0]",
        TABLE,
    ),
    "kaplan_meier, median, one group of 10": (
        curves((10,), lambda fit: fit.median().with_null(np.log(2))),
        "x[0]",
        TABLE,
    ),
    **{
        f"kaplan_meier, {name}, {left} left at risk": (thinning(read, mean, *rest), row, TABLE)
        for name, read, row, *rest in [
            ("at, 100 and 100", lambda fit: fit.at(1), "difference"),
            ("at, one group of 100", lambda fit: fit.at(1).with_null(np.exp(-0.3)), "x[0]", 0.3, 1),
            ("rmst, 100 and 100", lambda fit: fit.rmst(1), "difference"),
            (
                "median, one group of 100",
                lambda fit: fit.median().with_null(1),
                "x[0]",
                np.log(2),
                1,
            ),
        ]
        for left, mean in [("few", 0.35), ("very few", 0.25)]
    },
    "Cox survival, effects, 10 and 10": (
        cox((10, 10), lambda res: res.effects("x", time=TIME)),
        "x",
        TABLE,
    ),
    "Cox survival, a chance, 10 and 10": (cox((10, 10), chance), "x[0]", TABLE),
    "Cox survival, a chance, sampling weights, 20 and 20": (
        cox((20, 20), chance, **WEIGHTS),
        "x[0]",
        TABLE,
    ),
    "Cox survival, a slope, sampling weights, 10 and 10": (cox((10, 10), **WEIGHTS), "x", TABLE),
    "Cox survival, check_ph, 10 and 10": (cox((10, 10)), "x", drift),
    "Cox survival, check_ph, sampling weights, 20 and 20": (cox((20, 20), **WEIGHTS), "x", drift),
}
