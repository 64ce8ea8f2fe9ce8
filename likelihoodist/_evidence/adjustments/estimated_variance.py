"""Variances that give each contrast degrees of freedom of its own, and those of mixed models."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from scipy import linalg

from likelihoodist._errors import InputError
from likelihoodist._evidence.common.features import Status
from likelihoodist._evidence.common.numerics import orthonormal_rows
from likelihoodist._evidence.fits.fit import Fit
from likelihoodist._likelihoods.adjustment import Adjustment, TAdjustment
from likelihoodist._likelihoods.likelihood import FixedCovariance, RestrictedLikelihood
from likelihoodist._models.generalised_mixed import GeneralisedMixedLikelihood
from likelihoodist._models.repeated_visits import RestrictedVisitsLikelihood
from likelihoodist._types import Floats

_KNOWN = 1e-15  # With 1 / df below this, the variance is known.
_ROUNDING = 1e-6  # A contrast's share of a variance that cannot be estimated is 0 below this.
_LARGEST_EXPONENT = 700.0  # The exponential of a larger number overflows.
_VARIANCES_ARE_FREE = (
    "A mixed model's adjustment for small samples takes its variances and any dispersion as free "
    "and estimated, so it cannot weigh fixed effects together with a statement about those. Fit "
    "the model with adjust=False, or for a variance of 0 leave that random term out."
)

KNOWN_VARIANCE = TAdjustment(variance_df=np.inf, hotelling_df=np.inf)
NO_VARIANCE = TAdjustment(variance_df=np.nan, hotelling_df=np.nan, factor=np.nan)


class EstimatedVariance(ABC):
    """A covariance of u that knows how well it is estimated along any contrasts."""

    # A square root of the covariance, or None if it is the likelihood's own inverse information.
    root: Floats | None = None
    deficit: Floats | None = None  # A root of any negative part, which `root` leaves out.
    note: str  # The summary's sentence on it.
    status: Status  # Of a term for which it has no variance,
    cause: str  # and why that happens, with the next step.

    def __init__(self) -> None:
        self._known: dict[bytes, TAdjustment] = {}

    def adjustment(self, normals: Floats) -> TAdjustment:
        """Return the adjustment of the contrasts ``normals @ u``, less any robust factor."""
        if (key := normals.tobytes()) not in self._known:
            self._known[key] = self._adjustment(normals) if normals.any() else KNOWN_VARIANCE
        return self._known[key]

    @abstractmethod
    def _adjustment(self, normals: Floats) -> TAdjustment: ...

    def concerns(self, directions: Floats) -> bool:
        """Tell whether contrasts in the span of some rows can differ in their adjustments."""
        return True

    def check_joint(self, blocks: Sequence[Floats]) -> None:  # noqa: B027
        """Refuse blocks of constraints, given by their normals, that cannot be imposed together."""

    def check_condition(self, weighed: Floats, given: Floats) -> None:  # noqa: B027
        """Refuse a condition on some contrasts that would not be heeded in weighing others."""


def satterthwaite(errors: Floats) -> TAdjustment:
    """Return the degrees of freedom of an estimate of the identity matrix.

    Its error is the sum of the matrices `errors`, each times a standard normal. It is matched, in
    the variances of its trace and of its entries, to a chi-square times a Wishart matrix. That is
    Satterthwaite's rule for one contrast. For several it gives the exact F test of the analysis of
    variance, and Hotelling's, in the designs where those hold.
    """
    of_trace, of_entries = (np.einsum("kii->k", errors) ** 2).sum(), (errors**2).sum()
    return matched_wishart(errors.shape[1], of_trace, of_entries)


def matched_wishart(size: int, of_trace: float, of_entries: float) -> TAdjustment:
    """Do the same from the variance of the trace, and the sum of the variances of the entries."""
    # These are the reciprocals of the two degrees of freedom.
    wishart = (size * of_entries - of_trace) / (size * (size + 2) * max(size - 1, 1))
    chi_square = max(of_trace / (2 * size**2) - wishart / size, 0.0)
    if not wishart + chi_square > _KNOWN:
        return KNOWN_VARIANCE
    df = 1 / (wishart + chi_square)
    return TAdjustment(variance_df=df, hotelling_df=df * (1 - (size - 1) * wishart))


class MixedVariance(EstimatedVariance):
    """The uncertainty of the covariance that a `RestrictedLikelihood` has built in."""

    note = (
        "This is the t likelihood for the fixed effects. Their weights, intervals and p-values "
        "rest on the REML variance of Kenward and Roger (1997), with Satterthwaite's degrees of "
        "freedom for each contrast. The variances have their plain profile likelihood."
    )
    status = Status.TOO_FEW_SAMPLES
    cause = (
        "The fixed effects leave no degrees of freedom for the variance between groups, on which "
        "the estimate rests. Use more groups, or fewer terms that are constant within a group."
    )

    def __init__(self, fit: Fit) -> None:
        super().__init__()
        assert isinstance(fit.likelihood, RestrictedLikelihood)
        self._covariances = fit.likelihood.covariance, fit.likelihood.by_design
        self._root = fit.root

    def concerns(self, directions: Floats) -> bool:
        return bool(directions[:, : len(self._covariances[0].plain)].any())

    def check_joint(self, blocks: Sequence[Floats]) -> None:
        # The fixed effects' part of this likelihood does not move with the variances.
        if len({self.concerns(normals) for normals in blocks if len(normals)}) > 1:
            raise InputError(_VARIANCES_ARE_FREE)

    def _adjustment(self, normals: Floats) -> TAdjustment:
        # With unequal groups and a small estimated variance, Satterthwaite's rule counts little
        # more than the largest groups. The inflated covariance already allows for that, so the
        # degrees of freedom are never fewer than the design gives, as in an analysis of variance.
        estimated = self._at(self._covariances[0], normals)
        if self._covariances[1] is self._covariances[0]:
            return estimated
        by_design = self._at(self._covariances[1], normals)
        return by_design if by_design.df > estimated.df else estimated

    def _at(self, covariance: FixedCovariance, normals: Floats) -> TAdjustment:
        rank, root = len(covariance.plain), np.linalg.cholesky(covariance.plain)
        # A function of the variances too has that part of its variance from their own profile.
        whitened = orthonormal_rows(normals @ linalg.block_diag(root, self._root[rank:]))
        contrasts = whitened[:, :rank] @ np.linalg.inv(root)
        if (np.abs(contrasts @ covariance.unknown @ contrasts.T) > _ROUNDING).any():
            return NO_VARIANCE
        return self._of_errors(contrasts @ covariance.errors @ contrasts.T, covariance)

    def _of_errors(self, errors: Floats, covariance: FixedCovariance) -> TAdjustment:
        """Describe whitened contrasts, given the errors in their covariance."""
        return satterthwaite(errors)


class VisitsVariance(MixedVariance):
    """For repeated visits, where it also allows for the bias of the covariance's own estimates.

    Maximum likelihood is some b standard errors from REML. Log ratios are divided by 1 + b**2, as
    if they rested on the mean squared error. With a level for each subject, b for rho is several.
    """

    note = (
        "This is the t likelihood for the fixed effects, from the REML variance of Kenward and "
        "Roger (1997) and Satterthwaite's degrees of freedom. The covariance's own profiles are "
        "widened for the bias of maximum likelihood."
    )

    def __init__(self, fit: Fit) -> None:
        super().__init__(fit)
        assert isinstance(fit.likelihood, RestrictedVisitsLikelihood)
        self._likelihood = fit.likelihood

    def _adjustment(self, normals: Floats) -> TAdjustment:
        plain = super()._adjustment(normals)
        if not normals[:, len(self._covariances[0].plain) :].any():
            return plain
        root, bias = self._likelihood.bias()
        return plain.times(1 / (1 + np.mean((orthonormal_rows(normals @ root) @ bias) ** 2)))


@dataclass(frozen=True, kw_only=True)
class FewGroupsAdjustment(TAdjustment):
    """The adjustment of a generalised mixed model for its number of groups.

    An effect between G large groups is in truth estimated from G numbers, whose variance is
    unknown. Its drop is then that of a linear model with G rows, G / 2 * log(1 + t**2 / d), and the
    t likelihood is (d + 1) / G times that. An effect within the groups needs no such factor.

    Both are cases of one rule. In the linear mixed model that approximates the fit, each contrast
    has Satterthwaite's degrees of freedom d, and maximum likelihood estimates a share f of its
    variance, which is the `factor`. For the effect between groups, f is d / G. The drop is
    multiplied by f (d + 1) / d, and its p-value is that of the t or F statistic which has this t
    likelihood.

    Sparse counts need their own rule too, so z is never above that of the `plain` adjustment, which
    the model has without random effects. That rule is for contrasts that have fixed effects. Rao's
    statistic for a variance alone would depend on the scale on which the variance is written.
    """

    plain: Adjustment
    has_effects: Any = True

    @property
    def needs_score_statistic(self) -> bool:  # type: ignore[override]
        return self.plain.needs_score_statistic

    def holding(self, count: int) -> Self:
        return replace(self, plain=self.plain.holding(count))

    def statistic(self, fall: Any) -> Floats:
        return np.where(np.isinf(self.df), 2 * fall, self.df * np.expm1(2 * fall / self.df))

    def fall_of_statistic(self, statistic: Any) -> Floats:
        return np.where(np.isinf(self.df), statistic, self.df * np.log1p(statistic / self.df)) / 2

    def _adjusted(self, fall: Any) -> Floats:
        return np.where(fall == 0, 0.0, fall * (1 + 1 / self.df))

    def _unadjusted(self, log_ratio: Any) -> Floats:
        return log_ratio / (1 + 1 / self.df)

    def impose(self, drop: Any, earlier: Any) -> tuple[Floats, Any]:
        return self.log_ratio(drop), earlier

    def z_of_fall(self, fall: Any, n_tested: Any = 1, rao: Any = np.inf) -> Floats:
        is_far = 2 * fall / self.df > _LARGEST_EXPONENT  # There z tends to the root of 2 * fall.
        z = np.where(is_far, np.sqrt(2 * fall), super().z_of_fall(fall, n_tested))
        most = self.plain.z(fall / self.factor, n_tested, rao)
        return np.minimum(z, np.where(self.has_effects, most, np.inf))

    def drop_at(self, alpha: float) -> Floats:
        least = np.where(self.has_effects, self.plain.drop_at(alpha), 0.0)
        return np.maximum(super().drop_at(alpha), least)


class FewGroupsVariance(MixedVariance):
    """The degrees of freedom of each contrast, and the share f of its variance."""

    note = (
        "This is the adjusted profile likelihood: each fixed effect's log ratios are scaled to a t "
        "likelihood, on the degrees of freedom that the groups give it (Satterthwaite's). The "
        "variances have their plain profile likelihood."
    )

    def __init__(self, fit: Fit) -> None:
        EstimatedVariance.__init__(self)
        assert isinstance(fit.likelihood, GeneralisedMixedLikelihood)
        self._covariances, self._root = fit.likelihood.fixed_covariances(fit.optimum.u), fit.root
        self._plain, self._n_coefficients = fit.likelihood.adjustment, fit.likelihood.n_coefficients

    def concerns(self, directions: Floats) -> bool:
        return bool(directions[:, : self._n_coefficients].any())

    def check_joint(self, blocks: Sequence[Floats]) -> None:
        """Allow any, since the drops are those of the plain likelihood."""

    def check_condition(self, weighed: Floats, given: Floats) -> None:
        # The degrees of freedom would still be those of variances that are estimated.
        if self.concerns(weighed) and not all(self.concerns(row[None]) for row in given):
            raise InputError(_VARIANCES_ARE_FREE)

    def adjustment(self, normals: Floats) -> FewGroupsAdjustment:
        t = super().adjustment(normals)
        return FewGroupsAdjustment(
            variance_df=t.df,
            hotelling_df=t.hotelling_df,
            factor=t.factor,
            plain=self._plain,
            has_effects=self.concerns(normals),
        )

    def _of_errors(self, errors: Floats, covariance: FixedCovariance) -> TAdjustment:
        # To first order, REML moves each variance parameter by half the trace of Phi^-1 dPhi.
        traces = np.einsum("ij,kji->k", np.linalg.inv(covariance.plain), covariance.errors)
        bias = np.einsum("kii->k", errors) @ traces / (2 * errors.shape[1])
        return satterthwaite(errors).times(1 / (1 + max(bias, 0.0)))
