"""The API reference, vignettes/api.md, is what the docstrings say.

griffe reads the source without running it, so the page does not depend on the versions of our
dependencies. ``UPDATE_MANUAL=1 pytest tests/test_api_page.py`` rewrites the page.
"""

import os
import textwrap
from pathlib import Path

import griffe

import likelihoodist as lk

ROOT = Path(__file__).parents[1]
OPENING = """\
# API reference

Every public name, after `import likelihoodist as lk`. This page is made from the docstrings, which
`help()` also shows. A class has the members of the classes that it extends, as well as its own."""


def public_objects(module, prefix=""):
    """Yield each public name with its object, functions before classes."""
    names = module.exports or [name for name, own in module.members.items() if not own.is_alias]
    found = {str(name): module[str(name)] for name in names if not str(name).startswith("_")}
    for name, own in sorted(found.items(), key=lambda item: (item[1].is_class, item[0])):
        if own.is_module:
            yield from public_objects(own, f"{name}.")
        else:
            yield prefix + name, own.final_target if own.is_alias else own


def signature(name, function):
    parts, keywords_began = [], False
    for parameter in function.parameters:
        stars = {"variadic positional": "*", "variadic keyword": "**"}.get(parameter.kind.value, "")
        if parameter.kind.value == "keyword-only" and not keywords_began:
            parts.append("*")
        keywords_began |= bool(stars) or parameter.kind.value == "keyword-only"
        default = "" if stars or parameter.default is None else f"={parameter.default}"
        if parameter.name != "self":
            parts.append(stars + parameter.name + default)
    line = f"{name}({', '.join(parts)}) -> {function.returns}"
    return "```text\n" + textwrap.fill(line, 100, subsequent_indent="    ") + "\n```"


def entry(item):
    """Write a parameter, an attribute or a returned value as an item of a list."""
    head = f"`{item.name}` ({item.annotation})" if item.name else f"`{item.annotation}`"
    return "- " + ": ".join(filter(None, [head, item.description.strip().replace("\n", "\n  ")]))


def sections(docstring):
    for section in docstring.parse("numpy", warnings=False):
        kind, value = section.kind.value, section.value
        if kind == "text":
            yield value
        elif kind == "examples":
            for part, text in value:
                yield f"```pycon\n{text}\n```" if part.value == "examples" else text
        elif kind == "admonition":
            yield f"**{section.title}**\n\n{value.description}"
        else:
            yield f"**{kind.capitalize()}**\n\n" + "\n".join(map(entry, value))


def docstring_of(own):
    """Return an object's docstring, or else that of the member that it overrides."""
    parents = own.parent.mro() if own.parent.is_class else []
    versions = [own, *(parent.members.get(own.name) for parent in parents)]
    return next((one.docstring for one in versions if one is not None and one.docstring), None)


def described(name, own, level, public):
    """Yield the paragraphs on one object, and on the members that no public parent has."""
    yield f"{'#' * level} {name}"
    if own.is_function:
        yield signature(name, own)
    elif own.is_attribute:
        yield f"An attribute, of type `{own.annotation}`."
    parents = [parent.name for parent in own.mro()] if own.is_class else []
    if parents := [parent for parent in parents if parent in public]:
        yield "Extends " + " and ".join(f"[{one}](#{one.lower()})" for one in parents) + "."
    yield from sections(docstring_of(own))
    for key, member in own.all_members.items() if own.is_class else ():
        member = member.final_target if member.is_alias else member
        is_public = not key.startswith("_") or key == "__call__"
        if is_public and docstring_of(member) and member.parent.name not in parents:
            yield from described(f"{name}.{key}", member, level + 1, public)


def test_the_page_is_what_the_docstrings_say():
    package = griffe.load("likelihoodist", search_paths=[ROOT], allow_inspection=False)
    public = dict(public_objects(package))
    links = [f"[{name}](#{name.lower().replace('.', '')})" for name in public]
    paragraphs = [OPENING, textwrap.fill(", ".join(links), 100)]
    for name, own in public.items():
        paragraphs += described(name, own, 2, public)
    page, fresh = ROOT / "vignettes" / "api.md", "\n\n".join(paragraphs) + "\n"
    if os.environ.get("UPDATE_MANUAL"):
        page.write_text(fresh, encoding="utf-8")
    assert page.read_text(encoding="utf-8") == fresh, "Run this test with UPDATE_MANUAL=1."


def test_the_page_has_every_name_and_member():
    page = (ROOT / "vignettes" / "api.md").read_text(encoding="utf-8")
    for name in set(lk.__all__) - {"datasets", "models"}:
        assert f"\n## {name}\n" in page
        found = getattr(lk, name)
        ours = [cls for cls in getattr(found, "__mro__", ()) if "likelihoodist" in cls.__module__]
        for member in {key for cls in ours for key in vars(cls) if not key.startswith("_")}:
            assert any(f"### {cls.__name__}.{member}\n" in page for cls in ours), (name, member)
