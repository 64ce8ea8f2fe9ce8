"""What the timed jobs share. A function that runs a peer returns its best time, and its answer."""

import os
import subprocess
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd
from threadpoolctl import threadpool_limits

HERE = Path(__file__).parent
THREADS = sorted({1, os.cpu_count()})  # Each peer gets whichever BLAS setting suits it.


def predictors(rng, rows, columns):
    """Correlated columns, their formula, and a linear predictor."""
    x = rng.normal(size=(rows, columns)) + 0.5 * rng.normal(size=(rows, 1))
    data = pd.DataFrame(x).add_prefix("x")
    return data, " + ".join(data), x @ rng.normal(0, 1 / np.sqrt(columns), columns)


def end_gap(ours, theirs):
    """The largest gap between interval ends, as a share of the interval's width."""
    ours = np.asarray(ours)
    return (np.abs(ours - np.reshape(theirs, ours.shape, order="F")) / np.diff(ours)).max()


def best_time(job, budget=3.0):
    seconds = []
    while len(seconds) < 7 and sum(seconds) < budget:
        start = time.perf_counter()
        answer = job()
        seconds.append(time.perf_counter() - start)
    return min(seconds), answer


def run(command, threads):
    environment = os.environ | {"OPENBLAS_NUM_THREADS": str(threads)}
    subprocess.run(list(map(str, command)), env=environment, check=True, capture_output=True)


def in_r(job, data, features=None):
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        data.to_csv(folder / "data.csv", index=False)
        if features is not None:
            np.asarray(features, dtype=float).T.tofile(folder / "features.bin")
        answers = []
        for threads in THREADS:
            run(["Rscript", HERE / "peers.R", job, folder, HERE], threads)
            answers.append(np.fromfile(folder / "answer.bin"))
    best = min(answers, key=lambda answer: answer[0])
    return best[0], best[1:]


def minos(data):
    """95% intervals of a logistic regression, from an analytic gradient."""
    from iminuit import Minuit

    y = data["y"].to_numpy(float)
    design = np.column_stack([np.ones(len(y)), data.drop(columns="y")])

    def cost(b):
        eta = design @ b
        return np.log1p(np.exp(eta)).sum() - y @ eta

    def job():
        fit = Minuit(
            cost,
            np.zeros(design.shape[1]),
            grad=lambda b: (1 / (1 + np.exp(-design @ b)) - y) @ design,
        )
        fit.errordef, fit.strategy = Minuit.LIKELIHOOD, 0
        fit.migrad().minos(cl=0.95)
        return np.array(
            [np.add(fit.values[name], [e.lower, e.upper]) for name, e in fit.merrors.items()]
        )

    times = []
    for threads in THREADS:
        with threadpool_limits(threads), np.errstate(all="ignore"):
            times.append(best_time(job))
    return min(times, key=lambda found: found[0])


def plink(people, genotypes):
    """Slopes or log odds ratios. The time of a run that only reads the files is taken off."""
    binary = people["y"].isin([0, 1]).all()
    n_samples, n_variants = genotypes.shape
    with tempfile.TemporaryDirectory() as name:
        stem = Path(name) / "study"
        codes = np.pad(
            np.array([3, 2, 0, 1], dtype=np.uint8)[np.where(genotypes < 0, 3, genotypes).T],
            ((0, 0), (0, -n_samples % 4)),
        )
        packed = (codes.reshape(n_variants, -1, 4) << np.array([0, 2, 4, 6], dtype=np.uint8)).sum(
            axis=2, dtype=np.uint8
        )
        stem.with_suffix(".bed").write_bytes(b"\x6c\x1b\x01" + packed.tobytes())
        stem.with_suffix(".bim").write_text(
            "".join(f"1 v{j} 0 {j + 1} A G\n" for j in range(n_variants))
        )
        stem.with_suffix(".fam").write_text(
            "".join(
                f"s{i} s{i} 0 0 0 {y + 1 if binary else y}\n" for i, y in enumerate(people["y"])
            )
        )
        ids = [f"s{i}" for i in range(n_samples)]
        covariates = pd.DataFrame({"#FID": ids, "IID": ids}).join(people.drop(columns="y"))
        covariates.to_csv(stem.with_suffix(".cov"), sep="\t", index=False)
        base = [
            "plink2",
            "--bfile",
            stem,
            "--covar",
            stem.with_suffix(".cov"),
            "--threads",
            THREADS[-1],
            "--out",
            stem,
        ]
        reading = best_time(lambda: run([*base, "--freq", "--write-covar"], 1))[0]
        glm = [*base, "--glm", "hide-covar", "omit-ref", "no-firth"]
        seconds = min(
            best_time(lambda threads=threads: run(glm, threads))[0] for threads in THREADS
        )
        table = pd.read_csv(f"{stem}.PHENO1.glm.{'logistic' if binary else 'linear'}", sep="\t")
    return seconds - reading, (np.log(table["OR"]) if binary else table["BETA"]).to_numpy()
