"""Labels for readers, such as ``sex: female vs male`` for ``C(sex)[T.female]``."""

import ast
import itertools
from collections.abc import Hashable, Iterable, Mapping
from typing import Any

import numpy as np
import patsy

from likelihoodist._inputs.design import Coding, Design
from likelihoodist._types import Floats

_TIMES = " \N{MULTIPLICATION SIGN} "


def _variable(code: str) -> str:
    """Take off the calls that only tell patsy how to read a variable."""
    node = ast.parse(code, mode="eval").body
    while isinstance(node, ast.Call) and ast.unparse(node.func) in ("C", "I", "Q") and node.args:
        node = node.args[0]
    if isinstance(node, ast.Constant):
        return str(node.value)
    return (ast.get_source_segment(code, node) or code).removeprefix("np.")


def _level(value: Any) -> str:
    return str(int(value) if isinstance(value, float) and value.is_integer() else value)


def _columns(code: str, variable: str, levels: list[Any], contrast: Floats) -> dict[str, str]:
    """Label a factor's columns, by patsy's names, if each marks one level."""
    suffixes = patsy.Treatment().code_with_intercept(levels).column_suffixes
    marked, references = contrast.argmax(axis=0), np.flatnonzero(~contrast.any(axis=1))
    if len(references) > 1 or not np.array_equal(contrast, np.eye(len(levels))[:, marked]):
        return {}
    if not len(references):
        return {code + suffixes[i]: f"{variable}: {_level(levels[i])}" for i in marked}
    against = _level(levels[references[0]])
    return {
        f"{code}[T.{suffixes[i][1:]}": f"{variable}: {_level(levels[i])} vs {against}"
        for i in marked
    }


class ReadableNames:
    """The labels of some designs' columns and terms. `wording` replaces variables' names.

    Attributes
    ----------
    variables : set of str
        The names that `wording` can replace.
    """

    def __init__(self, designs: Iterable[Design], wording: Mapping[Hashable, str]) -> None:
        self.variables: set[str] = set()
        self._wording, self._labels = wording, dict[str, str]()
        self._levels: dict[tuple[str, str], tuple[str, str]] = {}
        for design in designs:
            self._labels = {name: name for name in design.columns} | self._labels
            if isinstance(design.coding, Coding):
                self._read(design.coding)

    def _read(self, coding: Coding) -> None:
        for code, levels in coding.levels.items():
            word = str(self._wording.get(_variable(code), _variable(code)))
            for level in levels:
                self._levels[code, str(level)] = word, _level(level)
                self._labels.setdefault(f"{code}[{level}]", f"{word}: {_level(level)}")
        for block in filter(None, coding.blocks):
            plain = {code: _variable(code) for code, _ in block}
            self.variables.update(plain.values())
            words = {code: str(self._wording.get(name, name)) for code, name in plain.items()}
            self._labels[":".join(words)] = _TIMES.join(words.values())
            parts = [
                {code: words[code]}
                if contrast is None
                else _columns(code, words[code], coding.levels[code], contrast)
                for code, contrast in block
            ]
            for chosen in itertools.product(*(part.items() for part in parts)):
                names, labels = zip(*chosen, strict=True)
                self._labels[":".join(names)] = _TIMES.join(labels)

    def _contrast(self, name: str) -> str | None:
        """Label the difference of two levels, which is named as in ``C(sex)[female - male]``."""
        code, _, pair = name.removesuffix("]").rpartition("[")
        later, _, earlier = pair.partition(" - ")
        first, second = self._levels.get((code, later)), self._levels.get((code, earlier))
        return first and second and f"{first[0]}: {first[1]} vs {second[1]}"

    def __call__(self, name: str) -> str:
        """Label a parameter, term or quantity. It may have a prefix, such as an outcome's level."""
        if label := self._labels.get(name) or self._contrast(name):
            return label
        for i, character in enumerate(name):
            rest = name[i + 1 :]
            if character in ":_-" and self._labels.get(rest, rest) != rest:
                return f"{self(name[:i])}, {self._labels[rest]}"
        return name
