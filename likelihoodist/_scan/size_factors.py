"""Library sizes of sequencing counts."""

from typing import Any

import numpy as np
import pandas as pd

from likelihoodist._calls import public
from likelihoodist._errors import InputError
from likelihoodist._scan.blocks import Record, Runner, spans
from likelihoodist._scan.matrix import FeatureMatrix, as_floats
from likelihoodist._scan.shapes import BLOCK


@public
def size_factors(counts: Any) -> pd.Series | np.ndarray:
    """Return each sample's sequencing depth, by the median of ratios (Anders and Huber, 2010).

    Each count is divided by its feature's geometric mean, and a sample's size factor is the median
    of its ratios, on the log scale. Only features that are positive in every sample take part.
    Unlike the total count, it is not swayed by a few abundant features that differ.

    Parameters
    ----------
    counts : DataFrame, array, sparse matrix, AnnData or Dask array
        Samples in rows, as `scan` takes them.

    Returns
    -------
    Series or ndarray
        A Series if the samples have labels. Pass it to `scan` as ``exposure``.

    Examples
    --------
    >>> import likelihoodist as lk
    >>> lk.size_factors([[10, 20, 5], [40, 80, 900]])
    array([0.5, 2. ])
    """
    matrix = FeatureMatrix(counts)
    n_samples, n_features = matrix.values.shape
    features, runner = np.arange(len(matrix.names)), Runner(progress=False)

    def run(job: Any, some: Any) -> Record:
        return runner.run(job, matrix, some, {}, spans(len(some), max(BLOCK // n_samples, 1)))

    least = run(_least, features)["least"]
    if (bad := np.flatnonzero(least < 0)).size:
        raise InputError(
            f"Counts must be finite and not negative, but those of {matrix.names[bad[0]]!r} are "
            "not. Pass raw counts."
        )
    if not (least > 0).any():
        raise InputError(
            f"None of the {n_features:,} features is positive in every sample, so there are no "
            "ratios. Drop nearly empty samples, or use each sample's total as the exposure."
        )
    factors = np.exp(np.median(run(_log_ratios, features[least > 0])["ratios"], axis=1))
    if matrix.samples is None:
        return factors
    return pd.Series(factors, matrix.samples, name="size_factor")


def _least(block: Any, arguments: Record) -> Record:
    values = np.nan_to_num(as_floats(block), nan=0, posinf=-1)
    return {"least": values.min(axis=0)}


def _log_ratios(block: Any, arguments: Record) -> Record:
    logs = np.log(as_floats(block))
    return {"ratios": logs - logs.mean(axis=0)}
