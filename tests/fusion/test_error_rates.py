"""The error rates that fusion must keep, on the first studies of the full simulation."""

import error_rates
import numpy as np
import pytest
from error_rates import rates

import likelihoodist as lk

pytestmark = pytest.mark.slow


@pytest.mark.parametrize(
    ("scenario", "studies"),
    [
        ("none of 20", 100),
        ("none of 200 responses, r = 0.5, 20 samples", 80),
        ("Golub's 3,051 genes, labels shuffled", 40),
        ("none of 7 terms, 200 rows", 80),
    ],
)
def test_without_effects_at_most_one_study_in_eight_has_a_hit(scenario, studies):
    found = rates(scenario, studies)
    assert found["fused any"] <= 1 / 8 < found["pure any"]


def test_many_nulls_get_evidence_for_the_null():
    found = rates("none of 5,000", 200)
    assert found["fused any"] <= 1 / 8
    assert found["null against"] >= 0.55  # 58% of nulls rule out 3 standard errors.


def test_moderate_effects():
    found = rates("500 of 5,000 at 3", 10)
    assert found["fused false"] <= 0.08
    assert found["fused power"] >= 0.43
    assert found["beyond against"] <= 0.03


def test_huge_effects_do_not_hide_moderate_ones():
    found = rates("3 at 40 and 100 at 4, of 5,000", 30)
    assert found["fused power"] >= 0.6
    assert found["beyond against"] <= 0.03


def test_large_effects_are_found():
    assert rates("100 of 2,000 at 10", 10)["fused power"] == 1
    assert rates("4 of 20 at 5", 60)["fused power"] >= 0.9


def test_the_tally_by_hand():
    res = lk.from_estimates([10, 10, 2.1, 0], 1)
    found = error_rates.tally(res, np.array([True, False, True, False]), {"partition": []})
    assert [found[f"{method} true"] for method in ("fused", "pure", "BH")] == [2, 2, 2]
    assert [found[f"{method} false"] for method in ("fused", "pure", "BH")] == [1, 1, 1]


def test_the_command_prints_a_row_for_every_scenario(monkeypatch, capsys):
    monkeypatch.setattr("sys.argv", ["error_rates.py", "--fraction", "0.001", "--jobs", "1"])
    error_rates.main()
    printed = capsys.readouterr().out
    assert all(f"| {name} |" in printed for name in error_rates.SCENARIOS)
