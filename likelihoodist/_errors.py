"""The package's errors and warnings, and the wording that they share."""

import difflib
import inspect
import warnings
from collections.abc import Iterable
from itertools import islice
from typing import Any


class InputError(ValueError):
    """The data, the model or the question cannot be used as given.

    Examples
    --------
    >>> import likelihoodist as lk
    >>> try:
    ...     lk.from_estimates([1.0], [-2.0])
    ... except lk.InputError as error:
    ...     print("negative" in str(error))
    True
    """


class BadValue(InputError):
    """A row has a value that the model cannot have."""


class InfiniteValue(BadValue):
    """A variable of a formula is not finite on the rows that `labels` names."""

    labels: Any = ()


class NothingToFit(InputError):
    """The data are valid, but lack something that more rows may bring, such as an event."""


class FitError(ValueError):
    """A likelihood has no maximum, or the search for one failed, so no number is given.

    Examples
    --------
    >>> import likelihoodist as lk
    >>> try:
    ...     lk.evidence("y ~ 1", {"y": [2, 2, 2, 2, 2]})
    ... except lk.FitError as error:
    ...     print("unbounded" in str(error))
    True
    """


class UnboundedLikelihood(FitError):
    """The model fits the response exactly, so its likelihood has no maximum."""

    def __str__(self) -> str:
        return (
            "The likelihood is unbounded: the model fits the response exactly, so the best "
            "variance is 0. Check that the response varies, and that there are more rows than "
            "coefficients."
        )


class EvidenceWarning(UserWarning):
    """The category of every warning that the package gives.

    Examples
    --------
    >>> import warnings
    >>> import likelihoodist as lk
    >>> with warnings.catch_warnings():
    ...     warnings.simplefilter("ignore", lk.EvidenceWarning)
    """


class Aside(str):
    """A note that no reader needs in order to read a result rightly, such as one on the method.

    A summary folds these away. It always prints a note that is a plain string.
    """

    __slots__ = ()


def warn(message: str) -> None:
    """Give an `EvidenceWarning` that points at the caller's own line."""
    frame, level = inspect.currentframe(), 1
    while frame is not None and frame.f_globals.get("__name__", "").startswith("likelihoodist."):
        frame, level = frame.f_back, level + 1
    warnings.warn(message, EvidenceWarning, stacklevel=level)


def listed(names: Iterable[object], most: int = 5) -> str:
    """Quote the first few names, and count the rest."""
    names = list(names)
    shown = ", ".join(repr(str(name)) for name in names[:most])
    return shown if len(names) <= most else f"{shown} and {len(names) - most:,} more"


def suggestion(word: object, choices: Iterable[object]) -> str:
    """Offer the nearest of the choices, or else list them."""
    # The search is linear, so it stops short of a million names.
    known = list(dict.fromkeys(map(str, islice(choices, 50_000))))
    close = difflib.get_close_matches(str(word), known, n=1)
    if close:
        return f"Did you mean {close[0]!r}?"
    return f"Choose from {listed(known, 12)}." if known else "There are none."


def plural(count: float, noun: str) -> str:
    """Write a count with its noun."""
    return f"{count:,.0f} {noun}" + ("" if count == 1 else "s")
