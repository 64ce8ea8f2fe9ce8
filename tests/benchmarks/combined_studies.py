"""How often combined studies mislead, and their power beside Benjamini and Hochberg's procedure.

    python tests/benchmarks/combined_studies.py [replication] [common] [real] [--fraction 0.1]

It prints tables for vignettes/error-rates.md. Effects are in standard errors of one study. BH's
procedure is given Benjamini and Heller's partial conjunction p-values, worked out here with SciPy.
"""

import numpy as np
import pandas as pd
import statsmodels.api as sm
from error_rates import HIT, markdown, print_tables, rejected
from scipy import special, stats

import likelihoodist as lk

# The features, the studies, `at_least`, the degrees of freedom, the size of an effect, and how many
# features have one: in every study, in one study too few, and in every study with mixed signs.
SCENARIOS = {
    "None of 5,000": (5000, 2, 2, None, 0, (0, 0, 0)),
    "1,500 of 5,000 in one study": (5000, 2, 2, None, 6, (0, 1500, 0)),
    "All 20 in one study": (20, 2, 2, None, 6, (0, 20, 0)),
    "250 in both, 1,000 in one, at 4": (5000, 2, 2, None, 4, (250, 1000, 0)),
    "250 in both, 4,000 in one, at 4": (5000, 2, 2, None, 4, (250, 4000, 0)),
    "50 in both, 1,000 in one, at 5": (5000, 2, 2, None, 5, (50, 1000, 0)),
    "1,000 in both, 1,000 in one, at 3": (5000, 2, 2, None, 3, (1000, 1000, 0)),
    "500 in both, 500 in one, 500 opposed, at 3.5": (5000, 2, 2, None, 3.5, (500, 500, 500)),
    "500 in both, 1,000 in one, at 6, on 6 df": (5000, 2, 2, 6, 6, (500, 1000, 0)),
    "10 of 100 in both, 30 in one, at 4": (100, 2, 2, None, 4, (10, 30, 0)),
    "2 of 4 studies: 250 in all, 2,000 in one, at 3": (5000, 4, 2, None, 3, (250, 2000, 0)),
    "3 of 3 studies: 250 in all, 2,000 in two, at 4": (5000, 3, 3, None, 4, (250, 2000, 0)),
}


def partial_conjunction(z: np.ndarray, needed: int) -> np.ndarray:
    """Return the p-values of one sign in `needed` studies, given scores as studies by features."""
    weakest = (np.sort(stats.norm.logsf(side * z), axis=0)[needed - 1 :] for side in (1, -1))
    sides = [stats.chi2.sf(-2 * logs.sum(axis=0), 2 * len(logs)) for logs in weakest]
    return np.minimum(2 * np.minimum(*sides), 1)


def tally(combined, z: np.ndarray, needed: int, is_real: np.ndarray) -> dict[str, float]:
    fused = combined.fuse()
    table, row = fused.feature_table(), fused.aggregate_table().loc["all"]
    against = table["grade"].astype(str).str.endswith("against").to_numpy()
    found = {"real": is_real.sum(), "count": row["count"], "against": against[is_real].sum()}
    found |= {"high": row["count_lower"] > is_real.sum(), "low": row["count_upper"] < is_real.sum()}
    methods = {"fused": table["log_w"].to_numpy() >= HIT}
    for name, hits in (methods | {"BH": rejected(partial_conjunction(z, needed))}).items():
        false = (hits & ~is_real).sum()
        found |= {f"{name} any": false > 0, f"{name} false": false / max(hits.sum(), 1)}
        found[f"{name} power"] = (hits & is_real).sum() / max(is_real.sum(), 1)
    return found


def laid_out(tallies: dict[str, list[dict[str, float]]]) -> str:
    table = pd.DataFrame({k: pd.DataFrame(v).astype(float).mean() for k, v in tallies.items()}).T
    table["studies"] = [len(rows) for rows in tallies.values()]
    table["against"] /= table["real"].clip(lower=1)
    headings = {"Any false hit": "any", "False hits": "false", "Power": "power"}
    columns = {heading: [f"fused {key}", f"BH {key}"] for heading, key in headings.items()}
    columns |= {"Real, graded against": ["against"], "Count": ["count"]}
    columns |= {"Its interval: too high / too low": ["high", "low"]}
    return markdown(table, {"Studies": ["studies"]} | columns, "Effects")


def replication_table(fraction: float) -> str:
    tallies = {}
    for number, (name, (size, n, needed, df, effect, counts)) in enumerate(SCENARIOS.items()):
        rng, tallies[name] = np.random.default_rng(number), []
        kind = np.repeat([0, 1, 2, 3], [*counts, size - sum(counts)])
        for _ in range(max(round((100 if size > 100 else 400) * fraction), 1)):
            place = rng.permuted(np.tile(np.arange(n)[:, None], size), axis=0)
            pattern = np.choose(kind, [1, place < needed - 1, (-1) ** place, 0])
            estimates = effect * pattern * rng.choice([-1, 1], size) + rng.normal(size=(n, size))
            se = np.sqrt(rng.chisquare(df, (n, size)) / df) if df else np.ones((n, size))
            z = stats.norm.ppf(stats.t.cdf(estimates / se, df)) if df else estimates
            studies = {i: lk.from_estimates(estimates[i], se[i], df_resid=df) for i in range(n)}
            tallies[name].append(tally(lk.combine(studies, at_least=needed), z, needed, kind == 0))
    return laid_out(tallies)


def real_table(fraction: float) -> str:
    """Split leukaemias of one kind into two studies, and add effects of 5 standard errors."""
    samples, expression = lk.datasets.load_chiaretti()
    everyone = expression[samples["mutation"].eq("NEG") & samples["lineage"].eq("B")].to_numpy()
    everyone, tallies = everyone[:, ::4], {}
    for size in (3, 10):
        for both in (0, 0.08):
            rng, arm = np.random.default_rng(size), np.repeat([0, 1], size)
            rows = tallies[f"{size} a side: {both:.0%} in both, 30% in one"] = []
            for _ in range(max(round((100 if both else 200) * fraction), 1)):
                values = everyone[rng.permutation(len(everyone))[: 4 * size]].reshape(
                    2, 2 * size, -1
                )
                kind = rng.choice(4, everyone.shape[1], p=[0.15, 0.15, both, 0.7 - both])
                shift = (
                    5 * np.sqrt(2 / size) * everyone.std(axis=0) * rng.choice([-1, 1], len(kind))
                )
                studies = {
                    i: lk.scan(
                        "feature ~ arm",
                        {"arm": arm},
                        features=values[i] + np.outer(arm, shift * np.isin(kind, [i, 2])),
                    )
                    for i in range(2)
                }
                z = np.array(
                    [np.sign(s.params) * stats.norm.isf(s.pvalues / 2) for s in studies.values()]
                )
                rows.append(tally(lk.combine(studies, at_least=2), z, 2, kind == 2))
    return laid_out(tallies)


def common_table(fraction: float) -> str:
    """Show the share of null p-values below each level, over that level. It should be 1 or less."""
    rng, size = np.random.default_rng(0), max(round(100_000 * fraction), 1000)

    def linear(each: int, sd: float = 1, **options):
        values = sd * rng.normal(size=(2 * each, size)) / np.sqrt(rng.chisquare(4, size))
        return lk.scan("feature ~ x", {"x": [0, 1] * each}, features=values, **options)

    def counts():
        mean = np.exp(rng.normal(2, 1.5, size // 5))
        values = rng.poisson(mean * rng.gamma(8, 1 / 8, (6, len(mean))))
        options = {"model": sm.NegativeBinomial, "offset": np.zeros(6)}
        return lk.scan("feature ~ x", {"x": [0, 1] * 3}, features=values, **options)

    def variants():
        case = (rng.random(300) < special.expit(-2)).astype(int)
        carriers = (rng.random((300, size // 5)) < 0.015).astype(np.int8)
        return lk.scan("case ~ feature", {"case": case}, features=carriers, model=sm.Logit)

    designs = {
        "2 studies, 3 a side": lambda: [linear(3, moderate=False) for _ in range(2)],
        "2 moderated studies, 3 a side": lambda: [linear(3) for _ in range(2)],
        "8 studies, 2 a side": lambda: [linear(2, moderate=False) for _ in range(8)],
        "2 and 20 a side, alike in precision": lambda: [
            linear(2, moderate=False),
            linear(20, 3, moderate=False),
        ],
        "2 studies of counts, 3 a side": lambda: [counts() for _ in range(2)],
        "4 studies with about 4 carriers": lambda: [variants() for _ in range(4)],
    }
    lines = {}
    for name, draw in designs.items():
        table = lk.combine(dict(enumerate(draw()))).fuse().feature_table()
        p = table["pvalue"].dropna()
        lines[name] = {f"p < {level}": (p < level).mean() / level for level in (0.05, 0.01, 0.001)}
        lines[name] |= {"Features": len(p), "Hits": (table["log_w"] >= HIT).sum()}
    return pd.DataFrame(lines).T.round(2).to_string()


if __name__ == "__main__":
    print_tables(
        __doc__, {"replication": replication_table, "common": common_table, "real": real_table}
    )
