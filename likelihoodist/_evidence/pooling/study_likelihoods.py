"""Independent features as the studies of a meta-analysis."""

import numpy as np

from likelihoodist._errors import InputError, listed, plural
from likelihoodist._evidence.common.features import IndependentFeatures
from likelihoodist._evidence.common.status import LABELS, Status
from likelihoodist._evidence.independent.tabulating import tabulate
from likelihoodist._models.profile_table import ProfileTable
from likelihoodist._models.study_integrals import NormalStudies, Studies, TabulatedStudies
from likelihoodist._process_state import ignoring_warnings
from likelihoodist._types import Floats, Ints

# The support intervals that mark out the middle of a profile. The last is for one that is open.
_LEVELS = np.log([100, 1.2])
# A study's calibration can have a corner, and matters only in a small pool, which gets finer grids.
_N_MIDDLE, _FEWEST_POINTS = 17, 150
_N_STAGES = 5  # The tables then reach up to 3,000 standard errors.
# Such a feature has no likelihood that depends on its effect, so it is left out with just a note.
_UNINFORMATIVE = (Status.SEPARATED, Status.CONSTANT, Status.NOT_IDENTIFIABLE)


class StudyLikelihoods:
    """The features that say something of their effect, each with its likelihood.

    Attributes
    ----------
    rows : ndarray
        Their positions among the features.
    notes : list of str
        Which others were left out, and why.
    warnings : list of str
        Those of the notes that are about data which might have said something.
    """

    def __init__(self, features: IndependentFeatures, *, is_moderated: bool = False) -> None:
        _refuse_unsuitable(features)
        self.features, status = features, features.status
        self.rows: Ints = np.flatnonzero((status <= Status.AT_BOUND) & ~np.isnan(features.estimate))
        # Given its prior, a moderated likelihood is exact, and no estimate of a variance.
        self._df = np.broadcast_to(np.inf if is_moderated else features.score_df, len(status))
        self._tables: dict[int, ProfileTable] = {}
        if not features.is_normal and len(self.rows):
            tables = dict(zip(self.rows.tolist(), self._tabulated(), strict=True))
            if lost := [row for row, table in tables.items() if len(table.values) < 2]:
                raise InputError(
                    f"The profile of {listed(features.names[lost])} could not be computed, so it "
                    "cannot be pooled. Look at that study by itself, or leave it out."
                )
            self._tables = {row: table for row, table in tables.items() if not table.is_flat}
            self.rows = np.array(list(self._tables), dtype=int)
        self.warnings: list[str] = []
        self.notes = [] if len(self.rows) == len(status) else self._left_out()
        if not len(self.rows):
            raise InputError(
                f"No study says anything of the effect. {' '.join(self.notes)} If each has too few "
                "rows for a fit of its own, as matched pairs do, fit all the rows at once with "
                "lk.evidence, and add a term for the study, such as (1 | study)."
            )

    def _tabulated(self) -> list[ProfileTable]:
        features, rows = self.features, self.rows
        if (given := features.tables(rows)) is not None:
            return given
        marks = np.vstack([features.support_ends(level, rows) for level in _LEVELS]).T
        size = max(_N_MIDDLE, _FEWEST_POINTS // len(rows) ** 2)
        scores: list[dict[float, float]] = [{} for _ in rows]

        def evaluate(values: Floats, which: Ints) -> Floats:
            test = features.against(values, rows[which])
            for study, value, z in zip(which.tolist(), values.tolist(), test.z, strict=True):
                scores[study][value] = z
            return -test.log_ratio

        with ignoring_warnings():  # A refit that fails ends its table, and the fit checks for that.
            tables = tabulate(
                evaluate, [_middle(ends[np.isfinite(ends)], size) for ends in marks], _N_STAGES
            )
        return [
            ProfileTable(table.values, table.logs, np.array([z[x] for x in table.values]), df)
            for table, z, df in zip(tables, scores, self._df[rows], strict=True)
        ]

    def _left_out(self) -> list[str]:
        names, status = self.features.names, self.features.status.copy()
        status[np.setdiff1d(np.flatnonzero(status <= Status.AT_BOUND), self.rows)] = Status.CONSTANT
        is_out = status > Status.AT_BOUND
        notes = []
        if (flat := is_out & np.isin(status, _UNINFORMATIVE)).any():
            notes.append(
                "Left out, since they have a flat likelihood or a constant response, as a trial "
                f"with no events in either arm has: {listed(names[flat])}."
            )
        for code in np.unique(status[is_out & ~flat]):
            own = names[status == code]
            notes.append(
                f"Left out {plural(len(own), 'feature')} with no likelihood, and the status "
                f"{LABELS[code]!r}: {listed(own)}."
            )
            self.warnings.append(notes[-1])
        return notes

    def of(self, rows: Ints) -> Studies:
        """Return the likelihoods of some of the `rows`."""
        if self.features.is_normal:
            return NormalStudies(self.features.estimate[rows], self.features.se[rows])
        return TabulatedStudies([self._tables[row] for row in rows.tolist()])


def _middle(marks: Floats, size: int) -> Floats:
    """Return a grid over the finite ends of a profile's support intervals."""
    low, high = (marks.min(), marks.max()) if len(marks) else (0.0, 0.0)
    margin = 0.0 if high > low else max(abs(low), 1.0)
    return np.linspace(low - margin, high + margin, size)


def _refuse_unsuitable(features: IndependentFeatures) -> None:
    if not features.has_values:
        raise InputError(
            "Bare p-values have no effects to pool. Give estimates and their standard errors to "
            "lk.from_estimates."
        )
    if features.share_samples:
        raise InputError(
            "These features were measured on the same samples, so they are not independent "
            "studies and cannot be pooled. For studies in long data, use lk.scan(..., by=...)."
        )
    if (features.df > 1).any():
        raise InputError(
            "The term has several columns, so there is no one effect to pool. Scan again with one "
            "coefficient or contrast as the `term`."
        )
