"""Every public name has an example, in its docstring or its class's. Pytest runs them."""

import inspect
import re
import subprocess
import sys
from pathlib import Path

import pytest

import likelihoodist as lk


def public_objects():
    loaders = [name for name in dir(lk.datasets) if name.startswith("load_")]
    for owner, names in ((lk, lk.__all__), (lk.datasets, loaders)):
        for name in names:
            found = getattr(owner, name)
            if not inspect.ismodule(found):
                yield pytest.param(found, id=name)
            for cls in getattr(found, "__mro__", ()):
                shown = f"{found.__doc__}{cls.__doc__}"
                for attribute, member in vars(cls).items():
                    is_ours = cls.__module__.startswith("likelihoodist") and attribute[0] != "_"
                    if re.search(rf">>> .*\.{attribute}\b", shown):
                        continue  # The class's own example shows it.
                    if is_ours and (callable(member) or isinstance(member, property)):
                        yield pytest.param(getattr(found, attribute), id=f"{name}.{attribute}")


@pytest.mark.parametrize("found", list(public_objects()))
def test_has_an_example(found):
    assert "Examples\n--------\n" in inspect.getdoc(found)
    assert ">>> " in inspect.getdoc(found)


def test_quick_start_runs_without_matplotlib():
    script = (Path(__file__).parents[1] / "vignettes" / "quickstart.py").read_text()
    script += "import sys; assert 'matplotlib' not in sys.modules"
    printed = subprocess.run(
        [sys.executable, "-c", script], capture_output=True, check=True, text=True
    )
    assert printed.stderr == ""
    assert printed.stdout.count("Fused evidence") == 2
    assert "3,051" in printed.stdout
