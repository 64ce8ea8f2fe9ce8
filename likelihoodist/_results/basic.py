"""The result of the basic analyses: proportions, two means, and a correlation."""

from dataclasses import replace

import pandas as pd

from likelihoodist._display.canvas import Axes, Figure
from likelihoodist._display.estimate_scale import EstimateScale
from likelihoodist._display.findings import Findings
from likelihoodist._evidence.common.weighing import Weighing
from likelihoodist._results.pure import PureResults
from likelihoodist._results.sources.basic import BasicSource


class BasicResults(PureResults):
    """The evidence about one quantity, or about one comparison on several scales.

    `proportion`, `two_proportions`, `two_means` and `correlation` return one.

    Examples
    --------
    >>> import likelihoodist as lk
    >>> lk.proportion(9, 10).with_null(0.6).feature_table()["log_w"].tolist()
    [2.26]
    """

    _belongs_to = "the result of lk.proportion() and the like"

    def __init__(self, source: BasicSource, weighing: Weighing | None = None) -> None:
        super().__init__(source, source.weighing(source.null) if weighing is None else weighing)

    def _findings(self, k: float, scale: EstimateScale, top: int | None) -> Findings:
        found = super()._findings(k, scale, top)
        return replace(found, sets=pd.DataFrame(), n_sets=0, is_one_question=True)

    def plot(
        self, *, exponentiate: bool = False, log2: bool = False, ax: Axes | None = None
    ) -> Figure:
        """Draw the likelihood of the first row, and return the figure. See `Profile.plot`.

        Examples
        --------
        >>> import matplotlib.pyplot as plt
        >>> import likelihoodist as lk
        >>> figure = lk.proportion(9, 10).plot()
        >>> figure.axes[0].get_xlabel()
        'p'
        >>> plt.close(figure)
        """
        return self.profile(self._source.names[0]).plot(exponentiate=exponentiate, log2=log2, ax=ax)
