"""Comparisons of scans with edgeR and limma, and the memory figure of vignettes/speed.md.

    python tests/benchmarks/scan_studies.py [edger] [limma] [memory]

With no argument all of them run. `edger` and `limma` need Rscript with those packages, and
`memory` writes a file of 1 GB to the temporary directory. The exit status is 1 if a goal is missed.
"""

import subprocess
import sys
import tempfile
import time
import tracemalloc
from pathlib import Path

import numpy as np
import pandas as pd
import statsmodels.api as sm
from scipy import special

import likelihoodist as lk

GENES = 10_000
NEGBIN = {"model": sm.NegativeBinomial, "exposure": "depth"}


def two_groups(rng, each):
    depth = np.exp(rng.normal(0, 0.2, 2 * each))
    return pd.DataFrame({"treated": np.repeat([0, 1], each), "depth": depth})


def effects(rng, share):
    """Return the sign of each gene's effect, or 0."""
    return rng.choice([-1, 1], GENES) * (np.arange(GENES) < share * GENES)


def expression(rng, samples, signs):
    """Variances differ among genes, and an effect is 4 standard errors."""
    sd = np.sqrt(4 / rng.chisquare(4, GENES))
    shift = 4 * np.sqrt(4 / len(samples)) * np.outer(samples["treated"], signs)
    return sd * (shift + rng.normal(size=shift.shape))


def dispersions(rng, mean, kind):
    trend = 0.05 + 1 / mean
    if kind == "inverse chi-square":
        return trend * 10 / rng.chisquare(10, GENES)
    return trend * np.exp(rng.normal(0, 0.7, GENES)) if kind == "log-normal" else trend


def counts(rng, samples, signs, kind, log_fold):
    mean = np.exp(rng.normal(4, 1.6, GENES))
    alpha = dispersions(rng, mean, kind)
    shift = np.outer(samples["treated"] - 0.5, signs * log_fold)
    mean = samples[["depth"]].to_numpy() * mean * np.exp(shift)
    return rng.poisson(mean * rng.gamma(1 / alpha, alpha, mean.shape))


def in_r(script, matrices):
    """Run R on each matrix `y`, with genes in rows, and read back each `out`."""
    with tempfile.TemporaryDirectory() as folder:
        for j, matrix in enumerate(matrices):
            np.savetxt(Path(folder, f"{j}.in"), matrix.T, fmt="%.17g")
        loop = (
            f"for (j in 0:{len(matrices) - 1}) {{ y <- as.matrix(read.table(paste0(j, '.in'), "
            f"na.strings='nan')); {script}; "
            "write.table(out, paste0(j, '.out'), row.names=FALSE, col.names=FALSE, na='nan') }"
        )
        subprocess.run(["Rscript", "-e", loop], cwd=folder, check=True)
        return [np.loadtxt(Path(folder, f"{j}.out")) for j in range(len(matrices))]


def edger(studies=8):
    """At 4 against 4, the top genes hold as many true ones as edgeR's, within simulation error."""
    script = (
        "X <- cbind(1, rep(0:1, each=4)); d <- edgeR::DGEList(y[-1, ], lib.size=1e6 * y[1, ]); "
        "fit <- edgeR::glmQLFit(edgeR::estimateDisp(d, X), X); "
        "out <- edgeR::glmQLFTest(fit)$table$PValue"
    )
    met, tops = True, (100, 300, 1000)
    for kind in ("log-normal", "inverse chi-square", "on the trend"):
        matrices, ours = [], []
        for seed in range(studies):
            rng = np.random.default_rng([4, seed])
            samples = two_groups(rng, 4)
            y = counts(rng, samples, effects(rng, 0.1), kind, rng.uniform(0.3, 1.2, GENES))
            matrices.append(np.column_stack([samples["depth"], y]))
            res = lk.scan("feature ~ treated", samples, features=y, **NEGBIN)
            ours.append(res.feature_table()["pvalue"].to_numpy())
        found = np.array(
            [
                [[(np.argsort(p)[:top] < GENES / 10).sum() for top in tops] for p in pair]
                for pair in zip(ours, in_r(script, matrices), strict=True)
            ]
        )
        gaps = found[:, 0] - found[:, 1]
        errors = gaps.std(axis=0, ddof=1) / np.sqrt(studies)
        for top, (mine, theirs), error in zip(tops, found.mean(axis=0).T, errors, strict=True):
            print(
                f"{kind:18} top {top:4}: {mine:.1f} true, edgeR {theirs:.1f} (se of gap "
                f"{error:.1f})"
            )
        met &= (gaps.mean(axis=0) >= -2 * errors).all()
    return met


def limma():
    """Moderated t agrees with limma's, with missing values, perfect fits and equal variances."""
    rng = np.random.default_rng(5)
    samples = two_groups(rng, 3)
    gappy = expression(rng, samples, effects(rng, 0.1))
    gappy[rng.random(gappy.shape) < 0.2] = np.nan
    gappy[:, :50] = np.outer(samples["treated"], np.arange(1.0, 51))
    gappy = gappy[:, (~np.isnan(gappy)).sum(axis=0) > 1]
    alike = rng.normal(size=(6, 500))
    alike /= np.sqrt(alike[:3].var(axis=0) + alike[3:].var(axis=0)) * rng.uniform(1, 1.5, 500)
    script = (
        "fit <- suppressWarnings(limma::eBayes(limma::lmFit(y, cbind(1, rep(0:1, each=3))))); "
        "out <- cbind(fit$t[, 2], fit$p.value[, 2])"
    )
    worst = 0.0
    for values, theirs in zip((gappy, alike), in_r(script, [gappy, alike]), strict=True):
        res = lk.scan("feature ~ treated", samples, features=values, prior="constant")
        ours = np.column_stack([res.tvalues, res.feature_table()["pvalue"]])
        assert (np.isnan(ours) == np.isnan(theirs)).all()
        worst = max(worst, np.nanmax(np.abs(ours / theirs - 1)))
    print(f"largest relative difference {worst:.1e}")
    return worst < 1e-6


def memory(n=2000, variants=500_000):
    """Mapped int8 predictors need under 1 GiB, and ten times as many at most 12x the time."""
    rng = np.random.default_rng(6)
    people = pd.DataFrame(rng.normal(size=(n, 3)), columns=["a", "b", "c"])
    people["case"] = rng.binomial(1, special.expit(people["a"] / 2))
    with tempfile.TemporaryDirectory() as folder:
        genotypes = np.memmap(Path(folder, "genotypes"), np.int8, "w+", shape=(n, variants))
        frequency = (256 * rng.uniform(0.05, 0.5, variants)).astype(np.uint8)
        for row in genotypes:
            row[:] = (rng.integers(0, 256, (2, variants), np.uint8) < frequency).sum(axis=0)

        def run(count):
            started = time.process_time()
            features = genotypes[:, :count]
            res = lk.scan("case ~ feature + a + b + c", people, features=features, model=sm.Logit)
            res.feature_table()
            return res, time.process_time() - started

        small, large = min(run(variants // 10)[1] for _ in range(2)), run(variants)[1]
        tracemalloc.start()
        run(variants)[0].fuse().feature_table()
        peak = tracemalloc.get_traced_memory()[1] / 2**20
        tracemalloc.stop()
    print(
        f"peak {peak:.0f} MiB with fusion; {large:.1f} s of CPU, {large / small:.1f} times a tenth"
    )
    return peak < 1024 and large < 12 * small


if __name__ == "__main__":
    known = {study.__name__: study for study in (edger, limma, memory)}
    missed = []
    for name in sys.argv[1:] or known:
        print(f"\n{known[name].__doc__}")
        missed += [] if known[name]() else [name]
    sys.exit(f"\nMissed: {', '.join(missed)}" if missed else 0)
