"""Curves, predictions, residuals and weights, against R's survival: see r_values/survival.R."""

import json
from functools import cache
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose

import likelihoodist as lk

R = json.loads((Path(__file__).parents[1] / "r_values" / "survival.json").read_text())
VETERAN = lk.datasets.load_veteran().assign(w=lambda d: 0.5 + (d.index + 1) % 7 / 3)
HEART = lk.datasets.load_heart().assign(w=lambda d: 0.5 + d["patient"] % 7 / 3)
CLUSTERS = {"cov_type": "cluster", "cov_kwds": {"groups": "patient", "use_correction": False}}
COX = {
    "plain": ("days ~ arm + karnofsky + age", VETERAN, [0, 99], {}),
    "strata": ("days ~ arm + karnofsky", VETERAN, [0, 1], {"strata": "prior"}),
    "breslow": ("days ~ arm + age", VETERAN, [0, 99], {"ties": "breslow"}),
    "entry": ("stop ~ transplant + age", HEART, [0, 3], {"entry": "start"}),
    "weighted": ("days ~ arm + age", VETERAN, [0, 99], {"weights": "w", "cov_type": "HC0"}),
    "clustered": (
        "stop ~ transplant + age",
        HEART,
        [0, 3],
        {"entry": "start", "weights": "w", **CLUSTERS},
    ),
}
UNWEIGHTED = ["plain", "strata", "breslow", "entry"]


@cache
def cox(name):
    formula, data, _, options = COX[name]
    return lk.evidence(formula, data, model=sm.PHReg, status="died", **options)


@pytest.mark.parametrize(
    ("name", "formula", "data", "entry"),
    [("veteran", "days ~ arm", VETERAN, None), ("heart", "stop ~ surgery", HEART, "start")],
)
def test_curves_are_survfits(name, formula, data, entry):
    curves, theirs = lk.kaplan_meier(formula, data, status="died", entry=entry), R["curves"][name]
    table, rmst = curves.survival_table(), curves.rmst(200)
    ours = {column: table[column] for column in ("at_risk", "survival", "se")}
    ours |= {"median": curves.median().params, "at": curves.at(200).params[:2]}
    for key, values in (ours | {"rmst": rmst.params[:2], "rmst_se": rmst.bse[:2]}).items():
        assert_allclose(values, np.array(theirs[key], dtype=float), 1e-8, err_msg=key)
    assert rmst.params["difference"] == pytest.approx(np.diff(theirs["rmst"])[0])


@pytest.mark.parametrize("name", COX)
def test_fits_residuals_and_baselines_are_coxphs(name):
    res, theirs = cox(name), R["cox"][name]
    ours = {"params": res.params, "bse": res.bse, "llf": res.llf}
    ours["martingale"] = res.martingale_residuals
    ours["schoenfeld_squares"] = (res.schoenfeld_residuals**2).sum()
    ours["hazard"] = np.concatenate([hazard for _, hazard, _ in res.baseline_cumulative_hazard])
    for key, values in ours.items():
        assert_allclose(values, theirs[key], 1e-6, 1e-8, err_msg=key)
    assert res.schoenfeld_residuals.iloc[:, 0].isna().equals(COX[name][1]["died"] == 0)


@pytest.mark.parametrize("name", COX)
def test_predicted_curves_are_survfits(name):
    _, data, rows, _ = COX[name]
    prediction = cox(name).get_prediction(data.iloc[rows], time=[30, 180])
    theirs = np.array(R["cox"][name]["chances"])
    assert_allclose(prediction.predicted_mean.to_numpy().ravel(), theirs[:, 0], 1e-6)
    if name in UNWEIGHTED:  # R's error for a baseline hazard is never robust.
        assert_allclose(prediction.summary_frame(), theirs, 1e-6)
        assert_allclose(prediction.conf_int(), theirs[:, 2:], atol=0.01)


@pytest.mark.parametrize("name", UNWEIGHTED)
def test_the_check_of_proportional_hazards_is_cox_zphs(name):
    assert_allclose(cox(name).check_ph(), R["cox"][name]["zph"], 1e-5)


def test_the_check_has_a_row_for_each_term():
    res = lk.evidence("days ~ cell + arm * karnofsky", VETERAN, model=sm.PHReg, status="died")
    table = res.check_ph().loc[["cell", "arm", "karnofsky", "arm:karnofsky", "GLOBAL"]]
    assert_allclose(table, R["factor_zph"], 1e-5)


def test_the_plot_has_cox_zphs_residuals():
    figure = cox("plain").plot_ph()
    dots = np.array([ax.lines[0].get_ydata() for ax in figure.axes])
    plt.close(figure)
    assert_allclose([dots.min(axis=1), dots.max(axis=1)], R["cox"]["plain"]["scaled"], 1e-5)


def test_a_weighted_weibull_fit_is_survregs():
    options = {"model": lk.models.Weibull, "status": "died", "weights": "w", "cov_type": "HC0"}
    res = lk.evidence("days ~ arm + karnofsky", VETERAN, **options)
    for key, values in {"params": res.params[:3], "bse": res.bse[:3], "llf": res.llf}.items():
        assert_allclose(values, R["weibull"][key], 1e-5, err_msg=key)
