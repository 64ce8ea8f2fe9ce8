"""Splitting a hypothesis into tokens.

Parameter names such as ``C(g)[T.b]`` or ``Group Var`` follow no grammar, so at each position the
longest name that the result knows wins. Only what reads as a number is never a name.
"""

import re
from collections.abc import Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from fractions import Fraction
from functools import cached_property
from typing import Literal

import pandas as pd

from likelihoodist._errors import InputError, suggestion
from likelihoodist._hypotheses.tree import Weights

MOST_CHARACTERS = 10_000
# Within these sizes, neither a ratio of two numbers nor its square leaves the range of a float.
SMALLEST, LARGEST = 1e-70, 1e70
OUT_OF_RANGE = f"This number is out of range: the limits are {SMALLEST:g} and {LARGEST:g} in size."

NUMBER = re.compile(r"(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?")
_ARITHMETIC = re.compile(rf"[-+]?{NUMBER.pattern}(\s*[-+*/]\s*{NUMBER.pattern})*")
FUNCTIONS = ("abs", "exp", "expit", "log", "logit", "sqrt")
_CALL = "|".join(FUNCTIONS)
_SYMBOL = re.compile(rf"<=|>=|==|!=|\*\*|[-+*/()<>=,&|~]|(and|or|not)\b|({_CALL})(?=\s*\()")
_NAME_ENDS = re.compile(r"\w+|\S")
_OPERATORS = re.compile(r"\b(?:abs|exp|expit)\(|^\(|\)$|[-+*/^<>=!,&|~]+|\b(?:and|or|not)\b")
_WHOLE_NUMBER = re.compile(r"0|-?[1-9][0-9]{0,18}")
_UNKNOWN = re.compile(r"([^\s\-+*/^<>=!,&|()\[]|\[[^\]]*\]|\([^)]*\))+|\S")


class Vocabulary:
    """The names of a result's parameters, and of its terms, which stand for several.

    A term equals 0 where all its parameters do, or else its `contrasts`, keyed by its parameters.
    """

    def __init__(
        self,
        names: pd.Index,
        terms: Mapping[str, Sequence[int]] | None = None,
        contrasts: Mapping[tuple[int, ...], Sequence[Weights]] | None = None,
    ) -> None:
        self.names, self.terms, self.contrasts = names, terms or {}, contrasts or {}

    @cached_property
    def _texts(self) -> pd.Index:
        names = self.names
        return names if names.inferred_type == "string" else pd.Index([str(n) for n in names])

    @cached_property
    def longest(self) -> int:
        """The most characters that a name can take up, with spaces added."""
        if self.names.dtype.kind in "iu":
            return 0  # Whole numbers are names only in backticks.
        return 2 * max([int(self._texts.str.len().max()), *map(len, self.terms)])

    @cached_property
    def _unspaced(self) -> dict[str, str]:
        """Let ``I(x**2)`` find patsy's ``I(x ** 2)``."""
        texts = [*self._texts, *self.terms] if self.terms else []
        return {text.replace(" ", ""): text for text in texts if "(" in text}

    def find(self, text: str) -> tuple[int, ...] | None:
        """Return the positions of the parameters that a name stands for."""
        if self.names.dtype.kind in "iu":  # A million numbers need not be turned into text.
            known = _WHOLE_NUMBER.fullmatch(text) and int(text) in self.names
            return (int(self.names.get_loc(int(text))),) if known else None
        if text not in self._texts and text not in self.terms:
            text = self._unspaced.get(text.replace(" ", ""), text)
        if text in self._texts:
            position = self._texts.get_loc(text)
            if not isinstance(position, int):
                raise InputError(f"Several features are written {text!r}. Rename them.")
            return (position,)
        return tuple(self.terms[text]) if text in self.terms else None

    def unknown(self, text: Hashable) -> str:
        """Say that there is no such name."""
        hint = " derive() knows a linear model's `scale` only if it has a random term."
        return (
            f"No parameter or feature {text!r}. "
            f"{suggestion(text, [*self.terms, *self.names[:50_000]])}{hint * (text == 'scale')}"
        )


@dataclass(frozen=True)
class Token:
    """A piece of the source, and where it starts."""

    kind: Literal["name", "number", "symbol", "end"]
    text: str
    start: int
    columns: tuple[int, ...] = ()
    number: Fraction = Fraction(0)


def error_at(source: str, position: int, message: str) -> InputError:
    """Make an error that points at a place in the source."""
    first = max(position - 40, 0)
    excerpt = re.sub(r"\s", " ", source[first : position + 40])
    return InputError(f"{message}\n    {excerpt}\n    {' ' * (position - first)}^")


def tokenize(source: str, vocabulary: Vocabulary) -> Iterator[Token]:
    """Yield the tokens, and then an end."""
    if len(source) > MOST_CHARACTERS:
        raise InputError(
            f"The hypothesis has {len(source):,} characters, and the limit is {MOST_CHARACTERS:,}. "
            "For long lists of features use any_of, all_of or at_least."
        )
    position = 0
    while position < len(source):
        if source[position].isspace():
            position += 1
            continue
        token = _next(source, position, vocabulary)
        yield token
        position += len(token.text)
    yield Token("end", "", position)


def name_at(source: str, start: int, vocabulary: Vocabulary) -> Token | None:
    """Return the name, bare or in backticks, that starts at a position, if one does."""
    if source[start] == "`":
        end = source.find("`", start + 1)
        if end < 0:
            raise error_at(source, start, "This backtick is never closed.")
        columns = vocabulary.find(source[start + 1 : end])
        if columns is None:
            raise error_at(source, start, vocabulary.unknown(source[start + 1 : end]))
        return Token("name", source[start : end + 1], start, columns)

    symbol = _SYMBOL.match(source, start)
    may_be_name = symbol is None or symbol[0].isalpha() or symbol[0] == "("
    return _bare_name(source, start, vocabulary) if may_be_name else None


def _next(source: str, start: int, vocabulary: Vocabulary) -> Token:
    if name := name_at(source, start, vocabulary):
        return name
    if symbol := _SYMBOL.match(source, start):
        return Token("symbol", symbol[0], start)
    number = NUMBER.match(source, start)
    if number and not re.match(r"[\w.:]", source[number.end() : number.end() + 1]):
        # The lengths come first, since a fraction with a huge exponent takes long to make.
        if len(number[0]) > 400 or len(number[2] or "") > 5 or not in_range(Fraction(number[0])):
            raise error_at(source, start, OUT_OF_RANGE)
        return Token("number", number[0], start, number=Fraction(number[0]))
    raise unknown_at(source, start, vocabulary)


def unknown_at(source: str, start: int, vocabulary: Vocabulary) -> InputError:
    """Make the error for a word that is no name."""
    word = _UNKNOWN.match(source, start)
    assert word is not None
    return error_at(source, start, vocabulary.unknown(word[0]))


def in_range(number: Fraction) -> bool:
    """Tell whether a number can be part of a hypothesis."""
    return not number or SMALLEST * 0.999 < abs(number) < LARGEST * 1.001


def _bare_name(source: str, start: int, vocabulary: Vocabulary) -> Token | None:
    """Return the longest known name that starts here, if it can be read in no other way."""
    window = source[start : start + vocabulary.longest + 1]
    for end in reversed([word.end() for word in _NAME_ENDS.finditer(window)]):
        text = window[:end]
        columns = vocabulary.find(text)
        if columns is None or _ARITHMETIC.fullmatch(text) or _SYMBOL.fullmatch(text):
            continue
        after = source[start + end : start + end + 1]
        if after in ("[", ":", "."):
            return None  # The start of a longer name, which is unknown.
        if after == "(" and text in FUNCTIONS:
            return None
        parts = [part.strip() for part in _OPERATORS.split(text) if part.strip()]
        if parts != [text] and all(vocabulary.find(p) or NUMBER.fullmatch(p) for p in parts):
            message = (
                f"{text!r} is both a name and an expression in other names. Put backticks "
                "around each name."
            )
            raise error_at(source, start, message)
        return Token("name", text, start, columns)
    return None
