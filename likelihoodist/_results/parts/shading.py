"""A hypothesis about one quantity, as stretches of its axis."""

from typing import Any

import numpy as np
import pandas as pd

from likelihoodist._errors import InputError
from likelihoodist._evidence.common.nulls import Null
from likelihoodist._hypotheses.geometry import witness
from likelihoodist._hypotheses.parser import parse_hypothesis
from likelihoodist._hypotheses.pieces import Piece, pieces
from likelihoodist._hypotheses.tokens import Vocabulary
from likelihoodist._hypotheses.tree import Hypothesis, Text, hypothesis, rewrite


def _span(piece: Piece) -> tuple[float, float]:
    low, high = -np.inf, np.inf
    for constraint in piece.constraints:
        for _, weight in constraint.weights:
            end = float(constraint.constant / weight)
            if weight < 0 or constraint.relation == "=":
                low = max(low, end)
            if weight > 0 or constraint.relation == "=":
                high = min(high, end)
    return low, high


def shaded_spans(shade: Any, name: str) -> tuple[str, list[tuple[float, float]]]:
    """Return the wording of a hypothesis, a point or a pair of ends, and its disjoint stretches."""
    if not isinstance(shade, str | Hypothesis):
        try:
            ends = Null.read(shade)
        except InputError:
            raise InputError(
                f"`shade` is a hypothesis such as '{name} > 0', a number, or a pair (low, high); "
                f"got {shade!r}."
            ) from None
        return str(ends), [(ends.low, ends.high)]

    def parsed(leaf: Hypothesis) -> Hypothesis:
        if not isinstance(leaf, Text):
            raise InputError(f"`shade` is a statement about {name!r} alone; got {leaf!r}.")
        return parse_hypothesis(leaf.source, Vocabulary(pd.Index([name])))

    statement = hypothesis(shade)
    possible = (piece for piece in pieces(rewrite(statement, parsed)) if witness(piece) is not None)
    spans: list[tuple[float, float]] = []
    for low, high in sorted(map(_span, possible)):
        if spans and low <= spans[-1][1]:
            spans[-1] = (spans[-1][0], max(high, spans[-1][1]))
        else:
            spans.append((low, high))
    return repr(statement), spans
