"""The two or three sentences with which a report opens. They claim no more than the grades do."""

import pandas as pd

from likelihoodist._display.findings import Findings, strongest
from likelihoodist._display.formatting import brief_text, one_line, shortened, weight_text
from likelihoodist._display.prose import null_words
from likelihoodist._errors import plural
from likelihoodist._evidence.common.grades import is_lowered
from likelihoodist._evidence.common.nulls import Null

_MOST_NAMES = 4


def _name(name: object) -> str:
    return f"\u201c{shortened(one_line(name), 60)}\u201d"


def _joined(parts: list[str], last: str = " and ") -> str:
    return last.join([", ".join(parts[:-1]), parts[-1]] if len(parts) > 1 else parts)


def _those_graded(found: Findings, grade: str) -> str:
    """Name the features that have a grade, if they are few and all listed; or else count them."""
    count = found.grade_counts[grade]
    names = found.features.index[found.features["grade"] == grade]
    if len(names) == count <= _MOST_NAMES:
        return _joined([_name(name) for name in names])
    return plural(count, found.noun)


def _grades(found: Findings) -> str:
    def graded(*grades: str) -> str:
        parts = [
            f"{grade.removesuffix(' against')} for {_those_graded(found, grade)}"
            for grade in grades
            if found.grade_counts[grade]
        ]
        return _joined(parts, ", and ")

    null, clauses = f"the null hypothesis of {null_words(found)}", []
    if against := graded("strong", "fairly strong", "weak"):
        caveat = " (weak evidence does not show that the null holds)"
        clauses.append(f"the evidence against {null} is {against}")
        clauses[0] += caveat * bool(found.grade_counts["weak"])
        null = "the null"
    if in_favour := graded("strong against", "fairly strong against"):
        clauses.append(f"the evidence in favour of {null} is {in_favour}")
    if found.grade_counts["ungraded"]:
        clauses.append(f"no weight could be given for {_those_graded(found, 'ungraded')}")
    text = "; ".join(clauses)
    return f"{text[0].upper()}{text[1:]}."


def _hits(found: Findings) -> str:
    counts, term = found.grade_counts, dict(found.description.facts).get("Term")
    tested = f" of {_name(term)}" if term and found.null == Null() else ""
    size = plural(found.n_features - counts["ungraded"], f"weighed {found.noun}")
    return (
        f"Among {size}, fusion finds {plural(found.n_hits, 'hit')} (weights of 8 or more against "
        f"the null hypothesis of {null_words(found)}{tested}), {found.n_against:,} with evidence "
        f"for the null, and {counts['weak']:,} undecided."
    )


def _interval(found: Findings, row: pd.Series) -> str:
    ends = row[["estimate", "lower", "upper"]].to_numpy(float)
    best, low, high = (brief_text(value, ends[2] - ends[1]) for value in ends)
    return f"{best} (1/{found.k:g} support interval {low} to {high})"


def _headline(found: Findings) -> str:
    """Give the weight and the estimate of the feature that stands out."""
    rows = found.features.dropna(subset="log_w")
    # Units and years are only adjusted for, and a weight on many columns can be large by chance.
    if (is_kept := ~rows.index.isin(list(found.folded))).any():
        rows = rows[is_kept]
    if (is_kept := rows["grade"].isin(["strong", "fairly strong"])).any():
        rows = rows[is_kept]
    if rows.empty:
        return ""
    rows = rows.iloc[strongest(rows, 1)]
    row, name = rows.iloc[0], _name(rows.index[0])
    n_weighed = found.n_features - found.grade_counts["ungraded"]
    is_largest = n_weighed > 1 and row["log_w"] == found.features["log_w"].max()
    sentence = f"The largest weight, for {name}, is" if is_largest else f"The weight for {name} is"
    sentence = "Its weight is" if found.n_features == 1 else sentence
    sentence += f" {weight_text(row['log_w'])}"
    if row["df"] > 1:
        sentence += f", on {row['df']} degrees of freedom"
    if row[["estimate", "lower", "upper"]].notna().all():
        sentence += f", and the best supported {found.scale.heading} is {_interval(found, row)}"
    if is_lowered(rows["grade"], rows["log_w"]).any():
        sentence += "; its grade is weaker than that weight suggests, for the reason in the notes"
    return f"{sentence}."


def _multiplicity(found: Findings) -> str:
    if "count" in found.sets:
        best, low, high = found.sets.iloc[0][["count", "count_lower", "count_upper"]]
        return (
            f"The best supported number of {found.noun}s that are not null is {best:,} (1/8 "
            f"support interval {low:,} to {high:,}); smaller effects are not ruled out."
        )
    clauses = ["The weights combine two models"] * (found.cells is not None)
    if found.n_features > 1 and not found.is_one_question:
        start = "no" if clauses else "No"
        clauses.append(f"{start} allowance is made for how many {found.noun}s were tried")
    return ", and ".join(clauses) + "." * bool(clauses)


def _range(found: Findings) -> str:
    rows = found.features.dropna(subset="estimate").sort_values("estimate")
    if rows.empty:
        return "Nothing could be estimated."
    low, high = (f"{_interval(found, rows.iloc[i])} for {_name(rows.index[i])}" for i in (0, -1))
    if len(rows) == 1:
        return f"The best supported {found.scale.label} is {low}."
    which = "that are listed " * found.ranked
    noun = "marginal means" if found.are_plain_means else f"estimates of the {found.scale.label}"
    return f"The {noun} {which}range from {low} to {high}. No difference is weighed here."


def opening(found: Findings) -> str:
    """Say what was found."""
    if found.are_unweighed:
        return _range(found)
    if not found.n_features:
        assert found.parameters is not None
        first = found.parameters.iloc[0]
        conversion = first["in_term"] and found.scale.conversion
        scale = f", {conversion}," if conversion else ""
        return (
            "This model has no term with a null hypothesis to weigh. The best supported value of "
            f"{_name(first.name)}{scale} is {_interval(found, first)}."
        )
    first = _grades(found)
    if found.is_counted and found.ranked:
        first = _hits(found)
    return " ".join(filter(None, [first, _headline(found), _multiplicity(found)]))
