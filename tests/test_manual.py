"""The code in the README and the manual runs, and prints what the page shows.

A page's ``python`` fences run in order, in one namespace. What one prints stands in the ``text``
fence below it. ``UPDATE_MANUAL=1 pytest tests/test_manual.py`` rewrites outputs and figures.
"""

import contextlib
import io
import os
import re
import shutil
from pathlib import Path

import pandas as pd
import pytest

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "vignettes").glob("*.md"))]
FENCES = re.compile(r"^```python\n(.*?)^```\n(?:\n```text\n(.*?)^```\n)?", re.DOTALL | re.MULTILINE)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_page_prints_what_it_shows(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    namespace = {"__name__": "manual"}

    def run(fence):
        with contextlib.redirect_stdout(io.StringIO()) as stream:
            exec(compile(fence[1], page.name, "exec"), namespace)
        printed = "".join(f"{line.rstrip()}\n" for line in stream.getvalue().splitlines())
        return f"```python\n{fence[1]}```\n" + (f"\n```text\n{printed}```\n" if printed else "")

    with pd.option_context("display.width", 100, "display.max_columns", 20):
        fresh = FENCES.sub(run, page.read_text(encoding="utf-8"))
    if os.environ.get("UPDATE_MANUAL"):
        page.write_text(fresh, encoding="utf-8")
        for figure in tmp_path.glob("*.png"):
            shutil.copy(figure, ROOT / "vignettes" / "figures")
    assert page.read_text(encoding="utf-8") == fresh


def prose(page):
    text = page.read_text(encoding="utf-8")
    return re.sub(r"^```.*?^```", "", text, flags=re.DOTALL | re.MULTILINE)


def anchors(page):
    """Return the anchors that GitHub makes from a page's headings."""
    headings = re.findall(r"^#+ (.*)", prose(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_to_files_and_headings(page):
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", prose(page)):
        target = page.parent / path if path else page
        assert target.exists()
        assert not anchor or anchor in anchors(target)
