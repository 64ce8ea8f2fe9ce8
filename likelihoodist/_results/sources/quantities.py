"""Some quantities of one regression, as the source of a result."""

from collections.abc import Callable, Hashable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from likelihoodist._display.canvas import Span
from likelihoodist._errors import InputError, listed, warn
from likelihoodist._evidence.common.features import Rows
from likelihoodist._evidence.common.nulls import Null
from likelihoodist._evidence.common.status import LABELS, Status
from likelihoodist._evidence.common.weighing import Description
from likelihoodist._evidence.fits.quantity import Quantity
from likelihoodist._evidence.quantities.rows import OwnNulls, Row
from likelihoodist._evidence.quantities.weighing import Quantities, QuantityWeighing
from likelihoodist._evidence.regression.intervals import Confidence, support_sets
from likelihoodist._evidence.regression.surface import joint_log_ratios
from likelihoodist._hypotheses.parser import parse_linear
from likelihoodist._hypotheses.tokens import Vocabulary
from likelihoodist._inputs.design import Design
from likelihoodist._results.parts.profile import Profile
from likelihoodist._results.sources.regression import PARALLEL, RegressionSource
from likelihoodist._results.sources.regression_profiles import quantity_profile
from likelihoodist._results.sources.source import COARSE_GRID, Source, Surface
from likelihoodist._types import Floats

_STATUS_NOTES = {
    Status.NOT_IDENTIFIABLE: "The design cannot estimate {}, for lack of the right rows.",
    Status.CONSTANT: "The formula fixes {}, so there is no weight.",
    Status.SEPARATED: "The data are separated, so the best value of {} is a limit. Weights and "
    "interval ends are exact.",
    Status.AT_BOUND: "Best at the edge of the parameter space: {}.",
}


class QuantitySource(Source):
    """Some rows of a fitted regression.

    `description` has the title, what is to be said besides the regression's facts, and the name
    of an exponentiated estimate. Without that name the rows are not logarithms.
    """

    def __init__(
        self, fitted: RegressionSource, rows: Sequence[Row], description: Description
    ) -> None:
        self.fitted, self.quantities = fitted, Quantities(fitted.terms, rows)
        self.names = pd.Index([row.name for row in rows], dtype=object)
        if self.names.has_duplicates:
            raise InputError(
                f"Two rows would be named {self.names[self.names.duplicated()][0]!r}. Give each "
                "level or value once."
            )
        self.adjust = fitted.regression.adjust
        self.null, self._description = OwnNulls.of(list(rows)), description

    def estimates(self) -> Floats:
        return self.quantities.features().estimate

    def errors(self) -> Floats:
        return self.quantities.features().se

    def wald_df(self) -> float:
        return self.fitted.wald_df()

    def support_ends(self, log_k: float | Confidence, rows: Rows) -> tuple[Floats, Floats]:
        wanted = [self.quantities.rows[i] for i in np.arange(len(self.names))[rows]]
        known = [i for i, row in enumerate(wanted) if row.quantity is not None]
        quantities = [row.quantity for row in wanted if row.quantity is not None]
        ends, broken = np.full((2, len(wanted)), np.nan), []
        sets = support_sets(self.fitted.regression, quantities, log_k)
        for i, pieces in zip(known, sets, strict=True):
            transform = wanted[i].transform
            if pieces := pieces if transform is None else transform.image(pieces):
                ends[:, i] = pieces[0][0].value, pieces[-1][1].value
            broken += [wanted[i].name] * (len(pieces) > 1)
        if broken:
            warn(
                f"The support set of {listed(broken)} has gaps, and these are its outermost ends. "
                "See profile().support_set()."
            )
        return ends[0], ends[1]

    def confidence_ends(self, alpha: float, rows: Rows) -> tuple[Floats, Floats]:
        return self.support_ends(Confidence(alpha), rows)

    def _read(self, what: Any) -> tuple[Row, Quantity]:
        """Find a row by name, or make one from a linear expression in rows that are linear."""
        if not isinstance(what, str):
            raise TypeError(
                "Name a row of this result. For a function of the parameters, use the "
                "regression's derive()."
            )
        expression = parse_linear(what, Vocabulary(self.names))
        features, parts = self.quantities.features(), []
        for index, weight in expression.weights.items():
            row = self.quantities.rows[index]
            if row.quantity is None or not features.testable[index]:
                raise InputError(f"{row.name!r} has no profile: {LABELS[features.status[index]]}.")
            if len(expression.weights) == 1 and weight == 1 and not expression.constant:
                return row, row.quantity
            if row.transform or row.quantity.curve or np.isfinite(row.quantity.bounds).any():
                raise InputError(
                    f"{row.name!r} is not linear in the coefficients, so it is profiled only by "
                    "itself. Use weigh() to compare it with other rows."
                )
            parts.append(float(weight) * np.append(row.quantity.row, row.quantity.shift))
        total = np.sum(parts, axis=0)
        if np.linalg.norm(total[:-1]) < 1e-9 * np.linalg.norm(parts[0][:-1]):
            raise InputError(f"{what!r} is the same whatever the parameters, so it has no profile.")
        quantity = Quantity(total[:-1], total[-1] + float(expression.constant))
        return Row(what, quantity), quantity

    def profile(self, what: Hashable | Callable[[pd.Series], float]) -> Profile:
        row, quantity = self._read(what)
        return quantity_profile(self.fitted.regression, row.name, quantity, row.transform)

    def weighing(self, null: Null) -> QuantityWeighing:
        return QuantityWeighing(self.quantities, null)

    def surface(self, pair: tuple[Any, Any], frames: list[Span], log_k: float) -> Surface:
        rows, quantities = zip(*map(self._read, pair), strict=True)
        directions = np.array(
            [own.gradient(self.fitted.fit.interior_point()) for own in quantities]
        )
        directions /= np.linalg.norm(directions, axis=1, keepdims=True)
        if abs(directions[0] @ directions[1]) > PARALLEL:
            raise InputError(f"{pair[0]!r} and {pair[1]!r} fix each other. Use profile() on one.")
        axes = [np.linspace(*frame, COARSE_GRID) for frame in frames]
        sources = [np.array([*map(row.source, axis)]) for row, axis in zip(rows, axes, strict=True)]
        inside, logs = np.ix_(*map(np.isfinite, sources)), np.full((COARSE_GRID,) * 2, np.nan)
        x, y = (grid[inside] for grid in np.meshgrid(*sources, indexing="ij"))
        logs[inside] = -joint_log_ratios(self.fitted.regression, quantities[0], quantities[1], x, y)
        x, y = np.meshgrid(*axes, indexing="ij")
        return x, y, logs

    def are_ratios(self, rows: Rows) -> bool:
        chosen = [self.quantities.rows[i] for i in np.arange(len(self.names))[rows]]
        known = [row for row in chosen if row.quantity is not None]
        return bool(known) and all(row.null == 1 and row.bounds == (0, np.inf) for row in known)

    def designs(self) -> list[Design]:
        return self.fitted.designs()

    def ratio_name(self) -> str:
        if self._description.ratio_name is None:
            raise InputError("These rows are not logarithms, so leave out `exponentiate`.")
        return self._description.ratio_name

    def describe(self) -> Description:
        own, fit = self._description, self.fitted.describe()
        features, regression = self.quantities.features(), self.fitted.regression
        status, cause = regression.without_variance()
        notes = [
            text.replace("{}", listed(self.names[features.status == code]))
            for code, text in _STATUS_NOTES.items()
            if (features.status == code).any()
        ]
        lacking = ~features.testable & np.isin(features.status, (status, Status.SEPARATED))
        if lacking.any():
            notes.append(f"There is no weight for {listed(self.names[lacking])}. {cause}")
        return replace(own, facts=fit.facts + own.facts, notes=own.notes + notes + fit.notes)
