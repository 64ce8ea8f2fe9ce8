"""The findings in plain words, which claim no more than the grades do."""

import numpy as np

from likelihoodist._display.findings import Findings
from likelihoodist._display.labels import one_line, shortened
from likelihoodist._display.notes import margin_words, null_words, tally
from likelihoodist._display.numbers import brief_text, pvalue_text, weight_text
from likelihoodist._display.ranking import strongest
from likelihoodist._errors import plural
from likelihoodist._evidence.common.grades import is_lowered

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
