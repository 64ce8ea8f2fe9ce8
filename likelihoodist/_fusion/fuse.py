"""From a pure weighing and the user's options to a fusion over counts."""

from collections.abc import Hashable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any

import numpy as np
import pandas as pd

from likelihoodist._errors import InputError, listed
from likelihoodist._evidence.common.features import ENOUGH_TO_STRATIFY
from likelihoodist._evidence.common.sets import COLUMNS, Row, Sets, read_sets, set_table
from likelihoodist._evidence.common.weighing import PureWeighing, Weighing, positions
from likelihoodist._fusion.cells import FusedBlock, FusionOptions, whole_row
from likelihoodist._fusion.count_fusion import CountFusion
from likelihoodist._fusion.count_likelihood import log_count_likelihood
from likelihoodist._fusion.tempering import (
    MOST_INDEPENDENT,
    Study,
    Tempering,
    extended,
    floored,
    selection_level,
    selection_pvalue,
)
from likelihoodist._hypotheses.tree import as_names
from likelihoodist._inputs.containers import numbers
from likelihoodist._inputs.matching import per_feature
from likelihoodist._progress import progress_bar
from likelihoodist._types import Floats, Ints

_COUNT_COLUMNS = [*COLUMNS, "count", "count_lower", "count_upper"]
# More classes of a covariate would each be charged more, and learn less about their counts.
_MOST_CLASSES, _SMALLEST_CLASS = 5, 50
_FEW_LABELS = 20  # So many distinct numbers are taken for labels, whatever they look like.


@dataclass
class _Stratum:
    """Features that get a count of their own, and pay for being only a `share` of their group."""

    pure: PureWeighing
    members: Ints
    share: float
    inflation: float  # Of their squared null scores. It limits the hits, and leaves g alone.

    def __post_init__(self) -> None:
        self.block = self.pure.block(self.members)

    @cached_property
    def scores(self) -> Floats:
        """The scores that g sees, in decreasing order."""
        return self.block.z_values()

    @cached_property
    def pvalue(self) -> float:
        """The p-value by which the stratum is selected."""
        return selection_pvalue(self.scores / np.sqrt(self.inflation)) / self.share

    @cached_property
    def df(self) -> float:
        """The typical degrees of freedom of the scores' statistics."""
        return self.pure.typical_df(self.members)

    @cached_property
    def candidates(self) -> Floats | None:
        """The scores from which the count is learnt, if that is not all of them."""
        marks = self.pure.tests().is_candidate
        return None if marks is None else self.scores[marks[self.block.members]]

    def _untempered(self, min_effect: float) -> Floats:
        """Return log g. Past the number of any candidates, each effect must have shown nothing."""
        df, scores = self.df, self.candidates
        if scores is None:
            return log_count_likelihood(self.scores, min_effect, df)
        log_g = log_count_likelihood(scores, min_effect, df) if len(scores) else np.zeros(1)
        unseen = np.arange(1, len(self.scores) - len(scores) + 1)
        return np.append(log_g, log_g[-1] - unseen * min_effect**2 / 2)

    def fused(self, options: FusionOptions, study: Study) -> FusedBlock:
        """Fuse the features as one of the chances of a false alarm that a study takes."""
        pure, members, chances = self.pure, self.members, study.n_groups / self.share
        effect, starts = options.design_effect or 1.0, options.cell_starts(len(members))
        tempering = Tempering(effect, effect)
        if options.design_effect is None and (estimated := pure.design_effect(members)) is not None:
            is_sparse = bool(pure.tests().features.is_sparse(members).all())
            n_candidates = None if self.candidates is None else len(self.candidates)
            tempering = Tempering.estimated(estimated, len(members), is_sparse, n_candidates)
        if options.count_loglike is not None:
            log_g = options.users_log_g(len(members))
            return FusedBlock(self.block, log_g, starts, effect)
        assert options.min_effect is not None
        plain = self._untempered(options.min_effect)
        tempering = replace(tempering, is_of_t=bool(np.isfinite(self.df)))
        log_g = tempering.apply(plain, self.scores, chances)
        if tempering.is_default:
            if self.candidates is not None:
                log_g = extended(log_g, self.scores)
            log_g = tempering.capped(log_g, self.scores, study, self.pvalue, self.inflation)
            correlated = study.design_effect or estimated or 1
            if self.candidates is not None:  # Real scores spread less than g supposes, too.
                correlated = max(correlated, tempering.spread_effect)
            if correlated > 1:
                log_g = floored(log_g, plain / correlated, self.block)
        if options.design_effect is None:
            log_g[0] = max(log_g[0], min(np.log(chances) - pure.most_for_any(members), 0))
        fused = FusedBlock(self.block, log_g, starts, tempering.design_effect)
        if chances == 1:
            return fused
        uncharged = replace(fused, log_g=tempering.apply(plain, self.scores, 1))
        return replace(fused, uncharged=uncharged)


def _strata(pure: PureWeighing, members: Ints, stratifies: bool, is_class: bool) -> list[_Stratum]:
    """Give the sparse features of one group a count of their own.

    The others then get what they would get alone. The sparse ones pay for the whole group, so
    that a few of them cannot become hits more easily than the rest.
    """
    features = pure.tests().features
    is_sparse = features.is_sparse(members)
    inflation = features.null_inflation(members) if is_class else 1.0
    if not stratifies or is_sparse.all() or not is_sparse.any():
        return [_Stratum(pure, members, 1, inflation)]
    parts = (members[~is_sparse], 1), (members[is_sparse], float(is_sparse.mean()))
    return [_Stratum(pure, part, share, inflation) for part, share in parts]


def _fused_groups(
    pure: PureWeighing,
    groups: Mapping[Hashable, Ints],
    options: FusionOptions,
    are_classes: bool = False,
) -> dict[Hashable, list[FusedBlock]]:
    """Fuse the groups of one study, which may be the classes of a covariate."""
    size = sum(map(len, groups.values()))
    options = replace(options, min_effect=options.least_effect(size))
    one_count = options.partition is not None or options.count_loglike is not None
    stratifies = options.stratify and not one_count and size >= ENOUGH_TO_STRATIFY
    strata = {
        label: _strata(pure, members, stratifies, are_classes) for label, members in groups.items()
    }
    level = selection_level(np.array([min(s.pvalue for s in group) for group in strata.values()]))
    shared = None
    if len(groups) > 1 and options.design_effect is None:
        shared = pure.design_effect(np.sort(np.concatenate(list(groups.values()))))
    study = Study(len(groups), level, shared)
    return {label: [s.fused(options, study) for s in group] for label, group in strata.items()}


def _one_group(pure: PureWeighing, members: Ints, options: FusionOptions) -> list[FusedBlock]:
    return _fused_groups(pure, {None: members}, options)[None]


def fuse(
    weighing: Weighing, subset: Any, groups: Any, covariate: Any, options: FusionOptions
) -> CountFusion:
    """Fuse some features, with a count for each group."""
    pure = weighing.fusable()
    shown: Ints | slice = slice(None)
    members = pure.counted()
    if subset is not None:
        shown = np.sort(positions(pure, as_names(subset)))
        members = shown[np.isfinite(pure.tests().log_w[shown])]
    if not len(members):
        raise InputError("There is no feature with a finite weight to fuse.")
    if groups is not None and covariate is not None:
        raise InputError("The classes of `covariate` become the groups, so leave out `groups`.")
    if (groups is not None or covariate is not None) and options.count_loglike is not None:
        raise InputError(
            "`count_loglike` is for one count, so it does not go with `groups` or `covariate`."
        )
    names = pure.tests().features.names
    grouped: Mapping[Hashable, Ints] = {None: members}
    if groups is not None:
        grouped = _split(members, _checked_labels(_complete("groups", groups, names, members)))
    elif covariate is not None:
        grouped = _split(members, _classes(_complete("covariate", covariate, names, members)))
    pure.check_block_size(max(map(len, grouped.values())))
    pure.check_groups(list(grouped.values()))
    blocks = _fused_groups(pure, grouped, options, are_classes=covariate is not None)
    ungrouped = None
    is_tempered = options.design_effect is None and len(members) > MOST_INDEPENDENT
    if len(grouped) > 1 and is_tempered and pure.design_effect(members) is not None:
        ungrouped = partial(_one_group, pure, members, options)
    return CountFusion(pure, blocks, options, shown, ungrouped)


def _complete(option: str, values: Any, names: pd.Index, members: Ints) -> pd.Series:
    """Return an option's value for each fused feature, which must have one."""
    values = per_feature(option, values, names, members)
    if values.hasnans:
        raise InputError(
            f"`{option}` has no value for {listed(values.index[values.isna()])}. Give one for each "
            "feature, or leave them out with `subset`."
        )
    return values


def _checked_labels(labels: pd.Series) -> pd.Series:
    """Refuse a measurement, whose every value would become a group."""
    if labels.infer_objects().dtype.kind not in "fiu":
        return labels
    sizes = labels.value_counts()
    if len(sizes) > _FEW_LABELS and ((labels % 1 != 0).any() or (sizes == 1).mean() > 0.5):
        raise InputError(
            f"`groups` looks like a measurement: its numbers would make {len(sizes):,} groups of "
            f"the {len(labels):,} features. Pass it as `covariate`, which fuses its quantile "
            "classes. If the numbers are labels, convert them to text."
        )
    return labels


def _classes(covariate: pd.Series) -> pd.Series:
    """Cut a covariate into about equal classes, named by their ranges. Ties stay together."""
    values = pd.Series(numbers("covariate", covariate))
    count = np.clip(len(values) // _SMALLEST_CLASS, 2, _MOST_CLASSES)
    codes = pd.factorize((values.rank() - 0.5) * count // len(values), sort=True)[0]
    ranges = values.groupby(codes).agg(["min", "max"]).to_numpy()
    labels = [f"{i}: {low:.3g} to {high:.3g}" for i, (low, high) in enumerate(ranges, 1)]
    return pd.Series(pd.Categorical.from_codes(codes, labels))


def _split(members: Ints, labels: pd.Series) -> dict[Hashable, Ints]:
    codes, distinct = pd.factorize(labels, sort=isinstance(labels.dtype, pd.CategoricalDtype))
    if "all" in list(distinct):
        raise InputError("A group cannot be called 'all', which names the total's row. Rename it.")
    parts = np.split(members[np.argsort(codes, kind="stable")], np.cumsum(np.bincount(codes))[:-1])
    return dict(zip(distinct.tolist(), parts, strict=True))


def fuse_sets(weighing: Weighing, sets: Sets, options: FusionOptions) -> pd.DataFrame:
    """Fuse each set by itself, and keep its aggregate row."""
    pure = weighing.fusable()
    found, missing = read_sets(sets, pure.tests().features.names, np.isfinite(pure.tests().log_w))
    pure.check_block_size(max(map(len, found.values()), default=0))
    rows: dict[Hashable, Row] = {}
    with progress_bar(len(found), "sets") as bar:
        for label, members in found.items():
            rows[label] = {"size": 0}
            if len(members):
                strata = _one_group(pure, members, options)
                rows[label] = whole_row(pure, strata, options)
            bar.update()
    return set_table(rows, missing, _COUNT_COLUMNS)
