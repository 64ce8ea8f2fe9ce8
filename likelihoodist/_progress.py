"""The progress bar of long work."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

_QUIET_SECONDS = 1.0  # A bar is made only after this, since importing tqdm outlasts quick work.


def progress_bar(total: int, unit: str, show: bool | None = None, **options: Any) -> Any:
    """Return a tqdm bar. By default it appears after a second, on a terminal or in a notebook."""
    from tqdm.auto import tqdm

    return tqdm(
        total=total,
        unit=f" {unit}",
        disable=None if show is None else not show,
        delay=0 if show else 1,
        leave=False,
        **options,
    )


class Stages:
    """The progress of work in a few stages, none of whose lengths can be known beforehand."""

    def __init__(self, total: int) -> None:
        self._total, self._done, self._name, self._n_steps = total, -1, "", 0
        self._started = time.monotonic()
        self._bar: Any = None

    def begin(self, name: str) -> None:
        """Start the next stage."""
        self._done, self._name = self._done + 1, name
        self.show(0)

    def show(self, n_steps: int) -> None:
        """Count some steps of a solver, and bring the bar up to date."""
        self._n_steps += n_steps
        if self._bar is None and time.monotonic() - self._started > _QUIET_SECONDS:
            layout = "{desc}: {n} of {total} stages done |{bar}| {elapsed}{postfix}"
            self._bar = progress_bar(self._total, "stages", bar_format=layout, miniters=0)
        if self._bar is not None:
            self._bar.set_description_str(self._name, refresh=False)
            self._bar.set_postfix_str(f"{self._n_steps:,} steps", refresh=False)
            self._bar.update(self._done - self._bar.n)

    def close(self) -> None:
        """Take the bar away."""
        if self._bar is not None:
            self._bar.close()


_stages: ContextVar[Stages | None] = ContextVar("the stages that are on show", default=None)


@contextmanager
def in_stages(total: int) -> Iterator[Stages]:
    """Show the progress of some work, if it turns out to be slow."""
    token = _stages.set(stages := Stages(total))
    try:
        yield stages
    finally:
        _stages.reset(token)
        stages.close()


def count_step() -> None:
    """Record a solver's step, so that a bar moves during a long stage."""
    if (stages := _stages.get()) is not None:
        stages.show(1)
