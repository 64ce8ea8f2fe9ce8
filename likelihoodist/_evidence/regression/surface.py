"""The joint profile likelihood of two quantities in one regression."""

from typing import Any

import numpy as np

from likelihoodist._errors import FitError, InputError
from likelihoodist._evidence.fits.constrained_fits import on_subspaces
from likelihoodist._evidence.fits.quantity import Quantity
from likelihoodist._evidence.regression.intervals import support_sets
from likelihoodist._evidence.regression.log_ratios import Regression
from likelihoodist._solvers.region import Region
from likelihoodist._types import Floats

# Two directions whose cosine is above this differ only by rounding.
_PARALLEL = 1 - 1e-15


def is_batched(regression: Regression, first: Quantity, second: Quantity) -> bool:
    """Tell whether many points can be fitted at once."""
    is_linear = first.curve is None and second.curve is None
    return (
        is_linear and regression.fit.whitened is not None and regression.likelihood.search.unimodal
    )


def principal_band(
    regression: Regression, first: Quantity, second: Quantity, log_k: float
) -> tuple[float, float, float] | None:
    """Return a slope, and the ends of the support interval of ``second - slope * first``.

    The region of two correlated estimates is long and thin, and an upright grid would miss it. It
    lies between these two parallel lines. There are none for a curved, bounded or open region.
    """
    whitened = regression.fit.whitened
    if whitened is None or first.curve or second.curve or np.isfinite(second.bounds).any():
        return None
    one, other = first.row @ whitened.root, second.row @ whitened.root
    slope = float(one @ other / (one @ one))
    across = Quantity(second.row - slope * first.row, second.shift - slope * first.shift)
    (pieces,) = support_sets(regression, [across], log_k)
    if not pieces or not np.isfinite(pieces[0][0].value + pieces[-1][1].value):
        return None
    return slope, pieces[0][0].value, pieces[-1][1].value


def _together(
    regression: Regression, first: Quantity, second: Quantity, x: Floats, y: Floats
) -> Floats:
    rows, values = np.array([first.row, second.row]), np.array([x - first.shift, y - second.shift])

    def falls(own: list[int]) -> tuple[Floats, Floats]:
        chosen = np.tile(np.eye(len(x), dtype=bool), len(own))
        each_row = rows[own].repeat(len(x), axis=0)
        drops, _ = on_subspaces(
            regression.fit, each_row, values[own].ravel(), chosen, continuous=True
        )
        subspaces = (Region.subspace(rows[own], point) for point in values[own].T)
        return drops, np.array([regression.robust_factor(subspace) for subspace in subspaces])

    return regression.joint_log_ratio([rows[:1], rows[1:]], falls)


def _in_turn(
    regression: Regression, first: Quantity, second: Quantity, x: Floats, y: Floats
) -> Floats:
    log_ratios = np.full(len(x), np.nan)
    hints: list[Floats] = []
    for i, (one, other) in enumerate(zip(x.tolist(), y.tolist(), strict=True)):
        try:
            best = regression.within([first.region(one), second.region(other)], hints)
        except FitError:
            continue
        log_ratios[i] = best.log_ratio
        hints = [best.u] if np.isfinite(best.log_ratio) else []
    return log_ratios


def joint_log_ratios(
    regression: Regression, first: Quantity, second: Quantity, x: Floats, y: Floats
) -> Floats:
    """Return the log ratio at each point of a grid, with every other parameter maximised out.

    It is NaN where the refit does not converge.
    """

    def line(x: Floats, y: Floats) -> Floats:
        if is_batched(regression, first, second):
            try:
                return _together(regression, first, second, x, y)
            except FitError:
                pass
        return _in_turn(regression, first, second, x, y)

    return np.array([line(*pair) for pair in zip(x, y, strict=True)])


def refuse_parallel(names: tuple[Any, Any], first: Quantity, second: Quantity, u: Floats) -> None:
    """Refuse the joint profile of two quantities that fix each other near a point."""
    directions = np.array([first.gradient(u), second.gradient(u)])
    directions /= np.linalg.norm(directions, axis=1, keepdims=True)
    if abs(directions[0] @ directions[1]) > _PARALLEL:
        raise InputError(f"{names[0]!r} and {names[1]!r} fix each other. Use profile() on one.")
