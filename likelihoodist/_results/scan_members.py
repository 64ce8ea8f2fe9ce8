"""What a scan can tell beyond the term that it weighs: other coefficients, and single features."""

from collections.abc import Hashable, Mapping, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any, Self

import pandas as pd

from likelihoodist._calls import numerical, restartable
from likelihoodist._display import canvas
from likelihoodist._display.canvas import Axes, Figure
from likelihoodist._display.feature_plot import draw_feature
from likelihoodist._errors import InputError
from likelihoodist._evidence.common.weighing import positions
from likelihoodist._evidence.quantities.reference_grid import ReferenceGrid
from likelihoodist._evidence.regression.fitted_model import FittedModel
from likelihoodist._results.feature_picture import feature_picture
from likelihoodist._results.parameters import Wording
from likelihoodist._results.pure_results import PureResults
from likelihoodist._results.regression_results import RegressionResults
from likelihoodist._scan.coefficients import coefficient_table
from likelihoodist._scan.feature_fits import feature_fit
from likelihoodist._scan.feature_model import FEATURE
from likelihoodist._scan.targets import Target, contrast_targets

if TYPE_CHECKING:
    from likelihoodist._results.feature_results import FittedScan


class ScanMembers(PureResults):
    """The members of `ScanResults` that fit its features again."""

    _belongs_to = "the result of lk.scan()"
    _fitted: "FittedScan"

    @cached_property
    def _coefficients(self) -> pd.DataFrame:
        return coefficient_table(self._fitted.scanner, self._fitted.features.status)

    @property
    @numerical
    def coefs(self) -> pd.DataFrame:
        """Every coefficient, with a row for each feature.

        A column holds the estimates of `with_term` for that coefficient. So it is NaN where a
        feature's own rows cannot estimate it, and infinite under separation. Any latent factors are
        this scan's own.

        Examples
        --------
        >>> import likelihoodist as lk
        >>> data, values = {"g": list("aabbcc")}, [[1], [2], [3], [5], [9], [8]]
        >>> lk.scan("feature ~ g", data, features=values).coefs.round(2)
                 Intercept  g[T.b]  g[T.c]
        feature
        0              1.5     2.5     7.0
        """
        return self._coefficients.copy()

    @numerical
    def contrasts(
        self,
        factor: str | Sequence[str],
        *,
        by: str | Sequence[str] | None = None,
        ref: Any = None,
        at: Mapping[str, Any] | None = None,
        weights: str = "equal",
    ) -> dict[str, Self]:
        """Return a scan for each difference between a factor's levels, keyed by its name.

        Each is `with_term` of that contrast, so they share what moderation has learnt. The
        arguments and names are those of `RegressionResults.contrasts`. A contrast is the same for
        every feature: any covariate in it is at its mean over all the samples. Any latent factors
        are estimated once, for all the contrasts together.

        Examples
        --------
        >>> import likelihoodist as lk
        >>> data, values = {"g": list("aabbcc")}, [[1], [2], [3], [5], [9], [8]]
        >>> pairs = lk.scan("feature ~ g", data, features=values).contrasts("g")
        >>> {name: pair.params.round(2).item() for name, pair in pairs.items()}
        {'g[b - a]': 2.5, 'g[c - a]': 7.0, 'g[c - b]': 4.5}
        """
        shape = self._fitted.scanner.solver.shape
        template = FittedModel(shape.model.adapter, shape.template, adjust=False)
        grid = ReferenceGrid(template, factor, by, at, weights, for_contrasts=True)
        # The template's values of the feature are made up, so only its levels mean anything.
        named = [*grid.factors, *grid.by]
        involved = {
            name
            for one in grid.factors
            for names in grid.variables.products(one.name)
            for name in names
        }
        has_levels = any(one.name == FEATURE and one.reference is not None for one in named)
        if shape.shares_samples and FEATURE in involved and not has_levels:
            raise InputError(
                "These contrasts depend on the values of each feature, so they are not the same "
                "for all. Give with_term() a contrast of coefficients, or ask one feature: "
                "feature(name).contrasts(...)."
            )
        targets, with_term = contrast_targets(grid, ref), self._fitted.with_term
        if self._fitted.one_model is not None:
            together = Target.spanning(", ".join(targets), targets.values(), template.spec)
            with_term = self._fitted.one_model(together)
        null = self._weighing.null
        return {name: type(self)(with_term(target), null) for name, target in targets.items()}

    def _fit_of(self, name: Hashable) -> FittedModel:
        (position,) = positions(self._weighing, [name])
        return feature_fit(self._fitted.scanner, self._fitted.features, position)

    @restartable
    @numerical
    def feature(self, name: Hashable) -> RegressionResults:
        """Return one feature's regression, as `evidence` gives it.

        It has the feature's own rows, weights and offset, any latent factors, and any moderated
        variance or dispersion, so that it agrees with the feature's row. To predict, give new rows
        the columns of `latent` too.

        Its terms are weighed against 0, since a null from `with_null` is about the scan's term
        alone. For another null, use its `weigh`, as in ``weigh("abs(dose) > 0.5")``.

        Examples
        --------
        >>> import likelihoodist as lk
        >>> samples, expression = lk.datasets.load_golub()
        >>> res = lk.scan("feature ~ leukemia", samples, features=expression)
        >>> res.feature("M27891_at").feature_table()["log_w"].round(1).to_dict()
        {'leukemia': 28.2}
        """
        return RegressionResults(self._fit_of(name))

    @restartable
    @numerical
    def plot_feature(
        self,
        name: Hashable,
        x: str | None = None,
        *,
        by: str | None = None,
        k: float = 8,
        labels: Wording | None = None,
        ax: Axes | None = None,
    ) -> Figure:
        """Draw one feature's data, and its fitted means with their 1/k support intervals.

        Each mean is the prediction of `feature`, averaged over the other variables' values in the
        data, with any random effects at 0. A model without a link, such as a zero-inflated one, has
        its `RegressionResults.marginal_means` instead. The data are adjusted for an offset or
        exposure, and not for other covariates. A binary response is shown as proportions.

        Parameters
        ----------
        name : hashable
            The feature.
        x, by : str, optional
            The variable along the axis, and a factor to colour by. By default they come from the
            terms that were weighed, and from any interaction with those.
        k : float, default 8
            The level of support.
        labels : mapping, optional
            Your own words for the feature, the variables and their levels.
        ax : Axes, optional
            Where to draw; by default, on a new figure.

        Examples
        --------
        >>> import matplotlib.pyplot as plt
        >>> import likelihoodist as lk
        >>> samples, expression = lk.datasets.load_golub()
        >>> res = lk.scan("feature ~ leukemia", samples, features=expression)
        >>> figure = res.plot_feature("M27891_at")
        >>> figure.axes[0].get_xlabel()
        'leukemia'
        >>> plt.close(figure)
        """
        shape = self._fitted.scanner.solver.shape
        tested = shape.target.terms(shape.template.design)
        result, wording = (
            RegressionResults(self._fit_of(name)),
            {} if labels is None else dict(labels),
        )
        picture = feature_picture(result, name, tested, x, by, k, wording)
        draw_feature(ax := canvas.axes(ax), picture)
        return canvas.figure_of(ax)
