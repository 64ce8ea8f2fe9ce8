"""Which plots a report has, and what it says under each."""

from collections.abc import Iterator
from functools import partial
from typing import TYPE_CHECKING

import numpy as np

from likelihoodist._display.findings import Findings
from likelihoodist._display.forest_plot import forest_height
from likelihoodist._display.labels import one_line
from likelihoodist._display.ranking import strongest
from likelihoodist._display.report import Picture, figure_html, omission_html
from likelihoodist._errors import FitError, InputError, warn
from likelihoodist._results.presenting.gathering import FEW_FEATURES
from likelihoodist._results.presenting.plot_data import forest_rows, weights_by_parameter

if TYPE_CHECKING:
    from likelihoodist._results.base import EvidenceResults

_MOST_PROFILES = 3
BENCHMARKS = "Dashed lines mark the benchmarks 8 and 32."


def _intervals(result: "EvidenceResults", found: Findings, top: int | None) -> Iterator[Picture]:
    """Yield the forest plot, and the profiles of its largest weights."""
    source, weighing, levels = result._source, result._weighing, (found.k, 8, 32)
    if top is not None or found.n_features > FEW_FEATURES:
        top = min(top or FEW_FEATURES // 2, FEW_FEATURES)
    rows, _ = forest_rows(source, weighing, top)
    options = found.scale.options if source.is_coefficient()[rows].all() else {}
    yield Picture(
        "Support intervals"
        + (" of the largest weights" if top and top < found.n_features else "")
        + ". Each bar holds the values whose likelihood is at least that fraction of the best. An "
        "arrow marks an end that is infinite.",
        partial(result.plot_forest, levels, top=top, **options),
        forest_height(len(rows)),
    )
    table = weights_by_parameter(source, weighing, rows)
    table = table[table["estimate"].notna() & (table["log_w"] != np.inf)]
    count = 1 if found.parameters is None else _MOST_PROFILES
    for name in table.index[strongest(table, count)]:
        yield Picture(
            f"The profile likelihood of {one_line(name)}: how well each value explains the data, "
            "beside the best one.",
            lambda ax, name=name: result.profile(name).plot(levels, **options, ax=ax),
        )


def pictures(result: "EvidenceResults", found: Findings, top: int | None) -> Iterator[Picture]:
    """Yield the plots that suit any result."""
    if not result._source.has_estimates():
        yield Picture(f"The weights, in input order. {BENCHMARKS}", result.plot_along)
    else:
        if found.parameters is None and found.n_features > FEW_FEATURES:
            volcano = partial(result.plot_volcano, **found.scale.options)
            yield Picture(f"Each weight against its estimate. {BENCHMARKS}", volcano)
        yield from _intervals(result, found, top)
    if found.checks is not None and found.checks.inflation is not None:
        yield Picture(
            "The p-values against those expected if every feature is null. A few real effects "
            "lift only the right end. A rise from the start means either very many effects, or "
            "p-values that are too small.",
            result.plot_qq,
        )


def figures(wanted: Iterator[Picture]) -> list[str]:
    """Draw a report's plots. The page says so where one cannot be had."""
    drawn = []
    for picture in wanted:
        try:
            drawn.append(figure_html(picture))
        except ImportError as missing:
            warn(f"The report has no plots. {missing}")
            return [omission_html(str(missing))]
        except (InputError, FitError) as refusal:
            drawn.append(omission_html(f"A plot is left out. {refusal}"))
    return drawn
