"""The entry point for several studies of the same features."""

from collections.abc import Hashable, Mapping
from dataclasses import replace
from itertools import combinations
from numbers import Integral
from typing import Any

import numpy as np
import pandas as pd

from likelihoodist._calls import numerical
from likelihoodist._entry_points.from_profiles import are_in_conflict
from likelihoodist._errors import InputError, listed, warn
from likelihoodist._evidence.common.features import IndependentFeatures
from likelihoodist._evidence.common.nulls import Null
from likelihoodist._evidence.common.weighing import Description
from likelihoodist._evidence.independent.common_effect import CommonEffects
from likelihoodist._evidence.independent.matched_studies import CombinedFeatures, Study
from likelihoodist._evidence.independent.replication import Replications
from likelihoodist._inputs.matching import all_features
from likelihoodist._results.combined_results import CombinedResults
from likelihoodist._results.evidence_results import EvidenceResults
from likelihoodist._results.feature_results import FeatureResults, FittedFeatures, FittedScan

_OF_A_VARIANT = ("chromosome", "position", "allele", "other_allele")
# Null features have scores beyond the first in both studies about once in 10,000. If the second
# share of at least the third number have opposite signs, one study is probably the other way round.
_CLEAR_SCORE, _MOSTLY_OPPOSED, _FEWEST_CLEAR = 2.6, 0.9, 10


def _check_study(name: Hashable, result: Any) -> None:
    if isinstance(result, EvidenceResults) and result._weighing.fused:
        raise InputError(
            f"The study {name!r} is fused. Combine the studies before fusing, and fuse the result."
        )
    if not isinstance(result, FeatureResults):
        raise TypeError(
            f"The study {name!r} must be a result of scan() or from_estimates(), not "
            f"{type(result).__name__}. For one effect in several studies, use from_profiles() or "
            "from_estimates(), and then pool()."
        )
    features = result._fitted.features
    if not features.has_values or not features.is_single.all():
        raise InputError(
            f"The study {name!r} has no signed effects, as bare p-values, terms of several columns "
            "and replications have none. Give estimates, or scan one coefficient or contrast."
        )
    if result._weighing.null != Null():
        raise InputError(
            f"The study {name!r} has a null of its own. Combine the results that you had before "
            "with_null(), and call it on the combination."
        )


def _sources(features: IndependentFeatures) -> set[IndependentFeatures]:
    """Return the features of each study that went into some, which may be combined already."""
    if not isinstance(features, CombinedFeatures):
        return {features}
    return set().union(*(_sources(study.features) for study in features.studies.values()))


def _meaning(result: FeatureResults) -> dict[str, str]:
    """Say what a study's effects are. A scan knows its scale even where that is no ratio."""
    known = {"scale": "the units of the data"} if isinstance(result._fitted, FittedScan) else {}
    return known | result._layout.meaning(result._layout.names[0])


def _check_pairs(results: Mapping[Hashable, FeatureResults], needs_one_scale: bool) -> None:
    """Refuse studies that are plainly not independent, or that measure different things."""
    meanings = {name: _meaning(res) for name, res in results.items()}
    for pair in combinations(results, 2):
        if set.intersection(*(_sources(results[name]._fitted.features) for name in pair)):
            raise InputError(
                f"The studies {listed(pair)} hold the same result, and so are not independent. "
                "Give each study once."
            )
        first, second = (meanings[name] for name in pair)
        for what in sorted(first.keys() & second.keys()):
            matters = (needs_one_scale or what != "scale") and first[what] != second[what]
            if matters and are_in_conflict(what, first[what], second[what]):
                remedy = (
                    "c converts its units, as np.log(2) does from log2 to natural logarithms. "
                    "Replication, with `at_least`, needs no common scale."
                    if what == "scale"
                    else "c is -1 if it is the other way round, and 1 if only its labels differ."
                )
                raise InputError(
                    f"The studies {listed(pair)} do not measure one effect: their {what}s are "
                    f"{first[what]} and {second[what]}. Scan them alike, or give one as "
                    f"from_estimates(c * res.params, abs(c) * res.bse), where {remedy}"
                )


def _opposed(studies: Mapping[Hashable, Study]) -> list[str]:
    """Name the studies whose clear effects are opposed, as a coding that no label shows can be."""
    signs = {
        name: np.where(np.abs(s.estimate) > _CLEAR_SCORE * s.se, np.sign(s.estimate), 0)
        for name, s in studies.items()
    }
    notes = []
    for pair in combinations(studies, 2):
        products = signs[pair[0]] * signs[pair[1]]
        clear, opposed = np.count_nonzero(products), np.count_nonzero(products < 0)
        if clear >= _FEWEST_CLEAR and opposed >= _MOSTLY_OPPOSED * clear:
            notes.append(
                f"Of {clear:,} features with a clear effect in both of {listed(pair)}, {opposed:,} "
                "have opposite signs. Check that they compare their groups the same way round."
            )
    return notes


def _variants(studies: Mapping[Hashable, Study], names: pd.Index) -> dict[str, np.ndarray]:
    """Return the variants' places and alleles, if every study has them. Refuse another allele."""
    if not all("allele" in study.features.columns for study in studies.values()):
        return {}
    columns: dict[str, np.ndarray] = {}
    seen = np.zeros(len(names), dtype=bool)
    for name, study in studies.items():
        own = {key: study.features.columns[key][study.rows] for key in _OF_A_VARIANT}
        columns, has = columns or own, study.rows >= 0
        if (differs := seen & has & (own["allele"] != columns["allele"])).any():
            raise InputError(
                f"The study {name!r} counts another allele of {listed(names[differs])} than an "
                "earlier one, so their effects are not comparable. Give the files one allele_1, as "
                "plink2's --alt1-allele does, or leave those out with `variants`."
            )
        columns = {key: np.where(seen, columns[key], own[key]) for key in own}
        seen |= has
    return columns


def _described(results: Mapping[Hashable, FeatureResults], found: CombinedFeatures) -> Description:
    facts = [("Studies", ", ".join(map(str, results)))]
    if (shared := int((found.columns["studies"] == len(results)).sum())) < len(found.names):
        facts.append(("In every study", f"{shared:,}"))
    if isinstance(found, Replications):
        facts.append(("Replication", f"one sign in at least {found.needed} of {len(results)}"))
        note = "The studies are taken to be independent."
        return Description("Evidence of replication", facts, [note])
    note = (
        "The studies are taken to be independent, and to share each feature's effect. One study "
        "alone can make a weight large: for replication, use at_least=2."
    )
    abouts = [result._fitted.description for result in results.values()]
    ratios, estimates = {a.ratio_name for a in abouts}, {a.estimate_name for a in abouts}
    ratio, estimate = (names.pop() if len(names) == 1 else None for names in (ratios, estimates))
    return Description("Evidence of common effects", facts, [note], ratio, estimate)


@numerical
def combine(
    studies: Mapping[Any, FeatureResults], *, at_least: int | None = None
) -> CombinedResults:
    """Weigh the features of several independent studies together, as one result to fuse.

    By default each feature has one effect, common to the studies, and its likelihood is the product
    of theirs. With `at_least`, its weight is for an effect of one sign in that many or more.

    Parameters
    ----------
    studies : mapping
        From each study's name to its result, from `scan` or `from_estimates`. They must share no
        samples. Features are matched by name, and each uses the studies that give it a likelihood.
    at_least : int, optional
        In how many studies an effect must have one sign. Its size may differ among them, and so may
        its units. On the result, ``with_null((-m, m))`` asks for effects beyond m in that many.

    Returns
    -------
    CombinedResults
        Its feature table adds how many ``studies`` have each feature. With `at_least` there are no
        estimates, and it adds the ``sign`` that replicates best, or 0.

    Examples
    --------
    >>> import likelihoodist as lk
    >>> north = lk.from_estimates({"a": 3.0, "b": 7.0, "c": 3.0}, 1.0)
    >>> south = lk.from_estimates({"a": 4.0, "b": 0.0, "c": -2.0}, 1.0)
    >>> studies = {"north": north, "south": south}
    >>> lk.combine(studies).feature_table()["log_w"].round(2).to_dict()
    {'a': 12.25, 'b': 12.25, 'c': 0.25}
    >>> lk.combine(studies, at_least=2).feature_table()["log_w"].to_dict()
    {'a': 4.5, 'b': 0.0, 'c': -2.0}
    """
    if not isinstance(studies, Mapping):
        raise TypeError(
            "combine() takes a mapping from each study's name to its result, as in "
            f"{{'first': one, 'second': other}}; got {type(studies).__name__}."
        )
    if not studies:
        raise InputError("There are no studies. Give two or more.")
    is_count = isinstance(at_least, Integral) and not isinstance(at_least, bool)
    if at_least is not None and not (is_count and 1 <= at_least <= len(studies)):
        raise InputError(
            f"`at_least` is a whole number of studies, from 1 to {len(studies)}; got {at_least!r}."
        )
    for name, result in studies.items():
        _check_study(name, result)
    _check_pairs(studies, needs_one_scale=at_least is None)
    names, rows = all_features({name: res._layout.names for name, res in studies.items()})
    matched = {name: Study(res._fitted.features, rows[name]) for name, res in studies.items()}
    found = (
        CommonEffects(names, matched)
        if at_least is None
        else Replications(names, matched, int(at_least))
    )
    found.columns |= _variants(matched, names)
    about = _described(studies, found)
    for note in _opposed(matched):
        warn(note)
        about = replace(about, notes=[note, *about.notes])
    return CombinedResults(FittedFeatures(found, about, {"df_resid": found.score_df}))
