"""Reading a scan's responses, to estimate their latent factors."""

from functools import partial
from numbers import Integral
from typing import Any

import numpy as np
import pandas as pd

from likelihoodist._errors import InputError
from likelihoodist._evidence.common.features import SPARSE_TOTAL
from likelihoodist._evidence.common.status import Status
from likelihoodist._inputs.random_terms import split_formula
from likelihoodist._models.adapter import ModelSpec
from likelihoodist._scan.design.shapes import Wide
from likelihoodist._scan.kernels.answers import Arguments
from likelihoodist._scan.kernels.batch import PENDING, log_rates, product, total
from likelihoodist._scan.reading.blocks import Blocks, Runner
from likelihoodist._scan.sharing.latent_factors import FactorCount, latent_factors
from likelihoodist._scan.solving.scanner import Scanner, Solver
from likelihoodist._types import Floats

# The factors are estimated from this many values at most, which bounds the memory at about 1 GB.
# A larger study gives a fixed random choice of its features, and never fewer than these.
_MOST_VALUES, _FEWEST_READ = 2**24, 1000


def factor_count(latent: Any) -> FactorCount:
    """Check the user's option `latent`."""
    if isinstance(latent, str) and latent == "auto":
        return "auto"
    if isinstance(latent, Integral) and not isinstance(latent, bool) and int(latent) >= 0:
        return int(latent)
    raise InputError(f"`latent` is 'auto', a number of factors, or None; got {latent!r}.")


def estimated_factors(
    source: Blocks, shape: Wide, spec: ModelSpec, runner: Runner, count: FactorCount
) -> pd.DataFrame:
    """Return a row for each row of the data, with NaN in those that the scan does not use."""
    if split_formula(shape.model.written_formula).random:
        raise InputError(
            "Latent factors would take up the variation that the random terms describe. Make those "
            "terms fixed, or leave out `latent`."
        )
    if shape.varies.any() or not (spec.is_least_squares or spec.models_rates):
        raise InputError(
            "Latent factors are estimated from many responses of a linear or count model, as in "
            "'feature ~ group' with OLS, WLS, Poisson or NegativeBinomial. For other scans, put "
            "covariates such as principal components in the formula, and leave out `latent`."
        )
    n_features, most = len(source.names), max(_MOST_VALUES // len(shape.rows), _FEWEST_READ)
    chosen = None
    if n_features > most:
        chosen = np.sort(np.random.default_rng(0).choice(n_features, most, replace=False))
    scanner = Scanner(source, Solver(shape), runner)
    values = scanner.run(partial(_responses, shape, spec.models_rates), chosen)

    # A sample that no feature has would look like a direction without noise.
    seen = ~np.isnan(values).all(axis=1) | np.isnan(values).all()
    weights = product(shape.per_row["repeats"], shape.per_row["precision"])
    roots = np.ones((seen.sum(), 1)) if weights is None else np.sqrt(weights[seen])
    basis = np.linalg.qr(shape.shared_columns.shared[seen] * roots)[0]
    found = latent_factors(values[seen] * roots, basis, len(shape.layout.tested), count) / roots

    factors = np.full((len(shape.model.data), found.shape[1]), np.nan)
    factors[shape.rows] = 0
    factors[shape.rows[seen]] = found / np.sqrt((found**2).mean(axis=0))
    names = [f"latent{j + 1}" for j in range(found.shape[1])]
    return pd.DataFrame(factors, shape.model.data.index, names)


def _responses(shape: Wide, are_counts: bool, block: Any, arguments: Arguments) -> Floats:
    """Return responses on the scale of the linear predictor, with NaN for what is of no use."""
    batch = shape.batch(shape.read(block, arguments.checksum))
    useful = (batch.status == Status.OK) | (batch.status == PENDING)
    if are_counts:  # The logs of a few counts show little but the exposure.
        values = log_rates(batch.y, batch.offset, None)[0]
        useful &= total(batch.y, batch.repeats) >= SPARSE_TOTAL
    else:
        values = batch.y if batch.offset is None else batch.y - batch.offset
    if constant := shape.target.constant:  # It is the whole contrast that is mostly 0.
        values = values + constant * batch.columns.length * batch.columns.last
    return np.where(
        useful if batch.repeats is None else useful & (batch.repeats > 0), values, np.nan
    )
