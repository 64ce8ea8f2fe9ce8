"""From a pure weighing and the user's options to a fusion over counts."""

from collections.abc import Hashable, Mapping
from typing import Any

import numpy as np
import pandas as pd

from likelihoodist._errors import InputError, listed
from likelihoodist._evidence.feature_weighing import FeatureWeighing
from likelihoodist._evidence.nulls import Null
from likelihoodist._evidence.patterns import Block
from likelihoodist._evidence.regression_weighing import RegressionWeighing
from likelihoodist._evidence.sets import COLUMNS, Row, Sets, read_sets, set_table
from likelihoodist._evidence.weighing import Weighing
from likelihoodist._fusion.cells import FusedBlock, FusionOptions, tempered
from likelihoodist._fusion.count_model import log_count_likelihood
from likelihoodist._fusion.counts import CountFusion, whole_row
from likelihoodist._fusion.subset_fits import refuse_too_many
from likelihoodist._fusion.term_block import TermBlock
from likelihoodist._hypotheses.tree import as_names
from likelihoodist._progress import progress_bar
from likelihoodist._types import Ints

_COUNT_COLUMNS = [*COLUMNS, "count", "count_lower", "count_upper"]


def _fusable(pure: Weighing) -> FeatureWeighing | RegressionWeighing:
    if not isinstance(pure, FeatureWeighing | RegressionWeighing):
        raise InputError("This result is already fused. Fuse the pure result that it came from.")
    if isinstance(pure, RegressionWeighing) and pure.null != Null():
        raise InputError("The terms of a regression are fused against 0. Leave out with_null().")
    return pure


def _fused_block(
    pure: FeatureWeighing | RegressionWeighing, members: Ints, options: FusionOptions
) -> FusedBlock:
    block: Block
    effect, size = options.design_effect, len(members)
    if isinstance(pure, RegressionWeighing):
        block = TermBlock(pure.terms, members)
        effect = effect or 1.0
    else:
        block = pure.block(members)
        effect = effect or pure.features.design_effect(members)
    if options.count_loglike is not None:
        return FusedBlock(block, options.own_log_g(size), options.cell_starts(size), effect)
    scores = block.scores()
    log_g = tempered(log_count_likelihood(scores, options.min_effect), scores, effect)
    return FusedBlock(block, log_g, options.cell_starts(size), effect)


def fuse(weighing: Weighing, subset: Any, groups: Any, options: FusionOptions) -> CountFusion:
    """Fuse some features, each group by itself."""
    pure = _fusable(weighing)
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
    if isinstance(pure, RegressionWeighing):
        refuse_too_many(pure.terms, max(map(len, grouped.values())))
    blocks = {label: _fused_block(pure, own, options) for label, own in grouped.items()}
    return CountFusion(pure, blocks, options, shown)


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
    pure = _fusable(weighing)
    found, missing = read_sets(sets, pure.tests().features.names, np.isfinite(pure.tests().log_w))
    if isinstance(pure, RegressionWeighing):
        refuse_too_many(pure.terms, max(map(len, found.values()), default=0))
    rows: dict[Hashable, Row] = {}
    with progress_bar(len(found), "sets") as bar:
        for label, members in found.items():
            rows[label] = (
                whole_row(pure, _fused_block(pure, members, options))
                if len(members)
                else {"size": 0}
            )
            bar.update()
    return set_table(rows, missing, _COUNT_COLUMNS)
