"""The manual's examples run, each page's in order."""

import re
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
EXAMPLE = re.compile(r"^```python\n(.*?)^```", re.MULTILINE | re.DOTALL)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_examples_run_and_links_resolve(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    text, namespace = page.read_text(encoding="utf-8"), {"__name__": "__main__"}
    for example in EXAMPLE.findall(text):
        exec(compile(example, page.name, "exec"), namespace)
    links = re.findall(r"\]\((?!https?:|#)([^)#]+)", EXAMPLE.sub("", text))
    assert [link for link in links if not (page.parent / link).exists()] == []
