"""The rows of `null_rates.py` for the quantities of a regression."""

import numpy as np
import statsmodels.api as sm
from scipy import special

import likelihoodist as lk


def six_groups(size, **options):
    def fit(rng):
        data = {"g": np.repeat(list("abcdef"), size), "y": rng.normal(size=6 * size)}
        return lk.evidence("y ~ g", data, **options)

    return fit


def factorial(**options):
    """Cells of 2 to 4 rows in four blocks. Only the factor b has an effect."""

    def fit(rng):
        cell = np.repeat(np.arange(6), [2, 4, 3, 3, 4, 2])
        x, b, block = cell % 2, cell // 2, np.arange(18) % 4
        y = rng.normal(b + ("groups" in options) * rng.normal(size=4)[block])
        return lk.evidence("y ~ C(b) * x", {"x": x, "b": b, "block": block, "y": y}, **options)

    return fit


def trial(rows, margin=0.0, formula="x + age", **options):
    """The treatment x changes every patient's risk by `margin`."""

    def fit(rng):
        data = {"x": np.arange(rows) % 2, "age": rng.normal(size=rows)}
        risks = special.expit(0.5 * data["age"]) if not margin else 0.8 + margin * data["x"]
        data |= {"y": rng.binomial(1, risks), "site": np.arange(rows) * 4 // rows}
        data["dose"] = rng.uniform(size=rows)
        return lk.evidence(f"y ~ {formula}", data, **({"model": sm.Logit} | options))

    return fit


def first(quantities):
    """Judge the first row of some quantities."""
    return lambda res: quantities(res).feature_table().head(1).set_axis(["x"])


def any_hit(quantities):
    """Judge a fusion by its largest weight. Its p-values are not fused, so they do not count."""

    def table(res):
        rows = quantities(res).fuse().feature_table()
        return rows.nlargest(1, "log_w").assign(pvalue=1.0).set_axis(["x"])

    return table


PAIRS = any_hit(lambda res: res.contrasts("g"))
TERMS = lk.RegressionResults.term_table
DIFFERENCE = first(lambda res: res.effects("x"))
BLOCKS = {"model": sm.MixedLM, "groups": "block"}

# Each row's fit, and the table in which to find x.
QUANTITIES = {
    "contrasts, fused, any hit, 6 groups of 3": (six_groups(3), PAIRS),
    "contrasts, fused, any hit, 6 groups of 20": (six_groups(20), PAIRS),
    "contrasts, fused, any hit, HC3, 6 groups of 5": (six_groups(5, cov_type="HC3"), PAIRS),
    "contrasts, a factorial of 18 rows": (factorial(), first(lambda res: res.contrasts("x"))),
    "marginal_means, a factorial of 18 rows": (
        factorial(),
        first(lambda res: res.marginal_means("x").with_null(1.0)),
    ),
    "term_table, a factorial of 18 rows": (factorial(), TERMS),
    "term_table, HC3, a factorial of 18 rows": (factorial(cov_type="HC3"), TERMS),
    "term_table, MixedLM, 18 rows in 4 blocks": (factorial(**BLOCKS), TERMS),
    "term_table, Logit, 40 rows": (trial(40, formula="x * age"), TERMS),
    "derive, a ratio of two means, a factorial of 18 rows": (
        factorial(),
        first(lambda res: res.derive("C(b)[T.1] / C(b)[T.2]").with_null(0.5)),
    ),
    "effects, risk difference, 40 rows": (trial(40, formula="x * age"), DIFFERENCE),
    "effects, risk difference at a margin of -0.1, 60 rows": (
        trial(60, -0.1),
        first(lambda res: res.effects("x").with_null(-0.1)),
    ),
    "effects, risk ratio, Poisson with HC0, 40 rows": (
        trial(40, formula="x * age", model=sm.Poisson, cov_type="HC0"),
        first(lambda res: res.effects("x", measure="ratio")),
    ),
    "effects, mean slope, 40 rows": (
        trial(40, formula="dose * age"),
        first(lambda res: res.effects("dose")),
    ),
    "effects, fused, any hit, 4 subgroups of 30": (
        trial(120, formula="x * C(site)"),
        any_hit(lambda res: res.effects("x", by="site")),
    ),
}
