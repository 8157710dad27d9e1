"""`update_script.py VERSION SQL...` writes the script that updates the last release to this version.

The script is sql/updates/before/*.sql, then each statement that is new or has changed, then sql/updates/after/*.sql.
Those two are written by hand: they alter tables and types, drop what has gone, and move data.
"""

import re
import sys
from collections.abc import Iterator
from pathlib import Path

SQL = Path(__file__).resolve().parent.parent / "sql"
STATEMENT = re.compile(r"^\w(?:--.*|'[^']*'|\$\$(?s:.*?)\$\$|BEGIN ATOMIC(?s:.*?)^END|[^;])*;", re.M)
CREATE = re.compile(r"CREATE (?:UNIQUE )?(\w+) (?:\w+\.)?(\w+)")
NAME = re.compile(r"freshness\w*\.(\w+)")
DROP = re.compile(r"^DROP \w+ ([^;]*);", re.M)
REPLACEABLE = {"FUNCTION", "PROCEDURE", "AGGREGATE", "VIEW", "TRIGGER"}
# These find what they work on in the catalog, or set what CREATE OR REPLACE resets.
REPEATED = re.compile(r"ALTER FUNCTION|DO (?s:.*)pg_extension_config_dump")


def essence(statement: str) -> str:
    """Only a function's body is kept as text. Anything else follows an object that moves to another schema."""
    return (
        statement if statement.startswith("CREATE FUNCTION") else statement.replace("freshness_internal.", "freshness.")
    )


def changes(released: str, before: str, present: str) -> Iterator[str]:
    """A grant is not repeated: PostgreSQL would take users' own grants for the extension's, and not dump them."""
    old = {essence(statement) for statement in STATEMENT.findall(released)}
    existing = set(CREATE.findall(released + before))
    dropped = set(NAME.findall(re.sub(r"\([^)]*\)", "", " ".join(DROP.findall(before)))))
    for statement in STATEMENT.findall(present):
        created = CREATE.match(statement)
        subjects = {created[2]} if created else set(NAME.findall(statement))
        if subjects & dropped or REPEATED.match(statement):
            yield statement
        elif essence(statement) in old:
            continue
        elif created and created[1] in REPLACEABLE:
            yield statement.replace("CREATE", "CREATE OR REPLACE", 1)
        elif not created or created.groups() not in existing:
            yield statement


def by_hand(stage: str) -> str:
    return "\n".join(path.read_text() for path in sorted((SQL / "updates" / stage).glob("*.sql")))


def update_script(version: str, present: str) -> tuple[Path, str]:
    """Where the script belongs, and its text."""
    releases = {path.stem.split("--")[1]: path for path in (SQL / "releases").glob("*.sql")}
    last = max(releases.keys() - {version}, key=lambda name: [int(part) for part in name.split(".")])
    before = by_hand("before")
    head = (
        "-- Written by make update-script.\n"
        f"\\echo Use \"ALTER EXTENSION pg_freshness UPDATE TO '{version}'\" to load this file. \\quit\n"
    )
    body = "\n".join(changes(releases[last].read_text(), before, present))
    return SQL / f"pg_freshness--{last}--{version}.sql", "\n".join([head, before, body, "", by_hand("after")])


if __name__ == "__main__":
    path, text = update_script(sys.argv[1], "".join(Path(name).read_text() for name in sys.argv[2:]))
    path.write_text(text)
