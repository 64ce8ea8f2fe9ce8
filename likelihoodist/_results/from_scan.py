"""The entry point for many features."""

from collections.abc import Mapping
from typing import Any, Literal

import numpy as np

from likelihoodist._adapters.base import Built
from likelihoodist._calls import public
from likelihoodist._errors import FitError, InputError, listed, plural, warn
from likelihoodist._evidence.status import Status
from likelihoodist._evidence.weighing import Description
from likelihoodist._inputs.formula import caller_namespace
from likelihoodist._results.from_model import default_model
from likelihoodist._results.results import EvidenceResults
from likelihoodist._results.source import FeatureSource
from likelihoodist._scan.blocks import Runner
from likelihoodist._scan.fitting import Fitted, fit_study
from likelihoodist._scan.groups import Groups, Long
from likelihoodist._scan.matrix import FeatureMatrix, has_labels, refuse_shuffled_ids
from likelihoodist._scan.model import FEATURE, Model, Target, mentions_feature
from likelihoodist._scan.moderation import Moderation
from likelihoodist._scan.shapes import Shape, Wide
from likelihoodist._scan.specimen import specimen


@public
def scan(
    formula: str,
    data: Any = None,
    *,
    features: Any = None,
    by: Any = None,
    term: str | None = None,
    model: type | None = None,
    moderate: bool | Literal["auto"] = "auto",
    prior: Literal["trend", "constant"] = "trend",
    adjust: bool = True,
    n_jobs: int | None = None,
    progress: bool | None = None,
    cov_type: str | None = None,
    cov_kwds: Mapping[str, Any] | None = None,
    **model_options: Any,
) -> EvidenceResults:
    """Weigh one term of the same model for each of many features.

    Without moderation, a feature's row equals what `evidence` gives for that feature alone.

    Parameters
    ----------
    formula : str
        A patsy formula. With `features`, the word ``feature`` stands for each column in turn, on
        either side: ``"feature ~ group"`` or ``"case ~ feature + age"``.
    data : DataFrame, Polars frame or dict of columns
        The other variables. For an AnnData object it is by default ``features.obs``.
    features : DataFrame, array, memory map, sparse matrix, AnnData or Dask array, optional
        Samples in rows. They are aligned by label where both sides have labels, and otherwise by
        position. Missing values are dropped for each feature. The result keeps a reference, and
        refuses to go on if the values change.
    by : str or list of str, optional
        In place of `features`, the columns of long data whose groups are each fitted.
    term : str, optional
        A term, a coefficient, or a linear contrast such as ``"g[T.c] - g[T.b]"``. It may be left
        out if the formula has one term, or one that involves ``feature``.
    model : type, optional
        A statsmodels class; by default ``OLS``. ``NegativeBinomial`` estimates a dispersion for
        each feature.
    moderate : bool or "auto", default "auto"
        Share variances, or negative binomial dispersions, among responses. ``"auto"`` does so for
        100 or more whose median residual degrees of freedom are at most 10.
    prior : {"trend", "constant"}, default "trend"
        What moderated variances are drawn towards. ``"trend"`` follows the features' means and
        resists outlying variances. ``"constant"`` is one value for all, as in limma's plain
        ``eBayes``.
    adjust : bool, default True
        As in `evidence`. It has no effect on a moderated scan.
    n_jobs : int, optional
        The cores to use; by default all. A Dask array uses its own scheduler.
    progress : bool, optional
        Whether to show a bar. By default long work does, on a terminal or in a notebook.
    cov_type, cov_kwds, **model_options
        As in `evidence`, such as ``family``, ``weights``, ``offset`` or ``exposure``.

    Returns
    -------
    EvidenceResults

    See Also
    --------
    size_factors : The exposure for a scan of sequencing counts.

    Examples
    --------
    >>> import likelihoodist as lk
    >>> samples, expression = lk.datasets.load_golub()
    >>> res = lk.scan("feature ~ leukemia", samples, features=expression)
    >>> res.feature_table()["log_w"].nlargest(2).round(1).to_dict()
    {'M27891_at': 26.0, 'D88422_at': 20.8}
    """
    if not isinstance(formula, str):
        raise TypeError(f"scan() takes a formula, as text; got {type(formula).__name__}.")
    if (features is None) == (by is None):
        raise TypeError(
            "Give either `features`, a matrix with a column for each feature, or `by`, the column "
            "of long data that names each row's feature."
        )
    moderation = Moderation(moderate, prior)
    if data is None and (data := getattr(features, "obs", None)) is None:
        raise TypeError("A formula needs `data`.")
    runner = Runner(n_jobs, progress)
    options = model_options | {"cov_type": cov_type, "cov_kwds": cov_kwds}
    model_class = default_model() if model is None else model
    declared = Model(model_class, formula, data, caller_namespace(), options, adjust)

    return _scanned(declared, data, features, by, term, moderation, runner)


def _scanned(
    declared: Model,
    data: Any,
    features: Any,
    by: Any,
    term: str | None,
    moderation: Moderation,
    runner: Runner,
) -> EvidenceResults:
    source: Any
    shape: Shape
    if by is None:
        if not any(map(mentions_feature, declared.codes)):
            raise InputError(
                f"The formula {declared.formula!r} must use the word `feature`, which stands for "
                "each column of `features`, as in 'feature ~ group'."
            )
        if FEATURE in declared.known_columns:
            raise InputError(
                "The data have a column named 'feature', the word that stands for each column of "
                "`features`. Rename or drop it."
            )
        source = FeatureMatrix(features)
        order = source.order_for(declared.labels, labelled=has_labels(data))
        if order is None:
            refuse_shuffled_ids(data, features)
        declared, template, built, target = specimen(declared, source, order, term)
        shape = Wide(declared, template, built, target, order)
    else:
        source, (template, built) = Groups(by, data), declared.template()
        shape = Long(declared, template, built, Target.read(term, built, []), source)

    fitted = fit_study(source, shape, built, runner, moderation)
    if (fitted.features.status == Status.FAILED).all():
        raise FitError(f"No feature could be fitted. The first failed thus: {fitted.failure}")
    notes = [*shape.template.notes, *fitted.notes]
    likelihood = built.likelihood
    # An empty column, as of an unused level, explains nothing and is no loss.
    explained = np.flatnonzero(likelihood.aliased)[np.count_nonzero(likelihood.aliases, axis=0) > 1]
    if len(explained):
        notes.append(
            "Left out, since earlier columns explain them: "
            f"{listed(likelihood.names[j] for j in explained)}. The results are not adjusted for "
            "them."
        )
        tested = built.terms.get(shape.target.label) or [
            likelihood.names.index(n) for n in shape.target.weights or ()
        ]
        if likelihood.aliases[tested][
            :, ~np.isin(np.flatnonzero(likelihood.aliased), tested)
        ].any():
            warn(f"{shape.target.label!r} is confounded with a later term. {notes[-1]}")
    if by is not None and (lost := int((source.codes < 0).sum())):
        notes.append(f"Dropped {plural(lost, 'row')} with a missing value in `by`.")
    description = Description(
        "Evidence from a scan", _facts(shape, built, fitted), notes, built.ratio_name
    )
    return EvidenceResults(FeatureSource(fitted.features, description, fitted.statistics))


def _facts(shape: Shape, built: Built, fitted: Fitted) -> list[tuple[str, str]]:
    label = shape.target.label
    columns = [j for j in built.terms.get(label, []) if not built.likelihood.aliased[j]]
    # A coefficient's name says which level is compared with the reference.
    shown = built.likelihood.names[columns[0]] if len(columns) == 1 else label
    return [
        ("Model", shape.model.model_class.__name__),
        *built.facts,
        ("Formula", shape.model.formula),
        ("Term", shown),
        ("Samples" if isinstance(shape, Wide) else "Observations", f"{len(shape.rows):,}"),
        *fitted.facts,
    ]
