"""The table for a paper, and the scales on which estimates are shown."""

import csv
import io
import shutil
import subprocess
from html.parser import HTMLParser

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from matplotlib.figure import Figure
from numpy.testing import assert_allclose
from oracles import outcomes

import likelihoodist as lk

DATA = outcomes()
TIMES = "\N{MULTIPLICATION SIGN}"
ODD = ["=1+1", "<b>&amp;", r"50% \input{x} $_", "[a]", "a;=b", "@x\n-y"]


@pytest.fixture(scope="module")
def logit():
    return lk.evidence("case ~ x + C(f) + flag", DATA, model=sm.Logit)


def test_each_number_is_the_results_own(logit):
    for res in (logit, logit.fuse()):
        table = res.table(32, exponentiate=True, labels={"x": "dose", "f": "site"})
        levels = ["site: b vs a", "site: c vs a"]
        assert list(table.index) == ["site", *levels, "flag: True vs False", "dose"]
        assert list(table.columns[:3]) == ["odds ratio", "1/32 lower", "1/32 upper"]
        own = pd.concat([res.params, res.support_int(32)], axis=1)[1:]
        assert_allclose(table.iloc[1:, :3], np.exp(own))
        weighed = table.drop(levels)
        assert_allclose(np.log(weighed["W"]), res.feature_table()["log_w"])
        assert list(weighed["grade"]) == list(res.feature_table()["grade"])
        assert table.loc[levels, "W"].isna().all()
    assert logit.table(top=1)["log W"].dropna().item() == logit.feature_table()["log_w"].max()


@pytest.mark.parametrize(
    ("terms", "model", "label"),
    [
        ("C(f, Treatment('c'))", sm.OLS, "f: a vs c"),
        ("0 + f", sm.OLS, "f: a"),
        ("C(f, Sum)", sm.OLS, "C(f, Sum)[S.a]"),
        ("f * np.log(t)", sm.OLS, f"f: c vs a {TIMES} log(t)"),
        ("f * x", sm.OLS, f"f {TIMES} x"),
        ("C(Q('g') % 2 * 1.0)", sm.OLS, "Q('g') % 2 * 1.0: 1 vs 0"),
        ("I(x**2)", sm.OLS, "x ** 2"),
        ("f", sm.MNLogit, "1, f: b vs a"),
    ],
)
def test_labels_say_what_is_compared(terms, model, label):
    assert label in lk.evidence(f"case ~ {terms}", DATA, model=model).table().index


@pytest.mark.parametrize(
    ("terms", "label", "at"),
    [
        ("flag * f", "flag: True vs False, at f = a", ["a"]),
        ("flag * C(f, Treatment('c'))", "flag: True vs False, at f = c", ["c"]),
        ("flag * C(f, Sum)", "flag: True vs False, averaged over f", ["a", "b", "c"]),
        ("f + flag:f", "flag: True vs False, at f = b", ["b"]),
    ],
)
def test_a_coefficient_says_where_it_holds(terms, label, at):
    data = DATA.assign(flag=DATA["x"] > DATA["x"].median())
    res, cells = lk.evidence(f"y ~ {terms}", data), data.groupby(["flag", "f"])["y"].mean()
    assert res.table().loc[label].iloc[0] == pytest.approx((cells[True] - cells[False])[at].mean())
    assert list(res.effects("flag").table().index) == ["flag: True vs False"]


def test_only_the_formula_with_the_interaction_says_where():
    res = lk.evidence("count ~ x * flag", DATA, model=sm.ZeroInflatedPoisson, exog_infl="~ x")
    labels = res.table(labels={"x": "dose"}).index
    assert {"dose, at flag = False", "flag: True vs False, at dose = 0", "inflate, dose"} < {
        *labels
    }


def test_a_journals_table(logit):
    for res in (logit, logit.fuse()):
        table = res.table(alpha=0.1, exponentiate=True, cols=["x", "f"])
        assert list(table.index) == ["x", "f", "f: b vs a", "f: c vs a"]
        names, estimates = ["x", "C(f)[T.b]", "C(f)[T.c]"], table.drop("f")
        assert_allclose(estimates[["90% lower", "90% upper"]], np.exp(res.conf_int(0.1, names)))
        assert_allclose(estimates["p-value"], res.pvalues[names])
        assert table.loc["f", "p-value"] == res.feature_table().loc["C(f)", "pvalue"]
        assert table.loc["f", ["n", "events"]].tolist() == [len(DATA), DATA["case"].sum()]
        assert table["n"].isna().tolist() == [False, False, True, True]
    assert {"1/8 lower", "95% lower"} < {*logit.table(8, alpha=0.05)}
    plain = lk.evidence("case ~ f", DATA, model=sm.Logit, adjust=False)
    # With adjust=False, `pvalues` are Wald's, which would not go with a profile's interval.
    expected = plain.weigh("f[T.b] != 0").pvalue
    assert plain.table(alpha=0.05)["p-value"].iloc[1] == pytest.approx(expected)
    for options in ({"alpha": 5}, {"cols": ["x"], "top": 1}, {"cols": ["y"]}):
        with pytest.raises(lk.InputError):
            logit.table(**options)


def test_events_are_counted_however_the_data_come():
    cells = pd.DataFrame({"t": [0, 1], "s": [3, 8], "f": [7, 4]}).eval("n = s + f")
    long = {"t": [0, 0, 1, 1], "y": [1, 0, 1, 0], "w": [3, 7, 8, 4]}
    glm = {"model": sm.GLM, "family": sm.families.Binomial()}
    for res in (
        lk.evidence("s + f ~ t", cells, **glm),
        lk.evidence("I(s / n) ~ t", cells, var_weights="n", **glm),
        lk.evidence("y ~ t", long, freq_weights="w", **glm),
    ):
        assert res.table(alpha=0.05)[["n", "events"]].to_numpy().tolist() == [[22, 11]]
    derived = res.effects("t").table(alpha=0.05)
    assert derived[["total n", "total events"]].to_numpy().tolist() == [[22, 11]]
    for model in (sm.PHReg, lk.models.Weibull):
        table = lk.evidence("t ~ x", DATA, model=model, status="case").table(alpha=0.05)
        assert table["events"].item() == DATA["case"].sum()


def test_a_pool_counts_effects_and_not_rows():
    table = lk.from_estimates([0.1, 0.5, 0.9], 0.1).pool().table(alpha=0.05)
    assert (table.columns[0], table.iloc[0, 0]) == ("effects pooled", 3)


def test_imputed_events_are_averaged():
    frames = [DATA.assign(case=[y, *DATA["case"][1:]]) for y in (0, 1)]
    table = lk.evidence("case ~ x", frames, model=sm.Logit).table(alpha=0.05)
    assert table["events"].item() == DATA["case"][1:].sum() + 0.5


def test_a_factor_of_many_levels_is_one_row():
    data = DATA.assign(unit=np.arange(len(DATA)) % 11)
    res = lk.evidence("y ~ x + C(unit)", data)
    assert list(res.table().index) == ["unit", "x"]
    assert len(res.table(cols=["unit"])) == len(lk.evidence("y ~ C(unit)", data).table()) == 11
    assert len(lk.evidence("y ~ x + C(unit % 10)", data).table()) == 11


def awkward_tables(logit):
    signs = "\u2265 65, \u2212 CO\u2082 m\u00b2 \u2264 \u00b5g "
    signs += "\u0391\u0394 \u2009\u2260 \u00bd e\u0301 \u00b1"
    table = logit.table(alpha=0.05, labels={"x": signs})
    other = lk.evidence("case ~ x", DATA, model=sm.Logit).table(alpha=0.05, labels={"x": signs})
    return {
        "plain": table,
        "nullable": table.convert_dtypes(),
        "beside": pd.concat([table, other], axis=1),
        "named": pd.concat({"adjusted": table, "=crude & co": other}, axis=1),
        "stacked": pd.concat({"adjusted": table, "crude": other}),
        "odd": lk.from_estimates(pd.Series([3.0, 100, 1, 1, 1, 1], ODD), 1.0).table(alpha=0.05),
    }


def test_tables_survive_pandas(logit):
    tables = awkward_tables(logit)
    bodies = {
        name: table.to_latex().partition("\n\\bottomrule")[0] for name, table in tables.items()
    }
    rows = {name: body.splitlines()[-1] for name, body in bodies.items()}
    assert tables["nullable"].to_latex() == tables["plain"].to_latex()
    assert rows["beside"] == rows["named"]
    assert rows["beside"].startswith(rows["plain"].removesuffix("\\\\"))
    assert (
        r"\multicolumn{10}{c}{adjusted} & \multicolumn{9}{c}{=crude \& co}"
        in tables["named"].to_latex()
    )
    assert 'colspan="9" style="text-align: center">=crude &amp; co<' in tables["named"].to_html()
    assert '"\'=crude & co"' in tables["named"].to_csv()
    assert all(f",{len(DATA)}," in tables[name].to_csv() for name in tables if name != "odd")
    share = lk.from_estimates({"a": -0.125}, 0.01).table(alpha=0.05)
    for style in ("{:.1%}".format, "{:.1%}", lambda x: f"{100 * x:.1f}%"):
        assert r"a & $-12.5$\% &" in share.to_latex(float_format=style)
    assert r"$7.5{\times}10^{-36}$" in share.to_latex(float_format="%.2f%%")


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="pdflatex is not installed")
@pytest.mark.parametrize("packages", ["booktabs", "booktabs,graphicx"])
def test_latex_compiles_and_fits_the_line(logit, tmp_path, packages):
    tables = awkward_tables(logit).values()
    parts = [
        table.to_latex(float_format=style, caption="A table") + r"\clearpage"
        for table in tables
        for style in (None, "%.1f%%")
    ]
    parts += [logit.fuse().summary().as_latex()]
    start = rf"\documentclass{{article}}\usepackage{{{packages}}}\begin{{document}}"
    (tmp_path / "t.tex").write_text("\n\n".join([start, *parts, r"\end{document}"]), "utf-8")
    command = ["pdflatex", "-halt-on-error", "-interaction=nonstopmode", "t.tex"]
    run = subprocess.run(command, cwd=tmp_path, capture_output=True, timeout=120, check=False)
    assert run.returncode == 0, run.stdout.decode(errors="replace")[-1500:]
    assert b"Overfull \\hbox" not in run.stdout
    assert r"\ensuremath{\geq} 65, \ensuremath{-} CO\textsubscript{2}" in parts[0]


def test_quantities_have_readable_labels_and_keep_users_names():
    res = lk.evidence("y ~ C(f) * flag + x", DATA)
    assert res.contrasts("f", by="flag").table().index[0] == "f: b vs a, flag: False"
    assert list(res.marginal_means("flag").table().index) == ["flag: False", "flag: True"]
    assert list(res.derive({"twice_x": "2 * x"}).table().index) == ["twice_x"]


def test_a_label_for_nothing_is_refused(logit):
    with pytest.raises(lk.InputError, match="Did you mean 'flag'"):
        logit.table(labels={"flags": "flagged"})


def test_a_row_without_a_weight_says_why():
    res = lk.scan("feature ~ x", DATA, features=DATA[["y"]].assign(flat=1.0))
    assert res.table().loc["flat", "grade"] == res.feature_table().loc["flat", "status"]
    assert list(lk.from_pvalues([0.5, 0.01]).table().columns) == ["W", "log W", "grade"]


def test_users_text_stays_text(tmp_path):
    table = lk.from_estimates(pd.Series([3.0, 100, 1, 1, 1, 1], ODD), 1.0).table()
    table = table.rename(columns={"estimate": "=<i>"}).sort_values("W", kind="stable")
    head, *rows = csv.reader(io.StringIO(table.to_csv()))
    assert head[1] == "'=<i>"
    assert {"'=1+1", "a;=b", r"'@x\n-y"} < {row[0] for row in rows}
    assert float(rows[0][2]) == table.iloc[0, 1] < 0
    parser, cells = HTMLParser(), []
    parser.handle_data = cells.append
    parser.feed(table.to_html())
    assert {*ODD[:-1], "=<i>", "e^5000"} < set(cells)
    table.to_latex(tmp_path / "t.tex", caption="$x$", float_format=None)
    latex = (tmp_path / "t.tex").read_text()
    assert r"50\% \textbackslash{}input\{x\} \$\_ & $1.00$" in latex
    assert "\n{[}a{]} &" in latex
    assert r"\caption{$x$}" in latex
    assert "\n$3.0$ &" in table.to_latex(index=False, float_format="%.1f")


def test_every_interval_can_be_exponentiated():
    res = lk.evidence("count ~ x", DATA, model=sm.NegativeBinomial)
    for name in ("support_int", "conf_int"):
        own, ratios = getattr(res, name)(), getattr(res, name)(exponentiate=True)
        assert_allclose(ratios, [*np.exp(own[:2].to_numpy()), own.loc["alpha"]])
        assert_allclose(getattr(res.profile("x"), name)(exponentiate=True), ratios.loc["x"])
    table = res.feature_table(exponentiate=True)
    assert table["estimate"].item() == pytest.approx(np.exp(res.params["x"]))
    assert "se" not in table
    studies = lk.from_estimates([0.1, 0.5, 0.9], 0.1)
    many = lk.from_estimates(np.linspace(-3, 3, 100), 1.0)
    assert_allclose(many.shrink(exponentiate=True)["upper"], np.exp(many.shrink()["upper"]))
    pooled = studies.pool()
    assert_allclose(pooled.prediction_int(exponentiate=True), np.exp(pooled.prediction_int()))


def test_base_2_is_for_logarithms_only():
    counts = DATA[["count", "g"]]
    res = lk.scan("feature ~ flag", DATA, features=counts, model=sm.Poisson)
    means = counts.groupby(DATA["flag"]).mean()
    folds = np.log2(means.loc[True] / means.loc[False])
    heading = "log2 rate ratio (flag: True vs False)"
    assert_allclose(res.table(log2=True)["log2 rate ratio"], folds, atol=1e-7)
    assert_allclose(res.feature_table(log2=True)["se"], res.bse / np.log(2))
    assert_allclose(2 ** res.support_int(log2=True), res.support_int(exponentiate=True))
    assert res.fuse().summary(log2=True).tables[1].data[1][1] == f"{folds['count']:.4f}"
    ax = res.plot_volcano(log2=True, ax=Figure().add_subplot()).axes[0]
    assert ax.get_xlabel() == heading
    assert_allclose(sorted(text.xy[0] for text in ax.texts), sorted(folds), atol=1e-7)
    with pytest.raises(lk.InputError, match="units of the data"):
        lk.evidence("y ~ x", DATA).table(log2=True)


@pytest.mark.parametrize(("estimate", "se"), [(0.01, 0.001), (1.2, 0.3), (-3, 0.1), (20, 9)])
def test_a_ratio_axis_has_a_tick_at_1(estimate, se):
    res = lk.from_estimates({"a": estimate}, se)
    for draw in (res.plot, res.plot_volcano, res.profile("a").plot):
        ax = draw(exponentiate=True, ax=Figure().add_subplot()).axes[0]
        low, high = ax.get_xlim()
        assert ax.get_xscale() == "log"
        assert low < min(1, np.exp(estimate)) < max(1, np.exp(estimate)) < high
        assert 1 in ax.get_xticks()
        assert 3 <= len(ax.get_xticks()) <= 9


def test_rows_that_are_ratios_have_a_ratio_axis(logit):
    ratios = logit.effects("flag", measure="ratio")
    assert ratios.table().columns[0] == "risk ratio"
    for draw in (ratios.plot, ratios.plot_volcano):
        ax = draw(ax=Figure().add_subplot()).axes[0]
        assert (ax.get_xlabel(), ax.get_xscale()) == ("risk ratio", "log")
        assert 1 in ax.get_xticks()


def test_axes_name_the_quantity(logit):
    def label(draw, *names, **options):
        return draw(*names, **options, ax=Figure().add_subplot()).axes[0].get_xlabel()

    assert label(logit.plot) == "log odds ratio"
    assert label(logit.profile("x").plot) == "x (log odds ratio)"
    assert label(logit.profile("x").plot, exponentiate=True) == "x (odds ratio)"
    assert label(logit.profile("Intercept").plot, exponentiate=True) == "exp(Intercept)"
    assert label(logit.plot_contours, "x", "Intercept", exponentiate=True) == "x (odds ratio)"
    assert label(lk.evidence("y ~ x", DATA).plot) == "change in y"


def test_one_wording_serves_the_models_of_a_paper():
    words = {"y": "weight", "f": "site", "a": "Oslo", "b": "Rome", "t": "time"}
    table = lk.evidence("y ~ f * x", DATA).table(labels=words)
    assert table.columns[0] == "change in weight"
    assert {"site: Rome vs Oslo, at x = 0", "x, at site = Oslo"} < set(table.index)
    res = lk.evidence("y ~ d", DATA.assign(d=1.0 * DATA["flag"]))
    assert list(res.contrasts("d").table(labels={"d": "drug"}).index) == ["drug: 1 vs 0"]


def test_an_estimate_that_rests_on_an_aliased_one_says_so():
    data = pd.DataFrame({"unit": np.arange(10).repeat(3), "t": np.tile([1, 2, 3], 10)})
    data = data.assign(d=data["unit"] % 2, y=DATA["y"].to_numpy()[:30])
    table = lk.evidence("y ~ d:C(t)", data, absorb=["unit", "t"]).table()
    gaps = data.groupby(["t", "d"])["y"].mean().unstack().diff(axis=1)[1]
    assert list(table.index[1:]) == ["d, at t = 1 vs 3", "d, at t = 2 vs 3"]
    assert_allclose(table.iloc[1:, 0], gaps[:2] - gaps[3])
    assert "t: 2 vs 1 (taking t as 0)" in lk.evidence("y ~ C(t) + t", data).table().index


def test_means_are_weighed_only_against_a_null_that_was_given():
    means = lk.evidence("y ~ f", DATA).marginal_means("f")
    assert list(means.table(alpha=0.05).columns[-2:]) == ["95% lower", "95% upper"]
    assert "log W" not in means.summary().as_text()
    assert_allclose(means.with_null(0).table()["log W"], means.feature_table()["log_w"])
    assert "log W" in means.with_null(0).summary().as_text()


def test_a_caption_is_latex_but_for_signs_that_would_stop_it(logit):
    text = logit.table().to_latex(caption=r"95% CI & $\beta$, 5\%")
    assert r"\caption{95\% CI \& $\beta$, 5\%}" in text


def test_a_term_is_joined_only_to_the_coefficient_that_it_is_about():
    res = lk.evidence("y ~ flag * x", DATA)
    joined = res.term_table().join(res.params.rename("own"), on="parameter")
    assert joined["own"].isna().tolist() == [True, True, False]
    assert joined.loc["flag:x", "own"] == joined.loc["flag:x", "estimate"]


def test_a_term_that_others_replace_has_no_estimate():
    table = lk.evidence("y ~ x + I(2 * x) + t", DATA).table()
    assert table["change in y"].isna().tolist() == [True, True, False]


def test_survival_curves_are_listed_with_their_own_counts():
    medians = lk.kaplan_meier("t ~ f", DATA, status="case").median()
    table = medians.table(alpha=0.05)
    counts = DATA.groupby("f")["case"].agg(["size", "sum"])
    assert_allclose(table[["n", "events"]].astype(float), counts)
    assert list(table.columns[-2:]) == ["95% lower", "95% upper"]
    assert "W" in medians.with_null(1).table()
    two = lk.kaplan_meier("t ~ flag", DATA, status="case").at(DATA["t"].median())
    assert two.table(alpha=0.05).loc["difference", "n"] == len(DATA)


UNITS = DATA.assign(unit=np.arange(len(DATA)) % 2)


@pytest.mark.parametrize(
    ("right", "term", "heading"),
    [
        ("1", None, "odds"),
        ("f + x", "Intercept", "odds (at f = a and x = 0)"),
        ("0 + f", "f[b]", "odds (f: b)"),
        ("f", "Intercept + f[T.b]", "odds (Intercept + f[T.b])"),
        ("0 + f", "f[b] - f[a]", "odds ratio (f[b] - f[a])"),
        ("0 + f", "f[b] + f[a]", "exp(estimate) (f[b] + f[a])"),
        ("x", None, "odds ratio"),
        ("f + x", "f[T.b]", "odds ratio (f: b vs a)"),
        ("f * x", "f[T.b]", "odds ratio (f: b vs a, at x = 0)"),
        ("f * x", "f[T.c] - f[T.b]", "odds ratio (f[T.c] - f[T.b], at x = 0)"),
    ],
)
def test_a_scans_heading_says_what_its_numbers_are(right, term, heading):
    res = lk.scan(f"case ~ {right}", UNITS, by="unit", term=term, model=sm.Logit)
    table = res.table(exponentiate=True)
    assert f">{heading}</th>" in table.to_html()
    assert table.columns[0] == heading.partition(" (")[0]
    assert heading.partition(" (")[2][:-1] in str(table)


def test_a_league_table_has_no_ratios_but_its_moderators_do():
    counts = pd.DataFrame({"unit": list("pqrs"), "k": [30, 45, 38, 52], "z": [0, 1, 2, 4]})
    rates = lk.scan("k ~ 1", counts, by="unit", model=sm.Poisson, exposure=10)
    assert rates.summary(exponentiate=True).tables[1].data[0][1] == "rate"
    assert rates.plot_funnel(ax=Figure().add_subplot()).axes[0].get_xlabel() == "log rate"
    pooled = [rates.pool(f, counts if f else None, heterogeneity=False) for f in (None, "~ z")]
    assert [one.table(exponentiate=True).columns[0] for one in pooled] == ["rate", "rate ratio"]
    assert lk.scan("y ~ 1", UNITS, by="unit").table().columns[0] == "mean of y"
    cells = lk.evidence("case ~ 0 + f", DATA, model=sm.Logit)
    assert cells.table(exponentiate=True).columns[0] == "exp(estimate)"


def test_a_scans_target_is_worded_alike_everywhere():
    res = lk.scan("feature ~ f * x", DATA, features=DATA[["y"]], term="x")
    assert ("Term", "x, at f = a") in res.summary().tables[0].data
    words = {"x": "the dose in milligrams", "f": "site"}
    heading = "coefficient of the dose in milligrams, at site = a"
    assert res.table(labels=words).columns[0] == heading
    assert res.plot_volcano(labels=words, ax=Figure().add_subplot()).axes[0].get_xlabel() == heading
    ax = res.plot_ma(labels=words, ax=Figure().add_subplot()).axes[0]
    assert ax.get_ylabel().replace("\n", " ") == heading


def test_a_null_that_was_set_is_shown_on_the_tables_scale(logit):
    assert "null" not in logit.table()
    table = logit.with_null(np.log(2)).table(cols=["Intercept", "C(f)", "x"], exponentiate=True)
    assert_allclose(table["null"], [np.nan, np.nan, 2, 2, 2])
    res = lk.from_estimates({"a": 4.0, "b": 0.5}, 1.0).with_null({"a": (-1, 1), "b": (0, np.inf)})
    table = res.table(cols=["b", "a"])
    assert_allclose(table[["null lower", "null upper"]], [[0, np.inf], [-1, 1]])
    narrow = lk.from_estimates({"a": 100.0}, 0.01).with_null((0, 50)).table()
    assert "100.02" in narrow.to_latex()


def test_exports_say_that_a_weight_is_fused():
    res = lk.from_estimates({"a": 4.0, "b": 0.5}, 1.0)
    pure, fused = res.table(), res.fuse().table()
    assert "fused W" in fused.nlargest(1, "W")[["W"]].to_latex()
    assert "log fused W" in fused.to_html()
    for table in (pure, pd.concat([fused, pure]), fused[["grade"]].join(pure[["W"]])):
        assert "fused" not in table.to_html()


def test_a_scans_heading_says_if_its_reference_level_is_confounded():
    data = DATA.assign(batch=DATA["f"] == "a")
    res = lk.scan("feature ~ batch + f", data, features=DATA[["y"]], term="f")
    assert res.table().columns[0] == "coefficient of f: b vs a (taking f: c vs a as 0)"
