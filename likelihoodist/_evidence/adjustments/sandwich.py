"""Robust covariances, by statsmodels' estimators and conventions, at our own maximum."""

import itertools
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from numbers import Integral
from typing import Any

import numpy as np
import pandas as pd

from likelihoodist._errors import InputError, listed, suggestion
from likelihoodist._evidence.fits.fit import Fit
from likelihoodist._likelihoods.linear import LinearLikelihood
from likelihoodist._types import Floats, Ints

_NO_ROOM = 1e-12  # A leverage this near 1 is 1, but for rounding.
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
        """The estimator that is really used."""
        return (
            "HC0" if self.kind.startswith("HC") and not self.keywords.get("leverage") else self.kind
        )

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

    def _kernel(self) -> Callable[[int], Floats]:
        from statsmodels.stats.sandwich_covariance import kernel_dict

        kernel = self.keywords.get("kernel", self.keywords.get("weights_func", "bartlett"))
        return kernel if callable(kernel) else kernel_dict[kernel]

    def lag_weights(self) -> Floats:
        """Return the kernel's weight at each lag from 0."""
        lags = self.keywords["maxlags"]
        return np.asarray(self._kernel()(lags), dtype=float)[: lags + 1]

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

    def covariance(self, fit: Fit, per_row: Mapping[str, Any], repeats: Floats | None) -> Floats:
        """Return the robust covariance of u. HC2 and HC3 are NaN if a row has leverage 1."""
        from statsmodels.stats import sandwich_covariance as estimators

        likelihood, keywords = fit.likelihood, self.keywords
        scores = likelihood.row_scores(fit.optimum.u)
        # Separated directions have no variance to correct; `Regression` gives them no weight.
        keep = np.eye(len(fit.weak)) - fit.weak @ fit.weak.T
        bread = (keep @ fit.root) @ (keep @ fit.root).T
        if self.kind != "cluster" and repeats is not None:
            scores = scores / np.sqrt(repeats)[:, None]
        lags: dict[str, Any] = {"weights_func": self._kernel()}
        if "use_correction" in keywords or self.kind == "HAC":
            lags["use_correction"] = keywords.get("use_correction", False)

        if self.kind.startswith("HC"):
            # statsmodels tells the four apart for linear models only.
            if isinstance(likelihood, LinearLikelihood) and keywords.get("leverage"):
                room = 1 - likelihood.leverage
                room[room < _NO_ROOM] = np.nan
                inflation = {
                    "HC0": 1.0,
                    "HC1": likelihood.nobs / likelihood.df.resid,
                    "HC2": 1 / room,
                    "HC3": 1 / room**2,
                }[self.kind]
                scores = scores * np.sqrt(np.reshape(inflation, (-1, 1)))
            covariance = bread @ (scores.T @ scores) @ bread
        elif self.kind == "cluster":
            groups = self.groups(per_row)
            correction = keywords.get("use_correction", True)
            if groups.shape[1] == 1:
                covariance = estimators.cov_cluster((scores, bread), groups[:, 0], correction)
            else:
                both = estimators.cov_cluster_2groups(
                    (scores, bread), groups, use_correction=correction
                )
                covariance = both[0]
        elif self.kind == "HAC":
            covariance = estimators.cov_hac_simple((scores, bread), keywords["maxlags"], **lags)
        elif self.kind == "hac-panel":
            edges = [0, *np.cumsum(self.periods(per_row, len(scores))[2])]
            spans = list(itertools.pairwise(edges))
            covariance = estimators.cov_nw_panel(
                (scores, bread), keywords["maxlags"], spans, **lags
            )
        else:
            lags.setdefault("use_correction", "cluster")
            time = np.asarray(per_row["time"])
            time = time if time.dtype.kind in "iu" else pd.factorize(time, sort=True)[0]
            covariance = estimators.cov_nw_groupsum(
                (scores, bread), keywords["maxlags"], time, **lags
            )
        return keywords.get("scaling_factor", 1.0) * covariance
