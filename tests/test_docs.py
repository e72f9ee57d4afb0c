"""Every code block of the docs runs, and every link leads somewhere."""

import re

import pytest

from support import ROOT, run_code_blocks

PAGES = pytest.mark.parametrize(
    "page",
    [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md")), *ROOT.glob("examples/*/README.md")],
    ids=lambda page: str(page.relative_to(ROOT)),
)


@PAGES
@pytest.mark.slow
def test_code_blocks(page, tmp_path, monkeypatch):
    run_code_blocks(page, tmp_path, monkeypatch)


@PAGES
def test_links(page):
    for name, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text(encoding="utf-8")):
        target = page.parent / name if name else page
        assert target.stat().st_size
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(encoding="utf-8"), flags=re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]
