"""The findings in plain words: a summary's notes, and a report's paragraph.

They are for a reader who has never met a support interval, and claim no more than the grades do.
"""

import numpy as np
import pandas as pd

from likelihoodist._display.findings import Checks, Findings, strongest
from likelihoodist._display.formatting import (
    brief_text,
    one_line,
    pvalue_text,
    shortened,
    weight_text,
)
from likelihoodist._errors import plural
from likelihoodist._evidence.common.grades import is_lowered

LOWERED = "*"  # The mark of a grade that is lower than its weight suggests.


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
        f"{found.grade_counts['weak']:,} undecided."
    ) + f" No weight for another {ungraded:,}." * (ungraded > 0)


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
    if found.margin is not None and found.checks is not None and not found.n_against:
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
        texts.append(
            f"Inflation is the median z^2 over its null value{sparse * bool(checks.n_sparse)}. It "
            "is near 1 if few features have effects. Well above 1, either very many do, or a "
            "hidden batch or a wrong model makes the p-values too small. See plot_qq()."
        )
    if checks.weakest_q is not None:
        texts.append(
            "BH q is the false discovery rate at which Benjamini and Hochberg's rule would list "
            f"every hit{' within its group' * checks.is_grouped}. If it is far above 0.05, "
            "doubt the weakest hits."
        )
    return texts


def _set_note(found: Findings) -> str:
    if "count" in found.sets:
        return (
            f"The count is the best supported number of {found.noun}s that are not null. "
            "P-values test for no effect, and are not fused."
        ) + (found.n_sets > 2) * " Each group pays for being tried, so its count runs low."
    return '"Any" grows with the size of the set by chance, so it has no grade: see its p-value.'


def notes(found: Findings) -> list[str]:
    """Write the notes: how to read the tables, and then what is particular to this fit."""
    texts = list(filter(None, [tally(found), margin_words(found)])) if found.is_counted else []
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
    if found.features["log_w"].notna().any():
        texts += _weight_notes(found)
    texts += _lowered_note(found)
    if found.ranked and not found.is_counted:
        counts = found.grade_counts[::-1].sort_index(key=lambda i: i == "ungraded", kind="stable")
        listing = ", ".join(f"{count:,} {grade}" for grade, count in counts.items() if count)
        texts.append(f"Grades of all the {found.noun}s: {listing}. See feature_table().")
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


_MOST_NAMES = 4


def _name(label: object) -> str:
    return f"\u201c{shortened(one_line(label), 60)}\u201d"


def _joined(parts: list[str]) -> str:
    return " and ".join([", ".join(parts[:-1]), parts[-1]] if len(parts) > 1 else parts)


def _those_graded(found: Findings, grade: str) -> str:
    """Name the features that have a grade, if they are few and all listed; or else count them."""
    count = found.grade_counts[grade]
    names = found.features.index[found.features["grade"] == grade]
    if len(names) == count <= _MOST_NAMES:
        return _joined([_name(name) for name in names])
    return plural(count, found.noun)


def _evidence_for(found: Findings, side: str, suffix: str) -> str:
    parts = [
        f"{grade} for {_those_graded(found, grade + suffix)}"
        for grade in ("strong", "fairly strong")
        if found.grade_counts[grade + suffix]
    ]
    return f"The evidence {side} is {', and '.join(parts)}." if parts else ""


def _grades(found: Findings) -> list[str]:
    counts = found.grade_counts
    sentences = [
        _evidence_for(found, "against the null", ""),
        _evidence_for(found, "in favour of the null", " against"),
    ]
    if counts["weak"]:
        sentences.append(
            f"The evidence is weak for {_those_graded(found, 'weak')}, which leaves the question "
            "open: it does not show that the null holds."
        )
    if counts["ungraded"]:
        sentences.append(f"No weight could be given for {_those_graded(found, 'ungraded')}.")
    return sentences


def _interval(found: Findings, estimate: float, lower: float, upper: float) -> str:
    best, low, high = (brief_text(value, upper - lower) for value in (estimate, lower, upper))
    return f"{best} (1/{found.k:g} support interval {low} to {high})"


def _largest(found: Findings) -> str:
    rows = found.features.iloc[strongest(found.features, 1)].dropna(subset="log_w")
    if rows.empty:
        return ""
    row, name = rows.iloc[0], _name(rows.index[0])
    sentence = "The weight is" if found.n_features == 1 else f"The largest weight, for {name}, is"
    sentence += f" {weight_text(row['log_w'])}"
    if row["df"] > 1:
        sentence += f", on {row['df']} degrees of freedom"
    if not np.isnan(ends := row[["estimate", "lower", "upper"]].to_numpy(float)).any():
        kind = found.converted_name or "value"
        sentence += f", and the best supported {kind} is {_interval(found, *ends)}"
    if is_lowered(rows["grade"], rows["log_w"]).any():
        sentence += ". Its grade is weaker than that weight suggests, for the reason in the notes"
    return f"{sentence}."


def _checks(found: Findings) -> list[str]:
    checks, sentences = found.checks, []
    if checks is not None and checks.weakest_q is not None:
        sentences.append(
            "For the weakest fused weight of 8 or more, Benjamini and Hochberg's q-value"
            f"{' within its group' * checks.is_grouped} is {pvalue_text(checks.weakest_q)}."
        )
    if checks is not None and checks.inflation is not None:
        sentences.append(
            f"The inflation of the scores is {checks.inflation:.2f}, where 1 is expected if nearly "
            "all features are null; an excess comes from very many effects, or from a flaw in the "
            "study or the model."
        )
    return sentences


def _multiplicity(found: Findings) -> str:
    if "count" in found.sets:
        best, low, high = found.sets.iloc[0][["count", "count_lower", "count_upper"]]
        return (
            f"The weights are fused, so they allow for how many {found.noun}s were tried. The best "
            f"supported number that are not null is {best:,} (1/8 support interval {low:,} to "
            f"{high:,}); effects that are small beside their standard errors go uncounted, and are "
            "not ruled out."
        )
    sentences = ["The weights combine two models."] * (found.cells is not None)
    if found.n_features > 1 and not found.is_one_question:
        sentences.append(
            f"No allowance is made for how many {found.noun}s were tried: among many, some large "
            "weights arise by chance."
        )
    return " ".join(sentences)


def paragraph(found: Findings) -> str:
    """Say what was weighed, what came out, and what that does not mean."""
    if not found.n_features:
        assert found.parameters is not None
        first = found.parameters.iloc[0][["estimate", "lower", "upper"]].to_numpy(float)
        conversion = found.parameters["in_term"].iloc[0] and found.scale.conversion
        scale = f", {conversion}," if conversion else ""
        return (
            "This model has no term with a null hypothesis to weigh. The best supported value of "
            f"{_name(found.parameters.index[0])}{scale} is {_interval(found, *first)}. A support "
            "interval takes the model for granted, and is no statement of probability."
        )
    subject = (
        f"The {found.noun} {_name(found.features.index[0])}"
        if found.n_features == 1
        else f"Each of {plural(found.n_features, found.noun)}"
    )
    sentences = [
        f"{subject} was weighed against the null hypothesis of {null_words(found)}.",
        *([f"The result is {tally(found)}", margin_words(found)] if found.is_counted else []),
        *_grades(found),
        _largest(found),
        _multiplicity(found),
        *_checks(found),
        "A weight says how much better one hypothesis explains the data than another, if the model "
        "is right. It is not the probability that either is true, and does not show that an effect "
        "is large or causal.",
    ]
    return " ".join(filter(None, sentences))
