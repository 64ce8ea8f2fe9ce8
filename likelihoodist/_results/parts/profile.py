"""The profile likelihood of one quantity."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from likelihoodist._calls import numerical, restartable
from likelihoodist._display import canvas
from likelihoodist._display.canvas import Axes, Figure
from likelihoodist._display.estimate_scale import EstimateScale, plain_scale
from likelihoodist._display.profile_plot import draw_profile
from likelihoodist._errors import FitError, warn
from likelihoodist._evidence.independent.tabulating import tabulate
from likelihoodist._hypotheses.tree import Hypothesis
from likelihoodist._inputs.tables import numbers
from likelihoodist._results.parts.levels import error_rate, log_level
from likelihoodist._results.parts.portable import Portable
from likelihoodist._results.parts.profile_grid import Extent, plotted_levels
from likelihoodist._results.parts.shading import shaded_spans
from likelihoodist._solvers.crossings import End
from likelihoodist._types import Floats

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
    ) -> None:
        # Without scores, twice a log ratio is referred to chi-square.
        self._scores, self._df = scores or (lambda x: np.sqrt(2 * log_ratios(x))), df
        self.name, self._mle, self._log_ratios = name, mle, log_ratios
        self._support_set, self._confidence_set = support_set, confidence_set
        # A result replaces this by one that knows what kind of quantity is profiled.
        self._scale: Callable[[bool, bool], EstimateScale] = partial(plain_scale, name)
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
            Where. By default, about 100 points that cover the 1/100 support set, and ever sparser
            ones far into the tails. That table is all that `from_profiles` needs of a study. It
            starts at 0 if the quantity cannot be negative.

        Returns
        -------
        DataFrame
            With the columns ``value``, ``log_support`` and ``support``; ``z``, the normal deviate
            that has the p-value against each value; and, for a t likelihood, its ``df``. The
            default table adds a coefficient's ``scale``, ``comparison`` and ``event`` as text,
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
            (table,) = tabulate(lambda x, _: self(x), [middle], _N_STAGES)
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
        levels, scale = plotted_levels(k), self._scale(exponentiate, log2)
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
