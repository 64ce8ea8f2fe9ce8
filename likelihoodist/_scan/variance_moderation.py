"""Sharing variances among the features of a linear scan (Smyth, 2004).

The prior is 1 / sigma^2 ~ chi^2(d0) / (d0 s0^2). Given it, s^2 / s0^2 is F(d, d0), so

    e = log s^2 - digamma(d / 2) + log(d / 2)

has mean log s0^2 - digamma(d0 / 2) + log(d0 / 2) and variance trigamma(d / 2) + trigamma(d0 / 2).
Matching these gives d0 and s0^2. The moderated variance is (d0 s0^2 + d s^2) / (d0 + d).

That is the constant prior. The default one follows the features' means and resists outlying
variances, by two changes.

- log s0^2 and log d0 are piecewise linear in the normal score of a feature's rank by mean. Ranks
  serve logged and unlogged values alike.
- A small share of the features are outliers, whose d0 is `OUTLIER_DF`. They then do not lower the
  others' d0, and their own variances are hardly moderated.

Given its prior, a feature's s^2 / s0^2 is F(d, d0). All the parameters maximise that likelihood,
which, unlike the moments of log s^2, allows a variance of 0.
"""

from dataclasses import dataclass
from typing import Literal

import numpy as np
from scipy import optimize, special

from likelihoodist._errors import InputError
from likelihoodist._types import Bools, Floats, Ints

DF_RANGE = (0.5, 200.0)  # Of a fitted prior. Beyond 200, the data can hardly tell one from another.
OUTLIER_DF = 1.0  # The prior degrees of freedom of a feature whose variance is an outlier.
_ENOUGH_FEATURES = 100  # From so many, "auto" finds a prior reliable.
_FLOOR = 1e-5  # A variance of 0 has no logarithm. This floor is limma's, so that the results agree.


@dataclass(frozen=True)
class Moderation:
    """The user's options `moderate` and `prior`."""

    moderate: bool | Literal["auto"]
    prior: Literal["trend", "constant"]

    def __post_init__(self) -> None:
        if not isinstance(self.moderate, bool | np.bool_) and self.moderate != "auto":
            raise InputError(f"`moderate` is True, False or 'auto'; got {self.moderate!r}.")
        if not isinstance(self.prior, str) or self.prior not in ("trend", "constant"):
            raise InputError(f"`prior` is 'trend' or 'constant'; got {self.prior!r}.")

    def shares_among(self, n_features: int) -> bool:
        """Tell whether so many features may learn from each other."""
        return n_features >= _ENOUGH_FEATURES if self.moderate == "auto" else bool(self.moderate)


@dataclass(frozen=True)
class Trend:
    """Each feature's `unmoderated` spread, the `prior` value of it, and the `moderated` one."""

    name: str
    unmoderated: Floats
    prior: Floats | float
    moderated: Floats


def refuse_too_few(variances: Floats) -> None:
    """Refuse to estimate a prior from nothing."""
    if len(variances) < 2 or not variances.any():
        raise InputError(
            "Moderation needs at least two features with residual variation. Pass moderate=False."
        )


def df_with_outliers(df_resid: Floats, prior_df: Floats | float, chance: Floats) -> Floats:
    """Return the prior degrees of freedom of features with some `chance` of being outliers.

    They make the moderated variance the mean of those under the two priors.
    """
    return 1 / ((1 - chance) / (df_resid + prior_df) + chance / (df_resid + OUTLIER_DF)) - df_resid


@dataclass(frozen=True)
class VariancePrior:
    """The prior's variance and degrees of freedom, for all the features or for each."""

    variance: Floats | float
    df: Floats | float
    pooled_df: Floats | float  # Those of all the residuals that it rests on.

    @classmethod
    def constant(cls, variances: Floats, df: Floats) -> "VariancePrior":
        """Estimate the prior from features with positive degrees of freedom."""
        refuse_too_few(variances)
        if variances.min() < _FLOOR * variances.max():
            typical = np.median(variances) or np.median(variances[variances > 0])
            variances = np.maximum(variances, _FLOOR * typical)
        halves, counts = np.unique(df / 2, return_counts=True)
        shares, logs = counts / len(df), np.log(variances)
        logs += (np.log(halves) - special.digamma(halves))[np.searchsorted(halves, df / 2)]
        excess = logs.var(ddof=1) - shares @ special.zeta(2, halves)
        if excess <= 0:
            return cls(float(variances.mean()), np.inf, float(df.sum()))
        # Trigamma lies between 1 / x and 1 / (x - 1), which brackets its inverse.
        half = optimize.brentq(lambda x: special.zeta(2, x) - excess, 0.5 / excess, 1 + 2 / excess)
        variance = np.exp(logs.mean() + special.digamma(half) - np.log(half))
        return cls(float(variance), 2 * half, float(df.sum()))

    def moderated(self, rss: Floats, df: Floats) -> tuple[Floats, Floats]:
        """Return each feature's variance and its degrees of freedom."""
        variances = self.variance + (rss - df * self.variance) / (self.df + df)
        return variances, np.minimum(df + self.df, self.pooled_df)


def piecewise_linear(points: Floats, knots: Floats) -> tuple[Floats, Floats]:
    """Return a trend's basis at some points, and the quadratic form of its squared steps."""
    units = np.eye(len(knots))
    steps = np.diff(units, axis=0)
    return np.array([np.interp(points, knots, unit) for unit in units]), steps.T @ steps


_FEATURES_PER_KNOT, _MOST_KNOTS = 200, 12
_TAIL = 0.03  # The share of features at each end on which the trend is too uncertain to fall.
_OUTLIER_SHARES = (0.002, 0.2)  # Even a study with no outliers should not trust a wild variance.
# The precisions of the change from one knot to the next. That of log s0^2 only has to bridge knots
# that have no features. d0 is much harder to estimate, so it changes only on good evidence.
_SMOOTHNESS_OF_VARIANCE, _SMOOTHNESS_OF_DF = 0.25, 10.0
_SHARE_SCALE = 20  # The share is known about this much more closely than a knot's log variance.
_BINS_PER_UNIT = 16  # Features within this fraction of a normal score share a prior in the fit.


def variance_prior(
    moderation: Moderation, rss: Floats, df: Floats, means: Floats, usable: Bools
) -> tuple[VariancePrior, float, str]:
    """Estimate the prior that the user chose. Return it, its typical df, and a sentence on it."""
    if moderation.prior == "constant":
        prior = VariancePrior.constant(rss[usable] / df[usable], df[usable])
        note = (
            f"Variances are moderated (Smyth, 2004), with a prior variance of {prior.variance:.4g} "
            f"on {prior.df:.4g} degrees of freedom."
        )
        return prior, float(prior.df), note
    prior = trend_prior(rss, df, means, usable)
    typical_df = float(np.median(np.asarray(prior.df)[usable]))
    trend = np.asarray(prior.variance)[usable]
    note = (
        "Variances are moderated, around a trend in the features' means that lies between "
        f"{trend.min():.3g} and {trend.max():.3g}. The median prior has {typical_df:.3g} "
        "degrees of freedom, and that of an outlying variance has fewer."
    )
    return prior, typical_df, note


def trend_prior(rss: Floats, df: Floats, means: Floats, usable: Bools) -> VariancePrior:
    """Estimate each feature's prior from the `usable` ones, which have degrees of freedom."""
    refuse_too_few(rss[usable])
    levels = _rounded(means, means[usable])
    usable = _without_copies(usable, levels, rss)
    scores = _normal_scores(levels, usable) * _have_levels(means[usable], rss[usable] / df[usable])
    n_knots = np.clip(usable.sum() // _FEATURES_PER_KNOT, 2, _MOST_KNOTS)
    knots = np.unique(np.quantile(scores[usable], np.linspace(0, 1, n_knots)))
    cells = _Cells.of(scores[usable], rss[usable], df[usable])
    log_variance, log_half_df, share = _fit(cells, knots)
    variance, half = (
        np.exp(np.interp(scores, knots, logs)) for logs in (log_variance, log_half_df)
    )
    # The outermost features set their own trend, so it may rise out there but not fall.
    inner = np.clip(scores, *np.quantile(scores[usable], [_TAIL, 1 - _TAIL]))
    variance = np.maximum(variance, np.exp(np.interp(inner, knots, log_variance)))
    ratio = rss / (2 * variance)
    ordinary, outlying = (
        _log_constant(df / 2, h) - (df / 2 + h) * np.log1p(ratio / h)
        for h in (half, OUTLIER_DF / 2)
    )
    chance = special.expit(outlying - ordinary + special.logit(share))
    # Each knot's variance rests on its own share of the residuals.
    pooled = float(df[usable].sum()) / len(knots)
    return VariancePrior(variance, df_with_outliers(df, 2 * half, chance), np.maximum(pooled, df))


def _rounded(values: Floats, typical: Floats) -> Floats:
    """Rescale values, and tie those that differ only by rounding error, as equal totals can."""
    low = typical.min()
    return np.round((values - low) / max(np.ptp(typical), 1e-3 * abs(low), 1e-300), 9)


def _relative_logs(rss: Floats) -> Floats:
    """Return the logs of sums of squares over the largest, with a floor that keeps 0 finite."""
    return np.log(np.maximum(rss / rss.max(), 1e-100))


def _without_copies(usable: Bools, means: Floats, rss: Floats) -> Bools:
    """Keep one of each set of features with the same mean and variance.

    Features that lie at a detection limit in every sample are copies of each other. However many
    they are, they give one estimate of a variance, and no sign that variances are alike.
    """
    some = np.flatnonzero(usable)
    keys = means[some] + 1j * np.round(_relative_logs(rss[some]), 8)
    kept = np.zeros(len(usable), dtype=bool)
    kept[some[np.unique(keys, return_index=True)[1]]] = True
    return kept


def _have_levels(means: Floats, variances: Floats) -> bool:
    """Tell whether the means differ by more than a typical feature's values do.

    Where they do not, as in centred data and log ratios, a mean is only noise and effect. A trend
    would then give the real effects the variances of the noisiest features.
    """
    low, high = np.quantile(means, special.ndtr([-0.5, 0.5]))  # One standard deviation apart.
    return bool((high - low) ** 2 > np.median(variances))


def _normal_scores(means: Floats, usable: Bools) -> Floats:
    """Return the normal score of each mean's rank among the usable ones."""
    values, counts = np.unique(means[usable], return_counts=True)
    scores = special.ndtri((np.cumsum(counts) - counts / 2) / counts.sum())
    return np.interp(np.nan_to_num(means), values, scores)


def _log_constant(half_df: Floats, half_prior_df: Floats | float) -> Floats:
    """Return the part of the F density that depends on the degrees of freedom alone."""
    h = half_prior_df
    return special.gammaln(half_df + h) - special.gammaln(h) - half_df * np.log(h)


@dataclass(frozen=True)
class _Cells:
    """Features of like rank, degrees of freedom and variance, so that a fit's cost is fixed."""

    scores: Floats  # Of each bin of like rank and equal degrees of freedom.
    half_df: Floats
    bins: Ints  # Of each cell.
    half_rss: Floats
    sizes: Floats

    @classmethod
    def of(cls, scores: Floats, rss: Floats, df: Floats) -> "_Cells":
        _, bins = np.unique(np.round(scores * _BINS_PER_UNIT) + 1e3 * df, return_inverse=True)
        # A cell is a quarter as wide as the sampling error of a log variance.
        steps = np.round(-4 * np.sqrt(df / 2) * _relative_logs(rss)).astype(np.int64)
        keys, cells = np.unique(steps * len(rss) + bins, return_inverse=True)
        in_bin, sizes = np.bincount(bins), np.bincount(cells).astype(float)
        return cls(
            np.bincount(bins, scores) / in_bin,
            np.bincount(bins, df) / in_bin / 2,
            keys % len(rss),
            np.bincount(cells, rss) / sizes / 2,
            sizes,
        )


def _fit(cells: _Cells, knots: Floats) -> tuple[Floats, Floats, float]:
    """Return log s0^2 and log(d0 / 2) at the knots, and the share of outliers."""
    (hats, roughness), bins, sizes = piecewise_linear(cells.scores, knots), cells.bins, cells.sizes
    a, outlier_half = cells.half_df[bins], OUTLIER_DF / 2
    outlier_constant = _log_constant(cells.half_df, outlier_half)[bins]
    # The search is in units of about one standard error, and starts from local mean log variances.
    unit = np.sqrt(len(knots) / sizes.sum())
    positive = cells.half_rss > 0
    logs = np.log(cells.half_rss[positive] / a[positive])
    mass = hats[:, bins[positive]] * sizes[positive]
    start = (mass @ logs + logs.mean()) / (mass.sum(axis=1) + 1)

    def unpack(x: Floats) -> tuple[Floats, Floats, float]:
        heights, log_halves = x[: len(knots)], x[len(knots) : -1]
        return start + unit * heights, 2 * unit * log_halves, x[-1] * unit / _SHARE_SCALE

    def loss(x: Floats) -> tuple[float, Floats]:
        heights, log_halves, share = unpack(x)
        log_variance, half = heights @ hats, np.exp(log_halves @ hats)
        ratio, h = cells.half_rss * np.exp(-log_variance)[bins], half[bins]
        growth = np.log1p(ratio / h)
        ordinary = _log_constant(cells.half_df, half)[bins] - (a + h) * growth + np.log1p(-share)
        outlying = outlier_constant - (a + outlier_half) * np.log1p(ratio / outlier_half)
        both = np.logaddexp(ordinary, outlying + np.log(share))
        inside = sizes * np.exp(ordinary - both)
        outside = sizes - inside
        pull = (a + h) * ratio / (h + ratio) - a
        outlier_pull = (a + outlier_half) * ratio / (outlier_half + ratio) - a
        digammas = special.digamma(cells.half_df + half) - special.digamma(half)
        by_variance = hats @ np.bincount(bins, inside * pull + outside * outlier_pull)
        by_df = hats @ np.bincount(bins, inside * (h * (digammas[bins] - growth) + pull))
        by_share = outside.sum() / share - inside.sum() / (1 - share)
        penalty = _SMOOTHNESS_OF_VARIANCE * roughness @ heights
        df_penalty = _SMOOTHNESS_OF_DF * roughness @ log_halves
        value = sizes @ (both - a * (log_variance - start @ hats)[bins])
        value -= (heights @ penalty + log_halves @ df_penalty) / 2
        slopes = np.hstack(
            [by_variance - penalty, 2 * (by_df - df_penalty), by_share / _SHARE_SCALE]
        )
        return -value, -unit * slopes

    # Bounds on the variance keep it finite where every feature's is 0.
    bounds = np.vstack(
        [
            (np.array([logs.min(), logs.max()]) - start[:, None]) / unit,
            np.tile(np.log(np.divide(DF_RANGE, 2)) / (2 * unit), (len(knots), 1)),
            np.multiply(_OUTLIER_SHARES, _SHARE_SCALE / unit),
        ]
    )
    first = np.concatenate([np.zeros(len(knots)), np.full(len(knots), 0.5 / unit), [0.2 / unit]])
    options = {"ftol": 1e-14, "gtol": 1e-4, "maxcor": 30}
    found = optimize.minimize(
        loss, first, jac=True, method="L-BFGS-B", bounds=bounds, options=options
    )
    return unpack(found.x)
