"""Running one function over blocks of features: on threads, on processes, or through Dask.

A *job* takes a block and that block's share of some per-feature arguments. It returns a *record*:
an array with the features along its last axis, or a dataclass of them. Those of all the blocks are
joined.
"""

import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from dataclasses import dataclass, fields, is_dataclass
from functools import cache, reduce
from numbers import Integral
from typing import Any, Literal

import numpy as np
import pandas as pd

from likelihoodist._calls import ignoring_warnings, one_blas_thread
from likelihoodist._errors import InputError
from likelihoodist._progress import progress_bar
from likelihoodist._types import Floats, Ints


@dataclass(frozen=True)
class Total:
    """A job's result that is summed over the blocks, since it has no axis of features."""

    value: Floats


def share(record: Any, where: Any) -> Any:
    """Return some features' part of a record."""
    if is_dataclass(record):
        return record.__class__(*(share(getattr(record, f.name), where) for f in fields(record)))
    return None if record is None else record[..., where]


def placed(whole: Any, part: Any, where: Any, size: int) -> Any:
    """Write some features' record into that of all `size`, which is made if it is None."""
    if part is None:
        return whole
    if isinstance(part, Total):
        return part if whole is None else Total(whole.value + part.value)
    if is_dataclass(part):
        pairs = ((getattr(whole, f.name, None), getattr(part, f.name)) for f in fields(part))
        return part.__class__(*(placed(old, new, where, size) for old, new in pairs))
    if whole is None:
        whole = np.zeros((*np.shape(part)[:-1], size), np.asarray(part).dtype)
    elif not np.ndim(whole):  # All the features had one value, such as a default.
        whole = np.full(size, whole)
    whole[..., where] = part
    return whole


Job = Callable[[Any, Any], Any]
Task = Callable[[Any], tuple[Job, Any, Any]]  # From an entry of a plan to a job and its inputs.
Finished = tuple[Any, Any]  # Where a block's features are among those asked for, and its record.
# A "heavy" block always repays a thread. A "python" one holds the GIL, so it needs a process.
Load = Literal["light", "heavy", "python"]

# Numbers in a block: enough to hide Python's overhead, and few enough to stay near the cache.
BLOCK = 64_000
# Seconds of remaining work that repay starting threads, and processes that must import statsmodels.
_WORTH_THREADS, _WORTH_PROCESSES = 0.02, 6.0


class Blocks(ABC):
    """Features that can be read a block at a time."""

    names: pd.Index
    is_dask = False  # Whether the blocks live in a Dask graph.

    @abstractmethod
    def take(self, columns: Any) -> Any: ...

    def through(self, run: Callable[[Job], Any], job: Job, features: Ints) -> Any:
        """Return ``run(job)``, and make any checks that need the blocks as they are read."""
        return run(job)


@dataclass(frozen=True)
class Runner:
    """How the user wants work to be run."""

    n_jobs: int | None = None
    progress: bool | None = None

    def __post_init__(self) -> None:
        if self.n_jobs is not None and (not isinstance(self.n_jobs, Integral) or not self.n_jobs):
            raise InputError(
                f"`n_jobs` is a number of cores, or -1 or None for all; got {self.n_jobs!r}."
            )

    def run(
        self, job: Job, source: Blocks, features: Ints, arguments: Any, plan: list[Any], load: Load
    ) -> Any:
        """Run a job on some features. Each entry of `plan` picks a block from among them."""

        def run(job: Job) -> Any:
            def task(where: Any) -> tuple[Job, Any, Any]:
                return job, source.take(_as_slice(features[where])), share(arguments, where)

            if source.is_dask:
                parts = _on_dask(job, source, features, arguments, len(features[plan[0]]))
            else:
                parts = self._locally(task, plan, load)
            with one_blas_thread, closing(parts):  # type: ignore[type-var]
                return _gathered(self._with_bar(parts, features), len(features))

        return source.through(run, job, features)

    def _with_bar(self, parts: Iterable[Finished], features: Ints) -> Iterator[Finished]:
        # The bar is made only once it would show, since importing tqdm takes as long as a scan.
        bar, done, started = None, 0, time.monotonic()
        try:
            for part in parts:
                done += len(features[part[0]])
                if bar is None and (self.progress or time.monotonic() - started > 0.5):
                    bar = progress_bar(len(features), "features", self.progress)
                if bar is not None:
                    bar.update(done)
                    done = 0
                yield part
        finally:
            if bar is not None:
                bar.close()

    def _locally(self, task: Task, plan: list[Any], load: Load) -> Iterator[Finished]:
        def worth_spreading(done: int, seconds: float) -> bool:
            if self.n_jobs == 1 or len(plan) - done < 2:
                return False
            remaining = seconds / max(done, 1) * (len(plan) - done)
            if load == "python":  # The first fit also pays for imports, so it is a poor guide.
                return done > 0 and remaining > _WORTH_PROCESSES * (10 if done == 1 else 1)
            return load == "heavy" or (done > 0 and remaining > _WORTH_THREADS)

        started = time.perf_counter()
        for done, where in enumerate(plan):
            if worth_spreading(done, time.perf_counter() - started):
                spread, rest = _on_processes if load == "python" else _on_threads, plan[done:]
                with closing(spread(task, rest, self.n_jobs or -1)) as records:
                    yield from zip(rest, records, strict=True)
                return
            yield where, _quietly(*task(where))


@cache
def _n_workers(n_jobs: int) -> int:
    from joblib import cpu_count

    return n_jobs if n_jobs > 0 else max(cpu_count() + 1 + n_jobs, 1)


def _on_threads(task: Task, plan: list[Any], n_jobs: int) -> Generator[Any, None, None]:
    # joblib's own threads poll for results every 10 ms, which is most of a small scan.
    pool = ThreadPoolExecutor(_n_workers(n_jobs))
    try:
        yield from pool.map(lambda where: _quietly(*task(where)), plan)
    finally:
        pool.shutdown(cancel_futures=True)  # After Ctrl-C, only the running blocks are awaited.


def _on_processes(task: Task, plan: list[Any], n_jobs: int) -> Generator[Any, None, None]:
    from joblib import Parallel, delayed
    from joblib.parallel import get_active_backend

    calls = (delayed(_quietly)(*task(where)) for where in plan)
    # The bar and Ctrl-C need results as they come, which the multiprocessing backend cannot give.
    backend = None if get_active_backend()[0].supports_return_generator else "loky"
    with ignoring_warnings():  # In a daemon process joblib remarks that it uses one core.
        records = Parallel(n_jobs, backend, return_as="generator", max_nbytes=None)(calls)
    try:
        for record in records:  # noqa: UP028 (`yield from` would close it, with a warning)
            yield record
    finally:
        with ignoring_warnings():  # joblib remarks on the work that Ctrl-C cancels.
            records.close()


def _on_dask(
    job: Job, source: Any, features: Ints, arguments: Any, width: int
) -> Iterator[Finished]:
    """Run the job where each chunk lives, by the user's own scheduler."""
    import dask

    array = source.values
    if len(array.chunks[0]) > 1:  # A fit needs all its samples.
        array = array.rechunk({0: -1, 1: "auto"})
    edges = np.cumsum([0, *array.chunks[1]])
    order = np.argsort(features, kind="stable")
    shares = np.split(order, np.searchsorted(features[order], edges[1:-1]))
    shipped = dask.delayed(job, traverse=False)
    masked = dask.delayed(source.masked, traverse=False)
    tasks = [
        (
            where,
            dask.delayed(in_blocks)(
                shipped, masked(chunk), features[where] - first, share(arguments, where), width
            ),
        )
        for where, chunk, first in zip(shares, array.to_delayed()[0], edges, strict=False)
        if len(where)
    ]
    wheres, calls = zip(*tasks, strict=True)
    # Dask knows whether its config or an open client comes first. A client's `get` is its method.
    client = getattr(dask.base.get_scheduler(), "__self__", None)
    if client is None:
        yield from zip(wheres, dask.compute(*calls), strict=True)
        return
    from distributed import as_completed

    futures = client.compute(list(calls))
    places = {future.key: where for future, where in zip(futures, wheres, strict=True)}
    try:
        for future in as_completed(futures, loop=client.loop):
            yield places[future.key], future.result()
    finally:
        client.cancel(futures)


def in_blocks(job: Job, chunk: Any, columns: Ints, arguments: Any, width: int) -> Any:
    """Run a job on some columns of a large block, a small block at a time."""
    chunk = chunk.tocsc() if hasattr(chunk, "tocsc") else chunk
    parts = (
        (where, _quietly(job, chunk[:, _as_slice(columns[where])], share(arguments, where)))
        for where in spans(len(columns), width)
    )
    return _gathered(parts, len(columns))


def _quietly(job: Job, block: Any, arguments: Any) -> Any:
    with np.errstate(all="ignore"):  # Each thread has its own error state.
        return job(block, arguments)


def _gathered(parts: Iterable[Finished], size: int) -> Any:
    return reduce(lambda whole, part: placed(whole, part[1], part[0], size), parts, None)


def spans(size: int, width: int) -> list[slice]:
    """Cut a range into equal blocks of at most a width."""
    width = -(-size // -(-size // width))
    return [slice(first, first + width) for first in range(0, size, width)]


def even_spans(size: int, width: int) -> list[slice]:
    """Cut a range likewise into one block or an even number, so that two cores end together."""
    count = -(-size // width)
    return spans(size, -(-size // (count + count % 2)) if count > 1 else width)


def _as_slice(columns: Ints) -> Any:
    """Read neighbouring columns as a view."""
    return slice(columns[0], columns[-1] + 1) if (np.diff(columns) == 1).all() else columns
