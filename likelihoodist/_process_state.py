"""Settings of the whole process that a call changes for a while: BLAS threads, warning filters.

If each call saved and restored them itself, calls that overlap in several threads would restore
one another's changes. So the first call to begin makes the changes, and the last to end undoes
them. That also undoes whatever our dependencies' own `catch_warnings` leave behind in threads.
"""

import functools
import threading
import warnings
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager

from threadpoolctl import ThreadpoolController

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
