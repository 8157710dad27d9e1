"""Every ```sql block in the manual runs, page by page, and prints the ```output block that follows it."""

import re

import pytest

from tests.cluster import ROOT

BLOCK = re.compile(r"^```sql\n(.*?)^```\n(?:\s*^```output\n(.*?)^```\n)?", re.M | re.S)
PAGES = [page for page in [*ROOT.glob("*.md"), *sorted(ROOT.glob("docs/**/*.md"))] if BLOCK.search(page.read_text())]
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
