"""The manual's examples run, each page's in order."""

import re
from pathlib import Path

import pytest

import nsh_pymc as nsh

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md"))]
EXAMPLE = re.compile(r"^```python\n(.*?)^```", re.MULTILINE | re.DOTALL)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.relative_to(ROOT).as_posix())
def test_examples_run_and_links_resolve(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    text, namespace = page.read_text(encoding="utf-8"), {"__name__": "__main__"}
    for example in EXAMPLE.findall(text):
        exec(compile(example, page.name, "exec"), namespace)
    links = re.findall(r"\]\((?!https?:|#)([^)#]+)", EXAMPLE.sub("", text))
    assert [link for link in links if not (page.parent / link).exists()] == []


@pytest.mark.parametrize("module", [nsh, nsh.theory, nsh.neural], ids=lambda module: module.__name__)
def test_public_names_have_the_docstring_that_puts_them_in_the_reference(module):
    for name in module.__all__:
        generated = f"{name}("  # As a NamedTuple or a dataclass begins one of its own.
        assert not (getattr(module, name).__doc__ or generated).startswith(generated), name
