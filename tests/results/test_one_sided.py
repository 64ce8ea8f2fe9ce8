"""The p-value of an inequality is half the two-sided one at its end, on the right side."""

import numpy as np
import pytest
import statsmodels.api as sm
from every_fit import KINDS, result, study
from scipy import stats

import likelihoodist as lk


@pytest.mark.parametrize("kind", list(KINDS))
def test_an_end_of_the_90_percent_interval_has_5_percent(kind):
    names = list((res := result(kind)).params.index)
    name = next((name for name in names if str(name).split(":")[-1] == "t"), names[-1])
    low, high = res.conf_int(0.1, [name]).iloc[0].tolist()
    end, expected = (low, 0.05) if 0 < abs(low) < np.inf else (high, 0.95)
    assert res.weigh(f"`{name}` > {end!r}").pvalue == pytest.approx(expected, rel=1e-4)


def test_it_is_students_however_it_is_spelt():
    y = study()["y"].to_numpy()
    res, end = lk.evidence("y ~ 1", {"y": y}), round(float(y.mean()) - 0.2, 2)
    greater, less = (stats.ttest_1samp(y, end, alternative=a).pvalue for a in ("greater", "less"))
    for h, against, expected in [
        ("Intercept > #", None, greater),
        ("not 2 * Intercept <= 2 * #", None, greater),
        ("Intercept >= #", "3 * Intercept < 3 * #", greater),
        ("Intercept > #", "Intercept = #", greater),
        ("Intercept = #", "Intercept > #", greater),
        ("Intercept < #", None, less),
        ("Intercept < #", "Intercept = #", less),
    ]:
        weight = res.weigh(h.replace("#", str(end)), against and against.replace("#", str(end)))
        assert weight.pvalue == pytest.approx(expected)
        assert "one-sided p = " in repr(weight)
    assert not res.weigh(f"Intercept != {end}").is_one_sided


def test_other_questions_have_none():
    res = lk.evidence("y ~ t + x", study())
    for weight in (
        res.weigh("t > 0", given="x > 0"),
        res.weigh("t > 0", against="t < -1"),
        res.weigh("t > 0 and x > 0"),
        res.weigh("abs(t) < 1"),
        res.fuse().weigh("t > 0"),
    ):
        assert (weight.pvalue, weight.is_one_sided) == (None, False)


def test_a_ratio_and_a_bound():
    res = lk.evidence("y ~ x", {"y": [0, 1, 0, 1, 1, 1], "x": range(6)}, model=sm.Logit)
    assert res.weigh("exp(x) > 0.8").pvalue == pytest.approx(res.weigh("exp(x) != 0.8").pvalue / 2)
    assert not result("MixedLM").weigh("`g Var` > 0").is_one_sided
