"""Every ```sql block in the manual runs, page by page, and prints the ```output block that follows it."""

import re

import pytest

from tests.cluster import ROOT
from tests.manual import BLOCK, CREATE_EXTENSION, MANUAL, PAGES, surprises


@pytest.mark.parametrize("name", PAGES)
def test_page(empty_db, name):
    if not CREATE_EXTENSION.search("".join(sql for sql, _ in BLOCK.findall(PAGES[name]))):
        empty_db.run("create extension pg_freshness")
    assert surprises(empty_db, PAGES[name]) == []


@pytest.mark.parametrize("page", MANUAL, ids=lambda page: str(page.relative_to(ROOT)))
def test_links(page):
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.M)
            assert anchor in [re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings]


def test_the_reference_names_every_public_function_and_view(shared_db):
    reference = "".join(page.read_text() for page in ROOT.glob("docs/reference/*.md"))
    public = """
        select proname from pg_proc
        where pronamespace = 'freshness'::regnamespace and obj_description(oid) !~ '^internal'
        union select relname from pg_class
        where relnamespace = 'freshness'::regnamespace and relkind = 'v' and obj_description(oid) !~ '^internal'
    """
    assert [name for name in shared_db.column(public) if not re.search(rf"\b{name}\b", reference)] == []
