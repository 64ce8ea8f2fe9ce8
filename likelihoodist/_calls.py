"""What every public call does around its own work."""

import functools
from collections.abc import Callable
from contextvars import ContextVar
from typing import ParamSpec, TypeVar

import numpy as np

from likelihoodist._errors import FitError
from likelihoodist._process_state import shared_settings

P = ParamSpec("P")
R = TypeVar("R")

_inside = ContextVar("inside a public call", default=False)


class MaximumMoved(Exception):
    """A fit found a higher maximum and moved there, so what was worked out so far is stale."""


def public(function: Callable[P, R]) -> Callable[P, R]:
    """Silence NumPy, whose infinities are handled where they arise, and restart stale work."""

    @functools.wraps(function)
    def wrapper(*args: P.args, **kwargs: P.kwargs) -> R:
        if _inside.get():
            return function(*args, **kwargs)
        token = _inside.set(True)
        try:
            with np.errstate(all="ignore"), shared_settings:
                for _ in range(20):
                    try:
                        return function(*args, **kwargs)
                    except MaximumMoved:
                        continue
        finally:
            _inside.reset(token)
        raise FitError("Profiling keeps finding higher maxima: the likelihood may be unbounded.")

    return wrapper
