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
        for design in designs:
            self._labels = {name: name for name in design.columns} | self._labels
            if isinstance(design.coding, Coding):
                self._read(design.coding)

    def _read(self, coding: Coding) -> None:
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

    def __call__(self, name: str) -> str:
        """Label a parameter or term. It may have a prefix, such as a multinomial's outcome."""
        if name in self._labels:
            return self._labels[name]
        for i, character in enumerate(name):
            if character in ":_-" and name[i + 1 :] in self._labels:
                return f"{name[:i]}, {self._labels[name[i + 1 :]]}"
        return name
