"""Every ```sql block in the manual runs, page by page, and prints the ```output block that follows it."""

import re

import pytest

from tests.cluster import ROOT

BLOCK = re.compile(r"^```sql\n(.*?)^```\n(?:\s*^```output\n(.*?)^```\n)?", re.M | re.S)
MANUAL = [*ROOT.glob("*.md"), *sorted(ROOT.glob("docs/**/*.md"))]
PAGES = [page for page in MANUAL if BLOCK.search(page.read_text())]
BREAK = "-- end of block --"


def lines(text):
    """What psql printed, less spacing, rules and row counts."""
    squeezed = (" ".join(line.split()) for line in text.splitlines())
    return [line for line in squeezed if not re.fullmatch(r"[-+]*|\(\d+ rows?\)", line)]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_page(empty_db, page):
    blocks = BLOCK.findall(page.read_text())
    if "create extension pg_freshness" not in "".join(sql for sql, _ in blocks).lower():
        empty_db.run("create extension pg_freshness")
    printed = empty_db.psql("".join(f"{sql}\n\\echo '{BREAK}'\n" for sql, _ in blocks)).split(BREAK)
    for (sql, expected), actual in zip(blocks, printed[:-1], strict=True):
        if expected:
            assert lines(actual) == lines(expected), f"{sql}\nprinted:\n{actual}"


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
