"""What a p-value of 0 stands for, judged by the values beside it.

No test gives 0. From B permutations it means about 1 / (B + 1), in a rounded table it means less
than the last digit, and from a formula it means less than the arithmetic could hold. Where these
cannot be told apart, a 0 counts as hardly stronger than the smallest positive value.
"""

import math
from fractions import Fraction

import numpy as np

from likelihoodist._errors import InputError
from likelihoodist._types import Floats

# The smallest values are enough to show how all were written.
_MOST_EXAMINED = 200
# Almost any number is close to a fraction with a larger denominator than this.
_MOST_PERMUTATIONS = 10**6
# This allows for the rounding error of ``1 - k / B``, and of writing 15 digits to a file.
_ROUNDING = 1e-14
# A value with no more significant digits than this has been rounded.
_MOST_ROUNDED_DIGITS = 12
# Values this close to the smallest are its ties, from slightly different numbers of permutations.
_TIED = 1.05


def stand_in_for_zero(pvalues: Floats) -> float:
    """Return the p-value that a 0 among these counts as."""
    positive = np.sort(pvalues[pvalues > 0])
    if not len(positive):
        raise InputError(
            "Every p-value is 0, so nothing shows how small they are. Give 1 / (B + 1) for B "
            "permutations, or use from_estimates."
        )
    step, values = float(positive[0]), np.unique(positive)[:_MOST_EXAMINED].tolist()
    denominators = [_denominator(value) for value in values]
    is_coarse = [bool(d) or _is_rounded(v) for d, v in zip(denominators, values, strict=True)]
    if np.mean(is_coarse) < 0.5:
        # These come from a formula. Even as 1 - cdf, it gives 0 only below the float's precision.
        return min(step, float(np.finfo(float).epsneg))
    # Ties at the smallest value show that it is the grid's first step. Otherwise that may be finer.
    is_first_step = (positive[1:2] <= _TIED * step).any()
    if not is_first_step and 0 < math.lcm(*denominators) <= _MOST_PERMUTATIONS:
        gaps = np.diff(values)
        step = float(gaps[gaps > 2 * _ROUNDING].min(initial=step))
    return step / (1 + step)


def _denominator(value: float) -> int:
    """Return the fewest permutations that give this value, or 0 if no plausible number does."""
    fraction = Fraction(value).limit_denominator(_MOST_PERMUTATIONS)
    return fraction.denominator if fraction and abs(fraction - value) < _ROUNDING else 0


def _is_rounded(value: float) -> bool:
    return value in (float(f"{value:.{_MOST_ROUNDED_DIGITS}g}"), float(np.float32(value)))
