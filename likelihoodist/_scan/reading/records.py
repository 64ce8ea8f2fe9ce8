"""Values of many features: arrays with the features along the last axis, or dataclasses of them."""

from dataclasses import dataclass, is_dataclass
from typing import Any

import numpy as np

from likelihoodist._types import Floats


@dataclass(frozen=True)
class Total:
    """A job's result that is summed over the blocks, since it has no axis of features."""

    value: Floats


def share(record: Any, where: Any) -> Any:
    """Return some features' part of a record."""
    if is_dataclass(record):
        return record.__class__(**{k: share(v, where) for k, v in vars(record).items()})
    return None if record is None else record[..., where]


def placed(whole: Any, part: Any, where: Any, size: int) -> Any:
    """Write some features' record into that of all `size`, which is made if it is None."""
    if part is None:
        return whole
    if isinstance(part, Total):
        return part if whole is None else Total(whole.value + part.value)
    if is_dataclass(part):
        fields = {k: placed(getattr(whole, k, None), v, where, size) for k, v in vars(part).items()}
        return part.__class__(**fields)
    if whole is None:
        whole = np.zeros((*np.shape(part)[:-1], size), np.asarray(part).dtype)
    elif not np.ndim(whole):  # All the features had one value, such as a default.
        whole = np.full(size, whole)
    whole[..., where] = part
    return whole
