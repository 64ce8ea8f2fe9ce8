"""One model, fitted to each of several imputations and combined."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Self

import numpy as np
import pandas as pd

from likelihoodist._evidence.common.weighing import Description
from likelihoodist._evidence.fits.fit import Fit, per_optimum
from likelihoodist._evidence.fits.quantity import Quantity
from likelihoodist._evidence.imputation.between_imputations import BetweenImputations
from likelihoodist._evidence.imputation.imputed_likelihood import ImputedLikelihood
from likelihoodist._evidence.regression.fitted_model import FittedModel
from likelihoodist._evidence.regression.log_ratios import Regression
from likelihoodist._inputs.declaration import Declaration
from likelihoodist._inputs.formula import ModelFrame
from likelihoodist._inputs.imputations import for_each_imputation, share_coding, stacked
from likelihoodist._likelihoods.likelihood import Likelihood
from likelihoodist._models.adapter import Adapter
from likelihoodist._models.cox import CoxLikelihood, read_strata
from likelihoodist._models.fit_statistics import FitStatistics
from likelihoodist._solvers.region import Region
from likelihoodist._types import Floats, Ints

Reader = Callable[[pd.DataFrame], tuple[ModelFrame, Callable[[], Declaration]]]


class ImputedRegression(Regression):
    """The mean likelihood of some regressions, with the total variance as its robust one."""

    def __init__(self, each: Sequence[Regression], total: Likelihood | None) -> None:
        super().__init__(
            Fit(ImputedLikelihood([one.fit for one in each], total)),
            adjust=each[0].adjust,
            robust=self._wald_covariance,
            variance=partial(BetweenImputations, each),
        )
        self._each, self._is_robust = each, each[0].robust is not None

    @property
    def between(self) -> BetweenImputations:
        """The total variance."""
        variance = self.variance()
        assert isinstance(variance, BetweenImputations)
        return variance

    def _wald_covariance(self, fit: Fit) -> Floats:
        return self.wald_root() @ self.wald_root().T

    @per_optimum
    def wald_root(self) -> Floats:
        fit, root = self.fit, self.fit.root
        if not (len(fit.inequalities) or self._is_robust or fit.likelihood.has_linear_mean):
            root = fit.likelihood.wald_root(fit.optimum.u, root)
        return self.between.wald_root(root)

    @per_optimum
    def wald_deficit(self) -> Floats:
        return self.between.mean_of([one.wald_deficit() for one in self._each])

    def uncorrectable(self) -> Floats:
        return self.fit.weak[:, : None if self._is_robust else 0]

    def robust_factor(self, region: Region) -> float:
        factor = super().robust_factor(region)
        # A parameter that is best at its bound has no variance there, within or between.
        is_at_bound = np.isnan(factor) and len(self.fit.inequalities) and not self._is_robust
        return 1 / (1 + self.between.usual_increase) if is_at_bound else factor

    def notes(self) -> list[str]:
        return [] if self.adjust else self._each[0].notes()


class ImputedModel(FittedModel):
    """The combination of the fits in `each`. Its declaration has the rows of them all."""

    regression: ImputedRegression

    def __init__(self, each: Sequence[FittedModel]) -> None:
        self.each, first = each, each[0]
        self._stacked = stacked([one.declaration for one in each])
        super().__init__(first.adapter, first.declaration, adjust=first.regression.adjust)
        self.declaration = self._stacked
        # Where outcomes are imputed, no one data set has the number of events.
        counts = pd.DataFrame([one.spec.counts for one in each]).mean(skipna=False).dropna()
        self.spec = replace(self.spec, counts=counts.to_dict())

    @classmethod
    def of_tables(
        cls, adapter: Adapter, read: Reader, tables: Sequence[pd.DataFrame], *, adjust: bool
    ) -> Self:
        """Fit a model to each table. `read` is `read_frame`, given all else that it takes."""
        frames, declarers = zip(*for_each_imputation(read, tables), strict=True)
        share_coding(frames)
        each = for_each_imputation(lambda make: make(), declarers)
        each = [replace(one, first_designs=each[0].designs) for one in each]
        return cls(for_each_imputation(partial(FittedModel, adapter, adjust=adjust), each))

    def _regression(self, adjust: bool) -> ImputedRegression:
        return ImputedRegression([one.regression for one in self.each], self._as_strata())

    def _as_strata(self) -> Likelihood | None:
        """Return the sum of some Cox models' likelihoods, as one with strata for each."""
        if not isinstance(self.spec.likelihood, CoxLikelihood) or not len(
            self.spec.likelihood.start
        ):
            return None
        codes = [read_strata(one.declaration)[0] for one in self.each]
        strata = np.concatenate([own * len(codes) + i for i, own in enumerate(codes)])
        declaration = replace(self._stacked, per_row=self._stacked.per_row | {"strata": strata})
        return self.adapter.build(declaration).likelihood

    def dispersion_bias(self, name: str) -> str | None:
        return self.each[0].dispersion_bias(name)

    def statistics(self) -> FitStatistics:
        """Return only the names of the predictions' columns. Residuals belong to one imputation."""
        first = self.each[0]
        plain = FitStatistics(
            self.adapter,
            first.declaration,
            first.spec,
            first.fit.optimum.u,
            lambda likelihood: Fit(likelihood).optimum.u,
        )
        plain.prediction_columns = first.statistics().prediction_columns[:4]
        return plain

    def missing_information(self, quantities: Sequence[Quantity | None]) -> pd.DataFrame:
        """Return how much of each quantity's variance is due to the missing values.

        ``df`` are those of its p-value, and ``wald_df`` those of Wald's statistic.
        """
        rows, wald_df = np.full((len(quantities), 3), np.nan), self.each[0].wald_df()
        for row, quantity in zip(rows, quantities, strict=True):
            if quantity is not None and (normal := quantity.gradient(self.fit.optimum.u)).any():
                adjustment = self.regression.between.adjustment(normal[None])
                row[:] = adjustment.missing, adjustment.test_df, adjustment.fewer(wald_df)
        share, df, wald = rows.T
        fraction = np.where(share == 0, 0.0, share + (1 - share) * 2 / (df + 3))
        return pd.DataFrame(
            {
                "riv": share / (1 - share),
                "lambda": share,
                "fmi": fraction,
                "df": df,
                "wald_df": wald,
            }
        )

    def missing_of_parameters(self) -> pd.DataFrame:
        """Do the same for the parameters."""
        known = enumerate(self.terms.has_profile)
        each = [self.regression.quantity([(j, 1)]) if has else None for j, has in known]
        return self.missing_information(each).set_axis(self.names)

    def corrected_errors(self, chosen: Ints) -> tuple[Floats, Floats]:
        errors, df = super().corrected_errors(chosen)
        for i in np.flatnonzero(np.isfinite(errors)):
            normal = self.regression.quantity([(chosen[i], 1)]).gradient(self.fit.optimum.u)
            errors[i] /= np.sqrt(self.regression.between.adjustment(normal[None]).complete.factor)
        return errors, df

    def wald_df(self) -> float:
        """Return the fewest degrees of freedom that any parameter has."""
        return float(self.missing_of_parameters()["wald_df"].min())

    def describe(self) -> Description:
        base = super().describe()
        facts = [fact for fact in base.facts if fact[0] not in ("Log-likelihood", "AIC")]
        facts.append(("Imputations", f"{len(self.each):,}"))
        notes = [
            "Weights, intervals and standard errors allow for the variance between imputations "
            "(Rubin, 1987)"
            + ", on Barnard and Rubin's (1999) degrees of freedom" * self.regression.adjust
            + ". See missing_information()."
        ]
        if self.regression.between.separated.size and not self.fit.likelihood.has_linear_mean:
            count = sum(bool(one.fit.weak.size) for one in self.each)
            notes.append(
                f"{count} of the imputations have an estimate that is infinite or undetermined. "
                "Their likelihoods are combined, not their estimates."
            )
        return replace(base, facts=facts, notes=notes + base.notes)
