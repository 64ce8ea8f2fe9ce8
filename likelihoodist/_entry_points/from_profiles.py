"""The entry point for studies that come as whole profile likelihoods."""

from collections.abc import Hashable, Mapping
from functools import partial
from itertools import combinations
from typing import Any

import numpy as np
import pandas as pd

from likelihoodist._calls import numerical
from likelihoodist._errors import InputError, listed
from likelihoodist._evidence.common.weighing import Description
from likelihoodist._evidence.independent.tabulated_features import TabulatedFeatures, checked_table
from likelihoodist._inputs.containers import as_frame, collected, feature_names, is_table, numbers
from likelihoodist._models.profile_table import ProfileTable
from likelihoodist._results.feature_results import FeatureResults, FittedFeatures
from likelihoodist._results.profile import Profile

_COLUMNS = ("value", "log_support")
_MEANINGS = ["scale", "comparison", "event"]
# Studies of different designs estimate one effect by these, when events are rare.
_RATIOS_OF_RATES = {"log rate ratio", "log hazard ratio", "log risk ratio"}


def _check_meanings(names: pd.Index, meanings: pd.DataFrame) -> None:
    """Refuse studies whose tables say that they measure different things."""
    for column, texts in meanings.items():
        for (i, first), (j, second) in combinations(texts.dropna().drop_duplicates().items(), 2):
            if are_in_conflict(str(column), str(first), str(second)):
                raise InputError(
                    f"The studies {listed(names[[i, j]])} do not measure one effect: "
                    f"their {column}s are {first} and {second}. Fit them alike. If they do "
                    f"measure the same, drop the column {column!r} from their tables."
                )


def are_in_conflict(column: str, first: str, second: str) -> bool:
    """Tell whether two different descriptions cannot be those of one effect."""
    if column == "scale":
        return not {first, second} <= _RATIOS_OF_RATES
    # Pairs with no label in common may be two sites' words for the same things.
    labels, others = (text.casefold().split(" against ") for text in (first, second))
    return labels != others and not set(labels).isdisjoint(others)


def _frame(name: Hashable, profile: Any) -> pd.DataFrame:
    if isinstance(profile, Profile):
        profile = profile.to_frame()
    elif not isinstance(profile, Mapping) and not is_table(profile := collected(profile)):
        raise TypeError(
            f"The study {name!r} must be a Profile or its to_frame() table, not "
            f"{type(profile).__name__}. Get one from a result's profile()."
        )
    frame = as_frame(profile)
    if missing := [column for column in _COLUMNS if column not in frame]:
        raise InputError(
            f"The table of {name!r} lacks {listed(missing)}. Give it as Profile.to_frame() made it."
        )
    return frame


def _table(name: Hashable, frame: pd.DataFrame) -> ProfileTable:
    values, logs = (numbers(column, frame[column]) for column in _COLUMNS)
    if values.min(initial=np.inf) == 0 and logs[values.argmin()] in (-np.inf, logs.max()):
        raise InputError(
            f"The quantity of {name!r} cannot be negative, as a ratio or a proportion cannot, and "
            "studies are weighed against 0 and pooled on a scale without bounds. Profile its log, "
            "such as a coefficient, or put np.log of the positive values in its table."
        )
    z, df = (numbers(c, frame[c]) if c in frame else np.nan * values for c in ("z", "df"))
    return checked_table(name, values, logs, z, float(df[df > 0].min(initial=np.inf)))


@numerical
def from_profiles(profiles: Mapping[Any, Profile | pd.DataFrame]) -> FeatureResults:
    """Weigh independent studies, each given by its whole profile likelihood of one quantity.

    The studies can have different models, and no rows need be shared. `FeatureResults.pool` then
    combines them.

    Parameters
    ----------
    profiles : mapping
        From each study's name to a `Profile`, or to its ``to_frame()`` table, of which the columns
        ``value`` and ``log_support`` are needed. Any ``z`` and ``df`` give the study's p-values.
        The quantity must be on the same scale in all, and one without bounds, such as a log ratio.
        A table is interpolated, and never extrapolated.

    Returns
    -------
    FeatureResults

    Examples
    --------
    >>> import likelihoodist as lk
    >>> north = lk.evidence("y ~ x", {"x": [0, 1, 2, 3], "y": [1, 3, 2, 6]}).profile("x")
    >>> south = lk.from_estimates({"x": 1.0}, 0.5).profile("x").to_frame()
    >>> lk.from_profiles({"north": north, "south": south}).params.to_dict()
    {'north': 1.4, 'south': 1.0}
    """
    if not isinstance(profiles, Mapping):
        raise TypeError(
            "from_profiles() takes a mapping from each study's name to its Profile or table; got "
            f"{type(profiles).__name__}. Split a long table by dict(list(table.groupby(...)))."
        )
    names = feature_names(list(profiles))
    frames = {name: _frame(name, profile) for name, profile in profiles.items()}
    tables = [_table(*study) for study in frames.items()]
    features = TabulatedFeatures(names, tables)
    notes = ["The studies are taken to be independent."]
    if any(bare := [table.z is not None and np.isnan(table.z).all() for table in tables]):
        notes.append(
            f"The table of {listed(names[bare])} has no column `z`, so its p-value and confidence "
            "interval are those of a large sample."
        )
    meanings = pd.DataFrame(
        [f.reindex(columns=_MEANINGS).iloc[0].to_dict() for f in frames.values()]
    )
    description = Description("Evidence from profiles", [], notes)
    check = partial(_check_meanings, names, meanings)

    def comparison(name: Any) -> dict[str, str]:
        return dict(meanings.iloc[names.get_loc(name)].dropna())

    return FeatureResults(
        FittedFeatures(features, description, check_studies=check, comparison=comparison)
    )
