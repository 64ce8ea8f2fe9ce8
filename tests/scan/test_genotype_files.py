"""PLINK's files: what the table says of the variants, and parts of the people and the variants."""

import pickle

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose

import likelihoodist as lk

bed_reader = pytest.importorskip("bed_reader")

RNG = np.random.default_rng(0)
DOSES = pd.DataFrame(RNG.binomial(2, 0.3, (300, 12)) * 1.0, columns=[f"rs{j}" for j in range(12)])
DOSES = DOSES.mask(RNG.random(DOSES.shape) < 0.05).rename(index=lambda i: str(i + 1))
PEOPLE = pd.DataFrame({"iid": DOSES.index, "age": RNG.normal(size=300)})
PEOPLE["case"] = RNG.binomial(1, 0.2 + 0.3 * DOSES["rs7"].fillna(0))
PEOPLE.loc[:9, "age"] = np.nan


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    properties = {"iid": list(DOSES.index), "sid": list(DOSES), "bp_position": [10, 30, 70] * 4}
    properties |= {"chromosome": np.repeat(["1", "2", "10", "X"], 3)}
    properties |= {"allele_1": ["T"] * 12, "allele_2": ["C"] * 12}
    path = tmp_path_factory.mktemp("plink") / "study.bed"
    bed_reader.to_bed(path, DOSES.to_numpy(copy=True), properties=properties)
    return path


def scan(people, features, **options):
    return lk.scan("case ~ feature + age", people, features=features, model=sm.Logit, **options)


@pytest.mark.parametrize("size", [300, 250])
def test_the_table_describes_the_variants_in_the_people_who_are_used(path, size):
    people = PEOPLE.sample(size, random_state=0)
    res = pickle.loads(pickle.dumps(scan(people, bed_reader.open_bed(path))))
    table, used = res.fuse().feature_table(), DOSES.loc[people.dropna()["iid"]]
    assert_allclose(table["frequency"], used.mean() / 2)
    assert table["calls"].tolist() == used.count().tolist()
    place = table.loc["rs7", ["chromosome", "position", "allele", "other_allele"]]
    assert place.tolist() == ["10", 30, "T", "C"]
    expected = scan(people, DOSES.loc[people["iid"]])
    assert_allclose(res.support_int(), expected.support_int(), rtol=1e-6)
    assert_allclose(res.feature("rs7").params, expected.coefs.loc["rs7"])
    assert_allclose(res.with_term("age").feature_table()["frequency"], table["frequency"])
    summary = res.fuse().summary()
    assert ("250 of the file's 300 people" in " ".join(summary.notes)) == (size == 250)
    assert str(summary).count("\n[") <= 7  # One of those notes counts the dropped rows.


def test_the_counted_allele_follows_the_reader(path):
    first, second = (
        scan(PEOPLE, bed_reader.open_bed(path, count_A1=flag)).feature_table()
        for flag in (True, False)
    )
    assert set(second["allele"]) == {"C"}
    assert_allclose(second["frequency"], 1 - first["frequency"])


def test_studies_are_combined_only_if_they_count_one_allele(path):
    bed, flipped = (bed_reader.open_bed(path, count_A1=flag) for flag in (True, False))
    first = scan(PEOPLE[:150], bed, variants=slice(2, 8))
    table = lk.combine({"a": first, "b": scan(PEOPLE[150:], bed)}).feature_table()
    assert table.loc[DOSES.columns, "position"].tolist() == [10, 30, 70] * 4
    with pytest.raises(lk.InputError, match="'b' counts another allele of 'rs2'"):
        lk.combine({"a": first, "b": scan(PEOPLE[150:], flipped)}, at_least=2)


def test_a_subset_needs_real_ids(path):
    bed = bed_reader.open_bed(path)
    # What a filter leaves of the rows' numbers is one less than each id.
    with pytest.raises(lk.InputError, match="do not match"):
        scan(PEOPLE.drop(columns="iid").iloc[1::2], bed)
    with pytest.raises(lk.InputError, match="no value for the labels 'stranger'"):
        scan(PEOPLE[:250].replace({"iid": {"17": "stranger"}}), bed)
    with pytest.raises(lk.InputError, match="do not match"):
        scan(PEOPLE.iloc[[*range(200), 5]], bed)


def test_only_the_chosen_variants_are_read(path, monkeypatch):
    bed, seen = bed_reader.open_bed(path), set()
    expected, read = scan(PEOPLE, bed).feature_table()[3:6], bed.read
    monkeypatch.setattr(bed, "read", lambda at, **more: seen.update(at[1]) or read(at, **more))
    for variants in (bed.chromosome == "2", slice(3, 6), ["rs5", "rs3", "rs4"]):
        res = scan(PEOPLE, bed, variants=variants)
        pd.testing.assert_frame_equal(
            res.feature_table().drop(columns="qvalue"), expected.drop(columns="qvalue")
        )
    assert seen == {3, 4, 5}
    assert "haploid" not in str(res.summary())
    for variants, message in (
        (["rs3", "rs99"], "no variant 'rs99'"),
        ([3, 4], "a list of ids"),
        ([True, False], "each of the file's 12"),
        (bed.chromosome == "chr2", "chooses none"),
    ):
        with pytest.raises(lk.InputError, match=message):
            scan(PEOPLE, bed, variants=variants)
    with pytest.raises(TypeError, match="just the columns"):
        scan(PEOPLE, DOSES, variants=["rs3"])


def test_the_plot_has_pure_weights_at_their_positions_and_marks_the_hits(path):
    fused = scan(PEOPLE, bed_reader.open_bed(path)).fuse()
    ax, pure = fused.plot_along().axes[0], fused.feature_table()["log_w_pure"]
    assert [label.get_text() for label in ax.get_xticklabels()] == ["1", "2", "10", "X"]
    others, hits = (line for line in ax.lines if line.get_marker() == "o" and len(line.get_xdata()))
    assert_allclose(hits.get_ydata(), [pure["rs7"]])
    assert_allclose(others.get_ydata(), pure.drop("rs7"))
    assert_allclose(np.diff(others.get_xdata()[:3]), [20, 40])
    plt.close("all")


def test_habits_of_plink_get_the_next_step(path):
    for given in (path, str(path)):
        with pytest.raises(TypeError, match=r"open_bed\('.*study.bed'\)"):
            scan(PEOPLE, given)
    bed, coded = bed_reader.open_bed(path), PEOPLE.assign(case=PEOPLE["case"] + 1)
    with pytest.raises(ValueError, match=r"PLINK.*map\(\{1: 0, 2: 1\}\)"):
        scan(coded, bed)
    coded.loc[20, "case"] = -9
    with pytest.raises(lk.InputError, match="PLINK's code for a missing phenotype"):
        lk.scan("case ~ feature", coded, features=bed)
