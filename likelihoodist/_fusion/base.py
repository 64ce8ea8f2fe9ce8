"""What every fusion has in common: it reweighs the hypotheses of a detailed model."""

from collections.abc import Iterable
from typing import Generic, TypeVar

from likelihoodist._errors import InputError
from likelihoodist._evidence.common.nulls import NullTests
from likelihoodist._evidence.common.weighing import PureWeighing, Weighing
from likelihoodist._hypotheses.tree import Hypothesis, Linear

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

    def fusable(self) -> PureWeighing:
        raise InputError("This result is already fused. Fuse the pure result that it came from.")
