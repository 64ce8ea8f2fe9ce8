"""PLINK's files, through the object that ``bed_reader.open_bed`` returns."""

from typing import Any

import numpy as np


class Genotypes:
    """The counts of an allele, as a matrix that reads only the variants that it is asked for."""

    dtype = np.dtype(np.float32)  # The narrowest in which the reader marks a missing call as NaN.

    def __init__(self, bed: Any) -> None:
        self._bed, self.shape = bed, bed.shape

    def __getitem__(self, index: tuple[Any, Any]) -> np.ndarray:
        # The scan shares out the cores itself.
        return self._bed.read(index, dtype=self.dtype, num_threads=1)
