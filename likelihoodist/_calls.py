"""What a public call does around its own work.

`numerical` sets up NumPy and BLAS, and runs the call once. `restartable` is the only thing that can
run a call again. A call that has both puts `restartable` outermost.
"""

import functools
from collections.abc import Callable
from contextvars import ContextVar
from typing import ParamSpec, TypeVar

import numpy as np

from likelihoodist._errors import FitError
from likelihoodist._process_state import one_blas_thread, own_warning_filters

P = ParamSpec("P")
R = TypeVar("R")

# Each restart is at a higher maximum, so one that goes on this long is probably climbing for ever.
_MOST_ATTEMPTS = 20

_will_restart = ContextVar("a caller will restart if a fit moves", default=False)


def numerical(function: Callable[P, R]) -> Callable[P, R]:
    """Run with one BLAS thread, and without NumPy's warnings: we handle infinities ourselves."""

    @functools.wraps(function)
    def wrapper(*args: P.args, **kwargs: P.kwargs) -> R:
        with np.errstate(all="ignore"), one_blas_thread, own_warning_filters:
            return function(*args, **kwargs)

    return wrapper


class MaximumMoved(Exception):
    """A fit found a higher maximum and moved there, so what was worked out so far is stale."""


def run_with_restarts(work: Callable[[], R]) -> R:
    """Do some work, and start it again whenever a fit moves to a higher maximum."""
    token = _will_restart.set(True)
    try:
        for _ in range(_MOST_ATTEMPTS):
            try:
                return work()
            except MaximumMoved:
                continue
    finally:
        _will_restart.reset(token)
    raise FitError("Profiling keeps finding higher maxima: the likelihood may be unbounded.")


def restartable(function: Callable[P, R]) -> Callable[P, R]:
    """Mark a call that can refit a regression, and so must start again if the fit moves.

    When one such call makes another, the outer one restarts, since its own work is stale too.
    """

    @functools.wraps(function)
    def wrapper(*args: P.args, **kwargs: P.kwargs) -> R:
        work = functools.partial(function, *args, **kwargs)
        return work() if _will_restart.get() else run_with_restarts(work)

    return wrapper
