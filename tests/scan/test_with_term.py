"""Several contrasts from one scan."""

import pickle

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose

import likelihoodist as lk

SAMPLES = pd.DataFrame({"g": np.repeat(list("abc"), 4), "donor": np.arange(12) // 2})
SAMPLES["x"] = np.arange(12) % 2
COUNTS = np.random.default_rng(0).negative_binomial(8, 0.1, (12, 120)) * 1.0
COUNTS[0, 0], COUNTS[8:, 1] = 1e5, np.nan
CONTRAST = "g[T.c] - g[T.b]"


class Counted:
    """A matrix that counts the columns that are read from it."""

    shape, dtype, n_read = COUNTS.shape, COUNTS.dtype, 0

    def __getitem__(self, index):
        self.n_read += COUNTS[index].shape[1]
        return COUNTS[index]


def assert_same(res, expected):
    pd.testing.assert_frame_equal(res.feature_table(), expected.feature_table(), rtol=1e-4)
    assert (
        res.summary().as_text().splitlines()[:12] == expected.summary().as_text().splitlines()[:12]
    )


@pytest.mark.parametrize(
    ("formula", "options"),
    [
        ("feature ~ g + x", {}),
        ("feature ~ g + x", {"model": sm.NegativeBinomial, "exposure": 1}),
        ("feature ~ g + x + (1 | donor)", {}),
    ],
)
def test_it_equals_a_new_scan_and_reads_once(formula, options):
    matrix = Counted()
    first = lk.scan(formula, SAMPLES, features=matrix, term="x", **options)
    before, ends = first.feature_table(), first.support_int()
    for term in (CONTRAST, "g"):
        matrix.n_read = 0
        res = first.with_term(term)
        assert matrix.n_read <= 121  # The feature that lacks a level may be fitted alone.
        assert_same(res, lk.scan(formula, SAMPLES, features=COUNTS, term=term, **options))
    pd.testing.assert_frame_equal(first.feature_table(), before)
    assert_allclose(first.support_int(), ends)
    assert_same(pickle.loads(pickle.dumps(res)).with_term("x"), first)


def test_long_data_and_a_kept_null():
    long = pd.concat(SAMPLES.assign(y=COUNTS[:, j], site=j) for j in (2, 3, 4))
    first, second = (lk.scan("y ~ g + x", long, by="site", term=term) for term in ("x", CONTRAST))
    assert_same(first.with_null((-5, 5)).with_term(CONTRAST), second.with_null((-5, 5)))
    with pytest.raises(ValueError, match="nothing"):
        first.with_term("nothing")
