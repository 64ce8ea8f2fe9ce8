"""Gathering what the plots of a result show."""

import re
from collections.abc import Hashable, Mapping
from typing import Any

import numpy as np
import pandas as pd

from likelihoodist._display.ranking import strongest
from likelihoodist._errors import InputError
from likelihoodist._evidence.common.weighing import Weighing
from likelihoodist._inputs.matching import per_feature
from likelihoodist._inputs.tables import numbers
from likelihoodist._results.presenting.gathering import FEW_FEATURES, rows_to_list, shown_positions
from likelihoodist._results.sources.source import Source
from likelihoodist._types import Ints

_NAMED_POINTS = 5


def weights_by_parameter(source: Source, weighing: Weighing, rows: Ints) -> pd.DataFrame:
    """Return some parameters' estimates and weights. A term's stand by its first coefficient."""
    tests = weighing.tests()
    columns = {"df": tests.features.df, "log_w": weighing.feature_weights()[0]}
    if weighing.fused:
        columns["log_w_pure"] = tests.log_w
    table = pd.DataFrame(columns, source.first_parameters(), copy=False).reindex(rows)
    return table.assign(estimate=source.estimates()[rows]).set_axis(source.names[rows])


def forest_rows(source: Source, weighing: Weighing, top: int | None) -> tuple[Ints, str]:
    """Choose the parameters of a forest plot, and say so if others are left out."""
    log_w, positions = weighing.feature_weights()[0][weighing.shown()], shown_positions(weighing)
    if source.has_terms and (top is None or not len(log_w)):
        slopes = source.slopes()
        return slopes if len(slopes) else np.arange(len(source.names)), ""
    weights = {"log_w": log_w, "log_w_pure": weighing.tests().log_w[positions]}
    rows = rows_to_list(pd.DataFrame(weights, copy=False), top)
    remark = f"The {len(rows):,} largest weights of {len(log_w):,}" * (len(rows) < len(log_w))
    return source.parameters_of(positions[rows]), remark


def points_to_name(table: pd.DataFrame, count: int | None) -> Ints:
    """Choose the features whose names a scatter shows."""
    if count is None:
        count = len(table) if len(table) <= FEW_FEATURES else _NAMED_POINTS
    if not isinstance(count, int | np.integer) or count < 0:
        raise InputError(f"`labels` is how many features to name, 0 or more; got {count!r}.")
    return strongest(table, count) if count else np.zeros(0, dtype=int)


def _per_feature(name: str, values: Any, weighing: Weighing) -> pd.Series:
    """Read a value for each listed feature: by label, or else in the order of the data."""
    values = per_feature(name, values, weighing.tests().features.names, weighing.shown())
    return values if isinstance(values.name, str) else values.rename(name.removesuffix("s"))


def _natural_order(label: Hashable) -> list[Any]:
    """Put chr2 before chr10."""
    parts = re.split(r"(\d+)", str(label))
    return [int(part) if i % 2 else part for i, part in enumerate(parts)]


def ordering(
    weighing: Weighing, position: Any, groups: Any, fused: Mapping[Hashable, Ints]
) -> tuple[pd.Series, pd.Series | None]:
    """Return each listed feature's position, and its group, which by default is the fused one."""
    if groups is None and fused:
        codes = np.full(len(weighing.tests().log_w), -1)
        for code, members in enumerate(fused.values()):
            codes[members] = code
        labels = pd.Index(list(fused), tupleize_cols=False)
        groups = pd.Series(pd.Categorical.from_codes(codes[weighing.shown()], labels), name="group")
        groups = groups.cat.reorder_categories(sorted(labels, key=_natural_order))
    elif groups is not None:
        groups = _per_feature("groups", groups, weighing)
        if not isinstance(groups.dtype, pd.CategoricalDtype):
            groups = groups.astype("category")
            if groups.cat.categories.dtype.kind not in "fiu":
                groups = groups.cat.reorder_categories(
                    sorted(groups.cat.categories, key=_natural_order)
                )
        groups = groups.cat.remove_unused_categories()
    if position is not None:
        position = _per_feature("position", position, weighing)
        return pd.Series(numbers("position", position), name=position.name), groups
    order = pd.Series(shown_positions(weighing) + 1.0, name="input order")
    if groups is not None:
        order = order.groupby(groups.cat.codes.to_numpy()).rank()
    return order, groups
