"""How often fused weights mislead, beside pure weights and Benjamini and Hochberg's procedure.

    python tests/benchmarks/error_rates.py [--fraction 0.1] [--jobs 2] [--only blocks]

It prints the tables of simulated studies in vignettes/error-rates.md. Effects are in standard
errors. A hit is a weight of 8 or more, or a rejection at a false discovery rate of 5%. Every study
has its own seed.
"""

import argparse
import re
import zlib
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import cache
from typing import Any

import numpy as np
import pandas as pd
import statsmodels.api as sm
from joblib import Parallel, delayed
from scipy import special, stats

import likelihoodist as lk

HIT = np.log(8)
# From a generator to a pure result, and each feature's true effect on the estimates' scale.
Draw = Callable[[np.random.Generator], tuple[lk.EvidenceResults, np.ndarray]]


def estimates(size: int, *effects: tuple[int, Any], variance: float = 1, spread: float = 0) -> Draw:
    """Independent estimates. Each effect is a count, and a size or a SciPy distribution.

    The standard errors are log-normal about 1, and `spread` is the deviation of their logs.
    """

    def draw(rng):
        sizes = [d.rvs(k, random_state=rng) if hasattr(d, "rvs") else [d] * k for k, d in effects]
        truth = np.concatenate([*sizes, np.zeros(size - sum(k for k, _ in effects))])
        noise = np.sqrt(variance) * rng.normal(size=size)
        se = np.exp(spread * rng.normal(size=size))
        return lk.from_estimates(truth + se * noise, se), truth

    return draw


def responses(
    size: int, samples: int, block: int, r: float, real: int = 0, effect: float = 0
) -> Draw:
    """Two equal arms, and responses that have the correlation r within blocks."""

    def draw(rng):
        shared = np.repeat(rng.normal(size=(samples, size // block)), block, axis=1)
        values = np.sqrt(r) * shared + np.sqrt(1 - r) * rng.normal(size=(samples, size))
        arm, is_real = np.arange(samples) % 2, rng.permutation(size) < real
        truth = is_real * effect * np.sqrt(4 / samples)
        return lk.scan("feature ~ arm", {"arm": arm}, features=values + np.outer(arm, truth)), truth

    return draw


def terms(size: int, rows: int, real: int = 0, effect: float = 0) -> Draw:
    """A linear model whose predictors all have the correlation 0.5."""

    def draw(rng):
        x = rng.normal(size=(rows, size)) + rng.normal(size=(rows, 1))
        centred, is_real = x - x.mean(axis=0), np.arange(size) < real
        slopes = is_real * effect * np.sqrt(np.diag(np.linalg.inv(centred.T @ centred)))
        data = pd.DataFrame(x).add_prefix("x")
        formula = "y ~ " + " + ".join(data)
        return lk.evidence(formula, data.assign(y=x @ slopes + rng.normal(size=rows))), slopes

    return draw


def two_arms(rng, each: int) -> pd.DataFrame:
    depth = np.exp(rng.normal(0, 0.2, 2 * each))
    return pd.DataFrame({"arm": np.repeat([0, 1], each), "depth": depth})


def expression(rng, samples: pd.DataFrame, effects: np.ndarray):
    """Return normal responses whose variances differ, and their true differences."""
    deviations = np.sqrt(4 / rng.chisquare(4, len(effects)))
    truth = deviations * effects * np.sqrt(4 / len(samples))
    noise = deviations * rng.normal(size=(len(samples), len(effects)))
    return np.outer(samples["arm"], truth) + noise, truth


def counts(rng, samples: pd.DataFrame, effects: np.ndarray, level=(4, 1.6)):
    """Return negative binomial counts, and their true log fold changes.

    `level` has the mean and standard deviation of their log means.
    """
    mean = np.exp(rng.normal(*level, len(effects)))
    alpha = (0.05 + 1 / (mean + 1)) * np.exp(rng.normal(0, 0.7, len(effects)))
    log_fold = effects * np.sqrt(4 / len(samples) * (alpha + 1 / mean))
    mean = samples[["depth"]].to_numpy() * mean * np.exp(np.outer(samples["arm"] - 0.5, log_fold))
    return rng.poisson(mean * rng.gamma(1 / alpha, alpha, mean.shape)), log_fold


def unfiltered(rng, samples, effects):
    """Counts of which half are sparse."""
    return counts(rng, samples, effects, level=(1.5, 3))


def logged(rng, samples, effects):
    values, log_fold = unfiltered(rng, samples.assign(depth=1), effects)
    return np.log2(values + 1), log_fold / np.log(2)


def with_wild_counts(rng, samples, effects):
    """In the last 20 features, one sample's count is multiplied by 80."""
    values, log_fold = counts(rng, samples, effects)
    values[rng.integers(len(samples), size=20), -np.arange(1, 21)] *= 80
    return values, log_fold


def sparse(rng, samples, effects):
    return rng.poisson(0.4, (len(samples), len(effects))), 0.0 * effects


def genes(values: Callable, size: int, each: int, real: int = 0, effect=4, **options) -> Draw:
    """A scan of two equal arms, in which a real effect is so many standard errors, up or down."""

    def draw(rng):
        samples, is_real = two_arms(rng, each), np.arange(size) < real
        features, truth = values(rng, samples, is_real * rng.choice([-effect, effect], size))
        return lk.scan("feature ~ arm", samples, features=features, n_jobs=1, **options), truth

    return draw


def linked_variants(rng, n=400, regions=100, width=50):
    """Variants copy their region's haplotypes 90% of the time, and one haplotype has an effect."""
    frequencies = rng.uniform(0.2, 0.5, regions)
    frequencies[0], slope = 0.5, 0.7
    haplotypes = rng.random((2, n, regions, 1)) < frequencies[:, None]
    chance = rng.random((2, n, regions, width), np.float32)
    alleles = np.where(chance < 0.9, haplotypes, chance > 1 - 0.1 * frequencies[:, None])
    people = {"y": slope * haplotypes[:, :, 0, 0].sum(axis=0) + rng.normal(size=n)}
    res = lk.scan("y ~ feature", people, features=alleles.sum(axis=0, dtype=np.int8).reshape(n, -1))
    return res, 0.9 * slope * (np.arange(regions * width) < width)


def case_control(people: pd.DataFrame, genotypes: np.ndarray) -> lk.EvidenceResults:
    return lk.scan("case ~ feature + age", people, features=genotypes, model=sm.Logit, n_jobs=1)


def rare_variants(rng, n=1000, size=3000):
    people = pd.DataFrame({"case": rng.binomial(1, 0.3, n), "age": rng.normal(size=n)})
    genotypes = np.zeros((n, size), dtype=np.int8)
    for j, carriers in enumerate(rng.integers(2, 6, size)):
        genotypes[rng.choice(n, carriers, replace=False), j] = 1
    return case_control(people, genotypes), np.zeros(size)


def stratified(rng, n=1000, size=20_000):
    """Two populations differ a little in risk and in every allele, which the model ignores."""
    population = np.arange(n) % 2
    frequencies = rng.uniform(0.2, 0.8, size) + rng.normal(0, 0.03, (2, size))
    genotypes = sum(rng.random((n, size), np.float32) < frequencies[population] for _ in range(2))
    risk = special.expit(0.6 * population + 0.7 * (genotypes[:, 0] - 1.0) - 0.3)
    people = pd.DataFrame({"case": rng.binomial(1, risk), "age": rng.normal(size=n)})
    return case_control(people, genotypes.astype(np.int8)), 0.7 * (np.arange(size) == 0)


golub = cache(lk.datasets.load_golub)


def shuffled_golub(rng):
    samples, expression = golub()
    shuffled = samples.assign(leukemia=rng.permutation(samples["leukemia"]))
    res = lk.scan("feature ~ leukemia", shuffled, features=expression)
    return res, np.zeros(expression.shape[1])


@dataclass(frozen=True)
class Scenario:
    draw: Draw
    studies: int
    options: Mapping[str, Any] = field(default_factory=dict)


NULL, TENTH = estimates(5000), estimates(5000, (500, 3))
TEN_GROUPS = {"groups": np.arange(5000) // 500}
NEGBIN = {"model": sm.NegativeBinomial, "exposure": "depth"}
DOUBLING, COARSE = {"partition": "doubling"}, {"partition": [1]}
SCENARIOS = {
    "none of 20": Scenario(estimates(20), 2000),
    "none of 5,000": Scenario(NULL, 2000),
    "none of 5,000; doubling cells": Scenario(NULL, 2000, DOUBLING),
    "none of 5,000; cells {0} and {1, ...}": Scenario(NULL, 2000, COARSE),
    "none of 5,000; 10 groups": Scenario(NULL, 400, TEN_GROUPS),
    "none of 5,000; 22 groups": Scenario(NULL, 400, {"groups": np.arange(5000) % 22}),
    "none of 100,000, whose variance is 1.05": Scenario(estimates(100_000, variance=1.05), 200),
    "none of 200 responses, r = 0.5, 20 samples": Scenario(responses(200, 20, 200, 0.5), 1000),
    "none of 2,000 in blocks, 20 samples": Scenario(responses(2000, 20, 100, 0.5), 1000),
    "none of 2,000 in blocks, 3 against 3": Scenario(responses(2000, 6, 100, 0.5), 1000),
    "none of 5,000 responses, 3 against 3": Scenario(genes(expression, 5000, 3), 400),
    "none of 5,000 logs of unfiltered counts, 3 against 3": Scenario(genes(logged, 5000, 3), 400),
    "none of 5,000 unfiltered counts, 3 against 3": Scenario(
        genes(unfiltered, 5000, 3, **NEGBIN), 100
    ),
    "none of 2,000 counts, 20 with a wild one, 6 against 6": Scenario(
        genes(with_wild_counts, 2000, 6, **NEGBIN), 100
    ),
    "none of 5,000 Poisson counts of mean 0.4, 3 against 3": Scenario(
        genes(sparse, 5000, 3, model=sm.Poisson), 100
    ),
    "none of 3,000 variants with 2 to 5 carriers": Scenario(rare_variants, 30),
    "Golub's 3,051 genes, labels shuffled": Scenario(shuffled_golub, 1000),
    "none of 7 terms, 200 rows": Scenario(terms(7, 200), 1000),
    "none of 7 terms, 15 rows": Scenario(terms(7, 15), 1000),
    "500 of 5,000 at 3": Scenario(TENTH, 200),
    "500 of 5,000 at 3; doubling cells": Scenario(TENTH, 200, DOUBLING),
    "500 of 5,000 at 3; cells {0} and {1, ...}": Scenario(TENTH, 200, COARSE),
    "3 at 40 and 100 at 4, of 5,000": Scenario(estimates(5000, (3, 40), (100, 4)), 200),
    "100 of 2,000 at 10": Scenario(estimates(2000, (100, 10)), 200),
    "4 of 20 at 5": Scenario(estimates(20, (4, 5)), 1000),
    "500 of 5,000 from 2 t(2)": Scenario(estimates(5000, (500, stats.t(2, scale=2))), 200),
    "500 of 5,000 at 2": Scenario(estimates(5000, (500, 2)), 200),
    "500 of 5,000 at 1": Scenario(estimates(5000, (500, 1)), 200),
    "2,500 of 5,000 at 3": Scenario(estimates(5000, (2500, 3)), 200),
    "200 of 2,000 at 4, in blocks, 20 samples": Scenario(
        responses(2000, 20, 100, 0.5, 200, 4), 200
    ),
    "200 of 2,000 at 4, in blocks, 3 against 3": Scenario(
        responses(2000, 6, 100, 0.5, 200, 4), 200
    ),
    "60 of 5,000 at 3.5": Scenario(estimates(5000, (60, 3.5)), 100),
    "60 of 5,000 at 3.5; all in one of 10 groups": Scenario(
        estimates(5000, (60, 3.5)), 100, TEN_GROUPS
    ),
    "500 of 5,000 at 3; 10 groups": Scenario(TENTH, 100, {"groups": np.arange(5000) % 10}),
    "100 of 5,000 at 4 units, standard errors from 0.05 to 20": Scenario(
        estimates(5000, (100, 4), spread=1.5), 200
    ),
    "200 of 2,000 at 3, in blocks, 20 samples": Scenario(
        responses(2000, 20, 100, 0.5, 200, 3), 200
    ),
    "200 of 2,000 at 4, in blocks, 20 samples; 10 groups": Scenario(
        responses(2000, 20, 100, 0.5, 200, 4), 200, {"groups": np.arange(2000) // 200}
    ),
    "one of 100 regions of 50 linked variants": Scenario(linked_variants, 100),
    "one of 100 regions of 50 linked variants; regions as groups": Scenario(
        linked_variants, 100, {"groups": np.arange(5000) // 50}
    ),
    **{
        f"500 of 5,000 {name} at {effect}, {each} against {each}": Scenario(
            genes(values, 5000, each, 500, effect, **options), studies
        )
        for name, values, options, studies in [
            ("responses", expression, {}, 100),
            ("counts", counts, NEGBIN, 40),
        ]
        for effect in (3, 4, 6)
        for each in (3, 10)
    },
    "1 of 20,000 variants, in stratified cases and controls": Scenario(stratified, 40),
    "2 of 7 terms at 4, 200 rows": Scenario(terms(7, 200, 2, 4), 500),
    "2 of 7 terms at 4, 15 rows": Scenario(terms(7, 15, 2, 4), 500),
}


def rejected(p: np.ndarray) -> np.ndarray:
    """Mark what SciPy's Benjamini-Hochberg procedure rejects at 5%."""
    marks = np.zeros(len(p), dtype=bool)
    marks[~np.isnan(p)] = stats.false_discovery_control(p[~np.isnan(p)]) <= 0.05
    return marks


def beyond_the_hits(fused: lk.FusedResults, table: pd.DataFrame, truth: np.ndarray) -> dict:
    """Count the grades for the null in one study, and read its count."""
    against, is_real = table["grade"].str.endswith("against").to_numpy(), truth != 0
    is_beyond = is_real & (np.abs(truth) >= (fused.margin or 3 * table["se"].to_numpy()))
    total = fused.aggregate_table().loc["all"]
    return {
        "real": is_real.sum(),
        "null": table["log_w"][~is_real].count(),
        "beyond": is_beyond.sum(),
        "beyond against": (against & is_beyond).sum(),
        "null against": (against & ~is_real).sum(),
        "covered": total["count_lower"] <= is_real.sum() <= total["count_upper"],
        "count": total["count"],
    }


def tally(res: lk.EvidenceResults, truth: np.ndarray, options: Mapping[str, Any]) -> dict:
    """Count what happened in one study."""
    fused, is_real = res.fuse(**options), truth != 0
    table = fused.feature_table()
    log_w, found = table["log_w"].to_numpy(), beyond_the_hits(fused, table, truth)
    methods = {
        "fused": log_w >= HIT,
        "pure": table["log_w_pure"].to_numpy() >= HIT,
        "BH": rejected(table["pvalue"].to_numpy()),
    }
    for method, hits in methods.items():
        false = (hits & ~is_real).sum()
        found |= {f"{method} any": false > 0, f"{method} 20": false >= 20}
        found[f"{method} false"] = false
        found[f"{method} true"] = (hits & is_real).sum()
    return found


def rates(name: str, studies: int) -> dict[str, float]:
    """Simulate a scenario. Shares of features are pooled over its studies."""
    scenario = SCENARIOS[name]
    # Scenarios that differ only in their options see the same data.
    seed = zlib.crc32(name.split(";")[0].encode())
    draws = (scenario.draw(np.random.default_rng([seed, i])) for i in range(studies))
    mean = pd.DataFrame([tally(*one, scenario.options) for one in draws]).mean()
    out = {"studies": studies, "real": mean["real"], "count": mean["count"]}
    out |= {"covered": mean["covered"], "null against": mean["null against"] / mean["null"]}
    for method in ("fused", "pure", "BH"):
        false, true = mean[f"{method} false"], mean[f"{method} true"]
        out |= {f"{method} {key}": mean[f"{method} {key}"] for key in ("any", "20")}
        out[f"{method} false"] = false / (false + true) if false + true else np.nan
        out[f"{method} power"] = true / mean["real"] if mean["real"] else np.nan
    out["beyond against"] = mean["beyond against"] / mean["beyond"] if mean["beyond"] else np.nan
    return out


def markdown(rows: pd.DataFrame, columns: Mapping[str, list[str]], heading: str = "Effects") -> str:
    """Lay out some rates, as percentages, several to a column."""

    def cell(row, key):
        plain = {"studies": ",.0f", "count": ",.1f", "real": ",.1f"}
        if np.isnan(row[key]):
            return "-"
        return format(row[key], plain[key]) if key in plain else f"{100 * row[key]:.1f}"

    lines = [[heading, *columns], ["---", *["--:"] * len(columns)]]
    for name, row in rows.iterrows():
        lines.append([name, *(" / ".join(cell(row, k) for k in own) for own in columns.values())])
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def print_tables(about: str, tables: Mapping[str, Callable[[float], str]]) -> None:
    """Print those of another script's tables that its command line names, or all of them."""
    parser = argparse.ArgumentParser(description=about.splitlines()[0])
    parser.add_argument("tables", nargs="*", default=list(tables))
    parser.add_argument("--fraction", type=float, default=1, help="of the usual number of studies")
    arguments = parser.parse_args()
    for name in arguments.tables:
        print(tables[name](arguments.fraction), "\n", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--fraction", type=float, default=1, help="of the usual number of studies")
    parser.add_argument("--jobs", type=int, default=-1, help="processes; by default, one a core")
    parser.add_argument("--only", default="", help="a pattern that the scenarios' names match")
    arguments = parser.parse_args()
    chosen = {name: one for name, one in SCENARIOS.items() if re.search(arguments.only, name)}
    calls = (
        delayed(rates)(name, max(round(scenario.studies * arguments.fraction), 1))
        for name, scenario in chosen.items()
    )
    table = pd.DataFrame(Parallel(arguments.jobs)(calls), list(chosen))

    def methods(rate):
        return [f"{method} {rate}" for method in ("fused", "pure", "BH")]

    without = {"Studies": ["studies"], "Any hit": methods("any")}
    without |= {"20 or more": ["fused 20", "BH 20"], "Against": ["null against"]}
    print(markdown(table[table["real"] == 0], without | {"Covered": ["covered"]}), end="\n\n")
    columns = {"Studies": ["studies"], "False hits": methods("false"), "Power": methods("power")}
    columns |= {
        "Against": ["null against", "beyond against"],
        "Count": ["count"],
        "Covered": ["covered"],
    }
    print(markdown(table[table["real"] > 0], columns))


if __name__ == "__main__":
    main()
