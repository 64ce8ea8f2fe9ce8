"""The progress bar of long work."""

from typing import Any


def progress_bar(total: int, unit: str, show: bool | None = None) -> Any:
    """Return a tqdm bar. By default it appears after a second, on a terminal or in a notebook."""
    from tqdm.auto import tqdm

    return tqdm(
        total=total,
        unit=f" {unit}",
        disable=None if show is None else not show,
        delay=0 if show else 1,
        leave=False,
    )
