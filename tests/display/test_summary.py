"""Summaries show the result's own numbers, fit the page, and keep names as text."""

import csv
import io
import re
import subprocess
import sys
import unicodedata
import warnings
from decimal import Decimal
from functools import partial
from xml.etree import ElementTree

import every_fit
import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose
from statsmodels.iolib.summary2 import summary_col

import likelihoodist as lk
from likelihoodist import _progress
from likelihoodist._evidence.regression.fitted_model import FittedModel

ODD = [
    "HLA-A",
    "<b>&",
    "=1+1",
    "+a",
    "-b",
    "@c",
    " =d",
    'e,"f";=g',
    "[x]",
    "*y",
    "$a_1$",
    "a^~{}\\|%#",
]
SPECTOR = sm.datasets.spector.load_pandas().data


@pytest.fixture(scope="module")
def logit():
    return lk.evidence("GRADE ~ GPA + TUCE + PSI", SPECTOR, model=sm.Logit)


@pytest.fixture(scope="module")
def schools():
    data = lk.datasets.load_eight_schools()
    return lk.from_estimates(data["estimate"], data["se"])


@pytest.fixture(scope="module")
def odd():
    return lk.from_estimates(pd.Series(np.arange(len(ODD)) - 3.0, ODD), 1.0)


def titled(summary, start):
    (table,) = (table for table in summary.tables[1:] if table.title.startswith(start))
    return table


def exported(summary, start):
    return pd.read_csv(io.StringIO(titled(summary, start).as_csv()), index_col=0)


def printed(summary, start):
    heading, *rows = titled(summary, start).data
    return pd.DataFrame(rows, columns=heading).set_index(heading[0])


def columns_taken(line):
    return sum(1 + (unicodedata.east_asian_width(character) in "WF") for character in line)


def test_a_regression_shows_its_own_numbers(logit):
    summary = logit.summary(32)
    coefficients, terms = exported(summary, "Coef"), exported(summary, "Evidence that each")
    assert_allclose(coefficients["estimate"], logit.params)
    assert_allclose(coefficients["std err"], logit.bse)
    assert_allclose(coefficients[["1/32 lower", "1/32 upper"]], logit.support_int(32))
    table = logit.feature_table()
    assert_allclose(terms[["df", "log W", "p-value"]], table[["df", "log_w", "pvalue"]])
    assert_allclose(terms["W"], np.exp(table["log_w"]))
    assert list(terms["grade"]) == ["fairly strong", "weak", "fairly strong"]
    sets = exported(summary, "Evidence that any")
    assert_allclose(sets[["size", "log W any", "log W all", "p-value"]], logit.aggregate_table())
    assert not sets.columns.str.contains("grade").any()
    row = rf"^GPA +1 +29\.7 +3\.39 +{table.pvalue['GPA']:.3f} +fairly strong$"
    assert re.search(row, str(summary), re.MULTILINE)
    assert ("Formula", "GRADE ~ GPA + TUCE + PSI") in summary.tables[0].data
    assert summary._repr_html_() == summary.as_html()
    assert "Logit" in repr(logit)


def test_notes_name_the_event_the_dropped_rows_and_terms_without_a_weight():
    data = SPECTOR.assign(GRADE=SPECTOR["GRADE"].map({0: "same", 1: "up"}))
    data.loc[:1, "GPA"] = np.nan
    summary = lk.evidence("GRADE ~ GPA * PSI", data, model=sm.Logit).summary()
    text = " ".join(summary.notes)
    assert "2 rows" in text
    assert re.search(r"\bup\b", str(summary))
    assert "A main effect is weighed after" in text


@pytest.mark.parametrize("kind", ["MixedLM", "OLS, clustered", "HC1"])
def test_the_standard_error_is_the_one_behind_the_interval(kind):
    robust = kind == "HC1"
    res = (
        lk.evidence("GPA ~ TUCE + PSI", SPECTOR, cov_type=kind)
        if robust
        else every_fit.result(kind)
    )
    rows = exported(res.summary(), "Coef").dropna(subset="df")
    df = rows["df"]
    reach = rows["std err"] * np.sqrt(df * (8 ** (2 / (df + 1)) - 1))
    assert len(rows) == 3
    assert_allclose(rows["1/8 upper"] - rows["estimate"], reach, 1e-6)
    if robust:
        theirs = sm.OLS.from_formula("GPA ~ TUCE + PSI", SPECTOR).fit(cov_type="HC2")
        assert_allclose(rows["std err"], theirs.bse)


def test_a_factor_of_many_levels_is_one_line_unless_asked_for():
    res = lk.evidence("GRADE ~ GPA + C(unit)", SPECTOR.assign(unit=np.arange(32) % 11))
    brief, full = (exported(res.summary(full=full), "Coef") for full in (False, True))
    assert list(brief.index) == ["Intercept", "C(unit) (10 coefficients)", "GPA"]
    assert_allclose(full[["1/8 lower", "1/8 upper"]], res.support_int())
    assert_allclose(brief.loc["GPA"], full.loc["GPA"])


def test_notes_on_the_method_are_folded_and_none_is_lost():
    rng = np.random.default_rng(0)
    counts = rng.negative_binomial(10, 10 / (10 + np.repeat([200, 2, 0], [120, 30, 5])), (8, 155))
    counts[1::2, :60] *= 3
    options = {"features": counts, "model": sm.NegativeBinomial, "exposure": np.ones(8)}
    res = lk.scan("feature ~ x", {"x": [0, 1] * 4}, **options).fuse()
    brief, full = res.summary(), res.summary(full=True)
    text = " ".join(str(brief).split())
    assert len(re.findall(r"^\[\d+\]", str(brief), re.MULTILINE)) <= 7
    assert "Inflation is" in text  # It is high here.
    assert "Dispersions are moderated" not in text
    assert brief.notes == full.notes
    for note in brief.notes:
        assert note in " ".join(str(full).split())
        assert note in "".join(ElementTree.fromstring(f"<p>{brief.as_html()}</p>").itertext())
    assert ("<details>" in brief.as_html(), "<details>" in full.as_html()) == (True, False)


def test_a_slow_summary_shows_progress(monkeypatch, capsys):
    make = _progress.progress_bar
    monkeypatch.setattr(_progress, "progress_bar", partial(make, show=True, mininterval=0))
    monkeypatch.setattr(_progress, "_QUIET_SECONDS", np.inf)
    lk.evidence("GRADE ~ GPA + PSI", SPECTOR, model=sm.Logit).summary()
    assert not capsys.readouterr().err
    monkeypatch.setattr(_progress, "_QUIET_SECONDS", -1)
    lk.evidence("GRADE ~ GPA + PSI", SPECTOR, model=sm.Logit).summary()
    steps = re.findall(r"Intervals: 1 of 3 stages done.*?(\d+) steps", capsys.readouterr().err)
    assert len(set(steps)) > 2


def test_a_table_of_terms_joins_with_one_of_coefficients():
    res = lk.evidence("GPA ~ C(PSI) + TUCE + C(TUCE % 3)", SPECTOR)
    for terms in (res.feature_table(), res.term_table(), res.fuse().feature_table()):
        joined = terms.join(res.params.rename("b"), on="parameter")
        assert_allclose(joined["b"], joined["estimate"])
        assert joined["b"].isna().tolist() == [False, True, False]


def test_ratios_leave_other_parameters_alone():
    rng = np.random.default_rng(0)
    x = rng.normal(size=80)
    data = {"x": x, "y": rng.poisson(np.exp(1 + x / 2) * rng.gamma(2, 0.5, 80))}
    res = lk.evidence("y ~ x", data, model=sm.NegativeBinomial)
    summary, ends = res.summary(exponentiate=True), res.support_int()
    ratios, others = exported(summary, "Coef"), exported(summary, "Other")
    assert list(ratios.columns) == ["rate ratio", "1/8 lower", "1/8 upper"]
    assert_allclose(ratios.loc["x"], np.exp([res.params["x"], *ends.loc["x"]]))
    assert list(others.index) == ["alpha"]
    assert_allclose(others.iloc[0, [0, 2, 3]], [res.params["alpha"], *ends.loc["alpha"]])


def test_fused_stands_beside_pure(schools):
    fused = schools.fuse(groups=list("xxxyyyzz"))
    summary = fused.summary()
    features, sets = exported(summary, "Evidence that each"), exported(summary, "Evidence that any")
    assert_allclose(
        features[["log pure W", "log fused W"]], fused.feature_table()[["log_w_pure", "log_w"]]
    )
    counts = fused.aggregate_table()[["count", "count_lower", "count_upper"]]
    assert_allclose(sets[["count", "1/8 lower", "1/8 upper"]], counts)
    assert sets.loc["all", "grade of any"] == fused.weigh(lk.any_of()).grade


def test_any_is_not_graded_as_inside_an_interval_that_the_data_leave_open():
    fused = (
        lk.from_estimates(np.zeros(40), 1.0)
        .with_null((-0.1, 0.1))
        .fuse(count_loglike=-5.0 * np.arange(41))
    )
    sets = exported(fused.summary(), "Evidence that any")
    assert sets.loc["all", "W any"] < 1 / 32
    assert sets.loc["all", "grade of any"] == "weak"


@pytest.mark.parametrize("k", [4, 8, 32])
def test_a_weight_for_the_null_has_the_eighth_interval_beside_it(schools, logit, k):
    for res in (
        schools.fuse(),
        schools.with_null((-20, 20)),
        logit.fuse(),
        logit.with_null((-1, 1)),
    ):
        rows = exported(res.summary(k), "Evidence that each")
        assert_allclose(rows[["1/8 lower", "1/8 upper"]], res.support_int(8, cols=rows.index))


def test_a_subset_keeps_its_own_intervals(schools):
    rows = exported(schools.fuse(subset=["G", "C"]).summary(), "Evidence that each")
    assert_allclose(rows[["1/8 lower", "1/8 upper"]], schools.support_int(cols=["C", "G"]))


def test_two_fused_models_show_their_cells(logit, schools):
    fused = lk.fuse_models(logit, schools, phi={"A": "PSI + GPA"}, partition=[0, 5])
    cells, expected = exported(fused.summary(), "Cells").fillna(""), fused.cell_table()
    assert_allclose(cells["log L_g"], expected["log_l_g"])
    assert list(cells['decides "null" for']) == list(expected["decides_null"])
    assert list(cells['decides "not null" for']) == list(expected["decides_not_null"])


def test_many_features_list_the_largest_weights():
    z = pd.Series(np.random.default_rng(0).normal(size=5_000))
    z[7] = np.nan
    res = lk.from_estimates(z, 1.0)
    assert list(exported(res.summary(), "Evidence that each").index) == list(
        z.abs().nlargest(15).index
    )
    assert len(exported(res.summary(top=100), "Evidence that each")) == 100
    assert f"{(res.feature_table()['grade'] == 'weak').sum():,} weak, 1 ungraded" in " ".join(
        res.summary().notes
    )


@pytest.mark.parametrize(("size", "n_groups"), [(30, 24), (600, 200)])
@pytest.mark.parametrize("stem", ["g", "long " * 100, "\u57fa\u56e0" * 100, "a\nb\r\x1b[2J\u2028"])
def test_the_page_holds_any_names_and_groups(size, n_groups, stem):
    rng = np.random.default_rng(0)
    values = pd.Series(rng.normal(size=size) * 1e-7, [f"{stem}{i}" for i in range(size)])
    values.iloc[:4] = [-1e-5, np.nan, np.nan, np.nan]
    groups = [f"{stem}{i % n_groups}" for i in range(size)]
    text = str(lk.from_estimates(values, 1e-7).fuse(groups=groups).summary(32))
    lines = text.splitlines()
    assert len(lines) < 80
    assert max(map(columns_taken, lines)) <= 100
    assert all(line.isprintable() for line in lines)
    assert "e^5000" in text


def test_extreme_weights_are_legible_and_exported_as_numbers():
    res = lk.from_estimates({"far": 200.0, "inside": 0.0, "near": 98.0}, 1.0).with_null((-100, 100))
    summary = res.summary()
    assert list(printed(summary, "Evidence that each")["W"]) == ["e^5000", "1/e^5000", "1/7.39"]
    rows = csv.DictReader(io.StringIO(summary.tables[1].as_csv()))
    assert_allclose([float(Decimal(row["W"]).ln()) for row in rows], [5000, -5000, -2])
    assert "$1/e^{5000}$" in summary.as_latex()


def test_the_ends_of_a_narrow_interval_can_be_told_apart():
    row = printed(lk.from_estimates([1e6], 0.01).summary(), "Evidence that each").iloc[0]
    assert_allclose(
        row[["1/8 lower", "1/8 upper"]].astype(float) - 1e6, [-0.0204, 0.0204], atol=1e-3
    )


def test_infinite_and_missing_values():
    data = {"y": [0, 1, 0, 1, 0, 0, 0], "x": [0, 0, 0, 0, 1, 1, 1]}
    summary = lk.evidence("y ~ x + I(2 * x)", data, model=sm.Logit).summary()
    assert list(printed(summary, "Coef")["estimate"][1:]) == ["-inf", "nan"]
    assert printed(summary, "Evidence that each").loc["I(2 * x)", "grade"] == "(not identifiable)"
    cells = list(csv.reader(io.StringIO(summary.tables[1].as_csv())))[2]
    assert float(cells[1]) == -np.inf
    assert not cells[1].startswith("-")
    assert r"$-\infty$" in summary.as_latex()


def test_results_without_features_or_estimates():
    assert [t.title for t in lk.evidence("GPA ~ 1", SPECTOR).summary().tables[1:]] == [
        "Coefficients"
    ]
    summary = lk.from_pvalues([0.0, 0.5]).summary()
    assert summary.tables[1].data[0] == ["feature", "df", "W", "log W", "p-value", "grade"]
    assert "support interval" not in str(summary)
    assert "(empty)" in str(lk.from_estimates([np.nan], 1.0).summary())


def test_a_failed_refit_costs_one_interval(logit, monkeypatch):
    solve = FittedModel.parameter_ends

    def fails_for_gpa(self, log_k, rows):
        if 1 in rows:
            raise lk.FitError("No convergence.")
        return solve(self, log_k, rows)

    monkeypatch.setattr(FittedModel, "parameter_ends", fails_for_gpa)
    summary = logit.summary()
    assert list(exported(summary, "Coef")["1/8 lower"].isna()) == [False, True, False, False]
    assert "No interval for 'GPA': a refit did not converge." in summary.notes


def test_names_stay_text_in_html(odd):
    root = ElementTree.fromstring(f"<div>{odd.summary().as_html()}</div>")
    assert [cell.text for cell in root.findall("table")[1].findall("tbody/tr/th")] == ODD
    assert root.find(".//b") is None


def test_no_csv_cell_starts_a_formula(odd):
    summary = odd.summary()
    for separator in ",;":
        for row in csv.reader(io.StringIO(summary.as_csv()), delimiter=separator):
            risky = [cell for cell in row if cell.lstrip().startswith(tuple("=+-@"))]
            assert separator == "," or not any(cell.startswith("=1") for cell in risky)
            assert separator == ";" or np.isfinite(np.array(risky, dtype=float)).all()
    table = exported(summary, "Evidence that each")
    assert [name.removeprefix("'") for name in table.index] == ODD
    assert_allclose(table["estimate"], odd.params)


def test_names_stay_text_in_latex(odd):
    latex = odd.summary().tables[1].as_latex()
    rows = latex.split("\\midrule\n")[1].split("\\bottomrule")[0].splitlines()
    names = [row.split(" & ")[0] for row in rows]
    assert names[1] == r"\textless{}b\textgreater{}\&"
    assert names[-4:] == [
        "{[}x{]}",
        "{*}y",
        r"\$a\_1\$",
        r"a\textasciicircum{}\textasciitilde{}\{\}\textbackslash{}\textbar{}\%\#",
    ]
    assert r"IL-1\ensuremath{\beta}" in lk.from_pvalues({"IL-1\u03b2": 0.5}).summary().as_latex()


def test_summary_col_takes_results_beside_statsmodels_own(logit):
    theirs = sm.Logit.from_formula("GRADE ~ GPA + TUCE + PSI", SPECTOR).fit(disp=False)
    table = summary_col([logit, theirs, lk.evidence("GPA ~ TUCE", SPECTOR)], stars=True).tables[0]
    assert list(table.iloc[:8, 0]) == list(table.iloc[:8, 1])
    assert table.loc["TUCE"].iloc[2] == "0.0463**"


@pytest.mark.parametrize("options", [{"k": 1}, {"top": 0}, {"top": 2.5}])
def test_bad_options_are_named(schools, options):
    with pytest.raises(lk.InputError, match=f"`{next(iter(options))}`"):
        schools.summary(**options)


def test_a_summary_does_not_import_matplotlib():
    code = (
        "import sys, likelihoodist as lk; str(lk.evidence('y ~ 1', {'y': [1, 2, 6]}).summary()); "
        "print('matplotlib' in sys.modules)"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "False"


def test_terms_that_others_can_replace_show_no_interval():
    rng = np.random.default_rng(0)
    data = {"g": np.repeat(list("abc"), 8), "batch": np.repeat(list("xxy"), 8)}
    data |= {"y": rng.normal(size=24), "site": np.repeat(list("AAB"), 8)}
    with warnings.catch_warnings(action="ignore", category=lk.EvidenceWarning):
        partly, wholly = lk.evidence("y ~ g + batch", data), lk.evidence("y ~ site + batch", data)
        row = partly._findings(8, partly._parameters.scale(), None).features.loc["g"]
        assert row["df"] == 1
        assert row[["estimate", "lower", "upper"]].isna().all()
        assert wholly.support_int().loc["site[T.B]"].isna().all()
        with pytest.raises(lk.InputError, match="not identifiable"):
            wholly.profile("site[T.B]")


def test_the_note_on_a_lowered_grade_names_the_features_own_data():
    rng = np.random.default_rng(0)
    counts = rng.poisson(np.repeat([50, 1], [120, 30]), (8, 150))
    res = lk.scan("feature ~ x", {"x": [0, 1] * 4}, features=counts, model=sm.Poisson)
    assert "needs the feature's own data" in " ".join(res.fuse().summary(top=150).notes)


@pytest.mark.parametrize("kind", ["MixedLM", "Poisson, random intercept", "pool", "Weibull"])
def test_summary_col_takes_only_a_result_that_has_a_model(kind):
    res = every_fit.result(kind)
    if hasattr(res, "model"):
        assert "t" in summary_col([res]).tables[0].index
    else:
        with pytest.raises(lk.InputError, match="no `model`"):
            summary_col([res])
        assert len(pd.concat({"a": res.table(), "b": res.table()}, axis=1)) == len(res.table())
