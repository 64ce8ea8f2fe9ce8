"""The profile likelihood of one quantity, and the range and shading of its plot."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cache, partial
from typing import Any

import numpy as np
import pandas as pd

from likelihoodist._calls import numerical, restartable
from likelihoodist._display import canvas
from likelihoodist._display.canvas import Axes, Figure
from likelihoodist._display.estimate_scale import EstimateScale
from likelihoodist._display.likelihood_plots import draw_profile
from likelihoodist._distributions import t_quantile
from likelihoodist._errors import FitError, InputError, warn
from likelihoodist._evidence.common.nulls import Null
from likelihoodist._evidence.independent.tabulated_features import tabulate
from likelihoodist._evidence.regression.estimands import Estimand
from likelihoodist._evidence.regression.intervals import (
    Confidence,
)
from likelihoodist._evidence.regression.log_ratios import Regression
from likelihoodist._evidence.regression.profiles import (
    adjustment_of,
    profile_function,
    profile_scores,
)
from likelihoodist._hypotheses.parser import parse_hypothesis
from likelihoodist._hypotheses.polyhedra import Piece, pieces, witness
from likelihoodist._hypotheses.tokens import Vocabulary
from likelihoodist._hypotheses.tree import Hypothesis, Text, hypothesis, rewrite
from likelihoodist._inputs.containers import numbers
from likelihoodist._results.parameters import Parameters, Wording, error_rate, log_level
from likelihoodist._results.portable import Portable
from likelihoodist._solvers.root_finding import End, sublevel_intervals
from likelihoodist._types import Floats

_DEPTH = 100  # A curve is traced down to 1/100 of its maximum, unless an interval lies lower.


def plotted_levels(k: Any) -> list[float]:
    """Check one or several values of k, and sort them."""
    levels = np.ravel(k).tolist()
    if not levels:
        raise InputError("`k` is empty. Give one or more levels, such as (8, 32).")
    return sorted(set(levels), key=log_level)


class Extent:
    """The values of a quantity that a picture of its intervals at some `levels` should cover.

    Attributes
    ----------
    depth : float
        The picture reaches down to 1/depth of the maximum.
    frame : (float, float)
        The ends of the support set there; on an open side, a point well along the flat.
    """

    def __init__(
        self,
        support_set: Callable[[float], list[tuple[float, float]]],
        mle: float,
        levels: Sequence[float] = (),
    ) -> None:
        self.support_set, self.mle = cache(support_set), mle
        self.depth = max([_DEPTH, *(3 * k for k in levels)])
        is_open = self.open_ends(self.depth)
        ends = self.ends([self.depth, 8, 1.2] if any(is_open) else [self.depth])
        marks = [mark for mark in (*ends, mle) if np.isfinite(mark)] or [0.0]
        low, high = min(marks), max(marks)
        width = (high - low) or max(abs(low), 1.0)
        self.frame = (low - is_open[0] * width, high + is_open[1] * width)

    def ends(self, levels: Sequence[float]) -> list[float]:
        """List the ends of every piece of some support sets."""
        return [end for k in levels for piece in self.support_set(k) for end in piece]

    def open_ends(self, k: float) -> tuple[bool, bool]:
        """Tell whether the 1/k support set has no known end below, and above."""
        ends = self.ends([k]) or [-np.inf, np.inf]
        return ends[0] == -np.inf, ends[-1] == np.inf

    def grid(self, also: Sequence[float] = ()) -> Floats:
        """Cover the frame, and those of `also` that are near enough to show beside it."""
        (low, high), pieces = self.frame, self.support_set(self.depth)
        width = high - low
        near = [x for x in (*also, self.mle) if low - 1.5 * width <= x <= high + 1.5 * width]
        first = min([low, *(x - width / 20 for x in near if x < low)])
        last = max([high, *(x + width / 20 for x in near if x > high)])
        even = np.linspace(first, last, round(100 * (last - first) / width) + 1 if width else 1)
        # Narrow pieces far apart would fall between the points of one grid.
        in_pieces = [
            np.linspace(a, b, 41) for a, b in pieces if len(pieces) > 1 and np.isfinite(b - a)
        ]
        return np.unique(np.concatenate([even, near, *in_pieces]))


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


_Pieces = Callable[[float], list[tuple[End, End]]]

_N_STAGES = 3  # A table mostly ends by 200 standard errors, since refits further out can be slow.


def _curve(values: Floats, logs: Floats) -> pd.DataFrame:
    return pd.DataFrame({"value": values, "log_support": logs, "support": np.exp(logs)})


class Profile(Portable):
    """The likelihood of one quantity, with every other parameter maximised out.

    Get one from `EvidenceResults.profile`. Calling it at x gives the natural log of the
    likelihood there, relative to the maximum. Nothing is interpolated.

    Attributes
    ----------
    name : str
        What is profiled.

    Examples
    --------
    >>> import likelihoodist as lk
    >>> profile = lk.from_estimates({"a": 3.0}, 1.0).profile("a")
    >>> profile(1.0), profile.mle, profile.end_status()
    (-2.0, 3.0, ('crossed', 'crossed'))
    >>> profile.support_set(8), profile.support_int(32), profile.conf_int()
    ([(0.961, 5.039)], (0.367, 5.633), (1.04, 4.96))
    """

    def __init__(
        self,
        name: str,
        mle: Callable[[], float],
        log_ratios: Callable[[Floats], Floats],
        support_set: _Pieces,
        confidence_set: _Pieces,
        scores: Callable[[Floats], Floats] | None = None,
        df: Callable[[], float] = lambda: np.inf,
        *,
        is_costly: bool = False,
    ) -> None:
        self._is_costly = is_costly  # Whether each value takes a search from several starts.
        # Without scores, twice a log ratio is referred to chi-square.
        self._scores, self._df = scores or (lambda x: np.sqrt(2 * log_ratios(x))), df
        self.name, self._mle, self._log_ratios = name, mle, log_ratios
        self._support_set, self._confidence_set = support_set, confidence_set
        # A result replaces this by one that knows what kind of quantity is profiled.
        self._scale: Callable[..., EstimateScale] = partial(
            Parameters(pd.Index([name])).profile_scale, name, None
        )
        self._meaning: Callable[[], dict[str, str]] = dict

    @restartable
    @numerical
    def __call__(self, x: Any) -> Any:
        """Return the log relative likelihood at a value, or at each of an array's."""
        values = numbers("x", x)
        out = 0.0 - self._log_ratios(values.ravel()).reshape(values.shape)
        return out if out.ndim else float(out)

    @property
    @restartable
    @numerical
    def mle(self) -> float:
        """The best supported value: infinite under separation, NaN if any value does as well."""
        return float(self._mle())

    @restartable
    @numerical
    def support_set(self, k: float = 8) -> list[tuple[float, float]]:
        """Return the pieces on which the likelihood is at least 1/k of its maximum, in order."""
        return [
            (float(low.value), float(high.value)) for low, high in self._support_set(log_level(k))
        ]

    @restartable
    @numerical
    def support_int(self, k: float = 8, *, exponentiate: bool = False) -> tuple[float, float]:
        """Return the outermost ends of the 1/k support set, with a warning if it has gaps."""
        return self._outer_ends(self._support_set(log_level(k)), exponentiate)

    @restartable
    @numerical
    def conf_int(self, alpha: float = 0.05, *, exponentiate: bool = False) -> tuple[float, float]:
        """Return the profile-likelihood confidence interval; the t interval for a linear model."""
        return self._outer_ends(self._confidence_set(error_rate(alpha)), exponentiate)

    @restartable
    @numerical
    def end_status(self, k: float = 8) -> tuple[str, str]:
        """Say why each end of ``support_int(k)`` is where it is.

        Returns
        -------
        tuple of str
            ``"crossed"`` where the likelihood falls to 1/k, ``"at_bound"`` where the parameter
            space ends first, ``"unbounded"`` where it never falls, and ``"unknown"`` beside NaN.
        """
        pieces = self._support_set(log_level(k))
        return (pieces[0][0].status, pieces[-1][1].status) if pieces else ("unknown", "unknown")

    def _outer_ends(self, pieces: list[tuple[End, End]], exponentiate: bool) -> tuple[float, float]:
        if len(pieces) > 1:
            warn(
                f"The support set of {self.name!r} has gaps, and these are its outermost ends. "
                "See support_set()."
            )
        ends = (pieces[0][0].value, pieces[-1][1].value) if pieces else (np.nan, np.nan)
        low, high = self._scale(True, False)(ends) if exponentiate else ends
        return float(low), float(high)

    @restartable
    @numerical
    def to_frame(self, values: Any = None) -> pd.DataFrame:
        """Tabulate the profile.

        Parameters
        ----------
        values : array_like, optional
            Where. By default, points that cover the 1/100 support set finely, and ever sparser
            ones far into the tails. That table is all that `from_profiles` needs of a study. It
            starts at 0 if the quantity cannot be negative.

        Returns
        -------
        DataFrame
            With the columns ``value``, ``log_support`` and ``support``; ``z``, the normal deviate
            that has the p-value against each value; and, for a t likelihood, its ``df``. The
            default table adds an effect's ``scale``, ``comparison`` and ``event`` as text,
            where they are known, so that unlike studies are not pooled.

        Examples
        --------
        >>> import likelihoodist as lk
        >>> lk.from_estimates({"a": 3.0}, 1.0).profile("a").to_frame([2, 3])
           value  log_support   support    z
        0    2.0         -0.5  0.606531  1.0
        1    3.0          0.0  1.000000  0.0
        """
        meaning = self._meaning() if values is None else {}
        if values is None:
            middle = Extent(self.support_set, self.mle).grid()
            if self._is_costly:  # The table is refined wherever these are too few.
                middle = np.unique(np.append(middle[::3], middle[-1]))
            (table,) = tabulate(
                lambda x, _: self(x), [middle], _N_STAGES, is_costly=self._is_costly
            )
            values, logs = table.values, table.logs
            if values[0] > 0 and self._cannot_be_negative():
                values, logs = np.append(0.0, values), np.append(self(0.0), logs)
        else:
            logs = self(values := numbers("values", values).ravel())
        frame = _curve(values, logs).assign(z=self._scores(values))
        return (frame.assign(df=df) if np.isfinite(df := self._df()) else frame).assign(**meaning)

    @restartable
    @numerical
    def plot(
        self,
        k: float | Sequence[float] = (8, 32),
        *,
        shade: str | Hypothesis | float | tuple[float, float] | None = None,
        log: bool = False,
        exponentiate: bool = False,
        log2: bool = False,
        labels: Wording | None = None,
        ax: Axes | None = None,
    ) -> Figure:
        """Draw the curve with its support intervals, and return the matplotlib figure.

        Parameters
        ----------
        k : float or sequence of float, default (8, 32)
            Each piece of the 1/k support set is a bar at that height. An infinite end is an arrow.
        shade : str, Hypothesis, float or (float, float), optional
            A hypothesis about this quantity alone, such as ``"exp(smoke) > 1.5"``; or a point,
            or a pair of ends.
        log : bool, default False
            Draw the log of the relative likelihood.
        exponentiate, log2 : bool, default False
            As in `EvidenceResults.summary`. `shade` is still on the quantity's own scale.
        labels : mapping, optional
            As in `EvidenceResults.table`.
        ax : Axes, optional
            Where to draw; by default, on a new figure.

        Examples
        --------
        >>> import matplotlib.pyplot as plt
        >>> import likelihoodist as lk
        >>> figure = lk.from_estimates({"a": 3.0}, 1.0).profile("a").plot(8, shade="a > 1")
        >>> figure.axes[0].get_legend_handles_labels()[1]
        ['best supported: 3', '1/8 support: 0.961 to 5.04', 'hypothesis: a > 1']
        >>> plt.close(figure)
        """
        levels, scale = plotted_levels(k), self._scale(exponentiate, log2, labels)
        shaded = None if shade is None else shaded_spans(shade, self.name)
        drawn = self._of_logarithm() if scale.of_ratios else self
        if shaded:
            shaded = (
                shaded[0] + ", on its own scale" * bool(scale.conversion),
                [tuple(scale.to_draw(span)) for span in shaded[1]],
            )
        extent = Extent(drawn.support_set, drawn.mle, levels)
        sets = {level: extent.support_set(level) for level in levels}
        marks = extent.ends(levels) + (
            [end for span in shaded[1] for end in span] if shaded else []
        )
        grid = extent.grid(marks)
        curve, floor = _curve(grid, drawn(grid)), -np.log(extent.depth) if log else None
        draw_profile(ax := canvas.axes(ax), scale.drawn, curve, extent.mle, sets, shaded, floor)
        return canvas.figure_of(ax)

    def _cannot_be_negative(self) -> bool:
        with suppress(FitError):  # A refit that fails so far out says nothing of a bound.
            return bool(self(-abs(self.mle) - 1) == -np.inf)
        return False

    def _of_logarithm(self) -> "Profile":
        def in_logs(pieces: _Pieces) -> _Pieces:
            return lambda level: [
                (End(np.log(low.value), low.status), End(np.log(high.value), high.status))
                for low, high in pieces(level)
            ]

        return Profile(
            self.name,
            lambda: np.log(self._mle()),
            lambda logs: self._log_ratios(np.exp(logs)),
            in_logs(self._support_set),
            in_logs(self._confidence_set),
        )

    def __repr__(self) -> str:
        return f"<Profile of {self.name}, best supported at {self.mle:.4g}>"


def estimand_profile(regression: Regression, estimand: Estimand) -> Profile:
    """Profile an estimand."""
    quantity = estimand.known
    return Profile(
        str(estimand.name),
        lambda: estimand.shown(estimand.best_quantity(regression)),
        partial(estimand.at_values, profile_function(regression, quantity)),
        partial(estimand.support_set, regression),
        lambda alpha: estimand.support_set(regression, Confidence(alpha)),
        partial(estimand.at_values, partial(profile_scores, regression, quantity)),
        lambda: float(adjustment_of(regression, quantity).df),
        is_costly=not regression.likelihood.search.unimodal,
    )


def scale_profile(regression: Regression) -> Profile:
    """Profile a scale that is otherwise maximised out. The coefficients' fit does not move."""
    likelihood, scale = regression.likelihood, regression.likelihood.scale
    assert scale is not None
    if regression.robust is not None:
        raise InputError(
            "A robust likelihood does not trust the model's scale. Leave out `cov_type`."
        )
    deviance = likelihood.deviance(regression.fit.optimum.value)
    best = float(scale.best(deviance))
    adjustment = replace(regression.adjustment(), free_scale=None)

    def log_ratios(values: Floats) -> Floats:
        inside = (values > 0) & (values < np.inf)
        fall = scale.loglike(deviance) - scale.loglike(deviance, np.where(inside, values, best))
        return np.where(
            inside,
            adjustment.log_ratio(np.maximum(fall, 0)),
            np.where(np.isnan(values), np.nan, np.inf),
        )

    def pieces(log_k: float) -> list[tuple[End, End]]:
        unit = best * np.sqrt(2 / likelihood.nobs)
        return sublevel_intervals(
            lambda x: float(log_ratios(np.array(x))),
            log_k,
            [best],
            unit,
            (0, np.inf),
            unimodal=True,
            far=np.inf,
        )

    return Profile(
        "scale",
        lambda: best,
        log_ratios,
        pieces,
        lambda alpha: pieces(float(t_quantile(np.inf, alpha)) ** 2 / 2),
    )
