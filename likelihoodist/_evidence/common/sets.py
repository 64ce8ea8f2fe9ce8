"""Sets of features: reading the user's, and laying out the aggregate table."""

from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from itertools import chain, pairwise
from typing import Any

import numpy as np
import pandas as pd

from likelihoodist._errors import listed, plural, warn
from likelihoodist._hypotheses.tree import as_names
from likelihoodist._types import Bools, Floats, Ints

Sets = Mapping[Hashable, Iterable[Hashable]]
Row = dict[str, Any]
COLUMNS = ["size", "log_w_any", "log_w_all", "pvalue"]


def locate(known: pd.Index, names: Sequence[Hashable]) -> Ints:
    """Return the position of each name, or -1."""
    # A list that mixes tuples with other names must not be read as a MultiIndex.
    nested = isinstance(known, pd.MultiIndex) and all(
        isinstance(name, tuple) and len(name) == known.nlevels for name in names
    )
    flat = known if nested else known.to_flat_index()
    dtype = object if flat.dtype == object and not nested else None
    return flat.get_indexer(pd.Index(list(names), dtype, tupleize_cols=nested))


def read_sets(
    sets: Sets,
    known: pd.Index,
    weighable: Bools,
    where_to_look: str = "The table's attrs['missing'] lists them for each set.",
) -> tuple[dict[Hashable, Ints], dict[Hashable, list[Hashable]]]:
    """Find each set's features, in order, and report the members that have no weight."""
    if not hasattr(sets, "items"):
        raise TypeError("`sets` maps each set's name to its features, as in {'set': ['a', 'b']}.")
    # Thousands of sets are usual, so repeats are dropped below, for all of them at once.
    names = [
        listing if isinstance(listing, list) else as_names(listing) for _, listing in sets.items()
    ]
    flat, labels = list(chain.from_iterable(names)), [label for label, _ in sets.items()]
    # pandas would copy the names into Arrow's strings, and back again to look them up.
    found = locate(known.astype(object) if isinstance(known.dtype, pd.StringDtype) else known, flat)
    present = (found >= 0) & np.append(weighable, False)[found]
    owners = np.repeat(np.arange(len(names)), [len(listing) for listing in names])
    keys = np.sort((owners * len(known) + found)[present])
    owner, position = np.divmod(keys[np.diff(keys, prepend=-1) > 0], len(known))
    ends = np.searchsorted(owner, np.arange(len(names) + 1)).tolist()
    members = {label: position[a:b] for label, (a, b) in zip(labels, pairwise(ends), strict=True)}
    lacking: dict[Hashable, list[Hashable]] = {}
    for j in np.flatnonzero(~present).tolist():
        lacking.setdefault(labels[owners[j]], []).append(flat[j])
    missing = {label: list(dict.fromkeys(listing)) for label, listing in lacking.items()}
    if missing:
        absent = dict.fromkeys(name for listing in missing.values() for name in listing)
        warn(
            f"Left out of {plural(len(missing), 'set')}, as not in the data or without a usable "
            f"weight: {listed(absent)}. {where_to_look}"
        )
    return members, missing


def set_rows(
    sets: Sequence[Ints],
    log_w: Floats,
    weights_of: Callable[[Sequence[Ints]], Iterable[tuple[float, float]]],
    pvalue_of: Callable[[Ints], float],
) -> list[Row]:
    """Make each set's row. The two functions are asked only about members with a finite weight.

    A perfect fit is certainly not null, or certainly inside an interval null. The first settles
    "any of", and the second settles "all of".
    """
    uncertain = [members[np.isfinite(log_w[members])] for members in sets]
    weights = iter(weights_of([finite for finite in uncertain if len(finite)]))
    rows = []
    for members, finite in zip(sets, uncertain, strict=True):
        any_of, all_of, p = np.nan, np.nan, np.nan
        if len(finite):
            (any_of, all_of), p = next(weights), pvalue_of(finite)
        elif len(members):
            any_of, all_of, p = -np.inf, np.inf, 1.0
        if len(finite) < len(members):
            if log_w[members].max() == np.inf:
                any_of, p = np.inf, 0.0
            if log_w[members].min() == -np.inf:
                all_of = -np.inf
        rows.append(dict(zip(COLUMNS, (len(members), any_of, all_of, p), strict=True)))
    return rows


def set_table(
    rows: Mapping[Hashable, Row],
    missing: Mapping[Hashable, Any] | None = None,
    columns: list[str] | None = None,
) -> pd.DataFrame:
    """Assemble an aggregate table."""
    index = pd.Index(list(rows), name="set", tupleize_cols=False)
    table = pd.DataFrame(list(rows.values()), index, columns or (None if rows else COLUMNS))
    if missing is not None:
        table.attrs["missing"] = missing
    return table
