"""From a pure weighing and the user's options to a fusion over counts."""

from collections.abc import Hashable, Mapping
from typing import Any

import numpy as np
import pandas as pd

from likelihoodist._errors import InputError, listed
from likelihoodist._evidence.common.sets import COLUMNS, Row, Sets, read_sets, set_table
from likelihoodist._evidence.common.weighing import PureWeighing, Weighing
from likelihoodist._fusion.cells import FusedBlock, FusionOptions
from likelihoodist._fusion.count_likelihood import log_count_likelihood
from likelihoodist._fusion.counts import CountFusion
from likelihoodist._fusion.tempering import Tempering, rejects_any
from likelihoodist._fusion.totals import whole_row
from likelihoodist._hypotheses.tree import as_names
from likelihoodist._progress import progress_bar
from likelihoodist._types import Ints

_COUNT_COLUMNS = [*COLUMNS, "count", "count_lower", "count_upper"]
# Among fewer features than this, the sparse ones cost the others little.
_ENOUGH_TO_STRATIFY = 100


def _fused_block(
    pure: PureWeighing,
    members: Ints,
    options: FusionOptions,
    chances: float,
    has_hits: bool = False,
) -> FusedBlock:
    """Fuse some features as one of several `chances` of a false alarm that a study takes."""
    block, size, effect = pure.block(members), len(members), options.design_effect or 1.0
    tempering = Tempering(effect, effect)
    if options.design_effect is None and (estimated := pure.design_effect(members)) is not None:
        is_sparse = bool(pure.tests().features.is_sparse(members).all())
        tempering = Tempering.estimated(estimated, size, is_sparse)
    if options.count_loglike is not None:
        log_g = options.own_log_g(size)
    else:
        scores = block.z_values()
        log_g = log_count_likelihood(scores, options.min_effect)
        log_g = tempering.apply(log_g, scores, chances, has_hits)
        if options.design_effect is None:
            log_g[0] = max(log_g[0], min(np.log(chances) - pure.most_for_any(members), 0))
    return FusedBlock(block, log_g, options.cell_starts(size), tempering.design_effect)


def _sparse(pure: PureWeighing, members: Ints, options: FusionOptions) -> Ints:
    """Return the sparse features of a large count scan, unless the user has set out one count."""
    one_count = options.partition is not None or options.count_loglike is not None
    if one_count or not options.stratify or len(members) < _ENOUGH_TO_STRATIFY:
        return members[:0]
    return members[pure.tests().features.is_sparse(members)]


def _strata(
    pure: PureWeighing,
    members: Ints,
    sparse: Ints,
    options: FusionOptions,
    n_groups: int = 1,
    has_hits: bool = False,
) -> list[FusedBlock]:
    """Fuse one group, with a count of their own for the sparse features.

    The others then get what they would get alone. The sparse ones pay for the whole group, so
    that a few of them cannot become hits more easily than the rest.
    """
    is_sparse = np.isin(members, sparse)
    if is_sparse.all() or not is_sparse.any():
        return [_fused_block(pure, members, options, n_groups, has_hits)]
    return [
        _fused_block(pure, members[~is_sparse], options, n_groups, has_hits),
        _fused_block(pure, members[is_sparse], options, n_groups / is_sparse.mean()),
    ]


def fuse(weighing: Weighing, subset: Any, groups: Any, options: FusionOptions) -> CountFusion:
    """Fuse some features, with a count for each group."""
    pure = weighing.fusable()
    shown: Ints | slice = slice(None)
    members = pure.counted()
    if subset is not None:
        shown = np.sort(pure.positions(as_names(subset)))
        members = shown[np.isfinite(pure.tests().log_w[shown])]
    if not len(members):
        raise InputError("There is no feature with a finite weight to fuse.")
    if groups is not None and options.count_loglike is not None:
        raise InputError("`count_loglike` is for one count, so it does not go with `groups`.")
    grouped = (
        {None: members}
        if groups is None
        else _grouped(pure.tests().features.names, members, groups)
    )
    pure.check_block_size(max(map(len, grouped.values())))
    pure.check_groups(list(grouped.values()))
    sparse = _sparse(pure, members, options)
    has_hits = len(grouped) > 1 and rejects_any(pure.tests().z[members])
    strata = {
        label: _strata(pure, own, sparse, options, len(grouped), has_hits)
        for label, own in grouped.items()
    }
    return CountFusion(pure, strata, options, shown)


def _grouped(names: pd.Index, members: Ints, groups: Any) -> dict[Hashable, Ints]:
    if isinstance(groups, Mapping):
        groups = pd.Series(list(groups.values()), pd.Index(list(groups), tupleize_cols=False))
    elif not isinstance(groups, pd.Series):
        if np.ndim(groups) != 1 or len(groups) != len(names):
            raise TypeError(
                "`groups` gives each feature's label, as a Series or mapping keyed by feature."
            )
        groups = pd.Series(groups, names)
    if not groups.index.is_unique:
        raise InputError(f"`groups` lists {listed(groups.index[groups.index.duplicated()])} twice.")
    labels = groups.reindex(names[members])
    if labels.hasnans:
        raise InputError(
            f"`groups` has no label for {listed(labels.index[labels.isna()])}. It maps each "
            "feature to its group: label them, or leave them out with `subset`."
        )
    codes, distinct = pd.factorize(labels, sort=isinstance(labels.dtype, pd.CategoricalDtype))
    if "all" in list(distinct):
        raise InputError("A group cannot be called 'all', which names the total's row. Rename it.")
    order = np.argsort(codes, kind="stable")
    return dict(
        zip(
            distinct.tolist(),
            np.split(members[order], np.cumsum(np.bincount(codes))[:-1]),
            strict=True,
        )
    )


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
                strata = _strata(pure, members, _sparse(pure, members, options), options)
                rows[label] = whole_row(pure, strata, options)
            bar.update()
    return set_table(rows, missing, _COUNT_COLUMNS)
