"""Time the public calls beside their peers, on the same input, and check that the answers agree.

Run ``python tests/benchmarks/speed.py [--sizes 0.5 1 2] [JOB ...]`` on an idle machine.
`vignettes/speed.md` says what to install.
"""

import argparse

import numpy as np
import pandas as pd
import statsmodels.api as sm
from peers import best_time, in_r, minos, plink
from scipy.special import expit
from statsmodels.miscmodels.ordinal_model import OrderedModel

import likelihoodist as lk


def predictors(rng, rows, columns):
    """Correlated columns, their formula, and a linear predictor."""
    x = rng.normal(size=(rows, columns)) + 0.5 * rng.normal(size=(rows, 1))
    data = pd.DataFrame(x).add_prefix("x")
    return data, " + ".join(data), x @ rng.normal(0, 1 / np.sqrt(columns), columns)


def end_gap(ours, theirs):
    """The largest gap between interval ends, as a share of the interval's width."""
    ours = np.asarray(ours)
    return (np.abs(ours - np.reshape(theirs, ours.shape, order="F")) / np.diff(ours)).max()


# Each job returns our call, and for each peer: its name, the goal, its run, and the gap between
# the answers with the most that it may be. The peers interpolate, or stop early.


def logistic(rng, size, rows=50_000, columns=20):
    data, right, eta = predictors(rng, int(rows * size), columns - 1)
    data["y"] = rng.binomial(1, expit(eta - 0.5))
    peers = [
        ("R glm, confint", 100 if rows > 1000 else 4, lambda: in_r("logistic", data), end_gap, 2e-3)
    ]
    if rows > 1000:
        peers.insert(0, ("iminuit MINOS", 6, lambda: minos(data), end_gap, 1e-2))
    return lambda: lk.evidence(f"y ~ {right}", data, model=sm.Logit).conf_int(), peers


def small_logistic(rng, size):
    return logistic(rng, size, 300, 8)


def mixed(rng, size):
    groups = np.repeat(np.arange(int(50 * size)), 8)
    x, (level, slope) = (
        rng.normal(size=len(groups)),
        rng.normal(size=(2, groups.max() + 1))[:, groups],
    )
    data = pd.DataFrame(
        {"g": groups, "x": x, "y": 1 + level + (0.5 + 0.6 * slope) * x + rng.normal(size=len(x))}
    )

    def ours():
        res = lk.evidence("y ~ x", data, model=sm.MixedLM, groups="g", re_formula="~x")
        return res.conf_int(cols=["Intercept", "x"])

    return ours, [("lme4 confint", 2, lambda: in_r("mixed", data), end_gap, 2e-3)]


def linear_scan(rng, size):
    samples = pd.DataFrame({"group": np.arange(100) % 2, "age": rng.normal(size=100)})
    count = int(20_000 * size)
    effects = np.outer(samples["group"], rng.normal(size=count) * (rng.uniform(size=count) < 0.1))
    features = pd.DataFrame(
        effects + rng.normal(size=(100, count)) * np.sqrt(6 / rng.chisquare(6, count))
    )

    def ours():
        return lk.scan(
            "feature ~ group + age", samples, features=features, term="group", moderate=True
        ).feature_table()

    def gap(table, theirs):
        return np.abs(table["pvalue"] / theirs - 1).max()

    return ours, [("limma", 3, lambda: in_r("limma", samples, features), gap, 1e-6)]


def count_scan(rng, size):
    samples = pd.DataFrame({"group": np.arange(24) % 2, "size": 1e6 * rng.uniform(0.6, 1.6, 24)})
    count = int(10_000 * size)
    base = np.exp(rng.normal(4, 1.5, count)) + 2
    effects = np.outer(samples["group"], rng.normal(size=count) * (rng.uniform(size=count) < 0.1))
    mean = np.outer(samples["size"] / 1e6, base) * np.exp(effects)
    shape = 1 / ((0.05 + 1 / base) * np.exp(rng.normal(0, 0.5, count)))
    features = pd.DataFrame(rng.negative_binomial(shape, shape / (shape + mean)))

    def ours():
        options = {"model": sm.NegativeBinomial, "exposure": "size", "moderate": True}
        return lk.scan("feature ~ group", samples, features=features, **options).feature_table()

    def gap(table, theirs):  # In standard errors. The two estimate dispersions differently.
        return (np.abs(table["estimate"] - theirs) / table["se"]).max()

    return ours, [("edgeR", 4, lambda: in_r("edger", samples, features), gap, 0.2)]


def variant_scan(rng, size):
    people, right, eta = predictors(rng, 2000, 3)
    genotypes = rng.binomial(
        2, rng.uniform(0.05, 0.5, int(5000 * size)), (2000, int(5000 * size))
    ).astype(np.int8)
    people["y"] = rng.binomial(1, expit(eta / 2 + genotypes[:, :10] @ rng.normal(0, 0.2, 10)))

    def ours():
        return lk.scan(
            f"y ~ feature + {right}", people, features=genotypes, model=sm.Logit
        ).feature_table()

    def gap(table, theirs):  # In standard errors. PLINK works in single precision.
        return (np.abs(table["estimate"] - theirs) / table["se"]).max()

    return ours, [("PLINK 2", 1, lambda: plink(people, genotypes), gap, 1e-2)]


def fusion(rng, size):
    count = int(1e6 * size)
    z = rng.normal(size=count) + rng.normal(0, 3, count) * (rng.uniform(size=count) < 0.1)
    peer = ("qvalue", 2, lambda: in_r("qvalue", pd.DataFrame({"z": z})), None, None)
    return lambda: lk.from_estimates(z, 1.0).fuse().feature_table(), [peer]


def cox(rng, size):
    data, right, eta = predictors(rng, int(20_000 * size), 5)
    data["time"], data["died"] = (
        np.ceil(500 * rng.exponential(np.exp(-eta))),
        rng.binomial(1, 0.7, len(data)),
    )

    def ours():
        return lk.evidence(
            f"time ~ {right}", data, model=sm.PHReg, status="died", ties="efron"
        ).conf_int()

    return ours, [("R coxph refits", 2, lambda: in_r("cox", data), end_gap, 1e-3)]


def ordinal(rng, size):
    data, right, eta = predictors(rng, int(20_000 * size), 5)
    data["level"] = np.digitize(eta + rng.logistic(size=len(data)), [-2, -0.5, 0.5, 2])

    def ours():
        return lk.evidence(f"level ~ {right}", data, model=OrderedModel, distr="logit").conf_int()[
            :5
        ]

    return ours, [("R polr, confint", 2, lambda: in_r("ordinal", data), end_gap, 1e-2)]


JOBS = {
    job.__name__: job
    for job in (
        logistic,
        small_logistic,
        mixed,
        linear_scan,
        count_scan,
        variant_scan,
        fusion,
        cox,
        ordinal,
    )
}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("jobs", nargs="*", default=list(JOBS))
    parser.add_argument("--sizes", nargs="+", type=float, default=[0.5, 1, 2])
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    print("| Job | Size | Ours, ms | Peer | Peer, ms | Ratio | Goal | Gap |\n" + "|---" * 8 + "|")
    agreed = True
    for name in options.jobs:
        for size in options.sizes:
            ours, peers = JOBS[name](np.random.default_rng(options.seed), size)
            seconds, answer = best_time(ours)
            for peer, goal, run, measure, most in peers:
                peer_seconds, theirs = run()
                ratio, gap = peer_seconds / seconds, measure and measure(answer, theirs)
                agreed &= measure is None or bool(gap <= most)
                cells = [
                    name,
                    f"{size:g}",
                    f"{1e3 * seconds:.1f}",
                    peer,
                    f"{1e3 * peer_seconds:.0f}",
                    f"{ratio:.1f}",
                ]
                cells += [
                    f"{goal}" + ", missed" * int(ratio < goal),
                    "" if gap is None else f"{gap:.0e}",
                ]
                print("|", " | ".join(cells), "|", flush=True)
    if not agreed:
        raise SystemExit("Some answers disagree with their peer's.")


if __name__ == "__main__":
    main()
