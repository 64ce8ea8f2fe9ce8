"""The coarse model's side of a fusion over counts: its options and its cells."""

from dataclasses import dataclass
from functools import cached_property
from numbers import Real
from typing import Any

import numpy as np

from likelihoodist._errors import InputError
from likelihoodist._evidence.common.grades import FAIRLY_STRONG
from likelihoodist._evidence.common.patterns import Block
from likelihoodist._inputs.tables import numbers
from likelihoodist._types import Bools, Floats, Ints

_EPSILON = 1e-16  # The relative rounding error of a float.
_TOLERANCE = 1e-3  # The relative error that log g can bear: less than that of its own computation.


@dataclass(frozen=True)
class FusionOptions:
    """The options of `fuse` that apply to each group alike."""

    partition: Any = None
    min_effect: float = 1.5
    design_effect: float | None = None
    count_loglike: Any = None
    stratify: bool = True

    def __post_init__(self) -> None:
        if not (isinstance(self.min_effect, Real) and 0.1 <= self.min_effect <= 10):
            raise InputError(
                f"`min_effect` is in standard errors, from 0.1 to 10; got {self.min_effect!r}. "
                "Without a floor, no data could tell a null from a vanishing effect."
            )
        effect = self.design_effect
        if effect is not None and not (isinstance(effect, Real) and 1 <= effect < np.inf):
            raise InputError(f"`design_effect` must be a number, 1 or more; got {effect!r}.")
        if effect is not None and self.count_loglike is not None:
            raise InputError("`count_loglike` is used untempered, so leave out `design_effect`.")
        if not isinstance(self.stratify, bool | np.bool_):
            raise InputError(f"`stratify` is True or False; got {self.stratify!r}.")
        self.cell_starts(0)

    def cell_starts(self, size: int) -> Ints | None:
        """Return the count at which each cell starts, or None if each count is its own cell."""
        if self.partition is None:
            return None
        if isinstance(self.partition, str) and self.partition == "doubling":
            return np.concatenate([[0], 2 ** np.arange(int(size).bit_length())]).astype(int)
        cuts = np.asarray(self.partition)
        if (
            cuts.ndim != 1
            or cuts.dtype.kind not in "iuf"
            or (cuts % 1 != 0).any()
            or (cuts < 0).any()
            or (np.diff(cuts.astype(float)) <= 0).any()
        ):
            raise InputError(
                "`partition` lists, in increasing order, the whole counts at which a new cell "
                f"starts, or is 'doubling'; got {self.partition!r}."
            )
        return np.union1d([0], cuts[cuts <= size]).astype(int)

    def own_log_g(self, size: int) -> Floats:
        """Return the user's count likelihood."""
        log_g = numbers("count_loglike", self.count_loglike)
        if log_g.shape != (size + 1,):
            raise InputError(
                f"`count_loglike` needs {size + 1:,} values, one for each count from 0 to "
                f"{size:,}; got shape {log_g.shape}."
            )
        if not np.isfinite(log_g.max()):
            raise InputError("`count_loglike` must have a finite maximum, and no NaN.")
        return log_g - log_g.max()


@dataclass(frozen=True)
class FusedBlock:
    """Features with a count of their own: their patterns under f, and the count under g."""

    block: Block
    log_g: Floats
    starts: Ints | None
    design_effect: float

    def count_term_given(self, allowed: Bools) -> Floats:
        """Return log L_g(cell | S) less f's best in the cell within S, for each count."""
        log_g, best = (np.where(allowed, values, -np.inf) for values in (self.log_g, self._best))
        if self.starts is not None:
            widths = np.diff(self.starts, append=len(log_g))
            log_g, best = (
                np.repeat(np.maximum.reduceat(values, self.starts), widths)
                for values in (log_g, best)
            )
        return np.where(allowed & np.isfinite(best), log_g - log_g.max() - best, -np.inf)

    @cached_property
    def _best(self) -> Floats:
        best = self.block.best_by_count()
        # log g is added to f's best and taken off again, so it must not be lost in the rounding.
        if (
            np.isfinite(best) & (_EPSILON * np.abs(best) > _TOLERANCE * (1 + np.abs(self.log_g)))
        ).any():
            raise InputError(
                "A feature lies millions of standard errors from the edge of its null, so its "
                "side is certain, and it would swamp the digits of the count. Leave it out with "
                "`subset`."
            )
        return best

    @cached_property
    def count_term(self) -> Floats:
        """What each count adds to log f when nothing is given."""
        if self.starts is None:
            return np.where(np.isfinite(self._best), self.log_g - self._best, -np.inf)
        return self.count_term_given(np.ones(len(self.log_g), dtype=bool))

    @cached_property
    def supports(self) -> tuple[Floats, Floats]:
        """The fused support for each member's being null, and for its not being null."""
        return self.block.supports(self.count_term)


def count_columns(log_g: Floats, first: int = 0) -> dict[str, int]:
    """Return the best supported count, and the ends of its 1/8 interval."""
    supported = first + np.flatnonzero(log_g >= -FAIRLY_STRONG)
    best = first + int(log_g.argmax())
    return {"count": best, "count_lower": int(supported[0]), "count_upper": int(supported[-1])}
