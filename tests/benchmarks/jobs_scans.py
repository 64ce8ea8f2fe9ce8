"""Scans of many features, and their fusion. `speed.py` says what a job is."""

import numpy as np
import pandas as pd
import statsmodels.api as sm
from peers import in_r, plink, predictors
from scipy import sparse
from scipy.special import expit

import likelihoodist as lk


def estimate_gap(table, theirs):
    """The largest gap between estimates, in standard errors, among features whose status is ok.

    The peers for counts estimate dispersions differently, and PLINK's logistic regression works
    in single precision. A separated feature has no estimate, and an outlier leaves out a count.
    """
    gaps = (np.abs(table["estimate"] - theirs) / table["se"])[table["status"] == "ok"]
    return gaps.max() if gaps.count() > 0.98 * len(table) else np.inf


def pvalue_gap(table, theirs):
    return np.abs(np.log(table["pvalue"] / theirs)).max()


def linear_scan(rng, size, prior="trend"):
    samples = pd.DataFrame({"group": np.arange(100) % 2, "age": rng.normal(size=100)})
    count = int(20_000 * size)
    effects = np.outer(samples["group"], rng.normal(size=count) * (rng.uniform(size=count) < 0.1))
    features = pd.DataFrame(
        effects + rng.normal(size=(100, count)) * np.sqrt(6 / rng.chisquare(6, count))
    )

    def ours():
        options = {"term": "group", "moderate": True, "prior": prior}
        return lk.scan(
            "feature ~ group + age", samples, features=features, **options
        ).feature_table()

    if prior == "constant":
        return ours, [("limma", 3, lambda: in_r("limma", samples, features), pvalue_gap, 1e-6)]
    # The two trends are smoothed differently, so only the time is compared.
    peer = "limma, trend and robust", 3, lambda: in_r("limma_trend", samples, features), None, None
    return ours, [peer]


def constant_prior_scan(rng, size):
    return linear_scan(rng, size, "constant")


def clustered_scan(rng, size):
    """Both use CR2, with Bell and McCaffrey's degrees of freedom."""
    samples = pd.DataFrame({"site": rng.integers(20, size=100), "age": rng.normal(size=100)})
    samples["group"], count = samples["site"] % 2, int(1000 * size)
    features = rng.normal(size=(100, count)) + rng.normal(size=(20, count))[samples["site"]]

    def ours():
        options = {"term": "group", "cov_type": "cluster", "cov_kwds": {"groups": "site"}}
        return lk.scan(
            "feature ~ group + age", samples, features=features, **options
        ).feature_table()

    return ours, [("estimatr", 2, lambda: in_r("estimatr", samples, features), pvalue_gap, 1e-6)]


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

    return ours, [("edgeR", 4, lambda: in_r("edger", samples, features), estimate_gap, 0.2)]


def time_course():
    times = np.tile(np.repeat([0, 15, 30, 60, 120, 180], 3), 2)
    return pd.DataFrame({"strain": np.repeat(["mut", "wt"], 18), "time": times})


def joint_scan(rng, size):
    """Do the strains differ at any time? The table of coefficients is part of limma's answer."""
    samples, count = time_course(), int(20_000 * size)
    features = rng.normal(size=(36, count)) * np.sqrt(6 / rng.chisquare(6, count))

    def ours():
        options = {"term": ["strain", "strain:C(time)"], "prior": "constant"}
        res = lk.scan("feature ~ strain * C(time)", samples, features=features, **options)
        return res.feature_table().join(res.coefs)

    return ours, [("limma", 2, lambda: in_r("limma_f", samples, features), pvalue_gap, 1e-6)]


def spline_counts(rng, size):
    """A tenth of the genes have under one count a sample, so many of those are separated."""
    samples, count = time_course(), int(7000 * size)
    trend = np.outer(np.log1p(samples["time"]) / 5, rng.normal(0, 0.5, count))
    mean = np.exp(rng.normal(3.5, 2.7, count) + trend)
    features = rng.negative_binomial(10, 10 / (10 + mean))

    def ours():
        formula, terms = "feature ~ strain * bs(time, df=4)", ["strain", "strain:bs(time, df=4)"]
        options = {"model": sm.NegativeBinomial, "exposure": 1, "term": terms}
        return lk.scan(formula, samples, features=features, **options).feature_table()

    def gap(table, theirs):
        """The dispersions are estimated differently, so the p-values' ranks are compared."""
        return 1 - table["pvalue"].corr(pd.Series(theirs), method="spearman")

    return ours, [("edgeR", 2, lambda: in_r("edger_spline", samples, features), gap, 0.02)]


def cell_scan(rng, size, moderate=False):
    """Single cells, with most counts 0. Like glmGamPoi, each gene uses its own dispersion."""
    n_cells, n_genes = 3000, int(2000 * size)
    cells = pd.DataFrame({"group": np.arange(n_cells) % 2, "size": rng.lognormal(0, 0.4, n_cells)})
    effects = rng.normal(0, 0.5, n_genes) * (rng.uniform(size=n_genes) < 0.1)
    mean = np.outer(cells["size"], rng.lognormal(-2, 1.5, n_genes) + 0.01)
    mean *= np.exp(np.outer(cells["group"], effects))
    shape = 1 / rng.lognormal(-0.7, 0.5, n_genes)
    counts = rng.negative_binomial(shape, shape / (shape + mean))
    features = sparse.csr_array(counts)

    def ours():
        options = {"model": sm.NegativeBinomial, "exposure": "size", "moderate": moderate}
        return lk.scan("feature ~ group", cells, features=features, **options).feature_table()

    gap = None if moderate else estimate_gap
    return ours, [("glmGamPoi", 4, lambda: in_r("glmgampoi", cells, counts), gap, 0.05)]


def moderated_cell_scan(rng, size):
    """The default shares dispersions between genes, so only the times are compared."""
    return cell_scan(rng, size, moderate=True)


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

    return ours, [("PLINK 2", 1, lambda: plink(people, genotypes), estimate_gap, 1e-2)]


def cohort(rng, n_people, n_variants, missing):
    """Ten covariates, and genotypes with -9 where missing. Over a third are rarer than 1%."""
    people, right, eta = predictors(rng, n_people, 10)
    frequencies = np.exp(rng.uniform(np.log(0.001), np.log(0.5), n_variants))
    genotypes = np.empty((n_people, n_variants), dtype=np.int8)
    for row in genotypes:
        row[:] = (rng.uniform(size=(2, n_variants)) < frequencies).sum(axis=0)
    eta = eta / 2 + genotypes[:, :10] @ rng.normal(0, 0.2, 10)
    for row in genotypes:
        row[rng.uniform(size=n_variants) < missing] = -9
    return people, f"y ~ feature + {right}", eta, genotypes


def logistic_variants(rng, size):
    people, formula, eta, genotypes = cohort(rng, 8000, int(8000 * size), 0.01)
    people["y"] = rng.binomial(1, expit(eta - 0.5))

    def ours():
        options = {"model": sm.Logit, "missing_value": -9}
        return lk.scan(formula, people, features=genotypes, **options).feature_table()

    return ours, [("PLINK 2", 2, lambda: plink(people, genotypes), estimate_gap, 1e-2)]


def float_variants(rng, size):
    """Single-precision doses with NaN, as PLINK's files are read, and 18% cases."""
    people, right, eta = predictors(rng, 7000, 9)
    count = int(5000 * size)
    genotypes = rng.binomial(2, rng.uniform(0.01, 0.5, count), (7000, count)).astype(np.int8)
    eta = eta / 2 + (genotypes[:, :10] - genotypes[:, :10].mean(axis=0)) @ rng.normal(0, 0.2, 10)
    people["y"] = rng.binomial(1, expit(eta - 1.65))
    genotypes[rng.random(genotypes.shape, np.float32) < 0.01] = -9
    doses = np.where(genotypes < 0, np.float32(np.nan), genotypes)

    def ours():
        formula = f"y ~ feature + {right}"
        return lk.scan(formula, people, features=doses, model=sm.Logit).feature_table()

    return ours, [("PLINK 2", 2, lambda: plink(people, genotypes), estimate_gap, 1e-2)]


def linear_variants(rng, size, missing=0.01):
    people, formula, eta, genotypes = cohort(rng, 8000, int(8000 * size), missing)
    people["y"] = eta + rng.normal(size=len(eta))

    def ours():
        options = {"missing_value": -9} if missing else {}
        return lk.scan(formula, people, features=genotypes, **options).feature_table()

    goal = 2 if missing else 1
    return ours, [("PLINK 2", goal, lambda: plink(people, genotypes), estimate_gap, 1e-4)]


def complete_variants(rng, size):
    return linear_variants(rng, size, 0)


def fusion(rng, size):
    count = int(1e6 * size)
    z = rng.normal(size=count) + rng.normal(0, 3, count) * (rng.uniform(size=count) < 0.1)
    peer = ("qvalue", 2, lambda: in_r("qvalue", pd.DataFrame({"z": z})), None, None)
    return lambda: lk.from_estimates(z, 1.0).fuse().feature_table(), [peer]


JOBS = [
    linear_scan,
    constant_prior_scan,
    clustered_scan,
    count_scan,
    joint_scan,
    spline_counts,
    cell_scan,
    moderated_cell_scan,
    variant_scan,
    logistic_variants,
    float_variants,
    linear_variants,
    complete_variants,
    fusion,
]
