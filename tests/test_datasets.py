from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from pandas.testing import assert_frame_equal, assert_index_equal

from likelihoodist import datasets

FOLDER = Path(__file__).parents[1] / "datasets"


def test_eight_schools_are_the_published_numbers():
    schools = datasets.load_eight_schools()
    assert list(schools.index) == list("ABCDEFGH")
    assert schools.index.name == "school"
    assert schools.to_dict("list") == {
        "estimate": [28, 8, -3, 7, -1, 1, 18, 12],
        "se": [15, 10, 16, 11, 9, 11, 10, 18],
    }


def test_golub_has_lymphoblastic_leukaemia_as_its_reference_level():
    samples, expression = datasets.load_golub()
    assert list(samples["leukemia"].cat.categories) == ["ALL", "AML"]
    assert list(samples["leukemia"]) == ["ALL"] * 27 + ["AML"] * 11
    assert expression.shape == (38, 3051)
    assert np.isfinite(expression.to_numpy()).all()


def test_marioni_labels_agree_with_the_names_of_the_lanes():
    samples, counts = datasets.load_marioni()
    assert list(samples["tissue"].cat.categories) == ["Kidney", "Liver"]
    assert list(samples["tissue"]) == [lane[4:] for lane in samples.index]
    assert list(samples["run"]) == [lane[:2] for lane in samples.index]
    assert counts.shape == (10, 5088)
    assert counts.to_numpy().min() == 0


@pytest.mark.parametrize(
    ("load", "file"),
    [
        (datasets.load_golub, "golub/golub_expression.csv.gz"),
        (datasets.load_marioni, "marioni/marioni_counts.csv.gz"),
    ],
)
def test_features_are_what_pandas_reads_and_line_up_with_the_samples(load, file):
    study = load()
    expected = pd.read_csv(FOLDER / file, index_col="sample")
    assert_index_equal(study.features.index, study.samples.index)
    assert_index_equal(study.features.columns, expected.columns)
    # Before version 3, pandas' parser can be wrong in the last bit.
    np.testing.assert_allclose(study.features, expected, rtol=1e-15, strict=True)


def test_editing_a_loaded_table_does_not_change_the_next_one():
    edited = datasets.load_eight_schools()
    original = edited.copy()
    edited.iloc[0, 0] = 0
    assert_frame_equal(datasets.load_eight_schools(), original)


@pytest.mark.parametrize(
    ("study", "licence"),
    [
        ("bcg", "BSD 3-Clause License"),
        ("chiaretti", "Artistic License 2.0"),
        ("eight_schools", "BSD 3-Clause License"),
        ("golub", "GNU LIBRARY GENERAL PUBLIC LICENSE"),
        ("heart", "GNU LIBRARY GENERAL PUBLIC LICENSE"),
        ("marioni", "Artistic License 2.0"),
        ("veteran", "GNU LIBRARY GENERAL PUBLIC LICENSE"),
    ],
)
def test_each_study_states_its_source_and_licence(study, licence):
    assert "**Source.**" in (FOLDER / study / "README.md").read_text(encoding="utf-8")
    assert licence in (FOLDER / study / "LICENSE").read_text(encoding="utf-8")
