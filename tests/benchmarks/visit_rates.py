"""False alarms and coverage of ``us(visit | id)`` and ``ar1(visit | id)``, in trials with dropout.

Run ``python tests/benchmarks/visit_rates.py [REPLICATES] [WORD ...]``. Words choose scenarios.

The arms differ only at the last visit. The test of the first visit and that of the interaction
less its true value count false alarms, and the 95% intervals of the last visit and of the
baseline's slope count coverage. Each rate is of the trials that gave an answer.
"""

import sys

import numpy as np
import pandas as pd

import likelihoodist as lk

EFFECT = 1.5


def trial(rng, per_arm=10, weeks=(2, 4, 8, 12), covariance=None, dropout=0.3, missed=0.0):
    """Return a row for each visit, with NaN where it was missed.

    A share `dropout` leave before the last visit, the more readily the higher their last response.
    """
    count, size = 2 * per_arm, len(weeks)
    if covariance is None:
        deviations = np.linspace(1, 2, size)
        covariance = (0.4 + 0.6 * autoregressive(range(size), 0.6)) * np.outer(*[deviations] * 2)
    errors = rng.multivariate_normal(np.zeros(size), covariance, count, method="cholesky")
    last = np.full(count, size - 1)
    for visit in np.sort(np.arange(round(dropout * count)) % (size - 1)):
        urge = errors[:, visit] / np.sqrt(covariance[visit, visit]) + rng.normal(size=count)
        last[np.argmax(np.where(last == size - 1, urge, -np.inf))] = visit
    is_seen = (np.arange(size) <= last[:, None]) & (rng.random((count, size)) >= missed)
    ids, visits = np.divmod(np.arange(count * size), size)
    data = pd.DataFrame({"id": ids, "arm": np.array(["control", "drug"])[ids % 2]})
    data["week"], data["base"] = np.array(weeks)[visits], rng.normal(size=count)[ids]
    data["visit"] = pd.Categorical.from_codes(visits, [f"Week {w}" for w in weeks], ordered=True)
    mean = 0.5 * data["base"] + EFFECT * (ids % 2) * (visits == size - 1)
    return data.assign(y=np.where(is_seen.ravel(), mean + errors.ravel(), np.nan))


def autoregressive(times, rho):
    return rho ** np.abs(np.subtract.outer(times, times))


US, AR1 = "y ~ base + arm * visit + us(visit | id)", "y ~ base + arm * visit + ar1(visit | id)"
UNEVEN = (2, 4, 7, 12)
SCENARIOS = {
    "us, 4 visits": (US, None, {}),
    "us, 6 visits": (US, None, {"weeks": (1, 2, 4, 6, 8, 12)}),
    "us, 4 visits, 10% missed too": (US, None, {"missed": 0.1}),
    "ar1, rho 0.7": (AR1, 0.7, {"covariance": autoregressive(range(4), 0.7)}),
    "ar1, uneven times, rho 0": (
        AR1.replace("(visit", "(week"),
        0.0,
        {"weeks": UNEVEN, "covariance": np.eye(4)},
    ),
}


def covers(res, name, truth):
    lower, upper = res.conf_int(cols=[name]).iloc[0]
    return np.nan if np.isnan(lower) else lower <= truth <= upper


def outcomes(formula, data, rho):
    """Tell whether each of two tests gave a false alarm, and each of three intervals covered."""
    res = lk.evidence(formula, data)
    contrasts = res.contrasts("arm", by="visit")
    lower, upper = contrasts.conf_int().iloc[-1]
    is_treated = (data["arm"] == "drug") & (data["week"] == data["week"].max())
    null = lk.evidence(formula, data.assign(y=data["y"] - EFFECT * is_treated))
    return (
        contrasts.pvalues.iloc[0] < 0.05,
        null.feature_table().loc["arm:visit", "pvalue"] < 0.05,
        lower < EFFECT < upper,
        covers(res, "base", 0.5),
        np.nan if rho is None else covers(res, "rho", rho),
    )


def main(replicates=1000, *words):
    print(
        "| Scenario | First visit | Interaction | Covers last visit | Covers slope | Covers rho |"
    )
    print("|---" * 6 + "|")
    for name, (formula, rho, settings) in SCENARIOS.items():
        if all(word in name for word in words):
            rng, found = np.random.default_rng(0), []
            for _ in range(int(replicates)):
                try:
                    found.append(outcomes(formula, trial(rng, **settings), rho))
                except (lk.InputError, lk.FitError):
                    continue
            table = pd.DataFrame(found, dtype=float)
            cells = [
                f"{mean:.1%} of {count:,}" if count else ""
                for mean, count in zip(table.mean(), table.count(), strict=True)
            ]
            print("|", name, "|", " | ".join(cells), "|", flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
