"""What a feature's own data must show before it is graded as evidence for its null.

A fused weight for a null rests partly on the other features, so a feature with no information gets
it too. Its grade is therefore the weaker of that weight and the feature's own likelihood ratio for
the null against the better supported of null ± margin. That ratio compares two simple hypotheses.
So a real effect beyond the margin makes it reach 8 about 2% of the time at most (Royall, 2000),
however the features depend on each other.
"""

import numpy as np

from likelihoodist._errors import InputError
from likelihoodist._evidence.common.features import ENOUGH_TO_STRATIFY
from likelihoodist._evidence.common.grades import FAIRLY_STRONG
from likelihoodist._evidence.common.nulls import NullTests
from likelihoodist._types import Floats, Ints

# At this many standard errors, three in five null features have an own ratio of 8 or more. At two,
# none can.
DEFAULT_STANDARD_ERRORS = 3


class Margin:
    """The smallest effect that a grade for a point null rules out.

    Attributes
    ----------
    width : float or None
        On the estimates' scale. It is None for an interval null, for features without a scale, and
        for the terms of a regression, each of which has a margin in its own units by default.
    is_per_term : bool
        Whether it is None for that last reason.
    """

    def __init__(self, tests: NullTests, members: Ints, width: float | None) -> None:
        features, self._tests = tests.features, tests
        if width is not None and not tests.null.is_point:
            raise InputError("`margin` is for a point null. An interval null is its own margin.")
        # In a scan of a factor, missing values can leave a few features with one column.
        singles = features.is_single[members].mean()
        has_scale = features.has_values and singles > 0.5 * features.share_units
        if width is not None and not has_scale:
            raise InputError(
                "`margin` is on the scale of the estimates, and bare p-values and terms of several "
                "columns have none. Use from_estimates, or scan one coefficient or contrast."
            )
        has_default = width is None and tests.null.is_point and has_scale
        self.is_per_term = has_default and not features.share_units
        if has_default and features.share_units:
            is_sparse = features.is_sparse(members)
            if len(members) >= ENOUGH_TO_STRATIFY and is_sparse.any() and not is_sparse.all():
                members = members[~is_sparse]  # The others are graded as if these were filtered.
            errors = features.se[members]
            if len(errors := errors[np.isfinite(errors)]):
                width = DEFAULT_STANDARD_ERRORS * float(np.median(errors))
        self.width = None if width is None else float(width)

    def most_for_null(self, members: Ints) -> Floats:
        """Return the largest log weight for its null by which each feature may be graded."""
        return np.where(self._tests.features.has_conflict(members), 0, self._own(members))

    def _own(self, members: Ints) -> Floats:
        tests, features = self._tests, self._tests.features
        if not tests.null.is_point:  # The interval is its own margin.
            return np.maximum(tests.inside[members], 0.0)
        most = np.zeros(len(members))
        if self.width is None and not self.is_per_term:
            return most
        widths = self.width or DEFAULT_STANDARD_ERRORS * features.se[members]
        points = np.broadcast_to(tests.null.point, len(features.names))[members]
        reach = np.copysign(widths, features.estimate[members] - points)
        tried = np.flatnonzero(features.is_single[members] & np.isfinite(reach))
        most[tried] = np.inf
        # A skewed likelihood can be the flatter on the side away from its estimate, so both are
        # tried. Each may take a refit, which a feature that is already weak can do without.
        for side in (1,) if features.is_symmetric else (1, -1):
            if len(tried):
                rows = members[tried]
                rival = features.against(points[tried] + side * reach[tried], rows).log_ratio
                ratio = np.fmax(rival - tests.log_w[rows], 0)
                most[tried] = np.minimum(most[tried], ratio)
                tried = tried[ratio >= FAIRLY_STRONG]
        return most
