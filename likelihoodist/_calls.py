"""What a public call does around its own work.

`numerical` sets up NumPy and BLAS, and runs the call once. `restartable` is the only thing that can
run a call again. A call that has both puts `restartable` outermost.

BLAS's threads and the warning filters belong to the whole process. If each call saved and restored
them itself, calls that overlap in several threads would restore one another's changes. So the first
call to begin makes the changes, and the last to end undoes them. That also undoes whatever our
dependencies' `catch_warnings` leave behind in threads.
"""

import functools
import threading
import warnings
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from contextvars import ContextVar
from typing import ParamSpec, TypeVar

import numpy as np
from threadpoolctl import ThreadpoolController

from likelihoodist._errors import FitError

_blas = functools.cache(ThreadpoolController)
_this_thread = threading.local()


class _ByThread(type):
    def __subclasscheck__(cls, category: type) -> bool:
        return issubclass(category, getattr(_this_thread, "ignored", ()))


class _Ignored(Warning, metaclass=_ByThread):
    """A filter's category that matches the warnings which the current thread is ignoring."""


class _SharedSetting:
    """A context that any number of threads can be inside at once."""

    def __init__(self, change: Callable[[], AbstractContextManager[object]]) -> None:
        self._change, self._undo = change, ExitStack()
        self._lock, self._calls = threading.Lock(), 0

    def __enter__(self) -> None:
        with self._lock:
            if not self._calls:
                self._undo.enter_context(self._change())
            self._calls += 1

    def __exit__(self, *error: object) -> None:
        with self._lock:
            self._calls -= 1
            if not self._calls:
                self._undo.close()


# Our products are small, and BLAS's threads stall on a busy machine.
one_blas_thread = _SharedSetting(lambda: _blas().limit(limits=1, user_api="blas"))
own_warning_filters = _SharedSetting(
    lambda: warnings.catch_warnings(action="ignore", category=_Ignored)
)


@contextmanager
def ignoring_warnings(category: type[Warning] = Warning) -> Iterator[None]:
    """Ignore warnings in this thread alone, which `warnings.catch_warnings` cannot do."""
    before = getattr(_this_thread, "ignored", ())
    _this_thread.ignored = (*before, category)
    try:
        with own_warning_filters:
            yield
    finally:
        _this_thread.ignored = before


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
