"""Hidden factors that many responses share, in the manner of RUV-4 and CATE.

The responses are Y = X B + Z L + E, with Z unknown. The residuals on X show only the part U of Z
that is orthogonal to X, as their leading principal components. Z's part a in a tested direction is
mixed up with the effects: a feature's coordinate there is its effect + a' (its loadings) + noise.
If most effects are 0, a robust regression across the features gives a. The factors are then

    Z = U + (tested directions) a'.

Their parts along the other columns of X change no test of the target. They are found in the same
way, since a feature's other coefficients would otherwise be unadjusted, with adjusted errors.

Where effects are widespread, the regression mistakes them for a: the genes that a disease moves
also move together among its patients. Two signs show that. The effects stay well above their noise
after the regression, which a confounder would have explained. And a factor's a is larger than
chance allows. "auto" leaves such a factor out whole, so that it counts as noise. Setting its a to 0
would instead take it out of the standard errors, and leave it in the estimates.
"""

from functools import partial
from numbers import Integral
from typing import Any, Literal, NamedTuple

import numpy as np
import pandas as pd
from scipy import linalg, special

from likelihoodist._errors import InputError, plural
from likelihoodist._evidence.common.features import SPARSE_TOTAL, Status
from likelihoodist._inputs.random_terms import split_formula
from likelihoodist._models.adapter import ModelSpec
from likelihoodist._models.linear_regression import PERFECT_FIT
from likelihoodist._scan.batched_algebra import PENDING, Batch, dot, log_rates, product, total
from likelihoodist._scan.data_shapes import Wide
from likelihoodist._scan.parallel_blocks import Blocks, Runner
from likelihoodist._scan.scanner import Arguments, Scanner, Solver
from likelihoodist._scan.variance_moderation import VariancePrior
from likelihoodist._types import Bools, Floats, Ints

FactorCount = int | Literal["auto"]

# With fewer features, the factors fit so much of each one's own noise that its tests run high.
FEWEST_FEATURES = 100
_MARGIN = 1.25  # "auto" keeps a factor whose eigenvalue is this far above the largest of noise.
_MOST_FACTORS = 10  # Later ones each explain little, and every factor slows the scan.
_DF_PER_FACTOR = 3  # "auto" leaves at least two thirds of the residual degrees of freedom.
# The share of normal errors beyond Tukey's constant, which keeps 95% of the efficiency.
_REJECTED = special.chdtrc(1, 4.685**2)
_SLOPE_TOLERANCE = 1e-4  # About a hundredth of a slope's standard error among 10,000 features.
_MOST_REWEIGHTINGS = 50  # About ten are usual.
_IMPUTATIONS = 4  # Rounds of filling in missing values. Later ones hardly move the factors.
# Effects are widespread if the median one is this many times its null size, after the regression.
# In null splits of real studies it is about 1.1, and with 8% of the features raised about 1.2, with
# or without a confounder. Between kinds of tissue or tumour it is from 1.4 to 1.7.
_WIDESPREAD = 1.35
# Some factor must have a p-value below the first. Leaving out one that follows the term by chance
# brings back the false alarms that it causes, which can be hundreds. Any other below the second is
# then left out too. The regression understates a, so fewer than 1 in 10 factors of null splits are.
_BEYOND_CHANCE, _FOLLOWS_TERM = 0.01, 0.15
# Factors that follow the term very closely take up most of an effect, so less of it need be left
# where together they have a p-value below the second. Tumours against normal tissue leave from 1.2,
# and a simulated confounder leaves up to about 1.1.
_LEFT_BY_CLOSE_FACTORS, _FAR_BEYOND_CHANCE = 1.15, 0.005
# Before the regression, the median effect is this many times its null size in about 1 in 100 null
# splits. Factors that explain so much are worth a note, since a batch and an effect look alike.
_WIDESPREAD_BEFORE = 2.0


class Factors(NamedTuple):
    """Estimated factors, the strongest first."""

    values: Floats  # Samples by factors.
    may_be_effect: Bools
    spread_before: float = 1.0  # The median effect over its null size, with no factor.


def latent_factors(
    values: Floats, basis: Floats, n_tested: int, count: FactorCount, constant: Floats
) -> Factors:
    """Return the factors, and which of them may be the effect itself.

    `values` are samples by features, and NaN where missing. `basis` holds the design's columns
    made orthonormal, of which the last `n_tested` are the target's. `constant` is a column of
    ones, weighted as they are.
    """
    # The features' own levels are no effects, and tell nothing of the factors.
    others = basis[:, :-n_tested] @ linalg.null_space(constant.T @ basis[:, :-n_tested])
    df = len(basis) - basis.shape[1]
    most = min(df // _DF_PER_FACTOR, _MOST_FACTORS) if count == "auto" else count
    if most == 0:
        return Factors(np.zeros((len(basis), 0)), np.zeros(0, dtype=bool))
    if most >= df:
        raise InputError(
            f"latent={count} leaves nothing to estimate a variance from: the model has "
            f"{plural(df, 'residual degree')} of freedom. Ask for fewer factors, or for 'auto'."
        )
    present = np.isfinite(values)
    lost = len(values) - present.sum(axis=0)
    values = _imputed(values, present, basis)
    # A feature helps if it varies, and keeps half the degrees of freedom that the factors leave.
    residuals = values - basis @ (basis.T @ values)
    varies = dot(residuals, residuals) > PERFECT_FIT * PERFECT_FIT * dot(values, values)
    useful = varies & (lost <= (df - most) / 2)
    if useful.sum() < max(FEWEST_FEATURES, 2 * most):
        raise InputError(
            f"Latent factors need at least {max(FEWEST_FEATURES, 2 * most)} features that vary and "
            f"have few missing values, but there are {useful.sum()}. Scan all the features that "
            "were measured, or leave out `latent`."
        )
    if not useful.all():
        values, present, lost = values[:, useful], present[:, useful], lost[useful]
    factors = _factors(values, basis, n_tested, others, df - lost, most, choose=count == "auto")
    found = factors.values.shape[1]
    for _ in range(_IMPUTATIONS if lost.any() and found else 0):
        values = _imputed(values, present, np.linalg.qr(np.hstack([basis, factors.values]))[0])
        factors = _factors(values, basis, n_tested, others, df - lost, found, choose=False)
    return factors


def _imputed(values: Floats, present: Bools, basis: Floats) -> Floats:
    """Fill each feature's missing rows from the least-squares fit to its other rows."""
    gaps = np.flatnonzero(~present.all(axis=0))
    if not len(gaps):
        return values
    mask, known = present[:, gaps], np.where(present[:, gaps], values[:, gaps], 0)
    batch = Batch.on_basis(known, basis, mask.astype(float))
    fitted = basis @ batch.rank()[0].solve(basis.T @ known)
    filled = values.copy()
    filled[:, gaps] = np.where(mask, known, fitted)
    return filled


def _factors(
    values: Floats,
    basis: Floats,
    n_tested: int,
    others: Floats,
    df: Ints,
    most: int,
    *,
    choose: bool,
) -> Factors:
    """Estimate the factors of complete values, whose residuals have `df` degrees of freedom."""
    coordinates = basis.T @ values
    residuals = values - basis @ coordinates
    rss = dot(residuals, residuals)
    sd = _moderated_sd(rss, df)
    scaled = residuals / sd
    roots, directions = _principal_components(scaled, most)
    dimensions = len(basis) - basis.shape[1]
    if choose:
        later = (np.vdot(scaled, scaled) - np.cumsum(roots)) / (dimensions - 1 - np.arange(most))
        noise_edge = (1 + np.sqrt(dimensions / len(rss))) ** 2  # Marchenko and Pastur's.
        directions = directions[:, : np.cumprod(roots > _MARGIN * noise_edge * later).sum()]
    if not directions.size:
        return Factors(directions, np.zeros(0, dtype=bool))
    loadings = directions.T @ residuals
    left = _moderated_sd(np.maximum(rss - dot(loadings, loadings), 1e-16 * rss), df - len(loadings))
    loadings, effects = loadings / left, coordinates[-n_tested:] / left
    slopes = _bisquare_slopes(loadings, effects)
    errors = effects - slopes @ loadings
    # The loadings' own noise adds to the errors, the more so the closer a factor follows the term.
    squares = dot(errors, np.linalg.solve(np.eye(n_tested) + slopes @ slopes.T, errors))
    plain = coordinates[-n_tested:] / sd
    present = 1 - (dimensions - df) / len(basis)  # Values that were filled in add no precision.
    medians = np.median(present * [squares, dot(plain, plain)], axis=1)
    spread, before = np.sqrt(medians / special.chdtri(n_tested, 0.5))
    # A factor's residual part has length 1, so this is the F test of the factor on the term.
    chances = special.fdtrc(n_tested, dimensions, dot(slopes, slopes) / n_tested * dimensions)
    together = special.fdtrc(slopes.size, dimensions, (slopes**2).mean() * dimensions)
    is_doubtful = spread > _WIDESPREAD and chances.min() < _BEYOND_CHANCE
    least = spread - len(rss) ** -0.5  # That is about one of its standard errors less.
    is_doubtful |= least > _LEFT_BY_CLOSE_FACTORS and together < _FAR_BEYOND_CHANCE
    factors = directions + basis[:, -n_tested:] @ slopes
    if others.size:
        factors += others @ _bisquare_slopes(loadings, others.T @ values / left)
    return Factors(factors, (chances < _FOLLOWS_TERM) & is_doubtful, before)


def _moderated_sd(rss: Floats, df: Ints) -> Floats:
    degrees = df.astype(float)
    return np.sqrt(VariancePrior.constant(rss / degrees, degrees).moderated(rss, degrees)[0])


def _principal_components(values: Floats, count: int) -> tuple[Floats, Floats]:
    """Return the largest eigenvalues of the samples' Gram matrix, and their eigenvectors."""
    is_wide = values.shape[0] <= values.shape[1]
    gram = values @ values.T if is_wide else values.T @ values
    roots, vectors = linalg.eigh(gram, subset_by_index=[len(gram) - count, len(gram) - 1])
    roots, vectors = roots[::-1], vectors[:, ::-1]
    if not is_wide:
        vectors = values @ vectors / np.sqrt(roots)
    # An eigenvector's sign is arbitrary, and would differ between machines.
    return roots, vectors * np.sign(vectors[np.abs(vectors).argmax(axis=0), np.arange(count)])


def _bisquare_slopes(loadings: Floats, effects: Floats) -> Floats:
    """Regress rows of effects on the loadings, through the origin, by Tukey's bisquare.

    A feature has one weight for all the rows, so that the coding of a factor does not matter.
    """
    slopes: Floats = np.zeros((len(effects), len(loadings)))
    weights = np.ones(effects.shape[1])
    reach = special.chdtri(len(effects), _REJECTED) / special.chdtri(len(effects), 0.5)
    for _ in range(_MOST_REWEIGHTINGS):
        weighted = loadings * weights
        previous, slopes = slopes, np.linalg.lstsq(weighted @ loadings.T, weighted @ effects.T)[0].T
        errors = effects - slopes @ loadings
        usual = np.median(squares := dot(errors, errors))
        if usual == 0 or np.linalg.norm(slopes - previous, axis=0).max() < _SLOPE_TOLERANCE:
            break
        weights = np.maximum(1 - squares / (reach * usual), 0) ** 2
    return slopes


# The factors are estimated from this many values at most, which bounds the memory at about 1 GB.
# A larger study gives a fixed random choice of its features, and never fewer than these.
_MOST_VALUES, _FEWEST_READ = 2**24, 1000


def factor_count(latent: Any) -> FactorCount:
    """Check the user's option `latent`."""
    if isinstance(latent, str) and latent == "auto":
        return "auto"
    if isinstance(latent, Integral) and not isinstance(latent, bool) and int(latent) >= 0:
        return int(latent)
    raise InputError(f"`latent` is 'auto', a number of factors, or None; got {latent!r}.")


def estimated_factors(
    source: Blocks, shape: Wide, spec: ModelSpec, runner: Runner, count: FactorCount
) -> tuple[pd.DataFrame, str]:
    """Return the factors to adjust for, and a note. Rows that the scan does not use have NaN."""
    if split_formula(shape.model.written_formula).random:
        raise InputError(
            "Latent factors would take up the variation that the random terms describe. Make those "
            "terms fixed, or leave out `latent`."
        )
    if not shape.has_responses or not (spec.is_least_squares or spec.models_rates):
        raise InputError(
            "Latent factors are estimated from many responses of a linear or count model, as in "
            "'feature ~ group' with OLS, WLS, Poisson or NegativeBinomial. For other scans, put "
            "covariates such as principal components in the formula, and leave out `latent`."
        )
    n_features, most = len(source.names), max(_MOST_VALUES // len(shape.rows), _FEWEST_READ)
    chosen = None
    if n_features > most:
        chosen = np.sort(np.random.default_rng(0).choice(n_features, most, replace=False))
    scanner = Scanner(source, Solver(shape), runner)
    values = scanner.run(partial(_responses, shape, spec.models_rates), chosen)

    # A sample that no feature has would look like a direction without noise.
    seen = ~np.isnan(values).all(axis=1) | np.isnan(values).all()
    weights = product(shape.per_row["repeats"], shape.per_row["precision"])
    roots = np.ones((seen.sum(), 1)) if weights is None else np.sqrt(weights[seen])
    basis = np.linalg.qr(shape.shared_columns.shared[seen] * roots)[0]
    every = latent_factors(values[seen] * roots, basis, len(shape.layout.tested), count, roots)
    found = every.values[:, ~(every.may_be_effect & (count == "auto"))] / roots

    factors = np.full((len(shape.model.data), found.shape[1]), np.nan)
    factors[shape.rows] = 0
    factors[shape.rows[seen]] = found / np.sqrt((found**2).mean(axis=0))
    names = [f"latent{j + 1}" for j in range(found.shape[1])]
    return pd.DataFrame(factors, shape.model.data.index, names), _note(every, count)


def _note(factors: Factors, count: FactorCount) -> str:
    if not (may_be_effect := factors.may_be_effect).any():
        note = "Latent factors assume that most features are null."
        if factors.spread_before > _WIDESPREAD_BEFORE:
            note += (
                f" Without them the median score is {factors.spread_before:.1f} times its null "
                "size, and what they explain of that is taken for a batch. If it is the effect "
                "itself, they remove real hits: compare a scan without `latent`."
            )
        return note
    cause = (
        "Effects are widespread, and the term is followed more closely than chance allows by "
        f"{may_be_effect.sum()} of {plural(len(may_be_effect), 'latent factor')}. Such a factor "
        "may be the effect itself"
    )
    if count == "auto":
        return f"{cause}, so it is not adjusted for. latent={len(may_be_effect)} adjusts for all."
    return f"{cause}, which is then removed with it. latent='auto' leaves it alone."


def _responses(shape: Wide, are_counts: bool, block: Any, arguments: Arguments) -> Floats:
    """Return responses on the scale of the linear predictor, with NaN for what is of no use."""
    batch = shape.batch(shape.read(block, arguments.checksum))
    useful = (batch.status == Status.OK) | (batch.status == PENDING)
    if are_counts:  # The logs of a few counts show little but the exposure.
        values = log_rates(batch.y, batch.offset, None)[0]
        useful &= total(batch.y, batch.repeats) >= SPARSE_TOTAL
    else:
        values = batch.less_offset
    if constant := shape.target.constant:  # It is the whole contrast that is mostly 0.
        values = values + constant * batch.columns.length * batch.columns.last
    return np.where(
        useful if batch.repeats is None else useful & (batch.repeats > 0), values, np.nan
    )
