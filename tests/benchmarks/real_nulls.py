"""How often fused weights mislead on real data, beside Benjamini and Hochberg's procedure.

    python tests/benchmarks/real_nulls.py [--fraction 0.1] [--jobs 2]

It prints the tables of real data in vignettes/error-rates.md. A random split of samples that all
come from one group is a null study with real correlation, tails and hidden batches. Adding effects
to some of its features gives a study whose truth is known. The yeast counts are read from
../shared/reference/data, and are skipped where that is absent.
"""

import argparse
from functools import cache
from pathlib import Path

import numpy as np
import pandas as pd
import statsmodels.api as sm
from error_rates import HIT, beyond_the_hits, markdown, rejected
from joblib import Parallel, delayed

import likelihoodist as lk

DATA = Path(__file__).parents[3] / "shared" / "reference" / "data"
SIZES = (3, 6, 12)
SPIKED_SHARE, SPIKE = 0.08, 3.5  # The share of features with an effect, and its standard errors.
# The splits of each group at each size, without and with effects.
SPLITS = {"Golub": (300, 40), "Yeast": (80, 10)}
ROUTES = (
    "wide",
    "wide; 10 groups",
    "wide; covariate",
    "long",
    "long; 22 groups",
    "p-values",
    "p-values; 10 groups",
)


@cache
def groups_of(study: str) -> list[pd.DataFrame]:
    """Return the features of each set of samples that differ by nothing that is known."""
    if study == "Golub":
        samples, expression = lk.datasets.load_golub()
        return [expression[samples["leukemia"] == "ALL"]]
    samples = pd.read_csv(DATA / "yeast_samples.csv", index_col="sample").query("~excluded")
    counts = pd.read_csv(DATA / "yeast_counts.csv.gz", index_col=0)
    return [counts.loc[own.index] for _, own in samples.groupby("strain")]


@cache
def spread_of(study: str, group: int) -> np.ndarray:
    """Return each feature's standard deviation in the whole group; for counts, that of the log."""
    values = groups_of(study)[group].to_numpy()
    if study != "Golub":
        values = np.log((values + 0.5) / lk.size_factors(values)[:, None])
    return values.std(axis=0, ddof=1)


def split(study: str, group: int, size: int, number: int, spiked: bool, uneven: bool = False):
    """Return the samples, the features, the scan's options, and the true effects.

    If they are `uneven`, a feature's chance of one grows with the square of its rank in spread.
    """
    rng = np.random.default_rng([list(SPLITS).index(study), group, size, number, spiked])
    everyone = groups_of(study)[group].to_numpy()
    values = everyone[rng.choice(len(everyone), 2 * size, replace=False)]
    samples = pd.DataFrame({"arm": np.repeat([0, 1], size)})
    rank = pd.Series(spread_of(study, group)).rank(pct=True).to_numpy()
    is_real = rng.random(len(rank)) < SPIKED_SHARE * spiked * (3 * rank**2 if uneven else 1)
    lowered = (samples[["arm"]].to_numpy() == rng.integers(2, size=len(is_real))) & is_real
    shifts = lowered * SPIKE * spread_of(study, group) * np.sqrt(2 / size)
    if study == "Golub":
        return samples, values - shifts, {}, shifts[0] - shifts[-1]
    values = rng.binomial(values, np.exp(-shifts))  # As if fewer reads had been taken.
    samples["depth"] = lk.size_factors(values)
    return (
        samples,
        values,
        {"model": sm.NegativeBinomial, "exposure": "depth"},
        shifts[0] - shifts[-1],
    )


def tally(
    study: str, group: int, size: int, number: int, spiked: bool, routes=ROUTES, uneven=False
) -> list:
    """Count one split's true and false hits, by each route and by BH."""
    samples, values, options, truth = split(study, group, size, number, spiked, uneven)
    options |= {"n_jobs": 1, "progress": False}
    results = {"wide": lk.scan("feature ~ arm", samples, features=values, **options)}
    p = results["wide"].feature_table()["pvalue"].to_numpy()
    results["p-values"] = lk.from_pvalues(p)
    if any(route.startswith("long") for route in routes):
        long = samples.join(pd.DataFrame(values)).melt(list(samples), var_name="gene")
        results["long"] = lk.scan("value ~ arm", long, by="gene", **options)
    hits, more, is_real = {"BH": rejected(p)}, {}, truth != 0
    # Neither statistic uses the arms, so neither says anything of a null feature's p-value.
    covariate = values.var(axis=0) if study == "Golub" else values.mean(axis=0)
    for route in routes:
        name, _, option = route.removesuffix(" groups").partition("; ")
        groups = np.arange(len(p)) * int(option) // len(p) if option.isdigit() else None
        fused = results[name].fuse(
            groups=groups, covariate=covariate if option == "covariate" else None
        )
        features = fused.feature_table()
        hits[route] = features["log_w"].to_numpy() >= HIT
        more[route] = beyond_the_hits(fused, features, truth)
    about = {"study": study, "size": size, "spiked": spiked, "real": is_real.sum()}
    return [
        about
        | more.get(route, {})
        | {"route": route, "true": (hit & is_real).sum(), "false": (hit & ~is_real).sum()}
        for route, hit in hits.items()
    ]


def rates(tallies: pd.DataFrame) -> pd.Series:
    """Pool some studies. The share of false hits is each study's own, averaged."""
    return pd.Series(
        {
            "studies": len(tallies),
            "any": (tallies["false"] > 0).mean(),
            "20": (tallies["false"] >= 20).mean(),
            "power": tallies["true"].sum() / max(tallies["real"].sum(), 1),
            "false": (tallies["false"] / (tallies["true"] + tallies["false"])).fillna(0).mean(),
        }
    )


def table(tallies: pd.DataFrame, rows: dict[str, pd.DataFrame]) -> str:
    """Lay out each row's studies, with BH's rates on the same splits beside them."""
    lines = {}
    for name, own in rows.items():
        alike = tallies["study"].isin(own["study"]) & tallies["size"].isin(own["size"])
        methods = {"fused": own, "BH": tallies[alike & (tallies["route"] == "BH")]}
        lines[name] = {"studies": (~own["spiked"]).sum()}
        for method, found in methods.items():
            null, spiked = rates(found[~found["spiked"]]), rates(found[found["spiked"]])
            lines[name] |= {f"{method} {key}": null[key] for key in ("any", "20")}
            lines[name] |= {f"{method} {key}": spiked[key] for key in ("power", "false")}
    headings = {"Any hit": "any", "20 or more": "20", "Power": "power", "False hits": "false"}
    columns = {heading: [f"fused {key}", f"BH {key}"] for heading, key in headings.items()}
    return markdown(pd.DataFrame(lines).T, {"Null studies": ["studies"]} | columns, "Data")


def count_table(rows: dict[str, pd.DataFrame]) -> str:
    """Lay out the grades for the null and the count, in each row's studies with effects."""
    lines = {}
    for name, tallies in rows.items():
        means = tallies[tallies["spiked"]].drop(columns=["study", "route"]).astype(float).mean()
        shares = {
            f"{key} against": means[f"{key} against"] / means[key] for key in ("null", "beyond")
        }
        lines[name] = dict(means) | shares | {"studies": tallies["spiked"].sum()}
    columns = {"Studies": ["studies"], "Against": ["null against", "beyond against"]}
    columns |= {"Effects": ["real"], "Count": ["count"], "Covered": ["covered"]}
    return markdown(pd.DataFrame(lines).T, columns, "Data")


def covariate_table(fraction: float) -> str:
    """Compare fusion with and without a covariate, where variable genes hold most effects."""
    routes, lines = ("wide", "wide; covariate"), {}
    for size in SIZES:
        numbers = range(max(round(SPLITS["Golub"][1] * fraction), 1))
        found = pd.DataFrame(
            [row for i in numbers for row in tally("Golub", 0, size, i, True, routes, True)]
        )
        lines[f"Golub, {size} a side"] = {"studies": len(numbers)} | {
            f"{route} {key}": rate
            for route, rows in found.groupby("route")
            for key, rate in rates(rows).items()
        }
    methods = (*routes[::-1], "BH")
    columns = {
        name: [f"{method} {key}" for method in methods]
        for name, key in (("Power", "power"), ("False hits", "false"))
    }
    return markdown(pd.DataFrame(lines).T, {"Studies": ["studies"]} | columns, "Data")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--fraction", type=float, default=1, help="of the usual number of splits")
    parser.add_argument("--jobs", type=int, default=-1, help="processes; by default, one a core")
    arguments = parser.parse_args()
    calls = [
        delayed(tally)(study, group, size, number, spiked)
        for study in list(SPLITS)[: 2 if DATA.is_dir() else 1]
        for group in range(len(groups_of(study)))
        for size in SIZES
        for spiked in (False, True)
        for number in range(max(round(SPLITS[study][spiked] * arguments.fraction), 1))
    ]
    tallies = pd.DataFrame([row for rows in Parallel(arguments.jobs)(calls) for row in rows])
    fused = tallies[tallies["route"] != "BH"]
    by_route = {", ".join(key): rows for key, rows in fused.groupby(["study", "route"], sort=False)}
    wide = fused[fused["route"] == "wide"].groupby(["study", "size"], sort=False)
    by_size = {f"{study}, {size} a side": rows for (study, size), rows in wide}
    print(table(tallies, by_route), table(tallies, by_size), sep="\n\n", end="\n\n")
    print(count_table(by_size | {name: rows for name, rows in by_route.items() if "wide;" in name}))
    print("", covariate_table(arguments.fraction), sep="\n")


if __name__ == "__main__":
    main()
