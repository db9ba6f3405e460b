"""Links between the Markdown pages, and mentions of those pages in the code, lead somewhere."""

import re
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
FOLDERS = ["benchmarks", "deploy", "docs", "e2e", "examples", "operator", "soak"]
FILES = [*ROOT.glob("*.md"), *(path for folder in FOLDERS for path in (ROOT / folder).rglob("*"))]
PAGES = sorted(path for path in FILES if path.suffix == ".md")


def prose(page):
    return re.sub(r"```.*?```", "", page.read_text(encoding="utf-8"), flags=re.DOTALL)


def anchors(page):
    """The anchors that GitHub gives the page's headings."""
    headings = re.findall(r"^#+ (.*)", prose(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


def resolves(link, source):
    name, _, anchor = link.partition("#")
    target = source.parent / name if name else source
    return target.exists() and (not anchor or anchor in anchors(target))


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_relative_links_resolve(page):
    links = re.findall(r"\]\((?!https?:)([^)\s]+)\)", prose(page))
    assert [link for link in links if not resolves(link, page)] == []


def test_pages_that_the_code_mentions_exist():
    mentions = {
        mention
        for path in FILES
        if path.suffix in {".py", ".yaml", ".txt", ".tpl"}
        for mention in re.findall(r"\b(?:docs/[\w-]+|\w+/README)\.md(?:#[\w-]+)?", path.read_text("utf-8"))
    }
    assert mentions
    assert [mention for mention in mentions if not resolves(mention, ROOT / "README.md")] == []
