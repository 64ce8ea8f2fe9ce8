"""What a result is evidence from: one regression, or many features."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Iterable
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from likelihoodist._display.canvas import Span
from likelihoodist._display.estimate_scale import EstimateScale, plain_scale
from likelihoodist._distributions import pvalue, t_pvalue
from likelihoodist._errors import InputError, listed, plural, suggestion
from likelihoodist._evidence.common.features import ALL, IndependentFeatures, Rows
from likelihoodist._evidence.common.nulls import Null
from likelihoodist._evidence.common.status import LABELS, Status
from likelihoodist._evidence.common.weighing import Description, PureWeighing, Weighing
from likelihoodist._evidence.independent.weighing import FeatureWeighing, refuse_shared_samples
from likelihoodist._hypotheses.tree import as_names
from likelihoodist._inputs.design import Design
from likelihoodist._likelihoods.strata import Strata
from likelihoodist._results.parts.profile import Profile
from likelihoodist._solvers.crossings import End
from likelihoodist._types import Bools, Floats, Ints

Surface = tuple[Floats, Floats, Floats]  # x, y and the log support, on a grid.
# The points along each side of a contour plot. The coarse grid is for when each needs a refit.
FINE_GRID, COARSE_GRID = 41, 17
_UNNAMED_RATIO = "exp(estimate)"


class Source(ABC):
    """The estimates and profiles behind a result, which fusion and nulls leave as they are."""

    names: pd.Index  # Of the parameters.
    # True if a feature is a term, which can have several parameters, as in a regression. A summary
    # then lists the parameters too. Otherwise each feature is one parameter.
    has_terms = False
    adjust = True  # False if the user asked for the plain likelihood.

    @abstractmethod
    def estimates(self) -> Floats: ...

    @abstractmethod
    def errors(self) -> Floats:
        """Return Wald's standard errors."""

    @abstractmethod
    def wald_df(self) -> float | Floats:
        """Return the degrees of freedom of Wald's statistics: infinite if they are normal."""

    def pvalues(self, null: Null) -> Floats:
        """Return the p-values of the feature table, or without `adjust` Wald's."""
        if self.adjust:
            return pvalue(self.weighing(null).tests().z)
        return self.wald_pvalues(null.nearest(self.estimates()))

    def wald_pvalues(self, values: float | Floats) -> Floats:
        """Test each parameter at a value, by Wald's statistic."""
        return t_pvalue((self.estimates() - values) / self.errors(), self.wald_df())

    @abstractmethod
    def support_ends(self, log_k: float, rows: Rows) -> tuple[Floats, Floats]: ...

    @abstractmethod
    def confidence_ends(self, alpha: float, rows: Rows) -> tuple[Floats, Floats]: ...

    @abstractmethod
    def profile(self, what: Hashable | Callable[[pd.Series], float]) -> Profile: ...

    @abstractmethod
    def weighing(self, null: Null) -> PureWeighing: ...

    @abstractmethod
    def describe(self) -> Description: ...

    @abstractmethod
    def surface(self, pair: tuple[Any, Any], frames: list[Span], log_k: float) -> Surface:
        """Return a grid over the 1/k region of two quantities, and the log support on it."""

    def rows(self, cols: Iterable[Hashable] | None) -> Rows:
        """Find parameters by name, or take them all."""
        if cols is None:
            return ALL
        names, wanted = self.names, list(as_names(cols))
        rows = names.get_indexer(pd.Index(wanted, tupleize_cols=isinstance(names, pd.MultiIndex)))
        if (rows < 0).any():
            unknown = wanted[int(np.argmax(rows < 0))]
            raise InputError(f"No parameter {unknown!r}. {suggestion(unknown, names)}")
        return rows

    def has_estimates(self) -> bool:
        return self.has_terms or not np.isnan(self.estimates()).all()

    def ratio_name(self) -> str:
        """Say what an exponentiated estimate is."""
        return self.describe().ratio_name or _UNNAMED_RATIO

    def estimate_name(self) -> str:
        """Say what an estimate is, on its own scale."""
        description = self.describe()
        if description.ratio_name not in (None, _UNNAMED_RATIO):
            return f"log {description.ratio_name}"
        return description.estimate_name or "estimate"

    def are_ratios(self, rows: Rows) -> bool:
        """Tell whether some estimates are ratios already, which are drawn on a logarithmic axis."""
        return False

    def estimate_scale(
        self, exponentiate: bool = False, log2: bool = False, rows: Ints | None = None
    ) -> EstimateScale:
        """Return the scale that a user asks for, named for some parameters or else the slopes."""
        if exponentiate and log2:
            raise InputError("`exponentiate` and `log2` are different scales. Give one of them.")
        are_slopes = rows is None or np.isin(rows, self.slopes()).all()
        if not (exponentiate or log2):
            name = self.estimate_name() if are_slopes else "estimate"
            return EstimateScale(name, of_ratios=self.are_ratios(ALL if rows is None else rows))
        ratio = self.ratio_name()
        if exponentiate:
            return EstimateScale(ratio if are_slopes else _UNNAMED_RATIO, "exponentiated")
        if ratio == _UNNAMED_RATIO:
            raise InputError(
                "`log2` converts natural logarithms of ratios, but these estimates are in the "
                "units of the data. If those are base-2 logarithms, so are the estimates."
            )
        return EstimateScale(f"log2 {ratio}" if are_slopes else "estimate, in base 2", "in base 2")

    def profile_scale(
        self, name: str, what: Any, exponentiate: bool, log2: bool = False
    ) -> EstimateScale:
        """Name the axis of a profile: that of a slope says what kind of quantity it is."""
        if not isinstance(what, Hashable) or callable(what) or what not in self.names:
            return plain_scale(name, exponentiate, log2)
        scale = self.estimate_scale(exponentiate, log2, np.asarray(self.rows([what])))
        if scale.label in ("estimate", _UNNAMED_RATIO):
            return replace(scale, label=plain_scale(name, exponentiate, log2).label)
        return replace(scale, label=f"{name} ({scale.label})")

    def meaning(self, what: Any) -> dict[str, str]:
        """Say what is known of a parameter's scale, and of the two levels that it compares."""
        if not isinstance(what, Hashable) or callable(what) or what not in self.names:
            return {}
        found, ratio = {}, self.describe().ratio_name
        if ratio not in (None, _UNNAMED_RATIO) and self.names.get_loc(what) in self.slopes():
            found["scale"] = f"log {ratio}"
        designs = self.designs()
        compared = designs[0].compared_levels(what) if designs else None
        pairs = {"comparison": compared, "event": self.event_levels()}
        return found | {k: "'{}' against '{}'".format(*pair) for k, pair in pairs.items() if pair}

    def event_levels(self) -> tuple[Any, Any] | None:
        """Return the event and its opposite, if the response has two labels."""
        return None

    def designs(self) -> list[Design]:
        """Return the designs from whose columns the parameters have their names."""
        return []

    def is_coefficient(self) -> Bools:
        """Mark the coefficients, as against parameters such as variances and thresholds."""
        return np.ones(len(self.names), dtype=bool)

    def first_parameters(self) -> Ints:
        """Return the position of each feature's parameter, or of a term's first."""
        return np.arange(len(self.names))

    def parameters_of(self, features: Ints) -> Ints:
        """Return the positions of all the parameters of some features."""
        return features

    def slopes(self) -> Ints:
        """Return the positions of the coefficients that are not intercepts."""
        return np.arange(len(self.names))

    def main_effects(self, weighing: Weighing) -> tuple[pd.DataFrame | None, list[str]]:
        """Return the weights of any terms inside interactions, and what a summary says of them."""
        return None, []

    def term_notes(self, exponentiate: bool) -> list[str]:
        """Return what a summary must say of the terms."""
        return []


class FeatureSource(Source):
    """A scan, or a list of estimates.

    `statistics` holds those of statsmodels' attributes that apply: each a value, an array with
    one for each feature, or a function that makes either.
    """

    def __init__(
        self,
        features: IndependentFeatures,
        description: Description,
        statistics: dict[str, Any] | None = None,
    ) -> None:
        self.features, self.names = features, features.names
        self._description, self._statistics = description, statistics or {"df_resid": np.inf}

    def check_studies(self) -> Strata | None:
        """Refuse features that are not studies of one effect. Return any strata that bias it."""
        return None

    def estimates(self) -> Floats:
        return self.features.estimate

    def errors(self) -> Floats:
        return self.features.se

    def wald_df(self) -> float | Floats:
        return self.features.wald_df()

    def support_ends(self, log_k: float, rows: Rows = ALL) -> tuple[Floats, Floats]:
        return self.features.support_ends(log_k, rows)

    def confidence_ends(self, alpha: float, rows: Rows = ALL) -> tuple[Floats, Floats]:
        return self.features.confidence_ends(alpha, rows)

    def profile(self, what: Hashable | Callable[[pd.Series], float]) -> Profile:
        features = self.features
        if callable(what):
            raise InputError(
                "These features have separate likelihoods, so profile() takes one's name."
            )
        rows = self.weighing(Null()).positions([what])
        (row,) = rows
        failed = features.status[row] > Status.AT_BOUND
        if failed or features.df[row] > 1 or not features.has_values:
            cause = LABELS[features.status[row]] if failed else "it has no single estimate"
            raise InputError(f"The feature {what!r} has no profile: {cause}.")

        def as_set(ends: tuple[Floats, Floats]) -> list[tuple[End, End]]:
            low, high = (
                End(
                    float(x),
                    "unbounded" if np.isinf(x) else "at_bound" if x == bound else "crossed",
                )
                for (x,), bound in zip(ends, self._range(row), strict=True)
            )
            return [] if np.isnan(low.value + high.value) else [(low, high)]

        def tested(part: str, values: Floats) -> Floats:
            finite = np.isfinite(values)
            out = np.where(
                np.isnan(values), np.nan, np.where(values == features.estimate[row], 0, np.inf)
            )
            test = features.against(values[finite], np.repeat(rows, finite.sum()))
            out[finite] = getattr(test, part)
            return out

        return Profile(
            str(what),
            lambda: float(features.estimate[row]),
            partial(tested, "log_ratio"),
            lambda log_k: as_set(features.support_ends(log_k, rows)),
            lambda alpha: as_set(features.confidence_ends(alpha, rows)),
            partial(tested, "z"),
            lambda: float(np.broadcast_to(features.score_df, len(self.names))[row]),
        )

    def weighing(self, null: Null) -> PureWeighing:
        if null != Null() and not self.features.has_values:
            raise InputError(
                "A bare p-value tests one null only. Use from_estimates to try others."
            )
        return FeatureWeighing(self.features, null)

    def describe(self) -> Description:
        base, status = self._description, self.features.status
        notes = [
            f"Status {LABELS[code]!r}, {plural(count, 'feature')}: "
            f"{listed(self.names[status == code], 3)}."
            for code, count in enumerate(np.bincount(status))
            if code and count
        ]
        if (status == Status.PERFECT_FIT).any():
            notes.append(
                "A perfect fit has no finite weight, so the row 'all' and counts leave it out."
            )
        facts = [*base.facts, ("Features", f"{len(self.names):,}")]
        return replace(base, facts=facts, notes=base.notes + notes)

    def surface(self, pair: tuple[Any, Any], frames: list[Span], log_k: float) -> Surface:
        refuse_shared_samples(self.features, self.weighing(Null()).positions(pair).tolist())
        x, y = (np.linspace(*frame, FINE_GRID) for frame in frames)
        # The likelihoods of independent features multiply.
        logs = np.add.outer(self.profile(pair[0])(x), self.profile(pair[1])(y))
        return x[:, None] + 0 * logs, y + 0 * x[:, None], logs

    def _range(self, row: int) -> Span:
        """Return the least and the greatest value that a feature can have."""
        return -np.inf, np.inf

    def statistic(self, name: str) -> Any:
        value = self._statistics[name]
        return value() if callable(value) else value
