"""Model classes that statsmodels lacks. Name one as the `model` of `evidence` or `scan`."""

from likelihoodist._models.lifetimes import EXTREME_VALUE, LOGISTIC, NORMAL, LifetimeAdapter
from likelihoodist._models.nonlinear import NonlinearAdapter

__all__ = ["LogLogistic", "LogNormal", "Nonlinear", "Weibull"]


class Weibull:
    """Weibull regression of lifetimes: log time is linear, plus sigma times an extreme-value error.

    The coefficients are those of R's ``survreg``, so their exponentials are time ratios. They are
    followed by ``sigma``, which is 1 over the Weibull shape. `RegressionResults.get_prediction`
    gives the median, another ``quantile``, or the chance of surviving to a ``time``.

    Parameters
    ----------
    status : column name or array, optional
        1 for an event, and 0 for a time that is censored on the right. By default all are events.
    entry : column name or array, optional
        The time at which each row came under observation, on the same clock as the response.
    subject : column name or array, optional
        Whose episode each row is, so that effects and marginal means count each subject once.
    offset : column name or array, optional
        A known part of log time.

    Examples
    --------
    >>> import likelihoodist as lk
    >>> data = {"days": [5, 8, 12, 20, 23, 30], "died": [1, 1, 1, 0, 1, 0]}
    >>> res = lk.evidence("days ~ 1", data, model=lk.models.Weibull, status="died")
    >>> res.params.round(2).tolist()
    [3.14, 0.71]
    """

    adapter = LifetimeAdapter(EXTREME_VALUE)


class LogNormal:
    """Log-normal regression of lifetimes, with the options and predictions of `Weibull`.

    Examples
    --------
    >>> import likelihoodist as lk
    >>> res = lk.evidence("days ~ 1", {"days": [2, 4, 8]}, model=lk.models.LogNormal)
    >>> res.predict(time=4).tolist()
    [0.5, 0.5, 0.5]
    """

    adapter = LifetimeAdapter(NORMAL)


class LogLogistic:
    """Log-logistic regression of lifetimes, with the options and predictions of `Weibull`.

    Examples
    --------
    >>> import likelihoodist as lk
    >>> res = lk.evidence("days ~ 1", {"days": [2, 4, 8]}, model=lk.models.LogLogistic)
    >>> res.predict().round(2).tolist()
    [4.0, 4.0, 4.0]
    """

    adapter = LifetimeAdapter(LOGISTIC)


class Nonlinear:
    """Nonlinear least squares. The formula's right side is an expression, as in R's ``nls``.

    It may use arithmetic, comparisons, ``np.where``, smooth functions such as ``exp``, and your
    own functions of those. Each parameter is a feature, with the null value 0.

    Parameters
    ----------
    start : dict
        The parameters' names, each with a first guess.
    bounds : dict, optional
        For some parameters, the least and the greatest value. None leaves a side open.
    weights : column name or array, optional
        Each row's variance is the common one over its weight.

    Examples
    --------
    >>> import likelihoodist as lk
    >>> data = {"day": [1, 2, 3, 4, 5, 7], "demand": [8.3, 10.3, 19, 16, 15.6, 19.8]}
    >>> formula, start = "demand ~ A * (1 - exp(-k * day))", {"A": 20, "k": 0.5}
    >>> res = lk.evidence(formula, data, model=lk.models.Nonlinear, start=start)
    >>> res.conf_int().round(2)
           0      1
    A  14.05  38.46
    k   0.13   1.81
    """

    adapter = NonlinearAdapter()
