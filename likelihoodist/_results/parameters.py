"""What tables and plots need to know of a result's parameters, whatever its kind."""

from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import chain
from numbers import Real
from typing import Any, TypeAlias

import numpy as np
import pandas as pd

from likelihoodist._display.estimate_scale import EstimateScale, plain_scale
from likelihoodist._display.formatting import one_line
from likelihoodist._errors import InputError, listed, suggestion
from likelihoodist._evidence.common.features import ALL
from likelihoodist._evidence.common.weighing import (
    UNNAMED_RATIO,
)
from likelihoodist._hypotheses.tree import as_names
from likelihoodist._inputs.design import Coding, Design
from likelihoodist._inputs.readable_names import ReadableNames, relative_to, response_in, reworded
from likelihoodist._scan.target_labels import TargetLabel
from likelihoodist._types import Bools, Floats, Ints


def log_level(k: Any) -> float:
    """Return log k."""
    if not isinstance(k, Real) or not 1 < float(k) < np.inf:
        raise InputError(
            f"`k` must be a finite number above 1, such as 8 for the 1/8 interval; got {k!r}."
        )
    return float(np.log(float(k)))


def error_rate(alpha: Any) -> float:
    """Return alpha."""
    if not isinstance(alpha, Real) or not 0 < float(alpha) < 1:
        raise InputError(f"`alpha` must lie between 0 and 1, such as 0.05 for 95%; got {alpha!r}.")
    return float(alpha)


Surface = tuple[Floats, Floats, Floats]  # x, y and the log support, on a grid.
# The points along each side of a contour plot. The coarse grid is for when each needs a refit.
FINE_GRID, COARSE_GRID = 41, 17
# A factor with more levels is nearly always there to be adjusted for, as units and years are.
_MOST_LEVELS = 10

Wording: TypeAlias = Mapping[Hashable, str]  # A user's own words for variables, levels or rows.


@dataclass(frozen=True)
class Parameters:
    """The names of a result's parameters, and what kind of number each is.

    Attributes
    ----------
    ratio_name : str or None
        What an exponentiated estimate is, such as "odds ratio", if that is known.
    estimate_name : str or None
        What an estimate is otherwise, such as "risk difference".
    are_logs : bool
        False if the estimates are known not to be logarithms.
    is_ratio : bool or ndarray
        Marks those that are ratios already, which are drawn on a logarithmic axis.
    is_other, is_intercept : bool or ndarray
        Mark those that are no coefficients, such as variances and thresholds, and the intercepts.
    is_aliased : bool or ndarray
        Marks those that other columns explain, and that are therefore taken as 0.
    aliases : ndarray or None
        A column for each of those, with the multiple of it that each estimate falls short by.
    terms : sequence or None
        The parameters of each feature, if features are the terms of a regression. A summary then
        lists the parameters too. Otherwise each feature is one parameter.
    all_terms : mapping
        The parameters of every term by its name, those inside interactions too.
    designs : sequence
        The designs from whose columns the parameters have their names.
    comparison : callable
        Given a parameter's name, it says which levels that compares, and what the event is.
    cells : DataFrame or None
        For marginal means, the level of each variable on each row.
    are_groups : bool
        Whether the names are of groups, as in ``arm[test]``, though there is no design.
    is_cell_mean : bool or ndarray
        Marks the coefficients that stand in for an intercept, as those of ``0 + g`` do.
    target : TargetLabel or None
        The words for what a scan estimates.
    """

    names: pd.Index
    ratio_name: str | None = None
    estimate_name: str | None = None
    are_logs: bool = True
    is_ratio: bool | Bools = False
    is_other: bool | Bools = False
    is_intercept: bool | Bools = False
    is_aliased: bool | Bools = False
    aliases: Floats | None = None
    terms: Sequence[Sequence[int]] | None = None
    all_terms: Mapping[str, Sequence[int]] = field(default_factory=dict)
    designs: Sequence[Design] = ()
    comparison: Callable[[Any], dict[str, str]] = lambda name: {}
    cells: pd.DataFrame | None = None
    are_groups: bool = False
    is_cell_mean: bool | Bools = False
    target: TargetLabel | None = None

    @property
    def has_terms(self) -> bool:
        """Whether the features are the terms of a regression."""
        return self.terms is not None

    @property
    def is_coefficient(self) -> Bools:
        """Marks the coefficients."""
        return ~np.broadcast_to(self.is_other, len(self.names))

    @property
    def slopes(self) -> Ints:
        """The positions of the coefficients that are not intercepts."""
        return np.flatnonzero(self.is_coefficient & ~np.asarray(self.is_intercept))

    @property
    def firsts(self) -> Ints:
        """The position of each feature's parameter, or of a term's first."""
        if self.terms is None:
            return np.arange(len(self.names))
        return np.array([columns[0] for columns in self.terms], dtype=int)

    def of_features(self, features: Ints) -> Ints:
        """Return the positions of all the parameters of some features."""
        return features if self.terms is None else np.concatenate([self.terms[j] for j in features])

    def find(self, cols: Iterable[Hashable] | None) -> Ints | slice:
        """Find parameters by their names or by those of their terms, or take them all."""
        if cols is None:
            return ALL
        names, wanted = self.names, list(as_names(cols))
        found = names.get_indexer(pd.Index(wanted, tupleize_cols=isinstance(names, pd.MultiIndex)))
        if (found >= 0).all():
            return found
        terms: dict[Hashable, Sequence[int]] = {**self.all_terms}  # type: ignore[dict-item]
        terms = (
            dict(
                zip(
                    map(ReadableNames(self.designs, {}), self.all_terms),
                    terms.values(),
                    strict=True,
                )
            )
            | terms
        )
        for name, j in zip(wanted, found, strict=True):
            if j < 0 and name not in terms:
                raise InputError(f"No parameter {name!r}. {suggestion(name, names)}")
        return np.concatenate(
            [terms[name] if j < 0 else [j] for name, j in zip(wanted, found, strict=True)]
        )

    def joinable(self, table: pd.DataFrame) -> pd.DataFrame:
        """Add the name of each term's one coefficient to a table of terms: ``g[T.b]`` for ``g``.

        A main effect inside an interaction has none, since its row is about another quantity.
        """
        if self.terms is None:
            return table
        own = {j[0]: self.names[j[0]] for j in self.terms if len(j) == 1}
        names = [own.get(self.all_terms[term][0]) for term in table.index]
        return table.assign(parameter=pd.Series(names, table.index, dtype=self.names.dtype))

    def long_terms(self) -> dict[str, Sequence[int]]:
        """Return the parameters of each term that has a factor of too many levels to list."""
        long = [
            term
            for design in self.designs
            if isinstance(coding := design.coding, Coding)
            for term, factors in design.factors.items()
            if any(len(coding.levels.get(code, ())) > _MOST_LEVELS for code in factors)
        ]
        # A term of a second formula has a prefix, and one name can end as another does.
        return {
            name: columns
            for name, columns in self.all_terms.items()
            if len(columns) >= _MOST_LEVELS and name.endswith(tuple(long))
        }

    def labels(self, names: Sequence[Hashable], wording: Wording | None = None) -> list[Any]:
        """Label some parameters, terms or features for readers."""
        if not isinstance(wording, Mapping | pd.Series | None):
            raise TypeError("`labels` maps names to your own words, as in {'lwt': 'weight (lb)'}.")
        wording = {} if wording is None else dict(wording)
        readable = ReadableNames(self.designs, wording, self.names if self.has_terms else ())
        readable.read_cells(self.names if self.are_groups else ())
        words = [*sorted(readable.variables), response_in(self.estimate_name or ""), *names]
        # One mapping serves all the models of a paper, so only some of it need apply to this one.
        known = chain(words, readable.levels, self.names, self.all_terms)
        known = chain(self.target.words if wording and self.target else (), known)
        if wording and wording.keys().isdisjoint(known):
            raise InputError(
                f"`labels` has {(first := next(iter(wording)))!r}, which is no variable or row. "
                + suggestion(first, [*sorted(readable.variables), *names])
            )
        if not (self.designs or self.are_groups):
            return [wording.get(name, name) for name in names]
        return [self._with_aliases(name, readable) for name in names]

    def _with_aliases(self, name: Hashable, readable: ReadableNames) -> str:
        """Say in a label what an estimate is measured from, if that is an aliased coefficient."""
        label = readable(str(name))
        if self.aliases is None or name not in self.names:
            return label
        multiples = self.aliases[self.names.get_loc(name)]
        if not multiples.any() or readable.is_given(str(name)):
            return label
        others = [readable(other) for other in self.names[self.is_aliased][multiples != 0]]
        is_difference = len(others) == 1 and bool(np.isclose(multiples.sum(), 1))
        return relative_to(label, others, is_difference=is_difference)

    def exponentiated_name(self) -> str:
        """Say what an exponentiated estimate is."""
        if not self.are_logs:
            raise InputError("These estimates are not logarithms, so leave out `exponentiate`.")
        return self.ratio_name or UNNAMED_RATIO

    @property
    def _log_ratio_name(self) -> str | None:
        return None if self.ratio_name in (None, UNNAMED_RATIO) else f"log {self.ratio_name}"

    def scale(
        self,
        exponentiate: bool = False,
        log2: bool = False,
        chosen: Ints | None = None,
        labels: Wording | int | None = None,
    ) -> EstimateScale:
        """Return the scale that a user asks for, named for some parameters or else the slopes."""
        if exponentiate and log2:
            raise InputError("`exponentiate` and `log2` are different scales. Give one of them.")
        are_slopes = bool(chosen is None or np.isin(chosen, self.slopes).all())
        is_cell_mean = np.broadcast_to(self.is_cell_mean, len(self.names))
        are_slopes = are_slopes and not is_cell_mean[ALL if chosen is None else chosen].any()
        wording = dict(labels) if isinstance(labels, Mapping | pd.Series) else {}
        qualifier = self.target.qualifier(wording) if self.target else ""
        if not (exponentiate or log2):
            name = self._log_ratio_name or reworded(self.estimate_name or "estimate", wording)
            if self.target and not self._log_ratio_name:
                name, qualifier = self.target.estimate_name(wording), ""
            is_ratio = np.broadcast_to(self.is_ratio, len(self.names))[
                ALL if chosen is None else chosen
            ]
            return EstimateScale(
                name if are_slopes else "estimate",
                of_ratios=bool(is_ratio.any() and is_ratio.all()),
                qualifier=qualifier,
            )
        ratio = self.exponentiated_name()
        if exponentiate:
            name = ratio if are_slopes else UNNAMED_RATIO
            return EstimateScale(name, "exponentiated", qualifier=qualifier)
        if ratio == UNNAMED_RATIO:
            raise InputError(
                "`log2` converts natural logarithms of ratios, but these estimates are in the "
                "units of the data. If those are base-2 logarithms, so are the estimates."
            )
        name = f"log2 {ratio}" if are_slopes else "estimate, in base 2"
        return EstimateScale(name, "in base 2", qualifier=qualifier)

    def common_scale(
        self, exponentiate: bool, log2: bool, chosen: Ints, labels: Wording | None = None
    ) -> EstimateScale:
        """Return the one scale of some parameters that share a column or an axis."""
        if (exponentiate or log2) and len(others := chosen[~self.is_coefficient[chosen]]):
            raise InputError(
                f"{listed(self.names[others])} is no coefficient, so it has no ratio. Leave it out "
                "with `cols`, or show it on its own scale."
            )
        return self.scale(exponentiate, log2, chosen, labels)

    def profile_scale(
        self,
        name: str,
        what: Any,
        exponentiate: bool,
        log2: bool = False,
        labels: Wording | None = None,
    ) -> EstimateScale:
        """Name the axis of a profile: that of a slope says what kind of quantity it is."""
        if not isinstance(what, Hashable) or callable(what) or what not in self.names:
            return plain_scale(str(self.labels([name], labels)[0]), exponentiate, log2)
        name = one_line(self.labels([what], labels)[0])
        scale = self.scale(exponentiate, log2, np.asarray(self.find([what])), labels)
        if scale.label in ("estimate", UNNAMED_RATIO):
            return replace(scale, label=plain_scale(name, exponentiate, log2).label)
        return replace(scale, label=f"{name} ({scale.heading})", qualifier="")

    def meaning(self, what: Any) -> dict[str, str]:
        """Say what is known of a parameter's scale, and of the two levels that it compares."""
        if not isinstance(what, Hashable) or callable(what) or what not in self.names:
            return {}
        found = {}
        if self._log_ratio_name and self.names.get_loc(what) in self.slopes:
            found["scale"] = self._log_ratio_name
        return found | self.comparison(what)
