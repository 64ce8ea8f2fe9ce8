"""The notes below a summary's tables, for a reader who has never met a support interval."""

from likelihoodist._display.findings import Findings


def null_words(found: Findings) -> str:
    """Say what the null hypothesis is."""
    null = found.null
    if null.is_point and null.low == 0:
        return "no effect"
    value = "a value of" if null.is_point else "a value in"
    return f"{value} {null}" + (", before exponentiating" if found.ratio else "")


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
    if found.n_features > 1:
        texts[0] += f" To allow for how many {found.noun}s were tried, use fuse()."
    return texts


def _set_note(found: Findings) -> str:
    if "count" in found.sets:
        return (
            f"The count is the best supported number of {found.noun}s that are not null. "
            "P-values test for no effect, and are not fused."
        )
    return '"Any" grows with the size of the set by chance, so it has no grade: see its p-value.'


def notes(found: Findings) -> list[str]:
    """Write the notes: how to read the tables, and then what is particular to this fit."""
    texts = []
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
    if len(found.features):
        texts += _weight_notes(found)
    if found.ranked:
        counts = found.grade_counts[::-1].sort_index(key=lambda i: i == "ungraded", kind="stable")
        listing = ", ".join(f"{count:,} {grade}" for grade, count in counts.items() if count)
        texts.append(f"Grades of all the {found.noun}s: {listing}. See feature_table().")
    if len(found.sets):
        texts.append(_set_note(found))
    if found.cells is not None:
        texts.append(
            "L_g and L_f are a cell's support under the second and the first model. The cell in "
            "which a side is best supported decides it."
        )
    return texts + found.description.notes
