"""The layers of an AnnData object, and PLINK's files."""

import pickle

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose
from scipy import sparse

import likelihoodist as lk


@pytest.mark.parametrize("backed", [False, True])
def test_a_layer_is_scanned(backed, tmp_path):
    anndata = pytest.importorskip("anndata")
    counts = np.random.default_rng(0).poisson(30, (8, 5))
    samples = pd.DataFrame({"g": np.arange(8) % 2}, list("abcdefgh"))
    layers = {"counts": sparse.csr_matrix(counts)}
    cells = anndata.AnnData(np.log(counts), samples, layers=layers)
    if backed:
        cells.write_h5ad(tmp_path / "cells.h5ad")
        cells = anndata.read_h5ad(tmp_path / "cells.h5ad", backed="r")
    depth = lk.size_factors(cells, layer="counts")
    assert_allclose(depth, lk.size_factors(counts))
    options = {"model": sm.Poisson, "exposure": depth}
    res = lk.scan("feature ~ g", features=cells, layer="counts", **options)
    assert_allclose(res.params, lk.scan("feature ~ g", samples, features=counts, **options).params)
    with pytest.raises(ValueError, match=r"no layer 'raw'\. `layer` is one of 'counts'"):
        lk.scan("feature ~ g", features=cells, layer="raw")


def test_only_anndata_has_layers():
    with pytest.raises(TypeError, match="layer of an AnnData object"):
        lk.scan("feature ~ x", {"x": [0, 1, 2]}, features=np.eye(3), layer="counts")


def test_plink_files_are_read_in_blocks(tmp_path):
    bed_reader = pytest.importorskip("bed_reader")
    rng = np.random.default_rng(0)
    doses = rng.binomial(2, 0.3, (250, 40)).astype(float)
    doses[rng.random(doses.shape) < 0.02] = np.nan
    doses = pd.DataFrame(doses).rename(index="p{}".format, columns="rs{}".format)
    labels = {"iid": list(doses.index), "sid": list(doses.columns)}
    bed_reader.to_bed(tmp_path / "study.bed", doses.to_numpy(copy=True), properties=labels)
    people = pd.DataFrame({"id": doses.index, "case": rng.integers(2, size=250)})[::-1]
    ours, expected = (
        lk.scan("case ~ feature", people, features=features, model=sm.Logit)
        for features in (bed_reader.open_bed(tmp_path / "study.bed"), doses)
    )
    saved = pickle.dumps(ours)
    assert len(saved) < len(pickle.dumps(expected)) - doses.size * 4
    ours = pickle.loads(saved)
    pd.testing.assert_frame_equal(ours.feature_table(), expected.feature_table())
    assert_allclose(
        ours.support_int(cols=["rs9", "rs2"]), expected.support_int(cols=["rs9", "rs2"])
    )
    assert_allclose(ours.profile("rs3")([0.1, 0.2]), expected.profile("rs3")([0.1, 0.2]))
