"""The layers of an AnnData object, and PLINK's files."""

import pickle

import numpy as np
import pandas as pd
import polars as pl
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
    table = expected.feature_table()
    pd.testing.assert_frame_equal(ours.feature_table()[table.columns], table)
    assert_allclose(
        ours.support_int(cols=["rs9", "rs2"]), expected.support_int(cols=["rs9", "rs2"])
    )
    assert_allclose(ours.profile("rs3")([0.1, 0.2]), expected.profile("rs3")([0.1, 0.2]))


@pytest.mark.parametrize("hold", [np.asarray, sparse.csr_matrix, sparse.csc_array])
def test_a_subset_of_an_anndata_is_scanned(hold):
    anndata = pytest.importorskip("anndata")
    counts, x = np.random.default_rng(0).poisson(30, (8, 3)), np.arange(8.0)
    cells = anndata.AnnData(hold(counts), pd.DataFrame({"x": x}, list("abcdefgh")))
    view, slopes = cells[x > 1], np.polyfit(x[2:], counts[2:], 1)[0]
    for features in (view, view.X):
        res = lk.scan("feature ~ x", view.obs, features=features)
        assert b"anndata" not in pickle.dumps(res)
        assert_allclose(res.params, slopes)
    assert_allclose(lk.size_factors(view), lk.size_factors(counts[2:]))


DOSES = np.array([0, 1, 2, 2, 1, 0, 1, 2.0])
PEOPLE = pd.DataFrame(
    {"fid": [*"DDCCBBAA"], "iid": ["1", "2"] * 4, "y": DOSES + np.resize([0.1, -0.1, 0], 8)}
)


def bed_file(folder, n_variants=1, **properties):
    bed_reader = pytest.importorskip("bed_reader")
    properties = {"fid": PEOPLE["fid"], "iid": PEOPLE["iid"]} | properties
    bed_reader.to_bed(folder / "a.bed", np.tile(DOSES[:, None], n_variants), properties=properties)
    return bed_reader.open_bed(folder / "a.bed")


def test_a_person_of_plink_is_a_family_and_an_id(tmp_path):
    bed, people = bed_file(tmp_path), PEOPLE.sort_values(["fid", "iid"])
    header = people.astype({"iid": int}).rename(columns={"fid": "#FID", "iid": "IID"})
    for data in (
        people,
        people.set_index("iid"),
        people.set_index(["iid", "fid"]),
        pl.from_pandas(header),
        {"y": PEOPLE["y"].to_numpy()},
    ):
        res = lk.scan("y ~ feature", data, features=bed)
        assert_allclose(res.params, np.polyfit(DOSES, PEOPLE["y"], 1)[0])
    # These ids are in the file's order, and the people are not.
    for data in (people.set_index("iid")[["y"]], pl.from_pandas(people[["iid", "y"]])):
        with pytest.raises(lk.InputError, match="the parts 'fid', 'iid'"):
            lk.scan("y ~ feature", data, features=bed)


def test_variants_of_plink_without_ids_and_on_x(tmp_path):
    places = {"chromosome": ["1", "1", "1", "23"], "bp_position": [5, 5, 7, 9]}
    alleles = {"allele_1": [*"TTTT"], "allele_2": [*"CCCC"]}
    bed = bed_file(tmp_path, 4, sid=[".", ".", "rs1", "."], **places, **alleles)
    res = lk.scan("y ~ feature", PEOPLE, features=bed)
    assert list(res.params.index) == ["1:5:C:T#0", "1:5:C:T#1", "rs1", "23:9:C:T"]
    assert "On X, PLINK stores a haploid call" in " ".join(str(res.summary()).split())
    with pytest.raises(lk.InputError, match="'rs1' repeat"):
        lk.scan("y ~ feature", PEOPLE, features=bed_file(tmp_path, 2, sid=["rs1", "rs1"]))
