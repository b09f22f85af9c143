"""Blocks fenced as python are run. Those fenced as py need data or minutes, and are compiled."""

import re
from pathlib import Path

import matplotlib.pyplot as plt
import pytest

import neurotopo as nt

ROOT = Path(__file__).parents[1]
NEED_TORCH = ("extract", "place_units")
PAGES = [*sorted(ROOT.glob("*.md")), *sorted(ROOT.glob("docs/*.md")), ROOT / "examples/README.md"]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_the_code_runs_and_the_links_resolve(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    text, namespace = page.read_text(encoding="utf-8"), {}
    for language, source in re.findall(
        r"^```(python|py)\n(.*?)^```", text, re.DOTALL | re.MULTILINE
    ):
        code = compile(source, page.name, "exec")
        if language == "python":
            exec(code, namespace)
    plt.close("all")
    assert set(re.findall(r"\bnt\.(\w+)", text)) <= {*nt.__all__, *NEED_TORCH}
    for file, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", text):
        linked = page.parent / file if file else page
        assert linked.exists(), file
        if anchor:
            headings = re.findall(r"^#+ (.*)", linked.read_text(encoding="utf-8"), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", h).lower().replace(" ", "-") for h in headings]


def test_the_api_page_lists_every_public_name():
    listed = re.findall(r"`(\w+)[`(]", (ROOT / "docs/api.md").read_text(encoding="utf-8"))
    assert set(nt.__all__) <= set(listed)
