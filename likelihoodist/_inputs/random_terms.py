"""The random terms of a formula, written as in lme4: ``(1 | g)``, ``(x || g)``, ``(1 | a/b)``.

patsy would read the bar as Python's "or", so these terms are taken out before it sees the rest.
So are ``us(visit | id)`` and ``ar1(visit | id)``, which are written as in R's mmrm.
"""

import keyword
import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import lru_cache

import numpy as np
import pandas as pd

from likelihoodist._errors import InputError
from likelihoodist._inputs.factors import Levels
from likelihoodist._inputs.formula import ModelFrame, factor_codes
from likelihoodist._inputs.matching import check_labels
from likelihoodist._inputs.syntax import STRUCTURES, parse
from likelihoodist._types import Ints

_TOKEN = re.compile(r"""'(?:\\.|[^'\\])*'|"(?:\\.|[^"\\])*"|\|\||\S""")
_QUOTED_NAME = re.compile(r"""Q\(\s*(['"])(.*)\1\s*\)""")
_DECLARED = re.compile(r"^C\((.+)\)$")
_COLUMN = re.compile(r"[\w.]+|C\([\w.]+\)")
# mmrm and glmmTMB have these too.
_OTHER_STRUCTURES = ("cs", "csh", "ar1h", "ad", "adh", "toep", "toeph", "sp_exp", "ou", "diag")


@dataclass(frozen=True)
class RandomTerm:
    """Effects that vary from group to group."""

    effects: str  # The right side of a formula. It has an intercept unless it says otherwise.
    # The columns whose combinations are the groups. ``C(name)`` keeps labels that look like slips.
    grouping: tuple[str, ...]
    correlated: bool = True
    # If set, the term is no random effect, but names the covariance of each group's residuals.
    # `effects` is then the code of the visits.
    structure: str | None = None

    @property
    def group_name(self) -> str:
        """The name of the groups, such as ``school:room``."""
        return ":".join(_DECLARED.sub(r"\1", column) for column in self.grouping)

    @property
    def factors(self) -> list[str]:
        """The code by which a formula reads each column of the grouping as labels."""
        names = (_DECLARED.sub(r"\1", column) for column in self.grouping)
        return [f"C({name})" if _is_plain(name) else f"C(Q({name!r}))" for name in names]

    def groups(self, frame: ModelFrame) -> list[pd.Categorical]:
        """Return each column of the grouping, from a frame that has the `factors`."""
        found = []
        for column, factor in zip(
            self.grouping, factor_codes(parse(" + ".join(self.factors)).rhs_termlist), strict=True
        ):
            levels = frame.values[factor]
            assert isinstance(levels, Levels)
            if not _DECLARED.fullmatch(column) and not levels.declared:
                check_labels(column, pd.Series(levels.values.categories, name=column))
            found.append(levels.values)
        return found

    def group_codes(self, frame: ModelFrame) -> Ints:
        """Return a column of codes for each of those."""
        return np.column_stack([column.codes for column in self.groups(frame)])


@dataclass(frozen=True)
class MixedFormula:
    """A formula in two parts. Without random terms, `fixed` is the formula as it was written."""

    text: str
    fixed: str
    random: tuple[RandomTerm, ...]


@lru_cache(maxsize=256)
def split_formula(formula: str) -> MixedFormula:
    """Take the random terms out of a formula. ``(1 | a/b)`` becomes ``(1 | a) + (1 | a:b)``."""
    if "|" not in formula:
        return MixedFormula(formula, formula, ())
    *response, right = _split(formula, "~")
    fixed, random = "", []
    for summand in _split(right, "+"):
        first, *removed = _split(summand, "-")
        if terms := _random_terms(first.strip()):
            random += terms
            fixed += "-".join(["", *removed])
        else:
            fixed += f"+{summand}" if fixed else summand
    if not random:
        return MixedFormula(formula, formula, ())
    rest = fixed.strip() or "1"
    return MixedFormula(formula, "~ ".join([*response, rest]), tuple(random))


def _is_plain(name: str) -> bool:
    return name.isidentifier() and not keyword.iskeyword(name)


def _outermost(text: str) -> Iterator[re.Match[str]]:
    """Yield the tokens that are outside all brackets, and the outermost brackets themselves."""
    depth = 0
    for token in _TOKEN.finditer(text):
        depth -= token[0] in ")]}"
        if depth == 0:
            yield token
        depth += token[0] in "([{"


def _split(text: str, separator: str) -> list[str]:
    """Split at a separator, except within brackets and quotes."""
    cuts = [token.span() for token in _outermost(text) if token[0] == separator]
    starts, ends = [0, *(end for _, end in cuts)], [*(start for start, _ in cuts), len(text)]
    return [text[start:end] for start, end in zip(starts, ends, strict=True)]


def _random_terms(text: str) -> list[RandomTerm]:
    """Read one summand of a formula. It gives no terms if it is not random."""
    function = text.partition("(")[0].strip()
    brackets = text.removeprefix(function).strip()
    is_term = function in ("", *STRUCTURES, *_OTHER_STRUCTURES)
    if not is_term or [token[0] for token in _outermost(brackets)] != ["(", ")"]:
        return []
    inside = brackets[1:-1]
    bars = [token for token in _outermost(inside) if token[0] in ("|", "||")]
    if not bars:
        return []
    effects, groups = inside[: bars[0].start()].strip(), inside[bars[0].end() :]
    if function:
        return [_visit_term(text, function, effects, groups, [bar[0] for bar in bars])]
    if len(bars) > 1 or not effects or not parse(effects).rhs_termlist:
        raise InputError(
            f"Cannot read the random term {text!r}. It needs effects, one bar and the groups, as "
            "in (1 | g) or (1 + x | g)."
        )
    terms: list[RandomTerm] = []
    grouping: tuple[str, ...] = ()
    for level in _split(groups, "/"):
        grouping += tuple(_column(name.strip(), text) for name in _split(level, ":"))
        terms.append(
            RandomTerm(effects, tuple(dict.fromkeys(grouping)), correlated=bars[0][0] == "|")
        )
    return terms


def _visit_term(
    text: str, structure: str, visits: str, subjects: str, bars: list[str]
) -> RandomTerm:
    """Read a term such as ``us(visit | id)``, given its parts."""
    if structure not in STRUCTURES:
        raise InputError(
            f"There is no covariance {structure}(). Write us(visit | id), which assumes nothing, "
            "ar1(visit | id), or (1 | id) for equal correlations."
        )
    terms = parse(visits).rhs_termlist if visits else []
    if bars != ["|"] or [len(term.factors) for term in terms] != [0, 1]:
        raise InputError(
            f"Cannot read {text!r}. It needs one column of visits, one bar and the subjects, as in "
            f"{structure}(visit | id)."
        )
    if len(_split(subjects, "/")) > 1:  # In mmrm, that gives each group a covariance of its own.
        raise InputError(
            f"In {text!r}, '/' cannot be used: all subjects share one covariance. If ids repeat "
            f"from site to site, write {structure}(visit | site:id)."
        )
    grouping = dict.fromkeys(_column(name.strip(), text) for name in _split(subjects, ":"))
    return RandomTerm(terms[1].factors[0].code, tuple(grouping), structure=structure)


def _column(name: str, term: str) -> str:
    if quoted := _QUOTED_NAME.fullmatch(name):
        return quoted[2]
    if not _COLUMN.fullmatch(name):
        raise InputError(
            f"In {term!r}, the groups must be a column, columns joined by ':', or columns nested "
            "by '/'. Write crossed groups as (1 | a) + (1 | b), and an unusual name as Q('name')."
        )
    return name
