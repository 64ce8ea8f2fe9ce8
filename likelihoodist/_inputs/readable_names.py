"""The labels of coefficients, terms and quantities, for readers.

A reader's label is ``sex: female vs male`` where patsy's is ``C(sex)[T.female]``. A coefficient
that lies inside an interaction also says where it holds: ``treatment: B vs A, at visit = 2``.
"""

import ast
import itertools
import re
from collections.abc import Collection, Hashable, Iterable, Mapping, Sequence
from contextlib import suppress
from typing import Any

import numpy as np
import patsy

from likelihoodist._inputs.design import Coding, Design
from likelihoodist._types import Floats

_TIMES = " \N{MULTIPLICATION SIGN} "

_NUMBER = r"-?\d[\d.e+-]*"
_VALUES = re.compile(rf"(.+)\[({_NUMBER})(?: - ({_NUMBER}))?\]")

_Block = Sequence[tuple[str, Floats | None]]


def variable_name(code: str) -> str:
    """Take off the calls that only tell patsy how to read a variable."""
    node = ast.parse(code, mode="eval").body
    while isinstance(node, ast.Call) and ast.unparse(node.func) in ("C", "I", "Q") and node.args:
        node = node.args[0]
    if isinstance(node, ast.Constant):
        return str(node.value)
    return (ast.get_source_segment(code, node) or code).removeprefix("np.")


def level_name(value: Any, wording: Mapping[Hashable, str] | None = None) -> str:
    """Write a level, which may be a whole number that is stored as a float.

    Only text is reworded, since a code such as 1 means something else in each factor.
    """
    if wording and isinstance(value, str):
        return str(wording.get(value, value))
    return str(int(value) if isinstance(value, float) and value.is_integer() else value)


def reworded(title: str, wording: Mapping[Hashable, str] | None) -> str:
    """Put the user's word for the response into a title such as ``change in y``."""
    response = response_in(title)
    word = response if wording is None else wording.get(response, response)
    return f"{title.removesuffix(response)}{word}"


def response_in(title: str) -> str:
    """Return what a title such as ``mean of y`` is about."""
    return re.split(" in | of ", title, maxsplit=1)[-1]


def relative_to(label: str, others: Sequence[str], *, is_difference: bool) -> str:
    """Label a coefficient whose value holds only because some aliased `others` are taken as 0."""
    if not is_difference or " vs " in label:
        which = others[0] if len(others) == 1 else f"{len(others):,} aliased coefficients"
        return f"{label} (taking {which} as 0)"
    shared = "".join(label.rpartition(" = ")[:2]) or "".join(label.rpartition(": ")[:2])
    return f"{label} vs {others[0].removeprefix(shared)}"


def _is_full(contrast: Floats | None) -> bool:
    """Tell whether a factor has a column for each level, and so compares none."""
    return contrast is not None and contrast.shape[0] == contrast.shape[1]


def _columns(
    code: str, levels: list[Any], contrast: Floats, wording: Mapping[Hashable, str]
) -> dict[str, str]:
    """Say what each of a factor's columns marks, by patsy's names, if each marks one level."""
    suffixes = patsy.Treatment().code_with_intercept(levels).column_suffixes
    marked, references = contrast.argmax(axis=0), np.flatnonzero(~contrast.any(axis=1))
    if len(references) > 1 or not np.array_equal(contrast, np.eye(len(levels))[:, marked]):
        return {}
    words = [level_name(level, wording) for level in levels]
    if not len(references):
        return {code + suffixes[i]: words[i] for i in marked}
    return {f"{code}[T.{suffixes[i][1:]}": f"{words[i]} vs {words[references[0]]}" for i in marked}


def _has_factor(column: str, code: str) -> bool:
    return any(f":{code}{after}" in f":{column}:" for after in ":[")


class ReadableNames:
    """The labels of some designs' columns and terms. `wording` renames variables and levels.

    Only the `coefficients` say where they hold. An average effect has its coefficient's name, but
    does not hold just there.

    Attributes
    ----------
    variables, levels : set of str
        The names that `wording` can replace.
    """

    def __init__(
        self,
        designs: Iterable[Design],
        wording: Mapping[Hashable, str],
        coefficients: Collection[str] = (),
    ) -> None:
        self.variables, self.levels = set[str](), set[str]()
        self._wording, self._labels = wording, dict[str, str]()
        self._levels: dict[tuple[str, str], tuple[str, str]] = {}
        self._where: dict[str, str] = {}
        # A wide design comes last, since its coefficients can hold all the names of a narrow one.
        for design in sorted(designs, key=lambda design: len(design.columns)):
            self._labels = {name: name for name in design.columns} | self._labels
            if isinstance(design.coding, Coding) and design.columns:
                self._read(design.coding)
                self._locate(design, design.coding, set(coefficients))

    def read_cells(self, names: Iterable[str]) -> None:
        """Learn names such as ``arm[test]:sex[f]``, of groups for which there is no design."""
        for name in names:
            with suppress(SyntaxError):  # A level may hold brackets of its own.
                if pairs := re.findall(r"(.+?)\[(.*?)\](?::|$)", name):
                    self._labels[name] = ", ".join(
                        f"{self._word(c)}: {level_name(level, self._wording)}" for c, level in pairs
                    )
                    self.variables.update(variable_name(code) for code, _ in pairs)
                    self.levels.update(level for _, level in pairs)

    def _word(self, code: str) -> str:
        return str(self._wording.get(name := variable_name(code), name))

    def _read(self, coding: Coding) -> None:
        for code, levels in coding.levels.items():
            word = self._word(code)
            self.levels.update(level for level in levels if isinstance(level, str))
            for level in levels:
                self._levels[code, str(level)] = word, (mark := level_name(level, self._wording))
                self._labels.setdefault(f"{code}[{level}]", f"{word}: {mark}")
        for block in filter(None, coding.blocks):
            words = {code: self._word(code) for code, _ in block}
            self.variables.update(map(variable_name, words))
            self._labels[":".join(words)] = _TIMES.join(words.values())
            parts = [
                {code: ""}
                if contrast is None
                else _columns(code, coding.levels[code], contrast, self._wording)
                for code, contrast in block
            ]
            for word, part in zip(words.values(), parts, strict=True):  # An effect has such a name.
                alone = {name: f"{word}: {mark}" for name, mark in part.items() if mark}
                self._labels = alone | self._labels
            # In ``visit + treatment:visit`` each column compares the treatments at one visit.
            is_place = np.array([_is_full(contrast) for _, contrast in block])
            is_place &= not is_place.all()
            for chosen in itertools.product(*(part.items() for part in parts)):
                names, marks = zip(*chosen, strict=True)
                pairs = [*zip(words.values(), marks, is_place, strict=True)]
                what = (word + f": {mark}" * bool(mark) for word, mark, at in pairs if not at)
                places = " and ".join(f"{word} = {mark}" for word, mark, at in pairs if at)
                self._labels[":".join(names)] = _TIMES.join(what) + f", at {places}" * bool(places)

    def _locate(self, design: Design, coding: Coding, coefficients: set[str]) -> None:
        """Record where each of a design's coefficients holds. Their names may have a prefix."""
        first = design.columns[0]
        prefixes = [name.removesuffix(first) for name in coefficients if name.endswith(first)]
        prefixes = [p for p in prefixes if all(p + name in coefficients for name in design.columns)]
        wide = [block for block in coding.blocks if len(block) > 1]
        for term, codes in design.factors.items() if prefixes else ():
            for column in (design.columns[j] for j in design.terms.get(term, ())):
                own = {code for code in codes if _has_factor(column, code)}
                around = [block for block in wide if own and own < {code for code, _ in block}]
                where = self._conditions(coding, around, own)
                self._where |= {prefix + column: where for prefix in prefixes}

    def _conditions(self, coding: Coding, around: Sequence[_Block], own: set[str]) -> str:
        """Say where the interactions around a column add nothing to it."""
        places, averages = {}, {}
        for code, contrast in itertools.chain(*around):
            if code in own or _is_full(contrast):
                continue
            word = self._word(code)
            if contrast is None:
                places[code] = f"{word} = 0"
            elif (is_reference := ~contrast.any(axis=1)).any():
                reference = coding.levels[code][is_reference.argmax()]
                places[code] = f"{word} = {level_name(reference, self._wording)}"
            elif np.allclose(contrast.sum(axis=0), 0):
                averages[code] = word
            else:
                places[code] = f"the columns of {word} = 0"
        parts = {", at ": places, ", averaged over ": averages}
        return "".join(start + " and ".join(some.values()) for start, some in parts.items() if some)

    def baseline(self, coding: Coding, column: str) -> str:
        """Label an intercept or a cell mean, which holds where every other term adds nothing."""
        own = {code for code in coding.levels if _has_factor(column, code)}
        label = self._plain(column) * bool(own) + self._conditions(coding, coding.blocks, own)
        return label.removeprefix(", ")

    def shared_place(self, coefficients: Iterable[str]) -> str:
        """Say where some coefficients hold, if that is the same for all."""
        places = {self._where.get(name, "") for name in coefficients}
        return places.pop() if len(places) == 1 else ""

    def _contrast(self, name: str) -> str | None:
        """Label the difference of two levels, which is named as in ``C(sex)[female - male]``."""
        code, _, pair = name.removesuffix("]").rpartition("[")
        later, _, earlier = pair.partition(" - ")
        first, second = self._levels.get((code, later)), self._levels.get((code, earlier))
        return first and second and f"{first[0]}: {first[1]} vs {second[1]}"

    def _values(self, name: str) -> str | None:
        """Label a value of a numeric variable, or a difference such as ``treated[1 - 0]``."""
        if not (found := _VALUES.fullmatch(name)) or found[1] not in self.variables:
            return None
        values = (re.sub(r"\.0$", "", value) for value in found.groups()[1:] if value)
        return f"{self._wording.get(found[1], found[1])}: {' vs '.join(values)}"

    def _plain(self, name: str) -> str:
        if label := self._labels.get(name) or self._contrast(name) or self._values(name):
            return label
        for i, character in enumerate(name):
            rest = name[i + 1 :]
            has_outcome = character == ":" and name in self._where and rest in self._labels
            label = self._labels.get(rest) or self._values(rest) or rest
            if has_outcome or (character in ":_-" and label != rest):
                return f"{self._plain(name[:i])}, {label}"
        return name

    def is_given(self, name: str) -> bool:
        """Tell whether the user has worded a whole row, and not just the variable of that name."""
        return name in self._wording and not (name in self.variables and name in self._labels)

    def __call__(self, name: str) -> str:
        """Label a parameter, term or quantity. It may have a prefix, such as an outcome's level."""
        if self.is_given(name):
            return self._wording[name]
        return self._plain(name) + self._where.get(name, "")
