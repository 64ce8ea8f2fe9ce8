"""Nonlinear least squares: normal errors of a free variance, about any smooth mean.

Nothing is known of the parameters' sizes until the curve has been fitted, so a first fit is made
in the user's own units. The coordinates are then centred on it, and whitened by its Jacobian.
"""

from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from scipy import optimize

from likelihoodist._errors import (
    FitError,
    InputError,
    UnboundedLikelihood,
    listed,
    warn,
)
from likelihoodist._inputs.containers import as_frame, collected
from likelihoodist._inputs.curve import Curve, read_curve
from likelihoodist._inputs.declaration import Declaration
from likelihoodist._inputs.design import Coding, Design
from likelihoodist._inputs.factors import Levels
from likelihoodist._inputs.formula import ModelFrame, factor_codes
from likelihoodist._inputs.syntax import parse
from likelihoodist._likelihoods.adjustment import LinearAdjustment
from likelihoodist._likelihoods.free_scales import NormalScale
from likelihoodist._likelihoods.jets import Jet
from likelihoodist._likelihoods.likelihood import (
    CACHE_SIZE,
    DegreesOfFreedom,
    Likelihood,
    RowInformation,
    SearchPolicy,
    few_at_a_time,
    inverse_root,
)
from likelihoodist._likelihoods.special_functions import ROUNDING
from likelihoodist._models.adapter import (
    ModelSpec,
    SmoothMeans,
    StandaloneAdapter,
    numeric_response,
    read_bounds,
)
from likelihoodist._models.differentiable import Differentiable
from likelihoodist._models.fit_statistics import ResponseResiduals
from likelihoodist._models.linear_regression import without_weightless
from likelihoodist._solvers.region import Region
from likelihoodist._types import Bools, Floats

# The first fit also starts from the best few of many points, scattered over so many powers of ten
# on each side of the user's start. A quarter of their signs are reversed.
_N_SCATTERED, _N_FOLLOWED, _DECADES, _REVERSED = 512, 3, 3, 0.25
_N_OTHERS = (
    16  # A curve must be undefined at so many other points to count as undefined at a value.
)
# Within this many standard errors, a smooth curve moves by far less than this share of the errors.
_BESIDE, _JUMP = 1e-10, 1e-3
_BETTER = 1e-6  # A sum of squares must be smaller by this share to displace that of the start.
_RIVAL, _APART = 8, 32  # A rival has over 1/8 of the likelihood, and the way to it under 1/32.
_PERFECT_FIT = 1e-11  # Residuals that are a smaller share of the response are the search's error.
# A parameter has no effect if doubling it moves the curve by a smaller share of the errors' size.
_NO_EFFECT = 1e-6
_DEPENDENT = 1e-7  # Slopes of unit length are dependent if a combination of them is shorter.
_INVOLVED = 0.05  # A parameter with a smaller share in such a combination is not named.
_VANISHED = 1e-9  # A slope that has shrunk to this share of its size at the maximum is 0.
_CANCELLED = 1e-12  # A sum this small, beside its terms, is 0 but for rounding.
_TRUE_IS_ONE = np.array([[0.0], [1.0]])


class WeightedCurve:
    """A response and its mean function, each multiplied by the roots of the weights."""

    def __init__(self, mean: Callable[[Any], Any], y: Floats, weights: Floats) -> None:
        self.mean, self.roots = mean, np.sqrt(weights)
        self.y = y * self.roots

    def residuals(self, parameters: Floats) -> Floats:
        """Return the residuals, for a point or for each row of several."""
        return self.y - self.roots * self.mean(parameters.T[..., None])

    def jet(self, parameters: Floats, order: int) -> Jet:
        """Return the unweighted mean with its derivatives, for a point or for several."""
        return self.differentiated(parameters, order).jet

    def differentiated(self, parameters: Floats, order: int) -> Differentiable:
        """Return that jet, with those of its kinks."""
        switches: list[Jet] = []
        each = enumerate(parameters.T[..., None])
        return self.mean([Differentiable(Jet.variable(x, j, order), switches) for j, x in each])

    def jacobian(self, parameters: Floats, jet: Jet | None = None) -> Floats:
        """Return the slopes of the weighted mean, with a column for each parameter."""
        first = (jet or self.jet(parameters, 1)).first
        return np.array([first.get(j, 0.0) * self.roots for j in range(len(parameters))]).T

    def sums_of_squares(self, points: Floats) -> Floats:
        """Return the sum at each point. It is infinite where the curve is undefined."""
        parts = np.array_split(
            points, min(len(points) * len(self.y) // CACHE_SIZE + 1, len(points))
        )
        sums = np.concatenate([(self.residuals(part) ** 2).sum(axis=1) for part in parts])
        return np.where(np.isnan(sums), np.inf, sums)

    def descend(self, start: Floats, lower: Floats, upper: Floats) -> Floats:
        """Return where a trust-region search ends."""
        return optimize.least_squares(
            self.residuals,
            start,
            lambda parameters: -np.nan_to_num(self.jacobian(parameters), posinf=0, neginf=0),
            (lower, upper),
            x_scale="jac",
            ftol=1e-12,
            xtol=1e-14,
            gtol=None,
        ).x


def _scatter(centre: Floats, count: int) -> Floats:
    """Return points of many sizes and signs, the same in every run."""
    rng, shape = np.random.default_rng(0), (count, len(centre))
    reaches = _DECADES * rng.uniform(size=(count, 1))
    factors = 10 ** (reaches * rng.uniform(-1, 1, shape))
    factors *= np.where(rng.uniform(size=shape) < _REVERSED, -1, 1)
    return np.where(centre == 0, 1, centre) * factors


def _dependent(jacobian: Floats) -> Bools:
    """Mark the parameters whose slopes are 0, or are combinations of each other."""
    units = np.nan_to_num(jacobian / np.linalg.norm(jacobian, axis=0))
    _, values, vectors = np.linalg.svd(units, full_matrices=False)
    return (np.abs(vectors[values < _DEPENDENT]) > _INVOLVED).any(axis=0)


def first_fit(
    curve: WeightedCurve, start: Floats, lower: Floats, upper: Floats
) -> tuple[Floats, Floats]:
    """Return the best fit that is found, and where each search ended, first that from `start`."""
    points = _scatter(start, _N_SCATTERED).clip(lower, upper)
    sums = curve.sums_of_squares(points)
    chosen = points[np.argsort(sums)[: min(np.isfinite(sums).sum(), _N_FOLLOWED)]]
    ends = np.array([curve.descend(point, lower, upper) for point in (start, *chosen)])
    sums = curve.sums_of_squares(ends)
    slack = _BETTER * sums.min() + _PERFECT_FIT**2 * (curve.y @ curve.y)
    return ends[np.argmax(sums <= sums.min() + slack)], ends


class NonlinearLikelihood(Likelihood):
    """Minus half the weighted sum of squares, over the variance of the first fit."""

    def __init__(
        self, curve: WeightedCurve, start: dict[str, float], lower: Floats, upper: Floats
    ) -> None:
        self._curve, self._guess, nobs = curve, np.array(list(start.values())), len(curve.y)
        self.names, size = list(start), len(start)
        if nobs <= size:
            raise UnboundedLikelihood
        best, ends = first_fit(curve, self._guess, lower, upper)
        self.start_sufficed = np.array_equal(best, ends[0])
        residuals = curve.residuals(best)
        if np.linalg.norm(residuals) <= _PERFECT_FIT * np.linalg.norm(curve.y):
            raise UnboundedLikelihood
        self.unit = float(residuals @ residuals) / nobs
        self._refuse_undetermined(best)
        self._warn_of_rivals(best, ends)
        jacobian = curve.jacobian(best)
        self._slope_sizes = np.linalg.norm(jacobian, axis=0)
        triangle = np.linalg.qr(jacobian / self._slope_sizes, mode="r")
        super().__init__(
            self.names,
            np.linalg.inv(triangle) * np.sqrt(self.unit) / self._slope_sizes[:, None],
            nobs,
            search=SearchPolicy(follows_profile=True),
            df=DegreesOfFreedom.of(nobs, size),
            adjustment=LinearAdjustment(nobs, size),
        )
        self._is_smooth = not curve.differentiated(best, 0).switches
        self.origin, self.lower, self.upper = best, lower, upper
        self.scale = NormalScale(nobs, float(np.log(curve.roots).sum()))
        self.noise = ROUNDING * float(np.linalg.norm(curve.y) / np.sqrt(self.unit))

    def is_ordinary(self, u: Floats) -> bool:
        return self._is_smooth

    def kinks(self, u: Floats) -> Floats:
        curve, parameters, found = self._curve, self.parameters(u), []
        for switch in () if self._is_smooth else curve.differentiated(parameters, 1).switches:
            normals = curve.jacobian(parameters, switch) @ self.matrix
            lengths = np.linalg.norm(normals, axis=1)
            distances = np.nan_to_num(np.abs(switch.value * curve.roots) / lengths, nan=np.inf)
            if lengths[nearest := distances.argmin()] > 0:
                found.append(normals[nearest] / lengths[nearest])
        return np.reshape(found, (-1, len(u)))

    def is_undefined_on(self, region: Region) -> bool:
        """Tell whether the curve has no value, or jumps, where an equation fixes one parameter."""
        errors, size = np.linalg.norm(self.matrix, axis=1), len(region.rows)
        for row, value in zip(
            region.rows[region.equal[:size]], region.values[:size][region.equal[:size]], strict=True
        ):
            weights = np.linalg.solve(self.matrix.T, row)
            shares = np.abs(weights) * errors
            if (shares > _DEPENDENT * shares.max()).sum() > 1:
                continue
            j = int(shares.argmax())
            fixed = self.origin[j] + value / weights[j]
            fixed *= abs(fixed) > _DEPENDENT * abs(self.origin[j])
            if not self.lower[j] <= fixed <= self.upper[j]:
                continue
            # Other values of the other parameters may give it one, as they can to log(a - b).
            points = np.vstack([self.origin, _scatter(self.origin, _N_OTHERS)])
            # They stop short of their bounds, where a curve can be special: even NaN ** 0 is 1.
            inner = ((self.origin + bound) / 2 for bound in (self.lower, self.upper))
            points = np.tile(points.clip(*inner), (3, 1, 1))
            points[..., j] = fixed + np.array([[-1], [0], [1]]) * _BESIDE * errors[j]
            if all(self._jumps(three) for three in points.swapaxes(0, 1)):
                return True
        return False

    def _jumps(self, points: Floats) -> bool:
        spread = np.ptp(self._curve.residuals(points), axis=0).max()
        return not spread < _JUMP * np.sqrt(self.unit)

    def _shown(self, parameters: Floats) -> str:
        return ", ".join(f"{k} = {v:.4g}" for k, v in zip(self.names, parameters, strict=True))

    def _warn_of_rivals(self, best: Floats, others: Floats) -> None:
        """Name another well supported curve, apart from the best and no mirror image of it."""
        curve, nobs = self._curve, len(self._curve.y)
        for other in others:
            sums = curve.sums_of_squares(np.array([other, (other + best) / 2]))
            there, halfway = nobs / 2 * np.log(sums / (nobs * self.unit))
            gap = np.linalg.norm(curve.residuals(other) - curve.residuals(best))
            if there < np.log(_RIVAL) and halfway > np.log(_APART) and gap**2 > self.unit:
                warn(
                    f"Another curve ({self._shown(other)}) fits nearly as well as the best "
                    f"({self._shown(best)}). Intervals and weights follow the best alone, and may "
                    "overstate. Give `bounds` that rule one of them out."
                )
                return

    def _refuse_undetermined(self, parameters: Floats) -> None:
        jacobian = self._curve.jacobian(parameters)
        lengths = np.linalg.norm(jacobian, axis=0)
        sizes = np.maximum(np.abs(parameters), np.abs(np.where(self._guess == 0, 1, self._guess)))

        def refuse(which: Bools, cause: str, advice: str) -> None:
            if which.any():
                names = listed(np.array(self.names)[which])
                raise FitError(
                    f"At the best fit found from `start` ({self._shown(parameters)}), {cause} "
                    f"{names}. {advice}"
                )

        refuse(~np.isfinite(lengths), "the curve has no finite slope in", "Change the `bounds`.")
        refuse(
            lengths * sizes < _NO_EFFECT * np.sqrt(self.unit),
            "the curve no longer changes with",
            "Give a `start` whose curve passes nearer the data. If it already does, the best "
            "value is infinite or arbitrary: set `bounds`, or fit a simpler curve.",
        )
        dependent = _dependent(jacobian)
        refuse(
            dependent & ~_dependent(self._curve.jacobian(self._guess)).any(),
            "the curve has all but reached a limit, so there is no finite best value for one of",
            "A curve does so if it is steeper than the spacing of the data can show, or levels off "
            "beyond them. Limit the parameter that runs off with `bounds`, or write a number in "
            "its place. If this curve is far from the data, give a better `start`.",
        )
        refuse(
            dependent,
            "the data cannot tell apart the effects of",
            "Drop one if it is redundant. Otherwise give a `start` whose curve passes nearer the "
            "data, or set `bounds` if they grow without end.",
        )

    def refuse_degenerate(self, u: Floats) -> None:
        self._refuse_undetermined(self.parameters(u))

    def n_unidentified(self, u: Floats) -> int:
        lengths = np.linalg.norm(self._curve.jacobian(self.parameters(u)), axis=0)
        return int((lengths < _VANISHED * self._slope_sizes).sum())

    def _within_bounds(self, points: Floats) -> Floats:
        """Return the parameters. Rounding must not put one past its bound, as under a root."""
        parameters = self.origin + points @ self.matrix.T
        # A height that is held at 0 must be exactly 0, or a huge rate would magnify its rounding.
        error = _CANCELLED * (np.abs(self.origin) + np.abs(points) @ np.abs(self.matrix.T))
        return np.clip(np.where(np.abs(parameters) < error, 0, parameters), self.lower, self.upper)

    def objective(self, u: Floats) -> float:
        residuals = self._curve.residuals(self._within_bounds(u))
        return -float(residuals @ residuals) / (2 * self.unit)

    def derivatives(self, u: Floats) -> tuple[float, Floats, Floats]:
        value, gradient, information = self._derivatives(u)
        return float(value), gradient, information

    def many_derivatives(self, points: Floats) -> tuple[Floats, Floats, Floats]:
        if len(points) * self.nobs > CACHE_SIZE:
            return super().many_derivatives(points)
        return self._derivatives(points)

    def _derivatives(self, u: Floats) -> tuple[Floats, Floats, Floats]:
        """Return them at a point, or at each row of several."""
        curve, size = self._curve, len(self.names)
        jet = curve.jet(self._within_bounds(u), 2)
        residuals = curve.y - curve.roots * jet.value
        jacobian = np.zeros((*u.shape, len(curve.y)))
        for j, first in jet.first.items():
            jacobian[..., j, :] = first * curve.roots
        bending, weighted = np.zeros((*u.shape, size)), residuals * curve.roots
        for (i, j), second in (jet.second or {}).items():
            bending[..., i, j] = bending[..., j, i] = (weighted * second).sum(axis=-1)
        slopes = self.matrix.T @ jacobian
        information = slopes @ slopes.mT - self.matrix.T @ bending @ self.matrix
        value, gradient = (
            -np.vecdot(residuals, residuals) / 2,
            np.vecdot(slopes, residuals[..., None, :]),
        )
        return value / self.unit, gradient / self.unit, information / self.unit

    def slopes(self, points: Floats) -> tuple[Floats, Floats]:
        return few_at_a_time(self._some_slopes, points, CACHE_SIZE / self.nobs)

    def _some_slopes(self, points: Floats) -> tuple[Floats, Floats]:
        curve = self._curve
        jet = curve.jet(self._within_bounds(points), 1)
        residuals = curve.y - curve.roots * jet.value
        weighted = residuals * curve.roots / self.unit
        gradients = [(weighted * jet.first.get(j, 0.0)).sum(axis=1) for j in range(len(self.names))]
        return -(residuals**2).sum(axis=1) / (2 * self.unit), np.transpose(gradients) @ self.matrix

    def _whitened_jacobian(self, u: Floats) -> Floats:
        return self._curve.jacobian(self.parameters(u)) @ self.matrix / np.sqrt(self.unit)

    def wald_root(self, u: Floats, observed: Floats) -> Floats:
        # As in R's nls, this is from the expected information and the unbiased variance.
        slopes = self._whitened_jacobian(u)
        return inverse_root(slopes.T @ slopes) * np.sqrt(-2 * self.objective(u) / self.df.resid)

    def row_information(self, u: Floats) -> RowInformation:
        return RowInformation(self._whitened_jacobian(u)[:, None], self.row_scores(u))

    def row_scores(self, u: Floats) -> Floats:
        residuals = self._curve.residuals(self.parameters(u)) / np.sqrt(self.unit)
        return self._whitened_jacobian(u) * residuals[:, None]


def _variables(formula: str, frame: ModelFrame) -> Design:
    """Return a column for each variable, with true and false as 1 and 0."""
    codes = factor_codes(parse(formula).rhs_termlist)
    levels: dict[str, list[Any]] = {}
    for code in codes:
        if isinstance(value := frame.values[code], Levels):
            levels[code] = list(value.values.categories)
            if value.values.categories.inferred_type != "boolean":
                raise InputError(
                    f"{code!r} has the levels {listed(levels[code])}, and a curve takes numbers. "
                    f"Give a level a parameter, as in (a + d * ({code} == {levels[code][-1]!r}))."
                )
        elif value.shape[1] != 1:
            raise InputError(f"{code!r} has several columns, and a curve's variable must have one.")
    blocks = [
        [(code, _TRUE_IS_ONE[np.array(levels[code], dtype=int)] if code in levels else None)]
        for code in codes
    ]
    coding = Coding({code: frame.factors[code] for code in codes}, levels, blocks, codes)
    terms = {code: [j] for j, code in enumerate(codes)}
    return Design(coding.matrix(frame.values, len(frame.index)), codes, terms, [], coding)


def _bounds(given: Any, start: dict[str, float]) -> tuple[Floats, Floats]:
    if not isinstance(given, Mapping):
        raise TypeError("`bounds` maps parameters to pairs, as in bounds={'K': (0, None)}.")
    lower, upper = read_bounds(given, list(start))
    for (name, value), low, high in zip(start.items(), lower, upper, strict=True):
        if not low <= value <= high:
            raise InputError(
                f"The bounds of {name!r} must hold its start of {value:g}; got {given[name]!r}."
            )
    return lower, upper


def _check_start(curve: WeightedCurve, start: dict[str, float], declaration: Declaration) -> None:
    guess = np.array(list(start.values()))
    try:
        means, _ = curve.y - curve.residuals(guess), curve.jet(np.array([guess, guess]), 2)
    except Exception as error:
        raise InputError(
            f"Cannot evaluate the curve and its slopes: {error}. Write it with arithmetic, "
            "np.where, and NumPy's functions of each value, such as np.exp."
        ) from error
    shown = ", ".join(f"{name} = {value:g}" for name, value in start.items())
    if (undefined := ~np.isfinite(means**2)).any():
        raise InputError(
            f"At `start` ({shown}) the curve is {means[undefined][0]:.3g} on the row labelled "
            f"{declaration.index[undefined][0]}. Give a start whose curve passes near the data."
        )


class NonlinearAdapter(StandaloneAdapter):
    """Each parameter is a term of its own. Once the formula is read, `start` holds its `Curve`."""

    row_options = ("weights",)
    other_options = ("start", "bounds")
    has_linear_predictor = False
    statistics = ResponseResiduals

    def translate(
        self, formula: str, options: dict[str, Any], data: Any, namespace: Mapping[str, Any]
    ) -> tuple[str, dict[str, Any]]:
        if not isinstance(curve := options.get("start"), Curve):
            curve = read_curve(formula, curve, as_frame(data, set()).columns, namespace)
        return curve.data_formula, options | {"start": curve}

    def declare(
        self, model_class: type, formula: str, frame: ModelFrame, options: dict[str, Any]
    ) -> Declaration:
        design = _variables(formula, frame)
        declaration = super().declare(model_class, formula, frame, options)
        design = replace(design, variables=declaration.design.variables)
        return replace(declaration, design=design, formula=options["start"].formula)

    def rows(self, declaration: Declaration) -> Declaration:
        return without_weightless(declaration, "weights")

    def build(self, declaration: Declaration) -> ModelSpec:
        y, weights = numeric_response(declaration, "numbers"), declaration.numeric("weights")
        curve: Curve = declaration.options["start"]
        lower, upper = _bounds(declaration.options.get("bounds", {}), curve.start)
        mean = partial(curve, matrix=declaration.design.matrix)
        weighted = WeightedCurve(mean, y, np.ones(len(y)) if weights is None else weights)
        _check_start(weighted, curve.start, declaration)
        likelihood = NonlinearLikelihood(weighted, curve.start, lower, upper)
        notes = ["The errors are normal, and their variance is maximised out."]
        if fixed := curve.fixed:
            notes.append(f"Held fixed: {', '.join(f'{k} = {v}' for k, v in fixed.items())}.")
        if not likelihood.start_sufficed:
            notes.append("`start` led to a worse fit than this, which is from another start.")
        terms = {name: [j] for j, name in enumerate(curve.start)}
        return ModelSpec(
            likelihood, terms, list(terms), "density", y[:, None], [], notes, uses_t=True
        )

    def means(
        self, declaration: Declaration, spec: ModelSpec, data: Any, options: dict[str, Any]
    ) -> SmoothMeans:
        if options:
            raise TypeError(f"Predictions from this model do not take {listed(options)}.")
        curve: Curve = declaration.options["start"]
        table = declaration.rows_of(declaration.design, collected(data))
        matrix = table.to_numpy()
        gaps = 0 * matrix.sum(axis=1)  # NaN for a row with a missing value.

        def function(parameters: Floats, rows: slice) -> Floats:
            return (curve(list(parameters), matrix) + gaps)[rows]

        return SmoothMeans(table.index, function, bounds=(-np.inf, np.inf))
