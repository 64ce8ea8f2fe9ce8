"""A request for a robust covariance, in statsmodels' words."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from numbers import Integral
from typing import Any, Literal

import numpy as np
import pandas as pd

from likelihoodist._errors import InputError, listed, suggestion
from likelihoodist._types import Floats, Ints

_LAGS = {"maxlags", "kernel", "weights_func", "use_correction"}
# The keywords of each type: those it needs, and those it takes besides.
_TYPES: dict[str, tuple[set[str], set[str]]] = {
    **{name: (set(), set()) for name in ("HC0", "HC1", "HC2", "HC3")},
    "cluster": ({"groups"}, {"use_correction", "df_correction"}),
    "HAC": ({"maxlags"}, _LAGS),
    "hac-panel": ({"maxlags"}, _LAGS | {"groups", "time", "df_correction"}),
    "hac-groupsum": ({"maxlags", "time"}, _LAGS | {"df_correction"}),
}
_ALIASES = {"nw-panel": "hac-panel", "nw-groupsum": "hac-groupsum", "hac_panel": "hac-panel"}
PER_ROW_KEYWORDS = ("groups", "time")


@dataclass(frozen=True)
class Sandwich:
    """A request for a robust covariance. Keywords with a value for each row are kept apart."""

    kind: str
    keywords: Mapping[str, Any] = field(default_factory=dict)

    @classmethod
    def checked(cls, kind: str, keywords: Mapping[str, Any], *, strict: bool) -> "Sandwich":
        """Check a request. A fitted result's keywords hold extras, which only `strict` refuses."""
        name = _ALIASES.get(str(kind).lower(), str(kind)).lower()
        found = next((known for known in _TYPES if known.lower() == name), None)
        if found is None:
            raise InputError(
                f"The covariance type {kind!r} is not supported. {suggestion(kind, _TYPES)} "
                "For any other, pass the estimates and standard errors to from_estimates."
            )
        needed, optional = _TYPES[found]
        given = {key: value for key, value in keywords.items() if value is not None}
        known = needed | optional | {"scaling_factor"}
        if lacking := needed - set(given):
            raise InputError(f"cov_type={found!r} needs {listed(lacking)} in `cov_kwds`.")
        if strict and (unknown := set(given) - known):
            raise InputError(f"cov_type={found!r} does not take {listed(unknown)} in `cov_kwds`.")
        lags = given.get("maxlags", 0)
        if not isinstance(lags, Integral) or int(lags) < 0:
            raise InputError(f"`maxlags` must be a whole number, 0 or more; got {lags!r}.")
        kernel = given.get("kernel", given.get("weights_func", "bartlett"))
        if not callable(kernel) and kernel not in ("bartlett", "uniform"):
            raise InputError(
                f"The kernel must be 'bartlett', 'uniform' or a function; got {kernel!r}."
            )
        return cls(found, {key: value for key, value in given.items() if key in known})

    @property
    def name(self) -> str:
        """The estimator that is really used: statsmodels tells HC0 to HC3 apart only if linear."""
        return (
            "HC0" if self.kind.startswith("HC") and not self.keywords.get("leverage") else self.kind
        )

    @property
    def correction(self) -> Literal["rows", "clusters"] | None:
        """The count for whose smallness statsmodels enlarges the covariance."""
        default = {"cluster": True, "hac-panel": "hac", "hac-groupsum": "cluster"}.get(self.kind)
        asked = self.keywords.get("use_correction", default)
        if self.name == "HC1" or (self.kind == "HAC" and asked):
            return "rows"
        if self.kind == "cluster":
            return "clusters" if asked else None
        return (
            "rows" if asked == "hac" else "clusters" if asked in ("c", "clu", "cluster") else None
        )

    @property
    def scaling(self) -> float:
        """What the user wants the covariance multiplied by."""
        return self.keywords.get("scaling_factor", 1.0)

    @property
    def has_lags(self) -> bool:
        """Whether it allows for correlation in time."""
        return "maxlags" in self.keywords

    def check_repeats(self, repeats: Floats | None, adjust: bool) -> None:
        """Refuse frequency weights that may be sampling weights, where the two differ.

        Whole numbers can be either, and nothing in the data tells which. A cluster's total score
        is the same under both readings.
        """
        if repeats is None or self.kind == "cluster" or (repeats == 1).all():
            return
        if adjust or (repeats != np.round(repeats)).any():
            raise InputError(
                f"With cov_type={self.kind!r}, `freq_weights` would count as {repeats.sum():,.10g} "
                f"independent observations, from {len(repeats):,} rows. If they are sampling "
                "weights, pass them as `var_weights`. If they count identical rows, repeat the "
                "rows instead: data.loc[data.index.repeat(counts)]."
            )

    def groups(self, per_row: Mapping[str, Any]) -> Ints:
        """Return the clusters as codes from 0, in one column or two."""
        table = pd.DataFrame(np.asarray(per_row["groups"]))
        groups = np.column_stack([pd.factorize(table[name])[0] for name in table])
        if groups.shape[1] > 2 or groups.max(axis=0).min() < 1:
            raise InputError("Clustering needs one or two columns, each with 2 clusters or more.")
        return groups

    def lag_weights(self) -> Floats:
        """Return the kernel's weight at each lag from 0."""
        from statsmodels.stats.sandwich_covariance import kernel_dict

        lags = self.keywords["maxlags"]
        kernel = self.keywords.get("kernel", self.keywords.get("weights_func", "bartlett"))
        weights = (kernel if callable(kernel) else kernel_dict[kernel])(lags)
        return np.asarray(weights, dtype=float)[: lags + 1]

    def periods(self, per_row: Mapping[str, Any], n_rows: int) -> tuple[Ints, Ints, Ints]:
        """Return each row's period as a code, each period's time, and the length of each panel."""
        rows = np.arange(n_rows)
        if self.kind == "HAC":
            return rows, rows, np.array([n_rows])
        if self.kind == "hac-panel":
            if not per_row:
                raise InputError("cov_type='hac-panel' needs 'groups' or 'time' in `cov_kwds`.")
            marks = np.asarray(per_row.get("groups", per_row.get("time")))
            breaks = marks[1:] != marks[:-1] if "groups" in per_row else marks[1:] < marks[:-1]
            return rows, rows, np.diff([0, *(np.flatnonzero(breaks) + 1), n_rows])
        codes, times = pd.factorize(np.asarray(per_row["time"]), sort=True)
        # statsmodels counts a whole number that is skipped as a period, unless they are large.
        counted = times.dtype.kind in "iu" and times[-1] <= 2 * n_rows
        times = (times - times[0]).astype(int) if counted else np.arange(len(times))
        return codes, times, times[-1:] + 1
