"""What every fusion has in common: it reweighs the hypotheses of a detailed model."""

from abc import abstractmethod
from collections.abc import Iterable
from dataclasses import replace
from typing import Generic, TypeVar

from likelihoodist._errors import InputError
from likelihoodist._evidence.common.nulls import NullTests
from likelihoodist._evidence.common.weighing import Best, PureWeighing, Weighing
from likelihoodist._hypotheses.tree import TRUE, Hypothesis, Linear

Detailed = TypeVar("Detailed", bound=Weighing)


class Fusion(Weighing, Generic[Detailed]):
    """Fused support. The parameters, the features and their nulls are those of the model `f`."""

    fused = True

    def __init__(self, f: Detailed) -> None:
        self.f, self.vocabulary, self.null = f, f.vocabulary, f.null

    def tests(self) -> NullTests:
        return self.f.tests()

    def null_of(self, feature: int) -> Hypothesis:
        return self.f.null_of(feature)

    def bounds(self, parameters: Iterable[int]) -> tuple[Linear, ...]:
        return self.f.bounds(parameters)

    def noting_factors(self, statement: Hypothesis, bound: Hypothesis) -> Hypothesis:
        return self.f.noting_factors(statement, bound)

    def where_it_applies(self, h: Hypothesis) -> str:
        return self.f.where_it_applies(h)

    @abstractmethod
    def _fused_best(self, h: Hypothesis, given: Hypothesis) -> Best:
        """Return log L(h | given), where `given` is about the parameters of the coarse model."""

    def best(self, h: Hypothesis, given: Hypothesis = TRUE) -> Best:
        where, best = self.where_it_applies(h), self._fused_best(h, given)
        return replace(best, remark=f"{where}, {best.remark}") if where else best

    def fusable(self) -> PureWeighing:
        raise InputError("This result is already fused. Fuse the pure result that it came from.")
