"""What a scan asks of its features, and how they answer: in batches, or else one at a time.

An answer holds arrays, or numbers for a single feature. `Single` runs the code behind `evidence`.
It serves the model classes that have no batched solver, and any feature that a batched solver does
not settle.
"""

from contextlib import suppress
from dataclasses import dataclass, replace
from fractions import Fraction
from functools import partial
from typing import Any, Generic, Literal, Self, TypeVar

import numpy as np

from likelihoodist._calls import ignoring_warnings, numerical, run_with_restarts
from likelihoodist._distributions import t_quantile
from likelihoodist._errors import BadValue, FitError, InfiniteValue, InputError, UnboundedLikelihood
from likelihoodist._evidence.common.features import Status
from likelihoodist._evidence.fits.fit import per_optimum
from likelihoodist._evidence.regression.estimands import Estimand, EstimandFeatures
from likelihoodist._evidence.regression.fitted_model import FittedModel
from likelihoodist._evidence.regression.intervals import Confidence
from likelihoodist._evidence.regression.log_ratios import Regression
from likelihoodist._evidence.regression.terms import Terms
from likelihoodist._inputs.declaration import Declaration
from likelihoodist._likelihoods.adjustment import Adjustment
from likelihoodist._models.adapter import Adapter, ModelSpec
from likelihoodist._scan.batched_algebra import PENDING, Batch, log_rates
from likelihoodist._scan.data_shapes import Shape, proportions, response_columns
from likelihoodist._scan.feature_model import Model
from likelihoodist._scan.parallel_blocks import (
    BLOCK,
    Blocks,
    Job,
    Load,
    Runner,
    placed,
    share,
    spans,
)
from likelihoodist._scan.random_intercepts import InflationPrior
from likelihoodist._scan.targets import Target
from likelihoodist._types import Bools, Floats, Ints

_UNKNOWN: Any = np.float64(np.nan)
_OK: Any = np.int8(0)
_MOST_TRACED = 1_000  # Following a profile takes memory as the square of the number of values.


@dataclass
class Arguments:
    """What each feature is given along with its data."""

    position: Ints
    name: np.ndarray | None = None
    checksum: Floats | None = None  # Of its values, when they were first read.
    outlier: Bools | None = None  # Whether its largest count is left out.
    alpha: Floats | None = None  # Its moderated dispersion.
    variance: Floats | None = None  # Its moderated variance within the groups of a mixed model.
    df_total: Floats | None = None  # The degrees of freedom of either, its own and the prior's.
    estimate: Floats | None = None
    value: Floats | None = None  # The value of the target to test.


@dataclass
class Answer:
    """How each feature's fit ended."""

    status: Ints = _OK
    reason: np.ndarray | None = None  # Why it failed.
    checksum: Floats | None = None

    @classmethod
    def unknown(cls, status: Ints) -> Self:
        """Make room for the answers of features with this status."""
        return placed(None, cls(status), slice(None), len(status))


@dataclass
class Ends(Answer):
    """The outermost ends of a support set or a confidence set."""

    lower: Floats = _UNKNOWN
    upper: Floats = _UNKNOWN

    def pair(self) -> list[Floats]:
        """Return the two numbers that were asked for."""
        return [self.lower, self.upper]


@dataclass
class Tested(Answer):
    """The test of the target at a value."""

    log_ratio: Floats = _UNKNOWN
    z: Floats = _UNKNOWN
    score_df: Floats = _UNKNOWN  # Of the t or F behind z.

    @classmethod
    def of(
        cls, status: Ints, adjustment: Adjustment, drop: Floats, n_tested: Any, rao: Any = np.inf
    ) -> "Tested":
        """Test features by their drops."""
        z, df = adjustment.z(drop, n_tested, rao), np.asarray(adjustment.test_df)
        return Tested(status, log_ratio=adjustment.log_ratio(drop), z=z, score_df=df)

    def with_test(self, test: "Tested") -> Self:
        """Return this answer, with another test and its status."""
        return replace(
            self, status=test.status, log_ratio=test.log_ratio, z=test.z, score_df=test.score_df
        )

    def pair(self) -> list[Floats]:
        """Return the two numbers that were asked for."""
        return [self.log_ratio, self.z]


@dataclass
class Estimated(Tested):
    """The fit, with its test at 0."""

    estimate: Floats = _UNKNOWN
    se: Floats = _UNKNOWN
    df: Floats = _UNKNOWN
    nobs: Floats = _UNKNOWN
    df_resid: Floats = _UNKNOWN
    llf: Floats = _UNKNOWN
    df_model: Floats = _UNKNOWN  # This and the next come only from fits of single features.
    n_penalised: Floats = _UNKNOWN
    mean: Floats = _UNKNOWN  # Of the response.
    rss: Floats = _UNKNOWN  # This and the rest come only from least squares.
    rounding: Floats = _UNKNOWN  # The largest `rss` that rounding error could give.
    wald_df: Floats | None = None  # Of estimate / se. Only a moderated mixed model gives it.


A = TypeVar("A", bound=Ends | Tested)


@dataclass(frozen=True)
class Question(Generic[A]):
    """The answer that is wanted. `Ends` are those for `log_k` if it is given, and else `alpha`."""

    wants: type[A]
    log_k: float | None = None
    alpha: float = 0.05

    def drop(self, adjustment: Adjustment) -> Floats:
        """Return the drop at the ends that are asked for."""
        if self.log_k is None:
            return adjustment.drop_at(self.alpha)
        return adjustment.drop_for(self.log_k)

    def further_z(self, adjustment: Adjustment) -> float | None:
        """Return the z that the ends must reach as well, if they may lie past that drop."""
        is_wanted = self.log_k is None and adjustment.widens
        return float(t_quantile(np.inf, self.alpha)) if is_wanted else None


def for_batch(question: Question[A], batch: Batch, found: A | None, some: Ints) -> A:
    """Return a whole batch's answers, given those that were `found` for some of its features."""
    answers = placed(question.wants.unknown(batch.status), found, some, len(batch.status))
    if question.wants is Estimated:
        answers.mean[:] = batch.mean
    return answers


class _Contrasts(Terms):
    """Several independent contrasts, as the one term of a regression."""

    def __init__(self, regression: Regression, target: Target) -> None:
        matrix = target.matrix(regression.likelihood.names)
        columns = np.flatnonzero(matrix.any(axis=0)).tolist()
        super().__init__(regression, {target.label: columns}, [target.label])
        self.contrasts = [[tuple((j, Fraction(row[j])) for j in columns) for row in matrix]]
        self.df[0], self.identifiable[0], self.is_single[0] = len(matrix), True, False


class Single:
    """One feature's regression, with the target picked out."""

    def __init__(
        self, adapter: Adapter, declaration: Declaration, target: Target, adjust: bool
    ) -> None:
        self.model = model = FittedModel(adapter, declaration, adjust=adjust)
        self.regression, self.fit, self._target = model.regression, model.fit, target
        self.df = int(target.identifiable(model.spec))
        self._terms: Terms | None = None
        if self.df and target.weights is None:
            self._terms = Terms(self.regression, target.merged(model.spec.terms), [target.label])
        elif self.df and target.further:
            self._terms = _Contrasts(self.regression, target)
        if self._terms is not None:
            self.df = int(self._terms.df[0])

    @per_optimum
    def _features(self) -> EstimandFeatures:
        """Return the target as the one feature of the regression."""
        if self._terms is not None:
            return self._terms.features()
        target = self._target
        weights = enumerate(target.contrast(self.fit.likelihood.names))
        quantity = self.regression.quantity(weights, target.constant)
        return EstimandFeatures(self.regression, [Estimand(target.label, quantity)])

    def answer(self, question: Question[Any], value: Any) -> Any:
        """Answer a question. If the fit moves, only this is done again, not the whole scan."""
        work = {
            Estimated: self.summary,
            Tested: lambda: self._against(float(value)),
            Ends: lambda: self._ends(question),
        }[question.wants]
        return run_with_restarts(numerical(work))

    @numerical
    def trace(self, values: Floats) -> None:
        """Prepare for tests at several values, by following the profile from each to the next."""
        if 1 < len(values) <= _MOST_TRACED:
            with suppress(FitError):  # Each is then tried by itself.
                run_with_restarts(lambda: self._features().trace(0, values))

    def summary(self) -> Estimated:
        """Return the feature's line of the table, with its test at 0."""
        likelihood: Any = self.regression.likelihood
        found = Estimated(df=np.array(self.df), nobs=likelihood.nobs, df_resid=likelihood.df.resid)
        found.df_model, found.n_penalised = likelihood.df.model, likelihood.df.n_penalised
        found.llf = np.array(self.model.llf)
        if not self.df:
            return replace(found, status=np.array(Status.NOT_IDENTIFIABLE))
        features = self._features()
        found.log_ratio, found.z = self._against(0.0).pair()
        found.estimate, found.se = features.estimate[0], features.se[0]
        found.status, found.score_df = features.status_against(0.0)[0], features.score_df[0]
        return found

    def _against(self, value: float) -> Tested:
        features = self._features()
        (log_ratio,), (z,) = features.against(value)
        if (0, value) in features.failures:  # The scan records the cause.
            raise features.failures[0, value]
        return Tested(log_ratio=log_ratio, z=z)

    def _ends(self, question: Question[Ends]) -> Ends:
        level = Confidence(question.alpha) if question.log_k is None else question.log_k
        (lower,), (upper,) = self.model.interval_ends(self._features().estimands, level)
        return Ends(lower=lower, upper=upper)


def with_scale(declaration: Declaration, scale: float) -> Declaration:
    """Fix the scale. At 1, a log ratio is half a rise in deviance, even in a perfect fit."""
    options = {name: value for name, value in declaration.options.items() if name != "cov_type"}
    return replace(declaration, options=options | {"scale": scale})


def perfect_fit(adapter: Adapter, declaration: Declaration, target: Target) -> Estimated:
    """Return the results of a feature whose likelihood is unbounded."""
    status = np.array(Status.PERFECT_FIT)
    if "scale" not in adapter.other_options:
        return Estimated(status)
    found = Single(adapter, with_scale(declaration, 1.0), target, False).summary()
    if found.status != Status.OK or found.df_resid <= 0:
        return Estimated(np.array(found.status or Status.TOO_FEW_SAMPLES), nobs=found.nobs)
    # If the null fits perfectly as well, to within rounding, there is nothing to compare.
    weight = np.where(found.log_ratio > 1e-12 * np.var(declaration.vector()[0]), np.inf, np.nan)
    return replace(
        found, status=status, se=0 * found.se, llf=np.array(np.inf), log_ratio=weight, z=weight
    )


class Solver:
    """Answers questions one feature at a time. A subclass answers them for a whole batch."""

    batched = False
    block_size = BLOCK
    load: Load = "light"
    # What it estimates for each feature, that the features could learn from each other.
    can_share: Literal["variances", "dispersions", "correlations"] | None = None
    has_unit_variance = False  # If true, it answers at a variance of 1, to be scaled afterwards.
    drops_outliers = False  # If true, it can weigh a feature without its one wild count.
    gives_maxima = True  # If false, its fits do not maximise the likelihood, and have no `llf`.
    has_shared_df = False  # If true, a t likelihood allows for the error of a shared dispersion.

    def __init__(self, shape: Shape) -> None:
        self.shape = shape

    def moderated(self, arguments: Arguments, inflations: InflationPrior | None) -> "Solver":
        """Return the solver that uses whatever the features have shared."""
        return self

    def with_target(self, target: Target) -> "Solver":
        """Return a solver that gives the same model's estimates of another target."""
        raise NotImplementedError

    def plan(self, features: Ints) -> list[Any]:
        """Cut features into the blocks of a batched job."""
        return self.shape.plan(features, self.block_size)

    def batch(self, block: Any, arguments: Arguments) -> Batch:
        """Return a block's data, less the largest count of a feature that is an outlier."""
        batch = self.shape.batch(block)
        return batch if arguments.outlier is None else batch.without_largest(arguments.outlier)

    def solve(self, block: Any, question: Question[Any], arguments: Arguments) -> Any:
        """Answer for a block, with the status PENDING for a feature that is not settled."""
        raise NotImplementedError

    def residuals(self, batch: Batch, arguments: Arguments) -> Floats:
        """Return Pearson's residuals under the full model, with 0 in missing rows."""
        raise NotImplementedError

    def coordinates(self, batch: Batch, aliased: Bools, arguments: Arguments) -> tuple[Floats, Any]:
        """Return the fits in the batch's columns, each with OK, PENDING or perhaps SEPARATED."""
        raise NotImplementedError

    def batch_job(self, question: Question[A], block: Any, arguments: Arguments) -> A:
        """The job of the batched stage."""
        block = self.shape.read(block, arguments.checksum)
        if self.shape.is_faster_singly(block):
            return question.wants(np.full(len(block), PENDING, dtype=np.int8))
        answers = self.solve(block, question, arguments)
        if arguments.checksum is None:
            answers.checksum = self.shape.checksum(block)
        return answers

    def single_job(self, question: Question[Any], block: Any, arguments: Arguments) -> Any:
        """The job of the feature-by-feature stage. One feature's failure becomes its status."""
        block, size = self.shape.read(block, arguments.checksum), len(arguments.position)
        answers = question.wants.unknown(np.zeros(size, dtype=np.int8))
        answers.reason, answers.checksum = np.full(size, "", object), self.shape.checksum(block)
        fit, fitted = None, None  # A profile asks one feature at many values, so its fit is kept.
        for j, (model, status) in enumerate(self.shape.models(block)):
            is_constant = status == Status.CONSTANT and self.shape.fits_constants
            if status != Status.OK and not is_constant:
                answers.status[j] = status
                continue
            given = share(arguments, j)
            try:
                with ignoring_warnings():
                    if given.position != fitted:
                        fit, fitted = self.fit_one(model, given), given.position
                        if isinstance(fit, Single) and question.wants is Tested:
                            fit.trace(np.asarray(arguments.value)[arguments.position == fitted])
                    answer = self.ask_one(fit, question, given) if isinstance(fit, Single) else fit
                placed(answers, answer, j, size)
            except BadValue as error:
                raise InputError(f"Cannot scan the feature {given.name[()]!r}. {error}") from None
            except (ValueError, ArithmeticError, LookupError, RuntimeError) as error:
                answers.status[j], answers.reason[j] = Status.FAILED, str(error)
            if is_constant and answers.status[j] in (Status.FAILED, Status.PERFECT_FIT):
                answers.status[j], answers.reason[j] = Status.CONSTANT, ""
        return answers

    def fit_one(self, model: Model, arguments: Arguments) -> Single | Answer:
        """Fit one feature, or say why it has no profile."""
        target = self.shape.target
        try:
            declaration = self.declaration_of(model, arguments, target)
        except InfiniteValue:
            return Answer(np.array(Status.INFINITE_VALUE))
        if self.shape.lacks_reference(declaration, target):
            return Answer(np.array(Status.NOT_IDENTIFIABLE))
        adapter, declaration = self.declared(declaration, arguments)
        try:
            return run_with_restarts(partial(Single, adapter, declaration, target, model.adjust))
        except UnboundedLikelihood:
            return run_with_restarts(partial(perfect_fit, adapter, declaration, target))

    def declaration_of(self, model: Model, arguments: Arguments, target: Target) -> Declaration:
        """Declare one feature's model, so that the target keeps its meaning, less a wild count."""
        declaration = target.recoded(model.declare(), self.shape.template, model.data)
        if not arguments.outlier:
            return declaration
        rates = log_rates(declaration.vector()[0], declaration.offset(), None)[0]
        return declaration.on_rows(rates < rates.max(), "A wild count is left out.")

    def declared(self, model: Declaration, arguments: Arguments) -> tuple[Adapter, Declaration]:
        """Return what `Single` should fit for a feature."""
        return self.shape.model.adapter, model

    def ask_one(self, single: Single, question: Question[Any], arguments: Arguments) -> Any:
        """Answer for one fitted feature."""
        answer = single.answer(question, arguments.value)
        if isinstance(answer, Estimated) and self.has_means(single.model.spec):
            declaration = single.model.declaration
            y = proportions(response_columns(declaration))[0]
            answer.mean = np.average(y, weights=declaration.numeric("freq_weights"))
        return answer

    def has_means(self, spec: ModelSpec) -> bool:
        """Tell whether the response is a number that has a mean, unlike a category or a time."""
        return self.batched or spec.is_least_squares or spec.models_rates


class Scanner:
    """The features, the solver, and what each feature must be given when it is read again."""

    def __init__(self, source: Blocks, solver: Solver, runner: Runner) -> None:
        self.source, self.names, self.solver, self.runner = source, source.names, solver, runner
        self.arguments = Arguments(np.arange(len(self.names)))
        self.failure = ""  # Why the first feature to fail did.
        self.totals: Floats | None = None  # Each feature's sum, if the responses are counts.

    def run(self, job: Job, features: Ints | None = None, value: Floats | None = None) -> Any:
        """Run a batched job on some features, or on all."""
        given = self.arguments if features is None else share(self.arguments, features)
        given, plan = replace(given, value=value), self.solver.plan(given.position)
        return self.runner.run(job, self.source, given.position, given, plan, self.solver.load)

    def summary(self) -> Estimated:
        """Fit every feature, and remember its values by their checksum."""
        found = self.ask(Question(Estimated), self.arguments.position)
        if self.arguments.checksum is None:
            self.arguments.checksum = found.checksum
        return found

    def ask(self, question: Question[A], features: Ints, value: Floats | None = None) -> A:
        """Ask some features, in batches and then singly."""
        answers: Any = None
        pending = np.arange(len(features))
        if self.solver.batched:
            answers = self.run(partial(self.solver.batch_job, question), features, value)
            pending = np.flatnonzero(answers.status == PENDING)
        if not len(unsettled := features[pending]):
            return answers
        arguments = share(self.arguments, unsettled)
        arguments.name, arguments.value = (
            self.names[unsettled].to_numpy(object),
            share(value, pending),
        )
        # Small blocks spread over the cores evenly, but a feature that is asked at several values
        # is fitted only once.
        firsts = np.flatnonzero(np.diff(unsettled, prepend=-1, append=-1)).tolist()
        count = len(firsts) - 1
        plan = [
            slice(firsts[span.start], firsts[min(span.stop, count)])
            for span in spans(count, int(np.clip(count // 32, 1, 32)))
        ]
        job = partial(self.solver.single_job, question)
        singly = self.runner.run(job, self.source, unsettled, arguments, plan, "python")
        self.failure, singly.reason = next(filter(None, singly.reason), ""), None
        return placed(answers, singly, pending, len(features))
