"""What a summary says of a fusion over counts."""

from dataclasses import replace

from likelihoodist._errors import plural
from likelihoodist._evidence.common.features import SPARSE_TOTAL
from likelihoodist._evidence.common.weighing import Description
from likelihoodist._fusion.cells import FusionOptions
from likelihoodist._fusion.layout import Groups


def describe_fusion(pure: Description, groups: Groups, options: FusionOptions) -> Description:
    """Add the fusion's settings and caveats to the description of the pure result."""
    blocks = [fused for strata in groups.values() for fused in strata]
    size = sum(len(fused.block.members) for fused in blocks)
    effects = [strata[0].design_effect for strata in groups.values()]
    low, high = f"{min(effects):.3g}", f"{max(effects):.3g}"
    grouping = "" if None in groups else f" in {plural(len(groups), 'group')}"
    facts = [("Fused", plural(size, "feature") + grouping)]
    if options.count_loglike is None:
        facts.append(("Min. effect", f"{options.min_effect:g} standard errors"))
        facts.append(("Design effect", low if low == high else f"{low} to {high}"))
    else:
        facts.append(("Count likelihood", "the user's"))
    if options.partition is not None:
        cells = (
            options.partition
            if isinstance(options.partition, str)
            else ", ".join(map(str, [0, *(k for k in options.partition if k)]))
        )
        facts.append(("Cells start at", cells))
    notes = ["Fused weights allow for how many features were tried, and can favour a null."]
    if all(fused.starts is not None and len(fused.starts) == 1 for fused in blocks):
        notes = ["The partition has one cell, so no allowance is made for how many were tried."]
    elif options.count_loglike is None:
        notes[0] += (
            f" That never rules out an effect below about {options.min_effect:g} standard errors."
        )
    if sparse := sum(len(own[1].block.members) for own in groups.values() if own[1:]):
        notes.append(
            f"Fused apart, so as not to dilute the others: {plural(sparse, 'feature')} with "
            f"fewer than {SPARSE_TOTAL} counts in all. So few counts are never graded as evidence "
            "for a null."
        )
    title = f"Fused {pure.title[0].lower()}{pure.title[1:]}"
    return replace(pure, title=title, facts=pure.facts + facts, notes=notes + pure.notes)
