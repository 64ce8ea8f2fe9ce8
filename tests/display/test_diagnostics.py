"""The checks on a list of hits, against SciPy and statsmodels, and how a summary lists the hits."""

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose
from scipy import stats
from statsmodels.stats.multitest import multipletests

import likelihoodist as lk

Z = np.random.default_rng(0).normal(size=400) * 1.1
Z[:20] += 4


@pytest.fixture(autouse=True)
def _close_figures():
    yield
    plt.close("all")


def header(res):
    return dict(res.summary().tables[0].data)


def bh(pvalues):
    return multipletests(pvalues, method="fdr_bh")[1]


def test_qvalues_are_benjamini_and_hochbergs_over_the_features_with_a_pvalue():
    z = Z.round(1)  # So that there are ties.
    z[::7] = np.nan
    res = lk.from_estimates(z, 1.0)
    for view in (res, res.fuse(), res.fuse(subset=range(100)), res.with_null((-1, 1))):
        table = view.feature_table()
        assert table["qvalue"].isna().equals(table["pvalue"].isna())
        assert_allclose(table["qvalue"].dropna(), bh(table["pvalue"].dropna()))
    assert lk.from_pvalues([np.nan]).feature_table()["qvalue"].isna().all()
    assert "qvalue" not in lk.evidence("y ~ x", {"x": Z[:9], "y": Z[9:18]}).feature_table()


def test_the_header_has_the_inflation_and_the_q_of_the_weakest_hit():
    res = lk.from_estimates(Z, 1.0)
    fused = res.fuse(groups=np.arange(400) < 50)
    hits = fused.feature_table()["log_w"] >= np.log(8)
    facts = header(fused)
    assert facts["Inflation"] == f"{np.median(Z**2) / stats.chi2.median(1):.2f}"
    assert facts["Hits (fused W >= 8)"] == str(hits.sum())
    expected = np.concatenate([bh(p) for p in np.split(2 * stats.norm.sf(np.abs(Z)), [50])])[
        hits
    ].max()
    assert float(facts["BH q at weakest hit"]) == pytest.approx(expected, rel=0.05)
    assert header(res)["Inflation"] == facts["Inflation"]
    assert "BH q at weakest hit" not in header(res) | header(lk.from_estimates(Z / 9, 1).fuse())
    assert "Inflation" not in header(res.with_null((-1, 1))) | header(lk.from_estimates(Z[:9], 1))


def test_sparse_counts_are_left_out_of_the_inflation():
    counts = np.random.default_rng(0).poisson(np.repeat([50, 0.3], [100, 300]), (8, 400))
    res = lk.scan("feature ~ x", {"x": [0, 1] * 4}, features=counts, model=sm.Poisson, exposure=1)
    pvalues = res.feature_table()["pvalue"]
    expected = stats.chi2.isf(pvalues[:100], 1)
    assert header(res)["Inflation"] == f"{np.median(expected) / stats.chi2.median(1):.2f}"
    assert f"leaving out {pvalues[100:].count()} features" in " ".join(res.summary().notes)


def test_the_qq_plot_draws_each_pvalue_at_its_rank():
    z = np.append(Z, [60, np.nan])
    figure = lk.from_estimates(z, 1.0).plot_qq()
    figure.draw_without_rendering()
    (ax,) = figure.axes
    points = np.vstack([line.get_xydata() for line in ax.lines if line.get_marker() == "o"])
    x, y = points[np.argsort(-points[:, 0])].T
    assert_allclose(x, -np.log10(np.arange(1, 402) / 402))
    log_p = np.log(2) + stats.norm.logsf(np.abs(z[:-1]))
    assert_allclose(y, -np.sort(log_p) / np.log(10))
    band = ax.collections[0].get_paths()[0].vertices
    # The least of n uniform values exceeds p with probability (1 - p)**n.
    assert band[:, 1].max() == pytest.approx(-np.log10(1 - 0.975 ** (1 / 401)))
    with pytest.raises(lk.InputError, match="No feature has a p-value"):
        lk.from_pvalues([np.nan]).plot_qq()


def test_ties_in_fused_weight_are_broken_by_the_pure_weight(tmp_path):
    z = pd.Series(np.linspace(1, 2, 40), [f"f{i}" for i in range(40)])
    # Only all 40 together are supported, so each has the same fused weight.
    fused = lk.from_estimates(z, 1.0).fuse(count_loglike=5.0 * (np.arange(41) == 40))
    assert_allclose(fused.feature_table()["log_w"], 5)
    best = ["f39", "f38", "f37"]
    assert [row[0] for row in fused.summary().tables[1].data[1:4]] == best
    assert [text.get_text() for text in fused.plot_forest(top=3).axes[0].get_yticklabels()] == best
    assert fused.plot_volcano(labels=1).axes[0].texts[0].get_text() == "f39"
    page = fused.report(tmp_path / "ties.html").read_text(encoding="utf-8")
    assert "largest weight, for \u201cf39\u201d" in page


def test_a_lowered_grade_is_marked_and_explained():
    def grades(summary, table=1, column=-1):
        return [row[column] for row in summary.tables[table].data[1:]]

    # On 3 degrees of freedom, t = 3 has W = 16 but p = 0.058, and t = 5 has W = 87 but p = 0.015.
    small = lk.from_estimates([3.0, 5.0, 1.0, 50.0], 1.0, df_resid=3).summary()
    assert grades(small) == ["weak*", "fairly strong*", "weak", "strong"]
    assert any("marked *" in note and "few data" in note for note in small.notes)
    assert small.tables[1].as_csv().splitlines()[1].endswith(",weak,*")

    res = lk.from_estimates([0.0, 0.0], [1, 0.001]).with_null((-0.1, 0.1))
    inside = res.fuse(count_loglike=[0, -5, -10]).summary()
    assert grades(inside) == ["weak*", "strong against"]
    assert grades(inside, 2, 3) == ["weak*"]
    assert any("marked *" in note and "own 1/8 interval" in note for note in inside.notes)
    assert "*" not in res.summary().as_text()


def test_a_crowded_count_scan_shows_its_outlier_and_fits_the_page():
    rng = np.random.default_rng(0)
    means = np.outer(np.ones(12), np.repeat([100, 0.3, 0], [200, 90, 10]))
    means[6:, 0] *= 4
    counts = rng.poisson(means * rng.gamma(20, 1 / 20, means.shape))
    counts[-1, 0] *= 80
    names = [f"a long name for the feature number {j}" for j in range(300)]
    res = lk.scan(
        "feature ~ x",
        {"x": np.repeat([0, 1], 6)},
        features=pd.DataFrame(counts, columns=names),
        model=sm.NegativeBinomial,
        exposure=1,
    )
    text = res.fuse(groups=np.arange(300) % 20).summary(32, exponentiate=True).as_text()
    assert "strong (outlier)" in text
    assert len(text.splitlines()) < 80
    assert max(map(len, text.splitlines())) <= 100
