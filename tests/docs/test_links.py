import re

import pytest

from tests.docs.pages import PAGES, prose
from tests.support import ROOT


def relative_links(page):
    text = re.sub(r"`[^`]*`", "code", prose(page))
    return [link for link in re.findall(r"\]\(([^)\s]+)\)", text) if "://" not in link]


def anchors(page):
    """As GitHub makes them from the headings."""
    headings = re.findall(r"^#+ (.+)$", prose(page), re.MULTILINE)
    return [re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-") for heading in headings]


def leads_somewhere(page, link):
    path, _, anchor = link.partition("#")
    target = page.parent / path if path else page
    is_ours = target.exists() and target.resolve().is_relative_to(ROOT.resolve())
    return is_ours and (not anchor or anchors(target).count(anchor) == 1)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_every_relative_link_leads_to_a_file_and_a_heading(page):
    assert [link for link in relative_links(page) if not leads_somewhere(page, link)] == []


def test_every_page_and_picture_is_linked_to():
    linked = {
        (page.parent / link.partition("#")[0]).resolve()
        for page in PAGES
        for link in relative_links(page)
    }
    files = [*PAGES[1:], *(ROOT / "docs/images").iterdir()]
    assert [path.name for path in files if path.resolve() not in linked] == []
