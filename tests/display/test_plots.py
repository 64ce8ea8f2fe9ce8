"""Plots draw the result's own numbers."""

import sys

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose
from oracles import outcomes

import likelihoodist as lk
from likelihoodist._solvers.root_finding import End

SPECTOR = sm.datasets.spector.load_pandas().data


@pytest.fixture(autouse=True)
def _close_figures():
    yield
    plt.close("all")


@pytest.fixture(scope="module")
def logit():
    return lk.evidence("GRADE ~ GPA + TUCE + PSI", SPECTOR, model=sm.Logit)


@pytest.fixture(scope="module")
def separated():
    data = {"y": [0, 1, 0, 1, 0, 1, 1, 1, 1, 1], "x": [1, 2, 3, 4, 5, 6, 2, 3, 4, 1]}
    return lk.evidence("y ~ x + g", data | {"g": [0] * 6 + [1] * 4}, model=sm.Logit)


@pytest.fixture(scope="module")
def few():
    return lk.from_estimates({"a": 5.0, "b": -2.5, "c": 0.2, "d": 1.0}, 1.0)


def drawn(figure):
    figure.draw_without_rendering()
    return figure.axes[0]


def marked(ax, marker):
    points = [line.get_xydata() for line in ax.lines if line.get_marker() == marker]
    points = np.vstack([np.zeros((0, 2)), *points])
    return points[np.lexsort(points.T[::-1])]


def bars(ax, height):
    return [
        tuple(line.get_xdata())
        for line in ax.lines
        if line.get_transform() == ax.transData
        and len(line.get_xdata()) == 2
        and line.get_linestyle() == "-"
        and np.allclose(line.get_ydata(), height)
    ]


def texts(artists):
    return [artist.get_text() for artist in artists]


def shaded(ax):
    return [(p.get_x(), p.get_x() + p.get_width()) for p in ax.patches if hasattr(p, "get_width")]


@pytest.mark.parametrize("log", [False, True])
def test_profile_curve_and_intervals(logit, log):
    profile, scale = logit.profile("PSI"), np.log if log else np.asarray
    ax = drawn(profile.plot(log=log))
    x, y = ax.lines[0].get_data()
    assert_allclose(y, scale(np.exp(profile(x))), atol=1e-9)
    for k in (8, 32):
        assert_allclose(bars(ax, scale(1 / k)), [profile.support_int(k)])


@pytest.mark.parametrize(
    ("shade", "expected"),
    [
        ("exp(d) > 2", [(np.log(2), np.inf)]),
        ("abs(d) > 1", [(-np.inf, -1), (1, np.inf)]),
        ("0 < d < 2 or 1 < d < 3", [(0, 3)]),
        (~lk.hypothesis("2 * d <= 1"), [(0.5, np.inf)]),
        ((0, 1), [(0, 1)]),
        ("d > 1 and d < 1", []),
        ("d > 1000", []),
    ],
)
def test_shading(few, shade, expected):
    ax = few.profile("d").plot(shade=shade).axes[0]
    assert_allclose(shaded(ax), np.clip(expected, *ax.get_xlim()))


def test_shading_a_contrast(logit):
    ax = logit.profile("GPA - PSI").plot(shade="GPA - PSI > 1").axes[0]
    assert_allclose(shaded(ax), [(1, ax.get_xlim()[1])])


def test_a_support_set_in_pieces():
    def log_ratios(x):
        return np.minimum((x - 5) ** 2, (x + 5) ** 2) / 2

    def pieces(log_k):
        reach = np.sqrt(2 * log_k)
        return [tuple(End(c + s * reach, "crossed") for s in (-1, 1)) for c in (-5, 5)]

    profile = lk.Profile("x", lambda: 5.0, log_ratios, pieces, pieces)
    assert_allclose(bars(drawn(profile.plot()), 1 / 8), profile.support_set(8))
    assert len(profile.support_set(8)) == 2


def test_infinite_ends_are_arrows(separated):
    ax = drawn(separated.profile("g").plot())
    assert_allclose(marked(ax, ">"), [(ax.get_xlim()[1], y) for y in (1 / 32, 1 / 8, 1)])
    for exponentiate in (False, True):
        ax = drawn(separated.plot_forest(8, exponentiate=exponentiate))
        assert_allclose(marked(ax, ">"), [(ax.get_xlim()[1], 1)])
        assert len(marked(ax, "o")) == 1
    ax = drawn(separated.plot_volcano())
    assert_allclose(marked(ax, ">"), [(ax.get_xlim()[1], separated.weigh("g != 0").log)])
    ax = drawn(separated.plot_contours("x", "g"))
    assert_allclose(marked(ax, "^")[:, 1], [ax.get_ylim()[1]])


def test_forest_of_odds_ratios(logit):
    ax = drawn(logit.fuse().plot_forest(exponentiate=True))
    names = texts(ax.get_yticklabels())
    assert (names, ax.get_xlabel(), ax.get_xscale()) == (
        ["GPA", "TUCE", "PSI"],
        "odds ratio",
        "log",
    )
    for row, name in enumerate(names):
        assert_allclose(bars(ax, row), [np.exp(logit.support_int(k).loc[name]) for k in (8, 32)])
    assert texts(ax.child_axes[0].get_yticklabels())[0].startswith("29.7 \u2192 ")


def test_a_factors_weight_has_its_own_row():
    res = lk.evidence("y ~ f + x", outcomes())
    ax = drawn(res.plot_forest(8, labels={"f": "arm"}))
    assert texts(ax.get_yticklabels()) == ["arm", "arm: b vs a", "arm: c vs a", "x"]
    beside = texts(ax.child_axes[0].get_yticklabels())
    assert ("2 df" in beside[0], beside[1:3]) == (True, ["", ""])
    assert_allclose(bars(ax, 2), res.support_int(cols=["f[T.c]"]))
    assert "no interval" not in texts(ax.texts)
    assert texts(drawn(res.plot_volcano(labels={"x": "dose"})).texts)[0] == "dose"
    assert drawn(res.profile("f[T.b]").plot(labels={"f": "arm"})).get_xlabel().startswith("arm: b")


def test_survival_plots_take_labels():
    data, labels = outcomes(), {"f": "arm", "t": "days"}
    ax = drawn(lk.kaplan_meier("t ~ f", data, status="case").plot(labels=labels))
    assert (ax.get_xlabel(), ax.get_legend().get_title().get_text()) == ("days", "arm")
    cox = lk.evidence("t ~ f", data, model=sm.PHReg, status="case")
    assert drawn(cox.plot_ph("f[T.b]", labels={"f": "arm"})).get_title("left") == "arm: b vs a"


def test_marginal_means_are_lines_over_the_levels():
    data = outcomes().assign(visit=lambda d: np.resize([2, 4, 12], len(d)))
    res = lk.evidence("y ~ flag * C(visit)", data)
    cells = data.groupby(["flag", "visit"])["y"].mean()
    for means in (res.marginal_means("visit", by="flag"), res.marginal_means("flag", by="visit")):
        ax = drawn(means.plot(labels={"visit": "week"}))
        lines, names = ax.get_legend_handles_labels()
        assert (names, ax.get_xlabel(), ax.child_axes) == (
            ["flag: False", "flag: True"],
            "week",
            [],
        )
        for flag, line in zip((False, True), lines, strict=True):
            assert_allclose(line.get_ydata(), cells[flag])
            assert_allclose(line.get_xdata(), [2, 4, 12], atol=0.2)
    ends = [segment[:, 1] for segment in ax.collections[1].get_segments()]
    assert_allclose(ends, means.support_int()[1::2])
    assert drawn(means.with_null(1).plot()).child_axes  # That user asked for weights.


def test_forest_of_a_fused_subset(few):
    ax = drawn(few.fuse(subset=["d", "b"]).plot_forest(8))
    assert texts(ax.get_yticklabels()) == ["b", "d"]
    assert_allclose(bars(ax, 1), few.support_int(cols=["d"]))


@pytest.mark.parametrize("options", [{}, {"cov_type": "HC0"}, {"adjust": True}])
def test_the_surface_is_the_joint_profile(options):
    res = lk.evidence("GRADE ~ GPA + TUCE + PSI", SPECTOR, **options)
    x, y, logs = res._surface(("GPA", "TUCE"), [(0, 1), (-0.1, 0.1)], np.log(100))
    for i in [(0, 0), (10, 25), (30, 8)]:
        assert logs[i] == pytest.approx(res.support(f"GPA = {x[i]:.17g} and TUCE = {y[i]:.17g}"))


@pytest.mark.slow
def test_a_regions_shadows_are_the_intervals(logit, few):
    shifted = lk.evidence("GRADE ~ GPA", SPECTOR.assign(GPA=SPECTOR["GPA"] + 1e4))
    counts = {"x": np.arange(12) % 3, "y": [0, 2, 9, 1, 0, 3, 5, 7, 1, 0, 4, 14]}
    overdispersed = lk.evidence("y ~ x", counts, model=sm.NegativeBinomial)
    cases = [
        (logit, ["Intercept", "GPA"], 0.005),
        (few, ["a", "b"], 0.005),
        (shifted, ["Intercept", "GPA"], 0.005),
        (overdispersed, ["x", "alpha"], 0.03),  # On a coarser grid.
    ]
    for res, names, share in cases:
        outline = drawn(res.plot_contours(*names)).collections[1].get_paths()[0].vertices
        ends = res.support_int(8, cols=names).to_numpy()
        shadows = np.column_stack([outline.min(axis=0), outline.max(axis=0)])
        assert (np.abs(shadows - ends) < share * np.diff(ends)).all()


def test_scatters_draw_the_feature_table(few):
    fused = few.fuse()
    table = fused.feature_table()
    for figure, column in [(fused.plot_volcano(), "estimate"), (fused.plot_fusion(), "log_w_pure")]:
        ax = drawn(figure)
        assert_allclose(marked(ax, "o"), table.sort_values(column)[[column, "log_w"]])
        ticks = dict(zip(texts(ax.get_yticklabels()), ax.get_yticks(), strict=True))
        assert ticks["8"] == pytest.approx(np.log(8))


def test_positions_are_aligned_and_groups_stand_side_by_side(few):
    position = pd.Series({"d": 1, "c": 9, "b": 5, "a": 7, "unused": 0})
    groups = {"a": "chr10", "b": "chr2", "c": "chr2", "d": "chr10"}
    ax = drawn(few.plot_along(position, groups=groups))
    assert_allclose(marked(ax, "o")[:, 1], few.feature_table()["log_w"][list("bcda")])
    assert texts(ax.get_xticklabels()) == ["chr2", "chr10"]
    assert texts(drawn(few.fuse(groups=groups).plot_along()).get_xticklabels()) == ["chr2", "chr10"]


def test_count_profile(few):
    fused = few.fuse(groups=list("xxxy"))
    ax = drawn(fused.plot_count("x"))
    assert_allclose(ax.lines[0].get_ydata(), np.exp(fused.count_profile("x")))
    row = fused.aggregate_table().loc["x"]
    assert_allclose(np.round(bars(ax, 1 / 8)), [row[["count_lower", "count_upper"]].astype(float)])


def test_many_features_are_thinned_but_no_outlier_is_lost():
    z = np.random.default_rng(0).normal(size=200_000)
    z[:3] = 100, -7, np.nan
    ax = drawn(lk.from_estimates(z, 1.0).plot())
    points = marked(ax, "o")
    assert len(points) < 20_000
    assert_allclose(points[[0, -1]], [(-7, 24.5), (100, 5000)])
    assert ax.get_yscale() == "asinh"
    assert "Not shown, for want of a value: 1 feature." in texts(ax.texts)


def test_the_default_plot_suits_the_result(few):
    assert drawn(lk.from_pvalues([0.0, 0.5]).plot()).get_xlabel() == "input order"
    assert texts(drawn(few.plot()).get_yticklabels()) == list("abcd")
    assert texts(drawn(lk.evidence("GPA ~ 1", SPECTOR).plot()).get_yticklabels()) == ["Intercept"]


def test_every_plot_takes_axes_and_reads_no_name_as_mathematics():
    names = [r"$\bad{$", "a\nb$^$"]
    fused = lk.from_estimates(dict(zip(names, [3.0, 1.0], strict=True)), 1.0).fuse(groups=names)
    plots = [
        fused.plot,
        fused.plot_volcano,
        fused.plot_along,
        fused.plot_fusion,
        lambda ax: fused.plot_count(names[0], ax=ax),
        lambda ax: fused.plot_contours(*names, ax=ax),
        lambda ax: fused.profile(names[0]).plot(shade=f"`{names[0]}` > 0", ax=ax),
    ]
    figure, panels = plt.subplots(len(plots))
    for plot, ax in zip(plots, panels, strict=True):
        assert plot(ax=ax) is figure
        assert ax.has_data()
    figure.draw_without_rendering()
    assert plt.get_fignums() == [figure.number]


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda res: res.plot_fusion(), "fuse"),
        (lambda res: res.plot_count(), "fuse"),
        (lambda res: res.plot_forest(1), "`k`"),
        (lambda res: res.plot_forest(()), "`k`"),
        (lambda res: res.plot_forest(cols=["a"], top=1), "one of them"),
        (lambda res: res.plot_along([1, 2]), "each of 4"),
        (lambda res: res.plot_along({"a": 1}), "no value for"),
        (lambda res: res.plot_volcano(labels=-1), "`labels`"),
        (lambda res: res.plot_contours("a", "a"), "both"),
        (lambda res: res.profile("a").plot(shade="b > 0"), "'b'"),
        (lambda res: res.profile("a").plot(shade=(2, 1)), "`shade`"),
        (lambda res: res.profile("a").plot(shade=lk.any_of()), "alone"),
        (lambda _: lk.from_pvalues([0.1]).plot_volcano(), "plot_along"),
        (lambda _: lk.from_pvalues([0.1]).plot_forest(), "plot_along"),
        (lambda _: lk.evidence("GPA ~ PSI", SPECTOR).plot_contours("PSI", "2 * PSI"), "fix each"),
    ],
)
def test_a_refusal_names_the_cause_and_leaves_no_figure(few, call, message):
    with pytest.raises(lk.InputError, match=message):
        call(few)
    assert not plt.get_fignums()


def test_without_matplotlib_the_error_says_what_to_install(few, monkeypatch):
    monkeypatch.setitem(sys.modules, "matplotlib.pyplot", None)
    with pytest.raises(ImportError, match="pip install matplotlib"):
        few.plot()


def test_predictions_and_features_take_labels():
    data = pd.DataFrame({"x": np.arange(12.0), "f": list("ab") * 6, "y": np.sin(np.arange(12))})
    words = {"x": "dose", "y": "weight", "f": "arm", "a": "placebo"}
    prediction = lk.evidence("y ~ x", data).get_prediction(data)
    ax = prediction.plot(data["x"], labels=words).axes[0]
    assert (ax.get_xlabel(), ax.get_ylabel()) == ("dose", "mean of weight")
    with pytest.raises(TypeError, match="place of each row"):
        prediction.plot("x")
    scan = lk.scan("feature ~ f", data, features=data[["x", "y"]])
    ax = scan.plot_feature("y", labels=words).axes[0]
    assert (ax.get_xlabel(), ax.get_ylabel()) == ("arm", "weight")
    assert [tick.get_text() for tick in ax.get_xticklabels()] == ["placebo", "b"]


def test_a_scatter_names_the_few_features_that_were_worded():
    res = lk.from_estimates({f"g{i}": i / 10 for i in range(40)}, 1.0)
    ax = res.plot_volcano(labels={"g3": "DUSP1"}).axes[0]
    assert [text.get_text() for text in ax.texts] == ["DUSP1"]


def test_the_legend_of_three_long_arms_stays_in_the_figure():
    words = {"f": "Treatment", "a": "Observation", "b": "Levamisole", "c": "Levamisole and 5-FU"}
    figure = lk.kaplan_meier("t ~ f", outcomes(), status="case").plot(labels=words)
    figure.draw_without_rendering()
    legend = figure.axes[0].get_legend()
    assert [legend.get_title().get_text(), *(t.get_text() for t in legend.texts)] == [
        *words.values()
    ]
    assert legend.get_window_extent().x1 <= figure.bbox.x1
