"""Kaplan and Meier's curves, and the results that are read from them."""

from collections.abc import Mapping
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from likelihoodist._calls import numerical
from likelihoodist._display import canvas
from likelihoodist._display.canvas import Axes, Figure
from likelihoodist._display.survival_plots import Steps, draw_survival, survival_height
from likelihoodist._errors import InputError, plural
from likelihoodist._evidence.common.nulls import Null
from likelihoodist._evidence.common.weighing import Description, PureWeighing
from likelihoodist._evidence.independent.product_limit import (
    DIFFERENCE,
    Area,
    Areas,
    CurveFeatures,
    CurveNulls,
    CurveWeighing,
    Medians,
    band,
)
from likelihoodist._models.cox import read_times
from likelihoodist._models.risk_sets import LifeTable
from likelihoodist._results.feature_results import BasicResults, FittedFeatures
from likelihoodist._results.parameters import Parameters, Wording, log_level

_PIXELS = 1000  # A figure cannot show more steps of a band than about this many.


class CurveResults(BasicResults):
    """The evidence about one quantity of each survival curve, such as its median.

    `SurvivalCurves.at`, `rmst` and `median` return one. A group's row is named as in ``arm[test]``,
    and has no null until `with_null` gives it one. The null of ``difference`` is 0.

    Examples
    --------
    >>> import likelihoodist as lk
    >>> curves = lk.kaplan_meier("days ~ arm", lk.datasets.load_veteran(), status="died")
    >>> curves.at(90).weigh("arm[standard] > 0.4").grade
    'fairly strong'
    """

    _belongs_to = "the quantities of survival curves, from lk.kaplan_meier()"

    @cached_property
    def _layout(self) -> Parameters:
        layout = super()._layout
        return replace(layout, is_ratio=np.full(len(layout.names), False), are_groups=True)

    def _weighing_for(self, null: Null) -> PureWeighing:
        return CurveWeighing(self._fitted.features, super()._weighing_for(null).null)

    def _sizes(self) -> dict[str, Any]:
        return {name: self._fitted.statistics[name] for name in ("n", "events")}

    def _can_answer(self, name: str) -> bool:
        return name not in ("plot_contours", "fuse", "fuse_sets")

    def plot(
        self,
        *,
        exponentiate: bool = False,
        log2: bool = False,
        labels: Wording | None = None,
        ax: Axes | None = None,
    ) -> Figure:
        """Draw the likelihood of the difference or of a lone group, and otherwise `plot_forest`.

        Examples
        --------
        >>> import matplotlib.pyplot as plt
        >>> import likelihoodist as lk
        >>> curves = lk.kaplan_meier("days ~ arm", lk.datasets.load_veteran(), status="died")
        >>> figure = curves.at(90).plot()
        >>> figure.axes[0].get_xlabel()
        'difference (chance of surviving)'
        >>> plt.close(figure)
        """
        names = self._layout.names
        if len(names) > 1 and DIFFERENCE not in names:
            return self.plot_forest(exponentiate=exponentiate, log2=log2, labels=labels, ax=ax)
        return self.profile(names[-1]).plot(
            exponentiate=exponentiate, log2=log2, labels=labels, ax=ax
        )


class SurvivalCurves:
    """The Kaplan-Meier curve of each group. `kaplan_meier` returns one.

    Examples
    --------
    >>> import likelihoodist as lk
    >>> lk.kaplan_meier("days ~ arm", lk.datasets.load_veteran(), status="died")
    <SurvivalCurves of 2 groups, with 128 events. See plot(), at(), rmst() and median().>
    """

    def __init__(
        self, tables: Mapping[str, LifeTable], time_name: str, description: Description
    ) -> None:
        self._tables, self._time_name, self._description = dict(tables), time_name, description

    def __repr__(self) -> str:
        n_events = int(sum(table.events.sum() for table in self._tables.values()))
        counts = f"{plural(len(self._tables), 'group')}, with {plural(n_events, 'event')}"
        return f"<SurvivalCurves of {counts}. See plot(), at(), rmst() and median().>"

    def _result(
        self, features: CurveFeatures, noun: str, facts: list[tuple[str, str]], notes: list[str]
    ) -> CurveResults:
        names, about = features.names, self._description
        if DIFFERENCE in names:
            notes.append(f"The difference is {names[1]} less {names[0]}.")
        notes.append("A group's row has no null until with_null() gives it one. Or use weigh().")
        description = Description(
            f"Evidence about the {noun}", about.facts + facts, notes + about.notes, None, noun
        )
        sizes = np.array([(t.exits[1][-1], t.events.sum()) for t in self._tables.values()])
        n, events = np.vstack([sizes, sizes.sum(axis=0)])[: len(names)].T.astype(int)
        counts = {"n": n, "events": events, "df_resid": np.inf}
        null = CurveNulls.of_rows(names)
        return CurveResults(FittedFeatures(features, description, statistics=counts, null=null))

    def _areas(self, time: Any, noun: str, *, is_mean: bool) -> CurveResults:
        if np.ndim(time):
            raise InputError("`time` is one time. For a whole curve, see survival_table().")
        exits = np.concatenate([table.exits[0] for table in self._tables.values()])
        (time,) = read_times(time, exits)
        if is_mean and not time:
            raise InputError("A restricted mean needs a `time` later than 0.")
        areas = [Area(table, time, is_mean=is_mean) for table in self._tables.values()]
        for (name, table), area in zip(self._tables.items(), areas, strict=True):
            if time > table.last_time and table.survival.all():
                raise InputError(
                    f"Follow-up of {name} lasts only until {table.last_time:g}, so its curve is "
                    f"unknown at {time:g}. Give an earlier `time`."
                )
            if not area.size:
                raise InputError(
                    f"No row of {name} is at risk at {time:g}, and none has had an event. Give a "
                    "later `time`."
                )
        at_risk = (f"{table.n_at_risk(np.array(time)):,.0f}" for table in self._tables.values())
        facts = [("Time", f"{time:g}"), ("At risk then", ", ".join(at_risk))]
        return self._result(Areas(list(self._tables), areas), noun, facts, [])

    @numerical
    def at(self, time: Any) -> CurveResults:
        """Return a result with each group's chance of surviving beyond a time.

        For two groups it adds ``difference``, the later level less the earlier. A time after a
        group's follow-up has ended is refused, unless its curve has reached 0.

        Examples
        --------
        >>> import likelihoodist as lk
        >>> curves = lk.kaplan_meier("days ~ arm", lk.datasets.load_veteran(), status="died")
        >>> curves.at(90).params.to_dict()
        {'arm[standard]': 0.547, 'arm[test]': 0.380, 'difference': -0.167}
        """
        return self._areas(time, "chance of surviving", is_mean=False)

    @numerical
    def rmst(self, time: Any) -> CurveResults:
        """Return a result with each group's restricted mean: the area under its curve until a time.

        Its rows and its limits are those of `at`.

        Examples
        --------
        >>> import likelihoodist as lk
        >>> curves = lk.kaplan_meier("days ~ arm", lk.datasets.load_veteran(), status="died")
        >>> curves.rmst(365).weigh("difference > -60").grade
        'strong'
        """
        return self._areas(time, "restricted mean survival time", is_mean=True)

    @numerical
    def median(self) -> CurveResults:
        """Return a result with each group's median, which is infinite if it has not been reached.

        Its likelihood has a step at each event, and where few are at risk at each censored time. An
        interval ends where the curve's band first reaches a half, and first lies below it.

        Examples
        --------
        >>> import likelihoodist as lk
        >>> curves = lk.kaplan_meier("days ~ arm", lk.datasets.load_veteran(), status="died")
        >>> curves.median().params.to_dict()
        {'arm[standard]': 103.0, 'arm[test]': 52.5}
        """
        medians = Medians(list(self._tables), list(self._tables.values()))
        notes = ["A median is infinite if the curve has not come down to a half."]
        return self._result(
            medians, "median survival time", [], notes * bool(np.isinf(medians.estimate).any())
        )

    @numerical
    def survival_table(self, k: float = 8) -> pd.DataFrame:
        """Return each curve just after each of its event times, with its 1/k support interval.

        Returns
        -------
        DataFrame
            Indexed by ``group`` and ``time``, with ``at_risk``, ``events``, ``survival``,
            Greenwood's ``se``, ``lower`` and ``upper``. With k = 6.83 the intervals are Thomas and
            Grunkemeier's 95% ones, unless late entry left few at risk at some earlier time.

        Examples
        --------
        >>> import likelihoodist as lk
        >>> curves = lk.kaplan_meier("days ~ arm", lk.datasets.load_veteran(), status="died")
        >>> curves.survival_table().loc["arm[test]"].iloc[0].round(3).tolist()
        [68.0, 2.0, 0.971, 0.02, 0.909, 0.995]
        """
        log_k, parts = log_level(k), {}
        for name, table in self._tables.items():
            n, d, survival = table.at_risk, table.events, table.survival
            columns = {"at_risk": n.astype(int), "events": d.astype(int), "survival": survival}
            columns["se"] = survival * np.sqrt(np.cumsum(d / (n * (n - d))))
            _, columns["lower"], columns["upper"] = band(table, table.times, log_k).T
            parts[name] = pd.DataFrame(columns, pd.Index(table.times, name="time"))
        return pd.concat(parts, names=["group"])

    @numerical
    def plot(
        self, *, k: float = 8, labels: Wording | None = None, ax: Axes | None = None
    ) -> Figure:
        """Draw the curves with their bands and the numbers at risk, and return the figure.

        Parameters
        ----------
        k : float, default 8
            The level of support. A band joins the intervals at each time, and does not hold for
            the whole curve at once.
        labels : mapping, optional
            Your own words for the variables, the time among them, or for groups by their names.
        ax : matplotlib Axes, optional
            Where to draw. The numbers at risk go below it. By default, in a new figure.

        Examples
        --------
        >>> import matplotlib.pyplot as plt
        >>> import likelihoodist as lk
        >>> figure = lk.kaplan_meier("days ~ arm", lk.datasets.load_veteran(), status="died").plot()
        >>> figure.axes[0].get_xlabel()
        'days'
        >>> plt.close(figure)
        """
        names = [*self._tables, self._time_name]
        *groups, time_name = Parameters(pd.Index(names), are_groups=True).labels(names, labels)
        curves = []
        for name, table in zip(groups, self._tables.values(), strict=True):
            # Between events, a band widens just after rows are censored.
            censored, end = table.censored(), table.last_time
            places = np.searchsorted(censored, np.linspace(0, end, _PIXELS), side="right")
            shown = np.nextafter(censored[places[places > 0] - 1], np.inf)
            times = np.unique(np.concatenate([[0], table.times, shown[shown < end]]))
            values = band(table, times, log_level(k))
            curves.append(Steps(name, times, values, censored, end, table.n_at_risk))
        ax = canvas.axes(ax, survival_height(len(curves)))
        draw_survival(ax, curves, time_name, k)
        return canvas.figure_of(ax)
