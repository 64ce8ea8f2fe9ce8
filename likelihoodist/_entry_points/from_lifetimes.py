"""The entry point for survival curves that assume no model."""

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from likelihoodist._calls import numerical
from likelihoodist._errors import InputError
from likelihoodist._evidence.common.weighing import Description
from likelihoodist._inputs.declaration import Declaration
from likelihoodist._inputs.design import Design
from likelihoodist._inputs.factors import Levels
from likelihoodist._inputs.formula import ModelFrame, caller_namespace, factor_codes
from likelihoodist._inputs.syntax import parse
from likelihoodist._models.cox import (
    RowWeights,
    read_lifetimes,
    refuse_dates,
    status_notes,
    weighted_rows,
)
from likelihoodist._models.risk_sets import LifeTable
from likelihoodist._results.survival_curves import SurvivalCurves
from likelihoodist._types import Ints

_MOST_VALUES = 20  # A number with more values than this is a covariate, unless C() says otherwise.
_SAMPLING = "for sampling weights, use evidence() with model=sm.PHReg, `strata` and cov_type='HC0'"


def _groups(frame: ModelFrame, formula: str) -> tuple[Ints, list[str]]:
    """Return each row's group as a code, and the names. The first variable varies fastest."""
    codes, names = np.zeros(len(frame.index), dtype=int), [""]
    for code in factor_codes(parse(formula).rhs_termlist):
        if isinstance(values := frame.values[code], Levels):
            places, levels = values.values.codes.astype(int), list(values.values.categories)
        else:
            found, places = np.unique(values[:, 0], return_inverse=True)
            if values.shape[1] > 1 or len(found) > _MOST_VALUES:
                raise InputError(
                    f"{code!r} has {len(found):,} values, and each would get a curve. Cut it into "
                    "groups, write C(...) if that is meant, or use evidence() with model=sm.PHReg."
                )
            levels = [np.format_float_positional(value, trim="-") for value in found]
        used, codes = np.unique(places * len(names) + codes, return_inverse=True)
        pairs = (divmod(cell, len(names)) for cell in used.tolist())
        names = [f"{names[old]}:{code}[{levels[new]}]".removeprefix(":") for new, old in pairs]
    return codes, [name or "overall" for name in names]


@numerical
def kaplan_meier(
    formula: str, data: Any, *, status: Any, entry: Any = None, weights: Any = None
) -> SurvivalCurves:
    """Estimate each group's survival curve, with its nonparametric likelihood.

    Parameters
    ----------
    formula : str
        The time and the groups, as in ``"days ~ arm"``. With ``"days ~ arm + sex"`` each
        combination has a curve, and with ``"days ~ 1"`` there is one, named ``overall``.
    data : DataFrame, Polars frame or dict of columns
        They are read as `evidence` reads them. Durations count in days.
    status : str or array_like
        1 for an event, and 0 for a censored time. None means that every row is an event.
    entry : str or array_like, optional
        The time after which each row was under observation.
    weights : str or array_like, optional
        How many identical rows each stands for, in whole numbers.

    Examples
    --------
    >>> import likelihoodist as lk
    >>> curves = lk.kaplan_meier("days ~ arm", lk.datasets.load_veteran(), status="died")
    >>> curves.rmst(365).params.round(1).to_dict()
    {'arm[standard]': 119.0, 'arm[test]': 112.4, 'difference': -6.6}
    """
    given = {"status": status, "entry": entry, "weights": weights}
    options = {name: value for name, value in given.items() if value is not None}
    frame = ModelFrame(data, [formula], caller_namespace(), options)
    response, (codes, names) = frame.response(formula), _groups(frame, formula)
    refuse_dates(response.name, frame)
    per_row = {name: values.to_numpy(copy=True) for name, values in frame.options.items()}
    no_design = Design.of_columns(np.empty((len(codes), 0)), [])
    declaration = Declaration(SurvivalCurves, response, no_design, frame.index, notes=frame.notes)
    declaration = weighted_rows(replace(declaration, per_row=per_row | {"group": codes}), _SAMPLING)
    time, status, entry = read_lifetimes(declaration, needs_events=False)
    if entry is not None:
        declaration.refuse_rows(entry < 0, "`entry`", entry, "zero or more")
    copies, groups = RowWeights.of(declaration).copies, declaration.per_row["group"]
    tables = {
        names[code]: LifeTable.of(
            time[rows], status[rows] == 1, None if entry is None else entry[rows], copies[rows]
        )
        for code, rows in sorted(pd.Series(groups).groupby(groups).indices.items())
    }
    facts = [
        ("Likelihood", "nonparametric"),
        ("Formula", " ".join(formula.split())),
        ("Observations", f"{copies.sum():,.0f}"),
        ("Events", ", ".join(f"{table.events.sum():,.0f}" for table in tables.values())),
    ]
    notes = declaration.notes + status_notes(declaration)
    return SurvivalCurves(tables, response.name, Description("", facts, notes))
