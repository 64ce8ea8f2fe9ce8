"""FORWARD."""

from typing import Any


def row_information(likelihood: Any, u: Any) -> Any:
    """Forward."""
    return likelihood.row_information(u)
