"""Agreement with exact profile likelihoods from R, where that folder stands beside the project."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from statsmodels.discrete.conditional_models import ConditionalLogit
from statsmodels.miscmodels.ordinal_model import OrderedModel
from statsmodels.othermod.betareg import BetaModel

import likelihoodist as lk

REFERENCE = Path(__file__).parents[3] / "shared" / "reference"
if not (REFERENCE / "cases.json").exists():
    pytest.skip("R's values use GPL data, kept outside the repository", allow_module_level=True)
CASES = json.loads((REFERENCE / "cases.json").read_text())
OUTSIDE_API = {cls.__name__: cls for cls in (ConditionalLogit, OrderedModel, BetaModel)}


def fit(case):
    options = case["columns"] | case["options"]
    if "family" in case:
        link = [getattr(sm.families.links, case["link"])()] if "link" in case else []
        options["family"] = getattr(sm.families, case["family"])(*link)
    model = OUTSIDE_API.get(case["model"]) or getattr(sm, case["model"])
    data = pd.read_csv(REFERENCE / "data" / case["data"], keep_default_na=False, na_values=[""])
    return lk.evidence(case["formula"], data, adjust=False, model=model, **options)


@pytest.mark.parametrize("case", CASES, ids=lambda case: case["name"])
def test_agrees_with_r(case):
    def check(ours, theirs, scale=1.0):
        for one, other in zip(np.ravel(ours), np.ravel(np.array(theirs, dtype=float)), strict=True):
            assert one == pytest.approx(other, rel=case["rtol"], abs=case["rtol"] * scale)

    res = fit(case)
    assert res.nobs == case["nobs"]
    check(res.llf, case["llf"])
    intervals = {"si8": 8, "si32": 32, "ci95": np.exp(1.959963984540054**2 / 2)}
    tables = {key: res.support_int(k) for key, k in intervals.items()}
    for name, truth in (case["params"] | case.get("contrasts", {})).items():
        width = np.ptp(np.array(truth["ci95"], dtype=float))
        width = width if np.isfinite(width) else 1.0
        profile = res.profile(name)
        check(profile.mle, truth["mle"], width)
        if truth["log_lr0"] is not None:
            check(-profile(0), truth["log_lr0"])
            check(res.weigh(f"{name} != 0").log, truth["log_lr0"])
        for key, k in intervals.items():
            check(profile.support_int(k), truth[key], width)
            if name in case["params"]:
                check(tables[key].loc[name], truth[key], width)
        if name in case["params"]:
            check(res.params[name], truth["mle"], width)
    for term, log_ratio in case.get("terms", {}).items():
        check(res.feature_table().loc[term, "log_w"], log_ratio)
        check(res.weigh(f"{term} != 0").log, log_ratio)
