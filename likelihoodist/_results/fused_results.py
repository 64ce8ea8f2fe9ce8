"""The results of `fuse` and of `fuse_models`."""

from collections.abc import Hashable, Iterator
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any, Generic, TypeVar

import pandas as pd

from likelihoodist._calls import numerical, restartable
from likelihoodist._display import canvas
from likelihoodist._display.canvas import Axes, Figure
from likelihoodist._display.estimate_scale import EstimateScale
from likelihoodist._display.findings import Findings
from likelihoodist._display.likelihood_plots import draw_count
from likelihoodist._display.report import Picture
from likelihoodist._display.scatter_plots import draw_fusion
from likelihoodist._evidence.common.weighing import Weighing, feature_table
from likelihoodist._fusion.cells import count_columns
from likelihoodist._fusion.count_fusion import CountFusion
from likelihoodist._fusion.model_fusion import ModelFusion
from likelihoodist._hypotheses.tree import any_of
from likelihoodist._results import funnels, plotting
from likelihoodist._results.evidence_results import (
    STATSMODELS_MEMBERS,
    EvidenceResults,
    MissingMember,
)
from likelihoodist._results.parameters import Wording
from likelihoodist._results.plotting import BENCHMARKS

if TYPE_CHECKING:
    from likelihoodist._results.pure_results import PureResults

Before = TypeVar("Before", bound=EvidenceResults)

# Fusion changes weights and leaves the fit alone, so these are the same before and after it.
_OF_THE_FIT = {"llf", "aic", "bic", "nobs", "df_model", "df_resid", "model", "cov_params"}
_OF_THE_FIT |= {"predict", "get_prediction", "prediction_int", "i_squared"}
_OF_THE_FIT |= {
    "derive",
    "marginal_means",
    "contrasts",
    "effects",
    "term_table",
    "group_effects",
    "plot_group_effects",
    "check_ph",
    "plot_ph",
}
_OF_THE_FIT |= STATSMODELS_MEMBERS
_OF_THE_FIT |= {"imputations", "missing_information"}
_OF_THE_FIT |= {"latent", "enrichment", "shrink", "plot_trend", "study_table"}
_OF_THE_FIT |= {"coefs", "feature", "plot_feature"}
_OF_THE_FIT |= {"cochran_q", "plot_funnel"}


class AnyFusion(EvidenceResults, Generic[Before]):
    """What the results of `fuse` and of `fuse_models` have in common."""

    _belongs_to = "a fused result. Call fuse() first"

    def __init__(self, before: Before, weighing: Weighing) -> None:
        self._unfused, self._weighing = before, weighing

    @property
    def _pure(self) -> "PureResults":
        return self._unfused._pure

    @property
    def unfused(self) -> Before:
        """The result that was fused.

        Its ``llf``, ``predict`` and other members that describe the fit can be asked of the fused
        result too, but a type checker knows of them only here.
        """
        return self._unfused

    def _missing_member(self, name: str) -> Any:
        if name == "plot_ma" and hasattr(self._pure, name):  # It shows the fused grades.
            return partial(plotting.ma, self._pure._fitted.features, self)
        if name == "plot_studies" and hasattr(self._pure, name):  # So does this.
            return partial(getattr(type(self._pure), name), self)
        if name == "plot_funnel" and hasattr(self._pure, name) and not self._parameters.has_terms:
            return partial(funnels.of_features, self._pure._fitted.features, self)
        if name in self._new_scans:
            raise MissingMember(
                f"`{name}` scans again, so use it before fusing, as in "
                f"fused.unfused.{name}(...). Then fuse each scan that it gives."
            )
        return getattr(self._pure, name) if name in _OF_THE_FIT else super()._missing_member(name)

    @property
    def _new_scans(self) -> set[str]:
        """The members that would give pure scans, which a reader could take for fused ones."""
        return {"with_term", "contrasts"} if hasattr(self._pure, "with_term") else set()

    def _can_answer(self, name: str) -> bool:
        return self._pure._can_answer(name)

    def __dir__(self) -> list[str]:
        borrowed = {*_OF_THE_FIT, "plot_ma", "plot_studies"} & {*dir(self._pure)}
        return sorted({*super().__dir__(), *(borrowed - self._new_scans)})

    def _pictures(self, found: Findings, top: int | None) -> Iterator[Picture]:
        if (draw := getattr(self, "plot_studies", None)) is not None:
            yield Picture("The scores of the first two studies, by fused grade.", draw)
        yield from super()._pictures(found, top)
        if found.n_features:
            yield Picture(f"Each fused weight against the pure one. {BENCHMARKS}", self.plot_fusion)

    @restartable
    @numerical
    def plot_fusion(self, *, labels: int | Wording | None = None, ax: Axes | None = None) -> Figure:
        """Draw each fused weight against the pure one. The arguments are as in `plot_volcano`.

        Examples
        --------
        >>> import matplotlib.pyplot as plt
        >>> import likelihoodist as lk
        >>> figure = lk.from_estimates({"a": 4.0, "b": 0.5}, 1.0).fuse().plot_fusion()
        >>> figure.axes[0].get_ylabel()
        'fused weight of evidence'
        >>> plt.close(figure)
        """
        table, named = plotting.named_points(self, feature_table(self._weighing), labels)
        draw_fusion(ax := canvas.axes(ax), table, named)
        return canvas.figure_of(ax)


class FusedResults(AnyFusion[Before]):
    """Weights that allow for how many features were tried. `PureResults.fuse` returns one.

    Examples
    --------
    >>> import likelihoodist as lk
    >>> fused = lk.from_estimates([3.0], 1.0).fuse()
    >>> round(fused.weigh(lk.any_of()).log, 1), fused.unfused.weigh(lk.any_of()).log
    (3.8, 4.5)
    """

    _belongs_to = "the result of fuse(), which has a likelihood for the count. Call fuse() first"
    _weighing: CountFusion

    @property
    def margin(self) -> float | None:
        """The smallest effect that a grade of "against" rules out, on the estimates' scale.

        It is None for an interval null, for features without estimates, and for the terms of a
        regression, which by default each have three of their standard errors.

        Examples
        --------
        >>> import likelihoodist as lk
        >>> lk.from_estimates([0.1, 0.4, 2.0], [0.25, 0.5, 1.0]).fuse().margin
        1.5
        """
        return self._weighing.margin.width

    def _findings(self, k: float, scale: EstimateScale, top: int | None) -> Findings:
        found, weighing = super()._findings(k, scale, top), self._weighing
        found = replace(found, margin=self.margin, has_term_margins=weighing.margin.is_per_term)
        if found.sets.empty:
            return found
        names = weighing.tests().features.names
        members = weighing.groups_of_features()
        groups = [None, *(names[members[label]] for label in found.sets.index[1:])]
        grades = [self.weigh(any_of(group)).grade for group in groups]
        return replace(found, sets=found.sets.assign(grade=grades))

    def _pictures(self, found: Findings, top: int | None) -> Iterator[Picture]:
        yield from super()._pictures(found, top)
        if "count" in found.sets:
            caption = f"The support for each number of {found.noun}s that are not null."
            yield Picture(caption, self.plot_count)

    @restartable
    @numerical
    def count_profile(self, group: Hashable | None = None) -> pd.Series:
        """Return the log support for each number of features that are not null.

        Parameters
        ----------
        group : hashable, optional
            One of the fused groups; by default, the total. That of more than ten features is by
            default the same as without groups.

        Examples
        --------
        >>> import likelihoodist as lk
        >>> lk.from_estimates([3.0], 1.0).fuse().count_profile().round(1).tolist()
        [-3.8, 0.0]
        """
        return self._weighing.count_profile(group)

    @restartable
    @numerical
    def plot_count(self, group: Hashable | None = None, *, ax: Axes | None = None) -> Figure:
        """Draw `count_profile`: the support for each number of features that are not null.

        Parameters
        ----------
        group : hashable, optional
            One of the fused groups; by default, the total.
        ax : Axes, optional
            Where to draw; by default, on a new figure.

        Examples
        --------
        >>> import matplotlib.pyplot as plt
        >>> import likelihoodist as lk
        >>> figure = lk.from_estimates({"a": 4.0, "b": 0.5}, 1.0).fuse().plot_count()
        >>> figure.axes[0].get_xlabel()
        'number of features that are not null, of 2'
        >>> plt.close(figure)
        """
        profile = self._weighing.count_profile(group)
        label = "terms" if self._parameters.has_terms else "features"
        label += "" if group is None else f" in {group}"
        best = count_columns(self._weighing.blocks_of(group))
        draw_count(ax := canvas.axes(ax), profile, best, label)
        return canvas.figure_of(ax)


class ModelFusionResults(AnyFusion[Before]):
    """The evidence of a detailed model, fused with a coarser one. `fuse_models` returns one.

    Examples
    --------
    >>> import likelihoodist as lk
    >>> f, g = lk.from_estimates({"b": 1.0}, 1.0), lk.from_estimates({"c": 3.0}, 1.0)
    >>> fused = lk.fuse_models(f, g, phi={"c": "b"}, partition=[0])
    >>> fused.weigh("b > 0").log, fused.unfused.weigh("b > 0").log
    (4.5, 0.5)
    """

    _belongs_to = "the result of fuse_models()"
    _weighing: ModelFusion

    def _findings(self, k: float, scale: EstimateScale, top: int | None) -> Findings:
        return replace(super()._findings(k, scale, top), cells=self.cell_table())

    @restartable
    @numerical
    def cell_table(self) -> pd.DataFrame:
        """Return the cells of the partition.

        Returns
        -------
        DataFrame
            Each cell's log support under g and under f, and the features for which it decides
            the support of "not null" and of "null".

        Examples
        --------
        >>> import likelihoodist as lk
        >>> f, g = lk.from_estimates({"b": 1.0}, 1.0), lk.from_estimates({"c": 3.0}, 1.0)
        >>> lk.fuse_models(f, g, phi={"c": "b"}, partition=[0]).cell_table()["log_l_g"].to_dict()
        {'c <= 0': -4.5, 'c > 0': 0.0}
        """
        return self._weighing.cell_table()
