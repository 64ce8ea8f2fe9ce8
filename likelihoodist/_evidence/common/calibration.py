"""What is left to move to the adjustment."""

from typing import Any

from likelihoodist._distributions import z_of_f

__all__ = ["adjustment", "z_of_f"]


def adjustment(nobs: Any, n_coefficients: Any) -> Any:
    """Return the factor by which ``adjust=True`` multiplies log ratios."""
    return (nobs - n_coefficients + 1) / nobs
