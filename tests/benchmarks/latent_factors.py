"""What latent factors gain and cost on real data, and how often gene sets and shrinkage mislead.

    python tests/benchmarks/latent_factors.py [latent] [sets] [shrink] [few] [--fraction 0.1]

It prints tables for vignettes/error-rates.md, in under five minutes on one core. The splits are
those of real_nulls.py. The rows of sva need R, with the packages sva and limma.
"""

import subprocess
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
from error_rates import HIT, markdown, print_tables, rejected
from real_nulls import DATA, SIZES, groups_of, rates, split
from scipy import stats

import likelihoodist as lk

# The splits at each size, without and with effects. sva gets the first few of Golub's.
SPLITS = {"Golub": (400, 60), "Yeast": (60, 10)}
SVA_SPLITS = (30, 20)
STUDIES = list(SPLITS)[: 2 if DATA.is_dir() else 1]


def splits(study: str, size: int, spiked: bool, count: float) -> list:
    n_groups = len(groups_of(study))
    return [split(study, i % n_groups, size, i, spiked) for i in range(max(round(count), 1))]


def scanned(samples, values, options, **more):
    return lk.scan("feature ~ arm", samples, features=values, n_jobs=1, **options, **more)


def hits(result) -> np.ndarray:
    return result.fuse().feature_table()["log_w"].to_numpy() >= HIT


def sva_pvalues(studies: list) -> np.ndarray:
    values = np.array([own[1] for own in studies])
    with tempfile.TemporaryDirectory() as name:
        values.tofile(Path(name) / "values.bin")
        command = ["Rscript", Path(__file__).with_suffix(".R"), name, *map(str, values.shape[1:])]
        subprocess.run(command, check=True, capture_output=True)
        return np.fromfile(Path(name) / "pvalues.bin").reshape(len(values), -1)


def methods(study: str, size: int, spiked: bool, fraction: float):
    """Yield a method's name, its hits in one split, and which features have an effect there."""
    studies = splits(study, size, spiked, SPLITS[study][spiked] * fraction)
    for *data, truth in studies:
        is_real = truth != 0
        yield "latent, fused", hits(scanned(*data, latent="auto")), is_real
        if spiked or study == "Golub":  # real_nulls.py has the slow null scans of yeast.
            plain = scanned(*data, moderate=True).feature_table()["pvalue"].to_numpy()
            yield "moderated, BH", rejected(plain), is_real
    if study == "Golub":
        some = studies[: max(round(SVA_SPLITS[spiked] * fraction), 1)]
        for (*_, truth), pvalues in zip(some, sva_pvalues(some), strict=True):
            yield "sva, limma, BH", rejected(pvalues), truth != 0


def latent_table(fraction: float) -> str:
    tallies = pd.DataFrame(
        {"study": study, "size": size, "spiked": spiked, "method": method, "real": is_real.sum()}
        | {"true": (found & is_real).sum(), "false": (found & ~is_real).sum()}
        for study in STUDIES
        for size in SIZES
        for spiked in (False, True)
        for method, found, is_real in methods(study, size, spiked, fraction)
    )
    pooled = tallies[tallies["size"] > 3].assign(size="6 and 12")
    lines = {}
    for (study, size, method), own in pd.concat([tallies, pooled]).groupby(
        ["study", "size", "method"], sort=False
    ):
        null, spiked = rates(own[~own["spiked"]]), rates(own[own["spiked"]])
        row = pd.concat([null[["studies", "any", "20"]], spiked[["power", "false"]]])
        lines[f"{study}, {size} a side: {method}"] = row
    headings = ["Null studies", "Any hit", "20 or more", "Power", "False hits"]
    columns = {heading: [key] for heading, key in zip(headings, row.index, strict=True)}
    return markdown(pd.DataFrame(lines).T, columns, "Data").replace("nan", "")


def sets_table(fraction: float) -> str:
    """Count the studies in which any of 200 random sets is a hit. No such set is enriched."""
    lines = {}
    for study in STUDIES:
        for spiked in (False, True):
            found = []
            for size in SIZES:
                count = (50 if study == "Golub" else 2) * fraction
                for number, (*data, _) in enumerate(splits(study, size, spiked, count)):
                    result = scanned(*data)
                    bare = lk.from_estimates(result.params, result.bse)
                    rng = np.random.default_rng([size, number])
                    usable = np.flatnonzero(np.isfinite(result.tvalues))
                    for _ in range(1 if study == "Golub" else 10):
                        sizes = rng.integers(10, 200, 200)
                        sets = dict(enumerate(rng.choice(usable, n, replace=False) for n in sizes))
                        both = result.enrichment(sets), bare.enrichment(sets, correlation=0.05)
                        found.append([hits(one).any() for one in both])
            row = dict(zip(["scan", "bare"], np.mean(found, axis=0), strict=True))
            lines[f"{study}, {'8% spiked' if spiked else 'null'}"] = row | {"studies": len(found)}
    columns = {"Draws of sets": ["studies"], "Any hit: scan": ["scan"], "Bare estimates": ["bare"]}
    return markdown(pd.DataFrame(lines).T, columns, "Data")


def shrink_table(fraction: float) -> str:
    """Compare with the posterior mean under the true prior: 0, or else 3 times a t on 3 df."""
    grid, lines = np.sinh(np.linspace(-6, 6, 601)), {}
    for n, share, df in [(5000, 0.1, None), (5000, 0.02, None), (5000, 0.1, 6), (500, 0.1, None)]:
        rng, noise, sums = np.random.default_rng(0), stats.t(df) if df else stats.norm(), 0
        prior = share * stats.t.pdf(grid, 3, scale=3) * np.gradient(grid)
        prior[len(grid) // 2] += 1 - share
        for _ in range(count := max(round(100_000 / n * fraction), 1)):
            effects, se = (
                (rng.random(n) < share) * 3 * rng.standard_t(3, n),
                rng.uniform(0.5, 1.5, n),
            )
            estimates = effects + se * noise.rvs(n, random_state=rng)
            posterior = noise.pdf((estimates[:, None] - grid) / se[:, None]) * prior
            table = lk.from_estimates(estimates, se, df_resid=df).shrink()
            ours, best = table["estimate"], posterior @ grid / posterior.sum(axis=1)
            called = table["lfsr"] < 0.05
            covered = (table["lower"] <= effects) & (effects <= table["upper"])
            wrong = called & (np.sign(ours) != np.sign(effects))
            parts = [(ours - effects) ** 2, (best - effects) ** 2, wrong, called, covered]
            sums += np.mean(parts, axis=1)
        lines[f"{share:.0%} of {n:,}" + f", on {df} df" * bool(df)] = {
            "studies": count,
            "excess": sums[0] / sums[1] - 1,
            "wrong": sums[2] / sums[3],
            "covered": sums[4] / count,
        }
    headings = ["Studies", "Extra squared error", "Wrong sign at lfsr < 0.05", "Coverage"]
    table = pd.DataFrame(lines).T
    return markdown(table, {heading: [key] for heading, key in zip(headings, table, strict=True)})


def few_table(fraction: float) -> str:
    """Shrink a few estimates, whose standard errors run from 0.5 to 1.5."""
    effects = {
        "None": lambda rng, n: np.zeros(n),
        "All 5": lambda rng, n: np.full(n, 5.0),
        "Normal, sd 0.5": lambda rng, n: rng.normal(0, 0.5, n),
        "Normal, sd 1": lambda rng, n: rng.normal(0, 1, n),
        "Normal, sd 3": lambda rng, n: rng.normal(0, 3, n),
        "Normal about 50, sd 1": lambda rng, n: rng.normal(50, 1, n),
        "Skewed about 50": lambda rng, n: 49 + rng.exponential(1.5, n),
        "A fifth at 4": lambda rng, n: 4.0 * (np.arange(n) < n / 5),
        "Sd 0.5 about 50, one at 56": lambda rng, n: np.append(56, rng.normal(50, 0.5, n - 1)),
    }
    lines = {}
    for name, draw in effects.items():
        for n in (10, 40, 200)[: 3 if "50" in name else 2]:
            rng, sums = np.random.default_rng(n), 0
            for _ in range(count := max(round(3000 / n * fraction), 1)):
                truth, se = draw(rng, n), rng.uniform(0.5, 1.5, n)
                table = lk.from_estimates(estimates := rng.normal(truth, se), se).shrink()
                covered = (table["lower"] <= truth) & (truth <= table["upper"])
                wrong = (table["lfsr"] < 0.05) & (np.sign(table["estimate"]) != np.sign(truth))
                errors = [(each - truth) ** 2 for each in (table["estimate"], estimates)]
                sums += np.append(np.mean([*errors, covered, wrong], axis=1), covered.iloc[0])
            lines[f"{name}; {n} features"] = [count, sums[0] / sums[1], *sums[2:] / count]
    keys = ["studies", "error", "covered", "wrong", "first"]
    headings = ["Studies", "Squared error, of unshrunk", "Coverage", "Sure of a wrong sign"]
    columns = {h: [k] for h, k in zip([*headings, "The first is covered"], keys, strict=True)}
    return markdown(pd.DataFrame(lines, keys).T, columns)


if __name__ == "__main__":
    print_tables(
        __doc__,
        {"latent": latent_table, "sets": sets_table, "shrink": shrink_table, "few": few_table},
    )
