"""The manual's links lead somewhere, its pages can be found, and its references are current."""

import re
from functools import cache
from itertools import pairwise
from pathlib import Path
from urllib.parse import unquote, urlsplit

import pytest
from markdown_it import MarkdownIt

from docs import generate
from surefoot import kit
from surefoot.settings.reference import support_matrix, support_table

ROOT = Path(__file__).resolve().parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]


@cache
def tokens(page):
    return MarkdownIt().enable("table").parse(page.read_text("utf-8"))


def anchors(page):
    """The anchors that GitHub gives to the page's headings."""
    titles = (
        "".join(part.content for part in title.children)
        for opening, title in pairwise(tokens(page))
        if opening.type == "heading_open"
    )
    return {re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in titles}


def relative_links(page):
    """The file and the anchor of each link or image that stays in the checkout."""
    for token in tokens(page):
        for part in token.children or ():
            address = part.attrs.get("href") or part.attrs.get("src")
            if address and not (url := urlsplit(address)).scheme:
                file = (page.parent / unquote(url.path)).resolve() if url.path else page
                yield file, unquote(url.fragment)


def test_every_relative_link_and_anchor_resolves():
    broken = [
        f"{page.relative_to(ROOT)} -> {file}#{anchor}"
        for page in PAGES
        for file, anchor in relative_links(page)
        if not file.exists() or (anchor and anchor not in anchors(file))
    ]
    assert broken == []


def test_every_page_can_be_reached_from_the_readme():
    reached = [ROOT / "README.md"]
    for page in reached:
        reached += {file for file, _ in relative_links(page) if file in PAGES} - set(reached)
    assert set(reached) == set(PAGES)


def test_every_page_that_the_code_names_exists():
    named = {
        name
        for folder in ("src", "examples")
        for file in (ROOT / folder).rglob("*.py")
        for name in re.findall(r"docs/[\w/-]+\.md", file.read_text("utf-8"))
    }
    assert named
    assert [name for name in named if not (ROOT / name).exists()] == []


@pytest.mark.parametrize("name", ["settings-reference.md", "kit-reference.md"])
def test_a_generated_page_is_current(name):
    page = ROOT / "docs" / name
    assert page.read_text("utf-8") == generate.pages()[page], "Run `make docs`."


def test_every_setting_has_a_meaning():
    assert not any("| None" in block for block in generate.settings_page())


def test_every_name_of_the_kit_is_described():
    page = generate.pages()[ROOT / "docs/kit-reference.md"]
    described = re.findall(r"^### `(\w+)`\n\n[^#]", page, re.MULTILINE)
    assert sorted(described) == sorted(kit.__all__)


def test_the_table_of_what_algorithms_support_is_current():
    page = (ROOT / "docs/algorithms/choosing.md").read_text("utf-8")
    assert support_table(support_matrix()) in page
