"""The entry point for many features."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Literal, TypeVar

import numpy as np
import pandas as pd

from likelihoodist._calls import numerical
from likelihoodist._entry_points.from_model import default_model
from likelihoodist._errors import FitError, InputError, listed, plural, warn
from likelihoodist._evidence.common.features import Status
from likelihoodist._evidence.common.weighing import Description
from likelihoodist._inputs.containers import as_frame
from likelihoodist._inputs.formula import caller_namespace, variables
from likelihoodist._inputs.random_terms import split_formula
from likelihoodist._models.adapter import ModelSpec
from likelihoodist._models.registry import formula_adapter
from likelihoodist._results.feature_results import FittedScan, ScanResults
from likelihoodist._scan.data_shapes import Shape, Wide
from likelihoodist._scan.feature_matrix import FeatureMatrix, sample_order
from likelihoodist._scan.feature_model import (
    FEATURE,
    Model,
    mentions_feature,
    template_feature,
)
from likelihoodist._scan.genotype_files import refuse_missing_code
from likelihoodist._scan.latent_factors import FactorCount, estimated_factors, factor_count
from likelihoodist._scan.long_data import Groups, Long, check_studies
from likelihoodist._scan.parallel_blocks import Blocks, Runner
from likelihoodist._scan.scan_fitting import ScanOutput, Shared, fit_study
from likelihoodist._scan.scanner import Scanner
from likelihoodist._scan.target_labels import TargetLabel
from likelihoodist._scan.targets import Target, Weighed
from likelihoodist._scan.variance_moderation import Moderation
from likelihoodist._scan.weight_matrices import (
    NEUTRAL,
    FeaturesWithAmounts,
    WideWithAmounts,
    matrix_options,
)

AnyShape = TypeVar("AnyShape", bound=Shape)


@numerical
def scan(
    formula: str,
    data: Any = None,
    *,
    features: Any = None,
    by: Any = None,
    term: str | Sequence[str] | None = None,
    layer: str | None = None,
    variants: Any = None,
    missing_value: Any = None,
    model: type | None = None,
    moderate: bool | Literal["auto"] = "auto",
    prior: Literal["trend", "constant"] = "trend",
    adjust: bool = True,
    latent: int | Literal["auto"] | None = None,
    n_jobs: int | None = None,
    progress: bool | None = None,
    cov_type: str | None = None,
    cov_kwds: Mapping[str, Any] | None = None,
    **model_options: Any,
) -> ScanResults:
    """Weigh one term of the same model for each of many features.

    Without moderation, a feature's row equals what `evidence` gives for that feature alone.

    Parameters
    ----------
    formula : str
        A patsy formula. With `features`, the word ``feature`` stands for each column in turn, on
        either side: ``"feature ~ group"`` or ``"case ~ feature + age"``. It can have random terms,
        as in ``"feature ~ group + (1 | donor)"``.
    data : DataFrame, Polars frame or dict of columns
        The other variables. For an AnnData object it is by default ``features.obs``.
    features : DataFrame, array, memory map, sparse matrix, AnnData, Dask array or open_bed
        Samples in rows. Their labels are aligned with the index of `data`, or with its column of
        ids; without labels they are matched by position. Missing values are dropped for each
        feature, and text with two levels is read as 0 and 1. The result keeps a reference, and
        refuses to go on if the values change. ``bed_reader.open_bed(path)`` gives the genotypes of
        PLINK's files, which are then read a block at a time, and may have more people than `data`.
    by : str or list of str, optional
        In place of `features`, the columns of long data whose groups are each fitted.
    term : str or list of str, optional
        A term, a coefficient, or a linear contrast such as ``"g[T.c] - g[T.b]"``. It may be left
        out if the formula has one term, or one that involves ``feature``. A list is weighed
        jointly: ``["strain", "strain:C(time)"]`` asks whether the strains differ at any time.
    layer : str, optional
        The layer of an AnnData object to scan; by default its ``X``.
    variants : list of str, slice or array of bool, optional
        Those of PLINK's files to scan, such as ``bed.chromosome == "2"``. No others are read.
    missing_value : number or str, or a list of them, optional
        What stands for a missing value in `features`, such as -9 among genotypes. Left undeclared,
        such a code among values of 0 to 2 is refused; ``np.nan`` says that there is none.
    model : type, optional
        A statsmodels class; by default ``OLS``. ``NegativeBinomial`` estimates a dispersion for
        each feature.
    moderate : bool or "auto", default "auto"
        Share variances, or negative binomial dispersions, among responses. ``"auto"`` does so for
        100 or more. Linear responses with one random intercept share their correlations too.
    prior : {"trend", "constant"}, default "trend"
        What moderated variances are drawn towards. ``"trend"`` follows the features' means and
        resists outlying variances. ``"constant"`` is one value for all, as in limma's plain
        ``eBayes``.
    adjust : bool, default True
        As in `evidence`. A moderated ``NegativeBinomial`` scan gets the t likelihood that its
        p-value implies. It has no effect on a moderated linear scan.
    latent : int or "auto", optional
        Estimate this many hidden factors, such as batches, from the responses of a linear or count
        model, and add them as covariates. ``"auto"`` keeps those that stand out from the noise.
        Where effects are widespread it leaves out any that follow the term, which may be the effect
        itself; a number removes those too, with any real effect along them. It needs 100 features.
    n_jobs : int, optional
        The cores to use; by default all. A Dask array uses its own scheduler.
    progress : bool, optional
        Whether to show a bar. By default long work does, on a terminal or in a notebook.
    cov_type, cov_kwds, **model_options
        As in `evidence`, such as ``family``, ``weights``, ``offset`` or ``exposure``. The last
        three, and ``var_weights``, can also be matrices like `features`, with a value for each
        sample and feature. Those are aligned with `features` by label, or else by position.

    See Also
    --------
    size_factors : The exposure for a scan of sequencing counts.

    Examples
    --------
    >>> import likelihoodist as lk
    >>> samples, expression = lk.datasets.load_golub()
    >>> res = lk.scan("feature ~ leukemia", samples, features=expression)
    >>> res.feature_table()["log_w"].nlargest(2).round(1).to_dict()
    {'M27891_at': 28.2, 'D88422_at': 22.6}
    """
    if not isinstance(formula, str):
        raise TypeError(f"scan() takes a formula, as text; got {type(formula).__name__}.")
    if (features is None) == (by is None):
        raise TypeError(
            "Give either `features`, a matrix with a column for each feature, or `by`, the column "
            "of long data that names each row's feature."
        )
    if by is not None and missing_value is not None:
        raise TypeError(
            "`missing_value` applies to `features`. With `by`, replace the code in the data, as "
            "data.replace(-9, np.nan) does."
        )
    if by is not None and (layer is not None or variants is not None):
        raise TypeError("`layer` and `variants` apply to what is given as `features`, not to `by`.")
    moderation, count = (
        Moderation(moderate, prior),
        None if latent is None else factor_count(latent),
    )
    if by is not None and count is not None:
        raise InputError(
            "Latent factors need features that share their samples. Pivot the data to a column for "
            "each feature, and pass that as `features` in place of `by`."
        )
    if data is None and (data := getattr(features, "obs", None)) is None:
        raise TypeError("A formula needs `data`.")
    runner = Runner(n_jobs, progress)
    options = model_options | {"cov_type": cov_type, "cov_kwds": cov_kwds}
    model_class = default_model() if model is None else model
    frame = as_frame(data)
    amounts = matrix_options(options) if by is None else {}
    options |= {name: NEUTRAL[name] for name in amounts}
    declare = partial(Model, model_class, formula, frame, caller_namespace(), options, adjust)
    if by is not None:
        declared, groups = declare(), Groups(by, frame)
        template, spec = groups.template(declared)
        long = Long(declared, template, spec, Target.read(term, spec, [], template), groups)
        return _scanned(groups, long, spec, moderation, runner)

    matrix = FeatureMatrix(features, missing_value, layer, variants)
    used = _variables(model_class, formula, frame, options, caller_namespace())
    order = sample_order(frame, matrix, used)
    samples = matrix.samples if matrix.samples is None or order is None else matrix.samples[order]
    declared = declare(samples)
    _check_the_word_feature(declared)
    # A few dozen counts or scores can lie between 0 and 2, but for a -1 or a 9, by chance.
    matrix.watch_for_codes(doubtful=not declared.is_response or len(frame) >= 50)
    declared, template, spec, target = template_feature(declared, matrix, order, term)
    source: Blocks = matrix
    new_shape: Callable[..., Wide] = partial(Wide, order=order)
    if amounts:
        source = FeaturesWithAmounts(matrix, amounts, frame)
        new_shape = partial(WideWithAmounts, order=order, options=list(amounts))
    shape = new_shape(declared, template, spec, target)
    if matrix.are_genotypes:
        refuse_missing_code(template.response)
        matrix.count_alleles(shape.rows if order is None else order[shape.rows])
    if count is None:
        return _scanned(source, shape, spec, moderation, runner)
    latent_scan = _LatentScan(source, shape, new_shape, moderation, runner, count, frame.index)
    return ScanResults(latent_scan.run(shape, spec))


@dataclass(frozen=True)
class _LatentScan:
    """A scan with latent factors. They depend on the target, so a new target gets its own."""

    source: Blocks
    without_factors: Wide
    new_shape: Callable[..., Wide]
    moderation: Moderation
    runner: Runner
    count: FactorCount
    rows: pd.Index

    def _adjusted(self, shape: Wide, spec: ModelSpec) -> tuple[FittedScan, pd.DataFrame, str]:
        factors, note = estimated_factors(self.source, shape, spec, self.runner, self.count)
        model = shape.model.with_covariates(factors)
        template, spec = model.template()
        shape = self.new_shape(model, template, spec, shape.target)
        found = _fitted_scan(self.source, shape, spec, self.moderation, self.runner)
        return found, factors.set_axis(self.rows), note

    def _described(self, found: FittedScan, latent: pd.DataFrame, note: str) -> FittedScan:
        about = found.description
        facts = [*about.facts, ("Latent factors", str(latent.shape[1]))]
        about = replace(about, facts=facts, notes=[*about.notes, note])
        found = replace(found, description=about, latent=latent)
        return replace(found, with_term=self.with_term, one_model=self.one_model)

    def run(self, shape: Wide, spec: ModelSpec) -> FittedScan:
        return self._described(*self._adjusted(shape, spec))

    def with_term(self, term: Weighed) -> FittedScan:
        return self.run(*_retargeted(self.without_factors, term))

    def one_model(self, terms: Weighed) -> Callable[[Weighed], FittedScan]:
        found, latent, note = self._adjusted(*_retargeted(self.without_factors, terms))
        return lambda term: self._described(found.with_term(term), latent, note)


def _retargeted(shape: AnyShape, term: Weighed) -> tuple[AnyShape, ModelSpec]:
    spec = shape.built()
    return shape.with_target(Target.read(term, spec, [], shape.template)), spec


def _variables(
    model_class: type, formula: str, frame: pd.DataFrame, options: dict[str, Any], namespace: Any
) -> set[str]:
    adapter, fixed = formula_adapter(model_class, formula, options)
    # A curve is no formula of patsy's until it is translated.
    fixed, _ = adapter.translate(fixed, options, frame.iloc[:0].assign(**{FEATURE: 0.0}), namespace)
    parts = split_formula(formula)
    random = (text for term in parts.random for text in (term.effects, *term.factors))
    return variables(fixed).union(*map(variables, random))


def _check_the_word_feature(declared: Model) -> None:
    if not any(map(mentions_feature, declared.codes)):
        raise InputError(
            f"The formula {declared.written_formula!r} must use the word `feature`, which stands "
            "for each column of `features`, as in 'feature ~ group'."
        )
    if FEATURE in declared.known_columns:
        raise InputError(
            "The data have a column named 'feature', the word that stands for each column of "
            "`features`. Rename or drop it."
        )


def _scanned(
    source: Blocks, shape: Shape, spec: ModelSpec, moderation: Moderation, runner: Runner
) -> ScanResults:
    return ScanResults(_fitted_scan(source, shape, spec, moderation, runner))


def _with_term(
    scanner: Scanner, moderation: Moderation, shared: Shared, term: Weighed
) -> FittedScan:
    """Scan for another term, with all that the features have learnt from each other."""
    shape, spec = _retargeted(scanner.solver.shape, term)
    return _fitted_scan(scanner.source, shape, spec, moderation, scanner.runner, shared)


def _fitted_scan(
    source: Blocks,
    shape: Shape,
    spec: ModelSpec,
    moderation: Moderation,
    runner: Runner,
    shared: Shared | None = None,
) -> FittedScan:
    fitted = fit_study(source, shape, spec, runner, moderation, shared)
    if (fitted.features.status == Status.FAILED).all():
        raise FitError(f"No feature could be fitted. The first failed thus: {fitted.failure}")
    notes = [*shape.template.notes, *fitted.notes]
    likelihood = spec.likelihood
    # An empty column, as of an unused level, explains nothing and is no loss.
    explained = np.flatnonzero(likelihood.aliased)[np.count_nonzero(likelihood.aliases, axis=0) > 1]
    if len(explained):
        notes.append(
            "Left out, since earlier columns explain them: "
            f"{listed(likelihood.names[j] for j in explained)}. The results are not adjusted for "
            "them."
        )
        # A contrast is weighed only if it is estimable, but a term can be confounded in part.
        tested = shape.target.columns(spec.terms) if shape.target.weights is None else []
        if likelihood.aliases[tested][
            :, ~np.isin(np.flatnonzero(likelihood.aliased), tested)
        ].any():
            warn(f"{shape.target.label!r} is confounded with a later term. {notes[-1]}")
    matrix = source.features if isinstance(source, FeaturesWithAmounts) else source
    if isinstance(matrix, FeatureMatrix):
        notes += matrix.notes
        fitted.features.columns |= matrix.columns
    if isinstance(source, Groups) and (lost := int((source.codes < 0).sum())):
        notes.append(f"Dropped {plural(lost, 'row')} with a missing value in `by`.")
    label = TargetLabel(shape, spec, _tested(shape, spec))
    description = Description(
        "Evidence from a scan",
        _facts(shape, spec, fitted, label({})),
        notes,
        label.ratio_name,
        label.estimate_name({}),
    )
    with_term = partial(_with_term, fitted.scanner, moderation, fitted.shared)
    return FittedScan(
        fitted.features,
        description,
        fitted.statistics,
        partial(check_studies, shape, fitted.features) if isinstance(shape, Long) else lambda: None,
        adjust=shape.model.adjust,
        with_term=with_term,
        scanner=fitted.scanner,
        trend=fitted.shared.trend,
        comparison=partial(_comparison, shape, label.name, fitted.features.names),
        target=label,
    )


def _comparison(shape: Shape, tested: str, names: pd.Index, name: Any) -> dict[str, str]:
    """Say what a feature's effect compares. For a whole term, a group compares what it has."""
    if shape.target.levels is not None:
        return shape.template.comparison(shape.target.levels)
    if not isinstance(shape, Long) or shape.target.weights is not None:
        return shape.template.comparison_of(tested)
    group = shape.model.on_rows(shape.all_rows[names.get_loc(name)]).declare()
    design = group.design
    columns = [j for j in shape.target.columns(design.terms) if design.matrix[:, j].any()]
    pairs = [pair for j in columns if (pair := design.compared_levels(design.columns[j]))]
    if len(pairs) == 2:  # The declared reference is absent, so the later level takes its place.
        return group.comparison((pairs[0][0], pairs[1][0]))
    return group.comparison(pairs[0] if pairs else None)


def _tested(shape: Shape, spec: ModelSpec) -> str:
    label = shape.target.label
    columns = [j for j in shape.target.columns(spec.terms) if not spec.likelihood.aliased[j]]
    # A coefficient's name says which level is compared with the reference.
    return spec.likelihood.names[columns[0]] if len(columns) == 1 else label


def _facts(shape: Shape, spec: ModelSpec, fitted: ScanOutput, term: str) -> list[tuple[str, str]]:
    return [
        ("Model", shape.model.model_class.__name__),
        *spec.facts,
        ("Formula", shape.model.written_formula),
        ("Term", term),
        ("Samples" if isinstance(shape, Wide) else "Observations", f"{len(shape.rows):,}"),
        *fitted.facts,
    ]
