"""Standardised effects: the mean prediction over the observed rows, with one variable changed."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from likelihoodist._errors import InputError
from likelihoodist._evidence.common.weighing import Description
from likelihoodist._evidence.fits.quantity import (
    Invertible,
    Quantity,
    estimable,
    linear_quantity,
    smooth_quantity,
)
from likelihoodist._evidence.quantities.back_transform import BackTransform, back_transform
from likelihoodist._evidence.quantities.derived import fieller_ratio
from likelihoodist._evidence.quantities.mean_derivatives import (
    Differentiable,
    Predictors,
    compressed,
    exact_quantity,
    log_mean_of,
    mean_of,
    mean_slope,
    signed_sum,
    span_of,
)
from likelihoodist._evidence.quantities.predicted_means import (
    EXP,
    EXPIT,
    Means,
    are_probabilities,
    back_transformed,
    complements,
    describe_means,
    is_binomial,
    is_estimable_at,
    keeps_within_one,
    link_transform,
    means_at,
    outcomes,
    sample_sizes,
)
from likelihoodist._evidence.quantities.quantity_weighing import Quantities
from likelihoodist._evidence.quantities.reference_grid import (
    ReferenceGrid,
    cell_names,
    combinations,
)
from likelihoodist._evidence.regression.estimands import Estimand
from likelihoodist._evidence.regression.fitted_model import FittedModel
from likelihoodist._inputs.variables import Variable, Variables
from likelihoodist._likelihoods.links import Link, Log, Power
from likelihoodist._models.adapter import LinearMeans, SmoothMeans, choice
from likelihoodist._models.cox import read_lifetimes, read_times
from likelihoodist._solvers.region import NonlinearFunction, Region
from likelihoodist._types import Floats

_MEASURES = ("difference", "ratio", "odds ratio")
# A difference d of two probabilities is profiled as log((1 + d) / (1 - d)), which has no bounds.
_HALF_TANH = Invertible.of(lambda x: np.tanh(x / 2), lambda d: 2 * np.arctanh(d))
# A slope is a central difference over this share of the variable's spread, which is near the cube
# root of the machine epsilon. It is exact for a linear or a quadratic term.
_STEP = 1e-5
# A slope exists if so many times that step changes its largest value by less than this share.
_WIDER, _SETTLED = 8, 0.01
_ROUNDING = 1e-13  # This share of a prediction may be its rounding error.
_RUNS_OFF = 1e3  # Under separation, a difference of so many ordinary errors may be infinite.
_FAR_FROM_POLE = 6  # No usual interval reaches a pole that is so many standard errors away.
_PARALLEL = 1e-8  # Rows of a design that differ by a smaller share are multiples of each other.


class _Effects:
    """The effects of one variable. `estimands` sets their `kind`, `reference` and `scope`."""

    def __init__(
        self, fitted: FittedModel, name: str, measure: str, by: Any, options: Mapping[str, Any]
    ) -> None:
        self.fitted, self.measure, self.options = fitted, measure, options
        self.variables, self.likelihood = Variables(fitted.declaration), fitted.fit.likelihood
        self.name, self.kind, self.reference = self.variables.find(name), measure, ""
        self.by = [self._grouping(group) for group in self.variables.find_all(by)]
        self.scope, self.sizes = "", sample_sizes(fitted)
        self.compared: dict[Any, tuple[Any, Any]] = {}  # The two levels of each estimand.
        self._references: dict[str, Predictors] = {}  # Those of each subgroup are made once.
        self.null = float(measure != "difference")
        # A chance of surviving is the same on every scale of time.
        self.undo = (
            None
            if options.get("time") is not None
            else back_transform(fitted, for_difference=not self.null)
        )

    def _grouping(self, name: str) -> Variable:
        if (factor := self.variables.listed(name)) is None:
            raise InputError(
                f"{name!r} is a covariate, so it has no subgroups. Cut it into a factor, and put "
                "that in the formula."
            )
        return factor

    def refuse_changes(self, asked: Any) -> None:
        """Refuse to hold the other variables at their first values if they changed before a time.

        That is seen where a later episode has values with which no subject began.
        """
        exits, _, entry = read_lifetimes(self.fitted.declaration)
        if entry is None or self.variables.frame.shape[1] == 1:
            return
        others, time = self.variables.frame.drop(columns=self.name), read_times(asked, exits).max()
        kinds = pd.util.hash_pandas_object(others, index=False).to_numpy()
        is_changed = ~np.isin(kinds, kinds[self.sizes > 0])
        if (first := entry[is_changed].min(initial=np.inf)) < time:
            raise InputError(
                f"Variables other than {self.name!r} change during follow-up, from {first:g} on, "
                f"and a chance of surviving to {time:g} would hold them fixed. Give a `time` no "
                "later than that, or use contrasts()."
            )

    def _subgroups(self) -> Iterator[tuple[str, Floats]]:
        """Yield the end of the name of each subgroup that has rows, and each row's share of it."""
        for place in combinations(self.by):
            shares = self.sizes.copy()
            for variable, position in zip(self.by, place, strict=True):
                shares *= variable.codes == position
            if shares.any():
                names = map(Variable.level_name, self.by, place)
                yield "".join(f":{name}" for name in names), shares / shares.sum()

    def _means(self, frame: pd.DataFrame) -> Means:
        self.variables.check_rows(frame)
        means = means_at(
            self.fitted,
            self.variables,
            frame,
            self.options,
            are_observed=True,
            for_difference=not self.null and self.undo is None,
        )
        self.scope = means.scope
        return means

    def _on_response_scale(self, means: Means, shares: Floats) -> tuple[Means, Floats]:
        """Return means and their shares. Those to be back-transformed are first averaged."""
        if self.undo is None:
            return means, shares
        index, average = means.index[:1], shares[None]
        if isinstance(means, LinearMeans) and link_transform(means.link) is None:
            mean: Means = LinearMeans(
                index, average @ means.weights, average @ means.shift, means.link
            )
        else:
            mean = SmoothMeans(
                index, lambda at, _: average @ means.values(at), bounds=(-np.inf, np.inf)
            )
        return back_transformed(mean, self.undo), np.ones(1)

    def estimands(self, values: Sequence[Any] | None) -> list[Estimand]:
        """Return one for each level but the reference, or for the slope, in each subgroup."""
        variables = self.variables
        variable = (
            variables.factor(self.name) if values is None else variables.at(self.name, values)
        )
        if variable is None:
            return self._slopes()
        if len(variable.values) < 2:
            raise InputError(f"An effect of {self.name!r} needs two values or more to compare.")
        first = variable.reference or 0
        self.reference = f"{self.name} = {variable.levels[first]}"
        frame = variables.with_value(variable, first)
        before, was_known = self._means(frame), is_estimable_at(self.fitted, frame)
        is_risk = are_probabilities(self.fitted, back_transformed(before, self.undo))
        if self.measure == "odds ratio" and not is_risk:
            raise InputError(
                "An odds ratio needs means that are probabilities. Use measure='ratio'."
            )
        if self.measure != "odds ratio":
            self.kind = f"{self.measure} of {self.undo.noun if self.undo else 'mean predictions'}"
            if self.options.get("time") is not None:
                self.kind = f"{self.measure} of chances of surviving"
            elif is_binomial(self.fitted) and isinstance(before, LinearMeans):
                self.kind = f"risk {self.measure}"
        is_plain = variable.reference is None and len(variable.values) == 2
        subgroups = dict(self._subgroups())
        estimands: dict[str, list[Estimand]] = {group: [] for group in subgroups}
        # Each level's means are as large as the design, so only one is held at a time.
        for i in (i for i in range(len(variable.values)) if i != first):
            name = self.name if is_plain else f"{variable.label}[T.{variable.levels[i]}]"
            frame = variables.with_value(variable, i)
            after, is_known = self._means(frame), is_estimable_at(self.fitted, frame) & was_known
            for group, shares in subgroups.items():
                known = bool((is_known | (shares == 0)).all())
                for one in self._change(name + group, group, (before, after), shares, known):
                    estimands[group].append(one)
                    self.compared[one.name] = variable.levels[i], variable.levels[first]
        return [one for group in estimands.values() for one in group]

    def _change(
        self, name: str, group: str, pair: tuple[Means, Means], shares: Floats, known: bool
    ) -> list[Estimand]:
        (before, _), (after, shares) = (self._on_response_scale(means, shares) for means in pair)
        if isinstance(before, LinearMeans) and isinstance(after, LinearMeans):
            return [
                replace(
                    self._linear_change(name, group, before, after, shares, known), null=self.null
                )
            ]
        assert isinstance(before, SmoothMeans)
        assert isinstance(after, SmoothMeans)

        def scaled(means: SmoothMeans, parameters: Floats) -> Floats:
            mean = shares @ means.values(parameters)
            if self.measure == "odds ratio":
                return np.log(mean / (shares @ complements(means, parameters)))
            return np.log(mean) if self.measure == "ratio" else mean

        def change(parameters: Floats) -> Floats:
            return scaled(after, parameters) - scaled(before, parameters)

        estimands = self._smooth_estimands(name, before, change, known)
        is_separated = bool(known and self.fitted.fit.weak.size)
        if self.null or not (is_separated and are_probabilities(self.fitted, before)):
            return estimands

        def chances(means: SmoothMeans) -> list[Callable[[Floats], float]]:
            return list(outcomes(means, lambda at: shares @ means.values(at)).values())

        return [*map(self._held_by_ratio, estimands, chances(before), chances(after))]

    def _held_by_ratio(self, estimand: Estimand, *chances: Callable[[Floats], float]) -> Estimand:
        """Hold a difference of two chances at x by way of a log ratio that is 0 just there.

        Under separation a chance is nearly 0, where the difference is flat and a search would miss
        the fits that raise it.
        """
        curve, likelihood = estimand.known.curve, self.likelihood
        assert curve is not None

        def level_set(x: float) -> Region:
            def log_ratio(u: Floats) -> float:
                before, after = (chance(likelihood.parameters(u)) for chance in chances)
                return float(np.log(after + max(-x, 0)) - np.log(before + max(x, 0)))

            ratio = NonlinearFunction(log_ratio, curve.directions, 1.0)
            return Quantity(estimand.known.row, curve=ratio).region(0.0)

        return replace(estimand, quantity=replace(estimand.known, level_set=level_set))

    def _smooth_estimands(
        self, name: str, means: SmoothMeans, function: Callable[[Floats], Floats], known: bool
    ) -> list[Estimand]:
        """Return an estimand for each outcome, of means that have no exact derivatives."""
        estimands, interior = [], self.fitted.fit.interior_point()
        for prefix, of_outcome in outcomes(means, function).items():
            if known and np.isnan(of_outcome(self.likelihood.parameters(interior))):
                raise InputError(f"{name!r} has no {self.measure} here. Use measure='difference'.")
            quantity = (
                smooth_quantity(self.likelihood, of_outcome, interior, (-np.inf, np.inf))
                if known
                else None
            )
            estimands.append(
                Estimand(prefix + name, quantity, EXP if self.null else None, self.null)
            )
        return estimands

    def _predictors(
        self, weights: Floats, shift: Floats, shares: Floats, like: Predictors | None = None
    ) -> Predictors:
        kept, likelihood = shares > 0, self.likelihood
        shift = (shift + weights @ likelihood.origin)[kept]
        if not kept.all():
            weights, shares = weights[kept], shares[kept]
        return Predictors.of(weights, likelihood.matrix, shift, shares, like)

    def _linear_change(
        self,
        name: str,
        group: str,
        before: LinearMeans,
        after: LinearMeans,
        shares: Floats,
        known: bool,
    ) -> Estimand:
        link, fit, changes = before.link, self.fitted.fit, after.weights - before.weights
        # Most often every row changes alike, and then one of them stands for all.
        some = changes if shares.all() else changes[shares > 0]
        is_constant = (some == some[0]).all()
        some = some[:1] if is_constant else some
        if not some.any():
            # A Cox model's chances rest on no parameter in a stratum that has had no event.
            if self.options.get("time") is not None and not before.weights[shares > 0].any():
                return Estimand(name, None)
            return Estimand.linear(
                name, self.likelihood, 0 * changes[0], transform=EXP if self.null else None
            )
        if link_transform(link) is None and self.measure == "difference":
            return Estimand.linear(name, self.likelihood, shares @ changes)
        if isinstance(link, Log) and self.measure == "ratio" and is_constant:
            return Estimand.linear(name, self.likelihood, some[0], transform=EXP)
        if not known:
            return Estimand(name, None)
        if group not in self._references:
            self._references[group] = self._predictors(before.weights, before.shift, shares)
        zero = self._references[group]
        one = self._predictors(after.weights, after.shift, shares, like=zero)
        parts = [zero, one]
        event, other, transform = link.log_mean, link.log_complement, EXP
        is_risk = are_probabilities(self.fitted, before)
        self._refuse_impossible(link, parts)
        if self._is_near_pole(link, parts):
            return self._with_sign(self._angle(name, link, parts), link, some)
        is_power = isinstance(link, Power) and link.power != 1
        is_positive = isinstance(link, Log) or (is_power and zero.at(fit.optimum.u)[0] > 0)
        if self.measure == "odds ratio":
            added = [log_mean_of((event, one)), log_mean_of((other, zero))]
            taken = [log_mean_of((event, zero)), log_mean_of((other, one))]
        elif self.measure == "ratio" and (is_risk or is_positive):
            added, taken = [log_mean_of((event, one))], [log_mean_of((event, zero))]
        elif self.measure == "ratio":
            return self._signed_ratio(name, before, after, shares)
        elif is_risk and keeps_within_one(link):
            added = [log_mean_of((event, one), (other, zero))]
            taken, transform = [log_mean_of((event, zero), (other, one))], _HALF_TANH
        else:
            added, taken = [mean_of(link.mean, one)], [mean_of(link.mean, zero)]
            estimand = self._unbounded(name, signed_sum(added, taken), parts)
            return self._with_sign(estimand, link, some)
        quantity = exact_quantity(fit, signed_sum(added, taken), parts)
        return self._with_sign(Estimand(name, quantity, transform), link, some)

    def _refuse_impossible(self, link: Link, parts: list[Predictors]) -> None:
        """Refuse predictors that are outside the link's range once the variable has been set.

        Nothing keeps them inside it, since such rows were not fitted.
        """
        eta = np.concatenate([part.at(self.fitted.fit.optimum.u) for part in parts])
        if isinstance(link, Power) and link.power != 1:
            is_possible = eta.min() >= -_ROUNDING * eta.max() or eta.max() < 0
        else:
            is_possible = not (self.measure == "odds ratio" and (link.mean(eta)[0] > 1).any())
        if not is_possible:
            raise InputError(
                f"With {self.name!r} set to other values, the {link.name} link gives some rows a "
                "mean that is impossible. Use contrasts(), or a link without such a limit: the "
                "logit for risks, and the log for positive means."
            )

    def _is_near_pole(self, link: Link, parts: list[Predictors]) -> bool:
        """Tell whether the data may allow a predictor to be 0, where a reciprocal is infinite."""
        fit = self.fitted.fit
        return (isinstance(link, Power) and link.power < 0) and any(
            (
                eta
                < _FAR_FROM_POLE * np.linalg.norm(part.columns @ (part.basis @ fit.root), axis=1)
            ).any()
            for part in parts
            if (eta := part.at(fit.optimum.u)).min() > 0
        )

    def _angle(self, name: str, link: Link, parts: list[Predictors]) -> Estimand:
        """Return an effect as an angle, which reaches the end of its range smoothly at a pole.

        Its tangent is the difference over a usual mean, or the ratio less its reciprocal. Beyond a
        pole that returns from the other infinity, and the angle has gained or lost half a turn.
        """
        fit, is_ratio, shares, limit = self.fitted.fit, bool(self.null), parts[0].shares, np.pi / 2
        size = float(shares @ link.mean(parts[0].at(fit.optimum.u))[0])

        def angle(u: Floats) -> float:
            etas = [part.at(u) for part in parts]
            zero, one = (shares @ (np.sign(eta) * link.mean(np.abs(eta))[0]) for eta in etas)
            tangent = one / zero - zero / one if is_ratio else (one - zero) / size
            return float(np.arctan(tangent) + np.pi * ((etas[1] < 0).sum() - (etas[0] < 0).sum()))

        def effect(x: Floats) -> Floats:
            tangent = np.where(np.abs(x) < limit, np.tan(x), x * np.inf)
            return np.exp(np.arcsinh(tangent / 2)) if is_ratio else size * tangent

        def inverse(value: float) -> float:
            return float(np.arctan(value - 1 / value if is_ratio else value / size))

        curve = NonlinearFunction(angle, span_of(parts), 1.0)
        curve = replace(curve, unit=float(np.linalg.norm(curve.gradient(fit.interior_point()))))
        quantity = Quantity(0 * fit.optimum.u, curve=curve, bounds=(-limit, limit))
        return Estimand(name, quantity, Invertible.of(effect, inverse, (-limit, limit)))

    def _unbounded(self, name: str, function: Differentiable, parts: list[Predictors]) -> Estimand:
        """Return a difference or slope of means that have no upper limit."""
        fit, transform = self.fitted.fit, None
        if fit.weak.size:
            size = float(np.linalg.norm(function(self.likelihood.start, 1)))
            if abs(function(fit.optimum.u, 0)) > _RUNS_OFF * size > 0:
                function, transform = compressed(function, size)
        return Estimand(name, exact_quantity(fit, function, parts), transform)

    def _signed_ratio(
        self, name: str, before: LinearMeans, after: LinearMeans, shares: Floats
    ) -> Estimand:
        """Return a ratio of means that may be negative or 0, so that it can have a pole.

        A ratio of linear means, or of one power of them, has Fieller's exact profile.
        """
        likelihood, link, transform, sides = self.likelihood, before.link, None, None
        power = link.power if isinstance(link, Power | BackTransform) else None
        if power == 1 or (power and len(shares) == 1):
            before, after = (
                LinearMeans(m.index[:1], shares[None] @ m.weights, shares[None] @ m.shift, Power(1))
                for m in (before, after)
            )
            top, bottom = (
                linear_quantity(likelihood, m.weights[0], m.shift[0]) for m in (after, before)
            )
            used = np.flatnonzero((before.weights[0] != 0) | (after.weights[0] != 0))
            shares, sides = np.ones(1), fieller_ratio(likelihood, top, bottom, used)
            transform = link_transform(Power(power))

        def ratio(parameters: Floats) -> float:
            return float((shares @ after.values(parameters)) / (shares @ before.values(parameters)))

        quantity = smooth_quantity(likelihood, ratio, self.fitted.fit.interior_point())
        return Estimand(name, replace(quantity, ratio=sides), transform, has_poles=True)

    def _with_sign(self, estimand: Estimand, link: Link, changes: Floats) -> Estimand:
        """Note the contrast that has an effect's sign, if every predictor changes by a multiple."""
        largest = changes[np.argmax(np.abs(changes).sum(axis=1))]
        multiples = changes @ largest / (largest @ largest)
        misfit = np.abs(changes - np.outer(multiples, largest)) > _PARALLEL * np.abs(largest)
        if misfit.any() or multiples.min() < 0:
            return estimand
        transform = link_transform(link)
        sign = -1 if transform and not transform.rises else 1
        contrast = linear_quantity(self.likelihood, sign * largest)
        quantity = replace(estimand.known, level_set=lambda x: None if x else contrast.region(0.0))
        return replace(
            estimand, quantity=quantity, at_null=contrast, parameters=tuple(np.flatnonzero(largest))
        )

    def _slopes(self) -> list[Estimand]:
        frame, name = self.variables.frame, self.name
        if self.measure != "difference" or frame[name].dtype.kind in "mM":
            raise InputError(
                f"Say which two values of {name!r} to compare, as in values=(low, high). Without "
                "them only a number's mean slope is given, with measure='difference'."
            )
        if self.variables.is_cut(name):
            raise InputError(
                f"The formula cuts {name!r} into levels, so the predictions jump and have no "
                "slope. Say which two values to compare, as in values=(low, high)."
            )
        self.kind = f"slope of {self.undo.noun}" if self.undo else "mean slope"
        x, here = frame[name].to_numpy(dtype=float), self._means(frame)
        # The steps stay inside the data, where splines are defined, and shrink towards a log's 0.
        step = _STEP * (np.minimum(x.std(), x) if x.min() > 0 else x.std())

        def around(step: Floats) -> tuple[Means, Means, Floats]:
            low, high = (np.clip(x + sign * step, x.min(), x.max()) for sign in (-1, 1))
            lower, upper = (self._means(frame.assign(**{name: end})) for end in (low, high))
            return lower, upper, high - low

        lower, upper, widths = around(step)
        if not (self.variables.is_bare(name) and isinstance(here, LinearMeans)):
            self._refuse_steep(x, (lower, upper, widths), around(_WIDER * step))
        # A slope is estimable if the prediction is, some way along it.
        is_known = is_estimable_at(self.fitted, frame.assign(**{name: (x + x.mean()) / 2}))
        estimands = []
        for group, shares in self._subgroups():
            known = bool((is_known | (shares == 0)).all())
            estimands += self._slope(name + group, (lower, here, upper), widths, shares, known)
        return estimands

    def _refuse_steep(self, x: Floats, *differences: tuple[Means, Means, Floats]) -> None:
        """Refuse slopes that depend on the step, as those of a root at 0, or of a jump, do."""
        parameters = self.likelihood.parameters(self.fitted.fit.interior_point())
        slopes, noise = [], np.zeros(1)
        for *pair, widths in differences:
            lower, upper = (
                means.weights if isinstance(means, LinearMeans) else means.values(parameters)
                for means in pair
            )
            slopes.append(np.abs(upper - lower).reshape(len(x), -1) / widths[:, None])
            noise = np.maximum(noise, _ROUNDING * np.abs(upper).max(axis=0) / widths.min())
        narrow, wide = (slope.max(axis=0) for slope in slopes)
        if (unsettled := ~(np.abs(narrow - wide) <= _SETTLED * narrow + noise)).any():
            steepest = x[np.argmax(np.maximum(*slopes)[:, np.argmax(unsettled)])]
            raise InputError(
                f"The predictions have no finite slope at {self.name} = {steepest:g}, so there is "
                "no mean slope. Say which two values to compare, as in values=(low, high)."
            )

    def _slope(
        self,
        name: str,
        means: tuple[Means, Means, Means],
        widths: Floats,
        shares: Floats,
        known: bool,
    ) -> list[Estimand]:
        lower, here, upper = means
        mean, mean_shares = self._on_response_scale(here, shares)
        if isinstance(mean, SmoothMeans):

            def slope(parameters: Floats) -> Floats:
                rise = (shares / widths) @ (upper.values(parameters) - lower.values(parameters))
                if self.undo is None:
                    return rise
                return rise * self.undo.mean(shares[None] @ here.values(parameters))[1]

            return self._smooth_estimands(name, mean, slope, known)
        assert isinstance(lower, LinearMeans)
        assert isinstance(upper, LinearMeans)
        rates = (upper.weights - lower.weights) / widths[:, None]
        if self.undo is not None:
            rates, shares = self.undo.after(lower.link)[1] * shares[None] @ rates, mean_shares
        if link_transform(mean.link) is None or not rates[shares > 0].any():
            return [Estimand.linear(name, self.likelihood, shares @ rates)]
        if not estimable(self.likelihood, rates[shares > 0]).all():
            return [Estimand(name, None)]
        parts = [
            self._predictors(mean.weights, mean.shift, shares),
            self._predictors(rates, 0 * shares, shares),
        ]
        estimand = self._unbounded(name, mean_slope(mean.link, *parts), parts)
        return [self._with_sign(estimand, mean.link, rates[shares > 0])]


def effects(
    fitted: FittedModel,
    variable: str,
    measure: str,
    by: Any,
    values: Sequence[Any] | None,
    options: Mapping[str, Any],
) -> Quantities:
    """Make the quantities of `RegressionResults.effects`."""
    choice({"measure": measure}, "measure", dict.fromkeys(_MEASURES))
    found = _Effects(fitted, variable, measure, by, options)
    estimands = found.estimands(values)
    has_entry = "entry" in fitted.declaration.per_row
    if has_entry and options.get("time") is not None:
        found.refuse_changes(options["time"])
    facts, notes = describe_means(fitted, found.scope, found.undo, options)
    if has_entry and not found.sizes.all():
        notes.append("Each subject counts once, by the row with which their follow-up starts.")
    over = "each subgroup's rows" if found.by else "the observed rows"
    description = Description(
        "Evidence about standardised effects",
        [("Effect", found.kind), *[("Against", found.reference)] * bool(found.reference), *facts],
        [
            f"Predictions are averaged over {over}, whose other variables are taken as fixed.",
            *notes,
        ],
        estimate_name=found.kind,
    )
    return Quantities(fitted, estimands, description, found.compared)


def standardised_means(grid: ReferenceGrid, sizes: Floats) -> Quantities:
    """Make the mean prediction over the observed rows, set to each of a grid's cells in turn.

    An average of linear predictors would be infinite if just one level of another factor had no
    events, so rates and chances are averaged on their own scale. There is no offset. A row is left
    out where the design cannot estimate it, as when a nested factor is moved to another level.
    """
    fitted, variables, named = grid.fitted, grid.variables, grid.factors + grid.by
    fit, others = fitted.fit, [one.name for one in grid.averaged + grid.held]
    frame = variables.frame
    kinds = frame.groupby(others, observed=True).ngroup() if others else np.zeros(len(frame), int)
    _, firsts, kinds = np.unique(kinds, return_index=True, return_inverse=True)
    frame, sizes = frame.iloc[firsts], np.bincount(kinds, sizes)
    estimands, rows = [], None
    for cell, (place, names) in enumerate(zip(combinations(named), cell_names(named), strict=True)):
        if not grid.exists[cell]:
            continue
        name, values = ":".join(names), zip(named, place, strict=True)
        moved = frame.assign(
            **{one.name: variables.column(one, np.full(len(frame), i)) for one, i in values}
        )
        means = means_at(fitted, variables, moved, {}, are_observed=False)
        assert isinstance(means, LinearMeans)
        if not (kept := is_estimable_at(fitted, moved) & (sizes > 0)).any():
            estimands.append(Estimand(name, None))
            continue
        link, shares = means.link, sizes[kept] / sizes[kept].sum()
        weights, shift = means.weights[kept], means.shift[kept]
        if len(shares) == 1 or not (isinstance(link, Log) or keeps_within_one(link)):
            average, constant = shares @ weights, float(shares @ shift)
            eta = average @ fit.likelihood.parameters(fit.optimum.u) + constant
            transform = link_transform(link, is_negative=eta < 0)
            estimands.append(Estimand.linear(name, fit.likelihood, average, constant, transform))
            continue
        rows = Predictors.of(weights, fit.likelihood.matrix, shift, shares, like=rows)
        function, transform = log_mean_of((link.log_mean, rows)), EXP
        if keeps_within_one(link):
            function = signed_sum([function], [log_mean_of((link.log_complement, rows))])
            transform = EXPIT
        estimands.append(Estimand(name, exact_quantity(fit, function, [rows]), transform))
    return Quantities(fitted, estimands, Description("Evidence about standardised means"))
