"""A scan's features with the means to ask each one a question, batched where that is possible."""

from dataclasses import replace
from functools import partial
from typing import Any, Literal

import numpy as np

from likelihoodist._calls import run_with_restarts
from likelihoodist._errors import BadValue, InfiniteValue, InputError, UnboundedLikelihood
from likelihoodist._evidence.common.status import Status
from likelihoodist._inputs.declaration import Declaration
from likelihoodist._models.adapter import Adapter, ModelSpec
from likelihoodist._process_state import ignoring_warnings
from likelihoodist._scan.design.groups import Long
from likelihoodist._scan.design.model import Model
from likelihoodist._scan.design.shapes import Shape, proportions, response_columns
from likelihoodist._scan.kernels.answers import A, Answer, Arguments, Estimated, Question
from likelihoodist._scan.kernels.batch import PENDING, Batch, log_rates
from likelihoodist._scan.kernels.inflation_prior import InflationPrior
from likelihoodist._scan.reading.blocks import BLOCK, Blocks, Job, Load, Runner, spans
from likelihoodist._scan.reading.records import placed, share
from likelihoodist._scan.solving.single import Single, perfect_fit
from likelihoodist._types import Floats, Ints


class Solver:
    """Answers questions one feature at a time. A subclass answers them for a whole batch."""

    batched = False
    block_size = BLOCK
    load: Load = "light"
    # What it estimates for each feature, that the features could learn from each other.
    can_share: Literal["variances", "dispersions", "correlations"] | None = None
    has_unit_variance = (
        False  # If true, its rows are at a variance of 1, and are scaled afterwards.
    )
    drops_outliers = False  # If true, it can weigh a feature without its one wild count.
    gives_maxima = (
        True  # If false, its fits are not those of maximum likelihood, and have no `llf`.
    )
    has_shared_df = False  # If true, a t likelihood allows for the error of a shared dispersion.

    def __init__(self, shape: Shape) -> None:
        self.shape = shape

    def moderated(self, arguments: Arguments, inflations: InflationPrior | None) -> "Solver":
        """Return the solver that uses whatever the features have shared."""
        return self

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
            own = share(arguments, j)
            try:
                with ignoring_warnings():
                    if own.position != fitted:
                        fit, fitted = self.fit_one(model, own), own.position
                    answer = self.ask_one(fit, question, own) if isinstance(fit, Single) else fit
                placed(answers, answer, j, size)
            except BadValue as error:
                raise InputError(f"Cannot scan the feature {own.name[()]!r}. {error}") from None
            except (ValueError, ArithmeticError, LookupError, RuntimeError) as error:
                answers.status[j], answers.reason[j] = Status.FAILED, str(error)
            if is_constant and answers.status[j] in (Status.FAILED, Status.PERFECT_FIT):
                answers.status[j], answers.reason[j] = Status.CONSTANT, ""
        return answers

    def fit_one(self, model: Model, arguments: Arguments) -> Single | Answer:
        """Fit one feature, or say why it has no profile."""
        target = self.shape.target
        try:
            declaration = target.recoded(model.declare(), self.shape.template, model.data)
        except InfiniteValue:
            return Answer(np.array(Status.INFINITE_VALUE))
        if isinstance(self.shape, Long) and target.lacks_reference(
            declaration, self.shape.template
        ):
            return Answer(np.array(Status.NOT_IDENTIFIABLE))
        if arguments.outlier:
            rates = log_rates(declaration.vector()[0], declaration.offset(), None)[0]
            declaration = declaration.on_rows(rates < rates.max(), "A wild count is left out.")
        adapter, declaration = self.declared(declaration, arguments)
        try:
            return run_with_restarts(partial(Single, adapter, declaration, target, model.adjust))
        except UnboundedLikelihood:
            return run_with_restarts(partial(perfect_fit, adapter, declaration, target))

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
        own = self.arguments if features is None else share(self.arguments, features)
        own, plan = replace(own, value=value), self.solver.plan(own.position)
        return self.runner.run(job, self.source, own.position, own, plan, self.solver.load)

    def summary(self) -> Estimated:
        """Fit every feature, and remember its values by their checksum."""
        rows = self.ask(Question(Estimated), self.arguments.position)
        if self.arguments.checksum is None:
            self.arguments.checksum = rows.checksum
        return rows

    def ask(self, question: Question[A], features: Ints, value: Floats | None = None) -> A:
        """Ask some features, in batches and then singly."""
        answers: Any = None
        pending = np.arange(len(features))
        if self.solver.batched:
            answers = self.run(partial(self.solver.batch_job, question), features, value)
            pending = np.flatnonzero(answers.status == PENDING)
        if not len(own := features[pending]):
            return answers
        arguments = share(self.arguments, own)
        arguments.name, arguments.value = self.names[own].to_numpy(object), share(value, pending)
        # Small blocks spread over the cores evenly, but one feature is fitted only once.
        width = len(own) if (own == own[0]).all() else int(np.clip(len(own) // 32, 1, 32))
        job, plan = partial(self.solver.single_job, question), spans(len(own), width)
        singly = self.runner.run(job, self.source, own, arguments, plan, "python")
        self.failure, singly.reason = next(filter(None, singly.reason), ""), None
        return placed(answers, singly, pending, len(features))
