"""Independent studies of the same features, lined up on one list of names."""

from collections.abc import Hashable, Mapping

import numpy as np
import pandas as pd

from likelihoodist._evidence.common.features import ALL, IndependentFeatures, Status, Test
from likelihoodist._types import Bools, Floats, Ints


class Study:
    """One study, with an entry for each feature of them all.

    It *has* a feature if it gives that a likelihood with a best value, which may be infinite. For
    any other, its `estimate` and its tests are NaN.
    """

    def __init__(self, features: IndependentFeatures, rows: Ints) -> None:
        """`rows` says where each feature is among the study's own, or is -1."""
        self.features, self.rows = features, rows
        self.status = np.where(rows < 0, np.int8(Status.EMPTY), features.status[rows])
        self.has = (self.status <= Status.AT_BOUND) & ~np.isnan(features.estimate[rows])
        self.estimate, self.se = self.lined_up(features.estimate), self.lined_up(features.se)
        self.df = np.where(
            self.has, np.broadcast_to(features.score_df, len(features.names))[rows], np.inf
        )

    def lined_up(self, values: Floats) -> Floats:
        """Put a value for each of the study's own features in the shared order."""
        return np.where(self.has, values[self.rows], np.nan)

    def own(self, chosen: Ints) -> Ints:
        """Return the study's own positions of those chosen features that it has."""
        return self.rows[chosen[self.has[chosen]]]

    def against(self, value: float | Floats, chosen: Ints | slice = ALL) -> Test:
        """Test features at a value, or at one value each."""
        if isinstance(chosen, slice) and not np.ndim(value):  # A scan may know these already.
            return Test(*(self.lined_up(part)[chosen] for part in self.features.against(value)))
        has = self.has[chosen]
        found = np.full((2, len(has)), np.nan)
        if has.any():
            values = np.asarray(value)[has] if np.ndim(value) else value
            found[:, has] = self.features.against(values, self.rows[chosen][has])
        return Test(*found)


class CombinedFeatures(IndependentFeatures):
    """Features whose evidence comes from several studies, of which `needed` must have each."""

    def __init__(self, names: pd.Index, studies: Mapping[Hashable, Study], needed: int = 1) -> None:
        self.studies, self.needed = studies, needed
        count = np.sum([study.has for study in studies.values()], axis=0)
        status = np.where(count < needed, np.int8(Status.TOO_FEW_STUDIES), np.int8(Status.OK))
        estimate, se = np.full((2, len(names)), np.nan)
        super().__init__(names, estimate, se, 1, status)
        self.columns = {"studies": count}
        self.share_samples = any(study.features.share_samples for study in studies.values())

    def design_effect(self, chosen: Ints) -> float:
        # A combined score's correlations are averages of the studies', so the largest D bounds it.
        # That D is reached where one study decides, as it does for features that it alone lacks an
        # effect in, or alone has.
        owns = ((study, study.own(chosen)) for study in self.studies.values())
        return max(
            (s.features.design_effect(np.sort(own)) for s, own in owns if len(own)), default=1
        )

    def null_inflation(self, chosen: Ints) -> float:
        owns = ((study, study.own(chosen)) for study in self.studies.values())
        return max((s.features.null_inflation(own) for s, own in owns if len(own)), default=1)

    def is_sparse(self, chosen: Ints) -> Bools:
        ample = np.zeros(len(chosen), dtype=int)
        for study in self.studies.values():
            ample += study.has[chosen] & ~study.features.is_sparse(study.rows[chosen])
        return (ample < self.needed) & (self.status[chosen] <= Status.AT_BOUND)
