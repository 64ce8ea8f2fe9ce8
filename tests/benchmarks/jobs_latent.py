"""Timed jobs of latent factors, gene sets and combined studies. See speed.py."""

from functools import partial

import numpy as np
import pandas as pd
from peers import in_r

import likelihoodist as lk


def arrays(rng, size):
    """24 samples with three hidden factors, and effects in a twentieth of the genes."""
    n_genes = int(12_000 * size)
    samples = pd.DataFrame({"group": np.arange(24) % 2})
    values = rng.normal(size=(24, n_genes)) * rng.lognormal(0, 0.3, n_genes)
    values += rng.normal(size=(24, 3)) @ rng.normal(0, 0.7, (3, n_genes))
    values += np.outer(samples["group"], rng.normal(0, 2, n_genes) * (rng.random(n_genes) < 0.05))
    return samples, pd.DataFrame(values + rng.normal(8, 2, n_genes)).add_prefix("gene")


def latent(rng, size):
    samples, values = arrays(rng, size)

    def ours():
        result = lk.scan("feature ~ group", samples, features=values, latent=3)
        return result.feature_table()["estimate"].to_numpy()

    def gap(ours, theirs):  # The methods differ, so their estimates can only be alike.
        return 1 - np.corrcoef(ours, theirs)[0, 1]

    return ours, [("sva and limma", 4, partial(in_r, "sva", samples, values), gap, 0.02)]


def enrichment(rng, size):
    samples, values = arrays(rng, size)
    names, steps = values.columns, np.arange(1, 81) ** 2 // 2 + np.arange(1, 81)
    sets = {i: names[(4 * i + steps) % len(names)].tolist() for i in range(len(names) // 4)}
    result = lk.scan("feature ~ group", samples, features=values, moderate=True, prior="constant")

    def ours():
        return result.enrichment(sets).feature_table()["pvalue"].to_numpy()

    def gap(ours, theirs):
        return np.abs(ours / theirs - 1).max()

    return ours, [("camera", 2, partial(in_r, "camera", samples, values), gap, 1e-3)]


def combine(rng, size):
    """Two studies of a million named features, in different orders: the common effects' table."""
    count = int(1_000_000 * size)
    data = pd.DataFrame(rng.normal(size=(count, 2)), columns=["b1", "b2"])
    data = data.assign(se1=rng.uniform(0.5, 1.5, count), se2=rng.uniform(0.5, 1.5, count))
    data["id1"] = "rs" + data.index.astype(str)
    data["id2"] = rng.permutation(data["id1"].to_numpy())
    own = {i: data.set_index(f"id{i}").rename_axis("id") for i in (1, 2)}
    studies = {i: lk.from_estimates(rows[f"b{i}"], rows[f"se{i}"]) for i, rows in own.items()}

    def ours():
        return lk.combine(studies).feature_table()["qvalue"].to_numpy()

    def gap(ours, theirs):
        return np.abs(ours - theirs).max()

    return ours, [("base R", 1, partial(in_r, "combine", data), gap, 1e-9)]


JOBS = [latent, enrichment, combine]
