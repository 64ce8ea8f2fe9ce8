"""The template feature, from which a scan learns its rows, terms and columns."""

from collections.abc import Iterator
from itertools import chain

import numpy as np

from likelihoodist._errors import FitError, InputError
from likelihoodist._inputs.declaration import Declaration
from likelihoodist._inputs.factors import Factor, Levels
from likelihoodist._models.adapter import ModelSpec
from likelihoodist._scan.design.model import FEATURE, Model, Target, mentions_feature
from likelihoodist._scan.reading.matrix import FeatureMatrix
from likelihoodist._types import Floats, Ints


def template_feature(
    model: Model, matrix: FeatureMatrix, order: Ints | None, term: str | None
) -> tuple[Model, Declaration, ModelSpec, Target]:
    """Declare the model for a feature that costs it no rows, and can estimate the target."""
    if order is not None and model.unlabelled:
        raise InputError(
            f"`features` and the data have their samples in different orders, and "
            f"`{model.unlabelled[0]}` could be in either. Pass a pandas Series or a column name."
        )
    codes = [code for code in model.codes if mentions_feature(code)]
    is_predictor = bool(model.terms_with_feature())
    made_up, real = _made_up(len(model.data), is_predictor), _real(matrix, order)
    plain = codes == [FEATURE] and (is_predictor or model.adapter.has_fixed_parameters)
    errors: list[Exception] = []
    for values in chain(made_up, real) if plain else chain(real, made_up):
        candidate = model.with_feature(values)
        try:
            if all(_is_complete(code, candidate) for code in codes if code != FEATURE):
                template, spec = candidate.template()
                target = Target.read(term, spec, model.terms_with_feature())
                return candidate, template, spec, target
        except (InputError, FitError) as error:
            errors.append(error)
    if errors:
        raise errors[0]
    raise InputError(
        "The formula's transformation of `feature` leaves missing values in every feature that "
        "was tried. Transform the matrix before the scan."
    )


def _made_up(size: int, is_predictor: bool) -> Iterator[Floats]:
    rng = np.random.default_rng(0)
    if not is_predictor:
        yield rng.integers(1, 1000, size).astype(float)
        yield np.resize([0.0, 1.0, 1.0], size)
    yield rng.uniform(0.1, 0.9, size)
    yield rng.uniform(10, 1000, size)
    yield rng.normal(size=size) * 10 ** rng.uniform(-1, 3, size)


def _real(matrix: FeatureMatrix, order: Ints | None) -> Iterator[Floats]:
    block = matrix.floats(slice(0, 32))
    block = block if order is None else block[order]
    # The feature with most values is the likeliest to have every level.
    for values in sorted(block.T, key=lambda own: -len(np.unique(own[np.isfinite(own)]))):
        if (present := np.isfinite(values)).any():
            yield np.where(present, values, values[present].min())


def _is_complete(code: str, model: Model) -> bool:
    """Tell whether a factor has a value wherever its inputs do."""
    factor = Factor(code, model.data, model.namespace)
    frame = model.data.iloc[~factor.missing_inputs(model.data)]
    factor.train(frame)
    value = factor.evaluate(frame)
    return not (value.values.isna() if isinstance(value, Levels) else np.isnan(value)).any()
