"""A summary's notes. Each is an `Aside`, unless a reader of this result could go wrong without it.

They are for a reader who has never met a support interval, and claim no more than the grades do.
"""

import numpy as np
import pandas as pd

from likelihoodist._display.findings import Checks, Findings
from likelihoodist._errors import Aside, plural
from likelihoodist._evidence.common.grades import is_lowered

LOWERED = "*"  # The mark of a grade that is lower than its weight suggests.
# Chance seldom takes the inflation of a few hundred null features above this.
_HIGH_INFLATION = 1.2
_USUAL_Q = 0.06  # With its default options, fusion lists no hit at a higher q-value.


def _needed_if(is_needed: object, note: str) -> str:
    return note if is_needed else Aside(note)


def _causes(found: Findings) -> str:
    return f" ({', '.join(found.causes)})" * bool(found.causes)


def _units(found: Findings) -> str:
    """Say on which scale a null or a margin is, if the estimates are shown on another."""
    units = ", before exponentiating" if found.scale.is_ratio else ", in natural logarithms"
    return units if found.scale.conversion else ""


def null_words(found: Findings) -> str:
    """Say what the null hypothesis is."""
    return found.null.in_words(_units(found))


def tally(found: Findings) -> str:
    """Say in one line what a fusion over counts has found."""
    ungraded = int(found.grade_counts["ungraded"])
    claim = "no effect" if null_words(found) == "no effect" else "the null"
    return (
        f"{plural(found.n_hits, 'hit')}, {found.n_against:,} with evidence for {claim}, and "
        f"{found.grade_counts['weak']:,} undecided"
    ) + f"; no weight for another {ungraded:,}{_causes(found)}" * (ungraded > 0)


def margin_words(found: Findings) -> str:
    """Say what evidence for a point null means after fusion, and what to do if there is none."""
    if not found.null.is_point:
        return ""
    if found.margin is None and not found.has_term_margins:
        return (
            "Without single estimates there is no margin to rule out, and so no grade for a null."
        )
    size = "3 standard errors" if found.margin is None else f"{found.margin:.3g}{_units(found)}"
    text = (
        f'A {found.noun} is graded "against" only if its own data also rule out the margin, an '
        f"effect of {size}{',' * bool(_units(found))} either way. A smaller one is not ruled out."
    )
    is_shared = np.isfinite(found.null.low)
    if found.margin is not None and found.checks is not None and not found.n_against and is_shared:
        low, high = (found.null.low + side * found.margin for side in (-1, 1))
        digits = 3 + max(int(np.log10(max(abs(low), abs(high)) / found.margin)), 0)
        text += (
            " Correlation, or many effects, can leave no evidence for a point null. To weigh "
            f"whether each effect is within the margin, use with_null(({low:.{digits}g}, "
            f"{high:.{digits}g})) before fusing, or in its place."
        )
    return text


def has_intervals(found: Findings) -> bool:
    """Tell whether any estimate is shown with an interval."""
    return found.parameters is not None or bool(
        found.features[["estimate", "lower"]].notna().any(axis=None)
    )


def _weight_notes(found: Findings) -> list[str]:
    reading = (
        f'W is the likelihood ratio of "not null" to "null" ({null_words(found)}). Above 1 it '
        'favours "not null": 8 is fairly strong and 32 strong'
    )
    if found.fused or not found.null.is_point:
        return [f"{reading}; 1/8 and 1/32 favour the null likewise."]
    texts = [
        f"{reading}. It cannot favour a point null, and its grade discounts what free parameters "
        "gain by chance."
    ]
    if found.n_features > 1 and not found.is_one_question:
        texts[0] += f" To allow for how many {found.noun}s were tried, use fuse()."
    return texts


def _lowered_note(found: Findings) -> list[str]:
    """Say why the marked grades are lower than their weights suggest."""
    rows, sets = found.features, found.sets
    if found.main_effects is not None:
        rows = pd.concat([part[["grade", "log_w"]] for part in (rows, found.main_effects)])
    logs = rows["log_w"][is_lowered(rows["grade"], rows["log_w"])].tolist()
    if "grade" in sets:
        logs += sets["log_w_any"][is_lowered(sets["grade"], sets["log_w_any"])].tolist()
    # A weight in favour of a null is lowered where the feature's own data leave the matter open.
    can_be_open = found.fused and (found.cells is None or not found.null.is_point)
    is_open = [log < 0 and can_be_open for log in logs]
    reasons = []
    if not all(is_open):
        reasons.append(
            "A ratio gains by chance from several degrees of freedom or from few data, and the "
            "grade discounts that."
        )
    if any(is_open):
        reasons.append(
            "A grade for the null needs the feature's own data too."
            if found.null.is_point
            else "A feature is graded as inside the null only if its own 1/8 interval is inside "
            "too."
        )
    opening = f"A grade marked {LOWERED} is weaker than its W suggests."
    return [" ".join([opening, *reasons])] if reasons else []


def _check_notes(checks: Checks) -> list[str]:
    """Say how to read the inflation and the q-value."""
    texts = []
    if checks.inflation is not None:
        sparse = f", leaving out {plural(checks.n_sparse, 'feature')} with few counts"
        note = (
            f"Inflation is the median z^2 over its null value{sparse * bool(checks.n_sparse)}. It "
            "is near 1 if few features have effects. Well above 1, either very many do, or a "
            "hidden batch or a wrong model makes the p-values too small. See plot_qq()."
        )
        texts.append(_needed_if(checks.inflation > _HIGH_INFLATION, note))
    if checks.weakest_q is not None:
        note = (
            "BH q is the false discovery rate at which Benjamini and Hochberg's rule would list "
            f"every hit{' within its group' * checks.is_grouped}. If it is far above 0.05, "
            "doubt the weakest hits."
        )
        texts.append(_needed_if(checks.weakest_q > _USUAL_Q, note))
    return texts


def _set_note(found: Findings) -> str:
    if "count" in found.sets:
        note = f"The count is the best supported number of {found.noun}s that are not null."
        if found.n_sets > 2:
            return f"{note} Each group pays for being tried, so its count runs low."
        return Aside(note)
    return '"Any" grows with the size of the set by chance, so it has no grade: see its p-value.'


def notes(found: Findings) -> list[str]:
    """Write the notes: how to read the tables, and then what is particular to this fit."""
    texts = [f"{tally(found)}."] if found.is_counted else []
    if found.is_counted and (margin := margin_words(found)):
        texts.append(_needed_if(found.n_against or (found.features["log_w"] < 0).any(), margin))
    if has_intervals(found):
        texts.append(
            f"The 1/{found.k:g} support interval holds the values whose likelihood is at least "
            f"1/{found.k:g} of the best"
            + (
                ", with all other parameters maximised out."
                if found.parameters is not None
                else "."
            )
        )
    if found.parameters is not None and "df" in found.parameters and not found.scale.conversion:
        texts.append(
            "Std err and df are those behind each interval. They allow for a small sample, so std "
            "err is not Wald's `bse`."
        )
    if found.folded:
        texts.append(Aside("summary(full=True) lists the levels of a factor that has over ten."))
    if found.are_plain_means:
        advice = (
            "To compare the means, use contrasts(). To weigh each, give a value to with_null()."
        )
        return [*texts, advice, *found.description.notes]
    if found.features["log_w"].notna().any():
        texts += _weight_notes(found)
    texts += _lowered_note(found)
    if found.ranked and not found.is_counted:
        counts = found.grade_counts[::-1].sort_index(key=lambda i: i == "ungraded", kind="stable")
        listing = ", ".join(f"{count:,} {grade}" for grade, count in counts.items() if count)
        texts.append(
            f"Grades of all the {found.noun}s: {listing}{_causes(found)}. See feature_table()."
        )
    if found.checks is not None:
        texts += _check_notes(found.checks)
    if len(found.sets):
        texts.append(_set_note(found))
    if found.cells is not None:
        texts.append(
            "L_g and L_f are a cell's support under the second and the first model. The cell in "
            "which a side is best supported decides it."
        )
    return texts + found.description.notes
