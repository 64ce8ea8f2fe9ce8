"""The one rule by which rows, samples and features are matched, and options that it aligns.

Ids are used wherever both sides have them, and positions only where a side has none. Ids that fail
to match are an error, and never a reason to go by position. `match` applies the rule, and
`table_ids` finds where a table keeps its ids. `row_option` reads an option that has a value for
each row, such as weights, groups or `by`.
"""

import re
from collections.abc import Collection, Hashable, Mapping
from typing import Any, TypeAlias

import numpy as np
import pandas as pd
from pandas.api import types

from likelihoodist._errors import InputError, listed
from likelihoodist._inputs.containers import (
    FEATURE,
    as_frame,
    as_pandas,
    column,
    counts_rows,
    has_labels,
    plain,
    refuse_dates_as_text,
    refuse_rounded_ids,
    refuse_slips,
    without_labels,
)
from likelihoodist._types import Ints

Ids: TypeAlias = pd.Index | int  # A side that has no ids has only its length.

_FEATURES = "the features"
_FEWEST_SERIALS = 8  # Fewer whole numbers, such as ages, can be close and distinct by chance.
_NAME_OF_IDS = re.compile(
    r"(.*[\W_])?([efi]?id|sample|subject|patient|person|participant)(\W|_)?(id|no|number)?",
    re.IGNORECASE,
)
# Only its name tells ages of 20 to 49 from serial numbers. A year or a day may well be an id.
_NAME_OF_MEASUREMENTS = re.compile(
    r"(.*[\W_])?(age|weight|height|bmi|score|dose|income|price|temperature)([\W_].*)?",
    re.IGNORECASE,
)


def ids_of(values: pd.Series | pd.DataFrame) -> Ids:
    """Return the index of a converted column or table, or its length if it came without one."""
    return values.index if has_labels(values) else len(values)


def match(
    name: str, given: Ids, wanted: Ids, other: str = "the data", *, one_to_one: bool = False
) -> Ints | None:
    """Return where each `wanted` id is among those `given`, or None if they are in order already.

    `name` is the argument that has the `given` ids, and `other` is what has the `wanted` ones.
    Unless they are to be `one_to_one`, more may be given than are wanted.
    """
    if isinstance(given, int) or isinstance(wanted, int):
        _check_positions(name, given, wanted, other)
        return None
    if given.nlevels > 1 and set(given.names) == set(wanted.names) and None not in given.names:
        given = given.reorder_levels(wanted.names)
    if given.equals(wanted):
        return None
    _refuse_other_kinds(name, given, wanted, other)
    theirs, ours = _comparable(given, wanted)
    if theirs.equals(ours):
        return None
    places = theirs.get_indexer(ours) if theirs.is_unique else None
    lacking = wanted[~ours.isin(theirs) if places is None else places < 0]
    spare = given[~theirs.isin(ours)] if one_to_one else given[:0]
    if len(lacking) or len(spare):
        cause = f"`{name}` has no value for the labels {listed(lacking)}"
        if one_to_one:
            sides = (
                (f"{other} {'has' if '`' in other else 'have'}", lacking),
                (f"`{name}` has", spare),
            )
            cause = "; ".join(f"only {side} {listed(ids)}" for side, ids in sides if len(ids))
        raise InputError(
            f"The ids of `{name}` and of {other} do not match: {cause}. They are paired by index, "
            "so give both the same ids, or pass an array to match by position."
        )
    # Named ids can be looked up many times, as a site's are. Other labels that repeat are mostly
    # the row numbers of tables that were joined end to end.
    may_repeat = not one_to_one and given.names == wanted.names and None not in wanted.names
    if places is None or not (may_repeat or ours.is_unique):
        repeated = given[theirs.duplicated()] if places is None else wanted[ours.duplicated()]
        raise InputError(
            f"`{name}` cannot be aligned with {other}: their labels differ, and some repeat, such "
            f"as {listed(repeated[:1])}. Make the labels unique, or pass an array in the order of "
            f"{other}."
        )
    return places


def align(name: str, values: Any, wanted: Ids, other: str = "the data", **options: bool) -> Any:
    """Put a converted column or table in the order of the `wanted` ids, and label it with them."""
    places = match(name, ids_of(values), wanted, other, **options)
    values = values if places is None else values.iloc[places]
    return values.set_axis(pd.RangeIndex(wanted) if isinstance(wanted, int) else wanted)


def on_rows_of(name: str, values: Any, frame: pd.DataFrame) -> Any:
    """Put a converted column or table in the order of a frame's rows, and give it their index."""
    return align(name, values, table_ids(frame, ids_of(values), f"`{name}`")).set_axis(frame.index)


def per_feature(name: str, values: Any, names: pd.Index, chosen: Any = slice(None)) -> pd.Series:
    """Read an argument with a value for each of the features `names`, and return the `chosen`."""
    column = as_pandas(values)
    if not isinstance(column, pd.Series):
        raise TypeError(
            f"`{name}` gives one value for each feature, as a Series or mapping keyed by feature."
        )
    ids = ids_of(column)
    if hasattr(values, "keys") and not hasattr(values, "index"):  # A mapping's keys are names.
        ids = column.index.rename(names.name) if column.index.nlevels == 1 else ids
    return column.iloc[_feature_places(name, ids, names, chosen)].set_axis(names[chosen])


def table_per_feature(
    name: str, table: Any, names: pd.Index, chosen: Ints, variables: Collection[str]
) -> pd.DataFrame:
    """Read a table with a row for each of the features `names`, and return the `chosen`."""
    frame = as_frame(table.to_frame() if isinstance(table, pd.Series) else table)
    labels = names if FEATURE in frame.columns else _as_labels(names)
    ids = table_ids(frame, labels, "the studies", variables)
    # The order of named features, such as the groups of `by`, is easily other than a table's.
    if isinstance(ids, int) and not counts_rows(_as_labels(names)):
        raise InputError(
            f"The rows of `{name}` have no labels. Give it a column {names.name or FEATURE!r} with "
            "the names of the studies, or index it by them."
        )
    return frame.iloc[_feature_places(name, ids, names, chosen)].set_axis(names[chosen])


def all_features(studies: Mapping[Hashable, pd.Index]) -> tuple[pd.Index, dict[Hashable, Ints]]:
    """Return the features of any study, as they first appear, and their places in each, or -1."""
    (leader, names), *others = studies.items()
    places = {leader: np.arange(len(names))}
    for study, own in others:
        if any(isinstance(ids, pd.RangeIndex) for ids in (names, own)):  # One side has no names.
            sides = (len(ids) if isinstance(ids, pd.RangeIndex) else ids for ids in (own, names))
            _check_positions(str(study), next(sides), next(sides), _FEATURES)
            places[study] = np.arange(len(names))
            names = own if isinstance(names, pd.RangeIndex) else names
            continue
        if own.nlevels > 1 and set(own.names) == set(names.names) and None not in own.names:
            own = own.reorder_levels(names.names)
        theirs, ours = _comparable(own, names)
        if theirs.equals(ours):
            places[study] = np.arange(len(names))
            continue
        # Codes number the names as they first appear. With text, that is far quicker than a lookup.
        codes = ours.append(theirs).factorize(use_na_sentinel=False)[0][len(ours) :]
        if (is_new := codes >= len(ours)).all():
            raise InputError(
                f"The study {study!r} shares no feature with those before it: it has "
                f"{listed(own[:2])}, and they have {listed(names[:2])}. Name the features alike."
            )
        places[study] = np.full(len(ours) + is_new.sum(), -1)
        places[study][codes] = np.arange(len(own))
        if is_new.any():
            names = names.append(own[is_new]).set_names(names.names)
    return names, {
        study: np.pad(rows, (0, len(names) - len(rows)), constant_values=-1)
        for study, rows in places.items()
    }


def _feature_places(name: str, ids: Ids, names: pd.Index, chosen: Any) -> Ints:
    # Features that came without names are numbered, which makes them no ids of another table's.
    is_numbered = isinstance(names, pd.RangeIndex) and counts_rows(_as_labels(names))
    if isinstance(ids, int) or (
        is_numbered and ids.name != FEATURE and (len(ids) == len(names) or _is_count(ids))
    ):
        match(name, ids, len(names), _FEATURES)
    elif not ids.equals(names):
        places = match(name, ids, _as_labels(names)[chosen], _FEATURES)
        return np.arange(len(ids)) if places is None else places
    return np.arange(len(names))[chosen]


def _as_labels(names: pd.Index) -> pd.Index:
    """Take off the name that an index of features gets when it has none."""
    if names.name != FEATURE:
        return names
    return pd.RangeIndex(len(names)) if _is_count(names) else names.rename(None)


def _is_count(ids: pd.Index) -> bool:
    return ids.dtype.kind in "iu" and ids.equals(pd.RangeIndex(len(ids)))


def _check_positions(name: str, given: Ids, wanted: Ids, other: str) -> None:
    size, expected = (ids if isinstance(ids, int) else len(ids) for ids in (given, wanted))
    if size != expected:
        raise InputError(
            f"`{name}` has {size:,} rows, and needs one for each of {expected:,} "
            f"{'features' if other == _FEATURES else 'rows of ' + other}. They are matched by "
            "position, since one side has no ids."
        )
    if isinstance(given, pd.Index) and given.dtype.kind in "iu":
        count = np.arange(size)
        if (given != count).any() and (np.sort(given) == count).all():
            raise InputError(
                f"`{name}` is labelled 0 to {size - 1:,} in another order, and there are no ids in "
                f"{other}, so either order could be meant. Call its .sort_index() to go by those "
                "numbers, or its .reset_index(drop=True) to go by position."
            )


def _refuse_other_kinds(name: str, given: pd.Index, wanted: pd.Index, other: str) -> None:
    """Refuse ids that can agree only by accident."""
    for ids, rest, place in ((given, wanted, f"`{name}`"), (wanted, given, other)):
        if rest.nlevels > ids.nlevels and ids.inferred_type != "mixed":  # Tuples are "mixed".
            raise InputError(
                f"The ids of `{name}` and of {other} do not match: an id has the parts "
                f"{listed(rest.names)}, but has fewer in {place}. Give it all of them, as columns "
                "or as levels of the index."
            )
        if not counts_rows(ids):
            continue
        if rest.name not in (None, FEATURE) and rest.dtype.kind in "fiu":
            raise InputError(
                f"The ids of `{name}` and of {other} do not match: one is labelled by "
                f"{rest.name!r}, but the index of {place} only counts the rows. Give both those "
                "ids, or pass an array to match by position."
            )
        if rest.inferred_type == "string" and rest.isin(ids.astype(str)).all():
            raise InputError(
                f"The labels are integer in {place}, but string in what they are matched with. "
                "Give both indexes one type."
            )


def _texts(ids: pd.Index) -> pd.Index:
    """Write ids as text. Whole numbers lose the decimal point that a missing value gave them."""
    if isinstance(ids, pd.MultiIndex):
        return pd.MultiIndex.from_arrays(
            [_texts(ids.get_level_values(j)) for j in range(ids.nlevels)]
        )
    whole = (int(v) if isinstance(v, float) and v.is_integer() else v for v in ids.tolist())
    return pd.Index(list(map(str, whole)), dtype=object)


def _comparable(one: pd.Index, other: pd.Index) -> tuple[pd.Index, pd.Index]:
    """Compare text with other ids as text, since a file's header is text where a column is not."""
    if one.nlevels != other.nlevels:
        return one.to_flat_index(), other.to_flat_index()
    if _are_text(one) != _are_text(other):
        return _texts(one), _texts(other)
    return one, other


def _are_text(ids: pd.Index) -> list[bool]:
    parts = getattr(ids, "levels", [ids])
    return [getattr(part, "categories", part).inferred_type == "string" for part in parts]


def n_shared(ids: pd.Index, labels: pd.Index) -> int:
    """Count the distinct ids that are among some labels."""
    ours, theirs = _comparable(ids, labels)
    return int(ours.unique().isin(theirs).sum())


def _are_equal(ids: pd.Index, labels: pd.Index) -> bool:
    return bool(pd.Index.equals(*_comparable(ids, labels)))


def table_ids(frame: pd.DataFrame, labels: Ids, other: str, variables: Collection[str] = ()) -> Ids:
    """Find a table's ids that are of the same kind as the `labels` of some `other` thing.

    Numbers among the `variables` of a formula are not taken for ids unless they have their name.
    """
    index = frame.index
    if isinstance(labels, int) or counts_rows(labels):
        return ids_of(frame)
    if not counts_rows(index) and index.equals(labels):
        return index
    if (named := _named(frame, labels.names)) is not None:
        return named
    if isinstance(labels, pd.MultiIndex):
        return _ids_of_parts(frame, labels, other, variables) if counts_rows(index) else index
    # Whole numbers without a name may be only what is left of pandas' count of the rows.
    is_count = counts_rows(index) or (index.dtype.kind in "iu" and index.name is None)
    most = min(len(frame), labels.nunique())
    fits = has_labels(frame) and n_shared(index, labels) == most
    if fits and (not is_count or (labels.name is None and not counts_rows(index))):
        return index

    numbered = _texts(labels[:100]).str.fullmatch(r"[\d.]+").all()
    columns = {
        label: pd.Index(values)
        for label, values in frame.items()
        if _may_be_ids(values) and not (numbered and label in variables)
    }
    # Only a column that fits as well as the index is its rival.
    least = most if fits and labels.name is None else most // 2 + 1
    shared = {
        label: n_shared(ids, labels)
        for label, ids in columns.items()
        if ids.nunique() >= least and (ids.is_unique or not numbered)
        if not (fits and ids.equals(index))
    }
    # A column of parents has many of the ids too, but fewer than the column of ids has.
    best = max([least, *shared.values()])
    found = {label: columns[label] for label, count in shared.items() if count == best}
    if not fits and any(_are_equal(ids, labels) for ids in found.values()):
        return labels
    if found:
        first, ids = next(iter(found.items()))
        # Numbers may be no ids at all, but a rank or an order of running.
        if numbered or not all(_are_equal(ids, rival) for rival in found.values()):
            raise InputError(
                f"The labels of {other} resemble the values of {listed(found)} in the data, which "
                f"may or may not be ids. If {first!r} holds them, give the labels that name, as "
                f".rename_axis({first!r}) does, or make that column the index. To match by "
                "position, drop the column or pass an array."
            )
        return ids.rename(labels.name)
    # AnnData labels its rows "0", "1" and so on when it is given no ids.
    are_made_up = labels.name is None and _are_equal(pd.RangeIndex(len(labels)), labels)
    goes_by_position = not has_labels(frame) or (counts_rows(index) and index.equals(labels))
    if goes_by_position and not are_made_up:
        for label, ids in columns.items():
            if label not in variables and _look_like_ids(label, ids, labels):
                raise InputError(
                    f"The ids do not match: {label!r} in the data seems to hold ids, such as "
                    f"{listed(ids[:2])}, but the labels of {other} are {listed(labels[:2])} and so "
                    "on. If both are ids, spell them alike. If the rows are in the same order, "
                    f"drop {label!r} or pass an array to match by position."
                )
    return ids_of(frame)


def _ids_of_parts(
    frame: pd.DataFrame, labels: pd.MultiIndex, other: str, variables: Collection[str]
) -> Ids:
    """Match a table whose columns lack the names of the parts of an id, such as fid and iid.

    Values cannot say which column is a part: members 1 and 2 of a family look like the sexes. So
    any sign of a part is an error, unless the columns repeat the labels row for row.
    """
    columns = {label: pd.Index(values) for label, values in frame.items() if _may_be_ids(values)}
    parts = [labels.get_level_values(j) for j in range(labels.nlevels)]
    if all(any(_are_equal(ids, part) for ids in columns.values()) for part in parts):
        return labels

    def resembles(label: Any, ids: pd.Index, part: pd.Index) -> bool:
        size, is_unused = part.nunique(), label not in variables
        is_shared = 2 * n_shared(ids, part) > max(size, ids.nunique())
        return (
            _named(frame[[label]], [part.name]) is not None
            or (is_shared and (is_unused or size >= _FEWEST_SERIALS))
            # A part that is spelt otherwise still has as many values.
            or (is_unused and ids.nunique() == size >= _FEWEST_SERIALS)
            or (is_unused and (is_named_as_ids(label) or _look_like_ids(label, ids, part)))
        )

    found = [k for k, ids in columns.items() if any(resembles(k, ids, part) for part in parts)]
    if found:
        raise InputError(
            f"The ids do not match: an id of {other} has the parts {listed(labels.names)}, and the "
            f"data may hold some of them in {listed(found)}. Give the data a column for each part, "
            "with its name and spelling. If the rows are in the same order, drop those columns to "
            "match by position."
        )
    return ids_of(frame)


def _named(frame: pd.DataFrame, names: Any) -> pd.Index | None:
    """Return the levels of the index, or the columns, that have some names in any case."""

    def key(name: Any) -> str:
        return str(name).casefold().removeprefix("#")  # PLINK's headers begin as in "#FID".

    parts = []
    for name in names:
        places = [*frame.index.names, *frame.columns]
        alike = [place for place in places if place is not None and key(place) == key(name)]
        if name is None or not alike:
            return None
        place = name if name in alike else alike[0]
        values = frame.index.get_level_values(place) if place in frame.index.names else frame[place]
        if values.ndim > 1:
            raise InputError(f"The data have several columns named {place!r}. Rename or drop one.")
        parts.append(pd.Index(values, name=name))
    return parts[0] if len(parts) == 1 else pd.MultiIndex.from_arrays(parts)


def _may_be_ids(values: pd.Series) -> bool:
    kind = types.infer_dtype(getattr(values.dtype, "categories", values), skipna=True)
    if kind == "floating":
        return bool((values.dropna().astype(float) % 1 == 0).all())
    return kind in ("string", "integer", "date", "datetime", "datetime64", "period")


def _look_like_ids(name: Any, ids: pd.Index, labels: pd.Index) -> bool:
    """Tell a column of ids that are spelt otherwise than the labels from one of measurements."""
    is_measured = _NAME_OF_MEASUREMENTS.fullmatch(str(name)) and not is_named_as_ids(name)
    if is_measured and ids.dtype.kind in "fiu":
        digits = _digits(labels)
        return not _are_equal(ids, digits) and n_shared(ids, digits) == len(ids)
    if labels.name is None and labels.dtype.kind in "iu":
        if _are_equal(_digits(ids), labels):  # Ids and positions agree.
            return False
        if isinstance(labels, pd.RangeIndex) and labels.step > 0:
            return _may_be_numbered_by(ids, labels)
    if is_named_as_ids(name) and 2 * ids.nunique() > len(ids):
        return True
    ids = ids.dropna()
    if ids.nunique() < max(0.9 * len(ids), 3):
        return False
    if _are_text(ids) == [True]:
        return True
    digits = _digits(labels)
    if _are_equal(ids, digits) or ids.dtype.kind not in "fiu":
        return False
    if ids.min() in (0, 1) and (np.diff(ids) == 1).all():  # These may only count the rows.
        return n_shared(ids, digits) == len(ids)
    is_serial = len(ids) >= _FEWEST_SERIALS and _are_close(ids)
    return is_serial or 2 * n_shared(ids, digits) > len(ids)


def _may_be_numbered_by(ids: pd.Index, labels: pd.RangeIndex) -> bool:
    """Tell whether a range, as slicing leaves of the count of rows, could stand for some ids."""
    numbers = pd.Index(pd.to_numeric(_digits(ids), errors="coerce")).dropna()
    if numbers.nunique() < 0.9 * len(ids):
        return False
    shared = n_shared(numbers, labels)
    if _are_close(numbers):  # Another run of numbers agrees with the range only if it rises too.
        return shared > 0 or not numbers.is_monotonic_increasing
    return 2 * shared > len(ids)


def _are_close(numbers: pd.Index) -> bool:
    return bool(numbers.max() - numbers.min() < 1.5 * len(numbers))


def _digits(ids: pd.Index) -> pd.Index:
    """Reduce ids such as "S-007" to their numbers, as text."""
    return _texts(ids).str.replace(r"\D", "", regex=True).str.replace(r"^0+(?=\d)", "", regex=True)


def is_named_as_ids(name: Any) -> bool:
    """Tell whether a column has a name such as ``id``, ``IID`` or ``sample_id``."""
    return bool(_NAME_OF_IDS.fullmatch(str(name)))


# The options that are one amount for each row. Their dates and durations are not labels.
AMOUNTS = ("entry", "exposure", "offset", "weights", "var_weights", "freq_weights")
_GROUPINGS = ("by", "groups", "strata", "cov_groups")
ABSORBED = "absorb "  # This comes before the name of each factor in `absorb`.

_DECLARED = re.compile(r"C\((.+)\)")


def named_columns(value: Any) -> set[str]:
    """Return the names of the columns that an option may stand for."""
    texts = {v for v in (value if isinstance(value, list) else [value]) if isinstance(v, str)}
    return texts | {match[1] for match in map(_DECLARED.fullmatch, texts) if match}


def names_columns(value: Any, frame: pd.DataFrame) -> bool:
    """Tell a list of columns' names from a list with a label for each row."""
    return isinstance(value, list) and len(value) < len(frame) and set(map(type, value)) == {str}


def per_row(name: str, value: Any, frame: pd.DataFrame) -> pd.Series | pd.DataFrame:
    """Resolve an option that has a value for each row: a column's name, or any container."""
    if isinstance(value, str):
        return column(frame, value)
    if names_columns(value, frame):
        return pd.DataFrame({label: column(frame, label) for label in value})
    if isinstance(value := as_pandas(value), np.ndarray):
        if value.ndim > 2:
            raise InputError(
                f"`{name}` has shape {value.shape}. Give one value for each row, or a column name."
            )
        value = pd.DataFrame(value) if value.ndim else pd.Series(np.full(len(frame), value))
        value = without_labels(value)
    value = on_rows_of(name, value, frame)
    if isinstance(value, pd.Series):
        return plain(value)
    # Going column by column takes a minute for a matrix that is as wide as a scan's.
    if all(isinstance(dtype, np.dtype) and dtype.kind in "fiub" for dtype in set(value.dtypes)):
        kinds = {dtype.kind for dtype in set(value.dtypes)}
        if len(kinds) == 1:
            return value.astype({"b": bool, "i": np.int64}.get(kinds.pop(), float))
    return value.apply(plain)


def declared_column(value: Any, frame: pd.DataFrame) -> pd.Series | None:
    """Return the column of an option written as ``"C(name)"``, whose labels are all meant."""
    match = isinstance(value, str) and value not in frame.columns and _DECLARED.fullmatch(value)
    if not match:
        return None
    refuse_rounded_ids(match[1], labels := column(frame, match[1]))
    return labels


def row_option(name: str, value: Any, frame: pd.DataFrame) -> pd.Series | pd.DataFrame:
    """Resolve an option, and check its labels if it has any."""
    if names_columns(value, frame):
        return pd.DataFrame({label: row_option(name, label, frame) for label in value})
    if (declared := declared_column(value, frame)) is not None:
        codes = pd.factorize(declared)[0]  # Numbers, so that no later reading doubts them.
        return pd.Series(codes, frame.index).where(codes >= 0)
    values = per_row(name, value, frame)
    if values.ndim == 2 or values.dtype.kind == "O":
        check_labels(name, values)
    elif name in _GROUPINGS or name.startswith(ABSORBED):
        refuse_rounded_ids(value if isinstance(value, str) else name, values)
    return values


def check_labels(name: str, values: Any) -> None:
    """Refuse slips of typing among an option's labels, each of which would be a group."""
    table = pd.DataFrame(values)
    for j in np.flatnonzero([dtype.kind == "O" for dtype in table.dtypes]):
        shown = table.columns[j] if isinstance(table.columns[j], str) else name
        codes, found = pd.factorize(table.iloc[:, j])
        refuse_slips(shown, found, f"name the column as 'C({shown})' to keep every label")
        # Dates label groups as well in text as otherwise, but a time must sort.
        if name.removeprefix("cov_") == "time":
            refuse_dates_as_text(shown, found, np.bincount(codes[codes >= 0]), "number the periods")
