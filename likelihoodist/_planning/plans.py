"""A study's design and options, checked."""

import math
from dataclasses import dataclass
from numbers import Real
from typing import Literal

from likelihoodist._errors import InputError, suggestion
from likelihoodist._planning.chances import (
    binomial_chances,
    estimated_sd_chances,
    known_sd_chances,
    likely_counts,
)

StudyDesign = Literal[
    "mean", "two_means", "proportion", "two_proportions", "linear", "logistic", "poisson"
]
Truth = Literal["alternative", "null"]

_OPTIONS = {
    "mean": ("sd", "estimate_sd"),
    "two_means": ("sd", "estimate_sd", "ratio"),
    "proportion": ("baseline",),
    "two_proportions": ("baseline", "ratio"),
    "linear": ("sd", "estimate_sd", "predictor_sd", "covariates"),
    "logistic": ("baseline", "predictor_sd"),
    "poisson": ("baseline", "predictor_sd"),
}
LARGEST_SIZE = 10**9
_ROUND_DOWN = 1 - 1e-14  # In floating point 1.1 * 10 is just above 11, and must not become 12.
# The most control-group outcomes that the search for a sample size may sum, in all.
_LARGEST_SEARCH = 3_000_000


@dataclass(frozen=True)
class Plan:
    """Everything about a study but its effect, its size and the threshold."""

    design: str
    truth: str
    sd: float
    estimate_sd: bool
    adjust: bool
    baseline: float
    ratio: float
    predictor_sd: float
    covariates: int

    @property
    def binomial(self) -> bool:
        return self.design in ("proportion", "two_proportions")

    @property
    def coefficients(self) -> int:
        return 1 if self.design == "mean" else 2 + self.covariates

    @property
    def fewest(self) -> int:
        """Return the smallest n that can estimate every parameter."""
        if self.design == "two_means":
            return 2 if self.estimate_sd and self.ratio <= 1 else 1
        return 1 if self.binomial else self.coefficients + self.estimate_sd

    def second_group(self, n: int) -> int:
        return math.ceil(self.ratio * n * _ROUND_DOWN) if "ratio" in _OPTIONS[self.design] else 0

    def checked_effect(self, value: object) -> float:
        effect = checked_number("effect", value)
        if effect == 0:
            raise InputError("effect is 0, which is the null. Give the effect worth detecting.")
        if self.binomial and not 0 < self.baseline + effect < 1:
            raise InputError(
                f"baseline + effect is {self.baseline + effect:g}, but it must lie strictly "
                "between 0 and 1. Give effect as a difference of proportions."
            )
        return effect

    def checked_size(self, value: object) -> int:
        n = checked_number("n", value)
        if not n.is_integer() or not self.fewest <= n <= LARGEST_SIZE:
            raise InputError(
                f"n={n:g} is not a possible size for this design. "
                f"Give a whole number from {self.fewest} to {LARGEST_SIZE:,}."
            )
        return int(n)

    def probabilities(self, effect: float, n: int, k: float) -> tuple[float, float]:
        """Return the probabilities of misleading and of strong evidence."""
        second = self.second_group(n)
        if self.binomial:
            sizes = (n, second) if second else (0, n)
            return binomial_chances(*sizes, self.baseline, effect, k, self.truth == "null")
        distance = abs(effect) * math.sqrt(self._information(n, second))
        if self.estimate_sd:
            df_resid = n + second - self.coefficients
            return estimated_sd_chances(
                distance, k, df_resid + 1 if self.adjust else n + second, df_resid
            )
        return known_sd_chances(distance, k)

    def _information(self, n: int, second: int) -> float:
        spread = n * second / (n + second) if second else n * self.predictor_sd**2
        if self.design == "logistic":
            return spread * self.baseline * (1 - self.baseline)
        if self.design == "poisson":
            return spread * self.baseline
        return spread / self.sd**2

    def doubtful_sizes(self, effect: float, n: int) -> range:
        """Return, largest first, the sizes above n that can fall short even though n is enough."""
        if self.estimate_sd:
            # Few residual degrees of freedom exaggerate every ratio. The probability of strong
            # evidence can fall as that wears off, until there are about 3 rows per coefficient.
            return range(4 * self.coefficients + 10, n, -1)
        if not self.binomial:
            return range(0)
        # The probability dips whenever the threshold moves by one event. Each observation moves
        # the expected events from it by about effect / 4 or more, so this allows for two events.
        length = math.ceil(8 / abs(effect) / min(self.ratio, 1))
        controls = likely_counts(n, self.baseline).size if self.second_group(n) else 1
        # Each size also has a fixed cost, worth about this many outcomes.
        if length * (controls + 50) > _LARGEST_SEARCH:
            raise InputError(
                f"An exact search for effect={effect:g} would check {length:,} sizes, which is "
                f"too many. The answer is near {n:,}: check sizes there with "
                "evidence_probabilities."
            )
        return range(n + length, n, -1)


def checked_plan(
    design: str,
    truth: str,
    sd: float | None,
    estimate_sd: bool,
    adjust: bool,
    baseline: float | None,
    ratio: float | None,
    predictor_sd: float | None,
    covariates: int | None,
) -> Plan:
    """Check the options against the design, and fill in their defaults."""
    for name, choice, choices in [
        ("design", design, list(_OPTIONS)),
        ("truth", truth, ["alternative", "null"]),
    ]:
        if choice not in choices:
            raise InputError(f"{name}={choice!r} is not known. {suggestion(choice, choices)}")
    options = {
        "sd": sd,
        "estimate_sd": estimate_sd or None,
        "baseline": baseline,
        "ratio": ratio,
        "predictor_sd": predictor_sd,
        "covariates": covariates,
    }
    for name, value in options.items():
        if value is not None and name not in _OPTIONS[design]:
            users = ", ".join(repr(other) for other in _OPTIONS if name in _OPTIONS[other])
            raise InputError(
                f"{name} does not apply to design={design!r}. Leave it out, or use one of {users}."
            )
    if baseline is None and "baseline" in _OPTIONS[design]:
        meaning = "mean count" if design == "poisson" else "probability of the event"
        raise InputError(f"design={design!r} needs baseline. Give the {meaning} with no effect.")

    def positive(name: str, below: float = math.inf) -> float:
        return (
            1.0
            if options[name] is None
            else checked_number(name, options[name], above=0, below=below)
        )

    columns = 0.0 if covariates is None else checked_number("covariates", covariates)
    if columns < 0 or not columns.is_integer():
        raise InputError(f"covariates={columns:g} is not a count. Give a whole number, 0 or more.")
    return Plan(
        design=design,
        truth=truth,
        sd=positive("sd"),
        estimate_sd=bool(estimate_sd),
        adjust=bool(adjust),
        baseline=positive("baseline", below=math.inf if design == "poisson" else 1),
        ratio=positive("ratio"),
        predictor_sd=positive("predictor_sd"),
        covariates=int(columns),
    )


def checked_number(
    name: str, value: object, above: float = -math.inf, below: float = math.inf
) -> float:
    if isinstance(value, Real) and not isinstance(value, bool) and above < float(value) < below:
        return float(value)
    limits = [
        f" {word} {x:g}" for word, x in [("above", above), ("below", below)] if math.isfinite(x)
    ]
    raise InputError(f"{name}={value!r} cannot be used. Give a finite number{' and'.join(limits)}.")
