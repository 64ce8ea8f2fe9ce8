"""The result of looking repeatedly at accruing data."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np
import pandas as pd

from likelihoodist._calls import numerical
from likelihoodist._display import canvas
from likelihoodist._display.canvas import Axes, Figure
from likelihoodist._display.likelihood_plots import draw_looks
from likelihoodist._display.summary import Summary, summarise_looks
from likelihoodist._errors import InputError
from likelihoodist._evidence.common.features import labelled
from likelihoodist._evidence.common.grades import grades
from likelihoodist._evidence.common.nulls import Null
from likelihoodist._evidence.common.weighing import Description
from likelihoodist._evidence.regression.averaged_likelihood import Look
from likelihoodist._results.parameters import Parameters, Wording, log_level
from likelihoodist._results.portable import Portable

_OF_THE_LAST_LOOK = ("Observations", "Df residuals", "Log-likelihood", "AIC", "Scale")


class MonitorResults(Portable):
    """The evidence about one effect at each look. `monitor` returns one.

    Attributes
    ----------
    term : str
        What is weighed.
    effect, null : float
        The standard deviation and the mean of the effects over which the likelihood is averaged,
        in the units of the coefficient.

    Examples
    --------
    >>> import matplotlib.pyplot as plt
    >>> import likelihoodist as lk
    >>> rows = {"week": [1] * 4 + [2] * 4, "arm": [0, 1] * 4, "y": [1, 4, 2, 3, 0, 5, 1, 4]}
    >>> res = lk.monitor("y ~ arm", rows, by="week", effect=2)
    >>> res.look_table(k=20)["nobs"].tolist()
    [4, 8]
    >>> res.with_null(3).look_table()["grade"].tolist()
    ['weak', 'weak']
    >>> res.summary().notes[0]
    'The weight first reached 8 at the look 2, with the estimate above the null of 0.'
    >>> plt.close(res.plot())
    """

    def __init__(
        self,
        labels: pd.Index,
        weigh: Callable[[int, float, float, float], Look],
        term: str,
        effect: float,
        description: Description,
        null: float = 0.0,
    ) -> None:
        self._labels, self._weigh, self._description = labels, weigh, description
        self.term, self.effect, self.null = term, effect, null
        self._found: dict[float, list[Look]] = {}

    @numerical
    def _looks(self, k: float) -> list[Look]:
        log_k = log_level(k)
        if k not in self._found:
            self._found[k] = [
                self._weigh(i, self.null, self.effect, log_k) for i in range(len(self._labels))
            ]
        return self._found[k]

    def look_table(self, k: float = 8) -> pd.DataFrame:
        """Return a row for each look, in order. Each new `k` fits the looks again.

        Returns
        -------
        DataFrame
            ``nobs``, ``estimate``, ``lower``, ``upper``, ``log_w``, ``grade`` and ``status``. The
            chance that the interval misses at any look is at most 1/k, so ``k=20`` gives 95%. It
            leaves out the null just when the weight exceeds k. A look that cannot be fitted has
            NaN, and its status says why.
        """
        looks = self._looks(k)
        names = ("nobs", "estimate", "lower", "upper", "log_w")
        columns = {name: np.array([getattr(one, name) for one in looks], float) for name in names}
        if not (columns["nobs"] % 1).any():
            columns["nobs"] = columns["nobs"].astype(int)
        status = labelled([one.status for one in looks])
        return pd.DataFrame(
            columns | {"grade": grades(columns["log_w"]), "status": status}, self._labels.copy()
        )

    def with_null(self, null: float) -> "MonitorResults":
        """Return the same looks with another null, such as a margin of non-inferiority.

        It is in the units of the coefficient, so a hazard or odds ratio of 1.3 is ``np.log(1.3)``.
        The effects are then centred on it. The weight is for an effect on either side, and the
        summary says which was found.
        """
        if not (checked := Null.read(null)).is_point:
            raise InputError(
                "A monitored null is one number. For an interval, see whether the intervals of "
                "look_table() lie inside it or outside it."
            )
        return MonitorResults(
            self._labels, self._weigh, self.term, self.effect, self._description, checked.low
        )

    @numerical
    def summary(self, k: float = 8, *, exponentiate: bool = False) -> Summary:
        """Return the looks as a table to print, with the first at which the weight reached `k`.

        Of more than 40 looks it shows that one and an even selection. With `exponentiate`, the
        estimates and intervals are ratios.
        """
        rows, about = self.look_table(k), self._description
        scale = Parameters(pd.Index([self.term]), about.ratio_name).scale(exponentiate)
        rows[["estimate", "lower", "upper"]] = scale(rows[["estimate", "lower", "upper"]])
        facts = [fact for fact in about.facts if fact[0] not in _OF_THE_LAST_LOOK]
        facts.append(("Term", self.term))
        for name, value in (("Null", self.null), ("Effect SD", self.effect)):
            is_log = exponentiate or about.ratio_name
            both = f"ratio {np.exp(value):.4g}, log {value:.4g}"
            facts.append((name, both if is_log else f"{value:.4g}"))
        facts.append(("Looks", f"{len(rows):,}"))
        notes = [f"At the last look: {note}" for note in about.notes]
        return summarise_looks(
            rows,
            [one.reason for one in self._looks(k)],
            k,
            float(scale(self.null)),
            scale,
            replace(about, title="Evidence at repeated looks", facts=facts, notes=notes),
        )

    def plot(self, *, labels: Wording | None = None, ax: Axes | None = None) -> Figure:
        """Draw the weight against the looks, with the benchmarks, and return the figure.

        `labels` maps the term to your own words.
        """
        (term,) = Parameters(pd.Index([self.term])).labels([self.term], labels)
        rows = self.look_table(next(iter(self._found), 8))  # The weights are those of any k.
        draw_looks(ax := canvas.axes(ax), rows["log_w"], f"{term} \N{NOT EQUAL TO} {self.null:.4g}")
        return canvas.figure_of(ax)

    def __repr__(self) -> str:
        return f"<MonitorResults for {self.term} at {len(self._labels):,} looks. See summary().>"
