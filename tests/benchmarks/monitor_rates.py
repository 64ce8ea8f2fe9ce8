"""How often `monitor` misleads, and its power beside O'Brien and Fleming's design.

Run ``python tests/benchmarks/monitor_rates.py [PART ...]``, where a part is ``errors``,
``maximised``, ``power``, ``plans`` or ``shares``. Together they take about 15 minutes, and need R's
rpact.
"""

import io
import subprocess
import sys

import numpy as np
import pandas as pd
import statsmodels.api as sm
from scipy.special import expit, logit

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
    tables = [looked(staggered(rng, 20, 0), "Cox", 1, by=None) for _ in range(300)]
    print_rates("Cox, staggered", tables, 0)


def maximised():
    """Look in the same way at the weight that `evidence` gives a linear model, in closed form."""
    y, n = np.random.default_rng(4).normal(size=(2, 5000, 500)), np.arange(1, 501)
    sums = y.cumsum(axis=2)
    within = ((y**2).cumsum(axis=2) - sums**2 / n).sum(axis=0)[:, 4::5]
    between = ((sums[0] - sums[1]) ** 2 / (2 * n))[:, 4::5]
    logs = (n[4::5] - 0.5) * np.log1p(between / within)
    first = lk.evidence("y ~ arm", {"y": y[:, 0, :5].ravel(), "arm": np.repeat([0, 1], 5)})
    assert np.isclose(first.feature_table()["log_w"].iloc[0], logs[0, 0])
    for looks in (5, 20, 100):
        rates = [f"{np.mean(logs[:, :looks].max(axis=1) >= np.log(k)):.1%}" for k in (8, 20)]
        print(f"maximised, {looks} looks: W >= 8 and 20", *rates, flush=True)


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
                    f"{model:16} k {k:2} {looks:3} even looks: "
                    f"power {reached.any(axis=1).mean():.1%}, "
                    f"rows an arm {stop.mean() * 500 / looks:.0f}",
                    flush=True,
                )
    run = subprocess.run(
        ["Rscript", "-e", OBRIEN_FLEMING], capture_output=True, text=True, check=True
    )
    print(pd.read_csv(io.StringIO(run.stdout), sep=r"\s+", names=["looks", "power", "mean rows"]))


def planned_trial(rng, design, n, effect, baseline=0.0, ratio=1, **options):
    """Return a trial's rows in order of arrival; for survival, a function of the events so far."""
    arm = np.tile([0] + [1] * ratio, n)
    if design == "two_means":
        return pd.DataFrame({"arm": arm, "y": rng.normal(effect * arm)})
    if design == "two_proportions":
        return pd.DataFrame({"arm": arm, "y": rng.binomial(1, baseline + effect * arm)})
    entry, life = rng.uniform(0, 0.5, len(arm)), rng.exponential(np.exp(-effect * arm))

    def after(events):
        follow_up = np.sort(entry + life)[events - 1] + 1e-9 - entry
        rows = {"arm": arm, "y": np.minimum(life, follow_up), "seen": life <= follow_up}
        return pd.DataFrame(rows)[follow_up > 0]

    return after


def outcome(rng, n, effect, design, margin=0, looks=None, truth="alternative", **options):
    """Run one trial, and return the log weight for the true hypothesis at its stop."""
    data = planned_trial(rng, design, n, margin if truth == "null" else effect, **options)
    model = MODELS[{"two_means": "linear", "two_proportions": "logistic"}.get(design, "Cox")]
    if design == "two_proportions":
        effect, margin = logit(options["baseline"] + np.array([effect, margin])) - logit(
            options["baseline"]
        )
    if looks is None:
        profile = lk.evidence("y ~ arm", data(n) if callable(data) else data, **model).profile(
            "arm"
        )
        log_w = np.subtract(*profile([effect, margin]))
    else:
        if callable(data):
            given = {"data": {j: data(round(j * n / looks)) for j in range(1, looks + 1)}}
        else:
            given = {"data": data, "by": np.arange(len(data)) * looks // len(data)}
        res = lk.monitor("y ~ arm", effect=effect - margin, **given, **model).with_null(margin)
        logs = res.look_table()["log_w"].to_numpy()
        log_w = logs[np.argmax(np.abs(logs) >= np.log(8))]
    return -log_w if truth == "null" else log_w


SURVIVAL, PROPORTIONS = {"design": "survival"}, {"design": "two_proportions", "baseline": 0.3}
MEANS = {"design": "two_means", "estimate_sd": True}
PLANS = [
    (-0.5, SURVIVAL),
    (-0.5, SURVIVAL | {"ratio": 2}),
    (0, SURVIVAL | {"margin": 0.4}),
    (0, MEANS | {"margin": -0.5}),
    (0, PROPORTIONS | {"margin": 0.15}),
    (-0.5, SURVIVAL | {"looks": 5}),
    (0.5, MEANS | {"looks": 10}),
    (1.2, MEANS | {"looks": 4}),
    (0, PROPORTIONS | {"margin": 0.15, "looks": 5}),
    (0.5, MEANS | {"looks": 10, "truth": "null"}),
    (-0.15, PROPORTIONS | {"looks": 5}),
]


def plans():
    for seed, (effect, options) in enumerate(PLANS):
        n, rng = (
            lk.sample_size(effect, **options | {"truth": "alternative"}),
            np.random.default_rng(seed),
        )
        planned = lk.evidence_probabilities(effect, n, **options)
        logs = np.array([outcome(rng, n, effect, **options) for _ in range(600)])
        print(
            f"{effect} {options} n {n}: strong {planned['strong']:.1%} planned, "
            f"{np.mean(logs >= np.log(8)):.1%} found; misleading {planned['misleading']:.1%} "
            f"planned, {np.mean(logs <= -np.log(8)):.1%} found",
            flush=True,
        )


def shares():
    """Stop survival trials when a share of the patients have had events, and weigh by hand."""
    rng = np.random.default_rng(5)
    superior = [(0.3, 1, 1), (0.5, 1, 1), (0.5, 1, 3), (0.7, 1, 1), (1.5, 1, 2), (2, 1, 3)]
    for hazard_ratio, margin, ratio in [*superior, (1, 1.3, 1), (1, 0.5, 3)]:
        effect = np.log(hazard_ratio)
        events = lk.sample_size(effect, margin=np.log(margin), design="survival", ratio=ratio)
        found = []
        for share in (0.01, 0.08, 0.5, 0.8, 1):
            first = np.full(20_000, round(events / share / (1 + ratio)))
            second, logs = round(events / share) - first, 0
            for _ in range(events):
                total = first + hazard_ratio * second
                in_second = rng.random(len(first)) * total >= first
                logs += np.log(
                    (hazard_ratio / margin) ** in_second * (first + margin * second) / total
                )
                first, second = first - ~in_second, second - in_second
            found.append(f"{100 * np.mean(logs >= np.log(8)):.1f}")
        print("", hazard_ratio, margin, ratio, events, *found, "", sep=" | ", flush=True)


PARTS = {part.__name__: part for part in (errors, maximised, power, plans, shares)}

if __name__ == "__main__":
    for name in sys.argv[1:] or PARTS:
        PARTS[name]()
