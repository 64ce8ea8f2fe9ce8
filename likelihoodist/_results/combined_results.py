"""The result of `combine`: several studies of the same features."""

from collections.abc import Hashable, Iterator

import numpy as np
import pandas as pd

from likelihoodist._calls import numerical, restartable
from likelihoodist._display import canvas
from likelihoodist._display.canvas import Axes, Figure
from likelihoodist._display.findings import Findings
from likelihoodist._display.report import Picture
from likelihoodist._display.scatter_plots import AxisScale, plain_axis, scatter
from likelihoodist._errors import InputError, suggestion
from likelihoodist._evidence.common.nulls import Null
from likelihoodist._evidence.common.weighing import PureWeighing, feature_table
from likelihoodist._evidence.independent.matched_studies import CombinedFeatures, Study
from likelihoodist._evidence.independent.replication import (
    NoReplication,
    Replications,
    ReplicationWeighing,
)
from likelihoodist._results import plotting
from likelihoodist._results.evidence_results import EvidenceResults
from likelihoodist._results.feature_results import FeatureResults
from likelihoodist._results.parameters import Wording
from likelihoodist._types import Floats


class CombinedResults(FeatureResults):
    """The evidence from several studies of the same features. `combine` returns one.

    Examples
    --------
    >>> import likelihoodist as lk
    >>> one, two = lk.from_estimates({"a": 3.0}, 1.0), lk.from_estimates({"a": 4.0}, 1.0)
    >>> lk.combine({"one": one, "two": two}).params.to_dict()
    {'a': 3.5}
    """

    _belongs_to = "the result of lk.combine()"

    def _weighing_for(self, null: Null) -> PureWeighing:
        if not isinstance(features := self._fitted.features, Replications):
            return super()._weighing_for(null)
        if np.ndim(null.ends[0]):
            raise InputError(
                "Replication takes one null for all the features. Give a number or a pair."
            )
        return ReplicationWeighing(features, NoReplication(null.low, null.high, features.needed))

    def _can_answer(self, name: str) -> bool:
        return name == "with_null" or super()._can_answer(name)

    def _pvalues(self) -> Floats:
        return self._weighing.tests().pvalues

    def _pictures(self, found: Findings, top: int | None) -> Iterator[Picture]:
        yield Picture("The scores of the first two studies, by grade.", self.plot_studies)
        yield from super()._pictures(found, top)

    @restartable
    @numerical
    def study_table(self) -> pd.DataFrame:
        """Return what each study says of each feature, side by side.

        Returns
        -------
        DataFrame
            Its columns have two levels: ``estimate``, ``se`` or ``z``, and then the study. ``z`` is
            the normal deviate with the estimate's sign and its p-value against 0. A feature that
            a study lacks, or that has no likelihood there, has NaN.

        Examples
        --------
        >>> import likelihoodist as lk
        >>> one, two = lk.from_estimates({"a": 3.0}, 1.0), lk.from_estimates({"a": -4.0}, 2.0)
        >>> lk.combine({"one": one, "two": two}).study_table()["z"].loc["a"].to_dict()
        {'one': 3.0, 'two': -2.0}
        """
        studies = _studies(self)
        parts = {
            "estimate": {name: study.estimate for name, study in studies.items()},
            "se": {name: study.se for name, study in studies.items()},
            "z": {name: _signed_scores(study) for name, study in studies.items()},
        }
        columns = {(part, name): x for part, each in parts.items() for name, x in each.items()}
        return pd.DataFrame(columns, self._layout.names)

    @restartable
    @numerical
    def plot_studies(
        self,
        x: Hashable | None = None,
        y: Hashable | None = None,
        *,
        labels: int | Wording | None = None,
        ax: Axes | None = None,
    ) -> Figure:
        """Draw each feature's signed score in one study against that in another, by grade.

        Features that replicate lie towards two opposite corners, and those with an effect in one
        study alone lie along an axis. After `fuse`, the grades are the fused ones.

        Parameters
        ----------
        x, y : hashable, optional
            The studies; by default, the first two.
        labels, ax
            As in `plot_volcano`.

        Examples
        --------
        >>> import matplotlib.pyplot as plt
        >>> import likelihoodist as lk
        >>> one, two = lk.from_estimates([3.0, 0.2], 1.0), lk.from_estimates([4.0, 5.0], 1.0)
        >>> figure = lk.combine({"one": one, "two": two}, at_least=2).plot_studies()
        >>> figure.axes[0].get_ylabel()
        'signed score (z) in two'
        >>> plt.close(figure)
        """
        studies = _studies(self)
        others = (name for name in studies if name not in (x, y))
        pair = [next(others, None) if name is None else name for name in (x, y)]
        if len(studies) < 2 or pair[0] == pair[1]:
            raise InputError(
                "plot_studies() draws two different studies. Use plot_along() for one."
            )
        for name in pair:
            if name not in studies:
                raise InputError(f"No study {name!r}. {suggestion(name, studies)}")
        table, named = plotting.named_points(self, feature_table(self._weighing), labels)
        across, up = (_signed_scores(studies[name])[self._weighing.shown()] for name in pair)
        ax = canvas.axes(ax)
        scales = plain_axis(ax, np.append(across, 0)), AxisScale(canvas.limits(np.append(up, 0)))
        xlabel, ylabel = (f"signed score (z) in {canvas.literal(name, 30)}" for name in pair)
        ax.set(ylim=scales[1].frame, xlabel=xlabel, ylabel=ylabel)
        for rule in (ax.axhline, ax.axvline):
            rule(0, color=canvas.GREY, linewidth=0.8, zorder=1)
        scatter(ax, table, (across, up), scales, named)
        return canvas.figure_of(ax)


def _studies(result: EvidenceResults) -> dict[Hashable, Study]:
    features = result._pure._fitted.features
    assert isinstance(features, CombinedFeatures)
    return dict(features.studies)


def _signed_scores(study: Study) -> Floats:
    return np.copysign(study.against(0.0).z, study.estimate)
