"""Running the code of one factor through patsy, so that it means what its author meant.

Dates and whole numbers are needed as they are for ``date.dt.month`` and ``table[g]``. But
``np.log(duration)`` needs floats, and so does ``np.power(v, 3)``, which overflows without a sign.
Code that has such variables is therefore run on them as they are, on floats, or on both.
"""

import ast
import re
import unicodedata
from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
import patsy
import patsy.builtins

from likelihoodist._errors import InputError
from likelihoodist._inputs.syntax import mentions
from likelihoodist._inputs.times import in_days, time_kind

_PATSY_NAMES = frozenset(patsy.builtins.__all__)


def spelling(name: str) -> str:
    """Return a name as Python reads it, which turns the micro sign into a Greek mu, say."""
    return unicodedata.normalize("NFKC", name)


def unboxed(value: Any) -> Any:
    """Return the values inside a result of ``C()``, or any other result as it is."""
    table = isinstance(value, pd.Series | pd.DataFrame)
    return value.data if not table and hasattr(value, "contrast") else value


def _is_integer(values: Any) -> bool:
    return np.asarray(values).dtype.kind in "iu"


def _widened(value: Any) -> Any:
    narrow = isinstance(value, pd.Series | np.ndarray) and value.dtype.kind in "iu"
    return value.astype(np.int64) if narrow and value.dtype.itemsize < 8 else value


class _Widening(ast.NodeTransformer):
    """Widens what attributes give: ``day.dt.year`` has 32 bits, too few for its cube."""

    def visit_Attribute(self, node: ast.Attribute) -> ast.Call:
        return ast.Call(ast.Name(_widened.__name__), [self.generic_visit(node)], [])  # type: ignore[list-item]


class Program:
    """A factor's code, with the caller's names that it uses.

    Attributes
    ----------
    training : dict
        The variables from which a stateful transform learns.
    learnt : dict or None
        In their place, the attributes of each transform as patsy left them in a user's fit.
    """

    def __init__(self, code: str, namespace: Mapping[str, Any]) -> None:
        self.code, self.namespace, self.mentions = code, namespace, mentions(code)
        self.training: dict[str, Any] = {}
        self.learnt: dict[str, dict[str, Any]] | None = None
        self._compiled: dict[bool, tuple[patsy.EvalFactor, dict[str, Any]]] = {}

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_compiled": {}}  # patsy's objects refuse to be pickled.

    @property
    def stateful(self) -> bool:
        """Whether the code learns from the data, as ``center`` and ``bs`` do."""
        functions = (
            self.namespace.get(n, getattr(patsy.builtins, n, None)) for n in self.mentions.called
        )
        return any(hasattr(function, "__patsy_stateful_transform__") for function in functions)

    def __call__(self, inputs: dict[str, Any]) -> Any:
        """Return the code's value for some variables."""
        if any(isinstance(v, pd.Series) and time_kind(v) for v in inputs.values()):
            # A stateful transform would read a date as ticks of its clock, without complaint.
            try:
                return self._run(inputs, floats=self.stateful)
            except patsy.PatsyError:
                return self._run(inputs, floats=not self.stateful)
        if not (self._may_overflow() and any(map(self._is_whole, inputs.values()))):
            return self._run(inputs, floats=False)
        try:
            rounded = self._run(inputs, floats=True)
        except patsy.PatsyError:
            return self._run(inputs, floats=False)
        try:
            exact = self._run(inputs, floats=False)
        except patsy.PatsyError:
            return rounded
        return rounded if self._overflowed(exact, rounded, inputs) else exact

    def _may_overflow(self) -> bool:
        """Tell whether the code computes, and does not read digits, which floats would spoil."""
        used = self.mentions
        if ast.Mod in used.operators or re.search(r"\b(str|string)\b", self.code):
            return False
        return bool(used.operators or used.attributes or used.called - _PATSY_NAMES)

    def _overflowed(self, exact: Any, rounded: Any, inputs: dict[str, Any]) -> bool:
        one, other = (np.asarray(unboxed(value)) for value in (exact, rounded))
        if one.dtype.kind not in "fiub" or other.dtype.kind not in "fiub":
            return False
        largest = np.abs(other[np.isfinite(other)], dtype=float).max(initial=0)
        # The slack covers the rounding of whole numbers that have more digits than a float.
        if np.allclose(one, other, rtol=0, atol=1e-6 * largest, equal_nan=True):
            return False
        # The floats may be the ones at fault, if they have lost digits, or if the user's own
        # function treats whole numbers differently on purpose.
        long = any(np.abs(np.asarray(v)).max() > 2**53 for v in inputs.values() if _is_integer(v))
        if largest < 2**63 and (long or self.mentions.called & self.namespace.keys()):
            raise InputError(
                f"{self.code!r} gives other values for whole numbers than for the same numbers as "
                "floats, as happens when they overflow. Convert its columns with .astype(float), "
                "or compute it beforehand."
            )
        return True

    def _is_whole(self, values: Any) -> bool:
        # A sum of booleans overflows too: in NumPy, True + True is True. A mask must stay one.
        kinds = "iub" if ast.Add in self.mentions.operators and "[" not in self.code else "iu"
        dtypes = values.dtypes if isinstance(values, pd.DataFrame) else [values.dtype]
        return any(dtype.kind in kinds for dtype in dtypes)

    def _as_floats(self, values: Any) -> Any:
        if isinstance(values, pd.DataFrame):
            return values.apply(self._as_floats) if self._is_whole(values) else values
        if isinstance(values, pd.Series) and time_kind(values):
            return in_days(values)
        return values.astype(float) if self._is_whole(values) else values

    def _run(self, inputs: dict[str, Any], *, floats: bool) -> Any:
        def variables(given: dict[str, Any]) -> dict[str, Any]:
            named = {k: self._as_floats(v) if floats else v for k, v in given.items()}
            spelt = {spelling(name): values for name, values in named.items()}
            if "Q" in self.mentions.called:
                spelt["Q"] = {**self.namespace, **named}.__getitem__
            return spelt

        if floats not in self._compiled:
            code = self.code.strip()
            if self.mentions.attributes:
                code = ast.unparse(_Widening().visit(ast.parse(code, mode="eval")))
            factor = patsy.EvalFactor(code)
            state: dict[str, Any] = {}
            names = {spelling(name): found for name, found in self.namespace.items()}
            names[_widened.__name__] = _widened
            passes = factor.memorize_passes_needed(state, patsy.EvalEnvironment([names]))
            for name, learnt in (self.learnt or {}).items():
                vars(state["transforms"][name]).update(learnt)
            for step in range(passes if self.learnt is None else 0):
                factor.memorize_chunk(state, step, variables(self.training))
                factor.memorize_finish(state, step)
            self._compiled[floats] = factor, state
        factor, state = self._compiled[floats]
        return factor.eval(state, variables(inputs))
