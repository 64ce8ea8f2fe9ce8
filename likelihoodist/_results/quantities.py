"""The result that has a row for each of some quantities of a regression."""

import pandas as pd

from likelihoodist._calls import numerical, restartable
from likelihoodist._evidence.common.weighing import Weighing
from likelihoodist._results.pure import PureResults
from likelihoodist._results.sources.quantities import QuantitySource


class QuantityResults(PureResults):
    """The evidence about some quantities of one regression, such as contrasts or a risk ratio.

    `RegressionResults.derive`, `marginal_means`, `contrasts` and `effects` return one. Each row is
    both a parameter and a feature, and its null suits its scale: 0 for a difference, and 1 for a
    ratio. The rows come from one likelihood, so a hypothesis about several of them is weighed by a
    joint refit. A fusion allows for their correlation, and weighs them one at a time.

    Examples
    --------
    >>> import likelihoodist as lk
    >>> res = lk.evidence("y ~ x", {"x": [0, 1, 2, 3], "y": [1, 3, 2, 6]})
    >>> isinstance(res.derive({"at 10": "Intercept + 10 * x"}), lk.QuantityResults)
    True
    """

    _belongs_to = "the quantities of a regression, from derive(), contrasts() and the like"
    _source: QuantitySource

    def __init__(self, source: QuantitySource, weighing: Weighing | None = None) -> None:
        super().__init__(source, source.weighing(source.null) if weighing is None else weighing)

    @property
    @restartable
    @numerical
    def tvalues(self) -> pd.Series:
        """Each estimate less the null that suits its scale, over its standard error.

        Examples
        --------
        >>> import likelihoodist as lk
        >>> res = lk.evidence("y ~ x", {"x": [0, 1, 2, 3], "y": [1, 3, 2, 6]})
        >>> res.derive("exp(x)").tvalues.round(2).tolist()
        [1.16]
        """
        return (self.params - self._source.null.point) / self.bse
