"""The report is one page that stands alone, and says no more than the evidence does."""

import base64
import re
import sys
from collections import defaultdict
from html.parser import HTMLParser
from itertools import pairwise
from xml.etree import ElementTree

import matplotlib.pyplot as plt
import numpy as np
import pytest
import statsmodels.api as sm

import likelihoodist as lk
from likelihoodist._display.report import Picture, figure_html
from likelihoodist._results import evidence_results

SPECTOR = sm.datasets.spector.load_pandas().data


class Page(HTMLParser):
    """The attributes and the text of each kind of element."""

    def __init__(self, path):
        super().__init__()
        self.attributes, self.text, self.tag = defaultdict(list), defaultdict(list), None
        self.feed(path.read_text(encoding="utf-8"))
        self.paragraph = self.text["p"][0]

    def handle_starttag(self, tag, attrs):
        self.attributes[tag].append(dict(attrs))
        self.tag = tag

    def handle_data(self, data):
        if data.strip():
            self.text[self.tag].append(data)

    def words_in_pictures(self):
        sources = [
            image["src"].removeprefix("data:image/svg+xml;base64,")
            for image in self.attributes["img"]
        ]
        pictures = [ElementTree.fromstring(base64.b64decode(source)) for source in sources]
        return [[text.text for text in picture.findall(".//{*}text")] for picture in pictures]


@pytest.fixture
def path(tmp_path):
    return tmp_path / "evidence.html"


def test_a_regression(path):
    res = lk.evidence("GRADE ~ GPA + TUCE + PSI", SPECTOR, model=sm.Logit)
    page = Page(res.report(str(path), exponentiate=True))
    assert "fairly strong for \u201cGPA\u201d and \u201cPSI\u201d" in page.paragraph
    assert (
        "weak for \u201cTUCE\u201d (weak evidence does not show that the null holds)"
        in page.paragraph
    )
    assert "odds ratio is 16.9 (1/8 support interval 1.75 to 365)" in page.paragraph
    assert "No allowance is made for how many terms" in page.paragraph
    assert {"GRADE ~ GPA + TUCE + PSI", "16.8797", "29.7"} <= set(page.text["td"])
    assert page.text["li"] == res.summary(exponentiate=True).notes
    forest, *profiles = page.words_in_pictures()
    assert "odds ratio" in forest
    assert ["GPA (odds ratio)" in words for words in profiles] == [True, False, False]
    assert not plt.get_fignums()


def test_many_fused_features(path):
    z = np.random.default_rng(0).normal(size=2_000)
    z[:20] += 8
    fused = lk.from_estimates(z, 1.0).fuse()
    page = Page(fused.report(path))
    count, lower, upper = fused.aggregate_table().filter(like="count").loc["all"]
    assert f"is {count} (1/8 support interval {lower} to {upper})" in page.paragraph
    assert "not ruled out" in page.paragraph
    assert f"finds {(fused.feature_table()['log_w'] >= np.log(8)).sum()} hits" in page.paragraph
    assert f"1/8 support: {lower} to {upper}" in page.words_in_pictures()[-1]
    assert len(page.attributes["img"]) == 6
    hits = fused.feature_table().query(f"log_w >= {np.log(8)}")
    facts = dict(zip(page.text["th"], page.text["td"], strict=False))
    assert float(facts["BH q at weakest hit"]) == pytest.approx(hits["qvalue"].max(), rel=0.05)
    assert facts["Inflation"] == f"{np.median(z**2) / 0.454936:.2f}"
    assert len(re.findall(r"\.( [A-Z]|$)", page.paragraph)) == 3
    source = path.read_text(encoding="utf-8")
    assert source.index("Each weight against its estimate") < source.index("<table")
    assert source.index("<details>") < source.index("BH q is the false discovery rate")
    assert any("expected if every feature is null" in text for text in page.text["figcaption"])


def test_the_opening_is_about_the_term_of_interest_in_the_users_words(path):
    rng, unit = np.random.default_rng(0), np.arange(120) % 12
    data = {"unit": unit, "arm": rng.choice(["a", "b"], 120), "y": 3 * unit + rng.normal(size=120)}
    res = lk.evidence("y ~ arm + C(unit)", data)
    page = Page(res.report(path, labels={"arm": "drug"}))
    assert "The weight for \u201cdrug: b vs a\u201d is" in page.paragraph
    assert "drug: b vs a" in page.words_in_pictures()[0]
    means = Page(res.marginal_means("arm").report(path))
    assert "range from" in means.paragraph
    assert "W" not in means.words_in_pictures()[0]


def test_tick_labels_do_not_collide():
    axes = []

    def draw(ax):
        ax.set(xlim=(-1, 1), xticks=np.linspace(-1, 1, 21))
        ax.xaxis.set_major_formatter("{x:.5f}")
        axes.append(ax)

    figure_html(Picture("", draw))
    boxes = [label.get_window_extent() for label in axes[0].get_xticklabels()]
    assert not any(a.overlaps(b) for a, b in pairwise(boxes))
    assert len(boxes) >= 3
    assert 0 in axes[0].get_xticks()


def test_names_stay_text_and_nothing_is_fetched(path):
    name, title = '<script src="//x">$\\', "</title><b>&"
    res = lk.from_estimates({name: 4.0, "\u57fa\u56e0\x00": 0.0}, 1.0)
    page = Page(res.report(path, title=title))
    assert page.text["h1"] == page.text["title"] == [title]
    assert name in page.text["th"]
    assert name in page.paragraph
    assert name in page.words_in_pictures()[0]
    assert not {"script", "b", "link", "a", "iframe"} & set(page.attributes)
    assert "url(" not in page.text["style"][0]


def test_the_paragraph_follows_the_grade_and_not_the_size_of_a_weight(path):
    rng = np.random.default_rng(1)
    res = lk.evidence("y ~ C(g)", {"y": rng.normal(size=100), "g": np.arange(100) % 20})
    assert res.feature_table()["log_w"].item() > np.log(32)
    paragraph = Page(res.report(path)).paragraph
    assert "strong" not in paragraph
    assert "on 19 degrees of freedom" in paragraph
    assert "weaker than that weight suggests" in paragraph


@pytest.mark.parametrize(
    ("make", "words"),
    [
        (lambda: lk.evidence("GPA ~ 1", SPECTOR), "no term with a null hypothesis"),
        (lambda: lk.from_pvalues([1e-320, np.nan]), "no weight could be given for \u201c1\u201d"),
        (lambda: lk.from_estimates([np.nan], 1.0), "No weight could be given"),
        (
            lambda: lk.from_estimates([0.0], 0.1).with_null((-1, 1)),
            "in favour of the null hypothesis of a value in [-1, 1] is strong",
        ),
        (
            lambda: lk.fuse_models(
                lk.from_estimates({"b": 1.0}, 1.0),
                lk.from_estimates({"c": 3.0}, 1.0),
                phi={"c": "b"},
                partition=[0],
            ),
            "combine two models",
        ),
    ],
)
def test_other_kinds_of_result(path, make, words):
    page = Page(make().report(path))
    assert words in page.paragraph
    assert page.words_in_pictures()


def test_a_failure_leaves_the_earlier_file(path, monkeypatch):
    def interrupted(*_):
        raise KeyboardInterrupt

    path.write_text("earlier")
    monkeypatch.setattr(evidence_results, "page", interrupted)
    with pytest.raises(KeyboardInterrupt):
        lk.from_pvalues([0.5]).report(path)
    assert path.read_text() == "earlier"


def test_a_write_that_fails_part_way_leaves_the_earlier_file(path, monkeypatch):
    def full_disk(self, data):
        with self.open("wb") as file:
            file.write(data[:100])
        raise OSError("No space left on device")

    path.write_text("earlier")
    monkeypatch.setattr(evidence_results, "figures", lambda *_: [])
    monkeypatch.setattr(type(path), "write_bytes", full_disk)
    with pytest.raises(OSError, match="No space"):
        lk.from_pvalues([0.5]).report(path)
    assert path.read_text() == "earlier"
    assert list(path.parent.iterdir()) == [path]


def test_only_html_is_replaced(tmp_path, monkeypatch):
    monkeypatch.setattr(evidence_results, "figures", lambda *_: [])
    res, data, link = lk.from_pvalues([0.5]), tmp_path / "data.csv", tmp_path / "link.html"
    data.write_text("x,y\n1,2\n")
    link.symlink_to(data)
    for other in (data, link, tmp_path):
        with pytest.raises(lk.InputError, match="not an HTML file"):
            res.report(other)
    assert data.read_text() == "x,y\n1,2\n"
    data.write_text("\n<HTML>earlier</HTML>")
    data.chmod(0o640)
    res.report(link, title="Later")
    assert link.is_symlink()
    assert Page(data).text["h1"] == ["Later"]
    assert data.stat().st_mode & 0o777 == 0o640


def test_without_matplotlib_the_tables_are_still_written(path, monkeypatch):
    monkeypatch.setitem(sys.modules, "matplotlib.style", None)
    with pytest.warns(lk.EvidenceWarning, match="no plots"):
        page = Page(lk.from_estimates({"a": 4.0}, 1.0).report(path))
    assert "2981" in page.text["td"]
    assert "img" not in page.attributes


def test_the_tables_have_the_labels_of_the_opening(tmp_path, monkeypatch):
    monkeypatch.setattr(lk.EvidenceResults, "_pictures", lambda *_: iter(()))
    data = {"g": list("aaaabbbb"), "x": [0, 1, 2, 3] * 2, "y": [1, 2, 2, 4, 6, 7, 9, 8]}
    path = lk.evidence("y ~ g * x", data).report(tmp_path / "r.html", labels={"g": "arm"})
    text = path.read_text("utf-8")
    assert "[T.b]" not in text
    # The coefficient holds at one place, and the main effect does not.
    assert text.count(">arm: b vs a, at x = 0</th>") == text.count(">arm: b vs a</th>") == 1
