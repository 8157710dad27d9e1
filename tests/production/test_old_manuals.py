"""The examples in each release's manual still run, on a database of that release that has been updated."""

import pytest

from tests.manual import CREATE_EXTENSION, split_examples, surprises
from tests.production.releases import MANUALS, RELEASED
from tests.production.test_releases import install

EXAMPLES = {
    (version, name): page
    for version in RELEASED
    for name, page in split_examples((MANUALS / f"{version}.md").read_text()).items()
}
# Text from each example whose output has changed. The changelog gives each change, and what to do about it.
CHANGED = {("0.1.0", "docs/rate.md"): ["as a_day", "budget_for"]}


@pytest.mark.parametrize(("version", "name"), EXAMPLES)
def test_a_released_page_still_runs(empty_db, version, name):
    install(empty_db, version)
    empty_db.run("alter extension pg_freshness update")
    changed = surprises(empty_db, CREATE_EXTENSION.sub("", EXAMPLES[version, name]))
    listed = CHANGED.get((version, name), [])
    assert len(changed) == len(listed), changed
    assert all(text in sql for text, (sql, _) in zip(listed, changed, strict=True)), changed
