"""Responses that must be numbers, as against two levels that stand for 0 and 1."""

import numpy as np
import pandas as pd

from likelihoodist._errors import InputError, listed
from likelihoodist._inputs.declaration import Declaration
from likelihoodist._likelihoods.families import is_fraction
from likelihoodist._types import Floats

ROUND = "round counts that were estimated"


def numeric_response(declaration: Declaration, what: str) -> Floats:
    """Return a response of one column. `what` says what the model takes it for."""
    name, values = declaration.response.name, declaration.response.values
    if isinstance(values, pd.Categorical):
        raise InputError(
            f"The response {name!r} has the levels {listed(values.categories)}, but "
            f"{declaration.model_class.__name__} takes {what}. Convert it to numbers."
        )
    return declaration.vector()[0]


def count_response(declaration: Declaration) -> Floats:
    """Return a response of counts."""
    y, name = numeric_response(declaration, "counts"), f"The count {declaration.response.name!r}"
    declaration.refuse_rows(y < 0, name, y, "a whole number, zero or more")
    declaration.refuse_rows(is_fraction(y), name, y, f"a whole number ({ROUND})")
    return np.round(y)
