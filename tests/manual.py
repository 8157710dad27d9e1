"""The examples in the manual: each ```sql block, and the ```output block that follows it."""

import re

from tests.cluster import ROOT

BLOCK = re.compile(r"^```sql\n(.*?)^```\n(?:\s*^```output\n(.*?)^```\n)?", re.M | re.S)
MANUAL = [*sorted(ROOT.glob("*.md")), *sorted(ROOT.glob("docs/**/*.md"))]
PAGES = {str(page.relative_to(ROOT)): page.read_text() for page in MANUAL if BLOCK.search(page.read_text())}
CREATE_EXTENSION = re.compile(r"create extension pg_freshness;?", re.I)
BREAK = "-- end of block --"
ROLES = "select oid::regrole::text from pg_roles"


def lines(text):
    """What psql printed, less spacing, rules and row counts."""
    squeezed = (" ".join(line.split()) for line in text.splitlines())
    return [line for line in squeezed if not re.fullmatch(r"[-+]*|\(\d+ rows?\)", line)]


def surprises(db, page):
    """Runs a page's examples in order. Gives the SQL and the output of each that prints what the page does not show."""
    blocks = BLOCK.findall(page)
    roles = set(db.column(ROLES))
    printed = db.psql("".join(f"{sql}\n\\echo '{BREAK}'\n" for sql, _ in blocks)).split(BREAK)
    # Roles outlive the database, and a frozen copy of the page makes the same ones.
    for role in set(db.column(ROLES)) - roles:
        db.run(f"drop owned by {role}; drop role {role}")
    return [
        (sql, lines(actual))
        for (sql, expected), actual in zip(blocks, printed[:-1], strict=True)
        if expected and lines(actual) != lines(expected)
    ]


def examples_only(pages):
    """The examples of these pages as one document, with a heading for each page."""
    return "\n".join(
        f"# {name}\n\n" + "".join(block[0] for block in BLOCK.finditer(text)) for name, text in pages.items()
    )


def split_examples(document):
    """The pages of a document that `examples_only` made."""
    _, *parts = re.split(r"^# (\S+\.md)\n", document, flags=re.M)
    return dict(zip(parts[::2], parts[1::2], strict=True))
