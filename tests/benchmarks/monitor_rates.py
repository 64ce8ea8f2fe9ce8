"""How often `monitor` misleads, and its power beside O'Brien and Fleming's design.

Run ``python tests/benchmarks/monitor_rates.py [PART ...]``, where a part is ``errors``, ``power``
or ``plans``. All three take about 12 minutes. The power of the other design needs R's rpact.
"""

import io
import subprocess
import sys

import numpy as np
import pandas as pd
import statsmodels.api as sm
from scipy.special import expit

import likelihoodist as lk

PER_LOOK = 10  # Five rows an arm.
MODELS = {
    "linear": {},
    "logistic": {"model": sm.Logit},
    "Cox": {"model": sm.PHReg, "status": "seen"},
}


def trial(rng, model, rows, effect):
    """Half of the controls have a logistic event, and 80% of their lifetimes are seen."""
    arm = np.arange(rows) % 2
    data = {"arm": arm, "look": np.arange(rows) // PER_LOOK + 1}
    if model == "linear":
        return data | {"y": rng.normal(effect * arm)}
    if model == "logistic":
        return data | {"y": rng.binomial(1, expit(effect * arm))}
    death, loss = rng.exponential(np.exp(-effect * arm)), rng.exponential(4, rows)
    return data | {"y": np.minimum(death, loss), "seen": death < loss}


def looked(data, model, effect, by="look"):
    res = lk.monitor("y ~ arm", data, by=by, effect=effect, **MODELS[model])
    return res.look_table(20)


def staggered(rng, looks, effect):
    """Ten patients enter between looks, and are followed on. Median survival is three looks."""
    arm, entry = np.arange(PER_LOOK * looks) % 2, np.arange(PER_LOOK * looks) / PER_LOOK
    life = rng.exponential(3 / np.log(2) * np.exp(-effect * arm))
    return {
        look: pd.DataFrame(
            {"arm": arm, "y": np.minimum(life, look - entry), "seen": life < look - entry}
        )[: PER_LOOK * look]
        for look in range(1, looks + 1)
    }


def print_rates(label, tables, truth):
    """A long trial's first looks also serve as a short trial."""
    for looks in (5, 20, 100):
        if used := [table[:looks] for table in tables if len(table) >= looks]:
            highest = np.array([table["log_w"].max() for table in used])
            missed = [((t["lower"] > truth) | (t["upper"] < truth)).any() for t in used]
            unfitted = sum(table["log_w"].isna().sum() for table in used)
            print(
                f"{label:16} effect {truth:.2f} {looks:3} looks {len(used):5} trials: "
                f"W >= 8 {np.mean(highest >= np.log(8)):.1%}, W >= 20 "
                f"{np.mean(highest >= np.log(20)):.1%}, missed {np.mean(missed):.1%}, "
                f"{unfitted} looks without a weight",
                flush=True,
            )


def errors():
    for seed, model in enumerate(MODELS):
        for truth, lengths in ((0, [100] * 300 + [20] * 500 + [5] * 700), (1, [20] * 300)):
            rng = np.random.default_rng([seed, truth])
            trials = (trial(rng, model, PER_LOOK * looks, truth) for looks in lengths)
            print_rates(model, [looked(data, model, 1) for data in trials], truth)
    rng = np.random.default_rng(3)
    tables = []
    for _ in range(300):
        tables.append(looked(staggered(rng, 20, 0), "Cox", 1, by=None))
    print_rates("Cox, staggered", tables, 0)


# With 500 rows an arm, each of these effects is about 3.5 standard errors.
EFFECTS = {"linear": 0.221, "logistic": 0.448, "Cox": 0.245}
OBRIEN_FLEMING = """
for (looks in c(5, 20)) {
  design <- suppressWarnings(rpact::getDesignGroupSequential(
    kMax = looks, alpha = 0.05, sided = 2, typeOfDesign = "OF"))
  found <- rpact::getPowerAndAverageSampleNumber(design, theta = 3.5 / sqrt(500), nMax = 500)
  cat(looks, found$overallReject, found$averageSampleNumber, "\\n")
}
"""


def power():
    for seed, (model, effect) in enumerate(EFFECTS.items()):
        rng = np.random.default_rng([seed, 2])
        tables = [looked(trial(rng, model, 1000, effect), model, effect) for _ in range(200)]
        print_rates(model, tables, effect)
        logs = np.array([table["log_w"] for table in tables])
        for k in (8, 20):
            for looks in (5, 20, 100):
                reached = logs[:, 100 // looks - 1 :: 100 // looks] >= np.log(k)
                stop = np.where(reached.any(axis=1), reached.argmax(axis=1) + 1, looks)
                print(
                    f"{model:16} k {k:2} {looks:3} even looks: power {reached.any(axis=1).mean():.1%}"
                    f", mean rows an arm {stop.mean() * 500 / looks:.0f}",
                    flush=True,
                )
    run = subprocess.run(
        ["Rscript", "-e", OBRIEN_FLEMING], capture_output=True, text=True, check=True
    )
    print(pd.read_csv(io.StringIO(run.stdout), sep=r"\s+", names=["looks", "power", "mean rows"]))


if __name__ == "__main__":
    for part in sys.argv[1:] or ["errors", "power", "plans"]:
        {"errors": errors, "power": power}[part]()
