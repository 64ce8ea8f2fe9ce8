"""What every public call does around its own work."""

import functools
from collections.abc import Callable
from contextlib import AbstractContextManager
from contextvars import ContextVar
from typing import Any, ParamSpec, TypeVar

import numpy as np
from threadpoolctl import ThreadpoolController

from likelihoodist._errors import FitError

P = ParamSpec("P")
R = TypeVar("R")

_inside = ContextVar("inside a public call", default=False)


class MaximumMoved(Exception):
    """A fit found a higher maximum and moved there, so what was worked out so far is stale."""


_blas = functools.cache(ThreadpoolController)


def one_blas_thread() -> AbstractContextManager[Any]:
    """Keep BLAS to one thread. Our products are small, and its threads stall on a busy machine."""
    return _blas().limit(limits=1, user_api="blas")


def public(function: Callable[P, R]) -> Callable[P, R]:
    """Silence NumPy, whose infinities are handled where they arise, and restart stale work."""

    @functools.wraps(function)
    def wrapper(*args: P.args, **kwargs: P.kwargs) -> R:
        if _inside.get():
            return function(*args, **kwargs)
        token = _inside.set(True)
        try:
            with np.errstate(all="ignore"), one_blas_thread():
                for _ in range(20):
                    try:
                        return function(*args, **kwargs)
                    except MaximumMoved:
                        continue
        finally:
            _inside.reset(token)
        raise FitError("Profiling keeps finding higher maxima: the likelihood may be unbounded.")

    return wrapper
