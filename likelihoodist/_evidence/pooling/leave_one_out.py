"""How much a meta-analysis owes to each study: the same model, fitted without each in turn."""

from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from likelihoodist._calls import run_with_restarts
from likelihoodist._distributions import pvalue
from likelihoodist._errors import FitError, InputError
from likelihoodist._evidence.common.features import Status, labelled
from likelihoodist._evidence.common.grades import grades
from likelihoodist._evidence.common.nulls import Null, NullTests
from likelihoodist._evidence.pooling.pooled_model import PooledModel
from likelihoodist._evidence.regression.estimands import Estimand, EstimandFeatures
from likelihoodist._evidence.regression.intervals import Confidence

_MOST_REFITS = 2_000  # The work grows as the square of their number.


def _row(model: PooledModel, name: str, null: Null, level: float | Confidence) -> dict[str, Any]:
    # A study can be alone in its level of a moderator, whose contrasts are then lost with it.
    estimand = Estimand.linear(name, model.likelihood, 1.0 * (model.names == name))
    tests = NullTests(EstimandFeatures(model.regression, [estimand]), null)
    (lower,), (upper,) = model.interval_ends([estimand], level)
    params = pd.Series(model.estimates(), model.names)
    return {
        "estimate": tests.features.estimate[0],
        "lower": lower,
        "upper": upper,
        "log_w": tests.log_w[0],
        "grade": tests.graded[0],
        "pvalue": pvalue(tests.z[0]),
        **params[model.tau_names],
        **({"i_squared": model.i_squared()(params)} if model.heterogeneity else {}),
        "status": tests.status[0],
    }


def leave_one_out(
    model: PooledModel, name: str, null: Null, level: float | Confidence
) -> pd.DataFrame:
    """Return a row on the coefficient `name` for each study, or group of them, that is left out."""
    codes, units = (labels := model.units()).factorize()
    if not 1 < len(units) <= _MOST_REFITS:
        raise InputError(
            f"leave_one_out() takes from 2 to {_MOST_REFITS:,} studies; got {len(units):,}. See "
            "plot_funnel() for any that stand apart."
        )
    rows = []
    for code in range(len(units)):
        try:
            rest = model.on_rows(codes != code)
            rows.append(run_with_restarts(partial(_row, rest, name, null, level)))
        except FitError:
            rows.append({"status": Status.FAILED})
        except InputError:
            rows.append({"status": Status.TOO_FEW_SAMPLES})
    columns = ["estimate", "lower", "upper", "log_w", "grade", "pvalue", *model.tau_names]
    columns += ["i_squared"] * model.heterogeneity + ["status"]
    table = pd.DataFrame(rows, units.set_names(labels.names), columns)
    return table.assign(
        grade=grades(table["grade"].to_numpy(dtype=float)),
        status=labelled(table["status"].to_numpy(dtype=np.int8)),
    )
