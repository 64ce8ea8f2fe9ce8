"""A scan's features with the means to ask each one a question, batched where that is possible."""

from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from likelihoodist._adapters.base import Adapter
from likelihoodist._errors import FitError, InfiniteValue, InputError
from likelihoodist._evidence.common.status import Status
from likelihoodist._inputs.declaration import Declaration
from likelihoodist._scan.design.shapes import BLOCK, Shape
from likelihoodist._scan.kernels.batch import PENDING, Batch, log_rates
from likelihoodist._scan.reading.blocks import Blocks, Load, Record, Runner, share, spans
from likelihoodist._scan.solving.single import (
    Single,
    guarded,
    is_unbounded,
    perfect_fit,
    restarting,
)
from likelihoodist._types import Floats, Ints

SUMMARY = ("estimate", "se", "log_ratio", "z", "df", "nobs", "df_resid", "llf")


@dataclass(frozen=True)
class Question:
    """What to find out about each feature.

    A ``summary`` is its estimate and its test at 0. ``against`` tests it at the per-feature
    argument ``value``. ``ends`` are those of the support set, or else of the confidence set.
    """

    kind: str
    log_k: float | None = None
    alpha: float = 0.05

    @property
    def fields(self) -> tuple[str, ...]:
        """The names of the answers."""
        answers = {
            "summary": SUMMARY,
            "against": ("log_ratio", "z"),
            "ends": ("lower", "upper"),
        }
        return answers[self.kind]


class Solver:
    """Answers questions one feature at a time. A subclass answers them for a whole batch."""

    batched = False
    extra_fields: tuple[str, ...] = ("df_model", "n_penalised")  # Of a summary.
    block_size = BLOCK
    load: Load = "light"

    def __init__(self, shape: Shape) -> None:
        self.shape = shape

    def plan(self, features: Ints) -> list[Any]:
        """Cut features into the blocks of a batched job."""
        return self.shape.plan(features, self.block_size)

    def fields(self, question: Question) -> tuple[str, ...]:
        """Name the answers to a question."""
        return question.fields + self.extra_fields * (question.kind == "summary")

    def batch(self, block: Any, arguments: Record) -> Batch:
        """Return a block's data, less the largest count of a feature that is an ``outlier``."""
        batch = self.shape.batch(block)
        return batch.without_largest(arguments["outlier"]) if "outlier" in arguments else batch

    def solve(self, block: Any, question: Question, arguments: Record) -> Record:
        """Answer for a block, with the status PENDING for a feature that is not settled."""
        raise NotImplementedError

    def residuals(self, batch: Batch, arguments: Record) -> Floats:
        """Return Pearson's residuals under the full model, with 0 in missing rows."""
        raise NotImplementedError

    def declared(self, declaration: Declaration, arguments: Record) -> tuple[Adapter, Declaration]:
        """Return what `Single` should fit for a feature."""
        return self.shape.model.adapter, declaration

    def batch_job(self, question: Question, block: Any, arguments: Record) -> Record:
        """The job of the batched stage."""
        block, memo = self.shape.read(block, arguments)
        if self.shape.is_faster_singly(block):
            record = dict.fromkeys(self.fields(question), np.full(len(block), np.nan))
            return record | {"status": np.full(len(block), PENDING, dtype=np.int8)}
        return self.solve(block, question, arguments) | memo

    def single_job(self, question: Question, block: Any, arguments: Record) -> Record:
        """The job of the feature-by-feature stage."""
        block, memo = self.shape.read(block, arguments)
        rows: list[Record] = []
        latest: dict[Any, Single] = {}  # A profile asks one feature at many values.
        for j, (model, status) in enumerate(self.shape.models(block)):
            ask = partial(self._single, model, question, share(arguments, j) | {"latest": latest})
            rows.append(guarded(ask) if status == Status.OK else {"status": status})
        defaults = dict.fromkeys(self.fields(question), np.nan)
        record = {
            k: np.array([row.get(k, v) for row in rows], dtype=float) for k, v in defaults.items()
        }
        record["status"] = np.array([row.get("status", 0) for row in rows], dtype=np.int8)
        record["reason"] = np.array([row.get("reason", "") for row in rows], dtype=object)
        for j, row in enumerate(rows):
            if row.get("refused"):
                raise InputError(
                    f"Cannot scan the feature {arguments['name'][j]!r}. {row['reason']}"
                )
        return record | memo

    def _single(self, model: Any, question: Question, arguments: Record) -> Record:
        target, latest, feature = self.shape.target, arguments["latest"], int(arguments["position"])
        if feature not in latest:
            latest.clear()
            try:
                declaration = target.recoded(model.declare(), self.shape.template, model.data)
            except InfiniteValue:
                return {"status": Status.INFINITE_VALUE}
            if arguments.get("outlier"):
                rates = log_rates(declaration.vector()[0], declaration.offset(), None)[0]
                declaration = declaration.on_rows(rates < rates.max(), "A wild count is left out.")
            adapter, declaration = self.declared(declaration, arguments)
            try:
                latest[feature] = Single(adapter, declaration, target, model.adjust)
            except FitError as error:
                if not is_unbounded(error):
                    raise
                return perfect_fit(adapter, declaration, target)
        single = latest[feature]
        if question.kind == "against":
            return restarting(partial(single.against, float(arguments["value"])))
        if question.kind == "ends":
            return restarting(partial(single.ends, question.log_k, question.alpha))
        return restarting(single.summary)


@dataclass
class Study:
    """The features, the solver, and what each feature must be given when it is read again."""

    source: Blocks
    names: pd.Index
    solver: Solver
    runner: Runner
    arguments: Record = field(default_factory=dict)
    failure: str = ""  # Why the first feature to fail did.
    totals: Floats | None = None  # Each feature's sum, if the responses are counts.

    def run(self, job: Any, features: Ints, arguments: Record | None = None) -> Record:
        """Run a batched job on some features."""
        arguments = share(self.arguments, features) | (arguments or {})
        plan = self.solver.plan(features)
        return self.runner.run(job, self.source, features, arguments, plan, self.solver.load)

    def ask(self, question: Question, features: Ints, **arguments: Floats) -> Record:
        """Ask some features, in batches and then singly."""
        solver = self.solver
        record: Record
        if solver.batched:
            record = self.run(partial(solver.batch_job, question), features, arguments)
            pending = np.flatnonzero(record["status"] == PENDING)
        else:
            record, pending = {}, np.arange(len(features))
        if len(pending):
            own = features[pending]
            labels = {"name": self.names[own].to_numpy(dtype=object), "position": own}
            # Small blocks spread over the cores evenly, but one feature is fitted only once.
            width = len(own) if (own == own[0]).all() else int(np.clip(len(own) // 32, 1, 32))
            singly = self.runner.run(
                partial(solver.single_job, question),
                self.source,
                own,
                share(self.arguments, own) | share(arguments, pending) | labels,
                spans(len(own), width),
                load="python",
            )
            self.failure = next(filter(None, singly.pop("reason")), "")
            for name, values in singly.items():
                record[name] = record.get(name, values)
                record[name][pending] = values
        if "checksum" in record:
            self.arguments["checksum"] = record.pop("checksum")
        return record
