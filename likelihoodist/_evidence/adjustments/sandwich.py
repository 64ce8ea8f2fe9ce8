"""Robust covariances as statsmodels defines them: the request, and the units that it is about.

The units are the rows, clusters or periods whose scores are multiplied together. Arrays have these
along their second-last axis. Any axes before it run over a scan's features.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from numbers import Integral
from typing import Any, Literal

import numpy as np
import pandas as pd
from scipy import ndimage, sparse

from likelihoodist._errors import InputError, listed, suggestion
from likelihoodist._evidence.fits.fit import Fit
from likelihoodist._inputs.declaration import Declaration
from likelihoodist._models.linear_regression import LinearLikelihood
from likelihoodist._types import Bools, Floats, Ints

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
_NO_ROOM = 1e-12  # A leverage this near 1 is 1, but for rounding.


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


class Grouping:
    """Gathers rows by their `codes`, which run from 0 and skip none."""

    def __init__(self, codes: Ints) -> None:
        self.codes, self.count = codes, int(codes.max(initial=-1)) + 1
        self._is_by_row = np.array_equal(codes, np.arange(len(codes)))

    @cached_property
    def _summing(self) -> sparse.csr_array:
        size = len(self.codes)
        return sparse.csc_array((np.ones(size), self.codes, np.arange(size + 1))).tocsr()

    def weighted_sums(self, values: Floats, weights: Floats) -> Floats:
        """Sum the rows of each group, times their weights."""
        if self._is_by_row or values.ndim > 2 or weights.ndim > 1:
            return self.sums(values * weights[..., None])
        rows, starts = self._summing.indices, self._summing.indptr
        return sparse.csr_array((weights[rows], rows, starts)) @ values

    def sums(self, values: Floats) -> Floats:
        """Sum the rows of each group."""
        if self._is_by_row:
            return values
        rows = np.moveaxis(values, -2, 0)
        sums = self._summing @ rows.reshape(len(rows), -1)
        return np.moveaxis(sums.reshape(len(sums), *rows.shape[1:]), 0, -2)

    def count_used(self, used: Bools) -> Any:
        """Count the groups that have any of the `used` rows."""
        return np.count_nonzero(self.sums(used[..., None].astype(float)), axis=(-1, -2))

    def repeated(self, values: Floats) -> Floats:
        """Give each row its group's values."""
        return values if self._is_by_row else values[..., self.codes, :]


class Lags:
    """The `times` of some periods, in panels of these `lengths`, and a kernel's weight at each lag.

    Attributes
    ----------
    pairs : ndarray
        How many pairs of periods there are at each lag, in both orders.
    """

    def __init__(self, times: Ints, lengths: Ints, kernel: Floats) -> None:
        self.kernel = kernel[: lengths.max()]
        # Panels are laid end to end, with gaps that the kernel cannot reach across.
        gaps = len(self.kernel) * np.repeat(np.arange(len(lengths)), lengths)
        self._places: Ints = times + gaps if len(lengths) > 1 else times
        longer = np.cumsum(np.bincount(lengths)[::-1])[::-1]
        self.pairs = 2.0 * np.cumsum(longer[:0:-1])[::-1]
        self.pairs[0] /= 2
        self.n_panels = len(lengths)

    def apart(self, lag: int) -> tuple[Ints, Ints]:
        """Return the pairs of periods that are a lag apart."""
        places = self._places
        return np.intersect1d(places + lag, places, assume_unique=True, return_indices=True)[1:]

    def lagged(self, values: Floats, weights: Floats) -> Floats:
        """Replace each period's values by the sum of its neighbours', weighted by lag."""
        return _lagged(values, self._places, weights)

    def lagged_among(self, chosen: Ints, values: Floats, weights: Floats) -> Floats:
        """Do the same among some periods, which are given in order for each feature."""
        # A gap that the kernel cannot reach across is shortened, and one separates the features.
        gaps = np.diff(self._places[chosen], prepend=-len(weights)).clip(max=len(weights))
        rows = values.reshape(gaps.size, values.shape[-1])
        return _lagged(rows, np.cumsum(gaps), weights).reshape(values.shape)

    def meat(self, scores: Floats) -> Floats:
        """Sum the products of the periods' scores, weighted by the kernel."""
        return scores.mT @ self.lagged(scores, self.kernel)


def _lagged(values: Floats, places: Ints, weights: Floats) -> Floats:
    both_ways = np.concatenate([weights[:0:-1], weights])
    if places[-1] + 1 == len(places):
        return ndimage.convolve1d(values, both_ways, axis=-2, mode="constant")
    spaced = np.zeros((*values.shape[:-2], places[-1] + 1, values.shape[-1]))
    spaced[..., places, :] = values
    return ndimage.convolve1d(spaced, both_ways, axis=-2, mode="constant")[..., places, :]


def unit_labels(declaration: Declaration) -> dict[str, Any]:
    """Return the keywords of a model's robust covariance that have a value for each row."""
    rows = declaration.per_row
    return {name: rows[f"cov_{name}"] for name in PER_ROW_KEYWORDS if f"cov_{name}" in rows}


class Units:
    """What a robust covariance makes of some rows, given their `unit_labels`.

    Attributes
    ----------
    groupings : list of Grouping
        The rows, clusters or periods. Two crossed clusterings are followed by their cells.
    lags : Lags or None
        How the periods are linked, if they are.
    """

    def __init__(self, sandwich: Sandwich, labels: Mapping[str, Any], n_rows: int) -> None:
        self.sandwich, self.lags = sandwich, None
        codes = [np.arange(n_rows)]
        if sandwich.has_lags:
            codes[0], times, lengths = sandwich.periods(labels, n_rows)
            self.lags = Lags(times, lengths, sandwich.lag_weights())
        elif sandwich.kind == "cluster":
            codes = list(sandwich.groups(labels).T)
            if len(codes) == 2:
                cells = codes[0] * (codes[1].max() + 1) + codes[1]
                codes.append(np.unique(cells, return_inverse=True)[1])
        self.groupings = [Grouping(grouping) for grouping in codes]

    @property
    def uses_leverage(self) -> bool:
        """Whether `meat` needs the leverages."""
        return self.sandwich.name in ("HC2", "HC3")

    def meat(self, scores: Floats, used: Bools, rank: Any, leverage: Floats | None) -> Floats:
        """Return the covariance of the total score, by statsmodels' estimators and conventions.

        Rows that are not `used` have scores of 0. HC2 and HC3 are NaN if a row has leverage 1.
        """
        if self.uses_leverage:
            assert leverage is not None
            room = np.where(1 - leverage < _NO_ROOM, np.nan, 1 - leverage)[..., None]
            scores = scores / (np.sqrt(room) if self.sandwich.name == "HC2" else room)
        total: Any = 0
        for sign, grouping in zip((1, 1, -1), self.groupings, strict=False):
            sums = grouping.sums(scores)
            part = sums.mT @ sums if self.lags is None else self.lags.meat(sums)
            factor = np.expand_dims(self._factor(grouping, used, rank), (-1, -2))
            total = total + sign * factor * part
        return self.sandwich.scaling * total

    def _factor(self, grouping: Grouping, used: Bools, rank: Any) -> Any:
        """Return statsmodels' correction for the numbers of rows and clusters."""
        if (correction := self.sandwich.correction) is None:
            return 1.0
        n_rows = used.sum(axis=-1)
        if correction == "rows":
            return n_rows / (n_rows - rank)
        count = grouping.count_used(used)
        if self.lags is not None and self.sandwich.kind == "hac-panel":
            count = np.array(self.lags.n_panels)
        return count / (count - 1) * (n_rows - 1) / (n_rows - rank)


def robust_covariance(units: Units, repeats: Floats | None, fit: Fit) -> Floats:
    """Return statsmodels' robust covariance of u, at our own maximum."""
    likelihood = fit.likelihood
    scores = likelihood.row_scores(fit.optimum.u)
    # Separated directions have no variance to correct; `Regression` gives them no weight.
    keep = np.eye(len(fit.weak)) - fit.weak @ fit.weak.T
    bread = (keep @ fit.root) @ (keep @ fit.root).T
    if units.sandwich.kind != "cluster" and repeats is not None:
        scores = scores / np.sqrt(repeats)[:, None]
    leverage = None
    if units.uses_leverage:
        assert isinstance(likelihood, LinearLikelihood)
        leverage = likelihood.leverage
    used = np.ones(len(scores), dtype=bool)
    rank = scores.shape[1] + likelihood.n_absorbed
    return bread @ units.meat(scores, used, rank, leverage) @ bread
